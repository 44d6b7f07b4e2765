"""How a value of each type lies in registers, and how an exit reads it back from words.

An array is its owner, its data, a number that tells which object it is, then extents and strides.
A union is a tag, then slots that its members share. References that are not in use are null.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.ge import scalars
from pijit.ir import types
from pijit.ir.types import Array, Native, Scalar, Tuple, Type, Union, Unit
from pijit.ir.values import UNBOUND
from pijit.runtime import views

REFERENCE = "ref"  # a `ptr` that counts
OWNER, DATA, NUMBER, EXTENTS = range(4)
# Numbers: of a view that is boxed at most once, and of the owner itself. See `rewrite.identity`.
UNNUMBERED, WHOLE = range(2)


@functools.lru_cache(maxsize=4096)
def slots(kind: Type) -> tuple[str, ...]:
    if isinstance(kind, Scalar):
        return (scalars.element(kind.dtype),) * (1 + (kind.kind == "c"))
    if kind == types.WIDE:
        return ("i64", "i1")
    if isinstance(kind, Array):
        return (REFERENCE, "ptr", "i64", *["i64"] * (2 * len(kind.shape)))
    if isinstance(kind, Tuple):
        return tuple(slot for item in kind.items for slot in slots(item))
    if isinstance(kind, Union):
        pooled = ["i8"]
        for member in kind.members:
            needed = slots(member)
            for slot in dict.fromkeys(needed):
                pooled += [slot] * (needed.count(slot) - pooled[1:].count(slot))
        return tuple(pooled)
    return () if isinstance(kind, Unit) else (REFERENCE,)


def registers(kind: Type) -> list[str]:
    return ["ptr" if slot == REFERENCE else slot for slot in slots(kind)]


def positions(kind: Union, member: Type) -> list[int]:
    """Where in a union the slots of one member are."""
    free = dict(enumerate(slots(kind)[1:], 1))
    found = []
    for wanted in slots(member):
        found.append(next(position for position, slot in free.items() if slot == wanted))
        del free[found[-1]]
    return found


def split(kinds: Sequence[Type], parts: Sequence[Any]) -> list[list[Any]]:
    """The parts of several values, value by value."""
    remaining = iter(parts)
    return [[next(remaining) for _ in slots(kind)] for kind in kinds]


def read(kinds: Sequence[Type], address: int) -> list[Any]:
    """The values whose parts an exit has stored, one to a word."""
    count = sum(len(slots(kind)) for kind in kinds)
    words = struct.unpack(f"{count}q", ctypes.string_at(address, 8 * count))
    return list(map(_value, kinds, split(kinds, words)))


def _value(kind: Type, words: list[int]) -> Any:
    if isinstance(kind, Scalar):
        size = kind.dtype.itemsize // len(words)
        number = np.frombuffer(
            b"".join(struct.pack("q", word)[:size] for word in words), kind.dtype
        )[0]
        return number.item() if kind.python else number
    if isinstance(kind, Tuple):
        return tuple.__new__(kind.exact, map(_value, kind.items, split(kind.items, words)))
    if isinstance(kind, Union):
        member = kind.members[words[0]]
        return _value(member, [words[position] for position in positions(kind, member)])
    if isinstance(kind, Unit):
        return None if kind == types.NONE else UNBOUND.value
    if kind == types.WIDE:
        return words[0] if words[1] & 1 else words[0] % 2**64
    if isinstance(kind, Native):
        from pijit.lower import packing  # It is built on this module.

        return packing.export(kind.family, words[0])
    if isinstance(kind, Array) and words[NUMBER] != WHOLE:
        ndim = len(kind.shape)
        sizes = words[EXTENTS : EXTENTS + ndim] + [
            step * kind.dtype.itemsize for step in words[EXTENTS + ndim :]
        ]
        packed = (ctypes.c_int64 * (2 * ndim + 1))(*sizes)
        at = ctypes.addressof(packed)
        described = kind.dtype, ndim, at, at + 8 * ndim, kind.writeable
        return views.numbered.object(words[NUMBER], words[OWNER], words[DATA], *described)
    return ctypes.cast(words[OWNER], ctypes.py_object).value
