"""Generators, iterators and `itertools`, inlined into their consumers."""

import functools
import itertools as it
import json
import operator

import numpy as np
import pytest
from language_support import check_native
from support import assert_native, assert_same, check

import pijit


def collatz(n):
    yield n
    while n != 1:
        if n % 2:
            n = 3 * n + 1
            yield n
        n //= 2
        yield n


def cells(rows, columns):
    for i in range(rows):
        yield -1
        for j in range(i % columns):
            yield i * j


def delegating(n):
    for k in range(1, n):
        steps = yield from counted(k)
        yield steps
    yield from range(n)


def counted(n):
    for k in range(n):
        yield k * k
    return n


def mix(values):
    total = 0
    for value in values:
        total = (total * 31 + value) % 1_000_003
    return total


def test_several_yields_and_nested_loops():
    check_native(lambda n: (mix(collatz(n)), sum(cells(n, 4))), (27,), (1,))


def test_yield_from_and_its_result():
    check_native(lambda n: mix(delegating(n)), (12,), (0,))


def test_generators_inside_other_iterators():
    def stacked(n):
        peak = max(i * x for i, x in enumerate(collatz(n)))
        return peak, sum(x * y for x in range(n) for y in range(x) if y % 3)

    check_native(stacked, (27,))


def test_a_row_of_conditional_yields():
    def neighbours(i, j, n):
        if i > 0:
            yield i - 1, j
        if j > 0:
            yield i, j - 1
        if i + 1 < n:
            yield i + 1, j
        if j + 1 < n:
            yield i, j + 1

    def total(n):
        found = 0
        for k in range(n * n):
            for i, j in neighbours(k // n, k % n, n):
                found = (found * 3 + i - j) % 1009
            found += sum(i * j for i, j in neighbours(k % n, 1, n))
        return found + sum(x for i in range(n) for j in range(n) for x in around(i, j))

    def around(i, j):
        for di, dj in (0, 1), (1, 0), (0, -1), (-1, 0):
            if i + di > j + dj:
                yield i + di

    check_native(total, (12,))


def test_next_in_a_while_loop():
    def fibonacci():
        a, b = 0, 1
        while True:
            yield a
            a, b = b, a + b

    def below(limit):
        numbers, total = fibonacci(), 0
        while (value := next(numbers)) < limit:
            total += value
        return total

    check_native(below, (10**6,))
    check(below, (10**30,))


def walk(tree):
    if tree:
        yield from walk(tree[0])
        yield tree[1]
        yield from walk(tree[2])


def test_a_recursive_generator_stays_python():
    tree = ((None, 1, None), 2, ((None, 3, None), 4, None))
    check(lambda tree: [x * 2 for x in walk(tree)], (tree,), level="LAX")


def test_a_started_generator_is_still_started_as_an_object():
    def echo():
        heard = yield 0
        while True:
            heard = yield heard

    def outer(inner):
        yield from inner

    def talk(n):
        plain, relay = counted(n), outer(echo())
        return next(plain), plain.send("x"), next(relay), relay.send(n), list(plain)

    check(talk, (4,), level="LAX")


class Countdown:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __next__(self):
        if self.n == 0:
            raise StopIteration
        self.n -= 1
        return self.n


class Evens:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        yield from range(0, self.n, 2)


def test_iterables_of_the_user():
    check_native(
        lambda n, given: (mix(Countdown(n)), sum(Evens(n)), mix(given)), (30, Countdown(9))
    )


def test_selecting_from_itertools():
    def selected(values, n):
        return (
            mix(filter(None, values)),
            mix(it.filterfalse(lambda x: x % 3, values)),
            mix(it.takewhile(lambda x: x < n, it.count(2, 3))),
            mix(it.dropwhile(lambda x: x < 4, values)),
            mix(it.islice(values, 1, n, 3)),
            mix(it.islice(it.cycle(values), n)),
            mix(it.compress(values, it.repeat(1, n))),
        )

    check_native(selected, ([3, 0, 5, 6, 2, 9, 0, 4] * 3, 40), ([7] * 20, 0))


def test_joining_with_itertools():
    def joined(values, n):
        return (
            mix(it.chain(values, range(n))),
            mix(it.chain.from_iterable(range(x) for x in values)),
            mix(it.accumulate(values, max, initial=4)),
            mix(it.starmap(operator.mul, it.pairwise(values))),
            mix(x - y for x, y in it.zip_longest(values, range(n), fillvalue=7)),
            functools.reduce(operator.xor, it.accumulate(values)),
        )

    check_native(joined, ([3, 0, 5, 6, 2, 9, 0, 4] * 3, 40))


def test_combinatorics():
    def small(values, n):
        return (
            mix(x * y for x, y in it.product(values, range(n))),
            mix(x - y + z for x, y, z in it.combinations(values, 3)),
            mix(x - y for x, y in it.combinations_with_replacement(range(n), 2)),
        )

    def listed(values, r):
        return (
            list(it.permutations(values, r)),
            list(it.combinations(values, r)),
            list(it.product(values, repeat=r)),
        )

    check_native(small, (list(range(20, 40)), 11))
    check(listed, *(([5, 6, 7, 8], r) for r in (3, 4, 5, 1, 0, -1)))


def test_unpacking_a_generator_of_unknown_length():
    def pair(n):
        x, y = (k * k for k in range(n))
        return x + y

    check_native(pair, (2,))
    check(pair, (1,), (2,), (3,))


def test_zip_of_a_star_transposes():
    def transposed(grid):
        halves, squares = zip(*((row[0] / 2, row[0] ** 2) for row in grid))  # noqa: B905
        return halves, squares, [sum(column) for column in zip(*grid)]  # noqa: B905

    grid = [list(range(i, 30)) for i in range(20)]
    check_native(transposed, (grid,))
    check(transposed, ([],), ([[1], []],), ([{0: 1}, {0: 2}],), level="LAX")


def test_islice_takes_as_many_items_as_the_original():
    def rest(start, stop, step):
        items = iter(range(20))
        return list(it.islice(items, start, stop, step)), next(items, None)

    check(rest, (2, 9, 3), (2, 8, 3), (5, 2, 1), (0, 0, 1), (1, 30, 7), (1, 3, 0), (-1, 3, 1))


def test_an_iterator_that_escapes_is_the_original():
    def escaping(n):
        chained = it.chain(range(n), "ab")
        return next(chained), repr(chained)[:16], isinstance(filter(None, ()), filter)

    check(escaping, (2,), level="LAX")


def test_an_exhausted_iterator_ignores_later_items():
    def twice(values):
        items = iter(values)
        first = sum(items)
        values.append(5)
        return first, sum(items)

    check(twice, (list(range(30)),))


def test_errors_of_empty_input_after_effects():
    def noisy(log):
        log.append(1)
        yield from ()

    def reduce(which, log):
        if which == 0:
            return min(noisy(log))
        return max(noisy(log)) if which == 1 else functools.reduce(max, noisy(log))

    check(reduce, (0, []), (1, []), (2, []))


def test_sum_rounds_as_this_python_does():
    floats = [1e100, 1.0, 3, -1e100, 0.1] * 5
    check(lambda xs: sum(xs), (floats,), ([1e100j, 1j, 0.5, -1e100j, 1e100, 1, -1e100] * 3,))


def smoothed(field):
    padded = np.zeros(len(field) + 2)
    padded[1:-1] = field
    return padded[2:] + padded[:-2]


def test_unpacking_an_iterator_whose_steps_have_effects_is_native():
    def both(u, v, rng):
        u, v = (smoothed(each) for each in (u, v))
        u, v = map(smoothed, (u, v))
        first, second = (rng.integers(9) for _ in range(2))
        for each in map(smoothed, [u, v]):
            first += each.argmax()
        return list(map(smoothed, (u, v))), first, second

    def arguments():
        return np.arange(20.0), np.ones(30), np.random.default_rng(0)

    assert_native(both, *arguments())
    assert_same(pijit.jit(both)(*arguments()), both(*arguments()))


@pytest.mark.parametrize("form", ["(step(n) for n in items)", "map(step, items)"])
def test_such_an_unpacking_raises_and_exits_like_cpython(form):
    source = f"""
def unpacked(items, log):
    def step(n):
        log.append(n)
        if n < 0:
            raise StopIteration
        return 2**n // n
    first, second = {form}
    return first - second
"""
    exec(source, scope := {})
    cases = [3, 4], [3, 70], [70, 3], [3], [], [3, 4, 5, 6], [3, 0], [3, -1], [3, 4, -1], [3, 4, 0]
    for items in cases:
        check(scope["unpacked"], ([5, 6], []), (items, []), level="LAX")


def test_a_handler_around_python_code_inside_an_unpacked_generator():
    def parsed(text):
        try:
            return json.loads(text)
        except ValueError:
            return -1

    def pair(texts, x):
        [first, second], third = (parsed(each) for each in texts), np.exp(x * 0).sum()
        return first, second, third

    check(pair, (("1", "?"), np.ones(9000)), level="LAX")


def test_walks_over_the_indices_of_an_array():
    def walk(a, rows):
        seen = []
        for index in np.ndindex(a.shape):
            a[index] += len(seen)
            seen.append(index)
        for index, value in np.ndenumerate(a.T):
            a.T[index[:-1]] = value * 2
        return seen, [i * j for i, j in np.ndindex(rows, 2)]

    for shape in (12,), (3, 11), (2, 3, 10), (0, 4):
        a = np.arange(float(np.prod(shape))).reshape(shape)
        assert_native(walk, a, 3)
        check(walk, (a, 3), (a, 0), (a, -1), level="LAX")
    check(lambda n: type(np.ndindex(n)), (3,), level="LAX")
    check(lambda n: list(np.ndindex((n,) * 4)) + list(np.ndindex()), (2,), level="LAX")


def logged_share(log, parts):
    log.append(parts)
    return 12 // log[-1]


def shares(log, counts):
    for parts in counts:
        yield logged_share(log, parts)


def doubled_shares(log, counts):
    for share in shares(log, counts):
        yield 2 * share


@pytest.mark.parametrize(
    "source",
    [
        "shares(log, counts)",
        "doubled_shares(log, counts)",
        "map(lambda parts: logged_share(log, parts), counts)",
        "filter(lambda parts: logged_share(log, parts), counts)",
    ],
)
def test_an_error_in_a_helper_finishes_a_generator_but_no_builtin_iterator(source):
    exec(
        f"""
def rest(log, counts):
    items = {source}
    try:
        first = next(items)
    except ZeroDivisionError:
        first = -1
    return first, next(items, -2)
""",
        scope := dict(globals()),
    )
    for first in [0, 3], [2, 3]:
        check(scope["rest"], ([1], first), ([1], [0, 4]), ([1], [6, 4]), level="LAX")


def test_the_traceback_of_a_helper_passes_through_its_generators():
    def total(log, counts):
        return sum(doubled_shares(log, counts))

    with pytest.raises(ZeroDivisionError) as caught:
        pijit.jit(total, jit_syntax_level="STRICT")([1], [2, 0])
    names = [entry.name for entry in caught.traceback[1:]]
    assert names == ["total", "doubled_shares", "shares", "logged_share"]
