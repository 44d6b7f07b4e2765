"""Functions of numbers, each written once for scalars and vectors alike.

A rule is total: it never traps, and Python's errors and NumPy's scalar warnings are separate
checks. Its operands already have the dtype of NumPy's loop. It receives an emitter `e`, that
dtype and registers; a complex number is a pair of registers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pijit.ir.graph import Op

SCALAR = Op("scalar", repeatable=True)  # attrs: rule
DIVIDE_BY_ZERO, OVERFLOW, UNDERFLOW, INVALID = 1, 2, 4, 8
ARITHMETIC = OVERFLOW | UNDERFLOW | INVALID
TROUBLE = ARITHMETIC | DIVIDE_BY_ZERO
Dtype = np.dtype[Any]
ScalarRule = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    kinds: str  # of the dtypes that it handles
    scalar: ScalarRule
    flags: int = 0  # the floating-point errors that it may raise on floats
    cost: int = 1  # in additions
    # The operands that make the result infinite or NaN whenever they are.
    spreads: tuple[int, ...] = ()
    integer_flags: int = 0  # the errors that it may report on integers
    warns_of_nan: bool = False  # whether a NaN operand is an invalid value
    ufunc: np.ufunc | None = None  # set if it calls this ufunc's own loop


RULES: dict[str, Rule] = {}


def rule(kinds: str, name: str = "", **traits: Any) -> Callable[[ScalarRule], Rule]:
    """Declare a rule. One that has the name of a NumPy ufunc stands for that ufunc."""

    def declare(scalar: ScalarRule) -> Rule:
        key = name or scalar.__name__
        RULES[key] = Rule(key, kinds, scalar, **traits)
        return RULES[key]

    return declare


@functools.cache
def silent(applied: Rule) -> Rule:
    """The rule as part of a function that reports no floating-point errors."""
    return replace(applied, flags=0)


def flags_of(applied: Rule, source: Dtype, result: Dtype) -> int:
    """The floating-point errors that NumPy may report for this operation on an array."""
    if applied is not cast:
        return applied.flags if source.kind in "fc" else applied.integer_flags
    if source.kind in "fc" and result.kind in "fc":
        return OVERFLOW | UNDERFLOW if np.finfo(result).bits < np.finfo(source).bits else 0
    return INVALID if source.kind == "f" and result.kind in "iu" else 0


@functools.cache
def _reports_nan(ufunc: np.ufunc, dtype: Dtype) -> bool:
    try:
        with np.errstate(invalid="raise"):
            ufunc(np.ones(2, dtype), np.full(2, np.nan, dtype))
    except FloatingPointError:
        return True
    return False


def signal_nan(e: Any, ufunc: np.ufunc, t: Dtype, x: Any, y: Any) -> None:
    """Some versions of a loop compare a NaN, and so call it an invalid value."""
    if _reports_nan(ufunc, t):
        e.signal(e.compare("uno", x, y), INVALID)


# Conversions


@rule("biufc")
def cast(e: Any, t: Dtype, x: Any) -> Any:
    target = e.result
    if t.kind == "c":
        if target.kind == "b":
            return e.compare("une", x[0], 0) | e.compare("une", x[1], 0)
        real = _cast_real(e, np.finfo(t).dtype, x[0], target)
        if target.kind != "c":
            return real
        return real, _cast_real(e, np.finfo(t).dtype, x[1], target)
    real = _cast_real(e, t, x, target)
    return (real, e.const(real.type, 0)) if target.kind == "c" else real


def _cast_real(e: Any, t: Dtype, x: Any, target: Dtype) -> Any:
    element = e.element(target)
    if target.kind == "b":
        return e.compare("une" if t.kind == "f" else "ne", x, 0)
    if t.kind != "f":
        if target.kind in "iu":
            return e.resize(x, element, t.kind == "i")
        return e.cast("sitofp" if t.kind == "i" else "uitofp", x, element)
    if target.kind in "fc":
        return e.cast("fpext" if element == "double" else "fptrunc", x, element)
    # Like NumPy's C casts, go through the narrowest integer that the hardware converts to.
    through = "i32" if np.can_cast(target, np.int32) else "i64"
    if target == np.uint64 and _converts_to_signed():
        is_large = e.compare("oge", x, 2.0**63)
        whole = _truncated(e, "fptosi", x - e.select(is_large, e.const(x.type, 2.0**63), 0), "i64")
        return whole ^ (e.resize(is_large, "i64") << 63)
    return e.resize(
        _truncated(e, "fptoui" if target == np.uint64 else "fptosi", x, through), element
    )


def _truncated(e: Any, instruction: str, x: Any, element: str) -> Any:
    """Out of range, this is whatever the processor gives."""
    whole = e.cast(instruction, x, element)
    return e.emit(whole.type, f"freeze {whole}")


@functools.cache
def _converts_to_signed() -> bool:
    """Whether NumPy's cast to `uint64` is made of signed conversions, which shows out of range."""
    with np.errstate(all="ignore"):
        return np.array([np.nan, np.inf]).astype(np.uint64).tolist() == [2**63, 0]


