"""What every generated program starts with. It is executed in the program's own globals."""

import bisect  # noqa: F401
import heapq  # noqa: F401
import itertools  # noqa: F401
import math  # noqa: F401
from collections import Counter, defaultdict, deque, namedtuple  # noqa: F401
from dataclasses import dataclass

import numpy as np

LOG = []
G = 3
TABLE = {"a": 1, "b": 2.5}


def reset():
    global G
    G = 3
    LOG.clear()
    TABLE.clear()
    TABLE.update(a=1, b=2.5)


def array(seed, shape, dtype="f8", order=None, steps=None, special=None):
    """Whole numbers from -6 to 6, on which the order of a sum cannot show."""
    order, steps = order or range(len(shape)), steps or [1] * len(shape)
    memory = [shape[axis] * abs(steps[axis]) for axis in order]
    mixed = (np.arange(math.prod(memory)) + seed).reshape(memory) * 2654435761 % 1000003
    mixed = mixed * mixed % 1000003
    values = mixed % 13 - 6
    whole = (np.abs(values) % 3 if dtype in "?u1" else values).astype(dtype)
    if dtype == "c16":
        whole += 1j * (mixed % 7 - 3)
    if special and dtype[0] == "f":
        whole[mixed % 31 == 0] = special
    whole = whole.transpose(np.argsort(order))
    return whole[tuple(slice(None, None, step) for step in steps)]


class Rounded:
    """A result that may differ from eager in its last bits."""

    def __init__(self, value):
        self.value = value


class Box:
    scale = 2

    def __init__(self, value):
        self.value = value
        self.items = []
        self.link = None

    def bump(self, by=1):
        self.value = self.value + by
        return self.value

    @property
    def double(self):
        return self.value * self.scale

    def __enter__(self):
        LOG.append("enter")
        return self

    def __exit__(self, kind, error, trace):
        LOG.append("exit")
        return kind is IndexError


class Crate(Box):
    scale = 3

    def bump(self, by=1):
        return super().bump(2 * by) + 1


class Mortal:
    def __init__(self, value):
        self.value = value

    def __del__(self):
        LOG.append("dies")


@dataclass(frozen=True, order=True)
class Key:
    row: int
    column: int


Pair = namedtuple("Pair", "left right")


class Failure(Exception):
    def __init__(self, code):
        super().__init__(code, "failed")
        self.code = code


class Manager:
    def __init__(self, swallows):
        self.swallows = swallows

    def __enter__(self):
        return 3

    def __exit__(self, kind, error, trace):
        LOG.append(kind is None)
        return kind is self.swallows


def opaque(*values):
    """Changes globals and its later arguments, where pijit cannot see."""
    eval("0")  # This keeps it from being inlined.
    global G
    G += 1
    TABLE["a"] = len(LOG)
    LOG.append([each.tobytes() if type(each) is np.ndarray else type(each) for each in values])
    for each in values[1:]:
        if type(each) is list and len(each) < 9:
            each.append(G)
        elif type(each) is np.ndarray and each.size:
            each.flat[0] = G % 5
        elif isinstance(each, Box):
            each.value = G
    return values[0] if values else G


def count(n, step=1):
    i = 0
    while i < n:
        yield i
        i += step


def descend(n, items):
    if n <= 0:
        return len(items)
    items.append(n)
    return n + descend(n - 2, items)
