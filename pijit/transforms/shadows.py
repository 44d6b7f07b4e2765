"""Prepares the forward sweep of reverse mode for values whose identity is only known at run time.

Most adjoints need nothing here. But an array that is written and also swapped, or any value in a
tuple, a container or a recursive call, cannot be told from its neighbours by looking at the graph.

- Such an array gets a *shadow*: a twin of zeros, in which the reverse sweep sums its adjoint.
- Such a number gets a *ticket*: its twin holds, in its bits, a position in the *ledger*, an array
  of adjoints. Ticket zero belongs to nobody.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Function, Node
from pijit.ir.types import INT, OBJECT, Scalar
from pijit.ir.values import Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import control, transforms
from pijit.ops.elementwise import SCALAR, Dtype, Rule
from pijit.transforms import linear
from pijit.transforms.activity import Activity, is_number, may_vary
from pijit.transforms.forward import scatter_rule
from pijit.transforms.mirror import Mirror, no_rule
from pijit.transforms.pen import constant, has_own_extents
from pijit.transforms.section import Section
from pijit.transforms.survey import WRITERS, Group

_KNOWN = (*WRITERS, ops.LOAD, ops.GATHER, transforms.CUSTOM)


def _to_bits(e: Any, t: Dtype, ticket: Any) -> Any:
    real = np.finfo(e.result).dtype
    bits = e.cast("bitcast", e.resize(ticket, f"i{8 * real.itemsize}"), e.element(real))
    return (bits, bits) if e.result.kind == "c" else bits


def _from_bits(e: Any, t: Dtype, number: Any) -> Any:
    real = number[0] if t.kind == "c" else number
    return e.resize(e.cast("bitcast", real, f"i{np.finfo(t).bits}"), "i64")


_ENCODE, _DECODE = Rule("ticket_bits", "i", _to_bits), Rule("ticket", "fc", _from_bits)


class Shadows(Mirror):
    def __init__(self, section: Section, active: Activity) -> None:
        super().__init__(section, active)
        before = section.before
        self.tapes: dict[Function | None, Value] = {
            None: before.emit(transforms.TAPE, [], Value(OBJECT))
        }
        self.counter = before.copy(constant(1, INT.dtype), [1])  # holds the next ticket
        self._count: Any = self.counter  # the same, in the function in hand
        # By the node after which the ticket is known: the number, and its ticket.
        self.issued: dict[Node, tuple[Value, Value]] = {}
        self.redeemed: dict[Node, tuple[Value, Value]] = {}
        self._shadowed: dict[Group, bool] = {}
        self._far = {
            self.survey.group(received)
            for node, _, received in self.survey.merges
            if node.op not in (control.JUMP, control.LOOP) or has_own_extents(received)
            if not is_number(received)
        }
        with self.pen.inside(before.nodes):
            for value in section.begin.results:
                if self.has_twin(value):
                    self.twins[value] = self.zeros(value)

    def has_twin(self, value: Value) -> bool:
        if value not in self.active or is_number(value):
            return False
        group = self.survey.group(value)
        if group not in self._shadowed:
            members = [member for member in group.members if member in self.active]
            is_plain = all(isinstance(member, ArrayValue) for member in members)
            is_swapped = bool(group.writes) and len(members) > 1
            self._shadowed[group] = group in self._far or is_swapped or not is_plain
        return self._shadowed[group]

    def context(self) -> list[Value]:
        return [self.tapes[self.function], self._count]

    def enter(self, function: Function) -> None:
        super().enter(function)
        self.tapes[function], self._count = Value(OBJECT), arrays.fresh(self.counter.type)
        function.body.params += self.context()

    def send(self, value: Value) -> Value:
        if value not in self.active or not is_number(value):
            return super().send(value)
        pen = self.pen
        ticket = pen.load(self._count, [0])
        pen.store(self._count, pen.apply("add", ticket, 1), [0])
        self.issued[pen.nodes[-1]] = value, ticket

        def encode(member: Value) -> Value:
            if not may_vary(member.type):
                return member
            return pen.emit(SCALAR, [ticket], Value(member.type), rule=_ENCODE)

        return pen.each_member(value, encode, value.type)

    def receive(self, value: Value, twin: Value) -> None:
        if not is_number(value):
            return super().receive(value, twin)
        pen = self.pen

        def decode(member: Value) -> Value:
            if not may_vary(member.type):
                return Constant(0)
            return pen.emit(SCALAR, [member], Value(INT), rule=_DECODE)

        ticket = pen.fill(Value(INT), pen.each_member(twin, decode, INT))
        self.redeemed[pen.nodes[-1]] = value, ticket
        return None

    def carry(self, node: Node) -> None:
        if is_retagging(node):
            self.pen.nodes.append(node)
        else:
            super().carry(node)

    def compute(self, node: Node) -> None:
        self.pen.nodes.append(node)
        if node.op in WRITERS:
            scatter_rule(node)
        if any(value in self.active for value in node.inputs):
            if node.op not in _KNOWN and node.op not in linear.RULES:
                raise no_rule(node)
        for result in node.results:
            if self.has_twin(result):
                self.twins[result] = self.zeros(result)


def is_retagging(node: Node) -> bool:
    """Whether it only changes what is known of the type of a number."""
    return node.op in (control.NARROW, control.WIDEN) and all(
        map(is_number, (*node.inputs, *node.results))
    )


def adjoint_dtype(value: Value) -> Dtype:
    options = [k for k in types.members(value.type) if isinstance(k, Scalar | types.Array)]
    return np.result_type(*(kind.dtype for kind in options if may_vary(kind)))
