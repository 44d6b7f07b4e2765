"""`cov` and `corrcoef`, whose checks cost NumPy more than the arithmetic of a small case.

np.cov(x)  ->  centred @ centred.T / (n - 1)
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import FALSE, NONE, TRUE, Constant
from pijit.special_funcs.numpy.definitions import require
from pijit.special_funcs.table import definition

_ONE = Constant(1)


def _has_rank(value: Abstract, ndim: int) -> bool:
    return isinstance(value, ArrayValue) and value.ndim == ndim and value.dtype == np.float64


def _are_samples(b: Builder, x: Abstract, /, y: Abstract = NONE, rowvar: Abstract = TRUE) -> bool:
    if y == NONE:
        return _has_rank(x, 2) and rowvar in (TRUE, FALSE)
    return _has_rank(x, 1) and _has_rank(y, 1) and rowvar == TRUE


def _are_samples_with_ddof(
    b: Builder,
    x: Abstract,
    /,
    y: Abstract = NONE,
    rowvar: Abstract = TRUE,
    *,
    ddof: Abstract = _ONE,
) -> bool:
    return _are_samples(b, x, y, rowvar) and b.type_of(ddof) == types.INT


@definition(np.cov, when=_are_samples_with_ddof)
def cov(x: Any, /, y: Any = None, rowvar: bool = True, *, ddof: int = 1) -> Any:
    rows = np.stack((x, y)) if y is not None else x if rowvar else x.T
    variables, samples = rows.shape
    require(variables > 1 and samples > 1 and samples > ddof)  # Otherwise NumPy squeezes or warns.
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred @ centred.T * (1 / (samples - ddof))


@definition(np.corrcoef, when=_are_samples)
def corrcoef(x: Any, /, y: Any = None, rowvar: bool = True) -> Any:
    products = cov(x, y, rowvar)
    spreads = np.sqrt(np.diagonal(products))
    return np.clip(products / spreads[:, None] / spreads[None, :], -1.0, 1.0)
