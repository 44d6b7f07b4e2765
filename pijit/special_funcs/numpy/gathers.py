"""Reading and writing through arrays of positions.

The primitives trust their indices. So every index is checked first, in a pass of its own unless its
formula or its dtype shows it to be in range, and NumPy takes over to raise.

    a[rows, columns] = v   ->   check rows and columns;  scatter a, v, rows, columns
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY
from pijit.ir.symbolic import Sym
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise as rules
from pijit.ops import formulas
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands, views
from pijit.special_funcs.numpy.operands import INT64
from pijit.special_funcs.numpy.views import ZERO, on_elements

_UINT64 = np.dtype(np.uint64)
_RAISE = Constant("raise")


def is_index_array(value: Any) -> bool:
    return isinstance(value, ArrayValue) and value.dtype.kind in "iu" and value.dtype != _UINT64


def _any(b: Builder, mask: Value) -> Value:
    return numbers.convert(b, operands.native(b, np.any, mask), types.BOOL)


def _is_proved_inside(b: Builder, index: ArrayValue, extent: Sym) -> bool:
    """Whether a formula keeps the index in range, or can with one check of its last value."""
    position = formulas.any_position(index)
    value = formulas.formula(index, position)
    if value is None or not all(_is_untouched(b, root) for root in formulas.sources(index)):
        return False
    value, extent = map(b.state.equal.canonical, (value, extent))
    if not value.at_least(0):
        return False
    if extent.at_least(value + 1):
        return True
    lowest: Sym | None = -value
    for counter in position:
        lowest = lowest and lowest.lowest_over(counter.plain())
    counters = {counter.plain() for counter in position}
    if lowest is None or not counters.isdisjoint(lowest.placed()) or b.failed("range is inside"):
        return False
    b.check(b.at_least(extent, 1 - lowest), "range is inside")
    return True


def _is_untouched(b: Builder, root: ArrayValue) -> bool:
    """Whether nothing can have been stored into a new array."""
    return ("untouched", root) in b.state.reads


def checked(b: Builder, index: ArrayValue, extent: Sym) -> ArrayValue:
    """An index array counted from the start, with CPython taking over if one is out of range."""
    key = ("checked", index, extent)
    if key not in b.state.reads:
        inside = index if _is_proved_inside(b, index, extent) else _tested(b, index, extent)
        b.state.reads[key] = inside, MEMORY
    return b.state.reads[key][0]


def _tested(b: Builder, index: ArrayValue, extent: Sym) -> ArrayValue:
    wide = operands.cast(b, index, INT64)
    if index.dtype == np.uint8 and not (b.failed("table is long") or Sym.of(255).at_least(extent)):
        b.check(b.at_least(extent, 256), "table is long")
        return wide
    name = "raise" if index.dtype.kind == "u" else "indices are not negative"
    if name != "raise" and b.failed(name):
        moved = operands.on_indices(b, rules.add, wide, extent)
        wide, name = b.call(np.where, b.call(operator.lt, wide, 0), moved, wide), "raise"
    unsigned, limit = operands.cast(b, wide, _UINT64), b.call(np.uint64, extent)
    beyond = _any(b, b.call(operator.ge, unsigned, limit))
    operands.late_check(b, b.negate(beyond), name, "gathers")
    return wide


def _layout(
    b: Builder, array: ArrayValue, indices: dict[int, ArrayValue], first: bool
) -> tuple[list[Sym], list[ArrayValue], tuple[int | None, ...]]:
    """The shape that indexing selects, the indices in that shape, and where the other axes go."""
    common = operands.broadcast_shape(b, list(indices.values()))
    at = 0 if first else min(indices)
    others = [axis for axis in range(array.ndim) if axis not in indices]
    where = {axis: n + len(common) * (n >= at) for n, axis in enumerate(others)}
    shape = [array.shape[axis] for axis in others]
    shape[at:at] = common
    if len(shape) > views.MAX_NDIM:
        raise Decline("it has too many axes")
    stretched = (operands.broadcast_to(b, index, common) for index in indices.values())
    spread = [operands.along(b, index, at, shape) for index in stretched]
    return shape, spread, tuple(where.get(axis) for axis in range(array.ndim))


def gather(
    b: Builder,
    source: ArrayValue,
    indices: dict[int, ArrayValue],
    first: bool = False,
    order: Sequence[int] | None = None,
) -> ArrayValue:
    """Index some axes by arrays that are in range. Their shape takes the place of the first."""
    shape, spread, axes = _layout(b, source, indices, first)

    def model(array: Any, *given: Any) -> Any:
        if first:
            return np.moveaxis(array, list(indices), range(len(given)))[given]
        return array[(*[slice(None)] * min(indices), *given)]

    if order is None and len(shape) > 1:
        order = operands.order_of(operands.probe(model, source, *indices.values()))
    return operands.new_array(
        b, ops.GATHER, [source, *spread], source.dtype, shape, order, axes=axes
    )


def remapped(
    b: Builder, source: ArrayValue, indices: dict[int, ArrayValue], order: Sequence[int]
) -> ArrayValue:
    """Each of some axes read through its own vector of positions, which are in range."""
    if not indices:
        return views.in_order(b, source, order)
    shape = [indices[n].size if n in indices else size for n, size in enumerate(source.shape)]
    spread = [operands.along(b, indices[axis], axis, shape) for axis in sorted(indices)]
    axes = tuple(None if axis in indices else axis for axis in range(source.ndim))
    inputs = [source, *spread]
    return operands.new_array(
        b, ops.GATHER, inputs, source.dtype, shape, order, axes=axes, whole=True
    )


def scatter(
    b: Builder,
    target: ArrayValue,
    indices: dict[int, ArrayValue],
    source: Value,
    first: bool = False,
    rule: rules.Rule | None = None,
    name: str = "at",
) -> None:
    """Store `source`, which has the target's dtype, where `gather` would read."""
    if not target.type.writeable:
        raise Decline("the array is read-only")
    shape, spread, axes = _layout(b, target, indices, first)
    inputs = [target, operands.broadcast_to(b, source, tuple(shape)), *spread]
    flags = rules.flags_of(rule, target.dtype, target.dtype) if rule else 0
    if flags and not operands.only_warns(b):
        raise Decline("a floating-point error could raise after the first store")
    node = b.node(ops.SCATTER, inputs, axes=axes, rule=rule)
    if flags:
        node.attrs["warns"] = (flags, name)
    operands.wrote(b, node)


