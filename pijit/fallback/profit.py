"""Whether a graph would beat CPython at all.

A PyExecute costs more than the instruction that it stands for, because it needs a frame of its
own. If the native work around it does not repay that, the function is left alone. The estimate
counts nodes and never reads a clock, so the same call always takes the same path.
"""

from __future__ import annotations

from collections.abc import Callable

from pijit.ir.graph import MEMORY, Graph, Node, Region
from pijit.ops import arrays, c_api, control, elementwise, objects
from pijit.ops.variants import RUN_PLAIN

# Nanoseconds gained over CPython, roughly.
_GAINS = {
    objects.PY_EXECUTE: -60,
    objects.PURE_CALL: -40,
    objects.REBUILD: -400,
    objects.BOX: -8,
    c_api.DIRECT_CALL: 0,
    arrays.LOAD: 50,
    arrays.STORE: 50,
    arrays.VIEW: 80,
    control.COUNTER: 12,
    elementwise.SCALAR: 12,
}
_ACCESS = 5  # for any other read or write
_CALL = 30
_REAL_WORK = 50  # more than counting the passes and testing one condition


def _gain_of(node: Node, caution: int) -> int:
    if node.op is control.RELEASE:
        return 0
    touches = node.writes or (node.reads and not node.attrs.get("guard"))
    gain = _GAINS.get(node.op, _ACCESS * bool(touches))
    return gain * caution if node.op is objects.PY_EXECUTE else gain


def _inlining_gain(region: Region) -> int:
    """A call that is inlined is one that is not made."""
    callers = (node.place.caller for node in region.walk() if node.place is not None)
    return _CALL * len({(caller.index, caller.line) for caller in callers if caller is not None})


def _gain(region: Region, caution: int) -> int:
    return sum(_gain_of(node, caution) for node in region.walk()) + _inlining_gain(region)


def _pass_gain(loop: Node, caution: int, pick: Callable[[int, int], int]) -> int:
    """The gain of the best or the worst path from a loop's header back to it."""
    arrivals: dict[Node, int] = {}

    def follow(region: Region, gain: int) -> None:
        for node in region.nodes:
            gain += _gain_of(node, caution)
            if node.op is control.JUMP:
                target = node.attrs["target"]
                arrivals[target] = pick(gain, arrivals.get(target, gain))
            elif node.region is not None:
                follow(node.region, gain)
            if node.op is control.BLOCK:
                if node not in arrivals:
                    return
                gain = arrivals[node]

    follow(loop.body, 0)
    return arrivals.get(loop, 0)


def is_worthwhile(graph: Graph, caution: int = 1) -> bool:
    """`caution` multiplies the loss of each PyExecute, to ask for a clear gain."""
    runs_python = any(node.op in (objects.PY_EXECUTE, objects.PURE_CALL) for node in graph.walk())
    if not runs_python or any(_grows(node, caution) for node in graph.walk()):
        return True
    has_loops = any(node.op is control.LOOP for node in graph.walk())
    return not has_loops and _gain(graph.functions[0].body, caution) >= 0


def saves(graph: Graph, nanoseconds: int) -> bool:
    """Whether a call is likely to save at least so much."""
    is_open_ended = any(
        node.op is control.LOOP or node.op is control.CALL or node.reads & MEMORY
        for node in graph.walk()
    )
    return is_open_ended or _gain(graph.functions[0].body, 1) >= nanoseconds


def _grows(node: Node, caution: int) -> bool:
    """Whether its gain grows with the data, while what is lost around it does not."""
    if node.op is control.LOOP:
        # A path that skips Python and does real work is taken to be the usual one, as when a
        # loop prints its progress now and then.
        worst = _pass_gain(node, caution, min) + _inlining_gain(node.body)
        return worst > 0 or _pass_gain(node, caution, max) > _REAL_WORK
    return node.op in (arrays.KERNEL, control.CALL)


def leave_to_python(graph: Graph) -> None:
    """Keep only the guards on the arguments' types, since other types may well be worthwhile."""
    main = graph.functions[0]
    guards = [
        node
        for node in main.body.nodes
        if node.op is objects.UNBOX
        and node.inputs[0] in main.body.params
        and node.attrs["guard"]
        and node.snapshot is not None
        and node.snapshot.is_entry
    ]
    main.body.nodes = [*guards, Node(RUN_PLAIN)]
    del graph.functions[1:]
