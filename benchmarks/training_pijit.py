"""The models of training.py, in NumPy and `pijit.nn`."""

import math

import numpy as np

import pijit
from pijit import nn

HEADS = 4


def mlp(p, x, labels):
    x = nn.relu(x @ p["first"] + p["first_bias"])
    x = nn.relu(x @ p["second"] + p["second_bias"])
    return nn.cross_entropy(x @ p["head"] + p["head_bias"], labels)


def cnn(p, x, labels):
    x = nn.max_pool2d(nn.relu(nn.conv2d(x, p["first"], p["first_bias"], padding=1)), 2)
    x = nn.max_pool2d(nn.relu(nn.conv2d(x, p["second"], p["second_bias"], padding=1)), 2)
    return nn.cross_entropy(x.reshape(len(x), -1) @ p["head"] + p["head_bias"], labels)


def transformer(p, x, target):
    batch, length, width = x.shape
    qkv = nn.layer_norm(x, width, p["norm1"], p["norm1_bias"]) @ p["qkv"] + p["qkv_bias"]
    q, k, v = qkv.reshape(batch, length, 3, HEADS, width // HEADS).transpose(2, 0, 3, 1, 4)
    scores = q @ k.mT / math.sqrt(width // HEADS)
    is_visible = np.arange(length)[:, None] >= np.arange(length)
    heads = nn.softmax(np.where(is_visible, scores, -np.inf)) @ v
    x = x + heads.transpose(0, 2, 1, 3).reshape(x.shape) @ p["mix"] + p["mix_bias"]
    wide = nn.layer_norm(x, width, p["norm2"], p["norm2_bias"]) @ p["up"] + p["up_bias"]
    x = x + nn.gelu(wide, "tanh") @ p["down"] + p["down_bias"]
    return ((x - target) ** 2).mean()


def variants(contender, model):
    loss_and_gradients = pijit.value_and_grad(globals()[model])

    @pijit.jit(jit_syntax_level="STRICT")
    def step(params, means, squares, count, x, y):
        loss, gradients = loss_and_gradients(params, x, y)
        nn.adam(params, gradients, means, squares, count)
        return loss

    def start(params, x, y):
        state = nn.zeros_like(params), nn.zeros_like(params), np.zeros(1, int)
        return lambda: float(step(params, *state, x, y))

    return [start]
