"""Lists, dicts, instances and tapes. Their items are followed one by one, and leave no trace.

Only a list or a tape whose length depends on the inputs is in the model, as ONNX sequences.
"""

from __future__ import annotations

from types import CellType
from typing import Any

from pijit.ir import families, types
from pijit.ir.graph import Node
from pijit.onnx import values
from pijit.onnx.adapters.objects import (
    ABSENT,
    array_at,
    boxed,
    class_of,
    items_of,
    known_items,
    number_at,
    read_slot,
    write_slot,
)
from pijit.onnx.evaluation import Evaluation, Fails, adapter
from pijit.onnx.tensors import INT64, Scope, Tensor
from pijit.onnx.values import Holder, Join, Known, Stack
from pijit.onnx.views import Lost
from pijit.ops import natives, objects, transforms

_FEW = 64  # items, for which a loop is rather unrolled than made to read a sequence


def _made(e: Evaluation, cls: type | None, items: Any = ()) -> Holder:
    holder = Holder(cls)
    e.memory[holder] = tuple(items)
    return holder


def _own(e: Evaluation, container: Any) -> Holder:
    if not isinstance(container, Holder):
        e.m.refuse(f"it changes the length of `{container.name}`, which a model cannot do")
    return container


def _stacked(e: Evaluation, holder: Holder, *more: Any) -> Stack:
    """The items as sequences, which can take `more` too."""
    join, held = Join(e.m), e.memory.read(holder)
    item = held.pattern if isinstance(held, Stack) else None
    for each in (*(() if isinstance(held, Stack) else held), *more):
        item = join.widen(item, each)
    return values.as_stack(e.m, holder, item, held, e.memory)


def _append(e: Evaluation, holder: Holder, value: Any) -> None:
    if isinstance(held := e.memory.read(holder), Stack):
        e.memory[holder] = values.pushed(_stacked(e, holder, value), value, e.memory)
    else:
        e.memory[holder] = (*held, value)


def _count(e: Evaluation, holder: Holder) -> Tensor:
    held = e.memory.read(holder)
    return held.count if isinstance(held, Stack) else e.m.constant(len(held), INT64)


def _item(e: Evaluation, holder: Holder, index: Tensor) -> Any:
    if isinstance(held := e.memory.read(holder), tuple):
        if not held:
            raise Fails
        if index.value is not None:
            return held[int(index.value)]
        loop = e.loop_behind(index)
        is_sure = loop is not None and loop not in e.lessons.unrolled and len(held) <= _FEW
        if is_sure and loop in e.finite_loops:
            e.known(index)
    return values.item_at(_stacked(e, holder), index)


def _drop_last(e: Evaluation, holder: Holder) -> None:
    held = e.memory.read(holder)
    e.memory[holder] = values.without_last(held) if isinstance(held, Stack) else held[:-1]


def _replace(e: Evaluation, holder: Holder, index: Tensor, value: Any) -> None:
    items = list(known_items(e, holder))
    items[e.known(index)] = value
    e.memory[holder] = tuple(items)


def _find(e: Evaluation, table: Holder, key: Any) -> int:
    keys = [e.known(pair[0]) for pair in known_items(e, table)]
    return keys.index(e.known(key)) if e.known(key) in keys else -1


# Tapes

adapter(transforms.TAPE)(lambda e, node: _made(e, None))


@adapter(transforms.PUSH)
def push(e: Evaluation, node: Node, tape: Holder, *saved: Any) -> None:
    _append(e, tape.part(node.attrs["record"]), saved)


@adapter(transforms.POP)
def pop(e: Evaluation, node: Node, tape: Holder) -> Any:
    records = tape.part(node.attrs["record"])
    saved = _item(e, records, _count(e, records) - 1)
    _drop_last(e, records)
    return saved if len(saved) > 1 else saved[0]


# Python's containers


