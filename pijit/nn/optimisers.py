"""Optimisers: each makes one step, in place, on the parameters and on their state.

`params` is an array, or tuples, lists, dicts and dataclasses of them. The gradients and each
kind of state have the same structure. All of it is checked before anything is written.

    velocity = zeros_like(params)
    momentum(params, grad(loss)(params), velocity, lr=0.1)
"""

from __future__ import annotations

import numpy as np

from pijit.nn.arguments import Array, check_range, check_shape, fraction, integers, not_negative
from pijit.nn.arrays import unsorted_segment_sum
from pijit.nn.special import settled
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
        param[...] = start - rate * _quotient(mean, np.sqrt(square) * correction + eps)


def rmsprop(
    params: Tree,
    grads: Tree,
    square: Tree,
    lr: float = 1e-2,
    alpha: float = 0.99,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    momentum: float = 0.0,
    *,
    velocity: Tree = None,
    mean: Tree = None,
) -> None:
    """RMSProp. `square` is the running mean of the squared gradient, which keeps the share `alpha`.

    `momentum` needs the state `velocity`. The state `mean`, of the gradient, makes it centred.
    """
    op = "rmsprop"
    lr, decay = not_negative(op, "lr", lr), not_negative(op, "weight_decay", weight_decay)
    alpha, eps = fraction(op, "alpha", alpha), not_negative(op, "eps", eps)
    kept = not_negative(op, "momentum", momentum)
    if velocity is None and kept != 0:
        raise ValueError(f"{op}: momentum needs the state `velocity`")
    optional = (square if mean is None else mean, square if velocity is None else velocity)
    for grad, param, power, centre, speed in matched(op, grads, (params, square) + optional):
        grad = _decayed(grad, param, decay)
        power[...] = alpha * power + (1 - alpha) * grad * grad
        variance = power
        if mean is not None:
            centre[...] = alpha * centre + (1 - alpha) * grad
            variance = np.maximum(power - centre * centre, 0)  # Rounding may make it negative.
        change = _quotient(grad, np.sqrt(variance) + eps)
        if velocity is not None:
            speed[...] = kept * speed + change
            change = speed
        param -= lr * change


def _quotient(top: Array, bottom: Array) -> Array:
    """State that is still zero has seen no gradient, and so calls for no step."""
    return top / np.where(bottom == 0, np.inf, bottom)


def adagrad(
    params: Tree,
    grads: Tree,
    accum: Tree,
    lr: float = 1e-2,
    eps: float = 1e-10,
    weight_decay: float = 0.0,
) -> None:
    """Adagrad. `accum` is the sum of the squared gradients."""
    op = "adagrad"
    lr, decay = not_negative(op, "lr", lr), not_negative(op, "weight_decay", weight_decay)
    eps = not_negative(op, "eps", eps)
    for grad, param, total in matched(op, grads, (params, accum)):
        grad = _decayed(grad, param, decay)
        total += grad * grad
        param -= lr * _quotient(grad, np.sqrt(total) + eps)


def _shrunk(x: Array, by: Array) -> Array:
    return x - np.minimum(np.maximum(x, -by), by)


def proximal_adagrad(
    params: Tree, grads: Tree, accum: Tree, lr: float = 1e-2, l1: float = 0.0, l2: float = 0.0
) -> None:
    """A step of Adagrad, and then the proximal step of the penalties `l1` and `l2`."""
    op = "proximal_adagrad"
    lr, l1, l2 = not_negative(op, "lr", lr), not_negative(op, "l1", l1), not_negative(op, "l2", l2)
    for grad, param, total in matched(op, grads, (params, accum)):
        total += grad * grad
        rate = _quotient(lr, np.sqrt(total))
        param[...] = _shrunk(param - rate * grad, rate * l1) / (1 + rate * l2)


