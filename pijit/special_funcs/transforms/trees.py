"""Takes tuples, lists, dicts and dataclasses apart into their leaves, and builds their like.

An object from outside is expected to have the structure of the example, behind guards.

    {"w": w, "b": (1.0, None)}  ->  leaves w, 1.0, None
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.abstract import natives
from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, Parts, lift
from pijit.guards.hints import MISSING, Hint, is_plain_tuple, type_of
from pijit.ir import graph, types
from pijit.ir.types import INT, OBJECT
from pijit.ir.values import Constant, Value
from pijit.ops import objects
from pijit.special_funcs import attributes, containers
from pijit.special_funcs.list_methods import matches

MAX_COPIED = 32  # items in one list or dict
MAX_OBJECTS = 512  # in the arguments of one call: the layers of a deep network
_LIBRARIES = {"pijit", *sys.stdlib_module_names}
_SAME_NAMES = "same names"
_CONTAINERS = (kinds.TUPLE, kinds.LIST, kinds.DICT)


@dataclass(frozen=True)
class Tree:
    """A leaf has no `kind`."""

    kind: Any = None
    static: Any = None
    children: tuple[Tree, ...] = ()

    @property
    def size(self) -> int:
        return 1 if self.kind is None else sum(child.size for child in self.children)

    @property
    def keys(self) -> list[Any]:
        if self.kind is kinds.DICT:
            return [key.value for key in self.static]
        return [*(self.static[1] if self.kind is kinds.INSTANCE else range(len(self.children)))]

    def build(self, b: Builder, leaves: Sequence[Abstract] | Iterator[Abstract]) -> Any:
        remaining = iter(leaves)
        if self.kind is None:
            return next(remaining)
        items = tuple(self.split(b, remaining))
        if self.kind is kinds.TUPLE:
            return Parts(self.kind, self.static, items)
        return b.new(self.kind, self.static, items)

    def split(self, b: Builder, leaves: Sequence[Abstract] | Iterator[Abstract]) -> list[Abstract]:
        """Build each child."""
        remaining = iter(leaves)
        return [child.build(b, remaining) for child in self.children]

    def arrange(self, other: Tree, leaves: Sequence[Any]) -> list[Any] | None:
        """The leaves of a tree like this one, in this one's order; None if it is not alike."""
        if self.kind is None or other.kind is None:
            return list(leaves) if self.kind is other.kind else None
        if {*self.keys} != {*other.keys}:
            return None
        remaining = iter(leaves)
        given = {
            key: (child, [next(remaining) for _ in range(child.size)])
            for key, child in zip(other.keys, other.children, strict=True)
        }
        found = [
            child.arrange(*given[k]) for k, child in zip(self.keys, self.children, strict=True)
        ]
        return None if None in found else [leaf for part in found for leaf in part or ()]


def flatten(b: Builder, value: Abstract, outside: bool = True) -> tuple[Tree, list[Any]]:
    """Without `outside`, a real object is a leaf."""
    leaves: list[Abstract] = []

    def visit(value: Abstract) -> Tree:
        value = _as_seen(b, b.state.resolve(value))
        parts = b.parts(value)
        if parts is None and outside and isinstance(value, Value):
            parts = read(b, value)
        is_container = parts is not None and parts.kind in (
            _CONTAINERS if outside else [kinds.TUPLE]
        )
        if parts is None or not (is_container or (outside and _is_record(parts))):
            leaves.append(value)
            return Tree()
        children = []
        for position, item in enumerate(parts.items):
            with b.detailed(position):
                children.append(visit(item))
        return Tree(parts.kind, parts.static, tuple(children))

    return visit(value), leaves


def private(b: Builder, value: Abstract, seen: set[int] | None = None) -> Any:
    """An argument with virtual copies in place of its real instances and small containers.

    The function may then store differentiated values in them, and the originals never change.
    """
    seen = set() if seen is None else seen
    value = b.state.resolve(value)
    parts = value if isinstance(value, Parts) and value.kind is kinds.TUPLE else None
    if isinstance(value, Value) and not isinstance(value, Constant) and _is_copied(b, value, seen):
        parts = read(b, value, is_record=True)
    if parts is None:
        return value
    items = []
    for position, item in enumerate(parts.items):
        with b.detailed(position):
            items.append(private(b, item, seen))
    if parts.kind is not kinds.TUPLE:
        return b.new(parts.kind, parts.static, items)
    return value if all(map(kinds.same, items, parts.items)) else parts.holding(items)


def _is_copied(b: Builder, value: Value, seen: set[int]) -> bool:
    example: Any = MISSING if value.hint is None else value.hint.example
    site = b.site("same structure")
    if type(example) is not b.class_of(value) or site.failures or site.misses > 1:
        return False
    if type(value.type) is not types.Object or id(example) in seen or len(seen) >= MAX_OBJECTS:
        return False
    seen.add(id(example))
    if type(example) not in (list, dict):
        return _is_users_instance(example) and _is_tree(example, set())
    items = list(itertools.islice(_items(example), MAX_COPIED + 1))
    has_state = any(isinstance(item, np.ndarray) or _is_users_instance(item) for item in items)
    has_plain_keys = not isinstance(example, dict) or {*map(type, example)} <= {str, int}
    return has_state and has_plain_keys and len(items) <= MAX_COPIED and _is_tree(example, set())


