"""Native containers and records in memory: making, growing, sorting and freeing them.

Each has a `PyObject` header, so it is counted and released like any object. A record's fields
follow the header. A container points to `COUNT` items of `stride` bytes. In an item or record, the
references come first; so the `LAYOUT` word is all that these routines need to know.

A table keeps its entries in the order of insertion, each with its hash after its references. That
hash is odd, or even once the entry is removed. `INDEX` holds positions plus one, probed linearly.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import Any

from pijit.cpython.layouts import OB_REFCNT, OB_TYPE
from pijit.ge.libc import memcpy, memmove, memset
from pijit.ge.systems import (
    WORD,
    Intrinsic,
    buffer,
    call,
    frequent,
    int32,
    keep_forever,
    load,
    load32,
    static,
    store,
    store32,
)
from pijit.runtime.objects import drop, hold, lasting
from pijit.runtime.python_api import (
    PyErr_NoMemory,
    PyMem_Free,
    PyMem_Malloc,
    PyMem_Realloc,
    PyObject_Free,
    PyObject_GC_Del,
    PyObject_GC_UnTrack,
    PyObject_Malloc,
    PyType_GenericAlloc,
)

LAYOUT = 16  # stride | references << 16 | flags | size class << 40
TWIN = 24  # the Python object that it has been turned into, at the end of the call
FIELDS = 32
COUNT, DATA, ROOM, BLOCK = 32, 40, 48, 56  # `BLOCK` is null while the items are inline
STAMP = 64  # of a deque
INLINE = 72  # the first items of a sequence
LIVE, INDEX, SHIFT, TABLE_SIZE = 64, 72, 80, 88
IS_CONTAINER, IS_TRACKED, IS_LIST = 1 << 32, 1 << 33, 1 << 34

# Small objects that have died are kept for reuse, in a list for each size. The first word of one is
# the next, and the second is the length of the list. Class 0 is for those that are not kept.
SIZE_CLASS, CLASS_BYTES, CLASSES = 40, 16, 17
SPARES = static(CLASSES * WORD)
_MAX_SPARES = 512

_MAX_DEPTH = 64  # of nested deallocations
_SHORT_RUN = 12  # sorted by insertion
_PAIR = 2 * WORD
_DEPTH = static(2 * WORD)
_WAITING = _DEPTH + WORD
NO_INDEX = static(WORD)


_unsigned_shift = Intrinsic(lambda code, word, by: code.binary("lshr", word, by))
stride_of = Intrinsic(lambda code, layout: layout & 0xFFFF)
references_in = Intrinsic(lambda code, layout: (layout >> 16) & 0xFFFF)


@functools.cache
def python_type(tracked: bool) -> Any:
    """The type in the header. Only objects that may form a cycle are known to the collector."""
    tp_clear, tp_dealloc, tp_traverse = 51, 52, 71
    no_instantiation, has_gc = 1 << 7, 1 << 14

    slots = {tp_dealloc: _deallocate.address}
    if tracked:
        slots |= {tp_clear: _empty.address, tp_traverse: _traverse.address}
    listed = b"".join(struct.pack("iP", *slot) for slot in (*slots.items(), (0, 0)))
    flags = no_instantiation | has_gc * tracked
    spec = struct.pack("PiiIP", lasting(b"pijit.Native"), FIELDS, WORD, flags, lasting(listed))
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p)
    made = create(("PyType_FromSpec", ctypes.pythonapi))(spec)
    keep_forever(made)
    return made


@frequent
def _fail() -> int:
    PyErr_NoMemory()
    return -1


@frequent
def allocate(kind: int, layout: int, size: int) -> int:
    """Memory for an object whose free list is empty. The caller writes the header."""
    if not layout & IS_TRACKED:
        return PyObject_Malloc(size) or PyErr_NoMemory()
    made = PyType_GenericAlloc(kind, (size - FIELDS) // WORD)
    if made:
        drop(kind)  # The type is never freed, so its instances do not count.
    return made


# Freeing


@frequent
def _release_items(first: int, count: int, layout: int) -> None:
    size = references_in(layout) * WORD
    for position in range(count if size else 0):
        # CPython empties a list from its end.
        item = first + (count - 1 - position if layout & IS_LIST else position) * stride_of(layout)
        for slot in range(item, item + size, WORD):
            held = load(slot)
            if held:
                store(slot, 0)
                drop(held)


@frequent
def _empty(obj: int) -> None:
    layout = load(obj + LAYOUT)
    if layout & IS_CONTAINER:
        _release_items(load(obj + DATA), load(obj + COUNT), layout)
    else:
        _release_items(obj + FIELDS, 1, layout)
    twin = load(obj + TWIN)
    if twin:
        store(obj + TWIN, 0)
        drop(twin)


@frequent
def _traverse(obj: int, visit: int, argument: int) -> int:
    layout, first, count = load(obj + LAYOUT), obj + FIELDS, 1
    if layout & IS_CONTAINER:
        first, count = load(obj + DATA), load(obj + COUNT)
    for position in range(count):
        item = first + position * stride_of(layout)
        for slot in range(item, item + references_in(layout) * WORD, WORD):
            status = int32(call(visit, load(slot), argument)) if load(slot) else 0
            if status:
                return status
    return 0


@frequent
def _free(obj: int) -> None:
    layout = load(obj + LAYOUT)
    if layout & IS_CONTAINER and load(obj + BLOCK):
        PyMem_Free(load(obj + BLOCK))
    spare = SPARES + (layout >> SIZE_CLASS) * WORD
    length = load(load(spare) + OB_TYPE) if load(spare) else 0
    if layout & IS_TRACKED:
        PyObject_GC_Del(obj)
    elif spare == SPARES or length >= _MAX_SPARES:
        PyObject_Free(obj)
    else:
        store(obj, load(spare))
        store(obj + OB_TYPE, length + 1)
        store(spare, obj)


@frequent
def _deallocate(obj: int) -> None:
    """A long chain would overflow the stack, so deep objects wait, linked through their counts."""
    if not (references_in(load(obj + LAYOUT)) | load(obj + TWIN)):
        _free(obj)
        return
    if load(obj + LAYOUT) & IS_TRACKED:
        PyObject_GC_UnTrack(obj)
    if load(_DEPTH) > _MAX_DEPTH:
        store(obj + OB_REFCNT, load(_WAITING))
        store(_WAITING, obj)
        return
    store(_DEPTH, load(_DEPTH) + 1)
    _empty(obj)
    _free(obj)
    while load(_DEPTH) == 1 and load(_WAITING):
        obj = load(_WAITING)
        store(_WAITING, load(obj + OB_REFCNT))
        _empty(obj)
        _free(obj)
    store(_DEPTH, load(_DEPTH) - 1)


# Sequences


@frequent
def reserve(items: int, before: int, after: int) -> int:
    """Move the items to where there is at least this much room around them."""
    stride, count = stride_of(load(items + LAYOUT)), load(items + COUNT)
    data, block = load(items + DATA), load(items + BLOCK)
    before = before and count // 2 + 4
    room = count + max(after, count if count < 1 << 16 else count // 4) + 4
    size = (before + room) * stride + WORD  # A narrow item may be read as a word.
    if data == block and not before:
        moved = PyMem_Realloc(block, size)
    else:
        moved = PyMem_Malloc(size)
        if moved:
            memcpy(moved + before * stride, data, count * stride)
            PyMem_Free(block)
    if not moved:
        return _fail()
    store(items + BLOCK, moved)
    store(items + DATA, moved + before * stride)
    store(items + ROOM, room)
    return 0


@frequent
def cut(items: int, start: int, stop: int) -> None:
    layout, data, count = load(items + LAYOUT), load(items + DATA), load(items + COUNT)
    stride = stride_of(layout)
    _release_items(data + start * stride, stop - start, layout)
    memmove(data + start * stride, data + stop * stride, (count - stop) * stride)
    store(items + COUNT, count - (stop - start))


@frequent
def move(items: int, at: int, to: int) -> None:
    stride, data = stride_of(load(items + LAYOUT)), load(items + DATA)
    moving = buffer(stride)
    memcpy(moving, data + at * stride, stride)
    if to < at:
        memmove(data + (to + 1) * stride, data + to * stride, (at - to) * stride)
    else:
        memmove(data + at * stride, data + (at + 1) * stride, (to - at) * stride)
    memcpy(data + to * stride, moving, stride)


@frequent
def repeat(items: int, times: int) -> int:
    layout, count = load(items + LAYOUT), load(items + COUNT)
    if times <= 0:
        cut(items, 0, count)
        return 0
    if count * times > load(items + ROOM) and reserve(items, 0, count * (times - 1)):
        return -1
    data, done = load(items + DATA), count * stride_of(layout)
    size = done * times
    while done < size:
        memcpy(data + done, data, min(done, size - done))
        done *= 2
    for position in range(count, count * times if references_in(layout) else 0):
        item = data + position * stride_of(layout)
        for slot in range(item, item + references_in(layout) * WORD, WORD):
            if load(slot):
                hold(load(slot))
    store(items + COUNT, count * times)
    return 0


# Tables


@frequent
def rebuild(table: int) -> int:
    """Close the gaps between the entries, and make room for as many again."""
    layout = load(table + LAYOUT)
    stride, hash_at = stride_of(layout), references_in(layout) * WORD
    bits = 3
    while 1 << bits < 4 * load(table + LIVE):
        bits += 1
    room, old = 1 << (bits - 1), load(table + BLOCK)
    # The index follows the entries, in the same block.
    size = max(room, load(table + COUNT)) * stride + (4 << bits)
    block = PyMem_Realloc(old, size) if bits < 32 else 0
    if not block:
        return _fail()
    index = memset(block + size - (4 << bits), 0, 4 << bits)
    kept = 0
    for entry in range(block, block + load(table + COUNT) * stride, stride):
        hashed = load(entry + hash_at)
        if hashed & 1:
            if entry != block + kept * stride:
                memcpy(block + kept * stride, entry, stride)
            kept += 1
            slot = _unsigned_shift(hashed, 64 - bits)
            while load32(index + 4 * slot):
                slot = (slot + 1) & ((1 << bits) - 1)
            store32(index + 4 * slot, kept)
    store(table + BLOCK, block)
    store(table + DATA, block)
    store(table + INDEX, index)
    store(table + SHIFT, 64 - bits)
    store(table + COUNT, kept)
    store(table + ROOM, room)
    return 0


@frequent
def trim(table: int) -> None:
    """Forget the removed entries at the end. No other key was placed past theirs in the index."""
    layout, index, shift = load(table + LAYOUT), load(table + INDEX), load(table + SHIFT)
    hashes = load(table + DATA) + references_in(layout) * WORD
    count = load(table + COUNT)
    while count and not load(hashes + (count - 1) * stride_of(layout)) & 1:
        slot = _unsigned_shift(load(hashes + (count - 1) * stride_of(layout)), shift)
        while load32(index + 4 * slot) != count:
            slot = (slot + 1) & _unsigned_shift(-1, shift)
        store32(index + 4 * slot, 0)
        count -= 1
    store(table + COUNT, count)


@frequent
def clear(table: int) -> None:
    _release_items(load(table + DATA), load(table + COUNT), load(table + LAYOUT))
    PyMem_Free(load(table + BLOCK))
    memset(table + COUNT, 0, INDEX - COUNT)
    store(table + INDEX, NO_INDEX)
    store(table + SHIFT, 63)


@frequent
def next_entry(table: int, position: int, step: int) -> int:
    layout, count = load(table + LAYOUT), load(table + COUNT)
    hashes = load(table + DATA) + references_in(layout) * WORD
    position = min(position, count - 1) if step < 0 else position
    while 0 <= position < count:
        if load(hashes + position * stride_of(layout)) & 1:
            return position
        position += step
    return -1


# Sorting. A pair is a word that orders like the start of a key, and the address of that key.


@Intrinsic
def _is_before(code: Any, left: Any, right: Any, less: Any) -> Any:
    """`less` breaks the ties between the first words, unless it is null."""
    pairs = [code.from_word(pair, "ptr") for pair in (left, right)]
    first, second = (code.load("i64", pair) for pair in pairs)
    result = code.variable(code.word(code.compare("slt", first, second)))
    with code.when(code.compare("eq", first, second) & code.compare("ne", less, 0)):
        result.set(call.emit(code, less, *(code.load("i64", pair, WORD) for pair in pairs)))
    return result.get()


@Intrinsic
def _copy_pair(code: Any, target: Any, source: Any) -> None:
    code.store(code.load("<2 x i64>", code.from_word(source, "ptr")), code.from_word(target, "ptr"))


@frequent
def _sort(pairs: int, count: int, spare: int, less: int) -> None:
    end = pairs + count * _PAIR
    if count <= _SHORT_RUN:
        for pair in range(pairs + _PAIR, end, _PAIR):
            _copy_pair(spare, pair)
            at = pair
            while at > pairs and _is_before(spare, at - _PAIR, less):
                _copy_pair(at, at - _PAIR)
                at -= _PAIR
            _copy_pair(at, spare)
        return
    half = count // 2
    right = pairs + half * _PAIR
    _sort(pairs, half, spare, less)
    _sort(right, count - half, spare, less)
    if _is_before(right, right - _PAIR, less):
        left, left_end = memcpy(spare, pairs, half * _PAIR), spare + half * _PAIR
        while left < left_end and right < end:
            overtakes = _is_before(right, left, less)
            _copy_pair(pairs, left + ((right - left) & -overtakes))
            right += overtakes * _PAIR
            left += _PAIR - overtakes * _PAIR
            pairs += _PAIR
        memcpy(pairs, left, left_end - left)


@frequent
def arrange(data: int, stride: int, keys: int, leading: int, less: int, reverse: int) -> int:
    """A stable sort of the items at `data`. `leading(key)` gives the first word of a pair."""
    count, first, step = load(keys + COUNT), load(keys + DATA), stride_of(load(keys + LAYOUT))
    pairs = PyMem_Malloc(count * (_PAIR + max(stride, WORD)) + _PAIR)
    if not pairs:
        return _fail()
    spare = pairs + count * _PAIR
    # Reversing before and after keeps equal items in their order.
    for position in range(count):
        pair = pairs + (count - 1 - position if reverse else position) * _PAIR
        store(pair, call(leading, first + position * step))
        store(pair + WORD, first + position * step)
    _sort(pairs, count, spare, less)
    memcpy(spare, data, count * stride)
    for position in range(count):
        pair = pairs + (count - 1 - position if reverse else position) * _PAIR
        source = spare + (load(pair + WORD) - first) // step * stride
        if stride == WORD:
            store(data + position * WORD, load(source))
        else:
            memcpy(data + position * stride, source, stride)
    PyMem_Free(pairs)
    return 0
