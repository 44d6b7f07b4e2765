"""Every exportable operation goes through onnxruntime and through `load`, and stays NumPy's."""

import itertools

import numpy as np
import pytest

import pijit
from pijit import nn

pytest.importorskip("onnxruntime")
from onnx_support import kinds, round_trip, run  # noqa: E402

from pijit.onnx.maths import RULES  # noqa: E402

UFUNCS = sorted(
    {getattr(np, name) for name in RULES if isinstance(getattr(np, name, 0), np.ufunc)}, key=str
)
FLOATS = [0.0, 1e-30, 1e-9, 0.3, 0.5, 1.0, 2.0, 2.5, 7.0, 1000.0, 1e20, np.inf]


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed + sum(shape)).normal(size=shape).astype(dtype)


def awkward(dtype):
    if dtype is bool:
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        return np.array([*FLOATS, *(-x for x in FLOATS[1:]), np.nan], dtype)
    limits = np.iinfo(dtype)
    small = [n for n in (0, 1, -1, 2, 3, -7, 7, 31, 63, 64, 100) if n >= limits.min]
    return np.array([*small, limits.min, limits.max, limits.max - 2, limits.max // 3], dtype)


def takes(ufunc, dtype):
    try:
        loop = ufunc.resolve_dtypes((np.dtype(dtype),) * ufunc.nin + (None,) * ufunc.nout)
    except TypeError:
        return False
    is_power = ufunc is np.power and loop[0].kind == "i"  # A negative exponent raises.
    return (
        np.float16 not in loop
        and not is_power
        and (ufunc is not np.reciprocal or loop[0].kind == "f")
    )


@pytest.mark.parametrize(
    "dtype",
    [np.float64, np.float32, np.int64, np.int32, np.int8, np.uint8, np.uint32, np.uint64, bool],
)
def test_ufuncs_at_awkward_values(dtype):
    chosen = [each for each in UFUNCS if takes(each, dtype)]
    if np.dtype(dtype).kind != "f":
        chosen = [each for each in chosen if f"{'l' * each.nin}->" in " ".join(each.types)]

    calls = (
        f"{each.__name__!r}: np.{each.__name__}({'x, y'[: 3 * each.nin - 2]})" for each in chosen
    )
    every = eval(f"lambda x, y: {{{', '.join(calls)}}}")
    pairs = np.array(list(itertools.product(awkward(dtype), repeat=2)), dtype).T.copy()
    round_trip(
        every, tuple(pairs), atol=np.finfo(dtype if np.dtype(dtype).kind == "f" else float).tiny
    )


def test_special_functions():
    special = pytest.importorskip("scipy.special")

    def every(x):
        names = special.erf, special.erfc, special.expit, special.ndtr, special.log_expit
        return [f(x) for f in names], special.xlogy(x, x), special.logit(x / 60 + 0.51)

    x = np.concatenate([np.linspace(-26, 26, 1001), awkward(np.float64)])
    round_trip(every, (x,), rtol=1e-11, atol=1e-300)


CALLS = """
x[::-1, 1::2]; x[-1]; x[2:9, None, ::-3].T; x[:, -2:]; x[:5]; x.diagonal(1); x.T.reshape(-1)
np.lib.stride_tricks.sliding_window_view(x, 3, 1)[:, ::2]; np.roll(x, 3, 1); np.tile(x, (2, 3))
np.repeat(x, 2, 0); np.pad(x, 2); np.pad(x, ((0, 0), (2, 1)), "reflect"); np.flip(x); np.tril(x)
np.concatenate([x, 2 * x, x[:, :1]], 1); np.stack([x, -x], 1); np.vstack([x, x[0]]); np.diff(x)
x[j]; x[:, j]; x[j, j]; x[j[:, None], j]; np.take_along_axis(x, (x > 0) * 2, 1); x[x > 0]
np.nonzero(x > 0); np.where(x > 0, x, 1); np.clip(x, -1, 1); np.bincount(j + 3, minlength=9)
x.sum(); x.mean(0); x.var(1); x.prod(1); x.max(1); x.min(); x.argmax(1); x.argmin(); x[x > 0].sum()
(x > 0).all(0); (x > 0).any(); (x > 0).sum(1); (j * 2**60).sum()
(j + 2**31).prod(); np.nanmax(x, 1)
x.cumsum(0); x.cumprod(0); np.maximum.accumulate(x); np.sort(x); np.argsort(x, 0, stable=True)
np.median(x, axis=1); np.percentile(x[:, 0], 30); np.searchsorted(np.sort(x[:, 0]), x); np.unique(j)
np.interp(x[:, 0], np.arange(-2.0, 2), np.array([3.0, 1, 4, 1])); np.convolve(x[:, 0], x[:, 0])
x @ x.T; x[:, :3] @ x[:3, :3]; np.einsum("ij,kj->ki", x, x); np.outer(j, j) @ np.outer(j, j)
np.linalg.norm(x, axis=1); np.arange(len(x)) / 3; np.linspace(0, 1, len(x)); np.eye(len(x)); j ** 5
x.astype(np.float32) * 0.1; j / 2; j // 2; j % 3
(j + 3).astype(np.uint8) - 4; j & 6; j >> 1; x > j[0]
"""


@pytest.mark.parametrize("line", CALLS.strip().splitlines())
def test_array_operations_at_several_sizes(line):
    function = eval(f"lambda x, j: ({line.replace(';', ',')},)")
    holed = normal(5, 12)
    holed[1, 3], holed[2, 5], holed[2, 2], holed[3, 1] = np.nan, np.inf, np.nan, -np.inf
    calls = [(x, np.arange(len(x)) * 5 % 6 - 3) for x in (normal(11, 12), normal(23, 12), holed)]
    round_trip(function, *calls, dynamic_axes={"x": [0], "j": [0]})


def test_stores_through_views_and_indices():
    def stores(x, j):
        y = x.copy()
        y.T[1::2] = 1
        y[1:-1, ::-2] += x[2:, :6]
        y.reshape(-1)[::5] = 7
        y[y < -1] = 0
        y[j] = x[0]
        y[-1, j[0]] = 5
        np.add.at(y, (j, j), 1.5)
        np.maximum.at(y[:, 0], j, x[:, 1])
        np.einsum("ii->i", y[:3, :3])[:] = 2
        x[:, 1:] = x[:, :-1]
        return y

    calls = [(normal(n, 12), np.arange(n) * 5 % 6 - 3) for n in (11, 4)]
    round_trip(stores, *calls, dynamic_axes={"x": [0], "j": [0]}, level="STRICT")


def test_linear_algebra():
    def solved(a, b):
        square = a @ a.mT + np.eye(a.shape[-1])
        found = np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), np.linalg.slogdet(a)
        return found, np.linalg.cholesky(square)

    calls = [(normal(2, n, n), normal(2, n, 3)) for n in (6, 11)]
    round_trip(solved, *calls, dynamic_axes={"a": [1, 2], "b": [1]}, rtol=1e-9)


LAYERS = """
nn.relu(x); nn.relu6(4 * x); nn.leaky_relu(x, 0.2); nn.prelu(x, c)
nn.elu(x); nn.gelu(x); nn.tanh(x)
nn.gelu(x, "tanh"); nn.sigmoid(x); nn.log_sigmoid(x); nn.softmax(x, 1); nn.log_softmax(x)
nn.conv2d(x, w, c, padding=1); nn.conv2d(x, w[:, :2], None, 2, (1, 0), groups=2)
nn.conv2d(x, w[..., :2], padding="same", dilation=2)
nn.depthwise_conv2d(x, w[:, :1]); nn.image_patches(x, 2)
nn.max_pool2d(x, 2); nn.max_pool2d(x, 3, 2, 1, ceil_mode=True)
nn.max_pool2d(x, 2, dilation=2, return_indices=True)[0]
nn.avg_pool2d(x, 2); nn.avg_pool2d(x, 3, 2, 1); nn.avg_pool2d(x, 3, 2, 1, True, False)
nn.batch_norm(x, c, c * c, c, c); nn.batch_norm(x, None, None, c, c, True)
nn.layer_norm(x, 6, x[0, 0, 0]); nn.l2_normalize(x)
nn.dense(x, x[0, 0], x[0, 1, 0]); nn.linear(m, m); nn.bias_add(x, c); nn.dropout(x, training=False)
nn.space_to_depth(x, 2); nn.depth_to_space(x, 2); nn.batch_to_space(nn.space_to_batch(x, 2), 2)
nn.interpolate(x, (9, 4))
nn.interpolate(x, scale_factor=1.5, mode="bilinear"); nn.roi_align(x, rois, 2)
nn.cross_entropy(m, labels, label_smoothing=0.1); nn.mse_loss(m, 2 * m)
nn.smooth_l1_loss(m, 3 * m); nn.l2_loss(m)
nn.binary_cross_entropy(nn.sigmoid(m), m * 0); nn.binary_cross_entropy_with_logits(m, m * 0 + 1)
nn.ctc_loss(nn.log_softmax(x[0].transpose(1, 0, 2)), targets, lengths + 3, lengths)
nn.one_hot(labels, 6, dtype=x.dtype) * m; nn.topk(m, 2)[0]
nn.argmax_with_value(m, 1)[1]; nn.argmin_with_value(m)[1]
nn.unsorted_segment_sum(m, labels, 7); nn.unsorted_segment_min(m, labels, 2)
nn.gather_nd(x, pairs); nn.scatter_nd(pairs, c, (2, 3))
nn.box_iou(boxes + m[0, :4] / 9, boxes)
nn.bounding_box_decode(boxes, nn.bounding_box_encode(boxes, boxes + m[0, :4] / 9))
nn.fake_quantize(x, 0.05); nn.dequantize(nn.quantize(x, 0.05, 3), 0.05, 3, x.dtype)
"""
FIXED = {
    "nn": nn,
    "pairs": np.array([[0, 1], [0, 2], [1, 0], [0, 1]]),
    "targets": np.array([[1, 2], [3, 3], [2, 0], [4, 1]]),
    "lengths": np.array([2, 2, 1, 2]),
}
BOXES = np.array([[0, 0, 4, 4], [1, 1, 4, 5], [2, 0, 5, 3], [0, 0, 4, 3.5]])


def layers(line, dtype):
    scope = FIXED | {"w": normal(4, 4, 3, 3, dtype=dtype), "c": normal(4, dtype=dtype)}
    scope |= {"boxes": BOXES.astype(dtype), "rois": np.c_[[0, 1, 0, 1], BOXES].astype(dtype)}
    calls = [
        (normal(n, 4, 6, 6, dtype=dtype), normal(n, 6, dtype=dtype), np.arange(n) % 2)
        for n in (3, 12)
    ]
    return eval(f"lambda x, m, labels: ({line.replace(';', ',')},)", scope), calls


BATCH = {"x": {0: "batch"}, "m": {0: "batch"}, "labels": {0: "batch"}}


@pytest.mark.parametrize("line", LAYERS.strip().splitlines())
def test_layers_and_their_gradients(line):
    function, calls = layers(line, np.float32)
    round_trip(function, *calls, dynamic_axes=BATCH)
    function, calls = layers(line, np.float64)

    def total(x, m, labels):
        return sum([np.sum(each * each) for each in function(x, m, labels)])

    model = pijit.export(pijit.value_and_grad(total, (0, 1)), *calls[0], dynamic_axes=BATCH)
    check_gradient(model, total, calls[1])


def check_gradient(model, total, args):
    """Against a finite difference, which needs no compiler."""
    value, *slopes = run(model, *args).values()
    moves = [normal(*each.shape, seed=1) for each in args[:2]]
    ends = [total(args[0] + h * moves[0], args[1] + h * moves[1], args[2]) for h in (1e-7, -1e-7)]
    slope = sum(np.vdot(*pair) for pair in zip(slopes, moves, strict=True))
    np.testing.assert_allclose(value, total(*args), 1e-10)
    if "Round" not in kinds(model):  # A quantiser passes its gradient straight through.
        np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-7, 1e-4, 1e-5)


