"""Finishes a call in CPython, from the frames that an exit has described.

Frames run one at a time, innermost first. Each hands its result, or its exception, to the next.
At a loop header that is passed often enough, a frame may go back into compiled code.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pijit.cpython import NULL, Suspended, decode, finished_generator, prepare_resume
from pijit.fallback.stubs import is_stub, is_users
from pijit.ir.graph import is_ours
from pijit.ir.recipes import RESULT, Fixed, FrameRecipe, Handling
from pijit.ir.values import UNBOUND

Thunk = Callable[[], Any]
_waiting = threading.local()
_set_handled = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
    ("PyErr_SetHandledException", ctypes.pythonapi)
)


class Objects:
    """Makes the objects of one snapshot from its values, each once and when it is first needed."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values
        self.made: dict[Any, Any] = {}
        self.result: Any = None

    def make(self, recipe: Any) -> Any:
        if recipe is RESULT:
            return self.result
        if isinstance(recipe, int):
            return self.values[recipe]
        if isinstance(recipe, Fixed):
            return recipe.value
        if recipe not in self.made and recipe.fill is not None:
            self.made[recipe] = recipe.build()
            recipe.fill(self.made[recipe], *map(self.make, recipe.items))
        elif recipe not in self.made:
            items = [self.make(item) for item in recipe.items]
            if recipe not in self.made:  # A cycle may have led back to it.
                self.made[recipe] = recipe.build(*items)
        return self.made[recipe]


@dataclass(eq=False)
class Unwind:
    """What native code leaves behind when it exits: frames, innermost first."""

    frames: list[tuple[FrameRecipe, Objects]]
    error: BaseException | None = None
    cause: Any = None  # for the driver: which check failed


class Driver(Protocol):
    def budget(self, frame: FrameRecipe) -> int | None:
        """After how many passes of a loop to offer the frame to `reenter`."""

    def reenter(self, frame: FrameRecipe, state: Suspended) -> Any:
        """The frame's result, an `Unwind`, or `state` again if it stays in CPython."""

    def settle(self, unwind: Unwind, raised: bool) -> None:
        """Learn from an exit. It is called once, as soon as it is known whether CPython raised."""


def as_callable(unwind: Unwind, driver: Driver) -> Thunk:
    """A callable that finishes the call, and leaves no frame of pijit's in a traceback."""
    finishing = _Finisher(unwind, driver).finish
    return functools.partial(next, map(operator.call, map(operator.call, [finishing])))


class _Handler(Exception):
    """Raised only to enter an `except` block, whose end restores what was being handled."""


