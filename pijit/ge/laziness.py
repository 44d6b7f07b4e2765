"""Decides which arrays of a region need no memory.

Such an array is *lazy*: a function from index to scalar, which is composed into the statements that
read it. That has to compute every element that could warn, compute no costly one twice, and happen
before anything that it reads is overwritten.

    t = x * y; s = t.sum()             t is lazy
    t = exp(x); u = t[1:] - t[:-1]     t is stored
"""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from typing import NamedTuple

from pijit.ge.aliases import Aliases
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import formulas

UNROLLED = 12  # a reduction of at most this many elements is written out
CHEAP = 4  # what may be computed again for each use
LOAD_COST, GATHER_COST = 2, 3
STORE_COST = 12  # of allocating, storing and loading an array instead
MAX_COST = 600  # of one expression
MAX_DEPTH = 60
STORES = (ops.ASSIGN, ops.SCATTER)


def unrolled_count(node: Node) -> int | None:
    """How many terms a reduction has, if it is short enough to be an elementwise expression."""
    extents = [node.inputs[0].shape[axis].number for axis in node.attrs["axes"]]
    if None in extents or node.attrs["masked"] or not isinstance(node.result, ArrayValue):
        return None
    return math.prod(extents) if 0 < math.prod(extents) <= UNROLLED else None


class _Coverage(NamedTuple):
    composes: bool  # whether an index of the view gives one of its root
    repeats: bool
    omits: bool


def _coverage(array: ArrayValue) -> _Coverage:
    composes, repeats, omits = True, False, False
    while array.node is not None and array.node.op.is_view:
        node, base = array.node, array.node.inputs[0]
        composes &= node.op is not ops.RESHAPE
        omits |= node.op is ops.PART
        omits |= any(extent == 0 for extent in array.shape)
        if node.op is ops.VIEW and not node.attrs.get("whole"):
            pairs = zip(node.attrs["axes"], array.shape, strict=True)
            moves = [(along, extent) for along, extent in pairs if extent != 1]
            covered = {along[0]: extent for along, extent in moves if len(along) == 1}
            repeats |= len(covered) < len(moves)
            omits |= any(n != 1 and covered.get(axis) != n for axis, n in enumerate(base.shape))
        array = base
    return _Coverage(composes, repeats, omits)


def _arrays(values: list[Value]) -> list[ArrayValue]:
    return [value for value in dict.fromkeys(values) if isinstance(value, ArrayValue)]


class Laziness:
    """`pinned` holds the roots that something other than an array operation here needs."""

    def __init__(self, nodes: list[Node], pinned: set[Value], aliases: Aliases) -> None:
        self.lazy: set[Value] = set()
        self.formulas: set[Value] = set()  # index operands that need no evaluation as arrays
        self._aliases, self._pinned = aliases, set(pinned)
        self._uses: dict[Value, list[tuple[int, Node, ArrayValue]]] = defaultdict(list)
        self._costs: dict[Value, tuple[int, int]] = {}
        self._barriers: list[int] = []
        self._stores: list[tuple[int, Value]] = []
        self._evaluated: dict[Node, int] = {}  # the last position at which a lazy node is
        self._stored_from: set[Node] = set()  # the nodes that are evaluated inside a store
        self._warning: set[Value] = set()  # arrays that may warn, themselves or by a lazy operand
        for position, node in enumerate(nodes):
            if node.op in STORES:
                self._stores.append((position, node.inputs[0].root))
                self._pinned.add(node.inputs[0].root)
                self._stored_from.add(node)
            elif node.writes or node.region is not None:
                self._barriers.append(position)
        for position, node in enumerate(nodes):
            if node.op.is_array:
                self._survey(position, node)
        for position, node in reversed(list(enumerate(nodes))):
            if node.op.is_array and node.results and self._may_be_lazy(position, node):
                self.lazy.add(node.result)

    def _is_formula(self, index: Value) -> bool:
        if not isinstance(index, ArrayValue) or index.dtype.kind != "i":
            return False
        is_formula = formulas.formula(index, formulas.any_position(index)) is not None
        return is_formula and self._pinned.isdisjoint(formulas.sources(index))

    def _survey(self, position: int, node: Node) -> None:
        given, own = _arrays(node.inputs), getattr(node.attrs.get("rule"), "cost", 0)
        for array in given:
            self._uses[array.root].append((position, node, array))
        if node.op is ops.GATHER:
            self.formulas.update(filter(self._is_formula, node.inputs[1:]))
            given = [node.inputs[0], *(n for n in given[1:] if n not in self.formulas)]
            own = GATHER_COST * (len(given) > 1)
            if not (node.attrs.get("whole") and self.formulas.issuperset(node.inputs[1:])):
                self._pinned.add(node.inputs[0].root)
        terms = unrolled_count(node) if node.op is ops.REDUCE else 1
        if node.op in (*STORES, ops.SCAN) or not terms:
            return
        if "warns" in node.attrs or any(array.root in self._warning for array in given):
            self._warning.add(node.result)
        inner = [self._cost(array.root) for array in given]
        cost = terms * (own + sum(each for each, _ in inner))
        depth = 1 + max((each for _, each in inner), default=0)
        if cost <= MAX_COST and depth <= MAX_DEPTH:
            self._costs[node.result] = cost, depth

    def _cost(self, root: Value) -> tuple[int, int]:
        return (LOAD_COST, 0) if root in self._pinned else self._costs.get(root, (LOAD_COST, 0))

    def _may_be_lazy(self, position: int, node: Node) -> bool:
        array = node.result
        uses = self._uses[array]
        if array not in self._costs or array in self._pinned or not uses:
            return False
        views = [_coverage(view) for _, _, view in uses]
        inputs = [each.root for each in _arrays(node.inputs)]
        cost = self._costs[array][0]
        is_wasteful = any(view.repeats for view in views) or cost * (len(uses) - 1) > STORE_COST
        if is_wasteful and cost > CHEAP and not self._is_formula(array):
            return False
        if not all(view.composes for view in views):
            return False
        if array in self._warning and all(view.omits for view in views):
            return False
        last = max(self._evaluated.get(user, at) for at, user, _ in uses)
        if bisect.bisect(self._barriers, position) != bisect.bisect_left(self._barriers, last):
            return False
        between = [target for at, target in self._stores if position < at < last]
        in_store = any(user in self._stored_from for _, user, _ in uses)
        if node.snapshot is not None and (between or in_store):
            return False  # It has to be able to exit before anything is written.
        if any(self._aliases.may_alias(target, root) for target in between for root in inputs):
            return False
        self._evaluated[node] = last
        if in_store:
            self._stored_from.add(node)
        return True
