"""`sorted` and `list.sort`, `heapq` and `bisect`.

Keys that are numbers, text or tuples of them have one total order, so any stable sort gives
CPython's result. The heap functions compare the same pairs in the same order as CPython's, since
the layout of a heap can be seen.
"""

from __future__ import annotations

import bisect
import contextlib
import heapq
import operator
from typing import Any

from pijit.abstract import natives
from pijit.abstract.builder import Builder
from pijit.abstract.keys import ORDERING, by_fields, compared_fields
from pijit.abstract.values import Abstract, Decline
from pijit.guards.hints import Hint
from pijit.ir import families, graph, types
from pijit.ir.families import ITEM, SHAPE
from pijit.ir.values import FALSE, NONE, Constant, Value
from pijit.ops import natives as ops
from pijit.ops.control import CALL
from pijit.ops.objects import PY_EXECUTE
from pijit.special_funcs import iterators, lists, python
from pijit.special_funcs.comparisons import precedes
from pijit.special_funcs.containers import MAX_LENGTH
from pijit.special_funcs.lists import is_list, swap
from pijit.special_funcs.table import definition, entry
from pijit.special_funcs.walks import any_order


def arrange(items: list[Any], keys: list[Any], reverse: bool, count: int | None = None) -> None:
    """Sort `items` by `keys`, which may be the same list. With a `count`, only so many matter."""
    if len(items) != len(keys):
        raise ValueError("list modified during sort")
    given = iter(list(keys))
    if count is None:
        items.sort(key=lambda _: next(given), reverse=reverse)
    else:  # A NaN makes a difference between these and the start of a sort.
        select = heapq.nlargest if reverse else heapq.nsmallest
        items[:count] = select(count, items, key=lambda _: next(given))


def _is_ordered(form: Any) -> bool:
    return (
        all(map(_is_ordered, form)) if isinstance(form, tuple) else form in ("int", "float", "str")
    )


def _is_plain(kind: types.Type) -> bool:
    if isinstance(kind, types.Tuple | types.Union):
        return all(map(_is_plain, kind.items if isinstance(kind, types.Tuple) else kind.members))
    return isinstance(kind, types.Scalar) or kind.cls in (int, str, bytes, type(None))


def _holds_dataclass(kind: types.Type) -> bool:
    if isinstance(kind, types.Tuple):
        return any(map(_holds_dataclass, kind.items))
    return compared_fields(kind.cls, ORDERING) is not None


def _by_fields(key: Any) -> Any:
    """Something that sorts like `key`."""
    return key


entry(_by_fields)(lambda b, key: by_fields(b, key, ORDERING)[0])


def _all_by_fields(keys: list[Any]) -> list[Any]:
    found = []
    for key in keys:
        found.append(_by_fields(key))
    return found


def _ranks(keys: list[Any], reverse: bool, count: int | None) -> list[int]:
    """Where CPython's own sort puts each key, for keys that have mixed types or hold a NaN."""
    positions, ranks = list(range(len(keys))), [len(keys)] * len(keys)
    arrange(positions, keys, reverse, count)
    for rank, position in enumerate(positions[:count]):
        ranks[position] = rank
    return ranks


def _unboxed(ranks: list[int]) -> list[int]:
    """A copy made at a site of its own, so that it shares no family with a copy of the keys."""
    return list(ranks)


