"""Builtins written in plain Python. Capture inlines these, so they fuse with what they consume."""

from __future__ import annotations

import operator
from typing import Any

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.special_funcs import iterators, numbers
from pijit.special_funcs.table import definition

_NOTHING: Any = object()


def _iterates(b: Builder, iterable: Abstract, /, *rest: Abstract, **options: Abstract) -> bool:
    return iterators.is_native_iterable(b, iterable)


def _into(cls: type) -> Any:
    return lambda b, target, source: b.class_of(target) is cls and _iterates(b, source)


@definition(list, when=_iterates)
def make_list(iterable: Any, /) -> list[Any]:
    items = []
    for item in iterable:
        items.append(item)
    return items


@definition(tuple, when=_iterates)
def make_tuple(iterable: Any, /) -> tuple[Any, ...]:
    return tuple(list(iterable))  # noqa: C414


@definition(list.extend, when=_into(list))
def extend(items: list[Any], iterable: Any, /) -> None:
    for item in iterable:
        items.append(item)


@definition(next, when=lambda b, iterator, *rest: iterators.is_iterator(b, iterator))
def next_item(iterator: Any, default: Any = _NOTHING, /) -> Any:
    for item in iterator:
        return item
    if default is _NOTHING:
        raise StopIteration
    return default


@definition(any, when=_iterates)
def any_of(iterable: Any, /) -> bool:
    for item in iterable:
        if item:
            return True
    return False


@definition(all, when=_iterates)
def all_of(iterable: Any, /) -> bool:
    for item in iterable:
        if not item:
            return False
    return True


# From 3.12, `sum` compensates for the rounding of Python floats, until it meets another type.
_COMPENSATES = sum([1e100, 1.0, -1e100]) == 1.0
_COMPENSATES_INTS = sum([1e100, 1, -1e100]) == 1.0


@definition(sum, when=_iterates)
def add_up(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(start, (str, bytes, bytearray)):
        raise TypeError
    total, lost = start, 0.0
    exact = _COMPENSATES and (type(start) is int or type(start) is float)
    for item in iterable:
        if _COMPENSATES and type(total) is float and exact:
            is_int = type(item) is int or type(item) is bool
            if type(item) is float or (_COMPENSATES_INTS and is_int):
                term = float(item)
                bigger = total + term
                lost += (
                    (total - bigger) + term if abs(total) >= abs(term) else (term - bigger) + total
                )
                total = bigger
                continue
            if not is_int:
                total, lost, exact = _corrected(total, lost), 0.0, False
        total = total + item
    return _corrected(total, lost) if _COMPENSATES and type(total) is float else total


def _corrected(total: float, lost: float) -> float:
    return total + lost if lost and lost - lost == 0.0 else total


def _compares(b: Builder, *items: Abstract, **options: Abstract) -> bool:
    return len(items) > 1 and "default" not in options or len(items) == 1 and _iterates(b, items[0])


def _extreme(beats: Any, items: Any, key: Any, default: Any) -> Any:
    items = iter(items)
    for best in items:
        best_key = best if key is None else key(best)
        for item in items:
            if key is None:
                if beats(item, best):
                    best = item
            elif beats(item_key := key(item), best_key):
                best, best_key = item, item_key
        return best
    if default is _NOTHING:
        raise ValueError("the iterable is empty")
    return default


@definition(min, when=_compares)
def least(*items: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    return _extreme(operator.lt, items[0] if len(items) == 1 else items, key, default)


@definition(max, when=_compares)
def greatest(*items: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    return _extreme(operator.gt, items[0] if len(items) == 1 else items, key, default)


@definition(divmod, when=lambda b, x, y: numbers.is_number(x) and numbers.is_number(y))
def quotient_and_remainder(x: Any, y: Any, /) -> tuple[Any, Any]:
    if not y:
        raise ZeroDivisionError
    return x // y, x % y
