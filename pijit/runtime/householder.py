"""QR of a large real matrix by LAPACK's recursive routine, which `np.linalg.qr` does not use.

The reflectors are the same, so the factors differ only in rounding. But they are found by matrix
products, where NumPy's routine takes a panel one column at a time.

    done = code.routine(factorise, rows, columns, data, row_stride, column_stride, q, r)
"""

from __future__ import annotations

import ctypes

from numpy.linalg import _umath_linalg  # type: ignore[attr-defined]

from pijit.ge.libc import free, malloc, memset
from pijit.ge.systems import WORD, buffer, external, frequent, load, store

LEAST_RANK, LEAST_ELEMENTS = 16, 10_000  # below which NumPy's routine is as fast
_PANEL = 32
_STRIPE = 64  # rows that are transposed together
_ONE = 0x3FF << 52


def _lapack(name: str) -> int:
    """A routine of the OpenBLAS in NumPy's wheels, whose integers have 64 bits; or else 0."""
    function = getattr(ctypes.CDLL(_umath_linalg.__file__), f"scipy_{name}_64_", None)
    return 0 if function is None else ctypes.cast(function, ctypes.c_void_p).value or 0


_FACTORISE, _APPLY = _lapack("dgeqrt"), _lapack("dgemqrt")
IS_AVAILABLE = bool(_FACTORISE and _APPLY)
dgeqrt = external(f"void dgeqrt({'ptr, ' * 9})", _FACTORISE)
dgemqrt = external(f"void dgemqrt({'ptr, ' * 14} long, long)", _APPLY)


@frequent
def _copy(
    rows: int, columns: int, old: int, down: int, across: int, new: int, below: int, beside: int
) -> None:
    """From `old`, whose strides are `down` and `across`, to `new`, with `below` and `beside`."""
    for first in range(0, rows, _STRIPE):
        for column in range(columns):
            for row in range(first, min(first + _STRIPE, rows)):
                element = load(old + (row * down + column * across) * WORD)
                store(new + (row * below + column * beside) * WORD, element)


@frequent
def factorise(rows: int, columns: int, data: int, down: int, across: int, q: int, r: int) -> int:
    """Fill `q`, and the upper triangle of `r`, both in C order. Returns 0 if it has not."""
    rank = min(rows, columns)
    if rank < LEAST_RANK or rows * columns < LEAST_ELEMENTS:
        return 0
    panel = min(rank, _PANEL)
    matrix = malloc((rows + panel) * (columns + rank) * WORD)
    if not matrix:
        return 0
    basis = matrix + rows * columns * WORD
    factors = basis + rows * rank * WORD
    work = factors + panel * rank * WORD
    m = buffer(40)
    n, k, nb, status = m + WORD, m + 2 * WORD, m + 3 * WORD, m + 4 * WORD
    store(m, rows)
    store(n, columns)
    store(k, rank)
    store(nb, panel)
    _copy(rows, columns, data, down, across, matrix, 1, rows)
    dgeqrt(m, n, nb, matrix, m, factors, nb, work, status)
    _copy(rank, columns, matrix, 1, rows, r, columns, 1)
    memset(basis, 0, rows * rank * WORD)
    for position in range(rank):
        store(basis + position * (rows + 1) * WORD, _ONE)
    dgemqrt(b"L", b"N", m, k, k, nb, matrix, m, factors, nb, basis, m, work, status, 1, 1)
    _copy(rows, rank, basis, 1, rows, q, rank, 1)
    free(matrix)
    return 1
