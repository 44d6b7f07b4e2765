"""What the vector and the threaded form of a user's loop both have to compute."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from pijit.ge import scalars
from pijit.ge.llvm import Code, Reg
from pijit.ge.passes.counted import Counted
from pijit.ge.passes.totals import SHARE_BITS
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ir.values import Value
from pijit.lower.writer import Writer
from pijit.runtime import objects

# Only the calling thread can answer signals, so another gives up on a pass that seems endless.
MAX_POLLS = 1 << 15
FAILED, INTERRUPTED = 1, 2
Span = tuple[Reg, Reg]  # the lowest address, and the one past the highest


def passes_left(w: Writer, loop: Counted, atom: Callable[[Value], Reg]) -> Reg:
    """How many whole passes the loop's tests allow. `atom` gives its parameters' values."""
    code, counts = w.code, []
    for left, right, rate in loop.tests.values():
        first, last = (scalars.polynomial(code, side, atom) for side in (left, right))
        count = code.binary("udiv", last - first - 1, rate) + 1
        counts.append(code.select(code.compare("slt", first, last), count, 0))
    return functools.reduce(lambda a, b: code.intrinsic("umin", a, b), counts, code.word(2**62))


def is_first_pass(w: Writer, loop: Counted) -> Reg:
    param = next(iter(loop.steps))
    first = w.shared.get("firsts", {}).get(param) or w.one(loop.first(param))
    return w.code.compare("eq", w.one(param), first)


class Watch(NamedTuple):
    """What a thread needs to decide whether to go on."""

    status: Reg  # the address of a word that is not zero once any thread has stopped
    worker: Reg
    polls: Reg  # the address of a count, for the present pass


def watch_of(w: Writer) -> Watch:
    if "watch" not in w.shared:
        zeros = w.code.alloca("i64")
        w.code.head.append(f"store i64 0, {zeros}")
        w.shared["watch"] = Watch(zeros, w.code.word(0), zeros)
    watch: Watch = w.shared["watch"]
    return watch


def answer_signals(code: Code, watch: Watch) -> Reg:
    """Zero, or why the passes that are being made have to stop."""
    is_caller = code.compare("eq", watch.worker, 0)
    polls = code.load("i64", watch.polls) + code.word(~is_caller)
    code.store(polls, watch.polls)
    stop = code.emit("i64", f"load atomic i64, {watch.status} monotonic, align 8")
    gives_up = code.compare("ne", stop, 0) | code.compare("sge", polls, MAX_POLLS)
    status = code.variable(code.word(gives_up) * FAILED)
    with code.when(is_caller & ~gives_up):
        status.set(code.word(code.compare("ne", code.routine(objects.poll), 0)) * INTERRUPTED)
    return status.get()


def stop_if_asked(w: Writer, loop: Counted, status: Reg) -> None:
    """The loop's own poll raises what a signal handler has left."""
    if "shares" in w.shared:
        w.unless(w.code.compare("eq", status, 0), "stop", [status])
    elif loop.poll is not None:
        w.check_call(w.code.compare("ult", status, INTERRUPTED), loop.poll)


def is_short(code: Code, total: Reg) -> Reg:
    """Whether a share of a sum is so short that all shares together cannot wrap."""
    return code.compare("ult", total + 2**SHARE_BITS, 2 ** (SHARE_BITS + 1))


def span_of(w: Writer, array: ArrayValue) -> Span:
    moves = list(zip(array.strides, array.shape, strict=True))
    low = sum((stride.minimum(0) * (extent - 1) for stride, extent in moves), Sym.of(0))
    high = sum((stride.maximum(0) * (extent - 1) for stride, extent in moves), Sym.of(1))
    start, size = w.code.word(w.data(array)), array.dtype.itemsize
    return start + w.one(low * size), start + w.one(high.maximum(low) * size)


def are_apart(w: Writer, first: Span, second: Span) -> Reg:
    return w.code.compare("sle", first[1], second[0]) | w.code.compare("sle", second[1], first[0])
