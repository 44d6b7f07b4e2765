"""Strings and bytes. They stay Python's objects, and are read in place.

A character that was just read remembers its code point, so comparing, classifying and `ord` work
on a number, and the object is only made if something else needs it:

    text[i] == "a"      ->      character(text, i) == 97

The other methods are CPython's own, called directly.
"""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Parts, lift
from pijit.guards.hints import ITEM, Hint
from pijit.ir import graph, types
from pijit.ir.symbolic import Sym
from pijit.ir.types import BOOL, INT, Object, Type
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import c_api, objects
from pijit.special_funcs import direct, exceptions, iterators, lists, numbers, wide
from pijit.special_funcs.containers import natural
from pijit.special_funcs.table import definition, entry

TEXT = Object(str)
MAX_LENGTH = 2**48
MAX_FOLDED = 4096


def _is_text(b: Builder, *values: Abstract) -> bool:
    return all(b.class_of(value) is str for value in values)


def _folded(function: Any, *args: Abstract) -> Abstract | None:
    """The result on constants, unless it is an error, large, or could change."""
    if not all(isinstance(arg, Constant) for arg in args):
        return None
    values = [arg.value for arg in args if isinstance(arg, Constant)]
    if any(type(value) is int and abs(value) > MAX_FOLDED for value in values):
        return None
    try:
        result = function(*values)
    except (LookupError, TypeError, ValueError):
        return None
    return None if type(result) is list else lift(result)


# Characters


def _character(b: Builder, point: Value) -> Value:
    if isinstance(point, Constant):
        return Constant(chr(point.value))
    made: Value = b.emit(c_api.CHR, [point], TEXT)
    return made


def code_point(value: Abstract) -> Value | None:
    """The code point of a string that is known to be one character."""
    if isinstance(value, Constant):
        is_one = type(value.value) is str and len(value.value) == 1
        return Constant(ord(value.value)) if is_one else None
    if isinstance(value, Value) and value.node is not None and value.node.op is c_api.CHR:
        point: Value = value.node.inputs[0]
        return point
    return None


def _read(b: Builder, text: Abstract, index: Any) -> Value:
    point: Value = b.emit(c_api.CHARACTER, [b.box(text), index], natural(sys.maxunicode))
    return point


@entry(ord)
def ordinal(b: Builder, text: Abstract) -> Any:
    if not _is_text(b, text):
        return NotImplemented
    if (point := code_point(text)) is not None:
        return point
    b.same_extent(b.call(len, text), 1, "raise")
    return _read(b, text, 0)


@entry(chr)
def from_ordinal(b: Builder, point: Abstract) -> Any:
    if not numbers.is_integer(point):
        return NotImplemented
    point = numbers.as_index(b, point)
    b.check(numbers.within(b, point, 0, sys.maxunicode), "raise")
    return _character(b, point)


def _by_table(b: Builder, point: Value, table: bytes, convert: Any, otherwise: Any) -> Any:
    """Look a small code point up, and leave the others to CPython."""

    def look_up() -> Any:
        return convert(b.emit(c_api.BYTE, [Constant(table), point], natural(255)))

    return b.branch(b.at_least(len(table) - 1, point), look_up, otherwise)


def _as_truth(b: Builder) -> Any:
    return functools.partial(numbers.convert, b, kind=BOOL)


# Indexing and iterating


@entry(operator.getitem)
def get_item(b: Builder, text: Abstract, index: Abstract) -> Any:
    cls = b.class_of(text)
    if cls not in (str, bytes, bytearray):
        return NotImplemented
    if (bounds := b.parts(index, kinds.SLICE)) is not None:
        return NotImplemented if cls is bytearray else _slice(b, text, bounds)
    if not numbers.is_integer(index):
        return NotImplemented
    position = numbers.position(b, numbers.as_index(b, index), Sym.of(b.call(len, text)))
    if cls is str:
        return _character(b, _read(b, text, position))
    inputs = [b.box(text), position.plain()]
    if cls is bytes:
        return b.emit(c_api.BYTE, inputs, natural(255))
    return b.emit(c_api.GET_BYTE, inputs, natural(255), site=b.site("raise"))


def _slice(b: Builder, text: Abstract, bounds: Parts) -> Any:
    if not all(item == NONE or numbers.is_integer(item) for item in bounds.items):
        return NotImplemented
    if (folded := _folded(lambda s, *limits: s[slice(*limits)], text, *bounds.items)) is not None:
        return folded
    start, stop, step = bounds.items
    if step != NONE or not _is_text(b, text):
        return direct.call(b, operator.getitem, [text, bounds], b.type_of(text))
    length = Sym.of(b.call(len, text))

    def clamped(limit: Abstract, default: Sym) -> Sym:
        if limit == NONE:
            return default
        given = Sym.of(numbers.as_index(b, limit))
        return (given if given.at_least(0) else numbers.wrapped(b, given, length)).maximum(0)

    # `PyUnicode_Substring` takes limits that lie beyond the end.
    limits = clamped(start, Sym.of(0)), clamped(stop, length)
    return b.emit(c_api.SUBSTRING, [b.box(text), *limits], TEXT)


