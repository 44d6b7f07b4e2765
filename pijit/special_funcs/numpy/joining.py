"""Arrays made from the elements of others: joined, repeated, rolled or padded.

Pieces are written straight into their part of the result, so that what computes them fuses with the
copy. Rolling and padding read through a formula of the position, and fuse into their readers:

    np.roll(x, 1)   ->   gather x at i - 1 + n * min(max(1 - i, 0), 1)
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Index, Sym
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import elementwise as rules
from pijit.special_funcs import containers, numbers
from pijit.special_funcs.numpy import creation, gathers, indexing, operands, views
from pijit.special_funcs.numpy.operands import on_indices
from pijit.special_funcs.numpy.views import ONE, ZERO, on_elements
from pijit.special_funcs.table import entry

THIN = 4  # A formula reads a border one element at a time.
_CONSTANT_MODE = Constant("constant")


def _pieces(b: Builder, sequence: Abstract) -> Sequence[Abstract]:
    parts = containers.sequence_parts(b, sequence)
    if parts is None or not parts.items:
        raise Decline("the number of arrays is not known")
    return [b.state.resolve(item) for item in parts.items]


def joined(b: Builder, pieces: Sequence[ArrayValue], axis: int, dtype: Abstract = NONE) -> Any:
    first = pieces[0]
    for piece in pieces[1:]:
        if piece.ndim != first.ndim:
            b.exit()
        for n in (n for n in range(first.ndim) if n != axis):
            b.same_extent(first.shape[n], piece.shape[n], "raise")
    given = b.constant(dtype, "the dtype")
    model = operands.probe(lambda *arrays: np.concatenate(arrays, axis, dtype=given), *pieces)
    wanted, shape = operands.native_dtype(model.dtype), list(first.shape)
    shape[axis] = sum((piece.shape[axis] for piece in pieces), Sym.of(0))
    sources = [operands.cast(b, piece, wanted) for piece in pieces]
    result = creation.allocate(b, shape, wanted, operands.order_of(model))
    start = Sym.of(0)
    for source in sources:
        operands.assign(b, operands.section(b, result, axis, start, source.shape[axis]), source)
        start += source.shape[axis]
    return result


def _is_held(b: Builder, sequence: Abstract) -> bool:
    return containers.sequence_parts(b, sequence) is not None


@entry(np.concatenate)
def concatenate(
    b: Builder, arrays: Abstract, /, axis: Abstract = ZERO, *, dtype: Abstract = NONE
) -> Any:
    if not _is_held(b, arrays):
        return NotImplemented
    pieces = [operands.array_operand(b, each) for each in _pieces(b, arrays)]
    if axis == NONE:
        return joined(b, [views.flat(b, piece) for piece in pieces], 0, dtype)
    return joined(b, pieces, operands.axis_argument(b, axis, pieces[0].ndim), dtype)


@entry(np.stack)
def stack(b: Builder, arrays: Abstract, axis: Abstract = ZERO, *, dtype: Abstract = NONE) -> Any:
    if not _is_held(b, arrays):
        return NotImplemented
    given = _pieces(b, arrays)
    if all(map(numbers.is_number, given)):
        pieces, at = [views.at_least(b, each, 1) for each in given], 0
        operands.axis_argument(b, axis, 1)
    else:
        pieces = [operands.array_operand(b, each) for each in given]
        at = operands.axis_argument(b, axis, pieces[0].ndim + 1)
        if any(piece.ndim != pieces[0].ndim for piece in pieces):
            b.exit()
        pieces = [views.with_axes(b, piece, [at]) for piece in pieces]
    return joined(b, pieces, at, dtype)


def _as_column(b: Builder, value: Abstract) -> ArrayValue:
    array = views.at_least(b, value, 1)
    return views.with_axes(b, array, [1]) if array.ndim == 1 else array


def _stacking(function: Any, prepare: Callable[[Builder, Abstract], ArrayValue], axis: int) -> None:
    @entry(function)
    def stacked(b: Builder, tup: Abstract) -> Any:
        if not _is_held(b, tup):
            return NotImplemented
        pieces = [prepare(b, each) for each in _pieces(b, tup)]
        return joined(b, pieces, min(axis, pieces[0].ndim - 1))


_stacking(np.hstack, functools.partial(views.at_least, ndim=1), 1)
_stacking(np.vstack, functools.partial(views.at_least, ndim=2), 0)
_stacking(np.dstack, functools.partial(views.at_least, ndim=3), 2)
_stacking(np.column_stack, _as_column, 1)


@on_elements(np.append)
def append(b: Builder, arr: ArrayValue, values: Abstract, axis: Abstract = NONE) -> Any:
    added = views.at_least(b, values, 1) if axis == NONE else values
    return concatenate(b, make_tuple([arr, added]), axis)


@entry(np.block)
def block(b: Builder, arrays: Abstract) -> Any:
    """A list of matrices side by side, or a list of such rows."""
    if b.class_of(arrays) is not list or not _is_held(b, arrays):
        return NotImplemented
    rows = _pieces(b, arrays)
    if not all(b.class_of(row) is list for row in rows):
        return NotImplemented
    cells = [_pieces(b, row) for row in rows]
    every = [cell for row in cells for cell in row]
    if not all(isinstance(cell, ArrayValue) or numbers.is_number(cell) for cell in every):
        return NotImplemented
    blocks = [[views.at_least(b, cell, 2) for cell in row] for row in cells]
    # NumPy lays out a large result by another rule, which only agrees for these.
    if not all(each.ndim == 2 and each.type.is_contiguous for row in blocks for each in row):
        raise Decline("the layout of the result depends on its size")
    return joined(b, [joined(b, row, 1) for row in blocks], 0)


# Repeating


def _counts(b: Builder, given: Abstract) -> list[Sym]:
    counts = views.extents_of(b, given)
    for count in counts:
        b.check(b.at_least(count, 0), "raise")
    return counts


def _spread(b: Builder, array: ArrayValue, counts: Sequence[Sym], inner: bool) -> ArrayValue:
    """Each axis `count` times as long: every element repeated if `inner`, or else the whole."""
    axes: list[tuple[int, ...]] = []
    shape: list[Sym] = []
    for axis, (extent, count) in enumerate(zip(array.shape, counts, strict=True)):
        pair = [((axis,), extent), *[((), count)] * (count != 1)]
        for along, length in pair if inner else reversed(pair):
            axes.append(along)
            shape.append(length)
    operands.checked_shape(b, shape, array.dtype)
    merged = [extent * count for extent, count in zip(array.shape, counts, strict=True)]
    result = creation.allocate(b, merged, array.dtype)
    operands.assign(b, views.reshaped(b, result, shape), operands.view(b, array, axes, shape))
    return result


@on_elements(np.tile)
def tile(b: Builder, A: ArrayValue, reps: Abstract) -> Any:
    counts = _counts(b, reps)
    if all(count.bounds[0] <= 1 for count in counts) and not A.type.is_contiguous:
        raise Decline("without repeats, the result keeps the layout")
    array = views.with_axes(b, A, range(len(counts) - A.ndim))
    return _spread(b, array, [Sym.of(1)] * (array.ndim - len(counts)) + counts, inner=False)


@on_elements(np.repeat, np.ndarray.repeat)
def repeat(b: Builder, a: ArrayValue, repeats: Abstract, axis: Abstract = NONE) -> Any:
    if not numbers.is_integer(repeats):
        return NotImplemented
    (count,) = _counts(b, repeats)
    array = views.flat(b, a) if axis == NONE else a
    at = 0 if axis == NONE else operands.axis_argument(b, axis, a.ndim)
    return _spread(b, array, [count if n == at else Sym.of(1) for n in range(array.ndim)], True)


# Reading through a formula


def _clamped(b: Builder, index: ArrayValue, low: Index, high: Index) -> ArrayValue:
    return on_indices(b, rules.minimum, on_indices(b, rules.maximum, index, low), high)


def _wrapped_below(b: Builder, index: ArrayValue, extent: Sym) -> ArrayValue:
    """`index`, plus `extent` where it is negative."""
    is_negative = _clamped(b, on_indices(b, rules.negative, index), 0, 1)
    return on_indices(b, rules.add, index, on_indices(b, rules.multiply, is_negative, extent))


def _rolled(b: Builder, array: ArrayValue, shifts: dict[int, Value]) -> ArrayValue:
    indices = {}
    for axis, shift in shifts.items():
        extent = array.shape[axis]
        period = extent.maximum(1)
        b.require(numbers.within(b, shift, -(2**48), 2**48), "shift is small")
        within = Sym.of(shift)
        if Sym.of(0).at_least(within) and period.at_least(-within):
            within += period
        elif not (within.at_least(0) and period.at_least(within)):
            within = Sym.of(b.counter(within - within // period * period, 0, period))
        indices[axis] = _wrapped_below(b, operands.iota(b, extent, -within), extent)
    return gathers.remapped(b, array, indices, operands.kept_order(array))


@on_elements(np.roll)
def roll(b: Builder, a: ArrayValue, shift: Abstract, axis: Abstract = NONE) -> Any:
    amounts = [each.plain() for each in views.extents_of(b, shift)]
    if axis == NONE:
        if len(amounts) != 1:
            return NotImplemented
        rolled = _rolled(b, views.flat(b, a), {0: amounts[0]})
        return rolled if a.ndim == 1 else views.reshaped(b, rolled, list(a.shape))
    axes = views.constant_axes(b, axis, a.ndim)
    if len(amounts) not in (1, len(axes)) or not axes:
        return NotImplemented
    return _rolled(b, a, dict(zip(axes, amounts * len(axes), strict=False)))


def _centring(function: Any, sign: int) -> None:
    @on_elements(function)
    def shifted(b: Builder, x: ArrayValue, axes: Abstract = NONE) -> Any:
        chosen = range(x.ndim) if axes == NONE else views.constant_axes(b, axes, x.ndim)
        return _rolled(b, x, {axis: (x.shape[axis] // 2 * sign).plain() for axis in chosen})


_centring(np.fft.fftshift, 1)
_centring(np.fft.ifftshift, -1)


def _pairs(b: Builder, given: Abstract, ndim: int) -> list[tuple[Abstract, Abstract]]:
    """A number for each end of each axis, broadcast as `np.pad` does."""
    if not _is_held(b, given):
        return [(given, given)] * ndim
    items = _pieces(b, given)
    rows = [_pieces(b, item) for item in items] if _is_held(b, items[0]) else [items]
    if len(rows) not in (1, ndim) or {len(row) for row in rows} not in ({1}, {2}):
        raise Decline("the widths do not match the axes")
    return [(row[0], row[-1]) for row in rows] * (ndim // len(rows))


def _padding_index(b: Builder, mode: str, extent: Sym, before: Sym, after: Sym) -> ArrayValue:
    """For each position of a padded axis, the one that it copies."""
    index = operands.iota(b, before + extent + after, -before)
    b.require(b.at_least(extent, 1), "is not empty")
    if mode in ("constant", "edge"):
        return _clamped(b, index, 0, extent - 1)
    repeats_end = int(mode == "symmetric")
    for width in before, after:
        b.require(b.at_least(extent - int(mode == "reflect"), width), "is padded by one copy")
    if mode == "wrap":
        beyond = _clamped(b, on_indices(b, rules.subtract, index, extent - 1), 0, 1)
        back = on_indices(b, rules.multiply, beyond, extent)
        return on_indices(b, rules.subtract, _wrapped_below(b, index, extent), back)
    mirrored = on_indices(b, rules.subtract, -repeats_end, index)
    index = on_indices(b, rules.maximum, index, mirrored)
    mirrored = on_indices(b, rules.subtract, 2 * extent - 2 + repeats_end, index)
    return on_indices(b, rules.minimum, index, mirrored)


def _framed(
    b: Builder, array: ArrayValue, widths: list[list[Sym]], value: Value, order: Sequence[int]
) -> ArrayValue:
    """An array stored inside a border of one value."""
    shape = [sum(pair, extent) for pair, extent in zip(widths, array.shape, strict=True)]
    result = inner = creation.allocate(b, shape, array.dtype, order)
    for axis, ((before, after), extent) in enumerate(zip(widths, array.shape, strict=True)):
        for start, width in (Sym.of(0), before), (before + extent, after):
            if width != 0:
                operands.assign(b, operands.section(b, inner, axis, start, width), value)
        inner = operands.section(b, inner, axis, before, extent)
    operands.assign(b, inner, array)
    return result


@on_elements(np.pad)
def pad(
    b: Builder,
    array: ArrayValue,
    pad_width: Abstract,
    mode: Abstract = _CONSTANT_MODE,
    *,
    constant_values: Abstract | None = None,
) -> Any:
    name = b.constant(mode, "the mode")
    if name not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        return NotImplemented
    if constant_values is not None and (
        name != "constant" or not numbers.is_number(constant_values)
    ):
        return NotImplemented
    pairs = _pairs(b, pad_width, array.ndim)
    if any(getattr(b.type_of(n), "kind", "") != "i" for pair in pairs for n in pair):
        raise Decline("a width is not an integer")
    widths = [_counts(b, make_tuple(pair)) for pair in pairs]
    shape = [sum(pair, extent) for pair, extent in zip(widths, array.shape, strict=True)]
    operands.checked_shape(b, shape, array.dtype)
    order = operands.order_of(operands.probe(lambda a: np.pad(a, 1), array))
    padded = {axis: pair for axis, pair in enumerate(widths) if pair != [0, 0]}
    is_thin = all(width.bounds[1] <= THIN for pair in widths for width in pair)
    value = indexing.stored(b, constant_values or ZERO, array)
    if name == "constant" and not is_thin:
        return _framed(b, array, widths, value, order)
    for axis, pair in padded.items():
        room = array.shape[axis] // 8 + 4 * THIN
        b.require(b.both(*(b.at_least(room, width) for width in pair)), "border is thin")
    indices = {n: _padding_index(b, name, array.shape[n], *pair) for n, pair in padded.items()}
    result = gathers.remapped(b, array, indices, order)
    if name != "constant" or not padded:
        return result
    tests = []
    for axis, (before, _) in padded.items():
        position = operands.iota(b, shape[axis], -before)
        tests.append(
            operands.along(b, on_indices(b, rules.equal, position, indices[axis]), axis, shape)
        )
    inside = functools.reduce(functools.partial(b.call, operator.and_), tests)
    inputs = [result, value, inside]
    return operands.apply_rule(b, rules.where, array.dtype, inputs, order, result.shape)


@on_elements(np.diff)
def diff(
    b: Builder,
    a: ArrayValue,
    n: Abstract = ONE,
    axis: Abstract = views.LAST,
    prepend: Abstract | None = None,
    append: Abstract | None = None,
) -> Any:
    at = operands.axis_argument(b, axis, a.ndim)
    times = b.constant(numbers.as_index(b, n), "the order")
    if not 1 <= times <= 8:
        return NotImplemented

    def piece(value: Abstract) -> ArrayValue:
        if not numbers.is_number(value):
            return operands.array_operand(b, value)
        shape = [1 if each == at else extent for each, extent in enumerate(a.shape)]
        return operands.view(b, views.at_least(b, value, 1), [()] * a.ndim, shape)

    pieces = [piece(each) for each in (prepend, a, append) if each is not None]
    result = joined(b, pieces, at) if len(pieces) > 1 else a
    for _ in range(times):
        length = (result.shape[at] - 1).maximum(0)
        later, earlier = (operands.section(b, result, at, start, length) for start in (1, 0))
        ufunc = np.not_equal if result.dtype.kind == "b" else np.subtract
        result = operands.native(b, ufunc, later, earlier)
    return result
