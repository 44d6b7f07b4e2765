"""Turns frames of abstract values into a snapshot: graph values, and recipes over them."""

from __future__ import annotations

import functools
from types import CodeType
from typing import Any

from pijit.abstract.state import Frame
from pijit.abstract.values import Abstract, Decline, Kind, Parts, Ref
from pijit.cpython import NULL, decode, finished_generator, resume, resume_started
from pijit.ir.graph import Snapshot
from pijit.ir.levels import Level
from pijit.ir.recipes import RESULT, Fixed, FrameRecipe, Handling, Made
from pijit.ir.values import UNBOUND, Constant, Value


class Generator(Kind):
    """`static`: code, globals, the index to go on at (None when finished), and variable names.
    Items: those variables, then the stack."""

    python_class = type(_ for _ in ())
    level = Level.COMPATIBLE

    def cls(self, static: Any) -> type | None:
        return STANDS_FOR.get(static[0].value, self.python_class)

    def build(self, static: Any, *items: Any) -> Any:
        code, scope, index, names = static
        variables = {n: v for n, v in zip(names, items, strict=False) if v is not UNBOUND.value}
        stack = [NULL if item is UNBOUND.value else item for item in items[len(names) :]]
        if index is None:
            return finished_generator()
        start = resume_started if has_started(static) else resume
        return start(code.value, scope.value, index, variables, stack)


class _Handling(Kind):
    """The stack slot in which CPython keeps what was being handled before a handler began.
    Its item is the exception of that handler; an exit works out the one before."""

    def build(self, static: None, *items: Any) -> Any:
        return Handling(*items)


GENERATOR, HANDLING = Generator(), _Handling()
# The class of iterator that a generator in a definition stands for.
STANDS_FOR: dict[CodeType, type] = {}


def has_started(static: Any) -> bool:
    """Whether a generator has done more than load the iterator of a generator expression."""
    code, _, index, _ = static
    if index is None:
        return True
    done = decode(code.value).instrs[:index]
    return any(instr.arg != ".0" and instr.op != "get_iter" for instr in done)


def is_handling(value: Any) -> bool:
    return isinstance(value, Parts) and value.kind is HANDLING


def suspended(frame: Frame, index: int | None, stack: list[Any]) -> Parts:
    """The generator whose frame this is."""
    live = {} if index is None else frame.needed(frame.program.live(index))
    names = tuple(sorted(live))
    static = (Constant(frame.code), Constant(frame.globals), index, names)
    return Parts(GENERATOR, static, (*(live[name] for name in names), *stack))


def skip_shuffles(frame: Frame, index: int, stack: list[Any]) -> int | None:
    """Carry out what is left of a real instruction, up to where CPython can take over."""
    while not (instr := frame.program.instrs[index]).resumable:
        if instr.op == "push_null":
            stack.append(UNBOUND)
        elif instr.op == "swap":
            stack[-1], stack[-instr.arg] = stack[-instr.arg], stack[-1]
        elif instr.op == "pop":
            stack.pop()
        else:
            return None
        index += 1
    return index


class _Writer:
    def __init__(self, heap: dict[Ref, Abstract]) -> None:
        self.heap = dict(heap)
        self.values: dict[Value, int] = {}
        self.made: dict[Abstract, Made] = {}

    def recipe(self, value: Any) -> Any:
        if value is RESULT or isinstance(value, Made):  # A delivery is made of recipes already.
            return value
        if isinstance(value, Constant):
            return Fixed(value.value)
        if isinstance(value, Value):
            return self.values.setdefault(value, len(self.values))
        if value in self.made:
            return self.made[value]
        parts = self.heap[value] if isinstance(value, Ref) else value
        if not isinstance(parts, Parts) or parts.origin is not None:
            return self.recipe(parts.origin if isinstance(parts, Parts) else parts)
        kind = parts.kind
        fill = kind.fill and functools.partial(kind.fill, parts.static)
        made = self.made[value] = Made(functools.partial(kind.build, parts.static), fill)
        made.items = [self.recipe(item) for item in parts.items]
        return made


def innermost_catcher(frames: list[Frame]) -> int | None:
    """The depth of the last frame that is inside a `try` or `with`."""
    catchers = (n for n, frame in enumerate(frames) if frame.program.instrs[frame.index].handled)
    return max(catchers, default=None)


def take(
    frames: list[Frame], heap: dict[Ref, Abstract], throw: bool = False, wait: Any = None
) -> Snapshot:
    """The innermost frame redoes its instruction; or only takes an exception, with `throw`; or
    waits for a result, with the delivery `wait`."""
    writer = _Writer(heap)
    plans: list[tuple[Frame, int | None, list[Any], Ref | None]] = []
    # A frame that catches the exception may return, and then its callers go on as usual.
    first_thrown = (innermost_catcher(frames) or 0) if throw else len(frames)
    if throw and any(frame.delivery is None for frame in frames[1 : first_thrown + 1]):
        raise Decline("a call that may catch an exception cannot be resumed here")
    for depth, frame in enumerate(frames):
        throw = depth >= first_thrown
        inner = frames[depth + 1] if depth + 1 < len(frames) else None
        delivery = wait if inner is None else None if inner.generator else inner.delivery
        index: int | None = None if throw else frame.index
        stack = [] if throw else list(frame.stack)
        if delivery is not None and not throw:
            stack += delivery
            if (index := skip_shuffles(frame, frame.index + 1, stack)) is None:
                raise Decline("the call cannot be resumed")
        if frame.generator is not None:
            # Its consumer asks for the next item again, and gets it from a real generator.
            writer.heap[frame.generator] = suspended(frame, index, stack)
        if frame.generator is None or throw:
            plans.append((frame, index, stack, None))
        elif wait is not None or any(each.generator is None for each in frames[depth:]):
            plans.append((frame, None, [], frame.generator))
    recipes = []
    for frame, index, stack, generator in plans:
        program = frame.program
        live = program.handler_live(frame.index)
        if index is not None:
            live |= program.live(index)
        runs = index is not None or program.instrs[frame.index].handled
        variables = frame.needed(live) if runs else {}
        kept = frame.stack[: program.handler_depth(frame.index)] if runs else []
        recipes.append(
            FrameRecipe(
                frame.place,
                index,
                {name: writer.recipe(value) for name, value in variables.items()},
                [writer.recipe(value) for value in stack],
                [writer.recipe(value) for value in kept],
                frame.path,
                next((writer.recipe(v) for v in frame.stack[::-1] if is_handling(v)), None),
                None if generator is None else writer.recipe(generator),
            )
        )
    return Snapshot(list(writer.values), recipes)
