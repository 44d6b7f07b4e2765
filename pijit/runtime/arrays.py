"""NumPy's arrays and scalars, made and read by machine code that holds the GIL.

Every array made here is an ordinary `ndarray`. A large one owns a block that returns to a small
pool when it dies, so that the next array of its size takes no page faults. The pool raises the
peak of the memory it manages by 16 MiB at most: idle blocks are freed before a new one is made.

`shape` and `strides` point to words, strides are in bytes, and `descr` is a borrowed dtype that
holds no objects. A routine that fails returns null with the exception set.

    result = code.routine(allocate, code.object(dtype), 1, shape, strides, False, result="ptr")
    data = code.load("ptr", result, ARRAY_DATA)
"""

from __future__ import annotations

import ctypes
import gc
import mmap

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from pijit.cpython import layouts
from pijit.ge.libc import calloc, free, madvise, malloc, memcpy, memmove, memset, strcpy
from pijit.ge.llvm import Code, Reg
from pijit.ge.systems import (
    WORD,
    Intrinsic,
    address,
    buffer,
    external,
    frequent,
    load,
    load8,
    load32,
    routine,
    static,
    store,
    store8,
    store32,
)
from pijit.runtime.objects import drop, hold, now
from pijit.runtime.python_api import (
    PyCapsule_New,
    PyCFunction_NewEx,
    PyDict_GetItemString,
    PyErr_Clear,
    PyErr_NoMemory,
    PyList_Append,
    PyObject_New,
    PyTraceMalloc_Track,
)

ARRAY_DATA = 16
ARRAY_NDIM = 24  # 32 bits.
ARRAY_SHAPE = 32
ARRAY_STRIDES = 40
ARRAY_BASE = 48
ARRAY_DESCR = 56
ARRAY_FLAGS = 64  # 32 bits.
ARRAY_WEAK_REFERENCES = 72
ARRAY_HANDLER = 88

C_CONTIGUOUS, F_CONTIGUOUS, OWNDATA, ALIGNED, WRITEABLE = 0x1, 0x2, 0x4, 0x100, 0x400

DESCR_BYTE_ORDER = 26  # 8 bits.
DESCR_TYPE_NUMBER = 28  # 32 bits.
DESCR_ITEM_SIZE = 40
DESCR_METADATA = 56
DESCR_NAMES = 104

SCALAR_VALUE = 16  # For every numeric type. An imaginary part follows the real one.

CACHED_BYTES = 16 << 10
POOLED_BYTES = 128 << 10  # From here on, glibc gives freed memory back to the system.
POOL_LIMIT_BYTES = 512 << 20
POOL_LIMIT_BLOCKS = 32

_IDLE_NANOSECONDS = 1_000_000_000
SPARE_BYTES = 16 << 20  # may stay idle, so that a step with arrays of many sizes finds them all
_ALIGNMENT = 64
_UNTOUCHED_BYTES = 32 << 20  # Zeros this large are fresh pages, which cost nothing until used.
_HUGE_BYTES = 4 << 20
_ADVISE_HUGE = getattr(mmap, "MADV_HUGEPAGE", 0) if _multiarray_umath._get_madvise_hugepage() else 0
_TRACE_DOMAIN = np.lib.tracemalloc_domain
_LAST_NUMERIC_TYPE, _HALF_TYPE = np.dtype(np.clongdouble).num, np.dtype(np.float16).num
_POSITION = np.dtype(np.intp)
_BIG_ENDIAN = ord(">")
_OLDEST_GENERATION = 2
_METH_VARARGS = 1

# The words before a block's data: what `malloc` returned, and how many bytes the data may take.
_ORIGIN, _CAPACITY = -WORD, -2 * WORD

_IDLE = static(POOL_LIMIT_BLOCKS * WORD)  # The idle blocks, oldest first.
_IDLE_COUNT, _IDLE_BYTES, _LAST_USED, _CAPSULE = (static(WORD) for _ in range(4))
_HANDLER = static(128 + 5 * WORD)  # A `PyDataMem_Handler`.
_LANES = static(256 * 8)  # For each byte, the numbers of its set bits.
_CALLBACK = static(4 * WORD)  # A `PyMethodDef`.


def _word_at(place: int) -> int:
    return ctypes.c_size_t.from_address(place).value


def _api(index: int) -> int:
    """An entry of NumPy's table of C functions."""
    return _word_at(
        _word_at(id(_multiarray_umath._ARRAY_API) + layouts.CAPSULE_POINTER) + index * WORD
    )


