"""Control flow: a known condition is followed, and any other becomes `If` or `Loop`.

ONNX has no jumps. So a region gives an `Outcome`, which has a path for each place that it may jump
to, and a flag that says which is taken. A loop never carries what its exits need. It stops with the
state at the top of the last pass, and that pass is made once more after it:

    loop(s):  if done(s): leave f(s);  again g(s)    ->    s = Loop(g, while not done);  f(s)
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pijit.ir.graph import Function, Node, Region
from pijit.ir.symbolic import Sym
from pijit.ir.values import Value
from pijit.onnx import extents, freezing, values, views
from pijit.onnx.errors import users_places
from pijit.onnx.evaluation import ADAPTERS, Evaluation, Fails
from pijit.onnx.tensors import BOOL, INT64, Scope, Tensor
from pijit.onnx.values import Holder, Hole, Join, Tagged
from pijit.onnx.views import Buffer, Cell, Memory
from pijit.ops import control, elementwise, objects

MAX_PASSES = 5000  # of a loop that is unrolled
MAX_UNCERTAIN_PASSES = 100  # the same, if its end is not known beforehand
SHORT = 32  # passes of a loop that is rather unrolled than made to carry a sequence
MAX_DEPTH = 40  # of recursion
MAX_NESTING = 100  # of branches, each of which takes several of Python's frames
_LEAVING = (control.JUMP, control.RETURN, freezing.OUTPUT)


@dataclass
class Path:
    values: tuple[Any, ...]
    memory: Memory
    is_taken: Tensor | None = None  # None if there is no other path


@dataclass
class Outcome:
    """Without paths, `failure` says why there are none."""

    paths: dict[Any, Path] = field(default_factory=dict)
    failure: Fails = field(default_factory=Fails)


@dataclass
class _Counted:
    """A loop whose first test is whether a parameter has reached a limit from outside."""

    test: Node
    count: Sym


@dataclass
class _Rolled:
    """A loop whose body is being written. `stay` is where a path goes that would leave it."""

    loop: Node
    inner: set[Node]
    stay: Path


Step = Callable[[], Outcome]


class Flow(Evaluation):
    def start(self, main: Function) -> Outcome:
        self.decided: dict[Node, bool] = {}
        self.ending: set[Node] = set()  # loops whose last pass is being made
        self.rolled: list[_Rolled] = []
        self.calls: list[Function] = []
        self.escapes: dict[Node, list[Value]] = {}
        self._survey(main)
        return self.run(main.body.nodes)

    def _survey(self, function: Function) -> None:
        """Find the values of each block that are used after it, which its jumps have to carry."""
        homes: dict[Value, tuple[Node, ...]] = {}

        def visit(region: Region, around: tuple[Node, ...]) -> None:
            homes.update(dict.fromkeys(region.params, around))
            for node in region.nodes:
                own = node.defined()
                for value in node.operands():
                    for block in () if value in own else homes.get(value, ()):
                        if block not in around and value not in self.escapes[block]:
                            self.escapes[block].append(value)
                if node.op is control.BLOCK:
                    self.escapes[node] = []
                if node.region is not None:
                    visit(node.region, (*around, node) if node.op is control.BLOCK else around)
                homes.update(dict.fromkeys(node.results, around))

        visit(function.body, ())

    # Regions

    def run(self, nodes: Sequence[Node]) -> Outcome:
        try:
            for position, node in enumerate(nodes):
                self.m.place = node.place or self.m.place
                if node.region is None and node.op not in (*_LEAVING, control.CALL):
                    self._adapt(node)
                elif (outcome := self._steer(node, nodes[position + 1 :])) is not None:
                    return outcome
        except Fails as failure:
            return Outcome(failure=failure)
        return Outcome()

    def _adapt(self, node: Node) -> None:
        if node.op not in ADAPTERS:
            self.m.refuse(f"ONNX has no form of the operation `{node.op.name}`")
        found = ADAPTERS[node.op](self, node, *map(self.use, node.inputs))
        self.values.update(zip(node.results, found if len(node.results) > 1 else [found]))  # noqa: B905

    def _steer(self, node: Node, rest: Sequence[Node]) -> Outcome | None:
        """The outcome of the whole region, or None if control just goes on to the next node."""
        if node.op is control.IF:
            return self._branch(node, rest)
        if node.op is control.LOOP:
            return self._loop(node, self._carried(node, node.body.params))
        if node.op is control.CALL:
            self._call(node)
            return None
        if node.op is not control.BLOCK:
            return self._jump(node)
        outcome, defined = self.run(node.body.nodes), [*node.results, *self.escapes[node]]
        if list(outcome.paths) == [node]:
            return self._enter(outcome.paths[node], defined)
        return self._resume(
            outcome, node, lambda path: self._enter(path, defined) or self.run(rest)
        )

    def _enter(self, path: Path, defined: Sequence[Value]) -> Any:
        self.memory = Memory(path.memory)
        self.values.update(zip(defined, path.values, strict=True))

    def _carried(self, node: Node, receivers: Sequence[Value]) -> tuple[Any, ...]:
        pairs = zip(node.inputs, receivers, strict=True)
        return tuple(values.convert(self.m, self.get(x), x.type, to.type) for x, to in pairs)

    def _jump(self, node: Node) -> Outcome:
        target = node.attrs.get("target")
        if self.rolled and target not in self.rolled[-1].inner:
            return Outcome({self.rolled[-1].loop: self.rolled[-1].stay})
        if target in self.ending:
            return Outcome()
        if node.op is freezing.OUTPUT:
            return Outcome({node: Path(tuple(map(self.use, node.inputs)), self.memory)})
        if target is None:
            function = self.calls[-1]
            returned = [Value(function.result)] if function.result else []
            return Outcome({function: Path(self._carried(node, returned), self.memory)})
        carried = self._carried(node, target.defined())
        if self.rolled and target is self.rolled[-1].loop:
            carried += (self.m.constant(True),)
        carried += tuple(self.values.get(each) for each in self.escapes.get(target, ()))
        return Outcome({target: Path(carried, self.memory)})

    def _call(self, node: Node) -> None:
        function = node.attrs["function"]
        if len(self.calls) >= MAX_DEPTH:
            self.m.refuse(f"its recursion is not known to end within {MAX_DEPTH} calls")
        self._survey(function)
        given = dict(zip(function.body.params, self._carried(node, function.body.params)))  # noqa: B905
        outer = self.values, self.rolled, self.ending, self.decided
        self.values, self.rolled, self.ending, self.decided = given, [], set(), {}
        self.calls.append(function)
        outcome = self.run(function.body.nodes)
        self.calls.pop()
        self.values, self.rolled, self.ending, self.decided = outer
        if not outcome.paths:
            raise outcome.failure
        self._enter(outcome.paths[function], node.results)

    # Branches

    def _branch(self, node: Node, rest: Sequence[Node]) -> Outcome | None:
        condition = self.use(node.inputs[0])
        if node in self.decided or condition.value is not None:
            return self.run(node.body.nodes) if self.decided.get(node, condition.value) else None
        mark = next(views.serials)
        scope, outcome = self._apart(lambda: self._unless_raising(node.body))
        if outcome.paths:
            return self._fork(
                condition, mark, (scope, outcome), self._apart(lambda: self.run(rest))
            )
        self._exclude(condition, outcome.failure)
        return None

    def _unless_raising(self, region: Region) -> Outcome:
        """The making of an exception's message needs no ONNX form."""
        last = region.nodes[-1]
        raises = last.op is objects.THROW or (
            last.op is control.EXIT and last.attrs["site"].name == "raise"
        )
        if raises and all(
            node.op not in _LEAVING or _stays(node, region) for node in region.walk()
        ):
            return Outcome(failure=Fails("raise", last.place))
        return self.run(region.nodes)

    def _exclude(self, condition: Tensor, failure: Fails) -> None:
        if failure.site is not None:
            self.insist(~condition, failure.site, failure.place)

    def _apart(self, step: Step) -> tuple[Scope, Outcome]:
        """Take a step in a scope of its own, which leaves the memory as it was."""
        memory, place, self.memory = self.memory, self.m.place, Memory(self.memory)
        with self.m.inside(Scope(self.m.scope)) as scope:
            if len(list(scope.chain())) > MAX_NESTING:
                self.m.refuse("its branches are nested too deeply")
            outcome = step()
        self.memory, self.m.place = memory, place
        return scope, outcome

    def _resume(self, outcome: Outcome, target: Any, then: Callable[[Path], Outcome]) -> Outcome:
        """Go on with the path to one target, and keep the others."""
        others = dict(outcome.paths)
        if (path := others.pop(target, None)) is None:
            return outcome
        if not others:
            return then(path)
        assert path.is_taken is not None
        mark, rest = next(views.serials), (Scope(self.m.scope), Outcome(others))
        return self._fork(path.is_taken, mark, self._apart(lambda: then(path)), rest)

    def _fork(self, condition: Tensor, mark: int, *sides: tuple[Scope, Outcome]) -> Outcome:
        """One outcome for two. Cells that are older than `mark` exist on both sides."""
        m = self.m
        for failing, (scope, outcome) in zip((0, 1), reversed(sides), strict=True):
            if not sides[failing][1].paths:
                m.absorb(scope)
                failure = sides[failing][1].failure
                for kept in outcome.paths.values():
                    self.memory = kept.memory = Memory(kept.memory)
                    self._exclude(~condition if failing else condition, failure)
                return outcome if outcome.paths or not failure.site else Outcome(failure=failure)
        plans, given = {}, [list[Tensor](), list[Tensor]()]
        for target in {**sides[0][1].paths, **sides[1][1].paths}:
            join, paths = Join(m), [outcome.paths.get(target) for _, outcome in sides]
            present = [path for path in paths if path is not None]
            cells = [
                cell
                for cell in dict.fromkeys(cell for path in present for cell in path.memory)
                if cell.serial < mark or (len(present) == 1 and self._may_outlive(cell))
            ]
            cells += _merge_new_lists(present[0], present[1], mark) if len(present) == 2 else []
            pattern = (*self._pattern(join, None, present, cells), Hole("number", BOOL))
            for tensors, (scope, outcome) in zip(given, sides, strict=True):
                path: Any = outcome.paths.get(target)
                flag = m.constant(path is not None)
                if path is not None and len(outcome.paths) > 1:
                    assert path.is_taken is not None
                    flag = path.is_taken
                with m.inside(scope):
                    state = (None, None) if path is None else _state(path, cells)
                    tensors += join.fill(pattern, (*state, flag), path.memory if path else Memory())
            plans[target] = join, pattern, cells
        kinds = [hole for _, pattern, _ in plans.values() for hole in values.holes(pattern)]
        chosen = iter(self._choose(condition, [scope for scope, _ in sides], given, kinds))
        merged = Outcome()
        for target, (join, pattern, cells) in plans.items():
            buffers: list[Buffer] = []
            carried, held, flag = join.build(pattern, chosen, buffers)
            values.link(buffers, join.links())
            merged.paths[target] = Path(carried, Memory(zip(cells, held, strict=True)), flag)
        return merged

    def _may_outlive(self, cell: Cell) -> bool:
        return not isinstance(cell, Buffer) or self.m.sees(cell.initial)

    def _pattern(self, join: Join, old: Any, paths: Sequence[Path], cells: Sequence[Cell]) -> Any:
        carried, held = old or (None, ())
        held += (None,) * (len(cells) - len(held))
        for path in paths:
            carried = join.widen(carried, path.values)
            held = tuple(map(join.widen_cell, cells, held, _state(path, cells)[1]))
        return carried, held

    def _choose(
        self, condition: Tensor, scopes: list[Scope], given: list[list[Tensor]], kinds: list[Any]
    ) -> list[Tensor]:
        m, found = self.m, dict[tuple[Tensor, Tensor], Any]()
        pairs, wanted = list(zip(*given, strict=True)), {}
        for pair, kind in zip(pairs, kinds, strict=True):
            is_ready = all(map(m.sees, pair))
            if is_ready and pair[0] is pair[1]:
                found[pair] = pair[0]
            elif is_ready and kind == (BOOL, ()) and not pair[0].is_sequence:
                found[pair] = m.where(condition, *pair)
            else:
                wanted[pair] = kind
        for side, scope in enumerate(scopes):
            scope.outputs = [pair[side] for pair in wanted]
        if wanted:
            branches = {"then_branch": scopes[0], "else_branch": scopes[1]}
            results = m.emit_many("If", [condition], list(wanted.values()), **branches)
            found.update(zip(wanted, results, strict=True))
        return [found[pair] for pair in pairs]

    # Loops

    def _pass(self, loop: Node, path: Path, nodes: Sequence[Node] | None = None) -> Outcome:
        self._enter(path, loop.body.params)
        return self.run(loop.body.nodes if nodes is None else nodes)

    def _loop(self, loop: Node, first: tuple[Any, ...], is_peeled: bool = False) -> Outcome:
        entry, counted = Path(first, self.memory), self._counted(loop, first)
        count = None if counted is None else counted.count.number
        if counted is None or count is not None and count <= MAX_PASSES:
            self.finite_loops.add(loop)
        is_short = count is not None and count <= SHORT
        is_ours = loop.place is not None and loop.place not in users_places(loop.place)
        if self.m.is_for_ge or loop in self.lessons.unrolled or (is_short and is_ours):
            return self._unroll(loop, entry, counted)
        if count is not None and count <= 1:
            return self._unroll(loop, entry, counted)
        mark, join, cells = next(views.serials), Join(self.m, loop), list[Cell]()
        pattern, links = self._pattern(join, None, [entry], cells), set[Any]()
        while True:
            join = Join(self.m, loop)
            start = join.fill(pattern, _state(entry, cells), entry.memory)
            links |= join.links()
            body, back = self._roll(loop, counted, entry, cells, pattern, links)
            self.memory, self.m.place = entry.memory, loop.place
            if back is None or back.values[-1].is_always(False):
                return self._unroll(loop, entry, counted)
            goes_on, back.values = back.values[-1], back.values[:-1]
            cells += [
                cell
                for cell, held in back.memory.items()
                if cell.serial < mark and cell not in cells and held is not entry.memory[cell]
            ]
            wider = self._pattern(join, pattern, [entry, back], cells)
            if wider != pattern:
                if _shrinks(entry, back, cells) or (is_short and _has_stack(wider, entry, cells)):
                    return self._unroll(loop, entry, counted)
                if not is_peeled and _changes_type(first, back.values):
                    return self._peel(loop, entry)
                pattern, links = wider, set()
                continue
            with self.m.inside(body):
                body.outputs = [goes_on, *join.fill(pattern, _state(back, cells), back.memory)]
            found = {(n, x) for n, x in join.links() if not isinstance(x, Cell) or x.serial < mark}
            if found <= links:
                break
            links |= found
        m, has_breaks = self.m, not goes_on.is_always(True)
        limit = None if counted is None else extents.scalar(m, counted.count)
        inputs = [limit, m.constant(True), *start]
        results = m.emit_many("Loop", inputs, values.holes(pattern), body=body) if start else []
        last = self._rebuilt(loop, entry, cells, pattern, links, results)
        return self._last_pass(loop, last, None if has_breaks else counted)

    def _rebuilt(
        self, loop: Node, entry: Path, cells: list[Cell], pattern: Any, links: Any, tensors: Any
    ) -> Path:
        buffers: list[Buffer] = []
        carried, held = Join(self.m, loop).build(pattern, iter(tensors), buffers)
        values.link(buffers, links)
        return Path(carried, Memory(entry.memory | dict(zip(cells, held, strict=True))))

    def _roll(
        self,
        loop: Node,
        counted: _Counted | None,
        entry: Path,
        cells: list[Cell],
        pattern: Any,
        links: Any,
    ) -> tuple[Scope, Path | None]:
        """Write the body for a state of this pattern. The path ends with whether to go on."""
        m = self.m
        with m.inside(Scope(m.scope, loop=loop)) as body:
            m.parameter(INT64, ()), m.parameter(BOOL, ())
            given = [m.parameter(*hole) for hole in values.holes(pattern)]
            top = self._rebuilt(loop, entry, cells, pattern, links, given)
            stay = Path((*top.values, m.constant(False)), top.memory)
            self.rolled.append(_Rolled(loop, {loop, *loop.body.walk()}, stay))
            if counted is not None:
                self.decided[counted.test] = False
            back = self._pass(loop, top).paths.get(loop)
            self.rolled.pop()
            if counted is not None:
                del self.decided[counted.test]
        return body, back and Path(back.values, back.memory)

    def _last_pass(self, loop: Node, last: Path, counted: _Counted | None) -> Outcome:
        nodes = loop.body.nodes
        leaving = [
            position
            for position, node in enumerate(nodes)
            for each in Region(nodes=[node]).walk()
            if each.op in _LEAVING and each.attrs.get("target") is not loop
            if not _stays(each, loop.body)
        ]
        self.ending.add(loop)
        if counted is not None:
            self.decided[counted.test] = True
        outcome = self._pass(loop, last, nodes[: max(leaving, default=-1) + 1])
        self.ending.remove(loop)
        if counted is not None:
            del self.decided[counted.test]
        return outcome

    def _peel(self, loop: Node, entry: Path) -> Outcome:
        """After `total = 0` and one pass, a variable has the type that it keeps."""

        def rest(path: Path) -> Outcome:
            self.memory = Memory(path.memory)
            return self._loop(loop, path.values, is_peeled=True)

        return self._resume(self._pass(loop, entry), loop, rest)

    def _unroll(self, loop: Node, entry: Path, counted: _Counted | None) -> Outcome:
        is_certain = counted is not None and counted.count.number is not None
        outcome, uncertain = Outcome({loop: entry}), 0
        for passes in itertools.count():
            if loop not in outcome.paths:
                break
            uncertain += len(outcome.paths) > 1 and not is_certain
            if uncertain > MAX_UNCERTAIN_PASSES or (uncertain and counted) or passes > MAX_PASSES:
                self.m.place = loop.place
                why = (
                    "ATC documents no `Loop`"
                    if self.m.is_for_ge
                    else "`Loop` cannot carry its state"
                )
                limit = MAX_UNCERTAIN_PASSES if uncertain else MAX_PASSES
                self.m.refuse(f"{why}, and this loop is not known to end within {limit} passes")
            outcome = self._resume(outcome, loop, lambda path: self._pass(loop, path))
        return outcome

    def _counted(self, loop: Node, first: tuple[Any, ...]) -> _Counted | None:
        test = next((n for n in loop.body.nodes if n.op.kept and not _is_idle(n)), None)
        if test is None or test.op is not control.IF:
            return None
        comparison, inside = test.inputs[0].node, list(loop.body.walk())
        if comparison is None or comparison.attrs.get("rule") is not elementwise.greater_equal:
            return None
        jumps = [node for node in inside if node.attrs.get("target") is loop]
        if any(jump in jumps for jump in test.body.walk()):
            return None
        own = {*loop.body.params, *(value for node in inside for value in node.defined())}
        for sign, (counter, limit) in (1, comparison.inputs), (-1, comparison.inputs[::-1]):
            is_integer = getattr(counter.type, "dtype", None) == INT64
            if not is_integer or counter not in loop.body.params or own & {*limit.placed()}:
                continue
            position = loop.body.params.index(counter)

            def plain(atom: Value) -> Value:
                is_counter = atom.node is not None and atom.node.op is control.COUNTER
                return atom.node.inputs[0] if is_counter else atom  # type: ignore[union-attr,no-any-return]

            steps = {(Sym.of(x.inputs[position]).substitute(plain) - counter).number for x in jumps}
            if len(steps) == 1 and (step := sign * (steps.pop() or 0)) > 0:
                distance = (self.index(limit) - extents.polynomial(first[position])) * sign
                return _Counted(test, ((distance + step - 1) // step).maximum(0))
        return None


def _is_idle(node: Node) -> bool:
    return node.op is control.CHECK and node.attrs["site"].name == "types are known"


def _stays(node: Node, region: Region) -> bool:
    """Whether a jump's target lies inside a region."""
    return any(each is node.attrs.get("target") for each in region.walk())


def _state(path: Path, cells: Sequence[Cell]) -> tuple[Any, Any]:
    return path.values, tuple(path.memory[cell] for cell in cells)


def _merge_new_lists(first: Path, second: Path, mark: int) -> list[Cell]:
    """Where two paths each bring a list that they have made, one holder serves for both."""
    merged: list[Cell] = []
    for position, (mine, its) in enumerate(zip(first.values, second.values, strict=True)):
        pair = (mine, first), (its, second)
        if all(isinstance(x, Holder) and x.serial > mark and x.cls is list for x, _ in pair):
            if all(path.values.count(x) == 1 and not x.aliases for x, path in pair):
                second.values = (*second.values[:position], mine, *second.values[position + 1 :])
                second.memory = Memory(second.memory | {mine: second.memory[its]})
                merged.append(mine)
    return merged


def _shrinks(entry: Path, back: Path, cells: Sequence[Cell]) -> bool:
    """Whether a pass takes items from a container whose items are all known."""
    pairs = [(entry.memory[cell], back.memory[cell]) for cell in cells if isinstance(cell, Holder)]
    return any(type(old) is type(new) is tuple and len(new) < len(old) for old, new in pairs)


def _has_stack(pattern: Any, entry: Path, cells: Sequence[Cell]) -> bool:
    return any(
        isinstance(held, Hole) and held.form == "stack" and isinstance(entry.memory[cell], tuple)
        for cell, held in zip(cells, pattern[1], strict=True)
    )


def _changes_type(first: Any, second: Any) -> bool:
    if isinstance(first, Tagged) and isinstance(second, Tagged):
        return first.tag is not second.tag and second.tag.value is not None
    return type(first) is type(second) is tuple and any(map(_changes_type, first, second))
