"""The user's side of the infer table. Every change applies to functions already compiled.

@pijit.constexpr
def weights(order):
    return tuple(1 / math.factorial(k) for k in range(order))
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar, overload

from pijit import history, hot
from pijit.runtime.entry import Entry
from pijit.special_funcs import origins, table, users
from pijit.special_funcs.users import ArrayType

__all__ = ["ArrayType", "constexpr", "forbidden", "inline_modules", "register", "unregister"]

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def constexpr(function: Function, /, *, specialize: bool = True) -> Function: ...


@overload
def constexpr(*, specialize: bool = True) -> Callable[[Function], Function]: ...


def constexpr(function: Any = None, /, *, specialize: bool = True) -> Any:
    """Run a function while compiling, and keep its result. It must depend on its arguments alone.

    With `specialize`, numbers, strings and extents that come from outside are made constant behind
    a guard. Without it, a call whose arguments are not all constant is compiled as usual.
    """
    if function is None:
        return functools.partial(constexpr, specialize=specialize)
    target = _target("constexpr", function)
    _add(target, users.folded(target, specialize))
    return function


def forbidden(function: Function, /) -> Function:
    """Never inline or compile a function: calls to it stay Python."""
    target = _target("forbidden", function)
    _add(target, users.refused(target))
    if isinstance(target, FunctionType):
        origins.RULINGS[id(target.__code__)] = target.__code__, False
    return function


def inline_modules(*modules: str | ModuleType) -> list[str]:
    """Let the functions of installed modules, and of their submodules, be inlined like the user's
    own. Returns the names of all such modules."""
    for module in modules:
        if not isinstance(module, str | ModuleType):
            raise TypeError(f"inline_modules() takes modules or their names, not {module!r}")
    names = {module if isinstance(module, str) else module.__name__ for module in modules}
    if not names <= origins.INLINED_MODULES:
        origins.INLINED_MODULES |= names
        _recompile_all()
    return sorted(origins.INLINED_MODULES)


def register(
    function: Function,
    /,
    replacement: Callable[..., Any] | None = None,
    *,
    result: Any = None,
    when: Callable[..., bool] | None = None,
) -> Function:
    """Say what a call to `function` means in compiled code. Give one of:

    `replacement`: a Python function that does the same, and is inlined in its place.

    `result`: declares a primitive, which changes nothing and keeps no argument. It is the type of
    the result, or a rule that takes the types of the arguments and returns that. A type is a class
    such as `float`, an `ArrayType`, or a tuple of types.

    `when` takes the types of the arguments too, and says whether this entry applies.
    """
    target = _target("register", function)
    if (replacement is None) == (result is None):
        raise TypeError("register() takes either a replacement or result=, the type rule")
    if when is not None and not callable(when):
        raise TypeError(f"when= must be a function of the arguments' types, not {when!r}")
    if replacement is None:
        _add(target, users.primitive(target, result, when))
        return function
    plain = _target("register", replacement)
    if not isinstance(plain, FunctionType):
        raise TypeError(f"a replacement must be a Python function, not {replacement!r}")
    origins.RULINGS[id(plain.__code__)] = plain.__code__, True
    _add(target, users.replaced(plain, when))
    return function


def unregister(what: Callable[..., Any] | str | ModuleType, /) -> None:
    """Undo `register`, `constexpr`, `forbidden` or `inline_modules`."""
    if isinstance(what, str | ModuleType):
        origins.INLINED_MODULES.discard(what if isinstance(what, str) else what.__name__)
    else:
        _remove(_target("unregister", what))
    _recompile_all()


def _target(caller: str, function: Any) -> Any:
    """The callable that capture will meet."""
    if isinstance(function, staticmethod | classmethod | MethodType):
        return _target(caller, function.__func__)
    if isinstance(function, Entry):
        return function.__wrapped__
    if not callable(function):
        raise TypeError(f"{caller}() takes a function, not {function!r}")
    return function


def _remove(function: Any) -> None:
    table.USERS.pop(id(function), None)
    if isinstance(function, FunctionType) and origins.is_forbidden(function.__code__):
        del origins.RULINGS[id(function.__code__)]


def _add(function: Any, handler: table.Handler) -> None:
    _remove(function)
    table.USERS[id(function)] = function, handler
    _recompile_all()


def _recompile_all() -> None:
    hot.forget()
    for dispatcher in list(history.dispatchers):
        if dispatcher.compiles or dispatcher.unsupported is not None:
            dispatcher.history.note("the infer table changed")
            dispatcher.reset()
