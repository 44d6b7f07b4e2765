"""`@` and its relatives. Each becomes a matrix product, or a sum of elementwise products.

A sum of products fuses with its neighbours, and is the better form wherever BLAS could not reuse
what it loads: for two vectors, and for a long matrix times a tiny one. It also serves for integers,
which BLAS does not take.

    u @ v    ->    reduce<add> (map<multiply> u, v)
    A @ v    ->    (matmul A, v[:, None])[:, 0]
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym, product
from pijit.ir.types import Scalar
from pijit.ir.values import NONE, Constant
from pijit.ops import arrays as ops
from pijit.ops import elementwise, linalg, tiny
from pijit.ops.windows import overlapping_axes
from pijit.special_funcs import containers
from pijit.special_funcs.numpy import creation, operands, views
from pijit.special_funcs.table import entry

MAX_THIN = 9  # terms in each element of a thin product
MAX_EXPONENT = 1 << 12  # of a matrix power, which is written out
_ZERO, _ONE, _TWO = map(Constant, range(3))


@functools.cache
def _warning_name(function: Callable[..., Any]) -> str | None:
    """What NumPy calls a product when it overflows. Some versions do not warn of some."""
    huge = np.full((2, 2), 1e300)
    try:
        with np.errstate(over="raise"):
            function(huge, huge)
    except FloatingPointError as error:
        return str(error).rpartition(" ")[2]
    return None


def _watch(b: Builder, result: Any, name: str | None) -> Any:
    if name is not None and result.type.dtype.kind in "fc":
        operands.may_warn(b, result.node, elementwise.ARITHMETIC, name)
    return result


def common(b: Builder, *given: Abstract) -> list[ArrayValue]:
    """The operands as arrays of their common dtype."""
    found: list[Any] = [operands.operand(b, value) for value in given]
    if not all(isinstance(value, ArrayValue) and tiny.has_plain_dtype(value) for value in found):
        raise Decline("an operand is not an array of numbers")
    dtype = operands.native_dtype(np.result_type(*(array.dtype for array in found)))
    return [operands.cast(b, array, dtype) for array in found]


def reshape(b: Builder, array: ArrayValue, shape: Sequence[Sym]) -> ArrayValue:
    """The elements in C order under another shape, copied if their strides demand it."""
    merges = [n for n in array.shape if n != 1] != [n for n in shape if n != 1]
    if merges and not array.type.is_contiguous:
        array = views.in_order(b, array)
    return views.reshaped(b, array, list(shape))


def sum_of_products(
    b: Builder,
    factors: Sequence[ArrayValue],
    axes: tuple[int, ...],
    name: str | None,
    loops: Sequence[int] | None = None,
    order: Sequence[int] | None = None,
) -> Any:
    """Multiply arrays of one shape and sum over `axes`. `loops` orders all axes for the walk, and
    `order` those of the result in memory."""
    terms, dtype = factors[0], factors[0].dtype
    loops = operands.result_order(factors, terms.ndim) if loops is None else loops
    for factor in factors[1:]:
        terms = operands.new_array(
            b, ops.MAP, [terms, factor], dtype, terms.shape, loops, rule=elementwise.multiply
        )
        _watch(b, terms, name)
    if not axes:
        return terms
    attrs: dict[str, Any] = {"rule": elementwise.add, "axes": axes, "masked": False}
    if shape := [extent for axis, extent in enumerate(terms.shape) if axis not in axes]:
        total = operands.new_array(b, ops.REDUCE, [terms], dtype, shape, order, **attrs)
    else:
        total = b.emit(ops.REDUCE, [terms], Scalar(dtype), **attrs)
    return _watch(b, total, name)


def _suits_blas(array: ArrayValue) -> bool:
    """Otherwise NumPy's loop multiplies element by element."""
    rows, columns = array.strides[-2:]
    is_vector = any(extent == 1 for extent in array.shape[-2:])
    return tiny.is_tiny(array) or is_vector or (1 in (rows, columns) and 0 not in (rows, columns))


