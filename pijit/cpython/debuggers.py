"""Tells a debugger, whose breakpoints need real frames, from a coverage tool or a profiler.

pdb.runcall(is_debugged)  # True
"""

from __future__ import annotations

import sys


def is_debugged() -> bool:
    """Whether pdb or another `bdb` debugger, pydevd or debugpy is attached to this thread."""
    monitoring = getattr(sys, "monitoring", None)
    if monitoring is not None and monitoring.get_tool(monitoring.DEBUGGER_ID) is not None:
        return True
    # debugpy and PyCharm both run pydevd, which does not always need a trace function.
    find_debugger = getattr(sys.modules.get("pydevd"), "get_global_debugger", None)
    if find_debugger is not None and find_debugger() is not None:
        return True
    bdb = sys.modules.get("bdb")
    return bdb is not None and isinstance(getattr(sys.gettrace(), "__self__", None), bdb.Bdb)
