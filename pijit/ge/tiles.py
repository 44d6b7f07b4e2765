"""Reads and writes of arrays whose shape is known, one element or one row at a time.

Every address is a constant distance from the array's first element if its strides are constants.
So LLVM can keep a tile that lives on the stack in registers altogether.

    for run in tile.runs():
        tile.store(source.load(run), run)
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pijit.ge import scalars, vectors
from pijit.ge.llvm import Code, Reg, vector
from pijit.ge.scalars import Number
from pijit.ops.elementwise import Dtype

# Up to this many elements, shuffling lanes costs more than vectors save.
SCALAR_SIZE = 9
MIN_WIDTH, MAX_WIDTH = 4, 12
LONG_WIDTH = 8  # of the pieces of a longer row


class Run(NamedTuple):
    """`width` neighbours along `axis`, from `position` on. They make one vector."""

    position: tuple[int, ...]
    axis: int = -1
    width: int = 1

    def elements(self) -> list[tuple[int, ...]]:
        found = []
        for lane in range(self.width):
            moved = list(self.position)
            if lane:
                moved[self.axis] += lane
            found.append(tuple(moved))
        return found


def positions(shape: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, shape))


def runs(shape: Sequence[int], axis: int, wide: bool) -> list[Run]:
    """Cover a shape by vectors along `axis` if `wide`, and otherwise by single elements."""
    if not wide or shape[axis] < MIN_WIDTH:
        return [Run(position) for position in positions(shape)]
    extent = shape[axis]
    step = extent if extent <= MAX_WIDTH else LONG_WIDTH
    return [
        Run(position, axis, min(step, extent - position[axis]))
        for position in positions(shape)
        if position[axis] % step == 0
    ]


@dataclass(eq=False)
class Tile:
    """Strides are in elements. Loads are remembered, so make a new tile after any write."""

    code: Code
    dtype: Dtype
    data: Reg
    shape: tuple[int, ...]
    strides: tuple[Reg | int, ...]
    _loaded: dict[Any, Number] = field(default_factory=dict)

    def runs(self) -> list[Run]:
        """Cover the tile, along the axis whose elements are adjacent if it is large enough."""
        for axis, stride in enumerate(self.strides):
            if stride == 1 and self.shape[axis] > 1:
                return runs(self.shape, axis, math.prod(self.shape) > SCALAR_SIZE)
        return runs(self.shape, -1, False)

    def address(self, position: Sequence[Reg | int]) -> Reg:
        address, fixed, size = self.data, 0, self.dtype.itemsize
        for stride, index in zip(self.strides, position, strict=True):
            if isinstance(stride, int) and isinstance(index, int):
                fixed += stride * index
            elif stride != 0 and index != 0:
                address = self.code.offset(address, stride * index, f"[{size} x i8]")
        return self.code.offset(address, fixed * size)

    def _is_adjacent(self, run: Run) -> bool:
        return self.strides[run.axis] == 1 and self.dtype.kind != "c"

    def __getitem__(self, position: tuple[int, ...]) -> Number:
        return self.load(Run(position))

    def load(self, run: Run) -> Number:
        place = tuple(0 if s == 0 else i for s, i in zip(self.strides, run.position, strict=True))
        key = (place, run.axis, run.width)
        if key not in self._loaded:
            self._loaded[key] = self._load(run)
        return self._loaded[key]

    def _load(self, run: Run) -> Number:
        code = self.code
        if run.width == 1:
            return scalars.load(code, self.dtype, self.address(run.position))
        if self.strides[run.axis] == 0:
            return vectors.splat(code, self[run.position], run.width)
        if self._is_adjacent(run):
            kind = vector(scalars.stored_element(self.dtype), run.width)
            lanes = code.load(kind, self.address(run.position))
            return code.compare("ne", lanes, 0) if self.dtype.kind == "b" else lanes
        return vectors.pack(code, [self[position] for position in run.elements()])

    def store(self, number: Number, run: Run) -> None:
        if run.width > 1 and self._is_adjacent(run):
            scalars.store(self.code, self.dtype, number, self.address(run.position))
            return
        for position, lane in zip(run.elements(), vectors.lanes(self.code, number), strict=True):
            scalars.store(self.code, self.dtype, lane, self.address(position))


def all_finite(code: Code, numbers: Sequence[Number]) -> Reg:
    """Whether the sum of all lanes is finite. It is not if any of them is not."""
    by_type: dict[str, list[Reg]] = {}
    for number in numbers:
        for part in scalars.registers(number):
            by_type.setdefault(part.type, []).append(part)
    lanes = [lane for parts in by_type.values() for lane in code.unpack(_tree_sum(parts))]
    return code.compare("olt", code.intrinsic("fabs", _tree_sum(lanes)), math.inf)


def _tree_sum(terms: Sequence[Reg]) -> Reg:
    half = len(terms) // 2
    return _tree_sum(terms[:half]) + _tree_sum(terms[half:]) if half else terms[0]
