"""Builtins that ask about a value: its identity, truth and class. Also `range`."""

from __future__ import annotations

import abc
import operator
from types import UnionType
from typing import Any, get_args

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Parts, Ref, lift, same
from pijit.guards.hints import DEFINITIONS, MISSING
from pijit.ir import types
from pijit.ir.symbolic import Sym
from pijit.ir.types import BOOL
from pijit.ir.values import FALSE, NONE, TRUE, Constant, Value
from pijit.ops import c_api, elementwise, objects
from pijit.special_funcs import classes, iterators, numbers
from pijit.special_funcs.attributes import class_attribute, is_mutable, stable_class
from pijit.special_funcs.table import entry


@entry(operator.is_, unions=True)
def identical(b: Builder, left: Abstract, right: Abstract) -> Any:
    if isinstance(left, Constant) and isinstance(right, Constant):
        return Constant(left.value is right.value or (left.type == BOOL and left == right))
    if same(left, right):
        return TRUE
    if isinstance(left, Ref) or isinstance(right, Ref):
        return FALSE
    value, other = (right, left) if isinstance(left, Constant) else (left, right)
    first, second = (
        [member.cls for member in types.members(b.type_of(each))] for each in (value, other)
    )
    if None not in first + second and not set(first) & set(second):
        return FALSE
    if isinstance(value, Value) and isinstance(other, Value):
        if other == NONE and None not in first:
            return b.has_tag(value, types.NONE) if len(first) > 1 else TRUE
        if value.type == other.type == BOOL:
            return b.scalar(elementwise.equal, BOOL, value, other)
    return b.emit(objects.IS, [b.identity(left), b.identity(right)], BOOL)


entry(operator.is_not, unions=True)(lambda b, left, right: b.negate(identical(b, left, right)))
entry(operator.not_)(lambda b, value: b.negate(b.call(operator.truth, value)))


@entry(operator.truth, bool)
def truth(b: Builder, value: Abstract) -> Any:
    cls = b.class_of(value)
    if cls is type(None):
        return FALSE
    if numbers.is_number(value):
        return numbers.convert(b, value, BOOL)
    if cls in (list, tuple, dict, set, frozenset, str, bytes, range) or b.parts(value, kinds.TUPLE):
        if cls is not None and not is_mutable(cls) or class_attribute(cls, "__bool__") is MISSING:  # type: ignore[arg-type]
            return b.at_least(b.call(len, value), 1)
    if cls is None or issubclass(cls, type):
        return TRUE if cls is type else NotImplemented
    stable_class(b, value)
    if class_attribute(cls, "__bool__") is MISSING and class_attribute(cls, "__len__") is MISSING:
        return TRUE
    if (method := classes.user_method(b, value, "__bool__")) is not None:
        result = b.call(method, value)
        if b.type_of(result) != BOOL:
            raise kinds.Decline("`__bool__` is not known to return a bool")
        return result
    if class_attribute(cls, "__bool__") is MISSING and classes.user_method(b, value, "__len__"):
        return b.at_least(b.call(len, value), 1)
    return NotImplemented


@entry(type)
def type_of(b: Builder, value: Abstract) -> Any:
    return NotImplemented if b.class_of(value) is None else Constant(stable_class(b, value))


def _classes(wanted: Any) -> tuple[Any, ...]:
    if type(wanted) is tuple:
        return tuple(cls for each in wanted for cls in _classes(each))
    return get_args(wanted) if type(wanted) is UnionType else (wanted,)


@entry(isinstance)
def is_instance(b: Builder, value: Abstract, wanted: Abstract) -> Any:
    options = _classes(b.constant(wanted, "the class to test for"))
    if b.class_of(value) is None and all(type(option) is type for option in options):
        b.rely_on("class decides")
        found: Value = FALSE
        for option in options:
            site = b.site("class decides")
            this = b.emit(c_api.IS_INSTANCE, [b.box(value)], BOOL, cls=option, site=site)
            found = this if found is FALSE else b.scalar(elementwise.bitwise_or, BOOL, found, this)
        return found
    cls = stable_class(b, value)
    # An abstract class may adopt a class later, but Python's own types are settled.
    metaclasses = (type, abc.ABCMeta) if not is_mutable(cls) else (type,)
    if class_attribute(cls, "__class__") is not vars(object)["__class__"] and not issubclass(
        cls, type
    ):
        return NotImplemented
    if any(option is cls for option in options):
        return TRUE
    if all(type(option) in (type, abc.ABCMeta) for option in options):
        if any(option in cls.__mro__ for option in options):
            return TRUE
    if not all(type(option) in metaclasses for option in options):
        return NotImplemented
    return Constant(issubclass(cls, tuple(options)))


