"""Exceptions held as their parts, so that raising and catching one is a jump.

Nothing here acts until a frame has caught an exception. From then on, an operation in its `try`
is preceded by a test for the error that it may raise:

    try: n = counts[key]        if key not in counts: jump to the handler, with KeyError(key)

The real object is made only if something needs it. Its traceback names the right files, functions
and lines, but those frames have no variables.
"""

from __future__ import annotations

import collections
import contextlib
import heapq
import inspect
import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FunctionType, TracebackType, WrapperDescriptorType
from typing import Any, NoReturn

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.state import PUSH
from pijit.abstract.values import Abstract, Decline, Kind, Parts, Ref, lift, make_tuple
from pijit.guards.hints import MISSING
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Place
from pijit.ir.symbolic import Sym
from pijit.ir.types import COMPLEX, FLOAT, INT
from pijit.ir.values import NONE, Constant, Value
from pijit.special_funcs import numbers, origins
from pijit.special_funcs.attributes import class_attribute, guard_class, is_mutable
from pijit.special_funcs.table import entry, entry_for_type

# These parse their arguments into fields.
_ELABORATE = (OSError, SyntaxError, UnicodeError, ImportError, SystemExit, BaseExceptionGroup)


@dataclass(frozen=True)
class Shape:
    """The items are the exception's arguments, then the attributes that `names` lists."""

    cls: type[BaseException]
    names: tuple[str, ...] = ()
    trail: tuple[Place, ...] = ()  # its traceback, innermost first


class _Exception(Kind):
    def cls(self, static: Shape) -> type:
        return static.cls

    def build(self, static: Shape, *items: Any) -> Any:
        count = len(items) - len(static.names)
        made = static.cls.__new__(static.cls, *items[:count])
        if static.cls is StopIteration:
            StopIteration.__init__(made, *items[:count])  # type: ignore[arg-type]
        if static.trail:
            made.__context__ = sys.exception()
        for name, item in zip(static.names, items[count:], strict=True):
            object.__setattr__(made, name, item)
        for place in static.trail:
            made.__traceback__ = TracebackType(made.__traceback__, _frame(place), -1, place.line)
        return made

    def intercept(self, b: Builder, function: Any, args: list[Abstract]) -> Any:
        error, *rest = args
        assert isinstance(error, Ref)
        if type(function) is WrapperDescriptorType and function.__name__ == "__init__":
            shape, _, fields = _taken_apart(b, error)
            _put_together(b, error, shape, rest, fields)
            return NONE
        if rest and isinstance(rest[0], Constant) and type(rest[0].value) is str:
            if function is getattr and len(rest) == 1:
                return _read(b, error, rest[0].value)
            if function is setattr and len(rest) == 2:
                return _write(b, error, rest[0].value, rest[1])
        return NotImplemented


class _Traceback(Kind):
    """Its item is the exception."""

    python_class = TracebackType

    def build(self, static: None, *items: Any) -> Any:
        return items[0].__traceback__


class _Message(Kind):
    """The text of the error that the function `static` raises on the items."""

    python_class = str

    def build(self, static: Constant, *items: Any) -> Any:
        try:
            static.value(*items)
        except Exception as error:  # noqa: BLE001
            return str(error)
        raise AssertionError(f"{static.value} was expected to raise")


EXCEPTION, TRACEBACK, _MESSAGE = _Exception(), _Traceback(), _Message()


def _never_runs() -> Any:
    yield


def _frame(place: Place) -> Any:
    """A frame with the name of the user's. That of a generator refers to no caller."""
    user = place.code
    code = _never_runs.__code__.replace(
        co_filename=user.co_filename,
        co_name=user.co_name,
        co_qualname=user.co_qualname,
        co_firstlineno=max(place.line, 1),
    )
    return FunctionType(code, place.globals)().gi_frame


def _taken_apart(b: Builder, error: Ref) -> tuple[Shape, Sequence[Abstract], dict[str, Abstract]]:
    parts = b.parts(error, EXCEPTION)
    assert parts is not None
    shape = parts.static
    count = len(parts.items) - len(shape.names)
    return shape, parts.items[:count], dict(zip(shape.names, parts.items[count:], strict=True))


def _put_together(
    b: Builder, error: Ref, shape: Shape, args: Sequence[Abstract], fields: dict[str, Abstract]
) -> None:
    shape = replace(shape, names=tuple(fields))
    b.state.heap[error] = Parts(EXCEPTION, shape, (*args, *fields.values()))


def note_raise(b: Builder, error: Ref, places: Sequence[Place], **chained: Abstract) -> None:
    """Add to the traceback of a virtual exception, and set its `__context__` or `__cause__`."""
    shape, args, fields = _taken_apart(b, error)
    _put_together(b, error, replace(shape, trail=(*shape.trail, *places)), args, fields | chained)


