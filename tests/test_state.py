"""Which state a function has, under which names, and whether it is Const or Variable."""

import collections
import dataclasses
import functools
import types

import numpy as np
import pytest

import pijit
from pijit.state.assignment import initialize
from pijit.state.listing import state_of
from pijit.state.search import search


class Dense:
    def __init__(self, size):
        self.w, self.b = np.ones((size, size)), np.zeros(size)

    def __call__(self, x):
        return np.tanh(x @ self.w + self.b)


class Model:
    def __init__(self):
        self.layers = [Dense(12), Dense(12)]
        self.steps, self.rate, self.rng = 0, 0.1, np.random.default_rng(0)
        self.mean, self.pair, self.unused = np.ones(12), (np.ones(3), np.ones(3)), np.ones(2)

    def step(self, x):
        for layer in self.layers:
            x = layer(x)
        for layer in self.layers:
            layer.b[1:] -= self.rate
        self.steps += 1
        self.mean = 0.9 * self.mean + x.mean(axis=0)
        self.pair[0][0] = self.pair[1][1]
        return x * self.rng.random(12)


def roles(function, *args):
    state = state_of(function, *args)
    return list(state.constants), list(state.variables)


def names(target):
    return [place.name for place in search(target).places]


def test_what_is_read_is_const_and_what_is_updated_is_variable():
    model = Model()
    assert roles(model.step, np.ones((20, 12))) == (
        ["layers.0.w", "layers.1.w", "pair.1"],
        ["layers.0.b", "layers.1.b", "steps", "rng", "mean", "pair.0"],
    )
    assert model.steps == 0


WEIGHTS, MOMENTA, FROZEN = {"a": np.ones(20), "b": np.ones(20)}, {}, np.ones(20)
LOSSES, COUNT, RATE = [], 0, 0.01


def loss(weights, x):
    return ((weights["a"] * x + weights["b"] * FROZEN) ** 2).sum()


def train(x):
    global COUNT
    value, slopes = pijit.value_and_grad(loss)(WEIGHTS, x)
    for key in WEIGHTS:
        MOMENTA[key] = slopes[key] + 0.9 * MOMENTA[key] if key in MOMENTA else slopes[key]
        WEIGHTS[key] -= RATE * MOMENTA[key]
    COUNT += 1
    LOSSES.append(value + np.random.rand())


def test_globals_and_state_that_the_first_step_makes():
    state = state_of(pijit.jit(train), np.ones(20))
    before = {"COUNT", "LOSSES", "WEIGHTS.a", "WEIGHTS.b", "numpy.random"}
    assert list(state.constants) == ["FROZEN"] and set(state.variables) == before
    train(np.ones(20))
    assert set(state.variables) == before | {"MOMENTA.a", "MOMENTA.b"}
    assert state.variables["COUNT"] == 1 and state.variables["WEIGHTS.a"] is WEIGHTS["a"]
    assert "Const    FROZEN: float64[20]" in repr(state)
    assert set(names(train)) == {*state.variables, "FROZEN"}


def test_a_write_is_followed_through_views_containers_branches_and_python():
    flat, picked, other, listed, given, read = (np.ones(24) for _ in range(6))
    half = flat[:12]

    @pijit.forbidden
    def opaque(array):
        array += 1

    def step(flag):
        flat.reshape(2, 12).T[0] += 1
        (picked if flag else other)[0] = 1
        held = [listed for _ in range(flag)]
        held[0][0] = 2
        opaque(given)
        return half.sum() + read.sum()

    constants, variables = roles(step, 1)
    assert constants == ["read"]
    assert set(variables) == {"flat", "half", "picked", "other", "listed", "given"}


def test_all_is_variable_in_a_function_that_is_not_captured():
    total = np.ones(3)

    def step():
        import sys

        sys._getframe()
        total[0] += 1

    assert roles(step) == ([], ["total"])


def test_names_of_closures_partials_records_and_odd_keys():
    def dense():
        w = np.ones(2)
        return lambda x: x * w

    first, second = dense(), dense()
    assert names(pijit.grad(lambda x: first(second(x)))) == ["first.w", "second.w"]
    assert names(functools.partial(loss, WEIGHTS)) == ["weights.a", "weights.b", "FROZEN"]

    @dataclasses.dataclass(slots=True, frozen=True)
    class Slots:
        w: np.ndarray

    point = collections.namedtuple("Point", "x y")(np.ones(1), 2)
    cycle = types.SimpleNamespace(w=np.ones(1))
    cycle.itself = cycle
    tree = {"s": Slots(np.ones(1)), "p": point, "c": cycle, (1, 2): 3, object(): 4, "c.w": 5}
    assert names(tree) == ["s.w", "p.x", "p.y", "c.w#2", "(1, 2)", "4", "c.w"]


def test_initialising_is_in_place_and_all_or_nothing():
    model, rng = Model(), np.random.default_rng(1)
    model.steps, w = 7, model.layers[1].w
    rules = {"layers.0.w": 2, "*.w": rng.standard_normal, "*.b": np.arange(12), "steps": 0}
    assert len(initialize(model, rules)) == 5
    assert (model.layers[0].w == 2).all() and model.layers[1].w is w and model.steps == 0
    assert np.array_equal(w, np.random.default_rng(1).standard_normal((12, 12)))
    with pytest.raises(ValueError, match="`mean` cannot be set"):
        initialize(model, {"*.b": 5, "mean": np.ones(5)})
    with pytest.raises(ValueError, match=r"nothing is called `\*.bias`; the names are `layers"):
        initialize(model, {"*.b": 5, "*.bias": 0})
    assert np.array_equal(model.layers[0].b, np.arange(12))
    initialize(model, {"steps": 0.5, "rate": 1})
    assert repr((model.steps, model.rate)) == "(0.5, 1.0)"


@pytest.mark.parametrize("rule", ["zeros", None, np.ones(2)])
def test_a_number_is_only_initialised_with_a_number(rule):
    target = {"w": np.ones(2), "rate": 0.1}
    with pytest.raises(ValueError, match="`rate` is a number"):
        pijit.initialize(target, {"w": 0, "rate": rule})
    with pytest.raises(TypeError, match="the rules are a dict"):
        pijit.initialize(target, rule)
    assert target["w"].all() and target["rate"] == 0.1
