"""Every form of `np.r_` and `np.c_` under a derivative: lists, ranges, one item, and directives.

np.r_["0,2", x, 0:1:5j]    ->    np.concatenate((x[None], np.linspace(0, 1, 5)[None]), 0)
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import Constant
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.table import entry
from pijit.special_funcs.transforms.seal import is_differentiating


def _range(start: Any, stop: Any, step: Any) -> Any:
    start, step = 0 if start is None else start, 1 if step is None else step
    if isinstance(step, complex):
        return np.linspace(start, stop, int(abs(step)))
    return np.arange(start, stop, step)


def _placed(piece: Any, dtype: Any, before: int, after: int) -> Any:
    array = np.array([piece], dtype) if np.isscalar(piece) else piece.astype(dtype)
    return array.reshape((1,) * before + array.shape + (1,) * after)


def _piece(b: Builder, item: Abstract) -> Any:
    if (bounds := b.parts(item, kinds.SLICE)) is not None:
        item = b.call(_range, *bounds.items)
    elif not numbers.is_number(item):
        item = b.call(np.asarray, item)
    if not numbers.is_number(item) and not (isinstance(item, ArrayValue) and item.ndim):
        raise Decline("an item is no number, range or array")
    return item


@entry(type(np.r_).__getitem__)
def join(b: Builder, joiner: Any, index: Abstract) -> Any:
    example = b.hint_of(joiner).example
    if not is_differentiating(b) or not (example is np.r_ or example is np.c_):
        return NotImplemented
    b.guard_identity(joiner, example, b.site("is NumPy's own"))
    parts = b.parts(index, kinds.TUPLE)
    items = [index] if parts is None else list(parts.items)
    options = [0, 1, -1] if example is np.r_ else [-1, 2, 0]
    if items and b.class_of(items[0]) is str:
        try:
            given = [int(part) for part in b.constant(items.pop(0), "the directive").split(",")]
        except ValueError:
            raise Decline("the directive is not made of integers") from None
        options[: len(given)] = given
    if not items or len(options) > 3:
        raise Decline("there is nothing to join, or the directive is too long")
    axis, least_rank, first_axis = options
    pieces: list[Any] = []
    for position, item in enumerate(items):
        with b.detailed(position):
            pieces.append(_piece(b, item))
    dtype = Constant(operands.common_dtype(*pieces))
    for position, piece in enumerate(pieces):
        added = max(least_rank - getattr(piece, "ndim", 1), 0)
        before = min(first_axis + (added + 1) * (first_axis < 0), added) if added else 0
        if before < 0 or (added > 1 and b.parts(items[position], kinds.SLICE)):
            raise Decline("the directive places the axes in an unusual way")
        with b.detailed(position):
            pieces[position] = b.call(_placed, piece, dtype, before, added - before)
    return b.call(np.concatenate, make_tuple(pieces), axis)
