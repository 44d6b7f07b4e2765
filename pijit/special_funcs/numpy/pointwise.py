"""NumPy's elementwise functions that are no ufuncs, written with ufuncs so that they fuse.

Each serves arrays and scalars alike, and leaves the dtypes that NumPy treats specially to NumPy.

    np.round(x, 2)  ->  rint(x * 100.0) / 100.0
"""

from __future__ import annotations

import math
from typing import Any, TypeGuard

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import FALSE, NONE, TRUE, Constant, Value
from pijit.ops import elementwise as rules
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.definitions import require
from pijit.special_funcs.table import definition, entry

MAX_DECIMALS = 22  # up to here, a power of ten is exact


def is_of_kind(value: Abstract, kinds: str) -> TypeGuard[Value]:
    """Whether it is a number, or an array with axes, whose dtype is of one of these kinds."""
    if isinstance(value, ArrayValue):
        return value.ndim > 0 and value.dtype.kind in kinds
    return numbers.is_number(value) and operands.dtype_of(value).kind in kinds


def choose(condition: Any, x: Any, y: Any) -> Any:
    """`np.where`, except that scalars give a scalar, and that what follows raises no flag for
    the operand that was not chosen."""


@entry(choose)
def _choose(b: Builder, condition: Value, x: Value, y: Value) -> Any:
    dtype, flag = operands.common_dtype(x, y), np.dtype(bool)
    inputs = [
        operands.cast(b, x, dtype),
        operands.cast(b, y, dtype),
        operands.cast(b, condition, flag),
    ]
    if any(isinstance(value, ArrayValue) for value in inputs):
        return operands.apply_rule(b, rules.where_fenced, dtype, inputs)
    return b.scalar(rules.where, types.Scalar(dtype), *inputs)


@entry(np.round, np.around, np.ndarray.round, np.generic.round)
def round_(b: Builder, a: Abstract, decimals: Abstract = Constant(0)) -> Any:  # noqa: B008
    if not is_of_kind(a, "f") or b.type_of(decimals) != types.INT:
        return NotImplemented
    places = b.constant(decimals, "the number of decimals")
    if abs(places) > MAX_DECIMALS:
        return NotImplemented
    if not places:
        return b.call(np.rint, a)
    if isinstance(a, ArrayValue) and a.ndim > 1 and not a.type.is_contiguous:
        return NotImplemented  # NumPy's result is in C or Fortran order, not in that of `a`.
    there, back = (np.multiply, np.divide) if places > 0 else (np.divide, np.multiply)
    scale = 10.0 ** abs(places)
    return b.call(back, b.call(np.rint, b.call(there, a, scale)), scale)


@entry(round)
def round_scalar(b: Builder, number: Abstract, ndigits: Abstract) -> Any:
    is_numpys = numbers.is_number(number) and not numbers.is_python(number)
    return round_(b, number, ndigits) if is_numpys else NotImplemented


@definition(np.sinc, when=lambda b, x: is_of_kind(x, "iuf"))
def sinc(x: Any) -> Any:
    angle = np.multiply(x, math.pi)
    safe = choose(angle == 0, 1e-20, angle)
    return np.sin(safe) / safe


@definition(np.angle, when=lambda b, z, deg=FALSE: is_of_kind(z, "fc") and deg in (TRUE, FALSE))
def angle(z: Any, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag if np.iscomplexobj(z) else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


@definition(np.isposinf, when=lambda b, x: is_of_kind(x, "f"))
def isposinf(x: Any) -> Any:
    return np.isinf(x) & ~np.signbit(x)


@definition(np.isneginf, when=lambda b, x: is_of_kind(x, "f"))
def isneginf(x: Any) -> Any:
    return np.isinf(x) & np.signbit(x)


@entry(np.nan_to_num)
def nan_to_num(
    b: Builder,
    x: Abstract,
    *,
    nan: Abstract = Constant(0.0),  # noqa: B008
    posinf: Abstract = NONE,
    neginf: Abstract = NONE,
) -> Any:
    if not is_of_kind(x, "f") or any(step == types.ZERO for step in _steps(x)):
        return NotImplemented
    dtype = operands.dtype_of(x)
    limits = np.finfo(dtype)
    replacements: list[Any] = [
        nan,
        Constant(limits.max) if posinf == NONE else posinf,
        Constant(limits.min) if neginf == NONE else neginf,
    ]
    if not all(numbers.is_number(each) and is_of_kind(each, "iuf") for each in replacements):
        return NotImplemented
    return b.call(_replaced, x, *(operands.cast(b, each, dtype) for each in replacements))


def _steps(value: Abstract) -> list[str]:
    """Those of the axes that have several elements."""
    if not isinstance(value, ArrayValue):
        return []
    return [step for step, n in zip(value.type.steps, value.shape, strict=True) if n != 1]


def _replaced(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    bounded = choose(np.isinf(x), choose(np.signbit(x), neginf, posinf), x)
    return choose(np.isnan(x), nan, bounded)


def _are_comparable(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> bool:
    names = ("a", "b", "rtol", "atol", "equal_nan")
    given = dict(zip(names, args, strict=False)) | kwargs
    tolerances = [given[name] for name in names[2:4] if name in given]
    return (
        all(name in given and is_of_kind(given[name], "iuf") for name in "ab")
        and all(numbers.is_python(each) and is_of_kind(each, "if") for each in tolerances)
        and given.get("equal_nan", FALSE) in (TRUE, FALSE)
    )


@definition(np.isclose, when=_are_comparable)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    require(math.isfinite(rtol) and math.isfinite(atol))
    wanted = b * 1.0
    is_finite = np.isfinite(wanted)
    # No infinity may meet another, or a zero: NumPy hides the invalid value that this would be.
    safe = choose(is_finite, wanted, 0)
    if type(wanted) is float:
        safe = float(safe)  # It has to go on adapting to the dtype of `a`.
    close = np.less_equal(abs(a - safe), atol + rtol * abs(safe)) & is_finite | (a == wanted)
    return close | np.isnan(a) & np.isnan(wanted) if equal_nan else close


@definition(np.allclose, when=_are_comparable)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def _are_arrays(b: Builder, a1: Abstract, a2: Abstract) -> bool:
    return all(isinstance(each, ArrayValue) and each.ndim > 0 for each in (a1, a2))


@definition(np.array_equal, when=_are_arrays)
def array_equal(a1: Any, a2: Any) -> bool:
    return a1.shape == a2.shape and bool((a1 == a2).all())
