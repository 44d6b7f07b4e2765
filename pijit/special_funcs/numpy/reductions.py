"""Sums, products, extrema and the statistics that are built from them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym, product
from pijit.ir.types import Scalar
from pijit.ir.values import FALSE, NONE, Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Dtype, Rule
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import masks, operands
from pijit.special_funcs.numpy.views import on_array

_BOOL, _INT64, _FLOAT64 = map(np.dtype, (bool, np.int64, np.float64))


def reduce(
    b: Builder, rule: Rule, array: ArrayValue, axes: tuple[int, ...], keepdims: bool
) -> Value:
    """`rule` over some axes of an array that already has the dtype of the result."""
    inputs: list[Value] = [array]
    if rule in (rules.maximum, rules.minimum):
        for axis in axes:
            b.check(b.at_least(array.shape[axis], 1), "raise")
    elif len(axes) == array.ndim and not keepdims and (found := masks.origin(b, array)):
        mask = masks.spread(b, *found)
        inputs = [masks.expand(b, array, mask), mask]
        axes = tuple(range(mask.ndim))
    kept = [axis for axis in range(array.ndim) if keepdims or axis not in axes]
    result: Value = Value(Scalar(array.dtype))
    if kept and len(inputs) == 1:
        order = [
            kept.index(axis) for axis in operands.result_order([array], array.ndim) if axis in kept
        ]
        result = arrays.dense(
            array.dtype, [1 if axis in axes else array.shape[axis] for axis in kept], order
        )
        result.epoch = b.state.checkpoint
    node = b.node(ops.REDUCE, inputs, result, rule=rule, axes=axes, masked=len(inputs) > 1)
    operands.may_warn(b, node, rules.flags_of(rule, array.dtype, array.dtype), "reduce")
    return result


def _widened(dtype: Dtype) -> Dtype:
    return dtype if dtype.kind in "fc" else np.dtype(np.uint64 if dtype.kind == "u" else np.int64)


def _options(
    b: Builder, array: ArrayValue, axis: Abstract, keepdims: Abstract
) -> tuple[tuple[int, ...], bool]:
    axes = operands.axes_argument(b, axis, array.ndim)
    if not axes:
        raise Decline("it reduces over no axis")
    return axes, bool(b.constant(keepdims, "keepdims"))


def _accumulation(name: str, rule: Rule) -> None:
    @on_array(getattr(np, name), getattr(np.ndarray, name))
    def accumulate(
        b: Builder,
        a: ArrayValue,
        axis: Abstract = NONE,
        dtype: Abstract = NONE,
        *,
        keepdims: Abstract = FALSE,
    ) -> Any:
        wanted = operands.dtype_argument(b, dtype, _widened(a.dtype))
        if rule is rules.multiply and wanted.kind in "fc":
            return (
                NotImplemented  # In another order, a product may overflow where NumPy's does not.
            )
        return reduce(b, rule, operands.cast(b, a, wanted), *_options(b, a, axis, keepdims))


def _selection(names: tuple[str, ...], rule: Rule, dtype: Dtype | None = None) -> None:
    @on_array(*(getattr(np, name) for name in names), getattr(np.ndarray, names[0]))
    def select(
        b: Builder, a: ArrayValue, axis: Abstract = NONE, *, keepdims: Abstract = FALSE
    ) -> Any:
        if dtype is None and a.dtype.kind == "c":
            return NotImplemented
        return reduce(
            b, rule, operands.cast(b, a, dtype or a.dtype), *_options(b, a, axis, keepdims)
        )


_accumulation("sum", rules.add)
_accumulation("prod", rules.multiply)
_selection(("max", "amax"), rules.maximum)
_selection(("min", "amin"), rules.minimum)
_selection(("any",), rules.bitwise_or, _BOOL)
_selection(("all",), rules.bitwise_and, _BOOL)


@on_array(np.count_nonzero)
def count_nonzero(
    b: Builder, a: ArrayValue, axis: Abstract = NONE, *, keepdims: Abstract = FALSE
) -> Any:
    axes, keeps = _options(b, a, axis, keepdims)
    total = reduce(b, rules.add, operands.cast(b, operands.cast(b, a, _BOOL), _INT64), axes, keeps)
    is_int = axis == NONE and not keeps and type(np.count_nonzero(np.ones(1))) is int
    return numbers.to_integer(b, total) if is_int else total


def _average(
    b: Builder, array: ArrayValue, axes: tuple[int, ...], keepdims: bool, less: Value = Constant(0)
) -> Value:  # noqa: B008
    """The sum over `axes`, divided by the number of terms less `less`."""
    count = product(array.shape[axis] for axis in axes)
    if len(axes) == array.ndim and (found := masks.origin(b, array)):
        count = Sym.of(numbers.to_integer(b, count_nonzero(b, masks.spread(b, *found))))
    divisor = numbers.subtract(b, b.counter(count, 0, 2**62), less)
    b.require(b.at_least(divisor, 1), "has enough elements")
    return b.call(operator.truediv, reduce(b, rules.add, array, axes, keepdims), divisor)


def _floating(b: Builder, array: ArrayValue) -> ArrayValue:
    return operands.cast(b, array, array.dtype if array.dtype.kind in "fc" else _FLOAT64)


@on_array(np.mean, np.ndarray.mean)
def mean(b: Builder, a: ArrayValue, axis: Abstract = NONE, *, keepdims: Abstract = FALSE) -> Any:
    return (
        NotImplemented
        if a.dtype.kind == "c"
        else _average(b, _floating(b, a), *_options(b, a, axis, keepdims))
    )


@on_array(np.var, np.ndarray.var)
def variance(
    b: Builder,
    a: ArrayValue,
    axis: Abstract = NONE,
    *,
    ddof: Abstract = Constant(0),
    keepdims: Abstract = FALSE,
) -> Any:  # noqa: B008
    if a.dtype.kind == "c":
        return NotImplemented
    axes, keeps = _options(b, a, axis, keepdims)
    values = _floating(b, a)
    centre = _average(b, values, axes, len(axes) < a.ndim)
    squares = b.call(np.square, b.call(operator.sub, values, centre))
    return _average(b, squares, axes, keeps, numbers.as_index(b, ddof))


@on_array(np.std, np.ndarray.std)
def deviation(
    b: Builder,
    a: ArrayValue,
    axis: Abstract = NONE,
    *,
    ddof: Abstract = Constant(0),
    keepdims: Abstract = FALSE,
) -> Any:  # noqa: B008
    spread = variance(b, a, axis, ddof=ddof, keepdims=keepdims)
    return spread if spread is NotImplemented else b.call(np.sqrt, spread)
