"""Random draws are native, and give NumPy's stream and final state."""

import threading
import time

import numpy as np
import pytest
from support import BIG, assert_native, assert_same, check, outcome

import pijit


def check_stream(function, make, *args, native=True):
    compiled = pijit.jit(function, jit_syntax_level="STRICT")
    mine, its = make(), make()
    for _ in range(3):
        got = outcome(compiled, lambda: (mine, *args))
        want = outcome(function, lambda: (its, *args))
        assert_same((got[0], got[2]), (want[0], want[2]))
        assert_same(state_of(mine), state_of(its))
    if native:
        assert_native(function, make(), *args)


def state_of(generator):
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def modern(source=np.random.PCG64):
    return lambda: np.random.Generator(source(7))


def common(rng, size):
    floats = rng.random(size), rng.standard_normal(size), rng.normal(1.5, 0.3, size=size)
    return floats, rng.uniform(-2, 5, size), rng.exponential(2.0, size)


@pytest.mark.parametrize(
    "make", [modern(), modern(np.random.SFC64), lambda: np.random.RandomState(7)]
)
def test_common_distributions(make):
    for size in None, BIG, (3, 5):
        check_stream(common, make, size)


def test_exported_distributions():
    def f(rng, size):
        first = rng.gamma(2.0, size=size), rng.beta(0.5, 2, size), rng.lognormal(size=size)
        counts = rng.poisson(30, size), rng.binomial(200, 0.3, size), rng.geometric(0.2, size)
        return first, counts, rng.standard_exponential(size), rng.vonmises(0.0, kappa=4, size=size)

    check_stream(f, modern(), None)
    check_stream(f, modern(), 50)


def test_integers_share_words_as_in_numpy():
    def f(rng, n):
        small = rng.integers(0, 200, 7, dtype=np.uint8), rng.integers(-9, 9, (2, 3), np.int16)
        single = rng.random(5, dtype=np.float32), rng.standard_normal(3, dtype=np.float32)
        return rng.integers(n), small, single, rng.integers(-(2**62), 2**62, 4, endpoint=True)

    check_stream(f, modern(), 10)
    check_stream(
        lambda r, n: (r.randint(n), r.randint(2, n, 5)), lambda: np.random.RandomState(1), 9
    )


def test_parameters_that_are_arrays():
    def f(rng, mean):
        wide = rng.normal(mean, [1.0, 2.0, 0.5], size=(40, 3))
        return wide, rng.normal(mean.T), rng.uniform(mean, mean + 2)

    check_stream(f, modern(), np.arange(120.0).reshape(40, 3))


@pytest.mark.parametrize("make", [modern(), lambda: np.random.RandomState(7)])
def test_choice_in_a_markov_chain(make):
    def walk(rng, moves, values):
        state, total = 0, 0.0
        for _ in range(200):
            state = rng.choice(3, p=moves[state])
            total += rng.choice(values) + rng.choice(5)
        return state, total

    check_stream(
        walk, make, np.array([[0.1, 0.9, 0], [0.3, 0.3, 0.4], [0.5, 0, 0.5]]), np.arange(20.0)
    )


@pytest.mark.parametrize("make", [modern(), lambda: np.random.RandomState(7)])
def test_resampling(make):
    def f(rng, x, weights):
        picked = rng.choice(len(x), size=len(x), p=weights / weights.sum())
        return picked, rng.choice(x, (5, len(x))).max(axis=1), rng.choice(x, 3, p=weights / 780)

    check_stream(f, make, np.arange(40.0) ** 2, np.arange(40.0))


@pytest.mark.parametrize("scale", [0.0, -0.0, -1.0, np.nan])
def test_a_parameter_at_its_limit_is_numpys_business(scale):
    check_stream(
        lambda r, s: (r.random(), r.normal(0, s), r.integers(3, 3)), modern(), scale, native=False
    )


def test_a_draw_is_not_repeated_after_an_exit():
    check_stream(
        lambda rng, n: (rng.random(), n * n, rng.normal(size=3)), modern(), 2**40, native=False
    )


def test_the_hidden_generator_and_seeding_pass_strict():
    def f(seed):
        np.random.seed(seed)
        rng, order = np.random.default_rng(seed), np.arange(20)
        rng.shuffle(order)
        legacy = np.random.randn(3), np.random.rand(), np.random.randn(), np.random.permutation(4)
        return legacy, order, rng.normal(size=2), np.random.RandomState(seed).rand(2, 2)

    compiled = pijit.jit(f, jit_syntax_level="STRICT")
    for seed in 1, 2:
        assert_same((compiled(seed), np.random.randn()), (f(seed), np.random.randn()))
    assert_native(lambda: np.random.normal() + np.random.rand(3))


def test_a_draw_waits_for_the_lock():
    rng, events = np.random.default_rng(0), []
    compiled = pijit.jit(lambda rng: rng.random())
    compiled(rng)
    thread = threading.Thread(target=lambda: events.append(compiled(rng)))
    with rng.bit_generator.lock:
        thread.start()
        time.sleep(0.05)
        events.append("released")
    thread.join()
    assert events == ["released", np.random.default_rng(0).random(2)[1]]


def test_long_fills_on_threads_keep_the_stream():
    def draws(seed, count):
        rng = np.random.default_rng(seed)
        made = rng.standard_normal(count), rng.integers(9, dtype=np.int32), rng.random(count)
        more = rng.uniform(1, 3, count), rng.exponential(2.0, count), rng.normal(1, 2, count)
        return made, more, rng.integers(9, size=3, dtype=np.int32), rng.random()

    # Enough seams that some pieces start inside a draw, and some of those with a slow one.
    compiled = check(draws, (0, 16_384), (1, 100_003))
    for seed in range(80):
        assert_same(compiled(seed, 270_000), draws(seed, 270_000))


@pytest.mark.parametrize("chance", [0.0, 1.0])
def test_certain_outcomes_stay_native(chance):
    def draws(rng, p):
        return rng.binomial(7, p), rng.binomial(0, p, 3), rng.geometric(1.0), rng.random()

    compiled = pijit.jit(draws)
    assert_same(compiled(np.random.default_rng(0), chance), draws(np.random.default_rng(0), chance))
    assert not compiled._on_miss.__self__.history.exits
    check_stream(draws, lambda: np.random.default_rng(1), chance)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_a_few_are_chosen_without_replacement(bits):
    def sample(rng, population, size):
        pair = rng.choice(len(population), 2, replace=False)
        return pair, rng.choice(population, size=size, replace=False), rng.random()

    def make():
        return np.random.Generator(bits(3))

    for count, size in (2, 2), (30, 1), (30, 30), (20_000, 64):
        check_stream(sample, make, np.arange(count) * 0.5, size)
    for count, size in (30, 0), (30, 31), (30, -1), (1, 1), (20_000, 65), (20_000, 900):
        check_stream(sample, make, np.arange(count) * 0.5, size, native=False)
