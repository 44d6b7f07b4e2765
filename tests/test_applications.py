"""What whole analyses lean on: enum members in arrays, choices of function, and `scipy.stats`."""

import enum
import itertools

import numpy as np
import pytest
from support import assert_native, check, data, graph_text


class State(enum.IntEnum):
    WELL = 0
    ILL = 1
    HUGE = 1000


class Odd(enum.IntEnum):
    ONE = 1

    def __eq__(self, other):
        return "mine"

    __hash__ = int.__hash__


def test_members_of_an_int_enum_are_numbers_beside_arrays():
    def treat(health):
        ill = health == State.ILL
        health[ill] = State.WELL
        health[State.ILL] = State.ILL
        made = np.full(3, State.ILL), np.where(ill, State.ILL, State.WELL)
        mixed = health + State.ILL, np.where(ill, health, State.ILL), np.maximum(health, State.ILL)
        return made, mixed, State.ILL < health, health[0] + State.ILL, len(health) * State.ILL

    assert_native(treat, data(30, np.int8))
    check(treat, *((data(30, dtype),) for dtype in (np.int8, np.uint16, np.float32, bool)))


def test_members_that_are_no_plain_small_numbers_keep_their_behaviour():
    def store(health, kept):
        kept[0] = State.ILL
        found = Odd.ONE == health[0], kept[0] is State.ILL
        health[0] = State.HUGE
        return found

    check(store, (data(5, np.int8), [0]), (data(5), [0]), level="LAX")


def relu(x):
    return np.maximum(x, 0)


class Layer:
    def __init__(self, activation):
        self.activation = activation


def test_a_callee_that_is_one_of_a_few_functions_is_inlined():
    def forward(x, layers):
        for layer in layers:
            x = layer.activation(x - 1)
        return x

    known = [Layer(each) for each in (relu, np.negative, np.abs, relu)]
    assert_native(forward, data(30), known)
    others = [*known, Layer(np.square)], [Layer(lambda x: x * 3), known[0]], [Layer(None)]
    check(forward, *(lambda x=x: (data(30), x) for x in (known, *others)), level="LAX")


def test_fromiter_runs_a_generator_natively():
    def halves(x):
        while True:
            x *= 0.5
            yield x.sum()

    def collect(x, count):
        return np.fromiter(itertools.islice(halves(x), count), np.float32)

    def convert(items):
        return np.fromiter((item for item in items), dtype=np.int8)

    assert_native(collect, data(30), 50)
    check(collect, *((data(30), count) for count in (50, 0, 1)))
    check(convert, ([1, 2],), ([1.5, True],), ([1, 300],), ([1, None],), level="LAX")


def test_results_of_python_calls_that_a_generator_yields_get_their_types():
    signal = pytest.importorskip("scipy.signal")

    def smooth(x):
        first, second = (signal.medfilt(each) for each in (x, -x))
        return first * second + 1

    compiled = check(smooth, (data(30),), level="LAX")
    assert compiled._on_miss.__self__.variants[-1].is_light is False  # It has a kernel.


def test_flat_positions_from_coordinates():
    def flatten(rows, columns):
        both = np.stack([rows, columns])
        return np.ravel_multi_index((rows, columns), (41, 50)), np.ravel_multi_index(both, (50, 41))

    inside = data(30, np.int32) + 20
    assert_native(flatten, inside, inside)
    check(flatten, (inside, inside[::-1]), (inside, inside - 1), (inside, inside[:1]))


def test_several_quantiles_along_an_axis():
    def limits(x):
        return np.quantile(x, [0.1, 0.75], axis=0), np.percentile(x, (2.5, 50, 100), axis=-1)

    assert_native(limits, data((30, 12)))
    check(limits, (data((30, 12)),), (data((30, 12)).T,), (data((11, 12, 13)),), (data(30),))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_negative_whole_powers(dtype):
    def powers(x):
        return x**-2, x**-3, x**-8.0

    info = np.finfo(dtype)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    for given in np.geomspace(1e-4, 1e4, 101) * (-1) ** np.arange(101), *np.array(edges)[:, None]:
        x = np.resize(given, 101).astype(dtype)
        compiled = check(powers, (x,), rtol=4 * info.eps)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(compiled(x), powers(x), rtol=2 * info.eps)


