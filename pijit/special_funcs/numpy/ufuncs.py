"""Ufuncs and the operators that stand for them, on arrays and on NumPy's scalars.

NumPy decides every dtype. On scalars, whatever would make NumPy warn is a check instead.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.types import BOOL, Scalar
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import control
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import RULES, Dtype, Rule
from pijit.special_funcs import numbers, python
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.operands import apply_rule, cast, dtype_of, operand
from pijit.special_funcs.table import entry, entry_for_type

_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "lshift": np.left_shift,
    "rshift": np.right_shift, "and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_OTHERS = {
    operator.lt: np.less, operator.le: np.less_equal, operator.eq: np.equal,
    operator.ne: np.not_equal, operator.gt: np.greater, operator.ge: np.greater_equal,
    operator.neg: np.negative, operator.pos: np.positive, operator.invert: np.invert,
    abs: np.absolute,
}  # fmt: skip
_WRAPS = {
    rules.add: "add_overflows",
    rules.subtract: "sub_overflows",
    rules.multiply: "mul_overflows",
}
_POWER_SHORTCUTS = {2: rules.square, 0.5: rules.sqrt, -1: rules.reciprocal, 1: rules.positive}


@functools.cache
def _fuses_complex_products() -> bool:
    """Whether NumPy's loop uses FMA on this processor. The real part shows it."""
    tiny = 2.0**-30
    return bool((np.full(8, complex(1 + tiny, 1)) * np.full(8, complex(1 - tiny, 1)))[0].real)


def rule_of(ufunc: Any) -> Rule | None:
    owners = (np, sys.modules.get("scipy.special"))
    known = any(
        getattr(owner, ufunc.__name__, None) is ufunc
        for owner in owners[: 1 + ufunc.__name__.startswith("erf")]
    )
    return RULES.get(ufunc.__name__) if known else None


def _loop(ufunc: np.ufunc, values: Sequence[Value]) -> tuple[Dtype, Dtype]:
    """The dtype that NumPy would compute in, and that of the result."""
    given = [v.type.cls if numbers.is_python(v) and v.type != BOOL else dtype_of(v) for v in values]
    if ufunc.__name__.startswith("logical_"):
        return np.dtype(bool), np.dtype(bool)
    try:
        *inputs, result = ufunc.resolve_dtypes((*given, None))
    except TypeError:
        raise Decline(f"`{ufunc.__name__}` has no loop for these types") from None
    if len(set(inputs)) > 1:
        raise Decline(f"`{ufunc.__name__}` mixes dtypes")
    return operands.native_dtype(inputs[0]), operands.native_dtype(result)


def compute(b: Builder, ufunc: np.ufunc, values: Sequence[Value], syntax: Any = None) -> Value:
    """`ufunc(*values)`, or the operator `syntax` that stands for it."""
    dtype, result = _loop(ufunc, values)
    shape = operands.broadcast_shape(b, values)
    order = operands.result_order(values, len(shape))
    rule = rule_of(ufunc)
    if ufunc is np.power:
        return _power(b, dtype, values, syntax)
    if ufunc is np.square and dtype.kind == "c":
        rule, values = rules.multiply, [values[0]] * 2
    if rule is None or dtype.kind not in rule.kinds:
        raise Decline(f"`{ufunc.__name__}` has no inline code for {dtype}")
    converted = [cast(b, value, dtype) for value in values]
    if (
        rule is rules.multiply
        and dtype.kind == "c"
        and (shape or syntax is None)
        and _fuses_complex_products()
    ):
        rule = rules.multiply_fused
    if shape:
        return apply_rule(b, rule, result, converted, order, shape, ufunc.__name__)
    return _on_scalars(b, rule, result, converted, syntax or ufunc, values)


