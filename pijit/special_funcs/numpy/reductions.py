"""Sums, products, extrema and scans, and the statistics that are built from them.

There is one primitive for reducing and one for scanning. The rest is composed of them, and fusion
keeps a row in cache between the steps:

    a.argmax(1)   ->   peak = max(a, 1);  min(where(a == peak or a != a, column, n), 1)
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym, product
from pijit.ir.types import Scalar
from pijit.ir.values import FALSE, NONE, TRUE, Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise as rules
from pijit.ops import rows
from pijit.ops.elementwise import Dtype, Rule
from pijit.special_funcs import numbers, table
from pijit.special_funcs.collectives import is_sharded
from pijit.special_funcs.numpy import indexing, masks, operands, views
from pijit.special_funcs.numpy.operands import INT64
from pijit.special_funcs.numpy.views import ZERO, on_elements
from pijit.special_funcs.table import entry
from pijit.special_funcs.transforms.seal import is_sealed

_BOOL, _FLOAT64 = np.dtype(bool), np.dtype(np.float64)
_EXTREMA = (rules.maximum, rules.minimum)
_LOGICAL = {
    np.logical_and: rules.bitwise_and,
    np.logical_or: rules.bitwise_or,
    np.logical_xor: rules.bitwise_xor,
}
# The ufuncs that are associative and have an identity.
_COMBINING: dict[np.ufunc, Rule] = _LOGICAL | {
    getattr(np, rule.name): rule
    for rule in (rules.add, rules.multiply, *_EXTREMA, *_LOGICAL.values())
}


def reduce(
    b: Builder,
    rule: Rule,
    array: ArrayValue,
    axes: tuple[int, ...],
    keepdims: bool,
    may_be_empty: bool = False,
) -> Value:
    """`rule` over some axes of an array that already has the dtype of the result."""
    if array.dtype.kind not in rule.kinds or (array.dtype.kind, array.dtype.itemsize) == ("f", 2):
        raise Decline(f"`{rule.name}` has no native reduction for {array.dtype}")
    inputs: list[Value] = [array]
    if rule in _EXTREMA and not may_be_empty:
        for axis in axes:
            b.check(b.at_least(array.shape[axis], 1), "raise")
    elif len(axes) == array.ndim and not keepdims and (found := masks.origin(b, array)):
        mask = masks.spread(b, *found)
        inputs = [masks.expand(b, array, mask), mask]
        axes = tuple(range(mask.ndim))
    if array.dtype == _BOOL and rule in _EXTREMA:  # These can stop early.
        rule = rules.bitwise_or if rule is rules.maximum else rules.bitwise_and
    kept = [axis for axis in range(array.ndim) if keepdims or axis not in axes]
    result: Value = Value(Scalar(array.dtype))
    if kept and len(inputs) == 1:
        order = [kept.index(n) for n in operands.result_order([array], array.ndim) if n in kept]
        shape = [1 if axis in axes else array.shape[axis] for axis in kept]
        made = result = arrays.dense(array.dtype, shape, order)
        made.epoch = b.state.checkpoint
    node = b.node(ops.REDUCE, inputs, result, rule=rule, axes=axes, masked=len(inputs) > 1)
    operands.may_warn(b, node, rules.flags_of(rule, array.dtype, array.dtype), "reduce")
    return result


def _options(
    b: Builder, array: ArrayValue, axis: Abstract, keepdims: Abstract
) -> tuple[tuple[int, ...], bool]:
    axes = operands.axes_argument(b, axis, array.ndim)
    if not axes:
        raise Decline("it reduces over no axis")
    return axes, operands.flag(b, keepdims, "keepdims")


def _working_array(b: Builder, ufunc: np.ufunc, array: ArrayValue, dtype: Abstract) -> ArrayValue:
    """The array in the dtype in which a ufunc combines its elements."""
    default = _BOOL if ufunc in _LOGICAL else array.dtype
    if ufunc in (np.add, np.multiply) and default.kind in "biu":
        default = np.dtype(np.uint64) if default.kind == "u" else INT64
    wanted = operands.dtype_argument(b, dtype, default)
    if ufunc in _LOGICAL and wanted != _BOOL:
        raise Decline("a logical reduction has another dtype")
    # With a complex identity, an infinite factor would give NaN in both parts.
    if ufunc is np.multiply and wanted.kind == "c":
        raise Decline("a complex product has no native form")
    return operands.cast(b, array, wanted)


def _reduce_with(
    ufunc: np.ufunc,
    b: Builder,
    a: ArrayValue,
    axis: Abstract = NONE,
    dtype: Abstract = NONE,
    *,
    keepdims: Abstract = FALSE,
    initial: Abstract | None = None,
    where: Abstract = TRUE,
    out: Abstract = NONE,
) -> Any:
    rule, array = _COMBINING[ufunc], _working_array(b, ufunc, a, dtype)
    if where != TRUE:
        mask = operands.array_operand(b, where)
        if (
            mask.dtype != _BOOL
            or rule not in (rules.add, rules.bitwise_or)
            or array.dtype != a.dtype
        ):
            raise Decline("this masked reduction has no native form")
        inputs = [array, Constant(array.dtype.type(0)), mask]
        array = operands.apply_rule(b, rules.where, array.dtype, inputs, shape=array.shape)
    if initial is not None and not (numbers.is_number(initial) and rule in (rules.add, *_EXTREMA)):
        raise Decline("this initial value has no native form")
    result = reduce(b, rule, array, *_options(b, a, axis, keepdims), initial is not None)
    if initial is not None:
        result = operands.native(b, ufunc, indexing.stored(b, initial, array), result)
    return _into(b, out, result)


def _into(b: Builder, out: Abstract, result: Value) -> Abstract:
    """The result, or the array `out` with the result in it."""
    if out == NONE:
        return result
    if not (isinstance(out, ArrayValue) and isinstance(result, ArrayValue)):
        raise Decline("the output is not an array with axes")
    if (out.dtype, out.ndim) != (result.dtype, result.ndim):
        raise Decline("the output has another dtype or rank")
    for mine, its in zip(out.shape, result.shape, strict=True):
        b.same_extent(mine, its)
    operands.assign(b, out, result)
    return out


def _accumulation(name: str, ufunc: np.ufunc) -> None:
    @on_elements(getattr(np, name), getattr(np.ndarray, name))
    def accumulate(b: Builder, a: ArrayValue, *args: Abstract, **options: Abstract) -> Any:
        return table.apply(b, [functools.partial(_reduce_with, ufunc)], (a, *args), options)

    @on_elements(getattr(np, f"cum{name}"), getattr(np.ndarray, f"cum{name}"))
    def running(
        b: Builder,
        a: ArrayValue,
        axis: Abstract = NONE,
        dtype: Abstract = NONE,
        out: Abstract = NONE,
    ) -> Any:
        if axis == NONE:
            a, axis = views.flat(b, a), ZERO
        return _into(b, out, scan(b, ufunc, a, axis, dtype))


def _selection(names: tuple[str, ...], ufunc: np.ufunc) -> None:
    @on_elements(*(getattr(np, name) for name in names), getattr(np.ndarray, names[0]))
    def select(b: Builder, a: ArrayValue, axis: Abstract = NONE, **options: Abstract) -> Any:
        if "dtype" in options or ("initial" in options and ufunc in _LOGICAL):
            return NotImplemented
        return table.apply(b, [functools.partial(_reduce_with, ufunc)], (a, axis), options)

    @entry(*(getattr(np, name) for name in names))
    def of_number(b: Builder, a: Abstract) -> Any:
        if not numbers.is_number(a):
            return NotImplemented
        return numbers.convert(b, a, Scalar(_BOOL if ufunc in _LOGICAL else operands.dtype_of(a)))


_accumulation("sum", np.add)
_accumulation("prod", np.multiply)
_selection(("max", "amax"), np.maximum)
_selection(("min", "amin"), np.minimum)
_selection(("any",), np.logical_or)
_selection(("all",), np.logical_and)


def scan(b: Builder, ufunc: np.ufunc, a: ArrayValue, axis: Abstract, dtype: Abstract) -> Any:
    rule, array = _COMBINING[ufunc], _working_array(b, ufunc, a, dtype)
    if array.dtype.kind not in rule.kinds:
        raise Decline(f"`{rule.name}` has no native scan for {array.dtype}")
    at = operands.axis_argument(b, axis, a.ndim)
    order = None
    if a.ndim > 1:
        model = operands.probe(lambda x: ufunc.accumulate(x, at, array.dtype), a)
        order = operands.order_of(model)
    result = operands.new_array(
        b, ops.SCAN, [array], array.dtype, a.shape, order, rule=rule, axis=at
    )
    operands.may_warn(b, result.node, rules.flags_of(rule, array.dtype, array.dtype), "accumulate")
    return result


# The methods of ufuncs


def _combining(ufunc: Abstract) -> np.ufunc:
    if not isinstance(ufunc, Constant) or ufunc.value not in _COMBINING:
        raise Decline("this ufunc has no native reduction")
    return ufunc.value


@entry(np.ufunc.reduce)
def reduce_method(
    b: Builder, ufunc: Abstract, array: Abstract, axis: Abstract = ZERO, **options: Abstract
) -> Any:
    handler = functools.partial(_reduce_with, _combining(ufunc))
    return table.apply(b, [handler], (operands.array_operand(b, array), axis), options)


@entry(np.ufunc.accumulate)
def accumulate_method(
    b: Builder,
    ufunc: Abstract,
    array: Abstract,
    axis: Abstract = ZERO,
    dtype: Abstract = NONE,
    out: Abstract = NONE,
) -> Any:
    return _into(b, out, scan(b, _combining(ufunc), operands.array_operand(b, array), axis, dtype))


@entry(np.ufunc.outer)
def outer_method(b: Builder, ufunc: Abstract, first: Abstract, second: Abstract, /) -> Any:
    if not isinstance(ufunc, Constant) or ufunc.value.nin != 2 or ufunc.value.signature:
        return NotImplemented
    left, right = (operands.array_operand(b, each) for each in (first, second))
    column = views.with_axes(b, left, range(left.ndim, left.ndim + right.ndim))
    return b.call(ufunc, column, right)


@entry(np.ufunc.at)
def at_method(b: Builder, ufunc: Abstract, a: Abstract, index: Abstract, value: Abstract, /) -> Any:
    if not isinstance(a, ArrayValue) or not isinstance(ufunc, Constant):
        return NotImplemented
    rule = rules.subtract if ufunc.value is np.subtract else _COMBINING[_combining(ufunc)]
    source = operands.operand(b, value)
    if source is None or a.dtype.kind not in rule.kinds:
        return NotImplemented
    # Here a Python number counts as a whole array of its own dtype, so the loop may be wider.
    common = np.result_type(a.dtype, operands.dtype_of(source))
    wraps_alike = {common.kind, a.dtype.kind} <= {"i", "u"} and rule not in _EXTREMA
    if (common != a.dtype and not wraps_alike) or (ufunc.value in _LOGICAL and common != _BOOL):
        raise Decline("it computes in another dtype")
    if rule is rules.multiply and common.kind == "c":
        raise Decline("a complex product has no native form")
    indexing.combine_at(b, rule, a, index, operands.cast(b, source, a.dtype))
    return NONE


# Positions and counts


def _positions(b: Builder, array: ArrayValue, axes: tuple[int, ...]) -> ArrayValue:
    """For each element, how far it is into these axes in C order."""
    if len(axes) == 1:
        return operands.narrow_iota(b, axes[0], array.shape)
    steps = arrays.dense_strides(array.shape, axes)
    terms = [
        operands.along(b, operands.iota(b, array.shape[n], 0, steps[n]), n, array.shape)
        for n in axes
    ]
    return functools.reduce(functools.partial(operands.on_indices, b, rules.add), terms)


def _is_stored_in_order(b: Builder, a: ArrayValue) -> bool:
    """Such an array has nothing to fuse with, and NumPy's own loop reads it only once."""
    is_computed = a.root.node is not None and a.root.node.op.is_array
    is_short = a.size.number is not None
    in_order = a.type.is_dense and list(a.type.moving) == sorted(a.type.moving)
    return in_order and not (is_computed or is_short or is_sealed(b) or is_sharded(b))


