"""Interpret the stable instructions, hand over to CPython at every step, and compare.

Each function of the corpus takes no arguments and builds all of its own state, so a run can be
repeated. Dead variables are dropped at every hand-over, which tests liveness too.
"""

import builtins
import contextlib
import itertools
import operator
from collections.abc import Mapping, Sequence
from types import CellType, FunctionType, GeneratorType

import pytest

from pijit.cpython import NULL, Suspended, decode, resume

CORPUS = {}
COUNTER = 0
BINARY = vars(operator) | {"in": lambda a, b: a in b, "not_in": lambda a, b: a not in b}
CONVERT = {None: lambda value: value, "s": str, "r": repr, "a": ascii}
GROW = {
    "list_append": list.append,
    "list_extend": list.extend,
    "set_add": set.add,
    "set_update": set.update,
    "dict_update": dict.update,
    "dict_merge": dict.update,
}
# Instructions that pop a fixed number of operands and push one result.
PURE = {
    "load_const": (0, lambda value: value),
    "push_null": (0, lambda _: NULL),
    "load_attr": (1, lambda name, a: getattr(a, name)),
    "load_special": (1, lambda name, a: getattr(type(a), name).__get__(a)),
    "load_super_attr": (3, lambda arg, sup, cls, self: getattr(sup(cls, self), arg[0])),
    "unary": (1, lambda name, a: getattr(operator, f"__{name}__")(a)),
    "to_bool": (1, lambda _, a: bool(a)),
    "binary": (2, lambda name, a, b: BINARY[name](a, b)),
    "compare": (2, lambda name, a, b: bool(BINARY[name](a, b))),
    "getitem": (2, lambda _, a, key: a[key]),
    "getslice": (3, lambda _, a, start, stop: a[start:stop]),
    "convert": (1, lambda kind, a: CONVERT[kind](a)),
    "list_to_tuple": (1, lambda _, a: tuple(a)),
    "get_iter": (1, lambda _, a: iter(a)),
    "import_name": (2, lambda name, level, names: __import__(name, {}, {}, names, level)),
}
BUILD = {
    "build_tuple": tuple,
    "build_list": list,
    "build_set": set,
    "build_string": "".join,
    "build_slice": lambda parts: slice(*parts),
}


