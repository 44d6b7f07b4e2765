"""Typed calls: NumPy runs them, their types are guessed right, and they pass STRICT."""

import warnings

import numpy as np
import numpy.polynomial
import pytest
from support import assert_native, check, data, graph_text

import pijit


def compiles(function, *calls):
    return check(function, *calls)._on_miss.__self__.compiles


def test_an_extent_that_follows_the_data_is_not_guessed():
    def f(x):
        values, counts = np.unique(x, return_counts=True)
        return values * counts, np.trim_zeros(x).sum(), np.setdiff1d(x, x[:1])

    assert compiles(f, (np.array([1, 2, 3]),), (np.array([0, 5, 5]),), (np.zeros(3, int),)) == 1


def test_a_view_of_a_strided_array_is_guessed_strided():
    assert compiles(lambda x: np.rot90(x) + 1, (lambda: (data((20, 60))[:, ::3],))) == 1


def test_a_call_that_no_stand_in_suits_still_passes_strict():
    def f(x, shape):
        return np.resize(np.linalg.tensorsolve(x, x[0]), shape).mean() + 1

    check(f, (np.eye(30), (2, 3)), rtol=1e-12)
    check(lambda x, y: np.linalg.matrix_power(x, y).sum() * 2, (np.eye(30), 1.5))


def test_a_write_that_stand_ins_cannot_show_happens_once():
    def at(x, index, n):
        np.logaddexp.at(x, index, 1.0)
        return x[0], n * n

    def switch(x, copy, n):
        np.nan_to_num(x, copy, 1.0)
        before = x[0]
        np.median(x, overwrite_input=not copy)
        return before, x[0], n * n

    check(at, (np.zeros(20), np.array([0, 0, 3]), 2**40), level="LAX", rtol=1e-14)
    x = np.r_[np.nan, data(20)]
    check(switch, (x, True, 2), (x, False, 2**40), level="LAX")


def test_a_list_that_comes_back_is_the_same_list():
    def f(x):
        first, second = [x, 1], [x, 2]
        max(first, second).append(3)
        np.array([first, [0]], dtype=object)[0].append(4)
        return first, second

    check(f, (5,), level="LAX")


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble, ">f8", "m8[s]"])
def test_dtypes_without_a_native_form_pass_strict(dtype):
    def f(x):
        y = x.T * 2 + x[0, 0]
        y[1:] -= y[:-1]
        return y.sum(axis=0), y.astype(np.float32) + 1, x.shape, len(x), np.abs(y).max() / 2

    compiled = check(f, (data((12, 30)).astype(dtype),))
    assert compiled._on_miss.__self__.compiles == 1


def test_fields_of_records_are_native_arrays():
    def f(points):
        points["x"] += points["v"] * 0.5
        points[0]["x"] = 3
        return (points["x"] ** 2).sum(), points[2]["v"] + 1, np.sort(points, order="x")

    points = np.zeros(40, [("x", "f8"), ("v", "f8")])
    points["v"] = data(40)
    check(f, (points,))
    assert "kernel" in graph_text(f, points)


def test_a_variable_holds_a_field_or_another_array():
    def f(points, other):
        column = points["x"]
        for i in range(len(other)):
            if i == 2:
                column = other[::2]
            column[0] += 1
        return column.sum()

    check(f, (np.zeros(40, [("x", "f8"), ("v", "f8")]), data(40)))


def test_a_field_needs_no_call():
    def f(points):
        for i in range(1, len(points["x"])):
            points["x"][i] += points["x"][i - 1]
        points["v"] = points["x"] * 2
        return points["v"]

    def records(*fields):
        return lambda: (data(40).astype(list(fields)),)

    x, v = ("x", "f8"), ("v", "f4")
    aligned = records(x, v, ("pad", "f4"))
    check(f, aligned, records(v, ("pad", "i4"), x), records(("x", "i4"), v), records(v, x))
    assert_native(f, *aligned())


def test_an_array_of_objects_is_never_taken_for_inert():
    class Loud:
        def __mul__(self, other):
            log.append(other)
            return 1

    log = []
    compiled = pijit.jit(lambda x: (len(log), x * 2, len(log))[::2])
    assert compiled(np.ones(3, np.float16)) == (0, 0)
    assert compiled(np.array([Loud()] * 3)) == (0, 3)


def test_trials_do_not_make_python_repeat_a_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            warnings.warn("once", stacklevel=1)
            pijit.jit(lambda x: np.cov(x))(data((3, 20)))
    assert len(caught) == 1


def test_more_of_numpy_passes_strict():
    def f(x):
        grid = np.ogrid[:3, :4][0] + np.r_[x[:2], 1, 2]
        nodes, _ = np.polynomial.legendre.leggauss(4)
        return grid * nodes, np.add.reduceat(x, [0, 5]), x.strides, x.nbytes, np.resize(x, 3)

    check(f, (data(20),))


def test_questions_about_dtypes_are_folded():
    def f(x, z):
        tiny = np.finfo(x.dtype).eps if x.dtype == np.float32 else np.iinfo(np.dtype("i2")).max
        common = np.result_type(x, 1j) if np.issubdtype(x.dtype, np.floating) else np.int8
        scalars = z.conjugate(), z.size, z.real.astype(np.float32), z.tolist(), np.isscalar(z)
        return tiny, x.astype(common), np.iscomplexobj(x), scalars

    for dtype in np.float32, np.int16:
        check(f, (data(20, dtype), np.complex128(1 + 2j)))
        assert_native(f, data(20, dtype), np.complex128(1 + 2j))
