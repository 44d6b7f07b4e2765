"""Programs with explicit loops, written as Numba's users write them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from harness import Case, main

Array = np.ndarray[Any, Any]


def mandelbrot(size: int, limit: int) -> Array:
    image = np.zeros((size, size), np.int32)
    for i in range(size):
        for j in range(size):
            cr, ci = 3.0 * j / size - 2.0, 2.0 * i / size - 1.0
            x = y = 0.0
            count = 0
            while count < limit and x * x + y * y <= 4.0:
                x, y = x * x - y * y + cr, 2.0 * x * y + ci
                count += 1
            image[i, j] = count
    return image


def diffuse(u: Array, steps: int) -> Array:
    v = u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                v[i, j] = u[i, j] + 0.2 * (around - 4.0 * u[i, j])
        u, v = v, u
    return u


def potentials(x: Array, y: Array, z: Array, mass: Array) -> Array:
    out = np.empty(len(x))
    for i in range(len(x)):
        total = 0.0
        for j in range(len(x)):
            if i != j:
                dx, dy, dz = x[i] - x[j], y[i] - y[j], z[i] - z[j]
                total -= mass[j] / math.sqrt(dx * dx + dy * dy + dz * dz)
        out[i] = total
    return out


def distances(points: Array) -> Array:
    n, d = points.shape
    out = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            total = 0.0
            for k in range(d):
                gap = points[i, k] - points[j, k]
                total += gap * gap
            out[i, j] = np.sqrt(total)
    return out


def multiply(a: Array, b: Array) -> Array:
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def blur(image: Array, kernel: Array) -> Array:
    h, w = image.shape
    out = np.zeros((h - 4, w - 4))
    for i in range(h - 4):
        for j in range(w - 4):
            total = 0.0
            for p in range(5):
                for q in range(5):
                    total += image[i + p, j + q] * kernel[p, q]
            out[i, j] = total
    return out


def shortest_paths(d: Array) -> Array:
    n = len(d)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


def sparse_product(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total
    return y


def soft_threshold(x: Array, level: float) -> Array:
    out = np.empty_like(x)
    for i in range(len(x)):
        if x[i] > level:
            out[i] = x[i] - level
        elif x[i] < -level:
            out[i] = x[i] + level
        else:
            out[i] = 0.0
    return out


def gauss_seidel(u: Array, sweeps: int) -> Array:
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def warp(a: Array, b: Array) -> Any:
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = (a[i - 1] - b[j - 1]) ** 2 + best
    return cost[-1, -1]


def insertion_sort(a: Array) -> Array:
    for i in range(1, len(a)):
        value, j = a[i], i - 1
        while j >= 0 and a[j] > value:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = value
    return a


def _normal(*shapes: Any) -> list[Array]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def _sparse(rows: int) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 30, rows))])
    return starts, rng.integers(0, rows, starts[-1]), *_normal(starts[-1], rows)


CASES = [
    Case("escape counts", mandelbrot, lambda: (150, 100)),
    Case("diffusion", diffuse, lambda: (*_normal((250, 250)), 4)),
    Case("potentials", potentials, lambda: tuple(_normal(*[500] * 4))),
    Case("pairwise distances", distances, lambda: tuple(_normal((200, 12)))),
    Case("matrix product", multiply, lambda: tuple(_normal((70, 70), (70, 100)))),
    Case("5 x 5 blur", blur, lambda: tuple(_normal((150, 150), (5, 5)))),
    Case("shortest paths", shortest_paths, lambda: (np.abs(_normal((80, 80))[0]),)),
    Case("sparse product", sparse_product, lambda: _sparse(20_000)),
    Case("soft threshold", soft_threshold, lambda: (*_normal(300_000), 0.5)),
    Case("Gauss-Seidel", gauss_seidel, lambda: (*_normal((200, 200)), 4)),
    Case("time warping", warp, lambda: tuple(_normal(400, 400))),
    Case("insertion sort", insertion_sort, lambda: tuple(_normal(1200))),
]

if __name__ == "__main__":
    main(CASES, __doc__)
