"""Sorts, transforms and the other ops that fill an array, in a form that can be differentiated.

Each is rewritten in primitives where those will do: a sort is a gather by an argsort. The rest
become `WHOLE`, a pure op with a linear map, and are turned back once all transforms are done.

    transform_rows x, y, factor    ->    y = whole<transform_rows> x, factor
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Op, Region
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import foreign, random, rows, transforms
from pijit.ops.elementwise import RULES
from pijit.transforms import linear
from pijit.transforms.linear import At, Linear
from pijit.transforms.pen import Pen, Shape, blank, constant, dtype_of
from pijit.transforms.survey import WRITERS

_FOURIER = ("fft", "ifft", "irfft", "rfft_n_even", "rfft_n_odd")
Rewrite = Callable[[Pen, Node], list[tuple[Any, Value]] | None]  # what to put in each target
_REWRITES: dict[Op, Rewrite] = {}


def _rewrite(op: Op) -> Callable[[Rewrite], Rewrite]:
    return lambda function: _REWRITES.setdefault(op, function)


def make_pure(body: Region) -> None:
    written = {node.inputs[0].root for node in body.walk() if node.op in WRITERS}
    for region in body.regions():
        pen = Pen([])
        for node in region.nodes:
            pen.place = node.place
            if node.op is random.FILL and node.inputs[1].root in written:
                # The draws are constants, though the array may later hold differentiated values.
                target = node.inputs[1]
                node.inputs[1] = pen.emit(ops.ALLOCATE, [], blank(target))
                pen.nodes.append(node)
                pen.assign(target, node.inputs[1])
            elif node.op not in _REWRITES or (found := _REWRITES[node.op](pen, node)) is None:
                pen.nodes.append(node)
            else:
                for target, value in found:
                    _put(pen, target, value)
        region.nodes = pen.nodes


def _put(pen: Pen, target: Value, value: Value) -> None:
    if not isinstance(target, ArrayValue):
        pen.fill(target, value)
    elif target.node is not None and target.node.op is ops.ALLOCATE and target.node in pen.nodes:
        later = Region(nodes=pen.nodes[pen.nodes.index(target.node) + 1 :])
        if any(target in node.inputs for node in later.walk()):
            return pen.assign(target, value)
        pen.nodes.remove(target.node)
        if (
            value.node is not None
            and value.node.op is transforms.WHOLE
            and value.type == target.type
        ):
            value.node.define([target])
        else:
            pen.fill(target, value)
    else:
        pen.assign(target, value)
    return None


def restore(body: Region) -> None:
    for region in body.regions():
        pen = Pen([])
        for node in region.nodes:
            if node.op is not transforms.WHOLE:
                pen.nodes.append(node)
                continue
            pen.place, attrs = node.place, dict(node.attrs)
            op, inputs = attrs.pop("fills"), list(node.inputs)
            if op is not rows.TRANSFORM:
                inputs = [_laid_out(pen, each, attrs.get("axis")) for each in inputs]
            inputs.insert(attrs.pop("target"), pen.emit(ops.ALLOCATE, [], node.result))
            pen.node(op, inputs, **attrs).snapshot = node.snapshot
        region.nodes = pen.nodes


def _order(ndim: int, axis: int | None) -> list[int]:
    return sorted(range(ndim), key=lambda each: each == axis)


def _laid_out(pen: Pen, value: Any, axis: int | None) -> Any:
    """The value with contiguous rows along `axis`, or else with contiguous elements."""
    if not isinstance(value, ArrayValue):
        return value
    is_fine = value.type.is_contiguous if axis is None else value.strides[axis] == 1
    return value if is_fine else pen.copy(value, value.shape, _order(value.ndim, axis))


def _whole(
    pen: Pen, node: Node, target: int, inputs: Sequence[Any], result: Value, **more: Any
) -> Any:
    attrs = node.attrs | {"fills": node.attrs.get("fills", node.op), "target": target} | more
    pen.node(transforms.WHOLE, inputs, result, **attrs).snapshot = node.snapshot
    return result


def _as_it_is(pen: Pen, node: Node, position: int) -> list[tuple[Any, Value]]:
    target, inputs = node.inputs[position], node.inputs[:position] + node.inputs[position + 1 :]
    return [(target, _whole(pen, node, position, inputs, blank(target)))]


_rewrite(rows.TRANSFORM)(lambda pen, node: _as_it_is(pen, node, 1))
_rewrite(rows.SPARSE_PRODUCT)(lambda pen, node: _as_it_is(pen, node, 0))

# Order


def _argsort(pen: Pen, array: ArrayValue, axis: int) -> ArrayValue:
    function = rows.sort_function(array.dtype, False, True) or rows.sort_function(
        array.dtype, True, True
    )
    result = arrays.dense(INT.dtype, array.shape, _order(array.ndim, axis))
    attrs = {"fills": rows.SORT, "target": 1, "axis": axis, "function": function}
    return pen.emit(transforms.WHOLE, [array], result, **attrs)


def _take(pen: Pen, array: ArrayValue, index: Any, axis: int = 0) -> Value:
    """Along one axis, by an index of the result's shape. The other axes are its first ones."""
    if not isinstance(index, ArrayValue):
        return pen.load(array, [index])
    axes = tuple(None if n == axis else n for n in range(array.ndim))
    result = arrays.dense(array.dtype, index.shape, index.type.order)
    return pen.emit(ops.GATHER, [array, index], result, axes=axes)


