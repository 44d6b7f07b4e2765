"""New arrays: blank, filled, counted, copied, or built from sequences.

A pattern is a function of positions, so one that is only read is never allocated:

    np.tril(a)   ->   where(column <= row, a, 0)
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Index, Sym
from pijit.ir.values import FALSE, NONE, TRUE, Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise
from pijit.ops.elementwise import Dtype, Rule
from pijit.special_funcs import containers, numbers
from pijit.special_funcs.numpy import crossing, indexing, operands, views
from pijit.special_funcs.numpy.operands import INT64, checked_shape
from pijit.special_funcs.numpy.views import ONE, ZERO, extents_of, on_array, on_elements
from pijit.special_funcs.table import entry

_FLOAT64 = np.dtype(np.float64)
_C_ORDER, _KEPT_ORDER, _MATRIX_INDEXING = Constant("C"), Constant("K"), Constant("xy")


def allocate(
    b: Builder,
    shape: Sequence[Index],
    dtype: Dtype,
    order: Sequence[int] | None = None,
    zeroed: bool = False,
) -> ArrayValue:
    return operands.new_array(b, ops.ALLOCATE, [], dtype, shape, order, zeroed=zeroed)


def _order(b: Builder, given: Abstract, ndim: int, like: ArrayValue | None = None) -> Sequence[int]:
    name = b.constant(given, "the order")
    if name == "K" and like is not None and like.ndim == ndim:
        return operands.kept_order(like)
    if name not in ("C", "F") and (name != "K" or like is None):
        raise Decline(f"the order {name!r} has no native form")
    return range(ndim)[:: -1 if name == "F" else 1]


def filled(
    b: Builder, shape: Sequence[Sym], dtype: Dtype, order: Sequence[int], value: Any
) -> ArrayValue:
    """`value` is None for an array that is left as it is."""
    if value is None or value == ZERO:
        return allocate(b, shape, dtype, order, value is not None)
    source = operands.operand(b, value)
    if source is None or (not shape and isinstance(source, ArrayValue)):
        raise Decline("the fill value is not a number")
    number = operands.cast(b, source, dtype)
    return operands.apply_rule(b, elementwise.positive, dtype, [number], order, tuple(shape))


def _new(b: Builder, shape: Abstract, dtype: Dtype, order: Abstract, value: Any) -> ArrayValue:
    extents = checked_shape(b, extents_of(b, shape), dtype)
    return filled(b, extents, dtype, _order(b, order, len(extents)), value)


@on_array(np.full_like)
def full_like(
    b: Builder,
    a: ArrayValue,
    fill_value: Any,
    dtype: Abstract = NONE,
    order: Abstract = _KEPT_ORDER,
    *,
    shape: Abstract = NONE,
) -> Any:
    wanted = operands.dtype_argument(b, dtype, a.dtype)
    extents = a.shape if shape == NONE else checked_shape(b, extents_of(b, shape), wanted)
    return filled(b, extents, wanted, _order(b, order, len(extents), a), fill_value)


def _constructors(name: str, value: Any) -> None:
    @entry(getattr(np, name))
    def new(b: Builder, shape: Abstract, dtype: Abstract = NONE, order: Abstract = _C_ORDER) -> Any:
        return _new(b, shape, operands.dtype_argument(b, dtype, _FLOAT64), order, value)

    @on_elements(getattr(np, f"{name}_like"))
    def like(
        b: Builder,
        a: ArrayValue,
        dtype: Abstract = NONE,
        order: Abstract = _KEPT_ORDER,
        *,
        shape: Abstract = NONE,
    ) -> Any:
        return full_like(b, a, value, dtype, order, shape=shape)


_constructors("empty", None)
_constructors("zeros", ZERO)
_constructors("ones", ONE)


@entry(np.full)
def full(
    b: Builder,
    shape: Abstract,
    fill_value: Abstract,
    dtype: Abstract = NONE,
    order: Abstract = _C_ORDER,
) -> Any:
    if (source := operands.operand(b, fill_value)) is None:
        return NotImplemented
    wanted = operands.dtype_argument(b, dtype, operands.dtype_of(source))
    return _new(b, shape, wanted, order, source)


# Ranges


@entry(np.arange)
def arange(b: Builder, *bounds: Abstract, dtype: Abstract = NONE) -> Any:
    if not 1 <= len(bounds) <= 3 or not all(map(numbers.is_number, bounds)):
        return NotImplemented
    given = [b.type_of(each) for each in bounds]
    dtypes = {getattr(kind, "dtype", None) for kind in given}
    if _FLOAT64 in dtypes and dtypes <= {_FLOAT64, INT64}:
        if operands.dtype_argument(b, dtype, _FLOAT64) != _FLOAT64:
            return NotImplemented
        start, stop, step = (ZERO, *bounds, ONE) if len(bounds) == 1 else (*bounds, ONE)[:3]
        return _float_range(b, start, stop, step)
    if not all(isinstance(kind, types.Scalar) and kind.kind == "i" for kind in given):
        return NotImplemented
    wanted = operands.dtype_argument(b, dtype, INT64)
    counted = b.call(range, *bounds)
    start, stop, step = counted.items
    if wanted.kind == "b":
        return NotImplemented
    if wanted not in (INT64, _FLOAT64):
        limit = 2**24 if wanted.kind in "fc" else min(int(np.iinfo(wanted).max), 2**62)
        for bound in counted.items:
            b.require(numbers.within(b, bound, 0, limit), "fits the dtype")
    for bound in start, stop:
        b.require(numbers.within(b, bound, -numbers.EXACT, numbers.EXACT), "fits a float")
    (length,) = checked_shape(b, [b.call(len, counted)], INT64)
    return operands.cast(b, operands.iota(b, length, start, step), wanted)


def _float_range(b: Builder, *bounds: Abstract) -> Value:
    """As NumPy counts: the first two elements, and the rest from their difference."""
    start, stop, step = (b.call(float, each) for each in bounds)
    count = b.call(operator.truediv, b.call(operator.sub, stop, start), step)
    b.require(b.call(operator.gt, count, 1.0), "has several elements")
    (length,) = checked_shape(b, [numbers.to_integer(b, count, "ceil")], _FLOAT64)
    second = b.call(operator.add, start, step)
    positions = operands.iota(b, length)
    moved = b.call(operator.mul, positions, b.call(operator.sub, second, start))
    first_two = b.call(np.where, b.call(operator.eq, positions, 0), start, second)
    return b.call(
        np.where, b.call(operator.lt, positions, 2), first_two, b.call(np.add, moved, start)
    )


@entry(np.linspace)
def linspace(
    b: Builder,
    start: Abstract,
    stop: Abstract,
    num: Abstract = Constant(50),  # noqa: B008
    endpoint: Abstract = TRUE,
    retstep: Abstract = FALSE,
    dtype: Abstract = NONE,
) -> Any:
    if not all(
        getattr(b.type_of(each), "dtype", None) in (_FLOAT64, INT64) for each in (start, stop)
    ):
        return NotImplemented
    wanted = operands.dtype_argument(b, dtype, _FLOAT64)
    if not (numbers.is_number(start) and numbers.is_number(stop)) or wanted.kind != "f":
        return NotImplemented
    (length,) = checked_shape(b, [numbers.as_index(b, num)], _FLOAT64)
    closed = operands.flag(b, endpoint, "endpoint")
    b.require(b.at_least(length, 2), "has several elements")
    first, last = (b.call(float, each) for each in (start, stop))
    step = b.call(operator.truediv, b.call(operator.sub, last, first), length - int(closed))
    numbers.finite(b, step, "step is finite")
    b.require(b.call(operator.ne, step, 0.0), "step is not zero")
    positions = operands.iota(b, length)
    values = b.call(operator.add, b.call(operator.mul, positions, step), first)
    if closed:
        is_last = operands.on_indices(b, elementwise.equal, positions, length - 1)
        values = b.call(np.where, is_last, last, values)
    result = operands.cast(b, values, wanted)
    with_step = operands.flag(b, retstep, "retstep")
    return make_tuple([result, b.call(np.float64, step)]) if with_step else result


@entry(np.meshgrid)
def meshgrid(
    b: Builder, *xi: Abstract, indexing: Abstract = _MATRIX_INDEXING, sparse: Abstract = FALSE
) -> Any:
    style = b.constant(indexing, "indexing")
    if style not in ("xy", "ij") or not 2 <= len(xi) <= views.MAX_NDIM:
        return NotImplemented
    vectors = [views.flat(b, operands.array_operand(b, each)) for each in xi]
    axes = [1, 0, *range(2, len(xi))] if style == "xy" else list(range(len(xi)))
    shape, is_sparse = [vectors[axis].size for axis in axes], operands.flag(b, sparse, "sparse")
    grids = []
    for vector, axis in zip(vectors, axes, strict=True):
        own = [n if at == axis or not is_sparse else 1 for at, n in enumerate(shape)]
        grids.append(views.in_order(b, operands.along(b, vector, axis, own)))
    return make_tuple(grids)


@entry(np.ix_)
def open_mesh(b: Builder, *vectors: Abstract) -> Any:
    arrays = [operands.array_operand(b, each) for each in vectors]
    if not all(array.ndim == 1 and array.dtype.kind in "iu" for array in arrays):
        raise Decline("the indices are not vectors of integers")
    every = range(len(arrays))
    return make_tuple(
        [
            views.with_axes(b, array, [n for n in every if n != at])
            for at, array in enumerate(arrays)
        ]
    )


@entry(np.indices)
def indices(b: Builder, dimensions: Abstract) -> Any:
    if containers.sequence_parts(b, dimensions) is None:
        return NotImplemented
    shape = checked_shape(b, extents_of(b, dimensions), INT64)
    grids = [operands.along(b, operands.iota(b, n), axis, shape) for axis, n in enumerate(shape)]
    return operands.native(b, np.array, make_tuple(grids), INT64)


def _grid(owner: Any, is_sparse: bool) -> None:
    @entry(type(owner).__getitem__)
    def grid(b: Builder, maker: Abstract, key: Abstract) -> Any:
        if b.class_of(maker) is not type(owner) or (parts := b.parts(key, kinds.TUPLE)) is None:
            return NotImplemented
        vectors = []
        for axis, item in enumerate(parts.items):
            given = b.parts(item, kinds.SLICE)
            start, stop, step = given.items if given else (NONE,) * 3
            bounds = [ZERO if start == NONE else start, stop, ONE if step == NONE else step]
            if any(b.type_of(bound) != types.INT for bound in bounds):
                raise Decline("a grid has limits that are not integers")
            with b.detailed(axis):
                vectors.append(arange(b, *bounds))
                b.require(b.at_least(vectors[-1].size, 1), "is not empty")
        if is_sparse:
            return open_mesh(b, *vectors)
        shape = checked_shape(b, [vector.size for vector in vectors], INT64)
        grids = [operands.along(b, vector, axis, shape) for axis, vector in enumerate(vectors)]
        return operands.native(b, np.array, make_tuple(grids))


_grid(np.ogrid, True)
_grid(np.mgrid, False)


# Patterns of rows and columns


def _band(b: Builder, rule: Rule, shape: Sequence[Sym], offset: Abstract) -> ArrayValue:
    """`rule(column - row, offset)` at every position of a matrix."""
    shift = numbers.as_index(b, offset)
    b.require(numbers.within(b, shift, -(2**31), 2**31 - 1), "offset is small")
    rows, columns = (operands.narrow_iota(b, axis, shape) for axis in range(2))
    distances = b.call(np.subtract, columns, rows)
    inputs = [distances, operands.cast(b, shift, distances.dtype)]
    return operands.apply_rule(b, rule, np.dtype(bool), inputs)


def _matrix(function: Any, rule: Rule) -> None:
    @entry(function)
    def matrix(
        b: Builder, N: Abstract, M: Abstract = NONE, k: Abstract = ZERO, dtype: Abstract = NONE
    ) -> Any:
        wanted = operands.dtype_argument(b, dtype, _FLOAT64)
        shape = checked_shape(b, extents_of(b, make_tuple([N, N if M == NONE else M])), wanted)
        return copied(b, _band(b, rule, shape, k), wanted, range(2))


_matrix(np.eye, elementwise.equal)
_matrix(np.tri, elementwise.less_equal)
entry(np.identity)(lambda b, n, dtype=NONE: operands.native(b, np.eye, n, dtype=dtype))


def _triangle(function: Any, rule: Rule) -> None:
    @on_elements(function)
    def triangle(b: Builder, m: ArrayValue, k: Abstract = ZERO) -> Any:
        if m.ndim < 2:
            return NotImplemented
        inputs = [m, Constant(m.dtype.type(0)), _band(b, rule, m.shape[-2:], k)]
        order = operands.order_of(operands.probe(function, m))
        return operands.apply_rule(b, elementwise.where, m.dtype, inputs, order, m.shape)


_triangle(np.tril, elementwise.less_equal)
_triangle(np.triu, elementwise.greater_equal)


@on_elements(np.diag)
def diag(b: Builder, v: ArrayValue, k: Abstract = ZERO) -> Any:
    if v.ndim != 1:
        return views.diagonal(b, v, k) if v.ndim == 2 else b.exit()
    offset = b.constant(numbers.as_index(b, k), "the offset")
    shape = checked_shape(b, [v.size + abs(offset)] * 2, v.dtype)
    if offset or v.size.number is None:
        result = allocate(b, shape, v.dtype, zeroed=True)
        operands.assign(b, views.diagonal_of(b, result, offset, 0, 1, writeable=True), v)
        return result
    inputs = [v, Constant(v.dtype.type(0)), _band(b, elementwise.equal, shape, k)]
    return operands.apply_rule(b, elementwise.where, v.dtype, inputs, range(2), shape)


@on_array(np.fill_diagonal)
def fill_diagonal(b: Builder, a: ArrayValue, val: Abstract) -> Any:
    if a.ndim != 2 or not numbers.is_number(val):
        return NotImplemented
    target = views.diagonal_of(b, a, 0, 0, 1, writeable=True)
    operands.assign(b, target, indexing.stored(b, val, a))
    return NONE


# Copies


def copied(b: Builder, array: ArrayValue, dtype: Dtype, order: Sequence[int]) -> ArrayValue:
    if array.dtype.kind == "c" and dtype.kind not in "cb":
        raise Decline("it discards an imaginary part")
    rule = elementwise.positive if dtype == array.dtype else elementwise.cast
    return operands.apply_rule(b, rule, dtype, [array], order, array.shape)


@on_array(np.ndarray.copy)
def copy_method(b: Builder, a: ArrayValue, order: Abstract = _C_ORDER) -> Any:
    return copied(b, a, a.dtype, _order(b, order, a.ndim, a))


on_array(np.copy)(lambda b, a, order=_KEPT_ORDER: copy_method(b, a, order))


@on_array(np.array)
def array_copy(
    b: Builder,
    a: ArrayValue,
    dtype: Abstract = NONE,
    *,
    order: Abstract = _KEPT_ORDER,
    copy: Abstract = TRUE,
) -> Any:
    if (copies := b.constant(copy, "copy")) is not True:
        return as_array(b, a, dtype) if copies is None and order == _KEPT_ORDER else NotImplemented
    return copied(b, a, operands.dtype_argument(b, dtype, a.dtype), _order(b, order, a.ndim, a))


@on_array(np.ndarray.astype)
def as_type(b: Builder, a: ArrayValue, dtype: Abstract, *, copy: Abstract = TRUE) -> Any:
    wanted = operands.dtype_argument(b, dtype, _FLOAT64)
    if wanted == a.dtype and not operands.flag(b, copy, "copy"):
        return a
    return copied(b, a, wanted, operands.kept_order(a))


@on_array(np.asarray, np.asanyarray)
def as_array(b: Builder, a: ArrayValue, dtype: Abstract = NONE) -> Any:
    wanted = operands.dtype_argument(b, dtype, a.dtype)
    return a if wanted == a.dtype else copied(b, a, wanted, operands.kept_order(a))


@on_elements(np.ascontiguousarray)
def as_contiguous(b: Builder, a: ArrayValue, dtype: Abstract = NONE) -> Any:
    wanted = operands.dtype_argument(b, dtype, a.dtype)
    is_kept = wanted == a.dtype and views.is_contiguous(b, a)
    return a if is_kept else copied(b, a, wanted, range(a.ndim))


@on_elements(np.asfortranarray)
def as_fortran(b: Builder, a: ArrayValue, dtype: Abstract = NONE) -> Any:
    wanted = operands.dtype_argument(b, dtype, a.dtype)
    is_kept = wanted == a.dtype and views.is_contiguous(b, views.transpose(b, a))
    return a if is_kept else copied(b, a, wanted, range(a.ndim)[::-1])


@on_array(np.copyto)
def copy_to(b: Builder, dst: ArrayValue, src: Abstract, /, *, where: Abstract = TRUE) -> Any:
    source = operands.operand(b, src)
    if source is None or not np.can_cast(operands.dtype_of(source), dst.dtype, "same_kind"):
        return NotImplemented
    mask = None if where == TRUE else operands.array_operand(b, where)
    if mask is not None and (mask.dtype.kind != "b" or operands.dtype_of(source) != dst.dtype):
        raise Decline("the mask or the source has another dtype")
    mask = mask and operands.broadcast_to(b, mask, dst.shape)
    if mask is not None:
        crossing.keep_apart(b, dst, source)
    elif dst.type.writeable and crossing.copy_across(b, dst, source):
        return NONE
    operands.assign(b, dst, operands.cast(b, source, dst.dtype), mask)
    return NONE


# Sequences that are held as their items


def _leaves(
    b: Builder, value: Abstract, at: tuple[int, ...], found: dict[tuple[int, ...], Any]
) -> tuple[Sym, ...]:
    """Collect the numbers and arrays of a nested sequence by position, and return its shape."""
    value = b.state.resolve(value)
    if (parts := containers.sequence_parts(b, value)) is None:
        with b.detailed(at):
            leaf = found[at] = operands.operand(b, value)
        if leaf is None:
            raise Decline(f"an item of type {b.type_of(value)} has no native form")
        return leaf.shape if isinstance(leaf, ArrayValue) else ()
    shapes = [_leaves(b, item, (*at, n), found) for n, item in enumerate(parts.items)]
    first, *others = shapes or [()]
    for other in others:
        if len(other) != len(first):
            b.exit()
        for mine, its in zip(first, other, strict=True):
            b.same_extent(mine, its, "raise")
    return Sym.of(len(parts.items)), *first


@entry(np.array, np.asarray, np.asanyarray)
def from_sequence(b: Builder, items: Abstract, dtype: Abstract = NONE) -> Any:
    if (counted := b.parts(items, kinds.RANGE)) is not None and dtype == NONE:
        b.require(b.at_least(b.call(len, items), 1), "is not empty")
        return arange(b, *counted.items)
    if containers.sequence_parts(b, items) is None:
        return NotImplemented
    leaves: dict[tuple[int, ...], Any] = {}
    shape = _leaves(b, items, (), leaves)
    if len(shape) > views.MAX_NDIM:
        raise Decline("it has too many axes")
    common = np.result_type(*{operands.dtype_of(leaf) for leaf in leaves.values()} or {_FLOAT64})
    result = allocate(b, shape, operands.dtype_argument(b, dtype, operands.native_dtype(common)))
    sources = [indexing.stored(b, leaf, result) for leaf in leaves.values()]
    for at, source in zip(leaves, sources, strict=True):
        if isinstance(source, ArrayValue):
            axes = [(axis,) for axis in range(len(at), result.ndim)]
            part = operands.view(b, result, axes, shape[len(at) :], [*at, *[0] * len(axes)])
            operands.assign(b, part, source)
        else:
            b.node(ops.STORE, [result, source, *at])
    return result
