"""Derivatives of functions that choose among elements: `partition`, and `maximum.at` and its like.

The choice is made on constants. A partition then gathers the elements that it chose. In a scatter,
each winner adds a term that is zero, and whose derivative is its share among the ties.

    a[i] = best + sum(v - stop_gradient(v) where v == best) / ties
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import Constant
from pijit.special_funcs import python
from pijit.special_funcs.numpy import operands, reductions
from pijit.special_funcs.table import entry
from pijit.special_funcs.transforms.custom import constant
from pijit.special_funcs.transforms.definitions import differentiable
from pijit.special_funcs.transforms.seal import is_differentiating


def _plain_at(ufunc: Any, a: Any, index: Any, values: Any) -> None:
    ufunc.at(a, index, values)


entry(_plain_at)(reductions.at_method)


@entry(np.ufunc.at, first=True)
def at(b: Builder, ufunc: Abstract, a: Abstract, index: Abstract, values: Abstract, /) -> Any:
    is_extreme = isinstance(ufunc, Constant) and ufunc.value in (np.maximum, np.minimum)
    if not (is_extreme and is_differentiating(b) and isinstance(a, ArrayValue)):
        return NotImplemented
    if a.dtype.kind != "f" or (given := operands.operand(b, values)) is None:
        return NotImplemented
    return b.tail_call(_extreme_at, ufunc, a, index, operands.cast(b, given, a.dtype))


def _extreme_at(ufunc: Any, a: Any, index: Any, values: Any) -> None:
    best = constant(a)
    _plain_at(ufunc, best, index, constant(values))
    stays, wins = a == best, values == best[index]
    ties = stays.astype(a.dtype)
    np.add.at(ties, index, wins.astype(a.dtype))
    change = _zero_with_slope(a, stays)
    np.add.at(change, index, _zero_with_slope(values, wins))
    a[...] = best + change / np.maximum(ties, 1)


def _zero_with_slope(x: Any, chosen: Any) -> Any:
    finite = np.where(chosen & np.isfinite(x), x, 0)
    return finite - constant(finite)


def _plain_partition(a: Any, kth: Any, axis: int) -> Any:
    return np.partition(a, kth, axis)


@entry(_plain_partition)
def _call_numpy(b: Builder, *args: Abstract) -> Any:
    return python.call(b, Constant(np.partition), list(args), {}, "only NumPy knows its order")


def _is_real(b: Builder, a: Abstract, /, *args: Abstract, **kwargs: Abstract) -> bool:
    return is_differentiating(b) and isinstance(a, ArrayValue) and a.dtype.kind == "f"


@differentiable(np.partition, when=_is_real)
def partition(a: Any, /, kth: Any, axis: Any = -1) -> Any:
    """Each element comes from the one of the same rank. `argpartition` may order them otherwise."""
    if axis is None:
        a, axis = a.flatten(), 0
    found = _plain_partition(constant(a), kth, axis)
    sources = np.empty(a.shape, np.int64)
    np.put_along_axis(sources, np.argsort(found, axis), np.argsort(a, axis), axis)
    return np.take_along_axis(a, sources, axis)


@differentiable(np.ndarray.partition, when=_is_real)
def partition_in_place(a: Any, /, kth: Any, axis: Any = -1) -> None:
    a[...] = partition(a, kth, axis)
