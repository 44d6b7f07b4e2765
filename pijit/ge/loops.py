"""Writes the loops of one nest, with explicit vectors.

The same statements are written twice: for whole vectors, and for what they leave of a row. Totals
that run along a row stay in registers until its end.

    for i0:  base = x + i0 * n;  for i1 by 8:  out[i1 : i1 + 8] = base[i1 : i1 + 8] * 2
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pijit.ge import scalars, vectors
from pijit.ge.bodies import Body, Copy, Row, Totals
from pijit.ge.kernels import COUNTERS, TILE, Access, Expr, Kernel, Nest, Statement, slope
from pijit.ge.llvm import Code, Reg, lanes_of
from pijit.ge.nesting import Loop, Nesting, counted
from pijit.ge.probes import Probe
from pijit.ge.scalars import Emitter, Number, each
from pijit.ge.vectors import Total, moved, nothing
from pijit.ir.symbolic import Sym, product
from pijit.ir.values import Value
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Dtype

BLOCK = 64  # vectors that are added up before the total moves to a wider accumulator
SQUARE = 32  # the side of the blocks in which a transposed operand is walked
_IDEMPOTENT = (rules.maximum, rules.minimum, rules.bitwise_and, rules.bitwise_or)


def accumulator(statement: Statement) -> Dtype:
    """The dtype in which partial results of a reduction are combined."""
    dtype = statement.target.dtype
    is_sum = statement.rule is rules.add and bool(statement.reduced) and dtype.kind in "fc"
    return np.promote_types(dtype, np.float64) if is_sum else dtype


class Frame:
    """What the nests of a kernel share."""

    def __init__(self, code: Code, kernel: Kernel) -> None:
        self.code, self.kernel = code, kernel
        self.values: dict[Value, Number] = {}
        self.pointers: dict[Value, Reg] = {}
        self.flags = code.variable(code.const("i64", 0))
        self.watches_flags = False
        self.probe: Probe | None = None

    def number(self, value: Sym) -> Reg:
        return scalars.polynomial(self.code, value, self.values.__getitem__)

    def offset(self, access: Access) -> Sym:
        """In scratch memory, the planes of an array are only one tile apart."""
        if (tiling := self.kernel.tiled.get(access.root)) is None:
            return access.offset
        offset = access.offset
        for axis, planes in tiling.slow_axes:
            coordinate = access.index[axis]
            assert coordinate is not None
            offset += coordinate * planes * tiling.row * (Sym.of(TILE) - self.kernel.rows)
        return offset


class NestWriter:
    def __init__(self, frame: Frame, nest: Nest) -> None:
        self.frame, self.code, self.nest = frame, frame.code, nest
        self.statements = nest.statements
        self.plan = plan = Nesting(nest, frame.kernel.forwarded)
        self.axis, self.lanes = plan.axis, plan.lanes
        self.first = nest.loops[0][1]  # the counter of the loop that is cut into tiles
        self.emitter = Emitter(self.code, self.lanes, frame.flags)
        self.copies = list(itertools.product(*(range(n.number or 0) for n, _ in plan.unrolled)))
        self.offset = functools.cache(lambda access: plan.bends.straightened(frame.offset(access)))
        self.varying = plan.varying

    def is_direct(self, statement: Statement) -> bool:
        """Whether each element of a reduction's result comes from one row."""
        others = [self.first, *(axis for _, axis in self.plan.outer)]
        return self.axis in statement.reduced and not any(n in statement.reduced for n in others)

    def target_dtype(self, statement: Statement) -> Dtype:
        """Partial sums over the first loop are kept wide, if they do not move with the vectors."""
        is_partial = 0 in statement.reduced and self.axis in statement.reduced
        return accumulator(statement) if is_partial else statement.target.dtype

    # Loops

    def write(self, start: Reg, stop: Reg) -> None:
        """All statements, for a range of the first loop."""
        code, plan = self.code, self.plan
        self.frame.values.update(dict.fromkeys(COUNTERS, code.const("i64", 0)))
        self.limits = {
            axis: (start, stop) if axis == self.first else (code.word(0), self.frame.number(extent))
            for extent, axis in self.nest.loops
        }
        for statement in self.statements:
            if statement.reduced and 0 not in statement.reduced and not self.is_direct(statement):
                dtype = statement.target.dtype
                kept = [loop for loop in self.nest.loops if loop[1] not in statement.reduced]
                with self._nested(sorted(kept, key=lambda loop: loop == plan.inner)):
                    address = self.address(statement.target)
                    scalars.store(code, dtype, nothing(code, statement, dtype), address)
        if not plan.is_transposed:
            with self._nested(plan.outer):
                self._row(*self.limits[self.axis])
            return
        across = plan.outer[-1][1]
        with self._nested(plan.outer[:-1]), self._blocks(across) as rows:
            with self._blocks(self.axis) as columns, code.loop(*rows) as row:
                self.frame.values[COUNTERS[across]] = row
                self._row(*columns)

    @contextlib.contextmanager
    def _blocks(self, axis: int) -> Iterator[tuple[Reg, Reg]]:
        start, stop = self.limits[axis]
        with self.code.loop(start, stop, SQUARE) as first:
            yield first, self.code.intrinsic("smin", first + SQUARE, stop)

    @contextlib.contextmanager
    def _nested(self, loops: Sequence[Loop]) -> Iterator[None]:
        values = self.frame.values
        with contextlib.ExitStack() as stack:
            for _, axis in loops:
                values[COUNTERS[axis]] = stack.enter_context(self.code.loop(*self.limits[axis]))
            yield
        values.update({COUNTERS[axis]: self.code.word(0) for _, axis in loops})

    def each_copy(self, position: Reg | int = 0) -> Iterator[Copy]:
        """Set the counters of the unrolled loops to each of their values in turn."""
        self.frame.values[COUNTERS[self.axis]] = self.code.word(position)
        for copy in self.copies:
            for number, (_, axis) in zip(copy, self.plan.unrolled, strict=True):
                self.frame.values[COUNTERS[axis]] = self.code.word(number)
            yield copy

    def cell(self, statement: Statement, copy: Copy) -> tuple[Any, ...]:
        """Names the element of a reduction's result that a copy of the body adds to."""
        counters = zip(copy, self.plan.unrolled, strict=True)
        return statement, *(n for n, (_, axis) in counters if axis not in statement.reduced)

    # Rows

    def _row(self, start: Reg, stop: Reg) -> None:
        code, totals = self.code, Totals()
        running = [s for s in self.statements if self.axis in (*s.reduced, s.scanned)]
        for copy in self.each_copy(start):
            for statement in (s for s in running if self.cell(s, copy) not in totals):
                assert statement.rule is not None
                first = self._first_total(statement)
                total = Total(self.emitter, statement.rule, accumulator(statement), first)
                totals[self.cell(statement, copy)] = total
        if self.plan.bends:
            position = code.variable(start)
            with self.code.until(position, stop) as first:
                end = self.plan.bends.stretch(code, self.frame.values, first, stop)
                self._stretch(first, end, totals)
                position.set(end)
        else:
            # What is loaded once for the row does not exist if the row is empty.
            with code.when(code.compare("slt", start, stop), likely=True):
                self._stretch(start, stop, totals)
        for copy in self.each_copy():
            for statement in (s for s in running if s.reduced):
                if self.cell(statement, copy) in totals:
                    self._deliver(statement, totals.pop(self.cell(statement, copy)))

    def _first_total(self, statement: Statement) -> Number:
        if statement.scanned == self.first:
            # A scan along an empty axis has no first element to load.
            has_any = self.code.compare("sgt", self.limits[self.first][1], 0)
            spare = self.code.alloca("i8", statement.target.dtype.itemsize)
            address = self.code.select(has_any, self.address(statement.target), spare)
            return self.previous(statement, address, 1)
        dtype = accumulator(statement)
        if statement.reduced and statement.in_order and not self.is_direct(statement):
            return scalars.load(self.code, dtype, self.address(statement.target))
        return nothing(self.code, statement, dtype)

    def previous(self, statement: Statement, address: Reg, lanes: int) -> Number:
        """What a scan has stored one step before `address`."""
        assert statement.scanned is not None
        code, target = self.code, statement.target
        has_begun = code.compare("sgt", self.frame.values[COUNTERS[statement.scanned]], 0)
        back = self.frame.number(-slope(self.offset(target), statement.scanned))
        earlier = moved(code, address, code.select(has_begun, back, 0), target.dtype)
        pair = [
            self.load(target, earlier, [], lanes),
            nothing(code, statement, target.dtype, lanes),
        ]
        return self.emitter.apply(
            rules.where_fenced, target.dtype, target.dtype, [*pair, has_begun]
        )

    def _deliver(self, statement: Statement, total: Total) -> None:
        dtype = self.target_dtype(statement)
        address = self.address(statement.target, dtype)
        if not self.is_direct(statement) and not statement.in_order:
            total.add(scalars.load(self.code, dtype, address), dtype)
        result = self.emitter.apply(rules.cast, total.dtype, dtype, [total.get()])
        scalars.store(self.code, dtype, result, address)

    def _stretch(self, start: Reg, stop: Reg, totals: Totals) -> None:
        """A part of a row along which every offset is linear."""
        code, lanes = self.code, self.lanes
        rows = {copy: Row(self) for copy in self.each_copy()}
        if self._may_overlap():
            # The last vector overlaps the one before, which is cheaper than a remainder.
            end = code.select(code.compare("sge", stop - start, lanes), stop, start)
            last: Reg | None = stop - lanes
        else:
            end, last = start + ((stop - start) & -lanes), None
        spread = [cell for cell in totals if not cell[0].in_order]

        @contextlib.contextmanager
        def in_vectors() -> Iterator[Totals]:
            partial = {cell: self._vector_total(cell[0]) for cell in spread}
            yield totals | partial
            for cell, total in partial.items():
                totals[cell].add(total.folded(cell[0].target.dtype), cell[0].target.dtype)

        def run(first: Reg, limit: Reg) -> None:
            with in_vectors() as running, code.loop(first, limit, lanes) as position:
                at = position if last is None else code.intrinsic("smin", position, last)
                Body(self, rows, at, lanes, running).write()

        if not spread:
            run(start, end)
        elif (wanted := self._sought()) is not None:
            end, stop = self._search(wanted, rows, start, end, stop)
        else:
            position = code.variable(start)
            with self.code.until(position, end) as block:
                run(block, code.intrinsic("smin", block + self._block_length(), end))
                position.set(self._unless_decided(block + self._block_length(), end, totals))
        if self.plan.pads_remainder and not self._sought():
            with code.when(code.compare("slt", end, stop)), in_vectors() as running:
                Body(self, rows, end, lanes, running, stop - end).write()
        else:
            with code.loop(end, stop) as element:
                Body(self, rows, element, 1, totals).write()

    def _search(
        self, wanted: Expr, rows: dict[Copy, Row], start: Reg, end: Reg, stop: Reg
    ) -> tuple[Reg, Reg]:
        """The first vector in which a mask holds, or else what the vectors leave of the row."""
        code, lanes = self.code, self.lanes
        position, low, high = map(code.variable, (start, end, stop))
        with self.code.until(position, end) as first:
            at = code.intrinsic("smin", first, stop - lanes)
            position.set(first + lanes)
            with code.when(Body(self, rows, at, lanes, {}).holds(wanted), likely=False):
                position.set(end)
                low.set(at)
                high.set(at + lanes)
        return low.get(), high.get()

    def _sought(self) -> Expr | None:
        """The mask whose first true element is all that the row is for, as in `argmax`."""
        statement, *others = self.statements
        if others or len(self.copies) > 1 or not statement.sources[-1].attrs.get("first"):
            return None
        if statement.value.what is not rules.where or any(
            "warns" in n.attrs for n in statement.sources
        ):
            return None
        return statement.value.args[2] if statement.value.args[2] in self.varying else None

    def _block_length(self) -> int:
        """Sums are carried to a wider total now and then, and `any` may stop early."""
        often = (rules.add, rules.bitwise_and, rules.bitwise_or)
        return BLOCK * self.lanes if any(s.rule in often for s in self.statements) else 1 << 40

    def _unless_decided(self, following: Reg, end: Reg, totals: Totals) -> Reg:
        """Where the next block starts: at the end, if the row can only be looking for one value."""
        (statement, *others), (total, *more) = self.statements, totals.values()
        if others or more or self.frame.watches_flags or total.dtype.kind != "b":
            return following
        if statement.rule not in (rules.bitwise_and, rules.bitwise_or):
            return following
        decided = total.get() if statement.rule is rules.bitwise_or else ~total.get()
        return self.code.select(decided, end, following)

    def _vector_total(self, statement: Statement) -> Total:
        assert statement.rule is not None
        dtype = statement.target.dtype
        if counted(statement) and BLOCK * len(self.copies) < 256:
            dtype = np.dtype(f"u{min(self.plan.widest, dtype.itemsize)}")
        start = nothing(self.code, statement, dtype, self.lanes)
        return Total(self.emitter, statement.rule, dtype, start)

    def _may_overlap(self) -> bool:
        """Whether computing an element twice does no harm."""
        read = {access.root for statement in self.statements for access in statement.reads}
        for statement in self.statements:
            if statement.indices or (not statement.defines and statement.target.root in read):
                return False
            if statement.scanned == self.axis:
                return False
            # A total in memory would be loaded from two overlapping stores, which stalls.
            if statement.reduced and (statement.in_order or self.axis not in statement.reduced):
                return False
            if statement.reduced and statement.rule not in _IDEMPOTENT:
                return False
        return True

    # Memory

    def address(self, access: Access, dtype: Dtype | None = None) -> Reg:
        position = self.frame.number(self.offset(access))
        return moved(self.code, self.frame.pointers[access.root], position, dtype or access.dtype)

    def addresses(self, access: Access, first: Reg, moves: list[Reg], lanes: int) -> list[Reg]:
        """The address for each lane. `moves` are vectors of distances that indices add."""
        code, step = self.code, slope(self.offset(access), self.axis)
        found = [first]
        for lane in range(1, lanes):
            found.append(moved(code, first, self.frame.number(step * lane), access.dtype))
        for move in moves:
            pairs = zip(found, code.unpack(move), strict=True)
            found = [moved(code, address, distance, access.dtype) for address, distance in pairs]
        return found

    def load(self, access: Access, address: Reg, moves: list[Reg], lanes: int) -> Number:
        code, step = self.code, slope(self.offset(access), self.axis).number
        if lanes > 1 and not moves and step and vectors.is_shuffled(access.dtype, step):
            return vectors.load(code, access.dtype, address, step, lanes)
        places = self.addresses(access, address, moves, lanes)
        return vectors.pack(code, [scalars.load(code, access.dtype, at) for at in places])

    def store(self, access: Access, address: Reg, moves: list[Reg], value: Number) -> None:
        code, lanes = self.code, lanes_of(scalars.registers(value)[0].type)
        step = slope(self.offset(access), self.axis).number
        if lanes > 1 and not moves and step in (1, -1):
            if step == -1:
                value = each(lambda part: code.shuffle(part, part, range(lanes)[::-1]), value)
                address = code.offset(address, (1 - lanes) * access.dtype.itemsize)
            vectors.store(code, access.dtype, [value], address)
            return
        places = self.addresses(access, address, moves, lanes)
        for number, place in zip(vectors.lanes(code, value), places, strict=True):
            scalars.store(code, access.dtype, number, place)

    def is_interleaved(self, statement: Statement) -> bool:
        """Whether the copies of the body together store one dense stretch."""
        if statement.rule or statement.indices or len(self.copies) == 1:
            return False
        offset, loops = self.offset(statement.target), [self.plan.inner, *self.plan.unrolled]
        dense = [product(extent for extent, _ in loops[n + 1 :]) for n in range(len(loops))]
        return [slope(offset, axis) for _, axis in loops] == dense