class Machine:
    """The meaning of the stable instruction set. It stops where only CPython can go on."""

    def __init__(self, function, args):
        self.code, self.globals = function.__code__, function.__globals__
        self.program = program = decode(self.code)
        self.variables = dict(zip(program.variables, args, strict=False))
        for name in program.cells.difference(program.freevars):
            self.make_cell(name)
        self.variables.update(zip(program.freevars, function.__closure__ or (), strict=True))
        self.stack, self.index, self.yielded = [], 0, []
        self.error, self.returned = None, []

    def advance(self):
        """Run up to the next resumable instruction, and say whether there is one."""
        while True:
            instr = self.program.instrs[self.index]
            if instr.resumable:
                assert len(self.stack) == self.program.depth(self.index)
            if instr.op == "return":
                self.returned = [self.stack.pop()]
            if instr.op in ("return", "unsupported"):
                return False
            try:
                target = self.execute(instr.op, instr.arg)
            except (ArithmeticError, LookupError, NameError, ValueError) as error:
                assert instr.resumable
                self.error = error
                return False
            self.index = self.index + 1 if target is None else target
            if self.program.instrs[self.index].resumable:
                return True

    def hand_over(self, budget=None):
        program, index = self.program, self.index
        if self.returned:
            return (_ for _ in ()) if program.is_generator else self.returned[0]
        live = program.live(index)
        if self.error is not None:
            live = program.handler_live(index)
            del self.stack[program.handler_depth(index) :]
        variables = {name: value for name, value in self.variables.items() if name in live}
        return resume(self.code, self.globals, index, variables, self.stack, self.error, budget)

    def pop(self, count):
        cut = len(self.stack) - count
        assert cut >= 0
        popped, self.stack[cut:] = self.stack[cut:], []
        return popped

    def make_cell(self, name):
        bound = name in self.variables
        self.variables[name] = CellType(self.variables[name]) if bound else CellType()

    def call(self, args, kwargs):
        callee, *first = (slot for slot in self.pop(2) if slot is not NULL)
        if callee is super and not args:
            this = self.variables[self.program.variables[0]]
            this = this.cell_contents if isinstance(this, CellType) else this
            args = self.variables["__class__"].cell_contents, this
        self.stack.append(callee(*first, *args, **kwargs))

    def decorate(self, function, name, value):
        if name == "closure":
            old = function
            function = FunctionType(old.__code__, self.globals, None, old.__defaults__, value)
        elif name == "annotations":
            function.__annotations__ = dict(zip(value[::2], value[1::2], strict=True))
        else:
            setattr(function, f"__{name}__", value)
        return function

    def execute(self, op, arg):
        stack, variables = self.stack, self.variables
        push, pop = stack.append, stack.pop
        if op in PURE:
            count, compute = PURE[op]
            return push(compute(arg, *self.pop(count)))
        if op in BUILD:
            return push(BUILD[op](self.pop(arg)))
        if op in GROW:
            value = pop()
            return GROW[op](stack[-arg], value)
        match op:
            case "load_local" | "delete_local" if arg not in variables:
                raise UnboundLocalError(arg)
            case "load_local":
                push(variables[arg])
            case "store_local":
                variables[arg] = pop()
                if variables[arg] is NULL:
                    del variables[arg]
            case "delete_local":
                del variables[arg]
            case "take_local":
                push(variables.pop(arg, NULL))
            case "make_cell":
                self.make_cell(arg)
            case "load_cell":
                push(variables[arg].cell_contents)
            case "store_cell":
                variables[arg].cell_contents = pop()
            case "delete_cell":
                del variables[arg].cell_contents
            case "load_global":
                push(self.globals[arg] if arg in self.globals else getattr(builtins, arg))
            case "store_global":
                self.globals[arg] = pop()
            case "delete_global":
                del self.globals[arg]
            case "store_attr":
                setattr(pop(), arg, pop())
            case "delete_attr":
                delattr(pop(), arg)
            case "pop":
                pop()
            case "copy":
                push(stack[-arg])
            case "swap":
                stack[-1], stack[-arg] = stack[-arg], stack[-1]
            case "before_with":
                manager = pop()
                stack += manager.__exit__, manager.__enter__()
            case "setitem":
                value, container, key = self.pop(3)
                container[key] = value
            case "delitem":
                operator.delitem(*self.pop(2))
            case "setslice":
                value, container, start, stop = self.pop(4)
                container[start:stop] = value
            case "build_dict":
                items = self.pop(2 * arg)
                push(dict(zip(items[::2], items[1::2], strict=True)))
            case "build_const_dict":
                push(dict(zip(pop(), self.pop(arg), strict=True)))
            case "dict_set":
                key, value = self.pop(2)
                stack[-arg][key] = value
            case "format":
                spec = pop() if arg[1] else ""
                push(format(CONVERT[arg[0]](pop()), spec))
            case "unpack":
                stack += reversed(list(pop()))
            case "unpack_star":
                items = list(pop())
                before, stop = arg[0], len(items) - arg[1]
                stack += reversed([*items[:before], items[before:stop], *items[stop:]])
            case "call":
                names = pop() if arg[1] is None else arg[1]
                kwargs = dict(zip(names, self.pop(len(names)), strict=True))
                self.call(self.pop(arg[0] - len(names)), kwargs)
            case "call_star":
                kwargs = pop() if arg else NULL
                self.call(pop(), {} if kwargs is NULL else kwargs)
            case "make_function":
                code = pop()
                closure = tuple(CellType() for _ in code.co_freevars)
                function = FunctionType(code, self.globals, None, None, closure)
                for name in reversed(arg):
                    function = self.decorate(function, name, pop())
                push(function)
            case "set_function_attribute":
                push(self.decorate(pop(), arg, pop()))
            case "for_iter":
                for item in stack[-1]:
                    return push(item)
                pop()
                return arg
            case "jump":
                return arg
            case "branch":
                return arg[1] if bool(pop()) == arg[0] else None
            case "branch_none":
                return arg[1] if (pop() is None) == arg[0] else None
            case "branch_keep":
                if bool(stack[-1]) == arg[0]:
                    return arg[1]
                pop()
            case "yield":
                self.yielded.append(pop())
                push(None)
            case "raise":
                raise self.pop(arg)[0]
            case "send":
                try:
                    stack[-1] = next(stack[-2])
                except StopIteration as stop:
                    stack[-2:] = [stop.value]
                    return arg
            case "import_from":
                push(getattr(stack[-1], arg))
            case "get_len":
                push(len(stack[-1]))
            case "match_sequence":
                push(isinstance(stack[-1], Sequence) and not isinstance(stack[-1], str))
            case "match_mapping":
                push(isinstance(stack[-1], Mapping))
            case "match_keys":
                subject, keys = stack[-2:]
                push(tuple(subject[k] for k in keys) if set(keys) <= set(subject) else None)
            case "match_class":
                subject, kind, names = self.pop(3)
                matches = isinstance(subject, kind)
                push(
                    (subject,) * arg + tuple(getattr(subject, n) for n in names)
                    if matches
                    else None
                )
            case _:
                raise NotImplementedError(op)


