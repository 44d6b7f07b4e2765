"""Chooses the products that the engine computes itself, and gives them the work around them.

A product reads through the copy that a reshape needed, and writes through the copy that follows it.
It also takes over a sum over its batch, and an update of a view, even one of sliding windows. So a
convolution and its two gradients are one product each, however they were written.

    p = copy windows;  c = matmul w, reshape p;  s = reduce<add, 0> c    ->    s = matmul w, windows
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import Any, NamedTuple

from pijit.ge import matrices, products
from pijit.ge.aliases import may_alias, roots_of
from pijit.ge.products.folding import fold
from pijit.ge.products.regrouping import (
    Irregular,
    Layout,
    Regrouper,
    layout_of,
    repeated,
)
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY, Node, Region, conflict
from pijit.ir.symbolic import Equalities
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import control, elementwise, linalg, tiny
from pijit.ops.windows import overlapping_axes

_NARROW = 4  # columns
_STORES = (ops.ASSIGN, ops.SCATTER, ops.STORE, tiny.UNROLLED_UPDATE)


class _Place(NamedTuple):
    """Memory that a product reads or writes, and how it lies there."""

    array: ArrayValue
    layout: Layout

    @staticmethod
    def of(array: ArrayValue) -> _Place:
        return _Place(array, layout_of(array))


class _Output(NamedTuple):
    place: _Place
    links: list[Node]  # of the region: the product, and the nodes after it whose work it does
    adds: bool = False


def plan_products(body: Region) -> None:
    if any(_is_candidate(node) for node in body.walk()):
        _Planner(body).run()


def _is_candidate(node: Node) -> bool:
    if node.op is not linalg.MATMUL or not products.supports(node.result.dtype):
        return False
    left, right = node.inputs
    rows, inner, columns = (extent.number or 0 for extent in (*left.shape[-2:], right.shape[-1]))
    return not matrices.is_short_product(rows, inner, columns, is_complex=False)


def _is_copy(node: Node | None) -> bool:
    if node is None or node.op is not ops.MAP or node.attrs["rule"] is not elementwise.positive:
        return False
    return len(node.inputs) == 1 and isinstance(node.inputs[0], ArrayValue)


class _Planner:
    def __init__(self, body: Region) -> None:
        self.body = body
        self.users: dict[Value, list[Node]] = defaultdict(list)
        self.parent: dict[Node, Node] = {}
        self.dropped: set[Node] = set()
        self.calls_lapack = False
        for node in body.walk():
            self.parent.update(dict.fromkeys(node.region.nodes if node.region else (), node))
            for value in node.uses():
                if not (node.op.is_view and isinstance(value, ArrayValue)):
                    self.users[getattr(value, "root", value)].append(node)
            self.calls_lapack |= node.op is linalg.LINALG and not tiny.is_tiny(node.inputs[0])

    def run(self) -> None:
        self.region(self.body, Regrouper(Equalities()))
        for region in self.body.regions():
            region.nodes = [node for node in region.nodes if not self.is_gone(node)]

    def is_gone(self, node: Node) -> bool:
        return (node.result.root.node if node.op.is_view else node) in self.dropped

    def region(self, region: Region, equal: Regrouper) -> None:
        known: dict[Node, Regrouper] = {}
        for node in region.nodes:
            known[node] = equal
            if node.op is control.SAME_EXTENT:
                equal = equal.assume(*node.inputs)
            elif node.region is not None:
                self.region(node.body, equal)
        self.nodes, self.known = region.nodes, known
        self.position = {node: position for position, node in enumerate(region.nodes)}
        # Outputs come first, since a copy between two products is then gone for the second.
        outputs = {node: self.output(node) for node in region.nodes if _is_candidate(node)}
        self.absorbed = {link for output in outputs.values() for link in output.links[1:]}
        sources = {
            (node, operand): self.source(operand, output)
            for node, output in outputs.items()
            for operand in node.inputs
        }

        def is_spared(copy: ArrayValue) -> bool:
            """A copy that has to be made anyway is the better operand."""
            readers = self.users[copy]
            held = (value for user in readers if user.snapshot for value in user.snapshot.values)
            return copy not in roots_of(held) and all(
                user in outputs and all(sources[user, x] for x in user.inputs if x.root is copy)
                for user in readers
            )

        made: dict[Node, Node] = {}
        for node, output in outputs.items():
            left, right = (
                source if (source := sources[node, x]) and is_spared(x.root) else _Place.of(x)
                for x in node.inputs
            )
            if (planned := self.product(node, left, right, output)) is not None:
                made[node] = planned
        for node, planned in made.items():
            self.replace(node, planned, outputs[node])

    def replace(self, node: Node, planned: Node, output: _Output) -> None:
        self.dropped.update(output.links)
        self.nodes[self.position[output.links[-1]]] = planned
        for old, new in zip(node.inputs, planned.inputs, strict=False):
            if old is not new:
                self.dropped.add(old.root.node)
        if not output.adds:
            planned.define([output.place.array])
        for absorbed in output.links[1:]:
            if absorbed.op is ops.ASSIGN:
                self.dropped.add(absorbed.inputs[1].node)

    def stays(self, roots: list[ArrayValue], start: Node, stop: Node) -> bool:
        """Whether nothing between two nodes of the region may write to these arrays."""
        for node in Region(nodes=self.nodes[self.position[start] + 1 : self.position[stop]]).walk():
            if node.op in _STORES or node.op is linalg.ADD_PRODUCT:
                target = node.inputs[-1 if node.op is linalg.ADD_PRODUCT else 0].root
                if any(may_alias(target, root) for root in roots):
                    return False
            elif conflict(node.writes, MEMORY):
                return False
        return True

    # What it reads

    def source(self, operand: ArrayValue, output: _Output) -> _Place | None:
        """Where the elements of an operand were copied from, if they are still there."""
        copy, at = operand.root.node, output.links[-1]
        if copy is None or not _is_copy(copy) or copy not in self.position or copy in self.absorbed:
            return None
        original = copy.inputs[0]
        if not self.stays([original.root, operand.root], copy, at):
            return None
        if output.adds and may_alias(output.place.array.root, original.root):
            return None
        with contextlib.suppress(Irregular):
            layout = self.known[at].from_root(operand, layout_of(original))
            return _Place(original, layout)
        return None

    # What it writes

    def output(self, node: Node) -> _Output:
        """As much of the work after a product as it can do."""
        chain = [node]
        while node.snapshot is None and (user := self.only_user(chain[-1].result)) is not None:
            if user.op is ops.MAP and user.attrs["rule"] is elementwise.add:
                if (update := self.update(chain, user)) is not None:
                    return update
            is_sum = self.is_batch_sum(node, user)
            if not (is_sum or _is_copy(user)) or user not in self.position:
                break
            if self.output_through([*chain, user], user.result, user) is None:
                break
            chain.append(user)
        result = chain[-1].result
        place = self.output_through(chain, result, chain[-1])
        assert place is not None
        return _Output(place, chain)

    def only_user(self, root: Value) -> Node | None:
        users = self.users[root]
        return users[0] if len(users) == 1 and root in roots_of(users[0].inputs) else None

    def is_batch_sum(self, product: Node, user: Node) -> bool:
        if user.op is not ops.REDUCE or user.attrs["rule"] is not elementwise.add:
            return False
        if user.attrs["masked"] or user.snapshot or user.inputs[0] is not product.result:
            return False
        is_watched = "warns" in product.attrs or "warns" not in user.attrs
        return is_watched and max(user.attrs["axes"], default=0) < product.result.ndim - 2

    def output_through(
        self, chain: list[Node], target: ArrayValue, at: Node, term: ArrayValue | None = None
    ) -> _Place | None:
        """Where the product's elements end up. `term`: the view of the last link that is added."""
        if not self.stays(roots_of(chain[0].inputs), chain[0], at):
            return None
        between = self.nodes[self.position[chain[0]] : self.position[at]]
        if "warns" in chain[0].attrs and any(node.writes or node.region for node in between):
            return None
        regrouper, layout = self.known[at], layout_of(target, overlapping_axes(target))
        try:
            if term is not None:
                layout = regrouper.to_root(term, layout)
            for link in reversed(chain[1:]):
                if link.op is ops.REDUCE:
                    layout = _before_sum(link, layout)
                else:
                    layout = regrouper.to_root(link.inputs[0], layout)
        except Irregular:
            return None
        return _Place(target, layout)

    def update(self, chain: list[Node], total: Node) -> _Output | None:
        """`window += product`, as reverse mode writes it: at once, or slice by slice in loops."""
        store = self.only_user(total.result)
        if store is None or store.op is not ops.ASSIGN or len(store.inputs) != 2:
            return None
        if "warns" in total.attrs or len(total.inputs) != 2 or store.inputs[1] is not total.result:
            return None
        (window, term), at = total.inputs, store
        if window is not store.inputs[0] or roots_of([term]) != [chain[-1].result]:
            return None
        if self.parent.get(total) is not self.parent.get(store):
            return None
        while at not in self.position:
            block = self.parent.get(self.parent.get(at, at))
            if block is None or not block.attrs.get("adds_slices") or not self.is_plain(block):
                return None
            window, term, at = window.node.inputs[0], term.node.inputs[0], block
        if at is store and not self.stays([window.root], total, store):
            return None
        if any(may_alias(window.root, root) for root in roots_of(chain[0].inputs)):
            return None
        if (place := self.output_through(chain, window, at, term)) is None:
            return None
        if any(axis.overlaps for index in place.layout[:-2] for axis in index):
            return None
        return _Output(place, [*chain, at], adds=True)

    def is_plain(self, block: Node) -> bool:
        """Whether a later transform has left a loop over slices as it was, with its one store."""
        inside = set(block.body.walk())
        if [node.op for node in inside if node.writes] != [ops.ASSIGN] or block.results:
            return False
        defined = (value for node in inside for value in node.defined())
        return all(user in inside for value in defined for user in self.users[value])

    # The new node

    def product(self, node: Node, left: _Place, right: _Place, output: _Output) -> Node | None:
        layouts = left.layout, right.layout, output.place.layout
        reads_inputs = [left.array, right.array] == node.inputs
        if reads_inputs and node.result.ndim == 2 and 1 in node.result.shape:
            return None  # Whatever is done to a vector afterwards costs little beside the product.
        is_plain = reads_inputs and len(output.links) == 1
        groups = fold(self.known[output.links[-1]], *layouts)
        is_plain &= groups[2].lines == layouts[2][-2] and groups[2].terms == layouts[2][-1]
        if is_plain and self.suits_blas(node):
            return None
        indices = [index for group in groups for index in group]
        numbers = [n.plain() for index in indices for axis in index for n in axis[:2]]
        attrs: dict[str, Any] = node.attrs | {"axes": tuple(map(len, indices))}
        inputs = [left.array, right.array, *numbers]
        if output.adds:
            attrs["overlaps"] = any(axis.overlaps for index in indices for axis in index)
            planned = Node(
                linalg.ADD_PRODUCT, [*inputs, output.place.array], [], node.place, **attrs
            )
        else:
            planned = Node(linalg.MATMUL, inputs, [], node.place, plain=is_plain, **attrs)
        planned.snapshot = node.snapshot
        return planned

    def suits_blas(self, node: Node) -> bool:
        """BLAS has its own loops for vectors, and for a few long columns. And its threads spin on
        after a call of LAPACK, where ours would have to compete with them."""
        rows, columns = node.result.shape[-2:]
        is_narrow = rows.number is None and 0 < (columns.number or 0) <= _NARROW
        return 1 in (rows, columns) or node.result.ndim == 2 and (is_narrow or self.calls_lapack)


def _before_sum(reduction: Node, layout: Layout) -> Layout:
    """The layout of a reduction's operand, all of whose terms go to the same place."""
    source, axes = reduction.inputs[0], reduction.attrs["axes"]
    if len(layout) == source.ndim:
        layout = [index for axis, index in enumerate(layout) if axis not in axes]
    kept = iter(layout)
    return [repeated(n) if axis in axes else next(kept) for axis, n in enumerate(source.shape)]
