"""Which arrays of a section must have one layout, and which must stay whole.

Arrays that may be the same memory, because a jump or a tape passes one on as the other, form a
group. An array that is passed on but never written need not join, as a copy of it does as well.

    u, v = v, u      one group, whose members all get the same cuts and halos
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY, Node, Place
from pijit.ir.values import Value
from pijit.mpi.exchanges import Halo
from pijit.ops import arrays as ops
from pijit.ops import collectives, control, objects, random, rows, transforms
from pijit.sharding.sections import Section
from pijit.sharding.windows import Layout, Window, window_of
from pijit.sharding.work import Work
from pijit.transforms.pen import has_own_extents, stretched_axes

PASSING = (control.JUMP, control.LOOP, transforms.PUSH)
_RECEIVING = (control.BLOCK, control.LOOP, transforms.POP)
# The positions of the inputs that an op without a rule writes. Any other might write them all.
_TARGETS: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys((rows.SEARCH_EACH, rows.CORRELATE, rows.SPARSE_PRODUCT), (0,)),
    **dict.fromkeys((ops.ASSIGN, ops.SCATTER, ops.STORE), (0,)),
    **dict.fromkeys((rows.TRANSFORM, random.FILL), (1,)),
    rows.SORT: (-1,),
    rows.SELECT: (0, 1, 2),
}


@dataclass(eq=False)
class Group:
    members: list[ArrayValue]
    layout: Layout = field(default_factory=dict)
    # Why every rank has all of it. If it has a layout too, that only says who works on what.
    whole: str | None = None
    is_written: bool = False
    halos: dict[int, Halo] = field(default_factory=dict)

    @property
    def is_split(self) -> bool:
        return bool(self.layout) and self.whole is None


def is_throw(node: Node) -> bool:
    """Whether its snapshot is for an exception, which may well be raised on one rank only."""
    return node.op in (objects.PY_EXECUTE, control.POLL, *collectives.COLLECTIVES)


def is_alias(array: ArrayValue) -> bool:
    """Whether a root is a view of a kind that no window describes, such as a reshape."""
    return array.node is not None and array.node.op.is_view


class Groups:
    def __init__(self, section: Section, works: dict[Node, Work]) -> None:
        self.section, self.works, self.survey = section, works, section.survey
        self._groups: dict[Value, Group] = {}
        self._onward: dict[Value, list[Value]] = defaultdict(list)
        # For each node that passes arrays on, the array that each input becomes.
        self.received: dict[Node, dict[int, ArrayValue]] = defaultdict(dict)
        self.copied: set[tuple[Node, int]] = set()  # the inputs of those that join no group
        self._targets: dict[Value, None] = {}  # Every rank has to find them in one order.
        self._survey_merges()
        pins = [pin for node in section.nodes for pin in self._survey_node(node)]
        for node, received in self.received.items():
            for position, phi in received.items():
                pins += self._connect(node, position, phi)
        for target in self._targets:
            self.of(target).is_written = True
        for array, reason in [*pins, *self._unfit()]:
            self.pin(array, reason)

    def window(self, array: ArrayValue) -> Window:
        return window_of(array, self.section.has)

    def of(self, array: Any) -> Group:
        root = self.window(array).root
        return self._groups.setdefault(root, Group([root]))

    def all(self) -> list[Group]:
        return list(dict.fromkeys(self._groups.values()))

    def pin(self, array: ArrayValue, reason: str) -> None:
        """Keep an array whole, and the one whose memory it shows."""
        group = self.of(array)
        group.whole = group.whole or reason
        root = self.window(array).root
        if self.section.has(root) and is_alias(root) and root.node is not None:
            self.pin(root.node.inputs[0], reason)

    def may_change(self, root: Value) -> bool:
        """Whether its memory may be written, under this name or one that it is passed on as."""
        found = [root]
        for value in found:
            found += [each for each in self._onward[value] if each not in found]
        return not self._targets.keys().isdisjoint(found)

    def _survey_merges(self) -> None:
        for node, given, received in self.survey.merges:
            if self.survey.owner[node] is None and node.op in PASSING:
                if isinstance(given, ArrayValue) and isinstance(received, ArrayValue):
                    self._onward[self.survey.root(given)].append(received)
                    phis = self._receivers(node, received)
                    self.received[node].setdefault(phis, received)
                    self._unite(received, self.received[node][phis])

    def _receivers(self, node: Node, received: Value) -> int:
        """The position of the input that becomes a value."""
        definer = self.survey.definer[received]
        assert definer is not None
        return definer.defined().index(received) + (node.op is transforms.PUSH)

    def _survey_node(self, node: Node) -> Iterable[tuple[ArrayValue, str]]:
        """Note what a node writes, and give the arrays that it needs to stay whole."""
        given = {n: v for n, v in enumerate(node.inputs) if isinstance(v, ArrayValue)}
        if node.snapshot is not None and is_throw(node):
            for value in node.snapshot.values:
                if isinstance(value, ArrayValue):
                    yield value, "an exception handler needs it"
        if node.op.is_view or node.op is control.KEEP or self.only_reads(node):
            return
        for position, array in given.items():
            if position in self.received.get(node, ()):
                continue
            targets = _TARGETS.get(node.op)
            if targets is None or position in (n % len(node.inputs) for n in targets):
                self._targets[self.survey.root(array)] = None
                if node not in self.works or is_alias(self.window(array).root):
                    yield array, use_of(node)

    def only_reads(self, node: Node) -> bool:
        """Whether a node could do with a copy of its arrays."""
        if node.op is objects.BOX and isinstance(array := node.inputs[0], ArrayValue):
            users = (user for user in self.section.nodes if node.result in user.uses())
            is_pure = all(user.op is objects.PURE_CALL for user in users)
            return is_pure and not self.survey.is_overwritten(array, node)
        return node.op in collectives.COLLECTIVES or (node.reads == MEMORY and not node.writes)

    def _connect(self, node: Node, position: int, phi: ArrayValue) -> list[tuple[ArrayValue, str]]:
        given = node.inputs[position]
        root, base = self.window(given).root, self.survey.root(given)
        is_whole_view = self._is_identity(given) and root is base
        is_phi = getattr(self.survey.definer.get(base), "op", None) in _RECEIVING
        if is_whole_view and (is_phi or self.may_change(base) or self._is_made(root)):
            self._unite(root, phi)
        elif self.may_change(base) or (is_phi and self.survey.is_written(base)):
            return [(array, "a view of it is passed on while it changes") for array in (given, phi)]
        else:
            self.copied.add((node, position))
        return []

    def _is_identity(self, array: ArrayValue) -> bool:
        window, canonical = self.window(array), self.section.equal.canonical
        axes = [(axis.along, axis.step) for axis in window.axes if axis.extent != 1]
        return (
            [*map(canonical, array.shape)] == [*map(canonical, window.root.shape)]
            and axes == [(n, 1) for n, extent in enumerate(array.shape) if extent != 1]
            and all(start == 0 for start in window.starts)
        )

    def _is_made(self, root: ArrayValue) -> bool:
        """Whether each rank could make just its own part."""
        node = root.node
        return self.section.has(root) and (
            node in self.works or getattr(node, "op", 0) is ops.ALLOCATE
        )

    def _unite(self, first: ArrayValue, second: ArrayValue) -> None:
        kept, other = self.of(first), self.of(second)
        if kept is not other:
            kept.members += other.members
            self._groups.update(dict.fromkeys(other.members, kept))

    def _unfit(self) -> Iterable[tuple[ArrayValue, str]]:
        section = self.section
        for array in section.live_out if section.leaving else ():
            yield array, "an exception handler needs it"
        taped = {node.attrs.get("record") for node in section.outside}
        for node in section.nodes:
            arrays = [v for v in (*node.inputs, *node.defined()) if isinstance(v, ArrayValue)]
            for array in arrays:
                root = self.window(array).root
                if "record" in node.attrs and node.attrs["record"] in taped:
                    yield array, "a derivative outside the call needs it"
                elif (reason := self._obstacle(root)) is not None:
                    # Only the array itself: what it is a view of can still be split.
                    self.of(root).whole = self.of(root).whole or reason

    def _obstacle(self, root: ArrayValue) -> str | None:
        node, is_alone = self.survey.definer.get(root), len(self.of(root).members) == 1
        if node is None:
            if not self.may_change(root):
                return "it is an argument"
            is_fit = not stretched_axes(root) if is_alone else root.type.is_dense
            return None if is_fit else "it is a view with gaps"
        if node.op in _RECEIVING:
            if has_own_extents(root) or not root.type.is_dense:
                return "its shape or layout changes on the way"
            return None
        if node.op.is_view:
            if self.survey.is_overwritten(root, node):
                self.pin(root, "it is reshaped while it changes")
            elif not self.survey.root(root).type.is_dense:
                self.pin(root, "it is a view with gaps")
            return None
        if self._is_made(root) or node.op is collectives.ASSEMBLE:
            return None
        return use_of(node)


def use_of(node: Node) -> str:
    """Why a node keeps an array from being split, in the user's words."""
    where = f" on line {user_place(node).line}"
    if node.op in (objects.BOX, objects.PY_EXECUTE, objects.UNBOX):
        return f"Python code sees it{where}"
    if node.op is control.CALL:
        return f"a function that is not inlined gets it{where}"
    if node.snapshot is not None and node.op.is_array:
        return "floating-point errors would raise"
    return f"`{node.op.name}`{where} needs all of it"


def user_place(node: Node) -> Place:
    assert node.place is not None
    return (node.place.users_chain() or [node.place])[-1]
