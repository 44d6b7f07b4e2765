"""Writes each array that needs memory as one statement, with the lazy arrays composed into it.

Loops follow the order of the axes in memory, except that a few short axes in front go last, so
that the first loop is a long one, which threads can share and other statements can join.
A short batch stays in front, since the rows of each of its items have to be walked together.

    f: f64[9, n, m];  f.sum(0) * f   ->   over n, m, 9:  out[i2, i0, i1] = ...
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pijit.ge.kernels import (
    COUNTERS,
    Access,
    Expr,
    Statement,
    identity,
    is_bent,
    loops_of,
    reads_of,
    slope,
    walk,
)
from pijit.ge.laziness import Laziness, unrolled_count
from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue, Shape, position_in_base
from pijit.ir.graph import Node
from pijit.ir.symbolic import Equalities, Sym
from pijit.ir.values import Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise as rules
from pijit.ops import formulas, linalg
from pijit.ops.elementwise import Dtype

SHORT_AXIS = 9
LIGHT = 10  # the cost of an expression that one thread computes as fast as memory moves
_ZERO = Sym.of(0)
Position = Sequence[Sym]


class _Space(NamedTuple):
    domain: Shape
    position: list[Sym]
    axes: list[int]  # of the array, for each loop


def is_short(extent: Sym) -> bool:
    return extent.number is not None and 0 < extent.number <= SHORT_AXIS


def batch_extents(nodes: Sequence[Node]) -> set[Sym]:
    """The short axes in front that count independent items, each of which is worked on whole."""
    batches, mixed = set(), set()
    for node in nodes:
        array = node.inputs[0] if node.op is ops.REDUCE else None
        if node.op is linalg.MATMUL and node.result.ndim > 2:
            batches.add(node.result.shape[0])
        elif array is not None and array.ndim > 1:
            first, axes = array.type.order[0], node.attrs["axes"]
            if all(is_short(array.shape[axis]) for axis in axes):
                mixed.update([array.shape[first]] * (first in axes))
            elif first not in axes and array.ndim > 2:
                batches.add(array.shape[first])
    return batches - mixed


def are_apart(first: Access, second: Access) -> bool:
    """Whether two accesses to one root stay at different positions along some axis."""
    for mine, its in zip(first.index, second.index, strict=True):
        if mine is not None and its is not None and not loops_of(mine) | loops_of(its):
            if mine.at_least(its + 1) or its.at_least(mine + 1):
                return True
    return False


def _counts_in(expr: Expr, dtype: Dtype) -> bool:
    """Whether a range can be counted in another dtype from the start, with the same result."""
    if not isinstance(expr.what, Sym) or expr.dtype != np.int64 or not loops_of(expr.what):
        return False
    steps = [slope(expr.what, loop).bounds for loop in loops_of(expr.what)]
    is_exact = dtype == np.float64 and all(-(2**31) <= low and high < 2**31 for low, high in steps)
    return not is_bent(expr.what) and (dtype.kind in "iu" or is_exact)


class Planner:
    def __init__(self, laziness: Laziness, equal: Equalities, batches: set[Sym]) -> None:
        self.batches = batches
        self.lazy, self.formulas, self.equal = laziness.lazy, laziness.formulas, equal
        self._interned: dict[Any, Expr] = {}
        self._memo: dict[Any, Expr] = {}
        self._sources: dict[Node, None] = {}

    # Expressions

    def make(self, what: Any, dtype: Dtype, *args: Expr) -> Expr:
        key = (type(what), what, dtype, args)
        return self._interned.get(key) or self._interned.setdefault(key, Expr(what, dtype, args))

    def constant(self, dtype: Dtype, number: Any) -> Expr:
        return self.make(Constant(dtype.type(number)), dtype)

    def access(self, array: ArrayValue, index: Sequence[Sym | None]) -> Access:
        """None in `index` stands for a coordinate that is loaded."""
        offset, strides = array.offset, []
        for stride, coordinate in zip(array.strides, index, strict=True):
            if coordinate is None:
                strides.append(stride)
            else:
                offset += stride * coordinate
        inner, at = array, list(index)
        while inner.node is not None and inner.node.op.is_view:
            node, inner = inner.node, inner.node.inputs[0]
            if node.op is not ops.PART:
                at = position_in_base(node, at) if node.op is ops.VIEW else [None] * inner.ndim
        known = tuple(None if each is None else self.equal.canonical(each) for each in at)
        return Access(inner, array.dtype, self.equal.canonical(offset), known, tuple(strides))

    def at(self, value: Any, index: Position) -> Expr:
        """One element of an operand."""
        if not isinstance(value, ArrayValue):
            return self.make(value, value.type.dtype)
        if value.root not in self.lazy:
            return self.make(self.access(value, index), value.dtype)
        key = (value, *index)
        if key not in self._memo:
            assert value.node is not None
            self._memo[key] = self.element(value.node, index)
        return self._memo[key]

    def element(self, node: Node, index: Position) -> Expr:
        """One element of a node's result."""
        dtype = node.result.dtype
        if node.op is ops.VIEW:
            return self.at(node.inputs[0], position_in_base(node, index))
        if node.op is ops.PART:
            part = rules.imag if node.attrs["imaginary"] else rules.real
            return self.make(part, dtype, self.at(node.inputs[0], index))
        if node.op is ops.IOTA:
            start, step = node.inputs
            result = self.make(self.equal.canonical(index[0] * step + start), dtype)
        elif node.op is ops.GATHER:
            result = self._gathered(node, index)
        elif node.op is ops.REDUCE:
            result = self._written_out(node, index)
        else:
            result = self._mapped(node, index)
        self._sources[node] = None
        return result

    def _coordinates(
        self, node: Node, given: Sequence[Value], index: Position
    ) -> tuple[list[Any], list[Expr]]:
        """Where a gather or scatter goes: None for each coordinate that is loaded, and those."""
        coordinates, loaded, remaining = list[Sym | None](), [], iter(given)
        for axis in node.attrs["axes"]:
            if axis is not None:
                coordinates.append(index[axis])
            elif (array := next(remaining)) in self.formulas and node.op is ops.GATHER:
                coordinates.append(formulas.formula(array, index, checks=False))
            else:
                coordinates.append(None)
                loaded.append(self.at(array, index))
        return coordinates, loaded

    def _gathered(self, node: Node, index: Position) -> Expr:
        source = node.inputs[0]
        coordinates, loaded = self._coordinates(node, node.inputs[1:], index)
        if not loaded:
            return self.at(source, coordinates)
        return self.make(self.access(source, coordinates), source.dtype, *loaded)

    def _written_out(self, node: Node, index: Position) -> Expr:
        source, axes, rule = node.inputs[0], node.attrs["axes"], node.attrs["rule"]
        if len(index) == source.ndim:
            index = [each for axis, each in enumerate(index) if axis not in axes]
        kept = iter(index)
        choices = [
            [Sym.of(n) for n in range(extent.number)] if axis in axes else [next(kept)]
            for axis, extent in enumerate(source.shape)
        ]
        terms = [self.at(source, each) for each in itertools.product(*choices)]
        # NumPy starts a sum from +0.0, which shows if all terms are -0.0.
        starts_at_zero = rule is rules.add and source.dtype.kind in "fc"
        total = self.constant(source.dtype, 0) if starts_at_zero else terms.pop(0)
        for term in terms:
            total = self.make(rule, source.dtype, total, term)
        return total

    def _mapped(self, node: Node, index: Position) -> Expr:
        rule, args = node.attrs["rule"], [self.at(value, index) for value in node.inputs]
        if rule is rules.cast and _counts_in(args[0], node.result.dtype):
            return self.make(args[0].what, node.result.dtype)
        if node.attrs.get("masked"):
            mask = args.pop()
            if "warns" in node.attrs:  # Ones raise no flag in any rule but this.
                harmless = 0.5 if rule.name == "arctanh" else 1
                args = [
                    self.make(
                        rules.where_fenced, a.dtype, a, self.constant(a.dtype, harmless), mask
                    )
                    for a in args
                ]
        return args[0] if rule is rules.positive else self.make(rule, node.result.dtype, *args)

    # Statements

    def space(self, shape: Shape, order: Sequence[int], keeps_order: bool = False) -> _Space:
        axes = [axis for axis in order if shape[axis] != 1]
        first_long = next((n for n, axis in enumerate(axes) if not is_short(shape[axis])), 0)
        if not keeps_order and not (axes and shape[axes[0]] in self.batches):
            axes = axes[first_long:] + axes[:first_long]
        index = [Sym.of(COUNTERS[axes.index(n)]) if n in axes else _ZERO for n in range(len(shape))]
        domain = tuple(self.equal.canonical(shape[axis]) for axis in axes)
        return _Space(domain or (Sym.of(1),), index, axes)

    def statements(self, node: Node) -> list[Statement]:
        self._memo, self._sources = {}, {}
        if node.op is ops.ASSIGN:
            return self._assignment(node)
        if node.op is ops.SCATTER:
            return self._scatter(node)
        if node.op is ops.REDUCE and unrolled_count(node) is None:
            return [self._reduction(node)]
        domain, index, axes = self.space(node.result.shape, node.result.type.order)
        target = self.access(node.result, index)
        if node.op is not ops.SCAN:
            return [Statement(domain, target, self.element(node, index), list(self._sources))]
        scan = Statement(domain, target, self.at(node.inputs[0], index), [*self._sources, node])
        if node.attrs["axis"] in axes:
            scan.rule, scan.scanned = node.attrs["rule"], axes.index(node.attrs["axis"])
        return [scan]

    def _reduction(self, node: Node) -> Statement:
        source, result, rule = node.inputs[0], node.result, node.attrs["rule"]
        domain, index, axes = self.space(source.shape, source.type.order, rule is rules.multiply)
        value, reduced = self.at(source, index), node.attrs["axes"]
        if node.attrs["masked"]:
            nothing = self.constant(value.dtype, identity(rule, value.dtype))
            mask = self.at(node.inputs[1], index)
            value = self.make(rules.where_fenced, value.dtype, value, nothing, mask)
        if not isinstance(result, ArrayValue):
            target = Access(result, value.dtype, _ZERO, ())
        elif result.ndim == source.ndim:
            target = self.access(
                result, [_ZERO if n in reduced else i for n, i in enumerate(index)]
            )
        else:
            target = self.access(result, [i for n, i in enumerate(index) if n not in reduced])
        loops = tuple(n for n, axis in enumerate(axes) if axis in reduced) if axes else (0,)
        return Statement(
            domain, target, value, [*self._sources, node], rule if loops else None, loops
        )

    def _assignment(self, node: Node) -> list[Statement]:
        array = node.inputs[0]
        space = self.space(array.shape, array.type.order)
        target = self.access(array, space.position)
        parts = [self.at(each, space.position) for each in node.inputs[1:]]
        if (shift := self._shift(node, Statement(space.domain, target, parts[0], []))) is not None:
            return [shift]
        before = self._set_aside(node, parts, target, array.shape, array.type.order, space)
        store = Statement(space.domain, target, parts[0], [*self._sources, node], defines=False)
        if len(parts) > 1:
            store = replace(store, mask=parts[1])
        return [*before, store]

    def _shift(self, node: Node, plain: Statement) -> Statement | None:
        """A light store that reads to one side of itself needs no copy, if it runs that way."""
        array, target = node.inputs[0], plain.target
        shared = [read for read in plain.reads if read.root is target.root and read != target]
        cost = sum(getattr(expr.what, "cost", 1) for expr in walk([plain.value]))
        if all(are_apart(read, target) for read in shared) or node.attrs["masked"] or cost > LIGHT:
            return None
        distances = [read.offset - target.offset for read in shared]
        if any(r.strides or r.dtype != target.dtype for r in shared) or any(
            map(loops_of, distances)
        ):
            return None
        root, (domain, index, axes) = array.root, self.space(array.shape, array.type.order, True)
        walked = [
            axis
            for axis in root.type.order
            if loops_of(self.access(array, index).index[axis] or _ZERO)
        ]
        steps = [self.equal.canonical(array.strides[axis]) for axis in axes]
        if not root.type.is_dense or steps != [
            self.equal.canonical(root.strides[n]) for n in walked
        ]:
            return None  # Addresses might not rise from each element to the next.
        if all(_ZERO.at_least(distance) for distance in distances):
            index = [n - 1 - position for n, position in zip(array.shape, index, strict=True)]
        elif not all(distance.at_least(0) for distance in distances):
            return None
        value, sources = self.at(node.inputs[1], index), [*self._sources, node]
        return Statement(
            domain, self.access(array, index), value, sources, shifts=True, defines=False
        )

    def _scatter(self, node: Node) -> list[Statement]:
        array, source, *given = node.inputs
        shape = next(each.shape for each in (source, *given) if isinstance(each, ArrayValue))
        space = self.space(shape, range(len(shape)), keeps_order=True)
        coordinates, loaded = self._coordinates(node, given, space.position)
        target, parts = self.access(array, coordinates), [self.at(source, space.position), *loaded]
        before = self._set_aside(node, parts, target, shape, range(len(shape)), space)
        sources, rule = [*self._sources, node], node.attrs["rule"]
        store = Statement(space.domain, target, parts[0], sources, rule, defines=False)
        return [*before, replace(store, indices=tuple(parts[1:]))]

    def _set_aside(
        self,
        node: Node,
        parts: list[Expr],
        target: Access,
        shape: Shape,
        order: Sequence[int],
        space: _Space,
    ) -> list[Statement]:
        """Compute in advance the parts that read elements which the store may have changed."""
        before = []
        for position, part in enumerate(parts):
            shared = [read for read in reads_of([part]) if read.root is target.root]
            if any((r != target or r.strides) and not are_apart(r, target) for r in shared):
                spare = arrays.dense(part.dtype, shape, order)
                Node(ops.ALLOCATE, [], [spare])
                place = self.access(spare, space.position)
                before.append(Statement(space.domain, place, part, [*self._sources, node]))
                parts[position] = self.make(place, part.dtype)
        if before and len(parts) == 1:
            self._sources = {}
        return before
