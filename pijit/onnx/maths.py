"""The elementwise rules in ONNX, with NumPy's meaning.

Only operators and dtypes that onnxruntime has kernels for are used. Narrow integers are computed
wide and cut back; a float64 function that has no kernel is composed of some that do.

    floor_divide(x, y)    ->    (x - Mod(x, y)) / y,  and 0 where y is 0
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.onnx import shaping
from pijit.onnx.tensors import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, Dtype, Tensor

Formula = Callable[..., Tensor]
RULES: dict[str, Formula] = {}
_ON_BOOLS = {
    "add": "logical_or", "maximum": "logical_or", "fmax": "logical_or", "bitwise_or": "logical_or",
    "multiply": "logical_and", "minimum": "logical_and", "fmin": "logical_and",
    "bitwise_and": "logical_and", "bitwise_xor": "logical_xor", "not_equal": "logical_xor",
    "invert": "logical_not",
}  # fmt: skip
_COPIES = ("positive", "stop_gradient", "detach", "conjugate")
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")


def rule(*names: str) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        RULES.update(dict.fromkeys(names or [formula.__name__], formula))
        return formula

    return register


def working_dtype(dtype: Dtype) -> Dtype:
    if dtype.kind == "f" or dtype == UINT64:
        return dtype
    return INT32 if np.can_cast(dtype, INT32) else INT64


def apply(name: str, dtype: Dtype, *operands: Tensor) -> Tensor:
    """A rule of the captured graph, whose result has this dtype."""
    first = operands[0]
    m = first.builder
    if name in (*_COPIES, "cast") or (name in _ROUNDINGS and first.dtype.kind != "f"):
        return m.cast(first, dtype)
    if name == "where":
        return where(*operands)
    name = _ON_BOOLS.get(name, name) if first.dtype == BOOL else name
    if name not in RULES:
        m.refuse(f"ONNX has no form of `{name}`")
    if not name.startswith("logical_") and not name.endswith("_overflows"):
        operands = tuple(m.cast(each, working_dtype(each.dtype)) for each in operands)
    return m.cast(RULES[name](*operands), dtype)


def _node(kind: str, *operands: Any, **attributes: Any) -> Tensor:
    m = next(each.builder for each in operands if isinstance(each, Tensor))
    return m.apply(kind, *operands, **attributes)


def pick(condition: Tensor, x: Any, y: Any) -> Tensor:
    return condition.builder.where(condition, x, y)


def _everywhere(x: Tensor, test: Callable[[Any], Any]) -> bool:
    return x.value is not None and bool(np.all(test(x.value)))


def where(x: Tensor, y: Tensor, condition: Tensor) -> Tensor:
    test = condition.made_by("LessOrEqual")
    if test and test.inputs[0] is y and x.dtype.kind == "f" and x.ndim <= y.ndim:
        if x.is_always(0) and test.inputs[1].is_always(0):
            return _node("Relu", y)
    return pick(condition, x, y)


for _name, _kind in {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "floor": "Floor",
    "ceil": "Ceil", "rint": "Round", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "sin": "Sin",
    "cos": "Cos", "tanh": "Tanh", "absolute": "Abs", "fabs": "Abs", "sign": "Sign",
    "less": "Less", "greater": "Greater", "equal": "Equal", "logical_xor": "Xor",
}.items():  # fmt: skip
    RULES[_name] = functools.partial(_node, _kind)
sqrt, exp, log, floor = (RULES[name] for name in ("sqrt", "exp", "log", "floor"))
sin, cos, sign = RULES["sin"], RULES["cos"], RULES["sign"]
RULES |= {
    "negative": Tensor.__neg__,
    "logical_not": Tensor.__invert__,
    "logical_and": Tensor.__and__,
    "logical_or": Tensor.__or__,
    "less_equal": Tensor.__le__,
    "not_equal": lambda x, y: ~x.equals(y),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x if x.dtype.kind == "f" else pick(abs(x).equals(1), x, 0),
    "trunc": lambda x: sign(x) * floor(abs(x)),
}
rule("deg2rad", "radians")(lambda x: x * (x.dtype.type(math.pi) / 180))
rule("rad2deg", "degrees")(lambda x: x * (180 / x.dtype.type(math.pi)))


@rule()
def greater_equal(x: Tensor, y: Tensor) -> Tensor:
    """Capture tests both ends of a range in one unsigned comparison, which few engines have."""
    m, source = x.builder, x.made_by("Cast")
    if x.dtype == UINT64 and source is not None and source.inputs[0].dtype == INT64:
        signed = source.inputs[0]
        if _everywhere(y, lambda limit: limit < 2**63):
            return (signed < 0) | (signed >= m.cast(y, INT64))
    return x >= y


# Classes of floats


@rule()
def isnan(x: Tensor) -> Tensor:
    if x.dtype.kind != "f":
        return x.builder.constant(False)
    return ~x.equals(x) if x.builder.is_for_ge else _node("IsNaN", x)


@rule()
def isinf(x: Tensor) -> Tensor:
    return abs(x).equals(math.inf) if x.dtype.kind == "f" else x.builder.constant(False)


@rule()
def isfinite(x: Tensor) -> Tensor:
    return abs(x) < math.inf if x.dtype.kind == "f" else x.builder.constant(True)


@rule()
def signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


@rule()
def copysign(x: Tensor, y: Tensor) -> Tensor:
    return abs(x) * pick(signbit(y), y.builder.constant(-1, y.dtype), 1)


@rule()
def is_explained(result: Tensor, *operands: Tensor) -> Tensor:
    fine = isfinite(result)
    for operand in operands:
        fine |= isnan(operand) | isinf(operand) & isinf(result)
    return fine


@rule()
def scale(x: Tensor, y: Tensor) -> Tensor:
    """A product in which zero wins over infinity and NaN."""
    if any(_everywhere(z, lambda value: np.isfinite(value) & (value != 0)) for z in (x, y)):
        return x * y
    return pick(x.equals(0) | y.equals(0), 0, x * y)


@rule()
def maximum(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind != "f":
        return pick(x > y, x, y)
    for first, second in (x, y), (y, x):
        if second.is_always(0) and second.ndim <= first.ndim:
            return _node("Relu", first)
    return _node("Max", x, y)


@rule()
def minimum(x: Tensor, y: Tensor) -> Tensor:
    return _node("Min", x, y) if x.dtype.kind == "f" else pick(x < y, x, y)


rule("fmax")(lambda x, y: pick((x > y) | isnan(y), x, y))
rule("fmin")(lambda x, y: pick((x < y) | isnan(y), x, y))
rule("heaviside")(lambda x, y: pick(x.equals(0), y, _node("Relu", sign(x))))
rule("modf_0")(lambda x: pick(isinf(x), 0, x - RULES["trunc"](x)))
rule("modf_1")(RULES["trunc"])

# Division


def _safe_divisor(y: Tensor) -> Tensor:
    """One for zero and for minus one, either of which can stop a processor."""
    if _everywhere(y, lambda value: value > 0):
        return y
    return pick(y.equals(0) if y.dtype.kind == "u" else y.equals(0) | y.equals(-1), 1, y)


@rule()
def fmod(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return _node("Mod", x, y, fmod=1)
    divisor = _safe_divisor(y)
    return x - x / divisor * divisor


@rule("remainder", "positive_remainder")
def remainder(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind != "f":
        return x % _safe_divisor(y)
    rest = fmod(x, y)
    return pick(~rest.equals(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


@rule()
def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        rest = fmod(x, y)
        quotient = (x - rest) / y
        quotient = pick(~rest.equals(0) & ((rest < 0) ^ (y < 0)), quotient - 1, quotient)
        floored = floor(quotient)
        return pick(y.equals(0), x / y, pick(quotient - floored > 0.5, floored + 1, floored))
    divisor = _safe_divisor(y)
    quotient = x / divisor
    if x.dtype.kind == "i":
        is_above = ~(quotient * divisor).equals(x) & ((x < 0) ^ (divisor < 0))
        quotient -= x.builder.cast(is_above, x.dtype)
    return quotient if divisor is y else pick(divisor.equals(y), quotient, x * y)


rule("divmod_0")(floor_divide)
rule("divmod_1")(remainder)


def _overflows(name: str, x: Tensor, y: Tensor) -> Tensor:
    m, combine = x.builder, RULES[name]
    if x.dtype.itemsize < 8:
        wide = combine(m.cast(x, INT64), m.cast(y, INT64))
        return ~m.cast(m.cast(wide, x.dtype), INT64).equals(wide)
    # A result that has wrapped is far from the rounded one.
    exact = combine(m.cast(x, FLOAT64), m.cast(y, FLOAT64))
    return abs(exact - m.cast(combine(x, y), FLOAT64)) > 2.0**62


for _name in ("add", "subtract", "multiply"):
    RULES[f"{_name[:3]}_overflows"] = functools.partial(_overflows, _name)

# Bits


def _powers_of_two(x: Tensor) -> Tensor:
    """The value of each bit, and then zero."""
    bits = 8 * x.dtype.itemsize
    return x.builder.constant(np.array([*(1 << n for n in range(bits)), 0], UINT64).astype(x.dtype))


def _count(x: Tensor, y: Tensor, most: int) -> Tensor:
    count = x.builder.cast(y, INT64)
    return pick((count < 0) | (count > most), most, count)


@rule()
def left_shift(x: Tensor, y: Tensor) -> Tensor:
    return x * shaping.take(_powers_of_two(x), 0, _count(x, y, 8 * x.dtype.itemsize))


@rule()
def right_shift(x: Tensor, y: Tensor) -> Tensor:
    bits = 8 * x.dtype.itemsize
    most = bits - 1 - (x.dtype.kind == "i")
    count = _count(x, y, most + 1)
    shifted = floor_divide(
        x, shaping.take(_powers_of_two(x), 0, minimum(*x.builder.lift(count, most)))
    )
    return pick(count > most, -x.builder.cast(x < 0, x.dtype), shifted)


def _bits(x: Tensor) -> Tensor:
    """Zeros and ones along a new last axis."""
    m, column = x.builder, shaping.reshape(x, [*x.shape, 1])
    weights = m.constant([1 << n for n in range(8 * x.dtype.itemsize)], UINT64)
    return m.cast(m.cast(column, UINT64) / weights % 2, x.dtype)


def _weighted(bits: Tensor, weights: Any) -> Tensor:
    m = bits.builder
    wide = m.cast(bits, INT64)
    total = m.emit("MatMul", [wide, m.constant(weights)], INT64, bits.shape[:-1])
    return m.cast(total, bits.dtype)


@rule()
def bitwise_and(x: Tensor, y: Tensor) -> Tensor:
    if x.builder.opset >= 18 and not x.builder.is_for_ge:
        return _node("BitwiseAnd", x, y)
    for first, mask in (x, y), (y, x):
        top = np.iinfo(mask.dtype).max
        if _everywhere(mask, lambda v, top=top: (0 <= v) & (v < top) & (v & (v + 1) == 0)):  # type: ignore[misc]
            return first % (mask + 1)
    weights = np.array([1 << n for n in range(8 * x.dtype.itemsize)], UINT64).astype(INT64)
    return _weighted(_bits(x) * _bits(y), weights)


rule("bitwise_or")(lambda x, y: x + y - bitwise_and(x, y))
rule("bitwise_xor")(lambda x, y: x + y - bitwise_and(x, y) * 2)
rule("invert")(lambda x: -x - 1)
rule("ones")(lambda x: _weighted(_bits(x), np.ones(8 * x.dtype.itemsize, INT64)))
rule("bitwise_count")(lambda x: RULES["ones"](x if x.dtype.kind == "u" else abs(x)))


# Powers and logarithms


@rule()
def power(x: Tensor, y: Tensor) -> Tensor:
    m = x.builder
    if x.dtype.kind == "f":
        return _node("Pow", x, m.cast(y, x.dtype))
    # onnxruntime would go through float64, and lose the low bits.
    count = (
        int(y.value.max(initial=0)).bit_length() if y.value is not None else 8 * y.dtype.itemsize
    )

    def step(_: Tensor, result: Tensor, base: Tensor, left: Tensor) -> list[Tensor]:
        return [pick((left % 2).equals(1), result * base, result), base * base, left / 2]

    start = [m.constant(1, x.dtype), x, y]
    if y.value is None:
        start[0] = shaping.expand(start[0], (x + m.cast(y, x.dtype)).shape)
        return m.repeat(m.constant(count, INT64), start, step)[0]
    return functools.reduce(lambda state, _: step(x, *state), range(count), start)[0]


@rule()
def expm1(x: Tensor) -> Tensor:
    """Kahan's way: the error of `exp` cancels in the logarithm."""
    grown = exp(x)
    near = pick(grown.equals(1), x, (grown - 1) * x / log(grown))
    return pick(abs(x) < 1, near, grown - 1)


