"""The code between a `BEGIN` and its `END`, while it is being transformed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pijit.ir.graph import Node, Region, Snapshot
from pijit.ir.symbolic import Equalities
from pijit.ir.values import FALSE, Value
from pijit.ops import control
from pijit.transforms.pen import Pen
from pijit.transforms.survey import Survey

ADVICE = "Give the call a derivative with pijit.custom_vjp, or pass it pijit.stop_gradient(x)"


@dataclass(eq=False)
class Section:
    """`body` ends with the `END` node. `before` is what runs ahead of it, once, after `BEGIN`."""

    begin: Node
    body: Region
    equal: Equalities
    before: Pen

    @property
    def end(self) -> Node:
        return self.body.nodes[-1]

    @property
    def watched(self) -> list[Any]:
        return self.begin.results[: self.begin.attrs["watched"]]

    def survey(self) -> Survey:
        return Survey(self.body, self.equal)

    def refuse(self, pen: Pen, reason: str, in_callee: bool) -> None:
        """Make the call fail with an error, if it ever gets here.

        It is not refused sooner, since a cold path may never run, and since a run may yet show
        the type that turns a call to Python into native code.
        """
        site = self.begin.attrs["refuse"](pen.place, reason)
        check = pen.node(control.CHECK, [FALSE], site=site)
        check.snapshot = self.snapshot(in_callee)

    def snapshot(self, in_callee: bool) -> Snapshot | None:
        return Snapshot([], []) if in_callee else self.begin.snapshot


def replace_uses(body: Region, replaced: dict[Value, Value], after: Node | None = None) -> None:
    """Use other values, of the same shape, in place of some. Views get new strides to match."""
    has_begun = after is None
    for node in body.walk():
        if not has_begun:
            has_begun = node is after
            continue
        if node.op.is_view:
            base: Any = replaced.get(node.inputs[0], node.inputs[0])
            made = Pen([]).view_like(node, base, lambda size: size)
            node.result.strides = made.strides
        node.inputs = [replaced.get(value, value) for value in node.inputs]
