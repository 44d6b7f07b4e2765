"""What calls between the functions of a graph may write, and the guards that they can share."""

from __future__ import annotations

from collections.abc import Iterable

from pijit.ir import arrays
from pijit.ir.graph import NOTHING, Effects, Graph, Node, conflict
from pijit.ir.values import Constant, Value
from pijit.ops import control
from pijit.rewrite.dead_code import remove_dead_code
from pijit.rewrite.hoisting import is_assumption


def _callee_writes(graph: Graph) -> Effects:
    nodes = (node for function in graph.functions[1:] for node in function.body.walk())
    return NOTHING.union(*(node.writes for node in nodes if node.op is not control.CALL))


def summarise_calls(graph: Graph) -> None:
    writes = _callee_writes(graph)
    for node in graph.walk():
        if node.op is control.CALL:
            node.writes = writes


def lift_guards(graph: Graph) -> None:
    """Check once, before the outermost call, what a recursive function would check every time.

    This is exact for a guard on constants alone, if no callee writes what it reads.
    """
    main, writes = graph.functions[0], _callee_writes(graph)
    anchors = _anchors_before_calls(main.body.walk())
    if len(graph.functions) == 1 or anchors is None:
        return
    lifted: list[Node] = []
    fixed: set[Value] = set()
    for function in graph.functions[1:]:
        for node in function.body.walk():
            site = node.attrs.get("site")
            constant = all(isinstance(value, Constant) or value in fixed for value in node.inputs)
            assumed = not node.op.exits or is_assumption(node)
            if node.op.repeatable and constant and assumed and not conflict(writes, node.reads):
                if not (site and site.pinned):
                    lifted.append(node)
                    fixed.update(node.results)
    for region in main.body.regions():
        region.nodes = [
            each
            for node in region.nodes
            for each in (node, *(_copies(lifted, node) if node in anchors else ()))
        ]
    moved = set(lifted)
    needed = {value for node in graph.walk() if node not in moved for value in node.uses()}
    dropped = set()
    for node in reversed(lifted):
        if needed.isdisjoint(node.results):
            dropped.add(node)
        else:
            needed.update(node.uses())
    for function in graph.functions[1:]:
        for region in function.body.regions():
            region.nodes = [node for node in region.nodes if node not in dropped]
    remove_dead_code(graph)


def _anchors_before_calls(nodes: Iterable[Node]) -> set[Node] | None:
    found, previous = set(), None
    for node in nodes:
        if node.op is control.CALL:
            if previous is None or previous.op is not control.ANCHOR:
                return None
            found.add(previous)
        previous = node
    return found


def _copies(nodes: list[Node], anchor: Node) -> list[Node]:
    twins: dict[Value, Value] = {}
    copies = []
    for node in nodes:
        for result in node.results:
            twins[result] = arrays.fresh(result.type, least=2 * bool(node.attrs.get("guard")))
            twins[result].limits = result.limits
        inputs = [twins.get(value, value) for value in node.inputs]
        copy = Node(
            node.op, inputs, [twins[result] for result in node.results], node.place, **node.attrs
        )
        copy.reads, copy.snapshot = node.reads, node.snapshot and anchor.snapshot
        copy.attrs["moved"] = True
        copies.append(copy)
    return copies
