"""The checking mode: compiled code stops the process at its first bad access to memory.

While it is on, arrays, Python objects and native containers all come from one arena. A *shadow*
byte for each byte of the arena says whether it belongs to a live block. Blocks lie far apart, and
a freed one is filled with poison and is not used again for a while. `instrument` puts a test of
the shadow in front of every load and store of a module, and moves its stack buffers to the arena.

    with checked():
        function(np.ones(5))      # a read of a sixth element is reported, and aborts
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import re
from collections.abc import Iterator
from typing import Any

from pijit.cpython import layouts
from pijit.ge import llvm
from pijit.ge.libc import abort, dprintf, memcpy, memset
from pijit.ge.systems import (
    WORD,
    Address,
    atomic_store,
    call,
    compare_and_swap,
    frequent,
    keep_forever,
    load,
    load8,
    static,
    store,
)
from pijit.runtime import arrays

ARENA_BYTES = 16 << 30  # of address space; only pages that are used take memory
QUARANTINE_BYTES = 1 << 20  # of freed blocks of one size, before the oldest is used again
_NEVER_USED, _LIVE, _FREED = range(3)  # shadow bytes
_UNWRITTEN, _POISON, _MARGIN_BYTE = 0xCD, 0xDD, 0xFD
_MARGIN = 64  # on each side of a block's data, which is filled to catch writes by other code
# A block starts with these words, then a margin. Its data is aligned no better than malloc's.
_NEXT, _SIZE, _CLASS, _DATA = 0, WORD, 2 * WORD, 6 * WORD + _MARGIN
_FIRST, _LAST, _COUNT, _QUEUE = 0, WORD, 2 * WORD, 3 * WORD  # the freed blocks of one size
_CONTEXT, _MALLOC, _CALLOC, _REALLOC, _FREE = range(0, 5 * WORD, WORD)  # CPython's and NumPy's
_PYTHON_DOMAINS = 1, 2  # `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`
_SET_HANDLER, _NAME_BYTES = 304, 128  # in NumPy's table of C functions; of a `PyDataMem_Handler`
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)

_BASE, _USED, _BLOCKS, _IS_ON, _LOCK = (static(WORD) for _ in range(5))
_QUEUES = static(64 * _QUEUE)

# NumPy's memory handler in this thread. Returns the one before.
_set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(arrays._api(_SET_HANDLER))


# The arena


@frequent
def _is_ours(place: int) -> int:
    return load(_BASE) and 0 <= place - load(_BASE) < ARENA_BYTES


@frequent
def _report(what: int, place: int, size: int) -> None:
    state = b"freed memory" if load8(place + ARENA_BYTES) == _FREED else b"no block"
    dprintf(2, b"pijit: %s of %ld bytes at %p, which is in %s\n", what, size, place, state)
    abort()


@frequent
def verify(place: int, size: int, is_write: int) -> None:
    if size > 0 and _is_ours(place):
        for byte in range(place, place + size + _MARGIN - 1, _MARGIN):
            if load8(min(byte, place + size - 1) + ARENA_BYTES) != _LIVE:
                _report(b"a write" if is_write else b"a read", min(byte, place + size - 1), size)


@frequent
def _lock() -> None:
    while not compare_and_swap(_LOCK, 0, 1):
        pass


@frequent
def take(size: int) -> int:
    if not 0 <= size < ARENA_BYTES // 4:
        return 0
    size_class = 8
    while 1 << size_class < _DATA + size + size // 4 + _MARGIN:
        size_class += 1
    queue = _QUEUES + size_class * _QUEUE
    _lock()
    block = load(queue + _FIRST)
    if load(queue + _COUNT) > max(QUARANTINE_BYTES >> size_class, 2):
        store(queue + _FIRST, load(block + _NEXT))
        store(queue + _COUNT, load(queue + _COUNT) - 1)
    elif load(_USED) + (1 << size_class) <= ARENA_BYTES:
        block = load(_BASE) + load(_USED)
        store(_USED, load(_USED) + (1 << size_class))
    else:
        block = 0
    store(_BLOCKS, load(_BLOCKS) + (block != 0))
    atomic_store(_LOCK, 0)
    if not block:
        return 0
    data = block + _DATA
    memset(data + ARENA_BYTES, _NEVER_USED, load(block + _SIZE))
    memset(data + ARENA_BYTES, _LIVE, max(size, 1))
    store(block + _SIZE, max(size, 1))
    store(block + _CLASS, size_class)
    memset(data - _MARGIN, _MARGIN_BYTE, max(size, 1) + 2 * _MARGIN)
    return memset(data, _UNWRITTEN, size)


@frequent
def give_back(data: int) -> None:
    block = data - _DATA
    size, queue = load(block + _SIZE), _QUEUES + load(block + _CLASS) * _QUEUE
    if load8(data + ARENA_BYTES) != _LIVE:
        _report(b"a second release", data, size)
    for step in range(0, _MARGIN, WORD):
        if load(data + size + step) != load(data - _MARGIN + step):
            _report(b"an earlier write beside a block", data + size + step, size)
    memset(data, _POISON, size)
    memset(data + ARENA_BYTES, _FREED, size)
    _lock()
    store(load(queue + _LAST) + _NEXT if load(queue + _COUNT) else queue + _FIRST, block)
    store(queue + _LAST, block)
    store(queue + _COUNT, load(queue + _COUNT) + 1)
    store(_BLOCKS, load(_BLOCKS) - 1)
    atomic_store(_LOCK, 0)


# An allocator for CPython and NumPy, whose context is the allocator that it stands in front of


@frequent
def _malloc(other: int, size: int) -> int:
    return take(size) if load(_IS_ON) else call(load(other + _MALLOC), load(other), size)


@frequent
def _calloc(other: int, count: int, size: int) -> int:
    if not load(_IS_ON) or (size and count > ARENA_BYTES // size):
        return call(load(other + _CALLOC), load(other), count, size)
    data = take(count * size)
    return data and memset(data, 0, count * size)


@frequent
def _realloc(other: int, data: int, size: int) -> int:
    if not data:
        return _malloc(other, size)
    if not _is_ours(data):
        return call(load(other + _REALLOC), load(other), data, size)
    moved = take(size)
    if moved:
        memcpy(moved, data, min(size, load(data - _DATA + _SIZE)))
        give_back(data)
    return moved


@frequent
def _free(other: int, data: int, size: int) -> None:
    """Only NumPy gives the size."""
    if _is_ours(data):
        give_back(data)
    else:
        call(load(other + _FREE), load(other), data, size)


def _word(place: int) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(place)


def _write_allocator(place: Address, other: int) -> None:
    words = other, *(each.address for each in (_malloc, _calloc, _realloc, _free))
    for position, word in enumerate(words):
        _word(place + position * WORD).value = word


@functools.cache
def _install() -> Any:
    """Put the arena in front of CPython's allocators. Returns a memory handler for NumPy."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    keep_forever(memory := mmap.mmap(-1, 2 * ARENA_BYTES, flags))
    _word(_BASE).value = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for domain in _PYTHON_DOMAINS:
        other, ours = static(5 * WORD), static(5 * WORD)
        ctypes.pythonapi.PyMem_GetAllocator(domain, ctypes.c_void_p(other))
        _write_allocator(ours, other)
        ctypes.pythonapi.PyMem_SetAllocator(domain, ctypes.c_void_p(ours))
    name, handler = b"mem_handler", static(_NAME_BYTES + 5 * WORD)
    keep_forever(name)
    default = _word(arrays._DEFAULT_HANDLER + layouts.CAPSULE_POINTER).value
    ctypes.memmove(handler, b"pijit_checked".ljust(_NAME_BYTES - 1, b"\0") + b"\1", _NAME_BYTES)
    _write_allocator(handler + _NAME_BYTES, default + _NAME_BYTES)
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64
    )
    return prototype(("PyCapsule_New", ctypes.pythonapi))(handler, name, 0)


