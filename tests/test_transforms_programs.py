"""Derivatives through mutation, control flow and containers, against finite differences."""

import math
import re
import tracemalloc

import numpy as np
import pytest
import random_derivatives
from differences import assert_close, check_batch, check_gradient, check_orders, floats
from support import graph_text

import pijit

X, Y = floats((20,), 1), floats((20,), 2)


def straight(x, y, k):
    return (np.sin(x * y) * k + x[::-1] / (1 + y)).sum() * k


def scalar_loop(x, k):
    total = 0
    for i in range(len(x)):
        if x[i] > 0.5:
            total += math.sqrt(x[i]) ** k
        else:
            total = total * k + x[i] * x[i - 1]
    return total


def stencil(u, k, steps):
    for _ in range(steps):
        u[1:-1] += k * u[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[0] = u[1] * u[-1]
    return (u * u).sum()


def carried(x, y, steps):
    for _ in range(steps):
        x, y = x + 0.1 * np.tanh(y) * x.mean(), y - 0.1 * x * x
    return (x * y).sum()


def swapped(u, k, steps):
    v = np.zeros_like(u)
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            v[i] = u[i] + k * u[i - 1] * (u[i + 1] - u[i])
        u, v = v, u
    return (u * u).sum() + v[3]


def until_converged(x):
    total = 0.0
    for a in x:
        root = a
        while abs(root * root - a) > 1e-13:
            root = 0.5 * (root + a / root)
        total += root * root * root
    return total


def early_exits(x, y):
    total = 1.0
    for i in range(len(x)):
        if x[i] < 0.3 or y[i] < 0.3:
            continue
        for j in range(i):
            total += x[i] * y[j] / total
            if total > 6.5 and j > 2:
                return total * y[i]
            if y[j] > 0.8:
                break
        else:
            total *= 1 + 0.1 * x[i]
    return total


def branching_arrays(x, y):
    z = x * y if x[0] > y[0] else np.exp(x)
    if z[1] > 0:
        z[2:5] *= y[:3]
    else:
        z = y
    return (z * x).sum()


def tree_sum(x):
    if len(x) == 1:
        return x[0]
    half = len(x) // 2
    return math.sin(tree_sum(x[:half])) + tree_sum(x[half:]) * x[0]


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1) + math.sin(x)


def tiny_state(state, h, steps):
    def slope(y):
        return np.array([y[1] * y[2], -np.sin(y[0]), h * y[0] - y[2]])

    for _ in range(steps):
        state = state + h * slope(state + h / 2 * slope(state))
    return (state * state).sum()


