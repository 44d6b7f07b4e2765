"""What all array operations share: operands, broadcasting, the layout of results, and warnings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue, Shape
from pijit.ir.graph import Node, Op
from pijit.ir.symbolic import Index, Sym
from pijit.ir.types import BOOL, ZERO, Scalar
from pijit.ir.values import Constant, Value, range_of
from pijit.ops import arrays as ops
from pijit.ops import control, elementwise, objects
from pijit.ops.elementwise import Dtype, Rule
from pijit.special_funcs import numbers, purity


def operand(b: Builder, value: Abstract) -> Value | None:
    """A number or an array with axes, if NumPy would see one in `value`."""
    if isinstance(value, ArrayValue):
        return value if value.ndim else b.emit(ops.LOAD, [value], Scalar(value.dtype))
    if numbers.is_number(value):
        return value
    parts = b.parts(value)
    if parts is not None and parts.kind in (kinds.LIST, kinds.TUPLE) and purity.is_inert(b, value):
        made = b.call(np.array, value)
        if not isinstance(made, ArrayValue):
            raise Decline("the sequence does not make a numeric array")
        return made
    return None


def dtype_of(value: Value) -> Dtype:
    return value.type.dtype  # type: ignore[attr-defined]


def native_dtype(dtype: Any) -> Dtype:
    try:
        found = np.dtype(dtype)
    except TypeError:
        raise Decline("the dtype is not valid") from None
    if found.type not in types.NATIVE_DTYPES or not found.isnative or found.metadata:
        raise Decline(f"the dtype {found} has no native form")
    return found


def dtype_argument(b: Builder, value: Abstract, default: Dtype) -> Dtype:
    given = b.constant(value, "the dtype")
    return default if given is None else native_dtype(given)


def axis_argument(b: Builder, value: Abstract, ndim: int) -> int:
    return _axis(b, b.constant(value, "the axis"), ndim)


def axes_argument(b: Builder, value: Abstract, ndim: int) -> tuple[int, ...]:
    given = b.constant(value, "the axis")
    if given is None:
        return tuple(range(ndim))
    axes = tuple(_axis(b, each, ndim) for each in (given if type(given) is tuple else (given,)))
    return axes if len(set(axes)) == len(axes) else b.exit()


def _axis(b: Builder, axis: Any, ndim: int) -> int:
    if not isinstance(axis, int | np.integer) or type(axis) is bool or not -ndim <= axis < ndim:
        raise Decline("the axis is not valid")
    return int(axis) % ndim


# Views


def view(
    b: Builder,
    base: ArrayValue,
    axes: Sequence[tuple[int, ...]],
    shape: Sequence[Index],
    starts: Sequence[Index] | None = None,
    steps: Sequence[Index] | None = None,
    writeable: bool = True,
) -> ArrayValue:
    """Each new axis moves by its step along the axes of `base` that `axes` gives for it."""
    starts, steps = starts or [0] * base.ndim, steps or [1] * len(axes)
    strides = [
        sum((base.strides[a] for a in along), Sym.of(0)) * step
        for along, step in zip(axes, steps, strict=True)
    ]
    moving = [new for new, along in enumerate(axes) if along]
    ranked = iter(sorted(moving, key=lambda new: base.type.order.index(axes[new][0])))
    order = [next(ranked) if along else new for new, along in enumerate(axes)]
    result = arrays.strided(base.dtype, shape, strides, order, writeable and base.type.writeable)
    return b.emit(ops.VIEW, [base, *starts, *steps], result, axes=tuple(axes))


def broadcast_shape(b: Builder, values: Sequence[Value]) -> Shape:
    shapes = [value.shape for value in values if isinstance(value, ArrayValue)]
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        extents = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        extents.sort(key=lambda extent: extent.number is None)
        for other in extents[1:]:
            b.same_extent(extents[0], other)
        result.append(extents[0] if extents else Sym.of(1))
    return tuple(result)


def broadcast_to(b: Builder, value: Value, shape: Shape) -> Any:
    """Stretch an array to `shape`, checking that it can be. A scalar stays as it is."""
    if not isinstance(value, ArrayValue):
        return value
    if value.ndim > len(shape):
        raise Decline("the shapes do not match")
    added = len(shape) - value.ndim
    axes: list[tuple[int, ...]] = [()] * added
    for axis, extent in enumerate(value.shape):
        stretched = extent == 1 and shape[added + axis] != 1
        if not stretched:
            b.same_extent(shape[added + axis], extent)
        axes.append(() if stretched else (axis,))
    return value if all(axes) else view(b, value, axes, shape)


def result_order(values: Sequence[Value], ndim: int) -> list[int]:
    """The order of axes in memory that NumPy's iterator picks for a result, slowest first."""
    ranks = [
        {axis + ndim - value.ndim: rank for rank, axis in enumerate(value.type.moving)}
        for value in values
        if isinstance(value, ArrayValue)
    ]
    fastest_first = list(reversed(range(ndim)))
    for position in range(1, ndim):
        axis, goal = fastest_first[position], position
        for earlier in reversed(range(position)):
            other = fastest_first[earlier]
            votes = [rank[axis] > rank[other] for rank in ranks if axis in rank and other in rank]
            if votes and not all(votes):
                break
            goal = earlier if votes else goal
        fastest_first.insert(goal, fastest_first.pop(position))
    return fastest_first[::-1]


