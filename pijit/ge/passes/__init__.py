"""Finds the user's loops whose passes can be made several at a time, in vectors or on threads."""

from __future__ import annotations

from pijit.ge.passes import costs
from pijit.ge.passes.counted import recognise
from pijit.ge.passes.own_maths import use_own_maths
from pijit.ge.passes.parallel import plan_threads
from pijit.ge.passes.recurrences import carry_stores
from pijit.ge.passes.speculation import speculate
from pijit.ge.passes.steps import VectorPlan
from pijit.ge.passes.vectors import flatten
from pijit.ir.graph import Graph, Node, Region
from pijit.ir.values import Value
from pijit.ops import arrays, control, elementwise
from pijit.ops.loops import PARALLEL_PASSES, VECTOR_PASSES


def widen_loops(graph: Graph) -> None:
    for function in graph.functions:
        loops = [node for node in function.body.walk() if node.op is control.LOOP]
        if not loops:
            continue
        _carry(function.body)
        _mark_remainders(loops)
        plans = _plan_vectors(loops)
        for plan in plans.values():
            use_own_maths(plan)
            for node in (plan.loop.node, *plan.loop.inside):
                if node.op is control.LOOP:
                    node.attrs["is_spare"] = True
        _install(function.body, plans, set())
        speculate(loops)


def _carry(region: Region) -> None:
    for node in [node for node in region.nodes if node.region is not None]:
        if node.op is control.LOOP and (loop := recognise(node)):
            region.nodes[-1:-1] = carry_stores(loop)  # A loop ends its region.
        _carry(node.body)


def _mark_remainders(loops: list[Node]) -> None:
    """Only one that its innermost loop changes gets a short cut. LLVM hoists the others."""
    for loop in loops:
        inside = list(loop.body.walk())
        local = {value for node in (loop, *inside) for value in node.defined()}
        for node in inside:
            if node.attrs.get("rule") in (elementwise.remainder, elementwise.positive_remainder):
                node.attrs["varies"] = not local.isdisjoint(node.operands())


def _plan_vectors(loops: list[Node]) -> dict[Node, VectorPlan]:
    """From the inside out. A loop has vectors only if that beats having them in those inside it."""
    plans: dict[Node, VectorPlan] = {}
    shares: dict[Node, float] = {}
    for node in reversed(loops):
        if (loop := recognise(node)) is None or costs.is_well_served(loop, plans, shares):
            continue
        if (plan := flatten(loop)) is None:
            continue
        costs.choose_lanes(plan)
        if (share := costs.savings(plan, shares)) is not None:
            for inner in loop.inside:
                plans.pop(inner, None)
                shares.pop(inner, None)
            plans[node], shares[node] = plan, share
    return plans


def _install(region: Region, plans: dict[Node, VectorPlan], blank: set[Value] | None) -> None:
    """`blank` has the arrays that nothing has used since they were made. It is None in a loop that
    already has threads."""
    for node in region.nodes[:]:
        if node.op is control.LOOP:
            loop = None if blank is None else recognise(node)
            threads = plan_threads(loop, blank or set()) if loop else None
            _install(node.body, plans, None if threads or blank is None else set())
            forms = (PARALLEL_PASSES, threads), (VECTOR_PASSES, plans.get(node))
            node.body.nodes[:0] = [Node(op, place=node.place, plan=it) for op, it in forms if it]
        elif node.region is not None:
            _install(node.region, plans, blank)
        if blank is not None and node.op is arrays.ALLOCATE:
            blank.add(node.result)
        elif blank and not node.op.is_view:
            users = node.body.walk() if node.op is control.LOOP else ()
            blank -= {getattr(each, "root", each) for n in (node, *users) for each in n.inputs}
