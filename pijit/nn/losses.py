"""Losses. `reduction` is "mean", "sum", or "none" for the loss of each element.

A label is compared with the number of each class, and not used as an index, so that a loss and its
gradient each fuse into one pass over the rows.

    cross_entropy(np.zeros((1, 4)), np.array([2]))    # log(4)
"""

from __future__ import annotations

import numpy as np

from pijit.functional import stop_gradient
from pijit.nn.activations import log_sigmoid, log_softmax
from pijit.nn.arguments import (
    Array,
    cast,
    check_range,
    check_shape,
    fraction,
    not_negative,
    numbers,
    precise,
)

_LEAST_LOG, _STEEPEST = -100.0, 1e12  # PyTorch's limits for a log-probability, and for its slope


def reduced(op: str, losses: Array, reduction: str) -> Array:
    if reduction == "mean":
        return losses.mean()
    if reduction == "sum":
        return losses.sum()
    if reduction != "none":
        raise ValueError(f"{op}: reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return losses


def _like(op: str, values: Array, x: Array) -> Array:
    """Targets and weights take the dtype of the prediction, and so never widen the loss."""
    return cast(precise(op, values), x.dtype)


def _target(op: str, target: Array, x: Array) -> Array:
    target = _like(op, target, x)
    check_shape(op, "target", target, x.shape)
    return target


def _factor(op: str, name: str, values: Array, x: Array) -> Array:
    values = _like(op, values, x)
    fits = values.ndim <= x.ndim
    for axis in range(1, min(values.ndim, x.ndim) + 1):
        fits = fits and (values.shape[-axis] == 1 or values.shape[-axis] == x.shape[-axis])
    if not fits:
        raise ValueError(f"{op}: {name} of shape {values.shape} does not broadcast to {x.shape}")
    return values


def cross_entropy(
    logits: Array,
    target: Array,
    weight: Array | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The softmax cross-entropy of `logits`, whose shape is (C,) or (N, C, ...).

    `target` holds a class for each row, or probabilities in the shape of `logits`. `weight` has
    one factor for each class. Rows whose class is `ignore_index` do not count.
    """
    op = "cross_entropy"
    logits, smoothing = precise(op, logits), fraction(op, "label_smoothing", label_smoothing)
    if logits.ndim == 0:
        raise ValueError(f"{op}: the logits must have shape (C,) or (N, C, ...), not ()")
    target = numbers(target)
    if logits.ndim > 1:
        return _cross_entropy(logits, target, weight, ignore_index, reduction, smoothing)
    row = np.full(1, target) if target.ndim == 0 else target[None]
    found = _cross_entropy(logits[None], row, weight, ignore_index, reduction, smoothing)
    return found[0] if reduction == "none" else found


def _cross_entropy(
    logits: Array, target: Array, weight: Array, ignored: int, reduction: str, smoothing: float
) -> Array:
    op, classes = "cross_entropy", logits.shape[1]
    along_classes = (classes,) + (1,) * (logits.ndim - 2)
    surprise = -log_softmax(logits, 1)
    if weight is not None:
        weight = _like(op, weight, logits)
        check_shape(op, "weight", weight, (classes,))
        weight = weight.reshape(along_classes)
        surprise = surprise * weight
    if target.dtype.kind not in "iu":
        shares = _target(op, target, logits) * (1 - smoothing) + smoothing / classes
        # A class that is masked with -inf, and has no share, adds nothing.
        is_masked = (shares == 0) & (surprise == np.inf)
        return reduced(op, (shares * np.where(is_masked, 0, surprise)).sum(1), reduction)

    check_shape(op, "a target of classes", target, logits.shape[:1] + logits.shape[2:])
    counts = target != ignored
    check_range(op, "target", np.where(counts, target, 0), classes)
    is_label = target[:, None] == np.arange(classes).reshape(along_classes)
    losses = np.where(is_label, surprise, 0).sum(1)
    if smoothing > 0:
        losses = (1 - smoothing) * losses + smoothing * surprise.mean(1)
    losses = np.where(counts, losses, 0)
    if reduction != "mean":
        return reduced(op, losses, reduction)
    if weight is None:
        total = counts.astype(logits.dtype).sum()
    else:
        total = np.where(counts, np.where(is_label, weight, 0).sum(1), 0).sum()
    return losses.sum() / (total + (total == 0))  # A batch of nothing but padding has no loss.


def binary_cross_entropy_with_logits(
    logits: Array,
    target: Array,
    weight: Array | None = None,
    pos_weight: Array | None = None,
    reduction: str = "mean",
) -> Array:
    """The binary cross-entropy of `sigmoid(logits)`. `pos_weight` scales the positive term."""
    op = "binary_cross_entropy_with_logits"
    logits = precise(op, logits)
    target = _target(op, target, logits)
    # Both log-probabilities share their logarithm, and neither is a difference of large numbers.
    is_low = logits < 0
    shared = log_sigmoid(np.where(is_low, -logits, logits))
    yes, no = np.where(is_low, logits, 0) + shared, np.where(is_low, 0, -logits) + shared
    if pos_weight is not None:
        yes = yes * _factor(op, "pos_weight", pos_weight, logits)
    losses = -(target * yes + (1 - target) * no)
    if weight is not None:
        losses = losses * _factor(op, "weight", weight, logits)
    return reduced(op, losses, reduction)


def binary_cross_entropy(
    probabilities: Array, target: Array, weight: Array | None = None, reduction: str = "mean"
) -> Array:
    """`-(t * log(p) + (1 - t) * log(1 - p))`, with each logarithm no less than -100."""
    op = "binary_cross_entropy"
    p = precise(op, probabilities)
    target = _target(op, target, p)
    if ((p < 0) | (p > 1)).any():
        raise ValueError(f"{op}: probabilities must lie in [0, 1], not [{p.min()}, {p.max()}]")
    # Where a logarithm is all but infinite it is a constant, and `steep` stands for its slope.
    is_none, is_all, fixed = p < 1 / _STEEPEST, p == 1, stop_gradient(p)
    steep = np.where(is_none | is_all, p - fixed, 0) * _STEEPEST
    logged = np.maximum(np.log(np.where(p == 0, 1, np.where(is_none, fixed, p))), _LEAST_LOG)
    yes = np.where(p == 0, _LEAST_LOG, logged) + np.where(is_none, steep, 0)
    no = np.where(is_all, _LEAST_LOG - steep, np.log1p(-np.where(is_all, 0, p)))
    losses = -(target * yes + (1 - target) * no)
    if weight is not None:
        losses = losses * _factor(op, "weight", weight, p)
    return reduced(op, losses, reduction)


def smooth_l1_loss(x: Array, target: Array, beta: float = 1.0, reduction: str = "mean") -> Array:
    """`d * d / (2 * beta)` where the distance `d` is below `beta`, and `d - beta / 2` beyond."""
    op = "smooth_l1_loss"
    x, beta = precise(op, x), not_negative(op, "beta", beta)
    distance = np.abs(x - _target(op, target, x))
    near = np.where(distance < beta, distance, 0)
    curvature = 0.5 / beta if beta > 0 else 0.0
    losses = np.where(distance < beta, near * curvature * near, distance - 0.5 * beta)
    return reduced(op, losses, reduction)


def mse_loss(x: Array, target: Array, reduction: str = "mean") -> Array:
    """The squared difference."""
    x = precise("mse_loss", x)
    difference = x - _target("mse_loss", target, x)
    return reduced("mse_loss", difference * difference, reduction)


def l2_loss(x: Array) -> Array:
    """`sum(x * x) / 2`, the penalty whose gradient is `x`."""
    x = precise("l2_loss", x)
    return 0.5 * (x * x).sum()
