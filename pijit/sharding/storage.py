"""The memory in which a rank keeps its part of an array, and how it reads what it lacks.

A read costs as little as it can: nothing if the rank owns the elements, a halo exchange if its
neighbours do, and otherwise a gather of the box that it needs. Each is done once for as long as
the array stays unchanged.

    u[2:] under the cuts of u[1:-1]   ->   communicate<halo exchange> storage;  view storage, ...
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Equalities, Index, Sym, product
from pijit.ir.types import INT
from pijit.ir.values import Value
from pijit.mpi import steps
from pijit.mpi.exchanges import Halo
from pijit.mpi.grid import Line
from pijit.ops import arrays as ops
from pijit.ops import collectives
from pijit.sharding.planning import Plan
from pijit.sharding.windows import MAX_HALO, ZERO, Axis, Cut, Layout, Window
from pijit.transforms.pen import Pen, blank


@dataclass(eq=False)
class Storage:
    array: ArrayValue
    shape: list[Sym]  # of the whole
    layout: Layout
    halos: list[Halo]
    starts: list[Sym]  # of the part that this rank owns
    counts: list[Sym]

    @property
    def origin(self) -> list[Sym]:
        return [start - halo.before for start, halo in zip(self.starts, self.halos, strict=True)]

    @property
    def has_halo(self) -> bool:
        return any(halo.before or halo.after for halo in self.halos)

    @property
    def form(self) -> steps.Form:
        cuts = map(self.layout.get, range(len(self.shape)))
        lines = tuple(None if cut is None else (cut.line, cut.pitch) for cut in cuts)
        return steps.Form(lines, tuple(self.halos))

    @property
    def numbers(self) -> list[Sym]:
        """What a step needs beside the form."""
        return [*self.shape, *(n for _, cut in sorted(self.layout.items()) for n in cut.numbers)]


@dataclass
class Known:
    """What holds of the split roots at one point."""

    fresh: set[Value] = field(default_factory=set)  # those whose halos are up to date
    wholes: dict[Value, ArrayValue] = field(default_factory=dict)

    def without(self, roots: Iterable[Value] = ()) -> Known:
        stale = set(roots)
        return Known(self.fresh - stale, {r: w for r, w in self.wholes.items() if r not in stale})


class Memory:
    def __init__(self, plan: Plan, pen: Pen) -> None:
        self.plan, self.pen, self.canonical = plan, pen, plan.section.equal.canonical
        self.stored: dict[Value, Storage] = {}  # by root
        self.places: dict[Line, Node] = {}
        self.known = Known()

    def bounds(self, cut: Cut | None, extent: Sym) -> tuple[Sym, Sym]:
        """The first position that this rank has, and how many."""
        if cut is None:
            return ZERO, self.canonical(extent)
        if cut.line not in self.places:
            place = Value(INT)
            place.limits = 0, cut.line[0] - 1
            self.places[cut.line] = Node(collectives.PLACE, [], [place], line=cut.line)
        place = Sym.of(self.places[cut.line].result)
        return cut.canonical(self.plan.section.equal).bounds(place, self.canonical(extent))

    def storage(self, like: ArrayValue, layout: Layout, halos: Any = None) -> Storage:
        """Its array is not defined yet."""
        pads = [(halos or {}).get(axis, Halo()) for axis in range(like.ndim)]
        bounds = [self.bounds(layout.get(axis), extent) for axis, extent in enumerate(like.shape)]
        starts, counts = [start for start, _ in bounds], [count for _, count in bounds]
        padded = [count + (pad.before + pad.after) for count, pad in zip(counts, pads, strict=True)]
        array = arrays.dense(like.dtype, padded, like.type.order)
        return Storage(array, [*map(self.canonical, like.shape)], layout, pads, starts, counts)

    def storage_like(self, root: ArrayValue) -> Storage:
        group = self.plan.of(root)
        return self.storage(self.plan.model(group) or root, group.layout, group.halos)

    def owned(self, storage: Storage) -> ArrayValue:
        axes = [(axis,) for axis in range(len(storage.shape))]
        if not storage.has_halo:
            return storage.array
        return self.pen.view(storage.array, axes, storage.counts, [h.before for h in storage.halos])

    def fill(self, storage: Storage, value: ArrayValue) -> Storage:
        """Define the storage as a copy of this rank's part."""
        if storage.has_halo:
            self.pen.node(ops.ALLOCATE, [], storage.array)
            self.pen.assign(self.owned(storage), value)
        else:
            self.pen.fill(storage.array, value)
        return storage

    def communicate(self, step: steps.Step, inputs: Sequence[Index], *results: Value) -> Node:
        return self.pen.node(collectives.COMMUNICATE, inputs, *results, step=step)

    def gather(self, storage: Storage, target: ArrayValue, reason: str) -> ArrayValue:
        """Define `target` as the whole array."""
        self.pen.node(ops.ALLOCATE, [], target)
        inputs = [storage.array, target, *storage.numbers, *[ZERO] * target.ndim]
        self.communicate(steps.AllGather(storage.form, reason), inputs)
        return target

    def whole(self, array: ArrayValue, reason: str) -> ArrayValue:
        """An array or a view, for reading, with all its elements."""
        root = self.plan.groups.window(array).root
        if root not in self.stored:
            return array
        if array is not root and array.node is not None:
            base = self.whole(array.node.inputs[0], reason)
            return self.pen.view_like(array.node, base, lambda size: size)
        if root not in self.known.wholes:
            self.known.wholes[root] = self.gather(self.stored[root], blank(root), reason)
        return self.known.wholes[root]

    def refresh(self, root: ArrayValue, edge: int = 0) -> None:
        """It goes right after the last effect, where it keeps no statements from fusing."""
        if root not in self.known.fresh:
            self.known.fresh.update([] if edge else [root])
            storage, nodes = self.stored[root], self.pen.nodes
            step = steps.HaloExchange((storage.form, edge))
            self.communicate(step, [storage.array, *storage.numbers])
            exchange = nodes.pop()
            barriers = (
                position + 1
                for position, node in enumerate(nodes)
                if node.writes or node.region is not None or storage.array in node.results
            )
            nodes.insert(max(barriers, default=0), exchange)

    def prepare(self, window: Window, space: Layout, equal: Equalities, reason: str) -> bool:
        """Do what does not depend on where a window lies. Returns whether that was all."""
        storage = self.stored[window.root]
        if (halos := window.halos(storage.layout, space, equal)) is not None:
            needed = [along for along, halo in halos.items() if halo.before or halo.after]
            edges = [_edge(window.movers(n), space, halos[n], equal) for n in needed]
            if needed:
                self.refresh(window.root, max(edges) if all(edges) else 0)
        elif not window.differs(space):
            extents = map(equal.canonical, self._box(window, space)[1])
            if [*extents] == [*map(equal.canonical, storage.shape)]:
                self.whole(window.root, reason)
        return halos is not None

    def read(self, window: Window, space: Layout, equal: Equalities, reason: str) -> ArrayValue:
        """This rank's part of a window."""
        root, origin = window.root, [ZERO] * window.root.ndim
        if root not in self.stored:
            return self._view(root, origin, window, space)
        if self.prepare(window, space, equal, reason):
            return self._view(self.stored[root].array, self.stored[root].origin, window, space)
        if root in self.known.wholes and not any(axis.wraps for axis in window.axes):
            return self._view(self.known.wholes[root], origin, window, space)
        return self.fetch(self.stored[root], window, space, reason)

    def fetch(self, storage: Storage, window: Window, space: Layout, reason: str) -> ArrayValue:
        origin, extents = self._box(window, space)
        target = arrays.dense(window.root.dtype, extents, window.root.type.order)
        self.pen.node(ops.ALLOCATE, [], target)
        step = (steps.AllToAll if window.differs(space) else steps.AllGather)(storage.form, reason)
        self.communicate(step, [storage.array, target, *storage.numbers, *origin])
        return self._view(target, origin, window, space)

    def _placed(self, window: Window, space: Layout) -> tuple[list[Sym], list[Sym]]:
        """Where in the root this rank's part of a window starts, and its shape."""
        starts, shape = [*map(self.canonical, window.starts)], []
        for axis in window.axes:
            first, count = self.bounds(space.get(axis.loop), axis.extent)  # type: ignore[arg-type]
            shape.append(count + axis.margin)
            if axis.along is not None:
                starts[axis.along] += first * axis.step
        return starts, shape

    def _box(self, window: Window, space: Layout) -> tuple[list[Sym], list[Sym]]:
        """The corner and the shape of a box of the root around this rank's part of a window."""
        corner, shape = self._placed(window, space)
        extents = [Sym.of(1)] * len(corner)
        for axis, count in zip(window.axes, shape, strict=True):
            if axis.along is not None:
                reach = axis.step * (count - 1).maximum(0)
                corner[axis.along] += reach.minimum(0)
                extents[axis.along] += reach.maximum(0) - reach.minimum(0)
        for along in range(len(corner)):
            counts = [n for axis, n in zip(window.axes, shape, strict=True) if axis.along == along]
            is_plain = [axis.step for axis in window.movers(along)] == [1]
            if is_plain:
                extents[along] = counts[0]
            else:
                extents[along] *= product(count.minimum(1) for count in counts)
        return corner, extents

    def _view(self, base: ArrayValue, origin: list[Sym], window: Window, space: Layout) -> Any:
        starts, shape = self._placed(window, space)
        starts = [start - first for start, first in zip(starts, origin, strict=True)]
        axes = [() if axis.along is None else (axis.along,) for axis in window.axes]
        steps = [axis.step for axis in window.axes]
        is_same = axes == [(n,) for n in range(base.ndim)] and shape == [*base.shape]
        if is_same and all(start == 0 for start in starts) and all(step == 1 for step in steps):
            return base
        return self.pen.view(base, axes, shape, starts, steps)


def _edge(movers: list[Axis], space: Layout, halo: Halo, equal: Equalities) -> int:
    """How far from an end of the frame one row and its halo reach, as in `u[0] = u[1]`; or 0."""
    if len(movers) != 1 or movers[0].extent != 1 or movers[0].loop is None:
        return 0
    cut = space[movers[0].loop].canonical(equal)
    depths = (cut.offset.number, (cut.frame - cut.offset).number) if cut.scale == 1 else ()
    depth = min((abs(each) for each in depths if each is not None), default=MAX_HALO)
    return depth + (halo.before + halo.after + 1) * cut.pitch if depth < MAX_HALO else 0
