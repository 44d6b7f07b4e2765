"""Differentiable definitions of SciPy's common linear algebra and integrals."""

from __future__ import annotations

import math
import operator
from types import ModuleType
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.special_funcs.table import once_imported
from pijit.special_funcs.transforms.definitions import differentiable, of_ranks
from pijit.special_funcs.transforms.matrices import adjoint, pseudo_inverse
from pijit.special_funcs.transforms.seal import is_differentiating


def solve(
    a: Any, b: Any, lower: bool = False, *, check_finite: bool = True, assume_a: Any = None
) -> Any:
    if assume_a is None or assume_a in ("gen", "general"):
        return np.linalg.solve(a, b)
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, lower), b)
    if assume_a not in ("sym", "symmetric", "her", "hermitian"):
        raise ValueError
    read = a if lower else a.T
    return np.linalg.solve(np.tril(read) + np.tril(read, -1).T, b)


def inv(a: Any, *, check_finite: bool = True) -> Any:
    return np.linalg.inv(a)


def det(a: Any, *, check_finite: bool = True) -> Any:
    return np.linalg.det(a)


def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    return np.linalg.norm(a, ord, axis, keepdims)


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Any:
    triangle = np.tril(a) if lower else np.triu(a)
    if unit_diagonal:
        np.fill_diagonal(triangle, 1)
    return np.linalg.solve(triangle if trans in (0, "N") else triangle.T, b)


def cholesky(a: Any, lower: bool = False, *, check_finite: bool = True) -> Any:
    return np.linalg.cholesky(a) if lower else np.linalg.cholesky(a.T).T.copy()


def cho_factor(a: Any, lower: bool = False, *, check_finite: bool = True) -> Any:
    return cholesky(a, lower), lower


def cho_solve(c_and_lower: Any, b: Any, *, check_finite: bool = True) -> Any:
    factor = np.tril(c_and_lower[0] if c_and_lower[1] else adjoint(c_and_lower[0]))
    return np.linalg.solve(adjoint(factor), np.linalg.solve(factor, b))


def pinv(a: Any, *, check_finite: bool = True) -> Any:
    a = a * 1.0
    return pseudo_inverse(a, max(a.shape) * float(np.finfo(a.dtype).eps))[0]


def svdvals(a: Any, *, check_finite: bool = True) -> Any:
    return np.linalg.svd(a, compute_uv=False)


def eigvalsh(a: Any, *, lower: bool = True, check_finite: bool = True) -> Any:
    return np.linalg.eigvalsh(a if lower else a.T)


def toeplitz(c: Any, r: Any = None) -> Any:
    row = np.conj(c) if r is None else r
    line = np.concatenate((c[::-1], row[1:]))
    return line[np.arange(len(c) - 1, -1, -1)[:, None] + np.arange(len(row))]


def expm(A: Any) -> Any:
    """A Taylor series on a matrix that is halved until it is small, then squared back."""
    halvings = max(0, math.ceil(math.log2(np.abs(A).sum(axis=0).max() + 1e-300))) + 1
    small, identity = A * 0.5**halvings, np.eye(len(A))
    total = identity + small / 17
    for order in range(16, 0, -1):
        total = identity + small @ total / order
    for _ in range(halvings):
        total = total @ total
    return total.astype(np.result_type(A.dtype, 1.0))


@once_imported("scipy.linalg")
def _register_dense(module: ModuleType) -> None:
    for python in (
        *(solve, inv, det, solve_triangular, cholesky, cho_factor, expm),
        *(pinv, svdvals, eigvalsh),
    ):
        differentiable(getattr(module, python.__name__), when=of_ranks(2))(python)
    differentiable(module.norm)(norm)
    differentiable(module.cho_solve)(cho_solve)
    differentiable(module.toeplitz, when=of_ranks(1))(toeplitz)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, *, initial: Any = None) -> Any:
    if len(y) == 0 or (x is not None and x.shape != y.shape) or initial not in (None, 0):
        raise ValueError
    areas = np.cumsum((dx if x is None else np.diff(x)) * (y[1:] + y[:-1]) / 2.0)
    return areas if initial is None else np.concatenate((np.zeros(1, areas.dtype), areas))


@once_imported("scipy.integrate")
def _register_integrals(module: ModuleType) -> None:
    differentiable(module.trapezoid)(trapezoid)
    differentiable(module.cumulative_trapezoid, when=of_ranks(1))(cumulative_trapezoid)


def softplus(x: Any) -> Any:
    return np.logaddexp(0.0, x)


@once_imported("scipy.special")
def _register_special(module: ModuleType) -> None:
    if hasattr(module, "softplus"):
        differentiable(module.softplus)(softplus)


def _scattered(matrix: Any, count: int, dense: Any) -> Any:
    """The product with a matrix whose compressed axis is the one that is summed over."""
    data, indices, bounds = matrix.data, matrix.indices, matrix.indptr
    if len(dense) != len(bounds) - 1:
        raise ValueError
    result = np.zeros((count, *dense.shape[1:]), np.result_type(data.dtype, dense.dtype))
    for line in range(len(dense)):
        for at in range(bounds[line], bounds[line + 1]):
            result[indices[at]] += data[at] * dense[line]
    return result


def column_product(matrix: Any, other: Any) -> Any:
    return _scattered(matrix, matrix._shape[0], other)


def reflected_product(other: Any, matrix: Any) -> Any:
    return _scattered(matrix, matrix._shape[1], other.T).T


@once_imported("scipy.sparse")
def _register_sparse(module: ModuleType) -> None:
    def of_classes(*names: str) -> Any:
        def applies(b: Builder, matrix: Abstract, other: Abstract) -> bool:
            is_known = b.class_of(matrix) in [getattr(module, name) for name in names]
            return is_known and is_differentiating(b) and isinstance(other, ArrayValue)

        return applies

    columns, rows = of_classes("csc_array", "csc_matrix"), of_classes("csr_array", "csr_matrix")
    differentiable(module.csc_array.__matmul__, module.csc_array.dot, when=columns)(column_product)
    differentiable(operator.matmul, when=lambda b, x, y: rows(b, y, x))(reflected_product)
