"""Reductions, scans, sorts and products."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.onnx.operators.shapes import along, limits, widened
from pijit.onnx.operators.table import Int, Ints, Tensor, operator


def _reduction(name: str) -> Any:
    def register(combine: Any) -> Any:
        @operator(name)
        def reduce(
            x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Tensor:
            if x.ndim == 0:
                return combine(np.full(1, x), 0, False)
            if not axes and noop_with_empty_axes:
                return combine(x[None], 0, False)
            return combine(x, axes if axes else None, bool(keepdims))

        return combine

    return register


@_reduction("ReduceSum")
def _sum(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    return np.sum(x, axes, x.dtype, keepdims=keeps)


@_reduction("ReduceProd")
def _product(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    return np.prod(x, axes, x.dtype, keepdims=keeps)


@_reduction("ReduceMean")
def _mean(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    return np.mean(x, axes, keepdims=keeps).astype(x.dtype)


@_reduction("ReduceMax")
def _maximum(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    if x.size == 0:
        return np.max(x, axes, keepdims=keeps, initial=limits(x.dtype)[0])
    return np.max(x, axes, keepdims=keeps)


@_reduction("ReduceMin")
def _minimum(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    if x.size == 0:
        return np.min(x, axes, keepdims=keeps, initial=limits(x.dtype)[1])
    return np.min(x, axes, keepdims=keeps)


@_reduction("ReduceL1")
def _absolute_sum(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    return _sum(np.abs(x), axes, keeps)


@_reduction("ReduceSumSquare")
def _sum_of_squares(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    return _sum(x * x, axes, keeps)


@_reduction("ReduceL2")
def _norm(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    return np.sqrt(_sum(np.square(widened(x)), axes, keeps)).astype(x.dtype)


@_reduction("ReduceLogSum")
def _log_of_sum(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    return np.log(_sum(widened(x), axes, keeps)).astype(x.dtype)


@_reduction("ReduceLogSumExp")
def _log_of_exponentials(x: Tensor, axes: Any, keeps: bool) -> Tensor:
    wide = widened(x)
    peak = _maximum(wide, axes, True)
    peak = np.where(np.isfinite(peak), peak, 0)
    result = np.log(_sum(np.exp(wide - peak), axes, keeps)) + _sum(peak, axes, keeps)
    return result.astype(x.dtype)


def _search(name: str, find: Any) -> None:
    @operator(name)
    def search(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return find(x, axis, keepdims=bool(keepdims))


_search("ArgMax", np.argmax)
_search("ArgMin", np.argmin)


def _scan(name: str, accumulate: Any, identity: int) -> None:
    @operator(name)
    def scan(x: Tensor, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        x = np.flip(x, axis) if reverse else x
        if exclusive:
            first = np.full_like(along(x, axis, slice(1)), identity)
            x = np.concatenate((first, along(x, axis, slice(-1))), axis)
        running = accumulate(x, axis, x.dtype)
        return np.flip(running, axis) if reverse else running


_scan("CumSum", np.cumsum, 0)
_scan("CumProd", np.cumprod, 1)


@operator("TopK")
def top_k(
    x: Tensor, k: Int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """Of equal elements the earliest comes first, in either direction."""
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    positions = along(np.argsort(keys, axis, stable=True), axis, slice(k))
    return np.take_along_axis(x, positions, axis), positions


@operator("MatMul")
def matmul(x: Tensor, y: Tensor) -> Tensor:
    return x @ y


@operator("Gemm")
def gemm(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    result = (x.mT if transA else x) @ (y.mT if transB else y)
    if alpha != 1:
        result = (alpha * result).astype(x.dtype)
    if bias is None or beta == 0:
        return result
    return result + (bias if beta == 1 else (beta * bias).astype(x.dtype))


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return np.einsum(equation, *operands)


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    return np.linalg.det(x)
