"""What the vector and the threaded form of a user's loop both have to compute."""

from __future__ import annotations

import functools
from collections.abc import Callable

from pijit.ge import scalars
from pijit.ge.llvm import Reg
from pijit.ge.passes.counted import Counted
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ir.values import Value
from pijit.lower.writer import Writer
from pijit.runtime import objects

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


def answer_signals(w: Writer) -> Reg:
    """Zero, or why the passes that are being made have to stop."""
    if "answer signals" in w.shared:
        status: Reg = w.shared["answer signals"]()
        return status
    return w.code.word(w.code.compare("ne", w.code.routine(objects.poll), 0)) * INTERRUPTED


def stop_if_asked(w: Writer, loop: Counted, status: Reg) -> None:
    """The loop's own poll raises what a signal handler has left."""
    if "answer signals" in w.shared:
        w.unless(w.code.compare("eq", status, 0), "stop", [status])
    elif loop.poll is not None:
        w.check_call(w.code.compare("ult", status, INTERRUPTED), loop.poll)


def span_of(w: Writer, array: ArrayValue) -> Span:
    moves = list(zip(array.strides, array.shape, strict=True))
    low = sum((stride.minimum(0) * (extent - 1) for stride, extent in moves), Sym.of(0))
    high = sum((stride.maximum(0) * (extent - 1) for stride, extent in moves), Sym.of(1))
    start, size = w.code.word(w.data(array)), array.dtype.itemsize
    return start + w.one(low * size), start + w.one(high * size)


def are_apart(w: Writer, first: Span, second: Span) -> Reg:
    return w.code.compare("sle", first[1], second[0]) | w.code.compare("sle", second[1], first[0])