@rule("biufc")
def where(e: Any, t: Dtype, x: Any, y: Any, condition: Any) -> Any:
    if t.kind == "c":
        return e.select(condition, x[0], y[0]), e.select(condition, x[1], y[1])
    return e.select(condition, x, y)


def fenced(e: Any, condition: Any, x: Any, y: Any) -> Any:
    """A choice of floats that LLVM cannot move arithmetic into, where it would raise flags."""
    return e.intrinsic("arithmetic.fence", e.select(condition, x, y))


def _where_fenced(e: Any, t: Dtype, x: Any, y: Any, condition: Any) -> Any:
    if t.kind == "c":
        return fenced(e, condition, x[0], y[0]), fenced(e, condition, x[1], y[1])
    return fenced(e, condition, x, y) if t.kind == "f" else e.select(condition, x, y)


# `where`, for putting a harmless operand in the place of one that must raise no flag.
where_fenced = Rule("where", "biufc", _where_fenced)

positive = rule("biufc", "positive", cost=0, spreads=(0,))(lambda e, t, x: x)
real = rule("c", "real", cost=0)(lambda e, t, x: x[0])
imag = rule("c", "imag", cost=0)(lambda e, t, x: x[1])
make_complex = rule("f", "make_complex", cost=0, spreads=(0, 1))(lambda e, t, x, y: (x, y))
conjugate = rule("iufc", "conjugate")(lambda e, t, x: (x[0], -x[1]) if t.kind == "c" else x)

# Arithmetic


