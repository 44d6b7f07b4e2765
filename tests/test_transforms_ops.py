"""Every differentiable operation: against differences to second order, and batched against a loop.

A compile is the main cost, so each function here holds a whole family of operations. By default
most only get their gradient checked; PIJIT_ALL_DERIVATIVES=1 adds the rest, and takes minutes.
"""

import math
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from differences import check_batch, check_gradient, check_orders, floats

X, Y = floats((12,), 1), floats((12,), 2)
M, N = floats((12, 12), 3) + 3 * np.eye(12), floats((12, 12), 4)
INDEX = np.array([3, 1, 3, 0, -1, 7, 3, 1, 2, 2, 5, 11])


def weighed(*parts):
    """A scalar to which every element of every part makes a different, curved contribution."""
    total = 0.0
    for part in parts:
        flat = np.ravel(part * np.ones(1))
        total += np.sin(flat + np.arange(len(flat)) % 7).sum()
    return total


def arithmetic(x, y):
    a = (x + y) * (x - y) / (-y) + np.square(x) * np.reciprocal(y) + np.sqrt(x) * np.cbrt(y) + (+x)
    b = x**y + x**3 + y**-2 + 2.0**x + np.float_power(x, 1.5) + np.hypot(x, y)
    c = (5 * x) % y + np.fmod(5 * x, y) + (5 * x) // y + np.copysign(x, y - 0.5) * np.sign(y - 0.5)
    d = np.abs(x - y) * np.fabs(x - 0.5) + np.deg2rad(x) * np.rad2deg(y) + np.radians(np.degrees(x))
    e = x * (np.floor(3 * y) + np.ceil(3 * y) + np.trunc(3 * y) + np.rint(3 * y))
    return weighed(a + 0.1 * b + c + d + e)


def selections(x, y):
    a = np.maximum(x, y) * np.minimum(x, y * y) + np.fmax(x, 0.5) * np.fmin(y, 0.5)
    return weighed(a + np.where(x > y, x * x, y) + np.clip(x, 0.4, 0.7) * np.heaviside(x - 0.5, y))


def exponentials(x, y):
    a = np.exp(x) * np.exp2(y) + np.expm1(x) * np.log(y) + np.log2(x) * np.log10(y) + np.log1p(x)
    b = np.sinh(x) * np.cosh(y) + np.tanh(x) * np.arcsinh(y) + np.arccosh(1 + x) * np.arctanh(y)
    return weighed(a + b + np.logaddexp(x, y) * np.logaddexp2(x, y))


def trigonometry(x, y):
    a = np.sin(x) * np.cos(y) + np.tan(x) * np.arcsin(y) + np.arccos(x) * np.arctan(y)
    return weighed(a + np.arctan2(x, y - 0.5))


def python_scalars(x, y):
    a = math.erf(x) * math.erfc(y) + math.atan2(x, y) + math.log(x, 3) + math.hypot(x, y) + x**y
    b = max(x, y) * min(x, y, 2) + abs(x - y) + (complex(x, y) * complex(y, 2)).imag + x % 0.3
    return a * b + math.fsum([x, y * y]) + np.sum(x) * np.mean(y) + np.where(x > y, x, y * y)


def special(x, y):
    a = sp.expit(x) * sp.logit(y) + sp.ndtr(x) * sp.ndtri(y) + sp.log_ndtr(x) * sp.erfinv(y)
    b = sp.log_expit(x) + sp.xlogy(x, y) + sp.xlog1py(x, y) + sp.entr(x) + sp.erf(x * y)
    return weighed(a + b + sp.gammaln(x) * sp.gamma(y), sp.logsumexp(x * y), sp.softmax(x))


def complex_values(z, x):
    w = np.exp(1j * x) * z + np.conj(z) * z / (z + 2) + z * z
    v = w.copy()
    v.imag[1:] *= x[1:]
    return weighed(np.abs(w), w.real * v.imag, np.angle(w), (z.sum() * w[0]).real)


def complex_functions(z, x):
    w = np.sqrt(z) * np.log(z + x) + np.sin(z) * np.tanh(z) + z**x
    return weighed(w.real + 2 * w.imag)


def precisions(x, y):
    return weighed(x * (y > 0.5) * np.arange(12) + x.astype(complex).real * x.astype(int))


def reductions(m, n):
    a = m.sum(0) * n.mean(1) + m.max(0) * n.min(1) + n.prod(0) + n.var(1) * m.std(0)
    return weighed(a, m.max() * n.sum(), np.linalg.norm(m), m.sum(1, keepdims=True) * n, np.ptp(n))


def products_with_zeros(x, y):
    return weighed((x * y).prod(), np.cumprod(x + x * y))


def scans(m, n):
    return weighed(np.cumsum(m, 1) * np.cumprod(n + 0.5, 0), np.diff(m * n, axis=0))


def views(m, n):
    a = m.T * n[::-1, ::-1] + m[0] * n[:, :1] + np.diagonal(m) + np.broadcast_to(n[3], (12, 12))
    b = m.reshape(3, 4, 12).transpose(2, 0, 1)[1::2, :, 1] * n.ravel()[5:8]
    return weighed(a, b, np.lib.stride_tricks.sliding_window_view(m[0] * n[1], 3) ** 2)


def joins(x, y):
    a = np.concatenate([x, y * x, x[:3]])
    b = (
        np.stack([x, y]) * np.roll(x, 3)
        + np.pad(y[2:], 1)
        + np.tile(x[:6], 2)
        + np.repeat(y[:4], 3)
    )
    return weighed(
        a, b, np.outer(x, y), np.triu(np.diag(x) + y), np.array([[x[0], 1], [y[1], x[0]]])
    )