def start() -> Any:
    """Allocate from the arena, and check the code that is compiled from now on."""
    before = _set_handler(_install())
    _word(_IS_ON).value = True
    return before


def is_on() -> bool:
    return bool(_word(_IS_ON).value)


@contextlib.contextmanager
def checked(on: bool = True) -> Iterator[None]:
    """The mode for a block. Code that was compiled with checks keeps them."""
    was_on, handler = is_on(), start() if on else None
    _word(_IS_ON).value = on
    try:
        yield
    finally:
        _word(_IS_ON).value = was_on
        if handler is not None:
            _set_handler(handler)


def live_blocks() -> int:
    return _word(_BLOCKS).value


# Code

_TYPE = r"(<\d+ x \w+>|\w+)"
_LOAD = re.compile(rf"%\w+ = load (?:atomic |volatile )?{_TYPE}, ptr (%\w+)")
_STORE = re.compile(rf"store (?:atomic |volatile )?{_TYPE} .*, ptr (%\w+)(?: \w+)?, align")
_COPY = re.compile(
    r"call \w+ @(?:llvm\.)?mem(?:cpy|move)[\w.]*\(ptr (\S+), ptr (\S+), (i64 \S+?)[,)]"
)
_STEP = re.compile(r"(%\w+) = getelementptr [^,]+, ptr (\S+),")
_SLOT = re.compile(r"(%\w+) = alloca (.+?)(?:, i32 (\d+), align 16)?$")


