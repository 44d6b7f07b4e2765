"""Runs the vector form of a user's loop.

It makes whole vectors of passes until one fails a check. That one leaves no trace, and the loop
itself goes on for a while, which doubles with each failure in a row.
"""

from __future__ import annotations

import functools

from pijit.ge import scalars, vectors
from pijit.ge.llvm import Reg
from pijit.ge.passes.steps import WIDE, VectorPlan
from pijit.ir.graph import Node
from pijit.ir.types import Union
from pijit.lower import layout, outlining
from pijit.lower.counted import Watch, is_first_pass, is_short, passes_left, stop_if_asked, watch_of
from pijit.lower.vector_steps import StepWriter
from pijit.lower.writer import Parts, Writer, adapter
from pijit.ops import control
from pijit.ops.loops import VECTOR_PASSES

# Vectors, after which the loop itself gets a turn, to answer signals.
LONGEST_RUN = 4096
LONGEST_WAIT = 1023  # passes
IDLE_RUNS = 16
LONG_FORM = 30  # steps, from which a form is worth a function that threads can share


@adapter(VECTOR_PASSES)
def vector_passes(w: Writer, node: Node) -> None:
    plan: VectorPlan = node.attrs["plan"]
    code, loop = w.code, plan.loop
    leader, step = next(iter(loop.steps.items()))
    next_try, wait = _lasting(w), _lasting(w)
    is_due = code.variable(code.compare("eq", w.one(leader), code.load("i64", next_try)))
    with code.when(is_first_pass(w, loop)):
        # A form that keeps failing sits out some runs of a short loop too.
        waited = code.load("i64", wait)
        is_due.set(code.compare("slt", waited, LONGEST_WAIT - IDLE_RUNS))
        code.store(waited - code.word(~is_due.get()), wait)
    is_steady = code.const("i1", True)
    for param, (steady, _) in plan.carried.items():
        if isinstance(param.type, Union):
            is_steady &= code.compare("eq", w.one(param), param.type.members.index(steady))
    first = [code.word(0), code.word(1), code.word(0)]
    results = [*map(code.variable, first + [p for each in plan.carried for p in w.parts(each)])]
    done, pause, status, *state = results
    with code.when(is_due.get()):
        with code.when(is_steady):
            left = passes_left(w, loop, w.one)
            if loop.node in (shares := w.shared.get("shares", {})):
                left = code.intrinsic("smin", left, shares[loop.node])
            given, write = [left, wait, *watch_of(w)], functools.partial(_run, plan)
            is_long = plan.is_nest or len(plan.steps) + plan.lanes * len(plan.serial) > LONG_FORM
            made = outlining.call(w, plan, write, given) if is_long else write(w, given)
            for variable, part in zip(results, made, strict=True):
                variable.set(part)
        code.store(w.one(leader) + (done.get() + pause.get()) * step, next_try)
    for param, step in loop.steps.items():
        w.define(param, [w.one(param) + done.get() * step])
    carried = layout.split([param.type for param in plan.carried], [part.get() for part in state])
    for param, parts in zip(plan.carried, carried, strict=True):
        w.define(param, parts)
    if any(each.op is control.POLL for each in plan.walk()):
        stop_if_asked(w, loop, status.get())


def _lasting(w: Writer) -> Reg:
    """A word that starts at zero, and keeps its value from one run of the loop to the next."""
    word = w.code.alloca("i64")
    w.code.head.append(f"store i64 0, {word}")
    return word


def _run(plan: VectorPlan, w: Writer, given: Parts) -> Parts:
    """As many vectors as are left, or until one fails. Returns the passes that it has made, how
    many to wait for after that, why it was asked to stop, and the loop's carried values."""
    (left, wait, *watch), code, loop, lanes = given, w.code, plan.loop, plan.lanes
    form, done = StepWriter(w, plan, Watch(*watch)), code.variable(code.word(0))
    count = code.intrinsic("smin", left, LONGEST_RUN * lanes)
    # The last vector overlaps the one before, where that is cheaper than a remainder.
    overlaps = not (plan.serial or plan.carried) and (plan.is_nest or not plan.rereads)
    enough = code.compare("sge", count, lanes)
    count = code.select(enough, count, 0) if overlaps else count & -lanes
    state, may_start = [], form.are_roots_apart()
    for param, (steady, cell) in plan.carried.items():
        parts = w.convert(w.parts(param), param.type, steady)
        if cell.kind == WIDE:  # The first lane starts with the sum so far.
            may_start &= is_short(code, parts[0])
            parts = [code.pack(parts + [code.word(0)] * (lanes - 1))]
        form.write(cell, parts[0] if len(parts) == 1 else tuple(parts))
        state.append([*map(code.variable, parts)])
    form.require(may_start)
    with code.until(done, count) as position:
        first = code.intrinsic("smin", position, count - lanes) if overlaps else position
        if overlaps and plan.rereads:
            stale = code.splat(position - first, lanes)
            form.fresh = code.compare("sge", vectors.counting(code, lanes), stale)
        form.counters = {param: w.one(param) + first * step for param, step in loop.steps.items()}
        form.one_vector()
        for variables, (_, cell) in zip(state, plan.carried.values(), strict=True):
            for variable, part in zip(variables, scalars.registers(form.read(cell)), strict=True):
                variable.set(part)
        done.set(position + lanes)
    done.set(count)
    code.store(code.word(0), wait)
    is_cut = code.compare("sge", left - count, lanes)
    code.jump(w.arrive((form, "ends"), [code.select(is_cut, code.word(1), -1)]))
    w.meet(form)
    form.undo_journalled()
    before = code.select(code.compare("eq", done.get(), 0), code.load("i64", wait), 0)
    longer = code.intrinsic("smin", before * 2 + 1, LONGEST_WAIT)
    code.store(longer, wait)
    code.jump(w.arrive((form, "ends"), [longer]))
    results = [*(w.meet((form, "ends")) or ()), form.status.get()]
    form.free_journal()
    for variables, (param, (steady, cell)) in zip(state, plan.carried.items(), strict=True):
        parts = [variable.get() for variable in variables]
        if cell.kind == WIDE:
            parts = [code.intrinsic("vector.reduce.add", parts[0], result="i64")]
        results += w.convert(parts, steady, param.type)
    return [done.get(), *results]
