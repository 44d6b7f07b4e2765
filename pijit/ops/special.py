"""Rules made of other functions, for the ufuncs that gain most from running on whole vectors.

Each raises a floating-point flag only where the ufunc that it stands for would report one.

    expit(x)  ->  t = exp(-|x|);  (x < 0 ? t : 1) / (1 + t)
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from pijit.ops.elementwise import (
    ARITHMETIC,
    DIVIDE_BY_ZERO,
    OVERFLOW,
    RULES,
    UNDERFLOW,
    Dtype,
    Rule,
    fenced,
    rule,
    signal_nan,
)

MAX_WHOLE_EXPONENT = 8


def _log_of_sum(e: Any, x: Any, y: Any, exponential: str, scale: float) -> Any:
    same = e.compare("oeq", x, y)  # Equal infinities must not be subtracted.
    gap = fenced(e, same, 0, x) - fenced(e, same, 0, y)
    larger = e.select(e.compare("ogt", gap, 0), x, y)
    return larger + e.math("log1p", e.math(exponential, -e.intrinsic("fabs", gap))) * scale


@rule("f", flags=ARITHMETIC, cost=50, warns_of_nan=True)
def logaddexp(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    signal_nan(e, np.logaddexp, t, x, y)
    return _log_of_sum(e, x, y, "exp", 1.0)


@rule("f", flags=ARITHMETIC, cost=50, warns_of_nan=True)
def logaddexp2(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    signal_nan(e, np.logaddexp2, t, x, y)
    return _log_of_sum(e, x, y, "exp2", math.log2(math.e))


@rule("f", cost=3)
def heaviside(e: Any, t: Dtype, x: Any, at_zero: Any) -> Any:
    step = e.select(e.compare("olt", x, 0), e.const(x.type, 0), 1)
    return e.select(e.compare("uno", x, x), x, e.select(e.compare("oeq", x, 0), at_zero, step))


@rule("f", cost=30)
def expit(e: Any, t: Dtype, x: Any) -> Any:
    small = e.math("exp", -e.intrinsic("fabs", x))
    return e.select(e.compare("olt", x, 0), small, 1) / (1.0 + small)


@rule("f", cost=30)
def ndtr(e: Any, t: Dtype, x: Any) -> Any:
    # In single precision, rounding the argument would cost the tail most of its digits.
    wide = e.cast("fpext", x, "double")
    return e.cast("fptrunc", 0.5 * e.math("erfc", wide * -math.sqrt(0.5)), e.element(t))


# A ufunc of several outputs has a rule for each.


@rule("f", cost=3)
def modf_0(e: Any, t: Dtype, x: Any) -> Any:
    finite = fenced(e, RULES["isinf"].scalar(e, t, x), 0, x)
    return e.intrinsic("copysign", finite - e.intrinsic("trunc", finite), x)


rule("f", "modf_1")(lambda e, t, x: e.intrinsic("trunc", x))


def _frexp(e: Any, t: Dtype, x: Any) -> tuple[Any, Any]:
    facts, whole = np.finfo(t), f"i{8 * t.itemsize}"
    digits, half, ones = facts.nmant, facts.maxexp - 2, 2 * facts.maxexp - 1
    is_tiny = e.compare("eq", e.cast("bitcast", x, whole) & ones << digits, 0)
    bits = e.cast("bitcast", e.select(is_tiny, fenced(e, is_tiny, x, 0) * 2.0**digits, x), whole)
    field = bits >> digits & ones
    is_ordinary = e.compare("ult", field - 1, ones - 1)
    fraction = e.cast("bitcast", bits & ~(ones << digits) | half << digits, e.element(t))
    exponent = field - e.select(is_tiny, e.const(bits.type, half + digits), half)
    return e.select(is_ordinary, fraction, x), e.resize(e.select(is_ordinary, exponent, 0), "i32")


rule("f", "frexp_0", cost=4)(lambda e, t, x: _frexp(e, t, x)[0])
rule("f", "frexp_1", cost=4)(lambda e, t, x: _frexp(e, t, x)[1])


@rule("iu")
def bitwise_count(e: Any, t: Dtype, x: Any) -> Any:
    return e.resize(e.intrinsic("ctpop", RULES["absolute"].scalar(e, t, x)), "i8")


def _by_squaring(e: Any, t: Dtype, x: Any, y: Any) -> Any:
    """An exponent counts as unsigned, so whoever has a signed one checks it first."""
    result, base, left = e.variable(e.const(x.type, 1)), e.variable(x), e.variable(y)
    again, after = e.fresh(), e.fresh()
    e.jump(again)
    e.label(again)
    is_odd = e.compare("ne", left.get() & 1, 0)
    result.set(e.select(is_odd, result.get() * base.get(), result.get()))
    base.set(base.get() * base.get())
    left.set(e.binary("lshr", left.get(), 1))
    e.branch(e.any(e.compare("ne", left.get(), 0)), again, after)
    e.label(after)
    return result.get()


integer_power = Rule("power", "iu", _by_squaring, cost=15)


def _product(x: Any, count: int) -> Any:
    return functools.reduce(lambda product, _: product * x, range(count - 1), x)


@functools.cache
def whole_power(exponent: int) -> Rule:
    """`x ** exponent` by multiplying in more precision, as accurately as `pow`. Needs FMA."""
    count, is_inverse = abs(exponent), exponent < 0

    def plainly(x: Any) -> Any:
        return _product(1.0 / x if is_inverse else x, count)

    def scalar(e: Any, t: Dtype, x: Any, _: Any) -> Any:
        if t.itemsize == 4:
            return e.cast("fptrunc", plainly(e.cast("fpext", x, "double")), "float")
        # Near the ends of the range the low parts would overflow or underflow.
        field, reach = e.binary("lshr", e.cast("bitcast", x, "i64") << 1, 53), 900 // count
        is_extreme = e.compare("ugt", field - (1023 - reach), 2 * reach)
        is_extreme = is_extreme if is_inverse else is_extreme & e.compare("une", x, 0)
        base = fenced(e, is_extreme, 1, x)
        high = base * base
        low = e.intrinsic("fma", base, base, -high)
        for _ in range(count - 2):
            product = high * base
            low = e.intrinsic("fma", low, base, e.intrinsic("fma", high, base, -product))
            high = product
        if is_inverse:
            guess = 1.0 / high
            miss = e.intrinsic("fma", -low, guess, e.intrinsic("fma", -high, guess, 1.0))
            high, low = guess, guess * miss
        result = e.variable(e.intrinsic("copysign", high + low, high))
        with e.when(e.any(is_extreme), likely=False):
            result.set(e.select(is_extreme, plainly(x), result.get()))
        return result.get()

    flags = OVERFLOW | UNDERFLOW | DIVIDE_BY_ZERO * is_inverse
    return Rule("power", "f", scalar, flags, 3 * count + 6 * is_inverse, (0,) * (not is_inverse))


@functools.cache
def unrolled_power(count: int) -> Rule:
    """An integer to a constant power. LLVM finds the squares in the product."""

    def scalar(e: Any, t: Dtype, x: Any, _: Any) -> Any:
        return _product(x, count) if count else e.const(x.type, 1)

    return Rule("power", "iu", scalar, cost=count.bit_length())
