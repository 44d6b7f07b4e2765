"""Activations. None overflows on a finite input, and each passes a NaN on.

They select with `np.where`, not `np.maximum`, so that the derivative at a kink is that of one side,
as in PyTorch, and not the mean of both.

    softmax(np.array([1000.0, 1000.0]))    # array([0.5, 0.5])
"""

from __future__ import annotations

import math

import numpy as np

from pijit.functional import stop_gradient
from pijit.nn.arguments import Array, axis_of, floats, per_channel
from pijit.nn.special import erf

_SATURATED = 10.0  # Beyond this the tanh of GELU is 1 in every precision, and a cube may overflow.


def relu(x: Array) -> Array:
    """`max(x, 0)`."""
    x = floats("relu", x)
    return np.where(x <= 0, 0, x)


def relu6(x: Array) -> Array:
    """`min(max(x, 0), 6)`."""
    x = floats("relu6", x)
    return np.where(x <= 0, 0, np.where(x >= 6, 6, x))


def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    """`x` where it is positive, and otherwise `negative_slope * x`."""
    x = floats("leaky_relu", x)
    return np.where(x > 0, x, float(negative_slope) * x)


def prelu(x: Array, weight: Array) -> Array:
    """`leaky_relu` with a learnt slope: one for all, or one for each channel (axis 1)."""
    x, weight = floats("prelu", x), floats("prelu", weight)
    slope = weight.sum() if weight.size == 1 else per_channel("prelu", "weight", weight, x)
    return np.where(x > 0, x, slope * x)


def elu(x: Array, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and otherwise `alpha * (exp(x) - 1)`."""
    x = floats("elu", x)
    return np.where(x > 0, x, float(alpha) * np.expm1(np.where(x > 0, 0, x)))


def gelu(x: Array, approximate: str = "none") -> Array:
    """`x` times the normal distribution function of `x`, or with `"tanh"` its usual estimate."""
    x = floats("gelu", x)
    if approximate == "none":
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))
    if approximate != "tanh":
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    near = np.where(np.abs(x) > _SATURATED, np.copysign(_SATURATED, stop_gradient(x)), x)
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * near * (1 + 0.044715 * near * near)))


def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    x = floats("sigmoid", x)
    small = np.exp(np.where(x < 0, x, -x))
    return np.where(x < 0, small, 1) / (1 + small)


def log_sigmoid(x: Array) -> Array:
    """`log(sigmoid(x))`."""
    x = floats("log_sigmoid", x)
    return np.where(x < 0, x, 0) - np.log1p(np.exp(np.where(x < 0, x, -x)))


def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(floats("tanh", x))


def softmax(x: Array, axis: int = -1, *, dim: int | None = None) -> Array:
    """`exp(x)`, scaled to sum to one along `axis`. `dim` is PyTorch's name for `axis`."""
    x = floats("softmax", x)
    axis = axis_of("softmax", x, axis if dim is None else dim)
    if x.shape[axis] == 0:
        return x.copy()
    terms = np.exp(_below_peak(x, axis))
    return terms * (1 / terms.sum(axis, keepdims=True))


def log_softmax(x: Array, axis: int = -1, *, dim: int | None = None) -> Array:
    """`log(softmax(x, axis))`, which stays finite where the softmax rounds to zero."""
    x = floats("log_softmax", x)
    axis = axis_of("log_softmax", x, axis if dim is None else dim)
    if x.shape[axis] == 0:
        return x.copy()
    shifted = _below_peak(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _below_peak(x: Array, axis: int) -> Array:
    """A softmax does not depend on the shift, so no derivative need follow it."""
    return x - stop_gradient(x.max(axis, keepdims=True))
