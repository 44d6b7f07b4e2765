"""Whole analyses as their authors would write them: classes, settings, SciPy and logging."""

import collections
import dataclasses
import enum
import functools
import itertools
import logging

import numpy as np
from harness import Case, main
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, ndimage, signal, sparse, special, stats

log = logging.getLogger("applications")


def rng():
    return np.random.default_rng(7)


# A pipeline of feature transforms, chosen by name


def winsorise(x, share=0.02):
    low, high = np.quantile(x, [share, 1 - share], axis=0)
    return np.clip(x, low, high)


TRANSFORMS = {
    "winsorise": winsorise,
    "log": lambda x, offset=1.0: np.sign(x) * np.log(np.abs(x) + offset),
    "standardise": lambda x: (x - x.mean(0)) / x.std(0),
    "squash": lambda x, gain=1.0: np.tanh(gain * x),
}


def preprocess(x, steps):
    for step in steps:
        x = TRANSFORMS[step["name"]](x, **step.get("options", {}))
    return x, np.corrcoef(x, rowvar=False)


def preprocess_input():
    steps = [
        {"name": "log", "options": {"offset": 2.0}},
        {"name": "standardise"},
        {"name": "squash", "options": {"gain": 0.5}},
        {"name": "winsorise"},
    ]
    return rng().standard_t(3, (20_000, 24)), steps


# Logistic regression by reweighted least squares, with cross-validation


@dataclasses.dataclass
class Logistic:
    penalty: float = 1.0
    tolerance: float = 1e-8
    steps: int = 25

    def fit(self, x, y):
        x = np.hstack([np.ones((len(x), 1)), x])
        self.weights = np.zeros(x.shape[1])
        for step in range(self.steps):
            p = special.expit(x @ self.weights)
            curvature = (x.T * (p * (1 - p))) @ x + self.penalty * np.eye(x.shape[1])
            slope = x.T @ (y - p) - self.penalty * self.weights
            change = linalg.solve(curvature, slope, assume_a="pos")
            self.weights += change
            if np.abs(change).max() < self.tolerance:
                log.debug("converged after %d steps", step)
                break
        return self

    def loss(self, x, y):
        z = self.weights[0] + x @ self.weights[1:]
        return np.mean(np.logaddexp(0, z) - y * z)


def cross_validate(x, y, penalties, folds=4):
    scores = collections.defaultdict(list)
    for penalty, held in itertools.product(penalties, np.array_split(np.arange(len(y)), folds)):
        train = np.ones(len(y), bool)
        train[held] = False
        scores[penalty].append(Logistic(penalty).fit(x[train], y[train]).loss(x[held], y[held]))
    return {penalty: np.mean(losses) for penalty, losses in scores.items()}


def logistic_input():
    draw = rng()
    x = draw.normal(size=(6000, 12))
    return x, (draw.random(6000) < special.expit(x @ draw.normal(size=12))) * 1.0, [0.1, 10.0]


# A Gaussian process with composed kernels


class Kernel:
    def __add__(self, other):
        return Combined(np.add, self, other)

    def __mul__(self, other):
        return Combined(np.multiply, self, other)


class Combined(Kernel):
    def __init__(self, operation, left, right):
        self.operation, self.left, self.right = operation, left, right

    def __call__(self, gap):
        return self.operation(self.left(gap), self.right(gap))


class Smooth(Kernel):
    def __init__(self, length):
        self.length = length

    def __call__(self, gap):
        return np.exp(-0.5 * (gap / self.length) ** 2)


class Periodic(Kernel):
    def __init__(self, period):
        self.period = period

    def __call__(self, gap):
        return np.exp(-2 * np.sin(np.pi * gap / self.period) ** 2)


def evidence(t, y, lengths):
    found = []
    for length in lengths:
        kernel = Smooth(length) * Periodic(1.0) + Smooth(10 * length)
        root = linalg.cholesky(kernel(t[:, None] - t) + 0.1 * np.eye(len(t)), lower=True)
        white = linalg.solve_triangular(root, y, lower=True)
        found.append(-0.5 * white @ white - np.log(np.diag(root)).sum())
    return lengths[int(np.argmax(found))], found


