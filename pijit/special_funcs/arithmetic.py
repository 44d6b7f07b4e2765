"""The rest of `math`, `cmath` and the methods of numbers.

A definition here follows CPython's steps, so the bits are the same. It covers ordinary operands,
and `_expect` sends the others to CPython. Functions that would gain little are called directly.
"""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir.types import BOOL, COMPLEX, FLOAT, INT, Tuple, Type
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import elementwise
from pijit.special_funcs import direct, iterators, numbers, wide
from pijit.special_funcs.numbers import MIXES
from pijit.special_funcs.table import definition, entry

_FUSED = elementwise.Rule("fused", "f", lambda e, t, x, y, z: e.intrinsic("fma", x, y, z))
_ONES = elementwise.Rule("ones", "u", lambda e, t, x: e.intrinsic("ctpop", x))
_WIDTH = elementwise.Rule(
    "width", "u", lambda e, t, x: 64 - e.intrinsic("ctlz", x, e.const("i1", 0))
)


def _all(*kinds: Type) -> Callable[..., bool]:
    """A test that every argument has one of these types."""
    return lambda b, *args, **named: all(b.type_of(v) in kinds for v in (*args, *named.values()))


_INTS, _REALS = _all(INT), _all(INT, FLOAT)


def _expect(condition: bool) -> None:
    """If this keeps failing, the definition is given up for the original."""
    if not condition:
        raise ValueError


@entry(_expect)
def _require(b: Builder, condition: Value) -> Any:
    # The resumed definition would raise instead of the original.
    point = b.state.checkpoint
    if point is None or point.frames[-1].is_definition:
        raise Decline("it cannot go back to the original call")
    b.require(condition, "operands are ordinary")
    return NONE


def _directly(function: Any, result: Type, takes: Callable[..., bool]) -> None:
    @entry(function)
    def call(b: Builder, /, *args: Abstract) -> Any:
        return direct.call(b, function, args, result) if takes(b, *args) else NotImplemented


# Integers


def _bit_method(method: Any, rule: elementwise.Rule) -> None:
    @entry(method)
    def count(b: Builder, value: Abstract, /) -> Any:
        if isinstance(value, Constant) and wide.is_int(value):
            return Constant(method(value.value))
        if wide.is_wide(value):
            word = wide.unsigned(b, value)
        elif wide.is_int(value):
            word = numbers.convert(b, b.call(abs, value), wide.UINT64)
        else:
            return NotImplemented
        result = b.scalar(rule, INT, word)
        result.limits = 0, 64
        return result


_bit_method(int.bit_length, _WIDTH)
_bit_method(int.bit_count, _ONES)


def _product_modulo(x: int, y: int, modulus: int) -> int:
    return x * y % modulus


@entry(_product_modulo)
def _wide_product_modulo(b: Builder, x: Abstract, y: Abstract, modulus: Abstract) -> Any:
    return wide.arithmetic(b, "mod", wide.arithmetic(b, "mul", x, y), modulus)


@definition(pow, when=lambda b, x, y, m, /: all(map(wide.is_int, (x, y, m))))
def modular_power(base: int, exponent: int, modulus: int, /) -> int:
    _expect(exponent >= 0)
    _expect(modulus > 0)
    result, base = 1 % modulus, base % modulus
    while exponent:
        if exponent & 1:
            result = _product_modulo(result, base, modulus)
        exponent >>= 1
        base = _product_modulo(base, base, modulus)
    return result


@definition(math.gcd, when=_INTS)
def gcd(*integers: int) -> int:
    divisor = 0
    for integer in integers:
        rest = abs(integer)
        while divisor > 0:
            divisor, rest = rest % divisor, divisor
        divisor = rest
    return divisor


@definition(math.lcm, when=_INTS)
def lcm(*integers: int) -> int:
    multiple = 1
    for integer in integers:
        multiple = multiple // math.gcd(multiple, integer) * abs(integer) if integer else 0
    return multiple


@definition(math.isqrt, when=_INTS)
def isqrt(n: int, /) -> int:
    _expect(0 <= n < 2**62)
    root = min(int(math.sqrt(n)), 2**31)
    return root - (root * root > n)


@definition(math.factorial, when=_INTS)
def factorial(n: int, /) -> int:
    return math.perm(n, n)


def _small_enough(total: int, factor: int) -> None:
    _expect(float(total) * factor < 2.0**62)


@definition(math.perm, when=_INTS)
def perm(n: int, k: int, /) -> int:
    _expect(min(n, k) >= 0)
    if k > n:
        return 0
    total = 1
    for factor in range(n - k + 1, n + 1):
        _small_enough(total, factor)
        total *= factor
    return total


@definition(math.comb, when=_INTS)
def comb(n: int, k: int, /) -> int:
    _expect(min(n, k) >= 0)
    total = int(k <= n)
    for taken in range(min(k, n - k)):
        _small_enough(total, n - taken)
        total = total * (n - taken) // (taken + 1)
    return total


@definition(math.prod, when=lambda b, items, /, **start: iterators.is_native_iterable(b, items))
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


# Floats


def _fused(x: float, y: float, z: float) -> float:
    """`x * y + z`, rounded once."""
    from fractions import Fraction  # It is slow to import, and rarely needed.

    return float(Fraction(x) * Fraction(y) + Fraction(z))


entry(_fused)(lambda b, x, y, z: b.scalar(_FUSED, FLOAT, x, y, z))


def _cpython_hypot(*sides: float) -> float:
    return math.hypot(*sides)