def _search(name: str, rule: Rule) -> None:
    @on_elements(getattr(np, name), getattr(np.ndarray, name))
    def search(
        b: Builder, a: ArrayValue, axis: Abstract = NONE, *, keepdims: Abstract = FALSE
    ) -> Any:
        axes = tuple(range(a.ndim)) if axis == NONE else (operands.axis_argument(b, axis, a.ndim),)
        if len(axes) == a.ndim and keepdims == FALSE and _is_stored_in_order(b, a):
            if function := rows.extreme_function(a.dtype, name):
                b.check(b.at_least(a.size, 1), "raise")
                return b.emit(rows.FIND_EXTREME, [a], Scalar(INT64), function=function)
        found = b.call(operator.eq, a, reduce(b, rule, a, axes, len(axes) < a.ndim))
        if a.dtype.kind == "f":
            found = b.call(operator.or_, found, b.call(np.isnan, a))
        positions = _positions(b, a, axes)
        inputs = [positions, Constant(positions.dtype.type(np.iinfo(positions.dtype).max)), found]
        order = operands.result_order([a], a.ndim)
        candidates = operands.apply_rule(b, rules.where, positions.dtype, inputs, order, a.shape)
        first = reduce(b, rules.minimum, candidates, axes, operands.flag(b, keepdims, "keepdims"))
        assert first.node is not None
        first.node.attrs["first"] = True
        if isinstance(first, ArrayValue) and not first.type.is_contiguous:
            first = views.in_order(b, first)
        return operands.cast(b, first, INT64)


