"""Tables of distances, as broadcasts that fuse with what is done to their rows.

SciPy gives no floating-point warnings, so numbers that could cause one are left to it.

    cdist(a, b, "sqeuclidean")   ->   ((a[:, None] - b) ** 2).sum(axis=2)
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import Constant
from pijit.special_funcs.numpy.definitions import require
from pijit.special_funcs.table import definition, once_imported

_EUCLIDEAN = Constant("euclidean")
_METRICS = ("euclidean", "sqeuclidean", "cityblock", "chebyshev")
_LARGEST = 1e140


def _applies(b: Builder, first: Abstract, second: Abstract, /, metric: Any = _EUCLIDEAN) -> bool:
    tables = [each for each in (first, second) if isinstance(each, ArrayValue) and each.ndim == 2]
    are_real = len(tables) == 2 and all(each.dtype.kind in "if" for each in tables)
    return are_real and isinstance(metric, Constant) and metric.value in _METRICS


def cdist(first: Any, second: Any, /, metric: str = "euclidean") -> Any:
    a, b = np.ascontiguousarray(first, np.float64), np.ascontiguousarray(second, np.float64)
    require(a.shape[1] == b.shape[1] and a.size > 0 and b.size > 0)
    require(np.all(np.abs(a) < _LARGEST) and np.all(np.abs(b) < _LARGEST))
    gaps = a[:, None] - b
    if metric == "cityblock":
        return np.abs(gaps).sum(axis=2)
    if metric == "chebyshev":
        return np.abs(gaps).max(axis=2)
    squares = (gaps * gaps).sum(axis=2)
    return squares if metric == "sqeuclidean" else np.sqrt(squares)


@once_imported("scipy.spatial.distance")
def _register(module: ModuleType) -> None:
    definition(module.cdist, when=_applies)(cdist)
