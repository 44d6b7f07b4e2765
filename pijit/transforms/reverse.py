"""Reverse mode: the forward sweep stays as it is, and a second sweep retraces its path backwards.

Code is undone given the *jumps* by which control may have left it. Where those lie on both sides
of a branch, the reverse sweep branches too. A loop is undone in two parts: its last, partial pass,
which for most loops is only the test, and then a counted loop over the complete passes.

    loop(i, s): if i >= n: jump out        for k in reversed(range(passes)):
                jump loop(i + 1, s * a[i])     da[k] += ds * pop();  ds *= a[k]
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Function, Node, Region
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT, OBJECT, Scalar
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import control, linalg, transforms
from pijit.ops.elementwise import SCALAR
from pijit.transforms.activity import Activity, chosen_union, is_number
from pijit.transforms.adjoints import Adjoints
from pijit.transforms.checkpoints import Checkpoints, obstacle
from pijit.transforms.pen import NoDerivative, Pen, constant, dtype_of
from pijit.transforms.residuals import Jumps, Residuals
from pijit.transforms.section import ADVICE, Section, replace_uses
from pijit.transforms.shadows import Shadows, adjoint_dtype
from pijit.transforms.survey import Survey
from pijit.transforms.transposes import Transposer

_NEW = (ops.MAP, ops.REDUCE, linalg.MATMUL)


def reverse(section: Section) -> None:
    end = section.end
    outputs, seeds = end.inputs[: len(end.inputs) // 2], end.inputs[len(end.inputs) // 2 :]
    active = Activity(section.survey(), section.watched, outputs)
    shadows = Shadows(section, active)
    shadows.run()
    counters = _count_passes(active.survey)
    active.survey = shadows.survey = survey = section.survey()
    for node in survey.nodes:
        if node.op is transforms.CUSTOM:
            node.attrs["is_spent"] = active.touches(node)
    _Sweep(section, shadows, counters).run(outputs, seeds)


def _count_passes(survey: Survey) -> dict[Node, Value]:
    """Give each loop a parameter that counts its complete passes."""
    counters: dict[Node, Value] = {}
    for node in survey.nodes:
        if node.op is control.LOOP:
            counters[node] = counter = Value(INT)
            counter.limits = 0, 2**62
            node.body.params.append(counter)
            node.inputs.append(Constant(0))
        elif node.op is control.JUMP and node.attrs["target"] in counters:
            node.inputs.append(Sym.of(counters[node.attrs["target"]]) + 1)
    return counters


class _Sweep:
    def __init__(self, section: Section, shadows: Shadows, counters: dict[Node, Value]) -> None:
        self.section, self.shadows, self.counters = section, shadows, counters
        self.active, self.survey = shadows.active, shadows.survey
        self.pen = Pen([], section.end.place)
        self.residuals = Residuals(self.survey, self.pen, {*shadows.twins.values()})
        self.adjoints = Adjoints(self.pen, shadows, self.residuals)
        self.transposer = Transposer(self.adjoints, self.residuals)
        self.function: Function | None = None
        self.undoers = {old: Function(f"undo_{old.name}") for old in self.survey.functions}
        self.checkpoints: list[Checkpoints] = []
        self.obstacles: list[tuple[Any, str]] = []
        self._leaving: dict[Node, Jumps] = {}
        self._mattering: dict[Node, bool] = {}
        self._arrivals: dict[Any, set[Node]] = {}
        for node in self.survey.nodes:
            if node.op in (control.JUMP, control.RETURN):
                target = node.attrs.get("target") or self.survey.owner[node]
                self._arrivals.setdefault(target, set()).add(node)

    def run(self, outputs: Sequence[Value], seeds: Sequence[Value]) -> None:
        section, pen, adjoints = self.section, self.pen, self.adjoints
        end, tape = section.end, self.shadows.tapes[None]
        ledger = self.transposer.ledger = self._new_ledger()
        self.residuals.tapes = tape, tape
        with self.residuals.scope(frozenset({end})):
            adjoints.equal = self.survey.equal[end]
            for output, seed in zip(outputs, seeds, strict=True):
                adjoints.add(output, seed)
            self.sequence(section.body.nodes, frozenset({end}))
            self._deliver([adjoints.take(value) for value in section.watched], end.results)
        if self.obstacles and not self.checkpoints:
            pen.place, reason = self.obstacles[0]
            section.refuse(pen, f"this loop cannot be checkpointed, since {reason}", False)
        for function, undoer in self.undoers.items():
            self._undo_function(function, undoer, ledger.type)
        self.residuals.finish()
        for each in self.checkpoints:
            each.finish()
        section.body.nodes[-1:] = pen.nodes

    def _deliver(self, adjoints: list[Any], results: list[Any]) -> None:
        """Define the results of `END`. A new array that only one of them needs becomes it."""
        pen, roots = self.pen, [getattr(adjoint, "root", None) for adjoint in adjoints]
        for adjoint, result in zip(adjoints, results, strict=True):
            is_own = roots.count(adjoint) == 1 and adjoint is not None and adjoint.node in pen.nodes
            if is_own and adjoint.type == result.type and adjoint.node.op in _NEW:
                adjoint.node.define([result])
                replace_uses(Region(nodes=pen.nodes), {adjoint: result})
            else:
                pen.fill(result, constant(0, dtype_of(result)) if adjoint is None else adjoint)

    def _new_ledger(self) -> ArrayValue:
        numbers = [value for value, _ in self.shadows.issued.values()]
        dtype = np.result_type(np.float64, *map(adjoint_dtype, numbers))
        count = self.pen.fill(Value(INT), self.pen.load(self.shadows.counter, [0]))
        count.limits = 1, arrays.max_extent(1)
        return self.pen.copy(constant(0, dtype), [count])

    def _undo_function(self, function: Function, undoer: Function, ledger: types.Type) -> None:
        undoer.body.params = tape, self.transposer.ledger = [Value(OBJECT), arrays.fresh(ledger)]
        undoer.result, self.function = types.NONE, function
        self.residuals.tapes = self.shadows.tapes[function], tape
        self.adjoints.restore(({}, {}, {}))
        with self.pen.inside(undoer.body.nodes):
            if returns := self._arrivals.get(function):
                self.sequence(function.body.nodes, frozenset(returns))
            self.pen.node(control.RETURN, [NONE])

    # What the forward code looks like

    def leaving(self, node: Node) -> Jumps:
        """The terminators that leave a node, or that it is."""
        if node not in self._leaving:
            found = {node} if node.op in (control.JUMP, control.RETURN, transforms.END) else set()
            for inner in node.region.nodes if node.region else ():
                found |= self.leaving(inner)
            self._leaving[node] = frozenset(found - self._arrivals.get(node, set()))
        return self._leaving[node]

    def _matters(self, node: Node) -> bool:
        """Whether there is anything to undo in it."""
        if node not in self._mattering:
            has_ticket = node in self.shadows.redeemed or node in self.shadows.issued
            is_direct = has_ticket or node.op is control.CALL or self.active.touches(node)
            self._mattering[node] = is_direct or any(map(self._matters, _inner(node)))
        return self._mattering[node]

    def _used_from_outside(self, nodes: Sequence[Node]) -> tuple[list[Value], list[Any]]:
        """The active numbers, and the roots without a shadow, that these nodes do not define."""
        inside = list(Region(nodes=list(nodes)).walk())
        own = {value for node in inside for value in node.defined()}
        used = dict.fromkeys(self.survey.root(value) for node in inside for value in node.inputs)
        # The adjoint of a converted member goes straight to its union, which is not an input.
        unions = (chosen_union(node.result) for node in inside if node.op is SCALAR)
        used |= dict.fromkeys(union for union in unions if union is not None)
        found = [value for value in used if value in self.active and value not in own]
        plain = [v for v in found if isinstance(v, ArrayValue) and v not in self.shadows.twins]
        return [value for value in found if is_number(value)], plain

    # Undoing it

    def sequence(self, nodes: Sequence[Node], jumps: Jumps, loop: Node | None = None) -> None:
        """Undo a run of nodes, which control has left by one of `jumps`."""
        first = next(n for n, node in enumerate(nodes) if self.leaving(node) & jumps)
        node = nodes[first]
        with self.residuals.scope(jumps, loop):
            inside = self.leaving(node) & jumps
            if inside == jumps:
                self.leave(node, jumps)
            elif any(map(self._matters, nodes[first:])) or any(map(self._carries, jumps)):
                self.split(nodes[first:], inside, jumps - inside)
            for earlier in reversed(nodes[:first]):
                self.passed(earlier)

    def _carries(self, jump: Node) -> bool:
        return any(phi in self.active for phi in jump.attrs.get("target", jump).defined())

    def leave(self, node: Node, jumps: Jumps) -> None:
        self._focus(node)
        if node.op is control.JUMP:
            self.hand_back(node.attrs["target"].defined(), node.inputs)
        elif node.op is control.LOOP:
            self.loop(node, jumps)
        elif node.region is not None:
            self.sequence(node.body.nodes, jumps)

    def passed(self, node: Node) -> None:
        """Undo a node that control has gone through, and on to the next."""
        if node.op is control.IF or not self._matters(node):
            return
        self._focus(node)
        if node.op is control.BLOCK and (union := _converted_union(node)) is not None:
            self.adjoints.add(union, self.adjoints.take(node.result))
        elif node.op is control.BLOCK:
            if arrivals := self._arrivals.get(node):
                self.sequence(node.body.nodes, frozenset(arrivals))
        elif node.op is control.CALL:
            inputs = [self.residuals.tapes[1], self.transposer.ledger]
            function = self.undoers[node.attrs["function"]]
            call = self.pen.node(control.CALL, inputs, Value(types.NONE), function=function)
            call.snapshot = self.section.snapshot(self.function is not None)
        else:
            try:
                self.transposer.transpose(node)
            except NoDerivative as error:
                self.section.refuse(self.pen, f"{error}. {ADVICE}", self.function is not None)

    def _focus(self, node: Node) -> None:
        self.pen.place, self.adjoints.equal = node.place, self.survey.equal[node]

    def hand_back(self, phis: Sequence[Value], given: Sequence[Value]) -> None:
        pairs = [
            pair for pair in zip(phis, given, strict=True) if pair[0] not in self.shadows.twins
        ]
        taken = [self.adjoints.take(phi) for phi, _ in pairs]
        for (_, value), adjoint in zip(pairs, taken, strict=True):
            self.adjoints.add(value, adjoint)

    def _settled(self, numbers: Sequence[Value], roots: Sequence[Any]) -> list[Any]:
        """Put the adjoints of the roots in their buffers, and return those of the numbers."""
        for root in roots:
            self.adjoints.buffer(root)
        found = [self.adjoints.numbers.get(value) for value in numbers]
        return [self._exactly(value, each) for value, each in zip(numbers, found, strict=True)]

    def _exactly(self, value: Any, adjoint: Any) -> Any:
        """An adjoint in the one type that it has wherever paths meet."""
        dtype = adjoint_dtype(value)
        adjoint = constant(0, dtype) if adjoint is None else adjoint
        if not isinstance(value, ArrayValue):
            kind = Scalar(dtype)
            return adjoint if adjoint.type == kind else self.pen.fill(Value(kind), adjoint)
        made = arrays.dense(dtype, self.adjoints.shape(value), value.type.order)
        is_alike = adjoint.type == made.type and adjoint.shape == made.shape
        return adjoint if is_alike and adjoint.root is adjoint else self.pen.fill(made, adjoint)

    def split(self, nodes: Sequence[Node], inside: Jumps, later: Jumps) -> None:
        """Undo nodes that control has left either from the first or from a later one."""
        pen, adjoints, node = self.pen, self.adjoints, nodes[0]
        self._focus(node)
        numbers, roots = self._used_from_outside(nodes)
        self._settled([], roots)
        if node.op is control.IF:
            left_early = self.residuals.recall(node.inputs[0])
        else:
            left_early = self.residuals.flag(inside)
        block = Node(
            control.BLOCK, [], [Value(Scalar(adjoint_dtype(v))) for v in numbers], pen.place
        )
        block.region, start = Region(), adjoints.save()

        def arm(body: list[Node], jumps: Jumps, undo: Callable[[], None]) -> None:
            adjoints.restore(start)
            with pen.inside(body), self.residuals.scope(jumps):
                undo()
                self._focus(node)
                pen.node(control.JUMP, self._settled(numbers, roots), target=block)

        def undo_all() -> None:
            self.sequence(nodes[1:], later)
            self.passed(node)

        with pen.inside(block.body.nodes):
            arm(pen.when(left_early), inside, lambda: self.leave(node, inside))
        arm(block.body.nodes, later, undo_all)
        pen.nodes.append(block)
        adjoints.numbers.update(zip(numbers, block.results, strict=True))

    def loop(self, node: Node, exits: Jumps) -> None:
        if not self._matters(node) and not any(map(self._carries, exits)):
            return
        if (checkpoints := self._checkpoints_for(node)) is None:
            return self._undo_passes(node, exits, None)
        preserved, known = checkpoints.preserve(self.pen), {*self.residuals.records.values()}
        checkpoints.replay_last(self.pen)
        self._undo_passes(node, exits, checkpoints)
        checkpoints.records = {*self.residuals.records.values()} - known
        for array, copy in preserved:
            self.pen.assign(array, copy)
        return None

    def _checkpoints_for(self, loop: Node) -> Checkpoints | None:
        passes = self.section.end.attrs["checkpoint"]
        if not passes or self.survey.loops[loop] or self.function is not None:
            return None
        if (reason := obstacle(loop, self.shadows, self.residuals)) is not None:
            self.obstacles.append((loop.place, reason))
            return None
        self.checkpoints.append(Checkpoints(loop, self.counters[loop], passes, self.shadows))
        return self.checkpoints[-1]

    def _undo_passes(self, node: Node, exits: Jumps, checkpoints: Checkpoints | None) -> None:
        adjoints, params = self.adjoints, node.body.params
        self.sequence(node.body.nodes, exits)
        self._focus(node)
        if repeats := frozenset(self._arrivals.get(node, ())):
            numbers, roots = self._used_from_outside(node.body.nodes)
            numbers = [value for value in numbers if value not in params]
            roots = [root for root in roots if root not in params]
            changing = [p for p in params if p in self.active and p not in self.shadows.twins]

            def state() -> list[Any]:
                self._focus(node)
                own = [self._exactly(param, adjoints.take(param)) for param in changing]
                return own + self._settled(numbers, roots)

            def adopt(values: list[Any]) -> None:
                for value, adjoint in zip(changing + numbers, values, strict=True):
                    sums = adjoints.terms if isinstance(value, ArrayValue) else adjoints.numbers
                    sums[value] = adjoint

            def undo_pass(done: Sym, values: list[Any]) -> list[Any]:
                adopt(values)
                if checkpoints is not None:
                    checkpoints.replay_before(self.pen, passes - 1 - done)
                with self.residuals.scope(repeats, node) as scope:
                    for param, (first, step) in steps.items():
                        scope.known[param] = (first + (passes - 1 - done) * step).plain()
                    self.sequence(node.body.nodes, repeats)
                    return state()

            passes = Sym.of(self.residuals.recall(self.counters[node]))
            steps = self._inductions(node, repeats)
            adopt(self.pen.counted(passes, state(), undo_pass))
        self.hand_back(params, node.inputs)

    def _inductions(self, loop: Node, repeats: Jumps) -> dict[Value, tuple[Sym, Sym]]:
        """The integers that move by a fixed step in each pass, with their first value and step."""

        def plain(atom: Value) -> Value:
            is_counter = atom.node is not None and atom.node.op is control.COUNTER
            return Sym.of(atom.node.inputs[0]).substitute(plain) if is_counter else atom  # type: ignore[union-attr]

        found, recall = {}, self.residuals.recall
        for position, param in enumerate(loop.body.params):
            if param.type != INT:
                continue
            steps = {Sym.of(jump.inputs[position]).substitute(plain) - param for jump in repeats}
            step = steps.pop()
            if not steps and not any(loop in self.survey.loops_of(v) for v in step.placed()):
                found[param] = Sym.of(recall(loop.inputs[position])), Sym.of(recall(step))
        return found


def _converted_union(block: Node) -> Value | None:
    """The union of numbers that a block only converts to one type. Its tag then needs no tape."""
    if len(block.results) != 1 or not is_number(block.result):
        return None
    sources, inside = set(), list(block.body.walk())
    # Nothing may come before the first branch, since that could be used after the block too.
    if [node.op for node in inside[:2]] != [control.HAS_TAG, control.IF]:
        return None
    for node in inside:
        if node.op is control.JUMP and node.attrs["target"] is block:
            sources.add(chosen_union(node.inputs[0]) if node.inputs[0].node in inside else None)
        elif node.op not in (control.HAS_TAG, control.IF, control.NARROW, SCALAR):
            return None
    return sources.pop() if len(sources) == 1 else None


def _inner(node: Node) -> Sequence[Node]:
    return node.region.nodes if node.region is not None else ()
