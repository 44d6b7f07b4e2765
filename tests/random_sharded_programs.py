"""The fuzzer's programs, under random strategies. To hunt further than the tests do:

mpiexec -n 3 python tests/random_sharded_programs.py FAMILY FIRST_SEED COUNT
"""

import random
import sys
import traceback
import warnings

import numpy as np
from fuzz import prelude
from fuzz.families import FAMILIES
from mpi_support import block_of, counting, gathered
from support import assert_same

import pijit
from pijit import distributed


def strategy_for(r, array):
    if not isinstance(array, np.ndarray) or not array.ndim or r.random() < 0.1:
        return None
    counts, left = [1] * array.ndim, distributed.size()
    for factor in (2, 2, 3):
        if left % factor == 0 and r.random() < 0.95:
            counts[r.choice([0, 0, r.randrange(array.ndim)])] *= factor
            left //= factor
    return tuple(counts)


def outcome(function, args):
    prelude.reset()
    try:
        return function(*args), list(prelude.LOG)
    except Exception as error:
        if isinstance(error, RuntimeError):
            raise
        return type(error), str(error)


def plain(value, order):
    if isinstance(value, tuple | list):
        return [plain(item, order) for item in value]
    if isinstance(value, prelude.Rounded):
        return plain(value.value, order)
    return np.array(value, order=order) if order and isinstance(value, np.ndarray) else value


def compare(family, seed):
    """Returns the steps that the call has taken. Blocks do not keep the layouts of their arrays."""
    r, scope = random.Random(seed), dict(vars(prelude), __name__="program")
    exec(compile(source := FAMILIES[family](r), "<program>", "exec"), scope)
    function, make = scope["run"], scope[r.choice(["call0", "call1"])]
    theirs, mine = list(make()), list(make())
    strategy = [strategy_for(r, each) for each in mine]
    arrays = [each for each in mine if isinstance(each, np.ndarray)]
    overlap = any(np.may_share_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])
    order = "C" if r.random() < 0.6 and not overlap else None
    if order:
        for position, counts in enumerate(strategy):
            if counts:
                theirs[position] = np.array(theirs[position], order=order)
                mine[position] = block_of(theirs[position], counts)
    with warnings.catch_warnings(record=True, action="always") as caught:
        want, out = outcome(function, theirs), None
        if order and type(want[0]) is tuple:
            out = [strategy_for(r, each) for each in want[0]]
        got, counts = counting(outcome, pijit.shard(function, strategy, out), mine)
    try:
        pair = plain(gathered([got, mine]), order), plain([want, theirs], order)
        assert_same(*pair, rtol=0.0 if family == "stencils" else 1e-4)
    except AssertionError as error:
        shapes = [getattr(each, "shape", None) for each in theirs]
        error.add_note(f"{family} {seed}: {shapes}, {strategy} -> {out}, {order}, {counts}")
        error.add_note(source)
        raise
    return {} if any("ran whole" in str(each.message) for each in caught) else counts


if __name__ == "__main__":
    first, count = map(int, sys.argv[2:])
    for each in range(first, first + count):
        try:
            report = f"{each}: {compare(sys.argv[1], each)}\n" * (distributed.rank() == 0)
        except AssertionError:
            report = traceback.format_exc(-2)
        sys.stdout.write(report)
        sys.stdout.flush()
