"""The methods and operators of dict, defaultdict and Counter, over the primitives of `tables`."""

from __future__ import annotations

import collections
import heapq
import operator
from typing import Any

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards.hints import DICTS
from pijit.special_funcs import iterators
from pijit.special_funcs.attributes import FROM_KEYS
from pijit.special_funcs.list_methods import holds, matches
from pijit.special_funcs.table import definition, entry
from pijit.special_funcs.tables import discard, is_dict, stored

defaultdict, Counter = collections.defaultdict, collections.Counter
_NOTHING: Any = object()


def _is(cls: type) -> Any:
    return lambda b, table, /, *rest, **options: b.class_of(table) is cls


def _has_items(b: Builder, source: Abstract) -> bool:
    """Whether it is a dict, or else something whose items are to be taken."""
    cls = b.class_of(source)
    return cls in DICTS or (not hasattr(cls, "keys") and iterators.is_native_iterable(b, source))


def _updates(b: Builder, table: Abstract, /, *sources: Abstract, **options: Abstract) -> bool:
    return is_dict(b, table) and len(sources) < 2 and all(_has_items(b, each) for each in sources)


def _are_dicts(b: Builder, left: Abstract, right: Abstract) -> bool:
    return b.class_of(left) is dict and b.class_of(right) in (dict, defaultdict)


@definition(dict.get, when=is_dict)
def get(table: Any, key: Any, default: Any = None, /) -> Any:
    return stored(table, key) if key in table else default


@definition(dict.setdefault, when=is_dict)
def setdefault(table: Any, key: Any, default: Any = None, /) -> Any:
    if key in table:
        return stored(table, key)
    table[key] = default
    return default


@definition(dict.pop, when=is_dict)
def pop(table: Any, key: Any, default: Any = _NOTHING, /) -> Any:
    if key in table:
        value = stored(table, key)
        discard(table, key)
        return value
    if default is _NOTHING:
        raise KeyError(key)
    return default


@definition(dict.popitem, when=is_dict)
def popitem(table: Any, /) -> Any:
    for key, value in reversed(table.items()):
        discard(table, key, True)
        return key, value
    raise KeyError("popitem(): dictionary is empty")


@definition(dict.update, when=_updates)
def update(table: Any, source: Any = (), /, **options: Any) -> None:
    for key, value in source.items() if isinstance(source, dict) else source:
        table[key] = value
    for name, value in options.items():
        table[name] = value


@definition(dict, when=lambda b, source, /, **options: _has_items(b, source))
def make_dict(source: Any, /, **options: Any) -> dict[Any, Any]:
    table: dict[Any, Any] = {}
    table.update(source, **options)
    return table


@definition(dict.copy, when=_is(dict))
def copy(table: dict[Any, Any], /) -> dict[Any, Any]:
    return dict(table)


@definition(FROM_KEYS, when=lambda b, keys, *rest: iterators.is_native_iterable(b, keys))
def from_keys(keys: Any, value: Any = None, /) -> dict[Any, Any]:
    table = {}
    for key in keys:
        table[key] = value
    return table


@definition(operator.or_, when=lambda b, left, right: b.class_of(left) is b.class_of(right) is dict)
def merged(left: Any, right: Any, /) -> Any:
    table = dict(left)
    table.update(right)
    return table


@definition(operator.ior, when=_are_dicts)
def merge(left: Any, right: Any, /) -> Any:
    left.update(right)
    return left


def _compares(b: Builder, left: Abstract, right: Abstract) -> bool:
    return {b.class_of(left), b.class_of(right)} <= {dict, defaultdict}


@definition(operator.eq, when=_compares)
def equal(left: Any, right: Any, /) -> bool:
    if len(left) != len(right):
        return False
    for key, value in left.items():
        if key not in right or not matches(value, stored(right, key)):
            return False
    return True


@definition(operator.ne, when=_compares)
def unequal(left: Any, right: Any, /) -> bool:
    return not left == right  # noqa: SIM201


@entry(operator.contains)
def in_view(b: Builder, view: Abstract, wanted: Abstract) -> Any:
    if (parts := b.parts(view, iterators.DICT_VIEW)) is None or parts.static == "items":
        return NotImplemented
    if parts.static == "keys":
        return b.call(operator.contains, parts.items[0], wanted)
    return b.call(holds, view, wanted)


# defaultdict


@definition(operator.getitem, when=_is(defaultdict))
def get_or_make(table: Any, key: Any, /) -> Any:
    if key in table:
        return stored(table, key)
    factory = table.default_factory
    if factory is None:
        raise KeyError(key)
    table[key] = value = factory()
    return value


@definition(defaultdict, when=lambda b, factory, source: _has_items(b, source))
def make_defaultdict(factory: Any, source: Any, /) -> Any:
    table: Any = defaultdict(factory)
    table.update(source)
    return table


# Counter


@definition(operator.getitem, when=_is(Counter))
def get_count(counts: Any, key: Any, /) -> Any:
    return counts.get(key, 0)


def _counts(b: Builder, counts: Abstract, source: Abstract) -> bool:
    return b.class_of(counts) is Counter and _has_items(b, source)


@definition(Counter.update, when=_counts)
def count(counts: Any, source: Any, /) -> None:
    if not isinstance(source, dict):
        for key in source:
            counts[key] = counts.get(key, 0) + 1
    elif counts:
        for key, number in source.items():
            counts[key] = number + counts.get(key, 0)
    else:
        dict.update(counts, source)


@definition(Counter.subtract, when=_counts)
def subtract(counts: Any, source: Any, /) -> None:
    if isinstance(source, dict):
        for key, number in source.items():
            counts[key] = counts.get(key, 0) - number
    else:
        for key in source:
            counts[key] = counts.get(key, 0) - 1


@definition(Counter, when=_has_items)
def make_counter(source: Any, /) -> Any:
    counts: Any = Counter()
    counts.update(source)
    return counts


@definition(Counter.copy, when=_is(Counter))
def copy_counter(counts: Any, /) -> Any:
    return Counter(counts)


@definition(Counter.total, when=_is(Counter))
def total(counts: Any, /) -> Any:
    return sum(counts.values())


def _second(pair: Any) -> Any:
    return pair[1]


@definition(Counter.most_common, when=_is(Counter))
def most_common(counts: Any, /, n: int | None = None) -> Any:
    if n is None:
        return sorted(counts.items(), key=_second, reverse=True)
    return heapq.nlargest(operator.index(n), counts.items(), _second)
