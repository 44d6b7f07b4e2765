"""Decorated functions in the worker processes of other libraries."""

import os
import pathlib
import pickle
import subprocess
import sys

import numpy as np
import pytest

import pijit

SCRIPT = pathlib.Path(__file__).with_name("worker_programs.py")
NEEDS = {"fork": [], "spawn": [], "joblib": ["joblib"], "dask": ["distributed", "xarray"]}


@pytest.mark.parametrize("way", NEEDS)
def test_workers_compile_once_and_share_the_disk_cache(way, tmp_path):
    for module in NEEDS[way]:
        pytest.importorskip(module)
    environment = os.environ | {"PYTHONPATH": str(pathlib.Path(pijit.__file__).parent.parent)}
    environment["PIJIT_CACHE_DIR"] = str(tmp_path)  # Other tests write to the usual one meanwhile.
    done = subprocess.run(
        [sys.executable, SCRIPT, way], env=environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr


def _sent(source):
    """Two copies of the function `f` of a script, as two tasks would bring them."""
    scope = {"__name__": "__main__", "np": np, "pijit": pijit}
    exec(source, scope)
    payload = pytest.importorskip("cloudpickle").dumps(pijit.jit(scope["f"]))
    return pickle.loads(payload), pickle.loads(payload)


def test_equal_copies_are_one_function():
    source = "K = (2, {})\ndef g(x): return np.sqrt(x) * K[1]\ndef f(x, y=1): return g(x) + y"
    (first, second), (other, _) = _sent(source.format(3.0)), _sent(source.format(-3.0))
    assert first is second and (first(4.0), other(4.0)) == (7, -5)


@pytest.mark.parametrize(
    "source",
    [
        "n = 0\ndef f():\n global n\n n += 1\n return n",
        "n = np.zeros(1, int)\ndef f():\n n[0] += 1\n return n[0]",
        "def g(): pass\ng.n = 0\ndef f():\n g.n += 1\n return g.n",
        "def f(n=[]):\n n.append(0)\n return len(n)",
        "def make(n):\n def f():\n  nonlocal n\n  n += 1\n  return n\n return f\nf = make(0)",
    ],
)
def test_copies_that_can_change_keep_their_own_state(source):
    first, second = _sent(source)
    assert (first(), first(), second()) == (1, 2, 1)
