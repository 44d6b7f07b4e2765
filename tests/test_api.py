"""Every way to call `jit`, and the settings for a function, a block and a process."""

import copy
import functools
import inspect
import io
import math
import os
import pdb
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import pijit
from pijit.api import entry_of


def compiles(function):
    return len(entry_of(function)._on_miss.__self__.history.compiles)


def add(x, y=2, *, z=3):
    """Adds."""
    return x + y + z


def talks(x):
    print("", end="")
    return x


class Scaler:
    def __init__(self, factor):
        self.factor = factor
        self.args = "its own"

    def __call__(self, x):
        return self.factor * x

    def shifted(self, x):
        return self.factor + x

    @pijit.jit(jit_syntax_level="STRICT")
    def method(self, x):
        return self.factor - x

    @pijit.jit(jit_syntax_level="STRICT")
    @staticmethod
    def static(x):
        return -x

    @pijit.jit(jit_syntax_level="STRICT")
    @classmethod
    def of_class(cls, x):
        return cls, x + 1


@pijit.jit
@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@pytest.mark.parametrize(
    ("original", "args"),
    [
        (add, (1,)),
        (lambda x: x * 3, (2.5,)),
        (Scaler(3).shifted, (4,)),
        (Scaler(3), (4,)),
        (functools.partial(add, 10, z=5), (1,)),
        (abs, (-4,)),
        (math.sqrt, (9.0,)),
        (np.add, (np.arange(3.0), 1.0)),
    ],
    ids="function lambda bound object partial builtin math ufunc".split(),
)
def test_every_kind_of_callable_compiles_strictly(original, args):
    compiled = pijit.jit(original, jit_syntax_level="STRICT")
    for _ in range(2):
        assert repr(compiled(*args)) == repr(original(*args))
    assert compiles(compiled) == 1
    with pytest.raises(TypeError):
        pijit.jit(original)(*args, wrong=1)


def test_methods_bind_as_usual():
    scaler = Scaler(5)
    assert (scaler.method(1), Scaler.method(scaler, 2)) == (4, 3)
    assert (scaler.static(1), Scaler.of_class(1)) == (-1, (Scaler, 2))


def test_a_function_keeps_its_name_and_signature():
    compiled = pijit.jit(add)
    assert (compiled.__name__, compiled.__doc__, compiled.__wrapped__) == ("add", "Adds.", add)
    assert inspect.signature(compiled) == inspect.signature(add)
    assert compiled(1, z=0, y=1) == 2


def test_a_callable_object_shows_the_attributes_of_the_original():
    scaler = Scaler(2)
    compiled = pijit.jit(scaler)
    compiled.factor = 7
    assert (compiled(2), scaler.factor, compiled.args) == (14, 7, "its own")
    assert pickle.loads(pickle.dumps(compiled))(1) == copy.deepcopy(compiled)(1) == 7
    assert pijit.jit(functools.partial(add, 1)).args == (1,)
    assert str(inspect.signature(compiled)) == "(x)"
    caller = pijit.jit(lambda x: compiled(x) + 1, jit_syntax_level="STRICT")
    assert caller(3) == 22


def test_a_cached_function_keeps_its_cache():
    assert fibonacci(80) == 23416728348467685
    assert fibonacci.cache_info().misses == 81
    assert pickle.loads(pickle.dumps(fibonacci)) is fibonacci


def test_a_level_applies_to_the_function_inside_a_cache():
    strict = pijit.jit(jit_syntax_level="STRICT")
    cached = strict(functools.lru_cache(maxsize=5)(add))
    assert (cached(1), cached(1), cached.cache_info()) == (6, 6, (1, 1, 5, 1))
    with pytest.raises(pijit.CompileError, match="in talks"):
        strict(functools.cache(talks))(1)


def test_decorating_twice_keeps_the_level_unless_another_is_given():
    strict = pijit.jit(talks, jit_syntax_level="STRICT")
    with pytest.raises(pijit.CompileError):
        pijit.jit(strict)(1)
    assert pijit.jit(strict, jit_syntax_level="LAX")(1) == 1


@pytest.mark.parametrize("level", ["STRICT", " strict ", 0, "0", pijit.STRICT])
def test_a_level_is_a_name_a_number_or_a_constant(level):
    with pijit.context(jit_syntax_level=level):
        assert pijit.get_context("jit_syntax_level") is pijit.STRICT
    assert pijit.get_context("jit_syntax_level") is pijit.LAX


@pytest.mark.parametrize("setter", [pijit.jit, pijit.context, pijit.set_context])
def test_a_wrong_option_or_level_lists_the_valid_ones(setter):
    with pytest.raises(TypeError, match="no option 'nopython'.*jit_syntax_level"):
        setter(nopython=True)
    for wrong in ("FAST", 3, True, 1.0):
        with pytest.raises(ValueError, match=r"STRICT \(0\), COMPATIBLE \(1\), LAX \(2\)"):
            setter(jit_syntax_level=wrong)


def test_what_cannot_be_decorated():
    with pytest.raises(TypeError, match=r"jit\(jit_syntax_level='STRICT'\)"):
        pijit.jit("STRICT")
    with pytest.raises(TypeError, match="above each `def`"):
        pijit.jit(Scaler)


