"""Finds the Python code behind a callable, and guards what inlining it assumes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import JITTED, Builder
from pijit.abstract.values import Abstract, Decline, lift
from pijit.guards.hints import MISSING, Hint
from pijit.ir import graph
from pijit.ir.levels import Level
from pijit.ir.types import OBJECT, Object
from pijit.ir.values import Constant, Value
from pijit.ops import control, objects
from pijit.special_funcs import attributes, classes, origins, purity, table

MAX_CALLEES = 4  # variants that may differ in the function that one instruction calls
# These only check and rearrange arguments. Their recursion is inlined, and their messages are left
# to CPython.
_NN_DEFINITIONS = ("pijit.nn.arguments", "pijit.nn.trees")
_PARTIAL_FIELD = functools.partial.__getattribute__


@dataclass
class Callee:
    code: CodeType
    globals: dict[str, Any]
    cells: Callable[[], list[Abstract]]
    default: Callable[[int | str], Abstract | None]  # by position from the end, or by keyword

    @property
    def is_definition(self) -> bool:
        return is_definition(self.globals)


def is_definition(scope: dict[str, Any]) -> bool:
    name = str(scope.get("__name__"))
    return (
        name.startswith(("pijit.special_funcs.", "pijit.onnx.operators."))
        or name in _NN_DEFINITIONS
    )


def _check_may_inline(b: Builder, function: FunctionType) -> None:
    code, scope = function.__code__, function.__globals__
    name = f"{function.__module__}.{function.__qualname__}"
    if origins.is_forbidden(code):
        raise Decline(f"`{function.__qualname__}` is marked with pijit.forbidden")
    if not is_definition(scope) and not origins.is_users(code, scope, b.session.memory["home"]):
        raise Decline(f"`{name}` is library code, which is not inlined")


def python_function(b: Builder, callee: Abstract) -> Callee | None:
    if (parts := b.parts(callee, kinds.FUNCTION)) is not None:
        code, scope, names = parts.static
        given = dict(zip(names, parts.items, strict=True))
        return Callee(
            code.value,
            scope.value,
            lambda: list(given["closure"].items) if "closure" in given else [],
            lambda key: _pick(
                b, given.get("kwdefaults" if isinstance(key, str) else "defaults"), key
            ),
        )
    if not isinstance(callee, Value) or callee.type != Object(FunctionType):
        return None
    hint = b.hint_of(callee)
    example = next((each for each in hint.examples if type(each) is FunctionType), None)
    if example is None:
        raise Decline("it is not known which function is called")
    if _registered(b, callee) is not MISSING:
        return None
    _check_may_inline(b, example)
    trusted = is_definition(example.__globals__) or origins.is_nn(example.__globals__)

    def field(name: str) -> Value:
        site = b.site("same function")
        return b.emit(objects.GET_FIELD, [callee], OBJECT, graph.DEFINITIONS, field=name, site=site)

    def default(key: int | str) -> Abstract | None:
        name = "__kwdefaults__" if isinstance(key, str) else "__defaults__"
        if (held := getattr(example, name)) is None or (isinstance(key, str) and key not in held):
            return None
        if trusted:
            return lift(held[key]) if isinstance(key, str) or -key <= len(held) else None
        return _pick(b, b.refine(field(name), hint.part(("attr", name)), name), key)

    def cells() -> list[Abstract]:
        if isinstance(callee, Constant) or not example.__closure__:
            return [Constant(cell) for cell in example.__closure__ or ()]
        closure, held = field("__closure__"), hint.part(("attr", "__closure__"))
        found = []
        for position in range(len(example.__closure__)):
            cell = b.emit(
                objects.SEQUENCE_GET,
                [closure, position],
                OBJECT,
                graph.NOTHING,
                cls=tuple,
                site=b.site("raise"),
            )
            cell.hint = held.part(("at", position))
            found.append(cell)
        return found

    if not trusted:
        site = b.site("same function")
        if site.failures > 1 or site.misses > MAX_CALLEES:
            raise Decline("many different functions are called here")
        b.guard_identity(field("__code__"), example.__code__, site)
        if not isinstance(callee, Constant):
            b.guard_identity(field("__globals__"), example.__globals__, site)
    return Callee(example.__code__, example.__globals__, cells, default)


def _pick(b: Builder, defaults: Abstract | None, key: int | str) -> Abstract | None:
    parts = None if defaults is None else b.parts(defaults)
    if defaults is None or (parts is not None and isinstance(key, int) and -key > len(parts.items)):
        return None
    if parts is not None and isinstance(key, str) and Constant(key) not in parts.static:
        return None
    return b.call(operator.getitem, defaults, key)


def call_other(
    b: Builder, callee: Abstract, args: list[Abstract], kwargs: dict[str, Abstract]
) -> Any:
    """A call to something that is no plain function: a class, a method or an object."""
    if (known := _registered(b, callee)) is not MISSING:
        assert isinstance(callee, Value)
        b.guard_identity(callee, known, b.site("same function"))
        return b.tail_call(known, *args, **kwargs)
    if isinstance(callee, Constant):
        function = callee.value
        if isinstance(function, JITTED):
            return _call_jitted(b, function, args, kwargs)
        if _is_jitted_object(function):
            entry, (original,) = (_PARTIAL_FIELD(function, name) for name in ("func", "args"))
            owner = b.refine(Constant(original), b.session.hint_for(original))
            return b.tail_call(entry, owner, *args, **kwargs)
        if isinstance(function, type):
            return classes.instantiate(b, function, args, kwargs)
        if type(function) is BuiltinFunctionType and not isinstance(
            function.__self__, ModuleType | type | None
        ):
            method = attributes.class_attribute(type(function.__self__), function.__name__)
            if callable(method) and not purity.is_random(function):
                owner = b.refine(Constant(function.__self__), b.session.hint_for(function.__self__))
                return b.tail_call(method, owner, *args, **kwargs)
    cls = b.class_of(callee)
    if cls is MethodType and isinstance(callee, Value):
        example = b.hint_of(callee).example
        if type(example) is MethodType and purity.is_random(example):
            b.guard_identity(callee, example, b.site("same function"))
            return (
                NotImplemented
                if isinstance(callee, Constant)
                else b.tail_call(example, *args, **kwargs)
            )
        function, owner = (method_part(b, callee, name) for name in ("__func__", "__self__"))
        return b.tail_call(function, owner, *args, **kwargs)
    return classes.call_special(b, "__call__", callee, *args, **kwargs)


def _registered(b: Builder, callee: Abstract) -> Any:
    """The callable to expect, if capture has to know it as a constant, or else `MISSING`."""
    if not isinstance(callee, Value) or isinstance(callee, Constant):
        return MISSING
    example = b.hint_of(callee).example
    if id(example) not in table.USERS and not _is_jitted_object(example):
        return MISSING
    site = b.site("same function")
    return MISSING if site.failures or site.misses > MAX_CALLEES else example


def _is_jitted_object(value: Any) -> bool:
    return (type(value).__module__, type(value).__name__) == ("pijit.api", "CallableObject")


def _call_jitted(b: Builder, entry: Any, args: list[Abstract], kwargs: dict[str, Abstract]) -> Any:
    """Inline a jit function. What it leaves to Python answers to its own level, if it has one."""
    level = entry._on_miss.__self__.fixed_level
    region, start = b.region, len(b.region.nodes)
    try:
        return b.tail_call(entry.__wrapped__, *args, **kwargs)
    finally:
        if level is not None:
            _allow(graph.Region(nodes=region.nodes[start:]), level, set())


def _allow(region: graph.Region, level: Level, seen: set[graph.Function]) -> None:
    for node in region.walk():
        if "level" in node.attrs:
            node.attrs.setdefault("allowed", level)
        elif node.op is control.CALL and node.attrs["function"] not in seen:
            seen.add(node.attrs["function"])
            _allow(node.attrs["function"].body, level, seen)


def method_part(b: Builder, method: Value, name: str) -> Abstract:
    part = b.emit(objects.GET_FIELD, [method], OBJECT, field=name, site=b.site("same function"))
    hint: Hint = b.hint_of(method).part(("attr", name))
    return b.refine(part, hint, name)