_search("argmax", rules.maximum)
_search("argmin", rules.minimum)


@on_elements(np.count_nonzero)
def count_nonzero(
    b: Builder, a: ArrayValue, axis: Abstract = NONE, *, keepdims: Abstract = FALSE
) -> Any:
    axes, keeps = _options(b, a, axis, keepdims)
    if a.dtype != _BOOL:
        a = operands.apply_rule(b, rules.cast, _BOOL, [a], operands.kept_order(a), a.shape)
    total = reduce(b, rules.add, operands.cast(b, a, INT64), axes, keeps)
    is_int = axis == NONE and not keeps and type(np.count_nonzero(np.ones(1))) is int
    return numbers.to_integer(b, total) if is_int else total


# Moments


def _average(
    b: Builder, array: ArrayValue, axes: tuple[int, ...], keepdims: bool, less: Value = ZERO
) -> Value:
    """The sum over `axes`, divided by the number of terms less `less`."""
    count = product(array.shape[axis] for axis in axes)
    if len(axes) == array.ndim and (found := masks.origin(b, array)):
        count = Sym.of(numbers.to_integer(b, count_nonzero(b, masks.spread(b, *found))))
    total = reduce(b, rules.add, array, axes, keepdims)
    divisor = numbers.subtract(b, b.counter(count, 0, 2**62), less)
    # NumPy's warning about an empty slice comes first, and a sum of nothing gives none.
    b.require(b.at_least(divisor, 1), "has enough elements")
    return b.call(operator.truediv, total, divisor)


