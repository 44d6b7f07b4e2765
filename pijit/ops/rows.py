"""Algorithms that work on whole rows, and so cannot fuse: sorts, searches, transforms.

Each writes only arrays that were allocated for it. Rows are independent, so they are shared among
threads, and the results do not depend on how.

    s = copy x;  sort_rows s (axis 1)
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from pijit.ir.graph import MEMORY, Op
from pijit.ops.elementwise import Dtype

# The arrays of these have equal extents but for `axis`. Only a transform's rows may be strided.
# inputs: the array, and for an argsort the array of positions. attrs: axis, function.
SORT = Op("sort_rows", reads=MEMORY, writes=MEMORY, kept=True)
# inputs: an array to scramble, two arrays with one element in each row, and a rank. They get the
# value of that rank and of the next, if any; or NaN if the row has one. attrs: axis. One that has
# a snapshot exits if both are zeros, in a row that has zeros of both signs.
SELECT = Op("select_rows", reads=MEMORY, writes=MEMORY, kept=True)
# inputs: source, target, factor. attrs: axis, loop. It exits instead of warning.
TRANSFORM = Op("transform_rows", reads=MEMORY, writes=MEMORY, exits=True, kept=True)

# inputs: a key, a sorted vector, and for "interp" its values and those to the left and right.
# attrs: method, which is "left", "right" or "interp".
SEARCH = Op("search", reads=MEMORY)
# The same for a contiguous array of keys, after a contiguous array for the results.
SEARCH_EACH = Op("search_each", reads=MEMORY, writes=MEMORY, kept=True)

# inputs: result, signal, weights, shift; contiguous vectors, the weights no longer than the signal.
# result[i] is the sum of signal[i + k - shift] * weights[k] over the k for which that exists.
CORRELATE = Op("correlate", reads=MEMORY, writes=MEMORY, kept=True)

# inputs: result, dense operand, then data, indices and indptr of a CSR matrix; all contiguous.
# The first two are both vectors or both matrices. Each row is added up in order.
SPARSE_PRODUCT = Op("sparse_product", reads=MEMORY, writes=MEMORY, kept=True)

# inputs: an array in C order, with elements. attrs: function, NumPy's argmax or argmin for it.
FIND_EXTREME = Op("find_extreme", reads=MEMORY)

_GET_ARRAY_FUNCTIONS = 365  # in NumPy's table of C functions
_SORTS, _ARGSORTS, _STABLE = 33, 36, 2  # positions in a `PyArray_ArrFuncs`
_EXTREMES = {"argmax": 26, "argmin": 46}


def _array_functions(dtype: Dtype) -> Any:
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    api = get_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    getter = ctypes.cast(api, ctypes.POINTER(ctypes.c_void_p))[_GET_ARRAY_FUNCTIONS]
    found = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(getter)(dtype)
    return ctypes.cast(found, ctypes.POINTER(ctypes.c_void_p))


@functools.cache
def extreme_function(dtype: Dtype, name: str) -> int | None:
    return _array_functions(dtype)[_EXTREMES[name]]


@functools.cache
def sort_function(dtype: Dtype, is_stable: bool, is_indirect: bool) -> int | None:
    """The address of NumPy's sort for a dtype, if that puts ties where `np.argsort` puts them."""
    address = _array_functions(dtype)[(_ARGSORTS if is_indirect else _SORTS) + _STABLE * is_stable]
    if not address or not is_indirect:
        return address
    keys = (np.arange(300) * 17 % 5).astype(dtype)
    positions = np.arange(len(keys))
    argsort = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 4)(address)
    argsort(keys.ctypes.data, positions.ctypes.data, len(keys), id(keys))
    return address if (positions == keys.argsort(stable=is_stable)).all() else None
