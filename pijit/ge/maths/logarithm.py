"""Logarithms, and the inverse hyperbolic functions that are made from them.

An argument is split as 2 ** k * (1 + d) with 1 + d within a factor sqrt(2) of 1. Then
log(1 + d) = 2 atanh(s) for s = d / (2 + d), which a short odd polynomial gives. The split is
integer arithmetic that yields a harmless d for any bits, so it raises nothing for special lanes.

    log(10) = 3 ln 2 + log(1 + 0.25)
"""

from __future__ import annotations

from math import inf, sqrt

from pijit.ge.llvm import Reg
from pijit.ge.maths.floats import Floats


def _centred(f: Floats, x: Reg) -> Reg:
    """The bits of x, moved so that the exponent steps at sqrt(2) and not at 2."""
    return f.bits(x) + (f.pattern(1.0) - f.pattern(sqrt(0.5)))


def split(f: Floats, x: Reg) -> tuple[Reg, Reg]:
    """k and d, both exact, for a positive normal x."""
    centred = _centred(f, x)
    fraction = centred & (2**f.fraction_bits - 1)
    return f.exponent(centred), f.from_bits(fraction + f.pattern(sqrt(0.5))) - 1.0


def _shortfall(f: Floats, d: Reg, extra: Reg | None = None) -> Reg:
    """d - log(1 + d) - extra. The error of s reaches only the cubic term."""
    s, half = d / (d + 2.0), d * 0.5
    z = s * s
    factor = f.fma(half, d, z * f.polynomial("log", z))
    return f.fma(half, d, -(s * factor if extra is None else f.fma(s, factor, extra)))


def _natural(f: Floats, k: Reg, d: Reg) -> Reg:
    high, low = f.table["ln(2)"]
    return f.fma(k, high, d - _shortfall(f, d, k * low))


def _rebased(f: Floats, d: Reg, factor: str, extra: Reg | None = None) -> Reg:
    """log(1 + d) * factor + extra."""
    high, low = f.table[factor]
    small = d * low if extra is None else f.fma(d, low, extra)
    return f.fma(d, high, f.fma(_shortfall(f, d), -high, small))


def _with_special_values(f: Floats, x: Reg, y: Reg) -> Reg:
    """A logarithm `y` of `x`, put right where x is not a positive normal number."""
    special = ~f.is_positive_normal(x)

    def amended() -> list[Reg]:
        # One division gives the values and their flags: -1 / 0, 0 / 0, and x / 1 for NaN and inf.
        zero, negative = f.equal(x, 0.0), f.between(x, -0.0, -inf)
        above = f.replace(zero, -1.0, f.select(negative, 0.0, x))
        value = above / f.replace(zero | negative, 0.0, 1.0)
        return [f.defer(f.is_positive_subnormal(x), f.select(special, value, y))]

    return f.amend(special, [y], amended)[0]


def log(f: Floats, x: Reg) -> Reg:
    return _with_special_values(f, x, _natural(f, *split(f, x)))


def log2(f: Floats, x: Reg) -> Reg:
    k, d = split(f, x)
    return _with_special_values(f, x, k + _rebased(f, d, "log2(e)"))


def log10(f: Floats, x: Reg) -> Reg:
    k, d = split(f, x)
    high, low = f.table["log10(2)"]
    return _with_special_values(f, x, f.fma(k, high, _rebased(f, d, "log10(e)", k * low)))


def _finite_log1p(f: Floats, x: Reg) -> Reg:
    """log(1 + x) for a finite x above -1, or NaN. The rounded 1 + x decides k and nothing else."""
    centred = _centred(f, x + 1.0)
    # 2 ** -k is subnormal for the largest x, so it cannot be written straight into an exponent.
    shrink = f.from_bits(f.pattern(4.0) + f.pattern(1.0) - (centred & f.pattern(-inf))) * 0.25
    return _natural(f, f.exponent(centred), f.fma(x, shrink, shrink - 1.0))


def log1p(f: Floats, x: Reg) -> Reg:
    y = _finite_log1p(f, f.replace(f.is_positive_normal(x + 1.0), x, 0.0))
    return _with_special_values(f, x + 1.0, f.copysign(y, x))


def _too_large_to_square(f: Floats, a: Reg) -> Reg:
    return f.between(a, 2.0 ** (f.bias // 2), inf)


def arcsinh(f: Floats, x: Reg) -> Reg:
    huge = _too_large_to_square(f, f.abs(x))
    a = f.replace(huge, 0.0, f.abs(x))
    y = _finite_log1p(f, f.fma(a, a / (f.sqrt(f.fma(a, a, 1.0)) + 1.0), a))
    return f.defer(huge, f.copysign(y, x))


def arccosh(f: Floats, x: Reg) -> Reg:
    outside = _too_large_to_square(f, x) | f.exceeds(f.const(1.0), x) & ~f.is_nan(x)
    t = f.replace(outside, 1.0, x) - 1.0
    return f.defer(outside, _finite_log1p(f, t + f.sqrt(f.fma(t, t, t + t))))


def arctanh(f: Floats, x: Reg) -> Reg:
    outside = f.between(f.abs(x), 1.0, inf)
    a = f.replace(outside, 0.0, f.abs(x))
    twice = a + a
    y = _finite_log1p(f, f.fma(twice, a / (1.0 - a), twice)) * 0.5
    return f.defer(outside, f.copysign(y, x))
