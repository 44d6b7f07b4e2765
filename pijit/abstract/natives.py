"""Makes, reads and writes native objects during capture, and keeps their families informed.

A virtual list, dict, instance, cell or closure becomes native when it needs to exist at run time,
unless its family has escaped. A field holds its values unboxed, except arrays: those keep their
identity as Python objects, and are checked when they are read.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable, Sequence
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.abstract import keys
from pijit.abstract import values as kinds
from pijit.abstract.values import Abstract, Parts, Ref, make_tuple
from pijit.guards.hints import DEFINITIONS, Hint
from pijit.ir import families, types
from pijit.ir.families import ITEM, KEY, SHAPE, WHOLE_KEY, Family, Form
from pijit.ir.graph import Effects, Node, Op
from pijit.ir.symbolic import Index
from pijit.ir.types import OBJECT, Array, Native, Object, Tuple, Type, Union
from pijit.ir.values import Value
from pijit.ops import elementwise
from pijit.ops import natives as ops

if TYPE_CHECKING:
    from pijit.abstract.builder import Builder
    from pijit.abstract.convert import Converter

MAX_LENGTH = 2**48
ENTRY = (SHAPE, KEY, WHOLE_KEY, ITEM)  # what adding a key to a table, or removing one, writes
CONTENTS = ("attr", "cell_contents")
UNORDERED = "unordered"  # a set that CPython would not lay out as if its keys were added in turn
IMPORTED = "imported"  # a copy of a Python list, which is worth making only if it is read
SEARCHED = "searched"  # a sequence in which a NaN would be found by its identity
NOT_NAN = "is not NaN"
_FORMS = {kinds.LIST: Form.SEQUENCE, kinds.DICT: Form.TABLE}
_RECORDS = (kinds.INSTANCE, kinds.CELL, kinds.FUNCTION)


def family_of(value: Abstract) -> Family | None:
    is_native = isinstance(value, Value) and isinstance(value.type, Native)
    return value.type.family if is_native else None  # type: ignore[union-attr]


def family_at(
    b: Converter, site: Hashable, cls: type, form: Form, static: Any = None
) -> Family | None:
    """The family of the objects that are made at `site`, unless it has escaped."""
    key = (Family, site, cls)
    if key not in b.session.memory:
        session = weakref.ref(b.session)  # Exits keep families for as long as the code lives.

        def redo() -> None:
            if (alive := session()) is not None:
                alive.dirty = True

        b.session.memory[key] = Family(cls, form, static, b.made_here(site, cls), redo)
    family: Family = b.session.memory[key].root
    if family.static != static and not family.escaped:
        family.escape()
    return None if family.escaped else family


def family_for(b: Converter, ref: Ref, parts: Parts, commit: bool = False) -> Family | None:
    """The family that a virtual object would join."""
    cls = parts.kind.cls(parts.static)
    if parts.kind in _FORMS:
        return family_at(b, ref.site, cls, _FORMS[parts.kind])
    if parts.kind not in _RECORDS:
        return None
    if parts.kind is not kinds.INSTANCE:
        return family_at(b, ref.site, cls, Form.RECORD, parts.static)
    # Instances of one class nearly always meet, so they start as one family. Their attributes
    # are those of the first that has to exist: the others may still be in their `__init__`.
    family = family_at(b, None, cls, Form.RECORD)
    if family is not None and commit:
        if (family, "names") not in b.session.memory and "names" in family.consulted:
            family.on_change()
        names = b.session.memory.setdefault((family, "names"), parts.static[1])
        if names != parts.static[1]:
            family.escape()
            return None
    return family


def attribute_names(b: Converter, family: Family) -> tuple[str, ...]:
    """Those that every native instance of the class has, and no others."""
    if family.form is not Form.RECORD or family.cls in (FunctionType, CellType):
        return ()
    if (family, "names") not in b.session.memory:
        family.consult("names")
        b.exit("is filled")
    return b.session.memory[family, "names"]


def effects(family: Family, *fields: Hashable) -> Effects:
    return frozenset((family, field) for field in fields)


def create(b: Converter, family: Family, room: int = 0) -> Value:
    made: Value = b.emit(ops.NEW, [], Native(family), room=room)
    made.epoch = b.state.checkpoint
    return made


def change(
    b: Converter, op: Op, inputs: Sequence[Index], fields: Sequence[Hashable], **attrs: Any
) -> Node:
    """Emit an op that writes these fields of its first input."""
    owner = inputs[0]
    assert isinstance(owner, Value) and isinstance(owner.type, Native)
    node = b.node(op, inputs, **attrs)
    node.reads = effects(owner.type.family, *fields)
    b.wrote(node, node.reads, owner.epoch)
    return node


def realise(b: Builder, ref: Ref, parts: Parts, family: Family) -> Value:
    """The native object for a virtual one. It exists before its items, which may lead to it."""
    is_cyclic = ref in b.state.reachable_from(parts.items)
    if parts.kind is kinds.FUNCTION:
        family.build = functools.partial(parts.kind.build, parts.static)
    made = b.state.heap[ref] = create(b, family, len(parts.items))
    ref.real = ref.real or made.type
    for position, item in enumerate(parts.items):
        if parts.kind is kinds.LIST:
            append(b, made, item, is_cyclic)
        elif parts.kind is kinds.DICT:
            admit_key(b, made, key := parts.static[position])
            insert(b, made, key, item, is_cyclic)
            b.expect(family.hint, item, ("at", key.value))
        else:
            field = _record_fields(parts)[position]
            stored = prepare(b, made, field, item, is_cyclic)
            change(b, ops.STORE, [made, stored], [field], field=field, is_first=True)
    return made


def _record_fields(parts: Parts) -> list[Hashable]:
    if parts.kind is kinds.CELL:
        return [CONTENTS]
    return [("attr", name) for name in parts.static[-1]]


def closure_parts(b: Builder, function: Value) -> Parts:
    """A native closure as its parts, which never change."""
    family = family_of(function)
    assert family is not None
    items = []
    for name in family.static[-1]:
        with b.detailed(name):
            items.append(load(b, function, ("attr", name)))
    return Parts(kinds.FUNCTION, family.static, tuple(items))


# Writing


def _storable(kind: Type) -> Type:
    if isinstance(kind, Array):
        return Object(np.ndarray)
    if isinstance(kind, Tuple):
        return Tuple(tuple(map(_storable, kind.items)), kind.exact)
    if isinstance(kind, Union) and any(_storable(member) != member for member in kind.members):
        return OBJECT
    return kind


def _fitted(b: Converter, value: Abstract, target: Type) -> Value | None:
    """`value` as something that fits `target`, if that takes no branch."""
    kind = b.type_of(value)
    if types.fits(kind, target):
        return b.pack(value)
    for option in types.members(target):
        if isinstance(kind, Tuple) and isinstance(option, Tuple) and option.cls is kind.cls:
            parts = b.unpack(value) if isinstance(value, Value) else value
            assert isinstance(parts, Parts)
            items = [_fitted(b, *pair) for pair in zip(parts.items, option.items, strict=True)]
            held = [item for item in items if item is not None]
            return b.pack(make_tuple(held, kind.exact)) if len(held) == len(items) else None
    return b.box(value) if types.fits(Object(kind.cls), target) else None


def prepare(
    b: Converter, owner: Value, field: Hashable, value: Abstract, relinks: bool | None = None
) -> Value:
    """Make room in a field's type for `value`, and return what is to be stored."""
    assert isinstance(owner.type, Native)
    relinks = may_link(b, value) if relinks is None else relinks
    settle_parts(b, value)
    if SEARCHED in owner.type.family.marks:
        _check_not_nan(b, owner.type.family, value)
    kind = owner.type.family.widen(field, _storable(b.type_of(value)))
    if (stored := _fitted(b, value, kind)) is None:
        owner.type.family.widen(field, OBJECT)
        stored = b.box(value)
    family = owner.type.family
    if relinks:
        family.relinked.add(field)
    b.expect(family.hint, value, field)
    return stored


