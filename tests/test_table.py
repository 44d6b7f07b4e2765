"""Every NumPy entry of the infer table against NumPy: values, dtypes, layouts, errors, warnings.

Each entry gets one everyday example and a few seeded odd ones. `PIJIT_TEST_EXAMPLES` sets how many.
"""

import os
import zlib

import numpy as np
import numpy_calls
import pytest
from hypothesis import HealthCheck, Phase, given, note, seed, settings
from hypothesis import strategies as st
from support import assert_same, outcome

import pijit

EXAMPLES = int(os.environ.get("PIJIT_TEST_EXAMPLES", "5"))
DTYPES = ["f8", "f4", "i8", "c16", "?", "u1", "i1", "i4", "u8", "c8", "i2", "f2"]
SHAPES = [(11, 12), (37,), (3, 4), (2, 13, 3), (1, 10), (0, 3), (0,), (1,), (), (12, 1), (70, 66)]
LAYOUTS = ["C", "F", "strided", "reversed", "broadcast", "read-only"]
SPECIAL = [(), (), (np.nan,), (np.inf, -0.0), (np.nan, -np.inf, np.inf)]
SCALARS = [np.float64(1.5), 2, -0.5, np.float32(3), np.int64(-1), True, np.uint8(200), 1j, None]


def arranged(values, layout):
    if layout == "F":
        return values.copy(order="F")
    if layout == "strided" and values.ndim:
        return np.repeat(values, 2, axis=-1)[..., ::2]
    if layout == "reversed" and values.ndim:
        return values[::-1].copy()[::-1]
    if layout == "broadcast" and values.ndim > 1 and values.size:
        return np.broadcast_to(values[:1], values.shape)
    values.flags.writeable = layout != "read-only"
    return values


def filled(shape, dtype, start, special=()):
    """Multiples of a quarter, on which sums and most products are exact."""
    dtype, whole = np.dtype(dtype), numpy_calls.scrambled(shape, start)
    if dtype.kind not in "fc":
        return np.array(whole % 3 == 0 if dtype.kind == "b" else whole % 13 - 4).astype(dtype)
    values = np.array((whole - 40) / 4, dtype)
    if dtype.kind == "c":
        values.imag = whole % 5 - 1
    for position, value in enumerate(special):
        values.flat[(start + 3 * position) % 7 :: 29] = value
    return values


@st.composite
def operand_makers(draw):
    shape, length = draw(st.sampled_from(SHAPES)), draw(st.sampled_from([37, 3, 0, 1, 150]))
    side, special = draw(st.sampled_from([11, 3, 2, 1, 0])), draw(st.sampled_from(SPECIAL))
    first = draw(st.sampled_from(DTYPES))
    second = draw(st.just(first) | st.sampled_from(DTYPES))
    layouts = draw(st.tuples(*[st.sampled_from(LAYOUTS)] * 2))
    other = draw(st.sampled_from([shape, shape, shape, shape[1:], (*shape[:-1], 5)]))
    scalar, axis = draw(st.sampled_from(SCALARS)), draw(st.sampled_from([0, -1, 1, None, 3]))

    def array(extents, dtype, start, layout):
        return lambda: arranged(filled(extents, dtype, start, special), layout)

    def matrix():
        values = numpy_calls.scrambled((side, side)) % 3
        return arranged((values + values.T + 5 * side * np.eye(side)).astype(first), layouts[0])

    return numpy_calls.everyday() | {
        "a": array(shape, first, 0, layouts[0]),
        "b": array(other, second, 5, layouts[1]),
        "k": array(other, bool, 1, layouts[1]),
        "j": array(shape, first if first[0] in "iu" else "i8", 2, layouts[1]),
        "v": array((length,), first, 0, layouts[0]),
        "w": array((length,), second, 3, layouts[1]),
        "u": lambda: np.sort(filled((length,), second, 4)),
        "t": array((3,), second, 1, layouts[1]),
        "i": lambda: numpy_calls.scrambled((length,)) % max(length, 1),
        "m": matrix,
        "p": array((length, 3), first, 0, layouts[0]),
        "s": lambda: scalar,
        "n": lambda: length,
        "r": lambda: side,
        "ax": lambda: axis,
    }


def comparable(value):
    """The value, with each generator in it replaced by its next draw."""
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return value.random()
    if isinstance(value, np.ndarray) and value.dtype == object:
        return repr(value.tolist())  # Its NaNs are not equal to themselves.
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(comparable, value)]
    return value


def tolerance(value):
    if isinstance(value, list | tuple):
        return max(map(tolerance, value), default=1e-12)
    dtype = getattr(value, "dtype", None)
    is_inexact = isinstance(dtype, np.dtype) and dtype.kind in "fc"
    return 1000 * float(np.finfo(dtype).eps) if is_inexact and dtype != "f2" else 1e-12


@pytest.mark.parametrize("name", numpy_calls.table_names())
def test_an_entry_agrees_with_numpy(name):
    calls = numpy_calls.calls_of(name)
    if name in ("np.isnat", "np.errstate"):
        pytest.skip("it takes no numbers")
    assert calls, f"no generic call suits {name}: list its arguments in numpy_calls.LISTED"

    @seed(zlib.crc32(name.encode()))
    @settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    @given(st.sampled_from(calls), operand_makers())
    def agrees(call, makers):
        function, names = numpy_calls.function_of(call)

        def make():
            return [makers[each]() for each in names]

        note(f"{call} on {[describe(each) for each in make()]}")
        want = comparable(outcome(function, make))
        assert_same(comparable(outcome(pijit.jit(function), make)), want, tolerance(want))

    agrees()


def describe(value):
    if not isinstance(value, np.ndarray):
        return value
    finite = "" if np.isfinite(value).all() else " not finite"
    return f"{value.dtype}{list(value.shape)} strides {value.strides}{finite}"
