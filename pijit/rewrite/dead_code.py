"""Removes nodes and carried values that nothing needs, cycles through loops included."""

from __future__ import annotations

from collections import defaultdict

from pijit.ir.graph import Function, Graph, Node, Region
from pijit.ir.values import Value
from pijit.ops import control


def remove_dead_code(graph: Graph) -> None:
    for function in graph.functions:
        _sweep(function.body, *_mark(function))


def _mark(function: Function) -> tuple[set[Node], set[Value]]:
    nodes = list(function.body.walk())
    incoming: dict[Value, list[Value]] = defaultdict(list)
    definers: dict[Value, Node] = {}
    for node in nodes:
        if node.op in (control.JUMP, control.LOOP):
            for phi, value in zip(
                node.attrs.get("target", node).defined(), node.inputs, strict=True
            ):
                incoming[phi].append(value)
        definers.update(dict.fromkeys(node.results, node))
    # An array operation is kept for its warnings, unless another one gives them instead.
    replaced = {node.attrs.get("replaces") for node in nodes}
    pending_nodes = [n for n in nodes if n.op.kept or ("warns" in n.attrs and n not in replaced)]
    live_nodes, live_values = set(pending_nodes), set[Value]()
    pending: list[Value] = []
    while pending_nodes or pending:
        if pending_nodes:
            node = pending_nodes.pop()
            if node.op not in (control.JUMP, control.LOOP, control.BLOCK):
                pending += node.uses()
        elif (value := pending.pop()) not in live_values:
            live_values.add(value)
            if value in incoming:
                sizes = (*getattr(value, "shape", ()), *getattr(value, "strides", ()))
                pending += [part for each in (*incoming[value], *sizes) for part in each.placed()]
            elif value in definers and definers[value] not in live_nodes:
                live_nodes.add(definers[value])
                pending_nodes.append(definers[value])
    return live_nodes, live_values


def _sweep(region: Region, nodes: set[Node], values: set[Value]) -> None:
    region.nodes = [node for node in region.nodes if node in nodes]
    for node in region.nodes:
        if node.region is not None:
            _sweep(node.region, nodes, values)
        if node.op in (control.JUMP, control.LOOP):
            phis = node.attrs.get("target", node).defined()
            node.inputs = [
                value for phi, value in zip(phis, node.inputs, strict=True) if phi in values
            ]
        if node.op is control.LOOP:
            node.body.params = [phi for phi in node.body.params if phi in values]
        elif node.op is control.BLOCK:
            node.results = [phi for phi in node.results if phi in values]
