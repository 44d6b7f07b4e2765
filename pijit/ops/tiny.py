"""Arrays so small that their operations are written out, and their elements kept on the stack."""

from __future__ import annotations

import math
from typing import Any

from pijit.ir.graph import MEMORY, Op
from pijit.ir.values import Value

MAX_ELEMENTS = 81

# inputs: a tiny array of floats. It stands in for the warnings of the operation that made it. If
# that operation's operands follow, an element may be NaN or infinite where one of them is.
ALL_FINITE = Op("all_finite", reads=MEMORY, exits=True, kept=True)
# attrs: op, an array operation whose inputs, attributes, effects and result it has.
UNROLLED = Op("unrolled", reads=MEMORY)
UNROLLED_UPDATE = Op("unrolled", reads=MEMORY, writes=MEMORY, kept=True)

# These only exist between fusion and lowering. By then, the arrays that `UNROLLED`, `MATMUL` and
# `LINALG` make are allocated beforehand, and `outputs` lists all of a node's results. The owner
# of an array on the stack is `None`.
STACK = Op("stack", borrows=True)  # like `ALLOCATE`, in the same memory each time it runs
# inputs: arrays, then as many on the stack. Each of the first, if it is on the stack, is copied to
# its partner. All are read before any is written. Results: where each array now is.
MOVE = Op("move", reads=MEMORY, writes=MEMORY, kept=True, borrows=True)
TO_HEAP = Op("to_heap", reads=MEMORY)  # its input, or a real copy if that is on the stack
# attrs: arrays. Result: `bytes` with what their memory holds, made only when an exit is taken.
CONTENTS = Op("contents", borrows=True)


def has_plain_dtype(value: Any) -> bool:
    """Whether its numbers are held in registers just as they are in memory."""
    return value.type.dtype.char in "?bBhHiIlLfdFD"


def is_tiny(value: Value) -> bool:
    """Whether it is a number, or an array with a few elements, known in advance."""
    extents = [extent.number or 0 for extent in getattr(value, "shape", ())]
    return 0 < math.prod(extents) <= MAX_ELEMENTS and has_plain_dtype(value)


def byte_count(array: Any) -> int:
    return int(array.size.number * array.dtype.itemsize)
