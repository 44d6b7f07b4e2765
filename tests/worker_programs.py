"""A script whose decorated functions run in other processes. `test_workers.py` starts it."""

import multiprocessing
import os
import pathlib
import sys

import numpy as np

import pijit

GAIN = 3.0
X = np.arange(240.0).reshape(12, 20) % 7


def squares(x):
    return x * x


@pijit.jit(jit_syntax_level="STRICT")
def energy(x):
    return GAIN * squares(x) + x.max(-1, keepdims=True)


@pijit.jit
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def cubes(x):
    return (x * x * x).sum()


def task(function, x):
    """The result, and which compiled function in which process gave it."""
    owner = function._on_miss.__self__
    vars(owner).setdefault("name", os.urandom(8))
    return function(x), os.getpid(), owner.name, owner.variants != []


def check_tasks(results):
    """Each worker has one function for all of its tasks, with machine code from the cache."""
    for result, process, _, is_compiled in results:
        assert np.array_equal(result, energy.__wrapped__(X)) and is_compiled
        assert process != os.getpid()
    assert BEFORE and cached() == BEFORE, "a worker has made machine code of its own"
    assert len({each[1:3] for each in results}) == len({each[1] for each in results})


def pool(method):
    with multiprocessing.get_context(method).Pool(2) as workers:
        check_tasks(workers.starmap(task, [(energy, X)] * 6))
        assert np.array_equal(workers.map(pijit.grad(cubes), [X])[0], 3 * X * X)


def with_joblib():
    global GAIN
    from joblib import Parallel, delayed

    with Parallel(2, batch_size=1) as parallel:
        for _ in range(2):
            GAIN += 1  # A changed global reaches the workers.
            check_tasks(parallel(delayed(task)(energy, X) for _ in range(6)))
        assert parallel([delayed(factorial)(10)]) == [3628800]
        for gradient in parallel(delayed(pijit.grad(cubes))(X) for _ in range(12)):
            assert np.array_equal(gradient, 3 * X * X)


def with_dask():
    import dask.array
    import xarray
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, scheduler_kwargs=quiet, **local) as cluster,
        Client(cluster, timeout=300) as client,
    ):
        check_tasks(client.gather([client.submit(task, energy, X, pure=False) for _ in range(6)]))
        tall = np.tile(X, (3, 1))
        blocks, want = dask.array.from_array(tall, X.shape), energy.__wrapped__(tall)
        assert np.array_equal(blocks.map_blocks(energy, meta=X[:0, :0]).compute(), want)
        assert np.array_equal(blocks.map_blocks(energy, meta=X).compute(scheduler="threads"), want)
        for values in tall, blocks:
            options = {"input_core_dims": [["x"]], "output_core_dims": [["x"]]}
            field = xarray.DataArray(values, dims=("t", "x"))
            found = xarray.apply_ufunc(
                energy, field, dask="parallelized", output_dtypes=[float], **options
            )
            assert np.array_equal(found.compute(), want)


def cached():
    return {
        path: path.stat().st_ino for path in pathlib.Path(os.environ["PIJIT_CACHE_DIR"]).iterdir()
    }


if __name__ == "__main__":
    frozen = np.frombuffer(X.tobytes()).reshape(X.shape)  # Dask may send an array as read-only.
    energy(X), energy(frozen), factorial(10), pijit.grad(cubes)(X)
    BEFORE = cached()
    {"joblib": with_joblib, "dask": with_dask}.get(sys.argv[1], lambda: pool(sys.argv[1]))()
