"""Optimisers: each makes one step, in place, on the parameters and on their state.

`params` is an array, or a tuple, list or dict of them, nested in any way. The gradients and each
kind of state have the same structure. All of it is checked before anything is written.

    velocity = zeros_like(params)
    momentum(params, grad(loss)(params), velocity, lr=0.1)
"""

from __future__ import annotations

import numpy as np

from pijit.nn.arguments import Array, not_negative
from pijit.nn.trees import Tree, matched


def _decayed(grad: Array, param: Array, weight_decay: float) -> Array:
    return grad + weight_decay * param


def sgd(params: Tree, grads: Tree, lr: float, weight_decay: float = 0.0) -> None:
    """Plain gradient descent."""
    lr, decay = not_negative("sgd", "lr", lr), not_negative("sgd", "weight_decay", weight_decay)
    for grad, param in matched("sgd", grads, (params,)):
        param -= lr * _decayed(grad, param, decay)


def momentum(
    params: Tree,
    grads: Tree,
    velocity: Tree,
    lr: float,
    momentum: float = 0.9,
    weight_decay: float = 0.0,
    nesterov: bool = False,
) -> None:
    """Descent along `velocity = momentum * velocity + gradient`."""
    op = "momentum"
    lr, decay = not_negative(op, "lr", lr), not_negative(op, "weight_decay", weight_decay)
    kept = not_negative(op, "momentum", momentum)
    for grad, param, speed in matched(op, grads, (params, velocity)):
        grad = _decayed(grad, param, decay)
        speed[...] = kept * speed + grad
        param -= lr * (grad + kept * speed if nesterov else speed)


def adam(
    params: Tree,
    grads: Tree,
    m: Tree,
    v: Tree,
    step: Array,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    decoupled: bool = False,
) -> None:
    """Adam, or with `decoupled` AdamW. `m` and `v` are the moments of the gradient.

    `step` is an array of one element, such as `np.zeros(1, int)`, which counts the calls.
    """
    op = "adam"
    lr, decay = not_negative(op, "lr", lr), not_negative(op, "weight_decay", weight_decay)
    eps, first, second = not_negative(op, "eps", eps), float(betas[0]), float(betas[1])
    if not (0 <= first < 1 and 0 <= second < 1):
        raise ValueError(f"{op}: betas must lie in [0, 1), not {betas}")
    if not isinstance(step, np.ndarray) or step.size != 1:
        raise TypeError(f"{op}: step is counted in place, so it must be an array of one element")
    rows = matched(op, grads, (params, m, v))
    count = float(step.sum()) + 1
    rate, correction = lr / (1 - first**count), 1 / float(np.sqrt(1 - second**count))
    step += 1
    for grad, param, mean, square in rows:
        grad = grad if decoupled else _decayed(grad, param, decay)
        mean[...] = first * mean + (1 - first) * grad
        square[...] = second * square + (1 - second) * grad * grad
        start = param * (1 - lr * decay) if decoupled else param
        param[...] = start - rate * mean / (np.sqrt(square) * correction + eps)
