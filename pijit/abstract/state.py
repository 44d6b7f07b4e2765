"""Everything that is true at one point of the captured program. Branches work on copies."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from pijit.abstract.values import Abstract, Parts, Ref, renamed
from pijit.cpython import Program
from pijit.ir import recipes
from pijit.ir.arrays import ArrayValue
from pijit.ir.families import is_opaque
from pijit.ir.graph import Effects, Place, Snapshot, conflict
from pijit.ir.symbolic import Equalities
from pijit.ir.types import Object
from pijit.ir.values import Constant, Value

# What a frame's caller does with its result, if CPython has to finish the call: it pushes these
# values and goes on. None: the caller cannot go on from there.
Delivery = tuple[Any, ...] | None
PUSH: Delivery = (recipes.RESULT,)
DROP: Delivery = ()
MAX_FACTS = 2000  # keeps copying cheap in very long functions


@functools.cache
def push_items(count: int) -> Delivery:
    """The delivery of a tuple that is unpacked."""
    getters = map(operator.itemgetter, reversed(range(count)))
    return tuple(recipes.Made(getter, None, [recipes.RESULT]) for getter in getters)


@dataclass(eq=False)
class Frame:
    code: CodeType
    globals: dict[str, Any]
    program: Program
    path: Hashable
    caller: Place | None
    delivery: Delivery
    variables: dict[str, Abstract]
    stack: list[Abstract] = field(default_factory=list)
    index: int = 0
    is_definition: bool = False  # pijit's own code, standing in for a builtin
    generator: Ref | None = None

    def copy(self) -> Frame:
        twin = copy.copy(self)
        twin.variables, twin.stack = dict(self.variables), list(self.stack)
        return twin

    @property
    def place(self) -> Place:
        line = self.program.instrs[self.index].line
        return Place(self.code, self.globals, self.index, line, self.caller)

    def needed(self, live: frozenset[str]) -> dict[str, Abstract]:
        """The variables that are live, or whose objects must not die yet."""
        return {name: v for name, v in self.variables.items() if name in live or lingers(v)}


@dataclass(eq=False)
class Checkpoint:
    """A state from which CPython could redo everything that has happened since."""

    frames: list[Frame]
    heap: dict[Ref, Abstract]
    is_entry: bool = False
    snapshot: Snapshot | None = None


@dataclass(eq=False)
class State:
    frames: list[Frame]
    heap: dict[Ref, Abstract] = field(default_factory=dict)
    known: dict[Hashable, Any] = field(default_factory=dict)  # results that need no second node
    reads: dict[Hashable, tuple[Any, Effects]] = field(
        default_factory=dict
    )  # the same, until written
    equal: Equalities = field(default_factory=Equalities)
    checkpoint: Checkpoint | None = None
    stale: bool = False  # the checkpoint holds, but redoing the work since would be costly
    era: object = None  # changes at every effect

    def copy(self) -> State:
        if len(self.known) + len(self.reads) > MAX_FACTS:
            self.known, self.reads = {}, {}
        twin = copy.copy(self)
        twin.frames = [*self.frames[:-1], self.frames[-1].copy()]
        twin.heap, twin.known, twin.reads = dict(self.heap), dict(self.known), dict(self.reads)
        return twin

    def forget(self, writes: Effects) -> None:
        self.reads = {
            key: fact for key, fact in self.reads.items() if not conflict(writes, fact[1])
        }

    def take_checkpoint(self) -> None:
        if all(frame.delivery is not None for frame in self.frames):
            self.checkpoint = Checkpoint(
                [*self.frames[:-1], self.frames[-1].copy()], dict(self.heap)
            )
            self.stale = False

    def resolve(self, value: Abstract) -> Abstract:
        """The real object in place of a reference that has escaped."""
        if isinstance(value, Ref) and isinstance(held := self.heap.get(value), Value):
            return held
        return value

    def reachable(self, extra: Iterable[Abstract] = ()) -> set[Ref]:
        roots = list(extra)
        for frame in self.frames:
            roots += [*frame.variables.values(), *frame.stack]
        return self.reachable_from(roots)

    def update(self, ref: Ref, parts: Parts) -> None:
        """Give a virtual object new parts."""
        self.heap[ref] = parts
        ref.lingers |= _may_be_finalised(parts)

    def contents(self, ref: Ref) -> list[Value]:
        """The graph values that a virtual object holds, at any depth."""
        found: list[Abstract] = [ref]
        for value in found:
            held = self.heap.get(value) if isinstance(value, Ref) else value
            inside = held.items if isinstance(held, Parts) else [held] if held else []
            found += [item for item in inside if not any(item is each for each in found)]
        return [value for value in found if isinstance(value, Value)]

    def reachable_outside(self, extra: Iterable[Abstract]) -> set[Ref]:
        """Without the innermost frame."""
        roots = list(extra)
        for frame in self.frames[:-1]:
            roots += [*frame.variables.values(), *frame.stack]
        return self.reachable_from(roots)

    def rename(self, old: Ref, new: Ref) -> None:
        """Of an object that no outer frame refers to directly. What `new` named is forgotten."""
        self.frames[-1] = frame = self.frames[-1].copy()
        frame.variables = {name: renamed(v, old, new) for name, v in frame.variables.items()}
        frame.stack = [renamed(value, old, new) for value in frame.stack]
        self.heap[new] = self.heap.pop(old)
        new.lingers |= old.lingers
        self.heap = {ref: renamed(held, old, new) for ref, held in self.heap.items()}

    def reachable_from(self, roots: Iterable[Abstract]) -> set[Ref]:
        found: set[Ref] = set()
        pending = list(roots)
        while pending:
            value = pending.pop()
            if isinstance(value, Parts):
                pending += value.items
            elif isinstance(value, Ref) and value not in found and value in self.heap:
                found.add(value)
                pending.append(self.heap[value])
        return found


def lingers(value: Abstract) -> bool:
    """Whether releasing the value before its variable lets go of it could be noticed."""
    if isinstance(value, ArrayValue):
        return value.root.exposed
    if isinstance(value, Parts):
        return any(map(lingers, value.items))
    if isinstance(value, Ref):
        return value.lingers or (value.real is not None and is_opaque(value.real))
    return not isinstance(value, Constant) and is_opaque(value.type)


def _may_be_finalised(value: Abstract) -> bool:
    """Whether its death is likely to do something. Others may die with the last use of a holder."""
    if isinstance(value, Parts):
        return any(map(_may_be_finalised, value.items))
    if isinstance(value, Ref):
        return value.lingers
    if type(value.type) is not Object or not lingers(value):
        return False
    node = value.node
    if node is not None and node.op.name in ("unbox", "assume"):
        node = node.inputs[0].node
    return hasattr(value.type.cls, "__del__") or (node is not None and node.op.name == "py_execute")