new_from_descr = external(
    "ptr PyArray_NewFromDescr(ptr, ptr, int, ptr, ptr, ptr, int, ptr)", _api(94)
)
set_base_object = external("int PyArray_SetBaseObject(ptr, ptr)", _api(282))
current_handler = external("ptr PyDataMem_GetHandler()", _api(305))
_DEFAULT_HANDLER = address(ctypes.cast(_word_at(_api(306)), ctypes.py_object).value)


# Arrays


@Intrinsic
def _product(code: Code, left: Reg, right: Reg) -> Reg:
    """The product of two sizes, or -1 if one is negative or it is absurdly large."""
    wide = code.resize(left, "i128") * code.resize(right, "i128")
    return code.select(code.compare("ult", wide, 1 << 62), code.resize(wide, "i64"), -1)


@routine
def _byte_count(descr: int, ndim: int, shape: int) -> int:
    size = load(descr + DESCR_ITEM_SIZE)
    for axis in range(ndim):
        size = _product(size, load(shape + axis * WORD))
    return size


@routine
def allocate(descr: int, ndim: int, shape: int, strides: int, zeroed: int) -> int:
    """A new array that owns its data. The strides are dense, in any order of the axes."""
    size = _byte_count(descr, ndim, shape)
    data = _take(size, zeroed) if size >= POOLED_BYTES and _may_pool() else 0
    # Without data NumPy allocates, or raises its own error for a size that cannot be had.
    flags = WRITEABLE if data else 0
    array = new_from_descr(address(np.ndarray), hold(descr), ndim, shape, strides, data, flags, 0)
    if not array:
        _handler_free(0, data, size)
    elif data:
        # Adopting the block is much cheaper than making our handler NumPy's current one.
        store32(array + ARRAY_FLAGS, load32(array + ARRAY_FLAGS) | OWNDATA)
        store(array + ARRAY_HANDLER, hold(load(_CAPSULE)))
        PyTraceMalloc_Track(_TRACE_DOMAIN, data, size)
    elif zeroed:
        memset(load(array + ARRAY_DATA), 0, size)
    return array


@frequent
def allocate_cached(cache: int, descr: int, ndim: int, shape: int, strides: int) -> int:
    """`allocate`, reusing one of the two arrays that `cache` owns if nobody could tell."""
    newer, older = load(cache), load(cache + WORD)
    if newer and _is_as_new(newer, descr, ndim, shape, strides):
        return hold(newer)
    if older and _is_as_new(older, descr, ndim, shape, strides):
        return hold(older)
    array = allocate(descr, ndim, shape, strides, False)
    if array and _byte_count(descr, ndim, shape) <= CACHED_BYTES:
        store(cache, hold(array))
        store(cache + WORD, newer)
        if older:
            drop(older)
    return array


@frequent
def _is_as_new(array: int, descr: int, ndim: int, shape: int, strides: int) -> int:
    flags = load32(array + ARRAY_FLAGS) & ~(C_CONTIGUOUS | F_CONTIGUOUS)
    if (
        load32(array + layouts.OB_REFCNT) != 1
        or load(array + ARRAY_WEAK_REFERENCES)
        or load(array + ARRAY_DESCR) != descr
        or load32(array + ARRAY_NDIM) != ndim
        or flags != OWNDATA | ALIGNED | WRITEABLE
    ):
        return False
    for at in range(0, ndim * WORD, WORD):
        if load(load(array + ARRAY_SHAPE) + at) != load(shape + at):
            return False
        if load(load(array + ARRAY_STRIDES) + at) != load(strides + at):
            return False
    return True


@routine
def view(
    owner: int, data: int, descr: int, ndim: int, shape: int, strides: int, writeable: int
) -> int:
    """A new array on memory that `owner` keeps alive. Its base is that of any view of `owner`."""
    flags = WRITEABLE if writeable else 0
    array = new_from_descr(address(np.ndarray), hold(descr), ndim, shape, strides, data, flags, 0)
    if array and set_base_object(array, hold(owner)):
        drop(array)
        return 0
    return array


def _bits(code: Code, mask: Reg, count: int) -> Reg:
    """One bit for each of some bytes, set if it is not zero."""
    flags = code.compare("ne", code.load(f"<{count} x i8>", code.from_word(mask, "ptr")), 0)
    return code.word(code.emit(f"i{count}", f"bitcast {flags} to i{count}"))


@Intrinsic
def _count_of_64(code: Code, mask: Reg) -> Reg:
    return code.intrinsic("ctpop", _bits(code, mask, 64))