def _part(pen: Pen, array: ArrayValue, axis: int, start: Any, length: Any) -> ArrayValue:
    shape = [length if n == axis else extent for n, extent in enumerate(array.shape)]
    starts = [start if n == axis else 0 for n in range(array.ndim)]
    return pen.view(array, [(n,) for n in range(array.ndim)], shape, starts)


@_rewrite(rows.SORT)
def _sort(pen: Pen, node: Node) -> Any:
    array, axis = node.inputs[0], node.attrs["axis"]
    if len(node.inputs) > 1:
        return _as_it_is(pen, node, 1)
    if array.dtype.kind not in "fc":
        return None
    return [(array, _take(pen, array, _argsort(pen, array, axis), axis))]


@_rewrite(rows.SELECT)
def _select(pen: Pen, node: Node) -> Any:
    (array, low, high, rank), axis = node.inputs, node.attrs["axis"]
    if array.dtype.kind != "f":
        return None
    order, last = _argsort(pen, array, axis), array.shape[axis] - 1
    first, second, greatest = (
        _take(pen, array, _part(pen, order, axis, start, 1), axis)
        for start in (rank, (Sym.of(rank) + 1).minimum(last), last)
    )
    has_nan = pen.apply("isnan", greatest)
    pairs = (low, first), (high, second)
    return [(target, pen.apply("where", greatest, value, has_nan)) for target, value in pairs]


@_rewrite(rows.SEARCH)
@_rewrite(rows.SEARCH_EACH)
def _search(pen: Pen, node: Node) -> Any:
    is_one = node.op is rows.SEARCH
    if node.attrs["method"] != "interp":
        return None if is_one else _as_it_is(pen, node, 0)
    target, keys, points, values, left, right = [*node.results, *node.inputs]
    if is_one:
        after = pen.emit(rows.SEARCH, [keys, points], Value(INT), method="right")
    else:
        after = _whole(
            pen, node, 0, [keys, points], arrays.dense(INT.dtype, keys.shape), method="right"
        )
    last = (points.shape[0] - 1).plain()
    high = pen.apply("minimum", pen.apply("maximum", after, 1), last)
    low = pen.apply("maximum", pen.apply("subtract", high, 1), 0)
    x0, x1, y0, y1 = (_take(pen, v, index) for v in (points, values) for index in (low, high))
    slope = pen.apply("divide", pen.apply("subtract", y1, y0), pen.apply("subtract", x1, x0))
    found = pen.apply("add", y0, pen.scale(slope, pen.apply("subtract", keys, x0)))
    found = pen.apply("where", left, found, pen.apply("less", keys, pen.load(points, [0])))
    found = pen.apply("where", right, found, pen.apply("greater", keys, pen.load(points, [last])))
    return [(target, found)]


@_rewrite(rows.CORRELATE)
def _correlate(pen: Pen, node: Node) -> Any:
    result, signal, weights, shift = node.inputs
    shape = [result.shape[0], weights.shape[0]]
    padded = pen.copy(constant(0, signal.dtype), [shape[0] + shape[1] - 1])
    pen.assign(_part(pen, padded, 0, shift, signal.shape[0]), signal)
    windows = pen.view(padded, [(0,), (0,)], shape)
    terms = pen.apply("multiply", windows, pen.stretch(weights, shape, [0]))
    return [(result, pen.reduce(terms, [1], keep=False))]


# The linear maps


