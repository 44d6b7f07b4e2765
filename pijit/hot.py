"""Decides when a function that has no decorator is worth compiling, for the frame hook.

A function's *heat* estimates the instructions that CPython has run for it. It is counted and
never timed, so a program takes the same path on every run. The first calls of a function with a
loop run with a countdown in each loop, so one long call is compiled while it runs.

    with pijit.enable():
        simulate(1_000_000)
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from pijit import compiler
from pijit.abstract.values import Unsupported
from pijit.capture import Start
from pijit.capture.calls import program_of
from pijit.cpython import NULL, Suspended, frames, is_resume_code, prepare_resume
from pijit.cpython.cache import per_code
from pijit.cpython.extraction import SUSPENDS
from pijit.dispatch import Dispatcher
from pijit.fallback import exits, profit, stubs
from pijit.fallback.levels import CompileError
from pijit.ir.graph import Graph, Place
from pijit.ir.levels import Level
from pijit.ir.recipes import FrameRecipe
from pijit.ir.values import UNBOUND
from pijit.ops.variants import RUN_PLAIN
from pijit.runtime import hook
from pijit.special_funcs import origins

HOT = 1_000_000  # instructions: about a tenth of the time that a compile takes
ARRAY_COST = 16  # how much more an instruction takes where there are arrays, before their size
LONGEST_PASS = 64  # instructions that one pass of a loop is taken to run at most
WATCHED_CALLS = 8  # calls in a row whose loops may be short, before calls are only counted
FIRST_PASSES = 8
CAUTION = 6  # Nobody asked for this compile, so its gain has to be clear.
HOOK_NANOSECONDS = 30  # what a call loses by passing through the hook
TRIVIAL = 8  # instructions
MAX_COMPILES = 12  # of one function
MAX_FUNCTIONS = 512  # whose compiled code is kept

# Code that names one of these cares about its own frame or its caller's.
_FRAME_NAMES = frozenset({"locals", "vars", "dir", "exec", "eval", "breakpoint", "warn"})
_ARITHMETIC = re.compile(r"a0 ([-*/<>^&]|\*\*|//)=? a1")  # Text and lists have `+` and `%` too.

# By the id of the code, oldest first. A code object's state may point to the record inside.
dispatchers: dict[int, HotDispatcher] = {}


def _is_comprehension(code: CodeType) -> bool:
    """It is handed a live iterator, so it is compiled only as part of the function around it."""
    return code.co_varnames[:1] == (".0",)


class _Heat:
    def __init__(self, code: CodeType) -> None:
        self.size, self.has_loop = frames.instruction_count(code), frames.has_loop(code)
        nested = (const for const in code.co_consts if isinstance(const, CodeType))
        # Of generator expressions, and of comprehensions where those have frames of their own.
        self.nested_size = sum(
            frames.instruction_count(each) for each in nested if _is_comprehension(each)
        )
        self.total = 0
        self.watched = 0
        self.wait = 0  # calls until the next visit


_heat_of = per_code(_Heat)


def _weight(values: Iterable[Any]) -> int:
    """What an instruction costs among these values, if one on numbers costs 1."""
    sizes = [value.size for value in values if type(value) is np.ndarray]
    return ARRAY_COST + max(sizes) // 64 if sizes else 1


def _longest(function: FunctionType, args: tuple[Any, ...]) -> int:
    """A guess at the passes of a generator expression, which cannot be taken over once it runs."""
    code = function.__code__
    named = (function.__globals__.get(name) for name in code.co_names)
    values: list[Any] = [*args, *code.co_consts, *named]
    lengths = [len(value) for value in values if type(value) in (list, tuple, set, dict)]
    if "range" in code.co_names:
        lengths += [value for value in values if type(value) is int and value < 2**31]
    return max(lengths, default=0)


def _leave_alone(code: CodeType) -> None:
    hook.set_state(code, hook.PLAIN_WITH_LOOP if frames.has_loop(code) else hook.PLAIN)


def _passes_stacklevel(code: CodeType) -> bool:
    keywords = (name for names in code.co_consts if type(names) is tuple for name in names)
    return any(type(name) is str and name == "stacklevel" for name in keywords)


def classify(code: CodeType, scope: dict[str, Any]) -> None:
    if stubs.is_stub(code) or not (origins.is_users(code, scope) or origins.is_forbidden(code)):
        return
    count = len(frames.parameters(code))
    if not code.co_flags & inspect.CO_OPTIMIZED:  # the body of a module or a class
        hook.set_state(code, hook.PLAIN_WITH_LOOP)
    elif code.co_flags & SUSPENDS:
        hook.set_state(code, hook.PLAIN)
    elif (
        origins.is_forbidden(code)
        or is_resume_code(code)
        or _is_comprehension(code)
        or count > hook.MAX_PARAMETERS
        or _passes_stacklevel(code)
        or not _FRAME_NAMES.isdisjoint(code.co_names)
    ):
        _leave_alone(code)
    else:
        hook.set_state(code, hook.counting(count, 0))


def visit(function: FunctionType, args: tuple[Any, ...]) -> _Watch | None:
    """Weigh one call, and say when the next is to be looked at."""
    code = function.__code__
    if len(args) != len(frames.parameters(code)):
        return None  # Another thread has just given the function other code.
    heat = _heat_of(code)
    cost = heat.size * _weight(args)
    calls_nothing = not code.co_names and not code.co_freevars
    if origins.is_forbidden(code) or (cost <= TRIVIAL and calls_nothing):
        _leave_alone(code)
        return None
    if heat.nested_size:
        heat.total += heat.nested_size * _longest(function, args)
    watches = heat.has_loop and heat.watched < WATCHED_CALLS
    try:
        if heat.total >= HOT:
            _dispatcher_of(function).take_calls()
        elif watches:
            heat.watched += 1
            heat.total += cost
            return _Watch(function, args, heat)
    except Exception as error:
        if compiler.is_debugging() and not isinstance(error, Unsupported):
            raise
        _leave_alone(code)
        return None
    if heat.total < HOT:
        # Doubling the wait keeps visits rare, and still notices when the arguments grow.
        calls = min(heat.wait, (HOT - heat.total) // cost)
        heat.wait = 2 * heat.wait + 1
        heat.total += cost * (calls + 1)
        heat.watched = min(heat.watched, WATCHED_CALLS - 1)
        hook.set_state(code, hook.counting(len(args), calls))
    return None


class _Watch:
    """Runs one call in CPython in stages, each with more passes, until its loops are hot.

    The hook calls each stage itself, so no frame of pijit's lies between the function and its
    caller. It asks for the first with None, and for the next with the frame that was suspended.
    """

    def __init__(self, function: FunctionType, args: tuple[Any, ...], heat: _Heat) -> None:
        self.function, self.code, self.heat = function, function.__code__, heat
        self.passes = FIRST_PASSES
        cells = program_of(self.code).cells
        variables = {
            name: CellType(value) if name in cells else value
            for name, value in zip(frames.parameters(self.code), args, strict=True)
        }
        variables |= zip(self.code.co_freevars, function.__closure__ or (), strict=True)
        self.first = [self.resumed(Suspended(0, variables, []))]

    def __call__(self, state: Suspended | None, _: None) -> Callable[[], Any]:
        if state is None:
            return self.first.pop()
        heat = self.heat
        cost = min(heat.size, LONGEST_PASS) * _weight(state.variables.values())
        heat.total += cost * self.passes
        if self.passes > FIRST_PASSES:
            heat.watched = 0
        if heat.total >= HOT:
            return self.driven(state)
        self.passes = min(16 * self.passes, (HOT - heat.total) // cost + 1)
        return self.resumed(state)

    def resumed(self, state: Suspended) -> Callable[[], Any]:
        function, values = prepare_resume(
            self.code,
            self.function.__globals__,
            state.index,
            state.variables,
            state.stack,
            budget=self.passes,
        )
        return functools.partial(function, values)

    def driven(self, state: Suspended) -> Callable[[], Any]:
        """Go on as after an exit: the driver compiles the loop at its next header."""
        count = len(state.variables)
        stack = [UNBOUND.value if value is NULL else value for value in state.stack]
        objects = exits.Objects([*state.variables.values(), *stack])
        frame = FrameRecipe(
            Place(self.code, self.function.__globals__, state.index, self.code.co_firstlineno),
            state.index,
            dict(zip(state.variables, range(count), strict=True)),
            list(range(count, count + len(stack))),
            [],
            (id(self.code),),
        )
        driver = _dispatcher_of(self.function).driver()
        driver.passes = 1
        return exits.as_callable(exits.Unwind([(frame, objects)]), driver)


class HotDispatcher(Dispatcher):
    """Serves every function with one code object, so a closure's cells are arguments."""

    def __init__(self, code: CodeType, scope: dict[str, Any]) -> None:
        self.takes_calls = False
        cells = tuple(CellType() for _ in code.co_freevars)
        super().__init__(FunctionType(code, scope, closure=cells), Level.LAX, None)
        self.record = hook.record(self.entry, scope, frames.parameters(code))
        self.history.may_warn = False

    @property
    def is_exhausted(self) -> bool:
        return self.compiles >= MAX_COMPILES

    def take_calls(self) -> None:
        self.takes_calls = True
        self.publish()

    def publish(self) -> None:
        super().publish()
        if not self.takes_calls:
            return
        if self.unsupported is not None or self.is_slower or self.is_exhausted:
            _leave_alone(self.function.__code__)
        else:
            hook.set_state(self.function.__code__, self.record)

    def start(self) -> Start:
        code = self.function.__code__
        names = frames.parameters(code) + code.co_freevars
        return Start(code, self.function.__globals__, names, path=(id(code),))

    def extend(self, variants: Any, start: Start, args: Any) -> bool:
        try:
            return super().extend(variants, start, args)
        except CompileError as error:  # It calls a jit function, which will refuse by itself.
            return self.give_up(start, error.reason)

    def is_worthwhile(self, graph: Graph) -> bool:
        is_short = _heat_of(self.function.__code__).size <= TRIVIAL
        # One that only calls methods of text gains nothing, and would keep the hook in place.
        repays_the_hook = profit.saves(graph, HOOK_NANOSECONDS if is_short else 1)
        return repays_the_hook and profit.is_worthwhile(graph, CAUTION)

    def may_improve(self, graph: Graph) -> bool:
        """A trial costs a compile, so there must be arithmetic that waits for its types."""
        templates = (node.attrs.get("template", "") for node in graph.walk())
        return super().may_improve(graph) and any(map(_ARITHMETIC.search, templates))

    def prepare(self, graph: Graph, start: Start) -> None:
        if any(node.op is RUN_PLAIN for node in graph.walk()):
            raise Unsupported("it would be no faster")

    def discard(self) -> None:
        self.takes_calls = False
        hook.set_state(self.function.__code__, 0)


dispatcher_class = HotDispatcher  # `pijit run --explain` puts one here that takes notes.


def _dispatcher_of(function: FunctionType) -> HotDispatcher:
    code = function.__code__
    if id(code) not in dispatchers:
        if len(dispatchers) >= MAX_FUNCTIONS:
            dispatchers.pop(next(iter(dispatchers))).discard()
        dispatchers.setdefault(id(code), dispatcher_class(code, function.__globals__))
    return dispatchers[id(code)]


def forget() -> None:
    """Look at every compiled function afresh, since the infer table has changed."""
    while dispatchers:
        dispatchers.popitem()[1].discard()


hook.set_policy(classify, visit)
