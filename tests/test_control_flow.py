"""Branches, loops, calls and recursion; leaving for CPython, and coming back."""

import sys

import numpy as np
import pytest
from language_support import check_native
from support import check, graph_text

import pijit


def test_loops_with_break_continue_and_else():
    def search(n, wanted):
        steps = 0
        for i in range(2, n, 3):
            j = n
            while j > i:
                j, steps = j - 2, steps + 1
                if j % 5 == 0:
                    continue
                if i * j == wanted:
                    break
            else:
                continue
            return i, j, steps
        return None if steps % 2 else steps

    check_native(search, (30, 88), (30, 7), (31, 7), (0, 0))


def test_a_variable_that_may_be_unbound():
    def last(n):
        for i in range(n):
            value = i if i % 2 else i / 2
        return value

    check(last, (20,), (21,), (0,))


def test_a_test_narrows_a_union():
    def gaps(values):
        previous, best, total = None, None, 0
        for value in values:
            if previous is not None:
                total += value - previous
            if not best or value > best:
                best = value
            previous = value if value % 4 else None
        return total, best

    check_native(gaps, ([3, 9, 4, 7, 15, 2] * 3,))


def test_misusing_none_raises():
    check(lambda x, flag: (None if flag else x) + 1, (1, False), (1, True))


def test_a_test_with_effects_may_lead_to_raise():
    class Loud:
        def __init__(self):
            self.log = []

        def __bool__(self):
            self.log.append(1)
            return len(self.log) > 20

    def guarded(flag, n):
        for _ in range(n):
            if flag:
                raise ValueError(flag.log)
        return n

    compiled = check(guarded, (Loud(), 15), (Loud(), 30), level="LAX")
    assert compiled._on_miss.__self__.unsupported is None


def test_an_exit_repeats_no_effect():
    def scaled(x, log):
        log.append(x)
        return x * 1000

    def grow(n, log, out):
        x = 1
        for i in range(n):
            out[i] += 1
            x = scaled(x, log) + 1
        return x

    check(grow, *((n, [], np.zeros(20)) for n in (3, 12, 25)), level="LAX")


def test_a_frame_comes_back_into_compiled_code():
    def late(values):
        total = 0
        for value in values:
            total += value
        return total

    values = [1] * 500
    values[3] = 0.5
    compiled = pijit.jit(late)
    assert compiled(values) == 499.5
    assert any(compiled._on_miss.__self__.loops.values())


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def test_recursion():
    check_native(lambda n: (is_even(n), factorial(n % 20)), (301,), (12,))
    check(lambda n: factorial(n), (5,), (40,))
    with pytest.raises(RecursionError):
        pijit.jit(is_even)(sys.getrecursionlimit() + 10)


def hanoi(n, source, target, spare):
    if n == 0:
        return ord(source)
    return hanoi(n - 1, source, spare, target) + 2 * hanoi(n - 1, spare, target, source)


def test_text_arguments_share_one_function():
    def moves(n):
        return hanoi(n, "a", "b", "c")

    check_native(moves, (9,))
    assert graph_text(moves, 9).count("has_stack") == 1


def test_copies_of_a_large_callee_do_not_multiply():
    lines = [
        "def level0(x):",
        *(f"    x = x * 1.{n} % 7.0 + {n}" for n in range(60)),
        "    return x",
    ]
    for n in range(1, 7):
        lines += [
            f"def level{n}(x):",
            f"    return level{n - 1}(level{n - 1}(x) + 1) + level{n - 1}(-x)",
        ]
    scope = {"__name__": "layers"}
    exec("\n".join(lines), scope)
    check(scope["level6"], (1.5,))
    assert graph_text(scope["level6"], 1.5).count("\n") < 3000
