"""Checks that run on every rank of an MPI job. `test_distributed.py` starts them:

mpiexec -n 3 python tests/sharded_programs.py [NAME ...]
"""

import contextlib
import io
import os
import sys
import tempfile
import traceback
from unittest import mock

import numpy as np
import pytest
import random_sharded_programs
from mpi_support import block_of, compare, counting, gathered
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_native, assert_same, data

import pijit
from pijit import distributed
from pijit.distributed import Block
from pijit.mpi.world import world

CHECKS = {}
N, RANK = distributed.size(), distributed.rank()
ROWS, COLUMNS, VECTOR = (N, 1), (1, N), (N,)
HALO, REDUCE, GATHER, ALL_TO_ALL = "halo exchange", "all-reduce", "all-gather", "all-to-all"


def check(function):
    CHECKS[function.__name__] = function
    return function


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


# Collectives


def _all_four(x, n):
    return (
        distributed.all_reduce({"x": x.T, "n": n, "none": None}),
        distributed.all_reduce([x, n > 0], "max"),
        distributed.all_reduce(n, "mean"),
        distributed.all_gather((x[: distributed.rank()], n)),
        distributed.reduce_scatter(x),
        distributed.broadcast(x, distributed.size() - 1),
    )


@check
def collectives():
    every = [data((11, 12)) + rank for rank in range(N)]
    every[0][0, 0] = np.nan
    want = (
        {"x": np.ascontiguousarray(sum(every).T), "n": sum(range(N)), "none": None},
        [np.max(every, 0), N > 1],
        (N - 1) / 2,
        (np.concatenate([x[:rank] for rank, x in enumerate(every)]), np.arange(N)),
        np.array_split(sum(every), N)[RANK],
        every[-1],
    )
    assert_same(_all_four(every[RANK], RANK), want)
    assert_same(pijit.jit(_all_four, jit_syntax_level="STRICT")(every[RANK], RANK), want)
    assert_native(_all_four, every[RANK], RANK)


@check
def collectives_keep_their_order():
    def ordered(x):
        distributed.all_reduce(x)  # Unused, but the other ranks wait for it.
        total = 0
        for step in range(3):
            x[0] = step
            total = total * 10 + distributed.all_reduce(x)[0]
        return total

    # Rank 0 runs it as Python, so the calls only match if compiled code makes each one in turn.
    assert (pijit.jit(ordered) if RANK else ordered)(np.zeros(20, int)) == 12 * N


@check
def derivatives_of_collectives():
    def parts(xs, rank):
        total = sum(xs)
        own = np.array_split(total, N)[rank] / N
        return total, np.max(xs, 0), np.concatenate([x[: 2 + r] for r, x in enumerate(xs)]), own

    def score(values, last, rank):
        return sum(np.sin(each * (rank + 1)).sum() for each in (*values, last))

    def loss(x):
        values = (
            distributed.all_reduce(x),
            distributed.all_reduce(x, "max"),
            distributed.all_gather(x[: 2 + RANK]),
            distributed.reduce_scatter(x, "mean"),
        )
        return score(values, distributed.broadcast(x, N - 1), RANK)

    def moved(rank, by):
        xs = [x + by * v * (r == rank) for r, (x, v) in enumerate(zip(every, ways, strict=True))]
        return [score(parts(xs, r), xs[-1], r) for r in range(N)]

    every, ways = ([random(13, seed=r + n) for r in range(N)] for n in (0, 10))
    slopes = [np.subtract(moved(r, 1e-6), moved(r, -1e-6)) / 2e-6 for r in range(N)]
    assert np.isclose(pijit.grad(loss)(every[RANK]) @ ways[RANK], sum(slopes[RANK]))
    assert np.isclose(pijit.jvp(loss, (every[RANK],), (ways[RANK],))[1], sum(slopes)[RANK])


