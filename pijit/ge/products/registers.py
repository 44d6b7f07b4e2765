"""The innermost loops of a matrix product, for one dtype: packing, and a tile in registers.

Every address is a base plus entries of tables of byte offsets, so no loop knows a layout. The right
operand is packed into *panels*, two vectors wide. The left one is read where it lies, one number
at a time. Each element of a tile is one chain of multiply-adds in the order of the terms, so it is
the same in whichever tile it falls.

    for each term:  tile[row] += splat(left[rows[row] + terms[term]]) * panel[term]
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from typing import NamedTuple

from pijit.ge import llvm, scalars, systems, toolchain
from pijit.ge.llvm import Code, Reg, Variable, vector
from pijit.ge.systems import WORD
from pijit.ge.vectors import below, masked_load
from pijit.ops.elementwise import Dtype

# Twelve sums, two vectors of a panel and a factor fill the sixteen registers of AVX2.
ROWS, FEW_ROWS = 6, 4
# The words of a `table`. Of each pair of tiles, the second is one vector wide.
ITEM_SIZE, LANES, PACK_PANEL, PACK_ROWS, TRANSPOSE, SCATTER, ADD = range(0, 7 * WORD, WORD)
TILES, LOW_TILES = 7 * WORD, 9 * WORD
_LONG = 48  # terms, from which a tile takes long enough to fetch memory meanwhile


class _Result(NamedTuple):
    """The rows that a line of tiles goes to."""

    data: Reg
    rows: Reg
    height: Reg
    columns: Reg
    runs: Reg
    stop: Reg
    adds: Reg

    def deliver(self, values: list[Reg], column: Reg) -> None:
        """A tile is only as high as it has to be, so its first rows are certain to exist."""
        code, certain = column.code, 1 if len(values) == FEW_ROWS else FEW_ROWS + 1
        base = code.offset(self.data, _entry(self.columns, column))
        is_sum = code.compare("ne", self.adds, 0)
        for sums, holds in (True, is_sum), (False, ~is_sum):
            with code.when(holds):
                for row, value in enumerate(values):
                    exists = code.compare("sgt", self.height, row)
                    with code.when(exists, True) if row >= certain else contextlib.nullcontext():
                        place = code.offset(base, _entry(self.rows, row))
                        code.store(code.load(value.type, place) + value if sums else value, place)


class _Writer:
    def __init__(self, dtype: Dtype) -> None:
        self.module, self.element, self.size = llvm.Module(), scalars.element(dtype), dtype.itemsize
        self.vector_bytes = toolchain.vector_bytes()
        self.lanes = self.vector_bytes // self.size
        self.kind = vector(self.element, self.lanes)

    def function(self, name: str, params: str) -> Code:
        """`params` has `p` for each pointer and `i` for each integer."""
        kinds = ["ptr" if letter == "p" else "i64" for letter in params]
        return self.module.function(name, "i64", kinds, export=True, tail="noinline")

    def pack(self, width: int) -> str:
        """Fill the lanes from `low` to `high` of some terms from neighbouring elements.

        Lanes that are never filled hold NaN, which unlike zero raises no flag beside an infinity.
        A `high` that is a multiple of the width fills whole panels, `apart` bytes apart.
        """
        code = self.function(f"pack{width}", "pppiiii")
        panel, source, terms, depth, low, high, apart = code.params
        kind, pitch = vector(self.element, width), width * self.size
        mask = below(high, width) & ~below(low, width)
        source, is_first = code.offset(source, -low * self.size), code.compare("eq", low, 0)
        is_whole = is_first & code.compare("sge", high, width)
        with code.when(is_whole), code.loop(0, depth) as term:
            line = code.offset(source, _entry(terms, term))
            cursor = code.variable(code.offset(panel, term * pitch))
            with code.loop(0, high * self.size, pitch) as at:
                code.store(code.load(kind, line, at), cursor.get())
                cursor.set(code.offset(cursor.get(), apart))
        for starts, holds in (True, is_first & ~is_whole), (False, ~is_first):
            with code.when(holds), code.loop(0, depth) as term:
                place = code.offset(panel, term * pitch)
                old = code.const(kind, math.nan) if starts else code.load(kind, place)
                code.store(masked_load(code.offset(source, _entry(terms, term)), mask, old), place)
        code.ret(code.word(0))
        return code.name

    def transpose(self) -> str:
        """Fill one vector of every term of a panel, from `count` lines that run along the terms.

        It writes up to a vector's worth of terms past the end. Spare lanes repeat the last line.
        """
        code, lanes = self.function("transpose", "pppippi"), self.lanes
        panel, source, lines, count, terms, runs, depth = code.params
        starts = [
            code.offset(source, _entry(lines, code.intrinsic("smin", count - 1, lane)))
            for lane in range(lanes)
        ]
        position = code.variable(code.word(0))
        with code.until(position, depth) as term:
            length, offset = code.intrinsic("smin", _entry(runs, term), lanes), _entry(terms, term)
            mask, zeros = below(length, lanes), code.const(self.kind, 0)
            square = [masked_load(code.offset(start, offset), mask, zeros) for start in starts]
            place = code.offset(panel, term * (2 * self.vector_bytes))
            for number, row in enumerate(_transposed(code, square)):
                code.store(row, place, number * 2 * self.vector_bytes)
            position.set(term + length)
        code.ret(code.word(0))
        return code.name

    def scatter(self) -> str:
        """Store or add a dense block, whose rows are `pitch` bytes apart, element by element."""
        code = self.function("scatter", "pippipii")
        block, pitch, target, rows, height, columns, width, adds = code.params
        with code.loop(0, height) as row:
            source, line = code.offset(block, row * pitch), code.offset(target, _entry(rows, row))
            with code.loop(0, width) as column:
                number = code.load(self.element, source, column * self.size)
                place, total = code.offset(line, _entry(columns, column)), code.variable(number)
                with code.when(code.compare("ne", adds, 0)):
                    total.set(code.load(self.element, place) + number)
                code.store(total.get(), place)
        code.ret(code.word(0))
        return code.name

    def add(self) -> str:
        """Add one stretch of whole vectors to another."""
        code = self.function("add", "ppi")
        total, part, size = code.params
        with code.loop(0, size, self.vector_bytes) as at:
            code.store(code.load(self.kind, total, at) + code.load(self.kind, part, at), total, at)
        code.ret(code.word(0))
        return code.name

    def tiles(self, height: int, vectors: int) -> str:
        """Multiply `total` rows by the panels of the columns from `start` to `stop`."""
        code = self.function(f"tiles{height}x{vectors}", "pppippppiiiip")
        left, all_lines, terms, depth, panels, target, all_rows, columns, *rest = code.params
        total, start, stop, adds, runs = rest
        with code.loop(0, total, height) as top:
            count = code.intrinsic("smin", total - top, height)
            lines, rows = (code.offset(table, top * WORD) for table in (all_lines, all_rows))
            picks = [code.intrinsic("smin", count - 1, row) for row in range(height)]
            factors = [code.offset(left, _entry(lines, pick)) for pick in picks]
            result = _Result(target, rows, count, columns, runs, stop, adds)
            with code.loop(start, stop, 2 * self.lanes) as first:
                with code.when(code.compare("sge", depth, _LONG)):
                    # Its own elements of the result, and a piece of the next rows for each tile.
                    corner = code.offset(target, _entry(columns, first))
                    ahead = _entry(terms, code.intrinsic("smin", first, depth - 1))
                    for row in range(height):
                        _prefetch(code.offset(corner, _entry(rows, row)))
                        _prefetch(code.offset(left, ahead + _entry(lines, height + row)))
                panel = code.offset(panels, first * depth * self.size)
                for number, sums in enumerate(self._sums(factors, terms, depth, panel, vectors)):
                    self._deliver(
                        [each.get() for each in sums], result, first + number * self.lanes
                    )
        code.ret(code.word(0))
        return code.name

    def _deliver(self, sums: list[Reg], result: _Result, first: Reg) -> None:
        """One vector for each row: whole if its columns are neighbours, or else lane by lane."""
        code, size = first.code, self.vector_bytes
        is_dense = code.compare("sge", _entry(result.runs, first), self.lanes)
        with code.when(is_dense, likely=True):
            result.deliver(sums, first)
        with code.when(~is_dense, likely=False):
            spill = code.alloca(self.kind, len(sums))
            for row, each in enumerate(sums):
                code.store(each, spill, row * size)
            with code.loop(
                first, code.intrinsic("smin", first + self.lanes, result.stop)
            ) as column:
                lane = code.offset(spill, (column - first) * self.size)
                numbers = [code.load(self.element, lane, row * size) for row in range(len(sums))]
                result.deliver(numbers, column)

    def _sums(
        self, factors: list[Reg], terms: Reg, depth: Reg, panel: Reg, vectors: int
    ) -> list[list[Variable]]:
        code = depth.code
        sums = [[code.variable(code.const(self.kind, 0)) for _ in factors] for _ in range(vectors)]
        with code.loop(0, depth) as term:
            offset, line = _entry(terms, term), code.offset(panel, term * (2 * self.vector_bytes))
            loaded = [code.load(self.kind, line, n * self.vector_bytes) for n in range(vectors)]
            for row, start in enumerate(factors):
                factor = code.splat(code.load(self.element, start, offset), self.lanes)
                for column, other in zip(sums, loaded, strict=True):
                    column[row].set(code.intrinsic("fma", factor, other, column[row].get()))
        return sums


def _entry(table: Reg, position: Reg | int) -> Reg:
    return table.code.load("i64", table.code.offset(table, position, "i64"))


def _prefetch(address: Reg) -> None:
    options = (address.code.const("i32", number) for number in (0, 2, 1))  # to the second cache
    address.code.call("llvm.prefetch.p0", "void", address, *options)


def _transposed(code: Code, rows: list[Reg]) -> list[Reg]:
    """Swap the two blocks off the diagonal, then those within each block, and so on."""
    count, rows = len(rows), list(rows)
    for side in (count >> n for n in range(1, count.bit_length())):
        low = [lane + count - side if lane & side else lane for lane in range(count)]
        high = [lane + side for lane in low]
        for first in (row for row in range(count) if not row & side):
            pair = rows[first], rows[first + side]
            rows[first], rows[first + side] = code.shuffle(*pair, low), code.shuffle(*pair, high)
    return rows


@functools.cache
def table(dtype: Dtype) -> systems.Address:
    """The sizes and the functions for a dtype, in memory that lasts as long as the process."""
    writer = _Writer(dtype)
    names = [writer.pack(2 * writer.lanes), writer.pack(ROWS), writer.transpose()]
    names += [writer.scatter(), writer.add()]
    names += [writer.tiles(height, vectors) for height in (ROWS, FEW_ROWS) for vectors in (2, 1)]
    library = toolchain.link(writer.module, names, toolchain.QUICK)
    systems.keep_forever(library)
    words = [writer.size, writer.lanes, *(library[name] for name in names)]
    memory = systems.static(len(words) * WORD)
    ctypes.memmove(memory, (ctypes.c_int64 * len(words))(*words), len(words) * WORD)
    return memory
