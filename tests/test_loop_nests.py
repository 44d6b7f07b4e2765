"""Vectors across outer loops, serial steps, and threads over loops that hold array operations."""

import math
import signal

import numpy as np
import pytest
import random_loops
from support import assert_same, check, data, graph_text

import pijit
from pijit.ge import threads, toolchain
from pijit.ge.passes import costs, parallel
from pijit.lower import parallel_passes


@pytest.fixture(autouse=True)
def eager_threads(monkeypatch):
    """Even small loops are spread over three threads, and every processor plans the same forms."""
    monkeypatch.setattr(toolchain, "vector_bytes", lambda: 32)
    monkeypatch.setattr(parallel_passes, "LEAST_WORK", 0)
    monkeypatch.setattr(parallel_passes, "WORK_PER_SAVED_BYTE", 0)
    before = threads.count()
    threads.set_count(3)
    yield
    threads.set_count(before)


def forms(function, *args):
    """For each loop in the order of the source: "t" if it has threads, and "v" if vectors."""
    _, *loops = graph_text(function, *args, after="widen").split("  loop")
    return ["t" * ("parallel_passes" in each) + "v" * ("vector_passes" in each) for each in loops]


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def test_each_lane_has_its_own_sum_in_a_product():
    def product(c, a, b):
        for i in range(c.shape[0]):
            for j in range(c.shape[1]):
                c[i, j] *= 0.5
                for k in range(a.shape[1]):
                    c[i, j] += a[i, k] * b[k, j]

    c, a, b = data((11, 27)) / 3, data((11, 13)) / 7, data((13, 27)) / 9
    assert forms(product, c, a, b) == ["t", "v", ""]
    check(
        product,
        (c, a, b),
        (c, a, b[:, :25]),  # out of range in the last vector, which overlaps the one before
        lambda: (x := data((27, 27)) / 50, x, x.copy()),
        (c, a, spoiled(b, (5, 20), 1e308)),
        (c, spoiled(a, (5, 3), np.inf), spoiled(b, (3, 9), 0)),
    )


def test_lanes_leave_an_inner_loop_with_their_own_values():
    def julia(out, points, c, limit):
        for i in range(len(points)):
            z = complex(points[i], 0.1)
            for count in range(limit):  # noqa: B007
                z = z * z + c
                if z.real * z.real + z.imag * z.imag > 4:
                    break
            out[i] = count + z.real

    out, points = np.zeros(45), data(45) / 14
    assert forms(julia, out, points, 0.3j, 30) == ["v", ""]
    check(julia, (out, points, -0.8 + 0.16j, 30), (out, points, 0.3j, 0))


def test_a_variable_from_an_earlier_pass_is_not_guessed():
    def last_counts(out, lengths, x):
        for i in range(len(out)):
            for count in range(lengths[i]):  # noqa: B007
                x2 = x[i] * x[i]
            out[i] = count + x2

    lengths = np.arange(40) % 7
    check(
        last_counts, (np.zeros(40), lengths[1:].repeat(2), data(40)), (data(40), lengths, data(40))
    )


def test_stores_in_an_inner_loop_are_undone_after_an_error():
    def columns(x, low):
        for column in range(x.shape[1]):
            for i in range(x.shape[0]):
                total = x[i, column]
                for j in range(i):
                    total -= low[i, j] * x[j, column]
                x[i, column] = math.sqrt(abs(total)) / math.sqrt(x[i, column] + 21)

    x, low = data((150, 19)), data((150, 150)) / 900
    assert forms(columns, x, low) == ["tv", "", ""]
    check(columns, (x, low), (spoiled(x, (140, 5), -30), low), (spoiled(x, (3, 18), -21), low))


def test_a_search_loads_only_in_the_lanes_that_are_on():
    def places(out, table, keys, end):
        for i in range(len(keys)):
            low, high = 0, end
            while low < high:
                middle = (low + high) // 2
                if table[middle] < keys[i]:
                    low = middle + 1
                else:
                    high = middle
            out[i] = low

    out, table = np.zeros(50, np.int32), np.arange(-15.0, 15)
    assert forms(places, out, table, data(50), 30) == ["tv", ""]
    check(places, *((out, table, data(50), end) for end in (30, 0, 33, 2**30)))


