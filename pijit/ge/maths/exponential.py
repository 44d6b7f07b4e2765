"""Exponentials, and the hyperbolic functions that are made from them.

An argument is split as k ln 2 + r with |r| <= ln 2 / 2, a polynomial gives e ** r, and 2 ** k is
built in the exponent field. Arguments are capped first, so only the last multiplication can
overflow or underflow, and it does so when the true result does.

    exp(10) = 2 ** 14 * exp(0.296)
"""

from __future__ import annotations

from math import inf, log

from pijit.ge.llvm import Reg
from pijit.ge.maths.floats import Floats

LN2 = log(2)


def saturation(f: Floats) -> float:
    """Where exp is so far out of range that it reaches 0 without slow subnormal arithmetic."""
    return 1.5 * f.bias * LN2


def safe_limit(f: Floats) -> float:
    """Below this, exp and its reciprocal are well inside the normal range."""
    return (f.bias - 3) * LN2


def split(f: Floats, x: Reg) -> tuple[Reg, Reg]:
    """The k nearest to x / ln 2: as a float, and in the form that `scale` takes."""
    return f.nearest(x, 1 / LN2, 2 * f.bias)


def scale(f: Floats, y: Reg, k_bits: Reg, underflows: Reg) -> Reg:
    """y * 2 ** k, in two steps since 2 ** k may not be a float.

    Scaling to a subnormal is often exact, and then raises nothing though the function underflowed.
    So the lanes of `underflows` also square a tiny number, which gives zero and the flag.
    """
    half = f.code.binary("lshr", k_bits, 1)
    tiny = f.replace(underflows, f.smallest_normal, 0.0)
    return f.fma(y * f.power_of_two(half), f.power_of_two(k_bits - half), tiny * tiny)


def underflows(f: Floats, x: Reg) -> Reg:
    """The lanes where exp(x) is below the normal range."""
    return f.between(x, log(f.smallest_normal), -f.largest)


def near_zero(f: Floats, r: Reg) -> Reg:
    """e ** r for a reduced argument."""
    return f.fma(f.fma(f.polynomial("exp", r), r, 1.0), r, 1.0)


def _reduced(f: Floats, x: Reg, k: Reg) -> Reg:
    high, low = f.table["ln(2)"]
    return f.fma(k, -low, f.fma(k, -high, x))


def _saturated(f: Floats, x: Reg, limit: float) -> Reg:
    return f.replace(f.between(f.abs(x), limit, inf), f.copysign(limit, x), x)


def _scale_finite(f: Floats, x: Reg, y: Reg, k_bits: Reg, underflows: Reg) -> Reg:
    """Like `scale`, but an infinite x, which was capped, gives infinity with no overflow."""
    return scale(f, f.replace(f.exceeds(x, f.largest), x, y), k_bits, underflows)


def exp(f: Floats, x: Reg) -> Reg:
    capped = _saturated(f, x, saturation(f))
    k, k_bits = split(f, capped)
    return _scale_finite(f, x, near_zero(f, _reduced(f, capped, k)), k_bits, underflows(f, x))


def exp2(f: Floats, x: Reg) -> Reg:
    capped = _saturated(f, x, saturation(f) / LN2)
    k, k_bits = f.nearest(capped, 1.0, 2 * f.bias)
    subnormal = f.between(x, 1.0 - f.bias, -f.largest)
    return _scale_finite(f, x, near_zero(f, (capped - k) * LN2), k_bits, subnormal)


def bounded_expm1(f: Floats, x: Reg) -> Reg:
    """e ** x - 1 for |x| within `safe_limit`. The sign of a zero is lost."""
    high, low = f.table["ln(2)"]
    k, k_bits = f.nearest(x, 1 / LN2, f.bias)
    head, tail = f.fma(k, -high, x), k * -low
    r, power = head + tail, f.power_of_two(k_bits)
    rest = f.fma(r * r, f.polynomial("expm1", r), tail)
    # The exact head goes in first, because it cancels against 2 ** k - 1.
    return f.fma(power, rest, f.fma(power, head, power - 1.0))


def expm1(f: Floats, x: Reg) -> Reg:
    huge = f.between(x, safe_limit(f), inf)
    return f.defer(huge, f.copysign(bounded_expm1(f, _saturated(f, x, safe_limit(f))), x))


def sinh(f: Floats, x: Reg) -> Reg:
    huge = f.between(f.abs(x), safe_limit(f), inf)
    grown = bounded_expm1(f, f.replace(huge, 0.0, f.abs(x)))
    return f.defer(huge, f.copysign((grown + grown / (grown + 1.0)) * 0.5, x))


def cosh(f: Floats, x: Reg) -> Reg:
    huge = f.between(f.abs(x), safe_limit(f), inf)
    a = f.replace(huge, 0.0, f.abs(x))
    k, k_bits = f.nearest(a, 1 / LN2, f.bias - 1)
    half = near_zero(f, _reduced(f, a, k)) * f.power_of_two(k_bits)
    return f.defer(huge, half + 0.25 / half)


def tanh(f: Floats, x: Reg) -> Reg:
    grown = bounded_expm1(f, f.cap(f.abs(x), 20.0) * 2.0)
    return f.copysign(grown / (grown + 2.0), x)
