"""Questions about dtypes, which capture answers, and what scalars have in common with arrays.

np.finfo(x.dtype).eps          ->  a constant
x.dtype == np.float32          ->  a constant, so only one branch is captured
"""

from __future__ import annotations

import functools
import operator
import warnings
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, lift
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import Constant, Value
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.views import on_scalar
from pijit.special_funcs.table import entry

_DESCRIPTIONS = (np.dtype, np.finfo, np.iinfo)
_FACTS = (
    *"kind itemsize type name char num str alignment byteorder isnative hasobject".split(),
    *"bits dtype eps epsneg iexp machep max maxexp min minexp negep nexp nmant precision".split(),
    *"resolution smallest_normal smallest_subnormal tiny".split(),
)


def _is_description(value: Any) -> bool:
    if isinstance(value, type):
        return value.__module__ in ("builtins", "numpy")
    return isinstance(value, np.dtype | str)


def _sample(value: Abstract) -> Any:
    """An object that any question about dtypes would answer alike, or None."""
    if isinstance(value, ArrayValue):
        return np.empty((0,) * value.ndim, value.dtype)
    if numbers.is_number(value):
        zero = operands.dtype_of(value).type()
        return zero.item() if numbers.is_python(value) else zero
    return value.value if isinstance(value, Constant) and _is_description(value.value) else None


def _question(function: Any) -> None:
    @entry(function)
    def fold(b: Builder, *args: Abstract) -> Any:
        samples = [_sample(arg) for arg in args]
        if any(sample is None for sample in samples):
            return NotImplemented
        try:
            with warnings.catch_warnings(action="error") if _has_text(samples) else np.errstate():
                return lift(function(*samples))
        except (TypeError, ValueError, Warning):
            raise Decline("the dtype is not valid") from None


def _has_text(samples: list[Any]) -> bool:
    """Only a name can be a deprecated spelling."""
    return any(type(sample) is str for sample in samples)


for _function in (
    *(np.dtype, np.finfo, np.iinfo, np.result_type, np.promote_types, np.can_cast),
    *(np.issubdtype, np.iscomplexobj, np.isrealobj, np.isscalar),
):
    _question(_function)


@entry(getattr)
def fact(b: Builder, owner: Abstract, name: Abstract) -> Any:
    if not (isinstance(owner, Constant) and isinstance(name, Constant)):
        return NotImplemented
    if not isinstance(owner.value, _DESCRIPTIONS) or name.value not in _FACTS:
        return NotImplemented
    return lift(getattr(owner.value, name.value)) if hasattr(owner.value, name.value) else b.exit()


for _owner in np.finfo, np.iinfo:
    for _name in _FACTS:
        if type(_found := vars(_owner).get(_name)) is property:
            entry(_found.fget)(functools.partial(fact, name=Constant(_name)))


def _comparison(function: Any) -> None:
    @entry(function)
    def compare(b: Builder, left: Abstract, right: Abstract) -> Any:
        if not (isinstance(left, Constant) and isinstance(right, Constant)):
            return NotImplemented
        pair = left.value, right.value
        if not all(map(_is_description, pair)) or not any(isinstance(x, np.dtype) for x in pair):
            return NotImplemented
        return Constant(bool(function(*pair)))


_comparison(operator.eq)
_comparison(operator.ne)


def _as_type(b: Builder, value: Value, dtype: Abstract) -> Any:
    return operands.cast(b, value, operands.dtype_argument(b, dtype, np.dtype(float)))


def _conjugate(b: Builder, value: Value) -> Any:
    return b.call(np.conjugate, value) if operands.dtype_of(value).kind != "b" else NotImplemented


on_scalar("astype")(_as_type)
on_scalar("conj", "conjugate")(_conjugate)
on_scalar("copy", "T", "max", "min")(lambda b, x: x)
on_scalar("any", "all")(lambda b, x: operands.cast(b, x, np.dtype(bool)))
on_scalar("itemsize", "nbytes")(lambda b, x: Constant(x.type.dtype.itemsize))
on_scalar("tolist")(lambda b, x: b.tail_call(np.generic.item, x))
