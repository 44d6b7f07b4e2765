"""Sparse matrices: products and fields are native, and the rest passes STRICT."""

import subprocess
import sys

import numpy as np
import pytest
from support import assert_native, assert_same, data

import pijit

sparse = pytest.importorskip("scipy.sparse")


def matrix(cls, rows=3000, columns=500, dtype=np.float64):
    dense = np.random.default_rng(0).normal(size=(rows, columns))
    return cls(np.where(abs(dense) > 2, dense, 0).astype(dtype))


def check(function, *args):
    compiled = pijit.jit(function, jit_syntax_level="STRICT")
    for _ in range(3):
        assert_same(compiled(*args), function(*args))


@pytest.mark.parametrize("name", ["csr_array", "csr_matrix"])
def test_csr_products_are_exact(name):
    def f(a, x, block):
        return a @ x, a.dot(x * 2), a @ block, a @ block.T[0], a.shape, a.nnz, a.data.max(), a.dtype

    args = matrix(getattr(sparse, name)), data(500) / 7, data((500, 23)) / 3
    check(f, *args)
    assert_native(f, *args)


def test_coo_products_and_fields():
    def f(a, x):
        return a @ x, a.row[:5] + a.col[:5], a.shape

    args = matrix(sparse.coo_array, 60, 40), data(40) / 7
    check(f, *args)
    assert_native(f, *args)


def test_a_wrong_shape_is_scipys_error():
    compiled, a = pijit.jit(lambda a, x: a @ x), matrix(sparse.csr_array, 30, 20)
    compiled(a, np.ones(20))
    with pytest.raises(ValueError, match="mismatch"):
        compiled(a, np.ones(21))


def test_build_reduce_and_return_under_strict():
    def f(values, rows, columns, x):
        a = sparse.coo_array((values, (rows, columns)), shape=(30, 30)).tocsr()
        b = sparse.csr_matrix((a.data * 2, a.indices, a.indptr), shape=a.shape)
        for _ in range(5):
            x = a @ x / 50 + (a.T @ x) * 0.01
        degrees = np.asarray(b.sum(axis=1)).ravel()
        return x, x @ a, a.sum(), a.sum(axis=0) + degrees, (a * 2 + a).toarray(), b

    args = data(200), np.arange(200) % 30, np.arange(200) * 7 % 29, np.ones(30)
    compiled = pijit.jit(f, jit_syntax_level="STRICT")
    for _ in range(4):
        (*got, mine), (*want, its) = compiled(*args), f(*args)
        assert_same(got, want)
        assert type(mine) is type(its) and (mine != its).nnz == 0


def test_pijit_never_imports_scipy():
    script = "import sys, pijit; pijit.jit(lambda x: x + 1)(1); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
