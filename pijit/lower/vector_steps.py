"""Writes the steps that make one vector of a loop's passes. See `ge.passes.steps` for the plan."""

from __future__ import annotations

import functools
from collections.abc import Callable

from pijit.ge import scalars, vectors
from pijit.ge.llvm import Reg, Variable, lanes_of, vector
from pijit.ge.passes import steps
from pijit.ge.passes.steps import SERIAL, UNIFORM, WIDE, Step, VectorPlan, dtype_of
from pijit.ge.scalars import Number
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.values import TRUE, Value
from pijit.lower.control import POLL_BUDGET, is_finite
from pijit.lower.counted import Watch, answer_signals
from pijit.lower.lane_memory import LaneMemory
from pijit.lower.writer import ADAPTERS, Writer
from pijit.ops import arrays, control, elementwise

Getter = Callable[[Value], Number]


class StepWriter(LaneMemory):
    def __init__(self, w: Writer, plan: VectorPlan, watch: Watch) -> None:
        super().__init__(w, plan)
        code, self.watch = self.code, watch
        self.status, self.budget = (
            code.variable(code.word(0)),
            code.variable(code.word(POLL_BUDGET)),
        )
        self.suspects: dict[str, Variable] = {}  # sums of what has to be finite, by type

    def one_vector(self) -> None:
        code, plan = self.code, self.plan
        self.used.set(0)
        self.is_silent = code.variable(code.const(vector("i1", self.lanes), True))
        for step in (step for step in plan.walk() if step.op is control.FINITE):
            is_wide = step.kind == WIDE
            zero = scalars.constant(
                code, dtype_of(step.inputs[0]), -0.0, self.lanes if is_wide else 1
            )
            part = scalars.registers(zero)[0]
            self.suspects[part.type] = code.variable(part)
        self.steps(plan.steps)
        self.require_no_hazards()
        self.require(self.all_is_well())
        if plan.serial:
            with code.when(self.may_change() if plan.seldom_changes else code.const("i1", True)):
                self.serial_steps()
        for cell in plan.elements.values():
            self.commit(cell)

    def all_is_well(self) -> Reg:
        """Whether the checks that could wait have held so far."""
        code = self.code
        holds = ~code.any(~self.is_silent.get())
        for suspect in self.suspects.values():
            total = suspect.get()
            while (count := lanes_of(total.type)) > self.lanes // 2 >= 4:
                halves = range(count // 2), range(count // 2, count)
                total = code.shuffle(total, total, halves[0]) + code.shuffle(
                    total, total, halves[1]
                )
            holds &= ~code.any(~is_finite(code, total))
        return holds

    def suspect(self, number: Number, mask: Reg | None) -> None:
        """A sum is finite only if its terms are. If it overflows, the loop itself finds nothing."""
        for part in scalars.registers(number):
            total = self.suspects[part.type]
            total.set(total.get() + (part if mask is None else self.code.select(mask, part, 0)))

    # Uniform and wide steps

    def steps(self, body: list[Step]) -> None:
        for step in body:
            get: Getter = self.whole if step.kind == WIDE else functools.partial(self.lane, lane=0)
            mask = None if step.mask == TRUE else get(step.mask)
            if (made := self.step(step, get, mask)) is not None:
                assert step.result is not None
                self.known[step.result] = made

    def step(self, step: Step, get: Getter, mask: Reg | None) -> Number:
        code, op, inputs = self.code, step.op, step.inputs
        if op is arrays.LOAD:
            return self.load(step.what)
        if op is steps.ANY:
            return code.any(self.whole(inputs[0]))
        if op is steps.CAREFUL_LOAD:
            return self.load_carefully(step.what)
        if op in (elementwise.SCALAR, steps.READ, steps.WRITE, control.FINITE):
            return self.compute(step, get, mask)
        if op is arrays.STORE:
            self.store_journalled(step.what, get(inputs[1]), mask)
        elif op is control.IF:
            inner = list(steps.walk(step.body))
            made = dict.fromkeys(each.result for each in inner if each.result is not None)
            with self.skippable(self.in_any_lane(inputs[0]), self.needed_later(made, set(inner))):
                self.steps(step.body)
        elif op is control.LOOP:
            header, after = code.fresh(), code.fresh()
            code.jump(header)
            code.label(header)
            self.steps(step.body)
            with code.when(self.in_any_lane(inputs[0])):
                code.repeat(header)
                code.label(after)
        elif op is control.POLL:
            self.poll(step)
        elif op is steps.NOT_EMPTY:
            self.require(code.compare("sgt", self.w.one(step.what.size), 0))
        elif isinstance(step.what, Node):
            made_parts = scalars.registers(ADAPTERS[op](self.w, step.what))
            return made_parts[0] if len(made_parts) == 1 else tuple(made_parts)
        else:
            self.check(step, get, mask)
        return None

    def needed_later(self, made: dict[Value, None], inner: set[Step]) -> list[Value]:
        used = {part for step in self.plan.walk() if step not in inner for part in step.operands()}
        return [value for value in made if value in used]

    def in_any_lane(self, condition: Value) -> Reg:
        if self.plan.kind(condition) == UNIFORM:
            return self.lane(condition, 0)
        holds = self.whole(condition)
        return self.code.any(holds if self.fresh is None else holds & self.fresh)

    def compute(self, step: Step, get: Getter, mask: Reg | None) -> Number:
        operands = [get(value) for value in step.inputs]
        if step.op is steps.READ:
            return self.read(step.what)
        if step.op is steps.WRITE:
            self.write(step.what, operands[0], mask)
        elif step.op is control.FINITE:
            self.suspect(operands[0], mask)
        else:
            assert step.result is not None
            return self.apply(step.what, dtype_of(step.result), dtype_of(step.inputs[0]), *operands)
        return None

    def holds(self, step: Step, get: Getter) -> Reg:
        code, (first, *rest) = self.code, [get(value) for value in step.inputs]
        if step.op is control.IN_RANGE:
            return code.compare("ult", first, code.intrinsic("smax", rest[0], 0))
        if step.op is steps.ORDERED:
            return code.compare("sge", first, rest[0])
        if step.op is control.SPAN_IN_RANGE:
            high, length, *ranges = rest
            first = code.compare("sge", first, 0) & code.compare("slt", high, length)
            for low, last in zip(ranges[::2], ranges[1::2], strict=True):
                first |= code.compare("sgt", low, last)
        return first

    def check(self, step: Step, get: Getter, mask: Reg | None) -> None:
        def in_all_lanes() -> Reg:
            holds = self.holds(step, get)
            return holds if mask is None else holds | ~mask

        is_range = step.op in (control.IN_RANGE, steps.ORDERED) and step.kind == WIDE
        if is_range and all(self.plan.slope(value) is not None for value in step.inputs):
            first, last = (
                self.holds(step, functools.partial(self.lane, lane=n)) for n in (0, self.lanes - 1)
            )
            with self.code.when(~(first & last), likely=False):
                self.require(first & last if mask is None else in_all_lanes())
        elif step.op is steps.SILENT and step.kind == WIDE:
            self.is_silent.set(self.is_silent.get() & in_all_lanes())
        else:
            self.require(in_all_lanes())

    def poll(self, step: Step) -> None:
        code, left = self.code, self.budget.get() - step.what.attrs["weight"]
        self.budget.set(left)
        with code.when(code.compare("slt", left, 0), likely=False):
            self.budget.set(POLL_BUDGET)
            self.steps(step.body)
            self.require(self.all_is_well())  # What should have raised may never end.
            self.status.set(answer_signals(code, self.watch))
            self.require(code.compare("eq", self.status.get(), 0))

    # Serial steps

    def may_change(self) -> Reg:
        """Whether any lane would do something, if the lanes before it had done nothing."""
        code, known = self.code, dict[Value, Number]()

        def get(value: Value) -> Number:
            if self.plan.kind(value) != SERIAL:
                return self.whole(value)
            if value in known:
                return known[value]
            return scalars.polynomial(code, Sym.of(value), get, self.lanes)

        changes = code.const(vector("i1", self.lanes), False)
        for step in self.plan.serial:
            if step.op is elementwise.SCALAR and step.result:
                known[step.result] = self.compute(step, get, None)
                continue
            acts = code.const(changes.type, True)
            if step.op in (steps.READ, steps.WRITE):
                old = vectors.splat(code, self.read(step.what), self.lanes)
                if step.result is not None:
                    known[step.result] = old
                    continue
                acts = self.differ(get(step.inputs[0]), old)
            elif step.op is steps.SILENT:
                acts = ~get(step.inputs[0])
            changes |= acts & get(step.mask)
        return code.any(changes)

    def serial_steps(self) -> None:
        """Without a branch. Once a check has failed, no address can be trusted."""
        code = self.code
        is_safe = is_silent = code.const("i1", True)
        for lane in range(self.lanes):
            get = functools.partial(self.lane, lane=lane)
            for step in self.plan.serial:
                mask = None if step.mask == TRUE else get(step.mask)
                if step.op in (arrays.LOAD, arrays.STORE):
                    is_on = code.const("i1", True) if self.plan.lines[step.what.root] else is_safe
                    is_on &= mask or True
                    if step.result is None:
                        self.store_ordered(step.what, lane, is_on, get(step.inputs[1]))
                    else:
                        self.serial[lane][step.result] = self.load_ordered(step.what, lane, is_on)
                elif step.op in (elementwise.SCALAR, steps.READ, steps.WRITE, control.FINITE):
                    if (made := self.compute(step, get, mask)) is not None and step.result:
                        self.serial[lane][step.result] = made
                else:
                    holds = self.holds(step, get) if mask is None else self.holds(step, get) | ~mask
                    if step.op is steps.SILENT:
                        is_silent &= holds
                    else:
                        is_safe &= holds
        with code.when(~(is_safe & is_silent & self.all_is_well()), likely=False):
            self.undo_ordered()
            self.require(code.const("i1", False))
        self.store_shadows()
