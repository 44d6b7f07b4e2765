"""Python ints beyond 64 signed bits: hashes, random generators and modular products.

An int up to 2**64 has the type `WIDE`. Anything larger is virtual: a formula over such ints, which
costs nothing until a mask, a modulus, a shift or a comparison brings it back into range.

    (h ^ byte) * PRIME              a formula, of up to 105 bits
    (h ^ byte) * PRIME & MASK       one node, and one machine multiplication

A formula that has to exist as it is becomes a Python int.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, Kind, Parts, lift
from pijit.ir.arrays import ArrayValue
from pijit.ir.types import BOOL, FLOAT, INT, WIDE, Object, Scalar
from pijit.ir.values import INT64, Constant, Value
from pijit.ops import elementwise, integers
from pijit.ops.integers import Formula, Limits
from pijit.special_funcs.table import entry

FITS = "fits 64 bits"
RANGE = INT64[0], 2**64 - 1
MAX_BITS = 320
MAX_STEPS = 40
MAX_SHIFT = 128
UINT64 = Scalar(np.dtype(np.uint64))


class _Formula(Kind):
    """`static` is the formula, and the items are its operands."""

    python_class = int

    def build(self, static: Formula, *items: Any) -> Any:
        return integers.evaluate(static, items)


FORMULA = _Formula()


def is_wide(value: Abstract) -> bool:
    if isinstance(value, Constant):
        return type(value.value) is int and value.type != INT and value.value.bit_length() <= 256
    return value.type == WIDE if isinstance(value, Value) else _is_formula(value)


def _is_formula(value: Abstract) -> bool:
    return isinstance(value, Parts) and value.kind is FORMULA


def is_int(value: Abstract) -> bool:
    return is_wide(value) or (isinstance(value, Value) and value.type in (INT, BOOL))


class _Terms:
    """The operands of a formula that is being put together."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self.values: list[Value] = []

    def add(self, value: Abstract) -> Formula:
        if isinstance(value, Constant):
            return "int", int(value.value)
        if isinstance(value, Parts):
            return integers.renumbered(value.static, [self.add(item) for item in value.items])
        assert isinstance(value, Value)
        if value.type == BOOL:
            value = self.b.call(operator.pos, value)
        if value not in self.values:
            self.values.append(value)
        return self.values.index(value)

    def operand_limits(self) -> tuple[Limits, ...]:
        return tuple(map(self._known_limits, self.values))

    def _known_limits(self, value: Value) -> Limits:
        default = value.limits or RANGE if value.type == WIDE else value.bounds
        limits: Limits = self.b.state.known.get(("limits", value), default)
        return limits

    def limits(self, formula: Formula) -> Limits:
        return integers.limits_of(formula, self.operand_limits())

    def emit(self, formula: Formula, result: Any) -> Any:
        limits = self.operand_limits()
        return self.b.emit(integers.FORMULA, self.values, result, formula=formula, limits=limits)

    def test(self, name: str, left: Formula, right: Formula) -> Value:
        low, high = self.limits(("sub", left, right))
        outcomes = {
            getattr(operator, name)(sign, 0) for sign in (low, high, max(low, min(0, high)))
        }
        return Constant(*outcomes) if len(outcomes) == 1 else self.emit((name, left, right), BOOL)

    def require(self, formula: Formula, low: int, high: int, name: str) -> None:
        """Check that a value is within limits. An operand is known to be from then on."""
        inside = self.test("ge", formula, ("int", low)), self.test("le", formula, ("int", high))
        if (holds := self.b.both(*inside)) != Constant(True):
            self.b.require(holds, name)
        if type(formula) is int:
            least, most = self.limits(formula)
            self.b.state.known["limits", self.values[formula]] = max(least, low), min(most, high)

    def assume_not_negative(self) -> None:
        """Most of this arithmetic is unsigned, and then needs no word for the sign."""
        for position in range(len(self.values)):
            low, high = self.limits(position)
            if low < 0 <= high and not self.b.failed("is not negative"):
                if self.b.state.checkpoint is not None:
                    self.require(position, 0, high, "is not negative")

    def result(self, formula: Formula) -> Abstract:
        low, high = limits = self.limits(formula)
        if low == high:
            return Constant(low)
        if RANGE[0] <= low and high <= RANGE[1]:
            value = Value(INT if high <= INT64[1] else WIDE)
            value.limits = limits
            made: Abstract = self.emit(formula, value)
            return made
        if integers.bits(limits) > MAX_BITS or integers.size(formula) > MAX_STEPS:
            raise Decline("the integer may grow too large")
        return Parts(FORMULA, formula, tuple(self.values))


