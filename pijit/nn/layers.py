"""The dense layer, the bias of a channel, and dropout.

dense(np.ones((8, 3)), np.ones((5, 3)), np.zeros(5)).shape    # (8, 5)
"""

from __future__ import annotations

import numpy as np

from pijit.nn.arguments import Array, check_rank, check_shape, floats, fraction, per_channel


def dense(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """`x @ weight.T + bias`, for `x` of shape (..., in) and `weight` of shape (out, in)."""
    x, weight = floats("dense", x), floats("dense", weight)
    check_rank("dense", "weight", weight, 2)
    if x.ndim == 0 or x.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"dense: a weight of shape {weight.shape} is (out, in), so the input must have shape "
            f"(..., {weight.shape[1]}), not {x.shape}"
        )
    if x.ndim > 2:
        # One tall product is faster than a stack of them, and so is its gradient.
        rows = 1
        for extent in x.shape[:-1]:
            rows *= extent
        y = (x.reshape(rows, x.shape[-1]) @ weight.T).reshape(x.shape[:-1] + weight.shape[:1])
    else:
        y = x @ weight.T
    if bias is None:
        return y
    bias = floats("dense", bias)
    check_shape("dense", "bias", bias, weight.shape[:1])
    return y + bias


def bias_add(x: Array, bias: Array) -> Array:
    """Add `bias[c]` to channel `c` of `x`, whose shape is (N, C, ...)."""
    x = floats("bias_add", x)
    return x + per_channel("bias_add", "bias", floats("bias_add", bias), x)


def dropout(
    x: Array, p: float = 0.5, training: bool = True, *, rng: np.random.Generator | None = None
) -> Array:
    """In training, zero each element with probability `p` and scale the rest by `1 / (1 - p)`.

    Without `rng`, the draws are those of `np.random.seed`. In inference the result is `x` itself.
    """
    x, p = floats("dropout", x), fraction("dropout", "p", p)
    if not training:
        return x
    draws = np.random.random(x.shape) if rng is None else rng.random(x.shape)
    return np.where(draws < p, 0, x * (1 / (1 - p) if p < 1 else 0.0))
