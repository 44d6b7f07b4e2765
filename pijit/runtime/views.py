"""One object for each view that has a number, for as long as anything refers to that object.

first = numbered(7, owner, data, ...)
assert numbered(7, owner, data, ...) is first
"""

from __future__ import annotations

from pijit.ge.systems import WORD, address, frequent, static
from pijit.runtime.arrays import view
from pijit.runtime.objects import drop
from pijit.runtime.python_api import (
    PyDict_GetItem,
    PyDict_SetItem,
    PyLong_FromLongLong,
    PyMethod_New,
    PyObject_CallNoArgs,
    PyWeakref_NewRef,
)

# The first of the numbers that no compiled function has taken yet, and how many one takes at once.
NEXT_BLOCK, BLOCK = static(WORD), 1 << 12

_REFERENCES: dict[int, object] = {}  # weak ones, each of which removes itself
_FORGET = _REFERENCES.pop


@frequent
def _remember(key: int, made: int) -> int:
    forget = PyMethod_New(address(_FORGET), key)
    if not forget:
        return False
    reference = PyWeakref_NewRef(made, forget)
    drop(forget)
    if not reference:
        return False
    failed = PyDict_SetItem(address(_REFERENCES), key, reference)
    drop(reference)
    return not failed


@frequent
def numbered(
    number: int, owner: int, data: int, descr: int, ndim: int, shape: int, strides: int, write: int
) -> int:
    """`arrays.view`, or the object that this number already has. Number 0 always gets a new one."""
    if not number:
        return view(owner, data, descr, ndim, shape, strides, write)
    key = PyLong_FromLongLong(number)
    if not key:
        return 0
    reference = PyDict_GetItem(address(_REFERENCES), key)
    made = PyObject_CallNoArgs(reference) if reference else 0
    if made == address(None):
        drop(made)
        made = 0
    if not made:
        made = view(owner, data, descr, ndim, shape, strides, write)
        if made and not _remember(key, made):
            drop(made)
            made = 0
    drop(key)
    return made
