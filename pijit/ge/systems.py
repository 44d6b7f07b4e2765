"""A tiny subset of Python for writing the runtime, translated to LLVM from its source.

Every value is a signed 64-bit word that wraps. A routine may use `if`, `while`, `for` over
`range`, the integer and Boolean operators, bytes literals (C strings), integer constants of its
module, other routines, `external` C functions and the intrinsics below. A constant that is an
address must be an `Address`, which is linked as a symbol and so stays out of the disk cache.

    strlen = external("long strlen(ptr)")

    @routine
    def last_character(text: int) -> int:
        length = strlen(text)
        return load8(text + length - 1) if length else -1

The routines of one module are compiled together when the first is needed, and never unloaded.
So the routines of two modules may not depend on each other in a circle. They are not optimised,
which takes a seventh of the time. One that runs for each item of a user's loop is marked
`@frequent` instead: it is optimised, on its own, once it is needed.
"""

from __future__ import annotations

import ast
import builtins
import ctypes
import functools
import linecache
import re
import types
from collections.abc import Callable
from typing import Any, NoReturn

from pijit.ge import llvm, toolchain
from pijit.ge.llvm import Code, Reg

WORD = 8
CACHE_LINE = 64

_C_TYPES = {"void": "void", "int": "i32", "long": "i64", "ptr": "ptr"}
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_PREDICATES = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
}

# The routines that are not compiled yet, by the name of their module.
_pending: dict[str, list[Routine]] = {}


