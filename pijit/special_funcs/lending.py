"""Hands native lists to functions that only read them, without making them Python objects for good.

np.array(sizes)    a loop that fills a new array
np.median(sizes)   NumPy's own function, on a copy
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pijit.abstract import natives
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir import families
from pijit.ir.families import ITEM
from pijit.ir.types import Scalar
from pijit.special_funcs import lists, purity
from pijit.special_funcs.table import entry, entry_for_type


def _can_lend(value: Abstract) -> bool:
    family = natives.family_of(value)
    if family is None or family.cls is not list:
        return False
    kind = family.consult(ITEM)
    return kind is None or not families.families(kind)


def _on_copies(b: Builder, function: Any, /, *args: Abstract, **kwargs: Abstract) -> Any:
    if not any(map(_can_lend, args)):
        return NotImplemented
    given = [lists.lent(b, arg) if _can_lend(arg) else arg for arg in args]
    return b.tail_call(function, *given, **kwargs)


@entry_for_type(type(np.sum))
def numpy_function(b: Builder, function: Any, /, *args: Abstract, **kwargs: Abstract) -> Any:
    if not purity.is_numerical(function):
        return NotImplemented
    return _on_copies(b, function, *args, **kwargs)


def _filled(items: list[Any], dtype: Any) -> Any:
    array = np.empty(len(items), dtype)
    for position in range(len(array)):
        array[position] = items[position]
    return array


def _reader(function: Any) -> None:
    @entry(function)
    def read(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> Any:
        if function in (np.array, np.asarray) and len(args) == 1 and not kwargs:
            family = natives.family_of(args[0])
            kind = family.consult(ITEM) if family is not None and family.cls is list else None
            if isinstance(kind, Scalar) and not b.failed("is not empty"):
                # An empty list gives floats, whatever it might have held.
                if kind.dtype != np.float64:
                    b.check(b.at_least(b.call(len, args[0]), 1), "is not empty")
                return b.call(_filled, args[0], kind.dtype)
        return _on_copies(b, function, *args, **kwargs)


for _function in np.array, np.asarray, math.fsum, str.join:
    _reader(_function)
