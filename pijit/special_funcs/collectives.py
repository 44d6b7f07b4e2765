"""The table's entries for the collectives of `pijit.distributed`.

A structure takes one node for each leaf. What no node can take runs as Python, which raises its
error on every rank.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Op
from pijit.ir.symbolic import Index, Sym
from pijit.ir.types import FLOAT, INT, Scalar
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import collectives as ops
from pijit.special_funcs import numbers
from pijit.special_funcs.table import entry, once_imported
from pijit.special_funcs.transforms import trees
from pijit.special_funcs.transforms.seal import is_sealed

DEPTH = "open sharded calls"
_SUM, _ZERO = Constant("sum"), Constant(0)


def is_sharded(b: Builder) -> bool:
    """Whether a sharded function is being captured, which is best made of ops that can be split."""
    return bool(b.session.memory.get(DEPTH))


def place(b: Builder, count: int, step: int = 1) -> Value:
    """Where this rank is along one line of the grid."""
    if count == 1:
        return _ZERO
    result = Value(INT)
    result.limits = 0, count - 1
    return b.emit(ops.PLACE, [], result, line=(count, step))


def _each_leaf(b: Builder, value: Abstract, then: Callable[[Any], Abstract]) -> Abstract:
    tree, leaves = trees.flatten(b, value)
    for leaf in leaves:
        if not (leaf == NONE or isinstance(leaf, ArrayValue) or numbers.is_number(leaf)):
            raise Decline(f"a collective takes numbers and arrays, not {b.type_of(leaf)}")
    return tree.build(b, [leaf if leaf == NONE else then(leaf) for leaf in leaves])


def _kind(value: Any, name: str = "") -> Scalar:
    """The type of one element of a result."""
    if name == "mean" and value.type.dtype.kind not in "fc":
        return Scalar(FLOAT.dtype, getattr(value.type, "python", False))
    return Scalar(value.dtype) if isinstance(value, ArrayValue) else value.type


def _like(value: Any, kind: Scalar) -> Value:
    return arrays.dense(kind.dtype, value.shape) if isinstance(value, ArrayValue) else Value(kind)


def _with_rows(value: ArrayValue, kind: Scalar) -> ArrayValue:
    """An array whose first extent is only known once it is there."""
    rows = Value(INT)
    rows.limits = 0, arrays.max_extent(value.ndim)
    rows.parent = result = arrays.dense(kind.dtype, [Sym.of(rows), *value.shape[1:]])
    return result


def _emit(b: Builder, op: Op, inputs: list[Index], result: Value, **attrs: Any) -> Value:
    snapshot = None if is_sealed(b) else b.throw_snapshot()
    node = b.node(op, inputs, result, **attrs)
    node.snapshot = snapshot
    b.wrote(node)  # An exit must not repeat it, as the other ranks would not.
    return result


def _combination(b: Builder, op: Abstract) -> str:
    if (name := b.constant(op, "op")) not in ("sum", "mean", "prod", "max", "min"):
        raise Decline("the op is not valid")
    return str(name)


@once_imported("pijit.distributed")
def _register(api: Any) -> None:
    size = api.size()
    entry(api.size)(lambda b: Constant(size))
    entry(api.rank)(lambda b: place(b, size))

    @entry(api.all_reduce)
    def all_reduce(b: Builder, x: Abstract, op: Abstract = _SUM) -> Abstract:
        name = _combination(b, op)

        def one(leaf: Value) -> Value:
            return _emit(b, ops.ALL_REDUCE, [leaf], _like(leaf, _kind(leaf, name)), combine=name)

        return _each_leaf(b, x, one)

    @entry(api.all_gather)
    def all_gather(b: Builder, x: Abstract) -> Abstract:
        def one(leaf: Any) -> Value:
            if not getattr(leaf, "ndim", 0):
                return _emit(b, ops.ALL_GATHER, [leaf], arrays.dense(leaf.type.dtype, [size]))
            return _emit(b, ops.ALL_GATHER, [leaf], _with_rows(leaf, _kind(leaf)))

        return _each_leaf(b, x, one)

    @entry(api.reduce_scatter)
    def reduce_scatter(b: Builder, x: Abstract, op: Abstract = _SUM) -> Abstract:
        name = _combination(b, op)

        def one(leaf: Any) -> Value:
            if not getattr(leaf, "ndim", 0):
                raise Decline("reduce_scatter needs an array with an axis")
            result = _with_rows(leaf, _kind(leaf, name))
            return _emit(b, ops.REDUCE_SCATTER, [leaf], result, combine=name)

        return _each_leaf(b, x, one)

    @entry(api.broadcast)
    def broadcast(b: Builder, x: Abstract, root: Any = _ZERO) -> Abstract:
        if not numbers.is_integer(root):
            raise Decline("the root is not an integer")
        return _each_leaf(
            b, x, lambda leaf: _emit(b, ops.BROADCAST, [leaf, root], _like(leaf, _kind(leaf)))
        )
