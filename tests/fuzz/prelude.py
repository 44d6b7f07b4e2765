"""What every generated program starts with. It is executed in the program's own globals."""

import bisect  # noqa: F401
import functools  # noqa: F401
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
    global G, shift
    G, shift = 3, _shift
    if Box.scale != 2 or type(Box.scale) is not int:
        Box.scale = 2
    _shift.__defaults__ = (1,)
    while LOG:  # What dies here writes to it.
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


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    @classmethod
    def of(cls, y):
        return cls(0, y)

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __iadd__(self, other):
        self.y += other.y
        return self

    def __mul__(self, factor):
        return Vector(self.x, self.y * (factor % 3))

    __rmul__ = __mul__

    def __neg__(self):
        return Vector(-self.x, -self.y)

    def __len__(self):
        return 2 * (self.y != 0)

    def __getitem__(self, index):
        return (self.x, self.y)[index]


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


def _shift(value, by=1):
    return value + by


shift = _shift


def meddle(how):
    """Changes a definition that compiled code may rely on, where pijit cannot see."""
    eval("0")
    global G, shift
    if how % 6 == 1:
        Box.scale = 5
    elif how % 6 == 2:
        shift = lambda value, by=7: value - by  # noqa: E731
    elif how % 6 == 4:
        _shift.__defaults__ = (3,)
    elif how % 6 == 5:
        G = True
    return 1


def gather(*values, **named):
    return len(values) + 2 * len(named)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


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
