"""Finds the user's loops whose passes can be made several at a time, in vectors or on threads."""

from __future__ import annotations

from pijit.ge.passes.counted import recognise
from pijit.ge.passes.parallel import plan_threads
from pijit.ge.passes.recurrences import carry_stores
from pijit.ge.passes.vectors import plan_vectors
from pijit.ir.graph import Graph, Node, Region
from pijit.ops import control
from pijit.ops.loops import PARALLEL_PASSES, VECTOR_PASSES


def widen_loops(graph: Graph) -> None:
    for function in graph.functions:
        _visit(function.body, may_thread=True)


def _visit(region: Region, may_thread: bool) -> None:
    for node in [node for node in region.nodes if node.region is not None]:
        loop = recognise(node) if node.op is control.LOOP else None
        if loop and (before := carry_stores(loop)):
            region.nodes[-1:-1] = before  # A loop ends its region.
            loop = None
        threads = plan_threads(loop) if loop and may_thread else None
        vectors = plan_vectors(loop) if loop else None
        _visit(node.body, may_thread and threads is None)
        plans = (PARALLEL_PASSES, threads), (VECTOR_PASSES, vectors)
        node.body.nodes[:0] = [Node(op, place=node.place, plan=plan) for op, plan in plans if plan]
