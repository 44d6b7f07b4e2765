"""The array ops for which NumPy has no single function.

An index lies in `[0, extent)`. The scatters that take an array write to it, and return it.

    gather_nd(np.eye(3), np.array([[0, 0], [2, 1]]))    # array([1., 0.])
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pijit.nn.arguments import Array, axis_of, check_range, check_shape, integers, whole
from pijit.nn.special import settled


def one_hot(
    indices: Array,
    depth: int,
    on_value: Any = 1,
    off_value: Any = 0,
    axis: int = -1,
    *,
    dtype: Any = np.float32,
) -> Array:
    """A new axis of `depth` elements, with `on_value` at each index. A negative index has none."""
    op = "one_hot"
    indices, depth = integers(op, "indices", indices), whole(op, "depth", depth)
    check_range(op, "indices", np.maximum(indices, 0), depth)
    axis = settled(axis, "axis", 0)
    if not -indices.ndim - 1 <= axis <= indices.ndim:
        raise ValueError(f"{op}: a result of {indices.ndim + 1} axes has no axis {axis}")
    axis %= indices.ndim + 1
    classes = np.arange(depth).reshape((depth,) + (1,) * (indices.ndim - axis))
    is_on = indices == classes if indices.ndim == 0 else np.expand_dims(indices, axis) == classes
    number = np.dtype(dtype).type
    return np.where(is_on, number(on_value), number(off_value))


def topk(
    x: Array, k: int, axis: int = -1, largest: bool = True, *, dim: int | None = None
) -> tuple[Array, Array]:
    """The `k` largest elements along `axis`, in order, and their indices.

    Of equal elements the first comes first. NaN is larger than any number.
    """
    op = "topk"
    axis, k = axis_of(op, x, axis if dim is None else dim), whole(op, "k", k, 0)
    if k > x.shape[axis]:
        raise ValueError(f"{op}: k is {k}, but axis {axis} has only {x.shape[axis]} elements")
    rows = np.swapaxes(x, axis, -1)
    places = _candidates(rows, k, largest)
    chosen = _ranked(np.take_along_axis(rows, places, -1), k, largest)
    indices = np.swapaxes(np.take_along_axis(places, chosen, -1), axis, -1).copy()
    return np.take_along_axis(x, indices, axis), indices


def _ranked(rows: Array, k: int, largest: bool) -> Array:
    if not largest:
        return np.argsort(rows, kind="stable")[..., :k]
    # Sorted from the far end and read backwards, ties stay in their order.
    order = np.argsort(rows[..., ::-1], kind="stable")
    return (rows.shape[-1] - 1) - order[..., ::-1][..., :k]


def _candidates(rows: Array, k: int, largest: bool) -> Array:
    """Rising places that include the best `k`, so that no whole row has to be sorted.

    Those lie in the `k` stretches whose own best are best, or in what is left over at the end.
    """
    outer, length = rows.shape[:-1], rows.shape[-1]
    width = max(int(math.sqrt(length / max(k, 1))), 1)
    count = length // width
    stretches = rows[..., : count * width].reshape(outer + (count, width))
    peaks = stretches.max(-1) if largest else _least(stretches)
    starts = np.sort(_ranked(peaks, k, largest)) * width
    inside = (starts[..., None] + np.arange(width)).reshape(outer + (k * width,))
    rest = np.arange(count * width, length)
    return np.concatenate((inside, np.broadcast_to(rest, outer + rest.shape)), -1)


def _least(rows: Array) -> Array:
    """The first of each row in sorted order, in which NaN comes last."""
    if rows.dtype.kind != "f":
        return rows.min(-1)
    is_nan = np.isnan(rows)
    return np.where(is_nan.all(-1), np.nan, np.where(is_nan, np.inf, rows).min(-1))


def argmax_with_value(x: Array, axis: int = 0, keepdims: bool = False) -> tuple[Array, Array]:
    """The index of the first maximum along `axis`, and that element."""
    axis = _filled_axis("argmax_with_value", x, axis)
    return _with_value(x, x.argmax(axis, keepdims=True), axis, keepdims)


def argmin_with_value(x: Array, axis: int = 0, keepdims: bool = False) -> tuple[Array, Array]:
    """The index of the first minimum along `axis`, and that element."""
    axis = _filled_axis("argmin_with_value", x, axis)
    return _with_value(x, x.argmin(axis, keepdims=True), axis, keepdims)


def _filled_axis(op: str, x: Array, axis: int) -> int:
    axis = axis_of(op, x, axis)
    if x.shape[axis] == 0:
        raise ValueError(f"{op}: axis {axis} of shape {x.shape} is empty")
    return axis


def _with_value(x: Array, index: Array, axis: int, keepdims: bool) -> tuple[Array, Array]:
    value = np.take_along_axis(x, index, axis)
    if keepdims:
        return index, value
    first = (slice(None),) * axis + (0,)
    return index[first], value[first]


# Segments


def unsorted_segment_sum(x: Array, segment_ids: Array, num_segments: int) -> Array:
    """Row `s` is the sum of all `x[i]` whose `segment_ids[i]` is `s`. A negative id is left out."""
    return _segments("unsorted_segment_sum", np.add, 0, x, segment_ids, num_segments)


def unsorted_segment_min(x: Array, segment_ids: Array, num_segments: int) -> Array:
    """The minimum of each segment. That of an empty one is the largest number of the dtype."""
    is_whole = x.dtype.kind in "iu"
    empty = np.iinfo(x.dtype).max if is_whole else np.inf
    least = _segments("unsorted_segment_min", np.minimum, empty, x, segment_ids, num_segments)
    if is_whole:
        return least
    ones = np.ones(segment_ids.shape, np.int64)
    is_empty = unsorted_segment_sum(ones, segment_ids, num_segments) == 0
    is_empty = is_empty.reshape(is_empty.shape + (1,) * (least.ndim - 1))
    return np.where(is_empty, np.finfo(x.dtype).max, least)


def _segments(op: str, ufunc: Any, empty: Any, x: Array, ids: Array, count: int) -> Array:
    ids, count = integers(op, "segment_ids", ids), whole(op, "num_segments", count, 0)
    check_shape(op, "segment_ids, like the first axes of the data,", ids, x.shape[: ids.ndim])
    ids = ids.astype(np.int64)
    if (ids >= count).any():
        raise IndexError(f"{op}: there are {count} segments, but an id is {ids.max()}")
    # What is left out goes to a spare row.
    result = np.full((count + 1,) + x.shape[ids.ndim :], empty, x.dtype)
    ufunc.at(result, np.where(ids < 0, count, ids), x)
    return result[:count]


# Gathers and scatters


def _coordinates(op: str, indices: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    """NumPy's index for `indices`, whose last axis holds places in the first axes of `shape`."""
    indices = integers(op, "indices", indices)
    found: tuple[Array, ...] = ()
    if indices.ndim == 0 or not 1 <= indices.shape[-1] <= len(shape):
        raise ValueError(
            f"{op}: the last axis of indices must hold from 1 to {len(shape)} coordinates, "
            f"but they have shape {indices.shape}"
        )
    for axis in range(indices.shape[-1]):
        check_range(op, "a coordinate", indices[..., axis], shape[axis])
        found += (indices[..., axis],)
    return found


