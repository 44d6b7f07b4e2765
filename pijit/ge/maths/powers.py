"""Powers and roots.

A power is exp(y log x), with the logarithm and the product carried as sums of two floats. Powers
and cube roots are within half an ulp before their last rounding, so a result that is a float
comes out exactly.

    power(10, 2) = exp(4.605170185988092 - 4.3e-16) = 100
"""

from __future__ import annotations

from math import inf

from pijit.ge.llvm import Reg
from pijit.ge.maths import exponential, logarithm
from pijit.ge.maths.floats import Floats


def _long_log(f: Floats, x: Reg) -> tuple[Reg, Reg]:
    """log x = k ln 2 + 2 s + 2/3 s ** 3 + ..., with a dozen bits more than one float holds."""
    k, d = logarithm.split(f, x)
    below, below_low = f.exact_sum(f.const(2.0), d)
    inverse = 1.0 / below
    s = d * inverse
    s_low = f.fma(-s, below_low, f.residual(-s, below, d)) * inverse
    z, z_low = f.exact_product(s, s)
    cube, cube_low = f.exact_product(z, s)
    two_thirds, two_thirds_low = f.table["2/3"]
    cubic, low = f.exact_product(cube, two_thirds)
    low = f.fma(f.fma(z_low, s, cube_low), two_thirds, low)
    # The series has the slope 2 / (1 - z).
    low = f.fma(s_low, f.horner([2.0, 2.0, 2.0], z), low)
    low = f.fma(cube, f.fma(z, f.polynomial("power", z), two_thirds_low), low)
    ln2, ln2_low = f.table["ln(2)"]
    series, series_low = f.exact_sum(s + s, cubic)
    total, total_low = f.exact_sum(k * ln2, series)
    return f.exact_sum(total, f.fma(k, ln2_low, series_low + total_low) + low)


def _long_exp(f: Floats, high: Reg, low: Reg) -> Reg:
    limit = exponential.saturation(f)
    beyond = f.exceeds(f.abs(high), limit)
    high, low = f.replace(beyond, f.copysign(limit, high), high), f.replace(beyond, 0.0, low)
    k, k_bits = exponential.split(f, high)
    ln2, ln2_low = f.table["ln(2)"]
    head, tail = f.fma(k, -ln2, high), f.fma(k, -ln2_low, low)
    r = head + tail
    y, y_low = f.exact_sum(f.const(1.0), head)
    y = y + f.fma(r * r, f.polynomial("exp", r), y_low + tail)
    return exponential.scale(f, y, k_bits, exponential.underflows(f, high))


def power(f: Floats, x: Reg, y: Reg) -> Reg:
    base, size, unit = f.abs(x), f.abs(y), 2.0**f.fraction_bits
    wild = f.exceeds(size, unit)

    def special_cases() -> list[Reg]:
        """An exponent and a factor. A lane that needs no logarithm gets 0 and its whole result."""
        shifted = f.replace(wild, 0.0, size) + unit
        whole = f.equal(shifted - unit, size)
        # LLVM would merge `is_nan` with `equal` into a comparison that signals on AArch64.
        zero, nan = f.equal(x, 0.0), f.exceeds(base, inf) | f.exceeds(size, inf)
        regular = f.is_positive_normal(base) & ~wild & (whole | ~f.has_sign(x))
        deferred = ~(regular | zero & ~wild | nan)
        one = regular | f.equal(y, 0.0) | f.equal(x, 1.0)
        pole = zero & f.has_sign(y) & ~(one | wild)
        factor = f.replace(one | pole, 1.0, 0.0) / f.replace(pole, 0.0, 1.0)
        factor = f.select(nan & ~one, float("nan"), factor)
        odd_signs = f.code.select(whole, f.bits(shifted) << (f.width - 1), 0) & f.bits(x)
        return [f.replace(regular, y, 0.0), f.defer(deferred, f.flip(factor, odd_signs))]

    exponent, factor = f.amend(~f.is_positive_normal(x) | wild, [y, f.const(1.0)], special_cases)
    log, log_low = _long_log(f, base)
    product, product_low = f.exact_product(exponent, log)
    return _long_exp(f, product, f.fma(exponent, log_low, product_low)) * factor


def hypot(f: Floats, x: Reg, y: Reg) -> Reg:
    a, b = f.abs(x), f.abs(y)
    larger = f.select(f.exceeds(a, b), a, b)
    high, low = 2.0 ** (f.bias // 2), 2.0 ** ((f.fraction_bits - f.bias) // 2)
    # Both are tested for size, since an infinity wins over a NaN.
    extreme = f.between(a, high, inf) | f.between(b, high, inf) | f.between(larger, f.smallest, low)
    a, b = f.replace(extreme, 0.0, a), f.replace(extreme, 0.0, b)
    return f.defer(extreme, f.sqrt(f.fma(a, a, b * b)))


def cbrt(f: Floats, x: Reg) -> Reg:
    subnormal = f.is_positive_subnormal(f.abs(x))
    a = f.abs(x) * f.replace(subnormal, 8.0**18, 1.0)
    regular = f.is_positive_normal(a)
    a = f.replace(regular, a, 1.0)
    # a = 8 ** k * m, with m from 1/2 to 4.
    _, k_bits = f.nearest(f.exponent(f.bits(a)), 1 / 3)
    m = f.times_power_of_two(a, k_bits * -3)
    # A guess at m ** (-1/3), refined by the series of (1 - miss) ** (-1/3), needs no division.
    guess = f.polynomial("cbrt", m)
    miss = f.fma(-m * guess, guess * guess, 1.0)
    series = f.horner([1 / 3, 2 / 9, 14 / 81, 35 / 243][: 2 if f.single else 4], miss)
    inverse = f.fma(guess * miss, series, guess)
    slope = inverse * inverse
    root = m * slope
    square, square_low = f.exact_product(root, root)
    excess = f.fma(square_low, root, f.residual(square, root, -m))
    root = f.times_power_of_two(f.fma(excess, slope * (-1 / 3), root), k_bits)
    return f.select(regular, f.copysign(root * f.select(subnormal, 2.0**-18, 1.0), x), x)
