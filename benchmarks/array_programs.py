"""Whole-array programs as their users would write them: stencils, solvers, images and signals.

python benchmarks/array_programs.py --peers numba,numba-par
"""

import numpy as np
from harness import Case, main
from numpy.lib.stride_tricks import sliding_window_view


def noise(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def jacobi(u, source, sweeps):
    for _ in range(sweeps):
        u[1:-1, 1:-1] = 0.25 * (
            u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - source[1:-1, 1:-1]
        )
    return u


def periodic_laplacian(z):
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


def gray_scott(u, v, steps):
    for _ in range(steps):
        reaction = u * v * v
        du = 0.16 * periodic_laplacian(u) - reaction + 0.035 * (1 - u)
        dv = 0.08 * periodic_laplacian(v) + reaction - 0.1 * v
        u += du
        v += dv
    return u, v


def life(board, generations):
    for _ in range(generations):
        p = np.pad(board, 1, mode="wrap")
        rows = p[:-2] + p[1:-1] + p[2:]
        around = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] - board
        board = ((around == 3) | ((board == 1) & (around == 2))).astype(np.uint8)
    return board


def wave_3d(now, before, speed, steps):
    for _ in range(steps):
        centre = now[1:-1, 1:-1, 1:-1]
        laplacian = (
            now[2:, 1:-1, 1:-1] + now[:-2, 1:-1, 1:-1] + now[1:-1, 2:, 1:-1]
            + now[1:-1, :-2, 1:-1] + now[1:-1, 1:-1, 2:] + now[1:-1, 1:-1, :-2] - 6 * centre
        )  # fmt: skip
        before[1:-1, 1:-1, 1:-1] = 2 * centre - before[1:-1, 1:-1, 1:-1] + speed * laplacian
        now, before = before, now
    return now


def conjugate_gradient(b, iterations):
    x, r = np.zeros_like(b), b.copy()
    p, size = r.copy(), (r * r).sum()
    for _ in range(iterations):
        ap = 2.5 * p
        ap[1:] -= p[:-1]
        ap[:-1] -= p[1:]
        step = size / (p * ap).sum()
        x += step * p
        r -= step * ap
        size, previous = (r * r).sum(), size
        p = r + size / previous * p
    return x


def leapfrog(x, v, stiffness, steps):
    for _ in range(steps):
        v -= 0.005 * stiffness * x
        x += 0.01 * v
        v -= 0.005 * stiffness * x
    return (v * v + stiffness * x * x).sum()


def gravity(position, mass):
    offset = position[None, :, :] - position[:, None, :]
    inverse_cube = ((offset**2).sum(axis=2) + 0.01) ** -1.5
    return (offset * (mass * inverse_cube)[:, :, None]).sum(axis=1)


def elimination(a):
    for k in range(len(a) - 1):
        for row in range(k + 1, len(a)):
            a[row, k:] -= a[row, k] / a[k, k] * a[k, k:]
    return a


def substitution(lower, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - (lower[i, :i] * x[:i]).sum()) / lower[i, i]
    return x


