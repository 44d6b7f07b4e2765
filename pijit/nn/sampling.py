"""Random ops. Each draws from `rng`, or without one from the stream of `np.random.seed`.

weight = truncated_normal((64, 32), std=0.02, rng=np.random.default_rng(0))
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.nn.arguments import Array, not_negative, whole

_BOUND = 2.0  # standard deviations


def _normal(count: int, rng: np.random.Generator | None) -> Array:
    return np.random.standard_normal(count) if rng is None else rng.standard_normal(count)


def truncated_normal(
    shape: int | tuple[int, ...],
    mean: float = 0.0,
    std: float = 1.0,
    dtype: Any = np.float32,
    *,
    rng: np.random.Generator | None = None,
) -> Array:
    """Normal draws, of which those beyond two `std` from `mean` are drawn again."""
    op = "truncated_normal"
    std, count = not_negative(op, "std", std), 1
    if np.dtype(dtype).kind in "biuc":
        raise TypeError(f"{op}: dtype must be a real float, not {dtype}")
    for extent in shape if isinstance(shape, (tuple, list)) else (shape,):
        count *= whole(op, "each extent", extent, 0)
    draws = _normal(count, rng)
    again = np.flatnonzero(np.abs(draws) > _BOUND)
    while len(again) > 0:
        fresh = _normal(len(again), rng)
        draws[again] = fresh
        again = again[np.abs(fresh) > _BOUND]
    return (mean + std * draws).astype(dtype).reshape(shape)


def random_choice_with_mask(
    mask: Array, count: int = 256, *, rng: np.random.Generator | None = None
) -> tuple[Array, Array]:
    """The coordinates of `count` different true elements of `mask`, and which rows are real.

    The shapes are (count, mask.ndim) and (count,). If too few are true, rows of zeros follow.
    """
    op = "random_choice_with_mask"
    count = whole(op, "count", count, 0)
    if mask.dtype.kind != "b" or mask.ndim == 0:
        raise TypeError(f"{op}: the mask must be an array of booleans, with at least one axis")
    places = np.flatnonzero(mask)
    found = min(count, len(places))
    shares = np.random.random(found) if rng is None else rng.random(found)
    for n in range(found):  # the first steps of a shuffle
        other = n + int(shares[n] * (len(places) - n))
        places[n], places[other] = places[other], places[n]
    coordinates = np.zeros((count, mask.ndim), np.int64)
    rest = places[:found]
    for axis in range(mask.ndim - 1, -1, -1):
        coordinates[:found, axis] = rest % mask.shape[axis]
        rest = rest // mask.shape[axis]
    return coordinates, np.arange(count) < found
