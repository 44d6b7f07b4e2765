"""The activations, layers and losses of `pijit.nn`, against PyTorch."""

import numpy as np
import pytest
from nn_support import assert_close, compare, normal, strict, torch, whole
from support import assert_native

import pijit
from pijit import nn

F = torch.nn.functional
EXTREMES = np.float32(
    [-3e38, -1e20, -200, -30, -6, -1, -1e-30, 0, 1e-30, 1, 6, 30, 200, 1e20, 1e38]
)


def activations(m, x):
    plain = m.relu(x), m.relu6(x), m.leaky_relu(x, 0.2), m.elu(x, 0.7), m.sigmoid(x), m.tanh(x)
    return (*plain, m.gelu(x), m.softmax(x, dim=-1), m.log_softmax(x, dim=0))


def test_activations():
    compare(
        lambda x, w: (
            *activations(nn, x),
            *(nn.gelu(x, "tanh"), nn.log_sigmoid(x), nn.prelu(x, w), nn.prelu(x, w[:1])),
        ),
        lambda x, w: (
            *activations(F, x),
            *(F.gelu(x, approximate="tanh"), F.logsigmoid(x), F.prelu(x, w), F.prelu(x, w[:1])),
        ),
        4 * normal(10, 11, 12),
        normal(11),
        wrt=(0, 1),
    )


def test_activations_at_kinks_and_extremes():
    def theirs(x):  # In float32 PyTorch's own overflow.
        wide = x.double()
        return tuple(
            y.float() for y in (*activations(F, wide)[:-1], F.gelu(wide, approximate="tanh"))
        )

    def ours(x):
        return (*activations(nn, x)[:-1], nn.gelu(x, "tanh"))

    compare(ours, theirs, np.maximum(EXTREMES, -1e38), batches=False)
    assert all(np.isnan(y).all() for y in ours(np.float32([np.nan])))


def test_numbers_and_integers_are_taken_as_floats():
    def f(x):
        return nn.relu(x), nn.sigmoid(x), nn.gelu(x)

    for x in (2, np.float32(2), np.array([2, 2])):
        want = np.float32 if isinstance(x, np.float32) else np.float64
        for found in (f(x), strict(f)(x)):
            assert [y.dtype for y in found] == [want] * 3
            np.testing.assert_allclose([y.max() for y in found], [2, 0.880797, 1.9545], 1e-6)


def test_halves_do_not_overflow():
    def f(x):
        norms = nn.layer_norm(x, 12), nn.batch_norm(x, None, None, training=True)
        certain = nn.binary_cross_entropy(nn.sigmoid(x), x > 0)
        return *norms, nn.l2_normalize(x), nn.mse_loss(x, -x), certain

    x = np.float16(1000 * normal(10, 12))
    for found in (f(x), strict(f)(x)):
        assert [y.dtype for y in found] == [np.float16] * 3 + [np.float32] * 2
        for mine, its in zip(found, f(np.float32(x)), strict=True):
            np.testing.assert_allclose(mine, its, 1e-3, 1e-3)


def test_options_and_shapes_may_change_between_calls():
    def f(x, size, axis, training):
        y = nn.interpolate(nn.softmax(x, axis), size, mode="bilinear")
        state = np.zeros(x.shape[1], x.dtype), np.ones(x.shape[1], x.dtype)
        return nn.depth_to_space(nn.batch_norm(y, *state, training=training), size)

    compiled = strict(f)
    for shape, *options in [((2, 36, 3, 4), 2, 1, True), ((1, 36, 10, 1), 3, -1, False)] * 2:
        assert_close(compiled(normal(*shape), *options), f(normal(*shape), *options))


def test_an_axis_that_is_an_argument_is_native():
    def f(x, axis):
        chosen = nn.one_hot(nn.argmax_with_value(x, axis)[0], x.shape[1], axis=axis)
        return (nn.softmax(x, axis) * nn.l2_normalize(x, axis) * chosen).sum()

    x = normal(12, 12)
    assert_native(f, x, -1)
    assert_close(pijit.grad(f)(x, -1), pijit.grad(f)(x.T, 0).T)


def test_dense_and_bias():
    compare(
        lambda x, w, b: (nn.dense(x, w, b), nn.dense(x[0], w), nn.linear(x[0, 0], w, b)),
        lambda x, w, b: (F.linear(x, w, b), F.linear(x[0], w), F.linear(x[0, 0], w, b)),
        normal(10, 11, 12),
        normal(13, 12),
        normal(13),
        wrt=(0, 1, 2),
    )
    compare(nn.bias_add, lambda x, b: x + b[:, None], normal(10, 11, 12), normal(11), wrt=(0, 1))


