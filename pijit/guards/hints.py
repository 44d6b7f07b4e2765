"""What to expect of an object and of the things that it holds.

A hint is never trusted: capture turns it into a check. It comes from live examples, from a
sketch of an object that a run has seen, or from what the captured code itself stores.

    Hint.of([np.zeros(100)]).part(ITEM).type  ->  f64[?]
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import gc
import itertools
import types as python_types
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from pijit.ir import families, types
from pijit.ir.arrays import max_extent
from pijit.ir.types import ANY, DENSE, ZERO, Array, Object, Tuple, Type
from pijit.ir.values import Constant

STATIC_EXTENT = 9  # axes up to this long start out as constants
MAX_TUPLE = 16
SAMPLES = 12
MAX_NODES = 200  # of a linked structure that are looked at
MAX_NESTING = 4  # containers deeper than this are taken to be like those that hold them
_HEAP_TYPE = 1 << 9
MISSING = object()
DICTS = (dict, collections.defaultdict, collections.Counter)
ITEM, KEY = families.ITEM, families.KEY  # other parts: ("attr", name) and ("at", key or position)

# What decides the structure of a graph, and is guarded by identity.
DEFINITIONS = (
    python_types.FunctionType,
    python_types.BuiltinFunctionType,
    python_types.MethodDescriptorType,
    python_types.ModuleType,
    type,
    np.ufunc,
    np.dtype,
    type(np.sum),
)
_made: contextvars.ContextVar[list[Hint] | None] = contextvars.ContextVar("hints", default=None)


def is_plain_tuple(cls: type) -> bool:
    """Whether instances are nothing but their items."""
    return cls is tuple or (
        tuple in cls.__mro__ and hasattr(cls, "_fields") and not cls.__dictoffset__
    )


def type_of(value: Any, depth: int = 0) -> Type:
    """The type under which compiled code would hold `value`."""
    cls = type(value)
    if cls is np.ndarray:
        return _array_type(value) or Object(cls)
    if issubclass(cls, tuple) and is_plain_tuple(cls) and len(value) <= MAX_TUPLE and depth < 3:
        return Tuple(tuple(type_of(item, depth + 1) for item in value), cls)
    return types.WIDE if cls is int and 2**63 <= value < 2**64 else Constant(value).type


def _array_type(array: np.ndarray[Any, Any]) -> Array | None:
    dtype, size = array.dtype, array.itemsize
    if dtype.type not in types.NATIVE_DTYPES or not dtype.isnative or dtype.metadata is not None:
        return None
    if not array.flags.aligned or any(stride % size for stride in array.strides):
        return None
    if array.ndim > 8 or max(array.shape, default=0) > max_extent(array.ndim):
        return None
    axes = range(array.ndim)
    empty = not array.size  # its strides mean nothing, so it counts as contiguous
    moving = [axis for axis in axes if array.shape[axis] != 1 and (array.strides[axis] or empty)]
    by_stride = iter(moving if empty else sorted(moving, key=lambda a: -abs(array.strides[a])))
    order = tuple(next(by_stride) if axis in moving else axis for axis in axes)
    steps, expected = [ZERO] * array.ndim, size
    for axis in reversed(order):
        if axis in moving:
            steps[axis] = DENSE if empty or array.strides[axis] == expected else ANY
            expected = array.strides[axis] * array.shape[axis]
    shape = tuple(n if n <= STATIC_EXTENT else None for n in array.shape)
    # An array that warns when written, as `broadcast_arrays` returns, is left to NumPy to write.
    writeable = bool(array.flags.num & 0x400) and not array.flags.num & 0x80000000
    return Array(np.dtype(dtype.type), shape, order, tuple(steps), writeable)


@contextlib.contextmanager
def borrowing_examples() -> Iterator[None]:
    """The hints made inside let go of their examples at the end, without waiting for the GC."""
    made: list[Hint] = []
    token = _made.set(made)
    try:
        yield
    finally:
        _made.reset(token)
        for hint in made:
            if not all(map(_holds_no_data, hint.examples)):
                hint.examples, hint.varies = [], True


def _holds_no_data(value: Any) -> bool:
    if not isinstance(value, DEFINITIONS) or getattr(value, "__closure__", None) is not None:
        return False
    owner = value.__self__ if type(value) is python_types.BuiltinFunctionType else None
    return owner is None or isinstance(owner, DEFINITIONS)


class Hint:
    """`type` is None while nothing is known."""

    def __init__(self, kind: Type | None = None) -> None:
        self.type = kind
        self.examples: list[Any] = []
        self.parts: dict[Hashable, Hint] = {}
        self.sources: list[Hint] = []  # hints merged into this one, for parts not yet asked for
        self.varies = False  # whether objects other than the examples arrive too
        self.consulted = False
        self.path: tuple[tuple[Hashable, Hint], ...] = ()  # the parts that lead here, with itself
        if (made := _made.get()) is not None:
            made.append(self)

    @staticmethod
    def of(*examples: Any) -> Hint:
        hint = Hint(functools.reduce(types.join, map(type_of, examples)) if examples else None)
        hint.examples = list(examples)
        return hint

    @property
    def example(self) -> Any:
        """The one object to expect, or `MISSING`."""
        first = self.examples[0] if self.examples and not self.varies else MISSING
        return first if all(other is first for other in self.examples) else MISSING

    def part(self, key: Hashable) -> Hint:
        if key not in self.parts:
            part = self.parts[key] = self._new_part(key)
            for source in self.sources:
                part.merge(source.part(key))
        return self.parts[key]

    def _new_part(self, key: Hashable) -> Hint:
        """A recursive structure is folded: `left.left` is `left`. So there are only so many."""
        is_attribute = isinstance(key, tuple) and key[0] == "attr"
        earlier = [hint for step, hint in self.path if step == key]
        if len(earlier) >= (1 if is_attribute else MAX_NESTING):
            return earlier[-1]
        found = [item for example in self.examples for item in _parts(example, key)]
        if is_attribute and any(_is_instance(item) and _parts(item, key) for item in found):
            found += [item for node in _nodes(found) for item in _parts(node, key)]
        part = Hint.of(*_varied(found))
        part.path = (*self.path, (key, part))
        return part

    def merge(self, other: Hint) -> bool:
        """Expect `other` too. Returns whether a type that was already consulted has changed."""
        if other is self or other.type is None:
            return False
        joined = other.type if self.type is None else types.join(self.type, other.type)
        changed = self.consulted and joined != self.type
        self.type = joined
        self.varies |= other.varies or not other.examples
        if other not in self.sources and len(self.sources) < 4 * SAMPLES:
            self.sources.append(other)
            self.examples = _varied(self.examples + other.examples)
            for key, part in list(self.parts.items()):
                changed |= part.merge(other.part(key))
        return changed

    def ancestry(self) -> list[Hint]:
        """This hint and all that were merged into it."""
        found = {self: None}
        pending = [self]
        while pending:
            new = [source for source in pending.pop().sources if source not in found]
            found.update(dict.fromkeys(new))
            pending += new
        return list(found)

    def consult(self) -> Type | None:
        for hint in self.ancestry():
            hint.consulted = True
        return self.type

    def store(self, key: Hashable, stored: Hint) -> bool:
        """Expect `stored` as a part from now on. Returns whether that changes a consulted type."""
        return any([hint.part(key).merge(stored) for hint in self.ancestry()])


def _varied(values: list[Any]) -> list[Any]:
    """A few of them, with each class among them."""
    if len(values) <= SAMPLES:
        return values
    common = {type(value) for value in values[:SAMPLES]}
    rare = {type(value): value for value in values if type(value) not in common}
    return [*values[:SAMPLES], *rare.values()][: 2 * SAMPLES]


def _is_instance(value: Any) -> bool:
    return bool(type(value).__flags__ & _HEAP_TYPE) and not isinstance(value, DEFINITIONS)


def _nodes(roots: list[Any]) -> list[Any]:
    """Some instances of a linked structure. The search goes deep first, so as to reach its ends."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending and len(found) < MAX_NODES:
        node = pending.pop()
        if _is_instance(node) and id(node) not in found:
            found[id(node)] = node
            for held in gc.get_referents(node)[: 4 * SAMPLES]:
                pending += _parts(held, ITEM) if type(held) in (dict, list) else [held]
    return list(found.values())


