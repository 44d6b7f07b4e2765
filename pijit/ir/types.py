"""What is known of a value before it exists, and how two such facts join.

Joins climb from one type, through a tagged union of a few, to any Python object:

    join(INT, FLOAT)  ->  int | float
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pijit.ir.families import Family

MAX_UNION = 5
NATIVE_DTYPES = {np.dtype(code).type: np.dtype(code) for code in "?bBhHiIlLfdFD"}

# How the stride of an axis is known.
ZERO = "0"  # a broadcast axis, or one of extent 1
DENSE = "d"  # one element, or the span of the next faster axis
ANY = "?"


class Type:
    """Types are immutable and compare by value."""

    @property
    def cls(self) -> type | None:
        """The exact Python class of every value of this type, if there is one."""
        return None


@dataclass(frozen=True)
class Scalar(Type):
    """A number in registers. Python's and NumPy's follow different rules."""

    dtype: np.dtype[Any]
    python: bool = False

    @property
    def kind(self) -> str:
        return self.dtype.kind

    @property
    def cls(self) -> type:
        if self.python:
            return {"b": bool, "i": int, "f": float, "c": complex}[self.kind]
        return self.dtype.type

    def __str__(self) -> str:
        return self.cls.__name__ if self.python else short_name(self.dtype)


@dataclass(frozen=True)
class Wide(Type):
    """A Python int from -2**63 to 2**64 - 1: its low 64 bits, and whether it is negative."""

    @property
    def cls(self) -> type:
        return int

    def __str__(self) -> str:
        return "int65"


@dataclass(frozen=True)
class Array(Type):
    """An exact, aligned `ndarray` in native byte order. `order` lists axes, slowest first."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    order: tuple[int, ...]
    steps: tuple[str, ...]
    writeable: bool = True

    @property
    def cls(self) -> type:
        return np.ndarray

    @property
    def moving(self) -> tuple[int, ...]:
        """The axes along which the address changes, slowest first."""
        return tuple(axis for axis in self.order if self.steps[axis] != ZERO)

    @property
    def is_dense(self) -> bool:
        return all(s == DENSE or n == 1 for s, n in zip(self.steps, self.shape, strict=True))

    @property
    def is_contiguous(self) -> bool:
        return self.is_dense and list(self.moving) == sorted(self.moving)

    def __str__(self) -> str:
        extents = ", ".join("?" if n is None else str(n) for n in self.shape)
        layout = "" if self.is_contiguous else " reordered" if self.is_dense else " strided"
        return f"{short_name(self.dtype)}[{extents}]{layout}"


@dataclass(frozen=True)
class Object(Type):
    """A `PyObject*`, of exactly the class `exact` if that is given."""

    exact: type | None = None

    @property
    def cls(self) -> type | None:
        return self.exact

    def __str__(self) -> str:
        return f"object<{self.exact.__name__}>" if self.exact else "object"


class Native(Object):
    """An object that Python never sees. It has a `PyObject` header, and its family's layout."""

    _family: Family

    def __init__(self, family: Family) -> None:
        super().__init__(family.cls)
        object.__setattr__(self, "_family", family)

    @property
    def family(self) -> Family:
        return self._family.root

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Native) and self.family is other.family

    def __hash__(self) -> int:
        return hash(self.exact)  # It has to stay the same when families merge.

    def __str__(self) -> str:
        return f"native<{self.family.cls.__name__}>"


@dataclass(frozen=True)
class Unit(Type):
    """A type with one value, which takes no storage."""

    name: str

    @property
    def cls(self) -> type | None:
        return type(None) if self.name == "None" else None

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Tuple(Type):
    """A tuple or named tuple, held as its items."""

    items: tuple[Type, ...]
    exact: type = tuple

    @property
    def cls(self) -> type:
        return self.exact

    def __str__(self) -> str:
        return f"{self.exact.__name__}({', '.join(map(str, self.items))})"


@dataclass(frozen=True)
class Union(Type):
    """One of a few types, told apart by a tag: the position in `members`."""

    members: tuple[Type, ...]

    def __str__(self) -> str:
        return " | ".join(map(str, self.members))


BOOL = Scalar(np.dtype(np.bool_), True)
INT = Scalar(np.dtype(np.int64), True)
FLOAT = Scalar(np.dtype(np.float64), True)
COMPLEX = Scalar(np.dtype(np.complex128), True)
WIDE = Wide()
OBJECT = Object()
NONE = Unit("None")
UNBOUND = Unit("unbound")
SCALARS: dict[type, Scalar] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
SCALARS |= {cls: Scalar(dtype) for cls, dtype in NATIVE_DTYPES.items()}


