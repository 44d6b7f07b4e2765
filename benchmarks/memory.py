"""How much the process grows over many calls, and over many functions that are dropped.

    python benchmarks/memory.py [--calls 1000000] [--functions 1000]

Each function is new to the disk cache, so LLVM compiles it.
"""

import argparse
import gc
import os
import resource
import tempfile

import numpy as np

import pijit


def resident_megabytes():
    gc.collect()
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize() / 2**20


@pijit.jit
def troubled(a, i, log):
    """Each call runs Python, a quarter of them raise, and some leave for a big int."""
    b = a * 2
    log.append(repr(i))
    for k in range(20):
        b[k] += k
    try:
        share = 12 // (i % 7)
    except ZeroDivisionError:
        share = 7 ** (30 + i)
    return b[i], share, log.pop()


def calls(first, last):
    a = np.ones(30)
    for i in range(first, last):
        try:
            troubled(a, i % 40, [])
        except IndexError:
            pass
    dispatcher = troubled._on_miss.__self__
    assert dispatcher.variants and not dispatcher.is_slower


def functions(first, last):
    for n in range(first, last):
        scope = {"table": np.ones(10_000)}
        exec(f"def f(x, k):\n    return (x * {n}.5).sum() + table[k]", scope)
        assert pijit.jit(scope["f"])(np.ones(100), 3) == 100 * n + 51


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--functions", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PIJIT_CACHE_DIR"] = cache
        for work, warm, count in (calls, 1000, options.calls), (functions, 3, options.functions):
            work(0, warm)
            before = resident_megabytes()
            work(warm, warm + count)
            print(f"{count:,} {work.__name__}: {resident_megabytes() - before:+.1f} MB", flush=True)


if __name__ == "__main__":
    main()
