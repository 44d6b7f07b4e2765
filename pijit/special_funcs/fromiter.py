"""`np.fromiter`. It runs the user's iterator, so CPython has to be able to finish it.

That sets it apart from the definitions in the package `numpy`, which are never resumed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards.hints import STATIC_EXTENT
from pijit.special_funcs import iterators
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.table import definition


def _takes_numbers(b: Builder, items: Abstract, /, dtype: Abstract) -> bool:
    operands.native_dtype(b.constant(dtype, "the dtype"))
    return iterators.is_native_iterable(b, items)


@definition(np.fromiter, when=_takes_numbers)
def from_iterable(items: Any, /, dtype: Any) -> Any:
    out, filled = np.empty(2 * STATIC_EXTENT, dtype), 0
    for item in items:
        if filled == len(out):
            out = np.concatenate((out, out))
        out[filled] = item
        filled += 1
    return out[:filled].copy()
