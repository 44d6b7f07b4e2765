"""New arrays: blank, filled, counted, copied, or built from sequences."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ir.values import NONE, TRUE, Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise
from pijit.ops.elementwise import Dtype
from pijit.special_funcs import containers, numbers
from pijit.special_funcs.numpy import indexing, operands
from pijit.special_funcs.numpy.views import extents_of, on_array, reshaped
from pijit.special_funcs.table import entry

_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)
# NumPy gets to decide about larger requests, so that its error reaches the user's handlers.
_MEMORY_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _checked_shape(b: Builder, shape: Sequence[Sym], dtype: Dtype) -> tuple[Sym, ...]:
    size: Value = Constant(dtype.itemsize)
    for extent in shape:
        b.in_range(extent, arrays.max_extent(len(shape)), "raise")
        size = numbers.multiply(b, size, extent.plain())
    b.check(b.at_least(1 << _MEMORY_BYTES.bit_length() - 1, size), "raise")
    return tuple(shape)


def allocate(
    b: Builder,
    shape: Sequence[Sym],
    dtype: Dtype,
    order: Sequence[int] | None = None,
    zeroed: bool = False,
) -> ArrayValue:
    return operands.new_array(b, ops.ALLOCATE, [], dtype, shape, order, zeroed=zeroed)


def _filled(
    b: Builder, shape: Sequence[Sym], dtype: Dtype, order: Sequence[int] | None, value: Any
) -> ArrayValue:
    """`value` is None for an array that is left as it is."""
    if value is None or value == Constant(0):
        return allocate(b, shape, dtype, order, value is not None)
    if not numbers.is_number(value):
        raise Decline("the fill value is not a number")
    number = operands.cast(b, value, dtype)
    return operands.apply_rule(
        b, elementwise.positive, dtype, [number], order or range(len(shape)), tuple(shape)
    )


def _constructors(name: str, value: Any) -> None:
    @entry(getattr(np, name))
    def new(b: Builder, shape: Abstract, dtype: Abstract = NONE) -> Any:
        wanted = operands.dtype_argument(b, dtype, _FLOAT64)
        return _filled(b, _checked_shape(b, extents_of(b, shape), wanted), wanted, None, value)

    @on_array(getattr(np, f"{name}_like"))
    def like(b: Builder, a: ArrayValue, dtype: Abstract = NONE) -> Any:
        return _filled(
            b, a.shape, operands.dtype_argument(b, dtype, a.dtype), operands.kept_order(a), value
        )


_constructors("empty", None)
_constructors("zeros", Constant(0))
_constructors("ones", Constant(1))


@entry(np.full)
def full(b: Builder, shape: Abstract, fill_value: Abstract, dtype: Abstract = NONE) -> Any:
    if not numbers.is_number(fill_value):
        return NotImplemented
    wanted = operands.dtype_argument(b, dtype, operands.dtype_of(fill_value))
    return _filled(b, _checked_shape(b, extents_of(b, shape), wanted), wanted, None, fill_value)


@on_array(np.full_like)
def full_like(b: Builder, a: ArrayValue, fill_value: Abstract, dtype: Abstract = NONE) -> Any:
    return _filled(
        b, a.shape, operands.dtype_argument(b, dtype, a.dtype), operands.kept_order(a), fill_value
    )


@entry(np.arange)
def arange(b: Builder, *bounds: Abstract, dtype: Abstract = NONE) -> Any:
    if not 1 <= len(bounds) <= 3 or not all(
        b.type_of(each) in (types.INT, types.Scalar(_INT64)) for each in bounds
    ):
        return NotImplemented
    wanted = operands.dtype_argument(b, dtype, _INT64)
    counted = b.call(range, *bounds)
    start, stop, step = counted.items
    if wanted not in (_INT64, _FLOAT64):
        limit = (
            2**24 if wanted.kind in "fc" else 0 if wanted.kind == "b" else int(np.iinfo(wanted).max)
        )
        for bound in counted.items:
            b.require(numbers.within(b, bound, 0, min(limit, 2**62)), "fits the dtype")
    for bound in start, stop:
        b.require(numbers.within(b, bound, -numbers.EXACT, numbers.EXACT), "fits a float")
    shape = _checked_shape(b, [Sym.of(b.call(len, counted))], _INT64)
    return operands.cast(b, operands.new_array(b, ops.IOTA, [start, step], _INT64, shape), wanted)


def copied(b: Builder, array: ArrayValue, dtype: Dtype, order: Sequence[int]) -> ArrayValue:
    if array.dtype.kind == "c" and dtype.kind not in "cb":
        raise Decline("it discards an imaginary part")
    rule = elementwise.positive if dtype == array.dtype else elementwise.cast
    return operands.apply_rule(b, rule, dtype, [array], order, array.shape)


on_array(np.ndarray.copy)(lambda b, a: copied(b, a, a.dtype, range(a.ndim)))
on_array(np.copy)(lambda b, a: copied(b, a, a.dtype, operands.kept_order(a)))
on_array(np.ndarray.flatten)(lambda b, a: copied(b, reshaped(b, a, [a.size]), a.dtype, [0]))


@on_array(np.ndarray.astype, np.array)
def as_type(b: Builder, a: ArrayValue, dtype: Abstract = NONE, *, copy: Abstract = TRUE) -> Any:
    if b.constant(copy, "copy") is not True:
        return NotImplemented
    return copied(b, a, operands.dtype_argument(b, dtype, a.dtype), operands.kept_order(a))


@on_array(np.asarray, np.asanyarray)
def as_array(b: Builder, a: ArrayValue, dtype: Abstract = NONE) -> Any:
    wanted = operands.dtype_argument(b, dtype, a.dtype)
    return a if wanted == a.dtype else copied(b, a, wanted, operands.kept_order(a))


def _leaves(
    b: Builder, value: Abstract, at: tuple[int, ...], found: dict[tuple[int, ...], Any]
) -> tuple[Sym, ...]:
    """Collect the numbers and arrays of a nested sequence by position, and return its shape."""
    value = b.state.resolve(value)
    if (parts := containers.sequence_parts(b, value)) is None:
        if not (numbers.is_number(value) or (isinstance(value, ArrayValue) and value.ndim)):
            raise Decline(f"an item of type {b.type_of(value)} has no native form")
        found[at] = value
        return getattr(value, "shape", ())
    first, *others = [_leaves(b, item, (*at, n), found) for n, item in enumerate(parts.items)] or [
        ()
    ]
    for other in others:
        if len(other) != len(first):
            b.exit()
        for pair in zip(first, other, strict=True):
            b.same_extent(*pair, "raise")  # type: ignore[call-arg]
    return Sym.of(len(parts.items)), *first


@entry(np.array, np.asarray)
def from_sequence(b: Builder, items: Abstract, dtype: Abstract = NONE) -> Any:
    if containers.sequence_parts(b, items) is None:
        return NotImplemented
    leaves: dict[tuple[int, ...], Any] = {}
    shape = _leaves(b, items, (), leaves)
    common = np.result_type(*{operands.dtype_of(leaf) for leaf in leaves.values()} or {_FLOAT64})
    result = allocate(b, shape, operands.dtype_argument(b, dtype, operands.native_dtype(common)))
    sources = [indexing.stored(b, leaf, result) for leaf in leaves.values()]
    for at, source in zip(leaves, sources, strict=True):
        if isinstance(source, ArrayValue):
            axes = [(axis,) for axis in range(len(at), result.ndim)]
            operands.assign(
                b, operands.view(b, result, axes, shape[len(at) :], [*at, *[0] * len(axes)]), source
            )
        else:
            b.node(ops.STORE, [result, source, *at])
    return result
