"""Nodes that move elements, with the simplifications that keep a model short.

A tensor is *compact*: an axis along which nothing varies may have one element, and is stretched
only where an operator cannot broadcast. Joining arrays stores pieces into a new one, so cutting a
`Concat` or an `Expand` is simplified until only the pieces are left:

    Concat(cut(Concat(a, zeros), 0, len(a)), b)    ->    Concat(a, b)
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from pijit.ir.symbolic import Index, Sym, product
from pijit.onnx import extents
from pijit.onnx.tensors import INT64, ONE, Shape, Tensor, numbers, shape_of

Label = Hashable


def with_extent(shape: Shape, axis: int, extent: Index) -> Shape:
    return (*shape[:axis], Sym.of(extent), *shape[axis + 1 :])


def reshape(x: Tensor, extents_given: Sequence[Index]) -> Tensor:
    m, shape = x.builder, shape_of(*extents_given)
    while x.shape != shape and x.node and x.node.kind in ("Reshape", "Squeeze", "Unsqueeze"):
        x = x.node.inputs[0]
    if x.shape == shape:
        return x
    unknown = [extent for extent in shape if extent.number is None]
    if len(unknown) <= 1 and 0 not in shape:
        target = [-1 if extent.number is None else extent.number for extent in shape]
        return m.emit("Reshape", [x, m.constant(target, INT64)], x.dtype, shape)
    if [n for n in x.shape if n != 1] == unknown and x.ndim == len(unknown):
        added = [axis for axis, extent in enumerate(shape) if extent == 1]
        return m.emit("Unsqueeze", [x, m.constant(added, INT64)], x.dtype, shape)
    literal = {"allowzero": 1} if m.opset >= 14 else {}
    return m.emit("Reshape", [x, extents.vector(m, shape)], x.dtype, shape, **literal)


def flatten(x: Tensor) -> Tensor:
    return reshape(x, [product(x.shape)])


def with_rank(x: Tensor, ndim: int) -> Tensor:
    return reshape(x, (ONE,) * (ndim - x.ndim) + x.shape)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if (node := x.made_by("Transpose")) is not None:
        return transpose(node.inputs[0], [node.attributes["perm"][axis] for axis in order])
    shape = [x.shape[axis] for axis in order]
    moving = [axis for axis in order if x.shape[axis] != 1]
    if moving == sorted(moving):
        return reshape(x, shape)
    return x.builder.emit("Transpose", [x], x.dtype, shape, perm=tuple(order))


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, order)


def expand(x: Tensor, shape: Sequence[Sym]) -> Tensor:
    """A compact tensor at its full size."""
    if (node := x.made_by("Expand")) is not None:
        x = node.inputs[0]
    own = (ONE,) * (len(shape) - x.ndim) + x.shape
    stretched = [its if mine == 1 else ONE for mine, its in zip(own, shape, strict=True)]
    if all(extent == 1 for extent in stretched):
        return with_rank(x, len(shape))
    full = [its if mine == 1 else mine for mine, its in zip(own, shape, strict=True)]
    return x.builder.emit("Expand", [x, extents.vector(x.builder, stretched)], x.dtype, full)


def cut(x: Tensor, axis: int, start: Index, length: Index, step: Index = 1) -> Tensor:
    """Some positions along an axis, all of which exist."""
    m, (start, length, step) = x.builder, shape_of(start, length, step)
    step = ONE if length == 1 else step
    if (start, length, step) == (0, x.shape[axis], 1):
        return x
    shape = with_extent(x.shape, axis, length)
    if (node := x.made_by("Expand")) is not None:
        source = with_rank(node.inputs[0], x.ndim)
        is_stretched = source.shape[axis] == 1
        return expand(source if is_stretched else cut(source, axis, start, length, step), shape)
    if step == 1 and (pieces := _whole_pieces(x, axis, start, start + length)):
        return concatenate(pieces, axis)
    end = start + length * step
    if step.number is None or step.number == 0 or (step.number < 0 and end.number is None):
        return take(x, axis, extents.arange(m, length, start, step))
    if step.number < 0 and not end.at_least(0):
        if length == 0:
            return cut(x, axis, 0, 0)
        end = Sym.of(-(2**63))
    elif step.number > 0 and end.at_least(x.shape[axis]):
        end = Sym.of(2**63 - 1)
    limits = [extents.vector(m, [each]) for each in (start, end, axis, step)]
    return m.emit("Slice", [x, *limits[: 3 if step == 1 else 4]], x.dtype, shape)


def _whole_pieces(x: Tensor, axis: int, start: Sym, end: Sym) -> list[Tensor]:
    """The parts of a `Concat` between two positions, if it is known which those are."""
    if (node := x.made_by("Concat")) is None or node.attributes["axis"] != axis:
        return []
    low, spans = Sym.of(0), []
    for piece in node.inputs:
        high = low + piece.shape[axis]
        if not (low.at_least(end) or start.at_least(high)):
            is_known = start.at_least(low) or low.at_least(start)
            if not is_known or not (end.at_least(high) or high.at_least(end)):
                return []
            first = start.maximum(low)
            spans.append((piece, first - low, end.minimum(high) - first))
        low = high
    return [cut(piece, axis, first, length) for piece, first, length in spans]


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    flat: list[Tensor] = []
    for piece in pieces:
        node = piece.made_by("Concat")
        if node is not None and node.attributes["axis"] == axis:
            flat += node.inputs
        elif piece.shape[axis] != 0:
            flat.append(piece)
    if len(flat) <= 1:
        return flat[0] if flat else pieces[0]
    length = sum((piece.shape[axis] for piece in flat), Sym.of(0))
    shape = with_extent(flat[0].shape, axis, length)
    return flat[0].builder.emit("Concat", flat, flat[0].dtype, shape, axis=axis)


def take(x: Tensor, axis: int, index: Tensor) -> Tensor:
    shape = x.shape[:axis] + index.shape + x.shape[axis + 1 :]
    return x.builder.emit("Gather", [x, index], x.dtype, shape, axis=axis)


def take_along(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return x.builder.emit("GatherElements", [x, index], x.dtype, index.shape, axis=axis)


def along(vector: Tensor, axis: int, ndim: int) -> Tensor:
    """A vector as a compact tensor that varies along one axis."""
    return reshape(vector, with_extent((ONE,) * ndim, axis, vector.shape[0]))


def arrange(x: Tensor, labels: Sequence[Label], wanted: Sequence[Label]) -> Tensor:
    """Put labelled axes in the wanted order. Of axes with one label the diagonal is kept; an axis
    that is not wanted has one element, and so has one that is missing."""
    kept = [(label, extent) for label, extent in zip(labels, x.shape, strict=True) if extent != 1]
    labels, x = [label for label, _ in kept], reshape(x, [extent for _, extent in kept])
    while twice := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == twice[0]][:2]
        others = [axis for axis in range(x.ndim) if axis not in pair]
        x, side = transpose(x, others + pair), x.shape[pair[0]]
        x = cut(reshape(x, [*x.shape[:-2], side * side]), len(others), 0, side, side + 1)
        labels = [*(labels[axis] for axis in others), twice[0]]
    sizes = dict(zip(labels, x.shape, strict=True))
    x = transpose(x, [labels.index(label) for label in wanted if label in sizes])
    return reshape(x, [sizes.get(label, ONE) for label in wanted])


def is_uniform(x: Tensor) -> bool:
    return numbers(x.shape) == [1] * x.ndim
