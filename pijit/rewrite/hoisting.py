"""Moves checks and reads as early as they can go, and merges those that are then equal.

A check may move to any earlier snapshot: at worst CPython takes over sooner than it had to, and
then the site is pinned. That takes guards out of loops, and clears the way between array
statements. An index that follows a loop's counter is checked once, at both ends of its range.

Time is the position in program order. A node may move to an anchor that is no earlier than its
operands and later than the last write to what it reads.
"""

from __future__ import annotations

import bisect
from collections.abc import Hashable
from dataclasses import dataclass, field

from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import EVERYTHING, NOTHING, Effects, Function, Graph, Node, Region, Snapshot
from pijit.ir.symbolic import Sym, substitute
from pijit.ir.values import Value
from pijit.ops import control, objects


@dataclass(eq=False)
class _Anchor:
    time: int
    region: Region
    snapshot: Snapshot
    arrivals: list[Node] = field(default_factory=list)


@dataclass
class _Loop:
    start: int
    barrier: int  # the last branch before it
    counts: bool = False
    tests: int = 0  # branches seen in it so far


def hoist(graph: Graph) -> None:
    for function in graph.functions:
        _Hoister(function).run()


def is_assumption(node: Node) -> bool:
    """Whether a check is expected to hold even on paths that do not need it."""
    is_read = node.op.repeatable and bool(node.results) and node.attrs["site"].name != "raise"
    return is_read or bool(node.attrs.get("guard")) or node.op is control.SAME_EXTENT


