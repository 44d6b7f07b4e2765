"""Writes a user's loop a second time, as a function that makes one chunk of its passes.

It runs without the GIL, so it counts no references and takes its temporary arrays from `malloc`.
Every exit just reports failure.

    passes(context, chunk, worker)    context: status, passes, chunks, values from outside
"""

from __future__ import annotations

import contextlib
from typing import Any

from pijit.ge import launch, scalars
from pijit.ge.llvm import Code, Reg
from pijit.ge.passes.counted import Counted, usual_nodes
from pijit.ge.passes.parallel import ThreadPlan
from pijit.ir.graph import Node, Region
from pijit.ir.types import INT, members
from pijit.ir.values import Value
from pijit.lower import layout
from pijit.lower.control import POLL_BUDGET
from pijit.lower.counted import FAILED, Watch, answer_signals, is_short, watch_of
from pijit.lower.writer import Parts, Writer
from pijit.ops import arrays, control, elementwise, numerics
from pijit.ops.loops import PARALLEL_PASSES, VECTOR_PASSES

# The words of the context. Each sum then has two: its value, and whether it has become NumPy's.
COUNT, CHUNKS, SUMS = range(1, 4)
_SKIPPED = (PARALLEL_PASSES, control.RELEASE)


def grain(loop: Counted) -> int:
    """A chunk has whole vectors of passes."""
    forms = (node for node in loop.node.body.nodes if node.op is VECTOR_PASSES)
    return max((node.attrs["plan"].lanes for node in forms), default=1)


class _Captures(dict[Value, Parts]):
    """Values from outside the chunk's function, which it loads from the context on entry."""

    def __init__(self, outside: Writer, code: Code, first: int) -> None:
        self.outside, self.code, self.first = outside, code, first
        self.words: list[Reg] = []

    def __missing__(self, value: Value) -> Parts:
        code, parts = self.code, []
        lines, code.lines = code.lines, code.head
        for part in self.outside.env[value]:
            if not part.text.startswith("%"):
                parts.append(Reg(code, part.type, part.text))
                continue
            word = code.load("i64", code.params[0], 8 * (self.first + len(self.words)))
            parts.append(code.from_word(word, part.type))
            self.words.append(part)
        code.lines = lines
        self[value] = parts
        return parts


