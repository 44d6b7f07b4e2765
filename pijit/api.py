"""The decorator."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar, overload

from pijit import config
from pijit.ir.levels import Level

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def jit(
    function: Function, /, *, jit_syntax_level: Level | str | int | None = None
) -> Function: ...


@overload
def jit(*, jit_syntax_level: Level | str | int | None = None) -> Callable[[Function], Function]: ...


def jit(function: Any = None, /, **options: Any) -> Any:
    """Run a function, lambda, method or callable object as machine code, with the same behaviour.

    `jit_syntax_level` says how much of it may stay Python: STRICT, COMPATIBLE or LAX. Without it,
    the level of the block or the process applies at each call.
    """
    level = config.level_option("jit", options)
    if function is None:
        return functools.partial(jit, **options)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(jit(function.__func__, **options))
    if isinstance(function, type) or not callable(function):
        hint = f"; for a level, write jit(jit_syntax_level={function!r})" * isinstance(
            function, str | int
        )
        raise TypeError(
            f"jit() takes a function, method or callable object, not {function!r}{hint}"
        )
    return function if config.switch("PIJIT_DISABLE") else _decorate(function, level)


def _decorate(function: Any, level: Level | None) -> Any:
    from pijit.dispatch import Dispatcher  # LLVM is loaded only once it is needed.
    from pijit.runtime.entry import Entry

    if isinstance(function, Entry):
        function = function.__wrapped__
    if isinstance(function, MethodType):
        return MethodType(_decorate(function.__func__, level), function.__self__)
    if isinstance(function, FunctionType):
        return Dispatcher(function, level, (_decorate, (function, level))).entry
    if isinstance(call := getattr(type(function), "__call__", None), FunctionType | Entry):  # noqa: B004
        return CallableObject(function, _decorate(call, level))
    return CallableObject(function, _decorate(_forward, level))


def _forward(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class CallableObject(functools.partial):  # type: ignore[type-arg]
    """A callable object whose calls are compiled. Its attributes are those of the original."""

    def __new__(cls, original: Any, entry: Any) -> CallableObject:
        return super().__new__(cls, entry, original)

    def __getattr__(self, name: str) -> Any:
        return self.args[0] if name == "__wrapped__" else getattr(self.args[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.args[0], name, value)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return (
            self
            if instance is None or not hasattr(type(self.args[0]), "__get__")
            else MethodType(self, instance)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.func)

    def __repr__(self) -> str:
        return f"<jit {self.args[0]!r}>"
