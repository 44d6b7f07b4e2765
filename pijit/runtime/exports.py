"""Turns native objects into Python objects, when a call returns or exits.

Each native object remembers its twin, so sharing and cycles survive. An object is first made empty
and filled later, so a long chain needs no deep stack. One interpreter serves every family: it
follows a *plan*, which is an array of words.

    plan of a value:   what it is, the offset of its first slot, then what that kind needs
    plan of a family:  what it is, its maker, the number of fields, then a name and plan for each
"""

from __future__ import annotations

from pijit.cpython import layouts
from pijit.ge.systems import (
    WORD,
    Intrinsic,
    buffer,
    load,
    load8,
    load32,
    routine,
    store,
)
from pijit.runtime.arrays import box_scalar
from pijit.runtime.natives import (
    COUNT,
    DATA,
    FIELDS,
    LAYOUT,
    TWIN,
    references_in,
    stride_of,
)
from pijit.runtime.objects import drop, hold
from pijit.runtime.python_api import (
    PyDict_SetItem,
    PyErr_NoMemory,
    PyList_New,
    PyLong_FromLongLong,
    PyLong_FromUnsignedLongLong,
    PyMem_Free,
    PyMem_Malloc,
    PyObject_CallMethod,
    PyObject_CallNoArgs,
    PyObject_CallObject,
    PyObject_GenericSetAttr,
    PySet_Add,
    PyTuple_New,
    PyType_GenericAlloc,
)

INT, FLOAT, COMPLEX, NUMPY, COMPLEX64, CHOICE, OBJECT, NATIVE, TUPLE, UNION, FIXED, WIDE = range(12)
LIST, DEQUE, DICT, SET, RECORD, KEY, CLOSURE = range(7)  # a `KEY` is filled at once, to be hashed
_MAKER, _FIELD_COUNT, _NAME, _PLAN = 8, 16, 24, 32
_FIELD = 2 * WORD
_HASH_OF_TUPLE = layouts.TUPLE_ITEMS - WORD if layouts.TUPLE_ITEMS > 24 else 0


def _from_doubles(name: str) -> Intrinsic:
    return Intrinsic(
        lambda code, *words: code.word(
            code.call(name, "ptr", *(code.from_word(word, "double") for word in words))
        )
    )


_float, _complex = _from_doubles("PyFloat_FromDouble"), _from_doubles("PyComplex_FromDoubles")


@routine
def _value(plan: int, item: int, waiting: int) -> int:
    """A new reference."""
    kind, at, extra = load(plan), item + load(plan + WORD), plan + 2 * WORD
    if kind == INT:
        return PyLong_FromLongLong(load(at))
    if kind == FLOAT:
        return _float(load(at))
    if kind == OBJECT:
        return hold(load(at))
    if kind == NATIVE:
        return _shell(load(at), load(extra), waiting)
    if kind == UNION:
        return _value(load(extra + load8(at) * WORD), item, waiting)
    if kind == CHOICE:
        return hold(load(extra + (load8(at) & 1) * WORD))
    if kind == FIXED:
        return hold(load(extra))
    if kind == TUPLE:
        return _tuple(load(extra), extra + 2 * WORD, load(extra + WORD), WORD, item, waiting)
    second = item + load(extra + WORD)
    if kind == WIDE:
        if load8(second) & 1:
            return PyLong_FromLongLong(load(at))
        return PyLong_FromUnsignedLongLong(load(at))
    if kind == COMPLEX:
        return _complex(load(at), load(second))
    if kind == COMPLEX64:
        return box_scalar(load(extra), (load32(at) & 0xFFFFFFFF) | load32(second) << 32, 0)
    return box_scalar(load(extra), load(at), load(second))


@routine
def _tuple(cls: int, plans: int, count: int, step: int, item: int, waiting: int) -> int:
    """`cls` is null for a plain tuple."""
    made = PyType_GenericAlloc(cls, count) if cls else PyTuple_New(count)
    if made and cls and _HASH_OF_TUPLE:
        store(made + _HASH_OF_TUPLE, -1)
    for position in range(count if made else 0):
        value = _value(load(plans + position * step), item, waiting)
        if not value:
            drop(made)
            return 0
        store(made + layouts.TUPLE_ITEMS + position * WORD, value)
    return made