def _read(b: Builder, error: Ref, name: str) -> Any:
    shape, args, fields = _taken_apart(b, error)
    guard_class(b, shape.cls)
    if type(class_attribute(shape.cls, "__getattribute__")) is not WrapperDescriptorType:
        return NotImplemented
    found = class_attribute(shape.cls, name)
    if name in fields:
        return fields[name]
    if found is BaseException.args:
        return make_tuple(args)
    if name == "value" and shape.cls is StopIteration:
        return args[0] if args else NONE
    if type(found) is FunctionType:
        return Parts(kinds.METHOD, None, (Constant(found), error))
    if type(found) is property and found.fget is not None:
        return b.tail_call(found.fget, error)
    return lift(found) if type(found) in (int, float, str, bool, type(None)) else NotImplemented


def _write(b: Builder, error: Ref, name: str, value: Abstract) -> Any:
    shape, args, fields = _taken_apart(b, error)
    guard_class(b, shape.cls)
    if type(class_attribute(shape.cls, "__setattr__")) is not WrapperDescriptorType:
        return NotImplemented
    if inspect.isdatadescriptor(class_attribute(shape.cls, name)):
        return NotImplemented
    _put_together(b, error, shape, args, fields | {name: value})
    return NONE


@entry_for_type(type)
def instantiate(b: Builder, cls: type, /, *args: Abstract, **kwargs: Abstract) -> Any:
    if not issubclass(cls, BaseException) or issubclass(cls, _ELABORATE):
        return NotImplemented
    if issubclass(cls, StopIteration) and cls is not StopIteration:
        return NotImplemented
    if b.frame.is_definition and not args and cls is not StopIteration:
        b.exit()  # The definition gives up, and the original may raise something else, or nothing.
    maker, init = getattr(cls.__new__, "__self__", None), class_attribute(cls, "__init__")
    if not isinstance(maker, type) or is_mutable(maker) or maker.__module__ != "builtins":
        return NotImplemented
    if class_attribute(cls, "__del__") is not MISSING:
        return NotImplemented
    is_plain = type(init) is WrapperDescriptorType and not kwargs
    if not is_plain and type(init) is not FunctionType:
        return NotImplemented
    guard_class(b, cls)
    error = b.new(EXCEPTION, Shape(cls), args)
    delivery = (error,) if b.delivery is PUSH else None
    if not is_plain and b.call_delivering(delivery, init, error, *args, **kwargs) != NONE:
        raise Decline(f"`{cls.__name__}.__init__` is not inlined")
    return error


def throw(error: BaseException) -> NoReturn:
    """For definitions: raise just what the builtin would, so that a handler can be jumped to."""
    raise error


entry(throw)(lambda b, error: b.throw(error))

# Foreseeing errors

# Whether the call raises, and a function that makes what it raises. None: it cannot be told.
Forecast = tuple[Value, Callable[[], Abstract]] | None
Forecaster = Callable[..., Forecast]
_forecasters: dict[int, list[Forecaster]] = {}


def forecasts(*functions: Any) -> Callable[[Forecaster], Forecaster]:
    """Add a test for the error of a call. It gets the builder, the function and the arguments."""

    def register(forecaster: Forecaster) -> Forecaster:
        for function in functions:
            _forecasters.setdefault(id(function), []).append(forecaster)
        return forecaster

    return register


def foresee(b: Builder, function: Any, args: Sequence[Abstract]) -> None:
    """Before a call of the user's: branch to the handler if it is going to raise."""
    if id(function) not in _forecasters or b.catch_site() is None:
        return
    for forecaster in _forecasters[id(function)]:
        if (forecast := forecaster(b, function, *args)) is not None:
            fails, error = forecast
            if b.catches():
                b.leave_if(fails, lambda: b.throw(error()))  # noqa: B023
            else:
                b.check(b.negate(fails), "raise")
            return


def like(b: Builder, cls: type[BaseException], function: Any, *args: Any) -> Callable[[], Abstract]:
    """Makes the error that the function raises on these arguments, which never change."""
    if any(isinstance(arg, Abstract) for arg in args):
        message: Abstract = Parts(_MESSAGE, Constant(function), args)
    else:
        message = Constant(_MESSAGE.build(Constant(function), *args))
    return lambda: b.new(EXCEPTION, Shape(cls), [message])


def _outside(b: Builder, index: Value, length: Any) -> Value:
    index = numbers.as_index(b, index)
    inside = b.both(b.at_least(index, -Sym.of(length)), b.at_least(Sym.of(length) - 1, index))
    return b.negate(inside)


@forecasts(operator.getitem, operator.setitem, list.pop)
def _bad_index(b: Builder, function: Any, *args: Abstract) -> Forecast:
    if len(args) < 2 or b.type_of(args[1]) != INT:
        return None
    sequence, index, *stored = args
    cls = b.class_of(sequence)
    assert isinstance(index, Value)
    if isinstance(sequence, ArrayValue) and sequence.ndim and not stored:
        error = like(b, IndexError, function, sequence, index)
    elif cls is list:
        error = like(b, IndexError, function, [None], 1, *[None] * len(stored))
        if function is list.pop:
            b.check(b.call(operator.truth, sequence), "raise")  # Its message differs.
    elif cls is not None and cls in (tuple, str, bytes) and function is operator.getitem:
        error = like(b, IndexError, function, {tuple: (), str: "", bytes: b""}[cls], 0)
    else:
        return None
    return _outside(b, index, b.call(len, sequence)), error


