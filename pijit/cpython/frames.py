"""What a PEP 523 hook needs to know of frames, code objects and thread states in each version.

A hook gets a frame whose parameters are bound and whose first instruction has not run:

    first_argument = load(frame + LOCALS) & POINTER_MASK
"""

from __future__ import annotations

import inspect
import opcode
from types import CodeType

from pijit.cpython.version import VERSION

CODE = 32 if VERSION == (3, 11) else 0
FUNCTION = 0 if VERSION == (3, 11) else 16
GLOBALS = 8 if VERSION == (3, 11) else 24
LOCALS = 80 if VERSION >= (3, 14) else 72
POINTER_MASK = ~3  # From 3.14 the low bits of a frame's references are tags.

THREAD_INTERPRETER = 16
THREAD_TRACER = 104 if VERSION >= (3, 13) else 88  # what `sys.gettrace` returns, or null
# From 3.13 the upper bits of this word change whenever a `sys.monitoring` tool does.
THREAD_MONITORING = 24
MONITORING_MASK = ~0xFF if VERSION >= (3, 13) else 0

# From 3.12 a hook that does not evaluate its frame has to pop it, and 3.12 exports no way to.
HOOK_POPS = VERSION >= (3, 12)
POP_FRAME = "_PyEval_FrameClearAndPop" if VERSION >= (3, 13) else None

_PREFIX = "_Py" if VERSION == (3, 11) else "PyUnstable_"
GET_EXTRA, SET_EXTRA = f"{_PREFIX}Code_GetExtra", f"{_PREFIX}Code_SetExtra"
REQUEST_EXTRA = f"{_PREFIX}Eval_RequestCodeExtraIndex"

_BACKWARD = {number for name, number in opcode.opmap.items() if "JUMP_BACKWARD" in name}
_BACKWARD.discard(opcode.opmap["JUMP_BACKWARD_NO_INTERRUPT"])  # It returns from a handler.


def parameters(code: CodeType) -> tuple[str, ...]:
    """In the order of the frame, in which `*args` and `**kwargs` come last."""
    stars = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]


def has_loop(code: CodeType) -> bool:
    """Far quicker than decoding, for code that may never become hot."""
    return not _BACKWARD.isdisjoint(code.co_code[::2])


def instruction_count(code: CodeType) -> int:
    opcodes = code.co_code[::2]
    return len(opcodes) - opcodes.count(opcode.opmap["CACHE"])
