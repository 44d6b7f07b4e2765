"""Where each node of a transformed region is, and which of its values may share memory.

The region's own values are *inside*; all others are *foreign*. An array from outside counts as a
root even if it is a view. Values that may show the same memory form a `Group`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY, Function, Node, Region, conflict
from pijit.ir.symbolic import Equalities
from pijit.ir.values import Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import control, objects, transforms
from pijit.transforms import carriers
from pijit.transforms.pen import has_own_extents

WRITERS = (ops.STORE, ops.ASSIGN, ops.SCATTER)
PYTHON = (objects.PURE_CALL, objects.PY_EXECUTE)


@dataclass(eq=False)
class Group:
    members: list[Value] = field(default_factory=list)
    writes: list[Node] = field(default_factory=list)  # by the `WRITERS`
    clobbers: list[Node] = field(default_factory=list)  # by code that is not understood


def callees(body: Region) -> list[Function]:
    """The functions that a region calls, at any depth."""
    found: dict[Function, None] = {}
    pending = [body]
    while pending:
        for node in pending.pop().walk():
            if node.op is control.CALL and (function := node.attrs["function"]) not in found:
                found[function] = None
                pending.append(function.body)
    return list(found)


class Survey:
    def __init__(self, body: Region, equal: Equalities) -> None:
        self.body, self.functions = body, callees(body)
        self.nodes: list[Node] = []
        self.time: dict[Node, int] = {}
        self.loops: dict[Node, tuple[Node, ...]] = {}  # those around a node, outermost first
        self.loop_end: dict[Node, int] = {}
        self.equal: dict[Node, Equalities] = {}
        self.home: dict[Node, Region] = {}
        self.owner: dict[Node, Function | None] = {}
        self.definer: dict[Value, Node | None] = {}  # None for the parameter of a function
        self._visit(body, None, (), equal)
        for function in self.functions:
            self.definer.update(dict.fromkeys(function.body.params))
            self._visit(function.body, function, (), Equalities())
        self.merges = list(self._merges())
        self._groups: dict[Value, Group] = {}
        self._last_writes: dict[Group, float] = {}
        self._group_memory()

    def _visit(
        self, region: Region, owner: Function | None, loops: tuple[Node, ...], equal: Equalities
    ) -> None:
        for node in region.nodes:
            self.time[node], self.loops[node], self.equal[node] = len(self.nodes), loops, equal
            self.home[node], self.owner[node] = region, owner
            self.nodes.append(node)
            self.definer.update(dict.fromkeys(node.defined(), node))
            if node.op is control.SAME_EXTENT:
                equal = equal.assume(*node.inputs)
            elif node.op is control.LOOP:
                self._visit(node.body, owner, (*loops, node), equal)
                self.loop_end[node] = len(self.nodes)
            elif node.region is not None:
                self._visit(node.body, owner, loops, equal)

    def _merges(self) -> Iterator[tuple[Node, Value, Value]]:
        """Each value that a node passes on unchanged, and the value that it becomes."""
        calls, pops = defaultdict(list), defaultdict(list)
        for node in self.nodes:
            if node.op is control.CALL:
                calls[node.attrs["function"]].append(node)
            elif node.op is transforms.POP:
                pops[node.attrs["record"]].append(node)
        for node in self.nodes:
            given, receivers = node.inputs, []
            if node.op in (control.JUMP, control.LOOP):
                target = node.attrs.get("target", node)
                receivers = [target.defined()] if target in self.time else []
            elif node.op is control.CALL:
                receivers = [node.attrs["function"].body.params]
            elif node.op is control.RETURN:
                receivers = [call.results for call in calls[self.owner[node]]]
            elif node.op is transforms.PUSH:
                given, receivers = given[1:], [pop.results for pop in pops[node.attrs["record"]]]
            for received in receivers:
                yield from ((node, *pair) for pair in zip(given, received, strict=True))

    # Values

    def root(self, value: Any) -> Any:
        while value in self.definer and value.node is not None and value.node.op.is_view:
            value = value.node.inputs[0]
        return value

    def loops_of(self, value: Value) -> tuple[Node, ...]:
        """The loops in each pass of which the value is defined anew."""
        if (node := self.definer.get(value)) is None:
            return ()
        return self.loops[node] + (node,) * (node.op is control.LOOP)

    def is_foreign(self, value: Value) -> bool:
        """Whether it is memory, or an object, that existed before the region."""
        if value not in self.definer:
            return True
        node = value.node
        if node is None or node.op in (*PYTHON, control.BLOCK, control.CALL, transforms.POP):
            return False
        if carriers.carries(node):
            return carriers.reads(node) and self.is_foreign(node.inputs[0])
        return isinstance(value.type, types.Object)

    # Memory

    def group(self, value: Value) -> Group:
        root = self.root(value)
        if root not in self._groups:
            self._groups[root] = Group([root])
        return self._groups[root]

    def groups(self) -> list[Group]:
        return list(dict.fromkeys(self._groups.values()))

    def _unite(self, first: Value, second: Value) -> None:
        if any(
            isinstance(v, Constant) or not types.holds_references(v.type) for v in (first, second)
        ):
            return
        small, large = sorted((self.group(first), self.group(second)), key=lambda g: len(g.members))
        if small is not large:
            large.members += small.members
            large.writes += small.writes
            large.clobbers += small.clobbers
            self._groups.update(dict.fromkeys(small.members, large))

    def _group_memory(self) -> None:
        for _, given, received in self.merges:
            self._unite(given, received)
        for node in self.nodes:
            if node.op in WRITERS:
                self.group(node.inputs[0]).writes.append(node)
            elif carriers.carries(node):
                if not (carriers.reads(node) and self.is_foreign(node.inputs[0])):
                    data = [node.inputs[n] for n in carriers.data_positions(node)]
                    for value in data:
                        self._unite(data[0] if carriers.updates(node) else node.result, value)
            elif conflict(node.writes, MEMORY) and node.op is not control.CALL:
                for value in node.inputs:
                    if types.holds_references(value.type) and not isinstance(value, Constant):
                        self.group(value).clobbers.append(node)
        for node in self.nodes:
            # What NumPy returns may be a view, which matters if the result is written.
            if node.op is objects.PURE_CALL and self.group(node.result).writes:
                for value in node.inputs:
                    self._unite(node.result, value)
        self._separate_settled()
        self.opaque = [node for node in self.nodes if node.op in PYTHON and "*" in node.writes]

    def _separate_settled(self) -> None:
        """An array that is complete before a jump passes it on is as good as a copy from then on.

        So `new = np.empty(n); new[...] = ...; old = new` needs no more care than `old = old + 1`.
        """
        passed = defaultdict(list)
        for node, given, received in self.merges:
            if not isinstance(given, Constant) and types.holds_references(given.type):
                passed[self.group(given)].append((node, self.root(given), received))
        for group, merges in passed.items():
            own: dict[Value, list[Node]] = {member: [] for member in group.members}
            for write in group.writes:
                own[self.root(write.inputs[0])].append(write)
            is_plain = all(isinstance(member, ArrayValue) for member in group.members)
            if (
                is_plain
                and not group.clobbers
                and all(
                    node.op in (control.JUMP, control.LOOP)
                    and not own[received]
                    and not has_own_extents(received)
                    and self._last_write(Group([root]), own[root]) < self.time[node]
                    for node, root, received in merges
                )
            ):
                self._groups.update((member, Group([member], own[member])) for member in own)

    def is_written(self, array: Value) -> bool:
        group = self.group(array)
        return bool(group.writes or group.clobbers)

    def is_overwritten(self, array: ArrayValue, node: Node) -> bool:
        """Whether elements that `node` reads or defines may have changed by the region's end."""
        group = self.group(array)
        if group not in self._last_writes:
            writes = group.writes + group.clobbers
            # A value that a jump has passed on may be foreign too.
            if any(self.is_foreign(m) or self._is_passed(m) for m in group.members):
                writes += self.opaque
            self._last_writes[group] = self._last_write(group, writes)
        last = self._last_writes[group]
        return last >= (0 if self.owner[node] is not None else self.time[node])

    def _is_passed(self, value: Value) -> bool:
        return getattr(self.definer.get(value), "op", None) in (control.BLOCK, control.LOOP)

    def _last_write(self, group: Group, writes: Sequence[Node]) -> float:
        """A write in a loop counts until its end, unless each pass has an array of its own."""
        roots = [member for member in group.members if isinstance(member, ArrayValue)]
        renewed = self.loops_of(roots[0]) if len(roots) == 1 else ()
        last: float = -1
        for write in writes:
            ends = [self.loop_end[loop] for loop in self.loops[write] if loop not in renewed]
            last = math.inf if self.owner[write] else max(last, self.time[write], *ends)
        return last
