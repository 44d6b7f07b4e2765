"""Plans how an innermost loop makes a vector's worth of passes at once.

Its body is flattened: both arms of a branch are computed, under masks. A value is *uniform* if it
is the same in all passes, *serial* if it depends on the pass before, and *wide* otherwise. Serial
values are computed lane by lane, in order, so a running sum keeps every bit. Nothing is stored
until all checks have passed in all lanes; if one fails, the loop itself makes those passes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pijit.ge.aliases import may_alias
from pijit.ge.passes.counted import Counted, offset_of
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Op, Region
from pijit.ir.symbolic import Sym, substitute
from pijit.ir.types import Scalar
from pijit.ir.values import FALSE, TRUE, Constant, Value
from pijit.ops import arrays, control
from pijit.ops import elementwise as rules

UNIFORM, WIDE, SERIAL = range(3)
MAX_STEPS = 400
SHORTEST = 8  # passes
_SKIPPED = (control.POLL, control.KEEP, control.RELEASE)
_UNIFORM_CHECKS = (control.SAME_EXTENT, control.SPAN_IN_RANGE)


class _Unsuited(Exception):
    pass


@dataclass(eq=False)
class Access:
    root: ArrayValue
    dtype: Any
    offset: Sym
    slope: Sym | None  # None: it follows loaded values
    writes: bool

    def is_same(self, other: Access) -> bool:
        return self.root is other.root and self.dtype == other.dtype and self.offset == other.offset


@dataclass(eq=False)
class Step:
    op: Op
    inputs: list[Value]
    result: Value | None = None
    what: Any = None  # a rule, an access, or the node of a uniform value or check
    mask: Value = TRUE
    kind: int = UNIFORM


@dataclass(eq=False)
class VectorPlan:
    loop: Counted
    steps: list[Step] = field(default_factory=list)
    kinds: dict[Value, int] = field(default_factory=dict)
    # For each serial parameter: what stands for it, with its steady type, and its next value.
    carried: dict[Value, tuple[Value, Value]] = field(default_factory=dict)
    stores: list[Step] = field(default_factory=list)
    hazards: list[tuple[Access, Access]] = field(default_factory=list)

    def kind(self, value: Value) -> int:
        return max((self.kinds.get(part, UNIFORM) for part in value.placed()), default=UNIFORM)


def plan_vectors(loop: Counted) -> VectorPlan | None:
    counters = [
        n.result.span
        for n in loop.node.body.nodes
        if n.op is control.COUNTER and n.inputs[0] in loop.steps
    ]
    if (
        any((last - first).bounds[1] < SHORTEST for first, last in counters)
        or len(loop.inside) > MAX_STEPS
    ):
        return None
    try:
        plan = _Flattener(loop).run()
    except _Unsuited:
        return None
    return plan if _pays(plan) else None


def _pays(plan: VectorPlan) -> bool:
    gain = loss = 0
    for step in plan.steps + plan.stores:
        if step.kind == SERIAL:
            loss += step.op is rules.SCALAR
        elif step.kind == WIDE and isinstance(step.what, Access):
            contiguous = step.what.slope == 1
            gain, loss = gain + contiguous, loss + (not contiguous)
        elif step.kind == WIDE and step.op is rules.SCALAR:
            source, result = (each.type.dtype for each in (step.inputs[0], step.result))  # type: ignore[union-attr]
            by_lane = source.kind != "f" and (
                step.what.cost > 4 or step.what.name == "mul_overflows"
            )
            if by_lane or (step.what.cost > 10 and not isinstance(step.inputs[-1], Constant)):
                loss += 2
            elif step.what is not rules.cast or source != result:
                gain += min(step.what.cost, 6)
    return gain >= 2 * loss + (6 if plan.carried else 2)


class _Flattener:
    def __init__(self, loop: Counted) -> None:
        self.loop, self.plan = loop, VectorPlan(loop)
        self.alias: dict[Value, Value] = {}
        self.edges: dict[Node, list[tuple[Value, list[Value]]]] = {}
        self.accesses: list[Access] = []
        self.from_floats: set[Value] = set()

    def run(self) -> VectorPlan:
        loop, plan = self.loop, self.plan
        plan.kinds = dict.fromkeys(loop.steps, WIDE)
        serial = [param for param in loop.node.body.params if param not in loop.steps]
        for param in serial:
            # A sum that starts as `0.0` or `0` settles on the type that was joined last.
            self.alias[param] = Value(self.real(types.members(param.type)[-1]))
            plan.kinds[self.alias[param]] = SERIAL
        self.region(loop.node.body, TRUE)
        for param in serial:
            following = self.joined(loop.node, loop.node.body.params.index(param))
            if following.type != self.alias[param].type:
                raise _Unsuited
            plan.carried[param] = self.alias[param], following
        for position, first in enumerate(self.accesses):
            for second in self.accesses[:position]:
                self.note_hazard(first, second)
        return plan

    def real(self, kind: types.Type) -> Scalar:
        if (
            not isinstance(kind, Scalar)
            or kind.kind == "c"
            or kind.dtype not in types.NATIVE_DTYPES.values()
        ):
            raise _Unsuited
        return kind

    def value(self, value: Value) -> Value:
        return substitute(value, lambda atom: self.alias.get(atom, atom))

    def add(
        self,
        op: Op,
        inputs: list[Value],
        result: Value | None = None,
        what: Any = None,
        mask: Value = TRUE,
    ) -> Any:
        kind = max(self.plan.kind(each) for each in (*inputs, mask))
        self.plan.steps.append(Step(op, inputs, result, what, mask, kind))
        if result is not None:
            self.plan.kinds[result] = kind
        return result

    def compute(self, rule: rules.Rule, *inputs: Value) -> Value:
        return self.add(rules.SCALAR, list(inputs), Value(inputs[0].type), rule)

    def both(self, mask: Value, condition: Value) -> Value:
        return condition if mask == TRUE else self.compute(rules.bitwise_and, mask, condition)

    def select(self, mask: Value, chosen: Value, other: Value) -> Value:
        if chosen.type != other.type:
            raise _Unsuited
        self.real(chosen.type)
        return (
            chosen
            if mask == TRUE or chosen == other
            else self.compute(rules.where, chosen, other, mask)
        )

    def joined(self, target: Node, position: int) -> Value:
        if not self.edges.get(target):
            raise _Unsuited
        (_, last), *earlier = reversed(self.edges[target])
        result = last[position]
        for mask, values in earlier:
            result = self.select(mask, values[position], result)
        return result

    def region(self, region: Region, mask: Value) -> None:
        for node in region.nodes:
            inputs = [self.value(each) for each in node.inputs]
            if node in self.loop.tests or node.op in _SKIPPED or node.op.is_view:
                continue
            if node.op is control.IF and isinstance(inputs[0], Constant):
                if inputs[0].value:
                    return self.region(node.body, mask)
            elif node.op is control.IF:
                if self.plan.kind(inputs[0]) == SERIAL:
                    raise _Unsuited
                self.region(node.body, self.both(mask, inputs[0]))
                mask = self.both(mask, self.compute(rules.invert, inputs[0]))
            elif node.op is control.BLOCK:
                mask = self.block(node, mask)
            elif node.op is control.EXIT or self.loop.leaves(node):
                self.add(control.CHECK, [FALSE], mask=mask)
            elif node.op is control.JUMP:
                self.edges.setdefault(node.attrs["target"], []).append((mask, inputs))
            else:
                self.operation(node, inputs, mask)
        return None

    def block(self, node: Node, mask: Value) -> Value:
        others = sum(len(edges) for edges in self.edges.values())
        inner = {each for each in node.body.walk() if each.region is not None} | {node}
        self.region(node.body, mask)
        for position, phi in enumerate(node.results):
            self.alias[phi] = self.joined(node, position)
        if not self.edges.get(node):
            raise _Unsuited
        if sum(len(edges) for target, edges in self.edges.items() if target not in inner) > others:
            (mask, _), *more = self.edges[node]
            for other, _ in more:
                mask = self.compute(rules.bitwise_or, mask, other)
        for target in inner:
            self.edges.pop(target, None)
        return mask

    def operation(self, node: Node, inputs: list[Value], mask: Value) -> None:
        op = node.op
        if node.attrs.get("rule") is rules.where and isinstance(inputs[2], Constant):
            self.alias[node.result] = inputs[0 if inputs[2].value else 1]
        elif op is rules.SCALAR:
            given = [self.real(each.type) for each in (*inputs, node.result)]
            if any(kind.kind == "f" for kind in given) or (
                given[0].kind == "b" and self.from_floats.issuperset(inputs)
            ):
                self.from_floats.add(node.result)
            self.add(op, inputs, node.result, node.attrs["rule"])
        elif op in (arrays.LOAD, arrays.STORE):
            self.access(node, inputs, mask)
        elif op is control.COUNTER and (
            inputs[0] in self.loop.steps
            and mask == TRUE
            or inputs[0].node
            and inputs[0].node.op is rules.SCALAR
        ):
            self.alias[node.result] = inputs[0]
        elif op is control.HAS_TAG and isinstance(inputs[0].type, Scalar):
            self.alias[node.result] = Constant(inputs[0].type == node.attrs["member"])
        elif op is control.NARROW and isinstance(inputs[0].type, Scalar):
            holds = inputs[0].type == self.real(node.result.type)
            self.alias[node.result] = inputs[0] if holds else Constant(node.result.type.cls(0))
        elif op is control.FINITE or (
            op is control.CHECK
            and inputs[0] in self.from_floats
            and node.attrs["site"].name == "raise"
        ):
            self.add(op, inputs, mask=mask)
        elif op in (control.CHECK, control.IN_RANGE):
            # Later addresses may rest on it, so it has to hold in the lanes that are off too.
            self.add(op, inputs)
        elif (
            op in _UNIFORM_CHECKS or op in (control.HAS_TAG, control.NARROW, control.ITEM)
        ) and all(map(self.loop.is_invariant, node.inputs)):
            if node.results:
                self.real(node.result.type)
            self.add(op, inputs, node.results[0] if node.results else None, node)
        else:
            raise _Unsuited

    def access(self, node: Node, inputs: list[Value], mask: Value) -> None:
        array, writes = node.inputs[0], node.op is arrays.STORE
        offset = Sym.of(self.value(offset_of(array, node.inputs[1 + writes :])))
        self.real(Scalar(array.dtype))
        follows_data = any(
            self.plan.kinds.get(part) for part in offset.placed() if part not in self.loop.steps
        )
        access = Access(
            array.root,
            array.dtype,
            offset,
            None if follows_data else self.loop.slope(offset),
            writes,
        )
        if (
            array.root in self.loop.local
            or self.plan.kind(offset) == SERIAL
            or (writes and access.slope in (None, 0))
        ):
            raise _Unsuited
        self.accesses.append(access)
        if writes:
            self.plan.stores.append(Step(node.op, [inputs[1]], None, access, mask, WIDE))
            return
        value = self.add(node.op, [offset], Value(node.result.type), access)
        for store in (store for store in self.plan.stores if store.what.is_same(access)):
            value = self.select(store.mask, store.inputs[0], value)
        self.alias[node.result] = value

    def note_hazard(self, first: Access, second: Access) -> None:
        if (
            not (first.writes or second.writes)
            or not may_alias(first.root, second.root)
            or first.is_same(second)
        ):
            return
        if first.root is second.root:
            gap, slope = (first.offset - second.offset).number, first.slope and first.slope.number
            if (
                first.slope is None
                or second.slope is None
                or (gap and slope and gap % slope == 0 and abs(gap // slope) < 32)
            ):
                raise _Unsuited
        if not any(
            first.is_same(a) and second.is_same(b)
            for pair in self.plan.hazards
            for a, b in (pair, pair[::-1])
        ):
            self.plan.hazards.append((first, second))