def common_batch(b: Builder, stacks: Sequence[ArrayValue]) -> tuple[tuple[Sym, ...], list[int]]:
    """The extents that the batch axes broadcast to, and their order in the memory of a result."""
    corners = [
        operands.view(b, each, [(axis,) for axis in range(each.ndim - 2)], each.shape[:-2])
        for each in stacks
        if each.ndim > 2
    ]
    batch = operands.broadcast_shape(b, corners)
    return batch, operands.result_order(corners, len(batch))


def matrix_product(b: Builder, x: ArrayValue, y: ArrayValue, name: str | None) -> Any:
    """The product of two stacks of matrices of one dtype, whose batch axes broadcast."""
    if x.dtype.kind == "f" and (lowered := b.session.memory.get("lower precision")):
        return lowered(b, x, y, functools.partial(_matrix_product, name=name))
    return _matrix_product(b, x, y, name)


def _matrix_product(b: Builder, x: ArrayValue, y: ArrayValue, name: str | None) -> Any:
    b.same_extent(x.shape[-1], y.shape[-2], "raise")
    batch, order = common_batch(b, [x, y])
    order += [len(batch), len(batch) + 1]
    shape, fuses = (*batch, x.shape[-2], y.shape[-1]), _is_better_fused(b, x, y)
    if not fuses:
        x, y = (each if _suits_blas(each) else views.in_order(b, each) for each in (x, y))
    x, y = (operands.broadcast_to(b, each, batch + each.shape[-2:]) for each in (x, y))
    if not fuses:
        return _watch(b, operands.new_array(b, linalg.MATMUL, [x, y], x.dtype, shape, order), name)
    space, lead = (*shape[:-1], x.shape[-1], shape[-1]), len(batch)
    outer = [(axis,) for axis in range(lead)]
    left = operands.view(b, x, [*outer, (lead,), (lead + 1,), ()], space)
    right = operands.view(b, y, [*outer, (), (lead,), (lead + 1,)], space)
    # The innermost loop follows the memory of the right operand.
    inner = [lead + 1, lead + 2] if y.strides[-1] == 1 and shape[-1] != 1 else [lead + 2, lead + 1]
    return sum_of_products(b, [left, right], (lead + 1,), name, [*range(lead + 1), *inner], order)


def _is_better_fused(b: Builder, x: ArrayValue, y: ArrayValue) -> bool:
    sizes = [product(each.shape[-2:]).number or 0 for each in (x, y)]
    small = [0 < size <= tiny.MAX_ELEMENTS for size in sizes]
    if all(small):
        return False
    if x.dtype.kind not in "fc":
        return True
    # Where errors may raise, each operation gets a kernel, and all the terms would be stored.
    is_thin = any(small) and (x.shape[-1].number or 0) in range(1, MAX_THIN + 1)
    is_thin &= not (_is_copy_of_windows(x) or _is_copy_of_windows(y))
    return is_thin and x.dtype.kind == "f" and bool(b.session.memory["quiet"])


def _is_copy_of_windows(array: ArrayValue) -> bool:
    """A real product reads through such a copy, which is many times the size of its source."""
    node = array.root.node
    if node is None or node.op is not ops.MAP or node.attrs["rule"] is not elementwise.positive:
        return False
    return isinstance(node.inputs[0], ArrayValue) and bool(overlapping_axes(node.inputs[0]))


def as_column(b: Builder, vectors: ArrayValue) -> ArrayValue:
    axes = [(axis,) for axis in range(vectors.ndim)]
    return operands.view(b, vectors, [*axes, ()], [*vectors.shape, 1])


def as_row(b: Builder, vectors: ArrayValue) -> ArrayValue:
    *batch, last = ((axis,) for axis in range(vectors.ndim))
    return operands.view(
        b, vectors, [*batch, (), last], [*vectors.shape[:-1], 1, vectors.shape[-1]]
    )


