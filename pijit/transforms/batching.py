"""Turns the loop of a `vmap` or a Jacobian into operations on whole arrays, where that can be done.

The loop is always right, so this pass declines at the first node that it has no rule for. A value
that differs between rows gets a new first axis; the others are computed once, outside.

    loop(i): y[i] = (w @ x[i]) * 2      ->      y[:] = (x @ w.T) * 2
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Op
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import control, linalg, tiny
from pijit.ops.elementwise import SCALAR
from pijit.transforms.activity import has_effect
from pijit.transforms.pen import Pen, dtype_of, stretched_axes
from pijit.transforms.rules import Rules
from pijit.transforms.survey import WRITERS

_IDLE = (control.POLL, control.ANCHOR, control.KEEP)


class _Stays(Exception):
    """The loop stays a loop."""


def batched(block: Node) -> list[Node] | None:
    """The nodes that can stand for a block, if it is a loop over rows with a straight body."""
    *before, loop = block.body.nodes
    if loop.op is not control.LOOP or block.results or len(loop.body.params) != 1:
        return None
    *nodes, last = loop.body.nodes
    counter = next((n for n in nodes if n.op is control.COUNTER), None)
    if counter is None or last.attrs.get("target") is not loop:
        return None
    source = (counter.result.span[1] + 1).plain().node
    body = nodes[nodes.index(counter) + 1 :]
    if source is None or not source.attrs.get("rows") or _is_tiny_work(body):
        return None
    head = [n for n in nodes[: nodes.index(counter)] if n.op not in (*_IDLE, control.IF)]
    if any(n.op is not SCALAR for n in head):
        return None
    batch = _Batch(counter.result, Sym.of(source.inputs[0]), body)
    try:
        for node in body:
            batch.visit(node)
    except _Stays:
        return None
    return [*before, *batch.pen.nodes]


def _is_tiny_work(body: list[Node]) -> bool:
    """Tiny arrays are faster one at a time, in registers."""
    made = [n.result for n in body if n.results and (n.op.is_array or n.op is linalg.MATMUL)]
    return any(isinstance(v, ArrayValue) for v in made) and all(map(tiny.is_tiny, made))


_RULES: Rules[Op, Callable[[_Batch, Node], Any]] = Rules()
_rule = _RULES.add


class _Batch:
    def __init__(self, index: Value, count: Sym, body: list[Node]) -> None:
        self.index, self.count, self.pen = index, count, Pen([])
        self.rows: dict[Value, ArrayValue] = {index: self.pen.positions([count], 0)}
        self.written = {node.inputs[0].root for node in body if node.op in WRITERS}

    def varies(self, value: Value) -> bool:
        return any(part in self.rows for part in value.placed())

    def visit(self, node: Node) -> None:
        self.pen.place = node.place
        if node.op in _IDLE:
            return
        is_varying = any(map(self.varies, node.operands())) or self.written.intersection(
            node.results
        )
        if not is_varying and not has_effect(node) and node.region is None:
            self.pen.nodes.append(node)
            return
        extents = (extent for result in node.results for extent in getattr(result, "shape", ()))
        if node.op not in _RULES or any(map(self.varies, extents)):
            raise _Stays
        if (made := _RULES[node.op](self, node)) is not None:
            self.rows[node.results[-1]] = made

    def shape(self, value: Value) -> list[Any]:
        return [self.count, *getattr(value, "shape", ())]

    def blank(self, value: Value) -> ArrayValue:
        order = [axis + 1 for axis in getattr(value.type, "order", ())]
        return arrays.dense(dtype_of(value), self.shape(value), [0, *order])

    def get(self, value: Value, shape: Any = None) -> Any:
        """An operand for all rows, repeated to `shape` if it is a number. A shared number stays."""
        if not self.varies(value):
            is_array = isinstance(value, ArrayValue)
            return self.pen.stretch(value, self.shape(value), [0]) if is_array else value
        found = self.rows[value] if value in self.rows else self._polynomial(Sym.of(value))
        if shape is None or isinstance(value, ArrayValue):
            return found
        return self.pen.stretch(found, shape, range(1, len(shape)))

    def _polynomial(self, value: Sym) -> Any:
        atom = next(atom for atom in value.atoms() if self.varies(atom))
        if isinstance(atom, Derived) or (parts := value.split(atom)) is None:
            raise _Stays
        slope, rest = (self.get(part.plain()) for part in parts)
        return self.pen.apply("add", self.pen.apply("multiply", self.rows[atom], slope), rest)

    def full(self, value: Value, shape: Any) -> Any:
        return self.pen.full(self.get(value, shape), shape)

    def view(self, base: Any, starts: Any, axes: Any, shape: Any, steps: Any) -> ArrayValue:
        """A view in each row, whose starts may move on by one from each row to the next."""
        parts = [Sym.of(start).split(self.index) for start in starts]
        if any(part is None or part[0] not in (0, 1) or self.varies(part[1]) for part in parts):
            raise _Stays
        if any(self.varies(step) for step in steps):
            raise _Stays
        shift = int(base in self.rows)
        along = [0] * shift + [n + shift for n, part in enumerate(parts) if part and part[0] == 1]
        moved = [tuple(along), *(tuple(axis + shift for axis in each) for each in axes)]
        firsts = [0] * shift + [part[1] for part in parts if part]
        return self.pen.view(self.rows.get(base, base), moved, shape, firsts, [1, *steps])

    def indices(self, node: Node, given: Any, axes: Any, shape: Any) -> tuple[list[Any], Any]:
        """The indices and `axes` of a gather or scatter for all rows."""
        first = (0,) * self.varies(node.inputs[0])
        shifted = (*first, *(None if axis is None else axis + 1 for axis in axes))
        return [self.full(index, shape) for index in given], shifted


@_rule(SCALAR, ops.MAP)
def _elementwise(b: _Batch, node: Node) -> Any:
    inputs = [b.get(value, b.shape(node.result)) for value in node.inputs]
    return b.pen.emit(ops.MAP, inputs, b.blank(node.result), **node.attrs)


@_rule(ops.ALLOCATE)
def _allocate(b: _Batch, node: Node) -> Any:
    return b.pen.repeat(node, [], b.blank(node.result)).result


@_rule(ops.VIEW)
def _view(b: _Batch, node: Node) -> Any:
    base, *numbers = node.inputs
    starts, steps = numbers[: base.ndim], numbers[base.ndim :]
    return b.view(base, starts, node.attrs["axes"], b.shape(node.result), steps)


@_rule(ops.RESHAPE, ops.PART)
def _reshape(b: _Batch, node: Node) -> Any:
    base, old = b.get(node.inputs[0]), node.result
    if node.op is ops.PART:
        strides = [2 * stride for stride in base.strides]
    elif base.strides[1:] == node.inputs[0].strides and base.dtype == old.dtype:
        strides = [base.strides[0], *old.strides]
    else:
        raise _Stays
    order = [0, *(axis + 1 for axis in old.type.order)]
    return b.pen.repeat(
        node, [base], arrays.strided(old.dtype, b.shape(old), strides, order)
    ).result


@_rule(ops.LOAD)
def _load(b: _Batch, node: Node) -> Any:
    array, *index = node.inputs
    try:
        return b.pen.copy(b.view(array, index, [], [b.count], []), [b.count])
    except _Stays:
        indices, axes = b.indices(node, index, [None] * len(index), [b.count])
        inputs = [b.rows.get(array, array), *indices]
        return b.pen.emit(ops.GATHER, inputs, b.blank(node.result), axes=axes)


@_rule(ops.STORE)
def _store(b: _Batch, node: Node) -> None:
    array, value, *index = node.inputs
    try:
        target = b.view(array, index, [], [b.count], [])
    except _Stays:
        if not b.varies(array):
            raise
        indices, axes = b.indices(node, index, [None] * len(index), [b.count])
        b.pen.node(ops.SCATTER, [b.get(array), b.get(value), *indices], axes=axes, rule=None)
    else:
        _assign_rows(b, target, b.get(value))


def _assign_rows(b: _Batch, target: ArrayValue, *sources: Value) -> None:
    if 0 in stretched_axes(target):
        raise _Stays
    b.pen.assign(target, *sources)


@_rule(ops.ASSIGN)
def _assign(b: _Batch, node: Node) -> None:
    _assign_rows(b, *(b.get(value, b.shape(node.inputs[0])) for value in node.inputs))


@_rule(ops.GATHER)
def _gather(b: _Batch, node: Node) -> Any:
    source, *given = node.inputs
    indices, axes = b.indices(node, given, node.attrs["axes"], b.shape(node.result))
    inputs = [b.rows.get(source, source), *indices]
    return b.pen.emit(ops.GATHER, inputs, b.blank(node.result), axes=axes)


@_rule(ops.SCATTER)
def _scatter(b: _Batch, node: Node) -> None:
    target, source, *given = node.inputs
    if not b.varies(target):
        raise _Stays
    shape = b.shape(next(value for value in given if isinstance(value, ArrayValue)))
    indices, axes = b.indices(node, given, node.attrs["axes"], shape)
    inputs = [b.get(target), b.get(source, shape), *indices]
    b.pen.node(ops.SCATTER, inputs, axes=axes, rule=node.attrs.get("rule"))


@_rule(ops.REDUCE)
def _reduce(b: _Batch, node: Node) -> Any:
    if (product := _product_with_vector(b, node)) is not None:
        return product
    attrs = {key: node.attrs[key] for key in ("rule", "masked")}
    attrs["axes"] = tuple(axis + 1 for axis in node.attrs["axes"])
    return b.pen.emit(ops.REDUCE, [*map(b.get, node.inputs)], b.blank(node.result), **attrs)


def _product_with_vector(b: _Batch, node: Node) -> Any:
    """A shared matrix times each row's vector is one product of matrices."""
    terms, axes, source = node.inputs[0], node.attrs["axes"], node.inputs[0].node
    is_sum = node.attrs["rule"].name == "add" and len(node.inputs) == 1 and len(axes) == 1
    if not is_sum or terms.ndim != 2 or terms.dtype.kind != "f" or terms.root in b.written:
        return None
    if source is None or source.op is not ops.MAP or len(source.inputs) != 2:
        return None
    matrix, vector = sorted(source.inputs, key=b.varies)
    if source.attrs["rule"].name not in ("multiply", "scale") or b.varies(matrix):
        return None
    if not isinstance(matrix, ArrayValue) or not isinstance(vector, ArrayValue):
        return None
    if stretched_axes(vector) != [1 - axes[0]] or b.written.intersection(
        (matrix.root, vector.root)
    ):
        return None
    rows = b.pen.view(b.get(vector), [(0,), (axes[0] + 1,)], [b.count, terms.shape[axes[0]]])
    product = b.pen.matmul(rows, b.pen.transpose(matrix) if axes[0] else matrix)
    return b.pen.stretch(product, b.shape(node.result), [axes[0] + 1] * (node.result.ndim - 1))


