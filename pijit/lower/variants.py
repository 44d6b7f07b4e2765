"""Lowers a whole graph: the function that the entry calls, and those that it calls in turn."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pijit.ge.llvm import Reg, struct_of
from pijit.ge.systems import WORD, static
from pijit.ir.graph import Function, Graph, Node
from pijit.lower import control, effort, layout
from pijit.lower.writer import Shared, Writer, adapter
from pijit.ops import objects
from pijit.ops.arrays import KERNEL
from pijit.ops.control import LOOP
from pijit.ops.variants import RUN_PLAIN
from pijit.runtime import calls, entry
from pijit.runtime import objects as runtime

ENTRY = "variant"
MAX_STRAIGHT_LINES = 6000  # of IR without a loop, beyond which optimising seldom repays its time
HEAVY_CALL_WEIGHT = 64
_CALL_BUDGET = static(WORD)  # of all calls between graph functions, which hold the GIL


@dataclass(frozen=True)
class Gate:
    """A variant that needs a syntax level runs at once if `lowest` allows, and else asks."""

    needs: int
    lowest: ctypes.c_int64
    ask: Callable[[int], bool]


class Progress(ctypes.Structure):
    """What a variant's machine code and its Python side tell each other."""

    _fields_ = [
        ("missed", ctypes.c_int64),  # the exit of the guard that last failed, or -1
        ("runs", ctypes.c_int64),  # calls that got past the guards
        # Once its types are known to be outdated: the Python operations that a loop may still run
        # before it exits, and the calls that may still start. Both stop at 1, and are 0 before.
        ("operations", ctypes.c_int64),
        ("calls", ctypes.c_int64),
    ]


@dataclass(frozen=True)
class Hooks:
    """`on_exit(number, words, culprit, pending, is_last)` is called for each function that exits,
    `observer(site, value)` for objects whose type is wanted, and `on_extent(site, extent)` for
    counted sizes."""

    on_exit: Any
    observer: Any
    progress: Progress
    gate: Gate | None = None
    on_extent: Any = print
    has_bulk: bool = False  # whether the first call has large arrays


def lower(graph: Graph, hooks: Hooks) -> Shared:
    unit = Shared(on_exit=hooks.on_exit, observer=hooks.observer)
    main, *others = graph.functions
    unit.names = {main: ENTRY} | {function: f"function{n}" for n, function in enumerate(others)}
    writers = []
    for function in others:
        params = [kind for param in function.body.params for kind in layout.registers(param.type)]
        result = struct_of(control.result_struct(function.result))
        writers.append(
            Writer(
                unit,
                unit.module.function(unit.names[function], result, ["i64", "i64", *params]),
                function,
            )
        )
    learns = any(node.op in (objects.OBSERVE, objects.NOTE_EXTENT) for node in graph.walk())
    _write_main(unit, main, hooks, learns)
    lines = len(unit.module.functions[ENTRY].lines)
    is_straight = lines > MAX_STRAIGHT_LINES and all(n.op is not LOOP for n in main.body.walk())
    if is_straight or effort.is_long_glue(graph, lines, hooks.has_bulk):
        unit.module.functions[ENTRY].skip_optimising()
    for writer in writers:
        _begin(writer, hooks)
        _write_callee(writer)
    return unit


def _field(w: Writer, name: str) -> Reg:
    progress = w.shared["progress"]
    symbol = Reg(w.code, "ptr", w.unit.module.symbol(ctypes.addressof(progress), progress))
    return w.code.offset(symbol, getattr(Progress, name).offset)


def _count_down(w: Writer, name: str, amount: int) -> Reg:
    """Whether the variant is current, or may still go on for a while."""
    code, field = w.code, _field(w, name)
    left = code.load("i64", field)
    with code.when(code.compare("ne", left, 0), likely=False):
        code.store(code.intrinsic("smax", left - amount, 1), field)
    return code.compare("ne", left, 1)


@adapter(objects.IS_CURRENT)
def is_current(w: Writer, node: Node) -> Reg:
    return _count_down(w, "operations", w.shared["weights"].get(node, 1))


