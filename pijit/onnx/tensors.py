"""An ONNX graph while it is being built: tensors, the nodes that make them, and nested scopes.

Equal nodes are made once, and a node on small constants is computed at once. A tensor may therefore
have a `value` that export can branch on.

    m.constant(2) + m.constant(3)    ->    a constant 5;        x + 1    ->    Add(x, 1)
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from pijit.ir.graph import Place
from pijit.ir.symbolic import Index, Sym
from pijit.ir.types import INT
from pijit.ir.values import Value
from pijit.onnx.errors import export_error
from pijit.onnx.operators.table import OPERATORS, form_of, in_form

Shape = tuple[Sym, ...]
Dtype = np.dtype[Any]
BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
UINT64, FLOAT32, FLOAT64 = np.dtype(np.uint64), np.dtype(np.float32), np.dtype(np.float64)
ONE = Sym.of(1)
MAX_FOLDED = 4096  # elements
MAX_EXTENT = 2**31 - 1
MAX_NODES = 300_000


@dataclass(eq=False)
class Scope:
    """The main graph, a branch or the body of a loop."""

    parent: Scope | None = None
    nodes: list[Operation] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    made: dict[Hashable, list[Tensor]] = field(default_factory=dict)
    loop: Any = None  # the loop of the captured graph whose body it is

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


@dataclass(eq=False)
class Operation:
    kind: str
    inputs: list[Any]  # tensors, and None for one that is left out
    attributes: dict[str, Any]
    place: Place | None
    outputs: list[Tensor] = field(default_factory=list)
    name: str = ""


@dataclass(eq=False)
class Tensor:
    """Without a `node`, it is an initialiser if it has a `value`, and otherwise an input."""

    builder: Builder
    dtype: Dtype
    shape: Shape
    scope: Scope
    node: Operation | None = None
    value: Any = None
    name: str = ""
    default: Any = None  # of an input that is a variable
    is_weight: bool = False  # it comes from an array of the user's, which the model keeps as it is
    is_sequence: bool = False
    polynomial: Sym | None = None  # what an integer is known to equal
    facts: tuple[Sym, ...] | None = None  # a condition holds if none of these is negative

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def made_by(self, kind: str) -> Operation | None:
        return self.node if self.node is not None and self.node.kind == kind else None

    def is_always(self, number: Any) -> bool:
        return self.value is not None and self.value.size == 1 and self.value.item() == number

    def _with(self, kind: str, other: Any, reflected: bool = False) -> Tensor:
        operands = (other, self) if reflected else (self, other)
        return self.builder.apply(kind, *operands)

    def __add__(self, other: Any) -> Tensor:
        return self._with("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self._with("Sub", other)

    def __rsub__(self, other: Any) -> Tensor:
        return self._with("Sub", other, True)

    def __mul__(self, other: Any) -> Tensor:
        return self._with("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        """ONNX's `Div`, which truncates a quotient of integers."""
        return self._with("Div", other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return self._with("Div", other, True)

    def __mod__(self, other: Any) -> Tensor:
        return self._with("Mod", other)

    def __lt__(self, other: Any) -> Tensor:
        return self._with("Less", other)

    def __gt__(self, other: Any) -> Tensor:
        return self._with("Greater", other)

    def __le__(self, other: Any) -> Tensor:
        if self.builder.opset < 12:
            return (self < other) | self.equals(other)
        return self._with("LessOrEqual", other)

    def __ge__(self, other: Any) -> Tensor:
        if self.builder.opset < 12:
            return (self > other) | self.equals(other)
        return self._with("GreaterOrEqual", other)

    def equals(self, other: Any) -> Tensor:
        return self._with("Equal", other)

    def __and__(self, other: Tensor) -> Tensor:
        for first, second in (self, other), (other, self):
            if first.ndim == 0 and first.value is not None and (first.value or not second.ndim):
                return second if first.value else first
        result = self._with("And", other)
        if self.facts is not None and other.facts is not None:
            result.facts = self.facts + other.facts
        return result

    def __or__(self, other: Tensor) -> Tensor:
        for first, second in (self, other), (other, self):
            if first.ndim == 0 and first.value is not None and not (first.value and second.ndim):
                return first if first.value else second
        return self._with("Or", other)

    def __xor__(self, other: Tensor) -> Tensor:
        return self._with("Xor", other)

    def __invert__(self) -> Tensor:
        if (node := self.made_by("Not")) is not None:
            return node.inputs[0]  # type: ignore[no-any-return]
        result = self.builder.apply("Not", self)
        if self.facts is not None and len(self.facts) == 1:
            result.facts = (-1 - self.facts[0],)
        return result

    def __neg__(self) -> Tensor:
        return 0 - self if self.dtype.kind == "u" else self.builder.apply("Neg", self)

    def __abs__(self) -> Tensor:
        return self.builder.apply("Abs", self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth while the model is being built")


_TESTS = frozenset("Less LessOrEqual Greater GreaterOrEqual Equal IsNaN IsInf".split())
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def broadcast(*shapes: Shape) -> Shape:
    extents = []
    for axis in range(-max(map(len, shapes)), 0):
        options = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        extents.append(min(options, key=lambda extent: extent.number is None, default=ONE))
    return tuple(extents)


def numbers(shape: Sequence[Sym]) -> list[int] | None:
    """The extents, if all are constants."""
    known = [extent.number for extent in shape if extent.number is not None]
    return known if len(known) == len(shape) else None


class Builder:
    def __init__(self, opset: int, is_for_ge: bool = False) -> None:
        self.opset, self.is_for_ge = opset, is_for_ge
        self.main = self.scope = Scope()
        self.place: Place | None = None
        self.count = 0
        self.constants: dict[Hashable, Tensor] = {}
        # The tensor that an atom of a polynomial equals, or of which it is an extent.
        self.atoms: dict[Value, tuple[Tensor, int | None]] = {}

    def refuse(self, reason: str) -> NoReturn:
        raise export_error(reason, self.place)

    # Tensors

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        with np.errstate(all="ignore"):
            array = np.asarray(value, dtype, order="C")
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self.constants:
            shape = tuple(map(Sym.of, array.shape))
            self.constants[key] = Tensor(self, array.dtype, shape, self.main, value=array)
        return self.constants[key]

    def parameter(self, dtype: Dtype, shape: Sequence[Sym | None], name: str = "") -> Tensor:
        """An input of the present scope."""
        tensor = self._new(dtype, shape)
        tensor.name = name
        self.scope.inputs.append(tensor)
        return tensor

    def _new(self, dtype: Dtype, shape: Sequence[Sym | None]) -> Tensor:
        tensor = Tensor(self, dtype, (), self.scope)
        tensor.shape = tuple(
            self.atom(tensor, axis) if extent is None else extent
            for axis, extent in enumerate(shape)
        )
        return tensor

    def atom(self, tensor: Tensor, axis: int | None = None) -> Sym:
        atom = Value(INT)
        atom.limits = None if axis is None else (0, MAX_EXTENT)
        self.atoms[atom] = tensor, axis
        return Sym.of(atom)

    def sees(self, thing: Tensor | Sym) -> bool:
        """Whether a tensor, or all that a polynomial is made of, can be used in this scope."""
        if isinstance(thing, Sym):
            return all(self.sees(self.atoms[atom][0]) for atom in thing.placed())
        return thing.scope is self.main or thing.scope in self.scope.chain()

    # Nodes

    def emit(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        dtype: Dtype,
        shape: Sequence[Sym | None],
        /,
        **attributes: Any,
    ) -> Tensor:
        """A node with one result, of which None stands for an extent that is not known."""
        return self.emit_many(kind, inputs, [(dtype, shape)], **attributes)[0]

    def emit_many(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        results: Sequence[tuple[Dtype, Sequence[Sym | None]]],
        /,
        **attributes: Any,
    ) -> list[Tensor]:
        key = (kind, *inputs, *attributes.items())
        for scope in self.scope.chain():
            if key in scope.made:
                return scope.made[key]
        values = self._folded(kind, inputs, results, attributes)
        is_weight = any(each is not None and each.is_weight for each in inputs)
        if values is not None and not (is_weight and values[0].size > 1):
            return [self.constant(value) for value in values]
        if values is not None:
            results = [(value.dtype, tuple(map(Sym.of, value.shape))) for value in values]
        self.count += 1
        if self.count > MAX_NODES:
            self.refuse(f"the model needs more than {MAX_NODES} nodes")
        node = Operation(kind, list(inputs), attributes, self.place)
        node.outputs = [self._new(*result) for result in results]
        for position, tensor in enumerate(node.outputs):
            tensor.node = node
            if values is not None:
                tensor.value, tensor.is_weight = values[position], True
        self.scope.nodes.append(node)
        self.scope.made[key] = node.outputs
        return node.outputs

    def _folded(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        results: Sequence[tuple[Dtype, Sequence[Sym | None]]],
        attributes: dict[str, Any],
    ) -> list[Any] | None:
        if kind not in OPERATORS or any(x is not None and x.value is None for x in inputs):
            return None
        extents = [1 if extent is None else extent.number for extent in results[0][1]]
        if math.prod(MAX_EXTENT if n is None else n for n in extents) > MAX_FOLDED:
            return None
        if kind.startswith("Sequence") or kind == "Expand" and len(extents) > 1:
            return None
        operator = OPERATORS[kind]
        given = [
            None if each is None else in_form(form_of(operator.parameter(position)), each.value)
            for position, each in enumerate(inputs)
        ]
        try:
            with np.errstate(all="ignore"):
                found = operator.function(*given, **attributes)
        except (IndexError, ValueError):
            return None  # It lies on a path that fails a check.
        return [np.asarray(each) for each in (found if operator.gives_tuple else [found])]

    def lift(self, *operands: Any) -> list[Tensor]:
        """Numbers become constants of the dtype of the first tensor among the operands."""
        dtype = next(each.dtype for each in operands if isinstance(each, Tensor))
        return [x if isinstance(x, Tensor) else self.constant(x, dtype) for x in operands]

    def apply(self, kind: str, *operands: Any, **attributes: Any) -> Tensor:
        """A node that works element by element, on operands of one dtype."""
        tensors = self.lift(*operands)
        first, last = tensors[0], tensors[-1]
        if kind in _NEUTRAL and (first.dtype.kind != "f" or kind in ("Mul", "Div")):
            if last.is_always(_NEUTRAL[kind]) and last.ndim <= first.ndim:
                return first
            if first.is_always(_NEUTRAL[kind]) and kind in ("Add", "Mul") and not first.ndim:
                return last
        shape = broadcast(*(tensor.shape for tensor in tensors))
        return self.emit(
            kind, tensors, BOOL if kind in _TESTS else first.dtype, shape, **attributes
        )

    def cast(self, x: Tensor, dtype: Dtype) -> Tensor:
        if x.dtype == dtype:
            return x
        if (node := x.made_by("Cast")) is not None:
            source = node.inputs[0]
            is_widened = np.can_cast(source.dtype, x.dtype)
            if is_widened and (x.dtype.kind != "f" or source.dtype.kind in "bf"):
                return self.cast(source, dtype)
        return self.emit("Cast", [x], dtype, x.shape, to=dtype)

    def where(self, condition: Tensor, x: Any, y: Any) -> Tensor:
        x, y = self.lift(x, y)
        shape = broadcast(condition.shape, x.shape, y.shape)
        if condition.value is not None and condition.value.size == 1:
            if (chosen := x if condition.value else y).ndim == len(shape):
                return chosen  # type: ignore[no-any-return]
        if x.dtype == BOOL:
            return condition & x | ~condition & y  # type: ignore[no-any-return]
        if x.dtype not in (FLOAT32, FLOAT64, INT32, INT64):
            return self.cast(self.where(condition, *(self.cast(z, INT64) for z in (x, y))), x.dtype)
        if (node := condition.made_by("Not")) is not None:
            condition, x, y = node.inputs[0], y, x
        return self.emit("Where", [condition, x, y], x.dtype, shape)

    # Control flow

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        outer, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = outer

    def absorb(self, scope: Scope) -> None:
        """Move the nodes of a branch that is always taken into the present scope."""
        for node in scope.nodes:
            for tensor in node.outputs:
                tensor.scope = self.scope
            for inner in node.attributes.values():
                if isinstance(inner, Scope):
                    inner.parent = self.scope
        self.scope.nodes += scope.nodes
        self.scope.made |= scope.made

    def choose(self, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """One of two tensors of one rank, whose extents may differ."""
        if condition.value is not None:
            return x if condition.value else y
        if x.shape == y.shape:
            return self.where(condition, x, y)
        then, other = (Scope(self.scope, outputs=[each]) for each in (x, y))
        shape = [mine if mine == its else None for mine, its in zip(x.shape, y.shape, strict=True)]
        return self.emit("If", [condition], x.dtype, shape, then_branch=then, else_branch=other)

    def repeat(
        self, count: Tensor, state: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        """`state = step(index, *state)`, `count` times. No shape may change."""
        if count.value is not None and (self.is_for_ge or count.value <= 4):
            for index in range(int(count.value)):
                state = step(self.constant(index, INT64), *state)
            return list(state)
        with self.inside(Scope(self.scope)) as body:
            counter, goes_on = self.parameter(INT64, ()), self.parameter(BOOL, ())
            given = [self.parameter(each.dtype, each.shape) for each in state]
            body.outputs = [goes_on, *step(counter, *given)]
        results = [(each.dtype, each.shape) for each in state]
        return self.emit_many("Loop", [count, self.constant(True), *state], results, body=body)


def shape_of(*extents: Index) -> Shape:
    return tuple(map(Sym.of, extents))
