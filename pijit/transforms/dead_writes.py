"""Removes writes to arrays that nothing reads, of which transforms leave many.

A gradient alone does not need the function's value, and `vmap` may compute a row only to learn its
shape. The pass for dead code keeps every write, and with it all that was computed for it.
"""

from __future__ import annotations

from collections import defaultdict

from pijit.ir.graph import Node, Region
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.transforms.survey import WRITERS


def remove_dead_writes(body: Region) -> None:
    writes: dict[Value, list[Node]] = defaultdict(list)
    pending = []
    for node in body.walk():
        is_plain = node.op in WRITERS and "warns" not in node.attrs
        if is_plain and ops.is_new(root := node.inputs[0].root):
            writes[root].append(node)
        elif node.op.kept or node.snapshot is not None or "warns" in node.attrs:
            pending.append(node)
    live = set(pending)
    while pending:
        for value in pending.pop().uses():
            found = [
                node for node in (value.node, *writes.pop(value, ())) if node and node not in live
            ]
            live.update(found)
            pending += found
    dead = {node for nodes in writes.values() for node in nodes}
    for region in body.regions():
        region.nodes = [node for node in region.nodes if node not in dead]
