"""Which syntax level a graph needs, and the error for one that needs too much.

A node that runs Python has a `level` and a `reason`. One that was inlined from a jit function with
a level of its own also has `allowed`, and answers to that level instead of the caller's.
"""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from typing import Any

from pijit.fallback.stubs import user_places
from pijit.ir.graph import Graph, Node, Place, is_ours
from pijit.ir.levels import Level

NO_LEVEL: Any = Level.LAX + 1  # what a graph needs if an inner function's own level refuses it

# The edit that removes a reason, by words that the reason contains. The first match counts.
_EDITS = (
    ("pijit.forbidden", "remove pijit.forbidden from it"),
    ("fit the signature", "correct the arguments"),
    ("constexpr", "pass it constants, or declare it with pijit.constexpr(specialize=False)"),
    ("`logging.", "log outside the hot loop, or less often"),
    ("`re.", "split or match the text once, outside the hot loop"),
    ("apply_along_axis", "pass `axis=` to the function itself, or write the loop"),
    ("vectorize", "call the plain function in a loop"),
    (
        "`scipy.stats.",
        "use a form that is compiled, such as stats.norm.pdf(x, loc, scale) on float64 with no "
        "frozen distribution, or write its formula with scipy.special",
    ),
    (
        "library code",
        "move the call out of the hot path; if it only computes, see pijit.register and "
        "pijit.inline_modules",
    ),
    ("paths that meet", "give the variable the same type on each path"),
    ("too many types", "give the variable the same type on each path"),
    ("generator function", "decorate the function that consumes the generator"),
    ("frame", "move that call into a helper, and pass it the values that it needs"),
    ("keeps failing", "keep the types and ranges of the values here the same in every call"),
    ("different functions", "call fewer different functions from this one place"),
    ("`print", "move the printing out of the function, or out of its hot loop"),
    ("`str.", "work on the text outside the hot loop, and pass numbers in"),
    ("builds a string", "return the values, and build the text in the caller"),
    ("64 bits", "keep it within 64 bits, with a mask or a modulus in the same expression"),
    ("too large", "keep it within 64 bits, with a mask or a modulus in the same expression"),
    (" key", "use numbers, strings or tuples of them as keys"),
    ("has a handler", "move the `try` or `with` out of the generator"),
    ("the generator `", "return a list from it instead"),
    ("is not known", "keep the value to one type, so that a run can show which it is"),
    ("format", "return the values, and build the text in the caller"),
    ("concatenate(", "return the values, and build the text in the caller"),
    ("(object)", "keep the value to one type, so that a run can show which it is"),
    ("object, ", "keep the value to one type, so that a run can show which it is"),
    ("Python object", "pass its parts instead, or use it only inside compiled code"),
    ("has no native form", "move the call out of the function, or pijit.register what it calls"),
)


def edit_for(reason: str) -> str:
    """What the user could change to make a line native."""
    return next((edit for words, edit in _EDITS if words in reason), "move it out of the function")


class CompileError(Exception):
    """The function needs more Python than its `jit_syntax_level` allows. Nothing has run.

    `chain` lists (file, line, function) from the decorated function down to `filename` and
    `lineno`. `needed` is the level that would accept the function.
    """

    def __init__(
        self,
        places: list[Place],
        reason: str,
        level: Level,
        needed: Level,
        branches: Sequence[tuple[Place, str]] = (),
    ) -> None:
        places = [place for place in places if not is_ours(place.globals)] or places
        self.reason, self.level, self.needed = reason, level, needed
        self.chain = [(each.code.co_filename, each.line, each.code.co_qualname) for each in places]
        self.filename, self.lineno, _ = self.chain[-1]
        lines = [f"cannot compile under jit_syntax_level={level.name}: {reason}"]
        for place in places:
            lines += quote(place, f"in {place.code.co_qualname}")
        if branches:
            lines.append("The branches:")
        quoted = (quote(user_places(place)[-1], f"gives {kind}") for place, kind in branches)
        for branch in dict.fromkeys(quoted):
            lines += branch
        lines.append(
            f'With jit_syntax_level="{needed.name}" this runs as Python. '
            f"To make it native, {edit_for(reason)}."
        )
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[object, ...]:
        return Exception.__new__, (type(self), *self.args), vars(self)


def quote(place: Place, remark: str) -> tuple[str, ...]:
    file = place.code.co_filename
    heading = f'  File "{file}", line {place.line}, {remark}'
    text = linecache.getline(file, place.line, place.globals).strip()
    return (heading, f"    {text}") if text else (heading,)


def level_of(node: Node) -> Level:
    return node.attrs.get("level", Level.STRICT)


def _demand(node: Node) -> Level:
    """The level that a node needs of the function that is being compiled."""
    if "allowed" not in node.attrs:
        return level_of(node)
    return Level.STRICT if level_of(node) <= node.attrs["allowed"] else NO_LEVEL


def needed_level(graph: Graph) -> Level:
    return max(map(_demand, graph.walk()), default=Level.STRICT)


def refusal(graph: Graph, level: Level) -> CompileError:
    """The error for the first node that `level`, or an inner function's own, does not allow."""
    refused = [node for node in graph.walk() if _demand(node) > level]
    node = refused[0]
    assert node.place is not None
    return CompileError(
        user_places(node.place),
        node.attrs["reason"],
        node.attrs.get("allowed", level),
        max(map(level_of, refused)),
        node.attrs.get("branches", ()),
    )
