"""Captures a function once, as the body of a loop whose results are stacked.

This is what `vmap` means, for any code at all. Where the body is straight-line array code,
`pijit.transforms.batching` later turns the loop into operations on whole arrays.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.symbolic import Index, Sym
from pijit.ir.types import INT, Scalar
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.table import entry_for_type
from pijit.special_funcs.transforms import sections, trees
from pijit.special_funcs.transforms.seal import Seal
from pijit.special_funcs.transforms.trees import Tree


@dataclass(eq=False)
class _Step:
    capture: Callable[[Value], None]


@entry_for_type(_Step)
def _take_step(b: Builder, step: _Step, index: Value) -> Abstract:
    step.capture(index)
    return NONE


def _repeat(count: int, step: Any) -> None:
    for index in range(count):
        step(index)


def row(s: Seal, array: ArrayValue, axis: int, index: Index) -> Value:
    starts = [index if n == axis else 0 for n in range(array.ndim)]
    if array.ndim == 1:
        return s.b.emit(ops.LOAD, [array, index], Scalar(array.dtype))
    kept = [n for n in range(array.ndim) if n != axis]
    return operands.view(s.b, array, [(n,) for n in kept], [array.shape[n] for n in kept], starts)


def stack(s: Seal, count: Sym, body: Callable[[Index], Abstract]) -> tuple[Tree, list[Any]]:
    """The structure of the body's result, and each of its leaves with a new first axis."""
    b = s.b
    mark, region, start = b.mark(), b.region, len(b.region.nodes)
    tree, results = _loop(s, count, body, None)
    inside = {v for node in Region(nodes=region.nodes[start:]).walk() for v in node.defined()}
    stacked = [result for result in results if isinstance(result, ArrayValue)]
    if not any(part in inside for each in stacked for n in each.shape for part in n.placed()):
        region.nodes[start:start] = [
            Node(ops.ALLOCATE, [], [each], b.frame.place) for each in stacked
        ]
        return tree, results
    # The shape of a row is not known before one has been computed.
    b.roll_back(mark)
    s.same_extent(count.minimum(1), 1, "the shape of the result is not known without any rows")
    results = _blanks(s, count, _leaves(s, body(0))[1])
    for result in results:
        if isinstance(result, ArrayValue):
            b.node(ops.ALLOCATE, [], result)
    return _loop(s, count, body, results)


def _leaves(s: Seal, result: Abstract) -> tuple[Tree, list[Any]]:
    s.renew()
    tree, leaves = trees.flatten(s.b, result)
    leaves = [sections.plain(s, leaf) for leaf in leaves]
    for leaf in leaves:
        if leaf != NONE and not sections.is_numeric(leaf):
            s.fail(TypeError, f"results of type {s.b.type_of(leaf)} cannot be stacked")
    return tree, leaves


def _blanks(s: Seal, count: Sym, leaves: list[Any]) -> list[Any]:
    def blank(leaf: Any) -> ArrayValue:
        shape = map(s.b.state.equal.canonical, getattr(leaf, "shape", ()))
        return arrays.dense(leaf.type.dtype, [count, *shape])

    return [leaf if leaf == NONE else blank(leaf) for leaf in leaves]


def _loop(
    s: Seal, count: Sym, body: Callable[[Index], Abstract], given: list[Any] | None
) -> tuple[Tree, list[Any]]:
    b = s.b
    found: list[Any] = []  # by the last capture of the body, which is the one that counts

    def capture(index: Value) -> None:
        tree, leaves = _leaves(s, body(index))
        results = _blanks(s, count, leaves) if given is None else given
        for result, leaf in zip(results, leaves, strict=True):
            if isinstance(leaf, ArrayValue):
                for mine, its in zip(leaf.shape, result.shape[1:], strict=True):
                    s.same_extent(mine, its, "the rows give results of different shapes")
                b.wrote(b.node(ops.ASSIGN, [row(s, result, 0, index), leaf], masked=False))
            elif leaf != NONE:
                b.wrote(b.node(ops.STORE, [result, leaf, index]))
        found[:] = tree, results

    # The count is hidden, since unrolling would compile the body many times.
    hidden = b.node(elementwise.SCALAR, [count], INT, rule=elementwise.positive, rows=True).result
    hidden.limits = max(count.bounds[0], 0), count.bounds[1]
    s.call(_repeat, hidden, _Step(capture))
    if not found:  # The body always fails, so this is only reached if there are no rows.
        s.fail(ValueError, "the shape of the result is not known without any rows")
    return found[0], found[1]


def moved(s: Seal, array: ArrayValue, axis: int) -> ArrayValue:
    """A contiguous array with the first axis at another position."""
    if axis == 0:
        return array
    order = [*range(1, axis + 1), 0, *range(axis + 1, array.ndim)]
    view = operands.view(s.b, array, [(n,) for n in order], [array.shape[n] for n in order])
    return s.call(np.ndarray.copy, view)


def reshaped(s: Seal, array: ArrayValue, shape: Any) -> Any:
    if not shape:
        return s.call(operator.getitem, array, (0,) * array.ndim)
    return s.b.emit(ops.RESHAPE, [array], arrays.dense(array.dtype, shape))


def unit(s: Seal, model: Any, index: Index) -> Value:
    """A value like `model` whose element at a flat index is one, and the others zero."""
    b = s.b
    if not isinstance(model, ArrayValue):
        return Constant(model.type.cls(1))
    counted = operands.new_array(b, ops.IOTA, [0, 1], INT.dtype, [model.size])
    is_chosen = s.call(operator.eq, reshaped(s, counted, model.shape), Sym.of(index))
    return operands.cast(b, is_chosen, model.dtype)
