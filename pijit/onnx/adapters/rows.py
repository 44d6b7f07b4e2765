"""Sorts, ranks, searches and correlations."""

from __future__ import annotations

import math
from typing import Any

from pijit.ir.graph import Node
from pijit.onnx import combining, extents, maths, shaping
from pijit.onnx.evaluation import Evaluation, adapter
from pijit.onnx.tensors import INT64, ONE, Tensor
from pijit.onnx.views import View
from pijit.ops import rows


@adapter(rows.SORT)
def sort(e: Evaluation, node: Node, array: View, positions: View | None = None) -> None:
    order = combining.sort if positions is None else combining.argsort
    e.write(positions or array, order(e.read_full(array), node.attrs["axis"]))


@adapter(rows.SELECT)
def select(e: Evaluation, node: Node, array: View, low: View, high: View, _: Tensor) -> None:
    axis, rank = node.attrs["axis"], e.index(node.inputs[3])
    ordered, last = combining.sort(e.read_full(array), axis), array.shape[axis] - 1
    has_nan = maths.isnan(shaping.cut(ordered, axis, last, 1))
    for target, position in (low, rank), (high, (rank + 1).minimum(last)):
        found = shaping.cut(ordered, axis, position, 1)
        e.write(target, e.m.where(has_nan, math.nan, found) if found.dtype.kind == "f" else found)


@adapter(rows.FIND_EXTREME)
def find_extreme(e: Evaluation, node: Node, array: View) -> Tensor:
    is_greatest = node.attrs["function"] == rows.extreme_function(array.dtype, "argmax")
    x = shaping.flatten(e.read_full(array))
    extreme = combining.reduce("maximum" if is_greatest else "minimum", x, [0])
    is_found = maths.apply("equal", maths.BOOL, x, extreme) | maths.isnan(x)
    first = e.m.emit("ArgMax", [e.m.cast(is_found, maths.FLOAT32)], INT64, [ONE], axis=0)
    return shaping.reshape(first, ())


def _places(keys: Tensor, table: Tensor, side: str) -> Tensor:
    """A binary search for all keys at once, in an order that has NaN last."""
    m, length = keys.builder, table.shape[0]
    count = extents.scalar(m, length)

    def less(x: Tensor, y: Tensor) -> Tensor:
        return maths.apply("less", maths.BOOL, x, y) | maths.isnan(y) & ~maths.isnan(x)

    def halve(_: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
        middle = (low + high) / 2
        entry = shaping.take(table, 0, m.where(middle < count, middle, 0))
        is_after = (less(entry, keys) if side == "left" else ~less(keys, entry)) & (low < high)
        return [m.where(is_after, middle + 1, low), m.where(is_after, high, middle)]

    limits = [shaping.expand(each, keys.shape) for each in (m.constant(0, INT64), count)]
    return m.repeat(combining.bit_length(table, length), limits, halve)[0]


def _interpolated(
    x: Tensor, points: Tensor, heights: Tensor, left: Tensor, right: Tensor
) -> Tensor:
    m, last = x.builder, extents.scalar(x.builder, points.shape[0] - 1)
    after = maths.minimum(maths.maximum(_places(x, points, "right"), m.constant(1, INT64)), last)
    x0, x1, y0, y1 = (
        shaping.take(t, 0, at) for t in (points, heights) for at in (after - 1, after)
    )
    slope = (y1 - y0) / (x1 - x0)
    found = slope * (x - x0) + y0
    found = m.where(maths.isnan(found), slope * (x - x1) + y1, found)
    found = m.where(maths.isnan(found) & y0.equals(y1), y0, found)
    found = m.where(x.equals(x1), y1, m.where(x.equals(x0), y0, found))
    found = m.where(x < shaping.take(points, 0, m.constant(0, INT64)), left, found)
    return m.where(maths.isnan(x), x, m.where(x > shaping.take(points, 0, last), right, found))


@adapter(rows.SEARCH)
def search(e: Evaluation, node: Node, *operands: Any) -> Tensor:
    tensors, method = [e.read_full(each) for each in operands], node.attrs["method"]
    return (
        _interpolated(*tensors) if method == "interp" else _places(tensors[0], tensors[1], method)
    )


@adapter(rows.SEARCH_EACH)
def search_each(e: Evaluation, node: Node, result: View, *operands: Any) -> None:
    e.write(result, search(e, node, *operands))


@adapter(rows.CORRELATE)
def correlate(e: Evaluation, node: Node, result: View, signal: View, weights: View, _: Any) -> None:
    m, shift = e.m, e.index(node.inputs[3])
    starts = shaping.along(extents.arange(m, result.shape[0], -shift), 0, 2)
    positions = starts + extents.arange(m, weights.shape[0])
    is_inside = (positions >= 0) & (positions < extents.scalar(m, signal.shape[0]))
    windows = shaping.take(e.read_full(signal), 0, m.where(is_inside, positions, 0))
    terms = m.where(is_inside, maths.apply("multiply", result.dtype, windows, e.read(weights)), 0)
    e.write(result, shaping.reshape(combining.reduce("add", terms, [1]), result.shape))


@adapter(rows.SPARSE_PRODUCT)
def sparse_product(e: Evaluation, node: Node, *_: Any) -> None:
    e.m.refuse("ONNX has no sparse products")


@adapter(rows.TRANSFORM)
def transform(e: Evaluation, node: Node, *_: Any) -> None:
    e.m.refuse("onnxruntime has no complex numbers")
