"""NumPy functions written in plain Python, so that they fuse with their neighbours.

A definition does what NumPy's own source does, in the same order, which keeps its rounding, dtypes
and layouts. Where NumPy would warn or take another way, `require` hands the call back to it.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir.arrays import ArrayValue
from pijit.ir.types import INT
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import elementwise as rules
from pijit.special_funcs import containers, numbers
from pijit.special_funcs.numpy import creation, operands, views
from pijit.special_funcs.numpy.views import on_elements
from pijit.special_funcs.table import definition, entry


def require(condition: Any) -> None:
    """In a definition: leave the call to NumPy unless this holds, and for good if it fails."""


@entry(require)
def _require(b: Builder, condition: Abstract) -> Abstract:
    holds = b.call(operator.truth, condition)
    if holds == Constant(False):
        raise Decline("its native form does not cover these arguments")
    b.require(holds, "native form applies")
    return NONE


def expect(condition: Any) -> None:
    """Like `require`, where the result is right either way, and NumPy would only add a warning."""


@entry(expect)
def _expect(b: Builder, condition: Abstract) -> Abstract:
    b.rely_on("gives no warning")
    operands.late_check(b, b.call(operator.truth, condition), "gives no warning", "warnings")
    return NONE


def _is_real_array(value: Abstract) -> bool:
    return isinstance(value, ArrayValue) and value.ndim > 0 and value.dtype.kind in "biuf"


def _of_reals(b: Builder, a: Abstract, /, *args: Abstract, **kwargs: Abstract) -> bool:
    """Whether the first argument is a real array, and no other can run the user's code."""
    plain = (np.ndarray, tuple, type(None))
    others = all(numbers.is_number(x) or b.class_of(x) in plain for x in (*args, *kwargs.values()))
    return _is_real_array(a) and others


# Choosing


def _clip(b: Builder, a: Abstract, low: Abstract, high: Abstract, out: Abstract) -> Any:
    given = [operands.operand(b, each) for each in (a, low, high) if each != NONE]
    values = [each for each in given if each is not None]
    if a == NONE or len(values) < max(len(given), 2):
        raise Decline("a limit is not a number or an array")
    if numbers.is_python(first := values[0]):
        values[0] = b.call(operands.dtype_of(first).type, first)
    dtype = operands.common_dtype(*values)
    if dtype.kind not in "iuf":
        raise Decline(f"clipping {dtype} has no native form")
    shape = operands.broadcast_shape(b, values)
    order = operands.result_order(values, len(shape))
    result, *limits = (operands.cast(b, value, dtype) for value in values)
    chosen = [rules.maximum] * (low != NONE) + [rules.minimum] * (high != NONE)
    # NumPy's loops differ in which zero they keep when an element equals its limit.
    keeps_element = len(limits) == 2 and not any(isinstance(v, ArrayValue) for v in limits)
    for rule, limit in zip(chosen, limits, strict=True):
        pair = [limit, result] if keeps_element and _KEEPS_ELEMENT else [result, limit]
        if shape:
            result = operands.apply_rule(b, rule, dtype, pair, order, shape)
        else:
            result = b.scalar(rule, result.type, *pair)
    return result if out == NONE else operands.native(b, np.positive, result, out=out)


_KEEPS_ELEMENT = bool(np.signbit(np.clip(np.full(40, -0.0), 0.0, 1.0)).all())


@entry(np.clip)
def clip(b: Builder, a: Abstract, a_min: Abstract, a_max: Abstract, out: Abstract = NONE) -> Any:
    return _clip(b, a, a_min, a_max, out)


@views.on_array(np.ndarray.clip)
def clip_method(
    b: Builder, a: ArrayValue, min: Abstract = NONE, max: Abstract = NONE, out: Abstract = NONE
) -> Any:
    return _clip(b, a, min, max, out)


@entry(np.clip)
def clip_by_keywords(b: Builder, a: Abstract, *, min: Abstract = NONE, max: Abstract = NONE) -> Any:
    operands.probe(lambda: np.clip(0, min=0))  # NumPy 2.0 has no such keywords.
    return _clip(b, a, min, max, NONE)


@entry(np.select)
def select(
    b: Builder, condlist: Abstract, choicelist: Abstract, default: Abstract = views.ZERO
) -> Any:
    tests, choices = (containers.sequence_parts(b, each) for each in (condlist, choicelist))
    if tests is None or choices is None or not 0 < len(tests.items) == len(choices.items):
        return NotImplemented
    masks = [operands.array_operand(b, each) for each in tests.items]
    values = [operands.operand(b, each) for each in (*choices.items, default)]
    options: list[Value] = [value for value in values if value is not None]
    if len(options) < len(values):
        raise Decline("a choice is not a number or an array")
    count = len(masks)
    model = operands.probe(lambda *x: np.select(x[:count], x[count:-1], x[-1]), *masks, *options)
    dtype, shape = operands.native_dtype(model.dtype), operands.broadcast_shape(b, masks + options)
    *sources, result = (operands.cast(b, value, dtype) for value in options)
    for mask, source in reversed(list(zip(masks, sources, strict=True))):
        inputs = [source, result, mask]
        result = operands.apply_rule(b, rules.where, dtype, inputs, range(len(shape)), shape)
    return result