def test_layer_norm_and_l2():
    x = normal(10, 11, 12)
    compare(
        lambda x, w, b: (
            nn.layer_norm(x, 12, w, b),
            nn.layer_norm(x, (11, 12)),
            nn.l2_normalize(x),
        ),
        lambda x, w, b: (F.layer_norm(x, (12,), w, b), F.layer_norm(x, (11, 12)), F.normalize(x)),
        x,
        normal(12),
        normal(12, seed=1),
        wrt=(0, 1, 2),
    )
    x = np.float32([[3e37, 4e37], [0, 0], [3e-13, 4e-13], [3e-45, 0]])
    compare(
        lambda x: nn.l2_normalize(x), lambda x: F.normalize(x.double()).float(), x, batches=False
    )


@pytest.mark.parametrize("shape", [(12, 10), (10, 10, 11, 12)])
def test_batch_norm(shape):
    def both_forms(m, x, w, b, mean, var):
        inferred = m.batch_norm(x, 1 * mean, 1 * var, w, b)
        return inferred, m.batch_norm(x, mean, var, w, b, True, 0.3), mean, var

    compare(
        lambda x, w, b, mean, var: both_forms(nn, x, w, b, mean, var),
        lambda *args: both_forms(F, *args),
        3 + normal(*shape),
        *(normal(10, seed=n) for n in range(3)),
        1 + normal(10) ** 2,
        wrt=(0, 1, 2),
        batches=False,
    )
    compare(
        lambda x: nn.batch_norm(x, None, None, training=True),
        lambda x: F.batch_norm(x, None, None, training=True),
        normal(*shape),
    )


class Norm:
    def __init__(self):
        self.mean, self.var = np.zeros(12, np.float32), np.ones(12, np.float32)

    def __call__(self, x):
        return (nn.batch_norm(x, self.mean, self.var, training=True) ** 3).sum()


def _through_closure(x, norm):
    mean, var = norm.mean, norm.var
    return pijit.grad(lambda x: nn.batch_norm(x, mean, var, training=True).max())(x)


def _as_differentiated_argument(x, norm):
    def loss(state):
        return nn.batch_norm(x, state["mean"], state["var"], training=True).max()

    return pijit.grad(loss)({"mean": norm.mean, "var": norm.var})


def _in_a_loop(x, norm):
    def loss(x, norm, count):
        total = np.float32(0)
        for _ in range(count):
            total += norm(x)
        return total

    return pijit.grad(loss, checkpoint=4)(x, norm, len(x))


@pytest.mark.parametrize(
    ("step", "updates"),
    [
        (lambda x, norm: pijit.grad(norm)(x), 1),
        (lambda x, norm: pijit.value_and_grad(lambda x, norm: norm(x))(x, norm), 1),
        (lambda x, norm: pijit.vjp(norm, x)[1](np.float32(1)), 1),
        (lambda x, norm: pijit.jvp(pijit.grad(norm), (x,), (x,)), 1),
        (lambda x, norm: pijit.vmap(norm)(np.stack((x, x))), 2),
        (lambda x, norm: pijit.jacfwd(norm)(x), 0),
        (_through_closure, 1),
        (_as_differentiated_argument, 1),
        (_in_a_loop, 10),
    ],
)
def test_running_statistics_outlast_a_transform(step, updates):
    x, want = 2 + normal(10, 12), Norm()
    for _ in range(updates):
        want(x)
    for run in (step, strict(step)):
        run(x, norm := Norm())
        assert_close((norm.mean, norm.var), (want.mean, want.var))


def test_a_failed_gradient_leaves_the_running_statistics():
    norm = Norm()
    with pytest.raises(IndexError):
        pijit.grad(lambda x, norm, i: norm(x) + x[i, 0])(normal(10, 12), norm, 99)
    assert not norm.mean.any()


def test_dropout():
    def dropped(x, rng):
        return nn.dropout(x, 0.25, rng=rng)

    x, fresh = 5 + normal(100, 100), lambda: np.random.default_rng(0)
    y = dropped(x, fresh())
    assert_close(y, np.where(y == 0, 0, x / 0.75))
    assert abs((y == 0).mean() - 0.25) < 0.02
    np.testing.assert_array_equal(strict(dropped)(x, fresh()), y, strict=True)
    assert_close(pijit.grad(lambda x, rng: dropped(x, rng).sum())(x, fresh()), y / x)
    np.testing.assert_array_equal(pijit.vmap(dropped, (0, None))(x, fresh()), y)
    assert strict(lambda x: nn.dropout(x, 0.25, training=False))(x) is x
    assert not nn.dropout(x * np.inf, 1.0).any()
    found = []
    for run in (nn.dropout, strict(nn.dropout)):
        np.random.seed(0)
        found.append(run(x))
    np.testing.assert_array_equal(*found, strict=True)


