"""Which arrays may share memory.

A new array shares none with an older one, and one that never leaves the array operations shares
none at all. Two arrays from outside are taken to be apart, behind a guard that is added afterwards
for just the pairs that fusion asked about:

    v += a * dt; x += v * dt   ->   apart v, a;  apart x, v;  apart x, a;  one kernel
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY, Node, Region, Snapshot
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import control, objects

MAX_GUARDS = 256


def roots_of(values: Iterable[Value]) -> list[ArrayValue]:
    return [value.root for value in values if isinstance(value, ArrayValue)]


def may_alias(first: Value, second: Value) -> bool:
    """Whether two roots may share memory, by their age alone."""
    if first is second or not (isinstance(first, ArrayValue) and isinstance(second, ArrayValue)):
        return first is second
    return not ops.is_new(max(first, second, key=lambda root: root.serial))


class Aliases:
    def __init__(self, body: Region) -> None:
        self._place: dict[Node, int] = {}
        self._escaping: set[Value] = set()
        self._assumed: dict[frozenset[Value], tuple[Value, Value]] = {}
        self._incoming: dict[Value, list[Value]] = defaultdict(list)
        self._origins: dict[Value, list[Value]] = {}
        self._outermost = set(body.nodes)
        self._site = None  # set by stores, until the guard has failed
        # What comes from outside, alone or in tuples, and where a guard of it can exit to.
        self._exits: dict[Value, Snapshot] = {}
        recent: set[Value] = set()  # those since the last effect or branch
        for position, node in enumerate(body.walk()):
            self._place[node] = position
            if node.writes or node.region is not None or node.op.terminates:
                recent.clear()
            if node.op is objects.UNBOX and node.snapshot is not None:
                self._exits[node.result] = node.snapshot
                recent.add(node.result)
            elif node.op is control.ITEM and node.inputs[0] in recent:
                self._exits[node.result] = self._exits[node.inputs[0]]
                recent.add(node.result)
            self._site = node.attrs.pop("apart", self._site)
            if node.op in (control.JUMP, control.LOOP):
                joined = node.attrs.get("target", node).defined()
                for phi, value in zip(joined, node.inputs, strict=True):
                    self._incoming[phi].append(getattr(value, "root", value))
            only_elements = node.op.reads | node.op.writes == MEMORY
            if not (node.op.is_view or only_elements):
                self._escaping.update(roots_of(node.inputs))

    def is_private(self, root: Value) -> bool:
        return ops.is_new(root) and root not in self._escaping

    def may_alias(self, first: Value, second: Value) -> bool:
        if first is second or not may_alias(first, second):
            return first is second
        if self.is_private(first) or self.is_private(second):
            return False
        pairs = [(a, b) for a in self.origins(first) for b in self.origins(second)]
        doubtful = [pair for pair in pairs if self._may_be_one(*pair)]
        if not all(self._may_guard(pair, pair == (first, second)) for pair in doubtful):
            return True
        self._assumed.update((frozenset(pair), pair) for pair in doubtful)
        return False

    def origins(self, root: Value) -> list[Value]:
        """The values that may arrive as `root`, through blocks and loops."""
        if root not in self._origins:
            found, pending = {root: None}, [root]
            while pending:
                new = [v for v in self._incoming.get(pending.pop(), ()) if v not in found]
                found.update(dict.fromkeys(new))
                pending += new
            self._origins[root] = [value for value in found if value not in self._incoming]
        return self._origins[root]

    def _may_be_one(self, first: Value, second: Value) -> bool:
        """A loop can carry a new array round to where an older origin is read again."""
        if (
            not (isinstance(first, ArrayValue) and isinstance(second, ArrayValue))
            or first is second
        ):
            return True
        made = [root for root in (first, second) if ops.is_new(root)]
        if len(made) == 1:
            other = second if made[0] is first else first
            return other.serial > made[0].serial or other.node not in self._outermost
        return not made

    def _may_guard(self, pair: tuple[Value, Value], is_direct: bool) -> bool:
        """A guard needs a place that both definitions dominate, and that each passes only once."""
        if self._site is None or pair[0] is pair[1]:
            return False
        if not all(isinstance(root, ArrayValue) and root in self._exits for root in pair):
            return False
        has_room = frozenset(pair) in self._assumed or len(self._assumed) < MAX_GUARDS
        return has_room and (is_direct or all(root.node in self._outermost for root in pair))

    def add_guards(self, regions: list[Region]) -> None:
        """Check each pair that was assumed apart, as soon as both arrays are there."""
        guards: dict[Node, list[Node]] = {}
        for pair in self._assumed.values():
            later = max((root.node for root in pair if root.node), key=self._place.__getitem__)
            guard = Node(ops.APART, pair, [], later.place, site=self._site, guard=True)
            guard.snapshot = self._exits[later.result]
            guards.setdefault(later, []).append(guard)
        for region in regions if guards else ():
            region.nodes = [each for node in region.nodes for each in (node, *guards.get(node, ()))]
