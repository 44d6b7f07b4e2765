"""Adapters for searching a sorted vector, and for interpolating in one.

The search has no branches and takes the same number of steps for every key, so several keys go
through it side by side and hide each other's loads. Keys that come in order are looked for only
in a short window after the last one. In an evenly spaced table, a key's place is computed.

    while length > 0: half = length // 2; base += length - half if table[base + half] < key; ...

That needs a table that is known to be sorted. Any other, and one that is too long to be worth
checking, is also searched key by key, and at the very entries that NumPy looks at.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pijit.ge import scalars
from pijit.ge.llvm import Code, Reg, Variable, lanes_of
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
# How many entries can be checked in the time that one key saves by it, and when interpolating.
_CHECKED_ENTRIES = 128, 2048
_LINEAR, _NEARBY = 4, 8  # NumPy's interpolation walks a table this short, and first looks this far


@functools.cache
def _numpy_remembers() -> bool:
    """Whether NumPy bisects from where the last key was. Later versions halve the whole table."""
    return bool(np.searchsorted([0, 0, 0, 2, 0], 1) == 5)


@contextlib.contextmanager
def _while_positive(code: Code, count: Variable) -> Iterator[Reg]:
    test, again, done = code.fresh(), code.fresh(), code.fresh()
    code.jump(test)
    code.label(test)
    code.branch(code.compare("sgt", count.get(), 0), again, done)
    code.label(again)
    yield count.get()
    code.repeat(test)
    code.label(done)


def _mask(code: Code, condition: Reg) -> Reg:
    """All bits or none, in a form that LLVM cannot see through, or it would make a branch."""
    return code.emit("i64", f'call i64 asm "", "=r,0"({code.resize(condition, "i64", True)})')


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
        self.expected: Reg | None = None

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
        with _while_positive(code, left) as count:
            # The answer lies between `base` and `base + left`, both included.
            half = count >> 1
            for base, key in zip(bases, keys, strict=True):
                is_after = self.precedes(self.key(base.get() + half), key)
                base.set(base.get() + ((count - half) & _mask(code, is_after)))
            left.set(half)
        return [base.get() for base in bases]

    def density(self) -> Reg:
        """Intervals for each unit of a key if the entries look evenly spaced, and otherwise 0."""
        code, last = self.code, self.length - 1
        found = code.variable(code.const("double", 0))
        with code.when(code.compare("sgt", last, 1) & code.compare("slt", last, 2**31)):
            density = code.cast("sitofp", last, "double") / (self.key(last) - self.key(0))
            is_even = code.const("i1", True)
            for index in code.word(1), last >> 1, last - 1:
                guess = (self.key(index) - self.key(0)) * density
                gap = code.intrinsic("fabs", guess - code.cast("sitofp", index, "double"))
                is_even &= code.compare("olt", gap, 1e-3)
            found.set(code.select(is_even, density, 0))
        return found.get()

    def computed_places(self, keys: Reg, density: Reg) -> tuple[Reg, Reg]:
        """The places in an evenly spaced table, and whether the entries there bear them all out."""
        code, last = self.code, self.length - 2
        scaled = (keys - code.splat(self.key(0), ABREAST)) * code.splat(density, ABREAST)
        limit = code.splat(code.cast("sitofp", last, "double"), ABREAST)
        scaled = code.select(code.compare("ogt", scaled, 0), scaled, 0)
        scaled = code.select(code.compare("olt", scaled, limit), scaled, limit)
        indices = code.resize(code.cast("fptosi", scaled, "i32"), "i64")
        lanes = code.unpack(indices)
        lower, upper = (
            self.precedes(code.pack([self.key(index + n) for index in lanes]), keys) for n in (0, 1)
        )
        is_low = ~lower & code.compare("ne", indices, 0)
        is_high = upper & code.compare("ne", indices, code.splat(last, ABREAST))
        places = indices + code.resize(lower, "i64") + code.resize(upper, "i64")
        return places, ~code.any(is_low | is_high)

    def is_sorted(self) -> Reg:
        code, kind = self.code, self.dtype.kind
        falls = code.variable(code.const(f"<{ABREAST} x i1>", False))
        predicate = {"f": "ugt", "i": "sgt", "u": "ugt"}[kind]
        with code.loop(0, self.length - 1, ABREAST) as first:
            is_whole = code.compare("slt", first + ABREAST, self.length)
            is_whole &= code.compare("eq", self.step, self.dtype.itemsize)
            with code.when(is_whole):
                vector = f"<{ABREAST} x {scalars.element(self.dtype)}>"
                pair = [code.load(vector, self.keys, (first + n) * self.step) for n in (0, 1)]
                falls.set(falls.get() | code.compare(predicate, *pair))
            stop = code.intrinsic("smin", first + ABREAST, self.length - 1)
            with code.loop(code.select(is_whole, stop, first), stop) as index:
                is_fall = code.compare(predicate, self.key(index), self.key(index + 1))
                falls.set(falls.get() | code.splat(is_fall, ABREAST))
        return ~code.any(falls.get())

    # NumPy's own paths through a table

    def goes_after(self, index: Reg, key: Reg) -> Reg:
        """A mask. With an `expected` place the answer needs no wait for the entry, which is only
        compared on the side."""
        code = self.code
        is_after = self.precedes(self.key(index), key)
        if self.expected is not None:
            guess = code.compare("slt", index, self.expected)
            self.is_as_expected.set(self.is_as_expected.get() & ~(guess ^ is_after))
            is_after = guess
        return _mask(code, is_after)

    def bisect(self, key: Reg, first: Reg, stop: Reg) -> Reg:
        code = self.code
        base, left = code.variable(first), code.variable(stop - first)
        with _while_positive(code, left) as count:
            half = count >> 1
            mask = self.goes_after(base.get() + half, key)
            base.set(base.get() + ((half + 1) & mask))
            left.set((count + mask) >> 1)
        return base.get()

    def halve(self, key: Reg) -> Reg:
        code = self.code
        base, left = code.variable(code.word(0)), code.variable(self.length)
        with _while_positive(code, left) as count:
            half = count >> 1
            move = code.intrinsic("umax", half, 1)
            base.set(base.get() + (move & self.goes_after(base.get() + half, key)))
            left.set(count - move)
        return base.get()

    def guessed(self, x: Reg, guess: Reg) -> Reg:
        """How many points lie at or before `x`, as NumPy finds out from the last key's interval."""
        code, length = self.code, self.length
        first, stop = code.variable(code.word(1)), code.variable(length)

        def is_before(index: Reg) -> Reg:
            within = code.intrinsic("smin", code.intrinsic("smax", index, 0), length - 1)
            return code.compare("olt", x, self.key(within))

        is_short = code.compare("sle", length, _LINEAR)
        with code.when(is_short):
            for index in reversed(range(1, _LINEAR)):
                found = code.intrinsic("smin", length, index)
                stop.set(code.select(is_before(found), found, stop.get()))
            first.set(stop.get())
        with code.when(~is_short):
            at = code.intrinsic("smax", code.intrinsic("smin", guess, length - 3), 1)
            below, above = at - _NEARBY, at + _NEARBY
            low = code.select(code.compare("sgt", below, 0) & ~is_before(below), below, 0)
            is_near = code.compare("slt", above, length - 1) & is_before(above)
            bounds = at + 2, code.select(is_near, above, length)
            for is_chosen, chosen in (
                (is_before(at + 2), (at + 2, at + 2)),
                (is_before(at + 1), (at + 1, at + 1)),
                (is_before(at), (at, at)),
                (is_before(at) & is_before(at - 1), (low, at - 1)),
            ):
                bounds = (
                    code.select(is_chosen, chosen[0], bounds[0]),
                    code.select(is_chosen, chosen[1], bounds[1]),
                )
            first.set(bounds[0])
            stop.set(bounds[1])
        place = self.bisect(x, first.get(), stop.get())
        place = code.select(is_before(code.word(0)), 0, place)
        return code.select(code.compare("ogt", x, self.key(length - 1)), length + 1, place)

    def place(self, key: Reg, last_key: Reg, last: Reg, is_first: Reg) -> Reg:
        """The place that NumPy gives a key, after it has put `last_key` at `last`."""
        code = self.code
        if self.method == "interp":
            found = self.guessed(key, code.select(is_first, 0, last - 1))
            return code.select(code.compare("uno", key, key), last, found)
        if not _numpy_remembers():
            return self.halve(key)
        is_later = self.precedes(last_key, key) & ~is_first
        below = code.intrinsic("smin", last + 1, self.length)
        stop = code.select(is_later | is_first, self.length, below)
        return self.bisect(key, code.select(is_later, last, 0), stop)

    def confirmed(self, expected: Reg, *search: Reg) -> Reg:
        """`place`, which is likely to be the one that a sorted table would give."""
        code = self.code
        self.expected, self.is_as_expected = expected, code.variable(code.const("i1", True))
        found = code.variable(self.place(*search))
        self.expected = None
        with code.when(~self.is_as_expected.get(), likely=False):
            found.set(self.place(*search))
        return found.get()

    def result(self, key: Reg, place: Reg) -> Reg:
        return self.interpolate(key, place) if self.method == "interp" else place

    def interpolate(self, x: Reg, after: Reg) -> Reg:
        """NumPy's formula, with its second tries for infinite values. There are two points."""
        code, (values, step, *ends) = self.code, self.rest
        numbers = self.length, self.key(self.length - 1), *ends
        length, last, before_first, after_last = (code.splat(n, lanes_of(x.type)) for n in numbers)
        index = code.intrinsic("smin", code.intrinsic("smax", after - 1, 0), length - 2)
        lanes = code.unpack(index)
        x0, x1 = (code.pack([self.key(at + n) for at in lanes]) for n in (0, 1))
        y0, y1 = (
            code.pack([code.load("double", values, (at + n) * step) for at in lanes])
            for n in (0, 1)
        )
        slope = (y1 - y0) / (x1 - x0)
        result = code.variable(code.select(code.compare("oeq", x, x0), y0, slope * (x - x0) + y0))
        is_outside = code.compare("uge", after - 1, length - 1)
        with code.when(code.any(is_outside | code.compare("uno", result.get(), 0)), likely=False):
            other = slope * (x - x1) + y1
            is_flat = code.compare("uno", other, 0) & code.compare("oeq", y0, y1)
            found = code.select(is_flat, y0, other)
            found = code.select(code.compare("uno", result.get(), 0), found, result.get())
            found = code.select(code.compare("oeq", x, x0), y0, found)
            found = code.select(code.compare("eq", after, length), y1, found)
            found = code.select(code.compare("eq", after, 0), before_first, found)
            found = code.select(code.compare("ogt", x, last), after_last, found)
            result.set(code.select(code.compare("uno", x, 0), x, found))
        return result.get()


