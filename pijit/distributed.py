"""Collectives on MPI, and the blocks of arrays that no rank holds whole.

Every rank of a job imports this module, and makes the same calls in the same order. A process that
no launcher has started is a job of one rank, and needs no MPI. Inside `jit` each collective is a
node of the graph, which `grad` differentiates.

    gradient = distributed.all_reduce(grad(loss)(w, my_rows), "mean")
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.mpi import collectives, exchanges, grid
from pijit.mpi.world import world

__all__ = [
    "Block",
    "all_gather",
    "all_reduce",
    "broadcast",
    "broadcast_variables",
    "rank",
    "reduce_scatter",
    "size",
]

world()  # From here on, an exception on one rank ends the job.


def rank() -> int:
    """The number of this process in its job."""
    return world().rank


def size() -> int:
    """How many processes the job has."""
    return world().size


def all_reduce(x: Any, op: str = "sum") -> Any:
    """The "sum", "mean", "prod", "max" or "min" of every rank's `x`, element by element."""
    return _each_leaf(x, functools.partial(collectives.all_reduce, op))


def all_gather(x: Any) -> Any:
    """Every rank's `x`, joined along the first axis, which may differ in length."""
    return _each_leaf(x, collectives.all_gather)


def reduce_scatter(x: Any, op: str = "sum") -> Any:
    """`np.array_split(all_reduce(x, op), size())[rank()]`, without making the rest."""
    return _each_leaf(x, functools.partial(collectives.reduce_scatter, op))


def broadcast(x: Any, root: int = 0) -> Any:
    """A copy of the `x` of one rank. The others pass one of the same shape and dtype."""
    return _each_leaf(x, lambda leaf: collectives.broadcast(leaf, root))


def _each_leaf(value: Any, then: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: _each_leaf(item, then) for key, item in value.items()}
    if type(value) is list:
        return [_each_leaf(item, then) for item in value]
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_each_leaf(item, then) for item in value])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        made = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(made, field.name, _each_leaf(getattr(value, field.name), then))
        return made
    return None if value is None else then(value)


def broadcast_variables(target: Any, root: int = 0) -> None:
    """Give a function, an object or a container on every rank the state that it has on one.

    Arrays change in place. If the state of any rank does not fit, no rank changes.
    """
    from pijit.state.assignment import Entry, Mismatch, assign
    from pijit.state.listing import find

    job, found = world(), find(target)
    job.agree(f"calls broadcast_variables from rank {root}", collectives.root_problem(root))
    if job.size == 1:
        return
    own = {place.name: Entry(place.path, place.value) for place in found.places}
    from mpi4py.util import pkl5  # It sends arrays as they are, at any size.

    entries = pkl5.Intracomm(job.comm).bcast(own if job.rank == root else None, root)
    meetings, confirm = job.meetings, functools.partial(job.agree, "assigns its variables")
    try:
        confirm() if job.rank == root else assign(found, entries, confirm=confirm)
    except Mismatch as error:
        if job.meetings != meetings:
            raise
        text = str(error).replace("in the file", f"on rank {root}")
        confirm(Mismatch(text.replace("the file", f"rank {root}")))


def checked_strategy(strategy: Any, shape: Sequence[int] | None, what: str) -> tuple[int, ...]:
    """The number of slices of each axis, if they fit the ranks and the shape."""
    try:
        counts = tuple(map(operator.index, strategy))
    except TypeError:
        raise TypeError(f"the strategy of {what} has to be integers, not {strategy!r}") from None
    if min(counts, default=1) < 1:
        raise ValueError(f"the strategy {counts} of {what} has an axis with no slices")
    if size() % (blocks := int(np.prod(counts))):
        raise ValueError(
            f"the strategy {counts} of {what} makes {blocks} blocks, which does not divide the "
            f"number of ranks, {size()}"
        )
    if shape is not None and len(shape) != len(counts):
        raise ValueError(f"the strategy {counts} does not fit {what}, of shape {tuple(shape)}")
    return counts


class Block:
    """This rank's part of an array that is split over the ranks.

    Every rank makes its `Block` at the same time. `array` has to be what `Block.index` selects from
    the whole, whose shape follows from those of all the parts. It is not copied.
    """

    array: np.ndarray[Any, Any]
    shape: tuple[int, ...]
    strategy: tuple[int, ...]

    def __init__(self, array: Any, strategy: Sequence[int]) -> None:
        job, problem = world(), None
        try:
            if not isinstance(array, np.ndarray) or array.dtype.hasobject:
                raise TypeError(f"a Block holds an array of numbers, not {type(array).__name__}")
            self.array = np.asarray(array)
            self.strategy = checked_strategy(strategy, array.shape, "the block")
        except (TypeError, ValueError) as error:
            problem = error
        job.agree(f"makes a Block {problem or (self.strategy, str(array.dtype))}", problem)
        shapes = job.comm.allgather(array.shape) if job.size > 1 else [array.shape]
        self.shape = tuple(
            sum(shapes[peer][axis] for peer in grid.members([line], 0))
            for axis, line in enumerate(grid.lines_of(self.strategy))
        )
        for peer, shape in enumerate(shapes):
            if shape != (wanted := grid.shape_of(grid.even_box(self.shape, self.strategy, peer))):
                raise ValueError(
                    f"rank {peer} has a block of shape {shape}, but its part of {self.shape} has "
                    f"shape {wanted}; Block.index gives the slices"
                )

    @staticmethod
    def index(shape: Sequence[int], strategy: Sequence[int]) -> tuple[slice, ...]:
        """The slices of this rank's part of a whole array, as `np.array_split` would cut it."""
        counts = checked_strategy(strategy, shape, "the array")
        return grid.slices(grid.even_box(shape, counts, rank()))

    @property
    def slices(self) -> tuple[slice, ...]:
        """Where `array` lies in the whole."""
        return self.index(self.shape, self.strategy)

    def problem(self) -> Exception | None:
        """What is wrong, if `array` has been replaced by something that does not fit."""
        wanted = grid.shape_of(grid.even_box(self.shape, self.strategy, rank()))
        if isinstance(self.array, np.ndarray) and self.array.shape == wanted:
            return None
        return ValueError(f"the array of {self!r} has to keep the shape {wanted}")

    def gather(self) -> np.ndarray[Any, Any]:
        """The whole array, on every rank. All have to ask for it."""
        world().agree(f"gathers {self!r}", self.problem())
        pairs = zip(grid.lines_of(self.strategy), self.shape, strict=True)
        cuts = tuple(grid.Cut(*line, extent) if line[0] > 1 else None for line, extent in pairs)
        if not any(cuts):
            return self.array.copy()
        whole = np.empty(self.shape, self.array.dtype)
        part = exchanges.Part(self.shape, cuts, (exchanges.Halo(),) * len(cuts))
        exchanges.gather(part, self.array, tuple((0, extent) for extent in self.shape), whole)
        return whole

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise TypeError("a Block is not an array: use its `array`, or `gather()` on every rank")

    def __repr__(self) -> str:
        dtype = getattr(self.array, "dtype", type(self.array).__name__)
        return f"<Block of {dtype}{list(self.shape)} split {self.strategy}>"
