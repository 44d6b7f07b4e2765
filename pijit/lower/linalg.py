"""Adapters for products and factorisations: written out if small, and else NumPy's own loops.

Those loops are the ones that `np.matmul` and `np.linalg` end up in, called here with pointers and
strides instead of objects. A product that the engine has regrouped goes to `ge.products` instead.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg  # type: ignore[attr-defined]

from pijit.ge import flags, matrices, scalars, stacks
from pijit.ge.llvm import Code, Reg
from pijit.ge.products import blocks, registers
from pijit.ge.stacks import Size, Strided
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.lower.unrolled import operands_of
from pijit.lower.writer import Writer, adapter
from pijit.ops import elementwise, linalg
from pijit.runtime import householder

_FUNCTIONS, _LOOP_DATA = 32, 40  # offsets in a `PyUFuncObject`
_GUFUNCS = {name: f"{name}_lo" for name in ("cholesky", "eigh", "eigvalsh")}
_HUGE_WORK, _SYMMETRIC_WORK = 1 << 29, 1 << 24  # multiplications
_LAPACK_OVERHEAD = 300  # of one call, in multiplications


def _strided(w: Writer, value: Any) -> Strided:
    """A result that is a number gets a place on the stack."""
    if not isinstance(value, ArrayValue):
        return Strided(value.type.dtype, w.code.alloca("i8", value.type.dtype.itemsize), (), ())

    def sizes(given: Sequence[Sym]) -> tuple[Size, ...]:
        return tuple(w.one(size) if size.number is None else size.number for size in given)

    return Strided(value.dtype, w.data(value), sizes(value.shape), sizes(value.strides))


def _call_loop(ufunc: np.ufunc, operands: Sequence[Strided]) -> None:
    """One pass of a generalised ufunc."""
    code = operands[0].data.code
    names = re.findall(r"\w+", str(ufunc.signature))
    extents = dict(zip(names, (n for operand in operands for n in operand.shape), strict=True))
    chars = "".join(operand.dtype.char for operand in operands)
    index = ufunc.types.index(f"{chars[: ufunc.nin]}->{chars[ufunc.nin :]}")

    def linked(field: int) -> Reg:
        table = ctypes.c_size_t.from_address(id(ufunc) + field).value
        address = table and ctypes.c_size_t.from_address(table + 8 * index).value
        return Reg(code, "ptr", code.module.symbol(address, ufunc) if address else "null")

    steps: list[Size] = [0] * len(operands)
    steps += [stride * x.dtype.itemsize for x in operands for stride in x.strides]
    tables: list[Sequence[Size]] = [
        [operand.data for operand in operands],
        [1, *extents.values()],
        steps,
    ]
    args = [*(scalars.table(code, table) for table in tables), linked(_LOOP_DATA)]
    code.emit("void", f"call void {linked(_FUNCTIONS).text}({', '.join(map(str, args))})")


def _work(code: Code, *extents: Size) -> Reg:
    return functools.reduce(operator.mul, map(code.word, extents))


# Products


def _is_short(left: Strided, right: Strided) -> bool:
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    if not (isinstance(rows, int) and isinstance(inner, int) and isinstance(columns, int)):
        return False
    return matrices.is_short_product(rows, inner, columns, left.dtype.kind == "c")


def _multiply(operands: Sequence[Strided]) -> None:
    left, right, _ = operands
    if _is_short(left, right):
        matrices.product(*(operand.tile() for operand in operands))
    else:
        _call_loop(np.matmul, operands)


def _matrix_by_matrix(w: Writer, node: Node, watched: int) -> Reg:
    code = w.code
    operands = [_strided(w, value) for value in (*node.inputs[:2], node.inputs[-1])]
    left, right, _ = operands
    work = _work(code, *left.shape[-2:], right.shape[-1])
    if depth := len(left.shape) - 2:
        return stacks.for_each_matrix(operands, depth, work, _multiply, watched)
    if _is_short(left, right):
        return stacks.watching(_multiply, operands, watched)
    with stacks.outside_python(code, work):
        stacks.make_room_for_blas(code, work)
        return stacks.watching(_multiply, operands, watched)


def _regrouped(w: Writer, node: Node, watched: int) -> Reg:
    code, (left, right, *numbers, result) = w.code, node.inputs
    pairs = iter(zip(numbers[::2], numbers[1::2], strict=True))
    indices, extents = [], []
    for count in node.attrs["axes"]:
        axes = [next(pairs) for _ in range(count)][::-1] or [(1, 0)]
        extents.append([w.one(Sym.of(extent)) for extent, _ in axes])
        sizes = [size for n, step in axes for size in (n, Sym.of(step) * result.dtype.itemsize)]
        indices.append(scalars.table(code, [len(axes), *(w.one(Sym.of(size)) for size in sizes)]))
    operands = [
        scalars.table(code, [w.data(array), *indices[3 * n : 3 * n + 3]])
        for n, array in enumerate((left, right, result))
    ]
    mode = blocks.STORES if node.op is linalg.MATMUL else blocks.ADDS + node.attrs["overlaps"]
    table = registers.table(result.dtype).emit(code)
    # All of the left operand, times the lines of the right one.
    with stacks.outside_python(code, _work(code, *itertools.chain(*extents[:3], extents[4]))):
        raised = code.routine(blocks.multiply, table, *operands, mode, watched)
    with code.when(code.compare("sge", raised, blocks.NO_MEMORY), likely=False):
        w.or_fail(code.call("PyErr_NoMemory", "ptr"))
    return raised


def _by_size(w: Writer, node: Node, watched: int) -> Reg:
    """A product of two plain matrices is left to BLAS where that knows better."""
    code, (left, right, *_) = w.code, node.inputs
    work = _work(code, *map(w.one, (*left.shape, right.shape[-1])))
    # Of a matrix times its own transpose, NumPy computes only half.
    is_symmetric = code.compare("eq", w.data(left), w.data(right))
    limit = code.select(is_symmetric, code.word(_SYMMETRIC_WORK), _HUGE_WORK)
    is_own, raised = code.compare("ult", work, limit), code.variable(code.word(0))
    with code.when(is_own):
        raised.set(_regrouped(w, node, watched))
    with code.when(~is_own):
        raised.set(_matrix_by_matrix(w, node, watched))
    return raised.get()


@adapter(linalg.MATMUL, linalg.ADD_PRODUCT)
def matmul(w: Writer, node: Node) -> None:
    code, (watched, _) = w.code, node.attrs.get("warns", (0, ""))
    if node.snapshot is None:
        watched &= ~elementwise.UNDERFLOW
    if "axes" not in node.attrs:
        raised = _matrix_by_matrix(w, node, watched)
    elif node.attrs.get("plain") and node.inputs[0].ndim == 2:
        raised = _by_size(w, node, watched)
    else:
        raised = _regrouped(w, node, watched)
    if node.snapshot is not None:
        w.check(code.compare("eq", raised, 0), node)
    elif watched and node.place is not None:
        w.warnings.warn(node, raised)


# Factorisations


def _orthogonalise(operands: Sequence[Strided]) -> None:
    """NumPy's QR takes two loops, of which the first overwrites its operand."""
    matrix, q, reflectors, scales = operands
    code = matrix.data.code
    done = code.word(0)
    is_narrow = any(isinstance(n, int) and n < householder.LEAST_RANK for n in matrix.shape)
    if householder.IS_AVAILABLE and matrix.dtype == np.float64 and not is_narrow:
        given = *matrix.shape, matrix.data, *matrix.strides, q.data, reflectors.data
        done = code.routine(householder.factorise, *given)
        flags.clear(code)  # NumPy reports nothing but a failure, and this routine has none.
    with code.when(code.compare("eq", done, 0)):
        with code.loop(0, matrix.shape[0]) as row, code.loop(0, matrix.shape[1]) as column:
            _copy(matrix.at(row).at(column), reflectors.at(row).at(column))
        _call_loop(_umath_linalg.qr_r_raw, [reflectors, scales])
        _call_loop(_umath_linalg.qr_reduced, [reflectors, scales, q])


