"""Ops about the compiled variant itself."""

from __future__ import annotations

from pijit.ir.graph import Op

# The call is left to the undecorated function. Nothing may have happened yet.
RUN_PLAIN = Op("run_plain", kept=True, terminates=True)
