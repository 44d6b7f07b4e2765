"""The adapter for correlating two vectors.

A block of neighbouring results stays in registers while the weights go by. Near the ends, where
not every result of a block has every term, each result is a dot product of its own.

    block += signal[i + k : i + k + width] * weights[k]
"""

from __future__ import annotations

from pijit.ge import scalars, toolchain
from pijit.ge.llvm import Code, Reg, vector
from pijit.ir.graph import Node
from pijit.lower.chunks import in_chunks
from pijit.lower.writer import Writer, adapter
from pijit.ops import rows as ops

REGISTERS = 8  # of running sums, enough to hide the latency of two multiply-adds a cycle


class _Correlation:
    def __init__(self, code: Code, element: str, values: list[Reg]) -> None:
        self.code, self.element, self.size = code, element, 4 if element == "float" else 8
        self.lanes = toolchain.vector_bytes() // self.size
        self.result, self.signal, self.weights, self.length, self.taps, self.shift = values

    def load(self, pointer: Reg, index: Reg, lanes: int = 1) -> Reg:
        return self.code.load(vector(self.element, lanes), pointer, index * self.size)

    def multiply_add(self, x: Reg, y: Reg, total: Reg) -> Reg:
        return self.code.intrinsic("fma", x, y, total) if toolchain.has_fma() else total + x * y

    def block(self, first: Reg, width: int) -> None:
        code = self.code
        totals = code.variable(code.const(vector(self.element, width), 0))
        with code.loop(0, self.taps) as tap:
            weight = code.splat(self.load(self.weights, tap), width)
            window = self.load(self.signal, first + tap - self.shift, width)
            totals.set(self.multiply_add(window, weight, totals.get()))
        code.store(totals.get(), self.result, first * self.size)

    def single(self, index: Reg) -> None:
        code, start, width = self.code, index - self.shift, 4 * self.lanes
        low = code.intrinsic("smax", -start, 0)
        high = code.intrinsic("smin", self.length - start, self.taps)
        whole = low + ((high - low) & -width)
        total = code.variable(code.const(self.element, 0))
        with code.when(code.compare("sgt", whole, low)):
            totals = code.variable(code.const(vector(self.element, width), 0))
            with code.loop(low, whole, width) as tap:
                pair = (
                    self.load(self.signal, start + tap, width),
                    self.load(self.weights, tap, width),
                )
                totals.set(self.multiply_add(*pair, totals.get()))
            folded = totals.get()
            for half in (width >> n for n in range(1, width.bit_length() - 1)):
                halves = (code.shuffle(folded, folded, range(n, n + half)) for n in (0, half))
                folded = next(halves) + next(halves)
            total.set(sum(code.unpack(folded), total.get()))
        with code.loop(whole, high) as tap:
            pair = self.load(self.signal, start + tap), self.load(self.weights, tap)
            total.set(self.multiply_add(*pair, total.get()))
        code.store(total.get(), self.result, index * self.size)

    def write(self, start: Reg, stop: Reg) -> None:
        code, width = self.code, REGISTERS * self.lanes
        inner = code.intrinsic("smin", code.intrinsic("smax", self.shift, start), stop)
        end = code.intrinsic("smin", self.length - self.taps + self.shift + 1, stop)
        whole = inner + (code.intrinsic("smax", end - inner, 0) & -width)
        with code.loop(inner, whole, width) as first:
            self.block(first, width)
        with code.loop(start, stop - (whole - inner)) as index:
            self.single(
                code.select(code.compare("slt", index, inner), index, index + whole - inner)
            )


@adapter(ops.CORRELATE)
def correlate(w: Writer, node: Node) -> None:
    result, signal, weights, shift = node.inputs
    count, length, taps = (w.one(array.shape[0]) for array in (result, signal, weights))
    values = [*map(w.data, (result, signal, weights)), length, taps, w.one(shift)]

    def body(code: Code, given: list[Reg], start: Reg, stop: Reg) -> None:
        _Correlation(code, scalars.element(result.dtype), given).write(start, stop)

    in_chunks(w, values, count, count * ((taps >> 3) + 1), body)
