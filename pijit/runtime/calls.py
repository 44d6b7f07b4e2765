"""Routines through which generated code reads objects, and leaves for CPython."""

from __future__ import annotations

import ctypes

import numpy as np

from pijit.cpython import containers, instances, layouts
from pijit.ge.llvm import Code, Reg
from pijit.ge.systems import (
    WORD,
    Intrinsic,
    address,
    frequent,
    load,
    load8,
    load32,
    routine,
    static,
)
from pijit.runtime.objects import drop, hold, take_exception
from pijit.runtime.python_api import (
    PyDict_GetItemWithError,
    PyDict_New,
    PyDict_SetItem,
    PyErr_Clear,
    PyErr_Occurred,
    PyErr_Restore,
    PyException_GetTraceback,
    PyList_SetSlice,
    PyObject_CallFunction,
    PyObject_GenericGetAttr,
    PyObject_Hash,
    PyObject_RichCompareBool,
)

_STR, _METHOD_TYPE = str, type((lambda: None).__get__(0))
_EXCEPTION_FLAG = 1 << 30
_EQUAL = 2
_EMPTY = -1  # the index of a dict where no key has ever been
_SCRAMBLE = 0x2545F4914F6CDD1D
_SEED = static(WORD)
ctypes.c_int64.from_address(_SEED).value = hash(__name__)
_MAX_SCANNED = 16
NOWHERE = static(WORD)  # a slot that is always empty


@routine
def leave(handler: int, number: int, words: int, culprit: int, pending: int, is_last: int) -> int:
    """Have `handler` take the values of exit `number`. Returns what it made, or its exception.

    `pending` is null; or 1 if an exception is set; or what a callee left, which is used up.
    """
    if pending == 1:
        pending = take_exception()
    made = PyObject_CallFunction(
        handler,
        b"LLOOL",
        number,
        words,
        culprit or address(None),
        pending or address(None),
        is_last,
    )
    if pending:
        drop(pending)
    return made or take_exception()


@routine
def finish(left: int) -> int:
    """The result of a variant that has left: an exception to raise, or a callable to call."""
    kind = load(left + layouts.OB_TYPE)
    if load(kind + layouts.TYPE_FLAGS) & _EXCEPTION_FLAG:
        PyErr_Restore(hold(kind), left, PyException_GetTraceback(left))
        return 0
    return left | 1


@routine
def call_with_word(function: int, word: int) -> int:
    """`function(word)` as a truth value, or -1 with an exception set."""
    result = PyObject_CallFunction(function, b"L", word)
    if not result:
        return -1
    drop(result)
    return result == address(True)


@Intrinsic
def _short_text(code: Code, text: Reg) -> Reg:
    """Whether a str is ASCII, and fits two words."""
    at = code.from_word(text, "ptr")
    state = code.load("i8", at, layouts.STR_STATE) & layouts.STR_IS_ASCII
    is_short = code.compare("ule", code.load("i64", at, layouts.OB_SIZE), 2 * WORD)
    return code.word(is_short & code.compare("eq", state, layouts.STR_IS_ASCII))


@Intrinsic
def _text_words(code: Code, text: Reg, part: Reg) -> Reg:
    """The first (0) or last (1) eight characters of a short str, with zeros for those it lacks.

    They are read backwards from an end, so that no read leaves the object.
    """
    at = code.from_word(text, "ptr")
    length = code.load("i64", at, layouts.OB_SIZE)
    count = code.intrinsic("umin", length, WORD)
    end = code.select(code.compare("eq", part, 0), count, length)
    word = code.load("i64", at, end + (layouts.STR_ASCII_DATA - WORD))
    half = 32 - 4 * count
    return code.binary("lshr", code.binary("lshr", word, half), half)


