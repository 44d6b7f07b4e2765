"""Walks over a short dict or list from outside whose names or functions decide what is called.

Such a *roster* is data at first. If that leaves a call to Python for want of a name, a new
capture takes the roster's entries as guarded constants, and unrolls the loops over it.

    for name, weight in settings.items():       name: "momentum", then "reversal"
        total += weight * signals[name](x)      each signal is inlined
"""

from __future__ import annotations

import contextlib
import itertools
import operator
from types import FunctionType
from typing import Any

from pijit.abstract.builder import Builder
from pijit.abstract.emitter import Session
from pijit.abstract.values import Abstract, DeadEnd, Decline, Parts, make_tuple
from pijit.guards.hints import ITEM
from pijit.ir import graph
from pijit.ir.graph import Graph
from pijit.ir.types import INT, OBJECT, Object
from pijit.ir.values import Constant, Value
from pijit.ops import control, objects
from pijit.special_funcs import containers, iterators, walks
from pijit.special_funcs.iterators import INDEXING, MAX_UNROLLED, IteratorKind, Stop

_SAME = "same entries"
_SEEN, WANTED = "has a roster", "wants rosters"
_ZERO = Constant(0)


def are_missed(captured: Graph, session: Session) -> bool:
    """Whether capture should start again, and take rosters apart."""
    if _SEEN not in session.memory or WANTED in session.memory:
        return False
    calls = (node for node in captured.walk() if node.op is objects.PY_EXECUTE)
    return any(map(_lacks_a_name, calls))


def _lacks_a_name(call: graph.Node) -> bool:
    callee = call.inputs[0] if call.attrs["template"].startswith("return a0(") else None
    if isinstance(callee, Constant):
        return callee.value is getattr or callee.value is setattr or "**" in call.attrs["template"]
    return callee is not None


def _names_something(entry: Any) -> bool:
    held = entry.values() if type(entry) is dict else entry if type(entry) is tuple else [entry]
    return any(type(each) is str or callable(each) for each in itertools.islice(held, MAX_UNROLLED))


def _roster(b: Builder, container: Abstract, cls: type) -> Any:
    """The example to expect, if this container is to be taken apart."""
    if not isinstance(container, Value) or container.type != Object(cls):
        return None
    example, site = b.hint_of(container).example, b.site(_SAME)
    is_same_class = type(example) is cls
    if not is_same_class or not 0 < len(example) <= MAX_UNROLLED:
        return None
    is_named = _names_something if type(example) is list else lambda key: type(key) is str
    if site.failures or site.misses > 3 or not all(map(is_named, example)):
        return None
    b.session.memory[_SEEN] = True
    return example if WANTED in b.session.memory else None


class _RosterWalk(IteratorKind):
    """The `plain` walk, with its items. `static`: that of the plain walk, the entries, and the site
    of the assumption. Once its position is no constant, it is the plain walk again."""

    def __init__(self, plain: IteratorKind) -> None:
        self.plain, self.counters = plain, plain.counters

    def build(self, static: Any, *items: Any) -> Any:
        return self.plain.build(static[0], *items)

    def spent(self, parts: Parts) -> Parts:
        return parts.holding(self.plain.spent(self._as_plain(parts)).items)

    def _as_plain(self, parts: Parts) -> Parts:
        return Parts(self.plain, parts.static[0], parts.items)

    def _taken(self, parts: Parts) -> int | None:
        taken = parts.items[self.counters[-1]]
        return taken.value if isinstance(taken, Constant) else None

    def remaining(self, b: Builder, parts: Parts) -> tuple[int | None, bool]:
        taken = self._taken(parts)
        return (None, False) if taken is None else (max(len(parts.static[1]) - taken, 0), True)

    def advance(self, b: Builder, parts: Parts, stop: Stop) -> tuple[Abstract, Parts]:
        (_, entries, site), taken = parts.static, self._taken(parts)
        if taken is None or taken > len(entries):
            item, after = self.plain.advance(b, self._as_plain(parts), stop)
            return item, parts.holding(after.items)

        def expect(condition: Value) -> None:
            b.emit(control.CHECK, [condition], site=site, guard=True)

        expect(b.call(operator.eq, b.call(len, parts.items[0]), len(entries)))
        step = _next_in_list if self.plain is INDEXING else _next_in_dict
        with b.detailed(taken):
            found = step(b, parts, taken, expect)
        if found is None:
            stop()
            raise DeadEnd
        return found


