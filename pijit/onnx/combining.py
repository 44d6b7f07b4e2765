"""Reductions, scans, products, sorts and scatters of tensors, with NumPy's meaning.

onnxruntime's own skip a NaN, and add large integers as floats, so several need a second step:

    x.max()    ->    Where(IsNaN(ReduceL1(x)), NaN, ReduceMax(x))
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.ir.symbolic import Sym, product
from pijit.onnx import extents, maths, shaping
from pijit.onnx.tensors import BOOL, FLOAT32, INT32, INT64, ONE, UINT64, Dtype, Tensor, broadcast

_ON_BOOLS = {"add": "bitwise_or", "maximum": "bitwise_or"}
_ON_BOOLS |= {"multiply": "bitwise_and", "minimum": "bitwise_and"}


def identity(name: str, dtype: Dtype) -> Any:
    if name in ("maximum", "minimum"):
        limits: Any = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype).min, np.iinfo(dtype).max
        return limits[name == "minimum"]
    return np.array(-1).astype(dtype) if name == "bitwise_and" else int(name == "multiply")


def _signed(x: Tensor) -> Tensor:
    """In a dtype that every operator takes. Sums and products of it wrap as they would have."""
    return x.builder.cast(x, INT64 if x.dtype == UINT64 else maths.working_dtype(x.dtype))


def _ordered(x: Tensor) -> Tensor:
    """In a dtype that every operator takes, and in the same order."""
    return _signed(x) + -(2**63) if x.dtype == UINT64 else _signed(x)


def _unordered(x: Tensor, dtype: Dtype) -> Tensor:
    return x.builder.cast(x + -(2**63) if dtype == UINT64 else x, dtype)


def node(kind: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """One of ONNX's reductions, which keeps its axes."""
    shape = [ONE if axis in axes else extent for axis, extent in enumerate(x.shape)]
    return x.builder.emit(kind, [x, x.builder.constant(sorted(axes), INT64)], x.dtype, shape)


