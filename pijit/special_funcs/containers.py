"""What all containers share: their three forms, their length, and how an item gets its type.

A container is virtual (held as its parts), native (see `abstract.natives`) or real. `b.pack` gives
a virtual one whichever of the other forms it may have. An item that is read from a real container
is checked against what the container is expected to hold.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from typing import Any

from pijit.abstract import natives
from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Parts, lift
from pijit.guards.hints import DICTS, ITEM, KEY, MISSING, Hint
from pijit.ir import graph
from pijit.ir.families import SHAPE, Form
from pijit.ir.levels import Level
from pijit.ir.symbolic import Index
from pijit.ir.types import BOOL, INT, OBJECT, Object
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import control, objects
from pijit.ops import natives as native_ops
from pijit.special_funcs.table import entry

MAX_LENGTH = natives.MAX_LENGTH
MAX_KEYWORDS = 32
MUTABLE = (list, set, collections.deque, *DICTS)
_SEQUENCES = (kinds.TUPLE, kinds.LIST)


def reads(cls: type | None) -> graph.Effects:
    return graph.ITEMS if cls in MUTABLE else graph.NOTHING


def sequence_parts(b: Builder, value: Abstract) -> Parts | None:
    """Those of a list or tuple, if iterating over it gives them."""
    parts = b.parts(value)
    if parts is None or parts.kind not in _SEQUENCES:
        return None
    return parts if parts.kind is kinds.LIST or parts.static.__iter__ is tuple.__iter__ else None


def natural(limit: int = MAX_LENGTH, least: int = 0) -> Value:
    """A result that is a count or a position."""
    result = Value(INT)
    result.limits = least, limit
    return result


@entry(len)
def length(b: Builder, value: Abstract) -> Any:
    parts, cls = b.parts(value), b.class_of(value)
    if parts is not None and parts.kind in (*_SEQUENCES, kinds.DICT):
        return Constant(len(parts.items))
    if isinstance(value, Constant) and cls in (str, bytes, tuple, frozenset):
        return Constant(len(value.value))
    if cls not in (*MUTABLE, tuple, frozenset, str, bytes):
        return NotImplemented
    if isinstance(value, Value) and (family := natives.family_of(value)):
        return b.emit(native_ops.COUNT, [value], natural(), natives.effects(family, SHAPE))
    return b.emit(objects.LENGTH, [b.box(value)], natural(), reads(cls), cls=cls)


@entry(operator.truth, bool)
def is_filled(b: Builder, value: Abstract) -> Any:
    if b.class_of(value) not in (collections.deque, *DICTS):
        return NotImplemented
    return b.at_least(b.call(len, value), 1)


def read_item(b: Builder, value: Value, hint: Hint, *keys: Any) -> Abstract:
    """An item of a real container, typed by the first of these parts that anything is known of."""
    for key in keys:
        if hint.part(key).consult() is not None:
            return b.refine(value, hint.part(key))
    is_empty = bool(hint.examples) or hint.parts.keys() <= {ITEM, KEY, *keys}
    if is_empty and hint.type is not None and not b.failed("is filled"):
        if not b.site("type").seen.type and "distrusts empty" not in b.session.memory:
            # Nothing has been stored yet. Another round will come here knowing what is.
            b.exit("is filled")
    return b.refine(value, None)


def update(b: Builder, op: graph.Op, owner: Value, *operands: Index, **attrs: Any) -> None:
    """Change a real container."""
    writes = graph.ITEMS
    if owner.type.cls is dict and not (owner.node and owner.node.op is objects.MAKE):
        writes |= graph.NAMESPACES  # It may be the `__dict__` of a module or of an instance.
    b.wrote(b.node(op, [owner, *operands], **attrs), writes, owner.epoch)


def pass_on(b: Builder, source: Abstract, target: Abstract) -> None:
    """Expect in one real container what another holds."""
    items = b.hint_of(source).part(ITEM)
    items.consult()
    b.session.dirty |= b.hint_of(target).store(ITEM, items)


def made_here(b: Builder, value: Value) -> Value:
    """Note that a real container has just been made."""
    value.hint = b.made_here(site_of(b), value.type.cls)
    value.epoch = b.state.checkpoint
    return value


def site_of(b: Builder) -> Any:
    return b.frame.path, b.frame.index, b.detail


def create(b: Builder, cls: type, form: Form, static: Any, recipe: Any, *given: Abstract) -> Value:
    """An empty container of a class that has no virtual form. `recipe(*given)` is a real one."""
    if (family := natives.family_at(b, site_of(b), cls, form, static)) is not None:
        return natives.create(b, family)
    if cls is set:
        return made_here(b, b.emit(objects.MAKE, [], Object(set), cls=set))
    return made_real(b, cls, recipe, *given)


def made_real(b: Builder, cls: type, recipe: Any, *given: Abstract) -> Value:
    operands = [b.box(each) for each in given]
    made = b.emit(objects.REBUILD, operands, Object(cls), recipe=recipe, level=Level.STRICT)
    return made_here(b, made)


def put(table: Any, key: Any, value: Any) -> None:
    table[key] = value


@entry(put, unions=True)
def _put(b: Builder, table: Abstract, key: Abstract, value: Abstract) -> Any:
    """A value of several types goes into a virtual dict as it is."""
    parts = b.parts(table)
    if parts is None or not is_static_key(key) or len(parts.items) >= kinds.MAX_VIRTUAL:
        return b.call(operator.setitem, table, key, value)
    items = dict(zip(parts.static, parts.items, strict=True)) | {key: value}
    assert isinstance(table, kinds.Ref)
    b.state.update(table, Parts(kinds.DICT, tuple(items), tuple(items.values())))
    return NONE


def is_static_key(key: Abstract) -> bool:
    """Equal keys of these types are equal constants."""
    return isinstance(key, Constant) and type(key.value) in (str, int, type(None))


def make_dict(b: Builder, keys: Sequence[Abstract], values: Sequence[Abstract]) -> Abstract:
    table = b.new(kinds.DICT, ())
    with b.holding(kinds.make_tuple([table, *keys, *values])):
        for position, (key, value) in enumerate(zip(keys, values, strict=True)):
            with b.detailed(position):
                b.call(put, table, key, value)
    return table


def is_text(b: Builder, value: Value, text: str) -> Value:
    """Whether an object of any class is a str with these characters."""
    operands = [value, Constant(text)]
    return b.emit(objects.C_CALL, operands, BOOL, graph.NOTHING, function="str_equal")


def static_items(b: Builder, table: Abstract) -> dict[Constant, Abstract] | None:
    """The items of a dict whose keys are known, or are expected to be those of its example."""
    table = b.state.resolve(table)
    if (parts := b.parts(table, kinds.DICT)) is not None:
        return dict(zip(parts.static, parts.items, strict=True))
    if not isinstance(table, Value) or table.type != Object(dict) or b.state.checkpoint is None:
        return None
    hint, site = b.hint_of(table), b.site("same keys")
    example = hint.example
    if example is MISSING or len(example) > MAX_KEYWORDS or site.failures or site.misses > 3:
        return None
    if not all(type(key) is str for key in example):
        return None
    same = b.call(operator.eq, b.call(len, table), len(example))
    b.emit(control.CHECK, [same], site=site, guard=True)
    items, cursor = {}, Constant(0)
    for name in example:
        cursor, key, value = b.node(objects.DICT_NEXT, [table, cursor], INT, OBJECT, OBJECT).results
        b.emit(control.CHECK, [is_text(b, key, name)], site=site, guard=True)
        items[Constant(name)] = b.refine(value, hint.part(("at", name)), name)
    return items


@entry(slice)
def make_slice(b: Builder, *bounds: Abstract) -> Any:
    if not 1 <= len(bounds) <= 3:
        return NotImplemented
    return Parts(
        kinds.SLICE, None, (NONE, *bounds, NONE) if len(bounds) == 1 else (*bounds, NONE)[:3]
    )


@entry(operator.getitem)
def get_from_text(b: Builder, text: Abstract, index: Abstract) -> Any:
    if isinstance(text, Constant) and isinstance(index, Constant):
        if type(text.value) in (str, bytes) and type(index.value) is int:
            if -len(text.value) <= index.value < len(text.value):
                return lift(text.value[index.value])
    return NotImplemented
