"""Adapters for native sequences and records. The common cases are inline; the runtime has the rest.

Each access names the field and family that it touches, so LLVM knows that storing an item changes
no length, and nothing in another family.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import Any

from pijit.cpython import layouts
from pijit.ge.llvm import Code, Reg
from pijit.ir.families import ITEM, Family, Form
from pijit.ir.graph import Node
from pijit.ir.types import Native, Type
from pijit.ir.values import Value
from pijit.lower import layout
from pijit.lower.packing import Packing, plans_of
from pijit.lower.writer import Parts, Writer, adapter
from pijit.ops import natives as ops
from pijit.runtime import exports, natives, objects
from pijit.runtime.natives import BLOCK, COUNT, DATA, FIELDS, LIVE, ROOM, STAMP

INLINE_BYTES = 56  # of items that even an empty list has room for


class Access:
    """Reads and writes one native object."""

    def __init__(self, w: Writer, value: Value) -> None:
        assert isinstance(value.type, Native)
        self.w, self.code, self.family = w, w.code, value.type.family
        self.packing, self.number = packing_of(w, self.family)
        self.pointer = w.one(value)

    def get(self, offset: int) -> Reg:
        kind = "ptr" if offset in (DATA, BLOCK, natives.INDEX) else "i64"
        return objects.load_from(self.code, f"{self.number}@{offset}", kind, self.pointer, offset)

    def set(self, offset: int, value: Reg) -> None:
        objects.store_in(self.code, f"{self.number}@{offset}", value, self.pointer, offset)

    def item(self, position: Reg | None = None) -> Reg:
        if position is None:
            return self.code.offset(self.pointer, FIELDS)
        return self.code.offset(self.get(DATA), position, f"[{self.packing.stride} x i8]")

    def type(self, field: Hashable) -> Type:
        return self.family.fields[field]

    def load(self, item: Reg, field: Hashable, code: Code | None = None) -> Parts:
        """Borrowed parts."""
        slots = zip(layout.registers(self.type(field)), self.packing.offsets[field], strict=True)
        code = code or self.code
        return [
            objects.load_from(code, f"{self.number}+{at}", kind, item, at) for kind, at in slots
        ]

    def store(self, item: Reg, field: Hashable, parts: Parts) -> None:
        for part, at in zip(parts, self.packing.offsets[field], strict=True):
            objects.store_in(self.code, f"{self.number}+{at}", part, item, at)

    def put(self, item: Reg, field: Hashable, parts: Parts, kind: Type) -> None:
        """Store with new references, over nothing that needs releasing."""
        target = self.type(field)
        self.store(item, field, self.w.hold(target, self.w.convert(parts, kind, target)))

    def make_room(self, extra: Reg | int) -> Reg:
        """Returns the count, which is left as it was."""
        code, count = self.code, self.get(COUNT)
        with code.when(code.compare("sgt", count + extra, self.get(ROOM)), likely=False):
            self.w.or_fail(code.routine(natives.reserve, self.pointer, 0, extra))
        return count

    def reshaped(self, count: Reg | None = None) -> None:
        if count is not None:
            self.set(COUNT, count)
        if self.family.cls is collections.deque:
            self.set(STAMP, self.get(STAMP) + 1)


def packing_of(w: Writer, family: Family) -> tuple[Packing, int]:
    """Its layout, and a number that tells it from the other families of the graph."""
    known = w.unit.packings
    if family not in known:
        known[family] = Packing(family), len(known)
    return known[family]


def _allocate(w: Writer, packing: Packing, size: int) -> Reg:
    """An object with its header written."""
    code, kind = w.code, w.code.object(natives.python_type(packing.is_tracked))
    size_class = -(-size // natives.CLASS_BYTES)
    made = code.variable(code.const("ptr", 0))
    if packing.is_tracked or size_class >= natives.CLASSES:
        size_class = 0
    else:
        size = size_class * natives.CLASS_BYTES
        spares = code.from_word((natives.SPARES + 8 * size_class).emit(code), "ptr")
        made.set(code.load("ptr", spares))
        with code.when(code.compare("ne", made.get(), 0)):
            code.store(code.load("ptr", made.get()), spares)
    with code.when(code.compare("eq", made.get(), 0)):
        made.set(w.or_fail(code.routine(natives.allocate, kind, packing.word, size, result="ptr")))
    header = {
        layouts.OB_REFCNT: code.word(1),
        layouts.OB_TYPE: kind,
        natives.LAYOUT: code.word(packing.word | size_class << natives.SIZE_CLASS),
        natives.TWIN: code.word(0),
    }
    for offset, word in header.items():
        code.store(word, made.get(), offset)
    return made.get()


@adapter(ops.NEW)
def new(w: Writer, node: Node) -> None:
    code, family = w.code, node.result.type.family
    packing, _ = packing_of(w, family)
    null, zero = code.const("ptr", 0), code.word(0)
    room = max(node.attrs["room"], INLINE_BYTES // packing.stride, 1)
    if family.form is Form.RECORD:
        size = FIELDS + packing.stride
    elif family.form is Form.TABLE:
        size, room = natives.TABLE_SIZE, 0
    else:
        # A narrow item may be read as a word.
        size = natives.INLINE + (room * packing.stride + 7 + 7 * (packing.stride < 8)) // 8 * 8
    w.define(node.result, [_allocate(w, packing, size)])
    made = Access(w, node.result)
    if family.form is Form.RECORD:
        for at in range(0, 8 * packing.references, 8):
            objects.store_in(code, f"{made.number}+{at}", null, made.item(), at)
        return
    data = code.offset(made.pointer, natives.INLINE)
    header = {COUNT: zero, DATA: data, ROOM: code.word(room), BLOCK: null, STAMP: zero}
    if family.form is Form.TABLE:
        no_index = code.from_word(natives.NO_INDEX.emit(code), "ptr")
        header |= {natives.INDEX: no_index, natives.SHIFT: code.word(63)}
    for offset, word in header.items():
        made.set(offset, word)


@adapter(ops.COUNT)
def count(w: Writer, node: Node) -> Any:
    owner = Access(w, node.inputs[0])
    return owner.get(LIVE if owner.family.form is Form.TABLE else COUNT)


@adapter(ops.STAMP)
def stamp(w: Writer, node: Node) -> Any:
    return Access(w, node.inputs[0]).get(STAMP)


@adapter(ops.LOAD, ops.FETCH, ops.GET)
def load(w: Writer, node: Node) -> Any:
    owner, position = Access(w, node.inputs[0]), [w.one(value) for value in node.inputs[1:]]
    if node.op is ops.FETCH:
        w.check(w.code.compare("ult", position[0], owner.get(COUNT)), node)
    return w.take(node, owner.load(owner.item(*position), node.attrs["field"]))


@adapter(ops.STORE)
def store(w: Writer, node: Node) -> None:
    owner, value, field = Access(w, node.inputs[0]), node.inputs[1], node.attrs["field"]
    item = owner.item(*map(w.one, node.inputs[2:]))
    old = [] if node.attrs.get("is_first") else owner.load(item, field)
    owner.put(item, field, w.parts(value), value.type)
    w.drop(owner.type(field), old)


@adapter(ops.APPEND)
def append(w: Writer, node: Node) -> None:
    items, value = Access(w, node.inputs[0]), node.inputs[1]
    count = items.make_room(1)
    items.put(items.item(count), ITEM, w.parts(value), value.type)
    items.reshaped(count + 1)


@adapter(ops.PREPEND)
def prepend(w: Writer, node: Node) -> None:
    code, items, value = w.code, Access(w, node.inputs[0]), node.inputs[1]
    block = items.get(BLOCK)
    is_full = code.compare("eq", block, 0) | code.compare("eq", block, items.get(DATA))
    with code.when(is_full, likely=False):
        w.or_fail(code.routine(natives.reserve, items.pointer, 1, 0))
    first = items.item(code.word(-1))
    items.put(first, ITEM, w.parts(value), value.type)
    items.set(DATA, first)
    items.set(ROOM, items.get(ROOM) + 1)
    items.reshaped(items.get(COUNT) + 1)


@adapter(ops.EXTEND)
def extend(w: Writer, node: Node) -> None:
    target, source = (Access(w, value) for value in node.inputs[:2])
    start, extra, step = map(w.one, node.inputs[2:])
    count = target.make_room(extra)
    if ITEM in source.family.fields:
        with w.code.loop(0, extra) as done:
            parts = source.load(source.item(start + done * step), ITEM)
            target.put(target.item(count + done), ITEM, parts, source.type(ITEM))
    target.reshaped(count + extra)


@adapter(ops.POP)
def pop(w: Writer, node: Node) -> None:
    items = Access(w, node.inputs[0])
    left = items.get(COUNT) - 1
    parts = items.load(items.item(left if node.attrs["end"] else w.code.word(0)), ITEM)
    if not node.attrs["end"]:
        items.set(DATA, items.item(w.code.word(1)))
        items.set(ROOM, items.get(ROOM) - 1)
    items.reshaped(left)
    w.drop(items.type(ITEM), parts)


@adapter(ops.SWAP)
def swap(w: Writer, node: Node) -> None:
    items = Access(w, node.inputs[0])
    if ITEM in items.family.fields:
        first, second = (items.item(w.one(position)) for position in node.inputs[1:])
        left, right = items.load(first, ITEM), items.load(second, ITEM)
        items.store(first, ITEM, right)
        items.store(second, ITEM, left)


_ROUTINES = {ops.CUT: natives.cut, ops.MOVE: natives.move, ops.REPEAT: natives.repeat}


@adapter(*_ROUTINES)
def rearrange(w: Writer, node: Node) -> None:
    status = w.code.routine(_ROUTINES[node.op], *map(w.one, node.inputs))
    if node.op is ops.REPEAT:
        w.or_fail(status)
    Access(w, node.inputs[0]).reshaped()


@adapter(ops.COPY_OUT)
def copy_out(w: Writer, node: Node) -> Any:
    plan = w.plan(plans_of(node.inputs[0].type.family))
    return w.or_fail(w.code.routine(exports.copy_out, w.one(node.inputs[0]), plan, result="ptr"))
