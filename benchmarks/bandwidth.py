"""Compares the bytes a second of memory-bound fused kernels with those of a threaded copy.

The copy is `np.copyto` on equal parts of an array, in as many Python threads as pijit has.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pijit
from pijit.ge import threads

ELEMENTS, ROUNDS = 40_000_000, 9


def scale(x, y, out):
    return 2.0 * x + 1.0


def triad(x, y, out):
    out[:] = (x + 3.0 * y) * 0.5


def update(x, y, out):
    out += 0.5 * (x - y)


def distance(x, y, out):
    return ((x - y) ** 2).sum()


KERNELS = {scale: 2, triad: 3, update: 4, distance: 2}  # arrays that are read or written


def main():
    x, y, out = (np.full(ELEMENTS, 1.5) for _ in range(3))
    count = threads.count()
    pool, parts = ThreadPoolExecutor(count), [np.array_split(each, count) for each in (out, x)]

    def copy(*_):
        list(pool.map(np.copyto, *parts))

    contenders = {copy: 2} | {pijit.jit(kernel): moved for kernel, moved in KERNELS.items()}
    rates = dict.fromkeys(contenders, 0.0)
    for _ in range(ROUNDS):
        for function, moved in contenders.items():
            began = time.perf_counter()
            function(x, y, out)
            rates[function] = max(rates[function], moved * x.nbytes / (time.perf_counter() - began))
    for function, rate in rates.items():
        print(f"{function.__name__:10}{rate / 1e9:6.1f} GB/s{rate / rates[copy]:7.0%}")


if __name__ == "__main__":
    main()
