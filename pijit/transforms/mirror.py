"""Gives values *twins* of the same type, which travel through the program beside them.

Whatever only moves a value (a view, a jump, a call, a container) is repeated on its twin. So two
values share memory exactly if their twins do, without anyone having to know when they do. Forward
mode keeps tangents in twins, and reverse mode the places where adjoints will be summed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Function, Node, Region
from pijit.ir.values import Constant, Value
from pijit.ops import control, objects, transforms
from pijit.transforms import carriers, linear
from pijit.transforms.activity import PASSING, Activity, has_effect, may_vary
from pijit.transforms.pen import NoDerivative, Pen, like
from pijit.transforms.section import ADVICE, Section
from pijit.transforms.survey import PYTHON, WRITERS


def zeros_of(value: Any) -> Any:
    """The twin of a Python object from outside."""
    if isinstance(value, np.ndarray):
        return np.zeros_like(value) if value.dtype.kind in "fc" else value
    if isinstance(value, float | complex | np.inexact):
        return type(value)(0)
    if type(value) is dict:
        return {key: zeros_of(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(zeros_of, value))
    return tuple.__new__(type(value), map(zeros_of, value)) if isinstance(value, tuple) else value


def no_rule(node: Node) -> NoDerivative:
    if node.op in PYTHON:
        reason = node.attrs.get("reason") or "it has no native form"
        return NoDerivative(f"a differentiated value reaches Python code: {reason}. {ADVICE}")
    if has_effect(node):
        return NoDerivative(
            f"a differentiated value is stored where it cannot be followed. {ADVICE}"
        )
    return NoDerivative(f"`{node.op.name}` has no derivative rule. {ADVICE}")


class Mirror:
    def __init__(self, section: Section, active: Activity) -> None:
        self.section, self.active, self.survey = section, active, active.survey
        self.pen = Pen([], section.begin.place)
        self.twins: dict[Value, Any] = {}
        self.function: Function | None = None
        self._wanted: dict[Any, list[bool]] = {}  # by block, loop, function and record
        self._paired: dict[Any, types.Type] = {}  # functions that return a value and its twin

    # What the two modes do differently

    def has_twin(self, value: Value) -> bool:
        raise NotImplementedError

    def compute(self, node: Node) -> None:
        """Append a node that computes or writes active values, with what their twins need."""
        raise NotImplementedError

    def is_carried(self, value: Value) -> bool:
        """Whether a value that comes from a call, a tape or a container brings a twin."""
        return value in self.active

    def send(self, value: Value) -> Value:
        """What is passed on beside `value`."""
        return self.twins[value] if value in self.twins else self.zeros(value)

    def receive(self, value: Value, twin: Value) -> None:
        self.twins[value] = twin

    def context(self) -> list[Value]:
        """Further arguments for every call."""
        return []

    def enter(self, function: Function) -> None:
        self.function = function

    # The walk

    def run(self) -> None:
        results = {}
        for node in self.survey.nodes:
            if node.op is control.CALL and self.is_carried(node.result):
                results[node.attrs["function"]] = node.result.type
            elif node.op is transforms.POP:
                wanted = self._wanted.setdefault(node.attrs["record"], [False] * len(node.results))
                wanted[:] = [
                    a or self.is_carried(b) for a, b in zip(wanted, node.results, strict=True)
                ]
        for function in self.survey.functions:
            self._wanted[function] = [*map(self.is_carried, function.body.params)]
        for function, kind in results.items():
            self._paired[function] = kind
            function.result = types.Tuple((kind, kind))
        self.region(self.section.body, [])
        for function in self.survey.functions:
            pairs = self._extend(function.body.params, self._wanted[function])
            self.enter(function)
            self.region(function.body, pairs)

    def _extend(self, values: list[Value], wanted: list[bool]) -> list[tuple[Value, Value]]:
        pairs = [(value, like(value)) for value, want in zip(values, wanted, strict=True) if want]
        values += [twin for _, twin in pairs]
        return pairs

    def _sent(self, values: list[Value], key: Any) -> list[Value]:
        wanted = self._wanted.get(key, ())
        return [self.send(value) for value, want in zip(values, wanted, strict=False) if want]

    def region(self, region: Region, arrived: list[tuple[Value, Value]]) -> None:
        old, region.nodes = region.nodes, []
        with self.pen.inside(region.nodes):
            for pair in arrived:
                self.receive(*pair)
            refusal = None
            for node in old:
                # A call to Python shows the type of its result before it is refused.
                if refusal is not None and node.op is not objects.OBSERVE:
                    self.section.refuse(self.pen, refusal, self.function is not None)
                    refusal = None
                self.pen.place, start = node.place, len(region.nodes)
                try:
                    self.visit(node)
                except NoDerivative as error:
                    region.nodes[start:] = [] if has_effect(node) else [node]
                    if has_effect(node):
                        self.section.refuse(self.pen, str(error), self.function is not None)
                        region.nodes.append(node)
                    refusal = None if has_effect(node) else str(error)
                    self.twins.update((v, v) for v in node.results if self.has_twin(v))

    def visit(self, node: Node) -> None:
        if node.region is not None or node.op in PASSING:
            self._pass_on(node)
        elif not self.active.touches(node):
            self.pen.nodes.append(node)
        elif node.op.is_view:
            self.pen.nodes.append(node)
            if (base := self.twins.get(node.inputs[0])) is not None:
                self.twins[node.result] = self.pen.view_like(node, base, lambda size: size)
        elif carriers.carries(node):
            self.carry(node)
        elif has_effect(node) and node.op not in (*WRITERS, *linear.RULES):
            raise no_rule(node)
        elif node.op in WRITERS or any(result in self.active for result in node.results):
            self.compute(node)
        else:
            self.pen.nodes.append(node)

    def _pass_on(self, node: Node) -> None:
        pen, arrived = self.pen, []
        if node.op in (control.BLOCK, control.LOOP):
            phis = node.results if node.op is control.BLOCK else node.body.params
            self._wanted[node] = [*map(self.has_twin, phis)]
            arrived = self._extend(phis, self._wanted[node])
        if node.op in (control.JUMP, control.LOOP):
            node.inputs += self._sent(node.inputs, node.attrs.get("target", node))
        elif node.op is transforms.PUSH:
            node.inputs += self._sent(node.inputs[1:], node.attrs["record"])
        elif node.op is transforms.POP:
            arrived = self._extend(node.results, self._wanted[node.attrs["record"]])
        elif node.op is control.CALL:
            node.inputs += self._sent(node.inputs, node.attrs["function"]) + self.context()
        elif node.op is control.RETURN and self.function in self._paired:
            returned = [node.inputs[0], self.send(node.inputs[0])]
            both = Value(types.Tuple((self._paired[self.function],) * 2))
            node.inputs = [pen.emit(control.TUPLE, returned, both)]
        pen.nodes.append(node)
        if node.op is control.CALL and node.attrs["function"] in self._paired:
            result, both = node.result, Value(node.attrs["function"].result)
            node.define([both])
            pen.node(control.ITEM, [both], result, position=0)
            twin = pen.emit(control.ITEM, [both], self._beside(result), position=1)
            arrived = [(result, twin)] * self.is_carried(result)
        node.define(node.results)
        if node.region is not None:
            self.region(node.region, arrived if node.op is control.LOOP else [])
        for pair in arrived * (node.op is not control.LOOP):
            self.receive(*pair)

    def _beside(self, value: Value) -> Value:
        return arrays.fresh(value.type, value.shape if isinstance(value, ArrayValue) else None)

    def carry(self, node: Node) -> None:
        positions, owner = carriers.data_positions(node), [*node.inputs[:1]]
        keys = [value for n, value in enumerate(node.inputs) if n not in positions]
        is_update = carriers.updates(node)
        if (is_update and self.survey.is_foreign(owner[0])) or (
            carriers.keeps_keys(node) and any(key in self.active for key in keys)
        ):
            raise no_rule(node)
        if is_update and owner[0] in self.active:
            # The twin goes first, since a sort may move its keys too.
            self.pen.repeat(node, self._carried(node), *map(like, node.results))
        self.pen.nodes.append(node)
        if not (results := [result for result in node.results if self.is_carried(result)]):
            return
        if carriers.reads(node) and (owner[0] not in self.active or not positions):
            self.receive(results[0], self.zeros(results[0]))
            return
        inputs = self._carried(node)
        twins = [self._beside(result) for result in node.results]
        if node.op is objects.UNBOX:
            self.pen.node(objects.ASSUME, inputs, *twins)
        else:
            self.pen.repeat(node, inputs, *twins)
        for result in results:
            self.receive(result, twins[node.results.index(result)])

    def _carried(self, node: Node) -> list[Value]:
        positions = carriers.data_positions(node)
        return [self.send(v) if n in positions else v for n, v in enumerate(node.inputs)]

    def zeros(self, value: Value) -> Value:
        """The twin of a value that is not active."""
        return self.pen.zeros_like(value, self._zero_object) if may_vary(value.type) else value

    def _zero_object(self, value: Value) -> Value:
        pen, node = self.pen, value.node
        if not may_vary(value.type):
            return value
        if node is not None and node.op is objects.BOX:
            return pen.repeat(node, [self.zeros(node.inputs[0])], Value(value.type)).result
        if isinstance(value, Constant) and type(value.value) in types.SCALARS:
            return Constant(zeros_of(value.value), value.type)
        if type(value.type) is not types.Object:
            reason = "a container from outside is mixed with one of differentiated values"
            self.section.refuse(pen, reason, self.function is not None)
            return value
        inputs = [Constant(zeros_of), value]
        call = pen.node(objects.PURE_CALL, inputs, Value(value.type), template="return a0(a1)")
        call.snapshot = self.section.snapshot(self.function is not None)
        return call.result
