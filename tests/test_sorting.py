"""Sorts, searches, order statistics, transforms and convolutions."""

import numpy as np
import pytest
from support import BIG, assert_native, check, data, graph_text


def noisy(shape, dtype=float):
    return np.random.default_rng(1).normal(0, 50, shape).astype(dtype)


def with_nans(array):
    array.flat[3::11] = np.nan
    return array


def test_sorts_keep_numpys_ties_and_layouts():
    def f(x):
        rows = np.sort(x), x.argsort(), np.argsort(-x, 0, kind="stable")
        return rows, np.sort(x, axis=0), np.sort(x, None), np.argsort(x.T, axis=-2)

    check(f, (data((300, 400), np.int32),), (with_nans(data((5, 11, 13))),), (data((0, 12)),))
    assert_native(f, data((30, 40)))


def test_sort_in_place():
    def f(x):
        x[1].sort()
        x[:, 0].sort()
        return x[1, 0]

    check(f, (data((12, 40)),))


def test_unique():
    def f(x):
        return np.unique(x), np.unique(x, return_counts=True)

    check(f, (data((20, 30), int),), (with_nans(data(200)),), (np.zeros(0),), (np.zeros(1),))
    assert_native(f, data(50))
    check(lambda x: np.unique(x, return_inverse=True), (with_nans(data(200)),), (data(50, int),))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_median(dtype):
    def f(x):
        return np.median(x), np.median(x, axis=0), np.median(x.T, -1, keepdims=True)

    calls = [(abs(noisy(shape)).astype(dtype),) for shape in [(10, 301), (211, 99), (11, 10)]]
    check(f, *calls, (np.ones((12, 12), dtype),))
    assert_native(f, *calls[0])


def test_order_statistics_of_nan_and_of_nothing():
    def f(x):
        return np.median(x, axis=1), np.quantile(x, 0.3, axis=1)

    x = noisy((40, 10))
    x[::3, 4], x[1], x[2, :7] = np.nan, np.nan, np.inf
    check(f, (x,))
    check(lambda x: np.median(x), (np.zeros(0),))


def test_quantiles():
    def f(x, q):
        return np.quantile(x, q), np.percentile(x, [0, 2.5, 50, 100]), np.percentile(x, 90, axis=0)

    check(f, *[(noisy((37, 11)), q) for q in (0.0, 0.123, 0.75, 1.0, 1.5)])
    assert_native(f, noisy((37, 11)), 0.5)
    check(lambda x: np.quantile(x, 1), (np.array([1.0, np.inf]),))


