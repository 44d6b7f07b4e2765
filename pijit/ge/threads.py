"""A pool of native threads that share the chunks of one kernel.

Each worker is dealt a contiguous range of chunks, the same on every sweep, so its data stays in
its core's cache. It claims them from the front, then steals from the back of the other ranges.
The caller is worker 0 and waits only for chunks that have been claimed, never for a worker.

A job cannot end while one of its chunks is claimed and unreported. So a worker reads the job only
after a claim, and one that wakes late finds empty ranges or joins the next job.

A worker that loses its core while it holds a chunk makes the caller wait for a whole time slice.
Once such waits have cost more than sharing has saved, the caller works alone for a multiple of
the loss. So a busy machine costs a bounded share of the time.

    flags = code.routine(parallel, kernel, context, chunks)  # kernel(context, chunk, worker)
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import signal
import time
from pathlib import Path

from pijit.ge.libc import (
    clock_gettime,
    pthread_cond_broadcast,
    pthread_cond_init,
    pthread_cond_wait,
    pthread_create,
    pthread_join,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_unlock,
    pthread_sigmask,
    sched_yield,
    sigfillset,
    usleep,
)
from pijit.ge.systems import (
    CACHE_LINE,
    WORD,
    address,
    atomic_add,
    atomic_load,
    atomic_or,
    atomic_store,
    buffer,
    call,
    compare_and_swap,
    load,
    pause,
    routine,
    static,
    store,
)

MAX_WORKERS = 256

# Waking a sleeper takes about this long, so spinning for as long at most doubles the waste.
_SPIN_NANOSECONDS = 60_000
_YIELD_NANOSECONDS = 2_000_000
_TOLERATED_NANOSECONDS = 300_000  # a loss that an interrupt or a page fault may explain
_MAX_CREDIT_NANOSECONDS = 10_000_000  # of earlier gains, which make up for a rare loss
_ALONE_PER_LOSS = 16
_MANY_CHUNKS = 32
_LONG_NANOSECONDS = 100_000  # A job that follows one of this length is likely to be long too.
_CHUNK_NANOSECONDS = 10_000  # what a chunk usually takes, in a job that has few
_MAX_ALONE_NANOSECONDS = 50_000_000
_HALF = 32
_LOW_HALF = (1 << _HALF) - 1
_MAX_CHUNKS = (1 << 31) - 1
_OPAQUE_BYTES = 128  # Room for a mutex, a condition or a set of signals.
_SET_MASK = int(signal.SIG_SETMASK)

_COUNT = static(WORD)

# Words are grouped in cache lines by who writes them.
_POOL_BYTES = 8 * CACHE_LINE + MAX_WORKERS * (CACHE_LINE + WORD)
_POOL = static(_POOL_BYTES)
_BUSY, _STARTED, _ALONE_UNTIL, _CREDIT, _LAST_ELAPSED = (_POOL + i * WORD for i in range(5))
_EPOCH, _FUNCTION, _CONTEXT, _PARTS, _STOPPING, _RESTING = (
    _POOL + CACHE_LINE + i * WORD for i in range(6)
)
_UNFINISHED, _FLAGS = (_POOL + 2 * CACHE_LINE + i * WORD for i in range(2))
_SLEEPERS = _POOL + 3 * CACHE_LINE
_MUTEX, _CONDITION = _POOL + 4 * CACHE_LINE, _POOL + 6 * CACHE_LINE
_RANGES = _POOL + 8 * CACHE_LINE  # A line for each worker, holding `stop << 32 | start`.
_THREADS = _RANGES + MAX_WORKERS * CACHE_LINE


@routine
def workers() -> int:
    """How many threads may run chunks of one call, the caller included."""
    return load(_COUNT)


@routine
def parallel(function: int, context: int, chunks: int) -> int:
    """Call `function(context, chunk, worker)` for each chunk, and return the OR of the results."""
    first, flags = 0, 0
    while first < chunks:
        if _may_share(chunks, chunks - first):
            return flags | _share(function, context, first, chunks)
        flags |= call(function, context, first, 0)
        first += 1
    return flags


@routine
def _may_share(chunks: int, left: int) -> int:
    """Take the pool, unless it could not help, is busy, or has lately cost more than it saved."""
    if workers() < 2 or left < 2 or chunks > _MAX_CHUNKS or atomic_load(_BUSY):
        return False
    return _now() >= load(_ALONE_UNTIL) and compare_and_swap(_BUSY, 0, 1)


@routine
def _share(function: int, context: int, first: int, chunks: int) -> int:
    if not load(_STARTED):
        _start()
    count = chunks - first
    parts = min(workers(), count)
    atomic_store(_RESTING, 0)
    store(_FUNCTION, function)
    store(_CONTEXT, context)
    store(_FLAGS, 0)
    store(_UNFINISHED, count)
    atomic_store(_PARTS, parts)
    for part in range(parts):
        start, stop = first + count * part // parts, first + count * (part + 1) // parts
        atomic_store(_RANGES + part * CACHE_LINE, stop << _HALF | start)
    # Only the thread's own clock stops while it has no core, but reading it is a system call.
    is_long = count >= _MANY_CHUNKS or load(_LAST_ELAPSED) > _LONG_NANOSECONDS
    clock = time.CLOCK_THREAD_CPUTIME_ID if is_long else time.CLOCK_MONOTONIC
    began = _now()
    _announce()
    before = _read(clock)
    done = _drain(0)
    own = _read(clock) - before
    _await_stragglers()
    elapsed = _now() - began
    if not done:  # The caller has had no core all this time.
        saved = -elapsed
    elif done == count:  # The workers were woken for nothing, and spin.
        saved = -_SPIN_NANOSECONDS // 2
    else:
        saved = own // done * count - elapsed
    store(_LAST_ELAPSED, elapsed)
    _account(saved if is_long else min(saved, count * _CHUNK_NANOSECONDS))
    flags = load(_FLAGS)
    atomic_store(_BUSY, 0)
    return flags


@routine
def _account(saved: int) -> None:
    """Note how much sooner a job ended than the caller alone would have ended it."""
    credit = min(load(_CREDIT) + saved, _MAX_CREDIT_NANOSECONDS)
    if credit < -_TOLERATED_NANOSECONDS:
        store(_ALONE_UNTIL, _now() + min(-credit * _ALONE_PER_LOSS, _MAX_ALONE_NANOSECONDS))
        credit = 0
    store(_CREDIT, credit)


@routine
def rest() -> None:
    """Send idle workers to sleep at once, because other threads are about to need their cores."""
    atomic_store(_RESTING, 1)


@routine
def _claim(part: int, from_front: int) -> int:
    """Take one chunk out of a range, or return -1."""
    slot = _RANGES + part * CACHE_LINE
    while True:
        both = atomic_load(slot)
        start, stop = both & _LOW_HALF, both >> _HALF
        if start >= stop:
            return -1
        if compare_and_swap(slot, both, both + 1 if from_front else both - (1 << _HALF)):
            return start if from_front else stop - 1


@routine
def _drain(worker: int) -> int:
    """Run chunks until none is left to claim, and return how many."""
    parts = atomic_load(_PARTS)
    if worker >= parts:
        return 0
    done, flags = 0, 0
    for step in range(parts):
        part = worker + step if worker + step < parts else worker + step - parts
        while True:
            chunk = _claim(part, step == 0)
            if chunk < 0:
                break
            flags |= call(load(_FUNCTION), load(_CONTEXT), chunk, worker)
            done += 1
    if flags:
        atomic_or(_FLAGS, flags)
    if done:
        atomic_add(_UNFINISHED, -done)
    return done


@routine
def _read(clock: int) -> int:
    moment = buffer(16)
    clock_gettime(clock, moment)
    return load(moment) * 1_000_000_000 + load(moment + WORD)


@routine
def _now() -> int:
    return _read(time.CLOCK_MONOTONIC)


@routine
def _await_stragglers() -> None:
    if not atomic_load(_UNFINISHED):
        return
    began = _now()
    while atomic_load(_UNFINISHED):
        waited = _now() - began
        if waited < _SPIN_NANOSECONDS:
            pause()
        elif waited < _YIELD_NANOSECONDS:
            sched_yield()  # The straggler may be waiting for this very core.
        else:
            usleep(50)


@routine
def _announce() -> None:
    atomic_add(_EPOCH, 1)
    if atomic_load(_SLEEPERS):
        # Once the mutex has been free, a counted sleeper is waiting or has seen the new epoch.
        pthread_mutex_lock(_MUTEX)
        pthread_mutex_unlock(_MUTEX)
        pthread_cond_broadcast(_CONDITION)


@routine
def _await_announcement(seen: int) -> None:
    deadline = _now() + _SPIN_NANOSECONDS
    while _now() < deadline and not atomic_load(_RESTING):
        for _ in range(8):
            if atomic_load(_EPOCH) != seen:
                return
            pause()
    pthread_mutex_lock(_MUTEX)
    atomic_add(_SLEEPERS, 1)
    while atomic_load(_EPOCH) == seen:
        pthread_cond_wait(_CONDITION, _MUTEX)
    atomic_add(_SLEEPERS, -1)
    pthread_mutex_unlock(_MUTEX)


@routine
def _work(worker: int) -> None:
    while True:
        seen = atomic_load(_EPOCH)
        if atomic_load(_STOPPING):
            return
        _drain(worker)
        _await_announcement(seen)


@routine
def _start() -> None:
    """Start the workers. The range of one that cannot be started is stolen like any other."""
    pthread_mutex_init(_MUTEX, 0)
    pthread_cond_init(_CONDITION, 0)
    # Threads inherit the mask, and signals must keep interrupting the threads that Python knows.
    everything, previous = buffer(_OPAQUE_BYTES), buffer(_OPAQUE_BYTES)
    sigfillset(everything)
    pthread_sigmask(_SET_MASK, everything, previous)
    started = 1
    while started < workers():
        if pthread_create(_THREADS + started * WORD, 0, address(_work), started):
            break
        started += 1
    pthread_sigmask(_SET_MASK, previous, 0)
    store(_STARTED, started)
    store(_CREDIT, _MAX_CREDIT_NANOSECONDS // 4)


@routine
def _stop(count: int) -> int:
    """End the workers and set their number for the next start. Return 0 if the pool is busy."""
    if not compare_and_swap(_BUSY, 0, 1):
        return 0
    atomic_store(_STOPPING, 1)
    _announce()
    for worker in range(1, load(_STARTED)):
        pthread_join(load(_THREADS + worker * WORD), 0)
    store(_STOPPING, 0)
    store(_STARTED, 0)
    store(_ALONE_UNTIL, 0)
    store(_COUNT, count)
    atomic_store(_BUSY, 0)
    return 1


def count() -> int:
    """`workers()`, without loading any machine code."""
    return ctypes.c_int64.from_address(_COUNT).value


def set_count(number: int) -> None:
    """Change the number of workers. No kernel may be running, as it has sized its scratch."""
    if number < 1:
        raise ValueError(f"the number of threads must be at least 1, not {number}")
    if not _stop(min(number, MAX_WORKERS)):
        raise RuntimeError("the number of threads cannot change while a kernel is running")


def default_count() -> int:
    """`PIJIT_NUM_THREADS`, or else the processors that this process may use."""
    if text := os.environ.get("PIJIT_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"PIJIT_NUM_THREADS must be a positive integer, not {text!r}")
        return min(int(text), MAX_WORKERS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_WORKERS, *_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")))


def _quotas(root: Path, membership: Path) -> list[int]:
    """The limits, in whole processors, of this process's control group and those above it."""
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(name.lstrip("/"))
                groups |= {group, *group.parents}
    quotas = []
    for group in groups:
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([root / group / "cpu.max"], version_1):
            with contextlib.suppress(OSError, ValueError):  # No limit is "max", or negative.
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas


def _before_fork() -> None:
    # Python warns of a fork in a process with other threads, which eager code would not have had.
    if ctypes.c_int64.from_address(_STARTED).value:
        _stop(count())


ctypes.c_int64.from_address(_COUNT).value = default_count()
os.register_at_fork(
    before=_before_fork, after_in_child=lambda: ctypes.memset(_POOL, 0, _POOL_BYTES)
)
