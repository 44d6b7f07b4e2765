"""Derive the polynomials and constants of `pijit.ge.maths`.

Each polynomial is the shortest that meets its tolerance. It is fitted by weighted least squares on
Chebyshev nodes, which is close to minimax. Coefficients are rounded one at a time, lowest first,
and the rest refitted, so that the tolerance holds for the numbers that the machine really uses.

    python tools/maths_coefficients.py > pijit/ge/maths/coefficients.py
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
from mpmath import mpf

mp.mp.dps = 120
NODES = 128
PRECISIONS = {"float": 24, "double": 53}


class Target(NamedTuple):
    """What to approximate. `weight` turns its error into a relative error of the final result."""

    function: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]
    low: mpf
    high: mpf
    tolerance: float  # In units of 2 ** -precision.


def targets(precision: int) -> dict[str, Target]:
    single = precision == 24
    exp_reach = mp.ln2 / 2 * 1.001
    log_reach = (3 - mp.sqrt(8)) ** 2 * 1.001
    # The rounding of 2 / pi lets large float32 arguments stray past pi / 4.
    sin_reach = mpf(0.83 if single else 0.786) ** 2
    erf_reach, erfc_reach = (4, mpf(12)) if single else (6, mpf(33))

    def exp(r: mpf) -> mpf:
        return (mp.expm1(r) - r) / r**2

    def odd(function: Callable[[mpf], mpf], reach: mpf, tolerance: float) -> Target:
        """P, where function(s) = s + s * z * P(z) and z = s * s."""
        return Target(lambda z: (function(z**0.5) / z**0.5 - 1) / z, abs, 0, reach, tolerance)

    def atanh_rest(z: mpf) -> mpf:
        return 2 * (mp.atanh(z**0.5) / z**0.5 - 1) / z

    def erfc(u: mpf) -> mpf:
        t = u + 0.5
        a = 3 * t / (1 - t)
        return (mp.erfc(a) * (1 + 2 * a) * mp.exp(a * a) - 1) / t

    return {
        "exp": Target(exp, lambda r: r * r / mp.exp(r), -exp_reach, exp_reach, 0.15),
        "expm1": Target(exp, lambda r: r * r / abs(mp.expm1(r)), -exp_reach, exp_reach, 0.4),
        "log": Target(atanh_rest, lambda z: z / 2, 0, log_reach, 0.1),
        # The exponent magnifies this error by up to the logarithm of the largest float.
        "power": Target(
            lambda z: (atanh_rest(z) - mpf(2) / 3) / z,
            lambda z: z * z / 2 * (89 if single else 710),
            0,
            log_reach,
            0.1,
        ),
        "sin": odd(mp.sin, sin_reach, 0.25),
        "cos": Target(
            lambda z: (mp.cos(z**0.5) - 1 + z / 2) / z**2, lambda z: z * z, 0, sin_reach, 0.1
        ),
        "arcsin": odd(mp.asin, mpf(0.25), 0.25),
        "arctan": odd(mp.atan, mpf(0.25), 0.25),
        # Only a first guess, good to a few parts in a thousand.
        "cbrt": Target(lambda m: 1 / mp.cbrt(m), mp.cbrt, 0.5, 4, 0.003 * 2**precision),
        "erf": Target(
            lambda a: -mp.log(mp.erfc(a)) / a - 1,
            lambda a: a * (mp.erfc(a) / mp.erf(a) + mpf(2) ** (4 - precision)),
            0,
            erf_reach,
            0.4,
        ),
        "erfc": Target(erfc, lambda u: u + 0.5, -0.5, erfc_reach / (erfc_reach + 3) - 0.5, 0.6),
    }


def rounded(value: mpf, precision: int) -> float:
    with mp.workprec(precision):
        return float(+value)


def fit(target: Target, precision: int) -> list[float]:
    middle, radius = mpf(target.high + target.low) / 2, mpf(target.high - target.low) / 2
    nodes = [middle + radius * mp.cospi(mpf(2 * i + 1) / (2 * NODES)) for i in range(NODES)]
    column = [target.weight(x) for x in nodes]
    wanted = [weight * target.function(x) for weight, x in zip(column, nodes, strict=True)]
    columns = []
    while True:
        columns.append(column)
        column = [entry * x for entry, x in zip(column, nodes, strict=True)]
        gram = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
        rest, coefficients = wanted, []
        for first, lowest in enumerate(columns):
            best = mp.lu_solve(gram[first:, first:], [mp.fdot(c, rest) for c in columns[first:]])
            coefficients.append(rounded(best[0], precision))
            rest = [r - coefficients[-1] * entry for r, entry in zip(rest, lowest, strict=True)]
        if max(map(abs, rest)) * 2**precision < target.tolerance:
            return coefficients
        if len(columns) > 32:
            raise ValueError(f"no polynomial meets the tolerance of {target}")


def pieces(value: mpf, *precisions: int) -> list[float]:
    """Floats of the given numbers of bits that add up to `value`."""
    parts: list[float] = []
    for precision in precisions:
        parts.append(rounded(value - mp.fsum(parts), precision))
    return parts


def constants(precision: int) -> dict[str, list[float]]:
    # So few bits that the product with any exponent is exact.
    short = precision - (9 if precision == 24 else 12)
    return {
        "ln(2)": pieces(mp.ln2, short, precision),
        "log10(2)": pieces(mp.log10(2), short, precision),
        "log2(e)": pieces(1 / mp.ln2, precision, precision),
        "log10(e)": pieces(1 / mp.ln10, precision, precision),
        "2/3": pieces(mpf(2) / 3, precision, precision),
        "pi/2": pieces(mp.pi / 2, precision, precision, precision),
    }


def main() -> None:
    print('"""Written by tools/maths_coefficients.py: edit that, not this.\n')
    print(
        'A row is a polynomial, lowest power first, or the pieces that add up to a constant.\n"""'
    )
    print("\n# fmt: off\nCOEFFICIENTS: dict[str, dict[str, tuple[float, ...]]] = {")
    for element, precision in PRECISIONS.items():
        print(f'    "{element}": {{')
        polynomials = {name: fit(each, precision) for name, each in targets(precision).items()}
        for name, row in itertools.chain(constants(precision).items(), polynomials.items()):
            print(f'        "{name}": (')
            for start in range(0, len(row), 3):
                print(" " * 11, *(f"{value!r}," for value in row[start : start + 3]))
            print("        ),")
        print("    },")
    print("}\n# fmt: on")


if __name__ == "__main__":
    main()
