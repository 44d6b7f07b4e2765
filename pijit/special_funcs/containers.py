"""Tuples, lists, dicts and sets: as their parts while that is possible, then in place.

An item that is read from a real container is checked against what the container is expected to
hold. Everything here runs no Python code; the rest of each class is in `definitions`.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import MAX_VIRTUAL, Abstract, Decline, Parts, Ref, lift, make_tuple
from pijit.guards.hints import ITEM, KEY, MISSING, Hint
from pijit.ir import graph, types
from pijit.ir.symbolic import Sym
from pijit.ir.types import BOOL, INT, OBJECT, Object, Type
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import control, objects
from pijit.special_funcs import numbers
from pijit.special_funcs.table import entry

MAX_LENGTH = 2**48
MAX_KEYWORDS = 32
_SEQUENCES = (kinds.TUPLE, kinds.LIST)


def _reads(cls: type | None) -> graph.Effects:
    return graph.ITEMS if cls in (list, dict, set) else graph.NOTHING


def sequence_parts(b: Builder, value: Abstract) -> Parts | None:
    parts = b.parts(value)
    return parts if parts is not None and parts.kind in _SEQUENCES else None


def _update(b: Builder, ref: Abstract, items: Sequence[Abstract], keys: Any = None) -> None:
    assert isinstance(ref, Ref)
    b.state.heap[ref] = Parts(kinds.LIST if keys is None else kinds.DICT, keys, tuple(items))


@entry(len)
def length(b: Builder, value: Abstract) -> Any:
    parts, cls = b.parts(value), b.class_of(value)
    if parts is not None and parts.kind in (*_SEQUENCES, kinds.DICT):
        return Constant(len(parts.items))
    if isinstance(value, Constant) and cls in (str, bytes, tuple, frozenset):
        return Constant(len(value.value))
    if cls not in (list, tuple, dict, set, frozenset, str, bytes):
        return NotImplemented
    result = Value(INT)
    result.limits = 0, MAX_LENGTH
    return b.emit(objects.LENGTH, [b.box(value)], result, _reads(cls), cls=cls)


def read_item(b: Builder, value: Value, hint: Hint, *keys: Any) -> Abstract:
    """An item of a real container, typed by the first of these parts that anything is known of."""
    for key in keys:
        if hint.part(key).consult() is not None:
            return b.refine(value, hint.part(key))
    if (
        not b.failed("is filled")
        and hint.type is not None
        and (hint.examples or hint.parts.keys() <= {ITEM, KEY, *keys})
        and not b.site("type").seen.type
    ):
        # Nothing has been stored yet. Another round will come here knowing what is.
        b.exit("is filled")
    return b.refine(value, None)


# Lists and tuples


def _position(b: Builder, sequence: Value, index: Abstract) -> Value:
    return numbers.position(b, numbers.as_index(b, index), Sym.of(b.call(len, sequence))).plain()


@entry(operator.getitem)
def get_from_sequence(b: Builder, sequence: Abstract, index: Abstract) -> Any:
    parts, cls = sequence_parts(b, sequence), b.class_of(sequence)
    if parts is None and cls not in (list, tuple):
        return NotImplemented
    if b.class_of(index) is slice:
        return _slice(b, sequence, parts, index)
    if parts is not None and isinstance(index := numbers.as_index(b, index), Constant):
        return (
            parts.items[index.value]
            if -len(parts.items) <= index.value < len(parts.items)
            else b.exit()
        )
    if (
        parts is not None
        and len({b.type_of(item) for item in parts.items}) == 1
        and len(parts.items) <= 8
    ):
        if isinstance(b.type_of(parts.items[0]), types.Scalar):
            position = numbers.position(b, index, Sym.of(len(parts.items)))  # type: ignore[arg-type]
            return numbers.pick(b, position, parts.items)
    boxed = b.box(sequence)
    cls = list if cls is list else tuple
    inputs = [
        boxed,
        _position(b, boxed, index)
        if parts is None or cls is list
        else numbers.position(b, index, Sym.of(len(parts.items))),
    ]  # type: ignore[arg-type]
    item = b.emit(objects.SEQUENCE_GET, inputs, OBJECT, _reads(cls), cls=cls, site=b.site("raise"))
    hint = b.hint_of(boxed)
    exact = [("at", index.value)] if isinstance(index, Constant) and cls is tuple else []
    return read_item(b, item, hint, *exact, ITEM)


def _slice(b: Builder, sequence: Abstract, parts: Parts | None, index: Abstract) -> Any:
    bounds = b.parts(index)
    if bounds is None or not all(
        b.type_of(item) == types.NONE or numbers.is_integer(item) for item in bounds.items
    ):
        return NotImplemented
    if parts is not None and all(isinstance(item, Constant) for item in bounds.items):
        if bounds.items[2] != Constant(0):
            items = parts.items[b.constant(bounds)]
            return b.new(kinds.LIST, None, items) if parts.kind is kinds.LIST else make_tuple(items)
    if bounds.items[2] != NONE:
        b.check(b.call(operator.truth, bounds.items[2]), "raise")
    return _derived(b, "PyObject_GetItem", b.box(sequence), b.box(index))


def _derived(
    b: Builder, function: str, source: Value, *others: Value, cls: type | None = None
) -> Value:
    """A new list or tuple of the items of others."""
    cls = cls or (list if source.type.cls is list else tuple)
    result = b.emit(objects.C_CALL, [source, *others], Object(cls), function=function)
    result.hint = b.made_here((b.frame.path, b.frame.index), cls)
    for each in (source, *others):
        if each.type.cls in (list, tuple):
            b.hint_of(each).part(ITEM).consult()
            b.session.dirty |= result.hint.store(ITEM, b.hint_of(each).part(ITEM))
    return result


@entry(operator.setitem)
def set_in_list(b: Builder, target: Abstract, index: Abstract, value: Abstract) -> Any:
    if b.class_of(target) is not list or b.class_of(index) is slice:
        return NotImplemented
    index = numbers.as_index(b, index)
    if (parts := b.parts(target)) is not None and isinstance(index, Constant):
        items = list(parts.items)
        if not -len(items) <= index.value < len(items):
            b.exit()
        items[index.value] = value
        _update(b, target, items)
        return NONE
    boxed = b.box(target)
    b.wrote(
        b.node(
            objects.LIST_SET,
            [boxed, _position(b, boxed, index), b.box(value)],
            site=b.site("raise"),
        )
    )
    b.expect(b.hint_of(boxed), value, ITEM)
    return NONE


@entry(list.append, unions=True)
def append(b: Builder, target: Abstract, value: Abstract) -> Any:
    if b.class_of(target) is not list:
        return NotImplemented
    if (parts := b.parts(target)) is not None and len(parts.items) < MAX_VIRTUAL:
        _update(b, target, [*parts.items, value])
        return NONE
    boxed = b.box(target)
    b.wrote(b.node(objects.LIST_APPEND, [boxed, b.box(value)]))
    b.expect(b.hint_of(boxed), value, ITEM)
    return NONE


@entry(list.pop)
def pop_from_list(b: Builder, target: Abstract, index: Abstract = Constant(-1)) -> Any:  # noqa: B008
    if b.class_of(target) is not list:
        return NotImplemented
    item = b.call(operator.getitem, target, index)
    target, index = b.state.resolve(target), numbers.as_index(b, index)
    if (parts := b.parts(target)) is not None and isinstance(index, Constant):
        items = list(parts.items)
        del items[index.value]
        _update(b, target, items)
    else:
        boxed = b.box(target)
        mutate(b, "PySequence_DelItem", boxed, _position(b, boxed, index))
    return item


def mutate(b: Builder, function: str, *operands: Value) -> None:
    b.wrote(b.node(objects.C_UPDATE, operands, function=function))


@entry(operator.add)
def concatenate(b: Builder, left: Abstract, right: Abstract) -> Any:
    first, second = sequence_parts(b, left), sequence_parts(b, right)
    if first is not None and second is not None and first.kind is second.kind:
        items = first.items + second.items
        if len(items) <= MAX_VIRTUAL:
            return b.new(kinds.LIST, None, items) if first.kind is kinds.LIST else make_tuple(items)
    if (cls := b.class_of(left)) in (list, tuple) and b.class_of(right) is cls:
        return _derived(b, "PySequence_Concat", b.box(left), b.box(right))
    return NotImplemented


@entry(operator.iadd)
def extend_in_place(b: Builder, left: Abstract, right: Abstract) -> Any:
    if b.class_of(left) is not list:
        return concatenate(b, left, right) if b.class_of(left) is tuple else NotImplemented
    if b.class_of(right) not in (list, tuple):
        return NotImplemented
    b.call(list.extend, left, right)
    return left


@entry(list.extend)
def extend(b: Builder, target: Abstract, source: Abstract) -> Any:
    if b.class_of(target) is not list:
        return NotImplemented
    if (parts := sequence_parts(b, source)) is not None:
        for item in parts.items:
            append(b, b.state.resolve(target), item)
        return NONE
    if b.class_of(source) not in (list, tuple):
        return NotImplemented
    boxed, items = b.box(target), b.hint_of(source).part(ITEM)
    mutate(b, "PyList_SetSlice", boxed, Constant(2**62), Constant(2**62), b.box(source))
    items.consult()
    b.session.dirty |= b.hint_of(boxed).store(ITEM, items)
    return NONE


@entry(operator.mul)
def repeat(b: Builder, left: Abstract, right: Abstract) -> Any:
    sequence, count = (right, left) if b.type_of(left) == INT else (left, right)
    if b.class_of(sequence) not in (list, tuple) or b.type_of(count) != INT:
        return NotImplemented
    assert isinstance(count, Value)
    if (
        (parts := b.parts(sequence)) is not None
        and isinstance(count, Constant)
        and count.value * len(parts.items) <= 16
    ):
        items = parts.items * count.value
        return b.new(kinds.LIST, None, items) if parts.kind is kinds.LIST else make_tuple(items)
    b.require(b.at_least(2**31, count), "fits memory")
    return _derived(b, "PySequence_Repeat", b.box(sequence), count)


@entry(list, list.copy)
def make_list(b: Builder, source: Abstract = make_tuple([])) -> Any:  # noqa: B008
    if (parts := sequence_parts(b, source)) is not None:
        return b.new(kinds.LIST, None, parts.items)
    return (
        _derived(b, "PySequence_List", b.box(source), cls=list)
        if b.class_of(source) in (list, tuple)
        else NotImplemented
    )


@entry(tuple)
def to_tuple(b: Builder, source: Abstract = make_tuple([])) -> Any:  # noqa: B008
    if b.class_of(source) is tuple:
        return source
    if (parts := sequence_parts(b, source)) is not None:
        return make_tuple(parts.items)
    return (
        _derived(b, "PyList_AsTuple", b.box(source), cls=tuple)
        if b.class_of(source) is list
        else NotImplemented
    )


# Dicts and sets


def _is_plain_key(kind: Type) -> bool:
    if isinstance(kind, types.Tuple):
        return all(map(_is_plain_key, kind.items))
    return all(
        isinstance(m, types.Scalar | types.Unit) or m.cls in (str, bytes, int)
        for m in types.members(kind)
    )


def _is_static_key(key: Abstract) -> bool:
    """Equal keys of these types are equal constants."""
    return isinstance(key, Constant) and type(key.value) in (str, int, type(None))


def _real_key(b: Builder, key: Abstract) -> Value:
    if not _is_plain_key(b.type_of(key)):
        raise Decline(f"a key of type {b.type_of(key)} may run Python code when it is hashed")
    return b.box(key)


def make_dict(b: Builder, keys: Sequence[Abstract], values: Sequence[Abstract]) -> Abstract:
    table = b.new(kinds.DICT, ())
    for key, value in zip(keys, values, strict=True):
        b.call(operator.setitem, table, key, value)
    return table


@entry(dict)
def dict_of_keywords(b: Builder, /, **items: Abstract) -> Any:
    return b.new(kinds.DICT, tuple(map(Constant, items)), items.values())


@entry(set)
def empty_set(b: Builder) -> Any:
    made = b.emit(objects.MAKE, [], Object(set), cls=set)
    made.hint = b.made_here((b.frame.path, b.frame.index), set)
    return made


def static_items(b: Builder, table: Abstract) -> dict[Constant, Abstract] | None:
    """The items of a dict whose keys are known, or are expected to be those of its example."""
    table = b.state.resolve(table)
    if (parts := b.parts(table, kinds.DICT)) is not None:
        return dict(zip(parts.static, parts.items, strict=True))
    if not isinstance(table, Value) or table.type.cls is not dict or b.state.checkpoint is None:
        return None
    hint, site = b.hint_of(table), b.site("same keys")
    example = hint.example
    if example is MISSING or len(example) > MAX_KEYWORDS or site.failures or site.misses > 3:
        return None
    if not all(type(key) is str for key in example):
        return None
    same = b.call(operator.eq, b.call(len, table), len(example))
    b.emit(control.CHECK, [same], site=site, guard=True)
    items, cursor = {}, Constant(0)
    for name in example:
        cursor, key, value = b.node(objects.DICT_NEXT, [table, cursor], INT, OBJECT, OBJECT).results
        same = b.emit(
            objects.C_CALL, [key, Constant(name)], BOOL, graph.NOTHING, function="str_equal"
        )
        b.emit(control.CHECK, [same], site=site, guard=True)
        items[Constant(name)] = b.refine(value, hint.part(("at", name)), name)
    return items


@entry(operator.contains)
def contains(b: Builder, table: Abstract, key: Abstract) -> Any:
    cls = b.class_of(table)
    if cls not in (dict, set, frozenset):
        return NotImplemented
    if (parts := b.parts(table)) is not None and _is_static_key(key):
        return Constant(key in parts.static)
    function = "PyDict_Contains" if cls is dict else "PySet_Contains"
    return b.emit(objects.C_CALL, [b.box(table), _real_key(b, key)], BOOL, function=function)


@entry(operator.getitem)
def get_from_dict(b: Builder, table: Abstract, key: Abstract) -> Any:
    if b.class_of(table) is not dict:
        return NotImplemented
    if (parts := b.parts(table)) is not None and _is_static_key(key):
        return parts.items[parts.static.index(key)] if key in parts.static else b.exit()
    boxed = b.box(table)
    item = b.emit(objects.DICT_GET, [boxed, _real_key(b, key)], OBJECT, site=b.site("raise"))
    exact = [("at", key.value)] if _is_static_key(key) else []  # type: ignore[union-attr]
    return read_item(b, item, b.hint_of(boxed), *exact, ITEM)


@entry(operator.setitem)
def set_in_dict(b: Builder, table: Abstract, key: Abstract, value: Abstract) -> Any:
    if b.class_of(table) is not dict:
        return NotImplemented
    if (
        (parts := b.parts(table)) is not None
        and _is_static_key(key)
        and len(parts.items) < MAX_VIRTUAL
    ):
        held = dict(zip(parts.static, parts.items, strict=True)) | {key: value}
        _update(b, table, list(held.values()), tuple(held))
        return NONE
    boxed = b.box(table)
    b.wrote(
        b.node(objects.DICT_SET, [boxed, _real_key(b, key), b.box(value)]), _dict_writes(b, boxed)
    )
    hint = b.hint_of(boxed)
    b.expect(hint, key, KEY)
    b.expect(hint, value, ITEM, *([("at", key.value)] if _is_static_key(key) else []))  # type: ignore[union-attr]
    return NONE


def _dict_writes(b: Builder, table: Value) -> graph.Effects:
    """A dict from outside may be the `__dict__` of a module or of an instance."""
    made_here = table.node is not None and table.node.op is objects.MAKE
    return graph.ITEMS if made_here else graph.ITEMS | graph.NAMESPACES


@entry(operator.delitem)
def delete_from_dict(b: Builder, table: Abstract, key: Abstract) -> Any:
    if b.class_of(table) is not dict:
        return NotImplemented
    b.check(contains(b, table, key), "raise")
    if (parts := b.parts(b.state.resolve(table))) is not None:
        held = {k: v for k, v in zip(parts.static, parts.items, strict=True) if k != key}
        _update(b, table, list(held.values()), tuple(held))
    else:
        boxed = b.box(table)
        node = b.node(objects.C_UPDATE, [boxed, b.box(key)], function="PyDict_DelItem")
        b.wrote(node, _dict_writes(b, boxed))
    return NONE


for _method, _function in (set.add, "PySet_Add"), (set.discard, "PySet_Discard"):

    @entry(_method)
    def change_set(
        b: Builder, target: Abstract, key: Abstract, *, function: str = _function
    ) -> Any:
        if b.class_of(target) is not set:
            return NotImplemented
        mutate(b, function, b.box(target), _real_key(b, key))
        b.expect(b.hint_of(target), key, ITEM)
        return NONE


@entry(slice)
def make_slice(b: Builder, *bounds: Abstract) -> Any:
    if not 1 <= len(bounds) <= 3:
        return NotImplemented
    return Parts(
        kinds.SLICE, None, (NONE, *bounds, NONE) if len(bounds) == 1 else (*bounds, NONE)[:3]
    )


@entry(operator.getitem)
def get_from_text(b: Builder, text: Abstract, index: Abstract) -> Any:
    if (
        isinstance(text, Constant)
        and type(text.value) in (str, bytes)
        and isinstance(index, Constant)
    ):
        if type(index.value) is int and -len(text.value) <= index.value < len(text.value):
            return lift(text.value[index.value])
    return NotImplemented
