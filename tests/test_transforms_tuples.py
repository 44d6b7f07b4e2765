"""Derivatives through tuples whose length is only known when the code runs."""

import numpy as np
import pytest

import pijit


def sliced_and_joined(x):
    squares, sines = zip(*[(v * v, np.sin(v)) for v in x])  # noqa: B905
    return np.array(squares).sum() * sines[3] + sum((squares[1:] + sines * 2)[::3])


def track(x):
    for t in range(len(x)):
        yield x[:3] * x[t], np.sum(x**2) * t


def columns_of_two_kinds(x):
    poses, scores = zip(*track(x))  # noqa: B905
    return (np.array(poses) ** 2).sum() + np.array(scores).sum()


@pytest.mark.parametrize("f", [sliced_and_joined, columns_of_two_kinds])
def test_derivatives_follow_tuples(f):
    x, way = np.random.default_rng(0).random((2, 30))
    want = pytest.approx((f(x + 1e-6 * way) - f(x - 1e-6 * way)) / 2e-6, 1e-6)
    assert pijit.grad(f)(x) @ way == want
    assert pijit.jvp(f, (x,), (way,))[1] == want
