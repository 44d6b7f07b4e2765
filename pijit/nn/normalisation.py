"""Batch norm, layer norm and L2 normalisation.

A variance is the mean square of centred values, so a large offset costs it no digits.

    layer_norm(np.array([[1.0, 3.0]]), 2, eps=0.0)    # array([[-1., 1.]])
"""

from __future__ import annotations

import numpy as np

from pijit.functional import stop_gradient
from pijit.nn.arguments import (
    Array,
    axis_of,
    cast,
    check_shape,
    check_updatable,
    floats,
    fraction,
    not_negative,
    per_channel,
    precise,
)
from pijit.nn.special import update_state


def batch_norm(
    x: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Normalise each channel of `x`, whose shape is (N, C, ...).

    Inference uses the running statistics. Training uses those of the batch, and moves the running
    ones towards them in place, by the share `momentum`, unless they are None. That update
    takes effect under `grad` too.
    """
    op = "batch_norm"
    dtype, x, eps = floats(op, x).dtype, precise(op, x), not_negative(op, "eps", eps)
    if x.ndim < 2:
        raise ValueError(f"{op}: the input must have shape (N, C, ...), not {x.shape}")
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{op}: give both running_mean and running_var, or neither")
    scale = 1.0 if weight is None else per_channel(op, "weight", floats(op, weight), x)
    shift = None if bias is None else per_channel(op, "bias", floats(op, bias), x)
    if training:
        axes = (0,) + tuple(range(2, x.ndim))
        count = x.shape[0]
        for extent in x.shape[2:]:
            count *= extent
        if count < 2:
            raise ValueError(f"{op}: training needs two values in each channel, not {x.shape}")
        mean, centred, variance = _moments(x, axes)
        if running_mean is not None:
            share = fraction(op, "momentum", momentum)
            check_updatable(op, "running_mean", running_mean, (x.shape[1],))
            check_updatable(op, "running_var", running_var, (x.shape[1],))
            unbiased = variance * (count / (count - 1))
            _track(running_mean, stop_gradient(mean).reshape(x.shape[1]), share)
            _track(running_var, stop_gradient(unbiased).reshape(x.shape[1]), share)
    elif running_mean is None:
        raise ValueError(f"{op}: inference needs running_mean and running_var")
    else:
        centred = x - per_channel(op, "running_mean", floats(op, running_mean), x).astype(x.dtype)
        variance = per_channel(op, "running_var", floats(op, running_var), x).astype(x.dtype)
    y = centred * (scale / np.sqrt(variance + eps))
    return cast(y if shift is None else y + shift, dtype)


def _track(running: Array, value: Array, share: float) -> None:
    update_state(running, (1 - share) * running + share * value)


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    return mean, centred, (centred * centred).mean(axes, keepdims=True)


def layer_norm(
    x: Array,
    normalized_shape: int | tuple[int, ...],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    """Normalise over the last axes of `x`, which have the extents `normalized_shape`."""
    op = "layer_norm"
    dtype, x, eps = floats(op, x).dtype, precise(op, x), not_negative(op, "eps", eps)
    if isinstance(normalized_shape, (tuple, list)):
        shape = tuple(normalized_shape)
    else:
        shape = (normalized_shape,)
    if len(shape) == 0:
        raise ValueError(f"{op}: normalized_shape must name at least one axis")
    check_shape(op, "an input that ends in normalized_shape", x, x.shape[: -len(shape)] + shape)
    _, centred, variance = _moments(x, tuple(range(x.ndim - len(shape), x.ndim)))
    y = centred * (1 / np.sqrt(variance + eps))
    if weight is not None:
        weight = floats(op, weight)
        check_shape(op, "weight", weight, shape)
        y = y * weight
    if bias is not None:
        bias = floats(op, bias)
        check_shape(op, "bias", bias, shape)
        y = y + bias
    return cast(y, dtype)


def l2_normalize(x: Array, axis: int = 1, eps: float = 1e-12, *, dim: int | None = None) -> Array:
    """`x / max(norm, eps)`, with the Euclidean norm along `axis`."""
    op = "l2_normalize"
    dtype, x, eps = floats(op, x).dtype, precise(op, x), not_negative(op, "eps", eps)
    axis = axis_of(op, x, axis if dim is None else dim)
    if x.shape[axis] == 0:
        return x.astype(dtype)
    # Squares are taken in units of the largest element, where they neither overflow nor vanish.
    peak = stop_gradient(np.abs(x).max(axis, keepdims=True))
    unit = np.maximum(peak, max(eps, float(np.finfo(x.dtype).tiny)))
    scaled = x * (1 / unit)
    length = np.sqrt((scaled * scaled).sum(axis, keepdims=True))
    least = np.where(peak == 0, 1, eps / unit)
    return cast(scaled * (1 / np.where(length < least, least, length)), dtype)
