"""Lowers a whole graph: the function that the entry calls, and those that it calls in turn."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pijit.ge.llvm import Reg
from pijit.ir.graph import Function, Graph
from pijit.lower import control, layout
from pijit.lower.writer import MISSED, Shared, Writer
from pijit.runtime import calls
from pijit.runtime import objects as runtime

Lowered = Shared
ENTRY = "variant"


@dataclass(frozen=True)
class Gate:
    """A variant that needs a syntax level runs at once if `lowest` allows, and else asks."""

    needs: int
    lowest: ctypes.c_int64
    ask: Callable[[int], bool]


def lower(graph: Graph, on_exit: Any, observer: Any, gate: Gate | None = None) -> Shared:
    """`on_exit(number, words, culprit, pending, is_last)` is called for each frame that exits, and
    `observer(site, value)` for objects whose type is wanted."""
    unit = Shared(on_exit=on_exit, observer=observer)
    main, *others = graph.functions
    unit.names = {main: ENTRY} | {function: f"function{n}" for n, function in enumerate(others)}
    writers = []
    for function in others:
        params = [kind for param in function.body.params for kind in layout.registers(param.type)]
        result = "{" + ", ".join(control.result_struct(function.result)) + "}"
        writers.append(
            Writer(
                unit,
                unit.module.function(unit.names[function], result, ["i64", "i64", *params]),
                function,
            )
        )
    _write_main(unit, main, gate)
    for writer in writers:
        _write_callee(writer)
    return unit


def _begin(w: Writer) -> None:
    w.shared["budget"] = w.code.variable(w.code.const("i64", control.POLL_BUDGET))
    w.shared["headers"] = w.code.variable(w.code.const("i1", True))


def _returned(w: Writer) -> list[Reg] | None:
    parts = w.meet("return")
    if parts is not None and "caches" in w.shared:
        w.release_all()
    return parts


def _write_main(unit: Shared, function: Function, gate: Gate | None) -> None:
    code = unit.module.function(ENTRY, "ptr", ["ptr", "ptr"], export=True)
    w = Writer(unit, code, function)
    _begin(w)
    if gate is not None:
        lowest = Reg(code, "ptr", unit.module.symbol(ctypes.addressof(gate.lowest), gate.lowest))
        with code.when(code.compare("slt", code.load("i64", lowest), gate.needs), likely=False):
            allowed = w.or_fail(
                code.routine(calls.call_with_word, code.object(gate.ask), gate.needs)
            )
            w.unless(code.compare("ne", allowed, 0), "miss", [code.const("i64", -1)])
    if len(unit.names) > 1:
        w.shared["room"], w.shared["limit"] = (
            code.routine(runtime.recursion_room),
            code.routine(runtime.stack_limit),
        )
    for position, param in enumerate(function.body.params):
        w.define(param, [code.load("ptr", code.params[1], 8 * position)], owned=False)
    w.region(function.body)
    if (result := _returned(w)) is not None:
        control.mark_run(w)
        code.ret(result[0])
    if (missed := w.meet("miss")) is not None:
        code.store(missed[0], w.state_word(MISSED))
        w.release_all()
        code.ret(code.const("ptr", 1))
    if (left := w.write_exits()) is not None:
        control.mark_run(w)
        code.ret(code.routine(calls.finish, left, result="ptr"))
    w.close()


def _write_callee(w: Writer) -> None:
    code, params = w.code, w.function.body.params
    _begin(w)
    w.shared["room"], w.shared["limit"], *given = code.params
    with code.when(code.compare("sle", w.shared["room"], 0), likely=False):
        code.call(
            "PyErr_SetObject",
            "void",
            code.object(RecursionError),
            code.object("maximum recursion depth exceeded"),
        )
        w.or_fail(code.const("ptr", 0))
    for param, parts in zip(
        params, layout.split([param.type for param in params], given), strict=True
    ):
        w.define(param, parts, owned=False)
    w.region(w.function.body)

    def give(parts: list[Reg]) -> None:
        packed = Reg(code, code.result, "poison")
        for position, part in enumerate(parts):
            packed = code.emit(code.result, f"insertvalue {packed}, {part}, {position}")
        code.ret(packed)

    if (result := _returned(w)) is not None:
        give([code.const("ptr", 0), *result])
    if (left := w.write_exits()) is not None:
        give([left])
    w.close()
