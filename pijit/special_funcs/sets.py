"""The algebra of sets, over the primitives of `tables`.

The order of a result depends on how CPython builds it. So a real set is built by CPython's own
function, and a native one is marked as unordered: it escapes if its order could ever be seen.
"""

from __future__ import annotations

import operator
from typing import Any

from pijit.abstract import natives
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards.hints import DICTS, ITEM, KEY
from pijit.ir.types import OBJECT, Object
from pijit.ir.values import NONE, Value
from pijit.ops import objects
from pijit.special_funcs import containers, iterators, lists, tables
from pijit.special_funcs.table import definition, entry
from pijit.special_funcs.walks import any_order

SETS = (set, frozenset)


def _are_sets(b: Builder, left: Abstract, right: Abstract) -> bool:
    return b.class_of(left) in SETS and b.class_of(right) in SETS


def _inherit(b: Builder, target: Value, source: Abstract) -> None:
    keys = b.hint_of(source).part(KEY if b.class_of(source) in DICTS else ITEM)
    keys.consult()
    b.session.dirty |= b.hint_of(target).store(ITEM, keys)


def _add_all(keys: set[Any], source: Any) -> None:
    for key in any_order(source):
        keys.add(key)


def _keep_common(keys: set[Any], other: Any) -> None:
    for key in list(any_order(keys)):
        if key not in other:
            keys.discard(key)


def _discard_all(keys: set[Any], source: Any) -> None:
    for key in list(any_order(source)):
        keys.discard(key)


def _toggle_all(keys: set[Any], source: Any) -> None:
    for key in list(any_order(source)):
        if key in keys:
            keys.discard(key)
        else:
            keys.add(key)


def _common(keys: set[Any], left: Any, right: Any) -> set[Any]:
    if len(right) > len(left):
        for key in any_order(left):
            if key in right:
                keys.add(key)
    else:
        for key in any_order(right):
            if key in left:
                keys.add(key)
    return keys


def _lacking(keys: set[Any], left: Any, right: Any) -> set[Any]:
    for key in any_order(left):
        if key not in right:
            keys.add(key)
    return keys


def _either(keys: set[Any], left: Any, right: Any) -> set[Any]:
    _add_all(keys, left)
    _add_all(keys, right)
    return keys


def _only_one(keys: set[Any], left: Any, right: Any) -> set[Any]:
    return _lacking(_lacking(keys, left, right), right, left)


def _operation(name: str, method: str, function: str, new: Any, in_place: Any) -> None:
    updater = getattr(set, "update" if method == "union" else f"{method}_update")

    @entry(getattr(operator, f"__{name}__"), getattr(set, method), getattr(frozenset, method))
    def combine(b: Builder, left: Abstract, right: Abstract) -> Any:
        if not _are_sets(b, left, right):
            return NotImplemented
        if b.class_of(left) is set and natives.family_of(made := b.call(set)):
            tables.lose_order(made)
            return b.call(new, made, left, right)
        operands = [b.box(left), b.box(right)]
        result = b.emit(objects.C_CALL, operands, Object(b.class_of(left)), function=function)
        containers.made_here(b, result)
        for operand in operands:
            _inherit(b, result, operand)
        return result

    @entry(updater)
    def change(b: Builder, keys: Abstract, source: Abstract) -> Any:
        if b.class_of(keys) is not set or b.class_of(source) not in (*SETS, dict):
            return NotImplemented
        if natives.family_of(keys):
            tables.lose_order(keys)
            return b.tail_call(in_place, keys, source)
        containers.update(b, objects.METHOD_UPDATE, b.box(keys), b.box(source), method=updater)
        _inherit(b, b.box(keys), source)
        return NONE

    def takes(b: Builder, left: Abstract, right: Abstract) -> bool:
        return b.class_of(left) is set and b.class_of(right) in SETS

    @definition(getattr(operator, f"i{name}"), when=takes)
    def assign(keys: set[Any], source: Any, /, updater: Any = updater) -> set[Any]:
        updater(keys, source)
        return keys


_operation("or", "union", "PyNumber_Or", _either, _add_all)
_operation("and", "intersection", "PyNumber_And", _common, _keep_common)
_operation("sub", "difference", "PyNumber_Subtract", _lacking, _discard_all)
_operation("xor", "symmetric_difference", "PyNumber_Xor", _only_one, _toggle_all)


def _takes_items(b: Builder, keys: Abstract, source: Abstract) -> bool:
    return b.class_of(keys) is set and iterators.is_native_iterable(b, source)


@definition(set.update, when=_takes_items)
def update(keys: set[Any], source: Any, /) -> None:
    for key in source:
        keys.add(key)


@definition(set, set.copy, when=iterators.is_native_iterable)
def make_set(source: Any, /) -> set[Any]:
    keys: set[Any] = set()
    keys.update(source)
    return keys


@entry(frozenset)
def make_frozenset(b: Builder, source: Abstract) -> Any:
    if b.class_of(source) is frozenset:
        return source
    if not iterators.is_native_iterable(b, source):
        return NotImplemented
    if b.class_of(source) not in (set, dict):
        source = b.pack(b.call(list, source))
    keys = b.call(set, source)  # It checks that they can be hashed.
    operand = lists.lent(b, source)
    result = b.emit(objects.C_CALL, [operand], Object(frozenset), function="PyFrozenSet_New")
    _inherit(b, containers.made_here(b, result), keys)
    return result


@definition(set.remove, when=lambda b, keys, key: b.class_of(keys) is set)
def remove(keys: set[Any], key: Any, /) -> None:
    if key not in keys:
        raise KeyError(key)
    keys.discard(key)


@entry(set.pop)
def pop(b: Builder, keys: Abstract) -> Any:
    if b.class_of(keys) is not set:
        return NotImplemented
    held = b.box(keys)
    b.check(b.call(operator.truth, held), "raise")
    b.wrote(node := b.node(objects.C_UPDATE, [held], OBJECT, function="PySet_Pop"))
    return b.defer(node.result, b.hint_of(held).part(ITEM))


@definition(operator.le, set.issubset, frozenset.issubset, when=_are_sets)
def is_subset(left: Any, right: Any, /) -> bool:
    if len(left) > len(right):
        return False
    for key in any_order(left):
        if key not in right:
            return False
    return True


@definition(operator.ge, set.issuperset, frozenset.issuperset, when=_are_sets)
def is_superset(left: Any, right: Any, /) -> bool:
    return is_subset(right, left)


@definition(operator.lt, when=_are_sets)
def is_proper_subset(left: Any, right: Any, /) -> bool:
    return len(left) < len(right) and is_subset(left, right)


@definition(operator.gt, when=_are_sets)
def is_proper_superset(left: Any, right: Any, /) -> bool:
    return is_proper_subset(right, left)


@definition(operator.eq, when=_are_sets)
def equal(left: Any, right: Any, /) -> bool:
    return len(left) == len(right) and is_subset(left, right)


@definition(operator.ne, when=_are_sets)
def unequal(left: Any, right: Any, /) -> bool:
    return not equal(left, right)


def _meets_items(b: Builder, keys: Abstract, source: Abstract) -> bool:
    return b.class_of(keys) in SETS and iterators.is_native_iterable(b, source)


@definition(set.isdisjoint, frozenset.isdisjoint, when=_meets_items)
def is_disjoint(keys: Any, source: Any, /) -> bool:
    for key in any_order(source):
        if key in keys:
            return False
    return True
