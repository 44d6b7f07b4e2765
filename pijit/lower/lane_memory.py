"""The loads and stores of a loop's vector form. See `ge.passes.elements` for the three ways."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from pijit.ge import scalars, vectors
from pijit.ge.llvm import Reg
from pijit.ge.passes.steps import SERIAL, UNIFORM, WIDE, Access, Cell, VectorPlan, walk
from pijit.ge.scalars import Number, each
from pijit.ir.symbolic import Sym
from pijit.ir.values import Value
from pijit.lower.counted import Span, are_apart, span_of
from pijit.lower.lanes import Lanes
from pijit.lower.writer import Writer
from pijit.ops import arrays
from pijit.runtime import journal

FIRST_JOURNAL = 1 << 14  # bytes
LONGEST_JOURNAL = 1 << 25


class LaneMemory(Lanes):
    def __init__(self, w: Writer, plan: VectorPlan) -> None:
        super().__init__(w, plan)
        code = self.code
        # Where lanes that are off load and store. If LLVM saw that, it would branch instead.
        self.nowhere = Reg(code, "ptr", "%" + code.fresh("nowhere"))
        spare = code.alloca("i64", 4)
        opaque = f'call ptr asm "", "=r,0"({spare}) nounwind willreturn memory(none)'
        code.head.append(f"{self.nowhere.text} = {opaque}")
        self.fresh: Reg | None = None  # the lanes that the vector before has not made already
        self.overwritten: list[tuple[Access, Reg, Number]] = []  # by ordered stores
        # The ordered elements that wait in registers, by root and position, and which are stored.
        self.shadows: dict[tuple[Value, Sym], Number] = {}
        self.dirty: dict[tuple[Value, Sym], tuple[Access, int]] = {}
        stores = [step.what for step in walk(plan.steps) if step.op is arrays.STORE]
        widest = max((access.dtype.itemsize for access in stores), default=0)
        self.entry_bytes = (
            plan.may_fail * widest and journal.ELEMENTS + self.lanes * widest + 7 & -8
        )
        self.journal = code.variable(code.const("ptr", 0))
        self.used, self.room = code.variable(code.word(0)), code.variable(code.word(0))

    def address(self, access: Access, lane: int) -> Reg:
        if lane and access.slope is not None:
            first, distance = self.address(access, 0), self.lane(access.slope * lane, 0)
        else:
            first, distance = self.w.data(access.root), self.lane(access.offset, lane)
        return vectors.moved(self.code, first, distance, access.dtype)

    def addresses(self, access: Access) -> list[Reg]:
        if access.slope is None:
            return [self.address(access, lane) for lane in range(self.lanes)]
        first, stride = self.address(access, 0), self.lane(access.slope, 0)
        return [
            vectors.moved(self.code, first, stride * n, access.dtype) for n in range(self.lanes)
        ]

    def load(self, access: Access) -> Number:
        code, dtype = self.code, access.dtype
        if self.plan.kind(access.offset) == UNIFORM:
            return scalars.load(code, dtype, self.address(access, 0))
        step = None if access.slope is None else access.slope.number
        if step and vectors.is_shuffled(dtype, step):
            return vectors.load(code, dtype, self.address(access, 0), step, self.lanes)
        return vectors.pack(code, [scalars.load(code, dtype, at) for at in self.addresses(access)])

    def store(self, access: Access, value: Number, mask: Reg | None = None) -> None:
        """Lanes that a mask leaves out are not touched."""
        code, dtype = self.code, access.dtype
        if mask is not None and access.slope == 1:
            is_partial = code.any(~mask)
            with code.when(is_partial, likely=False):
                self.store_lanes(access, value, mask)
            with code.when(~is_partial):
                self.store(access, value)
        elif mask is None and access.slope in (1, -1):
            lowest = self.address(access, 0 if access.slope == 1 else self.lanes - 1)
            if access.slope == -1:
                value = each(lambda part: code.shuffle(part, part, range(self.lanes)[::-1]), value)
            vectors.store(code, dtype, [value], lowest)
        else:
            self.store_lanes(access, value, mask)

    def store_lanes(self, access: Access, value: Number, mask: Reg | None) -> None:
        code, places = self.code, self.addresses(access)
        if mask is not None:
            pairs = zip(code.unpack(mask), places, strict=True)
            places = [self.pick(is_on, place, self.nowhere) for is_on, place in pairs]
        for number, place in zip(vectors.lanes(code, value), places, strict=True):
            scalars.store(code, access.dtype, number, place)

    def load_carefully(self, access: Access) -> Number:
        code, (low, high) = self.code, span_of(self.w, access.root)
        high = code.select(code.compare("sgt", self.w.one(access.root.size), 0), high, low)

        def is_inside(place: Reg) -> Reg:
            return code.compare("ult", code.word(place) - low, high - low)

        def load(place: Reg) -> Number:
            return scalars.load(
                code, access.dtype, self.pick(is_inside(place), place, self.nowhere)
            )

        if self.plan.kind(access.offset) == UNIFORM:
            return load(self.address(access, 0))
        loaded = Cell(access.dtype, WIDE)
        is_whole = is_inside(self.address(access, 0)) & is_inside(
            self.address(access, self.lanes - 1)
        )
        with code.when(is_whole, likely=True):
            self.write(loaded, self.load(access))
        with code.when(~is_whole, likely=False):
            self.write(loaded, vectors.pack(code, [*map(load, self.addresses(access))]))
        return self.read(loaded)

    # The three ways to store

    def commit(self, cell: Cell) -> None:
        assert cell.home is not None
        mask = None if cell.written is None else self.read(cell.written)
        if cell.kind == SERIAL:
            place = self.address(cell.home, 0)
            place = place if mask is None else self.code.select(mask, place, self.nowhere)
            scalars.store(self.code, cell.dtype, self.read(cell), place)
        else:
            self.store(cell.home, self.read(cell), self.if_fresh(mask))

    def if_fresh(self, mask: Reg | None) -> Reg | None:
        return mask if self.fresh is None else self.fresh if mask is None else mask & self.fresh

    def store_journalled(self, access: Access, value: Number, mask: Reg | None) -> None:
        mask, old = self.if_fresh(mask), self.load(access)
        if self.entry_bytes:
            self.note(access, old)
        self.store(access, value if mask is None else self.choose(mask, value, old))

    def note(self, access: Access, old: Number) -> None:
        assert access.slope is not None
        code, used, size = self.code, self.used.get(), access.dtype.itemsize
        with code.when(code.compare("sgt", used + self.entry_bytes, self.room.get()), likely=False):
            room = code.intrinsic("smax", used * 4, FIRST_JOURNAL)
            self.require(code.compare("sle", room, LONGEST_JOURNAL))
            larger = code.call("realloc", "ptr", self.journal.get(), room)
            self.require(code.compare("ne", larger, 0))
            self.journal.set(larger)
            self.room.set(room)
        entry = code.offset(self.journal.get(), used)
        code.store(self.address(access, 0), entry, journal.ADDRESS)
        code.store(self.lane(access.slope * size, 0), entry, journal.STRIDE)
        code.store(code.word(size), entry, journal.SIZE)
        vectors.store(code, access.dtype, [old], code.offset(entry, journal.ELEMENTS))
        self.used.set(used + self.entry_bytes)

    def shadow(self, access: Access, lane: int) -> tuple[Value, Sym] | None:
        if self.plan.lines[access.root] is None or access.slope is None:
            return None
        return access.root, access.offset + access.slope * lane

    def load_ordered(self, access: Access, lane: int, is_on: Reg) -> Number:
        code, place = self.code, self.address(access, lane)
        if (key := self.shadow(access, lane)) is not None:
            return self.shadows.get(key) or scalars.load(code, access.dtype, place)
        # If lanes that are off loaded where they store, each would wait for the one before.
        spare = code.offset(self.nowhere, 16)
        return scalars.load(code, access.dtype, self.pick(is_on, place, spare))

    def store_ordered(self, access: Access, lane: int, is_on: Reg, value: Number) -> None:
        old = self.load_ordered(access, lane, is_on)
        if (key := self.shadow(access, lane)) is not None:
            self.shadows[key], self.dirty[key] = self.choose(is_on, value, old), (access, lane)
            return
        place = self.pick(is_on, self.address(access, lane), self.nowhere)
        self.overwritten.append((access, place, old))
        scalars.store(self.code, access.dtype, value, place)

    def store_shadows(self) -> None:
        for key, (access, lane) in self.dirty.items():
            scalars.store(self.code, access.dtype, self.shadows[key], self.address(access, lane))

    def undo_ordered(self) -> None:
        for access, place, old in reversed(self.overwritten):
            scalars.store(self.code, access.dtype, old, place)

    def undo_journalled(self) -> None:
        if self.entry_bytes:
            given = self.journal.get(), self.used.get(), self.lanes, self.entry_bytes
            self.code.routine(journal.undo, *given)

    def free_journal(self) -> None:
        if self.entry_bytes:
            self.code.call("free", "void", self.journal.get())

    # Hazards

    def are_roots_apart(self) -> Reg:
        w, code = self.w, self.code
        holds = code.const("i1", True)
        for (first, second), may_coincide in self.plan.apart.items():
            apart = are_apart(w, span_of(w, first), span_of(w, second))
            holds &= apart | code.compare("eq", w.data(first), w.data(second)) & may_coincide
        for gap in self.plan.distinct:
            holds &= code.compare("ne", w.one(gap), 0)
        return holds

    def require_no_hazards(self) -> None:
        """Neighbours, such as `f[i, 0]` and `f[i, 2]`, are tested together against others."""
        together: dict[Hashable, list[tuple[Access, Access]]] = defaultdict(list)
        for pair in self.plan.hazards:
            places = (each.offset - each.offset.terms.get((), 0) for each in pair)
            is_alike = pair[0].slope == pair[1].slope
            together[
                pair if is_alike else (pair[0].root, *(a.dtype for a in pair), *places)
            ].append(pair)
        for pairs in together.values():
            if len(pairs) == 1:
                self.require_safe(*pairs[0], self.plan.hazards[pairs[0]])
                continue
            spans = []
            for accesses in zip(*pairs, strict=True):
                ordered = sorted(accesses, key=lambda each: each.offset.terms.get((), 0))
                spans.append((self.span(ordered[0])[0], self.span(ordered[-1])[1]))
            self.require(are_apart(self.w, *spans))

    def require_safe(self, store: Access, other: Access, order: int) -> None:
        """No lane may touch what another has yet to store."""
        assert store.slope is not None
        code = self.code
        if store.slope == other.slope and store.dtype == other.dtype:
            gap, step = self.lane(store.offset - other.offset, 0), self.lane(store.slope, 0)
            behind = code.select(code.compare("slt", step, 0), -gap, gap)
            gap, step = (code.intrinsic("abs", n, code.const("i1", False)) for n in (gap, step))
            is_apart = code.compare("sge", gap, code.intrinsic("smax", step * self.lanes, 1))
            safe = is_apart | code.compare("ult", gap - 1, step - 1) & code.compare("sgt", step, 0)
            if order and store.slope != 0:
                safe |= code.compare("slt", behind, int(order < 0)) & code.compare("sgt", step, 0)
            self.require(safe)
            return
        safe = are_apart(self.w, self.span(store), self.span(other))
        if not (
            order
            and other.slope == 0
            and store.dtype == other.dtype
            and store in self.plan.stored_once
        ):
            self.require(safe)
            return
        # As in `d[i, j] = min(d[i, j], d[i, k] + d[k, j])`, where `d[i, k]` stays as it is.
        with code.when(~safe, likely=False):
            is_hit = code.compare("eq", self.whole(store.offset), self.whole(other.offset))
            new, old = self.read(self.plan.elements[store]), self.load(store)
            self.require(~(is_hit & self.differ(new, old)))

    def span(self, access: Access) -> Span:
        code = self.code
        ends = [code.word(self.address(access, lane)) for lane in (0, self.lanes - 1)]
        if access.slope is None or access.slope.number is None:
            ends = [code.intrinsic(name, *ends) for name in ("smin", "smax")]
        elif access.slope.number < 0:
            ends.reverse()
        return ends[0], ends[1] + access.dtype.itemsize
