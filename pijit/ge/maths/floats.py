"""The vocabulary of the maths recipes, which lets each be written once for both widths.

Lanes are classified by comparing their bits as integers, because ordering a NaN as a float raises
the invalid flag. A branch may only skip work that would change no lane, so that no lane's result
depends on its neighbours.

    f = Floats(code, "sin")
    huge = f.between(f.abs(x), 1e9, inf)           # false for NaN
    y = sine(f, f.replace(huge, 0.0, x))           # raises nothing in the huge lanes
    y = f.defer(huge, y)                           # libm gives their values and their flags
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence

from pijit.ge import toolchain
from pijit.ge.llvm import Code, Operand, Reg, bits_of, element_of
from pijit.ge.maths import libm
from pijit.ge.maths.coefficients import COEFFICIENTS


class Floats:
    """Float arithmetic in `code`, the body of the function that NumPy calls `name`."""

    def __init__(self, code: Code, name: str) -> None:
        self.code, self.name, self.type = code, name, code.params[0].type
        self.element, self.width = element_of(self.type), bits_of(self.type)
        self.single = self.width == 32
        self.fraction_bits, self.bias = (23, 127) if self.single else (52, 1023)
        self.smallest_normal = 2.0 ** (1 - self.bias)
        self.smallest = self.smallest_normal / 2**self.fraction_bits
        self.largest = (2 - 2.0**-self.fraction_bits) * 2.0**self.bias
        self.table = COEFFICIENTS[self.element]
        self.fused = toolchain.has_fma()

    # Bits

    def const(self, value: Operand) -> Reg:
        return self.code.const(self.type, value)

    def pattern(self, value: float) -> int:
        """The bits of a number, unsigned."""
        return int.from_bytes(struct.pack(">f" if self.single else ">d", value), "big")

    def bits(self, x: Reg) -> Reg:
        return self.code.cast("bitcast", x, f"i{self.width}")

    def from_bits(self, bits: Reg) -> Reg:
        return self.code.cast("bitcast", bits, self.element)

    def abs(self, x: Reg) -> Reg:
        return self.code.intrinsic("fabs", x)

    def copysign(self, magnitude: Operand, sign: Reg) -> Reg:
        return self.code.intrinsic("copysign", self.const(magnitude), sign)

    def flip(self, x: Reg, signs: Reg) -> Reg:
        """Negate the lanes where the integer `signs` has its top bit set."""
        return self.from_bits(self.bits(x) ^ (signs & self.pattern(-0.0)))

    def power_of_two(self, biased: Reg) -> Reg:
        """The float whose exponent field holds the low bits of the integer `biased`."""
        return self.from_bits(biased << self.fraction_bits)

    def times_power_of_two(self, x: Reg, k_bits: Reg) -> Reg:
        """x * 2 ** k where both x and that are normal. Elsewhere nonsense, but never a flag."""
        return self.from_bits(self.bits(x) + (k_bits << self.fraction_bits))

    def exponent(self, bits: Reg) -> Reg:
        """The unbiased exponent as a float. AVX2 has no instruction to convert 64-bit integers."""
        field = self.code.binary("lshr", bits, self.fraction_bits)
        unit = 2.0**self.fraction_bits
        return self.from_bits(field | self.pattern(unit)) - (unit + self.bias)

    def nearest(self, x: Reg, factor: float, offset: int = 0) -> tuple[Reg, Reg]:
        """The integer k nearest to x * factor: as a float, and k + offset in the low bits."""
        shifter = 1.5 * 2**self.fraction_bits + offset
        shifted = self.fma(x, factor, shifter)
        return shifted - shifter, self.bits(shifted)

    # Classes of lanes

    def between(self, x: Reg, near: float, far: float) -> Reg:
        """Lanes from `near` to `far` inclusive, which share a sign; `near` is nearer to zero."""
        first, last = self.pattern(near), self.pattern(far)
        return self.code.compare("ule", self.bits(x) - first, last - first)

    def exceeds(self, a: Reg, b: Operand) -> Reg:
        """`a > b` for a `b` without a sign bit. A NaN counts as beyond the infinity of its sign."""
        return self.code.compare("sgt", self.bits(a), self.bits(self.const(b)))

    def equal(self, x: Reg, y: Operand) -> Reg:
        """Quiet, unless `y` is a constant infinity, which LLVM tests for by ordering."""
        return self.code.compare("oeq", x, y)

    def is_nan(self, x: Reg) -> Reg:
        return self.code.compare("uno", x, x)

    def has_sign(self, x: Reg) -> Reg:
        return self.code.compare("slt", self.bits(x), 0)

    def is_positive_normal(self, x: Reg) -> Reg:
        return self.between(x, self.smallest_normal, self.largest)

    def is_positive_subnormal(self, x: Reg) -> Reg:
        return self.between(x, self.smallest, self.smallest_normal - self.smallest)

    # Choices

    def select(self, mask: Reg, then: Operand, otherwise: Operand) -> Reg:
        return self.code.select(mask, self.const(then), self.const(otherwise))

    def replace(self, mask: Reg, then: Operand, otherwise: Operand) -> Reg:
        """A select that LLVM cannot move arithmetic into, where it would raise false flags."""
        return self.code.intrinsic("arithmetic.fence", self.select(mask, then, otherwise))

    def cap(self, magnitude: Reg, limit: float) -> Reg:
        """The smaller of the two. A NaN stays."""
        return self.replace(self.between(magnitude, limit, math.inf), limit, magnitude)

    def amend(
        self, mask: Reg, values: Sequence[Reg], amended: Callable[[], Sequence[Reg]]
    ) -> list[Reg]:
        """`values`, or if any lane is in `mask`, what `amended` computes off the straight path."""
        code = self.code
        before = code.block
        with code.when(code.any(mask), likely=False):
            others = amended()
            after = code.block
        return [code.phi([(a, before), (b, after)]) for a, b in zip(values, others, strict=True)]

    def defer_all(self, mask: Reg, values: Sequence[Reg]) -> list[Reg]:
        """`values`, with the lanes of `mask` taken from libm's function of the same arguments."""

        def from_libm() -> list[Reg]:
            results = libm.call_lanes(self.code, self.name, mask, len(values))
            return [self.select(mask, *pair) for pair in zip(results, values, strict=True)]

        return self.amend(mask, values, from_libm)

    def defer(self, mask: Reg, value: Reg) -> Reg:
        return self.defer_all(mask, [value])[0]

    # Arithmetic

    def sqrt(self, x: Reg) -> Reg:
        return self.code.intrinsic("sqrt", x)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Reg:
        """a * b + c, rounded once where the processor can, and twice elsewhere."""
        if self.fused:
            return self.code.intrinsic("fma", self.const(a), b, c)
        return self.const(a) * b + c

    def residual(self, a: Reg, b: Operand, c: Reg) -> Reg:
        """a * b + c where the sum cancels, so the product must be exact on every processor."""
        if self.fused:
            return self.fma(a, b, c)
        product = a * b
        (a_high, a_low), (b_high, b_low) = self._halves(a), self._halves(self.const(b))
        error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
        return (product + c) + error

    def _halves(self, x: Reg) -> tuple[Reg, Reg]:
        """Veltkamp's split, into parts so short that their products are exact."""
        scaled = x * (2.0 ** (self.fraction_bits // 2 + 1) + 1)
        high = scaled - (scaled - x)
        return high, x - high

    def exact_product(self, a: Reg, b: Operand) -> tuple[Reg, Reg]:
        """The rounded product, and what rounding lost."""
        product = a * b
        return product, self.residual(a, b, -product)

    def exact_sum(self, larger: Reg, smaller: Reg) -> tuple[Reg, Reg]:
        """The rounded sum, and what rounding lost. `larger` may also be zero."""
        total = larger + smaller
        return total, (larger - total) + smaller

    def polynomial(self, name: str, x: Reg) -> Reg:
        """Long polynomials run as two chains, of even and odd terms, to halve their latency."""
        first, *rest = row = self.table[name]
        if len(row) < 7:
            return self.horner(row, x)
        square = x * x
        tail = self.fma(self.horner(rest[1::2], square), x, self.horner(rest[::2], square))
        return self.fma(tail, x, first)

    def horner(self, coefficients: Sequence[float], x: Reg) -> Reg:
        result = self.const(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = self.fma(result, x, coefficient)
        return result
