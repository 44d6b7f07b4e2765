"""Trades a second run of a long loop for most of its tape.

The forward sweep saves only the loop's state, once in so many passes. When the reverse sweep comes
to a stretch of passes, it restores that state and *replays* them, this time with the tape. So the
memory is that of one stretch, plus one state for each.
"""

from __future__ import annotations

from typing import Any

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT
from pijit.ir.values import Constant, Value
from pijit.ops import control, transforms
from pijit.transforms.activity import has_effect
from pijit.transforms.cloning import Cloner
from pijit.transforms.pen import Pen, blank, like
from pijit.transforms.residuals import Record, Residuals
from pijit.transforms.shadows import Shadows
from pijit.transforms.survey import PYTHON, WRITERS

_REPLAYABLE = (*WRITERS, control.BLOCK, control.LOOP, control.JUMP, control.POLL)


def obstacle(loop: Node, shadows: Shadows, residuals: Residuals) -> str | None:
    """Why a loop cannot be replayed, if it cannot."""
    inside, made = list(loop.body.walk()), {*shadows.twins.values()}
    for node in inside:
        if node.op is transforms.CUSTOM and not shadows.active.touches(node):
            return "it calls a custom_vjp function on constants"
        if (has_effect(node) and node.op not in _REPLAYABLE) or node.op in PYTHON:
            return "it calls Python or itself, draws random numbers, or changes a container"
        is_new = node.region is None and not node.op.is_view
        if node in shadows.issued or (is_new and made.intersection(node.results)):
            return "it passes on new arrays that are changed later, or that vary in shape"
    own = {value for node in (loop, *inside) for value in node.defined()}
    used = {value for node in inside for value in node.operands()} - own
    if not all(map(residuals.is_still_there, (*used, *loop.body.params))):
        return "it is inside a branch"
    return None


class Checkpoints:
    def __init__(self, loop: Node, counter: Value, passes: int, shadows: Shadows) -> None:
        self.loop, self.counter, self.passes = loop, counter, passes
        self.tape, self.records = shadows.tapes[None], set[Record]()
        self._replays: list[tuple[Node, bool]] = []
        survey, twins = shadows.survey, {*shadows.twins.values()}
        inside = list(loop.body.walk())
        own = {value for node in inside for value in node.defined()}

        def changing(values: Any) -> list[ArrayValue]:
            roots = dict.fromkeys(survey.root(v) for v in values if isinstance(v, ArrayValue))
            outer = (root for root in roots if root not in own and root not in twins)
            return [root for root in outer if survey.is_overwritten(root, loop)]

        # An array that the loop only writes gets the same values again, so it is not saved.
        reads = (v for n in inside if not n.op.is_view for v in n.inputs[n.op in WRITERS :])
        self.read = changing([*loop.body.params, *reads])
        self.written = changing([*self.read, *(n.inputs[0] for n in inside if n.op in WRITERS)])

    def preserve(self, pen: Pen) -> list[tuple[ArrayValue, Value]]:
        """Copies of the arrays that replays will change, as the function has left them."""
        return [(array, pen.fill(blank(array), array)) for array in self.written]

    def replay_last(self, pen: Pen) -> None:
        self._replays.append((pen.node(control.BLOCK, []), True))

    def replay_before(self, pen: Pen, index: Sym) -> None:
        """Replay a stretch if the pass at `index` is its last."""
        block = pen.node(control.BLOCK, [])
        block.region = Region()
        with pen.inside(block.body.nodes):
            with pen.inside(pen.when(self._starts_stretch(pen, index + 1))):
                self._replays.append((pen.node(control.BLOCK, []), False))
                pen.node(control.JUMP, [], target=block)
            pen.node(control.JUMP, [], target=block)

    def _starts_stretch(self, pen: Pen, index: Sym) -> Value:
        return pen.apply("equal", (index - index // self.passes * self.passes).plain(), 0)

    def finish(self) -> None:
        """Move the pushes from the loop to its replays, now that all of them are known."""
        for block, is_last in self._replays:
            block.region = Region(nodes=self._replay(block, is_last))
        for region in self.loop.body.regions():
            region.nodes = [n for n in region.nodes if n.attrs.get("record") not in self.records]
        pen, block = Pen([], self.loop.place), Node(control.BLOCK, place=self.loop.place)
        with pen.inside(pen.when(self._starts_stretch(pen, Sym.of(self.counter)))):
            copies = [pen.fill(blank(array), array) for array in self.read]
            pen.node(transforms.PUSH, [self.tape, *self.loop.body.params, *copies], record=self)
            pen.node(control.JUMP, [], target=block)
        pen.node(control.JUMP, [], target=block)
        block.region = Region(nodes=pen.nodes)
        self.loop.body.nodes.insert(0, block)

    def _replay(self, block: Node, is_last: bool) -> list[Node]:
        pen, params = Pen([], self.loop.place), self.loop.body.params
        state = [like(param) for param in params]
        copies = [like(blank(array)) for array in self.read]
        pen.node(transforms.POP, [self.tape], record=self).define([*state, *copies])
        for array, copy in zip(self.read, copies, strict=True):
            pen.assign(state[params.index(array)] if array in params else array, copy)
        (loop,) = Cloner().nodes([self.loop])
        loop.inputs = [*state, Constant(0)]
        loop.body.params.append(done := Value(INT))
        inner = {loop, *loop.body.walk()}
        for region in loop.body.regions():
            pushes = [node for node in region.nodes if node.op is transforms.PUSH]
            foreign = {node for node in pushes if node.attrs["record"] not in self.records}
            region.nodes = [node for node in region.nodes if node not in foreign]
            if (last := region.nodes[-1]).attrs.get("target") is loop:
                last.inputs.append(Sym.of(done) + 1)
            elif last.op is control.JUMP and last.attrs["target"] not in inner:
                last.inputs, last.attrs["target"] = [], block
        if not is_last:
            test = Pen([], pen.place)
            has_ended = test.apply("greater_equal", done, self.passes)
            test.when(has_ended).append(Node(control.JUMP, place=pen.place, target=block))
            loop.body.nodes[:0] = test.nodes
        return [*pen.nodes, loop]
