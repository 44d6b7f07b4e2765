"""Array code of the kinds that scientists write, with no loop over elements."""

import numpy as np
from harness import Case, main


def rng():
    return np.random.default_rng(11)


def shallow_water(h, u, v, steps, dt=0.01):
    def centred(a, axis):
        return 0.5 * (np.roll(a, -1, axis) - np.roll(a, 1, axis))

    for _ in range(steps):
        du = -u * centred(u, 0) - v * centred(u, 1) - 9.8 * centred(h, 0)
        dv = -u * centred(v, 0) - v * centred(v, 1) - 9.8 * centred(h, 1)
        h = h - dt * (centred(h * u, 0) + centred(h * v, 1))
        u, v = u + dt * du, v + dt * dv
    return h, u, v


def smooth(u, f, sweeps):
    for _ in range(sweeps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.8 * (0.25 * (around + f[1:-1, 1:-1]) - u[1:-1, 1:-1])


def multigrid(u, f):
    smooth(u, f, 2)
    if len(u) > 5:
        rest = np.zeros_like(u)
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        rest[1:-1, 1:-1] = f[1:-1, 1:-1] + around - 4 * u[1:-1, 1:-1]
        coarse = multigrid(np.zeros_like(u[::2, ::2]), 4 * rest[::2, ::2])
        u[::2, ::2] += coarse
        u[1::2, ::2] += 0.5 * (coarse[1:] + coarse[:-1])
        u[:, 1::2] = 0.5 * (u[:, 2::2] + u[:, :-1:2])
    smooth(u, f, 2)
    return u


def shock_tube(state, steps, gamma=1.4):
    for _ in range(steps):
        density, speed = state[0], state[1] / state[0]
        pressure = (gamma - 1) * (state[2] - 0.5 * density * speed**2)
        flux = np.array([state[1], state[1] * speed + pressure, speed * (state[2] + pressure)])
        wave = np.abs(speed) + np.sqrt(gamma * pressure / density)
        face = 0.5 * (flux[:, 1:] + flux[:, :-1] - np.maximum(wave[1:], wave[:-1]) * np.diff(state))
        state[:, 1:-1] -= 0.4 / wave.max() * np.diff(face)
    return state


def ising(spins, beta, sweeps, draw):
    board = np.indices(spins.shape).sum(axis=0) % 2 == 0
    for _ in range(sweeps):
        for colour in board, ~board:
            near = sum(np.roll(spins, step, axis) for step in (1, -1) for axis in (0, 1))
            flips = draw.random(spins.shape) < np.exp(-2 * beta * spins * near)
            spins[colour & flips] *= -1
    return spins.mean()


def asian_option(spot, paths, days, draw):
    shocks = draw.standard_normal((paths, days))
    prices = spot * np.exp(np.cumsum(1e-4 + 0.012 * shocks, axis=1))
    alive = (prices.max(axis=1) < 1.4 * spot) & (prices.min(axis=1) > 0.7 * spot)
    payoff = np.maximum(prices.mean(axis=1) - spot, 0) * alive
    return payoff.mean(), payoff.std(ddof=1)


def plasma(x, v, cells, steps):
    k = 2 * np.pi * np.fft.rfftfreq(cells)
    k[0] = np.inf
    for _ in range(steps):
        left = np.floor(x).astype(int)
        share, right = x - left, (left + 1) % cells
        charge = np.bincount(left, 1 - share, cells) + np.bincount(right, share, cells)
        field = np.fft.irfft(-1j * (np.fft.rfft(charge) / k)) * cells / len(x)
        v += 0.05 * (field[left] * (1 - share) + field[right] * share)
        x = np.mod(x + 0.1 * v, cells)
    return x, v


def render(centres, radii, side):
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    rays = np.dstack([x, y, np.ones_like(x)])
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    depth, shade = np.full(x.shape, np.inf), np.zeros(x.shape)
    for centre, radius in zip(centres, radii, strict=True):
        along = rays @ centre
        inside = along**2 - centre @ centre + radius**2
        distance = along - np.sqrt(np.maximum(inside, 0))
        hit = (inside > 0) & (distance < depth)
        normals = (rays[hit] * distance[hit, None] - centre) / radius
        depth[hit], shade[hit] = distance[hit], np.clip(normals @ [0.5, -0.5, -0.7], 0, 1)
    return (255 * shade ** (1 / 2.2)).astype(np.uint8)


def warp(image, angle):
    rows, columns = np.indices(image.shape[:2]) - np.array(image.shape[:2])[:, None, None] / 2
    y = np.cos(angle) * rows - np.sin(angle) * columns + image.shape[0] / 2
    x = np.sin(angle) * rows + np.cos(angle) * columns + image.shape[1] / 2
    top = np.clip(y.astype(int), 0, image.shape[0] - 2)
    left = np.clip(x.astype(int), 0, image.shape[1] - 2)
    down, across = (y - top)[..., None], (x - left)[..., None]
    upper = image[top, left] * (1 - across) + image[top, left + 1] * across
    lower = image[top + 1, left] * (1 - across) + image[top + 1, left + 1] * across
    return upper * (1 - down) + lower * down


def embed(affinity, y, steps):
    for _ in range(steps):
        squares = np.sum(y * y, axis=1)
        kernel = 1 / (1 + squares[:, None] + squares - 2 * y @ y.T)
        np.fill_diagonal(kernel, 0)
        pull = (affinity - kernel / kernel.sum()) * kernel
        y = y - 100 * (np.diag(pull.sum(axis=1)) - pull) @ y
    return y


def factorise(x, w, h, steps):
    for _ in range(steps):
        h *= (w.T @ (x / (w @ h))) / w.sum(axis=0)[:, None]
        w *= ((x / (w @ h)) @ h.T) / h.sum(axis=1)
    return np.sum(x * np.log(x / (w @ h)))


def transport(a, b, steps, blur=0.05):
    cost = np.linalg.norm(a[:, None] - b, axis=2) / blur
    f, g = np.zeros(len(a)), np.zeros(len(b))
    for _ in range(steps):
        f = -np.log(np.exp(g - cost).mean(axis=1))
        g = -np.log(np.exp(f[:, None] - cost).mean(axis=0))
    return f.mean() + g.mean()


def plan_savings(wealth, chances, incomes, steps):
    spent = 1.03 * wealth[:, None, None] + incomes[:, None] - wealth
    utility = np.where(spent > 0, np.log(np.maximum(spent, 1e-12)), -1e9)
    value = np.zeros((len(wealth), len(incomes)))
    for _ in range(steps):
        options = utility + 0.95 * (chances @ value.T)
        value = options.max(axis=2)
    return value, options.argmax(axis=2)


def periodogram(t, y, frequencies):
    phase = 2 * np.pi * np.outer(frequencies, t)
    shift = 0.5 * np.arctan2(np.sin(2 * phase).sum(1), np.cos(2 * phase).sum(1))
    cosine, sine = np.cos(phase - shift[:, None]), np.sin(phase - shift[:, None])
    return (cosine @ y) ** 2 / (cosine**2).sum(1) + (sine @ y) ** 2 / (sine**2).sum(1)


def circuit(qubits, angles):
    state = np.zeros((2,) * qubits, complex)
    state.flat[0] = 1
    state = state.ravel()
    for layer in angles:
        for qubit, angle in enumerate(layer):
            gate = np.array(
                [[np.cos(angle), -1j * np.sin(angle)], [-1j * np.sin(angle), np.cos(angle)]]
            )
            state = np.einsum("ab,ibj->iaj", gate, state.reshape(2**qubit, 2, -1)).ravel()
    return np.abs(state) ** 2


def positive(*shape):
    return rng().random(shape) + 0.1


def tube():
    return np.repeat([[1.0, 0.125], [0, 0], [2.5, 0.25]], 4000, axis=1), 200


def savings():
    return np.linspace(0, 20, 300), np.full((7, 7), 1 / 7), np.geomspace(0.5, 2, 7), 30


CASES = [
    Case("shallow water", shallow_water, lambda: (*positive(3, 256, 256), 20)),
    Case("multigrid", multigrid, lambda: (np.zeros((513, 513)), positive(513, 513))),
    Case("shock tube", shock_tube, tube),
    Case("ising", ising, lambda: (np.ones((256, 256), np.int8), 0.4, 15, rng())),
    Case("asian option", asian_option, lambda: (100.0, 8000, 250, rng())),
    Case("plasma", plasma, lambda: (np.linspace(0, 255, 50_000), positive(50_000), 256, 25), 1e-6),
    Case(
        "ray casting",
        render,
        lambda: (positive(12, 3) * [2, 2, 3] + [-1, -1, 2], positive(12), 400),
    ),
    Case("image warp", warp, lambda: (positive(500, 600, 3), 0.3)),
    Case("embedding", embed, lambda: (positive(500, 500) / 150_000, positive(500, 2), 15), 1e-6),
    Case(
        "factorisation",
        factorise,
        lambda: (positive(600, 500), positive(600, 12), positive(12, 500), 12),
    ),
    Case("optimal transport", transport, lambda: (positive(500, 2), positive(400, 2) ** 2, 20)),
    Case("value iteration", plan_savings, savings),
    Case(
        "periodogram",
        periodogram,
        lambda: (positive(400) * 50, positive(400), np.linspace(0.1, 5, 2000)),
    ),
    Case("quantum circuit", circuit, lambda: (14, positive(6, 14))),
]

if __name__ == "__main__":
    main(CASES, __doc__)
