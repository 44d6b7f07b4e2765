"""Picks the rule for a power, following the shortcuts that NumPy takes for some exponents.

Those differ between versions, and between `**` and `np.power`, so NumPy is asked.

    x ** 2  ->  square x          x ** gamma  ->  check gamma is not 2 or 0.5;  power x, gamma
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Decline
from pijit.guards.hints import MISSING
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import Constant, Value
from pijit.ops import elementwise as rules
from pijit.ops import foreign, special
from pijit.ops.elementwise import RULES, Dtype, Rule
from pijit.special_funcs.numpy.operands import dtype_of

_POWER_SHORTCUTS = {2: rules.square, 0.5: rules.sqrt, -1: rules.reciprocal, 1: rules.positive}
_WHOLE = (*range(-special.MAX_WHOLE_EXPONENT, -1), *range(3, special.MAX_WHOLE_EXPONENT + 1))
MAX_UNROLLED_EXPONENT = 16


def is_square(ufunc: np.ufunc, values: Sequence[Value], syntax: Any) -> bool:
    if ufunc is np.power and syntax is not None and isinstance(values[0], ArrayValue):
        return values[1] == Constant(2)
    return ufunc is np.square


def refuse_complex_shortcuts(
    b: Builder, ufunc: np.ufunc, values: Sequence[Value], syntax: Any
) -> None:
    """`**` on an array has shortcuts for a few exponents, which differ between versions."""
    if ufunc is np.power and syntax is not None and isinstance(values[0], ArrayValue):
        if not isinstance(values[1], ArrayValue):
            _require_other_than(b, values[1], (-1, 0, 0.5, 1, 2))


def _require_other_than(b: Builder, exponent: Value, shortcuts: Sequence[float]) -> None:
    for number in shortcuts:
        differs = b.call(operator.truth, b.call(operator.ne, exponent, number))
        if differs == Constant(False):
            raise Decline("NumPy has a shortcut for this exponent")
        b.require(differs, "exponent has no shortcut")


def _known_exponent(b: Builder, exponent: Value) -> Any:
    """The exponent, if it is a constant or worth making one."""
    if isinstance(exponent, Constant):
        return exponent.value
    example = exponent.hint.example if exponent.hint else MISSING
    if isinstance(exponent, ArrayValue) or example is MISSING:
        return None
    if example not in (*_POWER_SHORTCUTS, 0, *_WHOLE):
        return None
    try:
        return b.constant(exponent, "the exponent")
    except Decline:
        return None


def real_power(
    b: Builder, ufunc: np.ufunc, values: Sequence[Value], converted: list[Value], syntax: Any
) -> tuple[Rule, list[Value]]:
    """The rule for a real power, and its operands."""
    base, exponent = values
    dtype = dtype_of(converted[0])
    if dtype.kind == "f" and not isinstance(base, ArrayValue):
        return RULES["power"], converted
    number = _known_exponent(b, exponent)
    root = None
    if isinstance(base, ArrayValue) and not isinstance(exponent, ArrayValue):
        cls: Any = exponent.type.cls
        result, root = _try_power(syntax or ufunc, base.dtype, cls(2 if number is None else number))
        if result not in (dtype, None):
            raise Decline("NumPy's shortcut for this exponent gives another dtype")
    if dtype.kind != "f":
        return _integer_power(b, number, converted)
    if number is None and not isinstance(exponent, ArrayValue):
        # A square is exact, and a square root differs from the power at -0.0 and -inf.
        _require_other_than(b, exponent, (0.5, 2))
    if number in _POWER_SHORTCUTS and (number != 0.5 or root):
        return _POWER_SHORTCUTS[number], converted[:1]
    if number in _WHOLE and foreign.fuses_complex_products():
        return special.whole_power(int(number)), converted
    return RULES["power"], converted


def _try_power(function: Any, dtype: Dtype, exponent: Any) -> tuple[Dtype | None, bool]:
    """The dtype of a power of an array, and whether it keeps the sign of zero as `sqrt` does."""
    try:
        with np.errstate(all="ignore"):
            result = function(np.full(4, -0.0).astype(dtype), exponent)
    except (ArithmeticError, ValueError):
        return None, False
    return result.dtype, dtype.kind != "f" or bool(np.signbit(result[0]))


def _integer_power(b: Builder, number: Any, converted: list[Value]) -> tuple[Rule, list[Value]]:
    base, exponent = converted
    if number == 2 and isinstance(base, ArrayValue):
        return rules.square, [base]
    if number is not None and 0 <= number <= MAX_UNROLLED_EXPONENT:
        return special.unrolled_power(int(number)), converted
    if dtype_of(exponent).kind == "i":
        is_negative = b.call(np.less, exponent, 0)
        if isinstance(is_negative, ArrayValue):
            is_negative = b.call(np.any, is_negative)
        b.check(b.negate(b.call(operator.truth, is_negative)), "raise")
    return special.integer_power, converted