@adapter(objects.MAKE)
def make(e: Evaluation, node: Node, *given: Any) -> Holder:
    cls, items = node.attrs["cls"], list(map(boxed, given, (each.type for each in node.inputs)))
    if cls is CellType:
        cell = _made(e, cls)
        e.memory[cell.part(("attr", "cell_contents"))] = tuple(items)
        return cell
    return _made(e, cls, zip(items[::2], items[1::2], strict=True) if cls is dict else items)


@adapter(objects.REBUILD)
def rebuild(e: Evaluation, node: Node, *given: Any) -> Any:
    cls = node.result.type.cls
    if cls is not None and (issubclass(cls, tuple) or not given):
        return _made(e, cls, given)
    return Lost(node.attrs.get("reason", "it needs a Python object"), node.place)


@adapter(objects.LENGTH, natives.COUNT)
def length(e: Evaluation, node: Node, container: Any) -> Tensor:
    if isinstance(container, Holder):
        return _count(e, container)
    return e.m.constant(len(getattr(container, "value", container)), INT64)


@adapter(objects.SEQUENCE_GET)
def sequence_get(e: Evaluation, node: Node, sequence: Any, index: Tensor) -> Any:
    if isinstance(sequence, Holder):
        return _item(e, sequence, index)
    if isinstance(sequence, Known) and index.value is not None:
        position = int(index.value)
        return read_slot(e, sequence, position, sequence.value[position])
    items = items_of(e, sequence)
    found = number_at(e, items, index) if index.value is None else None
    if found is None and index.value is None and e.loop_behind(index) not in e.finite_loops:
        found = array_at(e, items, index)
    return items[e.known(index)] if found is None else found


@adapter(objects.LIST_SET)
def list_set(e: Evaluation, node: Node, items: Any, index: Tensor, value: Any) -> None:
    value = boxed(value, node.inputs[2].type)
    if isinstance(items, Holder):
        return _replace(e, items, index, value)
    position = int(e.known(index))
    return write_slot(e, items, position, items.value[position], value)


@adapter(objects.LIST_APPEND)
def list_append(e: Evaluation, node: Node, items: Any, value: Any) -> None:
    _append(e, _own(e, items), boxed(value, node.inputs[1].type))


@adapter(objects.DICT_FIND)
def dict_find(e: Evaluation, node: Node, table: Any, key: Any) -> Any:
    if isinstance(table, Holder):
        position = _find(e, table, key)
        return ABSENT if position < 0 else known_items(e, table)[position][1]
    return read_slot(e, table, e.known(key), dict.get(table.value, e.known(key), ABSENT.value))


@adapter(objects.DICT_SET)
def dict_set(e: Evaluation, node: Node, table: Any, key: Any, value: Any) -> None:
    value = boxed(value, node.inputs[2].type)
    if not isinstance(table, Holder):
        if e.known(key) not in table.value and table.name:
            _own(e, table)
        write_slot(e, table, e.known(key), table.value.get(e.known(key), ABSENT.value), value)
    elif (position := _find(e, table, key)) < 0:
        _append(e, table, (key, value))
    else:
        _replace(e, table, e.m.constant(position), (key, value))


@adapter(objects.DICT_NEXT)
def dict_next(e: Evaluation, node: Node, table: Any, cursor: Tensor) -> Any:
    if isinstance(table, Holder):
        pairs = known_items(e, table)
    else:
        pairs = tuple((Known(k), read_slot(e, table, k, v)) for k, v in dict.items(table.value))
    position = int(e.known(cursor))
    if position >= len(pairs):
        return e.m.constant(-1, INT64), ABSENT, ABSENT
    return e.m.constant(position + 1, INT64), *pairs[position]


@adapter(objects.C_CALL)
def c_call(e: Evaluation, node: Node, *given: Any) -> Any:
    name = node.attrs["function"]
    if name == "is_plain_key":
        return e.m.constant(class_of(e, given[0]) in (str, int, float, bool, tuple))
    if name == "str_equal":
        return e.m.constant(e.known(given[0]) == e.known(given[1]))
    if name == "PySet_Contains" and isinstance(given[0], Known):
        return e.m.constant(e.known(given[1]) in given[0].value)
    if name in ("PyList_GetSlice", "PyTuple_GetSlice"):
        items = items_of(e, given[0])[e.known(given[1]) : e.known(given[2])]
        return _made(e, node.result.type.cls, items)
    return e.m.refuse(f"ONNX has no form of this operation on a container (`{name}`)")


