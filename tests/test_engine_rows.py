"""Short rows and short batches, and the kernels of a training step."""

import numpy as np
import pytest
from support import check, data, graph_text

import pijit
from pijit import nn


@pytest.mark.parametrize("dtype", "fd")
def test_choices_along_rows_of_every_length(dtype):
    def choose(x, out):
        left, right = x[:, :-1:2], x[:, 1::2]
        out[:, 1:] += np.where(x[:, 1:] > 0, x[:, :-1], 1)
        return np.where(left > right, left, 1 / right).sum(1)

    # Zeros lie just past each row, where a spare lane would divide by them.
    rows = (np.pad(data((12, n), dtype) + 0.5, ((0, 0), (0, 20)))[:, :n] for n in range(10, 40, 2))
    check(choose, *(lambda x=x: (x, np.ones_like(x)) for x in rows), rtol=1e-6)


def test_a_short_batch_of_masked_softmaxes():
    def attend(q, k):
        turns = np.arange(q.shape[2])
        return nn.softmax(np.where(turns[:, None] >= turns, q @ k.mT, -np.inf))

    check(attend, (data((3, 2, 21, 11)) / 20, data((3, 2, 21, 11)) / 30), rtol=1e-12)


def test_indices_that_are_a_formula_are_checked_before_they_are_used():
    def previous(x):
        return x[np.arange(len(x)) - 1]

    text = graph_text(previous, data(30))
    assert "gather>" not in text[: text.index("check<indices")], text
    check(previous, (data(30),))


def test_each_parameter_is_updated_by_one_kernel():
    def update(params, grads, means, squares):
        for param, grad, mean, square in zip(params, grads, means, squares):  # noqa: B905
            mean[...] = 0.5 * mean + grad
            square[...] = 0.25 * square + grad * grad
            param -= mean / (np.sqrt(square) + 1)

    args = [tuple(data(40) ** 2 + n for n in range(8)) for _ in range(4)]
    check(update, args, (args[0], args[1], args[2], args[2][::-1]), (*args[:3], args[0]))
    assert graph_text(update, *args).count("kernel") == 8


def test_an_activation_between_products_is_recomputed_and_right():
    def loss(x, w):
        return (nn.gelu(x @ w, "tanh") @ w).sum()

    x, w, change = data((20, 12)) / 20, data((12, 12)) / 40, data((20, 12))[::-1]
    slope = pijit.grad(loss)
    assert "again" in graph_text(lambda x, w: slope(x, w), x, w, after="clean")
    want = (loss(x + 1e-7 * change, w) - loss(x - 1e-7 * change, w)) / 2e-7
    assert (slope(x, w) * change).sum() == pytest.approx(want, rel=1e-6)


def test_disjoint_windows_need_no_loop_in_the_gradient():
    slope = pijit.grad(lambda x: nn.max_pool2d(x, 2).sum())
    assert "loop" not in graph_text(lambda x: slope(x), data((2, 3, 12, 14)))
