"""The `math` module. It calls the C library as CPython does, so the bits are the same."""

from __future__ import annotations

import math
from typing import Any

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, lift
from pijit.ir.types import BOOL, FLOAT
from pijit.ir.values import Constant
from pijit.ops.elementwise import RULES
from pijit.special_funcs import numbers
from pijit.special_funcs.table import entry

_RENAMED = {
    "pow": "power",
    **{f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
}
_UNARY = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos sinh cosh acosh atanh"
_TOTAL = "fabs atan tanh asinh cbrt erf erfc radians degrees"  # these never raise


def _function(name: str, count: int, may_raise: bool) -> None:
    function, rule = getattr(math, name), RULES[_RENAMED.get(name, name)]

    @entry(function)
    def call(b: Builder, *args: Abstract) -> Any:
        if len(args) != count:
            return NotImplemented
        operands = [
            numbers.to_float(b, arg) if numbers.is_number(arg) else NotImplemented for arg in args
        ]
        if any(operand is NotImplemented for operand in operands):
            return NotImplemented
        if all(isinstance(operand, Constant) for operand in operands):
            try:
                return lift(function(*(operand.value for operand in operands)))
            except (ArithmeticError, ValueError):
                b.exit()
        result = b.scalar(rule, BOOL if name.startswith("is") else FLOAT, *operands)
        return numbers.finite(b, result, "result is finite") if may_raise else result


for _name in _UNARY.split():
    _function(_name, 1, True)
for _name in (*_TOTAL.split(), "isnan", "isinf", "isfinite"):
    _function(_name, 1, False)
for _name in "pow", "fmod", "atan2", "copysign":
    _function(_name, 2, _name in ("pow", "fmod"))


def _rounding(name: str) -> None:
    @entry(getattr(math, name))
    def call(b: Builder, value: Abstract, /) -> Any:
        if name == "trunc" and not numbers.is_python(value):
            return NotImplemented
        if numbers.is_number(value) and numbers.is_integer(value) and not numbers.is_python(value):
            # NumPy's integers go by way of a float.
            b.require(numbers.within(b, value, -numbers.EXACT, numbers.EXACT), "fits a float")
        return numbers.to_integer(b, value, name)


for _name in "floor", "ceil", "trunc":
    _rounding(_name)
