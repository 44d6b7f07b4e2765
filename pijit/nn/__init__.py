"""The ops of neural networks, as plain NumPy functions.

Each runs eagerly as it stands. Under `jit` it is inlined like the user's own code, and `grad` and
`vmap` follow it there, so no op has a second implementation or a derivative of its own.

    loss = nn.cross_entropy(nn.dense(nn.relu(x), weight, bias), labels)
"""

from pijit.nn.activations import (
    elu,
    gelu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    prelu,
    relu,
    relu6,
    sigmoid,
    softmax,
    tanh,
)
from pijit.nn.arrays import (
    argmax_with_value,
    argmin_with_value,
    gather_nd,
    one_hot,
    scatter_max,
    scatter_nd,
    scatter_nd_max,
    scatter_nd_update,
    scatter_update,
    topk,
    unsorted_segment_min,
    unsorted_segment_sum,
)
from pijit.nn.convolution import conv2d, depthwise_conv2d, image_patches
from pijit.nn.ctc import ctc_loss
from pijit.nn.detection import (
    bounding_box_decode,
    bounding_box_encode,
    box_iou,
    check_valid,
    nms,
    nms_mask,
)
from pijit.nn.layers import bias_add, dense, dropout
from pijit.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    l2_loss,
    mse_loss,
    smooth_l1_loss,
)
from pijit.nn.normalisation import batch_norm, l2_normalize, layer_norm
from pijit.nn.optimisers import (
    adagrad,
    adam,
    ftrl,
    lars,
    momentum,
    proximal_adagrad,
    rmsprop,
    sgd,
    sparse_adagrad,
    sparse_ftrl,
    sparse_proximal_adagrad,
)
from pijit.nn.pooling import avg_pool2d, max_pool2d
from pijit.nn.quantisation import dequantize, fake_quantize, quantize
from pijit.nn.rearrangement import batch_to_space, depth_to_space, space_to_batch, space_to_depth
from pijit.nn.resampling import interpolate, roi_align
from pijit.nn.sampling import random_choice_with_mask, truncated_normal
from pijit.nn.scaling import LossScaler, all_finite
from pijit.nn.summaries import histogram_summary, image_summary, scalar_summary, tensor_summary
from pijit.nn.trees import zeros_like

linear = dense  # PyTorch's name

__all__ = [
    "LossScaler",
    "adagrad",
    "adam",
    "all_finite",
    "argmax_with_value",
    "argmin_with_value",
    "avg_pool2d",
    "batch_norm",
    "batch_to_space",
    "bias_add",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "bounding_box_decode",
    "bounding_box_encode",
    "box_iou",
    "check_valid",
    "conv2d",
    "cross_entropy",
    "ctc_loss",
    "dense",
    "depth_to_space",
    "depthwise_conv2d",
    "dequantize",
    "dropout",
    "elu",
    "fake_quantize",
    "ftrl",
    "gather_nd",
    "gelu",
    "histogram_summary",
    "image_patches",
    "image_summary",
    "interpolate",
    "l2_loss",
    "l2_normalize",
    "lars",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "max_pool2d",
    "momentum",
    "mse_loss",
    "nms",
    "nms_mask",
    "one_hot",
    "prelu",
    "proximal_adagrad",
    "quantize",
    "random_choice_with_mask",
    "relu",
    "relu6",
    "rmsprop",
    "roi_align",
    "scalar_summary",
    "scatter_max",
    "scatter_nd",
    "scatter_nd_max",
    "scatter_nd_update",
    "scatter_update",
    "sgd",
    "sigmoid",
    "smooth_l1_loss",
    "softmax",
    "space_to_batch",
    "space_to_depth",
    "sparse_adagrad",
    "sparse_ftrl",
    "sparse_proximal_adagrad",
    "tanh",
    "tensor_summary",
    "topk",
    "truncated_normal",
    "unsorted_segment_min",
    "unsorted_segment_sum",
    "zeros_like",
]
