"""Moves the loops of a generator or coroutine into functions of their own, which can be compiled.

A frame that suspends has to be CPython's. But a loop with no `yield` or `await` in it is ordinary
code. It takes the variables that it reads, and returns those that it sets:

    def means(rows):                          def means(rows):
        for row in rows:                          for row in rows:
            total = 0                                 total = 0
            for x in row:                             (total,) = loop(row, total)
                total += x
            yield total / len(row)                    yield total / len(row)

A loop stays where it is if that could be noticed: inside `try` or `with`, with a `return` in it,
or when a variable that it needs may be unbound.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

from pijit.cpython.concrete import Real, write
from pijit.cpython.decode import decode
from pijit.cpython.frames import parameters
from pijit.cpython.instructions import Undecodable
from pijit.cpython.program import Program
from pijit.cpython.translate import ON_VARIABLE, PAIRS
from pijit.cpython.version import VERSION

SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NOT_PLAIN = SUSPENDS | inspect.CO_ITERABLE_COROUTINE
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_STAYS = frozenset({"yield", "return", "unsupported", "delete_local", "make_cell"})
_ITERABLE = ".iterable"


@dataclass(frozen=True)
class _Loop:
    """`start` and `stop` enclose its real instructions, and it always goes on at `exit`."""

    start: int
    stop: int
    exit: int
    is_for: bool  # It starts with the iterable on the stack.
    takes: tuple[str, ...]
    gives: tuple[str, ...]


def extract_loops(code: CodeType, make: Callable[[CodeType], Any]) -> CodeType | None:
    """The code with each such loop as a call of `make(its code)`, or None if it has none."""
    try:
        program = decode(code.replace(co_flags=code.co_flags & ~_NOT_PLAIN | inspect.CO_GENERATOR))
    except Undecodable:
        return None
    loops = {} if program.always_live else {loop.start: loop for loop in _loops(code, program)}
    if not loops:
        return None
    consts = [*code.co_consts, None]
    reals: list[Real] = []
    labels: dict[int, int] = {}
    position = 0
    while position < len(program.reals):
        labels[position] = len(reals)
        if (loop := loops.get(position)) is None:
            reals.append(program.reals[position])
            position += 1
        else:
            consts.append(make(_function_of(code, program, loop)))
            reals += _call_of(program, loop, len(consts) - 1, len(code.co_consts))
            position = loop.stop
    room = code.co_stacksize + len(program.variables) + 2
    return write(code, reals, labels, co_consts=tuple(consts), co_stacksize=room)


# Finding loops


def _loops(code: CodeType, program: Program) -> Iterator[_Loop]:
    """The outermost loops that can be moved."""
    reals, bound = program.reals, _surely_bound(code, program)
    ends = {
        real.target: position + 1
        for position, real in enumerate(reals)
        if real.target is not None and real.target <= position and "INTERRUPT" not in real.name
    }
    taken_until = 0
    for header, stop in sorted(ends.items()):
        is_for = reals[header].name == "FOR_ITER"
        if is_for:
            # From 3.12, instructions that pop the iterator follow the body.
            stop = (reals[header].target or 0) + (VERSION >= (3, 12)) + (VERSION >= (3, 13))
        start = header - is_for
        if start >= taken_until and (not is_for or reals[start].name == "GET_ITER"):
            if (loop := _movable(program, start, stop, is_for, bound)) is not None:
                taken_until = stop
                yield loop


def _movable(
    program: Program, start: int, stop: int, is_for: bool, bound: dict[int, frozenset[str]]
) -> _Loop | None:
    reals = program.reals
    if not start < stop < len(reals) or start not in bound:
        return None
    first = program.indices[start]
    instrs = program.instrs[first : program.indices[stop]]
    if any(instr.handled or instr.op in _STAYS or instr.op == "take_local" for instr in instrs):
        return None
    if any(real.handler is not None and real.handler.depth for real in reals[start:stop]):
        return None
    if any(start < (real.target or 0) < stop for real in reals[:start] + reals[stop:]):
        return None
    leaving = [real.target for real in reals[start:stop] if real.target is not None]
    leaving += [stop] * reals[stop - 1].falls_through
    exits = {_destination(reals, each) for each in leaving if not start <= each < stop}
    if len(exits) != 1:
        return None
    (after,) = exits
    if start <= after < stop or program.real_depth(after) != program.real_depth(start) - is_for:
        return None
    named = {instr.arg for instr in instrs if instr.op in ON_VARIABLE.values()}
    stored = {instr.arg for instr in instrs if instr.op == "store_local"}
    takes = named & (program.live(first) | program.cells)
    if not takes <= bound[start]:
        return None
    gives = stored & program.live(program.indices[after])
    return _Loop(start, stop, after, is_for, tuple(sorted(takes)), tuple(sorted(gives)))


def _destination(reals: list[Real], position: int) -> int:
    for _ in reals:
        if not reals[position].name.startswith("JUMP_") or reals[position].falls_through:
            break
        position = reals[position].target or 0
    return position


def _surely_bound(code: CodeType, program: Program) -> dict[int, frozenset[str]]:
    """For each real instruction, the variables that every path to it leaves bound."""
    bound: dict[int, frozenset[str]] = {}
    pending = [(program.body, program.cells.union(parameters(code)))]
    while pending:
        position, names = pending.pop()
        if position in bound and bound[position] <= names:
            continue
        bound[position] = before = after = names & bound.get(position, names)
        real, index = program.reals[position], program.indices[position]
        for instr in program.instrs[index : index + 2]:
            if instr.origin == position and instr.op == "store_local":
                after |= {instr.arg}
            elif instr.origin == position and instr.op in ("delete_local", "take_local"):
                after -= {instr.arg}
        # A comprehension puts its variable back, and that may have been unbound.
        after -= program.comprehension_variables
        pending += [(position + 1, after)] * real.falls_through
        pending += [] if real.target is None else [(real.target, after)]
        pending += [] if real.handler is None else [(real.handler.target, before & after)]
    return bound


# Writing both halves


def _jump(target: int, source: int) -> Real:
    return Real("JUMP_FORWARD" if target > source else "JUMP_BACKWARD", 0, target=target)


def _call_of(program: Program, loop: _Loop, function: int, nothing: int) -> list[Real]:
    """The callee lies below its first argument, which all versions take as a method call."""
    slot, count = program.variables.index, len(loop.takes)
    reals = [Real("LOAD_CONST", function)]
    reals += [Real("SWAP", 2) if loop.is_for else Real("LOAD_CONST", nothing)]
    reals += [Real("LOAD_FAST", slot(name)) for name in loop.takes]
    reals += [Real("PRECALL", count)] * (VERSION == (3, 11))
    reals += [Real("CALL", count), Real("UNPACK_SEQUENCE", len(loop.gives))]
    reals += [Real("STORE_FAST", slot(name)) for name in loop.gives]
    reals += [_jump(loop.exit, loop.start)]
    first = program.reals[loop.start]
    return [replace(real, location=first.location, handler=first.handler) for real in reals]


def _function_of(code: CodeType, program: Program, loop: _Loop) -> CodeType:
    """Every variable of it is a plain local. One that was a cell is given the cell."""
    names = tuple(dict.fromkeys((_ITERABLE, *loop.takes, *program.variables)))
    location = program.reals[loop.start].location
    reals = [Real("RESUME", 0, location), *[Real("LOAD_FAST", 0, location)] * loop.is_for]
    labels: dict[int, int] = {}
    for position in range(loop.start, loop.stop):
        labels[position] = len(reals)
        real = replace(program.reals[position], handler=None)
        halves = [(real.name, real.arg)]
        if real.name in PAIRS:
            halves = list(zip(PAIRS[real.name], (real.arg >> 4, real.arg & 15), strict=True))
        for name, arg in halves:
            if name in ON_VARIABLE:
                plain = "LOAD_FAST" if name == "LOAD_CLOSURE" else name
                reals.append(replace(real, name=plain, arg=names.index(program.variables[arg])))
            elif real.target is not None and not loop.start <= real.target < loop.stop:
                reals.append(replace(real, name=name.replace("BACKWARD", "FORWARD"), target=-1))
            else:
                reals.append(real)
    labels[-1] = len(reals)
    reals += [Real("LOAD_FAST", names.index(name), location) for name in loop.gives]
    reals += [
        Real("BUILD_TUPLE", len(loop.gives), location),
        Real("RETURN_VALUE", location=location),
    ]
    return write(
        code,
        reals,
        labels,
        co_argcount=1 + len(loop.takes),
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=code.co_flags & ~(_NOT_PLAIN | _STARS),
        co_varnames=names,
        co_nlocals=len(names),
        co_cellvars=(),
        co_freevars=(),
        co_stacksize=code.co_stacksize + len(loop.gives),
    )
