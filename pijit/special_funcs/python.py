"""Calls that stay Python, as nodes of the graph.

A call is *pure* if it can only compute a result from inert operands: numbers, arrays and text. It
invalidates nothing, and its result is unboxed at once. Any other call is a PyExecute.
"""

from __future__ import annotations

import keyword
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, Parts
from pijit.guards.hints import Hint
from pijit.ir import graph, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.levels import Level
from pijit.ir.types import OBJECT, Object, Type
from pijit.ir.values import Constant, Value
from pijit.ops import objects
from pijit.special_funcs import callbacks, purity, stand_ins

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^",
}  # fmt: skip
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
_SYNTAX: dict[Any, str] = {
    **{getattr(operator, n): f"return a0 {s} a1" for n, s in (_INFIX | _COMPARISONS).items()},
    **{getattr(operator, f"i{n.strip('_')}"): f"a0 {s}= a1; return a0" for n, s in _INFIX.items()},
    operator.getitem: "return a0[a1]",
    operator.setitem: "a0[a1] = a2",
    operator.delitem: "del a0[a1]",
    operator.contains: "return a1 in a0",
    operator.truth: "return not not a0",
}
SYNTAX = {id(function): template for function, template in _SYNTAX.items()}
# Results that are certain need no check, so they can be used in the middle of an instruction.
RETURNS: dict[int, Type] = {
    **{
        id(f): types.BOOL
        for f in (operator.truth, operator.contains, bool, isinstance, hasattr, callable)
    },
    **{id(f): types.NONE for f in (operator.setitem, operator.delitem, setattr, delattr, print)},
    **{id(f): types.NONE for f in (list.append, list.extend, set.add, set.update)},
    **{id(f): types.INT for f in (len, hash, id)},
    **{id(cls): Object(cls) for cls in (list, tuple, dict, set, frozenset)},
}


# After an effect, an exit would resume inside the definition. Those of these packages have steps,
# such as `require`, that only capture can take.
_NEVER_RESUMED = ("pijit.special_funcs.numpy.", "pijit.special_funcs.scipy.")
_TEXT = (Object(str), Object(bytes))
# Attributes through which Python can go on to change an array's header, or reach any object.
_HANDLES = ("flags", "ctypes", "data", "base", "flat", "metadata")


def call(
    b: Builder,
    callee: Abstract,
    args: Sequence[Abstract],
    kwargs: dict[str, Abstract],
    reason: str | None,
) -> Abstract:
    """A call that no entry took."""
    if (pinned := _pinned(b, callee)) is not None:
        return b.dispatch(pinned, args, kwargs)
    function = callee.value if isinstance(callee, Constant) else None
    if purity.is_definition_helper(function):  # The call that it stands for is made instead.
        raise Decline(reason or "a definition does not apply")
    template, operands = spell(callee, args, kwargs)
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "the callee")
    shown = ", ".join(str(b.type_of(arg)) for arg in args)
    reason = reason or f"`{name}({shown})` has no native form"
    returns = RETURNS.get(id(function))
    given = [*args, *kwargs.values()]
    if purity.is_numerical(function) or _reads_numpy_attribute(b, function, args):
        purity.vouch_for(b, given)
        if all(purity.is_numeric_data(b, each) for each in given):
            return _typed_call(b, function, args, kwargs, reason)
        is_plain = True
    elif purity.is_untyped_result(b, callee) and all(purity.is_numeric_data(b, x) for x in given):
        return _numeric(b, execute(b, template, operands, reason, Level.STRICT))
    elif purity.is_foreseeable(function) and all(purity.is_inert(b, each) for each in given):
        hint = stand_ins.try_call(b, function, args, kwargs).hint
        return execute(b, template, operands, reason, hint=hint)
    else:
        is_plain = purity.is_builtin(function)
    is_plain = is_plain and all(purity.is_plain(b, each) for each in given)
    return execute(
        b, template, operands, reason, Level.COMPATIBLE if is_plain else Level.LAX, returns
    )


def _pinned(b: Builder, callee: Abstract) -> Constant | None:
    """A function that Cython has compiled, as a constant, if that makes the call a typed one."""
    if not isinstance(callee, Value) or isinstance(callee, Constant) or callee.hint is None:
        return None
    example, site = callee.hint.example, b.site("same function")
    if type(example).__name__ != "cython_function_or_method" or not purity.is_numerical(example):
        return None
    if site.failures or b.state.checkpoint is None:
        return None
    b.guard_identity(callee, example, site)
    return Constant(example)


def _reads_numpy_attribute(b: Builder, function: Any, args: Sequence[Abstract]) -> bool:
    if function is not getattr or len(args) != 2 or not isinstance(args[1], Constant):
        return False
    cls = b.class_of(args[0])
    is_numpys = cls is not None and issubclass(cls, np.ndarray | np.generic | np.dtype)
    return (is_numpys and args[1].value not in _HANDLES) or purity.is_untyped_result(b, args[0])


