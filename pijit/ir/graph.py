"""Nodes in program order, nested in `block`, `loop` and `if` regions.

Every region ends in a terminator. A `jump` leaves any enclosing block, or restarts any enclosing
loop, and carries its values. An `if` has one region; control falls past it otherwise.

    total = block:
      loop(i = 0, s = 0.0):
        if greater_equal i, n:
          jump block(s)
        jump loop(i + 1, ...)
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import substitute
from pijit.ir.types import Type
from pijit.ir.values import Value

# What a node reads or writes. Attributes and globals are told apart by name: ("attr", "gain").
Effects = frozenset[Hashable]
NOTHING: Effects = frozenset()
EVERYTHING: Effects = frozenset({"*"})
MEMORY: Effects = frozenset({"memory"})  # the elements of arrays
ITEMS: Effects = frozenset({"items"})  # the contents of containers
NAMESPACES: Effects = frozenset({"namespaces"})  # any attribute or global, by way of a dict
CELLS: Effects = frozenset({"cells"})
ERRSTATE: Effects = frozenset({"errstate"})
DEFINITIONS: Effects = frozenset({"definitions"})  # classes, functions and array headers


def conflict(writes: Effects, reads: Effects) -> bool:
    if not writes or not reads:
        return False
    return "*" in writes or "*" in reads or not writes.isdisjoint(reads)


@dataclass(frozen=True, eq=False)
class Op:
    """What passes may ask of an operation."""

    name: str
    reads: Effects = NOTHING
    writes: Effects = NOTHING
    exits: bool = False  # may hand over to CPython at its snapshot, having changed nothing
    kept: bool = False  # matters even if no result is used
    repeatable: bool = False  # equal operands give the same value, and it is safe anywhere
    borrows: bool = False  # its result holds the references of its operands, and none of its own
    is_view: bool = False  # its result shows the memory of its first operand
    is_array: bool = False  # the engine turns it into loops
    terminates: bool = False


def is_ours(scope: dict[str, Any]) -> bool:
    """Whether these are the globals of a module of pijit's."""
    return str(scope.get("__name__")).startswith("pijit.")


@dataclass(frozen=True)
class Place:
    """An instruction of the user's, and the calls that were inlined to reach it."""

    code: Any
    globals: dict[str, Any] = field(compare=False, repr=False)
    index: int
    line: int
    caller: Place | None = None

    def chain(self) -> list[Place]:
        """Outermost first."""
        return [*self.caller.chain(), self] if self.caller else [self]

    def users_chain(self) -> list[Place]:
        """The chain without any code of pijit's. It may be empty."""
        return [each for each in self.chain() if not is_ours(each.globals)]


@dataclass(eq=False)
class Snapshot:
    """Where CPython can take over: frames, given as recipes over `values`."""

    values: list[Value]
    frames: Sequence[Any]
    is_entry: bool = False  # nothing has happened yet, so another variant may run instead


@dataclass(eq=False)
class Region:
    params: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        """Every node at any depth, in program order."""
        pending = [iter(self.nodes)]
        while pending:
            for node in pending[-1]:
                yield node
                if node.region is not None:
                    pending.append(iter(node.region.nodes))
                    break
            else:
                pending.pop()

    def regions(self) -> list[Region]:
        """This one and those at any depth inside it, in program order."""
        return [self, *(node.region for node in self.walk() if node.region is not None)]


class Node:
    __slots__ = (
        "attrs",
        "inputs",
        "op",
        "place",
        "reads",
        "region",
        "results",
        "snapshot",
        "writes",
    )

    def __init__(
        self,
        op: Op,
        inputs: Sequence[Value] = (),
        results: Sequence[Value] = (),
        place: Place | None = None,
        **attrs: Any,
    ) -> None:
        self.op, self.place, self.attrs = op, place, attrs
        self.inputs: list[Any] = list(inputs)
        self.reads, self.writes = op.reads, op.writes
        self.region: Region | None = None
        self.snapshot: Snapshot | None = None
        self.results: list[Any] = []
        self.define(results)

    def define(self, results: Sequence[Value]) -> None:
        self.results = list(results)
        for result in results:
            result.node = self

    @property
    def result(self) -> Any:
        return self.results[0]

    @property
    def body(self) -> Region:
        assert self.region is not None
        return self.region

    def defined(self) -> list[Value]:
        return self.results + self.region.params if self.region else self.results

    def operands(self) -> list[Value]:
        """The placed values that the node computes with, its results' extents included."""
        used = [value for operand in self.inputs for value in operand.placed()]
        for array in self.defined():
            if isinstance(array, ArrayValue):
                sizes = (part for size in array.shape + array.strides for part in size.placed())
                used += [part for part in sizes if part is not array]
        return used

    def uses(self) -> list[Value]:
        """The operands, and what an exit would need."""
        if self.snapshot is None:
            return self.operands()
        return self.operands() + [part for value in self.snapshot.values for part in value.placed()]

    def replace_operands(self, replace: Callable[[Value], Value]) -> None:
        self.inputs = [substitute(operand, replace) for operand in self.inputs]
        for value in self.defined():
            if isinstance(value, ArrayValue):
                value.shape = tuple(size.substitute(replace) for size in value.shape)
                value.strides = tuple(size.substitute(replace) for size in value.strides)
            elif value.span is not None:
                value.span = value.span[0].substitute(replace), value.span[1].substitute(replace)


@dataclass(eq=False)
class Function:
    name: str
    body: Region = field(default_factory=Region)
    result: Type | None = None  # None while no path is known to return


@dataclass(eq=False)
class Graph:
    """The function that guards and runs a call, then those that it calls without inlining."""

    functions: list[Function]

    def walk(self) -> Iterator[Node]:
        for function in self.functions:
            yield from function.body.walk()