def keep_forever(value: Any) -> None:
    """Native code and threads may outlive the modules that interpreter shutdown tears down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


class Address(int):
    """An address in this process. Adding an offset gives another."""

    base: int

    def __new__(cls, base: int, offset: int = 0) -> Address:
        self = super().__new__(cls, base + offset)
        self.base = int(base)
        return self

    def __add__(self, offset: int) -> Address:
        return Address(self.base, int(self) - self.base + offset)

    def emit(self, code: Code) -> Reg:
        # One symbol serves a whole block, as LLVM takes two symbols never to overlap.
        symbol = Reg(code, "ptr", code.module.symbol(self.base))
        return code.word(code.offset(symbol, int(self) - self.base))


def static(size: int) -> Address:
    """Zeroed bytes that start a cache line and last as long as the process."""
    memory = ctypes.create_string_buffer(size + CACHE_LINE)
    keep_forever(memory)
    return Address(-(-ctypes.addressof(memory) // CACHE_LINE) * CACHE_LINE)


def address(value: Any) -> int:
    """The address of a Python object or of a routine. In a routine, `value` is a global."""
    if isinstance(value, Routine):
        return Address(value.address)
    keep_forever(value)
    return Address(id(value))


class Routine:
    """A function of words in machine code. Python calls it with the GIL held.

    An `int` argument is passed as a word, and anything else as its `PyObject*`. An exception
    that the routine leaves set is raised.
    """

    def __init__(self, function: types.FunctionType, is_frequent: bool) -> None:
        self.function, self.is_frequent = function, is_frequent
        self.name = re.sub(r"[^\w.]", "", f"{function.__module__}.{function.__qualname__}")
        self.arity = function.__code__.co_argcount
        self.__doc__ = function.__doc__
        self._address = 0
        if not is_frequent:
            _pending.setdefault(function.__module__, []).append(self)

    def __repr__(self) -> str:
        return f"<routine {self.name}>"

    @property
    def address(self) -> int:
        if not self._address:
            with toolchain.exclusive():
                if not self._address:
                    _compile(self)
        return self._address

    def __call__(self, *args: Any) -> int:
        return self._as_word(*self._words(args))

    def object(self, *args: Any) -> Any:
        """Call a routine that returns a new reference."""
        return self._as_object(*self._words(args))

    @functools.cached_property
    def _prototype(self) -> list[Any]:
        return [ctypes.c_int64] * self.arity

    @functools.cached_property
    def _as_word(self) -> Any:
        return ctypes.PYFUNCTYPE(ctypes.c_int64, *self._prototype)(self.address)

    @functools.cached_property
    def _as_object(self) -> Any:
        return ctypes.PYFUNCTYPE(ctypes.py_object, *self._prototype)(self.address)

    def _words(self, args: tuple[Any, ...]) -> list[int]:
        if len(args) != self.arity:
            raise TypeError(f"{self.name} takes {self.arity} arguments, not {len(args)}")
        return [arg if isinstance(arg, int) else id(arg) for arg in args]


def routine(function: Any) -> Routine:
    return Routine(function, False)


def frequent(function: Any) -> Routine:
    return Routine(function, True)


class Intrinsic:
    """An operation of routines, given as a function from `Code` and `i64` operands to IR."""

    def __init__(self, emit: Callable[..., Reg | None]) -> None:
        self.emit = emit
        self.__doc__ = emit.__doc__

    def __call__(self, *args: Any) -> int:
        raise TypeError("intrinsics and C functions can be called only inside a routine")


def external(prototype: str, at: int = 0) -> Intrinsic:
    """A C function, such as `"int puts(ptr)"`: the process's own, or the one `at` an address.

    The types are `void`, `int`, `long` and `ptr`, and `...` stands for further words.
    """
    result, name, *params = re.findall(r"\w+|\.\.\.", prototype)
    returns = _C_TYPES[result]
    fixed = [_C_TYPES[param] for param in params if param != "..."]
    variadic = "..." in params
    signature = "(" + ", ".join(fixed + ["..."] * variadic) + ")"

    def emit(code: Code, *words: Reg) -> Reg | None:
        if len(words) < len(fixed) or (len(words) > len(fixed) and not variadic):
            raise TypeError(f"wrong number of arguments for {prototype}")
        args = [*map(code.from_word, words, fixed), *words[len(fixed) :]]
        callee = code.module.symbol(at) if at else f"@{name}"
        if not at:
            code.module.declarations[name] = f"declare {returns} {callee}{signature}"
        listed = ", ".join(map(str, args))
        value = code.emit(returns, f"call {returns} {signature} {callee}({listed})")
        if returns == "void":
            return None
        return code.resize(value, "i64", signed=True) if returns == "i32" else code.word(value)

    return Intrinsic(emit)


def _pointer(code: Code, word: Reg) -> Reg:
    return code.from_word(word, "ptr")


def _loader(kind: str, signed: bool) -> Intrinsic:
    return Intrinsic(
        lambda code, at: code.resize(code.load(kind, _pointer(code, at)), "i64", signed)
    )


def _storer(kind: str) -> Intrinsic:
    return Intrinsic(
        lambda code, at, value: code.store(code.resize(value, kind), _pointer(code, at))
    )


def _updater(operation: str) -> Intrinsic:
    return Intrinsic(
        lambda code, at, value: code.emit(
            "i64", f"atomicrmw {operation} {_pointer(code, at)}, {value} seq_cst"
        )
    )


# `load(address)` and `store(address, value)`. A C `int` is signed, and a byte is not.
load, load32, load8 = _loader("i64", True), _loader("i32", True), _loader("i8", False)
store, store32, store8 = _storer("i64"), _storer("i32"), _storer("i8")

# `atomic_add(address, value)` and the like return the old word. All atomics are totally ordered.
atomic_add, atomic_or, atomic_swap = _updater("add"), _updater("or"), _updater("xchg")


@Intrinsic
def atomic_load(code: Code, at: Reg) -> Reg:
    return code.emit("i64", f"load atomic i64, {_pointer(code, at)} seq_cst, align 8")


@Intrinsic
def atomic_store(code: Code, at: Reg, value: Reg) -> None:
    code.emit("void", f"store atomic {value}, {_pointer(code, at)} seq_cst, align 8")


@Intrinsic
def compare_and_swap(code: Code, at: Reg, expected: Reg, value: Reg) -> Reg:
    """Whether the word was `expected`, and so was replaced."""
    pair = code.emit(
        "{i64, i1}", f"cmpxchg {_pointer(code, at)}, {expected}, {value} seq_cst seq_cst"
    )
    return code.word(code.emit("i1", f"extractvalue {pair}, 1"))


@Intrinsic
def pause(code: Code) -> None:
    """Tell the processor that this loop is waiting for another thread."""
    if toolchain.is_x86():
        code.call("llvm.x86.sse2.pause", "void")


@Intrinsic
def buffer(code: Code, size: Reg) -> Reg:
    """`size` bytes of stack until the routine returns. A size that varies is taken each time."""
    if size.text.isdigit():
        return code.word(code.alloca("i8", int(size.text)))
    return code.word(code.emit("ptr", f"alloca i8, {size}, align 16"))


@Intrinsic
def call(code: Code, function: Reg, *args: Reg) -> Reg:
    """Call the function of words at an address."""
    return code.emit(
        "i64", f"call i64 {_pointer(code, function).text}({', '.join(map(str, args))})"
    )


@Intrinsic
def int32(code: Code, word: Reg) -> Reg:
    """The C `int` in the low half of a word."""
    return code.resize(code.resize(word, "i32"), "i64", signed=True)


@Intrinsic
def unlikely(code: Code, condition: Reg) -> Reg:
    """The condition as 0 or 1, with the hint that it is 0."""
    return code.word(code.intrinsic("expect", code.compare("ne", condition, 0), 0))


_BUILTINS = {
    min: Intrinsic(lambda code, left, right: code.intrinsic("smin", left, right)),
    max: Intrinsic(lambda code, left, right: code.intrinsic("smax", left, right)),
}


def _compile(wanted: Routine) -> None:
    waiting = [] if wanted.is_frequent else _pending[wanted.function.__module__]
    exported = list(waiting) or [wanted]
    unit = _Unit(exported)
    while unit.unwritten:
        each = unit.unwritten.pop()
        _Translator(each.function, unit.module.functions[each.name], unit).run(_parsed(each))
    effort = toolchain.QUICK if wanted.is_frequent else toolchain.NONE
    library = toolchain.link(unit.module, [each.name for each in exported], effort)
    keep_forever(library)
    for each in exported:
        each._address = library[each.name]
    del waiting[: len(exported)]


def _parsed(routine: Routine) -> ast.FunctionDef:
    """Only its own lines are parsed. Blank lines and an `if` keep their numbers and indentation."""
    code = routine.function.__code__
    lines = linecache.getlines(code.co_filename, routine.function.__globals__)
    before, last = code.co_firstlineno - 1, code.co_firstlineno + 1
    depth = lines[before].index("@")
    while last < len(lines) and lines[last][: depth + 1].strip() in ("", ")"):
        last += 1
    head = "\n" * (before - 1) + ("if 1:\n" if depth else "\n")
    tree = ast.parse(head + "".join(lines[before:last]))
    return next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))


class _Unit:
    """Routines that are compiled together, with private copies of the frequent ones they call."""

    def __init__(self, exported: list[Routine]) -> None:
        self.module, self.exported, self.unwritten = llvm.Module(), exported, list(exported)
        for each in exported:
            self.module.function(each.name, "i64", ["i64"] * each.arity, export=True)

    def call(self, code: Code, callee: Routine, words: list[Reg]) -> Reg:
        if callee.name not in self.module.functions:
            if not callee.is_frequent:
                return code.routine(callee, *words)
            self.module.function(callee.name, "i64", ["i64"] * callee.arity)
            self.unwritten.append(callee)
        return code.call(callee.name, "i64", *words)


class _Translator:
    """Writes the body of one routine. Each local is a stack slot, which LLVM promotes."""

    def __init__(self, function: types.FunctionType, code: Code, unit: _Unit) -> None:
        self.function, self.code, self.unit = function, code, unit
        self.zero = code.word(0)
        initial = dict(zip(function.__code__.co_varnames, code.params, strict=False))
        self.locals = {
            name: code.variable(initial.get(name, self.zero))
            for name in function.__code__.co_varnames
        }
        self.loops: list[dict[type, str]] = []

    def run(self, definition: ast.FunctionDef) -> None:
        self.block(definition.body)
        self.code.ret(self.zero)

    def refuse(self, node: ast.stmt | ast.expr, reason: str = "is not in the subset") -> NoReturn:
        place = (self.function.__code__.co_filename, node.lineno, node.col_offset + 1, None)
        raise SyntaxError(f"`{ast.unparse(node).splitlines()[0]}` {reason}", place)

    # Statements

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        code = self.code
        match node:
            case ast.Pass() | ast.Expr(ast.Constant(str())):
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign([ast.Name(name)], value):
                self.locals[name].set(self.value(value))
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, word in zip(targets, list(map(self.value, values)), strict=True):
                    if not isinstance(target, ast.Name):
                        self.refuse(target)
                    self.locals[target.id].set(word)
            case ast.AugAssign(ast.Name(name), operator, value):
                variable = self.locals[name]
                variable.set(self.binary(node, operator, variable.get(), self.value(value)))
            case ast.Return(value):
                code.ret(self.zero if value is None else self.value(value))
                code.label(code.fresh())
            case ast.Break() | ast.Continue():
                code.jump(self.loops[-1][type(node)])
                code.label(code.fresh())
            case ast.If(test, body, orelse):
                self.choose(self.truth(test), lambda: self.block(body), lambda: self.block(orelse))
            case ast.While(test, body, []):
                self.loop(lambda: self.truth(test), lambda: self.block(body))
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), bounds), body, []):
                self.count(self.locals[name], [self.value(bound) for bound in bounds], body)
            case _:
                self.refuse(node)

    def choose(self, test: Reg, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        code = self.code
        yes, no, after = code.fresh(), code.fresh(), code.fresh()
        code.branch(test, yes, no)
        for label, write in ((yes, then), (no, otherwise)):
            code.label(label)
            write()
            code.jump(after)
        code.label(after)

    def loop(self, test: Callable[[], Reg], body: Callable[[], None]) -> None:
        code = self.code
        head, inside, after = code.fresh(), code.fresh(), code.fresh()
        code.jump(head)
        code.label(head)
        code.branch(test(), inside, after)
        code.label(inside)
        self.loops.append({ast.Continue: head, ast.Break: after})
        body()
        self.loops.pop()
        # Loops of the runtime are short or cold, so unrolling would only cost compile time.
        code.repeat(head)
        code.label(after)

    def count(self, target: llvm.Variable, bounds: list[Reg], body: list[ast.stmt]) -> None:
        code = self.code
        start, stop, step = [*([self.zero] if len(bounds) == 1 else []), *bounds, code.word(1)][:3]
        counter = code.variable(start)

        def test() -> Reg:
            below, above = (code.compare(p, counter.get(), stop) for p in ("slt", "sgt"))
            return code.select(code.compare("sgt", step, 0), below, above)

        def iteration() -> None:
            target.set(counter.get())
            counter.set(counter.get() + step)
            self.block(body)

        self.loop(test, iteration)

    # Expressions

    def truth(self, node: ast.expr) -> Reg:
        return self.code.compare("ne", self.value(node), 0)

    def value(self, node: ast.expr) -> Reg:
        code = self.code
        match node:
            case ast.Name(name) if name in self.locals:
                return self.locals[name].get()
            case ast.Name() | ast.Attribute():
                return self.constant(node, self.resolve(node))
            case ast.Constant(literal):
                return self.constant(node, literal)
            case ast.BinOp(left, operator, right):
                return self.binary(node, operator, self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return code.word(~self.truth(operand))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand)
            case ast.UnaryOp(ast.Invert(), operand):
                return ~self.value(operand)
            case ast.BoolOp(operator, [first, *rest]):
                result = code.variable(self.value(first))
                go_on = "ne" if isinstance(operator, ast.And) else "eq"
                for operand in rest:
                    with code.when(code.compare(go_on, result.get(), 0)):
                        result.set(self.value(operand))
                return result.get()
            case ast.IfExp(test, then, otherwise):
                result = code.variable(self.zero)
                self.choose(
                    self.truth(test),
                    lambda: result.set(self.value(then)),
                    lambda: result.set(self.value(otherwise)),
                )
                return result.get()
            case ast.Compare(left, tests, rights) if all(type(t) in _PREDICATES for t in tests):
                return code.word(self.chain(self.value(left), tests, rights))
            case ast.Call(callee, args, []):
                return self.call(node, self.resolve(callee), args)
        self.refuse(node)

    def chain(self, left: Reg, tests: list[ast.cmpop], rights: list[ast.expr]) -> Reg:
        right = self.value(rights[0])
        holds = self.code.compare(_PREDICATES[type(tests[0])], left, right)
        if len(tests) == 1:
            return holds
        result = self.code.variable(holds)
        with self.code.when(holds):
            result.set(self.chain(right, tests[1:], rights[1:]))
        return result.get()

    def binary(self, node: ast.stmt | ast.expr, operator: ast.operator, a: Reg, b: Reg) -> Reg:
        code = self.code
        if type(operator) in _OPERATORS:
            return code.binary(_OPERATORS[type(operator)], a, b)
        if not isinstance(operator, ast.FloorDiv | ast.Mod):
            self.refuse(node)
        remainder = code.binary("srem", a, b)
        rounded_up = code.compare("ne", remainder, 0) & code.compare("slt", remainder ^ b, 0)
        if isinstance(operator, ast.Mod):
            return remainder + code.select(rounded_up, b, 0)
        return code.binary("sdiv", a, b) - code.word(rounded_up)

    def resolve(self, node: ast.expr) -> Any:
        """The Python object that a global name, or an attribute of one, stands for."""
        if isinstance(node, ast.Attribute):
            return getattr(self.resolve(node.value), node.attr)
        if isinstance(node, ast.Name) and node.id not in self.locals:
            for scope in (self.function.__globals__, vars(builtins)):
                if node.id in scope:
                    return scope[node.id]
        if isinstance(node, ast.Constant) and not isinstance(node.value, str | bytes):
            return node.value
        self.refuse(node, "is not a global")

    def constant(self, node: ast.expr, value: Any) -> Reg:
        code = self.code
        if isinstance(value, Address):
            return value.emit(code)
        if isinstance(value, int):
            return code.word(value)
        if not isinstance(value, bytes):
            self.refuse(node, "is not a word")
        name = f"text.{value.hex()}"
        escaped = "".join(f"\\{byte:02X}" for byte in value + b"\0")
        code.module.declarations[name] = (
            f'@{name} = private constant [{len(value) + 1} x i8] c"{escaped}"'
        )
        return code.word(Reg(code, "ptr", f"@{name}"))

    def call(self, node: ast.expr, callee: Any, args: list[ast.expr]) -> Reg:
        code = self.code
        if callee is address:
            target = self.resolve(args[0])
            if not isinstance(target, Routine):
                return code.word(code.object(target))
            if target in self.unit.exported:
                return code.word(Reg(code, "ptr", f"@{target.name}"))
            return Address(target.address).emit(code)
        words = [self.value(arg) for arg in args]
        callee = _BUILTINS.get(callee, callee)
        if isinstance(callee, Intrinsic):
            return callee.emit(code, *words) or self.zero
        if not isinstance(callee, Routine) or callee.arity != len(words):
            self.refuse(node, "does not call a routine with its own number of arguments")
        return self.unit.call(code, callee, words)
