"""The way from a call to machine code: capture, rewrite, fuse, lower and link."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

from pijit import config
from pijit.capture import Start, capture
from pijit.ge.fusion import fuse
from pijit.ge.passes import widen_loops
from pijit.guards.feedback import Feedback
from pijit.ir.graph import Graph
from pijit.ir.printer import show
from pijit.ir.verify import verify
from pijit.lower.variants import Hooks, lower
from pijit.lower.writer import Shared
from pijit.rewrite import rewrite
from pijit.rewrite.dead_code import remove_dead_code
from pijit.rewrite.ownership import insert_releases
from pijit.rewrite.pipeline import rewrite_fused
from pijit.runtime import fpstate

log = logging.getLogger("pijit.graph")
Watcher = Callable[[str, Graph], None]


def is_debugging() -> bool:
    """Whether graphs are verified after each pass, and a fault of pijit's raises."""
    return config.switch("PIJIT_DEBUG")


def build_graph(
    start: Start, args: Sequence[Any], feedback: Feedback, watch: Watcher | None = None
) -> Graph:
    """The graph for calls like this one, ready to be lowered. `watch` sees every stage."""
    debugging = is_debugging()

    def after(stage: str, graph: Graph) -> None:
        if log.isEnabledFor(logging.DEBUG):
            log.debug("after %s:\n%s", stage, show(graph))
        if watch is not None:
            watch(stage, graph)
        if debugging:
            verify(graph)

    graph = capture(start, args, feedback, bool(fpstate.quiet()))
    after("capture", graph)
    rewrite(graph, after)
    fuse(graph)
    remove_dead_code(graph)
    after("fuse", graph)
    rewrite_fused(graph, after)
    widen_loops(graph)
    after("widen", graph)
    return graph


def build_module(graph: Graph, hooks: Hooks) -> Shared:
    insert_releases(graph)
    return lower(graph, hooks)
