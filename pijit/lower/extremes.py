"""The adapter for `argmax` and `argmin` of a whole array, by NumPy's own loop.

A long array is searched in pieces, on the pool of threads, and the winners of the pieces are then
searched in their order. So the first extreme, or the first NaN, still wins.
"""

from __future__ import annotations

from pijit.ge.llvm import Code, Reg
from pijit.ir.graph import Node
from pijit.lower.chunks import in_chunks
from pijit.lower.writer import Writer, adapter
from pijit.ops import rows as ops

PIECES = 16
LONG_BYTES = 2 << 20


@adapter(ops.FIND_EXTREME)
def find_extreme(w: Writer, node: Node) -> Reg:
    (array,) = node.inputs
    size, element = array.dtype.itemsize, f"i{8 * array.dtype.itemsize}"

    def search(code: Code, data: Reg, count: Reg) -> Reg:
        found, function = code.alloca("i64"), code.module.symbol(node.attrs["function"])
        code.emit("i32", f"call i32 {function}({data}, {count}, {found}, ptr null)")
        return code.load("i64", found)

    def search_pieces(code: Code, values: list[Reg], start: Reg, stop: Reg) -> None:
        data, count, positions, winners = values
        with code.loop(start, stop) as piece:
            first, end = (code.binary("udiv", count * each, PIECES) for each in (piece, piece + 1))
            position = first + search(code, code.offset(data, first * size), end - first)
            code.store(position, positions, piece * 8)
            code.store(code.load(element, data, position * size), winners, piece * size)

    code, data, count = w.code, w.data(array), w.one(array.size)
    result, is_long = code.variable(code.word(0)), code.compare("sge", count * size, LONG_BYTES)
    with code.when(~is_long):
        result.set(search(code, data, count))
    with code.when(is_long):
        positions, winners = code.alloca("i64", PIECES), code.alloca(element, PIECES)
        in_chunks(w, [data, count, positions, winners], code.word(PIECES), count, search_pieces)
        result.set(code.load("i64", positions, search(code, winners, code.word(PIECES)) * 8))
    return result.get()
