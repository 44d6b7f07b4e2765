"""Forward mode: each active value's twin is its tangent, computed right beside it.

y = map<sin> x    ->    y = map<sin> x;  dy = map<scale> dx, (map<cos> x)
"""

from __future__ import annotations

import functools
from typing import Any

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import transforms
from pijit.transforms import linear
from pijit.transforms.activity import Activity
from pijit.transforms.mirror import Mirror, no_rule
from pijit.transforms.pen import NoDerivative, blank, like
from pijit.transforms.section import Section
from pijit.transforms.survey import WRITERS

LINEAR_SCATTERS = (None, "add", "subtract")


def scatter_rule(node: Node) -> str | None:
    name = getattr(node.attrs.get("rule"), "name", None)
    if name not in LINEAR_SCATTERS:
        raise NoDerivative(f"`{name}.at` has no derivative rule")
    return name


def new_like(value: Value) -> Any:
    return blank(value) if isinstance(value, ArrayValue) else Value(value.type)


def forward(section: Section) -> None:
    end, begin = section.end, section.begin
    active = Activity(section.survey(), section.watched, end.inputs)
    tangents = _Tangents(section, active)
    given = begin.inputs[len(begin.results) :]
    for value, tangent in zip(section.watched, given, strict=True):
        tangents.twins[value] = section.before.fill(new_like(value), tangent)
    tangents.pen = section.before
    for value in begin.results[len(given) :]:
        if value in active:
            tangents.twins[value] = tangents.zeros(value)
    tangents.run()
    section.body.nodes.pop()
    with tangents.pen.inside(section.body.nodes):
        for output, result in zip(end.inputs, end.results, strict=True):
            tangents.pen.fill(result, tangents.send(output))


class _Tangents(Mirror):
    def has_twin(self, value: Value) -> bool:
        return value in self.active

    def compute(self, node: Node) -> None:
        pen = self.pen
        pen.nodes.append(node)
        if node.op in WRITERS:
            scatter_rule(node)
            if node.inputs[0] in self.active:
                pen.repeat(node, [*map(self.send, node.inputs[:2]), *node.inputs[2:]])
            return
        varying = [n for n, value in enumerate(node.inputs) if value in self.active]
        varying = [n for n in varying if not linear.is_constant_in(node, n)]
        if not varying:
            self.twins.update((each, self.zeros(each)) for each in node.results)
        elif node.op in (ops.LOAD, ops.GATHER):
            inputs = [self.twins[node.inputs[0]], *node.inputs[1:]]
            self.twins[node.result] = pen.repeat(node, inputs, like(node.result)).result
        elif node.op is transforms.CUSTOM:
            raise NoDerivative("a `custom_vjp` function has no forward-mode derivative")
        elif node.op in linear.RULES:
            for result in (each for each in node.results if each in self.active):
                at = linear.At(pen, result, lambda value: value, self.active.is_tame(node))
                steps = ((linear.RULES[node.op](at, n), node.inputs[n]) for n in varying)
                terms = [step.forward(self.twins[operand]) for step, operand in steps]
                total = functools.reduce(functools.partial(pen.apply, "add"), terms)
                self.twins[result] = pen.fill(new_like(result), total)
        else:
            raise no_rule(node)
