"""Iterators over dicts, sets and deques. Each notices a change of its container, as CPython's do.

A native set does not know CPython's order. So a set that the user iterates over escapes, and only
`any_order` walks a native one.
"""

from __future__ import annotations

import collections
import itertools
from typing import Any

from pijit.abstract import natives
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, DeadEnd, Parts, make_tuple
from pijit.guards.hints import DICTS, ITEM, KEY
from pijit.ir.families import SHAPE, WHOLE_KEY
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT, OBJECT
from pijit.ir.values import Constant, Value
from pijit.ops import natives as ops
from pijit.ops import objects
from pijit.special_funcs import containers, iterators
from pijit.special_funcs.iterators import DICT_VIEW, IteratorKind, Stop
from pijit.special_funcs.table import entry

_ZERO = Constant(0)


def _skipped(iterator: Any, count: int) -> Any:
    next(itertools.islice(iterator, count, count), None)
    return iterator


def _invalidated(container: Any, change: Any) -> Any:
    """An iterator whose next step raises CPython's own error."""
    made = iter(container)
    change(container, 1)
    return made


def _throw_if(b: Builder, condition: Value, message: str) -> None:
    def throw() -> None:
        operands = [b.box(Constant(RuntimeError)), Constant(message)]
        b.node(objects.THROW, operands).snapshot = b.throw_snapshot()
        raise DeadEnd

    b.leave_if(condition, throw)


def _next(value: Any, step: int = 1) -> Value:
    return (Sym.of(value) + step).plain()


class _TableWalk(IteratorKind):
    """Items: a dict or set, a cursor, how many items were taken, and its length at the start.
    `static`: "keys", "values" or "items", and the step, which is -1 only for a native dict."""

    counters = (1, 2)

    def build(self, static: tuple[str, int], *items: Any) -> Any:
        table, _, taken, length = items
        if not isinstance(table, dict):
            return (
                _skipped(iter(table), taken) if len(table) == length else _invalidated({0}, set.add)
            )
        if len(table) != length:
            return _invalidated({0: 0}, dict.setdefault)
        view = getattr(dict, static[0])(table)
        return _skipped(iter(view) if static[1] > 0 else reversed(view), taken)

    def advance(self, b: Builder, parts: Parts, stop: Stop) -> tuple[Abstract, Parts]:
        table, (cursor, taken, length) = b.state.resolve(parts.items[0]), parts.items[1:]
        mode, step = parts.static
        b.same_extent(b.call(len, table), length, "raise")
        if (held := b.parts(table)) is not None and isinstance(cursor, Constant):
            b.leave_if(Constant(not 0 <= cursor.value < len(held.items)), stop)
            key, value = held.static[cursor.value], held.items[cursor.value]
            cursor = _next(cursor, step)
        elif natives.family_of(table := b.pack(table)):
            cursor, key, value = self.in_native(b, table, cursor, parts.static, stop)
        elif table.type.cls in DICTS:
            cursor, key, value = self.in_dict(b, table, cursor, mode, stop)
        else:
            cursor, key, value = self.in_set(b, table, cursor, stop)
        if b.class_of(table) in DICTS:
            _throw_if(b, b.at_least(taken, length), "dictionary keys changed during iteration")
        item = make_tuple([key, value]) if mode == "items" else key if mode == "keys" else value
        return item, parts.holding([table, cursor, _next(b.counter(taken, 0, length)), length])

    def in_native(self, b: Builder, table: Value, cursor: Value, static: Any, stop: Stop) -> Any:
        family, (mode, step) = natives.family_of(table), static
        assert family is not None
        if family.consult(KEY) is None:
            stop()
            raise DeadEnd
        found, reads = containers.natural(least=-1), natives.effects(family, SHAPE)
        position = b.emit(ops.NEXT, [table, cursor], found, reads, step=step)
        b.leave_if(b.at_least(-1, position), stop)
        with b.detailed(KEY):
            field = KEY if family.consult(WHOLE_KEY) is None else WHOLE_KEY
            key = None if mode == "values" else natives.load(b, table, field, position)
        value = None if mode == "keys" else natives.load(b, table, ITEM, position)
        return _next(position, step), key, value

    def in_dict(self, b: Builder, table: Value, cursor: Value, mode: str, stop: Stop) -> Any:
        cursor, key, value = b.node(objects.DICT_NEXT, [table, cursor], INT, OBJECT, OBJECT).results
        b.leave_if(b.at_least(-1, cursor), stop)
        hint = b.hint_of(table)
        with b.detailed(KEY):
            key = key if mode == "values" else containers.read_item(b, key, hint, KEY)
        return cursor, key, value if mode == "keys" else containers.read_item(b, value, hint, ITEM)

    def in_set(self, b: Builder, keys: Value, cursor: Value, stop: Stop) -> Any:
        found = containers.natural(least=-1)
        position = b.emit(objects.C_CALL, [keys, cursor], found, function="set_next")
        b.leave_if(b.at_least(-1, position), stop)
        key = b.emit(objects.C_CALL, [keys, position], OBJECT, function="set_key")
        return _next(position), containers.read_item(b, key, b.hint_of(keys), ITEM), None

    def remaining(self, b: Builder, parts: Parts) -> tuple[int | None, bool]:
        held, taken = b.parts(b.state.resolve(parts.items[0])), Sym.of(parts.items[2]).number
        return (None, False) if held is None or taken is None else (len(held.items) - taken, True)