class ChunkWriter(Writer):
    def __init__(self, outside: Writer, code: Code, plan: ThreadPlan) -> None:
        super().__init__(outside.unit, code, outside.function)
        self.loop, self.sums = plan.loop, plan.sums
        self.blocks: list[Reg] = []  # the address of each block of memory, then of its size
        self.loop_depth, self.in_loop = 1, True
        self.warnings.due = set()  # A pass that would warn fails.
        self.env = self.captures = _Captures(outside, code, SUMS + 2 * len(plan.sums))

    def exit_of(
        self, node: Node, culprit: Reg | None = None, pending: Reg | None = None
    ) -> tuple[Any, Parts]:
        return "stop", [self.code.word(FAILED)]

    def write(self) -> list[Reg]:
        code, loop = self.code, self.loop
        context, chunk, worker = code.params
        count, chunks = (code.load("i64", context, 8 * word) for word in (COUNT, CHUNKS))
        grains = code.binary("udiv", count, grain(loop))
        first, last = (
            code.binary("udiv", n * grains, chunks) * grain(loop) for n in (chunk, chunk + 1)
        )
        last = code.select(code.compare("eq", chunk + 1, chunks), count, last)
        starts = {param: self.one(param) for param in loop.steps}
        self.budget, self.polls = code.variable(code.word(POLL_BUDGET)), code.variable(code.word(0))
        position = code.variable(first)
        self.shared["firsts"] = {p: at + first * loop.steps[p] for p, at in starts.items()}
        self.shared["watch"] = Watch(context, worker, self.polls.address)
        leader, step = next(iter(loop.steps.items()))
        self.is_over = lambda: code.compare("eq", self.one(leader), starts[leader] + last * step)
        shares = self.shares = {
            p: [*map(code.variable, self.parts(p)[:-1] + [code.word(0)])] for p in self.sums
        }
        self.go_on()
        header = self.arrive("header", [])
        code.jump(header)
        self.meet("header")
        left = last - position.get()
        self.shared["shares"] = {loop.node: left}
        self.unless(code.compare("sgt", left, 0), "stop", [code.word(0)])
        for param, start in starts.items():
            self.define(param, [start + position.get() * loop.steps[param]])
        for param, share in shares.items():
            self.define(param, [part.get() for part in share])
        self.polls.set(0)
        self.region(loop.node.body)
        params = loop.node.body.params
        following = layout.split([param.type for param in params], self.meet(loop.node) or [])
        for param, parts in zip(params, following, strict=True):
            self.define(param, parts)
        self.keep_shares()
        position.set(code.binary("sdiv exact", self.one(leader) - starts[leader], step))
        code.jump(header)
        (status,) = self.meet("stop")  # type: ignore[misc]
        for number, (param, share) in enumerate(shares.items()):
            self.deliver(SUMS + 2 * number, param, [part.get() for part in share])
        code.emit("i64", f"atomicrmw or {context}, {status} monotonic")
        for block in self.blocks:
            code.call("free", "void", code.load("ptr", block))
        code.ret(status)
        self.close()
        return self.captures.words

    def keep_shares(self) -> None:
        for param, share in self.shares.items():
            for variable, part in zip(share, self.parts(param), strict=True):
                variable.set(part)

    def deliver(self, word: int, param: Value, share: Parts) -> None:
        code, context = self.code, self.code.params[0]
        code.emit("i64", f"atomicrmw add {code.offset(context, 8 * word)}, {share[-1]} monotonic")
        if len(share) > 1:
            is_numpy = code.word(code.compare("ne", share[0], members(param.type).index(INT)))
            code.emit(
                "i64", f"atomicrmw or {code.offset(context, 8 * word + 8)}, {is_numpy} monotonic"
            )

    def go_on(self) -> None:
        """Stop if another chunk has failed."""
        stop = self.code.emit("i64", f"load atomic i64, {self.code.params[0]} monotonic, align 8")
        self.unless(self.code.compare("eq", stop, 0), "stop", [self.code.word(0)])

    def or_stop(self, holds: Reg) -> None:
        self.unless(holds, "stop", [self.code.word(FAILED)])

    def region(self, region: Region) -> None:
        code = self.code
        for node in usual_nodes(region):
            if node.op is control.POLL:
                self.poll(node.attrs["weight"])
            elif node.op is numerics.MUTED:
                self.or_stop(self.one(node.inputs[0]))
                self.define(node.result, [code.const("i1", True)])
            elif node.op is arrays.ALLOCATE:
                self.allocate(node)
            elif node.op is arrays.KERNEL:
                results, flags = launch.launch(self, node.attrs["kernel"])
                for value in node.results:
                    self.define(value, scalars.registers(results[value]))
                self.or_stop(code.compare("eq", flags, 0))
            elif node not in self.loop.tests and node.op not in _SKIPPED:
                super().region(Region(nodes=[node]))
            if node.op is elementwise.SCALAR and any(
                node.result in its for its in self.sums.values()
            ):
                if node.attrs["rule"] in (elementwise.add, elementwise.subtract):
                    self.or_stop(is_short(code, self.one(node.result)))
            if node.op is VECTOR_PASSES and region is self.loop.node.body:
                self.keep_shares()
                self.unless(~self.is_over(), "stop", [code.word(0)], likely=None)
        if not node.op.terminates:
            code.emit("void", "unreachable")

    # Memory, and what else a kernel asks of its host

    def block(self, size: Reg) -> Reg:
        """Memory that one place in the code keeps from pass to pass."""
        code, block = self.code, self.code.alloca("i64", 2)
        code.head.append(f"store <2 x i64> zeroinitializer, {block}")
        self.blocks.append(block)
        with code.when(code.compare("sge", size, code.load("i64", block, 8)), likely=False):
            code.call("free", "void", code.load("ptr", block))
            made = code.call("malloc", "ptr", size + launch.ALIGNMENT)
            code.store(made, block)
            self.or_stop(code.compare("ne", made, 0))
            code.store(size + 1, block, 8)
        start = code.load("ptr", block)
        return code.offset(start, -code.word(start) & launch.ALIGNMENT - 1)

    def allocate(self, node: Node) -> None:
        code, array = self.code, node.result
        size = self.one(array.size * array.dtype.itemsize)
        data = self.block(size)
        if node.attrs.get("zeroed"):
            code.call("memset", "ptr", data, code.const("i32", 0), size)
        self.define(array, [code.object(None), data, code.word(layout.WHOLE)], owned=False)

    def scratch(self, size: Reg) -> contextlib.AbstractContextManager[Reg]:
        return contextlib.nullcontext(self.block(size))

    def detached(self, low: Reg, high: Reg, needed: Reg) -> contextlib.AbstractContextManager[Reg]:
        self.or_stop(~needed)
        return contextlib.nullcontext(self.code.word(0))

    def without_gil(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    # Signals

    def poll(self, weight: int) -> None:
        code, left = self.code, self.budget.get() - weight
        self.budget.set(left)
        with code.when(code.compare("slt", left, 0), likely=False):
            self.budget.set(POLL_BUDGET)
            status = answer_signals(code, watch_of(self))
            self.unless(code.compare("eq", status, 0), "stop", [status])