def _is_users_instance(value: Any) -> bool:
    cls = type(value)
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    is_plain = cls.__new__ is object.__new__ and not hasattr(cls, "__del__")
    is_own = "-packages" not in file and cls.__module__.partition(".")[0] not in _LIBRARIES
    return is_plain and is_own and hasattr(value, "__dict__") and not hasattr(cls, "__slots__")


def _is_tree(value: Any, seen: set[int]) -> bool:
    """Whether no mutable object is reached twice, so that copies would behave the same."""
    if isinstance(value, np.ndarray | list | dict) or _is_users_instance(value):
        if id(value) in seen:
            return False
        seen.add(id(value))
    return all(_is_tree(item, seen) for item in itertools.islice(_items(value), 4 * MAX_COPIED))


def _items(value: Any) -> Iterable[Any]:
    held = vars(value) if _is_users_instance(value) else value
    if isinstance(held, dict):
        return held.values()
    return held if isinstance(held, list | tuple) else ()


def _as_seen(b: Builder, value: Abstract) -> Abstract:
    """A union that only stems from earlier calls with other types, as the type in this call."""
    if not isinstance(value, Value) or not isinstance(value.type, types.Union):
        return value
    example = MISSING if value.hint is None else value.hint.example
    if example is MISSING or b.state.checkpoint is None or b.failed("same type"):
        return value
    for member in value.type.members:
        if types.fits(type_of(example), member):
            b.check(b.has_tag(value, member), "same type", guard=True)
            return b.narrow(value, member)
    return value


def _is_record(parts: Parts) -> bool:
    return parts.kind is kinds.INSTANCE and dataclasses.is_dataclass(parts.static[0])


def read(b: Builder, value: Value, is_record: bool = False) -> Parts | None:
    cls = b.class_of(value)
    if cls is None:
        return None
    if dataclasses.is_dataclass(cls) or (is_record and cls not in (list, dict)):
        names = (
            tuple(f.name for f in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else ()
        )
        own = getattr(_example(b, value), "__dict__", None)
        names += tuple(name for name in own or () if name not in names)
        attributes.guard_class(b, cls)
        if own is not None and not natives.family_of(value):
            _guard_attribute_count(b, value, len(own))
        return Parts(kinds.INSTANCE, (cls, names), _each(b, getattr, value, names))
    if not (cls in (list, dict) or is_plain_tuple(cls)):
        return None
    if (example := _example(b, value)) is MISSING:
        raise Decline(f"the length of a {cls.__name__} is only known when it runs; use an array")
    _guard(b, b.call(operator.eq, b.call(len, value), len(example)))
    if cls is not dict:
        items = tuple(_item(b, value, n) for n in range(len(example)))
        return Parts(kinds.LIST, None, items) if cls is list else Parts(kinds.TUPLE, cls, items)
    _guard_keys(b, b.box(value), example)
    return Parts(
        kinds.DICT, tuple(map(Constant, example)), _each(b, operator.getitem, value, example)
    )


def _item(b: Builder, sequence: Value, position: int) -> Abstract:
    """Each item gets its own type, where a subscript would give them one in common."""
    with b.detailed(position):
        cls = list if b.class_of(sequence) is list else tuple
        item = b.emit(
            objects.SEQUENCE_GET, [sequence, position], OBJECT, cls=cls, site=b.site("raise")
        )
        return b.refine(item, b.hint_of(sequence).part(("at", position)))


def _example(b: Builder, value: Value) -> Any:
    examples = b.hint_of(value).examples
    return examples[0] if examples else MISSING


def _guard(b: Builder, condition: Value) -> None:
    b.check(condition, "same structure", guard=True)


def _guard_attribute_count(b: Builder, instance: Value, count: int) -> None:
    """A further attribute would be missing from the copy, and may hide one of the class."""
    b.rely_on(_SAME_NAMES)
    inputs, site = [instance, Constant("__dict__")], b.site(_SAME_NAMES)
    own = b.emit(objects.GET_ATTR, inputs, types.Object(dict), graph.NAMESPACES, site=site)
    b.check(b.call(operator.eq, b.call(len, own), count), _SAME_NAMES, guard=True)


def _guard_keys(b: Builder, table: Value, keys: Iterable[Any]) -> None:
    """The keys of a dict whose length is known, in their order."""
    b.rely_on(_SAME_NAMES)
    cursor: Value = Constant(0)
    for position, key in enumerate(keys):
        cursor, found, _ = b.node(objects.DICT_NEXT, [table, cursor], INT, OBJECT, OBJECT).results
        with b.detailed(("key", position)):
            if type(key) is str:
                is_same = containers.is_text(b, found, key)
            else:
                is_same = b.call(matches, b.refine(found, Hint.of(key)), lift(key))
        b.check(is_same, _SAME_NAMES, guard=True)


def _each(b: Builder, getter: Any, owner: Value, keys: Any) -> tuple[Abstract, ...]:
    items = []
    for position, key in enumerate(keys):
        with b.detailed(position):
            items.append(b.settle(b.call(getter, owner, key)))
    return tuple(items)
