"""Derivatives of `partition`, `maximum.at` and the forms of `np.r_`, against finite differences."""

import numpy as np
import pytest

import pijit

ROWS = np.arange(30) % 7


def shorthands(x):
    return (
        np.r_[x],
        np.r_[[1, 2], x, [x[0], 2.0], 3],
        np.r_[0:5, x, 0 : x[0] : 5j],
        np.r_["0,2", x, x * x],
        np.r_["1,2,0", x, 0:30],
        np.c_[x],
        np.c_[x.reshape(15, 2), x[:15], 0:1:15j],
    )


def partitions(x):
    rows = x.reshape(3, 10).copy()
    rows.partition(2)
    return np.partition(x, 3), np.partition(x.reshape(10, 3), (1, 4), axis=0), rows


def scatters(x):
    high, low = x[:8].copy(), np.full(8, np.inf)
    np.maximum.at(high, ROWS, x * x)
    np.minimum.at(low, ROWS, x)
    np.minimum.at(low, ROWS[:2], x[0] / 9)
    return high, low[:7], np.where(x[0] > 0, x[1], 0).sum()


@pytest.mark.parametrize("f", [shorthands, partitions, scatters])
def test_values_and_derivatives(f):
    x, way = np.random.default_rng(0).random((2, 30))
    values, changes = pijit.jvp(f, (x,), (way,))
    want = f(x), f(x + 1e-7 * way), f(x - 1e-7 * way)
    for value, change, plain, above, below in zip(values, changes, *want, strict=True):
        np.testing.assert_allclose(value, plain, 1e-14, strict=True)
        np.testing.assert_allclose(change, (above - below) / 2e-7, atol=1e-6)
    slope = pijit.grad(lambda x: sum([(each**2).sum() for each in f(x)]))(x) @ way
    assert slope == pytest.approx(
        sum(2 * (v * c).sum() for v, c in zip(values, changes, strict=True))
    )