def ftrl(
    params: Tree,
    grads: Tree,
    accum: Tree,
    linear: Tree,
    lr: float = 1e-3,
    l1: float = 0.0,
    l2: float = 0.0,
    lr_power: float = -0.5,
) -> None:
    """FTRL-proximal. `accum` sums the squared gradients, and `linear` the adjusted gradients."""
    op = "ftrl"
    l1, l2 = not_negative(op, "l1", l1), not_negative(op, "l2", l2)
    if not (lr > 0 and lr_power <= 0):
        raise ValueError(f"{op}: lr must be positive and lr_power not, but are {lr} and {lr_power}")
    rate, power = float(lr), -settled(float(lr_power), "lr_power", 0)
    for grad, param, total, pull in matched(op, grads, (params, accum, linear)):
        before = total**power
        total += grad * grad
        after = total**power
        pull += grad - (after - before) / rate * param
        param[...] = _quotient(_shrunk(-pull, l1), after / rate + 2 * l2)


def lars(
    params: Tree,
    grads: Tree,
    velocity: Tree,
    lr: float,
    momentum: float = 0.9,
    weight_decay: float = 0.0,
    coefficient: float = 1e-3,
    eps: float = 1e-5,
) -> None:
    """Momentum, with each gradient scaled by `coefficient` times its parameter's norm over its own.

    The gradient of an array is left as it is while either norm is zero.
    """
    op = "lars"
    lr, decay = not_negative(op, "lr", lr), not_negative(op, "weight_decay", weight_decay)
    kept, eps = not_negative(op, "momentum", momentum), not_negative(op, "eps", eps)
    coefficient = not_negative(op, "coefficient", coefficient)
    for grad, param, speed in matched(op, grads, (params, velocity)):
        size, slope = _norm(param), _norm(grad)
        trust = 1.0
        if size > 0 and slope > 0:
            trust = coefficient * size / (slope + decay * size + eps)
        speed[...] = kept * speed + trust * _decayed(grad, param, decay)
        param -= lr * speed


def _norm(x: Array) -> float:
    return float(np.sqrt(np.square(x.astype(np.float64)).sum()))


# Sparse gradients: `values[i]` is a gradient of the row `param[indices[i]]`. No other row changes.


def _summed(
    op: str, values: Array, indices: Array, written: tuple[Array, ...]
) -> tuple[Array, Array]:
    """The different rows, and the whole gradient of each."""
    param, indices = written[0], integers(op, "indices", indices)
    if not isinstance(param, np.ndarray) or param.ndim == 0:
        raise TypeError(f"{op}: the parameter must be one array, with rows")
    matched(op, param, written)
    check_shape(op, "values", values, indices.shape + param.shape[1:])
    check_range(op, "indices", indices, len(param))
    rows, places = np.unique(indices.ravel(), return_inverse=True)
    return rows, unsorted_segment_sum(values, places.reshape(indices.shape), len(rows))


def sparse_adagrad(
    param: Array, values: Array, indices: Array, accum: Array, lr: float = 1e-2, eps: float = 1e-10
) -> None:
    """`adagrad` on some rows."""
    rows, grad = _summed("sparse_adagrad", values, indices, (param, accum))
    part, total = param[rows], accum[rows]
    adagrad(part, grad, total, lr, eps)
    param[rows], accum[rows] = part, total


def sparse_proximal_adagrad(
    param: Array,
    values: Array,
    indices: Array,
    accum: Array,
    lr: float = 1e-2,
    l1: float = 0.0,
    l2: float = 0.0,
) -> None:
    """`proximal_adagrad` on some rows."""
    rows, grad = _summed("sparse_proximal_adagrad", values, indices, (param, accum))
    part, total = param[rows], accum[rows]
    proximal_adagrad(part, grad, total, lr, l1, l2)
    param[rows], accum[rows] = part, total


def sparse_ftrl(
    param: Array,
    values: Array,
    indices: Array,
    accum: Array,
    linear: Array,
    lr: float = 1e-3,
    l1: float = 0.0,
    l2: float = 0.0,
    lr_power: float = -0.5,
) -> None:
    """`ftrl` on some rows."""
    rows, grad = _summed("sparse_ftrl", values, indices, (param, accum, linear))
    part, total, pull = param[rows], accum[rows], linear[rows]
    ftrl(part, grad, total, pull, lr, l1, l2, lr_power)
    param[rows], accum[rows], linear[rows] = part, total, pull
