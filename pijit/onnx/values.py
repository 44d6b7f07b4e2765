"""What stands for a value of the captured graph while it is exported, and how such values join.

A number is a `Tensor` without axes, an array a `View`, and a tuple a tuple. The rest is here.

Where paths join, `widen` finds a *pattern* for their values: what they share, with a `Hole` for
each tensor that differs. Each path then gives its tensors for the holes, and `If` or `Loop` carries
those.

    widen((x, 1), (y, 1))    ->    (Hole(), 1)
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pijit.ir import types
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.onnx import shaping, views
from pijit.onnx.tensors import INT64, Builder, Dtype, Tensor
from pijit.onnx.views import Buffer, Cell, Lost, Memory, View

# A hole for an array, with another hole or a cell that it may be, or None if it has no identity.
Links = set[tuple[int, int | Cell | None]]


@dataclass(frozen=True, eq=False)
class Known:
    """A Python object that existed before the call, and the way to it."""

    value: Any
    name: str = ""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Known):
            return False
        are_texts = type(self.value) is type(other.value) is str
        return self.value is other.value or (are_texts and self.value == other.value)

    def __hash__(self) -> int:
        return hash(type(self.value))


@dataclass(frozen=True)
class Boxed:
    """A number, array or tuple as a Python object."""

    value: Any
    kind: types.Type


@dataclass(frozen=True)
class Tagged:
    """A union. `options` has None for the members that it cannot be."""

    tag: Tensor
    options: tuple[Any, ...]


class Holder(Cell):
    """A container that the function makes. The memory has its items as a tuple, or a `Stack`."""

    def __init__(self, cls: type | None) -> None:
        super().__init__(())
        self.cls = cls  # The items of a dict are pairs.
        self.parts: dict[Any, Holder] = {}

    def part(self, key: Any) -> Holder:
        """A field of an instance, or what a tape has of one kind of record."""
        if key not in self.parts:
            self.parts[key] = Holder(None)
            self.parts[key].serial = self.serial
        return self.parts[key]


@dataclass(frozen=True)
class Stack:
    """Items of a number that is only known when the model runs: a sequence for each hole."""

    holder: Holder
    pattern: Any
    count: Tensor
    sequences: tuple[Tensor, ...]


@dataclass(frozen=True)
class Hole:
    """`form` is "number", "array", "content" of a buffer, or "stack" of items like `item`."""

    form: str
    dtype: Dtype = INT64
    shape: tuple[Sym | None, ...] = ()
    item: Any = None
    holder: Any = None


@dataclass
class Join:
    """Patterns of values as they can be used in the builder's present scope."""

    m: Builder
    loop: Node | None = None
    # For each path, the buffer that it gave to each hole for an array.
    sources: list[list[Buffer | None]] = field(default_factory=list)
    unidentified: set[int] = field(default_factory=set)  # holes that may get part of a buffer

    def lost(self, reason: str) -> Lost:
        return Lost(reason, self.m.place, self.loop)

    def widen(self, pattern: Any, value: Any) -> Any:
        """A pattern for `value` too. None is the pattern of nothing, and the value of no path."""
        if value is None or isinstance(pattern, Lost):
            return pattern
        if isinstance(value, Lost):
            return value
        if isinstance(value, Tensor | View | Hole) and isinstance(
            pattern, Tensor | View | Hole | None
        ):
            return self._leaf(pattern, value)
        if pattern is not None and type(pattern) is not type(value):
            return self.lost("a variable holds different Python objects on different paths")
        if isinstance(value, tuple):
            if pattern is not None and len(pattern) != len(value):
                return self.lost("a variable holds tuples of different lengths")
            return tuple(map(self.widen, pattern or [None] * len(value), value))
        if isinstance(value, Tagged):
            tag, options = (pattern.tag, pattern.options) if pattern else (None, None)
            return Tagged(self.widen(tag, value.tag), self.widen(options, value.options))
        if isinstance(value, Boxed):
            kind = types.join(pattern.kind, value.kind) if pattern else value.kind
            if isinstance(kind, types.Union) and kind != value.kind:
                return self.lost("a container holds values of different types")
            return Boxed(self.widen(pattern and pattern.value, value.value), kind)
        if pattern is None or pattern == value:
            return value
        return self.lost("a variable holds different Python objects on different paths")

    def _leaf(self, pattern: Any, value: Any) -> Any:
        if isinstance(value, Tensor) and (pattern is None or pattern is value):
            if self.m.sees(value):
                return value
        elif isinstance(value, View) and (pattern is None or pattern == value):
            if self.m.sees(value.buffer.initial) and all(map(self.m.sees, value.polynomials())):
                return value if pattern is None or pattern is value else replace(value)
        old, new = (_hole_for(each) for each in (value if pattern is None else pattern, value))
        if (old.form, old.dtype, len(old.shape)) != (new.form, new.dtype, len(new.shape)):
            return self.lost("a variable holds values of different types on different paths")
        pairs = zip(old.shape, new.shape, strict=True)
        shape = tuple(a if a is not None and a == b and self.m.sees(a) else None for a, b in pairs)
        return replace(old, shape=shape)

    def widen_cell(self, cell: Cell, pattern: Any, held: Any) -> Any:
        """`widen`, for what the memory has in a cell."""
        if isinstance(pattern, Lost) or isinstance(held, Lost):
            return pattern if isinstance(pattern, Lost) else held
        if isinstance(cell, Buffer):
            is_same = (pattern is None or pattern is held) and self.m.sees(held)
            return held if is_same else Hole("content", cell.dtype, cell.shape)
        if not isinstance(cell, Holder):
            return self.widen(pattern, held)
        if isinstance(held, Stack) and (pattern is None or pattern == held):
            if all(map(self.m.sees, (held.count, *held.sequences))):
                return held
        if isinstance(held, tuple) and isinstance(pattern, tuple | None):
            if pattern is None or len(pattern) == len(held):
                return self.widen(pattern, held)
        item = None
        for each in (*_items(pattern), *_items(held)):
            item = self.widen(item, each)
        return Hole("stack", item=item, holder=cell)

    def fill(self, pattern: Any, value: Any, memory: Memory) -> list[Tensor]:
        """The tensors that one path gives to the holes. Without a value they are stand-ins."""
        self.sources.append([])
        return list(self._fill(pattern, value, memory))

    def _fill(self, pattern: Any, value: Any, memory: Memory) -> Iterator[Tensor]:
        m = self.m
        if not isinstance(pattern, Hole):
            parts = _parts(pattern)
            for part, its in zip(parts, _parts(value) or [None] * len(parts), strict=False):
                yield from self._fill(part, its, memory)
        elif pattern.form == "stack":
            stack = as_stack(self.m, pattern.holder, pattern.item, value or (), memory)
            yield from (stack.count, *stack.sequences)
        elif value is None:
            self.sources[-1] += [None] * (pattern.form == "array")
            shape = [Sym.of(0) if extent is None else extent for extent in pattern.shape]
            yield shaping.expand(m.constant(0, pattern.dtype), shape)
            yield from [m.constant(-1, INT64)] * (pattern.form == "array")
        elif pattern.form == "array":
            if value.buffer.identity is None or value != views.whole(value.buffer):
                self.unidentified.add(len(self.sources[-1]))
            self.sources[-1].append(value.buffer)
            yield views.read_full(memory, value)
            yield views.identity_of(m, value.buffer)
        else:
            yield shaping.expand(value, pattern.shape)  # type: ignore[arg-type]

    def links(self) -> Links:
        """For each hole for an array, the cells and the other holes that it may be the same as."""
        found: Links = {(position, None) for position in self.unidentified}
        for sources in self.sources:
            for position, source in enumerate(sources):
                same = {source, *source.aliases} if source is not None else set()
                found |= {(position, cell) for cell in same}
                found |= {(position, n) for n in range(position) if sources[n] in same}
        return found

    def build(self, pattern: Any, tensors: Iterator[Tensor], buffers: list[Buffer]) -> Any:
        """The value that has these tensors in its holes. New buffers are added to `buffers`."""
        if not isinstance(pattern, Hole):
            return _rebuilt(pattern, lambda part: self.build(part, tensors, buffers))
        if pattern.form == "stack":
            count = next(tensors)
            sequences = tuple(next(tensors) for _ in holes(pattern.item))
            for sequence in sequences:
                sequence.is_sequence = True
            return Stack(pattern.holder, pattern.item, count, sequences)
        if pattern.form != "array":
            return next(tensors)
        array = views.new_array(next(tensors))
        array.buffer.loop, array.buffer.identity = self.loop, next(tensors)
        buffers.append(array.buffer)
        return array


