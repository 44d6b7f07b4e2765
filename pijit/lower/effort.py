"""How hard LLVM works on a graph.

Time goes into loops of scalar code, and LLVM's full pipeline is worth its cost only there. Code
that launches kernels or calls Python is glue: a long stretch of it is not optimised at all, which
compiles three times as fast and runs about as well. The result is the same at every effort.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.ge import toolchain
from pijit.ge.passes.counted import usual_walk
from pijit.ir.graph import Function, Graph, Node, Region
from pijit.ops import arrays, control, elementwise, linalg, objects, random, rows, tiny

SMALL = 500  # nodes, up to which the full pipeline is cheap enough for any scalar loop
HOT_SHARE = 0.15
SHORT_GLUE, LONG_GLUE = 600, 4000  # lines of LLVM IR
BULKY = 20_000  # elements
_LOOPING = (rows.SEARCH_EACH, random.FILL)  # may loop in the main function


def _is_slow(node: Node) -> bool:
    if node.op in (linalg.MATMUL, linalg.LINALG):
        return not all(map(tiny.is_tiny, node.inputs))
    return node.op in (arrays.KERNEL, objects.PY_EXECUTE, objects.PURE_CALL)


def hot_nodes(function: Function) -> set[Node]:
    """Those in loops that run nothing slow. In a function that has nothing slow, all."""
    found: set[Node] = set()

    def visit(region: Region, repeats: bool) -> None:
        if repeats and not any(map(_is_slow, usual_walk(region))):
            found.update(usual_walk(region))
            return
        for node in (node for node in region.nodes if node.region is not None):
            visit(node.body, node.op is control.LOOP)

    visit(function.body, True)
    return found


def level(graph: Graph) -> int:
    main = graph.functions[0]
    hot, total = hot_nodes(main), sum(1 for _ in main.body.walk())
    loops = any(node.op is control.JUMP and node.attrs["target"].op is control.LOOP for node in hot)
    pays = loops and (total < SMALL or len(hot) > HOT_SHARE * total)
    return toolchain.FULL if pays or len(graph.functions) > 1 else toolchain.QUICK


def is_bulky(args: Sequence[Any]) -> bool:
    """Whether a kernel on one of these would take far longer than any glue around it."""
    return any(type(arg) is np.ndarray and arg.size >= BULKY for arg in args)


def is_long_glue(graph: Graph, lines: int, has_bulk: bool) -> bool:
    """Whether the main function is long, and its loops, if any, only keep books."""
    if any(node.op in _LOOPING for node in graph.walk()):
        return False
    if has_bulk and lines > SHORT_GLUE and all(n.op is not control.LOOP for n in graph.walk()):
        return len(graph.functions) == 1
    computes = any(
        node.op in (arrays.LOAD, arrays.STORE, control.CALL)
        or (node.op is elementwise.SCALAR and node.result.type.kind != "b")
        for node in hot_nodes(graph.functions[0])
    )
    loops = (node for node in graph.walk() if node.op is control.LOOP)
    computes |= any(node.op is tiny.UNROLLED for loop in loops for node in loop.body.walk())
    return lines > LONG_GLUE and not computes and level(graph) == toolchain.QUICK