@check
def variables_are_broadcast():
    class Model:
        def __init__(self, seed, width=3):
            self.w, self.steps, self.rng = (
                random(4, width, seed=seed),
                seed,
                np.random.default_rng(seed),
            )

    model, first = Model(RANK), Model(0)
    alias = model.w
    distributed.broadcast_variables(model)
    assert_same((alias, model.steps, model.rng.random()), (first.w, 0, first.rng.random()))
    model = Model(RANK, 3 + (RANK == N - 1))
    before = model.w.copy()
    with pytest.raises(ValueError, match="`w`"):
        distributed.broadcast_variables(model)
    assert_same((model.w, model.steps), (before, RANK))


@check
def mistakes_are_errors_on_every_rank():
    is_last = RANK == N - 1
    with pytest.raises(RuntimeError, match=r"rank 0.* f8\[3\]; rank . calls .* f8\[4\]"):
        distributed.all_reduce(np.ones(3 + is_last))
    with pytest.raises(TypeError, match="takes numbers and arrays of them, not str"):
        distributed.all_gather("text" if is_last else 1.0)
    with pytest.raises(ValueError, match="root has to be a rank"):
        pijit.jit(lambda root: distributed.broadcast(1.0, root))(N)
    with pytest.raises(ValueError, match="does not divide the number of ranks"):
        pijit.shard(np.sum, ((N + 1,),))
    with pytest.raises(ValueError, match="Block.index gives the slices"):
        Block(np.ones(1 + 3 * is_last), VECTOR)
    total = pijit.shard(lambda x: x.sum(), (ROWS,))
    with pytest.raises(ValueError, match=r"does not fit argument 0, of shape \(20,\)"):
        total(np.ones(20 if is_last else (20, 20)))
    with pytest.raises(RuntimeError, match=r"with float64\[20, 20\]; .* with float64\[21, 20\]"):
        total(np.ones((20 + is_last, 20)))
    with pytest.raises(ValueError, match="has 1 entries, for 2 positional arguments"):
        total(np.ones((20, 20)), 1)
    with pytest.raises(ValueError, match="argument 0 has the strategy .* but is <Block"):
        total(block_of(np.ones((20, 20)), COLUMNS))
    block = block_of(np.ones((20, 20)), ROWS)
    block.array = block.array[is_last:]
    with pytest.raises(ValueError, match="has to keep the shape"):
        total(block)
    with pytest.raises(ValueError, match="does not fit the result"):
        pijit.shard(lambda x: x + 1, (ROWS,), VECTOR)(np.ones((20, 20)))
    assert counting(total, np.ones((20, 20))) == (400, {REDUCE: 1})


# Sharded functions


def _statistics(x):
    return x.sum(), x.max(0), x.min(), x.argmax(), (x > 19).any(), x.mean(0), x.sum(1)


@check
def reductions():
    x = data((23, 30))
    compare(_statistics, (ROWS,), x, rtol=1e-12, uses={REDUCE: 7, GATHER: 1})
    x[22, 3] = np.nan
    compare(_statistics, (ROWS,), x, blocks=True, rtol=1e-12, uses={REDUCE: 7, GATHER: 1})
    flat = lambda x: (np.linalg.norm(x), x.ravel() @ x.ravel(), x[x > 0].sum())  # noqa: E731
    compare(flat, (ROWS,), data((23, 30), np.int32), blocks=True, rtol=1e-12, uses={REDUCE: 3})


@check
def more_ranks_than_rows():
    def program(x, y):
        x[1:] += y[:-1]
        return x.max(), x.min(0), x.T @ x, np.roll(x, 1, 0)

    for rows in (2, 1):
        compare(program, (ROWS, ROWS), data((rows, 50)), data((rows, 50)) + 1, blocks=True)
    compare(lambda x: (x.sum(), x + 1), (ROWS,), data((0, 50)), out=(None, ROWS), blocks=True)


