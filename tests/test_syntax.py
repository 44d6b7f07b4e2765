"""`match`, closures, star arguments, callable objects and imports."""

import functools
import operator
from dataclasses import dataclass

from language_support import check_native
from support import check


@dataclass
class Point:
    x: int
    y: int


class Labelled(Point):
    pass


def classify(subject):
    match subject:
        case None | True:
            return 0
        case int(n) if n < 0:
            return n
        case [x, y]:
            return x + y
        case [first, *rest, last]:
            return first + len(rest) * last
        case {"x": x, "y": 0}:
            return x
        case Point(0, y=y):
            return y
        case Point(x, _) as whole:
            return x * whole.y
        case 1 | 2.5 | "stop":
            return 1
        case str():
            return len(subject)
    return -1


def test_every_kind_of_pattern():
    subjects = None, 2.5, -4, "stop", "other", (1, 2), [1, 2, 3, 4], {"x": 3, "y": 0}
    for group in subjects, ({"y": 1}, Point(0, 5), Point(2, 5), Labelled(3, 4), [7]):
        check_native(classify, *((subject,) for subject in group))


def test_a_subject_of_several_types():
    def total(subjects):
        return sum(classify(subject) for subject in subjects)

    check_native(total, ([None, -3, Point(2, 3), "word"] * 3,))
    many = [None, -3, Point(2, 3), "word", 2.5, [1, 2], {"x": 1, "y": 0}, Labelled(0, 1), b""]
    check(total, (many,), level="LAX")


def test_a_wrong_pattern_raises():
    def wrong(subject):
        match subject:
            case Point(_, _, _):
                return 1

    check(wrong, (Point(1, 2),), (5,))


CALLS = 0
triple = functools.partial(operator.mul, 3)
second = operator.itemgetter(1)


def affine(x, *rest, scale=1, **named):
    return scale * x + sum(rest) + named["shift"]


def test_closures_stars_and_partials():
    given = functools.partial(affine, 1, shift=5)

    def run(n):
        global CALLS
        CALLS, seen = 0, 0

        def visit(*args, **kwargs):
            global CALLS
            nonlocal seen
            CALLS += 1
            seen += affine(*args, **kwargs)

        bound = functools.partial(visit, 2, scale=n, shift=1)
        for i in range(n):
            bound(triple(i), second((i, 7)), given(i), shift=i)
        return seen, CALLS, operator.attrgetter("y", "x")(Point(n, 1))

    check_native(run, (30,))


def test_a_table_of_functions_is_a_branch():
    def calculate(names, x):
        steps = {"double": lambda v: 2 * v, "shift": lambda v: v + x, "kind": classify}
        total = 1
        for name in names:
            total = steps[name](total) % 101
        return total

    check_native(calculate, (["double", "shift", "double", "kind"] * 5, 3))
    check(calculate, (["shift", "other"] * 9, 3))


def test_importing_a_loaded_module_is_native():
    def imports(x):
        import math
        import os.path
        from math import floor

        return math.sqrt(x) + floor(x) + len(os.path.sep)

    check_native(imports, (2.5,))


def test_star_unpacking():
    def ends(items):
        first, *middle, last = items
        return first, middle, last

    check(ends, (list(range(30)),), ([1],), ("word",))
