"""The solvers of `scipy.linalg` on tiny real matrices, in terms of `np.linalg`.

SciPy refuses numbers that are not finite and warns of ill-conditioned matrices. The definitions
give up well before either, so that SciPy does. Its versions differ in the layout of results, which
is therefore taken from a trial.

    solve_triangular(a, b, lower=True)    ->    np.linalg.solve(np.tril(a), b)
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, make_tuple
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import FALSE, TRUE
from pijit.ops import tiny
from pijit.special_funcs.numpy import views
from pijit.special_funcs.table import definition, entry, once_imported

MAX_CONDITION = 1e14  # SciPy warns from 1 / eps on
_EXAMPLE = np.array([[4.0, 1.0, 0.5], [2.0, 5.0, 1.0], [1.0, 0.5, 6.0]])


def _require_finite(*arrays: Any) -> None:
    for array in arrays:
        if not np.isfinite(array).all():
            raise ValueError


def inv(a: Any, /) -> Any:
    inverse = np.linalg.inv(a)
    if not np.abs(a).sum(0).max() * np.abs(inverse).sum(0).max() < MAX_CONDITION:
        raise ValueError
    return inverse


def solve(a: Any, b: Any, /) -> Any:
    _require_finite(b, inv(a))
    return np.linalg.solve(a, b)


def det(a: Any, /) -> Any:
    _require_finite(a)
    return np.linalg.det(a)


def cholesky(a: Any, /, lower: bool = False) -> Any:
    _require_finite(a)
    return np.linalg.cholesky(a) if lower else np.linalg.cholesky(a.T).T


def solve_triangular(a: Any, b: Any, /, *, lower: bool = False) -> Any:
    _require_finite(a, b)
    if not a.diagonal().all():
        raise ValueError
    return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)


def cho_solve(factored: Any, b: Any, /) -> Any:
    factor, lower = factored
    if lower:
        return solve_triangular(factor.T, solve_triangular(factor, b, lower=True))
    return solve_triangular(factor, solve_triangular(factor.T, b, lower=True))


def _dirty_factor(a: Any, /, lower: bool = False) -> Any:
    """Before SciPy 1.18, `cho_factor` leaves the other triangle as it was."""
    is_set = np.tri(len(a), dtype=bool)
    return np.where(is_set if lower else is_set.T, cholesky(a, lower), a)


def block_diag(*blocks: Any) -> Any:
    rows = columns = 0
    for block in blocks:
        rows, columns = rows + block.shape[0], columns + block.shape[1]
    joined = np.zeros((rows, columns))
    row = column = 0
    for block in blocks:
        height, width = block.shape
        joined[row : row + height, column : column + width] = block
        row, column = row + height, column + width
    return joined


def _is_tiny(value: Abstract) -> bool:
    return (
        isinstance(value, ArrayValue)
        and value.dtype == np.float64
        and value.ndim in (1, 2)
        and tiny.is_tiny(value)
    )


def _are_matrices(b: Builder, *blocks: Any) -> bool:
    return bool(blocks) and all(_is_tiny(block) and block.ndim == 2 for block in blocks)


def _laid_out(python: Callable[..., Any], trial: Callable[..., Any]) -> Callable[..., Any]:
    """An entry that inlines `python`, and lays out a matrix as `trial(lower=...)` does."""

    def inline(b: Builder, first: Abstract, /, *rest: Abstract, **options: Abstract) -> Any:
        pair = b.parts(first, kinds.TUPLE) if python is cho_solve else None
        matrix: Any = pair.items[0] if pair and len(pair.items) == 2 else first
        is_square = _are_matrices(b, matrix) and matrix.shape[0] == matrix.shape[1] != 1
        sides = python in (solve, solve_triangular, cho_solve)
        takes_lower = python in (cholesky, _dirty_factor, solve_triangular)
        if not is_square or len(rest) != sides or not all(map(_is_tiny, rest)):
            return NotImplemented
        if options and not (takes_lower and options in ({"lower": TRUE}, {"lower": FALSE})):
            return NotImplemented
        result = b.call(python, first, *rest, **options)
        if not isinstance(result, ArrayValue) or result.ndim == 1:
            return result
        example = trial(**{name: value == TRUE for name, value in options.items()})
        return views.in_order(b, result, (0, 1) if example.flags.c_contiguous else (1, 0))

    return inline


@once_imported("scipy.linalg")
def _register(module: ModuleType) -> None:
    a = _EXAMPLE
    trials: dict[Callable[..., Any], list[Any]] = {inv: [a], det: [a], cholesky: [a]}
    trials |= {solve: [a, a], solve_triangular: [a, a], cho_solve: [(a, False), a]}
    for python, args in trials.items():
        function = getattr(module, python.__name__)
        entry(function)(_laid_out(python, functools.partial(function, *args)))
    definition(module.block_diag, when=_are_matrices)(block_diag)

    @entry(module.cho_factor)
    def cho_factor(b: Builder, matrix: Abstract, /, **options: Abstract) -> Any:
        example, flag = module.cho_factor(a)
        python = _dirty_factor if example[1, 0] else cholesky
        inline = _laid_out(python, lambda **given: module.cho_factor(a, **given)[0])
        if (factor := inline(b, matrix, **options)) is NotImplemented:
            return NotImplemented
        lower = options.get("lower", FALSE)
        return make_tuple([factor, lower if type(flag) is bool else b.call(np.array, lower)])
