"""Compiles a kernel to a function of one chunk, and writes the code that runs all chunks.

The outer loop is cut into chunks by its size alone, and partial results are combined in the order
of the chunks, so a result never depends on the number of threads.
"""

from __future__ import annotations

import contextlib
from typing import Protocol

from pijit.ge import flags, scalars, threads
from pijit.ge.kernels import COUNTERS, Access, Kernel, Statement, slope
from pijit.ge.llvm import Code, Reg
from pijit.ge.loops import Frame, NestWriter
from pijit.ge.scalars import Emitter, Number
from pijit.ge.statements import identity
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym, product
from pijit.ir.values import Value
from pijit.ops import elementwise as rules

GRAIN = 1 << 20  # the work of a chunk, in bytes times additions: about ten microseconds
MAX_CHUNKS = 64
MAX_PARTIAL_ARRAYS = 8
TILE_BYTES = 16 << 10
ALIGNMENT = 64


class Host(Protocol):
    """The function that launches the kernel."""

    code: Code

    def number(self, value: Value) -> Number: ...

    def data(self, array: ArrayValue) -> Reg: ...

    def scratch(self, size: Reg) -> contextlib.AbstractContextManager[Reg]:
        """Aligned bytes for the duration of the block."""

    def detached(self, low: Reg, high: Reg, needed: Reg) -> contextlib.AbstractContextManager[Reg]:
        """If `needed`, a copy of these bytes. Gives the distance from them to the copy."""

    def without_gil(self) -> contextlib.AbstractContextManager[None]: ...


def watched_flags(kernel: Kernel) -> int:
    found = 0
    for node in kernel.sources:
        found |= node.attrs.get("warns", (0,))[0] & ~(
            rules.UNDERFLOW if node.snapshot is None else 0
        )
    return found


def launch(host: Host, kernel: Kernel) -> tuple[dict[Value, Number], Reg]:
    """Run a kernel. Returns its scalar results and its floating-point flags."""
    return _Launch(host, kernel).run()


