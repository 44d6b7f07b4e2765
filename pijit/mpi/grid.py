"""Which part of an array each rank holds.

A strategy arranges the ranks in a grid, whose last axis changes fastest. A *line* of the grid has a
count and a step: rank r is at `r // step % count`. An axis is cut along a line as `np.array_split`
cuts it. Arrays that are made from slices keep the cuts of their source, through an offset.

    Cut(count=2, step=1, frame=11, scale=1, offset=1, pitch=1).bounds(1, extent=9)   # (5, 9)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

Line = tuple[int, int]
Box = tuple[tuple[int, int], ...]  # a start and a stop for each axis


class Cut(NamedTuple):
    """Index i lies at `(pitch * i + offset) / scale` on an evenly cut axis of length `frame`."""

    count: int  # type: ignore[assignment]
    step: int
    frame: int
    scale: int = 1
    offset: int = 0
    pitch: int = 1

    def boundary(self, place: int, extent: int) -> int:
        if place in (0, self.count):
            return extent if place else 0
        size, longer = divmod(self.frame, self.count)
        position = self.scale * (place * size + min(place, longer)) - self.offset
        return min(max(-(-position // self.pitch), 0), extent)

    def bounds(self, rank: int, extent: int) -> tuple[int, int]:
        place = rank // self.step % self.count
        return self.boundary(place, extent), self.boundary(place + 1, extent)


def lines_of(strategy: Sequence[int]) -> list[Line]:
    return [(count, math.prod(strategy[axis + 1 :])) for axis, count in enumerate(strategy)]


def even_box(shape: Sequence[int], strategy: Sequence[int], rank: int) -> Box:
    pairs = zip(lines_of(strategy), shape, strict=True)
    return tuple(Cut(*line, extent).bounds(rank, extent) for line, extent in pairs)


def members(lines: Sequence[Line], rank: int) -> list[int]:
    """The ranks that differ from one only along these lines, in order."""
    found = [rank - sum(rank // step % count * step for count, step in lines)]
    for count, step in lines:
        found = [first + place * step for first in found for place in range(count)]
    return sorted(found)


def slices(box: Box, origin: Sequence[int] | None = None) -> tuple[slice, ...]:
    pairs = zip(box, origin or [0] * len(box), strict=True)
    return tuple(slice(start - first, stop - first) for (start, stop), first in pairs)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)
