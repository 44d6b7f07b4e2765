"""Ufuncs and operators: every loop is native, and agrees with NumPy in values and warnings."""

import itertools
import warnings

import numpy as np
import pytest
from support import BIG, assert_native, assert_same, check, data, graph_text

import pijit

SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e300, 1e-300, np.inf, -np.inf, np.nan])
LEFT, RIGHT = (np.array(each) for each in zip(*itertools.product(SPECIAL, repeat=2), strict=True))


def complexes(real, imaginary, dtype=np.complex128):
    made = np.empty(np.broadcast(real, imaginary).shape, dtype)
    with np.errstate(over="ignore"):
        made.real, made.imag = real, imaginary
    return made


def test_ufuncs_without_inline_code_call_numpys_loops():
    def f(x, n, z):
        reals = np.nextafter(x, 1), np.spacing(x), np.ldexp(x, n), np.gcd(n, 6), np.lcm(n, 4)
        return reals, np.sqrt(z), np.log(z + 100), np.sign(z), np.maximum(z, 1j), z < 2, z**1.5

    calls = [(data(n) / 4, data(n, np.int32), data(n) + 2j) for n in (3, 37, BIG)]
    check(f, *calls)
    check(f, (np.float64(2.5), np.int64(9), np.complex128(1 - 2j)))
    assert_native(f, *calls[1])


def test_a_loop_that_clears_the_flags_loses_no_earlier_warning():
    special = pytest.importorskip("scipy.special")
    check(lambda x: special.gammaln(1 / x) + np.spacing(x), (np.arange(40.0),))


def test_several_outputs():
    def f(x, n):
        return np.modf(x), np.frexp(x), divmod(x, 3), np.divmod(n, 4), divmod(n, n - 1)

    check(f, (data(50) / 8, data(50, int)), (np.float32(-2.75), np.int16(1)))
    assert_native(f, data(50), data(50, int))
    odd = np.r_[SPECIAL, 5e-324, 1e-310, 1e-42]
    check(lambda x: (np.modf(x), np.frexp(x)), (odd,), (complexes(odd, 0, "F").real,))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_division_is_exact(dtype):
    divide = pijit.jit(lambda x, y: x / y)
    rng = np.random.default_rng(0)
    x, y = (complexes(*rng.normal(size=(2, 999)), dtype) for _ in range(2))
    assert_same(divide(x, y), x / y)
    odd = complexes(LEFT, RIGHT, dtype)
    with np.errstate(all="ignore"):
        got, want = divide(odd[:, None], odd), odd[:, None] / odd
    assert_same(got.view(got.real.dtype), want.view(want.real.dtype))
    cases = [(1 + 1j, 0), (0, 0), (1, np.nan), (np.inf, 2), (1, np.inf), (1j, 2 + 1j)]
    check(lambda x, y: x / y, *[(np.full(20, a, dtype), np.full(20, b, dtype)) for a, b in cases])


def test_composed_rules_on_special_values():
    def f(x, y):
        return np.logaddexp(x, y), np.logaddexp2(x, y), np.heaviside(x, y)

    fine = ~np.isnan(LEFT + 0 * np.sign(RIGHT)) & (abs(LEFT) != 1e300) & (abs(RIGHT) != 1e300)
    check(f, (LEFT, RIGHT), (LEFT[fine], RIGHT[fine]), (np.float64("nan"), 1.0), rtol=1e-15)


