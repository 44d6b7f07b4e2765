"""Copies nodes, with new values for all that they define."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Function, Node, Region, Snapshot
from pijit.ir.symbolic import substitute
from pijit.ir.values import Constant, Value
from pijit.ops import control
from pijit.transforms.pen import Pen
from pijit.transforms.survey import callees


class Cloner:
    """`outer` gives what stands for a value that the copied nodes do not define."""

    def __init__(self, outer: Callable[[Value], Value] = lambda value: value) -> None:
        self.outer = outer
        self.values: dict[Value, Value] = {}
        self.targets: dict[Node, Node] = {}

    def value(self, value: Any) -> Any:
        return substitute(value, self._placed)

    def _placed(self, value: Value) -> Value:
        if isinstance(value, Constant):
            return value
        return self.values[value] if value in self.values else self.outer(value)

    def define(self, old: Value) -> Any:
        new = self.values[old] = type(old)(old.type)
        new.limits = old.limits
        if old.span is not None:
            new.span = old.span[0].substitute(self._placed), old.span[1].substitute(self._placed)
        if isinstance(old, ArrayValue) and isinstance(new, ArrayValue):
            for atom in (atom for size in old.shape + old.strides for atom in size.atoms()):
                if atom.parent is old and atom not in self.values:
                    self.define(atom).parent = new
            new.shape = tuple(size.substitute(self._placed) for size in old.shape)
            new.strides = tuple(size.substitute(self._placed) for size in old.strides)
        return new

    def nodes(self, nodes: Sequence[Node]) -> list[Node]:
        pen = Pen([])
        for node in nodes:
            pen.place = node.place
            inputs = [self.value(value) for value in node.inputs]
            if node.op.is_view:
                self.values[node.result] = pen.view_like(node, inputs[0], self.value)
                continue
            made = self.targets[node] = pen.repeat(node, inputs)
            if "target" in node.attrs:
                made.attrs["target"] = self.targets.get(node.attrs["target"], node.attrs["target"])
            if node.region is not None:
                made.region = self.region(node.region)
            made.define([self.define(result) for result in node.results])
        return pen.nodes

    def region(self, region: Region) -> Region:
        params = [self.define(param) for param in region.params]
        return Region(params, self.nodes(region.nodes))


def privatise_callees(body: Region) -> list[Function]:
    """Give a region its own copy of each function that it calls, whose exits keep no frame."""
    copies = {
        old: Function(old.name, Cloner().region(old.body), old.result) for old in callees(body)
    }
    for function in copies.values():
        no_frames = Snapshot([], [])
        for node in function.body.walk():
            node.snapshot = node.snapshot and no_frames
    for region in (body, *(function.body for function in copies.values())):
        for node in region.walk():
            if node.op is control.CALL:
                node.attrs["function"] = copies[node.attrs["function"]]
    return list(copies.values())
