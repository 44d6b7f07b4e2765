"""Keeps a graph from learning extents where constant ones would gain it nothing."""

from __future__ import annotations

from pijit.ir.graph import Graph, Node
from pijit.ops import arrays, linalg, objects
from pijit.rewrite.checks import regions


def drop_idle_notes(graph: Graph) -> None:
    """Learning costs a compile. It pays only if, after the note, something computes along an inner
    axis of unknown length."""
    if all(node.op is not objects.NOTE_EXTENT for node in graph.walk()):
        return
    useful: set[Node] = set()
    for function in graph.functions:
        gains_later = function is not graph.functions[0]
        for outermost in reversed(function.body.nodes):
            inside = [outermost, *(outermost.region.walk() if outermost.region else ())]
            gains_later |= any(map(_gains, inside))
            useful.update(inside if gains_later else ())
    for region in regions(graph):
        region.nodes = [n for n in region.nodes if n.op is not objects.NOTE_EXTENT or n in useful]


def _gains(node: Node) -> bool:
    if node.op is not arrays.KERNEL:
        return node.op in (linalg.MATMUL, linalg.LINALG)
    kernel = node.attrs["kernel"]
    is_open = any(extent.number is None for nest in kernel.nests for extent, _ in nest.loops[1:])
    return is_open and any(source.op is not arrays.ASSIGN for source in kernel.sources)
