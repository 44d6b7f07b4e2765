"""Shares the time of compiled code among the user's lines, by sampling.

Instrumented code stores a number in one word whenever it moves on to another line, which costs
about a cycle. A native thread, which needs no GIL, looks at that word ten thousand times a second.

    profile.instrument(graph)
    with profile.sampling():
        compiled(x)
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import threading
from collections.abc import Iterator

from pijit.ge import threads
from pijit.ge.libc import usleep
from pijit.ge.systems import WORD, atomic_load, load, routine, store
from pijit.insight.lines import Key, key_of
from pijit.ir.graph import Graph, Node, Op, Region
from pijit.lower.writer import Writer, adapter
from pijit.ops import control, loops

MARK = Op("mark", kept=True)  # attrs: number, and the memory of the profile
MAX_MARKS = 1 << 14
PAUSE_MICROSECONDS = 50
PASSES = 100  # that an inner loop is taken to make
# The words of a profile: the present mark, a request to stop, and two counts for each mark.
_PRESENT, _STOP, _COUNTS = 0, 8, 16
_BUSY = threads._BUSY


@adapter(MARK)
def mark(w: Writer, node: Node) -> None:
    memory = node.attrs["memory"]
    symbol = w.code.module.symbol(ctypes.addressof(memory), memory)
    w.code.emit("void", f"store volatile i64 {node.attrs['number']}, ptr {symbol}")


@routine
def _sample(memory: int) -> None:
    while not atomic_load(memory + _STOP * WORD):
        usleep(PAUSE_MICROSECONDS)
        counts = memory + (_COUNTS + 2 * atomic_load(memory + _PRESENT * WORD)) * WORD
        store(counts, load(counts) + 1)
        store(counts + WORD, load(counts + WORD) + atomic_load(_BUSY))


class Profile:
    def __init__(self) -> None:
        self.memory = (ctypes.c_int64 * (_COUNTS + 2 * MAX_MARKS))()
        # Each mark stands for some lines, with the part of its time that each gets. 0 is for none.
        self.marks: dict[tuple[tuple[Key, float], ...], int] = {(): 0}

    def instrument(self, graph: Graph) -> None:
        for function in graph.functions:
            self._mark_region(function.body, function is graph.functions[0])

    def _mark_region(self, region: Region, is_main: bool) -> None:
        nodes, present = [], None
        for node in region.nodes:
            number = 0 if is_main and node.op is control.RETURN else self._number(_weights(node))
            is_free = node.op.borrows or node.attrs.get("guard") or node.op is control.JUMP
            if number != present and not is_free and node.place is not None:
                nodes.append(Node(MARK, place=node.place, number=number, memory=self.memory))
                present = number
            nodes.append(node)
            if node.region is not None and not is_opaque(node):
                self._mark_region(node.region, is_main)
            for way_out in _ways_out(node):
                self._mark_region(way_out.body, is_main)
            if node.region is not None or node.op is control.CALL:
                present = None
        region.nodes = nodes

    def _number(self, weights: dict[Key, float]) -> int:
        if len(self.marks) >= MAX_MARKS:
            return self.marks.get(tuple(weights.items()), 0)
        return self.marks.setdefault(tuple(weights.items()), len(self.marks))

    def move_to(self, key: Key | None) -> None:
        """Say where CPython is."""
        self.memory[_PRESENT] = 0 if key is None else self._number({key: 1.0})

    def clear(self) -> None:
        for position in range(_COUNTS, _COUNTS + 2 * len(self.marks)):
            self.memory[position] = 0

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(_sample.address)
        self.memory[_STOP] = 0
        sampler = threading.Thread(target=run, args=(self.memory,), daemon=True)
        sampler.start()
        try:
            yield
        finally:
            self.memory[_STOP] = 1
            sampler.join()

    def samples(self) -> tuple[dict[Key, float], set[Key]]:
        """How many samples each line got, and the lines that were seen to use several threads."""
        counts: dict[Key, float] = collections.defaultdict(float)
        threaded: set[Key] = set()
        for weights, number in self.marks.items():
            taken, busy = self.memory[_COUNTS + 2 * number : _COUNTS + 2 * number + 2]
            for key, weight in weights:
                counts[key] += taken * weight
                if 4 * busy > taken:  # One sample may catch the pool just as a mark changes.
                    threaded.add(key)
        return counts, threaded


def is_opaque(node: Node) -> bool:
    """Whether it is a loop that makes many passes at once. Marks inside it would be skipped by
    vectors, or fought over by threads."""
    at_once = (loops.PARALLEL_PASSES, loops.VECTOR_PASSES)
    return node.region is not None and any(inner.op in at_once for inner in node.region.nodes)


def _ways_out(loop: Node) -> list[Node]:
    """The branches that leave an opaque loop. They may hold all that follows it."""
    return [
        node
        for node in (loop.body.nodes if is_opaque(loop) else ())
        if node.op is control.IF
        and not any(inner.attrs.get("target") is loop for inner in node.body.walk())
    ]


def _weights(node: Node) -> dict[Key, float]:
    """A kernel or an opaque loop has one time, which its lines share by their estimated cost."""
    costs: dict[Key, float] = collections.defaultdict(float)
    ways_out = _ways_out(node)

    def add(parts: list[Node], passes: float) -> None:
        for part in (part for part in parts if part not in ways_out):
            if part.place is not None and not part.attrs.get("guard") and not part.op.borrows:
                costs[key_of(part.place)] += passes * (
                    1 + getattr(part.attrs.get("rule"), "cost", 0)
                )
            if part.region is not None and is_opaque(node):
                add(part.region.nodes, passes * (PASSES if part.op is control.LOOP else 1))

    add(node.attrs["kernel"].sources if "kernel" in node.attrs else [node], 1)
    return {key: cost / sum(costs.values()) for key, cost in costs.items()}