@check
def products():
    a, b, v = data((23, 14)), data((14, 17)), data(14)
    product = lambda a, b: a @ b  # noqa: E731
    compare(product, (ROWS, None), a, b, out=ROWS, blocks=True, uses={})
    compare(product, (COLUMNS, ROWS), a, b, blocks=True, uses={REDUCE: 1})
    compare(product, (ROWS, VECTOR), a, v, out=(VECTOR,), blocks=True, uses={GATHER: 1})
    pairs = lambda v: abs(v[:, None] - v).sum(1)  # noqa: E731
    compare(pairs, (VECTOR,), data(23), out=VECTOR, blocks=True, uses={GATHER: 1})
    compare(lambda a: a.T * 2, (ROWS,), a.T.copy().T, uses={GATHER: 1})
    compare(lambda a: a + a.T, (ROWS,), data((15, 15)), out=ROWS, blocks=True, uses={ALL_TO_ALL: 1})


def _heat(u, steps):
    v = u.copy()
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        v[0], v[-1, 1:] = v[1], 0.0
        u, v = v, u
    return u


def _upwind(u, c, steps):
    for _ in range(steps):
        u[1:] -= c[1:] * (u[1:] - u[:-1])
        u[0] = 1.0


def _periodic(u, limit):
    change = np.inf
    while change > limit:
        around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, (2, 1), (0, 1))
        new = 0.5 * u + around / 6
        u, change = new, np.abs(new - u).max()
    return u


@check
def stencils():
    u = random(23, 12)
    compare(_heat, (ROWS, None), u, 5, uses={HALO: 5, GATHER: 1 + 1})
    compare(_heat, (ROWS, None), u, 4, out=ROWS, blocks=True, uses={HALO: 4})
    compare(
        _upwind,
        (VECTOR, VECTOR, None),
        u.ravel(),
        np.full(u.size, 0.5),
        6,
        blocks=True,
        uses={HALO: 6},
    )
    counts = compare(_periodic, (ROWS, None), u, 0.1, out=ROWS, blocks=True)
    assert counts.keys() == {HALO, REDUCE} and counts[HALO] == counts[REDUCE] > 2


@check
def other_neighbourhoods():
    def red_black(u):
        u[1:-1:2] = u[:-2:2] + u[2::2]
        return (u[1:] - u[:-1])[1:].sum()

    def padded(x):
        wide = np.pad(x, 1, "edge")
        return wide[2:] - wide[:-2] + sliding_window_view(x, 4).sum()

    counts = compare(red_black, (VECTOR,), data(41), blocks=True)
    assert counts.keys() == {HALO, REDUCE}, counts
    counts = compare(padded, (VECTOR,), data(41), out=VECTOR, blocks=True)
    assert counts.keys() == {HALO, REDUCE}, counts
    shifted = lambda x, k: np.roll(x, k) + x  # noqa: E731
    compare(shifted, (VECTOR, None), data(41), 17, out=VECTOR, blocks=True, uses={ALL_TO_ALL: 1})


@check
def two_split_axes():
    grid = (2, 2) if N == 4 else COLUMNS

    def corners(u):
        u[1:-1, 1:-1] += u[2:, 2:] - u[:-2, :-2] + np.roll(u, (1, -1), (0, 1))[1:-1, 1:-1]
        return u.sum(0), u.max(1), u[3], u[4, 5], u @ u.T

    compare(corners, (grid,), data((13, 15)), blocks=True)
    compare(_heat, (grid, None), random(13, 15), 3, out=grid, blocks=True)
    if N == 4:  # Each half is on two ranks.
        compare(corners, ((2, 1),), data((13, 15)), blocks=True)


def _loss(w, x, y):
    z = np.tanh(x @ w[0] + w[1]) @ w[2]
    z = z - z.max(1, keepdims=True)
    return -(z - np.log(np.exp(z).sum(1, keepdims=True)))[np.arange(len(y)), y].mean()


def _train(w, x, y, steps):
    for _ in range(steps):
        value, gradients = pijit.value_and_grad(_loss)(w, x, y)
        for weight, gradient in zip(w, gradients, strict=True):
            weight -= 0.1 * gradient
    return value


