"""Times the import of a JIT and the first call of a small stencil, in new processes.

NumPy is imported before the clock starts. pijit runs with an empty disk cache, then a filled one.
"""

import os
import subprocess
import sys
import tempfile

ROUNDS = 7
PROGRAM = """
import time
import numpy as np

began = time.perf_counter()
from {module} import {decorator} as jit

@jit
def smooth(u):
{body}

smooth(np.ones((64, 64)))
print(time.perf_counter() - began)
"""
STENCILS = {
    "slices": "    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])",
    "loops": """\
    out = np.zeros_like(u)
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return out""",
}


def seconds(module, decorator, body, cache):
    source = PROGRAM.format(module=module, decorator=decorator, body=body)
    env = os.environ | {"PIJIT_CACHE_DIR": cache}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    return float(subprocess.check_output([sys.executable, "-c", source], env=env))


def one_round(body):
    with tempfile.TemporaryDirectory() as cache:
        contenders = ("numba", "njit"), ("pijit", "jit"), ("pijit", "jit")
        return [seconds(*each, body, cache) for each in contenders]


if __name__ == "__main__":
    for name, body in STENCILS.items():
        numba, cold, warm = map(min, zip(*(one_round(body) for _ in range(ROUNDS)), strict=True))
        print(
            f"{name}: Numba {numba:.2f} s; pijit {cold:.2f} s cold ({numba / cold:.1f}x), "
            f"{warm:.2f} s from its cache ({numba / warm:.1f}x)"
        )
