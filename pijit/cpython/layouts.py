"""Where CPython keeps things: byte offsets into its structs, for machine code to read.

They hold for 64-bit little-endian builds with the GIL, and `verify` checks them on live objects.

    ctypes.c_double.from_address(id(1.5) + FLOAT_VALUE).value == 1.5
"""

from __future__ import annotations

import ctypes
import functools
import random
import sys
import sysconfig
import types
from collections.abc import Callable

_VERSION = sys.version_info[:2]

OB_REFCNT = 0
OB_TYPE = 8
OB_SIZE = 16

# An object is immortal when the low 32 bits of its count are negative.
HAS_IMMORTALS = _VERSION >= (3, 12)
REFCNT_BITS = 32 if _VERSION >= (3, 14) else 64

TUPLE_ITEMS = 32 if _VERSION >= (3, 14) else 24  # The items themselves.
LIST_ITEMS = 24  # A pointer to the items.
LIST_ALLOCATED = 32
BYTES_DATA = 32
BYTEARRAY_START = 40  # A pointer to the bytes.
DICT_USED = 16

STR_STATE = 32
STR_IS_ASCII = 0x60  # Both bits of the state are set if the characters follow the header.
STR_ASCII_DATA = 48 if _VERSION < (3, 12) else 40

PARTIAL_FIELDS = {"func": 16, "args": 24, "keywords": 32}
RANDOM_INDEX, RANDOM_STATE, RANDOM_WORDS = 16, 20, 624  # 32 bits each.

FLOAT_VALUE = 16
COMPLEX_REAL = 16
COMPLEX_IMAG = 24

# The word at `OB_SIZE` of an int is its count of digits, negated for a negative number. If it is
# tagged, it is instead that count times 8, plus 0, 1 or 2 for positive, zero or negative.
INT_IS_TAGGED = _VERSION >= (3, 12)
INT_DIGITS = 24  # 30 bits in each 32.

CELL_CONTENTS = 16
CAPSULE_POINTER = 16

FUNCTION_GLOBALS = 16
FUNCTION_BUILTINS = 24
FUNCTION_CODE = 48
FUNCTION_DEFAULTS = 56
FUNCTION_KWDEFAULTS = 64
FUNCTION_CLOSURE = 72

METHOD_FUNCTION = 16
METHOD_SELF = 24

TYPE_BASICSIZE = 32
TYPE_GETATTRO = 144
TYPE_FLAGS = 168
TYPE_VERSION_TAG = 384  # 32 bits, and 0 once the type was modified.
# The flags without which a version tag means nothing.
TYPE_VERSION_FLAGS = 1 << 19 if _VERSION < (3, 13) else 0

# A C int in the thread state: how many more Python frames may be pushed.
THREAD_RECURSION_REMAINING = {(3, 11): 32, (3, 12): 28, (3, 13): 44}.get(_VERSION, 48)

# Whether `warnings.catch_warnings` keeps its filters in a context variable.
CONTEXT_AWARE_WARNINGS = bool(getattr(sys.flags, "context_aware_warnings", False))


def verify() -> None:
    """Raise `RuntimeError` unless this interpreter lays its objects out as stated above."""
    supported = (
        sys.implementation.name == "cpython"
        and (3, 11) <= _VERSION <= (3, 14)
        and (sys.maxsize, sys.byteorder) == (2**63 - 1, "little")
        and object.__basicsize__ == 16
        and not sysconfig.get_config_var("Py_GIL_DISABLED")
    )
    if not supported:
        raise RuntimeError("pijit needs a 64-bit CPython 3.11 to 3.14 with the GIL")
    if wrong := [name for name, holds in _checks().items() if not holds]:
        raise RuntimeError(f"this CPython does not lay out as pijit expects: {', '.join(wrong)}")


def _reader(kind: type) -> Callable[[object, int], float]:
    return lambda value, offset: kind.from_address(id(value) + offset).value  # type: ignore[attr-defined]


def _recursion_remaining() -> int:
    state = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))()
    return ctypes.c_int.from_address(state + THREAD_RECURSION_REMAINING).value


