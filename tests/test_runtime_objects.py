import ctypes
import signal
import sys
import threading
import weakref

import pytest

from pijit.cpython import layouts
from pijit.ge.systems import Intrinsic, buffer, external, load, routine, store
from pijit.runtime import objects
from pijit.runtime.objects import drop, hold

PyObject_CallNoArgs = external("ptr PyObject_CallNoArgs(ptr)")
PyErr_SetString = external("void PyErr_SetString(ptr, ptr)")
raise_signal = external("int raise(int)")


@Intrinsic
def unbox(code, obj, out):
    value, fits = objects.unbox_int(code, code.from_word(obj, "ptr"))
    code.store(value, code.from_word(out, "ptr"))
    return code.word(fits)


@routine
def unbox_into(obj: int, out: int) -> int:
    return unbox(obj, out)


@routine
def change_count(obj: int, change: int) -> None:
    for _ in range(change):
        hold(obj)
    for _ in range(-change):
        drop(obj)


@routine
def release_while_failing(make: int, error: int) -> int:
    slots = buffer(16)
    store(slots, 0)
    store(slots + 8, PyObject_CallNoArgs(make))
    PyErr_SetString(error, b"pending")
    objects.release(slots, 2)
    return 0 if load(slots + 8) else objects.take_exception()


@routine
def catch(function: int) -> int:
    return PyObject_CallNoArgs(function) or objects.take_exception()


@routine
def poll_until_set(flag: int) -> int:
    for _ in range(500_000_000):
        if load(flag) or objects.poll():
            break
    return load(flag)


@routine
def poll_after(number: int) -> int:
    raise_signal(number)
    return objects.poll()


class Thing:
    pass


def test_counts_go_up_and_down_to_deallocation():
    thing = Thing()
    alive, place, before = weakref.ref(thing), id(thing), sys.getrefcount(thing)
    change_count(thing, 3)
    assert sys.getrefcount(thing) == before + 3
    del thing
    change_count(place, -2)
    assert alive() is not None
    change_count(place, -1)
    assert alive() is None


@pytest.mark.skipif(not layouts.HAS_IMMORTALS, reason="no immortal objects")
@pytest.mark.parametrize("change", [5, -5])
def test_immortal_objects_are_left_alone(change):
    before = sys.getrefcount(None)
    change_count(None, change)
    assert sys.getrefcount(None) == before


@pytest.mark.parametrize("magnitude", [0, 1, 2**30 - 1, 2**30, 2**60, 2**63 - 1, 2**63, 2**200])
def test_unboxing_ints(magnitude):
    out = ctypes.c_int64()
    for number in (magnitude, -magnitude, -magnitude - 1):
        fits = unbox_into(id(number), ctypes.addressof(out))
        assert fits == (-(2**63) <= number < 2**63)
        assert not fits or out.value == number


def test_release_keeps_a_pending_exception():
    finalised = []

    class Noisy:
        def __del__(self):
            try:
                raise ValueError
            except ValueError:
                finalised.append(True)

    error = release_while_failing.object(Noisy, KeyError)
    assert repr(error) == "KeyError('pending')" and finalised == [True]


def test_a_taken_exception_has_its_traceback_and_one_owner():
    class Failure(Exception):
        pass

    def fail():
        raise Failure

    error = catch.object(fail)
    assert error.__traceback__.tb_frame.f_code is fail.__code__
    alive = weakref.ref(error)
    del error
    assert alive() is None


def test_a_type_version_lasts_until_a_base_changes():
    base = type("Base", (), {})
    derived = type("Derived", (base,), {})
    first = objects.type_version(derived)
    assert first and objects.type_version(derived) == first
    base.attribute = 1
    assert objects.type_version(derived) not in (0, first)


def test_each_thread_has_its_own_stack_limit():
    @routine
    def room() -> int:
        return buffer(8) - objects.stack_limit()

    found = [room()]
    previous = threading.stack_size(512 << 10)
    try:
        thread = threading.Thread(target=lambda: found.append(room()))
        thread.start()
        thread.join()
    finally:
        threading.stack_size(previous)
    assert 256 << 10 < found[1] < 384 << 10 < found[0]


def test_recursion_room_follows_depth_and_limit():
    def at(depth):
        return at(depth - 1) if depth else objects.recursion_room()

    shallow, limit = at(0), sys.getrecursionlimit()
    assert 0 < shallow < limit and at(10) == shallow - 10
    sys.setrecursionlimit(limit + 7)
    try:
        assert at(0) == shallow + 7
    finally:
        sys.setrecursionlimit(limit)


def test_poll_runs_signal_handlers():
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            poll_after(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_poll_lets_other_threads_run():
    flag = ctypes.c_int64()
    assert poll_until_set.address
    timer = threading.Timer(0.05, setattr, (flag, "value", 1))
    timer.start()
    assert poll_until_set(ctypes.addressof(flag))
    timer.join()
