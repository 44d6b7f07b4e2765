"""The optimisers of `pijit.nn`, against PyTorch's or the published formula."""

import dataclasses

import numpy as np
import pytest
from nn_support import assert_close, normal, strict, torch, whole
from support import assert_native

import pijit
from pijit import nn

optim = torch.optim


def parameters(seed):
    return {
        "layers": [(normal(10, 11, seed=seed), normal(11, seed=seed))],
        "w": normal(3, seed=seed),
    }


def leaves(tree):
    return (*tree["layers"][0], tree["w"])


def by_formula(formula):
    class Optimiser(optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for p in self.param_groups[0]["params"]:
                zeros = torch.zeros_like(p), torch.zeros_like(p)
                new, *self.state[p]["s"] = formula(p, p.grad, *self.state[p].get("s", zeros))
                p.copy_(new)

    return lambda params: Optimiser(params, {})


def ftrl(p, g, accum, linear):
    total = accum + g * g
    linear = linear + g - (total.sqrt() - accum.sqrt()) / 0.1 * p
    solved = (linear.sign() * 0.5 - linear) / (total.sqrt() / 0.1 + 2 * 0.2)
    return solved * (linear.abs() > 0.5), total, linear


def proximal_adagrad(p, g, accum, _):
    rate = 0.1 / (accum + g * g).sqrt()
    moved = p - rate * g
    return moved.sign() * (moved.abs() - rate * 0.5).relu() / (1 + rate * 0.2), accum + g * g, _


def lars(p, g, velocity, _):
    trust = 0.2 * p.norm() / (g.norm() + 0.01 * p.norm() + 1e-5)
    velocity = 0.9 * velocity + trust * (g + 0.01 * p)
    return p - 0.5 * velocity, velocity, _


STEPS = {
    "sgd": (
        lambda p, g, s, t: nn.sgd(p, g, 0.1, 0.01),
        lambda p: optim.SGD(p, 0.1, weight_decay=0.01),
    ),
    "momentum": (
        lambda p, g, s, t: nn.momentum(p, g, s[0], 0.1),
        lambda p: optim.SGD(p, 0.1, 0.9),
    ),
    "nesterov": (
        lambda p, g, s, t: nn.momentum(p, g, s[0], 0.1, 0.8, 0.01, True),
        lambda p: optim.SGD(p, 0.1, 0.8, weight_decay=0.01, nesterov=True),
    ),
    "adam": (
        lambda p, g, s, t: nn.adam(p, g, s[0], s[1], t, 0.1, weight_decay=0.3),
        lambda p: optim.Adam(p, 0.1, weight_decay=0.3),
    ),
    "adamw": (
        lambda p, g, s, t: nn.adam(p, g, s[0], s[1], t, 0.1, (0.5, 0.9), 0.01, 0.3, True),
        lambda p: optim.AdamW(p, 0.1, (0.5, 0.9), 0.01, 0.3),
    ),
    "rmsprop": (lambda p, g, s, t: nn.rmsprop(p, g, s[0]), optim.RMSprop),
    "centred rmsprop": (
        lambda p, g, s, t: nn.rmsprop(
            p, g, s[0], 0.1, 0.9, 0.01, 0.2, 0.5, velocity=s[1], mean=s[2]
        ),
        lambda p: optim.RMSprop(p, 0.1, 0.9, 0.01, 0.2, 0.5, centered=True),
    ),
    "adagrad": (
        lambda p, g, s, t: nn.adagrad(p, g, s[0], 0.1, weight_decay=0.1),
        lambda p: optim.Adagrad(p, 0.1, weight_decay=0.1),
    ),
    "proximal adagrad": (
        lambda p, g, s, t: nn.proximal_adagrad(p, g, s[0], 0.1, 0.5, 0.2),
        by_formula(proximal_adagrad),
    ),
    "ftrl": (lambda p, g, s, t: nn.ftrl(p, g, s[0], s[1], 0.1, 0.5, 0.2), by_formula(ftrl)),
    "lars": (lambda p, g, s, t: nn.lars(p, g, s[0], 0.5, 0.9, 0.01, 0.2), by_formula(lars)),
}


def fresh_state(params):
    return (nn.zeros_like(params), nn.zeros_like(params), nn.zeros_like(params)), np.zeros(1, int)


@pytest.mark.parametrize("name", STEPS)
def test_steps(name):
    step, theirs = STEPS[name]
    tensors = tuple(torch.tensor(leaf, requires_grad=True) for leaf in leaves(parameters(0)))
    optimiser = theirs(tensors)
    for seed in range(1, 5):
        for tensor, grad in zip(tensors, leaves(parameters(seed)), strict=True):
            tensor.grad = torch.tensor(grad)
        optimiser.step()
    for run in (step, strict(step)):
        params = parameters(0)
        state = fresh_state(params)
        for seed in range(1, 5):
            run(params, parameters(seed), *state)
        assert_close(leaves(params), tensors)
    assert_native(step, params, params, *state)


@pytest.mark.parametrize("name", STEPS)
def test_steps_differentiate_and_batch(name):
    step = STEPS[name][0]

    def after(grad, param):
        state = (np.ones_like(param), np.ones_like(param), np.zeros_like(param))
        step(param, grad, state, np.ones(1, np.int64))
        return (param**2).sum()

    grad, param, way = (normal(12, seed=n).astype(float) for n in range(3))
    ends = np.stack((grad + 1e-6 * way, grad - 1e-6 * way))
    want = [after(end, param.copy()) for end in ends]
    np.testing.assert_allclose(pijit.vmap(after, (0, None))(ends, param), want, 1e-12)
    assert pijit.grad(after)(grad, param) @ way == pytest.approx((want[0] - want[1]) / 2e-6, 1e-5)


@pytest.mark.parametrize("name", STEPS)
def test_zero_gradients_on_zero_state_do_no_harm(name):
    param = np.zeros(12, np.float32)
    with np.errstate(all="raise"):
        STEPS[name][0](param, param.copy(), *fresh_state(param))
    assert not param.any()


@pytest.mark.parametrize(
    ("sparse", "dense", "count"),
    [
        (nn.sparse_adagrad, nn.adagrad, 1),
        (nn.sparse_proximal_adagrad, nn.proximal_adagrad, 1),
        (nn.sparse_ftrl, nn.ftrl, 2),
    ],
)
def test_sparse_steps_are_dense_steps_on_the_given_rows(sparse, dense, count):
    def start():
        return tuple(normal(30, 12, seed=n) ** 2 for n in range(1 + count))

    indices, values, grad = whole(20, 2, 11), normal(2, 11, 12), np.zeros((30, 12), np.float32)
    np.add.at(grad, indices, values)
    stepped = start()
    dense(stepped[0], grad, *stepped[1:], 0.1, 0.01)
    is_given = np.isin(np.arange(30), indices)[:, None]
    want = tuple(np.where(is_given, new, old) for new, old in zip(stepped, start(), strict=True))
    for run in (sparse, strict(sparse)):
        found = start()
        run(found[0], values, indices, *found[1:], 0.1, 0.01)
        assert_close(found, want)


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    frozen: np.ndarray


def test_a_dataclass_with_a_missing_gradient():
    step = STEPS["momentum"][0]
    for run in (step, strict(step)):
        layer = Layer(normal(12), normal(3))
        run(layer, Layer(normal(12), None), *fresh_state(layer))
        assert_close((layer.weight, layer.frozen), (0.9 * normal(12), normal(3)))


def _read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("spoil", "error", "text"),
    [
        (lambda m: m.update(w=np.zeros(4, np.float32)), ValueError, r"\(3,\), not \(4,\)"),
        (lambda m: m.update(w=np.zeros(3, int)), TypeError, "array of floats"),
        (lambda m: _read_only(m["w"]), TypeError, "writeable"),
        (lambda m: m.update(v=m.pop("w")), ValueError, "a gradient for 'w'"),
        (lambda m: m.pop("w"), ValueError, "the same structure"),
    ],
)
def test_a_mismatch_changes_nothing(spoil, error, text):
    step = STEPS["adam"][0]
    for run in (step, strict(step)):
        params = parameters(0)
        state, count = fresh_state(params)
        spoil(state[1])
        with pytest.raises(error, match=text):
            run(params, parameters(1), state, count)
        assert_close(leaves(params), leaves(parameters(0)))
        assert count == 0