class _DequeWalk(IteratorKind):
    """Items: the deque, the next position, the block of the item before, and the deque's stamp."""

    counters = (1, 2)

    def build(self, static: None, *items: Any) -> Any:
        return _skipped(iter(items[0]), items[1])

    def advance(self, b: Builder, parts: Parts, stop: Stop) -> tuple[Abstract, Parts]:
        queue, position, block, stamp = parts.items
        _check_stamp(b, queue, stamp)
        b.leave_if(b.at_least(position, length := b.call(len, queue)), stop)
        position = b.counter(position, 0, Sym.of(length) - 1)
        if natives.family_of(queue):
            item = natives.load(b, queue, ITEM, position)
        else:
            block = b.emit(objects.C_CALL, [queue, block, position], INT, function="deque_block")
            value = b.emit(objects.C_CALL, [queue, block, position], OBJECT, function="deque_item")
            item = containers.read_item(b, value, b.hint_of(queue), ITEM)
        return item, parts.holding([queue, _next(position), block, stamp])

    def remaining(self, b: Builder, parts: Parts) -> tuple[int | None, bool]:
        return None, False


def _stamp(b: Builder, queue: Value) -> Any:
    if (family := natives.family_of(queue)) is not None:
        return b.emit(ops.STAMP, [queue], INT, natives.effects(family, SHAPE))
    return b.emit(objects.C_CALL, [queue], INT, function="deque_stamp")


def _check_stamp(b: Builder, queue: Value, stamp: Value) -> None:
    _throw_if(b, b.negate(b.at_least(stamp, _stamp(b, queue))), "deque mutated during iteration")


TABLE_WALK, DEQUE_WALK = _TableWalk(), _DequeWalk()


def viewed(b: Builder, iterable: Abstract) -> tuple[Abstract, str] | None:
    if b.class_of(iterable) in DICTS:
        return iterable, "keys"
    parts = b.parts(iterable, DICT_VIEW)
    return None if parts is None else (b.state.resolve(parts.items[0]), parts.static)


def _walk(b: Builder, table: Abstract, mode: str = "keys") -> Parts:
    return Parts(TABLE_WALK, (mode, 1), (table, _ZERO, _ZERO, b.call(len, table)))


@iterators.iterable(lambda b, iterable: viewed(b, iterable) is not None)
def walk_dict(b: Builder, iterable: Abstract) -> Parts | None:
    found = viewed(b, iterable)
    return found and _walk(b, *found)


@iterators.iterable(lambda b, iterable: b.class_of(iterable) in (set, frozenset))
def walk_set(b: Builder, keys: Abstract) -> Parts:
    return _walk(b, b.box(keys))


@iterators.iterable(lambda b, iterable: b.class_of(iterable) is collections.deque)
def walk_deque(b: Builder, queue: Any) -> Parts:
    return Parts(DEQUE_WALK, None, (queue, _ZERO, _ZERO, _stamp(b, queue)))


def any_order(iterable: Any) -> Any:
    """For a consumer whose result does not depend on the order of a set."""
    return iterable


@entry(any_order)
def _any_order(b: Builder, iterable: Abstract) -> Any:
    if b.class_of(iterable) is not set:
        return iterable
    walk = _walk(b, iterable)
    return b.new(walk.kind, walk.static, walk.items)


@entry(reversed)
def walk_backwards(b: Builder, iterable: Abstract) -> Any:
    if b.class_of(iterable) is collections.deque and natives.family_of(iterable):
        last = _next(b.call(len, iterable), -1)
        return b.new(_BACKWARDS, None, [iterable, last, _stamp(b, iterable)])  # type: ignore[arg-type]
    if (found := viewed(b, iterable)) is None:
        return NotImplemented
    table, mode = b.pack(found[0]), found[1]
    if not natives.family_of(table):
        return NotImplemented
    items = [table, Constant(containers.MAX_LENGTH), _ZERO, b.call(len, table)]
    return b.new(TABLE_WALK, (mode, -1), items)


class _Backwards(IteratorKind):
    """Items: a native deque, the next position, and its stamp."""

    counters = (1,)

    def build(self, static: None, *items: Any) -> Any:
        return _skipped(reversed(items[0]), max(len(items[0]) - 1 - items[1], 0))

    def advance(self, b: Builder, parts: Parts, stop: Stop) -> tuple[Abstract, Parts]:
        queue, position, stamp = parts.items
        b.leave_if(b.at_least(-1, position), stop)
        _check_stamp(b, queue, stamp)
        position = b.counter(position, 0, containers.MAX_LENGTH)
        item = natives.load(b, queue, ITEM, position)
        return item, parts.holding([queue, _next(position, -1), stamp])

    def remaining(self, b: Builder, parts: Parts) -> tuple[int | None, bool]:
        return None, False


_BACKWARDS = _Backwards()

for _mode in ("keys", "values", "items"):
    entry(getattr(dict, _mode))(
        lambda b, table, mode=_mode: (
            Parts(DICT_VIEW, mode, (table,)) if b.class_of(table) in DICTS else NotImplemented
        )
    )


@entry(len)
def length_of_view(b: Builder, view: Abstract) -> Any:
    parts = b.parts(view, DICT_VIEW)
    return NotImplemented if parts is None else b.call(len, parts.items[0])
