"""Follows the axes of an array through views and reshapes, to or from other memory.

A *layout* gives, for each axis of an array, the axes in memory that it is made of, outermost first.
So it can describe a reshape that NumPy could only make as a copy.

    x: [2, 3, 4];  x.transpose(1, 0, 2).reshape(3, 8)   ->   [(3 by 4)], [(2 by 12), (4 by 1)]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Equalities, Sym, product
from pijit.ir.values import Value
from pijit.ops import arrays as ops


class Axis(NamedTuple):
    extent: Sym
    stride: Sym
    overlaps: bool = False  # whether it shows elements that another axis shows too


Index = list[Axis]
Layout = list[Index]


class Irregular(Exception):
    """A view cuts across the axes that it would have to be made of."""


def layout_of(array: ArrayValue, overlapping: Sequence[int] = ()) -> Layout:
    axes = enumerate(zip(array.shape, array.strides, strict=True))
    return [[Axis(n, stride, axis in overlapping)] * (n != 1) for axis, (n, stride) in axes]


def repeated(extent: Sym) -> Index:
    return [Axis(extent, Sym.of(0))] * (extent != 1)


def _views(array: ArrayValue) -> Iterator[Node]:
    """From the array to its root."""
    while array.node is not None and array.node.op.is_view:
        yield array.node
        array = array.node.inputs[0]


class Regrouper:
    """`zeros` are the differences that were checked, but that `equal` could not solve."""

    def __init__(self, equal: Equalities, zeros: frozenset[Sym] = frozenset()) -> None:
        self.equal, self.zeros = equal, zeros

    def assume(self, first: Value, second: Value) -> Regrouper:
        equal = self.equal.assume(first, second)
        rest = equal.canonical(Sym.of(first) - second)
        return Regrouper(equal, self.zeros if rest == 0 else self.zeros | {rest, -rest})

    def from_root(self, array: ArrayValue, layout: Layout) -> Layout:
        """The layout of a view, if its root were to have this one."""
        for node in reversed(list(_views(array))):
            if self._is_reshape(node):
                layout = self.regrouped(layout, node.result.shape)
            else:
                pairs = zip(self._sources(node), node.result.shape, strict=True)
                layout = [repeated(n) if source is None else layout[source] for source, n in pairs]
        return layout

    def to_root(self, array: ArrayValue, layout: Layout) -> Layout:
        """The layout of the root, if a view that shows each element once were to have this one."""
        for node in _views(array):
            base = node.inputs[0]
            if self._is_reshape(node):
                layout = self.regrouped(layout, base.shape)
                continue
            pairs = list(zip(self._sources(node), layout, strict=True))
            if any(index for source, index in pairs if source is None):
                raise Irregular
            found = dict(pairs)
            layout = [found.get(axis, []) for axis in range(base.ndim)]
        return layout

    def _are_equal(self, first: Sym, second: Sym) -> bool:
        difference = self.equal.canonical(first - second)
        return difference == 0 or difference in map(self.equal.canonical, self.zeros)

    def _is_reshape(self, node: Node) -> bool:
        """Whether it shows the same elements in the same order."""
        old, new = node.inputs[0], node.result
        if node.op is ops.RESHAPE and old.type.is_contiguous and new.type.is_contiguous:
            if old.dtype == new.dtype:
                return True
        if node.op is not ops.VIEW:
            raise Irregular
        return bool(node.attrs.get("whole"))

    def _sources(self, view: Node) -> list[int | None]:
        """For each axis of a view that only permutes and repeats, the axis that it shows."""
        base = view.inputs[0]
        starts, steps = view.inputs[1 : 1 + base.ndim], view.inputs[1 + base.ndim :]
        sources: list[int | None] = []
        for along, extent, step in zip(view.attrs["axes"], view.result.shape, steps, strict=True):
            if not along or extent == 1:
                sources.append(None)
            elif len(along) == 1 and Sym.of(step) == 1:
                if not self._are_equal(extent, base.shape[along[0]]):
                    raise Irregular
                sources.append(along[0])
            else:
                raise Irregular
        shown = sorted(source for source in sources if source is not None)
        if shown != [axis for axis, extent in enumerate(base.shape) if extent != 1]:
            raise Irregular
        if any(Sym.of(start) != 0 for start in starts):
            raise Irregular
        return sources

    def regrouped(self, layout: Layout, shape: Sequence[Sym]) -> Layout:
        """The sizes are known to agree, so once all others are matched, one takes what is left."""
        axes = [axis for index in layout for axis in index]
        pending = [position for position, extent in enumerate(shape) if extent != 1]
        result: Layout = [[] for _ in shape]
        for end in 0, -1:
            while len(pending) > 1 and (run := self._run(axes, shape[pending[end]], end)):
                result[pending.pop(end)] = run
                axes = axes[: -len(run)] if end else axes[len(run) :]
        if len(pending) == 1:
            result[pending[0]] = axes
        elif len(axes) == 1:
            parts = _split(axes[0], [shape[position] for position in pending])
            for position, part in zip(pending, parts, strict=True):
                result[position] = [part]
        elif pending:
            raise Irregular
        return result

    def _run(self, axes: Index, extent: Sym, end: int) -> Index | None:
        """The axes at one end that make up an extent."""
        runs = (axes[-count:] if end else axes[:count] for count in range(1, len(axes)))
        sizes = ((run, product(axis.extent for axis in run)) for run in runs)
        return next((run for run, size in sizes if self._are_equal(size, extent)), None)


def _split(axis: Axis, extents: Sequence[Sym]) -> Index:
    steps = (product(extents[position + 1 :]) for position in range(len(extents)))
    pairs = zip(extents, steps, strict=True)
    return [axis._replace(extent=extent, stride=axis.stride * step) for extent, step in pairs]
