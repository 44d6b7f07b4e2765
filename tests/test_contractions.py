"""The engine's own matrix products: every size and layout, and the work that they take over.

Operands hold whole numbers, so every order of summing gives the same bits.
"""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_same, check, data, graph_text

import pijit
from pijit import nn
from pijit.ge import products, threads

pytestmark = pytest.mark.skipif(not products.supports(np.dtype("f")), reason="BLAS does it all")
EXTENTS = [10, 11, 13, 15, 16, 17, 24, 25, 31, 33, 47, 49, 55, 100, 321, 700, 1100]


def digits(rng, shape, dtype):
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtype", "fd")
def test_any_extents_and_strides(dtype):
    rng = np.random.default_rng(0)

    def operand(rows, columns):
        down, across = rng.choice([1, 1, 1, 2, -1], 2)
        whole = digits(rng, (rows * abs(down) + 3, columns * abs(across) + 1), dtype)
        return np.asarray(whole, order=rng.choice(["C", "F"]))[::down, ::across][:rows, :columns]

    product = pijit.jit(lambda a, b, m, n, k: a[:m, :k] @ b[:k, :n], jit_syntax_level="STRICT")
    sizes = [*rng.choice(EXTENTS, (40, 3)), (12, 40, 30_000), (70, 10, 9000), (20, 20, 0)]
    for m, n, k in [*sizes, (0, 20, 20), (1, 30, 40), (30, 2, 40), (3, 5, 1)]:
        a, b = operand(m + 10, k + 10), operand(k + 10, n + 10)
        args = a, b, int(m), int(n), int(k)
        np.testing.assert_array_equal(product(*args), product.__wrapped__(*args), strict=True)


def test_no_result_depends_on_the_threads():
    rng, before = np.random.default_rng(0), threads.count()
    product = pijit.jit(lambda a, b: (a @ b, a.T @ (a + 1), b[:, :12].T @ b[:, 20:40]))
    a, b = rng.random((150, 3000), np.float32), rng.random((3000, 90), np.float32)
    try:
        results = [threads.set_count(count) or product(a, b) for count in (1, 2, 5)]
    finally:
        threads.set_count(before)
    assert_same(results[1:], results[:-1])


def test_spare_lanes_raise_no_flags():
    a, b = np.ones((13, 14)), np.ones((14, 11))
    a[3, 4] = b[5, 6] = np.inf
    product = pijit.jit(lambda a, b: (a @ b, b.T @ a.T), jit_syntax_level="STRICT")
    with np.errstate(all="raise"):
        first, second = product(a, b)
    assert np.isinf(first).sum() == np.isinf(second).sum() == 13 + 11 - 1


def by_columns(x, w):
    windows = sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::2]
    columns = windows.transpose(0, 2, 3, 1, 4, 5).reshape(windows[:, 0, :, :, 0, 0].size, -1)
    return columns @ w.reshape(len(w), -1).T


def by_einsum(x, w):
    return np.einsum("nchwij,ocij->nohw", sliding_window_view(x, w.shape[2:], (2, 3)), w)


def by_tensordot(x, w):
    return np.tensordot(sliding_window_view(x, w.shape[2:], (2, 3)), w, ((1, 4, 5), (1, 2, 3)))


def by_nn(x, w):
    return nn.conv2d(x, w)


IMAGES = data((11, 10, 15, 21), np.float32) % 5, data((12, 10, 3, 2), np.float32)


@pytest.mark.parametrize("convolve", [by_columns, by_einsum, by_tensordot, by_nn])
def test_a_convolution_copies_nothing(convolve):
    check(convolve, IMAGES)
    assert "kernel" not in graph_text(convolve, *IMAGES)


@pytest.mark.parametrize("convolve", [by_columns, by_einsum, by_nn])
def test_its_gradients_are_one_product_each(convolve):
    def slopes(x, w, cotangent):
        return pijit.grad(lambda x, w: (convolve(x, w) * cotangent).sum(), (0, 1))(x, w)

    cotangent = data(convolve(*IMAGES).shape, np.float32) % 3
    text = graph_text(slopes, *IMAGES, cotangent)
    assert (text.count("matmul"), text.count("add_product"), text.count("loop")) == (1, 1, 0), text
    for position, slope in enumerate(pijit.jit(slopes)(*IMAGES, cotangent)):
        args = [*IMAGES]
        args[position] = digits(np.random.default_rng(0), slope.shape, "f")
        want = (convolve(*args) * cotangent).sum(dtype=float)
        assert (slope * args[position]).sum(dtype=float) == want


def test_a_reshape_that_only_the_extents_show_to_be_a_copy():
    def columns(x, width):
        return sliding_window_view(x, 3, 2).transpose(1, 0, 2, 3).reshape(-1, width, 15)

    check(columns, (data((10, 11, 12)), 20), (data((10, 12, 17)), 30))
    assert "pure_call" not in graph_text(columns, data((10, 11, 12)), 20)
    check(lambda x, n: x[:, :12].reshape(n, -1, 3), (data((20, 14)), 10), (data((20, 14)), 20))


def test_a_gradient_follows_an_optimised_einsum():
    a, b = data((12, 13)), data((13, 14))
    slope = pijit.grad(lambda a: np.einsum("ij,jk->ki", a, b, optimize=True).sum())(a)
    assert_same(slope, np.ones((12, 14)) @ b.T)


def test_a_second_derivative_of_a_convolution():
    x, w = (each.astype(float) for each in IMAGES)
    slope = pijit.grad(lambda x: (by_einsum(x, w) ** 2).sum() / 2)
    assert_same(pijit.jvp(slope, (x,), (x,))[1], slope(x))
    assert_same(pijit.grad(lambda v: (slope(v) * x).sum())(x), slope(x))


def test_batches_fold_into_rows_columns_and_terms():
    def mixed(a, b, c):
        heads = (a @ c).transpose(1, 0, 2).reshape(a.shape[1], -1)
        return a @ b, b.T @ a.mT, (a.mT @ a[::-1]).sum(0), heads

    args = data((10, 13, 17)), data((17, 19)), data((10, 17, 11))
    check(mixed, args)
    assert "kernel" not in graph_text(mixed, *args)


def test_a_copy_that_an_exit_needs_is_made():
    def product(a, b, log):
        columns = a.transpose(1, 0, 2).reshape(a.shape[1], -1)
        log[0] += 1
        return columns @ b

    a, b = data((10, 11, 12)), data((120, 13))
    with np.errstate(over="raise"):
        check(product, (a, b, np.zeros(1)), (a * 1e200, b * 1e200, np.zeros(1)))


def test_a_copy_is_not_read_through_once_either_side_has_changed():
    def late(a, b):
        first, second = a.T.copy(), b.T.copy()
        second[0] = 7
        product = a @ b
        a += 1
        return first @ b, a @ second, product.T.copy()

    check(late, (data((14, 14)), data((14, 14)) + 1))


@pytest.mark.parametrize("form", ["m @ v", "m.dot(v)", "m.T @ (m @ v)", "(m @ v) @ m"])
def test_a_matrix_times_a_vector_is_left_to_blas(form):
    function, args = eval(f"lambda m, v: {form}"), (data((70, 50)), data(50))
    lines = [line for line in graph_text(function, *args).splitlines() if "matmul" in line]
    # The tiled product would list an extent and a stride for each axis after its operands.
    assert lines and all(line.rpartition(">")[2].count(",") <= 2 for line in lines), lines
    check(function, args, rtol=1e-12)
