"""Plans how a loop whose passes are independent is spread over threads.

It may touch no Python object and carry nothing but counters. Each array that it writes must be
used, in one pass, only at positions that no other pass uses.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from pijit.ge.aliases import may_alias
from pijit.ge.passes import tiny_accesses
from pijit.ge.passes.counted import Counted
from pijit.ge.passes.independence import independence
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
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
    distinct: list[Sym]  # numbers that must turn out not to be zero


def plan_threads(loop: Counted) -> ThreadPlan | None:
    ends = {node for test in loop.tests for node in test.body.walk()}
    body = [node for node in loop.inside if node not in ends]
    if len(loop.steps) < len(loop.node.body.params) or not all(_is_allowed(loop, n) for n in body):
        return None
    unrolled = [node for node in body if tiny_accesses.is_self_contained(node)]
    least = 2 if unrolled or any(node.op is control.LOOP for node in body) else SHORTEST
    if loop.most_passes() <= least:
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
    distinct: list[Sym] = []
    for root in written:
        if (gaps := independence(loop, uses[root])) is None:
            return None
        distinct += gaps
    checks = [node for node in body if node.snapshot is not None and node.op is not control.POLL]
    only_warns = all(
        n.op is tiny.ALL_FINITE or (n.op is control.FINITE and not n.inputs[0].type.python)
        for n in checks
    )
    is_read = any(node.op is arrays.LOAD for root in written for node in uses[root])
    saved = written if checks and (is_read or not only_warns) else []
    apart = [(a, b) for a in written for b in uses if a is not b and may_alias(a, b)]
    return ThreadPlan(loop, saved, bool(checks) and not saved, apart, distinct)


def _is_allowed(loop: Counted, node: Node) -> bool:
    counts_references = not node.op.borrows and any(
        types.holds_references(v.type) for v in node.defined()
    )
    is_known = node.op in _ALLOWED or tiny_accesses.is_self_contained(node)
    return is_known and not counts_references and not loop.leaves(node)
