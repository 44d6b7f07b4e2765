"""Adapters for arrays on the stack. Such an array has the usual parts, with `None` as its owner."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pijit.ge import scalars
from pijit.ge.llvm import Reg
from pijit.ge.tiles import Tile
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.lower.layout import DATA, NUMBER, OWNER, WHOLE
from pijit.lower.unrolled import tile_of
from pijit.lower.writer import ADAPTERS, Writer, adapter
from pijit.ops import arrays as ops
from pijit.ops import tiny


def _is_on_stack(w: Writer, array: ArrayValue) -> Reg:
    return w.code.compare("eq", w.env[array][OWNER], w.code.object(None))


@adapter(tiny.STACK)
def stack(w: Writer, node: Node) -> Any:
    code, array = w.code, node.result
    data = code.alloca("i8", tiny.byte_count(array))
    parts = [code.object(None), data, code.word(WHOLE)]
    # LLVM may assume anything of memory that was never written, so `np.empty` is zeroed too.
    if "zeroed" in node.attrs:
        w.define(array, parts)
        tile = tile_of(w, array)
        for run in tile.runs():
            tile.store(scalars.constant(code, array.dtype, 0, run.width), run)
    return parts


@adapter(tiny.MOVE)
def move(w: Writer, node: Node) -> None:
    code, count = w.code, len(node.results)
    sources, partners = node.inputs[:count], node.inputs[count:]
    pending = []
    for source, partner in zip(sources, partners, strict=True):
        old, new = tile_of(w, source), tile_of(w, partner)
        pending += [(new, old.load(run), run) for run in new.runs()]
    for tile, number, run in pending:
        tile.store(number, run)
    for source, partner, result in zip(sources, partners, node.results, strict=True):
        parts = w.env[source]
        data = code.select(_is_on_stack(w, source), w.data(partner), parts[DATA])
        w.define(result, [parts[OWNER], data, parts[NUMBER]])


@adapter(tiny.TO_HEAP)
def to_heap(w: Writer, node: Node) -> Any:
    code, array = w.code, node.inputs[0]
    on_stack, parts = _is_on_stack(w, array), [code.variable(part) for part in w.env[array]]
    with code.when(~on_stack):
        w.new_reference(w.env[array][OWNER])
    with code.when(on_stack):
        made = ADAPTERS[ops.ALLOCATE](w, node)
        old = tile_of(w, array)
        new = Tile(code, old.dtype, made[DATA], old.shape, old.strides)
        for run in old.runs():
            new.store(old.load(run), run)
        for variable, part in zip(parts, made, strict=False):
            variable.set(part)
    return [variable.get() for variable in parts]


class _Contents(list[Reg]):
    """Parts that are made wherever they are asked for, which is in the block of an exit.

    The arrays are copied, since one whose address is given away could not stay in registers.
    """

    def __init__(self, writer: Writer, arrays: list[ArrayValue]) -> None:
        self.writer, self.arrays = writer, arrays

    def __iter__(self) -> Iterator[Reg]:
        w, code, size = self.writer, self.writer.code, 0
        for array in self.arrays:
            target, length = code.offset(w.words, size), code.word(tiny.byte_count(array))
            volatile = code.const("i1", False)
            code.call("llvm.memcpy.p0.p0.i64", "void", target, w.data(array), length, volatile)
            size += tiny.byte_count(array)
        w.word_count = max(w.word_count, -(-size // 8))
        made = w.or_fail(code.call("PyBytes_FromStringAndSize", "ptr", w.words, code.word(size)))
        code.store(made, w.slots, 8 * w.new_slots(1))
        yield made


@adapter(tiny.CONTENTS)
def contents(w: Writer, node: Node) -> None:
    w.env[node.result] = _Contents(w, node.attrs["arrays"])
