"""Comparisons of sequences: by the first items that differ, or else by length.

Tuples that are held as their parts are compared position by position, so their items may differ in
type. If all are plain numbers, that takes no branch at all.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Parts, same
from pijit.guards.hints import DICTS
from pijit.ir.types import Scalar
from pijit.ir.values import Constant
from pijit.special_funcs import lists
from pijit.special_funcs.list_methods import is_searched, matches
from pijit.special_funcs.table import definition, entry

Pairs = list[tuple[Abstract, Abstract]]
_EQUALITIES = (operator.eq, operator.ne)


def _tuples(b: Builder, left: Abstract, right: Abstract) -> tuple[Parts, Parts] | None:
    first, second = b.parts(left, kinds.TUPLE), b.parts(right, kinds.TUPLE)
    if (
        first is None
        or second is None
        or not (lists.is_tuple(b, left) and lists.is_tuple(b, right))
    ):
        return None
    return first, second


def _number_pairs(b: Builder, left: Abstract, right: Abstract) -> Pairs | None:
    """The numbers in two like values, unless some NaN could be one object in both."""
    if (held := _tuples(b, left, right)) is None:
        kind = b.type_of(left)
        if not isinstance(kind, Scalar) or kind.kind == "c" or kind != b.type_of(right):
            return None
        is_shared = same(left, right) or all(("box", x) in b.state.known for x in (left, right))
        return None if kind.kind == "f" and is_shared else [(left, right)]
    first, second = held
    if len(first.items) != len(second.items):
        return None
    pairs: Pairs = []
    for x, y in zip(first.items, second.items, strict=True):
        if (inner := _number_pairs(b, x, y)) is None:
            return None
        pairs += inner
    has_floats = any(getattr(b.type_of(x), "kind", None) == "f" for x, _ in pairs)
    return None if has_floats and first.origin and second.origin else pairs


def _without_branches(b: Builder, function: Any, pairs: Pairs) -> Abstract:
    def test(operation: Any, pair: tuple[Abstract, Abstract]) -> Any:
        return b.call(operator.truth, b.call(operation, *pair))

    strict = operator.lt if function in (operator.lt, operator.le) else operator.gt
    result = test(function, pairs[-1])
    for pair in reversed(pairs[:-1]):
        tie = b.both(test(operator.eq, pair), result)
        result = b.call(operator.or_, test(strict, pair), tie)
    return result


def _by_position(b: Builder, function: Any, first: Parts, second: Parts) -> Abstract:
    def decide(x: Abstract, y: Abstract) -> None:
        is_plain = function in _EQUALITIES
        b.arrive(label, Constant(function is operator.ne) if is_plain else b.call(function, x, y))

    with b.holding(first), b.holding(second), b.joining() as label:
        for position, (x, y) in enumerate(zip(first.items, second.items, strict=False)):
            with b.detailed(position):
                b.leave_if(b.negate(b.call(matches, x, y)), functools.partial(decide, x, y))
        b.arrive(label, Constant(function(len(first.items), len(second.items))))
    return b.gather(label)


def _are_alike(b: Builder, left: Abstract, right: Abstract) -> bool:
    if lists.is_tuple(b, left):
        return lists.is_tuple(b, right)
    return b.class_of(left) is b.class_of(right) and is_searched(b, left) and is_searched(b, right)


def _comparison(function: Any) -> None:
    @entry(function)
    def compare_parts(b: Builder, left: Abstract, right: Abstract) -> Any:
        is_ordering = function not in _EQUALITIES
        if is_ordering and b.class_of(left) is b.class_of(right) in DICTS[:2]:
            b.exit()  # It is the tie in `(priority, payload)` that never comes.
        if (held := _tuples(b, left, right)) is None:
            return NotImplemented
        pairs = _number_pairs(b, left, right) if is_ordering else None
        # NumPy's numbers give a NumPy bool, but only where they decide.
        if pairs and all(getattr(b.type_of(x), "python", False) for x, _ in pairs):
            return _without_branches(b, function, pairs)
        return _by_position(b, function, *held)

    @definition(function, when=_are_alike)
    def compare(left: Any, right: Any, /, function: Any = function) -> Any:
        tests_equality = function is operator.eq or function is operator.ne
        if tests_equality and not isinstance(left, tuple) and len(left) != len(right):
            return function is operator.ne
        for x, y in zip(left, right):  # noqa: B905
            if not matches(x, y):
                return function is operator.ne if tests_equality else function(x, y)
        return function(len(left), len(right))


def precedes(left: Any, right: Any) -> bool:
    """`left < right` as a truth value, for which the class of the bool does not matter."""
    return bool(left < right)


@entry(precedes)
def _precedes(b: Builder, left: Abstract, right: Abstract) -> Any:
    pairs = _number_pairs(b, left, right)
    return _without_branches(b, operator.lt, pairs) if pairs else NotImplemented


for _function in (*_EQUALITIES, operator.lt, operator.le, operator.gt, operator.ge):
    _comparison(_function)
