"""Tiny arrays live on the stack, and nobody can tell."""

import warnings

import numpy as np
import pytest
from support import assert_same, check, data, graph_text

import pijit


def loop_of(function, *args):
    """The text of the function's one outer loop, once arrays have their places."""
    text = graph_text(function, *args, after="stack")
    lines = text[text.rindex("\n", 0, text.index(" loop")) + 1 :].splitlines()
    depth = len(lines[0]) - len(lines[0].lstrip())
    end = next(
        n for n, line in enumerate([*lines[1:], ""]) if not line.startswith(" " * (depth + 1))
    )
    return "\n".join(lines[: end + 1])


def assert_stays_on_stack(function, *args):
    loop = loop_of(function, *args)
    for word in "allocate", "to_heap", "kernel", "pure_call", "py_execute", "unbox":
        assert word not in loop, loop


def kalman(zs, x, F):
    P, H = np.eye(4), np.eye(4)[:2]
    track = np.empty((len(zs), 4))
    for k in range(len(zs)):
        x = F @ x
        P = F @ P @ F.T + 0.1 * np.eye(4)
        if zs[k, 0] > 0:
            K = P @ H.T @ np.linalg.inv(H @ P @ H.T + np.eye(2))
            x += K @ (zs[k] - H @ x)
            P -= K @ H @ P
        track[k] = x
    return track, x, P


def test_a_filter_allocates_nothing_in_its_loop():
    args = data((30, 2)), data(4), np.eye(4) + data((4, 4)) / 100
    check(kalman, args, (data((0, 2)), *args[1:]), rtol=1e-10)
    assert_stays_on_stack(kalman, *args)


def test_indices_reductions_and_conversions_stay_on_the_stack():
    def walk(points, grid, table):
        total = np.zeros(3)
        for i in range(len(points)):
            cell = (np.abs(points[i]) / 2).astype(int) % 5
            grid[cell] += 1
            total += table[cell].cumsum() + np.where(cell > 1, points[i], total.max())
            total[cell[0] % 3] = total.argmin()
        return total

    args = data((20, 3)), np.zeros(50), data(50)
    check(walk, args)
    assert_stays_on_stack(walk, *args)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.float32, np.complex128])
def test_rows_of_every_dtype_and_layout(dtype):
    def mix(a, b):
        c = a * b.T + a[::-1]
        c[1:] = c[:-1]
        c[a != 0] = 1
        return c, c.sum(axis=0), c.T.sum(axis=0), a.ravel()[:13] * b.ravel()[2:15], a == c

    check(mix, (data((5, 5)).astype(int).astype(dtype), (data((5, 5)) % 3).astype(dtype)))


def test_an_exit_rebuilds_views_of_one_array():
    def grow(n, z):
        a = np.zeros((3, 4), complex).T.copy().T + z
        row, part, count = a[n % 3], a.imag[::-1, 1:], 1
        for _ in range(n):
            row += 1
            part *= 2
            count *= 1 << 20
        return a, row, part, row.base is a, count

    check(grow, (2, 1j), (7, 1j), level="LAX")


def test_an_argument_that_is_never_replaced_is_returned_itself():
    def step(x, n):
        for _ in range(n):
            x = x + 1
        return x

    compiled, x = pijit.jit(step), data(3)
    assert compiled(x, 0) is x
    first, second = compiled(x, 2), compiled(x, 3)
    assert_same([first, second, x], [data(3) + 2, data(3) + 3, data(3)])
    assert first.flags.owndata


def test_warnings_come_from_values():
    def ratios(a, b):
        out = np.empty((4, 3))
        for i in range(4):
            out[i] = np.sqrt(1 / (a * 1e300 * i) + b / (b - i))
        return out, (a * b).astype(int), a.astype(int) // b.astype(int)

    plain = np.array([1.0, 2.0, 3.0])
    for a, b in (plain, plain + 9), (plain * 1e10, plain), (plain * np.inf, plain - 1):
        check(ratios, (a, b))


def test_infinite_operands_do_not_bring_kernels_back():
    def shortest(costs):
        best = costs[0].copy()
        for _ in range(6):
            best = (best[:, None] + costs).min(axis=0)
        return best

    costs = np.where(data((4, 4)) > 0, np.inf, -data((4, 4)))
    check(shortest, (costs,), (np.where(costs > 9, -np.inf, costs),), (costs + 1e308,))


@pytest.mark.parametrize("mode", ["over", "under", "divide", "invalid"])
def test_errors_are_raised_before_the_update(mode):
    def update(x, y):
        x += 1
        x *= y * y / (y - 1) * np.sqrt(y)

    y = np.array([2.0, {"over": 1e200, "under": 1e-200, "divide": 1.0, "invalid": -1.0}[mode]])
    with np.errstate(**{mode: "raise"}):
        check(update, (np.ones(2), np.full(2, 3.0)), (np.ones(2), y), level="LAX")


def test_warnings_as_errors_cost_nothing():
    with warnings.catch_warnings(action="error"):
        assert_stays_on_stack(kalman, data((30, 2)), data(4), np.eye(4))


def test_one_check_serves_a_chain():
    def chain(A, x):
        y = A @ (2 * x + 1)
        return np.array([y[0] * y[1], y[2] - 1]) / 3

    def hidden(x):
        y = x * x
        y[0] = 0
        return np.exp(-x * 1e300), y + 1

    text = graph_text(chain, data((3, 3)), data(3))
    assert text.count("finite<") == 1, text
    check(hidden, (np.array([1e200, 0]),))
    check(hidden, (np.array([1e100, 0]),))


def test_small_sizes_from_outside_start_as_constants():
    def iterate(y, n):
        for _ in range(len(y) * 20):
            y = np.r_[np.eye(n) @ y[n : 2 * n] + 1, y[:n], 1]
        return y

    check(iterate, (data(7), 3), (data(7), 2), (data(7), 0))
    assert_stays_on_stack(iterate, data(7), 3)


def test_shorthands_for_joining():
    def join(v, m):
        return (
            np.r_[v, 1.5, np.float32(2)],
            np.r_[1, 2],
            np.r_[m, m.T],
            np.c_[m, v],
            np.c_[m.T, m.T],
            np.c_[1, 2.0],
        )

    check(join, (data(2, np.float32), data((2, 2), int)), (data(20, np.int8), data((20, 20))))
