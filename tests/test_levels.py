"""What each syntax level accepts, and what a refusal says."""

import asyncio
import gc
import json
import pickle

import numpy as np
import pytest

import pijit
from pijit import config

LEVELS = pijit.STRICT, pijit.COMPATIBLE, pijit.LAX


def native(x):
    return np.sort(x)[0] + len([1, 2])


def prints(x):
    print(f"{x[0]:.1f}", end="")
    return x[0]


def dumps(x):
    return json.dumps(len(x))


def mixed(x):
    n = len(x)
    if n == 0:
        result = None
    elif n == 11:
        result = 1
    elif n == 12:
        result = 2.5
    elif n == 13:
        result = "text"
    elif n == 14:
        result = x
    elif n == 15:
        result = 1j
    else:
        result = n > 20
    return result, n + 1, -n  # too long for CPython to copy into each branch


@pytest.mark.parametrize(
    ("function", "needed"),
    [(native, pijit.STRICT), (prints, pijit.COMPATIBLE), (dumps, pijit.LAX), (mixed, pijit.LAX)],
)
def test_each_level_accepts_more(function, needed):
    x = np.arange(12.0)
    for level in LEVELS:
        compiled = pijit.jit(function, jit_syntax_level=level)
        if level >= needed:
            assert compiled(x) == function(x)
        else:
            with pytest.raises(pijit.CompileError) as caught:
                compiled(x)
            assert (caught.value.level, caught.value.needed) == (level, needed)


def fills_then_dumps(x):
    x[:] = 7
    return dumps(x)


def test_a_refusal_shows_the_chain_and_comes_before_any_effect():
    x = np.zeros(3)
    with pytest.raises(pijit.CompileError) as caught:
        pijit.jit(fills_then_dumps, jit_syntax_level="STRICT")(x)
    error, line = caught.value, dumps.__code__.co_firstlineno + 1
    assert not x.any()
    assert (error.filename, error.lineno) == (__file__, line)
    assert [name for _, _, name in error.chain] == ["fills_then_dumps", "dumps"]
    for words in (
        f'File "{__file__}", line {line}, in dumps',
        "return dumps(x)",
        "return json.dumps(len(x))",
        "`json.dumps` is library code",
        'jit_syntax_level="LAX"',
        "pijit.inline_modules",
    ):
        assert words in str(error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_failed_join_shows_the_branches():
    with pytest.raises(pijit.CompileError) as caught:
        pijit.jit(mixed, jit_syntax_level="COMPATIBLE")(np.arange(12.0))
    first = mixed.__code__.co_firstlineno
    assert f"line {first + 5}, gives int\n    result = 1\n" in str(caught.value)
    assert f"line {first + 7}, gives float\n    result = 2.5\n" in str(caught.value)


def test_an_inner_function_answers_to_its_own_level():
    x = np.zeros(3)
    lax, strict = (pijit.jit(dumps, jit_syntax_level=level) for level in ("LAX", "STRICT"))
    unset = pijit.jit(dumps)
    assert pijit.jit(lambda x: lax(x), jit_syntax_level="STRICT")(x) == "3"
    for outer in (
        pijit.jit(lambda x: strict(x), jit_syntax_level="LAX"),
        pijit.jit(lambda x: unset(x), jit_syntax_level="STRICT"),
    ):
        with pytest.raises(pijit.CompileError, match="jit_syntax_level=STRICT.*json.dumps"):
            outer(x)


def test_exits_are_allowed_at_every_level():
    square = pijit.jit(lambda n: n * n, jit_syntax_level="STRICT")
    assert [square(n) for n in (3, 2**40, 2**70, 5)] == [9, 2**80, 2**140, 25]


def test_strict_takes_text_that_is_only_a_key():
    def tally(count):
        table = {}
        for i in range(count):
            table[f"{i % 3}.x"] = table.get(f"{i % 3}.x", 0) + i
        return table

    assert pijit.jit(tally, jit_syntax_level="STRICT")(7) == {"0.x": 9, "1.x": 5, "2.x": 7}
    with pytest.raises(pijit.CompileError, match="builds a string"):
        pijit.jit(lambda i: {"name": f"{i}.x"}, jit_syntax_level="STRICT")(7)


def test_a_task_keeps_the_level_of_the_block_that_started_it():
    @pijit.jit
    def compiled(x):
        total = 0.0
        for each in x:
            total += each * each
        json.dumps(len(x))
        return total

    async def call():
        return compiled(np.ones(5000))

    async def main():
        assert await call() == 5000
        with pijit.context(jit_syntax_level="STRICT"):
            task = asyncio.create_task(call())
        with pytest.raises(pijit.CompileError):
            await task
        assert await call() == 5000

    asyncio.run(main())
    gc.collect()
    assert config.lowest.value == pijit.LAX