def test_a_histogram_and_a_filter_store_in_order():
    def tally(counts, kept, x):
        size = 0
        for i in range(len(x)):
            root = math.sqrt(abs(x[i]))
            if root > 2:
                counts[int(root * 2)] += 1
                kept[size] = root
                size += 1
        return size

    counts, kept, x = np.zeros(12, np.int8), np.zeros(300), data(300)
    assert forms(tally, counts, kept, x) == ["v"]
    check(
        tally,
        (counts, kept, x),
        (counts, kept[:101], x),
        (counts, kept, spoiled(x, 77, 99)),
        (counts, kept, spoiled(x, 78, np.nan)),
        (counts + 110, kept, x),
    )


def test_an_integer_sum_that_wraps_on_the_way_still_warns():
    def total(a, start):
        for i in range(len(a)):
            if a[i] != 3:
                start += a[i]
        return start

    a, zero = data(99, np.int64), np.int64(0)
    assert forms(total, a, zero) == ["tv"]
    there_and_back = spoiled(a, [8, 9, 10, 11], [2**62, 2**62 + 99, -(2**62), -(2**62)])
    check(total, (a, zero), (a, np.int64(2**63 - 5)))
    check(total, (there_and_back, zero))


def test_threads_share_out_sums_of_integers():
    def tally(a, level):
        count = total = 0
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                if a[i, j] > level:
                    total -= a[i, j]
                else:
                    count += 1
        return count, total

    a = data((30, 21), np.int64)
    assert forms(tally, a, 0) == ["t", "v"]
    there_and_back = spoiled(a, ([3, 9, 15, 25], 4), [2**62, 2**62 + 99, 2**62, 2**62])
    check(tally, (a, 0), (a, 99), (spoiled(a, (29, 20), 100), 99), (there_and_back, 0))


def test_a_count_may_depend_on_what_is_carried():
    def records(x):
        best, where, count = -1.0, -1, 0
        for i in range(len(x)):
            if abs(x[i]) / 3 > best:
                best, where = abs(x[i]) / 3, i
                count += 1
        return best, where, count

    rising = data(200) * np.arange(200)
    assert forms(records, rising) == ["v"]
    check(records, (rising,), (spoiled(rising, 50, np.nan),), (np.full(40, np.nan),))


def test_a_test_that_one_arm_implies_is_kept_for_the_other():
    def either(x, y):
        total = 0.0
        for i in range(len(x)):
            if total < 5:
                total += abs(x[i] / y[i])
            elif x[i] / y[i] > 1:
                total += 1.0
        return total

    x, y = data(60), data(60) + 0.5
    assert forms(either, x, y) == ["v"]
    check(either, (x, y), (x, spoiled(y, 41, 0)))


def test_a_sum_under_a_condition_keeps_the_sign_of_zero():
    def positive(x, start):
        up = down = start
        for i in range(len(x)):
            if x[i] > 0:
                up += x[i] / 3
                down -= 1 / x[i]
        return up, down

    zero = np.float64(0)
    assert forms(positive, data(50), zero) == ["v"]
    check(positive, (data(50), zero), (-abs(data(50)), -zero), (-abs(data(50)), zero))


def test_indices_that_wrap_or_are_clamped_are_right_at_the_borders():
    def around(out, x, n):
        for i in range(len(out)):
            out[i] = x[(i + 1) % n] - x[i - 2] * x[min(i + 3, len(x) - 1)] + x[(i - 5) % n]

    assert "v" in forms(around, data(50), data(50), 50)[0]
    check(around, *((np.zeros(50), data(50) / 3, n) for n in (50, 17, 1, 51, 0, -7)))


def test_remainders_near_and_far_from_the_divisor():
    def remainders(x, y):
        out = []
        for i in range(len(x)):
            out.append((int(x[i]) % y, x[i] % np.int64(y)))
        return out

    x = np.array([*range(-16, 17), 2**63 - 1, -(2**63) + 1])
    check(remainders, *((x, y) for y in (7, 1, 2**63 - 1, -7, -1)))


def test_a_row_may_be_read_while_it_is_written():
    def paths(d):
        for k in range(len(d)):
            for i in range(len(d)):
                for j in range(len(d)):
                    d[i, j] = min(d[i, j], d[i, k] + d[k, j])

    def knapsack(best, weights):
        for weight in weights:
            for room in range(len(best) - 1, weight - 1, -1):
                best[room] = max(best[room], best[room - weight] + weight % 5)
            for room in range(weight, len(best)):
                best[room] = min(best[room], best[room - weight] + 3)

    d = data((21, 21))
    assert forms(paths, d)[-1] == "v"
    check(paths, (abs(d),), (d / 1000,), (np.where(d > -9, np.inf, -d),))
    assert forms(knapsack, data(70, int), np.arange(12)) == ["", "v", "v"]
    check(knapsack, (data(70, int), np.arange(12)))


