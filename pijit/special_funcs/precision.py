"""Captures `mixed_precision`: each matrix product inside it is made in a narrower format.

It is a transform, so CPython never finishes a call at full precision. Types do not change.

    x @ w   ->   float64(round(round(float32(x)) @ round(float32(w))))
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, make_tuple
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Place
from pijit.ir.values import FALSE, NONE, Constant
from pijit.ops.rounding import ROUNDINGS
from pijit.special_funcs.numpy import operands
from pijit.special_funcs.table import entry, once_imported
from pijit.special_funcs.transforms.modes import isolated, mode
from pijit.special_funcs.transforms.seal import Captured, Seal

PRECISION = "lower precision"  # in the session's memory
_FLOAT16, _FLOAT32 = Constant("float16"), np.dtype(np.float32)
Product = Callable[[Builder, ArrayValue, ArrayValue], ArrayValue]


@dataclass(frozen=True)
class Lowered:
    """Stands in for each matrix product of real floats."""

    format: str
    seal: Seal
    statuses: tuple[ArrayValue, ...]  # one flag for each call around it that asks for one
    out_of_reach: list[Place]  # products in recursive functions, which cannot set those flags

    def __call__(self, b: Builder, x: ArrayValue, y: ArrayValue, product: Product) -> ArrayValue:
        result = self._rounded(b, product(b, self._rounded(b, x), self._rounded(b, y)))
        if self.statuses and b is not self.seal.b:
            self.out_of_reach.append(b.frame.place)
        for status in self.statuses if b is self.seal.b else ():
            self.seal.call(_note_overflow, status, result)
        return operands.cast(b, result, x.dtype)

    def _rounded(self, b: Builder, array: ArrayValue) -> ArrayValue:
        array = operands.cast(b, array, _FLOAT32)
        rule = ROUNDINGS.get(self.format)
        return array if rule is None else operands.apply_rule(b, rule, _FLOAT32, [array])


def _note_overflow(status: Any, product: Any) -> None:
    """An operand that has overflowed leaves an infinity or a NaN in the product too."""
    status[0] |= ~np.isfinite(product).all()


def _new_status() -> Any:
    return np.zeros(1, np.bool_)


def _read_status(status: Any) -> bool:
    return bool(status[0])


def _is_half(array: Any) -> bool:
    return array.dtype.name in ("float16", "bfloat16")


def _widened(s: Seal, value: Abstract) -> Abstract:
    """An array of halves as float32, which holds it exactly and has a native form."""
    b = s.b
    if b.class_of(value) is not np.ndarray or isinstance(value, ArrayValue):
        return value
    examples = b.hint_of(value).examples
    if not examples or not all(map(_is_half, examples)) or b.failed("holds halves"):
        return value
    b.check(s.call(bool, s.call(_is_half, value)), "holds halves", guard=True)
    return s.call(np.ndarray.astype, value, _FLOAT32)


@mode("mixed_precision")
def mixed(s: Seal, options: Any, call: Captured, args: list[Abstract]) -> Abstract:
    b, memory = s.b, s.b.session.memory
    outer = memory.get(PRECISION)
    for position, arg in enumerate(args):
        with b.detailed(position):
            args[position] = _widened(s, arg)

    def lowered(given: Any) -> Abstract:
        own = (s.call(_new_status),) if options.has_aux else ()
        statuses = (*(outer.statuses if outer else ()), *own)
        memory[PRECISION] = lower = Lowered(options.dtype, s, statuses, [])
        try:
            result = call(given)
        finally:
            memory[PRECISION] = outer
        for place in lower.out_of_reach:
            s.fail(None, "overflow in a recursive function cannot be reported", place)
        return make_tuple([result, s.call(_read_status, *own)]) if own else result

    return isolated(s, lowered, args)


@once_imported("pijit.functional")
def _register(api: Any) -> None:
    @entry(api.mixed_precision)
    def make(
        b: Builder, fn: Abstract, dtype: Abstract = _FLOAT16, *, with_status: Abstract = FALSE
    ) -> Abstract:
        given = b.constant(dtype, "the dtype"), b.constant(with_status, "with_status")
        try:
            plan = api.mixed_precision(abs, given[0], with_status=given[1]).plan
        except ValueError:
            b.exit()
        static = api.Transformed, ("plan", "function", "weights")
        return b.new(kinds.INSTANCE, static, [Constant(plan), fn, NONE])
