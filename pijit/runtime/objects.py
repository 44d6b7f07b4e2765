"""Python objects and the interpreter, as machine code sees them: counts, ints, errors and limits.

The emitters write inline IR for what is too frequent to be a call; the routines do the rest.
Everything here needs the GIL, except `stack_limit`.

    value, fits = unbox_int(code, argument)
    decref(code, argument)
"""

from __future__ import annotations

import ctypes
import sys
import time

from pijit.cpython import layouts, verification
from pijit.ge.libc import (
    clock_gettime,
    pthread_attr_destroy,
    pthread_attr_getstack,
    pthread_getattr_np,
    pthread_getspecific,
    pthread_self,
    pthread_setspecific,
)
from pijit.ge.llvm import Code, Reg
from pijit.ge.systems import (
    WORD,
    Intrinsic,
    address,
    buffer,
    frequent,
    keep_forever,
    load,
    load32,
    routine,
    static,
    store,
)
from pijit.runtime.python_api import (
    PyErr_CheckSignals,
    PyErr_Fetch,
    PyErr_NormalizeException,
    PyEval_RestoreThread,
    PyEval_SaveThread,
    PyException_SetTraceback,
    PyObject_CallNoArgs,
    PyThreadState_Get,
    PyType_Lookup,
)

verification.verify()

STACK_MARGIN = 256 << 10

_ANY_NAME = sys.intern("__class__")
_NEXT_SWITCH = static(WORD)


_STACK_KEY = static(WORD)
if ctypes.CDLL(None).pthread_key_create(ctypes.c_void_p(_STACK_KEY), None):
    raise RuntimeError("the process has no thread-local storage left")


def lasting(data: bytes) -> int:
    """The address of some bytes, which then last as long as the process."""
    keep_forever(data)
    return id(data) + layouts.BYTES_DATA


def _tag(code: Code, name: str) -> str:
    """LLVM takes accesses under different names never to overlap."""
    declared = code.module.declarations
    declared.setdefault("tbaa", '!99 = !{!"pijit"}')
    if (key := f"tbaa {name}") not in declared:
        number = 100 + 2 * len(declared)
        declared[key] = (
            f"!{number} = !{{!{number + 1}, !{number + 1}, i64 0}}\n"
            f'!{number + 1} = !{{!"{name}", !99, i64 0}}'
        )
    return f"!tbaa {declared[key].partition(' ')[0]}"


def load_from(code: Code, name: str, kind: str, pointer: Reg, offset: int = 0) -> Reg:
    """Read memory that this code only ever touches under `name`, or under no name."""
    at = code.offset(pointer, offset)
    return code.emit(kind, f"load {kind}, {at}, align 1, {_tag(code, name)}")


def store_in(code: Code, name: str, value: Reg, pointer: Reg, offset: int = 0) -> None:
    code.emit("void", f"store {value}, {code.offset(pointer, offset)}, align 1, {_tag(code, name)}")


def incref(code: Code, obj: Reg) -> None:
    """Add a reference to an object, which is not null."""
    count, mortal = _count(code, obj)
    with code.when(mortal):
        store_in(code, "count", count + 1, obj)


def decref(code: Code, obj: Reg) -> None:
    """Drop a reference to an object, which is not null. A finaliser may run any Python code."""
    count, mortal = _count(code, obj)
    with code.when(mortal):
        store_in(code, "count", count - 1, obj)
        with code.when(code.compare("eq", count, 1)):
            code.call("_Py_Dealloc", "void", obj)


def _count(code: Code, obj: Reg) -> tuple[Reg, Reg]:
    """The reference count, and whether it may be changed."""
    if not layouts.HAS_IMMORTALS:
        return load_from(code, "count", "i64", obj), code.const("i1", True)
    # CPython writes the count at both widths. A narrow load and a wide store never stall on it.
    low = load_from(code, "count", "i32", obj)
    return code.resize(low, f"i{layouts.REFCNT_BITS}"), code.compare("sge", low, 0)


def unbox_int(code: Code, obj: Reg) -> tuple[Reg, Reg]:
    """The value of an exact int, and whether it fits in 64 bits. No exception is set."""
    size = code.load("i64", obj, layouts.OB_SIZE)
    if layouts.INT_IS_TAGGED:
        sign, long = 1 - (size & 3), code.compare("uge", size, 2 << 3)
    else:
        sign, long = size, code.compare("ugt", size + 1, 2)
    value = code.variable(sign * code.word(code.load("i32", obj, layouts.INT_DIGITS)))
    fits = code.variable(code.const("i1", True))
    with code.when(long, likely=False):
        overflow = code.alloca("i32")
        value.set(code.call("PyLong_AsLongLongAndOverflow", "i64", obj, overflow))
        fits.set(code.compare("eq", code.load("i32", overflow), 0))
    return value.get(), fits.get()


