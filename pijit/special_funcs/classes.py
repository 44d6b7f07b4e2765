"""Instances of the user's classes: making them, and the methods behind operators."""

from __future__ import annotations

import operator
from types import FunctionType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import JITTED, Builder
from pijit.abstract.state import DROP, PUSH
from pijit.abstract.values import Abstract, Decline, lift, make_tuple
from pijit.guards.hints import MISSING, is_plain_tuple
from pijit.ir import types
from pijit.ir.values import NONE, Constant, Value
from pijit.special_funcs.attributes import class_attribute, guard_class, is_mutable, stable_class
from pijit.special_funcs.table import entry


def instantiate(b: Builder, cls: type, args: list[Abstract], kwargs: dict[str, Abstract]) -> Any:
    if not is_mutable(cls) or class_attribute(type(cls), "__call__") is not type.__call__:
        return NotImplemented
    new, init = class_attribute(cls, "__new__"), class_attribute(cls, "__init__")
    if is_plain_tuple(cls) and init is object.__init__:
        return _named_tuple(b, cls, getattr(new, "__func__", None), args, kwargs)
    finalised = class_attribute(cls, "__del__") is not MISSING
    if new is not object.__new__ or finalised or getattr(cls, "__abstractmethods__", None):
        return NotImplemented
    guard_class(b, cls)
    instance = b.new(kinds.INSTANCE, (cls, ()))
    if init is object.__init__:
        return NotImplemented if args or kwargs else instance
    if type(init) is not FunctionType:
        return NotImplemented
    delivery = (instance,) if b.delivery is PUSH else None
    if b.call_delivering(delivery, init, instance, *args, **kwargs) != NONE:
        raise Decline(f"`{cls.__name__}.__init__` is not inlined")
    return instance


def _named_tuple(
    b: Builder, cls: Any, new: Any, args: list[Abstract], kwargs: dict[str, Abstract]
) -> Any:
    if "_tuple_new" not in getattr(new, "__globals__", ()):
        return NotImplemented
    guard_class(b, cls)
    given = dict(zip(cls._fields, args, strict=False))
    if len(args) > len(cls._fields) or given.keys() & kwargs.keys():
        return NotImplemented
    defaults = zip(reversed(cls._fields), reversed(new.__defaults__ or ()), strict=False)
    given = {name: lift(default) for name, default in defaults} | given | kwargs
    return (
        make_tuple([given[name] for name in cls._fields], cls)
        if given.keys() == {*cls._fields}
        else NotImplemented
    )


def user_method(b: Builder, value: Abstract, name: str) -> Any:
    """The Python function that the class of `value` has under this name, if any."""
    cls = b.class_of(value)
    if cls is None or not is_mutable(cls) or issubclass(cls, type):
        return None
    found = class_attribute(stable_class(b, value), name)
    return found if isinstance(found, FunctionType | JITTED) else None


def call_special(
    b: Builder, name: str, owner: Abstract, /, *args: Abstract, **kwargs: Abstract
) -> Any:
    method = user_method(b, owner, name)
    return NotImplemented if method is None else b.tail_call(method, owner, *args, **kwargs)


for _function, _name in (
    (operator.getitem, "__getitem__"),
    (operator.neg, "__neg__"),
    (operator.pos, "__pos__"),
    (operator.invert, "__invert__"),
    (abs, "__abs__"),
):
    entry(_function)(lambda b, owner, *args, name=_name: call_special(b, name, owner, *args))


@entry(operator.setitem)
def set_item(b: Builder, owner: Abstract, key: Abstract, value: Abstract) -> Any:
    if (method := user_method(b, owner, "__setitem__")) is None:
        return NotImplemented
    b.call_delivering(DROP if b.delivery is DROP else None, method, owner, key, value)
    return NONE


@entry(len)
def length(b: Builder, owner: Abstract) -> Any:
    if (method := user_method(b, owner, "__len__")) is None:
        return NotImplemented
    result = b.call(method, owner)
    if not isinstance(result, Value) or result.type != types.INT:
        raise Decline("`__len__` is not known to return an int")
    b.check(b.at_least(result, 0), "raise")
    return result


def _operator(function: Any, names: tuple[str, ...], reflected: str) -> None:
    @entry(function)
    def binary(b: Builder, left: Abstract, right: Abstract) -> Any:
        first, second = b.class_of(left), b.class_of(right)
        if first is None or second is None or (first is not second and issubclass(second, first)):
            return NotImplemented
        calls = [
            (name, left, right) for name in names if class_attribute(first, name) is not MISSING
        ]
        if first in (int, float, bool, complex):
            calls = (
                [(reflected, right, left)]
                if class_attribute(second, "__index__") is MISSING
                and not issubclass(second, int | float | complex)
                else []
            )
        if not calls or (method := user_method(b, calls[0][1], calls[0][0])) is None:
            return NotImplemented
        # CPython could not finish the operator if the method gave up, so it is not resumed.
        gives_up = "NotImplemented" in getattr(method, "__code__").co_names  # noqa: B009
        result = b.call_delivering(None if gives_up else b.delivery, method, *calls[0][1:])
        classes = [member.cls for member in types.members(b.type_of(result))]
        if result == Constant(NotImplemented) or None in classes or type(NotImplemented) in classes:
            raise Decline("the operator's method may return `NotImplemented`")
        return result


for _name in "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split():
    _operator(getattr(operator, f"__{_name}__"), (f"__{_name}__",), f"__r{_name}__")
    _operator(getattr(operator, f"i{_name}"), (f"__i{_name}__", f"__{_name}__"), f"__r{_name}__")
for _name, _mirror in (
    ("lt", "gt"),
    ("le", "ge"),
    ("eq", "eq"),
    ("ne", "ne"),
    ("gt", "lt"),
    ("ge", "le"),
):
    _operator(getattr(operator, _name), (f"__{_name}__",), f"__{_mirror}__")