@Intrinsic
def _append_of_8(code: Code, mask: Reg, first: Reg, place: Reg, lanes: Reg) -> Reg:
    """Write eight positions, those that count in front, and return the place after these."""
    bits = _bits(code, mask + first, 8)
    found = code.resize(code.load("<8 x i8>", code.from_word(lanes + bits * 8, "ptr")), "i64")
    code.store(found + code.splat(first, 8), code.from_word(place, "ptr"))
    return place + code.intrinsic("ctpop", bits) * WORD


@frequent
def _list_lanes() -> None:
    for bits in range(256):
        place = _LANES + bits * 8
        for lane in range(8):
            if bits >> lane & 1:
                store8(place, lane)
                place += 1


@frequent
def nonzero(mask: int, length: int) -> int:
    """A new vector of the positions at which a dense mask holds."""
    if not load(_LANES + 255 * 8):
        _list_lanes()
    whole, count = length & -WORD, 0
    for at in range(0, length & -64, 64):
        count += _count_of_64(mask + at)
    for at in range(length & -64, length):
        count += load8(mask + at) != 0
    sizes = buffer(2 * WORD)
    store(sizes, count)
    store(sizes + WORD, WORD)
    array = allocate(address(_POSITION), 1, sizes, sizes + WORD, False)
    if not array:
        return 0
    place = load(array + ARRAY_DATA)
    end, at = place + count * WORD, 0
    # Every position is written, and kept only if it counts, so no branch depends on one element.
    while at < whole and place + WORD * WORD <= end:
        place = _append_of_8(mask, at, place, _LANES)
        at += WORD
    while at < length and place < end:
        if at < whole and not load(mask + (at & -WORD)):
            at = (at & -WORD) + WORD
        else:
            store(place, at)
            place += WORD * (load8(mask + at) != 0)
            at += 1
    # Another thread may have cleared some of the mask, and a gather trusts every position.
    memset(place, 0, end - place)
    return array


@routine
def same_dtype(descr: int, wanted: int) -> int:
    """Whether `descr` is `wanted`, or a plain copy of it if that is a native numeric dtype."""
    number = load32(descr + DESCR_TYPE_NUMBER)
    return descr == wanted or (
        number == load32(wanted + DESCR_TYPE_NUMBER)
        and (0 <= number <= _LAST_NUMERIC_TYPE or number == _HALF_TYPE)
        and load8(descr + DESCR_BYTE_ORDER) != _BIG_ENDIAN
        and not load(descr + DESCR_METADATA)
        and not load(descr + DESCR_NAMES)
    )


@frequent
def fingerprint(slots: int, count: int) -> int:
    """A hash of all that compiled code assumes of the exact `ndarray`s among these objects."""
    state = 0
    for slot in range(slots, slots + count * WORD, WORD):
        array = load(slot)
        if array and load(array + layouts.OB_TYPE) == address(np.ndarray):
            ndim = load32(array + ARRAY_NDIM)
            state = _mix(state, load(array + ARRAY_DATA))
            state = _mix(state, load(array + ARRAY_DESCR))
            state = _mix(state, ndim | load32(array + ARRAY_FLAGS) & WRITEABLE)
            for at in range(0, ndim * WORD, WORD):
                state = _mix(state, load(load(array + ARRAY_SHAPE) + at))
                state = _mix(state, load(load(array + ARRAY_STRIDES) + at))
    return state


@Intrinsic
def _mix(code: Code, state: Reg, word: Reg) -> Reg:
    """Each step can be undone, so a change in one word always changes the hash."""
    product = (state ^ word) * 0x9E3779B97F4A7C15
    return code.intrinsic("fshl", product, product, 29)


@frequent
def box_scalar(kind: int, low: int, high: int) -> int:
    """A NumPy number from its bits. Only `complex128` has a `high` word."""
    scalar = PyObject_New(kind)
    if scalar:
        store(scalar + SCALAR_VALUE, low)
        if load(kind + layouts.TYPE_BASICSIZE) > SCALAR_VALUE + WORD:
            store(scalar + SCALAR_VALUE + WORD, high)
    return scalar


@routine
def copy_span(low: int, high: int) -> int:
    """A copy of the bytes from `low` up to `high`, for the caller to `free`."""
    copy = malloc(max(high - low, 1))
    return memcpy(copy, low, max(high - low, 0)) if copy else PyErr_NoMemory()


# The pool, which the GIL protects as it does NumPy's own cache of small blocks


@routine
def idle_bytes() -> int:
    return load(_IDLE_BYTES)


