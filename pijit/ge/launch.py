"""Compiles a kernel to a function of one chunk, and writes the code that runs all chunks.

The first loop is cut into chunks by its size alone, and partial results are combined in the order
of the chunks, so a result never depends on the number of threads.

    kernel(context, chunk, worker)    context: seams?, chunk length, tile, scratch, arrays, numbers
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterable
from typing import Any, Protocol

from pijit.ge import flags, probes, scalars, threads
from pijit.ge.kernels import COUNTERS, TILE, Access, Kernel, Nest, Statement, is_bent, slope
from pijit.ge.llvm import Code, Module, Reg, Variable
from pijit.ge.loops import Frame, NestWriter
from pijit.ge.scalars import Emitter, Number
from pijit.ge.vectors import nothing
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym, product
from pijit.ir.values import Value
from pijit.ops import elementwise as rules

GRAIN = 1 << 20  # the work of a chunk, in bytes times additions: about ten microseconds
MAX_CHUNKS = 64
MAX_PARTIAL_ARRAYS = 8
FEW_RESULTS = 256  # partial results of up to this many elements cost nothing to keep
TILE_BYTES = 32 << 10
ALIGNMENT = 64
_written: weakref.WeakKeyDictionary[Module, dict[str, str]] = weakref.WeakKeyDictionary()


class Host(Protocol):
    """The function that launches the kernel."""

    code: Code
    in_loop: bool

    def number(self, value: Value) -> Number: ...

    def data(self, array: ArrayValue) -> Reg: ...

    def scratch(self, size: Reg) -> contextlib.AbstractContextManager[Reg]:
        """Aligned bytes for the duration of the block."""

    def detached(self, low: Reg, high: Reg, needed: Reg) -> contextlib.AbstractContextManager[Reg]:
        """If `needed`, a copy of these bytes. Gives the distance from them to the copy."""

    def without_gil(self) -> contextlib.AbstractContextManager[None]: ...


def watched_flags(kernel: Kernel) -> int:
    """Underflow only matters where it could raise."""
    found = 0
    for node in (node for node in kernel.sources if "warns" in node.attrs):
        found |= node.attrs["warns"][0] & ~(rules.UNDERFLOW if node.snapshot is None else 0)
    return found


def reach(first: Sym, moves: Iterable[tuple[Sym, Sym]]) -> tuple[Sym, Sym]:
    """The lowest position and the end of the highest, for pairs of a step and an extent."""
    low, high = first, first + 1
    for step, extent in moves:
        is_forward = all(n > 0 for n in step.terms.values()) and all(
            atom.bounds[0] >= 0 for atom in step.atoms()
        )
        low += 0 if is_forward else step.minimum(0) * (extent - 1)
        high += (step if is_forward else step.maximum(0)) * (extent - 1)
    return low, high


def launch(host: Host, kernel: Kernel) -> tuple[dict[Value, Number], Reg]:
    """Run a kernel. Returns its scalar results and its floating-point flags."""
    return _Launch(host, kernel).run()


class _Launch:
    def __init__(self, host: Host, kernel: Kernel) -> None:
        self.host, self.code, self.kernel = host, host.code, kernel
        self.arrays, self.scalars = kernel.arrays(), kernel.scalars()
        self.outer = kernel.rows
        self.partials = [s for s in kernel.statements if 0 in s.reduced]
        self.watched = watched_flags(kernel)
        module = self.code.module
        name = f"kernel{len(module.functions)}"
        while name in module.functions:
            name += "_"
        self.function = module.function(name, "i64", ["ptr", "i64", "i64"], tail="noinline")
        self.function.quiet = bool(self.watched & rules.INVALID)
        self.frame = Frame(self.function, kernel)
        self.frame.watches_flags = bool(self.watched)
        self.writers = [NestWriter(self.frame, nest) for nest in kernel.nests]
        self.dtypes = {s: w.target_dtype(s) for w in self.writers for s in w.statements}
        self.work = self._work()
        is_serial = any(statement.is_serial for statement in kernel.statements)
        self.is_long = self.work.bounds[1] >= 2 * GRAIN
        self.may_split = self.is_long and not is_serial
        across = any(w.axis == w.first and w.plan.outer for w in self.writers)
        self.has_tiles = len(self.writers) > 1 or across

    def size(self, statement: Statement) -> Sym:
        """The number of elements in a reduction's result."""
        return product(
            n for axis, n in enumerate(statement.domain) if axis not in statement.reduced
        )

    def _work(self) -> Sym:
        total = Sym.of(0)
        for writer in self.writers:
            stored = (s for s in writer.statements if s.target.root not in self.kernel.forwarded)
            cost = sum(s.target.dtype.itemsize * (1 if s.reduced else 4) for s in stored)
            for expr in writer.varying:
                if isinstance(expr.what, Access):
                    is_dense = not expr.args and writer.plan.step(expr.what) in (0, 1)
                    cost += expr.dtype.itemsize * 2 if is_dense else 48
                else:
                    cost += expr.dtype.itemsize * getattr(expr.what, "cost", 1)
            total += product(writer.nest.domain) * cost
        return total

    def chunks(self) -> tuple[Reg, Reg]:
        """How many chunks there are, and how long each is."""
        code, outer = self.code, self.host.number(self.outer)
        if not self.may_split:
            return code.word(1), outer
        count, length = code.variable(code.word(1)), code.variable(outer)
        work = self.host.number(self.work)
        with code.when(code.compare("uge", work, 2 * GRAIN)):
            most = code.intrinsic("smin", outer, MAX_CHUNKS)
            if any(self.size(s).bounds[1] > FEW_RESULTS for s in self.partials):
                most = code.intrinsic("smin", outer >> 5, MAX_PARTIAL_ARRAYS)
            if seam := self.kernel.seam:
                two = code.word(code.compare("sge", outer, 4 * seam)) + 1
                apart = code.intrinsic("smax", code.binary("udiv", outer, 8 * seam), two)
                most = code.intrinsic("smin", most, apart)
            wanted = code.intrinsic("umin", code.binary("udiv", work, GRAIN), most)
            # An even number of chunks keeps two threads level.
            count.set(code.intrinsic("smax", wanted & -2, 1))
            each = code.binary("udiv", outer + count.get() - 1, count.get())
            is_along = all(w.axis == w.first and w.nest.passes == 1 for w in self.writers)
            length.set((each + 63) & -64 if is_along else each)
        return count.get(), length.get()

    def tile(self, length: Reg) -> Reg:
        """How many passes of the first loop stay in cache together."""
        if not self.has_tiles:
            return length
        row = Sym.of(0)
        for writer in self.writers:
            elements = product(extent for extent, _ in writer.nest.loops[1:])
            if writer.axis == writer.first and (elements.number or FEW_RESULTS) > 16:
                elements = Sym.of(4)  # Its other loops pass over the same few rows again.
            row += elements * writer.nest.passes * writer.statements[0].target.dtype.itemsize
        code = self.code
        rows = code.binary("udiv", TILE_BYTES, self.host.number(row + 1))
        rows = code.select(code.compare("ugt", rows, 32), rows & -32, rows)
        return code.intrinsic("smax", code.intrinsic("smin", rows, length), 1)

    def is_in_place(self, statement: Statement) -> bool:
        """Whether the first chunk of a reduction can work in the result itself."""
        target = statement.target
        return isinstance(target.root, ArrayValue) and self.dtypes[statement] == target.dtype

    def run(self) -> tuple[dict[Value, Number], Reg]:
        code, host, tiled = self.code, self.host, self.kernel.tiled
        chunks, length = self.chunks()
        tile = self.tile(length)
        workers = code.word(1)
        if self.may_split and tiled:
            workers = code.select(code.compare("ugt", chunks, 1), code.routine(threads.workers), 1)
        # Scratch holds a tile of some arrays for each worker, and partial results for each chunk.
        sizes = [tile * host.number(t.row * t.planes * _itemsize(a)) for a, t in tiled.items()]
        sizes += [host.number(self.size(s) * self.dtypes[s].itemsize) for s in self.partials]
        sizes = [(size + ALIGNMENT - 1) & -ALIGNMENT for size in sizes]
        counts = [workers] * len(tiled) + [chunks - self.is_in_place(s) for s in self.partials]
        with contextlib.ExitStack() as stack:
            pointers = {array: host.data(array) for array in self.arrays}
            for statement, root in self.kernel.hazards:
                assert isinstance(root, ArrayValue)
                distance = stack.enter_context(self.detached(statement, root))
                pointers[root] = code.offset(pointers[root], distance)
            regions = self.regions(stack, sizes, counts)
            numbers = [part for v in self.scalars for part in scalars.registers(host.number(v))]
            words = [code.word(0), length, tile, *sizes, *regions, *pointers.values(), *numbers]
            context = scalars.table(code, [code.word(word) for word in words])
            self.write_chunk([word.type for word in words])
            raised = self.call(self.shared_name(), context, chunks)
            results = {
                s.target.root: self.combine(s, regions[number], sizes[number], chunks, raised)
                for number, s in enumerate(self.partials, len(tiled))
            }
        return results, raised.get()

    def regions(
        self, stack: contextlib.ExitStack, sizes: list[Reg], counts: list[Reg]
    ) -> list[Reg]:
        if not sizes:
            return []
        code = self.code
        if not self.kernel.tiled and not any(_is_array(s) for s in self.partials):
            most = MAX_CHUNKS if self.may_split else 1
            return [code.alloca("i8", most * ALIGNMENT) for _ in sizes]
        ends = [code.word(0)]
        for size, count in zip(sizes, counts, strict=True):
            ends.append(ends[-1] + size * count)
        base = stack.enter_context(self.host.scratch(ends.pop()))
        return [code.offset(base, start) for start in ends]

    def shared_name(self) -> str:
        """The name of the first function of the module that has this kernel's code."""
        function = self.function
        text = "\n".join(function.head[1:] + function.lines)
        name = _written.setdefault(function.module, {}).setdefault(text, function.name)
        if name != function.name:
            del function.module.functions[function.name]
        return name

    def call(self, name: str, context: Reg, chunks: Reg) -> Variable:
        """Run all chunks. Returns the flags that they raise."""
        code, zero = self.code, self.code.word(0)
        if not self.is_long:
            return code.variable(code.call(name, "i64", context, zero, zero))
        is_long = code.compare("uge", self.host.number(self.work), 2 * GRAIN)
        raised, function = code.variable(zero), Reg(code, "ptr", f"@{name}")
        with code.when(~is_long):
            raised.set(code.call(name, "i64", context, zero, zero))
        with code.when(is_long), self.host.without_gil():
            raised.set(code.routine(threads.parallel, function, context, chunks))
            if self.kernel.seam:
                code.store(code.word(1), context)
                raised.set(raised.get() | code.routine(threads.parallel, function, context, chunks))
        return raised

    def write_chunk(self, kinds: list[str]) -> None:
        code, frame, tiled = self.function, self.frame, self.kernel.tiled
        context, chunk, worker = code.params
        loaded = [code.from_word(code.load("i64", context, 8 * n), k) for n, k in enumerate(kinds)]
        words = iter(loaded)
        self.at_seams = code.compare("ne", next(words), 0) & bool(self.kernel.seam)
        length, frame.values[TILE] = next(words), next(words)
        sizes = [next(words) for _ in (*tiled, *self.partials)]
        regions = [next(words) for _ in sizes]
        frame.pointers = {array: next(words) for array in self.arrays}
        for value in self.scalars:
            is_complex = getattr(value.type, "kind", "") == "c"
            frame.values[value] = (next(words), next(words)) if is_complex else next(words)
        # Lengths are rounded up, so the last chunks may be empty.
        start = code.intrinsic("smin", chunk * length, frame.number(self.outer))
        stop = code.intrinsic("smin", start + length, frame.number(self.outer))
        probe = frame.probe = self.probe(start, stop)
        for number, statement in enumerate(self.partials, len(tiled)):
            self.start_partial(statement, regions[number], sizes[number], chunk)
        if self.watched:
            with code.when(probe.armed.get()) if probe else contextlib.nullcontext():
                flags.clear(code)
        if self.has_tiles or tiled:
            scratch = [code.offset(regions[n], sizes[n] * worker) for n in range(len(tiled))]
            self.write_tiles(start, stop, scratch)
        else:
            self.writers[0].write(probe.start.get() if probe else start, stop)
        raised = code.variable(code.word(0))
        if probe is not None:
            sums = filter(probes.is_sum, self.partials)
            probe.test(
                scalars.load(code, self.dtypes[s], frame.pointers[s.target.root]) for s in sums
            )
        if self.watched:
            with code.when(probe.armed.get()) if probe else contextlib.nullcontext():
                raised.set(flags.read(code) | frame.flags.get())
        code.ret(raised.get() & self.watched)

    def probe(self, start: Reg, stop: Reg) -> probes.Probe | None:
        """For a single loop that may be short, and run very often."""
        writer, *others = self.writers
        if others or writer.plan.outer or writer.plan.bends or self.kernel.tiled:
            return None
        if not (self.host.in_loop and self.watched) or any(n.snapshot for n in self.kernel.sources):
            return None
        if any(self.size(statement) != 1 for statement in self.partials):
            return None
        tested = probes.witnesses(writer.nest, writer.varying)
        return None if tested is None else probes.Probe(self.function, tested, start, stop)

    def write_tiles(self, start: Reg, stop: Reg, scratch: list[Reg]) -> None:
        code, frame = self.function, self.frame
        tile = frame.values[TILE]
        limits = [self.limits(nest, start) for nest in self.kernel.nests if self.kernel.is_sweep]
        if self.kernel.seam:
            has_seam = code.compare("sgt", start, 0) & code.compare("slt", start, stop)
            seam_end = code.select(has_seam, start + self.kernel.seam, start)
            stop = code.select(self.at_seams, seam_end, stop)
        with code.loop(start, stop, tile) as first:
            for (array, tiling), region in zip(self.kernel.tiled.items(), scratch, strict=True):
                before = first * frame.number(-tiling.row * _itemsize(array))
                frame.pointers[array] = code.offset(region, before)
            last = code.intrinsic("smin", first + tile, stop)
            for number, writer in enumerate(self.writers):
                rows = first, last
                if self.kernel.is_sweep:
                    (low, high), nest = limits[number], writer.nest
                    low = code.intrinsic("smax", first - nest.lag, low)
                    high = code.intrinsic(
                        "smax", code.intrinsic("smin", last - nest.lag, high), low
                    )
                    rows = low * frame.number(nest.passes), high * frame.number(nest.passes)
                writer.write(*rows)

    def limits(self, nest: Nest, start: Reg) -> tuple[Reg, Reg]:
        """The rows that a nest of a sweep may compute in the chunk or the seam at `start`."""
        code, extent = self.function, self.frame.number(nest.domain[0])
        inside = code.select(code.compare("sgt", start, 0), start + nest.margin, 0)
        seam_end = code.intrinsic("smin", inside, extent)
        return code.select(self.at_seams, 0, inside), code.select(self.at_seams, seam_end, extent)

    def start_partial(self, statement: Statement, region: Reg, size: Reg, chunk: Reg) -> None:
        code, root, dtype = self.function, statement.target.root, self.dtypes[statement]
        own = code.offset(region, size * (chunk - self.is_in_place(statement)))
        if self.is_in_place(statement):
            own = code.select(code.compare("eq", chunk, 0), self.frame.pointers[root], own)
        self.frame.pointers[root] = own
        count = self.frame.number(self.size(statement))
        with code.when(~self.at_seams), _each_element(code, statement, count) as position:
            address = code.offset(own, position * dtype.itemsize)
            scalars.store(code, dtype, nothing(code, statement, dtype), address)

    def combine(
        self, statement: Statement, region: Reg, size: Reg, chunks: Reg, raised: Variable
    ) -> Number:
        """Fold the partial results of the chunks, in their order."""
        assert statement.rule is not None
        code, dtype, target = self.code, self.dtypes[statement], statement.target
        emitter, count = Emitter(code), self.host.number(self.size(statement))
        in_place = self.is_in_place(statement)
        result = self.host.data(target.root) if isinstance(target.root, ArrayValue) else region
        totals = result if in_place else region

        def note_trouble(operands: list[Number], outcome: Number, kind: rules.Dtype) -> None:
            """This arithmetic is outside the kernel, so its flags have to come from its values."""
            if statement.rule is rules.add and self.watched and kind.kind in "fc":
                test = functools.partial(_holds_for_any, emitter, dtype, operands)
                is_infinite = _holds_for_any(emitter, kind, [outcome], rules.isinf) & ~test(
                    rules.isinf
                )
                is_nan = _holds_for_any(emitter, kind, [outcome], rules.isnan) & ~test(rules.isnan)
                found = code.word(is_infinite) * rules.OVERFLOW | code.word(is_nan) * rules.INVALID
                raised.set(raised.get() | found)

        if self.may_split:
            with code.loop(1, chunks) as chunk, _each_element(code, statement, count) as position:
                moved = position * dtype.itemsize
                total, part = (
                    code.offset(totals, moved),
                    code.offset(region, (chunk - in_place) * size + moved),
                )
                pair = [scalars.load(code, dtype, address) for address in (total, part)]
                combined = emitter.apply(statement.rule, dtype, dtype, pair)
                scalars.store(code, dtype, combined, total)
                note_trouble(pair, combined, dtype)
        if in_place:
            return None
        with _each_element(code, statement, count) as position:
            final = scalars.load(code, dtype, code.offset(region, position * dtype.itemsize))
            if dtype != target.dtype:
                wide, final = final, emitter.apply(rules.cast, dtype, target.dtype, [final])
                note_trouble([wide], final, target.dtype)
            if _is_array(statement):
                address = code.offset(result, position * target.dtype.itemsize)
                scalars.store(code, target.dtype, final, address)
        return final

    def detached(
        self, store: Statement, root: ArrayValue
    ) -> contextlib.AbstractContextManager[Reg]:
        """Read `root` from a copy if it turns out to overlap what a statement writes."""
        code = self.code
        reads = [
            (s, r) for s in self.kernel.statements for r in dict.fromkeys(s.reads) if r.root is root
        ]
        if len(reads) == 1:
            low, high = self.span(*reads[0])
        else:
            low, high = self.bytes(root, *_whole(root), root.dtype.itemsize)
        first, last = self.span(store, store.target)
        overlaps = code.compare("slt", low, last) & code.compare("slt", first, high)
        for extent in store.domain:
            overlaps &= code.compare("sgt", self.host.number(extent), 0)
        return self.host.detached(low, high, overlaps & code.compare("slt", low, high))

    def span(self, statement: Statement, access: Access) -> tuple[Reg, Reg]:
        """The lowest address of an access, and the end of its highest element."""
        root = access.root
        assert isinstance(root, ArrayValue)
        if access.strides or is_bent(access.offset):
            return self.bytes(root, *_whole(root), root.dtype.itemsize)
        moves = [(slope(access.offset, axis), n) for axis, n in enumerate(statement.domain)]
        first = access.offset - sum(
            (step * COUNTERS[n] for n, (step, _) in enumerate(moves)), Sym.of(0)
        )
        return self.bytes(root, *reach(first, moves), access.dtype.itemsize)

    def bytes(self, root: ArrayValue, low: Sym, high: Sym, size: int) -> tuple[Reg, Reg]:
        base = self.code.word(self.host.data(root))
        return base + self.host.number(low * size), base + self.host.number(high * size)


def _whole(array: ArrayValue) -> tuple[Sym, Sym]:
    return reach(Sym.of(0), zip(array.strides, array.shape, strict=True))


def _itemsize(array: Value) -> int:
    assert isinstance(array, ArrayValue)
    return array.dtype.itemsize


def _is_array(statement: Statement) -> bool:
    return isinstance(statement.target.root, ArrayValue)


def _each_element(code: Code, statement: Statement, count: Reg) -> Any:
    return code.loop(0, count) if _is_array(statement) else contextlib.nullcontext(code.word(0))


def _holds_for_any(
    emitter: Emitter, dtype: rules.Dtype, numbers: list[Number], test: rules.Rule
) -> Reg:
    results = [emitter.apply(test, dtype, dtype, [number]) for number in numbers]
    return functools.reduce(Reg.__or__, results)
