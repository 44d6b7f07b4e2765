"""Writes the code of one rank, from a plan.

Each split root gets storage, and its views disappear: an operation reads windows on that storage
instead. Control flow stays as it is. An argument that is written is copied into storage at the
start, and back at the end.

    s = reduce x   ->   p = reduce (this rank's rows);  s = communicate<all-reduce> p
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.symbolic import Equalities, Sym
from pijit.ir.values import Constant, Value
from pijit.mpi import steps
from pijit.ops import arrays as ops
from pijit.ops import collectives, control, objects
from pijit.ops.elementwise import RULES
from pijit.sharding.agreement import opening
from pijit.sharding.groups import use_of
from pijit.sharding.joining import Joiner
from pijit.sharding.planning import Plan, Task
from pijit.sharding.storage import Memory, Storage
from pijit.sharding.windows import Layout
from pijit.transforms.pen import Pen, constant


def emit(plan: Plan) -> list[Node]:
    return _Emitter(plan).run()


class _Emitter:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.section, self.of = plan, plan.section, plan.of
        self.pen = Pen([], plan.section.enter.place)
        self.memory = Memory(plan, self.pen)
        self.stored, self.window = self.memory.stored, plan.groups.window
        self.joiner = Joiner(self.memory)
        self.changed: list[ArrayValue] = []  # arrays from outside, of which only a part is kept

    def run(self) -> list[Node]:
        section, memory = self.section, self.memory
        for group in self.plan.groups.all():
            for root in (m for m in group.members if group.is_split and not section.has(m)):
                own = memory.read(self.window(root), group.layout, section.equal, "")
                self.stored[root] = memory.fill(memory.storage_like(root), own)
                self.joiner.originals.append(root)
                self.changed.append(root)
        self.region(section.body, self.pen.nodes)
        if section.has_end:
            self.pen.place = section.enter.place
            self.joiner.finish(section.live_out)
        body = Region(nodes=self.pen.nodes)
        return opening(self.plan, body, [*memory.places.values()], self.changed) + body.nodes

    def region(self, region: Region, nodes: list[Node]) -> list[Node]:
        with self.pen.inside(nodes):
            for node in region.nodes:
                self.pen.place = node.place
                if node.snapshot is not None:
                    node.snapshot = self.joiner.snapshot(node)
                self.visit(node)
        return nodes

    def visit(self, node: Node) -> None:
        if node in self.plan.tasks:
            self.task(node, self.plan.tasks[node])
        elif node.op.is_view:
            self.view(node)
        elif node.op is collectives.ASSEMBLE:
            self.assemble(node)
        elif node.op is collectives.TAKE_BLOCK:
            self.take_block(node)
        elif node.op is control.KEEP:
            node.inputs = [value for value in node.inputs if not self.is_split(value)]
            self.pen.nodes += [node] * ("strategy" not in node.attrs)
        elif not _asks_for_newer_code(node):
            self.carry_over(node)

    def is_split(self, value: Value) -> bool:
        return isinstance(value, ArrayValue) and self.of(value).is_split

    def equal(self, node: Node) -> Equalities:
        return self.section.survey.equal[node]

    def read(self, node: Node, array: ArrayValue, space: Layout) -> ArrayValue:
        return self.memory.read(self.window(array), space, self.equal(node), "")

    # Nodes that need no rule

    def carry_over(self, node: Node) -> None:
        """It gets the storage of what it passes on, and whole copies of what it reads."""
        memory = self.memory
        written = self.written_in(node)
        if node.op is control.LOOP:
            self.before_loop(node, written)
        if node in self.section.leaving:
            self.joiner.finish([])
        node.inputs = [self.operand(node, position) for position in range(len(node.inputs))]
        for values in (node.results, node.region.params if node.region else []):
            for position, root in enumerate(values):
                if isinstance(root, ArrayValue) and self.is_split(root):
                    self.stored[root] = memory.storage_like(root)
                    values[position] = self.stored[root].array
                    values[position].serial = root.serial
        node.define(node.results)
        self.pen.nodes.append(node)
        if node.region is not None:
            outer = memory.known.without(written)
            memory.known = memory.known.without(written if node.op is control.LOOP else ())
            node.region.nodes = self.region(node.region, [])
            memory.known = outer

    def operand(self, node: Node, position: int) -> Any:
        value, groups = node.inputs[position], self.plan.groups
        phi = groups.received.get(node, {}).get(position)
        if phi is None or not self.is_split(phi):
            reason = self.of(phi).whole if phi is not None else use_of(node)
            return self.memory.whole(value, reason or "") if self.is_split(value) else value
        if (node, position) not in groups.copied:
            return self.stored[self.window(value).root].array
        own = self.read(node, value, self.of(phi).layout)
        return self.memory.fill(self.memory.storage_like(phi), own).array

    def written_in(self, node: Node) -> set[Value]:
        inside = node.region.walk() if node.region else ()
        targets = (each.inputs[0] for each in inside if each in self.plan.tasks and each.writes)
        return {member for target in targets for member in self.of(target).members}

    def before_loop(self, loop: Node, written: set[Value]) -> None:
        """Communicate once for the arrays that it reads and does not change."""
        for node in loop.body.walk():
            self.pen.place = node.place
            for window, space in self.plan.demands(node):
                if window.root in self.stored and window.root not in written:
                    self.memory.prepare(window, space, self.equal(node), self.reason(node))
        self.pen.place = loop.place

    def reason(self, node: Node) -> str:
        """Why the node may need more than this rank's part."""
        if node not in self.plan.tasks:
            return use_of(node)
        array = node.inputs[0] if node.writes else node.result
        is_other = isinstance(array, ArrayValue) and self.of(array).whole
        return self.of(array).whole or "" if is_other else ""

    def view(self, node: Node) -> None:
        base, result, pen = node.inputs[0], node.result, self.pen
        if not self.is_split(base):
            pen.nodes.append(node)
        elif self.is_split(result):
            self.joiner.dropped.add(node)
            if self.window(result).root is result:
                self.alias(node)
        else:
            pen.repeat(node, [self.memory.whole(base, use_of(node)), *node.inputs[1:]], result)

    def alias(self, node: Node) -> None:
        """A reshape, or the real or imaginary part, of an array that no longer changes."""
        pen, storage = self.pen, self.memory.storage_like(node.result)
        own = self.read(node, node.inputs[0], self.plan.base_layout(node))
        if node.op is ops.PART:
            strides = [2 * stride for stride in own.strides]
            made = arrays.strided(node.result.dtype, storage.counts, strides, own.type.order)
        else:
            own = own if own.type.is_contiguous else pen.copy(own, own.shape)
            made = arrays.dense(own.dtype, storage.counts)
        pen.repeat(node, [own], made)
        if storage.has_halo:
            self.memory.fill(storage, made)
        else:
            storage.array = made
        self.stored[node.result] = storage

    def assemble(self, node: Node) -> None:
        memory, block, root, group = self.memory, node.inputs[0], node.result, self.of(node.result)
        given = memory.storage(root, self.plan.even(root, node))
        given.array = self.pen.view(block, [(n,) for n in range(root.ndim)], given.counts)
        changes = self.plan.groups.may_change(root)
        writes_back = changes and node.attrs["writes_back"]
        self.changed += [block] * writes_back
        if not group.is_split:
            memory.gather(given, root, group.whole or "")
        elif group.layout != given.layout:
            own = memory.fetch(given, self.window(root), group.layout, "")
            self.stored[root] = memory.fill(memory.storage_like(root), own)
        elif len(group.members) > 1 or any(map(any, group.halos.values())) or changes > writes_back:
            self.stored[root] = memory.fill(memory.storage_like(root), given.array)
        else:
            self.stored[root], writes_back = given, False
        if writes_back:
            self.joiner.deposits.append((root, given))

    def take_block(self, node: Node) -> None:
        """The block shows the storage itself, if that is laid out as a new array would be."""
        array, block = node.inputs[0], node.result
        own = self.read(node, array, self.plan.even(array, node))
        if not (self.is_split(array) and own.type.is_contiguous and own.type.writeable):
            own = self.pen.copy(own, own.shape)
        self.pen.node(ops.RESHAPE, [own], block)

    # Array operations

    def task(self, node: Node, task: Task) -> None:
        arrays_used = [v for v in (*node.inputs, *node.results) if isinstance(v, ArrayValue)]
        if not task.space and not any(map(self.is_split, arrays_used)):
            return self.pen.nodes.append(node)
        inputs, is_scattered = list(node.inputs), node.op is ops.SCATTER
        is_shared = is_scattered and bool(task.space) and not self.is_split(node.inputs[0])
        for position, window in task.windows.items():
            is_same = window is self.plan.works[node].windows[position] and node.op is not ops.LOAD
            is_cut = any(axis.loop in task.space for axis in window.axes)
            if (self.is_split(window.root) or is_cut or not is_same) and (
                position or not is_shared
            ):
                reason = self.reason(node)
                inputs[position] = self.memory.read(window, task.space, self.equal(node), reason)
        bounds = [self.memory.bounds(task.space.get(n), e) for n, e in enumerate(task.work.extents)]
        for index in (task.work.indices[position] for position in task.followed):
            if index.margin:
                first = (bounds[index.loop][0] + index.start).plain()
                inputs[index.position] = self.pen.apply("subtract", inputs[index.position], first)
            else:
                inputs[index.position] = self.pen.positions([n for _, n in bounds], index.loop)
        if is_shared:
            return self.scatter_to_whole(node, task, inputs)
        if node.op is ops.LOAD:
            self.pen.repeat(node, inputs[:1], node.result)
        elif node.op is ops.STORE:
            self.pen.assign(*inputs[:2])
        elif node.writes:
            self.pen.repeat(node, inputs)
        else:
            if node.op is ops.IOTA:
                inputs[0] = Sym.of(inputs[0]) + bounds[0][0] * inputs[1]
            self.compute(node, task, lambda result: self.pen.repeat(node, inputs, result))
        if node.writes:
            self.memory.known = self.memory.known.without(self.of(node.inputs[0]).members)
        return None

    def compute(self, node: Node, task: Task, make: Callable[[Value], Node]) -> None:
        memory, result, loops = self.memory, node.result, task.work.result
        partial = {loop: cut for loop, cut in task.space.items() if loop not in loops}
        if not isinstance(result, ArrayValue):
            own = make(Value(result.type) if partial else result).result
            return self.all_reduce(task, partial, own, result)
        layout = {axis: task.space[loop] for axis, loop in enumerate(loops) if loop in task.space}
        if not layout:
            return self.all_reduce(task, partial, make(result).result)
        storage = memory.storage_like(result) if self.is_split(result) else None
        part = memory.storage(result, layout) if storage is None or storage.has_halo else storage
        self.all_reduce(task, partial, make(part.array).result)
        if storage is None:
            memory.gather(part, result, self.of(result).whole or "")
        else:
            self.keep(result, storage if part is storage else memory.fill(storage, part.array))
        return None

    def keep(self, root: ArrayValue, storage: Storage) -> None:
        self.stored[root], storage.array.serial = storage, root.serial

    def all_reduce(self, task: Task, cuts: Layout, own: Value, *result: Value) -> None:
        if cuts:
            lines = tuple(sorted(cut.line for cut in cuts.values()))
            self.memory.communicate(steps.AllReduce((task.work.combine, lines)), [own], *result)

    def scatter_to_whole(self, node: Node, task: Task, inputs: list[Any]) -> None:
        """Each rank scatters its values into an array of its own, and those are combined."""
        pen, target, rule = self.pen, node.inputs[0], node.attrs["rule"]
        total = pen.copy(_identity(task.work.combine, target), target.shape)
        window = self.window(total).on(node.attrs["axes"])
        pen.repeat(node, [self.memory.read(window, task.space, self.equal(node), ""), *inputs[1:]])
        self.all_reduce(task, task.space, total)
        pen.assign(target, pen.map(RULES[rule.name], target.dtype, target, total))


def _identity(ufunc: np.ufunc, target: ArrayValue) -> Constant:
    """What changes no element that it is combined with."""
    dtype = target.dtype
    if ufunc is np.add:
        return constant(-0.0 if dtype.kind in "fc" else 0, dtype)
    if ufunc.identity is not None:
        return Constant(np.array(ufunc.identity).astype(dtype)[()])
    if dtype.kind == "f":
        return constant(np.inf if ufunc is np.minimum else -np.inf, dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return constant(high if ufunc is np.minimum else low, dtype)


def _asks_for_newer_code(node: Node) -> bool:
    """Such a check would make one rank leave its loop by itself."""
    source = node.inputs[0].node if node.op is control.CHECK else None
    return source is not None and source.op is objects.IS_CURRENT
