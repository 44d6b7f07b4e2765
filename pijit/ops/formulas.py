"""Index arrays that are only a formula of their position.

Such an array is made of ranges, sums, minima and maxima, so each element is a polynomial that is
linear piece by piece. Its limits are known without a look at memory, and a gather through it reads
whole runs of elements.

    np.minimum(np.arange(n) + 1, n - 1)   at i   ->   min(i + 1, n - 1)
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from pijit.ir.arrays import ArrayValue, position_in_base
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT
from pijit.ir.values import Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise as rules

_LIMIT = 2**62
_MAX_STEPS = 64
_OPERATIONS: dict[rules.Rule, Callable[..., Sym]] = {
    rules.add: operator.add,
    rules.subtract: operator.sub,
    rules.multiply: operator.mul,
    rules.negative: operator.neg,
    rules.minimum: Sym.minimum,
    rules.maximum: Sym.maximum,
}


def formula(value: Value, index: Sequence[Sym], checks: bool = True) -> Sym | None:
    """The element at `index`, if `value` is a formula and (if it `checks`) cannot overflow.

    A store can change the array afterwards, which is for the caller to rule out.
    """
    steps = itertools.count()

    def element(value: Value, index: Sequence[Sym]) -> Sym | None:
        if getattr(value.type, "dtype", None) != np.int64 or next(steps) > _MAX_STEPS:
            return None
        if not isinstance(value, ArrayValue):
            return _number(value)
        if (node := value.node) is None:
            return None
        if node.op is ops.VIEW:
            return element(node.inputs[0], position_in_base(node, index))
        if node.op is ops.IOTA:
            return index[0] * node.inputs[1] + node.inputs[0]
        rule = node.attrs.get("rule")
        if node.op is not ops.MAP or rule not in _OPERATIONS or node.attrs.get("masked"):
            return None
        if rule is rules.multiply and all(isinstance(each, ArrayValue) for each in node.inputs):
            return None
        operands = [element(each, index) for each in node.inputs]
        if any(each is None for each in operands):
            return None
        result = _OPERATIONS[rule](*operands)
        low, high = result.interval()
        return result if not checks or -_LIMIT <= low and high <= _LIMIT else None

    return element(value, index)


def _number(value: Value) -> Sym | None:
    """A Python integer keeps its polynomial when it is converted for a ufunc."""
    node = value.node
    if node is not None and node.attrs.get("rule") is rules.cast and node.inputs[0].type == INT:
        return Sym.of(node.inputs[0])
    return Sym.of(value) if value.type == INT or isinstance(value, Constant) else None


def any_position(array: ArrayValue) -> list[Sym]:
    """An index that stands for every position of an array."""
    index = []
    for extent in array.shape:
        counter = Value(INT)
        counter.span, counter.limits = (Sym.of(0), extent - 1), (0, max(extent.bounds[1] - 1, 0))
        index.append(Sym.of(counter))
    return index


def sources(value: Value) -> list[ArrayValue]:
    """The roots that a formula is made of, which are few."""
    if not isinstance(value, ArrayValue) or value.root.node is None:
        return []
    return [value.root, *(root for each in value.root.node.inputs for root in sources(each))]
