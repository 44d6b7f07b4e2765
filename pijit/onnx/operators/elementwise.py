"""Operators that work element by element."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.nn.special import erf
from pijit.onnx.operators.table import Dtype, Tensor, operator

_EXACT = 2048  # Every float type holds the integers up to this.


def _unary(name: str, ufunc: Any) -> None:
    @operator(name)
    def unary(x: Tensor) -> Tensor:
        return ufunc(x)


def _binary(name: str, ufunc: Any) -> None:
    @operator(name)
    def binary(x: Tensor, y: Tensor) -> Tensor:
        return ufunc(x, y)


for _name in "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor IsNaN Log".split():
    _unary(_name, getattr(np, _name.lower()))
for _name in "Expm1 Log1p Reciprocal Sign Sin Sinh Sqrt Tan Tanh".split():
    _unary(_name, getattr(np, _name.lower()))
for _name, _ufunc in (
    ("Neg", np.negative),
    ("Round", np.rint),
    ("Not", np.logical_not),
    ("BitwiseNot", np.invert),
):
    _unary(_name, _ufunc)
for _name, _function in {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Equal": np.equal, "Less": np.less,
    "LessOrEqual": np.less_equal, "Greater": np.greater, "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor,
}.items():  # fmt: skip
    _binary(_name, _function)


@operator("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@operator("Erf")
def error_function(x: Tensor) -> Tensor:
    return erf(x)


@operator("Div")
def divide(x: Tensor, y: Tensor) -> Tensor:
    """A quotient of integers is truncated."""
    if x.dtype.kind == "f":
        return np.divide(x, y)
    return np.floor_divide(np.subtract(x, np.fmod(x, y)), y)


@operator("Mod")
def modulo(x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    return np.fmod(x, y) if fmod else np.remainder(x, y)


@operator("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    if y.dtype.kind == "f":
        if x.dtype.kind == "f":
            return np.power(x, y.astype(x.dtype))
        return np.power(x, y).astype(x.dtype)
    if x.dtype.kind != "f":  # Truncation leaves nothing of a negative power, but of 1 and -1.
        whole = np.power(x, where(y < 0, y & 1, y).astype(np.int64))
        return (whole * ((y >= 0) | (np.abs(x) == 1))).astype(x.dtype)
    result = np.power(x, y.astype(x.dtype))
    if y.ndim == 0 and -_EXACT <= int(y) <= _EXACT:
        return result
    was_odd = ((y & 1) == 1) & (np.signbit(x) != np.signbit(result))  # The cast has made it even.
    return where(was_odd, -result, result)


@operator("BitShift", direction=("LEFT", "RIGHT"))
def shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return np.left_shift(x, y) if direction == "LEFT" else np.right_shift(x, y)


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return np.isinf(x)
    return np.isinf(x) & ((x < 0) & bool(detect_negative) | (x > 0) & bool(detect_positive))


@operator("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if condition.ndim == x.ndim == y.ndim == 0:
        return x if condition else y
    return np.where(condition, x, y)


@operator("Max")
def maximum(x: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        x = np.maximum(x, other)
    return x


@operator("Min")
def minimum(x: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        x = np.minimum(x, other)
    return x


@operator("Sum")
def total(x: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        x = np.add(x, other)
    return x


@operator("Mean")
def mean(x: Tensor, *others: Tensor) -> Tensor:
    return total(x, *others) / (1 + len(others))


@operator("Clip")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@operator("Cast")
def cast(x: Tensor, *, to: Dtype, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two only concern floats of eight bits, which are refused."""
    return x.astype(to)


@operator("CastLike")
def cast_like(x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(model.dtype)
