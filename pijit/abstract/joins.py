"""Where paths meet. Values that differ become results of a block, and the rest stay as they are.

A label marks a position in the present region. When it is closed, the nodes since then are
wrapped in a `block` only if some path really jumps; so straight-line code stays flat.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.convert import Converter
from pijit.abstract.emitter import Edge
from pijit.abstract.state import State
from pijit.abstract.values import Abstract, DeadEnd, Parts, Ref, are_alike, renamed, same
from pijit.guards.hints import MISSING, Hint
from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Place, Region
from pijit.ir.levels import Level
from pijit.ir.types import Type
from pijit.ir.values import NONE, UNBOUND, Constant, Value
from pijit.ops import control, elementwise, objects


@dataclass(eq=False)
class Label:
    region: Region
    start: int


class Joiner(Converter):
    held: tuple[Abstract, ...] = ()

    @contextlib.contextmanager
    def holding(self, value: Abstract) -> Iterator[None]:
        """Keep a virtual object through the joins inside, though no frame may refer to it."""
        outer, self.held = self.held, (*self.held, value)
        try:
            yield
        finally:
            self.held = outer

    def open(self) -> Label:
        return Label(self.region, len(self.region.nodes))

    def arrive(self, label: Label, value: Abstract = NONE) -> None:
        """End the present path; it goes on, with `value`, where the label is closed."""
        self.edges.append(Edge(label, self.region, self.state, value))
        self.alive = False

    def close(self, label: Label, result: Type | None = None) -> Any:
        """Go on with the paths that arrived, if any did, and return their joined value."""
        edges = [edge for edge in self.edges if edge.label is label]
        self.edges = [edge for edge in self.edges if edge.label is not label]
        self.alive = bool(edges)
        if not edges:
            return None
        if len(edges) == 1 and edges[0].region is label.region:
            self.region, self.state = label.region, edges[0].state
            return edges[0].value
        block = Node(control.BLOCK, place=edges[0].state.frames[-1].place)
        state, value, phis = _Merge(self, edges, result).run()
        block.define([phi for phi, _ in phis])
        for position, edge in enumerate(edges):
            self.visit(edge)
            carried = [self.carry(column[position], phi.type, column) for phi, column in phis]
            self.node(control.JUMP, carried, target=block)
        block.region = Region(nodes=label.region.nodes[label.start :])
        label.region.nodes[label.start :] = [block]
        # Edges are never changed in place: an attempt that is rolled back still holds the old ones.
        self.edges = [
            Edge(e.label, block.body, e.state, e.value) if e.region is label.region else e
            for e in self.edges
        ]
        self.region, self.state, self.alive = label.region, state, True
        return value

    def visit(self, edge: Edge) -> None:
        """Add nodes to the end of a path that has already arrived."""
        self.region, self.state, self.alive = edge.region, edge.state, True

    def carry(self, value: Abstract, target: Type, others: Sequence[Abstract] = ()) -> Value:
        carried = self.coerce(value, target)
        given = [other for other in others if isinstance(other, Value)]
        known = [other.type for other in given]
        if target == types.OBJECT and carried.node and known and types.OBJECT not in known:
            if carried.node.op is objects.BOX:
                listed = ", ".join(dict.fromkeys(map(str, known)))
                reason = f"paths that meet here give too many types: {listed}"
                places = [self._origin(other) for other in given]
                branches = list(zip(places, map(str, known), strict=True))
                carried.node.attrs |= {"level": Level.LAX, "reason": reason, "branches": branches}
        return carried

    def _origin(self, value: Value) -> Place | None:
        _, assigned = self.session.memory.get(("assigned", id(value)), (None, None))
        return assigned or (value.node.place if value.node else self.frame.place)

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Capture a path for when `condition` holds. It must end inside; the other goes on."""
        node = self.node(control.IF, [condition])
        outer, state = self.region, self.state
        self.region = node.region = Region()
        self.state = state.copy()
        _learn(self.state, condition, True)
        _learn(state, condition, False)
        with contextlib.suppress(DeadEnd):
            yield
        assert not self.alive
        self.region, self.state, self.alive = outer, state, True

    def decided(self, condition: Value) -> bool | None:
        if isinstance(condition, Constant):
            return bool(condition.value)
        if (opposite := negated(condition)) is not None:
            return None if (known := self.decided(opposite)) is None else not known
        return self.state.known.get(("truth", condition))

    def check(self, condition: Value, name: str, guard: bool = False) -> None:
        if not self.decided(condition):
            super().check(condition, name, guard)
            _learn(self.state, condition, True)

    def leave_if(self, condition: Value, leave: Callable[[], None]) -> None:
        """Go on only where `condition` is false; `leave` ends the other path."""
        known = self.decided(condition)
        if known:
            leave()
            raise DeadEnd
        if known is None:
            with self.when(condition):
                leave()

    @contextlib.contextmanager
    def joining(self) -> Iterator[Label]:
        """A label for the code inside to arrive at. Follow it with `gather`."""
        with contextlib.suppress(DeadEnd):
            yield self.open()

    def gather(self, label: Label, result: Type | None = None) -> Any:
        value = self.close(label, result)
        if not self.alive:
            raise DeadEnd
        return value

    def branch(
        self, condition: Value, then: Callable[[], Abstract], otherwise: Callable[[], Abstract]
    ) -> Any:
        with self.joining() as label:
            self.leave_if(condition, lambda: self.arrive(label, then()))
            self.arrive(label, otherwise())
        return self.gather(label)

    def has_tag(self, value: Value, member: Type) -> Value:
        return self.emit(control.HAS_TAG, [value], types.BOOL, member=member)

    def narrow(self, value: Value, kind: Type) -> Abstract:
        narrowed = self.emit(control.NARROW, [value], kind)
        narrowed.hint = value.hint
        return self.unpack(narrowed)

    def possible(self, value: Value) -> list[Type]:
        """The members of a union that the tests on the way here have left."""
        options = types.members(value.type)
        tests = (self.state.known.get((control.HAS_TAG, value, m, types.BOOL)) for m in options)
        known = [test and self.decided(test) for test in tests]
        if True in known:
            return [options[known.index(True)]]
        return [m for m, holds in zip(options, known, strict=True) if holds is None] or [options[0]]

    def each_member(
        self, value: Any, then: Callable[[Any], Abstract], result: Type | None = None
    ) -> Any:
        """Capture `then` once for each type that a union may hold."""
        *first, last = self.possible(value)
        with self.joining() as label:
            for member in first:
                self.leave_if(
                    self.has_tag(value, member),
                    lambda member=member: self.arrive(label, then(self.narrow(value, member))),  # type: ignore[misc]
                )
            self.arrive(label, then(self.narrow(value, last)))
        return self.gather(label, result)


