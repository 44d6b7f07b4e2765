"""Rules on NumPy's scalars, which never touch the floating-point flags: results are tested instead.

A result that NumPy would warn of is an exit at first. If that keeps happening it is tested in
place, and NumPy is called for its warning unless nobody would hear it.

    np.log(x)  ->  y = log x;  finite y
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Decline
from pijit.ir.types import BOOL, INT, Scalar
from pijit.ir.values import FALSE, TRUE, Constant, Value, range_of
from pijit.ops import control, numerics
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import DIVIDE_BY_ZERO, INVALID, OVERFLOW, RULES, UNDERFLOW, Dtype, Rule
from pijit.special_funcs import numbers, python
from pijit.special_funcs.numpy.operands import dtype_of

_WRAPS = {"add": "add_overflows", "subtract": "sub_overflows", "multiply": "mul_overflows"}
_NEVER_UNDERFLOW = ("add", "subtract")  # a tiny sum is exact


def apply_to_scalars(
    b: Builder,
    rule: Rule,
    dtype: Dtype,
    operands: Sequence[Value],
    function: Callable[..., Any],
    given: Sequence[Value],
) -> Value:
    """`function(*given)`, which is `rule` on the converted `operands`."""
    if (folded := _fold(rule, function, given)) is not None:
        return folded
    result = b.scalar(rule, Scalar(dtype), *operands)
    if dtype_of(operands[0]).kind not in "fc":
        fine, errors = _is_in_range(b, rule, operands, isinstance(function, np.ufunc))
        if not b.failed("does not warn"):
            b.check(fine, "does not warn")
            return result
    else:
        if rule.flags & UNDERFLOW and rule.name not in _NEVER_UNDERFLOW:
            require_silent_underflow(b)
        if not rule.flags & ~UNDERFLOW:
            return result
        if dtype.kind not in "fc":
            raise Decline("its result does not show whether NumPy would warn")
        # One site for the whole function: a later check often stands in for earlier ones.
        site = b.session.feedback.site((id(b.frame.code), "finite"), "result is finite")
        if not site.failures:
            b.emit(control.FINITE, [result], site=site)
            return result
        fine, errors = _is_explained(b, rule, result, operands), _errors_behind(b, rule, result)
    if fine == TRUE:
        return result
    template, inputs = python.spell(Constant(function), given, {})
    with b.joining() as label:
        # Only the warning is NumPy's business, so the result needs no join.
        b.leave_if(b.emit(numerics.MUTED, [fine, errors], BOOL), lambda: b.arrive(label))
        python.pure(b, template, inputs, returns=result.type)
        b.arrive(label)
    b.gather(label)
    return result


def _fold(rule: Rule, function: Callable[..., Any], given: Sequence[Value]) -> Value | None:
    constants = [value.value for value in given if isinstance(value, Constant)]
    # What SciPy does about an error is not known before the call.
    if len(constants) < len(given) or (rule.ufunc is not None and not rule.flags):
        return None
    try:
        with np.errstate(all="raise"):
            return Constant(function(*constants))
    except (ArithmeticError, ValueError):
        return None


def require_silent_underflow(b: Builder) -> None:
    """A tiny result looks like any other, so only NumPy itself can report underflow."""
    site = b.session.feedback.site((id(b.frame.code), "underflow"), "underflow is ignored")
    if site.failures:
        raise Decline("`np.errstate` asks to hear of underflow")
    ignored = b.emit(numerics.IGNORES, [], BOOL, flags=UNDERFLOW)
    b.emit(control.CHECK, [ignored], site=site, guard=True)


def _either(b: Builder, conditions: Sequence[Value]) -> Value:
    return functools.reduce(lambda x, y: b.scalar(rules.bitwise_or, BOOL, x, y), conditions)


def _explained(e: Any, t: Dtype, result: Any, x: Any, y: Any) -> Any:
    """`_is_explained` in a few instructions. `x - x` is NaN unless `x` is finite."""
    gap, *gaps = (e.intrinsic("arithmetic.fence", each - each) for each in (result, x, y))
    stays_infinite = e.compare("uno", *gaps) & e.compare("ord", result, result)
    return e.compare("ord", gap, gap) | e.compare("uno", x, y) | stays_infinite


_EXPLAINED = Rule("is_explained", "f", _explained, cost=5)


def _is_explained(b: Builder, rule: Rule, result: Value, operands: Sequence[Value]) -> Value:
    """Whether the result is finite, or is not only because an operand is not."""
    is_finite = b.scalar(rules.isfinite, BOOL, result)
    if rule.warns_of_nan or dtype_of(result).kind == "c":
        return is_finite
    if len(operands) <= 2 and all(dtype_of(each) == dtype_of(result) for each in operands):
        return b.scalar(_EXPLAINED, BOOL, result, operands[0], operands[-1])
    was_nan = _either(b, [b.scalar(rules.isnan, BOOL, value) for value in operands])
    was_infinite = _either(b, [b.scalar(rules.isinf, BOOL, value) for value in operands])
    stays_infinite = b.both(was_infinite, b.negate(b.scalar(rules.isnan, BOOL, result)))
    return _either(b, [is_finite, was_nan, stays_infinite])


def _errors_behind(b: Builder, rule: Rule, result: Value) -> Value:
    """The errors that may have made a result that is not finite."""
    possible = rule.flags & ~UNDERFLOW
    if_nan = possible if dtype_of(result).kind == "c" or rule.cost > 6 else possible & INVALID
    if_infinite = possible if dtype_of(result).kind == "c" else possible & ~INVALID
    is_nan = b.scalar(rules.isnan, BOOL, result)
    return b.scalar(rules.where, INT, Constant(if_nan), Constant(if_infinite), is_nan)


def _is_in_range(
    b: Builder, rule: Rule, operands: Sequence[Value], is_ufunc: bool
) -> tuple[Value, Value]:
    """Whether NumPy stays silent, and its errors if not. Only operators report a wrapped result."""
    first, kind = operands[0], Scalar(dtype_of(operands[0]))
    lowest = Constant(kind.cls(range_of(kind)[0]))
    if rule.integer_flags:
        fine = numbers.convert(b, operands[-1], BOOL)
        if kind.kind == "i" and rule.integer_flags & OVERFLOW:
            is_lowest = b.scalar(rules.equal, BOOL, first, lowest)
            wraps = b.both(is_lowest, _is_minus_one(b, operands[1]))
            fine = b.both(fine, b.negate(wraps))
        return fine, Constant(rule.integer_flags | DIVIDE_BY_ZERO)
    fine = TRUE
    if is_ufunc or kind.kind == "b":
        pass
    elif rule.name in _WRAPS:
        if not _cannot_wrap(rule, operands, kind):
            fine = b.negate(b.scalar(RULES[_WRAPS[rule.name]], BOOL, *operands))
    elif rule is rules.negative or (rule is rules.absolute and kind.kind == "i"):
        fine = b.scalar(rules.not_equal if kind.kind == "i" else rules.equal, BOOL, first, lowest)
    return fine, Constant(OVERFLOW)


def _is_minus_one(b: Builder, value: Value) -> Value:
    low, high = value.bounds
    if not low <= -1 <= high:
        return FALSE
    return b.scalar(rules.equal, BOOL, value, Constant(dtype_of(value).type(-1)))


def _cannot_wrap(rule: Rule, operands: Sequence[Value], kind: Scalar) -> bool:
    ufunc = getattr(np, rule.name)
    corners = ufunc.outer(*(np.array(operand.bounds, object) for operand in operands))
    lowest, highest = range_of(kind)
    return bool(lowest <= corners.min() and corners.max() <= highest)
