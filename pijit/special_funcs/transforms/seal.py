"""Captures code that CPython can never finish, such as half of a gradient.

Every check inside a `Seal` gets the snapshot from before it, so a failure makes the whole call
again. An error in the use of a transform is such a failure too: an exit whose site says why.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from pijit.abstract.builder import Builder
from pijit.abstract.state import PUSH
from pijit.abstract.values import Abstract, DeadEnd
from pijit.guards.feedback import Site
from pijit.ir.graph import Node, Place, Region, Snapshot
from pijit.ir.symbolic import Index
from pijit.ir.types import BOOL, FLOAT, Scalar
from pijit.ir.values import Value
from pijit.ops import control, objects, tiny
from pijit.ops.elementwise import SCALAR, Dtype, Rule, isfinite, isinf, isnan

Captured = Callable[[Sequence[Abstract]], Abstract]  # captures a call with these arguments


@dataclass(eq=False)
class Refusal(Site):
    """`error` is the class to raise, or None for an operation that cannot be transformed."""

    reason: str = ""
    place: Place | None = None
    error: type[Exception] | None = None


def refusal(place: Place | None, reason: str, error: type[Exception] | None = None) -> Refusal:
    return Refusal("unsupported", pinned=True, reason=reason, place=place, error=error)


class Seal:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.snapshot, self.thrown = b.snapshot(), b.throw_snapshot()
        self.checkpoint = b.state.checkpoint

    def renew(self) -> None:
        """Allow checks again, whatever has been written since the seal began."""
        self.b.state.checkpoint = self.checkpoint

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.renew()
        result = self.b.call_delivering(PUSH, callee, *args, **kwargs)
        self.renew()
        return self.b.settle(result)

    def fail(
        self, error: type[Exception] | None, reason: str, place: Place | None = None
    ) -> NoReturn:
        self.renew()
        self.b.node(control.EXIT, [], site=refusal(place or self.b.frame.place, reason, error))
        raise DeadEnd

    def same_extent(self, left: Index, right: Index, reason: str) -> None:
        equal = self.b.state.equal
        first, second = equal.canonical(left), equal.canonical(right)
        if first == second:
            return
        low, high = (first - second).bounds
        if not low <= 0 <= high:
            self.fail(ValueError, reason)
        self.renew()
        self.b.node(control.SAME_EXTENT, [first, second], site=refusal(None, reason, ValueError))
        self.b.state.equal = equal.assume(first, second)

    def close(self, region: Region, start: int) -> None:
        inside = Region(nodes=region.nodes[start:])
        for each in inside.regions():
            each.nodes = [new for node in each.nodes for new in _within_seal(node)]
        region.nodes[start:] = inside.nodes
        copies: dict[Snapshot, Snapshot] = {}
        for node in inside.walk():
            node.attrs.pop("replaces", None)
            if node.attrs.pop("warns", None) is not None and not node.op.exits:
                if node.op.is_array or "routine" not in node.attrs:
                    node.snapshot = None
            if node.op in (control.POLL, objects.PY_EXECUTE):
                node.snapshot = self.thrown
            elif node.snapshot is not None:
                # They stay distinct, since that is how a check is known to have been moved.
                if node.snapshot not in copies:
                    copies[node.snapshot] = replace(self.snapshot, values=[*self.snapshot.values])
                node.snapshot = copies[node.snapshot]


def _is_explained(e: Any, t: Dtype, result: Any, *operands: Any) -> Any:
    fine = isfinite.scalar(e, t, result)
    for operand in operands:
        fine |= isnan.scalar(e, t, operand) | isinf.scalar(e, t, operand) & isinf.scalar(
            e, t, result
        )
    return fine


_IS_EXPLAINED = Rule("is_explained", "f", _is_explained)


def _within_seal(node: Node) -> list[Node]:
    """Python's floats raise where they become infinite, but not where they already were."""
    if _is_needless(node):
        return []
    source = node.inputs[0].node if node.op is control.FINITE else None
    if source is None or source.op is not SCALAR:
        return [node]
    given = [node.inputs[0], *source.inputs]
    if any(value.type != FLOAT for value in given):
        return [node]
    test = Node(SCALAR, given, [Value(BOOL)], node.place, rule=_IS_EXPLAINED)
    check = Node(control.CHECK, test.results, [], node.place, **node.attrs)
    check.snapshot = node.snapshot
    return [test, check]


def _is_needless(node: Node) -> bool:
    """Whether a check only serves to warn, or to leave a loop for newer code."""
    if node.op is control.CHECK and node.inputs[0].node is not None:
        return node.inputs[0].node.op is objects.IS_CURRENT
    if node.op is control.FINITE:
        kind = node.inputs[0].type
        return isinstance(kind, Scalar) and not kind.python
    return node.op is tiny.ALL_FINITE


@contextlib.contextmanager
def sealed(b: Builder) -> Iterator[Seal]:
    seal, region, start = Seal(b), b.region, len(b.region.nodes)
    try:
        with _counted(b, sealed):
            yield seal
    except DeadEnd:
        seal.close(region, start)
        raise
    seal.close(region, start)
    # Python code inside may have had effects, which later checks must not repeat.
    b.state.checkpoint, b.state.era = None, object()


@contextlib.contextmanager
def _counted(b: Builder, key: object) -> Iterator[None]:
    memory = b.session.memory
    memory[key] = memory.get(key, 0) + 1
    try:
        yield
    finally:
        memory[key] -= 1


def differentiating(b: Builder) -> contextlib.AbstractContextManager[None]:
    return _counted(b, differentiating)


def is_sealed(b: Builder) -> bool:
    return bool(b.session.memory.get(sealed))


def is_differentiating(b: Builder, order: int = 1) -> bool:
    return b.session.memory.get(differentiating, 0) >= order
