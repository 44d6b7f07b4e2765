"""What has happened to one decorated function: each compile with its reason, and each exit.

It keeps text and numbers only, so no argument stays alive. `explain` prints it, and a function
that keeps recompiling gets its one warning from here.

    history_of(f).compiles[1].reason  ->  "`x` was f64[?] and is now f32[?]"
"""

from __future__ import annotations

import collections
import os
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from pijit.config import RecompileWarning
from pijit.fallback.stubs import user_places
from pijit.guards.hints import type_of
from pijit.ir.graph import Place
from pijit.ir.types import Object, Type

if TYPE_CHECKING:
    from pijit.capture import Start
    from pijit.dispatch import Dispatcher
    from pijit.variants import Exit

WARN_AT = 16  # compiles
dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


@dataclass(frozen=True)
class Compile:
    signature: str
    reason: str
    seconds: float


class Departure(NamedTuple):
    """A check at which compiled code has left for CPython."""

    check: str
    file: str
    line: int
    raised: bool


class History:
    def __init__(self, owner: Dispatcher) -> None:
        self.owner = owner
        self.compiles: list[Compile] = []
        self.exits: collections.Counter[Departure] = collections.Counter()
        self.may_warn = True
        self._cause = ""  # of the next compile
        self._guard = ""  # the one that the last call missed
        self._types: list[dict[str, str]] = []  # of each call that was compiled for
        dispatchers.add(owner)

    def note(self, cause: str) -> None:
        """Say why the next compile will be needed."""
        self._cause = cause

    def learnt(self) -> None:
        self.note("a run showed the type of a result that came from Python")

    def exited(self, taken: Exit, raised: bool) -> None:
        if taken.site is not None and taken.place is not None:
            self.exits[Departure(taken.site.name, *taken.line, raised)] += 1
            if not raised and taken.site.name != "types are known":
                self.note(f"{_describe(taken, 'check')} failed")

    def missed(self, guards: Sequence[Exit | None]) -> None:
        """A call has missed these guards, one for each variant."""
        last = guards[-1] if guards else None
        self._guard = "" if last is None else f"{_describe(last, 'guard')} missed"
        if self.may_warn and self.owner.compiles >= WARN_AT:
            self.may_warn = False
            self._warn()

    def compiled(self, start: Start, args: Sequence[Any], seconds: float) -> None:
        types = {name: spell(type_of(arg)) for name, arg in zip(start.names, args, strict=False)}
        if start.is_call:
            signature = ", ".join(f"{name}: {kind}" for name, kind in types.items())
            reason = self._reason(types)
            self._types.append(types)
        else:
            signature = f"a loop of {start.code.co_name}"
            reason = self._cause or "CPython was running a long loop"
        self.compiles.append(Compile(signature, reason, seconds))

    def _reason(self, types: dict[str, str]) -> str:
        def changes_from(earlier: dict[str, str]) -> list[str]:
            changed = [name for name, kind in types.items() if earlier.get(name, kind) != kind]
            return [f"`{name}` was {earlier[name]} and is now {types[name]}" for name in changed]

        changes = min(map(changes_from, reversed(self._types)), key=len, default=[])
        if changes and (self._guard or not self._cause):
            return ", ".join(changes)
        cause, self._cause = self._cause, ""
        return cause or self._guard or ("a new kind of call" if self.compiles else "first call")

    def _warn(self) -> None:
        code = self.owner.function.__code__
        recent = self.compiles[-1].reason if self.compiles else ""
        latest = self._guard or self._cause
        message = (
            f"`{code.co_qualname}` keeps recompiling ({self.owner.compiles} times so far): "
            f"{'; before that, '.join(filter(None, (latest, recent)))}. Calls that no variant "
            "takes will run as Python. pijit.explain lists every compile with its reason."
        )
        warnings.warn_explicit(message, RecompileWarning, code.co_filename, code.co_firstlineno)


def spell(kind: Type) -> str:
    """A type as the user would name it."""
    return kind.exact.__name__ if isinstance(kind, Object) and kind.exact else str(kind)


def where(place: Place) -> str:
    place = user_places(place)[-1]
    return f"{os.path.basename(place.code.co_filename)}:{place.line}"


def _describe(taken: Exit, noun: str) -> str:
    name = f"type is {spell(taken.expected)}" if taken.expected else taken.site and taken.site.name
    return f"the {noun} `{name}`" + (f" at {where(taken.place)}" if taken.place else "")
