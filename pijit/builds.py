"""Whether this process is one that pijit's machine code can run in. It is asked once.

Bytecode and layouts change with every release, so the version is looked at before anything that
depends on it is imported, and the layouts are then checked on live objects.

    if not is_known():      # It has warned.
        return function
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import platform
import struct
import sys
import sysconfig
import warnings
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from pijit.cpython.verification import Checks, Memory

_NUMPY_ABI = 2


def _unknown_platform() -> str | None:
    name, (major, minor) = sys.implementation.name, sys.version_info[:2]
    if name != "cpython" or not (3, 11) <= (major, minor) <= (3, 14):
        return f"it needs CPython 3.11 to 3.14, and this is {name} {major}.{minor}"
    if object.__basicsize__ != 16 or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "it needs a 64-bit CPython with the GIL, and without extra fields for debugging"
    system, machine = sys.platform, platform.machine()
    if system not in ("linux", "darwin") or machine not in ("x86_64", "aarch64", "arm64"):
        return f"it needs Linux or macOS on x86-64 or AArch64, and this is {system} on {machine}"
    return None


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Importing the compiler makes no garbage, but enough objects to set off full collections."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
@_collector_paused()
def trouble() -> str | None:
    """Why nothing can be compiled here."""
    if reason := _unknown_platform():
        return reason
    try:
        from pijit.cpython import verification

        verification.verify()
        # The table of NumPy's functions has to be known before the runtime is imported.
        for group in _numpy_api, _arrays, _dtypes, _ufuncs:
            if wrong := verification.mistakes([group]):
                return f"NumPy {np.__version__} does not lay out as pijit expects: {wrong[0]}"
        from pijit.dispatch import Dispatcher

        Dispatcher(lambda: None, None, None)  # type: ignore[arg-type]
    except (AttributeError, ImportError, OSError, RuntimeError) as error:
        # A private name may be gone, or the process may not be allowed to load machine code.
        return str(error)
    return None


@functools.cache
def is_known() -> bool:
    """If it is not, the first call warns."""
    if reason := trouble():
        warnings.warn(f"pijit compiles nothing here: {reason}", RuntimeWarning, stacklevel=3)
    return not reason


def _numpy_api(m: Memory) -> Checks:
    from pijit.cpython.layouts import CAPSULE_POINTER

    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    version = ctypes.CFUNCTYPE(ctypes.c_uint)(m.word(m.word(id(capsule) + CAPSULE_POINTER)))()
    yield "the version of its ABI", version >> 24 == _NUMPY_ABI


def _arrays(m: Memory) -> Checks:
    from pijit.runtime import arrays

    base = np.zeros((4, 6))
    view = base[1:, ::2]
    at, reference = id(view), weakref.ref(view)
    yield "ARRAY_DATA", m.word(at + arrays.ARRAY_DATA) == view.__array_interface__["data"][0]
    yield "ARRAY_NDIM", m.half(at + arrays.ARRAY_NDIM) == 2
    yield "ARRAY_SHAPE", m.read(m.word(at + arrays.ARRAY_SHAPE), 16) == struct.pack("2q", 3, 3)
    yield "ARRAY_STRIDES", m.word(m.word(at + arrays.ARRAY_STRIDES) + 8) == view.strides[1]
    yield "ARRAY_BASE", m.word(at + arrays.ARRAY_BASE) == id(base)
    yield "ARRAY_DESCR", m.word(at + arrays.ARRAY_DESCR) == id(view.dtype)
    usual = arrays.ALIGNED | arrays.WRITEABLE
    yield "ARRAY_FLAGS", m.half(at + arrays.ARRAY_FLAGS) == usual
    flags = m.half(id(base) + arrays.ARRAY_FLAGS)
    yield "ARRAY_FLAGS", flags == usual | arrays.OWNDATA | arrays.C_CONTIGUOUS
    yield "ARRAY_WEAK_REFERENCES", m.word(at + arrays.ARRAY_WEAK_REFERENCES) == id(reference)
    handler = m.word(id(base) + arrays.ARRAY_HANDLER)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    is_capsule = m.word(handler + 8) == id(type(capsule))
    yield "ARRAY_HANDLER", is_capsule and not m.word(at + arrays.ARRAY_HANDLER)
    for scalar in np.int8(7), np.float32(1.5), np.float64(1.5), np.complex128(2 + 3j), np.True_:
        found = m.read(id(scalar) + arrays.SCALAR_VALUE, scalar.itemsize)
        yield "SCALAR_VALUE", found == scalar.tobytes()


def _dtypes(m: Memory) -> Checks:
    from pijit.runtime import arrays

    swapped, record = np.dtype(">c16"), np.dtype([("x", "f8")])
    noted, plain = np.dtype("f8", metadata={"unit": "m"}), np.dtype("f8")
    yield "DESCR_BYTE_ORDER", m.byte(id(swapped) + arrays.DESCR_BYTE_ORDER) == ord(">")
    yield "DESCR_TYPE_NUMBER", m.half(id(swapped) + arrays.DESCR_TYPE_NUMBER) == swapped.num
    yield "DESCR_ITEM_SIZE", m.word(id(swapped) + arrays.DESCR_ITEM_SIZE) == 16
    has_metadata = [bool(m.word(id(each) + arrays.DESCR_METADATA)) for each in (noted, plain)]
    yield "DESCR_METADATA", has_metadata == [True, False]
    yield "DESCR_NAMES", m.word(id(record) + arrays.DESCR_NAMES) == id(record.names)


def _ufuncs(m: Memory) -> Checks:
    """The table of loops lies between the counts of operands and the name."""
    at = id(np.matmul)
    yield "the counts of a ufunc", m.read(at + 16, 12) == struct.pack("3i", 2, 1, 3)
    yield "the loops of a ufunc", m.half(at + 48) == np.matmul.ntypes
    yield "the name of a ufunc", m.read(m.word(at + 56), 7) == b"matmul\0"
