"""A loop over tiny arrays is shared among threads only if its passes are independent."""

import numpy as np
import pytest
from support import check, data, graph_text


def independent(points, R):
    out = np.empty_like(points)
    for i in range(len(points)):
        v = R @ points[i] + 0.5
        for _ in range(3):
            v = v / np.linalg.norm(v) + points[i]
        out[i] = np.linalg.solve(R + np.outer(v, v), v)
    return out


def warns_in_place(points, R):
    for i in range(len(points)):
        points[i] /= points[i, 0]


def reads_the_last_row(points, R):
    for i in range(1, len(points)):
        points[i] = R @ points[i - 1] / 3


def carries(points, R):
    v = np.ones(3)
    for i in range(len(points)):
        v = R @ v / 3
        points[i] = v


def accumulates(points, R):
    v = np.ones(3)
    for i in range(len(points)):
        v += points[i]
        points[i] = v


def scatters(points, R):
    for i in range(len(points)):
        points[np.array([i, 0])] += 1


@pytest.mark.parametrize(
    "function", [independent, warns_in_place, reads_the_last_row, carries, accumulates, scatters]
)
def test_only_independent_passes_are_threaded(function):
    args = data((20_000, 3)), np.eye(3) + 1
    check(function, args, rtol=1e-9)
    is_threaded = "parallel_passes" in graph_text(function, *args, after="widen")
    assert is_threaded == (function in (independent, warns_in_place))
