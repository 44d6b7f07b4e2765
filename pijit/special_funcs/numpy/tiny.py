"""Warnings of operations on tiny arrays, which come from their values rather than from flags.

An operation on floats that NumPy would warn of leaves an infinity or a NaN in its result. So a
result is first assumed to be finite. Once that has failed, it may be infinite or NaN wherever an
operand is; and an operation that really does warn goes back to the flags.

    q / norm    ->    r = map<divide> q, norm;  all_finite r
"""

from __future__ import annotations

from typing import Any

from pijit.abstract.builder import Builder
from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.types import BOOL
from pijit.ir.values import Constant
from pijit.ops import arrays as ops
from pijit.ops import control, elementwise, linalg, numerics, tiny
from pijit.ops.elementwise import UNDERFLOW

_SILENT = "does not warn"
_EXACT_WHEN_SMALL = (elementwise.add, elementwise.subtract)
_DIVISIONS = (elementwise.floor_divide, elementwise.remainder, elementwise.fmod)


def watch_values(b: Builder, node: Node, flags: int) -> bool:
    """Check the values of the last node in place of its flags, if that can be done.

    A check that fails exits, so NumPy warns or raises whatever `np.errstate` says.
    """
    if node.op not in (ops.MAP, ops.REDUCE, ops.SCAN, linalg.MATMUL) or node.attrs.get("masked"):
        return False
    rule = node.attrs.get("rule")
    if rule is not None and (rule.ufunc is not None or rule.warns_of_nan):
        return False
    if b.state.checkpoint is None or not all(map(tiny.is_tiny, node.inputs + node.results)):
        return False
    if node.result.type.dtype.kind not in "fc":
        return node.op is ops.MAP and not b.failed(_SILENT) and _watch_integers(b, node)
    if flags & UNDERFLOW and rule not in _EXACT_WHEN_SMALL and not _ignores_underflow(b):
        return False
    return not flags & ~UNDERFLOW or _watch_floats(b, node)


def _ignores_underflow(b: Builder) -> bool:
    """A result that has underflowed looks like any other."""
    site = b.session.feedback.site("tiny arrays may underflow", "underflow is ignored")
    if not site.failures:
        ignored = b.emit(numerics.IGNORES, [], BOOL, flags=UNDERFLOW)
        b.emit(control.CHECK, [ignored], site=site, guard=True)
    return not site.failures


def _watch_floats(b: Builder, node: Node) -> bool:
    result = node.result
    # One site for the whole function: a later check often stands in for earlier ones.
    site = b.session.feedback.site("tiny arrays are finite", "result is finite")
    if not site.failures:
        is_array = isinstance(result, ArrayValue)
        b.emit(tiny.ALL_FINITE if is_array else control.FINITE, [result], site=site)
        return True
    if node.op is not ops.MAP or result.dtype.kind != "f" or b.failed(_SILENT):
        return False
    if any(each.type.dtype != result.dtype for each in node.inputs):
        return False
    b.emit(tiny.ALL_FINITE, [result, *node.inputs], site=b.site(_SILENT))
    return True


def _watch_integers(b: Builder, node: Node) -> bool:
    """A positive divisor is harmless, and so is a float that fits 32 bits."""
    rule, operand = node.attrs["rule"], node.inputs[-1]
    number = operand.type.dtype.type
    if rule in _DIVISIONS and operand.type.dtype.kind in "iu":
        limits = [(elementwise.greater, number(0))]
    elif (
        rule is elementwise.cast
        and operand.type.dtype.kind == "f"
        and node.result.dtype.char in "il"
    ):
        limits = [(elementwise.less, number(2**31)), (elementwise.greater, number(-(2**31)))]
    else:
        return False
    for comparison, limit in limits:
        b.check(_holds_everywhere(b, comparison, operand, Constant(limit)), _SILENT)
    return True


def _holds_everywhere(b: Builder, comparison: elementwise.Rule, value: Any, limit: Constant) -> Any:
    if not isinstance(value, ArrayValue):
        return b.scalar(comparison, BOOL, value, limit)
    holds = arrays.dense(BOOL.dtype, value.shape)
    b.node(ops.MAP, [value, limit], holds, rule=comparison)
    axes = tuple(range(value.ndim))
    return b.emit(ops.REDUCE, [holds], BOOL, rule=elementwise.bitwise_and, axes=axes, masked=False)
