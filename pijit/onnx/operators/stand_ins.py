"""What export captures in place of some functions that `jit` leaves to NumPy, which is faster.

They lie among the operators so that capture inlines them. A sort is one of the valid partitions.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.special_funcs.numpy.searching import is_among


def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    return is_among(element, test_elements, invert)


def _partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return np.sort(a, axis)


def _argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return np.argsort(a, axis)


STAND_INS = (
    (np.isin, _isin),
    (np.partition, _partition),
    (np.argpartition, _argpartition),
    (np.ndarray.argpartition, _argpartition),
)
