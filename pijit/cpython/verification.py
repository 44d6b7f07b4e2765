"""Checks every stated offset on live objects, before any machine code relies on one.

A wrong offset may lead to a wild pointer, so all memory is read through the kernel, which answers
a bad address with an error instead of a signal.

    with Memory() as memory:
        memory.word(id(1.5) + layouts.OB_TYPE) == id(float)
"""

from __future__ import annotations

import collections
import ctypes
import functools
import os
import random
import struct
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pijit.cpython import containers, frames, instances, layouts

Checks = Iterator[tuple[str, bool]]  # the name of each fact, and whether it holds
_FRAME_DATA = 24  # in a frame object; only these checks use it


class Memory:
    def __enter__(self) -> Memory:
        self._ends = os.pipe()
        return self

    def __exit__(self, *error: object) -> None:
        for end in self._ends:
            os.close(end)

    def read(self, address: int, count: int) -> bytes:
        """Raises `OSError` if the address is not mapped."""
        os.write(self._ends[1], (ctypes.c_char * count).from_address(address or 1))
        return os.read(self._ends[0], count).ljust(count, b"\0")

    def _number(self, code: str, address: int) -> Any:
        return struct.unpack(code, self.read(address, struct.calcsize(code)))[0]

    byte = functools.partialmethod(_number, "B")
    half = functools.partialmethod(_number, "i")
    word = functools.partialmethod(_number, "q")
    real = functools.partialmethod(_number, "d")


def mistakes(groups: Iterable[Callable[[Memory], Checks]]) -> list[str]:
    """The first fact of each group that does not hold. Those after it may build on it."""
    wrong = []
    with Memory() as memory:
        for group in groups:
            try:
                wrong += [next(name for name, holds in group(memory) if not holds)]
            except StopIteration:
                pass
            except OSError:
                wrong.append(f"the insides of {group.__name__.strip('_')}")
    return wrong


def verify() -> None:
    """Raise `RuntimeError` unless this interpreter lays its objects out as this package states."""
    groups = (_objects, _sequences, _text, _functions, _types, _sets, _deques, _dicts, _frames)
    if wrong := mistakes(groups) or mistakes([_instances]):
        raise RuntimeError(f"this CPython does not lay out as pijit expects: {', '.join(wrong)}")


def _objects(m: Memory) -> Checks:
    item = object()
    count, held = m.half(id(item) + layouts.OB_REFCNT), [item]
    yield "OB_REFCNT", m.half(id(item) + layouts.OB_REFCNT) == count + len(held)
    yield "OB_TYPE", m.word(id(item) + layouts.OB_TYPE) == id(object)
    yield "HAS_IMMORTALS", (m.half(id(None) + layouts.OB_REFCNT) < 0) == layouts.HAS_IMMORTALS
    real, both, negative, large = 1.5, 2 + 3j, -1000, 5 << 30
    yield "FLOAT_VALUE", m.real(id(real) + layouts.FLOAT_VALUE) == 1.5
    yield "COMPLEX_REAL", m.real(id(both) + layouts.COMPLEX_REAL) == 2
    yield "COMPLEX_IMAG", m.real(id(both) + layouts.COMPLEX_IMAG) == 3
    size = m.word(id(negative) + layouts.OB_SIZE)
    yield "INT_IS_TAGGED", size == (8 + 2 if layouts.INT_IS_TAGGED else -1)
    yield "INT_DIGITS", m.half(id(large) + layouts.INT_DIGITS + 4) == 5
    make = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_size_t] * 3)
    capsule = make(("PyCapsule_New", ctypes.pythonapi))(12345, 0, 0)
    yield "CAPSULE_POINTER", m.word(id(capsule) + layouts.CAPSULE_POINTER) == 12345
    generator = random.Random(1)
    second = m.half(id(generator) + layouts.RANDOM_STATE + 4) % 2**32
    yield "RANDOM_STATE", second == generator.getstate()[1][1]
    yield "RANDOM_INDEX", m.half(id(generator) + layouts.RANDOM_INDEX) == layouts.RANDOM_WORDS


def _sequences(m: Memory) -> Checks:
    item = object()
    pair, items = (None, item), [item]
    items.append(item)
    yield "OB_SIZE", m.word(id(pair) + layouts.OB_SIZE) == m.word(id(items) + layouts.OB_SIZE) == 2
    yield "TUPLE_ITEMS", m.word(id(pair) + layouts.TUPLE_ITEMS + 8) == id(item)
    yield "LIST_ITEMS", m.word(m.word(id(items) + layouts.LIST_ITEMS)) == id(item)
    room = items.__sizeof__() - [].__sizeof__()
    yield "LIST_ALLOCATED", m.word(id(items) + layouts.LIST_ALLOCATED) * 8 == room
    data, buffer = b"xyz", bytearray(b"xyz")
    del buffer[0]
    yield "BYTES_DATA", m.read(id(data) + layouts.BYTES_DATA, 3) == data
    yield "BYTEARRAY_START", m.read(m.word(id(buffer) + layouts.BYTEARRAY_START), 2) == b"yz"


