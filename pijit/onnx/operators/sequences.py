"""Sequences, as lists. No operator changes one that it is given."""

from __future__ import annotations

import numpy as np

from pijit.onnx.operators.shapes import along
from pijit.onnx.operators.table import Dtype, Int, Tensor, operator


@operator("SequenceEmpty")
def empty(*, dtype: Dtype | None = None) -> list[Tensor]:
    return []


@operator("SequenceConstruct")
def construct(*items: Tensor) -> list[Tensor]:
    return list(items)


@operator("SequenceInsert")
def insert(items: list[Tensor], x: Tensor, position: Int | None = None) -> list[Tensor]:
    result = items.copy()
    if position is None:
        result.append(x)
    else:
        result.insert(position, x)
    return result


@operator("SequenceErase")
def erase(items: list[Tensor], position: Int = -1) -> list[Tensor]:
    result = items.copy()
    result.pop(position)
    return result


@operator("SequenceAt")
def at(items: list[Tensor], position: Int) -> Tensor:
    return items[position]


@operator("SequenceLength")
def length(items: list[Tensor]) -> Tensor:
    return np.int64(len(items))


@operator("SplitToSequence")
def split(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    """`split` is the length of each piece, or of all but a shorter last one."""
    if split is None:
        return [
            along(x, axis, slice(n, n + 1) if keepdims else n).copy() for n in range(x.shape[axis])
        ]
    ends = np.cumsum(split) if split.ndim else np.arange(0, x.shape[axis], int(split)) + split
    pieces, start = [], 0
    for end in ends:
        pieces.append(along(x, axis, slice(start, int(end))).copy())
        start = int(end)
    return pieces


@operator("ConcatFromSequence")
def concatenate(items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return np.stack(items, axis) if new_axis else np.concatenate(items, axis)
