"""Runs the passes of a user's loop on all threads. See `ge.passes.parallel` for the plan.

After a failure the loop runs from its start as if nothing had been tried.
"""

from __future__ import annotations

from pijit.ge import scalars, threads
from pijit.ge.llvm import Code, Reg, Variable
from pijit.ge.passes.counted import Counted, recognise, usual_nodes
from pijit.ge.passes.parallel import ThreadPlan
from pijit.ir.graph import Node, Region
from pijit.ir.symbolic import Sym, product
from pijit.ir.types import INT, members
from pijit.ir.values import Value
from pijit.lower.chunk_writer import SUMS, ChunkWriter, grain
from pijit.lower.counted import (
    are_apart,
    is_first_pass,
    is_short,
    passes_left,
    span_of,
    stop_if_asked,
)
from pijit.lower.writer import Writer, adapter
from pijit.ops import arrays, control, linalg
from pijit.ops.loops import PARALLEL_PASSES, VECTOR_PASSES
from pijit.runtime import fpstate

LEAST_WORK = 100_000  # nodes to run, for threads to be worth waking
WORK_PER_SAVED_BYTE = 2
UNKNOWN_PASSES = 32
FACTORISATION_WORK = 100
LAUNCH_WORK = 50
MAX_CHUNKS = 64
MOST_PASSES = 1 << 56  # so that a chunk's limits do not overflow


@adapter(PARALLEL_PASSES)
def parallel_passes(w: Writer, node: Node) -> None:
    plan: ThreadPlan = node.attrs["plan"]
    code, loop = w.code, plan.loop
    done, status = code.variable(code.word(0)), code.variable(code.word(0))
    sums = {param: [*map(code.variable, w.parts(param))] for param in plan.sums}
    with code.when(is_first_pass(w, loop)):
        count = code.intrinsic("smin", passes_left(w, loop, w.one), MOST_PASSES)
        work = _capped(code, count, _work(w, loop, loop.node.body))
        with code.when(
            code.compare("sge", work, LEAST_WORK) & code.compare("sge", count, 2 * grain(loop))
        ):
            spans = [span_of(w, array) for array in plan.saved]
            size = sum((high - low for low, high in spans), code.word(0))
            ready = code.compare("sge", work, size * WORK_PER_SAVED_BYTE)
            ready &= code.compare("sgt", code.routine(threads.workers), 1)
            for pair in plan.apart:
                ready &= are_apart(w, *(span_of(w, array) for array in pair))
            for gap in plan.distinct:
                ready &= code.compare("ne", w.one(gap), 0)
            for param in sums:
                ready &= is_short(code, w.parts(param)[-1])
            if plan.may_warn:
                ready &= code.routine(fpstate.quiet, result="i1")
            with code.when(ready):
                spare = code.call("malloc", "ptr", size + 1)
                with code.when(code.compare("ne", spare, 0)):
                    _copy(code, spans, spare, back=False)
                    status.set(_launch(w, plan, count, sums))
                    with code.when(code.compare("ne", status.get(), 0), likely=False):
                        _copy(code, spans, spare, back=True)
                        for low, high in (span_of(w, array) for array in plan.zeros):
                            start = code.from_word(low, "ptr")
                            code.call("memset", "ptr", start, code.const("i32", 0), high - low)
                    done.set(code.select(code.compare("eq", status.get(), 0), count, 0))
                code.call("free", "void", spare)
    for param, step in loop.steps.items():
        w.define(param, [w.one(param) + done.get() * step])
    for param, parts in sums.items():
        w.define(param, [part.get() for part in parts])
    stop_if_asked(w, loop, status.get())


def _capped(code: Code, passes: Reg, work: Reg) -> Reg:
    return code.intrinsic("smin", passes, 1 << 30) * code.intrinsic("smin", work, 1 << 30)


def _cost(node: Node) -> int:
    cost: int = getattr(node.attrs.get("rule"), "cost", 1)
    return cost * (FACTORISATION_WORK if node.op is linalg.LINALG else 1)


def _work(w: Writer, outer: Counted, region: Region) -> Reg:
    """Roughly how many nodes one pass through a region runs."""
    code, nodes = w.code, list(usual_nodes(region))
    total = code.word(sum(map(_cost, nodes)))
    for node in nodes:
        if node.op is arrays.KERNEL:
            for nest in node.attrs["kernel"].nests:
                weight = sum(getattr(expr.what, "cost", 1) for expr in nest.expressions())
                elements = _typical(w, outer, product(nest.domain))
                total += LAUNCH_WORK + (_capped(code, elements, code.word(weight + 2)) >> 2)
        elif node.op is control.LOOP:
            total += _capped(code, _passes(w, outer, node), _work(w, outer, node.body))
        elif node.region is not None:
            total += _work(w, outer, node.body)
    is_vectorised = any(node.op is VECTOR_PASSES for node in nodes)
    return total >> 2 if is_vectorised else total


def _passes(w: Writer, outer: Counted, node: Node) -> Reg:
    inner = recognise(node)
    for counter in inner.counters() if inner else ():
        step = abs(inner.steps[counter.node.inputs[0]])  # type: ignore[union-attr]
        return w.code.binary(
            "udiv", _typical(w, outer, counter.span[1] - counter.span[0] + 1), step
        )
    return w.code.word(UNKNOWN_PASSES)


def _typical(w: Writer, outer: Counted, count: Sym) -> Reg:
    """A count, with the counters in it halfway through their loops."""

    def halfway(atom: Value) -> Value:
        if atom not in outer.local or atom.span is None or atom.node is None:
            return atom
        if (atom.span[1].number or 0) >= 2**62:  # It only says that a count is not negative.
            return Sym.of(atom.node.inputs[0]).substitute(halfway)
        return (atom.span[0] + atom.span[1]).substitute(halfway) // 2

    count = count.substitute(halfway)
    if not outer.is_invariant(count):
        return w.code.word(UNKNOWN_PASSES)
    return w.code.intrinsic("smax", w.one(count), 0)


def _copy(code: Code, spans: list[tuple[Reg, Reg]], spare: Reg, back: bool) -> None:
    for low, high in spans:
        places = spare, code.from_word(low, "ptr")
        code.call("memcpy", "ptr", *places[:: -1 if back else 1], high - low)
        spare = code.offset(spare, high - low)


def _launch(w: Writer, plan: ThreadPlan, count: Reg, sums: dict[Value, list[Variable]]) -> Reg:
    code, module, loop = w.code, w.unit.module, plan.loop
    function = module.function(
        f"passes{len(module.functions)}", "i64", ["ptr", "i64", "i64"], tail="noinline"
    )
    captured = ChunkWriter(w, function, plan).write()
    chunks = code.intrinsic("smin", code.binary("udiv", count, grain(loop)), MAX_CHUNKS)
    words = [code.word(0), count, chunks, *[code.word(0)] * (2 * len(sums)), *captured]
    context = scalars.table(code, [code.word(word) for word in words])
    status = code.routine(threads.parallel, Reg(code, "ptr", f"@{function.name}"), context, chunks)
    with code.when(code.compare("eq", status, 0)):
        for number, (param, (*tags, total)) in enumerate(sums.items()):
            added, is_numpy = (
                code.load("i64", context, 8 * (SUMS + 2 * number + n)) for n in (0, 1)
            )
            total.set(total.get() + added)
            for tag in tags:
                python = members(param.type).index(INT)
                tag.set(
                    code.select(
                        code.compare("ne", is_numpy, 0), code.const(tag.type, 1 - python), tag.get()
                    )
                )
    return status
