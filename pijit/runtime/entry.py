"""What `jit` returns: an object that passes for the function, whose calls start in machine code.

A call binds its arguments to the parameters, in the order of `co_varnames`, and tries each variant
as `variant(function, bound)`, with borrowed references. A variant returns a new reference, 0 with
an exception set, 1 if its guards missed, or `callable | 1` to have that called in its stead.
Whatever cannot be bound or compiled goes to the plain function, with no frame of ours in between.

    def on_miss(bound):
        set_variants(entry, [(library["main"], library)])
        return True

    entry = make_entry(function, on_miss, (jit, (function,)))
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import inspect
import struct
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pijit.cpython import frames, layouts
from pijit.cpython.debuggers import is_debugged
from pijit.cpython.layouts import BYTES_DATA, OB_SIZE, OB_TYPE, TUPLE_ITEMS
from pijit.ge.systems import (
    WORD,
    address,
    buffer,
    call,
    load,
    routine,
    static,
    store,
    unlikely,
)
from pijit.runtime.objects import STACK_MARGIN, drop, hold, lasting, release, stack_limit
from pijit.runtime.python_api import (
    PyDict_GetItem,
    PyDict_New,
    PyDict_SetItem,
    PyErr_Clear,
    PyErr_Occurred,
    PyErr_SetString,
    PyObject_CallNoArgs,
    PyObject_CallOneArg,
    PyObject_Vectorcall,
    PyThreadState_EnterTracing,
    PyThreadState_Get,
    PyThreadState_LeaveTracing,
    PyTuple_New,
    PyUnicode_Compare,
)

MISS: Any = type("Miss", (), {"__repr__": lambda self: "MISS"})()

_MISSED = 1  # What a variant returns, and also the bit that marks a callable.
_ARGUMENT_COUNT = (1 << 63) - 1  # The top bit of a vectorcall's count is a flag.

_SWITCHES = static(3 * WORD)
# How many `eagerly` blocks are open; whether a debugger was there when last looked for; and the
# tracing tools, as one word, that were last found to hold no debugger.
_FORCED, _SUSPECTED, _HARMLESS = (_SWITCHES + index * WORD for index in range(3))


@dataclasses.dataclass(frozen=True)
class Later:
    """A variant's request that `callable()` be called for the result."""

    callable: Callable[[], Any]


def _forwarded(name: str) -> Any:
    return property(
        lambda self: getattr(self._function, name),
        lambda self, value: setattr(self._function, name, value),
    )


class _Fields:
    """The part of `Entry` that Python can express, which brings CPython's own care of memory.

    `_signature` is (code, parameter names, packed counts). `_variants` is (packed addresses,
    *owners). Both are replaced whole, so a call that holds one is safe from other threads.
    """

    __slots__ = (
        "_function",
        "_signature",
        "_variants",
        "_on_miss",
        "_reduce",
        "_is_required",
        "__dict__",
        "__weakref__",
    )

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    __annotations__ = _forwarded("__annotations__")
    __builtins__ = _forwarded("__builtins__")
    __closure__ = _forwarded("__closure__")
    __code__ = _forwarded("__code__")
    __defaults__ = _forwarded("__defaults__")
    __globals__ = _forwarded("__globals__")
    __kwdefaults__ = _forwarded("__kwdefaults__")

    def __repr__(self) -> str:
        return f"<jit function {self.__qualname__} at {id(self):#x}>"

    def __copy__(self) -> _Fields:
        return self

    def __deepcopy__(self, memo: object) -> _Fields:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        found: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        # cloudpickle sends a script's functions by value, as the receiver has another
        # `__main__`. Nothing but the calling frame tells which pickler is asking.
        asker = sys._getframe().f_back
        by_value = asker is not None and "cloudpickle" in asker.f_globals.get("__name__", "")
        if found is self and not (by_value and self.__module__ == "__main__"):
            return self.__qualname__
        # A function that refers to its own entry is still blank when that entry is rebuilt.
        names = ("__module__", "__name__", "__qualname__", "__doc__")
        return (*self._reduce, {name: getattr(self, name) for name in names})