def without_axis(b: Builder, array: ArrayValue, axis: int) -> ArrayValue:
    """A new array that lacks an axis of one element. The copy fuses into whatever reads it."""
    kept = [n for n in range(array.ndim) if n != axis % array.ndim]
    order = [kept.index(n) for n in array.type.order if n in kept]
    return views.in_order(b, views.permute(b, array, kept), order)


def multiply(b: Builder, x: ArrayValue, y: ArrayValue, name: str | None) -> Any:
    """`x @ y` for arrays of one dtype."""
    if x.ndim == y.ndim == 1:
        b.same_extent(x.shape[0], y.shape[0], "raise")
        return sum_of_products(b, [x, y], (0,), name)
    if x.ndim == 1:
        return without_axis(b, matrix_product(b, as_row(b, x), y, name), -2)
    if y.ndim == 1:
        return without_axis(b, matrix_product(b, x, as_column(b, y), name), -1)
    return matrix_product(b, x, y, name)


def contract(
    b: Builder, x: ArrayValue, y: ArrayValue, xs: Sequence[int], ys: Sequence[int], name: str | None
) -> Any:
    """Sum over the axes `xs` of `x` paired with `ys` of `y`. The other axes follow in order."""
    for left, right in zip(xs, ys, strict=True):
        b.same_extent(x.shape[left], y.shape[right], "raise")
    rows = [axis for axis in range(x.ndim) if axis not in xs]
    columns = [axis for axis in range(y.ndim) if axis not in ys]
    x, y = views.permute(b, x, [*rows, *xs]), views.permute(b, y, [*ys, *columns])
    if not rows and not columns:
        return sum_of_products(b, [x, y], tuple(range(x.ndim)), name)
    leading, trailing = x.shape[: len(rows)], y.shape[len(ys) :]
    inner = product(x.shape[len(rows) :])
    flat = reshape(b, x, [product(leading), inner]), reshape(b, y, [inner, product(trailing)])
    result = matrix_product(b, *flat, name)
    if len(leading) == len(trailing) == 1:
        return result
    return views.in_order(b, reshape(b, result, leading + trailing))


def _deliver(b: Builder, result: Any, out: Abstract) -> Any:
    if out == NONE:
        return result
    if not (isinstance(out, ArrayValue) and isinstance(result, ArrayValue)):
        raise Decline("the output is not an array")
    if out.dtype != result.dtype or out.ndim != result.ndim or not out.type.is_contiguous:
        raise Decline("the output is not laid out like the result")
    for mine, its in zip(out.shape, result.shape, strict=True):
        b.same_extent(mine, its)
    operands.assign(b, out, result)
    return out


def _has_array(*given: Abstract) -> bool:
    return any(isinstance(value, ArrayValue) for value in given)


@entry(np.matmul, np.linalg.matmul)
def matmul(b: Builder, x: Abstract, y: Abstract, /, out: Abstract = NONE) -> Any:
    left, right = common(b, x, y)
    return _deliver(b, multiply(b, left, right, "matmul"), out)


@entry(operator.matmul)
def matmul_operator(b: Builder, x: Abstract, y: Abstract) -> Any:
    return matmul(b, x, y) if _has_array(x, y) and _are_numeric(b, x, y) else NotImplemented


@entry(operator.imatmul)
def matmul_in_place(b: Builder, x: Abstract, y: Abstract) -> Any:
    if not (isinstance(x, ArrayValue) and isinstance(y, ArrayValue) and y.ndim > 1):
        return NotImplemented
    return matmul(b, x, y, x)


def _are_numeric(b: Builder, *given: Abstract) -> bool:
    """An object of another class has to be offered the operation."""
    return all(isinstance(x, ArrayValue) or containers.sequence_parts(b, x) for x in given)


