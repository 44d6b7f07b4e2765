"""Python's own numbers. An int is 64 bits behind an overflow check; past that, CPython has it.

Sums and products whose range is known become polynomials and need no check at all.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, lift
from pijit.ir.symbolic import Index, Sym
from pijit.ir.types import BOOL, COMPLEX, FLOAT, INT, Scalar
from pijit.ir.values import INT64, Constant, Value, range_of
from pijit.ops import control
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import RULES
from pijit.special_funcs import wide
from pijit.special_funcs.table import entry

FITS = wide.FITS
EXACT = 2**53  # every int up to here is a float
# From 3.14, a real operand is no longer made complex first.
MIXES = math.copysign(1, (complex(0.0, -0.0) + 0.0).imag) < 0
COMPARISONS = {
    operator.lt: rules.less, operator.le: rules.less_equal, operator.eq: rules.equal,
    operator.ne: rules.not_equal, operator.gt: rules.greater, operator.ge: rules.greater_equal,
}  # fmt: skip
ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor".split()


def is_number(value: Abstract) -> TypeGuard[Value]:
    return isinstance(value, Value) and isinstance(value.type, Scalar)


def is_integer(value: Abstract) -> bool:
    return is_number(value) and (value.type.kind in "iu" or value.type == BOOL)  # type: ignore[attr-defined]


def is_real(value: Abstract) -> TypeGuard[Value]:
    return is_number(value) and kind_of(value) != "c"


def kind_of(number: Value) -> str:
    assert isinstance(number.type, Scalar)
    return number.type.kind


def is_python(value: Abstract) -> TypeGuard[Value]:
    return is_number(value) and value.type.python  # type: ignore[attr-defined]


def convert(b: Builder, value: Value, kind: Scalar) -> Value:
    """A C cast. Whoever needs the value to survive it checks that first."""
    if value.type == kind:
        return value
    if isinstance(value, Constant):
        with np.errstate(all="ignore"):
            source = np.asarray(value.value, value.type.dtype)  # type: ignore[attr-defined]
            number = (source if kind.kind in "cb" else source.real).astype(kind.dtype)[()]
        return Constant(number.item() if kind.python else number)
    result = b.scalar(rules.cast, kind, value)
    (low, high), (least, most) = value.bounds, range_of(kind)
    if value.type.kind in "biu" and kind.kind in "iu" and least <= low and high <= most:  # type: ignore[attr-defined]
        result.limits = low, high
    return result


def within(b: Builder, value: Value, low: int, high: int) -> Value:
    """Whether an integer lies between two limits."""
    # The bounds of a product may exceed its type, in which no such limit can be written.
    (least, most), (floor, ceiling) = value.bounds, range_of(value.type)
    if isinstance(value.type, Scalar):
        least, most = max(least, floor), min(most, ceiling)
    if least > high or most < low:
        return Constant(False)
    kind: Any = value.type
    above = (
        Constant(True)
        if least >= low
        else b.scalar(rules.greater_equal, BOOL, value, Constant(kind.cls(low)))
    )
    below = (
        Constant(True)
        if most <= high
        else b.scalar(rules.less_equal, BOOL, value, Constant(kind.cls(high)))
    )
    return b.both(above, below)


def as_index(b: Builder, value: Abstract) -> Value:
    """`operator.index(value)`."""
    if not is_integer(value):
        raise Decline(f"an index of type {b.type_of(value)} has no native form")
    assert isinstance(value, Value)
    if value.type != INT:
        b.require(within(b, value, *INT64), FITS)
    return convert(b, value, INT)


def position(b: Builder, index: Index, length: Sym) -> Sym:
    """An index counted from the start, checked against `length`."""
    given = Sym.of(index)
    low, high = given.bounds
    name = "index is not negative"
    if high < 0:
        given, name = given + length, "raise"
    elif low >= 0:
        name = "raise"
    elif low >= -8 or b.failed(name):
        given, name = wrapped(b, given, length), "raise"
    b.in_range(given, length, name)
    return given


def wrapped(b: Builder, index: Sym, length: Sym) -> Sym:
    """`index`, with `length` added if it is negative."""
    shift = b.scalar(rules.where, INT, length.plain(), Constant(0), b.at_least(-1, index))
    return Sym.of(b.scalar(rules.add, INT, index.plain(), shift))


def pick(b: Builder, index: Index, options: Sequence[Any]) -> Value:
    """One of a few numbers of one type."""
    result = options[0]
    for number, option in enumerate(options[1:], 1):
        result = b.scalar(rules.where, option.type, option, result, b.at_least(index, number))
    return result


def finite(b: Builder, value: Value, name: str) -> Value:
    """Where Python would raise or NumPy warn, the result is infinite or NaN."""
    b.rely_on(name)
    b.emit(control.FINITE, [value], site=b.site(name))
    return value


# Integers


def _exactly(b: Builder, name: str, left: Value, right: Value) -> Value:
    result = getattr(operator, name)(Sym.of(left), Sym.of(right))
    low, high = result.bounds
    fits = INT64[0] <= low and high <= INT64[1]
    simple = len(result.terms) <= 6 and all(
        len(m) <= 3 and abs(f) <= INT64[1] for m, f in result.terms.items()
    )
    if fits and simple:
        return result.plain()
    if not fits:
        b.require(b.negate(b.scalar(RULES[f"{name}_overflows"], BOOL, left, right)), FITS)
    value = b.scalar(
        {"add": rules.add, "sub": rules.subtract, "mul": rules.multiply}[name], INT, left, right
    )
    # Limits that rest on a check are safe to use only in nodes that follow it, as all users do.
    value.limits = max(low, INT64[0]), min(high, INT64[1])
    return value


def add(b: Builder, left: Any, right: Any) -> Value:
    return _exactly(b, "add", left, right)


def subtract(b: Builder, left: Any, right: Any) -> Value:
    return _exactly(b, "sub", left, right)


def multiply(b: Builder, left: Any, right: Any) -> Value:
    return _exactly(b, "mul", left, right)


def _nonzero(b: Builder, value: Value) -> None:
    low, high = value.bounds
    if value.type != INT or low <= 0 <= high:
        b.check(convert(b, value, BOOL), "raise")


def _divide_integers(b: Builder, name: str, left: Value, right: Value) -> Value:
    if right.bounds[1] > 0 and not b.failed("divisor is positive"):
        b.check(b.at_least(right, 1), "divisor is positive")
        if name == "floordiv":
            return (Sym.of(left) // right).plain()
        if isinstance(right, Constant) and right.value & (right.value - 1) == 0:
            rest = b.scalar(rules.bitwise_and, INT, left, Constant(right.value - 1))
        else:
            rest = b.scalar(
                rules.positive_remainder if left.bounds[0] >= 0 else rules.remainder,
                INT,
                left,
                right,
            )
        return b.counter(rest, 0, Sym.of(right) - 1)
    _nonzero(b, right)
    b.require(b.at_least(left, INT64[0] + 1), FITS)
    return b.scalar(rules.floor_divide if name == "floordiv" else rules.remainder, INT, left, right)


def _power_of_integers(b: Builder, base: Value, exponent: Value) -> Value:
    if exponent.bounds[1] < 0:
        return _floats(b, "pow", convert(b, base, FLOAT), convert(b, exponent, FLOAT))
    if isinstance(exponent, Constant) and exponent.value <= 8:
        result: Value = Constant(1)
        for _ in range(exponent.value):
            result = b.call(operator.mul, result, base)
        return result
    b.require(b.at_least(exponent, 0), "exponent is not negative")
    return b.call(_by_squaring, base, exponent)


def _by_squaring(base: int, exponent: int) -> int:
    result = 1
    while True:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if not exponent:
            return result
        base *= base


def _bits(b: Builder, name: str, left: Value, right: Value) -> Value:
    (a, c), (low, high) = left.bounds, right.bounds
    if name in ("lshift", "rshift"):
        b.check(b.at_least(right, 0), "raise")
        if name == "lshift":
            b.require(b.at_least(62, right), FITS)
            scale = (
                Constant(1 << right.value)
                if isinstance(right, Constant)
                else b.scalar(rules.left_shift, INT, Constant(1), right)
            )
            scale.limits = scale.limits or (1, 1 << min(high, 62))
            return multiply(b, left, scale)
        result = b.scalar(rules.right_shift, INT, left, right)
        least = max(low, 0)
        result.limits = min(a >> least, 0), max(c >> least, 0)
        return result
    result = b.scalar(RULES[f"bitwise_{name.strip('_')}"], INT, left, right)
    if name == "and_" and max(a, low) >= 0:
        result.limits = 0, min(top for bottom, top in ((a, c), (low, high)) if bottom >= 0)
    elif min(a, low) >= 0:
        result.limits = 0, (1 << max(c, high).bit_length()) - 1
    return result


def _integers(b: Builder, name: str, left: Value, right: Value) -> Abstract:
    if name in ("add", "sub", "mul", "lshift") and b.failed(FITS):
        return wide.arithmetic(b, name, left, right)
    if name in ("add", "sub", "mul"):
        return _exactly(b, name, left, right)
    if name in ("floordiv", "mod"):
        return _divide_integers(b, name, left, right)
    if name == "truediv":
        return _floats(b, name, _exact_float(b, left), _exact_float(b, right))
    return _power_of_integers(b, left, right) if name == "pow" else _bits(b, name, left, right)


def _exact_float(b: Builder, value: Value) -> Value:
    if value.type == INT:
        b.require(within(b, value, -EXACT, EXACT), "fits a float")
    return convert(b, value, FLOAT)


# Floats and complex numbers

_RULES = {
    "add": rules.add, "sub": rules.subtract, "mul": rules.multiply, "truediv": rules.divide,
    "floordiv": rules.floor_divide, "mod": rules.remainder, "pow": RULES["power"],
}  # fmt: skip


def _floats(b: Builder, name: str, left: Value, right: Value) -> Any:
    if name not in _RULES:
        return NotImplemented
    if name in ("truediv", "floordiv", "mod"):
        _nonzero(b, right)
    result = b.scalar(_RULES[name], FLOAT, left, right)
    return finite(b, result, "power is finite") if name == "pow" else result


def _complex_power(b: Builder, base: Value, exponent: int) -> Any:
    """CPython squares and multiplies for a small exponent, starting from 1."""
    if not 1 <= exponent <= 100:
        return NotImplemented
    result: Value = Constant(1 + 0j)
    for bit in range(exponent.bit_length()):
        base = b.scalar(rules.multiply, COMPLEX, base, base) if bit else base
        if exponent >> bit & 1:
            result = b.scalar(rules.multiply, COMPLEX, result, base)
    return finite(b, result, "power is finite")


def _with_a_real(b: Builder, name: str, left: Value, right: Value) -> Value:
    z, x = (left, right) if left.type == COMPLEX else (right, left)
    x = convert(b, x, FLOAT)
    real, imaginary = b.scalar(rules.real, FLOAT, z), b.scalar(rules.imag, FLOAT, z)
    real = b.scalar(_RULES[name], FLOAT, *((real, x) if z is left else (x, real)))
    if name == "mul":
        imaginary = b.scalar(rules.multiply, FLOAT, imaginary, x)
    elif name == "sub" and z is right:
        imaginary = b.scalar(rules.negative, FLOAT, imaginary)
    return b.scalar(rules.make_complex, COMPLEX, real, imaginary)


def _complexes(b: Builder, name: str, left: Value, right: Value) -> Any:
    if name == "pow" and isinstance(right, Constant) and right.type == INT:
        return _complex_power(b, left, right.value)
    if name not in ("add", "sub", "mul"):
        return NotImplemented
    if MIXES and left.type != right.type:
        return _with_a_real(b, name, left, right)
    result = b.scalar(_RULES[name], COMPLEX, convert(b, left, COMPLEX), convert(b, right, COMPLEX))
    return finite(b, result, "product is finite") if name == "mul" and MIXES else result


def _fold(function: Any, *operands: Abstract) -> Any:
    """The result on constants, unless it is an error or could be huge."""
    if not all(
        isinstance(each, Constant) and type(each.value) in (bool, int, float, complex)
        for each in operands
    ):
        return None
    values = [each.value for each in operands]  # type: ignore[union-attr]
    grows = (
        function in (operator.pow, operator.lshift)
        and isinstance(values[1], int)
        and abs(values[1]) > 4096
    )
    try:
        return None if grows else lift(function(*values))
    except (ArithmeticError, TypeError, ValueError):
        return None


def _operands(b: Builder, left: Abstract, right: Abstract) -> tuple[Value, Value] | None:
    # `np.float64` is a float, and `complex` does not defer to it.
    if is_python(left) and left.type == COMPLEX and b.class_of(right) is np.float64:
        return left, convert(b, right, FLOAT)  # type: ignore[arg-type]
    return (left, right) if is_python(left) and is_python(right) else None


def _arithmetic(name: str) -> None:
    function = getattr(operator, name)

    @entry(function, getattr(operator, f"i{name.strip('_')}"), *[pow] * (name == "pow"))
    def binary(b: Builder, left: Abstract, right: Abstract) -> Any:
        if (folded := _fold(function, left, right)) is not None:
            return folded
        if (pair := _operands(b, left, right)) is None:
            return NotImplemented
        given = {each.type for each in pair}
        if COMPLEX in given:
            return _complexes(b, name, *pair)
        if FLOAT in given:
            return _floats(b, name, *(convert(b, each, FLOAT) for each in pair))
        if given == {BOOL} and name in ("and_", "or_", "xor"):
            return b.scalar(RULES[f"bitwise_{name.strip('_')}"], BOOL, *pair)
        return _integers(b, name, *(convert(b, each, INT) for each in pair))


def _comparison(function: Any, rule: rules.Rule) -> None:
    @entry(function)
    def compare(b: Builder, left: Abstract, right: Abstract) -> Any:
        if (folded := _fold(function, left, right)) is not None:
            return folded
        if (pair := _operands(b, left, right)) is None:
            return NotImplemented
        given = {each.type for each in pair}
        if COMPLEX in given:
            fits = "c" in rule.kinds and INT not in given
            return (
                b.scalar(rule, BOOL, *(convert(b, each, COMPLEX) for each in pair))
                if fits
                else NotImplemented
            )
        if FLOAT in given:
            return b.scalar(rule, BOOL, *(_exact_float(b, each) for each in pair))
        first, second = (convert(b, each, INT) for each in pair)
        low, high = (b.state.equal.canonical(first) - b.state.equal.canonical(second)).bounds
        if len({function(sign, 0) for sign in (low, high, max(low, min(0, high)))}) == 1:
            return Constant(function(low, 0))
        return b.scalar(rule, BOOL, first, second)


for _name in ARITHMETIC:
    _arithmetic(_name)
for _function, _rule in COMPARISONS.items():
    _comparison(_function, _rule)


def _unary(function: Any) -> Any:
    def register(handler: Any) -> Any:
        @entry(function)
        def unary(b: Builder, value: Abstract) -> Any:
            if not is_python(value) or (function is operator.invert and value.type == BOOL):
                return NotImplemented
            return _fold(function, value) or handler(
                b, convert(b, value, INT) if value.type == BOOL else value
            )

        return handler

    return register


@_unary(operator.neg)
def negate(b: Builder, value: Any) -> Any:
    return (
        subtract(b, Constant(0), value)
        if value.type == INT
        else b.scalar(rules.negative, value.type, value)
    )


@_unary(operator.invert)
def invert(b: Builder, value: Any) -> Any:
    return subtract(b, Constant(-1), value) if value.type == INT else NotImplemented


@_unary(abs)
def absolute(b: Builder, value: Any) -> Any:
    if value.type == INT:
        result = Sym.of(value).maximum(negate(b, value)).plain()
        return (
            result if result.bounds[0] >= 0 else b.counter(result, 0, max(map(abs, result.bounds)))
        )
    result = b.scalar(rules.absolute, FLOAT, value)
    return finite(b, result, "modulus is finite") if value.type == COMPLEX else result


_unary(operator.pos)(lambda b, value: value)


def to_integer(b: Builder, value: Abstract, rounding: str = "trunc") -> Any:
    if not is_number(value) or value.type.kind == "c":  # type: ignore[attr-defined]
        return NotImplemented
    if value.type == wide.UINT64 and b.failed(FITS):
        return wide.from_unsigned(b, value)
    if value.type.kind != "f":  # type: ignore[attr-defined]
        b.require(within(b, value, *INT64), FITS)
        return convert(b, value, INT)
    if isinstance(value, Constant) and abs(value.value) < EXACT:
        return Constant(int(getattr(np, rounding)(value.value)))
    value = convert(b, value, FLOAT)
    b.require(
        b.scalar(rules.less, BOOL, b.scalar(rules.absolute, FLOAT, value), Constant(2.0**62)), FITS
    )
    result = convert(
        b, value if rounding == "trunc" else b.scalar(RULES[rounding], FLOAT, value), INT
    )
    result.limits = -(2**62), 2**62
    return result


entry(int)(lambda b, value: to_integer(b, value))
entry(round)(
    lambda b, value: (
        to_integer(b, value, "rint") if b.class_of(value) is not np.bool_ else NotImplemented
    )
)
entry(operator.index)(lambda b, value: as_index(b, value) if is_integer(value) else NotImplemented)


@entry(float)
def to_float(b: Builder, value: Abstract) -> Any:
    return convert(b, value, FLOAT) if is_real(value) else NotImplemented


_NO_PART = Constant(0.0)


@entry(complex)
def to_complex(b: Builder, real: Abstract, imag: Abstract = _NO_PART) -> Any:
    if b.type_of(real) == COMPLEX and imag is _NO_PART:
        return real
    if not (is_real(real) and is_real(imag)):
        return NotImplemented
    return b.scalar(rules.make_complex, COMPLEX, to_float(b, real), to_float(b, imag))


entry(complex.real)(lambda b, value: b.scalar(rules.real, FLOAT, value))
entry(complex.imag)(lambda b, value: b.scalar(rules.imag, FLOAT, value))
entry(complex.conjugate)(
    lambda b, z: (
        b.scalar(rules.conjugate, COMPLEX, z) if b.type_of(z) == COMPLEX else NotImplemented
    )
)
entry(float.real, int.real)(
    lambda b, value: b.call(operator.pos, value) if is_number(value) else NotImplemented
)

for _function, _beats in (min, rules.less), (max, rules.greater):

    @entry(_function)
    def extreme(b: Builder, *items: Abstract, beats: rules.Rule = _beats) -> Any:
        """Numbers of one type need no branch."""
        if (
            len(items) < 2
            or not all(map(is_number, items))
            or len({b.type_of(item) for item in items}) > 1
        ):
            return NotImplemented
        best: Any = items[0]
        if best.type.kind == "c":
            return NotImplemented
        for item in items[1:]:
            assert isinstance(item, Value)
            if best.type == INT:
                best = (
                    Sym.of(best).minimum(item)
                    if beats is rules.less
                    else Sym.of(best).maximum(item)
                ).plain()
            else:
                best = b.scalar(
                    rules.where, best.type, item, best, b.scalar(beats, BOOL, item, best)
                )
        return best
