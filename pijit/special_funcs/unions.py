"""Arithmetic on a union that needs no branch.

A sum that starts as `0.0` holds a Python float or NumPy's. Beside a NumPy operand both become the
same dtype, so the operation is captured once:

    total + a[i]    with total: float | f64   ->   f64(total) + a[i]
"""

from __future__ import annotations

import operator

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir import types
from pijit.ir.types import Scalar
from pijit.ir.values import Constant, Value
from pijit.ops import elementwise
from pijit.special_funcs import numbers

_OPERATORS = {
    id(getattr(operator, name))
    for name in "add sub mul truediv iadd isub imul itruediv lt le gt ge eq ne".split()
}
# The Python numbers that each of these dtypes takes without a check.
_ABSORBS = {
    Scalar(np.dtype(np.float64)): {types.FLOAT, types.INT},
    Scalar(np.dtype(np.int64)): {types.INT},
}


def unify(b: Builder, callee: Abstract, args: list[Abstract]) -> list[Abstract]:
    """The operands of a call, with a union converted if all its members would be anyway."""
    if len(args) != 2 or not isinstance(callee, Constant) or id(callee.value) not in _OPERATORS:
        return args
    for union, other in args, args[::-1]:
        if (
            isinstance(union, Value)
            and isinstance(union.type, types.Union)
            and numbers.is_number(other)
        ):
            kind = other.type
            if isinstance(kind, Scalar) and {*union.type.members} - {kind} <= _ABSORBS.get(
                kind, set()
            ):
                return [_converted(b, union, kind) if each is union else each for each in args]
    return args


def _converted(b: Builder, union: Value, kind: Scalar) -> Value:
    result = None
    for member in types.members(union.type):
        held = b.narrow(union, member)
        assert isinstance(held, Value)
        option = numbers.convert(b, held, kind)
        chosen = b.has_tag(union, member)
        result = (
            option if result is None else b.scalar(elementwise.where, kind, option, result, chosen)
        )
    assert result is not None
    return result