def test_numpy_functions_agree_between_the_forms_of_a_loop():
    def waves(out, x):
        for i in range(len(x)):
            out[i] += np.exp(np.sin(x[i])) + math.cos(x[i])

    x, whole, singly = data(43) / 3, np.zeros(43), np.zeros(43)
    check(waves, (whole, x), (whole, spoiled(x, 20, np.inf)), rtol=1e-15)
    assert "v" in forms(waves, whole, x)[0]
    compiled = pijit.jit(waves)
    compiled(whole, x)
    for shift in range(1, 8):
        singly[:] = 0
        compiled(singly[shift:], x[shift:])
        assert_same(singly[shift:], whole[shift:])


def test_threads_have_their_own_temporary_arrays():
    def solve(x, d, scale):
        for row in range(len(d)):
            g, h = np.zeros(d.shape[1]), d[row] / scale[row]
            for i in range(1, len(g)):
                g[i] += h[i] - 0.5 * g[i - 1]
            x[row] += g * g.max()

    x, d, scale = data((12, 30)), data((12, 30)) / 3, np.arange(1.0, 13)
    assert forms(solve, x, d, scale)[0] == "t"
    check(solve, (x, d, scale), (x, d, scale - 8), (x, d, scale[:10]))
    check(solve, lambda: ((both := data((13, 30)))[1:], both[:-1], scale))


def test_new_zeros_are_put_back_after_an_error_in_a_thread():
    def roots(x, seen):
        out = np.zeros(x.shape)
        try:
            for i in range(x.shape[0]):
                for j in range(x.shape[1]):
                    out[i, j] += math.sqrt(x[i, j])
        finally:
            seen[:] = out

    x = abs(data((20, 20)))
    assert forms(roots, x, x)[0] == "t"
    check(roots, (x, 0 * x), (spoiled(x, (4, 7), -1), 0 * x))


def test_rows_that_may_be_the_same_are_compared_first():
    def shift(a, new, old):
        for i in range(1, a.shape[1]):
            total = 0.0
            for j in range(a.shape[2]):
                total += a[old, i - 1, j]
            a[new, i, 0] = total

    a = data((10, 30, 10)) / 3
    assert "t" in forms(shift, a, 0, 1)[0]
    check(shift, (a, 0, 1), (a, 1, 1))


def test_checks_in_a_short_branch_count_only_if_it_is_taken():
    def steps(x):
        count = 0
        while x > 1:
            x = x // 2 if x % 2 == 0 else 3 * x + 1
            count += 1
        return count

    assert "bitwise_or" in graph_text(steps, 27, after="widen")
    check(steps, (27,), (2**62,), (2**62 + 1,))


def test_a_walk_along_an_array_checks_both_ends():
    def sink(a, j):
        value = a[0]
        while a[j] > value:
            a[j] += a[j - 1]
            j -= 1
        return j

    text = graph_text(sink, data(20), 5, after="widen")
    assert "is_below" in text and "poll" not in text
    a = np.arange(20.0)
    check(sink, (a, 5), (a, 19), (spoiled(a, 0, -np.inf)[::-1].copy(), 4), (a * np.nan, 3))
    check(sink, (np.r_[0.0, np.ones(19)], 3))


def test_a_vector_of_endless_passes_answers_signals_and_errors():
    def spin(out, x):
        for i in range(len(x)):
            y = float(x[i])
            while not y > 5.0:
                y = math.sqrt(y) + y
            out[i] = y

    x = np.arange(1.0, 17) / 9
    assert "v" in forms(spin, x, x)[0]
    compiled = check(spin, (0 * x, x), (0 * x, spoiled(x, 3, -1)))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            compiled(0 * x, spoiled(x, 3, 0))
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("seed", range(12))
def test_random_nests_in_every_form_that_they_can_have(seed, monkeypatch):
    monkeypatch.setattr(costs, "MARGIN", 100)
    monkeypatch.setattr(parallel, "SHORTEST", 2)
    monkeypatch.setattr(toolchain, "vector_bytes", lambda: 16 << seed % 3)
    random_loops.compare(seed)


def test_lanes_that_have_finished_read_nothing_past_the_array():
    def lagged(out, x):
        for lag in range(len(out)):
            total = 0.0
            for i in range(len(x) - lag):
                total += x[i] * x[i + lag]
            for i in range(lag + 1, len(x)):
                total -= x[i] / (i - lag)
            out[lag] = total

    x = data(50) / 3
    assert forms(lagged, data(20), x) == ["tv", "", ""]
    check(lagged, (data(20), x), (data(70), x), (data(20), spoiled(x, [30, 45], 1e200)))
