"""Keeps in a register what one pass of a loop stores and the next one loads.

    for i in range(1, n):                    last = x[0]
        x[i] = a[i] - b[i] * x[i - 1]   ->   for i in range(1, n):
                                                 x[i] = last = a[i] - b[i] * last

The round trip through memory is most of the time of such a loop, and LLVM leaves it in any loop
that can exit.
"""

from __future__ import annotations

from pijit.ge.aliases import may_alias
from pijit.ge.passes.counted import Counted, offset_of
from pijit.ir.graph import MEMORY, Node, Region, conflict
from pijit.ir.symbolic import Sym, substitute
from pijit.ir.types import BOOL, Scalar
from pijit.ir.values import Constant, Value
from pijit.ops import arrays, control, elementwise


def carry_stores(loop: Counted) -> list[Node]:
    """Rewrite the loop. Returns the nodes that have to come before it."""
    body = loop.node.body
    writers = [node for node in loop.inside if conflict(node.writes, MEMORY)]
    jumps = [node for node in loop.inside if node.attrs.get("target") is loop.node]
    if any(node.op is not arrays.STORE for node in writers) or jumps != body.nodes[-1:]:
        return []
    before: list[Node] = []
    for store in (node for node in writers if node in body.nodes):
        array, value, *index = store.inputs
        if array in loop.local or sum(may_alias(array.root, w.inputs[0].root) for w in writers) > 1:
            continue
        written = loop.uncounted(offset_of(array, index))
        slope = loop.slope(written)
        if slope is None or not all(
            part in loop.steps or part not in loop.local for part in written.placed()
        ):
            continue
        loads = [
            node
            for node in body.nodes[: body.nodes.index(store)]
            if node.op is arrays.LOAD and node.inputs[0] is array and _is_sure(loop, node)
            if loop.uncounted(offset_of(array, node.inputs[1:])) == written - slope
        ]
        if loads:
            before.append(_first_value(loop, loads[0]))
            _carry(loop, loads, before[-1].result, value)
    return before


def _is_sure(loop: Counted, load: Node) -> bool:
    """Whether the load is in range in any first pass, and so can be made before the loop."""
    earlier = loop.node.body.nodes[: loop.node.body.nodes.index(load)]
    indices = {Sym.of(index) for index in load.inputs[1:]}
    parts = {part for index in indices for part in loop.uncounted(index).placed()}
    if not all(part in loop.steps or part not in loop.local for part in parts):
        return False
    for node in earlier:
        checks_it = node.op is control.IN_RANGE and Sym.of(node.inputs[0]) in indices
        if (
            checks_it
            or node.op in (control.SAME_EXTENT, control.SPAN_IN_RANGE)
            or (node.region and node not in loop.tests and not _falls_through(node))
        ):
            return False
    return True


def _falls_through(node: Node) -> bool:
    """Whether it is a block that checks nothing, and always goes on with the next node."""
    inside = [node, *node.body.walk()]
    stays = all(each.attrs.get("target", node) in inside for each in inside)
    leaves = any(each.snapshot or each.op in (control.RETURN, control.LOOP) for each in inside)
    return node.op is control.BLOCK and stays and not leaves


def _first_value(loop: Counted, load: Node) -> Node:
    """A block that makes the first pass's load, unless there is no pass."""

    def at_first(value: Value) -> Value:
        return substitute(loop.uncounted(value), lambda a: loop.first(a) if a in loop.steps else a)

    kind: Scalar = load.result.type
    block = Node(control.BLOCK, [], [Value(kind)], load.place)
    block.region = Region()
    for left, right, _ in loop.tests.values():
        sides = [at_first(left), at_first(right)]
        test = Node(
            elementwise.SCALAR, sides, [Value(BOOL)], load.place, rule=elementwise.greater_equal
        )
        branch = Node(control.IF, [test.result], place=load.place)
        branch.region = Region(nodes=[Node(control.JUMP, [Constant(kind.cls(0))], target=block)])
        block.body.nodes += [test, branch]
    first = Node(
        arrays.LOAD, [load.inputs[0], *map(at_first, load.inputs[1:])], [Value(kind)], load.place
    )
    block.body.nodes += [first, Node(control.JUMP, [first.result], target=block)]
    return block


def _carry(loop: Counted, loads: list[Node], first: Value, stored: Value) -> None:
    param = Value(first.type)
    loop.node.inputs.append(first)
    loop.node.body.params.append(param)
    loop.node.body.nodes[-1].inputs.append(stored)
    loop.local.add(param)
    for load in loads:
        load.op, load.inputs, load.reads = control.WIDEN, [param], frozenset()