class _Launch:
    def __init__(self, host: Host, kernel: Kernel) -> None:
        self.host, self.code, self.kernel = host, host.code, kernel
        self.arrays, self.scalars = kernel.arrays(), kernel.scalars()
        self.outer = kernel.nests[0].loops[0][0]
        self.partials = [s for s in kernel.statements if 0 in s.reduced]
        module = self.code.module
        self.function = module.function(
            f"kernel{len(module.functions)}", "i64", ["ptr", "i64", "i64"], tail="noinline"
        )
        self.function.quiet = True
        self.frame = Frame(self.function)
        self.writers = [NestWriter(self.frame, nest) for nest in kernel.nests]
        self.dtypes = {s: w.target_dtype(s) for w in self.writers for s in w.nest.statements}

    def size(self, statement: Statement) -> Sym:
        """The number of elements in a reduction's result."""
        return product(
            extent for axis, extent in enumerate(statement.domain) if axis not in statement.reduced
        )

    def work(self) -> Sym:
        total = Sym.of(0)
        for writer in self.writers:
            cost = sum(
                s.target.dtype.itemsize * 4
                for s in writer.nest.statements
                if s.target.root not in self.kernel.forwarded
            )
            for expr in writer.varying:
                is_load = isinstance(expr.what, Access)
                cost += expr.dtype.itemsize * (
                    (8 if expr.args else 2) if is_load else getattr(expr.what, "cost", 1)
                )
            total += product(writer.nest.domain) * cost
        return total

    def run(self) -> tuple[dict[Value, Number], Reg]:
        code, host = self.code, self.host
        outer, work = host.number(self.outer), self.work()
        may_split = work.bounds[1] >= 2 * GRAIN
        chunks, length = code.const("i64", 1), outer
        if may_split:
            most = code.intrinsic("smin", outer, MAX_CHUNKS)
            if any(self.size(s).bounds[1] > 256 for s in self.partials):
                most = code.intrinsic("smin", outer >> 5, MAX_PARTIAL_ARRAYS)
            chunks = code.intrinsic(
                "smax",
                code.intrinsic("smin", code.binary("udiv", host.number(work), GRAIN), most),
                1,
            )
            # An even number of chunks keeps two threads level.
            chunks = code.select(code.compare("ugt", chunks, 1), chunks & -2, chunks)
            length = code.binary("udiv", outer + chunks - 1, chunks)
            if all(len(writer.loops) == 1 for writer in self.writers):
                length = (length + 63) & -64
        tile, sizes = self.layout(length)
        workers = (
            code.select(code.compare("ugt", chunks, 1), code.routine(threads.workers), 1)
            if may_split and self.kernel.tiled
            else 1
        )
        with contextlib.ExitStack() as stack:
            pointers = {array: host.data(array) for array in self.arrays}
            for statement, root in self.kernel.hazards:
                pointers[root] = code.offset(
                    pointers[root], stack.enter_context(self.detached(statement, root))
                )
            regions: list[Reg] = []
            if sizes:
                counts = [workers] * len(self.kernel.tiled) + [chunks] * len(self.partials)
                ends = [code.const("i64", 0)]
                for size, count in zip(sizes, counts, strict=True):
                    ends.append(ends[-1] + size * count)
                base = stack.enter_context(host.scratch(ends.pop()))
                regions = [code.offset(base, start) for start in ends]
            numbers = [
                part for value in self.scalars for part in scalars.registers(host.number(value))
            ]
            words = [length, tile, *sizes, *regions, *pointers.values(), *numbers]
            context = code.alloca("i64", len(words))
            for position, word in enumerate(words):
                code.store(code.word(word), context, 8 * position)
            self.write_chunk([word.type for word in words])
            raised = self.call(context, chunks, may_split)
            count = len(self.kernel.tiled)
            results = {
                s.target.root: self.combine(s, region, size, chunks)
                for s, region, size in zip(
                    self.partials, regions[count:], sizes[count:], strict=True
                )
            }
        return results, raised

    def layout(self, length: Reg) -> tuple[Reg, list[Reg]]:
        """The rows in a tile, and the bytes of scratch for each tiled array and partial result."""
        code, tiled = self.code, self.kernel.tiled
        tile = length
        if len(self.writers) > 1:
            row = sum(
                (
                    product(extent for extent, _ in w.nest.loops[1:])
                    * w.nest.statements[0].target.dtype.itemsize
                    for w in self.writers
                ),
                Sym.of(1),
            )
            tile = code.intrinsic(
                "smax", code.binary("udiv", TILE_BYTES * 2, self.host.number(row)), 1
            )
            tile = code.select(code.compare("ugt", tile, 16), tile & -16, tile)
        used = code.intrinsic("smin", tile, length)
        sizes = [
            used * self.host.number(row * array.dtype.itemsize) for array, row in tiled.items()
        ]
        sizes += [self.host.number(self.size(s) * self.dtypes[s].itemsize) for s in self.partials]
        return tile, [(size + ALIGNMENT - 1) & -ALIGNMENT for size in sizes]

    def call(self, context: Reg, chunks: Reg, may_split: bool) -> Reg:
        code, zero = self.code, self.code.const("i64", 0)
        if not may_split:
            return code.call(self.function.name, "i64", context, zero, zero)
        raised = code.variable(zero)
        with code.when(code.compare("eq", chunks, 1)):
            raised.set(code.call(self.function.name, "i64", context, zero, zero))
        with code.when(code.compare("ne", chunks, 1)), self.host.without_gil():
            raised.set(
                code.routine(
                    threads.parallel, Reg(code, "ptr", f"@{self.function.name}"), context, chunks
                )
            )
        return raised.get()

    def write_chunk(self, kinds: list[str]) -> None:
        code, frame, tiled = self.function, self.frame, self.kernel.tiled
        context, chunk, worker = code.params
        words = iter(
            [code.from_word(code.load("i64", context, 8 * n), kind) for n, kind in enumerate(kinds)]
        )
        length, tile = next(words), next(words)
        sizes = [next(words) for _ in (*tiled, *self.partials)]
        regions = [
            code.offset(next(words), size * (worker if n < len(tiled) else chunk))
            for n, size in enumerate(sizes)
        ]
        frame.pointers = {array: next(words) for array in self.arrays}
        frame.forwarded = self.kernel.forwarded
        for value in self.scalars:
            frame.values[value] = (
                (next(words), next(words)) if value.type.dtype.kind == "c" else next(words)
            )  # type: ignore[attr-defined]
        for statement, region in zip(self.partials, regions[len(tiled) :], strict=True):
            frame.pointers[statement.target.root], dtype = region, self.dtypes[statement]
            with code.loop(0, frame.number(self.size(statement))) as position:
                nothing = scalars.constant(code, dtype, identity(statement.rule, dtype))  # type: ignore[arg-type]
                scalars.store(code, dtype, nothing, code.offset(region, position * dtype.itemsize))
        watched = watched_flags(self.kernel)
        if watched:
            flags.clear(code)
        start = chunk * length
        stop = code.intrinsic("smin", start + length, frame.number(self.outer))
        with code.loop(start, stop, tile) as first:
            for (array, row), region in zip(tiled.items(), regions, strict=False):
                frame.pointers[array] = code.offset(
                    region, first * frame.number(-row * array.dtype.itemsize)
                )
            for writer in self.writers:
                writer.write(first, code.intrinsic("smin", first + tile, stop))
        code.ret(
            (flags.read(code) | frame.flags.get()) & watched if watched else code.const("i64", 0)
        )

    def combine(self, statement: Statement, region: Reg, size: Reg, chunks: Reg) -> Number:
        """Fold the partial results of the chunks, in their order."""
        code, dtype, target = self.code, self.dtypes[statement], statement.target
        emitter, count = Emitter(code), self.host.number(self.size(statement))
        with code.loop(1, chunks) as chunk, code.loop(0, count) as position:
            total = code.offset(region, position * dtype.itemsize)
            pair = [
                scalars.load(code, dtype, at) for at in (total, code.offset(total, chunk * size))
            ]
            scalars.store(code, dtype, emitter.apply(statement.rule, dtype, dtype, pair), total)  # type: ignore[arg-type]

        def final(position: Reg | int) -> Number:
            total = scalars.load(code, dtype, code.offset(region, position * dtype.itemsize))
            return emitter.apply(rules.cast, dtype, target.dtype, [total])

        if not isinstance(target.root, ArrayValue):
            return final(0)
        with code.loop(0, count) as position:
            scalars.store(
                code,
                target.dtype,
                final(position),
                code.offset(self.host.data(target.root), position * target.dtype.itemsize),
            )
        return None

    def detached(
        self, statement: Statement, root: ArrayValue
    ) -> contextlib.AbstractContextManager[Reg]:
        """Read `root` from a copy if it turns out to overlap what the statement writes."""
        code = self.code
        spans = [
            self.span(s, read)
            for s in self.kernel.statements
            for read in dict.fromkeys(s.reads)
            if read.root is root
        ]
        low, high = spans[0]
        for other_low, other_high in spans[1:]:
            low, high = (
                code.intrinsic("smin", low, other_low),
                code.intrinsic("smax", high, other_high),
            )
        first, last = self.span(statement, statement.target)
        overlaps = code.compare("slt", low, last) & code.compare("slt", first, high)
        return self.host.detached(
            low,
            high,
            overlaps & code.compare("sgt", self.host.number(product(statement.domain)), 0),
        )

    def span(self, statement: Statement, access: Access) -> tuple[Reg, Reg]:
        """The lowest address of an access, and the end of its highest element."""
        root: ArrayValue = access.root  # type: ignore[assignment]
        if access.indirect:
            first, size, moves = (
                Sym.of(0),
                root.dtype.itemsize,
                list(zip(root.strides, root.shape, strict=True)),
            )
        else:
            moves = [
                (slope(access.offset, axis), extent) for axis, extent in enumerate(statement.domain)
            ]
            first, size = access.offset, access.dtype.itemsize
            for axis in range(len(moves)):
                first = first.split(COUNTERS[axis])[1]  # type: ignore[index]
        low = first + sum((step.minimum(0) * (extent - 1) for step, extent in moves), Sym.of(0))
        high = first + sum((step.maximum(0) * (extent - 1) for step, extent in moves), Sym.of(1))
        base = self.code.word(self.host.data(root))
        return base + self.host.number(low * size), base + self.host.number(high * size)