def negated(condition: Value) -> Value | None:
    """The condition of which this one is the opposite."""
    node = condition.node
    if node is None or node.op is not elementwise.SCALAR:
        return None
    is_negation = node.attrs["rule"] is elementwise.invert and node.inputs[0].type == types.BOOL
    return node.inputs[0] if is_negation else None


def _learn(state: State, condition: Value, holds: bool) -> None:
    state.known["truth", condition] = holds
    if (opposite := negated(condition)) is not None:
        _learn(state, opposite, not holds)


def _merges_freely(column: Sequence[Any]) -> bool:
    """Whether these states of one virtual object differ only in numbers."""
    if not are_alike(column):
        return False
    for items in zip(*(parts.items for parts in column), strict=True):
        are_numbers = all(isinstance(getattr(item, "type", None), types.Scalar) for item in items)
        if not are_numbers and not all(same(items[0], item) for item in items):
            return False
    return True


def _keep_shared(mine: dict[Any, Any], other: dict[Any, Any]) -> None:
    """Both began as copies of one dict, so most facts are found by position, with no hashing."""
    same_keys = map(operator.is_, mine, other)
    alike = map(operator.and_, same_keys, map(operator.is_, mine.values(), other.values()))
    doubtful = map(operator.not_, itertools.chain(alike, itertools.repeat(False)))
    for key, fact in list(itertools.compress(mine.items(), doubtful)):
        if other.get(key, MISSING) is not fact:
            del mine[key]


