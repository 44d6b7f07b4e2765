"""Removes the steps of a vector form that nothing needs, and the tests that others imply.

A sum that is not finite stays so. One that an inner loop carries is tested once, after the loop.

    loop: t = t + x * y;  finite t    ->    loop: t = t + x * y;    finite t
"""

from __future__ import annotations

from collections import defaultdict

from pijit.ge.passes.steps import (
    READ,
    WIDE,
    WRITE,
    Cell,
    Recorder,
    Step,
    VectorPlan,
    walk,
)
from pijit.ir.types import Scalar
from pijit.ir.values import TRUE, Value
from pijit.ops import control
from pijit.ops import elementwise as rules
from pijit.ops.loops import spreading

Conditions = frozenset[Value]


def prune(recorded: Recorder) -> None:
    plan, finite = recorded.plan, _Finite(recorded)
    finite.sink(plan.steps)
    implied = finite.implied()
    live = _live(plan, implied)
    _sweep(plan.steps, live)
    _sweep(plan.serial, live)


class _Finite:
    def __init__(self, recorded: Recorder) -> None:
        plan = self.plan = recorded.plan
        self.terms, self.opposite = recorded.terms, recorded.opposite
        self.definer = {step.result: step for step in plan.walk() if step.result is not None}
        # For each value, the paths on which it is sure to be tested, by way of a later one.
        self.seen: dict[Value, list[Conditions]] = defaultdict(list)

    def sources(self, value: Value) -> list[Value]:
        """The operands that cannot be infinite or NaN if `value` is not."""
        step = self.definer.get(value)
        if step is None or step.op is not rules.SCALAR:
            return []
        return [step.inputs[n] for n in spreading(step.what, step.inputs, value)]

    def keeps(self, value: Value, old: Value) -> bool:
        """Whether `value` is sure not to be finite if `old` is not."""
        found = {old}
        for step in self.definer.values():
            choice = step.what is rules.where and found.issuperset(step.inputs[:2])
            if step.result and (choice or not found.isdisjoint(self.sources(step.result))):
                found.add(step.result)
        return value in found

    def sink(self, steps: list[Step]) -> None:
        for step in [step for step in steps if step.body]:
            self.sink(step.body)
            # In a lane that has left a loop, its variables do not keep their values.
            if step.op is not control.LOOP or self.plan.kind(step.inputs[0]) == WIDE:
                continue
            uses: dict[Cell, list[Step]] = defaultdict(list)
            for each in (each for each in walk(step.body) if each.op in (READ, WRITE)):
                uses[each.what].append(each)
            for cell, (first, *rest) in uses.items():
                if cell.dtype.kind in "fc" and first.op is READ and self.only_grows(first, rest):
                    self.test_after(steps, step, cell, [each for each in rest if each.op is WRITE])

    def only_grows(self, read: Step, rest: list[Step]) -> bool:
        """Whether each write to a cell builds on what was read since the one before."""
        reads = [read]
        for step in rest:
            if step.op is READ:
                reads.append(step)
            elif any(each.result and self.keeps(step.inputs[0], each.result) for each in reads):
                reads = []
            else:
                return False
        return not reads

    def test_after(self, steps: list[Step], loop: Step, cell: Cell, writes: list[Step]) -> None:
        tested = {step.inputs[0] for step in walk(loop.body) if step.op is control.FINITE}
        if not any(self.leads_to(write.inputs[0], tested) for write in writes):
            return
        for write in writes:
            self.seen[write.inputs[0]].append(frozenset(write.path))
        at = steps.index(loop) + 1
        steps[at:at] = self.test(cell, loop)
        # A loop that should have raised may never end.
        for poll in [step for step in walk(loop.body) if step.op is control.POLL]:
            poll.body += self.test(cell, loop)

    def test(self, cell: Cell, loop: Step) -> list[Step]:
        value = Value(Scalar(cell.dtype))
        self.plan.kinds[value] = cell.kind
        return [
            Step(READ, [], value, cell, TRUE, cell.kind, loop.path),
            Step(control.FINITE, [value], None, None, TRUE, cell.kind, loop.path),
        ]

    def leads_to(self, value: Value, tested: set[Value]) -> bool:
        found = {value}
        for step in reversed(self.definer.values()):
            if step.result in found:
                found.update(
                    step.inputs[:2] if step.what is rules.where else self.sources(step.result)
                )
        return not tested.isdisjoint(found)

    def implied(self) -> set[Step]:
        dropped, depth = set(), dict(self.depths(self.plan.steps, None))
        for step in reversed(list(self.plan.walk())):
            if step.op is control.FINITE:
                value, path = step.inputs[0], frozenset(step.path)
                if any(each <= path for each in self.seen[value]):
                    dropped.add(step)
                else:
                    self.note(step, value, path, depth)
            elif step.result is not None and step.op is rules.SCALAR:
                for path in self.seen[step.result]:
                    for source, more in self.branches(step):
                        self.note(step, source, path.union(more), depth)
        return dropped

    def depths(self, steps: list[Step], loop: Step | None) -> list[tuple[Step, Step | None]]:
        found: list[tuple[Step, Step | None]] = [(step, loop) for step in steps]
        for step in steps:
            found += self.depths(step.body, step if step.op is control.LOOP else loop)
        return found

    def note(
        self, user: Step, value: Value, path: Conditions, depth: dict[Step, Step | None]
    ) -> None:
        """A use after a loop only sees the value of its last pass."""
        if value in self.definer and depth.get(self.definer[value]) is depth.get(user):
            if not any(each <= path for each in self.seen[value]):
                self.seen[value].append(path)

    def branches(self, step: Step) -> list[tuple[Value, tuple[Value, ...]]]:
        assert step.result is not None
        if step.what is not rules.where:
            return [(source, ()) for source in self.sources(step.result)]
        chosen, other, condition = step.inputs
        found = [(chosen, self.terms.get(condition, (condition,)))]
        return found + (
            [(other, (self.opposite[condition],))] if condition in self.opposite else []
        )


def _live(plan: VectorPlan, dropped: set[Step]) -> set[Step]:
    makers: dict[object, list[Step]] = defaultdict(list)
    pending: list[object] = [cell for _, cell in plan.carried.values()]
    live = set()
    for cell in plan.elements.values():
        assert cell.home is not None
        pending += [cell, cell.written, *cell.home.offset.placed()]
    pending += [part for pair in plan.hazards for each in pair for part in each.offset.placed()]
    for step in plan.walk():
        if step.result is not None or step.op is WRITE:
            makers[step.result or step.what].append(step)
        elif step not in dropped:
            live.add(step)
            pending += step.operands()
    while pending:
        for step in makers.pop(pending.pop(), ()):
            live.add(step)
            pending += [step.what] if step.op is READ else step.operands()
    return live


def _sweep(steps: list[Step], live: set[Step]) -> None:
    for step in steps:
        _sweep(step.body, live)
    steps[:] = [step for step in steps if step in live and (step.body or step.op is not control.IF)]
