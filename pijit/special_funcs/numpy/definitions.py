"""NumPy functions written with the primitives, so that they fuse with their neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.special_funcs import numbers
from pijit.special_funcs.table import definition


def _real_operands(b: Builder, a: Abstract, low: Abstract, high: Abstract, /) -> bool:
    given = (a, low, high)
    plain = all(isinstance(each, ArrayValue) or numbers.is_number(each) for each in given)
    return (
        plain
        and not numbers.is_python(a)
        and all(each.type.dtype.kind in "iuf" for each in given)
        and np.result_type(  # type: ignore[union-attr]
            *(each.type.cls() if numbers.is_python(each) else each.type.dtype for each in (a, low))  # type: ignore[union-attr, misc]
        )
        == np.result_type(
            *(each.type.cls() if numbers.is_python(each) else each.type.dtype for each in given)
        )
    )  # type: ignore[union-attr, misc]


@definition(np.clip, np.ndarray.clip, when=_real_operands)
def clip(a: Any, low: Any, high: Any, /) -> Any:
    return np.minimum(high, np.maximum(low, a))


@definition(
    np.outer, when=lambda b, x, y: all(isinstance(v, ArrayValue) and v.ndim == 1 for v in (x, y))
)
def outer(x: Any, y: Any, /) -> Any:
    return x[:, None] * y[None, :]
