"""Sparse matrices, as the records of arrays that they are.

Their fields are read in place, and a product with a dense operand is native. The rest of
`scipy.sparse` runs as typed calls.

    A @ x  ->  sparse_product y, x, A.data, A.indices, A.indptr
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir.arrays import ArrayValue, max_extent
from pijit.ir.symbolic import Sym
from pijit.ops import rows as ops
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.numpy.creation import allocate
from pijit.special_funcs.numpy.sorting import fill, laid_out
from pijit.special_funcs.table import definition, entry, once_imported


def _field(b: Builder, matrix: Abstract, name: str) -> Any:
    with b.detailed(name):
        return b.call(getattr, matrix, name)


def _vector(b: Builder, matrix: Abstract, name: str) -> ArrayValue:
    found = _field(b, matrix, name)
    if not isinstance(found, ArrayValue) or found.ndim != 1:
        raise Decline(f"the type of the field `{name}` is not known")
    return found


def _rows(b: Builder, matrix: Abstract, dense: ArrayValue) -> Sym:
    """The rows of a matrix whose columns match the dense operand."""
    shape = b.parts(_field(b, matrix, "_shape"))
    if dense.ndim not in (1, 2) or shape is None or len(shape.items) != 2:
        raise Decline("this sparse product has no native form")
    rows, columns = (Sym.of(numbers.as_index(b, extent)) for extent in shape.items)
    b.same_extent(columns, dense.shape[0], "raise")
    b.in_range(rows, max_extent(2), "raise")
    return rows


def csr_product(b: Builder, matrix: Abstract, dense: ArrayValue) -> Any:
    rows = _rows(b, matrix, dense)
    data, indices, bounds = (_vector(b, matrix, name) for name in ("data", "indices", "indptr"))
    dtype = np.result_type(data.dtype, dense.dtype)
    if dtype.kind != "f" or indices.dtype != bounds.dtype or indices.dtype.kind != "i":
        raise Decline("this sparse product has no native form")
    b.same_extent(bounds.shape[0], rows + 1, "raise")
    given = [operands.cast(b, dense, dtype), operands.cast(b, data, dtype), indices, bounds]
    inputs = [laid_out(b, array, range(array.ndim)) for array in given]
    result = allocate(b, [bounds.shape[0] - 1, *dense.shape[1:]], dtype)
    fill(b, ops.SPARSE_PRODUCT, result, [result, *inputs])
    return result


def coo_product(b: Builder, matrix: Abstract, dense: ArrayValue) -> Any:
    rows, data = _rows(b, matrix, dense), _vector(b, matrix, "data")
    if dense.ndim != 1 or np.result_type(data.dtype, dense.dtype) != np.float64:
        raise Decline("this sparse product has no native form")
    b.require(b.at_least(rows, 2), "has several rows")  # SciPy gives a scalar for one.
    return b.call(_scatter, data, _field(b, matrix, "coords"), dense, rows)


def _scatter(data: Any, coords: Any, dense: Any, count: int) -> Any:
    rows, columns = coords
    result = np.zeros(count)
    for at in range(len(data)):
        # As Python's floats, which do not warn.
        result[rows[at]] = float(result[rows[at]]) + float(data[at]) * float(dense[columns[at]])
    return result


def _shape(matrix: Any) -> Any:
    return matrix._shape


def _dtype(matrix: Any) -> Any:
    return matrix.data.dtype


def _stored_in_rows(matrix: Any) -> int:
    return int(matrix.indptr[-1])


def _row(matrix: Any) -> Any:
    rows, _ = matrix.coords
    return rows


def _col(matrix: Any) -> Any:
    return matrix.coords[-1]


def _register_class(cls: Any, product: Any, properties: dict[str, Any], is_matrix: bool) -> None:
    def applies(b: Builder, matrix: Abstract, *rest: Abstract) -> bool:
        return b.class_of(matrix) is cls

    @entry(cls.__matmul__, cls.dot, *[cls.__mul__] * is_matrix)
    def multiply(b: Builder, matrix: Abstract, other: Abstract) -> Any:
        is_dense = isinstance(other, ArrayValue)
        return product(b, matrix, other) if applies(b, matrix) and is_dense else NotImplemented

    for name, python in {"shape": _shape, "dtype": _dtype, **properties}.items():
        if isinstance(found := getattr(cls, name, None), property):
            definition(found.fget, when=applies)(python)


@once_imported("scipy.sparse")
def _register(module: ModuleType) -> None:
    for flavour in "array", "matrix":
        csr, coo = (getattr(module, f"{name}_{flavour}", None) for name in ("csr", "coo"))
        if csr is not None and coo is not None:
            _register_class(csr, csr_product, {"nnz": _stored_in_rows}, flavour == "matrix")
            _register_class(coo, coo_product, {"row": _row, "col": _col}, flavour == "matrix")