@on_elements(np.outer)
def outer(b: Builder, x: ArrayValue, y: Abstract, /) -> Any:
    column = views.with_axes(b, views.flat(b, x), [1])
    return b.call(np.multiply, column, views.flat(b, operands.array_operand(b, y)))


# Positions and grids


@definition(np.argwhere, when=_of_reals)
def positions_of_nonzero(a: Any) -> Any:
    return np.array(np.nonzero(a)).T


def _is_flat_position(b: Builder, indices: Abstract, shape: Abstract) -> bool:
    parts = containers.sequence_parts(b, shape)
    are_ints = parts is not None and all(b.class_of(item) is int for item in parts.items)
    return are_ints and b.class_of(indices) in (int, np.int64)


@definition(np.unravel_index, when=_is_flat_position)
def unravel_index(indices: Any, shape: Any) -> Any:
    rest = int(indices)
    position: tuple[Any, ...] = ()
    for extent in shape[::-1]:
        require(extent > 0)
        rest, position = rest // extent, (np.int64(rest % extent), *position)
    require(rest == 0)
    return position


def _of_numbers(b: Builder, *args: Abstract, **kwargs: Abstract) -> bool:
    given = (*args, *kwargs.values())
    return all(b.class_of(each) in (bool, int, float, np.int64, np.float64) for each in given)


@definition(np.logspace, when=_of_numbers)
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    return np.power(base, np.linspace(start, stop, num, endpoint))


