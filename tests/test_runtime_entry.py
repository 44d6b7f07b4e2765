import copy
import gc
import inspect
import itertools
import os
import pickle
import subprocess
import sys
import traceback
import weakref

import pytest

from pijit.cpython.layouts import FUNCTION_CODE
from pijit.ge.systems import external, load, routine
from pijit.runtime.entry import (
    MISS,
    Entry,
    Later,
    make_entry,
    run_variant,
    set_eager,
    set_variants,
)
from pijit.runtime.objects import hold

PyObject_CallNoArgs = external("ptr PyObject_CallNoArgs(ptr)")


@routine
def misses(function: int, bound: int) -> int:
    return 1


@routine
def gives_code(function: int, bound: int) -> int:
    return hold(load(function + FUNCTION_CODE))


@routine
def calls_first(function: int, bound: int) -> int:
    return PyObject_CallNoArgs(load(bound))


@routine
def defers_first(function: int, bound: int) -> int:
    return hold(load(bound)) | 1


def wrap(function, *variants, on_miss=lambda bound: False):
    entry = make_entry(function, on_miss, (wrap, (function,)))
    set_variants(entry, [(variant.address, variant) for variant in variants])
    return entry


@wrap
def named(x, y=2, *, z=3):
    """Words."""
    return x + y + z


class Holder:
    @wrap
    def method(self, x):
        return self, x


def run(script):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)


@pytest.mark.parametrize(
    "function",
    [
        lambda: (),
        lambda a, bb: (a, bb),
        lambda a, bb=[1], c=[2]: (a, bb, c),  # noqa: B006
        lambda a, /, bb=5, *, c: (a, bb, c),
        lambda a=4, /, *rest, bb=6, **more: (a, bb, rest, more),
        lambda a, *rest: (a, rest),
        lambda *, c=7, **more: (c, more),
    ],
    ids=lambda function: str(inspect.signature(function)),
)
def test_binding_is_cpythons(function):
    seen = []
    entry = wrap(function, misses, on_miss=seen.append)
    values = [object() for _ in range(4)] + list(function.__defaults__ or ())
    names = ["a", "".join("bb"), "c", "rest"]

    def compare(args, kwargs):
        try:
            expected = function(*args, **kwargs)
        except TypeError as error:
            with pytest.raises(TypeError) as caught:
                entry(*args, **kwargs)
            assert str(caught.value) == str(error) and not seen
        else:
            assert entry(*args, **kwargs) == expected == seen.pop()

    mortal = [value for value in values if type(value) is not int]
    counts = list(map(sys.getrefcount, mortal))
    for count, size in itertools.product(range(5), range(4)):
        for keys in itertools.permutations(names, size):
            compare(values[:count], dict(zip(keys, values[::-1], strict=False)))
    gc.collect()
    assert list(map(sys.getrefcount, mortal)) == counts


def test_defaults_are_read_at_each_call():
    seen = []
    entry = wrap(lambda a=1, *, b=2: None, on_miss=seen.append)
    entry()
    entry.__wrapped__.__defaults__ = (8, 9)
    entry.__kwdefaults__["b"] = 7
    entry()
    assert seen == [(1, 2), (9, 7)]


def test_variants_are_tried_in_order_and_again_after_a_miss():
    def on_miss(bound):
        set_variants(entry, [(v.address, v) for v in (misses, calls_first, gives_code)])
        return True

    entry = wrap(lambda a: "plain", on_miss=on_miss)
    assert entry(list) == [] and entry(a=dict) == {}
    with pytest.raises(ZeroDivisionError):
        entry(lambda: 1 / 0)
    set_eager(entry, True)
    assert entry(list) == "plain"
    set_eager(entry, False)
    assert entry(list) == []


def test_a_deferred_callable_is_called_and_released():
    def later():
        return "late"

    before = sys.getrefcount(later)
    assert wrap(lambda a: None, defers_first)(later) == "late"
    assert run_variant(defers_first.address, later, (later,)) == Later(later)
    assert sys.getrefcount(later) == before


def test_run_variant():
    assert run_variant(misses.address, wrap, ()) is MISS
    assert run_variant(gives_code.address, wrap, ()) is wrap.__code__
    with pytest.raises(ZeroDivisionError):
        run_variant(calls_first.address, wrap, (lambda: 1 / 0,))