def link(buffers: Sequence[Buffer], links: Links) -> None:
    for position, other in links:
        if other is None:
            buffers[position].identity = None
        else:
            buffers[position].may_be(buffers[other] if isinstance(other, int) else other)


def _hole_for(value: Any) -> Hole:
    if isinstance(value, Hole):
        return value
    return Hole("array" if isinstance(value, View) else "number", value.dtype, value.shape)


def _items(held: Any) -> Sequence[Any]:
    if isinstance(held, Stack | Hole):
        return [held.pattern if isinstance(held, Stack) else held.item]
    return held or ()


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, Tagged):
        return value.tag, value.options
    return (value.value,) if isinstance(value, Boxed) else value if type(value) is tuple else ()


def _rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Tagged):
        return Tagged(change(value.tag), change(value.options))
    if isinstance(value, Boxed):
        return Boxed(change(value.value), value.kind)
    return tuple(map(change, value)) if type(value) is tuple else value


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Tagged | Boxed | tuple):
        yield from itertools.chain(*map(leaves, _parts(value)))
    elif value is not None:
        yield value


def holes(pattern: Any) -> list[tuple[Dtype, tuple[Sym | None, ...]]]:
    """The type of each tensor that a pattern needs."""
    found: list[tuple[Dtype, tuple[Sym | None, ...]]] = []
    for hole in leaves(pattern):
        if isinstance(hole, Hole):
            found += [(hole.dtype, hole.shape), *holes(hole.item)]
            found += [(INT64, ())] * (hole.form == "array")  # its identity
    return found


