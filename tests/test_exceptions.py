"""Raising, catching and `with`: the same as CPython, and native once something has been caught."""

import math
import sys
import traceback

import numpy as np
import pytest
from language_support import check_native, expect
from support import check

import pijit


class Overdrawn(ValueError):
    def __init__(self, amount):
        super().__init__("overdrawn", amount)
        self.amount = amount


def withdraw(balance, amount):
    if amount > balance:
        raise Overdrawn(amount - balance)
    return balance - amount


def test_builtin_errors_become_branches():
    def tolerant(table, items, grid, n):
        total = 0.0
        for i in range(n):
            try:
                total += table[i % 7] + items[i % 5 - 1]
                total += 10 // (i % 3) + math.sqrt(i - 9) + float(grid[i % 2, i % 4])
            except KeyError as error:
                total += error.args[0]
            except (IndexError, ZeroDivisionError):
                total -= 1
            except ValueError:
                continue
            else:
                total *= 1.5
            finally:
                total += 0.25
        return total

    table = dict.fromkeys(range(5), 2.0)
    check_native(tolerant, (table, [1.0, 2.0, 3.0], np.ones((2, 3)), 60))


def test_popping_until_empty():
    def drain(stack):
        total = 0
        while True:
            try:
                total += stack.pop()
            except IndexError as error:
                return total, len(error.args[0])

    check_native(drain, (list(range(30)),))


def test_parsing_or_skipping():
    def total(words):
        found, complaint = 0.0, None
        for word in words:
            try:
                found += int(word) + word.index("1")
            except ValueError:
                try:
                    found += float(word)
                except ValueError as error:
                    complaint = error.args[0]
        return found, complaint

    check_native(total, (["12", " -4_1 ", "7", "2.5e1", "", "x", "٣1"] * 3,), python=True)


def test_a_users_exception_crosses_inlined_frames():
    def account(n):
        balance = short = 0
        for i in range(n):
            try:
                balance = withdraw(balance + 3, i % 9)
                expect(balance < 8, balance)
            except Overdrawn as error:
                short += error.amount + len(error.args)
            except AssertionError:
                balance = 0
        return balance, short

    check_native(account, (100,))


def test_stop_iteration_ends_a_while_loop():
    def drain(values):
        items, total = iter(values), 0
        while True:
            try:
                total += next(items) * next(items)
            except StopIteration:
                break
        return total

    check_native(drain, ([1, 2, 3, 4, 5] * 5,))


class Ignoring:
    def __init__(self, cls):
        self.cls, self.seen = cls, 0

    def __enter__(self):
        return self

    def __exit__(self, cls, error, trace):
        self.seen += 1 if cls is None else 100
        return cls is self.cls


def test_a_manager_may_swallow_an_exception():
    def managed(n):
        manager, total = Ignoring(ZeroDivisionError), 0
        for i in range(n):
            with manager:
                total += 12 // (i % 4)
        return total, manager.seen

    check_native(managed, (40,))


def test_a_memo_recurses_from_its_handler():
    def paths(n, memo):
        try:
            return memo[n]
        except KeyError:
            found = memo[n] = 1 if n < 2 else paths(n - 1, memo) + paths(n - 2, memo)
            return found

    check(paths, (20, {}), (120, {}), (25, {0: 1}))


def describe(error):
    lines = [(entry.name, entry.lineno) for entry in traceback.extract_tb(error.__traceback__)]
    chained = [describe(each) for each in (error.__context__, error.__cause__) if each]
    return type(error), error.args, vars(error), lines, chained


def test_python_sees_what_a_native_handler_handles():
    def watched(n, seen):
        for i in range(n):
            try:
                try:
                    withdraw(3, i % 6)
                except Overdrawn as error:
                    seen.append(i)
                    if i % 6 == 5:
                        raise KeyError(i) from error
                    if i > 20:
                        seen.append(describe(sys.exception()))
                    if i == 16:
                        raise
            except (KeyError, ValueError) as outer:
                seen.append(describe(outer))
            seen.append(sys.exception() is None)
        return seen

    check(watched, (30, []), (30, []), level="LAX")


def test_an_error_in_a_native_handler_has_its_context():
    def failing(n, log):
        for i in range(n):
            try:
                1 // (i % 2)
            except ZeroDivisionError:
                log.append(i)
                1 // (50 - i)

    compiled = pijit.jit(failing)
    for _ in range(3):
        compiled(20, [])
    with pytest.raises(ZeroDivisionError) as caught:
        compiled(60, log := [])
    assert log == list(range(0, 51, 2))
    assert type(caught.value.__context__) is ZeroDivisionError
    assert sys.exception() is None


def test_callers_go_on_after_an_inlined_frame_catches_pythons_error():
    def parse(text):
        try:
            return complex.fromhex(text)
        except AttributeError:
            return -1

    check(lambda text: 2 * parse(text) + 1, ("x",), level="LAX")