def may_link(b: Converter, value: Abstract) -> bool:
    """Whether storing it could close a cycle: it must lead to a native object that exists."""
    held = [value, *(b.state.heap[ref] for ref in b.state.reachable_from([value]))]
    for each in held:
        if isinstance(each, Parts):
            held += each.items
        elif isinstance(each, Value) and families.families(each.type):
            return True
    return False


def keep_nan_out(family: Family) -> None:
    if (
        SEARCHED not in family.marks
        and families.key_form(family.consult(ITEM) or OBJECT) == "float"
    ):
        family.marks.add(SEARCHED)
        family.on_change()


def _check_not_nan(b: Converter, family: Family, value: Abstract) -> None:
    if isinstance(value, Value) and isinstance(value.type, types.Scalar) and value.type.kind == "f":
        if b.failed(NOT_NAN) or b.state.checkpoint is None:
            family.escape()
        else:
            b.check(
                b.emit(elementwise.SCALAR, [value, value], types.BOOL, rule=elementwise.equal),
                NOT_NAN,
            )


def settle_parts(b: Converter, value: Abstract) -> None:
    """Make the virtual objects in a value exist. Only then is its type certain."""
    if isinstance(value, Ref):
        b.pack(value)
    elif isinstance(value, Parts) and isinstance(b.type_of(value), Tuple):
        for item in value.items:
            settle_parts(b, item)


