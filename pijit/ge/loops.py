"""Writes the loops of one nest, with explicit vectors.

The same statements are written twice: for whole vectors, and for one element at a time. What does
not change along a row is computed before it, addresses included.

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
from pijit.ge.kernels import COUNTERS, TILE, Access, Expr, Kernel, Nest, Statement, identity, slope
from pijit.ge.llvm import Code, Reg
from pijit.ge.nesting import Loop, Nesting, counted
from pijit.ge.probes import Probe
from pijit.ge.scalars import Emitter, Number, each
from pijit.ge.vectors import Total
from pijit.ir.symbolic import Sym, product
from pijit.ir.values import Constant, Value
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Dtype, Rule

BLOCK = 64  # vectors that are added up before the total moves to a wider accumulator
SQUARE = 32  # the side of the blocks in which a transposed operand is walked
Copy = tuple[int, ...]  # the counters of the unrolled loops
Totals = dict[tuple[Any, ...], Total]
_INT64 = np.dtype(np.int64)
_IDEMPOTENT = (rules.maximum, rules.minimum, rules.bitwise_and, rules.bitwise_or)


def accumulator(statement: Statement) -> Dtype:
    """The dtype in which partial results of a reduction are combined."""
    dtype = statement.target.dtype
    is_sum = statement.rule is rules.add and bool(statement.reduced) and dtype.kind in "fc"
    return np.promote_types(dtype, np.float64) if is_sum else dtype


def nothing(code: Code, statement: Statement, dtype: Dtype, lanes: int = 1) -> Number:
    """What a reduction or a scan starts from."""
    assert statement.rule is not None
    start = identity(statement.rule, dtype)
    if statement.scanned is not None and statement.rule is rules.add and dtype.kind in "fc":
        start = -start  # The first element is a copy, and only adding -0.0 keeps every sign.
    return scalars.constant(code, dtype, start, lanes)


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
        self.written = {statement.target.root for statement in self.statements}
        self.offset = functools.cache(lambda access: plan.bends.straightened(frame.offset(access)))
        self.varying: set[Expr] = set()
        for expr in plan.expressions:
            if self._moves(expr.what) or not self.varying.isdisjoint(expr.args):
                self.varying.add(expr)

    def _moves(self, what: Any) -> bool:
        if isinstance(what, Access):
            return what.root in self.written or slope(self.offset(what), self.axis) != 0
        return isinstance(what, Sym) and slope(self.plan.bends.straightened(what), self.axis) != 0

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

    @contextlib.contextmanager
    def _until(self, position: Any, stop: Reg) -> Iterator[Reg]:
        """A loop whose body sets the variable `position` to where the next pass starts."""
        code = self.code
        head, body, after = code.fresh(), code.fresh(), code.fresh()
        code.jump(head)
        code.label(head)
        start = position.get()
        code.branch(code.compare("slt", start, stop), body, after)
        code.label(body)
        yield start
        code.repeat(head)
        code.label(after)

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
            with self._until(position, stop) as first:
                end = self.plan.bends.stretch(code, self.frame.values, first, stop)
                self._stretch(first, end, totals)
                position.set(end)
        else:
            self._stretch(start, stop, totals)
        for copy in self.each_copy():
            for statement in (s for s in running if s.reduced):
                if self.cell(statement, copy) in totals:
                    self._deliver(statement, totals.pop(self.cell(statement, copy)))

    def _first_total(self, statement: Statement) -> Number:
        if statement.scanned == self.first:
            return self.previous(statement, self.address(statement.target), 1)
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
        earlier = _moved(code, address, code.select(has_begun, back, 0), target.dtype)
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
        rows = {copy: _Row(self) for copy in self.each_copy()}
        if self._may_overlap():
            # The last vector overlaps the one before, which is cheaper than a remainder.
            end = code.select(code.compare("sge", stop - start, lanes), stop, start)
            last: Reg | None = stop - lanes
        else:
            end, last = start + ((stop - start) & -lanes), None
        rest, finish = code.variable(end), code.variable(stop)  # for one element at a time
        spread = [cell for cell in totals if not cell[0].in_order]

        def run(first: Reg, limit: Reg) -> None:
            partial = {cell: self._vector_total(cell[0]) for cell in spread}
            with code.loop(first, limit, lanes) as position:
                at = position if last is None else code.intrinsic("smin", position, last)
                repeated = position - at if last is not None and spread else None
                _Body(self, rows, at, lanes, totals | partial, repeated).write()
            for cell, total in partial.items():
                totals[cell].add(total.folded(cell[0].target.dtype), cell[0].target.dtype)

        if not spread:
            run(start, end)
        elif (wanted := self._sought()) is not None:
            position = code.variable(start)
            with self._until(position, end) as first:
                at = code.intrinsic("smin", first, stop - lanes)
                position.set(first + lanes)
                with code.when(_Body(self, rows, at, lanes, {}, None).holds(wanted), likely=False):
                    position.set(end)
                    rest.set(at)
                    finish.set(at + lanes)
        else:
            position = code.variable(start)
            with self._until(position, end) as block:
                run(block, code.intrinsic("smin", block + self._block_length(), end))
                position.set(self._unless_decided(block + self._block_length(), end, totals))
        with code.loop(rest.get(), finish.get()) as element:
            _Body(self, rows, element, 1, totals, None).write()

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
        """Whether computing an element twice does no harm, or can be made to do none cheaply."""
        read = {access.root for statement in self.statements for access in statement.reads}
        for statement in self.statements:
            if statement.indices or (not statement.defines and statement.target.root in read):
                return False
            if statement.scanned == self.axis:
                return False
            # A total in memory would be loaded from two overlapping stores, which stalls.
            if statement.reduced and (statement.in_order or self.axis not in statement.reduced):
                return False
            if statement.reduced and statement.rule not in _IDEMPOTENT and not self.plan.is_heavy:
                return False
        return True

    # Memory

    def address(self, access: Access, dtype: Dtype | None = None) -> Reg:
        position = self.frame.number(self.offset(access))
        return _moved(self.code, self.frame.pointers[access.root], position, dtype or access.dtype)

    def addresses(self, access: Access, first: Reg, moves: list[Reg], lanes: int) -> list[Reg]:
        """The address for each lane. `moves` are vectors of distances that indices add."""
        code, step = self.code, slope(self.offset(access), self.axis)
        found = [first]
        for lane in range(1, lanes):
            moved = step != 0 and _moved(code, first, self.frame.number(step * lane), access.dtype)
            found.append(moved or first)
        for move in moves:
            pairs = zip(found, code.unpack(move), strict=True)
            found = [_moved(code, address, distance, access.dtype) for address, distance in pairs]
        return found

    def load(self, access: Access, address: Reg, moves: list[Reg], lanes: int) -> Number:
        code, step = self.code, slope(self.offset(access), self.axis).number
        if lanes > 1 and not moves and step and vectors.is_shuffled(access.dtype, step):
            return vectors.load(code, access.dtype, address, step, lanes)
        places = self.addresses(access, address, moves, lanes)
        return vectors.pack(code, [scalars.load(code, access.dtype, at) for at in places])

    def store(self, access: Access, address: Reg, value: Number, lanes: int) -> None:
        code = self.code
        step = slope(self.offset(access), self.axis).number
        if lanes > 1 and step in (1, -1):
            if step == -1:
                value = each(lambda part: code.shuffle(part, part, range(lanes)[::-1]), value)
                address = code.offset(address, (1 - lanes) * access.dtype.itemsize)
            vectors.store(code, access.dtype, [value], address)
            return
        places = self.addresses(access, address, [], lanes)
        for number, place in zip(vectors.lanes(code, value), places, strict=True):
            scalars.store(code, access.dtype, number, place)

    def is_interleaved(self, statement: Statement) -> bool:
        """Whether the copies of the body together store one dense stretch."""
        if statement.rule or statement.indices or len(self.copies) == 1:
            return False
        offset, loops = self.offset(statement.target), [self.plan.inner, *self.plan.unrolled]
        dense = [product(extent for extent, _ in loops[n + 1 :]) for n in range(len(loops))]
        return [slope(offset, axis) for _, axis in loops] == dense


def _moved(code: Code, address: Reg, elements: Reg, dtype: Dtype) -> Reg:
    return (
        address
        if elements.text == "0"
        else code.offset(address, elements, f"[{dtype.itemsize} x i8]")
    )


class _Row:
    """What one copy of the body has at position zero, and keeps along the row."""

    def __init__(self, writer: NestWriter) -> None:
        self.writer, code = writer, writer.code
        self.fixed: dict[Expr, Number] = {}
        self.origins: dict[tuple[Access, tuple[Expr, ...]], Reg] = {}
        for expr in writer.plan.expressions:
            if isinstance(expr.what, Access):
                self._locate(expr.what, expr.args)
            if expr not in writer.varying or isinstance(expr.what, Sym):
                self.fixed[expr] = self._evaluate(expr)
        for statement in writer.statements:
            if writer.axis not in statement.reduced:
                self._locate(statement.target, statement.indices)
        used = [
            arg for expr in writer.plan.expressions if expr in writer.varying for arg in expr.args
        ]
        used += [expr for statement in writer.statements for expr in statement.operands]
        used += filter(None, map(counted, writer.statements))
        self.splats = {
            expr: each(lambda part: code.splat(part, writer.lanes), self.fixed[expr])
            for expr in dict.fromkeys(used)
            if expr not in writer.varying
        }

    def _locate(self, access: Access, indices: tuple[Expr, ...]) -> None:
        writer = self.writer
        if access.root in writer.frame.kernel.forwarded or (access, indices) in self.origins:
            return
        address = writer.address(access)
        for index, stride in zip(indices, access.strides, strict=True):
            if index not in writer.varying:
                distance = self.fixed[index] * writer.frame.number(stride)
                address = _moved(writer.code, address, distance, access.dtype)
        self.origins[access, indices] = address

    def _evaluate(self, expr: Expr) -> Number:
        writer, what = self.writer, expr.what
        if isinstance(what, Rule):
            args = [self.fixed[arg] for arg in expr.args]
            return writer.emitter.apply(what, expr.args[0].dtype, expr.dtype, args)
        if isinstance(what, Access):
            return scalars.load(writer.code, expr.dtype, self.origins[what, expr.args])
        if isinstance(what, Constant):
            return scalars.constant(writer.code, expr.dtype, what.value)
        if not isinstance(what, Sym) and what in writer.frame.values:
            return writer.frame.values[what]
        number = writer.frame.number(writer.plan.bends.straightened(Sym.of(what)))
        if expr in writer.varying:
            return number  # The body moves it on before it converts it.
        return writer.emitter.apply(rules.cast, _INT64, expr.dtype, [number])


class _Body:
    """One pass of the innermost loop. `repeated` counts the lanes that an earlier pass has had."""

    def __init__(
        self,
        writer: NestWriter,
        rows: dict[Copy, _Row],
        position: Reg,
        lanes: int,
        totals: Totals,
        repeated: Reg | None,
    ) -> None:
        self.writer, self.code, self.rows = writer, writer.code, rows
        self.position, self.lanes, self.totals, self.repeated = position, lanes, totals, repeated
        self.apply = writer.emitter.apply
        self.computed: dict[Any, Number] = {}  # by rule and registers, across statements and copies
        self.distances: dict[Sym, Reg] = {}
        self.probe, self.witnessed = writer.frame.probe, list[Number]()
        self.stores: list[tuple[Access, Reg, Number]] = []  # that wait for the probe
        self.interleaved: dict[Access, tuple[Reg, dict[Copy, Number]]] = {}

    def _each_copy(self) -> Iterator[None]:
        for copy in self.writer.each_copy(self.position):
            self.copy, self.row = copy, self.rows[copy]
            self.known: dict[Expr, Number] = {}
            self.stored: dict[Access, Number] = {}
            yield

    def holds(self, mask: Expr) -> Reg:
        """Whether a mask is true in any lane."""
        return functools.reduce(
            Reg.__or__, (self.code.any(self.value(mask)) for _ in self._each_copy())
        )

    def write(self) -> None:
        for _ in self._each_copy():
            for statement in self.writer.statements:
                if statement.indices:
                    self._scatter(statement)
                elif self.writer.axis in statement.reduced:
                    self._reduce(statement)
                else:
                    self._assign(statement)
        if self.probe is not None:
            self.probe.test(self.witnessed, None if self.totals else self.position)
        for target, address, value in self.stores:
            self.writer.store(target, address, value, self.lanes)
        for target, (address, values) in self.interleaved.items():
            vectors.store(self.code, target.dtype, list(values.values()), address)

    def value(self, root: Expr) -> Number:
        known, pending = self.known, [root]
        while pending:
            expr = pending[-1]
            if expr in known:
                pending.pop()
            elif expr not in self.writer.varying:
                known[expr] = (self.row.fixed if self.lanes == 1 else self.row.splats)[expr]
            elif isinstance(expr.what, Access) and expr.what in self.stored:
                known[expr] = self.stored[expr.what]
            elif missing := [arg for arg in expr.args if arg not in known]:
                pending += reversed(missing)
            else:
                known[expr] = self._evaluate(expr)
        return known[root]

    def _evaluate(self, expr: Expr) -> Number:
        code, writer, what = self.code, self.writer, expr.what
        if isinstance(what, Rule):
            args = [self.known[arg] for arg in expr.args]
            texts = (str(part) for arg in args for part in scalars.registers(arg))
            key = (what, expr.args[0].dtype, expr.dtype, *texts)
            if key not in self.computed:
                self.computed[key] = self.apply(what, expr.args[0].dtype, expr.dtype, args)
            if self.probe is not None and expr in self.probe.tested:
                self.witnessed.append(self.computed[key])
            return self.computed[key]
        if isinstance(what, Access):
            address, moves = self._place(what, expr.args)
            return writer.load(what, address, moves, self.lanes)
        step = slope(writer.plan.bends.straightened(what), writer.axis)
        first = self.row.fixed[expr] + self._distance(step)
        counts = [first, writer.frame.number(step)]
        if self.lanes > 1:
            counts.append(vectors.counting(code, self.lanes))
        first, *rest = (self.apply(rules.cast, _INT64, expr.dtype, [each]) for each in counts)
        if self.lanes == 1:
            return first
        return code.splat(first, self.lanes) + code.splat(rest[0], self.lanes) * rest[1]

    def _distance(self, step: Sym) -> Reg:
        if step not in self.distances:
            self.distances[step] = self.writer.frame.number(step * COUNTERS[self.writer.axis])
        return self.distances[step]

    def _place(self, access: Access, indices: tuple[Expr, ...] = ()) -> tuple[Reg, list[Reg]]:
        """The address of the first lane, and how far varying indices move each lane from there."""
        writer, moves = self.writer, []
        distance = self._distance(slope(writer.offset(access), writer.axis))
        for index, stride in zip(indices, access.strides, strict=True):
            if index in writer.varying:
                size = self.code.splat(writer.frame.number(stride), self.lanes)
                moves.append(self.value(index) if stride == 1 else self.value(index) * size)
        return _moved(self.code, self.row.origins[access, indices], distance, access.dtype), moves

    def _reduce(self, statement: Statement) -> None:
        code, total = self.code, self.totals[self.writer.cell(statement, self.copy)]
        source = counted(statement) or statement.value
        term, dtype = self.value(source), source.dtype
        if statement.in_order:
            for number in vectors.lanes(code, term):
                total.add(number, dtype)
            return
        if self.repeated is not None and statement.rule not in _IDEMPOTENT:
            skipped = code.splat(self.repeated, self.lanes)
            is_new = code.compare("sge", vectors.counting(code, self.lanes), skipped)
            operands = [term, nothing(code, statement, dtype, self.lanes), is_new]
            term = self.apply(rules.where_fenced, dtype, dtype, operands)
        total.add(term, dtype)

    def _assign(self, statement: Statement) -> None:
        writer, target, dtype = self.writer, statement.target, statement.target.dtype
        result = self.value(statement.value)
        in_memory = target.root not in writer.frame.kernel.forwarded
        address = self._place(target)[0] if in_memory else self.position
        if statement.scanned == writer.axis:
            total, partial = self.totals[writer.cell(statement, self.copy)], []
            for number in vectors.lanes(self.code, result):
                total.add(number, dtype)
                partial.append(total.get())
            result = vectors.pack(self.code, partial)
        elif statement.rule or statement.mask:
            if statement.scanned is not None:
                old = writer.previous(statement, address, self.lanes)
            else:
                old = self.stored.get(target) or writer.load(target, address, [], self.lanes)
            operands = (
                [result, old, self.value(statement.mask)] if statement.mask else [old, result]
            )
            result = self.apply(statement.rule or rules.where, dtype, dtype, operands)
        if in_memory and self.lanes > 1 and self._is_deferred(statement):
            self.interleaved.setdefault(target, (address, {}))[1][self.copy] = result
        elif in_memory and self.probe is not None:
            self.stores.append((target, address, result))
        elif in_memory:
            writer.store(target, address, result, self.lanes)
        self.stored[target] = result
        if not statement.defines:
            self._forget(target)

    def _is_deferred(self, statement: Statement) -> bool:
        writers = [s for s in self.writer.statements if s.target == statement.target]
        return all(map(self.writer.is_interleaved, writers))

    def _forget(self, target: Access) -> None:
        """Drop what was computed from elements that have just been overwritten."""
        stale: set[Expr] = set()
        for expr in self.writer.plan.expressions:
            if expr.what == target or not stale.isdisjoint(expr.args):
                stale.add(expr)
                self.known.pop(expr, None)

    def _scatter(self, statement: Statement) -> None:
        code, writer, target = self.code, self.writer, statement.target
        dtype, value = target.dtype, self.value(statement.value)
        address, moves = self._place(target, statement.indices)
        if not moves and slope(writer.offset(target), writer.axis).number:  # one whole row
            if statement.rule is not None:
                old = writer.load(target, address, [], self.lanes)
                value = self.apply(statement.rule, dtype, dtype, [old, value])
            writer.store(target, address, value, self.lanes)
            return
        places = writer.addresses(target, address, moves, self.lanes)
        for number, place in zip(vectors.lanes(code, value), places, strict=True):
            if statement.rule is not None:
                old = scalars.load(code, dtype, place)
                number = self.apply(statement.rule, dtype, dtype, [old, number])
            scalars.store(code, dtype, number, place)
