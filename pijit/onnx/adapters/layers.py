"""Functions that ONNX has an operator for, which runtimes make much faster than its parts.

Such a call is captured as usual, which checks its arguments and gives the result's type. Then one
`SHORTCUT` node takes the place of that result, and the plain form is left unused.

    nn.conv2d(x, w, b, padding=1)    ->    Conv(x, w, b, pads=[1, 1, 1, 1])
"""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit import nn
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, lift
from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY, Node, Op
from pijit.ir.values import NONE
from pijit.onnx import freezing, maths, shaping
from pijit.onnx.evaluation import Evaluation, adapter
from pijit.onnx.tensors import FLOAT32, INT64, Shape, Tensor

# inputs: the plain result, then the arrays among the arguments. attrs: write, names, options.
SHORTCUT = Op("shortcut", reads=MEMORY)
Writer = Callable[..., Tensor | None]


def shortcut(function: Any) -> Callable[[Writer], Writer]:
    """`write(shape, **arguments)` gets tensors for arrays. None keeps the plain form."""

    def register(write: Writer) -> Writer:
        def replace(b: Builder, result: Any, /, *args: Abstract, **kwargs: Abstract) -> Any:
            with contextlib.suppress(Decline, TypeError), b.attempt():
                given = inspect.signature(write).bind(None, *args, **kwargs)
                given.apply_defaults()
                found = {
                    k: b.state.resolve(_abstract(v)) for k, v in [*given.arguments.items()][1:]
                }
                tensors = {k: v for k, v in found.items() if isinstance(v, ArrayValue)}
                options = {k: _constant(b, v) for k, v in found.items() if k not in tensors}
                if isinstance(result, ArrayValue) and all(
                    x.dtype == result.dtype for x in tensors.values()
                ):
                    made = arrays.dense(result.dtype, result.shape, result.type.order)
                    attrs = {"write": write, "names": list(tensors), "options": options}
                    b.node(SHORTCUT, [result, *tensors.values()], made, **attrs)
                    made.epoch = b.state.checkpoint
                    return made
            return result

        freezing.SHORTCUTS[function] = replace
        return write

    return register


def _abstract(value: Any) -> Any:
    return value if isinstance(value, Abstract) else lift(value)


def _constant(b: Builder, value: Abstract) -> Any:
    """Without the guard that would pin an input to its example."""
    if getattr(value, "hint", None) is not None:
        raise Decline("it is not a constant")
    for item in getattr(b.parts(value), "items", ()):
        _constant(b, item)
    return None if value == NONE else b.constant(value)


@adapter(SHORTCUT)
def write_shortcut(e: Evaluation, node: Node, plain: Any, *given: Any) -> Any:
    tensors = dict(zip(node.attrs["names"], map(e.read_full, given), strict=True))
    found = node.attrs["write"](plain.shape, **tensors, **node.attrs["options"])
    return e.result(node.result, e.read(plain) if found is None else found)


def _pair(value: Any) -> tuple[int, ...]:
    return tuple(map(int, np.broadcast_to(value, 2)))


@shortcut(nn.conv2d)
def conv2d(
    shape: Shape,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    size = tuple(extent.number for extent in weight.shape[2:])
    if x.dtype != FLOAT32 or None in size:
        return None
    gaps, pads = _pair(dilation), _pair(0 if isinstance(padding, str) else padding) * 2
    if padding == "same":
        totals = [gap * ((length or 0) - 1) for gap, length in zip(gaps, size, strict=True)]
        pads = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
    options = {"strides": _pair(stride), "pads": pads, "dilations": gaps, "group": int(groups)}
    inputs = [x, weight, *([] if bias is None else [bias])]
    return x.builder.emit("Conv", inputs, x.dtype, shape, kernel_shape=size, **options)


def _window(shape: Shape, x: Tensor, size: Any, stride: Any, padding: Any, gaps: Any) -> Any:
    """Where a pool's windows lie, with padding for those that hang over the end."""
    size, gaps, before = _pair(size), _pair(gaps), _pair(padding)
    steps, after = size if stride is None else _pair(stride), []
    for axis in range(2):
        reach = (shape[2 + axis] - 1) * steps[axis] + gaps[axis] * (size[axis] - 1) + 1
        after.append((reach - x.shape[2 + axis] - before[axis]).maximum(before[axis]).number)
    return {"kernel_shape": size, "strides": steps, "pads": before * 2}, tuple(after)


@shortcut(nn.max_pool2d)
def max_pool2d(
    shape: Shape,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | None:
    options, after = _window(shape, x, kernel_size, stride, padding, dilation)
    if ceil_mode:
        options["pads"] = (*options["pads"][:2], *after)
    if x.dtype != FLOAT32 or _pair(dilation) != (1, 1) or None in options["pads"]:
        return None
    m = x.builder
    peaks = m.emit("MaxPool", [x], x.dtype, shape, **options)
    # `MaxPool` skips a NaN, and gives the least finite number for a window of nothing but -inf.
    if x.made_by("Relu") is not None:
        return m.apply("Max", peaks, -m.emit("AveragePool", [x], x.dtype, shape, **options))
    spread = m.emit("AveragePool", [abs(x)], x.dtype, shape, **options)
    is_lowest = peaks.equals(np.finfo(x.dtype).min) & spread.equals(math.inf)
    return m.where(maths.isnan(spread) | is_lowest, -spread, peaks)


@shortcut(nn.avg_pool2d)
def avg_pool2d(
    shape: Shape,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor | None:
    options, after = _window(shape, x, kernel_size, stride, padding, 1)
    if x.dtype != FLOAT32 or (ceil_mode and after != options["pads"][2:]):
        return None
    if count_include_pad and any(options["pads"]):
        if x.builder.is_for_ge:
            return None
        options["count_include_pad"] = 1
    return x.builder.emit("AveragePool", [x], x.dtype, shape, **options)


def _softmax(kind: str) -> Writer:
    def write(shape: Shape, x: Tensor, axis: int = -1, *, dim: int | None = None) -> Tensor:
        # Older opsets flatten the axes that follow, so the last axis means the same in all.
        along = axis if dim is None else dim
        rows = shaping.move_axis(x, along, -1)
        found = x.builder.emit(kind, [rows], x.dtype, rows.shape, axis=x.ndim - 1)
        return shaping.move_axis(found, -1, along)

    return write


shortcut(nn.softmax)(_softmax("Softmax"))
shortcut(nn.log_softmax)(_softmax("LogSoftmax"))
shortcut(nn.sigmoid)(lambda shape, x: maths.expit(x))


@shortcut(nn.leaky_relu)
def leaky_relu(shape: Shape, x: Tensor, negative_slope: float = 0.01) -> Tensor | None:
    if x.dtype != FLOAT32:
        return None
    return x.builder.apply("LeakyRelu", x, alpha=float(negative_slope))


@shortcut(np.pad)
def pad(
    shape: Shape, array: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Tensor | None:
    if (
        mode != "constant"
        or not isinstance(constant_values, int | float)
        or array.dtype.kind != "f"
    ):
        return None
    if isinstance(pad_width, dict | Tensor):
        return None
    m, widths = array.builder, np.broadcast_to(pad_width, (array.ndim, 2)).T.ravel()
    inputs = [array, m.constant(widths, INT64), m.constant(constant_values, array.dtype)]
    return m.emit("Pad", inputs, array.dtype, shape)