@entry(arrange)
def _arrange(
    b: Builder, items: Abstract, keys: Abstract, reverse: Value, count: Abstract = NONE
) -> Any:
    held, ranks = b.pack(items), b.pack(keys)
    if (family := natives.family_of(ranks)) is None:
        # Its items may still be unboxed, in a copy.
        ranks = b.pack(b.call(list, ranks))
        if (family := natives.family_of(ranks)) is None:
            raise Decline("the keys of the sort are Python objects")
    kind = family.consult(ITEM)
    if kind is not None and _holds_dataclass(kind):
        ranks = b.pack(b.call(_all_by_fields, ranks))
        family = natives.family_of(ranks)
        assert family is not None
        kind = family.consult(ITEM)
    if kind is not None and (b.failed(natives.NOT_NAN) or not _is_ordered(families.key_form(kind))):
        if not _is_plain(kind):
            raise Decline(f"keys of type {kind} are compared by Python")
        given = [Constant(_ranks), lists.lent(b, ranks), reverse, count]
        found = python.pure(b, "return a0(a1, a2, a3)", given, returns=types.Object(list))
        found.hint = Hint.of([0])
        ranks, reverse = b.pack(b.call(_unboxed, found)), FALSE
        family = natives.family_of(ranks)
        assert family is not None
    node = b.node(ops.ARRANGE, [held, ranks, reverse], site=b.site(natives.NOT_NAN))
    owner = natives.family_of(held)
    writes = graph.ITEMS if owner is None else natives.effects(owner, ITEM)
    node.reads = writes | natives.effects(family, SHAPE, ITEM)
    b.wrote(node, writes, held.epoch)
    return NONE


def _existing(items: list[Any]) -> list[Any]:
    """The list, which is no longer virtual."""
    return items


entry(_existing)(lambda b, items: b.pack(items))


def _key_of(item: Any, key: Any, items: list[Any]) -> Any:
    return key(item)


@entry(_key_of, unions=True)
def _checked_key(b: Builder, item: Abstract, key: Abstract, items: Abstract) -> Any:
    """CPython's list is empty while it is sorted, so decline a key that might look at it."""
    region, start = b.region, len(b.region.nodes)
    result = b.tail_call(key, item)
    if any(_may_see(node, items) for node in graph.Region(nodes=region.nodes[start:]).walk()):
        raise Decline("the key of the sort may look at the list")
    return result


def _may_see(node: graph.Node, items: Abstract) -> bool:
    if (family := natives.family_of(items)) is not None:
        return any(natives.family_of(each) is family for each in node.inputs)
    if node.op in (PY_EXECUTE, CALL):
        return True
    may_be_list = (type(v.type) is types.Object and v.type.cls in (list, None) for v in node.inputs)
    return graph.conflict(node.reads | node.writes, graph.ITEMS) and any(may_be_list)


def _has_flag(b: Builder, reverse: Abstract | None) -> bool:
    return reverse is None or b.type_of(reverse) in (types.BOOL, types.INT)


@entry(list.sort)
def _sort(
    b: Builder, items: Abstract, /, *, key: Abstract = NONE, reverse: Abstract = FALSE
) -> Any:
    if not (is_list(b, items) and _has_flag(b, reverse)):
        return NotImplemented
    if key == NONE:
        return b.tail_call(_sort_unseen, items, key, reverse)
    with contextlib.suppress(Decline), b.attempt():
        return b.tail_call(_sort_watched, items, key, reverse)
    return b.tail_call(_sort_emptied, items, key, reverse)


def _sort_unseen(items: list[Any], key: Any, reverse: bool, count: int | None = None) -> None:
    keys = items
    if key is not None:
        keys = []
        for item in _existing(items):
            keys.append(key(item))
    arrange(items, keys, bool(reverse), count)


def _sort_watched(items: list[Any], key: Any, reverse: bool) -> None:
    keys = []
    for item in _existing(items):
        keys.append(_key_of(item, key, items))
    arrange(items, keys, bool(reverse))


def _sort_emptied(items: list[Any], key: Any, reverse: bool) -> None:
    taken = _copy(items)
    items.clear()
    try:
        _sort_unseen(taken, key, reverse)
        is_modified = len(items) > 0
    finally:
        items.clear()
        items.extend(taken)
    if is_modified:
        raise ValueError("list modified during sort")


def _copy(items: list[Any]) -> list[Any]:
    """A copy in the same form, so that no item is unboxed and boxed again."""
    return items[:]


@entry(_copy)
def _copy_alike(b: Builder, items: Abstract) -> Any:
    held = b.pack(items)
    if natives.family_of(held):
        return NotImplemented
    return lists.derived(b, "PySequence_List", list, held)


