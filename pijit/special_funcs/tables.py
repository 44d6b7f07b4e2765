"""The primitives of dicts and sets, in each of their forms. `table_methods` has the rest.

Looking a key up is one repeatable node, so `if key in table: table[key] += 1` looks once. Only
keys that hash without running the user's code are taken.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

from pijit.abstract import natives
from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import MAX_VIRTUAL, Abstract, Decline, Parts, Ref
from pijit.guards.hints import DICTS, ITEM, KEY
from pijit.ir import families, graph, types
from pijit.ir.families import SHAPE, Form
from pijit.ir.symbolic import Sym
from pijit.ir.types import BOOL, INT, OBJECT, Object, Type
from pijit.ir.values import FALSE, NONE, UNBOUND, Constant, Value
from pijit.ops import natives as ops
from pijit.ops import objects
from pijit.special_funcs import containers, rosters
from pijit.special_funcs.attributes import guard_class
from pijit.special_funcs.containers import is_static_key
from pijit.special_funcs.table import entry

defaultdict, Counter = collections.defaultdict, collections.Counter
_FACTORY = ("attr", "default_factory")
_ABSENT = Constant(UNBOUND.value, Object(object))


def is_dict(b: Builder, table: Abstract, /, *rest: Abstract, **options: Abstract) -> bool:
    return b.class_of(table) in DICTS


def is_plain_key(kind: Type) -> bool:
    if isinstance(kind, types.Union):
        return all(map(is_plain_key, kind.members))
    if isinstance(kind, types.Tuple):
        return kind.cls.__hash__ is tuple.__hash__ and all(map(is_plain_key, kind.items))
    return isinstance(kind, types.Scalar) or kind.cls is int or families.key_form(kind) is not None


def _at(key: Abstract) -> list[Any]:
    return [("at", key.value)] if isinstance(key, Constant) and is_static_key(key) else []


def _virtual(b: Builder, table: Abstract, key: Abstract) -> dict[Abstract, Abstract] | None:
    parts = b.parts(table)
    if parts is None or not is_static_key(key):
        return None
    return dict(zip(parts.static, parts.items, strict=True))


def _replace(b: Builder, ref: Abstract, items: dict[Abstract, Abstract]) -> None:
    assert isinstance(ref, Ref)
    b.state.heap[ref] = Parts(kinds.DICT, tuple(items), tuple(items.values()))


def _vet(b: Builder, key: Abstract, is_native: bool) -> None:
    """Check what hashing the key relies on."""
    key = b.state.resolve(key)
    kind, parts = b.type_of(key), b.parts(key, kinds.TUPLE)
    if kind.cls is not None:
        guard_class(b, kind.cls)
    if parts is not None and kind.cls.__hash__ is tuple.__hash__:
        for item in parts.items:
            _vet(b, item, is_native)
    elif kind in (Object(tuple), Object(frozenset)):
        is_plain = b.emit(
            objects.C_CALL, [b.box(key)], BOOL, graph.NOTHING, function="is_plain_key"
        )
        b.require(is_plain, "key is plain")
    elif not is_plain_key(kind):
        raise Decline(f"a key of type {kind} may run Python code when it is hashed")
    elif is_native and families.key_form(kind) == "float":
        # A NaN is found only by its identity, which a native table does not keep.
        b.check(b.call(operator.truth, b.call(operator.eq, key, key)), natives.NOT_NAN)


def _open(b: Builder, table: Abstract, key: Abstract) -> tuple[Value, Value | None]:
    """The table as it is at run time, and the position of the key if the table is native."""
    held = b.pack(table)
    if (family := natives.family_of(held)) is not None:
        if not b.failed(natives.NOT_NAN) and (compared := natives.admit_key(b, held, key)):
            _vet(b, compared, True)
            reads, found = natives.effects(family.root, SHAPE), containers.natural(least=-1)
            return held, b.emit(ops.FIND, [held, b.pack(compared)], found, reads)
    _vet(b, key, False)
    return b.box(held), None


def _look_up(b: Builder, table: Value, key: Abstract) -> tuple[Value, Value]:
    """Whether a real dict has the key, and the value if so."""
    value = b.emit(objects.DICT_FIND, [table, b.box(key)], OBJECT)
    return b.negate(b.emit(objects.IS, [value, _ABSENT], BOOL)), value


@entry(operator.contains)
def contains(b: Builder, table: Abstract, key: Abstract) -> Any:
    if b.class_of(table) not in (*DICTS, set, frozenset):
        return NotImplemented
    if (items := _virtual(b, table, key)) is not None:
        return Constant(key in items)
    held, position = _open(b, table, key)
    if position is not None:
        return b.at_least(position, 0)
    if is_dict(b, held):
        return rosters.has_name(b, held, key, _look_up(b, held, key)[0])
    return b.emit(objects.C_CALL, [held, b.box(key)], BOOL, function="PySet_Contains")


@entry(operator.getitem)
def get_item(b: Builder, table: Abstract, key: Abstract) -> Any:
    return _stored(b, table, key) if b.class_of(table) is dict else NotImplemented


def stored(table: Any, key: Any) -> Any:
    """`table[key]`, for a key that is there."""
    return table[key]


@entry(stored)
def _stored(b: Builder, table: Abstract, key: Abstract) -> Any:
    if (items := _virtual(b, table, key)) is not None:
        return items[key] if key in items else b.exit()
    held, position = _open(b, table, key)
    if position is None:
        is_found, value = _look_up(b, held, key)
        b.check(is_found, "raise")
        return containers.read_item(b, value, b.hint_of(held), *_at(key), ITEM)
    b.check(b.at_least(position, 0), "raise")
    item = natives.load(b, held, ITEM, position)
    return _as_usual(b, item, b.hint_of(held).part(_at(key)[0]).consult()) if _at(key) else item


def _as_usual(b: Builder, item: Abstract, usual: Type | None) -> Abstract:
    """In a dict that serves as a record, each key tends to keep to its own type."""
    if usual is None or not isinstance(item, Value) or not isinstance(item.type, types.Union):
        return item
    chosen = [member for member in item.type.members if member.cls is usual.cls]
    if len(chosen) != 1 or b.failed("keeps its type") or b.state.checkpoint is None:
        return item
    b.check(b.has_tag(item, chosen[0]), "keeps its type")
    return b.narrow(item, chosen[0])


def _done(*steps: object) -> Abstract:
    return NONE


@entry(operator.setitem)
def set_item(b: Builder, table: Abstract, key: Abstract, value: Abstract) -> Any:
    if not is_dict(b, table):
        return NotImplemented
    if (items := _virtual(b, table, key)) is not None and len(items) < MAX_VIRTUAL:
        return b.call(containers.put, table, key, value)
    held, position = _open(b, table, key)
    if position is None:
        containers.update(b, objects.DICT_SET, held, b.box(key), b.box(value))
        b.expect(b.hint_of(held), key, KEY)
    else:
        relinks = natives.may_link(b, value)
        natives.settle_parts(b, value)

        def replace() -> Abstract:
            natives.store(b, held, ITEM, value, position, relinks=relinks)
            return NONE

        def insert() -> Abstract:
            natives.insert(b, held, key, value, relinks)
            return NONE

        b.branch(b.at_least(position, 0), replace, insert)
    b.expect(b.hint_of(held), value, ITEM, *_at(key))
    return NONE


def _ensure(b: Builder, table: Abstract, key: Abstract, make: Callable[[], Abstract]) -> Any:
    """The value of a key in a native dict, which is made if need be. The key is looked for once."""
    if b.parts(table) is not None and is_static_key(key):
        return NotImplemented
    try:
        with b.attempt():
            held, found = _open(b, table, key)
            if found is None:
                raise Decline("the dict is a Python object")
            assert found.node is not None

            def add() -> Value:
                value, era = make(), b.state.era
                if era is not before:
                    raise Decline("making the value has effects")
                return natives.insert(b, held, key, value)

            before = b.state.era
            position = b.branch(b.at_least(found, 0), lambda: Sym.of(found).maximum(0).plain(), add)
            family = natives.family_of(held)
            assert family is not None
            b.state.reads[ops.FIND, held, found.node.inputs[1], INT] = (
                position,
                natives.effects(family, SHAPE),
            )
            return natives.load(b, held, ITEM, position)
    except Decline:
        return NotImplemented


@entry(operator.getitem)
def get_or_make(b: Builder, table: Abstract, key: Abstract) -> Any:
    family = natives.family_of(table)
    if family is None or family.cls is not defaultdict or family.static == NONE:
        return NotImplemented
    return _ensure(b, table, key, lambda: b.call(family.static))


@entry(dict.setdefault)
def set_default(b: Builder, table: Abstract, key: Abstract, default: Abstract = NONE) -> Any:
    return _ensure(b, table, key, lambda: default) if is_dict(b, table) else NotImplemented


def discard(table: Any, key: Any, is_last: bool = False) -> None:
    """Remove a key from a dict, if it is there. As in CPython, only `popitem` reuses its place."""
    dict.pop(table, key, None)


@entry(discard)
def _discard(b: Builder, table: Abstract, key: Abstract, is_last: Abstract = FALSE) -> Any:
    if b.class_of(table) not in (*DICTS, set):
        return NotImplemented
    if (items := _virtual(b, table, key)) is not None and not _is_walked(b, table):
        _replace(b, table, {name: item for name, item in items.items() if name != key})
        return NONE
    held, position = _open(b, table, key)
    is_set = held.type.cls is set

    def remove() -> Abstract:
        if position is not None:
            trims = is_set or is_last != FALSE
            natives.change(b, ops.REMOVE, [held, position], natives.ENTRY, trims=trims)
        else:
            function = "PySet_Discard" if is_set else "PyDict_DelItem"
            containers.update(b, objects.C_UPDATE, held, b.box(key), function=function)
        return NONE

    if is_set:
        lose_order(held)
    return b.branch(contains(b, held, key), remove, _done)


@entry(set.discard)
def discard_from_set(b: Builder, keys: Abstract, key: Abstract) -> Any:
    return _discard(b, keys, key) if b.class_of(keys) is set else NotImplemented


def _is_walked(b: Builder, table: Abstract) -> bool:
    """Whether an iterator has a position in a virtual dict, which a removal would shift."""
    pending = [*b.state.heap.values(), *(value for f in b.state.frames for value in f.stack)]
    for value in pending:
        if isinstance(value, Parts):
            if hasattr(value.kind, "advance") and any(item is table for item in value.items):
                return True
            pending += value.items
    return False


def lose_order(keys: Abstract) -> None:
    if (family := natives.family_of(keys)) is not None:
        family.marks.add(natives.UNORDERED)


@entry(operator.delitem)
def delete(b: Builder, table: Abstract, key: Abstract) -> Any:
    if not is_dict(b, table):
        return NotImplemented
    if b.class_of(table) is not Counter:
        b.check(contains(b, table, key), "raise")
    return _discard(b, b.state.resolve(table), key)


@entry(set.add)
def add(b: Builder, keys: Abstract, key: Abstract) -> Any:
    if b.class_of(keys) is not set:
        return NotImplemented
    held, position = _open(b, keys, key)
    if position is None:
        containers.update(b, objects.C_UPDATE, held, b.box(key), function="PySet_Add")
        b.expect(b.hint_of(held), key, ITEM)
    else:
        b.branch(b.at_least(position, 0), _done, lambda: _done(natives.insert(b, held, key, None)))
    return NONE


@entry(dict.clear, set.clear)
def clear(b: Builder, table: Abstract) -> Any:
    if b.class_of(table) not in (*DICTS, set):
        return NotImplemented
    if b.parts(table) is not None:
        _replace(b, table, {})
    elif natives.family_of(held := b.pack(table)):
        natives.change(b, ops.CLEAR, [held], natives.ENTRY)
    else:
        containers.update(b, objects.METHOD_UPDATE, held, method=held.type.cls.clear)  # type: ignore[union-attr]
    return NONE


@entry(dict.popitem)
def pop_last(b: Builder, table: Abstract) -> Any:
    """Of a real dict. A native one is walked backwards."""
    if not is_dict(b, table) or natives.family_of(held := b.pack(table)):
        return NotImplemented
    b.check(b.call(operator.truth, held), "raise")
    node = b.node(objects.METHOD_UPDATE, [held], OBJECT, method=dict.popitem)
    b.wrote(node, graph.ITEMS | graph.NAMESPACES)
    pair = b.unpack(b.emit(objects.ASSUME, [node.result], types.Tuple((OBJECT, OBJECT))))
    assert isinstance(pair, Parts)
    parts = zip(pair.items, (KEY, ITEM), strict=True)
    return pair.holding([b.defer(item, b.hint_of(held).part(key), key) for item, key in parts])


# Making them


@entry(dict)
def dict_of_keywords(b: Builder, /, **items: Abstract) -> Any:
    return b.new(kinds.DICT, tuple(map(Constant, items)), items.values())


@entry(set)
def empty_set(b: Builder) -> Any:
    return containers.create(b, set, Form.TABLE, None, set)


@entry(Counter)
def empty_counter(b: Builder) -> Any:
    guard_class(b, Counter)
    return containers.create(b, Counter, Form.TABLE, None, functools.partial(dict.__new__, Counter))


@entry(defaultdict)
def empty_defaultdict(b: Builder, factory: Abstract = NONE) -> Any:
    parts = b.parts(factory, kinds.FUNCTION)
    if parts is not None and not parts.items:
        # A plain `lambda: 0`. One function stands for all that its line makes.
        code, scope, _ = parts.static
        factory = b.session.memory.setdefault(
            (FunctionType, code, scope), Constant(FunctionType(code.value, scope.value))
        )
    if isinstance(factory, Constant) and (factory == NONE or callable(factory.value)):
        made = containers.create(b, defaultdict, Form.TABLE, factory, defaultdict, factory)
    elif b.class_of(factory) is FunctionType:
        made = containers.made_real(b, defaultdict, defaultdict, factory)
    else:
        return NotImplemented
    b.expect(b.hint_of(made), factory, _FACTORY)
    return made


def _factory(cls: type) -> None:
    entry(cls)(lambda b: Constant(cls()))


for _cls in int, float, bool, str:
    _factory(_cls)


@entry(vars(defaultdict)["default_factory"])
def default_factory(b: Builder, table: Abstract) -> Any:
    if b.class_of(table) is not defaultdict:
        return NotImplemented
    if (family := natives.family_of(table)) is not None:
        return family.static
    reads, site = graph.NAMESPACES | {_FACTORY}, b.site("raise")
    factory = b.emit(objects.GET_FIELD, [b.box(table)], OBJECT, reads, field=_FACTORY[1], site=site)
    return b.refine(factory, b.hint_of(table).part(_FACTORY))
