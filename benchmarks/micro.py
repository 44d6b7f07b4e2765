"""One small function of each kind, at a small and a large size."""

from __future__ import annotations

import decimal
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import Case, main

Array = np.ndarray[Any, Any]


def add(x: Any, y: Any) -> Any:
    return x + y


def elementwise(x: Array, y: Array) -> Array:
    return np.tanh(0.5 * x + y * y) * np.exp(-x) + np.sqrt(y)


def reduction(x: Array, y: Array) -> Any:
    return np.sqrt(((x - y) ** 2).sum()), np.abs(x - y).max()


def softmax(x: Array) -> Array:
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def stencil(u: Array, steps: int) -> Array:
    v = u.copy()
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, v = v, u
    return u


def scalar_loop(x: Array) -> Array:
    out = np.empty_like(x)
    level = 0.0
    for i in range(len(x)):
        level = 0.9 * level + 0.1 * x[i] if x[i] > level else 0.99 * level
        out[i] = math.sqrt(level)
    return out


def small_matrices(a: Array, steps: int) -> Array:
    p = np.eye(3)
    for _ in range(steps):
        p = a @ p @ a.T + np.eye(3)
        p = p / np.trace(p)
    return p


def containers(count: int) -> tuple[int, int]:
    seen: dict[int, int] = {}
    repeats = []
    for i in range(count):
        key = i * i % 1009
        seen[key] = seen.get(key, 0) + 1
        if seen[key] > 2:
            repeats.append(key)
    return len(seen), sum(repeats)


def only_python(count: int) -> Any:
    total = decimal.Decimal(0)
    for i in range(count):
        total += decimal.Decimal(i).sqrt()
    return total


def around_python(x: Array) -> Any:
    total = decimal.Decimal(0)
    for row in x:
        best = 0.0
        for value in row:
            best = max(best, float(value * value))
        total += decimal.Decimal(best)
    return total


def _random(*shapes: Any, extra: tuple[Any, ...] = ()) -> Callable[[], tuple[Any, ...]]:
    def make() -> tuple[Any, ...]:
        rng = np.random.default_rng(0)
        return (*(rng.random(shape) for shape in shapes), *extra)

    return make


CASES = [
    Case("call, two floats", add, lambda: (1.5, 2.5)),
    Case("call, x + y on 8", add, _random(8, 8)),
    *(Case(f"x + y, {n:,}", add, _random(n, n)) for n in (1000, 4_000_000)),
    *(Case(f"elementwise, {n:,}", elementwise, _random(n, n)) for n in (100, 1_000_000)),
    *(Case(f"reduction, {n:,}", reduction, _random(n, n)) for n in (100, 1_000_000)),
    *(Case(f"softmax, {n} x {n}", softmax, _random((n, n))) for n in (16, 1000)),
    *(Case(f"stencil, {n} x {n}", stencil, _random((n, n), extra=(10,))) for n in (16, 1000)),
    *(Case(f"scalar loop, {n:,}", scalar_loop, _random(n)) for n in (20, 100_000)),
    *(
        Case(f"small matrices, {n:,}", small_matrices, _random((3, 3), extra=(n,)))
        for n in (2, 2000)
    ),
    *(Case(f"containers, {n:,}", containers, _random(extra=(n,))) for n in (20, 100_000)),
    *(Case(f"only PyExecute, {n:,}", only_python, _random(extra=(n,))) for n in (20, 10_000)),
    *(Case(f"around PyExecute, {n}", around_python, _random((n, n))) for n in (12, 300)),
]

if __name__ == "__main__":
    main(CASES, __doc__)
