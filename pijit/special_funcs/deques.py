"""`collections.deque`. A native one is a list with room at both ends, and a constant `maxlen`."""

from __future__ import annotations

import collections
import operator
from typing import Any

from pijit.abstract import natives
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, lift, make_tuple
from pijit.guards.hints import ITEM
from pijit.ir.families import SHAPE, Form
from pijit.ir.types import INT, OBJECT
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import natives as ops
from pijit.ops import objects
from pijit.special_funcs import containers, iterators, lists, numbers
from pijit.special_funcs.table import definition, entry

deque = collections.deque
_FIRST, _LAST = 0, -1


def _is_deque(b: Builder, queue: Abstract, /, *rest: Abstract) -> bool:
    return b.class_of(queue) is deque


def _takes_items(b: Builder, queue: Abstract, source: Abstract) -> bool:
    return _is_deque(b, queue) and iterators.is_native_iterable(b, source)


def empty(maxlen: int | None) -> Any:
    return deque((), maxlen)


@entry(empty)
def _empty(b: Builder, maxlen: Abstract) -> Any:
    if maxlen != NONE:
        if b.type_of(maxlen) != INT:
            raise Decline("`maxlen` is not an int")
        b.check(b.at_least(maxlen, 0), "raise")  # type: ignore[arg-type]
    try:
        with b.attempt():
            limit = b.constant(maxlen, "`maxlen`")
    except Decline:
        return containers.made_real(b, deque, deque, make_tuple([]), maxlen)
    return containers.create(b, deque, Form.SEQUENCE, limit, deque, make_tuple([]), lift(limit))


@definition(
    deque,
    when=lambda b, iterable=None, maxlen=None: (
        iterable is None or iterators.is_native_iterable(b, iterable)
    ),
)
def make_deque(iterable: Any = (), maxlen: int | None = None) -> Any:
    queue = empty(maxlen)
    for item in iterable:
        queue.append(item)
    return queue


@entry(vars(deque)["maxlen"])
def limit_of(b: Builder, queue: Abstract) -> Any:
    family = natives.family_of(queue)
    return NotImplemented if family is None else lift(family.static)


def _adding(method: Any, other_end: int) -> None:
    @entry(method, unions=True)
    def add(b: Builder, queue: Value, value: Abstract) -> Any:
        if not _is_deque(b, queue):
            return NotImplemented
        if (family := natives.family_of(queue)) is None:
            containers.update(b, objects.METHOD_UPDATE, queue, b.box(value), method=method)
            b.expect(b.hint_of(queue), value, ITEM)
            return NONE
        stored = natives.prepare(b, queue, ITEM, value)
        op = ops.APPEND if other_end == _FIRST else ops.PREPEND
        natives.change(b, op, [queue, stored], [SHAPE, ITEM])

        def shorten() -> Abstract:
            natives.change(b, ops.POP, [queue], [SHAPE, ITEM], end=other_end)
            return NONE

        if family.static is not None:
            b.branch(b.at_least(b.call(len, queue), family.static + 1), shorten, lambda: NONE)
        return NONE


def _popping(method: Any, end: int) -> None:
    @entry(method)
    def pop(b: Builder, queue: Value) -> Any:
        if not _is_deque(b, queue):
            return NotImplemented
        if natives.family_of(queue):
            return lists.pop_end(b, queue, end)
        item = get_item(b, queue, Constant(end))
        containers.update(b, objects.METHOD_UPDATE, queue, method=method)
        return item


_adding(deque.append, _FIRST)
_adding(deque.appendleft, _LAST)
_popping(deque.pop, _LAST)
_popping(deque.popleft, _FIRST)


def _is_real(b: Builder, queue: Abstract, index: Abstract) -> bool:
    return _is_deque(b, queue) and not natives.family_of(queue) and numbers.is_integer(index)


@entry(operator.getitem)
def get_item(b: Builder, queue: Value, index: Abstract) -> Any:
    if not _is_real(b, queue, index):
        return NotImplemented
    position = lists.position_in(b, queue, index)
    item = b.emit(objects.C_CALL, [queue, position], OBJECT, function="PySequence_GetItem")
    return containers.read_item(b, item, b.hint_of(queue), ITEM)


@entry(operator.setitem)
def set_item(b: Builder, queue: Value, index: Abstract, value: Abstract) -> Any:
    if not _is_real(b, queue, index):
        return NotImplemented
    operands = lists.position_in(b, queue, index), b.box(value)
    containers.update(b, objects.C_UPDATE, queue, *operands, function="PySequence_SetItem")
    b.expect(b.hint_of(queue), value, ITEM)
    return NONE


@entry(operator.delitem)
def delete(b: Builder, queue: Value, index: Abstract) -> Any:
    if not _is_real(b, queue, index):
        return NotImplemented
    position = lists.position_in(b, queue, index)
    containers.update(b, objects.C_UPDATE, queue, position, function="PySequence_DelItem")
    return NONE


@definition(deque.clear, when=_is_deque)
def clear(queue: Any, /) -> None:
    while queue:
        queue.pop()


@definition(deque.extend, when=_takes_items)
def extend(queue: Any, source: Any, /) -> None:
    for item in list(source) if isinstance(source, deque) else source:
        queue.append(item)


@definition(deque.extendleft, when=_takes_items)
def extend_left(queue: Any, source: Any, /) -> None:
    for item in list(source) if isinstance(source, deque) else source:
        queue.appendleft(item)


@definition(
    deque.rotate,
    when=lambda b, queue, n=None: _is_deque(b, queue) and (n is None or b.type_of(n) == INT),
)
def rotate(queue: Any, n: int = 1, /) -> None:
    size = len(queue)
    if size > 1:
        steps = n % size
        if 2 * steps <= size:
            for _ in range(steps):
                queue.appendleft(queue.pop())
        else:
            for _ in range(size - steps):
                queue.append(queue.popleft())


@definition(
    deque.copy, when=lambda b, queue: _is_deque(b, queue) and bool(natives.family_of(queue))
)
def copy(queue: Any, /) -> Any:
    return deque(queue, queue.maxlen)
