"""Writes that outlast a transform, such as those to the running statistics of a batch norm.

A transformed function works on copies. One that has had a lasting write is copied back after the
section, so a call that fails half way and starts again has still changed nothing.

    x1 = begin x;  assign<lasts> x1, v;  end   ->   ...;  y = stop_gradient x1;  end;  assign x, y
"""

from __future__ import annotations

from typing import Any

from pijit.abstract.builder import Builder
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import control, derivatives, objects
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.transforms.seal import Seal, is_sealed

_LOST = (
    "it updates state in an array that it finds in a loop, a branch or a recursive call; "
    "pass the array, or the object that holds it, as an argument"
)


def assign(b: Builder, target: ArrayValue, source: Value) -> None:
    operands.assign(b, target, source)
    b.region.nodes[-1].attrs["lasts"] = True
    if is_sealed(b):
        # In a function of the graph, it would not be known which array is written.
        for frame in b.state.frames:
            b.session.memory.setdefault(("is outlined", id(frame.code)), False)


def final_values(s: Seal, begin: Node) -> list[tuple[ArrayValue, ArrayValue]]:
    """Each array from outside the open section that is to be updated, and its new contents."""
    b = s.b
    nodes = list(Region(nodes=b.region.nodes[b.region.nodes.index(begin) + 1 :]).walk())
    inside, roots = set(nodes), dict[Any, None]()
    for node in nodes:
        if node.op is control.CALL and _has_lasting_write(node.attrs["function"], set()):
            s.fail(None, _LOST, node.place)
        if node.attrs.get("lasts"):
            root: Any = node.inputs[0]
            while root.node in inside and root.node.op.is_view:
                root = root.node.inputs[0]
            if root.node in inside and ops.is_new(root):
                continue
            if root.node in inside and (
                root.node.op is not objects.UNBOX or root.node not in b.region.nodes
            ):
                s.fail(None, _LOST, node.place)
            roots[root] = None
    originals = dict(zip(begin.results, begin.inputs, strict=False))
    rule = derivatives.stop_gradient
    return [
        (originals.get(root, root), operands.apply_rule(b, rule, root.dtype, [root]))
        for root in roots
    ]


def _has_lasting_write(function: Any, seen: set[Any]) -> bool:
    seen.add(function)
    for node in function.body.walk():
        callee = node.attrs["function"] if node.op is control.CALL else function
        if node.attrs.get("lasts") or (callee not in seen and _has_lasting_write(callee, seen)):
            return True
    return False