def _text(m: Memory) -> Checks:
    plain, accented = "123", "\xe9"
    mask = layouts.STR_IS_ASCII
    are_ascii = [m.byte(id(text) + layouts.STR_STATE) & mask == mask for text in (plain, accented)]
    yield "STR_STATE", are_ascii == [True, False]
    yield "STR_ASCII_DATA", m.read(id(plain) + layouts.STR_ASCII_DATA, 3) == b"123"
    yield "STR_HASH", hash(plain) == m.word(id(plain) + layouts.STR_HASH)


def _functions(m: Memory) -> Checks:
    item = object()

    def function(a: int = 1, *, b: int = 2) -> object:
        return item

    for name in ("GLOBALS", "CODE", "DEFAULTS", "KWDEFAULTS", "CLOSURE"):
        found = m.word(id(function) + getattr(layouts, f"FUNCTION_{name}"))
        yield f"FUNCTION_{name}", found == id(getattr(function, f"__{name.lower()}__"))
    method, cell = types.MethodType(function, item), types.CellType(item)
    yield "METHOD_FUNCTION", m.word(id(method) + layouts.METHOD_FUNCTION) == id(function)
    yield "METHOD_SELF", m.word(id(method) + layouts.METHOD_SELF) == id(item)
    yield "CELL_CONTENTS", m.word(id(cell) + layouts.CELL_CONTENTS) == id(item)
    partial = functools.partial(function, 2, b=3)
    for name, offset in layouts.PARTIAL_FIELDS.items():
        yield "PARTIAL_FIELDS", m.word(id(partial) + offset) == id(getattr(partial, name))


def _types(m: Memory) -> Checks:
    class Probe:
        attribute = 0

    generic = ctypes.cast(ctypes.pythonapi.PyObject_GenericGetAttr, ctypes.c_void_p).value
    yield "TYPE_GETATTRO", m.word(id(Probe) + layouts.TYPE_GETATTRO) == generic
    yield "TYPE_BASICSIZE", m.word(id(list) + layouts.TYPE_BASICSIZE) == list.__basicsize__
    yield "TYPE_FLAGS", m.word(id(list) + layouts.TYPE_FLAGS) == list.__flags__
    tag = Probe.attribute or m.half(id(Probe) + layouts.TYPE_VERSION_TAG)  # A lookup assigns one.
    wanted = layouts.TYPE_VERSION_FLAGS
    yield "TYPE_VERSION_FLAGS", Probe.__flags__ & wanted == wanted
    Probe.attribute = 1
    yield "TYPE_VERSION_TAG", tag not in (0, m.half(id(Probe) + layouts.TYPE_VERSION_TAG))


def _sets(m: Memory) -> Checks:
    keys = {2, 3, 5}
    keys.remove(3)
    yield "SET_USED", m.word(id(keys) + containers.SET_USED) == 2
    yield "SET_MASK", m.word(id(keys) + containers.SET_MASK) == 7
    table = m.word(id(keys) + containers.SET_TABLE)
    yield "SET_TABLE", m.word(table) == 0
    yield "SET_ENTRY", m.word(table + 5 * containers.SET_ENTRY) == id(5)
    yield "SET_ENTRY", m.word(table + 3 * containers.SET_ENTRY + 8) == -1


def _deques(m: Memory) -> Checks:
    queue = collections.deque(object() for _ in range(100))
    stamp = m.word(id(queue) + containers.DEQUE_STATE)
    queue.append(queue.popleft())
    yield "DEQUE_STATE", m.word(id(queue) + containers.DEQUE_STATE) == stamp + 2
    block = m.word(id(queue) + containers.DEQUE_LEFT_BLOCK)
    index = m.word(id(queue) + containers.DEQUE_LEFT_INDEX)
    yield "DEQUE_LEFT_INDEX", 0 <= index < containers.BLOCK_LENGTH
    yield "BLOCK_ITEMS", m.word(block + containers.BLOCK_ITEMS + 8 * index) == id(queue[0])
    following = m.word(block + containers.BLOCK_RIGHT_LINK) + containers.BLOCK_ITEMS
    yield "BLOCK_RIGHT_LINK", m.word(following) == id(queue[containers.BLOCK_LENGTH - index])


