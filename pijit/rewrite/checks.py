"""Removes checks and polls that others make needless."""

from __future__ import annotations

from collections.abc import Iterator

from pijit.ir.graph import Graph, Node, Region
from pijit.ir.symbolic import Sym
from pijit.ops import control, linalg, objects, tiny
from pijit.rewrite.ranges import is_walk

SHORT_LOOP = 1 << 16
LONG_ARRAY = 1 << 24  # A constant count up to this is no worse than the length of an array.
INNER_LOOP_WEIGHT = 256  # what a pass counts for if it holds work that does not poll


def regions(graph: Graph) -> Iterator[Region]:
    for function in graph.functions:
        yield from function.body.regions()


def _remove(graph: Graph, dropped: set[Node]) -> None:
    for region in regions(graph):
        region.nodes = [node for node in region.nodes if node not in dropped]


def drop_anchors(graph: Graph) -> None:
    _remove(graph, {node for node in graph.walk() if node.op is control.ANCHOR})


def thin_polls(graph: Graph) -> None:
    """An innermost loop that runs along an array ends soon enough without answering signals.
    And only a loop that runs Python can gain by leaving code whose types were guesses."""
    dropped: set[Node] = set()
    observes = any(node.op is objects.OBSERVE for node in graph.walk())
    for loop in (node for node in graph.walk() if node.op is control.LOOP):
        inside = list(loop.body.walk())
        heavy = any(map(_may_take_long, inside))
        runs_python = any(n.op in (objects.PY_EXECUTE, objects.PURE_CALL) for n in inside)
        for node in loop.body.nodes:
            if node.op is control.POLL:
                node.attrs["weight"] = INNER_LOOP_WEIGHT if heavy else 1
                if not heavy and (_is_bounded(loop) or is_walk(loop)):
                    dropped.add(node)
            elif (
                node.op is control.CHECK
                and node.inputs[0].node
                and node.inputs[0].node.op is objects.IS_CURRENT
            ):
                if not (observes and runs_python):
                    dropped.add(node)
    _remove(graph, dropped)


def _may_take_long(node: Node) -> bool:
    if node.op in (linalg.MATMUL, linalg.LINALG):
        return not all(map(tiny.is_tiny, node.inputs))
    return node.op in (control.LOOP, control.CALL) or node.op.is_array


def _is_bounded(loop: Node) -> bool:
    for node in loop.body.nodes:
        if node.op is control.COUNTER and node.inputs[0] in loop.body.params:
            first, last = node.result.span
            length = last - first
            is_size = all(atom.parent for atom in length.atoms())
            is_size &= all(factor <= LONG_ARRAY for factor in length.terms.values())
            if length.bounds[1] <= SHORT_LOOP or is_size:
                return True
            indices = (Sym.of(n.inputs[0]) for n in loop.body.nodes if n.op is control.IN_RANGE)
            if any(node.result in index.atoms() for index in indices):
                return True
    return False
