"""Gives the reverse sweep the values of the forward sweep: as they are, recomputed, or from a tape.

The reverse sweep nests in *scopes*. A scope undoes code that control is known to have left by one
of a few jumps. A value that it needs is pushed at those jumps, and popped when the scope begins,
so the tape is a plain stack. It goes to the outermost scope that has only one such value, and the
outermost of all needs no tape: straight-line code saves nothing.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.symbolic import substitute
from pijit.ir.values import Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import control, linalg, tiny, transforms
from pijit.ops.elementwise import SCALAR
from pijit.transforms.pen import Pen, blank, stretched_axes
from pijit.transforms.survey import Survey

Jumps = frozenset[Node]
MAX_COST = 8  # of a rule that is recomputed rather than saved
MAX_RECOMPUTED = 12  # nodes that stand in for one saved value
BY_VALUE = 36  # an array of at most so many elements is saved as numbers, to need no heap


@dataclass(eq=False)
class Record:
    """What is pushed at some jumps. An entry is a value, or gives a constant for each jump."""

    tape: Value
    entries: dict[Any, bool] = field(default_factory=dict)  # whether it is saved as numbers
    scopes: list[Scope] = field(default_factory=list)


@dataclass(eq=False)
class Flag:
    """Whether control left by one of these jumps."""

    jumps: Jumps
    type = types.BOOL


@dataclass(eq=False)
class Scope:
    jumps: Jumps
    nodes: list[Node]
    loop: Node | None  # if it stands for each of the complete passes of this loop
    pop: Node | None  # None: forward values are simply still there
    known: dict[Any, Any] = field(default_factory=dict)


class Residuals:
    def __init__(self, survey: Survey, pen: Pen, shadows: set[Value]) -> None:
        self.survey, self.pen, self.shadows = survey, pen, shadows
        self.scopes: list[Scope] = []
        self.records: dict[Jumps, Record] = {}
        self.tapes: tuple[Value, Value]  # in the forward and the reverse code of this function
        self._dominators: dict[Node, set[Node]] = {}
        self._copies: dict[tuple[Node, Value], Any] = {}
        self._copied_at: dict[Value, Node] = {}
        self._inserted: dict[Node, list[Node]] = {}  # to go before a node
        products = [node for node in survey.nodes if node.op is linalg.MATMUL]
        products = [node for node in products if not all(map(tiny.is_tiny, node.inputs))]
        self._last_product = max((survey.time[node] for node in products), default=-1)
        self._multiplied = {operand.root for node in products for operand in node.inputs}
        self._origins: dict[Value, tuple[Value | None, int]] = {}
        for body in (survey.body, *(function.body for function in survey.functions)):
            self._dominate(body, set(), {})

    def _dominate(self, region: Region, seen: set[Node], arrivals: dict[Node, list[Node]]) -> None:
        seen = set(seen)
        for node in region.nodes:
            if node.op is control.BLOCK:
                arrivals[node] = []
                self._dominate(node.body, seen, arrivals)
                if arrivals[node]:
                    seen = set.intersection(*(self._dominators[jump] for jump in arrivals[node]))
            seen.add(node)
            if node.op is control.JUMP and node.attrs["target"] in arrivals:
                arrivals[node.attrs["target"]].append(node)
            if node.region is not None and node.op is not control.BLOCK:
                self._dominate(node.body, seen, arrivals)
        self._dominators[region.nodes[-1]] = seen

    @contextlib.contextmanager
    def scope(self, jumps: Jumps, loop: Node | None = None) -> Iterator[Scope]:
        if self.scopes and self.scopes[-1].jumps == jumps:
            yield self.scopes[-1]
            return
        is_end = any(jump.op is transforms.END for jump in jumps)
        pop = None if is_end else self.pen.node(transforms.POP, [self.tapes[1]])
        scope = Scope(jumps, self.pen.nodes, loop, pop)
        if not is_end:
            self.records.setdefault(jumps, Record(self.tapes[0])).scopes.append(scope)
        self.scopes.append(scope)
        yield scope
        self.scopes.pop()

    # Reading

    def as_seen_by(self, node: Node, value: Any) -> Any:
        """An operand or result of a node, with the elements that it had there."""
        if not isinstance(value, ArrayValue) or not self.survey.is_overwritten(value, node):
            return self.recall(value)
        repeated = stretched_axes(value)
        if (node, value) not in self._copies:
            nodes = self.survey.home[node].nodes
            before = nodes[nodes.index(node) + 1] if value in node.results else node
            pen = Pen(self._inserted.setdefault(before, []), node.place)
            small = pen.first(value, repeated)
            copy = self._copies[node, value] = pen.fill(blank(small), small)
            self._copied_at[copy] = node
        copy = self.recall(self._copies[node, value])
        return self.pen.stretch(copy, [*map(self.recall, value.shape)]) if repeated else copy

    def recall(self, value: Any) -> Any:
        """A value of the forward sweep. The elements of an array are those that it has now."""
        return substitute(value, self._recall)

    def is_still_there(self, value: Value) -> bool:
        """Whether the reverse sweep can use the value itself."""
        return self.scopes[self._outermost(value)].pop is None

    def flag(self, jumps: Jumps) -> Value:
        return self._save(Flag(jumps), self.scopes[-1])

    def _definer(self, value: Value) -> Node | None:
        value = value.parent or value
        return self._copied_at.get(value) or self.survey.definer.get(value)

    def _outermost(self, value: Value) -> int:
        """The depth of the outermost scope in which `value` is one and the same value."""
        node, depth = self._definer(value), len(self.scopes) - 1
        if node is None:
            return 0
        loops = self.survey.loops[node] + (node,)
        while depth and self.scopes[depth].loop not in loops:
            if not all(node in self._dominators[jump] for jump in self.scopes[depth - 1].jumps):
                break
            depth -= 1
        return depth

    def _known(self, value: Value) -> Any:
        if isinstance(value, Constant):
            return value
        scopes = self.scopes[self._outermost(value) :]
        for scope in scopes:
            if value in scope.known:
                return scope.known[value]
        return value if scopes[0].pop is None else None

    def _recall(self, value: Value) -> Any:
        known = self._known(value)
        if known is not None and not (known is value and self._is_not_worth_keeping(value)):
            return known
        depth = self._outermost(value)
        if known is None and not self._is_recomputed(value):
            return self._save(value, self.scopes[depth])
        # It is recomputed as late as can be, but not in each pass of a loop that it is outside of.
        while depth + 1 < len(self.scopes) and self.scopes[depth + 1].loop is None:
            depth += 1
        inner, self.scopes = self.scopes, self.scopes[: depth + 1]
        with self.pen.inside(self.scopes[-1].nodes):
            made = self.scopes[-1].known[value] = self._recompute(value.node)
        self.scopes = inner
        return made

    def _recompute(self, node: Any) -> Value:
        old, pen = node.result, self.pen
        if node.op is control.COUNTER:
            return self.recall(node.inputs[0])
        if node.op.is_view:
            return pen.view_like(node, self.recall(node.inputs[0]), self.recall)
        inputs = [self.recall(value) for value in node.inputs]
        if isinstance(old, ArrayValue):
            made = pen.repeat(node, inputs, blank(old, [*map(self.recall, old.shape)]))
            made.attrs["again"] = True  # so that it is not shared with the original after all
            return made.result
        new = pen.repeat(node, inputs, Value(old.type)).result
        new.limits = old.limits
        return new

    def _can_repeat(self, value: Value) -> bool:
        node = value.node
        if node is None or value in self._copied_at or value in self.shadows:
            return False
        if node.op.is_view or node.op is control.COUNTER:
            return True
        if node.op is ops.LOAD and self.survey.loops_of(self.survey.root(node.inputs[0])):
            # Keeping a whole array for one element would be a loss.
            if self.survey.loops_of(self.survey.root(node.inputs[0])) == self.survey.loops[node]:
                return False
        if node.op not in (SCALAR, ops.MAP, ops.LOAD, ops.IOTA, ops.GATHER):
            return False
        if getattr(node.attrs.get("rule"), "cost", 0) > MAX_COST:
            return False
        if isinstance(value, ArrayValue) and self.survey.is_written(value):
            return False
        operands = (each for each in node.inputs if isinstance(each, ArrayValue))
        return not any(self.survey.is_overwritten(each, node) for each in operands)

    def _is_not_worth_keeping(self, value: Any) -> bool:
        if self._is_spread(value):
            return True
        if not isinstance(value, ArrayValue) or (node := self.survey.definer.get(value)) is None:
            return False
        # A product parts the two sweeps, so whatever crosses it goes through memory.
        is_parted = self.survey.time[node] < self._last_product
        return is_parted and value.dtype.kind != "b" and self._origin(value)[0] is not value

    def _origin(self, value: ArrayValue) -> tuple[Value | None, int]:
        """The one large array from which a few cheap steps make `value`, and their number."""
        if value not in self._origins:
            self._origins[value] = value, 0
            is_own = value in self.survey.definer and value not in self._multiplied
            if is_own and value.node and value.node.op is ops.MAP and self._can_repeat(value):
                operands = [each for each in value.node.inputs if isinstance(each, ArrayValue)]
                found = [self._origin(each) for each in operands if not stretched_axes(each)]
                origins = {origin for origin, _ in found if origin is not None}
                steps = 1 + max((steps for _, steps in found), default=0)
                if len(origins) <= 1 and steps <= MAX_RECOMPUTED:
                    self._origins[value] = next(iter(origins), None), steps
        return self._origins[value]

    def _is_spread(self, value: Any, depth: int = 3) -> bool:
        """Whether an array is cheaply made from far smaller ones, as `a[:, None] - b` is.

        Making it again is faster than keeping it, even where that needs no tape.
        """
        if not isinstance(value, ArrayValue) or value not in self.survey.definer or not depth:
            return False
        if value.node is None or value.node.op is not ops.MAP or not self._can_repeat(value):
            return False
        operands = [each for each in value.node.inputs if isinstance(each, ArrayValue)]
        return all(stretched_axes(each) or self._is_spread(each, depth - 1) for each in operands)

    def _is_recomputed(self, value: Value) -> bool:
        """Whether recomputing it is cheap, and needs no more to be saved in its place."""
        if value.node is not None and value.node.op.is_view and value not in self._copied_at:
            return True
        depth, pending = self._outermost(value), [value]
        seen, saved, work = {value}, 0, 0
        while pending:
            each = pending.pop()
            if not self._can_repeat(each):
                saved += isinstance(each, ArrayValue) or not isinstance(value, ArrayValue)
                if isinstance(each, ArrayValue) and not isinstance(value, ArrayValue):
                    return False
                continue
            work += not each.node.op.is_view  # type: ignore[union-attr]
            for operand in each.node.operands():  # type: ignore[union-attr]
                is_free = operand in seen or self._known(operand) is not None
                if not is_free and self._outermost(operand) >= depth:
                    pending.append(operand)
                seen.add(operand)
            if work > MAX_RECOMPUTED or saved > 1:
                return False
        return self._can_repeat(value) and saved <= 1

    def _save(self, entry: Any, scope: Scope) -> Any:
        popped = self._popped(entry)
        is_small = isinstance(entry, ArrayValue) and entry.type.is_dense
        is_small = is_small and 0 < (entry.size.number or 0) <= BY_VALUE
        self.records[scope.jumps].entries[entry] = is_small and entry not in self.shadows
        scope.known[entry] = popped
        return popped

    def _popped(self, entry: Any) -> Any:
        if not isinstance(entry, ArrayValue):
            popped = Value(entry.type)
            popped.limits = getattr(entry, "limits", None)
            return popped
        # Extents that need no tape keep their polynomials, so that equal shapes still fuse.
        atoms = [part for extent in entry.shape for part in extent.placed()]
        is_fixed = all(map(self.is_still_there, atoms))
        return arrays.fresh(entry.type, entry.shape if is_fixed else None)

    # Writing the tape, once all is known

    def finish(self) -> None:
        pens: dict[Node, Pen] = {}
        # The scope that pops first, which is the widest, pushes last.
        for jumps, record in sorted(self.records.items(), key=lambda item: len(item[0])):
            for scope in record.scopes:
                self._write_pop(record, scope)
            for jump in sorted(jumps, key=self.survey.time.__getitem__) if record.entries else ():
                pen = pens.setdefault(jump, Pen(self._inserted.setdefault(jump, []), jump.place))
                self._write_push(record, jump, pen)
        for region in dict.fromkeys(self.survey.home[node] for node in self._inserted):
            old = region.nodes
            region.nodes = [each for node in old for each in (*self._inserted.get(node, ()), node)]

    def _write_push(self, record: Record, jump: Node, pen: Pen) -> None:
        values: list[Value] = []
        for entry, by_value in record.entries.items():
            if by_value:
                values += [pen.load(entry, index) for index in _indices(entry)]
            else:
                values.append(Constant(jump in entry.jumps) if isinstance(entry, Flag) else entry)
        pen.node(transforms.PUSH, [record.tape, *values], record=record)

    def _write_pop(self, record: Record, scope: Scope) -> None:
        pop, results = scope.pop, []
        assert pop is not None
        pen = Pen([pop] * bool(record.entries), pop.place)
        for entry, by_value in record.entries.items():
            popped = scope.known.get(entry)
            if not by_value:
                results.append(popped if popped is not None else arrays.fresh(entry.type))
                if isinstance(entry, ArrayValue):
                    pop.attrs.setdefault("origins", {})[len(results) - 1] = entry
                continue
            numbers = [Value(types.Scalar(entry.dtype)) for _ in _indices(entry)]
            results += numbers
            if popped is not None:
                pen.node(ops.ALLOCATE, [], popped)
                for number, index in zip(numbers, _indices(entry), strict=True):
                    pen.store(popped, number, index)
        pop.define(results)
        pop.attrs["record"] = record
        at = scope.nodes.index(pop)
        scope.nodes[at : at + 1] = pen.nodes


def _indices(array: ArrayValue) -> list[tuple[int, ...]]:
    return list(itertools.product(*(range(extent.number or 0) for extent in array.shape)))
