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
        if not self.section.is_inside(old) or is_throw(node):
            return old
        if old not in self._snapshots:
            self._snapshots[old] = self._gathering(old, where(node))
        return self._snapshots[old]

    def _gathering(self, old: Snapshot, place: str) -> Snapshot:
        values: dict[Value, int] = {}

        def position(value: Value) -> int:
            return values.setdefault(
                value.plain() if isinstance(value, Sym) else value, len(values)
            )

        joined, step, operands = self._join([*old.values, *(root for root, _ in self.deposits)])
        join = functools.partial(steps.join_at_exit, step, place)
        wholes = Made(join, items=[*map(position, operands)])

        @functools.cache
        def recipe(value: Any) -> Any:
            root = self._chain(value)[-1]
            if root not in joined:
                return position(value)
            if value is root:
                return Made(operator.itemgetter(joined.index(root)), items=[wholes])
            start = value.offset * value.dtype.itemsize - root.offset * root.dtype.itemsize
            sizes = map(position, (start, *value.shape, *value.strides))
            return Made(functools.partial(_view, value.type), items=[recipe(root), *sizes])

        deposits = [
            Made(_deposit, items=[recipe(root), *map(position, (block.array, *block.starts))])
            for root, block in self.deposits
        ]
        renumbered = Renumbered([recipe(value) for value in old.values])
        frames = [renumbered.frame(frame) for frame in old.frames]
        # An unbound variable is made like any other, and then left out.
        frames[-1].variables["<gathered>"] = Made(_unbound, items=[wholes, *deposits])
        return Snapshot(list(values), frames)


def _unbound(*_: Any) -> Any:
    return UNBOUND.value


def _deposit(whole: Any, block: Any, *starts: int) -> None:
    pairs = zip(starts, block.shape, strict=True)
    block[...] = whole[tuple(slice(start, start + count) for start, count in pairs)]


def _view(kind: Array, root: Any, start: int, *sizes: int) -> Any:
    interface = {
        "data": (root.ctypes.data + start, not kind.writeable),
        "shape": sizes[: len(kind.shape)],
        "strides": tuple(step * kind.dtype.itemsize for step in sizes[len(kind.shape) :]),
        "typestr": kind.dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=root))
