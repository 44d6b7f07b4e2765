"""One training step in float32 (forward, gradient, Adam) against PyTorch and JAX.

Every contender starts from the same weights and batch, and has to give the same first losses. Each
runs in a process of its own, so that no pool of threads spins beside another's. The models are in
training_pijit.py, training_torch.py and training_jax.py. Where a peer can choose a layout for its
images, the faster one counts.

    python benchmarks/training.py -k cnn --peers torch,jax
"""

from __future__ import annotations

import argparse
import functools
import importlib
import importlib.util
import json
import math
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

PEERS = {"torch": "torch", "torch.compile": "torch", "jax": "jax"}
CLASSES = 10
CHECKED_STEPS = 4
TIMED_STEPS = 200  # at most, since the gradients of a batch that has been learnt are subnormal
SECONDS = 1.0


def dense(rng, name, *shape, inputs=None):
    """A weight whose first axis (or `inputs`) is summed over, and its bias."""
    weight = rng.standard_normal(shape, np.float32) / math.sqrt(inputs or shape[0])
    return {name: weight, f"{name}_bias": np.zeros(shape[0 if inputs else 1], np.float32)}


def mlp(rng, batch, inputs, hidden):
    params = dense(rng, "first", inputs, hidden) | dense(rng, "second", hidden, hidden)
    params |= dense(rng, "head", hidden, CLASSES)
    return params, rng.standard_normal((batch, inputs), np.float32), rng.integers(0, CLASSES, batch)


def cnn(rng, batch, colours, side, channels):
    """Twice a 3x3 convolution, ReLU and a 2x2 maximum; then a dense layer."""
    params = dense(rng, "first", channels, colours, 3, 3, inputs=9 * colours)
    params |= dense(rng, "second", 2 * channels, channels, 3, 3, inputs=9 * channels)
    params |= dense(rng, "head", 2 * channels * (side // 4) ** 2, CLASSES)
    images = rng.standard_normal((batch, colours, side, side), np.float32)
    return params, images, rng.integers(0, CLASSES, batch)


def transformer(rng, batch, length, width):
    """Causal attention with four heads and a GELU network, each after a layer norm."""
    params = dense(rng, "qkv", width, 3 * width) | dense(rng, "mix", width, width)
    params |= dense(rng, "up", width, 4 * width) | dense(rng, "down", 4 * width, width)
    for name in "norm1", "norm2":
        params |= {name: np.ones(width, np.float32), f"{name}_bias": np.zeros(width, np.float32)}
    return params, *rng.standard_normal((2, batch, length, width), np.float32)


CASES = {
    "mlp small": (mlp, 64, 64, 128),
    "mlp large": (mlp, 256, 784, 512),
    "cnn small": (cnn, 32, 1, 16, 8),
    "cnn large": (cnn, 64, 3, 32, 32),
    "transformer small": (transformer, 8, 32, 64),
    "transformer large": (transformer, 8, 128, 256),
}


def make(case):
    model, *sizes = CASES[case]
    return model(np.random.default_rng(0), *sizes)


def measure(contender, case):
    """The first losses, the time of the first step, and the best time of a later one."""
    module = importlib.import_module(f"training_{PEERS.get(contender, contender)}")
    found = []
    for start in module.variants(contender, CASES[case][0].__name__):
        step = start(*make(case))
        began = time.perf_counter()
        losses = [step()]
        first = time.perf_counter() - began
        losses += [step() for _ in range(CHECKED_STEPS - 1)]
        times, deadline = [], time.perf_counter() + SECONDS
        while time.perf_counter() < deadline or len(times) < CHECKED_STEPS:
            if len(times) % TIMED_STEPS == TIMED_STEPS - 1:
                step = start(*make(case))
            began = time.perf_counter()
            step()
            times.append(time.perf_counter() - began)
        # The lower quartile, which neither a neighbour nor one lucky step moves.
        found.append({"losses": losses, "first": first, "step": float(np.quantile(times, 0.25))})
    return min(found, key=lambda figures: figures["step"])


def measure_all(contender, cases):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        figures = process.map(functools.partial(measure, contender), cases)
        return dict(zip(cases, figures, strict=True))


def report(figures, cases):
    peers = [name for name in figures if name != "pijit"]

    def line(label, *cells):
        print(label.ljust(19) + "".join(cell.rjust(15) for cell in cells))

    line("ms", "pijit's first", *figures, *["best peer/pijit"] * bool(peers))
    gains = []
    for case in cases:
        ours = figures["pijit"][case]
        for peer in peers:
            theirs = figures[peer][case]["losses"]
            np.testing.assert_allclose(ours["losses"], theirs, 2e-3, err_msg=f"{case}, {peer}")
        cells = [f"{1e3 * each[case]['step']:.3f}" for each in figures.values()]
        if peers:
            gains.append(min(figures[peer][case]["step"] for peer in peers) / ours["step"])
            cells.append(f"{gains[-1]:.2f}x")
        line(case, f"{1e3 * ours['first']:.0f}", *cells)
    if peers:
        print(f"pijit against the best peer on each case: {statistics.geometric_mean(gains):.2f}x")


def main():
    installed = [name for name, module in PEERS.items() if importlib.util.find_spec(module)]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", help="only cases with this in their name")
    parser.add_argument("--peers", default=",".join(installed), help="default: all installed")
    parser.add_argument("--json", help="also write every figure to this file")
    options = parser.parse_args()
    peers = [name for name in options.peers.split(",") if name]
    if unknown := [name for name in peers if name not in installed]:
        parser.error(f"{unknown[0]} is not one of the installed peers: {installed}")
    if not (cases := [case for case in CASES if options.k in case]):
        parser.error(f"no case has {options.k!r} in its name")
    figures = {contender: measure_all(contender, cases) for contender in ("pijit", *peers)}
    report(figures, cases)
    if options.json:
        with open(options.json, "w") as file:
            json.dump(figures, file, indent=1)


if __name__ == "__main__":
    main()