@entry(np.dot, np.ndarray.dot)
def dot(builder: Builder, /, a: Abstract, b: Abstract, out: Abstract = NONE) -> Any:
    x, y = common(builder, a, b)
    name = _warning_name(np.dot)
    if max(x.ndim, y.ndim) <= 2:
        return _deliver(builder, multiply(builder, x, y, name), out)
    if x.ndim > 1 and y.ndim > 2:
        raise Decline("NumPy 2.6 deprecates this use of `dot`")
    return _deliver(builder, contract(builder, x, y, [x.ndim - 1], [max(y.ndim - 2, 0)], name), out)


@entry(np.inner)
def inner(b: Builder, first: Abstract, second: Abstract, /) -> Any:
    x, y = common(b, first, second)
    return contract(b, x, y, [x.ndim - 1], [y.ndim - 1], _warning_name(np.inner))


@entry(np.vdot)
def vdot(b: Builder, first: Abstract, second: Abstract, /) -> Any:
    x, y = common(b, first, second)
    if x.ndim != y.ndim or any(map(operator.ne, x.shape, y.shape)) and x.ndim > 1:
        x, y = (reshape(b, each, [each.size]) for each in (x, y))
    axes = range(x.ndim)
    return contract(b, _conjugate(b, x), y, axes, axes, _warning_name(np.vdot))


def _conjugate(b: Builder, array: ArrayValue) -> Any:
    return b.call(np.conjugate, array) if array.dtype.kind == "c" else array


@entry(np.vecdot, np.linalg.vecdot)
def vecdot(b: Builder, first: Abstract, second: Abstract, /) -> Any:
    x, y = common(b, first, second)
    b.same_extent(x.shape[-1], y.shape[-1], "raise")
    shape = operands.broadcast_shape(b, [x, y])
    loops = operands.result_order([x, y], len(shape))
    factors = [operands.broadcast_to(b, each, shape) for each in (_conjugate(b, x), y)]
    order = [axis for axis in loops if axis < len(shape) - 1]
    return sum_of_products(b, factors, (len(shape) - 1,), "vecdot", loops, order)


def matvec(b: Builder, first: Abstract, second: Abstract, /) -> Any:
    x, y = common(b, first, second)
    if x.ndim < 2:
        return NotImplemented
    return without_axis(b, matrix_product(b, x, as_column(b, y), "matvec"), -1)


def vecmat(b: Builder, first: Abstract, second: Abstract, /) -> Any:
    x, y = common(b, first, second)
    if y.ndim < 2:
        return NotImplemented
    return without_axis(b, matrix_product(b, as_row(b, _conjugate(b, x)), y, "vecmat"), -2)


for _handler in matvec, vecmat:  # from NumPy 2.2 on
    if hasattr(np, _handler.__name__):
        entry(getattr(np, _handler.__name__))(_handler)


@entry(np.tensordot)
def tensordot(builder: Builder, /, a: Abstract, b: Abstract, axes: Abstract = _TWO) -> Any:
    x, y = common(builder, a, b)
    given = builder.constant(axes, "the axes")
    if type(given) is int:
        given = range(-given, 0), range(given)
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise Decline("the axes are not valid")
    xs, ys = (_listed_axes(each, array.ndim) for each, array in zip(given, (x, y), strict=True))
    if len(xs) != len(ys):
        raise Decline("the axes are not in pairs")
    result = contract(builder, x, y, xs, ys, _warning_name(np.dot))
    if isinstance(result, ArrayValue):
        return result
    holder = creation.allocate(builder, [], x.dtype)
    builder.node(ops.STORE, [holder, result])
    return holder


def _listed_axes(given: Any, ndim: int) -> list[int]:
    listed = list(given) if isinstance(given, list | tuple | range) else [given]
    if not all(type(axis) is int and -ndim <= axis < ndim for axis in listed):
        raise Decline("the axes are not valid")
    axes = [axis % ndim for axis in listed]
    if len(set(axes)) < len(axes):
        raise Decline("an axis is repeated")
    return axes


