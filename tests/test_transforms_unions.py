"""Gradients of sums whose terms, and so whose running totals, differ in type."""

import numpy as np
import pytest

import pijit


def from_a_list(x):
    return sum([x[n] for n in range(len(x) - 1)] + [np.float64(x[-1])])


def from_a_tuple(x):
    terms, total = (x[:4].sum(), x[4:6].sum(), x[6:8].sum(), np.float64(x[8:].sum())), 0
    for n in range(len(x) // 3):
        total += terms[n]
    return total


@pytest.mark.parametrize("f", [from_a_list, from_a_tuple])
def test_each_term_counts_once(f):
    x = np.ones(12, np.float32)
    np.testing.assert_array_equal(pijit.grad(f)(x), x, strict=True)
