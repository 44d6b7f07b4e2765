"""Gives the scalar rules what they emit with, for one lane or many, and computes polynomials."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.ge import flags, maths, toolchain
from pijit.ge.llvm import Code, Reg, Variable, bits_of, lanes_of, mangle, vector
from pijit.ge.maths.libm import c_name
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.values import Value
from pijit.ops.elementwise import Dtype, Rule, cast, fenced, where
from pijit.ops.foreign import Loop

Number = Any  # a register, or a pair of them for a complex number
_PURE = "nounwind willreturn nobuiltin memory(none)"
# The C library's `pow` is off by at most 0.0112 ulp before it rounds, for small exponents.
_MARGIN = 1.0235


def element(dtype: Dtype) -> str:
    """The type in registers of a real dtype, or of each part of a complex one."""
    if dtype.kind in "fc":
        return "float" if np.finfo(dtype).bits == 32 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def stored_element(dtype: Dtype) -> str:
    return "i8" if dtype.kind == "b" else element(dtype)


def registers(number: Number) -> list[Reg]:
    return [number] if isinstance(number, Reg) else list(number)


def each(function: Callable[..., Reg], *numbers: Number) -> Number:
    """Apply a function of registers to real numbers, or to both parts of complex ones."""
    parts = [function(*group) for group in zip(*map(registers, numbers), strict=True)]
    return parts[0] if len(parts) == 1 else tuple(parts)


def constant(code: Code, dtype: Dtype, value: Any, lanes: int = 1) -> Number:
    kind = vector(element(dtype), lanes)
    if dtype.kind == "c":
        return code.const(kind, complex(value).real), code.const(kind, complex(value).imag)
    return code.const(kind, float(value) if dtype.kind == "f" else int(value))


def load(code: Code, dtype: Dtype, pointer: Reg) -> Number:
    first = code.load(stored_element(dtype), pointer)
    if dtype.kind == "c":
        return first, code.load(first.type, pointer, dtype.itemsize // 2)
    return code.compare("ne", first, 0) if dtype.kind == "b" else first


def store(code: Code, dtype: Dtype, number: Number, pointer: Reg) -> None:
    for position, part in enumerate(registers(number)):
        code.store(
            code.resize(part, "i8") if dtype.kind == "b" else part,
            pointer,
            position * dtype.itemsize // 2,
        )


def polynomial(code: Code, value: Sym, atom: Callable[[Value], Reg], lanes: int = 1) -> Reg:
    kind = vector("i64", lanes)
    total: Reg | None = None
    for monomial, factor in value.terms.items():
        term = code.const(kind, factor) if factor != 1 or not monomial else None
        for each_atom in monomial:
            part = (
                _derived(code, each_atom, atom, lanes)
                if isinstance(each_atom, Derived)
                else atom(each_atom)
            )
            term = part if term is None else term * part
        assert term is not None
        total = term if total is None else total + term
    return total or code.const(kind, 0)


def _derived(code: Code, value: Derived, atom: Callable[[Value], Reg], lanes: int) -> Reg:
    left, right = (polynomial(code, operand, atom, lanes) for operand in value.operands)
    if value.kind != "//":
        return code.intrinsic(f"s{value.kind}", left, right)
    if (number := value.operands[1].number or 0) > 0 and not number & number - 1:
        return left >> number.bit_length() - 1
    # It may be computed before the divisor has been checked, so it must not trap.
    right = code.intrinsic("smax", right, 1)
    if value.operands[0].at_least(0):
        return code.binary("udiv", left, right)
    sign = left >> 63
    return code.binary("udiv", left ^ sign, right) ^ sign


def call_loop(code: Code, loop: Loop, pointers: Reg, extents: Reg, strides: Reg) -> Reg:
    """Call one of NumPy's loops on tables of words. The status is negative if it failed."""
    record = Reg(code, "ptr", code.module.symbol(loop.address, loop))
    function, context, data = (code.load("ptr", record, 8 * field) for field in range(3))
    listed = ", ".join(map(str, (context, pointers, extents, strides, data)))
    return code.emit("i32", f"call i32 {function.text}({listed})")


def table(code: Code, words: Sequence[Reg | int]) -> Reg:
    """The address of some words on the stack."""
    memory = code.alloca("i64", len(words))
    for position, word in enumerate(words):
        code.store(word if isinstance(word, Reg) else code.word(word), memory, 8 * position)
    return memory


