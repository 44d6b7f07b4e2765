"""Walks a frame's control flow, and lays it out as nested regions.

Each basic block is captured once, with the join of the states that reach it. But a handler is
captured once for each exception that reaches it, and paths whose generators are in different
phases are kept apart while that is cheap.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from pijit.abstract import values as kinds
from pijit.abstract.emitter import Edge
from pijit.abstract.joins import Label
from pijit.abstract.state import PUSH, Delivery, Frame
from pijit.abstract.values import Abstract, DeadEnd, Decline, Parts, Ref, Unsupported
from pijit.capture.narrowing import Narrower
from pijit.capture.phases import phase_at
from pijit.cpython import ADVANCES, Block, Flow, Instr, Undecodable
from pijit.ir.levels import Level
from pijit.ir.values import UNBOUND, Value
from pijit.ops import control
from pijit.special_funcs import iterators, wide

MAX_DEPTH = 24  # of inlined calls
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


class Walker(Narrower):
    walks: tuple[Walk, ...] = ()  # one for each frame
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
            return list(self.regroup(label, phase_at))
        phases = {phase_at(edge) for edge in self.edges if edge.label is label}
        if len(phases) < 2 or walk.copies >= MAX_COPIES or not self.may_copy():
            return [label]
        groups = list(self.regroup(label, phase_at))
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
        self.go_to_label(block, self.walk.headers.get(block) or self.walk.ahead[block])

    def go_to_label(self, block: Block, label: Label) -> None:
        self.drop_dead(block.start)
        for name, value in self.frame.variables.items():
            if isinstance(value, Parts):
                with self.detailed(name):
                    self.frame.variables[name] = wide.stored(self, value)
        self.arrive(label)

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

    def loop(self, header: Block) -> None:
        raise NotImplementedError

    def may_copy(self) -> bool:
        """Whether one more phase may get its own copy of some code."""
        raise NotImplementedError

    def hand_over(self, reason: str) -> NoReturn:
        """Leave the rest of the path to CPython, because the instruction has no other form."""
        site = self.site("unsupported")
        try:
            self.node(control.EXIT, [], site=site, level=Level.LAX, reason=reason)
        except Decline:
            raise Unsupported(reason) from None
        raise DeadEnd
