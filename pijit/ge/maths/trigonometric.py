"""Sine, cosine, tangent and the complex exponential.

The magnitude of an argument is split as k pi / 2 + r with |r| about pi / 4 at most. Polynomials
give sin r and cos r, and the last two bits of k choose between them and give the sign. Three
pieces of pi / 2 keep r accurate next to the zeros; arguments too large for that go to libm.

    sin(2) = sin(pi / 2 + 0.429) = cos(0.429)
"""

from __future__ import annotations

from math import inf, pi

from pijit.ge.llvm import Reg
from pijit.ge.maths import exponential
from pijit.ge.maths.floats import Floats


def _is_huge(f: Floats, x: Reg) -> Reg:
    return f.between(f.abs(x), 2.0**20 if f.single else 2.0**40, inf)


class _Angle:
    """An argument, reduced. The lanes of `deferred` are taken as zero."""

    def __init__(self, f: Floats, x: Reg, deferred: Reg) -> None:
        self.f, self.signs = f, f.bits(x)
        r = f.replace(deferred, 0.0, f.abs(x))
        k, self.quadrant = f.nearest(r, 2 / pi)
        high, middle, low = f.table["pi/2"]
        r = f.fma(k, -low, f.residual(k, -middle, f.residual(k, -high, r)))
        z = r * r
        sine = f.fma(r * z, f.polynomial("sin", z), r)
        cosine = f.fma(f.fma(f.polynomial("cos", z), z, -0.5), z, 1.0)
        odd = f.code.compare("slt", self.quadrant << (f.width - 1), 0)
        self._sine, self._cosine = f.select(odd, cosine, sine), f.select(odd, sine, cosine)

    def sine(self) -> Reg:
        return self.f.flip(self._sine, (self.quadrant << (self.f.width - 2)) ^ self.signs)

    def cosine(self) -> Reg:
        return self.f.flip(self._cosine, (self.quadrant + 1) << (self.f.width - 2))

    def tangent(self) -> Reg:
        signs = (self.quadrant << (self.f.width - 1)) ^ self.signs
        return self.f.flip(self._sine / self._cosine, signs)


def sin(f: Floats, x: Reg) -> Reg:
    huge = _is_huge(f, x)
    return f.defer(huge, _Angle(f, x, huge).sine())


def cos(f: Floats, x: Reg) -> Reg:
    huge = _is_huge(f, x)
    return f.defer(huge, _Angle(f, x, huge).cosine())


def tan(f: Floats, x: Reg) -> Reg:
    huge = _is_huge(f, x)
    return f.defer(huge, _Angle(f, x, huge).tangent())


def cexp(f: Floats, real: Reg, imaginary: Reg) -> list[Reg]:
    # C leaves the flags for a single NaN part to the library. Missing data has two.
    one_nan = f.is_nan(real) ^ f.is_nan(imaginary)
    deferred = f.between(real, exponential.safe_limit(f), inf) | _is_huge(f, imaginary) | one_nan
    # Most complex exponentials are pure phases.
    (radius,) = f.amend(
        ~f.equal(real, 0.0),
        [f.const(1.0)],
        lambda: [exponential.exp(f, f.replace(deferred, 0.0, real))],
    )
    angle = _Angle(f, imaginary, deferred)
    return f.defer_all(deferred, [radius * angle.cosine(), radius * angle.sine()])
