"""Maps a callable to the entries that can capture a call to it.

An entry takes the builder and the call's abstract arguments. It returns the result; or
`NotImplemented`, before emitting anything, if the arguments are not its kind; or raises `Decline`.
Entries come before definitions, and otherwise must not depend on their order. Whatever no entry
takes is inlined if it is Python, and otherwise left to Python.

    @entry(abs)
    def absolute(b, x):
        return NotImplemented if not is_number(x) else ...
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.values import Constant

Handler = Callable[..., Any]
H = TypeVar("H", bound=Handler)

# By id, since callables need not be hashable. Each row keeps its callable alive.
_by_identity: dict[int, tuple[Any, list[Handler]]] = {}
_by_type: dict[type, list[Handler]] = {}
_definitions: set[Handler] = set()
_whole_unions: set[int] = set()
_awaited: list[tuple[str, Callable[[Any], None]]] = []
# What users have registered, by id. It is tried before pijit's own entries.
USERS: dict[int, tuple[Any, Handler]] = {}


def entry(*functions: Any, unions: bool = False, first: bool = False) -> Callable[[H], H]:
    """Add an entry. Unless it takes `unions`, it is called once for each type that may arrive.

    One that goes `first` stands in for the others in some setting, such as under a transform.
    """

    def register(handler: H) -> H:
        for function in functions:
            handlers = _by_identity.setdefault(id(function), (function, []))[1]
            handlers.insert(0 if first else len(handlers), handler)
            if unions:
                _whole_unions.add(id(function))
        return handler

    return register


def entry_for_type(cls: type) -> Callable[[H], H]:
    """Add an entry for every callable of one class. It gets the callable after the builder."""

    def register(handler: H) -> H:
        _by_type.setdefault(cls, []).append(handler)
        return handler

    return register


def definition(*functions: Any, when: Handler | None = None) -> Callable[[H], H]:
    """Capture calls by inlining a plain Python function, if `when(b, *args)` holds.

    A definition checks before it writes. It gives up by raising a bare class: that becomes an
    exit, and CPython then makes the user's original call. An error with arguments may reach the
    user's handler, so it has to be the original's.
    """

    def register(python: H) -> H:
        @entry(*functions)
        def inline(b: Builder, /, *args: Abstract, **kwargs: Abstract) -> Any:
            if when is not None and apply(b, [when], args, kwargs) is not True:
                return NotImplemented
            return b.tail_call(python, *args, **kwargs)

        _definitions.add(inline)
        return python

    return register


def once_imported(name: str) -> Callable[[H], H]:
    """Call `register(module)` after the user has imported a module, so that pijit never has to."""

    def wait(register: H) -> H:
        _awaited.append((name, register))
        return register

    return wait


def _register_imported() -> None:
    for row in [row for row in _awaited if row[0] in sys.modules]:
        name, register = row
        module = sys.modules[name]
        if not getattr(getattr(module, "__spec__", None), "_initializing", False):
            _awaited.remove(row)
            register(module)


def lookup(callee: Abstract) -> list[Handler]:
    if not isinstance(callee, Constant):
        return []
    _register_imported()
    function = callee.value
    own = _by_identity[id(function)][1] if id(function) in _by_identity else []
    general = [_given(handler, function) for handler in _by_type.get(type(function), ())]
    users = [USERS[id(function)][1]] if id(function) in USERS else []
    return users + sorted(own, key=_definitions.__contains__) + general


def _given(handler: Handler, function: Any) -> Handler:
    return lambda b, /, *args, **kwargs: apply(b, [handler], (function, *args), kwargs)


def takes_unions(callee: Abstract) -> bool:
    return isinstance(callee, Constant) and id(callee.value) in _whole_unions


def apply(b: Builder, handlers: list[Handler], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of the first entry that takes the call."""
    for handler in handlers:
        try:
            result = handler(b, *args, **kwargs)
        except TypeError as error:
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
            continue  # the arguments do not fit the entry's signature
        if result is not NotImplemented:
            return result
    return NotImplemented


def known_functions() -> list[Any]:
    """Every callable that has an entry of pijit's own."""
    _register_imported()
    return [function for function, _ in _by_identity.values()]