@linear.rule(transforms.WHOLE)
def _derivative(at: At, position: int) -> Linear:
    node, pen = at.node, at.pen

    def forward(change: Value) -> Value:
        inputs = [change if n == position else value for n, value in enumerate(node.inputs)]
        return pen.repeat(node, inputs, blank(node.result)).result

    backward = _fourier_adjoint if node.attrs["fills"] is rows.TRANSFORM else _sparse_adjoint
    return Linear(forward, lambda adjoint: backward(at, position, adjoint)) >> at.filled()


def _fourier_loop(name: str, dtypes: tuple[Any, ...]) -> foreign.Loop | None:
    ufunc = getattr(importlib.import_module("numpy.fft._pocketfft_umath"), name)
    return foreign.loop_for(ufunc, dtypes)


def _resized(pen: Pen, array: ArrayValue, axis: int, shape: Shape) -> ArrayValue:
    """Cut short, or padded with zeros, along one axis."""
    if array.shape[axis].at_least(shape[axis]):
        return _part(pen, array, axis, 0, shape[axis])
    result, common = (
        pen.copy(constant(0, array.dtype), shape),
        array.shape[axis].minimum(shape[axis]),
    )
    pen.assign(_part(pen, result, axis, 0, common), _part(pen, array, axis, 0, common))
    return result


def _fourier_adjoint(at: At, position: int, adjoint: ArrayValue) -> Value:
    """The complex transform in the other direction, with the same factor."""
    pen, axis, loop = at.pen, at.node.attrs["axis"], at.node.attrs["loop"]
    name = next(name for name in _FOURIER if _fourier_loop(name, loop.dtypes) is loop)
    shape, dtype = at.shape(at.result), np.result_type(loop.dtypes[0], np.complex64)
    if name.startswith("rfft"):
        shape[axis] = 2 * Sym.of(shape[axis]) - 1 - name.endswith("even")
    other = _fourier_loop("fft" if name.startswith("i") else "ifft", (dtype, loop.dtypes[1], dtype))
    inputs = [pen.cast(adjoint, dtype), at.operand(1)]
    found = _whole(pen, at.node, 1, inputs, arrays.dense(dtype, shape), loop=other)
    if name == "irfft":
        # Each frequency stands for its mirror image too, unless it is its own.
        points = Sym.of(shape[axis])
        found = _part(pen, found, axis, 0, points // 2 + 1)
        twice = pen.apply("multiply", pen.positions(found.shape, axis), 2)
        is_own = [pen.apply("equal", twice, end.plain()) for end in (Sym.of(0), points)]
        counts = pen.apply(
            "where", 1.0, 2.0, pen.apply("bitwise_or", *is_own), default=loop.dtypes[1]
        )
        found = pen.apply("multiply", found, counts)
    return _resized(pen, found, axis, at.shape(at.node.inputs[0]))


def _sparse_adjoint(at: At, position: int, adjoint: ArrayValue) -> Value:
    pen, bounds = at.pen, _indices(at, 3)
    count = pen.fill(Value(INT), pen.load(bounds, [bounds.shape[0] - 1]))
    count.limits = 0, arrays.max_extent(1)
    # The row of each stored element is the number of rows that end at or before it.
    ends = pen.copy(constant(0, INT.dtype), [Sym.of(count) + 1])
    inputs = [ends, constant(1, INT.dtype), _part(pen, bounds, 0, 1, bounds.shape[0] - 1)]
    pen.node(ops.SCATTER, inputs, axes=(None,), rule=RULES["add"])
    shape, added = [count, *adjoint.shape[1:]], range(1, adjoint.ndim)
    row = pen.stretch(pen.scan(_part(pen, ends, 0, 0, count), 0), shape, added)
    column = pen.stretch(_part(pen, _indices(at, 2), 0, 0, count), shape, added)
    if position:
        terms = pen.apply("multiply", _take(pen, adjoint, row), _take(pen, at.operand(0), column))
        return _resized(pen, pen.reduce(terms, added, False), 0, at.shape(at.node.inputs[1]))
    data = pen.stretch(_part(pen, at.operand(1), 0, 0, count), shape, added)
    total = pen.copy(constant(0, dtype_of(adjoint)), at.shape(at.node.inputs[0]))
    inputs = [total, pen.apply("multiply", _take(pen, adjoint, row), data), column]
    pen.node(ops.SCATTER, inputs, axes=(None, *added), rule=RULES["add"])
    return total


def _indices(at: At, position: int) -> ArrayValue:
    return at.pen.cast(at.operand(position), INT.dtype)
