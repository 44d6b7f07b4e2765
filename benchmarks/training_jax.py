"""The models of training.py in JAX: one compiled step, which is given its state to overwrite."""

import functools
import math

import jax
import jax.numpy as jnp

HEADS = 4


def linear(p, name, x):
    return x @ p[name] + p[f"{name}_bias"]


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def mlp(p, x, labels):
    x = jax.nn.relu(linear(p, "second", jax.nn.relu(linear(p, "first", x))))
    return cross_entropy(linear(p, "head", x), labels)


def pool_by_window(x):
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def pool_by_shape(x):
    batch, height, width, channels = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels).max((2, 4))


def cnn(pool, p, x, labels):
    """Channels come last, which is the layout of XLA's own convolutions on a CPU."""
    for name in "first", "second":
        x = jax.lax.conv_general_dilated(
            x, p[name], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        x = pool(jax.nn.relu(x + p[f"{name}_bias"]))
    return cross_entropy(linear(p, "head", x.transpose(0, 3, 1, 2).reshape(len(x), -1)), labels)


def norm(p, name, x):
    return jax.nn.standardize(x, epsilon=1e-5) * p[name] + p[f"{name}_bias"]


def transformer(p, x, target):
    batch, length, width = x.shape
    x, target = x.reshape(-1, width), target.reshape(-1, width)
    qkv = linear(p, "qkv", norm(p, "norm1", x))
    q, k, v = qkv.reshape(batch, length, 3, HEADS, width // HEADS).transpose(2, 0, 3, 1, 4)
    scores = jnp.where(jnp.tri(length, dtype=bool), q @ k.mT / math.sqrt(width // HEADS), -jnp.inf)
    heads = jax.nn.softmax(scores) @ v
    x = x + linear(p, "mix", heads.transpose(0, 2, 1, 3).reshape(x.shape))
    x = x + linear(p, "down", jax.nn.gelu(linear(p, "up", norm(p, "norm2", x))))
    return ((x - target) ** 2).mean()


def adam_step(loss_of, state, x, y):
    params, means, squares, count = state
    loss, gradients = jax.value_and_grad(loss_of)(params, x, y)
    count += 1
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
    rate, correction = 1e-3 / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)
    params = jax.tree.map(
        lambda p, m, v: p - rate * m / (jnp.sqrt(v) * correction + 1e-8), params, means, squares
    )
    return (params, means, squares, count), loss


def variants(contender, model):
    def start(compiled, given, x, y):
        params = {
            name: jnp.array(each.transpose(2, 3, 1, 0) if each.ndim == 4 else each)
            for name, each in given.items()
        }
        x, y = jnp.array(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x), jnp.array(y)
        moments = (jax.tree.map(jnp.zeros_like, params) for _ in range(2))
        state = (params, *moments, jnp.float32(0))

        def step():
            nonlocal state
            state, loss = compiled(state, x, y)
            return float(loss)

        return step

    losses = [globals()[model]]
    if model == "cnn":
        losses = [functools.partial(cnn, pool) for pool in (pool_by_window, pool_by_shape)]
    steps = [jax.jit(functools.partial(adam_step, each), donate_argnums=0) for each in losses]
    return [functools.partial(start, each) for each in steps]
