"""What operations on tiny arrays read and write, told as loads and stores of single elements.

A view's positions are linear in its index, so its corners bound them. That is all that the plan for
a threaded loop asks of an access.

    out[i] = v    ->    store out[i, 0];  store out[i, 2];  load v[0];  load v[2]
"""

from __future__ import annotations

import itertools

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.values import Constant
from pijit.ops import arrays, linalg, tiny

_UNROLLED = (tiny.UNROLLED, tiny.UNROLLED_UPDATE, tiny.ALL_FINITE, tiny.MOVE, tiny.STACK)


def is_self_contained(node: Node) -> bool:
    """Whether it is an operation on tiny arrays that any thread may run without the GIL."""
    if node.op not in (linalg.MATMUL, linalg.LINALG):
        return node.op in _UNROLLED
    calls_python = "warns" in node.attrs and node.snapshot is None
    return not calls_python and node.inputs[0].ndim == 2 and all(map(tiny.is_tiny, node.inputs))


def as_elements(node: Node) -> list[Node]:
    """Loads and stores, which are in no graph, that span all that a self-contained node touches."""
    written = node.attrs.get("outputs", ())
    if node.op is tiny.UNROLLED_UPDATE:
        written = node.inputs[:1]
    elif node.op is tiny.MOVE:
        written = node.inputs[len(node.results) :]
    found = []
    for array in (value for value in node.inputs if isinstance(value, ArrayValue)):
        ends = [(Constant(0), (extent - 1).plain()) for extent in array.shape]
        for corner in itertools.product(*map(dict.fromkeys, ends)):
            if array in written:
                found.append(Node(arrays.STORE, [array, Constant(0), *corner]))
            if array not in written or node.inputs.count(array) > 1 or _keeps_elements(node):
                found.append(Node(arrays.LOAD, [array, *corner]))
    return found


def _keeps_elements(node: Node) -> bool:
    """Whether what it writes may depend on what was there."""
    return node.attrs.get("op") is arrays.SCATTER
