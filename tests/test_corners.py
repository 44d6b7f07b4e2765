"""Corners where NumPy or CPython does something particular, and faults that the fuzzer found."""

import collections
import fractions
import heapq
import math
import sys
import typing
import warnings

import numpy as np
import pytest
from support import assert_native, assert_same, check, data, graph_text

import pijit
from pijit.fallback import profit


def messages(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args)
    return [str(each.message) for each in caught]


# Vectors that cross


def cross(a, row, column):
    a[:, column] = a[row, :]
    a[column, ::-1] = a[::-1, row]
    flat = a.reshape(-1)
    flat[row : row + 2 * column : 2] = flat[:column]
    np.copyto(flat[1 : column + 1], flat[: 3 * column : 3])


@pytest.mark.parametrize("size", [4, 20])
def test_a_vector_copied_across_itself_reads_what_it_wrote(size):
    square = np.arange(size * size * 1.0).reshape(size, size)
    check(cross, *[(square, row, column) for row in range(4) for column in range(4)])
    assert_native(cross, square, 1, 2)


def test_arguments_that_cross_are_left_to_numpy():
    def copy(a, row):
        a[:, 7] = row

    def crossing():
        square = np.arange(144.0).reshape(12, 12)
        return square, square[2]

    assert_native(copy, data((12, 12)), data(12))
    check(copy, (data((12, 12)), data(12)), crossing, level="LAX")


# The identity of views


def test_a_view_is_one_object():
    def choose(a, flag, big):
        view, twin = a[1:], a[1:]
        chosen, seen = view if flag else twin, []
        best = last = a[0]
        for row in a:
            last, before = row, last
            if row[0] > best[0]:
                best = row
                seen.append(row)
        big *= big  # It may exit here.
        found = [view, twin, chosen, best, last, before, *seen]
        return [[x is y for x in found] for y in found], found

    compiled = pijit.jit(choose, jit_syntax_level="STRICT")
    for args in (True, 3), (False, 3), (True, 2**62):
        (got, views), (wanted, _) = (f(data((12, 12)), *args) for f in (compiled, choose))
        assert got == wanted == [[x is y for x in views] for y in views]


def test_views_of_different_calls_are_different_objects():
    @pijit.jit
    def two_rows(a, first, count):
        kept = last = a[0]
        for k in range(count):
            last = a[k % len(a)]
            kept = last if k == first else kept
        return kept, last

    a = np.arange(24.0).reshape(12, 2)
    found = [two_rows(a, first, 10_000) for first in range(4090, 4100)]
    assert [kept[0] for kept, _ in found] == [2 * (first % 12) for first in range(4090, 4100)]
    assert len({id(row) for pair in found for row in pair}) == 20


# Sorting a list


def test_a_list_is_empty_while_its_keys_are_computed():
    def by_length(items, alias):
        items.sort(key=lambda item: -item if len(alias) else item)

    def by_repr(items, alias):
        items.sort(key=lambda item: item if repr(alias) == "[]" else -item)

    def growing(items, alias):
        items.sort(key=lambda item: alias.append(item) or item)

    def failing(items, alias):
        items.sort(key=lambda item: alias[item])

    def local(n):
        items = [k * 7 % 5 for k in range(n)]
        alias = items if n > 2 else [1]
        items.sort(key=lambda item: -item if len(alias) else item)
        return items

    for function in by_length, by_repr, growing, failing:
        level = "LAX" if function is by_repr else "STRICT"
        check(function, ([2, 0, 1], [5, 3, 4]), lambda: ([2, 0, 1],) * 2, level=level)
    check(local, (9,), (2,))


def test_the_largest_few_with_a_nan():
    def few(scores, n):
        tally = collections.Counter(dict(enumerate(scores)))
        return heapq.nlargest(n, scores), heapq.nsmallest(n, scores, abs), tally.most_common(n)

    plain = [3.0, 4.0, 1.0, 7.0, 2.0, 9.0, 0.0]
    scores = [3.0, math.nan, *plain[2:]]
    check(few, (plain, 2), *[(scores, n) for n in (2, 1, 0, 9)], ([1, *scores], 3))


def test_errors_after_python_code_has_run_keep_their_messages():
    def found(items, wanted):
        try:
            return items.index(wanted)
        except ValueError as error:
            return str(error)

    def spread(items, wanted):
        items[::2] = (fractions.Fraction(wanted) for _ in items)

    thirds = [fractions.Fraction(n, 3) for n in range(3)]
    calls = [(cls(thirds), n) for cls in (list, collections.deque) for n in (thirds[1], 9)]
    check(found, *calls, (tuple(thirds), 9), level="LAX")
    check(found, ([1, 2], 2), ([1, 2], 9), ([1, 2], 8), level="LAX")
    check(lambda items, wanted: items.remove(wanted), *calls, level="LAX")
    check(spread, (thirds, 1), level="LAX")


