"""`shard`, as a pass that turns a program on whole arrays into the program of one rank.

It runs after the transforms, so a gradient is split like any other code. `planning` gives each
array a layout, `emission` writes the code for this rank's parts with the communication that they
need, and `agreement` makes sure that all ranks take the same way through it. An array that no rule
covers stays whole, and is gathered from its parts.

    y = (x[1:] - x[:-1]).sum()   ->   halo exchange;  p = (the same, on a part).sum();  all-reduce p
"""

from __future__ import annotations

from pijit.ir.graph import Graph, Node
from pijit.sharding import derivatives
from pijit.sharding.sections import Section, replace_sections, widen

__all__ = ["derivatives", "partition", "widen"]


def partition(graph: Graph) -> None:
    from pijit.sharding.emission import emit  # Most programs never need these modules.
    from pijit.sharding.planning import Plan
    from pijit.sharding.rotations import invert_rotations

    def rewritten(section: Section) -> list[Node]:
        invert_rotations(section)
        return emit(Plan(section))

    for function in graph.functions:
        replace_sections(function, rewritten)
