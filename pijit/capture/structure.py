"""Walks a frame's control flow, and lays it out as nested regions.

Each basic block is captured once, with the join of the states that reach it. A loop over a few
known items is unrolled instead, so that the items may differ in type.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field

from pijit.abstract.builder import Builder
from pijit.abstract.joins import Label
from pijit.abstract.loops import capture_loop
from pijit.abstract.values import DeadEnd, Decline, Unsupported
from pijit.cpython import Block, Flow, Instr, Undecodable
from pijit.ir import types
from pijit.ir.levels import Level
from pijit.ir.values import Value
from pijit.ops import control, objects
from pijit.special_funcs import iterators

UNROLL_NODES = 4000  # a loop that has grown this large is not unrolled further


@dataclass
class Walk:
    """One pass over a frame: where its jumps, returns and yields go."""

    flow: Flow
    returns: Label
    yields: Label | None
    ahead: dict[Block, Label] = field(default_factory=dict)
    headers: dict[Block, Label] = field(default_factory=dict)


class Walker(Builder):
    walk: Walk

    def step(self, instr: Instr) -> Value | None:
        """Capture one instruction. A branch returns the condition under which it jumps."""
        raise NotImplementedError

    def run_frame(self, returns: Label, yields: Label | None = None) -> None:
        """Capture the innermost frame from its present instruction, until every path has ended."""
        try:
            flow = self.frame.program.flow(self.frame.index)
        except Undecodable as error:
            raise Unsupported(str(error)) from None
        outer, delivery = getattr(self, "walk", None), self.delivery
        self.walk = Walk(flow, returns, yields)
        try:
            self.place(flow.entry)
        finally:
            self.walk, self.delivery = outer, delivery  # type: ignore[assignment]

    def place(self, first: Block, entered: bool = False) -> None:
        """Capture a block and all that it dominates. `entered`: its loop is already open."""
        pending: list[tuple[Block, Label | None]] = [(first, None)]

        def later(blocks: list[Block]) -> None:
            for each in reversed(blocks):
                self.walk.ahead[each] = self.open()
                pending.append((each, self.walk.ahead[each]))

        while pending:
            block, label = pending.pop()
            if label is not None:
                self.close(label)
                if not self.alive:
                    continue
            with contextlib.suppress(DeadEnd):
                if block.is_loop and not (entered and block is first):
                    later(block.exits)
                    self.loop(block)
                    continue
                later(block.followers)
                if self.frame.program.instrs[block.stop - 1].op == "for_iter":
                    later([target for target in block.successors[1:] if self.is_inline(target)])
                following = self.execute(block)
                if following is not None and self.is_inline(following):
                    pending.append((following, None))
                elif following is not None:
                    self.go_to(following)

    def is_inline(self, block: Block) -> bool:
        return not block.labelled and block not in self.walk.headers

    def go_to(self, block: Block) -> None:
        self.drop_dead(block.start)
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

    def execute(self, block: Block) -> Block | None:
        """Capture a block's instructions, and return the block that this path goes on with."""
        instrs = self.frame.program.instrs
        if block.doomed:
            self.begin(instrs[block.start])
            self.exit()
        jumps = None
        for instr in instrs[block.start : block.stop]:
            self.begin(instr)
            jumps = self.step(instr)
        if not self.alive:
            return None
        if jumps is None:
            return block.successors[0]
        stay, leave = block.successors
        keeps = instrs[block.stop - 1].op == "branch_keep"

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
        if nested.doomed:
            self.check(self.negate(jumps), "raise")
            return follow(rest)
        with self.when(jumps):
            (self.place if self.is_inline(nested) else self.go_to)(follow(nested))
        return follow(rest)

    def size(self, block: Block) -> int:
        return -1 if block.doomed else block.weight if self.is_inline(block) else 0

    def loop(self, header: Block) -> None:
        instrs, blocks = self.frame.program.instrs, self.walk.flow.blocks
        inside = [i for start in header.loop for i in instrs[start : blocks[start].stop]]
        is_for = instrs[header.start].op == "for_iter"
        cost = sum(8 if instr.op == "call" else 1 for instr in inside)
        budget = self.session.emitted + UNROLL_NODES
        try:
            while is_for and self.session.emitted < budget:
                if not iterators.unrolls(self, self.frame.stack[-1], cost):
                    break
                label = self.walk.headers[header] = self.open()
                self.place(header, entered=True)
                self.gather(label)

            def body(label: Label) -> None:
                self.walk.headers[header] = label
                self.begin(instrs[header.start])
                self.node(control.POLL, []).snapshot = self.throw_snapshot()
                if self.state.checkpoint is not None:
                    self.check(self.emit(objects.IS_CURRENT, [], types.BOOL), "types are known")
                self.place(header, entered=True)

            self.drop_dead(header.start)
            assigned = frozenset(instr.arg for instr in inside if instr.op == "store_local")
            capture_loop(self, (self.frame.path, header.start), assigned, body)
        finally:
            self.walk.headers.pop(header, None)

    def hand_over(self, reason: str) -> None:
        """Leave the rest of the path to CPython, because the instruction has no other form."""
        try:
            self.node(
                control.EXIT, [], site=self.site("unsupported"), level=Level.LAX, reason=reason
            )
        except Decline:
            raise Unsupported(reason) from None
        raise DeadEnd
