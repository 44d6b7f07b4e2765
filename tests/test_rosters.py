"""Dicts and lists from outside whose names decide what is called, and lengths that runs show."""

import functools

import numpy as np
from support import assert_native, assert_same, check, data, graph_text

import pijit

FIELDS = ("gain", "bias")
STEPS = {"double": lambda x: x * 2, "flip": lambda x: -x}


def affine(x, **given):
    return x * given["a_gain"] + given["a_bias"]


def reasons(compiled):
    return [each.reason for each in compiled._on_miss.__self__.history.compiles]


def test_keywords_built_from_the_keys_of_an_argument():
    def evaluate(x, guess):
        names, values = list(guess), np.array(list(guess.values()))
        return functools.partial(affine, x)(**dict(zip(names, values + 1, strict=False)))

    first, swapped = {"a_gain": 2.0, "a_bias": 1.0}, {"a_bias": 1.0, "a_gain": 2.0}
    assert_native(evaluate, data(20), first)
    more, fewer = first | {"unused": 0.0}, {"a_gain": 1.0}
    check(evaluate, *((data(20), each) for each in (first, swapped, more, fewer, {})), level="LAX")


def test_functions_chosen_by_the_names_in_a_list_or_dict():
    def by_list(x, names):
        for name in names:
            x = STEPS[name](x)
        return x

    def by_table(x):
        return sum(step(x) for step in STEPS.values())

    def by_attribute(x, names):
        return [getattr(np, name)(x) for name in names]

    assert_native(by_list, data(20), ["flip", "double"])
    assert_native(by_table, data(20))
    assert_native(by_attribute, data(20), ["abs", "negative"])
    lists = ["flip", "double"], ["double", "flip"], ["flip"], ["flip", "absent"], ["flip", 3]
    check(by_list, *((data(20), names) for names in lists), level="LAX")
    check(by_table, (data(20),))


def test_a_roster_that_changes_while_it_is_walked():
    def grows(x, names):
        for name in names:
            x = STEPS[name](x)
            if len(names) < 4:
                names.append("double")
        return x

    def renames(x, weights, grow):
        for name in weights:
            x = STEPS[name](x)
            if not grow:
                del weights[name]
            weights["other"] = 0
        return x

    check(grows, (data(20), ["flip", "double"]), level="LAX")
    tables = ({"flip": 1}, {"flip": 1, "double": 2})
    check(renames, *((data(20), t, grow) for t in tables for grow in (True, False)), level="LAX")


def test_a_global_tuple_of_names_is_constant_until_it_is_replaced(monkeypatch):
    def pick(table):
        return [table[f"a_{field}"] for field in FIELDS]

    table = {"a_gain": 2.0, "a_bias": 1.0}
    assert_native(pick, table)
    compiled = pijit.jit(pick)
    assert compiled(table) == [2.0, 1.0]
    monkeypatch.setitem(globals(), "FIELDS", ("bias",))
    assert compiled(table) == [1.0]


def test_a_heavy_loop_of_a_few_passes_is_not_unrolled():
    def repeat(x, steps):
        for _ in range(4):
            for step in steps:
                x = step(x)
        return x

    def standardise(x):
        return (x - x.mean()) / x.std() + np.gradient(x)

    assert "loop" not in graph_text(repeat, data(100), (np.negative,))
    assert "loop" in graph_text(repeat, data(100), (lambda x: standardise(standardise(x)),) * 2)


def test_a_list_that_always_has_one_small_length_gives_a_constant_extent():
    def nearest(points, counts):
        rows = [points[index] for index in range(counts[0])]
        return ((points[:, None] - np.array(rows)) ** 2).sum(axis=2).argmin(axis=1)

    points = data((50, 3))
    steady = check(nearest, (points, np.array([4])))
    assert reasons(steady) == ["first call", "a run showed the length of a list"]
    assert len(reasons(check(nearest, (points, np.array([30]))))) == 1
    changing = check(nearest, *((points, np.array([n])) for n in (4, 4, 5, 6, 7, 20, 0)))
    assert len(reasons(changing)) == 3


def test_a_length_is_not_learnt_where_nothing_would_gain():
    def collect(points, counts):
        return np.array([points[index] * 2 for index in range(counts[0])])

    assert reasons(check(collect, (data((50, 30)), np.array([4])))) == ["first call"]


def test_a_small_length_that_varies_gets_a_bound():
    def spread(points, counts):
        rows, total = [points[0]], np.zeros(len(points))
        while len(rows) < counts[0]:
            squares = ((points[:, None] - np.array(rows)) ** 2).sum(axis=2)
            total += squares.min(axis=1) + squares.sum(axis=1) + squares.argmax(axis=1)
            rows.append(points[len(rows)])
        return total

    points = data((5000, 3))
    compiled = check(spread, (points, np.array([7])))
    assert reasons(compiled) == ["first call", "a run showed the length of a list"]
    for count in 17, 30, 30:
        assert_same(compiled(points, np.array([count])), spread(points, np.array([count])))
    assert len(reasons(compiled)) == 3


def test_the_result_of_a_scipy_function_is_foreseen_without_a_run():
    from scipy import linalg, ndimage

    def smoothed(a, y):
        x = linalg.cho_solve(linalg.cho_factor(a @ a.T + np.eye(len(a))), y)
        return (ndimage.gaussian_filter1d(np.tanh(x) + 1, 2.0) ** 2).sum()

    args = data((30, 30)), data(30)
    assert reasons(check(smoothed, args, args, level="LAX", rtol=1e-9)) == ["first call"]


def test_a_wrong_guess_at_the_result_of_a_scipy_function_costs_only_an_exit():
    from scipy import ndimage

    def regions(image, output):
        found = ndimage.label(image > 0, None, output)
        return found if output is not None else found[0] * 2 + found[1]

    image = data((30, 30))
    check(regions, (image, None), (image, np.zeros((30, 30), "i4")), level="LAX")
