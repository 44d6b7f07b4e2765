"""The linear maps of the matrix factorisations. `^` stands for the conjugate transpose.

Those of eigenvectors and singular vectors divide by the gaps between the values, so they need the
values to be distinct. Complex vectors are refused, since their phase is arbitrary.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ops import linalg
from pijit.transforms.linear import SAME, At, Linear, rule
from pijit.transforms.pen import NoDerivative, Shape, dtype_of
from pijit.transforms.rules import Rules

_ROUTINES: Rules[str, Callable[[At, int], Linear]] = Rules()
_routine = _ROUTINES.add


@rule(linalg.LINALG)
def factorisation(at: At, position: int) -> Linear:
    if (routine := at.node.attrs["routine"]) not in _ROUTINES:
        raise NoDerivative(f"`{routine}` has no derivative rule")
    dtype = dtype_of(at.node.inputs[0])
    widened = Linear(lambda t: t, lambda g: at.pen.cast(g, dtype))
    found = _ROUTINES[routine](at, position) >> widened
    return found >> at.filled() if isinstance(at.result, ArrayValue) else found


def _results(at: At) -> list[Any]:
    return [at.read(result) for result in at.node.results]


def _run(at: At, routine: str, *shapes: tuple[bool, Shape]) -> list[Any]:
    """Another routine on the same matrix. For each result: whether it is real, and its shape."""
    matrix = at.operand(0)
    real = np.finfo(matrix.dtype).dtype
    made = [arrays.dense(real if is_real else matrix.dtype, shape) for is_real, shape in shapes]
    return at.pen.node(linalg.LINALG, [matrix], *made, routine=routine).results


def _compare(at: At, name: str, shape: Shape) -> Any:
    """A comparison of the row with the column, at each element."""
    rows, columns = (at.pen.positions(shape, len(shape) - n) for n in (2, 1))
    return at.pen.apply(name, rows, columns)


def _lower(at: At, shape: Shape) -> Linear:
    """Keeps the lower triangle, with half of the diagonal."""
    diagonal = at.pen.apply("where", 0.5, 0.0, _compare(at, "equal", shape))
    return at.scaled(at.pen.apply("where", 1, diagonal, _compare(at, "greater", shape)))


def _transposed(at: At) -> Linear:
    return Linear(at.adjoint, at.adjoint)


def _from_lower(at: At, shape: Shape) -> Linear:
    """The Hermitian matrix that a routine sees, which reads the lower triangle alone."""
    return _lower(at, shape) >> at.plus(SAME, _transposed(at))


def _diagonal(at: At, left: ArrayValue, right: ArrayValue) -> Linear:
    """The diagonal of `left^ @ change @ right`."""
    total = at.summed([left.ndim - 2], left.shape, False)
    return at.right(right) >> at.scaled(at.conjugate(left)) >> total


def _spread(at: At, values: ArrayValue, shape: Shape, along_rows: bool) -> Any:
    """A vector as every row of a matrix, or as every column."""
    return at.pen.stretch(values, shape, [len(shape) - 1 - along_rows])


def _inverse_gaps(at: At, values: ArrayValue) -> Any:
    """`1 / (values[j] - values[i])` at `[i, j]`, and zero on the diagonal."""
    pen, shape = at.pen, [*values.shape, values.shape[-1]]
    gaps = pen.apply(
        "subtract", _spread(at, values, shape, True), _spread(at, values, shape, False)
    )
    return pen.apply("where", 0, pen.apply("divide", 1, gaps), _compare(at, "equal", shape))


def _require_real(at: At) -> None:
    if dtype_of(at.node.inputs[0]).kind == "c":
        raise NoDerivative("the phase of these complex vectors is arbitrary")


@_routine("solve")
def _solve(at: At, position: int) -> Linear:
    solved = at.solved(at.operand(0))
    return solved if position else at.right(at.read(at.result)) >> at.scaled(-1) >> solved


@_routine("inv")
def _inverse(at: At, position: int) -> Linear:
    inverse = at.read(at.result)
    return at.left(inverse) >> at.right(inverse) >> at.scaled(-1)


@_routine("det", "slogdet")
def _determinant(at: At, position: int) -> Linear:
    pen, shape = at.pen, at.shape(at.node.inputs[0])
    weights = pen.transpose(pen.linalg("inv", at.operand(0)))
    trace = at.scaled(weights) >> at.summed([len(shape) - 2, len(shape) - 1], shape, False)
    if at.node.attrs["routine"] == "det":
        return trace >> at.scaled(at.read(at.result))
    if at.result is at.node.results[1]:
        return trace
    if dtype_of(at.result).kind != "c":
        return trace >> at.scaled(0)
    twice_imaginary = at.plus(SAME, Linear(at.conjugate, at.conjugate) >> at.scaled(-1))
    return trace >> twice_imaginary >> at.scaled(0.5) >> at.scaled(at.read(at.result))


@_routine("cholesky")
def _cholesky(at: At, position: int) -> Linear:
    factor = at.read(at.result)
    inverse, shape = at.pen.linalg("inv", factor), factor.shape
    whitened = at.left(inverse) >> at.right(at.adjoint(inverse))
    return _from_lower(at, shape) >> whitened >> _lower(at, shape) >> at.left(factor)


@_routine("eigh", "eigvalsh")
def _eigen(at: At, position: int) -> Linear:
    shape = at.shape(at.node.inputs[0])
    has_vectors = len(at.node.results) > 1
    values, vectors = (
        _results(at) if has_vectors else _run(at, "eigh", (True, shape[:-1]), (False, shape))
    )
    if at.result is at.node.results[0]:
        return _from_lower(at, shape) >> _diagonal(at, vectors, vectors)
    _require_real(at)
    rotated = _from_lower(at, shape) >> at.left(at.adjoint(vectors)) >> at.right(vectors)
    return rotated >> at.scaled(_inverse_gaps(at, values)) >> at.left(vectors)


@_routine("svd", "svd_s", "svd_f")
def _singular(at: At, position: int) -> Linear:
    *batch, m, n = at.shape(at.node.inputs[0])
    routine, least = at.node.attrs["routine"], Sym.of(m).minimum(n)
    if routine == "svd_s" or (routine == "svd_f" and Sym.of(m) == Sym.of(n)):
        u, values, vh = _results(at)
    elif at.result is not at.node.results[routine == "svd_f"]:
        raise NoDerivative("further singular vectors are arbitrary; pass full_matrices=False")
    else:
        shapes = (False, [*batch, m, least]), (True, [*batch, least]), (False, [*batch, least, n])
        u, values, vh = _run(at, "svd_s", *shapes)
    v = at.adjoint(vh)
    if at.result is at.node.results[routine != "svd"]:
        return _diagonal(at, u, v)
    _require_real(at)
    if at.result is at.node.results[0]:
        return _left_vectors(at, u, values, v)
    return _transposed(at) >> _left_vectors(at, v, values, u) >> _transposed(at)


def _left_vectors(at: At, u: ArrayValue, values: ArrayValue, v: ArrayValue) -> Linear:
    """A rotation among the vectors, and a move out of the space that they span."""
    pen, square = at.pen, [*values.shape, values.shape[-1]]
    inside = at.left(at.adjoint(u))
    gaps = _inverse_gaps(at, pen.apply("multiply", values, values))
    weighted = (
        inside >> at.scaled(_spread(at, values, square, True)) >> at.plus(SAME, _transposed(at))
    )
    outside = at.plus(SAME, inside >> at.left(u) >> at.scaled(-1))
    inverse = _spread(at, pen.apply("divide", 1, values), u.shape, True)
    rotation = weighted >> at.scaled(gaps) >> at.left(u)
    return at.right(v) >> at.plus(rotation, outside >> at.scaled(inverse))


@_routine("qr")
def _qr(at: At, position: int) -> Linear:
    """With `c = q^ @ change @ inv(r)` and `w` skew with the lower triangle of `c`:
    `dq = change @ inv(r) - q @ (c - w)` and `dr = (c - w) @ r`."""
    _require_real(at)
    pen, (q, packed, _) = at.pen, _results(at)
    *batch, m, n = packed.shape
    square = [*batch, q.shape[-1], q.shape[-1]]
    # Past its first columns, a wide matrix has no say in `q`.
    cut = at.pen.cast(_compare(at, "equal", [*batch, n, q.shape[-1]]), q.dtype)
    top = pen.view(packed, [(axis,) for axis in range(packed.ndim)], [*batch, q.shape[-1], n])
    r = pen.scale(top, _compare(at, "less_equal", top.shape))
    spread = at.right(pen.matmul(cut, pen.linalg("inv", pen.matmul(r, cut))))
    inside = at.left(at.adjoint(q))
    below = at.scaled(_compare(at, "greater", square))
    skew = spread >> inside >> below >> at.plus(SAME, _transposed(at) >> at.scaled(-1))
    if at.result is at.node.results[0]:
        outside = spread >> at.plus(SAME, inside >> at.left(q) >> at.scaled(-1))
        return at.plus(outside, skew >> at.left(q))
    padded = at.left(pen.cast(_compare(at, "equal", [*batch, m, q.shape[-1]]), q.dtype))
    return at.plus(inside, skew >> at.right(r) >> at.scaled(-1)) >> padded
