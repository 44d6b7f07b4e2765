"""Adapters for random draws: NumPy's own C functions, with the commonest cases written inline.

For PCG64 the next word is computed ahead. If that one word decides the draw, the state moves on;
otherwise NumPy's function starts from the state as it was. So the stream is always NumPy's.

    word = next(state);  if magnitude(word) < limit: state = next state  else: call NumPy
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pijit.ge import scalars
from pijit.ge.llvm import Code, Reg
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.lower.writer import Writer, adapter
from pijit.ops import random
from pijit.ops.random import BIT_GENERATOR_BYTES, WORD, Ziggurat
from pijit.runtime import objects

LONG_FILL = 1 << 16  # elements from which other threads may run meanwhile
_NEXT_UINT64, _NEXT_DOUBLE = WORD, 3 * WORD
_HAS_SPARE, _SPARE = BIT_GENERATOR_BYTES + WORD, BIT_GENERATOR_BYTES + 2 * WORD


def _call_c(code: Code, name: str, result: str, *args: Reg) -> Reg:
    address = random.c_function(name)
    assert address is not None
    listed = ", ".join(map(str, args))
    return code.emit(result, f"call {result} {code.module.symbol(address)}({listed})")


class _Stream:
    """The bit generator at `bits`. While `is_inline`, its true state is in a register."""

    def __init__(self, code: Code, bits: Reg, is_inline: bool) -> None:
        self.code, self.bits, self.is_inline = code, bits, is_inline
        if is_inline:
            self.memory = code.load("ptr", code.load("ptr", bits))
            self.state = code.variable(code.load("i128", self.memory))
            self.increment = code.load("i128", self.memory, 2 * WORD)

    def close(self) -> None:
        if self.is_inline:
            self.code.store(self.state.get(), self.memory)

    def _ahead(self) -> tuple[Reg, Reg]:
        """The next state, and the word that it gives."""
        code = self.code
        state = self.state.get() * random.PCG_MULTIPLIER + self.increment
        high = code.resize(code.binary("lshr", state, 64), "i64")
        mixed = high ^ code.resize(state, "i64")
        return state, code.intrinsic("fshr", mixed, mixed, code.binary("lshr", high, 58))

    def uniform(self) -> Reg:
        code = self.code
        if not self.is_inline:
            function, state = code.load("ptr", self.bits, _NEXT_DOUBLE), code.load("ptr", self.bits)
            return code.emit("double", f"call double {function.text}({state})")
        state, word = self._ahead()
        self.state.set(state)
        return code.cast("sitofp", code.binary("lshr", word, 11), "double") * 2.0**-53

    def ziggurat(self, kind: Ziggurat) -> Reg:
        code, function = self.code, f"random_{kind.method}"
        if not self.is_inline:
            return _call_c(code, function, "double", self.bits)
        state, word = self._ahead()
        table = random.ziggurat_table(kind)
        layer = code.binary("lshr", word, kind.layer_shift) & random.LAYERS - 1
        start = Reg(code, "ptr", code.module.symbol(table.ctypes.data, table))
        row = code.offset(start, layer * table.itemsize)
        magnitude = code.binary("lshr", word, kind.magnitude_shift) & 2**kind.magnitude_bits - 1
        value = code.cast("sitofp", magnitude, "double") * code.load("double", row)
        if kind.sign_bit is not None:
            sign = word << 63 - kind.sign_bit & 2**63
            value = code.from_word(code.word(value) ^ sign, "double")
        result, before = code.variable(value), self.state.get()
        self.state.set(state)
        with code.when(code.compare("uge", magnitude, code.load("i64", row, WORD)), likely=False):
            code.store(before, self.memory)
            result.set(_call_c(code, function, "double", self.bits))
            self.state.set(code.load("i128", self.memory))
        return result.get()

    def polar(self) -> Reg:
        """The legacy normal deviate, which comes in pairs and is not exported."""
        code = self.code
        result = code.variable(code.load("double", self.bits, _SPARE))
        has_spare = code.compare("ne", code.load("i32", self.bits, _HAS_SPARE), 0)
        code.store(code.const("double", 0), self.bits, _SPARE)
        code.store(code.resize(~has_spare, "i32"), self.bits, _HAS_SPARE)
        with code.when(~has_spare):
            again, found = code.fresh(), code.fresh()
            code.jump(again)
            code.label(again)
            x, y = (2.0 * self.uniform() - 1.0 for _ in range(2))
            square = x * x + y * y
            code.branch(
                code.compare("olt", square, 1) & code.compare("one", square, 0), found, again
            )
            code.label(found)
            factor = code.intrinsic("sqrt", -2.0 * _log(code, square) / square)
            code.store(factor * x, self.bits, _SPARE)
            result.set(factor * y)
        return result.get()

    def weighted(self, data: Reg, count: Reg, stride: Reg) -> Reg:
        """`choice` with probabilities: how many of their scaled running sums a draw reaches."""
        code, drawn = self.code, self.uniform()
        total, running = (code.variable(code.const("double", 0)) for _ in range(2))
        passed = code.variable(code.word(0))
        with code.loop(0, count) as index:
            total.set(total.get() + code.load("double", data, index * stride * WORD))
        with code.loop(0, count) as index:
            running.set(running.get() + code.load("double", data, index * stride * WORD))
            reached = code.compare("ole", running.get() / total.get(), drawn)
            passed.set(passed.get() + code.word(reached))
        return passed.get()


def _log(code: Code, x: Reg) -> Reg:
    return scalars.Emitter(code).math("log", x)


_RECIPES: dict[str, Callable[..., Reg]] = {
    "random": _Stream.uniform,
    "uniform": lambda s, low, span: low + span * s.uniform(),
    "standard_normal": lambda s: s.ziggurat(random.NORMAL),
    "normal": lambda s, loc, scale: loc + scale * s.ziggurat(random.NORMAL),
    "standard_exponential": lambda s: s.ziggurat(random.EXPONENTIAL),
    "exponential": lambda s, scale: scale * s.ziggurat(random.EXPONENTIAL),
    "legacy_standard_normal": _Stream.polar,
    "legacy_normal": lambda s, loc, scale: loc + scale * s.polar(),
    "legacy_exponential": lambda s, scale: scale * -_log(s.code, 1.0 - s.uniform()),
    "weighted": _Stream.weighted,
}


def _streams(w: Writer, node: Node, bits: Reg) -> Iterator[_Stream]:
    """The ways in which the bit generator may be driven, each under its condition."""
    code, pcg = w.code, random.pcg_function()
    is_legacy = node.inputs[0].type.cls.__name__ == "RandomState"
    if pcg is None or is_legacy or node.attrs["distribution"] not in _RECIPES:
        yield _Stream(code, bits, False)
        return
    wanted = code.word(Reg(code, "ptr", code.module.symbol(pcg)))
    is_pcg = code.compare("eq", code.load("i64", bits, _NEXT_UINT64), wanted)
    for condition, is_inline in (is_pcg, True), (~is_pcg, False):
        with code.when(condition, likely=is_inline):
            stream = _Stream(code, bits, is_inline)
            yield stream
            stream.close()


def _one(stream: _Stream, name: str, element: str, parameters: Sequence[Reg]) -> Reg:
    if name in _RECIPES:
        return _RECIPES[name](stream, *parameters)
    cache = [stream.code.offset(stream.bits, BIT_GENERATOR_BYTES)] * (name == "random_binomial")
    return _call_c(stream.code, name, element, stream.bits, *parameters, *cache)


def _bounded(code: Code, node: Node, bits: Reg, given: Sequence[Reg], count: Reg, out: Reg) -> None:
    """Integers, which share the bits of a word and so have to be drawn all at once."""
    low, span, is_masked = (code.resize(each, "i64") for each in given)
    _call_c(code, node.attrs["distribution"], "void", bits, low, span, count, is_masked, out)


def _enter(w: Writer, node: Node) -> tuple[Reg, Reg]:
    """The generator's bit generator and its lock, which is free."""
    code, generator = w.code, w.one(node.inputs[0])
    layout = random.layout_of(node.inputs[0].type.cls)
    assert layout is not None
    lock = code.load("ptr", generator, layout.lock)
    bits = code.offset(generator, layout.bits)
    w.check(code.compare("ne", code.load("ptr", bits), 0), node)  # It may never have been set up.
    taken = code.load(f"i{8 * layout.taken_bytes}", lock, layout.taken)
    w.check(code.compare("eq", taken, 0), node)
    return bits, lock