def arithmetic(b: Builder, name: str, left: Abstract, right: Abstract) -> Abstract:
    """An operation on two ints that never overflows."""
    terms = _Terms(b)
    first, second = terms.add(left), terms.add(right)
    terms.assume_not_negative()
    if name in ("floordiv", "mod"):
        divisor = second[1] if type(second) is tuple and second[0] == "int" else 0
        if divisor > 0 and divisor & divisor - 1 == 0:
            if name == "mod":
                return terms.result(("and_", first, ("int", divisor - 1)))
            return terms.result(("rshift", first, ("int", divisor.bit_length() - 1)))
        second = _bounded(terms, second, 1, RANGE[1], "divisor is one positive word")
    elif name in ("lshift", "rshift"):
        second = _bounded(terms, second, 0, MAX_SHIFT, "shift is short")
    return terms.result((name, first, second))


def _bounded(terms: _Terms, formula: Formula, low: int, high: int, name: str) -> Formula:
    terms.require(formula, low, high, name)
    # The mask changes nothing, and tells later steps the limit.
    is_known = terms.limits(formula)[1] <= high
    return formula if is_known else ("and_", formula, ("int", (1 << high.bit_length()) - 1))


def cut_to(b: Builder, value: Abstract, limits: Limits, name: str = FITS) -> Value:
    """The low word of an int, which is checked to lie within limits."""
    terms = _Terms(b)
    formula = terms.add(value)
    terms.require(formula, *limits, name)
    word: Value = terms.emit(formula, INT)
    return word


def is_unsigned_constant(value: Abstract) -> bool:
    """Whether it is a constant that only a wide int can carry through a join."""
    return isinstance(value, Constant) and type(value.value) is int and value.value >> 63 == 1


def packed(b: Builder, constant: Abstract) -> Value:
    terms = _Terms(b)
    result: Value = terms.emit(terms.add(constant), WIDE)
    return result


def stored(b: Builder, value: Abstract) -> Abstract:
    """A value that is about to meet others. A formula is expected to fit a wide int by now."""
    if not _is_formula(value) or b.failed("fits a word") or b.state.checkpoint is None:
        return value
    terms = _Terms(b)
    formula = terms.add(value)
    low = 0 if terms.limits(formula)[0] >= 0 else RANGE[0]
    terms.require(formula, low, RANGE[1], "fits a word")
    result: Abstract = terms.emit(formula, WIDE)
    return result


def narrowed(b: Builder, args: Sequence[Abstract]) -> list[Abstract]:
    """The arguments with plain ints in place of wide ones, for a call that takes only those."""
    if any(is_wide(arg) and isinstance(arg, Constant) for arg in args):
        raise Decline("an int does not fit 64 bits")
    return [cut_to(b, arg, INT64) if is_wide(arg) else arg for arg in args]


def _pinned(b: Builder, value: Abstract) -> Abstract:
    """A huge int from outside, such as a modulus of 2**64, is expected to stay the same."""
    if type(value) is not Value or value.type != Object(int) or value.hint is None:
        return value
    example, site = value.hint.example, b.site("same int")
    if type(example) is not int or not is_wide(Constant(example)) or site.failures + site.misses:
        return value
    b.guard_identity(value, example, site)
    return Constant(example)


def _operands(b: Builder, left: Abstract, right: Abstract) -> tuple[Abstract, Abstract] | None:
    """Two ints that need this module."""
    if isinstance(left, Constant) and isinstance(right, Constant):
        return None
    if is_int(left) and b.state.checkpoint is not None:
        right = _pinned(b, right)
    applies = is_int(left) and is_int(right) and (is_wide(left) or is_wide(right))
    return (left, right) if applies else None


