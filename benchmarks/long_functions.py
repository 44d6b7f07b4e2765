"""How the time and memory of compiling grow with the length of a function.

    python benchmarks/long_functions.py [-k kind] [--lines 500 5000]

Each function is compiled in a process of its own, and its code is new to the disk cache. Time is
that of the processor, and memory the growth of the peak.
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

# Lines that are repeated, with `{n}` counting and `{last}` one behind.
KINDS = {
    "numbers": ["s = s * 0.5 + k * {n}.25", "k = (k * 31 + {n}) % 1009"],
    "variables": ["v{n} = v{last} * 0.5 + s", "s = s * 0.25 + v{n}"],
    "branches": ["if k % 7 == {n} % 7:", "    s += {n}.5", "else:", "    k = (k + {n}) % 1009"],
    "returns": ["if k == -{n}:", "    return s + {n}"],
    "loops": ["for i in range(k % 5):", "    s = s * 0.5 + x[i] + {n}"],
    "elements": ["x[{n} % 50] = x[{last} % 50] * 0.5 + s"],
    "arrays": ["y = x * 0.5 + {n}", "x = np.sqrt(y * y + s)", "s = x.mean() * 1e-3"],
    "containers": ["d[{n}] = s + len(d)", "s = d[{n}] * 0.5", "out.append(s)"],
    "python": ["y = x * 0.5 + {n}", "s = s * 0.5 + y[3]", "k = len(repr(k + {n}))"],
}


def function_of(kind, lines):
    body, block = [], KINDS[kind]
    for n in range(1, lines // len(block) + 1):
        body += [line.format(n=n, last=n - 1) for line in block]
    start, end = ["v0, d, out = 1.0, {}, []"], ["return s + k + x[0] + len(out)"]
    scope = {"np": np}
    exec("\n    ".join(["def long(x, s, k):", *start, *body, *end]), scope)
    return scope["long"]


def measure(kind, lines):
    import pijit

    pijit.jit(function_of(kind, 12))(np.ones(100), 1.0, 3)  # The runtime is compiled once.
    function = function_of(kind, lines)
    compiled = pijit.jit(function)
    peak, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    result = compiled(np.ones(100), 1.0, 3)
    seconds = time.process_time() - began
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024
    assert np.isclose(result, function(np.ones(100), 1.0, 3))
    return seconds, megabytes, compiled._on_miss.__self__.unsupported


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("-k", default="", help="only the kinds whose name has this in it")
    parser.add_argument("--lines", type=int, nargs=2, default=[500, 5000])
    options = parser.parse_args()
    print(f"{'':12}{''.join(f'{lines:>12} lines' for lines in options.lines)}   time a line")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PIJIT_CACHE_DIR"] = cache
        for kind in (kind for kind in KINDS if options.k in kind):
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
                short, long = (pool.submit(measure, kind, n).result() for n in options.lines)
            ratio = long[0] / short[0] * options.lines[0] / options.lines[1]
            cells = "".join(f"{seconds:8.2f} s{size:5.0f} MB" for seconds, size, _ in (short, long))
            note = f"   runs as Python: {long[2]}" if long[2] else ""
            print(f"{kind:12}{cells}{ratio:13.2f}x{note}", flush=True)


if __name__ == "__main__":
    main()
