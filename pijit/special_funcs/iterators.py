"""Iterators held as their parts, so that a `for` loop is a counter and a few loads.

Advancing is functional: it gives the item and the iterator's next state. An iterator that only a
loop can see is plain `Parts`; one that has a name is a `Ref` to them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.snapshots import GENERATOR, has_started
from pijit.abstract.values import Abstract, DeadEnd, Decline, Kind, Parts, Ref, make_tuple
from pijit.cpython import decode
from pijit.ir.arrays import ArrayValue
from pijit.ir.levels import Level
from pijit.ir.symbolic import Sym
from pijit.ir.types import BOOL, INT, Object
from pijit.ir.values import FALSE, Constant, Value
from pijit.ops import objects
from pijit.special_funcs import numbers, purity, python
from pijit.special_funcs.attributes import class_attribute, stable_class
from pijit.special_funcs.table import entry

Stop = Callable[[], None]
MAX_UNROLLED = 16
UNROLL_COST = 400  # instructions that unrolling may add where nothing requires it
LONGEST = 2**62
_SPENT = Constant(object())
_MAPS_HAVE_EFFECTS = "maps have effects"


class IteratorKind(Kind):
    counters: tuple[int, ...] = ()  # the items that change at every step

    def advance(self, b: Builder, parts: Parts, stop: Stop) -> tuple[Abstract, Parts]:
        raise NotImplementedError

    def remaining(self, b: Builder, parts: Parts) -> tuple[int | None, bool]:
        """How many items are left, if that is known, and whether they are held one by one."""
        raise NotImplementedError

    def spent(self, parts: Parts) -> Parts:
        """The state after the end was seen, from which it must not go on if its source grows."""
        return parts


Accepts = Callable[[Builder, Abstract], bool]
Starter = Callable[[Builder, Abstract], Parts | None]
_starters: list[tuple[Accepts, Starter]] = []


def iterable(accepts: Accepts, is_first: bool = False) -> Callable[[Starter], Starter]:
    """Make the values that `accepts` takes native iterables, ahead of the kinds in this module.

    `accepts` emits nothing. The function gives the iterator's first state, or None to pass.
    """

    def register(start: Starter) -> Starter:
        _starters.insert(0 if is_first else len(_starters), (accepts, start))
        return start

    return register


class _Counting(IteratorKind):
    """Items: first value, next value, stop, step. `static`: whether it counts up."""

    python_class = type(iter(range(0)))
    counters = (1,)

    def build(self, static: bool, *items: Any) -> Any:
        return iter(range(*items[1:]))

    def advance(self, b: Builder, parts: Parts, stop: Stop) -> tuple[Abstract, Parts]:
        first, value, end, step = parts.items
        b.leave_if(b.at_least(value, end) if parts.static else b.at_least(end, value), stop)
        sign = 1 if parts.static else -1
        last = Sym.of(end) - sign
        stride, distance = Sym.of(step) * sign, (last - first) * sign
        if (stride.number or 0) > 1 and max(map(abs, distance.bounds)) < LONGEST:
            last = Sym.of(first) + distance // stride * step
        item = b.counter(value, *((first, last) if parts.static else (last, first)))
        return item, parts.holding([first, (Sym.of(item) + step).plain(), end, step])

    def remaining(self, b: Builder, parts: Parts) -> tuple[int | None, bool]:
        _, value, end, step = map(Sym.of, parts.items)
        distance = (end - value).number
        if distance is None or step.number is None or abs(distance) > LONGEST:
            return None, False
        return len(range(0, distance, step.number)), False


class _Indexing(IteratorKind):
    """Items: a sequence and the next position. `static`: whether it runs backwards."""

    counters = (1,)

    def build(self, static: bool, *items: Any) -> Any:
        made: Any = reversed(items[0]) if static else iter(items[0])
        made.__setstate__(items[1])
        if items[1] >= LONGEST:
            next(made, None)
        return made

    def spent(self, parts: Parts) -> Parts:
        return parts.holding([parts.items[0], Constant(-1 if parts.static else LONGEST)])

    def advance(self, b: Builder, parts: Parts, stop: Stop) -> tuple[Abstract, Parts]:
        sequence, position = parts.items
        length = b.call(len, sequence)
        if parts.static:
            b.leave_if(b.at_least(-1, position), stop)
        b.leave_if(b.at_least(position, length), stop)
        index = b.counter(position, 0, Sym.of(length) - 1)
        item = b.call(operator.getitem, sequence, index)
        return item, parts.holding(
            [sequence, (Sym.of(index) + (-1 if parts.static else 1)).plain()]
        )

    def remaining(self, b: Builder, parts: Parts) -> tuple[int | None, bool]:
        sequence, position = b.state.resolve(parts.items[0]), Sym.of(parts.items[1]).number
        held = b.parts(sequence)
        length = None if held is None else len(held.items)
        if isinstance(sequence, ArrayValue):
            length = sequence.type.shape[0]
        if length is None or position is None:
            return None, False
        return max(0, position + 1 if parts.static else length - position), held is not None


class _Enumerate(IteratorKind):
    """Items: an iterator, the next count and the first."""

    python_class = enumerate
    counters = (1,)

    def build(self, static: None, *items: Any) -> Any:
        return enumerate(*items[:2])

    def advance(self, b: Builder, parts: Parts, stop: Stop) -> tuple[Abstract, Parts]:
        inner, count, first = parts.items
        item, inner = advance(b, inner, stop)
        count = b.counter(count, first, LONGEST)
        return make_tuple([count, item]), parts.holding([inner, (Sym.of(count) + 1).plain(), first])

    def remaining(self, b: Builder, parts: Parts) -> tuple[int | None, bool]:
        return remaining(b, parts.items[0])


class _Zip(IteratorKind):
    """Items: iterators. `static`: whether it is strict."""

    python_class = zip

    def build(self, static: bool, *items: Any) -> Any:
        return zip(*items, strict=static)

    def advance(self, b: Builder, parts: Parts, stop: Stop) -> tuple[Abstract, Parts]:
        def all_end() -> None:
            for other in parts.items[1:]:
                with b.joining() as label:
                    advance_atomically(b, other, lambda label=label: b.arrive(label))  # type: ignore[misc]
                    b.exit()
                b.gather(label)
            stop()

        steps = []
        for position, inner in enumerate(parts.items):
            # CPython can redo the step only while no iterator outside this one has moved.
            redoable = all(
                isinstance(each, Parts) and each.kind in (COUNTING, INDEXING)
                for each in parts.items[:position]
            )
            ends = stop if not parts.static else b.exit if position else all_end
            with b.detailed(position):
                steps.append((advance if redoable else advance_atomically)(b, inner, ends))
        return make_tuple([item for item, _ in steps]), parts.holding([inner for _, inner in steps])

    def remaining(self, b: Builder, parts: Parts) -> tuple[int | None, bool]:
        counts = [remaining(b, inner) for inner in parts.items]
        return min((count for count, _ in counts if count is not None), default=None), any(
            held for _, held in counts
        )


class _Map(IteratorKind):
    """Items: a function, then iterators."""

    python_class = map

    def build(self, static: None, *items: Any) -> Any:
        return map(*items)

    def advance(self, b: Builder, parts: Parts, stop: Stop) -> tuple[Abstract, Parts]:
        function, *inputs = parts.items
        args, zipped = ZIP.advance(b, Parts(ZIP, False, tuple(inputs)), stop)
        era = b.state.era
        item = b.call(function, *args.items)  # type: ignore[union-attr]
        if b.state.era is not era:
            b.session.dirty |= _MAPS_HAVE_EFFECTS not in b.session.memory
            b.session.memory[_MAPS_HAVE_EFFECTS] = True
            raise Decline("the mapped function has effects")
        return item, parts.holding([function, *zipped.items])

    def remaining(self, b: Builder, parts: Parts) -> tuple[int | None, bool]:
        return ZIP.remaining(b, parts.holding(parts.items[1:]))


class _DictView(Kind):
    def cls(self, static: str) -> type:
        return type(getattr({}, static)())

    def build(self, static: str, *items: Any) -> Any:
        return getattr(items[0], static)()


COUNTING, INDEXING = _Counting(), _Indexing()
ENUMERATE, ZIP, MAP, DICT_VIEW = _Enumerate(), _Zip(), _Map(), _DictView()


def advance(b: Builder, iterator: Abstract, stop: Stop) -> tuple[Abstract, Abstract]:
    """The next item, and what then stands for the iterator. `stop` ends the exhausted path."""
    iterator = b.state.resolve(iterator)
    parts = b.parts(iterator)
    if parts is None:
        assert isinstance(iterator, Value)
        level = Level.COMPATIBLE if purity.is_plain(b, iterator) else Level.LAX
        reason = f"the iterator ({iterator.type}) has no native form"
        item = python.execute(
            b, "return a0(a1, a2)", [Constant(next), iterator, _SPENT], reason, level
        )
        b.leave_if(b.emit(objects.IS, [item, _SPENT], BOOL), stop)
        return item, iterator
    if parts.kind is GENERATOR:
        return b.advance_generator(iterator, stop), iterator

    def stop_for_good() -> None:
        if isinstance(iterator, Ref):
            b.state.heap[iterator] = parts.kind.spent(parts)
        stop()

    item, after = parts.kind.advance(b, parts, stop_for_good)
    if isinstance(iterator, Ref):
        if b.parts(iterator) is not parts:
            raise Decline("an iterator is used while it advances")
        b.state.heap[iterator] = after
    return item, iterator if isinstance(iterator, Ref) else after


def advance_atomically(b: Builder, iterator: Abstract, stop: Stop) -> tuple[Abstract, Abstract]:
    """`advance`, as one of several steps of an instruction."""
    outer, b.delivery = b.delivery, None
    try:
        return advance(b, iterator, stop)
    finally:
        b.delivery = outer


def remaining(b: Builder, iterator: Abstract) -> tuple[int | None, bool]:
    parts = b.parts(b.state.resolve(iterator))
    if parts is None:
        return None, False
    if parts.kind is not GENERATOR:
        return parts.kind.remaining(b, parts)
    code, _, index, names = parts.static
    if index is None:
        return 0, True
    if decode(code.value).instrs[index].op != "for_iter" or len(parts.items) == len(names):
        return None, False
    # In nested loops this is only how many steps each has left, which is enough to unroll them.
    counts, held = zip(*(_steps_left(b, each) for each in parts.items[len(names) :]), strict=True)
    return (None, False) if None in counts else (sum(counts), all(held))


def _steps_left(b: Builder, value: Abstract) -> tuple[int | None, bool]:
    return remaining(b, value) if is_iterator(b, b.state.resolve(value)) else (None, False)


def is_starting(b: Builder, iterator: Abstract) -> bool:
    """Whether a generator in it has yet to reach the state that it repeats."""
    parts = b.parts(b.state.resolve(iterator))
    if parts is None or not (parts.kind is GENERATOR or isinstance(parts.kind, IteratorKind)):
        return False
    if parts.kind is GENERATOR and not has_started(parts.static):
        code, _, index, _ = parts.static
        instrs = decode(code.value).instrs
        comes_back = any(instr.target == index for instr in instrs)
        if not comes_back or any(instr.op == "for_iter" for instr in instrs[index + 1 :]) and index:
            return True
    return any(is_starting(b, item) for item in parts.items)


def unrolls(b: Builder, iterator: Abstract, cost: int) -> bool:
    """Whether the next pass of a loop whose body has this cost should be captured by itself."""
    count, held = remaining(b, iterator)
    if count is None:
        return False
    return count <= MAX_UNROLLED if held else count <= 9 and count * cost <= UNROLL_COST


def _start(b: Builder, iterable: Abstract) -> Parts | None:
    for accepts, start_of in _starters:
        if accepts(b, iterable) and (started := start_of(b, iterable)) is not None:
            return started
    parts, cls = b.parts(iterable), b.class_of(iterable)
    if cls is range:
        start, stop, step = range_parts(b, iterable).items
        upwards = Sym.of(step).at_least(1) or (
            not Sym.of(0).at_least(step) and not b.failed("counts up")
        )
        # The counter may pass `stop` by a step, which has to fit 64 bits.
        b.require(
            b.at_least(step, 1) if upwards else b.at_least(-1, step),
            "counts up" if upwards else "counts down",
        )
        if Sym.of(step).number not in (1, -1):
            numbers.add(b, stop, step)
        return Parts(COUNTING, upwards, (start, start, stop, step))
    if isinstance(iterable, ArrayValue):
        return Parts(INDEXING, False, (iterable, Constant(0))) if iterable.ndim else None
    is_tuple = parts is not None and parts.kind is kinds.TUPLE
    if cls in (list, tuple) or (is_tuple and not _is_users(b, iterable, "__iter__")):
        return Parts(INDEXING, False, (iterable, Constant(0)))
    return None


def range_parts(b: Builder, value: Abstract) -> Parts:
    if (parts := b.parts(value)) is not None:
        return parts
    assert isinstance(value, Value)
    example = b.hint_of(value)
    held = python.pure(b, "return a0.start, a0.stop, a0.step", [value], type(example).of((0, 0, 1)))
    if not isinstance(held, Parts) or any(b.type_of(item) != INT for item in held.items):
        raise Decline("the range does not fit 64 bits")
    return held


def is_iterator(b: Builder, value: Abstract) -> bool:
    parts = b.parts(value)
    return parts is not None and (parts.kind is GENERATOR or isinstance(parts.kind, IteratorKind))


def is_native_iterable(b: Builder, value: Abstract) -> bool:
    parts = b.parts(value)
    if is_iterator(b, value) or (parts is not None and parts.kind in (kinds.TUPLE, DICT_VIEW)):
        return True
    if b.class_of(value) in (range, list, tuple, dict) or isinstance(value, ArrayValue):
        return True
    return any(accepts(b, value) for accepts, _ in _starters) or _is_users(b, value, "__iter__")


def _is_users(b: Builder, value: Abstract, method: str) -> bool:
    cls = b.class_of(value)
    if cls is None or issubclass(cls, type):
        return False
    return type(class_attribute(cls, method)) is FunctionType


def private(b: Builder, iterable: Abstract, unnamed: bool = False) -> Abstract:
    """An iterator over `iterable` for one consumer. `unnamed`: nothing else refers to it."""
    iterable = b.state.resolve(iterable)
    if is_iterator(b, iterable):
        parts = b.parts(iterable)
        return parts if unnamed and parts.kind is not GENERATOR else iterable  # type: ignore[union-attr, return-value]
    made: Abstract = b.call(iter, iterable)
    if _is_users(b, made, "__next__"):
        made = b.call(_steps, made)
    if isinstance(made, Value):
        made.unrefined = None
    if _is_users(b, iterable, "__iter__"):
        return made
    is_new = isinstance(made, Ref) and is_native_iterable(b, iterable)
    return b.parts(made) if is_new else made  # type: ignore[return-value]


def _steps(iterator: Any) -> Iterator[Any]:
    """A loop over an object of the user's that has `__next__`."""
    while (step := step_of(next, iterator)) is not None:
        yield step[0]