@check
def training():
    w, x, y = (random(12, 11), random(11), random(11, 10)), random(35, 12), np.arange(35) % 10
    strategy = (None, ROWS, VECTOR)
    # The check of the labels, the loss and three gradients.
    compare(_train, (*strategy, None), w, x, y, 3, blocks=True, rtol=1e-12, uses={REDUCE: 3 * 5})
    want, outer = pijit.grad(_loss)(w, x, y), pijit.grad(pijit.shard(_loss, strategy))
    got, counts = counting(outer, w, block_of(x, ROWS), block_of(y, VECTOR))
    assert_same(got, want, 1e-12)
    assert counts == {REDUCE: 4}, counts


@check
def gradients_of_stencils():
    def misfit(u, kappa):
        for _ in range(4):
            u[1:-1] += kappa * (u[2:] - 2 * u[1:-1] + u[:-2])
        return (np.sin(u - np.roll(u, 1))).sum()

    u, gradient = random(31), pijit.grad(misfit, (0, 1))
    counts = compare(gradient, (VECTOR, None), u, 0.2, out=(VECTOR, None), blocks=True, rtol=1e-12)
    assert counts.keys() == {HALO, REDUCE}, counts
    got, counts = counting(pijit.grad(pijit.shard(misfit, (VECTOR, None)), (0, 1)), u, 0.2)
    assert_same(got, gradient(u, 0.2), 1e-12)
    assert counts[GATHER] == 1 and counts[HALO], counts


@check
def inside_jit():
    def relax(u):
        u[1:-1] = u[2:] + u[:-2]
        return u.sum()

    def run(u):
        step = pijit.shard(relax, ((distributed.size(),),))
        return [step(u) for _ in range(3)]

    whole = data(40)
    block = block_of(whole, VECTOR)
    got, counts = counting(pijit.jit(run, jit_syntax_level="STRICT"), block)
    assert_same((got, block.gather()), ([relax(whole) for _ in range(3)], whole))
    assert counts == {HALO: 3, REDUCE: 3}, counts


@check
def memory_maps():
    def smooth(u, steps):
        for _ in range(steps):
            u = u + np.roll(u, 1, 0)
        return u

    with tempfile.TemporaryDirectory() as folder:
        np.save(path := os.path.join(folder, "u.npy"), u := data((23, 12)))
        mapped = np.load(path, mmap_mode="r")
        got, counts = counting(pijit.shard(smooth, (ROWS, None), ROWS), mapped, 3)
        assert_same(gathered(got), smooth(u, 3))
        assert counts == {HALO: 3}, counts
        with pytest.raises(ValueError, match="read-only"):
            pijit.shard(_heat, (ROWS, None))(mapped, 2)


@check
def a_shared_file_is_changed_once():
    def bump(u):
        u += 1
        return repr(u)  # Python sees it, so every rank does all of the work.

    with tempfile.TemporaryDirectory() as folder:
        np.save(path := os.path.join(folder, "u.npy"), u := data((23, 12)))
        shared = world().comm.bcast(path)
        text = pijit.shard(bump, (ROWS,))(np.load(shared, mmap_mode="r+"))
        assert_same((text, np.load(shared)), (bump(u), u))
        distributed.all_reduce(0)


@check
def what_cannot_be_split_is_gathered():
    def awkward(x, order):
        total = 0.0
        y = x * 2
        for i in range(len(x)):
            total += y[i] * i
        counts = np.zeros(7)
        np.add.at(counts, order % 7, x)
        return total, np.sort(x), x.cumsum(), x[order], counts, x[::-1] - x, repr(x + 1)

    compare(awkward, (VECTOR, VECTOR), data(41), np.arange(41) * 5 % 41, blocks=True)


