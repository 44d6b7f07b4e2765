"""Starts MPI jobs on this machine, and compares sharded with plain calls inside one."""

import collections
import copy
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
from support import assert_same

import pijit
from pijit.mpi import steps

TESTS = pathlib.Path(__file__).resolve().parent
# The ranks use shared memory and loopback only, and sleep while they wait for each other.
SETTINGS = {
    "UCX_TLS": "self,sm",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "MPIR_CVAR_POLLS_BEFORE_YIELD": "1",
}


def launch(ranks, *args, timeout=900, **environment):
    """Run Python on some ranks. Returns the status and all output; a job that hangs is an error."""
    pytest.importorskip("mpi4py")
    folder = os.path.dirname(os.path.realpath(sys.executable))
    path = os.pathsep.join([os.path.dirname(sys.executable), folder])
    if (mpiexec := shutil.which("mpiexec.hydra", path=path)) is None:
        pytest.skip("the `mpich` package is not installed")
    paths = os.pathsep.join([str(pathlib.Path(pijit.__file__).parent.parent), str(TESTS)])
    command = [mpiexec, "-launcher", "fork", "-localhost", "127.0.0.1", "-n", str(ranks)]
    with subprocess.Popen(
        [*command, sys.executable, *map(str, args)],
        env=os.environ | SETTINGS | {"PYTHONPATH": paths} | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output = job.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)  # mpiexec passes it on to the ranks.
            pytest.fail(f"the job hangs:\n{job.communicate()[0]}")
    return job.returncode, output


def counting(function, *args, **kwargs):
    """The result, and how many steps of each kind ran."""
    counts, count = collections.Counter(), steps.Step.count

    def counted(step, size):
        counts[step.name] += 1
        count(step, size)

    with mock.patch.object(steps.Step, "count", counted):
        return function(*args, **kwargs), dict(counts)


def block_of(whole, strategy):
    from pijit.distributed import Block

    return Block(np.array(whole[Block.index(whole.shape, strategy)]), strategy)


def gathered(value):
    from pijit.distributed import Block

    if isinstance(value, tuple | list):
        return type(value)(map(gathered, value))
    return value.gather() if isinstance(value, Block) else value


def compare(function, strategy, *args, out=None, blocks=False, rtol=0.0, uses=None):
    """Sharded and plain agree in results and arguments. `uses` counts the steps of the call."""
    plain, mine = copy.deepcopy(args), copy.deepcopy(args)
    if blocks:
        mine = [block_of(a, each) if each else a for a, each in zip(mine, strategy, strict=True)]
    want = function(*plain)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got, counts = counting(pijit.shard(function, strategy, out), *mine)
    assert not caught, caught[0]
    assert_same(gathered([got, list(mine)]), [want, list(plain)], rtol)
    assert uses is None or counts == uses, counts
    return counts
