"""Solves, inverses, determinants and Cholesky factors, each as a loop over the columns.

ONNX has only `Det`, and onnxruntime has that for float32 alone. Every pass works on whole stacks of
matrices, and masks stand in for slices so that no shape changes.
"""

from __future__ import annotations

from typing import Any

from pijit.ir.graph import Node
from pijit.onnx import combining, extents, maths, shaping
from pijit.onnx.adapters.checks import refuse_complex
from pijit.onnx.evaluation import Evaluation, adapter
from pijit.onnx.tensors import INT64, ONE, Tensor
from pijit.onnx.views import View
from pijit.ops import linalg


def _line(x: Tensor, axis: int, position: Tensor) -> Tensor:
    """One row or column, which keeps its axis."""
    return shaping.take(x, x.ndim + axis, shaping.reshape(position, [1]))


def _positions(x: Tensor, axis: int) -> Tensor:
    return shaping.along(extents.arange(x.builder, x.shape[axis]), x.ndim + axis, x.ndim)


def _eliminate(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Make the square part triangular, with partial pivoting. Also gives the sign of the swaps."""
    m, rows, axis = matrix.builder, _positions(matrix, -2), matrix.ndim - 2
    corner = (*matrix.shape[:-2], ONE, ONE)

    def step(column: Tensor, a: Tensor, sign: Tensor) -> list[Tensor]:
        sizes = m.where(rows >= column, abs(_line(a, -1, column)), -1)
        best = m.emit("ArgMax", [sizes], INT64, corner, axis=axis)
        order = m.where(rows.equals(column), best, m.where(rows.equals(best), column, rows))
        a = shaping.take_along(a, axis, shaping.expand(order, a.shape))
        row = _line(a, -2, column)
        pivot = _line(row, -1, column)
        factors = _line(a, -1, column) / m.where(pivot.equals(0), 1, pivot)
        return [
            m.where(rows > column, a - factors * row, a),
            m.where(best.equals(column), sign, -sign),
        ]

    start = [matrix, shaping.expand(m.constant(1, matrix.dtype), corner)]
    upper, sign = m.repeat(extents.scalar(m, matrix.shape[-2]), start, step)
    return upper, sign


def _diagonal(x: Tensor) -> Tensor:
    """As a column."""
    rows = shaping.expand(_positions(x, -2), (*x.shape[:-1], ONE))
    return shaping.take_along(x, x.ndim - 1, rows)


def _insist(e: Evaluation, node: Node, holds: Tensor) -> None:
    everywhere = combining.reduce("bitwise_and", holds, range(holds.ndim))
    e.insist(shaping.reshape(everywhere, ()), "raise", node.place)


def _solve(e: Evaluation, node: Node, a: Tensor, b: Tensor) -> Tensor:
    m, size, last = e.m, a.shape[-1], a.ndim - 1
    both, _ = _eliminate(shaping.concatenate([a, b], last))
    upper, rows = shaping.cut(both, last, 0, size), _positions(a, -2)
    _insist(e, node, ~_diagonal(upper).equals(0))

    def step(turn: Tensor, x: Tensor) -> list[Tensor]:
        position = extents.scalar(m, size - 1) - turn
        column = _line(upper, -1, position)
        row = _line(x, -2, position) / _line(column, -2, position)
        return [m.where(rows < position, x - column * row, m.where(rows.equals(position), row, x))]

    return m.repeat(extents.scalar(m, size), [shaping.cut(both, last, size, b.shape[-1])], step)[0]


def _cholesky(e: Evaluation, node: Node, matrix: Tensor) -> Tensor:
    m, rows, columns = e.m, _positions(matrix, -2), _positions(matrix, -1)

    def step(position: Tensor, a: Tensor) -> list[Tensor]:
        column = _line(a, -1, position)
        column = m.where(rows >= position, column / maths.sqrt(_line(column, -2, position)), 0)
        rest = m.where(columns > position, a - column * shaping.move_axis(column, -1, -2), a)
        return [m.where(columns.equals(position), column, rest)]

    (factor,) = m.repeat(extents.scalar(m, matrix.shape[-1]), [matrix], step)
    _insist(e, node, _diagonal(factor) > 0)
    return factor


@adapter(linalg.LINALG)
def routine(e: Evaluation, node: Node, *operands: View) -> Any:
    refuse_complex(e, node)
    m, name, (a, *others) = e.m, node.attrs["routine"], map(e.read_full, operands)
    if name == "inv":
        others = [
            shaping.expand(m.cast(_positions(a, -2).equals(_positions(a, -1)), a.dtype), a.shape)
        ]
    if name in ("solve", "inv"):
        return e.result(node.result, _solve(e, node, a, others[0]))
    if name == "cholesky":
        return e.result(node.result, _cholesky(e, node, a))
    if name not in ("det", "slogdet"):
        m.refuse(f"ONNX has no form of `np.linalg.{name.partition('_')[0]}`")
    upper, sign = _eliminate(a)
    pivots, axes = _diagonal(upper), [a.ndim - 2]
    if name == "det":
        found = [sign * combining.reduce("multiply", pivots, axes)]
    else:
        logarithm = combining.reduce("add", maths.log(abs(pivots)), axes)
        found = [sign * combining.reduce("multiply", maths.sign(pivots), axes), logarithm]
    results = [
        e.result(x, shaping.reshape(y, a.shape[:-2]))
        for x, y in zip(node.results, found, strict=True)
    ]
    return results if len(results) > 1 else results[0]
