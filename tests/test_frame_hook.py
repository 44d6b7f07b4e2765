"""Functions without a decorator: called back by a library, or hot inside `pijit.enable()`."""

import functools
import gc
import json
import sys
import threading
import traceback
import weakref

import numpy as np
import pytest

import pijit
from pijit import hot
from pijit.runtime import hook


@pytest.fixture(autouse=True)
def quick_to_heat(monkeypatch):
    monkeypatch.setattr(hot, "HOT", 20_000)
    yield
    assert not hook.is_installed()


def native_runs(function):
    """How many calls and loops of a function have been finished by compiled code."""
    dispatcher = hot.dispatchers.get(id(function.__code__))
    groups = [] if dispatcher is None else [dispatcher.variants, *dispatcher.loops.values()]
    return sum(variant.progress.runs for group in groups for variant in group)


def test_a_long_loop_is_compiled_during_its_only_call():
    def once(n, scale=0.5):
        total = 0.0
        for i in range(n):
            total += (lambda: scale * i)()
        return total

    with pijit.enable():
        assert hook.is_installed()
        result = once(50_000)
    assert result == once(50_000) and native_runs(once) == 1


def test_a_long_generator_expression_is_compiled_before_it_starts():
    def squares(n):
        return sum(i * i % 7 for i in range(n))

    with pijit.enable():
        assert squares(10) == 19 and native_runs(squares) == 0
        result = squares(20_000)
    assert result == squares(20_000) and native_runs(squares) == 1


def test_closures_share_compiled_code_but_not_their_cells():
    def scaled(factor):
        def key(x, *rest, shift=1.0, **more):
            return factor * x * x + shift + len(rest)

        return key

    values = [float(n) for n in range(5000)]
    with pijit.enable():
        results = [list(map(scaled(factor), values)) for factor in (2.0, 3.0)]
    assert results == [list(map(scaled(factor), values)) for factor in (2.0, 3.0)]
    assert native_runs(scaled(1)) > 5000


def test_a_library_calls_back_compiled_code_from_a_jit_function():
    integrate = pytest.importorskip("scipy.integrate")

    def slope(t, y):
        return np.array([y[1], (1 - y[0] * y[0]) * y[1] - y[0]])

    def solve(start):
        return integrate.solve_ivp(slope, (0.0, 20.0), start, rtol=1e-6).y[:, -1]

    start = np.array([2.0, 0.0])
    np.testing.assert_array_equal(pijit.jit(solve)(start), solve(start))
    assert native_runs(slope) > 100


def test_the_function_inside_a_decorated_cache_is_compiled():
    def triangle(n):
        total = 0
        for i in range(n):
            total += i
        return total

    assert pijit.jit(functools.cache(triangle))(50_001) == 1_250_025_000
    assert native_runs(triangle) == 1


def test_a_library_that_gets_no_callback_runs_without_the_hook():
    class Spy:
        def keys(self):
            return [hook.is_installed()]

        __getitem__ = float

    assert pijit.jit(lambda spy: json.dumps(dict(spy)))(Spy()) == '{"0": 0.0}'


def test_a_cold_function_is_left_alone():
    def cold(n):
        return sum([i for i in range(n)])

    with pijit.enable():
        assert cold(10) == 45
    assert id(cold.__code__) not in hot.dispatchers


def test_a_short_loop_has_its_caller_directly_below_it():
    @pijit.forbidden
    def callers():
        return [entry.name for entry in traceback.extract_stack()[-3:-1]]

    def repeats(n):
        for _ in range(n):
            found = callers()
        return found

    with pijit.enable():
        assert repeats(20) == ["test_a_short_loop_has_its_caller_directly_below_it", "repeats"]


def test_errors_and_references_are_those_of_the_plain_function():
    class Box:
        value = 2

    def divide(box, n):
        return box.value * 3 // n + n * n

    box = Box()
    with pijit.enable():
        before = sys.getrefcount(box)
        assert list(map(divide, [box] * 9000, range(1, 9001)))[-1] == 9000**2
        gc.collect()
        assert sys.getrefcount(box) == before
        with pytest.raises(ZeroDivisionError) as caught:
            divide(box, 0)
    assert native_runs(divide) > 1000
    assert [entry.name for entry in traceback.extract_tb(caught.tb)][1:] == ["divide"]
    alive = weakref.ref(box)
    del box, caught
    gc.collect()
    assert alive() is None


def test_deep_recursion_takes_no_c_stack():
    @pijit.forbidden
    def depth(n):
        return n and 1 + depth(n - 1)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(200_000)
    try:
        with pijit.enable():
            assert depth(150_000) == 150_000
            assert hook.is_installed()
    finally:
        sys.setrecursionlimit(limit)
        pijit.unregister(depth)
    assert native_runs(depth) == 0


def test_the_hook_steps_aside_in_a_busy_library():
    library = {"__name__": "library", "installed": hook.is_installed}
    source = "def step(): pass\ndef run(n):\n for _ in range(n): step()\n return installed()"
    exec(compile(source, "/site-packages/library.py", "exec"), library)
    with pijit.enable():
        assert not library["run"](100_000)
        assert hook.is_installed()


def test_generators_threads_and_exceptions_leave_no_hook_behind():
    def numbers():
        try:
            yield 1
        except KeyError:
            yield 2

    def work(results):
        results.append(sum(map(lambda x: x * x + x, range(20_000))))

    results = []
    with pytest.raises(LookupError), pijit.enable():
        generator = numbers()
        assert (next(generator), generator.throw(KeyError())) == (1, 2)
        threads = [threading.Thread(target=work, args=(results,)) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        raise LookupError
    assert results == [sum(x * x + x for x in range(20_000))] * 3
