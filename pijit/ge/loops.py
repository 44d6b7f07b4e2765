"""Writes the loops of one nest, with explicit vectors along its innermost long axis.

The same statements are written twice: for whole vectors, and for one element at a time. Short
inner axes are unrolled, so that an array of shape (n, 3) is vectorised along n.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pijit.ge import scalars, toolchain
from pijit.ge.kernels import COUNTERS, Access, Expr, Nest, Statement, slope
from pijit.ge.llvm import Code, Reg, Variable, lanes_of, vector
from pijit.ge.scalars import Emitter, Number, each
from pijit.ge.statements import identity
from pijit.ir.symbolic import Sym
from pijit.ir.values import Constant, Value
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Dtype, Rule

MAX_UNROLLED = 9
UNROLL_SIZE = 160  # expressions that unrolling may produce
MAX_SHUFFLED = 4  # strides up to this are loaded as one wide vector
BLOCK = 64  # vectors that are added up before the total moves to a wider accumulator


def accumulator(statement: Statement) -> Dtype:
    """The dtype in which partial results of a reduction are combined."""
    dtype = statement.target.dtype
    return (
        np.promote_types(dtype, np.float64)
        if statement.rule is rules.add and dtype.kind in "fc"
        else dtype
    )


class Frame:
    """What a nest needs from its kernel."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.values: dict[Value, Number] = {}
        self.pointers: dict[Value, Reg] = {}
        self.forwarded: set[Value] = set()
        self.flags = code.variable(code.const("i64", 0))

    def number(self, value: Sym) -> Reg:
        return scalars.polynomial(self.code, value, self.values.__getitem__)


