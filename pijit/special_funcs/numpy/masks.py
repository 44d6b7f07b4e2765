"""Boolean indexing without the temporary.

`f(x[mask])` is remembered as such. If it is only summed or stored back under the same mask, it is
computed over the whole of `x` instead, with the elements outside the mask switched off:

    x[mask] -= 1        ->  assign x, x - 1 where mask
    (x * y)[mask].sum() ->  reduce add, x * y where mask
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import make_tuple
from pijit.ir import arrays, graph, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import control
from pijit.ops import elementwise as rules
from pijit.special_funcs.numpy import operands, views
from pijit.special_funcs.numpy.views import on_elements

MAX_DEPTH = 40


def spread(b: Builder, array: ArrayValue, axis: int, mask: ArrayValue) -> ArrayValue:
    """The mask in the shape of the array whose axes from `axis` on it indexes."""
    for position, extent in enumerate(mask.shape):
        b.same_extent(array.shape[axis + position], extent, "raise")
    return operands.along(b, mask, axis, array.shape)


def positions(b: Builder, array: ArrayValue, axis: int, mask: ArrayValue) -> list[ArrayValue]:
    """Nobody sees how these vectors lie in memory, so a dense mask is searched as one row."""
    spread(b, array, axis, mask)
    in_c_order = mask.type.is_dense and list(mask.type.order) == sorted(mask.type.order)
    if mask.ndim == 1 or not in_c_order:
        return _nonzero(b, mask)
    (rest,), found = _nonzero(b, views.flat(b, mask)), []
    for extent in reversed(mask.shape[1:]):
        outer = operands.on_indices(b, rules.floor_divide, rest, extent.maximum(1))
        assert outer.node is not None
        outer.node.attrs.pop("warns", None)  # It has none to give, and may turn out to be unused.
        taken = operands.on_indices(b, rules.multiply, outer, extent)
        found.append(operands.on_indices(b, rules.subtract, rest, taken))
        rest = outer
    return [rest, *reversed(found)]


def _nonzero(b: Builder, mask: ArrayValue) -> list[ArrayValue]:
    # The vectors for several axes are the columns of one matrix.
    step = types.DENSE if mask.ndim == 1 else types.ANY
    kind = types.Array(operands.INT64, (None,), (0,), (step,))
    found = b.emit(ops.NONZERO, [mask], types.Tuple((kind,) * mask.ndim))
    vectors = [b.emit(control.ITEM, [found], kind, position=0)]
    for position in range(1, mask.ndim):
        vector = arrays.fresh(kind, vectors[0].shape)
        vectors.append(b.emit(control.ITEM, [found], vector, position=position))
    return vectors


def remember(
    b: Builder, picked: ArrayValue, source: ArrayValue, axis: int, mask: ArrayValue
) -> None:
    b.state.reads["picked", picked] = (source, axis, mask), graph.MEMORY


def origin(b: Builder, value: Value, depth: int = 0) -> tuple[ArrayValue, int, ArrayValue] | None:
    """An array that `value` was computed from by way of a mask, the mask's axis, and the mask."""
    if ("picked", value) in b.state.reads:
        return b.state.reads["picked", value][0]
    node = value.node
    if node is None or node.op is not ops.MAP or node.snapshot is not None or depth > MAX_DEPTH:
        return None
    rule = node.attrs["rule"]
    # For NumPy's own loops, no operand is known that is sure to raise no flag.
    if ("untouched", value) not in b.state.reads or rule.ufunc or rule.warns_of_nan:
        return None
    first, *others = [
        origin(b, each, depth + 1)
        for each in dict.fromkeys(node.inputs)
        if isinstance(each, ArrayValue)
    ] or [None]
    alike = first and all(
        other and other[1] == first[1] and other[2] is first[2] for other in others
    )
    return first if alike else None


def expand(b: Builder, value: Value, mask: ArrayValue) -> ArrayValue:
    """A value that has an `origin`, at every position. `mask` is spread to that shape."""
    done: dict[Value, Value] = {}

    def whole(part: Value) -> Value:
        if not isinstance(part, ArrayValue):
            return part
        if ("picked", part) in b.state.reads:
            return b.state.reads["picked", part][0][0]
        if part not in done:
            node: Node = part.node  # type: ignore[assignment]
            inputs = [whole(each) for each in node.inputs]
            order = operands.result_order(inputs, mask.ndim)
            attrs = node.attrs | {"masked": True}
            done[part] = operands.new_array(
                b, ops.MAP, [*inputs, mask], part.dtype, mask.shape, order, **attrs
            )
            done[part].node.attrs["replaces"] = node  # type: ignore[union-attr]
        return done[part]

    return whole(value)  # type: ignore[return-value]


def assign(b: Builder, target: ArrayValue, axis: int, mask: ArrayValue, source: Value) -> bool:
    """`target[..., mask] = source`, if that can be done without the mask's positions."""
    whole = spread(b, target, axis, mask)
    trailing = target.ndim - axis - mask.ndim
    if isinstance(source, ArrayValue) and source.ndim > trailing:
        found = origin(b, source)
        if found is None or found[1] != axis or found[2] is not mask:
            return False
        if [extent == 1 for extent in target.shape] != [extent == 1 for extent in found[0].shape]:
            return False
        operands.broadcast_to(b, found[0], target.shape)
        source = expand(b, source, whole)
    operands.assign(b, target, source, whole)
    return True


@on_elements(np.nonzero, np.ndarray.nonzero, np.where)
def nonzero(b: Builder, a: ArrayValue, /) -> Any:
    return make_tuple(_nonzero(b, operands.cast(b, a, np.dtype(bool))))


@on_elements(np.flatnonzero)
def flat_nonzero(b: Builder, a: ArrayValue) -> Any:
    return _nonzero(b, views.flat(b, operands.cast(b, a, np.dtype(bool))))[0]
