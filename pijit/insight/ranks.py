"""What a function sends between the ranks of an MPI job, and how to measure such a function.

Every rank has to call it equally often, so whatever depends on a clock is decided by all together.

    line 4: halo exchange, 100 x 16 kB
"""

from __future__ import annotations

import sys
from dataclasses import dataclass

from pijit.insight.lines import key_of
from pijit.ir.graph import Graph, Node, Place
from pijit.mpi import collectives
from pijit.mpi.steps import Step
from pijit.mpi.world import world
from pijit.ops.collectives import RANKS


@dataclass
class Transfer:
    """One collective of the graph, in one call of the function on this rank."""

    kind: str
    file: str
    line: int
    count: int  # of times that it ran
    bytes: int  # in all: those sent by an exchange, and otherwise the size of the whole value
    reason: str = ""  # why it is needed, if that is not plain


class Traffic:
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def read(self, graph: Graph) -> None:
        self.nodes = [node for node in graph.walk() if RANKS <= node.writes]

    def clear(self) -> None:
        for step, _ in self._steps():
            step.calls = step.bytes = 0

    def _steps(self) -> list[tuple[Step, Place]]:
        """A node may only get its step when it is lowered."""
        return [(n.attrs["step"], n.place) for n in self.nodes if "step" in n.attrs and n.place]

    def transfers(self) -> list[Transfer]:
        return [
            Transfer(step.name, *_line(place), step.calls, step.bytes, step.reason)
            for step, place in self._steps()
            if step.is_shown
        ]


def _line(place: Place) -> tuple[str, int]:
    """What belongs to the whole call has no line, unless compiled code makes that call."""
    users = place.users_chain()
    return key_of(users[-1]) if users else ("", 0)


class Lockstep:
    """It communicates only once the function has, so others can be measured on one rank."""

    def __init__(self) -> None:
        self.before = self._meetings()

    def _meetings(self) -> int:
        return world().meetings if "pijit.distributed" in sys.modules else 0

    def most(self, number: float) -> float:
        is_shared = self._meetings() != self.before
        return float(collectives.all_reduce("max", float(number))) if is_shared else number

    def anywhere(self, condition: object) -> bool:
        return bool(self.most(bool(condition)))