def process_input():
    t = np.sort(rng().uniform(0, 12, 300))
    return t, np.sin(2 * np.pi * t) + 0.1 * t, np.geomspace(0.5, 20, 12)


# Metropolis sampling of a hierarchical model, with many chains at once


def log_posterior(theta, effects, errors):
    mean, spread, schools = theta[:, :1], np.exp(theta[:, 1:2]), theta[:, 2:]
    prior = stats.norm.logpdf(schools, mean, spread).sum(axis=1) + theta[:, 1]
    return prior + stats.norm.logpdf(effects, schools, errors).sum(axis=1)


def sample(effects, errors, chains, steps, draw):
    target = functools.partial(log_posterior, effects=effects, errors=errors)
    theta = draw.normal(size=(chains, len(effects) + 2))
    height, kept = target(theta), []
    for step in range(steps):
        proposal = theta + 0.4 * draw.standard_normal(theta.shape)
        proposed = target(proposal)
        accept = np.log(draw.random(chains)) < proposed - height
        theta[accept], height[accept] = proposal[accept], proposed[accept]
        if step % 10 == 0:
            kept.append(theta.copy())
    return np.percentile(np.concatenate(kept), [5, 50, 95], axis=0)


def sample_input():
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    return effects, np.array([15.0, 10, 16, 11, 9, 11, 10, 18]), 64, 300, rng()


# An epidemic among agents


class Health(enum.IntEnum):
    WELL = 0
    ILL = 1
    IMMUNE = 2


class Town:
    def __init__(self, people, draw):
        self.draw, self.place = draw, draw.random((people, 2))
        self.health = np.full(people, Health.WELL, np.int8)
        self.health[:20] = Health.ILL

    @property
    def counts(self):
        return {state.name: int(np.count_nonzero(self.health == state)) for state in Health}

    def step(self, cells=40):
        self.place = (self.place + self.draw.normal(0, 0.01, self.place.shape)) % 1
        cell = np.ravel_multi_index((self.place * cells).astype(int).T, (cells, cells))
        ill = self.health == Health.ILL
        risk = 1 - 0.95 ** np.bincount(cell[ill], minlength=cells**2)
        luck = self.draw.random(len(cell))
        self.health[(self.health == Health.WELL) & (luck < risk[cell])] = Health.ILL
        self.health[ill & (luck < 0.1)] = Health.IMMUNE


def outbreak(people, days, draw):
    town, history = Town(people, draw), []
    for _ in range(days):
        town.step()
        history.append(town.counts)
    return max(history, key=lambda day: day["ILL"]), history[-1]


# Features of a recording


def mel_bank(bands, bins, rate):
    edges = 700 * np.expm1(np.linspace(0, np.log1p(rate / 1400), bands + 2))
    hertz = np.linspace(0, rate / 2, bins)
    return np.array([np.interp(hertz, edges[k : k + 3], [0, 1, 0]) for k in range(bands)])


def describe_sound(samples, rate, *, size=512, hop=160):
    emphasised = np.append(samples[0], samples[1:] - 0.97 * samples[:-1])
    frames = sliding_window_view(emphasised, size)[::hop] * signal.get_window("hann", size)
    power = np.abs(np.fft.rfft(frames)) ** 2
    bands = 10 * np.log10(np.maximum(power @ mel_bank(40, power.shape[1], rate).T, 1e-10))
    hertz = np.fft.rfftfreq(size, 1 / rate)
    total = np.cumsum(power, axis=1)
    return {
        "bands": bands - bands.mean(axis=0),
        "centroid": (power * hertz).sum(axis=1) / total[:, -1],
        "roll-off": hertz[(total >= 0.85 * total[:, -1:]).argmax(axis=1)],
        "crossings": np.mean(np.diff(np.signbit(frames), axis=1), axis=1),
    }


