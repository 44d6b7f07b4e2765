"""Flattens the control flow of a loop, with the loops inside it, into steps for all lanes at once.

A jump notes its path and its values, and they are chosen from where paths meet. An inner loop that
lanes leave at different times goes on until the last has left, and each keeps the values that it
left with. An attempt starts from hopeful guesses, and is made again while it learns better.

    while x < 4: x *= y    ->    do: x' = x * y;  kept = where(x', kept, on);  on &= x' < 4
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Hashable

from pijit.ge.passes import steps
from pijit.ge.passes.counted import Counted, recognise
from pijit.ge.passes.operations import STALE, TAG, Bundle, Operations, parts_of
from pijit.ge.passes.pruning import prune
from pijit.ge.passes.steps import SERIAL, UNIFORM, WIDE, Cell, Path, Step, Unsuited, VectorPlan
from pijit.ge.passes.totals import total_of
from pijit.ir import types
from pijit.ir.graph import Node, Region
from pijit.ir.symbolic import Sym
from pijit.ir.types import BOOL, INT, Scalar
from pijit.ir.values import FALSE, TRUE, Value
from pijit.ops import control

MAX_NODES = 400
SHORTEST = 8  # passes


def flatten(loop: Counted) -> VectorPlan | None:
    if loop.most_passes() < SHORTEST or len(loop.inside) > MAX_NODES:
        return None
    if any(node.op is control.POLL for node in loop.inside) and loop.poll is None:
        return None
    is_nest = any(node.op is control.LOOP for node in loop.inside)
    lessons: set[Hashable] = {STALE} if is_nest else set()
    try:
        while True:
            attempt = _Flattener(loop, lessons)
            before = len(lessons)
            attempt.run()
            if len(lessons) == before:
                prune(attempt)
                return attempt.plan
    except Unsuited:
        return None


class _Flattener(Operations):
    def run(self) -> None:
        loop, plan = self.loop, self.plan
        self.origins: dict[Value, Value] = {}  # where the counters of inner loops start
        self.joint_test: Node | None = None  # ends its loop for all lanes, once it would for one
        self.edges: dict[Node, list[tuple[Path, list[Bundle]]]] = defaultdict(list)
        for param in (param for param in loop.node.body.params if param not in loop.steps):
            # A sum that starts as `0.0` or `0` settles on the type that was joined last.
            parts_of(param.type)
            steady = [kind for kind in types.members(param.type) if isinstance(kind, Scalar)][-1]
            total = set() if param in self.lessons else total_of(loop, param)
            self.summed |= total
            cell = Cell(steady.dtype, WIDE if total else SERIAL)
            plan.carried[param] = steady, cell
            self.bundles[param] = self.tagged(steady, self.read(cell))
            if types.UNBOUND in types.members(param.type) and STALE in self.lessons:
                # Like the counter of an inner loop, it is carried in case that loop makes no pass.
                self.bundles[param], self.has_stale = {TAG: STALE}, True
        self.region(loop.node.body)
        for param, following in zip(loop.node.body.params, self.joined(loop.node), strict=True):
            if param in plan.carried:
                steady, cell = plan.carried[param]
                if (stays := self.has_tag(following, steady)) == FALSE:
                    raise Unsuited
                self.check(steps.SILENT, stays)
                if cell.kind < self.plan.kind(self.visible(following[cell.dtype])):
                    self.lessons.add(param)  # Its terms depend on the pass before.
                self.write(cell, following[cell.dtype])
        self.elements.note_hazards()

    def joined(self, target: Node) -> list[Bundle]:
        """The values that arrive at a block or a loop, whose own path is the present one."""
        if not self.edges[target]:
            raise Unsuited
        (_, last), *earlier = reversed(self.edges[target])
        results = [dict(bundle) for bundle in last]
        settled = set()
        for number, result in enumerate(results):
            for part in result:
                arrivals = [(path, its[number].get(part)) for path, its in self.edges[target]]
                if (total := self.covering(arrivals)) is not None:
                    result[part] = total
                    settled.add((number, part))
        for path, bundles in earlier:
            for number, (result, bundle) in enumerate(zip(results, bundles, strict=True)):
                for part, value in bundle.items():
                    if (number, part) not in settled and result.setdefault(part, value) != value:
                        mask = self.all_of(path[len(self.path) :])
                        result[part] = self.select(mask, value, result[part])
        return results

    def covering(self, arrivals: list[tuple[Path, Value | None]]) -> Value | None:
        """A sum that arrives on one path, and already equals what arrives on all others."""
        for path, value in arrivals:
            if value is not None and value in self.unchanged:
                earlier, where = self.unchanged[value]
                others = [each for its, each in arrivals if its != path]
                if where[: len(path)] == path and all(each is earlier for each in others):
                    return value
        return None

    def narrow(self, stack: contextlib.ExitStack, condition: Value) -> None:
        """Until the stack closes, record for the lanes in which a condition holds."""
        if self.plan.kind(condition) == UNIFORM:
            stack.enter_context(self.inside(control.IF, condition))
        stack.callback(setattr, self, "path", self.path)
        self.path += (condition,)

    def region(self, region: Region) -> None:
        with contextlib.ExitStack() as stack:
            for node in region.nodes:
                if node in self.loop.tests:
                    continue
                going_on = self.node(node)
                if going_on == FALSE:
                    return
                if going_on != TRUE:
                    self.narrow(stack, going_on)

    def node(self, node: Node) -> Value:
        """Returns the condition under which the next node is reached."""
        if node.op is control.IF:
            condition = self.visible(self.number(node.inputs[0]))
            if node is self.joint_test:
                left, right = (self.number(each) for each in node.inputs[0].node.inputs)
                if self.plan.slope(left) is None or self.plan.slope(right) is None:
                    return self.negate(condition)  # It follows data, so few passes are common.
                return self.negate(self.in_any_lane(condition))
            if condition != FALSE:
                with contextlib.ExitStack() as stack:
                    if condition != TRUE:
                        self.narrow(stack, condition)
                    self.region(node.body)
            return self.negate(condition)
        if node.op is control.BLOCK:
            return self.block(node)
        if node.op is control.LOOP:
            self.inner_loop(node)
        elif node.op is control.EXIT or self.loop.leaves(node):
            self.check(control.CHECK, FALSE)
        elif node.op is control.JUMP:
            self.edges[node.attrs["target"]].append((self.path, [*map(self.bundle, node.inputs)]))
        else:
            self.operation(node)
        return TRUE

    def block(self, node: Node) -> Value:
        before = sum(map(len, self.edges.values()))
        self.region(node.body)
        if not self.edges[node]:
            return FALSE
        self.bundles.update(zip(node.results, self.joined(node), strict=True))
        paths = [path[len(self.path) :] for path, _ in self.edges.pop(node)]
        return self.any_of(paths) if sum(map(len, self.edges.values())) > before else TRUE

    def inner_loop(self, node: Node) -> None:
        if SERIAL in map(self.plan.kind, self.path):
            raise Unsuited
        with contextlib.ExitStack() as stack:
            if (mask := self.mask()) != TRUE:
                stack.enter_context(self.inside(control.IF, mask))
            inner = recognise(node)
            firsts = zip(node.body.params, map(self.bundle, node.inputs), strict=True)
            cells = [self.start(param, first, inner) for param, first in firsts]
            if node not in self.lessons:
                with self.inside(control.LOOP) as step:
                    step.what, step.inputs = node, [self.one_pass(node, cells)]
                return
            is_tail = mask == TRUE and inner is not None and self.common_passes(inner, cells)
            self.is_trusted, lanes_on = False, Cell(BOOL.dtype, WIDE)
            self.write(lanes_on, mask)
            with self.inside(control.LOOP) as step:
                is_on = self.read(lanes_on)
                self.path += (is_on,)
                again = self.all_of((is_on, self.one_pass(node, cells)))
                self.path = self.path[:-1]
                self.write(lanes_on, again)
                step.what, step.inputs = node, [again]
            self.freeze(step, is_on)
            if is_tail:
                self.plan.tails.add(step)

    def common_passes(self, inner: Counted, cells: list[dict[Hashable, Cell]]) -> bool:
        """Where only the counts differ, as in a triangle, first make the passes of all lanes."""
        if (inner.node, "apart") in self.lessons or (test := _only_end(inner)) is None:
            return False
        self.joint_test = test
        with self.inside(control.LOOP) as step:
            step.what, step.inputs = inner.node, [self.one_pass(inner.node, cells)]
        self.joint_test = None
        if self.plan.kind(step.inputs[0]) != UNIFORM:
            self.lessons.add((inner.node, "apart"))
        return True

    def start(self, param: Value, first: Bundle, inner: Counted | None) -> dict[Hashable, Cell]:
        is_counted = inner is not None
        if inner and param in inner.steps and self.is_linear(self.visible(first[INT.dtype])):
            # Its cell holds how far it has come, so that it stays linear.
            self.origins[param], first = self.visible(first[INT.dtype]), {}
        cells = {}
        for part, dtype in parts_of(param.type).items():
            value = first.get(part, steps.zero(dtype))
            is_wide = (param, part) in self.lessons or (is_counted and dtype.kind in "fc")
            cells[part] = Cell(dtype, max(self.plan.kind(self.visible(value)), WIDE * is_wide))
            if cells[part].kind == SERIAL:
                raise Unsuited
            self.write(cells[part], value)
        return cells

    def one_pass(self, node: Node, cells: list[dict[Hashable, Cell]]) -> Value:
        """Returns the condition for another pass."""
        before = {target: len(edges) for target, edges in self.edges.items()}
        for param, parts in zip(node.body.params, cells, strict=True):
            known = self.tagged(param.type) if TAG not in parts else {}
            self.bundles[param] = known | {part: self.read(cell) for part, cell in parts.items()}
            if param in self.origins:
                moved = Sym.of(self.bundles[param][INT.dtype]) + self.origins[param]
                self.bundles[param][INT.dtype] = moved
        self.region(node.body)
        following, depth = self.joined(node), len(self.path)
        back = [path[depth:] for path, _ in self.edges.pop(node)]
        again = self.any_of(back)
        out = [
            path[depth:]
            for target, edges in self.edges.items()
            for path, _ in edges[before.get(target, 0) :]
        ]
        if any(self.plan.kind(self.visible(each)) for path in back + out for each in path):
            self.lessons.add(node)
        with contextlib.ExitStack() as stack:
            self.narrow(stack, again)
            # What all ways back share says as much, if no way out has it too.
            shared = tuple(each for each in back[0] if all(each in path for path in back))
            if not any({*shared} <= {*path} for path in out):
                self.path = self.path[:depth] + shared
            for param, parts, bundle in zip(node.body.params, cells, following, strict=True):
                if param in self.origins:
                    bundle[INT.dtype] = (Sym.of(bundle[INT.dtype]) - self.origins[param]).plain()
                for part, cell in ((part, cell) for part, cell in parts.items() if part in bundle):
                    if self.plan.kind(self.visible(bundle[part])) > cell.kind:
                        self.lessons.add((param, part))
                    self.write(cell, bundle[part])
        return again

    def freeze(self, loop: Step, is_on: Value) -> None:
        """After the loop, each lane sees the values of its own last pass."""
        made = [step.result for step in steps.walk(loop.body) if step.result is not None]
        for value in (value for value in made if value not in self.renamed):
            cell = Cell(steps.dtype_of(value), WIDE)
            start = Step(steps.WRITE, [steps.zero(cell.dtype)], None, cell, kind=WIDE)
            self.steps.insert(self.steps.index(loop), start)
            loop.body.append(Step(steps.WRITE, [value], None, cell, is_on, WIDE))
            self.renamed[value] = self.read(cell)


def _only_end(loop: Counted) -> Node | None:
    """The test of an innermost loop that has no other way out, and one way back."""
    (test, *others), (*before, last) = loop.tests, loop.node.body.nodes
    if others or last.attrs.get("target") is not loop.node:
        return None
    if any(node.writes for node in before[: before.index(test)]):
        return None
    for node in loop.inside:
        turns = loop.leaves(node) or node.attrs.get("target") is loop.node
        if node.op is control.LOOP or (turns and node not in (last, *test.body.nodes)):
            return None
    return test