def test_a_running_variant_survives_its_replacement():
    entry, owner = wrap(lambda a: None), Holder()
    alive = weakref.ref(owner)
    set_variants(entry, [(calls_first.address, owner)])
    del owner
    assert entry(lambda: set_variants(entry, []) or alive() is not None)
    assert alive() is None


def test_errors_pass_through_with_no_frame_of_ours():
    for entry in (wrap(lambda: 1 / 0), wrap(lambda: 0, on_miss=lambda bound: 1 / 0)):
        with pytest.raises(ZeroDivisionError) as caught:
            entry()
        assert [frame.filename for frame in traceback.extract_tb(caught.tb)] == [__file__] * 2


def test_new_code_is_announced_and_bound_afresh():
    seen = []
    entry = wrap(lambda a: None, gives_code, on_miss=seen.append)
    entry.__wrapped__.__code__ = (lambda x, *, y: x + y).__code__
    assert entry(1, y=2) == entry(y=1, x=2) == 3
    assert seen == [None, (1, 2), (2, 1)]


def test_it_passes_for_a_function():
    async def coroutine():
        pass

    assert type(named) is Entry and named.__doc__ == "Words." and "named" in repr(named)
    assert str(inspect.signature(named, follow_wrapped=False)) == "(x, y=2, *, z=3)"
    assert inspect.iscoroutinefunction(wrap(coroutine)) and not inspect.iscoroutinefunction(named)
    assert inspect.isgeneratorfunction(wrap(lambda: (yield)))
    assert named.__globals__ is globals() and named.__call__(1, z=0) == 3
    assert copy.copy(named) is named and copy.deepcopy([named])[0] is named
    with pytest.raises(TypeError):
        Entry()


def test_it_binds_as_a_method():
    holder = Holder()
    bound = holder.method
    assert bound.__self__ is holder and bound.__func__ is Holder.method
    for x in range(100):  # Long enough for the interpreter to specialise the call.
        assert holder.method(x) == bound(x=x) == Holder.method(holder, x) == (holder, x)


def test_a_cycle_through_any_field_is_collected():
    def make():
        entry = wrap(lambda: entry, on_miss=lambda bound: entry)
        entry.attribute = entry
        set_variants(entry, [(misses.address, entry)])
        return entry

    alive = weakref.ref(make())
    gc.collect()
    assert alive() is None


def test_an_entry_releases_its_function_and_type():
    def function():
        pass

    gc.collect()
    before = sys.getrefcount(function), sys.getrefcount(Entry)
    wrap(function)()
    assert (sys.getrefcount(function), sys.getrefcount(Entry)) == before


def test_pickling_by_name_or_by_rebuilding():
    assert pickle.loads(pickle.dumps(named)) is named
    assert pickle.loads(pickle.dumps(Holder.method)) is Holder.method
    rebuilt = pickle.loads(pickle.dumps(wrap(run)))
    assert type(rebuilt) is Entry and rebuilt.__wrapped__ is run


def test_cloudpickle_sends_a_recursive_function_of_a_script_by_value():
    pytest.importorskip("cloudpickle")
    run("""if True:
        import cloudpickle, pickle
        from test_runtime_entry import wrap
        @wrap
        def factorial(n, one=1):
            return n * factorial(n - 1) if n else one
        assert pickle.loads(pickle.dumps(factorial)) is factorial
        data = cloudpickle.dumps(factorial)
        del factorial
        rebuilt = pickle.loads(data)
        assert rebuilt(4) == 24 and rebuilt.__name__ == "factorial"
    """)


def test_deep_recursion_is_an_error_on_any_stack():
    run("""if True:
        import sys, threading
        from test_runtime_entry import set_eager, wrap
        @wrap
        def deep(n):
            return deep(n + 1)
        def attempt():
            try:
                deep(0)
            except RecursionError:
                caught.append(True)
        caught = []
        sys.setrecursionlimit(10**8)
        threading.stack_size(256 << 10)
        for eager in (False, True):
            set_eager(deep, eager)
            attempt()
            thread = threading.Thread(target=attempt)
            thread.start()
            thread.join()
        assert len(caught) == 4
    """)
