"""Convolutions, as one matrix product of the weights with the patches of each image.

The conventions are those of `torch.nn.functional`: images are `[batch, channels, height, width]`,
and the kernel is not flipped. Compiled, the product reads the patches straight from the images.

    conv2d(x, weight, bias, padding=1)   # [n, 3, 32, 32] with [8, 3, 3, 3] gives [n, 8, 32, 32]
"""

from __future__ import annotations

import numpy as np

from pijit.nn.arguments import Array, check_rank, check_shape, pair
from pijit.nn.windows import Pair, as_batch, padded, require_images, windows


def _patches(
    op: str, x: Array, size: tuple[int, int], stride: Pair, padding: Pair | str, dilation: Pair
) -> Array:
    """A view `[batch, channels, *size, rows, columns]`."""
    steps, gaps = pair(op, "stride", stride), pair(op, "dilation", dilation)
    if not isinstance(padding, str):
        down, across = pair(op, "padding", padding, 0)
        x = padded(x, down, down, across, across)
    elif padding == "same":
        if steps[0] != 1 or steps[1] != 1:
            raise ValueError(f"{op}: padding='same' needs a stride of 1, not {stride}")
        down, across = gaps[0] * (size[0] - 1), gaps[1] * (size[1] - 1)
        x = padded(x, down // 2, down - down // 2, across // 2, across - across // 2)
    elif padding != "valid":
        raise ValueError(f"{op}: padding must be 'same', 'valid' or a size, not {padding!r}")
    return windows(x, size, steps, gaps).transpose(0, 1, 4, 5, 2, 3)


def image_patches(
    x: Array, kernel_size: Pair, dilation: Pair = 1, padding: Pair | str = 0, stride: Pair = 1
) -> Array:
    """Each window as a column, `[batch, channels * window, positions]`, like PyTorch's `unfold`."""
    op = "image_patches"
    require_images(op, x)
    patches = _patches(op, x, pair(op, "kernel_size", kernel_size), stride, padding, dilation)
    batch, channels, height, width, rows, columns = patches.shape
    return patches.copy().reshape(batch, channels * height * width, rows * columns)


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlate images with `weight`, which is `[outputs, channels / groups, height, width]`.

    `padding` adds zeros on both sides, or is "valid" for none, or "same" to keep the size.
    """
    op, (x, is_single) = "conv2d", as_batch(x)
    require_images(op, x)
    check_rank(op, "weight", weight, 4)
    outputs, inputs, height, width = weight.shape
    if groups < 1 or outputs % groups != 0:
        raise ValueError(f"{op}: {outputs} outputs cannot be divided into {groups} groups")
    if x.shape[1] != inputs * groups:
        raise ValueError(
            f"{op}: a weight of shape {weight.shape} in {groups} group(s) needs {inputs * groups} "
            f"channels, but x has {x.shape[1]}"
        )
    if bias is not None:
        check_shape(op, "bias", bias, (outputs,))
    patches = _patches(
        op, x, pair(op, "the kernel's size", (height, width)), stride, padding, dilation
    )
    batch, _, _, _, rows, columns = patches.shape
    patches = patches.reshape(batch, groups, inputs, height, width, rows, columns).copy()
    terms = inputs * height * width
    filters = weight.reshape(groups, outputs // groups, terms)
    products = np.matmul(filters, patches.reshape(batch, groups, terms, rows * columns))
    result = products.reshape(batch, outputs, rows, columns)
    result = result if bias is None else result + bias[:, None, None]
    return result[0] if is_single else result


def depthwise_conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
) -> Array:
    """Filter each channel by itself. `weight` is `[channels * multiplier, 1, height, width]`."""
    require_images("depthwise_conv2d", as_batch(x)[0])
    return conv2d(x, weight, bias, stride, padding, dilation, x.shape[-3])