def test_cross_entropy():
    def losses(m, x, y, w, p):
        return (
            m.cross_entropy(x, y),
            m.cross_entropy(x, y, w, ignore_index=3, label_smoothing=0.1),
            m.cross_entropy(x[:, :, 0], y[:, 0], ignore_index=3, reduction="none"),
            m.cross_entropy(x, p, w, reduction="sum", label_smoothing=0.2),
            m.cross_entropy(x[0, :, 0], y[0, 0]),
        )

    compare(
        lambda x, y, w, p: losses(nn, x, y, w, p),
        lambda *args: losses(F, *args),
        5 * normal(10, 11, 12),
        whole(11, 10, 12),
        normal(11) ** 2,
        nn.softmax(normal(10, 11, 12, seed=1), 1),
    )


def test_cross_entropy_of_masked_and_huge_logits():
    x, y = np.float32([[1e30, -1e30, 0], [-np.inf, 1, 2], [1, 2, 3]]), np.array([0, 1, -100])
    compare(lambda x, y: nn.cross_entropy(x, y), F.cross_entropy, x, y, batches=False)
    assert nn.cross_entropy(x[:2], nn.one_hot(y[:2], 3)) == nn.cross_entropy(x, y)
    assert nn.cross_entropy(x, np.full(3, -100)) == 0


def test_losses_of_elements():
    def losses(m, x, t, w):
        return (
            m.binary_cross_entropy_with_logits(x, t, w, pos_weight=w + 1, reduction="none"),
            m.binary_cross_entropy_with_logits(1e20 * x, t),
            m.binary_cross_entropy(m.sigmoid(x), t, w, reduction="sum"),
            m.smooth_l1_loss(x, t, beta=0.5, reduction="none"),
            m.smooth_l1_loss(1e30 * x, t, beta=0.0) * 1e-30,
            m.mse_loss(x, t),
        )

    x = normal(10, 12)
    x[0, 0] = 0
    compare(
        lambda x, t, w: (*losses(nn, x, t, w), nn.l2_loss(x)),
        lambda x, t, w: (*losses(F, x, t, w), (x * x).sum() / 2),
        x,
        nn.sigmoid(normal(10, 12, seed=1)),
        normal(12) ** 2,
    )


def test_binary_cross_entropy_of_certainties():
    p, t = np.float32([0, 1, 0, 1, 1e-44]), np.float32([0, 1, 1, 0, 1])
    assert_close(nn.binary_cross_entropy(p, t, reduction="none"), np.float32([0, 0, 100, 100, 100]))
    slopes = pijit.grad(nn.binary_cross_entropy)(p, t)
    assert np.isfinite(slopes).all() and slopes[2] < 0 < slopes[3]


def test_ctc():
    def losses(m, x, targets, frames, lengths, joined):
        log_probs = m.log_softmax(x, dim=2)
        return (
            m.ctc_loss(log_probs, targets, frames, lengths, 0, "none", True),
            m.ctc_loss(log_probs, joined, frames, lengths, zero_infinity=True),
        )

    targets = np.array([[1, 1, 2, 2], [3, 1, 0, 0], [0, 0, 0, 0], [2, 2, 2, 0], [4, 0, 0, 0]])
    frames, lengths = np.array([12, 9, 5, 4, 1]), np.array([4, 2, 0, 3, 1])
    args = 3 * normal(12, 5, 6), targets, frames, lengths, targets[targets > 0]
    compare(lambda x, t, f, n, j: losses(nn, x, t, f, n, j), lambda *a: losses(F, *a), *args)
    assert np.isinf(nn.ctc_loss(*args[:4], reduction="none")).tolist() == [0, 0, 0, 1, 0]


def test_interpolate():
    def resized(m, x):
        return (
            m.interpolate(x, (7, 25)),
            m.interpolate(x, scale_factor=2),
            m.interpolate(x, scale_factor=(0.7, 1.3), mode="bilinear"),
            m.interpolate(x, 23, mode="bilinear"),
            m.interpolate(x, (1, 17), mode="bilinear", align_corners=True),
        )

    compare(lambda x: resized(nn, x), lambda x: resized(F, x), normal(2, 3, 11, 12))
    corners = nn.interpolate(np.arange(4).reshape(1, 1, 1, 4), (1, 3), align_corners=True)
    assert corners.ravel().tolist() == [0, 2, 3]


