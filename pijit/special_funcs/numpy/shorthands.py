"""`np.r_[...]` and `np.c_[...]` on arrays and numbers, which often build small matrices.

np.r_[v, 1.0]    ->    np.concatenate([v, np.array([1.0], v.dtype)])
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, make_tuple
from pijit.ir.arrays import ArrayValue
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.table import entry


def _is_piece(item: Abstract) -> bool:
    return numbers.is_number(item) or (isinstance(item, ArrayValue) and item.ndim in (1, 2))


@entry(type(np.r_).__getitem__)
def join(b: Builder, joiner: Any, index: Abstract) -> Any:
    parts, site = b.parts(index, kinds.TUPLE), b.site("is NumPy's own")
    example = getattr(getattr(joiner, "hint", None), "example", None)
    if parts is None or not parts.items or example not in (np.r_, np.c_) or site.failures:
        return NotImplemented
    items: Any = parts.items
    if not all(map(_is_piece, items)):
        return NotImplemented
    b.guard_identity(joiner, example, site)
    dtype = operands.common_dtype(*items)
    pieces = [
        x if isinstance(x, ArrayValue) else b.call(np.array, make_tuple([x]), dtype) for x in items
    ]
    return b.call(np.concatenate if example is np.r_ else np.column_stack, make_tuple(pieces))
