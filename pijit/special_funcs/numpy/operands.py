"""What all array operations share: operands, broadcasting, the layout of results, and warnings."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder, abstract
from pijit.abstract.values import Abstract, Decline
from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue, Shape
from pijit.ir.graph import MEMORY, Node, Op
from pijit.ir.symbolic import Index, Sym
from pijit.ir.types import BOOL, DENSE, ZERO, Scalar
from pijit.ir.values import Constant, Value, range_of
from pijit.ops import arrays as ops
from pijit.ops import control, elementwise, objects
from pijit.ops.elementwise import Dtype, Rule
from pijit.special_funcs import numbers, purity, table
from pijit.special_funcs.numpy import tiny

INT64 = np.dtype(np.int64)
# NumPy gets to decide about larger requests, so that its error reaches the user's handlers.
_MEMORY_BYTES = 1 << (os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")).bit_length() - 1
_SURE_BYTES = 1 << 24


def operand(b: Builder, value: Abstract) -> Value | None:
    """A number or an array with axes, if NumPy would see one in `value`."""
    if isinstance(value, ArrayValue):
        return value if value.ndim else b.emit(ops.LOAD, [value], Scalar(value.dtype))
    if numbers.is_number(value):
        return value
    if b.class_of(value) in (list, tuple, range) and purity.is_numeric_data(b, value):
        return native(b, np.array, value)
    return None


def array_operand(b: Builder, value: Abstract) -> ArrayValue:
    """An array with axes."""
    found = operand(b, value)
    if not isinstance(found, ArrayValue):
        raise Decline(f"a {b.type_of(value)} is not an array with axes")
    return found


def native(b: Builder, function: Any, *args: Any, **kwargs: Any) -> Any:
    """A call that is one step of an operation, and of no use to it if Python has to make it."""
    given = {name: abstract(value) for name, value in kwargs.items()}
    resolved = [b.state.resolve(abstract(arg)) for arg in args]
    result = table.apply(b, table.lookup(Constant(function)), resolved, given)
    if not (isinstance(result, ArrayValue) or numbers.is_number(result)):
        raise Decline(f"`{function.__name__}` has no native form for these operands")
    return result


def dtype_of(value: Value) -> Dtype:
    return value.type.dtype  # type: ignore[attr-defined]


def common_dtype(*values: Value) -> Dtype:
    """The dtype that these promote to. Python's numbers give way to NumPy's dtypes."""
    weak = (dtype_of(v).type().item() if numbers.is_python(v) else dtype_of(v) for v in values)
    return native_dtype(np.result_type(*weak))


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
    return _axis(b.constant(value, "the axis"), ndim)


def axes_argument(b: Builder, value: Abstract, ndim: int) -> tuple[int, ...]:
    given = b.constant(value, "the axis")
    if given is None:
        return tuple(range(ndim))
    axes = tuple(_axis(each, ndim) for each in (given if type(given) is tuple else (given,)))
    return axes if len(set(axes)) == len(axes) else b.exit()


def _axis(axis: Any, ndim: int) -> int:
    if not isinstance(axis, int | np.integer) or type(axis) is bool or not -ndim <= axis < ndim:
        raise Decline("the axis is not valid")
    return int(axis) % ndim


def late_check(b: Builder, condition: Value, name: str, protects: str) -> None:
    """A check that kernels may overtake, unless they do what it `protects`."""
    b.check(condition, name)
    last = b.region.nodes[-1] if b.region.nodes else None
    if last is not None and last.op is control.CHECK and last.inputs[0] is condition:
        last.attrs["protects"] = protects


def flag(b: Builder, value: Abstract, name: str) -> bool:
    given = b.constant(value, name)
    if not isinstance(given, int | np.bool_):
        raise Decline(f"`{name}` is not a bool")
    return bool(given)


# What NumPy would make


def probe(function: Callable[..., Any], *values: Value) -> Any:
    """Call NumPy on tiny arrays that have the dtypes and layouts of these.

    That tells the dtype and layout of its result, whatever rules this version of NumPy follows.
    """
    try:
        with np.errstate(all="ignore"):
            return function(*map(_stand_in, values))
    except (TypeError, ValueError, IndexError, OverflowError, Warning) as error:
        raise Decline(f"NumPy objects: {error}") from None


def _stand_in(value: Value) -> Any:
    kind: Any = value.type
    if not isinstance(value, ArrayValue):
        return value.value if isinstance(value, Constant) else kind.cls(0)
    shape = [1 if extent == 1 else 3 for extent in value.shape]
    strides, step = [0] * value.ndim, 1
    for axis in reversed(kind.moving):
        strides[axis] = step * kind.dtype.itemsize * (1 if kind.steps[axis] == DENSE else 2)
        step = 3 * strides[axis] // kind.dtype.itemsize
    return np.ndarray(shape, kind.dtype, np.zeros(step, kind.dtype), strides=strides)


def order_of(array: np.ndarray[Any, Any]) -> list[int]:
    """The axes of a dense array, slowest first. Those of one element stay where they are."""
    moving = [axis for axis in range(array.ndim) if array.shape[axis] != 1]
    ranked = iter(sorted(moving, key=lambda axis: -abs(array.strides[axis])))
    return [next(ranked) if axis in moving else axis for axis in range(array.ndim)]


# Views


def view(
    b: Builder,
    base: ArrayValue,
    axes: Sequence[tuple[int, ...]],
    shape: Sequence[Index],
    starts: Sequence[Index] | None = None,
    steps: Sequence[Index] | None = None,
    writeable: bool = True,
    **attrs: Any,
) -> ArrayValue:
    """Each new axis moves by its step along the axes of `base` that `axes` gives for it."""
    starts, steps = starts or [0] * base.ndim, steps or [1] * len(axes)
    strides = [
        sum((base.strides[a] for a in along), Sym.of(0)) * step
        for along, step in zip(axes, steps, strict=True)
    ]
    moving = [new for new, along in enumerate(axes) if along]
    ranked = iter(sorted(moving, key=lambda new: min(map(base.type.order.index, axes[new]))))
    order = [next(ranked) if along else new for new, along in enumerate(axes)]
    result = arrays.strided(base.dtype, shape, strides, order, writeable and base.type.writeable)
    return b.emit(ops.VIEW, [base, *starts, *steps], result, axes=tuple(axes), **attrs)


def permute(b: Builder, array: ArrayValue, axes: Sequence[int]) -> ArrayValue:
    return view(b, array, [(axis,) for axis in axes], [array.shape[axis] for axis in axes])


def section(b: Builder, array: ArrayValue, axis: int, start: Index, length: Index) -> ArrayValue:
    """A stretch of one axis, which the caller knows to lie inside."""
    shape = [length if n == axis else extent for n, extent in enumerate(array.shape)]
    starts = [start if n == axis else 0 for n in range(array.ndim)]
    return view(b, array, [(n,) for n in range(array.ndim)], shape, starts)


def along(b: Builder, array: ArrayValue, axis: int, shape: Sequence[Index]) -> ArrayValue:
    """An array stretched to `shape`, with its first axis at `axis`."""
    axes = [(n - axis,) if axis <= n < axis + array.ndim else () for n in range(len(shape))]
    return view(b, array, axes, shape)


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
        if any(extent.bounds[0] > 1 for extent in value.shape[: value.ndim - len(shape)]):
            b.exit()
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
    if any(frame.program.instrs[frame.index].handled for frame in b.state.frames):
        # A kernel cannot take a MemoryError to a handler.
        is_no_larger = any(isinstance(each, ArrayValue) and each.type.is_dense for each in inputs)
        if not is_no_larger or _awaits_memory_error(b):
            checked_shape(b, result.shape, dtype)
    b.node(op, inputs, result, **attrs)
    result.epoch = b.state.checkpoint
    if op.is_array:
        b.state.reads["untouched", result] = True, MEMORY
    return result


def checked_shape(b: Builder, shape: Sequence[Index], dtype: Dtype) -> Shape:
    """The shape of a new array, with NumPy taking over if there can be no such array."""
    extents = tuple(map(Sym.of, shape))
    size: Value = Constant(dtype.itemsize)
    for extent in extents:
        b.in_range(extent, arrays.max_extent(len(extents)), "raise")
        size = numbers.multiply(b, size, extent.plain())
    b.check(b.at_least(_SURE_BYTES if _awaits_memory_error(b) else _MEMORY_BYTES, size), "raise")
    return extents


def _awaits_memory_error(b: Builder) -> bool:
    """A program with a handler for it expects to run out, perhaps under a limit of its own."""
    frames = (frame for frame in b.state.frames if frame.program.instrs[frame.index].handled)
    return any("MemoryError" in frame.code.co_names for frame in frames)


def iota(b: Builder, length: Index, start: Index = 0, step: Index = 1) -> ArrayValue:
    return new_array(b, ops.IOTA, [start, step], INT64, [length])


def narrow_iota(b: Builder, axis: int, shape: Sequence[Sym]) -> ArrayValue:
    """The positions along one axis, in 32 bits if they fit, for fuller vectors."""
    dtype = np.dtype(np.int32) if shape[axis].bounds[1] < 2**31 else INT64
    return along(b, cast(b, iota(b, shape[axis]), dtype), axis, shape)


def on_indices(b: Builder, rule: Rule, *values: Index) -> ArrayValue:
    """`rule` on arrays of positions and on polynomials."""
    given = [v if isinstance(v, ArrayValue) else Sym.of(v).plain() for v in values]
    is_test = rule.name.startswith(("less", "greater", "equal"))
    return apply_rule(b, rule, np.dtype(bool) if is_test else INT64, given)


def only_warns(b: Builder) -> bool:
    """Whether floating-point errors cannot raise here. A guard keeps the answer true."""
    site = b.session.feedback.site("quiet", "floating-point errors only warn")
    if site.failures:
        return False
    quiet = b.session.memory["quiet"]
    now = b.emit(objects.QUIET, [], BOOL)
    b.emit(control.CHECK, [now if quiet else b.negate(now)], site=site, guard=True)
    return quiet


def may_warn(b: Builder, node: Node, flags: int, name: str) -> None:
    """Arrange for the floating-point errors of the latest array operation to reach the user.

    Usually they can only warn, which a fused kernel does for all of its operations at once. If
    they could raise, the kernel exits instead, and leaves it to NumPy to do so.
    """
    if not flags or tiny.watch_values(b, node, flags):
        return
    nodes = b.region.nodes
    del nodes[next(n for n in reversed(range(len(nodes))) if nodes[n] is node)]
    quiet = only_warns(b)  # The guard goes in front, where it does not split a kernel.
    nodes.append(node)
    node.attrs["warns"] = (flags, name)
    for result in node.results:
        result.epoch = b.state.checkpoint  # An exit from which would repeat the warning.
    if not quiet:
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
    if isinstance(value, Constant) and isinstance(narrowed, Constant):
        fits: Value = Constant(bool(np.isfinite(narrowed.value) or not np.isfinite(value.value)))
    else:
        before, after = (b.scalar(elementwise.isinf, BOOL, each) for each in (value, narrowed))
        fits = b.scalar(elementwise.equal, BOOL, before, after)
    b.require(fits, "fits the dtype")


def assign(b: Builder, target: ArrayValue, source: Value, mask: ArrayValue | None = None) -> None:
    """Write `source`, which has the target's dtype, to every element or to those of a mask."""
    if not target.type.writeable:
        raise Decline("the array is read-only")
    inputs = [target, broadcast_to(b, source, target.shape), *([] if mask is None else [mask])]
    wrote(b, b.node(ops.ASSIGN, inputs, masked=mask is not None))


def wrote(b: Builder, node: Node) -> None:
    """Note that a node has written to its first operand."""
    site = b.session.feedback.site("apart", "arrays do not overlap")
    if node.op.is_array and not (site.failures or site.misses):
        node.attrs["apart"] = site
    b.wrote(node, epoch=node.inputs[0].root.epoch)
