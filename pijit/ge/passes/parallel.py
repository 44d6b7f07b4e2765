"""Plans how a loop whose passes are independent is spread over threads.

It may touch no Python object and carry nothing but counters and sums of integers. Each array that
it writes must be made in the pass, or used in one pass only at positions that no other uses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pijit.ge.aliases import may_alias
from pijit.ge.launch import watched_flags
from pijit.ge.passes import tiny_accesses, totals
from pijit.ge.passes.counted import Counted, usual_walk
from pijit.ge.passes.independence import Use, element_use, independence, kernel_uses
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.values import Value
from pijit.ops import arrays, control, elementwise, numerics, tiny

SHORTEST = 2000  # passes of a loop that has no loop inside
_ALLOWED = {
    *(control.BLOCK, control.LOOP, control.IF, control.JUMP, control.POLL, control.COUNTER),
    *(control.CHECK, control.SAME_EXTENT, control.IN_RANGE, control.SPAN_IN_RANGE, control.FINITE),
    *(control.EXIT, control.TUPLE, control.ITEM, control.HAS_TAG, control.NARROW, control.WIDEN),
    *(elementwise.SCALAR, arrays.LOAD, arrays.STORE, arrays.VIEW, arrays.RESHAPE, arrays.PART),
    numerics.MUTED,
}


@dataclass(eq=False)
class ThreadPlan:
    loop: Counted
    # If a pass fails a check, the loop starts over on one thread. These have to be put back
    # first; for the others it is enough that the loop will write the same values again.
    saved: list[ArrayValue]
    zeros: list[ArrayValue]  # ... and these, which needs no copy
    may_warn: bool  # whether that relies on a warning not raising
    apart: list[tuple[ArrayValue, ArrayValue]]  # roots that must turn out not to overlap
    distinct: list[Sym]  # numbers that must turn out not to be zero
    sums: dict[Value, set[Value]]  # the parameters that are sums, each with all its values


def plan_threads(loop: Counted, blank: set[Value]) -> ThreadPlan | None:
    """`blank` has the arrays that are still as they were made."""
    ends = {node for test in loop.tests for node in test.body.walk()}
    body = [node for node in usual_walk(loop.node.body) if node not in ends]
    sums = {p: totals.total_of(loop, p) for p in loop.node.body.params if p not in loop.steps}
    if not all(total and totals.ignores_type(loop, total) for total in sums.values()):
        return None
    if not all(_is_allowed(loop, node) for node in body):
        return None
    is_heavy = any(
        node.op in (control.LOOP, arrays.KERNEL) or tiny_accesses.is_self_contained(node)
        for node in body
    )
    if loop.most_passes() <= (2 if is_heavy else SHORTEST):
        return None
    uses: dict[ArrayValue, list[Use]] = defaultdict(list)
    for use in (use for node in body for use in _uses(loop, node) if not _is_own(loop, use.root)):
        uses[use.root].append(use)
    written = [root for root, its in uses.items() if any(use.stores for use in its)]
    if not (written or sums) or not loop.local.isdisjoint(uses):
        return None
    distinct: list[Sym] = []
    for root in written:
        if (gaps := independence(loop, uses[root])) is None:
            return None
        distinct += gaps
    checks = [node for node in body if _may_fail(node) and (is_heavy or node is not loop.poll)]
    only_warns = all(map(_only_warns, checks))
    old = [root for root in written if (checks or sums) and root not in blank]
    saved = [root for root in old if not only_warns or not all(use.stores for use in uses[root])]
    zeros = [
        root for root in written if root in blank and root.node and root.node.attrs.get("zeroed")
    ]
    apart = [(a, b) for a in written for b in uses if a is not b and may_alias(a, b)]
    return ThreadPlan(loop, saved, zeros, len(saved) < len(old), apart, distinct, sums)


def _uses(loop: Counted, node: Node) -> Iterator[Use]:
    if node.op in (arrays.LOAD, arrays.STORE):
        yield element_use(node)
    elif node.op is arrays.KERNEL:
        yield from kernel_uses(loop, node.attrs["kernel"])
    elif tiny_accesses.is_self_contained(node):
        yield from map(element_use, tiny_accesses.as_elements(node))


def _is_own(loop: Counted, root: ArrayValue) -> bool:
    """Whether each thread has its own."""
    return root in loop.local and getattr(root.node, "op", None) in (tiny.STACK, arrays.ALLOCATE)


def _is_allowed(loop: Counted, node: Node) -> bool:
    if node.op is arrays.ALLOCATE:
        return tiny.has_plain_dtype(node.result)
    if node.op is arrays.KERNEL:  # Another library's loop may want the GIL, which the caller holds.
        applied = (each.attrs.get("rule") for each in node.attrs["kernel"].sources)
        return not any(rule and rule.ufunc for rule in applied)
    counts_references = not node.op.borrows and any(
        types.holds_references(v.type) for v in node.defined()
    )
    is_known = node.op in _ALLOWED or tiny_accesses.is_self_contained(node)
    return is_known and not counts_references and not loop.leaves(node)


def _may_fail(node: Node) -> bool:
    """A thread also gives up on a pass that seems endless, or for want of memory. It has written
    nothing then that the loop would not, but may have changed what the loop is to read."""
    is_fragile = node.op in (arrays.KERNEL, arrays.ALLOCATE, numerics.MUTED)
    return node.snapshot is not None or is_fragile


def _only_warns(node: Node) -> bool:
    if node.op is arrays.KERNEL:
        return node.snapshot is None or not watched_flags(node.attrs["kernel"])
    if node.op is control.FINITE:
        return not node.inputs[0].type.python
    return node.op in (tiny.ALL_FINITE, numerics.MUTED, control.POLL, arrays.ALLOCATE)
