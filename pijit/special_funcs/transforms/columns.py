"""`np.array` of a sequence that may hold numbers or arrays, as far as capture can tell.

The columns of `zip(*rows)` are such sequences, since one piece of code makes them all. The first
item decides which kind this one is.

    poses, scores = zip(*track());  np.array(poses), np.array(scores)
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards.hints import ITEM
from pijit.ir import types
from pijit.ir.values import Value
from pijit.special_funcs.numpy import lists
from pijit.special_funcs.table import entry
from pijit.special_funcs.transforms.seal import is_differentiating


@entry(np.array, np.asarray)
def from_column(b: Builder, items: Abstract, /) -> Any:
    if not is_differentiating(b) or b.class_of(items) not in (list, tuple) or b.parts(items):
        return NotImplemented
    kind = b.hint_of(items).part(ITEM).consult()
    members = kind.members if isinstance(kind, types.Union) else ()
    has_arrays = any(isinstance(member, types.Array) for member in members)
    if not has_arrays or not all(isinstance(m, types.Array | types.Scalar) for m in members):
        return NotImplemented
    first = b.call(lists.items_at, items, 0)
    return b.each_member(first, lambda member: b.call(_stacked, items, member))


def _stacked(items: Any, first: Any) -> Any:
    out = np.empty((len(items), *np.shape(first)), _dtype(first))
    for position in range(len(out)):
        out[position] = _like(items[position], first)
    return out


def _dtype(first: Any) -> Any:
    return first.dtype if isinstance(first, (np.ndarray, np.generic)) else type(first)


def _like(item: Any, first: Any) -> Any:
    """In a definition: `item`, which has to have the dtype and shape of `first`."""


@entry(_like)
def _require_like(b: Builder, item: Any, first: Any) -> Value:
    shapes = [getattr(each, "shape", ()) for each in (item, first)]
    if item.type.dtype != first.type.dtype or len(shapes[0]) != len(shapes[1]):
        b.exit()
    for mine, its in zip(*shapes, strict=True):
        b.same_extent(mine, its)
    return item
