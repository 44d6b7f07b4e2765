"""Reads images between their pixels: resizing, and the alignment of regions. Shapes are NCHW.

Both work out, for each axis alone, the two neighbours of each sample and their weights.

    interpolate(np.array([[[[0.0, 4.0]]]]), (1, 4), mode="bilinear")    # 0, 1, 3, 4
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pijit.functional import stop_gradient
from pijit.nn.arguments import Array, check_range, check_rank, check_shape, floats, pair


def interpolate(
    x: Array,
    size: int | tuple[int, int] | None = None,
    scale_factor: float | tuple[float, float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> Array:
    """Resize to `size`, or by `scale_factor`. `mode` is "nearest" or "bilinear".

    With `align_corners` the centres of the corner pixels stay put, and otherwise their outer edges.
    """
    op = "interpolate"
    check_rank(op, "the input", x, 4)
    height, width = x.shape[2:]
    if height == 0 or width == 0:
        raise ValueError(f"{op}: an image of {height} by {width} has nothing to resize")
    if size is not None and scale_factor is None:
        rows, columns = pair(op, "size", size)
        down, across = (float(height), float(rows)), (float(width), float(columns))
    elif size is None and scale_factor is not None:
        factors: Any = scale_factor
        tall, wide = factors if isinstance(factors, (tuple, list)) else (factors, factors)
        if not (height * tall >= 1 and width * wide >= 1):
            raise ValueError(f"{op}: a scale_factor of {factors} leaves no pixel of {x.shape}")
        rows, columns = int(height * tall), int(width * wide)
        down, across = (1.0, float(tall)), (1.0, float(wide))
    else:
        raise ValueError(f"{op}: give either size or scale_factor")
    if mode == "nearest":
        row = _nearest(height, rows, down, align_corners)
        column = _nearest(width, columns, across, align_corners)
        return np.take(np.take(x, column, 3), row, 2)
    if mode != "bilinear":
        raise ValueError(f"{op}: mode must be 'nearest' or 'bilinear', not {mode!r}")
    x = floats(op, x)
    left, right, share = _neighbours(_centres(width, columns, across, align_corners), width, x)
    x = np.take(x, left, 3) * (1 - share) + np.take(x, right, 3) * share
    above, below, share = _neighbours(_centres(height, rows, down, align_corners), height, x)
    return np.take(x, above, 2) * (1 - share[:, None]) + np.take(x, below, 2) * share[:, None]


def _centres(old: int, new: int, ratio: tuple[float, float], align_corners: bool) -> Array:
    """Where each new pixel lies among the old. As a fraction, `ratio` keeps places exact."""
    if align_corners:
        return np.arange(new) * (old - 1) / max(new - 1, 1)
    return (np.arange(new) + 0.5) * ratio[0] / ratio[1] - 0.5


def _nearest(old: int, new: int, ratio: tuple[float, float], align_corners: bool) -> Array:
    if align_corners:
        places = _centres(old, new, ratio, True) + 0.5
    else:
        places = np.arange(new) * ratio[0] / ratio[1]
    return np.minimum(places.astype(np.int64), old - 1)


def _neighbours(places: Array, extent: int, x: Array) -> tuple[Array, Array, Array]:
    """The pixels on either side of each place, and the share of the second, in the dtype of `x`."""
    inside = np.minimum(np.maximum(places, 0), extent - 1)
    low = inside.astype(np.int64)
    return low, np.minimum(low + 1, extent - 1), (inside - low).astype(x.dtype)


def roi_align(
    x: Array,
    rois: Array,
    output_size: int | tuple[int, int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Array:
    """Pool each region `(image, x1, y1, x2, y2)` to `output_size`. The result is (K, C, h, w).

    A bin is the mean of `sampling_ratio` squared bilinear samples or, if that is not positive, of
    about one for each pixel. `aligned` shifts the regions by half a pixel. They get no gradient.
    """
    op = "roi_align"
    x, rois = floats(op, x), floats(op, rois)
    check_rank(op, "the input", x, 4)
    check_rank(op, "rois", rois, 2)
    check_shape(op, "rois", rois, (len(rois), 5))
    rows, columns = pair(op, "output_size", output_size)
    _, channels, height, width = x.shape
    if height == 0 or width == 0:
        raise ValueError(f"{op}: an image of {height} by {width} has nothing to sample")
    rois = stop_gradient(rois).astype(np.float64)
    corners = stop_gradient(rois[:, 1:] * spatial_scale - (0.5 if aligned else 0.0))
    if not np.isfinite(corners).all() or (rois[:, 0] != np.floor(rois[:, 0])).any():
        raise ValueError(f"{op}: each region must be the number of an image, and finite corners")
    check_range(op, "the image of a region", rois[:, 0], len(x))
    least = 0.0 if aligned else 1.0
    # With channels last, each sample reads whole vectors.
    images = x.transpose(0, 2, 3, 1).copy()
    pooled = np.empty((len(rois), channels, rows, columns), x.dtype)
    for k in range(len(rois)):
        x1, y1, x2, y2 = corners[k, 0], corners[k, 1], corners[k, 2], corners[k, 3]
        row, down = _taps(y1, max(float(y2 - y1), least), rows, sampling_ratio, height, x)
        column, across = _taps(x1, max(float(x2 - x1), least), columns, sampling_ratio, width, x)
        pixels = images[int(rois[k, 0])][row[:, None, :, None], column[None, :, None, :]]
        weights = down[:, None, :, None, None] * across[None, :, None, :, None]
        pooled[k] = (pixels * weights).sum((2, 3)).transpose(2, 0, 1)
    return pooled


def _taps(
    start: float, length: float, bins: int, ratio: int, extent: int, x: Array
) -> tuple[Array, Array]:
    """Along one axis, the pixels that each bin reads and their weights, both of shape (bins, n)."""
    samples = ratio if ratio > 0 else math.ceil(length / bins)
    tap = np.arange(2 * samples)
    within = (tap // 2 + 0.5) / max(samples, 1)
    places = start + (np.arange(bins)[:, None] + within) * (length / bins)
    low, high, share = _neighbours(places, extent, x)
    weights = np.where(tap % 2 == 0, 1 - share, share) / max(samples, 1)
    is_outside = (places < -1) | (places > extent)
    return np.where(tap % 2 == 0, low, high), np.where(is_outside, 0, weights)
