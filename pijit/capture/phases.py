"""The phase of a state: where each virtual generator in reach is suspended."""

from __future__ import annotations

import math
from collections.abc import Container, Hashable, Iterable
from typing import Any

from pijit.abstract.emitter import Edge
from pijit.abstract.snapshots import GENERATOR
from pijit.abstract.state import State
from pijit.abstract.values import Abstract, Parts, Ref
from pijit.cpython import decode

Phase = frozenset[tuple[Hashable, Any]]  # the site and the `static` of each


def phase_of(state: State, roots: Iterable[Abstract] | None = None) -> Phase:
    """For the generators that the innermost frame, or `roots`, can reach."""
    if not any(isinstance(held, Parts) and held.kind is GENERATOR for held in state.heap.values()):
        return frozenset()
    frame = state.frames[-1]
    pending = [*frame.variables.values(), *frame.stack] if roots is None else list(roots)
    found: dict[Ref, Any] = {}
    while pending:
        value = pending.pop()
        if isinstance(value, Parts):
            pending += value.items
        elif isinstance(value, Ref) and value not in found:
            if isinstance(held := state.heap.get(value), Parts):
                found[value] = held.static if held.kind is GENERATOR else None
                pending.append(held)
    return frozenset((ref.site, static) for ref, static in found.items() if static is not None)


def phase_at(edge: Edge) -> Phase:
    return phase_of(edge.state)


def progress(phase: Phase) -> float:
    """Phases that cannot come back to each other are in this order."""
    return sum(math.inf if static[2] is None else static[2] for _, static in phase)


def has_left(phase: Phase, earlier: Phase, renewed: Container[Hashable]) -> bool:
    """Whether a generator has passed for good where it was. One at a `renewed` site starts anew."""
    before = dict(earlier)
    for site, (code, _, index, _) in phase:
        if site in before and site not in renewed and (old := before[site][2]) is not None:
            if index is None or (index > old and not _leads_back(code.value, index, old)):
                return True
    return False


def is_passing(static: Any) -> bool:
    """Whether a generator is at a point that it never comes to again."""
    code, _, index, _ = static
    return index is not None and not _leads_back(code.value, index, index)


def _leads_back(code: Any, start: int, target: int) -> bool:
    instrs = decode(code).instrs[start:]
    return any(instr.target is not None and instr.target <= target for instr in instrs)