def _python_api(name: str, result: Any, *params: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


def _offset(slot: str) -> int:
    """Where a slot lies in an instance. CPython stores them in sorted order."""
    slots = sorted(name for name in _Fields.__slots__ if not name.startswith("__"))
    return object.__basicsize__ + slots.index(slot) * WORD


_FUNCTION, _SIGNATURE, _VARIANTS, _ON_MISS = map(
    _offset, ("_function", "_signature", "_variants", "_on_miss")
)
_IS_REQUIRED = _offset("_is_required")
_VECTORCALL = _Fields.__basicsize__

# The words of a signature's packed counts. The first is -1 unless all parameters are positional.
_SIMPLE, _POSITIONAL_ONLY, _POSITIONAL, _NAMED, _HAS_ARGS, _HAS_KWARGS = (
    BYTES_DATA + index * WORD for index in range(6)
)


def _make_type() -> Any:
    """Add to `_Fields` a vectorcall pointer, and the way that functions bind as methods."""
    tp_call, tp_descr_get, tp_members = 50, 54, 72
    ssize_member, read_only = 19, 1
    no_instantiation, immutable, vectorcall, method_descriptor = 1 << 7, 1 << 8, 1 << 11, 1 << 17

    member = (lasting(b"__vectorcalloffset__"), ssize_member, _VECTORCALL, read_only, 0)
    get_slot = _python_api("PyType_GetSlot", ctypes.c_size_t, ctypes.py_object, ctypes.c_int)
    slots = {
        tp_call: get_slot(types.FunctionType, tp_call),
        tp_descr_get: get_slot(types.FunctionType, tp_descr_get),
        tp_members: lasting(struct.pack("PiniP", *member) + bytes(struct.calcsize("PiniP"))),
        0: 0,
    }
    spec = struct.pack(
        "PiiIP",
        lasting(f"{__name__}.Entry".encode()),
        _VECTORCALL + WORD,
        0,
        no_instantiation | vectorcall | method_descriptor,
        lasting(b"".join(struct.pack("iP", *slot) for slot in slots.items())),
    )
    create = _python_api(
        "PyType_FromSpecWithBases", ctypes.py_object, ctypes.c_char_p, ctypes.py_object
    )
    kind = create(spec, (_Fields,))
    # CPython specialises calls of methods only if their type is immutable, yet refuses that flag
    # in a spec whose base is a Python class.
    ctypes.c_ulong.from_address(id(kind) + layouts.TYPE_FLAGS).value |= immutable
    return kind


if TYPE_CHECKING:

    class Entry(_Fields): ...

else:
    Entry = _make_type()

_allocate = _python_api("PyType_GenericAlloc", ctypes.py_object, ctypes.py_object, ctypes.c_ssize_t)


def make_entry(
    function: types.FunctionType,
    on_miss: Callable[[tuple[Any, ...] | None], object],
    reduce: tuple[Callable[..., Any], tuple[Any, ...]],
    is_required: bool = False,
) -> Entry:
    """Wrap a function, with no variants yet.

    `on_miss(bound)` returns True to have the variants tried again. `on_miss(None)` tells that the
    function has other code now. `reduce` rebuilds an entry that cannot be pickled by name. If
    compiled code `is_required`, it runs even under a debugger.
    """
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"expected a Python function, not {type(function).__name__}")
    entry = _allocate(Entry, 0)
    entry._function, entry._on_miss, entry._reduce = function, on_miss, reduce
    entry._signature, entry._is_required = _signature_of(function.__code__), is_required
    set_variants(entry, ())
    set_eager(entry, False)
    functools.update_wrapper(entry, function)
    return entry


def set_variants(entry: Entry, variants: Sequence[tuple[int, object]]) -> None:
    """Replace the variants. Each is an address, and the object that keeps its code loaded."""
    addresses = struct.pack(f"{len(variants)}P", *(place for place, _ in variants))
    entry._variants = (addresses, *(owner for _, owner in variants))