@routine
def _shell(native: int, plan: int, waiting: int) -> int:
    """The twin of an object. A new one is empty, and joins those that wait to be filled."""
    if load(native + TWIN):
        return hold(load(native + TWIN))
    kind = load(plan)
    if kind == CLOSURE:
        parts = _tuple(0, plan + _PLAN, load(plan + _FIELD_COUNT), _FIELD, native + FIELDS, waiting)
        if not parts:
            return 0
        made = PyObject_CallObject(load(plan + _MAKER), parts)
        drop(parts)
    elif kind == LIST:
        made = PyList_New(load(native + COUNT))
    else:
        made = PyObject_CallNoArgs(load(plan + _MAKER))
    if not made:
        return 0
    store(native + TWIN, made)
    if kind == KEY and _fill_record(native, plan, waiting, 0):
        return 0
    if kind < KEY:
        job = PyMem_Malloc(3 * WORD)
        if not job:
            return PyErr_NoMemory()
        store(job, load(waiting))
        store(job + WORD, native)
        store(job + 2 * WORD, plan)
        store(waiting, job)
    return hold(made)


@routine
def _fill_record(native: int, plan: int, waiting: int, unbound: int) -> int:
    for field in range(plan, plan + load(plan + _FIELD_COUNT) * _FIELD, _FIELD):
        value = _value(load(field + _PLAN), native + FIELDS, waiting)
        if not value:
            return -1
        failed = value != unbound and PyObject_GenericSetAttr(
            load(native + TWIN), load(field + _NAME), value
        )
        drop(value)
        if failed:
            return -1
    return 0


@routine
def _add(made: int, plan: int, first: int, item: int, waiting: int) -> int:
    """Put one more item, or one more key and its value, into anything but a list."""
    if load(plan) == SET:
        return PySet_Add(made, first)
    if load(plan) == DEQUE:
        result = PyObject_CallMethod(made, b"append", b"(O)", first)
    else:
        result = _value(load(plan + _PLAN + _FIELD), item, waiting)
    if not result:
        return -1
    status = PyDict_SetItem(made, first, result) if load(plan) == DICT else 0
    drop(result)
    return status


@routine
def _fill_container(native: int, plan: int, waiting: int) -> int:
    made, kind, layout = load(native + TWIN), load(plan), load(native + LAYOUT)
    for position in range(load(native + COUNT)):
        item = load(native + DATA) + position * stride_of(layout)
        if DICT <= kind <= SET and not load(item + references_in(layout) * WORD) & 1:
            continue
        first = _value(load(plan + _PLAN), item, waiting)
        if not first:
            return -1
        if kind == LIST:
            store(load(made + layouts.LIST_ITEMS) + position * WORD, first)
        else:
            status = _add(made, plan, first, item, waiting)
            drop(first)
            if status:
                return -1
    return 0


@routine
def export(native: int, plan: int, unbound: int) -> int:
    """A new reference to the twin of an object, complete with all that it holds."""
    waiting = buffer(8)
    store(waiting, 0)
    made = _shell(native, plan, waiting)
    while load(waiting):
        job = load(waiting)
        store(waiting, load(job))
        native, plan = load(job + WORD), load(job + 2 * WORD)
        PyMem_Free(job)
        if made and (
            _fill_record(native, plan, waiting, unbound)
            if load(plan) == RECORD
            else _fill_container(native, plan, waiting)
        ):
            drop(made)
            made = 0
    return made


@routine
def copy_out(native: int, plan: int) -> int:
    """A Python copy of a container that holds no native objects, and that stays in use."""
    made = export(native, plan, 0)
    if load(native + TWIN):
        drop(load(native + TWIN))
        store(native + TWIN, 0)
    return made
