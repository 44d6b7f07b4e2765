"""Views, elementwise operations, reductions, products, gathers and stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.ir.arrays import dense_strides
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym, product
from pijit.onnx import combining, extents, maths, shaping, views
from pijit.onnx.adapters.checks import refuse_complex
from pijit.onnx.evaluation import Evaluation, adapter
from pijit.onnx.tensors import INT64, ONE, Shape, Tensor, broadcast
from pijit.onnx.views import Reshaped, View
from pijit.ops import arrays as ops
from pijit.ops import linalg

_ZERO = Sym.of(0)


@adapter(ops.VIEW)
def view(e: Evaluation, node: Node, base: View, *_: Tensor) -> View:
    numbers, count = [e.index(each) for each in node.inputs[1:]], len(base.shape)
    moves = [
        tuple(step if axis in along else _ZERO for axis in range(count))
        for along, step in zip(node.attrs["axes"], numbers[count:], strict=True)
    ]
    return base.select(numbers[:count], moves, e.shape(node.result))


@adapter(ops.RESHAPE, ops.PART)
def reshape(e: Evaluation, node: Node, base: View) -> View:
    refuse_complex(e, node)
    old, new = node.inputs[0].type, node.result.type
    if old.dtype != new.dtype:
        e.m.refuse("it reads the bits of numbers as another dtype")
    if not (old.is_dense and new.is_dense):
        e.m.refuse("it sets the strides of an array")
    shape = e.shape(node.result)
    source, order = base.permuted(old.order), new.order
    while isinstance(source.base, Reshaped) and source == views.whole(source.base):
        source = source.base.source
    arranged = views.whole(Reshaped(source, tuple(shape[axis] for axis in order)))
    return arranged.permuted([order.index(axis) for axis in range(len(order))])


@adapter(ops.ALLOCATE)
def allocate(e: Evaluation, node: Node) -> Any:
    refuse_complex(e, node)
    return e.result(node.result, e.m.constant(0, node.result.dtype))


def _element(e: Evaluation, array: View, index: Sequence[Any]) -> View:
    return array.select([e.index(each) for each in index], [], [])


@adapter(ops.LOAD)
def load(e: Evaluation, node: Node, array: View, *_: Tensor) -> Tensor:
    return e.read(_element(e, array, node.inputs[1:]))


@adapter(ops.STORE)
def store(e: Evaluation, node: Node, array: View, value: Tensor, *_: Tensor) -> None:
    e.write(_element(e, array, node.inputs[2:]), value)


@adapter(ops.ASSIGN)
def assign(e: Evaluation, node: Node, target: View, source: Any, mask: View | None = None) -> None:
    value = e.read(source)
    e.write(target, value if mask is None else e.m.where(e.read(mask), value, e.read(target)))


@adapter(ops.MAP)
def map_rule(e: Evaluation, node: Node, *operands: Any) -> Any:
    refuse_complex(e, node)
    operands, name = operands[: -1 if node.attrs.get("masked") else None], node.attrs["rule"].name
    result = e.result(node.result, maths.apply(name, node.result.dtype, *map(e.read, operands)))
    if node.attrs.get("may_be_view"):
        e.copies_if = e.m.constant(False)
    if name == "positive" and e.copies_if is not None:
        for array in (result, *operands):
            if isinstance(array, View):
                array.buffer.apart_if.append(e.copies_if)
        e.copies_if, e.guessed_strides = None, False
    return result


@adapter(ops.IOTA)
def iota(e: Evaluation, node: Node, *_: Tensor) -> Any:
    counted = extents.arange(e.m, e.shape(node.result)[0], *map(e.index, node.inputs))
    return e.result(node.result, counted)


def stretched(x: Tensor, shape: Shape, axes: Sequence[int]) -> Tensor:
    """A compact tensor with its full extents along some axes."""
    return shaping.expand(x, [extent if axis in axes else ONE for axis, extent in enumerate(shape)])


@adapter(ops.REDUCE)
def reduce(e: Evaluation, node: Node, array: View, mask: View | None = None) -> Any:
    name, axes, terms = node.attrs["rule"].name, node.attrs["axes"], e.read(array)
    if mask is not None:
        terms = e.m.where(e.read(mask), terms, combining.identity(name, terms.dtype))
    result = combining.reduce(name, stretched(terms, array.shape, axes), axes)
    if len(getattr(node.result, "shape", ())) < result.ndim:
        result = shaping.reshape(result, [n for at, n in enumerate(result.shape) if at not in axes])
    return e.result(node.result, result)


@adapter(ops.SCAN)
def scan(e: Evaluation, node: Node, array: View) -> Any:
    axis = node.attrs["axis"]
    terms = stretched(e.read(array), array.shape, [axis])
    return e.result(node.result, combining.scan(node.attrs["rule"].name, terms, axis))


@adapter(linalg.MATMUL)
def matmul(e: Evaluation, node: Node, x: View, y: View) -> Any:
    last = len(x.shape) - 1
    left, right = stretched(e.read(x), x.shape, [last]), stretched(e.read(y), y.shape, [last - 1])
    return e.result(node.result, combining.matmul(left, right))


def _indices(
    e: Evaluation, axes: Sequence[int | None], given: Sequence[Any], ndim: int
) -> dict[int, Tensor]:
    """For each axis that is indexed, compact positions with the rank of the selection."""
    indexed = [axis for axis, follows in enumerate(axes) if follows is None]
    tensors = (shaping.with_rank(e.m.cast(e.read(each), INT64), ndim) for each in given)
    return dict(zip(indexed, tensors, strict=True))


def _varying(index: Tensor) -> list[int]:
    return [axis for axis, extent in enumerate(index.shape) if extent != 1]


def _counting(e: Evaluation, shape: Shape, axis: int) -> Tensor:
    return shaping.along(extents.arange(e.m, shape[axis]), axis, len(shape))


def _linear(e: Evaluation, indices: Sequence[Tensor], shape: Sequence[Sym]) -> Tensor:
    total = e.m.constant(0, INT64)
    for index, stride in zip(indices, dense_strides(shape, range(len(shape))), strict=True):
        total += index * extents.scalar(e.m, stride)
    return total


@adapter(ops.GATHER)
def gather(e: Evaluation, node: Node, array: View, *given: Any) -> Any:
    shape, axes = e.shape(node.result), node.attrs["axes"]
    indices = _indices(e, axes, given, len(shape))
    varying = [axis for index in indices.values() for axis in _varying(index)]
    x = stretched(e.read(array), array.shape, list(indices))
    for axis, follows in enumerate(axes):
        if follows is not None and x.shape[axis] != 1:
            if follows in varying or x.shape[axis] != shape[follows] and shape[follows].number:
                indices[axis] = _counting(e, shape, follows)
                varying.append(follows)
    labels: list[list[Any]] = [[follows] for follows in axes]
    if len({*varying}) < len(varying):  # The indices go together, so they become one.
        others = [axis for axis in range(x.ndim) if axis not in indices]
        x = shaping.transpose(x, [*indices, *others])
        merged = _linear(e, list(indices.values()), x.shape[: len(indices)])
        x = shaping.reshape(x, [product(x.shape[: len(indices)]), *x.shape[len(indices) :]])
        indices, labels = {0: merged}, [[], *(labels[axis] for axis in others)]
    for axis, index in sorted(indices.items(), reverse=True):
        labels[axis] = _varying(index)
        x = shaping.take(x, axis, shaping.reshape(index, [index.shape[n] for n in labels[axis]]))
    flat = [label for group in labels for label in group]
    return e.result(node.result, shaping.arrange(x, flat, range(len(shape))))


@adapter(ops.SCATTER)
def scatter(e: Evaluation, node: Node, target: View, source: Any, *given: Any) -> None:
    axes, rule = node.attrs["axes"], node.attrs["rule"]
    shape = broadcast((), *(each.shape for each in (source, *given)))
    indices = _indices(e, axes, given, len(shape))
    every = [indices[n] if at is None else _counting(e, shape, at) for n, at in enumerate(axes)]
    flat = (
        shaping.flatten(shaping.expand(each, shape))
        for each in (_linear(e, every, target.shape), e.read(source))
    )
    old = e.read_full(target)
    new = combining.scatter(rule and rule.name, shaping.flatten(old), *flat)
    e.write(target, shaping.reshape(new, old.shape))


@adapter(ops.NONZERO)
def nonzero(e: Evaluation, node: Node, mask: View) -> tuple[View, ...]:
    count = len(mask.shape)
    found = e.m.emit("NonZero", [e.read_full(mask)], INT64, [Sym.of(count), None])
    rows = (shaping.take(found, 0, e.m.constant(axis, INT64)) for axis in range(count))
    return tuple(map(views.new_array, rows))
