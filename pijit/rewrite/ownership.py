"""Inserts the releases of references, each right after its value's last use.

A value owns its references unless its op borrows them; using a borrower is a use of its owners.
A terminator lists in `releases` what to drop once the values that it carries have been taken.
This runs last, when no node will move any more.
"""

from __future__ import annotations

from collections.abc import Iterable

from pijit.ir.graph import Graph, Node, Region
from pijit.ir.types import holds_references
from pijit.ir.values import Value
from pijit.ops import control

Live = dict[Value, None]  # a set that keeps its order, so that the code is the same every time


def insert_releases(graph: Graph) -> None:
    for function in graph.functions:
        _Liveness(function.body).region(function.body)


def owns(value: Value) -> bool:
    return holds_references(value.type) and not (value.node is not None and value.node.op.borrows)


class _Liveness:
    def __init__(self, body: Region) -> None:
        self.owners: dict[Value, Live] = {param: {} for param in body.params}
        self.at: dict[Node, Live] = {}
        self.used: dict[Node, Live] = {}
        for node in body.walk():
            borrowed = self.owners_of(node.inputs) if node.op.borrows else {}
            for value in node.defined():
                self.owners[value] = (
                    {value: None}
                    if owns(value)
                    else borrowed
                    if holds_references(value.type)
                    else {}
                )
            self.used[node] = self.owners_of(
                [*node.inputs, *(node.snapshot.values if node.snapshot else ())]
            )

    def owners_of(self, values: Iterable[Value]) -> Live:
        return {owner: None for value in values for owner in self.owners.get(value, ())}

    def region(self, region: Region) -> Live:
        """What is live on entry."""
        live: Live = {}
        nodes: list[Node] = []
        for node in reversed(region.nodes):
            if node.op.terminates:
                live = self.terminator(node)
                dead = [value for value in self.used[node] if value not in live]
                node.attrs["releases"] = dead
                live = live | self.used[node]
            elif node.op is control.IF:
                inner = self.region(node.body)
                node.body.nodes[:0] = _release(value for value in live if value not in inner)
                nodes += _release(value for value in inner if value not in live)
                live = live | inner
            else:
                results = [value for value in node.results if owns(value)]
                nodes += _release(
                    value for value in (*self.used[node], *results) if value not in live
                )
                live = {value: None for value in live if value not in results} | self.used[node]
                if node.op is control.BLOCK:
                    self.at[node] = live
                    live = self.region(node.body)
            nodes.append(node)
        region.nodes = nodes[::-1]
        return live

    def terminator(self, node: Node) -> Live:
        if node.op is control.JUMP:
            return self.at[node.attrs["target"]]
        if node.op is not control.LOOP:
            return {}
        inside = list(node.body.walk())
        local = {value for each in (node, *inside) for value in each.defined()}
        needed = [self.at.get(each.attrs.get("target"), {}) | self.used[each] for each in inside]  # type: ignore[arg-type]
        self.at[node] = {value: None for live in needed for value in live if value not in local}
        inner = self.region(node.body)
        node.body.nodes[:0] = _release(
            phi for phi in node.body.params if owns(phi) and phi not in inner
        )
        return self.at[node]


def _release(values: Iterable[Value]) -> list[Node]:
    listed = list(values)
    return [Node(control.RELEASE, listed)] if listed else []
