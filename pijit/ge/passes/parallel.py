"""Plans how a loop whose passes are independent is spread over threads.

It may touch no Python object and carry nothing but counters. Each array that it writes must be
used, in one pass, only at positions that no other pass uses.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from pijit.ge.aliases import may_alias
from pijit.ge.passes import tiny_accesses
from pijit.ge.passes.counted import Counted, offset_of
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.values import Value
from pijit.ops import arrays, control, elementwise, tiny

SHORTEST = 2000  # passes of a loop that has no loop inside
_ALLOWED = {
    *(control.BLOCK, control.LOOP, control.IF, control.JUMP, control.POLL, control.COUNTER),
    *(control.CHECK, control.SAME_EXTENT, control.IN_RANGE, control.SPAN_IN_RANGE, control.FINITE),
    *(control.EXIT, control.TUPLE, control.ITEM, control.HAS_TAG, control.NARROW, control.WIDEN),
    *(elementwise.SCALAR, arrays.LOAD, arrays.STORE, arrays.VIEW, arrays.RESHAPE, arrays.PART),
}


@dataclass(eq=False)
class ThreadPlan:
    loop: Counted
    # If a pass fails a check, the loop starts over on one thread. These have to be put back
    # first; for the others it is enough that the loop will write the same values again.
    saved: list[ArrayValue]
    may_warn: bool  # whether that relies on a warning not raising
    apart: list[tuple[ArrayValue, ArrayValue]]  # roots that must turn out not to overlap


def plan_threads(loop: Counted) -> ThreadPlan | None:
    ends = {node for test in loop.tests for node in test.body.walk()}
    body = [node for node in loop.inside if node not in ends]
    if len(loop.steps) < len(loop.node.body.params) or not all(_is_allowed(loop, n) for n in body):
        return None
    counters = [
        n.result
        for n in loop.node.body.nodes
        if n.op is control.COUNTER and n.inputs[0] in loop.steps
    ]
    unrolled = [node for node in body if tiny_accesses.is_self_contained(node)]
    least = 2 if unrolled or any(node.op is control.LOOP for node in body) else SHORTEST
    if any((each.span[1] - each.span[0]).bounds[1] < least for each in counters):
        return None
    uses: dict[ArrayValue, list[Node]] = defaultdict(list)
    accesses = [node for node in body if node.op in (arrays.LOAD, arrays.STORE)]
    accesses += [each for node in unrolled for each in tiny_accesses.as_elements(node)]
    for node in accesses:
        root = node.inputs[0].root
        if not (root in loop.local and tiny_accesses.is_on_stack(root)):  # Each thread has its own.
            uses[root].append(node)
    written = [root for root, nodes in uses.items() if any(n.op is arrays.STORE for n in nodes)]
    if not written or not loop.local.isdisjoint(uses):
        return None
    if not all(
        any(_is_private(loop, counter, uses[root]) for counter in counters) for root in written
    ):
        return None
    checks = [node for node in body if node.snapshot is not None and node.op is not control.POLL]
    only_warns = all(
        n.op is tiny.ALL_FINITE or (n.op is control.FINITE and not n.inputs[0].type.python)
        for n in checks
    )
    is_read = any(node.op is arrays.LOAD for root in written for node in uses[root])
    saved = written if checks and (is_read or not only_warns) else []
    apart = [(a, b) for a in written for b in uses if a is not b and may_alias(a, b)]
    return ThreadPlan(loop, saved, bool(checks) and not saved, apart)


def _is_allowed(loop: Counted, node: Node) -> bool:
    counts_references = not node.op.borrows and any(
        types.holds_references(v.type) for v in node.defined()
    )
    is_known = node.op in _ALLOWED or tiny_accesses.is_self_contained(node)
    return is_known and not counts_references and not loop.leaves(node)


def _is_private(loop: Counted, counter: Value, nodes: list[Node]) -> bool:
    """Whether each pass has its own positions of an array, along some axis or in flat order."""
    root = nodes[0].inputs[0].root
    if any(
        step == types.ZERO and extent != 1
        for step, extent in zip(root.type.steps, root.type.shape, strict=True)
    ):
        return False
    given = [(node.inputs[0], node.inputs[1 + (node.op is arrays.STORE) :]) for node in nodes]
    indices = [_in_root(array, list(map(Sym.of, index))) for array, index in given]
    columns = [] if None in indices else list(zip(*indices, strict=True))  # type: ignore[arg-type]
    if all(array.dtype == root.dtype for array, _ in given):
        columns.append(tuple(offset_of(array, index) for array, index in given))
    return any(_separates(loop, counter, column) for column in columns)


def _separates(loop: Counted, counter: Value, positions: tuple[Sym, ...]) -> bool:
    parts = [position.split(counter) for position in positions]
    if None in parts or len({slope for slope, _ in parts}) > 1:  # type: ignore[misc]
        return False
    slope, rests = parts[0][0], {rest for _, rest in parts}  # type: ignore[index, misc]
    if slope == 0 or not loop.is_invariant(slope):
        return False
    if slope.number is not None and len(rests) == 1 and all(map(loop.is_invariant, rests)):
        return True
    return all(rest.at_least(0) and slope.at_least(rest + 1) for rest in rests)


def _in_root(array: ArrayValue, index: list[Sym]) -> list[Sym] | None:
    while (view := array.node) is not None and view.op.is_view:
        if view.op is arrays.RESHAPE:
            return None
        array = view.inputs[0]
        if view.op is arrays.VIEW:
            inner = list(map(Sym.of, view.inputs[1 : 1 + array.ndim]))
            for along, step, position in zip(
                view.attrs["axes"], view.inputs[1 + array.ndim :], index, strict=True
            ):
                for axis in along:
                    inner[axis] += position * step
            index = inner
    return index
