"""Loops that run in vectors, on threads, or with a stored value kept in a register."""

import math
import signal

import numpy as np
import pytest
from support import assert_same, check, data, graph_text

import pijit
from pijit.ge import threads


@pytest.fixture(autouse=True)
def three_threads():
    before = threads.count()
    threads.set_count(3)
    yield
    threads.set_count(before)


def widened(function, *args):
    text = graph_text(function, *args, after="widen")
    return "vector_passes" in text, "parallel_passes" in text


def smooth(out, x):
    for i in range(1, len(x) - 1):
        if x[i] > 0:
            out[i] = 0.25 * (x[i - 1] + x[i + 1]) / x[i] + x[i] ** 2
        elif x[i] < -5:
            out[i] = -x[i]


def test_branches_become_masks_and_overlap_is_tested():
    def overlapping(shift):
        return lambda: ((base := data(300) / 7)[5 + shift : 255 + shift], base[5:255])

    assert widened(smooth, data(99), data(99)) == (True, True)
    calls = [(data(n), data(n) / 7) for n in (10, 13, 99, 200_001)]
    check(smooth, *calls, *map(overlapping, (-2, 0, 1, 3, 40)), (data(50), data(99)))


def test_a_running_sum_keeps_its_order():
    def potential(x, skip):
        total = 0
        for j in range(len(x)):
            if j != skip:
                total += 1 / math.sqrt(x[j] * x[j] + 0.1) * x[j]
        return total

    assert widened(potential, data(99), 3) == (True, False)
    check(potential, (data(1001) / 3, 0), (data(1001) / 3, 500), (data(12), 99))


@pytest.mark.parametrize("position", [0, 5, 998])
def test_an_error_inside_a_vector_leaves_only_the_earlier_stores(position):
    def roots(out, x):
        for i in range(len(x)):
            out[i] = math.sqrt(x[i]) * 2 + 1

    x = np.abs(data(1000))
    x[position] = -1
    assert widened(roots, x, x)[0]
    check(roots, (np.zeros(1000), x))


def rows(out, x, bad):
    for i in range(x.shape[0]):
        total = 0.0
        for j in range(x.shape[1]):
            total += math.sin(x[i, j]) / (i - bad)
        out[i] += total


def test_threads_put_back_what_they_wrote_past_an_error():
    assert widened(rows, data(99), data((99, 99)), -1)[1]
    check(rows, *((data(200), data((200, 150)), bad) for bad in (-1, 0, 20, 199)))


def test_threads_are_not_used_on_arrays_that_overlap():
    check(rows, lambda: ((x := data((200, 150)))[::-1, 0], x, -1))


def test_a_warning_in_a_thread_reaches_the_user():
    def ratios(out, x):
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                out[i * x.shape[1] + j] = 1 / x[i, j]

    assert widened(ratios, data(144), data((12, 12))) == (True, True)
    check(ratios, (np.zeros(500 * 500), data((500, 500))))


def test_passes_that_depend_on_each_other_stay_in_order():
    def relax(u):
        for i in range(1, u.shape[0]):
            for j in range(1, u.shape[1]):
                u[i, j] = 0.5 * u[i - 1, j] - 0.25 * u[i, j - 1]

    assert widened(relax, data((99, 99))) == (False, False)
    assert graph_text(relax, data((99, 99)), after="widen").count("widen") == 1
    check(relax, (data((400, 400)),), (data((12, 1)),), (data((30, 40)).T,))


def test_a_carried_store_is_not_loaded_for_a_loop_without_passes():
    def decay(x, first, last):
        for i in range(first, last):
            x[i] = x[i - 1] * 0.5 + 1

    check(decay, (data(20), 1, 20), (data(20), 2**30, 0), (data(20), 0, 20), (data(20), 5, 25))


def test_a_threaded_loop_answers_signals():
    def spin(out, steps):
        for i in range(len(out)):
            x = 0.3
            for _ in range(steps):
                x = 3.9 * x * (1.0 - x)
            out[i] = x

    assert widened(spin, np.zeros(99), 5)[1]
    compiled, out, want = pijit.jit(spin), np.zeros(4000), np.zeros(4000)
    compiled(out, 50)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            compiled(np.zeros(4000), 2**30)
    finally:
        signal.signal(signal.SIGALRM, previous)
    spin(want, 50)
    assert_same(out, want)


def test_a_long_loop_of_constant_length_answers_signals():
    def spin(x):
        for _ in range(10**10):
            x = 3.9 * x * (1.0 - x)
        return x

    assert "poll" in graph_text(spin, 0.3)


def test_the_count_of_enumerate_is_checked_once_against_its_real_range():
    def copy(out, values):
        for count, value in enumerate(values, 2):
            out[count] = value
        return count

    text = graph_text(copy, data(99), data(50))
    assert "span_in_range" in text and str(2**62) not in text.partition("span_in_range")[2]
    check(copy, (data(99), data(50)), (data(52), data(50)), (data(51), data(50)))
