"""One compiled version of a function, and what its machine code calls when it cannot go on."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pijit import compiler, config
from pijit.fallback import exits
from pijit.fallback.exits import Objects, Unwind
from pijit.fallback.stubs import user_places
from pijit.ge import toolchain
from pijit.guards.feedback import Site
from pijit.guards.hints import STATIC_EXTENT
from pijit.ir import types
from pijit.ir.graph import Graph, Node, Place, Snapshot
from pijit.lower import effort, layout
from pijit.lower.variants import ENTRY, Gate, Hooks, Progress
from pijit.ops import arrays, control, objects
from pijit.runtime import checking

if TYPE_CHECKING:
    from pijit.dispatch import Dispatcher

PATIENCE = 10_000  # Python operations that a loop runs on after the last new type, before it exits

if config.switch("PIJIT_CHECK"):
    checking.start()


@dataclass(frozen=True)
class Exit:
    """All that is kept of a node that can exit. The graph itself is dropped, with its examples."""

    kinds: list[types.Type]
    frames: Any
    site: Site | None
    moved: bool
    redoes: bool  # CPython runs the failed call again, and raises its own exception
    unboxes: bool
    place: Place | None
    expected: types.Type | None  # what it unboxes to

    @functools.cached_property
    def line(self) -> tuple[str, int]:
        """The user's file and line."""
        assert self.place is not None
        place = user_places(self.place)[-1]
        return place.code.co_filename, place.line

    @staticmethod
    def of(node: Node, kinds: dict[Snapshot, list[types.Type]]) -> Exit:
        snapshot = node.snapshot
        assert snapshot is not None
        if snapshot not in kinds:
            kinds[snapshot] = [value.type for value in snapshot.values]
        site = None if node.op is control.CALL else node.attrs.get("site")
        moved = bool(node.attrs.get("moved"))
        return Exit(
            kinds[snapshot],
            snapshot.frames,
            site,
            moved,
            node.op is objects.PURE_CALL,
            node.op is objects.UNBOX,
            node.place,
            node.result.type if node.op is objects.UNBOX else None,
        )


class Variant:
    def __init__(
        self, owner: Dispatcher, graph: Graph, gate: Gate | None, args: Any, reenters: bool
    ) -> None:
        self.owner, self.reenters = owner, reenters
        self.birth = threading.get_ident(), *map(id, args)
        self.known_to = {threading.get_ident()}
        self.progress = Progress(missed=-1)
        self.size = sum(1 for _ in graph.walk())
        self.is_light = not any(node.op in (control.LOOP, arrays.KERNEL) for node in graph.walk())
        self.exit_count, self.has_learnt = 0, False
        self.steady: set[Site] = set()  # whose extent has so far been small
        hooks = Hooks(
            self.on_exit, self.observe, self.progress, gate, self.on_extent, effort.is_bulky(args)
        )
        lowered = compiler.build_module(graph, hooks)
        if checking.is_on():
            checking.instrument(lowered.module)
        self.library = toolchain.link(lowered.module, [ENTRY], effort.level(graph))
        self.address = self.library[ENTRY]
        kinds: dict[Snapshot, list[types.Type]] = {}
        self.exits = [Exit.of(node, kinds) for node in lowered.exits]

    def missed(self) -> Exit | None:
        """The guard that last sent a call on."""
        return None if self.progress.missed < 0 else self.exits[self.progress.missed]

    def is_untried(self) -> bool:
        """Whether another thread may have made it after this one missed. It says so only once."""
        is_new = self.progress.missed < 0 and threading.get_ident() not in self.known_to
        self.known_to.add(threading.get_ident())
        return is_new

    def missed_at_birth(self, args: Any) -> bool:
        """Whether it rejects the very call that it was compiled for."""
        return not self.progress.runs and self.birth == (threading.get_ident(), *map(id, args))

    @property
    def is_spent(self) -> bool:
        """Whether it takes no more calls, since a better one can be compiled."""
        return self.progress.calls == 1

    def observe(self, site: Site, value: Any) -> None:
        if site.observe(value) and _is_useful(site.seen.type):
            self.owner.has_news = True
            self.owner.history.learnt()
            self.owner.set_full(False)
            self.outdate(
                self.progress.calls - 1 if self.has_learnt else self.owner.calls_to_wait(self)
            )
            self.has_learnt = True

    def on_extent(self, site: Site, extent: int) -> None:
        """A new variant follows, if this one leaves an extent that is always small."""
        site.extents.add(extent)
        was_waiting = bool(self.steady)
        if 1 < max(site.extents) <= STATIC_EXTENT:
            self.steady.add(site)
        else:
            self.steady.discard(site)
        if not self.progress.operations and bool(self.steady) != was_waiting:
            self.progress.calls = self.owner.calls_to_wait(self) + 1 if self.steady else 0
            self.owner.history.note("a run showed the length of a list" if self.steady else "")

    def outdate(self, calls: int) -> None:
        """It goes on for a while, to learn the types that come later too."""
        self.progress.operations, self.progress.calls = PATIENCE, calls + 1

    def on_exit(self, number: int, words: int, culprit: Any, pending: Any, is_last: int) -> Any:
        taken = self.exits[number]
        self.owner.on_leave()
        if isinstance(pending, Unwind):
            unwind = pending
        else:
            redone = taken.redoes and isinstance(pending, Exception)
            unwind = Unwind(
                [], None if redone else pending, (self, taken) if pending is None else None
            )
            if taken.unboxes and taken.site is not None:
                taken.site.observe(culprit)
        made = Objects(layout.read(taken.kinds, words))
        unwind.frames += [(frame, made) for frame in reversed(taken.frames)]
        if not is_last:
            return unwind
        return [unwind].pop if self.reenters else exits.as_callable(unwind, self.owner.driver())


def _is_useful(kind: types.Type | None) -> bool:
    """Whether knowing this type could change the graph."""
    return kind is not None and kind not in (types.NONE, types.OBJECT)