entry(_cpython_hypot)(lambda b, *sides: direct.call(b, math.hypot, sides, FLOAT))


@definition(math.hypot, when=_REALS)
def hypot(*sides: float) -> float:
    """CPython rounds correctly, unless the result is all but halfway between two floats."""
    high = low = 0.0
    for given in sides:
        side = float(given)
        square = side * side
        total = high + square
        added = total - high
        low += (high - (total - added)) + (square - added) + _fused(side, side, -square)
        high = total
    if 1e-200 < high < 1e200:
        root = math.sqrt(high)
        correction = (_fused(-root, root, high) + low) / (root + root)
        best = root + correction
        if best + (correction - (best - root)) * 1.001 == best:
            return best
    return _cpython_hypot(*sides)


def _are_points(b: Builder, first: Abstract, second: Abstract, /) -> bool:
    points = [b.parts(point, kinds.TUPLE) for point in (first, second)]
    if points[0] is None or points[1] is None or len(points[0].items) != len(points[1].items):
        return False
    return _REALS(b, *points[0].items, *points[1].items)


@definition(math.dist, when=_are_points)
def dist(first: Any, second: Any, /) -> float:
    return math.hypot(*[float(x) - float(y) for x, y in zip(first, second)])  # noqa: B905


@definition(math.log, when=lambda b, x, base, /: _REALS(b, x, base))
def log_to_base(x: float, base: float, /) -> float:
    return math.log(x) / math.log(base)


@definition(math.isclose, when=_REALS)
def isclose(a: float, b: float, *, rel_tol: float = 1e-09, abs_tol: float = 0.0) -> bool:
    _expect(not (rel_tol < 0 or abs_tol < 0))
    a, b, rel_tol = float(a), float(b), float(rel_tol)
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    gap = abs(b - a)
    return gap <= abs(rel_tol * b) or gap <= abs(rel_tol * a) or gap <= float(abs_tol)


@entry(float.is_integer)
def is_integer(b: Builder, value: Abstract, /) -> Any:
    if not isinstance(value, Value) or value.type != FLOAT:
        return NotImplemented
    whole = b.scalar(elementwise.RULES["floor"], FLOAT, value)
    return b.call(operator.eq, b.call(operator.sub, value, whole), 0.0)


for _name in "gamma lgamma remainder nextafter ulp ldexp fma".split():
    if hasattr(math, _name):
        _directly(getattr(math, _name), FLOAT, _REALS)
_directly(math.frexp, Tuple((FLOAT, INT)), _REALS)
_directly(math.modf, Tuple((FLOAT, FLOAT)), _REALS)
_directly(round, FLOAT, lambda b, *args: [*map(b.type_of, args)] == [FLOAT, INT])
entry(float.imag)(lambda b, x: Constant(0.0) if b.type_of(x) == FLOAT else NotImplemented)
entry(int.imag)(lambda b, x: Constant(0) if wide.is_int(x) else NotImplemented)

# Complex numbers

_NUMBERS = _all(INT, FLOAT, COMPLEX)


def _divides_complex(b: Builder, left: Abstract, right: Abstract) -> bool:
    return _NUMBERS(b, left, right) and not _REALS(b, left, right)


@definition(operator.truediv, operator.itruediv, when=_divides_complex)
def complex_quotient(top: Any, bottom: Any, /) -> complex:
    """Smith's method."""
    if MIXES and type(bottom) is not complex:
        return complex(top.real / bottom, top.imag / bottom)
    x, y, u, v = float(top.real), float(top.imag), float(bottom.real), float(bottom.imag)
    is_real = MIXES and type(top) is not complex
    if abs(u) >= abs(v):
        ratio = v / u
        scale = u + v * ratio
        x, y = (x, -x * ratio) if is_real else (x + y * ratio, y - x * ratio)
    else:
        _expect(v == v)  # noqa: PLR0124
        ratio = u / v
        scale = u * ratio + v
        x, y = (x * ratio, -x) if is_real else (x * ratio + y, y * ratio - x)
    quotient = complex(x / scale, y / scale)
    _expect(cmath.isfinite(quotient))
    return quotient


@definition(cmath.exp, when=_NUMBERS)
def complex_exp(z: Any, /) -> complex:
    _expect(abs(z.real) < 700)
    size = math.exp(z.real)
    return complex(size * math.cos(z.imag), size * math.sin(z.imag))


@definition(cmath.rect, when=_REALS)
def rect(size: float, angle: float, /) -> complex:
    _expect(math.isfinite(size))
    return complex(size * math.cos(angle), size * math.sin(angle))


def _classifier(name: str) -> None:
    @entry(getattr(cmath, name))
    def classify(b: Builder, z: Abstract, /) -> Any:
        if not isinstance(z, Value) or not _NUMBERS(b, z):
            return NotImplemented
        return b.scalar(elementwise.RULES[name], BOOL, numbers.convert(b, z, COMPLEX))


for _name in "isnan", "isinf", "isfinite":
    _classifier(_name)
for _name in "sqrt log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split():
    _directly(getattr(cmath, _name), COMPLEX, _NUMBERS)
_directly(cmath.phase, FLOAT, _NUMBERS)
_directly(cmath.polar, Tuple((FLOAT, FLOAT)), _NUMBERS)
_directly(cmath.isclose, BOOL, _NUMBERS)

# `operator` has second names for some of the builtins.
entry(operator.abs)(lambda b, value: b.tail_call(abs, value))
entry(operator.inv)(lambda b, value: b.tail_call(operator.invert, value))
