"""Runs one piece of code for every matrix of a stack, on several threads if that pays.

The first batch axis is cut into chunks by the amount of work alone. Matrices are independent, so
no result depends on the number of threads.

    flags = for_each_matrix([a, b, c], depth, work, multiply, watched)
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pijit.ge import flags, scalars, threads
from pijit.ge.llvm import Code, Reg
from pijit.ge.tiles import Tile
from pijit.ops.elementwise import Dtype

Size = Reg | int
CHUNK_WORK = 1 << 15  # multiplications
MAX_CHUNKS = 64
# From here on BLAS starts threads of its own, which ours must leave alone.
BLAS_THREADS_WORK = 1 << 18
GIL_WORK = 1 << 16  # below this, letting go of the GIL costs more than it gives other threads


@dataclass(frozen=True)
class Strided:
    """Memory with an extent and a stride, in elements, for each axis."""

    dtype: Dtype
    data: Reg
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]

    def tile(self) -> Tile:
        shape = tuple(extent for extent in self.shape if isinstance(extent, int))
        return Tile(self.data.code, self.dtype, self.data, shape, self.strides)

    def at(self, index: Reg) -> Strided:
        """One item along the first axis."""
        element = f"[{self.dtype.itemsize} x i8]"
        data = self.data.code.offset(self.data, index * self.strides[0], element)
        return Strided(self.dtype, data, self.shape[1:], self.strides[1:])


Body = Callable[[Sequence[Strided]], Reg | None]


def watching(body: Body, operands: Sequence[Strided], watched: int) -> Reg:
    """The word that `body` returns, with those of the `watched` flags that it raises."""
    code = operands[0].data.code
    if watched:
        flags.clear(code)
    word = body(operands) or code.const("i64", 0)
    return word | flags.read(code) & watched if watched else word


@contextlib.contextmanager
def outside_python(code: Code, work: Reg) -> Iterator[None]:
    """Let other Python threads run during work that is long enough."""
    is_long, state = code.compare("sge", work, GIL_WORK), code.variable(code.const("ptr", 0))
    with code.when(is_long):
        state.set(code.call("PyEval_SaveThread", "ptr"))
    yield
    with code.when(is_long):
        code.call("PyEval_RestoreThread", "void", state.get())


def make_room_for_blas(code: Code, work: Reg) -> None:
    with code.when(code.compare("sge", work, BLAS_THREADS_WORK)):
        code.routine(threads.rest)


def for_each_matrix(
    operands: Sequence[Strided], depth: int, work: Reg, body: Body, watched: int
) -> Reg:
    """The OR of `watching` over the first `depth` axes. `work` is that of one matrix."""
    code = work.code
    batch = [code.word(extent) for extent in operands[0].shape[:depth]]
    total = work
    for extent in batch:
        total *= extent
    most = code.intrinsic("smin", batch[0], MAX_CHUNKS)
    chunks = code.intrinsic(
        "smax", code.intrinsic("smin", total >> CHUNK_WORK.bit_length() - 1, most), 1
    )
    chunks = code.select(code.compare("slt", work, BLAS_THREADS_WORK), chunks, 1)

    module = code.module
    inner = module.function(
        f"stack{len(module.functions)}", "i64", ["ptr", "i64", "i64"], tail="noinline"
    )
    shared: list[Reg] = []

    def passed(value: Reg) -> Reg:
        shared.append(value)
        return inner.load(value.type, inner.params[0], 8 * (len(shared) - 1))

    def sizes(given: Sequence[Size]) -> tuple[Size, ...]:
        return tuple(size if isinstance(size, int) else passed(size) for size in given)

    own = [Strided(x.dtype, passed(x.data), sizes(x.shape), sizes(x.strides)) for x in operands]
    count, chunk, extent = passed(chunks), inner.params[1], inner.word(own[0].shape[0])
    start, stop = (inner.binary("udiv", extent * each, count) for each in (chunk, chunk + 1))
    inner.ret(watching(lambda xs: _walk(xs, depth, start, stop, body), own, watched))

    context = scalars.table(code, shared)
    with outside_python(code, total):
        make_room_for_blas(code, work)
        return code.routine(threads.parallel, Reg(code, "ptr", f"@{inner.name}"), context, chunks)


def _walk(operands: Sequence[Strided], depth: int, start: Size, stop: Size, body: Body) -> Reg:
    code = operands[0].data.code
    word = code.variable(code.const("i64", 0))
    with code.loop(start, stop) as index:
        items = [operand.at(index) for operand in operands]
        found = body(items) if depth == 1 else _walk(items, depth - 1, 0, items[0].shape[0], body)
        if found is not None:
            word.set(word.get() | found)
    return word.get()
