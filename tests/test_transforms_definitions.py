"""The definitions that only derivatives use, and points where the usual rules divide by zero."""

import numpy as np
import pytest
from differences import assert_close, check_gradient, difference, floats
from numpy import polynomial

import pijit

X, PLACES = floats((12,), 1), np.cumsum(floats((12,), 2))
M = floats((4, 4), 3) + 2 * np.eye(4)


def writes(x):
    a, b, c = x.copy(), x.reshape(3, 4).copy(), x.reshape(3, 4).copy()
    np.put(a, [0, 1, 2, 3], x[4:6] ** 2)
    a.put([-1, 20], x[:5], mode="clip")
    np.put(b.T, [1, 5], x[0])
    np.place(b, b > 0.6, x[:2] ** 3)
    np.putmask(c, c > 0.6, x[:5] ** 2)
    np.fill_diagonal(c, x[:2])
    return a, b, c


def rearrangements(x):
    m = x.reshape(3, 4)
    inserted = np.insert(x, [3, 1, -1, 3], x[:4]), np.insert(m, 1, m[:2, :3], axis=1)
    chosen = np.delete(m, 1, axis=1), np.extract(x > 0.6, x), np.resize(x, (5, 4))
    return *inserted, *chosen, np.ediff1d(x, 1, x[0]), np.block([[m, m], [m[:1], m[1:2]]])


def curves(x):
    series = polynomial.polynomial.polyval(x, x) + polynomial.chebyshev.chebval(x, x)
    fitted = np.polyfit(PLACES, x, 2, w=x), polynomial.legendre.legval(x[0], x)
    spreads = np.cov(x), np.cov(x.reshape(4, 3), rowvar=False, aweights=x[:4])
    return series, *fitted, *spreads, np.gradient(x, PLACES), np.sinc(x - 0.5)


def matrices(m):
    low = m[:, :2] @ m[:2]
    norms = np.linalg.norm(m, 2) + np.linalg.norm(m, "nuc") + np.linalg.cond(m)
    upper = np.linalg.cholesky(m, upper=True) + np.linalg.eigvalsh(m, "U")
    return np.linalg.lstsq(low, m[0], rcond=1e-9)[0], norms, upper


def draws(x):
    rng = np.random.default_rng(0)
    return rng.normal(x[0], x[1]), rng.normal(x, scale=x[2]), rng.uniform(-x[:3], 2, (2, 3))


def from_scipy(m):
    factor = linalg.cho_factor(M @ M.T + 1j * (M - M.T))
    solved = linalg.solve(m, M, assume_a="pos") + linalg.solve_triangular(m, M, unit_diagonal=True)
    areas = integrate.cumulative_trapezoid(m[0], m[1], initial=0) + integrate.trapezoid(m)
    return linalg.cho_solve(factor, m), solved, linalg.toeplitz(m[0], m[1]), areas


CASES = [(writes, X), (rearrangements, X), (curves, X), (matrices, M), (draws, X)]
try:
    from scipy import integrate, linalg
except ImportError:
    pass
else:
    CASES.append((from_scipy, M))


@pytest.mark.parametrize(("function", "x"), CASES, ids=[case[0].__name__ for case in CASES])
def test_values_and_slopes(function, x):
    direction = floats(x.shape, 4)
    values, slopes = pijit.jvp(function, (x,), (direction,))
    for got, want in zip(values, function(x), strict=True):
        np.testing.assert_allclose(got, want, 1e-9, 1e-12, strict=True)
    for got, want in zip(slopes, difference(function, [x], {0: direction}), strict=True):
        assert_close(got, want)


def test_a_reshape_with_gaps_is_still_a_view():
    def through_views(x):
        y = x * x
        line, backwards = y[:, 1::2].reshape(-1), np.reshape(y[::-1, ::-1], (2, 8))
        line[::3] *= x[0, 0]
        y[0] += x[1]
        return (backwards * line).sum()

    check_gradient(through_views, M)


def test_the_gradient_of_a_determinant_is_its_cofactors():
    def cofactor(a, i, j):
        return (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    counted = np.arange(1.0, 10).reshape(3, 3)
    for a in M[:3, :3].copy(), np.diag([2.0, 3, 0]), counted, np.ones((3, 3)), np.zeros((3, 3)):
        want = [[cofactor(a, i, j) for j in range(3)] for i in range(3)]
        np.testing.assert_allclose(pijit.grad(np.linalg.det)(a), want, atol=1e-12)


def test_a_pseudo_inverse_with_equal_singular_values():
    assert_close(pijit.jvp(np.linalg.pinv, (2 * np.eye(4),), (M,))[1], -M / 4)


def test_higher_derivatives_at_zero():
    curvature = pijit.hessian(lambda x: np.cumprod(x)[-1])(np.array([0.0, 0.0, 3.0]))
    assert curvature.tolist() == [[0, 3, 0], [3, 0, 0], [0, 0, 0]]
    assert pijit.derivative(lambda x: np.prod(x * np.ones(3)), 0.0, 3)[1] == 6
    assert_close(pijit.derivative(np.sinc, 0.0, 2)[1], -(np.pi**2) / 3)
