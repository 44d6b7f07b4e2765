"""Rules that call a ufunc's own compiled loop: the path for whatever has no inline code.

The loop is the very one that NumPy would pick, so the results are NumPy's to the bit. Only loops
that need no interpreter are taken, since kernels run on any thread.

    rule_for(np.nextafter, (f64, f64, f64))  ->  a rule of two operands that fuses like any other
"""

from __future__ import annotations

import ctypes
import functools
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.ops.elementwise import DIVIDE_BY_ZERO, INVALID, TROUBLE, Dtype, Rule

COST = 30  # a call for each vector, and a body that is rarely vectorised
_CAPSULE_NAME = b"numpy_1.24_ufunc_call_info"
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _CallInfo(ctypes.Structure):
    _fields_ = (
        ("loop", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
        ("needs_interpreter", ctypes.c_bool),
    )


@dataclass(frozen=True, eq=False)
class Loop:
    """`address` is that of three words: the function, its context and its data."""

    dtypes: tuple[Dtype, ...]  # of the inputs, then of the outputs
    address: int
    owner: Any


def is_numpys(ufunc: np.ufunc) -> bool:
    return getattr(np._core.umath, ufunc.__name__, None) is ufunc  # type: ignore[attr-defined]


def is_scipys(ufunc: np.ufunc) -> bool:
    special = sys.modules.get("scipy.special")
    return special is not None and any(value is ufunc for value in vars(special).values())


@functools.cache
def loop_for(ufunc: Any, dtypes: tuple[Dtype, ...]) -> Loop | None:
    """The loop for exactly these dtypes, if there is one that can run without the GIL."""
    try:
        found, capsule = ufunc._resolve_dtypes_and_context(dtypes, signature=dtypes)
        ufunc._get_strided_loop(capsule)
        address = _capsule_pointer(capsule, _CAPSULE_NAME)
    except (AttributeError, TypeError, ValueError):
        return None
    if found != dtypes or _CallInfo.from_address(address).needs_interpreter:
        return None
    return Loop(dtypes, address, capsule)


def _truncates(ufunc: np.ufunc, dtypes: tuple[Dtype, ...]) -> bool:
    """Whether SciPy takes a float here only as an old spelling of an integer, and warns."""
    return any(
        code in "ilqp" and dtype.kind == "f"
        for signature in ufunc.types
        for code, dtype in zip(signature[: ufunc.nin], dtypes, strict=False)
    )


@functools.cache
def rule_for(ufunc: np.ufunc, dtypes: tuple[Dtype, ...], output: int = 0) -> Rule | None:
    """A rule for one output of a ufunc, whose operands have the dtypes of its loop."""
    if is_numpys(ufunc):
        flags = TROUBLE
    elif is_scipys(ufunc) and not (_truncates(ufunc, dtypes) and "eval_" not in ufunc.__name__):
        flags = 0  # SciPy lowers the flags, and has an error state of its own.
    else:
        return None  # Another library's loop may set an exception, or have effects.
    if (loop := loop_for(ufunc, dtypes)) is None:
        return None
    return Rule(
        ufunc.__name__ if ufunc.nout == 1 else f"{ufunc.__name__}_{output}",
        dtypes[0].kind,
        lambda e, t, *operands: e.foreign(loop, *operands)[output],
        flags,
        COST,
        integer_flags=DIVIDE_BY_ZERO | INVALID if ufunc is np.reciprocal else 0,
        warns_of_nan=True,
        ufunc=ufunc,
    )


# How NumPy's loops round, which inline rules have to follow


@functools.cache
def fuses_complex_products() -> bool:
    """Whether NumPy's loop uses FMA on this processor. The real part shows it."""
    tiny = 2.0**-30
    return bool((np.full(8, complex(1 + tiny, 1)) * np.full(8, complex(1 - tiny, 1)))[0].real)


@functools.cache
def fuses_complex_squares() -> bool:
    """The same for the square of a scalar, which takes another path through its loop."""
    tiny = 2.0**-30
    return bool(np.square(complex(1 + tiny, 1)).real != 2 * tiny)


@functools.cache
def fuses_complex_quotients() -> bool:
    """The same for division, where the compiler of NumPy may have contracted the formula."""
    tiny = 2.0**-30
    return bool((np.full(8, complex(-0.5, 1 + tiny)) / np.full(8, complex(2, 1 - tiny)))[0].real)
