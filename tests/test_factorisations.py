"""`np.linalg`, written out for small matrices and through LAPACK for the rest."""

import numpy as np
import pytest
from support import assert_native, check

import pijit

linalg = np.linalg


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def everything(a, b):
    spd = a @ a.swapaxes(-1, -2).conj() + np.eye(a.shape[-1], dtype=a.dtype)
    solutions = linalg.solve(a, b), linalg.solve(a, b[:, 0])
    return linalg.inv(a), solutions, linalg.det(a), linalg.slogdet(a), linalg.cholesky(spd)


@pytest.mark.parametrize(
    "shape", [(1, 1), (2, 2), (3, 3), (6, 6), (15, 15), (700, 3, 3), (2, 11, 11)]
)
def test_sizes_and_stacks(shape):
    args = random(*shape), random(shape[-1], 5)
    check(everything, args, rtol=1e-9)
    assert_native(everything, *args)


@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.complex64])
def test_dtypes(dtype):
    check(everything, ((9 * random(2, 2)).astype(dtype), random(2, 2).astype(dtype)), rtol=1e-5)


def test_pivots_are_chosen():
    swapped = np.eye(4)[[2, 0, 3, 1]] + 1e-18
    check(lambda a: (linalg.inv(a), linalg.det(a)), (swapped,), (swapped.T,), rtol=1e-14)


DOUBTFUL = [
    np.zeros((3, 3)),
    np.arange(1.0, 10).reshape(3, 3),
    np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]]),
    np.array([[0.1, 0.2, 0.3], [0.2, 0.4, 0.6], [0.3, 0.6, 1.0]]),
    np.diag([1.0, -1.0, 0.0]),
    np.diag([1e200, 1e200, 0.0]),
    np.diag([1.0, np.nan, 1.0]),
    np.diag([1.0, np.inf, 1.0]),
]


@pytest.mark.parametrize("name", ["inv", "det", "slogdet", "cholesky"])
def test_doubtful_matrices_get_numpys_very_answer(name):
    function = getattr(linalg, name)
    check(lambda a: function(a), *((matrix,) for matrix in DOUBTFUL))


def test_a_determinant_that_overflows_warns():
    check(lambda a: (linalg.det(a), linalg.slogdet(a)), (1e200 * np.eye(2),), (1e-200 * np.eye(2),))


@pytest.mark.parametrize("n", [2, 12])
def test_an_error_is_caught_in_the_middle_of_a_loop(n):
    def invert_all(stack):
        total, failures = np.zeros(stack.shape[1:]), 0
        for matrix in stack:
            try:
                total += linalg.inv(matrix)
            except linalg.LinAlgError:
                failures += 1
        return total, failures

    stack = random(20, n, n)
    stack[[3, 11]] = 0
    check(invert_all, (stack,), rtol=1e-9, level="LAX")
    with pytest.raises(linalg.LinAlgError, match="Singular"):
        pijit.jit(lambda a: linalg.inv(a))(stack)


@pytest.mark.parametrize("shape", [(3, 4), (12, 2), (300, 3, 3)])
def test_decompositions_are_lapacks(shape):
    def decompose(a):
        square = a[..., :2, :2]
        singular = linalg.svd(a), linalg.svd(a, False).Vh, linalg.svd(a, compute_uv=False)
        return linalg.eigh(square), linalg.eigvalsh(square), singular, linalg.qr(a)

    check(decompose, (random(*shape),), (random(*shape).astype(np.complex64),))


def test_the_rest_passes_as_typed_calls():
    def fit(a, b):
        return linalg.qr(a).R * 2, linalg.lstsq(a, b, rcond=None)[0] + 1, linalg.pinv(a) * 2

    check(fit, (random(12, 3), random(12)))


@pytest.mark.parametrize("shape", [(2, 3), (3,), (0, 0)])
def test_shapes_that_are_not_square(shape):
    check(lambda a: linalg.inv(a), (np.ones(shape),), level="LAX")


def test_a_small_pseudo_inverse_drops_null_directions():
    check(lambda a: linalg.pinv(a), (random(2, 3),), (np.eye(2, 3) * [2, 0, 0],), rtol=1e-12)


def test_scipys_solvers_on_tiny_matrices():
    scipy = pytest.importorskip("scipy.linalg")

    def solvers(a, b):
        factors = scipy.cho_factor(a), scipy.cho_factor(a, lower=True)
        roots = scipy.cholesky(a), scipy.cholesky(a, lower=True)
        triangular = scipy.solve_triangular(a, b), scipy.solve_triangular(a, b[:, 0], lower=True)
        general = scipy.solve(a, b), scipy.inv(a), scipy.det(a), scipy.block_diag(a, b)
        return factors, roots, triangular, general, scipy.cho_solve(factors[1], b)

    a, b = random(3, 3) + 5 * np.eye(3), random(3, 2)
    troubled = [np.diag([1, 1, x]) for x in (0.0, -1.0, 1e-18, np.nan)]
    check(solvers, (a, b), (a, b * np.inf), *((each, b) for each in troubled), rtol=1e-12)


def test_a_factorisation_that_is_only_run_for_its_error_is_kept():
    def is_positive_definite(a):
        try:
            linalg.cholesky(a)
        except linalg.LinAlgError:
            return False
        return True

    check(is_positive_definite, (np.eye(3),), (-np.eye(3),), (-np.eye(12),), level="LAX")


def test_qr_of_a_broadcast_stack_is_laid_out_as_numpys():
    check(lambda a: linalg.qr(a), lambda: (np.broadcast_to(random(4, 3), (2, 4, 3)),))


def test_a_large_qr_has_numpys_factors():
    def factors(a):
        return tuple(np.linalg.qr(a)), tuple(np.linalg.qr(a[::2, 1:]))

    rng = np.random.default_rng(0)
    shapes = (700, 40), (40, 700), (150, 150), (30, 20)
    check(factors, *((rng.normal(size=shape),) for shape in shapes), rtol=1e-10)
