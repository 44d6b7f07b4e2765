"""Libraries called from a @jit function, with and without a callback for the frame hook.

The callbacks have no decorator. The last cases give the hook nothing to do, and show its cost.
"""

import copy
import functools
import heapq
import math

import numpy as np
from harness import Case, main
from scipy import integrate, optimize


def lorenz(t, state):
    x, y, z = state
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def chain(t, state):
    count = len(state) // 2
    slope = np.zeros(2 * count)
    for i in range(1, count - 1):
        left, right = state[i] - state[i - 1], state[i + 1] - state[i]
        slope[i] = state[count + i]
        slope[count + i] = right - left + 0.25 * (right * right - left * left)
    return slope


def rosenbrock(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += 100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


def bump(x, y):
    return math.exp(-x * x - y * y) * math.cos(20 * x * y) / (1 + x * x + y * y)


def solve(slope, start, end):
    return integrate.solve_ivp(slope, (0.0, end), start, rtol=1e-8).y[:, -1]


def minimise(start):
    return optimize.minimize(rosenbrock, start, method="Powell", options={"maxfev": 4000}).fun


def integral(limit):
    return integrate.dblquad(bump, -limit, limit, -limit, limit)[0]


def name_of(record):
    return record["name"]


def merge(runs):
    return len(list(heapq.merge(*runs, key=name_of)))


def duplicate(runs):
    return len(copy.deepcopy(runs))


def copy_with_unused_callback(runs):
    return len(copy.deepcopy([runs, name_of]))


@functools.cache
def runs():
    return ([[{"name": f"{n:05}"} for n in range(first, 20_000, 4)] for first in range(4)],)


CASES = [
    Case("solve_ivp, 3 equations", solve, lambda: (lorenz, np.ones(3), 10.0)),
    Case("solve_ivp, a chain", solve, lambda: (chain, np.sin(np.arange(64.0)), 20.0)),
    Case("minimize", minimise, lambda: (np.zeros(30),)),
    Case("dblquad", integral, lambda: (2.0,)),
    Case("a trivial key", merge, runs),
    Case("no callback", duplicate, runs),
    Case("a callback that is not called", copy_with_unused_callback, runs),
]

if __name__ == "__main__":
    main(CASES, __doc__.splitlines()[0])
