"""`a[index]`, for reading and writing.

Integers and slices make a view, or one element. Integer arrays then gather from that view, and a
mask gathers at its nonzero positions, unless what follows can do without (see `masks`).
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, Parts
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT, Scalar
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import arrays as ops
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import masks, operands
from pijit.special_funcs.numpy.views import on_array

_ALL = Parts(kinds.SLICE, None, (NONE,) * 3)
_ELLIPSIS = Constant(Ellipsis)


@dataclass
class _Selection:
    """The view that the basic indices make, and the arrays that index its axes further."""

    starts: list[Sym] = field(default_factory=list)
    axes: list[tuple[int, ...]] = field(default_factory=list)
    steps: list[Sym] = field(default_factory=list)
    shape: list[Sym] = field(default_factory=list)
    arrays: dict[int, ArrayValue] = field(default_factory=dict)  # by their first axis in the view
    is_element: bool = False
    adjacent: bool = True  # otherwise the gathered axes come first

    def keep(self, axes: tuple[int, ...], extent: Sym, step: Sym | int = 1) -> None:
        self.axes.append(axes)
        self.shape.append(extent)
        self.steps.append(Sym.of(step))

    def view(self, b: Builder, array: ArrayValue) -> ArrayValue:
        return operands.view(b, array, self.axes, self.shape, self.starts, self.steps)


def _item(b: Builder, item: Abstract) -> Any:
    item = b.state.resolve(item)
    if isinstance(item, Value) and isinstance(item.type, types.Union):
        return b.each_member(item, lambda member: _index(b, member), INT)
    if item in (NONE, _ELLIPSIS) or b.parts(item, kinds.SLICE):
        return item
    if numbers.is_number(item):
        return _index(b, item)
    found = operands.operand(b, item)
    if (
        not isinstance(found, ArrayValue)
        or found.dtype.kind not in "biu"
        or found.dtype == np.uint64
    ):
        raise Decline(f"an index of type {b.type_of(item)} has no native form")
    return found


def _index(b: Builder, item: Abstract) -> Value:
    if b.type_of(item) == types.BOOL:
        raise Decline("a bool as an index adds an axis")
    return numbers.as_index(b, item)


def _width(item: Any) -> int:
    if isinstance(item, ArrayValue) and item.dtype.kind == "b":
        return item.ndim
    return item not in (NONE, _ELLIPSIS)


def _select(b: Builder, array: ArrayValue, index: Abstract) -> _Selection:
    parts = b.parts(index, kinds.TUPLE)
    items = [_item(b, item) for item in (parts.items if parts else [index])]
    spare = array.ndim - sum(map(_width, items))
    if spare < 0 or items.count(_ELLIPSIS) > 1:
        b.exit()
    chosen = _Selection(is_element=not spare and all(map(numbers.is_number, items)))
    advanced = [
        n for n, item in enumerate(items) if isinstance(item, ArrayValue) or numbers.is_number(item)
    ]
    chosen.adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    at = items.index(_ELLIPSIS) if _ELLIPSIS in items else len(items)
    items[at : at + 1] = [_ALL] * spare
    for item in items:
        axis = len(chosen.starts)
        with b.detailed(axis):
            if item == NONE:
                chosen.keep((), Sym.of(1))
            elif isinstance(item, Parts):
                start, length, step = _slice(b, item, array.shape[axis])
                chosen.starts.append(start)
                chosen.keep((axis,), length, step)
            elif isinstance(item, ArrayValue):
                chosen.arrays[len(chosen.axes)] = item
                for covered in range(axis, axis + _width(item)):
                    chosen.starts.append(Sym.of(0))
                    chosen.keep((covered,), array.shape[covered])
            else:
                chosen.starts.append(numbers.position(b, item, array.shape[axis]))
    return chosen


def _slice(b: Builder, bounds: Parts, extent: Sym) -> tuple[Sym, Sym, Sym]:
    """The first position, the length and the step."""
    start, stop, given_step = bounds.items
    step = Sym.of(1 if given_step == NONE else numbers.as_index(b, given_step))
    backwards = Sym.of(0).at_least(step)
    b.require(
        numbers.within(b, (-step if backwards else step).plain(), 1, 2**31), "step has its sign"
    )

    def limit(bound: Abstract, default: Sym | int) -> Sym:
        if bound == NONE:
            return Sym.of(default)
        value = Sym.of(numbers.as_index(b, bound))
        if Sym.of(-1).at_least(value):
            value += extent
        elif not value.at_least(0) and b.failed("bound is not negative"):
            value = numbers.wrapped(b, value, extent)
        else:
            b.check(b.at_least(value, 0), "bound is not negative")
        return value + backwards

    # Either way, the slice covers the positions from `low` up to `high`.
    low, high = (
        (limit(stop, 0), limit(start, extent))
        if backwards
        else (limit(start, 0), limit(stop, extent))
    )
    outside = Sym.of(-1).at_least(low) or low.at_least(high + 1) or high.at_least(extent + 1)
    if outside or b.failed("slice is inside"):
        high = high.minimum(extent).maximum(0)
        low = low.maximum(0).minimum(high)
    else:
        b.in_range(high, extent + 1, "slice is inside")
        b.in_range(low, high + 1, "slice is inside")
    size = -step if backwards else step
    return high - 1 if backwards else low, (high - low + size - 1) // size, step


def gather(
    b: Builder, source: ArrayValue, indices: dict[int, Any], first: bool = False
) -> ArrayValue:
    """Index some axes by arrays that are in range. Their shape takes the place of the first."""
    common = operands.broadcast_shape(b, list(indices.values()))
    at = 0 if first else min(indices)
    others = [axis for axis in range(source.ndim) if axis not in indices]
    where = {axis: n + len(common) * (n >= at) for n, axis in enumerate(others)}
    shape = [source.shape[axis] for axis in others]
    shape[at:at] = common
    order = [
        *range(at, at + len(common)),
        *(where[axis] for axis in operands.kept_order(source) if axis in where),
    ]
    along = [(n - at,) if at <= n < at + len(common) else () for n in range(len(shape))]
    inputs = [
        operands.view(b, operands.broadcast_to(b, index, common), along, shape)
        for index in indices.values()
    ]
    axes = tuple(where.get(axis) for axis in range(source.ndim))
    return operands.new_array(
        b, ops.GATHER, [source, *inputs], source.dtype, shape, order, axes=axes
    )


def _checked(b: Builder, index: ArrayValue, extent: Sym) -> ArrayValue:
    """An index array counted from the start, with CPython taking over if one is out of range."""
    if list(index.type.moving) != sorted(index.type.moving):
        raise Decline("the layout of the result follows that of the index")
    wide = operands.cast(b, index, np.dtype(np.int64))
    if index.dtype.kind == "u":
        if (
            index.dtype.itemsize == 1
            and not b.failed("table is long enough")
            and not Sym.of(255).at_least(extent)
        ):
            b.check(b.at_least(extent, 256), "table is long enough")
            return wide
    else:
        wide = b.call(
            np.where, b.call(operator.lt, wide, 0), b.call(operator.add, wide, extent), wide
        )
    beyond = b.call(
        operator.ge, operands.cast(b, wide, np.dtype(np.uint64)), b.call(np.uint64, extent)
    )
    b.check(b.negate(numbers.convert(b, b.call(np.any, beyond), types.BOOL)), "raise")
    return wide


@on_array(operator.getitem)
def get_item(b: Builder, array: ArrayValue, index: Abstract) -> Any:
    chosen = _select(b, array, index)
    if chosen.is_element:
        return b.emit(ops.LOAD, [array, *chosen.starts], Scalar(array.dtype))
    source = chosen.view(b, array)
    if not chosen.arrays:
        return source
    indices = {}
    for axis, item in chosen.arrays.items():
        if item.dtype.kind == "b":
            indices |= dict(enumerate(masks.positions(b, source, axis, item), axis))
        else:
            indices[axis] = _checked(b, item, source.shape[axis])
    result = gather(b, source, indices, not chosen.adjacent)
    (axis, item), *more = chosen.arrays.items()
    if item.dtype.kind == "b" and not more and chosen.adjacent:
        masks.remember(b, result, source, axis, item)
    return result


def stored(b: Builder, value: Abstract, target: ArrayValue) -> Any:
    """`value` in the dtype of an array that it is assigned to."""
    source = operands.operand(b, value)
    if source is None:
        raise Decline(f"storing a {b.type_of(value)} has no native form")
    kind = operands.dtype_of(source).kind
    if b.parts(value) and target.dtype.kind in "iu" and kind != "b":
        # Each item of a sequence has to fit, as if it were stored alone.
        source = b.call(np.array, value, target.dtype)
    elif not isinstance(source, ArrayValue) and kind in "iu" and target.dtype.kind in "iu":
        b.require(
            numbers.within(b, source, *numbers.range_of(Scalar(target.dtype))), "fits the dtype"
        )
    return operands.cast(b, source, target.dtype)


@on_array(operator.setitem)
def set_item(b: Builder, array: ArrayValue, index: Abstract, value: Abstract) -> Any:
    if not array.type.writeable:
        return NotImplemented
    chosen = _select(b, array, index)
    source = stored(b, value, array)
    if chosen.is_element:
        if isinstance(source, ArrayValue):
            return NotImplemented
        b.wrote(b.node(ops.STORE, [array, source, *chosen.starts]), epoch=array.root.epoch)
        return NONE
    target = chosen.view(b, array)
    if chosen.arrays:
        (axis, item), *more = chosen.arrays.items()
        if more or item.dtype.kind != "b" or not chosen.adjacent:
            raise Decline("it scatters")
        masks.assign(b, target, axis, item, source)
    elif not _is_same_view(source, target):  # as after `a[1:] += x`
        operands.assign(b, target, source)
    return NONE


def _is_same_view(source: Value, target: ArrayValue) -> bool:
    if not isinstance(source, ArrayValue) or source.root is not target.root:
        return False
    return (source.offset, source.shape, source.strides) == (
        target.offset,
        target.shape,
        target.strides,
    )


@on_array(np.ndarray.fill)
def fill(b: Builder, array: ArrayValue, value: Abstract, /) -> Any:
    return set_item(b, array, _ELLIPSIS, value) if numbers.is_number(value) else NotImplemented
