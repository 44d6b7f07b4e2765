"""Attributes of arrays, and the operations that only rearrange their axes.

None of them moves an element, so each is a view, and fuses into whatever reads it:

    np.flip(x).reshape(-1, 4)   ->   view x, from n - 1, by steps of -4 and -1
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym, product
from pijit.ir.types import Scalar
from pijit.ir.values import FALSE, NONE, Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import control, elementwise
from pijit.special_funcs import containers, numbers, table
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.extents import pinned
from pijit.special_funcs.numpy.operands import permute, view
from pijit.special_funcs.table import H, Handler, entry

MAX_NDIM = 8
MAX_SECTIONS = 32
_C_ORDER = Constant("C")
ZERO, ONE, LAST = Constant(0), Constant(1), Constant(-1)


def on_array(*functions: Any) -> Callable[[H], H]:
    """An entry whose first argument has to be an array."""

    def register(handler: H) -> H:
        @entry(*functions)
        def checked(b: Builder, array: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Any:
            if not isinstance(array, ArrayValue):
                return NotImplemented
            return table.apply(b, [handler], (array, *args), kwargs)

        return handler

    return register


def on_elements(*functions: Any) -> Callable[[H], H]:
    """An entry whose first argument is an array with axes, or a sequence that makes one."""

    def register(handler: H) -> H:
        @entry(*functions)
        def checked(b: Builder, first: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Any:
            if b.class_of(first) not in (np.ndarray, list, tuple):
                return NotImplemented
            result = table.apply(b, [handler], (operands.array_operand(b, first), *args), kwargs)
            if result is NotImplemented and not isinstance(first, ArrayValue):
                raise Decline("these arguments have no native form")
            return result

        return handler

    return register


def on_scalar(*names: str) -> Callable[[Handler], Handler]:
    """An entry for attributes and methods of NumPy's scalars, in whichever class has them."""
    owners = {
        base for cls in types.NATIVE_DTYPES for base in cls.__mro__ if base.__module__ == "numpy"
    }
    found = [vars(owner)[name] for owner in owners for name in names if name in vars(owner)]

    def register(handler: Handler) -> Handler:
        @entry(*found)
        def checked(b: Builder, value: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Any:
            if not numbers.is_number(value) or numbers.is_python(value):
                return NotImplemented
            return table.apply(b, [handler], (value, *args), kwargs)

        return handler

    return register


# Attributes


def size_of(b: Builder, array: ArrayValue) -> Value:
    size = array.size
    return size.plain() if size.bounds[1] < 2**62 else b.counter(size, 0, 2**62)


on_array(np.ndarray.shape, np.shape)(lambda b, a: make_tuple([n.plain() for n in a.shape]))
on_array(np.ndarray.ndim, np.ndim)(lambda b, a: Constant(a.ndim))
on_array(np.ndarray.size, np.size)(lambda b, a: size_of(b, a))
on_array(np.size)(lambda b, a, axis: a.shape[operands.axis_argument(b, axis, a.ndim)].plain())
on_array(np.ndarray.nbytes)(lambda b, a: b.call(operator.mul, size_of(b, a), a.dtype.itemsize))
on_array(np.ndarray.dtype)(lambda b, a: Constant(a.dtype))
on_array(np.ndarray.itemsize)(lambda b, a: Constant(a.dtype.itemsize))
on_array(len)(lambda b, a: a.shape[0].plain() if a.ndim else b.exit())
on_scalar("dtype")(lambda b, x: Constant(x.type.dtype))
on_scalar("ndim")(lambda b, x: Constant(0))
on_scalar("size")(lambda b, x: Constant(1))
on_scalar("shape")(lambda b, x: make_tuple([]))
entry(np.ndim)(lambda b, x: Constant(0) if numbers.is_number(x) else NotImplemented)
entry(np.shape)(lambda b, x: make_tuple([]) if numbers.is_number(x) else NotImplemented)


@on_scalar("item")
def to_python(b: Builder, value: Any) -> Any:
    if value.type.kind in "iu":
        return numbers.to_integer(b, value)
    kind = {"b": types.BOOL, "f": types.FLOAT, "c": types.COMPLEX}[value.type.kind]
    return numbers.convert(b, value, kind)


def _only_element(b: Builder, array: ArrayValue) -> Value:
    return b.emit(ops.LOAD, [array, *[0] * array.ndim], Scalar(array.dtype))


@on_array(np.ndarray.item)
def item(b: Builder, array: ArrayValue, /) -> Any:
    return to_python(b, _only_element(b, array)) if array.size == 1 else NotImplemented


@on_array(operator.truth, bool)
def truth(b: Builder, array: ArrayValue) -> Any:
    if array.size != 1:
        return NotImplemented
    return numbers.convert(b, _only_element(b, array), types.BOOL)


# The order of axes


def constant_axes(b: Builder, axes: Abstract, ndim: int) -> tuple[int, ...]:
    """Axes that may also be given as a list."""
    if (parts := containers.sequence_parts(b, axes)) is not None:
        axes = make_tuple(parts.items)
    elif axes == NONE:
        raise Decline("the axis is not valid")
    return operands.axes_argument(b, axes, ndim)


@on_array(np.ndarray.T, np.transpose)
def transpose(b: Builder, array: ArrayValue, axes: Abstract = NONE) -> Any:
    if axes == NONE:
        return permute(b, array, range(array.ndim)[::-1])
    order = constant_axes(b, axes, array.ndim)
    return permute(b, array, order) if len(order) == array.ndim else b.exit()


@on_array(np.ndarray.transpose)
def transpose_method(b: Builder, array: ArrayValue, *axes: Abstract) -> Any:
    return transpose(b, array, make_tuple(axes)) if len(axes) > 1 else transpose(b, array, *axes)


@on_array(np.ndarray.swapaxes, np.swapaxes)
def swap_axes(b: Builder, array: ArrayValue, axis1: Abstract, axis2: Abstract, /) -> Any:
    first, second = (operands.axis_argument(b, axis, array.ndim) for axis in (axis1, axis2))
    swapped = {first: second, second: first}
    return permute(b, array, [swapped.get(axis, axis) for axis in range(array.ndim)])


on_array(np.ndarray.mT, np.matrix_transpose)(lambda b, a: swap_axes(b, a, LAST, Constant(-2)))


@on_array(np.moveaxis)
def move_axes(b: Builder, a: ArrayValue, source: Abstract, destination: Abstract) -> Any:
    old, new = (constant_axes(b, axes, a.ndim) for axes in (source, destination))
    if len(old) != len(new):
        b.exit()
    order = [axis for axis in range(a.ndim) if axis not in old]
    for position, axis in sorted(zip(new, old, strict=True)):
        order.insert(position, axis)
    return permute(b, a, order)


def _flipped(b: Builder, array: ArrayValue, axes: Sequence[int]) -> ArrayValue:
    every = range(array.ndim)
    starts = [array.shape[axis] - 1 if axis in axes else 0 for axis in every]
    steps = [-1 if axis in axes else 1 for axis in every]
    return view(b, array, [(axis,) for axis in every], array.shape, starts, steps)


@on_elements(np.flip)
def flip(b: Builder, m: ArrayValue, axis: Abstract = NONE) -> Any:
    return _flipped(b, m, range(m.ndim) if axis == NONE else constant_axes(b, axis, m.ndim))


on_elements(np.flipud)(lambda b, m: flip(b, m, ZERO))
on_elements(np.fliplr)(lambda b, m: flip(b, m, ONE))


@on_elements(np.rot90)
def rotate(b: Builder, m: ArrayValue, k: Abstract = ONE) -> Any:
    turns = b.constant(numbers.as_index(b, k), "the number of turns") % 4
    flipped = _flipped(b, m, [(), (1,), (0, 1), (0,)][turns]) if m.ndim > 1 else b.exit()
    return swap_axes(b, flipped, ZERO, ONE) if turns % 2 else flipped


# Axes of one element


def with_axes(b: Builder, array: ArrayValue, added: Sequence[int]) -> ArrayValue:
    """The array with axes of one element at these positions of the result."""
    if array.ndim + len(added) > MAX_NDIM:
        raise Decline("it has too many axes")
    old = iter(range(array.ndim))
    axes = [() if n in added else (next(old),) for n in range(array.ndim + len(added))]
    return view(b, array, axes, [array.shape[along[0]] if along else 1 for along in axes])


@on_array(np.expand_dims)
def expand_dims(b: Builder, a: ArrayValue, axis: Abstract) -> Any:
    parts = containers.sequence_parts(b, axis)
    return with_axes(b, a, constant_axes(b, axis, a.ndim + (len(parts.items) if parts else 1)))


@on_array(np.squeeze, np.ndarray.squeeze)
def squeeze(b: Builder, a: ArrayValue, axis: Abstract = NONE) -> Any:
    dropped = operands.axes_argument(b, axis, a.ndim)
    if axis == NONE:
        dropped = tuple(n for n in dropped if a.shape[n] == 1)
    kept = [n for n in range(a.ndim) if n not in dropped]
    for n, extent in enumerate(a.shape):
        if n in dropped:
            b.same_extent(extent, 1, "raise")
        elif axis == NONE and extent.number is None:
            b.require(b.at_least(extent, 2), "is not squeezed out")
    return view(b, a, [(n,) for n in kept], [a.shape[n] for n in kept]) if dropped else a


def at_least(b: Builder, value: Abstract, ndim: int) -> ArrayValue:
    """`np.atleast_1d`, `2d` or `3d`."""
    found = value if isinstance(value, ArrayValue) else operands.operand(b, value)
    if found is None:
        raise Decline(f"a {b.type_of(value)} has no native form as an array")
    if not isinstance(found, ArrayValue):
        found = operands.array_operand(b, make_tuple([found]))
    if found.ndim >= ndim:
        return found
    sides = {1: [0, 2], 2: [2]}.get(found.ndim) if ndim == 3 else None
    return with_axes(b, found, sides or range(ndim - found.ndim))


for _ndim, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    entry(_function)(lambda b, value, /, *, _ndim=_ndim: at_least(b, value, _ndim))


# Shapes


def extents_of(b: Builder, shape: Abstract) -> list[Sym]:
    parts = containers.sequence_parts(b, shape)
    items = [shape] if parts is None else parts.items
    if any(b.type_of(item) == types.BOOL for item in items) or len(items) > MAX_NDIM:
        raise Decline("the shape is not valid")
    return [pinned(b, _spelled_out(numbers.as_index(b, item))) for item in items]


def _spelled_out(number: Value) -> Sym:
    """The `size` of an array as the product of its extents, which a reshape can match."""
    if (node := number.node) is not None and node.op is control.COUNTER:
        if all(isinstance(part, ArrayValue) for part in node.inputs[0].placed()):
            return Sym.of(node.inputs[0])
    return Sym.of(number)


def _split_axes(b: Builder, array: ArrayValue, shape: list[Sym]) -> ArrayValue | None:
    """A reshape in which every new axis is part of one old axis."""
    old = [axis for axis in range(array.ndim) if array.shape[axis] != 1]
    axes: list[tuple[int, ...]] = []
    steps, covered = list[Sym](), Sym.of(1)
    for extent in reversed(shape):
        if extent != 1 and not old:
            return None
        axes.insert(0, () if extent == 1 else (old[-1],))
        steps.insert(0, covered)
        covered *= extent
        if old and _are_equal(b, covered, array.shape[old[-1]]):
            old, covered = old[:-1], Sym.of(1)
    return None if old else view(b, array, axes, shape, steps=steps, whole=True)


def _are_equal(b: Builder, first: Sym, second: Sym) -> bool:
    first, second = map(b.state.equal.canonical, (first, second))
    checked = (control.SAME_EXTENT, first, second, None)
    return first == second or checked in b.state.known


def _changing(b: Builder, old: Sequence[Sym], new: Sequence[Sym]) -> tuple[Sym, list[Sym]]:
    """Leave out the extents that stay at either end: the size of the rest, and its new extents."""
    old, new = ([extent for extent in shape if extent != 1] for shape in (old, new))
    for end in 0, -1:
        while old and new and _are_equal(b, old[end], new[end]):
            del old[end], new[end]
    return product(old), new


def _merged_axes(b: Builder, array: ArrayValue, shape: list[Sym]) -> list[list[int]]:
    """Runs of old axes that are certain to become one new axis each."""
    old = [axis for axis in range(array.ndim) if array.shape[axis] != 1]
    new, runs = [extent for extent in shape if extent != 1], []
    for end in -1, 0:
        while len(new) > 1:
            options = (old[-count:] if end else old[:count] for count in range(1, len(old) + 1))
            fits = (
                r for r in options if _are_equal(b, new[end], product(array.shape[n] for n in r))
            )
            if (run := next(fits, None)) is None:
                break
            runs.append(run)
            old = [axis for axis in old if axis not in run]
            del new[end]
    return [*runs, old] if len(new) == 1 else runs


def _must_copy(b: Builder, array: ArrayValue, shape: list[Sym]) -> Value:
    """Whether two axes that have to merge do not follow each other in memory."""

    def equal(first: Sym, second: Sym) -> Value:
        return b.both(b.at_least(first, second), b.at_least(second, first))

    def follows(slow: int, fast: int) -> Value:
        return equal(array.strides[slow], array.strides[fast] * array.shape[fast])

    merges: Value = Constant(True)
    for run in _merged_axes(b, array, shape):
        for slow, fast in itertools.pairwise(run):
            merges = b.both(merges, follows(slow, fast))
    if merges == Constant(True):
        # Only the run-time extents tell. A gap in memory has to lie between two of the new axes.
        for slow, fast in itertools.pairwise(n for n in range(array.ndim) if array.shape[n] != 1):
            cuts = (product(shape[start:]) for start in range(1, len(shape)))
            harmless = [follows(slow, fast), *(equal(n, product(array.shape[fast:])) for n in cuts)]
            merges = b.both(merges, b.negate(functools.reduce(b.both, map(b.negate, harmless))))
    if merges == Constant(True):
        raise Decline("whether the result is a view depends on the strides")
    long_axes = (b.at_least(extent, 2) for extent in array.shape if extent != 1)
    return functools.reduce(b.both, long_axes, b.negate(merges))


def reshaped(b: Builder, array: ArrayValue, shape: list[Sym]) -> ArrayValue:
    """The elements in C order under a shape of the same size: a view wherever NumPy's is one."""
    if (split := _split_axes(b, array, shape)) is not None:
        return split
    if not array.type.is_contiguous:
        if (copies := _must_copy(b, array, shape)) == FALSE:
            raise Decline("the result is a view with gaps")
        b.require(copies, "reshaping copies")
        array = in_order(b, array)
    order = range(len(shape))
    strides = arrays.dense_strides(shape, order)
    result = arrays.strided(array.dtype, shape, strides, order, array.type.writeable)
    return b.emit(ops.RESHAPE, [array], result)


def in_order(b: Builder, array: ArrayValue, order: Sequence[int] | None = None) -> ArrayValue:
    """A copy, in C order unless another is given."""
    order = range(array.ndim) if order is None else order
    return operands.apply_rule(b, elementwise.positive, array.dtype, [array], order, array.shape)


def flat(b: Builder, array: ArrayValue) -> ArrayValue:
    """The elements in C order, for reading: a view or a copy."""
    is_line = sum(extent != 1 for extent in array.shape) <= 1
    source = array if is_line or array.type.is_contiguous else in_order(b, array)
    return reshaped(b, source, [array.size])


@on_array(np.ndarray.reshape)
def reshape(b: Builder, array: ArrayValue, first: Abstract, /, *rest: Abstract) -> Any:
    shape = extents_of(b, make_tuple([first, *rest]) if rest else first)
    known: Value = Constant(1)
    for extent in shape:
        if extent != -1:
            b.require(b.at_least(extent, 0), "extent is not negative")
            known = numbers.multiply(b, known, extent.plain())
    unknown = [axis for axis, extent in enumerate(shape) if extent == -1]
    if len(unknown) > 1:
        b.exit()
    size, changing = _changing(b, array.shape, shape)
    if unknown:
        b.check(b.at_least(known, 1), "raise")
        shape[unknown[0]] = size // product(extent for extent in changing if extent != -1)
    b.same_extent(product(shape[unknown[0]] if n == -1 else n for n in changing), size, "raise")
    return reshaped(b, array, shape)


on_elements(np.reshape)(lambda b, array, shape, /: reshape(b, array, shape))
on_array(np.ndarray.flatten)(lambda b, a: reshaped(b, in_order(b, a), [a.size]))


def is_contiguous(b: Builder, array: ArrayValue) -> bool:
    """Whether NumPy will find the array C-contiguous, with checks for what the type leaves open."""
    kind = array.type
    if kind.is_contiguous:
        return True
    for extent in (extent for extent in array.shape if extent != 1):
        b.require(b.at_least(extent, 2), "is not contiguous")
    if types.ANY in kind.steps:
        dense = arrays.dense_strides(array.shape, range(array.ndim))
        same: Value = Constant(True)
        for axis in (axis for axis in range(array.ndim) if array.shape[axis] != 1):
            actual, wanted = array.strides[axis], dense[axis]
            same = b.both(same, b.both(b.at_least(actual, wanted), b.at_least(wanted, actual)))
        b.require(b.negate(same), "is not contiguous")
    return False


@on_elements(np.ndarray.ravel, np.ravel)
def ravel(b: Builder, array: ArrayValue, order: Abstract = _C_ORDER) -> Any:
    if (name := b.constant(order, "the order")) not in ("C", "F"):
        return NotImplemented
    array = array if name == "C" else transpose(b, array)
    return reshaped(b, array if is_contiguous(b, array) else in_order(b, array), [array.size])


@on_elements(np.broadcast_to)
def broadcast_to(b: Builder, array: ArrayValue, shape: Abstract) -> Any:
    extents = operands.checked_shape(b, extents_of(b, shape), np.dtype(bool))
    stretched = operands.broadcast_to(b, array, extents)
    return view(b, stretched, [(n,) for n in range(len(extents))], extents, writeable=False)


# Parts


def diagonal_of(
    b: Builder, array: ArrayValue, offset: int, first: int, second: int, writeable: bool = False
) -> ArrayValue:
    rows, columns = array.shape[first] - max(-offset, 0), array.shape[second] - max(offset, 0)
    rows, columns = map(b.state.equal.canonical, (rows, columns))
    others = [axis for axis in range(array.ndim) if axis not in (first, second)]
    starts = {first: max(-offset, 0), second: max(offset, 0)}
    return view(
        b,
        array,
        [*((axis,) for axis in others), (first, second)],
        [*(array.shape[axis] for axis in others), rows.minimum(columns).maximum(0)],
        [starts.get(axis, 0) for axis in range(array.ndim)],
        writeable=writeable,
    )


@on_elements(np.diagonal, np.ndarray.diagonal)
def diagonal(
    b: Builder,
    a: ArrayValue,
    offset: Abstract = ZERO,
    axis1: Abstract = ZERO,
    axis2: Abstract = ONE,
) -> Any:
    first, second = operands.axes_argument(b, make_tuple([axis1, axis2]), a.ndim)
    return diagonal_of(b, a, b.constant(numbers.as_index(b, offset), "the offset"), first, second)


@on_elements(np.lib.stride_tricks.sliding_window_view)
def sliding_windows(
    b: Builder,
    x: ArrayValue,
    window_shape: Abstract,
    axis: Abstract = NONE,
    *,
    writeable: Abstract = FALSE,
) -> Any:
    window = extents_of(b, window_shape)
    axes = range(x.ndim) if axis == NONE else constant_axes(b, axis, x.ndim)
    if len(axes) != len(window) or x.ndim + len(window) > MAX_NDIM or writeable != FALSE:
        return NotImplemented
    shape = list(x.shape)
    for along, length in zip(axes, window, strict=True):
        b.in_range(length - 1, shape[along], "raise")
        shape[along] -= length - 1
    moves = [(n,) for n in (*range(x.ndim), *axes)]
    return view(b, x, moves, shape + window, writeable=False)


def _sections(b: Builder, array: ArrayValue, given: Abstract, axis: Abstract, even: bool) -> Any:
    along = operands.axis_argument(b, axis, array.ndim)
    extent = array.shape[along]
    if (parts := containers.sequence_parts(b, given)) is not None:
        cuts = [NONE, *parts.items, NONE]
    else:
        count = b.constant(numbers.as_index(b, given), "the number of sections")
        if not 0 < count <= MAX_SECTIONS:
            return NotImplemented
        length = extent // count
        spare = Sym.of(0) if even else extent - length * count
        if even:
            b.same_extent(length * count, extent, "raise")
        starts = [length * n + spare.minimum(n) for n in range(count + 1)]
        pairs = zip(starts, starts[1:], strict=False)
        pieces = [operands.section(b, array, along, low, high - low) for low, high in pairs]
        return b.new(kinds.LIST, None, pieces)
    pieces = []
    for position, bounds in enumerate(zip(cuts, cuts[1:], strict=False)):
        with b.detailed(position):
            index = (*[slice(None)] * along, b.call(slice, *bounds))
            pieces.append(operands.native(b, operator.getitem, array, _as_tuple(index)))
    return b.new(kinds.LIST, None, pieces)


def _as_tuple(items: Sequence[Any]) -> Abstract:
    return make_tuple([each if isinstance(each, Abstract) else kinds.lift(each) for each in items])


@on_array(np.split)
def split(b: Builder, ary: ArrayValue, indices_or_sections: Abstract, axis: Abstract = ZERO) -> Any:
    return _sections(b, ary, indices_or_sections, axis, even=True)


@on_array(np.array_split)
def split_unevenly(
    b: Builder, ary: ArrayValue, indices_or_sections: Abstract, axis: Abstract = ZERO
) -> Any:
    return _sections(b, ary, indices_or_sections, axis, even=False)


on_array(np.hsplit)(lambda b, a, cuts, /: split(b, a, cuts, ONE if a.ndim > 1 else ZERO))
on_array(np.vsplit)(lambda b, a, cuts, /: split(b, a, cuts) if a.ndim > 1 else NotImplemented)


def _part(imaginary: bool) -> None:
    name, rule = ("imag", elementwise.imag) if imaginary else ("real", elementwise.real)

    @on_array(getattr(np.ndarray, name), getattr(np, name))
    def of_array(b: Builder, array: ArrayValue) -> Any:
        if array.dtype.kind != "c":
            return NotImplemented if imaginary else array
        strides, kind = [2 * stride for stride in array.strides], array.type
        dtype = np.finfo(array.dtype).dtype
        result = arrays.strided(dtype, array.shape, strides, kind.order, kind.writeable)
        return b.emit(ops.PART, [array], result, imaginary=imaginary)

    @on_scalar(name)
    def of_scalar(b: Builder, value: Any) -> Any:
        if value.type.kind != "c":
            return Constant(value.type.cls(0)) if imaginary else value
        return b.scalar(rule, Scalar(np.finfo(value.type.dtype).dtype), value)


_part(False)
_part(True)


@on_array(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(b: Builder, array: ArrayValue, /) -> Any:
    return b.call(np.conjugate, array) if array.dtype.kind == "c" else array
