"""The four collectives, on one number or array. Each returns a new value in C order.

Every call begins with a meeting, so operands that do not fit are an error on every rank.

    all_reduce("sum", np.ones(3))   # array([2., 2., 2.]) on each of two ranks
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pijit.mpi.grid import Cut
from pijit.mpi.world import world

UFUNCS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
# For each ufunc that can combine partial results: the kinds that MPI does itself, and by what.
_OWN: dict[np.ufunc, tuple[str, str]] = {
    np.add: ("iufc", "SUM"),
    np.multiply: ("iuf", "PROD"),
    np.maximum: ("i", "MAX"),
    np.minimum: ("i", "MIN"),
    np.bitwise_and: ("iu", "BAND"),
    np.bitwise_or: ("iu", "BOR"),
    np.bitwise_xor: ("iu", "BXOR"),
}
COMBINING = {ufunc.__name__: ufunc for ufunc in _OWN}
_NUMBERS = (bool, int, float, complex)


@functools.cache
def operation(ufunc: np.ufunc, kind: str) -> Any:
    """MPI's own operation, unless that would not treat NaN or truth values as NumPy does."""
    kinds, name = _OWN[ufunc]
    if kind == "b":
        name = "LXOR" if name == "BXOR" else "LOR" if name in ("SUM", "MAX", "BOR") else "LAND"
    return getattr(world().mpi, name) if kind in f"b{kinds}" else _user_operation(ufunc)


@functools.cache
def _user_operation(ufunc: np.ufunc) -> Any:
    from mpi4py.util.dtlib import to_numpy_dtype

    def combine(earlier: Any, later: Any, datatype: Any) -> None:
        given, result = (np.frombuffer(each, to_numpy_dtype(datatype)) for each in (earlier, later))
        with np.errstate(all="ignore"):
            ufunc(given, result, out=result)

    return world().mpi.Op.Create(combine, commute=False)


def raw(array: Any) -> Any:
    """A contiguous array as bytes."""
    return array.reshape(-1).view(np.uint8)


def _checked(name: str, value: Any, is_uneven: bool = False, problem: Any = None) -> Any:
    """The value as an array, once all ranks have come with values that fit."""
    array = np.asarray(value if isinstance(value, (np.ndarray, np.generic, *_NUMBERS)) else None)
    if array.dtype.char not in "?bBhHiIlLqQfdFD" or not array.dtype.isnative:
        what = getattr(value, "dtype", type(value).__name__)
        what = "an int of over 64 bits" if type(value) is int else what
        problem = TypeError(f"{name} takes numbers and arrays of them, not {what}")
    shape = ("any", *array.shape[1:]) if is_uneven and array.ndim else array.shape
    world().agree(f"calls {name} with {array.dtype.str[1:]}{list(shape)}", problem)
    return array


def _like(value: Any, array: Any) -> Any:
    if isinstance(value, np.ndarray):
        return array
    return array[()] if isinstance(value, np.generic) else array.item()


def _op_problem(op: Any) -> Exception | None:
    known = isinstance(op, str) and op in UFUNCS
    return None if known else ValueError(f"op is sum, mean, prod, max or min, not {op!r}")


def _dtype(op: str, array: Any) -> Any:
    return np.float64 if op == "mean" and array.dtype.kind not in "fc" else array.dtype


def _finish(op: str, total: Any) -> None:
    if op == "mean":
        with np.errstate(all="ignore"):
            total /= world().size


def all_reduce(op: str, value: Any) -> Any:
    given = _checked(f"all_reduce ({op})", value, problem=_op_problem(op))
    result = given.astype(_dtype(op, given), order="C")
    if (job := world()).size > 1:
        job.comm.Allreduce(job.mpi.IN_PLACE, result, operation(UFUNCS[op], result.dtype.kind))
        _finish(op, result)
    return _like(value, result)


def all_gather(value: Any) -> Any:
    mine = np.ascontiguousarray(_checked("all_gather", value, is_uneven=True))
    if (job := world()).size == 1:
        return mine.copy()
    counts = _counts(len(mine))
    result = np.empty((counts.sum(), *mine.shape[1:]), mine.dtype)
    job.comm.Allgatherv(raw(mine), [raw(result), counts * result[:1].nbytes])
    return result


def _counts(mine: int) -> Any:
    counts = np.empty(world().size, np.int64)
    world().comm.Allgather(np.array(mine, np.int64), counts)
    return counts


def reduce_scatter(op: str, value: Any, rows: int | None = None) -> Any:
    """`rows` says how many this rank gets, to undo an uneven `all_gather`."""
    problem = _op_problem(op)
    if isinstance(value, (np.ndarray, np.generic, *_NUMBERS)) and not np.ndim(value):
        problem = ValueError("reduce_scatter needs an array with an axis to split")
    given = _checked(f"reduce_scatter ({op})", value, problem=problem)
    whole = np.ascontiguousarray(given, _dtype(op, given))
    if (job := world()).size == 1:
        return whole.copy()
    if rows is None:
        cut = Cut(job.size, 1, len(whole))
        counts = np.diff([cut.boundary(place, len(whole)) for place in range(job.size + 1)])
    else:
        counts = _counts(rows)
    result = np.empty((counts[job.rank], *whole.shape[1:]), whole.dtype)
    combine = operation(UFUNCS[op], whole.dtype.kind)
    job.comm.Reduce_scatter(whole, result, (counts * whole[:1].size).tolist(), combine)
    _finish(op, result)
    return result


def root_problem(root: Any) -> Exception | None:
    if isinstance(root, int | np.integer) and 0 <= root < world().size:
        return None
    return ValueError(f"root has to be a rank, from 0 to {world().size - 1}, not {root!r}")


def broadcast(value: Any, root: int) -> Any:
    given = _checked(f"broadcast from rank {root}", value, problem=root_problem(root))
    job = world()
    result = given.copy() if job.rank == root else np.empty(given.shape, given.dtype)
    if job.size > 1:
        job.comm.Bcast(raw(result), root)
    return _like(value, result)
