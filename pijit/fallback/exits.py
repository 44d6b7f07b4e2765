"""Finishes a call in CPython, from the frames that an exit has described.

Frames run one at a time, innermost first. Each hands its result, or its exception, to the next.
At a loop header that is passed often enough, a frame may go back into compiled code.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pijit.cpython import NULL, Suspended, decode, prepare_resume
from pijit.fallback.stubs import is_stub, is_users
from pijit.ir.recipes import RESULT, Fixed, FrameRecipe
from pijit.ir.values import UNBOUND

Thunk = Callable[[], Any]


class Objects:
    """Makes the objects of one snapshot from its values, each once and when it is first needed."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values
        self.made: dict[Any, Any] = {}
        self.result: Any = None

    def make(self, recipe: Any) -> Any:
        if recipe is RESULT:
            return self.result
        if isinstance(recipe, int):
            return self.values[recipe]
        if isinstance(recipe, Fixed):
            return recipe.value
        if recipe not in self.made and recipe.fill is not None:
            self.made[recipe] = recipe.build()
            recipe.fill(self.made[recipe], *map(self.make, recipe.items))
        elif recipe not in self.made:
            items = [self.make(item) for item in recipe.items]
            if recipe not in self.made:  # A cycle may have led back to it.
                self.made[recipe] = recipe.build(*items)
        return self.made[recipe]


@dataclass(eq=False)
class Unwind:
    """What native code leaves behind when it exits: frames, innermost first."""

    frames: list[tuple[FrameRecipe, Objects]]
    error: BaseException | None = None
    cause: Any = None  # for the driver: which check failed


class Driver(Protocol):
    def budget(self, frame: FrameRecipe) -> int | None:
        """After how many passes of a loop to offer the frame to `reenter`."""

    def reenter(self, frame: FrameRecipe, state: Suspended) -> Any:
        """The frame's result, an `Unwind`, or `state` again if it stays in CPython."""

    def settle(self, unwind: Unwind, raised: bool) -> None:
        """Learn from an exit. It is called once, as soon as it is known whether CPython raised."""


def as_callable(unwind: Unwind, driver: Driver) -> Thunk:
    """A callable that finishes the call, and leaves no frame of pijit's in a traceback."""
    finishing = functools.partial(_finish, unwind, driver)
    return functools.partial(next, map(operator.call, map(operator.call, [finishing])))


def _finish(unwind: Unwind, driver: Driver) -> Thunk:
    frames, error, result = unwind.frames[::-1], unwind.error, None
    unwind.frames, unwind.error = [], None
    error = error and _without_own_frames(error)
    unsettled: Unwind | None = unwind
    while frames:
        frame, objects = frames.pop()
        if error is not None and not is_users(frame.place):
            continue
        objects.result, result = result, None
        try:
            run = _resumption(frame, objects, error, driver)
            objects = error = None  # type: ignore[assignment]
            result = run()
            while isinstance(result, Suspended):
                if unsettled is not None:
                    driver.settle(unsettled, False)
                state, unsettled = result, None
                if (result := driver.reenter(frame, state)) is state:
                    place = frame.place
                    function, values = prepare_resume(
                        place.code,
                        place.globals,
                        state.index,
                        state.variables,
                        state.stack,
                        None,
                        driver.budget(frame),
                    )
                    result = function(values)
        except BaseException as raised:  # noqa: BLE001
            error = _without_own_frames(raised)
        if isinstance(result, Unwind):
            frames += reversed(result.frames)
            error = result.error and _without_own_frames(result.error)
            unsettled, result = result, None
            unsettled.frames, unsettled.error = [], None
        elif unsettled is not None and (error is not None or not frames):
            driver.settle(unsettled, error is not None)
            unsettled = None
    if error is None:
        return [result].pop
    spent = (_ for _ in ())
    spent.close()
    try:
        return functools.partial(spent.throw, error)
    finally:
        error = None  # This frame is the `f_back` of those in the traceback.


def _resumption(
    frame: FrameRecipe, objects: Objects, error: BaseException | None, driver: Driver
) -> Thunk:
    place = frame.place
    index = place.index if error is not None or frame.index is None else frame.index
    variables = {name: objects.make(recipe) for name, recipe in frame.variables.items()}
    variables = {name: value for name, value in variables.items() if value is not UNBOUND.value}
    stack = [objects.make(recipe) for recipe in (frame.stack if error is None else frame.kept)]
    stack = [NULL if value is UNBOUND.value else value for value in stack]
    is_generator = decode(place.code).is_generator
    budget = None if is_generator else driver.budget(frame)
    function, values = prepare_resume(
        place.code, place.globals, index, variables, stack, error, budget
    )
    return (
        functools.partial(next, function(values))
        if is_generator
        else functools.partial(function, values)
    )


def _without_own_frames(error: BaseException) -> BaseException:
    entry = error.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        if not is_stub(frame.f_code) and not str(frame.f_globals.get("__name__")).startswith(
            "pijit."
        ):
            break
        entry = entry.tb_next
    return error.with_traceback(entry)
