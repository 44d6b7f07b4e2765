"""Adapters for the tape. Each part of a value takes one word, on the stack for its kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.cpython import layouts
from pijit.ge.llvm import Reg
from pijit.ge.systems import WORD
from pijit.ir.graph import Node
from pijit.ir.types import Type
from pijit.lower import layout
from pijit.lower.writer import Writer, adapter
from pijit.ops import transforms as ops
from pijit.runtime import tapes

adapter(ops.TAPE)(lambda w, node: w.or_fail(w.code.routine(tapes.new_tape, result="ptr")))


def _stacks(w: Writer, node: Node, kinds: Sequence[Type]) -> list[tuple[Reg, list[int]]]:
    """Each stack that is needed, and which parts of the values go on it."""
    memory = w.code.load("ptr", w.one(node.inputs[0]), layouts.CAPSULE_POINTER)
    parts: dict[int, list[int]] = {}
    for position, slot in enumerate(slot for kind in kinds for slot in layout.slots(kind)):
        stack = tapes.REFERENCES if slot == layout.REFERENCE else tapes.NUMBERS
        parts.setdefault(stack, []).append(position)
    return [(w.code.offset(memory, stack), held) for stack, held in parts.items()]


@adapter(ops.PUSH)
def push(w: Writer, node: Node) -> None:
    code, values = w.code, node.inputs[1:]
    stacks = _stacks(w, node, [value.type for value in values])
    tops = []
    for stack, held in stacks:
        size, top = WORD * len(held), code.variable(code.load("ptr", stack, tapes.TOP))
        room = code.load("i64", stack, tapes.END) - code.word(top.get())
        with code.when(code.compare("slt", room, size), likely=False):
            top.set(w.or_fail(code.routine(tapes.grow, stack, size, result="ptr")))
        tops.append(top.get())
    parts = [part for value in values for part in w.hold(value.type, w.parts(value))]
    for (stack, held), start in zip(stacks, tops, strict=True):
        for word, position in enumerate(held):
            code.store(parts[position], start, WORD * word)
        code.store(code.offset(start, WORD * len(held)), stack, tapes.TOP)


@adapter(ops.POP)
def pop(w: Writer, node: Node) -> None:
    code, kinds = w.code, [value.type for value in node.results]
    parts: list[Any] = [register for kind in kinds for register in layout.registers(kind)]
    for stack, held in _stacks(w, node, kinds):
        start = code.offset(code.load("ptr", stack, tapes.TOP), -WORD * len(held))
        code.store(start, stack, tapes.TOP)
        for word, position in enumerate(held):
            parts[position] = code.load(parts[position], start, WORD * word)
    for value, own in zip(node.results, layout.split(kinds, parts), strict=True):
        w.define(value, own)