def store(
    b: Converter,
    owner: Value,
    field: Hashable,
    value: Abstract,
    *position: Index,
    relinks: bool | None = None,
) -> None:
    stored = prepare(b, owner, field, value, relinks)
    node = change(b, ops.STORE, [owner, stored, *position], [field], field=field)
    if isinstance(stored.type, types.Scalar | Native):
        b.state.reads[ops.LOAD, owner, field, *position] = stored, node.writes


def append(b: Converter, items: Value, value: Abstract, relinks: bool | None = None) -> None:
    change(b, ops.APPEND, [items, prepare(b, items, ITEM, value, relinks)], [SHAPE, ITEM])


def admit_key(b: Builder, table: Value, key: Abstract) -> Abstract | None:
    """What the table compares in place of this key. If it cannot, it escapes."""
    assert isinstance(table.type, Native)
    compared, signature = keys.by_fields(b, key)
    family, form = table.type.family, families.key_form(b.type_of(compared))
    if family.key_form is None:
        family.key_form = form, signature
    if form is None or (form, signature) != family.key_form:
        family.escape()
    return None if family.escaped else compared


def insert(
    b: Builder, table: Value, key: Abstract, value: Abstract | None, relinks: bool | None = None
) -> Value:
    """Add a key that the table lacks, and give its position. A set has no `value`."""
    assert isinstance(table.type, Native)
    compared, signature = keys.by_fields(b, key)
    stored = {KEY: prepare(b, table, KEY, compared)}
    if signature is not None:
        stored[WHOLE_KEY] = prepare(b, table, WHOLE_KEY, key)
        for each in families.families(stored[WHOLE_KEY].type):
            for held in each.reachable():
                held.is_key = True
    if value is not None:
        stored[ITEM] = prepare(b, table, ITEM, value, relinks)
    family = table.type.family
    if families.key_form(family.fields[KEY]) is None:
        family.escape()
    position = Value(types.INT)
    position.limits = 0, MAX_LENGTH
    change(b, ops.INSERT, [table, *stored.values()], ENTRY, stored=tuple(stored)).define([position])
    return position


# Reading


def field_type(b: Converter, owner: Value, field: Hashable) -> Type:
    assert isinstance(owner.type, Native)
    if (kind := owner.type.family.consult(field)) is None:
        if b.failed("is filled"):
            owner.type.family.escape()
        # Either another round will come here knowing better, or no run ever will.
        b.exit("is filled")
    return kind


def load(b: Builder, owner: Value, field: Hashable, *position: Index) -> Abstract:
    """A field of a record, or of the item at a position that is known to be in use."""
    assert isinstance(owner.type, Native)
    key = (ops.LOAD, owner, field, *position)
    if key in b.state.reads:
        return b.state.reads[key][0]
    kind, family = field_type(b, owner, field), owner.type.family
    reads = effects(family, field)
    hoistable = family.form is Form.SEQUENCE and types.holds_references(kind)
    if hoistable and b.state.checkpoint is not None:
        site = b.site("raise")
        value = b.emit(ops.FETCH, [owner, *position], kind, reads, field=field, site=site)
    else:
        value = b.emit(
            ops.LOAD if position else ops.GET, [owner, *position], kind, reads, field=field
        )
    result = typed(b, value, family.hint.part(field))
    if not families.is_opaque(kind):  # An array could be reshaped before it is read again.
        b.state.reads[key] = result, reads
    return result


def typed(b: Builder, value: Value, hint: Hint) -> Abstract:
    """What was read from a field, with the objects in it checked against their hints."""
    if not isinstance(value.type, types.Scalar):
        value.hint = hint
    return _refined(b, b.unpack(value))


def _refined(b: Builder, value: Abstract) -> Abstract:
    if isinstance(value, Parts):
        items = []
        for position, item in enumerate(value.items):
            with b.detailed(position):
                items.append(_refined(b, item))
        return value.holding(items)
    assert isinstance(value, Value)
    options = types.members(value.type)
    if any(map(_says_too_little, options)) and types.UNBOUND not in options:
        return b.refine(b.box(value), value.hint)
    return value


def _says_too_little(kind: Type) -> bool:
    if type(kind) is not Object:
        return False
    return kind.cls is None or issubclass(kind.cls, (np.ndarray, *DEFINITIONS))
