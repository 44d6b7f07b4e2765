"""Takes operations on tiny arrays away from the engine, to be written out where they stand.

A kernel costs a call and two reads of the processor's flags, which is more than a 4x4 product.
An operation that needs those flags to warn stays with the engine.

    c: f64[3] = map<add> a, b    ->    c: f64[3] = unrolled<add, map> a, b
"""

from __future__ import annotations

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Graph, Node
from pijit.ops import arrays as ops
from pijit.ops import tiny

COSTLY = 20  # in additions: a function of the C library
MAX_COSTLY_CALLS = 4  # beyond which the engine's vector maths is faster
MAX_SCATTERED = 64
_PURE = (ops.MAP, ops.IOTA, ops.REDUCE, ops.SCAN, ops.GATHER)
_UPDATES = (ops.ASSIGN, ops.SCATTER)


def unroll_tiny(graph: Graph) -> None:
    for node in graph.walk():
        if (node.op in _PURE or node.op in _UPDATES) and _is_short(node):
            node.attrs["op"] = node.op
            node.op = tiny.UNROLLED if node.op in _PURE else tiny.UNROLLED_UPDATE


def _is_short(node: Node) -> bool:
    if node.snapshot is not None or "warns" in node.attrs:
        return False
    # The array that is indexed may have any size.
    indexed = node.op in (ops.GATHER, ops.SCATTER)
    walked = [*node.inputs[indexed:], *node.results]
    if not all(map(tiny.is_tiny, walked)) or (indexed and not tiny.has_plain_dtype(node.inputs[0])):
        return False
    sizes = [value.size.number or 0 for value in walked if isinstance(value, ArrayValue)]
    if node.op is ops.SCATTER:
        return 0 < max(sizes, default=0) <= MAX_SCATTERED
    rule = node.attrs.get("rule")
    return rule is None or rule.cost < COSTLY or max(sizes) <= MAX_COSTLY_CALLS
