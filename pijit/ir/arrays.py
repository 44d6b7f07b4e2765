"""Array values: a type, with a polynomial for each extent and stride (in elements)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.ir.symbolic import Index, Sym, product
from pijit.ir.types import ANY, DENSE, INT, ZERO, Array, Type
from pijit.ir.values import Value

if TYPE_CHECKING:
    from pijit.ir.graph import Node

BRIEF_EXTENT = 16  # An axis that is known to be no longer is not worth vectors of its own.
Shape = tuple[Sym, ...]
MAX_STRIDE = 2**48


def max_extent(ndim: int) -> int:
    """Longer axes are left to NumPy, so that products of two indices need no overflow check."""
    return 2**48 if ndim == 1 else 2**31 - 1


class ArrayValue(Value):
    type: Array
    shape: Shape
    strides: Shape
    epoch: Any = None  # the snapshot under which the memory was allocated
    exposed: bool = False  # whether unknown Python code has seen it
    temporary: bool = False  # whether it only exists to be updated and stored back: `a[i] += x`

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Sym:
        return product(self.shape)

    @property
    def root(self) -> ArrayValue:
        """The array whose memory this one shows."""
        array = self
        while array.node is not None and array.node.op.is_view:
            array = array.node.inputs[0]
        return array

    @property
    def offset(self) -> Sym:
        """How many elements of its own dtype lie between the root's first element and its own."""
        if self.node is None or not self.node.op.is_view:
            return Sym.of(0)
        base, *starts = self.node.inputs
        moved = sum(
            (stride * start for stride, start in zip(base.strides, starts, strict=False)),
            base.offset,
        )
        parts = base.dtype.itemsize // self.dtype.itemsize
        return moved * parts + self.node.attrs.get("imaginary", 0)


def position_in_base(view: Node, index: Sequence[Any]) -> list[Any]:
    """Where a position in a `view` lies in its base. None stands for an unknown coordinate."""
    count = view.inputs[0].ndim
    inner: list[Any] = [Sym.of(start) for start in view.inputs[1 : 1 + count]]
    moves = zip(view.attrs["axes"], view.inputs[1 + count :], index, strict=True)
    for along, step, position in moves:
        for axis in along:
            is_known = position is not None and inner[axis] is not None
            inner[axis] = inner[axis] + position * step if is_known else None
    return inner


def strided(
    dtype: np.dtype[Any],
    shape: Sequence[Index],
    strides: Sequence[Index],
    order: Sequence[int],
    writeable: bool = True,
) -> ArrayValue:
    """An array whose extents and strides are already known."""
    extents, moves = tuple(map(Sym.of, shape)), tuple(map(Sym.of, strides))
    steps, expected = [ZERO] * len(extents), Sym.of(1)
    for axis in reversed(order):
        if extents[axis] != 1 and (moves[axis] != 0 or expected == 0):
            steps[axis] = DENSE if moves[axis] == expected else ANY
            expected = moves[axis] * extents[axis]
    static = tuple(extent.number for extent in extents)
    array = ArrayValue(Array(dtype, static, tuple(order), tuple(steps), writeable))
    array.shape, array.strides = extents, moves
    return array


def dense(
    dtype: np.dtype[Any], shape: Sequence[Index], order: Sequence[int] | None = None
) -> ArrayValue:
    order = range(len(shape)) if order is None else order
    return strided(dtype, shape, dense_strides(shape, order), order)


def dense_strides(shape: Sequence[Index], order: Sequence[int]) -> list[Sym]:
    strides, step = [Sym.of(0)] * len(shape), Sym.of(1)
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return strides


def fresh(kind: Type, shape: Shape | None = None, least: int = 0) -> Value:
    """A value of which only the type is known. An array brings its own extents and strides."""
    if not isinstance(kind, Array):
        return Value(kind)
    array = ArrayValue(kind)

    def atom(low: int, high: int) -> Sym:
        part = Value(INT)
        part.parent, part.limits = array, (low, high)
        return Sym.of(part)

    limit = max_extent(len(kind.shape)) if least else max_extent(1)
    array.shape = shape or tuple(atom(least, limit) if n is None else Sym.of(n) for n in kind.shape)
    strides, expected = [Sym.of(0)] * len(kind.shape), Sym.of(1)
    for axis in reversed(kind.order):
        if kind.steps[axis] != ZERO:
            strides[axis] = expected if kind.steps[axis] == DENSE else atom(-MAX_STRIDE, MAX_STRIDE)
            expected = strides[axis] * array.shape[axis]
        elif kind.shape[axis] == 1:
            strides[axis] = expected
    array.strides = tuple(strides)
    return array
