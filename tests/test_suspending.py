"""Decorated generator functions and coroutines: their loops that never suspend are compiled."""

import asyncio
import inspect
import traceback

import numpy as np
import pytest
from support import assert_same

import pijit
from pijit.cpython.extraction import extract_loops


def relax(field, frames, rate=0.25):
    scale = lambda: rate  # noqa: E731
    for frame in range(frames):
        change = steps = 0
        for i in range(1, len(field) - 1):
            if i == frame:
                continue
            if change > 40:
                break
            change += abs(step := rate * (field[i - 1] - field[i]))
            field[i] += step
        while change > 1:
            change, steps = change / 2, steps + 1
        rate = yield change, steps, scale()


def stays(items):
    try:
        for last in items:
            1 / last
    except ZeroDivisionError:
        yield last
    for item in items:
        if item > 1:
            found = item
    yield found
    for item in items:
        if item:
            return item


def loops_of(function):
    found = []
    extract_loops(function.__code__, found.append)
    return found


def drive(generator):
    return [next(generator), *(generator.send(rate) for rate in (0.5, 0.1, 1))]


def test_a_generator_gives_the_same_items():
    compiled, fields = pijit.jit(relax), [np.arange(50.0) ** 2 % 17 for _ in range(2)]
    assert inspect.isgeneratorfunction(compiled) and compiled.__wrapped__ is relax
    assert_same(drive(compiled(fields[0], 9)), drive(relax(fields[1], 9)))
    assert_same(*fields)
    assert len(loops_of(relax)) == 2


def test_loops_stay_where_moving_them_would_show():
    assert loops_of(stays) == []
    assert list(pijit.jit(stays)([2, 0, 3])) == [0, 3]


def test_a_coroutine():
    async def total(n):
        result = 0
        for _ in range(3):
            for i in range(n):
                result += 100 // (i - 70)
            await asyncio.sleep(0)
        return result

    compiled = pijit.jit(total)
    assert inspect.iscoroutinefunction(compiled) and len(loops_of(total)) == 1
    assert asyncio.run(compiled(60)) == asyncio.run(total(60))
    with pytest.raises(ZeroDivisionError) as caught:
        asyncio.run(compiled(80))
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.name, last.line) == ("total", "result += 100 // (i - 70)")


def test_a_function_without_source():
    scope = {}
    exec("def squares(n):\n    return sum(i * i for i in range(n))", scope)
    assert pijit.jit(scope["squares"], jit_syntax_level="STRICT")(100) == 328350
