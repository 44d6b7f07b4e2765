"""A small writer of LLVM IR as text, which is 30 times faster than building `llvmlite.ir` objects.

Every operation works on scalars and vectors alike, so a rule is written once for both. A module
holds no addresses: what it needs from the process is a symbol that is bound when it is linked.

    module = Module()
    code = module.function("twice", "double", ["double"])
    code.ret(code.params[0] * 2.0)
"""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

FLOATS = ("float", "double")
_METADATA = """
!0 = !{!"branch_weights", i32 1, i32 2000}
!1 = !{!"branch_weights", i32 2000, i32 1}
!2 = distinct !{!2, !3, !4}
!3 = !{!"llvm.loop.unroll.disable"}
!4 = !{!"llvm.loop.isvectorized", i32 1}
"""
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}


def vector(element: str, lanes: int) -> str:
    """The type of `lanes` elements. One lane is a plain scalar."""
    return element if lanes == 1 else f"<{lanes} x {element}>"


def struct_of(kinds: Sequence[str]) -> str:
    return "{" + ", ".join(kinds) + "}"


@functools.cache
def element_of(kind: str) -> str:
    return kind[kind.index("x") + 2 : -1] if kind[0] == "<" else kind


@functools.cache
def lanes_of(kind: str) -> int:
    return int(kind[1 : kind.index(" ")]) if kind[0] == "<" else 1


@functools.cache
def bits_of(kind: str) -> int:
    element = element_of(kind)
    return {"float": 32, "double": 64, "ptr": 64}.get(element) or int(element[1:])


@functools.cache
def mangle(kind: str) -> str:
    """The suffix that names the overload of an intrinsic for this type."""
    element = element_of(kind)
    return (f"v{lanes_of(kind)}" if kind[0] == "<" else "") + _MANGLED.get(element, element)


class Routine(Protocol):
    """Machine code outside the module, whose arguments and result are all 64-bit words."""

    name: str

    @property
    def address(self) -> int: ...


class Reg:
    """A typed operand. Operators emit instructions; integers wrap, and `>>` keeps the sign."""

    __slots__ = ("code", "text", "type")

    def __init__(self, code: Code, kind: str, text: str) -> None:
        self.code, self.type, self.text = code, kind, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def is_float(self) -> bool:
        return element_of(self.type) in FLOATS

    def like(self, element: str) -> str:
        """The type with as many lanes as this operand, of another element."""
        return vector(element, lanes_of(self.type))

    def _arithmetic(self, name: str, left: Operand, right: Operand) -> Reg:
        return self.code.binary(f"f{name}" if self.is_float else name, left, right)

    def __add__(self, other: Operand) -> Reg:
        return self._arithmetic("add", self, other)

    def __radd__(self, other: Operand) -> Reg:
        return self._arithmetic("add", other, self)

    def __sub__(self, other: Operand) -> Reg:
        return self._arithmetic("sub", self, other)

    def __rsub__(self, other: Operand) -> Reg:
        return self._arithmetic("sub", other, self)

    def __mul__(self, other: Operand) -> Reg:
        return self._arithmetic("mul", self, other)

    def __rmul__(self, other: Operand) -> Reg:
        return self._arithmetic("mul", other, self)

    def __truediv__(self, other: Operand) -> Reg:
        return self.code.binary("fdiv", self, other)

    def __rtruediv__(self, other: Operand) -> Reg:
        return self.code.binary("fdiv", other, self)

    def __and__(self, other: Operand) -> Reg:
        return self.code.binary("and", self, other)

    def __or__(self, other: Operand) -> Reg:
        return self.code.binary("or", self, other)

    def __xor__(self, other: Operand) -> Reg:
        return self.code.binary("xor", self, other)

    def __lshift__(self, other: Operand) -> Reg:
        return self.code.binary("shl", self, other)

    def __rshift__(self, other: Operand) -> Reg:
        return self.code.binary("ashr", self, other)

    def __invert__(self) -> Reg:
        return self ^ -1

    def __neg__(self) -> Reg:
        return self.code.emit(self.type, f"fneg {self}") if self.is_float else 0 - self


Operand = Reg | int | float