def sparse_product(values, columns, starts, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        low, high = starts[row], starts[row + 1]
        y[row] = np.sum(values[low:high] * x[columns[low:high]])
    return y


def fir_filter(signal, taps):
    return (sliding_window_view(signal, len(taps)) * taps).sum(axis=1)


def blur_and_pool(image, kernel):
    windows = sliding_window_view(np.pad(image, 2, mode="edge"), (5, 5))
    smooth = np.maximum((windows * kernel).sum(axis=(2, 3)), 0)
    height, width = smooth.shape
    return smooth.reshape(height // 2, 2, width // 2, 2).max(axis=(1, 3))


def box_filter(image, radius):
    table = np.pad(image, ((1, 0), (1, 0))).cumsum(axis=0).cumsum(axis=1)
    n = 2 * radius + 1
    return (table[n:, n:] - table[:-n, n:] - table[n:, :-n] + table[:-n, :-n]) / n**2


def sepia(image):
    red, green, blue = image[..., 0], image[..., 1], image[..., 2]
    light = 0.299 * red + 0.587 * green + 0.114 * blue
    toned = np.stack((light * 1.07, light * 0.74, light * 0.43), axis=-1)
    return np.clip(toned, 0, 255).astype(np.uint8)


def bilinear(image, x, y):
    left, top = x.astype(np.int64), y.astype(np.int64)
    across, down = x - left, y - top
    upper = image[top, left] * (1 - across) + image[top, left + 1] * across
    lower = image[top + 1, left] * (1 - across) + image[top + 1, left + 1] * across
    return upper * (1 - down) + lower * down


def deposit(position, charge, cells):
    cell = position.astype(np.int64)
    share = position - cell
    density = np.zeros(cells)
    np.add.at(density, cell, charge * (1 - share))
    np.add.at(density, (cell + 1) % cells, charge * share)
    return density


def nearest_centre(points, centres):
    distance = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
    return distance.argmin(axis=1), distance.min(axis=1).mean()


def standardise(table):
    scores = (table - table.mean(axis=0)) / table.std(axis=0)
    return np.abs(scores).max(axis=1) > 3, (scores**3).mean(axis=0)


def symmetrise(a):
    return (a + a.T) / 2 - np.diag(np.diag(a))


def mandelbrot(c, iterations):
    z, count = np.zeros_like(c), np.zeros(c.shape, np.int64)
    for _ in range(iterations):
        inside = z.real**2 + z.imag**2 < 4
        z[inside] = z[inside] ** 2 + c[inside]
        count += inside
    return count


def _sparse():
    rng = np.random.default_rng(1)
    starts = np.concatenate([[0], rng.integers(3, 16, 20_000).cumsum()])
    return noise(starts[-1]), rng.integers(0, 20_000, starts[-1]), starts, noise(20_000)


def _uniform(high, *shape, seed=0):
    return np.random.default_rng(seed).uniform(0, high, shape)


def _plane(n):
    return np.linspace(-2, 1, n) + 1j * np.linspace(-1.2, 1.2, n)[:, None]


CASES = [
    Case(function.__name__, function, make, 1e-4 if function is blur_and_pool else 1e-8)
    for function, make in [
        (jacobi, lambda: (noise(400, 400), noise(400, 400, seed=1), 10)),
        (gray_scott, lambda: (_uniform(1, 256, 256), _uniform(0.2, 256, 256, seed=1), 10)),
        (life, lambda: ((noise(500, 500) > 0.5).astype(np.uint8), 20)),
        (wave_3d, lambda: (noise(64, 64, 64), noise(64, 64, 64), 0.1, 6)),
        (conjugate_gradient, lambda: (noise(50_000), 20)),
        (leapfrog, lambda: (noise(100_000), noise(100_000, seed=1), _uniform(2, 100_000), 20)),
        (gravity, lambda: (noise(400, 3), _uniform(1, 400))),
        (elimination, lambda: (noise(60, 60) + 60 * np.eye(60),)),
        (substitution, lambda: (noise(100, 100) + 100 * np.eye(100), noise(100))),
        (sparse_product, _sparse),
        (fir_filter, lambda: (noise(100_000), noise(31))),
        (blur_and_pool, lambda: (noise(256, 256, dtype="f4"), noise(5, 5, dtype="f4"))),
        (box_filter, lambda: (_uniform(1, 600, 800), 7)),
        (sepia, lambda: (_uniform(255, 480, 640, 3).astype(np.uint8),)),
        (
            bilinear,
            lambda: (noise(300, 300), _uniform(298, 200_000), _uniform(298, 200_000, seed=1)),
        ),
        (deposit, lambda: (_uniform(512, 200_000), noise(200_000), 512)),
        (nearest_centre, lambda: (noise(20_000, 5), noise(8, 5, seed=1))),
        (standardise, lambda: (noise(20_000, 24),)),
        (symmetrise, lambda: (noise(900, 900),)),
        (mandelbrot, lambda: (_plane(200), 25)),
    ]
]

if __name__ == "__main__":
    main(CASES)
