"""Moves vectors to and from memory at any stride, and keeps the running results of reductions.

No access touches a byte before its first element or after its last.

    stride 3, 4 lanes:  load [0..7] and [2..9], then pick 0, 3, 6, 9
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pijit.ge import scalars
from pijit.ge.kernels import Statement, identity
from pijit.ge.llvm import Code, Reg, Variable, bits_of, lanes_of, mangle, vector
from pijit.ge.scalars import Emitter, Number, each
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Dtype, Rule

MAX_SHUFFLED = 4  # strides up to this are loaded as wide vectors


def moved(code: Code, address: Reg, elements: Reg, dtype: Dtype) -> Reg:
    return (
        address
        if elements.text == "0"
        else code.offset(address, elements, f"[{dtype.itemsize} x i8]")
    )


def nothing(code: Code, statement: Statement, dtype: Dtype, lanes: int = 1) -> Number:
    """What a reduction or a scan starts from."""
    assert statement.rule is not None
    start = identity(statement.rule, dtype)
    if statement.scanned is not None and statement.rule is rules.add and dtype.kind in "fc":
        start = -start  # The first element is a copy, and only adding -0.0 keeps every sign.
    return scalars.constant(code, dtype, start, lanes)


def lanes(code: Code, number: Number) -> list[Number]:
    """The lanes of a vector, one by one."""
    columns = zip(*map(code.unpack, scalars.registers(number)), strict=True)
    return [column[0] if len(column) == 1 else column for column in columns]


def pack(code: Code, numbers: Sequence[Number]) -> Number:
    return each(lambda *column: code.pack(column), *numbers)


def splat(code: Code, number: Number, count: int) -> Number:
    return each(lambda part: code.splat(part, count), number)


def counting(code: Code, count: int) -> Reg:
    """The vector 0, 1, 2, ..."""
    listed = ", ".join(f"i64 {lane}" for lane in range(count))
    return Reg(code, vector("i64", count), f"<{listed}>")


def is_shuffled(dtype: Dtype, step: int | None) -> bool:
    return step is not None and 0 < abs(step) * (1 + (dtype.kind == "c")) <= MAX_SHUFFLED


def load(code: Code, dtype: Dtype, address: Reg, step: int, count: int) -> Number:
    """Elements at a short constant stride."""
    parts = 1 + (dtype.kind == "c")
    span, width = (abs(step) * (count - 1) + 1) * parts, count * parts
    width *= 2 if span > 2 * width else 1
    lowest = code.offset(address, min(step, 0) * (count - 1) * dtype.itemsize)
    kind, size = vector(scalars.stored_element(dtype), width), dtype.itemsize // parts
    low = code.load(kind, lowest)
    high = low if span == width else code.load(kind, lowest, (span - width) * size)
    found = []
    for part in range(parts):
        picks = [abs(step) * lane * parts + part for lane in range(count)]
        picks = [pick if pick < width else pick + 2 * width - span for pick in picks]
        picks = picks if step > 0 else picks[::-1]
        found.append(low if picks == list(range(width)) else code.shuffle(low, high, picks))
    if dtype.kind == "b":
        return code.compare("ne", found[0], 0)
    return tuple(found) if parts == 2 else found[0]


def load_first(code: Code, dtype: Dtype, address: Reg, step: int, count: int, filled: Reg) -> Reg:
    """The first `filled` real numbers at a short stride. The other lanes repeat the last."""
    element, last = scalars.stored_element(dtype), (filled - 1) * step
    others = code.splat(code.load(element, moved(code, address, last, dtype)), count * step)
    loaded = masked_load(address, below(last + 1, count * step), others)
    return loaded if step == 1 else code.shuffle(loaded, loaded, range(0, count * step, step))


def below(limit: Reg, count: int) -> Reg:
    """The mask of the lanes before `limit`."""
    code = limit.code
    numbers = code.resize(counting(code, count), "i32")
    return code.compare("slt", numbers, code.splat(code.resize(limit, "i32"), count))


def masked_load(address: Reg, mask: Reg, others: Reg) -> Reg:
    """Memory is not touched where the mask is false."""
    code, name = address.code, f"llvm.masked.load.{mangle(others.type)}.p0"
    return code.call(name, others.type, address, code.const("i32", 1), mask, others)


def store(code: Code, dtype: Dtype, numbers: Sequence[Number], address: Reg) -> None:
    """Store vectors interleaved: the first lane of each, then the second of each, and so on."""
    columns = [part for number in numbers for part in scalars.registers(number)]
    if dtype.kind == "b":
        columns = [code.resize(column, "i8") for column in columns]
    count, width = len(columns), lanes_of(columns[0].type)
    while len(columns) > 2:
        columns += columns[-1:] * (len(columns) % 2)
        both = range(2 * lanes_of(columns[0].type))
        columns = [
            code.shuffle(*pair, both) for pair in zip(columns[::2], columns[1::2], strict=True)
        ]
    if count > 1:
        picks = [n * width + lane for lane in range(width) for n in range(count)]
        columns = [code.shuffle(columns[0], columns[1], picks)]
    # LLVM would turn a choice between new and old into a masked store, which is slow on AMD.
    code.emit("void", f"store volatile {columns[0]}, {address}, align 1")


class Total:
    """The running result of a reduction, in registers."""

    def __init__(self, emitter: Emitter, rule: Rule, dtype: Dtype, start: Number) -> None:
        self.emitter, self.code, self.rule, self.dtype = emitter, emitter.code, rule, dtype
        self.parts = [self.code.variable(part) for part in scalars.registers(start)]
        self.lanes = lanes_of(self.parts[0].type)
        # Noting NaNs on the side leaves one comparison between one pass and the next.
        self.saw_nan: Variable | None = None
        if rule in (rules.maximum, rules.minimum) and dtype.kind == "f" and self.lanes > 1:
            mask = vector(f"i{bits_of(self.parts[0].type)}", self.lanes)
            self.saw_nan = self.code.variable(self.code.const(mask, 0))

    def get(self) -> Number:
        values = tuple(part.get() for part in self.parts)
        return values[0] if len(values) == 1 else values

    def add(self, term: Number, dtype: Dtype) -> None:
        code = self.code
        if dtype != self.dtype:
            term = self.emitter.apply(rules.cast, dtype, self.dtype, [term])
        if self.saw_nan is not None:
            is_nan = code.resize(code.compare("uno", term, term), f"i{8 * dtype.itemsize}", True)
            self.saw_nan.set(self.saw_nan.get() | is_nan)
        combined = self._combine(self.get(), term)
        for part, value in zip(self.parts, scalars.registers(combined), strict=True):
            part.set(value)

    def _combine(self, total: Number, term: Number) -> Number:
        if self.saw_nan is None:
            return self.emitter.apply(self.rule, self.dtype, self.dtype, [total, term])
        beats = self.code.compare("ogt" if self.rule is rules.maximum else "olt", term, total)
        return self.code.select(beats, term, total)

    def folded(self, dtype: Dtype) -> Number:
        """The lanes in `dtype`, combined as a balanced tree."""
        code, value, count = self.code, self.get(), self.lanes
        if dtype != self.dtype:
            value, self.dtype = self.emitter.apply(rules.cast, self.dtype, dtype, [value]), dtype
        while count > 2:
            halves = range(count // 2), range(count // 2, count)
            picked = (each(functools.partial(_pick, code, half), value) for half in halves)
            value, count = self._combine(*picked), count // 2
        result: Any = self._combine(*lanes(code, value))
        if self.saw_nan is None:
            return result
        return code.select(
            code.any(code.compare("slt", self.saw_nan.get(), 0)), float("nan"), result
        )


def _pick(code: Code, picks: range, part: Reg) -> Reg:
    return code.shuffle(part, part, picks)