def _typed_call(
    b: Builder, function: Any, args: Sequence[Abstract], kwargs: dict[str, Abstract], reason: str
) -> Abstract:
    """A numerical function on operands that are inert, or are expected to be."""
    template, operands = spell(Constant(function), args, kwargs)
    given, returns = [*args, *kwargs.values()], RETURNS.get(id(function))
    outcome = stand_ins.try_call(b, function, args, kwargs)
    hint, level = outcome.hint, Level.STRICT
    if hint is None and b.frame.is_definition and not purity.is_builtin(function):
        raise Decline(reason)  # It may well raise, and the error has to be the original call's.
    if hint is not None and hint.type in _TEXT and function not in (operator.getitem, getattr):
        level = Level.COMPATIBLE
    is_numpys = not purity.is_builtin(function) or any(_is_numpys(b, each) for each in given)
    if purity.is_for_records(function) or not all(purity.is_inert(b, each) for each in given):
        level = level if is_numpys else Level.COMPATIBLE
        result = execute(b, template, operands, reason, level, returns, hint=hint)
    elif outcome.is_pure and b.state.checkpoint is not None:
        if hint is None or _may_hold_operands(function, hint):
            operands = [b.box(operand) for operand in operands]
        result = pure(b, template, operands, hint, returns, level, reason)
    else:
        writes = graph.MEMORY | graph.ITEMS
        result = execute(b, template, operands, reason, level, returns, writes, hint)
    return _numeric(b, result) if is_numpys and hint is None else result


def _is_numpys(b: Builder, value: Abstract) -> bool:
    cls = b.class_of(value)
    is_array = cls in (np.ndarray, np.void) or purity.is_for_records(cls)
    return is_array or purity.is_untyped_result(b, value)


def _numeric(b: Builder, result: Abstract) -> Abstract:
    """A missing guess costs one slow run, and must not raise the level that the function needs."""
    if isinstance(result, Value) and result.type == OBJECT:
        b.state.known["numeric", result] = True
    return result


def _may_hold_operands(function: Any, hint: Hint) -> bool:
    """Whether a list among the operands could be part of the result, so no copy of it will do."""
    if purity.is_builtin(function):
        return not isinstance(hint.type, types.Scalar | types.Array) and hint.type not in _TEXT
    return any(getattr(example, "dtype", None) == "O" for example in hint.examples)


def spell(
    callee: Abstract, args: Sequence[Abstract], kwargs: dict[str, Abstract]
) -> tuple[str, list[Abstract]]:
    """The call as a line of Python over a0, a1, ..., and those operands."""
    function = callee.value if isinstance(callee, Constant) else None
    syntax = "" if kwargs else SYNTAX.get(id(function), "")
    if f"a{len(args) - 1}" in syntax and f"a{len(args)}" not in syntax:
        return syntax, list(args)
    if function is getattr and len(args) == 2 and isinstance(args[1], Constant) and not kwargs:
        if _is_name(args[1].value):
            return f"return a0.{args[1].value}", [args[0]]
    operands = [callee, *args]
    words = [f"a{position}" for position in range(1, len(operands))]
    for name, value in kwargs.items():
        words.append(
            f"{name}=a{len(operands)}" if _is_name(name) else f"**{{{name!r}: a{len(operands)}}}"
        )
        operands.append(value)
    return f"return a0({', '.join(words)})", operands


def _is_name(name: Any) -> bool:
    return (
        type(name) is str
        and name.isascii()
        and name.isidentifier()
        and not keyword.iskeyword(name)
        and name != "__debug__"
    )


def pure(
    b: Builder,
    template: str,
    operands: Sequence[Abstract],
    hint: Hint | None = None,
    returns: Type | None = None,
    level: Level = Level.STRICT,
    reason: str = "",
) -> Any:
    """Run Python that changes nothing and keeps no operand. If it raises, CPython does it again."""
    boxed = [_borrowed(b, operand) for operand in operands]
    result = b.node(
        objects.PURE_CALL, boxed, OBJECT, template=template, level=level, reason=reason
    ).result
    b.state.stale = True
    return _certain(b, result, returns) if returns else b.refine(result, hint)


def _borrowed(b: Builder, value: Abstract) -> Value:
    """An object equal to `value`, for which no virtual list has to become real."""
    parts = b.parts(b.state.resolve(value))
    if parts is None or parts.origin is not None or parts.kind not in (kinds.LIST, kinds.TUPLE):
        return b.box(value)
    return b.box(parts.holding([_borrowed(b, item) for item in parts.items]))


def execute(
    b: Builder,
    template: str,
    operands: Sequence[Abstract],
    reason: str,
    level: Level = Level.LAX,
    returns: Type | None = None,
    writes: graph.Effects = graph.EVERYTHING,
    hint: Hint | None = None,
) -> Any:
    """Run a line of Python in the user's name."""
    if b.frame.is_definition and b.frame.globals["__name__"].startswith(_NEVER_RESUMED):
        raise Decline(reason)
    calls_back = writes is graph.EVERYTHING and callbacks.is_handed_user_code(b, operands)
    boxed = [b.box(operand) for operand in operands]
    snapshot = b.throw_snapshot()  # It may decline, and then no node must be left without one.
    node = b.node(objects.PY_EXECUTE, boxed, OBJECT, template=template, level=level, reason=reason)
    node.snapshot, node.attrs["calls_back"] = snapshot, calls_back
    b.wrote(node, writes)
    if writes is graph.EVERYTHING:
        b.unsettled = b.headers_in_doubt = True
        for operand in operands:
            _expose(operand)
    if returns is not None:
        result = _certain(b, node.result, returns)
        if isinstance(result, Value) and isinstance(returns, Object):
            result.hint = Hint(returns) if hint is None else hint
        return result
    if level <= Level.COMPATIBLE:
        b.state.known["plain", node.result] = True
    return b.defer(node.result, hint)


def _expose(value: Abstract) -> None:
    if isinstance(value, ArrayValue):
        value.root.exposed = True
    elif isinstance(value, Parts):
        for item in value.items:
            _expose(item)


def _certain(b: Builder, result: Value, kind: Type) -> Abstract:
    return b.unpack(b.emit(objects.ASSUME, [result], kind), result)
