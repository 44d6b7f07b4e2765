"""Sorts, and what is built on order: `unique`, `median` and the quantiles.

The rows are copied so that each is contiguous, which also computes whatever lazy expression they
come from. Sorts are NumPy's own, so ties fall as they do in NumPy.

    np.median(x, axis=1)  ->  rows = copy x;  low, high = select_rows rows;  (low + high) / 2
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Op
from pijit.ir.symbolic import Index
from pijit.ir.types import Scalar
from pijit.ir.values import FALSE, NONE, Constant, Value
from pijit.ops import arrays as array_ops
from pijit.ops import rows as ops
from pijit.ops.elementwise import Dtype
from pijit.special_funcs import numbers, table
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.creation import allocate
from pijit.special_funcs.numpy.pointwise import choose
from pijit.special_funcs.numpy.views import in_order, on_array
from pijit.special_funcs.table import definition, entry
from pijit.special_funcs.transforms.seal import is_sealed

_LAST = Constant(-1)
_INT64 = np.dtype(np.int64)
_IS_STABLE = {None: False, "quicksort": False, "stable": True, "mergesort": True}
_NO_TIE = "zeros of both signs do not tie"
MAX_QUANTILES = 8


def laid_out(b: Builder, array: ArrayValue, order: Sequence[int]) -> ArrayValue:
    """The array itself if it is dense in this order of the axes, and otherwise a copy that is."""
    moving = [axis for axis in order if array.shape[axis] != 1]
    is_so = array.type.is_dense and list(array.type.moving) == moving
    return array if is_so else in_order(b, array, order)


def fill(b: Builder, op: Op, target: ArrayValue, inputs: Sequence[Index], **attrs: Any) -> None:
    """Add a node that writes `target`, and perhaps other arrays that are as new."""
    b.wrote(b.node(op, inputs, **attrs), epoch=target.root.epoch)


def _rows_last(order: Sequence[int], axis: int) -> list[int]:
    return [*(each for each in order if each != axis), axis]


def _flattened(b: Builder, array: ArrayValue) -> ArrayValue:
    return (
        array
        if array.ndim == 1
        else b.call(np.ndarray.ravel, laid_out(b, array, range(array.ndim)))
    )


def _along(b: Builder, array: ArrayValue, axis: Abstract) -> tuple[ArrayValue, int]:
    if not array.ndim:
        raise Decline("the array has no axes")
    if axis == NONE:
        return _flattened(b, array), 0
    return array, operands.axis_argument(b, axis, array.ndim)


def _sort_function(
    b: Builder, dtype: Dtype, kind: Abstract, stable: Abstract, indirect: bool
) -> int:
    name, wanted = b.constant(kind, "the kind of sort"), b.constant(stable, "stable")
    if not isinstance(name, str | None) or name not in _IS_STABLE or None not in (name, wanted):
        raise Decline("this kind of sort has no native form")
    if (function := ops.sort_function(dtype, _IS_STABLE[name] or bool(wanted), indirect)) is None:
        raise Decline("NumPy does not offer its sort to native code")
    return function


@on_array(np.sort)
def sort(
    b: Builder,
    a: ArrayValue,
    axis: Abstract = _LAST,
    kind: Abstract = NONE,
    *,
    stable: Abstract = NONE,
) -> Any:
    array, along = _along(b, a, axis)
    function, order = _sort_function(b, a.dtype, kind, stable, False), operands.kept_order(array)
    rows = in_order(b, array, _rows_last(order, along))
    fill(b, ops.SORT, rows, [rows], axis=along, function=function)
    return laid_out(b, rows, order)


@on_array(np.ndarray.sort)
def sort_in_place(
    b: Builder,
    a: ArrayValue,
    axis: Abstract = _LAST,
    kind: Abstract = NONE,
    *,
    stable: Abstract = NONE,
) -> Any:
    along = operands.axis_argument(b, axis, a.ndim)
    if a.strides[along] != 1 or not a.type.is_dense or not a.type.writeable:
        return NotImplemented
    fill(b, ops.SORT, a, [a], axis=along, function=_sort_function(b, a.dtype, kind, stable, False))
    return NONE


@on_array(np.argsort, np.ndarray.argsort)
def argsort(
    b: Builder,
    a: ArrayValue,
    axis: Abstract = _LAST,
    kind: Abstract = NONE,
    *,
    stable: Abstract = NONE,
) -> Any:
    array, along = _along(b, a, axis)
    function, order = _sort_function(b, a.dtype, kind, stable, True), range(array.ndim)
    rows = array if array.strides[along] == 1 else in_order(b, array, _rows_last(order, along))
    positions = allocate(b, array.shape, _INT64, _rows_last(order, along))
    fill(b, ops.SORT, positions, [rows, positions], axis=along, function=function)
    return laid_out(b, positions, order)


# Unique values


def _is_plain_unique(b: Builder, ar: Abstract, **options: Abstract) -> bool:
    if not isinstance(ar, ArrayValue) or not ar.ndim or ar.dtype.kind not in "iuf":
        return False
    # NumPy has a hash table for some integers, which beats a sort that has no vector code.
    is_fast = ar.dtype.itemsize >= 4
    known = all(isinstance(value, Constant) for value in options.values())
    if "return_inverse" in options and ar.ndim > 1:  # Its shape differs between versions.
        return False
    return is_fast and known and set(options) <= {"return_counts", "return_inverse"}


@definition(np.unique, when=_is_plain_unique)
def unique(ar: Any, *, return_inverse: bool = False, return_counts: bool = False) -> Any:
    ordered = np.sort(ar, None)
    size, count = len(ordered), 0
    counts = np.empty(size if return_counts else 0, np.int64)
    previous = ordered.dtype.type(0)
    for index in range(size):
        value = ordered[index]
        if index == 0 or (value != previous and previous == previous):  # NaNs count as one.
            ordered[count] = previous = value
            if return_counts:
                counts[count] = 0
            count += 1
        if return_counts:
            counts[count - 1] += 1
    values = ordered[:count].copy()
    if not return_inverse:
        return (values, counts[:count].copy()) if return_counts else values
    inverse = np.searchsorted(values, ar)
    return (values, inverse, counts[:count].copy()) if return_counts else (values, inverse)


# Order statistics


def _scrambled_rows(array: Any, axis: Any) -> Any:
    """A copy of the array for `_neighbours` to work in, and the length of its rows."""


def _neighbours(rows: Any, axis: Any, rank: int, keepdims: bool, signed: bool) -> Any:
    """The value of a rank in each row, and of the next. The rank has been checked. If the signs of
    zeros matter, it is for NumPy to choose between them."""


@entry(_scrambled_rows)
def scrambled_rows(b: Builder, a: ArrayValue, axis: Abstract) -> Any:
    array, along = _along(b, a, axis)
    b.require(b.at_least(array.shape[along], 1), "is not empty")
    rows = in_order(b, array, _rows_last(operands.kept_order(array), along))
    return make_tuple([rows, array.shape[along].plain()])


@entry(_neighbours)
def neighbours(
    b: Builder, rows: ArrayValue, axis: Abstract, rank: Value, keepdims: Abstract, signed: Abstract
) -> Any:
    along = 0 if axis == NONE else operands.axis_argument(b, axis, rows.ndim)
    b.in_range(rank, rows.shape[along], "raise")
    shape = [1 if each == along else extent for each, extent in enumerate(rows.shape)]
    pair = [allocate(b, shape, rows.dtype, rows.type.order) for _ in range(2)]
    fill(b, ops.SELECT, rows, [rows, *pair, rank], axis=along)
    if b.constant(signed) and not is_sealed(b):
        b.rely_on(_NO_TIE)
        node = b.region.nodes[-1]
        node.snapshot, node.attrs["site"] = b.snapshot(), b.site(_NO_TIE)
    kept = [each for each in range(rows.ndim) if each != along or b.constant(keepdims)]
    if not kept:
        return make_tuple([b.emit(array_ops.LOAD, [x, 0], Scalar(x.dtype)) for x in pair])
    axes, extents = [(each,) for each in kept], [shape[each] for each in kept]
    return make_tuple([operands.view(b, each, axes, extents) for each in pair])


def _has_ranks(a: Abstract, axis: Abstract, keepdims: Abstract) -> bool:
    if not isinstance(a, ArrayValue) or not a.ndim or a.dtype.kind not in "iuf":
        return False
    is_int = isinstance(axis, Value) and axis.type == types.INT
    return (is_int and keepdims in (FALSE, Constant(True))) or (axis, keepdims) == (NONE, FALSE)


@definition(
    np.median, when=lambda b, a, axis=NONE, *, keepdims=FALSE: _has_ranks(a, axis, keepdims)
)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    rows, count = _scrambled_rows(a, axis)
    low, high = _neighbours(rows, axis, (count - 1) // 2, keepdims, False)
    dtype = np.float32 if a.dtype == np.float32 else np.float64
    is_even = count % 2 == 0
    second = choose(is_even, high.astype(dtype), 0)
    # NumPy's mean starts from 0.0, so it does not show which of two zeros was taken.
    return (0 + low.astype(dtype) + second) / (1 + is_even)


def _has_quantiles(
    b: Builder, a: Abstract, q: Abstract, axis: Abstract = NONE, *, keepdims: Abstract = FALSE
) -> bool:
    if not (isinstance(a, ArrayValue) and a.dtype == np.float64 and _has_ranks(a, axis, keepdims)):
        return False
    parts = b.parts(q)
    if parts is None:
        return b.class_of(q) in (int, float, np.float64) and numbers.is_number(q)
    is_short = parts.kind in (kinds.LIST, kinds.TUPLE) and 0 < len(parts.items) <= MAX_QUANTILES
    return is_short and keepdims == FALSE and all(map(numbers.is_python, parts.items))


def _quantile(rows: Any, count: int, axis: Any, keepdims: bool, share: float) -> Any:
    if not 0 <= share <= 1:
        raise ValueError
    position = (count - 1) * share
    rank = math.floor(position)
    low, high = _neighbours(rows, axis, rank, keepdims, True)
    gap, weight = high - low, position - rank
    # NumPy measures from the nearer neighbour.
    is_high = weight >= 0.5
    return choose(is_high, high, low) + gap * (-(1 - weight) if is_high else weight)


def _quantiles(a: Any, q: Any, axis: Any, keepdims: bool, whole: int) -> Any:
    rows, count = _scrambled_rows(a, axis)
    if isinstance(q, (list, tuple)):
        kept = () if axis is None else np.moveaxis(a, axis, 0).shape[1:]
        found = np.empty((len(q), *kept))
        for index in range(len(q)):
            found[index] = _quantile(rows, count, axis, False, q[index] / whole)
        return found
    return _quantile(rows, count, axis, keepdims, float(q) / whole)


def _has_fractions(
    b: Builder, a: Abstract, q: Abstract, *args: Abstract, **kwargs: Abstract
) -> bool:
    """For integers alone NumPy does not interpolate, which shows next to an infinity."""
    parts = b.parts(q)
    is_whole = all(map(numbers.is_integer, [q] if parts is None else parts.items))
    return not is_whole and table.apply(b, [_has_quantiles], (a, q, *args), kwargs) is True


@definition(np.quantile, when=_has_fractions)
def quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _quantiles(a, q, axis, keepdims, 1)


@definition(np.percentile, when=_has_quantiles)
def percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _quantiles(a, q, axis, keepdims, 100)
