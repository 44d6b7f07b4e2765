"""Exponentials, and the hyperbolic functions that are made from them.

An argument is split as k ln 2 + r with |r| <= ln 2 / 2, a polynomial gives e ** r, and 2 ** k is
built in the exponent field. Arguments are capped first, so only the last multiplication can
overflow or underflow, and it does so when the true result does.

    exp(10) = 2 ** 14 * exp(0.296)
"""

from __future__ import annotations

from collections.abc import Callable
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
    """The k nearest to x / ln 2: as a float, and in the low bits of an integer."""
    return f.nearest(x, 1 / LN2)


def scale(f: Floats, y: Reg, k_bits: Reg, underflows: Reg) -> Reg:
    """y * 2 ** k, in two steps since 2 ** k may not be a float.

    Scaling to a subnormal is often exact, and then raises nothing though the function underflowed.
    So the lanes of `underflows` also square a tiny number, which gives zero and the flag.
    """
    biased = k_bits + 2 * f.bias
    half = f.code.binary("lshr", biased, 1)
    tiny = f.replace(underflows, f.smallest_normal, 0.0)
    return f.fma(y * f.power_of_two(half), f.power_of_two(biased - half), tiny * tiny)


def underflows(f: Floats, x: Reg, log_base: float = 1.0) -> Reg:
    """The lanes where exp(x * log_base) is below the normal range."""
    return f.between(x, log(f.smallest_normal) / log_base, -f.largest)


def near_zero(f: Floats, r: Reg) -> Reg:
    """e ** r for a reduced argument."""
    return f.fma(f.fma(f.polynomial("exp", r), r, 1.0), r, 1.0)


def _reduced(f: Floats, x: Reg, k: Reg) -> Reg:
    high, low = f.table["ln(2)"]
    return f.fma(k, -low, f.fma(k, -high, x))


def _saturated(f: Floats, x: Reg, limit: float) -> Reg:
    return f.replace(f.between(f.abs(x), limit, inf), f.copysign(limit, x), x)


def _exponential(f: Floats, x: Reg, log_base: float, reduced: Callable[[Reg, Reg], Reg]) -> Reg:
    """exp(x * log_base), where `reduced` gives r from x and k."""
    extreme = f.exceeds(f.abs(x), safe_limit(f) / log_base)
    (capped,) = f.amend(extreme, [x], lambda: [_saturated(f, x, saturation(f) / log_base)])
    k, k_bits = f.nearest(capped, log_base / LN2)
    y = near_zero(f, reduced(capped, k))

    def carefully() -> list[Reg]:
        # Infinity was capped, and must come back without an overflow.
        uncapped = f.replace(f.exceeds(x, f.largest), x, y)
        return [scale(f, uncapped, k_bits, underflows(f, x, log_base))]

    return f.amend(extreme, [f.times_power_of_two(y, k_bits)], carefully)[0]


def exp(f: Floats, x: Reg) -> Reg:
    return _exponential(f, x, 1.0, lambda x, k: _reduced(f, x, k))


def exp2(f: Floats, x: Reg) -> Reg:
    return _exponential(f, x, LN2, lambda x, k: (x - k) * LN2)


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
