"""Which callables only compute, and which values cannot make them run the user's code."""

from __future__ import annotations

import cmath
import functools
import math
import operator
import types as python_types
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards.hints import ITEM, Hint
from pijit.ir import types
from pijit.ir.types import Object, Type
from pijit.ir.values import Constant

_TEXT = (str, bytes)
_INERT_CLASSES = (*_TEXT, int, range, type(Ellipsis), np.float16, np.longdouble, np.longlong)
_BUILTINS = (
    "abs ascii bin bool chr complex divmod float format hash hex int len max min oct ord pow "
    "repr round str sum"
)
_NUMPY = (
    "arange array asanyarray asarray ascontiguousarray asfortranarray bartlett blackman dtype "
    "empty eye full hamming hanning identity indices isscalar kaiser ndim ones promote_types tri "
    "tril_indices triu_indices zeros diag_indices"
)
# These touch files, or an array's header, or call what they are given.
_NEVER = frozenset(
    "save savez savez_compressed savetxt resize setflags tofile dump setfield "
    "apply_along_axis apply_over_axes piecewise".split()
)


@functools.cache
def _numerical() -> dict[int, Any]:
    import builtins

    found = [getattr(builtins, name) for name in _BUILTINS.split()]
    found += [getattr(np, name) for name in _NUMPY.split()]
    found += [*types.NATIVE_DTYPES, np.float16]
    for owner in (
        math,
        cmath,
        operator,
        np.ndarray,
        np.generic,
        np.ufunc,
        np.float64,
        int,
        float,
        complex,
        *_TEXT,
    ):
        found += [
            v
            for name, v in vars(owner).items()
            if name[0] != "_" and name not in _NEVER and callable(v)
        ]
    return {id(function): function for function in found if function is not operator.call}


def is_numerical(function: Any) -> bool:
    """Whether, on inert operands, it does nothing but compute and maybe write to their elements."""
    if (
        id(function) in _numerical()
        or type(function) is np.ufunc
        and "O" * function.nin not in function.types[0]
    ):
        return True
    module = (
        getattr(function, "__module__", None)
        if isinstance(function, python_types.FunctionType | type(np.sum))
        else None
    )
    if type(function) is type(np.sum):
        return function.__name__ not in _NEVER
    return module == "numpy.fft" or is_random(function)


def is_random(function: Any) -> bool:
    """Whether it draws from one of NumPy's generators: a method, or a legacy function."""
    if type(function).__name__ not in (
        "cython_function_or_method",
        "method",
        "builtin_function_or_method",
        "method_descriptor",
    ):
        return False
    name = getattr(function, "__qualname__", "")
    owner = getattr(function, "__self__", None) or getattr(function, "__objclass__", None)
    module = getattr(owner, "__module__", None) or getattr(function, "__module__", None) or ""
    drawing = (
        name.startswith(("Generator.", "RandomState.")) and "state" not in name.rpartition(".")[2]
    )
    return drawing and module.startswith("numpy.random") and not name.endswith(("spawn", "__"))


def is_builtin(function: Any) -> bool:
    """Whether it belongs to Python itself."""
    owner = (
        getattr(function, "__objclass__", function)
        if type(function).__module__ == "builtins"
        else None
    )
    if isinstance(owner, python_types.FunctionType):
        return is_definition_helper(owner)
    return getattr(owner, "__module__", None) in ("builtins", "_operator", "math", "cmath")


def is_definition_helper(function: Any) -> bool:
    return (
        isinstance(function, python_types.FunctionType)
        and function.__module__.startswith("pijit.special_funcs")
        if getattr(function, "__module__", None)
        else False
    )


def _is_inert_type(kind: Type) -> bool:
    if isinstance(kind, Object):
        return kind.cls in _INERT_CLASSES or (
            kind.cls is not None and kind.cls.__module__.startswith("numpy.random")
        )
    if isinstance(kind, types.Tuple | types.Union):
        return all(
            map(_is_inert_type, kind.items if isinstance(kind, types.Tuple) else kind.members)
        )
    return True


def is_inert(b: Builder, value: Abstract) -> bool:
    value = b.state.resolve(value)
    if (parts := b.parts(value)) is not None:
        simple = parts.kind in (kinds.TUPLE, kinds.LIST, kinds.SLICE, kinds.RANGE)
        return simple and all(is_inert(b, item) for item in parts.items)
    if isinstance(value, Constant) and isinstance(value.value, type | np.dtype):
        return isinstance(value.value, np.dtype) or value.value.__module__ in ("builtins", "numpy")
    return _is_inert_type(b.type_of(value))


def is_numeric_data(b: Builder, value: Abstract) -> bool:
    """Inert, or a real list or tuple that is expected to hold inert values."""
    if (parts := b.parts(b.state.resolve(value))) is not None and parts.kind in (
        kinds.TUPLE,
        kinds.LIST,
    ):
        return all(is_numeric_data(b, item) for item in parts.items)
    return is_inert(b, value) or _expects_inert(b.type_of(value), b.hint_of(value))


def _expects_inert(kind: Type | None, hint: Hint, depth: int = 0) -> bool:
    if kind in (Object(list), Object(tuple)) and depth < 4:
        item = hint.part(ITEM)
        return _expects_inert(item.consult(), item, depth + 1)
    return kind is None or _is_inert_type(kind)


def is_plain(b: Builder, value: Abstract) -> bool:
    """Whether it is of one of Python's own types, or a number or array."""
    value = b.state.resolve(value)
    if ("plain", value) in b.state.known or isinstance(value, Constant):
        return True
    classes = [
        member.cls for member in types.members(b.type_of(value)) if isinstance(member, Object)
    ]
    return all(cls is not None and cls.__module__ == "builtins" for cls in classes)
