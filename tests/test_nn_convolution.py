"""Convolutions and pools: eager, compiled and differentiated, against PyTorch or plain loops."""

import numpy as np
import pytest
from support import assert_native, check, data

import pijit
from pijit.nn import avg_pool2d, conv2d, depthwise_conv2d, image_patches, max_pool2d

# name: (ours, PyTorch's given its functional module, the shapes of the operands)
IMAGES = (3, 4, 13, 11)
CASES = {
    "conv": (
        lambda x, w, b: conv2d(x, w, b, padding=1),
        lambda F, x, w, b: F.conv2d(x, w, b, padding=1),
        [IMAGES, (10, 4, 3, 3), (10,)],
    ),
    "conv_grouped": (
        lambda x, w: conv2d(x, w, None, (2, 1), (1, 2), (1, 2), 2),
        lambda F, x, w: F.conv2d(x, w, None, (2, 1), (1, 2), (1, 2), 2),
        [IMAGES, (6, 2, 2, 3)],
    ),
    "conv_same": (
        lambda x, w: conv2d(x, w, padding="same", dilation=(2, 1)),
        lambda F, x, w: F.conv2d(x, w, padding="same", dilation=(2, 1)),
        [(12, 11, 7, 14), (12, 11, 2, 3)],
    ),
    "depthwise": (
        lambda x, w, b: depthwise_conv2d(x, w, b, stride=2, padding=1),
        lambda F, x, w, b: F.conv2d(x, w, b, 2, 1, groups=x.shape[1]),
        [(2, 12, 13, 11), (12, 1, 3, 3), (12,)],
    ),
    "patches": (
        lambda x: image_patches(x, (2, 3), 2, 1, 2),
        lambda F, x: F.unfold(x, (2, 3), 2, 1, 2),
        [IMAGES],
    ),
    "max": (lambda x: max_pool2d(x, 2), lambda F, x: F.max_pool2d(x, 2), [IMAGES]),
    "max_overlapping": (
        lambda x: max_pool2d(x, (3, 4), 2, 1, (2, 1), ceil_mode=True),
        lambda F, x: F.max_pool2d(x, (3, 4), 2, 1, (2, 1), ceil_mode=True),
        [IMAGES],
    ),
    "mean": (lambda x: avg_pool2d(x, 2), lambda F, x: F.avg_pool2d(x, 2), [IMAGES]),
    "mean_of_inside": (
        lambda x: avg_pool2d(x, (3, 4), (3, 2), 1, True, False),
        lambda F, x: F.avg_pool2d(x, (3, 4), (3, 2), 1, True, False),
        [IMAGES],
    ),
    "mean_ceil": (
        lambda x: avg_pool2d(x, 4, 2, 1, True),
        lambda F, x: F.avg_pool2d(x, 4, 2, 1, True),
        [IMAGES],
    ),
}


def operands(shapes):
    """Few different values, so that most windows have ties."""
    rng = np.random.default_rng(0)
    return tuple(rng.integers(-2, 3, shape).astype(np.float32) for shape in shapes)


def gradients(function, args, cotangent):
    positions = tuple(range(len(args)))
    return pijit.grad(lambda *args: (function(*args) * cotangent).sum(), positions)(*args)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs(name):
    torch = pytest.importorskip("torch")
    ours, theirs, shapes = CASES[name]
    args = operands(shapes)
    tensors = [torch.tensor(each, requires_grad=True) for each in args]
    want, got = theirs(torch.nn.functional, *tensors), ours(*args)
    np.testing.assert_allclose(got, want.detach().numpy(), rtol=1e-6, strict=True)
    cotangent = data(got.shape, np.float32)
    want.backward(torch.tensor(cotangent))
    for mine, tensor in zip(gradients(ours, args, cotangent), tensors, strict=True):
        np.testing.assert_allclose(mine, tensor.grad.numpy(), rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_each_compiles_without_python(name):
    function, _, shapes = CASES[name]
    check(function, operands(shapes), rtol=1e-6)
    assert_native(function, *operands(shapes))


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("max")])
def test_the_gradient_of_a_linear_op_is_its_adjoint(name):
    function, _, shapes = CASES[name]
    args = operands(shapes)
    cotangent = data(function(*args).shape, np.float32)
    for position, gradient in enumerate(gradients(function, args, cotangent)):
        change = data(gradient.shape, np.float32)
        moved = [each + change if n == position else each for n, each in enumerate(args)]
        want = ((function(*moved) - function(*args)) * cotangent).sum(dtype=float)
        assert (gradient * change).sum(dtype=float) == pytest.approx(want, rel=1e-4)


def test_indices_are_pytorchs_where_nothing_is_finite():
    torch = pytest.importorskip("torch")
    (x,) = operands([IMAGES])
    x[0], x[1, :, 4, 4] = -np.inf, np.nan
    pool = pijit.jit(
        lambda x: max_pool2d(x, 3, 2, 1, return_indices=True), jit_syntax_level="STRICT"
    )
    want = torch.nn.functional.max_pool2d(torch.tensor(x), 3, 2, 1, return_indices=True)
    for mine, its in zip(pool(x), want, strict=True):
        np.testing.assert_array_equal(mine, its.numpy(), strict=True)


def test_the_first_maximum_gets_the_gradient():
    x = np.array([[[[1.0, 3, 2, 2], [3, 0, 2, 2]]]])
    peaks, indices = max_pool2d(x, 2, return_indices=True)
    assert (peaks.tolist(), indices.tolist()) == ([[[[3, 2]]]], [[[[1, 2]]]])
    slope = pijit.grad(lambda x: max_pool2d(x, 2).sum())(x)
    assert slope.tolist() == [[[[0, 1, 1, 0], [0, 0, 0, 0]]]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: conv2d(x[0, 0], x), r"conv2d: x must be \(N, C"),
        (lambda x: conv2d(x, x[0]), "weight must have 4 axes"),
        (lambda x: conv2d(x, x[:, :3]), "needs 3 channels, but x has 4"),
        (lambda x: conv2d(x, x[:, :2], groups=2), "3 outputs cannot be divided into 2"),
        (lambda x: conv2d(x, x, x[0, 0, 0]), r"bias must have shape \(3,\)"),
        (lambda x: conv2d(x, x, dilation=2), r"window of \(25, 21\) does not fit"),
        (lambda x: conv2d(x, x, stride=0), "stride must be one or two integers from 1"),
        (lambda x: conv2d(x, x, stride=2, padding="same"), "needs a stride of 1"),
        (lambda x: conv2d(x, x, padding="full"), "padding must be 'same'"),
        (lambda x: max_pool2d(x, 2, padding=2), "more than half"),
    ],
)
def test_bad_arguments_are_named(call, message):
    for function in call, pijit.jit(call, jit_syntax_level="STRICT"):
        with pytest.raises(ValueError, match=message):
            function(*operands([IMAGES]))


def test_one_image_is_like_a_batch_of_one():
    def layers(x, w):
        peaks, places = max_pool2d(depthwise_conv2d(conv2d(x, w), w[:, :1]), 2, return_indices=True)
        return avg_pool2d(peaks + places, 2)

    rng = np.random.default_rng(0)
    x, w = rng.random((3, 2, 6, 6)), rng.random((2, 2, 2, 2))
    np.testing.assert_allclose(layers(x[1], w), layers(x, w)[1])
    np.testing.assert_allclose(pijit.vmap(layers, (0, None))(x, w), layers(x, w))
