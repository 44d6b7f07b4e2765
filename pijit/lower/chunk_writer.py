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
from pijit.ir.graph import Node, Region
from pijit.ir.values import Value
from pijit.lower import layout
from pijit.lower.control import POLL_BUDGET
from pijit.lower.counted import FAILED, Watch, answer_signals, watch_of
from pijit.lower.writer import Parts, Writer
from pijit.ops import arrays, control, numerics
from pijit.ops.loops import PARALLEL_PASSES, VECTOR_PASSES

COUNT, CHUNKS, CAPTURED = range(1, 4)  # the words of the context
_SKIPPED = (PARALLEL_PASSES, control.RELEASE)


def grain(loop: Counted) -> int:
    """A chunk has whole vectors of passes."""
    forms = (node for node in loop.node.body.nodes if node.op is VECTOR_PASSES)
    return max((node.attrs["plan"].lanes for node in forms), default=1)


class _Captures(dict[Value, Parts]):
    """Values from outside the chunk's function, which it loads from the context on entry."""

    def __init__(self, outside: Writer, code: Code) -> None:
        self.outside, self.code = outside, code
        self.words: list[Reg] = []

    def __missing__(self, value: Value) -> Parts:
        code, parts = self.code, []
        lines, code.lines = code.lines, code.head
        for part in self.outside.env[value]:
            if not part.text.startswith("%"):
                parts.append(Reg(code, part.type, part.text))
                continue
            word = code.load("i64", code.params[0], 8 * (CAPTURED + len(self.words)))
            parts.append(code.from_word(word, part.type))
            self.words.append(part)
        code.lines = lines
        self[value] = parts
        return parts


class ChunkWriter(Writer):
    def __init__(self, outside: Writer, code: Code, loop: Counted) -> None:
        super().__init__(outside.unit, code, outside.function)
        self.loop = loop
        self.blocks: list[Reg] = []  # the address of each block of memory, then of its size
        self.loop_depth, self.in_loop = 1, True
        self.warnings.due = set()  # A pass that would warn fails.
        self.env = self.captures = _Captures(outside, code)

    def exit_of(
        self, node: Node, culprit: Reg | None = None, pending: Reg | None = None
    ) -> tuple[Any, Parts]:
        return "stop", [self.code.word(FAILED)]

    def write(self) -> list[Reg]:
        code, loop = self.code, self.loop
        context, chunk, worker = code.params
        loop_grain = grain(loop)
        count, chunks = (code.load("i64", context, 8 * word) for word in (COUNT, CHUNKS))
        grains = code.binary("udiv", count, loop_grain)
        first, last = (
            code.binary("udiv", n * grains, chunks) * loop_grain for n in (chunk, chunk + 1)
        )
        last = code.select(code.compare("eq", chunk + 1, chunks), count, last)
        starts = {param: self.one(param) for param in loop.steps}
        self.budget, self.polls = code.variable(code.word(POLL_BUDGET)), code.variable(code.word(0))
        position = code.variable(first)
        self.shared["firsts"] = {p: at + first * loop.steps[p] for p, at in starts.items()}
        self.shared["watch"] = Watch(context, worker, self.polls.address)
        leader, step = next(iter(loop.steps.items()))
        self.is_over = lambda: code.compare("eq", self.one(leader), starts[leader] + last * step)
        self.go_on()
        header = self.arrive("header", [])
        code.jump(header)
        self.meet("header")
        left = last - position.get()
        self.shared["shares"] = {loop.node: left}
        self.unless(code.compare("sgt", left, 0), "stop", [code.word(0)])
        for param, start in starts.items():
            self.define(param, [start + position.get() * loop.steps[param]])
        self.polls.set(0)
        self.region(loop.node.body)
        param = loop.node.body.params[0]
        following = self.meet(loop.node)[0]  # type: ignore[index]
        position.set(code.binary("sdiv exact", following - starts[param], loop.steps[param]))
        code.jump(header)
        (status,) = self.meet("stop")  # type: ignore[misc]
        code.emit("i64", f"atomicrmw or {context}, {status} monotonic")
        for block in self.blocks:
            code.call("free", "void", code.load("ptr", block))
        code.ret(status)
        self.close()
        return self.captures.words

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
            if node.op is VECTOR_PASSES and region is self.loop.node.body:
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
