"""What one straight-line node does in the reverse sweep.

A computation hands its result's adjoint to its operands through its linear map. A read adds to the
adjoint of the memory that it read. A write takes that adjoint away, and gives it to its source.
"""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any

from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import transforms
from pijit.ops.elementwise import RULES, SCALAR
from pijit.ops.windows import overlapping_axes
from pijit.transforms import custom, linear
from pijit.transforms.activity import chosen_union
from pijit.transforms.adjoints import Adjoints
from pijit.transforms.forward import scatter_rule
from pijit.transforms.pen import constant, stretched_axes
from pijit.transforms.residuals import Residuals
from pijit.transforms.shadows import is_retagging
from pijit.transforms.survey import WRITERS


class Transposer:
    def __init__(self, adjoints: Adjoints, residuals: Residuals) -> None:
        self.adjoints, self.residuals, self.recall = adjoints, residuals, residuals.recall
        self.pen, self.active, self.survey = adjoints.pen, adjoints.active, adjoints.survey
        self.ledger: Any = None
        self._uses = Counter(self.survey.root(v) for n in self.survey.nodes for v in n.inputs)
        self._in_place: dict[Node, int] = {}  # the operand of `t + x` in `t[...] = t + x`

    def transpose(self, node: Node) -> None:
        adjoints, shadows = self.adjoints, self.adjoints.shadows
        if node in shadows.issued:
            value, ticket = shadows.issued[node]
            adjoints.add(value, self.pen.load(self.ledger, [self.recall(ticket)]))
        elif node in shadows.redeemed:
            value, ticket = shadows.redeemed[node]
            if (adjoint := adjoints.take(value)) is not None:
                self._add_to_element(self.ledger, [self.recall(ticket)], adjoint)
        elif node.op in WRITERS:
            if node.inputs[0] in self.active:
                {ops.STORE: self._store, ops.ASSIGN: self._assign}.get(node.op, self._scatter)(node)
        elif node.op is transforms.CUSTOM:
            custom.pull_back(node, adjoints, self.residuals)
        elif is_retagging(node):
            adjoints.add(node.inputs[0], adjoints.take(node.result))
        elif node.op is SCALAR and (union := chosen_union(node.result)) is not None:
            adjoints.add(union, adjoints.take(node.result))  # whatever its tag, so none is saved
        elif node.op in linear.RULES or node.op in (ops.LOAD, ops.GATHER):
            for result in node.results:
                self._computation(node, result)
        elif not node.op.is_view:
            for result in node.results:
                adjoints.terms.pop(result, None)
                adjoints.buffers.pop(result, None)

    def _computation(self, node: Node, result: Value) -> None:
        adjoints = self.adjoints
        varying = [n for n, value in enumerate(node.inputs) if value in self.active]
        varying = [n for n in varying if not linear.is_constant_in(node, n)]
        varying = [n for n in varying if n != self._in_place.get(node)]
        if (adjoint := adjoints.take(result)) is None or not varying:
            return
        if node.op is ops.LOAD:
            index = [self.recall(value) for value in node.inputs[1:]]
            self._add_to_element(adjoints.window(node.inputs[0]), index, adjoint)
        elif node.op is ops.GATHER:
            self._gather(node, adjoint)
        else:
            read = functools.partial(self._read, node)
            at = linear.At(self.pen, result, read, self.active.is_tame(node))
            for position in varying:
                step = linear.RULES[node.op](at, position)
                adjoints.add(node.inputs[position], step.backward(adjoint))

    def _read(self, node: Node, value: Value) -> Any:
        if isinstance(value, Sym):
            return self.recall(self.adjoints.equal.canonical(value))
        return self.residuals.as_seen_by(node, value)

    def _add_to_element(self, array: ArrayValue, index: list[Any], adjoint: Value) -> None:
        self.pen.store(array, self.pen.apply("add", self.pen.load(array, index), adjoint), index)

    def _gather(self, node: Node, adjoint: Value) -> None:
        pen, window = self.pen, self.adjoints.window(node.inputs[0])
        indices = [self._read(node, value) for value in node.inputs[1:]]
        is_plain = not stretched_axes(window) and not overlapping_axes(window)
        target = window if is_plain else pen.copy(constant(0, window.dtype), window.shape)
        source = pen.full(adjoint, self.adjoints.shape(node.result))
        pen.node(
            ops.SCATTER, [target, source, *indices], axes=node.attrs["axes"], rule=RULES["add"]
        )
        if not is_plain:
            self.adjoints.accumulate(window, target)

    # Writes

    def _store(self, node: Node) -> None:
        target, source, *index = node.inputs
        window, index = self.adjoints.window(target), [*map(self.recall, index)]
        adjoint = self.pen.load(window, index)
        self.pen.store(window, constant(0, window.dtype), index)
        self.adjoints.add(source, adjoint)

    def _assign(self, node: Node) -> None:
        pen, (target, source, *masks) = self.pen, node.inputs
        window, masks = self.adjoints.window(target), [self._read(node, mask) for mask in masks]
        adjoint = None
        if source in self.active:
            adjoint = pen.copy(window, window.shape, window.type.order)
            adjoint = pen.scale(adjoint, masks[0]) if masks else adjoint
        if not self._adds_in_place(node):
            pen.assign(window, constant(0, window.dtype), *masks)
        self._give(source, adjoint, window.shape)

    def _give(self, source: Value, adjoint: Any, shape: Any) -> None:
        if adjoint is not None and not isinstance(source, ArrayValue):
            adjoint = self.pen.total(adjoint, shape)
        self.adjoints.add(source, adjoint)

    def _adds_in_place(self, node: Node) -> bool:
        """Whether it is `t += x`, which leaves the adjoint of `t` as it is."""
        target, source = node.inputs[:2]
        sum_, nodes = source.node, self.survey.home[node].nodes
        if source not in self.survey.definer or sum_ is None or sum_.op is not ops.MAP:
            return False
        if self._uses[source] != 1 or self.survey.home[sum_] is not self.survey.home[node]:
            return False
        between = nodes[nodes.index(sum_) : nodes.index(node)]
        if any(each.writes or each.region is not None for each in between):
            return False
        for position in range({"add": 2, "subtract": 1}.get(sum_.attrs["rule"].name, 0)):
            if _is_same_view(sum_.inputs[position], target):
                self._in_place[sum_] = position
                return True
        return False

    def _scatter(self, node: Node) -> None:
        pen, (target, source, *indices) = self.pen, node.inputs
        window, indices = self.adjoints.window(target), [self._read(node, i) for i in indices]
        axes, name = node.attrs["axes"], scatter_rule(node)
        shape = next(v.shape for v in indices if isinstance(v, ArrayValue))

        def gather(array: ArrayValue) -> Any:
            return pen.emit(
                ops.GATHER, [array, *indices], arrays.dense(array.dtype, shape), axes=axes
            )

        adjoint = gather(window) if source in self.active else None
        if name is None and adjoint is not None:
            # Where an index is repeated, only the last value stays.
            turns = pen.emit(ops.IOTA, [0, 1], arrays.dense(INT.dtype, [adjoint.size]))
            turns = pen.emit(ops.RESHAPE, [turns], arrays.dense(INT.dtype, shape))
            last = pen.emit(ops.ALLOCATE, [], arrays.dense(INT.dtype, window.shape))
            pen.node(ops.SCATTER, [last, turns, *indices], axes=axes, rule=None)
            adjoint = pen.scale(adjoint, pen.apply("equal", gather(last), turns))
        if name is None:
            zero = constant(0, window.dtype)
            pen.node(ops.SCATTER, [window, zero, *indices], axes=axes, rule=None)
        elif name == "subtract" and adjoint is not None:
            adjoint = pen.apply("negative", adjoint)
        self._give(source, adjoint, shape)


def _is_same_view(first: Value, second: ArrayValue) -> bool:
    if not isinstance(first, ArrayValue) or first.root is not second.root:
        return False
    return (first.offset, first.shape, first.strides) == (
        second.offset,
        second.shape,
        second.strides,
    )
