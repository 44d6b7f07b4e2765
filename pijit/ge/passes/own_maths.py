"""Gives a loop that has a vector form our own transcendental functions, in both of its forms.

Which form makes a pass depends on the threads, so the two must agree to the bit.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from pijit.ge import maths
from pijit.ge.passes.costs import is_numpy_maths
from pijit.ge.passes.steps import WIDE, VectorPlan
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Rule


@functools.cache
def _own(rule: Rule) -> Rule:
    def scalar(e: Any, t: rules.Dtype, *operands: Any) -> Any:
        if t.kind == "c":
            return rule.scalar(e, t, *operands)
        return maths.call(e.code, rule.name, *operands)

    return dataclasses.replace(rule, scalar=scalar)


def use_own_maths(plan: VectorPlan) -> None:
    computed = (step for step in plan.walk() if step.op is rules.SCALAR)
    mine = [step for step in computed if is_numpy_maths(step.what, step.result)]
    wanted = {step.what for step in mine if step.kind == WIDE}
    for step in (step for step in mine if step.what in wanted):
        step.what = _own(step.what)
    for node in (node for node in plan.loop.inside if node.op is rules.SCALAR):
        if node.attrs["rule"] in wanted and is_numpy_maths(node.attrs["rule"], node.result):
            node.attrs["rule"] = _own(node.attrs["rule"])
