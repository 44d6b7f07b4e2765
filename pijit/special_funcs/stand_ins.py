"""Learns the result type of a NumPy call by making it on small stand-ins.

The call is made at two sizes, so an extent that follows the size comes out as unknown. It is made
on read-only arrays first, which shows whether it writes to one. The result is only a hint.

    np.argsort(f64[?, ?], axis=1)  ->  pure, i64[?, ?]
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import operator
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.abstract import values as kinds
from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.guards.hints import ITEM, MISSING, Hint, sketch
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ir.types import ANY, ZERO, Array, Object, Scalar, Type
from pijit.ir.values import Constant, Value
from pijit.special_funcs import purity

SIZES = (12, 24)
SIZES_FOR_MANY_AXES = (4, 6)
MAX_ELEMENTS = 1 << 18
LARGE = 64  # integers and extents above this are sizes, and are scaled down
# What stands in for an integer that is not known, in the two calls of each attempt.
_INTEGERS = ((None, None), (2, 3), (1, 1), (0, 0))
_CHANGE_LISTS = (operator.setitem, operator.delitem, operator.iadd, operator.iconcat, operator.imul)
# The shape of what these return depends on the elements of their operands.
_SIZED_BY_DATA = frozenset(
    "unique unique_all unique_counts unique_inverse unique_values nonzero flatnonzero argwhere "
    "compress extract setdiff1d setxor1d intersect1d union1d trim_zeros bincount delete roots "
    "polydiv polyfromroots lstsq".split()
)
# ... and of these only if an operand after the first is an array, or text.
_SIZED_BY_LATER_DATA = frozenset(
    "repeat split array_split hsplit vsplit histogram histogram_bin_edges".split()
)


@dataclass(frozen=True)
class Outcome:
    is_pure: bool
    hint: Hint | None


def try_call(
    b: Builder, function: Any, args: Sequence[Abstract], kwargs: dict[str, Abstract]
) -> Outcome:
    operands = [*args, *kwargs.values()]
    may_write = purity.is_random(function) or _may_write_unseen(b, function, args, operands)
    has_many_axes = any(isinstance(each, ArrayValue) and each.ndim > 3 for each in operands)
    sizes = SIZES_FOR_MANY_AXES if has_many_axes else SIZES
    for integers in _INTEGERS:
        for writeable in False, True:
            makers = [_Maker(b, *pair, writeable) for pair in zip(sizes, integers, strict=True)]
            try:
                with _silence():
                    results = [maker.call(function, args, kwargs) for maker in makers]
            except Exception:  # noqa: BLE001
                continue
            is_loose = _is_sized_by_data(b, function, operands)
            hint = Hint()
            for maker, result in zip(makers, results, strict=True):
                maker.unlock(result)
                hint.merge(_sketch(result, is_loose))
            return Outcome(not (writeable or may_write), hint)
    return Outcome(not (may_write or any(_is_mutable(b, each) for each in operands)), None)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """`catch_warnings` would make Python forget which warnings it has shown."""
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    ignore_all = ("ignore", None, Warning, None, 0)
    filters.insert(0, ignore_all)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        filters[:] = [each for each in filters if each is not ignore_all]


def _is_mutable(b: Builder, value: Abstract) -> bool:
    return b.class_of(value) in (np.ndarray, np.void, list, tuple, None)


def _may_write_unseen(
    b: Builder, function: Any, args: Sequence[Abstract], operands: Sequence[Abstract]
) -> bool:
    """Whether the call might write although one on read-only stand-ins does not fail."""
    if function is np.ufunc.at:  # It does not look at the flag.
        return True
    if function in _CHANGE_LISTS and args and b.class_of(args[0]) is list:
        return True
    # A switch such as `overwrite_input`, or an `out` that may be None, has only one stand-in.
    switches = [each for each in operands if not isinstance(each, Constant)]
    undecided = any(
        b.type_of(each) == types.BOOL or isinstance(b.type_of(each), types.Union)
        for each in switches
    )
    return undecided and any(_is_mutable(b, each) for each in operands)


def _is_sized_by_data(b: Builder, function: Any, operands: Sequence[Abstract]) -> bool:
    name = getattr(function, "__name__", "")
    if function is operator.getitem:
        parts = b.parts(operands[1], kinds.TUPLE)
        indices = operands[1:] if parts is None else parts.items
        return any(isinstance(each, ArrayValue) and each.dtype == bool for each in indices)
    if name in _SIZED_BY_LATER_DATA:
        return any(b.class_of(each) in (np.ndarray, str) for each in operands[1:])
    return name in _SIZED_BY_DATA or (function is np.where and len(operands) == 1)


def _sketch(result: Any, is_loose: bool) -> Hint:
    hint = sketch(result)
    parts = [(hint, result)]
    if isinstance(result, tuple):
        parts += [(hint.part(("at", position)), item) for position, item in enumerate(result)]
    for part, item in parts:
        if isinstance(part.type, Object) and isinstance(item, np.ndarray | np.generic):
            part.examples, part.varies = [item], True  # for the dtype of the next stand-in
        elif is_loose and part.type is not None:
            part.type = _loosened(part.type)
    return hint


def _loosened(kind: Type) -> Type:
    """The type with its first extent left open."""
    if isinstance(kind, types.Tuple):
        return types.Tuple(tuple(map(_loosened, kind.items)), kind.exact)
    if not isinstance(kind, Array) or not kind.shape:
        return kind
    step = ANY if kind.steps[0] == ZERO else kind.steps[0]
    return dataclasses.replace(kind, shape=(None, *kind.shape[1:]), steps=(step, *kind.steps[1:]))


class _Maker:
    """Makes the stand-ins for one call."""

    def __init__(self, b: Builder, size: int, integer: int | None, writeable: bool) -> None:
        self.b, self.size, self.integer, self.writeable = b, size, integer, writeable
        self.locked: list[np.ndarray[Any, Any]] = []  # read-only only for the trial

    def call(self, function: Any, args: Sequence[Abstract], kwargs: dict[str, Abstract]) -> Any:
        if purity.is_random(function) and "." not in function.__qualname__:
            name = "seed" if function.__name__ == "seed" else "random_sample"
            function = getattr(np.random.RandomState(0), name)
        elif purity.is_random(function) and hasattr(function, "__self__"):
            function = getattr(_generator(type(function.__self__)), function.__name__)
        named = {name: self.value(value) for name, value in kwargs.items()}
        return function(*map(self.value, args), **named)

    def unlock(self, result: Any) -> None:
        """Undo what making the operands read-only did to the views among the results."""
        for memory in self.locked:
            memory.flags.writeable = True
        for each in result if isinstance(result, tuple | list) else [result]:
            if type(each) is np.ndarray and 0 not in each.strides:
                if any(each.base is memory for memory in self.locked):
                    each.flags.writeable = True

    def value(self, value: Abstract) -> Any:
        value = self.b.state.resolve(value)
        if (parts := self.b.parts(value)) is not None:
            items = [self.value(item) for item in parts.items]
            return items if parts.kind is kinds.LIST else parts.kind.build(parts.static, *items)
        assert isinstance(value, Value)
        if value.type == types.INT:
            return self.number(Sym.of(value))
        if isinstance(value, ArrayValue):
            return self.array(value.type, [self.number(extent) for extent in value.shape])
        if isinstance(value, Constant) and _is_immutable(value.value):
            return value.value
        return self.typed(value.type, self.b.hint_of(value))

    def number(self, value: Sym) -> int:
        def atom(each: Value) -> Value:
            example = each.hint.example if each.hint else MISSING
            if type(example) is int and abs(example) <= LARGE:
                return Constant(example)
            if each.parent or (self.integer is None and not each.span):
                return Constant(self.size)
            return Constant(self.size // 6 if self.integer is None else self.integer)

        number = self.b.state.equal.canonical(value).substitute(atom).number
        assert number is not None
        is_huge = abs(number) > (LARGE if value.number is not None else MAX_ELEMENTS)
        return self.size if is_huge else number

    def typed(self, kind: Type | None, hint: Hint | None) -> Any:
        if kind is None:  # The items of a list that nothing has been put in yet.
            return 0.5
        if isinstance(kind, Scalar):
            return kind.cls(0.5 if kind.kind in "fc" and self.integer != 1 else 1)
        if isinstance(kind, Array):
            return self.array(kind, [self.size if n is None else n for n in kind.shape])
        if isinstance(kind, types.Tuple):
            parts = [hint and hint.part(("at", n)) for n in range(len(kind.items))]
            return tuple(map(self.typed, kind.items, parts))
        if isinstance(kind, types.Union):
            return self.typed(kind.members[-1], hint)
        return None if kind == types.NONE else self.instance(kind.cls, hint or Hint())

    def instance(self, cls: Any, hint: Hint) -> Any:
        examples = [each for each in hint.examples if type(each) is cls]
        if cls in (list, tuple):
            item = hint.part(ITEM)
            is_short = hint.example is not MISSING and len(hint.example) < self.size
            count = len(hint.example) if is_short else self.size
            return cls(self.typed(item.consult(), item) for _ in range(count))
        if cls is np.ndarray:
            return self.like(examples[0])
        if cls is np.void:
            return self.like(np.asarray(examples[0])[None])[0]
        if purity.is_for_records(cls):
            return self.matrix(cls, hint)
        if cls is int:
            return 2**64
        if cls.__module__.startswith("numpy.random"):
            return _generator(cls)
        if examples and _is_immutable(examples[0]):
            return examples[0]
        if cls in (str, bytes):
            return "1" if cls is str else b"1"
        if issubclass(cls, np.number):
            return cls(1)
        raise TypeError(f"there is no stand-in for {cls}")

    def matrix(self, cls: Any, hint: Hint) -> Any:
        stored = hint.part(("attr", "data")).type
        dtype = stored.dtype if isinstance(stored, Array) else np.float64
        return cls((np.eye(self.size) + np.eye(self.size, k=1)).astype(dtype))

    def like(self, example: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """For an array that has no native form. Only its dtype, rank and order are expected."""
        shape = [n if n == 1 else self.size for n in example.shape]
        order = sorted(range(example.ndim), key=lambda axis: -abs(example.strides[axis]))
        steps = (types.DENSE,) * example.ndim
        return self.array(Array(example.dtype, tuple(shape), tuple(order), steps), shape)

    def array(self, kind: Array, shape: list[int]) -> np.ndarray[Any, Any]:
        if math.prod(shape) > MAX_ELEMENTS:
            raise MemoryError
        # An axis whose stride is not known gets a gap, so that views of it come out alike.
        strides, span = [0] * len(shape), kind.dtype.itemsize
        for axis in reversed(kind.order):
            if kind.steps[axis] != ZERO or shape[axis] == 1:
                strides[axis] = span * (2 if kind.steps[axis] == ANY else 1)
                span = strides[axis] * max(shape[axis], 1)
        memory = np.zeros(span // max(kind.dtype.itemsize, 1), kind.dtype)
        array = np.ndarray(shape, kind.dtype, memory, 0, strides)
        if kind.dtype.kind in "biufc":
            array[...] = self.elements(kind.dtype, shape)
        if not (self.writeable and kind.writeable):
            array.flags.writeable = memory.flags.writeable = False
            self.locked += [memory] * kind.writeable
        return array

    def elements(self, dtype: np.dtype[Any], shape: list[int]) -> Any:
        count = math.prod(shape)
        if dtype.kind not in "fc":
            ramp = np.arange(count).reshape(shape)
            period = self.size if self.integer is None else max(self.integer, 1)
            return ramp % 4 != 1 if dtype.kind == "b" else ramp % period
        # Rising, positive and summing to one; as a square matrix, positive definite.
        values = 1.0 + np.indices(shape).sum(axis=0)
        if len(shape) >= 2 and shape[-1] == shape[-2]:
            values = values + 4 * count * np.eye(shape[-1])
        return values / values.sum()


def _is_immutable(value: Any) -> bool:
    is_data = isinstance(value, np.ndarray | np.void | list | tuple)
    return not (is_data or type(value).__module__.startswith(("numpy.random", "scipy")))


def _generator(cls: type) -> Any:
    return np.random.default_rng(0) if cls.__name__ == "Generator" else cls(0)