@entry(len)
def length(b: Builder, value: Abstract) -> Any:
    if b.class_of(value) is not bytearray:
        return NotImplemented
    return b.emit(c_api.BYTE_COUNT, [b.box(value)], natural(MAX_LENGTH))


@entry(operator.setitem)
def set_byte(b: Builder, array: Abstract, index: Abstract, value: Abstract) -> Any:
    if b.class_of(array) is not bytearray or not all(map(numbers.is_integer, (index, value))):
        return NotImplemented
    byte = numbers.as_index(b, value)
    b.check(numbers.within(b, byte, 0, 255), "raise")
    position = numbers.position(b, numbers.as_index(b, index), Sym.of(b.call(len, array)))
    b.wrote(b.node(c_api.SET_BYTE, [b.box(array), position, byte], site=b.site("raise")))
    return NONE


@iterators.iterable(lambda b, value: b.class_of(value) in (str, bytes, bytearray))
def _walk(b: Builder, text: Abstract) -> Parts:
    return Parts(iterators.INDEXING, False, (text, Constant(0)))


# Operators


def _comparison(function: Any) -> None:
    @entry(function)
    def compare(b: Builder, left: Abstract, right: Abstract) -> Any:
        cls = b.class_of(left)
        if cls not in (str, bytes) or b.class_of(right) is not cls:
            return NotImplemented
        if (folded := _folded(function, left, right)) is not None:
            return folded
        points = code_point(left), code_point(right)
        if None not in points:
            return b.call(function, *points)
        if cls is bytes or function not in (operator.eq, operator.ne):
            return direct.call(b, function, [left, right], BOOL)
        equal = _equal(b, *((left, right) if points[1] is not None else (right, left)))
        return equal if function is operator.eq else b.negate(equal)


def _equal(b: Builder, text: Abstract, other: Abstract) -> Any:
    if (point := code_point(other)) is None:
        return b.emit(c_api.TEXT_EQUAL, [b.box(text), b.box(other)], BOOL)
    is_one = b.call(operator.eq, b.call(len, text), 1)
    return b.branch(
        is_one, lambda: b.call(operator.eq, _read(b, text, 0), point), lambda: Constant(False)
    )


for _function in numbers.COMPARISONS:
    _comparison(_function)


@functools.lru_cache(maxsize=256)
def _members(text: str) -> bytes:
    return bytes(chr(point) in text for point in range(256))


@entry(operator.contains)
def contains(b: Builder, text: Abstract, part: Abstract) -> Any:
    if (b.class_of(text), b.class_of(part)) not in ((str, str), (bytes, bytes), (bytes, int)):
        return NotImplemented
    if (folded := _folded(operator.contains, text, part)) is not None:
        return folded

    def search() -> Any:
        return direct.call(b, operator.contains, [text, part], BOOL)

    if isinstance(text, Constant) and (point := code_point(part)) is not None:
        return _by_table(b, point, _members(text.value), _as_truth(b), search)
    return search()


@entry(hash)
def hash_of(b: Builder, text: Abstract) -> Any:
    if b.class_of(text) not in (str, bytes):
        return NotImplemented
    return b.emit(c_api.C_PURE, [b.box(text)], INT, function="PyObject_Hash")


@entry(operator.add, operator.iadd)
def join_two(b: Builder, left: Abstract, right: Abstract) -> Any:
    if not _is_text(b, left, right):
        return NotImplemented
    if (folded := _folded(operator.add, left, right)) is not None:
        return folded
    # A later exit that redid this would need the old string, which then could not grow in place.
    b.state.stale = True
    return b.emit(c_api.JOIN_TWO, [b.box(left), b.box(right)], TEXT, **direct.BUILDS_TEXT)


@entry(operator.mul, operator.imul)
def repeat(b: Builder, left: Abstract, right: Abstract) -> Any:
    cls = b.class_of(right if b.type_of(left) == INT else left)
    if cls not in (str, bytes) or INT not in (b.type_of(left), b.type_of(right)):
        return NotImplemented
    return _folded(operator.mul, left, right) or direct.call(
        b, operator.mul, [left, right], Object(cls), **direct.BUILDS_TEXT
    )


@entry(str)
def to_text(b: Builder, value: Abstract) -> Any:
    if _is_text(b, value):
        return value
    if not numbers.is_python(value):
        return NotImplemented
    return _folded(str, value) or direct.call(b, str, [value], TEXT, **direct.BUILDS_TEXT)


