"""Where CPython keeps things: byte offsets into its structs, for machine code to read.

They hold for 64-bit little-endian builds with the GIL, and `verification` checks them.

    ctypes.c_double.from_address(id(1.5) + FLOAT_VALUE).value == 1.5
"""

from __future__ import annotations

import sys

from pijit.cpython.version import VERSION

OB_REFCNT = 0
OB_TYPE = 8
OB_SIZE = 16

# An object is immortal when the low 32 bits of its count are negative.
HAS_IMMORTALS = VERSION >= (3, 12)
REFCNT_BITS = 32 if VERSION >= (3, 14) else 64

TUPLE_ITEMS = 32 if VERSION >= (3, 14) else 24  # The items themselves.
LIST_ITEMS = 24  # A pointer to the items.
LIST_ALLOCATED = 32
BYTES_DATA = 32
BYTEARRAY_START = 40  # A pointer to the bytes.
DICT_USED = 16

STR_HASH, STR_STATE = 24, 32
STR_IS_ASCII = 0x60  # Both bits of the state are set if the characters follow the header.
STR_ASCII_DATA = 48 if VERSION < (3, 12) else 40

PARTIAL_FIELDS = {"func": 16, "args": 24, "keywords": 32}
RANDOM_INDEX, RANDOM_STATE, RANDOM_WORDS = 16, 20, 624  # 32 bits each.

FLOAT_VALUE = 16
COMPLEX_REAL = 16
COMPLEX_IMAG = 24

# The word at `OB_SIZE` of an int is its count of digits, negated for a negative number. If it is
# tagged, it is instead that count times 8, plus 0, 1 or 2 for positive, zero or negative.
INT_IS_TAGGED = VERSION >= (3, 12)
INT_DIGITS = 24  # 30 bits in each 32.

CELL_CONTENTS = 16
CAPSULE_POINTER = 16

FUNCTION_GLOBALS = 16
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
TYPE_VERSION_FLAGS = 1 << 19 if VERSION < (3, 13) else 0

# A C int in the thread state: how many more Python frames may be pushed.
THREAD_RECURSION_REMAINING = {(3, 11): 32, (3, 12): 28, (3, 13): 44}.get(VERSION, 48)

# Whether `warnings.catch_warnings` keeps its filters in a context variable.
CONTEXT_AWARE_WARNINGS = bool(getattr(sys.flags, "context_aware_warnings", False))
