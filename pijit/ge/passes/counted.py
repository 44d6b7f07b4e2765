"""Recognises loops whose number of passes is known when they start."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT
from pijit.ir.values import Value
from pijit.ops import control, elementwise, numerics


@dataclass(eq=False)
class Counted:
    node: Node
    inside: list[Node]
    local: set[Value]  # all that is defined in the loop
    steps: dict[Value, int]  # the parameters that change by a constant in each pass
    # The `if` nodes that end it: each does when `left >= right`, and the gap closes at some rate.
    tests: dict[Node, tuple[Sym, Sym, int]]

    def is_invariant(self, value: Value) -> bool:
        return self.local.isdisjoint(value.placed())

    def first(self, param: Value) -> Value:
        return self.node.inputs[self.node.body.params.index(param)]

    @property
    def poll(self) -> Node | None:
        return next((node for node in self.node.body.nodes if node.op is control.POLL), None)

    def counters(self) -> list[Any]:
        """The values that stand for its stepping parameters, with their limits."""
        nodes = self.node.body.nodes
        return [n.result for n in nodes if n.op is control.COUNTER and n.inputs[0] in self.steps]

    def most_passes(self) -> int:
        lengths = ((each.span[1] - each.span[0]).bounds[1] + 1 for each in self.counters())
        return min(lengths, default=2**62)

    def uncounted(self, value: Value) -> Sym:
        """`value` in terms of the loop's parameters, in place of the counters that bound them."""

        def param(atom: Value) -> Value:
            node = atom.node
            if node is None or node.op is not control.COUNTER:
                return atom
            return node.inputs[0] if node.inputs[0] in self.node.body.params else atom

        return Sym.of(value).substitute(param)

    def slope(self, value: Sym) -> Sym | None:
        """How much the steps change an `uncounted` value in each pass, if always the same."""
        change = (
            value.substitute(
                lambda atom: Sym.of(atom) + self.steps[atom] if atom in self.steps else atom
            )
            - value
        )
        return change if self.steps.keys().isdisjoint(change.placed()) else None

    def leaves(self, node: Node) -> bool:
        """Whether a node ends the loop, other than by an exit to CPython."""
        target = node.attrs.get("target")
        return node.op is control.RETURN or (
            target is not None and target is not self.node and target not in self.inside
        )


def recognise(node: Node) -> Counted | None:
    inside = list(node.body.walk())
    local = {value for each in (node, *inside) for value in each.defined()}
    loop = Counted(node, inside, local, {}, {})
    jumps = [each for each in inside if each.attrs.get("target") is node]
    for position, param in enumerate(node.body.params):
        if param.type == INT:
            changes = {(loop.uncounted(jump.inputs[position]) - param).number for jump in jumps}
            if len(changes) == 1 and (step := changes.pop()):
                loop.steps[param] = step
    for each in node.body.nodes:
        if each.op is control.IF and (test := _test(loop, each)) is not None:
            loop.tests[each] = test
        elif each.region is not None:
            break  # A later test could be skipped.
    return loop if loop.tests else None


def _test(loop: Counted, branch: Node) -> tuple[Sym, Sym, int] | None:
    compare = branch.inputs[0].node
    if compare is None or compare.attrs.get("rule") is not elementwise.greater_equal:
        return None
    ends = branch.body.nodes[-1]
    if (
        compare.inputs[0].type != INT
        or not loop.leaves(ends)
        or any(n.region for n in branch.body.nodes)
    ):
        return None
    left, right = map(loop.uncounted, compare.inputs)
    moving = [value for side in (left, right) for value in side.placed() if value in loop.local]
    rate = loop.slope(left - right) if all(value in loop.steps for value in moving) else None
    return (
        (left, right, rate.number) if rate is not None and rate.number and rate.number > 0 else None
    )


def offset_of(array: ArrayValue, index: list[Value]) -> Sym:
    """Where an element lies from the first of its root, in elements."""
    return sum((stride * at for stride, at in zip(array.strides, index, strict=True)), array.offset)


def usual_nodes(region: Region) -> Iterator[Node]:
    """The nodes of a region, less those that only run to have NumPy give a warning."""
    for node in region.nodes:
        yield node
        if node.op is control.IF and getattr(node.inputs[0].node, "op", None) is numerics.MUTED:
            return


def usual_walk(region: Region) -> Iterator[Node]:
    for node in usual_nodes(region):
        yield node
        if node.region is not None:
            yield from usual_walk(node.region)
