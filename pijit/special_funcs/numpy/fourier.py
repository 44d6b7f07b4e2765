"""`np.fft`, by NumPy's own loops, with the rows shared among threads.

np.fft.fft2(x)  ->  transform_rows x, y (axis 1);  transform_rows y, z (axis 0)
"""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir import types
from pijit.ir.arrays import ArrayValue, max_extent
from pijit.ir.symbolic import Sym
from pijit.ir.types import Scalar
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import elementwise as rules
from pijit.ops import foreign
from pijit.ops import rows as ops
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.creation import allocate
from pijit.special_funcs.numpy.scalars import require_silent_underflow
from pijit.special_funcs.numpy.sorting import fill
from pijit.special_funcs.numpy.views import on_array
from pijit.special_funcs.table import once_imported

_LAST = Constant(-1)
_MAX_POINTS = 1 << 28


def _factor(b: Builder, name: str, points: Sym, norm: Any, real: np.dtype[Any]) -> Value:
    """What the result is scaled by, in the type that NumPy computes it in."""
    if not isinstance(norm, str | None) or norm not in (None, "backward", "forward", "ortho"):
        raise Decline("the norm is not valid")
    if norm != "ortho" and (norm == "forward") == name.startswith("i"):
        return Constant(1)
    count = numbers.convert(b, points.plain(), Scalar(real))
    divisor = b.scalar(rules.sqrt, Scalar(real), count) if norm == "ortho" else count
    return b.scalar(rules.reciprocal, Scalar(real), divisor)


def _transform(b: Builder, name: str, array: ArrayValue, n: Abstract, axis: int, norm: Any) -> Any:
    real = np.finfo(np.result_type(array.dtype, 1.0)).dtype
    dtype = real if name == "irfft" else np.result_type(real, 1j)
    length = array.shape[axis]
    points = (length - 1) * 2 if name == "irfft" else length
    if n != NONE:
        points = Sym.of(numbers.as_index(b, n))
        b.in_range(points, min(_MAX_POINTS, max_extent(array.ndim)), "raise")
    for extent in points, length:
        b.require(b.at_least(extent, 1), "is not empty")
    factor = _factor(b, name, points, norm, real)
    shape = list(array.shape)
    shape[axis] = points // 2 + 1 if name == "rfft" else points
    given = (array.dtype, int if factor.type == types.INT else real, dtype)

    def run(loop_name: str, target: ArrayValue) -> Abstract:
        loop = _loop(loop_name, given)
        inputs = [source, target, numbers.convert(b, factor, Scalar(loop.dtypes[1]))]
        fill(b, ops.TRANSFORM, target, inputs, axis=axis, loop=loop, site=b.site("stays finite"))
        return NONE

    b.rely_on("stays finite")
    require_silent_underflow(b)
    dtypes = _loop("rfft_n_even" if name == "rfft" else name, given).dtypes
    source = operands.cast(b, array, dtypes[0])
    result = allocate(b, shape, dtypes[2], operands.kept_order(array))
    if name == "rfft":
        is_even = b.at_least(points // 2 * 2, points)
        b.branch(is_even, lambda: run("rfft_n_even", result), lambda: run("rfft_n_odd", result))
    else:
        run(name, result)
    return operands.cast(b, result, dtype)


def _loop(name: str, given: tuple[Any, ...]) -> foreign.Loop:
    ufunc = getattr(importlib.import_module("numpy.fft._pocketfft_umath"), name)
    try:
        loop = foreign.loop_for(ufunc, ufunc.resolve_dtypes(given))
    except TypeError:
        loop = None
    if loop is None or not all(dtype.type in types.NATIVE_DTYPES for dtype in loop.dtypes):
        raise Decline(f"`{name}` has no loop for {given[0]} that native code may call")
    return loop


def _one_axis(function: Any, name: str) -> None:
    @on_array(function)
    def transform(
        b: Builder, a: ArrayValue, n: Abstract = NONE, axis: Abstract = _LAST, norm: Abstract = NONE
    ) -> Any:
        along = operands.axis_argument(b, axis, a.ndim)
        return _transform(b, name, a, n, along, b.constant(norm, "the norm"))


def _several_axes(function: Any, name: str, default: Any) -> None:
    @on_array(function)
    def transform(
        b: Builder, a: ArrayValue, *, axes: Abstract | None = None, norm: Abstract = NONE
    ) -> Any:
        given = default if axes is None else b.constant(axes, "the axes")
        listed = range(a.ndim) if given is None else given
        if not isinstance(listed, range | tuple | list) or not listed:
            return NotImplemented
        *others, last = (operands.axis_argument(b, Constant(axis), a.ndim) for axis in listed)
        if len({*others, last}) < len(listed):
            return NotImplemented
        if name == "irfft":
            steps = [*(("ifft", axis) for axis in others), (name, last)]
        else:
            steps = [(name, last), *((name.lstrip("r"), axis) for axis in reversed(others))]
        for step, axis in steps:
            with b.detailed(axis):
                a = _transform(b, step, a, NONE, axis, b.constant(norm, "the norm"))
        return a


@once_imported("numpy.fft")
def _register(module: ModuleType) -> None:
    for name in "fft", "ifft", "rfft", "irfft":
        _one_axis(getattr(module, name), name)
        _several_axes(getattr(module, f"{name}2"), name, (-2, -1))
        _several_axes(getattr(module, f"{name}n"), name, None)
