"""Cuts a row into stretches on which rolled and padded reads are linear, so that they vectorise.

An offset *bends* where one of its minima or maxima changes sides. Each of them has a usual slope,
which is known when the code is written. At run time, a stretch ends at the next bend, or after one
element wherever a slope is not the usual one.

    x[min(max(i - 2, 0), n - 1)]   ->   two single elements, one long stretch, two single elements
"""

from __future__ import annotations

from collections.abc import Iterable

from pijit.ge import scalars
from pijit.ge.kernels import COUNTERS, bends, slope
from pijit.ge.llvm import Code, Reg
from pijit.ge.scalars import Number
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.types import INT
from pijit.ir.values import Value

STEP_FUNCTION = 16  # an atom with no more values than this is expected to stay constant


class Bends:
    def __init__(self, offsets: Iterable[Sym], axis: int) -> None:
        self.axis = axis
        # Where each atom would be at position zero, if it went on as it does on the stretch.
        self.origins = {atom: Value(INT) for offset in offsets for atom in bends(offset, axis)}

    def __bool__(self) -> bool:
        return bool(self.origins)

    def usual_slope(self, atom: Derived) -> Sym:
        low, high = atom.bounds
        if high - low < STEP_FUNCTION:
            return Sym.of(0)
        left, right = (self._slope(operand) for operand in atom.operands)
        return right if left == 0 else left

    def _slope(self, offset: Sym) -> Sym:
        total = slope(offset, self.axis)
        for atom in bends(offset, self.axis):
            total += _factor(offset, atom) * self.usual_slope(atom)
        return total

    def straightened(self, offset: Sym) -> Sym:
        """An offset as it is on one stretch."""
        for atom in bends(offset, self.axis):
            line = self.usual_slope(atom) * COUNTERS[self.axis] + self.origins[atom]
            offset += _factor(offset, atom) * (line - atom)
        return offset

    def stretch(self, code: Code, values: dict[Value, Number], position: Reg, stop: Reg) -> Reg:
        """Give the origins their values for the stretch from `position`, and return its end."""
        values[COUNTERS[self.axis]] = position
        length = stop - position
        known: dict[Derived, tuple[Reg, Reg]] = {}

        def number(value: Sym) -> Reg:
            return scalars.polynomial(code, value, values.__getitem__)

        def line(offset: Sym) -> tuple[Reg, Reg]:
            """The value at `position`, and the slope there."""
            inner = [(_factor(offset, atom), atom) for atom in bends(offset, self.axis)]
            rest = offset - sum((factor * atom for factor, atom in inner), Sym.of(0))
            value, step = number(rest), number(slope(rest, self.axis))
            for factor, atom in inner:
                part, part_step = choice(atom)
                value, step = value + number(factor) * part, step + number(factor) * part_step
            return value, step

        def choice(atom: Derived) -> tuple[Reg, Reg]:
            nonlocal length
            if atom not in known:
                (left, left_step), (right, right_step) = map(line, atom.operands)
                lead, gain = left - right, left_step - right_step
                if atom.kind == "min":
                    lead, gain = -lead, -gain
                wins = code.compare("sge", code.select(code.compare("eq", lead, 0), gain, lead), 0)
                lead, loss = code.select(wins, lead, -lead), code.select(wins, -gain, gain)
                # Rounding the loss up to a power of two avoids a division, and only ends it early.
                zeros = code.intrinsic("ctlz", loss - 1, code.const("i1", False))
                reach = code.binary("lshr", lead, (64 - zeros) & 63) + 1
                sooner = code.intrinsic("smin", length, reach)
                length = code.select(code.compare("sgt", loss, 0), sooner, length)
                known[atom] = (
                    code.select(wins, left, right),
                    code.select(wins, left_step, right_step),
                )
            return known[atom]

        for atom, origin in self.origins.items():
            (value, step), usual = choice(atom), number(self.usual_slope(atom))
            length = code.select(code.compare("eq", step, usual), length, 1)
            values[origin] = value - usual * position
        return position + length


def _factor(offset: Sym, atom: Derived) -> Sym:
    parts = offset.split(atom)
    assert parts is not None
    return parts[0]
