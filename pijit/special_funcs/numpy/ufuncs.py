"""Ufuncs and the operators that stand for them, on arrays and on NumPy's scalars.

NumPy decides every dtype. A ufunc is an inline rule if it has one for that dtype, and otherwise a
call to its own compiled loop, so either way it fuses with its neighbours.

    np.divide(a, b, out=c, where=m)  ->  assign c, divide(m ? a : 1, m ? b : 1) where m
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.guards.hints import MISSING
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.types import BOOL, Object
from pijit.ir.values import NONE, TRUE, Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import control, foreign, numerics
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import RULES, Dtype, Rule
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands, powers
from pijit.special_funcs.numpy.operands import apply_rule, cast, dtype_of, operand
from pijit.special_funcs.numpy.scalars import apply_to_scalars
from pijit.special_funcs.table import entry, entry_for_type

_BOOL = np.dtype(bool)
_BINARY: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "lshift": np.left_shift,
    "rshift": np.right_shift, "and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_OTHERS: dict[Any, np.ufunc] = {
    operator.lt: np.less, operator.le: np.less_equal, operator.eq: np.equal,
    operator.ne: np.not_equal, operator.gt: np.greater, operator.ge: np.greater_equal,
    operator.neg: np.negative, operator.pos: np.positive, operator.invert: np.invert,
    abs: np.absolute, pow: np.power,
}  # fmt: skip
_INLINE_IN_SCIPY = ("erf", "erfc", "expit", "ndtr")


def rule_of(ufunc: Any, output: int = 0) -> Rule | None:
    """The inline rule of a ufunc, if it has one for any dtype."""
    name = ufunc.__name__
    if foreign.is_numpys(ufunc):
        return RULES.get(name if ufunc.nout == 1 else f"{name}_{output}")
    return RULES[name] if name in _INLINE_IN_SCIPY and foreign.is_scipys(ufunc) else None


# Choosing the loop


def _loop(
    ufunc: np.ufunc, values: Sequence[Value], wanted: Dtype | None = None, casting: Any = None
) -> tuple[Dtype, ...]:
    """The dtypes that NumPy would compute in: those of the inputs, then of the outputs."""
    if ufunc.__name__.startswith("logical_") and wanted is None and casting is None:
        return (_BOOL,) * ufunc.nargs
    given: list[Any] = [
        v.type.cls if numbers.is_python(v) and v.type != BOOL else dtype_of(v) for v in values
    ]
    if all(isinstance(each, type) for each in given):  # With no dtype to adapt to, none is weak.
        given = [dtype_of(value) for value in values]
    options: dict[str, Any] = {} if casting is None else {"casting": casting}
    if wanted is not None:
        options["signature"] = (None,) * ufunc.nin + (wanted,) * ufunc.nout
    try:
        found = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), **options)
    except (TypeError, ValueError):
        raise Decline(f"`{ufunc.__name__}` has no loop for these types") from None
    return tuple(map(operands.native_dtype, found))


def _rule(ufunc: np.ufunc, dtypes: tuple[Dtype, ...], is_loop: bool, output: int = 0) -> Rule:
    """`is_loop` is false for an operator on scalars, which NumPy has separate code for."""
    rule, dtype = rule_of(ufunc, output), dtypes[0]
    if dtype.kind == "c":
        if rule is rules.multiply and is_loop and foreign.fuses_complex_products():
            return rules.multiply_fused
        if rule is rules.absolute:
            return rules.modulus
        if rule is rules.divide and foreign.fuses_complex_quotients():
            rule = None
    if rule is None or dtype.kind not in rule.kinds or len(set(dtypes[: ufunc.nin])) > 1:
        rule = foreign.rule_for(ufunc, dtypes, output)
    if rule is None:
        raise Decline(f"`{ufunc.__name__}` has no loop for {dtype} that native code may call")
    return rule


def _scipy_ignores_errors() -> bool:
    modes = sys.modules["scipy.special"].geterr()
    modes.pop("memory", None)
    return set(modes.values()) == {"ignore"}


def _require_silent_scipy(b: Builder) -> None:
    site = b.session.feedback.site("scipy is silent", "scipy.special ignores errors")
    if site.failures:
        raise Decline("`scipy.special` is set to report errors")
    silent = b.emit(numerics.ASK, [], BOOL, question=_scipy_ignores_errors)
    b.emit(control.CHECK, [silent], site=site, guard=True)


# Computing


def compute(b: Builder, ufunc: np.ufunc, values: Sequence[Value], syntax: Any = None) -> Value:
    """`ufunc(*values)` for a ufunc of one output, or the operator `syntax` that stands for it."""
    return _compute(b, ufunc, values, _loop(ufunc, values), syntax)[0]


def _compute(
    b: Builder,
    ufunc: np.ufunc,
    values: Sequence[Value],
    dtypes: tuple[Dtype, ...],
    syntax: Any = None,
    mask: ArrayValue | None = None,
) -> list[Value]:
    """The outputs. Those outside a `mask` hold nothing of use, and have raised no flag."""
    if not foreign.is_numpys(ufunc) and foreign.is_scipys(ufunc):
        _require_silent_scipy(b)
    shape = operands.broadcast_shape(b, values)
    order = operands.result_order(values, len(shape))
    converted = [cast(b, *pair) for pair in zip(values, dtypes, strict=False)]
    is_loop = bool(shape) or syntax is None
    if ufunc is np.divmod:
        steps = [_rule(part, dtypes[:3], is_loop) for part in (np.floor_divide, np.remainder)]
    elif ufunc in (np.power, np.float_power) and dtypes[0].kind != "c":
        rule, converted = powers.real_power(b, ufunc, values, converted, syntax)
        steps = [rule]
    elif dtypes[0].kind == "c" and powers.is_square(ufunc, values, syntax):
        is_vectorised = bool(shape) or foreign.fuses_complex_squares()
        steps, converted = [_rule(np.multiply, dtypes[:1] * 3, is_vectorised)], converted[:1] * 2
    else:
        powers.refuse_complex_shortcuts(b, ufunc, values, syntax)
        steps = [_rule(ufunc, dtypes, is_loop, output) for output in range(ufunc.nout)]
    pairs = list(zip(steps, dtypes[ufunc.nin :], strict=True))
    if mask is not None and any(rules.flags_of(r, dtypes[0], dtype) for r, dtype in pairs):
        converted = [_harmless(b, ufunc, value, mask) for value in converted]
        shape, order = mask.shape, operands.result_order(converted, mask.ndim)
    if shape:
        name = ufunc.__name__
        return [apply_rule(b, r, dtype, converted, order, shape, name) for r, dtype in pairs]
    results = []
    for output, (rule, dtype) in enumerate(pairs):
        function = syntax or ufunc
        if ufunc.nout > 1:
            function = functools.partial(_one_output, function, output)
        with b.detailed(output):
            results.append(apply_to_scalars(b, rule, dtype, converted, function, values))
    return results


def _one_output(function: Any, output: int, *args: Any) -> Any:
    with np.errstate(all="ignore" if output else None):  # The first has warned already.
        return function(*args)[output]


def _harmless(b: Builder, ufunc: np.ufunc, value: Value, mask: ArrayValue) -> ArrayValue:
    dtype = dtype_of(value)
    one = Constant(dtype.type(0.5 if ufunc is np.arctanh else 1))
    return apply_rule(b, rules.where_fenced, dtype, [value, one, mask], shape=mask.shape)


# Calls


def _write(
    b: Builder, target: ArrayValue, result: Value, mask: ArrayValue | None = None
) -> ArrayValue:
    if target.temporary and isinstance(result, ArrayValue) and result.ndim == target.ndim:
        return cast(b, operands.broadcast_to(b, result, target.shape), target.dtype)
    operands.assign(b, target, cast(b, result, target.dtype), mask)
    return target


def _require_fit(
    b: Builder, values: Sequence[Value], dtype: Dtype, target: ArrayValue, casting: Any = None
) -> None:
    """NumPy refuses a wrong output before it computes, and so before it warns."""
    if not np.can_cast(dtype, target.dtype, casting or "same_kind"):
        raise Decline("the result cannot be cast to the output")
    for value in values:
        operands.broadcast_to(b, value, target.shape)


def big_integer(b: Builder, value: Abstract) -> int | None:
    """A Python int of more than 64 bits that is a constant, or can be guarded to be one."""
    if not isinstance(value, Value) or value.type != Object(int):
        return None
    if isinstance(value, Constant):
        return value.value
    example, site = b.hint_of(value).example, b.site("same integer")
    if example is MISSING or site.failures or site.misses:
        return None
    b.guard_identity(value, example, site)
    return example


def _operands(b: Builder, args: Sequence[Abstract]) -> list[Value] | None:
    # The masks and multipliers of hashes lie between 2**63 and 2**64.
    is_hash = any(getattr(b.type_of(arg), "dtype", None) == np.uint64 for arg in args)
    values = []
    for arg in args:
        if is_hash and (big := big_integer(b, arg)) is not None and 0 <= big < 2**64:
            arg = Constant(np.uint64(big))
        if (value := operand(b, arg)) is None:
            return None
        values.append(value)
    return values


def _outputs(b: Builder, ufunc: np.ufunc, given: Sequence[Abstract], out: Abstract) -> list[Any]:
    """An array or None for each output."""
    if out != NONE:
        parts = b.parts(out, kinds.TUPLE)
        if given or len([out] if parts is None else parts.items) != ufunc.nout:
            raise Decline("the outputs are not valid")
        given = [out] if parts is None else [b.state.resolve(item) for item in parts.items]
    if not all(each == NONE or isinstance(each, ArrayValue) for each in given):
        raise Decline("an output is not a numeric array")
    found = [None if each == NONE else each for each in given]
    return found + [None] * (ufunc.nout - len(found))


def _mask(b: Builder, where: Abstract, target: ArrayValue | None) -> ArrayValue:
    mask = operand(b, where)
    if target is None or not target.ndim or mask is None or dtype_of(mask) != _BOOL:
        raise Decline("`where` needs a Boolean array and one output")
    if isinstance(mask, ArrayValue):
        return operands.broadcast_to(b, mask, target.shape)
    return apply_rule(b, rules.positive, _BOOL, [cast(b, mask, _BOOL)], shape=target.shape)


@entry_for_type(np.ufunc)
def call_ufunc(
    b: Builder,
    ufunc: np.ufunc,
    *args: Abstract,
    out: Abstract = NONE,
    where: Abstract = TRUE,
    dtype: Abstract = NONE,
    casting: Abstract | None = None,
) -> Any:
    if ufunc.signature or not ufunc.nin <= len(args) <= ufunc.nargs:
        return NotImplemented
    if (values := _operands(b, args[: ufunc.nin])) is None:
        return NotImplemented
    targets = _outputs(b, ufunc, args[ufunc.nin :], out)
    if ufunc.nout > 1 and any(targets):
        raise Decline("several outputs may overlap the inputs")
    wanted = None if dtype == NONE else operands.native_dtype(b.constant(dtype, "the dtype"))
    rule = None if casting is None else b.constant(casting, "casting")
    if casting is not None and rule not in ("same_kind", "unsafe"):
        raise Decline("this kind of casting has no native form")
    dtypes, target = _loop(ufunc, values, wanted, rule), targets[0]
    mask = None if where == TRUE else _mask(b, where, target)
    if target is not None:
        _require_fit(b, values, dtypes[-1], target, rule)
    if mask is not None and dtypes[-1] != target.dtype:
        raise Decline("NumPy casts the elements that are left out there and back")
    if wanted is not None and not any(isinstance(value, ArrayValue) for value in values):
        values = [cast(b, *pair) for pair in zip(values, dtypes, strict=False)]
        if _loop(ufunc, values) != dtypes:
            raise Decline("the dtype selects another loop")
    results = _compute(b, ufunc, values, dtypes, mask=mask)
    if target is not None:
        return _write(b, target, results[0], mask)
    return results[0] if ufunc.nout == 1 else make_tuple(results)


def _operator(function: Any, ufunc: np.ufunc, plain: Any = None) -> None:
    """`plain` is the operator that an augmented assignment falls back to."""

    @entry(function)
    def apply(b: Builder, *args: Abstract) -> Any:
        has_array = any(isinstance(arg, ArrayValue) for arg in args)
        has_scalar = any(numbers.is_number(arg) and not numbers.is_python(arg) for arg in args)
        # A sequence has its own `*` for a scalar, and on the left its own `+=`.
        sequences = args[:1] if has_array and plain else () if has_array else args
        if len(args) != ufunc.nin or not (has_array or has_scalar) or any(map(b.parts, sequences)):
            return NotImplemented
        is_sequence = (b.class_of(arg) in (list, tuple, range) for arg in args)
        if ufunc is np.multiply and not has_array and any(is_sequence):
            return NotImplemented
        if (values := _operands(b, args)) is None:
            return NotImplemented
        dtypes = _loop(ufunc, values)
        target = args[0] if plain and isinstance(args[0], ArrayValue) else None
        if target is not None:
            _require_fit(b, values, dtypes[-1], target)
        # Arrays of no axes are loaded, but it is still the ufunc that works on them.
        is_ufunc = has_array and not any(isinstance(value, ArrayValue) for value in values)
        results = _compute(b, ufunc, values, dtypes, None if is_ufunc else plain or function)
        if target is not None:
            return _write(b, target, results[0])
        return results[0] if ufunc.nout == 1 else make_tuple(results)


for _name, _ufunc in _BINARY.items():
    _operator(getattr(operator, _name), _ufunc)
    _operator(getattr(operator, f"i{_name.strip('_')}"), _ufunc, getattr(operator, _name))
for _function, _ufunc in _OTHERS.items():
    _operator(_function, _ufunc)
_operator(divmod, np.divmod)


@entry(np.where)
def where(b: Builder, *args: Abstract) -> Any:
    if len(args) != 3 or (values := _operands(b, args)) is None:
        return NotImplemented
    shape = operands.broadcast_shape(b, values)
    dtype = operands.common_dtype(*values[1:])
    inputs = [cast(b, values[1], dtype), cast(b, values[2], dtype), cast(b, values[0], _BOOL)]
    if shape:
        order = operands.result_order(values, len(shape))
        return apply_rule(b, rules.where, dtype, inputs, order, shape)
    result = operands.new_array(b, ops.ALLOCATE, [], dtype, ())
    b.node(ops.STORE, [result, b.scalar(rules.where, types.Scalar(dtype), *inputs)])
    return result


def _scalar_type(cls: type) -> None:
    @entry(cls)
    def construct(b: Builder, value: Abstract = Constant(0)) -> Any:  # noqa: B008
        dtype = np.dtype(cls)
        if isinstance(value, ArrayValue) and value.ndim:
            return b.tail_call(np.asarray, value, dtype) if value.size != 1 else NotImplemented
        if cls is np.uint64 and (big := big_integer(b, value)) is not None and 0 <= big < 2**64:
            return Constant(np.uint64(big))
        return cast(b, value, dtype) if numbers.is_number(value) else NotImplemented


for _cls in types.NATIVE_DTYPES:
    _scalar_type(_cls)
