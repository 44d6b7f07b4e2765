"""The windows that convolutions and pools slide over a batch of images, as one view.

Images are `[batch, channels, height, width]`. A size, stride, padding or dilation is one int, or a
pair for the height and the width.

    windows(x, (3, 3), (1, 1), (1, 1))[n, c, row, column, i, j] == x[n, c, row + i, column + j]
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pijit.nn.arguments import Array

Pair = int | Sequence[int]


def require_images(op: str, x: Array) -> None:
    if x.ndim != 4:
        raise ValueError(f"{op}: x must be (N, C, H, W), but has shape {x.shape}")


def as_batch(x: Array) -> tuple[Array, bool]:
    """A single image as a batch of one, and whether it is single."""
    return (x[None], True) if x.ndim == 3 else (x, False)


def padded(x: Array, top: int, bottom: int, left: int, right: int, fill: Any = 0) -> Array:
    if top == 0 and bottom == 0 and left == 0 and right == 0:
        return x
    batch, channels, height, width = x.shape
    framed = np.full((batch, channels, top + height + bottom, left + width + right), fill, x.dtype)
    framed[:, :, top : top + height, left : left + width] = x
    return framed


def windows(
    x: Array, size: tuple[int, int], stride: tuple[int, int], dilation: tuple[int, int]
) -> Array:
    """A view `[batch, channels, rows, columns, *size]` of images that are already padded."""
    reach = dilation[0] * (size[0] - 1) + 1, dilation[1] * (size[1] - 1) + 1
    if reach[0] > x.shape[2] or reach[1] > x.shape[3]:
        raise ValueError(f"a window of {reach} does not fit in a padded image of {x.shape[2:]}")
    every = sliding_window_view(x, reach, axis=(2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
