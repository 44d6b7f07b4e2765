"""Definitions for use under a transform, of functions that are otherwise left to Python.

Plain `jit` has to give NumPy's very bits and types, which for these it only gets by calling NumPy.
A derivative cannot follow such a call, so here the value only has to be as accurate.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.special_funcs import numbers
from pijit.special_funcs.table import definition
from pijit.special_funcs.transforms.seal import is_differentiating


def _of_numbers(b: Builder, *args: Abstract) -> bool:
    return is_differentiating(b) and all(map(numbers.is_number, args))


def _always(b: Builder, *args: Abstract) -> bool:
    return is_differentiating(b)


def _of_array(b: Builder, array: Abstract, *args: Abstract, **kwargs: Abstract) -> bool:
    return is_differentiating(b) and isinstance(array, ArrayValue)


@definition(
    np.sum, np.prod, np.mean, np.max, np.min, np.median, when=lambda b, x: _of_numbers(b, x)
)
def of_one_number(x: Any) -> Any:
    return np.positive(x)


@definition(np.where, when=lambda b, c, x, y: _of_numbers(b, c, x, y))
def where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(np.array([condition]), x, y)[0]


@definition(math.hypot, when=_of_numbers)
def hypot(*sides: Any) -> Any:
    length = 0.0
    for side in sides:
        length = float(np.hypot(length, side))
    return length


@definition(math.fsum, when=_always)
def fsum(values: Any) -> Any:
    total = lost = 0.0
    for value in values:
        term = float(value)
        rounded = total + term
        lost += (total - rounded) + term if abs(total) >= abs(term) else (term - rounded) + total
        total = rounded
    return total + lost


@definition(np.polyval, when=lambda b, p, x: _of_array(b, x))
def polyval(p: Any, x: Any) -> Any:
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@definition(np.trace, np.ndarray.trace, when=lambda b, a: _of_array(b, a))
def trace(a: Any) -> Any:
    return np.diagonal(a).sum(-1)
