"""Which values have a derivative that matters.

A value is *active* if it varies with a watched argument and an output varies with it. An array is
active or not as a whole, with all of its views. A value that flows into an op which no rule
covers counts as an output, so that the op is refused and never gives a silent zero.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.types import Type
from pijit.ir.values import Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import control, derivatives, objects, transforms
from pijit.transforms import carriers, linear
from pijit.transforms.survey import WRITERS, Survey

PASSING = {control.JUMP, control.LOOP, control.BLOCK, control.CALL, control.RETURN}
PASSING |= {transforms.PUSH, transforms.POP}
_WATCHING = {control.IF, control.KEEP, control.ANCHOR, objects.OBSERVE}
_WATCHING |= {transforms.END, transforms.CUSTOM}
_INERT = (str, bytes, int, bool, type, range, slice)
Edges = dict[Value, list[Value]]


def may_vary(kind: Type) -> bool:
    """Whether a value of this type can hold a float."""
    if isinstance(kind, types.Scalar | types.Array):
        return kind.dtype.kind in "fc"
    if isinstance(kind, types.Tuple | types.Union):
        return any(map(may_vary, kind.items if isinstance(kind, types.Tuple) else kind.members))
    return isinstance(kind, types.Object) and kind.cls not in _INERT


def is_number(value: Value) -> bool:
    """Whether it is a scalar, or a union of them, and so is kept in registers."""
    options = types.members(value.type)
    return not any(types.holds_references(k) or isinstance(k, types.Tuple) for k in options)


def chosen_union(value: Value) -> Value | None:
    """The union of numbers that a value is, if it only selects its member and converts that."""
    node = value.node
    if node is None or not is_number(value):
        return None
    name = getattr(node.attrs.get("rule"), "name", None)
    if node.op is control.NARROW:
        return node.inputs[0] if is_number(node.inputs[0]) else None
    if name != "where":
        return chosen_union(node.inputs[0]) if name == "cast" and may_vary(value.type) else None
    test = node.inputs[2].node
    if test is None or test.op is not control.HAS_TAG:
        return None
    is_same = all(chosen_union(option) is test.inputs[0] for option in node.inputs[:2])
    return test.inputs[0] if is_same else None


def is_container(kind: Type) -> bool:
    """Whether it may be, or hold, an object whose contents can change."""
    if isinstance(kind, types.Tuple | types.Union):
        return any(map(is_container, kind.items if isinstance(kind, types.Tuple) else kind.members))
    plain = kind.cls in types.SCALARS or getattr(kind.cls, "__name__", "") == "ndarray"
    return isinstance(kind, types.Object) and may_vary(kind) and not plain


def has_effect(node: Node) -> bool:
    """Whether it does more with its inputs than check them and compute its results."""
    return bool(node.writes or (node.op.kept and not node.op.exits)) and node.op not in _WATCHING


class Activity:
    def __init__(self, survey: Survey, watched: Sequence[Value], outputs: Sequence[Value]) -> None:
        self.survey = survey
        self._forward: Edges = defaultdict(list)
        self._backward: Edges = defaultdict(list)
        self._wanted = list(outputs)
        for _, given, received in survey.merges:
            self._carry(given, received)
        for node in survey.nodes:
            if not (node.op in PASSING or node.op.is_view):
                self._connect(node)
        for group in survey.groups():
            if group.writes:
                roots = [m for m in group.members if isinstance(m, ArrayValue) and may_vary(m.type)]
                for first, second in zip(roots, roots[1:] + roots[:1], strict=True):
                    self._link(first, second)
        varied = _reach(watched, self._forward)
        self._active = varied & _reach(map(survey.root, self._wanted), self._backward)

    def __contains__(self, value: Value) -> bool:
        return self.survey.root(value) in self._active

    @functools.cached_property
    def _wild(self) -> set[Value] | None:
        """The values near which a factor of the chain rule may be infinite. None: any may be."""
        singular, steep = [], []
        for node in self.survey.nodes:
            name = getattr(node.attrs.get("rule"), "name", None)
            selects = name in derivatives.SELECTING or node.attrs.get("masked")
            if name == "where" and chosen_union(node.result) is not None:
                continue
            if node.op is ops.NONZERO or (selects and may_vary(node.inputs[0].type)):
                return None
            constants = (v.value for v in node.inputs if isinstance(v, Constant) and is_number(v))
            if any(
                isinstance(each, float | np.floating) and not np.isfinite(each)
                for each in constants
            ):
                return None
            if name is not None and name not in derivatives.TAME and node.results:
                is_harmless = name == "divide" and isinstance(node.inputs[1], Constant)
                singular += node.results * (not is_harmless)
                steep += node.results * (name not in derivatives.SINGULAR_TOGETHER)
        return _reach(singular, self._forward) | _reach(steep, self._backward)

    def is_tame(self, node: Node) -> bool:
        """Whether its derivative can do with a plain product, which is faster than `scale`."""
        return self._wild is not None and self._wild.isdisjoint(node.results)

    def _link(self, source: Value, target: Value) -> None:
        # Text has no derivative, but it may be parsed again, so it must not hide a number.
        holds = (may_vary(v.type) or v.type.cls in (str, bytes) for v in (source, target))
        if not isinstance(source, Constant) and all(holds):
            source, target = self.survey.root(source), self.survey.root(target)
            self._forward[source].append(target)
            self._backward[target].append(source)

    def _carry(self, source: Value, target: Value) -> None:
        self._link(source, target)
        if is_container(source.type) and is_container(target.type):
            if not self.survey.is_foreign(source):
                self._link(target, source)  # What is stored through one is read through the other.

    def _connect(self, node: Node) -> None:
        if node.op in WRITERS:
            self._link(node.inputs[1], node.inputs[0])
        elif carriers.carries(node):
            positions = carriers.data_positions(node)
            for position, value in enumerate(node.inputs):
                if position not in positions:
                    self._wanted += [value] * carriers.keeps_keys(node)
                    continue
                for result in node.results:
                    self._carry(value, result)
                if carriers.updates(node) and position:
                    self._carry(value, node.inputs[0])
            if carriers.updates(node) and self.survey.is_foreign(node.inputs[0]):
                self._wanted += node.inputs
        elif has_effect(node) and node.op not in linear.RULES:
            self._wanted += node.inputs
        elif node.op is transforms.CUSTOM:
            given = len(node.inputs) - len(node.results)
            for value, result in zip(node.inputs[given:], node.results, strict=True):
                for source in (value, *node.inputs[:given]):
                    self._link(source, result)
        else:
            for position, value in enumerate(node.inputs):
                if node.results and not linear.is_constant_in(node, position):
                    for result in node.results:
                        self._link(value, result)

    def touches(self, node: Node) -> bool:
        return any(value in self for value in (*node.inputs, *node.defined()))


def _reach(start: Iterable[Value], edges: Edges) -> set[Value]:
    found = set(start)
    pending = list(found)
    while pending:
        for value in edges.get(pending.pop(), ()):
            if value not in found:
                found.add(value)
                pending.append(value)
    return found
