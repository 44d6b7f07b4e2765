"""The operands of nodes: results, parameters and constants."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pijit.ir import types
from pijit.ir.types import Object, Scalar, Type

if TYPE_CHECKING:
    from pijit.ir.graph import Node
    from pijit.ir.symbolic import Sym

INT64 = (-(2**63), 2**63 - 1)
_serials = itertools.count()


def range_of(kind: Type) -> tuple[int, int]:
    """The least and greatest value of an integer or boolean type."""
    if not isinstance(kind, Scalar) or kind.kind not in "biu":
        return INT64
    bits = 8 * kind.dtype.itemsize
    if kind.kind == "i":
        return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return 0, 1 if kind.kind == "b" else 2**bits - 1


class Value:
    """Defined once, by `node` or as a parameter; usable wherever that definition dominates."""

    node: Node | None = None
    parent: Value | None = None  # the array that this extent or stride is defined with
    span: tuple[Sym, Sym] | None = None  # inclusive limits of a loop's counter
    limits: tuple[int, int] | None = None
    unrefined: Any = None  # the site that gives this object its type, at the next instruction
    is_borrowed = False  # it holds no references of its own, though its op would
    epoch: Any = None  # the checkpoint under which this mutable object was made
    hint: Any = None  # what capture expects of the run-time object; never relied on unchecked

    def __init__(self, kind: Type) -> None:
        self.type = kind
        self.serial = next(_serials)

    @property
    def bounds(self) -> tuple[int, int]:
        return self.limits or range_of(self.type)

    def placed(self) -> Iterable[Value]:
        """The results and parameters that must exist for this value to exist."""
        return (self.parent or self,)


class Constant(Value):
    """A Python object known at capture. Numbers compare by their bits, the rest by identity."""

    def __init__(self, value: Any, kind: Type | None = None) -> None:
        self.value = value
        self.type = kind or _constant_type(value)
        self.serial = -1
        self.key: Any = (self.type, id(value))
        if isinstance(self.type, Scalar):
            exact = self.type.kind in "biu"
            self.key = (self.type, int(value) if exact else self.type.dtype.type(value).tobytes())
            self.limits = (int(value), int(value)) if exact else None
        elif type(value) is str:
            self.key = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def placed(self) -> Iterable[Value]:
        return ()


def _constant_type(value: Any) -> Type:
    if value is None:
        return types.NONE
    if type(value) is int and not INT64[0] <= value <= INT64[1]:
        return Object(int)
    return types.SCALARS.get(type(value)) or Object(type(value))


NONE = Constant(None)
TRUE = Constant(True)
FALSE = Constant(False)
UNBOUND = Constant(object(), types.UNBOUND)
