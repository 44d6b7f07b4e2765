"""What `jit` does for a generator function or `async def`: it compiles the loops between yields."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from pijit.cpython.extraction import SUSPENDS, extract_loops


def with_compiled_loops(
    function: FunctionType, decorate: Callable[[FunctionType], Any]
) -> FunctionType:
    """A function that behaves like this one. Its loops that never suspend are decorated."""

    def make(loop: CodeType) -> Any:
        return decorate(FunctionType(loop, function.__globals__))

    code = function.__code__
    if not code.co_flags & SUSPENDS or (changed := extract_loops(code, make)) is None:
        return function
    twin = FunctionType(
        changed, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(twin, function)
    return twin