def number_lists(x):
    values = [x[0]]
    for i in range(1, len(x)):
        values.append(values[-1] * x[i] + values[i // 2])
    values.sort()
    values.pop()
    return sum(v * v * (i + 1) for i, v in enumerate(values))


def array_lists(x, steps):
    states = [x]
    for i in range(steps):
        states.append(np.sin(states[-1]) * states[i // 2])
    states[1][3] = x[0] * x[1]
    return sum(state.sum() for state in states)


def table(x):
    sums = {}
    for i in range(len(x)):
        sums[i % 3] = sums.get(i % 3, 1.0) * x[i] + 0.5
    return sum(key * value * value for key, value in sums.items())


class Spring:
    def __init__(self, position, stiffness):
        self.position, self.speed, self.stiffness = position, 0.0, stiffness

    def step(self):
        self.speed -= 0.1 * self.stiffness * math.sin(self.position)
        self.position += 0.1 * self.speed


def objects(x, k):
    springs = [Spring(float(a), k) for a in x]
    for _ in range(len(x)):
        for spring in springs:
            spring.step()
    return sum(spring.position**2 for spring in springs)


def number_then_array(x, y):
    total = 0.0
    for i in range(len(x)):
        total = total * y[i] + x * x[i]
    return np.sum(total * y)


def history(x, k):
    rows = np.empty((len(x), len(x)))
    rows[0] = x
    for t in range(1, len(x)):
        rows[t] = rows[t - 1] * k + x[t]
        rows[t] /= rows[t].sum()
    return (rows * rows).sum()


def growing_slices(x):
    total = 0.0
    for i in range(1, len(x)):
        head = np.exp(x[:i])
        total += (head * head).sum() * x[i]
    return total


def masks(x, y):
    z = x * y
    z[x > 0.5] *= 3.0
    z[y < 0.4] = x[0]
    return (z[x > 0.3] ** 2).sum() + np.log(y[x < 0.6]).max()


def rebuilt(u, k, steps):
    for _ in range(steps):
        new = np.empty_like(u)
        new[1:-1] = u[1:-1] + k * np.sin(u[2:] * u[:-2])
        new[0], new[-1] = new[1], u[0]
        u = new
    return (u * u).sum()


def until_small(u, k):
    probe, count = np.zeros(100), 0
    while True:
        u[1:] *= 1 - k * u[:-1]
        probe[count] = u[5] * u[7]
        count += 1
        if u[7] < 0.2:
            break
    u *= probe[:20]
    return (u * probe[3]).sum() + probe.sum()


PROGRAMS = [
    (rebuilt, X, 0.3, 7),
    (until_small, X, 0.2),
    (straight, X, Y, 0.7),
    (scalar_loop, X, 0.7),
    (stencil, X, 0.2, 12),
    (carried, X, Y, 12),
    (swapped, X, 0.3, 7),
    (until_converged, X),
    (early_exits, X, Y),
    (branching_arrays, X, Y),
    (tree_sum, X),
    (power, 0.7, 6),
    (tiny_state, X[:3], 0.1, 20),
    (number_lists, X),
    (array_lists, X, 5),
    (table, X),
    (objects, X, 0.7),
    (number_then_array, X, Y),
    (history, X, 0.7),
    (growing_slices, X),
    (masks, X, Y),
]
BY_NAME = {case[0].__name__: case for case in PROGRAMS}


@pytest.mark.parametrize("name", BY_NAME)
def test_gradients(name):
    check_gradient(*BY_NAME[name])


@pytest.mark.parametrize(
    "name, modes",
    [("stencil", "f rr"), ("until_converged", "rr"), ("power", "f rr"), ("array_lists", "f fr")],
)
def test_tapes_and_twins_are_differentiated_again(name, modes):
    check_orders(*BY_NAME[name], modes=modes)


@pytest.mark.parametrize("name", ["until_converged", "branching_arrays", "number_lists"])
def test_rows_may_take_different_paths(name):
    check_batch(*BY_NAME[name])


@pytest.mark.parametrize("name", ["rebuilt", "until_small", "swapped"])
def test_checkpoints(name):
    check_gradient(*BY_NAME[name], checkpoint=3)


@pytest.mark.parametrize("seed", range(3))
def test_random_programs(seed):
    random_derivatives.check(seed)


def test_only_what_the_derivative_needs_is_saved():
    def text(function, *args):
        found = graph_text(lambda given: pijit.grad(function, 1)(*given), args)
        assert "py_execute" not in found
        return found

    def linear(x, k):
        total = 0.0
        for value in x:
            total += value * k
        return total

    def diffusion(u, k, steps):
        for _ in range(steps):
            u[1:-1] += k * (u[2:] - 2 * u[1:-1] + u[:-2])
        return u.sum()

    assert "push" not in text(straight, X, Y, 0.7) + text(linear, X, 0.7)
    (push,) = re.findall("push .*", text(diffusion, X, 0.2, 5))
    assert push.count("%") == 2  # the tape, and one array


def test_a_straight_batch_becomes_a_product_of_matrices():
    def batch(w, rows):
        return pijit.vmap(lambda row: np.tanh(w @ row).sum())(rows)

    w, rows = floats((12, 20)), floats((30, 20))
    text = graph_text(batch, w, rows)
    assert "matmul" in text and "loop" not in text
    assert_close(pijit.jit(batch)(w, rows), np.tanh(rows @ w.T).sum(1))


def test_checkpoints_bound_the_memory_and_leave_the_results_alone():
    def run(u, k, steps):
        return stencil(u, k, steps), u

    u, wanted = floats((2000,)), floats((2000,))
    gradient = pijit.grad(run, 1, has_aux=True, checkpoint=50)
    gradient(u, 0.2, 100)
    tracemalloc.start()
    slope, last = gradient(u, 0.2, 2500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * u.nbytes
    assert_close(slope, pijit.grad(stencil, 1)(u, 0.2, 2500), 1e-12)
    stencil(wanted, 0.2, 2500)
    assert_close(last, wanted, 1e-12)
    with pytest.raises(pijit.TransformError, match="cannot be checkpointed"):
        pijit.grad(array_lists, checkpoint=True)(X, 5)
