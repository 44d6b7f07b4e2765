"""Writes the vector form of a user's loop. See `ge.passes.vectors` for the plan."""

from __future__ import annotations

import functools
from collections.abc import Callable

from pijit.ge import scalars, toolchain
from pijit.ge.llvm import Reg, Variable, vector
from pijit.ge.passes.vectors import SERIAL, UNIFORM, WIDE, Access, Step, VectorPlan
from pijit.ir.graph import Node
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.types import Scalar, Union
from pijit.ir.values import TRUE, Constant, Value
from pijit.lower.control import is_finite
from pijit.lower.counted import Span, are_apart, is_first_pass, passes_left, span_of
from pijit.lower.writer import ADAPTERS, Writer, adapter
from pijit.ops import arrays, control, elementwise
from pijit.ops.loops import VECTOR_PASSES

TRIES = 4  # times that the vector form may give up in one run of the loop
LONGEST_RUN = 4096  # vectors, after which the loop itself gets a turn, to answer signals


@adapter(VECTOR_PASSES)
def vector_passes(w: Writer, node: Node) -> None:
    _VectorWriter(w, node.attrs["plan"]).write()


class _VectorWriter:
    def __init__(self, w: Writer, plan: VectorPlan) -> None:
        self.w, self.code, self.plan, self.loop = w, w.code, plan, plan.loop
        kinds = [step.result.type for step in plan.steps if step.kind == WIDE and step.result]
        sizes = [kind.dtype.itemsize for kind in kinds if isinstance(kind, Scalar)]
        sizes += [step.what.dtype.itemsize for step in plan.stores]
        registers = 2 if len(plan.steps) < 16 and not plan.carried else 1
        self.lanes = min(registers * toolchain.vector_bytes() // max(sizes, default=8), 16)
        self.known: dict[Value, Reg] = {}  # scalars if uniform, else vectors
        self.serial: list[dict[Value, Reg]] = [{} for _ in range(self.lanes)]
        self.unpacked: dict[Value, list[Reg]] = {}

    def write(self) -> None:
        w, code, loop = self.w, self.code, self.loop
        self.starts = {param: w.one(param) for param in loop.steps}
        self.tries = code.alloca("i64")
        code.head.append(f"store i64 {TRIES}, {self.tries}")
        tries = code.select(is_first_pass(w, loop), TRIES, code.load("i64", self.tries))
        code.store(tries, self.tries)
        ready = code.compare("sgt", tries, 0)
        self.state, first = {}, {param: w.parts(param) for param in self.plan.carried}
        for param, (steady, _) in self.plan.carried.items():
            if isinstance(param.type, Union):
                ready &= code.compare("eq", first[param][0], param.type.members.index(steady.type))
            self.state[param] = code.variable(w.convert(first[param], param.type, steady.type)[0])
        done = code.variable(code.word(0))
        with code.when(ready):
            self.run(done, tries)
        for param, step in loop.steps.items():
            w.define(param, [self.starts[param] + done.get() * step])
        for param, (steady, _) in self.plan.carried.items():
            updated = w.convert([self.state[param].get()], steady.type, param.type)
            pairs = zip(updated, first[param], strict=True)
            w.define(param, [code.select(ready, *pair) for pair in pairs])

    def run(self, done: Variable, tries: Reg) -> None:
        """As many whole vectors as are left, or until one fails."""
        w, code, loop = self.w, self.code, self.loop
        left = passes_left(w, loop, w.one)
        # A thread has a share of the loop, and makes the last pass of it without vectors.
        if loop.node in (shares := w.shared.get("shares", {})):
            left = code.intrinsic("smin", left, shares[loop.node] - 1)
        longest = LONGEST_RUN * self.lanes
        self.count = code.intrinsic("smin", left, longest) & -self.lanes
        with code.loop(0, self.count, self.lanes) as position:
            self.counters = {p: at + position * loop.steps[p] for p, at in self.starts.items()}
            self.body()
            done.set(position + self.lanes)
        still = code.select(code.compare("sgt", left, longest), tries, 0)
        code.jump(w.arrive((self, "ends"), [still]))
        if w.meet(self) is not None:
            fewer = tries - 1
            code.jump(w.arrive((self, "ends"), [fewer]))
        code.store(w.meet((self, "ends"))[0], self.tries)  # type: ignore[index]

    def require(self, holds: Reg) -> None:
        self.w.unless(~self.code.any(~holds), self, [])

    # Values

    def lane(self, value: Value, lane: int) -> Reg:
        if isinstance(value, Sym | Derived):
            return scalars.polynomial(self.code, Sym.of(value), lambda atom: self.lane(atom, lane))
        if value in self.counters:
            return self.counters[value] + lane * self.loop.steps[value]
        kind = self.plan.kinds.get(value)
        if kind == SERIAL:
            return self.serial[lane][value]
        if kind == WIDE:
            if value not in self.unpacked:
                self.unpacked[value] = self.code.unpack(self.known[value])
            return self.unpacked[value][lane]
        return self.w.one(value) if kind is None else self.known[value]

    def whole(self, value: Value) -> Reg:
        if isinstance(value, Constant):
            return scalars.constant(self.code, value.type.dtype, value.value, self.lanes)  # type: ignore[attr-defined]
        kind = self.plan.kind(value)
        if kind == UNIFORM:
            return self.code.splat(self.lane(value, 0), self.lanes)
        if value in self.known:
            return self.known[value]
        if kind == SERIAL:
            return self.code.pack([self.lane(value, lane) for lane in range(self.lanes)])
        if value in self.counters:
            moves = self.code.pack(
                [self.code.word(n * self.loop.steps[value]) for n in range(self.lanes)]
            )
            return self.code.splat(self.counters[value], self.lanes) + moves
        return scalars.polynomial(self.code, Sym.of(value), self.whole, self.lanes)

    # Steps

    def body(self) -> None:
        code, plan = self.code, self.plan
        fine = code.const(vector("i1", self.lanes), True)
        for step in (step for step in plan.steps if step.kind != SERIAL):
            wide = step.kind == WIDE
            if isinstance(step.what, Node):
                self.uniform_node(step)
            elif step.op is arrays.LOAD:
                self.known[step.result] = self.load(step.what, wide)  # type: ignore[index]
            else:
                result = self.evaluate(step, self.whole if wide else lambda v: self.lane(v, 0))
                if step.result is not None:
                    self.known[step.result] = result
                elif step.op is control.FINITE and wide:
                    fine &= result
                else:
                    self.require(result)
        serial_fine = code.const("i1", True)
        state = {param: variable.get() for param, variable in self.state.items()}
        for lane in range(self.lanes):
            self.serial[lane] |= {plan.carried[param][0]: value for param, value in state.items()}
            for step in (step for step in plan.steps if step.kind == SERIAL):
                result = self.evaluate(step, functools.partial(self.lane, lane=lane))
                if step.result is None:
                    serial_fine &= result
                else:
                    self.serial[lane][step.result] = result
            state = {param: self.lane(plan.carried[param][1], lane) for param in state}
        for pair in plan.hazards:
            serial_fine &= self.is_safe(*pair)
        self.require(~code.any(~fine) & serial_fine)
        for step in plan.stores:
            self.store(step)
        for param, value in state.items():
            self.state[param].set(value)

    def uniform_node(self, step: Step) -> None:
        w = self.w
        check, w.check = w.check, lambda holds, *_: self.require(holds)  # type: ignore[method-assign, assignment]
        try:
            made = ADAPTERS[step.op](w, step.what)
        finally:
            w.check = check  # type: ignore[method-assign]
        if step.result is not None:
            self.known[step.result] = scalars.registers(made)[0]

    def evaluate(self, step: Step, get: Callable[[Value], Reg]) -> Reg:
        """The result of a step, or whether its check holds."""
        code, operands = self.code, [get(value) for value in step.inputs]
        if step.op is elementwise.SCALAR:
            source, result = (each.type.dtype for each in (step.inputs[0], step.result))  # type: ignore[union-attr]
            return self.w.emitter.apply(step.what, source, result, operands)
        if step.op is control.IN_RANGE:
            return code.compare("ult", operands[0], code.intrinsic("smax", operands[1], 0))
        holds = operands[0]
        if step.op is control.FINITE:
            holds = is_finite(code, holds)
        return holds if step.mask == TRUE else holds | ~get(step.mask)

    # Memory

    def address(self, access: Access, lane: int) -> Reg:
        element = f"[{access.dtype.itemsize} x i8]"
        return self.code.offset(self.w.data(access.root), self.lane(access.offset, lane), element)

    def load(self, access: Access, wide: bool) -> Reg:
        code, dtype = self.code, access.dtype
        if not wide or access.slope != 1:
            return code.pack(
                [
                    scalars.load(code, dtype, self.address(access, n))
                    for n in range(self.lanes if wide else 1)
                ]
            )
        loaded = code.load(
            vector(scalars.stored_element(dtype), self.lanes), self.address(access, 0)
        )
        return code.compare("ne", loaded, 0) if dtype.kind == "b" else loaded

    def store(self, step: Step) -> None:
        code, access, value = self.code, step.what, self.whole(step.inputs[0])
        if step.mask != TRUE:
            value = code.select(self.whole(step.mask), value, self.load(access, True))
        parts = [value] if access.slope == 1 else code.unpack(value)
        for lane, part in enumerate(parts):
            scalars.store(code, access.dtype, part, self.address(access, lane))

    def is_safe(self, first: Access, second: Access) -> Reg:
        """Whether no pass of a vector touches what another pass of it writes."""
        code, counters = self.code, self.counters
        self.counters = self.starts  # The answer holds for the whole run, so LLVM hoists it.
        spans = self.span(first), self.span(second)
        safe = are_apart(self.w, *spans)
        if first.slope is not None and first.slope == second.slope and first.dtype == second.dtype:
            size, wraps = first.dtype.itemsize, code.const("i1", False)
            gap = code.intrinsic("abs", spans[0][0] - spans[1][0], wraps)
            step = code.intrinsic("abs", self.lane(first.slope * size, 0), wraps)
            between = code.compare("sge", gap, size) & code.compare("sle", gap + size, step)
            safe |= code.compare("sge", gap, step * self.lanes) | between
        self.counters = counters
        return safe

    def span(self, access: Access) -> Span:
        if access.slope is None:
            return span_of(self.w, access.root)
        code, size = self.code, access.dtype.itemsize
        start = code.word(self.address(access, 0))
        end = start + self.lane(access.slope * size, 0) * (self.count - 1)
        return code.intrinsic("smin", start, end), code.intrinsic("smax", start, end) + size