@entry(np.kron)
def kron(builder: Builder, /, a: Abstract, b: Abstract) -> Any:
    x, y = common(builder, a, b)
    if x.ndim != y.ndim or not (x.type.is_contiguous and y.type.is_contiguous):
        raise Decline("the layout of the result follows that of the operands")
    pairs = list(zip(x.shape, y.shape, strict=True))
    space = [extent for pair in pairs for extent in pair]
    factors = [
        operands.view(
            builder, each, [(n // 2,) * (n % 2 == side) for n in range(len(space))], space
        )
        for side, each in enumerate((x, y))
    ]
    result = builder.call(np.multiply, *factors)
    return reshape(builder, result, [left * right for left, right in pairs])


@entry(np.cross, np.linalg.cross)
def cross(builder: Builder, /, a: Abstract, b: Abstract, *, axis: Abstract = NONE) -> Any:
    x, y = common(builder, a, b)
    if x.dtype.kind in "bc":
        raise Decline("the operands are not real numbers")
    if axis == NONE:
        return _cross(builder, x, y)
    x, y = (builder.call(np.moveaxis, each, axis, -1) for each in (x, y))
    return builder.call(np.moveaxis, _cross(builder, x, y), -1, axis)


def _cross(b: Builder, x: ArrayValue, y: ArrayValue) -> ArrayValue:
    for each in x, y:
        b.same_extent(each.shape[-1], 3, "has three components")
    left, right = ([_component(b, each, n) for n in range(3)] for each in (x, y))

    def term(i: int, j: int) -> Any:
        return b.call(np.multiply, left[i % 3], right[j % 3])

    parts = [b.call(np.subtract, term(n + 1, n + 2), term(n + 2, n + 1)) for n in range(3)]
    batch = getattr(parts[0], "shape", ())
    result = creation.allocate(b, [*batch, Sym.of(3)], x.dtype)
    for n, part in enumerate(parts):
        if batch:
            operands.assign(b, _component(b, result, n), part)
        else:
            b.node(ops.STORE, [result, part, n])
    return result


def _component(b: Builder, array: ArrayValue, position: int) -> Any:
    if array.ndim == 1:
        return b.emit(ops.LOAD, [array, position], Scalar(array.dtype))
    axes = [(axis,) for axis in range(array.ndim - 1)]
    return operands.view(b, array, axes, array.shape[:-1], [*[0] * len(axes), position])


@entry(np.linalg.matrix_power)
def matrix_power(b: Builder, a: Abstract, n: Abstract) -> Any:
    exponent = b.constant(n, "the exponent")
    if not isinstance(a, ArrayValue) or a.ndim < 2 or type(exponent) is not int:
        return NotImplemented
    if not 0 < abs(exponent) <= MAX_EXPONENT:
        return NotImplemented
    b.same_extent(a.shape[-1], a.shape[-2], "raise")
    power = b.call(np.linalg.inv, a) if exponent < 0 else a
    if abs(exponent) == 3:
        return matmul(b, matmul(b, power, power), power)
    result = None
    for position in range(abs(exponent).bit_length()):
        power = matmul(b, power, power) if position else power
        if abs(exponent) >> position & 1:
            result = power if result is None else matmul(b, result, power)
    return result


@entry(np.linalg.multi_dot)
def multi_dot(b: Builder, matrices: Abstract, /) -> Any:
    """NumPy orders the products by their sizes, which only matters where they are large."""
    parts = containers.sequence_parts(b, matrices)
    if parts is None or len(parts.items) < 2:
        return NotImplemented
    for position, item in enumerate(parts.items):
        ranks = (1, 2) if position in (0, len(parts.items) - 1) else (2,)
        if not isinstance(item, ArrayValue) or item.ndim not in ranks or not tiny.is_tiny(item):
            return NotImplemented
    return functools.reduce(functools.partial(dot, b), parts.items)


@views.on_array(np.trace, np.ndarray.trace)
def trace(
    b: Builder,
    a: ArrayValue,
    offset: Abstract = _ZERO,
    axis1: Abstract = _ZERO,
    axis2: Abstract = _ONE,
) -> Any:
    return b.call(np.sum, b.call(np.diagonal, a, offset, axis1, axis2), -1)