def _index_operand(b: Builder, value: Abstract) -> ArrayValue:
    index = operands.array_operand(b, value)
    if not is_index_array(index):
        raise Decline(f"indices of dtype {index.dtype} have no native form")
    return index


@on_elements(np.take, np.ndarray.take)
def take(
    b: Builder, a: ArrayValue, indices: Abstract, axis: Abstract = NONE, *, mode: Abstract = _RAISE
) -> Any:
    source = views.flat(b, a) if axis == NONE else a
    at = 0 if axis == NONE else operands.axis_argument(b, axis, a.ndim)
    if (name := b.constant(mode, "the mode")) != "raise":
        index, extent = operands.cast(b, _index_operand(b, indices), INT64), source.shape[at]
        b.require(b.at_least(extent, 1), "is not empty")
        if name not in ("clip", "wrap"):
            b.exit()
        limits = (
            (np.clip, index, 0, extent - 1) if name == "clip" else (np.remainder, index, extent)
        )
        inside = operands.native(b, *limits)
        return gather(b, source, {at: inside}, order=range(source.ndim - 1 + index.ndim))
    if numbers.is_integer(indices):
        position = numbers.as_index(b, indices)
        row = operands.permute(b, source, [at, *(n for n in range(source.ndim) if n != at)])
        taken = operands.native(b, operator.getitem, row, position)
        return views.in_order(b, taken) if isinstance(taken, ArrayValue) else taken
    index = checked(b, _index_operand(b, indices), source.shape[at])
    return gather(b, source, {at: index}, order=range(source.ndim - 1 + index.ndim))


def _along_axis(b: Builder, array: ArrayValue, given: Abstract, axis: Abstract) -> Any:
    """The indices that pair `given` with every position of the other axes."""
    at, index = operands.axis_argument(b, axis, array.ndim), _index_operand(b, given)
    if index.ndim != array.ndim:
        b.exit()
    indices = {}
    for n, extent in enumerate(array.shape):
        if n == at:
            indices[n] = checked(b, index, extent)
        else:
            shape = [extent if other == n else 1 for other in range(array.ndim)]
            indices[n] = operands.along(b, operands.iota(b, extent), n, shape)
    return indices


@on_elements(np.take_along_axis)
def take_along_axis(b: Builder, arr: ArrayValue, indices: Abstract, axis: Abstract) -> Any:
    return gather(b, arr, _along_axis(b, arr, indices, axis))


@views.on_array(np.put_along_axis)
def put_along_axis(
    b: Builder, arr: ArrayValue, indices: Abstract, values: Abstract, axis: Abstract
) -> Any:
    if not (numbers.is_python(values) or isinstance(values, ArrayValue) and values.ndim):
        return NotImplemented
    scatter(b, arr, _along_axis(b, arr, indices, axis), operands.cast(b, values, arr.dtype))
    return NONE


@on_elements(np.bincount)
def bincount(
    b: Builder, x: ArrayValue, /, weights: Abstract = NONE, minlength: Abstract = ZERO
) -> Any:
    if x.ndim != 1 or not is_index_array(x):
        return NotImplemented
    least = Sym.of(numbers.as_index(b, minlength))
    b.check(b.at_least(least, 0), "raise")
    b.require(b.at_least(x.size, 1), "is not empty")
    index = operands.cast(b, x, INT64)
    source: Value = Constant(np.int64(1))
    if weights != NONE:
        given = operands.array_operand(b, weights)
        if given.ndim != 1:
            b.exit()
        b.same_extent(x.size, given.size, "raise")
        source = operands.cast(b, given, np.dtype(np.float64))
    length = least
    if not (x.dtype == np.uint8 and least.at_least(256)):
        # As an unsigned number, a negative value is too large for any array.
        unsigned = operands.cast(b, x, np.dtype(f"u{x.dtype.itemsize}"))
        highest = operands.native(b, np.max, unsigned)
        b.check(numbers.within(b, highest, 0, min(int(np.iinfo(x.dtype).max), 2**47)), "raise")
        length = least.maximum(
            Sym.of(b.counter(numbers.convert(b, highest, types.INT), 0, 2**47)) + 1
        )
    dtype = operands.dtype_of(source)
    shape = operands.checked_shape(b, [length], dtype)
    result = operands.new_array(b, ops.ALLOCATE, [], dtype, shape, zeroed=True)
    # NumPy reports no floating-point error here.
    operands.wrote(b, b.node(ops.SCATTER, [result, source, index], axes=(None,), rule=rules.add))
    return result
