"""`functools.partial`, and the getters of `operator`: objects that are made only to be called.

One that is made in compiled code is virtual. A `partial` from outside is read field by field, and
a getter from outside, which cannot change, is guarded by its identity.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, Kind, Parts, lift, make_tuple
from pijit.cpython import layouts
from pijit.guards.hints import MISSING
from pijit.ir.types import INT, OBJECT, Object
from pijit.ir.values import TRUE, Constant, Value
from pijit.ops import c_api
from pijit.special_funcs import containers
from pijit.special_funcs.table import entry

Keywords = dict[str, Abstract]
MAX_CHOICES = 12
_PLACEHOLDER = getattr(functools, "Placeholder", MISSING)


class _Partial(Kind):
    """Items: the function, its arguments, then those for the keywords that `static` lists."""

    python_class = functools.partial

    def build(self, static: tuple[str, ...], *items: Any) -> Any:
        count = len(items) - len(static)
        named = dict(zip(static, items[count:], strict=True))
        return functools.partial(items[0], *items[1:count], **named)

    def call(self, b: Builder, parts: Parts, args: list[Abstract], kwargs: Keywords) -> Any:
        count = len(parts.items) - len(parts.static)
        given = dict(zip(parts.static, parts.items[count:], strict=True))
        return b.tail_call(*parts.items[:count], *args, **given | kwargs)


class _Getter(Kind):
    """Items: the keys or names."""

    def __init__(self, cls: type) -> None:
        self.python_class = cls

    def build(self, static: None, *items: Any) -> Any:
        assert self.python_class is not None
        return self.python_class(*items)

    def call(self, b: Builder, parts: Parts, args: list[Abstract], kwargs: Keywords) -> Any:
        if len(args) != 1 or kwargs:
            return NotImplemented
        found = []
        for position, key in enumerate(parts.items):
            with b.detailed(position):
                found.append(self.read(b, args[0], key))
        return found[0] if len(found) == 1 else make_tuple(found)

    def read(self, b: Builder, owner: Abstract, key: Abstract) -> Abstract:
        if self.python_class is operator.itemgetter:
            owner = b.call(operator.getitem, owner, key)
        else:
            for name in b.constant(key).split("."):
                with b.detailed(name):
                    owner = b.call(getattr, owner, name)
        return owner


class _Choice(Kind):
    """`table[key]`, where the table holds functions. Items: the key, then the function for each of
    the keys that `static` lists. A call has one branch for each."""

    python_class = FunctionType

    def build(self, static: tuple[Constant, ...], *items: Any) -> Any:
        return items[1 + [key.value for key in static].index(items[0])]

    def call(self, b: Builder, parts: Parts, args: list[Abstract], kwargs: Keywords) -> Any:
        key, *functions = parts.items
        with b.joining() as label:

            def take(position: int) -> None:
                with b.detailed(position):
                    b.arrive(label, b.tail_call(functions[position], *args, **kwargs))

            for position, option in enumerate(parts.static[:-1]):
                b.leave_if(b.call(operator.eq, key, option), functools.partial(take, position))
            take(len(functions) - 1)
        return b.gather(label)


def choose(b: Builder, table: Abstract, key: Abstract) -> Parts | None:
    """An item of a virtual dict of functions, whose key is not known yet."""
    parts = b.parts(b.state.resolve(table), kinds.DICT)
    if parts is None or isinstance(key, Constant) or not 1 < len(parts.items) <= MAX_CHOICES:
        return None
    if b.type_of(key) not in (INT, Object(str)) or b.catch_site() is not None:
        return None
    if any(option.type != b.type_of(key) for option in parts.static):
        return None
    if any(b.class_of(item) is not FunctionType for item in parts.items):
        return None
    tests = [b.call(operator.eq, key, option) for option in parts.static]
    b.check(functools.reduce(functools.partial(b.call, operator.or_), tests), "raise")
    return Parts(CHOICE, parts.static, (key, *parts.items))


PARTIAL, CHOICE = _Partial(), _Choice()
_GETTERS = {cls: _Getter(cls) for cls in (operator.itemgetter, operator.attrgetter)}


@entry(functools.partial)
def make_partial(b: Builder, function: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Any:
    if b.call(callable, function) != TRUE:
        raise Decline("its function is not known to be callable")
    _refuse_placeholders(b, [*args, *kwargs.values()])
    return b.new(PARTIAL, tuple(kwargs), [function, *args, *kwargs.values()])


def _refuse_placeholders(b: Builder, args: Sequence[Abstract]) -> None:
    if _PLACEHOLDER is not MISSING and {None, type(_PLACEHOLDER)} & set(map(b.class_of, args)):
        raise Decline("an argument may be a placeholder")


@entry(operator.itemgetter)
def make_item_getter(b: Builder, key: Abstract, /, *keys: Abstract) -> Any:
    return b.new(_GETTERS[operator.itemgetter], None, [key, *keys])


@entry(operator.attrgetter)
def make_attribute_getter(b: Builder, name: Abstract, /, *more: Abstract) -> Any:
    names = [b.constant(each, "the name of an attribute") for each in (name, *more)]
    if any(type(each) is not str for each in names):
        return NotImplemented
    return b.new(_GETTERS[operator.attrgetter], None, map(Constant, names))


@entry(operator.call)
def call(b: Builder, function: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Any:
    return b.tail_call(function, *args, **kwargs)


def see_through(b: Builder, callee: Abstract) -> Parts | None:
    """A real object of one of these classes, as its parts."""
    cls = b.class_of(callee)
    if not isinstance(callee, Value) or not (cls is functools.partial or cls in _GETTERS):
        return None
    if cls is functools.partial:
        return _read_partial(b, callee)
    example, site = b.hint_of(callee).example, b.site("same function")
    if example is MISSING or site.failures or site.misses > 2:
        raise Decline("many different getters are called here")
    b.guard_identity(callee, example, site)
    return Parts(_GETTERS[type(example)], None, tuple(map(lift, example.__reduce__()[1])))


def _read_partial(b: Builder, callee: Value) -> Parts:
    function, args, keywords = (
        b.refine(
            b.emit(c_api.LOAD_FIELD, [callee], OBJECT, offset=offset),
            b.hint_of(callee).part(("attr", name)),
            name,
        )
        for name, offset in layouts.PARTIAL_FIELDS.items()
    )
    given, named = b.parts(args, kinds.TUPLE), containers.static_items(b, keywords)
    if given is None or named is None:
        raise Decline("the arguments of the `partial` are not known")
    _refuse_placeholders(b, given.items)
    names = tuple(key.value for key in named)
    return Parts(PARTIAL, names, (function, *given.items, *named.values()))