def short_name(dtype: np.dtype[Any]) -> str:
    return "b8" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def members(kind: Type) -> tuple[Type, ...]:
    return kind.members if isinstance(kind, Union) else (kind,)


def union(options: list[Type]) -> Type:
    return options[0] if len(options) == 1 else Union(tuple(options))


def join(left: Type, right: Type) -> Type:
    """The narrowest type that holds both. It equals `left` whenever `left` suffices."""
    if left == right:
        return left
    options = list(members(left))
    for new in members(right):
        for position, old in enumerate(options):
            if (merged := _merge(old, new)) is not None:
                options[position] = merged
                break
        else:
            options.append(new)
    # Objects share one slot, and a hierarchy of classes is often wider than a few.
    width = len(options) - min(sum(isinstance(option, Object) for option in options) - 1, MAX_UNION)
    if OBJECT in options or min(width, len(options)) > MAX_UNION:
        return union([OBJECT, UNBOUND] if UNBOUND in options else [OBJECT])
    return union(options)


def _merge(old: Type, new: Type) -> Type | None:
    """One type for both that needs no tag, if there is one."""
    if old == new:
        return old
    if old.cls is not new.cls or old.cls is None:
        return None
    if isinstance(old, Native) and isinstance(new, Native) and old.family.absorb(new.family):
        return old
    if isinstance(old, Object) or isinstance(new, Object):
        return Object(old.cls)
    if {old, new} == {INT, WIDE}:
        return WIDE
    if isinstance(old, Array) and isinstance(new, Array):
        return _merge_arrays(old, new)
    if isinstance(old, Tuple) and isinstance(new, Tuple):
        if len(old.items) != len(new.items) or _depth(new) > 4:
            return Object(old.cls)
        return Tuple(tuple(map(join, old.items, new.items)), old.exact)
    return None


def _depth(kind: Type) -> int:
    inner = (
        kind.items if isinstance(kind, Tuple) else kind.members if isinstance(kind, Union) else ()
    )
    return isinstance(kind, Tuple) + max(map(_depth, inner), default=0)


def _merge_arrays(old: Array, new: Array) -> Array | None:
    # Broadcasting and the layout of results depend on which axes move, and in which order.
    if (old.dtype, len(old.shape), old.moving, old.writeable) != (
        new.dtype,
        len(new.shape),
        new.moving,
        new.writeable,
    ) or any(a != b and {a, b} & {0, 1} for a, b in zip(old.shape, new.shape, strict=True)):
        return None
    shape = tuple(a if a == b else None for a, b in zip(old.shape, new.shape, strict=True))
    steps = tuple(a if a == b else ANY for a, b in zip(old.steps, new.steps, strict=True))
    return replace(old, shape=shape, steps=steps)


def fits(source: Type, target: Type) -> bool:
    """Whether a `source` can be passed as a `target` without making a Python object.

    Like `join`, it merges the families of native objects that meet.
    """
    if source == target or (source == INT and target == WIDE):
        return True
    if isinstance(source, Union):
        return all(fits(member, target) for member in source.members)
    if isinstance(target, Union):
        return any(fits(source, member) for member in target.members)
    if isinstance(source, Array) and isinstance(target, Array):
        return _merge_arrays(target, source) == target
    if isinstance(source, Tuple) and isinstance(target, Tuple):
        alike = source.exact is target.exact and len(source.items) == len(target.items)
        return alike and all(map(fits, source.items, target.items))
    if isinstance(source, Native):
        alike = isinstance(target, Native) and source.cls is target.cls
        return alike and source.family.absorb(target.family)  # type: ignore[attr-defined]
    return isinstance(source, Object) and target == OBJECT


def erased(kind: Type) -> Type:
    """The type with Python objects in place of native ones."""
    if isinstance(kind, Tuple):
        return Tuple(tuple(map(erased, kind.items)), kind.exact)
    if isinstance(kind, Union):
        return Union(tuple(map(erased, kind.members)))
    return Object(kind.cls) if isinstance(kind, Native) else kind


def holds_references(kind: Type) -> bool:
    """Whether a value of this type keeps Python objects alive."""
    if isinstance(kind, Tuple):
        return any(map(holds_references, kind.items))
    if isinstance(kind, Union):
        return any(map(holds_references, kind.members))
    return not isinstance(kind, Scalar | Unit | Wide)
