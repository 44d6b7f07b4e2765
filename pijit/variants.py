"""One compiled version of a function, and what its machine code calls when it cannot go on."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pijit import compiler
from pijit.fallback import exits
from pijit.fallback.exits import Objects, Unwind
from pijit.guards.feedback import Site
from pijit.ir import types
from pijit.ir.graph import Graph, Node, Snapshot
from pijit.lower import layout
from pijit.lower.variants import Gate
from pijit.lower.writer import HAS_RUN, MISSED, OUTDATED
from pijit.ops import control, objects

if TYPE_CHECKING:
    from pijit.dispatch import Dispatcher


@dataclass(frozen=True)
class Exit:
    """All that is kept of a node that can exit. The graph itself is dropped, with its examples."""

    kinds: list[types.Type]
    frames: Any
    site: Site | None
    moved: bool
    redoes: bool  # CPython runs the failed call again, and raises its own exception
    unboxes: bool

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
        )


class Variant:
    def __init__(
        self, owner: Dispatcher, graph: Graph, gate: Gate | None, args: Any, reenters: bool
    ) -> None:
        self.owner, self.reenters = owner, reenters
        self.birth = threading.get_ident(), *map(id, args)
        lowered, self.library, self.address = compiler.build_code(
            graph, self.on_exit, self.observe, gate
        )
        kinds: dict[Snapshot, list[types.Type]] = {}
        self.exits = [Exit.of(node, kinds) for node in lowered.exits]
        self.state = lowered.state

    def missed(self) -> Exit | None:
        """The guard that last sent a call on."""
        return None if self.state[MISSED] < 0 else self.exits[self.state[MISSED]]

    def missed_at_birth(self, args: Any) -> bool:
        """Whether it rejects the very call that it was compiled for."""
        return not self.state[HAS_RUN] and self.birth == (threading.get_ident(), *map(id, args))

    def retire(self) -> None:
        self.state[OUTDATED] = 1

    def observe(self, site: Site, value: Any) -> None:
        if site.observe(value) and _is_useful(site.seen.type):
            self.owner.drop(self)

    def on_exit(self, number: int, words: int, culprit: Any, pending: Any, is_last: int) -> Any:
        taken = self.exits[number]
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
