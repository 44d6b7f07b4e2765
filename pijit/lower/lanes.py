"""The values of a loop's vector form: a vector for a wide one, and a number for each lane of a
serial one. See `ge.passes.steps` for the kinds."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

from pijit.ge import scalars, toolchain, vectors
from pijit.ge.llvm import Reg, bits_of, element_of, lanes_of
from pijit.ge.passes.steps import SERIAL, UNIFORM, WIDE, Cell, VectorPlan, dtype_of
from pijit.ge.scalars import Number, each
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.values import Constant, Value
from pijit.lower.writer import Writer
from pijit.ops import elementwise as rules

# A float of this size has the integers of up to 51 bits in its lowest bits.
_MAGIC, _MAGIC_BITS = 1.5 * 2**52, 0x4338 << 48


class Lanes:
    def __init__(self, w: Writer, plan: VectorPlan) -> None:
        self.w, self.code, self.plan, self.loop = w, w.code, plan, plan.loop
        self.lanes = plan.lanes
        self.counters: dict[Value, Reg] = {}  # in the first lane
        self.known: dict[Value, Number] = {}  # scalars if uniform, else vectors
        self.serial: list[dict[Value, Number]] = [{} for _ in range(self.lanes)]
        self.cells: dict[Cell, list[Reg]] = {}

    def require(self, holds: Reg) -> None:
        """Unless it holds in all lanes, give these passes up."""
        self.w.unless(~self.code.any(~holds), self, [])

    # Values

    def lane(self, value: Value, lane: int) -> Number:
        if isinstance(value, Sym | Derived):
            return scalars.polynomial(self.code, Sym.of(value), lambda atom: self.lane(atom, lane))
        if value in self.counters:
            return self.counters[value] + lane * self.loop.steps[value]
        kind = self.plan.kinds.get(value)
        if kind == SERIAL:
            return self.serial[lane][value]
        if kind == WIDE:
            return each(functools.partial(self.extract, lane), self.known[value])
        return self.w.number(value) if kind is None else self.known[value]

    def extract(self, lane: int, part: Reg) -> Reg:
        return self.code.emit(element_of(part.type), f"extractelement {part}, i32 {lane}")

    def whole(self, value: Value) -> Number:
        code = self.code
        if isinstance(value, Constant):
            return scalars.constant(code, dtype_of(value), value.value, self.lanes)
        if self.plan.kind(value) == UNIFORM:
            return vectors.splat(code, self.lane(value, 0), self.lanes)
        if value in self.known:
            return self.known[value]
        if (slope := self.plan.slope(value)) is not None:
            moves = vectors.counting(code, self.lanes) * self.whole(slope.plain())
            return code.splat(self.lane(value, 0), self.lanes) + moves
        return scalars.polynomial(code, Sym.of(value), self.whole, self.lanes)

    def apply(
        self, rule: rules.Rule, result: rules.Dtype, source: rules.Dtype, *given: Number
    ) -> Number:
        if rule is rules.where:
            return self.choose(given[2], given[0], given[1])
        is_vector = lanes_of(scalars.registers(given[0])[0].type) > 1
        if (
            rule is rules.cast
            and is_vector
            and toolchain.is_x86()
            and toolchain.vector_bytes() < 64
        ):
            if {source.char, result.char} == {"l", "d"}:
                return self.convert(given[0], source, result)
        return self.w.emitter.apply(rule, source, result, given)

    def convert(self, value: Reg, source: rules.Dtype, result: rules.Dtype) -> Reg:
        """Between `int64` and `float64`, for which the processor has no vector instruction."""
        code = self.code
        if source.kind == "f":
            is_long = code.compare("uge", code.intrinsic("fabs", value), 2.0**51)
            moved = code.intrinsic("trunc", value) + _MAGIC
            made = code.variable(code.cast("bitcast", moved, "i64") - _MAGIC_BITS)
        else:
            is_long = code.compare("ne", value + 2**51 & -(2**52), 0)
            made = code.variable(code.cast("bitcast", value + _MAGIC_BITS, "double") - _MAGIC)
        with code.when(code.any(is_long), likely=False):
            made.set(self.w.emitter.apply(rules.cast, source, result, [value]))
        return made.get()

    @contextlib.contextmanager
    def skippable(self, condition: Reg, results: Sequence[Value]) -> Iterator[None]:
        """What is written inside runs only if `condition` holds, and else the results are zero."""
        code, skipped = self.code, self.code.block
        with code.when(condition):
            yield
            ran = code.block
        for value in results:
            self.known[value] = each(
                lambda part: code.phi([(part, ran), (code.const(part.type, 0), skipped)]),
                self.known[value],
            )

    # Cells

    def slots(self, cell: Cell) -> list[tuple[Reg, Reg]]:
        """The address of each part, and a zero of its type."""
        zero = scalars.constant(self.code, cell.dtype, 0, self.lanes if cell.kind == WIDE else 1)
        parts = scalars.registers(zero)
        if cell not in self.cells:
            self.cells[cell] = [self.code.alloca(part.type) for part in parts]
            self.code.head += [
                f"store {z}, {at}, align 1" for z, at in zip(parts, self.cells[cell], strict=True)
            ]
        return list(zip(self.cells[cell], parts, strict=True))

    def read(self, cell: Cell) -> Number:
        parts = [self.code.load(zero.type, address) for address, zero in self.slots(cell)]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def write(self, cell: Cell, value: Number, mask: Reg | None = None) -> None:
        if mask is not None:
            value = self.choose(mask, value, self.read(cell))
        for (address, _), part in zip(self.slots(cell), scalars.registers(value), strict=True):
            self.code.store(part, address)

    def choose(self, mask: Reg, chosen: Number, other: Number) -> Number:
        return each(functools.partial(self.pick, mask), chosen, other)

    def pick(self, mask: Reg, chosen: Reg, other: Reg) -> Reg:
        """A choice that LLVM is not to turn back into a branch."""
        return self.code.emit(
            chosen.type, f"select {mask}, {chosen}, {other}, !unpredictable !{{}}"
        )

    def differ(self, first: Number, second: Number) -> Reg:
        """In any bit."""
        code, found = self.code, []
        for pair in zip(scalars.registers(first), scalars.registers(second), strict=True):
            bits = (code.cast("bitcast", part, f"i{bits_of(part.type)}") for part in pair)
            found.append(code.compare("ne", *bits))
        return functools.reduce(Reg.__or__, found)
