"""Finds the Python code behind a callable, and guards what inlining it assumes."""

from __future__ import annotations

import functools
import operator
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import JITTED, Builder
from pijit.abstract.values import Abstract, Decline, lift
from pijit.guards.hints import Hint
from pijit.ir import graph
from pijit.ir.types import OBJECT, Object
from pijit.ir.values import Constant, Value
from pijit.ops import objects
from pijit.special_funcs import attributes, classes, purity

INLINED_MODULES: set[str] = set()  # installed packages whose functions may be inlined
FORBIDDEN: set[CodeType] = set()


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
    return str(scope.get("__name__")).startswith("pijit.special_funcs.")


@functools.cache
def _installed() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return ("<frozen ", *(paths[key] for key in ("stdlib", "platstdlib", "purelib", "platlib")))


def _may_inline(b: Builder, function: FunctionType) -> bool:
    """The user's own code is inlined. A library's is large, and gains little."""
    file, module = function.__code__.co_filename, str(function.__globals__.get("__name__"))
    package = module.partition(".")[0]
    if function.__code__ in FORBIDDEN or package == "pijit":
        return is_definition(function.__globals__)
    if package == b.session.memory["home"] or any(
        f"{module}.".startswith(f"{m}.") for m in INLINED_MODULES
    ):
        return True
    return not file.startswith(_installed()) and "site-packages" not in file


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
    if not hint.examples:
        raise Decline("it is not known which function is called")
    example = hint.examples[0]
    if not _may_inline(b, example):
        raise Decline(
            f"`{example.__module__}.{example.__qualname__}` is library code, which is not inlined"
        )
    trusted = is_definition(example.__globals__)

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
        if site.failures > 1 or site.misses > 4:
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
    if isinstance(callee, Constant):
        function = callee.value
        if isinstance(function, JITTED):
            return b.tail_call(function.__wrapped__, *args, **kwargs)  # type: ignore[attr-defined]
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


def method_part(b: Builder, method: Value, name: str) -> Abstract:
    part = b.emit(objects.GET_FIELD, [method], OBJECT, field=name, site=b.site("same function"))
    hint: Hint = b.hint_of(method).part(("attr", name))
    return b.refine(part, hint, name)
