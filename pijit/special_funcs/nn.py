"""The entries for the few functions of `pijit.nn` that NumPy has no means to write."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir.arrays import ArrayValue
from pijit.ops.elementwise import RULES
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.table import entry, once_imported


@once_imported("pijit.nn.special")
def _register_special(module: ModuleType) -> None:
    @entry(module.erf)
    def erf(b: Builder, x: Abstract) -> Any:
        value = operands.operand(b, x)
        if value is None or operands.dtype_of(value).kind != "f":
            return NotImplemented
        if isinstance(value, ArrayValue):
            return operands.apply_rule(b, RULES["erf"], value.dtype, [value])
        return b.scalar(RULES["erf"], value.type, value)