def _operator(name: str) -> None:
    @entry(getattr(operator, name), getattr(operator, f"i{name.strip('_')}"))
    def binary(b: Builder, left: Abstract, right: Abstract) -> Any:
        pair = _operands(b, left, right)
        return NotImplemented if pair is None else arithmetic(b, name, *pair)


def _comparison(name: str) -> None:
    @entry(getattr(operator, name))
    def compare(b: Builder, left: Abstract, right: Abstract) -> Any:
        if (pair := _operands(b, left, right)) is None:
            return NotImplemented
        terms = _Terms(b)
        return terms.test(name, *map(terms.add, pair))


for _name in "add", "sub", "mul", "floordiv", "mod", "lshift", "rshift", "and_", "or_", "xor":
    _operator(_name)
for _name in integers.COMPARISONS:
    _comparison(_name)


def _unary(function: Any, *steps: Any) -> None:
    """Define a function of one wide int as an operator with a constant on its left."""

    @entry(function)
    def unary(b: Builder, value: Abstract) -> Any:
        if not is_wide(value):
            return NotImplemented
        if isinstance(value, Constant):
            return lift(function(value.value))
        return b.call(*steps, value) if steps else value


_unary(operator.neg, operator.sub, 0)
_unary(operator.invert, operator.sub, -1)
_unary(bool, operator.ne, 0)
_unary(operator.truth, operator.ne, 0)
_unary(int)
_unary(operator.index)
_unary(operator.pos)


def unsigned(b: Builder, value: Abstract, name: str = FITS) -> Value:
    """An int from 0 to 2**64 - 1 as an `np.uint64`."""
    return b.scalar(elementwise.cast, UINT64, cut_to(b, value, (0, RANGE[1]), name))


def from_unsigned(b: Builder, value: Value) -> Abstract:
    word = b.scalar(elementwise.cast, INT, value)
    terms = _Terms(b)
    return terms.result(("and_", terms.add(word), ("int", RANGE[1])))


@entry(float)
def to_float(b: Builder, value: Abstract) -> Any:
    if not is_wide(value):
        return NotImplemented
    if isinstance(value, Constant):
        return Constant(float(value.value))
    return b.scalar(elementwise.cast, FLOAT, unsigned(b, value))


def _with_a_float(name: str) -> None:
    @entry(getattr(operator, name), getattr(operator, f"i{name}"))
    def binary(b: Builder, left: Abstract, right: Abstract) -> Any:
        pair = [left, right]
        if not any(map(is_wide, pair)) or all(isinstance(each, Constant) for each in pair):
            return NotImplemented
        if name == "truediv" and is_int(left) and _is_power_of_two(right := _pinned(b, right)):
            pair[1] = Constant(float(b.constant(right)))  # Scaling by it rounds nothing.
        if FLOAT not in map(b.type_of, pair) or not all(
            is_int(each) or b.type_of(each) == FLOAT for each in pair
        ):
            return NotImplemented
        return b.call(getattr(operator, name), *(b.call(float, each) for each in pair))


def _is_power_of_two(value: Abstract) -> bool:
    if not isinstance(value, Constant) or not is_int(value):
        return False
    return bool(value.value > 0 and value.value.bit_count() == 1)


for _name in "add", "sub", "mul", "truediv":
    _with_a_float(_name)


@entry(np.uint64)
def to_uint64(b: Builder, value: Abstract) -> Any:
    if not is_wide(value) or isinstance(value, Constant):
        return NotImplemented
    return unsigned(b, value, "raise")


@entry(operator.setitem)
def store_unsigned(b: Builder, array: Abstract, index: Abstract, value: Abstract) -> Any:
    if not (isinstance(array, ArrayValue) and array.type.dtype == np.uint64 and is_wide(value)):
        return NotImplemented
    return b.tail_call(operator.setitem, array, index, unsigned(b, value))
