"""Lists, dicts, sets and their relatives, made here and passed in, against CPython."""

import bisect
import heapq
from collections import Counter, defaultdict, deque, namedtuple

import numpy as np
import pytest
from support import check, graph_text

Point = namedtuple("Point", "x y")


def assert_unboxed(function, *args):
    """Its containers are native, and no Python is called."""
    text = graph_text(function, *args)
    assert "native_new" in text, text
    for name in ("py_execute", "pure_call", "list_append", "list_set", "dict_set", "set_attr"):
        assert name not in text, text


def grows(n):
    rows, flags = [], [True] * n
    for i in range(n):
        rows.append((i, i / 2, None if i % 3 else "x"))
        flags[i] = i % 2 == 0
    grid = [[0] * n for _ in range(n)]
    for i, half, _ in rows:
        grid[i][-1 - i] += half
    return rows, flags, grid, rows[1:-1], grid[::-2], rows + rows


def shifts(n):
    items = list(range(n))
    items.insert(2, 70)
    items.insert(-100, 80)
    items.remove(3)
    last, first, inner = items.pop(), items.pop(0), items.pop(2)
    del items[1], items[3:5]
    items.reverse()
    items += (5, 5)
    return items, last, first, inner, items.index(5), items.count(5), 70 in items


def slices(items, n):
    copy = items[1:]
    copy[::2] = [n] * len(copy[::2])
    items[1:3] = range(n)
    return copy, items[n::-1], copy == items, copy < items, tuple(copy)


def tallies(n):
    table, pairs = {}, {}
    for i in range(n):
        table[i * i % 17] = table.get(i * i % 17, 0) + 1
        pairs.setdefault((i % 3, "ab"[0]), []).append(i)
        if i % 7 == 0:
            table.pop(i % 17, None)
    return table, pairs, len(table), [k for k, v in table.items() if v > 2], table.popitem()


def dict_methods(given):
    table = dict(given, extra=1)
    table.update([("a", 5), ("z", 6)])
    merged = table | given
    del table["z"]
    given["new"] = len(table.keys())
    return (
        table,
        merged,
        table == merged,
        5 in table.values(),
        given.popitem(),
        dict.fromkeys(table),
    )


def visits(n):
    seen, other = set(), {i * 3 for i in range(n)}
    for i in range(n):
        seen.add(i * i % 23)
        seen.discard(i % 5)
    both = seen & other
    return sorted(both), len(seen | other), both <= seen, sorted(seen ^ other), len(seen - both)


def ordered_sets(given, n):
    made = {i * 37 for i in range(n)}
    made.remove(37)
    given |= made
    return list(made), list(given - made), given.pop(), list(frozenset(made))


def queues(n):
    queue, window, out = deque([1]), deque(maxlen=3), []
    for i in range(n):
        queue.append(i)
        queue.appendleft(-i)
        window.append(queue.popleft() if i % 3 else queue.pop())
        out.append(sum(window))
    queue.rotate(3)
    return out, list(queue), window, queue[0], 4 in queue


def real_queue(queue):
    queue.extend(range(100))
    queue[1] = queue.popleft() + queue.pop()
    return [x + 1 for x in queue]


def groups(words):
    by_length, counts = defaultdict(list), defaultdict(lambda: 1)
    for word in words:
        by_length[len(word)].append(word)
        counts[word] += 1
    tally = Counter(words)
    tally["other"] += tally["missing"] + 2
    return dict(by_length), dict(counts), tally, tally.most_common(2), tally.total()


def real_groups(table, tally):
    table[1].append(tally["b"])
    tally.update(["a", "c"])


def heaps(values):
    heap = []
    for i, value in enumerate(values):
        heapq.heappush(heap, (value, i))
    popped = [heapq.heappop(heap) for _ in range(5)]
    heapq.heapify(values)
    return heap, popped, heapq.heappushpop(values, 7.5), heapq.nlargest(2, values)


def sorts(values, words):
    points = [Point(i % 3, v) for i, v in enumerate(values)]
    points.sort(reverse=True)
    words.sort(key=len)
    ranked = sorted(values)
    bisect.insort(ranked, 3.5)
    return points, sorted(words), ranked, bisect.bisect_left(ranked, 3.0)


NUMBERS = [float(i * 7 % 11 - 3) for i in range(40)]
WORDS = "the quick brown fox jumps over the lazy dog the end".split()


