"""Members of an `IntEnum`, where they meet arrays and numbers as the ints that they are.

health[health == State.ILL] = State.WELL   ->   health[health == 1] = 0
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.ir.levels import Level
from pijit.ir.values import Constant
from pijit.special_funcs import attributes, numbers

_OPERATORS = "add sub mul truediv floordiv mod lt le eq ne gt ge iadd isub imul".split()
_PROMOTING = {id(getattr(operator, name)) for name in _OPERATORS} | {id(np.where)}
_STORING = {id(each) for each in (np.full, np.full_like, np.ndarray.fill, operator.setitem)}
_OWN = {"__module__", "__doc__", "__new__", "__init__", "__str__", "__repr__", "__format__"}
_OWN |= {"__firstlineno__", "__static_attributes__", "__annotations__", "__dir__"}
# From NumPy 2.1 on, only an exact int adapts to the dtype of the other operand.
_ADAPTS = (np.zeros(1, np.int8) + Level.STRICT).dtype == np.int8


def _is_member(value: Abstract) -> bool:
    """Of a class that changes no operator, with a value that every dtype holds."""
    if not isinstance(value, Constant) or not isinstance(value.value, enum.IntEnum):
        return False
    bases = type(value.value).__mro__
    names = {name for base in bases[: bases.index(enum.IntEnum)] for name in vars(base)}
    return {n for n in names if n.startswith("__")} <= _OWN and 0 <= int.__int__(value.value) < 128


def as_numbers(b: Builder, callee: Abstract, args: Sequence[Any]) -> list[Abstract] | None:
    """The arguments with numbers for members, if the call then means the same."""
    if not isinstance(callee, Constant) or not any(map(_is_member, args)):
        return None
    function, others = callee.value, [each for each in args if not _is_member(each)]
    if id(function) in _PROMOTING or type(function) is np.ufunc:
        if not all(isinstance(each, ArrayValue) or numbers.is_number(each) for each in others):
            return None
        is_numpys = id(function) not in _PROMOTING or not all(map(numbers.is_python, others))
        kind: Any = np.int64 if is_numpys and not _ADAPTS else int
    elif function is operator.getitem or function is operator.setitem:
        if not isinstance(args[0], ArrayValue):
            return None
        kind = int
    elif id(function) in _STORING:
        kind = int
    else:
        return None
    for member in filter(_is_member, args):
        attributes.guard_class(b, type(member.value))
    return [Constant(kind(int.__int__(x.value))) if _is_member(x) else x for x in args]
