"""The inverse trigonometric functions.

An identity brings the argument within 1/2, where an odd polynomial serves. The result is that
value added to a multiple of pi / 4, which is held in two pieces so that it is rounded only once.

    arcsin(0.9) = pi / 2 - 2 arcsin(sqrt(0.05))        arctan(0.8) = pi / 4 + arctan(-1 / 9)
"""

from __future__ import annotations

from math import inf

from pijit.ge.llvm import Reg
from pijit.ge.maths.floats import Floats


def _turned(f: Floats, right_angles: Reg, head: Reg, factor: Reg) -> Reg:
    """right_angles * pi / 2 + head * (1 + factor), for a small factor."""
    high, low, _ = f.table["pi/2"]
    return f.fma(right_angles, high, f.fma(head, factor, f.fma(right_angles, low, head)))


def _folded_arcsin(f: Floats, x: Reg) -> tuple[Reg, Reg, Reg]:
    """Whether |x| > 1/2, and as head and factor, arccos |x| if so and arcsin |x| if not."""
    # Beyond 1 the square root raises the invalid flag; the cap keeps the polynomial finite there.
    a = f.cap(f.abs(x), 2.0)
    outer = f.exceeds(a, 0.5)
    z = f.select(outer, f.fma(a, -0.5, 0.5), a * a)
    return outer, f.select(outer, f.sqrt(z) * 2.0, a), z * f.polynomial("arcsin", z)


def arcsin(f: Floats, x: Reg) -> Reg:
    outer, head, factor = _folded_arcsin(f, x)
    return f.copysign(_turned(f, f.select(outer, -1.0, 0.0), head, factor), x)


def arccos(f: Floats, x: Reg) -> Reg:
    outer, head, factor = _folded_arcsin(f, x)
    right_angles = f.select(outer, 1.0 - f.copysign(1.0, x), 1.0)
    return _turned(f, right_angles, f.copysign(head, f.select(outer, x, -x)), factor)


def _first_quadrant(f: Floats, rise: Reg, run: Reg, backwards: Reg | None = None) -> Reg:
    """The angle of (run, rise), or in the lanes of `backwards` of (-run, rise), up to its sign."""
    steep = f.exceeds(rise, run)
    small, large = f.select(steep, run, rise), f.select(steep, rise, run)
    diagonal = f.exceeds(small + small, large)
    shift = f.select(diagonal, 1.0, 0.0)
    q = f.fma(-shift, large, small) / f.fma(shift, small, large)
    # pi / 2 - angle and pi - angle are formed negated, which leaves q as it is.
    base: Reg = f.select(steep, -1.0, 0.0)
    if backwards is not None:
        base = f.select(backwards, f.select(steep, 1.0, -2.0), base)
    z = q * q
    return _turned(f, f.fma(shift, 0.5, base), q, z * f.polynomial("arctan", z))


def arctan(f: Floats, x: Reg) -> Reg:
    return f.copysign(_first_quadrant(f, f.cap(f.abs(x), 2.0**60), f.const(1.0)), x)


def arctan2(f: Floats, y: Reg, x: Reg) -> Reg:
    rise, run = f.abs(y), f.abs(x)
    huge = f.between(rise, f.largest / 2, inf) | f.between(run, f.largest / 2, inf)
    origin = f.code.compare("eq", f.bits(rise) | f.bits(run), 0)
    rise, run = f.replace(huge, 0.0, rise), f.replace(huge | origin, 1.0, run)
    return f.defer(huge, f.copysign(_first_quadrant(f, rise, run, f.has_sign(x)), y))