@definition(
    sorted,
    when=lambda b, source, /, key=None, reverse=None: (
        iterators.is_native_iterable(b, source) and _has_flag(b, reverse)
    ),
)
def sorted_list(source: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(any_order(source) if key is None else source)
    _sort_unseen(items, key, reverse)
    return items


# heapq


def _small(position: int) -> int:
    """A position in a list. The mask changes nothing, and shows that it needs no checks."""
    return position & (MAX_LENGTH - 1)


def _rise(heap: list[Any], top: int, position: int) -> None:
    item = heap[_small(position)]
    while position > top:
        parent = _small((_small(position) - 1) >> 1)
        if not precedes(item, heap[parent]):
            break
        swap(heap, _small(position), parent)
        position = parent


def _sink(heap: list[Any], top: int) -> None:
    """Down to a leaf along the lesser children, then back up as far as it has to."""
    position, size = top, len(heap)
    while position < size >> 1:
        child = 2 * _small(position) + 1
        if child + 1 < size:
            child += not precedes(heap[child], heap[child + 1])
        swap(heap, _small(position), _small(child))
        position = child
    _rise(heap, top, position)


@definition(heapq.heappush, when=is_list)
def heappush(heap: list[Any], item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1)


@definition(heapq.heapreplace, when=is_list)
def heapreplace(heap: list[Any], item: Any, /) -> Any:
    least = heap[0]
    heap[0] = item
    _sink(heap, 0)
    return least


@definition(heapq.heappop, when=is_list)
def heappop(heap: list[Any], /) -> Any:
    least = heap[0]
    swap(heap, 0, -1)
    heap.pop()
    if heap:
        _sink(heap, 0)
    return least


@definition(heapq.heappushpop, when=is_list)
def heappushpop(heap: list[Any], item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


@definition(heapq.heapify, when=is_list)
def heapify(heap: list[Any], /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top)


def _selects(b: Builder, n: Abstract, iterable: Abstract, key: Abstract = NONE) -> bool:
    # With none to take, the iterable is not even read.
    return b.type_of(n) == types.INT and iterators.is_native_iterable(b, iterable)


def _first(count: int, source: Any, key: Any, reverse: bool) -> list[Any]:
    items = list(any_order(source) if key is None else source)
    _sort_unseen(items, key, reverse, count)
    return items[:count]


@definition(heapq.nsmallest, when=_selects)
def nsmallest(n: int, iterable: Any, key: Any = None) -> list[Any]:
    return _first(n, iterable, key, False) if n > 0 else []


@definition(heapq.nlargest, when=_selects)
def nlargest(n: int, iterable: Any, key: Any = None) -> list[Any]:
    return _first(n, iterable, key, True) if n > 0 else []


# bisect


def _is_indexed(b: Builder, a: Abstract, /, *rest: Abstract, **options: Abstract) -> bool:
    return lists.is_sequence(b, a) or isinstance(b.type_of(a), types.Array)


def _search(a: Any, x: Any, lo: Any, hi: Any, key: Any, right: bool) -> int:
    if lo < 0:
        raise ValueError
    low, high = operator.index(lo), len(a) if hi is None or hi == -1 else operator.index(hi)
    while low < high:
        middle = (low + high) >> 1
        item = a[middle] if key is None else key(a[middle])
        if not x < item if right else item < x:
            low = middle + 1
        else:
            high = middle
    return low


@definition(bisect.bisect_left, when=_is_indexed)
def bisect_left(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    return _search(a, x, lo, hi, key, False)


@definition(bisect.bisect_right, when=_is_indexed)
def bisect_right(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    return _search(a, x, lo, hi, key, True)


@definition(bisect.insort_left, when=is_list)
def insort_left(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_search(a, x if key is None else key(x), lo, hi, key, False), x)


@definition(bisect.insort_right, when=is_list)
def insort_right(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_search(a, x if key is None else key(x), lo, hi, key, True), x)
