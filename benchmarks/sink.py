"""A sink against a Python loop over the same steps, and float32 products against float64.

python benchmarks/sink.py
"""

import collections
import timeit

import numpy as np

import pijit

RNG = np.random.default_rng(0)


def best(function):
    function()
    return min(timeit.repeat(function, number=1, repeat=9))


def descend(w, x, y):
    error = np.tanh(x @ w) - y
    w -= 1e-3 * (x.T @ error)


def compare_loops(rows, columns, steps):
    w = np.zeros(columns)
    batches = [(w, RNG.random((rows, columns)), RNG.random(rows)) for _ in range(10)] * (
        steps // 10
    )

    def loop(step):
        for batch in batches:
            step(*batch)

    compiled, eager = pijit.jit(descend), best(lambda: loop(descend))
    ways = {
        "a loop over jit": lambda: loop(compiled),
        "a sink of a list": pijit.data_sink(descend, batches, steps),
        "a sink of another iterable": pijit.data_sink(descend, collections.deque(batches), steps),
    }
    ratios = ", ".join(f"{name} {eager / best(way):.1f}x" for name, way in ways.items())
    print(f"batches of {rows} x {columns}, over eager: {ratios}")


def layers(x, w):
    return np.maximum(np.maximum(x @ w, 0) @ w, 0).sum()


def compare_precisions(size):
    x, w = RNG.normal(0, 0.1, (2, size, size))
    full = pijit.grad(layers, 1)
    seconds, ratios = best(lambda: full(x, w)), []
    for dtype in "float32", "bfloat16", "float16":
        lower = pijit.grad(pijit.mixed_precision(layers, dtype), 1)
        ratios.append(f"{dtype} {seconds / best(lambda lower=lower: lower(x, w)):.2f}x")
    print(f"a gradient of {size} x {size} products, over float64: {', '.join(ratios)}")


if __name__ == "__main__":
    for case in (4, 3, 5000), (32, 16, 2000), (512, 256, 100):
        compare_loops(*case)
    for size in 32, 512:
        compare_precisions(size)
