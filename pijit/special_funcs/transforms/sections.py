"""Captures a function between the markers that `pijit.transforms` looks for.

These work on flat lists of numbers and arrays. The graph is differentiated later, but the types of
the derivatives are known at once: each is like the value that it belongs to.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.abstract.values import Abstract, make_tuple
from pijit.guards.hints import MISSING
from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.types import Scalar
from pijit.ir.values import Constant, Value
from pijit.ops import transforms as ops
from pijit.special_funcs import numbers
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.transforms import lasting, trees
from pijit.special_funcs.transforms.seal import Seal, refusal


def is_inexact(value: Abstract) -> bool:
    kind = getattr(value, "type", None)
    return isinstance(kind, Scalar | types.Array) and kind.dtype.kind in "fc"


def is_numeric(value: Abstract) -> bool:
    return isinstance(getattr(value, "type", None), Scalar | types.Array)


def plain(s: Seal, value: Abstract) -> Any:
    """A leaf with one type: a number for an array without axes, or for a union of numbers."""
    b = s.b
    if isinstance(value, ArrayValue):
        return operands.operand(b, value)
    if not isinstance(value, Value) or not isinstance(value.type, types.Union):
        return value
    options = value.type.members
    if all(isinstance(kind, Scalar) for kind in options):
        common = Scalar(np.result_type(*(kind.dtype for kind in options)))  # type: ignore[attr-defined]
        return b.each_member(value, lambda member: numbers.convert(b, member, common))
    found = [kind for kind in options if isinstance(kind, types.Array)]
    if not found:
        return value

    # As after `total = 0` and a loop of `total += row`: only the arrays are taken seriously.
    def as_array(member: Abstract) -> Abstract:
        if not isinstance(member, ArrayValue) or member.ndim != len(found[0].shape):
            s.fail(TypeError, f"a result that may be {value.type} has no one shape")
        return s.call(np.ndarray.copy, s.call(np.ndarray.astype, member, found[0].dtype))

    return b.each_member(value, as_array)


def like(value: Any) -> Any:
    """A new number of the same type, or a new dense array."""
    if isinstance(value, ArrayValue):
        return arrays.dense(value.dtype, value.shape, operands.kept_order(value))
    return Value(value.type)


def matching(s: Seal, value: Any, model: Any, what: str) -> Any:
    """A tangent or an adjoint in the dtype of its value, whose shape it has to have."""
    b, found = s.b, plain(s, value)
    if not is_numeric(found):
        s.fail(TypeError, f"{what} has to be a number or an array, not {b.type_of(value)}")
    shapes = [getattr(each, "shape", ()) for each in (found, model)]
    reason = f"{what} has to have the shape of the value that it belongs to"
    if len(shapes[0]) != len(shapes[1]):
        s.fail(ValueError, reason)
    for mine, its in zip(*shapes, strict=True):
        s.same_extent(mine, its, reason)
    if found.type.dtype.kind == "c" and model.type.dtype.kind != "c":
        s.fail(TypeError, f"{what} is complex, but the value that it belongs to is not")
    s.renew()
    return operands.cast(b, found, model.type.dtype)


@dataclass
class Section:
    """An open section. `watched` and `others` are what the function is to be given."""

    s: Seal
    begin: Node
    watched: list[Any]
    others: list[Abstract]
    counts: bool = True  # as a call of the function, and not a repeat: its lasting writes are kept

    def find_weights(self, weights: Sequence[Value]) -> None:
        """Note which of the arrays that have been read so far are expected to be which weights."""
        b, expected = self.s.b, {}
        examples = [b.hint_of(weight).examples for weight in weights]
        for node in b.region.walk():
            for array in node.results:
                if isinstance(array, ArrayValue) and array.hint is not None:
                    seen = {id(example) for example in array.hint.examples}
                    found = [n for n, own in enumerate(examples) if seen & {*map(id, own)}]
                    if array.hint.example is not MISSING:
                        expected[array] = found
        self.begin.attrs |= {"weights": len(weights), "expected": expected}
        self.begin.attrs["site"] = b.site("same weights")

    def end(self, mode: str, inputs: Sequence[Value], models: Sequence[Value], **attrs: Any) -> Any:
        b = self.s.b
        updates = lasting.final_values(self.s, self.begin) if self.counts else []
        node = b.node(ops.END, inputs, *map(like, models), mode=mode, **attrs)
        b.wrote(node)
        for array, contents in updates:
            self.s.renew()
            lasting.assign(b, array, contents)
        self.s.renew()
        return node.results


def begin(
    s: Seal,
    watched: Sequence[Value],
    others: Sequence[Abstract],
    tangents: Sequence[Value] = (),
    has_weights: bool = False,
) -> Section:
    b = s.b
    tree, leaves = trees.flatten(b, make_tuple(others), outside=False)
    shielded = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, ArrayValue)))
    shielded *= not has_weights  # An argument may be a weight, so it has to keep its identity.
    given = [*watched, *shielded]
    results = [*map(_private, given)]
    node = b.node(ops.BEGIN, [*given, *tangents], *results, watched=len(watched), refuse=refusal)
    node.snapshot = s.snapshot
    b.wrote(node)
    s.renew()
    private = dict(zip(shielded, results[len(watched) :], strict=True))
    rebuilt = tree.build(b, [private.get(leaf, leaf) for leaf in leaves])
    return Section(s, node, results[: len(watched)], list(rebuilt.items))


def _private(value: Any) -> Value:
    if not isinstance(value, ArrayValue):
        return Value(value.type)
    order = operands.kept_order(value)
    strides = arrays.dense_strides(value.shape, order)
    return arrays.strided(value.dtype, value.shape, strides, order, value.type.writeable)


def zeros_like(s: Seal, value: Any) -> Any:
    if isinstance(value, ArrayValue):
        return s.call(np.zeros_like, value)
    return Constant(value.type.cls(0)) if is_numeric(value) else Constant(None)
