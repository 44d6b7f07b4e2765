"""Writes the vector form of a user's loop. See `ge.passes.steps` for the plan.

It makes whole vectors of passes until one fails a check. That one leaves no trace, and the loop
itself goes on for a while, which doubles with each failure in a row.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from pijit.ge import scalars, vectors
from pijit.ge.llvm import Reg, Variable, lanes_of, vector
from pijit.ge.passes import steps
from pijit.ge.passes.steps import UNIFORM, WIDE, Step, VectorPlan, dtype_of
from pijit.ge.scalars import Number
from pijit.ir.graph import Node
from pijit.ir.types import Union
from pijit.ir.values import TRUE, Value
from pijit.lower.control import POLL_BUDGET, is_finite
from pijit.lower.counted import answer_signals, is_first_pass, passes_left, stop_if_asked
from pijit.lower.lane_memory import LaneMemory
from pijit.lower.writer import ADAPTERS, Writer, adapter
from pijit.ops import arrays, control, elementwise
from pijit.ops.loops import VECTOR_PASSES

LONGEST_RUN = 4096  # vectors, after which the loop itself gets a turn, to answer signals
LONGEST_WAIT = 1023  # passes
Getter = Callable[[Value], Number]


@adapter(VECTOR_PASSES)
def vector_passes(w: Writer, node: Node) -> None:
    _VectorWriter(w, node.attrs["plan"]).write_form()


class _VectorWriter(LaneMemory):
    def __init__(self, w: Writer, plan: VectorPlan) -> None:
        super().__init__(w, plan)
        self.starts = {param: w.one(param) for param in self.loop.steps}
        self.status = self.code.variable(self.code.word(0))
        self.suspects: dict[str, Variable] = {}  # sums of what has to be finite, by type
        self.state: dict[Value, list[Variable]] = {}

    def lasting(self) -> Reg:
        """A word that starts at zero, and keeps its value from one run of the loop to the next."""
        word = self.code.alloca("i64")
        self.code.head.append(f"store i64 0, {word}")
        return word

    def write_form(self) -> None:
        w, code, loop = self.w, self.code, self.loop
        leader, step = next(iter(loop.steps.items()))
        self.next_try, self.wait = self.lasting(), self.lasting()
        is_due = code.compare("eq", self.starts[leader], code.load("i64", self.next_try))
        is_due |= is_first_pass(w, loop)
        is_steady, first = code.const("i1", True), {p: w.parts(p) for p in self.plan.carried}
        for param, (steady, _) in self.plan.carried.items():
            if isinstance(param.type, Union):
                is_steady &= code.compare("eq", first[param][0], param.type.members.index(steady))
            self.state[param] = [code.variable(part) for part in first[param]]
        done = code.variable(code.word(0))
        with code.when(is_due):
            pause = code.variable(code.word(1))
            with code.when(is_steady):
                pause.set(self.run(done))
            code.store(self.starts[leader] + (done.get() + pause.get()) * step, self.next_try)
        for param, step in loop.steps.items():
            w.define(param, [self.starts[param] + done.get() * step])
        for param, parts in self.state.items():
            w.define(param, [part.get() for part in parts])
        if any(each.op is control.POLL for each in self.plan.walk()):
            stop_if_asked(w, loop, self.status.get())

    def run(self, done: Variable) -> Reg:
        """As many vectors as are left, or until one fails. Returns how long to wait after that."""
        w, code, loop, plan, lanes = self.w, self.code, self.loop, self.plan, self.lanes
        left = passes_left(w, loop, w.one)
        if loop.node in (shares := w.shared.get("shares", {})):
            left = code.intrinsic("smin", left, shares[loop.node])
        count = code.intrinsic("smin", left, (16 if plan.is_nest else LONGEST_RUN) * lanes)
        # The last vector overlaps the one before, where that is cheaper than a remainder.
        overlaps = not plan.serial and (plan.is_nest or not plan.rereads)
        enough = code.compare("sge", count, lanes)
        count = code.select(enough, count, 0) if overlaps else count & -lanes
        self.budget = code.variable(code.word(POLL_BUDGET))
        for param, (steady, cell) in plan.carried.items():
            parts = w.convert(w.parts(param), param.type, steady)
            self.write(cell, parts[0] if len(parts) == 1 else tuple(parts))
        self.require(self.are_roots_apart())
        with code.until(done, count) as position:
            first = code.intrinsic("smin", position, count - lanes) if overlaps else position
            if overlaps and plan.rereads:
                stale = code.splat(position - first, lanes)
                self.fresh = code.compare("sge", vectors.counting(code, lanes), stale)
            self.counters = {p: at + first * loop.steps[p] for p, at in self.starts.items()}
            self.one_vector()
            done.set(first + lanes)
        code.store(code.word(0), self.wait)
        is_cut = code.compare("sge", left - done.get(), lanes)
        code.jump(w.arrive((self, "ends"), [code.select(is_cut, code.word(1), -1)]))
        w.meet(self)
        self.undo_journalled()
        wait = code.select(code.compare("eq", done.get(), 0), code.load("i64", self.wait), 0)
        wait = code.intrinsic("smin", wait * 2 + 1, LONGEST_WAIT)
        code.store(wait, self.wait)
        code.jump(w.arrive((self, "ends"), [wait]))
        (pause,) = w.meet((self, "ends")) or ()
        if self.entry_bytes:
            code.call("free", "void", self.journal.get())
        return pause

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
        for (store, other), order in plan.hazards.items():
            self.require_safe(store, other, order)
        self.require(self.all_is_well())
        if plan.serial:
            self.serial_steps()
        for cell in plan.elements.values():
            self.commit(cell)
        for param, (steady, cell) in plan.carried.items():
            parts = self.w.convert(scalars.registers(self.read(cell)), steady, param.type)
            for variable, part in zip(self.state[param], parts, strict=True):
                variable.set(part)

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
            self.poll(step.what.attrs["weight"])
        elif op is steps.INSIDE:
            self.require(self.is_inside(step.what))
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

    def poll(self, weight: int) -> None:
        code, left = self.code, self.budget.get() - weight
        self.budget.set(left)
        with code.when(code.compare("slt", left, 0), likely=False):
            self.budget.set(POLL_BUDGET)
            self.require(self.all_is_well())  # What should have raised may never end.
            self.status.set(answer_signals(self.w))
            self.require(code.compare("eq", self.status.get(), 0))

    # Serial steps

    def serial_steps(self) -> None:
        """Without a branch. Once a check has failed, no address can be trusted."""
        code = self.code
        is_safe = is_silent = code.const("i1", True)
        for lane in range(self.lanes):
            get = functools.partial(self.lane, lane=lane)
            for step in self.plan.serial:
                mask = None if step.mask == TRUE else get(step.mask)
                if step.op in (arrays.LOAD, arrays.STORE):
                    place = self.place_in_lane(step.what, lane, is_safe & (mask or True))
                    if step.result is None:
                        self.store_ordered(step.what, place, get(step.inputs[1]))
                    else:
                        self.serial[lane][step.result] = scalars.load(code, step.what.dtype, place)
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