@pytest.mark.parametrize(
    "function, calls",
    [
        (grows, [(7,), (0,), (30,)]),
        (shifts, [(12,), (2,)]),
        (slices, [([1, 2, 3, 4, 5], 3), ([1], 0)]),
        (tallies, [(200,), (0,)]),
        (dict_methods, [({"a": 1, "b": 2},)]),
        (visits, [(40,)]),
        (ordered_sets, [({1, 900}, 20)]),
        (queues, [(40,)]),
        (real_queue, [(deque([1, 2, 3]),)]),
        (groups, [(WORDS,)]),
        (real_groups, [(defaultdict(list, {2: [1]}), Counter("aab"))]),
        (heaps, [(NUMBERS,), ([1.0],)]),
        (sorts, [(NUMBERS, WORDS)]),
    ],
)
def test_methods_agree_under_strict(function, calls):
    check(function, *calls)


@pytest.mark.parametrize("function", [grows, tallies, visits, queues])
def test_containers_made_here_are_native(function):
    assert_unboxed(function, 40)


def test_numpy_scalars_keep_their_types():
    def collect(x):
        return [v for v in x], {v: i for i, v in enumerate(x.real)}

    for dtype in (np.int8, np.float32, np.complex64, np.bool_):
        check(collect, (np.arange(20).astype(dtype),))


def test_equal_keys_of_different_types_are_one_key():
    def mixed(n):
        whole, any_kind = {}, {}
        for i in range(n):
            whole[True], whole[np.int8(i)], whole[i] = 1, 2, 3
            any_kind[i / 2], any_kind[i] = 1, 2
        return whole, any_kind, {0.0 * (1 - 2 * i) for i in range(n)}

    check(mixed, (20,))


def test_a_nan_is_found_by_its_identity():
    def search(x, n):
        table, items = {}, []
        for _ in range(n):
            table[x] = table.get(x, 0) + 1
            items.append(x)
        return len(table), x in items, x + 0.0 in table

    check(search, (1.5, 20), (float("nan"), 20), level="LAX")


def test_keys_without_one_order_are_sorted_by_cpython():
    def ranked(values):
        return sorted(values), sorted([v if v > 0 else 0 for v in values], reverse=True)

    check(ranked, (NUMBERS,), ([3.0, float("nan"), 1.0, 2.0, float("nan"), 0.5],))


def grows_while_walked(n):
    table = dict.fromkeys(range(n))
    for key in table:
        table[key + n] = None


def swaps_keys_while_walked(n):
    table = {0: 0}
    for _ in table:
        del table[0]
        table[0] = n


def rotates_while_walked(n):
    queue = deque(range(n))
    for _ in queue:
        queue.append(queue.popleft())


def unhashable(n):
    return {(i, [i]): i for i in range(n)}


def empties(n):
    items = list(range(n))
    while True:
        items.pop()


@pytest.mark.parametrize(
    "function",
    [grows_while_walked, swaps_keys_while_walked, rotates_while_walked, unhashable, empties],
)
def test_errors_are_cpythons(function):
    check(function, (20,), level="LAX")


def test_a_list_that_reaches_python_is_the_same_list_there():
    def shares(n, keep):
        items = []
        for i in range(n):
            items.append(i)
        keep.append(items)
        items.append(-1)
        return items is keep[-1], np.array(items[:3]), np.median([i * i for i in range(n)])

    check(shares, (20, []))


def test_values_of_several_types():
    def summary(x):
        found, groups = [], {0: [1, 2]}
        for i in range(len(x)):
            found.append({"at": i, "value": x[i] if i % 2 else i})
            found.extend({"at": j, "value": None} for j in groups.get(i, ()))
        return found

    check(summary, (np.arange(12.0),))


def test_a_list_is_empty_to_the_key_that_sorts_it():
    def by_count(n):
        items = [i % 3 * i for i in range(n)]
        ranked = sorted(items, key=items.count)
        items.sort(key=items.count)
        return ranked, items

    check(by_count, (20,), level="LAX")


def test_tuples_are_compared_position_by_position():
    def schedule(x):
        heap = []
        for i in range(len(x)):
            heapq.heappush(heap, (i % 3, (x[i], i), [i], {"at": i}))
        return heapq.heappop(heap), (x[0], 1) < (x[1], 0), (1, "a") == (1, "a", None)

    check(schedule, (np.arange(20.0) % 4,))