class Code:
    """One function being written. With `quiet`, comparing a NaN never sets the invalid flag."""

    def __init__(
        self, module: Module, name: str, result: str, params: Sequence[str], linkage: str, tail: str
    ) -> None:
        self.module, self.name, self.result = module, name, result
        # A parameter may carry attributes after its type: "ptr noalias".
        kinds = [p if p[0] in "<{" else p.split()[0] for p in params]
        self.params = [Reg(self, kind, f"%p{i}") for i, kind in enumerate(kinds)]
        listed = ", ".join(f"{kind} %p{i}" for i, kind in enumerate(params))
        self.head = [f"define {linkage} {result} @{name}({listed}) nounwind {tail} {{", "entry:"]
        self.lines: list[str] = []
        self.block = "entry"
        self.quiet = False
        self._count = 0

    def text(self) -> str:
        return "\n".join([*self.head, *self.lines, "}"])

    def skip_optimising(self) -> None:
        self.head[0] = self.head[0].removesuffix("{") + "noinline optnone {"

    def fresh(self, stem: str = "b") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def emit(self, kind: str, instruction: str) -> Reg:
        """Append any instruction whose result has type `kind`."""
        if kind == "void":
            self.lines.append(instruction)
            return Reg(self, kind, "")
        self._count += 1
        self.lines.append(f"%v{self._count} = {instruction}")
        return Reg(self, kind, f"%v{self._count}")

    # Values

    def const(self, kind: str, value: Operand) -> Reg:
        """A number as a constant of `kind`, in every lane. A register passes through."""
        if isinstance(value, Reg):
            return value
        element = element_of(kind)
        if element == "i64" and type(value) is int and -(2**63) <= value < 2**63:
            text = str(value)
        elif element in FLOATS:
            if element == "float":
                (value,) = struct.unpack("f", struct.pack("f", value))
            text = "0x" + struct.pack(">d", value).hex().upper()
        elif element == "ptr":
            text = f"inttoptr (i64 {value} to ptr)" if value else "null"
        elif element == "i1":
            text = "true" if value else "false"
        else:
            half = 1 << (bits_of(element) - 1)
            text = str((int(value) + half) % (2 * half) - half)
        return Reg(self, kind, text if kind == element else f"splat ({element} {text})")

    def _pair(self, left: Operand, right: Operand) -> tuple[Reg, Reg]:
        kind = left.type if isinstance(left, Reg) else right.type  # type: ignore[union-attr]
        return self.const(kind, left), self.const(kind, right)

    def binary(self, name: str, left: Operand, right: Operand) -> Reg:
        a, b = self._pair(left, right)
        return self.emit(a.type, f"{name} {a}, {b.text}")

    def compare(self, predicate: str, left: Operand, right: Operand) -> Reg:
        """`icmp` or `fcmp`, by the operands' type, with LLVM's name for the predicate."""
        a, b = self._pair(left, right)
        result = a.like("i1")
        if a.is_float and self.quiet and predicate[1:] in ("lt", "le", "gt", "ge"):
            texts = [Reg(self, "metadata", f'!"{t}"') for t in (predicate, "fpexcept.maytrap")]
            name = f"llvm.experimental.constrained.fcmp.{mangle(a.type)}"
            return self.call(name, result, a, b, *texts)
        return self.emit(result, f"{'f' if a.is_float else 'i'}cmp {predicate} {a}, {b.text}")

    def select(self, condition: Reg, left: Operand, right: Operand) -> Reg:
        a, b = self._pair(left, right)
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def is_last_select(self, value: Reg) -> bool:
        return bool(self.lines) and self.lines[-1].startswith(f"{value.text} = select")

    def cast(self, name: str, value: Reg, element: str) -> Reg:
        """Convert each lane with the instruction `name`, such as `sitofp` or `bitcast`."""
        kind = value.like(element)
        return value if kind == value.type else self.emit(kind, f"{name} {value} to {kind}")

    def resize(self, value: Reg, element: str, signed: bool = False) -> Reg:
        """Widen or narrow integer lanes."""
        widen = "sext" if signed else "zext"
        return self.cast(
            widen if bits_of(element) > bits_of(value.type) else "trunc", value, element
        )

    def word(self, value: Operand) -> Reg:
        """The bits of a scalar as an `i64`."""
        if not isinstance(value, Reg):
            return self.const("i64", value)
        if value.type == "ptr":
            return self.cast("ptrtoint", value, "i64")
        return self.resize(self.cast("bitcast", value, f"i{bits_of(value.type)}"), "i64")

    def from_word(self, word: Reg, kind: str) -> Reg:
        if kind == "ptr":
            return self.cast("inttoptr", word, "ptr")
        return self.cast("bitcast", self.resize(word, f"i{bits_of(kind)}"), kind)

    # Vectors

    def splat(self, value: Reg, lanes: int) -> Reg:
        if lanes == 1:
            return value
        kind = vector(value.type, lanes)
        first = self.emit(kind, f"insertelement {kind} poison, {value}, i32 0")
        return self.shuffle(first, first, [0] * lanes)

    def shuffle(self, left: Reg, right: Reg, picks: Sequence[int]) -> Reg:
        mask = f"<{len(picks)} x i32> <" + ", ".join(f"i32 {pick}" for pick in picks) + ">"
        kind = f"<{len(picks)} x {element_of(left.type)}>"
        return self.emit(kind, f"shufflevector {left}, {right}, {mask}")

    def unpack(self, value: Reg) -> list[Reg]:
        """The lanes, one by one."""
        element = element_of(value.type)
        if element == value.type:
            return [value]
        lanes = range(lanes_of(value.type))
        return [self.emit(element, f"extractelement {value}, i32 {lane}") for lane in lanes]

    def pack(self, lanes: Sequence[Reg]) -> Reg:
        if len(lanes) == 1:
            return lanes[0]
        result = Reg(self, vector(lanes[0].type, len(lanes)), "poison")
        for position, lane in enumerate(lanes):
            result = self.emit(result.type, f"insertelement {result}, {lane}, i32 {position}")
        return result

    def any(self, mask: Reg) -> Reg:
        return mask if mask.type == "i1" else self.intrinsic("vector.reduce.or", mask, result="i1")

    # Structs

    def aggregate(self, kind: str, parts: Sequence[Reg]) -> Reg:
        """A struct that starts with these parts."""
        result = Reg(self, kind, "poison")
        for position, part in enumerate(parts):
            result = self.emit(kind, f"insertvalue {result}, {part}, {position}")
        return result

    def fields(self, value: Reg, kinds: Sequence[str]) -> list[Reg]:
        return [self.emit(kind, f"extractvalue {value}, {n}") for n, kind in enumerate(kinds)]

    # Memory

    def alloca(self, kind: str, count: int = 1) -> Reg:
        """Stack memory for the whole call, wherever it is asked for."""
        name = "%" + self.fresh("m")
        self.head.append(f"{name} = alloca {kind}, i32 {count}, align 16")
        return Reg(self, "ptr", name)

    def offset(self, pointer: Reg, count: Reg | int, element: str = "i8") -> Reg:
        if isinstance(count, int) and not count:
            return pointer
        steps = count if isinstance(count, Reg) else f"i64 {count}"
        return self.emit("ptr", f"getelementptr {element}, {pointer}, {steps}")

    def load(self, kind: str, pointer: Reg, offset: Reg | int = 0) -> Reg:
        """Read at a byte offset. A vector need only be aligned like its element."""
        return self.emit(kind, f"load {kind}, {self.offset(pointer, offset)}, {_align(kind)}")

    def store(self, value: Reg, pointer: Reg, offset: Reg | int = 0) -> None:
        at = self.offset(pointer, offset)
        self.lines.append(f"store {value}, {at}, {_align(value.type)}")

    # Calls

    def call(self, name: str, result: str, *args: Reg, attributes: str = "") -> Reg:
        """Call a function of this module, an intrinsic, or a C function of the process."""
        if name not in self.module.functions and name not in self.module.declarations:
            kinds = ", ".join(arg.type for arg in args)
            self.module.declarations[name] = f"declare {result} @{name}({kinds}) {attributes}"
        return self.emit(result, f"call {result} @{name}({', '.join(map(str, args))})")

    def intrinsic(self, name: str, first: Reg, *rest: Operand, result: str = "") -> Reg:
        """Call `llvm.<name>`, overloaded on the type of its first operand."""
        others = [self.const(first.type, operand) for operand in rest]
        return self.call(f"llvm.{name}.{mangle(first.type)}", result or first.type, first, *others)

    def routine(self, routine: Routine, *args: Operand, result: str = "i64") -> Reg:
        self.module.routines[routine.name] = routine
        word = self.call(routine.name, "i64", *map(self.word, args))
        return self.from_word(word, result)

    def object(self, value: Any) -> Reg:
        """The address of a Python object, which then lives as long as the machine code."""
        return Reg(self, "ptr", self.module.symbol(id(value), value))

    # Control

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def jump(self, target: str) -> None:
        self.lines.append(f"br label %{target}")

    def repeat(self, header: str) -> None:
        """A back edge, of a loop that LLVM neither unrolls nor vectorises."""
        self.lines.append(f"br label %{header}, !llvm.loop !2")

    def branch(self, condition: Reg, then: str, otherwise: str, likely: bool | None = None) -> None:
        weights = "" if likely is None else f", !prof !{int(likely)}"
        self.lines.append(f"br {condition}, label %{then}, label %{otherwise}{weights}")

    def ret(self, value: Reg | None = None) -> None:
        self.lines.append("ret void" if value is None else f"ret {value}")

    def phi(self, incoming: Sequence[tuple[Reg, str]]) -> Reg:
        kind = incoming[0][0].type
        edges = ", ".join(f"[{value.text}, %{block}]" for value, block in incoming)
        return self.emit(kind, f"phi {kind} {edges}")

    def variable(self, initial: Reg) -> Variable:
        return Variable(self, initial)

    @contextlib.contextmanager
    def when(self, condition: Reg, likely: bool | None = None) -> Iterator[None]:
        """The instructions written inside run only if `condition` holds."""
        then, after = self.fresh(), self.fresh()
        self.branch(condition, then, after, likely)
        self.label(then)
        yield
        self.jump(after)
        self.label(after)

    @contextlib.contextmanager
    def until(self, position: Variable, stop: Reg | int) -> Iterator[Reg]:
        """A loop whose body sets the variable `position` to where the next pass starts."""
        head, body, after = self.fresh(), self.fresh(), self.fresh()
        self.jump(head)
        self.label(head)
        start = position.get()
        self.branch(self.compare("slt", start, stop), body, after)
        self.label(body)
        yield start
        self.repeat(head)
        self.label(after)

    @contextlib.contextmanager
    def loop(self, start: Reg | int, stop: Reg | int, step: Reg | int = 1) -> Iterator[Reg]:
        """`for index in range(start, stop, step)`, with a positive step."""
        counter = self.variable(self.const("i64", start))
        with self.until(counter, stop) as index:
            yield index
            counter.set(self.binary("add nsw", index, step))


