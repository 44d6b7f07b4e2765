"""The checks that the ops share. Each raises before anything is written.

Under `jit` a check of ranks, dtypes or options is decided at capture, and costs nothing later.

    floats("relu", np.arange(3))    # array([0., 1., 2.])
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.nn.special import is_writeable, settled

Array = Any  # an ndarray, or a NumPy scalar where an op has reduced every axis


def numbers(x: Any) -> Array:
    """An array or a NumPy scalar, from a Python number or a list too."""
    if isinstance(x, (np.ndarray, np.generic)):
        return x
    if isinstance(x, (int, float)):
        return np.int64(x) if isinstance(x, int) else np.float64(x)
    return np.asarray(x)


def floats(op: str, x: Any) -> Array:
    """`x` as real floats. Floats keep their dtype, and whole numbers become float64."""
    x = numbers(x)
    kind = x.dtype.kind
    if kind in "biu":
        return x.astype(np.float64)
    if kind != "f" and x.dtype.name != "bfloat16":
        raise TypeError(f"{op} takes real numbers, not {x.dtype}")
    return x


def precise(op: str, x: Any) -> Array:
    """`floats` of at least 32 bits, since squares and long sums soon overflow a half."""
    x = floats(op, x)
    return x.astype(np.float32) if x.dtype.itemsize < 4 else x


def cast(x: Array, dtype: Any) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


def integers(op: str, name: str, x: Any) -> Array:
    x = numbers(x)
    if x.dtype.kind not in "iu":
        raise TypeError(f"{op}: {name} must hold integers, not {x.dtype}")
    return x


def check_rank(op: str, name: str, x: Array, rank: int) -> None:
    if x.ndim != rank:
        raise ValueError(f"{op}: {name} must have {rank} axes, but has shape {x.shape}")


def check_shape(op: str, name: str, x: Array, shape: tuple[int, ...]) -> None:
    # An axis at a time, since comparing whole tuples would leave branches in a graph.
    for axis in range(max(x.ndim, len(shape))):
        if x.ndim != len(shape) or x.shape[axis] != shape[axis]:
            raise ValueError(f"{op}: {name} must have shape {shape}, not {x.shape}")


def check_updatable(op: str, name: str, x: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(x, np.ndarray) or x.dtype.kind in "biuc" or not is_writeable(x):
        raise TypeError(f"{op}: {name} is updated in place, so must be a writeable array of floats")
    check_shape(op, name, x, shape)


def check_range(op: str, name: str, index: Array, count: int) -> None:
    """NumPy would count a negative index from the end, which for a label is a mistake."""
    if ((index < 0) | (index >= count)).any():
        raise IndexError(
            f"{op}: {name} must lie in [0, {count}), but spans [{index.min()}, {index.max()}]"
        )


def not_negative(op: str, name: str, value: Any) -> float:
    """A Python float, which unlike `np.float64` leaves float32 as float32."""
    if not value >= 0:
        raise ValueError(f"{op}: {name} must not be negative, but is {value}")
    return float(value)


def fraction(op: str, name: str, value: Any) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{op}: {name} must lie between 0 and 1, but is {value}")
    return float(value)


def axis_of(op: str, x: Array, axis: int) -> int:
    axis = settled(axis, "axis", 0)
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"{op}: an array of shape {x.shape} has no axis {axis}")
    return axis % x.ndim


def pair(op: str, name: str, value: Any, least: int = 1) -> tuple[int, int]:
    """One whole number for height and width alike, or one for each."""
    both = value if isinstance(value, (tuple, list)) else (value, value)
    if len(both) != 2 or not (is_whole(both[0], least) and is_whole(both[1], least)):
        raise ValueError(f"{op}: {name} must be one or two integers from {least} up, not {value}")
    return settled(int(both[0]), name, 0), settled(int(both[1]), name, 1)


def is_whole(value: Any, least: int) -> bool:
    return isinstance(value, (int, np.integer)) and bool(value >= least)


def whole(op: str, name: str, value: Any, least: int = 1) -> int:
    if not is_whole(value, least):
        raise ValueError(f"{op}: {name} must be an integer from {least} up, not {value!r}")
    return int(value)


def per_channel(op: str, name: str, values: Array, x: Array) -> Array:
    """One value for each channel, shaped to broadcast along axis 1 of `x`."""
    if x.ndim < 2:
        raise ValueError(f"{op}: the input must have shape (N, C, ...), not {x.shape}")
    check_shape(op, name, values, (x.shape[1],))
    return values.reshape((x.shape[1],) + (1,) * (x.ndim - 2))
