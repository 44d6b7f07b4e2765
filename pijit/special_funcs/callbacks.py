"""Tells which calls into Python are handed the user's code, and so may call it back.

Only those run under the frame hook, which would slow any other library down.

    solve_ivp(slope, span, start)    # `slope` is the user's: True
    json.dumps(record)               # False
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import FunctionType, MethodType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.values import Constant, Value
from pijit.special_funcs import origins

_CACHED = type(functools.cache(abs))


def is_handed_user_code(b: Builder, operands: Sequence[Abstract]) -> bool:
    """`operands` are the callee and then its arguments, none of them boxed yet."""
    # A wrapper that was itself given to `jit`, such as a cache, holds the code to be compiled.
    is_decorated = b.frame.globals.get("__name__") == "pijit.api"
    handed = operands if is_decorated else operands[1:]
    return any(_holds_user_code(b, operand, depth=2) for operand in handed)


def _holds_user_code(b: Builder, value: Abstract, depth: int) -> bool:
    value = b.state.resolve(value)
    if (parts := b.parts(value)) is not None:
        if parts.kind is kinds.FUNCTION or _is_users_callable_class(b.class_of(value)):
            return True
        return depth > 0 and any(_holds_user_code(b, item, depth - 1) for item in parts.items)
    assert isinstance(value, Value)
    if isinstance(value, Constant):
        return _is_users_callable(value.value)
    if value.hint is not None and value.hint.examples:
        return any(map(_is_users_callable, value.hint.examples))
    cls = value.type.cls
    return cls in (FunctionType, MethodType, functools.partial) or _is_users_callable_class(cls)


def _is_users_callable(value: Any) -> bool:
    cls = type(value)
    if cls is FunctionType:
        return origins.is_users(value.__code__, value.__globals__)
    if cls is MethodType:
        return _is_users_callable(value.__func__)
    if cls is functools.partial:
        return _is_users_callable(value.func)
    if cls is _CACHED:
        return _is_users_callable(value.__wrapped__)
    return _is_users_callable_class(cls)


def _is_users_callable_class(cls: type | None) -> bool:
    calls = (vars(base).get("__call__") for base in getattr(cls, "__mro__", ()))
    return any(type(call) is FunctionType and _is_users_callable(call) for call in calls)
