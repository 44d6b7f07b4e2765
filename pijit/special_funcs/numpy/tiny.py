"""Warnings of operations on tiny arrays, which come from their values rather than from flags.

An operation on floats that NumPy would warn of leaves an infinity or a NaN in its result. So a
result is first assumed to be finite. Once that has failed, it may be infinite or NaN wherever an
operand is; and an operation that really does warn goes back to the flags.

    q / norm    ->    r = map<divide> q, norm;  all_finite r
"""

from __future__ import annotations

from pijit.abstract.builder import Builder
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ops import arrays as ops
from pijit.ops import control, elementwise, linalg, tiny

_SILENT = "does not warn"


def watch_values(b: Builder, node: Node, flags: int) -> bool:
    """Check the result of the last node in place of its flags, if that can be done."""
    if node.op not in (ops.MAP, ops.REDUCE, ops.SCAN, linalg.MATMUL) or node.attrs.get("masked"):
        return False
    result, rule = node.result, node.attrs.get("rule")
    if rule is not None and (rule.ufunc is not None or rule.warns_of_nan):
        return False
    if result.type.dtype.kind not in "fc" or not all(map(tiny.is_tiny, [*node.inputs, result])):
        return False
    if not flags & ~elementwise.UNDERFLOW:
        return True
    if b.state.checkpoint is None:
        return False
    # One site for the whole function: a later check often stands in for earlier ones.
    site = b.session.feedback.site("tiny arrays are finite", "result is finite")
    if not site.failures:
        b.emit(
            tiny.ALL_FINITE if isinstance(result, ArrayValue) else control.FINITE,
            [result],
            site=site,
        )
        return True
    same_dtype = all(each.type.dtype == result.type.dtype for each in node.inputs)
    if node.op is not ops.MAP or result.dtype.kind != "f" or not same_dtype or b.failed(_SILENT):
        return False
    b.emit(tiny.ALL_FINITE, [result, *node.inputs], site=b.site(_SILENT))
    return True
