"""Writes the statements of a nest for one pass of its innermost loop.

What does not change along a row is computed before it, addresses included. Inside a pass, a value
that one statement stores reaches the next in its register, and equal operations are done once.

    row:   base = x + i * n;  scale = splat(s[i])
    body:  out[j : j + 8] = base[j : j + 8] * scale
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.ge import scalars, vectors
from pijit.ge.kernels import COUNTERS, Access, Expr, Statement, slope
from pijit.ge.llvm import Reg
from pijit.ge.nesting import counted
from pijit.ge.scalars import Number
from pijit.ge.vectors import Total, moved, nothing
from pijit.ir.symbolic import Sym
from pijit.ir.values import Constant
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Rule

if TYPE_CHECKING:
    from pijit.ge.loops import NestWriter

Copy = tuple[int, ...]  # the counters of the unrolled loops
Totals = dict[tuple[Any, ...], Total]
_INT64 = np.dtype(np.int64)


class Row:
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
            expr: vectors.splat(code, self.fixed[expr], writer.lanes)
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
                address = moved(writer.code, address, distance, access.dtype)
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


class Body:
    """If only `filled` lanes lie inside the row, the others repeat the last of them."""

    def __init__(
        self,
        writer: NestWriter,
        rows: dict[Copy, Row],
        position: Reg,
        lanes: int,
        totals: Totals,
        filled: Reg | None = None,
    ) -> None:
        self.writer, self.code, self.rows = writer, writer.code, rows
        self.position, self.lanes, self.totals = position, lanes, totals
        self.counting = vectors.counting(self.code, lanes)  # the element that each lane has
        self.filled = filled
        self.is_inside: Reg | None = None
        if filled is not None:
            last = self.code.splat(filled - 1, lanes)
            self.is_inside = self.code.compare("sle", self.counting, last)
            self.counting = self.code.select(self.is_inside, self.counting, last)
        self.apply = writer.emitter.apply
        self.computed: dict[Any, Number] = {}  # by rule and registers, across statements and copies
        self.distances: dict[Sym, Reg] = {}
        self.probe, self.witnessed = writer.frame.probe, list[Number]()
        self.stores: list[tuple[Access, Reg, list[Reg], Number]] = []  # that wait for the probe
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
                with self._unless_masked_out(statement):
                    if statement.indices:
                        self._scatter(statement)
                    elif self.writer.axis in statement.reduced:
                        self._reduce(statement)
                    else:
                        self._assign(statement)
        if self.probe is not None:
            self.probe.test(self.witnessed, None if self.totals else self.position)
        for store in self.stores:
            self.writer.store(*store)
        for target, (address, values) in self.interleaved.items():
            vectors.store(self.code, target.dtype, list(values.values()), address)

    @contextlib.contextmanager
    def _unless_masked_out(self, statement: Statement) -> Iterator[None]:
        """Skip a costly statement where no lane counts, since NumPy only pays for those that do."""
        mask, target = self.writer.plan.sparing_mask(statement), statement.target
        waits = self.probe is not None or self._is_deferred(statement)
        if mask is None or waits or target.root in self.writer.frame.kernel.forwarded:
            yield
            return
        is_needed = self.code.any(self.value(mask))
        before = dict(self.known), dict(self.computed), dict(self.distances)
        with self.code.when(is_needed):
            yield
        self.known, self.computed, self.distances = before
        self.stored.pop(target, None)
        self._forget(target)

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
            return self._load(what, expr.args)
        step = slope(writer.plan.bends.straightened(what), writer.axis)
        first = self.row.fixed[expr] + self._distance(step)
        counts = [first, writer.frame.number(step)]
        if self.lanes > 1:
            counts.append(self.counting)
        first, *rest = (self.apply(rules.cast, _INT64, expr.dtype, [each]) for each in counts)
        if self.lanes == 1:
            return first
        return code.splat(first, self.lanes) + code.splat(rest[0], self.lanes) * rest[1]

    def _load(self, access: Access, indices: tuple[Expr, ...]) -> Number:
        writer, dtype = self.writer, access.dtype
        step = slope(writer.offset(access), writer.axis)
        has_masked_load = dtype.kind != "c" and dtype.itemsize >= 4 and step.number in (1, 2)
        if self.filled is None or indices or not has_masked_load:
            return writer.load(access, *self._place(access, indices), self.lanes)
        address = moved(self.code, self.row.origins[access, ()], self._distance(step), dtype)
        return vectors.load_first(
            self.code, dtype, address, step.number or 1, self.lanes, self.filled
        )

    def _distance(self, step: Sym) -> Reg:
        if step not in self.distances:
            self.distances[step] = self.writer.frame.number(step * COUNTERS[self.writer.axis])
        return self.distances[step]

    def _place(self, access: Access, indices: tuple[Expr, ...] = ()) -> tuple[Reg, list[Reg]]:
        """The address of the first lane, and how far varying indices move each lane from there."""
        writer, moves = self.writer, []
        step = slope(writer.offset(access), writer.axis)
        distance = self._distance(step)
        if self.is_inside is not None and step != 0:
            back = self.counting - vectors.counting(self.code, self.lanes)
            moves.append(back * self.code.splat(writer.frame.number(step), self.lanes))
        for index, stride in zip(indices, access.strides, strict=True):
            if index in writer.varying:
                size = self.code.splat(writer.frame.number(stride), self.lanes)
                moves.append(self.value(index) if stride == 1 else self.value(index) * size)
        return moved(self.code, self.row.origins[access, indices], distance, access.dtype), moves

    def _reduce(self, statement: Statement) -> None:
        code, total = self.code, self.totals[self.writer.cell(statement, self.copy)]
        source = counted(statement) or statement.value
        term, dtype = self.value(source), source.dtype
        if statement.in_order:
            for number in vectors.lanes(code, term):
                total.add(number, dtype)
            return
        if self.is_inside is not None:
            operands = [term, nothing(code, statement, dtype, self.lanes), self.is_inside]
            term = self.apply(rules.where_fenced, dtype, dtype, operands)
        total.add(term, dtype)

    def _assign(self, statement: Statement) -> None:
        writer, target, dtype = self.writer, statement.target, statement.target.dtype
        result = self.value(statement.value)
        in_memory = target.root not in writer.frame.kernel.forwarded
        address, moves = self._place(target) if in_memory else (self.position, [])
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
                old = self.stored.get(target) or writer.load(target, address, moves, self.lanes)
            operands = (
                [result, old, self.value(statement.mask)] if statement.mask else [old, result]
            )
            result = self.apply(statement.rule or rules.where, dtype, dtype, operands)
        if in_memory and self.lanes > 1 and not moves and self._is_deferred(statement):
            self.interleaved.setdefault(target, (address, {}))[1][self.copy] = result
        elif in_memory and self.probe is not None:
            self.stores.append((target, address, moves, result))
        elif in_memory:
            writer.store(target, address, moves, result)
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
            writer.store(target, address, [], value)
            return
        places = writer.addresses(target, address, moves, self.lanes)
        for number, place in zip(vectors.lanes(code, value), places, strict=True):
            if statement.rule is not None:
                old = scalars.load(code, dtype, place)
                number = self.apply(statement.rule, dtype, dtype, [old, number])
            scalars.store(code, dtype, number, place)