def instrument(module: llvm.Module, moves_buffers: bool = True) -> None:
    """Verify each access of the module to memory that may be in the arena."""
    module.routines |= {each.name: each for each in (verify, take, give_back)}
    # A routine's words are passed as pointers are, which saves a conversion at each access.
    module.declarations |= {
        verify.name: f"declare void @{verify.name}(ptr, i64, i64)",
        take.name: f"declare ptr @{take.name}(i64)",
        give_back.name: f"declare void @{give_back.name}(ptr)",
    }
    for code in module.functions.values():
        _instrument_function(code, moves_buffers)


def _byte_count(kind: str) -> int:
    return max(llvm.bits_of(kind) * llvm.lanes_of(kind) // 8, 1)


def _instrument_function(code: llvm.Code, moves_buffers: bool) -> None:
    elsewhere, buffers = set(), []  # pointers into the stack or to a symbol; into the arena
    for position, line in enumerate(code.head):
        if (slot := _SLOT.match(line)) is None:
            continue
        name, kind, count = slot.groups()
        if moves_buffers and int(count or 1) > 1:
            size = _byte_count(kind) * int(count)
            code.head[position] = f"{name} = call ptr @{take.name}(i64 {size})"
            buffers.append(name)
        else:
            elsewhere.add(name)

    def test(pointer: str, size: str, is_write: bool) -> None:
        if pointer[0] == "%" and pointer not in elsewhere:
            lines.append(f"call void @{verify.name}(ptr {pointer}, {size}, i64 {int(is_write)})")

    lines: list[str] = []
    for line in code.lines:
        if (access := _LOAD.match(line) or _STORE.match(line)) is not None:
            test(access[2], f"i64 {_byte_count(access[1])}", line[0] != "%")
        elif (step := _STEP.match(line)) is not None:
            if step[2] in elsewhere or step[2][0] == "@":
                elsewhere.add(step[1])
        elif line.startswith("ret "):
            lines += [f"call void @{give_back.name}(ptr {name})" for name in buffers]
        elif "mem" in line and (copy := _COPY.search(line)) is not None:
            test(copy[1], copy[3], True)
            test(copy[2], copy[3], False)
        lines.append(line)
    code.lines = lines
