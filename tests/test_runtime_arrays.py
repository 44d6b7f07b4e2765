import ctypes
import gc
import pickle
import struct
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

from pijit.runtime import arrays, objects

F64 = np.dtype(float)
LARGE = arrays.POOLED_BYTES // 8


class Words:
    def __init__(self, values):
        self.memory = (ctypes.c_int64 * len(values))(*values)
        self.at = ctypes.addressof(self.memory)


def make(routine, shape, strides=(8,), dtype=F64, before=(), after=()):
    shape, strides = Words(shape), Words(strides)
    return routine.object(*before, dtype, len(shape.memory), shape.at, strides.at, *after)


def allocate(length, zeroed=False):
    return make(arrays.allocate, [length], after=[zeroed])


@pytest.fixture(autouse=True)
def empty_pool():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 4), (2, 3, 4), (300, 400)])
@pytest.mark.parametrize("order", "CF")
def test_a_new_array_is_like_numpys(shape, order):
    expected = np.zeros(shape, order=order)
    for _ in range(2):
        result = make(arrays.allocate, shape, expected.strides, after=[True])
        assert (result.shape, result.strides) == (expected.shape, expected.strides)
        assert result.flags == expected.flags and result.base is None and not result.any()
        result[...] = 1
        del result


@pytest.mark.parametrize("length", [3, LARGE])
def test_an_array_owns_one_reference_to_its_dtype(length):
    dtype = pickle.loads(pickle.dumps(F64))
    before = sys.getrefcount(dtype)
    result = make(arrays.allocate, [length], dtype=dtype, after=[False])
    assert sys.getrefcount(dtype) == before + 1
    del result
    assert sys.getrefcount(dtype) == before


@pytest.mark.parametrize("length", [-1, 2**58, 2**62])
def test_impossible_sizes_fail_as_in_numpy(length):
    with pytest.raises((ValueError, MemoryError)) as expected:
        np.empty(length)
    with pytest.raises(expected.type):
        allocate(length)


def test_a_large_block_is_aligned_and_recycled():
    first = allocate(LARGE)
    place = first.ctypes.data
    assert place % 64 == 0 and get_handler_name(first) == "pijit_pool"
    assert get_handler_name(first + 1) == "default_allocator"
    del first
    assert arrays.idle_bytes() == 8 * LARGE
    second = allocate(LARGE)
    assert second.ctypes.data == place and arrays.idle_bytes() == 0