@forecasts(operator.getitem)
def _bad_indices(b: Builder, function: Any, *args: Abstract) -> Forecast:
    array, indices = args[0], b.parts(args[-1], kinds.TUPLE)
    if not isinstance(array, ArrayValue) or indices is None or len(indices.items) > array.ndim:
        return None
    if any(b.type_of(index) != INT for index in indices.items):
        return None
    inside: Value = Constant(True)
    for index, extent in zip(indices.items, array.shape, strict=False):
        inside = b.both(inside, b.negate(_outside(b, index, extent)))
    return b.negate(inside), like(b, IndexError, function, array, indices)


@forecasts(list.pop, collections.deque.pop, collections.deque.popleft, heapq.heappop)
def _nothing_to_pop(b: Builder, function: Any, *args: Abstract) -> Forecast:
    empty: Any = getattr(function, "__objclass__", list)()
    if len(args) != 1 or b.class_of(args[0]) is not type(empty):
        return None
    return b.at_least(0, b.call(len, args[0])), like(b, IndexError, function, empty)


@forecasts(operator.getitem, operator.delitem, dict.pop, set.remove)
def _missing_key(b: Builder, function: Any, *args: Abstract) -> Forecast:
    # The second lookup costs something, so it waits until it is known to be needed.
    cls = set if function is set.remove else dict
    if len(args) != 2 or b.class_of(args[0]) is not cls or not b.catches():
        return None
    era, found = b.state.era, b.call(operator.contains, *args)
    if b.state.era is not era:
        raise Decline("looking the key up runs Python code")
    return b.negate(found), lambda: b.new(EXCEPTION, Shape(KeyError), args[1:])


@forecasts(*(getattr(operator, i + n) for i in ("", "i") for n in ("truediv", "floordiv", "mod")))
def _zero_divisor(b: Builder, function: Any, *args: Abstract) -> Forecast:
    left, right = args[0], args[-1]
    if not (numbers.is_python(left) and numbers.is_python(right)):
        return None
    if COMPLEX in (left.type, right.type):
        return None
    error = like(b, ZeroDivisionError, function, *_trial_operands(left, right))
    return b.negate(b.call(operator.truth, right)), error


def _trial_operands(left: Value, right: Value) -> tuple[float, float]:
    """The message depends on whether either is a float."""
    return (1.0, 0.0) if FLOAT in (left.type, right.type) else (1, 0)


@forecasts(math.sqrt, math.log, math.log2, math.log10)
def _outside_the_domain(b: Builder, function: Any, *args: Abstract) -> Forecast:
    if len(args) != 1 or not numbers.is_python(args[0]) or args[0].type == COMPLEX:
        return None
    below = operator.lt if function is math.sqrt else operator.le
    return b.call(below, args[0], 0), like(b, ValueError, function, args[0])


_ON_NUMBERS = {id(getattr(operator, n)) for n in (*numbers.ARITHMETIC, "lt", "le", "gt", "ge")}
_ON_NUMBERS |= {id(getattr(operator, f"i{name.strip('_')}")) for name in numbers.ARITHMETIC}
_ON_NUMBERS |= set(map(id, (operator.neg, abs, int, float, min, max, *vars(math).values())))
_ON_OBJECTS = (operator.getitem, operator.setitem, operator.contains, setattr, len, iter, next)


def misuses_none(b: Builder, callee: Abstract, args: Sequence[Abstract]) -> bool:
    """Whether a call is sure to raise because of a `None`. A variable that starts as `None` has
    such paths, and they would otherwise make the types after them unknown."""
    if not isinstance(callee, Constant) or callee == NONE or NONE not in args:
        return callee == NONE
    function = callee.value
    if id(function) in _ON_NUMBERS:
        return all(arg == NONE or numbers.is_number(arg) for arg in args)
    if function is getattr and len(args) == 2 and isinstance(args[1], Constant):
        return args[0] == NONE and not hasattr(None, str(args[1].value))
    return args[0] == NONE and any(function is each for each in _ON_OBJECTS)


# `contextlib.suppress` is a few lines of Python, and saves an exit at each error.
for _method in vars(contextlib.suppress).values():
    if type(_method) is FunctionType:
        origins.RULINGS.setdefault(id(_method.__code__), (_method.__code__, True))


@entry(issubclass)
def is_subclass(b: Builder, cls: Abstract, wanted: Abstract, /) -> Any:
    parts = b.parts(wanted, kinds.TUPLE)
    given = [cls, *([wanted] if parts is None else parts.items)]
    classes = [each.value for each in given if isinstance(each, Constant)]
    if len(classes) < len(given) or any(type(each) is not type for each in classes):
        return NotImplemented
    guard_class(b, classes[0])
    return Constant(issubclass(classes[0], tuple(classes[1:])))
