"""Activations, norms and quantisation, by way of `pijit.nn`."""

from __future__ import annotations

import numpy as np

from pijit import nn
from pijit.functional import stop_gradient
from pijit.onnx.operators.shapes import flatten, replaced, reshaped, widened
from pijit.onnx.operators.table import Dtype, Float, Int, Ints, Tensor, operator


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return nn.relu(x) if x.dtype.kind == "f" and x.ndim else np.maximum(x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return nn.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    """The slope broadcasts from the last axis, unlike that of `nn.prelu`."""
    return np.where(x > 0, x, slope * x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return nn.elu(x, alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0) / alpha))


@operator("Selu")
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * nn.elu(x, alpha)


@operator("Gelu", approximate=("none", "tanh"))
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return nn.gelu(x, approximate)


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return nn.sigmoid(x)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * nn.sigmoid(alpha * x)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return np.clip(alpha * x + beta, 0, 1)


@operator("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return -nn.log_sigmoid(-x)


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + np.abs(x))


@operator("Mish")
def mish(x: Tensor) -> Tensor:
    return x * np.tanh(softplus(x))


def _over_rows(name: str, function: Tensor) -> None:
    @operator(name)
    def over_rows(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
        """Before opset 13, a row is all the axes from `axis` on."""
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return reshaped(function(flatten(x, axis=1 if axis is None else axis), 1), x.shape)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX asks for the digits of a result near zero, which `nn.log_softmax` rounds away."""
    shifted = widened(x) - stop_gradient(x.max(axis, keepdims=True))
    is_peak = shifted == 0
    rest = np.where(is_peak, np.expm1(shifted), np.exp(shifted)).sum(axis, keepdims=True)
    ties = is_peak.sum(axis, shifted.dtype, keepdims=True)
    return (shifted - np.log1p(rest + (ties - 1))).astype(x.dtype, copy=False)


_over_rows("Softmax", nn.softmax)
_over_rows("LogSoftmax", _log_softmax)


@operator("Dropout", training_mode=(None, False))
def dropout(
    x: Tensor,
    ratio: Float | None = None,
    training_mode: Int | None = None,
    *,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    return x, np.ones(x.shape, bool)


@operator("BatchNormalization", training_mode=(0,), spatial=(1,))
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    y = nn.batch_norm(x[:, None] if x.ndim == 1 else x, mean, variance, scale, bias, eps=epsilon)
    return (y[:, 0] if x.ndim == 1 else y).astype(x.dtype, copy=False)


def _last_axes(x: Tensor, axis: int) -> Ints:
    return tuple(range(axis % x.ndim, x.ndim))


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    y = nn.layer_norm(x, x.shape[axis:], eps=epsilon) * scale
    y = y if bias is None else y + bias
    if outputs == 1:
        return (y,)
    axes = _last_axes(x, axis)
    x = widened(x)
    mean, spread = x.mean(axes, keepdims=True), np.sqrt(x.var(axes, keepdims=True) + epsilon)
    return y, mean.astype(np.float32), (1 / spread).astype(np.float32)


@operator("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    power = np.square(widened(x)).mean(_last_axes(x, axis), keepdims=True)
    return (x / np.sqrt(power + epsilon)).astype(scale.dtype, copy=False) * scale


def _by_channel(x: Tensor, values: Tensor, axis: int = 1) -> Tensor:
    if values.ndim == 0:
        return values
    return reshaped(values, replaced((1,) * x.ndim, axis % x.ndim, len(values)))


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return nn.layer_norm(x, x.shape[2:], eps=epsilon) * _by_channel(x, scale) + _by_channel(x, bias)


@operator("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    opset: int,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    """Before opset 21, the scale and the bias belong to the groups."""
    groups = reshaped(x, (len(x), num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    if opset < 21:
        return reshaped(instance_norm(groups, scale, bias, epsilon=epsilon), x.shape)
    y = reshaped(nn.layer_norm(groups, groups.shape[2:], eps=epsilon), x.shape)
    return y * _by_channel(x, scale) + _by_channel(x, bias)


@operator("LpNormalization", p=(1, 2))
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = np.linalg.norm(widened(x), p, axis, True)
    return (x / np.where(norm == 0, 1, norm)).astype(x.dtype, copy=False)


@operator("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = np.pad(
        np.square(widened(x)), ((0, 0), ((size - 1) // 2, size // 2)) + ((0, 0),) * (x.ndim - 2)
    )
    totals = np.lib.stride_tricks.sliding_window_view(squares, size, 1).sum(-1)
    return (x / (bias + alpha / size * totals) ** beta).astype(x.dtype, copy=False)


def _for_all(values: Tensor) -> Tensor:
    """A vector of one scale or zero point serves the whole tensor, whatever `axis` says."""
    return values[0] if values.ndim == 1 and len(values) == 1 else values


@operator("QuantizeLinear", block_size=(0,), precision=(0,))
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    saturate: int = 1,
    block_size: int = 0,
    output_dtype: Dtype | None = None,
    precision: int = 0,
) -> Tensor:
    if zero_point is None:
        dtype = np.uint8 if output_dtype is None else output_dtype
        return nn.quantize(x, _for_all(scale), 0, dtype, axis)
    return nn.quantize(x, _for_all(scale), _for_all(zero_point), zero_point.dtype, axis)


@operator("DequantizeLinear", block_size=(0,))
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Dtype | None = None,
) -> Tensor:
    dtype = scale.dtype if output_dtype is None else output_dtype
    zero = 0 if zero_point is None else _for_all(zero_point)
    return nn.dequantize(x, _for_all(scale), zero, dtype, axis)


@operator("MatMulInteger")
def integer_matmul(
    x: Tensor, y: Tensor, x_zero: Tensor | None = None, y_zero: Tensor | None = None
) -> Tensor:
    """A vector of zero points has one for each row of `x`, or for each column of `y`."""
    x, y = x.astype(np.int32), y.astype(np.int32)
    if x_zero is not None:
        x = x - (x_zero[:, None] if x_zero.ndim == 1 and x.ndim > 1 else x_zero)
    return x @ (y if y_zero is None else y - y_zero)


@operator("DynamicQuantizeLinear")
def quantize_to_fit(x: Tensor) -> tuple[Tensor, ...]:
    low, high = np.minimum(x.min(), 0), np.maximum(x.max(), 0)
    scale = (high - low) / 255 if high != low else np.float32(1)
    zero = np.rint(-low / scale)
    return np.clip(np.rint(x / scale) + zero, 0, 255).astype(np.uint8), scale, np.uint8(zero)


@operator("DepthToSpace", mode=("DCR", "CRD"))
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return nn.depth_to_space(x, blocksize, mode)


@operator("SpaceToDepth", mode=("DCR", "CRD"))
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return nn.space_to_depth(x, blocksize, mode)
