"""Nodes at the top of a user's loop that make many of its passes at once.

Each either advances the loop's parameters past passes that it has made exactly as the loop would
have, or changes nothing. So the loop itself is always there to do the rest, and to exit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.ir.graph import MEMORY, Op
from pijit.ir.values import Constant
from pijit.ops.elementwise import Rule, cast

_KEEPS = ("ff", "fc", "cc")

VECTOR_PASSES = Op("vector_passes", reads=MEMORY, writes=MEMORY, kept=True)  # attrs: plan
PARALLEL_PASSES = Op("parallel_passes", reads=MEMORY, writes=MEMORY, kept=True)  # attrs: plan


def spreading(rule: Rule, operands: Sequence[Any], result: Any) -> tuple[int, ...]:
    """The positions of the operands that make the result infinite or NaN whenever they are."""
    if rule is cast:
        return (0,) if operands[0].type.dtype.kind + result.type.dtype.kind in _KEEPS else ()
    if rule.name == "power" and isinstance(exponent := operands[1], Constant):
        return (0,) if exponent.value.imag == 0 and exponent.value.real > 0 else ()
    return rule.spreads
