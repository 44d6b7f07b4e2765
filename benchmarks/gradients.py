"""Gradients of unchanged NumPy, against `jax.jit(jax.grad(...))` and PyTorch.

The peers get each program rewritten as they need it: without mutation, and with `lax.scan` for
JAX. They keep their own arrays, so no conversion is timed. All work in float64, and every gradient
is compared with pijit's first. `cost` is the gradient's time over that of the compiled function.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness import agree

import pijit

SAMPLE_SECONDS = 0.02
DT = 0.01


@dataclass(frozen=True)
class Case:
    """The gradient is with respect to the first argument. `rewrite(xp, repeat)` is for peers."""

    name: str
    function: Callable[..., Any]
    rewrite: Callable[[Any, Any], Callable[..., Any]]
    args: tuple[Any, ...]
    per_example: bool = False


# A multilayer perceptron with a cross-entropy loss


def mlp_loss(layers, x, targets):
    for weight, bias in layers[:-1]:
        x = np.tanh(x @ weight + bias)
    logits = x @ layers[-1][0] + layers[-1][1]
    logits -= logits.max(axis=-1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=-1)) - (logits * targets).sum(axis=-1))


def mlp_rewrite(xp, repeat):
    def loss(layers, x, targets):
        for weight, bias in layers[:-1]:
            x = xp.tanh(x @ weight + bias)
        logits = x @ layers[-1][0] + layers[-1][1]
        logits = logits - xp.amax(logits, -1)[..., None]
        return xp.mean(xp.log(xp.exp(logits).sum(-1)) - (logits * targets).sum(-1))

    return loss


def mlp_args(rng, batch, *widths):
    pairs = zip(widths, widths[1:], strict=False)
    layers = [(rng.normal(0, m**-0.5, (m, n)), rng.normal(0, 0.1, n)) for m, n in pairs]
    labels = rng.integers(0, widths[-1], batch)
    return layers, rng.normal(size=(batch, widths[0])), np.eye(widths[-1])[labels]


# The likelihood of a mixture of Gaussians with diagonal covariances


def mixture(params, x):
    logits, means, log_scales = params
    z = (x[:, None, :] - means) * np.exp(-log_scales)
    joint = logits - 0.5 * (z * z).sum(axis=2) - log_scales.sum(axis=1)
    top = joint.max(axis=1)
    evidence = top + np.log(np.exp(joint - top[:, None]).sum(axis=1))
    return len(x) * np.log(np.exp(logits).sum()) - evidence.sum()


def mixture_rewrite(xp, repeat):
    def loss(params, x):
        logits, means, log_scales = params
        z = (x[:, None, :] - means) * xp.exp(-log_scales)
        joint = logits - 0.5 * (z * z).sum(2) - log_scales.sum(1)
        top = xp.amax(joint, 1)
        evidence = top + xp.log(xp.exp(joint - top[:, None]).sum(1))
        return len(x) * xp.log(xp.exp(logits).sum()) - evidence.sum()

    return loss


def mixture_args(rng, points, components, size):
    params = rng.normal(size=components), *rng.normal(0, 0.5, (2, components, size))
    return params, rng.normal(size=(points, size))


# Predators and prey, integrated by Runge-Kutta and fitted to observations


def rates(p, y):
    return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])


def runge_kutta(slope, p, y):
    k1 = slope(p, y)
    k2 = slope(p, y + DT / 2 * k1)
    k3 = slope(p, y + DT / 2 * k2)
    k4 = slope(p, y + DT * k3)
    return y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def ode_misfit(p, y, observed):
    total = 0.0
    for row in observed:
        y = runge_kutta(rates, p, y)
        total += ((y - row) ** 2).sum()
    return total


def ode_rewrite(xp, repeat):
    def slope(p, y):
        return xp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    def loss(p, y, observed):
        def step(state, row):
            y = runge_kutta(slope, p, state[0])
            return y, state[1] + ((y - row) ** 2).sum()

        return repeat(step, (y, 0 * y.sum()), observed)[1]

    return loss


def ode_args(rng, steps):
    return np.array([1.1, 0.4, 0.1, 0.4]), np.array([10.0, 5.0]), rng.uniform(1, 9, (steps, 2))


# The conductivity of a plate, from its temperature after a while


def heat_misfit(kappa, start, observed, sources):
    u = start.copy()
    for source in sources:
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += kappa * (around - 4 * u[1:-1, 1:-1]) + source
    return ((u - observed) ** 2).sum()


def heat_rewrite(xp, repeat):
    def loss(kappa, start, observed, sources):
        def step(u, source):
            around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
            change = kappa * (around - 4 * u[1:-1, 1:-1]) + source
            is_torch = xp.__name__ == "torch"
            return u + (xp.nn.functional.pad(change, (1,) * 4) if is_torch else xp.pad(change, 1))

        return ((repeat(step, start, sources) - observed) ** 2).sum()

    return loss


def heat_args(rng, size, steps):
    kappa = rng.uniform(0.1, 0.2, (size - 2, size - 2))
    return kappa, *rng.normal(size=(2, size, size)), rng.uniform(0, 0.01, steps)


def cases() -> list[Case]:
    rng = np.random.default_rng(0)
    mlp, gmm = (mlp_loss, mlp_rewrite), (mixture, mixture_rewrite)
    ode, heat = (ode_misfit, ode_rewrite), (heat_misfit, heat_rewrite)
    return [
        Case("mlp small", *mlp, mlp_args(rng, 32, 16, 32, 10)),
        Case("mlp large", *mlp, mlp_args(rng, 1024, 256, 256, 256, 10)),
        Case("mixture small", *gmm, mixture_args(rng, 200, 3, 2)),
        Case("mixture large", *gmm, mixture_args(rng, 20_000, 16, 16)),
        Case("ode small", *ode, ode_args(rng, 50)),
        Case("ode large", *ode, ode_args(rng, 2000)),
        Case("stencil small", *heat, heat_args(rng, 32, 20)),
        Case("stencil large", *heat, heat_args(rng, 256, 200)),
        Case("per-example small", *mlp, mlp_args(rng, 32, 16, 32, 10), True),
        Case("per-example large", *mlp, mlp_args(rng, 256, 128, 128, 10), True),
    ]


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(_mapped(convert, item) for item in value)
    return convert(value)


def with_jax(case: Case) -> Callable[[], Any]:
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)

    def repeat(step: Any, state: Any, rows: Any) -> Any:
        return jax.lax.scan(lambda state, row: (step(state, row), None), state, rows)[0]

    gradient = jax.grad(case.rewrite(jax.numpy, repeat))
    compiled = jax.jit(jax.vmap(gradient, (None, 0, 0)) if case.per_example else gradient)
    args = _mapped(jax.numpy.asarray, case.args)
    return lambda: jax.block_until_ready(compiled(*args))


def with_torch(case: Case) -> Callable[[], Any]:
    torch = importlib.import_module("torch")

    def repeat(step: Any, state: Any, rows: Any) -> Any:
        for row in rows:
            state = step(state, row)
        return state

    loss, (params, *rest) = case.rewrite(torch, repeat), _mapped(torch.tensor, case.args)
    if case.per_example:
        batched = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))
        return lambda: batched(params, *rest)
    leaves: list[Any] = []
    _mapped(lambda leaf: leaves.append(leaf.requires_grad_()), params)

    def run() -> Any:
        found = iter(torch.autograd.grad(loss(params, *rest), leaves))
        return _mapped(lambda _: next(found), params)

    return run


PEERS = {"jax": with_jax, "torch": with_torch}


def with_pijit(case: Case) -> dict[str, Callable[[], Any]]:
    gradient, function = pijit.grad(case.function), pijit.jit(case.function)
    if case.per_example:
        gradient, function = (pijit.vmap(f, (None, 0, 0)) for f in (gradient, case.function))
    return {"pijit": lambda: gradient(*case.args), "function": lambda: function(*case.args)}


def seconds(run: Callable[[], Any]) -> float:
    """The best single time, of as many as fit a short sample."""
    best, deadline = math.inf, time.perf_counter() + SAMPLE_SECONDS
    while (began := time.perf_counter()) < deadline or best == math.inf:
        run()
        best = min(best, time.perf_counter() - began)
    return best


def main() -> None:
    installed = [name for name in PEERS if importlib.util.find_spec(name)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only cases with this in their name")
    parser.add_argument("--peers", default=",".join(installed), help="default: all installed")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    peers = [name for name in options.peers.split(",") if name]
    if unknown := [name for name in peers if name not in installed]:
        parser.error(f"{unknown[0]} is not one of the installed peers: {installed}")
    if not (chosen := [case for case in cases() if options.k in case.name]):
        parser.error(f"no case has {options.k!r} in its name")

    def line(label: str, *cells: str) -> None:
        print(label.ljust(20) + "".join(cell.rjust(11) for cell in cells), flush=True)

    line("µs", "function", "pijit", *peers, "cost", *["speed-up"] * bool(peers))
    gains = []
    for case in chosen:
        runs = with_pijit(case) | {name: PEERS[name](case) for name in peers}
        results = {name: run() for name, run in runs.items()}
        for name in peers:
            if not agree(results["pijit"], _mapped(np.asarray, results[name]), 1e-8):
                raise AssertionError(f"{name} has another gradient for {case.name}")
        best = dict.fromkeys(runs, math.inf)
        for _ in range(options.rounds):
            best = {name: min(best[name], seconds(run)) for name, run in runs.items()}
        gains += [min(best[name] for name in peers) / best["pijit"]] if peers else []
        times = (f"{1e6 * best[name]:.1f}" for name in ("function", "pijit", *peers))
        ratios = best["pijit"] / best["function"], *gains[-1:]
        line(case.name, *times, *(f"{ratio:.2f}x" for ratio in ratios))
    if gains:
        print(f"geomean against the faster peer: {statistics.geometric_mean(gains):.2f}x")


if __name__ == "__main__":
    main()
