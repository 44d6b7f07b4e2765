"""Captures a whole call. A round that learns a type too late to use it is done again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from pijit.abstract.emitter import Session
from pijit.abstract.state import PUSH, Frame, State
from pijit.abstract.values import Abstract, DeadEnd, Decline, Unsupported
from pijit.capture.calls import program_of
from pijit.capture.interpreter import Interpreter
from pijit.capture.outlining import Callees
from pijit.guards.feedback import Feedback
from pijit.guards.hints import Hint, borrowing_examples
from pijit.ir import types
from pijit.ir.graph import Function, Graph
from pijit.ir.values import UNBOUND, Constant, Value
from pijit.ops import control, objects
from pijit.special_funcs import iterators, rosters

MAX_ROUNDS = 16


@dataclass(frozen=True)
class Start:
    """Where a graph begins: at a function's first instruction, or at the header of a loop.

    Its arguments are the values of `names`, then those that `stack` describes.
    """

    code: CodeType
    globals: dict[str, Any]
    names: tuple[str, ...]
    cells: tuple[Any, ...] = ()
    index: int = 0
    stack: tuple[Any, ...] = ()
    path: Hashable = ()
    is_call: bool = True
    interpreter: type[Interpreter] = Interpreter


@borrowing_examples()
def capture(start: Start, args: Sequence[Any], feedback: Feedback, quiet: bool = True) -> Graph:
    """The graph for calls with arguments like `args`. Raises `Unsupported` if there is none."""
    facts: dict[Hashable, Any] = {
        "quiet": quiet,  # whether floating-point errors can only warn, as of now
        "home": str(start.globals.get("__name__")).partition(".")[0],
    }
    while (graph := _settled(start, args, Session(feedback, memory=dict(facts)))) is None:
        facts[rosters.WANTED] = True  # All that was learnt without them would be too general.
    return graph


def _settled(start: Start, args: Sequence[Any], session: Session) -> Graph | None:
    hints = [
        session.hint_for(arg) if type(arg) not in types.SCALARS else Hint.of(arg) for arg in args
    ]
    for _ in range(MAX_ROUNDS):
        session.dirty, session.emitted = False, 0
        try:
            main = _round(start, hints, session)
        except Decline as error:
            raise Unsupported(str(error)) from None
        graph = Graph(_reachable(main))
        if rosters.are_missed(graph, session):
            return None
        if not session.dirty and not _starts_distrusting(graph, session):
            return graph
    raise Unsupported("its types do not settle")


def _starts_distrusting(graph: Graph, session: Session) -> bool:
    """Where Python makes objects of unknown types, it may also fill what looks empty. Finding that
    out by exiting would cost a compile for each such place."""
    if "distrusts empty" in session.memory or all(
        n.op is not objects.OBSERVE for n in graph.walk()
    ):
        return False
    session.memory["distrusts empty"] = True
    return any(n.op is control.EXIT and n.attrs["site"].name == "is filled" for n in graph.walk())


def _round(start: Start, hints: list[Hint], session: Session) -> Function:
    program = program_of(start.code)
    if program.is_generator:
        raise Unsupported("it is a generator function")
    main = Function(start.code.co_name, result=types.OBJECT)
    main.body.params = params = [Value(types.OBJECT) for _ in hints]
    frame = Frame(start.code, start.globals, program, start.path, None, PUSH, {}, index=start.index)
    b = start.interpreter(session, main.body, State([frame]))
    b.callees = Callees()

    def fill(read: Callable[[int], Abstract], deep: bool) -> None:
        values = (read(position) for position in range(len(params)))
        variables = {name: next(values) for name in start.names}
        stack = [
            UNBOUND if each is None else iterators.adopt(b, each, values, deep)
            for each in start.stack
        ]
        variables |= dict(zip(program.freevars, map(Constant, start.cells), strict=False))
        b.frame.variables, b.frame.stack = variables, stack
        if start.is_call:
            b.make_cells(b.frame)

    fill(params.__getitem__, False)
    b.state.take_checkpoint()
    assert b.state.checkpoint is not None
    b.state.checkpoint.is_entry = True
    b.node(control.ANCHOR, []).snapshot = b.snapshot()
    live = program.live(start.index) | program.cells

    def refined(position: int) -> Abstract:
        if position < len(start.names) and start.names[position] not in live:
            return params[position]
        return b.refine(params[position], hints[position], position)

    returns = b.open()
    with contextlib.suppress(DeadEnd):
        fill(refined, True)
        b.run_frame(returns)
    # Each path boxes its own result, so results of different types need no join.
    for edge in b.edges:
        b.visit(edge)
        b.node(control.RETURN, [b.export(edge.value)])
    return main


def _reachable(main: Function) -> list[Function]:
    found = [main]
    for function in found:
        for node in function.body.walk():
            if node.op is control.CALL and node.attrs["function"] not in found:
                found.append(node.attrs["function"])
    return found
