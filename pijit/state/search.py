"""Finds and names every place with state that can be reached from a function or an object.

It runs none of the user's code and compiles nothing. Short paths are tried first, and equal ones in
the order of their names, so a name depends on the program's structure and not on its history.

    search(step).places   ->   model.layers.0.w, model.layers.0.b, optimiser.t, rng
"""

from __future__ import annotations

import collections
import contextlib
import dis
import enum
import functools
import heapq
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from pijit import api
from pijit.functional import Transformed
from pijit.state import places
from pijit.state.places import ATTRIBUTE, VARIABLE, Place, Step
from pijit.state.sink import DataSink

_CONTAINERS: dict[type, str] = {dict: places.DICT, list: places.LIST, tuple: places.TUPLE}


@dataclass(frozen=True)
class Uses:
    """The names in some code, and in the functions that it defines."""

    variables: frozenset[str]  # the globals that it reads or binds
    rebound: frozenset[str]  # the globals and cells that it binds
    attributes: frozenset[str]
    assigned: frozenset[str]  # the attributes that it binds
    dotted: frozenset[tuple[str, str]]  # each `first.second`


def uses_of(code: CodeType) -> Uses:
    named: dict[str, set[str]] = collections.defaultdict(set)
    pending, dotted, last = [code], set(), ""
    while pending:
        inner = pending.pop()
        pending += [each for each in inner.co_consts if isinstance(each, CodeType)]
        named["names"].update(inner.co_names)
        for instruction in dis.get_instructions(inner):
            if isinstance(instruction.argval, str):
                named[instruction.opname].add(instruction.argval)
                if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                    dotted.add((last, instruction.argval))
                last = instruction.argval
    return Uses(
        frozenset(named["LOAD_GLOBAL"] | named["LOAD_NAME"] | named["STORE_GLOBAL"]),
        frozenset(named["STORE_GLOBAL"] | named["STORE_DEREF"]),
        frozenset(named["names"]),
        frozenset(named["STORE_ATTR"]),
        frozenset(dotted),
    )


def methods_of(cls: type) -> dict[str, list[Any]]:
    """The code that a class and its bases define, by name."""
    found: dict[str, list[Any]] = collections.defaultdict(list)
    for base in cls.__mro__:
        for name, member in vars(base).items() if not _is_standard(base) else ():
            if isinstance(member, property):
                found[name] += filter(None, (member.fget, member.fset))
            elif isinstance(member, functools.cached_property):
                found[name].append(member.func)
            elif isinstance(member, staticmethod | classmethod):
                found[name].append(member.__func__)
            elif callable(member) and not isinstance(member, type):
                found[name].append(member)
    return found


def unwrapped(value: Any) -> Any:
    """What `jit`, a transform or a cache calls."""
    while True:
        if isinstance(value, Transformed):
            value = value.function
        elif isinstance(value, api.CallableObject) or _is_native_wrapper(value):
            value = value.__wrapped__
        else:
            return value


def _is_native_wrapper(value: Any) -> bool:
    return callable(value) and type(value).__name__ in ("Entry", "_lru_cache_wrapper")


def _is_standard(cls: type) -> bool:
    package = str(cls.__module__).partition(".")[0]
    return package in sys.stdlib_module_names or package == "numpy"


def own_attributes(value: Any) -> dict[str, Any]:
    """What an instance holds in its slots and its dict."""
    held = {}
    for base in reversed(type(value).__mro__):
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    held[name] = slot.__get__(value)
    with contextlib.suppress(AttributeError):
        held.update(object.__getattribute__(value, "__dict__"))
    return {name: item for name, item in held.items() if not str(name).startswith("__")}


def _is_stable(key: Any) -> bool:
    """Whether a key is written the same way in every process."""
    if type(key) is tuple:
        return all(map(_is_stable, key))
    return key is None or type(key) is str or places.is_number(key)


@dataclass(frozen=True)
class _Scope:
    """The function whose globals go by their bare names, after its own path."""

    place: Place
    globals: dict[str, Any]


