"""Holds back a kernel's warnings while an exit could still make CPython repeat its work.

They wait in a list, in a slot. They are given before the function returns, calls Python or starts
another pass of the kernel's loop. An exit gives only those that NumPy is not about to give itself.

    y = np.log(x);  z = y[k]      if `k` is out of range, NumPy computes the logarithm again
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pijit.fallback import stubs
from pijit.ge.llvm import Reg
from pijit.ge.systems import load, routine, store
from pijit.ir.graph import Function, Node, Snapshot
from pijit.ops import arrays, control
from pijit.runtime import calls
from pijit.runtime.objects import drop
from pijit.runtime.python_api import PyErr_WriteUnraisable, PyList_New, PyObject_CallFunction

if TYPE_CHECKING:
    from pijit.lower.writer import Writer

_NO_EXIT = -1
# What gives the warnings, the flags to give it, and the flags that each exit would raise again.
_Waiting = list[tuple[Callable[[int], None], int, dict[int, int]]]


@routine
def _call_with_list(function: int, slot: int, word: int) -> int:
    """`function(list, word)`, where the list is made in its slot when it is first needed."""
    if not load(slot):
        store(slot, PyList_New(0))
    result = load(slot) and PyObject_CallFunction(function, b"OL", load(slot), word)
    if not result:
        return -1
    drop(result)
    return 0


@routine
def _give_and_clear(function: int, slot: int, number: int) -> int:
    status, waiting = _call_with_list(function, slot, number), load(slot)
    store(slot, 0)
    drop(waiting)
    if status and number != _NO_EXIT:
        PyErr_WriteUnraisable(0)  # The exit has its own outcome.
    return status


def _hold(warn: Any, repeats: dict[int, int], waiting: _Waiting, flags: int) -> None:
    waiting.append((warn, stubs.heeded(flags), repeats))


def _give(waiting: _Waiting, number: int) -> None:
    for warn, flags, repeats in waiting:
        warn(flags & ~repeats.get(number, 0))


def _warning_sources(node: Node) -> list[Node]:
    sources = node.attrs["kernel"].sources if node.op is arrays.KERNEL else [node]
    return [each for each in sources if "warns" in each.attrs and node.snapshot is None]


def repeated_from(source: Node) -> Snapshot | None:
    """The snapshot from which CPython would run an operation again."""
    made = source.attrs.get("outputs") or source.results or [source.inputs[0].root]
    return getattr(made[0].epoch, "snapshot", None)


def _may_repeat(nodes: list[Node]) -> bool:
    earlier: set[Snapshot | None] = set()
    for node in nodes:
        if node.snapshot is not None and node.snapshot in earlier:
            return True
        earlier.update(map(repeated_from, _warning_sources(node)))
    return False


class Postponing:
    """The warnings of one function."""

    def __init__(self, w: Writer, function: Function) -> None:
        self.w, nodes = w, list(function.body.walk())
        self.slot = w.new_slots(1) if _may_repeat(nodes) else None
        self.kernels: list[tuple[list[Node], dict[int, int]]] = []
        self.due: set[Node] = set()  # the nodes before which the warnings are given
        if self.slot is not None:
            loops = (node for node in nodes if node.op is control.LOOP)
            warning = {loop for loop in loops if any(map(_warning_sources, loop.body.walk()))}
            self.due = {node for node in nodes if node.attrs.get("target") in warning}
            self.due |= {node for node in nodes if node.op is control.RETURN or "*" in node.writes}

    def _address(self) -> Reg:
        assert self.slot is not None
        return self.w.code.offset(self.w.slots, 8 * self.slot)

    def warn(self, kernel: Node, flags: Reg) -> None:
        """Give the warnings for the flags that a kernel has raised, or hold them back."""
        code, sources = self.w.code, _warning_sources(kernel)
        operations: list[Any] = [(*each.attrs["warns"], each.place) for each in sources]
        with code.when(code.compare("ne", flags, 0), likely=False):
            if self.slot is None:
                warn = code.object(stubs.warner(operations))
                self.w.or_fail(code.routine(calls.call_with_word, warn, flags))
            else:
                repeats: dict[int, int] = {}
                self.kernels.append((sources, repeats))
                hold = functools.partial(_hold, stubs.warner(operations, int), repeats)
                self.w.or_fail(
                    code.routine(_call_with_list, code.object(hold), self._address(), flags)
                )

    def give(self, exit_number: Reg | None = None) -> None:
        code, slot = self.w.code, self._address()
        with code.when(code.compare("ne", code.load("ptr", slot), 0), likely=False):
            number = _NO_EXIT if exit_number is None else exit_number
            status = code.routine(_give_and_clear, code.object(_give), slot, number)
            if exit_number is None:
                self.w.or_fail(status)

    def at_exit(self, number: Reg) -> None:
        """Call this once all exits of the function have their numbers."""
        if self.slot is None:
            return
        numbers: dict[Snapshot | None, list[int]] = {}
        for position, node in enumerate(self.w.unit.exits):
            numbers.setdefault(node.snapshot, []).append(position)
        for sources, repeats in self.kernels:
            for snapshot in set(map(repeated_from, sources)):
                others = (each for each in sources if repeated_from(each) is not snapshot)
                kept = functools.reduce(int.__or__, (each.attrs["warns"][0] for each in others), 0)
                repeats.update(dict.fromkeys(numbers.get(snapshot, ()), ~kept))
        self.give(number)
