"""Computes a formula over wide integers, each step in no more bits than its readers need.

Sums, products, left shifts and bit operations give their low bits from the low bits of their
operands. So under a 64-bit mask, a product of any size is one machine multiplication.
"""

from __future__ import annotations

import platform
from typing import Any

from pijit.ge.llvm import Reg
from pijit.ir import types
from pijit.ir.graph import Node
from pijit.lower.writer import Writer, adapter
from pijit.ops import integers
from pijit.ops.integers import Formula, Limits

_WRAPPING = {"add": "add", "sub": "sub", "mul": "mul", "and_": "and", "or_": "or", "xor": "xor"}
_HAS_DIVIDER = platform.machine() in ("x86_64", "AMD64")  # of 128 bits by 64


def _words(bits: int) -> int:
    return max(64, -(-bits // 64) * 64)


class _Evaluator:
    def __init__(self, w: Writer, node: Node) -> None:
        self.code = w.code
        self.operands = [w.parts(value) for value in node.inputs]
        self.operand_limits = node.attrs["limits"]

    def limits(self, formula: Formula) -> Limits:
        return integers.limits_of(formula, self.operand_limits)

    def low(self, formula: Formula, width: int) -> Reg:
        """The low `width` bits of the value, in two's complement."""
        code, limits = self.code, self.limits(formula)
        own = _words(integers.bits(limits))
        if type(formula) is int:
            return self.operand(formula, width)
        if formula[0] == "int":
            return code.const(f"i{width}", formula[1])
        if own < width:
            return code.resize(self.low(formula, own), f"i{width}", limits[0] < 0)
        name, left, right = formula
        if name in _WRAPPING:
            return code.binary(_WRAPPING[name], self.low(left, width), self.low(right, width))
        if name == "lshift":
            count = self.low(right, width)
            return code.select(code.compare("ult", count, width), self.low(left, width) << count, 0)
        result = self.shifted(left, right) if name == "rshift" else self.divided(name, left, right)
        return code.resize(result, f"i{width}", limits[0] < 0)

    def operand(self, position: int, width: int) -> Reg:
        code, (word, *sign) = self.code, self.operands[position]
        may_be_negative = self.operand_limits[position][0] < 0
        if not sign or not may_be_negative or width == 64:
            return code.resize(word, f"i{width}", may_be_negative)
        return code.resize(word, f"i{width}") | code.resize(sign[0], f"i{width}", True) << 64

    def shifted(self, left: Formula, right: Formula) -> Reg:
        code, limits = self.code, self.limits(left)
        width = _words(integers.bits(limits))
        value, count = self.low(left, width), self.low(right, width)
        if limits[0] < 0:
            return value >> code.intrinsic("umin", count, width - 1)
        return code.select(code.compare("ult", count, width), code.binary("lshr", value, count), 0)

    def divided(self, name: str, left: Formula, right: Formula) -> Reg:
        """By a positive divisor of one word. A negative dividend is complemented, which floors."""
        code, limits = self.code, self.limits(left)
        width = _words(integers.bits(limits))
        value, divisor = self.low(left, width), code.intrinsic("umax", self.low(right, 64), 1)
        sign = value >> width - 1 if limits[0] < 0 else code.const(value.type, 0)
        value ^= sign
        quotient, rest = code.const(value.type, 0), code.const("i64", 0)
        for shift in range(width - 64, -1, -64):
            word = code.resize(code.binary("lshr", value, shift), "i64")
            if width == 64:
                digit, rest = (code.binary(op, word, divisor) for op in ("udiv", "urem"))
            elif shift == width - 64:
                digit, rest = self.first_step(word, divisor)
            else:
                digit, rest = self.step(rest, word, divisor)
            quotient |= code.resize(digit, value.type) << shift
        if name == "floordiv":
            return quotient ^ sign
        return code.select(code.compare("eq", sign, 0), rest, divisor - 1 - rest)

    def first_step(self, word: Reg, divisor: Reg) -> tuple[Reg, Reg]:
        """The top word of a modular product is already less than the modulus."""
        code = self.code
        digit, rest = code.variable(code.const("i64", 0)), code.variable(word)
        with code.when(code.compare("uge", word, divisor), likely=False):
            digit.set(code.binary("udiv", word, divisor))
            rest.set(code.binary("urem", word, divisor))
        return digit.get(), rest.get()

    def step(self, high: Reg, low: Reg, divisor: Reg) -> tuple[Reg, Reg]:
        """Two words divided by one that is greater than the first."""
        code = self.code
        if not _HAS_DIVIDER:
            both = code.resize(high, "i128") << 64 | code.resize(low, "i128")
            digit = code.resize(code.binary("udiv", both, code.resize(divisor, "i128")), "i64")
            return digit, low - digit * divisor
        assembly = 'asm "divq $4", "={rax},={rdx},{rax},{rdx},r,~{flags}"'
        pair = code.emit("{i64, i64}", f"call {{i64, i64}} {assembly}({low}, {high}, {divisor})")
        digit, rest = code.fields(pair, ["i64"] * 2)
        return digit, rest

    def compare(self, name: str, left: Formula, right: Formula) -> Reg:
        (a, b), (c, d) = self.limits(left), self.limits(right)
        limits = min(a, c), max(b, d)
        width = _words(integers.bits(limits))
        prefix = "" if name in ("eq", "ne") else "s" if limits[0] < 0 else "u"
        return self.code.compare(prefix + name, self.low(left, width), self.low(right, width))


@adapter(integers.FORMULA)
def formula(w: Writer, node: Node) -> Any:
    evaluator, tree = _Evaluator(w, node), node.attrs["formula"]
    if node.result.type == types.BOOL:
        return evaluator.compare(*tree)
    word = evaluator.low(tree, 64)
    if node.result.type == types.INT:
        return word
    if evaluator.limits(tree)[0] >= 0:
        return [word, w.code.const("i1", False)]
    return [word, evaluator.compare("lt", tree, ("int", 0))]
