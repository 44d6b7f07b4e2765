"""Arrays from lists whose length is only known when the code runs.

The first item decides the dtype and shape, and a loop copies the rest behind checks that they are
alike. Mixed lists, for which NumPy has to promote, go back to it.

    rows = []
    for ...: rows.append(step(x))
    np.array(rows)          ->  allocate, then one copy for each row
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, make_tuple
from pijit.guards.hints import ITEM, MISSING, STATIC_EXTENT
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ir.values import NONE, Constant, Value
from pijit.special_funcs import containers
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.definitions import require
from pijit.special_funcs.numpy.extents import usual
from pijit.special_funcs.table import definition, entry


def _item_type(b: Builder, items: Abstract) -> types.Type | None:
    """What a real list or tuple is expected to hold."""
    if b.class_of(items) not in (list, tuple) or containers.sequence_parts(b, items) is not None:
        return None
    return b.hint_of(items).part(ITEM).consult()


def _is_numeric(kind: types.Type | None) -> bool:
    if isinstance(kind, types.Tuple | types.Union):
        parts = kind.items if isinstance(kind, types.Tuple) else kind.members
        return all(map(_is_numeric, parts))
    return isinstance(kind, types.Scalar | types.Array) or (kind is not None and kind.cls is list)


def _short_length(b: Builder, items: Abstract) -> int | None:
    """The length of a short list from outside, which is a constant as a short extent is."""
    example: Any = items.hint.example if isinstance(items, Value) and items.hint else MISSING
    site = b.site("same length")
    if type(example) not in (list, tuple) or site.failures or site.misses:
        return None
    if not 0 < len(example) <= STATIC_EXTENT:
        return None
    length = Sym.of(b.call(len, items))
    same = b.both(b.at_least(length, len(example)), b.at_least(len(example), length))
    b.check(same, "same length", guard=True)
    return len(example)


@entry(np.array, np.asarray, np.asanyarray)
def from_list(b: Builder, items: Abstract, dtype: Abstract = NONE) -> Any:
    kind = _item_type(b, items)
    if not _is_numeric(kind):
        return NotImplemented
    if (length := _short_length(b, items)) is not None:
        held = []
        for position in range(length):
            with b.detailed(position):
                held.append(b.call(items_at, items, position))
        return operands.native(b, np.array, make_tuple(held), dtype)
    if isinstance(kind, types.Union):
        return _from_mixed(b, items, kind, dtype)
    if isinstance(kind, types.Scalar):
        wanted = operands.dtype_argument(b, dtype, kind.dtype)
        return b.tail_call(from_numbers, items, kind.cls, wanted, dtype != NONE or kind.kind == "f")
    return b.tail_call(from_rows, items, dtype)


def _from_mixed(b: Builder, items: Abstract, kind: types.Union, dtype: Abstract) -> Any:
    """Numbers of several types, such as `[0, 0.5, np.float64(1)]`."""
    scalars = [member for member in kind.members if isinstance(member, types.Scalar)]
    if len(scalars) < len(kind.members):
        return NotImplemented
    common = np.result_type(*(member.dtype for member in scalars))
    deciding = tuple(member.cls for member in scalars if member.dtype == common)
    if not deciding:
        return NotImplemented
    wanted = operands.dtype_argument(b, dtype, common)
    classes = tuple(member.cls for member in scalars)
    return b.tail_call(from_mixed_numbers, items, classes, deciding, wanted)


def items_at(items: Any, position: int) -> Any:
    return items[position]


def is_one_of(item: Any, classes: tuple[type, ...]) -> bool:
    """In a definition: `type(item) in classes`, decided for each type that may arrive."""
    raise NotImplementedError


entry(is_one_of)(lambda b, item, classes: Constant(b.class_of(item) in b.constant(classes)))


def from_numbers(items: Any, cls: type, dtype: Any, may_be_empty: bool) -> Any:
    require(may_be_empty and dtype == np.float64 or len(items) > 0)
    out = np.empty(len(items), dtype)
    for position in range(len(out)):
        item = items[position]
        require(is_one_of(item, (cls,)))
        out[position] = item
    return out


def from_mixed_numbers(items: Any, classes: Any, deciding: Any, dtype: Any) -> Any:
    out = np.empty(len(items), dtype)
    decided = False
    for position in range(len(out)):
        item = items[position]
        require(is_one_of(item, classes))
        decided |= is_one_of(item, deciding)
        out[position] = item
    require(decided)
    return out


def alike(first: Any, other: Any, skipped: int | None) -> None:
    """In a definition: require one dtype, and one shape except along the axis `skipped`."""


@entry(alike)
def _alike(b: Builder, first: Abstract, other: Abstract, skipped: Abstract) -> Abstract:
    if not (isinstance(first, ArrayValue) and isinstance(other, ArrayValue)):
        raise kinds.Decline("the items are not numeric")
    if (first.dtype, first.ndim) != (other.dtype, other.ndim):
        raise kinds.Decline("the items differ in dtype or rank")
    free = None if skipped == NONE else operands.axis_argument(b, skipped, first.ndim)
    for axis in (axis for axis in range(first.ndim) if axis != free):
        b.same_extent(first.shape[axis], other.shape[axis])
    return NONE


def from_rows(items: Any, dtype: Any) -> Any:
    require(len(items) > 0)
    first = np.asarray(items[0], dtype)
    alike(first, first, None)
    out = np.empty((usual(len(items)), *first.shape), first.dtype)
    for position in range(len(out)):
        row = np.asarray(items[position], dtype)
        alike(first, row, None)
        out[position] = row
    return out


def _holds_plain_arrays(b: Builder, items: Abstract, axis: Abstract = NONE) -> bool:
    """Joining arrays in C order gives one in C order."""
    kind = _item_type(b, items)
    return isinstance(kind, types.Array) and len(kind.shape) > 0 and _is_in_c_order(kind)


def _is_in_c_order(kind: types.Array) -> bool:
    return list(kind.moving) == [axis for axis, extent in enumerate(kind.shape) if extent != 1]


def in_c_order(array: Any) -> bool:
    """In a definition: whether this is an array whose strides fall from each axis to the next."""
    raise NotImplementedError


entry(in_c_order)(lambda b, x: Constant(isinstance(x, ArrayValue) and _is_in_c_order(x.type)))


def part_of(array: Any, axis: int, start: int, length: int) -> Any:
    """In a definition: a stretch of one axis."""


@entry(part_of)
def _part_of(b: Builder, array: ArrayValue, axis: Abstract, start: Value, length: Value) -> Any:
    at = operands.axis_argument(b, axis, array.ndim)
    b.in_range(Sym.of(start) + length, array.shape[at] + 1, "raise")
    return operands.section(b, array, at, start, length)


def blank_like(array: Any, axis: int, length: int) -> Any:
    """In a definition: an array in C order, in which one axis has another length."""


@entry(blank_like)
def _blank_like(b: Builder, array: ArrayValue, axis: Abstract, length: Value) -> Any:
    at = operands.axis_argument(b, axis, array.ndim)
    shape = [length if n == at else extent.plain() for n, extent in enumerate(array.shape)]
    return operands.native(b, np.empty, make_tuple(shape), array.dtype)


def _join(items: Any, prepare: Any, axis: int) -> Any:
    require(len(items) > 0 and in_c_order(items[0]))
    first = prepare(items[0], axis)
    length = 0
    for position in range(len(items)):
        require(in_c_order(items[position]))
        piece = prepare(items[position], axis)
        alike(first, piece, axis)
        length += piece.shape[axis]
    out = blank_like(first, axis, usual(length))
    start = 0
    for position in range(len(items)):
        piece = prepare(items[position], axis)
        part_of(out, axis, start, piece.shape[axis])[...] = piece
        start += piece.shape[axis]
    return out


def _as_it_is(array: Any, axis: int) -> Any:
    return array


def _as_matrix(array: Any, axis: int) -> Any:
    return np.expand_dims(array, axis) if array.ndim == 1 else array


@definition(np.concatenate, when=_holds_plain_arrays)
def concatenate(arrays: Any, /, axis: Any = 0) -> Any:
    require(axis is not None)
    return _join(arrays, _as_it_is, axis)


@definition(np.stack, when=_holds_plain_arrays)
def stack(arrays: Any, axis: Any = 0) -> Any:
    return _join(arrays, np.expand_dims, axis)


@definition(np.vstack, when=_holds_plain_arrays)
def stack_rows(tup: Any) -> Any:
    return _join(tup, _as_matrix, 0)


@definition(np.column_stack, when=_holds_plain_arrays)
def stack_columns(tup: Any) -> Any:
    return _join(tup, _as_matrix, 1)


@definition(np.hstack, when=_holds_plain_arrays)
def stack_sideways(tup: Any) -> Any:
    require(len(tup) > 0)
    return _join(tup, _as_it_is, 0 if tup[0].ndim == 1 else 1)
