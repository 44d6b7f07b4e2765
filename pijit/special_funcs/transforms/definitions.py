"""Definitions for use under a transform, of functions that are otherwise left to Python.

Plain `jit` has to give NumPy's very bits and types, which for these it only gets by calling NumPy.
A derivative cannot follow such a call, so here the value only has to be as accurate.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.ir.types import BOOL, FLOAT
from pijit.ops.derivatives import library_rule
from pijit.ops.elementwise import isfinite
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import definitions
from pijit.special_funcs.table import Handler, apply, entry
from pijit.special_funcs.transforms.seal import is_differentiating, is_sealed


def _always(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> bool:
    return is_differentiating(b)


def _of_numbers(b: Builder, *args: Abstract) -> bool:
    return is_differentiating(b) and all(map(numbers.is_number, args))


def _of_one_float(b: Builder, x: Abstract) -> bool:
    """The results are exact, so these serve `vmap` too."""
    return b.class_of(x) in (float, np.float64, np.float32)


def differentiable(
    *functions: Any, when: Handler = _always, first: bool = False
) -> Callable[[Handler], Handler]:
    """A definition for the calls that fit its signature. It goes before the ordinary ones."""

    def register(python: Handler) -> Handler:
        @entry(*functions, first=first)
        def inline(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> Any:
            if not is_sealed(b) or apply(b, [when], args, kwargs) is not True:
                return NotImplemented
            try:
                inspect.signature(python).bind(*args, **kwargs)
            except TypeError:
                return NotImplemented
            return b.tail_call(python, *args, **kwargs)

        return python

    return register


def of_ranks(*ranks: int) -> Handler:
    """For calls whose first arguments are real arrays with so many axes."""

    def applies(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> bool:
        found = [
            a.ndim if isinstance(a, ArrayValue) and a.dtype.kind != "c" else None for a in args
        ]
        return is_differentiating(b) and tuple(found[: len(ranks)]) == ranks

    return applies


# Numbers

_SAME = (
    np.sum,
    np.prod,
    np.mean,
    np.max,
    np.min,
    np.median,
    np.squeeze,
    np.asarray,
    np.array,
    np.generic.sum,
    np.generic.mean,
    np.generic.max,
    np.generic.min,
)


@differentiable(*_SAME, when=_of_one_float)
def of_one_number(x: Any, /) -> Any:
    return np.positive(x)


def _has_no_axes(b: Builder, x: Abstract) -> bool:
    """As the result of `np.where` on numbers has."""
    return isinstance(x, ArrayValue) and not x.ndim and x.dtype.kind == "f"


for _name in ("sum", "prod", "mean", "max", "min"):
    _both = getattr(np, _name), getattr(np.ndarray, _name)
    differentiable(*_both, when=_has_no_axes, first=True)(of_one_number)


@differentiable(np.real, when=_of_numbers)
def real(x: Any, /) -> Any:
    return x.real


@differentiable(np.imag, when=_of_numbers)
def imag(x: Any, /) -> Any:
    return x.imag


@differentiable(np.ravel, when=_of_numbers)
def ravel(x: Any, /) -> Any:
    return np.array([x])


@differentiable(np.linalg.norm, when=_of_numbers)
def norm(x: Any, /) -> Any:
    return np.abs(x)


@differentiable(np.dot, when=lambda b, x, y: _of_numbers(b, x) or _of_numbers(b, y))
def dot(x: Any, y: Any, /) -> Any:
    return np.multiply(x, y)


@differentiable(math.hypot, when=_of_numbers)
def hypot(*sides: Any) -> float:
    length = 0.0
    for side in sides:
        length = float(np.hypot(length, float(side)))
    return length


@differentiable(math.dist)
def dist(p: Any, q: Any, /) -> float:
    length = 0.0
    for a, b in zip(p, q, strict=True):
        length = hypot(length, a - b)
    return length


@differentiable(math.modf, when=_of_numbers)
def modf(x: Any, /) -> Any:
    return math.fmod(x, 1.0), float(np.trunc(x))


@differentiable(math.ldexp, when=_of_numbers)
def ldexp(x: Any, i: int, /) -> float:
    return float(x) * 2.0**i


def _from_scipy(function: Any, name: str) -> None:
    """CPython has a gamma function of its own, but only SciPy has its derivative."""

    @entry(function)
    def call(b: Builder, x: Abstract, /) -> Any:
        if not _of_numbers(b, x) or (rule := library_rule(name, FLOAT.dtype, 1)) is None:
            return NotImplemented
        result = b.scalar(rule, FLOAT, numbers.to_float(b, x))
        b.check(b.scalar(isfinite, BOOL, result), "raise")
        return result


_from_scipy(math.lgamma, "gammaln")
_from_scipy(math.gamma, "gamma")


@differentiable(math.fsum)
def fsum(values: Any, /) -> Any:
    total = lost = 0.0
    for value in values:
        term = float(value)
        rounded = total + term
        lost += (total - rounded) + term if abs(total) >= abs(term) else (term - rounded) + total
        total = rounded
    return total + lost


# Grids


differentiable(np.logspace)(definitions.logspace)
differentiable(np.fft.fftfreq)(definitions.frequencies)
differentiable(np.fft.rfftfreq)(definitions.real_frequencies)


@differentiable(np.geomspace)
def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    return start * np.exp(np.linspace(0.0, math.log(stop / start), num, endpoint))


# Rearranging


@differentiable(np.ndarray.tolist, when=of_ranks(1))
def tolist(a: Any, /) -> Any:
    return [item.item() for item in a]


@differentiable(np.fill_diagonal, when=of_ranks(2))
def fill_diagonal(a: Any, val: Any) -> None:
    index = np.arange(min(a.shape))
    a[index, index] = val


@differentiable(np.put, when=of_ranks(1))
def put(a: Any, ind: Any, v: Any) -> None:
    a[np.asarray(ind)] = v


@differentiable(np.putmask, when=lambda b, a, mask, values: _of_numbers(b, values))
def putmask(a: Any, mask: Any, values: Any) -> None:
    a[np.asarray(mask, bool)] = values


@differentiable(np.delete, when=of_ranks(1))
def delete(arr: Any, obj: Any) -> Any:
    keep = np.ones(len(arr), bool)
    keep[obj] = False
    return arr[keep]


@differentiable(np.insert, when=lambda b, a, at, v: of_ranks(1)(b, a) and _of_numbers(b, at))
def insert(arr: Any, obj: int, values: Any, /) -> Any:
    if not -len(arr) <= obj <= len(arr):
        raise IndexError
    return np.concatenate((arr[:obj], np.atleast_1d(values).astype(arr.dtype), arr[obj:]))


@differentiable(np.compress, when=of_ranks(1, 1))
def compress(condition: Any, a: Any) -> Any:
    return a[np.flatnonzero(condition)]


@differentiable(np.ediff1d)
def ediff1d(ary: Any) -> Any:
    return np.diff(np.ravel(ary))


@differentiable(np.unwrap, when=of_ranks(1))
def unwrap(p: Any) -> Any:
    turns = np.zeros(len(p))
    turns[1:] = np.cumsum(np.rint(np.diff(p) / (2 * np.pi)))
    return p - (2 * np.pi * turns).astype(np.result_type(p, 1.0))


# Polynomials and statistics


@differentiable(
    np.polyval, when=lambda b, p, x: is_differentiating(b) and isinstance(x, ArrayValue)
)
def polyval(p: Any, x: Any) -> Any:
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@differentiable(np.vander, when=of_ranks(1))
def vander(x: Any, N: int, increasing: bool = False) -> Any:
    powers = np.ones((len(x), N), x.dtype)
    for n in range(1, N):
        powers[:, n] = powers[:, n - 1] * x
    return powers if increasing else powers[:, ::-1].copy()


@differentiable(np.polyfit, when=of_ranks(1))
def polyfit(x: Any, y: Any, deg: int) -> Any:
    q, r = np.linalg.qr(vander(x * 1.0, deg + 1))
    return np.linalg.solve(r, q.T @ y)


@differentiable(np.cov, when=of_ranks(2))
def cov(m: Any, *, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    rows = m.copy() if rowvar else m.T.copy()
    if len(rows) < 2:
        raise ValueError
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred @ centred.T / (rows.shape[1] - ((not bias) if ddof is None else ddof))


@differentiable(np.corrcoef, when=of_ranks(2))
def corrcoef(x: Any, *, rowvar: bool = True) -> Any:
    covariance = cov(x, rowvar=rowvar)
    deviations = np.sqrt(np.diagonal(covariance))
    return covariance / deviations[:, None] / deviations


@differentiable(np.cov, when=of_ranks(1, 1))
def cov_of_two(m: Any, y: Any, *, bias: bool = False, ddof: Any = None) -> Any:
    return cov(np.stack((m, y)), bias=bias, ddof=ddof)


@differentiable(np.corrcoef, when=of_ranks(1, 1))
def corrcoef_of_two(x: Any, y: Any) -> Any:
    return corrcoef(np.stack((x, y)))


# Matrices


@differentiable(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    product = arrays[-1]
    for factor in arrays[-2::-1]:
        product = factor @ product
    return product


@differentiable(np.linalg.pinv, when=of_ranks(2))
def pinv(a: Any) -> Any:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return (vh.T * np.where(s > 1e-15 * s.max(), 1 / s, 0.0)) @ u.T


@differentiable(np.linalg.lstsq, when=of_ranks(2))
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """For a matrix of full column rank. Any other goes to NumPy, and so is refused."""
    s = np.linalg.svd(a, compute_uv=False)
    cutoff = 2.0**-52 * max(a.shape) if rcond is None else max(rcond, 2.0**-52)
    if len(s) < a.shape[1] or s[-1] <= cutoff * s[0]:
        raise ValueError
    q, r = np.linalg.qr(a)
    x = np.linalg.solve(r, q.T @ b)
    squares = np.atleast_1d(((b - a @ x) ** 2).sum(axis=0))
    return x, squares[: len(squares) * (len(a) > len(s))], np.int32(len(s)), s
