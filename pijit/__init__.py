"""`@pijit.jit` runs unchanged Python and NumPy as fused, vectorised, threaded machine code."""

from pijit.cpython.version import check_version

check_version()

from pijit.api import jit  # noqa: E402
from pijit.config import context, get_context, set_context  # noqa: E402
from pijit.fallback.levels import CompileError  # noqa: E402
from pijit.ir.levels import Level  # noqa: E402

STRICT, COMPATIBLE, LAX = Level.STRICT, Level.COMPATIBLE, Level.LAX

__all__ = [
    "COMPATIBLE",
    "LAX",
    "STRICT",
    "CompileError",
    "Level",
    "context",
    "get_context",
    "jit",
    "set_context",
]
