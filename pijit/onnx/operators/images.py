"""Convolutions, pools and resizing, over one to three spatial axes.

`pijit.nn` works on two axes with even padding. So the padding is done here, one axis is treated as
a picture of one row, and three as a batch of planes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit import nn
from pijit.nn.resampling import _neighbours
from pijit.nn.windows import padded, windows
from pijit.onnx.operators.shapes import counted_from_start, limits, replaced, reshaped
from pijit.onnx.operators.table import Float, Floats, Int, Ints, Tensor, operator

_AUTO_PAD = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
Widths = tuple[tuple[int, int], ...]


def _or_ones(given: Ints | None, x: Tensor) -> Ints:
    return (1,) * (x.ndim - 2) if given is None else given


def _reaches(size: Ints, gaps: Ints) -> Ints:
    result: Ints = ()
    for axis, length in enumerate(size):
        result += (gaps[axis] * (length - 1) + 1,)
    return result


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    less = total // 2
    return (less, total - less) if auto_pad == "SAME_UPPER" else (total - less, less)


def _widths(x: Tensor, reaches: Ints, steps: Ints, pads: Ints | None, auto_pad: str) -> Widths:
    widths: Widths = ()
    for axis, reach in enumerate(reaches):
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            last = (x.shape[2 + axis] - 1) % steps[axis] if steps[axis] > 1 else 0
            widths += (_halves(max(reach - 1 - last, 0), auto_pad),)
        else:
            widths += ((0, 0) if pads is None else (pads[axis], pads[axis + len(reaches)]),)
    return widths


def _framed(x: Tensor, widths: Widths, fill: Any) -> Tensor:
    if x.ndim == 4:
        return padded(x, widths[0][0], widths[0][1], widths[1][0], widths[1][1], fill)
    return np.pad(x, ((0, 0), (0, 0), *widths), constant_values=fill)


def _correlated(x: Tensor, weight: Tensor, steps: Ints, gaps: Ints, groups: int) -> Tensor:
    """Without padding."""
    if x.ndim == 3:
        rows = nn.conv2d(
            x[:, :, None], weight[:, :, None], None, (1, *steps), 0, (1, *gaps), groups
        )
        return rows[:, :, 0]
    if x.ndim == 4:
        return nn.conv2d(x, weight, None, steps, 0, gaps, groups)
    # The depth of the kernel joins the channels, and that of the result joins the batch.
    reach = gaps[0] * (weight.shape[2] - 1) + 1
    slabs = np.lib.stride_tricks.sliding_window_view(x, reach, 2)[
        :, :, :: steps[0], :, :, :: gaps[0]
    ]
    count, channels, depth, height, width, thickness = slabs.shape
    planes = reshaped(slabs.transpose(0, 2, 1, 5, 3, 4), (count * depth, -1, height, width))
    filters = reshaped(weight, (len(weight), -1, *weight.shape[3:]))
    y = nn.conv2d(planes, filters, None, steps[1:], 0, gaps[1:], groups)
    return reshaped(y, (count, depth, *y.shape[1:])).transpose(0, 2, 1, 3, 4)


@operator("Conv", auto_pad=_AUTO_PAD)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    steps, gaps = _or_ones(strides, x), _or_ones(dilations, x)
    widths = _widths(x, _reaches(weight.shape[2:], gaps), steps, pads, auto_pad)
    y = _correlated(_framed(x, widths, 0), weight, steps, gaps, group)
    return y if bias is None else nn.bias_add(y, bias)


@operator("ConvInteger", auto_pad=_AUTO_PAD)
def integer_convolution(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    """Sums of products of bytes are exact in float64."""
    x, weight = x.astype(np.float64), weight.astype(np.float64)
    x = x if x_zero is None else x - x_zero
    if weight_zero is not None:
        weight = weight - reshaped(weight_zero, (-1,) + (1,) * (x.ndim - 1))
    y = convolution(
        x, weight, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    return y.astype(np.int32)


@operator("ConvTranspose", auto_pad=_AUTO_PAD)
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    """A convolution, with the mirrored kernel, of the input spread out among zeros."""
    steps, gaps, shape = _or_ones(strides, x), _or_ones(dilations, x), x.shape[:2]
    places: tuple[slice, ...] = (slice(None), slice(None))
    kept: tuple[slice, ...] = places
    for axis, reach in enumerate(_reaches(weight.shape[2:], gaps)):
        span = (x.shape[2 + axis] - 1) * steps[axis] + 1
        full = span + reach - 1 + (0 if output_padding is None else output_padding[axis])
        before, after = (0, 0) if pads is None else (pads[axis], pads[axis + x.ndim - 2])
        if output_shape is not None or auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            wanted = x.shape[2 + axis] * steps[axis] if output_shape is None else output_shape[axis]
            before = max(_halves(full - wanted, auto_pad)[0], 0)
            after = full - wanted - before
        shape += (full - min(after, 0) + reach - 1,)
        places += (slice(reach - 1, reach - 1 + span, steps[axis]),)
        kept += (slice(before, full - after + reach - 1),)
    spread = np.zeros(shape, x.dtype)
    spread[places] = x
    grouped = reshaped(weight, (group, len(weight) // group, *weight.shape[1:])).swapaxes(1, 2)
    mirrored = np.flip(grouped, tuple(range(3, grouped.ndim)))
    filters = reshaped(mirrored, (group * weight.shape[1], *grouped.shape[2:]))
    y = _correlated(spread[kept], filters, _or_ones(None, x), gaps, group)
    return y if bias is None else nn.bias_add(y, bias)


def _pooled(pool: Any, x: Tensor, size: Ints, steps: Ints, gaps: Ints) -> Tensor:
    """`pool` works on two axes without padding, and may be applied in stages."""
    if x.ndim == 3:
        return pool(x[:, :, None], (1, *size), (1, *steps), (1, *gaps))[:, :, 0]
    if x.ndim == 4:
        return pool(x, size, steps, gaps)
    count, channels, depth, height, width = x.shape
    y = pool(reshaped(x, (count, channels * depth, height, width)), size[1:], steps[1:], gaps[1:])
    columns = reshaped(y, (count, channels, depth, y.shape[2] * y.shape[3]))
    z = pool(columns, (size[0], 1), (steps[0], 1), (gaps[0], 1))
    return reshaped(z, (*z.shape[:3], *y.shape[2:]))


def _peaks(x: Tensor, size: Any, steps: Any, gaps: Any) -> Tensor:
    return nn.max_pool2d(x, size, steps, 0, gaps)


def _totals(x: Tensor, size: Any, steps: Any, gaps: Any) -> Tensor:
    return windows(x, size, steps, gaps).sum((4, 5))


def _overhangs(x: Tensor, reaches: Ints, steps: Ints, widths: Widths) -> Widths:
    """The padding that a last, partial window needs. It has to start before the padding does."""
    more: Widths = ()
    for axis, (before, after) in enumerate(widths):
        extent = x.shape[2 + axis] + before
        start = (extent + after - reaches[axis] + steps[axis] - 1) // steps[axis] * steps[axis]
        more += ((0, start + reaches[axis] - extent - after if start < extent else 0),)
    return more


@operator("MaxPool", auto_pad=_AUTO_PAD)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> Tensor:
    steps, gaps = _or_ones(strides, x), _or_ones(dilations, x)
    reaches, least = _reaches(kernel_shape, gaps), limits(x.dtype)[0]
    widths = _widths(x, reaches, steps, pads, auto_pad)
    framed = _framed(x, widths, least)
    if ceil_mode and auto_pad == "NOTSET":
        framed = _framed(framed, _overhangs(x, reaches, steps, widths), least)
    return _pooled(_peaks, framed, kernel_shape, steps, gaps)


@operator("AveragePool", auto_pad=_AUTO_PAD)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    steps, gaps = _or_ones(strides, x), _or_ones(dilations, x)
    reaches = _reaches(kernel_shape, gaps)
    widths = _widths(x, reaches, steps, pads, auto_pad)
    framed = _framed(x, widths, 0)
    counted = _framed(np.ones((1, 1, *x.shape[2:]), x.dtype), widths, count_include_pad)
    if ceil_mode and auto_pad == "NOTSET":
        more = _overhangs(x, reaches, steps, widths)
        framed, counted = _framed(framed, more, 0), _framed(counted, more, 0)
    totals = _pooled(_totals, framed, kernel_shape, steps, gaps)
    return totals / _pooled(_totals, counted, kernel_shape, steps, gaps)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


def _places(old: int, new: int, scale: float, mode: str) -> Tensor:
    """Where each new position lies among the old."""
    positions = np.arange(new)
    if mode == "asymmetric":
        return positions / scale
    if mode == "align_corners":
        return positions * (old - 1) / max(new - 1, 1)
    places = (positions + 0.5) / scale - 0.5
    if mode == "half_pixel_symmetric":
        return places + old / 2 * (1 - new / (scale * old))
    return places * (new > 1) if mode == "pytorch_half_pixel" else places


def _nearest(places: Tensor, mode: str) -> Tensor:
    """Rounding to float32 puts back the ties that a division by the scale has just missed."""
    places = places.astype(np.float32)
    if mode == "floor" or mode == "round_prefer_ceil":
        return np.floor(places if mode == "floor" else places + 0.5)
    return np.ceil(places if mode == "ceil" else places - 0.5)


def _cubic(x: Tensor, axis: int, places: Tensor, a: float, excludes: int) -> Tensor:
    extent, taps = x.shape[axis], np.floor(places)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - places[:, None])
    near, far = ((a + 2) * gap - (a + 3)) * gap * gap + 1, a * (((gap - 5) * gap + 8) * gap - 4)
    weights = np.where(gap <= 1, near, far)
    if excludes:
        weights = np.where((taps < 0) | (taps >= extent), 0, weights)
        weights = weights / weights.sum(1, keepdims=True)
    seen = np.take(x, np.clip(taps, 0, extent - 1).astype(np.int64), axis)
    shares = reshaped(weights.astype(x.dtype), weights.shape + (1,) * (x.ndim - 1 - axis))
    return (seen * shares).sum(axis + 1)


@operator(
    "Resize",
    antialias=(0,),
    coordinate_transformation_mode=(
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
        *("align_corners", "asymmetric"),
    ),
    keep_aspect_ratio_policy=("stretch",),
    mode=("nearest", "linear", "cubic"),
    nearest_mode=("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    opset=tuple(range(11, 100)),
)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    opset: int = 11,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    chosen = tuple(range(x.ndim)) if axes is None else counted_from_start(axes, x.ndim)
    dtype, is_rounded = x.dtype, x.dtype.kind != "f" and mode != "nearest"
    x = x.astype(np.float64) if is_rounded else x
    for position, axis in enumerate(chosen):
        old = x.shape[axis]
        if sizes:
            new, scale = sizes[position], sizes[position] / old
        elif scales is None or scales[position] == 1:
            continue
        else:
            scale = scales[position]
            new = int(np.float32(old * scale))  # 0.7 of 10 is 7, though the float32 is below 0.7.
        if sizes and new == old:
            continue
        places = _places(old, new, scale, coordinate_transformation_mode)
        if mode == "nearest":
            x = np.take(
                x, np.clip(_nearest(places, nearest_mode), 0, old - 1).astype(np.int64), axis
            )
        elif mode == "linear":
            low, high, share = _neighbours(places, old, x)
            share = reshaped(share, replaced((1,) * x.ndim, axis, new))
            mixed = np.take(x, low, axis) * (1 - share) + np.take(x, high, axis) * share
            x = mixed.astype(x.dtype, copy=False)
        else:
            x = _cubic(x, axis, places, cubic_coeff_a, exclude_outside)
    if is_rounded:  # Like onnxruntime, "linear" truncates. An even grey has to stay as it is.
        x = np.trunc(x * (1 + 1e-12)) if mode == "linear" else np.rint(x)
        return np.clip(x, limits(dtype)[0], limits(dtype)[1]).astype(dtype)
    return x


@operator("Upsample", mode=("nearest", "linear"))
def upsample(x: Tensor, scales: Floats, *, mode: str = "nearest") -> Tensor:
    return resize(
        x,
        None,
        scales,
        coordinate_transformation_mode="asymmetric",
        mode=mode,
        nearest_mode="floor",
    )


def _pixels(grid: Tensor, extent: int, padding: str, aligns: int) -> Tensor:
    """Coordinates from -1 to 1 as positions along an axis."""
    low, span = (0.0, extent - 1) if aligns else (-0.5, extent)
    offsets = (grid + 1) / 2 * span
    if padding == "reflection" and span:
        offsets = span - np.abs(offsets % (2 * span) - span)
    return offsets + low if padding == "zeros" else np.clip(offsets + low, 0, extent - 1)


def _sampled(x: Tensor, places: tuple[Tensor, ...], index: tuple[Tensor, ...], mode: str) -> Tensor:
    """Interpolates along the first axis that `index` lacks. The channels of `x` are last."""
    if not places:
        return x[index]
    extent = x.shape[len(index)]
    low = np.rint(places[0]) if mode == "nearest" else np.floor(places[0])
    total: Tensor = 0
    for offset in (0,) if mode == "nearest" else (0, 1):
        tap = low + offset
        is_inside = (tap >= 0) & (tap < extent)
        seen = _sampled(x, places[1:], (*index, np.where(is_inside, tap, 0).astype(np.int64)), mode)
        if mode != "nearest":
            seen = seen * (places[0] - low if offset else low + 1 - places[0])[..., None]
        total = total + np.where(is_inside[..., None], seen, 0)
    return total


@operator(
    "GridSample",
    mode=("linear", "bilinear", "nearest"),
    padding_mode=("zeros", "border", "reflection"),
)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    places: tuple[Tensor, ...] = ()
    for axis, extent in enumerate(x.shape[2:]):
        places += (_pixels(grid[..., x.ndim - 3 - axis], extent, padding_mode, align_corners),)
    images = np.arange(len(x)).reshape((len(x),) + (1,) * (x.ndim - 2))
    y = _sampled(np.moveaxis(x, 1, -1), places, (images,), mode)
    return np.moveaxis(y, -1, 1).astype(x.dtype)


@operator(
    "RoiAlign", mode=("avg",), coordinate_transformation_mode=("half_pixel", "output_half_pixel")
)
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    opset: int,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    regions = np.concatenate((images.astype(rois.dtype)[:, None], rois), 1)
    is_aligned = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    size = output_height, output_width
    return nn.roi_align(x, regions, size, spatial_scale, sampling_ratio, is_aligned)


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Int | None = None,
    overlap: Float | None = None,
    least_score: Float | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """A row of image, class and box for each box that is kept."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas, limit = (high - low).prod(-1), 0.0 if overlap is None else overlap
    kept, count = np.empty((scores.size, 3), np.int64), 0
    for image in range(len(scores)):
        for kind in range(scores.shape[1]):
            rest = np.argsort(-scores[image, kind], stable=True)
            if least_score is not None:
                rest = rest[scores[image, kind][rest] > least_score]
            for _ in range(0 if most is None else most):
                if not len(rest):
                    break
                best, rest = int(rest[0]), rest[1:]
                kept[count, 0], kept[count, 1], kept[count, 2] = image, kind, best
                count += 1
                starts = np.maximum(low[image][rest], low[image, best])
                ends = np.minimum(high[image][rest], high[image, best])
                shared = np.maximum(ends - starts, 0).prod(-1)
                rest = rest[shared <= limit * (areas[image][rest] + areas[image, best] - shared)]
    return kept[:count].copy()
