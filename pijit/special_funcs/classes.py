"""Instances of the user's classes: making them, and the methods behind operators."""

from __future__ import annotations

import operator
from types import FunctionType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import JITTED, Builder
from pijit.abstract.state import DROP, PUSH
from pijit.abstract.values import Abstract, Decline, lift, make_tuple
from pijit.guards.hints import DICTS, MISSING, is_plain_tuple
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
    with b.holding(instance):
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
    if cls is None or not is_mutable(cls) or issubclass(cls, type) or cls in DICTS:
        return None
    found = class_attribute(stable_class(b, value), name)
    return found if isinstance(found, FunctionType | JITTED) else None


def _call_one_of(b: Builder, functions: Any, owner: Abstract, args: Any, kwargs: Any) -> Any:
    def call(member: Abstract) -> Any:
        return b.tail_call(functions[b.class_of(member)], member, *args, **kwargs)

    options = types.members(b.type_of(owner))
    if any(option.cls not in functions for option in options):
        raise Decline("the method belongs to one of too many classes")
    return b.each_member(b.state.resolve(owner), call) if options[1:] else call(owner)


def call_special(
    b: Builder, name: str, owner: Abstract, /, *args: Abstract, **kwargs: Abstract
) -> Any:
    if name == "__call__" and (parts := b.parts(owner, kinds.METHODS)) is not None:
        return _call_one_of(b, dict(parts.static), parts.items[0], args, kwargs)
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


@entry(operator.delitem)
def delete_item(b: Builder, owner: Abstract, key: Abstract) -> Any:
    if (method := user_method(b, owner, "__delitem__")) is None:
        return NotImplemented
    b.call_delivering(DROP if b.delivery is DROP else None, method, owner, key)
    return NONE


@entry(operator.contains)
def contains(b: Builder, owner: Abstract, key: Abstract) -> Any:
    if (method := user_method(b, owner, "__contains__")) is None:
        return NotImplemented
    return b.call(operator.truth, b.call(method, owner, key))


def _conversion(function: Any, name: str, result: types.Type) -> None:
    @entry(function)
    def convert(b: Builder, owner: Abstract) -> Any:
        if (method := user_method(b, owner, name)) is None:
            return NotImplemented
        if b.type_of(converted := b.call(method, owner)) != result:
            raise Decline(f"`{name}` is not known to return a {result}")
        return converted


_conversion(float, "__float__", types.FLOAT)
_conversion(int, "__int__", types.INT)
_conversion(operator.index, "__index__", types.INT)


@entry(len)
def length(b: Builder, owner: Abstract) -> Any:
    if (method := user_method(b, owner, "__len__")) is None:
        return NotImplemented
    result = b.call(method, owner)
    if not isinstance(result, Value) or result.type != types.INT:
        raise Decline("`__len__` is not known to return an int")
    b.check(b.at_least(result, 0), "raise")
    return result


_NUMBERS = (int, float, bool, complex)
_NOT_IMPLEMENTED = Constant(NotImplemented)


def _attempts(
    b: Builder, names: tuple[str, ...], reflected: str, left: Abstract, right: Abstract
) -> list[tuple[Any, Abstract, Abstract]] | None:
    """The user's methods that CPython would try in turn, unless others come into it too."""
    first, second = b.class_of(left), b.class_of(right)
    if first is None or second is None or not (is_mutable(first) or is_mutable(second)):
        return None
    if first is not second and issubclass(second, first) and first is not object:
        if class_attribute(second, reflected) is not class_attribute(first, reflected):
            return None
    steps = [(name, left, right) for name in names]
    if first is not second or not reflected.startswith("__r"):
        is_first = first is not second and issubclass(second, first) and reflected[:3] != "__r"
        steps.insert(0 if is_first else len(steps), (reflected, right, left))
    found = []
    for name, owner, other in steps:
        cls, its = b.class_of(owner), b.class_of(other)
        assert cls is not None and its is not None
        method = class_attribute(stable_class(b, owner), name)
        if name == "__ne__" and method is object.__ne__ and user_method(b, owner, "__eq__"):
            found.append((_unequal, owner, other))
        elif user_method(b, owner, name) is not None:
            found.append((method, owner, other))
        elif method is not MISSING and getattr(method, "__objclass__", None) is not object:
            # Python's own numbers and text know nothing of the user's classes.
            if cls not in (*_NUMBERS, str, type(None)) or not all(
                map(is_mutable, its.__mro__[:-1])
            ):
                return found or None
            if cls is str and name not in ("__eq__", "__ne__"):
                return found or None
    return [*found, (None, left, right)]


def _unequal(left: Any, right: Any) -> Any:
    cls: Any = type(left)
    equal = cls.__eq__(left, right)
    return equal if equal is NotImplemented else not equal


def _operator(function: Any, names: tuple[str, ...], reflected: str) -> None:
    @entry(function)
    def binary(b: Builder, left: Abstract, right: Abstract) -> Any:
        attempts = _attempts(b, names, reflected, left, right)
        for method, owner, other in attempts or ():
            if method is None:
                if function not in (operator.eq, operator.ne):
                    b.exit()
                return b.call(
                    operator.is_ if function is operator.eq else operator.is_not, left, right
                )
            # CPython could not finish the operator if the method gave up, so it is not resumed.
            gives_up = "NotImplemented" in getattr(method, "__code__").co_names  # noqa: B009
            result = b.call_delivering(None if gives_up else b.delivery, method, owner, other)
            if result != _NOT_IMPLEMENTED:
                classes = [member.cls for member in types.members(b.type_of(result))]
                if None in classes or type(NotImplemented) in classes:
                    raise Decline("the operator's method may return `NotImplemented`")
                return result
        if attempts:
            raise Decline("the operator's method returns `NotImplemented`")
        return NotImplemented


def _fails_on_none(function: Any) -> None:
    """A value that may be `None` is captured for each of its types, and this one only raises."""

    @entry(function)
    def fail(b: Builder, first: Abstract, /, *rest: Abstract) -> Any:
        classes = {b.class_of(each) for each in (first, *rest)}
        is_arithmetic = type(None) in classes and classes <= {type(None), *types.SCALARS}
        return (
            b.exit()
            if (first == NONE if function in _ON_OWNER else is_arithmetic)
            else NotImplemented
        )


_ON_OWNER: tuple[Any, ...] = (len, iter, operator.getitem, operator.setitem, operator.contains)
for _each in (*_ON_OWNER, operator.lt, operator.le, operator.gt, operator.ge, operator.neg):
    _fails_on_none(_each)
for _name in "add sub mul truediv floordiv mod".split():
    _fails_on_none(getattr(operator, _name))
    _fails_on_none(getattr(operator, f"i{_name}"))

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