@frequent
def str_hash(text: int) -> int:
    """Equal for equal strings. A short one never needs CPython's slower hash."""
    if not _short_text(text):
        return PyObject_Hash(text)
    first = (_text_words(text, 0) ^ load(_SEED)) * _SCRAMBLE
    return (first ^ first >> 29) + _text_words(text, 1) + load(text + layouts.OB_SIZE)


@frequent
def str_equal(left: int, right: int) -> int:
    """`right` is an exact str."""
    if left == right:
        return 1
    if load(left + layouts.OB_TYPE) != address(_STR):
        return 0
    if _short_text(left) & _short_text(right):
        differs = _text_words(left, 0) ^ _text_words(right, 0)
        differs |= _text_words(left, 1) ^ _text_words(right, 1)
        return not (differs | load(left + layouts.OB_SIZE) ^ load(right + layouts.OB_SIZE))
    return PyObject_RichCompareBool(left, right, _EQUAL) == 1


@frequent
def bytes_hash(text: int) -> int:
    return PyObject_Hash(text)


@frequent
def bytes_equal(left: int, right: int) -> int:
    return PyObject_RichCompareBool(left, right, _EQUAL) == 1


@frequent
def dict_value(table: int, key: int) -> int:
    """A borrowed value of a dict, or null with no exception set."""
    found = PyDict_GetItemWithError(table, key)
    if not found and PyErr_Occurred():
        PyErr_Clear()
    return found


@frequent
def named_value(table: int, name: int) -> int:
    """`dict_value` for an exact str. The first probe settles most interned names."""
    keys, hashed = load(table + instances.DICT_KEYS), load(name + layouts.STR_HASH)
    if load8(keys + instances.KEYS_KIND) == instances.KEYS_OF_TEXT and hashed != -1:
        size = load8(keys + instances.KEYS_LOG2_SIZE)
        width = load8(keys + instances.KEYS_LOG2_INDEX_BYTES) - size
        at = keys + instances.KEYS_INDICES + ((hashed & ((1 << size) - 1)) << width)
        # An index is signed, and takes one, two or four bytes.
        index = load(at) << (64 - (8 << width)) >> (64 - (8 << width))
        if index == _EMPTY:
            return 0
        entry = keys + instances.KEYS_INDICES + (1 << (size + width)) + index * instances.TEXT_ENTRY
        if index >= 0 and load(entry) == name:
            return load(entry + WORD)
    return dict_value(table, name)


@frequent
def global_value(name: int, scope: int, builtins: int) -> int:
    return named_value(scope, name) or (builtins and named_value(builtins, name))


@frequent
def _managed_dict(owner: int) -> int:
    table = load(owner + instances.MANAGED_DICT)
    return 0 if table & 1 else table


@frequent
def slot_in_dict(owner: int, name: int, shared_keys: int, index: int) -> int:
    """Where the dict of an instance keeps an attribute, if that is quick to tell; or `NOWHERE`."""
    table = _managed_dict(owner)
    if not table:
        return NOWHERE
    keys = load(table + instances.DICT_KEYS)
    if keys == shared_keys:
        return load(table + instances.DICT_VALUES) + instances.VALUES_ITEMS + index * WORD
    if load8(keys + instances.KEYS_KIND) == instances.KEYS_OF_TEXT:
        first = keys + instances.KEYS_INDICES + (1 << load8(keys + instances.KEYS_LOG2_INDEX_BYTES))
        for position in range(min(load(keys + instances.KEYS_COUNT), _MAX_SCANNED)):
            if load(first + position * instances.TEXT_ENTRY) == name:
                return first + position * instances.TEXT_ENTRY + WORD
    return NOWHERE


@frequent
def own_attribute(owner: int, name: int) -> int:
    """A borrowed attribute that no descriptor computes, or null with no exception set."""
    found = PyObject_GenericGetAttr(owner, name)
    if not found:
        PyErr_Clear()
        return 0
    # A bound method is new: the instance has no such attribute, and its class has a function.
    is_held = load32(found + layouts.OB_REFCNT) != 1
    drop(found)
    return found if is_held else 0