def _next_in_dict(b: Builder, parts: Parts, taken: int, expect: Any) -> Any:
    (table, cursor, _, length), ((mode, _), names, _) = parts.items, parts.static
    cursor, key, value = b.node(objects.DICT_NEXT, [table, cursor], INT, OBJECT, OBJECT).results
    if taken == len(names):
        expect(b.at_least(-1, cursor))
        return None
    expect(b.at_least(cursor, 0))
    expect(containers.is_text(b, key, names[taken]))
    item: Abstract = Constant(names[taken])
    if mode != "keys":
        held = containers.read_item(b, value, b.hint_of(table), ("at", names[taken]))
        item = held if mode == "values" else make_tuple([item, held])
    return item, parts.holding([table, cursor, Constant(taken + 1), length])


def _next_in_list(b: Builder, parts: Parts, taken: int, expect: Any) -> Any:
    items, (_, entries, site) = parts.items[0], parts.static
    if taken == len(entries):
        return None
    value = b.emit(objects.SEQUENCE_GET, [items, taken], OBJECT, graph.ITEMS, cls=list, site=site)
    item: Abstract = Constant(entries[taken])
    if entries[taken] is None:
        item = containers.read_item(b, value, b.hint_of(items), ("at", taken))
    else:
        expect(containers.is_text(b, value, entries[taken]))
    return item, parts.holding([items, Constant(taken + 1)])


_LIST_WALK, _DICT_WALK = _RosterWalk(INDEXING), _RosterWalk(walks.TABLE_WALK)


@iterators.iterable(lambda b, iterable: b.class_of(iterable) is list)
def walk_list(b: Builder, items: Abstract) -> Parts | None:
    if (example := _roster(b, items, list)) is None:
        return None
    names = tuple(entry if type(entry) is str else None for entry in example)
    return Parts(_LIST_WALK, (False, names, b.site(_SAME)), (items, _ZERO))


@iterators.iterable(lambda b, iterable: walks.viewed(b, iterable) is not None, is_first=True)
def walk_dict(b: Builder, iterable: Any) -> Parts | None:
    table, mode = walks.viewed(b, iterable) or (None, None)
    if table is None or (example := _roster(b, table, dict)) is None:
        return None
    static = (mode, 1), tuple(example), b.site(_SAME)
    return Parts(_DICT_WALK, static, (table, _ZERO, _ZERO, b.call(len, table)))


def key_into(b: Builder, table: Abstract, key: Abstract) -> Abstract:
    """A name that picks from a dict of functions, as a constant if rosters are taken apart."""
    if WANTED in b.session.memory and b.class_of(table) is dict and b.class_of(key) is str:
        parts = b.parts(b.state.resolve(table))
        if parts is None:
            holds_functions = any(map(callable, b.hint_of(table).part(ITEM).examples))
        else:
            holds_functions = any(b.class_of(item) is FunctionType for item in parts.items)
        with contextlib.suppress(Decline):
            return Constant(b.constant(key)) if holds_functions else key
    return key


def has_name(b: Builder, table: Abstract, key: Abstract, found: Value) -> Value:
    """Whether a roster has a certain key, as a constant."""
    is_name = isinstance(key, Constant) and type(key.value) is str
    if not is_name or b.state.checkpoint is None or (example := _roster(b, table, dict)) is None:
        return found
    expected = key.value in example  # type: ignore[union-attr]
    b.emit(control.CHECK, [found if expected else b.negate(found)], site=b.site(_SAME), guard=True)
    return Constant(expected)