def test_idle_blocks_make_way_are_bounded_and_are_given_back():
    allocate(LARGE)
    kept = [allocate(2 * LARGE)]
    assert arrays.idle_bytes() == 8 * LARGE
    allocate(arrays.SPARE_BYTES // 4)
    kept.append(allocate(arrays.SPARE_BYTES // 2))
    assert arrays.idle_bytes() == 0
    del kept[1:]
    gc.collect()
    kept += [allocate(2 * LARGE) for _ in range(2 * arrays.POOL_LIMIT_BLOCKS)]
    kept.clear()
    assert arrays.idle_bytes() == arrays.POOL_LIMIT_BLOCKS * 16 * LARGE
    gc.collect()
    assert arrays.idle_bytes() == 0
    kept += [allocate(arrays.POOL_LIMIT_BYTES // 8 // 2) for _ in range(3)]
    kept.clear()
    assert arrays.idle_bytes() == arrays.POOL_LIMIT_BYTES
    gc.collect()


def test_a_pooled_array_can_be_resized_and_overwritten_by_pickle():
    result = allocate(LARGE)
    result[:] = np.arange(LARGE)
    result.resize(3 * LARGE, refcheck=False)
    assert (result[:LARGE] == np.arange(LARGE)).all() and not result[LARGE:].any()
    result.resize(3, refcheck=False)
    assert result.tolist() == [0, 1, 2]
    result.__setstate__(np.ones(2).__reduce__()[2])
    assert result.tolist() == [1, 1]


def test_tracemalloc_sees_pooled_arrays():
    allocate(10 * LARGE)
    tracemalloc.start()
    try:
        allocate(10 * LARGE)
        current, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert current < 80 * LARGE <= peak


@pytest.fixture
def cached():
    cache = Words([0, 0])
    yield lambda length=4: make(arrays.allocate_cached, [length], before=[cache.at])
    objects.release(cache.at, 2)


def test_a_site_alternates_between_two_arrays(cached):
    current, seen, others = None, set(), []
    for _ in range(6):
        previous = id(current)
        current = cached()
        others.append(np.empty(4))  # This would take the place of a freed array.
        assert id(current) != previous
        seen.add(id(current))
    assert len(seen) == 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda array: array,
        lambda array: array[1:],
        weakref.ref,
        lambda array: array.setflags(write=False),
        lambda array: array.resize((2, 2), refcheck=False),
        lambda array: array.resize(5, refcheck=False),
        lambda array: array.__setstate__(np.ones(4, int).__reduce__()[2]),
    ],
)
def test_an_array_that_could_be_told_apart_is_not_reused(cached, spoil):
    first = cached()
    place, _kept = id(first), spoil(first)
    del first
    assert id(cached()) != place


def test_a_site_keeps_only_two_small_arrays(cached):
    large = weakref.ref(cached(arrays.CACHED_BYTES // 8 + 1))
    assert large() is None
    references = [weakref.ref(cached()) for _ in range(3)]
    assert [reference() is not None for reference in references] == [False, True, True]


@pytest.mark.parametrize("writeable", [True, False])
def test_a_view_has_the_base_that_numpy_gives(writeable):
    whole = np.arange(8.0)
    for owner in (whole, whole[1:], np.frombuffer(bytearray(64))):
        expected = owner[1:6:2]
        count = sys.getrefcount(expected.base)
        where = [owner, expected.ctypes.data]
        result = make(arrays.view, [3], [16], before=where, after=[writeable])
        assert result.base is expected.base and result.tolist() == expected.tolist()
        assert result.flags.writeable == writeable and not result.flags.owndata
        del result, where
        after = sys.getrefcount(expected.base)
        assert after == count


def test_same_dtype():
    for code in "?bhilBefdFD":
        assert arrays.same_dtype(pickle.loads(pickle.dumps(np.dtype(code))), np.dtype(code))
    fields = np.dtype((float, [("low", "i4"), ("high", "i4")]))
    for other in (">f8", "i8", "f4", "M8[s]", "T", fields, np.dtype(float, metadata={"a": 1})):
        assert not arrays.same_dtype(np.dtype(other), F64)
    assert not arrays.same_dtype(np.dtype("U3"), np.dtype("U4"))


def test_a_fingerprint_follows_layout_and_not_contents():
    array = np.zeros((2, 6))
    slots = Words([0, id(None), id(array)])
    prints = [arrays.fingerprint(slots.at, 3)]
    array[...] = 1
    assert arrays.fingerprint(slots.at, 3) == prints[0]
    for change in (
        lambda: array.resize((3, 4), refcheck=False),
        lambda: array.resize(12, refcheck=False),
        lambda: array.__setstate__(np.ones(12, int).__reduce__()[2]),
        lambda: array.setflags(write=False),
    ):
        change()
        prints.append(arrays.fingerprint(slots.at, 3))
    assert len(set(prints)) == 5


@pytest.mark.parametrize("code", "bhilqBHILQefdFD")
def test_boxed_scalars(code):
    expected = np.array(-3.5 + 2j if code in "FD" else 100).astype(code)[()]
    bits = struct.unpack("2q", expected.tobytes().ljust(16, b"\xff"))
    result = arrays.box_scalar.object(type(expected), *bits)
    assert type(result) is type(expected) and result == expected and hash(result) == hash(expected)


def test_copy_span():
    source = np.arange(10, dtype=np.uint8)
    copy = arrays.copy_span(source.ctypes.data + 2, source.ctypes.data + 5)
    assert ctypes.string_at(copy, 3) == b"\2\3\4"
    ctypes.CDLL(None).free(ctypes.c_void_p(copy))
    with pytest.raises(MemoryError):
        arrays.copy_span(0, 2**62)
