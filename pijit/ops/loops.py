"""Nodes at the top of a user's loop that make many of its passes at once.

Each either advances the loop's parameters past passes that it has made exactly as the loop would
have, or changes nothing. So the loop itself is always there to do the rest, and to exit.
"""

from __future__ import annotations

from pijit.ir.graph import MEMORY, Op

VECTOR_PASSES = Op("vector_passes", reads=MEMORY, writes=MEMORY, kept=True)  # attrs: plan
PARALLEL_PASSES = Op("parallel_passes", reads=MEMORY, writes=MEMORY, kept=True)  # attrs: plan
