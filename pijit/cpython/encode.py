"""Build a code object that enters the body of another in the middle.

The copy keeps the original's prologue, variables, positions and handlers, so `super()`,
`locals()` and tracebacks cannot tell the two apart. It takes one argument, a list, which it
empties so that the frame becomes the only owner of the values:

    the original prologue
    unpack the list into the variables and the stack; clear it
    jump to the instruction, or raise there
    the original body, with a countdown before each loop header if there is a budget
    for each such header: save the frame and return it
"""

import functools
import inspect
from dataclasses import replace
from types import CodeType
from typing import Any, NamedTuple

from bytecode import UNSET

from pijit.cpython.concrete import Handler, Real, write
from pijit.cpython.program import Program
from pijit.cpython.suspended import suspend
from pijit.cpython.translate import ON_VARIABLE, PAIRS
from pijit.cpython.version import VERSION

# The one variable that is added. It holds the argument during entry, and then the countdown.
SCRATCH = ".budget"

_ON_SLOT = {*ON_VARIABLE, "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_UNCHECKED_LOADS = {"LOAD_FAST", "LOAD_FAST_BORROW"} if VERSION >= (3, 12) else set()


class Entry(NamedTuple):
    """How a frame is entered.

    The argument lists the budget if `counts`, the values of `bound`, and the stack top first. If
    `throws`, the top two slots are a callable that raises its argument, and the exception.
    """

    instr: int
    bound: tuple[str, ...]
    nulls: tuple[bool, ...]
    throws: bool
    counts: bool
    pauses: bool = False  # a generator yields once first, so that it can be seen to have started


def encode(code: CodeType, program: Program, entry: Entry) -> CodeType:
    return _Encoder(code, program, entry).build()


class _Encoder:
    def __init__(self, code: CodeType, program: Program, entry: Entry) -> None:
        self.code, self.program, self.entry = code, program, entry
        self.consts = list(code.co_consts)
        self.out: list[Real] = []
        # An original instruction is labelled by its position, and an added one by a negative.
        self.labels: dict[int, int] = {}
        self.location = program.reals[program.instrs[entry.instr].origin].location
        self.scratch = code.co_nlocals
        # Cells and free variables come after the locals, so the scratch variable moves them up.
        self.slots = [slot + (slot >= self.scratch) for slot in range(len(program.variables))]
        self.slot_of = dict(zip(program.variables, self.slots, strict=True))
        # The compiler proved these bound on every path from the start, but not from here.
        missing = program.live(entry.instr).difference(entry.bound)
        self.checked = {self.slot_of[name] for name in missing}

    def build(self) -> CodeType:
        code, program, entry = self.code, self.program, self.entry
        blocks = program.flow().blocks.values() if entry.counts else ()
        headers = {program.resume_point(b.start): b.start for b in blocks if b.is_loop}

        for real in program.reals[: program.body]:
            self.copy(replace(real, handler=None))
        self.load_frame()
        if entry.pauses:
            self.pause()
        if entry.throws:
            self.throw()
        else:
            self.emit("JUMP_FORWARD", target=program.resume_point(entry.instr))
        for position in range(program.body, len(program.reals)):
            self.labels[position] = len(self.out)
            if position in headers:
                self.count_down(position)
            self.copy(program.reals[position])
        for position, index in headers.items():
            self.save_frame(position, index)

        return write(
            code,
            self.out,
            self.labels,
            co_argcount=1,
            co_posonlyargcount=0,
            co_kwonlyargcount=0,
            co_flags=code.co_flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
            co_varnames=(*code.co_varnames, SCRATCH),
            co_nlocals=code.co_nlocals + 1,
            co_consts=tuple(self.consts),
            co_stacksize=max(code.co_stacksize, len(entry.nulls)) + len(entry.bound) + 4,
        )

    def emit(self, name: str, arg: Any = UNSET, **fields: Any) -> None:
        self.out.append(Real(name, arg, self.location, **fields))

    def load_const(self, value: object) -> None:
        self.emit("LOAD_CONST", len(self.consts))
        self.consts.append(value)

    def call(self, handler: Handler | None = None) -> None:
        """Call the second slot with the first: the one form of call that all versions share."""
        if VERSION == (3, 11):
            self.emit("PRECALL", 0, handler=handler)
        self.emit("CALL", 0, handler=handler)

    def copy(self, real: Real) -> None:
        if real.name in PAIRS:
            halves = real.arg >> 4, real.arg & 15
            if any(slot >= self.scratch or slot in self.checked for slot in halves):
                for name, slot in zip(PAIRS[real.name], halves, strict=True):
                    self.copy(replace(real, name=name, arg=slot))
                return
        elif real.name in _ON_SLOT:
            slot = self.slots[real.arg]
            check = slot in self.checked and real.name in _UNCHECKED_LOADS
            real = replace(real, name="LOAD_FAST_CHECK" if check else real.name, arg=slot)
        self.out.append(real)

    def load_frame(self) -> None:
        program, entry, scratch = self.program, self.entry, self.scratch
        if scratch != 0:
            # The argument arrived in the first variable, which the prologue may have made a cell.
            kind = "DEREF" if program.variables[0] in program.cells else "FAST"
            self.emit(f"LOAD_{kind}", 0)
            self.emit(f"DELETE_{kind}", 0)
            self.emit("STORE_FAST", scratch)
        self.emit("LOAD_FAST", scratch)
        self.emit("UNPACK_SEQUENCE", entry.counts + len(entry.bound) + len(entry.nulls))
        self.emit("LOAD_FAST", scratch)
        self.load_const(None)
        self.emit("COPY", 1)
        self.emit("BUILD_SLICE", 2)
        self.emit("DELETE_SUBSCR")
        self.emit("STORE_FAST" if entry.counts else "DELETE_FAST", scratch)
        for name in entry.bound:
            self.emit("STORE_FAST", self.slot_of[name])
        for depth, is_null in enumerate(reversed(entry.nulls), start=1):
            if is_null:
                self.emit("PUSH_NULL")
                self.emit("SWAP", depth + 1)
                self.emit("POP_TOP")

    def pause(self) -> None:
        self.load_const(None)
        self.emit("YIELD_VALUE", UNSET if VERSION == (3, 11) else 0)
        self.emit("RESUME", 1)
        self.emit("POP_TOP")

    def throw(self) -> None:
        instr = self.program.instrs[self.entry.instr]
        handler = self.program.reals[instr.origin].handler
        # With no handler of the user's, the stack may lack what the cleanup of a comprehension
        # would restore, and nobody could see the result. A generator's wrapper keeps no stack.
        while handler is not None and handler.depth and not instr.handled:
            handler = self.program.reals[handler.target].handler
        self.call(handler)
        self.emit("RETURN_VALUE")

    def count_down(self, position: int) -> None:
        real = self.program.reals[position]
        self.location, handler = real.location, real.handler
        start = len(self.out)
        self.emit("LOAD_FAST", self.scratch)
        if VERSION >= (3, 13):
            self.emit("TO_BOOL")
        jump = "POP_JUMP_FORWARD_IF_FALSE" if VERSION == (3, 11) else "POP_JUMP_IF_FALSE"
        self.emit(jump, target=-position)
        self.emit("LOAD_FAST", self.scratch)
        self.load_const(-1)
        self.emit("BINARY_OP", 0)  # Addition.
        self.emit("STORE_FAST", self.scratch)
        # An interrupt at a backward jump can be reported at its target, so that must be covered.
        for added in self.out[start:]:
            added.handler = handler

    def save_frame(self, position: int, index: int) -> None:
        """Any slot may be NULL, and MAKE_CELL is the one instruction that can box that."""
        self.labels[-position] = len(self.out)
        self.location = self.program.reals[position].location
        self.emit("BUILD_LIST", 0)
        for _ in range(self.program.depth(index)):
            self.emit("SWAP", 2)
            self.emit("STORE_FAST", self.scratch)
            self.append_boxed(self.scratch)
        for slot in self.slots:
            self.append_boxed(slot)
        self.load_const(functools.partial(suspend, index, self.program.variables))
        self.emit("SWAP", 2)
        self.call()
        self.emit("RETURN_VALUE")

    def append_boxed(self, slot: int) -> None:
        self.emit("MAKE_CELL", slot)
        self.emit("LOAD_FAST", slot)
        self.emit("LIST_APPEND", 1)