@adapter(objects.NOTE_EXTENT)
def note_extent(w: Writer, node: Node) -> None:
    """Tell of each extent once. Long ones are all alike."""
    code, cell = w.code, ctypes.c_int64(0)
    place = Reg(code, "ptr", w.unit.module.symbol(ctypes.addressof(cell), cell))
    extent = code.intrinsic("smin", w.one(node.inputs[0]), node.attrs["most"] + 1)
    seen, bit = code.load("i64", place), code.word(1) << extent
    with code.when(code.compare("eq", seen & bit, 0), likely=False):
        code.store(seen | bit, place)
        tell = functools.partial(w.shared["hooks"].on_extent, node.attrs["site"])
        w.or_fail(code.routine(calls.call_with_word, code.object(tell), extent))


@adapter(RUN_PLAIN)
def run_plain(w: Writer, node: Node) -> None:
    _count_run(w)
    w.code.ret(w.code.const("ptr", entry.RUN_PLAIN))


def _count_run(w: Writer) -> None:
    field = _field(w, "runs")
    w.code.store(w.code.load("i64", field) + 1, field)


def _weights(function: Function) -> dict[Node, int]:
    """For the test at the top of each loop, how many Python operations one pass may run."""
    weights = {}
    for loop in (node for node in function.body.walk() if node.op is LOOP):
        for node in (node for node in loop.body.nodes if node.op is objects.IS_CURRENT):
            weights[node] = 1 + sum("template" in each.attrs for each in loop.body.walk())
    return weights


def _begin(w: Writer, hooks: Hooks) -> None:
    w.shared["progress"], w.shared["weights"] = hooks.progress, _weights(w.function)
    w.shared["hooks"] = hooks
    w.shared["budget"] = w.code.variable(w.code.const("i64", control.POLL_BUDGET))
    w.shared["headers"] = w.code.variable(w.code.const("i1", True))


def _returned(w: Writer) -> list[Reg] | None:
    parts = w.meet("return")
    if parts is not None and "caches" in w.shared:
        w.release_all()
    return parts


def _write_main(unit: Shared, function: Function, hooks: Hooks, observes: bool) -> None:
    code = unit.module.function(ENTRY, "ptr", ["ptr", "ptr"], export=True)
    w = Writer(unit, code, function)
    _begin(w, hooks)
    if observes:
        w.unless(_count_down(w, "calls", 1), "miss", [code.const("i64", -1)])
    if (gate := hooks.gate) is not None:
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
        _count_run(w)
        code.ret(result[0])
    if (missed := w.meet("miss")) is not None:
        code.store(missed[0], _field(w, "missed"))
        w.release_all()
        code.ret(code.const("ptr", 1))
    if (left := w.write_exits()) is not None:
        _count_run(w)
        code.ret(code.routine(calls.finish, left, result="ptr"))
    w.close()


def _poll(w: Writer) -> None:
    """Recursion can run for ever without a loop, so calls answer signals too."""
    code, nodes = w.code, w.function.body.walk()
    weight = HEAVY_CALL_WEIGHT if any(node.op in (LOOP, KERNEL) for node in nodes) else 1
    budget = code.from_word(_CALL_BUDGET.emit(code), "ptr")
    code.store(left := code.load("i64", budget) - weight, budget)
    with code.when(code.compare("slt", left, 0), likely=False):
        code.store(code.word(control.POLL_BUDGET), budget)
        w.or_fail(code.routine(runtime.poll))


def _write_callee(w: Writer) -> None:
    code, params = w.code, w.function.body.params
    w.shared["room"], w.shared["limit"], *given = code.params
    with code.when(code.compare("sle", w.shared["room"], 0), likely=False):
        code.call(
            "PyErr_SetObject",
            "void",
            code.object(RecursionError),
            code.object("maximum recursion depth exceeded"),
        )
        w.or_fail(code.const("ptr", 0))
    _poll(w)
    for param, parts in zip(
        params, layout.split([param.type for param in params], given), strict=True
    ):
        w.define(param, parts, owned=False)
    w.region(w.function.body)

    if (result := _returned(w)) is not None:
        code.ret(code.aggregate(code.result, [code.const("ptr", 0), *result]))
    if (left := w.write_exits()) is not None:
        code.ret(code.aggregate(code.result, [left]))
    w.close()
