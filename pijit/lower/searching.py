"""Adapters for searching a sorted vector, and for interpolating in one.

The search has no branches and takes the same number of steps for every key, so several keys go
through it side by side and hide each other's loads. Keys that come in order are looked for only
in a short window after the last one.

    while length > 1: half = length // 2; base += half if table[base + half - 1] < key; ...
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.ge import scalars
from pijit.ge.llvm import Code, Reg
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.values import Value
from pijit.lower.chunks import in_chunks
from pijit.lower.writer import Writer, adapter
from pijit.ops import rows as ops
from pijit.ops.elementwise import Dtype

ABREAST = 8
WINDOWS = (255, 15, 0)  # entries that the next keys are first looked for among
_COST = 10  # nanoseconds for each key


def _flatten(w: Writer, values: Sequence[Value]) -> list[Reg]:
    """The length of the first vector, then a start and a stride for each, then the numbers."""
    arrays = [value for value in values if isinstance(value, ArrayValue)]
    found = [w.one(arrays[0].shape[0])]
    for array in arrays:
        found += [w.data(array), w.one(array.strides[0] * array.dtype.itemsize)]
    return found + [w.one(value) for value in values[len(arrays) :]]


class _Table:
    def __init__(self, code: Code, dtype: Dtype, method: str, values: Sequence[Reg]) -> None:
        self.code, self.dtype, self.method = code, dtype, method
        self.length, self.keys, self.step, *self.rest = values

    def key(self, index: Reg | int) -> Reg:
        return self.code.load(scalars.element(self.dtype), self.keys, index * self.step)

    def precedes(self, entry: Reg, key: Reg) -> Reg:
        """Whether the key goes after this entry, in an order that has NaN last."""
        code, is_left = self.code, self.method == "left"
        if self.dtype.kind != "f":
            sign = "s" if self.dtype.kind == "i" else "u"
            return code.compare(sign + ("lt" if is_left else "le"), entry, key)
        if is_left:
            return code.compare("ult", entry, key) & code.compare("ord", entry, entry)
        return code.compare("ole", entry, key) | code.compare("uno", key, key)

    def window(self, keys: Reg, start: Reg) -> tuple[Reg, Reg]:
        """The first entry and the length of a stretch that holds the places of all these keys."""
        code, last = self.code, self.length - 1

        def precedes(index: Reg) -> Reg:
            within = code.intrinsic("smin", code.intrinsic("smax", index, 0), last)
            return self.precedes(code.splat(self.key(within), ABREAST), keys)

        first, length = code.variable(code.word(0)), code.variable(self.length)
        with code.when(code.compare("sge", last, 0)):
            with code.when(code.compare("eq", start, 0) | ~code.any(~precedes(start - 1))):
                first.set(start)
                length.set(self.length - start)
                for width in WINDOWS:
                    fits = ~code.any(precedes(start + width))
                    shorter = code.intrinsic("smin", length.get(), width)
                    length.set(code.select(fits, shorter, length.get()))
        return first.get(), length.get()

    def places(self, keys: Sequence[Reg], first: Reg, length: Reg) -> list[Reg]:
        code = self.code
        bases, left = [code.variable(first) for _ in keys], code.variable(length)
        test, again, done = code.fresh(), code.fresh(), code.fresh()
        code.jump(test)
        code.label(test)
        code.branch(code.compare("sgt", left.get(), 0), again, done)
        code.label(again)
        # The answer lies between `base` and `base + left`, both included.
        half = left.get() >> 1
        move = left.get() - half
        for base, key in zip(bases, keys, strict=True):
            is_after = self.precedes(self.key(base.get() + half), key)
            # As arithmetic that LLVM cannot see through, or it would make a branch of it.
            mask = code.resize(is_after, "i64", signed=True)
            base.set(base.get() + (move & code.emit("i64", f'call i64 asm "", "=r,0"({mask})')))
        left.set(half)
        code.repeat(test)
        code.label(done)
        return [base.get() for base in bases]

    def result(self, key: Reg, place: Reg) -> Reg:
        return self.interpolate(key, place) if self.method == "interp" else place

    def interpolate(self, x: Reg, after: Reg) -> Reg:
        """NumPy's formula, with its second tries for infinite values. There are two points."""
        code, (values, step, before_first, after_last) = self.code, self.rest
        index = code.intrinsic("smin", code.intrinsic("smax", after - 1, 0), self.length - 2)
        x0, x1 = self.key(index), self.key(index + 1)
        y0, y1 = (code.load("double", values, each * step) for each in (index, index + 1))
        slope = (y1 - y0) / (x1 - x0)
        result = code.variable(code.select(code.compare("oeq", x, x0), y0, slope * (x - x0) + y0))
        is_outside = code.compare("uge", after - 1, self.length - 1)
        with code.when(is_outside | code.compare("uno", result.get(), 0), likely=False):
            other = slope * (x - x1) + y1
            is_flat = code.compare("uno", other, 0) & code.compare("oeq", y0, y1)
            found = code.select(is_flat, y0, other)
            found = code.select(code.compare("oeq", x, x0), y0, found)
            found = code.select(code.compare("oeq", x, x1), y1, found)
            found = code.select(code.compare("olt", x, x0), before_first, found)
            found = code.select(code.compare("ogt", x, x1), after_last, found)
            result.set(code.select(code.compare("uno", x, 0), x, found))
        return result.get()


@adapter(ops.SEARCH)
def search(w: Writer, node: Node) -> Any:
    key, *operands = node.inputs
    table = _Table(w.code, operands[0].dtype, node.attrs["method"], _flatten(w, operands))
    (place,) = table.places([w.one(key)], w.code.word(0), table.length)
    return table.result(w.one(key), place)


@adapter(ops.SEARCH_EACH)
def search_each(w: Writer, node: Node) -> None:
    target, source, *operands = node.inputs
    element, size = scalars.element(source.dtype), source.dtype.itemsize

    def body(code: Code, values: list[Reg], start: Reg, stop: Reg) -> None:
        code.quiet = False  # No flag is read, and plain comparisons are shorter.
        results, keys, *rest = values
        table = _Table(code, source.dtype, node.attrs["method"], rest)
        latest = code.variable(code.word(0))
        with code.loop(start, stop, ABREAST) as first:
            # At the end, the last key fills the lanes that are left.
            indices = [code.intrinsic("smin", first + n, stop - 1) for n in range(ABREAST)]
            wanted = [code.load(element, keys, index * size) for index in indices]
            places = table.places(wanted, *table.window(code.pack(wanted), latest.get()))
            latest.set(places[-1])
            for index, key, place in zip(indices, wanted, places, strict=True):
                code.store(table.result(key, place), results, index * 8)

    count = w.one(source.size)
    in_chunks(
        w, [w.data(target), w.data(source), *_flatten(w, operands)], count, count * _COST, body
    )
