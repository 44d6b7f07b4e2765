"""Recover nested loops and branches from jumps, using dominators alone.

This is the analysis behind Ramsey's "Beyond Relooper". Every block gets exactly one place: inline
at the only jump that reaches it, or after a labelled region that encloses all of the jumps to it.
A consumer lays a block out as below, where the last of a list is the outermost region. A jump is
then `continue` to an enclosing header, `break` to a labelled block, or the block itself, inline.

    region exits[0]:
        loop:                           # only if block.is_loop
            region followers[0]:
                the block's instructions
            followers[0]
    exits[0]

Whatever leaves a loop is placed after it, so the body of a loop holds only code that can repeat.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from pijit.cpython.instructions import ADVANCES, Instr, Undecodable


@dataclass(slots=True, eq=False, repr=False)
class Block:
    # A half-open range of instructions. The last may fall through to the block at `stop`.
    start: int
    stop: int
    # One for each edge: the fall-through first, then the jump target.
    successors: list[Block] = field(default_factory=list)
    # Where an exception goes, in a flow that includes handlers. It is always labelled.
    catcher: Block | None = None
    is_handler: bool = False
    # For the header of a natural loop: the starts of its members, and whether none is a header.
    is_loop: bool = False
    loop: frozenset[int] = frozenset()
    innermost: bool = False
    # Placed as a follower or an exit instead of inline.
    labelled: bool = False
    # The labelled blocks that this one immediately dominates and that leave no loop.
    followers: list[Block] = field(default_factory=list)
    # The blocks for which this is the outermost loop that holds their dominator but not them.
    exits: list[Block] = field(default_factory=list)
    # The number of instructions that this block dominates, its own included.
    weight: int = 0
    # Every path from here ends in `raise`, with no loop or `yield` on the way.
    doomed: bool = False
    # If so, the index of one of those `raise` instructions.
    raises_at: int = 0

    @property
    def targets(self) -> list[Block]:
        return self.successors if self.catcher is None else [*self.successors, self.catcher]

    def __repr__(self) -> str:
        return f"Block({self.start}:{self.stop})"


@dataclass(slots=True, eq=False)
class Flow:
    entry: Block
    # By start, in reverse postorder.
    blocks: dict[int, Block]


def structure(instrs: Sequence[Instr], entry: int, catching: bool = False) -> Flow:
    order = _reverse_postorder(_split(instrs, entry, catching))
    rank = {block: number for number, block in enumerate(order)}
    forward: dict[Block, list[Block]] = {block: [] for block in order}
    backward: dict[Block, list[Block]] = {block: [] for block in order}
    for block in order:
        for successor in block.targets:
            (forward if rank[successor] > rank[block] else backward)[successor].append(block)

    dominator = _immediate_dominators(order, rank, forward)
    # Reverse postorder meets an outer header before the inner ones, so these are outermost first.
    enclosing: dict[Block, list[Block]] = {block: [] for block in order}
    for header in order:
        if not backward[header]:
            continue
        members = _natural_loop(header, forward, backward)
        if header is not order[0] and order[0] in members:
            raise Undecodable(f"a loop with two entries, near line {instrs[header.start].line}")
        header.is_loop = True
        header.loop = frozenset(member.start for member in members)
        header.innermost = not any(backward[member] for member in members - {header})
        for member in members:
            enclosing[member].append(header)

    for block in order[1:]:
        left = [each for each in enclosing[dominator[block]] if block.start not in each.loop]
        block.labelled = bool(left) or len(forward[block]) > 1 or block.is_handler
        if block.labelled:
            (left[0].exits if left else dominator[block].followers).append(block)

    for block in reversed(order):
        block.weight += block.stop - block.start
        if block in dominator:
            dominator[block].weight += block.weight
        if block.successors:
            block.doomed = not block.is_loop and all(each.doomed for each in block.successors)
            block.raises_at = block.successors[0].raises_at
        else:
            block.doomed = instrs[block.stop - 1].op in ("raise", "reraise")
            block.raises_at = block.stop - 1
        block.doomed &= block.catcher is None
    return Flow(order[0], {block.start: block for block in order})


def _split(instrs: Sequence[Instr], entry: int, catching: bool) -> Block:
    """Cut what `entry` reaches into linked blocks, and return the first."""

    def goes_on(instr: Instr) -> bool:
        if instr.successors != [instr.index + 1] or instr.op == "jump":
            return False
        following = instrs[instr.index + 1]
        return following.op not in ADVANCES and (not catching or following.catcher == instr.catcher)

    starts, pending = {entry}, [entry]
    ends: dict[int, list[int]] = {}
    seen: set[int] = set()
    while pending:
        index = pending.pop()
        if catching and (catcher := instrs[index].catcher) and catcher.start not in starts:
            starts.add(catcher.start)
            pending.append(catcher.start)
        while index not in seen:
            seen.add(index)
            if goes_on(instrs[index]):
                index += 1
            else:
                successors = ends[index] = instrs[index].successors
                starts.update(successors)
                pending += successors

    blocks = {start: Block(start, start + 1) for start in starts}
    for block in blocks.values():
        while block.stop - 1 not in ends and block.stop not in starts:
            block.stop += 1
        block.successors = [blocks[start] for start in ends.get(block.stop - 1, [block.stop])]
        if catching and (catcher := instrs[block.start].catcher):
            block.catcher = blocks[catcher.start]
            block.catcher.is_handler = True
    return blocks[entry]


def _reverse_postorder(entry: Block) -> list[Block]:
    """Jump targets are visited first, which keeps the result close to the order of the source."""
    finished: list[Block] = []
    seen = {entry}
    path = [(entry, reversed(entry.targets))]
    while path:
        for successor in path[-1][1]:
            if successor not in seen:
                seen.add(successor)
                path.append((successor, reversed(successor.targets)))
                break
        else:
            finished.append(path.pop()[0])
    return finished[::-1]


def _immediate_dominators(
    order: list[Block], rank: dict[Block, int], forward: dict[Block, list[Block]]
) -> dict[Block, Block]:
    """In a reducible graph back edges change no dominator, so one pass is enough."""
    dominator: dict[Block, Block] = {}
    for block in order[1:]:
        common, *others = forward[block]
        for other in others:
            while common is not other:
                if rank[common] > rank[other]:
                    common = dominator[common]
                else:
                    other = dominator[other]
        dominator[block] = common
    return dominator


def _natural_loop(
    header: Block, forward: dict[Block, list[Block]], backward: dict[Block, list[Block]]
) -> set[Block]:
    """Whatever reaches a back edge without passing the header.

    If the header does not dominate one of its back edges, that includes the entry.
    """
    members, pending = {header}, list(backward[header])
    while pending:
        block = pending.pop()
        if block not in members:
            members.add(block)
            pending += forward[block] + backward[block]
    return members
