"""Adapters that compare keys: native dicts and sets, and sorting.

A key is first taken apart into *leaves*, which are alike for all keys of one form.

    (True, "a") and (np.int8(1), "a")    ->    [("int", 1), ("str", <"a">)]
"""

from __future__ import annotations

from typing import Any

from pijit.cpython import layouts
from pijit.ge.llvm import Code, Reg
from pijit.ir.families import ITEM, KEY, key_form
from pijit.ir.graph import Node
from pijit.ir.types import Native, Scalar, Tuple, Type, Union, Unit
from pijit.ir.values import Value
from pijit.lower import layout
from pijit.lower.natives import Access
from pijit.lower.writer import Parts, Writer, adapter
from pijit.ops import natives as ops
from pijit.runtime import calls, natives, objects
from pijit.runtime.natives import COUNT, DATA, INDEX, LIVE, ROOM, SHIFT

Leaves = list[tuple[Any, Reg]]
GOLDEN = 0x9E3779B97F4A7C15
_HASHES = {"str": calls.str_hash, "bytes": calls.bytes_hash}
_EQUALS = {"str": calls.str_equal, "bytes": calls.bytes_equal}


def leaves(code: Code, kind: Type, parts: Parts) -> Leaves:
    if isinstance(kind, Tuple):
        pairs = zip(kind.items, layout.split(kind.items, parts), strict=True)
        return [leaf for item, held in pairs for leaf in leaves(code, item, held)]
    if isinstance(kind, Union):
        chosen: Leaves = []
        for tag, member in enumerate(kind.members):
            option = leaves(code, member, [parts[at] for at in layout.positions(kind, member)])
            is_it = code.compare("eq", parts[0], tag)
            chosen = [
                (form, code.select(is_it, mine, other))
                for (form, mine), (_, other) in zip(option, chosen or option, strict=True)
            ]
        return chosen
    if isinstance(kind, Unit):
        return [("identity", code.object(None))]
    if not isinstance(kind, Scalar):
        return [(key_form(kind), parts[0])]
    if kind.kind == "f":
        # Adding zero makes the two zeros one.
        return [("float", code.cast("fpext", parts[0], "double") + 0.0)]
    return [("int", code.resize(parts[0], "i64", signed=kind.kind == "i"))]


def _key(w: Writer, value: Value) -> Leaves:
    return leaves(w.code, value.type, w.parts(value))


def _hash(code: Code, key: Leaves) -> Reg:
    """It is odd, and its high bits are the good ones."""
    state = code.word(0)
    for form, leaf in key:
        word = code.routine(_HASHES[form], leaf) if form in _HASHES else code.word(leaf)
        if form == "float":  # Its low bits are often all zero.
            word ^= code.binary("lshr", word, 32)
        state = (code.intrinsic("fshl", state, state, 27) ^ word) * GOLDEN
    return state | 1


def _equal(code: Code, left: Leaves, right: Leaves) -> Reg:
    equal = code.const("i1", True)
    for (form, mine), (_, its) in zip(left, right, strict=True):
        same = code.variable(code.compare("eq", code.word(mine), code.word(its)))
        if form in _EQUALS:
            with code.when(~same.get()):
                same.set(code.routine(_EQUALS[form], mine, its, result="i1"))
        equal &= same.get()
    return equal


class _Probe:
    """Walks the index of a table from where a hash belongs, and opens the loop that does so."""

    def __init__(self, table: Access, hashed: Reg) -> None:
        self.table, code = table, table.code
        shift, index = table.get(SHIFT), table.get(INDEX)
        self.mask = code.binary("lshr", code.word(-1), shift)
        self.slot = code.variable(code.binary("lshr", hashed, shift))
        self.head = code.fresh()
        code.jump(self.head)
        code.label(self.head)
        self.address = code.offset(index, self.slot.get(), "i32")
        self.position = code.word(objects.load_from(code, "index", "i32", self.address)) - 1

    def go_on(self) -> None:
        self.slot.set((self.slot.get() + 1) & self.mask)
        self.table.code.repeat(self.head)


def _stored_hash(table: Access, entry: Reg) -> Reg:
    return objects.load_from(table.code, "hash", "i64", entry, table.packing.hash_offset)


@adapter(ops.FIND)
def find(w: Writer, node: Node) -> Any:
    code, table, done = w.code, Access(w, node.inputs[0]), object()
    if KEY not in table.family.fields:
        return code.word(-1)
    key = _key(w, node.inputs[1])
    hashed = _hash(code, key)
    probe = _Probe(table, hashed)
    w.unless(code.compare("sge", probe.position, 0), done, [probe.position], None)
    entry = table.item(probe.position)
    with code.when(code.compare("eq", _stored_hash(table, entry), hashed)):
        stored = leaves(code, table.type(KEY), table.load(entry, KEY))
        w.unless(~_equal(code, key, stored), done, [probe.position], False)
    probe.go_on()
    return w.meet(done)


