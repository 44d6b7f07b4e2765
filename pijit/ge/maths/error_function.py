"""The error function and its complement.

Each is a single formula over the whole range, because a vector would pay for every piece of a
piecewise one. The polynomials P and Q are multiplied by zero at zero, so both are exact there.

    erf(a) = -expm1(-a - a P(a))
    erfc(a) = exp(-a * a) * (1 + t Q(t - 1/2)) / (1 + 2 a),  where t = a / (a + 3)
"""

from __future__ import annotations

from math import inf, sqrt

from pijit.ge.llvm import Reg
from pijit.ge.maths import exponential
from pijit.ge.maths.floats import Floats


def _saturation(f: Floats) -> float:
    """Where erf has rounded to 1, and where its polynomial ends."""
    return 4.0 if f.single else 6.0


def erf(f: Floats, x: Reg) -> Reg:
    a = f.cap(f.abs(x), _saturation(f))
    return f.copysign(exponential.bounded_expm1(f, -f.fma(a, f.polynomial("erf", a), a)), x)


def erfc(f: Floats, x: Reg) -> Reg:
    # Far to the left the result is 2, and nothing underflows.
    a = f.select(f.between(x, -_saturation(f), -inf), _saturation(f), f.abs(x))
    a = f.cap(a, sqrt(exponential.saturation(f)))
    t = a / (a + 3.0)
    square, square_low = f.exact_product(a, a)
    k, k_bits = exponential.split(f, -square)
    high, low = f.table["ln(2)"]
    bell = exponential.near_zero(f, f.fma(k, -high, -square) - f.fma(k, low, square_low))
    y = f.fma(bell, t * f.polynomial("erfc", t - 0.5), bell) / f.fma(a, 2.0, 1.0)
    subnormal = f.between(x, 9.19 if f.single else 26.54, f.largest)
    y = exponential.scale(f, y, k_bits, subnormal)
    return f.select(f.has_sign(x), 2.0 - y, y)
