"""Finds the integer sums of a loop that nothing looks at before it ends.

Such a sum may be added up in any order, provided that it cannot have wrapped in the loop's own.

    for i: for j: if a[i, j] > 3: total += a[i, j]
"""

from __future__ import annotations

from collections import defaultdict

from pijit.ge.passes.counted import Counted
from pijit.ir import types
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT
from pijit.ir.values import Value
from pijit.ops import control
from pijit.ops import elementwise as rules

SHARE_BITS = 50  # of a lane's or a thread's share
_TESTS = (rules.RULES["add_overflows"], rules.RULES["sub_overflows"])


def total_of(loop: Counted, param: Value) -> set[Value]:
    """All the values that the sum in `param` passes through, or none if it is no such sum."""
    if not {*types.members(param.type)} <= {INT, types.Scalar(INT.dtype)}:
        return set()
    sources: dict[Value, list[Value]] = defaultdict(list)
    for node in (node for node in loop.inside if not loop.leaves(node)):
        if node.op in (control.JUMP, control.LOOP):
            for phi, value in zip(
                node.attrs.get("target", node).defined(), node.inputs, strict=True
            ):
                sources[phi].append(value)
        elif (kept := _kept(node)) is not None:
            sources[node.result] = kept
    found, count = {param}, 0
    while count < len(found):
        count = len(found)
        found |= {value for value, its in sources.items() if not found.isdisjoint(its)}
    for node in loop.inside:
        if not _only_adds(node, found):
            return set()
    for value in found:
        rule = value.node.attrs.get("rule") if value.node else None
        if rule is not rules.add and not found.issuperset(sources[value]):
            return set()
    return found if len(found.intersection(loop.node.body.params)) == 1 else set()


def _kept(node: Node) -> list[Value] | None:
    """The operands that a node's result goes on from."""
    rule = node.attrs.get("rule") if node.op is rules.SCALAR else None
    is_same = rule is rules.cast and node.result.type.dtype == INT.dtype
    if is_same or rule is rules.subtract or node.op in (control.NARROW, control.WIDEN):
        return node.inputs[:1]
    return node.inputs[:2] if rule in (rules.add, rules.where) else None


def _only_adds(node: Node, total: set[Value]) -> bool:
    used = [each for each in node.inputs if not total.isdisjoint(each.placed())]
    if any(isinstance(each, Sym) or each not in total for each in used):
        return False
    if not used or node.op in (control.JUMP, control.LOOP, control.HAS_TAG, control.RETURN):
        return True
    rule = node.attrs.get("rule")
    if rule is rules.add or rule in _TESTS:
        return len(used) == 1
    return _kept(node) == used


def ignores_type(loop: Counted, total: set[Value]) -> bool:
    """Whether a sum that starts as Python's only ever becomes NumPy's, and nothing asks which."""
    tags = {n.result for n in loop.inside if n.op is control.HAS_TAG and n.inputs[0] in total}
    for node in loop.inside:
        is_own = not total.isdisjoint(node.results)
        if not (is_own or tags.isdisjoint(node.inputs)):
            return False
        if is_own and node.op is rules.SCALAR and node.result.type == INT != node.inputs[0].type:
            return False
    return True


def is_test(node: Node, total: set[Value]) -> bool:
    return node.attrs.get("rule") in _TESTS and not total.isdisjoint(node.inputs)