def step_of(function: Any, given: Any) -> tuple[Any] | None:
    try:
        return (function(given),)
    except StopIteration:
        return None


def _named(b: Builder, parts: Parts | None) -> Any:
    return NotImplemented if parts is None else b.new(parts.kind, parts.static, parts.items)


@entry(iter)
def make_iterator(b: Builder, iterable: Abstract) -> Any:
    if is_iterator(b, iterable):
        return iterable
    if not _is_users(b, iterable, "__iter__"):
        return _named(b, _start(b, iterable))
    made = b.tail_call(class_attribute(stable_class(b, iterable), "__iter__"), iterable)
    if not hasattr(b.class_of(made), "__next__"):
        raise Decline("`__iter__` is not known to return an iterator")
    return made


@entry(next)
def next_of_users(b: Builder, iterator: Abstract) -> Any:
    if not _is_users(b, iterator, "__next__"):
        return NotImplemented
    return b.tail_call(class_attribute(stable_class(b, iterator), "__next__"), iterator)


def _inputs(b: Builder, iterables: tuple[Abstract, ...]) -> list[Abstract]:
    if not iterables or not all(is_native_iterable(b, each) for each in iterables):
        raise Decline("one of its iterables has no native form")
    inputs = []
    for position, each in enumerate(iterables):
        with b.detailed(position):
            inputs.append(private(b, each))
    return inputs