def _checks() -> dict[str, bool]:
    word, half, real = map(_reader, (ctypes.c_int64, ctypes.c_int32, ctypes.c_double))
    item = object()

    def function(a: int = 1, *, b: int = 2) -> object:
        return item

    class Probe:
        attribute = 0

    method, cell = types.MethodType(function, item), types.CellType(item)
    items = [item]
    items.append(item)
    list_items = word(items, LIST_ITEMS)
    tag = Probe.attribute or half(Probe, TYPE_VERSION_TAG)  # A lookup assigns a tag.
    tag_flags = Probe.__flags__ & TYPE_VERSION_FLAGS
    Probe.attribute = 1
    count = half(item, OB_REFCNT)
    pair, partial = (None, item), functools.partial(function, 2, b=3)
    buffer, generator = bytearray(b"xyz"), random.Random(1)
    del buffer[0]
    return {
        "OB_REFCNT": half(item, OB_REFCNT) == count + 1,
        "OB_TYPE": word(item, OB_TYPE) == id(object),
        "OB_SIZE": word(pair, OB_SIZE) == word(items, OB_SIZE) == 2,
        "HAS_IMMORTALS": (half(None, OB_REFCNT) < 0) == HAS_IMMORTALS,
        "TUPLE_ITEMS": word(pair, TUPLE_ITEMS + 8) == id(item),
        "LIST_ITEMS": list_items > 4096
        and ctypes.c_int64.from_address(int(list_items)).value == id(item),
        "LIST_ALLOCATED": word(items, LIST_ALLOCATED) * 8 == items.__sizeof__() - [].__sizeof__(),
        "BYTES_DATA": half(b"\x07\0\0\0", BYTES_DATA) == 7,
        "BYTEARRAY_START": ctypes.string_at(int(word(buffer, BYTEARRAY_START)), 2) == b"yz",
        "STR_STATE": [int(half(s, STR_STATE)) & STR_IS_ASCII == STR_IS_ASCII for s in "a\xe9"]
        == [True, False],
        "STR_ASCII_DATA": half("\x07\0\0\0", STR_ASCII_DATA) == 7,
        "PARTIAL_FIELDS": all(
            word(partial, at) == id(getattr(partial, name)) for name, at in PARTIAL_FIELDS.items()
        ),
        "TYPE_GETATTRO": word(Probe, TYPE_GETATTRO)
        == ctypes.cast(ctypes.pythonapi.PyObject_GenericGetAttr, ctypes.c_void_p).value,
        "RANDOM_STATE": half(generator, RANDOM_STATE + 4) % 2**32 == generator.getstate()[1][1]
        and half(generator, RANDOM_INDEX) == RANDOM_WORDS,
        "DICT_USED": word({1: 2, 3: 4, 5: 6}, DICT_USED) == 3,
        "FLOAT_VALUE": real(1.5, FLOAT_VALUE) == 1.5,
        "COMPLEX_REAL": real(2 + 3j, COMPLEX_REAL) == 2,
        "COMPLEX_IMAG": real(2 + 3j, COMPLEX_IMAG) == 3,
        "INT_IS_TAGGED": word(-1000, OB_SIZE) == (8 + 2 if INT_IS_TAGGED else -1),
        "INT_DIGITS": half(5 << 30, INT_DIGITS + 4) == 5,
        "CELL_CONTENTS": word(cell, CELL_CONTENTS) == id(item),
        "FUNCTION_GLOBALS": word(function, FUNCTION_GLOBALS) == id(function.__globals__),
        "FUNCTION_BUILTINS": word(function, FUNCTION_BUILTINS) == id(function.__builtins__),  # type: ignore[attr-defined]
        "FUNCTION_CODE": word(function, FUNCTION_CODE) == id(function.__code__),
        "FUNCTION_DEFAULTS": word(function, FUNCTION_DEFAULTS) == id(function.__defaults__),
        "FUNCTION_KWDEFAULTS": word(function, FUNCTION_KWDEFAULTS) == id(function.__kwdefaults__),
        "FUNCTION_CLOSURE": word(function, FUNCTION_CLOSURE) == id(function.__closure__),
        "METHOD_FUNCTION": word(method, METHOD_FUNCTION) == id(function),
        "METHOD_SELF": word(method, METHOD_SELF) == id(item),
        "TYPE_BASICSIZE": word(list, TYPE_BASICSIZE) == list.__basicsize__,
        "TYPE_FLAGS": word(list, TYPE_FLAGS) == list.__flags__,
        "TYPE_VERSION_TAG": tag not in (0, half(Probe, TYPE_VERSION_TAG)),
        "TYPE_VERSION_FLAGS": tag_flags == TYPE_VERSION_FLAGS,
        "THREAD_RECURSION_REMAINING": _recursion_remaining() - (lambda: _recursion_remaining())()
        == 1,
    }
