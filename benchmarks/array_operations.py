"""Array operations one at a time, where there is nothing to fuse, at three sizes.

python benchmarks/array_operations.py --peers '' -k '10^4'
"""

import functools
import math

import numpy as np
from harness import Case, main

# Over a vector `x`, a square matrix `m` of about as many elements, a table `t` with three columns,
# positions `i` in `x`, small counts `c`, a random mask `p` and a sparse one `q`.
OPERATIONS = """
    x.sum(); m.sum(0); m.sum(1); t.sum(0); t.sum(1); x.mean(); m.std(0); x.max(); m.max(0)
    m.min(1); x.argmax(); m.argmax(0); m.argmin(1); t.argmax(1); c.max(); p.any(); p.all()
    p.sum(); p.argmax(); np.count_nonzero(p); np.sign(x).prod(); np.linalg.norm(x)
    np.nanmean(x); np.nanmax(x); np.ptp(x); x.cumsum(); m.cumsum(0); m.cumsum(1); c.cumsum()
    np.maximum.accumulate(x); np.average(x, 0, c); x[i]; x[p]; t[p[: len(t)]]
    m[i[: len(m)] % len(m)]; m[:, c[: len(m)] % len(m)]; np.take(x, i); np.nonzero(p); x[i] = 1
    x[p] = 0; x[p] = x[p] * 1; np.add.at(x, i, 0.0); np.bincount(c); x.copy(); m.T.copy()
    x[::-1].copy(); x[::2].copy(); x.astype(np.float32); x.fill(1); x[1:] = x[:-1]
    np.clip(x, 0, 1); np.select([p], [x], 1); np.outer(m[0], m[1]); m + m.T; t * t[0]
    t.T.copy(); np.zeros(len(x)); np.ones(len(x)); np.arange(len(x)); np.linspace(0, 1, len(x))
    np.eye(len(m)); np.tril(m); np.diag(m[0]); np.meshgrid(m[0], m[1]); np.concatenate([x, x])
    np.stack([x, x], 1); np.hstack([m, m]); np.roll(x, 3); np.roll(m, 3, 1); np.roll(t, 1, 0)
    np.pad(x, 2); np.pad(m, 1); np.pad(x, len(x)); np.pad(m, 2, 'reflect'); np.tile(x, 2)
    np.repeat(x, 2); np.diff(x); np.gradient(x); np.trapezoid(x); x[q] = np.sin(x[q])
    np.exp(x[q]).sum()
"""


@functools.lru_cache(1)
def _arrays(size):
    rng, side = np.random.default_rng(0), math.isqrt(size)
    return {
        "x": rng.standard_normal(size),
        "m": rng.standard_normal((side, side)),
        "t": rng.standard_normal((size // 3, 3)),
        "i": rng.integers(0, size, size),
        "c": rng.integers(1, 100, size),
        "q": rng.random(size) < 0.01,
        "p": rng.random(size) < 0.5,
    }


def case(text, power):
    names = [name for name in compile(text, "", "exec").co_names if len(name) == 1 and name != "T"]
    scope = {"np": np, "__name__": __name__}
    exec(f"def operation({', '.join(names)}): {'' if ' = ' in text else 'return '}{text}", scope)

    def make():
        arrays = (_arrays(10**power)[name] for name in names)
        return tuple(array.copy() if " = " in text or "fill" in text else array for array in arrays)

    return Case(f"10^{power} {text}", scope["operation"], make)


TEXTS = [text.strip() for line in OPERATIONS.strip().splitlines() for text in line.split(";")]
CASES = [case(text, power) for power in (1, 4, 7) for text in TEXTS]

if __name__ == "__main__":
    main(CASES)
