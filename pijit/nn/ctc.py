"""The loss of connectionist temporal classification, by the forward recursion in logarithms.

A state is a place in the target with a blank around each label. All states of all sequences move
one step at a time, and reverse mode through that loop is the backward recursion.

    target "ab"  ->  states  _ a _ b _
"""

from __future__ import annotations

import numpy as np

from pijit.functional import stop_gradient
from pijit.nn.arguments import Array, check_range, check_rank, check_shape, integers, precise, whole
from pijit.nn.losses import reduced

_NEVER = -1e30  # It stands for log(0), since differences of infinities are NaN.


def ctc_loss(
    log_probs: Array,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Array:
    """Minus the log-probability of each target, summed over all its alignments.

    `log_probs` has shape (T, N, C). `targets` is (N, S), with any padding, or all targets end to
    end. A target that cannot fit has an infinite loss, or zero with `zero_infinity`, and no
    gradient. "mean" divides each loss by the length of its target first.
    """
    op = "ctc_loss"
    log_probs = precise(op, log_probs)
    check_rank(op, "log_probs", log_probs, 3)
    steps, batch, classes = log_probs.shape
    if whole(op, "blank", blank, 0) >= classes:
        raise ValueError(f"{op}: blank is {blank}, but there are only {classes} classes")
    frames = _lengths("input_lengths", input_lengths, batch)
    lengths = _lengths("target_lengths", target_lengths, batch)
    check_range(op, "input_lengths", frames, steps + 1)
    labels = _labels(integers(op, "targets", targets), lengths, blank, classes)

    states = np.full((batch, 2 * labels.shape[1] + 1), blank)
    states[:, 1::2] = labels
    dtype = log_probs.dtype
    # A path may skip the blank between two labels, unless they are the same.
    skip = np.full(states.shape, _NEVER, dtype)
    skip[:, 2:] = np.where(states[:, 2:] != states[:, :-2], 0.0, _NEVER)
    sequence = np.arange(batch)
    emitted = np.maximum(log_probs[:, sequence[:, None], states], _NEVER)

    # Two columns in front are the states before the first, which no path is in.
    paths = np.full((batch, states.shape[1] + 2), _NEVER, dtype)
    paths[:, 2] = 0
    for step in range(steps):
        stayed = paths[:, 2:]
        arrived = _log_sum(stayed, paths[:, 1:-1], paths[:, :-2] + skip) + emitted[step]
        moved = np.empty_like(paths)
        moved[:, :2] = _NEVER
        moved[:, 2:] = np.where((step < frames)[:, None], arrived, stayed)
        paths = moved
    ends = np.logaddexp(paths[sequence, 2 * lengths + 2], paths[sequence, 2 * lengths + 1])
    losses = np.where(ends < _NEVER / 2, 0.0 if zero_infinity else np.inf, -ends)
    if reduction == "mean":
        losses = losses / np.maximum(lengths, 1).astype(dtype)
    return reduced(op, losses, reduction)


def _log_sum(a: Array, b: Array, c: Array) -> Array:
    peak = stop_gradient(np.maximum(np.maximum(a, b), c))
    return np.log(np.exp(a - peak) + np.exp(b - peak) + np.exp(c - peak)) + peak


def _lengths(name: str, lengths: Array, batch: int) -> Array:
    lengths = integers("ctc_loss", name, lengths)
    check_shape("ctc_loss", name, lengths, (batch,))
    return lengths.astype(np.int64)


def _labels(targets: Array, lengths: Array, blank: int, classes: int) -> Array:
    """A row for each target, padded with blanks."""
    op = "ctc_loss"
    if targets.ndim == 1:
        if (lengths < 0).any() or lengths.sum() != len(targets):
            raise ValueError(f"{op}: target_lengths must add up to the {len(targets)} targets")
        places = (np.cumsum(lengths) - lengths)[:, None] + np.arange(lengths.max())
        targets = targets[np.minimum(places, len(targets) - 1)]
    check_rank(op, "targets", targets, 2)
    check_shape(op, "targets", targets, (len(lengths), targets.shape[1]))
    check_range(op, "target_lengths", lengths, targets.shape[1] + 1)
    is_label = np.arange(targets.shape[1]) < lengths[:, None]
    labels = np.where(is_label, targets.astype(np.int64), blank)
    check_range(op, "targets", labels, classes)
    if (is_label & (labels == blank)).any():
        raise ValueError(f"{op}: a target holds the blank, {blank}")
    return labels
