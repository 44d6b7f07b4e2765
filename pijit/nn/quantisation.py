"""Affine quantisation: a real `x` is held as the integer `round(x / scale) + zero_point`.

`scale` and `zero_point` are numbers, or vectors along `axis`. Halves round to even, what does not
fit saturates, and NaN becomes the zero point.

    quantize(np.array([0.26, 99.0]), 0.1)    # array([3, 127], dtype=int8)
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.functional import stop_gradient
from pijit.nn.arguments import Array, axis_of, check_shape, floats, integers


def _along(op: str, name: str, values: Array, x: Array, axis: int, dtype: Any) -> Array:
    if values.ndim == 0:
        return values.astype(dtype)
    axis = axis_of(op, x, axis)
    check_shape(op, name, values, (x.shape[axis],))
    return values.astype(dtype).reshape(values.shape + (1,) * (x.ndim - axis - 1))


def _grid(op: str, x: Array, scale: Any, zero: Any, axis: int, dtype: Any) -> tuple[Array, Array]:
    scale = _along(op, "scale", floats(op, scale), x, axis, dtype)
    if not ((scale > 0) & (scale < np.inf)).all():
        raise ValueError(f"{op}: scale must be positive and finite")
    return scale, _along(op, "zero_point", integers(op, "zero_point", zero), x, axis, dtype)


def _levels(op: str, x: Array, scale: Array, zero: Array, dtype: Any) -> tuple[Array, Array]:
    """The integers, as floats, and where they did not saturate."""
    if np.dtype(dtype).kind not in "iu" or np.dtype(dtype).itemsize > 2:
        raise TypeError(f"{op}: dtype must be an integer of 8 or 16 bits, not {dtype}")
    low, high = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    if ((zero < low) | (zero > high)).any():
        raise ValueError(f"{op}: zero_point must lie in [{low:.0f}, {high:.0f}]")
    # Far beyond the last level, the quotient could overflow.
    reach = scale * (2 * (high - low))
    level = np.rint(np.minimum(np.maximum(x, -reach), reach) / scale) + zero
    inside = np.minimum(np.maximum(level, low), high)
    return np.where(np.isnan(x), zero, inside), inside == level


def _working(x: Array) -> Any:
    return np.float64 if x.dtype.itemsize >= 8 else np.float32


def quantize(
    x: Array, scale: Any, zero_point: Any = 0, dtype: Any = np.int8, axis: int = 1
) -> Array:
    """`x` as integers of `dtype`."""
    x = floats("quantize", x)
    scale, zero = _grid("quantize", x, scale, zero_point, axis, _working(x))
    return _levels("quantize", x, scale, zero, dtype)[0].astype(dtype)


def dequantize(
    q: Array, scale: Any, zero_point: Any = 0, dtype: Any = np.float32, axis: int = 1
) -> Array:
    """`(q - zero_point) * scale`, as floats of `dtype`."""
    q = integers("dequantize", "the input", q)
    if np.dtype(dtype).kind in "biuc":
        raise TypeError(f"dequantize: dtype must be a real float, not {dtype}")
    working = np.float64 if np.dtype(dtype).itemsize >= 8 else np.float32
    scale, zero = _grid("dequantize", q, scale, zero_point, axis, working)
    return ((q.astype(working) - zero) * scale).astype(dtype)


def fake_quantize(
    x: Array, scale: Any, zero_point: Any = 0, dtype: Any = np.int8, axis: int = 1
) -> Array:
    """Quantise and dequantise, for training. The gradient passes wherever `x` does not saturate."""
    x = floats("fake_quantize", x)
    scale, zero = _grid("fake_quantize", x, scale, zero_point, axis, _working(x))
    level, fits = _levels("fake_quantize", x, scale, zero, dtype)
    passed = np.where(fits, x, 0)
    return stop_gradient((level - zero) * scale).astype(x.dtype) + (passed - stop_gradient(passed))
