"""Halves the checks of an index that lies a constant away from one that has been checked.

    in_range j, n;  in_range j - 1, n    ->    in_range j, n;  check j - 1 >= 0

LLVM then drops what the loop's own test, such as `while j > 0`, has shown.
"""

from __future__ import annotations

from pijit.ir.graph import Graph, Node, Region
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT
from pijit.ir.values import Constant, Value
from pijit.ops import control, elementwise

_Checked = dict[tuple[Sym, Value], int]  # for a base and a length, the highest offset in range


def base_and_offset(index: Value) -> tuple[Sym, int]:
    """An index as something plus a constant, also through additions that were checked."""
    node = index.node
    if node is not None and index.type == INT and node.op is elementwise.SCALAR:
        sign = {elementwise.add: 1, elementwise.subtract: -1}.get(node.attrs["rule"])
        if sign and isinstance(node.inputs[1], Constant) and abs(node.inputs[1].value) < 2**31:
            base, offset = base_and_offset(node.inputs[0])
            return base, offset + sign * node.inputs[1].value
    offset = Sym.of(index).terms.get((), 0)
    return Sym.of(index) - offset, offset


def narrow_checks(graph: Graph) -> None:
    for function in graph.functions:
        _visit(function.body, {})


def _visit(region: Region, checked: _Checked) -> None:
    for node in region.nodes:
        if node.region is not None:
            _visit(node.region, dict(checked))
        elif node.op is control.IN_RANGE:
            base, offset = base_and_offset(node.inputs[0])
            key = base, node.inputs[1]
            node.attrs["is_below"] = key in checked and 0 <= checked[key] - offset < 2**32
            checked[key] = max(offset, checked.get(key, offset))


def is_walk(loop: Node) -> bool:
    """Whether each pass moves an index one way, and checks it. Then an array limits the passes."""
    jumps = [node for node in loop.body.walk() if node.attrs.get("target") is loop]
    if not jumps:
        return False
    checked, local = set(), {v for node in (loop, *loop.body.walk()) for v in node.defined()}
    for node in loop.body.nodes:
        if node.op is control.IN_RANGE and local.isdisjoint(node.inputs[1].placed()):
            checked.add(base_and_offset(node.inputs[0])[0])
        elif node.region is not None and not set(jumps).isdisjoint(node.region.walk()):
            break
    for position, param in enumerate(loop.body.params):
        if param.type == INT and Sym.of(param) in checked:
            bases, moves = zip(
                *(base_and_offset(jump.inputs[position]) for jump in jumps), strict=True
            )
            if set(bases) == {Sym.of(param)} and (min(moves) > 0 or max(moves) < 0):
                return True
    return False
