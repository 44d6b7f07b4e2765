"""Definitions of `numpy.linalg` for use under a derivative.

Singular vectors have no derivative where their values are equal or zero, although a determinant and
a pseudo-inverse have one. So these take the decomposition as a constant, and vary something else:

    a - constant(a)     is zero, and has the derivatives of `a`
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.special_funcs.numpy import factorisations
from pijit.special_funcs.table import entry
from pijit.special_funcs.transforms.custom import constant
from pijit.special_funcs.transforms.definitions import differentiable, of_ranks
from pijit.special_funcs.transforms.seal import is_differentiating

_REGULAR = "the matrix is regular"


def of_matrices(b: Builder, a: Abstract, /, *args: Abstract, **kwargs: Abstract) -> bool:
    is_inexact = isinstance(a, ArrayValue) and a.ndim > 1 and a.dtype.kind in "fc"
    return is_differentiating(b) and is_inexact


def adjoint(a: Any) -> Any:
    return np.conj(np.swapaxes(a, -1, -2))


# Determinants


def _by_inverse(a: Any) -> Any:
    """The determinant, with the rule that uses the inverse."""
    return np.linalg.det(a)


entry(_by_inverse)(factorisations.det)


@entry(np.linalg.det, first=True)
def det(b: Builder, a: Abstract) -> Any:
    if not of_matrices(b, a):
        return NotImplemented
    if b.failed(_REGULAR):
        return b.tail_call(_any_determinant, a)
    found = factorisations.det(b, a)
    b.check(b.call(_is_never_zero, found), _REGULAR)
    return found


def _is_never_zero(values: Any) -> bool:
    return bool((values != 0).all() if values.ndim else values != 0)


def _any_determinant(a: Any) -> Any:
    """Let `e` fill the `k` null directions. Then `det(a + t e)` has degree `k` in `t`, and its
    mean over `k + 1` roots of unity is `det(a)`, from regular matrices alone."""
    value = _by_inverse(constant(a))
    if _is_never_zero(value) or not np.isfinite(a).all():
        return _by_inverse(a)
    u, s, vh = np.linalg.svd(constant(a))
    is_null = s <= 1e-8 * s[..., :1]
    least = np.where(is_null, np.where(s[..., :1] > 0, s[..., :1], 1), s).min(-1, keepdims=True)
    filling = (u * np.where(is_null, least, 0)[..., None, :]) @ vh
    count = int(is_null.sum(-1).max()) + 1
    mean = _by_inverse(a + filling + np.complex128(0)) / count
    for turn in range(1, count):
        mean = mean + _by_inverse(a + np.exp(2j * np.pi * turn / count) * filling) / count
    change = mean - constant(mean)
    return (value + (change if np.iscomplexobj(a) else change.real)).astype(a.dtype)


# Least squares


def pseudo_inverse(a: Any, cutoff: Any) -> Any:
    """With the rank. `left` and `right` span the ranges of `a` and of its
    adjoint for as long as the rank stays, and between them `a` is regular."""
    fixed = constant(a)
    u, s, vh = np.linalg.svd(fixed, full_matrices=False)
    counts = s > cutoff * s[..., :1]
    kept, divisors = counts[..., None, :], np.where(counts, s, 1)[..., None, :]
    u, v, change = np.where(kept, u, 0), np.where(kept, adjoint(vh), 0), a - fixed
    left, right = u + change @ v / divisors, v + adjoint(change) @ u / divisors
    middle = adjoint(left) @ a @ right
    middle = middle - constant(middle) + np.eye(s.shape[-1], dtype=s.dtype) * divisors
    return right @ np.linalg.solve(middle, adjoint(left)), counts.sum(-1)


@differentiable(np.linalg.pinv, when=of_matrices)
def pinv(a: Any, rcond: Any = 1e-15) -> Any:
    return pseudo_inverse(a, 1e-15 if rcond is None else float(rcond))[0]


@differentiable(np.linalg.lstsq, when=of_ranks(2))
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    b = np.asarray(b)
    if b.ndim > 2:
        raise ValueError
    dtype, a = np.result_type(a.dtype, b.dtype, 1.0), a.astype(np.float64)
    cutoff = 2.0**-52 * max(a.shape) if rcond is None else 2.0**-53 if rcond < 0 else rcond
    inverse, rank = pseudo_inverse(a, cutoff)
    x, real = inverse @ b, np.finfo(dtype).dtype
    squares = np.atleast_1d((np.abs(b - a @ x) ** 2).sum(axis=0))
    squares = squares[: len(squares) * int(rank == a.shape[1]) * int(len(a) > a.shape[1])]
    s = np.linalg.svd(a, compute_uv=False)
    return x.astype(dtype), squares.astype(real), np.int32(rank), s.astype(real)


# Other forms of the factorisations


@differentiable(np.linalg.cholesky, when=of_matrices)
def cholesky(a: Any, /, *, upper: bool) -> Any:
    return adjoint(np.linalg.cholesky(adjoint(a))).copy() if upper else np.linalg.cholesky(a)


def _with_lower(a: Any, triangle: str) -> Any:
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError
    return a if triangle in ("L", "l") else adjoint(a)


@differentiable(np.linalg.eigvalsh, when=lambda b, a, UPLO: of_matrices(b, a))
def eigvalsh(a: Any, UPLO: str) -> Any:
    return np.linalg.eigvalsh(_with_lower(a, UPLO))


@differentiable(np.linalg.svdvals, when=of_matrices)
def svdvals(x: Any, /) -> Any:
    return np.linalg.svd(x, compute_uv=False)


def _is_spectral(b: Builder, x: Abstract, ord: Abstract) -> bool:
    return of_ranks(2)(b, x) and getattr(ord, "value", None) in (2, -2, "nuc")


@differentiable(np.linalg.norm, when=_is_spectral)
def spectral_norm(x: Any, ord: Any) -> Any:
    s = svdvals(x)
    return s.sum() if isinstance(ord, str) else s.max() if ord == 2 else s.min()


@differentiable(np.linalg.cond, when=of_ranks(2))
def cond(x: Any) -> Any:
    s = svdvals(x)
    return s.max() / s.min() if s.max() != 0 else s.max() + np.inf
