"""`np.ndindex` and `np.ndenumerate`, as generators that stand in for them like `itertools`' do."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.ir.types import INT
from pijit.special_funcs.itertools_module import Items, counted, stands_in, steps_of

MAX_AXES = 3


def _is_shape(b: Builder, /, *given: Abstract) -> bool:
    parts = b.parts(given[0], kinds.TUPLE) if len(given) == 1 else None
    extents = given if parts is None else parts.items
    return 0 < len(extents) <= MAX_AXES and all(b.type_of(each) == INT for each in extents)


def _walk(shape: tuple[int, ...]) -> Items:
    ranges = [range(counted(extent)) for extent in shape]
    return itertools.product(*ranges) if len(shape) > 1 else zip(ranges[0])  # noqa: B905


@steps_of(np.ndindex)
def _indices(walk: Items) -> Items:
    yield from walk


@stands_in(np.ndindex, when=_is_shape)
def ndindex(*shape: Any) -> Items:
    return _indices(_walk(shape[0] if isinstance(shape[0], tuple) else shape))


@steps_of(np.ndenumerate)
def _elements(array: Any, walk: Items) -> Items:
    for index in walk:
        yield index, array[index]


@stands_in(
    np.ndenumerate, when=lambda b, x, /: isinstance(x, ArrayValue) and 0 < x.ndim <= MAX_AXES
)
def ndenumerate(array: Any, /) -> Items:
    return _elements(array, _walk(array.shape))