class _Hoister:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.clock = 0
        self.anchors: list[_Anchor] = []
        self.after: dict[Node, _Anchor] = {}
        self.loops: list[_Loop] = []
        self.barrier = 0  # only assumptions may move above this branch
        self.written: dict[Hashable, int] = {}
        self.defined: dict[Value, int] = {}
        self.earliest: dict[Value, int] = {}
        self.moved: dict[Node, _Anchor | None] = {}
        self.equal: dict[Hashable, Node] = {}
        self.position: dict[Node, tuple[int, Region]] = {}
        self.open: set[Region] = set()
        self.replaced: dict[Value, Value] = {}
        self.patched: set[Snapshot] = set()
        # A flag may be set by another thread, so a `while` loop has to keep reading it.
        unboxes = (node for node in function.body.walk() if node.op is objects.UNBOX)
        self.flags = {
            n.inputs[0]
            for n in unboxes
            if {types.BOOL, types.NONE} & {*types.members(n.result.type)}
        }

    def run(self) -> None:
        self.visit(self.function.body)
        for region in self.function.body.regions():
            nodes = []
            for node in region.nodes:
                if node not in self.moved:
                    nodes.append(node)
                if (anchor := self.after.get(node)) is not None:
                    nodes += [each for each in anchor.arrivals if self.moved[each] is anchor]
            region.nodes = nodes

    def replacement(self, value: Value) -> Value:
        return self.replaced.get(value, value)

    def note_writes(self, writes: Effects) -> None:
        if writes:
            self.written.update(dict.fromkeys((*writes, None), self.clock))

    def last_write(self, reads: Effects) -> int:
        resources = [None] if "*" in reads else [*reads, "*"] if reads else []
        return max((self.written.get(resource, 0) for resource in resources), default=0)

    def visit(self, region: Region) -> None:
        self.open.add(region)
        depth = len(self.anchors)
        for value in region.params:
            self.defined[value] = self.earliest[value] = self.clock
        for node in region.nodes:
            self.clock += 1
            if self.replaced:
                node.replace_operands(self.replacement)
                if node.snapshot is not None and node.snapshot not in self.patched:
                    self.patched.add(node.snapshot)
                    node.snapshot.values = [
                        substitute(v, self.replacement) for v in node.snapshot.values
                    ]
            if node.region is not None:
                self.visit_nested(node)
            self.place(node, region)
        del self.anchors[depth:]
        self.open.remove(region)

    def visit_nested(self, node: Node) -> None:
        if node.op is control.LOOP:
            inside = list(node.body.walk())
            self.bypass_constant_params(node, inside)
            self.follow_counter(node, inside)
            # A loop that changes nothing itself can only be waiting for another thread.
            waits = not node.body.params and not any(each.writes for each in inside)
            self.note_writes(
                EVERYTHING if waits else NOTHING.union(*(each.writes for each in inside))
            )
            counts = any(
                each.op is control.COUNTER and each.inputs[0] in node.body.params
                for each in node.body.nodes
            )
            self.loops.append(_Loop(self.clock, self.barrier, counts))
            self.visit(node.body)
            self.loops.pop()
            return
        barrier = self.barrier
        if node.op is control.IF:
            self.barrier = self.clock
        self.visit(node.body)
        self.clock += 1
        if node.op is control.BLOCK:
            inside = list(node.body.walk())
            regions = {node, *inside}
            leaves = any(
                each.op is control.RETURN or each.attrs.get("target", node) not in regions
                for each in inside
            )
            self.barrier = self.clock if leaves else barrier
        elif self.loops and self.loops[-1].counts and not self.loops[-1].tests:
            self.loops[-1].tests, self.barrier = 1, barrier  # the loop's own test
        else:
            self.barrier = self.clock

    def bypass_constant_params(self, loop: Node, inside: list[Node]) -> None:
        """A number that every pass hands on unchanged is its first value."""
        jumps = [node for node in inside if node.attrs.get("target") is loop]
        for position, (phi, first) in enumerate(zip(loop.body.params, loop.inputs, strict=True)):
            if isinstance(phi.type, types.Scalar) and all(j.inputs[position] is phi for j in jumps):
                self.replaced[phi] = first

    def follow_counter(self, loop: Node, inside: list[Node]) -> None:
        """A count with no end of its own, like `enumerate`'s, is an offset from one that has."""
        jumps = [node for node in inside if node.attrs.get("target") is loop]
        leader = None
        for node in loop.body.nodes:
            if node.op is not control.COUNTER or node.inputs[0] not in loop.body.params:
                continue
            position = loop.body.params.index(node.inputs[0])
            if any(Sym.of(jump.inputs[position]) - node.result != 1 for jump in jumps):
                continue
            if not _is_endless(node.result):
                leader = leader or (node, loop.inputs[position])
            elif leader is not None:
                offset = Sym.of(loop.inputs[position]) - leader[1]
                self.replaced[node.inputs[0]] = (offset + leader[0].inputs[0]).plain()
                self.replaced[node.result] = (offset + leader[0].result).plain()

    def place(self, node: Node, region: Region) -> None:
        earliest = self.clock
        if node.op.repeatable:
            key = _key(node)
            twin = self.equal.get(key)
            if twin is not None and self.position[twin][1] in self.open:
                if self.position[twin][0] > self.last_write(node.reads) and not self.is_volatile(
                    node
                ):
                    return self.merge(node, twin)
            self.equal[key] = node
            earliest = self.clock if self.is_volatile(node) else self.first_time(node)
        self.position[node] = self.clock, region
        for value in node.results:
            self.defined[value], self.earliest[value] = self.clock, earliest
        site = node.attrs.get("site")
        if node.op.exits and node.op.repeatable and not site.pinned:  # type: ignore[union-attr]
            if node.op is control.IN_RANGE and self.check_ends(node):
                return None
            if (anchor := self.anchor_for(node, earliest)) is not None:
                self.move(node, anchor)
        if node.op.exits:
            self.earliest.update((value, self.defined[value]) for value in node.results)
        self.note_writes(node.writes)
        is_anchor = node.op is control.ANCHOR or (
            node.op.exits and not node.writes and not node.op.terminates
        )
        if is_anchor and node not in self.moved and node.snapshot is not None:
            self.after[node] = _Anchor(self.clock, region, node.snapshot)
            self.anchors.append(self.after[node])
        return None

    def is_volatile(self, node: Node) -> bool:
        return bool(
            node.results and node.result in self.flags and self.loops and not self.loops[-1].counts
        )

    def first_time(self, node: Node) -> int:
        ready = [self.earliest[value] for value in node.operands()]
        return max(*ready, 0, self.last_write(node.reads) + 1)

    def anchor_for(self, node: Node, earliest: int) -> _Anchor | None:
        if not (is_assumption(node) and self.loops and earliest < self.loops[-1].start):
            earliest = max(earliest, self.barrier)
        first = bisect.bisect_left(self.anchors, earliest, key=lambda anchor: anchor.time)
        if (
            first == len(self.anchors)
            or self.anchors[first].snapshot is node.snapshot
            and not self.loops
        ):
            # Under the same snapshot, moving gains nothing, and order decides which guard misses.
            return (
                None
                if first == len(self.anchors) or node.op is not control.SAME_EXTENT
                else self.anchors[first]
            )
        return self.anchors[first]

    def move(self, node: Node, anchor: _Anchor) -> None:
        for value in node.operands():
            if self.defined[value] > anchor.time:
                self.move(value.node, anchor)  # type: ignore[arg-type]
        if node.op.exits:
            node.attrs["moved"] = node.attrs.get("moved") or node.snapshot is not anchor.snapshot
            node.snapshot = anchor.snapshot
        anchor.arrivals.append(node)
        self.moved[node], self.position[node] = anchor, (anchor.time, anchor.region)
        self.defined.update(dict.fromkeys(node.results, anchor.time))

    def merge(self, node: Node, twin: Node) -> None:
        self.moved[node] = None
        for old, new in zip(node.results, twin.results, strict=True):
            self.replaced[old] = new
            if isinstance(old, ArrayValue):
                for mine, its in zip(old.shape + old.strides, new.shape + new.strides, strict=True):
                    if (atom := mine.plain()).parent is old:
                        self.replaced[atom] = its.plain()

    def check_ends(self, node: Node) -> bool:
        """Replace the check of an index by one of its extremes, outside the loops that move it."""
        low = high = Sym.of(node.inputs[0])
        ranges: list[Sym] = []
        best = None
        for loop in reversed(self.loops):
            for counter in [
                a
                for a in dict.fromkeys(low.atoms() + high.atoms())
                if not _is_endless(a) and self.defined.get(a, 0) > loop.start
            ]:
                lower, upper = low.lowest_over(counter), (-high).lowest_over(counter)
                if lower is not None and upper is not None and counter.node.inputs[0].node is None:  # type: ignore[union-attr]
                    low, high = lower, -upper
                    ranges += counter.span  # type: ignore[arg-type]
            inputs = [value.plain() for value in (low, high, Sym.of(node.inputs[1]), *ranges)]
            check = Node(control.SPAN_IN_RANGE, inputs, place=node.place, site=node.attrs["site"])
            earliest = max(self.first_time(check), self.barrier)
            if not ranges or earliest >= loop.start:
                break
            best = check, earliest
        if (
            best is None
            or (anchor := self.anchor_for(*best)) is None
            or anchor.time > self.loops[-1].start
        ):
            return False
        self.moved[node] = None
        twin = self.equal.get(_key(best[0]))
        if twin is None or self.position[twin][1] not in self.open:
            self.equal[_key(best[0])] = best[0]
            self.move(best[0], anchor)
        return True


def _is_endless(counter: Value) -> bool:
    return counter.span is None or (counter.span[1].number or 0) >= 2**62


def _key(node: Node) -> Hashable:
    attrs = (value for name, value in node.attrs.items() if name not in ("site", "guard", "moved"))
    results = (
        (r.type, r.limits, tuple(extent.bounds for extent in getattr(r, "shape", ())))
        for r in node.results
    )
    return node.op, *node.inputs, *attrs, *results
