"""What users can add to the infer table."""

import colorsys
import functools
import math
import zlib

import numpy as np
import pytest
from support import assert_native, assert_same, graph_text

import pijit

strict = pijit.jit(jit_syntax_level="STRICT")


@pytest.fixture
def undo():
    registered = []
    yield registered.append
    for each in registered:
        pijit.unregister(each)


def test_a_constexpr_runs_once_for_each_value_and_is_guarded(undo):
    calls = []

    @pijit.constexpr
    def digits(n, extent):
        calls.append((n, extent))
        return len(str(n) + repr(extent))

    undo(digits)
    compiled = strict(lambda x, n: x.sum() + digits(n, len(x)))
    cases = [(20, 5), (20, 5), (20, 555), (100, 5), (20, 5)]
    assert [compiled(np.zeros(size), n) for size, n in cases] == [3, 3, 5, 4, 3]
    assert calls == [(5, 20), (555, 20), (5, 100)]
    with pytest.raises(pijit.CompileError, match="constexpr `.*digits` is not a constant"):
        strict(lambda x: digits(x[0], 1))(np.zeros(3))


@pytest.mark.parametrize("number", [float, np.float32])
@pytest.mark.parametrize("first", [1.0, -1.0])
def test_a_constexpr_tells_the_two_zeros_apart(undo, number, first):
    @pijit.constexpr
    def sign(x):
        return math.copysign(1.0, x)

    undo(sign)
    compiled = strict(lambda x: sign(x))
    signs = [first, -first, first]
    assert [compiled(number(0.0 * each)) for each in signs] == signs


def test_the_other_kind_folds_only_constants(undo):
    @pijit.constexpr(specialize=False)
    def cube(n):
        return n * n * n

    undo(cube)
    assert "multiply" not in graph_text(lambda: cube(1.5) > 3, after="capture")
    compiled = strict(lambda x: cube(x))
    assert [compiled(x) for x in (1.0, 2.0, 3.0)] == [1, 8, 27]
    assert len(compiled._on_miss.__self__.variants) == 1


def test_each_call_gets_its_own_copy_of_a_constexpr_result(undo):
    @pijit.constexpr
    def tables(n):
        return [1, n], np.zeros(n), {"k": n}, list(range(100))

    def use():
        small, array, named, long = tables(12)
        small.append(3)
        array += 1
        named["k"] += 1
        long[0] += 1
        return small, array, named, long[0]

    undo(tables)
    compiled = pijit.jit(use)
    for _ in range(3):
        assert_same(compiled(), use())


def test_a_constexpr_that_raises_does_so_at_its_call(undo):
    @pijit.constexpr
    def inverse(n):
        return 1 / n

    def use(log):
        log.append("before")
        return inverse(0)

    undo(inverse)
    log = []
    with pytest.raises(ZeroDivisionError):
        strict(use)(log)
    assert log == ["before"]


def test_forbidding_reaches_a_function_that_is_already_compiled(undo):
    def helper(x):
        return x + 1

    compiled = strict(lambda x: helper(x))
    assert compiled(1) == 2
    undo(pijit.forbidden(helper))
    with pytest.raises(pijit.CompileError, match="helper` is marked with pijit.forbidden"):
        compiled(1)
    assert pijit.jit(lambda x: helper(x))(1) == 2
    pijit.unregister(helper)
    assert compiled(1) == 2


def test_a_listed_module_is_inlined(undo):
    def luma(r):
        return colorsys.rgb_to_yiq(r, 0.5, 0.25)[0]

    with pytest.raises(pijit.CompileError, match="library code"):
        strict(luma)(0.1)
    undo(colorsys)
    assert "colorsys" in pijit.inline_modules(colorsys)
    assert strict(luma)(0.1) == luma(0.1)
    assert_native(luma, 0.1)


def test_a_replacement_is_inlined_where_it_applies(undo):
    @functools.lru_cache
    def slow_square(x):
        return x * x

    def use(x):
        return slow_square(x) + 1

    undo(pijit.register(slow_square, lambda x: x * x, when=lambda x: x is float))
    assert_native(use, 1.5)
    assert (strict(use)(1.5), slow_square.cache_info().misses) == (3.25, 0)
    assert (pijit.jit(use)(3), slow_square.cache_info().misses) == (10, 1)


def test_a_replacement_overrides_a_native_entry_and_may_call_it(undo):
    compiled = strict(lambda x: math.sqrt(x))
    assert compiled(4.0) == 2
    undo(pijit.register(math.sqrt, lambda x: math.sqrt(abs(x))))
    assert compiled(-9.0) == 3


def test_a_primitive_is_typed_by_its_rule_and_checked(undo):
    def doubled(x):
        return np.concatenate([eval("x"), x])

    def use(x):
        return (doubled(x) * 2).sum() + zlib.crc32(x)

    undo(pijit.register(zlib.crc32, result=int))
    undo(pijit.register(doubled, result=lambda x: pijit.ArrayType(x.dtype, (None,))))
    x = np.arange(20.0)
    assert strict(use)(x) == use(x)
    assert "py_execute" not in graph_text(use, x) and "kernel" in graph_text(use, x)
    pijit.register(doubled, result=pijit.ArrayType(np.int8, (None,)))  # untrue
    compiled = pijit.jit(use)
    assert [compiled(x) for _ in range(3)] == [use(x)] * 3


def test_wrong_registrations_are_refused():
    with pytest.raises(TypeError, match="either a replacement or result="):
        pijit.register(zlib.crc32)
    with pytest.raises(TypeError, match="must be a Python function"):
        pijit.register(zlib.crc32, abs)
    with pytest.raises(TypeError, match="takes a function"):
        pijit.constexpr(3)
    with pytest.raises(TypeError, match="modules or their names"):
        pijit.inline_modules(["json"])


def test_a_nested_jit_function_is_inlined():
    inner = pijit.jit(lambda x: x * 2)
    assert_native(lambda x: inner(x) + 1, np.ones(20))