class _Finisher:
    """Holds what passes from frame to frame, so that no variable keeps an object alive."""

    def __init__(self, unwind: Unwind, driver: Driver) -> None:
        self.driver = driver
        self.frames: list[tuple[FrameRecipe, Objects]] = []
        self.result: Any = unwind
        self.error: BaseException | None = None
        self.unsettled: Unwind | None = None
        self.thunks: list[Thunk] = []
        # Positions in `frames`, so that finishing a deep recursion takes linear time.
        self.handling: list[int] = []
        self.catching: list[int] = []

    def finish(self) -> Thunk:
        below = getattr(_waiting, "frames", 0)
        try:
            return self.finish_frames(below)
        finally:
            _waiting.frames = below

    def finish_frames(self, below: int) -> Thunk:
        self.adopt()
        while self.frames:
            # Frames that wait here are on no stack, but count toward the recursion limit.
            _waiting.frames = below + len(self.frames)
            if self.error is None and _waiting.frames > sys.getrecursionlimit():
                self.error = RecursionError("maximum recursion depth exceeded")
            if self.passes_by():
                self.frames.pop()
                continue
            try:
                self.run_innermost()
            except BaseException as raised:  # noqa: BLE001
                self.error, self.result = _without_own_frames(raised), None
            if isinstance(self.result, Unwind):
                self.adopt()
            elif self.error is not None and not self.still(self.catching):
                self.settle(True)
        self.settle(self.error is not None)
        result, error, self.result, self.error = self.result, self.error, None, None
        if error is None:
            return [result].pop
        try:
            return functools.partial(finished_generator().throw, error)
        finally:
            error = None  # This frame is the `f_back` of those in the traceback.

    def passes_by(self) -> bool:
        """Whether the innermost frame has no part in the present result or error."""
        frame, objects = self.frames[-1]
        if self.error is None:
            return frame.generator is not None
        if frame.generator is not None:
            objects.made[frame.generator] = finished_generator()
        return not _sees_errors(self.frames[-1])

    def adopt(self) -> None:
        """Take over the frames of the exit that is the present result."""
        unwind, self.result = self.result, None
        handling, catching = self.still(self.handling), self.still(self.catching)
        for pending in reversed(unwind.frames):
            handling += [len(self.frames)] * (pending[0].handling is not None)
            catching += [len(self.frames)] * _may_catch(pending)
            self.frames.append(pending)
        self.error = None if unwind.error is None else _without_own_frames(unwind.error)
        unwind.frames, unwind.error = [], None
        self.unsettled = unwind
        # Native handlers do not tell CPython what they handle, so it could not chain the two.
        if self.error is not None and self.error.__context__ is sys.exception():
            if (handled := self.handled()) is not self.error:
                self.error.__context__ = handled

    def settle(self, raised: bool) -> None:
        unwind, self.unsettled = self.unsettled, None
        if unwind is not None:
            self.driver.settle(unwind, raised)

    def handled(self) -> BaseException | None:
        """The exception of the innermost handler that is under way."""
        if not self.still(self.handling):
            return sys.exception()
        frame, objects = self.frames[self.handling[-1]]
        handling: Handling = objects.make(frame.handling)
        return handling.error

    def still(self, positions: list[int]) -> list[int]:
        """Drop the positions of frames that have finished."""
        while positions and positions[-1] >= len(self.frames):
            positions.pop()
        return positions

    def run_innermost(self) -> None:
        frame, handled = self.frames[-1][0], self.handled()
        if handled is sys.exception():
            del handled
            self.prepare()
            return self.run(frame)
        self.prepare()
        try:
            raise _Handler
        except _Handler:
            _set_handled(handled)
            del handled
            return self.run(frame)

    def run(self, frame: FrameRecipe) -> None:
        place, driver = frame.place, self.driver
        self.result = self.thunks.pop()()
        while isinstance(state := self.result, Suspended):
            self.settle(False)
            self.result = driver.reenter(frame, state)
            if self.result is state:
                function, values = prepare_resume(
                    place.code,
                    place.globals,
                    state.index,
                    state.variables,
                    state.stack,
                    budget=driver.budget(frame),
                )
                self.result = function(values)

    def prepare(self) -> None:
        """Turn the innermost frame into a call that owns its values."""
        frame, objects = self.frames.pop()
        error, self.error = self.error, None
        objects.result, self.result = self.result, None
        place = frame.place
        index = place.index if error is not None or frame.index is None else frame.index
        variables = {name: objects.make(recipe) for name, recipe in frame.variables.items()}
        variables = {name: v for name, v in variables.items() if v is not UNBOUND.value}
        stack = [objects.make(recipe) for recipe in (frame.stack if error is None else frame.kept)]
        objects.result = None
        before = None if frame.handling is None else self.handled()
        for depth, value in enumerate(stack):
            if type(value) is Handling:
                stack[depth], before = before, value.error
            elif value is UNBOUND.value:
                stack[depth] = NULL
        is_generator = decode(place.code).is_generator
        budget = None if is_generator else self.driver.budget(frame)
        function, values = prepare_resume(
            place.code, place.globals, index, variables, stack, error, budget
        )
        if is_generator:
            self.thunks.append(functools.partial(next, function(values)))
        else:
            self.thunks.append(functools.partial(function, values))


def _sees_errors(pending: tuple[FrameRecipe, Objects]) -> bool:
    """A definition stays out of tracebacks."""
    return is_users(pending[0].place) or _may_catch(pending)


def _may_catch(pending: tuple[FrameRecipe, Objects]) -> bool:
    place = pending[0].place
    return decode(place.code).instrs[place.index].handled


def _without_own_frames(error: BaseException) -> BaseException:
    entry = error.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        if not is_stub(frame.f_code) and not is_ours(frame.f_globals):
            break
        entry = entry.tb_next
    return error.with_traceback(entry)
