"""Finds the first difference between what compiled code gave and what Python gave, in words.

Floats may differ by rounding, since reductions and transcendental functions are allowed to.

    difference([1, 2.5], [1, 3.5], "result")  ->  "result[1] is 2.5, and 3.5 in Python"
"""

from __future__ import annotations

import collections
import contextlib
import copyreg
import reprlib
from collections.abc import MappingView
from types import FunctionType, MappingProxyType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pijit.insight.calls import Outcome

ROUNDING = {2: 1e-2, 4: 1e-4, 8: 1e-9}  # by the bytes of a float, relative to the largest value


def outcomes_differ(got: Outcome, want: Outcome) -> str | None:
    errors = [
        "none" if each.error is None else f"{type(each.error).__name__}: {each.error}"
        for each in (got, want)
    ]
    pairs: list[tuple[str, Any, Any]] = [
        ("the exception", errors[0], errors[1]),
        ("the result", got.result, want.result),
        *((f"afterwards, {k}", got.arguments[k], value) for k, value in want.arguments.items()),
        ("the list of warnings", got.warnings, want.warnings),
        ("the printed text", got.output, want.output),
    ]
    found = (difference(mine, its, name) for name, mine, its in pairs)
    return next(filter(None, found), None)


def difference(got: Any, want: Any, path: str, exact: bool = False) -> str | None:
    # Without recursion, since linked structures can be deep.
    pending, seen = [(got, want, path)], {}
    while pending:
        got, want, path = pending.pop()
        if got is want or (id(got), id(want)) in seen:
            continue
        seen[id(got), id(want)] = got, want
        if type(got) is not type(want):
            return _unlike(path, _brief(got, typed=True), _brief(want, typed=True))
        found = _compare(got, want, path, exact)
        if isinstance(found, str):
            return found
        pending += reversed(found)
    return None


def _compare(got: Any, want: Any, path: str, exact: bool) -> str | list[tuple[Any, Any, str]]:
    """The difference, or the parts that are still to be compared."""
    if isinstance(want, np.ndarray) and hasattr(want, "_mask"):
        masks = np.ma.getmaskarray(got), np.ma.getmaskarray(want), f"the mask of {path}"
        return [masks, (got.compressed(), want.compressed(), f"{path}.compressed()")]  # type: ignore[attr-defined]
    if isinstance(want, np.ndarray | np.void) and want.dtype.names and got.dtype == want.dtype:
        return [(got[name], want[name], f"{path}[{name!r}]") for name in want.dtype.names]
    if isinstance(want, np.ndarray) and want.dtype.hasobject:
        return [(got.tolist(), want.tolist(), path)]
    if isinstance(want, np.ndarray | np.generic | float | complex):
        return _arrays_differ(np.asarray(got), np.asarray(want), path, exact) or []
    if isinstance(want, MappingView):
        return [(list(got), list(want), path)]  # type: ignore[call-overload]
    if isinstance(want, dict | MappingProxyType):
        if len(got) != len(want):
            return _unlike(f"the length of {path}", len(got), len(want))
        values = zip(got.values(), want.items(), strict=True)
        keys = (list(got), list(want), f"the keys of {path}")
        return [keys, *((mine, its, f"{path}[{_brief(key)}]") for mine, (key, its) in values)]
    if isinstance(want, list | tuple | collections.deque):
        if len(got) != len(want):
            return _unlike(f"the length of {path}", len(got), len(want))
        pairs = enumerate(zip(got, want, strict=True))
        return [(mine, its, f"{path}[{n}]") for n, (mine, its) in pairs if mine is not its]
    if isinstance(want, int | str | bytes | bytearray | set | frozenset | range):
        return [] if got == want else _unlike(path, _brief(got), _brief(want))
    if isinstance(want, type | FunctionType | ModuleType):
        return [(got.__name__, want.__name__, f"{path}.__name__")]
    if isinstance(want, np.random.Generator):
        return [(got.bit_generator.state, want.bit_generator.state, f"the state of {path}")]
    mine, its = _state(got), _state(want)
    if list(mine) != list(its):
        return _unlike(f"the attributes of {path}", list(mine), list(its))
    return [(mine[name], its[name], f"{path}.{name}") for name in its]


def _state(value: Any) -> dict[str, Any]:
    """What an object would be pickled as, if it has its own way, and otherwise its attributes."""
    cls = type(value)
    slots = copyreg._slotnames(cls)  # type: ignore[attr-defined]
    found = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    found |= getattr(value, "__dict__", {})
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__")
    with contextlib.suppress(Exception):  # A generator, a lock or a file cannot be looked into.
        if hasattr(cls, "__dlpack__"):  # A tensor's pickle may hold its address.
            return found | {"__array__()": np.asarray(value)}
        if not found or any(getattr(cls, hook) is not getattr(object, hook) for hook in hooks):
            return {"__reduce__()": value.__reduce_ex__(4)[1:3]}
    return found


def _arrays_differ(got: Any, want: Any, path: str, exact: bool) -> str | None:
    for name in ("dtype", "shape"):
        if getattr(got, name) != getattr(want, name):
            return _unlike(f"the {name} of {path}", getattr(got, name), getattr(want, name))
    if want.size and _steps(got) != _steps(want):
        return _unlike(f"the layout of {path}", f"strides {got.strides}", want.strides)
    with np.errstate(all="ignore"):
        wrong = np.asarray((got != want) & ((got == got) | (want == want)))
        if wrong.any() and want.dtype.kind in "fc" and not exact:
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            allowed = scale * ROUNDING.get(want.real.dtype.itemsize, ROUNDING[8])
            wrong &= ~(np.abs(got - want) <= allowed)
    if not wrong.any():
        return None
    index = tuple(map(int, np.argwhere(wrong)[0])) if want.ndim else ()
    place = f"{path}[{', '.join(map(str, index))}]" if index else path
    count = f" ({wrong.sum()} of {want.size} elements differ)" if want.size > 1 else ""
    return _unlike(place, got[index], want[index]) + count


def _steps(array: Any) -> list[int]:
    return [step for step, extent in zip(array.strides, array.shape, strict=True) if extent > 1]


def _brief(value: Any, typed: bool = False) -> str:
    shown = reprlib.Repr()
    shown.maxstring = shown.maxother = 120
    named = typed and value is not None
    return shown.repr(value) + (f" ({type(value).__name__})" if named else "")


def _unlike(path: str, got: object, want: object) -> str:
    return f"{path} is {got}, and {want} in Python"