@entry(operator.or_)
def union_of_classes(b: Builder, left: Abstract, right: Abstract) -> Any:
    if isinstance(left, Constant) and isinstance(right, Constant):
        if (
            all(type(each.value) in (type, type(int | str), type(None)) for each in (left, right))
            and left != NONE
        ):
            return Constant(left.value | right.value)
    return NotImplemented


@entry(callable)
def is_callable(b: Builder, value: Abstract) -> Any:
    if b.parts(value, kinds.METHOD):
        return TRUE
    return Constant(class_attribute(stable_class(b, value), "__call__") is not MISSING)


# Values of two classes are never equal unless the classes are in one of these groups.
_GROUPS: list[tuple[type, ...]] = [
    (bool, int, float, complex),
    (set, frozenset),
    *((cls,) for cls in (str, type(None), list, tuple, dict, range)),
]
_GROUP_OF = {cls: group for group in _GROUPS for cls in group}


def _is_plain_constant(value: Abstract) -> bool:
    if not isinstance(value, Constant):
        return False
    is_definition = isinstance(value.value, DEFINITIONS) and not is_mutable(type(value.value))
    return is_definition or type(value.value) in (str, bytes, type(None))


def _equality(function: Any) -> None:
    @entry(function)
    def compare_plainly(b: Builder, left: Abstract, right: Abstract) -> Any:
        """Text, `None`, dtypes and classes: equality that needs no arithmetic."""
        if _is_plain_constant(left) and _is_plain_constant(right):
            return lift(function(b.constant(left), b.constant(right)))
        first, second = (_GROUP_OF.get(b.class_of(each) or object) for each in (left, right))
        if first is None or second is None or first is second:
            return NotImplemented
        return Constant(function is operator.ne)


_equality(operator.eq)
_equality(operator.ne)


@entry(range)
def make_range(b: Builder, *bounds: Abstract) -> Any:
    if not 1 <= len(bounds) <= 3:
        return NotImplemented
    given = [numbers.as_index(b, bound) for bound in bounds]
    start, stop, step = (*([Constant(0)] if len(given) == 1 else []), *given, Constant(1))[:3]
    b.check(b.call(operator.truth, step), "raise")
    return Parts(kinds.RANGE, None, (start, stop, step))


@entry(len)
def length_of_range(b: Builder, value: Abstract) -> Any:
    if b.class_of(value) is not range:
        return NotImplemented
    start, stop, step = iterators.range_parts(b, value).items
    if Sym.of(0).at_least(step):
        start, stop, step = stop, start, b.call(operator.neg, step)
    b.require(b.at_least(step, 1), "counts up")
    distance = Sym.of(numbers.subtract(b, stop, start)).maximum(0)
    return ((distance - 1) // step + 1).maximum(0).plain()


@entry(list)
def short_range_as_list(b: Builder, value: Abstract) -> Any:
    """It starts out virtual, and so gets just the room that it needs, as CPython's does."""
    parts = b.parts(value, kinds.RANGE)
    if parts is None or any(type(item) is not Constant for item in parts.items):
        return NotImplemented
    items = range(*map(b.constant, parts.items))
    if items[iterators.MAX_UNROLLED :]:
        return NotImplemented
    return b.new(kinds.LIST, None, map(Constant, items))


@entry(operator.getitem)
def item_of_range(b: Builder, value: Abstract, index: Abstract) -> Any:
    if b.class_of(value) is not range or not numbers.is_integer(index):
        return NotImplemented
    start, _, step = iterators.range_parts(b, value).items
    position = numbers.position(b, numbers.as_index(b, index), Sym.of(b.call(len, value)))
    return numbers.add(b, start, numbers.multiply(b, step, position.plain()))


@entry(operator.contains)
def is_in_range(b: Builder, value: Abstract, number: Abstract) -> Any:
    if b.class_of(value) is not range or b.type_of(number) != types.INT:
        return NotImplemented
    assert isinstance(number, Value)
    start, stop, step = iterators.range_parts(b, value).items
    b.require(b.at_least(step, 1), "counts up")
    inside = b.both(b.at_least(number, start), b.negate(b.at_least(number, stop)))
    if step == Constant(1):
        return inside
    rest = b.call(operator.mod, numbers.subtract(b, number, start), step)
    return b.both(inside, b.call(operator.not_, rest))


def _special_method(name: str, function: Any, *classes: type) -> None:
    """`items.__getitem__` and the like, which serve as keys and predicates."""
    for cls in classes:

        @entry(getattr(cls, name))
        def call(b: Builder, owner: Abstract, /, *args: Abstract, cls: type = cls) -> Any:
            is_exact = b.class_of(owner) is cls
            return b.tail_call(function, owner, *args) if is_exact else NotImplemented


_special_method("__getitem__", operator.getitem, list, tuple, dict, str)
_special_method("__contains__", operator.contains, list, tuple, dict, set, frozenset, str)
