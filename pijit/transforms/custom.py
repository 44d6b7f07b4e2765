"""Applies the backward rule of a `custom_vjp` function.

Capture has left the rule in a block that never runs, where every pass has treated it like other
code. Reverse mode moves a copy of it to the reverse sweep, and the block is then removed.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from pijit.ir.graph import Node, Region
from pijit.ir.values import TRUE
from pijit.ops import control, transforms
from pijit.ops.elementwise import RULES
from pijit.transforms.cloning import Cloner
from pijit.transforms.pen import Pen, constant, dtype_of

if TYPE_CHECKING:
    from pijit.transforms.adjoints import Adjoints
    from pijit.transforms.residuals import Residuals


def _rule_in(block: Node) -> Region | None:
    """The branch that holds a backward rule. One that always fails has no block around it."""
    if _is_rule(block) and all(n.op is not transforms.PULLBACK_END for n in block.body.nodes):
        return block.body
    inside = block.body.nodes if block.op is control.BLOCK else ()
    rule = next(filter(_is_rule, inside), None)
    return None if rule is None or _rule_in(rule) else rule.body


def _is_rule(node: Node) -> bool:
    condition = node.inputs[0].node if node.op is control.IF else None
    return condition is not None and condition.op is transforms.UNREACHED


def set_aside(body: Region) -> None:
    """Take each backward rule out of the code, and leave it with its `CUSTOM` node."""
    for region in body.regions():
        blocks, kept = [], []
        for node in region.nodes:
            if _rule_in(node) is not None:
                blocks.append(node)
                continue
            if node.op is transforms.CUSTOM and blocks:
                node.attrs["pullback"] = blocks.pop()
            kept.append(node)
        region.nodes = kept


def put_back(body: Region, is_final: bool = False) -> None:
    """Make plain code of the calls whose rules are spent. The rest wait for an outer transform."""
    for region in body.regions():
        pen = Pen([])
        for node in region.nodes:
            pen.place = node.place
            if node.op is not transforms.CUSTOM:
                pen.nodes.append(node)
            elif is_final or node.attrs.get("is_spent"):
                count = (len(node.inputs) - len(node.results)) // 2
                for detached in node.inputs[count : 2 * count]:
                    detached.node.attrs["rule"] = RULES["positive"]
                for value, result in zip(node.inputs[2 * count :], node.results, strict=True):
                    pen.fill(result, value)
            else:
                pen.nodes += (
                    [node.attrs.pop("pullback"), node] if "pullback" in node.attrs else [node]
                )
        region.nodes = pen.nodes


def pull_back(node: Node, adjoints: Adjoints, residuals: Residuals) -> None:
    pen, given = adjoints.pen, [adjoints.take(result) for result in node.results]
    count = (len(node.inputs) - len(node.results)) // 2
    rule = _rule_in(node.attrs["pullback"])
    if rule is None or all(adjoint is None for adjoint in given):
        return
    cloner = Cloner(functools.partial(residuals.as_seen_by, node))
    for each in rule.nodes:
        if each.op is transforms.PULLBACK_BEGIN:
            for old, adjoint in zip(each.results, given, strict=True):
                new = cloner.define(old)
                pen.fill(new, constant(0, dtype_of(old)) if adjoint is None else adjoint)
        elif each.op is transforms.PULLBACK_END:
            for value, found in zip(node.inputs[:count], each.inputs, strict=True):
                adjoints.add(value, cloner.value(found))
            break
        elif each.op.terminates:  # The rule always fails, and so will the call.
            pen.when(TRUE).extend(cloner.nodes([each]))
        else:
            copies = cloner.nodes([each])
            pen.nodes += copies
    # What the forward rule took from a closure is differentiated as usual.
    for value, adjoint in zip(node.inputs[2 * count :], given, strict=True):
        adjoints.add(value, adjoint)
