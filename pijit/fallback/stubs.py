"""Small functions that run one line of Python in the user's name.

A stub has the file, name, line and globals of the instruction that it stands for, so warnings,
logging and `globals()` see the frame that they would have seen.
"""

from __future__ import annotations
import __future__

import functools
import warnings
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from pijit.ir.graph import Place

_FUTURE = __future__.annotations.compiler_flag
MARK = "pijit stub"
CALLERS = 2  # inlined callers that get a frame too, for `stacklevel`
_ERRORS = {
    1: ("divide", "divide by zero"),
    2: ("over", "overflow"),
    8: ("invalid", "invalid value"),
}
_COMMON = ("add", "subtract", "multiply", "reduce")


def is_users(place: Place) -> bool:
    return not str(place.globals.get("__name__")).startswith("pijit.special_funcs.")


def user_places(place: Place) -> list[Place]:
    """The call chain without pijit's own definitions, outermost first."""
    return [each for each in place.chain() if is_users(each)] or [place]


def is_stub(code: CodeType) -> bool:
    return code.co_varnames[-1:] == (MARK,)


@functools.lru_cache(maxsize=1024)
def _compiled(template: str, count: int) -> CodeType:
    names = ", ".join(f"a{position}" for position in range(count))
    module = compile(f"def stub({names}): {template}", "<stub>", "exec", dont_inherit=True)
    code = next(const for const in module.co_consts if isinstance(const, CodeType))
    return code.replace(co_varnames=(*code.co_varnames, MARK), co_nlocals=code.co_nlocals + 1)


def stub(template: str, count: int, place: Place) -> FunctionType:
    user = place.code
    code = _compiled(template, count)
    code = code.replace(
        co_flags=code.co_flags | user.co_flags & _FUTURE,  # which `exec` and `compile` inherit
        co_filename=user.co_filename,
        co_name=user.co_name,
        co_qualname=user.co_qualname,
        co_firstlineno=max(place.line, 1),
    )
    return FunctionType(code, place.globals)


def callable_for(template: str, count: int, place: Place, with_callers: bool) -> Callable[..., Any]:
    *callers, innermost = user_places(place)
    function: Callable[..., Any] = stub(template, count, innermost)
    operands = ", ".join(f"a{position}" for position in range(count))
    for caller in reversed(callers[-CALLERS:] if with_callers else []):
        inner, function = function, stub(f"return a{count}({operands})", count + 1, caller)
        function.__defaults__ = (inner,)
    return function


def heeded(flags: int) -> int:
    """Those of the flags that `np.errstate` does not ignore just now."""
    modes: Any = np.geterr()
    return sum(flag & flags for flag, (mode, _) in _ERRORS.items() if modes[mode] != "ignore")


def warner(
    operations: Sequence[tuple[int, str, Place]], select: Callable[[int], int] = heeded
) -> Callable[[int], None]:
    """What a kernel calls with its flags. Each operation gives the flags that it can raise."""

    @functools.cache
    def warning(flag: int) -> Callable[[], Any]:
        suspects = [each for each in operations if each[0] & flag]
        # An operation that can raise little else is the likelier cause.
        _, name, place = min(suspects, key=lambda each: each[1] in _COMMON)
        message = f"{_ERRORS[flag][1]} encountered in {name}"
        at_place = callable_for("a0(a1, a2)", 3, place, False)
        return functools.partial(at_place, warnings.warn, message, RuntimeWarning)

    def warn(flags: int) -> None:
        selected = select(flags)
        for flag in _ERRORS:
            if flag & selected:
                warning(flag)()

    return warn
