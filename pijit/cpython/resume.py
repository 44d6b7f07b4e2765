"""Let CPython carry on with a function from the middle.

The caller gives up its values: the containers are emptied and the new frame holds the only
references, so objects die when they would have in the original. The code for each shape of entry
is built once and lives as long as the original code does.

    def f(a, b):
        return a + b

    resume(f.__code__, f.__globals__, 2, {}, [3, 4])  # 7: instruction 2 is the addition
"""

from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from pijit.cpython.cache import per_code
from pijit.cpython.decode import decode
from pijit.cpython.encode import SCRATCH, Entry, encode
from pijit.cpython.program import Program
from pijit.cpython.suspended import NULL


def resume(
    code: CodeType,
    globals: dict[str, Any],
    index: int,
    variables: dict[str, Any],
    stack: list[Any],
    throw: BaseException | None = None,
    budget: int | None = None,
) -> Any:
    """Run `code` from the resumable instruction `index`, and return its result.

    `variables` holds what is in each bound slot, so a cell for a cell variable; an absent cell
    variable gets an empty cell. For a generator the result is a generator that has not started.

    With `throw`, the exception is raised as if by instruction `index`, which need not be
    resumable, and `stack` need only be as deep as its handler's.

    With `budget`, the frame passes that many loop headers and returns `Suspended` at the next.
    It always makes progress: starting at a header, it passes at least that one.
    """
    function, values = prepare_resume(code, globals, index, variables, stack, throw, budget)
    del throw  # Its traceback will hold this frame, which would close a cycle.
    return function(values)


def resume_started(
    code: CodeType, globals: dict[str, Any], index: int, variables: dict[str, Any], stack: list[Any]
) -> Any:
    """A generator that goes on at `index`, and takes `send` and `throw` as a started one does."""
    # Within `yield from`, only its own `yield` passes those on.
    delegates = decode(code).instrs[index].op == "send"
    function, values = prepare_resume(
        code, globals, index + delegates, variables, stack, pauses=not delegates
    )
    generator = function(values)
    next(generator)
    return generator


def prepare_resume(
    code: CodeType,
    globals: dict[str, Any],
    index: int,
    variables: dict[str, Any],
    stack: list[Any],
    throw: BaseException | None = None,
    budget: int | None = None,
    pauses: bool = False,
) -> tuple[Callable[[list[Any]], Any], list[Any]]:
    """The function and the argument that `resume` would call it with.

    Making the call from native code keeps every frame of pijit's out of tracebacks and `f_back`.
    """
    slots = stack if throw is None else [*stack, _raise_unchanged, throw]
    nulls = tuple([slot is NULL for slot in slots])
    key = index, tuple(variables), nulls, throw is not None, budget is not None, pauses
    known = _resumptions(code)
    found = known.get(key)
    if found is None:
        found = known[key] = _build(code, Entry(*key))
    resumed, freevars, least_budget = found

    values = [*variables.values(), *reversed(slots)]
    if budget is not None:
        values.insert(0, max(budget, least_budget))
    closure = None
    if freevars:
        closure = tuple([variables.get(name) or CellType() for name in freevars])
    function = FunctionType(resumed, globals, None, None, closure)
    variables.clear()
    stack.clear()
    return function, values


def is_resume_code(code: CodeType) -> bool:
    """Whether `resume` made this code, which otherwise looks just like the user's."""
    return code.co_varnames[-1:] == (SCRATCH,)


def finished_generator() -> Any:
    generator = (None for _ in ())
    generator.close()
    return generator


# `raise` would set `__context__`. A finished generator has no frame to add to the traceback, and
# raises whatever is thrown into it as it is.
_raise_unchanged = finished_generator().throw


@per_code
def _resumptions(code: CodeType) -> dict[tuple[Any, ...], tuple[CodeType, tuple[str, ...], int]]:
    return {}


def _build(code: CodeType, entry: Entry) -> tuple[CodeType, tuple[str, ...], int]:
    program = decode(code)
    _check(program, entry)
    block = program.flow().blocks.get(entry.instr)
    at_header = block is not None and block.is_loop and not entry.throws
    return encode(code, program, entry), program.freevars, int(at_header)


def _check(program: Program, entry: Entry) -> None:
    """CPython trusts its bytecode, so a frame of the wrong shape would crash it."""
    index, depth = entry.instr, len(entry.nulls)
    if entry.throws:
        if depth - 2 < program.handler_depth(index):
            raise ValueError(f"the handler of instruction {index} needs a deeper stack")
    elif not program.instrs[index].resumable:
        raise ValueError(f"instruction {index} is not resumable")
    elif depth != program.depth(index):
        raise ValueError(f"instruction {index} needs {program.depth(index)} slots, not {depth}")
    if unknown := set(entry.bound).difference(program.variables):
        raise ValueError(f"no such variables: {sorted(unknown)}")
    if entry.counts and program.is_generator:
        raise ValueError("a generator cannot be given a budget")
