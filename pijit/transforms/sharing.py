"""Computes equal expressions once, after a transform has written them several times.

Nested transforms would otherwise grow exponentially. Only values that nothing writes are shared,
and only computations are redirected, so an array that is returned or stored keeps its identity.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import control, linalg, transforms
from pijit.ops.elementwise import SCALAR
from pijit.transforms.pen import Pen
from pijit.transforms.survey import Survey

_PURE = {SCALAR, ops.MAP, ops.IOTA, ops.REDUCE, ops.SCAN, ops.GATHER, ops.LOAD, ops.VIEW}
_PURE |= {linalg.MATMUL, linalg.LINALG}
_COMMUTATIVE = ("add", "multiply", "scale")


def share(survey: Survey) -> None:
    _Sharer(survey).region(survey.body, {})


class _Sharer:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.same: dict[Value, Any] = {}

    def region(self, region: Region, known: dict[Hashable, Value]) -> None:
        pen = Pen([])
        for node in region.nodes:
            pen.nodes.append(node)
            pen.place = node.place
            if node.region is not None:
                # What is computed before a loop is not worth keeping in memory for use inside it.
                self.region(node.body, {} if node.op is control.LOOP else dict(known))
            elif node.op in _PURE:
                self.visit(node, known, pen)
            elif node.op in (ops.ASSIGN, ops.STORE):
                node.inputs[1] = self.same.get(node.inputs[1], node.inputs[1])
            elif node.op is transforms.POP:
                known = {}
        region.nodes = pen.nodes

    def _is_fixed(self, value: Value, node: Node) -> bool:
        if not isinstance(value, ArrayValue):
            return True
        if node.op.is_view or value in node.results:
            return not self.survey.is_written(value) and not self.survey.opaque
        return not self.survey.is_overwritten(value, node)

    def visit(self, node: Node, known: dict[Hashable, Value], pen: Pen) -> None:
        inputs, result = [self.same.get(value, value) for value in node.inputs], node.results[-1]
        is_fixed = all(self._is_fixed(value, node) for value in (*node.inputs, result))
        if not node.op.is_view:
            node.inputs = inputs
        if not is_fixed or len(node.results) > 1 or getattr(result.type, "kind", "f") in "iu":
            return
        rule = getattr(node.attrs.get("rule"), "name", "")
        if node.op.is_view:
            is_copy = _is_identity(node)
        else:
            is_copy = rule == "positive" and _are_alike(inputs[0], result) and len(inputs) == 1
        if is_copy:
            self.same[result] = inputs[0]
            return
        operands = frozenset(inputs) if rule in _COMMUTATIVE and len(inputs) == 2 else tuple(inputs)
        key = (node.op, operands, *node.attrs.values(), result.type, getattr(result, "shape", ()))
        if key not in known:
            known[key] = result
            if node.op.is_view and inputs != node.inputs:
                known[key] = pen.view_like(node, inputs[0], lambda size: size)
        if known[key] is not result:
            self.same[result] = known[key]


def _are_alike(first: Any, second: Any) -> bool:
    if isinstance(first, ArrayValue) and isinstance(second, ArrayValue):
        return (first.type, first.shape, first.strides) == (
            second.type,
            second.shape,
            second.strides,
        )
    return bool(first.type == second.type)


def _is_identity(view: Node) -> bool:
    base = view.inputs[0]
    return _are_alike(base, view.result) and base.offset == view.result.offset