def as_stack(m: Builder, holder: Holder, item: Any, held: Any, memory: Memory) -> Stack:
    """The items of a holder as sequences for the holes of `item`, which has to cover them."""
    if isinstance(held, Stack) and held.pattern == item:
        return held
    sequences = tuple(
        _sequence(m, "SequenceEmpty", [], *hole, dtype=hole[0]) for hole in holes(item)
    )
    stack = Stack(holder, item, m.constant(0, INT64), sequences)
    if not isinstance(held, Stack):
        for each in held:
            stack = pushed(stack, each, memory)
        return stack

    return extended(stack, held.count, lambda index: item_at(held, index), memory)


def extended(stack: Stack, count: Tensor, item: Callable[[Tensor], Any], memory: Memory) -> Stack:
    """With `item(index)` pushed for each index below `count`."""

    def step(index: Tensor, *state: Tensor) -> Sequence[Tensor]:
        for sequence in state:
            sequence.is_sequence = True
        so_far = Stack(stack.holder, stack.pattern, index, state)
        return pushed(so_far, item(index), memory).sequences

    moved = count.builder.repeat(count, stack.sequences, step) if stack.sequences else []
    for sequence in moved:
        sequence.is_sequence = True
    return Stack(stack.holder, stack.pattern, stack.count + count, tuple(moved))


def _sequence(
    m: Builder, kind: str, inputs: list[Tensor], of: Dtype, shape: Any, **attributes: Any
) -> Tensor:
    result = m.emit(kind, inputs, of, shape, **attributes)
    result.is_sequence = True
    return result


def pushed(stack: Stack, value: Any, memory: Memory) -> Stack:
    m = stack.count.builder
    join = Join(m)
    tensors = join.fill(stack.pattern, value, memory)
    for source in filter(None, join.sources[0]):
        for cell in {source, *source.aliases} - {stack.holder}:
            stack.holder.may_be(cell)
    sequences = (
        _sequence(m, "SequenceInsert", [sequence, tensor], sequence.dtype, sequence.shape)
        for sequence, tensor in zip(stack.sequences, tensors, strict=True)
    )
    return Stack(stack.holder, stack.pattern, stack.count + 1, tuple(sequences))


def without_last(stack: Stack) -> Stack:
    m = stack.count.builder
    shorter = (_sequence(m, "SequenceErase", [x], x.dtype, x.shape) for x in stack.sequences)
    return Stack(stack.holder, stack.pattern, stack.count - 1, tuple(shorter))


def item_at(stack: Stack, index: Tensor) -> Any:
    m, pairs = index.builder, zip(stack.sequences, holes(stack.pattern), strict=True)
    tensors = [m.emit("SequenceAt", [sequence, index], *hole) for sequence, hole in pairs]
    buffers: list[Buffer] = []
    item = Join(m).build(stack.pattern, iter(tensors), buffers)
    for buffer, cell in itertools.product(buffers, {stack.holder, *stack.holder.aliases}):
        buffer.may_be(cell)
        buffer.identity = None
    return item


def convert(m: Builder, value: Any, source: types.Type, target: types.Type) -> Any:
    """A value as one of a type that its own fits."""
    if source == target or isinstance(value, Lost):
        return value
    if isinstance(source, types.Tuple) and isinstance(target, types.Tuple):
        return tuple(map(convert, itertools.repeat(m), value, source.items, target.items))
    if not isinstance(source, types.Union) and not isinstance(target, types.Union):
        return value
    if not isinstance(source, types.Union):
        value = Tagged(m.constant(0, INT64), (value,))
    members = types.members(target)
    options: list[Any] = [None] * len(members)
    tags = []
    for kind, option in zip(types.members(source), value.options, strict=True):
        fitting = [n for n, member in enumerate(members) if types.fits(kind, member)]
        tags.append(members.index(kind) if kind in members else fitting[0] if fitting else 0)
        if fitting and option is not None:
            is_free = options[tags[-1]] is None
            converted = convert(m, option, kind, members[tags[-1]])
            options[tags[-1]] = (
                converted if is_free else Lost("arrays of two layouts meet", m.place)
            )
    if not isinstance(target, types.Union):
        return options[0]
    is_same = tags == list(range(len(tags)))
    tag = value.tag if is_same else shaping.take(m.constant(np.array(tags)), 0, value.tag)
    return Tagged(tag, tuple(options))
