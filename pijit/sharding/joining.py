"""Makes split arrays whole again where the section is left: at its end, and at an exit.

At the end, the original values are defined once more, so the code after it need not change. For an
exit, the snapshot gets recipes that gather, and CPython finishes the call on whole arrays.

    u: storage, v = u[1:]   ->   u = communicate<join> storage;  v = view u
"""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Snapshot
from pijit.ir.recipes import Made, Renumbered
from pijit.ir.symbolic import Sym
from pijit.ir.types import OBJECT, Array
from pijit.ir.values import UNBOUND, Value
from pijit.mpi import steps
from pijit.sharding.groups import is_throw, user_place
from pijit.sharding.storage import Memory, Storage
from pijit.sharding.windows import ZERO


def where(node: Node) -> str:
    place = user_place(node)
    return f"{os.path.basename(place.code.co_filename)}:{place.line}"


class Joiner:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.pen, self.section = memory, memory.pen, memory.plan.section
        self.dropped: set[Node] = set()  # the views of split arrays
        self.originals: list[ArrayValue] = []  # arrays from outside, whose storage is a copy
        self.deposits: list[tuple[ArrayValue, Storage]] = []  # changed arrays, and their blocks
        self._snapshots: dict[Snapshot, Snapshot] = {}

    def _chain(self, value: Value) -> list[Any]:
        """A value, and what it is a view of, down to a root that may have storage."""
        chain = [value]
        while chain[-1].node in self.dropped:
            chain.append(chain[-1].node.inputs[0])
        return chain

    def _join(self, values: Sequence[Value]) -> tuple[list[Any], steps.Join, list[Value]]:
        """The roots that have to be gathered for these, the step, and its operands."""
        stored, roots = self.memory.stored, (self._chain(value)[-1] for value in values)
        joined = list(dict.fromkeys([*self.originals, *(root for root in roots if root in stored)]))
        kept, operands = [], []
        for root in joined:
            is_original = root in self.originals
            kept.append(steps.Kept(stored[root].form, root.type.order, is_original))
            numbers = (number.plain() for number in stored[root].numbers)
            operands += [stored[root].array, *[root] * is_original, *numbers]
        return joined, steps.Join(tuple(kept), "the caller gets it whole"), operands

    def finish(self, live: Sequence[ArrayValue]) -> None:
        memory, pen = self.memory, self.pen
        for root, block in self.deposits:
            window = memory.plan.groups.window(root)
            pen.assign(block.array, memory.read(window, block.layout, self.section.equal, ""))
        joined, step, operands = self._join(live)
        views = {each.node for value in live for each in self._chain(value)[:-1]}
        if joined:
            results = [Value(OBJECT) if root in self.originals else root for root in joined]
            memory.communicate(step, operands, *results).attrs["unpacks"] = True
        pen.nodes += [node for node in self.section.nodes if node in views]
        memory.communicate(steps.Leave(), [])

    def snapshot(self, node: Node) -> Snapshot:
        old = node.snapshot
        assert old is not None
        if not self.section.is_inside(old):
            return old
        if old not in self._snapshots:
            writer = _Recipes(old)
            work = self._own_parts(writer) if is_throw(node) else self._gather(writer, where(node))
            self._snapshots[old] = writer.snapshot(work) if work else old
        return self._snapshots[old]

    def _own_parts(self, writer: _Recipes) -> list[Made]:
        """The other ranks may never come, so each argument only gets this rank's changes."""
        stored, found = self.memory.stored, []
        for root in self.originals:
            own = stored[root]
            found.append(writer.copy(own, own.array, own.origin, root, [ZERO] * root.ndim))
        for root, block in self.deposits:
            if root not in stored:
                found.append(
                    writer.copy(block, root, [ZERO] * root.ndim, block.array, block.starts)
                )
            elif (own := stored[root]).layout == block.layout:
                found.append(writer.copy(block, own.array, own.origin, block.array, block.starts))
        return found

    def _gather(self, writer: _Recipes, place: str) -> list[Made]:
        values = [*writer.old.values, *(root for root, _ in self.deposits)]
        joined, step, operands = self._join(values)
        join = functools.partial(steps.join_at_exit, step, place)
        wholes = Made(join, items=[*map(writer.position, operands)])
        for value in values:
            if (root := self._chain(value)[-1]) in joined:
                whole = Made(operator.itemgetter(joined.index(root)), items=[wholes])
                whole = writer.replaced.setdefault(root, whole)
                if isinstance(value, ArrayValue) and value is not root:
                    start = value.offset * value.dtype.itemsize - root.offset * root.dtype.itemsize
                    items = [whole, *map(writer.position, (start, *value.shape, *value.strides))]
                    writer.replaced[value] = Made(functools.partial(_view, value.type), items=items)
        deposits = [
            writer.copy(block, root, [ZERO] * root.ndim, block.array, block.starts)
            for root, block in self.deposits
        ]
        return [wholes, *deposits]


class _Recipes:
    """Writes a snapshot like another, in which some values are made by recipes."""

    def __init__(self, old: Snapshot) -> None:
        self.old = old
        self.values: dict[Value, int] = {}
        self.replaced: dict[Value, Made] = {}

    def position(self, value: Value) -> int:
        plain = value.plain() if isinstance(value, Sym) else value
        return self.values.setdefault(plain, len(self.values))

    def recipe(self, value: Value) -> Any:
        return self.replaced.get(value) or self.position(value)

    def copy(
        self, part: Storage, source: Value, origin: list[Sym], target: Value, its_origin: list[Sym]
    ) -> Made:
        """Copy a part between two arrays, which begin at these indices of the whole."""
        starts = [
            n - first
            for each in (origin, its_origin)
            for n, first in zip(part.starts, each, strict=True)
        ]
        numbers = map(self.position, (*part.counts, *starts))
        return Made(_copy, items=[self.recipe(source), self.position(target), *numbers])

    def snapshot(self, work: list[Made]) -> Snapshot:
        renumbered = Renumbered([self.recipe(value) for value in self.old.values])
        frames = [renumbered.frame(frame) for frame in self.old.frames]
        # An unbound variable is made like any other, and then left out.
        for frame in frames:
            frame.variables["<work>"] = Made(lambda *_: UNBOUND.value, items=work)
        return Snapshot(list(self.values), frames)


def _copy(source: Any, target: Any, *numbers: int) -> None:
    counts, *corners = np.reshape(numbers, (3, -1))
    mine, its = (tuple(map(slice, corner, corner + counts)) for corner in corners)
    target[its] = source[mine]


def _view(kind: Array, root: Any, start: int, *sizes: int) -> Any:
    interface = {
        "data": (root.ctypes.data + start, not kind.writeable),
        "shape": sizes[: len(kind.shape)],
        "strides": tuple(step * kind.dtype.itemsize for step in sizes[len(kind.shape) :]),
        "typestr": kind.dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=root))
