"""Adapters for random draws: inline where there is a recipe, and else NumPy's own C functions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pijit.ge import scalars
from pijit.ge.llvm import Code, Reg
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.lower import random_fills
from pijit.lower.random_streams import NEXT_UINT64, Stream, call_c, log
from pijit.lower.writer import Writer, adapter
from pijit.ops import random
from pijit.ops.random import BIT_GENERATOR_BYTES
from pijit.runtime import objects

LONG_FILL = 1 << 16  # elements from which other threads may run meanwhile


_RECIPES: dict[str, Callable[..., Reg]] = {
    "random": Stream.uniform,
    "uniform": lambda s, low, span: low + span * s.uniform(),
    "standard_normal": lambda s: s.ziggurat(random.NORMAL),
    "normal": lambda s, loc, scale: loc + scale * s.ziggurat(random.NORMAL),
    "standard_exponential": lambda s: s.ziggurat(random.EXPONENTIAL),
    "exponential": lambda s, scale: scale * s.ziggurat(random.EXPONENTIAL),
    "legacy_standard_normal": Stream.polar,
    "legacy_normal": lambda s, loc, scale: loc + scale * s.polar(),
    "legacy_exponential": lambda s, scale: scale * -log(s.code, 1.0 - s.uniform()),
    "weighted": Stream.weighted,
}


def _streams(w: Writer, node: Node, bits: Reg) -> Iterator[Stream]:
    """The ways in which the bit generator may be driven, each under its condition."""
    code, pcg = w.code, random.pcg_function()
    is_legacy = node.inputs[0].type.cls.__name__ == "RandomState"
    if pcg is None or is_legacy or node.attrs["distribution"] not in _RECIPES:
        yield Stream(code, bits, False)
        return
    wanted = code.word(Reg(code, "ptr", code.module.symbol(pcg)))
    is_pcg = code.compare("eq", code.load("i64", bits, NEXT_UINT64), wanted)
    for condition, is_inline in (is_pcg, True), (~is_pcg, False):
        with code.when(condition, likely=is_inline):
            stream = Stream(code, bits, is_inline)
            yield stream
            stream.close()


def _one(stream: Stream, name: str, element: str, parameters: Sequence[Reg]) -> Reg:
    if name in _RECIPES:
        return _RECIPES[name](stream, *parameters)
    cache = [stream.code.offset(stream.bits, BIT_GENERATOR_BYTES)] * (name == "random_binomial")
    return call_c(stream.code, name, element, stream.bits, *parameters, *cache)


def _bounded(code: Code, node: Node, bits: Reg, given: Sequence[Reg], count: Reg, out: Reg) -> None:
    """Integers, which share the bits of a word and so have to be drawn all at once."""
    low, span, is_masked = (code.resize(each, "i64") for each in given)
    call_c(code, node.attrs["distribution"], "void", bits, low, span, count, is_masked, out)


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
    may_be_shared = array.size.bounds[1] >= random_fills.LEAST and element == "double"
    is_long = code.compare("sge", count, LONG_FILL)
    with _sharing(w, lock, is_long) if may_be_long else contextlib.nullcontext():
        if name.endswith("_fill"):
            _bounded(code, node, bits, parameters, count, w.data(array))
            return
        for stream in _streams(w, node, bits):
            done = code.word(0)
            if stream.is_inline and name != "weighted" and may_be_shared:
                done = random_fills.fill_start(
                    stream, _RECIPES[name], parameters, w.data(array), count
                )
            with code.loop(done, count) as index:
                value = _one(stream, name, element, parameters)
                code.store(value, w.data(array), index * array.dtype.itemsize)
