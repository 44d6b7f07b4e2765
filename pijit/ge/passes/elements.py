"""Records the loads and stores of a loop's vector form, so that a failure leaves no trace.

A written array is treated in one of three ways:

| Way | For | Its stores |
| --- | --- | --- |
| In cells | A few elements in each pass | Wait until all checks have passed |
| Journalled | Positions that follow an inner loop | Happen at once, and note what was there |
| Ordered | Passes that may meet, as in a histogram | Happen lane by lane, among the serial steps |
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from pijit.ge.aliases import may_alias
from pijit.ge.passes import steps
from pijit.ge.passes.counted import offset_of
from pijit.ge.passes.independence import element_use, independence, index_of
from pijit.ge.passes.steps import SERIAL, WIDE, Access, Cell, Recorder, Unsuited
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.types import BOOL, Scalar
from pijit.ir.values import FALSE, TRUE, Constant, Value
from pijit.ops import arrays, control

NEAR = 32  # passes, within which a dependence rules out vectors
IN_CELL, JOURNALLED, ORDERED = range(3)


class _Use(NamedTuple):
    node: Node
    access: Access

    @property
    def stores(self) -> bool:
        return self.node.op is arrays.STORE


def _place(node: Node) -> tuple[ArrayValue, Sym]:
    return node.inputs[0].root, offset_of(node.inputs[0], index_of(node))


class Elements:
    """`lessons` outlives an attempt. One that adds to it is made again."""

    def __init__(self, recorder: Recorder, nodes: list[Node], lessons: set[Hashable]) -> None:
        self.r, self.plan, self.lessons = recorder, recorder.plan, lessons
        self.uses: list[_Use] = []
        in_loops = {each for n in nodes if n.op is control.LOOP for each in n.body.walk()}
        self.is_nest, self.independent = bool(in_loops), set[ArrayValue]()
        counters = {node.result for node in in_loops if node.op is control.COUNTER}
        by_root: dict[ArrayValue, list[Node]] = defaultdict(list)
        for node in (node for node in nodes if node.op in (arrays.LOAD, arrays.STORE)):
            by_root[node.inputs[0].root].append(node)
        if not self.plan.loop.local.isdisjoint(by_root):
            raise Unsuited
        for root, uses in by_root.items():
            stored = {_place(node) for node in uses if node.op is arrays.STORE}
            lessons.update((IN_CELL, node) for node in uses if stored and _place(node) in stored)
            self.plan.rereads |= bool(stored) and any(node.op is arrays.LOAD for node in uses)
            if stored and self.is_nest:
                gaps = independence(self.plan.loop, [*map(element_use, uses)])
                if gaps is not None:
                    self.independent.add(root)
                    self.plan.distinct += gaps
                elif any(not counters.isdisjoint(_place(node)[1].placed()) for node in uses):
                    raise Unsuited

    def access(self, node: Node, offset: Value) -> Access:
        array, offset = node.inputs[0], self.r.visible(offset)
        access = Access(array.root, array.dtype, Sym.of(offset), self.plan.slope(offset))
        self.uses.append(_Use(node, access))
        return access

    def is_ordered(self, node: Node) -> bool:
        return (ORDERED, node) in self.lessons

    def order(self, node: Node, access: Access) -> None:
        """Note an access that is made lane by lane."""
        r, lines = self.r, self.plan.lines
        self.lessons.add((ORDERED, node))
        first = lines.setdefault(access.root, access)
        is_sure = r.steps is self.plan.steps and (r.is_trusted or not r.path)
        is_in_line = first and (first.dtype, first.slope) == (access.dtype, access.slope)
        if not (is_sure and first and is_in_line and access.slope and access.slope.number) or (
            (first.offset - access.offset).number is None
        ):
            lines[access.root] = None

    def load(self, node: Node, offset: Value) -> Value:
        r, access = self.r, self.access(node, offset)
        if self.is_ordered(node) or self.plan.kind(access.offset) == SERIAL:
            self.order(node, access)
            made: Value = r.add(
                arrays.LOAD, [access.offset], node.result.type, access, r.mask(SERIAL), SERIAL
            )
            return made
        if (cell := self.cell(node, access)) is not None:
            return r.read(cell)
        return self.fetch(access, not r.is_trusted and r.mask() != TRUE)

    def fetch(self, access: Access, is_doubtful: bool) -> Value:
        """A load in all lanes. Those that are off may have any address, if it `is_doubtful`."""
        r, kind = self.r, Scalar(access.dtype)
        op = steps.CAREFUL_LOAD if is_doubtful and access.slope else arrays.LOAD
        if is_doubtful and access.slope is None:
            r.once(steps.NOT_EMPTY, [], None, access.root)
            offset = r.select(r.mask(), access.offset.plain(), Constant(0))
            access = Access(access.root, access.dtype, Sym.of(offset), None)
        record = r.add if (JOURNALLED, access.root) in self.lessons else r.once
        made: Value = record(op, [access.offset], kind, access)
        return made

    def store(self, node: Node, offset: Value, value: Value) -> None:
        r, access = self.r, self.access(node, offset)
        is_serial = SERIAL in map(self.plan.kind, (value, access.offset, *r.path))
        if (cell := self.cell(node, access)) is not None and (cell.kind == SERIAL or not is_serial):
            mask = r.mask(cell.kind)
            r.update(cell, value)
            if cell.written is not None:
                r.write(cell.written, TRUE, mask)
        elif (
            r.depth and access.root in self.independent or (JOURNALLED, access.root) in self.lessons
        ):
            if is_serial or access.slope is None or (not r.is_trusted and r.mask() != TRUE):
                raise Unsuited
            self.lessons.add((JOURNALLED, access.root))
            r.add(arrays.STORE, [access.offset, value], None, access, r.mask(), WIDE)
        else:
            self.order(node, access)
            r.add(arrays.STORE, [access.offset, value], None, access, r.mask(SERIAL), SERIAL)

    def cell(self, node: Node, access: Access) -> Cell | None:
        r, cells = self.r, self.plan.elements
        if (JOURNALLED, access.root) in self.lessons or self.is_ordered(node):
            return None
        if access in cells or (IN_CELL, node) not in self.lessons:
            return cells.get(access)
        if access.slope is None or not r.nested.isdisjoint(access.offset.placed()):
            return None
        cell = cells[access] = Cell(access.dtype, SERIAL if access.slope == 0 else WIDE, access)
        # Where the element may not be this pass's own, not even its old value may be stored.
        is_doubtful = r.steps is not self.plan.steps or (not r.is_trusted and bool(r.path))
        if is_doubtful:
            cell.written = Cell(BOOL.dtype, cell.kind)
        if is_doubtful or r.path or node.op is arrays.LOAD:
            with r.at_top():
                first = [(cell, self.fetch(access, is_doubtful)), (cell.written, FALSE)]
                for each, value in first[: 1 + is_doubtful]:
                    # A serial cell gets its first value before the serial steps begin.
                    r.add(steps.WRITE, [value], None, each, kind=WIDE * (cell.kind == WIDE))
        return cell

    def note_hazards(self) -> None:
        counts = Counter(use.access for use in self.uses if use.stores)
        self.plan.stored_once = {access for access, count in counts.items() if count == 1}
        self.plan.stored_once &= self.plan.elements.keys()
        for position, store in enumerate(self.uses):
            for other_position, other in enumerate(self.uses if store.stores else ()):
                if may_alias(store.access.root, other.access.root):
                    order = 0 if other.stores else -1 if other_position < position else 1
                    self.note(store, other, order)

    def note(self, store: _Use, other: _Use, order: int) -> None:
        plan, mine, its = self.plan, store.access, other.access
        is_ordered = [self.is_ordered(each.node) for each in (store, other)]
        is_nested = not self.r.nested.isdisjoint([*mine.offset.placed(), *its.offset.placed()])
        if mine.root is not its.root:
            is_same = (mine.dtype, mine.offset) == (its.dtype, its.offset) and mine.slope != 0
            may_coincide = is_same and order < 0 and not self.is_nest and not any(is_ordered)
            pair = mine.root, its.root
            plan.apart[pair] = plan.apart.get(pair, True) and may_coincide
            plan.rereads |= may_coincide
        elif (JOURNALLED, mine.root) in self.lessons:
            if any(is_ordered):
                raise Unsuited
        elif all(is_ordered):
            pass
        elif mine == its and not any(is_ordered):
            self.lessons.add((IN_CELL, other.node))
        elif mine.root in self.independent and not any(is_ordered):
            gap = _place(store.node)[1] - _place(other.node)[1]
            if mine.dtype != its.dtype or not (gap.at_least(1) or (-gap).at_least(1)):
                self.lessons.add((JOURNALLED, mine.root))
        elif (
            is_nested or mine == its or not (mine.slope and its.slope) or _is_near(mine, its, order)
        ):
            self.lessons.update((ORDERED, each.node) for each in (store, other))
        else:
            plan.hazards[mine, its] = max(order, plan.hazards.get((mine, its), -1), key=_severity)


def _severity(order: int) -> int:
    return (-1, 1, 0).index(order)


def _is_near(store: Access, other: Access, order: int) -> bool:
    """Whether a pass is sure to touch what one shortly before it has stored."""
    assert store.slope is not None
    gap, slope = (store.offset - other.offset).number, store.slope.number
    if not gap or not slope or gap % slope or store.slope != other.slope:
        return False
    return 0 < (gap // slope if order else abs(gap // slope)) < NEAR
