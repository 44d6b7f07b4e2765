"""Adapters for what is done to each row of an array: sorting, selecting and transforming.

Of the other axes, the slowest is cut into chunks, and the fastest is a run of rows at equal
distances, which is what NumPy's loops take.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pijit.ge import flags, scalars
from pijit.ge.llvm import Code, Reg, Variable
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.lower.chunks import in_chunks
from pijit.lower.writer import Writer, adapter
from pijit.ops import elementwise as rules
from pijit.ops import rows as ops
from pijit.ops.elementwise import Dtype

# Nanoseconds for each element, roughly.
_SORT_COST, _SELECT_COST, _TRANSFORM_COST = 8, 6, 3


@dataclass
class _Run:
    """`count` rows of each array. Distances and strides are in bytes."""

    code: Code
    count: Reg
    starts: list[Reg]
    distances: list[Reg]
    lengths: list[Reg]
    strides: list[Reg]
    numbers: list[Reg]

    @contextlib.contextmanager
    def each_row(self) -> Iterator[list[Reg]]:
        with self.code.loop(0, self.count) as row:
            pairs = zip(self.starts, self.distances, strict=True)
            yield [self.code.offset(start, row * distance) for start, distance in pairs]


def _for_runs(w: Writer, node: Node, cost: int, work: Callable[[_Run], Reg | None]) -> Reg:
    axis, arrays = node.attrs["axis"], [x for x in node.inputs if isinstance(x, ArrayValue)]
    numbers = [w.one(x) for x in node.inputs if not isinstance(x, ArrayValue)]
    first = arrays[0]
    others = [each for each in first.type.order if each != axis and first.shape[each] != 1]
    extents = [first.shape[each] for each in others] or [Sym.of(1)]
    moves = [
        [array.strides[each] * array.dtype.itemsize for array in arrays] for each in (*others, axis)
    ]
    moves[:0] = [] if others else [[Sym.of(0)] * len(arrays)]
    groups = [[w.one(size) for size in group] for group in (extents, *moves)]
    groups += [[w.one(array.shape[axis]) for array in arrays], list(map(w.data, arrays)), numbers]

    def body(code: Code, values: list[Reg], start: Reg, stop: Reg) -> Reg:
        remaining = iter(values)
        counts, *steps, strides, lengths, starts, given = (
            [next(remaining) for _ in group] for group in groups
        )
        status = code.variable(code.word(0))
        counts[0], starts = stop - start, _moved(code, starts, steps[0], start)
        with contextlib.ExitStack() as loops:
            for count, step in zip(counts[:-1], steps, strict=False):
                starts = _moved(code, starts, step, loops.enter_context(code.loop(0, count)))
            run = _Run(code, counts[-1], starts, steps[-1], lengths, strides, given)
            failed = work(run) or code.word(0)
            status.set(status.get() | failed)
        return status.get()

    flat = [value for group in groups for value in group]
    return in_chunks(w, flat, groups[0][0], w.one(first.size) * cost, body)


def _moved(code: Code, starts: Sequence[Reg], steps: Sequence[Reg], index: Reg) -> list[Reg]:
    return [code.offset(start, index * step) for start, step in zip(starts, steps, strict=True)]


@adapter(ops.SORT)
def sort(w: Writer, node: Node) -> None:
    def work(run: _Run) -> Reg:
        code, (length, *_) = run.code, run.lengths
        failed = code.variable(code.const("i32", 0))
        with run.each_row() as rows:
            for positions in rows[1:]:
                with code.loop(0, length) as index:
                    code.store(index, positions, index * 8)
            with code.when(code.compare("sgt", length, 1)):
                listed = ", ".join(map(str, (*rows, length)))
                function = code.module.symbol(node.attrs["function"])
                status = code.emit("i32", f"call i32 {function}({listed}, ptr null)")
                failed.set(failed.get() | status)
        return code.word(failed.get())

    status = _for_runs(w, node, _SORT_COST, work)
    with w.code.when(w.code.compare("ne", status, 0), likely=False):
        w.or_fail(w.code.call("PyErr_NoMemory", "ptr"))


@adapter(ops.TRANSFORM)
def transform(w: Writer, node: Node) -> None:
    def work(run: _Run) -> Reg:
        code, (source, target) = run.code, run.starts
        pointers = scalars.table(code, [source, scalars.table(code, run.numbers), target])
        extents = scalars.table(code, [run.count, *run.lengths])
        strides = scalars.table(code, [run.distances[0], 0, run.distances[1], *run.strides])
        flags.clear(code)
        failed = scalars.call_loop(code, node.attrs["loop"], pointers, extents, strides)
        return flags.read(code) & ~flags.UNDERFLOW | code.word(failed)

    w.check(w.code.compare("eq", _for_runs(w, node, _TRANSFORM_COST, work), 0), node)


@adapter(ops.SELECT)
def select(w: Writer, node: Node) -> None:
    dtype = node.inputs[0].dtype

    def work(run: _Run) -> Reg:
        code, length = run.code, run.lengths[0]
        has_tie = code.variable(code.const("i1", False))
        with run.each_row() as (row, *results):
            selection = _Selection(code, dtype, row)
            low, high = selection.pair(length, run.numbers[0])
            for value, result in zip((low, high), results, strict=True):
                code.store(value, result)
            if node.snapshot is not None:
                with code.when(code.compare("oeq", low, 0) & code.compare("oeq", high, 0)):
                    has_tie.set(has_tie.get() | selection.holds(length, -low))
        return code.word(has_tie.get())

    ties = _for_runs(w, node, _SELECT_COST, work)
    if node.snapshot is not None:
        w.check(w.code.compare("eq", ties, 0), node)


class _Selection:
    """Quickselect whose partitions have no branches, so random data costs no mispredictions."""

    def __init__(self, code: Code, dtype: Dtype, row: Reg) -> None:
        self.code, self.dtype, self.row = code, dtype, row
        self.emitter = scalars.Emitter(code)

    def at(self, index: Reg) -> Reg:
        return self.code.offset(self.row, index * self.dtype.itemsize)

    def get(self, index: Reg) -> Reg:
        return self.code.load(scalars.element(self.dtype), self.at(index))

    def apply(self, rule: rules.Rule, *operands: Reg) -> Reg:
        return self.emitter.apply(rule, self.dtype, self.dtype, operands)

    def pair(self, length: Reg, rank: Reg) -> tuple[Reg, Reg]:
        code = self.code
        self.place(length, rank)
        lower = code.variable(self.get(rank))
        upper = code.variable(self.get(code.intrinsic("smin", rank + 1, length - 1)))
        with code.loop(rank + 2, length) as index:
            upper.set(self.apply(rules.minimum, self.get(index), upper.get()))
        if self.dtype.kind == "f":
            with code.loop(0, length) as index:
                value = self.get(index)
                with code.when(code.compare("uno", value, value), likely=False):
                    lower.set(value)
                    upper.set(value)
        return lower.get(), upper.get()

    def holds(self, length: Reg, value: Reg) -> Reg:
        """Whether an element has the bits of `value`."""
        code = self.code
        found = code.variable(code.const("i1", False))
        with code.loop(0, length) as index:
            found.set(found.get() | code.compare("eq", *map(code.word, (self.get(index), value))))
        return found.get()

    def place(self, length: Reg, rank: Reg) -> None:
        """Leave nothing greater before `rank`, and nothing less after it."""
        code = self.code
        low, high, seed = code.variable(code.word(0)), code.variable(length), code.variable(length)
        test, again, done = code.fresh(), code.fresh(), code.fresh()
        code.jump(test)
        code.label(test)
        code.branch(code.compare("sgt", high.get() - low.get(), 1), again, done)
        code.label(again)
        start, stop = low.get(), high.get()
        pivot = self.pivot(start, stop, seed)
        middle = self.partition(start, stop, lambda x: self.apply(rules.less, x, pivot))
        is_before = code.compare("slt", rank, middle)
        low.set(code.select(is_before, start, middle))
        high.set(code.select(is_before, middle, stop))
        with code.when(code.compare("eq", middle, start)):  # The pivot is the least, or NaN.
            end = self.partition(start, stop, lambda x: ~self.apply(rules.greater, x, pivot))
            low.set(code.select(code.compare("slt", rank, end), stop, end))
        code.jump(test)
        code.label(done)

    def pivot(self, start: Reg, stop: Reg, seed: Variable) -> Reg:
        """The median of three elements at scattered places, so that no order is a bad case."""
        code, picks = self.code, []
        for _ in range(3):
            seed.set(seed.get() * 6364136223846793005 + 1442695040888963407)
            scaled = code.resize(seed.get(), "i128") * code.resize(stop - start, "i128")
            picks.append(self.get(start + code.resize(code.binary("lshr", scaled, 64), "i64")))
        smaller, larger = (self.apply(rule, *picks[:2]) for rule in (rules.minimum, rules.maximum))
        return self.apply(rules.maximum, smaller, self.apply(rules.minimum, larger, picks[2]))

    def partition(self, start: Reg, stop: Reg, goes_first: Callable[[Reg], Reg]) -> Reg:
        code = self.code
        boundary = code.variable(start)
        with code.loop(start, stop) as index:
            value, first = self.get(index), boundary.get()
            code.store(self.get(first), self.at(index))
            code.store(value, self.at(first))
            boundary.set(first + code.word(goes_first(value)))
        return boundary.get()
