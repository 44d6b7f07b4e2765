"""Definitions for use under a transform, of functions that are otherwise left to Python.

Plain `jit` has to give NumPy's very bits and types, which for these it only gets by calling NumPy.
A derivative cannot follow such a call, so here the value only has to be as accurate.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.ir.types import BOOL, FLOAT
from pijit.ir.values import NONE
from pijit.ops.derivatives import library_rule
from pijit.ops.elementwise import isfinite
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import definitions
from pijit.special_funcs.table import Handler, apply, entry, once_imported
from pijit.special_funcs.transforms.seal import is_differentiating, is_sealed

_NO_ZEROS = "no factor is zero"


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
            if not is_sealed(b):
                return NotImplemented
            try:
                inspect.signature(python).bind(*args, **kwargs)
            except TypeError:
                return NotImplemented
            if apply(b, [when], args, kwargs) is not True:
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


def of_array(b: Builder, a: Abstract, /, *args: Abstract, **kwargs: Abstract) -> bool:
    return is_differentiating(b) and isinstance(a, ArrayValue) and a.ndim > 0


def _cycled(values: Any, count: int) -> Any:
    """So many of the values, which start again when they run out."""
    flat = np.ravel(values)
    return flat[np.arange(count) % len(flat)]


@differentiable(np.resize, when=of_array)
def resize(a: Any, new_shape: Any) -> Any:
    result = np.empty(new_shape, a.dtype)
    return _cycled(a, result.size).reshape(result.shape)


@differentiable(np.fill_diagonal, when=of_ranks(2))
def fill_diagonal(a: Any, val: Any) -> None:
    index = np.arange(min(a.shape))
    a[index, index] = val if np.isscalar(val) else _cycled(val, len(index))


@differentiable(np.put, np.ndarray.put, when=of_array)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    index = np.ravel(ind) + 0  # Booleans are positions here, not a mask.
    if mode == "wrap":
        index = index % a.size
    elif mode == "clip":
        index = np.clip(index, 0, a.size - 1)
    elif mode != "raise":
        raise ValueError
    values = v if np.isscalar(v) else _cycled(v, len(index))
    if a.ndim == 1:
        a[index] = values
    else:
        flat = a.flatten()
        flat[index] = values
        a[...] = flat.reshape(a.shape)


def _chosen(a: Any, mask: Any) -> Any:
    if np.ravel(mask).size != a.size:
        raise ValueError
    return np.flatnonzero(mask)


@differentiable(np.putmask, when=of_array)
def putmask(a: Any, mask: Any, values: Any) -> None:
    if np.isscalar(values):
        a[np.asarray(mask, bool).reshape(a.shape)] = values
    else:
        index = _chosen(a, mask)
        put(a, index, _cycled(values, a.size)[index])


@differentiable(np.place, when=of_array)
def place(arr: Any, mask: Any, vals: Any) -> None:
    put(arr, _chosen(arr, mask), vals)


@differentiable(np.delete, when=of_array)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    keep = np.ones(arr.size if axis is None else arr.shape[axis], bool)
    keep[obj] = False
    return compress(keep, arr, axis)


@differentiable(np.insert, when=of_array)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    if axis is None:
        arr, axis = arr.flatten(), 0
    rows = np.moveaxis(arr, axis, 0)
    places = np.ravel(obj)
    if places.dtype.kind != "i" or ((places < -len(rows)) | (places > len(rows))).any():
        raise IndexError
    given = np.atleast_1d(values)
    given = given.reshape((1,) * (arr.ndim - given.ndim) + given.shape)
    # After one number, the first axis of the values counts the insertions. Otherwise `axis` does.
    given = given if np.isscalar(obj) else np.moveaxis(given, axis, 0)
    count = len(given) if len(places) == 1 else len(places)
    added = np.empty((count, *rows.shape[1:]), arr.dtype)
    added[...] = given
    before = np.where(places < 0, places + len(rows), places) + np.zeros(count, np.intp)
    order = np.argsort(np.concatenate((before, np.arange(len(rows)))), kind="stable")
    return np.take(np.moveaxis(np.concatenate((added, rows)), 0, axis), order, axis)


@differentiable(np.compress, when=lambda b, condition, a, axis=None: of_array(b, a))
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if np.asarray(condition).ndim != 1:
        raise ValueError
    return np.take(a, np.flatnonzero(condition), axis)


@differentiable(np.extract, when=lambda b, condition, arr: of_array(b, arr))
def extract(condition: Any, arr: Any) -> Any:
    return np.take(arr, np.flatnonzero(condition))


@differentiable(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = np.diff(np.ravel(ary))
    if to_begin is not None:
        steps = np.concatenate((_cast_like(to_begin, steps), steps))
    return steps if to_end is None else np.concatenate((steps, _cast_like(to_end, steps)))


def _cast_like(values: Any, model: Any) -> Any:
    flat = np.ravel(values)
    if not np.can_cast(flat.dtype, model.dtype, "same_kind"):
        raise TypeError
    return flat.astype(model.dtype)


def _is_grid_of_matrices(b: Builder, arrays: Abstract) -> bool:
    rows = [b.parts(row, kinds.LIST) for row in getattr(b.parts(arrays, kinds.LIST), "items", ())]
    if not is_differentiating(b) or not rows or not all(row and row.items for row in rows):
        return False
    return all(getattr(each, "ndim", 0) == 2 for row in rows if row for each in row.items)


@differentiable(np.block, when=_is_grid_of_matrices, first=True)
def block(arrays: Any) -> Any:
    return np.concatenate([np.concatenate(row, 1) for row in arrays])


# Steps and slopes


@differentiable(np.gradient, when=of_ranks(1, 1))
def gradient(f: Any, places: Any, /) -> Any:
    """Inside, the mean of the slopes on either side, of which the shorter step counts more."""
    if len(f) != len(places) or len(f) < 2:
        raise ValueError
    steps = np.diff(places * 1.0)
    slopes = np.diff(f * 1.0) / steps
    inside = (slopes[:-1] * steps[1:] + slopes[1:] * steps[:-1]) / (steps[:-1] + steps[1:])
    return np.concatenate((slopes[:1], inside, slopes[-1:])).astype(np.result_type(f, 1.0))


def _is_real(b: Builder, x: Abstract, /) -> bool:
    dtype = getattr(b.type_of(x), "dtype", None)
    return is_differentiating(b) and dtype is not None and dtype.kind == "f"


@differentiable(np.sinc, when=_is_real, first=True)
def sinc(x: Any, /) -> Any:
    """Near zero a series, since the derivatives of the quotient cancel there."""
    angle = np.multiply(x, math.pi)
    is_near = np.abs(angle) < 0.5
    square, far = np.square(np.where(is_near, angle, 0)), np.where(is_near, 1, angle)
    series: Any = 1.0
    for divisor in (272, 210, 156, 110, 72, 42, 20, 6):
        series = 1 - square * (1 / divisor) * series
    return np.positive(np.where(is_near, series, np.sin(far) / far))


@differentiable(np.unwrap, when=of_ranks(1))
def unwrap(p: Any, *, period: Any = 2 * np.pi) -> Any:
    if p.dtype.kind != "f" and not isinstance(period, float):
        raise TypeError  # NumPy keeps to integers.
    turns = np.zeros(len(p))
    turns[1:] = np.cumsum(np.rint(np.diff(p) / period))
    return p - (period * turns).astype(np.result_type(p, 1.0))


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
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    N = len(x) if N is None else N
    powers = np.ones((len(x), N), x.dtype)
    for n in range(1, N):
        powers[:, n] = powers[:, n - 1] * x
    return powers if increasing else powers[:, ::-1].copy()


def power_series(x: Any, c: Any) -> Any:
    total = c[-1] + x * 0.0
    for n in range(len(c) - 2, -1, -1):
        total = c[n] + total * x
    return total


def chebyshev_series(x: Any, c: Any) -> Any:
    """Clenshaw's recurrence."""
    last, later = c[-1] * 0.0 + x * 0.0, c[-1] * 0.0 + x * 0.0
    for n in range(len(c) - 1, 0, -1):
        last, later = c[n] + 2 * x * last - later, last
    return c[0] + x * last - later


