"""The steps by which a loop makes a vector's worth of passes at once, and how they are recorded.

A value is *uniform* if it is the same in all those passes, *serial* if it depends on the pass
before, and *wide* otherwise. Serial steps come last, and run lane by lane, so a running sum keeps
every bit. Both arms of a wide branch are computed; the conditions that lead to a step are its path.

    if x[i] > 0: total += x[i]    ->    v = load x;  c = v > 0;  each lane: t = where(t + v, t, c)
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pijit.ge.passes.counted import Counted
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Op
from pijit.ir.symbolic import Sym, substitute
from pijit.ir.types import BOOL, Scalar, Type
from pijit.ir.values import FALSE, TRUE, Constant, Value
from pijit.ops import arrays, control
from pijit.ops import elementwise as rules

UNIFORM, WIDE, SERIAL = range(3)
Path = tuple[Value, ...]

# Besides these, steps have the ops of the graph. A `loop` repeats its body while its input holds
# in any lane, and an `if` skips its body unless that is so. What a skipped body defines is zero.
READ = Op("read")  # what: a cell
WRITE = Op("write")  # what: a cell
ORDERED = Op("ordered")  # a check that one linear value is at least another
NOT_EMPTY = Op("not_empty")  # what: an array, whose first element stands in for those of idle lanes
ANY = Op("any")  # whether a condition holds in some lane
CAREFUL_LOAD = Op("careful_load")  # a load that leaves out the lanes that lie outside the array
SILENT = Op("silent")  # a check on which no address rests, so that it can wait
LOADS = (arrays.LOAD, CAREFUL_LOAD)


class Unsuited(Exception):
    pass


def dtype_of(value: Value) -> rules.Dtype:
    assert isinstance(value.type, Scalar)
    return value.type.dtype


def zero(dtype: rules.Dtype) -> Constant:
    return Constant(dtype.type(0))


@dataclass(frozen=True)
class Access:
    root: ArrayValue
    dtype: np.dtype[Any]
    offset: Sym
    slope: Sym | None  # None: it is not linear in the counter


@dataclass(eq=False)
class Cell:
    """A variable. One with a `home` stands for an element, which is stored when all has gone well;
    then `written`, if there is one, says in which lanes."""

    dtype: np.dtype[Any]
    kind: int
    home: Access | None = None
    written: Cell | None = None


@dataclass(eq=False)
class Step:
    op: Op
    inputs: list[Value]
    result: Value | None = None
    what: Any = None  # a rule, an access, a cell, or the node of a uniform value or check
    mask: Value = TRUE
    kind: int = UNIFORM
    path: Path = ()
    body: list[Step] = field(default_factory=list)

    def operands(self) -> list[Value]:
        return [part for value in (*self.inputs, self.mask) for part in value.placed()]


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from walk(step.body)


@dataclass(eq=False)
class VectorPlan:
    loop: Counted
    steps: list[Step] = field(default_factory=list)
    serial: list[Step] = field(default_factory=list)
    kinds: dict[Value, int] = field(default_factory=dict)
    # For each parameter that is no counter: the type that it has settled on, and its cell.
    carried: dict[Value, tuple[Scalar, Cell]] = field(default_factory=dict)
    elements: dict[Access, Cell] = field(default_factory=dict)
    # To be tested at run time. A store, another access to its array, and whether that only loads
    # before the store (-1), loads after it (1), or stores (0).
    hazards: dict[tuple[Access, Access], int] = field(default_factory=dict)
    # The roots with ordered accesses. Where those all move in step and are sure to be in range, one
    # of them: then the elements can wait in registers.
    lines: dict[ArrayValue, Access | None] = field(default_factory=dict)
    tails: set[Step] = field(default_factory=set)  # loops for the passes that not all lanes make
    stored_once: set[Access] = field(default_factory=set)
    # Roots that must not overlap, and whether they may be one and the same instead.
    apart: dict[tuple[ArrayValue, ArrayValue], bool] = field(default_factory=dict)
    distinct: list[Sym] = field(default_factory=list)  # numbers that must not be zero
    rereads: bool = False  # whether making a pass twice would change what it stores
    seldom_changes: bool = False  # whether the serial steps only keep records, like a maximum
    # The conditions that have checks or stores behind them.
    guarding: set[Value] = field(default_factory=set)
    lanes: int = 0

    def kind(self, value: Value) -> int:
        return max((self.kinds.get(part, UNIFORM) for part in value.placed()), default=UNIFORM)

    def slope(self, value: Value) -> Sym | None:
        """How much an integer grows from lane to lane, if that is uniform."""
        if any(self.kinds.get(part) for part in value.placed() if part not in self.loop.steps):
            return None
        return self.loop.slope(Sym.of(value))

    def walk(self) -> Iterator[Step]:
        return walk(self.steps + self.serial)

    @property
    def may_fail(self) -> bool:
        """Whether anything can go wrong once a vector has begun."""
        harmless = (rules.SCALAR, ANY, READ, WRITE, control.IF, control.LOOP, arrays.STORE, *LOADS)
        return bool(self.hazards) or any(step.op not in harmless for step in self.walk())

    @property
    def is_nest(self) -> bool:
        return any(step.op is control.LOOP for step in walk(self.steps))


class Recorder:
    """Appends steps, and reuses the results of equal ones that are sure to have run."""

    def __init__(self, loop: Counted) -> None:
        self.plan = VectorPlan(loop, kinds=dict.fromkeys(loop.steps, WIDE))
        self.steps = self.plan.steps
        self.path: Path = ()
        self.depth = 0  # in inner loops
        self.known: dict[Hashable, Value] = {}
        self.known_at_top = self.known
        self.nested: set[Value] = set()  # the results of steps inside others
        self.renamed: dict[Value, Value] = {}  # as each lane had them when it left a loop
        self.terms: dict[Value, Path] = {}  # the conditions that a mask is made of
        self.opposite: dict[Value, Value] = {}
        self.last_read: dict[Cell, Value] = {}
        # Sums that equal an earlier value, except on some path.
        self.unchanged: dict[Value, tuple[Value, Path]] = {}
        # Whether lanes that are off have passed the same checks as the others, so far.
        self.is_trusted = True

    def visible(self, value: Value) -> Value:
        def latest(atom: Value) -> Value:
            while atom in self.renamed:
                atom = self.renamed[atom]
            return atom

        return substitute(value, latest) if self.renamed else value

    def add(
        self,
        op: Op,
        inputs: Sequence[Value],
        result: Type | None = None,
        what: Any = None,
        mask: Value = TRUE,
        kind: int = UNIFORM,
    ) -> Any:
        given = [self.visible(value) for value in inputs]
        kind = max(kind, *(self.plan.kind(each) for each in (*given, mask)))
        step = Step(
            op, given, None if result is None else Value(result), what, mask, kind, self.path
        )
        if op not in (rules.SCALAR, READ):
            self.plan.guarding.update(self.path)
        if kind == SERIAL and self.depth:
            raise Unsuited
        (self.plan.serial if kind == SERIAL else self.steps).append(step)
        if step.result is not None:
            self.plan.kinds[step.result] = kind
            if self.steps is not self.plan.steps:
                self.nested.add(step.result)
        return step.result

    def once(self, op: Op, inputs: Sequence[Value], result: Type | None, what: Any) -> Any:
        key = op, what, result, *map(self.visible, inputs)
        if key not in self.known:
            self.known[key] = self.add(op, inputs, result, what)
        return self.known[key]

    def compute(self, rule: rules.Rule, result: Type, *inputs: Value) -> Value:
        made: Value = self.once(rules.SCALAR, inputs, result, rule)
        return made

    def negate(self, condition: Value) -> Value:
        if isinstance(condition, Constant):
            return FALSE if condition.value else TRUE
        if (made := self.known.get((rules.invert, condition))) is None:
            made = self.compute(rules.invert, BOOL, condition)
            self.known[rules.invert, made], self.known[rules.invert, condition] = condition, made
            self.opposite |= {made: condition, condition: made}
        return made

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        if isinstance(condition, Constant):
            return chosen if condition.value else other
        if chosen == other:
            return chosen
        return self.compute(rules.where, chosen.type, chosen, other, condition)

    def in_any_lane(self, condition: Value) -> Value:
        made: Value = self.add(ANY, [condition], BOOL)
        if self.plan.kind(condition) == SERIAL:
            raise Unsuited
        self.steps[-1].kind = self.plan.kinds[made] = UNIFORM
        return made

    def all_of(self, conditions: Path) -> Value:
        if len(conditions) < 2:
            return self.visible(conditions[0]) if conditions else TRUE
        mask = self.compute(rules.bitwise_and, BOOL, self.all_of(conditions[:-1]), conditions[-1])
        self.terms[mask] = conditions
        return mask

    def any_of(self, paths: Sequence[Path]) -> Value:
        either = functools.partial(self.compute, rules.bitwise_or, BOOL)
        return TRUE if () in paths else functools.reduce(either, map(self.all_of, paths))

    def mask(self, kind: int = WIDE) -> Value:
        """The lanes on the present path. Uniform conditions are real branches, but serial steps
        run after those; serial conditions are not known to the others."""
        if kind == SERIAL:
            return self.all_of(self.path)
        return self.all_of(tuple(each for each in self.path if self.plan.kind(each) == WIDE))

    def read(self, cell: Cell) -> Value:
        self.last_read[cell] = self.add(READ, [], Scalar(cell.dtype), cell, kind=cell.kind)
        return self.last_read[cell]

    def write(self, cell: Cell, value: Value, mask: Value = TRUE) -> None:
        self.add(WRITE, [value], None, cell, mask, cell.kind)
        self.last_read.pop(cell, None)

    def update(self, cell: Cell, value: Value) -> None:
        """Write in the lanes of the present path."""
        is_harmless = self.unchanged.get(value) == (self.last_read.get(cell), self.path)
        self.write(cell, value, TRUE if is_harmless else self.mask(cell.kind))

    def accumulate(self, rule: rules.Rule, result: Type, total: Value, term: Value) -> Value:
        """Lanes that are off add nothing, which saves a choice in every link of a serial chain."""
        nothing = Constant(dtype_of(term).type(-0.0 if rule is rules.add else 0.0))
        made = self.compute(rule, result, total, self.select(self.mask(), term, nothing))
        earlier, path = self.unchanged.get(total, (total, self.path))
        self.unchanged[made] = (earlier if path == self.path else total), self.path
        return made

    @contextlib.contextmanager
    def inside(self, op: Op, *inputs: Value) -> Iterator[Step]:
        """Record the body of an `if` or a `loop`."""
        step = Step(op, list(inputs), path=self.path)
        outer = self.steps, self.known
        self.steps, self.known = step.body, dict(self.known)
        self.depth += op is control.LOOP
        yield step
        self.depth -= op is control.LOOP
        self.steps, self.known = outer
        self.steps.append(step)

    @contextlib.contextmanager
    def at_top(self) -> Iterator[None]:
        """Record steps that all lanes run, before any `if` or `loop` that is open."""
        inner = self.steps, self.known, self.path, self.depth
        self.steps, self.known, self.path, self.depth = self.plan.steps, self.known_at_top, (), 0
        yield
        self.steps, self.known, self.path, self.depth = inner