def test_rearrangements():
    def ours(x):
        return (
            nn.space_to_depth(x, 2, "CRD"),
            nn.depth_to_space(x, 2, "CRD"),
            nn.space_to_depth(x, 2),
            nn.depth_to_space(nn.space_to_depth(x, 2), 2),
            nn.space_to_batch(x, 2, ((1, 1), (0, 2))),
            nn.batch_to_space(nn.space_to_batch(x, 3, ((2, 0), (1, 2))), 3, ((2, 0), (1, 2))),
        )

    def theirs(x):
        def places(x, axis):
            return torch.cat([x[:, :, i::2, j::2] for i in (0, 1) for j in (0, 1)], axis)

        shuffled = F.pixel_unshuffle(x, 2), F.pixel_shuffle(x, 2)
        return *shuffled, places(x, 1), x, places(F.pad(x, (0, 2, 1, 1)), 0), x

    compare(ours, theirs, normal(2, 12, 10, 12))


X, LABELS, IMAGES = normal(4, 3), whole(3, 4), normal(2, 3, 4, 4)
BOXES, ONE = np.float32([[0, 0, 2, 2]]), np.array([1])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: nn.relu(X * 1j), TypeError, "relu takes real numbers, not complex64"),
        (lambda: nn.gelu(X, "fast"), ValueError, "'none' or 'tanh', not 'fast'"),
        (lambda: nn.softmax(X, 2), ValueError, r"shape \(4, 3\) has no axis 2"),
        (lambda: nn.prelu(X, X[:, 0]), ValueError, r"weight must have shape \(3,\), not \(4,\)"),
        (lambda: nn.dense(X, X.T), ValueError, r"must have shape \(..., 4\), not \(4, 3\)"),
        (lambda: nn.dropout(X, 1.5), ValueError, "p must lie between 0 and 1"),
        (lambda: nn.batch_norm(X, None, None), ValueError, "inference needs"),
        (lambda: nn.batch_norm(X[:1], None, None, training=True), ValueError, "two values"),
        (lambda: nn.layer_norm(X, 4), ValueError, "normalized_shape"),
        (lambda: nn.cross_entropy(X, LABELS - 5), IndexError, r"must lie in \[0, 3\)"),
        (lambda: nn.cross_entropy(X, LABELS[:, None]), ValueError, r"\(4,\), not \(4, 1\)"),
        (lambda: nn.mse_loss(X[:, 0], X[:, :1]), ValueError, r"\(4,\), not \(4, 1\)"),
        (lambda: nn.mse_loss(X, X, "max"), ValueError, "reduction must be"),
        (lambda: nn.binary_cross_entropy(X, X), ValueError, r"must lie in \[0, 1\]"),
        (lambda: nn.ctc_loss(X[:, None], 0 * ONE, ONE, ONE), ValueError, "holds the blank"),
        (lambda: nn.ctc_loss(X[:, None], ONE, 5 * ONE, ONE), IndexError, "input_lengths"),
        (lambda: nn.interpolate(IMAGES), ValueError, "either size or scale_factor"),
        (lambda: nn.space_to_depth(IMAGES, 3), ValueError, "do not tile"),
        (lambda: nn.topk(X, 4), ValueError, "k is 4, but axis 1 has only 3"),
        (lambda: nn.one_hot(LABELS + 3, 3), IndexError, r"must lie in \[0, 3\)"),
        (lambda: nn.gather_nd(X, X), TypeError, "indices must hold integers"),
        (lambda: nn.unsorted_segment_sum(X, LABELS + 3, 3), IndexError, "there are 3 segments"),
        (lambda: nn.box_iou(X, BOXES), ValueError, r"must have shape \(4, 4\)"),
        (lambda: nn.roi_align(IMAGES, np.full((1, 5), 2.0), 2), IndexError, "image of a region"),
        (lambda: nn.quantize(X, 0.0), ValueError, "scale must be positive"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    for run in (call, strict(call)):
        with pytest.raises(error, match=text):
            run()


@pytest.mark.parametrize("op", [nn.softmax, nn.log_softmax, nn.l2_normalize])
def test_an_empty_axis_gives_an_empty_result(op):
    assert op(np.zeros((3, 0), np.float32), 1).shape == (3, 0)
