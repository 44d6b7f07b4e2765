"""Numerical kernels in the mixed style of Numba's users: loops, inner slices and whole arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from harness import Case, main

Array = np.ndarray[Any, Any]

# Stencils


def wave(u: Array, old: Array, speed: Array, steps: int) -> Array:
    new = np.zeros_like(u)
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]
        new[1:-1, 1:-1] = 2.0 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + speed[1:-1, 1:-1] * around
        old, u, new = u, new, old
    return u


def heat_cube(a: Array, b: Array, steps: int) -> Array:
    nx, ny, nz = a.shape
    for _ in range(steps):
        for i in range(1, nx - 1):
            for j in range(1, ny - 1):
                for k in range(1, nz - 1):
                    b[i, j, k] = a[i, j, k] + 0.1 * (
                        a[i + 1, j, k]
                        + a[i - 1, j, k]
                        + a[i, j + 1, k]
                        + a[i, j - 1, k]
                        + a[i, j, k + 1]
                        + a[i, j, k - 1]
                        - 6.0 * a[i, j, k]
                    )
        a, b = b, a
    return a


def life(board: Array, steps: int) -> Array:
    n, m = board.shape
    for _ in range(steps):
        new = np.zeros_like(board)
        for i in range(n):
            for j in range(m):
                alive = 0
                for di in (-1, 0, 1):
                    for dj in (-1, 0, 1):
                        if di != 0 or dj != 0:
                            alive += board[(i + di) % n, (j + dj) % m]
                if alive == 3 or (alive == 2 and board[i, j] == 1):
                    new[i, j] = 1
        board = new
    return board


def poisson(phi: Array, rho: Array, tolerance: float, limit: int) -> Any:
    n, m = phi.shape
    sweeps, change = 0, 1.0
    while change > tolerance and sweeps < limit:
        before = phi.copy()
        change = 0.0
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                around = before[i - 1, j] + before[i + 1, j] + before[i, j - 1] + before[i, j + 1]
                phi[i, j] = 0.25 * (around + rho[i, j])
                change = max(change, abs(phi[i, j] - before[i, j]))
        sweeps += 1
    return sweeps, change


# Solvers


def lu(a: Array) -> Array:
    n = len(a)
    for k in range(n - 1):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]
    return a


def cholesky(a: Array) -> Array:
    n = len(a)
    low = np.zeros((n, n))
    for i in range(n):
        for j in range(i):
            low[i, j] = (a[i, j] - np.dot(low[i, :j], low[j, :j])) / low[j, j]
        low[i, i] = np.sqrt(a[i, i] - np.dot(low[i, :i], low[i, :i]))
    return low


def forward_substitution(low: Array, b: Array) -> Array:
    n, m = b.shape
    x = np.empty((n, m))
    for column in range(m):
        for i in range(n):
            total = b[i, column]
            for j in range(i):
                total -= low[i, j] * x[j, column]
            x[i, column] = total / low[i, i]
    return x


def gram_schmidt(a: Array) -> Any:
    m, n = a.shape
    q, r = np.zeros((m, n)), np.zeros((n, n))
    for k in range(n):
        r[k, k] = np.sqrt(np.sum(a[:, k] ** 2))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, n):
            r[k, j] = np.sum(q[:, k] * a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


def csr_product(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    y = np.zeros(len(x))
    for row in range(len(x)):
        for k in range(starts[row], starts[row + 1]):
            y[row] += values[k] * x[columns[k]]
    return y


def conjugate_gradient(starts: Array, columns: Array, values: Array, b: Array, steps: int) -> Array:
    x = np.zeros_like(b)
    r, p = b.copy(), b.copy()
    for _ in range(steps):
        size = np.dot(r, r)
        moved = csr_product(starts, columns, values, p)
        alpha = size / np.dot(p, moved)
        x[:] = x + alpha * p
        r[:] = r - alpha * moved
        p[:] = r + np.dot(r, r) / size * p
    return x


def thomas(below: Array, middle: Array, above: Array, d: Array) -> Array:
    systems, n = d.shape
    x = np.empty((systems, n))
    for s in range(systems):
        c, g = np.empty(n), np.empty(n)
        c[0], g[0] = above[0] / middle[0], d[s, 0] / middle[0]
        for i in range(1, n):
            pivot = middle[i] - below[i] * c[i - 1]
            c[i] = above[i] / pivot
            g[i] = (d[s, i] - below[i] * g[i - 1]) / pivot
        x[s, n - 1] = g[n - 1]
        for i in range(n - 2, -1, -1):
            x[s, i] = g[i] - c[i] * x[s, i + 1]
    return x


def product(a: Array, b: Array) -> Array:
    c = np.empty((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total
    return c


# Signals and images


def window_filter(image: Array, kernel: Array) -> Array:
    p, q = kernel.shape
    out = np.empty((image.shape[0] - p + 1, image.shape[1] - q + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.sum(image[i : i + p, j : j + q] * kernel)
    return out


def fir(x: Array, taps: Array) -> Array:
    y = np.zeros(len(x) - len(taps) + 1)
    for n in range(len(y)):
        for k in range(len(taps)):
            y[n] += taps[k] * x[n + k]
    return y


def sobel(image: Array) -> Array:
    h, w = image.shape
    edges = np.zeros((h, w), np.uint8)
    for y in range(1, h - 1):
        for x in range(1, w - 1):
            right = image[y - 1, x + 1] + 2 * image[y, x + 1] + image[y + 1, x + 1]
            left = image[y - 1, x - 1] + 2 * image[y, x - 1] + image[y + 1, x - 1]
            down = image[y + 1, x - 1] + 2 * image[y + 1, x] + image[y + 1, x + 1]
            up = image[y - 1, x - 1] + 2 * image[y - 1, x] + image[y - 1, x + 1]
            edges[y, x] = min(255, int(math.sqrt((right - left) ** 2 + (down - up) ** 2)))
    return edges


def periodogram(t: Array, y: Array, frequencies: Array) -> Array:
    power = np.empty(len(frequencies))
    for f in range(len(frequencies)):
        real = imaginary = 0.0
        for i in range(len(t)):
            phase = 2.0 * np.pi * frequencies[f] * t[i]
            real += y[i] * np.cos(phase)
            imaginary += y[i] * np.sin(phase)
        power[f] = (real * real + imaginary * imaginary) / len(t)
    return power


def rolling_scores(x: Array, width: int) -> Array:
    out = np.zeros(len(x))
    for i in range(width, len(x)):
        window = x[i - width : i]
        out[i] = (x[i] - window.mean()) / window.std()
    return out


# Dynamic programming and counting


def edit_distance(a: Array, b: Array) -> Any:
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


def knapsack(weights: Array, values: Array, capacity: int) -> Any:
    best = np.zeros(capacity + 1, np.int64)
    for item in range(len(weights)):
        for room in range(capacity, weights[item] - 1, -1):
            best[room] = max(best[room], best[room - weights[item]] + values[item])
    return best[capacity]


def viterbi(moves: Array, emissions: Array, seen: Array) -> Array:
    states = len(moves)
    score = np.zeros((len(seen), states))
    back = np.zeros((len(seen), states), np.int64)
    for t in range(1, len(seen)):
        for s in range(states):
            options = score[t - 1] + moves[:, s]
            back[t, s] = np.argmax(options)
            score[t, s] = options[back[t, s]] + emissions[s, seen[t]]
    path = np.empty(len(seen), np.int64)
    path[-1] = np.argmax(score[-1])
    for t in range(len(seen) - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


def pair_histogram(points: Array, bins: int, reach: float) -> Array:
    counts = np.zeros(bins, np.int64)
    for i in range(len(points)):
        for j in range(i + 1, len(points)):
            dx, dy = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            distance = math.sqrt(dx**2 + dy**2)
            if distance < reach:
                counts[int(distance / reach * bins)] += 1
    return counts


def k_means(points: Array, centres: Array, rounds: int) -> Array:
    labels = np.zeros(len(points), np.int64)
    for _ in range(rounds):
        for i in range(len(points)):
            nearest = np.inf
            for c in range(len(centres)):
                distance = np.sum((points[i] - centres[c]) ** 2)
                if distance < nearest:
                    nearest, labels[i] = distance, c
        sums, counts = np.zeros_like(centres), np.zeros(len(centres))
        for i in range(len(points)):
            sums[labels[i]] += points[i]
            counts[labels[i]] += 1
        for c in range(len(centres)):
            centres[c] = sums[c] / max(counts[c], 1.0)
    return labels


# Simulations


def n_body(position: Array, velocity: Array, mass: Array, steps: int) -> Array:
    n = len(mass)
    for _ in range(steps):
        force = np.zeros((n, 3))
        for i in range(n):
            for j in range(n):
                dx = position[j, 0] - position[i, 0]
                dy = position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                square = dx * dx + dy * dy + dz * dz + 0.01
                pull = mass[j] / (square * np.sqrt(square))
                force[i, 0] += pull * dx
                force[i, 1] += pull * dy
                force[i, 2] += pull * dz
        velocity += 0.01 * force
        position += 0.01 * velocity
    return position


def asian_option(shocks: Array, strike: float, rate: float, volatility: float) -> float:
    paths, steps = shocks.shape
    dt, payoff = 1.0 / steps, 0.0
    for path in range(paths):
        price, total = 100.0, 0.0
        for step in range(steps):
            drift = (rate - 0.5 * volatility**2) * dt
            price *= np.exp(drift + volatility * math.sqrt(dt) * shocks[path, step])
            total += price
        payoff += max(total / steps - strike, 0.0)
    return math.exp(-rate) * payoff / paths


def ising(spins: Array, chances: Array, beta: float) -> Any:
    n, flips = len(spins), 0
    for sweep in range(len(chances)):
        for i in range(n):
            for j in range(n):
                around = spins[(i + 1) % n, j] + spins[i - 1, j]
                around += spins[i, (j + 1) % n] + spins[i, j - 1]
                energy = 2 * spins[i, j] * around
                if energy <= 0 or chances[sweep, i, j] < math.exp(-beta * energy):
                    spins[i, j] = -spins[i, j]
                    flips += 1
    return flips


# A mixture


def shallow_water(h: Array, u: Array, v: Array, steps: int) -> Array:
    ny, nx = h.shape
    for _ in range(steps):
        for y in range(ny):
            for x in range(nx):
                u[y, x] -= 0.05 * (h[y, (x + 1) % nx] - h[y, x])
                v[y, x] -= 0.05 * (h[(y + 1) % ny, x] - h[y, x])
        for y in range(ny):
            for x in range(nx):
                h[y, x] -= 0.05 * (u[y, x] - u[y, x - 1] + v[y, x] - v[y - 1, x])
    return h


def power_iteration(a: Array, steps: int) -> Any:
    n = len(a)
    x, norm = np.ones(n), 0.0
    for _ in range(steps):
        y = np.zeros(n)
        for i in range(n):
            for j in range(n):
                y[i] += a[i, j] * x[j]
        norm = np.sqrt(np.sum(y * y))
        x = y / norm
    return norm, x


def dilate(image: Array, reach: int) -> Array:
    h, w = image.shape
    out = np.zeros_like(image)
    for y in range(reach, h - reach):
        for x in range(reach, w - reach):
            best = image[y, x]
            for dy in range(-reach, reach + 1):
                for dx in range(-reach, reach + 1):
                    if image[y + dy, x + dx] > best:
                        best = image[y + dy, x + dx]
            out[y, x] = best
    return out


def autocorrelation(x: Array, lags: int) -> Array:
    out, mean = np.empty(lags), x.mean()
    for lag in range(lags):
        total = 0.0
        for i in range(len(x) - lag):
            total += (x[i] - mean) * (x[i + lag] - mean)
        out[lag] = total / (len(x) - lag)
    return out


def density(samples: Array, grid: Array, width: float) -> Array:
    out = np.zeros(len(grid))
    for g in range(len(grid)):
        for sample in samples:
            z = (grid[g] - sample) / width
            out[g] += np.exp(-0.5 * z * z)
    return out / (len(samples) * width * math.sqrt(2 * math.pi))


def binomial_tree(spots: Array, strike: float, steps: int) -> Array:
    prices = np.empty(len(spots))
    up = math.exp(0.2 / math.sqrt(steps))
    chance = (1.0001 - 1 / up) / (up - 1 / up)
    for option in range(len(spots)):
        stock = spots[option] * up ** np.arange(-steps, steps + 1, 2.0)
        value = np.maximum(strike - stock, 0.0)
        for level in range(steps, 0, -1):
            for j in range(level):
                stock[j] *= up
                held = (chance * value[j + 1] + (1 - chance) * value[j]) / 1.0001
                value[j] = max(held, strike - stock[j])
        prices[option] = value[0]
    return prices


def deposit(positions: Array, charges: Array, cells: int) -> Array:
    grid = np.zeros((cells + 1, cells + 1))
    for p in range(len(charges)):
        x, y = positions[p, 0] * cells, positions[p, 1] * cells
        i, j = int(x), int(y)
        fx, fy = x - i, y - j
        grid[i, j] += charges[p] * (1 - fx) * (1 - fy)
        grid[i + 1, j] += charges[p] * fx * (1 - fy)
        grid[i, j + 1] += charges[p] * (1 - fx) * fy
        grid[i + 1, j + 1] += charges[p] * fx * fy
    return grid


def logistic_descent(x: Array, y: Array, epochs: int) -> Array:
    weights = np.zeros(x.shape[1])
    for _ in range(epochs):
        for i in range(len(x)):
            error = 1.0 / (1.0 + np.exp(-np.dot(x[i], weights))) - y[i]
            weights -= 0.01 * (error * x[i] + 0.001 * weights)
    return weights


def _normal(*shapes: Any) -> list[Array]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def _uniform(*shapes: Any) -> list[Array]:
    rng = np.random.default_rng(1)
    return [rng.random(shape) for shape in shapes]


def _whole(low: int, high: int, *shapes: Any) -> list[Array]:
    rng = np.random.default_rng(2)
    return [rng.integers(low, high, shape) for shape in shapes]


def _definite(n: int) -> Array:
    (a,) = _uniform((n, n))
    return a + a.T + n * np.eye(n)


def _laplacian(side: int) -> tuple[Array, ...]:
    n = side * side
    columns = np.arange(n)[:, None] + np.array([-side, -1, 0, 1, side])
    inside = (columns >= 0) & (columns < n)
    values = np.broadcast_to(np.array([-1.0, -1.0, 4.5, -1.0, -1.0]), columns.shape)
    starts = np.concatenate([[0], np.cumsum(inside.sum(1))])
    return starts, columns[inside], values[inside], *_normal(n)


def _bands(n: int) -> tuple[Array, ...]:
    below, middle, above = _uniform(n, n, n)
    return below, middle + 3, above


CASES = [
    Case("wave", wave, lambda: (*_normal((300, 300), (300, 300)), np.full((300, 300), 0.2), 20)),
    Case("heat in a cube", heat_cube, lambda: (*_normal((40, 40, 40), (40, 40, 40)), 3)),
    Case("game of life", life, lambda: (*_whole(0, 2, (128, 128)), 4)),
    Case("Poisson", poisson, lambda: (*_normal((130, 130), (130, 130)), 1e-6, 8)),
    Case("LU", lu, lambda: (_definite(200),)),
    Case("Cholesky", cholesky, lambda: (_definite(250),)),
    Case(
        "forward substitution",
        forward_substitution,
        lambda: (np.tril(_definite(150)), *_normal((150, 48))),
    ),
    Case("Gram-Schmidt", gram_schmidt, lambda: tuple(_normal((200, 120)))),
    Case("conjugate gradient", conjugate_gradient, lambda: (*_laplacian(100), 6)),
    Case("Thomas", thomas, lambda: (*_bands(500), *_normal((200, 500)))),
    Case("product by sums", product, lambda: tuple(_normal((90, 80), (80, 100)))),
    Case("window filter", window_filter, lambda: tuple(_normal((160, 160), (5, 5)))),
    Case("FIR filter", fir, lambda: tuple(_normal(15_000, 32))),
    Case("Sobel", sobel, lambda: (50 * _normal((280, 280))[0],)),
    Case("periodogram", periodogram, lambda: tuple(_uniform(500, 500, 200))),
    Case("rolling scores", rolling_scores, lambda: (*_normal(6000), 50)),
    Case("edit distance", edit_distance, lambda: tuple(_whole(0, 4, 400, 400))),
    Case("knapsack", knapsack, lambda: (*_whole(1, 100, 100, 100), 3000)),
    Case("Viterbi", viterbi, lambda: (*_normal((32, 32), (32, 10)), *_whole(0, 10, 1000))),
    Case("pair histogram", pair_histogram, lambda: (*_uniform((600, 2)), 50, 0.5)),
    Case("k-means", k_means, lambda: (*_normal((1500, 16), (10, 16)), 2)),
    Case("n bodies", n_body, lambda: (*_normal((200, 3), (200, 3)), *_uniform(200), 2)),
    Case("Asian option", asian_option, lambda: (*_normal((1500, 100)), 100.0, 0.03, 0.2)),
    Case("Ising", ising, lambda: (2 * _whole(0, 2, (64, 64))[0] - 1, *_uniform((25, 64, 64)), 0.4)),
    Case("shallow water", shallow_water, lambda: (*_normal(*[(100, 120)] * 3), 6)),
    Case("power iteration", power_iteration, lambda: (*_uniform((250, 250)), 8)),
    Case("dilation", dilate, lambda: (_whole(0, 256, (140, 160))[0].astype(np.uint8), 2)),
    Case("autocorrelation", autocorrelation, lambda: (*_normal(5000), 80)),
    Case("kernel density", density, lambda: (*_normal(1000, 200), 0.3)),
    Case("binomial tree", binomial_tree, lambda: (np.linspace(80, 120, 12), 100.0, 200)),
    Case("charge deposit", deposit, lambda: (*_uniform((60_000, 2), 60_000), 64)),
    Case("logistic descent", logistic_descent, lambda: (*_normal((2000, 24)), *_uniform(2000), 4)),
]

if __name__ == "__main__":
    main(CASES, __doc__)
