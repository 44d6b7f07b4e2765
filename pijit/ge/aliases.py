"""Which arrays may share memory.

A new array shares none with an older one, and one that never leaves the array operations shares
none at all. Two arrays from outside are taken to be apart, behind a guard that is added afterwards
for just the pairs that fusion asked about:

    v += a * dt; x += v * dt   ->   apart v, a;  apart x, v;  apart x, a;  one kernel
"""

from __future__ import annotations

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY, Node, Region
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import objects

MAX_GUARDS = 64


def may_alias(first: Value, second: Value) -> bool:
    """Whether two roots may share memory, by their age alone."""
    if first is second or not (isinstance(first, ArrayValue) and isinstance(second, ArrayValue)):
        return first is second
    return not ops.is_new(max(first, second, key=lambda root: root.serial))


def _is_from_outside(root: Value) -> bool:
    return root.node is not None and root.node.op is objects.UNBOX


class Aliases:
    def __init__(self, body: Region) -> None:
        self._place: dict[Node, int] = {}
        self._escaping: set[Value] = set()
        self._assumed: dict[frozenset[Value], tuple[Value, Value]] = {}
        self._site = None  # set by stores, until the guard has failed
        for position, node in enumerate(body.walk()):
            self._place[node] = position
            self._site = node.attrs.pop("apart", self._site)
            only_elements = node.op.reads | node.op.writes == MEMORY
            if not (node.op.is_view or only_elements):
                self._escaping.update(v.root for v in node.inputs if isinstance(v, ArrayValue))

    def is_private(self, root: Value) -> bool:
        return ops.is_new(root) and root not in self._escaping

    def may_alias(self, first: Value, second: Value) -> bool:
        if first is second or not may_alias(first, second):
            return first is second
        if self.is_private(first) or self.is_private(second):
            return False
        pair = frozenset((first, second))
        if self._site is not None and _is_from_outside(first) and _is_from_outside(second):
            if len(self._assumed) < MAX_GUARDS:
                self._assumed.setdefault(pair, (first, second))
        return pair not in self._assumed

    def add_guards(self, regions: list[Region]) -> None:
        """Check each pair that was assumed apart, as soon as both arrays are there."""
        guards: dict[Node, list[Node]] = {}
        for pair in self._assumed.values():
            later = max((root.node for root in pair if root.node), key=self._place.__getitem__)
            guard = Node(ops.APART, pair, [], later.place, site=self._site, guard=True)
            guard.snapshot = later.snapshot
            guards.setdefault(later, []).append(guard)
        for region in regions if guards else ():
            region.nodes = [each for node in region.nodes for each in (node, *guards.get(node, ()))]
