"""Takes the checks out of short branches in loops, so that LLVM can choose without branching.

Both arms are computed first, and each check asks only that it holds if its arm is taken.

    if c: y = x * 3; check fits; jump(y)    ->    y = x * 3; check fits or not c;  if c: jump(y)
"""

from __future__ import annotations

from typing import Any

from pijit.ir.graph import Node, Region
from pijit.ir.types import BOOL, Scalar
from pijit.ir.values import Constant, Value
from pijit.ops import control
from pijit.ops import elementwise as rules

MAX_COST = 10  # of both arms together, in additions
_CHECKS = (control.CHECK, control.FINITE)


def speculate(loops: list[Node]) -> None:
    """This runs after the plans for vectors, which do the like for themselves."""
    for loop in (loop for loop in loops if "is_spare" not in loop.attrs):
        for node in (node for node in loop.body.nodes if node.op is control.BLOCK):
            _flatten(node.body)


def _cost(node: Node) -> int:
    if node.op is rules.SCALAR:
        rule = node.attrs["rule"]
        is_free = rule in (rules.cast, rules.invert) or rule.name.endswith("_overflows")
        return 0 if is_free else rule.cost if rule.cost < 5 else MAX_COST + 1
    is_real = all(getattr(each.type, "kind", "c") != "c" for each in node.inputs)
    return 1 if node.op in _CHECKS and is_real else MAX_COST + 1


def _flatten(region: Region) -> None:
    branches = [node for node in region.nodes if node.region is not None]
    if len(branches) != 1 or branches[0].op is not control.IF:
        return
    branch, at = branches[0], region.nodes.index(branches[0])
    (*taken, first_end), (*other, second_end) = branch.body.nodes, region.nodes[at + 1 :]
    targets = {end.attrs.get("target") for end in (first_end, second_end)}
    is_on_tag = getattr(branch.inputs[0].node, "op", control.HAS_TAG) is not rules.SCALAR
    if len(targets) > 1 or None in targets or is_on_tag:
        return
    if sum(map(_cost, taken + other)) > MAX_COST or not any(n.op in _CHECKS for n in taken + other):
        return
    nodes = region.nodes[:at]

    def compute(rule: rules.Rule, kind: Scalar, *inputs: Value) -> Any:
        nodes.append(Node(rules.SCALAR, inputs, [Value(kind)], branch.place, rule=rule))
        return nodes[-1].result

    opposite = compute(rules.invert, BOOL, branch.inputs[0])
    for arm, is_skipped in ((taken, opposite), (other, branch.inputs[0])):
        for node in arm:
            if node.op is control.CHECK:
                node.inputs = [compute(rules.bitwise_or, BOOL, node.inputs[0], is_skipped)]
            elif node.op is control.FINITE:
                kind = node.inputs[0].type
                zero = Constant(kind.cls(0))
                node.inputs = [compute(rules.where, kind, zero, node.inputs[0], is_skipped)]
            nodes.append(node)
    branch.body.nodes = [first_end]
    region.nodes = [*nodes, branch, second_end]
