"""`a[index]`, for reading and writing.

Integers and slices make a view, or one element. Integer arrays then gather from that view, and a
mask gathers at its nonzero positions, unless what follows can do without (see `masks`).
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, Parts
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT, Scalar
from pijit.ir.values import NONE, Constant, Value, range_of
from pijit.ops import arrays as ops
from pijit.ops import elementwise
from pijit.ops.elementwise import Dtype, Rule
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import crossing, extents, gathers, masks, operands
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
    is_mask = isinstance(found, ArrayValue) and found.dtype.kind == "b"
    if not (is_mask or gathers.is_index_array(found)):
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
        value = value if extent.number is None else extents.pinned(b, value)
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
    if outside or _is_batch(low, high, extent) or b.failed("slice is inside"):
        high = high.minimum(extent).maximum(0)
        low = low.maximum(0).minimum(high)
    else:
        b.in_range(high, extent + 1, "slice is inside")
        b.in_range(low, high + 1, "slice is inside")
    size = -step if backwards else step
    return high - 1 if backwards else low, (high - low + size - 1) // size, step


def _is_batch(low: Sym, high: Sym, extent: Sym) -> bool:
    """Whether it is like `x[i : i + size]` with `i` anywhere in `x`, so that the last is short."""
    length = high - low
    if length == 1 or extent.at_least(high) or any(atom.span for atom in length.atoms()):
        return False
    counter = low.plain()
    if counter.span is None:
        return False
    # The loop may run along another array of the same length.
    ends = [extent, *(Sym.of(atom) for atom in counter.span[1].atoms() if atom.parent)]
    return any(counter.span[1].at_least(end - 1) for end in ends)


def _positions(b: Builder, source: ArrayValue, chosen: _Selection) -> dict[int, ArrayValue]:
    """For each axis that arrays index, the positions along it, in range."""
    indices: dict[int, ArrayValue] = {}
    for axis, item in chosen.arrays.items():
        with b.detailed(axis):
            if item.dtype.kind == "b":
                indices |= dict(enumerate(masks.positions(b, source, axis, item), axis))
            else:
                indices[axis] = gathers.checked(b, item, source.shape[axis])
    return indices


@on_array(operator.getitem)
def get_item(b: Builder, array: ArrayValue, index: Abstract) -> Any:
    chosen = _select(b, array, index)
    if chosen.is_element:
        return b.emit(ops.LOAD, [array, *chosen.starts], Scalar(array.dtype))
    source = chosen.view(b, array)
    if not chosen.arrays:
        return source
    result = gathers.gather(b, source, _positions(b, source, chosen), not chosen.adjacent)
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
    if b.class_of(value) in (list, tuple, range) and target.dtype.kind in "iu" and kind != "b":
        # Each item of a sequence has to fit, as if it were stored alone.
        source = operands.native(b, np.array, value, target.dtype)
    elif not isinstance(source, ArrayValue) and kind in "iu" and target.dtype.kind in "iu":
        b.require(numbers.within(b, source, *range_of(Scalar(target.dtype))), "fits the dtype")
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
        operands.wrote(b, b.node(ops.STORE, [array, source, *chosen.starts]))
        return NONE
    target = chosen.view(b, array)
    if not chosen.arrays:
        while isinstance(source, ArrayValue) and source.ndim > target.ndim and source.shape[0] == 1:
            source = operands.operand(b, get_item(b, source, Constant(0)))
        is_done = _is_same_view(source, target)  # as after `a[1:] += x`
        if not is_done and not crossing.copy_across(b, target, b.state.resolve(value)):
            operands.assign(b, target, source)
        return NONE
    (axis, item), *more = chosen.arrays.items()
    if not more and item.dtype.kind == "b":
        if chosen.adjacent and masks.assign(b, target, axis, item, source):
            return NONE
        if item.ndim == array.ndim and isinstance(source, ArrayValue):
            # NumPy has a separate way for this, with its own errors and no care for overlap.
            is_new = ops.is_new(source.root) or ops.is_new(array.root)
            if source.ndim > 1 or source.root is array.root or not is_new:
                raise Decline("the values may overlap the target")
    gathers.scatter(b, target, _positions(b, target, chosen), source, not chosen.adjacent)
    return NONE


def combine_at(b: Builder, rule: Rule, array: ArrayValue, index: Abstract, source: Value) -> None:
    """`ufunc.at`, with a source that has the array's dtype."""
    chosen = _select(b, array, index)
    if not chosen.arrays:
        raise Decline("no index is an array")
    target = chosen.view(b, array)
    indices = _positions(b, target, chosen)
    name = rule.name
    if rule in (elementwise.maximum, elementwise.minimum) and array.dtype.kind == "f":
        ranks = tuple(index.ndim for index in indices.values())
        shapes = array.ndim, ranks, getattr(source, "ndim", 0)
        rule, name = _as_numpy_warns(rule, array.dtype, *shapes)
    gathers.scatter(b, target, indices, source, not chosen.adjacent, rule, name)


@functools.cache
def _as_numpy_warns(
    rule: Rule, dtype: Dtype, ndim: int, index_ranks: tuple[int, ...], source_ndim: int
) -> tuple[Rule, str]:
    """Some of the loops behind `np.maximum.at` call a NaN invalid, in one operand or in both."""
    ufunc, name = getattr(np, rule.name), rule.name
    index = tuple(np.zeros((2,) * rank, np.intp) for rank in index_ranks)
    watched = []
    for position, (old, new) in enumerate([(np.nan, 1), (1, np.nan)]):
        target, source = np.full((2,) * ndim, old, dtype), np.full((2,) * source_ndim, new, dtype)
        try:
            with np.errstate(invalid="raise"):
                ufunc.at(target, index, source)
        except FloatingPointError as error:
            watched.append(position)
            name = str(error).rpartition(" ")[2]

    def combine(e: Any, t: Dtype, *pair: Any) -> Any:
        e.signal(e.compare("uno", pair[watched[0]], pair[watched[-1]]), elementwise.INVALID)
        return rule.scalar(e, t, *pair)

    return replace(rule, scalar=combine, flags=elementwise.INVALID) if watched else rule, name


def _is_same_view(source: Value, target: ArrayValue) -> bool:
    if not isinstance(source, ArrayValue) or source.root is not target.root:
        return False
    same_start = source.offset == target.offset and source.dtype == target.dtype
    return same_start and (source.shape, source.strides) == (target.shape, target.strides)


@on_array(np.ndarray.fill)
def fill(b: Builder, array: ArrayValue, value: Abstract, /) -> Any:
    return set_item(b, array, _ELLIPSIS, value) if numbers.is_number(value) else NotImplemented