def test_distributions_of_scipy_stats():
    stats = pytest.importorskip("scipy.stats")

    def normal(x, scale):
        n = stats.norm
        tails = n.cdf(x), n.sf(x, 1), n.logcdf(x, scale=scale), n.logsf(x, loc=1, scale=scale)
        return n.pdf(x, 0.5, scale), n.logpdf(x, x, scale), tails, n.ppf(x, 1, scale), n.pdf(scale)

    def shaped(x, a):
        logs = stats.t.logpdf(x, a), stats.gamma.logpdf(x, a, scale=2), stats.beta.logpdf(x, a, 2)
        plain = stats.expon.pdf(x), stats.chi2.pdf(x, df=a), stats.lognorm.pdf(x, a)
        tails = stats.t.cdf(x, a), stats.t.sf(x, a), stats.gamma.cdf(x, a), stats.chi2.sf(x, a)
        return logs, plain, tails, stats.chi2.cdf(x, a)

    def counts(k, p):
        return stats.poisson.logpmf(k, p), stats.poisson.pmf(k, 3), stats.binom.logpmf(k, 50, p)

    x = (data((12, 10)).T + 21) / 43
    for function, first, second in (normal, x, 2.0), (shaped, x, 2.5), (counts, x * 0 + 7, 0.3):
        assert "py_execute" not in graph_text(function, first, second)
        calls = (first, second), (first[0, 0], second), (first, -1.0), (first - 7.5, second)
        check(function, *calls, level="LAX", rtol=1e-13)


def test_a_root_of_a_clamped_value_gives_no_warning():
    def roots(x):
        return np.sqrt(np.maximum(x, 0)), np.sqrt(np.fmax(x, 0)), np.sqrt(-np.minimum(x, 0))

    check(roots, (data(100),), (data(100, np.float32),))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8"])
def test_vectors_of_integers_divide_exactly(dtype):
    def divide(x, y):
        return x // y, x % y, np.fmod(x, y)

    info = np.iinfo(dtype)
    edges = [0, 1, 2, 3, 7, 100, 2**30 - 1, 2**30, 2**31 - 1, 2**31, 2**53 + 1, info.max, info.min]
    values = np.array([n for e in edges for n in (e, -e) if info.min <= n <= info.max], dtype)
    pairs = np.array(list(itertools.product(values, values))).T
    check(divide, tuple(pairs.copy()), tuple(pairs.repeat(32, axis=1)))


def test_a_generator_of_nested_short_loops_is_unrolled():
    def neighbours(x):
        along = sum(np.roll(x, step, axis) for step in (1, -1) for axis in (0, 1))
        steps = range(-1, 2)
        return along, sum(np.roll(x, (i, j), (0, 1)) for i in steps for j in steps if i or j)

    assert "loop" not in graph_text(neighbours, data((20, 30)))
    assert_native(neighbours, data((20, 30)))
    check(neighbours, (data((20, 30)),))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.uint8, bool])
def test_the_first_extreme_of_a_stored_array_wins(dtype):
    def extremes(x):
        return x.argmax(), np.argmin(x), x[len(x) // 2 :].argmax(0 if x.ndim == 1 else None)

    long = data(2_200_003, dtype)
    late = long.copy()
    late[[1_700_000, 2_000_000]] = np.nan if late.dtype.kind == "f" else 100
    assert "find_extreme" in graph_text(extremes, long)
    check(extremes, (long,), (late,), (long[:50],), (long[:0],), (data((30, 40), dtype),))


def test_item_with_an_index_and_putmask():
    def pick(a, at):
        return a.item(at), a.item(1, at), a[0].item(-at)

    def put(a, values):
        np.putmask(a, a > 0, values)
        np.putmask(a, values < 0, a[::-1])

    assert_native(pick, data((4, 12)), 5)
    check(
        pick, *((a, at) for a in (data((4, 12)), data((12, 4), "i2").T) for at in (5, 30, -1, 99))
    )
    assert_native(put, data((4, 12)), data((4, 12)))
    check(put, (data((4, 12)), -data((12, 4)).T), (data((4, 12)), data((2, 3))))


def test_tables_of_distances():
    distance = pytest.importorskip("scipy.spatial.distance")

    def tables(a, b):
        named = [distance.cdist(a, b, m) for m in ("sqeuclidean", "cityblock", "chebyshev")]
        return named, distance.cdist(a, b).argmin(axis=1)

    a = data((30, 3))
    assert_native(tables, a, a)
    wide = data((20, 25), np.float32).T, data((11, 20), int)
    check(tables, (a, a[::2]), wide, (a, a[:, :2]), (a + np.inf, a + np.inf), level="LAX")
