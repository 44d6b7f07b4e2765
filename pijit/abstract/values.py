"""What a variable holds during capture: a graph value, or an object kept as its parts.

`Parts` never change. A `Ref` has identity and may change: the state's heap maps it to its present
parts or, once it has escaped, to the graph value of the real object.

    x, y = point          Parts(TUPLE, tuple, (x, y))
    rows = [x]            Ref -> Parts(LIST, None, (x,))
"""

from __future__ import annotations

import operator
import types as python_types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from pijit.guards.hints import MAX_TUPLE, is_plain_tuple
from pijit.ir.levels import Level
from pijit.ir.types import Type
from pijit.ir.values import UNBOUND, Constant, Value

MAX_VIRTUAL = 64  # items of a container that is held as its parts


class Decline(Exception):
    """This operation has no native form here. The reason is shown to the user."""


class DeadEnd(Exception):
    """The path being captured has ended."""


class Unsupported(Exception):
    """The frame being captured can only run as Python."""


class Kind:
    """A class of virtual values. `static` is what capture knows of one; it compares by value."""

    python_class: type | None = None
    level = Level.STRICT  # that making the real object needs
    fill: Callable[..., Any] | None = None

    def cls(self, static: Any) -> type | None:
        return self.python_class

    def build(self, static: Any, *items: Any) -> Any:
        """The real object, from real items. With `fill`, it gets no items."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Parts:
    kind: Any
    static: Any
    items: tuple[Any, ...]
    origin: Value | None = None  # the object that they were read from

    def is_like(self, other: Abstract) -> bool:
        if not isinstance(other, Parts) or other.kind is not self.kind:
            return False
        return len(other.items) == len(self.items) and other.static == self.static

    def holding(self, items: Sequence[Abstract]) -> Parts:
        return Parts(self.kind, self.static, tuple(items))


@dataclass(eq=False)
class Ref:
    site: Hashable
    lingers: bool = False  # on some path it holds an object whose death could be noticed
    real: Type | None = None  # what it has become, on some path


Abstract = Value | Parts | Ref


class _Tuple(Kind):
    def cls(self, static: type) -> type:
        return static

    def build(self, static: type, *items: Any) -> Any:
        return tuple.__new__(static, items)


class _Simple(Kind):
    def __init__(self, python_class: type) -> None:
        self.python_class = python_class

    def build(self, static: None, *items: Any) -> Any:
        return self.python_class(*items)  # type: ignore[misc]


class _List(_Simple):
    def fill(self, static: None, made: list[Any], *items: Any) -> None:  # type: ignore[override]
        made += items


class _Dict(_Simple):
    """`static` holds the keys, as constants."""

    def fill(self, static: Any, made: dict[Any, Any], *items: Any) -> None:  # type: ignore[override]
        made.update(zip((key.value for key in static), items, strict=True))


class _Cell(_Simple):
    def fill(self, static: None, made: Any, item: Any) -> None:  # type: ignore[override]
        if item is not UNBOUND.value:
            made.cell_contents = item


class _Instance(Kind):
    """`static` is the class and the names of the attributes that are set."""

    def cls(self, static: tuple[type, tuple[str, ...]]) -> type:
        return static[0]

    def build(self, static: Any, *items: Any) -> Any:
        return object.__new__(static[0])

    def fill(self, static: Any, made: Any, *items: Any) -> None:  # type: ignore[override]
        for name, item in zip(static[1], items, strict=True):
            object.__setattr__(made, name, item)


class _Method(Kind):
    """Items: a function or method descriptor, and the object that it is bound to."""

    def build(self, static: None, *items: Any) -> Any:
        function, owner = items
        return function.__get__(owner, type(owner))


class _Methods(Kind):
    """One of several methods. `static` pairs classes with functions; the item is the object."""

    def build(self, static: Any, *items: Any) -> Any:
        return METHOD.build(None, dict(static)[type(items[0])].value, *items)


class _Function(Kind):
    """`static`: code, globals, and the names of the attributes that its items are."""

    python_class = python_types.FunctionType

    def build(self, static: Any, *items: Any) -> Any:
        code, scope, names = static
        given = dict(zip(names, items, strict=True))
        made = python_types.FunctionType(
            code.value, scope.value, closure=given.pop("closure", None)
        )
        for name, item in given.items():
            flat = name == "annotations" and isinstance(item, tuple)
            setattr(
                made, f"__{name}__", dict(zip(item[::2], item[1::2], strict=True)) if flat else item
            )
        return made


TUPLE, INSTANCE, METHOD, FUNCTION = _Tuple(), _Instance(), _Method(), _Function()
METHODS = _Methods()
SLICE, RANGE = _Simple(slice), _Simple(range)
LIST, DICT, CELL = _List(list), _Dict(dict), _Cell(python_types.CellType)


def make_tuple(items: Sequence[Abstract], cls: type = tuple) -> Parts:
    return Parts(TUPLE, cls, tuple(items))


def lift(value: Any) -> Abstract:
    """A Python object known at capture."""
    cls = type(value)
    if issubclass(cls, tuple) and is_plain_tuple(cls) and len(value) <= 4 * MAX_TUPLE:
        return Parts(TUPLE, cls, tuple(map(lift, value)), Constant(value))
    if cls is slice or cls is range:
        return Parts(
            SLICE if cls is slice else RANGE,
            None,
            tuple(map(lift, (value.start, value.stop, value.step))),
        )
    return Constant(value)


def are_alike(objects: Sequence[Abstract | None]) -> bool:
    """Whether they are virtual instances, containers or counting iterators of one shape."""
    first = objects[0]
    if not isinstance(first, Parts):
        return False
    if first.kind not in (INSTANCE, LIST, DICT) and not getattr(first.kind, "counters", ()):
        return False
    return all(other is not None and first.is_like(other) for other in objects)


def renamed(value: Abstract, old: Ref, new: Ref) -> Abstract:
    if not isinstance(value, Parts):
        return new if value is old else value
    items = [renamed(item, old, new) for item in value.items]
    return value if all(map(operator.is_, items, value.items)) else value.holding(items)


def same(left: Abstract, right: Abstract) -> bool:
    return left is right or (
        isinstance(left, Value) and type(left) is type(right) and left == right
    )
