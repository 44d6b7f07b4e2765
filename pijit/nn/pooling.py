"""Pools, as reductions over the windows of each image.

The conventions are those of `torch.nn.functional`. The stride is the window's size unless it is
given, and the gradient of a maximum goes to the first element that has it.

    max_pool2d(x, 2)   # [n, c, 32, 32] gives [n, c, 16, 16]
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.nn.arguments import Array, pair
from pijit.nn.windows import Pair, as_batch, padded, require_images, windows

_WINDOW = (4, 5)


def _overhang(extent: int, reach: int, stride: int, padding: int) -> int:
    """How far past the padding a last, partial window ends. It has to start before that padding."""
    start = (extent + 2 * padding - reach + stride - 1) // stride * stride
    return start + reach - extent - 2 * padding if start < extent + padding else 0


class _Pool:
    """Where the windows of one pool lie."""

    def __init__(
        self,
        op: str,
        x: Array,
        kernel_size: Pair,
        stride: Pair | None,
        padding: Pair,
        dilation: Pair,
        ceil_mode: bool,
    ) -> None:
        require_images(op, x)
        self.size = pair(op, "kernel_size", kernel_size)
        self.stride = self.size if stride is None else pair(op, "stride", stride)
        self.dilation = pair(op, "dilation", dilation)
        self.top, self.left = pair(op, "padding", padding, 0)
        if 2 * self.top > self.size[0] or 2 * self.left > self.size[1]:
            raise ValueError(f"{op}: padding {padding} is more than half of the size {kernel_size}")
        self.below, self.beyond = 0, 0
        if ceil_mode:
            height = self.dilation[0] * (self.size[0] - 1) + 1
            width = self.dilation[1] * (self.size[1] - 1) + 1
            self.below = _overhang(x.shape[2], height, self.stride[0], self.top)
            self.beyond = _overhang(x.shape[3], width, self.stride[1], self.left)

    def windows(self, x: Array, fill: Any) -> Array:
        x = padded(x, self.top, self.top + self.below, self.left, self.left + self.beyond, fill)
        return windows(x, self.size, self.stride, self.dilation)

    def counts(self, axis: int, count: int, low: int, high: int) -> Array:
        """How many elements of each window along an axis lie in `range(low, high)`."""
        starts = np.arange(count) * self.stride[axis]
        return np.minimum(starts + self.size[axis], high) - np.maximum(starts, low)


def max_pool2d(
    x: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The greatest element of each window, or NaN if it has one. Padding never wins.

    With `return_indices`, also its position in its image, as `row * width + column`.
    """
    x, is_single = as_batch(x)
    pool = _Pool("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)
    seen = pool.windows(x, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
    wins = (seen == seen.max(axis=_WINDOW, keepdims=True)) | (seen != seen)
    down, across = pool.size
    turns = np.arange(down, dtype=np.int32)[:, None] * across + np.arange(across, dtype=np.int32)
    first = np.where(wins, turns, down * across).min(axis=_WINDOW, keepdims=True)
    peaks = np.where(turns == first, seen, 0).sum(axis=_WINDOW, dtype=x.dtype)
    if not return_indices:
        return peaks[0] if is_single else peaks
    height, width = x.shape[2:]
    positions = pool.windows(np.arange(height * width).reshape(1, 1, height, width), height * width)
    places = np.where(wins, positions, height * width).min(axis=_WINDOW)
    return (peaks[0], places[0]) if is_single else (peaks, places)


def avg_pool2d(
    x: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window. The zeros of the padding count if `count_include_pad`."""
    x, is_single = as_batch(x)
    pool = _Pool("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)
    totals = pool.windows(x, 0).sum(axis=_WINDOW)
    totals = totals[0] if is_single else totals
    if count_include_pad and not ceil_mode:
        return totals / (pool.size[0] * pool.size[1])
    top, left = (0, 0) if count_include_pad else (pool.top, pool.left)
    down = pool.counts(0, totals.shape[-2], top, x.shape[2] + 2 * pool.top - top)
    across = pool.counts(1, totals.shape[-1], left, x.shape[3] + 2 * pool.left - left)
    return totals / (down[:, None] * across).astype(totals.dtype)
