"""What the standard library adds to classes: enums, named tuples and `dataclasses.replace`."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Parts, lift, make_tuple
from pijit.guards.hints import is_plain_tuple
from pijit.ir.values import Constant
from pijit.special_funcs import containers, iterators
from pijit.special_funcs.attributes import NAMED_TUPLE_METHODS, guard_class, stable_class
from pijit.special_funcs.table import entry, entry_for_type

MAX_MEMBERS = 32  # of an enum whose members are tried one by one

# Enums

for _name in "name", "value":
    entry(vars(enum.Enum)[_name])(
        lambda b, member, name=_name: b.call(getattr, member, f"_{name}_")
    )


def _members(b: Builder, cls: Abstract) -> list[Any] | None:
    if not isinstance(cls, Constant) or type(cls.value) is not enum.EnumType:
        return None
    guard_class(b, cls.value)
    return list(cls.value)


def _member_with(members: tuple[Any, ...], values: tuple[Any, ...], wanted: Any) -> Any:
    return members[values.index(wanted)]


@entry_for_type(enum.EnumType)
def look_up_member(b: Builder, cls: Any, value: Abstract) -> Any:
    if b.class_of(value) is cls:
        return value
    members = list(cls)
    is_plain = all(type(member.value) in (int, str) for member in members)
    if not is_plain or issubclass(cls, enum.Flag) or not 0 < len(members) <= MAX_MEMBERS:
        return NotImplemented
    if b.class_of(value) not in (int, str):
        return NotImplemented
    guard_class(b, cls)
    return b.call(_member_with, tuple(members), tuple(member.value for member in members), value)


def _is_enum(b: Builder, cls: Abstract) -> bool:
    return isinstance(cls, Constant) and type(cls.value) is enum.EnumType


@iterators.iterable(_is_enum)
def walk_members(b: Builder, cls: Abstract) -> Parts:
    return Parts(iterators.INDEXING, False, (lift(tuple(_members(b, cls) or ())), Constant(0)))


@entry(len)
def count_members(b: Builder, cls: Abstract) -> Any:
    members = _members(b, cls)
    return NotImplemented if members is None else Constant(len(members))


# Named tuples


@entry(NAMED_TUPLE_METHODS["_replace"])
def replace_fields(b: Builder, old: Abstract, /, **changes: Abstract) -> Any:
    parts = b.parts(old, kinds.TUPLE)
    if parts is None or not changes.keys() <= set(parts.static._fields):
        return NotImplemented
    pairs = zip(parts.static._fields, parts.items, strict=True)
    return make_tuple([changes.get(name, item) for name, item in pairs], parts.static)


@entry(NAMED_TUPLE_METHODS["_asdict"])
def as_dict(b: Builder, given: Abstract) -> Any:
    if (parts := b.parts(given, kinds.TUPLE)) is None:
        return NotImplemented
    return containers.make_dict(b, list(map(Constant, parts.static._fields)), parts.items)


@entry(NAMED_TUPLE_METHODS["_make"])
def make(b: Builder, cls: Abstract, source: Abstract) -> Any:
    parts = containers.sequence_parts(b, source)
    if not isinstance(cls, Constant) or parts is None or not is_plain_tuple(cls.value):
        return NotImplemented
    return (
        make_tuple(parts.items, cls.value)
        if len(parts.items) == len(cls.value._fields)
        else b.exit()
    )


# Dataclasses


@entry(dataclasses.replace)
def replace(b: Builder, old: Abstract, /, **changes: Abstract) -> Any:
    if not dataclasses.is_dataclass(cls := stable_class(b, old)):
        return NotImplemented
    fields = dataclasses.fields(cls)
    if len(fields) != len(cls.__dataclass_fields__) or not all(field.init for field in fields):
        return NotImplemented
    given = dict(changes)
    for field in fields:
        if field.name not in given:
            with b.detailed(field.name):
                given[field.name] = b.call(getattr, old, field.name)
    return b.tail_call(cls, **given)