# Native containers

adapter(natives.NEW)(lambda e, node: _made(e, node.result.type.cls))
adapter(natives.FIND)(lambda e, node, table, key: e.m.constant(_find(e, table, key), INT64))


def _as_field(e: Evaluation, node: Node, position: int, field: Any) -> Any:
    given, family = node.inputs[position], node.inputs[0].type.family
    return values.convert(e.m, e.get(given), given.type, family.fields[field])


def _is_table(node: Node) -> bool:
    return families.KEY in node.inputs[0].type.family.fields


@adapter(natives.LOAD, natives.FETCH)
def native_load(e: Evaluation, node: Node, container: Holder, index: Tensor) -> Any:
    item = _item(e, container, index)
    return item[node.attrs["field"] != families.KEY] if _is_table(node) else item


@adapter(natives.GET)
def native_get(e: Evaluation, node: Node, record: Holder) -> Any:
    return e.memory.read(record.part(node.attrs["field"]))[0]


@adapter(natives.STORE)
def native_store(e: Evaluation, node: Node, owner: Holder, _: Any, index: Any = None) -> None:
    value = _as_field(e, node, 1, node.attrs["field"])
    if index is None:
        e.memory[owner.part(node.attrs["field"])] = (value,)
    else:
        _replace(e, owner, index, (_item(e, owner, index)[0], value) if _is_table(node) else value)


adapter(natives.APPEND)(lambda e, n, items, _: _append(e, items, _as_field(e, n, 1, families.ITEM)))


@adapter(natives.INSERT)
def native_insert(e: Evaluation, node: Node, table: Holder, *_: Any) -> Tensor:
    fields = {name: _as_field(e, node, n, name) for n, name in enumerate(node.attrs["stored"], 1)}
    position = _count(e, table)
    _append(e, table, (fields[families.KEY], fields.get(families.ITEM, Known(None))))
    return position


@adapter(natives.NEXT)
def native_next(e: Evaluation, node: Node, table: Holder, cursor: Tensor) -> Tensor:
    position = e.known(cursor)
    return e.m.constant(position if 0 <= position < len(known_items(e, table)) else -1, INT64)


@adapter(natives.POP)
def native_pop(e: Evaluation, node: Node, items: Holder) -> None:
    if node.attrs["end"]:
        _drop_last(e, items)
    else:
        e.memory[items] = known_items(e, items)[1:]


@adapter(natives.EXTEND)
def native_extend(e: Evaluation, node: Node, target: Holder, source: Holder, *where: Any) -> None:
    kinds = [each.type.family.fields.get(families.ITEM) for each in node.inputs[1::-1]]
    if isinstance(held := e.memory.read(source), Stack) and held.pattern is not None:
        start, count, step = where

        def item(index: Tensor) -> Any:
            return values.convert(e.m, values.item_at(held, start + index * step), *kinds)

        with e.m.inside(Scope(e.m.scope)):  # It only shows the form, and is left out of the model.
            sample = item(start)
        e.memory[target] = values.extended(_stacked(e, target, sample), count, item, e.memory)
        return
    start, count, step = map(e.known, where)
    items = known_items(e, source)
    for position in range(count):
        _append(e, target, values.convert(e.m, items[start + position * step], *kinds))


@adapter(natives.REPEAT)
def native_repeat(e: Evaluation, node: Node, items: Holder, times: Tensor) -> None:
    e.memory[items] = known_items(e, items) * int(e.known(times))


@adapter(natives.COPY_OUT)
def copy_out(e: Evaluation, node: Node, items: Holder) -> Holder:
    kind = node.inputs[0].type.family.fields.get(families.ITEM, types.OBJECT)
    return _made(e, list, (boxed(item, kind) for item in known_items(e, items)))
