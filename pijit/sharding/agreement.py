"""Makes sure that all ranks take the same steps, since one that did not would hang the others.

Before the first step the ranks compare a digest of the steps, and the numbers from outside that
decide their sizes and whether they run. A branch that depends on anything else, such as an element
of an array that each rank has for itself, is compared when it is reached.

    for _ in range(n): exchange halos    ->    the ranks meet with n, and the shapes
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.types import BOOL, Scalar
from pijit.ir.values import FALSE, Constant, Value
from pijit.mpi import steps
from pijit.ops import arrays as ops
from pijit.ops import collectives, control, elementwise, objects
from pijit.sharding.joining import where
from pijit.sharding.planning import Plan
from pijit.transforms.pen import Pen

_COMPUTING = (elementwise.SCALAR, control.COUNTER, control.HAS_TAG, control.NARROW, control.WIDEN)


def opening(plan: Plan, body: Region, places: list[Node], changed: list[ArrayValue]) -> list[Node]:
    """What runs before the body. `changed` holds the arrays from outside that it has copies of."""
    section, enter = plan.section, plan.section.enter
    pen = Pen([*section.early, *places], enter.place)
    for node in section.nodes:
        # Capture has put a writeable array in the place of a read-only one, and has to try again.
        if node.attrs.get("stands_in") and plan.groups.may_change(node.result):
            pen.node(control.CHECK, [FALSE], site=node.attrs["stands_in"]).snapshot = enter.snapshot
    _check_apart(plan, body, changed, pen)
    flow = _Flow(body, {node.result for node in places})
    numbers = flow.deciding(plan.split_shapes)
    for region in body.regions():
        region.nodes = [each for node in region.nodes for each in flow.compared(node)]
    text = [_described(node, plan) for node in flow.steps]
    shapes = [extent.number for extent in plan.split_shapes]
    digest = hashlib.sha256(repr((text, shapes)).encode()).hexdigest()[:16]
    step = steps.Enter((digest, f"the sharded call at {where(enter)}"))
    is_same = pen.emit(collectives.COMMUNICATE, numbers, Value(BOOL), step=step)
    pen.node(control.CHECK, [is_same], site=enter.attrs["site"]).snapshot = enter.snapshot
    return pen.nodes


def _described(node: Node, plan: Plan) -> tuple[object, ...]:
    """A step, and which arrays it is for."""

    def operand(value: Value) -> object:
        if value in plan.arrays_from_outside:
            return plan.arrays_from_outside.index(value)
        return value.value if isinstance(value, Constant) else str(value.type)

    step = node.attrs["step"]
    return step.name, step.key, where(node), *map(operand, node.inputs)


def _check_apart(plan: Plan, body: Region, changed: list[ArrayValue], pen: Pen) -> None:
    """An array that shared memory with one of the changed ones would not see the changes."""
    section, site = plan.section, plan.section.enter.attrs["site"]
    outside = [array for array in plan.arrays_from_outside if array not in changed]
    for position, array in enumerate(changed):
        for other in changed[:position] + outside:
            pen.node(ops.APART, [array, other], site=site).snapshot = section.enter.snapshot
    for region in body.regions() if changed else ():
        nodes = []
        for node in region.nodes:
            nodes.append(node)
            if node.op is objects.UNBOX and isinstance(node.result, ArrayValue):
                for array in changed:
                    nodes.append(Node(ops.APART, [array, node.result], [], node.place, site=site))
                    nodes[-1].snapshot = node.snapshot
        region.nodes = nodes


def _atoms(value: Value) -> Iterator[Value]:
    if isinstance(value, Sym | Derived):
        parts = value.atoms() if isinstance(value, Sym) else value.operands
        yield from (atom for part in parts for atom in _atoms(part))
    elif isinstance(value, ArrayValue):
        yield from (atom for extent in value.shape for atom in _atoms(extent))
    elif not isinstance(value, Constant):
        yield value


class _Flow:
    def __init__(self, body: Region, places: set[Value]) -> None:
        self.nodes, self.places = list(body.walk()), places
        self.start = {node: position for position, node in enumerate(self.nodes)}
        self.end: dict[Node, int] = {}
        self.arrivals: dict[Node, list[Node]] = defaultdict(list)
        self.definer = {value: node for node in self.nodes for value in node.defined()}
        for node in reversed(self.nodes):
            self.end[node] = self.end[node.body.nodes[-1]] if node.region else self.start[node]
            if node.op is control.JUMP:
                self.arrivals[node.attrs["target"]].append(node)
        self.loops = [node for node in self.nodes if node.op is control.LOOP]
        found = (node for node in self.nodes if node.op is collectives.COMMUNICATE)
        self.steps = [node for node in found if node.attrs["step"].is_shown]
        self.ruled = {n: self._ruled(n) for n in self.nodes if n.op is control.IF}
        self.doubtful: set[Node] = set()

    def _ruled(self, branch: Node) -> range:
        """The nodes that run, or run more often, on one side of a branch than on the other."""
        first, last = self.start[branch], self.end[branch]
        while True:
            before = first, last
            for node in self.nodes[first : last + 1]:
                target = node.attrs.get("target")
                if node.op is control.RETURN or (target and target not in self.start):
                    return range(len(self.nodes))
                if target and self.start[target] < first:
                    left = (n for n in self.loops if self.start[target] < self.start[n] < first)
                    first = min(
                        (self.start[n] for n in left if self.end[n] >= first), default=first
                    )
                    last = max(last, self.end[target])
            if (first, last) == before:
                return range(first, last + 1)

    def deciding(self, shapes: Iterable[Value]) -> list[Value]:
        """The numbers from outside. Branches that they do not decide become `doubtful`."""
        sizes = (value for node in self.steps for value in node.inputs if not _is_data(node, value))
        numbers = self._sources([*shapes, *sizes])[0]
        steps = [self.start[node] for node in self.steps]
        exits = [self.start[n] for n in self.nodes if n.op in (control.EXIT, objects.THROW)]
        for branch, ruled in self.ruled.items():
            communicates = any(position in ruled for position in steps)
            if communicates or any(position in ruled for position in exits):
                found, is_complete = self._sources(branch.inputs)
                numbers += found
                if communicates and not is_complete:
                    self.doubtful.add(branch)
        return list(dict.fromkeys(numbers))

    def _sources(self, values: Iterable[Value]) -> tuple[list[Value], bool]:
        """The numbers from outside that these are computed from, and whether that is all."""
        seen = dict.fromkeys(atom for value in values for atom in _atoms(value))
        pending, outside, is_complete = list(seen), [], True
        for value in pending:
            node, given = self.definer.get(value.parent or value), []
            if node is None and isinstance(value.type, Scalar):
                outside += [value] * (value not in self.places)
            elif node is not None and value.parent is None and node.op in _COMPUTING:
                given = node.inputs
            elif node is not None and value.parent is None and node in self.arrivals:
                given = self._incoming(node, node.defined().index(value))
            else:
                is_complete &= node is not None and node.op is collectives.COMMUNICATE
            new = [atom for each in given for atom in _atoms(each) if atom not in seen]
            seen.update(dict.fromkeys(new))
            pending += new
        return outside, is_complete

    def _incoming(self, target: Node, position: int) -> list[Value]:
        """The values that may arrive, and the conditions that choose among them."""
        jumps, is_loop = self.arrivals[target], target.op is control.LOOP
        values = [jump.inputs[position] for jump in jumps]
        differ = any(value != values[0] for value in values)
        inside = range(self.start[target], self.end[target] + 1)
        return [
            *values,
            *target.inputs[position : position + 1],
            *(
                branch.inputs[0]
                for branch, ruled in self.ruled.items()
                if self.start[branch] in inside
                if (is_loop and inside[0] in ruled)
                or (differ and any(self.start[jump] in ruled for jump in jumps))
            ),
        ]

    def compared(self, node: Node) -> list[Node]:
        if node not in self.doubtful:
            return [node]
        step = steps.SameBranch(where(node))
        return [Node(collectives.COMMUNICATE, node.inputs, [], node.place, step=step), node]


def _is_data(node: Node, value: Value) -> bool:
    """Whether it is a partial result, which is meant to differ."""
    return isinstance(node.attrs["step"], steps.AllReduce) and not isinstance(value, ArrayValue)