def case(function, *args):
    CORPUS[function.__qualname__] = function, args
    return function


@case
def for_else_and_break():
    found = []
    for n in range(2, 7):
        for d in range(2, n):
            if n % d == 0:
                break
        else:
            found.append(n)
            continue
        found.append(-n)
    return found


@case
def while_with_continue():
    i = total = 0
    while i < 6:
        i += 1
        if i % 2:
            continue
        while True:
            total += i
            if total > 2 * i:
                break
    else:
        total = -total
    return total


@case
def comprehensions():
    x, out = 10, []
    out.extend([x * y for x in range(3) for y in (1, 2) if x != y])
    out.append({k: {v for v in range(k)} for k in range(3)})
    late = [lambda: z for z in range(2)]  # noqa: B023
    return x, out, [f() for f in late], sum(i * x for i in range(3)), any(i for i in (0, 1))


@case
def closures():
    count = 0

    def bump(step=1, *, scale=2):
        return step * scale

    def typed(a: int) -> int:
        return a

    def read(extra=5):
        nonlocal count
        count += extra
        return count

    for _ in range(2):
        count += bump() + typed(1)
        read()
    result = count
    del count
    return result, typed.__annotations__


def shadowing(x):
    def shadowed_free_variable():
        return [x for x in range(3)], x

    return shadowed_free_variable


case(shadowing(7))


@case
def managers():
    log = []
    for i in range(3):
        with contextlib.ExitStack() as exits, contextlib.suppress(ZeroDivisionError):
            exits.callback(log.append, "exit")
            for j in range(2):
                log.append(j / (1 - i))
    return log