def _power(b: Builder, dtype: Dtype, values: Sequence[Value], syntax: Any) -> Value:
    base, exponent = values
    number: Any = None
    if not isinstance(exponent, ArrayValue) and (isinstance(base, ArrayValue) or dtype.kind != "f"):
        try:
            number = b.constant(exponent, "the exponent")
        except Decline:
            if dtype.kind == "f":  # NumPy takes a square root, which differs at -0.0 and -inf.
                b.require(
                    b.call(operator.truth, b.call(operator.ne, exponent, 0.5)), "is no square root"
                )
    if (
        dtype.kind in "iu"
        and number is not None
        and 1 <= number <= 16
        and dtype_of(base).kind != "b"
    ):
        cast(b, exponent, dtype)
        factor = product = cast(b, base, dtype)
        for rule in [rules.multiply] * (int(number) - 1) or [rules.positive]:
            pair = [product, factor][: 1 + (rule is rules.multiply)]
            product = (
                apply_rule(b, rule, dtype, pair)
                if isinstance(base, ArrayValue)
                else b.scalar(rule, Scalar(dtype), *pair)
            )
        return product
    if dtype.kind != "f" or (
        number in _POWER_SHORTCUTS and dtype != dtype_of(base) and dtype_of(base).kind == "f"
    ):
        raise Decline("this power has no inline code")
    if number in _POWER_SHORTCUTS:
        return apply_rule(b, _POWER_SHORTCUTS[number], dtype, [cast(b, base, dtype)])
    converted = [cast(b, value, dtype) for value in values]
    if any(isinstance(value, ArrayValue) for value in values):
        return apply_rule(b, RULES["power"], dtype, converted)
    return _on_scalars(b, RULES["power"], dtype, converted, syntax or np.power, values)


def _on_scalars(
    b: Builder,
    rule: Rule,
    dtype: Dtype,
    converted: list[Value],
    function: Any,
    given: Sequence[Value],
) -> Value:
    if all(isinstance(value, Constant) for value in given):
        try:
            with np.errstate(all="raise"):
                return Constant(function(*(value.value for value in given)))  # type: ignore[attr-defined]
        except FloatingPointError:
            pass
    result = b.scalar(rule, Scalar(dtype), *converted)
    source = dtype_of(converted[0])
    if source.kind in "fc":
        if not rule.flags & ~rules.UNDERFLOW:
            return result
        # One site for the whole function: a later check often stands in for earlier ones.
        site = b.session.feedback.site((id(b.frame.code), "finite"), "result is finite")
        if not site.failures:
            b.emit(control.FINITE, [result], site=site)
            return result
        fine = _is_explained(b, result, converted)
    else:
        fine = _is_in_range(b, rule, converted, isinstance(function, np.ufunc))
        if not b.failed("does not warn"):
            b.check(fine, "does not warn")
            return result
    template, inputs = python.spell(Constant(function), given, {})
    return b.branch(
        fine, lambda: result, lambda: python.pure(b, template, inputs, returns=result.type)
    )


def _is_explained(b: Builder, result: Value, values: list[Value]) -> Value:
    """Whether the result is finite, or is not only because an operand is not."""

    def either(flags: list[Value]) -> Value:
        return functools.reduce(lambda x, y: b.scalar(rules.bitwise_or, BOOL, x, y), flags)

    was_nan = either([b.scalar(rules.isnan, BOOL, value) for value in values])
    was_infinite = either([b.scalar(rules.isinf, BOOL, value) for value in values])
    stays_infinite = b.both(was_infinite, b.negate(b.scalar(rules.isnan, BOOL, result)))
    return either([b.scalar(rules.isfinite, BOOL, result), was_nan, stays_infinite])


def _is_in_range(b: Builder, rule: Rule, values: list[Value], is_ufunc: bool) -> Value:
    """Whether NumPy stays silent. Only its operators report that an integer wrapped."""
    kind: Any = values[0].type
    lowest = Constant(kind.cls(np.iinfo(kind.dtype).min if kind.kind != "b" else 0))
    if rules.flags_of(rule, kind.dtype, kind.dtype):
        fine = numbers.convert(b, values[1], BOOL)
        return (
            b.both(fine, b.scalar(rules.not_equal, BOOL, values[0], lowest))
            if kind.kind == "i"
            else fine
        )
    if is_ufunc or kind.kind == "b":
        return Constant(True)
    if rule in _WRAPS:
        return b.negate(b.scalar(RULES[_WRAPS[rule]], BOOL, *values))
    if rule is rules.negative or (rule is rules.absolute and kind.kind == "i"):
        return b.scalar(
            rules.not_equal if kind.kind == "i" else rules.equal, BOOL, values[0], lowest
        )
    return Constant(True)