def test_a_change_of_level_reaches_compiled_functions_but_not_those_with_their_own():
    following, fixed = pijit.jit(talks), pijit.jit(talks, jit_syntax_level="LAX")
    assert following(1) == fixed(1) == 1
    pijit.set_context(jit_syntax_level="STRICT")
    try:
        with pytest.raises(pijit.CompileError):
            following(1)
        assert fixed(1) == 1
        with pijit.context(jit_syntax_level="COMPATIBLE"):
            assert following(1) == 1
    finally:
        pijit.set_context(jit_syntax_level="LAX")
    assert following(1) == 1


def test_a_block_belongs_to_its_thread():
    compiled, results = pijit.jit(talks), []
    with pijit.context(jit_syntax_level="STRICT"):
        other = threading.Thread(target=lambda: results.append(compiled(5)))
        other.start()
        other.join()
        with pytest.raises(pijit.CompileError):
            compiled(5)
    assert results == [5]


def test_threads_that_miss_together_compile_once():
    compiled, barrier, results = pijit.jit(add), threading.Barrier(4), []

    def call():
        barrier.wait()
        results.append(compiled(1))

    threads = [threading.Thread(target=call) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (results, compiles(compiled)) == ([6] * 4, 1)


def test_a_function_that_keeps_recompiling_warns_once_and_names_the_guard():
    compiled = pijit.jit(lambda thing: thing.size)
    classes = [type(f"Kind{n}", (), {"size": n}) for n in range(20)]
    with pytest.warns(pijit.RecompileWarning, match="guard `type is Kind") as caught:
        assert [compiled(cls()) for cls in classes] == list(range(20))
    assert len(caught) == 1
    compiled._on_miss.__self__.extend = None  # Further misses go to CPython without asking.
    assert compiled(classes[-1]()) == 19


def test_a_breakpoint_in_a_compiled_function_is_reached():
    compiled, shown = pijit.jit(add), io.StringIO()
    compiled(1)
    commands = f"break {__file__}:{add.__code__.co_firstlineno + 2}\ncontinue\np x * 1001\n"
    debugger = pdb.Pdb(stdin=io.StringIO(commands + "continue\n"), stdout=shown)
    debugger.nosigint, tracer = True, sys.gettrace()
    try:
        assert debugger.runcall(lambda: compiled(7)) == 12
    finally:
        debugger.clear_all_breaks()
        sys.settrace(tracer)
    assert "7007" in shown.getvalue()


def test_a_coverage_tool_is_no_debugger():
    compiled, seen, tracer = pijit.jit(add), [], sys.gettrace()
    compiled(1)
    sys.settrace(lambda frame, event, arg: seen.append(frame.f_code))
    try:
        compiled(1)
    finally:
        sys.settrace(tracer)
    assert add.__code__ not in seen


def run_python(code, **variables):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.stdout.strip() or done.stderr.strip().splitlines()[-1]


def test_importing_loads_neither_llvm_nor_an_extra():
    heavy = "{'llvmlite', 'rich', 'matplotlib', 'pygraphviz', 'scipy'}"
    code = f"import sys, pijit; print(sorted({heavy} & set(sys.modules)), pijit.get_context().name)"
    assert run_python(code, PIJIT_SYNTAX_LEVEL="compatible") == "[] COMPATIBLE"


def test_wrong_environment_variables_are_named():
    assert "PIJIT_SYNTAX_LEVEL must be one of" in run_python("import pijit", PIJIT_SYNTAX_LEVEL="x")
    code = "import pijit; pijit.jit(abs)"
    assert "PIJIT_DISABLE must be one of" in run_python(code, PIJIT_DISABLE="maybe")


def test_disabling_returns_the_function_itself(monkeypatch):
    monkeypatch.setenv("PIJIT_DISABLE", "1")
    assert pijit.jit(talks, jit_syntax_level="STRICT") is talks


def test_the_cache_directory_and_thread_count_come_from_the_environment(tmp_path, monkeypatch):
    from pijit.ge import threads

    monkeypatch.setenv("PIJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIJIT_NUM_THREADS", "3")
    assert pijit.jit(lambda x: x + 12345)(1) == 12346
    assert list((tmp_path / "cache").glob("*.o")) and threads.default_count() == 3


def test_every_public_name_exists():
    assert all(getattr(pijit, name) is not None for name in pijit.__all__)
    assert set(pijit.__all__) <= set(dir(pijit))


def test_a_rare_python_line_does_not_keep_a_loop_in_cpython():
    def logistic(n):
        x = 0.5
        for i in range(n):
            x = 3.7 * x * (1 - x)
            if i % 1000 == 0:
                print(f"step {i}: {x:.3f}", f"{x * x:.3f}", file=io.StringIO())
        print("done", "at", "last", f"{x}", file=io.StringIO())

    def only_python(n):
        for i in range(n):
            print(i, file=io.StringIO())

    assert pijit.explain(logistic, 10).remarks == []
    assert "mostly Python" in pijit.explain(only_python, 10).remarks[0]
