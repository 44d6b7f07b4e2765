"""Checks the invariants that every pass may rely on and must keep."""

from __future__ import annotations

from pijit.ir.graph import Graph, Node, Region
from pijit.ir.printer import show
from pijit.ir.types import fits
from pijit.ir.values import Value


class InvalidGraph(Exception):
    pass


def verify(graph: Graph) -> None:
    try:
        for function in graph.functions:
            _region(function.body, set(), {})
    except InvalidGraph as error:
        raise InvalidGraph(f"{error}\n{show(graph)}") from None


def _region(region: Region, defined: set[Value], targets: dict[Node, list[set[Value]]]) -> None:
    """`targets` collects, for each enclosing block and loop, what is defined at its jumps."""
    defined = defined | set(region.params)
    if not region.nodes or not region.nodes[-1].op.terminates:
        raise InvalidGraph("a region has no terminator")
    for node in region.nodes:
        name = f"{node.op.name} (line {node.place.line if node.place else '?'})"
        if node.op.terminates and node is not region.nodes[-1]:
            raise InvalidGraph(f"{name} is not last in its region")
        if node.op.exits and node.snapshot is None:
            raise InvalidGraph(f"{name} has no snapshot")
        if node.region is not None and not node.inputs and not node.region.params:
            arrivals: list[set[Value]] = []
            _region(node.region, defined, targets | {node: arrivals})
            defined = set.intersection(*arrivals) if arrivals else defined
        if not defined.issuperset(node.uses()):
            raise InvalidGraph(f"{name} uses a value whose definition does not dominate it")
        if node.region is not None and (node.inputs or node.region.params):
            _region(node.region, defined, targets | {node: []})
        if (target := node.attrs.get("target")) is not None:
            if target not in targets:
                raise InvalidGraph(f"{name} names a region that does not enclose it")
            pairs = zip(node.inputs, target.defined(), strict=True)
            if not all(fits(given.type, wanted.type) for given, wanted in pairs):
                raise InvalidGraph(f"{name} carries a value of the wrong type")
            targets[target].append(defined)
        defined.update(node.results)
