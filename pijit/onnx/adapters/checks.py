"""Checks, exits, and the ops on single numbers, whose ranges decide most checks."""

from __future__ import annotations

import operator
from typing import Any

from pijit.ir import types
from pijit.ir.arrays import max_extent
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.values import INT64 as LIMITS
from pijit.ir.values import Constant
from pijit.onnx import extents, maths
from pijit.onnx.evaluation import Evaluation, Fails, adapter
from pijit.onnx.tensors import INT64, Builder, Tensor
from pijit.ops import arrays, control, elementwise, integers, numerics, objects, tiny
from pijit.special_funcs.numpy.operands import _MEMORY_BYTES

_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_ORDERS = {"greater_equal": (1, 0), "greater": (1, 1), "less_equal": (-1, 0), "less": (-1, 1)}

adapter(tiny.ALL_FINITE, arrays.APART, objects.NOTE_EXTENT)(lambda e, node, *_: None)
adapter(objects.IS_CURRENT, objects.HEADERS_KEPT, objects.HAS_STACK, objects.QUIET)(
    lambda e, node, *_: e.m.constant(True)
)
adapter(numerics.IGNORES, numerics.MUTED, numerics.ASK)(lambda e, node, *_: e.m.constant(True))
adapter(control.EXIT)(lambda e, node: e.fail(node.attrs["site"]))


@adapter(objects.THROW)
def throw(e: Evaluation, node: Node, *_: Any) -> None:
    raise Fails("raise", node.place)


@adapter(control.CHECK)
def check(e: Evaluation, node: Node, condition: Tensor) -> None:
    source = node.inputs[0].node
    # How much memory this machine has is no fact about the model.
    if source is None or source.inputs[:1] != [Constant(_MEMORY_BYTES)]:
        e.require(condition, node.attrs["site"])


@adapter(control.FINITE)
def finite(e: Evaluation, node: Node, x: Tensor) -> None:
    source = node.inputs[0].node
    is_scalar = source is not None and source.op is elementwise.SCALAR
    operands = [e.use(each) for each in source.inputs] if is_scalar else []
    e.require(maths.is_explained(x, *operands), node.attrs["site"])


@adapter(control.SAME_EXTENT)
def same_extent(e: Evaluation, node: Node, *_: Tensor) -> None:
    m, (left, right) = e.m, map(e.index, node.inputs)
    for first, second in (left, right), (right, left):
        tensor, axis = m.atoms.get(first.plain(), (None, None))
        if m.scope is m.main and second.number is not None and tensor in m.main.inputs:
            if axis is not None and tensor is not None:
                m.refuse(
                    f"axis {axis} of `{tensor.name}` is dynamic, but has to be {second.number}"
                )
    e.require(extents.equal(m, left, right), node.attrs["site"])


@adapter(control.IN_RANGE)
def in_range(e: Evaluation, node: Node, *_: Tensor) -> None:
    index, length = map(e.index, node.inputs)
    holds = extents.at_least(e.m, index, 0)
    if length.number not in (max_extent(1), max_extent(2)):
        holds &= extents.at_least(e.m, length, index + 1)
    e.require(holds, node.attrs["site"])


@adapter(control.SPAN_IN_RANGE)
def span_in_range(e: Evaluation, node: Node, *_: Tensor) -> None:
    low, high, length, *ranges = map(e.index, node.inputs)
    holds = extents.at_least(e.m, low, 0) & extents.at_least(e.m, length, high + 1)
    for first, last in zip(ranges[::2], ranges[1::2], strict=True):
        holds |= extents.at_least(e.m, first, last + 1)
    e.require(holds, node.attrs["site"])


@adapter(control.COUNTER)
def counter(e: Evaluation, node: Node, value: Tensor, *_: Tensor) -> Tensor:
    """The range holds only from here on, so it belongs to a tensor of its own."""
    m, known = e.m, extents.polynomial(value)
    if all(m.atoms[atom][1] is not None for atom in known.placed()):
        return value
    result = m.emit("Identity", [m.cast(value, INT64)], INT64, ())
    atom = extents.polynomial(result).plain()
    low, high = map(e.index, node.inputs[1:])
    if atom.span is None and m.atoms.get(atom, [None])[0] is result:
        atom.span, atom.limits = (low, high), (low.bounds[0], max(low.bounds[0], high.bounds[1]))
    return result


def _fits(m: Builder, value: Sym) -> bool:
    """A product of different extents is the size of an array, and so cannot overflow."""
    low, high = value.bounds
    are_extents = all(m.atoms[atom][1] is not None for atom in value.placed())
    is_size = all(
        len({*atoms}) == len(atoms) and abs(n) < 2**32 for atoms, n in value.terms.items()
    )
    return (LIMITS[0] <= low and high <= LIMITS[1]) or (are_extents and is_size)


def _on_polynomials(m: Builder, name: str, left: Sym, right: Sym) -> Tensor | None:
    if name in _ORDERS:
        sign, gap = _ORDERS[name]
        greater, lesser = (left, right) if sign > 0 else (right, left)
        if not gap:
            return extents.at_least(m, greater, lesser)
        return ~extents.at_least(m, lesser, greater)
    if name in ("equal", "not_equal"):
        return extents.equal(m, left, right) if name == "equal" else ~extents.equal(m, left, right)
    if name[:3] in _ARITHMETIC and _fits(m, result := _ARITHMETIC[name[:3]](left, right)):
        return m.constant(False) if name.endswith("_overflows") else extents.scalar(m, result)
    return None


@adapter(elementwise.SCALAR)
def scalar(e: Evaluation, node: Node, *operands: Tensor) -> Tensor:
    name, dtype = node.attrs["rule"].name, node.result.type.dtype
    refuse_complex(e, node)
    if [each.dtype for each in operands] == [INT64, INT64]:
        found = _on_polynomials(e.m, name, *map(extents.polynomial, operands))
        if found is not None:
            return found
    if name == "cast" and dtype.kind == "b" and operands[0].dtype == INT64:
        value = extents.polynomial(operands[0])
        return (
            extents.at_least(e.m, value, 1) if value.at_least(0) else ~extents.equal(e.m, value, 0)
        )
    return maths.apply(name, dtype, *operands)


def refuse_complex(e: Evaluation, node: Node) -> None:
    for value in node.inputs + node.results:
        if isinstance(value.type, types.Scalar | types.Array) and value.type.dtype.kind == "c":
            e.m.refuse("onnxruntime has no complex numbers")


@adapter(integers.FORMULA)
def formula(e: Evaluation, node: Node, *operands: Tensor) -> Tensor:
    if node.result.type == types.WIDE or any(each.value is None for each in operands):
        e.m.refuse("it needs integers of more than 64 bits")
    exact = integers.evaluate(node.attrs["formula"], [int(each.value) for each in operands])
    return e.m.cast(extents.scalar(e.m, int(exact)), node.result.type.dtype)
