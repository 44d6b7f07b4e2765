"""Moves the parts of a split array between ranks.

A rank *owns* one box of the array, and keeps it in storage that may have a *halo* on each side.
Who sends what to whom follows from a few numbers, so each schedule is worked out once.

    part = Part(shape, cuts, pads)
    refresh_halo(part, storage)          # from the ranks that own those elements
    gather(part, storage, box, target)   # the same box on every rank
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit.mpi import grid
from pijit.mpi.collectives import raw
from pijit.mpi.grid import Box, Cut, Line
from pijit.mpi.world import world

Index = tuple[slice, ...]
SCHEDULES = 1024  # that are remembered


class Halo(NamedTuple):
    before: int = 0
    after: int = 0
    wraps: bool = False  # whether the first and last ranks are neighbours


class Part(NamedTuple):
    shape: tuple[int, ...]  # of the whole array
    cuts: tuple[Cut | None, ...]
    halos: tuple[Halo, ...]

    @property
    def lines(self) -> tuple[Line, ...]:
        return tuple(sorted(cut[:2] for cut in self.cuts if cut))

    def owned(self, rank: int) -> Box:
        pairs = zip(self.cuts, self.shape, strict=True)
        return tuple(cut.bounds(rank, extent) if cut else (0, extent) for cut, extent in pairs)

    def origin(self, rank: int) -> list[int]:
        """The index in the whole array of the first element of a rank's storage."""
        pairs = zip(self.owned(rank), self.halos, strict=True)
        return [start - halo.before for (start, _), halo in pairs]


class Schedule(NamedTuple):
    """Messages between two ranks arrive in order, so both list them in the same order."""

    sends: list[tuple[int, Index]]
    receives: list[tuple[int, Index]]
    copies: list[tuple[Index, Index]]  # from this rank to itself

    def run(self, source: Any, target: Any) -> int:
        """Returns the bytes that were sent."""
        job, requests, staged, sent = world(), [], [], 0
        comm, byte = job.comm, job.mpi.BYTE
        for peer, index in self.receives:
            buffer = window = target[index]
            if not window.flags.c_contiguous:
                staged.append((window, buffer := np.empty(window.shape, window.dtype)))
            requests.append(comm.Irecv((buffer, byte), peer))
        for peer, index in self.sends:
            buffer = np.ascontiguousarray(source[index])
            requests.append(comm.Isend((buffer, byte), peer))
            sent += buffer.nbytes
        for mine, its in self.copies:
            target[its] = source[mine]
        job.mpi.Request.Waitall(requests)
        for window, buffer in staged:
            window[...] = buffer
        return sent


def _pieces(wanted: tuple[int, int], owned: tuple[int, int], period: int) -> Iterator[Any]:
    """Each stretch of `owned` that is wanted, and where. With a period, `wanted` wraps around."""
    turns = range(wanted[0] // period, -(-wanted[1] // period)) if period else [0]
    for shift in (turn * period for turn in turns):
        start, stop = max(wanted[0] - shift, owned[0]), min(wanted[1] - shift, owned[1])
        if start < stop:
            yield (start, stop), (start + shift, stop + shift)


def _schedule(peers: Sequence[int], rank: int, between: Any) -> Schedule:
    """`between(sender, receiver)` lists indices of the one's source and the other's target."""
    others = [peer for peer in peers if peer != rank]
    return Schedule(
        [(peer, index) for peer in others for index, _ in between(rank, peer)],
        [(peer, index) for peer in others for _, index in between(peer, rank)],
        list(between(rank, rank)),
    )


@functools.lru_cache(SCHEDULES)
def halo_schedules(part: Part, rank: int) -> list[Schedule]:
    """One axis after the other, each with the halos of the rest, so that corners are filled."""

    def between(axis: int, sender: int, receiver: int) -> Iterator[tuple[Index, Index]]:
        (start, stop), halo = part.owned(receiver)[axis], part.halos[axis]
        origins = part.origin(sender)[axis], part.origin(receiver)[axis]
        for wanted in (start - halo.before, start), (stop, stop + halo.after):
            for piece in _pieces(wanted, part.owned(sender)[axis], part.shape[axis] * halo.wraps):
                mine, its = (
                    (*[slice(None)] * axis, *grid.slices((stretch,), [origin]))
                    for stretch, origin in zip(piece, origins, strict=True)
                )
                yield mine, its

    return [
        _schedule(grid.members([cut[:2]], rank), rank, functools.partial(between, axis))
        for axis, cut in enumerate(part.cuts)
        if cut and any(part.halos[axis])
    ]


@functools.lru_cache(SCHEDULES)
def _fetch_schedule(part: Part, boxes: bytes, rank: int) -> Schedule:
    peers = grid.members(part.lines, rank)
    wanted = dict(zip(peers, np.frombuffer(boxes, int).reshape(len(peers), -1, 2), strict=True))

    def between(sender: int, receiver: int) -> Iterator[tuple[Index, Index]]:
        box = wanted[receiver].tolist()
        for pieces in itertools.product(*map(_pieces, box, part.owned(sender), part.shape)):
            mine, its = zip(*pieces, strict=True)
            yield grid.slices(mine, part.origin(sender)), grid.slices(its, [n for n, _ in box])

    return _schedule(peers, rank, between)


def fetch(part: Part, storage: Any, box: Box, target: Any) -> int:
    """Give each rank a box of its own choice, which wraps around the ends of the array."""
    job = world()
    group = job.group(part.lines)
    boxes = np.empty((group.size, len(box), 2), int)
    group.Allgather(np.array(box, int), boxes)
    return _fetch_schedule(part, boxes.tobytes(), job.rank).run(storage, target)


class _Gathering(NamedTuple):
    mine: Index
    places: list[Index]  # in the target, for each rank
    counts: list[int]
    is_in_order: bool  # whether the parts follow each other in a target in C order


@functools.lru_cache(SCHEDULES)
def _gathering(part: Part, box: Box, rank: int) -> _Gathering:
    def common(peer: int) -> Box:
        pairs = zip(box, part.owned(peer), strict=True)
        return tuple((max(a, c), max(a, c, min(b, d))) for (a, b), (c, d) in pairs)

    parts = [common(peer) for peer in grid.members(part.lines, rank)]
    return _Gathering(
        grid.slices(common(rank), part.origin(rank)),
        [grid.slices(each, [start for start, _ in box]) for each in parts],
        [math.prod(grid.shape_of(each)) for each in parts],
        not any(part.cuts[1:]),
    )


def gather(part: Part, storage: Any, box: Box, target: Any) -> None:
    job = world()
    plan = _gathering(part, box, job.rank)
    is_direct = plan.is_in_order and target.flags.c_contiguous
    buffer = target if is_direct else np.empty(target.size, target.dtype)
    sizes = [count * target.itemsize for count in plan.counts]
    mine = np.ascontiguousarray(storage[plan.mine])
    job.group(part.lines).Allgatherv(raw(mine), [raw(buffer), sizes])
    if not is_direct:
        ends = itertools.accumulate(plan.counts)
        for place, count, end in zip(plan.places, plan.counts, ends, strict=True):
            target[place] = buffer[end - count : end].reshape(target[place].shape)