def test_a_definition_that_gives_up_does_not_reach_the_users_handler():
    def attempts(items, zero):
        found = []
        for k in range(len(items)):
            try:
                found.append(divmod(1.0, zero + k)[0] + items.index(k) + {}.popitem()[0])
            except (ZeroDivisionError, ValueError, KeyError) as error:
                found.append(str(error))
        return found

    check(attempts, *[([2, 0, 7] * 4, zero) for zero in (0.0, 0.0, np.float64(0))], level="LAX")


# NumPy's scalars and Python's sequences


def test_a_scalar_repeats_a_list():
    def before(count, items):
        return count * items

    def in_place(count, items):
        items *= count
        return items

    def built(count, items):
        grown = [item + 1 for item in items]
        return count * grown, grown * count

    for function in before, in_place, built:
        calls = [(count, [*range(20)]) for count in (np.int64(2), np.float64(2))]
        check(function, *calls, level="LAX")


def test_rows_that_numpy_has_to_convert_stay_with_numpy():
    whole = [[1] * 12] * 11
    calls = [[]] * 12, whole, [*whole, [1.5] * 12], [*whole, [1]], [*whole, ["a"] * 12]
    check(lambda rows: np.array(rows), *[(rows,) for rows in calls], level="LAX")


def test_the_floor_of_a_large_integer_of_numpy():
    check(lambda n: (math.floor(n), math.ceil(n)), (np.int64(7),), (np.int64(2**62 + 1),))


def test_a_named_tuple_that_iterates_in_its_own_way():
    class Span(typing.NamedTuple):
        low: float
        high: float

        def __iter__(self):
            return iter((self.low, (self.low + self.high) / 2, self.high))

    def unpacked(x):
        first, *rest = Span(x, 2 * x)
        return first, rest, math.hypot(*Span(x, 2 * x)), np.array(Span(x, 2 * x))

    check(unpacked, (3.0,), level="LAX")


# Results that NumPy leaves undefined, but that it does give


def test_a_table_that_is_not_sorted():
    def look_up(table, keys, values):
        key = keys[0]
        places = np.searchsorted(table, keys), np.searchsorted(table, keys, side="right")
        one = np.searchsorted(table, key), np.interp(key, table, values)
        return places, one, np.interp(keys, table, values)

    rng, calls = np.random.default_rng(0), []
    for length in [*range(2, 40), 2000, 30_000] * 3:
        table, keys = rng.permutation(length) * 1.0, rng.integers(-1, length + 1, 12) / 1.0
        table = np.sort(table) if len(calls) % 3 == 0 else table
        keys[5] = np.nan if length % 2 else keys[5] + 0.5
        calls.append((table, keys, rng.random(length)))
    check(look_up, *reversed(calls))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_outside_uint64(dtype):
    edges = np.array([np.nan, np.inf, -np.inf, -1, 1e30, -1e30, 2.0**63, 1.5 * 2.0**63, 3], dtype)
    check(lambda x: x.astype(np.uint64), (np.tile(edges, 9),), (np.tile(edges[-3:], 9),))


def test_zeros_of_both_signs_tie():
    def middle(x):
        return np.median(x), np.median(x.reshape(2, -1), axis=1), np.quantile(x, 0.52)

    rng = np.random.default_rng(1)
    check(middle, (-np.zeros(12),), *[(rng.choice([0.0, -0.0, -0.0], 12),) for _ in range(20)])


# Warnings


@pytest.mark.parametrize(
    "function",
    [
        lambda mask: 1 / mask,
        lambda mask: 2.0 / np.where(mask, 0.0, 1.0),
        lambda mask: np.sqrt(np.where(mask, -1, 1)),
        lambda mask: mask + 1 / np.full(len(mask), 0.0),
        lambda mask: np.full(len(mask), np.nan).astype(np.int64),
        lambda mask: np.inf * mask,
    ],
)
def test_arithmetic_on_constants_warns(function):
    mask = data(50) > 0
    check(function, (mask,), (mask | True,), (mask & False,))
    assert messages(function, mask)


