"""The passes, in order, each with the reason for its place."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable

from pijit.ir.graph import Graph
from pijit.ops import collectives, transforms
from pijit.rewrite.checks import drop_anchors, thin_polls
from pijit.rewrite.dead_code import remove_dead_code
from pijit.rewrite.extents import drop_idle_notes
from pijit.rewrite.finite import merge_finite_checks
from pijit.rewrite.hoisting import hoist
from pijit.rewrite.keys import admit_keys
from pijit.rewrite.ranges import narrow_checks
from pijit.rewrite.stack import allocate_outputs, place_on_stack
from pijit.rewrite.summaries import lift_guards, summarise_calls
from pijit.rewrite.unrolling import unroll_tiny

Pass = Callable[[Graph], None]


def _deferred(name: str) -> Pass:
    """A pass whose package is imported only for a graph that needs it."""
    return lambda graph: pkgutil.resolve_name(f"pijit.{name}")(graph)


PASSES: list[tuple[str, Pass]] = [
    ("prune", remove_dead_code),  # first, so that abandoned work has no effects
    ("admit_keys", admit_keys),  # once unused text is gone
    ("summarise", summarise_calls),  # before anything that asks what a call writes
    ("lift_guards", lift_guards),  # puts copies in callers, which hoisting then merges
    ("merge_finite", merge_finite_checks),  # fewer checks to hoist
    ("unroll", unroll_tiny),  # after the passes that look for array operations by name
    ("thin_polls", thin_polls),  # needs the range checks still in their loops
    ("hoist", hoist),  # frees the space between array statements, for fusion
    ("drop_anchors", drop_anchors),  # their snapshots would keep values alive
    ("clean", remove_dead_code),
]
# Transforms come first, but want guards and reads of globals out of the code that they work on.
BEFORE_TRANSFORMS: list[tuple[str, Pass]] = [
    ("prune", remove_dead_code),
    ("summarise", summarise_calls),
    ("lift_guards", lift_guards),
    ("hoist", hoist),
    ("prune", remove_dead_code),
    ("widen_sections", _deferred("sharding:widen")),  # while it can see where each transform ends
    ("transform", _deferred("transforms:transform")),
]
# Derivatives are split like any other code. Work that is not needed must not communicate.
SHARDING: list[tuple[str, Pass]] = [
    ("prune", remove_dead_code),
    ("shard", _deferred("sharding:partition")),
]
FUSED_PASSES: list[tuple[str, Pass]] = [
    ("drop_notes", drop_idle_notes),  # asks what loops the kernels have
    ("narrow", narrow_checks),  # once no check will move any more
    ("allocate", allocate_outputs),  # only now, since a node that fills an array looks pure
    ("stack", place_on_stack),  # last, since no node may move past a copy
]


def has_transforms(graph: Graph) -> bool:
    return any(node.op in (transforms.BEGIN, transforms.CUSTOM) for node in graph.walk())


def rewrite(graph: Graph, after: Callable[[str, Graph], None]) -> None:
    """Run the pipeline. `after` sees the graph once each pass is done."""
    is_sharded = any(node.op is collectives.ENTER for node in graph.walk())
    if is_sharded or has_transforms(graph):
        for name, run in BEFORE_TRANSFORMS + SHARDING * is_sharded:
            run(graph)
            after(name, graph)
    for name, run in PASSES:
        run(graph)
        after(name, graph)


def rewrite_fused(graph: Graph, after: Callable[[str, Graph], None]) -> None:
    """Run the passes that need to see the engine's kernels and allocations."""
    for name, run in FUSED_PASSES:
        run(graph)
        after(name, graph)
