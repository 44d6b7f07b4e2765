"""The primitives of lists and tuples, in each of their forms. `list_methods` has the rest.

The plain functions here are steps of definitions. CPython runs their bodies after an exit, and
capture inlines them where no entry has something better.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from typing import Any

from pijit.abstract import natives
from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import MAX_VIRTUAL, Abstract, Decline, Parts, Ref, make_tuple
from pijit.guards.hints import ITEM, is_plain_tuple
from pijit.ir import families, types
from pijit.ir.families import SHAPE
from pijit.ir.symbolic import Index, Sym
from pijit.ir.types import INT, OBJECT, Object
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import natives as ops
from pijit.ops import objects
from pijit.special_funcs import containers, numbers
from pijit.special_funcs.containers import sequence_parts
from pijit.special_funcs.table import entry

MAX_PICKED = 8  # items of a virtual sequence that a run-time index may choose between
_LAST, _NO_ITEMS = Constant(-1), make_tuple([])


def is_tuple(b: Builder, value: Abstract) -> bool:
    """Whether it is a tuple, or a named tuple that overrides nothing."""
    cls = b.class_of(value)
    if cls is None or not is_plain_tuple(cls):
        return False
    own = {name for base in cls.__mro__[: cls.__mro__.index(tuple)] for name in vars(base)}
    return not own & _TUPLE_METHODS


_TUPLE_METHODS = {name for name in vars(tuple) if name[:2] == "__"} - {
    *("__new__", "__repr__", "__doc__", "__getnewargs__", "__class_getitem__"),
}


def is_list(b: Builder, items: Abstract, /, *rest: Abstract, **options: Abstract) -> bool:
    return b.class_of(items) is list


def is_sequence(b: Builder, value: Abstract) -> bool:
    return b.class_of(value) is list or is_tuple(b, value)


def is_indexed(b: Builder, value: Abstract) -> bool:
    """Whether it is a list, or a deque that is laid out like one."""
    cls = b.class_of(value)
    return cls is list or (cls is collections.deque and natives.family_of(value) is not None)


def _replace(b: Builder, ref: Abstract, items: Sequence[Abstract]) -> None:
    assert isinstance(ref, Ref)
    b.state.update(ref, Parts(kinds.LIST, None, tuple(items)))


def _like(b: Builder, parts: Parts, items: Sequence[Abstract]) -> Abstract:
    return b.new(kinds.LIST, None, items) if parts.kind is kinds.LIST else make_tuple(items)


def _held(b: Builder, sequence: Abstract) -> Value:
    return b.box(sequence) if is_tuple(b, sequence) else b.pack(sequence)


def position_in(b: Builder, sequence: Abstract, index: Abstract) -> Value:
    return numbers.position(b, numbers.as_index(b, index), Sym.of(b.call(len, sequence))).plain()


# Items


@entry(operator.getitem)
def get_item(b: Builder, sequence: Abstract, index: Abstract) -> Any:
    if b.class_of(index) is slice:
        return _get_slice(b, sequence, index) if is_sequence(b, sequence) else NotImplemented
    if not (is_indexed(b, sequence) or is_tuple(b, sequence)):
        return NotImplemented
    parts, index = sequence_parts(b, sequence), numbers.as_index(b, index)
    if parts is not None and isinstance(index, Constant):
        count = len(parts.items)
        return parts.items[index.value] if -count <= index.value < count else b.exit()
    position = position_in(b, sequence, index)
    if parts is not None and 0 < len(parts.items) <= MAX_PICKED:
        first = b.type_of(parts.items[0])
        if isinstance(first, types.Scalar) and all(b.type_of(x) == first for x in parts.items):
            return numbers.pick(b, position, parts.items)
        if parts.kind is kinds.TUPLE and parts.origin is None:
            return _choose(b, position, parts.items)
    held = _held(b, sequence)
    if natives.family_of(held):
        return natives.load(b, held, ITEM, position)
    cls = list if held.type.cls is list else tuple
    site, reads = b.site("raise"), containers.reads(cls)
    item = b.emit(objects.SEQUENCE_GET, [held, position], OBJECT, reads, cls=cls, site=site)
    exact = [("at", index.value)] if isinstance(index, Constant) and cls is tuple else []
    return containers.read_item(b, item, b.hint_of(held), *exact, ITEM)


def _choose(b: Builder, position: Value, items: Sequence[Abstract]) -> Abstract:
    if len(items) == 1:
        return items[0]
    is_last = b.at_least(position, len(items) - 1)
    return b.branch(is_last, lambda: items[-1], lambda: _choose(b, position, items[:-1]))


@entry(operator.setitem)
def set_item(b: Builder, target: Abstract, index: Abstract, value: Abstract) -> Any:
    if not is_indexed(b, target) or b.class_of(index) is slice:
        return NotImplemented
    index = numbers.as_index(b, index)
    if (parts := b.parts(target)) is not None and isinstance(index, Constant):
        items = list(parts.items)
        if not -len(items) <= index.value < len(items):
            b.exit()
        items[index.value] = value
        _replace(b, target, items)
        return NONE
    position, held = position_in(b, target, index), b.pack(target)
    if natives.family_of(held):
        natives.store(b, held, ITEM, value, position)
    else:
        containers.update(
            b, objects.LIST_SET, held, position, b.box_late(value), site=b.site("raise")
        )
        b.expect(b.hint_of(held), value, ITEM)
    return NONE


@entry(list.append, unions=True)
def append(b: Builder, target: Abstract, value: Abstract) -> Any:
    if b.class_of(target) is not list:
        return NotImplemented
    if (parts := b.parts(target)) is not None and len(parts.items) < MAX_VIRTUAL:
        _replace(b, target, [*parts.items, value])
    elif natives.family_of(held := b.pack(target)):
        natives.append(b, held, value)
    else:
        containers.update(b, objects.LIST_APPEND, held, b.box(value))
        b.expect(b.hint_of(held), value, ITEM)
    return NONE


@entry(list.insert)
def insert(b: Builder, target: Abstract, index: Abstract, value: Abstract) -> Any:
    if b.class_of(target) is not list:
        return NotImplemented
    index, parts = numbers.as_index(b, index), b.parts(target)
    if parts is not None and isinstance(index, Constant) and len(parts.items) < MAX_VIRTUAL:
        _replace(b, target, [*parts.items[: index.value], value, *parts.items[index.value :]])
    elif natives.family_of(held := b.pack(target)):
        count = Sym.of(b.call(len, held))
        position = _clamped(b, index, count, 0)
        natives.append(b, held, value)
        natives.change(b, ops.MOVE, [held, count, position], [ITEM])
    else:
        containers.update(b, objects.C_UPDATE, held, index, b.box(value), function="PyList_Insert")
        b.expect(b.hint_of(held), value, ITEM)
    return NONE


@entry(list.pop)
def pop(b: Builder, target: Abstract, index: Abstract = _LAST) -> Any:
    if b.class_of(target) is not list:
        return NotImplemented
    if isinstance(target, Value) and natives.family_of(target) and index in (_LAST, Constant(0)):
        return pop_end(b, target, b.constant(index))
    item = b.call(operator.getitem, target, index)
    b.call(operator.delitem, target, index)
    return item


def pop_end(b: Builder, items: Value, end: int) -> Abstract:
    """Remove the first (0) or last (-1) item of a native sequence."""
    item = get_item(b, items, Constant(end))
    natives.change(b, ops.POP, [items], [SHAPE, ITEM], end=end)
    return item


@entry(operator.delitem)
def delete(b: Builder, target: Abstract, index: Abstract) -> Any:
    is_slice = b.class_of(index) is slice
    if not (b.class_of(target) is list if is_slice else is_indexed(b, target)):
        return NotImplemented
    if not is_slice:
        start = Sym.of(position_in(b, target, index))
        return _cut(b, target, start.plain(), (start + 1).plain())
    start, count, step = _span(b, target, index)
    if step.number != 1:
        raise Decline("it deletes a slice with a step")
    return _cut(b, target, start.plain(), (start + count).plain())


def cut(items: Any, start: int, stop: int) -> None:
    """`0 <= start <= stop <= len(items)`."""
    del items[start:stop]


@entry(cut)
def _cut(b: Builder, target: Abstract, start: Value, stop: Value) -> Any:
    parts = b.parts(target)
    if parts is not None and isinstance(start, Constant) and isinstance(stop, Constant):
        _replace(b, target, parts.items[: start.value] + parts.items[stop.value :])
    elif natives.family_of(held := b.pack(target)):
        natives.change(b, ops.CUT, [held, start, stop], [SHAPE, ITEM])
    else:
        containers.update(b, objects.C_UPDATE, held, start, stop, function="cut_list")
    return NONE


def swap(items: Any, first: int, second: int) -> None:
    items[first], items[second] = items[second], items[first]


@entry(swap)
def _swap(b: Builder, target: Abstract, *indices: Abstract) -> Any:
    if b.parts(target) is not None and all(isinstance(index, Constant) for index in indices):
        return NotImplemented
    held = b.pack(target)
    positions = [position_in(b, held, index) for index in indices]
    if natives.family_of(held):
        natives.change(b, ops.SWAP, [held, *positions], [ITEM])
    else:
        containers.update(b, objects.LIST_SWAP, held, *positions, site=b.site("raise"))
    return NONE


# Ranges of items


def _clamped(b: Builder, bound: Abstract, length: Sym, low: int) -> Sym:
    """A bound of a slice, counted from the start and kept from `low` to `length + low`."""
    index = Sym.of(numbers.as_index(b, bound))
    if index.bounds[1] < 0:
        index += length
    elif index.bounds[0] < 0:
        index = numbers.wrapped(b, index, length)
    return index.maximum(low).minimum(length + low)


def _span(b: Builder, sequence: Abstract, index: Abstract) -> tuple[Sym, Sym, Sym]:
    """The first position of a slice, its number of items and its step."""
    if (bounds := b.parts(index)) is None:
        raise Decline("the bounds of the slice are not known")
    start, stop, given = bounds.items
    length = Sym.of(b.call(len, sequence))
    step = Sym.of(1 if given == NONE else numbers.as_index(b, given))
    if step.bounds[1] < 0:
        b.require(b.at_least(step, -containers.MAX_LENGTH), "fits 64 bits")
        first = length - 1 if start == NONE else _clamped(b, start, length, -1)
        distance, size = first - (-1 if stop == NONE else _clamped(b, stop, length, -1)), -step
    else:
        b.require(b.at_least(step, 1), "counts up")
        first = Sym.of(0) if start == NONE else _clamped(b, start, length, 0)
        distance, size = (length if stop == NONE else _clamped(b, stop, length, 0)) - first, step
    count = distance if size.number == 1 else (distance - 1) // size.maximum(1) + 1
    return first, count.maximum(0), step


def span(items: Any, index: slice) -> tuple[int, int, int]:
    positions = range(len(items))[index]
    return positions.start, len(positions), positions.step


entry(span)(lambda b, items, index: make_tuple([x.plain() for x in _span(b, items, index)]))


def append_range(target: Any, source: Any, start: int, count: int, step: int) -> None:
    for done in range(count):
        target.append(source[start + done * step])


def copy_range(b: Builder, target: Value, source: Abstract, *where: Index) -> None:
    """Add to a list some items of a sequence: `where` is the first, their number and the step."""
    into, source = natives.family_of(target), b.state.resolve(source)
    if into is not None and isinstance(source, Value) and (origin := natives.family_of(source)):
        if (kind := origin.consult(ITEM)) is None:
            return
        if types.fits(kind, into.widen(ITEM, kind)):
            into.root.relinked.add(ITEM)
            containers.pass_on(b, source, target)
            node = natives.change(b, ops.EXTEND, [target, source, *where], [SHAPE, ITEM])
            node.reads |= natives.effects(origin.root, ITEM)
            return
    if into is not None and b.parts(source) is None:
        into.root.marks.add(natives.IMPORTED)
    b.call(append_range, target, source, *where)


def _new_list(b: Builder) -> Value:
    return b.pack(b.new(kinds.LIST, None))


def _are_real(b: Builder, *sequences: Abstract) -> bool:
    return not any(b.parts(each) or natives.family_of(each) for each in sequences)


def derived(b: Builder, function: str, cls: type, source: Value, *others: Value) -> Value:
    """A new real list or tuple of the items of others."""
    result = b.emit(objects.C_CALL, [source, *others], Object(cls), function=function)
    containers.made_here(b, result)
    for each in (source, *others):
        if each.type.cls is not None and issubclass(each.type.cls, list | tuple):
            containers.pass_on(b, each, result)
    return result


def _get_slice(b: Builder, sequence: Abstract, index: Abstract) -> Any:
    parts, bounds = sequence_parts(b, sequence), b.parts(index)
    if parts and bounds and all(isinstance(item, Constant) for item in bounds.items):
        if all(item == NONE or numbers.is_integer(item) for item in bounds.items):
            is_valid = bounds.items[2] == NONE or b.constant(bounds.items[2])
            return _like(b, parts, parts.items[b.constant(bounds)]) if is_valid else b.exit()
    where = _span(b, sequence, index)
    if is_tuple(b, sequence):
        return derived(b, "PyObject_GetItem", tuple, b.box(sequence), b.box(index))
    target, source = _new_list(b), b.pack(sequence)
    if _are_real(b, target, source):
        return derived(b, "PyObject_GetItem", list, source, b.box(index))
    copy_range(b, target, source, *where)
    return target


@entry(list.extend)
def extend(b: Builder, target: Abstract, source: Abstract) -> Any:
    if b.class_of(target) is not list or not (is_sequence(b, source) or is_indexed(b, source)):
        return NotImplemented
    if (parts := sequence_parts(b, source)) is not None:
        for item in parts.items:
            append(b, b.state.resolve(target), item)
    elif _are_real(b, held := b.pack(target), source):
        end = Constant(2**62)
        containers.update(
            b, objects.C_UPDATE, held, end, end, b.box(source), function="PyList_SetSlice"
        )
        containers.pass_on(b, source, held)
    elif held.epoch is b.state.checkpoint or _are_native(held, source):
        copy_range(b, held, source, 0, b.call(len, source), 1)
    else:
        # Its checks come between effects, so CPython has to be able to take over inside.
        b.tail_call(append_range, held, source, 0, b.call(len, source), 1)
    return NONE


def _are_native(*values: Abstract) -> bool:
    return all(map(natives.family_of, values))


@entry(list, list.copy)
def make_list(b: Builder, source: Abstract = _NO_ITEMS) -> Any:
    if not (is_sequence(b, source) or is_indexed(b, source)):
        return NotImplemented
    made = b.new(kinds.LIST, None)
    extend(b, made, source)
    return made


@entry(tuple)
def to_tuple(b: Builder, source: Abstract = _NO_ITEMS) -> Any:
    if b.class_of(source) is tuple:
        return source
    if is_sequence(b, source) and (parts := sequence_parts(b, source)) is not None:
        return make_tuple(parts.items)
    if b.class_of(source) is not list:
        return NotImplemented
    return derived(b, "PyList_AsTuple", tuple, lent(b, source))


def lent(b: Builder, items: Abstract) -> Value:
    """A real list for a reader that keeps no reference to it. A native list stays native."""
    family = natives.family_of(items := b.state.resolve(items))
    if family is None or family.cls is not list or families.families(family.consult(ITEM) or INT):
        return b.box(items)
    assert isinstance(items, Value)
    copy: Value = b.emit(ops.COPY_OUT, [items], Object(list), natives.effects(family, SHAPE, ITEM))
    copy.hint = family.hint
    return copy


@entry(operator.add)
def concatenate(b: Builder, left: Abstract, right: Abstract) -> Any:
    are_tuples = is_tuple(b, left) and is_tuple(b, right)
    if not are_tuples and not b.class_of(left) is b.class_of(right) is list:
        return NotImplemented
    first, second = sequence_parts(b, left), sequence_parts(b, right)
    if first and second and len(first.items + second.items) <= MAX_VIRTUAL:
        return _like(b, first, first.items + second.items)
    if are_tuples:
        return derived(b, "PySequence_Concat", tuple, b.box(left), b.box(right))
    made = make_list(b, left)
    with b.detailed("right"):
        extend(b, b.state.resolve(made), b.state.resolve(right))
    return made


@entry(operator.iadd)
def concatenate_tuples(b: Builder, left: Abstract, right: Abstract) -> Any:
    return concatenate(b, left, right) if is_tuple(b, left) else NotImplemented


@entry(operator.mul)
def repeat(b: Builder, left: Abstract, right: Abstract) -> Any:
    sequence, count = (right, left) if b.type_of(left) == INT else (left, right)
    if not is_sequence(b, sequence) or not numbers.is_integer(count):
        return NotImplemented
    count, parts = numbers.as_index(b, count), b.parts(sequence)
    if parts is not None and isinstance(count, Constant) and count.value * len(parts.items) <= 16:
        return _like(b, parts, parts.items * max(count.value, 0))
    b.require(b.at_least(2**31, count), "fits memory")
    if is_tuple(b, sequence):
        return derived(b, "PySequence_Repeat", tuple, b.box(sequence), count)
    made = b.pack(make_list(b, sequence))
    if not natives.family_of(made):
        return derived(b, "PySequence_Repeat", list, made, count)
    natives.change(b, ops.REPEAT, [made, count], [SHAPE, ITEM])
    return made
