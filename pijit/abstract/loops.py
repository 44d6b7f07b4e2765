"""The fixed point of a loop.

A plan says which places in the state change from one pass to the next, and to what type. The
body is captured under the plan; if a path back to the header does not fit, the plan grows and the
body is captured again. Plans are remembered, so nested loops do not multiply the work.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from pijit.abstract import natives
from pijit.abstract.joins import Joiner, Label
from pijit.abstract.state import State
from pijit.abstract.values import Abstract, DeadEnd, Parts, Ref, Unsupported, are_alike, same
from pijit.guards.hints import Hint
from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import EVERYTHING, Region
from pijit.ir.types import Type
from pijit.ir.values import UNBOUND, Value
from pijit.ops import control

MAX_PASSES = 40
Path = tuple[Hashable, ...]


class Plan:
    def __init__(self) -> None:
        self.types: dict[Path, Type | None] = {}  # None: it changes, and keeps its first type
        self.reshaped: set[Path] = set()
        self.escaped: set[Hashable] = set()
        self.has_effects = False


def _roots(state: State, names: list[str], refs: list[Ref]) -> Iterator[tuple[Path, Any]]:
    frame = state.frames[-1]
    yield from (((name,), frame.variables.get(name, UNBOUND)) for name in names)
    yield from (((depth,), value) for depth, value in enumerate(frame.stack))
    yield from (((ref.site,), state.heap.get(ref)) for ref in refs)


class _Pass:
    """One attempt at a loop."""

    def __init__(self, builder: Joiner, plan: Plan) -> None:
        self.builder, self.plan = builder, plan
        self.phis: list[Value] = []
        self.first: list[Value] = []
        self.fits = True

    def enter(self) -> None:
        """Replace what changes by parameters of the loop."""
        b, state = self.builder, self.builder.state
        self.names = list(
            dict.fromkeys(
                [*b.frame.variables, *(p[0] for p in self.plan.types if type(p[0]) is str)]
            )
        )  # type: ignore[list-item]
        while True:
            reachable = state.reachable()
            self.refs = [ref for ref in state.heap if ref in reachable]
            before = dict(state.heap)
            self.phis, self.first = [], []
            for ref in self.refs:
                if ref.site in self.plan.escaped:
                    b.pack(ref)
            self.header = [self.broaden(*root) for root in _roots(state, self.names, self.refs)]
            if before == state.heap:
                break
        values = iter(self.header)
        b.frame.variables = {name: next(values) for name in self.names}
        b.frame.stack = [next(values) for _ in b.frame.stack]
        state.heap.update(zip(self.refs, values, strict=True))
        self.before = dict(state.heap)

    def broaden(self, path: Path, value: Abstract) -> Abstract:
        b = self.builder
        wanted = self.plan.types.get(path, types.UNBOUND)
        if path in self.plan.types and (wanted is not None or _is_plain(value)):
            kind = b.type_of(value)
            kind = kind if wanted is None else types.join(kind, wanted)
            self.first.append(b.coerce(value, kind))
            keeps_shape = isinstance(value, ArrayValue) and path not in self.plan.reshaped
            phi = arrays.fresh(kind, value.shape if keeps_shape else None)  # type: ignore[union-attr]
            if not isinstance(kind, types.Scalar):
                phi.hint = b.session.hints.setdefault((id(self.plan), path), Hint())
                phi.hint.merge(b.hint_of(value))
            self.phis.append(phi)
            return phi
        if isinstance(value, Parts):
            for position in getattr(value.kind, "counters", ()) if self.may_advance(path) else ():
                self.plan.types.setdefault((*path, position), None)
            items = [self.broaden((*path, i), item) for i, item in enumerate(value.items)]
            if not all(map(same, items, value.items)):
                return value.holding(items)
        return value

    def may_advance(self, path: Path) -> bool:
        """The iterators of the loops around this one lie lower on the stack, and stand still."""
        frame = self.builder.frame
        is_for = frame.program.instrs[frame.index].op == "for_iter"
        return type(path[0]) is not int or (is_for and path[0] == len(frame.stack) - 1)

    def carried(self) -> list[Abstract]:
        """The values that the present path brings back, growing the plan where they do not fit."""
        b = self.builder
        found: dict[Value, Abstract] = {}
        self.reuse_names()
        while True:
            before = dict(b.state.heap)
            roots = _roots(b.state, self.names, self.refs)
            for (path, value), expected in zip(roots, self.header, strict=True):
                if value is not None:
                    self.compare(path, expected, value, found)
            if before == b.state.heap:
                break
        for name in b.frame.variables.keys() - self.names:
            self.grow((name,), b.frame.variables[name])
        return [found.get(phi, phi) for phi in self.phis]

    def reuse_names(self) -> None:
        """A new object takes the name of the one that it has replaced, and so stays virtual."""
        state = self.builder.state
        for position, expected in enumerate(self.header):
            if not isinstance(expected, Ref | Parts):
                continue
            value = list(_roots(state, self.names, self.refs))[position][1]
            pairs = [(expected, value)]
            if isinstance(expected, Parts) and expected.is_like(value):
                pairs = list(zip(expected.items, value.items, strict=True))
            for old, new in pairs:
                if isinstance(old, Ref) and isinstance(new, Ref) and new not in self.before:
                    is_dead = old not in state.reachable(self.builder.held)
                    if is_dead and are_alike([self.before.get(old), state.heap.get(new)]):
                        state.rename(new, old)

    def grow(self, path: Path, value: Abstract) -> None:
        natives.settle_parts(self.builder, value)
        kind, old = self.builder.type_of(value), self.plan.types.get(path)
        self.plan.types[path] = kind if old is None else types.join(old, kind)
        self.fits = False

    def compare(
        self, path: Path, expected: Abstract, value: Abstract, found: dict[Value, Abstract]
    ) -> None:
        b = self.builder
        if isinstance(expected, Value) and any(expected is phi for phi in self.phis):
            found[expected] = b.pack(value)
            if expected.hint is not None:
                b.session.dirty |= expected.hint.merge(b.hint_of(value))
            if types.join(expected.type, b.type_of(value)) != expected.type:
                self.grow(path, value)
            elif isinstance(expected, ArrayValue) and path not in self.plan.reshaped:
                both: list[Any] = [expected, found[expected]]
                shapes = [[*map(b.state.equal.canonical, array.shape)] for array in both]
                if shapes[0] != shapes[1]:
                    self.plan.reshaped.add(path)
                    self.fits = False
        elif isinstance(expected, Parts) and expected.is_like(value):
            for position, pair in enumerate(zip(expected.items, value.items, strict=True)):  # type: ignore[union-attr]
                self.compare((*path, position), *pair, found)
        elif not same(expected, value):
            if len(path) == 1 and isinstance(path[0], tuple):
                self.plan.escaped.add(path[0])
                self.fits = False
            else:
                self.grow(path, value)


def _is_plain(value: Abstract) -> bool:
    return isinstance(value, Value) and isinstance(
        value.type, types.Scalar | types.Union | types.Array
    )


def capture_loop(
    b: Joiner, key: Hashable, assigned: frozenset[str], body: Callable[[Label], None]
) -> None:
    """Capture `body` as a loop that starts again whenever a path arrives at its label."""
    frame = b.frame
    key = (key, *((name, b.type_of(value)) for name, value in frame.variables.items()))
    if key not in b.session.memory:
        b.session.memory[key] = Plan()
        b.session.memory[key].types = {(n,): None for n in frame.variables if n in assigned}
    plan = b.session.memory[key]
    if b.state.checkpoint is None:
        b.state.take_checkpoint()
    if b.state.checkpoint is not None:
        b.node(control.ANCHOR, []).snapshot = b.snapshot()
    for _ in range(MAX_PASSES):
        mark = b.mark()
        attempt = _Pass(b, plan)
        attempt.enter()
        loop = b.node(control.LOOP, attempt.first)
        b.region = loop.region = Region(attempt.phis)
        b.alive = True
        b.state.forget(EVERYTHING)
        # A definition should exit to its caller, so that the real builtin raises the error.
        resumable = all(each.delivery is not None for each in b.state.frames)
        keeps_checkpoint = (b.frame.is_definition or not resumable) and not plan.has_effects
        if not keeps_checkpoint:
            b.state.checkpoint, b.state.era = None, object() if plan.has_effects else b.state.era
        era, label = b.state.era, b.open()
        with contextlib.suppress(DeadEnd):
            body(label)
        edges = [edge for edge in b.edges if edge.label is label]
        b.edges = [edge for edge in b.edges if edge.label is not label]
        carried = []
        for edge in edges:
            b.visit(edge)
            carried.append(attempt.carried())
            if edge.state.era is not era and not plan.has_effects:
                plan.has_effects = True
                # Only a checkpoint from before the loop could be wrong to keep.
                attempt.fits &= not any(
                    f.is_definition or f.delivery is None for f in b.state.frames
                )
        if attempt.fits:
            for edge, values in zip(edges, carried, strict=True):
                b.visit(edge)
                pairs = zip(values, attempt.phis, strict=True)
                b.node(control.JUMP, [b.carry(v, phi.type) for v, phi in pairs], target=loop)
            b.alive = False
            return
        b.roll_back(mark)
    raise Unsupported("the types in a loop do not settle")