@check
def exits_finish_on_whole_arrays():
    def grow(u, steps):
        factor, seen = 1, []
        for step in range(steps):
            u[1:] += u[:-1]
            inner = u[2:-2]
            factor *= 1 << 20  # It outgrows 64 bits.
            seen.append(inner.sum())
            if step == 6:
                raise ValueError(f"enough at {inner[0]}")
        return u, factor, seen

    for blocks in (False, True):
        compare(grow, (VECTOR, None), data(30), 5, blocks=blocks)
    plain, block = data(30), block_of(data(30), VECTOR)
    with pytest.raises(ValueError, match="enough") as wanted:
        grow(plain, 9)
    with pytest.raises(ValueError, match=str(wanted.value)):
        pijit.shard(grow, (VECTOR, None))(block, 9)
    assert_same(block.gather(), plain)


@check
def python_code_that_raises():
    def failing(u, table):
        u[1:] += u[:-1]
        return table.missing()

    whole, plain, block = data(30), data(30), block_of(data(30), VECTOR)
    plain[1:] += plain[:-1]
    for given in whole, block:
        with pytest.raises(ZeroDivisionError):
            pijit.shard(failing, (VECTOR, None))(
                given, mock.Mock(**{"missing.side_effect": ZeroDivisionError})
            )
    assert_same((block.gather(), whole[block.slices]), (plain, block.array))


@check
def ranks_may_differ_where_nothing_is_sent():
    def noisy(u, rank):
        for step in range(3):
            u[1:] += u[:-1]
            total = u.sum()
            if rank == 0:
                print(step, total)

    with contextlib.redirect_stdout(io.StringIO()) as output:
        compare(noisy, (VECTOR, None), data(30), RANK, blocks=True, uses={HALO: 3, REDUCE: 3})
    lines = output.getvalue().splitlines()
    assert len(lines) == 6 * (RANK == 0) and lines[:3] == lines[3:]


@check
def ranks_that_differ_do_not_hang():
    def uneven(x, rank):
        return x.sum() if rank else x[0]

    def by_element(x, flags):
        return x.sum() if flags[0] else 0.0

    def overlapping(a, b):
        a += 1
        return b.sum()

    x = data(30)
    with pytest.warns(RuntimeWarning, match="the ranks differ in values"):
        assert pijit.shard(uneven, (VECTOR, None))(x, RANK) == uneven(x, RANK)
    with pytest.raises(RuntimeError, match="different branches at sharded_programs.py"):
        pijit.shard(by_element, (VECTOR, None))(x, np.full(20, RANK))
    with pytest.warns(RuntimeWarning, match="overlap"):
        assert pijit.shard(overlapping, (VECTOR, None))(x, x[1:]) == data(30)[1:].sum() + 29


@check
def explanations():
    def program(u, steps):
        for _ in range(steps):
            u[1:] += u[:-1]
        return u.sum(), np.sort(u, 0)[0, 0]

    found = pijit.explain(pijit.shard(program, (ROWS, None)), block_of(np.ones((30, 125)), ROWS), 4)
    first = program.__code__.co_firstlineno
    assert [
        (each.kind, each.line - first, each.count, each.bytes) for each in found.collectives
    ] == [
        (HALO, 2, 4, 4000 * (RANK < N - 1)),
        (REDUCE, 3, 1, 8),
        (GATHER, 3, 1, 30_000),
    ]
    assert f"all-gather at sharded_programs.py:{first + 3}, 1 x 30 kB, as `sort_rows`" in str(found)
    assert pijit.bench(distributed.all_reduce, np.ones(3), seconds=0.01).same


@check
def random_programs():
    seeds = [(family, 10 * N + n) for family in ("arrays", "stencils") for n in range(4)]
    assert sum(bool(random_sharded_programs.compare(*each)) for each in seeds) > 4


@check
def threads_share_the_cores():
    from pijit.ge import threads

    assert threads.count() == max(1, threads.default_count() // N)


if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        try:
            CHECKS[name]()
            problem = ""
        except BaseException:  # What pytest raises is no `Exception`.
            problem = traceback.format_exc()
        sys.stdout.write(f"{name} on rank {RANK}: {problem or 'passed'}\n")
        sys.stdout.flush()
        distributed.all_reduce(0)