def test_pools_keep_nan_and_infinity():
    x = normal(1, 2, 4, 4, dtype=np.float32)
    x[0, 0, 0, 0], x[0, 0, 3, 3], x[0, 0, 0, 2], x[0, 1, :2, :2] = np.nan, np.nan, np.inf, -np.inf
    model = round_trip(
        lambda x: (nn.max_pool2d(x, 2), nn.max_pool2d(nn.relu(x), 2), nn.softmax(x)), (x,)
    )
    assert {"MaxPool", "Relu", "Softmax"} <= {*kinds(model)}


def test_layers_without_gradients():
    def detect(boxes, scores):
        valid = nn.check_valid(boxes, (6, 6, 1.0))
        return (
            nn.nms(boxes, scores, 0.4),
            nn.nms_mask(boxes, scores),
            valid,
            nn.all_finite([scores]),
        )

    more = np.vstack([BOXES, BOXES + 0.2, BOXES * 3])
    round_trip(
        detect, (BOXES, normal(4)), (more, normal(12)), dynamic_axes={"boxes": [0], "scores": [0]}
    )


UPDATES = """
nn.sgd(p, g, 0.1, 0.01); nn.momentum(p, g, a, 0.1, nesterov=True); nn.adam(p, g, a, b, step)
nn.rmsprop(p, g, b); nn.adagrad(p, g, b); nn.proximal_adagrad(p, g, b, l1=0.1)
nn.ftrl(p, g, b, a); nn.lars(p, g, a, 0.1)
nn.sparse_adagrad(p, g, at, b); nn.sparse_proximal_adagrad(p, g, at, b)
nn.sparse_ftrl(p, g, at, b, a)
nn.scatter_update(p, at, g); nn.scatter_max(a, at, g); nn.scatter_nd_update(b, at[:, None], g)
nn.scatter_nd_max(p, at[:, None], b)
nn.batch_norm(g, a[0], b[0], training=True)
"""


@pytest.mark.parametrize("line", UPDATES.strip().splitlines())
def test_updates_in_place(line):
    function = eval(f"lambda p, g, a, b, step, at: ({line.replace(';', ',')},)", {"nn": nn})
    state = [normal(4, 3, seed=seed) for seed in range(3)]
    model = round_trip(
        function, (*state, np.ones((4, 3)), np.zeros(1, int), np.array([2, 0, 2, 1]))
    )
    assert any(each.name.endswith(".after") for each in model.graph.output)
