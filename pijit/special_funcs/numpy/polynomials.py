"""Evaluating and multiplying polynomials: `polyval`, `convolve` and `correlate`.

A few coefficients are unrolled, so they fuse with their neighbours.

    np.polyval([a, b], x)  ->  (0 * x + a) * x + b
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ir.types import Scalar
from pijit.ir.values import Constant, Value
from pijit.ops import arrays as array_ops
from pijit.ops import elementwise as rules
from pijit.ops import rows as ops
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.creation import allocate
from pijit.special_funcs.numpy.searching import real_vector
from pijit.special_funcs.numpy.sorting import fill, laid_out
from pijit.special_funcs.table import entry

MAX_UNROLLED = 16
_FULL, _VALID = Constant("full"), Constant("valid")


def _elements(b: Builder, vector: ArrayValue) -> list[Value] | None:
    """The elements of a short vector, one by one."""
    count = vector.shape[0].number
    if count is None or not 0 < count <= MAX_UNROLLED:
        return None
    return [b.emit(array_ops.LOAD, [vector, index], Scalar(vector.dtype)) for index in range(count)]


@entry(np.polyval)
def polyval(b: Builder, p: Abstract, x: Abstract) -> Any:
    coefficients, points = operands.operand(b, p), operands.operand(b, x)
    if not isinstance(coefficients, ArrayValue) or coefficients.ndim != 1 or points is None:
        return NotImplemented
    dtype = operands.dtype_of(points)
    if not isinstance(points, ArrayValue):
        points = numbers.convert(b, points, Scalar(dtype))
    if (listed := _elements(b, coefficients)) is None:
        if isinstance(points, ArrayValue):
            return NotImplemented
        b.require(b.at_least(coefficients.shape[0], 1), "is not empty")
        return b.call(_horner, coefficients, points, Constant(dtype.type(0)))
    total: Any = Constant(dtype.type(0))
    for position, coefficient in enumerate(listed):
        with b.detailed(position):
            total = b.call(_step, total, points, coefficient)
    return total


def _step(total: Any, x: Any, coefficient: Any) -> Any:
    return np.multiply(total, x) + coefficient


def _horner(p: Any, x: Any, zero: Any) -> Any:
    total = _step(zero, x, p[0])
    for index in range(1, len(p)):
        total = _step(total, x, p[index])
    return total


def _correlation(b: Builder, a: Abstract, v: Abstract, mode: Abstract, reverses: bool) -> Any:
    vectors, name = [real_vector(b, each) for each in (a, v)], b.constant(mode, "the mode")
    dtype = np.result_type(*(vector.dtype for vector in vectors))
    if dtype.kind != "f" or name not in ("full", "same", "valid"):
        raise Decline("this correlation has no native form")
    signal, weights = vectors
    if reverses and (b.failed("signal is longer") or weights.shape[0].at_least(signal.size + 1)):
        signal, weights = weights, signal
        b.require(b.at_least(signal.size, weights.size + 1), "weights are longer")
    else:
        b.require(b.at_least(signal.size, weights.size), "signal is longer")
    length, taps = signal.shape[0], weights.shape[0]
    b.check(b.at_least(taps, 1), "raise")
    if reverses:
        weights = operands.view(b, weights, [(0,)], [taps], [taps - 1], [-1])
    count, shift = {
        "valid": (length - taps + 1, Sym.of(0)),
        "same": (length, taps // 2),
        "full": (length + taps - 1, taps - 1),
    }[name]
    if name == "valid" and (listed := _elements(b, weights)) is not None:
        factors = [operands.cast(b, weight, dtype) for weight in listed]
        return _sum_of_windows(b, operands.cast(b, signal, dtype), factors, count)
    signal, weights = (laid_out(b, operands.cast(b, x, dtype), [0]) for x in (signal, weights))
    result = allocate(b, [count], dtype)
    fill(b, ops.CORRELATE, result, [result, signal, weights, shift])
    return result


def _sum_of_windows(b: Builder, signal: ArrayValue, weights: list[Value], count: Sym) -> Value:
    def apply(rule: rules.Rule, *values: Value) -> Value:
        return operands.apply_rule(b, rules.silent(rule), signal.dtype, values)

    windows = (operands.view(b, signal, [(0,)], [count], [tap]) for tap in range(len(weights)))
    terms = (apply(rules.multiply, *pair) for pair in zip(windows, weights, strict=True))
    zero: Value = Constant(signal.dtype.type(0))
    return functools.reduce(functools.partial(apply, rules.add), terms, zero)


entry(np.convolve)(lambda b, a, v, mode=_FULL: _correlation(b, a, v, mode, True))
entry(np.correlate)(lambda b, a, v, mode=_VALID: _correlation(b, a, v, mode, False))
