"""Runs the passes of a user's loop on all threads. See `ge.passes.parallel` for the plan.

The body is written a second time, as a function of one chunk of passes in which every exit just
reports failure. After a failure the loop runs from its start as if nothing had been tried.
"""

from __future__ import annotations

from typing import Any

from pijit.ge import threads
from pijit.ge.llvm import Code, Reg
from pijit.ge.passes.counted import Counted, recognise
from pijit.ge.passes.parallel import ThreadPlan
from pijit.ir.graph import Node, Region
from pijit.ir.values import Value
from pijit.lower.control import POLL_BUDGET
from pijit.lower.counted import (
    FAILED,
    INTERRUPTED,
    are_apart,
    is_first_pass,
    passes_left,
    span_of,
    stop_if_asked,
)
from pijit.lower.writer import Parts, Writer, adapter
from pijit.ops import control, linalg
from pijit.ops.loops import PARALLEL_PASSES, VECTOR_PASSES
from pijit.runtime import fpstate, objects

LEAST_WORK = 100_000  # nodes to run, for threads to be worth waking
WORK_PER_SAVED_BYTE = 2
UNKNOWN_PASSES = 32
FACTORISATION_WORK = 100
MAX_CHUNKS = 64
MOST_PASSES = 1 << 56  # so that a chunk's limits do not overflow
# Only the calling thread can answer signals, so another gives up on a pass that seems endless.
MAX_POLLS = 1 << 15
_STOP, _COUNT, _CHUNKS, _CAPTURED = range(4)  # the words of the context


@adapter(PARALLEL_PASSES)
def parallel_passes(w: Writer, node: Node) -> None:
    plan: ThreadPlan = node.attrs["plan"]
    code, loop = w.code, plan.loop
    done, status = code.variable(code.word(0)), code.variable(code.word(0))
    with code.when(is_first_pass(w, loop)):
        count = code.intrinsic("smin", passes_left(w, loop, w.one), MOST_PASSES)
        work = _capped(code, count, _work(w, loop, loop.node.body))
        with code.when(
            code.compare("sge", work, LEAST_WORK) & code.compare("sge", count, 2 * _grain(loop))
        ):
            spans = [span_of(w, array) for array in plan.saved]
            size = sum((high - low for low, high in spans), code.word(0))
            ready = code.compare("sge", work, size * WORK_PER_SAVED_BYTE)
            ready &= code.compare("sgt", code.routine(threads.workers), 1)
            for pair in plan.apart:
                ready &= are_apart(w, *(span_of(w, array) for array in pair))
            for gap in plan.distinct:
                ready &= code.compare("ne", w.one(gap), 0)
            if plan.may_warn:
                ready &= code.routine(fpstate.quiet, result="i1")
            with code.when(ready):
                spare = code.call("malloc", "ptr", size + 1)
                with code.when(code.compare("ne", spare, 0)):
                    _copy(code, spans, spare, back=False)
                    status.set(_launch(w, loop, count))
                    with code.when(code.compare("ne", status.get(), 0), likely=False):
                        _copy(code, spans, spare, back=True)
                    done.set(code.select(code.compare("eq", status.get(), 0), count, 0))
                code.call("free", "void", spare)
    for param, step in loop.steps.items():
        w.define(param, [w.one(param) + done.get() * step])
    stop_if_asked(w, loop, status.get())


def _grain(loop: Counted) -> int:
    """A chunk has whole vectors of passes."""
    forms = (node for node in loop.node.body.nodes if node.op is VECTOR_PASSES)
    return max((node.attrs["plan"].lanes for node in forms), default=1)


def _capped(code: Code, passes: Reg, work: Reg) -> Reg:
    return code.intrinsic("smin", passes, 1 << 30) * code.intrinsic("smin", work, 1 << 30)


def _cost(node: Node) -> int:
    cost: int = getattr(node.attrs.get("rule"), "cost", 1)
    return cost * (FACTORISATION_WORK if node.op is linalg.LINALG else 1)


def _work(w: Writer, outer: Counted, region: Region) -> Reg:
    """Roughly how many nodes one pass through a region runs."""
    code = w.code
    total = code.word(sum(map(_cost, region.nodes)))
    for node in (node for node in region.nodes if node.region is not None):
        work = _work(w, outer, node.body)
        if node.op is control.LOOP:
            work = _capped(code, _passes(w, outer, node), work)
        total += work
    is_vectorised = any(node.op is VECTOR_PASSES for node in region.nodes)
    return total >> 2 if is_vectorised else total