def test_searchsorted():
    def f(table, keys):
        one = table.searchsorted(keys[0, 0]), np.searchsorted(table, 2, side="right")
        return one, np.searchsorted(table, keys), np.searchsorted(table, keys.T, "right")

    floats = np.sort(with_nans(data(100))), with_nans(data((3, BIG // 3)))
    check(f, floats, (np.sort(data(77, np.int8)), data((3, 5))), (np.zeros(0), data((3, 5), int)))
    assert_native(f, *floats)
    rising = [np.sort(with_nans(noisy(n))) for n in (700, 30_000, 300)]
    check(f, *[(rising[0], keys.reshape(3, -1)) for keys in rising[1:]])
    check(
        lambda x, bins: np.digitize(x, bins), (data(50), np.arange(12)), (data(50), -np.arange(12))
    )


def test_interp():
    def f(x, xp, fp):
        total = 0.0
        for t in x[:30]:
            total += np.interp(t, xp, fp)
        return total, np.interp(x, xp, fp), np.interp(x, xp[::2], fp[::2], -1, right=7.5)

    points, values = np.sort(data(30)), noisy(30)
    check(f, (data(500) * 1.1, points, values), (with_nans(data(99)), points, values))
    check(f, (np.linspace(-30, 30, 4001), points, values))
    assert_native(f, data(50), points, values)
    steep = np.array([1, np.inf, np.inf, 0, -np.inf, np.nan, 2])
    check(lambda x, fp: np.interp(x, np.arange(7), fp), (np.arange(-2, 16) / 2, steep))


@pytest.mark.parametrize("bent", [None, 40, 41])
def test_places_in_a_table_that_is_evenly_spaced_or_only_looks_so(bent):
    def f(x, table):
        sides = np.searchsorted(table, x), np.searchsorted(table, x, "right")
        return sides, np.interp(x, table, table * table, -1.0, 7.5)

    table = np.linspace(-3, 7, 201)
    if bent:
        table[bent : bent + 30] = table[bent]
    near = [np.nextafter(table, -9), table, np.nextafter(table, 9)]
    odd = [np.nan, np.inf, -np.inf, 1e300, -0.0] * 3
    check(f, *((x, table) for x in (*near, np.array(odd), np.linspace(-4, 8, 997))))
    check(f, (table, np.linspace(-1, 1, 20) * 1e-320), (table, np.linspace(-1, 1, 20) * 1e150))


def test_histogram():
    def f(x, bins):
        return np.histogram(x, bins), np.histogram(x, bins=7, range=(-3, 10.5))

    check(f, (noisy(5000), 30), (data(999) / 10, 40), (data((20, 30), int), 8), (np.ones(20), 3))
    assert_native(f, noisy(50), 30)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_transforms_are_numpys(dtype):
    def f(x):
        spectrum = np.fft.rfft(x, norm="ortho")
        single = np.fft.fft(x[0], 50), np.fft.irfft(spectrum), np.fft.ifft(spectrum, axis=0)
        return single, np.fft.fft2(x), np.fft.irfftn(np.fft.rfftn(x), norm="forward")

    check(f, (noisy((200, 300), dtype),), (noisy((12, 15), dtype),))
    assert_native(f, noisy((12, 15), dtype))


def test_frequencies():
    check(lambda n, d: (np.fft.fftfreq(n, d), np.fft.rfftfreq(n)), (7, 0.1), (12, 3), (0, 1.0))


def test_covariance_and_correlation():
    def f(x):
        pairs = np.cov(x[0], x[1]), np.corrcoef(x[0], x[1])
        return pairs, np.cov(x), np.cov(x, rowvar=False, ddof=0), np.corrcoef(x.T)

    check(f, (noisy((12, 50)),), (noisy((2, 1)),), rtol=1e-13)
    assert_native(f, noisy((12, 50)))


def test_a_transform_of_infinity_warns():
    check(lambda x: np.fft.fft(x), (np.full(16, np.inf),), (np.ones(0),))


def test_convolutions():
    def f(x, w):
        modes = np.convolve(x, w), np.convolve(x, w, "same"), np.convolve(x, w, mode="valid")
        return modes, np.correlate(x, w), np.correlate(x, w, "same")

    sizes = [(BIG, 12), (500, 200), (40, 40), (15, 60), (99, 4)]
    check(f, *[(data(n), data(m) + 1) for n, m in sizes])
    assert_native(f, data(50, np.float32), data(12, np.float32))


def test_short_polynomials_fuse():
    def f(p, x):
        return np.polyval(p, np.convolve(x, [1, -2, 1], "valid")).sum()

    check(f, (data(4), data(99)))
    assert graph_text(f, data(4), data(99)).count("kernel") == 1
    check(
        lambda p, x: np.polyval(p, x), (data(30), 0.5), (data(3, int), 2), (data(3), data(20, int))
    )


def test_functions_made_of_ufuncs():
    def f(x, y):
        rounded = np.round(x, 2), x.round(), np.around(y, -1), round(x[1], 1)
        close = np.isclose(x, y, 0.1), np.allclose(x, x, equal_nan=True), np.isclose(x[0], 3)
        cleaned = np.nan_to_num(x, posinf=9), np.nan_to_num(x[3]), np.isposinf(x), np.isneginf(x)
        return rounded, close, cleaned, np.array_equal(x, y), np.array_equal(x, x[1:])

    x, y = noisy(60), noisy(60) + 1
    x[3:6], y[4:7] = (np.nan, np.inf, -np.inf), np.inf
    check(f, (x, y), (noisy(20, np.float32), noisy(20, np.float32)))
    assert_native(f, x, y)
    check(
        lambda x: (np.sinc(x), np.angle(x + 1j, deg=True), np.angle(x)),
        (data(50) / 3,),
        (0.0,),
        rtol=1e-14,
    )


def test_logsumexp_and_softmax():
    special = pytest.importorskip("scipy.special")

    def f(x):
        totals = (
            special.logsumexp(x),
            special.logsumexp(x, axis=1),
            special.logsumexp(x, 0, keepdims=True),
        )
        return totals, special.softmax(x, axis=-1), special.log_softmax(x, 1)

    odd = noisy((12, 20))
    odd[0], odd[1, 3], odd[2, 4], odd[3, 5] = -np.inf, np.inf, np.nan, -np.inf
    check(f, (noisy((12, 20)),), rtol=1e-14)
    check(
        lambda x: special.logsumexp(x, axis=1), (odd,), (np.array([[0.0, -40.0]] * 10),), rtol=1e-14
    )
    assert_native(f, odd)


def test_isin_compares_all_pairs_while_they_are_few():
    def among(x, wanted):
        return np.isin(x, wanted), np.isin(x.T, wanted[:2], invert=True)

    whole = np.arange(60).reshape(5, 12) % 17
    edges = np.array([np.nan, -0.0, np.inf, 2.0] * 3)
    assert_native(among, whole, np.arange(3, 15))
    check(among, (whole, np.arange(3, 15)), (whole[:0], whole[0]), (edges, np.abs(edges[:3])))
    check(among, (np.arange(5000), np.arange(0, 900, 3)), (whole, edges))
    check(lambda x: (np.isin(x, [1, 5]), np.isin(x, x[:0]), np.isin(x, x[0, 1])), (whole,))
