"""Arithmetic on Python ints that does not fit 64 bits on the way.

A formula is an operand's position, or `(operator, left, right)`, or `("int", constant)`. Limits
on the operands give limits on every step, and so the number of bits that computes it exactly:

    ("mod", ("mul", 0, 1), 2)       two 64-bit operands: a 128-bit product, then 64 bits again
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from pijit.ir.graph import Op

# attrs: formula, and limits: those of its inputs. Its result is a bool, an int or a wide int, and
# is cut to that. Divisors are positive and shift counts are not negative, or the result is junk.
FORMULA = Op("formula", repeatable=True)

Formula = Any
Limits = tuple[int, int]
COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")


def evaluate(formula: Formula, operands: Sequence[int]) -> Any:
    if type(formula) is int:
        return operands[formula]
    name, *inner = formula
    if name == "int":
        return inner[0]
    return getattr(operator, name)(*(evaluate(each, operands) for each in inner))


def limits_of(formula: Formula, operands: Sequence[Limits]) -> Limits:
    if type(formula) is int:
        return operands[formula]
    name, *inner = formula
    if name == "int":
        return inner[0], inner[0]
    return combined(name, *(limits_of(each, operands) for each in inner))


def combined(name: str, left: Limits, right: Limits) -> Limits:
    """The limits of one operation."""
    if name in COMPARISONS:
        return 0, 1
    if name == "mod":
        return 0, max(right[1], 1) - 1
    if name in ("and_", "or_", "xor"):
        tops = [high for low, high in (left, right) if low >= 0]
        if name == "and_" and tops:
            return 0, min(tops)
        if len(tops) == 2:
            return 0, (1 << max(tops).bit_length()) - 1
        top = 1 << max(signed_bits(left), signed_bits(right)) - 1
        return -top, top - 1
    least = {"floordiv": 1, "lshift": 0, "rshift": 0}.get(name)
    if least is not None:
        right = max(right[0], least), max(right[1], least)
    corners = [getattr(operator, name)(x, y) for x in left for y in right]
    return min(corners), max(corners)


def bits(limits: Limits) -> int:
    """How many bits hold every value: without a sign, if none is negative."""
    return limits[1].bit_length() if limits[0] >= 0 else signed_bits(limits)


def signed_bits(limits: Limits) -> int:
    return 1 + max((value if value >= 0 else ~value).bit_length() for value in limits)


def renumbered(formula: Formula, positions: Sequence[int]) -> Formula:
    if type(formula) is int:
        return positions[formula]
    name, *inner = formula
    return formula if name == "int" else (name, *(renumbered(each, positions) for each in inner))


def size(formula: Formula) -> int:
    return 1 if type(formula) is int or formula[0] == "int" else 1 + sum(map(size, formula[1:]))
