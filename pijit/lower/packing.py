"""Where the fields of a native object lie, and the plan by which the runtime exports it.

Each slot of a field takes a word, and references come first. The exception is a list of plain
numbers, whose items take only their own size.

    {int: (float, str)}    str at 0, hash at 8, int at 16, float at 24
"""

from __future__ import annotations

import collections
import ctypes
import functools
import types as python_types
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pijit.ge.llvm import bits_of
from pijit.ge.systems import WORD
from pijit.ir import types
from pijit.ir.families import ITEM, KEY, WHOLE_KEY, Family, Form
from pijit.ir.types import Native, Scalar, Tuple, Type, Union, Unit
from pijit.ir.values import UNBOUND
from pijit.lower import layout
from pijit.runtime import exports, natives


class Packing:
    """The layout of one item of a container, or of a whole record."""

    def __init__(self, family: Family) -> None:
        self.family = family
        slots = {field: layout.slots(kind) for field, kind in family.fields.items()}
        flat = [slot for held in slots.values() for slot in held]
        self.references = flat.count(layout.REFERENCE)
        self.hash_offset = WORD * self.references
        is_table = family.form is Form.TABLE
        counted = iter(range(self.references))
        plain = iter(range(self.references + is_table, len(flat) + is_table))
        self.offsets: dict[Hashable, list[int]] = {
            field: [WORD * next(counted if slot == layout.REFERENCE else plain) for slot in held]
            for field, held in slots.items()
        }
        self.stride = WORD * max(len(flat) + is_table, 1)
        if family.form is Form.SEQUENCE and len(flat) == 1 and not self.references:
            self.stride = max(bits_of(flat[0]) // 8, 1)
        self.is_tracked = family.may_cycle()

    @property
    def word(self) -> int:
        """What the runtime reads from the header."""
        flags = natives.IS_CONTAINER * (self.family.form is not Form.RECORD)
        flags |= natives.IS_LIST * (self.family.cls is list)
        return self.stride | self.references << 16 | flags | natives.IS_TRACKED * self.is_tracked


class Plans:
    """The plans of a family and of all that it holds. They last as long as this object."""

    def __init__(self, family: Family) -> None:
        self.kept: list[Any] = []
        self.families: dict[Family, int] = {}
        self.address = self.of_family(family)

    def words(self, *words: int) -> int:
        self.kept.append(array := (ctypes.c_int64 * len(words))(*words))
        return ctypes.addressof(array)

    def object(self, value: Any) -> int:
        self.kept.append(value)
        return id(value)

    def of_family(self, family: Family) -> int:
        if family in self.families:
            return self.families[family]
        kind, maker = _maker(family)
        fields = list(family.fields)
        if family.form is Form.TABLE:
            key = WHOLE_KEY if WHOLE_KEY in family.fields else KEY
            fields = [field for field in (key, ITEM) if field in family.fields]
        self.families[family] = self.words(
            kind, self.object(maker), len(fields), *[0, 0] * len(fields)
        )
        plan, offsets = self.kept[-1], Packing(family).offsets
        for position, field in enumerate(fields):
            plan[3 + 2 * position] = self.object(field[1]) if isinstance(field, tuple) else 0
            plan[4 + 2 * position] = self.of_value(family.fields[field], offsets[field])
        return self.families[family]

    def of_value(self, kind: Type, offsets: Sequence[int]) -> int:
        if isinstance(kind, Unit):
            value = None if kind == types.NONE else UNBOUND.value
            return self.words(exports.FIXED, 0, self.object(value))
        if isinstance(kind, Tuple):
            items = map(self.of_value, kind.items, layout.split(kind.items, offsets))
            cls = 0 if kind.exact is tuple else self.object(kind.exact)
            return self.words(exports.TUPLE, 0, cls, len(kind.items), *items)
        if isinstance(kind, Union):
            members = [
                self.of_value(member, [offsets[at] for at in layout.positions(kind, member)])
                for member in kind.members
            ]
            return self.words(exports.UNION, offsets[0], *members)
        if isinstance(kind, Native):
            return self.words(exports.NATIVE, offsets[0], self.of_family(kind.family))
        if kind == types.WIDE:
            return self.words(exports.WIDE, offsets[0], 0, offsets[1])
        if not isinstance(kind, Scalar):
            return self.words(exports.OBJECT, offsets[0])
        if kind.kind == "b":
            return self.words(exports.CHOICE, offsets[0], id(kind.cls(0)), id(kind.cls(1)))
        if kind.python:
            code = {"i": exports.INT, "f": exports.FLOAT, "c": exports.COMPLEX}[kind.kind]
        else:
            code = exports.COMPLEX64 if kind.dtype == np.complex64 else exports.NUMPY
        return self.words(code, offsets[0], id(kind.cls), offsets[-1])


def _maker(family: Family) -> tuple[int, Any]:
    cls = family.cls
    if family.form is Form.SEQUENCE:
        if cls is list:
            return exports.LIST, None
        return exports.DEQUE, functools.partial(cls, (), family.static)
    if cls is collections.defaultdict:
        return exports.DICT, functools.partial(cls, family.static.value)
    if family.form is Form.TABLE:
        return exports.SET if cls is set else exports.DICT, cls
    if family.is_key and cls not in (python_types.FunctionType, python_types.CellType):
        return exports.KEY, functools.partial(object.__new__, cls)
    if cls is python_types.FunctionType:
        return exports.CLOSURE, family.build
    return exports.RECORD, cls if cls is python_types.CellType else functools.partial(
        object.__new__, cls
    )


def plans_of(family: Family) -> Plans:
    if family.plans is None:
        family.plans = Plans(family)
    return family.plans


def export(family: Family, address: int) -> Any:
    """The Python object for a native one, at an exit."""
    return exports.export.object(address, plans_of(family).address, id(UNBOUND.value))