@rule("biufc", flags=ARITHMETIC, spreads=(0, 1))
def add(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    return (x[0] + y[0], x[1] + y[1]) if t.kind == "c" else x | y if t.kind == "b" else x + y


@rule("iufc", flags=ARITHMETIC, spreads=(0, 1))
def subtract(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    return (x[0] - y[0], x[1] - y[1]) if t.kind == "c" else x - y


@rule("biufc", flags=ARITHMETIC, spreads=(0, 1))
def multiply(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    if t.kind != "c":
        return x & y if t.kind == "b" else x * y
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


@rule("c", flags=ARITHMETIC, cost=3, spreads=(0, 1))
def multiply_fused(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    """The complex product as NumPy's array loop rounds it on a processor that has FMA."""
    return (
        e.intrinsic("fma", x[0], y[0], -(x[1] * y[1])),
        e.intrinsic("fma", x[0], y[1], x[1] * y[0]),
    )


@rule("fc", flags=TROUBLE, cost=6, spreads=(0,))
def divide(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    if t.kind != "c":
        return x / y
    signal_nan(e, np.divide, t, *y)
    return _divide_complex(e, x, y)


def _divide_complex(e: Any, x: Any, y: Any) -> Any:
    """Smith's method, rounded as NumPy rounds it. Its two cases differ only in their operands."""
    wide = e.compare("oge", e.intrinsic("fabs", y[0]), e.intrinsic("fabs", y[1]))
    large, small = fenced(e, wide, y[0], y[1]), fenced(e, wide, y[1], y[0])
    first, second = fenced(e, wide, x[0], x[1]), fenced(e, wide, x[1], x[0])
    by_zero = wide & e.compare("oeq", large, 0)
    ratio = small / fenced(e, by_zero, 1, large)
    scale = 1.0 / fenced(e, by_zero, 1, large + small * ratio)
    scaled = [fenced(e, by_zero, 0, part) * ratio for part in (first, second)]
    real = (first + scaled[1]) * scale
    imaginary = (e.select(wide, second, scaled[0]) - e.select(wide, scaled[0], second)) * scale
    parts = [e.variable(real), e.variable(imaginary)]
    with e.when(e.any(by_zero), likely=False):
        zero = fenced(e, by_zero, e.const(large.type, 0), 1)
        for part, top in zip(parts, x, strict=True):
            part.set(e.select(by_zero, top / zero, part.get()))
    return parts[0].get(), parts[1].get()


@rule("iufc", spreads=(0,))
def negative(e: Any, t: Dtype, x: Any) -> Any:
    return (-x[0], -x[1]) if t.kind == "c" else -x


@rule("biufc", spreads=(0,))
def absolute(e: Any, t: Dtype, x: Any) -> Any:
    if t.kind == "c":
        return e.math("hypot", *x)
    if t.kind == "f":
        return e.intrinsic("fabs", x)
    return e.select(e.compare("slt", x, 0), -x, x) if t.kind == "i" else x


# `absolute` of a complex number costs as much as a transcendental function.
modulus = replace(absolute, kinds="c", cost=25)


@rule("iuf")
def sign(e: Any, t: Dtype, x: Any) -> Any:
    zero = e.const(x.type, 0)
    rest = e.select(e.compare("uno", x, x), x, zero) if t.kind == "f" else zero
    rest = e.select(less.scalar(e, t, x, zero), -1, rest)
    return e.select(greater.scalar(e, t, x, zero), 1, rest)


square = rule("iuf", "square", flags=ARITHMETIC, spreads=(0,))(lambda e, t, x: x * x)
reciprocal = rule("f", "reciprocal", flags=TROUBLE, cost=6)(lambda e, t, x: 1.0 / x)
sqrt = rule("f", "sqrt", flags=INVALID, cost=8, spreads=(0,))(
    lambda e, t, x: e.intrinsic("sqrt", x)
)
rule("f", "fabs", spreads=(0,))(absolute.scalar)
rule("f", "copysign", spreads=(0,))(lambda e, t, x, y: e.intrinsic("copysign", x, y))
for _name in ("floor", "ceil", "trunc", "rint"):
    rule("biuf", _name, spreads=(0,))(
        lambda e, t, x, name=_name: e.intrinsic(name, x) if t.kind == "f" else x
    )
for _names, _top, _bottom in (
    (("deg2rad", "radians"), math.pi, 180),
    (("rad2deg", "degrees"), 180, math.pi),
):
    for _name in _names:
        rule("f", _name, flags=ARITHMETIC, spreads=(0,))(
            lambda e, t, x, a=_top, b=_bottom: x * float(t.type(a) / t.type(b))
        )


def _divided(e: Any, sign: str, x: Any, y: Any, given: Any) -> tuple[Any, Any]:
    """Processors divide integers one lane at a time, but floats a vector at a time, and a double
    holds the quotient of two 31-bit numbers closely enough. A constant needs no division."""
    if x.type[0] != "<" or given.text[0] != "%":
        return e.binary(f"{sign}div", x, y), e.binary(f"{sign}rem", x, y)
    element = x.type.split()[-1].removesuffix(">")

    def through_floats() -> tuple[Any, Any]:
        top, bottom = (e.resize(part, "i32", sign == "s") for part in (x, y))
        ratio = e.cast("sitofp", top, "double") / e.cast("sitofp", bottom, "double")
        whole = e.cast("fptosi", ratio, "i32")
        return e.resize(whole, element, True), e.resize(top - whole * bottom, element, True)

    if element in ("i8", "i16") or (element, sign) == ("i32", "s"):
        return through_floats()
    shift = 2**30 * (sign == "s")
    is_large = e.any(e.compare("uge", (x + shift) | (y + shift), 2**31))
    quotient, rest = e.variable(x), e.variable(x)
    with e.when(is_large, likely=False):
        quotient.set(e.binary(f"{sign}div", x, y))
        rest.set(x - quotient.get() * y)
    with e.when(~is_large):
        for variable, value in zip((quotient, rest), through_floats(), strict=True):
            variable.set(value)
    return quotient.get(), rest.get()


def _integer_division(e: Any, t: Dtype, x: Any, y: Any) -> tuple[Any, Any, Any, Any]:
    """Truncated quotient and remainder, whether flooring differs, and whether `y` is zero."""
    zero = e.compare("eq", y, 0)
    e.signal(zero, DIVIDE_BY_ZERO)
    if t.kind == "u":
        safe = e.select(zero, 1, y)
        return *_divided(e, "u", x, safe, y), zero & 0, zero
    wraps = e.compare("eq", x, int(np.iinfo(t).min)) & e.compare("eq", y, -1)
    safe = e.select(zero | wraps, 1, y)
    quotient, rest = _divided(e, "s", x, safe, y)
    return quotient, rest, e.compare("ne", rest, 0) & e.compare("slt", rest ^ y, 0), zero


def _float_remainder(e: Any, x: Any, y: Any) -> tuple[Any, Any]:
    rest = e.math("fmod", x, y)
    differs = e.compare("olt", y, 0) ^ e.compare("olt", rest, 0)
    return rest, e.compare("une", rest, 0) & differs


@rule("iuf", flags=TROUBLE, cost=12, integer_flags=DIVIDE_BY_ZERO | OVERFLOW)
def floor_divide(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    if t.kind != "f":
        quotient, _, adjust, zero = _integer_division(e, t, x, y)
        if t.kind == "i":
            e.signal(e.compare("eq", x, int(np.iinfo(t).min)) & e.compare("eq", y, -1), OVERFLOW)
        return e.select(zero, 0, e.select(adjust, quotient - 1, quotient))
    zero = e.compare("oeq", y, 0)
    top, bottom = e.select(zero, 0, x), e.select(zero, 1, y)
    rest, adjust = _float_remainder(e, top, bottom)
    quotient = (top - rest) / bottom - e.select(adjust, e.const(x.type, 1), 0)
    floored = e.intrinsic("floor", quotient)
    floored += e.select(e.compare("ogt", quotient - floored, 0.5), e.const(x.type, 1), 0)
    ratio = x / y
    signed_zero = e.intrinsic("copysign", e.const(x.type, 0), ratio)
    return e.select(zero, ratio, e.select(e.compare("oeq", quotient, 0), signed_zero, floored))


@rule("iuf", flags=DIVIDE_BY_ZERO | INVALID, cost=12, spreads=(0,), integer_flags=DIVIDE_BY_ZERO)
def remainder(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    if t.kind != "f":
        _, rest, adjust, _ = _integer_division(e, t, x, y)
        return e.select(adjust, rest + y, rest)
    rest, adjust = _float_remainder(e, x, y)
    signed_zero = e.intrinsic("copysign", e.const(x.type, 0), y)
    return e.select(e.compare("oeq", rest, 0), signed_zero, rest + e.select(adjust, y, 0))


@rule("iuf", flags=DIVIDE_BY_ZERO | INVALID, cost=12, spreads=(0,), integer_flags=DIVIDE_BY_ZERO)
def fmod(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    return e.math("fmod", x, y) if t.kind == "f" else _integer_division(e, t, x, y)[1]


@rule("i", cost=6)
def positive_remainder(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    """`x % y` for `x >= 0` and `y > 0`."""
    return e.binary("urem", x, e.intrinsic("umax", y, 1))


for _name in ("add", "sub", "mul"):
    rule("iu", f"{_name}_overflows")(lambda e, t, x, y, name=_name: e.overflows(name, t, x, y))

# Transcendental functions

_TOTAL = ("tanh", "arctan", "arcsinh", "cbrt", "erf", "erfc")
for _name in _TOTAL:
    rule("f", _name, flags=UNDERFLOW, cost=25)(lambda e, t, x, name=_name: e.math(name, x))
_FAMILIES: tuple[tuple[tuple[str, ...], int, tuple[int, ...]], ...] = (
    (("exp2", "expm1"), OVERFLOW | UNDERFLOW, ()),
    (("sinh", "cosh"), OVERFLOW | UNDERFLOW, (0,)),
    (("log", "log2", "log10", "log1p", "arctanh"), DIVIDE_BY_ZERO | INVALID, (0,)),
    (("sin", "cos", "tan", "arcsin", "arccos", "arccosh"), INVALID | UNDERFLOW, (0,)),
    (("arctan2",), UNDERFLOW, ()),
    (("hypot",), OVERFLOW | UNDERFLOW, (0, 1)),
    (("power",), TROUBLE, ()),
)
for _family, _flags, _spreads in _FAMILIES:
    for _name in _family:
        rule("f", _name, flags=_flags, cost=25, spreads=_spreads)(
            lambda e, t, *operands, name=_name: e.math(name, *operands)
        )


@rule("fc", flags=OVERFLOW | UNDERFLOW | INVALID, cost=25)
def exp(e: Any, t: Dtype, x: Any) -> Any:
    return e.math("cexp", *x) if t.kind == "c" else e.math("exp", x)


# Comparisons and logic


def _comparison(name: str, floats: str, integers: str) -> Rule:
    def scalar(e: Any, t: Dtype, x: Any, y: Any) -> Any:
        if t.kind == "c":
            first, second = e.compare(floats, x[0], y[0]), e.compare(floats, x[1], y[1])
            return first & second if integers == "eq" else first | second
        prefix = "" if integers in ("eq", "ne") else "s" if t.kind == "i" else "u"
        return e.compare(floats if t.kind == "f" else prefix + integers, x, y)

    return rule("biufc" if integers in ("eq", "ne") else "biuf", name)(scalar)


equal = _comparison("equal", "oeq", "eq")
not_equal = _comparison("not_equal", "une", "ne")
less = _comparison("less", "olt", "lt")
less_equal = _comparison("less_equal", "ole", "le")
greater = _comparison("greater", "ogt", "gt")
greater_equal = _comparison("greater_equal", "oge", "ge")


def _extremum(name: str, wins: Rule, keeps_nan: bool) -> Rule:
    def scalar(e: Any, t: Dtype, x: Any, y: Any) -> Any:
        first = wins.scalar(e, t, x, y)
        if t.kind == "f":
            first |= e.compare("uno", x, x) if keeps_nan else e.compare("uno", y, y)
        return e.select(first, x, y)

    return rule("biuf", name)(scalar)


maximum = _extremum("maximum", greater, True)
minimum = _extremum("minimum", less, True)
_extremum("fmax", greater, False)
_extremum("fmin", less, False)

bitwise_and = rule("biu", "bitwise_and")(lambda e, t, x, y: x & y)
bitwise_or = rule("biu", "bitwise_or")(lambda e, t, x, y: x | y)
bitwise_xor = rule("biu", "bitwise_xor")(lambda e, t, x, y: x ^ y)
invert = rule("biu", "invert")(lambda e, t, x: ~x)
rule("b", "logical_and")(bitwise_and.scalar)
rule("b", "logical_or")(bitwise_or.scalar)
rule("b", "logical_xor")(bitwise_xor.scalar)
rule("b", "logical_not")(invert.scalar)


@rule("iu")
def left_shift(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    return e.select(e.compare("ult", y, 8 * t.itemsize), x << y, 0)


@rule("iu")
def right_shift(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    if t.kind == "i":
        return x >> e.intrinsic("umin", y, 8 * t.itemsize - 1)
    return e.select(e.compare("ult", y, 8 * t.itemsize), e.binary("lshr", x, y), 0)


def _classification(name: str, test: Callable[[Any, Any], Any], of_integers: bool) -> Rule:
    def scalar(e: Any, t: Dtype, x: Any) -> Any:
        if t.kind == "c":
            first, second = test(e, x[0]), test(e, x[1])
            return first & second if of_integers else first | second
        return test(e, x) if t.kind == "f" else e.const(x.like("i1"), of_integers)

    return rule("biufc", name)(scalar)


def _against_infinity(e: Any, predicate: str, x: Any) -> Any:
    """Compare magnitudes as integers, since a float comparison may signal on NaN."""
    bits, infinity = (32, 0xFF << 23) if "float" in x.type else (64, 0x7FF << 52)
    return e.compare(predicate, e.cast("bitcast", x, f"i{bits}") & (1 << bits - 1) - 1, infinity)


isnan = _classification("isnan", lambda e, x: e.compare("uno", x, x), False)
isinf = _classification("isinf", lambda e, x: _against_infinity(e, "eq", x), False)
isfinite = _classification("isfinite", lambda e, x: _against_infinity(e, "slt", x), True)
rule("f", "signbit")(
    lambda e, t, x: e.compare("slt", e.cast("bitcast", x, f"i{8 * t.itemsize}"), 0)
)
