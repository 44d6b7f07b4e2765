"""How a snapshot's values become Python frames again.

A recipe is a position in the snapshot's values, or one of the classes here. Recipes are shared by
identity, so an object that two variables refer to is made once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pijit.ir.graph import Place

RESULT = object()  # what the frame further in returned


@dataclass(eq=False)
class Fixed:
    value: Any


@dataclass(eq=False)
class Made:
    """`build(*items)`; or, for what can be part of a cycle, `build()` and `fill(it, *items)`."""

    build: Callable[..., Any]
    fill: Callable[..., Any] | None = None
    items: list[Any] = field(default_factory=list)


@dataclass(eq=False)
class Handling:
    """On a stack: a handler for `error` is under way. What was handled before it belongs here."""

    error: BaseException


@dataclass(eq=False)
class FrameRecipe:
    """A frame goes on at `index`, unless an exception arrives, which is thrown at `place`."""

    place: Place
    index: int | None
    variables: dict[str, Any]
    stack: list[Any]
    kept: list[Any]  # the stack that the exception handler expects
    path: Any  # names the frame's sites in the feedback
    handling: Any = None  # makes the `Handling` of its innermost handler that is under way
    # For a generator that waits for a call: the generator itself, which an exception finishes.
    # A result passes this frame by, since the generator's consumer asks for the next item again.
    generator: Made | None = None


class Renumbered:
    """Copies of recipes, in which each position is replaced by another recipe."""

    def __init__(self, replacements: list[Any]) -> None:
        self.replacements = replacements
        self.copies: dict[Made, Made] = {}

    def recipe(self, recipe: Any) -> Any:
        if isinstance(recipe, int):
            return self.replacements[recipe]
        if not isinstance(recipe, Made):
            return recipe
        if recipe not in self.copies:
            twin = self.copies[recipe] = replace(recipe)
            twin.items = [self.recipe(item) for item in recipe.items]
        return self.copies[recipe]

    def frame(self, frame: Any) -> Any:
        return replace(
            frame,
            variables={name: self.recipe(each) for name, each in frame.variables.items()},
            stack=[self.recipe(each) for each in frame.stack],
            kept=[self.recipe(each) for each in frame.kept],
            handling=self.recipe(frame.handling),
            generator=self.recipe(frame.generator),
        )