class NestWriter:
    def __init__(self, frame: Frame, nest: Nest) -> None:
        self.frame, self.code, self.nest = frame, frame.code, nest
        self.expressions = nest.expressions()
        self.loops, self.unrolled = list(nest.loops), list[tuple[int, int]]()
        while len(self.loops) > 1 and (extent := self.loops[-1][0].number) is not None:
            copies = extent * math.prod(count for count, _ in self.unrolled)
            if not 0 < copies <= MAX_UNROLLED or (
                copies > 4 and (copies == 8 or copies * len(self.expressions) > UNROLL_SIZE)
            ):
                break
            self.unrolled.insert(0, (extent, self.loops.pop()[1]))
        self.axis = self.loops[-1][1]
        self.lanes = self._choose_lanes()
        self.emitter = Emitter(self.code, self.lanes, frame.flags)
        self.varying: set[Expr] = set()
        for expr in self.expressions:
            offset = expr.what.offset if isinstance(expr.what, Access) else expr.what
            written = isinstance(expr.what, Access) and any(
                s.target.root is expr.what.root for s in nest.statements
            )
            if (
                written
                or (isinstance(offset, Sym) and slope(offset, self.axis) != 0)
                or not self.varying.isdisjoint(expr.args)
            ):
                self.varying.add(expr)

    def _choose_lanes(self) -> int:
        dtypes = [expr.dtype for expr in self.expressions]
        widest = max(dtype.itemsize // (1 + (dtype.kind == "c")) for dtype in dtypes)
        accesses = [access for s in self.nest.statements for access in (*s.reads, s.target)]
        scattered = any(
            a.indirect or slope(a.offset, self.axis).number not in (0, 1) for a in accesses
        )
        # A second register hides latency, unless the body is long enough to do that itself.
        hides_latency = any(s.rule for s in self.nest.statements) or any(
            isinstance(e.what, Rule) and e.what.cost > 20 for e in self.expressions
        )
        count = 2 if hides_latency or (len(self.expressions) < 8 and not scattered) else 1
        lanes = min(count * toolchain.vector_bytes() // widest, 16 if scattered else 32)
        while lanes > 2 and lanes > (self.loops[-1][0].number or lanes):
            lanes //= 2
        return lanes

    def is_direct(self, statement: Statement) -> bool:
        """Whether each element of a reduction's result comes from one run of the vector loop."""
        outer = [axis for _, axis in self.loops[:-1]]
        return (
            len(self.loops) > 1
            and self.axis in statement.reduced
            and not any(axis in statement.reduced for axis in outer)
        )

    def target_dtype(self, statement: Statement) -> Dtype:
        """Partial sums over the outer loop are kept wide, if they do not move with the vectors."""
        is_partial = 0 in statement.reduced and self.axis in statement.reduced
        return accumulator(statement) if is_partial else statement.target.dtype

    def write(self, start: Reg, stop: Reg) -> None:
        """All statements, for a range of the outermost loop."""
        self.frame.values.update(dict.fromkeys(COUNTERS, self.code.const("i64", 0)))
        for statement in self.nest.statements:
            if statement.rule and 0 not in statement.reduced and not self.is_direct(statement):
                kept = [loop for loop in self.nest.loops if loop[1] not in statement.reduced]
                with self._nested(kept, start, stop):
                    nothing = scalars.constant(
                        self.code,
                        statement.target.dtype,
                        identity(statement.rule, statement.target.dtype),
                    )
                    scalars.store(
                        self.code, statement.target.dtype, nothing, self._address(statement.target)
                    )
        with self._nested(self.loops[:-1], start, stop):
            self._row(
                *(
                    (start, stop)
                    if len(self.loops) == 1
                    else (self.code.const("i64", 0), self.frame.number(self.loops[-1][0]))
                )
            )

    @contextlib.contextmanager
    def _nested(self, loops: list[tuple[Sym, int]], start: Reg, stop: Reg) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for depth, (extent, axis) in enumerate(loops):
                limits = (0, self.frame.number(extent)) if depth else (start, stop)
                self.frame.values[COUNTERS[axis]] = stack.enter_context(self.code.loop(*limits))
            yield
        self.frame.values.update({COUNTERS[axis]: self.code.const("i64", 0) for _, axis in loops})

    def _copies(self) -> Iterator[tuple[int, ...]]:
        """Set the counters of the unrolled loops to each of their values in turn."""
        for copy in itertools.product(*(range(extent) for extent, _ in self.unrolled)):
            for position, (_, axis) in zip(copy, self.unrolled, strict=True):
                self.frame.values[COUNTERS[axis]] = self.code.const("i64", position)
            yield copy

    def _cell(self, statement: Statement, copy: tuple[int, ...]) -> tuple[Any, ...]:
        """Names the element of a reduction's result that a copy of the body adds to."""
        return statement, *(
            n
            for n, (_, axis) in zip(copy, self.unrolled, strict=True)
            if axis not in statement.reduced
        )

    def _row(self, start: Reg, stop: Reg) -> None:
        code, lanes = self.code, self.lanes
        self.frame.values[COUNTERS[self.axis]] = code.const("i64", 0)
        self.fixed: dict[tuple[int, ...], dict[Expr, Number]] = {}
        self.totals: dict[tuple[Any, ...], _Total] = {}
        for copy in self._copies():
            known = self.fixed[copy] = {}
            for expr in (expr for expr in self.expressions if expr not in self.varying):
                known[expr] = self._evaluate(expr, [known[arg] for arg in expr.args], 1)
            for statement in (s for s in self.nest.statements if self.axis in s.reduced):
                self.totals.setdefault(
                    self._cell(statement, copy),
                    _Total(self.emitter, statement, accumulator(statement), 1),
                )
        whole = start + ((stop - start) & -lanes)
        if self._is_repeatable():
            # The last vector overlaps the one before, which is cheaper than a remainder.
            is_long = code.compare("sgt", whole, start)
            with code.loop(start, code.select(is_long, stop, start), lanes) as position:
                self._body(code.intrinsic("smin", position, stop - lanes), lanes, {})
            whole = code.select(is_long, stop, start)
        elif self.totals:
            with code.loop(start, whole, BLOCK * lanes) as block:
                vectors = {
                    cell: _Total(self.emitter, cell[0], cell[0].target.dtype, lanes)
                    for cell in self.totals
                }
                with code.loop(
                    block, code.intrinsic("smin", block + BLOCK * lanes, whole), lanes
                ) as position:
                    self._body(position, lanes, vectors)
                for cell, total in self.totals.items():
                    total.add(vectors[cell].folded(), cell[0].target.dtype)
        else:
            with code.loop(start, whole, lanes) as position:
                self._body(position, lanes, {})
        with code.loop(whole, stop) as position:
            self._body(position, 1, self.totals)
        self.frame.values[COUNTERS[self.axis]] = code.const("i64", 0)
        for copy in self._copies():
            for statement in self.nest.statements:
                if (total := self.totals.pop(self._cell(statement, copy), None)) is not None:
                    self._deliver(statement, total)

    def _is_repeatable(self) -> bool:
        """Whether computing an element twice does no harm."""
        return all(
            s.rule is None
            and (
                s.defines
                or all(r.root is not s.target.root for t in self.nest.statements for r in t.reads)
            )
            for s in self.nest.statements
        )

    def _deliver(self, statement: Statement, total: _Total) -> None:
        dtype = self.target_dtype(statement)
        address = self._address(statement.target, dtype)
        if not self.is_direct(statement):
            total.add(scalars.load(self.code, dtype, address), dtype)
        scalars.store(
            self.code,
            dtype,
            self.emitter.apply(rules.cast, total.dtype, dtype, [total.get()]),
            address,
        )

    def _body(self, position: Reg, lanes: int, totals: dict[tuple[Any, ...], _Total]) -> None:
        self.frame.values[COUNTERS[self.axis]] = position
        for copy in self._copies():
            known: dict[Expr, Number] = {}
            stored: dict[Access, Number] = {}

            def value(
                root: Expr, copy: Any = copy, known: Any = known, stored: Any = stored
            ) -> Number:
                pending = [root]
                while pending:
                    expr = pending[-1]
                    if expr in known:
                        pending.pop()
                    elif expr not in self.varying:
                        known[expr] = each(
                            lambda part: self.code.splat(part, lanes), self.fixed[copy][expr]
                        )
                    elif isinstance(expr.what, Access) and expr.what in stored:
                        known[expr] = stored[expr.what]
                    elif missing := [arg for arg in expr.args if arg not in known]:
                        pending += reversed(missing)
                    else:
                        known[expr] = self._evaluate(expr, [known[arg] for arg in expr.args], lanes)
                return known[root]

            for statement in self.nest.statements:
                result, target = value(statement.value), statement.target
                if (total := totals.get(self._cell(statement, copy))) is not None:
                    total.add(result, target.dtype)
                    continue
                if statement.rule is not None or statement.mask is not None:
                    old = stored[target] if target in stored else self._load(target, [], (), lanes)
                    operands = (
                        [result, old, value(statement.mask)] if statement.mask else [old, result]
                    )
                    result = self.emitter.apply(
                        statement.rule or rules.where, target.dtype, target.dtype, operands
                    )
                if target.root not in self.frame.forwarded:
                    self._store(target, result, lanes)
                stored[target] = result
                if not statement.defines:
                    self._forget(known, target)

    def _forget(self, known: dict[Expr, Number], target: Access) -> None:
        """Drop what was computed from elements that have just been overwritten."""
        stale: set[Expr] = set()
        for expr in self.expressions:
            if expr.what == target or not stale.isdisjoint(expr.args):
                stale.add(expr)
                known.pop(expr, None)

    def _evaluate(self, expr: Expr, args: list[Number], lanes: int) -> Number:
        code, what = self.code, expr.what
        if isinstance(what, Rule):
            return self.emitter.apply(what, expr.args[0].dtype, expr.dtype, args)
        if isinstance(what, Access):
            return self._load(what, args, expr.strides, lanes)
        if isinstance(what, Constant):
            return scalars.constant(code, expr.dtype, what.value)
        if not isinstance(what, Sym) and what in self.frame.values:
            return self.frame.values[what]
        first = self.frame.number(Sym.of(what))
        if lanes == 1:
            return first
        step = self.frame.number(slope(Sym.of(what), self.axis))
        return code.splat(first, lanes) + code.pack([step * lane for lane in range(lanes)])

    # Memory

    def _address(self, access: Access, dtype: Dtype | None = None) -> Reg:
        size = (dtype or access.dtype).itemsize
        return self.code.offset(
            self.frame.pointers[access.root], self.frame.number(access.offset), f"[{size} x i8]"
        )

    def _lane_addresses(
        self, access: Access, indices: list[Reg], strides: tuple[Sym, ...], lanes: int
    ) -> list[Reg]:
        code, first, step = (
            self.code,
            self._address(access),
            self.frame.number(slope(access.offset, self.axis)),
        )
        moves = [step * lane for lane in range(lanes)]
        for index, stride in zip(indices, strides, strict=True):
            size = self.frame.number(stride)
            moves = [
                move + position * size
                for move, position in zip(moves, code.unpack(index), strict=True)
            ]
        return [code.offset(first, move, f"[{access.dtype.itemsize} x i8]") for move in moves]

    def _load(
        self, access: Access, indices: list[Reg], strides: tuple[Sym, ...], lanes: int
    ) -> Number:
        code, dtype = self.code, access.dtype
        step, parts = slope(access.offset, self.axis).number, 1 + (dtype.kind == "c")
        if lanes == 1 or indices or step is None or not 0 < abs(step) * parts <= MAX_SHUFFLED:
            addresses = self._lane_addresses(access, indices, strides, lanes)
            return each(
                lambda *column: code.pack(column),
                *(scalars.load(code, dtype, at) for at in addresses),
            )
        # Two loads that end exactly at the first and last element, so nothing beyond is touched.
        span, width = (abs(step) * (lanes - 1) + 1) * parts, lanes * parts
        width *= 1 if span == width else 2 if span > 2 * width else 1
        lowest = code.offset(self._address(access), min(step, 0) * (lanes - 1) * dtype.itemsize)
        kind, size = vector(scalars.stored_element(dtype), width), dtype.itemsize // parts
        low = code.load(kind, lowest)
        high = low if span == width else code.load(kind, lowest, (span - width) * size)
        found = []
        for part in range(parts):
            picks = [abs(step) * lane * parts + part for lane in range(lanes)][
                :: 1 if step > 0 else -1
            ]
            picks = [pick if pick < width else pick + 2 * width - span for pick in picks]
            found.append(low if picks == list(range(width)) else code.shuffle(low, high, picks))
        return (
            tuple(found)
            if parts == 2
            else code.compare("ne", found[0], 0)
            if dtype.kind == "b"
            else found[0]
        )

    def _store(self, access: Access, value: Number, lanes: int) -> None:
        code, dtype = self.code, access.dtype
        if lanes > 1 and slope(access.offset, self.axis) == 1:
            if dtype.kind == "c":
                value = code.shuffle(
                    *value, [lane // 2 + lanes * (lane % 2) for lane in range(2 * lanes)]
                )
            code.store(
                code.resize(value, "i8") if dtype.kind == "b" else value, self._address(access)
            )
            return
        columns = zip(*map(code.unpack, scalars.registers(value)), strict=True)
        for column, address in zip(
            columns, self._lane_addresses(access, [], (), lanes), strict=True
        ):
            scalars.store(code, dtype, column, address)


class _Total:
    """The running result of a reduction, in registers."""

    def __init__(self, emitter: Emitter, statement: Statement, dtype: Dtype, lanes: int) -> None:
        assert statement.rule is not None
        self.emitter, self.rule, self.dtype = emitter, statement.rule, dtype
        start = scalars.constant(emitter.code, dtype, identity(self.rule, dtype), lanes)
        self.parts: list[Variable] = [
            emitter.code.variable(part) for part in scalars.registers(start)
        ]

    def get(self) -> Number:
        return (
            self.parts[0].get()
            if len(self.parts) == 1
            else tuple(part.get() for part in self.parts)
        )

    def add(self, term: Number, dtype: Dtype) -> None:
        term = self.emitter.apply(rules.cast, dtype, self.dtype, [term])
        for part, value in zip(
            self.parts, scalars.registers(self._combine(self.get(), term)), strict=True
        ):
            part.set(value)

    def _combine(self, left: Number, right: Number) -> Number:
        return self.emitter.apply(self.rule, self.dtype, self.dtype, [left, right])

    def folded(self) -> Number:
        """The lanes combined as a balanced tree."""
        code, value = self.emitter.code, self.get()
        lanes = lanes_of(scalars.registers(value)[0].type)
        while lanes > 2:
            halves = range(lanes // 2), range(lanes // 2, lanes)
            value = self._combine(*(each(_picker(code, half), value) for half in halves))
            lanes //= 2
        return self._combine(*(each(lambda part, n=n: code.unpack(part)[n], value) for n in (0, 1)))


def _picker(code: Code, lanes: range) -> Callable[[Reg], Reg]:
    return lambda part: code.shuffle(part, part, lanes)