def test_scipy_special_fuses():
    special = pytest.importorskip("scipy.special")

    def f(x):
        inline = special.expit(x * 50), special.ndtr(x), special.erf(x)
        return inline, special.gammaln(x), special.xlogy(x, x), special.jv(2, x), special.sici(x)

    check(f, (data(99) / 2,), (np.float64(0),), (2.5,), rtol=1e-14)
    assert_native(f, data(99))
    compiled = pijit.jit(lambda x: special.gammaln(x))
    compiled(np.zeros(20))
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        compiled(np.zeros(20))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_remainders_are_exact(dtype):
    rng = np.random.default_rng(2)
    y = (rng.normal(size=4000) * 2.0 ** rng.integers(-40, 20, 4000)).astype(dtype)
    near = y * np.rint(rng.normal(size=4000) * 2.0 ** rng.integers(0, 56, 4000)).astype(dtype)
    odd = [complexes(each, 0, np.result_type(dtype, 1j)).real.copy() for each in (LEFT, RIGHT)]
    pairs = [(near, y), (np.nextafter(near, 0), y), (y[::-1].copy(), y), odd]
    check(lambda x, y: (np.fmod(x, y), x % y), *pairs)
    check(lambda x, y: (x // y, x[7] % y[7]), *pairs[:3])


def test_powers():
    def floats(x):
        return x**3, x**4.0, x**8, x**0.5, np.power(x, 0.5), x**-1, x**0, np.float_power(x, 2)

    check(floats, (np.tile(SPECIAL, 3),), (data(50, np.float32),), (data(50, int),), rtol=2e-7)
    check(lambda m, z: (m**2, z**2, z**3, z**0.5), (data(20) > 0, data(20) - 1j))
    x = np.random.default_rng(1).normal(size=5000)
    exact = (x.astype(np.longdouble) ** 7).astype(float)
    np.testing.assert_array_max_ulp(pijit.jit(lambda x: x**7)(x), exact, 1)

    def integers(n, k):
        return n**k, n**0, n**5, 2**k, n[0] ** k[3], n**40

    check(integers, (data(50, int), abs(data(50, int))), (data(50, int), data(50, int)))
    assert_native(integers, data(50, np.int8), abs(data(50, np.int8)))


def test_an_exponent_that_varies_compiles_once():
    compiled = pijit.jit(lambda x, gamma: x**gamma)
    for gamma in np.linspace(1.1, 1.9, 9).tolist():
        compiled(np.ones(20), gamma)
    assert compiled._on_miss.__self__.compiles == 1


def test_where_leaves_elements_out_and_raises_no_flag_for_them():
    def f(x, y, out):
        np.divide(x, y, out=out, where=y != 0)
        logs = np.log(x, out=np.zeros_like(x), where=x > 0)
        return logs, np.add(x, 1, out=(out,), where=y[0] > 0), np.sqrt(x, out, where=x[0] > 0)

    args = data((4, 30)), data((4, 30))[::-1], np.ones((4, 30))
    check(f, args, rtol=1e-15)
    assert_native(f, *args)


def test_dtype_and_casting():
    def f(n, x, out):
        np.multiply(x, 2.5, out=out, casting="unsafe")
        return np.add(n, n, dtype=float), np.sqrt(x, dtype=np.float32), np.add(n[0], 1, dtype=int)

    args = data(30, np.int8) * 6, abs(data(30)), np.zeros(30, np.int32)
    check(f, args)
    assert_native(f, *args)
    check(lambda x, out: np.add(x, 0.5, out=out), (data(30), data(30, int)))


def test_mixed_comparisons_are_exact():
    big = np.full(20, 2**63, np.uint64)
    check(lambda u, n: (u > n, n == u, u[0] > n[0], n < 2**40), (big, np.full(20, 2**63 - 1)))


def test_arrays_of_no_axes():
    def f(a, x):
        a += 100
        return a * a, -a, np.where(x > 0, x, 1), a

    check(f, (np.array(100, np.int8), np.float32(2)))
    assert_native(f, np.array(1.0), 2.0)


def test_scalars_report_underflow_when_asked():
    compiled = pijit.jit(lambda x: x * x)
    tiny = np.float64(1e-200)
    assert compiled(tiny) == 0
    with np.errstate(under="raise"), pytest.raises(FloatingPointError):
        compiled(tiny)


PRIME = 0x9E3779B97F4A7C15


def mix(words):
    state = np.uint64(0xCBF29CE484222325)
    for word in words:
        state = (state ^ word) * np.uint64(PRIME) & 0xFFFFFFFFFFFFFFFF
    return state


@pytest.mark.parametrize("action", ["always", "default", "ignore"])
@pytest.mark.parametrize("mode", ["warn", "ignore"])
def test_a_hash_that_wraps_warns_as_often_as_numpy(action, mode):
    words, counts = np.arange(50, dtype=np.uint64), []
    compiled = pijit.jit(mix, jit_syntax_level="STRICT")
    for function in mix, compiled, compiled, compiled:
        with warnings.catch_warnings(record=True) as caught, np.errstate(over=mode):
            warnings.simplefilter(action)
            counts.append((function(words), len(caught)))
    assert counts[1:] == counts[:1] * 3
    assert "py_execute" not in graph_text(mix, words)


def test_settings_that_change_inside_a_loop_are_seen():
    def f(x):
        for mode in "ignore", "ignore", "ignore", "raise":
            with np.errstate(over=mode):
                for _ in range(20):
                    y = x * x
        return y

    check(f, (np.uint8(200),))