def legendre_series(x: Any, c: Any) -> Any:
    last, later = c[-1] * 0.0 + x * 0.0, c[-1] * 0.0 + x * 0.0
    for n in range(len(c) - 1, 0, -1):
        last, later = c[n] + (2 * n + 1) / (n + 1) * x * last - (n + 1) / (n + 2) * later, last
    return c[0] + x * last - 0.5 * later


@once_imported("numpy.polynomial")
def _register_series(module: ModuleType) -> None:
    def applies(b: Builder, x: Abstract, c: Abstract) -> bool:
        return of_ranks(1)(b, c) and (isinstance(x, ArrayValue) or numbers.is_number(x))

    differentiable(module.polynomial.polyval, when=applies)(power_series)
    differentiable(module.chebyshev.chebval, when=applies)(chebyshev_series)
    differentiable(module.legendre.legval, when=applies)(legendre_series)


@differentiable(np.polyfit, when=of_ranks(1))
def polyfit(x: Any, y: Any, deg: int, *, w: Any = None) -> Any:
    powers, y = vander(x.astype(np.float64), deg + 1), np.asarray(y)
    if w is not None:
        powers, y = powers * np.asarray(w)[:, None], (y.T * np.asarray(w)).T
    q, r = np.linalg.qr(powers)
    return np.linalg.solve(r, q.T @ y)


