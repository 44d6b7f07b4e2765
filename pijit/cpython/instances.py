"""Where CPython keeps the attributes of an instance.

A class with `__slots__` gives each a fixed offset. Otherwise the class has *shared keys*, to
which names are only ever added, and an instance has an array of *values* in the same order. A
dict that has been made for the instance may still use both.

    shared_keys(Point).names  ->  ["x", "y"]
"""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass
from types import MemberDescriptorType

from pijit.cpython.version import VERSION

_MANAGED_DICT, _INLINE_VALUES = 1 << 4, 1 << 2

# How an instance leads to its values. From 3.13 they follow it, after a header of one word.
VALUES_ARE_INLINE = VERSION >= (3, 13)
VALUES_ARE_TAGGED = VERSION == (3, 12)  # The word of the dict holds their address less one.
VALUES_POINTER = -32  # On 3.11.
VALUES_VALID = 3  # A byte of that header.
VALUES_ITEMS = 8 if VALUES_ARE_INLINE else 0
MANAGED_DICT = -24

DICT_KEYS, DICT_VALUES = 32, 40
KEYS_LOG2_SIZE, KEYS_LOG2_INDEX_BYTES, KEYS_KIND, KEYS_COUNT, KEYS_INDICES = 8, 9, 10, 24, 32
KEYS_OF_TEXT = 1  # The kind whose entries are a string and a value.
TEXT_ENTRY = 16

SLOT_MEMBER, MEMBER_OFFSET = 40, 16  # In the descriptor of a slot, and in what that points to.


@dataclass(frozen=True)
class SharedKeys:
    address: int
    names: list[str]


def _word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def slot_offset(slot: MemberDescriptorType) -> int:
    return _word(_word(id(slot) + SLOT_MEMBER) + MEMBER_OFFSET)


@functools.cache
def _keys_offset() -> int | None:
    """Where in a class its shared keys are."""

    class Probe: ...

    probe = Probe()
    probe.name = None  # type: ignore[attr-defined]
    keys = _word(id(vars(probe)) + DICT_KEYS)
    return next(
        (at for at in range(0, type.__basicsize__, 8) if _word(id(Probe) + at) == keys), None
    )


def shared_keys(cls: type) -> SharedKeys | None:
    """As they are now, if instances of the class can have values."""
    wanted = _MANAGED_DICT | _INLINE_VALUES * VALUES_ARE_INLINE
    offset = _keys_offset()
    if cls.__flags__ & wanted != wanted or offset is None or not (keys := _word(id(cls) + offset)):
        return None
    index_bytes = 1 << ctypes.c_uint8.from_address(keys + KEYS_LOG2_INDEX_BYTES).value
    first = keys + KEYS_INDICES + index_bytes
    entries = range(first, first + TEXT_ENTRY * _word(keys + KEYS_COUNT), TEXT_ENTRY)
    return SharedKeys(keys, [ctypes.cast(_word(at), ctypes.py_object).value for at in entries])