class Variable:
    """A mutable value, which LLVM promotes to registers."""

    def __init__(self, code: Code, initial: Reg) -> None:
        self.code, self.type, self.address = code, initial.type, code.alloca(initial.type)
        self.set(initial)

    def get(self) -> Reg:
        return self.code.load(self.type, self.address)

    def set(self, value: Operand) -> None:
        self.code.store(self.code.const(self.type, value), self.address)


@functools.cache
def _align(kind: str) -> str:
    return f"align {min(8, max(1, bits_of(kind) // 8))}"


class Module:
    """Functions that are compiled together, and what their symbols stand for."""

    def __init__(self) -> None:
        self.functions: dict[str, Code] = {}
        self.declarations: dict[str, str] = {}
        self.routines: dict[str, Routine] = {}
        self.symbols: dict[int, str] = {}
        self.owners: list[Any] = []

    def function(
        self, name: str, result: str, params: Sequence[str], export: bool = False, tail: str = ""
    ) -> Code:
        """Start a function. `tail` holds attributes, such as `noinline`."""
        linkage = "" if export else "internal"
        code = self.functions[name] = Code(self, name, result, params, linkage, tail)
        self.declarations.pop(name, None)
        return code

    def symbol(self, address: int, owner: Any = None) -> str:
        """A global that is linked to `address`, whose memory belongs to `owner`."""
        if address not in self.symbols:
            name = self.symbols[address] = f"k{len(self.symbols)}"
            self.declarations[name] = f"@{name} = external global [0 x i8], align 1"
            self.owners.append(owner)
        return "@" + self.symbols[address]

    def imports(self) -> dict[str, int]:
        """The address of every symbol that the process does not export itself."""
        routines = {name: routine.address for name, routine in self.routines.items()}
        return routines | {name: address for address, name in self.symbols.items()}

    def text(self) -> str:
        bodies = [code.text() for code in self.functions.values()]
        return "\n".join([*self.declarations.values(), *bodies, _METADATA])