@definition(np.fft.fftfreq, when=_of_numbers)
def frequencies(n: Any, d: Any = 1.0) -> Any:
    require(isinstance(n, (int, np.integer)) and n > 0)
    cycles = np.arange(n)
    return np.where(cycles > (n - 1) // 2, cycles - n, cycles) * (1.0 / (n * d))


@definition(np.fft.rfftfreq, when=_of_numbers)
def real_frequencies(n: Any, d: Any = 1.0) -> Any:
    require(isinstance(n, (int, np.integer)) and n > 0)
    return np.arange(n // 2 + 1) * (1.0 / (n * d))


# Statistics


@definition(np.ptp, when=_of_reals)
def peak_to_peak(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


def along(vector: Any, axis: int, ndim: int) -> Any:
    """In a definition: a vector as an array of `ndim` axes, of which it fills one."""


@entry(along)
def _along(b: Builder, vector: ArrayValue, axis: Abstract, ndim: Constant) -> Abstract:
    at = operands.axis_argument(b, axis, ndim.value)
    return views.with_axes(b, vector, [n for n in range(ndim.value) if n != at])


def cut(array: Any, axis: int, start: int | None, stop: int | None) -> Any:
    """In a definition: `array[start:stop]` along one axis."""


@entry(cut)
def _cut(b: Builder, array: ArrayValue, axis: Abstract, start: Constant, stop: Constant) -> Any:
    before = [slice(None)] * operands.axis_argument(b, axis, array.ndim)
    return operands.native(b, operator.getitem, array, (*before, slice(start.value, stop.value)))


@definition(np.average, when=_of_reals)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    if weights is None:
        return a.mean(axis, keepdims=keepdims)
    require(isinstance(weights, np.ndarray) and weights.dtype.kind != "c")
    if weights.ndim == a.ndim:
        require(weights.shape == a.shape)
    else:
        require(weights.ndim == 1 and isinstance(axis, int))
        require(len(weights) == a.shape[axis])
        weights = along(weights, axis, a.ndim)
    if a.dtype.kind != "f":
        a = a.astype(np.float64)
    products = a * weights
    scale = weights.sum(axis, products.dtype, keepdims=keepdims)
    total = products.sum(axis, keepdims=keepdims)
    require(_all(scale != 0))
    return total / scale


def _all(condition: Any) -> Any:
    return condition.all() if condition.ndim else condition


def _without_nan(a: Any, value: Any) -> Any:
    return np.where(np.isnan(a), value, a) if a.dtype.kind == "f" else a


@definition(np.nansum, when=_of_reals)
def nan_sum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _without_nan(a, 0).sum(axis, keepdims=keepdims)


@definition(np.nanprod, when=_of_reals)
def nan_product(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _without_nan(a, 1).prod(axis, keepdims=keepdims)


@definition(np.nancumsum, when=_of_reals)
def nan_running_sum(a: Any, axis: Any = None) -> Any:
    return _without_nan(a, 0).cumsum(axis)


@definition(np.nancumprod, when=_of_reals)
def nan_running_product(a: Any, axis: Any = None) -> Any:
    return _without_nan(a, 1).cumprod(axis)


def _has_numbers(a: Any, axis: Any) -> None:
    if a.dtype.kind == "f":
        require(_all((~np.isnan(a)).any(axis)))


@definition(np.nanmax, when=_of_reals)
def nan_max(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    result = _without_nan(a, -np.inf).max(axis, keepdims=keepdims)
    _has_numbers(a, axis)
    return result


@definition(np.nanmin, when=_of_reals)
def nan_min(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    result = _without_nan(a, np.inf).min(axis, keepdims=keepdims)
    _has_numbers(a, axis)
    return result


@definition(np.nanargmax, when=_of_reals)
def nan_argmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    _has_numbers(a, axis)
    return _without_nan(a, -np.inf).argmax(axis, keepdims=keepdims)


@definition(np.nanargmin, when=_of_reals)
def nan_argmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    _has_numbers(a, axis)
    return _without_nan(a, np.inf).argmin(axis, keepdims=keepdims)


def _per_number(total: Any, count: Any) -> Any:
    """`total / count` in the dtype of the total. Dividing by NaN raises no flag."""
    if total.ndim:
        expect((count > 0).all())
        return (total / np.where(count > 0, count, np.nan)).astype(total.dtype)
    require(count > 0)
    return total.dtype.type(total / count)


@definition(np.nanmean, when=_of_reals)
def nan_mean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if a.dtype.kind != "f":
        return a.mean(axis, keepdims=keepdims)
    count = (~np.isnan(a)).sum(axis, keepdims=keepdims)
    return _per_number(_without_nan(a, 0).sum(axis, keepdims=keepdims), count)


@definition(np.nanvar, when=_of_reals)
def nan_variance(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    if a.dtype.kind != "f":
        return a.var(axis, ddof=ddof, keepdims=keepdims)
    require(isinstance(ddof, int) and ddof >= 0)
    count = (~np.isnan(a)).sum(axis, keepdims=True)
    centre = _per_number(_without_nan(a, 0).sum(axis, keepdims=True), count)
    squares = np.square(np.where(np.isnan(a), 0, a - centre))
    if not keepdims:
        count = count.sum(axis)
    return _per_number(squares.sum(axis, keepdims=keepdims), count - ddof)


@definition(np.nanstd, when=_of_reals)
def nan_deviation(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(nan_variance(a, axis, ddof=ddof, keepdims=keepdims))


# Calculus


@definition(np.trapezoid, when=_of_reals)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    if x is None:
        widths = dx
    else:
        require(isinstance(x, np.ndarray) and x.ndim > 0)
        widths = along(np.diff(x), axis, y.ndim) if x.ndim == 1 else np.diff(x, axis=axis)
    return (widths * (cut(y, axis, 1, None) + cut(y, axis, None, -1)) / 2.0).sum(axis)


def slope_along(f: Any, axis: int, step: Any) -> Any:
    """Central differences, and one-sided ones at the ends."""
    out = np.empty_like(f)
    cut(out, axis, 1, -1)[...] = (cut(f, axis, 2, None) - cut(f, axis, None, -2)) / (2.0 * step)
    cut(out, axis, None, 1)[...] = (cut(f, axis, 1, 2) - cut(f, axis, None, 1)) / step
    cut(out, axis, -1, None)[...] = (cut(f, axis, -1, None) - cut(f, axis, -2, -1)) / step
    return out


@on_elements(np.gradient)
def gradient(b: Builder, f: ArrayValue, *steps: Abstract, axis: Abstract = NONE) -> Any:
    axes = range(f.ndim) if axis == NONE else views.constant_axes(b, axis, f.ndim)
    if not all(map(numbers.is_number, steps)) or len(steps) not in (0, 1, len(axes)):
        return NotImplemented
    if f.dtype.kind not in "iuf" or any(b.class_of(step) is complex for step in steps):
        return NotImplemented
    if f.dtype.kind != "f":
        f = creation.copied(b, f, np.dtype(np.float64), operands.kept_order(f))
    slopes = []
    for at, step in zip(axes, (steps or (Constant(1.0),)) * len(axes), strict=False):
        b.check(b.at_least(f.shape[at], 2), "raise")
        slopes.append(b.call(slope_along, f, at, step))
    return slopes[0] if len(slopes) == 1 else views.make_tuple(slopes)


def _are_coordinates(b: Builder, multi_index: Abstract, dims: Abstract) -> bool:
    parts, extents = containers.sequence_parts(b, multi_index), b.parts(dims, kinds.TUPLE)
    if extents is None or not extents.items or not all(b.type_of(x) == INT for x in extents.items):
        return False
    if parts is None:
        is_matrix = isinstance(multi_index, ArrayValue) and multi_index.ndim == 2
        return is_matrix and multi_index.dtype.kind == "i"  # type: ignore[union-attr]
    return all(
        isinstance(x, ArrayValue) and x.ndim == 1 and x.dtype.kind == "i" for x in parts.items
    )


@definition(np.ravel_multi_index, when=_are_coordinates)
def ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    require(len(multi_index) == len(dims))
    flat, size = np.zeros(len(multi_index[0]), np.intp), 1
    for axis, extent in enumerate(dims):
        size *= extent
        index = multi_index[axis]
        require(0 < size < 2**62 and len(index) == len(flat))
        require(np.all((index >= 0) & (index < extent)))
        flat = flat * extent + index
    return flat
