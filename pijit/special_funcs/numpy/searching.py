"""Looking keys up in a vector: `searchsorted`, `digitize`, `interp`, `histogram` and `isin`.

One key is searched for in place, so a lookup inside a loop costs no call and no allocation.

    np.interp(t, times, values)  ->  search t, times, values (interp)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.types import Scalar
from pijit.ir.values import FALSE, NONE, Constant, Value
from pijit.ops import arrays as array_ops
from pijit.ops import rows as ops
from pijit.ops.elementwise import Dtype
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.creation import allocate
from pijit.special_funcs.numpy.definitions import require
from pijit.special_funcs.numpy.sorting import fill, laid_out
from pijit.special_funcs.table import definition, entry

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_LEFT, _TEN = Constant("left"), Constant(10)
_FEW_TESTS, _FEW_COMPARISONS = 8, 1 << 15  # With more, `isin` gains by sorting or by a table.


def _real(b: Builder, given: Abstract) -> Any:
    value = operands.operand(b, given)
    if value is None or operands.dtype_of(value).kind not in "iuf":
        raise Decline("an operand is not real")
    return value


def real_vector(b: Builder, given: Abstract) -> ArrayValue:
    value = _real(b, given)
    if not isinstance(value, ArrayValue) or value.ndim != 1:
        raise Decline("an operand is not a vector")
    return value


def search(b: Builder, keys: Value, table: Sequence[Value], method: str, dtype: Dtype) -> Value:
    if not isinstance(keys, ArrayValue):
        return b.emit(ops.SEARCH, [keys, *table], Scalar(dtype), method=method)
    keys = laid_out(b, keys, range(keys.ndim))
    result = allocate(b, keys.shape, dtype)
    fill(b, ops.SEARCH_EACH, result, [result, keys, *table], method=method)
    return result


@entry(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(b: Builder, a: Abstract, v: Abstract, side: Abstract = _LEFT) -> Any:
    table, keys, method = real_vector(b, a), _real(b, v), b.constant(side, "the side")
    if method not in ("left", "right"):
        return NotImplemented
    dtype = np.result_type(table.dtype, operands.dtype_of(keys))
    pair = [operands.cast(b, each, dtype) for each in (keys, table)]
    found = search(b, pair[0], pair[1:], method, _INT64)
    if not isinstance(found, ArrayValue):
        found.limits = 0, table.shape[0].bounds[1]
    return found


@entry(np.digitize)
def digitize(b: Builder, x: Abstract, bins: Abstract, right: Abstract = FALSE) -> Any:
    edges, side = real_vector(b, bins), "left" if b.constant(right, "right") else "right"
    b.require(b.call(_is_rising, edges), "bins rise")
    return searchsorted(b, edges, x, Constant(side))


def _is_rising(edges: Any) -> bool:
    return bool((edges[:-1] <= edges[1:]).all())


@entry(np.interp)
def interp(
    b: Builder,
    x: Abstract,
    xp: Abstract,
    fp: Abstract,
    left: Abstract = NONE,
    right: Abstract = NONE,
) -> Any:
    points, values = (operands.cast(b, real_vector(b, each), _FLOAT64) for each in (xp, fp))
    b.same_extent(points.shape[0], values.shape[0], "raise")
    b.require(b.at_least(points.shape[0], 2), "has two points")
    ends = []
    for given, index in (left, 0), (right, values.shape[0] - 1):
        if given == NONE:
            given = b.emit(array_ops.LOAD, [values, index], Scalar(_FLOAT64))
        if not numbers.is_number(given):
            return NotImplemented
        ends.append(operands.cast(b, given, _FLOAT64))
    keys = operands.cast(b, _real(b, x), _FLOAT64)
    return search(b, keys, [points, values, *ends], "interp", _FLOAT64)


def _has_equal_bins(b: Builder, a: Abstract, bins: Abstract = _TEN, range: Abstract = NONE) -> bool:
    if not isinstance(a, ArrayValue) or not a.ndim or a.dtype not in (_FLOAT64, _INT64):
        return False
    if (parts := b.parts(range)) is None:
        return b.type_of(bins) == types.INT and range == NONE
    is_pair = parts.kind in (kinds.TUPLE, kinds.LIST) and len(parts.items) == 2
    is_real = all(b.type_of(bound) in (types.INT, types.FLOAT) for bound in parts.items)
    return b.type_of(bins) == types.INT and is_pair and is_real


@definition(np.histogram, when=_has_equal_bins)
def histogram(a: Any, bins: int = 10, range: Any = None) -> Any:
    values = a.ravel()
    if range is None:
        require(len(values) > 0)
        first, last = float(values.min()), float(values.max())
    else:
        first, last = float(range[0]), float(range[1])
    # Then the edges are distinct, integers are exact, and a first guess is off by one at most.
    reach = max(abs(first), abs(last))
    require(bins > 0 and 1e-200 < reach < 2.0**52 and last - first > 1e-12 * reach * bins)
    edges = np.arange(bins + 1) * ((last - first) / bins) + first
    edges[bins] = last
    counts, scale = np.zeros(bins, np.int64), bins / (last - first)
    for each in values:
        value = float(each)
        if first <= value <= last:
            index = min(int((value - first) * scale), bins - 1)
            if value < edges[index]:
                index -= 1
            elif value >= edges[index + 1] and index < bins - 1:
                index += 1
            counts[index] += 1
    return counts, edges


def is_among(element: Any, tests: Any, invert: bool) -> Any:
    found = (np.asarray(element)[..., None] == np.asarray(tests).ravel()).any(-1)
    return ~found if invert else found


def _has_comparable_items(b: Builder, element: Abstract, tests: Abstract, **_: Abstract) -> bool:
    """NumPy's other methods convert to a common type, which for these changes nothing."""
    items, others = _real(b, element), _real(b, tests)
    is_alike = operands.dtype_of(items) == operands.dtype_of(others)
    return is_alike and isinstance(items, ArrayValue) and items.ndim > 0


@definition(np.isin, when=_has_comparable_items)
def isin(element: Any, test_elements: Any, /, *, invert: bool = False) -> Any:
    items, tests = np.ascontiguousarray(element), np.asarray(test_elements)
    require(tests.size <= _FEW_TESTS or items.size * tests.size <= _FEW_COMPARISONS)
    return is_among(items, tests, invert)