@adapter(ops.SEARCH)
def search(w: Writer, node: Node) -> Any:
    key, *operands = node.inputs
    table = _Table(w.code, operands[0].dtype, node.attrs["method"], _flatten(w, operands))
    place = table.place(w.one(key), w.one(key), w.code.word(0), w.code.const("i1", True))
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
        density = table.density() if element == "double" else None
        with code.loop(start, stop, ABREAST) as first:
            # At the end, the last key fills the lanes that are left.
            indices = [code.intrinsic("smin", first + n, stop - 1) for n in range(ABREAST)]
            wanted = [code.load(element, keys, index * size) for index in indices]
            found, is_done = code.variable(code.pack(indices)), code.variable(code.const("i1", 0))
            if density is not None:
                with code.when(code.compare("one", density, 0)):
                    computed, holds = table.computed_places(code.pack(wanted), density)
                    found.set(computed)
                    is_done.set(holds)
            with code.when(~is_done.get()):
                window = table.window(code.pack(wanted), latest.get())
                found.set(code.pack(table.places(wanted, *window)))
            latest.set(code.unpack(found.get())[-1])
            answers = code.unpack(table.result(code.pack(wanted), found.get()))
            for index, answer in zip(indices, answers, strict=True):
                code.store(answer, results, index * 8)

    code, count, given = w.code, w.one(source.size), _flatten(w, operands)
    table = _Table(code, source.dtype, node.attrs["method"], given)
    is_interp = table.method == "interp"  # whose results do not show the places
    is_sorted = code.variable(code.const("i1", False))
    is_short = code.compare("sle", table.length, count * _CHECKED_ENTRIES[is_interp])
    with code.when(is_short):
        is_sorted.set(table.is_sorted())
    with code.when(is_sorted.get() | (not is_interp)):
        in_chunks(w, [w.data(target), w.data(source), *given], count, count * _COST, body)
    with code.when(~is_sorted.get()):
        last, last_key = code.variable(code.word(0)), code.variable(code.const(element, 0))
        with code.loop(0, count) as index:
            key = code.load(element, w.data(source), index * size)
            search = key, last_key.get(), last.get(), code.compare("eq", index, 0)
            if is_interp:
                last.set(table.place(*search))
            else:
                last.set(table.confirmed(code.load("i64", w.data(target), index * 8), *search))
            last_key.set(key)
            code.store(table.result(key, last.get()), w.data(target), index * 8)
