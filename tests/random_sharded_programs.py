"""The fuzzer's programs, under random strategies. To hunt further than the tests do:

mpiexec -n 3 python tests/random_sharded_programs.py FAMILY FIRST_SEED COUNT
"""

import random
import sys
import traceback
import warnings

import numpy as np
from fuzz.families import FAMILIES
from mpi_support import TESTS, block_of, counting, gathered
from support import assert_same

import pijit
from pijit import distributed

PRELUDE = (TESTS / "fuzz" / "prelude.py").read_text()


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
    try:
        return function(*args), None
    except Exception as error:
        if isinstance(error, RuntimeError):
            raise
        return type(error), str(error)


def plain(value, order):
    if isinstance(value, tuple | list):
        return [plain(item, order) for item in value]
    if isinstance(value, type):  # The two runs have classes of their own.
        return value.__name__
    if type(value).__module__ == "program":
        return plain(getattr(value, "value", None), order)
    return np.array(value, order=order) if order and isinstance(value, np.ndarray) else value


def compare(family, seed):
    """Returns the steps that the call has taken. Blocks do not keep the layouts of their arrays."""
    source = FAMILIES[family](r := random.Random(seed))
    call, scopes = r.choice(["call0", "call1"]), [{"__name__": "program"} for _ in range(2)]
    for scope in scopes:
        exec(PRELUDE + source, scope)
    theirs, mine = (list(scope[call]()) for scope in scopes)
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
        want, out = outcome(scopes[0]["run"], theirs), None
        if order and type(want[0]) is tuple:
            out = [strategy_for(r, each) for each in want[0]]
        got, counts = counting(outcome, pijit.shard(scopes[1]["run"], strategy, out), mine)
    try:
        pair = (
            plain(gathered([got, mine, scopes[1]["LOG"]]), order),
            plain([want, theirs, scopes[0]["LOG"]], order),
        )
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
