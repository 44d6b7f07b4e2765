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
from pijit.nn.convolution import conv2d, depthwise_conv2d, image_patches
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
from pijit.nn.optimisers import adam, momentum, sgd
from pijit.nn.pooling import avg_pool2d, max_pool2d
from pijit.nn.trees import zeros_like

linear = dense  # PyTorch's name

__all__ = [
    "adam",
    "avg_pool2d",
    "batch_norm",
    "bias_add",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv2d",
    "cross_entropy",
    "dense",
    "depthwise_conv2d",
    "dropout",
    "elu",
    "gelu",
    "image_patches",
    "l2_loss",
    "l2_normalize",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "max_pool2d",
    "momentum",
    "mse_loss",
    "prelu",
    "relu",
    "relu6",
    "sgd",
    "sigmoid",
    "smooth_l1_loss",
    "softmax",
    "tanh",
    "zeros_like",
]