def _updates(op: str, x: Array, index: tuple[Array, ...], updates: Array) -> Array:
    check_shape(op, "updates", updates, index[0].shape + x.shape[len(index) :])
    if not np.can_cast(updates.dtype, x.dtype, "same_kind"):
        raise TypeError(f"{op}: updates of {updates.dtype} do not fit an array of {x.dtype}")
    return updates if updates.dtype == x.dtype else updates.astype(x.dtype)


def _rows(op: str, x: Array, indices: Array) -> tuple[Array, ...]:
    indices = integers(op, "indices", indices)
    check_range(op, "indices", indices, x.shape[axis_of(op, x, 0)])
    return (indices,)


def gather_nd(x: Array, indices: Array) -> Array:
    """`x[i, j, ...]` for each row `(i, j, ...)` along the last axis of `indices`."""
    return x[_coordinates("gather_nd", indices, x.shape)]


def scatter_nd(indices: Array, updates: Array, shape: tuple[int, ...]) -> Array:
    """Zeros of `shape`, with `updates` added at `indices`: the mirror of `gather_nd`."""
    result = np.zeros(shape, updates.dtype)
    index = _coordinates("scatter_nd", indices, result.shape)
    np.add.at(result, index, _updates("scatter_nd", result, index, updates))
    return result


def scatter_nd_update(x: Array, indices: Array, updates: Array) -> Array:
    """Replace what `gather_nd(x, indices)` reads. Of a repeated index, the last update stays."""
    index = _coordinates("scatter_nd_update", indices, x.shape)
    x[index] = _updates("scatter_nd_update", x, index, updates)
    return x


def scatter_nd_max(x: Array, indices: Array, updates: Array) -> Array:
    """Raise what `gather_nd(x, indices)` reads to at least `updates`."""
    index = _coordinates("scatter_nd_max", indices, x.shape)
    np.maximum.at(x, index, _updates("scatter_nd_max", x, index, updates))
    return x


def scatter_update(x: Array, indices: Array, updates: Array) -> Array:
    """Replace the rows `x[indices]`. Of a repeated index, the last update stays."""
    index = _rows("scatter_update", x, indices)
    x[index] = _updates("scatter_update", x, index, updates)
    return x


def scatter_max(x: Array, indices: Array, updates: Array) -> Array:
    """Raise the rows `x[indices]` to at least `updates`."""
    index = _rows("scatter_max", x, indices)
    np.maximum.at(x, index, _updates("scatter_max", x, index, updates))
    return x
