"""Everything that varies with the version of CPython. No other package looks at the version.

`decode` turns a code object into a small instruction set that is the same everywhere, and
`resume` hands a frame back to CPython at any resumable instruction:

    program = decode(f.__code__)
    resume(f.__code__, f.__globals__, 0, {"x": 1}, [])  # the same as f(1)
"""

from pijit.cpython.decode import decode
from pijit.cpython.flow import Block, Flow
from pijit.cpython.instructions import ADVANCES, Instr, Undecodable
from pijit.cpython.iterators import unwrap_iterator
from pijit.cpython.program import Program
from pijit.cpython.resume import (
    finished_generator,
    is_resume_code,
    prepare_resume,
    resume,
    resume_started,
)
from pijit.cpython.suspended import NULL, Suspended

__all__ = [
    "ADVANCES",
    "NULL",
    "Block",
    "Flow",
    "Instr",
    "Program",
    "Suspended",
    "Undecodable",
    "decode",
    "finished_generator",
    "is_resume_code",
    "prepare_resume",
    "resume",
    "resume_started",
    "unwrap_iterator",
]