def _floating(b: Builder, array: ArrayValue, dtype: Abstract = NONE) -> ArrayValue:
    wanted: Dtype = array.dtype if array.dtype.kind in "fc" else _FLOAT64
    if (wanted := operands.dtype_argument(b, dtype, wanted)).kind not in "fc":
        raise Decline("it averages in integers")
    return operands.cast(b, array, wanted)


@on_elements(np.mean, np.ndarray.mean)
def mean(
    b: Builder,
    a: ArrayValue,
    axis: Abstract = NONE,
    dtype: Abstract = NONE,
    *,
    keepdims: Abstract = FALSE,
) -> Any:
    return _average(b, _floating(b, a, dtype), *_options(b, a, axis, keepdims))


def squared_magnitude(b: Builder, array: Value) -> Any:
    if operands.dtype_of(array).kind != "c":
        return b.call(np.square, array)
    return b.call(np.add, *(b.call(np.square, b.call(part, array)) for part in (np.real, np.imag)))


def _spread(name: str, is_root: bool) -> None:
    @on_elements(getattr(np, name), getattr(np.ndarray, name))
    def spread(
        b: Builder,
        a: ArrayValue,
        axis: Abstract = NONE,
        dtype: Abstract = NONE,
        *,
        ddof: Abstract = ZERO,
        keepdims: Abstract = FALSE,
    ) -> Any:
        axes, keeps = _options(b, a, axis, keepdims)
        if dtype != NONE and not np.can_cast(a.dtype, operands.dtype_argument(b, dtype, a.dtype)):
            return NotImplemented
        if (values := _floating(b, a, dtype)).dtype.kind == "c" and dtype != NONE:
            raise Decline("the variance has a complex dtype")
        centre = _average(b, values, axes, len(axes) < a.ndim)
        squares = squared_magnitude(b, b.call(operator.sub, values, centre))
        variance = _average(b, squares, axes, keeps, numbers.as_index(b, ddof))
        return b.call(np.sqrt, variance) if is_root else variance


_spread("var", False)
_spread("std", True)


@on_elements(np.linalg.norm)
def norm(
    b: Builder,
    x: ArrayValue,
    ord: Abstract = NONE,
    axis: Abstract = NONE,
    keepdims: Abstract = FALSE,
) -> Any:
    kind, (axes, keeps) = b.constant(ord, "the order"), _options(b, x, axis, keepdims)
    is_vector = len(axes) == 1
    is_euclidean = (
        kind is None
        and (axis == NONE or len(axes) == 2)
        or (kind in (None, 2) if is_vector else kind == "fro" and len(axes) == 2)
    )
    if not (is_euclidean or is_vector and kind in (1, np.inf, -np.inf)):
        return NotImplemented
    values = _floating(b, x)
    if is_euclidean:
        return b.call(np.sqrt, reduce(b, rules.add, squared_magnitude(b, values), axes, keeps))
    rule = rules.add if kind == 1 else rules.maximum if kind > 0 else rules.minimum
    return reduce(b, rule, operands.native(b, np.absolute, values), axes, keeps)


@on_elements(np.linalg.vector_norm)
def vector_norm(
    b: Builder, x: ArrayValue, /, *, axis: Abstract = NONE, keepdims: Abstract = FALSE
) -> Any:
    return (
        norm(b, x, NONE, axis, keepdims)
        if axis == NONE or numbers.is_number(axis)
        else NotImplemented
    )
