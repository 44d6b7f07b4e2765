"""What must hold when things go wrong around compiled code. Each program has its own process."""

import os
import subprocess
import sys
import textwrap

import pytest

PROGRAMS = {
    "many threads race to the first call": """
        @jit
        def f(x, k):
            return (x * k).sum() + sum(i for i in range(k))

        gate = threading.Barrier(8)

        def work(k):
            gate.wait()
            x = np.ones(50_000, np.float32 if k % 2 else np.int64)
            return all(f(x, k) == 50_000 * k + k * (k - 1) // 2 for _ in range(20))

        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(work, range(8)))
    """,
    "recursion as deep as a raised limit allows": """
        sys.setrecursionlimit(50_000)

        def helper(n):
            return 0 if n == 0 else 1 + helper(n - 1) % 1_000_003

        @jit
        def depth(n):
            return 0 if n == 0 else 1 + depth(n - 1) % 1_000_003

        outer = jit(lambda n: helper(n))

        def work():
            results.extend((outer(n), depth(n)) for n in (10, 30_000, 30_000))
            try:
                depth(-1)
            except RecursionError:
                results.append("too deep")

        results = []
        threading.stack_size(1 << 20)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        assert results == [(10, 10), (30_000, 30_000), (30_000, 30_000), "too deep"], results
    """,
    "runaway recursion on a thread with a small stack": """
        @jit
        def f(n):
            return 1 + f(n + 1) % 7 if n >= 0 else 0

        def work():
            try:
                f(0)
            except RecursionError:
                caught.append(True)

        caught = []
        assert f(-1) == 0
        threading.stack_size(256 << 10)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        assert caught
    """,
    "an interrupt while compiling": """
        from pijit import compiler

        def interrupt(*args):
            raise KeyboardInterrupt

        f, x = jit(lambda x: np.exp(x).sum()), np.zeros(99)
        with mock.patch.object(compiler, "build_module", interrupt):
            try:
                f(x)
                raise AssertionError("the interrupt was lost")
            except KeyboardInterrupt:
                pass
        assert f(x) == 99
    """,
    "Ctrl-C in loops of numbers, of threaded kernels and of calls": """
        def numbers(x):
            while True:
                x[0] = x[0] * 0.5 + 1

        def kernels(x):
            while True:
                x[:] = np.sqrt(x * 0.5 + 1)

        def calls(x, n=90):
            x[0] = 2.0
            return n if n < 2 else (calls(x, n - 1) + calls(x, n - 2)) % 7

        def press(x):
            while x[0] == 0:  # Only the compiled function writes it.
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for function in map(jit, (numbers, kernels, calls)):
            for _ in range(2):
                x = np.zeros(300_000)
                try:
                    (thread := threading.Thread(target=press, args=(x,))).start()
                    function(x)
                except KeyboardInterrupt:
                    thread.join()
                else:
                    raise AssertionError("the interrupt was lost")
            assert function._on_miss.__self__.variants and sys.getrefcount(x) <= 2
    """,
    "an interrupt at any point of a compile": """
        def make():
            return jit(lambda x, n: sum(x[i] for i in range(n)) + np.exp(x).sum())

        def run(function, fatal):
            count = 0

            def profile(frame, event, argument):
                nonlocal count
                count += event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
                if count == fatal:
                    raise KeyboardInterrupt

            sys.setprofile(profile)
            try:
                assert function(np.zeros(99), 5) == 99
            except KeyboardInterrupt:
                return None
            finally:
                sys.setprofile(None)
            return count

        run(make(), -1)
        total = run(make(), -1)
        for fatal in range(total // 25, total - total // 25, total // 25):
            assert run(function := make(), fatal) is None
            with ThreadPoolExecutor(1) as pool:  # No lock may be left held.
                assert pool.submit(function, np.zeros(99), 5).result() == 99
            assert function._on_miss.__self__.variants
    """,
    "a fork after the workers have started": """
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        f, x = jit(lambda x: np.sqrt(x * 4).sum()), np.ones(2_000_000)
        assert f(x) == 4_000_000
        if os.fork() == 0:
            os._exit(not f(x) == jit(lambda x: (x * x + 1).sum())(x) == 4_000_000)
        assert os.wait()[1] == 0 and f(x) == 4_000_000
    """,
    "allocations that cannot be had": """
        def outer(x, log):
            log.append(len(x))
            try:
                table = x[:, None] * x + 1
            except MemoryError:
                return "too large"
            return table

        def listed(n):
            items = [0.5] * n
            return items[n // 2] + len(items)

        def grown(n):
            items = []
            for i in range(n):
                items.append(i)
            return items[n // 2]

        small, large, log = np.ones(20), np.ones(20_000), []
        calls = [(listed, 20, 2**29), (grown, 20, 2**29), (lambda n: np.zeros(n), 20, 2**45)]
        calls += [(lambda x: np.sqrt(x[:, None] * x), small, large)]
        calls = [(jit(function), *sizes) for function, *sizes in calls]
        results = [function(fine) for function, fine, _ in calls]
        assert (outer := jit(outer))(small, log).shape == (20, 20)
        with open("/proc/self/statm") as sizes:
            used = int(sizes.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20), -1))
        assert outer(large, log) == "too large" and log == [20, 20_000]
        for (function, fine, huge), result in zip(calls, results):
            try:
                function(huge)
            except MemoryError:
                assert np.array_equal(function(fine), result)
            else:
                raise AssertionError(function)
    """,
    "finalisers and exit handlers call compiled code": """
        class Last:
            def __del__(self, f=jit(lambda x: (x * 2).sum()), x=np.ones(300_000), write=os.write):
                if f(x) != 600_000:
                    write(2, b"wrong at shutdown")

        Last()
        last = Last()
        last.itself = last
        atexit.register(lambda: jit(lambda n: n + 1)(1) == 2 or os.write(2, b"wrong at exit"))
    """,
    "shutdown while a thread is in compiled code": """
        @jit
        def spin(x):
            while True:
                x = x * 0.5 + 1

        threading.Thread(target=spin, args=(np.ones(300_000),), daemon=True).start()
        assert jit(lambda x: x + 1)(1) == 2
        time.sleep(1)
    """,
    "a flag that another thread sets ends a loop": """
        class Job:
            running = True

        @jit
        def wait(job):
            passes = 0
            while job.running:
                passes += 1
            return passes

        job = Job()
        job.running = False
        assert wait(job) == 0
        job.running = True
        threading.Timer(0.2, setattr, (job, "running", False)).start()
        assert wait(job) > 0
    """,
    "calls with fallbacks and exceptions keep no memory": """
        @jit
        def f(a, i, log):
            b = a * 2
            log.append(repr(i))
            for k in range(20):
                b[k] += k
            return b[i] // (i - 3), log.pop()

        def work(count):
            a = np.ones(30)
            for i in range(count):
                try:
                    f(a, i % 40 if i % 40 != 3 else 0, [])
                except IndexError:
                    pass
            return len(gc.get_objects()), sys.getallocatedblocks(), sys.getrefcount(a)

        work(2000)
        gc.collect()
        before, after = work(2000), work(20_000)
        assert after[1] - before[1] < 2000 and after[2] == before[2], (before, after)
    """,
    "dropped functions free their code and their constants": """
        from pijit.ge.toolchain import Library

        def use(k):
            table = np.arange(50.0)
            assert jit(lambda i: table[i] + k)(3) == 3 + k
            return weakref.ref(table)

        def libraries():
            gc.collect()
            return sum(isinstance(each, Library) for each in gc.get_objects())

        use(0)
        before = libraries()
        tables = [use(k) for k in range(10)]
        assert libraries() == before and not any(table() is not None for table in tables)
    """,
    "an internal error warns once and runs the function": """
        from pijit import compiler

        os.environ["PIJIT_DEBUG"] = "0"
        f = jit(lambda x: x + 1)
        with mock.patch.object(compiler, "build_module", side_effect=ValueError("planted")):
            with warnings.catch_warnings(record=True, action="always") as caught:
                assert [f(1), f(2.5), f(3)] == [2, 3.5, 4]
        assert len(caught) == 1 and "planted" in str(caught[0].message)
    """,
}
IMPORTS = """
import atexit, gc, inspect, os, resource, signal, sys, threading, time, warnings, weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
import numpy as np
from pijit import jit
"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_survives(name):
    source = IMPORTS + textwrap.dedent(PROGRAMS[name])
    env = os.environ | {"PIJIT_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-c", source], env=env, capture_output=True, text=True, timeout=240
    )
    assert (done.returncode, done.stderr) == (0, "")
