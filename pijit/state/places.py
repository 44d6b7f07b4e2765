"""A place is somewhere that a value is kept: a global, a cell, an attribute or an item.

Its path leads to it from the object that the search began with, and gives it its name.

    model.layers[0].w   ->   (attribute "layers", list 0, attribute "w")   ->   "layers.0.w"
"""

from __future__ import annotations

import collections
import random
from dataclasses import dataclass
from types import CellType, ModuleType
from typing import Any

import numpy as np

# The kinds of step. They are stored in checkpoints, so they never change.
DICT, LIST, TUPLE, ITEM = "dict", "list", "tuple", "item"  # `ITEM`: of any other container
ATTRIBUTE, VARIABLE = "attribute", "variable"
POSITION = "position"  # of an item in a dict, whose key is an object that has no lasting name
Step = tuple[str, Any]
ABSENT = object()  # the value of a place that does not exist yet
CONTENTS = "cell_contents"
SEQUENCES = (list, tuple, collections.deque)


@dataclass(eq=False)
class Place:
    """`value` is what `holder` had under `key` when the place was found."""

    value: Any
    holder: Any = None
    key: Any = None
    path: tuple[Step, ...] = ()
    parent: Place | None = None
    name: str = ""
    order: tuple[int, ...] = ()  # sorts places as their holders list them

    @property
    def is_plain(self) -> bool:
        """Whether only containers lead here, so that the caller has listed it."""
        return is_plain(self.path)

    def current(self) -> Any:
        """The value now, which differs from `value` once a tuple has been made again."""
        if isinstance(self.holder, tuple) and self.parent is not None:
            return self.parent.current()[self.key]
        if self.holder is None:
            return self.value
        if isinstance(self.holder, (dict, *SEQUENCES)) and self.path[-1][0] != ATTRIBUTE:
            return self.holder[self.key]
        return getattr(self.holder, str(self.key))

    def put(self, value: Any) -> None:
        """Bind the place to another object. No `__setattr__` of the user's runs."""
        holder = self.holder
        if holder is None:
            raise TypeError("it cannot be replaced; put it in a dict, a list or an object")
        if isinstance(holder, tuple):
            assert self.parent is not None and isinstance(self.key, int)
            items = list(self.parent.current())
            items[self.key] = value
            self.parent.put(tuple.__new__(type(holder), items))
        elif isinstance(holder, dict | list | collections.deque) and self.path[-1][0] != ATTRIBUTE:
            holder[self.key] = value
        elif isinstance(holder, type | ModuleType | CellType):
            setattr(holder, str(self.key), value)
        elif value is ABSENT:
            object.__delattr__(holder, str(self.key))
        else:
            object.__setattr__(holder, str(self.key), value)


def is_plain(path: tuple[Step, ...]) -> bool:
    return all(kind not in (ATTRIBUTE, VARIABLE) for kind, _ in path)


def name_of(path: tuple[Step, ...]) -> str:
    return ".".join(str(key) for _, key in path)


def is_number(value: Any) -> bool:
    return type(value) in (bool, int, float, complex) or (
        isinstance(value, np.generic) and not isinstance(value, np.flexible)
    )


def is_numbers(value: Any) -> bool:
    """A sequence of numbers is one piece of state, so that its length may change."""
    return type(value) in SEQUENCES and all(map(is_number, value))


def is_generator(value: Any) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    return isinstance(value, np.random.Generator | np.random.RandomState | np.random.BitGenerator)


def is_label(value: Any) -> bool:
    """Whether this is no state by itself, and yet a part of a record such as `("test", 0.5)`."""
    return value is None or type(value) is str or (type(value) is dict and not value)


def is_blank(value: Any) -> bool:
    """Whether this is how programs say that something will be made by the first step."""
    if isinstance(value, dict | list | collections.deque):
        return not len(value)
    return value is None or (type(value) in (int, float) and value == 0)
