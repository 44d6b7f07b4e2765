"""Times sharded functions on single-threaded ranks, against `jit` on one of them.

    mpiexec -n 2 -bind-to core python benchmarks/ranks.py

The two take turns in one job, and the other ranks sleep while rank 0 runs alone. Memory is the
peak of one rank, arguments included, over that of the unsharded call. Bytes are what rank 0 passes
to MPI in one step.
"""

from __future__ import annotations

import argparse
import copy
import math
import os
import time
import tracemalloc

os.environ["PIJIT_NUM_THREADS"] = "1"  # BLAS follows it.

import numpy as np  # noqa: E402
from harness import agree  # noqa: E402
from mpi4py import MPI  # noqa: E402

import pijit  # noqa: E402
from pijit import distributed  # noqa: E402
from pijit.distributed import Block  # noqa: E402

ROWS, VECTOR = (distributed.size(), 1), (distributed.size(),)


def combustion(heat, steps):
    """Diffusion with a conductivity and a source that both depend on the temperature."""
    for _ in range(steps):
        around = np.roll(heat, 1, 0) + np.roll(heat, -1, 0) + np.roll(heat, 1, 1)
        spread = np.tanh(heat) * (around + np.roll(heat, -1, 1) - 4 * heat)
        heat = heat + 0.1 * spread + 0.01 * np.exp(-1 / heat) * np.sin(heat)
    return heat


def jacobi(u, steps):
    v = u.copy()
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u, v = v, u
    return u


def loss(weights, x, labels):
    z = np.tanh(x @ weights[0] + weights[1]) @ weights[2]
    z = z - z.max(1, keepdims=True)
    return (np.log(np.exp(z).sum(1)) - z[np.arange(len(labels)), labels]).mean()


def train(weights, x, labels, steps):
    for _ in range(steps):
        value, gradients = pijit.value_and_grad(loss)(weights, x, labels)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight -= 0.1 * gradient
    return value


def cases():
    rng = np.random.default_rng(0)
    field = 1 + rng.random((1024, 1024))
    weights = tuple(rng.normal(0, 0.05, s).astype("f4") for s in [(256, 256), (256,), (256, 10)])
    x, labels = rng.random((16384, 256), "f4"), rng.integers(0, 10, 16384)
    yield "compute-bound stencil", combustion, (ROWS, None), ROWS, (field, 20)
    yield "memory-bound stencil", jacobi, (ROWS, None), ROWS, (field, 100)
    yield "data-parallel training", train, (None, ROWS, VECTOR, None), None, (weights, x, labels, 4)


def rest():
    """A barrier that leaves the cores free."""
    request = MPI.COMM_WORLD.Ibarrier()
    while not request.Test():
        time.sleep(0.001)


def seconds(function, args):
    began = time.perf_counter()
    function(*args)
    return time.perf_counter() - began


def peak(function, make):
    tracemalloc.start()
    function(*make())
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def measure(function, strategy, out, args, rounds):
    def whole():
        return copy.deepcopy(args)

    def own():
        return [
            Block(arg[Block.index(arg.shape, each)].copy(), each) if each else copy.deepcopy(arg)
            for arg, each in zip(args, strategy, strict=True)
        ]

    alone, shared = pijit.jit(function), pijit.shard(function, strategy, out)
    result = shared(*own())
    if not agree(alone(*whole()), result.gather() if out else result, 1e-4):
        raise AssertionError(f"sharding changes the result of {function.__name__}")
    one = many = math.inf
    for _ in range(rounds):
        given = own()
        MPI.COMM_WORLD.Barrier()
        many = min(many, distributed.all_reduce(seconds(shared, given), "max"))
        if distributed.rank() == 0:
            one = min(one, seconds(alone, whole()))
        rest()
    memory = distributed.all_reduce(peak(shared, own), "max") / peak(alone, whole)
    sent = sum(each.bytes for each in pijit.explain(shared, *own()).collectives)
    return f"{one * 1e3:.0f} ms", f"{one / many:.2f}x", f"{memory:.2f}", f"{sent // args[-1]:,}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only cases with this in their name")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    def line(label, *cells):
        if distributed.rank() == 0:
            print(label.ljust(24) + "".join(cell.rjust(14) for cell in cells), flush=True)

    line("", "one rank", f"{distributed.size()} ranks", "memory", "bytes a step")
    for name, *case in cases():
        if options.k in name:
            line(name, *measure(*case, options.rounds))


if __name__ == "__main__":
    main()
