"""The kinds of entry that users add to the infer table. Each function here makes a handler.

table.USERS[id(function)] = function, folded(function, specialize=True)
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import MAX_VIRTUAL, Abstract, Decline, lift, make_tuple
from pijit.guards.hints import MISSING, Hint, is_plain_tuple, sketch
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import Constant, Value
from pijit.ops import control, elementwise
from pijit.special_funcs import purity, python
from pijit.special_funcs.table import Handler

MAX_SPECIALIZATIONS = 6  # extents for which one call is folded
_LONG = 16  # stands for an extent that is not known


@dataclass(frozen=True)
class ArrayType:
    """What a type rule knows of an array. An extent is None if it is known only at run time."""

    dtype: Any
    shape: tuple[int | None, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", np.dtype(self.dtype))
        object.__setattr__(self, "shape", tuple(self.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)


def name_of(function: Any) -> str:
    return getattr(function, "__qualname__", None) or getattr(function, "__name__", repr(function))


def refused(function: Any) -> Handler:
    def handler(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> Any:
        raise Decline(f"`{name_of(function)}` is marked with pijit.forbidden")

    return handler


# constexpr


def folded(function: Callable[..., Any], specialize: bool) -> Handler:
    what = f"an argument of the constexpr `{name_of(function)}`"

    def handler(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> Any:
        if not specialize and not all(_is_constant(b, v) for v in (*args, *kwargs.values())):
            return NotImplemented
        given = [_constant(b, value, what) for value in args]
        named = {name: _constant(b, value, what) for name, value in kwargs.items()}
        # Loops and later rounds capture the same call again, and it is to run only once.
        key = (handler, repr(given), repr(named), *map(_identities, (*given, *named.values())))
        if key not in b.session.memory:
            try:
                b.session.memory[key] = function(*given, **named), given, named
            except Exception:
                b.exit()  # CPython makes the call again, and raises.
        return _fresh(b, b.session.memory[key][0])

    return handler


def _identities(value: Any) -> Any:
    """What tells apart constants that print alike."""
    if type(value) in (tuple, list):
        return tuple(map(_identities, value))
    return Constant(value) if type(value) not in (slice, range) else None


def _is_constant(b: Builder, value: Abstract) -> bool:
    if (parts := b.parts(value)) is not None:
        simple = parts.kind in (kinds.TUPLE, kinds.LIST, kinds.SLICE)
        return simple and all(_is_constant(b, item) for item in parts.items)
    return isinstance(value, Constant)


def _constant(b: Builder, value: Abstract, what: str) -> Any:
    """Like `b.constant`, and the extents of an argument can be made constant too."""
    if (parts := b.parts(value)) is not None and parts.kind in (kinds.TUPLE, kinds.LIST):
        items = [_constant(b, item, what) for item in parts.items]
        return items if parts.kind is kinds.LIST else parts.kind.build(parts.static, *items)
    array = value.parent if isinstance(value, Value) else None
    if not isinstance(array, ArrayValue) or array.hint is None or array.hint.example is MISSING:
        return b.constant(value, what)
    assert isinstance(value, Value)
    site = b.site("value", what)
    axes = [axis for axis, extent in enumerate(array.shape) if extent.plain() is value]
    if not axes or site.failures or site.misses >= MAX_SPECIALIZATIONS:
        raise Decline(f"{what} is not a constant")
    extent = array.hint.example.shape[axes[0]]
    equal = b.scalar(elementwise.equal, types.BOOL, value, Constant(extent))
    b.emit(control.CHECK, [equal], site=site, guard=True)
    return extent


def _fresh(b: Builder, result: Any) -> Abstract:
    """Each call gets a list, dict, set or writeable array of its own, as it would in Python."""
    cls = type(result)
    if issubclass(cls, tuple) and is_plain_tuple(cls) and not _is_frozen(result):
        return make_tuple([_fresh(b, item) for item in result], cls)
    if cls is list and len(result) <= MAX_VIRTUAL:
        return b.new(kinds.LIST, None, [_fresh(b, item) for item in result])
    if cls is dict and len(result) <= MAX_VIRTUAL and all(type(key) is str for key in result):
        keys = tuple(map(Constant, result))
        return b.new(kinds.DICT, keys, [_fresh(b, item) for item in result.values()])
    if cls not in (list, dict, set, np.ndarray):
        return lift(result)
    hint = Hint.of(result)
    shared = b.refine(Constant(result), hint, hint.type)
    if cls is np.ndarray:
        return b.call(np.ndarray.copy, shared, "K") if result.flags.writeable else shared
    if not all(map(_is_frozen, result.values() if cls is dict else result)):
        raise Decline("a constexpr returns a large container of things that can change")
    return b.call(cls, shared)


def _is_frozen(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_frozen, value))
    return value is None or isinstance(value, int | float | complex | str | bytes | enum.Enum)


# Replacements and primitives


def replaced(replacement: Callable[..., Any], when: Callable[..., bool] | None) -> Handler:
    def handler(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> Any:
        if any(frame.code is replacement.__code__ for frame in b.state.frames):
            return NotImplemented  # The replacement falls back on the original.
        if when is not None and not _ask(b, when, args, kwargs):
            return NotImplemented
        return b.tail_call(replacement, *args, **kwargs)

    return handler


def primitive(function: Any, result: Any, when: Callable[..., bool] | None) -> Handler:
    name = name_of(function)

    def handler(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> Any:
        if when is not None and not _ask(b, when, args, kwargs):
            return NotImplemented
        if not all(purity.is_inert(b, value) for value in (*args, *kwargs.values())):
            raise Decline(f"the primitive `{name}` takes only numbers, arrays and text")
        is_rule = callable(result) and not isinstance(result, type)
        hint = sketch(_example(_ask(b, result, args, kwargs) if is_rule else result, name))
        template, operands = python.spell(Constant(function), args, kwargs)
        return python.pure(b, template, operands, hint, reason=f"`{name}` is a primitive")

    return handler


def _ask(b: Builder, rule: Callable[..., Any], args: Any, kwargs: dict[str, Abstract]) -> Any:
    named = {name: _described(b.type_of(value)) for name, value in kwargs.items()}
    try:
        return rule(*(_described(b.type_of(value)) for value in args), **named)
    except Exception as error:
        raise Decline(f"the rule `{name_of(rule)}` raised {error!r}") from None


def _described(kind: types.Type) -> Any:
    if isinstance(kind, types.Array):
        return ArrayType(kind.dtype, kind.shape)
    if isinstance(kind, types.Tuple):
        return tuple(map(_described, kind.items))
    return kind.cls or object


def _example(described: Any, name: str) -> Any:
    """An object of a type that a rule has returned."""
    if isinstance(described, ArrayType):
        extents = [_LONG if n is None else min(n, _LONG) for n in described.shape]
        return np.empty(extents, described.dtype)
    if isinstance(described, tuple):
        return tuple(_example(item, name) for item in described)
    if described in types.SCALARS or described in (str, bytes, type(None)):
        return described()
    raise Decline(
        f"the type rule of `{name}` gave {described!r}, and not a pijit.ArrayType, "
        "the class of a number or of text, or a tuple of those"
    )
