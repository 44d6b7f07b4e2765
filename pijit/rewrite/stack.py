"""Keeps tiny arrays on the stack, where LLVM turns them into registers.

An array on the stack has no identity, so it may only change its address by a *move*: a copy after
which nothing uses the old one. Being carried by a jump is a move to memory of the receiving value,
and escaping is a move to the heap. An array that is needed after either is allocated as usual.

    x = x0                 x0 is the caller's, so `x` holds its address or that of its own memory
    for z in data:
        x = F @ x          made on the stack, then moved to the memory of `x`
    return x               moved to the heap, unless it is still `x0`

An exit builds real arrays from the elements, each array once, so views and aliases survive it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Function, Graph, Node, Region, Snapshot
from pijit.ir.recipes import Fixed, Made, Renumbered
from pijit.ir.symbolic import Sym
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import control, linalg, random, rows, tiny
from pijit.rewrite.checks import regions

_FILLS = (tiny.UNROLLED, linalg.MATMUL, linalg.LINALG)
# These need nothing of an array but its elements.
_LOCAL_USES = {
    *(*_FILLS, tiny.UNROLLED_UPDATE, tiny.ALL_FINITE, ops.LOAD, ops.STORE, ops.KERNEL),
    *(control.KEEP, random.FILL, rows.SORT, rows.SELECT, rows.TRANSFORM, rows.CORRELATE),
    *(rows.SEARCH, rows.SEARCH_EACH, ops.APART),
}
_CARRIES = (control.JUMP, control.LOOP)
Live = frozenset[Value]


def allocate_outputs(graph: Graph) -> None:
    """Allocate the arrays that unrolled operations and products make, in nodes of their own."""
    for region in regions(graph):
        nodes = []
        for node in region.nodes:
            if node.op in _FILLS:
                made = [value for value in node.results if isinstance(value, ArrayValue)]
                node.attrs["outputs"] = node.results
                node.results = [value for value in node.results if value not in made]
                node.inputs += made
                nodes += [Node(ops.ALLOCATE, [], [array], node.place) for array in made]
            nodes.append(node)
        region.nodes = nodes


def place_on_stack(graph: Graph) -> None:
    for function in graph.functions:
        if candidates := _candidates(function):
            _Placer(function, candidates - _Aliases(function, candidates).needed_twice).run()


def _phis(node: Node) -> list[Value]:
    return node.attrs.get("target", node).defined()


def _candidates(function: Function) -> set[Value]:
    return {
        value
        for node in function.body.walk()
        if node.op in (ops.ALLOCATE, control.BLOCK, control.LOOP)
        for value in node.defined()
        if isinstance(value, ArrayValue) and value.type.is_dense and value.type.writeable
        if None not in value.type.shape and tiny.is_tiny(value)
    }


def _moves_operands(node: Node) -> bool:
    return not (node.op in _LOCAL_USES or node.op.is_view)


class _Aliases:
    """Finds the candidates that are carried or escape while they are still in use."""

    def __init__(self, function: Function, candidates: set[Value]) -> None:
        self.candidates = candidates
        self.needed_twice: set[Value] = set()
        self.at: dict[Node, Live] = {}
        # A snapshot from before a move knows nothing of the new address, and nothing that it
        # holds is written while it is valid. So only its first appearance counts as a use.
        self.held: dict[Node, Live] = {}
        seen: set[Snapshot | None] = {None}
        for node in function.body.walk():
            if node.snapshot is not None and node.snapshot not in seen:
                seen.add(node.snapshot)
                self.held[node] = frozenset(self.roots(node.snapshot.values))
        self.region(function.body)

    def roots(self, values: Iterable[Value]) -> list[Value]:
        found = (value.root for value in values if isinstance(value, ArrayValue))
        return [root for root in found if root in self.candidates]

    def region(self, region: Region) -> Live:
        """What is live on entry."""
        live: Live = frozenset()
        for node in reversed(region.nodes):
            if node.op is control.JUMP:
                live = self.at[node.attrs["target"]]
            elif node.op is control.LOOP:
                live = self.loop(node)
            elif node.op is control.BLOCK:
                self.at[node] = live.difference(node.results)
                live = self.region(node.body)
            elif node.region is not None:
                live |= self.region(node.region)
            elif node.op is ops.ALLOCATE:
                live = live.difference(node.results)
            if node in self.held:
                live |= self.held[node]
            if used := self.roots(node.inputs):
                if _moves_operands(node):
                    self.needed_twice.update(
                        root
                        for root in used
                        if root in live or used.count(root) > 1 or root not in node.inputs
                    )
                live = live.union(used)
        return live

    def loop(self, node: Node) -> Live:
        needed: set[Value] = set()
        local = set(node.body.params)
        for each in node.body.walk():
            local.update(each.defined())
            needed.update(self.roots(each.inputs), self.held.get(each, ()))
            if each.op is control.JUMP:
                needed.update(self.at.get(each.attrs["target"], ()))
        self.at[node] = frozenset(needed - local)
        self.region(node.body)
        return self.at[node]


class _Placer:
    """`always` holds the arrays that are on the stack, and `maybe` also those that can be."""

    def __init__(self, function: Function, movable: set[Value]) -> None:
        self.function = function
        incoming: dict[Value, list[Value]] = {}
        self.carried_to: dict[Node, list[Value]] = {}
        for node in function.body.walk():
            if node.op in _CARRIES:
                self.carried_to[node] = list(_phis(node))
                for phi, value in zip(_phis(node), node.inputs, strict=True):
                    if phi in movable:
                        incoming.setdefault(phi, []).append(value)
        self.maybe = movable - incoming.keys()
        while more := [
            phi
            for phi, values in incoming.items()
            if phi not in self.maybe and not self.maybe.isdisjoint(values)
        ]:
            self.maybe.update(more)
        self.always = set(self.maybe)
        while fewer := [
            phi
            for phi, values in incoming.items()
            if phi in self.always and not self.always.issuperset(values)
        ]:
            self.always.difference_update(fewer)
        self.memory: dict[Value, Value] = {}  # of each value that jumps carry

    def run(self) -> None:
        body = self.function.body
        snapshots = dict.fromkeys(node.snapshot for node in body.walk() if node.snapshot)
        contents = [node for snapshot in snapshots for node in self.describe(snapshot)]
        self.region(body)
        body.nodes[:0] = contents

    # Nodes

    def region(self, region: Region) -> None:
        nodes: list[Node] = []
        for node in region.nodes:
            if node.op is ops.APART and self.are_apart(*(array.root for array in node.inputs)):
                continue
            if node.op in (control.BLOCK, control.LOOP):
                nodes += self.receive(node)
            if node.op in _CARRIES:
                nodes += self.carry(node)
            elif node.op is ops.ALLOCATE and node.result in self.always:
                node.op = tiny.STACK
            elif _moves_operands(node):
                node.inputs = [self.to_heap(value, node, nodes) for value in node.inputs]
            if node.region is not None:
                self.region(node.region)
            nodes.append(node)
        region.nodes = nodes

    def are_apart(self, first: Value, second: Value) -> bool:
        return first is not second and not self.always.isdisjoint((first, second))

    def receive(self, node: Node) -> list[Node]:
        """Memory for what jumps carry here. A value that is always in it needs no carrying."""
        nodes = []
        for phi in node.defined():
            if phi in self.maybe:
                memory = self.memory[phi] = phi if phi in self.always else _like(phi)
                nodes.append(Node(tiny.STACK, [], [memory], node.place))
        node.results = [phi for phi in node.results if phi not in self.always]
        node.body.params = [phi for phi in node.body.params if phi not in self.always]
        return nodes

    def carry(self, node: Node) -> list[Node]:
        nodes: list[Node] = []
        carried, sources, partners, moved = [], [], [], []
        for phi, value in zip(self.carried_to[node], node.inputs, strict=True):
            if phi not in self.maybe:
                value = self.to_heap(value, node, nodes)
            elif value in self.maybe and value is not phi:
                sources.append(value)
                partners.append(self.memory[phi])
                moved.append(value := _like(phi))
            if phi not in self.always:
                carried.append(value)
        node.inputs = carried
        if moved:
            nodes.append(Node(tiny.MOVE, sources + partners, moved, node.place))
        return nodes

    def to_heap(self, value: Value, user: Node, nodes: list[Node]) -> Value:
        if value not in self.maybe:
            return value
        real = _like(value)
        nodes.append(Node(tiny.TO_HEAP, [value], [real], user.place))
        return real

    # Exits

    def describe(self, snapshot: Snapshot) -> list[Node]:
        """Replace the arrays on the stack, and their views, by recipes over their elements."""
        if not any(getattr(value, "root", None) in self.maybe for value in snapshot.values):
            return []
        values: dict[Value, int] = {}
        contents = Node(tiny.CONTENTS, [], [Value(types.Object(bytes))], arrays=[])

        def position(value: Value) -> int:
            return values.setdefault(value, len(values))

        def number(size: Sym) -> Any:
            return position(size.plain()) if size.number is None else Fixed(size.number)

        @functools.cache
        def recipe(value: Value) -> Any:
            if not isinstance(value, ArrayValue) or value.root not in self.maybe:
                return position(value)
            root = value.root
            if value is not root:
                sizes = map(number, (value.offset, *value.shape, *value.strides))
                build = functools.partial(_view, value.type, root.type.order)
                return Made(build, items=[recipe(root), *sizes])
            real = Fixed(None) if root in self.always else position(root)
            start = sum(map(tiny.byte_count, contents.attrs["arrays"]))
            contents.attrs["arrays"].append(root)
            build = functools.partial(_array, root.type, start)
            return Made(build, items=[real, position(contents.result)])

        renumbered = Renumbered([recipe(value) for value in snapshot.values])
        snapshot.frames = [renumbered.frame(frame) for frame in snapshot.frames]
        snapshot.values = list(values)
        return [contents]


def _like(array: Any) -> ArrayValue:
    return arrays.dense(array.dtype, array.shape, array.type.order)


def _array(kind: Any, start: int, real: Any, contents: bytes) -> Any:
    if real is not None:
        return real
    steps = arrays.dense_strides(kind.shape, kind.order)
    strides = [(step.number or 0) * kind.dtype.itemsize for step in steps]
    made = np.ndarray(kind.shape, kind.dtype, strides=strides)
    made[...] = np.ndarray(kind.shape, kind.dtype, contents, start, strides)
    return made


def _view(kind: types.Array, order: tuple[int, ...], root: Any, offset: int, *sizes: int) -> Any:
    ndim, size = len(kind.shape), kind.dtype.itemsize
    strides = [stride * size for stride in sizes[ndim:]]
    start = offset * size if all(sizes[:ndim]) else 0
    made = np.ndarray(sizes[:ndim], kind.dtype, root.transpose(order), start, strides)
    made.flags.writeable = kind.writeable
    return made