@routine
def _take(size: int, zeroed: int) -> int:
    """An aligned block: the most recently used one that fits closely, or else a new one."""
    for index in range(load(_IDLE_COUNT) - 1, -1, -1):
        if zeroed and size >= _UNTOUCHED_BYTES:
            break
        if size <= load(load(_IDLE + index * WORD) + _CAPACITY) <= size + size // 8:
            data = _remove(index)
            return memset(data, 0, size) if zeroed else data
    _shrink(max(load(_IDLE_BYTES) - size, SPARE_BYTES))
    padded = size + _ALIGNMENT + 2 * WORD
    origin = calloc(padded, 1) if zeroed else malloc(padded)
    if not origin:
        return 0
    data = (origin + _ALIGNMENT + 2 * WORD) & -_ALIGNMENT
    store(data + _ORIGIN, origin)
    store(data + _CAPACITY, size)
    if _ADVISE_HUGE and size >= _HUGE_BYTES:
        page = (data + mmap.PAGESIZE - 1) & -mmap.PAGESIZE
        madvise(page, data + size - page, _ADVISE_HUGE)
    return data


@routine
def _remove(index: int) -> int:
    slot, count = _IDLE + index * WORD, load(_IDLE_COUNT) - 1
    data = load(slot)
    memmove(slot, slot + WORD, (count - index) * WORD)
    store(_IDLE_COUNT, count)
    store(_IDLE_BYTES, load(_IDLE_BYTES) - load(data + _CAPACITY))
    return data


@routine
def _shrink(limit: int) -> None:
    """Free the oldest blocks until at most `limit` bytes are idle."""
    while load(_IDLE_BYTES) > max(limit, 0):
        free(load(_remove(0) + _ORIGIN))


@routine
def _handler_free(context: int, data: int, size: int) -> None:
    if not data:
        return
    capacity = load(data + _CAPACITY)
    if not POOLED_BYTES <= capacity <= POOL_LIMIT_BYTES:
        free(load(data + _ORIGIN))
        return
    _shrink(POOL_LIMIT_BYTES - capacity)
    if load(_IDLE_COUNT) == POOL_LIMIT_BLOCKS:
        _shrink(load(_IDLE_BYTES) - 1)
    store(_IDLE + load(_IDLE_COUNT) * WORD, data)
    store(_IDLE_COUNT, load(_IDLE_COUNT) + 1)
    store(_IDLE_BYTES, load(_IDLE_BYTES) + capacity)
    store(_LAST_USED, now())


@routine
def _handler_malloc(context: int, size: int) -> int:
    return _take(size, False)


@routine
def _handler_calloc(context: int, count: int, item_size: int) -> int:
    size = _product(count, item_size)
    return _take(size, True) if size >= 0 else 0


@routine
def _handler_realloc(context: int, data: int, size: int) -> int:
    moved = _take(size, False)
    if moved and data:
        memcpy(moved, data, min(size, load(data + _CAPACITY)))
        free(load(data + _ORIGIN))
    return moved


@routine
def _on_collection(module: int, args: int) -> int:
    """Empty the pool at a full collection, like the free lists, or at any once it is stale."""
    if load(_IDLE_COUNT) and load(args + layouts.OB_SIZE) == 2:
        generation = PyDict_GetItemString(load(args + layouts.TUPLE_ITEMS + WORD), b"generation")
        if (
            generation == address(_OLDEST_GENERATION)
            or now() - load(_LAST_USED) > _IDLE_NANOSECONDS
        ):
            _shrink(0)
    return hold(address(None))


@routine
def _may_pool() -> int:
    """Whether the pool is ready, and the user has not given NumPy an allocator of their own."""
    handler = current_handler()
    if handler:
        drop(handler)
    if not handler or not (load(_CAPSULE) or _install()):
        PyErr_Clear()
        return False
    return handler == _DEFAULT_HANDLER


@routine
def _install() -> int:
    strcpy(_HANDLER, b"pijit_pool")
    store8(_HANDLER + 127, 1)  # The version, which a context word and four functions follow.
    store(_HANDLER + 128 + WORD, address(_handler_malloc))
    store(_HANDLER + 128 + 2 * WORD, address(_handler_calloc))
    store(_HANDLER + 128 + 3 * WORD, address(_handler_realloc))
    store(_HANDLER + 128 + 4 * WORD, address(_handler_free))
    store(_CAPSULE, PyCapsule_New(_HANDLER, b"mem_handler", 0))
    # A callback in Python would slow every collection, and swallow a Ctrl-C that fell in it.
    store(_CALLBACK, b"pijit_trim_pool")
    store(_CALLBACK + WORD, address(_on_collection))
    store(_CALLBACK + 2 * WORD, _METH_VARARGS)
    callback = load(_CAPSULE) and PyCFunction_NewEx(_CALLBACK, 0, 0)
    if not callback:
        return False
    failed = PyList_Append(address(gc.callbacks), callback)
    drop(callback)
    return not failed
