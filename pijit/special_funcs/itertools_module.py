"""`filter` and `itertools`, as generators that capture inlines.

A generator stands in for the real iterator only while nothing but compiled code sees it. If it has
to become a Python object, capture starts again and calls the original. Each function here does at
once what the original does when it is called, and leaves the rest to its generator.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pijit.abstract import snapshots
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, Ref
from pijit.ir.types import FLOAT, INT
from pijit.ir.values import Constant
from pijit.special_funcs import iterators, numbers
from pijit.special_funcs.table import apply, entry

Items = Iterator[Any]
F = TypeVar("F", bound=Callable[..., Any])
ALL = slice(None)
# A step of these may raise, and they go on afterwards.
_SURVIVING = "accumulate chain compress cycle dropwhile filterfalse starmap takewhile"
SURVIVORS = {filter, map, *(getattr(itertools, name) for name in _SURVIVING.split())}


def needs_the_original(b: Builder, generator: Ref) -> None:
    """Note that a stand-in is about to escape."""
    memory = b.session.memory
    if (call := memory.get(("stands in at", generator.site))) and call not in memory:
        memory[call] = b.session.dirty = True


def steps_of(cls: type) -> Callable[[F], F]:
    def register(generator: F) -> F:
        snapshots.STANDS_FOR[generator.__code__] = cls
        return generator

    return register


def stands_in(
    original: Any, inputs: slice = slice(0), when: Callable[..., bool] | None = None
) -> Callable[[F], F]:
    """`inputs`: which arguments are iterated over."""

    def register(function: F) -> F:
        def capture(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> Any:
            call = ("needs the original", b.frame.path, b.frame.index)
            if call in b.session.memory:
                raise Decline("the iterator is needed as a Python object")
            if not all(iterators.is_native_iterable(b, each) for each in args[inputs]):
                return NotImplemented
            if when is not None and apply(b, [when], args, kwargs) is not True:
                return NotImplemented
            # CPython may finish only a function that has no errors of the original's to raise.
            made = (b.tail_call if original is zip_star else b.call)(function, *args, **kwargs)
            if not isinstance(made, Ref):
                raise Decline("its arguments decide which kind of iterator it needs")
            b.session.memory["stands in at", made.site] = call
            return made

        entry(original)(capture)
        return function

    return register


def counted(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError
    return value


# Without end


def _are_numbers(b: Builder, *args: Abstract, **named: Abstract) -> bool:
    return all(b.type_of(each) in (INT, FLOAT) for each in (*args, *named.values()))


@stands_in(itertools.count, when=_are_numbers)
@steps_of(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Items:
    while True:
        value, start = start, start + step
        yield value


@steps_of(itertools.repeat)
def _repeat(item: Any, times: Any) -> Items:
    while times is None:
        yield item
    for _ in times:
        yield item


@stands_in(itertools.repeat, when=lambda b, item, *times: all(map(numbers.is_integer, times)))
def repeat(item: Any, times: Any = None, /) -> Items:
    return _repeat(item, None if times is None else iter(range(times)))


@steps_of(itertools.cycle)
def _cycle(items: Items) -> Items:
    saved = []
    for item in items:
        saved.append(item)
        yield item
    while saved:
        for item in saved:  # noqa: UP028
            yield item


@stands_in(itertools.cycle, ALL)
def cycle(iterable: Any, /) -> Items:
    return _cycle(iter(iterable))


# Selecting


@steps_of(filter)
def _filter(test: Any, items: Items) -> Items:
    for item in items:
        if item if test is None else test(item):
            yield item


@steps_of(itertools.filterfalse)
def _filterfalse(test: Any, items: Items) -> Items:
    for item in items:
        if not (item if test is None else test(item)):
            yield item


@steps_of(itertools.takewhile)
def _takewhile(test: Any, items: Items) -> Items:
    for item in items:
        if not test(item):
            return
        yield item


@steps_of(itertools.dropwhile)
def _dropwhile(test: Any, items: Items, dropping: bool = True) -> Items:
    for item in items:
        if not (dropping and test(item)):
            dropping = False
            yield item


@steps_of(itertools.starmap)
def _starmap(function: Any, items: Items) -> Items:
    for item in items:
        yield function(*item)


@steps_of(map)
def _map(function: Any, items: Items) -> Items:
    for item in items:
        if (step := iterators.step_of(function, item)) is None:
            return
        yield step[0]


@stands_in(map, slice(1, 2), iterators.maps_by_generator)
def map_with_effects(function: Any, iterable: Any, /) -> Items:
    return _map(function, iter(iterable))


def _with_a_function(steps: Callable[..., Items]) -> None:
    @stands_in(snapshots.STANDS_FOR[steps.__code__], slice(1, 2), lambda b, f, items, /: True)
    def start(function: Any, iterable: Any, steps: Any = steps) -> Any:
        return steps(function, iter(iterable))


for _steps in _filter, _filterfalse, _takewhile, _dropwhile, _starmap:
    _with_a_function(_steps)


@steps_of(itertools.compress)
def _compress(pairs: Items) -> Items:
    for item, is_selected in pairs:
        if is_selected:
            yield item


@stands_in(itertools.compress, ALL)
def compress(data: Any, selectors: Any, /) -> Items:
    return _compress(zip(data, selectors))  # noqa: B905


@steps_of(itertools.islice)
def _islice(items: Items, wanted: int, stop: int | None, step: int, taken: int = 0) -> Items:
    while taken < wanted or stop is None or taken < stop:
        for item in items:  # noqa: B007
            break
        else:
            return
        taken += 1
        if taken > wanted:
            if stop is not None and taken > stop:
                return
            wanted = wanted + step if stop is None else min(wanted + step, stop)
            yield item


@stands_in(itertools.islice, slice(1), lambda b, items, /, *bounds: 1 <= len(bounds) <= 3)
def islice(iterable: Any, /, *bounds: Any) -> Items:
    start, stop, step = ((None, bounds[0], None) if len(bounds) == 1 else (*bounds, None))[:3]
    return _islice(
        iter(iterable),
        0 if start is None else counted(start),
        None if stop is None else counted(stop),
        1 if step is None else counted(step - 1) + 1,
    )


# Joining


@steps_of(itertools.chain)
def _chain(iterables: Items) -> Items:
    for iterable in iterables:
        for item in iterable:  # noqa: UP028
            yield item


@stands_in(itertools.chain, ALL, lambda b, /, *iterables: len(iterables) <= 4)
@steps_of(itertools.chain)
def chain(first: Any = (), second: Any = (), third: Any = (), fourth: Any = (), /) -> Items:
    yield from first
    yield from second
    yield from third
    yield from fourth


# The method is bound anew at each read, so reading it gives this one instead.
_FROM_ITERABLE = itertools.chain.from_iterable


@entry(getattr)
def _read_from_iterable(b: Builder, owner: Abstract, name: Abstract) -> Any:
    if owner == Constant(itertools.chain) and name == Constant("from_iterable"):
        return Constant(_FROM_ITERABLE)
    return NotImplemented


@stands_in(_FROM_ITERABLE, ALL)
def from_iterable(iterables: Any, /) -> Items:
    return _chain(iter(iterables))


@steps_of(itertools.accumulate)
def _accumulate(items: Items, function: Any, total: Any) -> Items:
    if total is None:
        for total in items:  # noqa: B007
            break
        else:
            return
    yield total
    for item in items:
        total = total + item if function is None else function(total, item)
        yield total


@stands_in(itertools.accumulate, slice(1))
def accumulate(iterable: Any, /, func: Any = None, *, initial: Any = None) -> Items:
    return _accumulate(iter(iterable), func, initial)


@steps_of(itertools.pairwise)
def _pairwise(items: Items) -> Items:
    for old in items:  # noqa: B007
        break
    else:
        return
    for new in items:
        pair, old = (old, new), new
        yield pair


@stands_in(itertools.pairwise, ALL)
def pairwise(iterable: Any, /) -> Items:
    return _pairwise(iter(iterable))


@steps_of(itertools.zip_longest)
def _zip_longest(lefts: Items, rights: Items, fill: Any) -> Items:
    while True:
        left, right, is_over = fill, fill, True
        for left in lefts:  # noqa: B007
            is_over = False
            break
        for right in rights:  # noqa: B007
            is_over = False
            break
        if is_over:
            return
        yield left, right


@stands_in(itertools.zip_longest, ALL)
def zip_longest(left: Any, right: Any, /, *, fillvalue: Any = None) -> Items:
    return _zip_longest(iter(left), iter(right), fillvalue)


def zip_star(rows: Any) -> Items:
    """What capture calls for `zip(*rows)`, if it does not know how many rows there are."""
    return zip(*rows)  # noqa: B905


@steps_of(zip)
def _columns(rows: list[Any], position: int = 0) -> Items:
    while rows:
        for row in rows:
            if position >= len(row):
                return
        column = tuple([row[position] for row in rows])
        position += 1
        yield column


def _sequence(row: Any) -> Any:
    return row if type(row) in (list, tuple, str) else list(row)


@entry(_sequence)
def _require_sequence(b: Builder, row: Abstract) -> Any:
    if b.class_of(row) not in (list, tuple, str):
        raise Decline("the rows are not known to be sequences")
    return row


@stands_in(zip_star, ALL)
def transpose(rows: Any, /) -> Items:
    return _columns([_sequence(row) for row in rows])


# Combinatorics


def _pool(iterable: Any) -> Any:
    """The items as they are now."""
    return iterable if type(iterable) in (tuple, range, str) else list(iterable)


@entry(_pool)
def _frozen(b: Builder, iterable: Abstract) -> Any:
    return iterable if b.class_of(iterable) in (tuple, range, str) else b.call(list, iterable)


@steps_of(itertools.product)
def _product2(first: Any, second: Any) -> Items:
    for x in first:
        for y in second:
            yield x, y


@steps_of(itertools.product)
def _product3(first: Any, second: Any, third: Any) -> Items:
    for x in first:
        for y in second:
            for z in third:
                yield x, y, z


@steps_of(itertools.product)
def _product(pools: Any, indices: list[int]) -> Items:
    size = len(indices)
    for pool in pools:
        if not len(pool):
            return
    while True:
        yield tuple([pools[k % len(pools)][indices[k]] for k in range(size)])
        k = size - 1
        while k >= 0 and indices[k] + 1 == len(pools[k % len(pools)]):
            indices[k] = 0
            k -= 1
        if k < 0:
            return
        indices[k] += 1


@stands_in(itertools.product, ALL, lambda b, first, /, *rest, repeat=None: True)
def product(*iterables: Any, repeat: int = 1) -> Items:
    pools = tuple([_pool(iterable) for iterable in iterables])
    if _is_known(repeat, 1, 3) and len(pools) * repeat == 2:
        return _product2(*pools * repeat)
    if _is_known(repeat, 1, 3) and len(pools) * repeat == 3:
        return _product3(*pools * repeat)
    return _product(pools, [0] * (len(pools) * (counted(repeat - 1) + 1)))


def _is_known(value: Any, low: int, high: int) -> bool:
    """Whether capture knows that the value is an int between two limits."""
    return False


@entry(_is_known)
def _known(b: Builder, value: Abstract, low: Constant, high: Constant) -> Any:
    is_int = isinstance(value, Constant) and type(value.value) is int
    return Constant(is_int and low.value <= b.constant(value) <= high.value)


def _choosing(cls: type, gap: int) -> None:
    """Combinations whose positions grow by at least `gap`."""

    def two(pool: Any, gap: int) -> Items:
        for i in range(len(pool)):
            for j in range(i + gap, len(pool)):
                yield pool[i], pool[j]

    def three(pool: Any, gap: int) -> Items:
        for i in range(len(pool)):
            for j in range(i + gap, len(pool)):
                for k in range(j + gap, len(pool)):
                    yield pool[i], pool[j], pool[k]

    def many(pool: Any, gap: int, size: int) -> Items:
        indices = [k * gap for k in range(size)]
        if size and (size - 1) * gap >= len(pool):
            return
        while True:
            yield tuple([pool[indices[k]] for k in range(size)])
            k = size - 1
            while k >= 0 and indices[k] == len(pool) - 1 - (size - 1 - k) * gap:
                k -= 1
            if k < 0:
                return
            indices[k] += 1
            for later in range(k + 1, size):
                indices[later] = indices[later - 1] + gap

    for steps in two, three, many:
        # Each class needs code of its own to be known by.
        steps.__code__ = steps.__code__.replace(co_name=cls.__name__)
        steps_of(cls)(steps)

    @stands_in(cls, slice(1), lambda b, iterable, /, r: True)
    def start(iterable: Any, r: int, gap: int = gap, kinds: Any = (two, three, many)) -> Any:
        if _is_known(r, 2, 3):
            return kinds[r - 2](_pool(iterable), gap)
        return kinds[2](_pool(iterable), gap, counted(r))


_choosing(itertools.combinations, 1)
_choosing(itertools.combinations_with_replacement, 0)


@steps_of(itertools.permutations)
def _permutations(pool: Any, size: int) -> Items:
    """The positions after the first `size` are kept in order, so each step is a short search."""
    count = len(pool)
    indices = [k for k in range(count)]  # noqa: C416
    if size > count:
        return
    while True:
        yield tuple([pool[indices[k]] for k in range(size)])
        _reverse(indices, size)
        k = count - 2
        while k >= 0 and indices[k] > indices[k + 1]:
            k -= 1
        if k < 0:
            return
        larger = count - 1
        while indices[larger] < indices[k]:
            larger -= 1
        indices[k], indices[larger] = indices[larger], indices[k]
        _reverse(indices, k + 1)


def _reverse(items: list[int], low: int) -> None:
    high = len(items) - 1
    while low < high:
        items[low], items[high] = items[high], items[low]
        low, high = low + 1, high - 1


@stands_in(itertools.permutations, slice(1))
def permutations(iterable: Any, /, r: int | None = None) -> Items:
    pool = _pool(iterable)
    return _permutations(pool, len(pool) if r is None else counted(r))