@_rule(ops.SCAN)
def _scan(b: _Batch, node: Node) -> Any:
    attrs = node.attrs | {"axis": node.attrs["axis"] + 1}
    return b.pen.emit(ops.SCAN, [b.get(node.inputs[0])], b.blank(node.result), **attrs)


@_rule(linalg.MATMUL)
def _matmul(b: _Batch, node: Node) -> Any:
    (left, right), pen, shape = node.inputs, b.pen, b.shape(node.result)
    if node.result not in b.written and left.ndim == 2:
        if left.shape[0] == 1 and not b.varies(right):
            rows = pen.view(b.get(left), [(0,), (2,)], [b.count, left.shape[1]])
            return pen.stretch(pen.matmul(rows, right), shape, [1])
        if right.shape[1] == 1 and not b.varies(left):
            rows = pen.view(b.get(right), [(0,), (1,)], [b.count, right.shape[0]])
            return pen.stretch(pen.matmul(rows, pen.transpose(left)), shape, [2])
    return pen.emit(linalg.MATMUL, [b.get(left), b.get(right)], b.blank(node.result))


@_rule(linalg.LINALG)
def _factorise(b: _Batch, node: Node) -> None:
    made = b.pen.repeat(node, [*map(b.get, node.inputs)], *map(b.blank, node.results))
    b.rows.update(zip(node.results, made.results, strict=True))


@_rule(control.CHECK, control.FINITE, control.IN_RANGE)
def _check(b: _Batch, node: Node) -> None:
    pen, holds = b.pen, b.full(node.inputs[0], [b.count])
    if node.op is control.FINITE:
        holds = pen.apply("isfinite", holds)
    elif node.op is control.IN_RANGE:
        inside = pen.apply("less", holds, b.get(node.inputs[1]))
        holds = pen.apply("bitwise_and", pen.apply("greater_equal", holds, 0), inside)
    everywhere = pen.reduce(holds, [0], False, "bitwise_and")
    pen.node(control.CHECK, [everywhere], **node.attrs).snapshot = node.snapshot