@case
def handlers():
    log, fallback = [], "only the handler reads this"
    for i in range(3):
        try:
            log.append(1)
            log.append([6 // (2 - i - k) for k in range(2)])
        except ZeroDivisionError as error:
            for _ in range(2):
                log.append((fallback, type(error)))
        finally:
            log.append(i)
    return log


@case
def uncaught_in_a_comprehension():
    return len([1 // k for k in (1, 0)])


@case
def unbound_and_raise():
    x = 1
    del x
    try:
        return x  # noqa: F821
    except NameError:
        pass
    assert COUNTER is not None, "never"
    raise KeyError("last")


@case
def patterns():
    out = []
    for subject in ([1, 2, 3], {"k": 4, "z": 0}, 5, 2j, None, "s"):
        match subject:
            case [first, *rest]:
                out.append((first, rest))
            case {"k": value, **others}:
                out.append((value, others))
            case int(n) | complex(imag=n):
                out.append(n)
            case None:
                out.append("none")
            case _:
                out.append("other")
    return out


@case
def calls():
    from math import floor

    def collect(*args, **kwargs):
        return args, kwargs

    a, *middle, z = range(5)
    first = collect(a, *middle, z, k=1, **{"m": 2})
    return first, collect(*middle), collect(1, b=floor(2.5)), "a b".split(sep=" "), {*middle, a}


@case
def expressions():
    global COUNTER
    a, b, items = 3, 4, list(range(6))
    a, b = b, a
    COUNTER = a
    del COUNTER
    COUNTER = 0  # noqa: F841
    items[a - 3 : b] = [a]
    items[0] += 1
    del items[-1]
    holder = Base()
    holder.value = {"a": a, "b": b, **{a: b}}
    value = holder.value
    del holder.value
    tests = 1 < a <= b, b < a < 9, a and b, 0 or b, not a, a in items, b not in items, a is not b
    text = f"{a!r:>{b}} {b} {a:03} {'é'!a}"
    return value, tests, text, items[b:], items[::2], -a, +a, ~a, a if value is None else b


def _all_operators():
    signs = "+ - * / // % ** << >> & | ^".split()
    lines = [f"x = 13; x {sign}= b; out += [a {sign} b, x]" for sign in signs]
    lines += [f"out += [a {s} b, b {s} a, a {s} a]" for s in "< <= == != > >=".split()]
    return ["a, b, out = 13, 3, []", *lines, "return out"]


def _many_variables():
    lines = [f"    v{i} = {i}.5" for i in range(270)]
    use = ["    total += (lambda: v269)() + round(v268, ndigits=i)"]
    return ["total = 0", "for i in range(2):", *lines, *use, "return total, v0"]


for _name, _lines in ("operators", _all_operators()), ("extended_arguments", _many_variables()):
    exec(f"@case\ndef {_name}():\n" + "".join(f"    {line}\n" for line in _lines))


class Base:
    def value(self, k=0):
        return 1 + k


class Derived(Base):
    def value(self, k=0):
        return sum([k, super().value(), super().value(k=2), super(Derived, self).value()])  # noqa: UP008

    def captured(self):
        get = lambda: self  # noqa: E731
        for _ in range(2):
            parent = super()
        return parent.value(), type(get())


case(Derived.value, Derived(), 5)
case(Derived.captured, Derived())


@case
def generator():
    total = 0
    for i in range(3):
        total += (yield i) or 1
        yield [total + j for j in range(2)]
    yield from (7, 8)


@case
def no_variables():
    return divmod(7, 2)


def outcome(run, yielded=()):
    try:
        result = run()
    except Exception as error:
        return type(error), error.args
    return [*yielded, *result] if isinstance(result, GeneratorType) else result


def stopped_machines(function, args):
    """A fresh machine stopped at each step. Long runs are sampled."""
    counter, steps = Machine(function, args), 1
    while counter.advance():
        steps += 1
    stride = 97 if len(counter.program.variables) > 256 else 1
    for stop in sorted({*range(0, steps, stride), *range(max(0, steps - 12), steps + 1)}):
        machine = Machine(function, args)
        for _ in range(stop):
            machine.advance()
        yield machine


@pytest.mark.parametrize("name", CORPUS)
def test_cpython_can_take_over_at_every_step(name):
    function, args = CORPUS[name]
    expected = outcome(lambda: function(*args))
    for machine in stopped_machines(function, args):
        assert outcome(machine.hand_over, machine.yielded) == expected, machine.index


@pytest.mark.parametrize("name", [name for name in CORPUS if name != "generator"])
def test_suspending_at_loop_headers_changes_nothing(name):
    function, args = CORPUS[name]
    expected = outcome(lambda: function(*args))

    def run(machine, budget):
        state = machine.hand_over(budget)
        while isinstance(state, Suspended):
            assert machine.program.flow().blocks[state.index].is_loop
            frame = state.index, state.variables, state.stack
            state = resume(machine.code, machine.globals, *frame, budget=budget)
        return state

    for machine, budget in zip(stopped_machines(function, args), itertools.cycle([0, 1, 3])):
        assert outcome(lambda: run(machine, budget)) == expected  # noqa: B023


@pytest.mark.parametrize("name", [name for name in CORPUS if name != "generator"])
def test_a_suspended_frame_can_be_interpreted_further(name):
    function, args = CORPUS[name]
    for budget in range(4):
        machine = Machine(function, args)
        state = outcome(lambda: machine.hand_over(budget))  # noqa: B023
        if isinstance(state, Suspended):
            machine.index, machine.variables = state.index, state.variables
            machine.stack = state.stack
            while machine.advance():
                pass
            state = outcome(machine.hand_over)
        assert state == outcome(lambda: function(*args))


def test_the_corpus_needs_cpython_for_nothing_outside_handlers():
    for name, (function, _) in CORPUS.items():
        program = decode(function.__code__)
        last = [program.instrs[block.stop - 1] for block in program.flow().blocks.values()]
        found = [instr.arg for instr in last if instr.op == "unsupported"]
        assert found == [], name