def _by_lapack(routine: str, operands: Sequence[Strided]) -> Reg:
    """The flags that NumPy would act on. It reports a failure as an invalid operation."""
    if routine == "qr":
        return stacks.watching(_orthogonalise, operands, flags.INVALID)
    ufunc = getattr(_umath_linalg, _GUFUNCS.get(routine, routine))
    watched = elementwise.TROUBLE if routine in ("det", "slogdet") else flags.INVALID
    return stacks.watching(functools.partial(_call_loop, ufunc), operands, watched)


def _spare(operand: Strided) -> Strided:
    """Memory whose address LAPACK may be given, so that the operand can stay in registers."""
    shape = operand.tile().shape
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    data = operand.data.code.alloca("i8", math.prod(shape) * operand.dtype.itemsize)
    return Strided(operand.dtype, data, shape, strides)


def _copy(source: Strided, target: Strided) -> None:
    old, new = source.tile(), target.tile()
    for run in new.runs():
        new.store(old.load(run), run)


def _is_small(routine: str, operands: Sequence[Strided], depth: int = 0) -> bool:
    extents = [extent for operand in operands for extent in operand.shape[depth:]]
    fits = all(isinstance(n, int) and 0 < n <= matrices.MAX_ORDER for n in extents)
    return fits and operands[0].dtype == np.float64 and routine in matrices.FACTORISATIONS


def _factorise(routine: str, inputs: int, operands: Sequence[Strided]) -> Reg:
    if not _is_small(routine, operands):
        return _by_lapack(routine, operands)
    code = operands[0].data.code
    is_sure = matrices.FACTORISATIONS[routine](*(operand.tile() for operand in operands))
    raised = code.variable(code.const("i64", 0))
    with code.when(~is_sure, likely=False):
        spares = [_spare(operand) for operand in operands]
        for operand, spare in zip(operands[:inputs], spares, strict=False):
            _copy(operand, spare)
        raised.set(_by_lapack(routine, spares))
        for operand, spare in zip(operands[inputs:], spares[inputs:], strict=True):
            _copy(spare, operand)
    return raised.get()


@adapter(linalg.LINALG)
def factorise(w: Writer, node: Node) -> None:
    code, given, outputs = w.code, operands_of(node), node.attrs["outputs"]
    operands = [_strided(w, value) for value in given + outputs]
    routine = node.attrs["routine"]
    body = functools.partial(_factorise, routine, len(given))
    depth, (rows, columns) = given[0].ndim - 2, operands[0].shape[-2:]
    is_small = _is_small(routine, operands, depth)
    work = _work(code, rows, columns, columns) + (0 if is_small else _LAPACK_OVERHEAD)
    if depth:
        raised = stacks.for_each_matrix(operands, depth, work * 4, body, 0)
    elif is_small:
        raised = body(operands)
    else:
        with stacks.outside_python(code, work):
            stacks.make_room_for_blas(code, work)
            raised = body(operands)
    if node.snapshot is not None:
        w.check(code.compare("eq", raised, 0), node)
    for value, operand in zip(outputs, operands[len(given) :], strict=True):
        if not isinstance(value, ArrayValue):
            w.define(value, scalars.registers(scalars.load(code, operand.dtype, operand.data)))