def has_one_digit(code: Code, number: Reg) -> Reg:
    """Whether an int takes one digit, and is none of those that CPython keeps a single copy of."""
    return code.compare("ugt", number + 5, 5 + 256) & code.compare(
        "ult", number + (2**30 - 1), 2**31 - 1
    )


def overwrite_int(code: Code, obj: Reg, number: Reg) -> None:
    """Give an int that nothing else refers to a value that `has_one_digit`."""
    is_negative = code.compare("slt", number, 0)
    negative, positive = (8 + 2, 8) if layouts.INT_IS_TAGGED else (-1, 1)
    code.store(code.select(is_negative, code.word(negative), positive), obj, layouts.OB_SIZE)
    digit = code.resize(code.select(is_negative, -number, number), "i32")
    code.store(digit, obj, layouts.INT_DIGITS)


@Intrinsic
def hold(code: Code, obj: Reg) -> Reg:
    """`incref` inside a routine. It returns the object."""
    incref(code, code.from_word(obj, "ptr"))
    return obj


@Intrinsic
def drop(code: Code, obj: Reg) -> None:
    """`decref` inside a routine."""
    decref(code, code.from_word(obj, "ptr"))


@frequent
def release(slots: int, count: int) -> None:
    """Empty `count` slots that own a reference or are null.

    A pending exception survives, as every deallocator is bound to preserve it.
    """
    for slot in range(slots, slots + count * WORD, WORD):
        obj = load(slot)
        if obj:
            store(slot, 0)
            drop(obj)


@routine
def take_exception() -> int:
    """Clear the current exception and return it, with its traceback. Null if there is none."""
    value = buffer(24)
    kind, traceback = value + WORD, value + 2 * WORD
    PyErr_Fetch(kind, value, traceback)
    PyErr_NormalizeException(kind, value, traceback)
    if load(traceback):
        PyException_SetTraceback(load(value), load(traceback))
    release(kind, 2)
    return load(value)


@routine
def type_version(kind: int) -> int:
    """A number that changes when the type or a base is modified, or 0 if it can have none."""
    PyType_Lookup(kind, address(_ANY_NAME))  # Caching the answer assigns a tag.
    if ~load(kind + layouts.TYPE_FLAGS) & layouts.TYPE_VERSION_FLAGS:
        return 0
    return load32(kind + layouts.TYPE_VERSION_TAG) & 0xFFFFFFFF


@routine
def stack_limit() -> int:
    """The lowest address to which this thread's stack may safely grow."""
    return pthread_getspecific(load(_STACK_KEY)) or _measure_stack()


@routine
def _measure_stack() -> int:
    attributes, lowest, size = buffer(128), buffer(8), buffer(8)
    if pthread_getattr_np(pthread_self(), attributes):
        limit = attributes - 4 * STACK_MARGIN  # The main thread cannot be measured without /proc.
    else:
        pthread_attr_getstack(attributes, lowest, size)
        pthread_attr_destroy(attributes)
        limit = load(lowest) + min(STACK_MARGIN, load(size) // 4)
    pthread_setspecific(load(_STACK_KEY), limit)
    return limit


@routine
def recursion_room() -> int:
    """How many more Python frames this thread may push."""
    return load32(PyThreadState_Get() + layouts.THREAD_RECURSION_REMAINING)


@routine
def now() -> int:
    """Monotonic time in nanoseconds."""
    moment = buffer(16)
    clock_gettime(time.CLOCK_MONOTONIC, moment)
    return load(moment) * 1_000_000_000 + load(moment + WORD)


@Intrinsic
def _nanoseconds(code: Code, seconds: Reg) -> Reg:
    value = code.load("double", code.from_word(seconds, "ptr"), layouts.FLOAT_VALUE)
    return code.cast("fptosi", code.intrinsic("minnum", value * 1e9, 1e18), "i64")


@routine
def poll() -> int:
    """Let signal handlers and other threads run. Return -1 if a handler raised, else 0."""
    if now() >= load(_NEXT_SWITCH):
        PyEval_RestoreThread(PyEval_SaveThread())
        interval = PyObject_CallNoArgs(address(sys.getswitchinterval))
        if not interval:
            return -1
        # A thread is sure to be handed the GIL only after waiting for a whole interval, and each
        # release restarts its wait. Releasing once an interval or more often could starve it.
        store(_NEXT_SWITCH, now() + 2 * _nanoseconds(interval))
        drop(interval)
    return PyErr_CheckSignals()
