import ctypes
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pijit.ge import flags, llvm, threads, toolchain
from pijit.ge.systems import atomic_add, atomic_load, external, routine, store

usleep = external("int usleep(int)")
pthread_sigmask = external("int pthread_sigmask(int, ptr, ptr)")


@routine
def tally(table: int, chunk: int, worker: int) -> int:
    atomic_add(table + 16 * chunk, 1)
    store(table + 16 * chunk + 8, worker)
    return 1 << chunk % 8


@routine
def meet(table: int, chunk: int, worker: int) -> int:
    """Wait until every worker is inside a chunk, then record its mask of signals."""
    atomic_add(table, 1)
    pthread_sigmask(0, 0, table + 128 * (worker + 1))
    for _ in range(200_000):
        if atomic_load(table) == threads.workers():
            return 1 << worker
        usleep(100)
    return -1


def sweep(function, table, chunks):
    """Call `parallel` without the GIL, as a kernel does."""
    parallel = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(threads.parallel.address)
    return parallel(function.address, table.ctypes.data, chunks)


def check_sweep(chunks):
    table = np.zeros((chunks, 2), np.int64)
    assert sweep(tally, table, chunks) == (1 << min(chunks, 8)) - 1
    assert (table[:, 0] == 1).all() and (table[:, 1] < threads.workers()).all()


def meeting():
    time.sleep(0.06)  # An earlier job that kept the caller waiting makes it work alone for a while.
    table = np.zeros((threads.count() + 1, 16), np.int64)
    assert sweep(meet, table, threads.count()) == (1 << threads.count()) - 1
    return table[1:, 0]


@pytest.fixture(autouse=True)
def restore_count():
    before = threads.count()
    yield
    threads.set_count(before)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_every_chunk_runs_once(count):
    threads.set_count(count)
    for chunks in [0, 1, 2, 3, 7, 1000] * 100:
        check_sweep(chunks)


def test_sleeping_workers_wake_and_block_signals():
    threads.set_count(3)
    for _ in range(3):
        blocked = meeting() >> signal.SIGINT - 1 & 1
        assert blocked.tolist() == [0, 1, 1]
        time.sleep(0.002)


def test_several_callers_at_once():
    threads.set_count(3)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_sweep, [5000, 3, 100] * 100))


def test_workers_restart_on_both_sides_of_a_fork():
    script = """if True:
        import os
        from test_threads import meeting, threads
        threads.set_count(3)
        meeting()
        child = os.fork()
        meeting()
        os._exit(child and os.waitstatus_to_exitcode(os.wait()[1]))
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment, check=True, timeout=120, capture_output=True)
    assert b"multi-threaded" not in done.stderr


def test_the_count_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "7")
    assert threads.default_count() == 7
    for bad in ("0", "-1", "many", "1.5"):
        monkeypatch.setenv("PIJIT_NUM_THREADS", bad)
        with pytest.raises(ValueError, match="PIJIT_NUM_THREADS must be a positive integer"):
            threads.default_count()


def test_quotas_of_enclosing_groups_count(tmp_path):
    files = {
        "membership": "0::/outer/inner\n3:cpu,cpuacct:/old\n",
        "cpu.max": "max 100000\n",
        "outer/cpu.max": "250000 100000\n",
        "cpu/old/cpu.cfs_quota_us": "50000\n",
        "cpu/old/cpu.cfs_period_us": "100000\n",
        "cpu/cpu.cfs_quota_us": "-1\n",
        "cpu/cpu.cfs_period_us": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert sorted(threads._quotas(tmp_path, tmp_path / "membership")) == [1, 3]


@pytest.mark.parametrize("stored", [True, False])
def test_flags_are_those_that_numpy_reports(stored):
    module = llvm.Module()
    code = module.function("divide", "i64", ["ptr"], export=True)
    (memory,) = code.params
    code.call("feraiseexcept", "i32", code.const("i32", 0x1D if toolchain.is_x86() else 0xF))
    flags.clear(code)
    quotient = code.load("double", memory) / code.load("double", memory, 8)
    if stored:
        code.store(quotient, memory)
    code.ret(flags.read(code) if stored else flags.read(code, quotient))
    library = toolchain.link(module, ["divide"])
    divide = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library["divide"])
    reported = []
    for pair in [(1, 3), (1, 0), (1e300, 1e-300), (1e-300, 1e300), (0, 0)]:
        operands = np.array(pair, float)
        reported.append(0)
        with np.errstate(all="call", call=lambda _, status: reported.append(status)):
            np.divide(operands[:1], operands[1:])
        assert divide(operands.ctypes.data) == reported[-1]
    assert set(reported) == {0, flags.DIVIDE, flags.OVERFLOW, flags.UNDERFLOW, flags.INVALID}


@routine
def stall(table: int, chunk: int, worker: int) -> int:
    """A worker behaves like one that has lost its core, once the caller has seen it arrive."""
    if worker:
        atomic_add(table, 1)
        usleep(100_000)
    while not atomic_load(table):
        usleep(10)
    return 0


def test_the_caller_works_alone_after_waiting_for_a_worker():
    threads.set_count(2)
    sweep(stall, np.zeros(1, np.int64), 64)
    assert ctypes.c_int64.from_address(threads._ALONE_UNTIL).value
    check_sweep(64)
    meeting()