def _entry(m: Memory, keys: int, position: int) -> int:
    first = keys + instances.KEYS_INDICES + (1 << m.byte(keys + instances.KEYS_LOG2_INDEX_BYTES))
    return int(first + position * instances.TEXT_ENTRY)


def _dicts(m: Memory) -> Checks:
    first, second, item = "a", "b", object()
    named, numbered = {first: None, second: item}, {1: 2}
    yield "DICT_USED", m.word(id(named) + layouts.DICT_USED) == 2
    keys, other = (m.word(id(each) + instances.DICT_KEYS) for each in (named, numbered))
    kinds = [m.byte(each + instances.KEYS_KIND) == instances.KEYS_OF_TEXT for each in (keys, other)]
    yield "KEYS_KIND", kinds == [True, False]
    yield "KEYS_COUNT", m.word(keys + instances.KEYS_COUNT) == 2
    large = dict.fromkeys(range(100))
    size = m.byte(m.word(id(large) + instances.DICT_KEYS) + instances.KEYS_LOG2_SIZE)
    yield "KEYS_LOG2_SIZE", size == 8
    yield "KEYS_LOG2_INDEX_BYTES", m.byte(keys + instances.KEYS_LOG2_INDEX_BYTES) == 3
    yield "KEYS_INDICES", m.byte(keys + instances.KEYS_INDICES + (hash(first) & 7)) == 0
    yield "TEXT_ENTRY", m.read(_entry(m, keys, 1), 16) == struct.pack("2q", id(second), id(item))


def _instances(m: Memory) -> Checks:
    """It relies on what is stated of dicts."""

    class Slotted:
        __slots__ = ("first", "second")

    class Plain:
        def __init__(self, item: object) -> None:
            self.first, self.second = None, item

    item, slotted = object(), Slotted()
    slotted.second = item  # type: ignore[attr-defined]
    member = m.word(id(vars(Slotted)["second"]) + instances.SLOT_MEMBER)
    yield "SLOT_MEMBER", m.word(id(slotted) + m.word(member + instances.MEMBER_OFFSET)) == id(item)
    plain = Plain(item)
    word = m.word(id(plain) + instances.MANAGED_DICT)
    yield "MANAGED_DICT", word & 1 if instances.VALUES_ARE_TAGGED else not word
    if instances.VALUES_ARE_INLINE:
        values = id(plain) + Plain.__basicsize__
        yield "VALUES_VALID", m.byte(values + instances.VALUES_VALID) == 1
    else:
        is_tagged = instances.VALUES_ARE_TAGGED
        values = word + 1 if is_tagged else m.word(id(plain) + instances.VALUES_POINTER)
    yield "VALUES_ITEMS", m.word(values + instances.VALUES_ITEMS + 8) == id(item)
    table = vars(plain)
    yield "MANAGED_DICT", m.word(id(plain) + instances.MANAGED_DICT) == id(table)
    yield "DICT_VALUES", m.word(id(table) + instances.DICT_VALUES) == values
    keys = m.word(id(table) + instances.DICT_KEYS)
    yield "DICT_KEYS", m.word(_entry(m, keys, 1)) == id(sys.intern("second"))
    if instances.VALUES_ARE_INLINE:
        plain.__dict__ = {}
        yield "VALUES_VALID", m.byte(values + instances.VALUES_VALID) == 0


def _frames(m: Memory) -> Checks:
    def pointer(name: str) -> int:
        return int(ctypes.PYFUNCTYPE(ctypes.c_size_t)((name, ctypes.pythonapi))())

    def fields(argument: object) -> list[int]:
        data = m.word(id(sys._getframe()) + _FRAME_DATA)
        offsets = frames.CODE, frames.FUNCTION, frames.GLOBALS, frames.LOCALS
        found = []
        for offset in offsets:
            found.append(m.word(data + offset) & frames.POINTER_MASK)
        return found

    wanted = {"CODE": fields.__code__, "FUNCTION": fields, "GLOBALS": globals(), "LOCALS": pointer}
    for (name, value), found in zip(wanted.items(), fields(pointer), strict=True):
        yield f"the frame's {name}", found == id(value)
    thread, interpreter = pointer("PyThreadState_Get"), pointer("PyInterpreterState_Get")
    yield "THREAD_INTERPRETER", m.word(thread + frames.THREAD_INTERPRETER) == interpreter
    tracer = 0 if sys.gettrace() is None else id(sys.gettrace())
    yield "THREAD_TRACER", m.word(thread + frames.THREAD_TRACER) == tracer
    remaining = thread + layouts.THREAD_RECURSION_REMAINING
    yield "THREAD_RECURSION_REMAINING", m.half(remaining) - (lambda: m.half(remaining))() == 1
