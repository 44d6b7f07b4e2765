"""Containers and records that Python never sees, grouped by where they may flow.

Objects that can meet in one variable are one *family*, and share a layout. A family only grows: its
fields take wider types, it absorbs other families, and at last it may escape, after which its
members are born as Python objects. Growth that contradicts an earlier answer calls `on_change`.

    rows = []              fields: {}
    rows.append((i, x))    fields: {"item": tuple(int, float)}
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from pijit.ir import types
from pijit.ir.types import Native, Object, Scalar, Tuple, Type, Union

ITEM, KEY = "item", "key"  # the fields of containers; those of records are ("attr", name)
WHOLE_KEY = "whole key"  # a dataclass, whose fields are the `KEY`
SHAPE = "shape"  # not a field, but read and written like one: the length, or which keys there are
_INERT = (str, bytes, int, float, complex, type, range, slice)


class Form(enum.Enum):
    SEQUENCE = enum.auto()  # a list or deque
    TABLE = enum.auto()  # a dict or set
    RECORD = enum.auto()  # an instance, cell or closure


class Family:
    """`static` is what all members share, such as the names of a record's fields."""

    def __init__(
        self, cls: type, form: Form, static: Any, hint: Any, on_change: Callable[[], None]
    ) -> None:
        self.cls, self.form, self.static, self.hint = cls, form, static, hint
        self.on_change = on_change
        self.parent: Family | None = None
        self.fields: dict[Hashable, Type] = {}
        self.consulted: set[Hashable] = set()
        self.relinked: set[Hashable] = set()  # the fields through which a cycle could be closed
        self.key_form: Hashable = None
        self.escaped = False
        self.is_key = False  # whether a table hashes its members by their fields
        self.seemed_inert = False
        self.build: Any = None  # makes a closure from its fields
        self.plans: Any = None  # how its members are exported, once it has stopped growing
        self.marks: set[str] = set()  # what has been done to some member, such as "imported"

    @property
    def root(self) -> Family:
        family = self
        while family.parent is not None:
            family = family.parent
        return family

    def consult(self, field: Hashable) -> Type | None:
        """The type of a field, or None if nothing is ever stored in it."""
        self.consulted.add(field)
        return self.fields.get(field)

    def widen(self, field: Hashable, kind: Type) -> Type:
        old = self.fields.get(field)
        new = kind if old is None else types.join(old, kind)
        root = self.root  # The join may have made it part of another family.
        if root is not self:
            return root.widen(field, new)
        if new != old:
            self.fields[field] = new
            repacks = old is not None and not types.fits(old, new)
            if repacks or field in self.consulted or (self.seemed_inert and is_opaque(new)):
                self.seemed_inert = False
                self.on_change()
        if self.escaped:
            escape(new)
        return new

    def absorb(self, other: Family) -> bool:
        """Make one family of two, if their members can be laid out alike."""
        first, second = self.root, other.root
        if first is second:
            return not first.escaped
        forms = {first.key_form, second.key_form} - {None}
        if first.escaped or second.escaped or first.static != second.static or len(forms) > 1:
            first.escape()
            second.escape()
            return False
        second.parent = first
        first.key_form = next(iter(forms), None)
        first.consulted |= second.consulted
        first.relinked |= second.relinked
        first.is_key |= second.is_key
        first.marks |= second.marks
        first.hint.merge(second.hint)
        for field, kind in second.fields.items():
            first.root.widen(field, kind)
        first.on_change()
        return True

    def escape(self) -> None:
        """From now on its members, and all that they hold, are Python objects."""
        self.on_change()
        for family in self.root.reachable():
            family.escaped = True

    def reachable(self) -> list[Family]:
        """This family, and those whose members it holds at any depth."""
        found = [self]
        for family in found:
            for kind in family.fields.values():
                found += [each for each in dict.fromkeys(families(kind)) if each not in found]
        return found

    def may_cycle(self) -> bool:
        """Whether a member could come to hold itself. Only a later store can close a cycle."""
        for holder in self.reachable():
            for field in holder.relinked & holder.fields.keys():
                if any(self in held.reachable() for held in families(holder.fields[field])):
                    return True
        return False


def _leaves(kind: Type) -> Iterator[Type]:
    if isinstance(kind, Tuple | Union):
        for inner in kind.items if isinstance(kind, Tuple) else kind.members:
            yield from _leaves(inner)
    else:
        yield kind


def families(kind: Type) -> list[Family]:
    return [leaf.family for leaf in _leaves(kind) if isinstance(leaf, Native)]


def escape(kind: Type) -> None:
    for family in families(kind):
        family.escape()


def is_opaque(kind: Type) -> bool:
    """Whether the death of a value of this type could be noticed."""
    if isinstance(kind, Scalar):
        return False
    held = [each for family in families(kind) for each in family.reachable()]
    kinds = [kind, *(field for family in held for field in family.fields.values())]
    leaves = (leaf for each in kinds for leaf in _leaves(each))
    if any(type(leaf) is Object and leaf.cls not in _INERT for leaf in leaves):
        return True
    for family in held:
        family.seemed_inert = True
    return False


def key_form(kind: Type) -> Hashable:
    """How keys of this type are compared, or None if only Python can do it.

    Keys of one form are equal exactly if their parts are: `1`, `True` and `np.int8(1)` have one
    form, and `1.0` has another. A table whose keys have several forms escapes.
    """
    if isinstance(kind, Union):
        forms = set(map(key_form, kind.members))
        return forms.pop() if len(forms) == 1 else None
    if isinstance(kind, Tuple):
        items = tuple(map(key_form, kind.items))
        return None if None in items else items
    if isinstance(kind, Scalar):
        if kind.kind == "f":
            return "float"
        return None if kind.kind == "c" or kind.dtype == "uint64" else "int"
    if kind.cls in (str, bytes):
        return kind.cls.__name__
    return "identity" if kind.cls is not None and _is_own_key(kind.cls) else None


def _is_own_key(cls: Any) -> bool:
    plain_hash = cls.__hash__ is object.__hash__ or cls.__hash__ is enum.Enum.__hash__
    return plain_hash and cls.__eq__ is object.__eq__ and not issubclass(cls, type)
