"""The entries for the few functions of `pijit.nn` that NumPy has no means to write."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline, make_tuple
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import NONE, Constant
from pijit.ops.elementwise import RULES
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.table import entry, once_imported
from pijit.special_funcs.transforms import lasting, trees


@once_imported("pijit.nn.special")
def _register_special(module: ModuleType) -> None:
    @entry(module.erf)
    def erf(b: Builder, x: Abstract) -> Any:
        value: Any = operands.operand(b, x)
        if value is None or operands.dtype_of(value).kind != "f":
            return NotImplemented
        if isinstance(value, ArrayValue):
            return operands.apply_rule(b, RULES["erf"], value.dtype, [value])
        return b.scalar(RULES["erf"], value.type, value)

    @entry(module.is_writeable)
    def is_writeable(b: Builder, x: Abstract) -> Any:
        return Constant(x.type.writeable) if isinstance(x, ArrayValue) else NotImplemented

    @entry(module.update_state)
    def update_state(b: Builder, target: Abstract, value: Abstract) -> Any:
        if not isinstance(target, ArrayValue) or not isinstance(value, ArrayValue):
            return NotImplemented
        lasting.assign(b, target, operands.cast(b, value, target.dtype))
        return NONE

    @entry(module.settled)
    def settled(b: Builder, option: Abstract, name: Abstract, position: Abstract) -> Any:
        with b.detailed((b.constant(name), b.constant(position))), contextlib.suppress(Decline):
            return Constant(b.constant(option, "an option"))
        return option

    @entry(module.unpacked)
    def unpacked(b: Builder, value: Abstract) -> Any:
        tree, leaves = trees.flatten(b, value)
        return _unpacked(b, tree, iter(leaves))


def _unpacked(b: Builder, tree: trees.Tree, leaves: Iterator[Abstract]) -> Abstract:
    if tree.kind is None:
        return next(leaves)
    items = [_unpacked(b, child, leaves) for child in tree.children]
    if tree.kind is kinds.TUPLE:
        return make_tuple(items)
    if tree.kind is not kinds.INSTANCE:
        return b.new(tree.kind, tree.static, items)
    given = dict(zip(tree.keys, items, strict=True))
    names = [field.name for field in dataclasses.fields(tree.static[0])]
    return b.new(kinds.DICT, tuple(map(Constant, names)), [given[name] for name in names])
