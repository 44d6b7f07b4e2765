"""Walks a frame's control flow, and lays it out as nested regions.

Each basic block is captured once, with the join of the states that reach it. There are three
exceptions. A loop over a few known items is unrolled, so that the items may differ in type. A
loop is captured once for each phase of its generators. And a handler is captured once for each
exception that reaches it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from pijit.abstract import values as kinds
from pijit.abstract.emitter import Edge
from pijit.abstract.joins import Label
from pijit.abstract.loops import capture_loop
from pijit.abstract.snapshots import GENERATOR
from pijit.abstract.state import PUSH, Delivery, Frame, State
from pijit.abstract.values import Abstract, DeadEnd, Decline, Parts, Ref, Unsupported
from pijit.capture.narrowing import Narrower
from pijit.cpython import ADVANCES, Block, Flow, Instr, Undecodable
from pijit.ir import types
from pijit.ir.levels import Level
from pijit.ir.values import UNBOUND, Value
from pijit.ops import control, objects
from pijit.special_funcs import iterators, wide

MAX_DEPTH = 24  # of inlined calls
UNROLL_NODES = 4000  # a loop that has grown this large is not unrolled further
MAX_PHASES = 12  # copies of one loop
PHASE_NODES = 6000
MAX_COPIES = 4


@dataclass
class Walk:
    """One pass over a frame: where its jumps, returns and yields go."""

    flow: Flow
    returns: Label
    yields: Label | None
    block: Block  # the one being captured
    copies: int = 0  # of blocks that paths reached in different phases
    is_raising: bool = False  # whether it can only end in `raise`
    ahead: dict[Block, Label] = field(default_factory=dict)
    headers: dict[Block, Label] = field(default_factory=dict)
    again: dict[Block, Label] = field(default_factory=dict)  # the same block, in another phase


@dataclass
class _Loop:
    header: Block
    assigned: frozenset[str]
    cost: int
    budget: int  # the count of nodes at which unrolling stops
    phases: int = 0
    is_peeled: bool = False


def phase_of(state: State, roots: Iterable[Abstract] | None = None) -> Hashable:
    """Where the generators stand that the innermost frame, or `roots`, can reach."""
    if not any(isinstance(held, Parts) and held.kind is GENERATOR for held in state.heap.values()):
        return frozenset()
    frame = state.frames[-1]
    pending = [*frame.variables.values(), *frame.stack] if roots is None else list(roots)
    found: dict[Ref, Any] = {}
    while pending:
        value = pending.pop()
        if isinstance(value, Parts):
            pending += value.items
        elif isinstance(value, Ref) and value not in found:
            if isinstance(held := state.heap.get(value), Parts):
                found[value] = held.static if held.kind is GENERATOR else None
                pending.append(held)
    return frozenset((ref.site, static) for ref, static in found.items() if static is not None)


class Walker(Narrower):
    walks: tuple[Walk, ...] = ()  # one for each frame
    phase_limit: int | None = None  # the count of nodes at which phases stop being kept apart
    was_cut_short = False
    heap_limit = 32  # virtual objects, above which the dead ones are dropped
    splits = 0  # union arguments that the call in hand has told apart
    nesting = 0  # calls in hand within the present instruction

    @property
    def walk(self) -> Walk:
        return self.walks[-1]

    def step(self, instr: Instr) -> Value | None:
        """Capture one instruction. A branch returns the condition under which it jumps."""
        raise NotImplementedError

    # The stack

    def push(self, *values: Abstract) -> None:
        self.frame.stack += values

    def pop(self, count: int) -> list[Abstract]:
        stack = self.frame.stack
        values = [self.narrowed(value) for value in stack[len(stack) - count :]]
        del stack[len(stack) - count :]
        return values

    def pop_one(self) -> Abstract:
        return self.narrowed(self.frame.stack.pop())

    def apply(self, function: Any, *args: Any, delivery: Delivery = PUSH) -> None:
        result = self.call_delivering(delivery, function, *args)
        if delivery:
            self.push(result)

    def advance_slot(self, depth: int, stop: Callable[[], None]) -> Abstract:
        """The next item of an iterator on the stack."""
        self.delivery = PUSH
        try:
            with self.attempt():
                item, iterator = iterators.advance(self, self.frame.stack[depth], stop)
        except (Decline, Unsupported):
            self.frame.stack[depth] = boxed = self.box(self.frame.stack[depth])
            item, iterator = iterators.advance(self, boxed, stop)
        self.frame.stack[depth] = iterator
        return item

    # Frames

    def make_cells(self, frame: Frame) -> None:
        for name in sorted(frame.program.cells.difference(frame.program.freevars)):
            ref = Ref((frame.path, name))
            self.state.heap[ref] = Parts(kinds.CELL, None, (frame.variables.get(name, UNBOUND),))
            frame.variables[name] = ref

    def enter_frame(self, frame: Frame, returns: Label, yields: Label | None = None) -> None:
        if len(self.state.frames) > MAX_DEPTH:
            raise Unsupported(f"calls are nested more than {MAX_DEPTH} deep")
        self.state.frames.append(frame)
        self.run_frame(returns, yields)

    def leave_frame(self) -> None:
        frames = self.state.frames
        if len(frames) > 1:
            frames[-2:] = [frames[-2].copy()]
        else:
            frames[0].variables, frames[0].stack = {}, []

    def run_frame(self, returns: Label, yields: Label | None = None) -> None:
        """Capture the innermost frame from its present instruction, until every path has ended."""
        flow = self._flow()
        outer = self.walks, self.delivery, self.splits, self.nesting
        self.walks += (Walk(flow, returns, yields, flow.entry),)
        self.splits = self.nesting = 0
        try:
            self.place(flow.entry)
        finally:
            self.walks, self.delivery, self.splits, self.nesting = outer

    def _flow(self) -> Flow:
        frame = self.frame
        if frame.program.has_handlers and self.catch_site_of(frame).failures:
            with contextlib.suppress(Undecodable):
                return frame.program.flow(frame.index, catching=True)
        try:
            return frame.program.flow(frame.index)
        except Undecodable as error:
            raise Unsupported(str(error)) from None

    # Blocks

    def place(self, first: Block, entered: bool = False) -> None:
        """Capture a block and all that it dominates. `entered`: its loop is already open."""
        pending: list[tuple[Block, Label | None]] = [(first, None)]
        walk = self.walk

        def later(blocks: list[Block], labels: dict[Block, Label] = walk.ahead) -> None:
            for each in reversed(blocks):
                labels[each] = self.open()
                pending.append((each, labels[each]))

        while pending:
            block, label = pending.pop()
            if label is not None:
                if len(groups := self._kept_apart(block, label)) > 1:
                    pending += [(block, each) for each in groups]
                    continue
                self.close(label)
                if not self.alive:
                    continue
            if len(self.walks) == 1 and len(self.state.heap) > self.heap_limit:
                self._forget_garbage()
            with contextlib.suppress(DeadEnd):
                if block.is_loop and not (entered and block is first):
                    later(block.exits)
                    self.loop(block)
                    continue
                advances = self.frame.program.instrs[block.start].op in ADVANCES
                later([block] * advances, walk.again)
                later(block.followers)
                later([each for each in block.successors[1:] if advances and self.is_inline(each)])
                following = self.execute(block)
                if following is not None and self.is_inline(following):
                    pending.append((following, None))
                elif following is not None:
                    self.go_to(following)

    def _forget_garbage(self) -> None:
        """Every branch copies the heap. Between the blocks of the outermost frame, no entry is at
        work, so only that frame refers to anything."""
        reachable = self.state.reachable()
        self.state.heap = {ref: held for ref, held in self.state.heap.items() if ref in reachable}
        self.heap_limit = 2 * len(reachable) + Walker.heap_limit

    def _kept_apart(self, block: Block, label: Label) -> list[Label]:
        """A label for each group of paths that needs its own copy of the block."""
        walk = self.walk
        if block.is_handler:
            return list(self.regroup(label, id))
        if walk.again.get(block) is label:
            return list(self.regroup(label, _phase_at))
        phases = {_phase_at(edge) for edge in self.edges if edge.label is label}
        if len(phases) < 2 or walk.copies >= MAX_COPIES or not self.may_copy():
            return [label]
        groups = list(self.regroup(label, _phase_at))
        walk.copies += len(groups[1:])
        return groups

    def regroup(self, label: Label, key: Callable[[Edge], Hashable]) -> dict[Label, Hashable]:
        """Give the paths that have arrived one label for each key, all at the same position."""
        keys = {edge: key(edge) for edge in self.edges if edge.label is label}
        distinct = dict.fromkeys(keys.values())
        if len(distinct) < 2:
            return dict.fromkeys([label], *distinct) if distinct else {}
        labels = {each: Label(label.region, label.start) for each in distinct}
        self.redirect({edge: labels[each] for edge, each in keys.items()})
        return {new: each for each, new in labels.items()}

    def redirect(self, labels: dict[Edge, Label]) -> None:
        self.edges = [
            Edge(labels[edge], edge.region, edge.state, edge.value) if edge in labels else edge
            for edge in self.edges
        ]

    def is_inline(self, block: Block) -> bool:
        return not block.labelled and block not in self.walk.headers

    def go_to(self, block: Block) -> None:
        self.drop_dead(block.start)
        for name, value in self.frame.variables.items():
            if isinstance(value, Parts):
                with self.detailed(name):
                    self.frame.variables[name] = wide.stored(self, value)
        self.arrive(self.walk.headers.get(block) or self.walk.ahead[block])

    def drop_dead(self, index: int) -> None:
        frame = self.frame
        frame.index, frame.variables = index, frame.needed(frame.program.live(index))

    def begin(self, instr: Instr) -> None:
        """Note the position, and take a checkpoint here if one is due."""
        frame, state = self.frame, self.state
        frame.index = instr.index
        if instr.resumable and (
            state.checkpoint is None or (state.stale and not frame.is_definition)
        ):
            state.take_checkpoint()

    def is_left_to_python(self, block: Block) -> bool:
        return block.doomed and not self.catches(block.raises_at)

    def raise_site(self, block: Block) -> Any:
        return self.catch_site(block.raises_at) or self.site("raise")

    def execute(self, block: Block) -> Block | None:
        """Capture a block's instructions, and return the block that this path goes on with."""
        instrs = self.frame.program.instrs
        self.walk.block = block
        self.walk.is_raising = block.doomed or instrs[block.stop - 1].op == "raise"
        if self.is_left_to_python(block):
            self.begin(instrs[block.start])
            self.node(control.EXIT, [], site=self.raise_site(block))
            raise DeadEnd
        jumps = None
        for instr in instrs[block.start : block.stop]:
            self.begin(instr)
            jumps = self.step(instr)
        if not self.alive:
            return None
        return block.successors[0] if jumps is None else self._branch_on(jumps, block)

    def _branch_on(self, jumps: Value, block: Block) -> Block:
        stay, leave = block.successors
        keeps = self.frame.program.instrs[block.stop - 1].op == "branch_keep"

        def follow(target: Block) -> Block:
            if keeps and target is stay:
                self.frame.stack.pop()
            return target

        if (known := self.decided(jumps)) is not None:
            return follow(leave if known else stay)
        # The shorter arm is nested, so that long chains of tests stay flat.
        nested, rest = leave, stay
        if self.size(stay) < self.size(leave):
            nested, rest, jumps = stay, leave, self.negate(jumps)
        if self.state.checkpoint is not None and self.is_left_to_python(nested):
            self.emit(control.CHECK, [self.negate(jumps)], site=self.raise_site(nested))
        else:
            with self.when(jumps):
                self.assume(jumps, True)
                (self.place if self.is_inline(nested) else self.go_to)(follow(nested))
        self.assume(jumps, False)
        return follow(rest)

    def size(self, block: Block) -> int:
        return -1 if block.doomed else block.weight if self.is_inline(block) else 0

    # Loops

    def loop(self, header: Block) -> None:
        instrs, blocks = self.frame.program.instrs, self.walk.flow.blocks
        inside = [i for start in header.loop for i in instrs[start : blocks[start].stop]]
        assigned = frozenset(instr.arg for instr in inside if instr.op == "store_local")
        cost = sum(8 if instr.op == "call" else 1 for instr in inside)
        is_outermost = self.phase_limit is None and bool(phase_of(self.state))
        too_many = "has too many phases", self.frame.path, header.start
        if is_outermost:
            allowed = 0 if too_many in self.session.memory else PHASE_NODES
            self.phase_limit = self.session.emitted + allowed
        try:
            self._passes(_Loop(header, assigned, cost, self.session.emitted + UNROLL_NODES), {})
        finally:
            self.walk.headers.pop(header, None)
            if is_outermost:
                if self.was_cut_short and too_many not in self.session.memory:
                    self.session.memory[too_many] = self.session.dirty = True
                self.phase_limit, self.was_cut_short = None, False

    def may_copy(self) -> bool:
        """Whether another phase may get its own copy of some code. Nested generators multiply
        their phases, so a loop and all that it inlines share one budget."""
        is_over = self.phase_limit is not None and self.session.emitted >= self.phase_limit
        self.was_cut_short |= is_over
        return not is_over

    def _passes(self, loop: _Loop, enclosing: dict[Hashable, Label]) -> None:
        """Capture a loop from its present phase. `enclosing`: its copies that are open."""
        header = loop.header
        first = self.frame.program.instrs[header.start]
        while first.op == "for_iter" and self.session.emitted < loop.budget:
            if not iterators.unrolls(self, self.frame.stack[-1], loop.cost):
                if loop.is_peeled or not iterators.is_starting(self, self.frame.stack[-1]):
                    break
                if not self.may_copy():
                    break
                loop.is_peeled = True
            onward = self._one_pass(header, enclosing)
            if len(onward) != 1:
                return self._other_phases(loop, onward, enclosing)
            self.gather(onward[0])
        self.drop_dead(header.start)
        phase, phases = phase_of(self.state), loop.phases + 1

        def body(label: Label) -> None:
            loop.phases = phases
            self.begin(first)
            self.node(control.POLL, []).snapshot = self.throw_snapshot()
            if self.state.checkpoint is not None:
                self.check(self.emit(objects.IS_CURRENT, [], types.BOOL), "types are known")
            if phases >= MAX_PHASES:
                self.walk.headers[header] = label
                return self.place(header, entered=True)
            around = enclosing | {phase: label}
            return self._other_phases(loop, self._one_pass(header, around), around)

        return capture_loop(self, (self.frame.path, header.start, phase), loop.assigned, body)

    def _one_pass(self, header: Block, enclosing: dict[Hashable, Label]) -> list[Label]:
        """Capture the body once. Returns a label for each new phase in which it comes back."""
        label = self.walk.headers[header] = self.open()
        self.place(header, entered=True)
        groups = self.regroup(label, _phase_at)
        if enclosing and not enclosing.keys() >= {*groups.values()} and not self.may_copy():
            enclosing = dict.fromkeys(groups.values(), [*enclosing.values()][-1]) | enclosing
        known = {each: enclosing[phase] for each, phase in groups.items() if phase in enclosing}
        self.redirect({edge: known[edge.label] for edge in self.edges if edge.label in known})
        return [each for each in groups if each not in known]

    def _other_phases(
        self, loop: _Loop, labels: list[Label], enclosing: dict[Hashable, Label]
    ) -> None:
        for label in labels:
            with contextlib.suppress(DeadEnd):
                self.gather(label)
                self._passes(loop, enclosing)
        self.alive = False

    def hand_over(self, reason: str) -> NoReturn:
        """Leave the rest of the path to CPython, because the instruction has no other form."""
        site = self.site("unsupported")
        try:
            self.node(control.EXIT, [], site=site, level=Level.LAX, reason=reason)
        except Decline:
            raise Unsupported(reason) from None
        raise DeadEnd


def _phase_at(edge: Edge) -> Hashable:
    return phase_of(edge.state)
