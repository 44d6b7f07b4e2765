"""Raising and catching as jumps, in frames that have been seen to catch.

The exception is virtual, so its class is known and `except` clauses are decided at capture. A
handler is captured once for each path that reaches it. While one is under way, its stack holds a
marker with the exception, from which an exit sets up `sys.exception()`. Python code that could
look at that is never run natively inside a handler: the path exits first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from pijit.abstract import snapshots
from pijit.abstract import values as kinds
from pijit.abstract.values import Abstract, DeadEnd, Decline, Parts, Ref
from pijit.capture.passes import Looper
from pijit.ir.graph import Node, Op
from pijit.ir.levels import Level
from pijit.ir.values import NONE, Constant
from pijit.ops import objects
from pijit.special_funcs import exceptions

MAX_THROWS = 12  # paths into one handler


class Catcher(Looper):
    called_by_handler = False  # whether the present function of the graph is

    def handled(self) -> Abstract | None:
        """The exception of the innermost handler that is under way."""
        for frame in reversed(self.state.frames):
            if frame.program.has_handlers:
                for value in reversed(frame.stack):
                    if isinstance(value, Parts) and snapshots.is_handling(value):
                        handled: Abstract = value.items[0]
                        return handled
        return None

    def is_in_handler(self) -> bool:
        return self.called_by_handler or self.handled() is not None

    def node(self, op: Op, inputs: Sequence[Any], *results: Any, **attrs: Any) -> Node:
        if "level" in attrs:
            in_handler = self.is_in_handler()
            if in_handler and op is objects.PY_EXECUTE and attrs["level"] > Level.COMPATIBLE:
                self.exit()
            # Until something was caught, such paths were exits, and those suit every level.
            if in_handler or self.walk_is_raising():
                attrs["level"] = Level.STRICT
        return super().node(op, inputs, *results, **attrs)

    def walk_is_raising(self) -> bool:
        """Whether some frame is on a path that can only end in `raise`."""
        return any(walk.is_raising for walk in self.walks)

    def throw(
        self, exception: Abstract, again: bool = False, cause: Abstract | None = None
    ) -> NoReturn:
        """With `again`, the present frame is already in the exception's traceback."""
        depth = self.catching_frame()
        if depth is None or not self.catches() or self.called_by_handler:
            self.exit()
        walk, frames = self.walks[depth], self.state.frames
        handler = walk.block.catcher
        if handler is None or handler.is_loop or not self.parts(exception, exceptions.EXCEPTION):
            self.exit()
        label = walk.ahead[handler]
        if sum(edge.label is label for edge in self.edges) >= MAX_THROWS:
            self.exit()
        assert isinstance(exception, Ref)
        context, chained = self.handled(), {} if cause is None else {"__cause__": cause}
        if not again and context is not None and context is not exception:
            chained["__context__"] = context
        passed = frames[depth : len(frames) - again]
        places = [frame.place for frame in reversed(passed) if not frame.is_definition]
        exceptions.note_raise(self, exception, places, **chained)

        frames[depth:] = [frame := frames[depth].copy()]
        catcher = frame.program.instrs[frame.index].catcher
        assert catcher is not None
        # The position only sets the line of a frame that is being left.
        frame.stack[catcher.depth :] = [*[Constant(0)] * catcher.takes_position, exception]
        self.drop_dead(handler.start)
        self.arrive(label)
        raise DeadEnd

    def _raise(self, count: int) -> None:
        if not self.catches():
            self.exit()
        if not count:
            self.throw(self.handled() or NONE, again=True)
        exception, *cause = (
            each if each == NONE else self._instance(each) for each in self.pop(count)
        )
        self.throw(exception, cause=cause[0] if cause else None)

    def _instance(self, value: Abstract) -> Abstract:
        if isinstance(value, Constant) and _is_exception_class(value.value):
            try:
                with self.attempt():
                    era, value = self.state.era, self.call(value)
                    if self.state.era is not era:
                        raise Decline("making the exception runs Python code")
            except Decline:
                self.exit()
        if not _is_exception_class(self.class_of(value)):
            self.exit()
        return value

    def _reraise(self, _: None) -> None:
        self.throw(self.frame.stack[-1], again=True)

    def _enter_handler(self, _: None) -> None:
        stack = self.frame.stack
        stack.insert(-1, Parts(snapshots.HANDLING, None, (stack[-1],)))

    def _leave_handler(self, _: None) -> None:
        self.frame.stack.pop()

    def _match_exception(self, _: None) -> None:
        (wanted,) = self.pop(1)
        parts, cls = self.parts(wanted, kinds.TUPLE), self.class_of(self.frame.stack[-1])
        options = [wanted] if parts is None else parts.items
        classes = [option.value for option in options if isinstance(option, Constant)]
        if len(classes) < len(options) or not all(map(_is_exception_class, classes)):
            self.exit()
        assert cls is not None
        self.push(Constant(any(each in cls.__mro__ for each in classes)))

    def _exit_with(self, depth: int) -> None:
        stack = self.frame.stack
        exception, method = stack[-1], stack[-depth]
        traceback = Parts(exceptions.TRACEBACK, None, (exception,))
        self.apply(method, self.class_of(exception), exception, traceback)


def _is_exception_class(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, BaseException)
