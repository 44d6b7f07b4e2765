"""Moves blocks of an image's pixels into its channels or its batch, and back. Shapes are NCHW.

space_to_depth(np.zeros((1, 3, 8, 8)), 2).shape    # (1, 12, 4, 4)
"""

from __future__ import annotations

import numpy as np

from pijit.nn.arguments import Array, check_rank, pair, whole
from pijit.nn.special import settled

Margins = tuple[tuple[int, int], tuple[int, int]]  # (top, bottom), (left, right)


def _size(op: str, block_size: int) -> int:
    return settled(whole(op, "block_size", block_size), "block_size", 0)


def _is_depth_first(op: str, mode: str) -> bool:
    if mode != "DCR" and mode != "CRD":
        raise ValueError(f"{op}: mode must be 'DCR' or 'CRD', not {mode!r}")
    return mode == "DCR"


def _blocks(op: str, x: Array, size: int) -> Array:
    """Axes: batch, channel, row of blocks, row in the block, column of blocks, column in it."""
    batch, channels, height, width = x.shape
    if height % size != 0 or width % size != 0:
        raise ValueError(f"{op}: blocks of {size} do not tile an image of {height} by {width}")
    return x.reshape(batch, channels, height // size, size, width // size, size)


def _margins(op: str, name: str, margins: Margins) -> Margins:
    if len(margins) != 2:
        raise ValueError(f"{op}: {name} must be ((top, bottom), (left, right)), not {margins}")
    return pair(op, name, margins[0], 0), pair(op, name, margins[1], 0)


def space_to_depth(x: Array, block_size: int, mode: str = "DCR") -> Array:
    """Make channels of the pixels of each block.

    With "DCR" the old channel varies fastest. "CRD" is PyTorch's `pixel_unshuffle`.
    """
    op = "space_to_depth"
    check_rank(op, "the input", x, 4)
    size = _size(op, block_size)
    blocks = _blocks(op, x, size)
    batch, channels, height, _, width, _ = blocks.shape
    if _is_depth_first(op, mode):
        moved = blocks.transpose(0, 3, 5, 1, 2, 4).copy()
    else:
        moved = blocks.transpose(0, 1, 3, 5, 2, 4).copy()
    return moved.reshape(batch, channels * size * size, height, width)


def depth_to_space(x: Array, block_size: int, mode: str = "DCR") -> Array:
    """The inverse of `space_to_depth`. "CRD" is PyTorch's `pixel_shuffle`."""
    op = "depth_to_space"
    check_rank(op, "the input", x, 4)
    size = _size(op, block_size)
    batch, depth, height, width = x.shape
    if depth % (size * size) != 0:
        raise ValueError(f"{op}: {depth} channels do not fill blocks of {size} by {size}")
    channels = depth // (size * size)
    if _is_depth_first(op, mode):
        blocks = x.reshape(batch, size, size, channels, height, width)
        moved = blocks.transpose(0, 3, 4, 1, 5, 2).copy()
    else:
        blocks = x.reshape(batch, channels, size, size, height, width)
        moved = blocks.transpose(0, 1, 4, 2, 5, 3).copy()
    return moved.reshape(batch, channels, height * size, width * size)


def space_to_batch(x: Array, block_size: int, paddings: Margins = ((0, 0), (0, 0))) -> Array:
    """Pad with zeros, and make an image of each place in a block. The old batch varies fastest."""
    op = "space_to_batch"
    check_rank(op, "the input", x, 4)
    size = _size(op, block_size)
    rows, columns = _margins(op, "paddings", paddings)
    blocks = _blocks(op, np.pad(x, ((0, 0), (0, 0), rows, columns)), size)
    batch, channels, height, _, width, _ = blocks.shape
    moved = blocks.transpose(3, 5, 0, 1, 2, 4).copy()
    return moved.reshape(size * size * batch, channels, height, width)


def batch_to_space(x: Array, block_size: int, crops: Margins = ((0, 0), (0, 0))) -> Array:
    """The inverse of `space_to_batch`."""
    op = "batch_to_space"
    check_rank(op, "the input", x, 4)
    size = _size(op, block_size)
    (top, bottom), (left, right) = _margins(op, "crops", crops)
    images, channels, height, width = x.shape
    if images % (size * size) != 0:
        raise ValueError(f"{op}: {images} images do not fill blocks of {size} by {size}")
    if top + bottom > height * size or left + right > width * size:
        raise ValueError(f"{op}: crops of {crops} exceed {height * size} by {width * size} pixels")
    batch = images // (size * size)
    moved = x.reshape(size, size, batch, channels, height, width).transpose(2, 3, 4, 0, 5, 1).copy()
    full = moved.reshape(batch, channels, height * size, width * size)
    return full[:, :, top : height * size - bottom, left : width * size - right]
