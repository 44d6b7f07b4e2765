"""Drops the checks for finite results that later ones imply.

If `y = x + z` is finite, so is `x`. One check serves both, if they exit to the same place. Each
checked number, or element of a tiny array, gets a bit. A value carries the bits of all that must be
finite if it is, and a check is dropped once later checks have seen all of its bits.

    a = x * y;  finite a;  b = a + 1;  finite b    ->    a = x * y;  b = a + 1;  finite b
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Graph, Node, Snapshot
from pijit.ir.symbolic import Sym
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import control, elementwise, linalg, tiny
from pijit.ops.loops import spreading
from pijit.rewrite.checks import regions

_CHECKS = (control.FINITE, tiny.ALL_FINITE)
Bits = Any  # an int, or an array of them with the shape of the value


def merge_finite_checks(graph: Graph) -> None:
    for region in regions(graph):
        if not any(node.op in _CHECKS for node in region.nodes):
            continue
        stretches = [_Stretch(None)]
        for node in region.nodes:
            if node.region is not None:
                stretches.append(_Stretch(None))
            elif node.op not in _CHECKS or len(node.inputs) > 1:
                stretches[-1].follow(node)
            else:
                if node.snapshot is not stretches[-1].snapshot:
                    stretches.append(_Stretch(node.snapshot))
                stretches[-1].check(node)
        implied = {node for stretch in stretches for node in stretch.implied()}
        region.nodes = [node for node in region.nodes if node not in implied]


def _offsets(array: ArrayValue) -> Any:
    """Where each element of a tiny view lies in its tiny root, or None if that is not known."""
    root = array.root
    sizes = [size.number for size in (array.offset, *array.strides)]
    if (
        None in sizes
        or array.dtype != root.dtype
        or not (tiny.is_tiny(root) and tiny.is_tiny(array))
    ):
        return None
    if not root.type.is_dense:
        return None
    offsets = _grid(array.type.shape, *sizes)
    # A view may lie outside its root on a path where an earlier check always fails.
    return offsets if 0 <= offsets.min() <= offsets.max() < root.size.number else None


@functools.lru_cache(maxsize=1024)
def _grid(shape: tuple[int, ...], offset: int, *strides: int) -> Any:
    steps = zip(np.indices(shape), strides, strict=True)
    return np.asarray(sum((index * stride for index, stride in steps), offset))


class _Stretch:
    """Straight code whose checks all have one snapshot."""

    def __init__(self, snapshot: Snapshot | None) -> None:
        self.snapshot = snapshot
        self.bits: dict[Value, Bits] = {}  # for a root, in the order of its memory
        self.checks: dict[Node, int] = {}
        self.count = self.seen = 0

    def implied(self) -> list[Node]:
        return [node for node, bits in self.checks.items() if not bits & ~self.seen]

    def read(self, value: Value) -> Bits:
        if not isinstance(value, ArrayValue):
            return self.bits.get(value, 0)
        if value.root not in self.bits or (offsets := _offsets(value)) is None:
            return 0
        return self.bits[value.root][offsets]

    def write(self, value: Value, bits: Bits, index: Any = ...) -> None:
        if not isinstance(value, ArrayValue):
            self.bits[value] = bits
        elif index is None or (offsets := _offsets(value)) is None:
            self.bits.pop(value.root, None)
        else:
            blank = np.zeros(value.root.size.number or 0, object)
            self.bits.setdefault(value.root, blank)[offsets[index]] = bits

    def check(self, node: Node) -> None:
        value = node.inputs[0]
        self.seen |= _union(self.read(value))
        shape = getattr(value.type, "shape", ())
        size = math.prod(shape)
        own = np.array([1 << self.count + n for n in range(size)], object).reshape(shape)
        self.checks[node] = (1 << size) - 1 << self.count
        self.count += size
        self.write(value, own[()])

    def follow(self, node: Node) -> None:
        if not self.bits:
            return
        op, inputs = node.op, node.inputs
        if op is ops.STORE:
            self.write(inputs[0], self.read(inputs[1]), _index(inputs[0], inputs[2:]))
        elif op is ops.ASSIGN and not node.attrs.get("masked"):
            self.write(inputs[0], self.read(inputs[1]))
        elif node.writes:
            self.bits = {v: bits for v, bits in self.bits.items() if not isinstance(v, ArrayValue)}
        elif not node.attrs.get("masked") and _union(bits := self.spread(node)):
            self.write(node.result, bits)

    def spread(self, node: Node) -> Bits:
        """The bits of the result of a node that writes nothing."""
        op, inputs = node.op, node.inputs
        if op in (elementwise.SCALAR, ops.MAP):
            spreads = spreading(node.attrs["rule"], inputs, node.result)
            return functools.reduce(operator.or_, (self.read(inputs[n]) for n in spreads), 0)
        if op is ops.LOAD and (index := _index(inputs[0], inputs[1:])) is not None:
            return self.filled(inputs[0])[index]
        if op is ops.REDUCE and node.attrs["rule"] is elementwise.add and tiny.is_tiny(inputs[0]):
            totals = _union_over(self.filled(inputs[0]), node.attrs["axes"])
            return totals.reshape(getattr(node.result.type, "shape", ()))[()]
        if op is linalg.MATMUL and all(map(tiny.is_tiny, inputs)):
            left, right = map(self.filled, inputs)
            return _union_over(left, -1) | _union_over(right, -2)
        return 0

    def filled(self, array: Any) -> Any:
        return np.full(array.type.shape, self.read(array), object)


def _index(array: Any, given: list[Value]) -> tuple[int, ...] | None:
    """The position of one element of a tiny array, if it is a constant."""
    index: Any = tuple(Sym.of(each).number for each in given)
    if None in index or not tiny.is_tiny(array):
        return None
    return index if all(0 <= i < n for i, n in zip(index, array.type.shape, strict=True)) else None


def _union(bits: Bits) -> int:
    return functools.reduce(operator.or_, bits.flat, 0) if isinstance(bits, np.ndarray) else bits


def _union_over(bits: Any, axes: Any) -> Any:
    for axis in axes if isinstance(axes, tuple) else (axes,):
        bits = np.bitwise_or.reduce(bits, axis, keepdims=True)
    return bits