def test_an_exit_does_not_repeat_a_warning():
    def steps(x, out, big, count):
        for _ in range(count):
            out[:] = 7 // x
            valid = int((np.sqrt(x) > 4).sum())
            big *= big + valid
        return big

    for big in 1, 2**12, 2**20, 2**40:  # It exits in each pass in turn.
        args = data(50, int), data(50), big, 3
        got, wanted = (sorted(m[:7] for m in messages(f, *args)) for f in (pijit.jit(steps), steps))
        assert got == wanted == ["divide "] * 3 + ["invalid"] * 3


def test_extrema_at_positions_warn_of_nan_where_numpy_does():
    def extremes(a, positions, values):
        np.maximum.at(a, positions, values)

    positions, nans = np.arange(12) % 5, np.full(12, np.nan)
    calls = [(data(12), positions, nans), (nans, positions, data(12)), (nans, positions, 1.0)]
    check(extremes, *calls, (data(12), positions, data(12)), (data((12, 12)), positions, nans))


# Generator functions


def test_strict_takes_a_decorated_generator_only_where_it_is_inlined():
    @pijit.jit(jit_syntax_level="STRICT")
    def sums(n):
        for stop in range(n):
            total = 0
            for k in range(stop):
                total += k
            yield total

    with pytest.raises(pijit.CompileError, match="decorate the function that consumes"):
        sums(5)
    assert_same(pijit.jit(lambda n: list(sums(n)), jit_syntax_level="STRICT")(5), [0, 0, 1, 3, 6])


def test_a_list_of_mixed_numbers_from_outside_is_sorted_in_place():
    def ordered(items):
        items.sort()

    check(ordered, ([2.5, 1, True, -3],))
    pijit.jit(ordered, jit_syntax_level="STRICT")(items := [2.5, 1, True, -3])
    assert repr(items) == "[-3, 1, True, 2.5]"


def test_each_indexing_of_a_record_field_gives_its_own_view():
    def fields(records, flag):
        first = records["x"]
        first[0] += 1
        return first, records["x"], first if flag else records["y"]

    first, again, chosen = pijit.jit(fields)(np.zeros(20, [("x", "f8"), ("y", "f8")]), True)
    assert first[0] == again[0] == 1 and first is not again and first is chosen


class Mortal:
    def __init__(self, log):
        self.log, self.parts = log, [1, 2]

    def __del__(self):
        self.log.append("dies")


def swapped_away(log, passes):
    first, second = None, Mortal(log)
    for _ in range(passes):
        first, second = second, 0
    log.append("after")
    return first is None


def outlived_by_a_part(log, _):
    whole = Mortal(log)
    parts = whole.parts
    del whole
    log.append("after")
    return len(parts)


@pytest.mark.parametrize("function", [swapped_away, outlived_by_a_part])
def test_what_was_borrowed_from_an_object_does_not_keep_it_alive(function, monkeypatch):
    monkeypatch.setattr(profit, "is_worthwhile", lambda graph: True)
    compiled = pijit.jit(function)
    for _ in range(3):
        compiled(log := [], 3)
        assert log == ["dies", "after"]


class Frame:
    """It reads its caller's variables, as pandas does."""

    @pijit.forbidden
    def query(self, given):
        return sys._getframe(1).f_locals[given] if isinstance(given, str) else given.sum()


def test_a_query_leaves_the_function_to_python_only_if_it_may_get_source_code():
    def of_points(make, x):
        return make().query(np.exp(x) * 0).item()

    def of_text(make, x):
        wanted = np.exp(x * 0).sum()  # noqa: F841
        return make().query("wanted")

    make = pijit.forbidden(lambda: Frame())
    assert pijit.jit(of_points)(make, data(5000)) == 0
    assert "kernel" in graph_text(of_points, make, data(5000))
    assert "kernel" in graph_text(lambda frame, x: frame.query(np.exp(x)), Frame(), data(5000))
    assert pijit.jit(of_text)(make, data(5000)) == 5000


def test_the_lines_of_a_traceback_after_a_very_wide_one():
    source = (
        f"def wide(x, n):\n    x += 1\n    y = {' ' * 130}x.sum()\n    x += y\n    return 1 // n\n"
    )
    exec(source, scope := {})
    with pytest.raises(ZeroDivisionError) as caught:
        pijit.jit(scope["wide"])(np.ones(20), 0)
    code = caught.traceback[-1].frame.code.raw
    assert caught.traceback[-1].lineno + 1 == 5
    assert {line for *_, line in code.co_lines()} <= {None, 1, 2, 3, 4, 5}
    lines = [line for start, stop, line in code.co_lines() for _ in range(start, stop, 2)]
    assert lines == [line for line, *_ in code.co_positions()]
