"""`np.r_[...]` and `np.c_[...]` on arrays and numbers, which is how small matrices get put together.

    np.r_[v, 1.0]    ->    np.concatenate([v, np.array([1.0], v.dtype)])
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, make_tuple
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import Constant
from pijit.special_funcs import numbers
from pijit.special_funcs.table import entry

_ROWS, _COLUMNS = Constant(np.r_), Constant(np.c_)


@entry(operator.getitem)
def join(b: Builder, joiner: Abstract, index: Abstract) -> Any:
    parts = b.parts(index, kinds.TUPLE)
    if parts is None or joiner not in (_ROWS, _COLUMNS) or not parts.items:
        return NotImplemented
    items: Any = parts.items
    if not all(numbers.is_number(x) or (isinstance(x, ArrayValue) and x.ndim in (1, 2)) for x in items):
        return NotImplemented
    dtype = np.result_type(*(x.type.cls() if numbers.is_python(x) else x.type.dtype for x in items))
    pieces = [x if isinstance(x, ArrayValue) else b.call(np.array, make_tuple([x]), dtype) for x in items]
    return b.call(np.concatenate if joiner == _ROWS else np.column_stack, make_tuple(pieces))