def sketch(value: Any, depth: int = 3) -> Hint:
    """A hint that keeps no data alive."""
    hint = Hint(type_of(value))
    if _holds_no_data(value):
        hint.examples = [value]
    elif depth:
        for key in _keys(value):
            part = hint.parts[key] = Hint()
            for item in itertools.islice(_parts(value, key), 4):
                part.merge(sketch(item, depth - 1))
    return hint


def _keys(value: Any) -> list[Hashable]:
    cls = type(value)
    if issubclass(cls, tuple):
        return [ITEM, *(("at", i) for i in range(min(tuple.__len__(value), MAX_TUPLE)))]
    if cls in DICTS:
        named = [("at", key) for key in itertools.islice(value, 2 * SAMPLES) if type(key) is str]
        return [ITEM, KEY, ("attr", "default_factory"), *named]
    if cls in (list, set, frozenset, collections.deque):
        return [ITEM]
    return [("attr", name) for name in itertools.islice(_instance_dict(value), 4 * SAMPLES)]


def _instance_dict(value: Any) -> dict[str, Any]:
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def _parts(value: Any, key: Any) -> Iterable[Any]:
    """Look inside an object without running any of its code."""
    cls = type(value)
    if key == KEY:
        return list(itertools.islice(dict.keys(value), SAMPLES)) if issubclass(cls, dict) else ()
    if key == ITEM:
        if issubclass(cls, dict):
            return list(itertools.islice(dict.values(value), SAMPLES))
        if cls in (set, frozenset, collections.deque):
            return list(itertools.islice(value, SAMPLES))
        if cls is list or is_plain_tuple(cls):
            return [*value[-1:], *value[:: len(value) // SAMPLES + 1]]
        return ()
    kind, name = key
    if kind == "at":
        if cls in DICTS:
            return [value[name]] if name in value else ()
        is_sequence = (cls is list or is_plain_tuple(cls)) and type(name) is int
        return [value[name]] if is_sequence and -len(value) <= name < len(value) else ()
    slot = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    native = cls in (python_types.FunctionType, python_types.CellType)
    try:
        if isinstance(slot, python_types.MemberDescriptorType) or (native and slot is not None):
            return [slot.__get__(value)]  # type: ignore[union-attr]
        if slot is None:  # Asking for the dict would make one, and slow the instance down.
            return [object.__getattribute__(value, name)]
        return [_instance_dict(value)[name]]
    except (AttributeError, KeyError, ValueError, TypeError):
        return ()
