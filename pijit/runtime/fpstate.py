"""Whether floating-point trouble can stop the program, which decides how freely kernels fuse.

It is quiet if `np.errstate` ignores underflow and at most warns of the rest, and no filter could
turn such a warning into an error. Python is asked only when the list of filters has changed.
When in doubt the answer is 0, which is always safe.

    with np.errstate(divide="raise"):
        assert not quiet()
"""

from __future__ import annotations

import ctypes
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy._core.umath import _extobj_contextvar  # type: ignore[attr-defined]

from pijit.cpython import layouts
from pijit.ge.systems import WORD, address, buffer, load, load32, routine, static, store
from pijit.runtime.objects import drop
from pijit.runtime.python_api import (
    PyContextVar_Get,
    PyDict_GetItemWithError,
    PyErr_Clear,
    PyErr_ExceptionMatches,
    PyErr_SetInterrupt,
    PyObject_CallFunction,
    PyObject_CallNoArgs,
)

# NumPy's mask has three bits for each of divide, overflow, underflow and invalid, from the lowest
# up. They are 0 to ignore and 1 to warn.
_WARN_OF_ALL_BUT_UNDERFLOW = 0o1011

_MODES = {1: "divide", 2: "over", 4: "under", 8: "invalid"}
_SHOWN_AT_MOST_ONCE = {"ignore", "default", "module", "once"}
_MAY_RAISE, _REPEATS_ARE_SHOWN, _REPEATS_ARE_HIDDEN = object(), object(), object()

# What NumPy does about an error: something each time, something the first time, or nothing.
EVERY_TIME, ONCE, NEVER = range(3)

_FILTERS_NAME = sys.intern("filters")
_WARNINGS = vars(warnings)
_JUDGED = static(WORD)  # The last result of `_judge_filters`.


def _current_filters() -> Sequence[Any]:
    return warnings._get_filters() if layouts.CONTEXT_AWARE_WARNINGS else warnings.filters  # type: ignore[attr-defined]


def _actions(filters: Sequence[Any]) -> set[str]:
    """What the filters might do with a `RuntimeWarning`."""
    found = set()
    for action, message, category, module, line in filters:
        if issubclass(RuntimeWarning, category):
            found.add(action)
            if message is None and module is None and not line:
                return found
    return found | {getattr(warnings, "defaultaction", "default")}


def _judge_filters() -> tuple[Any, ...]:
    """The verdict, and then the filters that it holds for."""
    filters = tuple(_current_filters())
    actions = _actions(filters)
    verdict = _REPEATS_ARE_SHOWN if actions - _SHOWN_AT_MOST_ONCE else _REPEATS_ARE_HIDDEN
    return (_MAY_RAISE if "error" in actions else verdict, *filters)


def _judge_everything() -> bool:
    modes = np.geterr()
    if modes["under"] != "ignore" or not set(modes.values()) <= {"ignore", "warn"}:
        return False
    return "warn" not in modes.values() or "error" not in _actions(_current_filters())


def _ignores(flags: int) -> bool:
    modes: Any = np.geterr()
    return all(modes[mode] == "ignore" for flag, mode in _MODES.items() if flag & flags)


def _mask_is_readable() -> bool:
    """The mask is private to NumPy, so see that it is where and what we expect."""
    with np.errstate(divide="warn", over="raise", under="ignore", invalid="print"):
        capsule = _extobj_contextvar.get()
    if type(capsule).__name__ != "PyCapsule":
        return False
    state = ctypes.c_size_t.from_address(id(capsule) + layouts.CAPSULE_POINTER).value
    return ctypes.c_int.from_address(state).value == 0o4021


_ALWAYS_ASK = layouts.CONTEXT_AWARE_WARNINGS or not _mask_is_readable()


@routine
def quiet() -> int:
    """1 if floating-point trouble can at most give a warning that is not raised, else 0."""
    if _ALWAYS_ASK:
        verdict = PyObject_CallNoArgs(address(_judge_everything))
        if not verdict:
            return _give_up()
        drop(verdict)
        return verdict == address(True)
    mask = _mask()
    if mask & ~_WARN_OF_ALL_BUT_UNDERFLOW:
        return False
    if not mask:
        return True
    verdict = _verdict_on_filters()
    return verdict != 0 and verdict != address(_MAY_RAISE)


@routine
def reports(flags: int) -> int:
    """How often the user would hear of these errors if they came from one line again and again."""
    if _ALWAYS_ASK:
        verdict = PyObject_CallFunction(address(_ignores), b"L", flags)
        if not verdict:
            return _give_up()
        drop(verdict)
        return NEVER if verdict == address(True) else EVERY_TIME
    # The lowest of the three bits that each flag has in the mask.
    fields = (flags & 1) | (flags & 2) << 2 | (flags & 4) << 4 | (flags & 8) << 6
    modes = _mask() & fields * 7
    if not modes:
        return NEVER
    if modes & ~fields or _verdict_on_filters() != address(_REPEATS_ARE_HIDDEN):
        return EVERY_TIME
    return ONCE


@routine
def _mask() -> int:
    """NumPy's mask, with every bit set if it cannot be had."""
    found = buffer(8)
    if PyContextVar_Get(address(_extobj_contextvar), 0, found) or not load(found):
        _give_up()
        return -1
    mask = load32(load(load(found) + layouts.CAPSULE_POINTER))
    drop(load(found))
    return mask


@routine
def _verdict_on_filters() -> int:
    """The address of a verdict, or 0."""
    filters = PyDict_GetItemWithError(address(_WARNINGS), address(_FILTERS_NAME))
    if not filters or load(filters + layouts.OB_TYPE) != address(list):
        return _give_up()
    judged = load(_JUDGED)
    if judged and _is_judged(filters, judged):
        return load(judged + layouts.TUPLE_ITEMS)
    judged = PyObject_CallNoArgs(address(_judge_filters))
    if not judged:
        return _give_up()
    verdict, previous = load(judged + layouts.TUPLE_ITEMS), load(_JUDGED)
    store(_JUDGED, judged)
    if previous:
        drop(previous)
    return verdict


@routine
def _is_judged(filters: int, judged: int) -> int:
    count = load(filters + layouts.OB_SIZE)
    if count + 1 != load(judged + layouts.OB_SIZE):
        return False
    current, saved = load(filters + layouts.LIST_ITEMS), judged + layouts.TUPLE_ITEMS + WORD
    for at in range(0, count * WORD, WORD):
        if load(current + at) != load(saved + at):
            return False
    return True


@routine
def _give_up() -> int:
    if PyErr_ExceptionMatches(address(KeyboardInterrupt)):
        PyErr_SetInterrupt()  # A Ctrl-C that fell in our Python is delivered again later.
    PyErr_Clear()
    return False
