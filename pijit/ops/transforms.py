"""Markers around code that is to be transformed, and the tape of reverse mode.

The markers exist only between capture and `pijit.transforms`:

    x1 = begin x                      private versions of the arguments
    y = ...                           the user's function, inlined
    dx = end<reverse> y, dy           one derivative for each watched argument
"""

from __future__ import annotations

from pijit.ir.graph import MEMORY, Effects, Op

FORWARD, REVERSE, ISOLATE = "forward", "reverse", "isolate"
TAPES: Effects = frozenset({"tapes"})

# inputs: values, and in forward mode the tangents of the watched ones. Results: the values, dense.
# attrs: watched, how many of the first are differentiated; refuse, which makes the site of an
# error from a place and a reason. Its snapshot is where the whole call can be made again.
BEGIN = Op("begin", reads=MEMORY, writes=MEMORY, kept=True)
# attrs: mode; checkpoint, the passes between the saved states of a long loop, or 0.
#   FORWARD   inputs: outputs.                      Results: their tangents.
#   REVERSE   inputs: outputs, then their adjoints. Results: the adjoints of the watched values.
#   ISOLATE   neither. It only keeps the writes of the code from its arguments.
END = Op("end", reads=MEMORY, writes=MEMORY, kept=True)

# A call to a `custom_vjp` function is its forward rule, a block that never runs, and `CUSTOM`:
#   block:
#     if unreached:
#       g = pullback_begin;  ...the backward rule...;  pullback_end dx
#   y1 = custom x, detached x, y
UNREACHED = Op("unreached")
PULLBACK_BEGIN = Op("pullback_begin", kept=True)
PULLBACK_END = Op("pullback_end", reads=MEMORY, kept=True)
CUSTOM = Op("custom", reads=MEMORY, kept=True)

# A tape is a stack. A `PUSH` and a `POP` that have the same `record` attribute agree on types.
TAPE = Op("tape")
PUSH = Op("push", writes=TAPES, kept=True)  # inputs: tape, values
POP = Op("pop", reads=TAPES, writes=TAPES, kept=True)  # inputs: tape. Results: the values

# An op that fills an array which it is given, as a pure op that makes a new one instead. It exists
# only while transforms run. attrs: fills, that op; target, where that array is among its inputs.
WHOLE = Op("whole", reads=MEMORY)
