"""The code between an `ENTER` and its `LEAVE`, and what surrounds it.

A sharded call inside a transform takes the whole transform into its section, so that the reverse
sweep is split too. One inside another sharded call only adds its notes to that.

    begin; enter; ...; leave; end   ->   enter; begin; ...; end; leave
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY, Function, Graph, Node, Region, Snapshot, conflict
from pijit.ir.symbolic import Equalities, Sym
from pijit.ir.types import INT
from pijit.ir.values import Value
from pijit.ops import collectives, control, transforms
from pijit.transforms.survey import Survey

_MARKERS = (collectives.ENTER, collectives.LEAVE)


def _spans(nodes: list[Node], opens: object, closes: object) -> list[tuple[int, int]]:
    """The outermost pairs of markers. One that is never closed reaches the end."""
    found, depth, start = [], 0, 0
    for position, node in enumerate(nodes):
        if node.op is opens:
            start, depth = start if depth else position, depth + 1
        elif node.op is closes and depth and not (depth := depth - 1):
            found.append((start, position + 1))
    return found + [(start, len(nodes))] * bool(depth)


def _without_markers(nodes: list[Node]) -> list[Node]:
    for region in (whole := Region(nodes=nodes)).regions():
        region.nodes = [node for node in region.nodes if node.op not in _MARKERS]
    return whole.nodes


def widen(graph: Graph) -> None:
    for function in graph.functions:
        _widen(function.body)


def _widen(region: Region) -> None:
    for start, stop in reversed(_spans(region.nodes, transforms.BEGIN, transforms.END)):
        nodes = region.nodes[start:stop]
        if enter := next((n for n in Region(nodes=nodes).walk() if n.op in _MARKERS), None):
            enter.snapshot = nodes[0].snapshot
            leave = [Node(collectives.LEAVE, place=enter.place)] * (nodes[-1].op is transforms.END)
            region.nodes[start:stop] = [enter, *_without_markers(nodes), *leave]
    for node in region.nodes:
        if node.region is not None:
            _widen(node.region)


class Section:
    """`early` holds the checks at its start, which can run before the ranks meet."""

    def __init__(self, function: Function, nodes: list[Node], equal: Equalities) -> None:
        self.enter, self.has_end = nodes[0], nodes[-1].op is collectives.LEAVE
        self.early: list[Node] = []
        self.body = Region(nodes=_without_markers(nodes[1:]))
        self._take_checks(self.body, set())
        for node in self.early:
            if node.op is control.SAME_EXTENT:
                equal = equal.assume(*node.inputs)
        self.equal = equal
        self.look_again()
        inside = {*self.nodes, *self.early}
        self.outside = [node for node in function.body.walk() if node not in inside]
        used = (value for node in self.outside for value in node.uses())
        self.live_out = [
            v for v in dict.fromkeys(used) if isinstance(v, ArrayValue) and self.has(v)
        ]
        self.leaving = {
            node
            for node in self.nodes
            if node.op is control.RETURN or node.attrs.get("target", node) not in inside
        }

    def look_again(self) -> None:
        self.survey, self.nodes = Survey(self.body, self.equal), list(self.body.walk())

    def _take_checks(self, region: Region, late: set[Value]) -> None:
        """Move checks to `early`, up to the first effect or branch."""
        for node in list(region.nodes):
            if node.writes or node.region is not None:
                return self._take_checks(node.body, late) if node.op is control.BLOCK else None
            may_move = node.op.repeatable and not conflict(MEMORY, node.reads)
            if (
                (may_move or node.op is control.COUNTER)
                and late.isdisjoint(node.uses())
                and (node.snapshot is None or not self.is_inside(node.snapshot))
            ):
                self.early.append(node)
                region.nodes.remove(node)
            else:
                late.update(node.results)
        return None

    def has(self, value: Value) -> bool:
        """Whether the value is defined in the section, after its early checks."""
        return value in self.survey.definer

    def is_fixed(self, *numbers: Sym) -> bool:
        """Whether these can be computed anywhere in the section."""
        return not any(self.has(part) for number in numbers for part in number.placed())

    def varies_in_loop(self, number: Sym) -> bool:
        return any(map(self.survey.loops_of, number.placed()))

    def is_inside(self, snapshot: Snapshot) -> bool:
        """Whether CPython would go on in the sharded function, and not make its call again."""
        assert self.enter.snapshot is not None
        return bool(snapshot.frames) and snapshot.frames is not self.enter.snapshot.frames


def replace_sections(function: Function, rewritten: Callable[[Section], list[Node]]) -> None:
    def visit(region: Region, equal: Equalities) -> None:
        position = 0
        while position < len(region.nodes):
            node, made = region.nodes[position], region.nodes[position : position + 1]
            if node.op is collectives.ENTER:
                stop = position + _spans(region.nodes[position:], *_MARKERS)[0][1]
                made = rewritten(Section(function, region.nodes[position:stop], equal))
                region.nodes[position:stop] = made
            elif node.op is collectives.LEAVE:
                made = region.nodes[position : position + 1] = []
            elif node.op is control.SAME_EXTENT:
                equal = equal.assume(*node.inputs)
            elif node.region is not None:
                visit(node.region, equal)
            position += len(made)

    visit(function.body, Equalities())
    _renumber([*function.body.params, *(v for n in function.body.walk() for v in n.defined())])


def _renumber(values: Iterable[Value]) -> None:
    """The engine takes an array's serial for its age. One from a tape shares that of its origin."""
    serials: dict[int, int] = {}
    for value in values:
        if isinstance(value, ArrayValue):
            value.serial = serials.setdefault(value.serial, Value(INT).serial)
