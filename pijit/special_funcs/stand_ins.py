"""Learns the result type of a NumPy call by making it on small stand-ins.

The call is made at two sizes, so an extent that follows the size comes out as unknown. It is made
on read-only arrays first, which shows whether it writes to one. The result is only a hint.

    np.argsort(f64[?, ?], axis=1)  ->  pure, i64[?, ?]
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards.hints import ITEM, MISSING, Hint, sketch
from pijit.ir import types
from pijit.ir.symbolic import Sym
from pijit.ir.types import Array, Object, Scalar, Type
from pijit.ir.values import Constant, Value
from pijit.special_funcs import purity

SIZES = (12, 24)
MAX_ELEMENTS = 1 << 20
LARGE = 64  # integers and extents above this are sizes, and are scaled down


@dataclass(frozen=True)
class Outcome:
    is_pure: bool
    hint: Hint | None


def try_call(
    b: Builder, function: Any, args: Sequence[Abstract], kwargs: dict[str, Abstract]
) -> Outcome:
    is_random = purity.is_random(function)
    if is_random and hasattr(function, "__self__"):
        function = getattr(np.random.RandomState(0), function.__name__, None)
    for writeable, scalar in (False, None), (True, None), (False, 1), (True, 1):
        hint = Hint()
        try:
            for size in SIZES:
                make = _Maker(b, size, writeable, scalar).value
                with np.errstate(all="ignore"), warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    given = [make(arg) for arg in args]
                    result = function(
                        *given, **{name: make(value) for name, value in kwargs.items()}
                    )
                hint.merge(_sketch(result, writeable or not _is_read_only(b, args)))
        except Exception:  # noqa: BLE001
            continue
        # A list may have been changed, which no flag prevents.
        changes_list = (
            args
            and b.class_of(args[0]) is list
            and getattr(function, "__module__", "") == "_operator"
        )
        return Outcome(not (writeable or is_random or changes_list), hint)
    scalars_only = not any(_holds_arrays(b, each) for each in (*args, *kwargs.values()))
    return Outcome(scalars_only and not is_random, None)


def _holds_arrays(b: Builder, value: Abstract) -> bool:
    return b.class_of(value) in (np.ndarray, list, tuple, None)


def _is_read_only(b: Builder, args: Sequence[Abstract]) -> bool:
    return any(isinstance(kind := b.type_of(arg), Array) and not kind.writeable for arg in args)


def _sketch(result: Any, may_write: bool) -> Hint:
    """A view of a stand-in is read-only only because the stand-in is."""
    for each in result if isinstance(result, tuple | list) else [result]:
        if may_write and type(each) is np.ndarray and not each.flags.writeable:
            base = each if each.base is None else each.base
            if type(base) is np.ndarray and not base.flags.writeable and 0 not in each.strides:
                base.flags.writeable = each.flags.writeable = True
    return sketch(result)


class _Maker:
    def __init__(self, b: Builder, size: int, writeable: bool, scalar: int | None) -> None:
        self.b, self.size, self.writeable, self.scalar = b, size, writeable, scalar

    def value(self, value: Abstract) -> Any:
        value = self.b.state.resolve(value)
        if (parts := self.b.parts(value)) is not None:
            items = [self.value(item) for item in parts.items]
            return items if parts.kind is kinds.LIST else parts.kind.build(parts.static, *items)
        assert isinstance(value, Value)
        if value.type == types.INT:
            return self.number(Sym.of(value))
        if isinstance(value, Constant):
            return (
                value.value
                if purity.is_inert(self.b, value) and "random" not in type(value.value).__module__
                else self.typed(value.type, self.b.hint_of(value))
            )
        if isinstance(value.type, Array):
            return self.array(value.type, [self.number(extent) for extent in value.shape])  # type: ignore[attr-defined]
        return self.typed(value.type, value.hint)

    def number(self, value: Sym) -> int:
        def atom(each: Value) -> Value:
            example = each.hint.example if each.hint else MISSING
            if type(example) is int and abs(example) <= LARGE:
                return Constant(example)
            return Constant(
                self.size if each.parent else self.scalar or (1 if each.span else self.size)
            )

        number = self.b.state.equal.canonical(value).substitute(atom).number
        assert number is not None
        return (
            self.size
            if abs(number) > LARGE and (value.number is not None or number > MAX_ELEMENTS)
            else number
        )

    def typed(self, kind: Type | None, hint: Hint | None) -> Any:
        example = hint.example if hint else MISSING
        if isinstance(kind, Scalar):
            return kind.cls(0.5 if kind.kind in "fc" and self.scalar is None else 1)
        if isinstance(kind, Array):
            return self.array(kind, [self.size if n is None else n for n in kind.shape])
        if isinstance(kind, types.Tuple):
            return tuple(self.typed(item, None) for item in kind.items)
        if isinstance(kind, types.Union):
            return self.typed(kind.members[-1], hint)
        if kind in (Object(list), Object(tuple)) and hint is not None:
            item = hint.part(ITEM)
            count = (
                len(example) if example is not MISSING and len(example) < self.size else self.size
            )
            return kind.cls(self.typed(item.consult(), item) for _ in range(count))  # type: ignore[union-attr, misc]
        if kind in (Object(str), Object(bytes)):
            return (
                example
                if example is not MISSING
                else kind.cls("1", *["ascii"] * (kind.cls is bytes))
            )  # type: ignore[union-attr, misc]
        if kind == Object(int):
            return 2**64
        if (
            kind is not None
            and kind.cls is not None
            and kind.cls.__module__.startswith("numpy.random")
        ):
            return (
                np.random.default_rng(0)
                if kind.cls.__name__ == "Generator"
                else np.random.RandomState(0)
            )
        if kind == types.NONE:
            return None
        raise TypeError(kind)

    def array(self, kind: Array, shape: list[int]) -> np.ndarray[Any, Any]:
        count = math.prod(shape)
        if count > MAX_ELEMENTS:
            raise MemoryError
        ramp = np.arange(count).reshape(shape)
        if kind.dtype.kind in "fc":
            # Distinct, positive and summing to one; as a square matrix, positive definite.
            values = 1.0 + sum(np.indices(shape), np.zeros(shape))
            if len(shape) >= 2 and shape[-1] == shape[-2]:
                values = values + 4 * count * np.eye(shape[-1])
            values = values / values.sum()
        else:
            values = (
                ramp % 4 != 1
                if kind.dtype.kind == "b"
                else ramp % (self.size if self.scalar is None else 1)
            )
        array = np.empty([shape[axis] for axis in kind.order], kind.dtype).transpose(
            np.argsort(kind.order)
        )
        array[...] = values
        if not self.writeable:
            array.flags.writeable = array.base.flags.writeable = False  # type: ignore[union-attr]
        return array