@entry(enumerate)
def make_enumerate(b: Builder, iterable: Abstract, start: Abstract = Constant(0)) -> Any:  # noqa: B008
    first = numbers.as_index(b, start)
    b.require(b.at_least(LONGEST // 2, first), "fits 64 bits")
    return b.new(ENUMERATE, None, [*_inputs(b, (iterable,)), first, first])


@entry(zip)
def make_zip(b: Builder, *iterables: Abstract, strict: Abstract = FALSE) -> Any:
    return b.new(ZIP, bool(b.constant(strict)), _inputs(b, iterables))


def maps_by_generator(b: Builder, function: Abstract, /, *iterables: Abstract) -> bool:
    """Unlike a `map`, a generator can be resumed in the middle of a step that has effects."""
    return _MAPS_HAVE_EFFECTS in b.session.memory and len(iterables) == 1


@entry(map)
def make_map(b: Builder, function: Abstract, *iterables: Abstract) -> Any:
    if maps_by_generator(b, function, *iterables):
        return NotImplemented
    return b.new(MAP, None, [function, *_inputs(b, iterables)])


@entry(reversed)
def make_reversed(b: Builder, sequence: Abstract) -> Any:
    cls = b.class_of(sequence)
    if cls is range:
        start, _, step = range_parts(b, sequence).items
        last = numbers.add(
            b, start, numbers.multiply(b, step, (Sym.of(b.call(len, sequence)) - 1).plain())
        )
        backwards = b.call(
            range, last, numbers.subtract(b, start, step), b.call(operator.neg, step)
        )
        return _named(b, _start(b, backwards))
    if cls in (list, tuple, str, bytes) or (isinstance(sequence, ArrayValue) and sequence.ndim):
        return b.new(INDEXING, True, [sequence, (Sym.of(b.call(len, sequence)) - 1).plain()])
    return NotImplemented


def take_all(b: Builder, iterator: Abstract, count: int) -> list[Abstract]:
    """Exactly `count` items; with any other number, CPython raises the error."""
    items = []
    for position in range(count):
        with b.detailed(position):
            item, iterator = advance_atomically(b, iterator, b.exit)
        items.append(item)
    with b.joining() as label:
        advance_atomically(b, iterator, lambda: b.arrive(label, make_tuple(items)))
        b.exit()
    result = b.close(label)
    if not b.alive:
        raise DeadEnd
    return list(result.items)


def adopt(b: Builder, form: Any, values: Iterator[Abstract], typed: bool) -> Abstract:
    """An iterator that CPython had begun, from the pieces into which `form` says it was taken."""
    if form == "value":
        return next(values)
    name, *inner = form
    if name == "zip":
        return Parts(ZIP, inner[0], tuple(adopt(b, each, values, typed) for each in inner[1:]))
    if name == "enumerate":
        iterator, count = adopt(b, inner[0], values, typed), next(values)
        return Parts(ENUMERATE, None, (iterator, count, count))
    first, second = next(values), next(values)
    if name == "range":
        step = Constant(inner[0]) if abs(inner[0]) == 1 else next(values)
        parts = Parts(COUNTING, inner[0] > 0, (first, first, second, step))
    else:
        parts = Parts(INDEXING, False, (first, second))
    numeric = parts.items if name == "range" else parts.items[1:]
    if typed and (
        any(b.type_of(item) != INT for item in numeric) or b.type_of(first) == Object(np.ndarray)
    ):
        raise Decline("the loop's iterator has no native form")
    return parts
