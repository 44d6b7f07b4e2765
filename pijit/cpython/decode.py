"""Turn a code object into a `Program` of stable instructions.

The prologue emits nothing: a program starts with an empty stack and its cells already made. Every
jump lands on a resumable instruction, and the control flow from the start is reducible.

    program = decode((lambda x: x + 1).__code__)
    [instr.op for instr in program.instrs]  # load_local, load_const, binary, return
"""

import inspect
from types import CodeType

from pijit.cpython.cache import per_code
from pijit.cpython.concrete import Real, read
from pijit.cpython.instructions import BRANCHES, Catcher, Instr, Undecodable
from pijit.cpython.program import Program
from pijit.cpython.translate import translate

# How the handlers that the compiler adds for itself begin: the one that restores the variables of
# an inlined comprehension, the StopIteration wrapper of a generator, and that of `yield from`.
_COMPILER_HANDLERS = frozenset({"SWAP", "CALL_INTRINSIC_1", "CLEANUP_THROW"})
_RESTORES_HANDLED = ["COPY", "POP_EXCEPT", "RERAISE"]
_FRAME_READERS = frozenset({"locals", "vars", "dir", "eval", "exec", "breakpoint"})


@per_code
def decode(code: CodeType) -> Program:
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ITERABLE_COROUTINE):
        raise Undecodable("a coroutine")
    if code.co_flags & inspect.CO_ASYNC_GENERATOR:
        raise Undecodable("an asynchronous generator")
    if not code.co_flags & inspect.CO_OPTIMIZED:
        raise Undecodable("the body of a module or class")

    reals = read(code)
    body = 1 + next(position for position, real in enumerate(reals) if real.name == "RESUME")
    variables = _variables(code)
    instrs, indices = _instructions(code, variables, reals, body)
    made = (variables[real.arg] for real in reals[:body] if real.name == "MAKE_CELL")
    program = Program(
        instrs=instrs,
        variables=variables,
        cells=frozenset((*made, *code.co_freevars)),
        freevars=code.co_freevars,
        is_generator=bool(code.co_flags & inspect.CO_GENERATOR),
        always_live=_read_through_the_frame(code, variables, instrs),
        reals=reals,
        body=body,
        indices=indices,
    )
    program.flow()  # Refuses irreducible flow.
    return program


def _variables(code: CodeType) -> tuple[str, ...]:
    """The names of the frame's slots, in order.

    The variable of an inlined comprehension may shadow a free variable while having a slot of its
    own. It is then called `name.local`.
    """
    own = dict.fromkeys(code.co_varnames + code.co_cellvars)
    free = code.co_freevars
    return (*(f"{name}.local" if name in free else name for name in own), *free)


def _instructions(
    code: CodeType, variables: tuple[str, ...], reals: list[Real], body: int
) -> tuple[list[Instr], list[int]]:
    """The stable instructions, and for each real one the index of the first at or after it."""
    instrs: list[Instr] = []
    indices = [0] * body
    line = code.co_firstlineno
    for position in range(body, len(reals)):
        real = reals[position]
        first = len(instrs)
        indices.append(first)
        if real.location is not None and real.location.lineno is not None:
            line = real.location.lineno
        handled = real.handler is not None and _reaches_user_handler(reals, real)
        for op, arg in translate(code, variables, reals, position):
            index = len(instrs)
            instrs.append(Instr(op, arg, line, index, index == first, handled, position))

    for instr in instrs:
        if instr.op in BRANCHES:
            instr.arg = instr.arg[0], indices[instr.arg[1]]
        elif instr.target is not None:
            instr.arg = indices[instr.arg]
        if instr.handled:
            instr.catcher = _catcher(reals, indices, reals[instr.origin])
    return instrs, indices


def _catcher(reals: list[Real], indices: list[int], real: Real) -> Catcher | None:
    while real.handler is not None and _reaches_user_handler(reals, real):
        target, depth, takes_position = real.handler
        if [each.name for each in reals[target : target + 3]] != _RESTORES_HANDLED:
            return Catcher(indices[target], depth, takes_position)
        real = reals[target + 2]
    return None


def _reaches_user_handler(reals: list[Real], real: Real) -> bool:
    while real.handler is not None:
        real = reals[real.handler.target]
        if real.name not in _COMPILER_HANDLERS:
            return True
    return False


def _read_through_the_frame(
    code: CodeType, variables: tuple[str, ...], instrs: list[Instr]
) -> tuple[str, ...]:
    """Variables that a builtin may read although no instruction names them."""
    builtins = {instr.arg for instr in instrs if instr.op == "load_global"}
    if builtins & _FRAME_READERS:
        return variables
    if "super" in builtins and "__class__" in code.co_freevars:
        return (*variables[: min(code.co_argcount, 1)], "__class__")
    return ()
