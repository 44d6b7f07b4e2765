"""What compiled code calls to communicate. Each step counts its calls and bytes, for `explain`.

A split array arrives as its storage and some integers, of which a `Form` makes a `Part` again:

    HaloExchange(form)(storage, 100, 50, 100, 1, 0)   # shape; then frame, scale and offset
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.mpi import collectives, exchanges
from pijit.mpi.exchanges import Halo, Part
from pijit.mpi.grid import Box, Cut, Line
from pijit.mpi.world import Intent, world


@dataclass(frozen=True, eq=False)
class Form:
    """What is known of a `Part` when its code is compiled: each axis's line, pitch and halo."""

    cuts: tuple[tuple[Line, int] | None, ...]
    halos: tuple[Halo, ...]

    @property
    def count(self) -> int:
        return len(self.cuts) + 3 * sum(map(bool, self.cuts))


@functools.lru_cache(exchanges.SCHEDULES)
def _part(form: Form, numbers: tuple[int, ...]) -> Part:
    rest = iter(numbers[len(form.cuts) :])
    cuts = (cut and Cut(*cut[0], next(rest), next(rest), next(rest), cut[1]) for cut in form.cuts)
    return Part(numbers[: len(form.cuts)], tuple(cuts), form.halos)


def _box(starts: Sequence[int], target: Any) -> Box:
    return tuple((start, start + n) for start, n in zip(starts, target.shape, strict=True))


class Step:
    name = ""
    is_shown = True

    def __init__(self, detail: Any = None, reason: str = "") -> None:
        self.detail, self.reason = detail, reason
        self.calls = self.bytes = 0

    @property
    def key(self) -> str:
        """The same on all ranks that mean the same step."""
        return str(self.detail)

    def count(self, size: int) -> None:
        self.calls += 1
        self.bytes += size


class Collective(Step):
    """One that the user has asked for. Its detail is the function."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.name = name

    def __call__(self, value: Any, *more: int) -> Any:
        result = self.detail(value, *more)
        self.count(max(np.asarray(value).nbytes, np.asarray(result).nbytes))
        return result


class AllReduce(Step):
    """Combines partial results in place. Its detail is the ufunc, and the lines of ranks."""

    name = "all-reduce"

    def __call__(self, partial: Any) -> Any:
        job, (ufunc, lines), array = world(), self.detail, np.asarray(partial)
        combine = collectives.operation(ufunc, array.dtype.kind)
        job.group(lines).Allreduce(job.mpi.IN_PLACE, array.ravel("K"), combine)
        self.count(array.nbytes)
        if array is partial:
            return None
        return array[()] if isinstance(partial, np.generic) else array.item()


class HaloExchange(Step):
    """Its detail is the form, and a depth if only so many rows at the array's ends are read."""

    name = "halo exchange"

    def __call__(self, storage: Any, *numbers: int) -> None:
        form, edge = self.detail
        part = _part(form, numbers)
        if edge and all(cut.frame // cut.count >= edge for cut in part.cuts if cut):
            return
        schedules = exchanges.halo_schedules(part, world().rank)
        self.count(sum([schedule.run(storage, storage) for schedule in schedules]))


class AllGather(Step):
    """Its last integers say where in the whole array the target starts."""

    name = "all-gather"

    def __call__(self, storage: Any, target: Any, *numbers: int) -> None:
        part = _part(self.detail, numbers[: -target.ndim])
        exchanges.gather(part, storage, _box(numbers[-target.ndim :], target), target)
        self.count(target.nbytes)


class AllToAll(Step):
    """Like `AllGather`, for a target that each rank chooses for itself."""

    name = "all-to-all"

    def __call__(self, storage: Any, target: Any, *numbers: int) -> None:
        part = _part(self.detail, numbers[: -target.ndim])
        self.count(exchanges.fetch(part, storage, _box(numbers[-target.ndim :], target), target))


@dataclass(frozen=True)
class Kept:
    """A split array that has to become whole again."""

    form: Form
    order: tuple[int, ...]  # of its axes in memory
    has_original: bool = False  # whether it stands for an argument, which follows its storage


class Join(Step):
    """Makes whole arrays of several split ones. The same storage gives the same array.

    Its detail lists a `Kept` for each, those with originals first.
    """

    name = "all-gather"

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        rest, wholes = iter(operands), []
        known: dict[int, Any] = {}
        for kept in self.detail:
            storage, whole = next(rest), next(rest) if kept.has_original else None
            part = _part(kept.form, tuple(itertools.islice(rest, kept.form.count)))
            if id(storage) not in known:
                whole = _empty(part.shape, storage.dtype, kept.order) if whole is None else whole
                exchanges.gather(part, storage, _box([0] * whole.ndim, whole), whole)
                known[id(storage)] = whole
                self.count(whole.nbytes)
            wholes.append(known[id(storage)])
        return tuple(wholes)


def _empty(shape: tuple[int, ...], dtype: Any, order: tuple[int, ...]) -> Any:
    faster = (order[order.index(axis) + 1 :] for axis in range(len(shape)))
    strides = [dtype.itemsize * math.prod(shape[axis] for axis in axes) for axes in faster]
    return np.ndarray(shape, dtype, strides=strides)


def join_at_exit(join: Join, where: str, *operands: Any) -> tuple[Any, ...]:
    """CPython takes over in the middle of a sharded call, on whole arrays."""
    if (job := world()).inside is not None:
        job.inside = f"{job.inside}, at {where},"
    job.agree(f"leaves a sharded function at {where}")
    return join(*operands)


class Enter(Step):
    """Whether all ranks are about to run the same steps, with the same numbers deciding them.

    Its detail is a digest of the steps, and where the call is.
    """

    name, is_shown = "meeting", False

    def __call__(self, *numbers: Any) -> bool:
        job, (digest, where) = world(), self.detail
        if is_same := job.meet(Intent(f"{digest} {numbers}", None, True)):
            job.inside = where
        return is_same


class Leave(Step):
    name, is_shown = "end", False

    def __call__(self) -> None:
        world().inside = None


class SameBranch(Step):
    """Ranks that took different branches here would wait for each other for ever."""

    name = "agreement"

    def __call__(self, condition: Any) -> None:
        job, votes = world(), np.array([condition, not condition], np.uint8)
        job.comm.Allreduce(job.mpi.IN_PLACE, votes, job.mpi.MAX)
        self.count(1)
        if votes.all():
            job.inside = None
            raise RuntimeError(
                f"the ranks take different branches at {self.detail}, and communication depends "
                f"on that; give every rank the same values, or communicate before the branch"
            )
