"""Attributes of arrays, and the operations that only rearrange their axes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym, product
from pijit.ir.types import Scalar
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise
from pijit.special_funcs import containers, numbers, table
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.operands import view
from pijit.special_funcs.table import Handler, entry


def on_array(*functions: Any) -> Any:
    """An entry whose first argument has to be an array."""

    def register(handler: Handler) -> Handler:
        @entry(*functions)
        def checked(b: Builder, array: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Any:
            if not isinstance(array, ArrayValue):
                return NotImplemented
            return table.apply(b, [handler], (array, *args), kwargs)

        return handler

    return register


def on_scalar(*names: str) -> Any:
    """An entry for attributes of NumPy's scalars, wherever their classes define them."""
    owners = {
        base for cls in types.NATIVE_DTYPES for base in cls.__mro__ if base.__module__ == "numpy"
    }
    found = [vars(owner)[name] for owner in owners for name in names if name in vars(owner)]
    return lambda handler: entry(*found)(
        lambda b, x: handler(b, x) if numbers.is_number(x) else NotImplemented
    )


on_array(np.ndarray.shape, np.shape)(
    lambda b, a: make_tuple([extent.plain() for extent in a.shape])
)
on_array(np.ndarray.ndim, np.ndim)(lambda b, a: Constant(a.ndim))
on_array(np.ndarray.size, np.size)(lambda b, a: size_of(b, a))
on_array(np.ndarray.dtype)(lambda b, a: Constant(a.dtype))
on_array(np.ndarray.itemsize)(lambda b, a: Constant(a.dtype.itemsize))
on_array(len)(lambda b, a: a.shape[0].plain() if a.ndim else b.exit())
on_scalar("dtype")(lambda b, x: Constant(x.type.dtype))
on_scalar("ndim")(lambda b, x: Constant(0))
on_scalar("shape")(lambda b, x: make_tuple([]))


def size_of(b: Builder, array: ArrayValue) -> Value:
    size = array.size
    return size.plain() if size.bounds[1] < 2**62 else b.counter(size, 0, 2**62)


@on_scalar("item")
def to_python(b: Builder, value: Any) -> Any:
    if value.type.kind in "iu":
        return numbers.to_integer(b, value)
    return numbers.convert(
        b, value, {"b": types.BOOL, "f": types.FLOAT, "c": types.COMPLEX}[value.type.kind]
    )


@on_array(operator.truth, bool)
def truth(b: Builder, array: ArrayValue) -> Any:
    if array.size != 1:
        return NotImplemented
    return numbers.convert(
        b, b.emit(ops.LOAD, [array, *[0] * array.ndim], Scalar(array.dtype)), types.BOOL
    )


def permute(b: Builder, array: ArrayValue, axes: Any) -> ArrayValue:
    return view(b, array, [(axis,) for axis in axes], [array.shape[axis] for axis in axes])


@on_array(np.ndarray.T, np.ndarray.transpose, np.transpose)
def transpose(b: Builder, array: ArrayValue, *given: Abstract, axes: Abstract = NONE) -> Any:
    axes = (
        axes
        if not given
        else given[0]
        if len(given) == 1 and not numbers.is_number(given[0])
        else make_tuple(given)
    )
    if axes == NONE:
        return permute(b, array, range(array.ndim)[::-1])
    if (parts := containers.sequence_parts(b, axes)) is None or len(parts.items) != array.ndim:
        return NotImplemented
    return permute(b, array, operands.axes_argument(b, make_tuple(parts.items), array.ndim))


@on_array(np.ndarray.swapaxes, np.swapaxes)
def swap_axes(b: Builder, array: ArrayValue, axis1: Abstract, axis2: Abstract) -> Any:
    first, second = (operands.axis_argument(b, axis, array.ndim) for axis in (axis1, axis2))
    return permute(
        b, array, [{first: second, second: first}.get(axis, axis) for axis in range(array.ndim)]
    )


def extents_of(b: Builder, shape: Abstract) -> list[Sym]:
    parts = containers.sequence_parts(b, shape)
    items = [shape] if parts is None else parts.items
    if any(b.type_of(item) == types.BOOL for item in items) or len(items) > 8:
        raise Decline("the shape is not valid")
    return [Sym.of(numbers.as_index(b, item)) for item in items]


def reshaped(b: Builder, array: ArrayValue, shape: list[Sym]) -> ArrayValue:
    old = [axis for axis in range(array.ndim) if array.shape[axis] != 1]
    if [array.shape[axis] for axis in old] == [extent for extent in shape if extent != 1]:
        sources = iter(old)
        return view(b, array, [() if extent == 1 else (next(sources),) for extent in shape], shape)
    if not array.type.is_contiguous:
        raise Decline("whether the result is a view depends on the strides")
    order = range(len(shape))
    result = arrays.strided(
        array.dtype, shape, arrays.dense_strides(shape, order), order, array.type.writeable
    )
    return b.emit(ops.RESHAPE, [array], result)


@on_array(np.ndarray.reshape)
def reshape(b: Builder, array: ArrayValue, first: Abstract, /, *rest: Abstract) -> Any:
    shape = extents_of(b, make_tuple([first, *rest]) if rest else first)
    known: Value = Constant(1)
    for extent in shape:
        if extent != -1:
            b.require(b.at_least(extent, 0), "extent is not negative")
            known = numbers.multiply(b, known, extent.plain())
    if sum(extent == -1 for extent in shape) == 1:
        b.check(b.at_least(known, 1), "raise")
        shape[[extent == -1 for extent in shape].index(True)] = array.size // known
    if any(extent == -1 for extent in shape):
        b.exit()
    b.same_extent(product(shape), array.size, "raise")
    return reshaped(b, array, shape)


on_array(np.reshape)(lambda b, array, shape: reshape(b, array, shape))


@on_array(np.ndarray.ravel, np.ravel)
def ravel(b: Builder, array: ArrayValue) -> Any:
    return reshaped(b, array, [array.size]) if array.type.is_contiguous else NotImplemented


def _part(imaginary: bool) -> None:
    name, rule = ("imag", elementwise.imag) if imaginary else ("real", elementwise.real)

    @on_array(getattr(np.ndarray, name), getattr(np, name))
    def of_array(b: Builder, array: ArrayValue) -> Any:
        if array.dtype.kind != "c":
            return NotImplemented if imaginary else array
        strides, kind = [2 * stride for stride in array.strides], array.type
        result = arrays.strided(
            np.finfo(array.dtype).dtype, array.shape, strides, kind.order, kind.writeable
        )
        return b.emit(ops.PART, [array], result, imaginary=imaginary)

    @on_scalar(name)
    def of_scalar(b: Builder, value: Any) -> Any:
        if value.type.kind != "c":
            return Constant(value.type.cls(0)) if imaginary else value
        return b.scalar(rule, Scalar(np.finfo(value.type.dtype).dtype), value)


_part(False)
_part(True)
on_array(np.ndarray.conj, np.ndarray.conjugate)(
    lambda b, a: b.call(np.conjugate, a) if a.dtype.kind == "c" else NotImplemented
)