@rule()
def log1p(x: Tensor) -> Tensor:
    moved = x + 1
    near = pick(moved.equals(1), x, log(moved) * x / (moved - 1))
    return pick(abs(x) < 1, near, log(moved))


def _logarithm(base: int, x: Tensor) -> Tensor:
    """Exact at the powers of the base, since `floor` and `ceil` of it count digits."""
    found = log(x) / math.log(base)
    whole = _node("Round", found)
    return pick(_node("Pow", base, whole).equals(x), whole, found)


@rule()
def cbrt(x: Tensor) -> Tensor:
    size = abs(x)
    root = _node("Pow", size, 1 / 3)
    better = root - (root - size / (root * root)) / 3
    return pick(isfinite(better), better, root) * sign(x)


@rule()
def hypot(x: Tensor, y: Tensor) -> Tensor:
    m = x.builder
    large = _node("Max", abs(x), abs(y))
    reach = 2.0 ** (np.finfo(x.dtype).maxexp * 5 // 8)
    factor = pick(large > reach**0.6, 1 / reach, pick(large < reach**-0.6, m.lift(x, reach)[1], 1))
    across, up = x * factor, y * factor
    return pick(isinf(x) | isinf(y), math.inf, sqrt(across * across + up * up) / factor)


def _log_of_sum(scale: float, x: Tensor, y: Tensor) -> Tensor:
    gap = pick(x.equals(y), 0, abs(x - y))
    return _node("Max", x, y) + log1p(exp(gap * -scale)) / scale


@rule()
def expit(x: Tensor) -> Tensor:
    """onnxruntime's `Sigmoid` has no relative accuracy in the lower tail."""
    return 1 / (exp(-x) + 1)


RULES |= {
    "log2": functools.partial(_logarithm, 2),
    "log10": functools.partial(_logarithm, 10),
    "exp2": lambda x: _node("Pow", 2, x),
    "float_power": power,
    "logaddexp": functools.partial(_log_of_sum, 1.0),
    "logaddexp2": functools.partial(_log_of_sum, math.log(2)),
    "logit": lambda x: log(x / (1 - x)),
    "log_expit": lambda x: -_log_of_sum(1.0, *x.builder.lift(0, -x)),
    "xlogy": lambda x, y: pick(x.equals(0) & ~isnan(y), 0, x * log(y)),
    "xlog1py": lambda x, y: pick(x.equals(0) & ~isnan(y), 0, x * log1p(y)),
}

# What onnxruntime has for float32 alone


def _single(kind: str, name: str) -> Callable[[Formula], Formula]:
    def register(double: Formula) -> Formula:
        return rule(name)(lambda x: _node(kind, x) if x.dtype == FLOAT32 else double(x))

    return register


rule("tan")(lambda x: sin(x) / cos(x))


@_single("Atan", "arctan")
def arctan(x: Tensor) -> Tensor:
    """One step of Newton's method triples the digits of the float32 result."""
    m, bounded = x.builder, _node("Min", _node("Max", x, -1e30), 1e30)
    angle = m.cast(_node("Atan", m.cast(bounded, FLOAT32)), FLOAT64)
    return angle + (bounded * cos(angle) - sin(angle)) / (cos(angle) + bounded * sin(angle))


@rule()
def arctan2(y: Tensor, x: Tensor) -> Tensor:
    ratio = pick(y.equals(0) & x.equals(0), 0, pick(isinf(x) & isinf(y), 1, abs(y / x)))
    angle = arctan(ratio)
    return copysign(pick(signbit(x), math.pi - angle, angle), y)


_single("Asin", "arcsin")(lambda x: arctan(x / sqrt((1 - x) * (1 + x))))
_single("Acos", "arccos")(lambda x: arctan(sqrt((1 - x) / (1 + x))) * 2)
_single("Atanh", "arctanh")(lambda x: log1p(abs(x) * 2 / (1 - abs(x))) * sign(x) / 2)
_HUGE = 2.0**30  # beyond it, the square of a number swallows one


@_single("Asinh", "arcsinh")
def arcsinh(x: Tensor) -> Tensor:
    size = abs(x)
    near = log1p(size + size * size / (sqrt(size * size + 1) + 1))
    return pick(size > _HUGE, log(size) + math.log(2), near) * sign(x)


@_single("Acosh", "arccosh")
def arccosh(x: Tensor) -> Tensor:
    return pick(x > _HUGE, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


def _half_of_exp(size: Tensor) -> Tensor:
    root = exp(size / 2)
    return root / 2 * root


@_single("Sinh", "sinh")
def sinh(x: Tensor) -> Tensor:
    grown = expm1(abs(x))
    return pick(abs(x) > 700, _half_of_exp(abs(x)), (grown + grown / (grown + 1)) / 2) * sign(x)


@_single("Cosh", "cosh")
def cosh(x: Tensor) -> Tensor:
    grown = exp(abs(x))
    return pick(abs(x) > 700, _half_of_exp(abs(x)), (grown + 1 / grown) / 2)


def _polynomial(x: Tensor, coefficients: Any) -> Tensor:
    """The constant term comes first."""
    total = x.builder.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


_PIVOT, _VANISHES = 4.0, 26.5  # `erfc` leaves the normal floats beyond the second


@functools.cache
def _tail_coefficients() -> Any:
    """Of `(1 + 2x) exp(x²) erfc(x)`, which is nearly level, in `t = (x - 4) / (x + 4)`."""

    def level(t: float) -> float:
        x = _PIVOT * (1 + t) / (1 - t)
        high = float(np.float32(x))  # Its square is exact.
        return (
            (1 + 2 * x) * math.erfc(x) * math.exp(high * high) * math.exp((x - high) * (x + high))
        )

    domain = [-1, (_VANISHES - _PIVOT) / (_VANISHES + _PIVOT)]
    fitted = np.polynomial.Chebyshev.interpolate(np.vectorize(level), 22, domain)
    return fitted.convert(kind=np.polynomial.Polynomial, domain=[-1, 1]).coef


def _tail(size: Tensor) -> Tensor:
    """`erfc` of a float64 that is not negative."""
    x = _node("Min", size, 2 * _VANISHES)
    level = _polynomial((x - _PIVOT) / (x + _PIVOT), _tail_coefficients())
    return level / (x * 2 + 1) * exp(-(x * x))


@rule()
def erfc(x: Tensor) -> Tensor:
    wide = x.builder.cast(x, FLOAT64)
    tail = _tail(abs(wide))
    return x.builder.cast(pick(x < 0, 2 - tail, tail), x.dtype)


@_single("Erf", "erf")
def erf(x: Tensor) -> Tensor:
    series = [
        2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(12)
    ]
    return pick(abs(x) < 0.5, x * _polynomial(x * x, series), (1 - _tail(abs(x))) * sign(x))


rule("ndtr")(lambda x: erfc(x.builder.cast(x, FLOAT64) * -math.sqrt(0.5)) / 2)


@rule()
def round_float16(x: Tensor) -> Tensor:
    return x.builder.cast(x.builder.cast(x, np.dtype(np.float16)), x.dtype)


@rule()
def round_bfloat16(x: Tensor) -> Tensor:
    """To a multiple of the last place, since NumPy has no such dtype for `load` to cast to."""
    m, size = x.builder, abs(x.builder.cast(x, FLOAT64))
    exponent = _node("Max", floor(RULES["log2"](size)), -126)
    place = _node("Pow", 2, exponent - 7)
    return pick(isfinite(x), m.cast(_node("Round", size / place) * place, x.dtype) * sign(x), x)


# The number of a ticket of reverse mode travels in a float.
rule("ticket_bits", "ticket")(lambda x: x)