def _write(b: Builder, target: ArrayValue, result: Value) -> ArrayValue:
    if not np.can_cast(dtype_of(result), target.dtype, "same_kind"):
        raise Decline("the result cannot be cast to the output")
    if target.temporary and isinstance(result, ArrayValue) and result.ndim == target.ndim:
        return cast(b, operands.broadcast_to(b, result, target.shape), target.dtype)
    operands.assign(b, target, cast(b, result, target.dtype))
    return target


def _operands(b: Builder, args: Sequence[Abstract]) -> list[Value] | None:
    values = [operand(b, arg) for arg in args]
    return None if any(value is None for value in values) else values  # type: ignore[return-value]


@entry_for_type(np.ufunc)
def call_ufunc(b: Builder, ufunc: np.ufunc, *args: Abstract, out: Abstract = NONE) -> Any:
    if (
        ufunc.nout != 1
        or ufunc.signature
        or len(args) not in (ufunc.nin, ufunc.nin + (out == NONE))
    ):
        return NotImplemented
    out = args[-1] if len(args) > ufunc.nin else out
    if (
        not (out == NONE or isinstance(out, ArrayValue))
        or (values := _operands(b, args[: ufunc.nin])) is None
    ):
        return NotImplemented
    result = compute(b, ufunc, values)
    return _write(b, out, result) if isinstance(out, ArrayValue) else result


def _operator(function: Any, ufunc: np.ufunc, plain: Any = None) -> None:
    """`plain` is the operator that an augmented assignment falls back to."""

    @entry(function)
    def apply(b: Builder, *args: Abstract) -> Any:
        has_array = any(isinstance(arg, ArrayValue) for arg in args)
        scalars = all(map(numbers.is_number, args)) and not all(map(numbers.is_python, args))
        # A sequence on the left has its own `+=` and `*`.
        if len(args) != ufunc.nin or not (has_array or scalars) or (plain and b.parts(args[0])):
            return NotImplemented
        if (values := _operands(b, args)) is None:
            return NotImplemented
        result = compute(b, ufunc, values, None if has_array else plain or function)
        return _write(b, args[0], result) if plain and isinstance(args[0], ArrayValue) else result


for _name, _ufunc in _BINARY.items():
    _operator(getattr(operator, _name), _ufunc)
    _operator(getattr(operator, f"i{_name.strip('_')}"), _ufunc, getattr(operator, _name))
for _function, _ufunc in _OTHERS.items():
    _operator(_function, _ufunc)
_operator(pow, np.power)


@entry(np.where)
def where(b: Builder, *args: Abstract) -> Any:
    if len(args) != 3 or (values := _operands(b, args)) is None:
        return NotImplemented
    if not (shape := operands.broadcast_shape(b, values)):
        return NotImplemented
    weak = [v.type.cls() if numbers.is_python(v) else dtype_of(v) for v in values[1:]]  # type: ignore[misc]
    dtype = operands.native_dtype(np.result_type(*weak))
    order = operands.result_order(values, len(shape))
    inputs = [
        cast(b, values[1], dtype),
        cast(b, values[2], dtype),
        cast(b, values[0], np.dtype(bool)),
    ]
    return apply_rule(b, rules.where, dtype, inputs, order, shape)


def _scalar_type(cls: type) -> None:
    @entry(cls)
    def construct(b: Builder, value: Abstract) -> Any:
        return cast(b, value, np.dtype(cls)) if numbers.is_number(value) else NotImplemented


for _cls in types.NATIVE_DTYPES:
    _scalar_type(_cls)
