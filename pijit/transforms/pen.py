"""Writes new nodes for the transforms, with the few simplifications that keep them small.

Wherever an array is expected, a scalar may stand for an array that is filled with it.

    pen.apply("add", pen.scale(g, x), 1)
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Op, Place, Region
from pijit.ir.symbolic import Index, Sym
from pijit.ir.types import BOOL, INT, ZERO, Scalar, Type
from pijit.ir.values import Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import control, derivatives, linalg
from pijit.ops.elementwise import RULES, SCALAR, Dtype, Rule

Shape = Sequence[Index]
_BOOL = np.dtype(bool)
_TESTS = {"equal", "not_equal", "less", "greater", "less_equal", "greater_equal"}
_TESTS |= {"isnan", "isfinite"}
_FOLDED = ("add", "subtract", "multiply", "divide", "negative", "conjugate", "log")
_MAX_PRODUCT = 8  # the greatest power that is written as a product


class NoDerivative(Exception):
    """An operation cannot be differentiated. The reason is shown to the user."""


def dtype_of(value: Any) -> Dtype:
    return value.type.dtype


def constant(number: Any, dtype: Dtype) -> Constant:
    return Constant(dtype.type(number))


def _is(value: Value, number: float) -> bool:
    return isinstance(value, Constant) and value.value == number


def stretched_axes(array: ArrayValue) -> list[int]:
    """The axes along which one element is repeated."""
    kind = array.type
    return [n for n, step in enumerate(kind.steps) if step == ZERO and kind.shape[n] != 1]


class Pen:
    def __init__(self, nodes: list[Node], place: Place | None = None) -> None:
        self.nodes, self.place = nodes, place

    def node(self, op: Op, inputs: Sequence[Index], *results: Value, **attrs: Any) -> Node:
        operands = [Sym.of(i).plain() if isinstance(i, Sym | int) else i for i in inputs]
        self.nodes.append(Node(op, operands, results, self.place, **attrs))
        return self.nodes[-1]

    def emit(self, op: Op, inputs: Sequence[Index], result: Value, **attrs: Any) -> Any:
        return self.node(op, inputs, result, **attrs).result

    def repeat(self, node: Node, inputs: Sequence[Index], *results: Value) -> Node:
        """A node like `node`, on other operands."""
        made = self.node(node.op, inputs, *results, **node.attrs)
        made.reads, made.writes, made.snapshot = node.reads, node.writes, node.snapshot
        return made

    @contextlib.contextmanager
    def inside(self, nodes: list[Node]) -> Iterator[None]:
        outer, self.nodes = self.nodes, nodes
        try:
            yield
        finally:
            self.nodes = outer

    # Elementwise operations

    def map(self, rule: Rule, dtype: Dtype, *operands: Value) -> Any:
        shaped = [value for value in operands if isinstance(value, ArrayValue)]
        if not shaped:
            return self.emit(SCALAR, operands, Value(Scalar(dtype)), rule=rule)
        model = min(shaped, key=lambda array: len(stretched_axes(array)))
        repeated = set.intersection(*({*stretched_axes(array)} for array in shaped))
        if repeated and rule.cost > 2:
            small = [self.first(v, repeated) if isinstance(v, ArrayValue) else v for v in operands]
            return self.stretch(self.map(rule, dtype, *small), model.shape)
        result = arrays.dense(dtype, model.shape, model.type.order)
        return self.emit(ops.MAP, operands, result, rule=rule)

    def apply(self, name: str, *given: Any, default: Dtype | None = None) -> Any:
        """A rule on values and numbers, in the dtype that they have in common."""
        *operands, condition = given if name == "where" else (*given, None)
        known = [dtype_of(v) if isinstance(v, Value) else v for v in operands]
        if default is not None and not any(isinstance(v, Value) for v in operands):
            known.append(default)
        dtype = np.result_type(*known)
        values = [
            self.cast(v, dtype) if isinstance(v, Value) else constant(v, dtype) for v in operands
        ]
        if (simpler := self._simplified(name, dtype, values)) is not None:
            return simpler
        rule = derivatives.scale if name == "scale" else RULES.get(name)
        if rule is None or dtype.kind not in rule.kinds:
            rule = derivatives.library_rule(name, dtype, len(values))
        if rule is None:
            raise NoDerivative(
                f"its derivative needs `{name}` of {dtype}, which has no inline code"
            )
        if condition is not None:
            values.append(condition)
        return self.map(rule, _BOOL if name in _TESTS else dtype, *values)

    def _simplified(self, name: str, dtype: Dtype, values: list[Any]) -> Any:
        first, last = values[0], values[-1]
        if name in _FOLDED and all(isinstance(value, Constant) for value in values):
            with np.errstate(all="ignore"):
                return constant(getattr(np, name)(*(value.value for value in values)), dtype)
        if name in ("multiply", "scale"):
            for factor, other in (first, last), (last, first):
                if _is(factor, 1) or _is(factor, -1):
                    return other if _is(factor, 1) else self.apply("negative", other)
                if name == "scale" and isinstance(factor, Constant):
                    if factor.value == 0:
                        return factor
                    if np.isfinite(factor.value):
                        return self.apply("multiply", first, last)
        if name == "add" and (_is(first, 0) or _is(last, 0)):
            return last if _is(first, 0) else first
        if name == "conjugate" and dtype.kind != "c":
            return first
        if name == "power" and isinstance(last, Constant):
            if last.value in range(-_MAX_PRODUCT, _MAX_PRODUCT + 1):
                return self._product(first, int(last.value.real))
        return None

    def _product(self, base: Value, count: int) -> Value:
        if count < 0:
            return self.apply("divide", 1, self._product(base, -count))
        if count < 2:
            return base if count else constant(1, dtype_of(base))
        half = self._product(base, count // 2)
        square = self.apply("multiply", half, half)
        return self.apply("multiply", square, base) if count % 2 else square

    def scale(self, change: Value, partial: Any, is_tame: bool = False) -> Any:
        if isinstance(partial, Value) and dtype_of(partial) == _BOOL:
            return self.apply("where", change, 0, partial)
        return self.apply("multiply" if is_tame else "scale", change, partial)

    def cast(self, value: Value, dtype: Dtype) -> Any:
        """An imaginary part is dropped if need be."""
        source = dtype_of(value)
        if source == dtype:
            return value
        if isinstance(value, Constant):
            with np.errstate(all="ignore"):
                return constant(value.value if dtype.kind == "c" else value.value.real, dtype)
        if source.kind == "c" and dtype.kind != "c":
            return self.cast(self.map(RULES["real"], np.finfo(source).dtype, value), dtype)
        return self.map(RULES["cast"], dtype, value)

    def fill(self, result: Value, value: Value) -> Any:
        """Define `result`, a scalar or a new array, as a copy of `value`."""
        op = ops.MAP if isinstance(result, ArrayValue) else SCALAR
        return self.emit(op, [self.cast(value, dtype_of(result))], result, rule=RULES["positive"])

    def copy(self, value: Value, shape: Shape, order: Sequence[int] | None = None) -> ArrayValue:
        return self.fill(arrays.dense(dtype_of(value), shape, order), value)

    def full(self, value: Value, shape: Shape) -> ArrayValue:
        return value if isinstance(value, ArrayValue) else self.copy(value, shape)

    def zeros_like(self, value: Any, of_object: Callable[[Value], Value]) -> Any:
        """A value that fits wherever `value` does. Its numbers are zeros, in new memory."""
        kind = value.type
        if isinstance(kind, Scalar | types.Array) and kind.dtype.kind not in "fc":
            return value
        if isinstance(kind, Scalar):
            return Constant(kind.cls(0))
        if isinstance(value, ArrayValue):
            repeated = stretched_axes(value)
            shape = [1 if n in repeated else extent for n, extent in enumerate(value.shape)]
            made = self.fill(blank(value, shape), constant(0, value.dtype))
            return self.stretch(made, value.shape)
        if isinstance(kind, types.Tuple):
            items = [
                self.emit(control.ITEM, [value], arrays.fresh(item), position=n)
                for n, item in enumerate(kind.items)
            ]
            zeros = [self.zeros_like(item, of_object) for item in items]
            return self.emit(control.TUPLE, zeros, Value(kind))
        if isinstance(kind, types.Union):
            return self.each_member(value, lambda each: self.zeros_like(each, of_object), kind)
        return of_object(value)

    def each_member(self, union: Any, then: Callable[[Any], Value], result: Type) -> Value:
        if not isinstance(union.type, types.Union):
            return then(union)
        block = self.node(control.BLOCK, [], Value(result))
        block.region = Region()
        for member in union.type.members:
            nodes = block.body.nodes
            if member != union.type.members[-1]:
                with self.inside(nodes):
                    holds = self.emit(control.HAS_TAG, [union], Value(BOOL), member=member)
                    nodes = self.when(holds)
            with self.inside(nodes):
                narrowed = self.emit(control.NARROW, [union], arrays.fresh(member))
                self.node(control.JUMP, [then(narrowed)], target=block)
        return block.result

    # Views

    def view(
        self,
        base: ArrayValue,
        axes: Sequence[tuple[int, ...]],
        shape: Shape,
        starts: Shape | None = None,
        steps: Shape | None = None,
        writeable: bool | None = None,
    ) -> ArrayValue:
        starts, steps = starts or [0] * base.ndim, steps or [1] * len(axes)
        strides = [
            sum((base.strides[axis] for axis in along), Sym.of(0)) * step
            for along, step in zip(axes, steps, strict=True)
        ]
        moving = [new for new, along in enumerate(axes) if along]
        ranked = iter(sorted(moving, key=lambda new: base.type.order.index(axes[new][0])))
        order = [next(ranked) if along else new for new, along in enumerate(axes)]
        flag = base.type.writeable if writeable is None else writeable
        result = arrays.strided(base.dtype, shape, strides, order, flag)
        return self.emit(ops.VIEW, [base, *starts, *steps], result, axes=tuple(axes))

    def view_like(self, node: Node, base: ArrayValue, read: Callable[[Any], Any]) -> ArrayValue:
        """The view that `node` makes, of another array. `read` gives its integers."""
        old = node.result
        shape = [read(extent) for extent in old.shape]
        if node.op is ops.VIEW:
            numbers = [read(value) for value in node.inputs[1:]]
            starts, steps = numbers[: base.ndim], numbers[base.ndim :]
            made = self.view(base, node.attrs["axes"], shape, starts, steps, old.type.writeable)
            if node.attrs.get("whole"):
                self.nodes[-1].attrs["whole"] = True
            return made
        if node.op is ops.PART:
            strides = [2 * stride for stride in base.strides]
        elif node.op is not ops.RESHAPE or old.dtype != base.dtype:
            raise NoDerivative("it reads the bits of a number")
        elif old.type.is_dense:
            strides = arrays.dense_strides(shape, old.type.order)
        elif base.type.steps == node.inputs[0].type.steps:
            strides = [read(stride) for stride in old.strides]
        else:
            raise NoDerivative("it reshapes a view with gaps; copy the view first")
        result = arrays.strided(old.dtype, shape, strides, old.type.order, old.type.writeable)
        return self.repeat(node, [base], result).result

    def first(self, array: ArrayValue, axes: Any) -> ArrayValue:
        """The first element along some axes, which stay."""
        if not axes:
            return array
        shape = [1 if n in axes else extent for n, extent in enumerate(array.shape)]
        return self.view(array, [() if n in axes else (n,) for n in range(array.ndim)], shape)

    def stretch(self, value: Value, shape: Shape, added: Sequence[int] = ()) -> Any:
        """Repeat axes of one element, and `added` ones, to give `shape`."""
        if not isinstance(value, ArrayValue):
            return value
        old = iter(range(value.ndim))
        sources = [None if n in added else next(old) for n in range(len(shape))]
        axes = [
            () if n is None or (value.shape[n] == 1 and Sym.of(extent) != 1) else (n,)
            for n, extent in zip(sources, shape, strict=True)
        ]
        return value if all(axes) else self.view(value, axes, shape)

    def transpose(self, matrix: ArrayValue) -> ArrayValue:
        order = [*range(matrix.ndim - 2), matrix.ndim - 1, matrix.ndim - 2]
        return self.view(matrix, [(n,) for n in order], [matrix.shape[n] for n in order])

    def flip(self, array: ArrayValue, axis: int) -> ArrayValue:
        starts = [extent - 1 if n == axis else 0 for n, extent in enumerate(array.shape)]
        steps = [-1 if n == axis else 1 for n in range(array.ndim)]
        return self.view(array, [(n,) for n in range(array.ndim)], array.shape, starts, steps)

    def positions(self, shape: Shape, axis: int) -> ArrayValue:
        """The index along one axis, at every element of `shape`."""
        counted = self.emit(ops.IOTA, [0, 1], arrays.dense(INT.dtype, [shape[axis]]))
        return self.view(counted, [(0,) if n == axis else () for n in range(len(shape))], shape)

    # Other array operations

    def reduce(self, array: ArrayValue, axes: Any, keep: bool = True, name: str = "add") -> Any:
        if not axes:
            return array
        kept = [n for n in range(array.ndim) if keep or n not in axes]
        result = Value(Scalar(array.dtype))
        if kept:
            shape = [1 if n in axes else array.shape[n] for n in kept]
            order = [kept.index(n) for n in array.type.order if n in kept]
            result = arrays.dense(array.dtype, shape, order)
        rule = RULES[name]
        return self.emit(ops.REDUCE, [array], result, rule=rule, axes=(*axes,), masked=False)

    def total(self, value: Value, shape: Shape) -> Value:
        array = self.full(value, shape)
        if not shape:
            return self.load(array, [])
        return self.reduce(array, range(array.ndim), keep=False)

    def scan(self, array: ArrayValue, axis: int, name: str = "add") -> ArrayValue:
        result = arrays.dense(array.dtype, array.shape, array.type.order)
        return self.emit(ops.SCAN, [array], result, rule=RULES[name], axis=axis)

    def matmul(self, left: ArrayValue, right: ArrayValue) -> ArrayValue:
        shape = [*left.shape[:-1], right.shape[-1]]
        if 1 not in (*shape[-2:], left.shape[-1]):
            return self.emit(linalg.MATMUL, [left, right], arrays.dense(left.dtype, shape))
        # Products with vectors are worth more fused with their neighbours.
        last = len(shape) - 1
        if left.shape[-1] == 1:
            return self.apply("multiply", self.stretch(left, shape), self.stretch(right, shape))
        if shape[-1] == 1:
            spread = self.stretch(self.transpose(right), left.shape)
            return self.reduce(self.apply("multiply", left, spread), [last])
        spread = self.stretch(self.transpose(left), right.shape)
        return self.reduce(self.apply("multiply", right, spread), [last - 1])

    def linalg(self, routine: str, *operands: ArrayValue) -> ArrayValue:
        result = arrays.dense(operands[-1].dtype, operands[-1].shape)
        return self.emit(linalg.LINALG, operands, result, routine=routine)

    def load(self, array: ArrayValue, index: Shape) -> Value:
        return self.emit(ops.LOAD, [array, *index], Value(Scalar(array.dtype)))

    def store(self, array: ArrayValue, value: Value, index: Shape) -> None:
        self.node(ops.STORE, [array, self.cast(value, array.dtype), *index])

    def assign(self, target: ArrayValue, value: Value, *mask: Value) -> None:
        self.node(ops.ASSIGN, [target, self.cast(value, target.dtype), *mask], masked=bool(mask))

    # Control

    def when(self, condition: Value) -> list[Node]:
        """The nodes of a new branch, which the caller has to end."""
        node = self.node(control.IF, [condition])
        node.region = Region()
        return node.body.nodes

    def counted(
        self, count: Index, first: Sequence[Value], body: Callable[[Sym, list[Any]], list[Value]]
    ) -> list[Any]:
        """Run `body(pass, values)` so many times. The loop is appended once it is complete."""
        counter, carried = Value(INT), [like(value) for value in first]
        loop = Node(control.LOOP, [Constant(0), *first], place=self.place)
        block = Node(control.BLOCK, place=self.place)
        loop.region, block.region = Region([counter, *carried]), Region(nodes=[loop])
        with self.inside(loop.body.nodes):
            limit = Sym.of(count)
            done = self.emit(SCALAR, [counter, limit], Value(BOOL), rule=RULES["greater_equal"])
            self.when(done).append(Node(control.JUMP, place=self.place, target=block))
            index = self.emit(control.COUNTER, [counter, 0, limit - 1], Value(INT))
            index.span, index.limits = (Sym.of(0), limit - 1), (0, max(limit.bounds[1] - 1, 0))
            following = body(Sym.of(index), carried)
            self.node(control.JUMP, [Sym.of(index) + 1, *following], target=loop)
        self.nodes.append(block)
        return carried


def blank(model: ArrayValue, shape: Shape | None = None) -> ArrayValue:
    """A dense array with the dtype, order of axes and flag of another."""
    shape, kind = model.shape if shape is None else shape, model.type
    strides = arrays.dense_strides(shape, kind.order)
    return arrays.strided(kind.dtype, shape, strides, kind.order, kind.writeable)


def has_own_extents(value: Value) -> bool:
    extents = getattr(value, "shape", ())
    return any(part is value for extent in extents for part in extent.placed())


def like(value: Any) -> Any:
    """A new value of the same type and, where other values give it, the same shape."""
    shared = isinstance(value, ArrayValue) and not has_own_extents(value)
    return arrays.fresh(value.type, value.shape if shared else None)
