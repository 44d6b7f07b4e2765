"""Products and factorisations of small matrices, written out, with long rows as vectors.

A factorisation returns whether it is sure of its answer. It is not where a pivot has lost nearly
all of its digits or a number is not finite, because then rounding decides between an answer and
`LinAlgError`. The caller leaves such a matrix to LAPACK, so that the decision is NumPy's.

    sure = solve(a, b, x)
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable

from pijit.ge import scalars, tiles, vectors
from pijit.ge.llvm import Code, Reg, lanes_of
from pijit.ge.scalars import Number
from pijit.ge.tiles import Run, Tile
from pijit.ops import elementwise

MAX_ORDER = 9
MAX_STEPS = 200  # multiplications in a product, each of a number or a vector
_LEAST_PIVOT = 1e-11  # relative to the entries that it was computed from
Row = list[Reg]  # numbers, or vectors that follow each other


def _product_runs(rows: int, inner: int, columns: int) -> list[Run]:
    return tiles.runs((rows, columns), 1, rows * inner * columns > 3 * tiles.SCALAR_SIZE)


def is_short_product(rows: int, inner: int, columns: int, is_complex: bool) -> bool:
    if not 0 < rows * inner * columns <= MAX_STEPS * tiles.MAX_WIDTH:
        return False
    return len(_product_runs(rows, inner, columns)) * inner * (1 + 3 * is_complex) <= MAX_STEPS


def product(left: Tile, right: Tile, result: Tile) -> None:
    code, dtype = result.code, result.dtype
    emitter = scalars.Emitter(code)

    def accumulate(total: Number, x: Number, y: Number) -> Number:
        if dtype.kind == "f":
            return code.intrinsic("fmuladd", x, y, total)
        term = emitter.apply(elementwise.multiply, dtype, dtype, [x, y])
        return emitter.apply(elementwise.add, dtype, dtype, [total, term])

    rows, inner = left.shape
    totals = {}
    for run in _product_runs(rows, inner, result.shape[1]):
        row, column = run.position
        totals[run] = scalars.constant(code, dtype, 0, run.width)
        for k in range(inner):
            factor = vectors.splat(code, left[row, k], run.width)
            totals[run] = accumulate(
                totals[run], factor, right.load(Run((k, column), 1, run.width))
            )
    for run, total in totals.items():
        result.store(total, run)


# Elimination


def _row_runs(tile: Tile) -> list[list[Run]]:
    found = tiles.runs(tile.shape, 1, True)
    return [[run for run in found if run.position[0] == row] for row in range(tile.shape[0])]


def _rows(tile: Tile, load: Callable[[Run], Reg] | None = None) -> list[Row]:
    return [[(load or tile.load)(run) for run in row] for row in _row_runs(tile)]


def _entry(row: Row, column: int) -> Reg:
    for piece in row:
        if column < (lanes := lanes_of(piece.type)):
            lane = f"extractelement {piece}, i32 {column}"
            return piece if lanes == 1 else piece.code.emit("double", lane)
        column -= lanes
    raise IndexError(column)


def _less(row: Row, factor: Reg, other: Row) -> Row:
    """`row - factor * other`."""
    code, negated = factor.code, -factor
    return [
        code.intrinsic("fmuladd", code.splat(negated, lanes_of(mine.type)), its, mine)
        for mine, its in zip(row, other, strict=True)
    ]


def _magnitude(number: Reg) -> Reg:
    return number.code.intrinsic("fabs", number)


def _all(conditions: list[Reg]) -> Reg:
    return functools.reduce(operator.and_, conditions)


class _Elimination:
    """Gaussian elimination with partial pivoting. Each row may go on beyond the square."""

    def __init__(self, code: Code, rows: list[Row]) -> None:
        self.code, self.rows = code, rows
        self.is_odd = code.const("i1", False)
        self.pivots: list[Reg] = []
        self.reciprocals: list[Reg] = []
        sizes = [
            functools.reduce(operator.add, map(_magnitude, c)) for c in zip(*rows, strict=True)
        ]
        for column in range(len(rows)):
            self.choose_pivot(column)
            self.clear_below(column)
        self.is_sure = _all(
            [
                code.compare("ogt", _magnitude(pivot), _entry(sizes, column) * _LEAST_PIVOT)
                for column, pivot in enumerate(self.pivots)
            ]
        )

    def choose_pivot(self, column: int) -> None:
        code, rows = self.code, self.rows
        pivot = _entry(rows[column], column)
        for other in range(column + 1, len(rows)):
            rival = _entry(rows[other], column)
            swaps = code.compare("ogt", _magnitude(rival), _magnitude(pivot))
            pivot = code.select(swaps, rival, pivot)
            pairs = list(zip(rows[column], rows[other], strict=True))
            rows[column] = [code.select(swaps, lower, upper) for upper, lower in pairs]
            rows[other] = [code.select(swaps, upper, lower) for upper, lower in pairs]
            self.is_odd ^= swaps
        self.pivots.append(pivot)
        self.reciprocals.append(1.0 / pivot)

    def clear_below(self, column: int) -> None:
        rows = self.rows
        for other in range(column + 1, len(rows)):
            factor = _entry(rows[other], column) * self.reciprocals[column]
            rows[other] = _less(rows[other], factor, rows[column])


def _solve(matrix: Tile, sides: list[Row], result: Tile) -> Reg:
    code, square = matrix.code, _rows(matrix)
    done = _Elimination(code, [row + side for row, side in zip(square, sides, strict=True)])
    solution: dict[int, Row] = {}
    for index, row in reversed(list(enumerate(done.rows))):
        side = row[len(square[0]) :]
        for later, known in solution.items():
            side = _less(side, _entry(row, later), known)
        scale = done.reciprocals[index]
        solution[index] = [piece * code.splat(scale, lanes_of(piece.type)) for piece in side]
    for index, runs in enumerate(_row_runs(result)):
        for piece, run in zip(solution[index], runs, strict=True):
            result.store(piece, run)
    # Whatever is not finite in a later row has spread to the first.
    return done.is_sure & tiles.all_finite(code, solution[0])


def solve(matrix: Tile, sides: Tile, result: Tile) -> Reg:
    return _solve(matrix, _rows(sides), result)


def inv(matrix: Tile, result: Tile) -> Reg:
    def identity(run: Run) -> Reg:
        return matrix.code.pack([matrix.code.const("double", i == j) for i, j in run.elements()])

    return _solve(matrix, _rows(matrix, identity), result)


def _determinant(matrix: Tile) -> tuple[Reg, Reg]:
    code = matrix.code
    done = _Elimination(code, _rows(matrix))
    value, conditions = code.select(done.is_odd, code.const("double", -1), 1), [done.is_sure]
    for pivot in done.pivots:
        value *= pivot
        conditions.append(code.compare("oge", _magnitude(value), sys.float_info.min))
    return value, _all([*conditions, tiles.all_finite(code, [value])])


def det(matrix: Tile, result: Tile) -> Reg:
    value, is_sure = _determinant(matrix)
    result.store(value, Run(()))
    return is_sure


def slogdet(matrix: Tile, sign: Tile, logarithm: Tile) -> Reg:
    code = matrix.code
    value, is_sure = _determinant(matrix)
    sign.store(code.intrinsic("copysign", code.const("double", 1), value), Run(()))
    logarithm.store(scalars.Emitter(code).math("log", _magnitude(value)), Run(()))
    return is_sure


def cholesky(matrix: Tile, result: Tile) -> Reg:
    code, order = matrix.code, matrix.shape[0]
    factor: dict[tuple[int, ...], Reg] = {}
    conditions = []
    for j in range(order):
        rests = []
        for i in range(j, order):
            rest = matrix[i, j]
            for k in range(j):
                rest = code.intrinsic("fmuladd", -factor[i, k], factor[j, k], rest)
            rests.append(rest)
        conditions.append(code.compare("ogt", rests[0], _magnitude(matrix[j, j]) * _LEAST_PIVOT))
        factor[j, j] = code.intrinsic("sqrt", rests[0])
        scale = 1.0 / factor[j, j]
        factor.update({(i, j): rest * scale for i, rest in enumerate(rests[1:], j + 1)})
    for run in result.runs():
        lanes = [factor.get(position, code.const("double", 0)) for position in run.elements()]
        result.store(code.pack(lanes), run)
    return _all(conditions)


FACTORISATIONS: dict[str, Callable[..., Reg]] = {
    each.__name__: each for each in (solve, inv, det, slogdet, cholesky)
}
