"""What runs have taught about each instruction: which assumptions failed, which types came.

Feedback only grows, and capture assumes less as it grows, so every function settles.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from pijit.guards.hints import Hint, sketch
from pijit.ir import types
from pijit.ir.types import Type


@dataclass(eq=False)
class Site:
    """One assumption of one instruction."""

    name: str
    failures: int = 0  # times that compiled code was dropped because of it
    misses: int = 0  # times that it sent a call on to a new variant
    pinned: bool = False  # its check failed after being moved earlier, so it stays put
    seen: Hint = field(default_factory=Hint)
    extents: set[int] = field(default_factory=set)  # those that arrived here, if small
    assumed: Type | None = None  # the join of the types that earlier variants checked for

    def observe(self, value: Any) -> bool:
        """Note an object that arrived here. Returns whether its type was news."""
        before = self.seen.type
        self.seen.merge(sketch(value))
        return self.seen.type != before

    def broaden(self, kind: Type) -> Type:
        """`kind`, less the extents and strides in which earlier variants differed from it."""
        self.assumed = kind if self.assumed is None else types.join(self.assumed, kind)
        options = types.members(self.assumed)
        if isinstance(kind, types.Array | types.Tuple):
            return next((m for m in options if type(m) is type(kind) and types.fits(kind, m)), kind)
        return kind


class Feedback:
    """The sites of one decorated function and of all that it inlines."""

    def __init__(self) -> None:
        self.sites: dict[Hashable, Site] = {}

    def site(self, key: Hashable, name: str) -> Site:
        if key not in self.sites:
            self.sites[key] = Site(name)
        return self.sites[key]
