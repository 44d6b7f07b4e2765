"""Small functions for which a call to NumPy would cost more than their work.

a.item(i, j)   ->   a[i, j].item()
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.ir.types import INT
from pijit.special_funcs.numpy.definitions import require
from pijit.special_funcs.table import definition


def _names_one(b: Builder, a: Abstract, /, *index: Abstract) -> bool:
    are_ints = bool(index) and all(b.type_of(each) == INT for each in index)
    return are_ints and isinstance(a, ArrayValue) and a.ndim > 0 and len(index) in (1, a.ndim)


@definition(np.ndarray.item, when=_names_one)
def item(a: Any, /, *index: int) -> Any:
    if len(index) == a.ndim:
        return a[index].item()
    rest, place = index[0], ()
    require(0 <= rest < a.size)
    for extent in a.shape[:0:-1]:
        rest, place = rest // extent, (rest % extent, *place)  # type: ignore[assignment]
    return a[(rest, *place)].item()


def _are_alike(b: Builder, a: Abstract, mask: Abstract, values: Abstract, /) -> bool:
    if not (isinstance(a, ArrayValue) and isinstance(mask, ArrayValue) and mask.dtype == bool):
        return False
    is_alike = isinstance(values, ArrayValue) and (values.dtype, values.ndim) == (a.dtype, a.ndim)
    return is_alike and a.ndim == mask.ndim > 0 and a.type.writeable


@definition(np.putmask, when=_are_alike)
def putmask(a: Any, mask: Any, values: Any, /) -> None:
    require(a.shape == mask.shape == values.shape)
    np.copyto(a, values, where=mask)
