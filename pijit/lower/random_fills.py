"""Long fills from PCG64 on the pool of threads, with NumPy's own stream.

PCG64 can jump ahead, so each piece of an array starts from the state that its position would have
if every draw took one word. A uniform draw does. A ziggurat sometimes takes more, so a piece stops
once it has used its share of words, and the pieces are then joined in order. If the last draw of
one has run into the words of the next, that one's first draws are dropped, provided that they took
one word each. If not, the rest of the array is drawn by one thread.

    words   |0 1 2 3+4|4 5 6 7|      the draw from word 4 is dropped
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pijit.ge import scalars, threads
from pijit.ge.llvm import Code, Reg
from pijit.lower.random_streams import Stream
from pijit.ops.random import BIT_GENERATOR_BYTES, PCG_MULTIPLIER, WORD

LEAST = 1 << 14  # elements
MAX_PIECES = 32
_RECORD = 4 * WORD  # of a piece: its draws, its surplus of words, and its first draw that was slow

Draw = Callable[..., Reg]


def _jumped(code: Code, state: Reg, increment: Reg, words: Reg) -> Reg:
    """The state after so many words, by squaring the step."""
    result, left = code.variable(state), code.variable(-words)
    factor, term = code.variable(code.const("i128", PCG_MULTIPLIER)), code.variable(increment)
    with code.until(left, 0) as negated:
        with code.when(code.compare("ne", negated & 1, 0)):
            result.set(result.get() * factor.get() + term.get())
        term.set(term.get() * (factor.get() + 1))
        factor.set(factor.get() * factor.get())
        left.set(-(-negated >> 1))
    return result.get()


def _private(code: Code, shared: Reg, words: Reg) -> Stream:
    """A stream with a bit generator of its own, some words ahead of the one at `shared`."""
    bits = code.alloca("i8", BIT_GENERATOR_BYTES)
    holder, memory = code.alloca("i128", 2), code.alloca("i128", 2)
    for at in range(WORD, BIT_GENERATOR_BYTES, WORD):
        code.store(code.load("i64", shared, at), bits, at)
    code.store(holder, bits)
    code.store(memory, holder)
    start = Stream(code, shared, True)
    code.store(_jumped(code, start.state.get(), start.increment, words), memory)
    code.store(start.increment, memory, 2 * WORD)
    return Stream(code, bits, True)


def _write_piece(code: Code, draw: Draw, count: int) -> None:
    context, piece, _ = code.params
    bits, data, records = (code.load("ptr", context, n * WORD) for n in range(3))
    length = code.load("i64", context, 3 * WORD)
    parameters = [code.load("double", context, (4 + n) * WORD) for n in range(count)]
    stream, target = _private(code, bits, piece * length), code.offset(data, piece * length * WORD)
    used, made, first_slow = (code.variable(each) for each in (code.word(0), code.word(0), length))

    def count_words(before: Reg, after: Reg) -> None:
        first_slow.set(code.intrinsic("smin", first_slow.get(), made.get()))
        state, goes_on = code.variable(before), code.variable(code.word(-1))
        used.set(used.get() - 1)
        with code.until(goes_on, 0):
            state.set(state.get() * PCG_MULTIPLIER + stream.increment)
            used.set(used.get() + 1)
            goes_on.set(-code.word(code.compare("ne", state.get(), after)))

    stream.on_slow_draw = count_words
    with code.until(used, length):
        code.store(draw(stream, *parameters), target, made.get() * WORD)
        made.set(made.get() + 1)
        used.set(used.get() + 1)
    for position, word in enumerate((made.get(), used.get() - length, first_slow.get())):
        code.store(word, records, piece * _RECORD + position * WORD)
    code.ret(code.word(0))


def fill_start(stream: Stream, draw: Draw, parameters: Sequence[Reg], data: Reg, count: Reg) -> Reg:
    """Fill most of an array of doubles, if threads can help. Returns how many are done."""
    code, module = stream.code, stream.code.module
    done = code.variable(code.word(0))
    has_help = code.compare("sgt", code.routine(threads.workers), 1)
    with code.when(code.compare("sge", count, LEAST) & has_help):
        name = f"draws{len(module.functions)}"
        piece = module.function(name, "i64", ["ptr", "i64", "i64"], tail="noinline")
        _write_piece(piece, draw, len(parameters))
        pieces = code.intrinsic("smin", code.binary("udiv", count, LEAST // 2), MAX_PIECES) & -2
        length, records = (
            code.binary("udiv", count, pieces),
            code.alloca("i8", MAX_PIECES * _RECORD),
        )
        context = scalars.table(code, [stream.bits, data, records, length, *parameters])
        code.routine(threads.parallel, Reg(code, "ptr", f"@{name}"), context, pieces)

        joined, surplus, stop = (code.variable(each) for each in (code.word(0),) * 3)
        with code.until(stop, pieces):
            number = joined.get()
            made, beyond, first_slow = (
                code.load("i64", records, number * _RECORD + n * WORD) for n in range(3)
            )
            dropped = surplus.get()
            stop.set(pieces)
            with code.when(code.compare("sle", dropped, first_slow)):
                source = code.offset(data, (number * length + dropped) * WORD)
                target = code.offset(data, done.get() * WORD)
                with code.when(code.compare("ne", source, target)):
                    code.call("memmove", "ptr", target, source, (made - dropped) * WORD)
                done.set(done.get() + made - dropped)
                surplus.set(beyond)
                joined.set(number + 1)
                stop.set(number + 1)
        words = joined.get() * length + surplus.get()
        stream.state.set(_jumped(code, stream.state.get(), stream.increment, words))
    return done.get()
