"""Polynomials as tensors and back, so that shapes and indices are proved equal or in range.

scalar(m, 2 * n)    ->    Mul(Gather(Shape(x), 0), 2)        for `n`, the first extent of `x`
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from pijit.ir.symbolic import Derived, Index, Sym
from pijit.ir.values import Value
from pijit.onnx.tensors import INT64, ONE, Builder, Tensor, numbers, shape_of


def polynomial(x: Tensor) -> Sym:
    """What an integer scalar equals."""
    if x.value is not None:
        return Sym.of(int(x.value))
    if x.dtype != INT64:
        return polynomial(x.builder.cast(x, INT64))
    if x.polynomial is None or not x.builder.sees(x.polynomial):
        x.polynomial = x.builder.atom(x)
    return x.polynomial


def scalar(m: Builder, value: Index) -> Tensor:
    total = Sym.of(value)
    if total.number is not None:
        return m.constant((total.number + 2**63) % 2**64 - 2**63, INT64)
    terms = [
        functools.reduce(operator.mul, [_atom(m, atom) for atom in atoms], scalar(m, factor))
        for atoms, factor in sorted(total.terms.items(), key=lambda term: not term[0])
    ]
    result: Tensor = functools.reduce(operator.add, terms)
    if result.polynomial is None:
        result.polynomial = total
    return result


def _atom(m: Builder, atom: Value) -> Tensor:
    if isinstance(atom, Derived):
        left, right = (scalar(m, operand) for operand in atom.operands)
        if atom.kind != "//":
            first = left < right if atom.kind == "min" else left > right
            return m.where(first, left, right)
        # The divisor is positive where the quotient is used, but it may be computed regardless.
        right = right if atom.operands[1].at_least(1) else m.where(right > 0, right, 1)
        return left / right if atom.operands[0].at_least(0) else (left - left % right) / right
    tensor, axis = m.atoms[atom]
    if axis is None:
        return tensor
    shape = m.emit("Shape", [tensor], INT64, shape_of(tensor.ndim))
    return m.emit("Gather", [shape, m.constant(axis, INT64)], INT64, (), axis=0)


def vector(m: Builder, values: Sequence[Index]) -> Tensor:
    items = shape_of(*values)
    if (known := numbers(items)) is not None:
        return m.constant(known, INT64)
    first = m.constant([0], INT64)
    pieces = [m.emit("Unsqueeze", [scalar(m, each), first], INT64, [ONE]) for each in items]
    if len(pieces) == 1:
        return pieces[0]
    return m.emit("Concat", pieces, INT64, shape_of(len(pieces)), axis=0)


def at_least(m: Builder, left: Index, right: Index) -> Tensor:
    difference = Sym.of(left) - right
    if difference.at_least(0) or (-difference).at_least(1):
        return m.constant(difference.at_least(0))
    result = scalar(m, left) >= scalar(m, right)
    result.facts = (difference,)
    return result


def equal(m: Builder, left: Index, right: Index) -> Tensor:
    difference = Sym.of(left) - right
    low, high = difference.bounds
    if low == high or not low <= 0 <= high:
        return m.constant(low == high == 0)
    result = scalar(m, left).equals(scalar(m, right))
    result.facts = (difference, -difference)
    return result


def holds_unless_empty(condition: Tensor) -> bool:
    """Whether a condition holds as long as no input has an axis without elements."""
    m = condition.builder

    def filled(atom: Value) -> Value:
        tensor, axis = m.atoms[atom]
        return Sym.of(atom) + 1 if axis is not None and tensor in m.main.inputs else atom

    facts = condition.facts
    return facts is not None and all(fact.substitute(filled).at_least(0) for fact in facts)


def arange(m: Builder, length: Sym, start: Index = 0, step: Index = 1) -> Tensor:
    if Sym.of(step).number in (None, 0):
        return arange(m, length) * scalar(m, step) + scalar(m, start)
    limits = [scalar(m, each) for each in (start, length * step + start, step)]
    return m.emit("Range", limits, INT64, [length])