@frequent
def is_not_shadowed(owner: int, name: int, function: int, is_managed: int) -> int:
    """Whether reading a method through an instance gives the one of its class."""
    if is_managed and _managed_dict(owner):
        return not named_value(_managed_dict(owner), name)
    found = PyObject_GenericGetAttr(owner, name)
    if not found:
        PyErr_Clear()
        return 0
    inherited = found == function
    if load(found + layouts.OB_TYPE) == address(_METHOD_TYPE):
        bound_to = load(found + layouts.METHOD_SELF)
        is_ours = bound_to == owner or bound_to == load(owner + layouts.OB_TYPE)
        inherited = is_ours and load(found + layouts.METHOD_FUNCTION) == function
    drop(found)
    return inherited


@routine
def make_dict(items: int, count: int) -> int:
    """A dict of `count` borrowed keys and values, which alternate."""
    made = PyDict_New()
    for item in range(items, items + count * WORD, 2 * WORD):
        if made and PyDict_SetItem(made, load(item), load(item + WORD)):
            drop(made)
            made = 0
    return made


@routine
def cut_list(items: int, start: int, stop: int) -> int:
    return PyList_SetSlice(items, start, stop, 0)


@frequent
def is_plain_key(key: int) -> int:
    """Whether hashing and comparing it is sure to run no Python code, and not to fail."""
    kind = load(key + layouts.OB_TYPE)
    if kind == address(tuple):
        for position in range(load(key + layouts.OB_SIZE)):
            item = load(key + layouts.TUPLE_ITEMS + position * WORD)
            if load(item + layouts.OB_TYPE) == kind:
                for inner in range(load(item + layouts.OB_SIZE)):
                    if not _is_atom(load(item + layouts.TUPLE_ITEMS + inner * WORD)):
                        return 0
            elif not _is_atom(item):
                return 0
        return 1
    position = set_next(key, 0)
    while position >= 0:
        item = load(load(key + containers.SET_TABLE) + position * containers.SET_ENTRY)
        if not (
            is_plain_key(item) if load(item + layouts.OB_TYPE) == address(tuple) else _is_atom(item)
        ):
            return 0
        position = set_next(key, position + 1)
    return 1


@frequent
def _is_atom(value: int) -> int:
    kind = load(value + layouts.OB_TYPE)
    if kind == address(int) or kind == address(str) or kind == address(float):
        return 1
    if kind == address(np.int64) or kind == address(np.float64):
        return 1
    return kind == address(bool) or kind == address(bytes) or value == address(None)


@frequent
def set_next(keys: int, start: int) -> int:
    """The first slot of a set from `start` on that holds a key, or -1."""
    for position in range(start, load(keys + containers.SET_MASK) + 1):
        entry = load(keys + containers.SET_TABLE) + position * containers.SET_ENTRY
        if load(entry) and load(entry + WORD) != -1:
            return position
    return -1


@frequent
def set_key(keys: int, position: int) -> int:
    return hold(load(load(keys + containers.SET_TABLE) + position * containers.SET_ENTRY))


@frequent
def deque_stamp(queue: int) -> int:
    return load(queue + containers.DEQUE_STATE)


@frequent
def deque_block(queue: int, block: int, position: int) -> int:
    """The block that holds an item, given the one that holds the item before."""
    if not position:
        return load(queue + containers.DEQUE_LEFT_BLOCK)
    if (load(queue + containers.DEQUE_LEFT_INDEX) + position) % containers.BLOCK_LENGTH:
        return block
    return load(block + containers.BLOCK_RIGHT_LINK)


@frequent
def deque_item(queue: int, block: int, position: int) -> int:
    index = (load(queue + containers.DEQUE_LEFT_INDEX) + position) % containers.BLOCK_LENGTH
    return hold(load(block + containers.BLOCK_ITEMS + index * WORD))