def _passes(w: Writer, outer: Counted, node: Node) -> Reg:
    inner = recognise(node)
    if inner is not None:
        needed = [
            *map(inner.first, inner.steps),
            *(side for test in inner.tests.values() for side in test[:2]),
        ]
        if all(
            part in inner.steps or part in outer.steps or part not in outer.local
            for value in needed
            for part in value.placed()
        ):
            return passes_left(
                w, inner, lambda atom: w.one(inner.first(atom) if atom in inner.steps else atom)
            )
    return w.code.word(UNKNOWN_PASSES)


def _copy(code: Code, spans: list[tuple[Reg, Reg]], spare: Reg, back: bool) -> None:
    for low, high in spans:
        places = spare, code.from_word(low, "ptr")
        code.call("memcpy", "ptr", *places[:: -1 if back else 1], high - low)
        spare = code.offset(spare, high - low)


def _launch(w: Writer, loop: Counted, count: Reg) -> Reg:
    code, module = w.code, w.unit.module
    function = module.function(
        f"passes{len(module.functions)}", "i64", ["ptr", "i64", "i64"], tail="noinline"
    )
    captured = _ChunkWriter(w, function, loop).write()
    chunks = code.intrinsic("smin", code.binary("udiv", count, _grain(loop)), MAX_CHUNKS)
    words = [code.word(0), count, chunks, *captured]
    context = code.alloca("i64", len(words))
    for position, word in enumerate(words):
        code.store(code.word(word), context, 8 * position)
    return code.routine(threads.parallel, Reg(code, "ptr", f"@{function.name}"), context, chunks)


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
            word = code.load("i64", code.params[0], 8 * (_CAPTURED + len(self.words)))
            parts.append(code.from_word(word, part.type))
            self.words.append(part)
        code.lines = lines
        self[value] = parts
        return parts


class _ChunkWriter(Writer):
    def __init__(self, outside: Writer, code: Code, loop: Counted) -> None:
        super().__init__(outside.unit, code, outside.function)
        self.loop = loop
        self.env = self.captures = _Captures(outside, code)

    def exit_of(
        self, node: Node, culprit: Reg | None = None, pending: Reg | None = None
    ) -> tuple[Any, Parts]:
        return "stop", [self.code.word(FAILED)]

    def write(self) -> list[Reg]:
        code, loop = self.code, self.loop
        context, chunk, self.worker = code.params
        count, chunks = (code.load("i64", context, 8 * word) for word in (_COUNT, _CHUNKS))
        grains = code.binary("udiv", count, _grain(loop))
        first, last = (
            code.binary("udiv", n * grains, chunks) * _grain(loop) for n in (chunk, chunk + 1)
        )
        last = code.select(code.compare("eq", chunk + 1, chunks), count, last)
        starts = {param: self.one(param) for param in loop.steps}
        self.budget, self.polls = code.variable(code.word(POLL_BUDGET)), code.variable(code.word(0))
        position = code.variable(first)
        self.shared["firsts"] = {p: at + first * loop.steps[p] for p, at in starts.items()}
        self.shared["answer signals"] = self.answer_signals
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
        code.ret(status)
        self.close()
        return self.captures.words

    def go_on(self) -> None:
        """Stop if another chunk has failed."""
        stop = self.code.emit("i64", f"load atomic i64, {self.code.params[0]} monotonic, align 8")
        self.unless(self.code.compare("eq", stop, 0), "stop", [self.code.word(0)])

    def region(self, region: Region) -> None:
        for node in region.nodes:
            if node.op is control.POLL:
                self.poll(node.attrs["weight"])
            elif node not in self.loop.tests and node.op not in (PARALLEL_PASSES, control.RELEASE):
                super().region(Region(nodes=[node]))
            if node.op is VECTOR_PASSES and region is self.loop.node.body:
                self.unless(~self.is_over(), "stop", [self.code.word(0)], likely=None)

    def poll(self, weight: int) -> None:
        code, left = self.code, self.budget.get() - weight
        self.budget.set(left)
        with code.when(code.compare("slt", left, 0), likely=False):
            self.budget.set(POLL_BUDGET)
            status = self.answer_signals()
            self.unless(code.compare("eq", status, 0), "stop", [status])

    def answer_signals(self) -> Reg:
        code = self.code
        self.polls.set(self.polls.get() + code.word(code.compare("ne", self.worker, 0)))
        stop = code.emit("i64", f"load atomic i64, {code.params[0]} monotonic, align 8")
        gives_up = code.compare("ne", stop, 0) | code.compare("sge", self.polls.get(), MAX_POLLS)
        status = code.variable(code.word(gives_up) * FAILED)
        with code.when(code.compare("eq", self.worker, 0) & ~gives_up):
            status.set(code.word(code.compare("ne", code.routine(objects.poll), 0)) * INTERRUPTED)
        return status.get()
