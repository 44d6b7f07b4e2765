"""The decorator. Whatever it is given comes down to a Python function behind a native entry."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any, TypeVar, overload

from pijit import builds, config
from pijit.ir.levels import Level

Function = TypeVar("Function", bound=Callable[..., Any])
_CACHED: Any = type(functools.cache(abs))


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
        message = f"jit() takes a function, method or callable object, not {function!r}"
        if isinstance(function, str | int):
            message += f"; for a level, write jit(jit_syntax_level={function!r})"
        elif isinstance(function, type | property):
            message += "; put it directly above each `def`"
        raise TypeError(message)
    if config.switch("PIJIT_DISABLE") or not builds.is_known():
        return function
    return _decorate(function, level)


@contextlib.contextmanager
def enable() -> Iterator[None]:
    """Compile the user's functions that become hot inside this block, with no decorator."""
    if config.switch("PIJIT_DISABLE") or not builds.is_known():
        yield
        return
    from pijit import hot  # noqa: F401  (It gives the frame hook its policy.)
    from pijit.runtime import hook

    hook.enter()
    try:
        yield
    finally:
        hook.leave()


def _decorate(function: Any, level: Level | None) -> Any:
    if not builds.is_known():  # A pickle may arrive in any process.
        return function
    # LLVM is loaded only once it is needed. `hot` gives the frame hook its policy.
    from pijit import hot  # noqa: F401
    from pijit.dispatch import Dispatcher
    from pijit.reviving import revive
    from pijit.runtime.entry import Entry
    from pijit.suspending import with_compiled_loops

    if isinstance(function, Entry | CallableObject):
        level = level_of(function) if level is None else level
        function = function.__wrapped__
    if isinstance(function, MethodType):
        return MethodType(_decorate(function.__func__, level), function.__self__)
    if isinstance(function, FunctionType):
        called = with_compiled_loops(function, functools.partial(_decorate, level=level))
        entry = Dispatcher(called, level, (revive, (function, level))).entry
        entry.__wrapped__ = function
        return entry
    if isinstance(function, _CACHED) and level is not None and level < Level.LAX:
        # The level is for the user's code, which the original cache calls out of pijit's reach.
        recache = functools.lru_cache(**function.cache_parameters())
        return recache(_decorate(function.__wrapped__, level))
    calls = (vars(base)["__call__"] for base in type(function).__mro__ if "__call__" in vars(base))
    if isinstance(call := next(calls), FunctionType | Entry):
        return CallableObject(function, _decorate(call, level))
    return CallableObject(function, _decorate(forwarder(function), level))


def forwarder(target: Any) -> Any:
    """A Python function that calls what is written in C, such as a ufunc or a partial."""

    def forward(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    name = getattr(target, "__name__", None) or type(target).__name__
    forward.__code__ = forward.__code__.replace(co_name=name, co_qualname=name)
    return forward


def entry_of(function: Any) -> Any:
    """The native entry behind something that `jit` has returned, or None."""
    if builds.trouble():
        return None
    from pijit.runtime.entry import Entry

    if isinstance(function, MethodType):
        function = function.__func__
    if isinstance(function, CallableObject):
        function = _parts(function)[1]
    return function if isinstance(function, Entry) else None


def level_of(function: Any) -> Level | None:
    """The level that a jit function was decorated with."""
    return entry_of(function)._on_miss.__self__.fixed_level


def _parts(wrapper: CallableObject) -> tuple[Any, Any]:
    read = functools.partial.__getattribute__
    return read(wrapper, "args")[0], read(wrapper, "func")


class CallableObject(functools.partial):  # type: ignore[type-arg]
    """A callable object whose calls are compiled. Its attributes are those of the original.

    It is a `partial` only so that a call reaches the entry without running Python.
    """

    def __new__(cls, original: Any, entry: Any) -> CallableObject:
        return super().__new__(cls, entry, original)

    def __getattribute__(self, name: str) -> Any:
        if name == "__wrapped__":
            return _parts(self)[0]
        if name in ("__call__", "__class__", "__reduce__", "__reduce_ex__", "__deepcopy__"):
            return super().__getattribute__(name)
        return getattr(_parts(self)[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        if not binds or isinstance(self.__wrapped__, functools.partial):
            return self
        return MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(getattr(self, "__module__", ""))
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (_decorate, (self.__wrapped__, level_of(self)))

    def __repr__(self) -> str:
        return f"<jit {self.__wrapped__!r}>"
