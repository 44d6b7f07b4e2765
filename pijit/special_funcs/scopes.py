"""Variables that live outside the frame: globals and cells. They are read when the code runs."""

from __future__ import annotations

import builtins
from typing import Any

from pijit.abstract import natives
from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, lift
from pijit.ir import graph, types
from pijit.ir.types import OBJECT
from pijit.ir.values import UNBOUND, Constant, Value
from pijit.ops import objects
from pijit.special_funcs import origins

_CONTENTS = natives.CONTENTS


def bound(b: Builder, value: Abstract) -> Abstract:
    """The value of a variable that may be unbound. If it is, CPython raises the error."""
    if isinstance(value, Value) and types.UNBOUND in (options := types.members(value.type)):
        if value == UNBOUND:
            b.exit()
        b.check(b.negate(b.has_tag(value, types.UNBOUND)), "raise")
        return b.narrow(value, types.union([kind for kind in options if kind != types.UNBOUND]))
    return value


def read_cell(b: Builder, cell: Abstract) -> Abstract:
    cell = b.state.resolve(cell)
    if (parts := b.parts(cell)) is not None:
        return bound(b, parts.items[0])
    assert isinstance(cell, Value)
    if natives.family_of(cell):
        return bound(b, natives.load(b, cell, _CONTENTS))
    site = b.site("raise")
    value = b.emit(objects.GET_FIELD, [cell], OBJECT, graph.CELLS, field="cell_contents", site=site)
    return b.refine(value, b.hint_of(cell).part(_CONTENTS))


def write_cell(b: Builder, cell: Abstract, value: Abstract) -> None:
    cell = b.state.resolve(cell)
    if (parts := b.parts(cell, kinds.CELL)) is not None:
        b.state.heap[cell] = parts.holding([value])  # type: ignore[index]
    elif isinstance(cell, Value) and natives.family_of(cell):
        natives.store(b, cell, _CONTENTS, value)
    else:
        assert isinstance(cell, Value)
        b.wrote(b.node(objects.SET_CELL, [cell, b.box_late(value)]))
        b.expect(b.hint_of(cell), value, _CONTENTS)


def read_global(
    b: Builder, scope: dict[str, Any], name: str, with_builtins: bool = True
) -> Abstract:
    """A global variable or, without the builtins, an attribute of a module."""
    fallback = scope.get("__builtins__", builtins) if with_builtins else {}
    fallback = fallback if isinstance(fallback, dict) else vars(fallback)
    owner = scope if name in scope or not with_builtins else fallback
    if (b.frame.is_definition or origins.is_nn(b.frame.globals)) and name in owner:
        return lift(owner[name])
    if type(scope) is not dict or type(fallback) is not dict:
        raise Decline("its globals are not a plain dict")
    if not with_builtins:
        b.rely_on("defined")
    dicts = [Constant(scope), Constant(fallback)][: 1 + with_builtins]
    reads = graph.NAMESPACES | {("global", name)}
    site = b.site("defined")
    value = b.emit(objects.GET_GLOBAL, [Constant(name), *dicts], OBJECT, reads, site=site)
    if name not in owner:
        owner = scope
    return b.refine(value, b.session.hint_for(owner).part(("at", name)))


def write_global(b: Builder, scope: dict[str, Any], name: str, value: Abstract) -> None:
    node = b.node(objects.DICT_SET, [Constant(scope), Constant(name), b.box(value)])
    b.wrote(node, graph.ITEMS | {("global", name)})
    b.expect(b.session.hint_for(scope), value, ("at", name))
