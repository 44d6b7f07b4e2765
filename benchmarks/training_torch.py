"""The models of training.py in PyTorch, with its fused layers and its fused Adam."""

import functools

import torch
import torch.nn.functional as F

HEADS = 4


def linear(p, name, x):
    return F.linear(x, p[name], p[f"{name}_bias"])


def mlp(p, x, labels):
    x = F.relu(linear(p, "first", x), inplace=True)
    x = F.relu(linear(p, "second", x), inplace=True)
    return F.cross_entropy(linear(p, "head", x), labels)


def cnn(p, x, labels):
    for name in "first", "second":
        x = F.max_pool2d(F.relu(F.conv2d(x, p[name], p[f"{name}_bias"], padding=1), True), 2)
    return F.cross_entropy(linear(p, "head", x.flatten(1)), labels)


def transformer(p, x, target):
    batch, length, width = x.shape
    qkv = linear(p, "qkv", F.layer_norm(x, (width,), p["norm1"], p["norm1_bias"]))
    q, k, v = qkv.view(batch, length, 3, HEADS, width // HEADS).permute(2, 0, 3, 1, 4)
    heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + linear(p, "mix", heads.transpose(1, 2).reshape(x.shape))
    wide = linear(p, "up", F.layer_norm(x, (width,), p["norm2"], p["norm2_bias"]))
    return F.mse_loss(x + linear(p, "down", F.gelu(wide, approximate="tanh")), target)


def variants(contender, model):
    def tensor(array, layout):
        made = torch.from_numpy(array)
        return made.contiguous(memory_format=layout) if made.ndim == 4 else made

    def start(loss_of, layout, given, x, y):
        given = {name: each.T.copy() if each.ndim == 2 else each for name, each in given.items()}
        params = {name: tensor(each, layout).requires_grad_() for name, each in given.items()}
        optimiser = torch.optim.Adam(params.values(), fused=True)
        x, y = tensor(x, layout), tensor(y, layout)

        def step():
            optimiser.zero_grad()
            loss = loss_of(params, x, y)
            loss.backward()
            optimiser.step()
            return loss.item()

        return step

    loss_of, layouts = globals()[model], [torch.contiguous_format]
    if model == "cnn":
        layouts.append(torch.channels_last)
    if contender == "torch.compile":
        loss_of = torch.compile(loss_of, dynamic=False, fullgraph=True)
    return [functools.partial(start, loss_of, layout) for layout in layouts]
