"""Operators that read or write at given positions. A write makes a new array."""

from __future__ import annotations

import numpy as np

from pijit.onnx.operators.shapes import along, product, replaced, reshaped
from pijit.onnx.operators.table import Int, Ints, Tensor, operator

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")
FAR = 2**40  # beyond any extent, and small enough for arithmetic that cannot overflow


def _slice_of(start: int, end: int, step: int, extent: int) -> slice:
    """ONNX clamps a start that lies before the array even when it steps backwards."""
    if step < 0 and start < 0:
        start = max(start + extent, 0)
    return slice(_near(start, extent), _near(end, extent), step)


def _near(bound: int, extent: int) -> int:
    """The extent itself for an open end, so that capture knows the length of the slice."""
    return extent if bound >= FAR else -extent - 1 if bound <= -FAR else bound


@operator("Slice")
def sliced(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    for position, start in enumerate(starts):
        axis = position if axes is None else axes[position]
        step = 1 if steps is None else steps[position]
        x = along(x, axis, _slice_of(start, ends[position], step, x.shape[axis]))
    return x


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return along(x, axis, int(indices)) if indices.ndim == 0 else np.take(x, indices, axis)


def _grid(shape: Ints, ndim: int) -> tuple[Tensor, ...]:
    """The positions along each axis of `shape`, ready to broadcast to `ndim` axes."""
    positions: tuple[Tensor, ...] = ()
    for axis, extent in enumerate(shape):
        positions += (np.arange(extent).reshape(replaced((1,) * ndim, axis, extent)),)
    return positions


def _beside(indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    grid, axis = _grid(indices.shape, indices.ndim), axis % indices.ndim
    return (*grid[:axis], indices, *grid[axis + 1 :])


def _columns(indices: Tensor) -> tuple[Tensor, ...]:
    columns: tuple[Tensor, ...] = ()
    for position in range(indices.shape[-1]):
        columns += (int(indices[position]) if indices.ndim == 1 else indices[..., position],)
    return columns


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x[_beside(indices, axis)]


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return x[_grid(indices.shape[:batch_dims], indices.ndim - 1) + _columns(indices)]


def _scattered(x: Tensor, index: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
    result = x.copy()
    if reduction == "none":
        result[index] = updates
    elif reduction == "add":
        np.add.at(result, index, updates)
    elif reduction == "mean":
        counts = np.ones(x.shape, x.dtype)
        np.add.at(result, index, updates)
        np.add.at(counts, index, np.ones_like(updates))
        return result / counts if x.dtype.kind == "f" else result // counts
    elif reduction == "mul":
        np.multiply.at(result, index, updates)
    elif reduction == "max":
        np.maximum.at(result, index, updates)
    else:
        np.minimum.at(result, index, updates)
    return result


@operator("ScatterElements", "Scatter", reduction=_REDUCTIONS)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scattered(x, _beside(indices, axis), updates, reduction)


@operator("ScatterND", reduction=_REDUCTIONS)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(x, _columns(indices), updates, reduction)


@operator("NonZero")
def nonzero(x: Tensor) -> Tensor:
    if x.ndim == 0:
        return np.zeros((0, int(x != 0)), np.int64)
    return np.stack(np.nonzero(x))


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if axis is None:
        return reshaped(x, (product(x.shape),))[np.flatnonzero(condition)]
    return np.take(x, np.flatnonzero(condition), axis)


@operator("OneHot")
def one_hot(indices: Tensor, depth: Int, values: Tensor, *, axis: int = -1) -> Tensor:
    classes, count = np.expand_dims(indices.astype(np.int64), axis), int(depth)
    every = np.arange(count).reshape(replaced((1,) * classes.ndim, axis % classes.ndim, count))
    return np.where((classes == every) | (classes + count == every), values[1], values[0])
