"""Runs a loop of independent passes on the pool of threads, if it has enough work.

def body(code, words, start, stop): ...   # written once, as a function of its own
status = in_chunks(w, [data, length], rows, rows * length, body)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pijit.ge import scalars, threads
from pijit.ge.llvm import Code, Reg
from pijit.lower.writer import Writer

GRAIN = 40_000  # the work of a chunk, in nanoseconds
MAX_CHUNKS = 64

Body = Callable[[Code, list[Reg], Reg, Reg], Reg | None]


def in_chunks(w: Writer, values: Sequence[Reg], count: Reg, work: Reg, body: Body) -> Reg:
    """Run `body` on ranges that cover `range(count)`, and return the OR of its results.

    `work` estimates the nanoseconds of all passes. The body gets its own copy of `values`.
    """
    code, module = w.code, w.code.module
    function = module.function(
        f"chunk{len(module.functions)}", "i64", ["ptr", "i64", "i64"], tail="noinline"
    )
    function.quiet = True
    most = code.intrinsic("smin", count, MAX_CHUNKS)
    chunks = code.intrinsic(
        "smax", code.intrinsic("smin", code.binary("udiv", work, GRAIN), most), 1
    )
    words = [count, chunks, *values]
    context = scalars.table(code, words)
    given, chunk, _ = function.params
    total, parts, *copies = (function.load(word.type, given, 8 * n) for n, word in enumerate(words))
    start, stop = (function.binary("udiv", total * edge, parts) for edge in (chunk, chunk + 1))
    function.ret(body(function, copies, start, stop) or function.word(0))
    status = code.variable(code.word(0))
    is_short = code.compare("ult", work, 2 * GRAIN)
    with code.when(is_short):
        status.set(code.call(function.name, "i64", context, code.word(0), code.word(0)))
    with code.when(~is_short):
        thread = code.call("PyEval_SaveThread", "ptr")
        entry = Reg(code, "ptr", f"@{function.name}")
        status.set(code.routine(threads.parallel, entry, context, chunks))
        code.call("PyEval_RestoreThread", "void", thread)
    return status.get()