@adapter(ops.INSERT)
def insert(w: Writer, node: Node) -> Any:
    code, table, done = w.code, Access(w, node.inputs[0]), object()
    with code.when(code.compare("sge", table.get(COUNT), table.get(ROOM)), likely=False):
        w.or_fail(code.routine(natives.rebuild, table.pointer))
    hashed = _hash(code, _key(w, node.inputs[1]))
    probe = _Probe(table, hashed)
    w.unless(code.compare("sge", probe.position, 0), done, [], None)
    probe.go_on()
    w.meet(done)
    count = table.get(COUNT)
    entry = table.item(count)
    objects.store_in(code, "index", code.resize(count + 1, "i32"), probe.address)
    objects.store_in(code, "hash", hashed, entry, table.packing.hash_offset)
    for field, value in zip(node.attrs["stored"], node.inputs[1:], strict=True):
        table.put(entry, field, w.parts(value), value.type)
    table.set(COUNT, count + 1)
    table.set(LIVE, table.get(LIVE) + 1)
    return count


@adapter(ops.REMOVE)
def remove(w: Writer, node: Node) -> None:
    code, table = w.code, Access(w, node.inputs[0])
    position = w.one(node.inputs[1])
    entry = table.item(position)
    held = {field: table.load(entry, field) for field in table.family.fields}
    for field, parts in held.items():
        table.store(entry, field, [code.const(part.type, 0) for part in parts])
    objects.store_in(code, "hash", _stored_hash(table, entry) - 1, entry, table.packing.hash_offset)
    table.set(LIVE, table.get(LIVE) - 1)
    if node.attrs["trims"]:
        with code.when(code.compare("eq", position, table.get(COUNT) - 1)):
            code.routine(natives.trim, table.pointer)
    for field, parts in held.items():
        w.drop(table.type(field), parts)


@adapter(ops.CLEAR)
def clear(w: Writer, node: Node) -> None:
    w.code.routine(natives.clear, w.one(node.inputs[0]))


@adapter(ops.NEXT)
def next_entry(w: Writer, node: Node) -> Any:
    code, table, position = w.code, Access(w, node.inputs[0]), w.one(node.inputs[1])
    count = table.get(COUNT)
    found = code.variable(code.select(code.compare("slt", position, count), position, -1))
    step = node.attrs["step"]
    has_gaps = code.compare("ne", count, table.get(LIVE)) | (step < 0)
    with code.when(has_gaps):
        found.set(code.routine(natives.next_entry, table.pointer, position, step))
    return found.get()


# Sorting


def _ordered(code: Code, form: Any, leaf: Reg) -> Reg:
    """A signed word that orders like the leaf. Text gives the same word for all."""
    if form != "float":
        return leaf if form == "int" else code.word(0)
    bits = code.word(leaf)
    return bits ^ code.binary("lshr", bits >> 63, 1)


def _key_function(w: Writer, keys: Access, count: int) -> tuple[Code, list[Leaves]]:
    """Start a function of the addresses of `count` keys."""
    module = w.unit.module
    code = module.function(f"keys{len(module.functions)}", "i64", ["ptr"] * count)
    return code, [leaves(code, keys.type(ITEM), keys.load(at, ITEM, code)) for at in code.params]


@adapter(ops.ARRANGE)
def arrange(w: Writer, node: Node) -> None:
    code, (items, keyed, reverse) = w.code, node.inputs
    keys = Access(w, keyed)
    if ITEM not in keys.family.fields:
        return
    with code.loop(0, keys.get(COUNT)) as position:
        for form, leaf in leaves(code, keys.type(ITEM), keys.load(keys.item(position), ITEM)):
            if form == "float":
                w.check(code.compare("oeq", leaf, leaf), node)
    first, (key,) = _key_function(w, keys, 1)
    first.ret(_ordered(first, *key[0]) if key else first.word(0))
    less = code.const("ptr", 0)
    if [form for form, _ in key] not in (["int"], ["float"]):
        less = Reg(code, "ptr", f"@{_write_less(w, keys).name}")
    if isinstance(items.type, Native):
        owner = Access(w, items)
        data, stride, count = owner.get(DATA), owner.packing.stride, owner.get(COUNT)
    else:
        data, stride = code.load("ptr", w.one(items), layouts.LIST_ITEMS), 8
        count = code.load("i64", w.one(items), layouts.OB_SIZE)
    w.check(code.compare("eq", count, keys.get(COUNT)), node)
    leading = Reg(code, "ptr", f"@{first.name}")
    w.or_fail(
        code.routine(natives.arrange, data, stride, keys.pointer, leading, less, w.one(reverse))
    )


def _write_less(w: Writer, keys: Access) -> Code:
    code, (left, right) = _key_function(w, keys, 2)
    for (form, mine), (_, its) in zip(left, right, strict=True):
        if form == "str":
            mine, its = code.call("PyUnicode_Compare", "i32", mine, its), code.const("i32", 0)
        else:
            mine, its = _ordered(code, form, mine), _ordered(code, form, its)
        differs, after = code.fresh(), code.fresh()
        code.branch(code.compare("ne", mine, its), differs, after)
        code.label(differs)
        code.ret(code.word(code.compare("slt", mine, its)))
        code.label(after)
    code.ret(code.word(0))
    return code
