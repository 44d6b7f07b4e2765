"""Writes one function of a graph: where its values are, who owns them, and how it leaves.

Every owned reference is also kept in a slot, which is null while it owns nothing. So any exit,
from anywhere, cleans up with one call.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pijit.ge import scalars
from pijit.ge.llvm import Code, Module, Reg
from pijit.ge.scalars import Number
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Function, Node, Op, Region, Snapshot
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.types import INT, WIDE, Object, Scalar, Tuple, Type, Union, Unit, fits, members
from pijit.ir.values import Constant, Value
from pijit.lower import effort, layout
from pijit.lower.layout import DATA, EXTENTS, REFERENCE
from pijit.lower.postponing import Postponing
from pijit.rewrite.ownership import owns
from pijit.runtime import calls, objects

Parts = list[Reg]
Adapter = Callable[["Writer", Node], Any]
ADAPTERS: dict[Op, Adapter] = {}


def adapter(*ops: Op) -> Callable[[Adapter], Adapter]:
    """An adapter returns the parts of its node's result. A reference in them must be a new one,
    unless the op borrows."""

    def register(function: Adapter) -> Adapter:
        ADAPTERS.update(dict.fromkeys(ops, function))
        return function

    return register


@dataclass(eq=False)
class Shared:
    """What the functions of one variant share."""

    module: Module = field(default_factory=Module)
    exits: list[Node] = field(default_factory=list)
    names: dict[Function, str] = field(default_factory=dict)
    packings: dict[Any, Any] = field(default_factory=dict)  # by family
    on_exit: Any = None
    observer: Any = None


class Writer:
    def __init__(self, unit: Shared, code: Code, function: Function) -> None:
        self.unit, self.code, self.function = unit, code, function
        self.emitter = scalars.Emitter(code)
        self.env: dict[Value, Parts] = {}
        self.slot_of: dict[Value, int] = {}
        self.slot_count = self.word_count = 0
        self.slots, self.words = Reg(code, "ptr", "%slots"), Reg(code, "ptr", "%words")
        self.arrivals: dict[Any, tuple[str, list[tuple[Parts, str]]]] = {}
        self.loop_depth = 0
        self.hot, self.is_hot = effort.hot_nodes(function), True
        self.shared: dict[str, Any] = {}  # what adapters make once for the function
        self.warnings = Postponing(self, function)

    # Values

    def parts(self, value: Value) -> Parts:
        if isinstance(value, Constant):
            if isinstance(value.type, Scalar):
                return scalars.registers(scalars.constant(self.code, value.type.dtype, value.value))
            return [] if isinstance(value.type, Unit) else [self.code.object(value.value)]
        if isinstance(value, Sym | Derived):
            return [scalars.polynomial(self.code, Sym.of(value), self.one)]
        if isinstance(value, ArrayValue):
            return self.env[value] + [self.one(size) for size in value.shape + value.strides]
        return self.env[value]

    def one(self, value: Value) -> Reg:
        return self.parts(value)[0]

    def operands(self, node: Node) -> list[Reg]:
        """For a node each of whose inputs takes one register."""
        return [self.one(value) for value in node.inputs]

    def number(self, value: Value) -> Number:
        parts = self.parts(value)
        return parts[0] if len(parts) == 1 else tuple(parts)

    def data(self, array: ArrayValue) -> Reg:
        return self.env[array][DATA]

    def define(self, value: Value, parts: Sequence[Reg], owned: bool = True) -> None:
        self.env[value] = list(parts)
        if isinstance(value, ArrayValue):
            self.env[value] = list(parts[:EXTENTS])
            for size, part in zip(value.shape + value.strides, parts[EXTENTS:], strict=False):
                if (atom := size.plain()).parent is value:
                    self.env.setdefault(atom, [part])
        if owned and owns(value):
            held = self.references(value.type, parts)
            self.slot_of[value] = self.new_slots(len(held))
            for position, (reference, _) in enumerate(held):
                self.code.store(reference, self.slots, 8 * (self.slot_of[value] + position))

    def new_slots(self, count: int) -> int:
        self.slot_count += count
        return self.slot_count - count

    def convert(self, parts: Parts, source: Type, target: Type) -> Parts:
        """The parts of a value under a type that it fits, or that its tag is known to allow."""
        code = self.code
        if source == INT and target == WIDE:
            return [parts[0], code.compare("slt", parts[0], 0)]
        if source == target or not (isinstance(source, Union | Tuple) or isinstance(target, Union)):
            return parts
        if isinstance(source, Union):
            result: Parts | None = None
            for tag, member in enumerate(source.members):
                if fits(member, target):
                    held = [parts[position] for position in layout.positions(source, member)]
                    option, chosen = (
                        self.convert(held, member, target),
                        code.compare("eq", parts[0], tag),
                    )
                    result = (
                        option
                        if result is None
                        else [
                            code.select(chosen, *pair) for pair in zip(option, result, strict=True)
                        ]
                    )
            assert result is not None
            return result
        if isinstance(target, Union):
            tag, member = next(
                (n, m)
                for n, m in sorted(enumerate(target.members), key=lambda pair: pair[1] != source)
                if fits(source, m)
            )
            result = [code.const(kind, 0) for kind in layout.registers(target)]
            result[0] = code.const("i8", tag)
            for position, part in zip(
                layout.positions(target, member), self.convert(parts, source, member), strict=True
            ):
                result[position] = part
            return result
        assert isinstance(source, Tuple) and isinstance(target, Tuple)
        items = map(self.convert, layout.split(source.items, parts), source.items, target.items)
        return [part for item in items for part in item]

    # References

    def references(self, kind: Type, parts: Sequence[Reg]) -> list[tuple[Reg, bool]]:
        """Each reference in a value, and whether it may be null."""
        nullable = _has_union(kind)
        return [
            (part, nullable)
            for part, slot in zip(parts, layout.slots(kind), strict=False)
            if slot == REFERENCE
        ]

    def _count(self, change: Any, kind: Type, parts: Sequence[Reg]) -> None:
        for reference, nullable in self.references(kind, parts):
            with (
                self.code.when(self.code.compare("ne", reference, 0))
                if nullable
                else contextlib.nullcontext()
            ):
                change(self.code, reference)

    def hold(self, kind: Type, parts: Parts) -> Parts:
        self._count(objects.incref, kind, parts)
        return parts

    def drop(self, kind: Type, parts: Parts) -> None:
        self._count(objects.decref, kind, parts)

    def take(self, node: Node, parts: Parts, result: Value | None = None) -> Parts:
        """What a node has read, with references of its own unless it may borrow them."""
        result = result or node.result
        return self.hold(result.type, parts) if owns(result) else parts

    def new_reference(self, reference: Reg) -> Parts:
        return self.hold(Object(), [reference])

    def release(self, value: Value) -> None:
        if not self.is_hot:  # One call is a tenth of the code.
            first = self.code.offset(self.slots, 8 * self.slot_of[value])
            self.code.routine(
                objects.release, first, len(self.references(value.type, self.env[value]))
            )
            return
        for position, _ in enumerate(self.references(value.type, self.env[value])):
            self.code.store(
                self.code.const("ptr", 0), self.slots, 8 * (self.slot_of[value] + position)
            )
        self._count(objects.decref, value.type, self.env[value])

    # Paths that meet

    def arrive(self, key: Any, parts: Parts) -> str:
        """Note that the present block goes to the label for `key`, and return that label."""
        if key not in self.arrivals:
            self.arrivals[key] = self.code.fresh(), []
        self.arrivals[key][1].append((parts, self.code.block))
        return self.arrivals[key][0]

    def meet(self, key: Any) -> Parts | None:
        if key not in self.arrivals:
            return None
        label, incoming = self.arrivals.pop(key)
        self.code.label(label)
        columns = zip(*(parts for parts, _ in incoming), strict=True)
        return [
            self.code.phi(list(zip(column, (block for _, block in incoming), strict=True)))
            for column in columns
        ]

    def unless(self, condition: Reg, key: Any, parts: Parts, likely: bool | None = True) -> None:
        after = self.code.fresh()
        self.code.branch(condition, after, self.arrive(key, parts), likely)
        self.code.label(after)

    # Leaving

    def exit_of(
        self, node: Node, culprit: Reg | None = None, pending: Reg | None = None
    ) -> tuple[Any, Parts]:
        assert node.snapshot is not None
        if not self.unit.exits or self.unit.exits[-1] is not node:
            self.unit.exits.append(node)
        number, null = self.code.const("i64", len(self.unit.exits) - 1), self.code.const("ptr", 0)
        if node.snapshot.is_entry and node.attrs.get("guard"):
            return "miss", [number]
        return node.snapshot, [number, culprit or null, pending or null]

    def check(self, condition: Reg, node: Node, culprit: Reg | None = None) -> None:
        self.unless(condition, *self.exit_of(node, culprit))

    def check_call(self, succeeded: Reg, node: Node) -> None:
        """Take the exception that a call has set to the node's snapshot."""
        key, parts = self.exit_of(node)
        self.unless(succeeded, key, [*parts[:2], self.code.const("ptr", 1)])

    def or_fail(self, result: Reg) -> Reg:
        """For a call that fails only for want of memory, with a null or negative result."""
        is_pointer = result.type == "ptr"
        self.unless(self.code.compare("ne" if is_pointer else "sge", result, 0), "fail", [])
        return result

    def write_exits(self) -> Reg | None:
        """The blocks that checks go to. Returns what they leave, with all references released."""
        code = self.code
        for snapshot in [key for key in self.arrivals if isinstance(key, Snapshot)]:
            number, culprit, pending = self.meet(snapshot)  # type: ignore[misc]
            words = [part for value in snapshot.values for part in self.parts(value)]
            self.word_count = max(self.word_count, len(words))
            for position, word in enumerate(words):
                code.store(code.word(word), self.words, 8 * position)
            code.jump(self.arrive("leave", [number, culprit, pending]))
        if (given := self.meet("leave")) is not None:
            handler = code.object(self.unit.on_exit)
            is_main = int(self.function is next(iter(self.unit.names)))
            left = code.routine(
                calls.leave, handler, given[0], self.words, *given[1:], is_main, result="ptr"
            )
            self.warnings.at_exit(given[0])
            code.jump(self.arrive("left", [left]))
        if self.meet("fail") is not None:
            code.jump(self.arrive("left", [code.routine(objects.take_exception, result="ptr")]))
        if (given := self.meet("left")) is None:
            return None
        self.release_all()
        return given[0]

    def release_all(self) -> None:
        self.code.routine(objects.release, self.slots, Reg(self.code, "i64", "%count"))

    def close(self) -> None:
        count = max(self.slot_count, 1)
        self.code.head += [
            f"%slots = alloca [{count} x ptr]",
            f"%words = alloca [{self.word_count + 1} x i64]",
        ]
        self.code.head += [f"%count = add i64 0, {self.slot_count}"]
        self.code.lines.insert(
            0, f"call void @llvm.memset.p0.i64(ptr %slots, i8 0, i64 {8 * count}, i1 false)"
        )
        self.unit.module.declarations["llvm.memset.p0.i64"] = (
            "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"
        )

    # Nodes

    def region(self, region: Region) -> None:
        for node in region.nodes:
            self.is_hot = node in self.hot
            if node in self.warnings.due:
                self.warnings.give()
            made = ADAPTERS[node.op](self, node)
            if made is not None:
                self.define(node.result, scalars.registers(made))

    def plan(self, plans: Any) -> Reg:
        return Reg(self.code, "ptr", self.unit.module.symbol(plans.address, plans))

    def spread(self, parts: Sequence[Reg]) -> Reg:
        """The address of some words on the stack, for a call that is about to be made."""
        self.word_count = max(self.word_count, len(parts))
        for position, part in enumerate(parts):
            self.code.store(part, self.words, 8 * position)
        return self.words


def _has_union(kind: Type) -> bool:
    return len(members(kind)) > 1 or (isinstance(kind, Tuple) and any(map(_has_union, kind.items)))