class _Merge:
    """The join of the states of several edges. Virtual objects that differ too much escape."""

    def __init__(self, builder: Joiner, edges: list[Edge], result: Type | None) -> None:
        self.builder, self.edges, self.result = builder, edges, result
        self.states = [edge.state for edge in edges]
        self.values = [edge.value for edge in edges]
        self.phis: dict[tuple[Value, ...], Value] = {}

    def run(self) -> tuple[State, Abstract, list[tuple[Value, tuple[Value, ...]]]]:
        self.match_new_objects()
        while True:
            heaps = [dict(state.heap) for state in self.states]
            self.phis = {}
            values = list(self.values)
            value = self.phi(values, self.result) if self.result else self.value(values)
            state = self.state()
            if all(old == s.heap for old, s in zip(heaps, self.states, strict=True)):
                return state, value, [(phi, column) for column, phi in self.phis.items()]

    def match_new_objects(self) -> None:
        """Give one name to like objects, each of its own path, so that they stay virtual."""
        position = 0
        while self.result is None and position < len(columns := self.columns()):
            column, position = columns[position], position + 1
            if not isinstance(column[0], Ref) or len(set(map(id, column))) == 1:
                continue
            if self.are_private(column):
                name = Ref(column[0].site)
                for number, (state, old) in enumerate(zip(self.states, column, strict=True)):
                    assert isinstance(old, Ref)
                    self.values[number] = renamed(self.values[number], old, name)
                    state.rename(old, name)

    def columns(self) -> list[tuple[Abstract, ...]]:
        frames = [state.frames[-1] for state in self.states]
        found = [tuple(self.values), *zip(*(frame.stack for frame in frames), strict=True)]
        for name, value in frames[0].variables.items():
            if isinstance(value, Ref):
                found.append(tuple(frame.variables.get(name, UNBOUND) for frame in frames))
        return found

    def are_private(self, column: Sequence[Abstract]) -> bool:
        """Whether no path can reach another's object in any other way."""
        pairs = list(zip(self.states, column, strict=True))
        if not are_alike(
            [state.heap.get(ref) if isinstance(ref, Ref) else None for state, ref in pairs]
        ):
            return False
        for (state, ref), value in zip(pairs, self.values, strict=True):
            outside = state.reachable_outside(self.builder.held)
            if ref in outside or (state.reachable([value]) & set(column)) - {ref}:
                return False
        return True

    def state(self) -> State:
        first, *others = self.states
        merged = first.copy()
        frame, frames = merged.frames[-1], [state.frames[-1] for state in self.states]
        for name in dict.fromkeys(name for each in frames for name in each.variables):
            frame.variables[name] = self.value(
                [each.variables.get(name, UNBOUND) for each in frames]
            )
        frame.stack = [
            self.value(column) for column in zip(*(f.stack for f in frames), strict=True)
        ]
        reachable = None
        for ref, held in list(merged.heap.items()):
            column = [state.heap.get(ref) for state in self.states]
            if all(each is held for each in column):
                continue
            if reachable is None:
                reachable = set().union(
                    *(
                        state.reachable([value, *self.builder.held])
                        for state, value in zip(self.states, self.values, strict=True)
                    )
                )
            # An entry may still refer to what no frame does, so that is kept if it is free.
            if None in column or (ref not in reachable and not _merges_freely(column)):
                del merged.heap[ref]
            elif isinstance(held, Parts) and all(map(held.is_like, column)):  # type: ignore[arg-type]
                merged.heap[ref] = self.value(column)
            else:
                merged.heap[ref] = self.phi([ref] * len(column))
        for other in others:
            _keep_shared(merged.known, other.known)
            _keep_shared(merged.reads, other.reads)
            merged.equal = merged.equal.shared_with(other.equal)
            merged.stale |= other.stale
            if other.checkpoint is not first.checkpoint:
                merged.checkpoint = None
            if other.era is not first.era:
                merged.era = object()
        return merged

    def value(self, column: Sequence[Any]) -> Abstract:
        first = column[0]
        if all(same(first, other) for other in column):
            if not isinstance(first, Ref) or all(first in state.heap for state in self.states):
                return first
        if (choice := self.choice(column)) is not None:
            return choice
        if isinstance(first, Parts) and all(map(first.is_like, column)):
            items = zip(*(parts.items for parts in column), strict=True)
            return first.holding([self.value(item) for item in items])
        return self.phi(column)

    def choice(self, column: Sequence[Abstract]) -> Parts | None:
        """Methods of different classes, as one whose function follows from its object."""
        functions: dict[type | None, Abstract] = {}
        owners = []
        for edge, method in zip(self.edges, column, strict=True):
            if not isinstance(method, Parts) or method.kind is not kinds.METHOD:
                return None
            function, owner = method.items
            self.builder.visit(edge)
            if not same(functions.setdefault(self.builder.class_of(owner), function), function):
                return None
            owners.append(owner)
        if None in functions or not all(isinstance(each, Constant) for each in functions.values()):
            return None
        if len(set(functions.values())) == 1:
            return None
        return Parts(kinds.METHODS, tuple(functions.items()), (self.value(owners),))

    def phi(self, column: Sequence[Abstract], kind: Type | None = None) -> Value:
        packed, hints = [], []
        for edge, value in zip(self.edges, column, strict=True):
            self.builder.visit(edge)
            packed.append(self.builder.pack(value))
            hints.append(self.builder.hint_of(value))
        key = tuple(packed)
        if kind is None and all(same(packed[0], other) for other in packed):
            return packed[0]
        if key not in self.phis:
            self.phis[key] = joined_value(packed, hints, kind)
        return self.phis[key]


def joined_value(packed: Sequence[Value], hints: Sequence[Hint], kind: Type | None = None) -> Value:
    """A new value that knows all that `packed` have in common."""
    if kind is None:
        kind = packed[0].type
        for value in packed:
            kind = types.join(kind, value.type)
    shapes = {value.shape if isinstance(value, ArrayValue) else None for value in packed}
    phi = arrays.fresh(kind, shapes.pop() if len(shapes) == 1 else None)
    if isinstance(kind, types.Scalar):
        phi.limits = min(v.bounds[0] for v in packed), max(v.bounds[1] for v in packed)
        return phi
    phi.hint = Hint()
    for hint in hints:
        phi.hint.merge(hint)
    phi.unrefined = next(
        (v.unrefined for v in packed if v.unrefined and kind == types.OBJECT), None
    )
    if isinstance(phi, ArrayValue):
        phi.exposed = any(isinstance(v, ArrayValue) and v.root.exposed for v in packed)
    return phi
