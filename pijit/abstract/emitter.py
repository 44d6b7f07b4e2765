"""Appends nodes to the graph, and keeps track of where CPython could take over.

Every check uses the last checkpoint: the work since then changed nothing that existed before, so
CPython may simply do it again. An effect spends the checkpoint, and the next instruction takes a
new one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from pijit.abstract import snapshots
from pijit.abstract.state import Frame, State
from pijit.abstract.values import Abstract, DeadEnd, Decline, Unsupported
from pijit.guards.feedback import Feedback, Site
from pijit.guards.hints import Hint
from pijit.ir import arrays
from pijit.ir.graph import Effects, Node, Op, Region, Snapshot
from pijit.ir.symbolic import Index, Sym
from pijit.ir.types import Type
from pijit.ir.values import Constant, Value
from pijit.ops import control, objects, tiny

NOTHING_CAUGHT = "nothing is caught"
MAX_NODES = 200_000  # emitted while capturing one function, discarded attempts included
PYTHON_WEIGHT = 50  # what a PyExecute counts for: it is costly to compile, and gains nothing


@dataclass(eq=False)
class Edge:
    """A path that has ended in `region`, and goes on where its label is closed."""

    label: Any
    region: Region
    state: State
    value: Abstract


@dataclass(eq=False)
class Session:
    """What lasts through the rounds of one capture. A round that learns something is redone."""

    feedback: Feedback
    hints: dict[Hashable, Hint] = field(default_factory=dict)
    memory: dict[Hashable, Any] = field(default_factory=dict)
    dirty: bool = False
    emitted: int = 0
    bulk: int = 0  # how many of the nodes work on arrays that are not tiny

    def hint_for(self, example: Any) -> Hint:
        if id(example) not in self.hints:
            self.hints[id(example)] = Hint.of(example)
        return self.hints[id(example)]


class Emitter:
    def __init__(self, session: Session, region: Region, state: State) -> None:
        self.session, self.region = session, region
        self.state = state
        self.alive = True
        self.edges: list[Edge] = []
        self.detail: Hashable = None

    @property
    def frame(self) -> Frame:
        return self.state.frames[-1]

    def site(self, name: str, detail: Hashable = None) -> Site:
        """The feedback on one assumption of the present instruction."""
        if name == "raise" and (watcher := self.catch_site()) and not watcher.failures:
            return watcher
        key = (self.frame.path, self.frame.index, name, detail, self.detail)
        return self.session.feedback.site(key, name)

    def catching_frame(self, index: int | None = None) -> int | None:
        """The depth of the frame whose handler an exception from instruction `index` could reach
        by a jump, if there is one."""
        frames = self.state.frames
        for depth in reversed(range(len(frames))):
            frame = frames[depth]
            if frame.program.instrs[frame.index if index is None else index].catcher:
                return depth
            if frame.delivery is None or frame.generator is not None:
                break
            index = None
        return None

    def catch_site(self, index: int | None = None) -> Site | None:
        """The assumption that this frame catches nothing. Once it fails, handlers are captured."""
        depth = self.catching_frame(index)
        return None if depth is None else self.catch_site_of(self.state.frames[depth])

    def catch_site_of(self, frame: Frame) -> Site:
        if frame.is_definition:
            return Site(NOTHING_CAUGHT, failures=1)  # It would have no handler otherwise.
        return self.session.feedback.site((frame.path, NOTHING_CAUGHT), NOTHING_CAUGHT)

    def catches(self, index: int | None = None) -> bool:
        """Whether an exception from here is worth a native path to its handler."""
        site = self.catch_site(index)
        return site is not None and site.failures > 0

    def throw(self, exception: Abstract) -> NoReturn:
        """Raise a virtual exception: by a jump to its handler, or else by leaving it to CPython."""
        self.exit()

    @contextlib.contextmanager
    def detailed(self, detail: Hashable) -> Iterator[None]:
        """Give separate sites to one of several like steps of an instruction."""
        outer = self.detail
        self.detail = (outer, detail)
        try:
            yield
        finally:
            self.detail = outer

    def failed(self, name: str) -> bool:
        return self.site(name).failures > 0

    def node(self, op: Op, inputs: Sequence[Index], *results: Type | Value, **attrs: Any) -> Node:
        self.session.emitted += PYTHON_WEIGHT if op is objects.PY_EXECUTE else 1
        if self.session.emitted > MAX_NODES:
            raise Unsupported(f"it needs more than {MAX_NODES} graph nodes")
        values = [r if isinstance(r, Value) else arrays.fresh(r) for r in results]
        operands = [Sym.of(i).plain() if isinstance(i, Sym | int) else i for i in inputs]
        node = Node(op, operands, values, self.frame.place, **attrs)
        if op.is_array and not all(map(tiny.is_tiny, (*operands, *values))):
            self.session.bulk += 1
        if op.exits:
            node.snapshot = self.snapshot()
        self.region.nodes.append(node)
        self.alive = not op.terminates
        return node

    def emit(
        self,
        op: Op,
        inputs: Sequence[Index],
        result: Type | Value | None = None,
        reads: Effects | None = None,
        **attrs: Any,
    ) -> Any:
        """The result of a new node, or of an equal one that still holds."""
        reads = op.reads if reads is None else reads
        key = None
        if op.repeatable:
            key = (op, *inputs, *(v for k, v in attrs.items() if k not in ("site", "guard")))
            key += (result.type if isinstance(result, Value) else result,)
            if key in self.state.known:
                return self.state.known[key]
            if key in self.state.reads:
                return self.state.reads[key][0]
        node = self.node(op, inputs, *([] if result is None else [result]), **attrs)
        node.reads = reads
        value = node.results[0] if node.results else None
        if key is not None and reads:
            self.state.reads[key] = value, reads
        elif key is not None:
            self.state.known[key] = value
        return value

    def wrote(self, node: Node, writes: Effects | None = None, epoch: object = None) -> None:
        """Note an effect. One on memory of the present `epoch` is undone by forgetting it."""
        node.writes = node.writes if writes is None else writes
        self.state.forget(node.writes)
        if epoch is None or epoch is not self.state.checkpoint:
            self.state.checkpoint, self.state.era = None, object()

    def snapshot(self) -> Snapshot:
        point = self.state.checkpoint
        if point is None:
            raise Decline("it has to check something in the middle of an effect")
        if point.snapshot is None:
            point.snapshot = snapshots.take(point.frames, point.heap)
            point.snapshot.is_entry = point.is_entry
        return point.snapshot

    def throw_snapshot(self) -> Snapshot:
        """Where an exception raised by the present instruction goes."""
        return snapshots.take(self.state.frames, self.state.heap, throw=True)

    # Checks

    def exit(self, name: str = "raise") -> NoReturn:
        """Leave the rest of this path to CPython."""
        self.node(control.EXIT, [], site=self.site(name))
        raise DeadEnd

    def check(self, condition: Value, name: str, guard: bool = False) -> None:
        if not isinstance(condition, Constant):
            self.emit(control.CHECK, [condition], site=self.site(name), guard=guard)
        elif not condition.value:
            self.exit(name)

    def rely_on(self, name: str) -> None:
        """Decline once the check `name` has kept failing here."""
        if self.failed(name):
            raise Decline(f"its check `{name}` keeps failing")

    def require(self, condition: Value, name: str) -> None:
        self.rely_on(name)
        self.check(condition, name)

    def same_extent(self, left: Index, right: Index, name: str = "shapes match") -> None:
        first, second = self.state.equal.canonical(left), self.state.equal.canonical(right)
        if first == second:
            return
        self.rely_on(name)
        low, high = (first - second).bounds
        if not low <= 0 <= high:
            self.exit(name)
        self.emit(control.SAME_EXTENT, [first, second], site=self.site(name))
        self.state.equal = self.state.equal.assume(first, second)

    def in_range(self, index: Index, length: Index, name: str) -> None:
        """Check that `0 <= index < length`."""
        first, limit = self.state.equal.canonical(index), self.state.equal.canonical(length)
        if not (first.at_least(0) and limit.at_least(first + 1)):
            self.emit(control.IN_RANGE, [Sym.of(index), Sym.of(length)], site=self.site(name))

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Leave no trace if the code inside gives up."""
        mark = self.mark()
        try:
            yield
        except (Decline, Unsupported):
            self.roll_back(mark)
            raise

    def mark(self) -> Any:
        return self.region, len(self.region.nodes), self.state.copy(), list(self.edges)

    def roll_back(self, mark: Any) -> None:
        self.region, length, self.state, self.edges = mark
        del self.region.nodes[length:]
        self.alive = True
