"""Inverses, solutions, determinants and decompositions, of matrices and of stacks of them.

Like NumPy, they compute in double precision whatever the operands are. Where NumPy would raise
`LinAlgError` or warn, the node exits, and NumPy itself does so.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import _linalg, _umath_linalg  # type: ignore[attr-defined]

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ir.types import Scalar
from pijit.ir.values import FALSE, TRUE, Constant, Value
from pijit.ops import linalg, tiny
from pijit.ops.elementwise import TROUBLE, Dtype
from pijit.special_funcs.numpy import operands, products
from pijit.special_funcs.table import definition, entry

_FLOAT64 = np.dtype(np.float64)
_LOWER, _REDUCED = Constant("L"), Constant("reduced")
_HAS_UNIFIED_LOOPS = hasattr(_umath_linalg, "svd_f")  # NumPy 2.0 has two, for tall and for wide


def _prepare(b: Builder, *given: Abstract, square: bool = True) -> tuple[list[ArrayValue], Dtype]:
    """The operands in double precision, the first a matrix, and the dtype of the result."""
    found: list[Any] = [operands.operand(b, value) for value in given]
    if not all(isinstance(value, ArrayValue) and tiny.has_plain_dtype(value) for value in found):
        raise Decline("an operand is not an array of numbers")
    if found[0].ndim < 2:
        raise Decline("the operand is not a matrix")
    if square:
        b.same_extent(found[0].shape[-2], found[0].shape[-1], "raise")
    for array in found:
        for extent in array.shape[-2:]:
            b.require(b.at_least(extent, 1), "is not empty")
    dtype = np.result_type(*(a.dtype if a.dtype.kind in "fc" else np.float64 for a in found))
    return [operands.cast(b, array, np.result_type(dtype, np.float64)) for array in found], dtype


def _factorise(
    b: Builder, routine: str, given: Sequence[ArrayValue], *kinds: tuple[Dtype, Sequence[Sym]]
) -> list[Any]:
    """`kinds` holds the dtype of each result, and its shape for one matrix."""
    batch, order = products.common_batch(b, given)
    inputs = [operands.broadcast_to(b, each, batch + each.shape[-2:]) for each in given]
    results: list[Value] = []
    for dtype, core in kinds:
        if shape := (*batch, *core):
            array = arrays.dense(dtype, shape, [*order, *range(len(batch), len(shape))])
            array.epoch = b.state.checkpoint
        results.append(array if shape else Value(Scalar(dtype)))
    outcome = "does not warn" if routine in ("det", "slogdet") else "raise"
    b.rely_on(outcome)
    node = b.node(linalg.LINALG, inputs, *results, routine=routine, site=b.site(outcome))
    # It stays even if nobody uses its result, as when `cholesky` tests a matrix.
    node.snapshot, node.attrs["warns"] = b.snapshot(), (TROUBLE, routine)
    return results


def _same_shape(b: Builder, routine: str, a: Abstract) -> Any:
    (matrix,), dtype = _prepare(b, a)
    (result,) = _factorise(b, routine, [matrix], (matrix.dtype, matrix.shape[-2:]))
    return operands.cast(b, result, dtype)


@entry(np.linalg.inv)
def inv(b: Builder, a: Abstract) -> Any:
    return _same_shape(b, "inv", a)


@entry(np.linalg.cholesky)
def cholesky(b: Builder, a: Abstract, /, *, upper: Abstract = FALSE) -> Any:
    return NotImplemented if b.constant(upper, "upper") else _same_shape(b, "cholesky", a)


@entry(np.linalg.solve)
def solve(builder: Builder, /, a: Abstract, b: Abstract) -> Any:
    (matrix, given), dtype = _prepare(builder, a, b)
    sides = products.as_column(builder, given) if given.ndim == 1 else given
    builder.same_extent(matrix.shape[-1], sides.shape[-2], "raise")
    core = matrix.shape[-1], sides.shape[-1]
    (result,) = _factorise(builder, "solve", [matrix, sides], (matrix.dtype, core))
    if given.ndim == 1:
        result = products.without_axis(builder, result, -1)
    return operands.cast(builder, result, dtype)


@entry(np.linalg.det)
def det(b: Builder, a: Abstract) -> Any:
    (matrix,), dtype = _prepare(b, a)
    return operands.cast(b, _factorise(b, "det", [matrix], (matrix.dtype, ()))[0], dtype)


@entry(np.linalg.slogdet)
def slogdet(b: Builder, a: Abstract) -> Any:
    (matrix,), dtype = _prepare(b, a)
    parts = _factorise(b, "slogdet", [matrix], (matrix.dtype, ()), (_FLOAT64, ()))
    return make_tuple(_narrowed(b, parts, dtype), _linalg.SlogdetResult)


def _narrowed(b: Builder, results: Sequence[Any], dtype: Dtype) -> list[Any]:
    """Results in the precision of `dtype`. Those that are real stay so."""
    real = np.finfo(dtype).dtype
    return [operands.cast(b, x, dtype if x.type.dtype.kind == "c" else real) for x in results]


@entry(np.linalg.eigvalsh)
def eigvalsh(b: Builder, a: Abstract, UPLO: Abstract = _LOWER) -> Any:
    if UPLO != _LOWER:
        return NotImplemented
    (matrix,), dtype = _prepare(b, a)
    return _narrowed(b, _factorise(b, "eigvalsh", [matrix], (_FLOAT64, matrix.shape[-1:])), dtype)[
        0
    ]


@entry(np.linalg.eigh)
def eigh(b: Builder, a: Abstract, UPLO: Abstract = _LOWER) -> Any:
    if UPLO != _LOWER:
        return NotImplemented
    (matrix,), dtype = _prepare(b, a)
    kinds = (_FLOAT64, matrix.shape[-1:]), (matrix.dtype, matrix.shape[-2:])
    return make_tuple(
        _narrowed(b, _factorise(b, "eigh", [matrix], *kinds), dtype), _linalg.EighResult
    )


@entry(np.linalg.svd)
def svd(
    b: Builder, a: Abstract, full_matrices: Abstract = TRUE, compute_uv: Abstract = TRUE
) -> Any:
    if not _HAS_UNIFIED_LOOPS:
        return NotImplemented
    (matrix,), dtype = _prepare(b, a, square=False)
    rows, columns = matrix.shape[-2:]
    rank = rows.minimum(columns)
    values = _FLOAT64, [rank]
    if not b.constant(compute_uv, "compute_uv"):
        return _narrowed(b, _factorise(b, "svd", [matrix], values), dtype)[0]
    is_full = b.constant(full_matrices, "full_matrices")
    left = matrix.dtype, [rows, rows if is_full else rank]
    right = matrix.dtype, [columns if is_full else rank, columns]
    parts = _factorise(b, "svd_f" if is_full else "svd_s", [matrix], left, values, right)
    return make_tuple(_narrowed(b, parts, dtype), _linalg.SVDResult)


@entry(np.linalg.qr)
def qr(b: Builder, a: Abstract, mode: Abstract = _REDUCED) -> Any:
    if mode != _REDUCED or not _HAS_UNIFIED_LOOPS:
        return NotImplemented
    # The layout of `r` follows that of the operand.
    if not isinstance(a, ArrayValue) or operands.kept_order(a) != list(range(a.ndim)):
        return NotImplemented
    (matrix,), dtype = _prepare(b, a, square=False)
    rows, columns = matrix.shape[-2:]
    rank = rows.minimum(columns)
    kinds = [(matrix.dtype, shape) for shape in ([rows, rank], [rows, columns], [rank])]
    q, reflectors, _ = _factorise(b, "qr", [matrix], *kinds)
    axes = [(axis,) for axis in range(matrix.ndim)]
    top = operands.view(b, reflectors, axes, [*matrix.shape[:-2], rank, columns])
    return make_tuple(_narrowed(b, [q, b.call(np.triu, top)], dtype), _linalg.QRResult)


def _is_tiny_real(b: Builder, a: Abstract, /) -> bool:
    is_tiny = isinstance(a, ArrayValue) and a.ndim == 2 and a.dtype == _FLOAT64 and tiny.is_tiny(a)
    return is_tiny and _HAS_UNIFIED_LOOPS


@definition(np.linalg.pinv, when=_is_tiny_real)
def pinv(a: Any, /) -> Any:
    u, s, vh = np.linalg.svd(a, False)
    is_large = s > 1e-15 * s.max()
    scale = np.where(is_large, 1 / np.where(is_large, s, 1.0), 0.0)
    return vh.T @ (scale[:, None] * u.T)
