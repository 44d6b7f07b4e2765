"""`@` and its relatives give NumPy's values, dtypes and layouts, at every size."""

import numpy as np
import pytest
from support import assert_native, check, data, graph_text

from pijit.ge import threads


def function_of(expression, count=2):
    return eval(f"lambda {', '.join('abc'[:count])}: ({expression})", {"np": np})


def agrees(expression, *arrays):
    """The operands hold whole numbers, so every order of summing gives the same bits."""
    function = function_of(expression, len(arrays))
    check(function, lambda: arrays)
    assert_native(function, *arrays)


SHAPES = [
    ((3,), (3,)),
    ((40,), (40,)),
    ((2, 3), (3, 4)),
    ((8, 8), (8, 8)),
    ((5,), (5, 6)),
    ((50, 3), (3, 3)),
    ((3, 3), (3, 50)),
    ((30, 20), (20,)),
    ((30, 20), (20, 15)),
    ((12, 0), (0, 11)),
    ((3000, 4, 4), (4, 4)),
    ((11, 1, 2, 3), (12, 3, 2)),
    ((13, 20, 12), (12,)),
]


@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_matmul_and_dot(left, right):
    agrees("a @ b, a.dot(b)" if len(right) < 3 else "a @ b", data(left), data(right))


@pytest.mark.parametrize("size", [3, 14])
@pytest.mark.parametrize("dtypes", ["??", "bb", "lf", "ff", "Dd"])
def test_dtypes(dtypes, size):
    a, b = (data((size, size)).astype(int).astype(char) for char in dtypes)
    agrees("a @ b, a[0] @ b[1]", a * 1j + 1 if dtypes[0] == "D" else a, b)


@pytest.mark.parametrize("size", [4, 24])
def test_operands_of_any_layout(size):
    agrees(
        "a.T @ a, np.dot(a[::2, ::2], b[::-2].T[::2]), a @ b[:, 1]",
        data((size, size)),
        data((size, size)),
    )


def test_batch_axes_keep_their_order_in_memory():
    agrees("a.swapaxes(0, 1) @ b", data((12, 11, 2, 3)), data((3, 3)))


@pytest.mark.parametrize("n", [3, 12])
def test_relatives(n):
    calls = "np.inner(a, b), np.vdot(a, b), np.vecdot(a, b), np.kron(a[:2], b), np.trace(a, 1)"
    agrees(calls, data((n, n)) * (1 + 2j), data((n, n)))
    calls = "np.tensordot(a, b), np.tensordot(b, b), np.tensordot(a, b, ([2], [0]))"
    calls += ", np.linalg.matrix_power(b, 5)"
    agrees(calls, data((2, n, n)), data((n, n)))
    calls = "np.cross(a, b), np.cross(b, [0, 0, 1]), np.cross(a.T, b, axis=0)"
    agrees(calls, data((n, 3)), data(3))
    if hasattr(np, "matvec"):
        agrees("np.matvec(a, b), np.vecmat(b * 1j, a)", data((n, n)), data((4, n)))


@pytest.mark.parametrize("n", [2, 13])
@pytest.mark.parametrize(
    "subscripts",
    [
        "ij,jk->ki",
        "ii,ij",
        "nij,nj->ni",
        "n,ni,nj->ij",
        "ni,ij,nj->n",
        "...j,kj",
        "i,j->",
        "ijk->kj",
    ],
)
def test_einsum(subscripts, n):
    terms = subscripts.partition("->")[0].replace("...", "xy").split(",")
    arrays = [data((n,) * len(term)) + position for position, term in enumerate(terms)]
    agrees(f"np.einsum({subscripts!r}, {', '.join('abc'[: len(terms)])})", *arrays)


def test_einsum_gives_views_and_positive_zeros():
    def diagonal(a):
        np.einsum("ii->i", a)[:] = 0
        return np.einsum("ij,ij->ij", a, -a)

    check(diagonal, (data((3, 3)),))


@pytest.mark.parametrize("n", [3, 20])
def test_outputs_and_updates(n):
    def update(a, b):
        a @= b
        return np.matmul(a, a, out=b) is b, np.dot(b, a[0], out=a[1])

    check(update, (data((n, n)), data((n, n))))


@pytest.mark.parametrize("n", [3, 20])
def test_errors_and_warnings_are_numpys(n):
    product = function_of("a @ b")
    square = data((n, n))
    check(product, (square, data((n + 1, n))), (square * 1e200, np.eye(n) * 1e200), level="LAX")
    with np.errstate(over="raise"):
        check(product, (square, square), (square * 1e200, np.eye(n) * 1e200))


@pytest.mark.parametrize("expression", ["a @ 2", "np.einsum('ij,j->k', a, b)", "np.cross(a, b)"])
def test_invalid_calls_raise_as_usual(expression):
    check(function_of(expression), (data((4, 4)), data(4)), level="LAX")


def test_a_thin_product_fuses_with_its_neighbours():
    text = graph_text(function_of("((a @ b) ** 2).sum(axis=1)"), data((100, 3)), data((3, 3)))
    assert text.count("kernel") == 1 and "matmul" not in text, text


def test_a_stack_gives_the_same_on_any_number_of_threads():
    before = threads.count()
    try:
        for count in 1, 3:
            threads.set_count(count)
            agrees("a @ b", data((500, 12, 12)), data((500, 12, 12)))
    finally:
        threads.set_count(before)
