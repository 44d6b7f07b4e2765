"""Lets a short kernel do without the floating-point flags, which cost more to read than it does.

An operation that raises a flag gives an infinity or a NaN. So the kernel tests a few values before
it stores them, and only if one is not finite does it clear the flags and start again from there.

    y[:] += a * x   ->   t = y + a * x;  if t is not finite: redo with the flags;  y = t
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

from pijit.ge import scalars
from pijit.ge.kernels import Expr, Nest, Statement
from pijit.ge.llvm import Code, Reg, Variable, bits_of
from pijit.ge.scalars import Number
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Rule

SHORT = 256  # from this length on, the flags are cheaper than the tests
MAX_TESTS = 4


def is_sum(statement: Statement) -> bool:
    is_float = statement.target.dtype.kind in "fc"
    return is_float and statement.rule is rules.add and bool(statement.reduced)


def _may_warn(expr: Expr) -> bool:
    if not isinstance(expr.what, Rule):
        return False
    return bool(rules.flags_of(expr.what, expr.args[0].dtype, expr.dtype) & ~rules.UNDERFLOW)


def witnesses(nest: Nest, varying: set[Expr]) -> set[Expr] | None:
    """The values that show all trouble which the sums do not, or None if testing cannot work."""
    statements = nest.statements
    if any(each.in_order or (each.reduced and 0 not in each.reduced) for each in statements):
        return None
    if any(each.reduced for each in statements) and not all(each.defines for each in statements):
        return None  # Totals can only start again from the beginning, and stores only go on.
    shown, found = {each.value for each in statements if is_sum(each)}, set()
    for expr in reversed(nest.expressions()):
        if _may_warn(expr):
            if expr.dtype.kind not in "fc" or expr.what.ufunc or expr.what.warns_of_nan:
                return None
            if expr not in shown:
                found.add(expr)
        if isinstance(expr.what, Rule) and (expr in shown or expr in found):
            shown.update(expr.args[position] for position in expr.what.spreads)
    return found if found <= varying and len(found) <= MAX_TESTS else None


def _is_special(code: Code, part: Reg) -> Reg:
    """Tests the exponent as an integer, since LLVM may also run this while the flags count."""
    width = bits_of(part.type)
    exponent = 0xFF << 23 if width == 32 else 0x7FF << 52
    return code.compare("eq", code.cast("bitcast", part, f"i{width}") & exponent, exponent)


class Probe:
    """The state of one run. Once it is `armed`, the flags are clear and nothing is tested."""

    def __init__(self, code: Code, tested: set[Expr], start: Reg, stop: Reg) -> None:
        self.code, self.tested = code, tested
        self.armed: Variable = code.variable(code.compare("sge", stop - start, SHORT))
        self.start: Variable = code.variable(start)
        self.again = code.fresh()
        code.jump(self.again)
        code.label(self.again)

    def test(self, numbers: Iterable[Number], resume: Reg | None = None) -> None:
        """Unless all are finite, run armed from `resume`, or else from the beginning."""
        code, parts = self.code, [part for each in numbers for part in scalars.registers(each)]
        if not parts:
            return
        with code.when(~self.armed.get()):
            masks = (code.any(_is_special(code, part)) for part in parts)
            fine, trouble = code.fresh(), code.fresh()
            code.branch(functools.reduce(Reg.__or__, masks), trouble, fine, likely=False)
            code.label(trouble)
            self.armed.set(True)
            if resume is not None:
                self.start.set(resume)
            code.jump(self.again)
            code.label(fine)