def _store_lanes(code: Code, dtype: Dtype, number: Number, pointer: Reg) -> None:
    if dtype.kind == "c" and (lanes := lanes_of(number[0].type)) > 1:
        picks = [position // 2 + lanes * (position % 2) for position in range(2 * lanes)]
        number = code.shuffle(number[0], number[1], picks)
    store(code, dtype, number, pointer)


def _load_lanes(code: Code, dtype: Dtype, pointer: Reg, lanes: int) -> Number:
    if lanes == 1:
        return load(code, dtype, pointer)
    if dtype.kind == "c":
        both = code.load(vector(element(dtype), 2 * lanes), pointer)
        return tuple(code.shuffle(both, both, range(part, 2 * lanes, 2)) for part in range(2))
    found = code.load(vector(stored_element(dtype), lanes), pointer)
    return code.compare("ne", found, 0) if dtype.kind == "b" else found


def _is_computed(number: Number) -> bool:
    return registers(number)[0].text.startswith("%")


class Emitter:
    """Scalar code calls the C library, as CPython does. Kernels, which have `lanes`, use ours."""

    def __init__(self, code: Code, lanes: int = 0, flags: Variable | None = None) -> None:
        self.code, self.lanes, self.flags = code, lanes, flags
        self.element = element

    def __getattr__(self, name: str) -> Any:
        return getattr(self.code, name)

    def apply(self, rule: Rule, source: Dtype, result: Dtype, operands: Sequence[Number]) -> Number:
        self.result = result
        if self.flags is None:
            return rule.scalar(self, source, *operands)
        # What LLVM computes at compile time raises no flag. So it must not see a float that is a
        # constant, or a choice between constants, reach an operation that has no other operand.
        if source.kind in "fc" and not any(map(_is_computed, operands)):
            operands = [each(self._opaque, operand) for operand in operands]
        made = rule.scalar(self, source, *operands)
        may_be_choice = rule is where or (rule is cast and source.kind not in "fc")
        may_be_choice |= self.code.is_last_select(registers(made)[-1])  # as in `maximum(x, 0)`
        return each(self._opaque, made) if may_be_choice and result.kind in "fc" else made

    def _opaque(self, value: Reg) -> Reg:
        return self.code.intrinsic("arithmetic.fence", value) if value.is_float else value

    def signal(self, condition: Reg, flag: int) -> None:
        """Raise a floating-point flag for an integer operation, as NumPy does."""
        if self.flags is not None:
            self.flags.set(self.flags.get() | self.code.word(self.code.any(condition)) * flag)

    def foreign(self, loop: Loop, *operands: Number) -> list[Number]:
        """The results of one of NumPy's loops, which runs on a copy of the lanes on the stack."""
        code, lanes = self.code, lanes_of(registers(operands[0])[0].type)
        sizes = [dtype.itemsize for dtype in loop.dtypes]
        # Some loops take another path if one operand ends exactly where the next begins.
        buffers = [code.alloca("i8", (lanes + 1) * size) for size in sizes]
        for dtype, operand, buffer in zip(loop.dtypes, operands, buffers, strict=False):
            _store_lanes(code, dtype, operand, buffer)
        if self.flags is not None:  # The loop may clear what earlier operations have raised.
            self.flags.set(self.flags.get() | flags.read(code))
        call_loop(code, loop, table(code, buffers), table(code, [lanes]), table(code, sizes))
        outputs = list(zip(loop.dtypes, buffers, strict=True))[len(operands) :]
        return [_load_lanes(code, dtype, buffer, lanes) for dtype, buffer in outputs]

    def overflows(self, name: str, dtype: Dtype, left: Reg, right: Reg) -> Reg:
        full = f"llvm.{'s' if dtype.kind == 'i' else 'u'}{name}.with.overflow.{mangle(left.type)}"
        flag = left.like("i1")
        both = self.code.call(full, f"{{{left.type}, {flag}}}", left, right)
        return self.code.emit(flag, f"extractvalue {both}, 1")

    def math(self, name: str, *args: Reg) -> Number:
        code = self.code
        if name == "cexp" and not self.lanes:
            return maths.call_pair(code, name, *args)
        if not self.lanes or name not in maths.NAMES:
            if name == "power" and (quick := self._exact_power(*args)) is not None:
                return quick
            if name == "fmod" and toolchain.has_fma():
                return self._exact_remainder(*args)
            return self._by_lane(name, *args)
        function: Any = maths.call_pair if name == "cexp" else maths.call
        if lanes_of(args[0].type) > 1:
            return function(code, name, *args)
        # One body serves the vectors and the remainder, which halves the time to compile.
        result = function(code, name, *(code.splat(arg, self.lanes) for arg in args))
        return each(lambda part: code.emit(args[0].type, f"extractelement {part}, i32 0"), result)

    def _by_lane(self, name: str, *args: Reg) -> Reg:
        lanes = zip(*map(self.code.unpack, args), strict=True)
        return self.code.pack([self._libm(name, *lane) for lane in lanes])

    def _exact_remainder(self, x: Reg, y: Reg) -> Reg:
        """`fmod` to the bit. While the quotient is a small whole number, rounding makes it one
        too large at worst, and a fused multiply-add loses nothing."""
        code, width = self.code, bits_of(x.type)
        digits = 23 if width == 32 else 52
        infinite = (1 << width - 1 - digits) - 1
        top, bottom = (code.intrinsic("fabs", part) for part in (x, y))
        high, low = (code.cast("bitcast", part, f"i{width}") >> digits for part in (top, bottom))
        is_hard = code.compare("uge", low - 1, infinite - 1) | code.compare("eq", high, infinite)
        is_hard |= code.compare("sge", high - low, digits - 1)
        top, bottom = fenced(code, is_hard, 1, top), fenced(code, is_hard, 1, bottom)
        rest = code.intrinsic("fma", -code.intrinsic("trunc", top / bottom), bottom, top)
        rest += code.select(code.compare("olt", rest, 0), bottom, 0)
        result = code.variable(code.intrinsic("copysign", rest, x))
        with code.when(code.any(is_hard), likely=False):
            result.set(self._by_lane("fmod", x, y))
        return result.get()

    def _libm(self, name: str, *args: Reg) -> Reg:
        return self.code.call(c_name(name, args[0].type), args[0].type, *args, attributes=_PURE)

    def _exact_power(self, x: Reg, y: Reg) -> Reg | None:
        """`pow` to the bit, mostly without calling it: wherever the exact result is not close to
        halfway between two floats, any good `pow` rounds it the same way."""
        code = self.code
        exponent = next(
            (n for n in (0.5, *range(2, 9)) if code.const(y.type, n).text == y.text), None
        )
        if exponent is None or x.type != x.like("double") or not toolchain.has_fma():
            return None
        if exponent == 0.5:
            high = code.intrinsic("sqrt", x)
            low = code.intrinsic("fma", -high, high, x) / (high + high)
        else:
            high = x * x
            low = code.intrinsic("fma", x, x, -high)
            for _ in range(int(exponent) - 2):
                product = high * x
                error = code.intrinsic("fma", low, x, code.intrinsic("fma", high, x, -product))
                high = product + error
                low = error - (high - product)
        certain = code.compare("oeq", high + low * _MARGIN, high)
        if exponent != 2:
            certain &= code.compare("ogt", code.intrinsic("fabs", high), 1e-140)
        result = code.variable(high)
        with code.when(code.any(~certain), likely=False):
            result.set(self._power_in_lanes(x, exponent, high, ~certain))
        return result.get()

    def _power_in_lanes(self, x: Reg, exponent: float, others: Reg, wanted: Reg) -> Reg:
        """`pow` in a few lanes. A loop over just those has no branch to mispredict."""
        code, power = self.code, self.code.const("double", exponent)
        if (count := lanes_of(x.type)) == 1:
            return self._libm("power", x, power)
        bases, results = code.alloca(x.type), code.alloca(x.type)
        code.store(x, bases)
        code.store(others, results)
        bits = code.word(code.emit(f"i{count}", f"bitcast {wanted} to i{count}"))
        left = code.variable(-bits)
        with code.until(left, 0) as negated:
            at = code.intrinsic("cttz", negated, code.const("i1", True)) * 8
            code.store(self._libm("power", code.load("double", bases, at), power), results, at)
            left.set(-(-negated & ~negated))
        return code.load(x.type, results)
