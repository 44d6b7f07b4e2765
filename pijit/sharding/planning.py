"""Gives a layout to each array of a section, and cuts to the loops of each operation.

Layouts go forward from the arguments: a result is cut as its operands are. Then they go backward:
an array that all its readers want in parts is made in parts, and one that is wanted a few elements
further on is made there, so that it fuses instead of needing a halo. Where a write cannot follow
the layout of its target, the target becomes whole and planning starts again.

    v[1:-1] = u[2:] + u[:-2]   ->   v and u are cut alike, the sum with offset 1; u has a halo of 1
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym, product
from pijit.mpi.exchanges import Halo
from pijit.ops import arrays as ops
from pijit.ops import collectives, control
from pijit.sharding.groups import Group, Groups, is_alias, user_place
from pijit.sharding.sections import Section
from pijit.sharding.windows import MAX_HALO, Cut, Layout, Window, are_independent, even_layout
from pijit.sharding.work import Work, work_of


class Demand(NamedTuple):
    """A node reads this, in loops that are cut so."""

    window: Window
    space: Layout


class Task(NamedTuple):
    """How one rank does its share of some work."""

    work: Work
    space: Layout
    windows: dict[int, Window]
    followed: list[int]  # the indexed axes that follow a loop


class Plan:
    def __init__(self, section: Section) -> None:
        self.section, self.survey = section, section.survey
        found = ((node, work_of(section, node)) for node in section.nodes)
        self.works = {node: work for node, work in found if work is not None}
        self.groups = Groups(section, self.works)
        self.of = self.groups.of
        self.notes = [node for node in section.nodes if "strategy" in node.attrs]
        noted = ((node.results or node.inputs)[0] for node in self.notes)
        self.split_shapes = [
            section.equal.canonical(extent)
            for node, array in zip(self.notes, noted, strict=True)
            if node.op is not collectives.TAKE_BLOCK
            for extent in array.shape
        ]
        used = (v for node in section.nodes for v in node.inputs if isinstance(v, ArrayValue))
        roots = dict.fromkeys(map(self.survey.root, used))
        self.arrays_from_outside = [root for root in roots if not section.has(root)]
        self._propagate()
        while self._pin_misfits():
            self._propagate()
        self.tasks = {node: self._task(work) for node, work in self.works.items()}
        for node in section.nodes:
            for window, space in self.demands(node):
                self._widen_halos(node, window, space)

    # What follows from the layouts

    def demands(self, node: Node) -> list[Demand]:
        window = self.groups.window
        if node in self.works:
            task = self._task(self.works[node])
            return [Demand(w, task.space) for n, w in task.windows.items() if n or not node.writes]
        if node.op is collectives.TAKE_BLOCK:
            return [Demand(window(node.inputs[0]), self.even(node.inputs[0], node))]
        if node.op.is_view:
            is_root = window(node.result).root is node.result
            return [Demand(window(node.inputs[0]), self.base_layout(node))] * is_root
        found = []
        for position, value in enumerate(node.inputs if node.op is not control.KEEP else ()):
            if isinstance(value, ArrayValue):
                phi = self.groups.received.get(node, {}).get(position)
                if phi is None or not self.of(phi).is_split:
                    found.append(Demand(window(value), {}))
                elif (node, position) in self.groups.copied:
                    found.append(Demand(window(value), self.of(phi).layout))
        return found

    def even(self, array: ArrayValue, node: Node) -> Layout:
        return even_layout(
            [*map(self.section.equal.canonical, array.shape)], node.attrs["strategy"]
        )

    def base_layout(self, alias: Node) -> Layout:
        """The part of its base that a rank needs for its part of a reshape or the like."""
        base = self.groups.window(alias.inputs[0])
        return base.seen(self.of(base.root).layout) if self.of(alias.result).is_split else {}

    def _task(self, work: Work) -> Task:
        if work.writes and (target := self.of(work.windows[0].root)).is_split:
            return self._write(work, target.layout)
        space = self._choose(work)
        source = self.of(work.windows[0].root) if work.indices else None
        followed = [
            position
            for position, index in work.indices.items()
            if source and source.is_split and index.loop in space
            if work.windows[0].axes[position].along in source.layout
        ]
        return Task(work, space, work.following(followed), followed)

    def _write(self, work: Work, layout: Layout) -> Task:
        """Each rank writes the elements that it owns."""
        followed = [n for n in work.indices if work.windows[0].axes[n].along in layout]
        for along, cut in layout.items() if work.node.op is not ops.SCATTER else ():
            if not work.windows[0].movers(along):
                source = work.windows.get(1)
                cuts = self.of(source.root).layout if source else {}
                fixed = (n for n, other in cuts.items() if other.line == cut.line)
                alike = next((n for n in fixed if source and not source.movers(n)), None)
                work = work.with_fixed_axis(along, alike)
        windows = work.following(followed)
        return Task(work, windows[0].seen(layout), windows, followed)

    def _seen(self, work: Work, position: int) -> Layout:
        window = work.following(list(work.indices))[position]
        group, canonical = self.of(window.root), self.section.equal.canonical
        seen = {
            loop: cut.canonical(self.section.equal)
            for loop, cut in window.seen(group.layout).items()
        }
        if group.is_split:
            return seen
        # Every rank has all of it, so any part of it can be shared evenly.
        extents = [*map(canonical, work.extents)]
        for loop, cut in seen.items():
            if cut.spare(extents[loop]) is None and cut.pitch == 1:
                seen[loop] = Cut(cut.line, extents[loop])
        if work.node.op is ops.GATHER and not position and not seen and group.layout:
            indexed = {axis.along for axis in window.axes if axis.loop is None}
            varying = [
                a.loop for n, w in work.windows.items() if n for a in w.axes if a.along is not None
            ]
            for cut in (cut for along, cut in group.layout.items() if along in indexed and varying):
                return {varying[0]: Cut(cut.line, extents[varying[0]])}  # type: ignore[dict-item,index]
        return seen

    def _choose(self, work: Work, is_free: bool = False) -> Layout:
        """The cuts of the loops. Unless it `is_free` to choose, a split result decides its own."""
        node, space, settled = work.node, {}, False
        sources = [n for n in work.windows if n or not work.writes]
        split = {n for n in sources if self.of(work.windows[n].root).is_split}
        if node.results and isinstance(node.result, ArrayValue) and not is_free:
            group = self.of(node.result)
            # Light work is not worth sharing if the result would have to be gathered.
            settled = group.is_split or (not split and work.combine is None)
            if group.is_split:
                space = {work.result[axis]: cut for axis, cut in group.layout.items()}
        elif work.writes and not is_free and work.combine is None:
            return {}
        offers = [
            (loop not in work.result, n not in split, n, loop, cut)
            for n in sources
            for loop, cut in self._seen(work, n).items()
        ]
        for is_reduced, _, _, loop, cut in sorted(offers, key=lambda offer: offer[:4]):
            is_open = (work.combine is not None or work.writes) if is_reduced else not settled
            if is_open and loop not in space and are_independent(cut.line, space.values()):
                space[loop] = cut
        return space  # type: ignore[return-value]

    def _widen_halos(self, node: Node, window: Window, space: Layout) -> None:
        group = self.of(window.root)
        needed = (
            window.halos(group.layout, space, self.survey.equal[node]) if group.is_split else {}
        )
        for axis, halo in (needed or {}).items():
            group.halos[axis] = Halo(*map(max, halo, group.halos.get(axis, halo)))  # type: ignore[arg-type]

    # Propagation

    def _propagate(self) -> None:
        for group in self.groups.all():
            group.layout = {}
        for node in self.notes:
            if node.op is collectives.ASSEMBLE:
                self._offer(node.result, self.even(node.result, node))
            elif node.op is control.KEEP:
                window = self.groups.window(node.inputs[0])
                self._offer(window.root, window.wanted(self.even(node.inputs[0], node)), True)
        self._forward()
        while self._backward():
            self._forward()

    def _offer(self, root: ArrayValue, layout: Layout, is_note: bool = False) -> bool:
        """Give a layout to the group of an array, unless it has one."""
        group, equal = self.of(root), self.section.equal
        if group.layout or not layout or (group.whole is not None and not is_note):
            return False
        is_foreign = not self.section.has(root) and len(group.members) == 1
        if is_foreign and not is_note:
            return False
        is_settled = group.is_written or len(group.members) > 1
        model = self.model(group) or root
        if len(group.members) > 1 and not self.model(group):
            group.whole = "its shape is not known beforehand"
            return False
        for axis, cut in layout.items():
            cut, extent = cut.canonical(equal), equal.canonical(model.shape[axis])
            spare, offset = cut.spare(extent), cut.offset.number
            is_near = offset is not None and abs(offset) <= MAX_HALO
            if spare is not None and (is_settled or is_near):
                cut = replace(cut, offset=Sym.of(spare // 2))  # Arrays of one length agree.
            if is_settled and (spare is None or not self.section.is_fixed(*cut.numbers)):
                cut = Cut(cut.line, extent)
            group.layout[axis] = cut
        return True

    def model(self, group: Group) -> ArrayValue | None:
        """A member whose shape, which is that of all, can be computed anywhere."""
        fixed = (
            member
            for member in group.members
            if self.section.is_fixed(*map(self.section.equal.canonical, member.shape))
        )
        return next(fixed, None)

    def _forward(self) -> None:
        while any([self._carry(node) for node in self.section.nodes]):
            pass

    def _carry(self, node: Node) -> bool:
        """Offer the layouts of a node's operands to what it makes or writes."""
        if node.op.is_view and self.groups.window(node.result).root is node.result:
            return self._carry_to_alias(node)
        if node in self.groups.received:
            passed = self.groups.received[node].items()
            windows = [(self.groups.window(node.inputs[n]), phi) for n, phi in passed]
            return any([self._offer(phi, w.seen(self.of(w.root).layout)) for w, phi in windows])
        if (work := self.works.get(node)) is None:
            return False
        root = work.windows[0].root if work.writes else node.result
        if not isinstance(root, ArrayValue) or self.of(root).layout or self.of(root).whole:
            return False
        space = self._choose(work, is_free=True)
        if work.writes:
            return self._offer(root, work.following(list(work.indices))[0].wanted(space))
        pairs = enumerate(work.result)
        return self._offer(root, {axis: space[loop] for axis, loop in pairs if loop in space})

    def _carry_to_alias(self, node: Node) -> bool:
        group, window = self.of(node.result), self.groups.window(node.inputs[0])
        source = self.of(window.root)
        layout = window.seen(source.layout)
        if group.layout or len(layout) != len(source.layout):
            return False
        if node.op is not ops.PART:
            layout = self._reshaped(node, layout) if node.op is ops.RESHAPE else {}
        if layout and not (source.is_split and group.whole):
            group.layout, group.whole = layout, group.whole or source.whole
        return bool(group.layout)

    def _reshaped(self, node: Node, layout: Layout) -> Layout:
        """A cut axis may stay as it is, or take in the axes after it."""
        base, result, canonical = node.inputs[0], node.result, self.survey.equal[node].canonical
        old, new = ([*map(canonical, array.shape)] for array in (base, result))
        is_plain = base.type.is_contiguous and result.type.is_contiguous
        if not is_plain or base.dtype != result.dtype or product(old) != product(new):
            return {}
        found = {}
        for axis, cut in layout.items():
            stops = range(axis + 1, min((n for n in layout if n > axis), default=len(old)) + 1)
            for stop in stops if cut.pitch == 1 else [axis + 1]:
                inner = product(old[axis + 1 : stop])
                places = (n for n in range(len(new)) if product(new[:n]) == product(old[:axis]))
                if (
                    at := next((n for n in places if new[n] == old[axis] * inner), None)
                ) is not None:
                    found[at] = replace(cut, scale=cut.scale * inner, offset=cut.offset * inner)
                    break
        return found if len(found) == len(layout) else {}

    def _backward(self) -> bool:
        """Returns whether any array has been split that was not."""
        wishes: dict[Group, list[Layout]] = defaultdict(list)
        for array in self.section.live_out:
            if not self.of(array).layout:
                wishes[self.of(array)].append({})
        has_grown = False
        for node in reversed(self.section.nodes):
            if node in self.works and node.results and isinstance(node.result, ArrayValue):
                group = self.of(node.result)
                if len(group.members) == 1 and not group.is_written:
                    has_grown |= self._grant(group, wishes.pop(group, []))
            for window, space in self.demands(node):
                wishes[self.of(window.root)].append(window.wanted(space))
        for group, own in wishes.items():
            if not group.layout and not is_alias(group.members[0]):
                has_grown |= self._grant(group, own)
        return has_grown

    def _grant(self, group: Group, wishes: list[Layout]) -> bool:
        if group.whole is not None or not wishes:
            return False
        root, equal = group.members[0], self.section.equal
        wishes = [{axis: cut.canonical(equal) for axis, cut in each.items()} for each in wishes]
        if group.layout:
            near = [each for each in wishes if _are_near(each, group.layout)]
            if near and group.layout not in near:
                group.layout = near[len(near) // 2]
            return False
        first, extents = wishes[0], [*map(equal.canonical, root.shape)]
        node = self.survey.definer.get(root)
        can_cut = self.works[node].result if node in self.works else range(root.ndim)
        if not all(_are_near(each, first) for each in wishes) or not all(
            cut.spare(extents[axis]) is not None
            and self.section.is_fixed(*cut.numbers)
            and can_cut[axis] is not None
            for axis, cut in first.items()
        ):
            return False
        if not self._offer(root, first):
            return False
        if len(group.members) == 1 and not group.is_written:
            self._grant(group, wishes)
        return True

    # Layouts that do not work

    def _pin_misfits(self) -> bool:
        """Returns whether anything has become whole."""
        pins: list[tuple[ArrayValue, str]] = []
        for node, work in self.works.items():
            task, line = self._task(work), user_place(node).line
            target = self.of(task.windows[0].root) if work.writes else None
            if target is not None and target.is_split:
                halos = task.windows[0].halos(target.layout, task.space, self.survey.equal[node])
                if halos is None or any(map(any, halos.values())):
                    pins.append((node.inputs[0], f"the write on line {line} does not follow it"))
            if node.results and isinstance(node.result, ArrayValue):
                if None in (work.result[axis] for axis in self.of(node.result).layout):
                    pins.append((node.result, f"line {line} runs along the split axis"))
            for window in work.windows.values():
                # One message for each element or row would be far slower than one for all.
                starts = (
                    window.starts[n] for n in self.of(window.root).layout if not window.movers(n)
                )
                if any(map(self.section.varies_in_loop, starts)):
                    pins.append((window.root, f"line {line} steps along the split axis"))
        pins = [pin for pin in pins if self.of(pin[0]).is_split]
        for array, reason in pins:
            self.groups.pin(array, reason)
        return bool(pins)


def _are_near(first: Layout, second: Layout) -> bool:
    """Whether two layouts differ by no more than a halo can cover."""
    if first.keys() != second.keys():
        return False
    gaps = [(cut.offset - second[axis].offset).number for axis, cut in first.items()]
    return all(gap is not None and abs(gap) <= MAX_HALO for gap in gaps) and all(
        replace(cut, offset=second[axis].offset) == second[axis] for axis, cut in first.items()
    )
