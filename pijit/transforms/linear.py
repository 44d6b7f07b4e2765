"""The derivative of each operation that computes a new value, written once as a linear map.

A rule composes a few maps that know their own adjoints. Forward mode runs the composition on a
tangent, and reverse mode runs it backwards on an adjoint:

    d solve(a, b) / da  =  right(x) >> solved(a) >> scaled(-1)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Op
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import derivatives, linalg, rounding
from pijit.ops.derivatives import Formula
from pijit.ops.elementwise import RULES as SCALAR_RULES
from pijit.ops.elementwise import SCALAR
from pijit.transforms.pen import NoDerivative, Pen, Shape, blank, constant, dtype_of
from pijit.transforms.rules import Rules

Step = Callable[[Any], Any]


@dataclass(frozen=True)
class Linear:
    forward: Step
    backward: Step

    def __rshift__(self, after: Linear) -> Linear:
        return Linear(
            lambda change: after.forward(self.forward(change)),
            lambda adjoint: self.backward(after.backward(adjoint)),
        )


SAME = Linear(lambda change: change, lambda adjoint: adjoint)


class At:
    """One result of a node, where it is differentiated, and the maps that its rule may use.

    `read` gives a value as the node saw it. Reverse mode has to save or recompute whatever is
    read, so a rule reads no more than it needs.
    """

    def __init__(self, pen: Pen, result: Any, read: Callable[[Any], Any], is_tame: bool) -> None:
        self.pen, self.result, self.read, self.is_tame = pen, result, read, is_tame
        self.node: Node = result.node
        self._formulas: dict[Formula, Value] = {}

    def operand(self, position: int) -> Any:
        return self.read(self.node.inputs[position])

    def shape(self, value: Value) -> list[Any]:
        return [self.read(extent) for extent in getattr(value, "shape", ())]

    def evaluate(self, formula: Any) -> Any:
        if not isinstance(formula, Formula):
            return formula
        if formula not in self._formulas:
            if formula is derivatives.Y:
                value = self.read(self.result)
            elif not formula.operands:
                value = self.operand(derivatives.OPERANDS.index(formula))
            else:
                operands = map(self.evaluate, formula.operands)
                dtype = dtype_of(self.node.inputs[0])
                value = self.pen.apply(formula.name, *operands, default=dtype)
            self._formulas[formula] = value
        return self._formulas[formula]

    def conjugate(self, value: Any) -> Any:
        return self.pen.apply("conjugate", value) if isinstance(value, Value) else value.conjugate()

    def adjoint(self, matrix: ArrayValue) -> ArrayValue:
        return self.pen.transpose(self.conjugate(matrix))

    # The maps

    def scaled(self, factor: Any) -> Linear:
        scale = functools.partial(self.pen.scale, is_tame=self.is_tame)
        return Linear(lambda t: scale(t, factor), lambda g: scale(g, self.conjugate(factor)))

    def summed(self, axes: Sequence[int], shape: Shape, keeps: bool) -> Linear:
        pen = self.pen
        return Linear(
            lambda t: pen.reduce(pen.full(t, shape), axes, keeps),
            lambda g: pen.stretch(g, shape, () if keeps else axes),
        )

    def cumulated(self, axis: int, shape: Shape) -> Linear:
        pen = self.pen
        return Linear(
            lambda t: pen.scan(pen.full(t, shape), axis),
            lambda g: pen.flip(pen.scan(pen.flip(pen.full(g, shape), axis), axis), axis),
        )

    def filled(self) -> Linear:
        """Ends a map whose steps need their adjoint as a real array."""
        return Linear(lambda t: t, lambda g: self.pen.full(g, self.shape(self.result)))

    def left(self, matrix: ArrayValue) -> Linear:
        matmul = self.pen.matmul
        return Linear(lambda t: matmul(matrix, t), lambda g: matmul(self.adjoint(matrix), g))

    def right(self, matrix: ArrayValue) -> Linear:
        matmul = self.pen.matmul
        return Linear(lambda t: matmul(t, matrix), lambda g: matmul(g, self.adjoint(matrix)))

    def solved(self, matrix: ArrayValue) -> Linear:
        return Linear(
            lambda t: self.pen.linalg("solve", matrix, t),
            lambda g: self.pen.linalg("solve", self.adjoint(matrix), g),
        )

    def plus(self, first: Linear, second: Linear) -> Linear:
        apply = self.pen.apply
        return Linear(
            lambda t: apply("add", first.forward(t), second.forward(t)),
            lambda g: apply("add", first.backward(g), second.backward(g)),
        )


Rule = Callable[[At, int], Linear]
RULES: Rules[Op, Rule] = Rules()
rule = RULES.add  # declares the derivative of a result with respect to the operand at a position


def is_constant_in(node: Node, position: int) -> bool:
    """Whether the derivative with respect to one operand is zero, as that of `floor` is."""
    return node.op in (SCALAR, ops.MAP) and _partial(node, position) == 0


def _partial(node: Node, position: int) -> Any:
    return derivatives.partial(node.attrs["rule"], dtype_of(node.inputs[0]), position)


@rule(SCALAR, ops.MAP)
def elementwise(at: At, position: int) -> Linear:
    partial, pen = _partial(at.node, position), at.pen
    if partial is None:
        raise NoDerivative(f"`{at.node.attrs['rule'].name}` has no derivative rule")
    if partial is derivatives.CONJUGATE:
        step = Linear(at.conjugate, at.conjugate)
    elif partial is rounding.ITSELF:
        again = functools.partial(pen.apply, at.node.attrs["rule"].name)
        step = Linear(again, again)
    elif isinstance(partial, Formula) and partial.name == "negative":
        # Outside, the sign leaves the rest of the formula to be shared between operands.
        step = at.scaled(at.evaluate(partial.operands[0])) >> at.scaled(-1)
    else:
        step = at.scaled(at.evaluate(partial))
    if isinstance(at.result, ArrayValue) and not isinstance(at.node.inputs[position], ArrayValue):
        return Linear(lambda t: t, lambda g: pen.total(g, at.shape(at.result))) >> step
    return step


def _without_zeros(pen: Pen, factors: ArrayValue) -> tuple[Any, Any, Any]:
    """Where the zeros are, as a mask and as numbers, and the factors with ones in their place."""
    is_zero = pen.apply("equal", factors, 0)
    return is_zero, pen.cast(is_zero, factors.dtype), pen.apply("where", 1, factors, is_zero)


@rule(ops.REDUCE)
def reduction(at: At, position: int) -> Linear:
    node, pen = at.node, at.pen
    name, axes, shape = node.attrs["rule"].name, node.attrs["axes"], at.shape(node.inputs[0])
    keeps = getattr(at.result, "ndim", 0) == len(shape)
    total = at.summed(axes, shape, keeps)
    mask = at.operand(1) if node.attrs["masked"] else None
    selected = SAME if mask is None else at.scaled(mask)
    if name == "add":
        return selected >> total
    source = at.operand(0)

    def spread(reduced: Value) -> Any:
        return pen.stretch(reduced, shape, () if keeps else axes)

    if name in ("maximum", "minimum", "fmax", "fmin"):
        wins = pen.apply("equal", source, spread(at.read(at.result)))
        wins = wins if mask is None else pen.apply("bitwise_and", wins, mask)
        ties = pen.reduce(pen.cast(wins, source.dtype), axes, keeps)
        return at.scaled(wins) >> total >> at.scaled(pen.apply("divide", 1, ties))
    if name == "logaddexp":
        gap = pen.apply("subtract", source, spread(at.read(at.result)))
        return selected >> at.scaled(pen.apply("exp", gap)) >> total
    if not name.startswith("multiply"):
        raise NoDerivative(f"`{name}.reduce` has no derivative rule")
    source = source if mask is None else pen.apply("where", source, 1, mask)
    # The product of the other factors. A zero among them enters as itself, not as a constant,
    # so that the second derivative is right too.
    is_zero, zeros, factors = _without_zeros(pen, source)
    others = pen.apply("subtract", spread(pen.reduce(zeros, axes, keeps)), zeros)
    own = pen.apply("where", source, 0, is_zero)
    lone = pen.apply("subtract", spread(pen.reduce(own, axes, keeps)), own)
    lone = pen.apply("where", lone, 0, pen.apply("equal", others, 1))
    rest = pen.apply("divide", spread(pen.reduce(factors, axes, keeps, "multiply")), factors)
    weight = pen.apply("where", 1, lone, pen.apply("equal", others, 0))
    return selected >> at.scaled(pen.scale(rest, weight)) >> total


def _running_extreme(at: At, axis: int) -> Linear:
    """Each element of the result is the last one so far that set a record."""
    pen, result, shape = at.pen, at.read(at.result), at.shape(at.result)
    is_record = pen.apply("equal", at.operand(0), result)
    index = pen.scan(pen.apply("where", pen.positions(shape, axis), 0, is_record), axis, "maximum")
    axes = tuple(None if n == axis else n for n in range(len(shape)))

    def backward(adjoint: Value) -> Value:
        total = pen.copy(constant(0, result.dtype), shape)
        pen.node(ops.SCATTER, [total, adjoint, index], axes=axes, rule=SCALAR_RULES["add"])
        return total

    return Linear(lambda t: pen.emit(ops.GATHER, [t, index], blank(result), axes=axes), backward)


@rule(ops.SCAN)
def scan(at: At, position: int) -> Linear:
    pen, name, axis = at.pen, at.node.attrs["rule"].name, at.node.attrs["axis"]
    running = at.cumulated(axis, at.shape(at.result))
    if name == "add":
        return running
    if name in ("maximum", "minimum"):
        return _running_extreme(at, axis)
    if not name.startswith("multiply"):
        raise NoDerivative(f"`{name}.accumulate` has no derivative rule")
    is_zero, zeros, factors = _without_zeros(pen, at.operand(0))
    # After the first zero, only a change of that zero changes the product.
    is_first = pen.apply("bitwise_and", is_zero, pen.apply("equal", pen.scan(zeros, axis), 1))
    without_first = pen.scan(pen.apply("where", 1, at.operand(0), is_first), axis, "multiply")
    inverse = pen.apply("where", 0, pen.apply("divide", 1, factors), is_zero)
    return at.plus(
        at.scaled(inverse) >> running >> at.scaled(at.read(at.result)),
        at.scaled(is_first) >> running >> at.scaled(without_first),
    )


@rule(linalg.MATMUL)
def matmul(at: At, position: int) -> Linear:
    return (at.left(at.operand(0)) if position else at.right(at.operand(1))) >> at.filled()
