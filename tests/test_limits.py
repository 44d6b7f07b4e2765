"""Past each limit that docs/limits.md states, LAX runs Python and STRICT says why."""

import numpy as np
import pytest
from support import assert_same, check

import pijit
from pijit import dispatch
from pijit.abstract import emitter
from pijit.ge import toolchain


def defined(*lines):
    scope = {}
    exec("\n".join(lines), scope)
    return scope["f"]


def chain(depth):
    calls = [f"def f{n}(x): return f{n + 1}(x) + 1" for n in range(depth)]
    return defined(*calls, f"def f{depth}(x): return x", "f = f0")


def nested(depth, functions):
    """Each function calls the next from inside all of its loops."""
    lines = [f"def f{functions}(x): return x"]
    for number in range(functions):
        lines += [
            f"def f{number}(x):",
            *(f"{' ' * (n + 1)}for _ in range(x):" for n in range(depth)),
        ]
        lines += [f"{' ' * (depth + 1)}f{number + 1}(x)", " return x + 1"]
    return defined(*lines, "f = f0")


def test_inlined_calls():
    check(chain(24), (1,))
    check(chain(40), (1,), level="LAX")
    with pytest.raises(pijit.CompileError, match="nested more than 24 deep"):
        check(chain(25), (1,))


def test_the_size_of_a_graph(monkeypatch):
    monkeypatch.setattr(emitter, "MAX_NODES", 100)
    long = defined("def f(x):", *[" x = x * 0.5 + 1"] * 100, " return x")
    assert not check(long, (1.0,), level="LAX")._on_miss.__self__.variants
    with pytest.raises(pijit.CompileError, match="more than 100 graph nodes"):
        check(long, (1.0,))


def test_the_number_of_loops(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_LOOPS", 2)
    loops = defined("def f(n):", *[" for i in range(n): n += i"] * 3, " return n")
    assert not check(loops, (3,), level="LAX")._on_miss.__self__.variants
    with pytest.raises(pijit.CompileError, match="more than 2 loops"):
        check(loops, (3,))


def test_nested_loops():
    check(nested(10, 2), (1,))
    assert check(nested(19, 20), (1,), level="LAX")._on_miss.__self__.unsupported
    with pytest.raises(pijit.CompileError, match="nested too deeply"):
        check(nested(19, 20), (1,))


@pytest.mark.filterwarnings("ignore::pijit.RecompileWarning")
def test_variants(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_VARIANTS", 3)
    calls = [(1,), (1.5,), (np.float32(2),), (np.int8(2),), (1j,)]
    assert len(check(lambda x: x + x, *calls, level="LAX")._on_miss.__self__.variants) == 3
    strict = check(lambda x: x + x, *calls[:3])
    with pytest.raises(pijit.CompileError, match="more than 3 variants"):
        strict(1j)
    assert_same(strict(1.5), 3.0)


def test_a_very_long_function_is_not_optimised_but_is_right(monkeypatch):
    monkeypatch.setattr(toolchain, "MAX_OPTIMISED_LINES", 50)
    summed = defined("def f(n):", " s = 0", " for i in range(n): s += i * i % 7", " return s")
    check(summed, (100,))
    check(kernel := lambda x: x * x + 1, (np.ones(100),))
    assert "optnone" in pijit.graphs(kernel, np.ones(100)).llvm()