def kept_order(array: ArrayValue) -> list[int]:
    """The order of a copy with `order="K"`: by stride, so broadcast axes come last."""
    kind = array.type
    stretched = [axis for axis in kind.order if kind.steps[axis] == ZERO and kind.shape[axis] != 1]
    return [axis for axis in kind.order if axis not in stretched] + sorted(stretched)


# New arrays


def new_array(
    b: Builder,
    op: Op,
    inputs: Sequence[Index],
    dtype: Dtype,
    shape: Sequence[Index],
    order: Sequence[int] | None = None,
    **attrs: Any,
) -> Any:
    result = arrays.dense(dtype, shape, order)
    b.node(op, inputs, result, **attrs)
    result.epoch = b.state.checkpoint
    return result


def may_warn(b: Builder, node: Node, flags: int, name: str) -> None:
    """Arrange for the floating-point errors of an array operation to reach the user.

    Usually they can only warn, which a fused kernel does for all of its operations at once. If
    they could raise, the operation gets a kernel of its own, and leaves it to NumPy to do so.
    """
    if not flags:
        return
    site = b.session.feedback.site("quiet", "floating-point errors only warn")
    quiet = b.session.memory["quiet"]
    if not site.failures:
        b.region.nodes.pop()
        now = b.emit(objects.QUIET, [], BOOL)
        b.emit(control.CHECK, [now if quiet else b.negate(now)], site=site, guard=True)
        b.region.nodes.append(node)
    node.attrs["warns"] = (flags, name)
    if site.failures or not quiet:
        b.rely_on("no floating-point error")
        node.snapshot, node.attrs["site"] = b.snapshot(), b.site("no floating-point error")


def apply_rule(
    b: Builder,
    rule: Rule,
    dtype: Dtype,
    values: Sequence[Value],
    order: Sequence[int] | None = None,
    shape: Shape | None = None,
    name: str = "",
) -> ArrayValue:
    """An array of `rule` on operands that already have the dtype that it works in."""
    shape = broadcast_shape(b, values) if shape is None else shape
    order = result_order(values, len(shape)) if order is None else order
    inputs = [broadcast_to(b, value, shape) for value in values]
    result = new_array(b, ops.MAP, inputs, dtype, shape, order, rule=rule)
    may_warn(
        b, result.node, elementwise.flags_of(rule, dtype_of(values[0]), dtype), name or rule.name
    )
    return result


def cast(b: Builder, value: Value, dtype: Dtype) -> Any:
    """An operand in another dtype. A Python number has to fit it."""
    source = dtype_of(value)
    if source.kind == "c" and dtype.kind not in "cb":
        raise Decline("it discards an imaginary part")
    if isinstance(value, ArrayValue):
        return value if source == dtype else apply_rule(b, elementwise.cast, dtype, [value])
    if value.type == types.INT and dtype.kind in "iu":
        b.require(numbers.within(b, value, *range_of(Scalar(dtype))), "fits the dtype")
    elif source.kind == "f" and dtype.kind in "iu":
        return cast(b, numbers.to_integer(b, value), dtype)
    elif elementwise.flags_of(elementwise.cast, source, dtype):
        _require_no_overflow(b, value, dtype)
    return numbers.convert(b, value, Scalar(dtype))


def _require_no_overflow(b: Builder, value: Value, dtype: Dtype) -> None:
    narrowed = numbers.convert(b, value, Scalar(dtype))
    if isinstance(value, Constant):
        fits: Value = Constant(bool(np.isfinite(narrowed.value) or not np.isfinite(value.value)))  # type: ignore[attr-defined]
    else:
        before, after = (b.scalar(elementwise.isinf, BOOL, each) for each in (value, narrowed))
        fits = b.scalar(elementwise.equal, BOOL, before, after)
    b.require(fits, "fits the dtype")


def assign(b: Builder, target: ArrayValue, source: Value, mask: ArrayValue | None = None) -> None:
    """Write `source`, which has the target's dtype, to every element or to those of a mask."""
    if not target.type.writeable:
        raise Decline("the array is read-only")
    inputs = [target, broadcast_to(b, source, target.shape), *([] if mask is None else [mask])]
    b.wrote(b.node(ops.ASSIGN, inputs, masked=mask is not None), epoch=target.root.epoch)
