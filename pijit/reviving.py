"""Lets a worker compile a function once, though each of its tasks brings a new copy.

cloudpickle sends a script's functions by value, with globals of their own. If nothing that a copy
can reach is able to change, an earlier and equal copy behaves the same, and has been compiled.

    revive(copy_of_f, level) is revive(another_copy_of_f, level)
"""

from __future__ import annotations

import builtins
import dis
import functools
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from pijit import api
from pijit.ir.levels import Level

KEPT = 128  # functions
MAX_DEPTH = 12
_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_REBINDING = {"STORE_GLOBAL", "DELETE_GLOBAL"}


class _MayChange(Exception):
    pass


@dataclass(frozen=True)
class _Copy:
    key: Hashable
    function: FunctionType = field(compare=False)


_first: Callable[[_Copy], FunctionType] = functools.lru_cache(KEPT)(lambda copy: copy.function)
_decorated = functools.lru_cache(KEPT)(api._decorate)


def first_like(function: Any) -> Any:
    """The earliest copy of a function that cannot be told from this one; or None."""
    try:
        return _first(_Copy(_key(function, 0), function)) if _is_copy(function) else None
    except _MayChange:
        return None


def revive(function: FunctionType, level: Level | None) -> Any:
    first = first_like(function)
    return api._decorate(function, level) if first is None else _decorated(first, level)


def _is_copy(value: Any) -> bool:
    if type(value) is not FunctionType:
        return False
    module = sys.modules.get(value.__globals__.get("__name__", ""))
    return getattr(module, "__dict__", None) is not value.__globals__


def _key(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise _MayChange
    if type(value) in _PLAIN or isinstance(value, np.number | np.bool_):
        return type(value), value.tobytes() if isinstance(value, np.generic) else repr(value)
    if type(value) is tuple:
        return tuple(_key(item, depth + 1) for item in value)
    if _is_copy(value):
        return value.__code__, value.__code__.co_filename, _key(_reached(value), depth + 1)
    # These are the worker's own, so every copy gets the same object.
    is_shared = isinstance(value, ModuleType | type | FunctionType | BuiltinFunctionType | np.ufunc)
    if is_shared or isinstance(value, type(np.sum)) or api.entry_of(value) is value:
        return value
    raise _MayChange


def _reached(function: FunctionType) -> tuple[Any, ...]:
    """All that a function can see. One that refers to itself is still blank when it arrives."""
    if vars(function).keys() - {"__wrapped__"}:
        raise _MayChange  # Such as a count of its calls.
    code, scope = function.__code__, vars(builtins) | function.__globals__
    names = {}
    for instruction in _instructions(code):
        name, is_free = instruction.argval, instruction.opname.endswith("_DEREF")
        if instruction.opname == "LOAD_GLOBAL":
            if name not in scope or name in ("globals", "eval", "exec", code.co_name):
                raise _MayChange
            names[name] = scope[name]
        elif instruction.opname in _REBINDING or (
            is_free and not instruction.opname.startswith("LOAD") and name in code.co_freevars
        ):
            raise _MayChange
    try:
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
    except ValueError:
        raise _MayChange from None
    tables = names, function.__kwdefaults__ or {}, vars(function)
    return function.__qualname__, cells, function.__defaults__, *(tuple(t.items()) for t in tables)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
