"""`Generator.choice` of a few items without replacement, by Floyd's method and a shuffle.

It makes several draws, so CPython has to be able to finish it, unlike the definitions in the
package `numpy`.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

MAX_CHOSEN = 64  # Each is compared with all before it. NumPy changes its method only above 200.


def positions(generator: Any, count: int, size: int) -> Any:
    chosen = np.empty(size, np.int64)
    for taken in range(size):
        last = count - size + taken
        chosen[taken] = generator.integers(0, last, endpoint=True)
        for earlier in range(taken):
            if chosen[earlier] == chosen[taken]:
                chosen[taken] = last
    for place in range(size - 1, 0, -1):
        other = generator.integers(0, place, endpoint=True)
        chosen[other], chosen[place] = chosen[place], chosen[other]
    return chosen


def items(generator: Any, population: Any, size: int) -> Any:
    return population[positions(generator, len(population), size)]


@functools.cache
def is_numpys_method() -> bool:
    mine, its = np.random.default_rng(0), np.random.default_rng(0)
    return all(
        np.array_equal(positions(mine, count, size), its.choice(count, size, replace=False))
        for count, size in [(5, 5), (70, MAX_CHOSEN), (10_001, MAX_CHOSEN), (2**40, 3)]
    )
