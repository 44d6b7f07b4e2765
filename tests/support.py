"""The oracle of the tests is the undecorated function."""

import copy
import math
import warnings

import numpy as np

import pijit
from pijit.compiler import build_graph
from pijit.guards.feedback import Feedback
from pijit.ir.printer import show

BIG = 100_003  # odd, and long enough for vectorised and threaded loops


def data(shape, dtype=np.float64):
    """Whole numbers from -20 to 20 in a scrambled order, on which arithmetic is exact."""
    count = int(np.prod(shape))
    return (np.arange(count) * 17 % 41 - 20).astype(dtype).reshape(shape)


def assert_same(got, want, rtol=0.0):
    """Equal in type, dtype, shape, layout and value. Without `rtol`, to the bit."""
    assert type(got) is type(want), f"{got!r} instead of {want!r}"
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), rtol)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), f"{got!r} instead of {want!r}"
        for mine, its in zip(got, want, strict=True):
            assert_same(mine, its, rtol)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        mine, its = np.asarray(got), np.asarray(want)
        assert (mine.dtype, mine.shape) == (its.dtype, its.shape)
        assert _layout(mine) == _layout(its)
        if its.dtype.kind not in "fc":
            np.testing.assert_array_equal(mine, its)
        elif rtol:
            scale = np.abs(its[np.isfinite(its)]).max(initial=0)
            np.testing.assert_allclose(mine, its, rtol=rtol, atol=rtol * scale)
        else:
            np.testing.assert_array_equal(mine, its)
            zeros = its.real == 0
            np.testing.assert_array_equal(np.signbit(mine.real)[zeros], np.signbit(its.real)[zeros])
    elif type(want).__eq__ is object.__eq__ and hasattr(want, "__dict__") and not callable(want):
        assert_same(vars(got), vars(want), rtol)
    else:
        assert got == want


def _layout(array):
    strides = [s for s, n in zip(array.strides, array.shape, strict=True) if n > 1]
    return strides if math.prod(array.shape) else None, array.flags.writeable


def outcome(function, args):
    """All that a call shows: its result or error, its arguments afterwards, and its warnings."""
    args = copy.deepcopy(args) if not callable(args) else args()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except pijit.CompileError:
            raise
        except Exception as error:
            result = (type(error), str(error))
    return result, args, sorted({str(w.message).split(" encountered")[0] for w in caught})


def check(function, *calls, level="STRICT", rtol=0.0):
    """Compare decorated with undecorated on each call, made twice.

    A call is a tuple of arguments, which is copied, or a function that makes one.
    """
    compiled = pijit.jit(function, jit_syntax_level=level)
    for args in calls * 2:
        assert_same(outcome(compiled, args), outcome(function, args), rtol)
    return compiled


def graph_text(function, *args, after="fuse"):
    """The graph for these arguments, as it is after one stage."""
    stages = {}
    start = pijit.jit(function)._on_miss.__self__.start()
    build_graph(start, args, Feedback(), lambda stage, graph: stages.update({stage: show(graph)}))
    return stages[after]


def assert_native(function, *args):
    """No call into Python is left in the graph, not even a typed one."""
    text = graph_text(function, *args)
    assert "py_execute" not in text and "pure_call" not in text, text
