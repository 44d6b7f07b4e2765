"""Arrays: views of memory, pure expressions that the engine may fuse, and stores.

Every shape and index has been checked before these nodes run, so none of them can fail.
A pure expression denotes a new array, whether or not the engine ever allocates it.
"""

from __future__ import annotations

from pijit.ir.graph import MEMORY, Op
from pijit.ir.values import Value
from pijit.ops import linalg, tiny

# inputs: array, a start for each of its axes, a step for each axis of the result.
# attrs: axes, for each axis of the result the axes of the input that it moves along; whole, if it
# is known to show every element once.
VIEW = Op("view", borrows=True, is_view=True)
RESHAPE = Op("reshape", borrows=True, is_view=True)  # the same first element, under new strides
PART = Op("part", borrows=True, is_view=True)  # attrs: imaginary

ALLOCATE = Op("allocate")  # attrs: zeroed
LOAD = Op("load", reads=MEMORY)  # inputs: array, indices
STORE = Op("store", writes=MEMORY, kept=True)  # inputs: array, scalar, indices

# attrs: rule. Operands are scalars or have the result's shape. With `masked`, the last operand
# says which elements count. One that has a snapshot exits there instead of warning.
MAP = Op("map", reads=MEMORY, is_array=True)
IOTA = Op("iota", is_array=True)  # inputs: start, step
# attrs: rule, axes. The result lacks those axes. inputs: array, and a mask if `masked`.
# With `first`, it is the minimum of a `where` between rising positions and a larger constant.
REDUCE = Op("reduce", reads=MEMORY, is_array=True)
# attrs: rule, axis. The running result of `rule` along one axis, in order. inputs: array.
SCAN = Op("scan", reads=MEMORY, is_array=True)
# inputs: array, then one integer array of the result's shape, or scalar, for each of its axes
# that `axes` maps to None. Other axes follow the axis of the result that `axes` names. With
# `whole`, it is known to read every element.
GATHER = Op("gather", reads=MEMORY, is_array=True)
# inputs: mask. Result: a tuple of the positions at which it holds, one vector for each axis.
NONZERO = Op("nonzero", reads=MEMORY, repeatable=True)
# inputs: target, source of its shape or a scalar, and a mask if `masked`. The source is read
# whole before any element is written.
ASSIGN = Op("assign", reads=MEMORY, writes=MEMORY, kept=True, is_array=True)
# The mirror of `GATHER`. inputs: target, source (a scalar, or an array of the indices' shape), then
# the indices. attrs: axes, as for `GATHER`; rule, which combines the old element with the new one,
# or None to replace it. Elements go in C order, and all operands are read before any is written.
SCATTER = Op("scatter", reads=MEMORY, writes=MEMORY, kept=True, is_array=True)

KERNEL = Op("kernel", reads=MEMORY, writes=MEMORY, kept=True)  # attrs: kernel; made by the engine
# inputs: two arrays. Exits unless their memory is disjoint.
APART = Op("apart", exits=True, kept=True, repeatable=True)

_MAKERS = (ALLOCATE, tiny.UNROLLED, linalg.MATMUL, linalg.LINALG)


def is_new(root: Value) -> bool:
    """Whether the graph makes this array, so that nothing older shares its memory."""
    return root.node is not None and (root.node.op.is_array or root.node.op in _MAKERS)