# Corners of an image


def corners(image, count=200):
    grey = image.astype(np.float32) @ np.float32([0.299, 0.587, 0.114]) / 255
    down, across = np.gradient(grey)
    blur = functools.partial(ndimage.uniform_filter, size=5)
    xx, yy, xy = (blur(a * b) for a, b in [(across, across), (down, down), (across, down)])
    response = xx * yy - xy**2 - 0.05 * (xx + yy) ** 2
    padded = np.pad(response, 1, constant_values=-np.inf)
    rows, columns = response.shape
    shifts = [padded[i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
    peaks = np.argwhere((response == np.max(shifts, axis=0)) & (response > response.mean()))
    strength = response[tuple(peaks.T)]
    return len(peaks) > count, np.sort(strength)[-count:]


# Gradient boosting of shallow trees


Split = collections.namedtuple("Split", "feature threshold left right")


def grow(bins, slope, rows, depth):
    if depth == 0 or len(rows) < 50:
        return slope[rows].mean()
    gains = []
    for column in bins[rows].T:
        sums = np.bincount(column, slope[rows], 32).cumsum()
        sizes = np.bincount(column, minlength=32).cumsum()
        gains.append(sums**2 / (sizes + 1) + (sums[-1] - sums) ** 2 / (sizes[-1] - sizes + 1))
    feature, threshold = np.unravel_index(np.argmax(gains), (bins.shape[1], 32))
    left = bins[rows, feature] <= threshold
    return Split(
        feature, threshold, *(grow(bins, slope, rows[m], depth - 1) for m in (left, ~left))
    )


def predict(tree, bins):
    if not isinstance(tree, Split):
        return np.full(len(bins), tree)
    left = bins[:, tree.feature] <= tree.threshold
    return np.where(left, predict(tree.left, bins), predict(tree.right, bins))


def boost(bins, y, rounds):
    guess = np.zeros_like(y)
    for _ in range(rounds):
        guess += 0.3 * predict(grow(bins, y - guess, np.arange(len(y)), 3), bins)
    return guess


def boost_input():
    bins = rng().integers(0, 32, (8000, 12), dtype=np.uint8)
    return bins, np.sin(bins[:, 0] / 5) * bins[:, 1] + (bins[:, 2] > 9) * 3.0, 10


# Differential evolution on a test function given by name


OBJECTIVES = {
    "rastrigin": lambda x: np.sum(x**2 - 10 * np.cos(2 * np.pi * x) + 10, axis=-1),
    "rosenbrock": lambda x: np.sum(100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2, axis=-1),
}


def evolve(settings, draw):
    cost, (size, dimensions) = OBJECTIVES[settings["objective"]], settings["shape"]
    herd = draw.uniform(*settings["bounds"], (size, dimensions))
    fitness = cost(herd)
    for _ in range(settings.get("generations", 100)):
        a, b, c = herd[draw.integers(size, size=(3, size))]
        mutant = np.clip(a + settings["weight"] * (b - c), *settings["bounds"])
        trial = np.where(draw.random(herd.shape) < settings["crossover"], mutant, herd)
        tried = cost(trial)
        better = tried < fitness
        herd[better], fitness[better] = trial[better], tried[better]
    return herd[fitness.argmin()], fitness.min()


def evolve_input():
    settings = dict(objective="rastrigin", shape=(200, 30), bounds=(-5.0, 5.0), weight=0.6)
    return settings | dict(crossover=0.3, generations=150), rng()


# Heat flow on a triangle mesh


def conduct(points, triangles, fixed, steps):
    corner = points[triangles]
    edges = np.roll(corner, -1, axis=1) - np.roll(corner, 1, axis=1)
    area = 0.5 * np.abs(edges[:, 0, 0] * edges[:, 1, 1] - edges[:, 0, 1] * edges[:, 1, 0])
    local = np.einsum("tid,tjd->tij", edges, edges) / (4 * area[:, None, None])
    rows, columns = np.repeat(triangles, 3, axis=1), np.tile(triangles, 3)
    stiffness = sparse.coo_array((local.ravel(), (rows.ravel(), columns.ravel()))).tocsr()
    load = np.zeros(len(points))
    np.add.at(load, triangles, area[:, None] / 3)
    heat, residual = np.zeros_like(load), np.where(fixed, 0, load)
    direction, size = residual.copy(), residual @ residual
    for _ in range(steps):
        pushed = stiffness @ direction
        pushed[fixed] = 0
        length = size / (direction @ pushed)
        heat += length * direction
        residual -= length * pushed
        size, before = residual @ residual, size
        direction = residual + size / before * direction
    return heat


def mesh_input(n=120):
    points = np.stack(np.meshgrid(*[np.linspace(0, 1, n)] * 2), axis=-1).reshape(-1, 2)
    first = np.arange(n * n).reshape(n, n)[:-1, :-1].reshape(-1, 1)
    triangles = np.vstack([first + [0, 1, n], first + [1, n + 1, n]])
    return points, triangles, ((points == 0) | (points == 1)).any(axis=1), 60


# A bootstrap of group statistics


def compare_groups(values, groups, statistics, repeats, draw):
    report = {}
    for label in np.unique(groups):
        members = values[groups == label]
        resampled = draw.choice(members, (repeats, len(members)))
        for name, statistic in statistics.items():
            low, high = np.percentile(statistic(resampled, axis=1), [2.5, 97.5])
            report[f"{name} of group {label}"] = (statistic(members), low, high)
    return report


def groups_input():
    draw, statistics = rng(), {"mean": np.mean, "median": np.median, "spread": np.std}
    return draw.gamma(2, 3, 2400), draw.integers(0, 6, 2400), statistics, 500, draw


# Atoms in a periodic box


@dataclasses.dataclass(frozen=True)
class Box:
    side: float
    cutoff: float = 2.5

    def forces(self, x):
        gap = x[:, None] - x[None]
        gap -= self.side * np.round(gap / self.side)
        square = np.einsum("ijk,ijk->ij", gap, gap)
        np.fill_diagonal(square, np.inf)
        sixth = np.where(square < self.cutoff**2, square**-3, 0)
        pull = 24 * sixth * (2 * sixth - 1) / square
        return (pull[..., None] * gap).sum(axis=1), 2 * np.sum(sixth * (sixth - 1))


def verlet(box, x, v, dt):
    force, _ = box.forces(x)
    while True:
        v += 0.5 * dt * force
        x += dt * v
        force, energy = box.forces(x)
        v += 0.5 * dt * force
        yield energy + 0.5 * (v**2).sum()


def simulate(box, x, v, steps):
    return np.fromiter(itertools.islice(verlet(box, x, v, 0.004), steps), float)


def atoms_input():
    x = 1.15 * np.indices((6, 6, 6)).reshape(3, -1).T.copy()
    return Box(6.9), x, rng().normal(0, 0.5, x.shape), 20


CASES = [
    Case("feature pipeline", preprocess, preprocess_input),
    Case("logistic regression", cross_validate, logistic_input),
    Case("gaussian process", evidence, process_input),
    Case("metropolis chains", sample, sample_input),
    Case("agent epidemic", outbreak, lambda: (20_000, 40, rng())),
    Case("sound features", describe_sound, lambda: (rng().normal(size=320_000), 16_000)),
    Case("corners", corners, lambda: (rng().integers(0, 256, (600, 800, 3), np.uint8),), 1e-4),
    Case("boosted trees", boost, boost_input),
    Case("differential evolution", evolve, evolve_input),
    Case("finite elements", conduct, mesh_input, 1e-6),
    Case("bootstrap", compare_groups, groups_input),
    Case("molecular dynamics", simulate, atoms_input),
]

if __name__ == "__main__":
    main(CASES, __doc__)