def _parsed(b: Builder, cls: type, text: Abstract) -> tuple[Value, Value]:
    """The number, and whether there is none."""
    number = b.emit(c_api.PARSE, [b.box(text)], types.OBJECT, cls=cls)
    return number, b.emit(objects.IS, [number, b.box(NONE)], BOOL)


def _parser(cls: type) -> None:
    @entry(cls)
    def parse(b: Builder, text: Abstract, /) -> Any:
        if not _is_text(b, text):
            return NotImplemented
        if (folded := _folded(cls, text)) is not None:
            return folded
        number, fails = _parsed(b, cls, text)
        b.check(b.negate(fails), "raise")
        return b.refine(number, Hint(types.SCALARS[cls]))


_parser(int)
_parser(float)


@exceptions.forecasts(int, float)
def _is_no_number(b: Builder, cls: Any, *args: Abstract) -> exceptions.Forecast:
    if len(args) != 1 or not _is_text(b, *args):
        return None
    return _parsed(b, cls, *args)[1], exceptions.like(b, ValueError, cls, *args)


@exceptions.forecasts(str.index)
def _is_not_found(b: Builder, function: Any, *args: Abstract) -> exceptions.Forecast:
    if len(args) != 2 or not _is_text(b, *args) or not b.catches():
        return None
    return b.negate(contains(b, *args)), exceptions.like(b, ValueError, function, "", "?")


# Methods


def _is_simple(b: Builder, value: Abstract) -> bool:
    if (parts := b.parts(value, kinds.TUPLE)) is not None:
        return all(_is_simple(b, item) for item in parts.items)
    return b.type_of(value) in (INT, BOOL, types.NONE) or b.class_of(value) in (str, bytes)


def _method(cls: type, name: str, result: Type, builds: bool = False) -> None:
    function = getattr(cls, name)
    attrs: dict[str, Any] = direct.BUILDS_TEXT if builds else {}
    table = _table(function) if cls is str else None

    @entry(function)
    def call(b: Builder, text: Abstract, /, *args: Abstract) -> Any:
        if b.class_of(text) is not cls or not all(_is_simple(b, arg) for arg in args):
            return NotImplemented
        if (folded := _folded(function, text, *args)) is not None:
            return folded

        def in_general() -> Any:
            made = direct.call(b, function, [text, *args], result, **attrs)
            if result == Object(list):
                made.hint.part(ITEM).merge(Hint(Object(cls)))
            return made

        if table is None or args or (point := code_point(text)) is None:
            return in_general()
        convert = _as_truth(b) if result == BOOL else functools.partial(_character, b)
        return _by_table(b, point, table, convert, in_general)


def _table(method: Any) -> bytes | None:
    """What a method without arguments gives for each ASCII character."""
    if method.__name__.startswith("is"):
        return bytes(method(chr(point)) for point in range(128))
    if method in (str.lower, str.upper):
        return bytes(ord(method(chr(point))) for point in range(128))
    return None


_TESTS = "isalnum isalpha isascii isdigit islower isspace istitle isupper startswith endswith"
_TRIMS = "strip lstrip rstrip removeprefix removesuffix"
_BUILDS = "lower upper capitalize swapcase title replace center ljust rjust zfill"
for _cls in str, bytes:
    for _name in _TESTS.split():
        _method(_cls, _name, BOOL)
    for _name in "find rfind index rindex count".split():
        _method(_cls, _name, INT)
    for _name in _TRIMS.split():
        _method(_cls, _name, Object(_cls))
    for _name in _BUILDS.split():
        _method(_cls, _name, Object(_cls), builds=True)
    for _name in "split", "rsplit", "splitlines":
        _method(_cls, _name, Object(list))
    for _name in "partition", "rpartition":
        _method(_cls, _name, types.Tuple((Object(_cls),) * 3))
for _name in "isdecimal", "isnumeric", "isidentifier", "isprintable":
    _method(str, _name, BOOL)
_method(str, "casefold", TEXT, builds=True)


def _in_base(function: Any) -> None:
    @entry(function)
    def digits(b: Builder, number: Abstract, /) -> Any:
        if not wide.is_int(number):
            return NotImplemented
        return direct.call(b, function, [number], TEXT, **direct.BUILDS_TEXT)


for _digits in bin, hex, oct:
    _in_base(_digits)


@entry(str.join)
def join(b: Builder, separator: Abstract, pieces: Abstract, /) -> Any:
    if not _is_text(b, separator) or b.class_of(pieces) not in (list, tuple):
        return NotImplemented
    lent = lists.lent(b, pieces)
    return direct.call(b, str.join, [separator, lent], TEXT, graph.ITEMS, **direct.BUILDS_TEXT)


@definition(
    str.join, when=lambda b, s, items, /: _is_text(b, s) and iterators.is_native_iterable(b, items)
)
def join_iterable(separator: str, pieces: Any, /) -> str:
    return separator.join(list(pieces))