def reduce(name: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The axes, which have their full extents, stay with one element each."""
    m, axes = x.builder, [axis for axis in axes if x.shape[axis] != 1]
    if not axes:
        return x
    if x.dtype == BOOL:
        name = _ON_BOOLS.get(name, name)
        if name == "bitwise_xor":
            return (node("ReduceSum", m.cast(x, INT64), axes) % 2).equals(1)
        hits = node("ReduceSum", m.cast(x if name == "bitwise_or" else ~x, FLOAT32), axes) > 0
        return hits if name == "bitwise_or" else ~hits
    if name in ("maximum", "minimum"):
        found = node("ReduceMax" if name == "maximum" else "ReduceMin", _ordered(x), axes)
        if x.dtype.kind != "f":
            return _unordered(found, x.dtype)
        return m.where(maths.isnan(node("ReduceL1", x, axes)), math.nan, found)
    if name == "add" and (contracted := _as_product(x, axes)) is not None:
        return contracted
    widened = x.made_by("Cast")
    is_small = widened is not None and widened.inputs[0].dtype.itemsize <= 2 and x.dtype == INT64
    if x.dtype.kind == "f" or (name == "add" and is_small):
        return node("ReduceSum" if name == "add" else "ReduceProd", x, axes)
    for axis in axes:
        first = m.constant(identity(name, x.dtype), x.dtype)
        if not x.shape[axis].at_least(1):
            border = shaping.expand(first, shaping.with_extent(x.shape, axis, 1))
            x = shaping.concatenate([border, x], axis)
        x = shaping.cut(scan(name, x, axis), axis, x.shape[axis] - 1, 1)
    return x


def _as_product(x: Tensor, axes: Sequence[int]) -> Tensor | None:
    """A sum of products of rows and columns as a matrix product, which stores no terms."""
    if (terms := x.made_by("Mul")) is None or any(each.ndim != x.ndim for each in terms.inputs):
        return None
    left, right = terms.inputs
    every = [axis for axis in range(x.ndim) if x.shape[axis] != 1]
    rows = [axis for axis in every if right.shape[axis] == 1]
    columns = [axis for axis in every if left.shape[axis] == 1]
    if not rows or not columns or {*axes} & {*rows, *columns}:
        return None
    batch = [axis for axis in every if axis not in (*rows, *columns, *axes)]

    def matrices(factor: Tensor, *groups: Sequence[int]) -> Tensor:
        order = [axis for group in (batch, *groups) for axis in group]
        merged = [product(x.shape[axis] for axis in group) for group in groups]
        arranged = shaping.arrange(factor, range(x.ndim), order)
        return shaping.reshape(arranged, [*(x.shape[axis] for axis in batch), *merged])

    result = matmul(matrices(left, rows, axes), matrices(right, axes, columns))
    labels = [*batch, *rows, *columns]
    result = shaping.reshape(result, [x.shape[axis] for axis in labels])
    return shaping.arrange(result, labels, range(x.ndim))


def matmul(x: Tensor, y: Tensor) -> Tensor:
    """Of stacks of matrices, whose batch axes broadcast."""
    m = x.builder
    if y.ndim > 2 and x.ndim == y.ndim and all(extent == 1 for extent in y.shape[:-2]):
        y = shaping.reshape(y, y.shape[-2:])
    shape = (*broadcast(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    left, right = _signed(x), _signed(y)
    return m.cast(m.emit("MatMul", [left, right], left.dtype, shape), x.dtype)


def scan(name: str, x: Tensor, axis: int) -> Tensor:
    m, length = x.builder, x.shape[axis]
    if name == "add" and x.dtype != BOOL:
        wide = _signed(x)
        return m.cast(
            m.emit("CumSum", [wide, m.constant(axis, INT64)], wide.dtype, x.shape), x.dtype
        )
    positions = extents.arange(m, length)

    def step(_: Tensor, running: Tensor, reach: Tensor) -> list[Tensor]:
        """Each element takes in the one `reach` before it, which doubles what it covers."""
        has_partner = positions >= reach
        earlier = shaping.take(running, axis, m.where(has_partner, positions - reach, 0))
        combined = maths.apply(name, x.dtype, earlier, running)
        return [m.where(shaping.along(has_partner, axis, x.ndim), combined, running), reach * 2]

    return m.repeat(bit_length(x, length - 1), [x, m.constant(1, INT64)], step)[0]


def bit_length(model: Tensor, number: Sym) -> Tensor:
    m = model.builder
    if number.number is not None:
        return m.constant(max(number.number, 0).bit_length(), INT64)
    reached = m.constant([1 << n for n in range(48)], INT64) <= extents.scalar(m, number)
    return shaping.reshape(node("ReduceSum", m.cast(reached, INT64), [0]), ())


def _ranking(keys: Tensor, axis: int) -> Tensor:
    m = keys.builder
    inputs, results = [keys, extents.vector(m, [keys.shape[axis]])], [(keys.dtype, keys.shape)]
    return m.emit_many("TopK", inputs, [*results, (INT64, keys.shape)], axis=axis, largest=0)[1]


def argsort(x: Tensor, axis: int) -> Tensor:
    """Stable, with NaN last."""
    if x.dtype.kind != "f":
        return _ranking(_ordered(x), axis)
    m, is_nan = x.builder, maths.isnan(x)
    order = _ranking(m.where(is_nan, math.inf, x), axis)
    # NaNs lie among the infinities, so they are moved behind those.
    late = shaping.take_along(m.cast(is_nan, INT64), axis, order)
    early = scan("add", 1 - late, axis)
    count = shaping.cut(early, axis, x.shape[axis] - 1, 1) if x.shape[axis].at_least(1) else None
    count = node("ReduceSum", 1 - late, [axis]) if count is None else count
    places = m.where(late > 0, count + scan("add", late, axis), early) - 1
    return m.emit("ScatterElements", [order, places, order], INT64, x.shape, axis=axis)


def sort(x: Tensor, axis: int) -> Tensor:
    return shaping.take_along(x, axis, argsort(x, axis))


def scatter(name: str | None, old: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """Combine updates with the elements of a vector, or without a rule replace those."""
    m, dtype = old.builder, old.dtype

    def scattered(target: Tensor, at: Tensor, values: Tensor, **reduction: str) -> Tensor:
        inputs = [target, at, values]
        return m.emit("ScatterElements", inputs, target.dtype, target.shape, **reduction)

    if name is None:
        return scattered(old, index, updates)
    if dtype == BOOL:
        name = _ON_BOOLS.get(name, name)
        flips = name == "bitwise_and"
        given = [m.cast(~each if flips else each, INT32) for each in (old, updates)]
        hits = scatter("add", given[0], index, given[1])
        return hits.equals(0) if flips else (hits % 2 if name == "bitwise_xor" else hits) > 0
    if name in ("maximum", "minimum"):
        # The winner is written last.
        keys = (
            updates
            if name == "maximum"
            else -updates
            if dtype.kind == "f"
            else -1 - _ordered(updates)
        )
        order = argsort(keys, 0)
        best = scattered(old, shaping.take(index, 0, order), shaping.take(updates, 0, order))
        return maths.apply(name, dtype, old, best)
    if name not in ("add", "subtract", "multiply"):
        m.refuse(f"ONNX cannot scatter with `{name}`")
    if m.opset < 16:
        m.refuse("a scatter that combines, such as the gradient of indexing, needs opset 16")
    values = -_signed(updates) if name == "subtract" else _signed(updates)
    reduction = "mul" if name == "multiply" else "add"
    return m.cast(scattered(_signed(old), index, values, reduction=reduction), dtype)
