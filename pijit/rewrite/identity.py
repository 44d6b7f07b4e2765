"""Finds the views that could be turned into a Python object twice.

A view has no object until something needs one. If it is boxed in one place, later exits are given
that object. If it is boxed in several, or is carried to where it is no longer known which view it
is, it gets a number each time that it is made, and the runtime keeps one object for each number.

    v = a[1:];  w = v if c else b;  return v, w      ->      v = view<numbered> a
"""

from __future__ import annotations

from pijit.ir.graph import Function, Graph, Node, Region, Snapshot
from pijit.ir.values import Value
from pijit.ops import control, objects

_CARRIES = (control.JUMP, control.LOOP, control.CALL, control.RETURN, control.TUPLE, control.WIDEN)


def number_views(graph: Graph) -> None:
    for function in graph.functions:
        _Survey(function).visit(function.body, None)


class _Survey:
    def __init__(self, function: Function) -> None:
        self.loop_of: dict[Value, Node | None] = {}
        self.boxes: dict[Value, tuple[Value, Region]] = {}
        self.open: set[Region] = set()
        self.seen: set[Snapshot | None] = {None}
        # A pure call neither keeps its operands nor tells them apart.
        users = (node for node in function.body.walk() if node.op is not objects.PURE_CALL)
        self.noticed = {value for node in users for value in node.inputs}

    def visit(self, region: Region, loop: Node | None) -> None:
        self.open.add(region)
        for node in region.nodes:
            if node.snapshot not in self.seen:
                self.seen.add(node.snapshot)
                assert node.snapshot is not None
                node.snapshot.values = [self.at_exit(value) for value in node.snapshot.values]
            if node.op.is_view:
                self.loop_of[node.result] = loop
            elif node.op in _CARRIES:
                for value in node.inputs:
                    self.number(value)
            elif node.op is objects.BOX and node.result in self.noticed:
                (value,) = node.inputs
                if value in self.boxes or self.loop_of.get(value) is not loop:
                    self.number(value)
                elif value in self.loop_of:
                    self.boxes[value] = node.result, region
            if node.region is not None:
                self.visit(node.region, node if node.op is control.LOOP else loop)
        self.open.remove(region)

    def at_exit(self, value: Value) -> Value:
        if value not in self.boxes:
            return value
        box, region = self.boxes[value]
        if region in self.open:
            return box
        self.number(value)
        return value

    def number(self, value: Value) -> None:
        if value in self.loop_of and value.node is not None:
            value.node.attrs["numbered"] = True