@dataclass
class Search:
    places: list[Place] = field(default_factory=list)  # those that hold state
    blanks: list[Place] = field(default_factory=list)  # those that the first step may fill
    instances: list[Place] = field(default_factory=list)
    labels: list[Place] = field(default_factory=list)  # only of use in filling a blank
    listed: list[Place] = field(default_factory=list)  # the objects in the caller's containers
    _seen: dict[Any, Any] = field(default_factory=dict)
    _pending: list[tuple[int, str, int, Place, _Scope | None]] = field(default_factory=list)
    _rebound: set[tuple[int, Any]] = field(default_factory=set)
    _names: collections.Counter[str] = field(default_factory=collections.Counter)
    _count: int = 0

    def run(self, target: Any) -> None:
        self._visit(Place(target), None)
        while self._pending:
            *_, place, scope = heapq.heappop(self._pending)
            self._names[place.name] += 1
            if (count := self._names[place.name]) > 1:
                place.name += f"#{count}"
            self._visit(place, scope)
        self.places = sorted(filter(self._is_state, self.places), key=lambda place: place.order)

    def _is_state(self, place: Place) -> bool:
        """A number in a variable that no function rebinds is a setting, which the source gives."""
        value = place.value
        if not place.path or place.path[-1][0] != VARIABLE:
            return True
        is_fixed = places.is_number(value) or type(value) is tuple
        return not is_fixed or (id(place.holder), place.key) in self._rebound

    def _is_new(self, held: Any, *detail: Any) -> bool:
        key = id(held), *detail
        is_new = key not in self._seen
        self._seen[key] = held
        return is_new

    def _add(
        self,
        parent: Place,
        scope: _Scope | None,
        step: Step,
        holder: Any,
        key: Any,
        value: Any,
    ) -> None:
        self._count += 1
        name = f"{parent.name}.{step[1]}" if parent.path else str(step[1])
        path, order = (*parent.path, step), (*parent.order, self._count)
        place = Place(value, holder, key, path, parent, name, order)
        heapq.heappush(self._pending, (len(path), name, self._count, place, scope))

    def _visit(self, place: Place, scope: _Scope | None) -> None:
        value = unwrapped(place.value)
        if places.is_blank(value):
            self.blanks.append(place)
        if isinstance(value, np.ndarray) or places.is_number(value) or places.is_generator(value):
            self.places.append(place)
        elif places.is_numbers(value):
            self.places += [place] * (type(value) is tuple or self._is_new(value))
        elif places.is_label(value):
            is_state = place.is_plain and type(value) is not dict
            (self.places if is_state else self.labels).append(place)
        elif isinstance(value, MethodType | BuiltinFunctionType):
            self._method(place, scope, value)
        elif isinstance(value, FunctionType):
            self._function(place, scope, value)
        elif isinstance(value, ModuleType | enum.Enum) or not self._is_new(value):
            pass
        elif isinstance(value, functools.partial):
            self._partial(place, scope, value)
        elif isinstance(value, DataSink):
            self._add(place, scope, (ATTRIBUTE, "steps"), value, "steps", value.steps)
            self._visit(self._as(place, value.function), scope)
        elif isinstance(value, type):
            self._class(place, scope, value)
        else:
            self._object(place, scope, value)

    def _as(self, place: Place, value: Any) -> Place:
        """A part of a callable, which goes by the callable's name and cannot be rebound."""
        return Place(value, None, None, place.path, place.parent, place.name, place.order)

    def _scope(self, place: Place, scope: _Scope | None, function: Any) -> _Scope | None:
        """Globals count for a function that the caller has listed, and for all that it calls."""
        function = unwrapped(getattr(function, "__func__", function))
        if scope is None and place.is_plain and isinstance(function, FunctionType):
            return _Scope(place, function.__globals__)
        return scope

    def _method(self, place: Place, scope: _Scope | None, method: Any) -> None:
        scope = self._scope(place, scope, method)
        if method.__self__ is not None:
            self._visit(self._as(place, method.__self__), scope)
        if isinstance(method, MethodType):
            self._visit(self._as(place, method.__func__), scope)

    def _partial(self, place: Place, scope: _Scope | None, partial: Any) -> None:
        scope = self._scope(place, scope, unwrapped(partial.func))
        names: list[Any] = []
        with contextlib.suppress(TypeError, ValueError):
            names += inspect.signature(partial.func).parameters
        for position, given in enumerate(partial.args):
            name = names[position] if position < len(names) else position
            self._add(place, scope, (VARIABLE, name), None, None, given)
        for name, given in partial.keywords.items():
            self._add(place, scope, (VARIABLE, name), partial.keywords, name, given)
        self._visit(self._as(place, partial.func), scope)

    def _function(self, place: Place, scope: _Scope | None, function: FunctionType) -> None:
        scope = self._scope(place, scope, function)
        if not self._is_new(function):
            return
        code, uses = function.__code__, uses_of(function.__code__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name in uses.rebound:
                self._rebound.add((id(cell), places.CONTENTS))
            with contextlib.suppress(ValueError):  # The cell is empty.
                value = cell.cell_contents
                if isinstance(value, ModuleType):
                    self._module(scope, name, value, uses)
                elif self._is_new(cell):
                    self._add(place, scope, (VARIABLE, name), cell, places.CONTENTS, value)
        named = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(named, reversed(function.__defaults__ or ()), strict=False))
        for name, value in (defaults | (function.__kwdefaults__ or {})).items():
            if value is not None:
                self._add(place, scope, (VARIABLE, name), None, None, value)
        for name, value in own_attributes(function).items():
            self._add(place, scope, (ATTRIBUTE, name), function, name, value)
        if scope is not None and _is_users(function, scope):
            self._rebound.update((id(function.__globals__), name) for name in uses.rebound)
            self._globals(scope, function.__globals__, uses.variables, uses)

    def _globals(self, scope: _Scope, held: dict[str, Any], names: Any, uses: Uses) -> None:
        prefix = "" if held is scope.globals else f"{held.get('__name__')}."
        for name in sorted(name for name in names if name in held):
            if isinstance(held[name], ModuleType):
                self._module(scope, name, held[name], uses)
            elif self._is_new(held, name):
                self._add(scope.place, scope, (VARIABLE, prefix + name), held, name, held[name])

    def _module(self, scope: _Scope | None, alias: str, module: ModuleType, uses: Uses) -> None:
        """What some code may read from a module. A library has no state but its generator."""
        if scope is None or not self._is_new(module, alias, uses):
            return
        held = vars(module)
        if _is_users_module(held, scope):
            self._rebound.update((id(held), name) for name in uses.assigned)
            self._globals(scope, held, uses.attributes, uses)
            return
        for name in sorted(second for first, second in uses.dotted if first == alias):
            is_lazy = module is np and name == "random"
            if isinstance(value := np.random if is_lazy else held.get(name), ModuleType):
                self._module(scope, name, value, uses)
            elif isinstance(value, MethodType | BuiltinFunctionType):
                if places.is_generator(value.__self__) and self._is_new(value.__self__):
                    step = (VARIABLE, module.__name__)
                    self._add(scope.place, scope, step, None, None, value.__self__)

    def _class(self, place: Place, scope: _Scope | None, cls: type, exists: bool = False) -> None:
        methods = methods_of(cls)
        if exists:  # What it was made from is no part of its state.
            methods.pop("__init__", None)
        if scope is not None:
            for name, functions in methods.items():
                for function in functions:
                    self._add(place, scope, (VARIABLE, name), None, None, function)
        for base in cls.__mro__:
            for name, value in vars(base).items() if not _is_standard(base) else ():
                is_state = isinstance(value, np.ndarray | dict | list) or places.is_generator(value)
                if is_state and not name.startswith("_") and self._is_new(base, name):
                    self._add(place, scope, (ATTRIBUTE, name), base, name, value)

    def _object(self, place: Place, scope: _Scope | None, value: Any) -> None:
        cls = type(value)
        if place.is_plain and not isinstance(value, (dict, *places.SEQUENCES)):
            self.listed.append(place)
        for step, key, item in _items(value):
            self._add(place, scope, step, value, key, item)
        if cls is SimpleNamespace or not _is_standard(cls):
            self.instances.append(place)
            for name, item in own_attributes(value).items():
                self._add(place, scope, (ATTRIBUTE, name), value, name, item)
            if self._is_new(cls, "instance", scope is None):
                self._class(place, scope, cls, exists=True)


def _items(container: Any) -> Iterator[tuple[Step, Any, Any]]:
    kind = _CONTAINERS.get(type(container), places.ITEM)
    if isinstance(container, dict):
        for position, (key, item) in enumerate(container.items()):
            if _is_stable(key):
                yield (kind, key), key, item
            else:
                yield (places.POSITION, position), key, item
    elif isinstance(container, places.SEQUENCES):
        fields = getattr(type(container), "_fields", None)
        for position, item in enumerate(container):
            yield (kind, fields[position] if fields else position), position, item


def _is_users(function: FunctionType, scope: _Scope) -> bool:
    from pijit.special_funcs import origins  # An object's state is found without the compiler.

    home = origins.package_of(scope.globals)
    return origins.is_users(function.__code__, function.__globals__, home) or (
        origins.is_forbidden(function.__code__)
    )


def _is_users_module(held: dict[str, Any], scope: _Scope) -> bool:
    file = held.get("__file__")
    if not isinstance(file, str):
        return str(held.get("__name__")).partition(".")[0] not in sys.stdlib_module_names
    code = _is_users.__code__.replace(co_filename=file)
    return _is_users(FunctionType(code, held), scope)


def search(target: Any) -> Search:
    found = Search()
    found.run(target)
    return found
