"""Collectives and `shard`: in a process by itself, and in MPI jobs on this machine."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from mpi_support import TESTS, launch
from sharded_programs import CHECKS
from support import assert_native, assert_same, check, data

import pijit
from pijit import distributed
from pijit.mpi import exchanges
from pijit.mpi.grid import Cut

THREE = """collectives derivatives_of_collectives variables_are_broadcast reductions products
stencils more_ranks_than_rows training random_programs"""


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_in_a_job(ranks):
    # Three ranks add a middle one and uneven blocks, and four a grid of two by two.
    names = {2: [*CHECKS], 3: THREE.split(), 4: ["two_split_axes"]}[ranks]
    status, output = launch(ranks, TESTS / "sharded_programs.py", *names, PIJIT_NUM_THREADS="")
    wanted = (f"{name} on rank {rank}: passed" for name in names for rank in range(ranks))
    assert (status, [line for line in wanted if line not in output]) == (0, []), output


START = """
import sys, numpy as np, pijit
from pijit import distributed
from pijit.mpi import world
world.PATIENCE_SECONDS = 1
is_last = distributed.rank() == distributed.size() - 1
"""
ENDINGS = {
    "before a collective": (
        "1 / (not is_last)\ndistributed.all_reduce(1)",
        "ZeroDivisionError",
    ),
    "a raise in the sharded function": (
        "def f(x):\n if is_last: raise KeyError('only here')\n return x.sum()\n"
        "pijit.shard(f, ((2,),))(np.ones(20))",
        "line 8, in f\n",
    ),
    "Python code in the sharded function": (
        "def f(x, stop):\n stop()\n return x.sum()\n"
        "pijit.shard(f, ((2,), None))(np.ones(20), pijit.forbidden(lambda: 1 / (not is_last)))",
        "ZeroDivisionError",
    ),
    "a rank that ends": (
        "if is_last: sys.exit()\ndistributed.all_reduce(1)",
        "rank 1 has ended",
    ),
    "a rank that ends in the sharded function": (
        "def f(x, stop):\n stop()\n return x.sum()\n"
        "stop = pijit.forbidden(lambda: is_last and sys.exit())\n"
        "pijit.shard(f, ((2,), None))(np.ones(20), stop)",
        "rank 1 alone has left the sharded call",
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_trouble_on_one_rank_ends_the_job(ending):
    source, expected = ENDINGS[ending]
    status, output = launch(2, "-c", START + source, timeout=300)
    assert status != 0 and expected in output, output


def _all_four(x):
    parts = distributed.all_reduce(x, "mean"), distributed.all_gather(x), distributed.broadcast(x)
    return *parts, distributed.reduce_scatter(x, "max"), distributed.rank(), distributed.size()


def test_collectives_are_the_identity_in_one_process():
    x = data((12, 3))
    assert_same(check(_all_four, (x,))(x), (x, x, x, x, 0, 1))
    assert_native(_all_four, x)
    assert not np.shares_memory(distributed.all_reduce(x), x)
    assert_same(pijit.grad(lambda x: sum(_all_four(x)[:3]).sum())(x), np.full(x.shape, 3.0))


def test_one_process_needs_no_mpi():
    source = (
        "import sys; sys.modules['mpi4py'] = None\n"
        "import numpy as np, pijit\n"
        "print(pijit.shard(np.sum, ((1,),))(pijit.distributed.all_gather(np.ones(20))))"
    )
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "20.0\n"


def _scale(x, factor=1):
    x *= factor
    return {"x": x + 1, "total": x.sum()}


def test_shard_in_one_process():
    block = distributed.Block(data((12, 3)), (1, 1))
    sharded = pickle.loads(
        pickle.dumps(pijit.shard(_scale, ((1, 1),), {"x": (1, 1), "total": None}))
    )
    result, x = sharded(block, factor=2), data((12, 3)) * 2
    assert_same((block.array, result["x"].gather(), result["total"]), (x, x + 1, x.sum()))
    assert sharded.__name__ == "_scale"


@pytest.mark.parametrize(
    ("strategy", "error", "message"),
    [
        (((2, 1),), ValueError, "makes 2 blocks, which does not divide the number of ranks, 1"),
        ((1, 1), TypeError, "give one tuple for each argument"),
        (None, TypeError, "has to be a tuple"),
        (((1, 0),), ValueError, "an axis with no slices"),
        (((1.5,),), TypeError, "has to be integers"),
    ],
)
def test_a_wrong_strategy_is_refused_at_once(strategy, error, message):
    with pytest.raises(error, match=message):
        pijit.shard(_scale, strategy)


@pytest.mark.parametrize("ranks", [1, 7, 64])
def test_halos_on_many_ranks(ranks):
    """Every rank's schedule is played in one process, with blocks both long and empty."""
    whole = np.arange(20)
    part = exchanges.Part((20,), (Cut(ranks, 1, 20),), (exchanges.Halo(3, 2, True),))
    owned = [slice(*part.owned(rank)[0]) for rank in range(ranks)]
    assert_same([whole[each] for each in owned], np.array_split(whole, ranks))
    stores = [np.pad(whole[each], (3, 2), constant_values=-1) for each in owned]
    schedules = [exchanges.halo_schedules(part, rank)[0] for rank in range(ranks)]
    for rank, schedule in enumerate(schedules):
        for mine, its in schedule.copies:
            stores[rank][its] = stores[rank][mine]
        for peer in {peer for peer, _ in schedule.receives}:
            sent = [stores[peer][index] for to, index in schedules[peer].sends if to == rank]
            places = [index for sender, index in schedule.receives if sender == peer]
            for index, values in zip(places, sent, strict=True):
                stores[rank][index] = values
    for each, store in zip(owned, stores, strict=True):
        assert_same(store, np.arange(each.start - 3, each.stop + 2) % 20)
