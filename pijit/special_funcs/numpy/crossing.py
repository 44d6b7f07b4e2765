"""Copying one vector to another that shares its memory.

NumPy reads an overlapping source from a copy, except in this case: between vectors whose strides
point the same way it only picks a direction. That is as good as a copy if the strides are equal.
If they are not, an element may be read after it was written, and compiled code does the same.

    a[:, 2] = a[1, :]   ->   for i in order: a[i, 2] = a[1, i]
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ops import arrays as ops
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.transforms.seal import is_sealed

_APART = "vectors do not cross"


@functools.cache
def _numpy_reads_what_it_wrote() -> bool:
    square = np.arange(16).reshape(4, 4)
    row = square[1].copy()
    square[:, 2] = square[1]
    return not np.array_equal(square[:, 2], row)


def _may_cross(b: Builder, target: ArrayValue, source: ArrayValue) -> bool:
    if target.ndim != 1 or not source.ndim or 1 in (target.shape[0], source.shape[-1]):
        return False
    younger = max(target.root, source.root, key=lambda root: root.serial)
    if target.root is not source.root and ops.is_new(younger):
        return False
    step, source_step = (each.strides[-1] * each.dtype.itemsize for each in (target, source))
    if b.state.equal.canonical(step - source_step) == 0 and target.dtype == source.dtype:
        return False
    return (step * source_step).bounds[1] > 0 and _numpy_reads_what_it_wrote()


def keep_apart(b: Builder, target: ArrayValue, source: Abstract) -> None:
    """Leave a copy to NumPy if its result could depend on the order of the elements."""
    # A transformed function works on arrays of its own.
    if isinstance(source, ArrayValue) and _may_cross(b, target, source) and not is_sealed(b):
        b.rely_on(_APART)
        is_one = target.root is source.root
        b.emit(
            ops.APART,
            [target, source] if is_one else [target.root, source.root],
            site=b.site(_APART),
        )


def copy_across(b: Builder, target: ArrayValue, source: Abstract) -> bool:
    """Copy between two vectors of one array in NumPy's order. False: a plain store will do."""
    if not isinstance(source, ArrayValue) or not _may_cross(b, target, source):
        return False
    if source.root is not target.root or source.dtype != target.dtype or source.ndim > 1:
        keep_apart(b, target, source)
        return False
    (low, high), (first, last) = map(_reach, (target, source))
    if low.at_least(last + 1) or first.at_least(high + 1):
        return False
    if is_sealed(b):
        return False
    operands.broadcast_to(b, source, target.shape)
    step, source_step = target.strides[0], source.strides[0]
    sign = -1 if Sym.of(0).at_least(step) else 1
    for each in step, source_step:
        b.require(b.at_least(each * sign, 1), "strides have their sign")
    # From the lowest addresses up, unless the source starts below the target and reaches into it.
    lowest, source_lowest = (
        each.offset + (each.strides[0] * (target.shape[0] - 1) if sign < 0 else 0)
        for each in (target, source)
    )
    source_end = source_lowest + source_step * sign * target.shape[0]
    descends = b.both(b.at_least(lowest, source_lowest + 1), b.at_least(source_end, lowest + 1))
    b.tail_call(_copy_in_order, target, source, descends if sign > 0 else b.negate(descends))
    return True


def _reach(vector: ArrayValue) -> tuple[Sym, Sym]:
    """The lowest and the highest position in the root."""
    ends = vector.offset, vector.offset + vector.strides[0] * (vector.shape[0] - 1)
    if vector.strides[0].at_least(0):
        return ends
    return ends[0].minimum(ends[1]), ends[0].maximum(ends[1])


def _copy_in_order(target: Any, source: Any, is_backwards: bool) -> None:
    last = len(target) - 1
    if is_backwards:
        for position in range(last, -1, -1):
            target[position] = source[position]
    else:
        for position in range(last + 1):
            target[position] = source[position]
