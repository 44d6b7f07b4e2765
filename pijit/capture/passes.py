"""How often the body of a loop is captured.

Once, as a rule. A loop over a few known items is unrolled instead, so that the items may differ in
type. And a loop that advances generators has one copy for each of their phases. A copy that may
come back to another lies inside it; one that cannot lies after it, and joins all who lead there:

    def steps():                    for x in steps():           if a: use(1)
        if a: yield 1                   use(x)                  loop:
        while True:                                                 use(2)
            yield 2                                                 loop:
            yield 3                                                     use(3); continue the outer
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable
from dataclasses import dataclass

from pijit.abstract.joins import Label
from pijit.abstract.loops import capture_loop
from pijit.abstract.snapshots import GENERATOR
from pijit.abstract.values import DeadEnd, Ref
from pijit.capture import phases
from pijit.capture.phases import Phase, phase_at, phase_of
from pijit.capture.structure import Walker
from pijit.cpython import Block
from pijit.ir import types
from pijit.ops import control, objects
from pijit.special_funcs import iterators

UNROLL_NODES = 4000  # a loop that has grown this large is not unrolled further
HEAVY_PASS = 400  # nodes
ARRAY_WEIGHT = 12  # what an operation on a large array adds to that count
MAX_PHASES = 24  # copies of one loop
PHASE_NODES = 6000  # for all the copies in a loop and in what it inlines


@dataclass
class _Loop:
    header: Block
    assigned: frozenset[str]
    cost: int
    budget: int  # the count of nodes at which unrolling stops
    bulk: int  # the count of operations on large arrays at its start
    copies: int = 0
    passes: int = 0  # that were unrolled by choice
    is_peeled: bool = False


@dataclass
class _Copy:
    """A copy of the loop that is open."""

    phase: Phase
    again: Label
    after: Label


class Looper(Walker):
    phase_limit: int | None = None  # the count of nodes at which phases stop being kept apart
    was_cut_short = False

    @functools.cached_property
    def renewed(self) -> set[Hashable]:
        """The sites at which one generator makes others."""
        return set()

    def may_copy(self) -> bool:
        is_over = self.phase_limit is not None and self.session.emitted >= self.phase_limit
        self.was_cut_short |= is_over
        return not is_over

    def loop(self, header: Block) -> None:
        instrs, blocks = self.frame.program.instrs, self.walk.flow.blocks
        inside = [i for start in header.loop for i in instrs[start : blocks[start].stop]]
        assigned = frozenset(instr.arg for instr in inside if instr.op == "store_local")
        cost = sum(8 if instr.op == "call" else 1 for instr in inside)
        loop = _Loop(header, assigned, cost, self.session.emitted + UNROLL_NODES, self.session.bulk)
        # Nested generators multiply their phases, so the outermost loop sets one budget.
        is_outermost = self.phase_limit is None and bool(phase_of(self.state))
        too_many = "has too many phases", self.frame.path, header.start
        if is_outermost:
            allowed = 0 if too_many in self.session.memory else PHASE_NODES
            self.phase_limit = self.session.emitted + allowed
        try:
            waiting = self.open()
            self.go_to_label(header, waiting)
            self._in_turn(loop, [], waiting)
        finally:
            self.walk.headers.pop(header, None)
            if is_outermost:
                if self.was_cut_short and too_many not in self.session.memory:
                    self.session.memory[too_many] = self.session.dirty = True
                self.phase_limit, self.was_cut_short = None, False

    def _in_turn(self, loop: _Loop, around: list[_Copy], waiting: Label) -> None:
        """Capture the loop for each phase that arrives at `waiting`, the earliest first."""
        while arrivals := {e: phase_at(e) for e in self.edges if e.label is waiting}:
            phase = min(arrivals.values(), key=phases.progress)
            now = Label(waiting.region, waiting.start)
            self.redirect({edge: now for edge, each in arrivals.items() if each == phase})
            self.close(now)
            if len(set(arrivals.values())) == 1:
                waiting = self.open()
            with contextlib.suppress(DeadEnd):
                if self._stands_alone(loop):
                    self._one_pass(loop, around, waiting)
                else:
                    self._repeat(loop, around, waiting)
        self.alive = False

    def _stands_alone(self, loop: _Loop) -> bool:
        """Whether the next pass is captured by itself, and not as a loop."""
        if self.frame.program.instrs[loop.header.start].op != "for_iter":
            return False
        iterator = self.frame.stack[-1]
        if self.session.emitted < loop.budget and iterators.unrolls(self, iterator, loop.cost):
            if not self._is_too_heavy(loop, *iterators.remaining(self, iterator)):
                return True
        generator = self.parts(iterator, GENERATOR)
        is_only_one = isinstance(iterator, Ref) and iterator.site not in self.renewed
        if generator is None or not is_only_one or not phases.is_passing(generator.static):
            if loop.is_peeled or not iterators.is_starting(self, iterator):
                return False
        loop.copies, loop.is_peeled = loop.copies + 1, True
        return loop.copies < MAX_PHASES and self.may_copy()

    def _is_too_heavy(self, loop: _Loop, left: int | None, is_held: bool) -> bool:
        """Whether nothing requires unrolling, and the passes turn out to inline too much for it."""
        heavy = "is heavy", self.frame.path, loop.header.start
        if is_held or not left:
            return False
        if loop.passes and heavy not in self.session.memory:
            nodes = self.session.emitted - loop.budget + UNROLL_NODES
            each = (nodes + ARRAY_WEIGHT * (self.session.bulk - loop.bulk)) / loop.passes
            if each > HEAVY_PASS and left > 1:
                self.session.memory[heavy] = self.session.dirty = True
        loop.passes += 1
        return heavy in self.session.memory

    def _repeat(self, loop: _Loop, around: list[_Copy], after: Label) -> None:
        header, phase, copies = loop.header, phase_of(self.state), loop.copies + 1

        def body(again: Label) -> None:
            loop.copies = copies
            self.begin(self.frame.program.instrs[header.start])
            self.node(control.POLL, []).snapshot = self.throw_snapshot()
            if self.state.checkpoint is not None:
                self.check(self.emit(objects.IS_CURRENT, [], types.BOOL), "types are known")
            inner, waiting = [*around, _Copy(phase, again, after)], self.open()
            self._one_pass(loop, inner, waiting)
            self._in_turn(loop, inner, waiting)

        capture_loop(self, (self.frame.path, header.start, phase), loop.assigned, body)

    def _one_pass(self, loop: _Loop, around: list[_Copy], waiting: Label) -> None:
        """Capture the body, and send each path that comes back to where its phase is captured."""
        label = self.walk.headers[loop.header] = self.open()
        self.place(loop.header, entered=True)
        arrivals = [edge for edge in self.edges if edge.label is label]
        self.redirect({e: self._place_of(phase_at(e), loop, around) or waiting for e in arrivals})

    def _place_of(self, phase: Phase, loop: _Loop, around: list[_Copy]) -> Label | None:
        for copy in around:
            if copy.phase == phase:
                return copy.again
        if around and (loop.copies >= MAX_PHASES or not self.may_copy()):
            return around[-1].again  # The generators that differ become real ones.
        left = (copy.after for copy in around if phases.has_left(phase, copy.phase, self.renewed))
        return next(left, None)