def gathers(m, x, index):
    a = x[index] * m[index, index[::-1]] + np.take_along_axis(m, m.argsort(1), 1)[:, 2]
    return weighed(a, m[index] * m[:, index], m[x > 0.5])


def scatters(x, y, index):
    z, w = x * x, np.zeros(12)
    z[index] = y * x
    z[index] += y
    np.add.at(w, index, x * y)
    np.subtract.at(w, index[:3], y[0])
    return weighed(z * w + np.bincount(index % 12, y * y, 12))


def sorts(x, m):
    z = x * x
    z.sort()
    return weighed(np.sort(x) * z, np.sort(m, 0), np.median(x), np.quantile(x, 0.3))


def products(m, n):
    a = m @ n.T + n[0] @ m + m @ n[1] + n[0] @ n[1] + np.einsum("ij,jk,k->i", m, n, n[2])
    b = m.reshape(2, 6, 12) @ n[:, :5] + np.trace(m * n) + np.cross(m[0, :3], n[0, :3])[1]
    return weighed(0.1 * a, 0.1 * b, m[:3, :3] @ n[:3, :2])


def factorisations(m, n):
    a = np.linalg.solve(m, n) + np.linalg.inv(m) + np.linalg.solve(m, n[0])
    return weighed(a, np.linalg.cholesky(m), np.linalg.slogdet(m)[1], np.linalg.det(m / 3))


def small_factorisations(m, n):
    return factorisations(m[:3, :3], n[:3, :3])


def decompositions(m, n):
    values, vectors = np.linalg.eigh(m + np.diag(np.arange(12.0)))
    u, s, vh = np.linalg.svd(n[:, :4], full_matrices=False)
    q, r = np.linalg.qr(n[:, :3])
    rest = np.linalg.eigvalsh(m), np.linalg.svd(n[:3], compute_uv=False), np.linalg.qr(n[:2])[1]
    return weighed(values * vectors**2, u**2 * s, vh**2, q @ r * q, *rest)


def definitions(m, x):
    a = np.corrcoef(m[:3]) + np.linalg.pinv(m[:3, :3]) + np.polyfit(x, x**3, 2)
    b = np.insert(np.delete(x, 2), 4, x[0]) * np.fft.fftfreq(12, x[1]) + np.geomspace(
        1, 1 + x[2], 12
    )
    return weighed(a, b + np.linalg.lstsq(m, x)[0] + np.maximum.accumulate(x))


def scipy_matrices(m, x):
    a = sl.cho_solve(sl.cho_factor(m), x) + sl.solve_triangular(m, x, lower=True)
    return weighed(a + sl.expm(m / 9) * math.lgamma(x[0]))


def complex_matrices(m, n):
    z = m + 1j * n
    a = np.linalg.solve(z, z.T @ z.conj()) * 0.1 + np.linalg.cholesky(z @ z.conj().T)
    return weighed(a.real + a.imag, np.linalg.slogdet(z)[1], np.linalg.det(z / 3).imag)


def spectra(x, m):
    a = np.fft.ifft(np.fft.fft(x * x) * np.exp(1j * x)) + np.fft.fft2(m * x, norm="ortho")[1]
    b = np.fft.irfft(np.fft.rfft(x) * x[:7]) + np.fft.irfft(np.fft.rfft(x[1:], 13), 12)
    return weighed(a.real + 2 * a.imag + b)


def signals(x, y):
    a = np.convolve(x, y[:4]), np.correlate(x, y[:5], "same") * np.polyval(y[:3], x)
    return weighed(
        *a, np.interp(x, np.cumsum(y) / 6, y * y), np.gradient(x * y), np.trapezoid(x, y)
    )


def sparse_products(x, m, matrix):
    return weighed(matrix @ (x * x), matrix @ m, (x @ matrix) * x)


CASES = [
    *((f, X, Y) for f in (arithmetic, selections, exponentials, trigonometry, precisions, joins)),
    *((f, M, N) for f in (reductions, scans, views, products, factorisations, decompositions)),
    (definitions, M, X),
    (small_factorisations, M, N),
    (complex_matrices, M, N),
    (python_scalars, 0.7, 0.4),
    (complex_values, X + 1j * Y, Y),
    (complex_functions, X + 1j * Y, Y),
    (products_with_zeros, np.where(np.arange(12) == 4, 0, X + 0.2), Y + 0.2),
    (gathers, N, X, INDEX),
    (scatters, X, Y, INDEX),
    (sorts, X, N),
    (spectra, X, N),
    (signals, X, Y),
]
try:
    import scipy.linalg as sl
    import scipy.sparse
    import scipy.special as sp
except ImportError:
    pass
else:
    CASES += [
        (special, X, Y),
        (scipy_matrices, M, X),
        (sparse_products, X, N, scipy.sparse.csr_array(N * (N > 0.6))),
    ]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_operations(case):
    if os.environ.get("PIJIT_ALL_DERIVATIVES"):
        check_orders(*case)
        check_batch(*case)
    else:
        check_gradient(*case)


def test_other_modes():
    check_orders(selections, X, Y, modes="f fr")
    check_batch(selections, X, Y)


def test_the_example_recovers_its_rates():
    pytest.importorskip("scipy.optimize")
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "fit_epidemic.py"))
    np.testing.assert_allclose(example["main"]()[:2], example["TRUE_RATES"][:2], rtol=0.02)
