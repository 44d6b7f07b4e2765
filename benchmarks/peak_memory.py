"""Compares the memory that a call needs at its peak, with and without pijit. Linux only.

Each argument is a Python file with `make(scale)` and `run(*args)`, which gets two new processes.
A peak is the growth of the resident set during one call, after earlier calls have compiled it and
their memory has been given back. The fixed cost is what importing and compiling leave resident.
"""

import argparse
import ctypes
import gc
import re
import runpy
import subprocess
import sys
from pathlib import Path

WARM_CALLS = 4


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def settled():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return megabytes("VmRSS")


def measure(path, scale, contender):
    module = runpy.run_path(path)
    run, make = module["run"], module["make"]
    run(*make(1))
    plain = settled()
    if contender == "pijit":
        import pijit

        run = pijit.jit(run)
        for _ in range(WARM_CALLS):
            run(*make(scale))
    fixed, args = settled() - plain, make(scale)
    before = settled()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    run(*args)
    print(megabytes("VmHWM") - before, fixed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        sys.exit(measure(options.paths[0], options.scale, options.contender))
    print(f"{'MB':30}{'eager':>8}{'pijit':>8}{'fixed':>8}")
    for path in options.paths:
        command = [sys.executable, __file__, path, f"--scale={options.scale}", "--contender"]
        (eager, _), (peak, fixed) = (
            map(float, subprocess.check_output([*command, contender]).split())
            for contender in ("eager", "pijit")
        )
        print(f"{Path(path).stem:30}{eager:8.1f}{peak:8.1f}{fixed:8.0f}", flush=True)
