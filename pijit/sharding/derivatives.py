"""The derivatives of the collectives, which are linear maps on the values of all ranks together.

So each rank gets the gradient, with respect to its own values, of the sum of all ranks' outputs.

    all_reduce <-> all_reduce;   all_gather <-> reduce_scatter;   broadcast <-> a sum for the root
"""

from __future__ import annotations

from typing import Any

from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Op
from pijit.ir.types import INT, Scalar
from pijit.ir.values import Value
from pijit.mpi.world import world
from pijit.ops import collectives as ops
from pijit.transforms import linear
from pijit.transforms.linear import At, Linear
from pijit.transforms.pen import NoDerivative, dtype_of


def _across(at: At, op: Op, value: Value, like: Any, to: Any, *more: Any, **attrs: Any) -> Any:
    """A collective on a value that has the shape of `like`, with a result like `to`."""
    if isinstance(like, ArrayValue):
        value = at.pen.full(value, at.shape(like))
    is_array, dtype = isinstance(to, ArrayValue), dtype_of(value)
    if not isinstance(value, ArrayValue) and value.type != Scalar(dtype):
        value = at.pen.fill(Value(Scalar(dtype)), value)
    result = arrays.dense(dtype, at.shape(to)) if is_array else Value(Scalar(dtype))
    return at.pen.emit(op, [value, *more], result, **attrs)


def _summed(at: At, value: Value, combine: str = "sum") -> Any:
    given = at.node.inputs[0]
    return _across(at, ops.ALL_REDUCE, value, given, given, combine=combine)


def _gathered(at: At, part: Any, whole: Any) -> Linear:
    def backward(adjoint: Value) -> Any:
        if getattr(part, "ndim", 0):
            rows = at.shape(part)[0]
            return _across(at, ops.REDUCE_SCATTER, adjoint, whole, part, rows, combine="sum")
        one = arrays.dense(dtype_of(adjoint), [1])
        return at.pen.load(_across(at, ops.REDUCE_SCATTER, adjoint, whole, one, combine="sum"), [0])

    return Linear(lambda change: _across(at, ops.ALL_GATHER, change, part, whole), backward)


@linear.rule(ops.ALL_REDUCE)
def all_reduce(at: At, position: int) -> Linear:
    combine, pen = at.node.attrs["combine"], at.pen
    if combine in ("sum", "mean"):
        return Linear(lambda t: _summed(at, t, combine), lambda g: _summed(at, g, combine))
    if combine == "prod":
        raise NoDerivative("a product over the ranks has no derivative rule")
    wins = pen.apply("equal", at.operand(0), at.read(at.result))
    share = pen.apply("divide", 1, _summed(at, pen.cast(wins, dtype_of(at.result))))
    total = Linear(lambda t: _summed(at, t), lambda g: _summed(at, g))
    return at.scaled(wins) >> total >> at.scaled(share)


@linear.rule(ops.ALL_GATHER)
def all_gather(at: At, position: int) -> Linear:
    return _gathered(at, at.node.inputs[0], at.result)


@linear.rule(ops.REDUCE_SCATTER)
def reduce_scatter(at: At, position: int) -> Linear:
    if (combine := at.node.attrs["combine"]) not in ("sum", "mean"):
        raise NoDerivative(f"reduce_scatter with `{combine}` has no derivative rule")
    gathered = _gathered(at, at.result, at.node.inputs[0])
    total = Linear(gathered.backward, gathered.forward)
    return total if combine == "sum" else total >> at.scaled(1 / world().size)


@linear.rule(ops.BROADCAST)
def broadcast(at: At, position: int) -> Linear:
    pen, given, root = at.pen, at.node.inputs[0], at.operand(1)

    def backward(adjoint: Value) -> Any:
        rank = pen.emit(ops.PLACE, [], Value(INT), line=(world().size, 1))
        return pen.apply("where", _summed(at, adjoint), 0, pen.apply("equal", rank, root))

    return Linear(lambda t: _across(at, ops.BROADCAST, t, given, given, root), backward)
