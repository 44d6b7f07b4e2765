"""Searching and rearranging sequences, written over the primitives of `lists`."""

from __future__ import annotations

import collections
import operator
from typing import Any

from pijit.abstract import natives
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards.hints import is_plain_tuple
from pijit.ir.values import Constant
from pijit.special_funcs import exceptions, iterators, lists, numbers
from pijit.special_funcs.lists import cut, is_list, span, swap
from pijit.special_funcs.table import definition, entry

deque = collections.deque
_END = 2**62


def is_searched(b: Builder, items: Abstract, /, *rest: Abstract) -> bool:
    if family := natives.family_of(items):
        natives.keep_nan_out(family)
    return lists.is_sequence(b, items) or b.class_of(items) is deque


def matches(item: Any, wanted: Any) -> bool:
    """How containers compare their items."""
    return item is wanted or bool(item == wanted)


def _match_numbers(item: Any, wanted: Any) -> bool:
    return bool(item == wanted) or (bool(item != item) and item is wanted)


@entry(matches)
def _matches(b: Builder, item: Abstract, wanted: Abstract) -> Any:
    """Values that are held unboxed are not boxed just to be compared."""
    if numbers.is_number(item) or numbers.is_number(wanted):
        return b.call(_match_numbers, item, wanted)
    classes = b.class_of(item), b.class_of(wanted)
    if any(
        cls is not None and (cls in (str, bytes, int) or is_plain_tuple(cls)) for cls in classes
    ):
        return b.call(operator.truth, b.call(operator.eq, item, wanted))
    return NotImplemented


@definition(operator.contains, when=is_searched)
def holds(items: Any, wanted: Any, /) -> bool:
    for item in items:
        if matches(item, wanted):
            return True
    return False


@definition(list.count, tuple.count, deque.count, when=is_searched)
def count(items: Any, wanted: Any, /) -> int:
    total = 0
    for item in items:
        total += matches(item, wanted)
    return total


def _absence(items: Any, method: str, wanted: Any) -> ValueError:
    """CPython's own error, for a search that cannot be repeated since comparing ran Python code."""
    try:
        getattr(() if isinstance(items, tuple) else type(items)(), method)(wanted)
    except ValueError as error:
        return error.with_traceback(None)
    raise AssertionError("an empty sequence holds nothing")


@entry(_absence)
def _virtual_absence(b: Builder, items: Abstract, method: Constant, wanted: Abstract) -> Any:
    """Its message is made only if needed, so it may only show a value that cannot change."""
    cls: Any = tuple if lists.is_tuple(b, items) else b.class_of(items)
    if not (numbers.is_number(wanted) or b.class_of(wanted) in (str, bytes)):
        b.exit()
    return exceptions.like(b, ValueError, getattr(cls(), method.value), wanted)()


def _find(items: Any, wanted: Any, start: int, stop: int, method: str) -> int:
    first, number, _ = span(items, slice(start, stop))
    for position in range(first, first + number):
        if matches(items[position], wanted):
            return position
    raise _absence(items, method, wanted)


@definition(list.index, tuple.index, deque.index, when=is_searched)
def index(items: Any, wanted: Any, start: int = 0, stop: int = _END, /) -> int:
    if start is None or stop is None:
        raise TypeError
    return _find(items, wanted, start, stop, "index")


@definition(list.remove, deque.remove, when=is_searched)
def remove(items: Any, wanted: Any, /) -> None:
    del items[_find(items, wanted, 0, _END, "remove")]


@definition(list.clear, when=is_list)
def clear(items: list[Any], /) -> None:
    cut(items, 0, len(items))


@definition(list.reverse, deque.reverse, when=lists.is_indexed)
def reverse(items: Any, /) -> None:
    last = len(items) - 1
    for position in range(len(items) // 2):
        swap(items, position, last - position)


def _takes_items(b: Builder, items: Abstract, source: Abstract) -> bool:
    # An array would rather be added to the list elementwise.
    is_array = hasattr(b.class_of(source), "__radd__")
    return is_list(b, items) and not is_array and iterators.is_native_iterable(b, source)


@definition(operator.iadd, when=_takes_items)
def extend_in_place(items: list[Any], source: Any, /) -> list[Any]:
    items.extend(source)
    return items


@definition(operator.imul, when=lambda b, items, n: is_list(b, items) and b.class_of(n) is int)
def repeat_in_place(items: list[Any], times: int, /) -> list[Any]:
    items[:] = items * times
    return items


def _sets_slice(b: Builder, items: Abstract, where: Abstract, source: Abstract) -> bool:
    is_slice = b.class_of(where) is slice
    return is_slice and is_list(b, items) and iterators.is_native_iterable(b, source)


@definition(operator.setitem, when=_sets_slice)
def assign_slice(items: list[Any], where: slice, source: Any, /) -> None:
    new = list(source)
    start, number, step = span(items, where)
    if len(new) == number:
        for done in range(number):
            items[start + done * step] = new[done]
    elif step == 1:
        new.extend(items[start + number :])
        cut(items, start, len(items))
        items.extend(new)
    else:
        raise ValueError(
            f"attempt to assign sequence of size {len(new)} to extended slice of size {number}"
        )
