"""Mixed precision is judged by NumPy's float16 and by ml_dtypes' bfloat16."""

import numpy as np
import pytest
from support import assert_native, assert_same, check, data

import pijit
from pijit import mixed_precision, nn
from pijit.nn import LossScaler, all_finite

ml_dtypes = pytest.importorskip("ml_dtypes")
HALVES = [np.float16, ml_dtypes.bfloat16]
RNG = np.random.default_rng(0)


def rounded(x, dtype):
    with np.errstate(over="ignore", invalid="ignore"):
        return x.astype(np.float32).astype(dtype).astype(np.float32)


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_cross_the_boundary_as_what_they_were(dtype):
    def f(x, held, scalar):
        x[0] = scalar
        x[1:] += x[1:]
        wide = np.sqrt(np.abs(x.astype(np.float32)))
        return x, x * x, x[2], x[::2], wide.astype(x.dtype), held["w"].T, scalar, x.sum()

    x, held = data(12, dtype), {"w": data((3, 4), dtype)}
    compiled, want = pijit.jit(f, jit_syntax_level="STRICT"), f(x.copy(), held, dtype(3))
    for _ in range(3):
        got = compiled(given := x.copy(), held, dtype(3))
        assert got[0] is given and got[3].base is given
        for mine, its in zip(got, want, strict=True):
            assert (type(mine), mine.dtype, mine.tobytes()) == (type(its), its.dtype, its.tobytes())


@pytest.mark.parametrize("dtype", HALVES)
def test_rounding_is_exact_on_and_beside_every_half_and_every_tie(dtype):
    halves = np.arange(2**16).astype(np.uint16).view(dtype).astype(np.float32)
    with np.errstate(all="ignore"):
        x = np.concatenate([halves, halves[1:] / 2 + halves[:-1] / 2, np.float32([65520, 3.4e38])])
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    through = mixed_precision(lambda x: x[:, None] @ np.ones((1, 1), np.float32), dtype)
    np.testing.assert_array_equal(through(x)[:, 0], rounded(x, dtype))


@pytest.mark.parametrize("dtype", [*HALVES, np.float32])
def test_only_products_are_lowered_and_so_are_their_derivatives(dtype):
    x, w, g = (RNG.standard_normal(shape) for shape in [(30, 20), (20, 10), (30, 10)])
    lowered = mixed_precision(lambda w, x: ((x @ w + 0.1) * g).sum(), dtype)
    value, slope = pijit.value_and_grad(lowered)(w, x)
    # A sum in float32 may fall on the other side of a tie, so the operands are exact in it.
    product = rounded(rounded(x, dtype) @ rounded(w, dtype), dtype)
    ulp = float(ml_dtypes.finfo(dtype).eps)
    assert type(value) is np.float64 and value != ((x @ w + 0.1) * g).sum()
    assert np.isclose(value, ((product + np.float64(0.1)) * g).sum(), rtol=0, atol=30 * ulp)
    assert slope.dtype == np.float64 and np.array_equal(slope, rounded(slope, dtype))
    want = rounded(rounded(x, dtype).T @ rounded(g, dtype), dtype)
    assert np.allclose(slope, want, rtol=ulp, atol=1e-5)


def test_inside_jit_with_convolutions_rows_and_half_inputs():
    images, kernels = data((2, 2, 5, 5), np.float32) + 0.001, data((3, 2, 3, 3), np.float32) / 8

    def both(images, kernels):
        return mixed_precision(nn.conv2d, "bfloat16")(images, kernels), nn.conv2d(images, kernels)

    lowered, full = pijit.jit(both, jit_syntax_level="STRICT")(images, kernels)
    want = nn.conv2d(rounded(images, HALVES[1]), kernels)
    assert_same(lowered, rounded(want, HALVES[1]), rtol=2**-8)
    assert np.array_equal(lowered, rounded(lowered, HALVES[1]))
    assert_same(full, nn.conv2d(images, kernels), rtol=1e-5)
    assert_native(both, images, kernels)
    slope = pijit.grad(mixed_precision(lambda w, x: (x @ w).sum()))
    for dtype in *HALVES, np.float32:
        x = data((12, 11), dtype)
        assert_same(slope(np.ones(11, np.float32), x), x.astype(np.float32).sum(axis=0))


def test_the_status_shows_an_overflow_that_the_result_hides():
    def layers(x, w):
        for _ in range(3):
            x = np.tanh(x @ w)
        return x

    watched, w = mixed_precision(layers, with_status=True), np.full((12, 12), 100.0)
    rows = np.ones((2, 12)) * [[1], [100]]
    assert_same(watched(rows[0], w), (np.ones(12), False))
    assert_same(watched(rows[1], w), (np.ones(12), True))
    assert list(pijit.vmap(watched, (0, None))(rows, w)[1]) == [False, True]
    assert not mixed_precision(layers, "bfloat16", with_status=True)(rows[1], w)[1]
    with pytest.raises(ValueError, match="float16, bfloat16, float32, not 'int8'"):
        mixed_precision(layers, "int8")


def power(w, n):
    return w if n == 0 else w @ power(w, n - 1)


def test_a_recursive_function_is_lowered_only_where_it_is_asked_for():
    w = np.eye(12) * 1.001
    lowered, full = pijit.jit(lambda w: (mixed_precision(power)(w, 1), power(w, 1)))(w)
    assert lowered[0, 0] == np.float16(1.001) ** 2 and full[0, 0] == 1.001 * 1.001
    with pytest.raises(pijit.TransformError, match="overflow in a recursive function"):
        mixed_precision(power, with_status=True)(w, 2)


def test_loss_scaling_rescues_gradients_and_skips_overflows():
    x = np.full((12, 12), 1e-2, np.float32)
    loss = mixed_precision(lambda w: 1e-8 * (x @ w).sum())
    assert not pijit.grad(loss)(x).any()

    def step(scaler, w):
        slope = pijit.grad(lambda w: scaler.scale * loss(w))(w)
        if scaler.unscale([slope]):
            w -= slope

    scaler, w = LossScaler(2.0**44, window=2), np.zeros_like(x)
    compiled = pijit.jit(step, jit_syntax_level="STRICT")
    scales = [compiled(scaler, w) or np.log2(scaler.scale) for _ in range(5)]
    assert scales == [43, 42, 42, 43, 42] and scaler.skipped_steps == 3
    assert np.allclose(w, -2 * 12 * 1e-10, rtol=2e-3, atol=0)
    trees = ((x, {"b": x}, None, 1.0),), ((x, {"b": x * np.nan}, None, 1.0),)
    assert [check(lambda tree: all_finite(tree), tree)(*tree) for tree in trees] == [True, False]