def _variables(m: Any, rowvar: bool) -> Any:
    if m.ndim == 1:
        return m[None].astype(np.float64)
    if not rowvar and len(m) == 1:
        raise ValueError  # NumPy's versions differ on it.
    return (m if rowvar else m.T).astype(np.float64)


def _covariances(m: Any, y: Any, rowvar: bool, ddof: Any, weights: Any) -> Any:
    rows = _variables(m, rowvar)
    if y is not None:
        rows = np.concatenate((rows, _variables(y, rowvar)))
    if weights is None:
        centred = rows - rows.mean(axis=1, keepdims=True)
        return centred @ centred.T / max(rows.shape[1] - ddof, 0)
    if weights.ndim != 1 or len(weights) != rows.shape[1] or (weights < 0).any():
        raise ValueError
    shares = weights / weights.sum()
    centred = rows - (rows @ shares)[:, None]
    return (centred * shares) @ centred.T / np.maximum(1 - ddof * (shares @ shares), 0.0)


def _of_samples(b: Builder, m: Abstract, y: Abstract = NONE, *rest: Any, **options: Any) -> bool:
    return all(of_ranks(1)(b, a) or of_ranks(2)(b, a) for a in ([m] if y == NONE else [m, y]))


@differentiable(np.cov, when=_of_samples)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *,
    aweights: Any = None,
) -> Any:
    found = _covariances(m, y, rowvar, int(not bias) if ddof is None else ddof, aweights)
    if m.ndim == 1 and y is None:
        return found[0, 0]
    definitions.require(len(found) > 1)  # NumPy drops both axes of a single one.
    return found


@differentiable(np.corrcoef, when=_of_samples)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _covariances(x, y, rowvar, 1, None)
    definitions.require(len(covariance) > 1)
    deviations = np.sqrt(np.diagonal(covariance))
    return covariance / deviations[:, None] / deviations


# Products


def _product_with_zeros(*functions: Any) -> Callable[[Handler], Handler]:
    """The rules of products divide by the factors, and treat apart only as many zeros as a first
    derivative can tell. Higher ones use the definition, once a zero has been met."""

    def applies(b: Builder, a: Abstract, /, *args: Abstract, **kwargs: Abstract) -> bool:
        if not is_differentiating(b, 2) or not of_array(b, a) or not _is_real(b, a):
            return False
        if not b.failed(_NO_ZEROS):
            b.check(b.call(_has_no_zeros, a), _NO_ZEROS)
        return b.failed(_NO_ZEROS)

    return differentiable(*functions, when=applies, first=True)


def _has_no_zeros(a: Any) -> bool:
    return bool((a != 0).all())


@_product_with_zeros(np.cumprod, np.ndarray.cumprod)
def cumprod(a: Any, axis: Any = None) -> Any:
    result = a.flatten() if axis is None else a.copy()
    rows = result if axis is None else np.moveaxis(result, axis, 0)
    for n in range(1, len(rows)):
        rows[n] = rows[n] * rows[n - 1]
    return result


@_product_with_zeros(np.prod, np.ndarray.prod)
def prod(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if a.size == 0:
        return a.sum(axis, keepdims=keepdims) + 1
    axes = tuple(range(a.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    for each in axes:
        a = np.take(cumprod(a, each), np.array([-1]), each)
    return a.sum(axis, keepdims=keepdims)


@differentiable(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    product = arrays[-1]
    for factor in arrays[-2::-1]:
        product = factor @ product
    return product
