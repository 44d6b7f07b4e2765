"""Operators that make, rearrange, join and pad arrays."""

from __future__ import annotations

import numpy as np

from pijit.onnx.operators.table import Dtype, Int, Ints, Tensor, operator


def product(extents: Ints) -> int:
    result = 1
    for extent in extents:
        result *= extent
    return result


def reshaped(x: Tensor, shape: Ints) -> Tensor:
    """No operator writes to an operand, so it never matters whether this is a view."""
    if x.ndim == 0:
        return x if len(shape) == 0 else np.full(1, x).reshape(shape)
    if len(shape) == 0:
        return np.ascontiguousarray(x).reshape(1)[0]
    return np.ascontiguousarray(x).reshape(shape)


def widened(x: Tensor) -> Tensor:
    """Sums of float16 overflow too soon."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def limits(dtype: Dtype) -> tuple[float, float]:
    """The least and the greatest value."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    bits = 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def counted_from_start(axes: Ints, ndim: int) -> Ints:
    result: Ints = ()
    for axis in axes:
        if not -ndim <= axis < ndim:
            raise ValueError(f"an array of {ndim} axes has no axis {axis}")
        result += (axis % ndim,)
    return result


def replaced(items: Ints, position: int, item: int) -> Ints:
    return (*items[:position], item, *items[position + 1 :])


def along(x: Tensor, axis: int, index: object) -> Tensor:
    return x[(slice(None),) * (axis % x.ndim) + (index,)]


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return np.int64(x.size)


@operator("Reshape")
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    extents: Ints = ()
    for axis, extent in enumerate(shape):
        is_kept = not allowzero and axis < x.ndim and extent == 0
        extents += (x.shape[axis] if is_kept else extent,)
    return reshaped(x, extents)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return reshaped(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    result = np.squeeze(x) if axes is None else np.squeeze(x, axes)
    return result[()] if result.ndim == 0 else result


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return np.full((1,) * len(axes), x) if x.ndim == 0 else np.expand_dims(x, axes)


@operator("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return np.transpose(x, perm) if x.ndim > 1 else x


@operator("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    if x.ndim == 0:
        return np.full(shape, x) if shape else x
    ndim = max(x.ndim, len(shape))
    own, given = (1,) * (ndim - x.ndim) + x.shape, (1,) * (ndim - len(shape)) + shape
    extents: Ints = ()
    for mine, its in zip(own, given):  # noqa: B905
        if mine != 1 and its != 1 and mine != its:
            raise ValueError(f"the shape {x.shape} cannot be expanded to {shape}")
        extents += (its if mine == 1 else mine,)
    return np.broadcast_to(x, extents).copy()


@operator("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return np.tile(np.ascontiguousarray(x), repeats) if x.ndim else x


@operator("Concat")
def concatenate(*pieces: Tensor, axis: int) -> Tensor:
    return np.concatenate(pieces, axis)


@operator("Split")
def split(
    x: Tensor, split: Ints | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    lengths = (-(-x.shape[axis] // outputs),) * outputs if split is None else split
    pieces: tuple[Tensor, ...] = ()
    start = 0
    for length in lengths:
        pieces += (along(x, axis, slice(start, start + length)),)
        start += length
    return pieces


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Tensor | None = None) -> Tensor:
    number = np.float32(0) if value is None else value[0] if value.ndim else value
    return np.full(shape, number) if shape else number


@operator("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    start, limit, delta = reshaped(start, ()), reshaped(limit, ()), reshaped(delta, ())
    if start.dtype.kind == "i":
        return np.arange(int(start), int(limit), int(delta)).astype(start.dtype)
    count = max(int(np.ceil((float(limit) - float(start)) / float(delta))), 0)
    return start + np.arange(count).astype(start.dtype) * delta


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: Dtype | None = None, k: int = 0) -> Tensor:
    return np.eye(x.shape[0], x.shape[1], k, dtype=x.dtype if dtype is None else dtype)


@operator("Trilu")
def triangle(x: Tensor, k: Int = 0, *, upper: int = 1) -> Tensor:
    offsets = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(offsets >= k if upper else offsets <= k, x, x.dtype.type(0))


@operator("Pad", mode=("constant", "reflect", "edge", "wrap"))
def pad(
    x: Tensor,
    pads: Ints,
    value: Tensor | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    chosen = tuple(range(x.ndim)) if axes is None else counted_from_start(axes, x.ndim)
    widths = ((0, 0),) * x.ndim
    for position, axis in enumerate(chosen):
        before, after = pads[position], pads[position + len(chosen)]
        if before < 0 or after < 0:
            total = x.shape[axis] + before + after
            x = along(x, axis, slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0)))
            before = min(max(before, 0), total)
            after = total - before - x.shape[axis]
        widths = (*widths[:axis], (before, after), *widths[axis + 1 :])
    if mode != "constant":
        return np.pad(x, widths, mode)  # type: ignore[call-overload]
    if value is None:
        return np.pad(x, widths)
    return np.pad(x, widths, constant_values=reshaped(value, ()) if np.ndim(value) else value)
