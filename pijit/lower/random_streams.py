"""Draws from a bit generator, with the commonest distributions written inline.

For PCG64 the next word is computed ahead. If that one word decides the draw, the state moves on;
otherwise NumPy's function starts from the state as it was. So the stream is always NumPy's.

    word = next(state);  if magnitude(word) < limit: state = next state  else: call NumPy
"""

from __future__ import annotations

from collections.abc import Callable

from pijit.ge import scalars
from pijit.ge.llvm import Code, Reg
from pijit.ops import random
from pijit.ops.random import BIT_GENERATOR_BYTES, WORD, Ziggurat

NEXT_UINT64, _NEXT_DOUBLE = WORD, 3 * WORD
_HAS_SPARE, _SPARE = BIT_GENERATOR_BYTES + WORD, BIT_GENERATOR_BYTES + 2 * WORD


def call_c(code: Code, name: str, result: str, *args: Reg) -> Reg:
    address = random.c_function(name)
    assert address is not None
    listed = ", ".join(map(str, args))
    return code.emit(result, f"call {result} {code.module.symbol(address)}({listed})")


class Stream:
    """The bit generator at `bits`. While `is_inline`, its true state is in a register."""

    def __init__(self, code: Code, bits: Reg, is_inline: bool) -> None:
        self.code, self.bits, self.is_inline = code, bits, is_inline
        self.on_slow_draw: Callable[[Reg, Reg], None] = lambda before, after: None  # the states
        if is_inline:
            self.memory = code.load("ptr", code.load("ptr", bits))
            self.state = code.variable(code.load("i128", self.memory))
            self.increment = code.load("i128", self.memory, 2 * WORD)

    def close(self) -> None:
        if self.is_inline:
            self.code.store(self.state.get(), self.memory)

    def _ahead(self) -> tuple[Reg, Reg]:
        """The next state, and the word that it gives."""
        code = self.code
        state = self.state.get() * random.PCG_MULTIPLIER + self.increment
        high = code.resize(code.binary("lshr", state, 64), "i64")
        mixed = high ^ code.resize(state, "i64")
        return state, code.intrinsic("fshr", mixed, mixed, code.binary("lshr", high, 58))

    def uniform(self) -> Reg:
        code = self.code
        if not self.is_inline:
            function, state = code.load("ptr", self.bits, _NEXT_DOUBLE), code.load("ptr", self.bits)
            return code.emit("double", f"call double {function.text}({state})")
        state, word = self._ahead()
        self.state.set(state)
        return code.cast("sitofp", code.binary("lshr", word, 11), "double") * 2.0**-53

    def ziggurat(self, kind: Ziggurat) -> Reg:
        code, function = self.code, f"random_{kind.method}"
        if not self.is_inline:
            return call_c(code, function, "double", self.bits)
        state, word = self._ahead()
        table = random.ziggurat_table(kind)
        layer = code.binary("lshr", word, kind.layer_shift) & random.LAYERS - 1
        start = Reg(code, "ptr", code.module.symbol(table.ctypes.data, table))
        row = code.offset(start, layer * table.itemsize)
        magnitude = code.binary("lshr", word, kind.magnitude_shift) & 2**kind.magnitude_bits - 1
        value = code.cast("sitofp", magnitude, "double") * code.load("double", row)
        if kind.sign_bit is not None:
            sign = word << 63 - kind.sign_bit & 2**63
            value = code.from_word(code.word(value) ^ sign, "double")
        result, before = code.variable(value), self.state.get()
        self.state.set(state)
        with code.when(code.compare("uge", magnitude, code.load("i64", row, WORD)), likely=False):
            code.store(before, self.memory)
            result.set(call_c(code, function, "double", self.bits))
            self.state.set(code.load("i128", self.memory))
            self.on_slow_draw(before, self.state.get())
        return result.get()

    def polar(self) -> Reg:
        """The legacy normal deviate, which comes in pairs and is not exported."""
        code = self.code
        result = code.variable(code.load("double", self.bits, _SPARE))
        has_spare = code.compare("ne", code.load("i32", self.bits, _HAS_SPARE), 0)
        code.store(code.const("double", 0), self.bits, _SPARE)
        code.store(code.resize(~has_spare, "i32"), self.bits, _HAS_SPARE)
        with code.when(~has_spare):
            again, found = code.fresh(), code.fresh()
            code.jump(again)
            code.label(again)
            x, y = (2.0 * self.uniform() - 1.0 for _ in range(2))
            square = x * x + y * y
            code.branch(
                code.compare("olt", square, 1) & code.compare("one", square, 0), found, again
            )
            code.label(found)
            factor = code.intrinsic("sqrt", -2.0 * log(code, square) / square)
            code.store(factor * x, self.bits, _SPARE)
            result.set(factor * y)
        return result.get()

    def weighted(self, data: Reg, count: Reg, stride: Reg) -> Reg:
        """`choice` with probabilities: how many of their scaled running sums a draw reaches."""
        code, drawn = self.code, self.uniform()
        total, running = (code.variable(code.const("double", 0)) for _ in range(2))
        passed = code.variable(code.word(0))
        with code.loop(0, count) as index:
            total.set(total.get() + code.load("double", data, index * stride * WORD))
        with code.loop(0, count) as index:
            running.set(running.get() + code.load("double", data, index * stride * WORD))
            reached = code.compare("ole", running.get() / total.get(), drawn)
            passed.set(passed.get() + code.word(reached))
        return passed.get()


def log(code: Code, x: Reg) -> Reg:
    return scalars.Emitter(code).math("log", x)