def set_eager(entry: Entry, eager: bool) -> None:
    """Choose whether calls go straight to the plain function."""
    target = _call_plain if eager else _call_compiled
    ctypes.c_size_t.from_address(id(entry) + _VECTORCALL).value = target.address


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Send all calls in the process to the plain functions, to compare with them."""
    forced = ctypes.c_int64.from_address(_FORCED)
    forced.value += 1
    try:
        yield
    finally:
        forced.value -= 1


def run_variant(address: int, function: object, args: tuple[Any, ...]) -> Any:
    """Call one variant on bound arguments, for its result, `MISS` or a `Later`."""
    return _run_variant.object(address, id(function), tuple(args))


def _signature_of(code: types.CodeType) -> tuple[types.CodeType, tuple[str, ...], bytes]:
    named = code.co_argcount + code.co_kwonlyargcount
    stars = [bool(code.co_flags & flag) for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)]
    simple = -1 if code.co_kwonlyargcount or any(stars) else named
    counts = struct.pack("6q", simple, code.co_posonlyargcount, code.co_argcount, named, *stars)
    return code, code.co_varnames[:named], counts


def _adopt_new_code(entry: Entry) -> None:
    set_variants(entry, ())
    entry._on_miss(None)
    entry._signature = _signature_of(entry._function.__code__)


# What `dispatch` returns besides a result, which is an aligned address.
RETRY, RUN_PLAIN = 3, 2  # A variant may return the second too.


@routine
def _call_plain(entry: int, args: int, flagged_count: int, keywords: int) -> int:
    if _stack_is_full():
        return 0
    return PyObject_Vectorcall(load(entry + _FUNCTION), args, flagged_count, keywords)


@routine
def _call_compiled(entry: int, args: int, flagged_count: int, keywords: int) -> int:
    if _stack_is_full():
        return 0
    if unlikely(must_run_eagerly()) and load(entry + _IS_REQUIRED) != address(True):
        return PyObject_Vectorcall(load(entry + _FUNCTION), args, flagged_count, keywords)
    count = flagged_count & _ARGUMENT_COUNT
    while True:
        signature = load(entry + _SIGNATURE)
        code = load(load(entry + _FUNCTION) + layouts.FUNCTION_CODE)
        if unlikely(code != _item(signature, 0)):
            nothing = PyObject_CallOneArg(address(_adopt_new_code), entry)
            if not nothing:
                return 0
            drop(nothing)
            continue
        if not keywords and count == load(_item(signature, 2) + _SIMPLE):
            result = dispatch(entry, args, count)
        else:
            result = _bind_and_dispatch(entry, args, count, keywords)
        if result == RUN_PLAIN:
            return PyObject_Vectorcall(load(entry + _FUNCTION), args, flagged_count, keywords)
        if result != RETRY:
            return result


@routine
def plain_variant(function: int, bound: int) -> int:
    """A variant that takes every call, and sends it to the plain function."""
    return RUN_PLAIN


@routine
def must_run_eagerly() -> int:
    """Under a debugger, or inside `eagerly`. Python is asked only when the tracing tools change."""
    thread = PyThreadState_Get()
    monitoring = load(thread + frames.THREAD_MONITORING) & frames.MONITORING_MASK
    tools = load(thread + frames.THREAD_TRACER) ^ monitoring
    if not unlikely((tools ^ load(_HARMLESS)) | load(_FORCED) | load(_SUSPECTED)):
        return False
    if load(_FORCED) or _finds_debugger():
        return True
    store(_HARMLESS, tools)
    return False


@routine
def _finds_debugger() -> int:
    thread = PyThreadState_Get()
    PyThreadState_EnterTracing(thread)  # so that the debugger does not step into the question
    answer = PyObject_CallNoArgs(address(is_debugged))
    PyThreadState_LeaveTracing(thread)
    if not answer:
        PyErr_Clear()
        return True  # The plain function is always right.
    drop(answer)
    store(_SUSPECTED, answer == address(True))
    return load(_SUSPECTED)


@routine
def _stack_is_full() -> int:
    """Calls between Python functions take no C stack, so the recursion limit does not guard it."""
    # An address far below the limit is on some other stack, such as a coroutine library's.
    if unlikely(0 < stack_limit() - buffer(8) <= STACK_MARGIN):
        PyErr_SetString(address(RecursionError), b"maximum recursion depth exceeded")
        return True
    return False


@routine
def _item(items: int, index: int) -> int:
    return load(items + TUPLE_ITEMS + index * WORD)


@routine
def tuple_of(items: int, count: int) -> int:
    result = PyTuple_New(count)
    if result:
        for at in range(0, count * WORD, WORD):
            store(result + TUPLE_ITEMS + at, hold(load(items + at)))
    return result


@routine
def dispatch(entry: int, bound: int, count: int) -> int:
    variants = hold(load(entry + _VARIANTS))
    addresses = _item(variants, 0)
    result = _MISSED
    for at in range(0, load(addresses + OB_SIZE), WORD):
        result = call(load(addresses + BYTES_DATA + at), load(entry + _FUNCTION), bound)
        if result != _MISSED:
            break
    if unlikely(result & _MISSED):
        if result == _MISSED:
            result = _report_miss(entry, bound, count)
        else:
            later = result ^ _MISSED
            result = PyObject_CallNoArgs(later)
            drop(later)
    drop(variants)
    return result


@routine
def _report_miss(entry: int, bound: int, count: int) -> int:
    # Not every debugger shows in the thread's state.
    if load(entry + _IS_REQUIRED) != address(True) and _finds_debugger():
        return RUN_PLAIN
    arguments = tuple_of(bound, count)
    if not arguments:
        return 0
    answer = PyObject_CallOneArg(load(entry + _ON_MISS), arguments)
    drop(arguments)
    if not answer:
        return 0
    drop(answer)
    return RETRY if answer == address(True) else RUN_PLAIN


@routine
def _bind_and_dispatch(entry: int, args: int, count: int, keywords: int) -> int:
    signature = hold(load(entry + _SIGNATURE))
    counts = _item(signature, 2)
    total = load(counts + _NAMED) + load(counts + _HAS_ARGS) + load(counts + _HAS_KWARGS)
    # The slots own their values, since the function's defaults may be replaced while it runs.
    bound = buffer(total * WORD)
    for at in range(0, total * WORD, WORD):
        store(bound + at, 0)
    if (
        _bind_positional(counts, bound, args, count)
        and _bind_keywords(signature, bound, args + count * WORD, keywords)
        and _bind_defaults(signature, bound, load(entry + _FUNCTION))
    ):
        # Allocating may have run a finaliser, which may have changed the function's code.
        result = dispatch(entry, bound, total) if load(entry + _SIGNATURE) == signature else RETRY
    else:
        result = 0 if PyErr_Occurred() else RUN_PLAIN
    release(bound, total)
    drop(signature)
    return result


@routine
def _bind_positional(counts: int, bound: int, args: int, count: int) -> int:
    taken = min(count, load(counts + _POSITIONAL))
    for at in range(0, taken * WORD, WORD):
        store(bound + at, hold(load(args + at)))
    if not load(counts + _HAS_ARGS):
        return taken == count
    rest = tuple_of(args + taken * WORD, count - taken)
    store(bound + load(counts + _NAMED) * WORD, rest)
    return rest


@routine
def _bind_keywords(signature: int, bound: int, values: int, keywords: int) -> int:
    counts, rest = _item(signature, 2), 0
    if load(counts + _HAS_KWARGS):
        rest = PyDict_New()
        if not rest:
            return False
        store(bound + (load(counts + _NAMED) + load(counts + _HAS_ARGS)) * WORD, rest)
    for index in range(load(keywords + OB_SIZE) if keywords else 0):
        name, value = _item(keywords, index), load(values + index * WORD)
        if load(name + OB_TYPE) != address(str):
            return False  # A subclass may compare in its own way.
        position = _find(_item(signature, 1), load(counts + _POSITIONAL_ONLY), name)
        if position < 0:
            if not rest or PyDict_SetItem(rest, name, value):
                return False
        elif load(bound + position * WORD):
            return False
        else:
            store(bound + position * WORD, hold(value))
    return True


@routine
def _find(names: int, first: int, name: int) -> int:
    """The index of a name, or -1. Names are nearly always interned, so identity is tried first."""
    for index in range(first, load(names + OB_SIZE)):
        if _item(names, index) == name:
            return index
    for index in range(first, load(names + OB_SIZE)):
        if not PyUnicode_Compare(_item(names, index), name):
            return index
    return -1


@routine
def _bind_defaults(signature: int, bound: int, function: int) -> int:
    counts = _item(signature, 2)
    positional = load(counts + _POSITIONAL)
    for index in range(load(counts + _NAMED)):
        if load(bound + index * WORD):
            continue
        if index < positional:
            defaults = load(function + layouts.FUNCTION_DEFAULTS)
            position = load(defaults + OB_SIZE) - positional + index if defaults else -1
            value = _item(defaults, position) if position >= 0 else 0
        else:
            defaults = load(function + layouts.FUNCTION_KWDEFAULTS)
            value = defaults and PyDict_GetItem(defaults, _item(_item(signature, 1), index))
        if not value:
            return False
        store(bound + index * WORD, hold(value))
    return True


@routine
def _run_variant(variant: int, function: int, args: int) -> int:
    result = call(variant, function, args + TUPLE_ITEMS)
    if result == _MISSED:
        return hold(address(MISS))
    if not result & _MISSED:
        return result
    later = PyObject_CallOneArg(address(Later), result ^ _MISSED)
    drop(result ^ _MISSED)
    return later