def _parameters(w: Writer, values: Sequence[Any]) -> list[Reg]:
    found = []
    for value in values:
        if isinstance(value, ArrayValue):
            found += [w.data(value), w.one(value.shape[0]), w.one(value.strides[0])]
        else:
            found.append(w.one(value))
    return found


@adapter(random.DRAW)
def draw(w: Writer, node: Node) -> Any:
    code, name = w.code, node.attrs["distribution"]
    bits, _ = _enter(w, node)
    parameters, element = _parameters(w, node.inputs[1:]), scalars.element(node.result.type.dtype)
    result = code.variable(code.const(element, 0))
    if name.endswith("_fill"):
        _bounded(code, node, bits, parameters, code.word(1), result.address)
        return result.get()
    for stream in _streams(w, node, bits):
        result.set(_one(stream, name, element, parameters))
    return result.get()


@contextlib.contextmanager
def _sharing(w: Writer, lock: Reg, is_long: Reg) -> Iterator[None]:
    """During a long fill, hold the generator's lock in place of the GIL."""
    code = w.code
    thread = code.variable(code.const("ptr", 0))

    def call(method: str) -> None:
        unbound = code.object(getattr(random.lock_class(), method))
        objects.decref(code, w.or_fail(code.call("PyObject_CallOneArg", "ptr", unbound, lock)))

    with code.when(is_long, likely=False):
        call("acquire")
        thread.set(code.call("PyEval_SaveThread", "ptr"))
    yield
    with code.when(is_long, likely=False):
        code.call("PyEval_RestoreThread", "void", thread.get())
        call("release")


@adapter(random.FILL)
def fill(w: Writer, node: Node) -> None:
    code, name, array = w.code, node.attrs["distribution"], node.inputs[1]
    bits, lock = _enter(w, node)
    parameters, count = _parameters(w, node.inputs[2:]), w.one(array.size)
    element = scalars.element(array.dtype)
    may_be_long = array.size.bounds[1] >= LONG_FILL
    is_long = code.compare("sge", count, LONG_FILL)
    with _sharing(w, lock, is_long) if may_be_long else contextlib.nullcontext():
        if name.endswith("_fill"):
            _bounded(code, node, bits, parameters, count, w.data(array))
            return
        for stream in _streams(w, node, bits):
            with code.loop(0, count) as index:
                value = _one(stream, name, element, parameters)
                code.store(value, w.data(array), index * array.dtype.itemsize)
