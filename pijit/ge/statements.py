"""Decides which arrays of a region need memory, and writes each such array as one statement.

Every other array is lazy: it is a function from index to scalar, and is composed into the
statements that read it.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.ge.kernels import COUNTERS, Access, Expr, Statement
from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.symbolic import Equalities, Sym
from pijit.ir.types import Scalar
from pijit.ir.values import Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Dtype, Rule

UNROLLED = 12  # a reduction of at most this many elements is written out
CHEAP = 4  # what may be computed again for each use; a load costs 2
MAX_COST = 600  # of one expression
MAX_DEPTH = 60
_ZERO = Sym.of(0)


def identity(rule: Rule, dtype: Dtype) -> Any:
    if rule in (rules.maximum, rules.minimum):
        if dtype.kind in "iu":
            return dtype.type(np.iinfo(dtype).min if rule is rules.maximum else np.iinfo(dtype).max)
        return dtype.type(
            (rule is rules.minimum)
            if dtype.kind == "b"
            else math.inf * (1 - 2 * (rule is rules.maximum))
        )
    return dtype.type(rule in (rules.multiply, rules.bitwise_and))


def is_new(root: Value) -> bool:
    return root.node is not None and (root.node.op.is_array or root.node.op is ops.ALLOCATE)


def may_alias(first: Value, second: Value) -> bool:
    """Whether two roots may share memory. Nothing that existed before can be a new array."""
    if first is second or not (isinstance(first, ArrayValue) and isinstance(second, ArrayValue)):
        return first is second
    older, newer = sorted((first, second), key=lambda root: root.serial)
    return not is_new(newer)


def _unrolled_count(node: Node) -> int | None:
    """How many terms a reduction has, if it is short enough to be an elementwise expression."""
    extents = [node.inputs[0].shape[axis].number for axis in node.attrs["axes"]]
    if None in extents or node.attrs["masked"] or not isinstance(node.result, ArrayValue):
        return None
    return math.prod(extents) if 0 < math.prod(extents) <= UNROLLED else None


def _coverage(array: ArrayValue) -> tuple[bool, bool, bool]:
    """Whether a view can be composed with its root, repeats elements, and leaves some out."""
    composes, repeats, omits = True, False, False
    while array.node is not None and array.node.op.is_view:
        node, base = array.node, array.node.inputs[0]
        composes &= node.op is not ops.RESHAPE
        omits |= node.op is ops.PART
        if node.op is ops.VIEW:
            moves = [
                (along, extent)
                for along, extent in zip(node.attrs["axes"], array.shape, strict=True)
                if extent != 1
            ]
            covered = {along[0]: extent for along, extent in moves if len(along) == 1}
            repeats |= len(covered) < len(moves)
            omits |= any(
                extent != 1 and covered.get(axis) != extent
                for axis, extent in enumerate(base.shape)
            )
        array = base
    return composes, repeats, omits


class Planner:
    """`pinned` holds the roots that something other than an array operation here needs."""

    def __init__(self, region: Region, pinned: set[Value]) -> None:
        self.lazy: set[Value] = set()
        self.equal = Equalities()
        self._interned: dict[Any, Expr] = {}
        self._memo: dict[Any, Expr] = {}
        self._sources: dict[Node, None] = {}
        self._choose(region.nodes, pinned)

    def _choose(self, nodes: list[Node], pinned: set[Value]) -> None:
        uses: dict[Value, list[tuple[int, Node, ArrayValue]]] = defaultdict(list)
        costs: dict[Value, tuple[int, int]] = {}
        barriers, stores, pinned = [], [], set(pinned)
        for position, node in enumerate(nodes):
            if node.op is ops.ASSIGN:
                stores.append((position, node.inputs[0].root))
            elif node.writes or node.region is not None:
                barriers.append(position)
            if not node.op.is_array:
                continue
            given = [value for value in dict.fromkeys(node.inputs) if isinstance(value, ArrayValue)]
            if node.op in (ops.ASSIGN, ops.GATHER):
                pinned.add(node.inputs[0].root)
            for array in given:
                uses[array.root].append((position, node, array))
            terms = 1 if node.op is not ops.REDUCE else _unrolled_count(node)
            if node.op is not ops.ASSIGN and terms and node.snapshot is None:
                inner = [costs.get(array.root, (2, 0)) for array in given]
                own = (
                    node.attrs["rule"].cost if "rule" in node.attrs else 3 * (node.op is ops.GATHER)
                )
                cost, depth = (
                    terms * (own + sum(c for c, _ in inner)),
                    1 + max((d for _, d in inner), default=0),
                )
                costs[node.result] = cost, depth
                if cost > MAX_COST or depth > MAX_DEPTH:
                    del costs[node.result]
        evaluated: dict[Node, int] = {}
        for position, node in reversed(list(enumerate(nodes))):
            array = node.results[0] if node.results else None
            if array not in costs or array in pinned or not uses[array]:
                continue
            composes, repeats, omits = zip(
                *(_coverage(view) for _, _, view in uses[array]), strict=True
            )
            again = any(repeats) or len(uses[array]) > 1
            if (
                not all(composes)
                or (again and costs[array][0] > CHEAP)
                or ("warns" in node.attrs and all(omits))
            ):
                continue
            last = max(evaluated.get(user, at) for at, user, _ in uses[array])
            if "warns" not in node.attrs and any(omits) and not self._is_silent(node):
                continue
            inputs = [value.root for value in node.inputs if isinstance(value, ArrayValue)]
            between = stores[
                bisect.bisect(stores, position, key=_first) : bisect.bisect_left(
                    stores, last, key=_first
                )
            ]
            if bisect.bisect(barriers, position) == bisect.bisect_left(barriers, last):
                if not any(may_alias(target, root) for _, target in between for root in inputs):
                    self.lazy.add(array)
                    evaluated[node] = last

    def _is_silent(self, node: Node, fuel: int = 6) -> bool:
        """Whether computing only some elements of it could not lose a warning."""
        producers = [v.root.node for v in node.inputs if isinstance(v, ArrayValue) and v.root.node]
        return fuel > 0 and all(
            "warns" not in p.attrs and self._is_silent(p, fuel - 1)
            for p in producers
            if p.op.is_array
        )

    # Expressions

    def make(self, what: Any, dtype: Dtype, *args: Expr, strides: tuple[Sym, ...] = ()) -> Expr:
        key = (type(what), what, dtype, args, strides)
        return self._interned.get(key) or self._interned.setdefault(
            key, Expr(what, dtype, args, strides)
        )

    def access(self, array: ArrayValue, index: Sequence[Sym | None]) -> Access:
        offset = sum(
            (s * i for s, i in zip(array.strides, index, strict=True) if i is not None),
            array.offset,
        )
        inner, at = array, list(index)
        while inner is not array.root:
            node: Node = inner.node  # type: ignore[assignment]
            inner = node.inputs[0]
            at = _through(node, at) if node.op is not ops.RESHAPE else [None] * inner.ndim
        known = tuple(None if each is None else self.equal.canonical(each) for each in at)
        return Access(
            array.root,
            array.dtype,
            self.equal.canonical(offset),
            known,
            any(i is None for i in index),
        )

    def at(self, value: Value, index: Sequence[Sym]) -> Expr:
        """One element of an operand."""
        if not isinstance(value, ArrayValue):
            return self.make(value, value.type.dtype)  # type: ignore[attr-defined]
        if value.root not in self.lazy:
            return self.make(self.access(value, index), value.dtype)
        key = (value, *index)
        if key not in self._memo:
            self._memo[key] = self.element(value.node, index)  # type: ignore[arg-type]
        return self._memo[key]

    def element(self, node: Node, index: Sequence[Sym]) -> Expr:
        """One element of a node's result."""
        dtype = node.result.dtype
        if node.op.is_view:
            inner = self.at(node.inputs[0], _through(node, list(index)))  # type: ignore[arg-type]
            return (
                inner
                if node.op is ops.VIEW
                else self.make(rules.imag if node.attrs["imaginary"] else rules.real, dtype, inner)
            )
        result = self._computed(node, index, dtype)
        self._sources[node] = None
        return result

    def _computed(self, node: Node, index: Sequence[Sym], dtype: Dtype) -> Expr:
        if node.op is ops.IOTA:
            return self.make(
                self.equal.canonical(index[0] * node.inputs[1] + node.inputs[0]), dtype
            )
        source = node.inputs[0]
        if node.op is ops.GATHER:
            at = [None if axis is None else index[axis] for axis in node.attrs["axes"]]
            strides = tuple(s for s, i in zip(source.strides, at, strict=True) if i is None)
            return self.make(
                self.access(source, at),
                dtype,
                *(self.at(each, index) for each in node.inputs[1:]),
                strides=strides,
            )
        rule = node.attrs["rule"]
        if node.op is ops.REDUCE:
            axes = node.attrs["axes"]
            kept = iter(
                index
                if len(index) < source.ndim
                else (i for n, i in enumerate(index) if n not in axes)
            )
            choices = [
                map(Sym.of, range(source.shape[n].number)) if n in axes else [next(kept)]
                for n in range(source.ndim)
            ]
            terms = [self.at(source, each) for each in itertools.product(*choices)]
            start = [self.make(Constant(identity(rule, dtype)), dtype)] * (rule is rules.add)
            return functools.reduce(
                lambda total, term: self.make(rule, dtype, total, term), start + terms
            )
        args = [self.at(value, index) for value in node.inputs]
        if node.attrs.get("masked"):
            mask = args.pop()
            if "warns" in node.attrs:  # Ones raise no flag in any rule but these.
                harmless = 0.5 if rule.name == "arctanh" else 1
                args = [
                    self.make(
                        rules.where,
                        a.dtype,
                        a,
                        self.make(Constant(a.dtype.type(harmless)), a.dtype),
                        mask,
                    )
                    for a in args
                ]
        return args[0] if rule is rules.positive else self.make(rule, dtype, *args)

    # Statements

    def space(
        self, array: ArrayValue, order: Sequence[int]
    ) -> tuple[tuple[Sym, ...], list[Sym], list[int]]:
        """The loops over an array, the index that they give, and the axis of each."""
        axes = [axis for axis in order if array.shape[axis] != 1]
        index = [
            Sym.of(COUNTERS[axes.index(axis)]) if axis in axes else _ZERO
            for axis in range(array.ndim)
        ]
        return (
            tuple(self.equal.canonical(array.shape[axis]) for axis in axes) or (Sym.of(1),),
            index,
            axes,
        )

    def statements(self, node: Node) -> list[Statement]:
        self._memo, self._sources = {}, {}
        if node.op is ops.ASSIGN:
            return self._assignment(node)
        if node.op is ops.REDUCE and _unrolled_count(node) is None:
            return [self._reduction(node)]
        domain, index, _ = self.space(node.result, node.result.type.order)
        value = self.element(node, index)
        return [Statement(domain, self.access(node.result, index), value, list(self._sources))]

    def _reduction(self, node: Node) -> Statement:
        source, result, rule = node.inputs[0], node.result, node.attrs["rule"]
        domain, index, axes = self.space(source, source.type.order)
        value = self.at(source, index)
        if node.attrs["masked"]:
            nothing = self.make(Constant(identity(rule, value.dtype)), value.dtype)
            value = self.make(
                rules.where, value.dtype, value, nothing, self.at(node.inputs[1], index)
            )
        reduced = node.attrs["axes"]
        if isinstance(result.type, Scalar):
            target = Access(result, value.dtype, _ZERO, ())
        elif result.ndim == source.ndim:
            target = self.access(
                result, [_ZERO if n in reduced else i for n, i in enumerate(index)]
            )
        else:
            target = self.access(result, [i for n, i in enumerate(index) if n not in reduced])
        loops = tuple(n for n, axis in enumerate(axes) if axis in reduced) if axes else (0,)
        return Statement(domain, target, value, [*self._sources, node], rule, loops)

    def _assignment(self, node: Node) -> list[Statement]:
        array = node.inputs[0]
        domain, index, _ = self.space(array, array.type.order)
        target = self.access(array, index)
        parts: list[Expr | None] = [self.at(each, index) for each in node.inputs[1:]] + [None]
        sources, before = list(self._sources), []
        for position, part in enumerate(parts):
            reads = [] if part is None else Statement(domain, target, part, []).reads
            if any(
                read.root is target.root and read != target and not _are_apart(read, target)
                for read in reads
            ):
                # It reads elements that the store may already have changed.
                spare = arrays.dense(part.dtype, array.shape, array.type.order)  # type: ignore[union-attr]
                Node(ops.ALLOCATE, [], [spare])
                before.append(Statement(domain, self.access(spare, index), part, [*sources, node]))  # type: ignore[arg-type]
                parts[position], sources = self.at(spare, index), []
        return [
            *before,
            Statement(domain, target, parts[0], [*sources, node], mask=parts[1], defines=False),
        ]  # type: ignore[arg-type]


def _first(pair: tuple[int, Any]) -> int:
    return pair[0]


def _through(view: Node, index: list[Sym | None]) -> list[Sym | None]:
    """The position in a view's base of a position in the view."""
    if view.op is ops.PART:
        return index
    count = view.inputs[0].ndim
    inner: list[Any] = [Sym.of(start) for start in view.inputs[1 : 1 + count]]
    for along, step, position in zip(
        view.attrs["axes"], view.inputs[1 + count :], index, strict=True
    ):
        for axis in along:
            inner[axis] = (
                None if position is None or inner[axis] is None else inner[axis] + position * step
            )
    return inner


def _are_apart(first: Access, second: Access) -> bool:
    """Whether two accesses stay at different positions along some axis."""
    for mine, its in zip(first.index, second.index, strict=True):
        if (
            mine is not None
            and its is not None
            and not any(atom in COUNTERS for atom in mine.atoms() + its.atoms())
        ):
            if mine.at_least(its + 1) or its.at_least(mine + 1):
                return True
    return False
