"""Dataclasses that are compared by their fields, taken as tuples of those fields.

Only the methods that `dataclasses` generated count, since only their meaning is known.

    Point(x, y) as a key   ->   (x, y), under the signature (Point, None, None)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from pijit.abstract import values as kinds
from pijit.abstract.values import Abstract, make_tuple

if TYPE_CHECKING:
    from pijit.abstract.builder import Builder

HASHING, ORDERING = ("__hash__", "__eq__"), ("__lt__", "__eq__")
_MAX_DEPTH = 4


def compared_fields(cls: Any, methods: tuple[str, ...]) -> list[str] | None:
    """The fields that these methods look at, if all of them are generated for this very class."""
    if cls is None or "__dataclass_fields__" not in vars(cls):
        return None
    codes = [getattr(vars(cls).get(name), "__code__", None) for name in methods]
    if not all(code is not None and "__create_fn__" in code.co_qualname for code in codes):
        return None
    fields = dataclasses.fields(cls)
    if methods == HASHING:
        is_usual = all(field.hash in (None, field.compare) for field in fields)
        if not is_usual or not cls.__dataclass_params__.frozen:
            return None
    return [field.name for field in fields if field.compare]


def by_fields(
    b: Builder, key: Abstract, methods: tuple[str, ...] = HASHING, depth: int = 0
) -> tuple[Abstract, Hashable]:
    """The key with tuples for its dataclasses, and where those were: None if there were none."""
    key, cls = b.state.resolve(key), b.class_of(key)
    parts, names = b.parts(key, kinds.TUPLE), compared_fields(cls, methods)
    if depth > _MAX_DEPTH or (parts is None and names is None):
        return key, None
    pairs = []
    for position in range(len(parts.items if parts else names or ())):
        with b.detailed(position):
            item = parts.items[position] if parts else b.call(getattr, key, (names or ())[position])
            pairs.append(by_fields(b, item, methods, depth + 1))
    inner = [signature for _, signature in pairs]
    if parts is not None and not any(inner):
        return key, None
    return make_tuple([item for item, _ in pairs]), (None if parts else cls, *inner)
