"""Builtins written in plain Python. Capture inlines these, so they fuse with what they consume."""

from __future__ import annotations

import functools
import operator
from types import FunctionType
from typing import Any

from pijit.abstract.builder import Builder
from pijit.abstract.snapshots import GENERATOR
from pijit.abstract.values import Abstract
from pijit.cpython import decode
from pijit.special_funcs import iterators, numbers, wide
from pijit.special_funcs.exceptions import throw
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


def _ends_plainly(b: Builder, iterator: Abstract, *default: Abstract) -> bool:
    """Whether it is virtual, and its `StopIteration` would not have to carry a value."""
    parts = b.parts(iterator, GENERATOR)
    if parts is None or default:
        return iterators.is_iterator(b, iterator)
    instrs = decode(parts.static[0].value).instrs
    results = [instrs[instr.index - 1] for instr in instrs if instr.op == "return"]
    return all((result.op, result.arg) == ("load_const", None) for result in results)


@definition(next, when=_ends_plainly)
def next_item(iterator: Any, /, *default: Any) -> Any:
    for item in iterator:
        return item
    if not default:
        throw(StopIteration())
    (item,) = default
    return item


def _message(function: Any, *args: Any) -> str:
    """The text of an error, which differs between versions."""
    try:
        function(*args)
    except (TypeError, ValueError) as error:
        return str(error)
    raise AssertionError(f"{function} was expected to raise")


_NOTHING_TO_REDUCE = _message(functools.reduce, max, ())


@definition(functools.reduce, when=lambda b, f, items, /, *first: _iterates(b, items))
def reduce(function: Any, iterable: Any, /, *first: Any) -> Any:
    items = iter(iterable)
    if first:
        (total,) = first
    else:
        for total in items:  # noqa: B007
            break
        else:
            throw(TypeError(_NOTHING_TO_REDUCE))
    for item in items:
        total = function(total, item)
    return total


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
_COMPENSATES_COMPLEX = sum([1e100j, 1j, -1e100j]) == 1j


@definition(sum, when=_iterates)
def add_up(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(start, (str, bytes, bytearray)):
        raise TypeError
    if _COMPENSATES:
        return _compensated_sum(iterable, start)
    for item in iterable:
        start = start + item
    return start


def _compensated_sum(iterable: Any, total: Any) -> Any:
    lost, is_exact = 0j, _is_summed_exactly(total)
    for item in iterable:
        total, lost, is_exact = _add_term(total, item, lost, is_exact)
    return _with_lost(total, lost)


def _add_term(total: Any, item: Any, lost: complex, is_exact: bool) -> tuple[Any, complex, bool]:
    """CPython has a loop for ints, then one for floats and one for complex numbers. Once the total
    has been of any other type, it only adds."""
    is_int = type(item) is int or type(item) is bool
    if type(total) is float and is_exact:
        if type(item) is float or (_COMPENSATES_INTS and is_int):
            total, error = _two_sum(total, float(item), lost.real)
            return total, complex(error, 0.0), True
        if not is_int:
            total, lost = _with_lost(total, lost), 0j
    elif _COMPENSATES_COMPLEX and type(total) is complex and is_exact:
        if is_int or isinstance(item, float) or type(item) is complex:
            real, error = _two_sum(total.real, float(item.real), lost.real)
            imaginary, other_error = total.imag, lost.imag
            if type(item) is complex:
                imaginary, other_error = _two_sum(imaginary, item.imag, other_error)
            return complex(real, imaginary), complex(error, other_error), True
        total, lost = _with_lost(total, lost), 0j
    total = total + item
    return total, lost, is_exact and _is_summed_exactly(total)


def _with_lost(total: Any, lost: complex) -> Any:
    if type(total) is complex:
        return complex(_corrected(total.real, lost.real), _corrected(total.imag, lost.imag))
    return _corrected(total, lost.real) if type(total) is float else total


# An entry is called once for each type that a union may hold, so these see plain types.
for _step in _add_term, _with_lost:
    definition(_step)(FunctionType(_step.__code__, globals()))


def _is_summed_exactly(total: Any) -> bool:
    return type(total) is int or type(total) is float or type(total) is complex


def _two_sum(total: float, term: float, lost: float) -> tuple[float, float]:
    """The rounded sum, and `lost` with its rounding error added."""
    bigger = total + term
    if abs(total) >= abs(term):
        return bigger, lost + ((total - bigger) + term)
    return bigger, lost + ((term - bigger) + total)


def _corrected(total: float, lost: float) -> float:
    return total + lost if lost and lost - lost == 0.0 else total


def _compares(b: Builder, *items: Abstract, **options: Abstract) -> bool:
    if len(items) == 1:
        return _iterates(b, items[0])
    return len(items) > 1 and "default" not in options


def _extreme(beats: Any, items: Any, key: Any, default: Any, if_empty: str) -> Any:
    items = iter(items)
    for best in items:  # noqa: B007
        break
    else:
        if default is _NOTHING:
            throw(ValueError(if_empty))
        return default
    if key is None:
        for item in items:
            if beats(item, best):
                best = item
        return best
    best_key = key(best)
    for item in items:
        if beats(item_key := key(item), best_key):
            best, best_key = item, item_key
    return best


_NO_LEAST, _NO_GREATEST = _message(min, ()), _message(max, ())


@definition(min, when=_compares)
def least(*items: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    return _extreme(operator.lt, items[0] if len(items) == 1 else items, key, default, _NO_LEAST)


@definition(max, when=_compares)
def greatest(*items: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    return _extreme(operator.gt, items[0] if len(items) == 1 else items, key, default, _NO_GREATEST)


@definition(
    divmod, when=lambda b, x, y: all(numbers.is_number(v) or wide.is_int(v) for v in (x, y))
)
def quotient_and_remainder(x: Any, y: Any, /) -> tuple[Any, Any]:
    if not y:
        raise ZeroDivisionError
    return x // y, x % y
