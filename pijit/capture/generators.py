"""Generators, inlined into whatever advances them.

A virtual generator is a suspended frame whose position is known at capture, so no position is
tested at run time. A step that may end at several `yield`s therefore forks its consumer. Where
paths with different positions have to meet after all, the generator becomes a real one.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable

from pijit.abstract import snapshots
from pijit.abstract.snapshots import GENERATOR
from pijit.abstract.state import PUSH, Frame
from pijit.abstract.values import Abstract, DeadEnd, Parts, Ref, Unsupported
from pijit.capture.handlers import Catcher
from pijit.capture.phases import has_left, phase_of
from pijit.cpython import ADVANCES, decode
from pijit.ir.values import NONE, Value
from pijit.special_funcs import functions, itertools_module

MAX_FORKS = 9  # phases that one step of a generator may end in


class Generating(Catcher):
    returned: Abstract = NONE  # by the generator that has just finished

    def start_generator(self, frame: Frame) -> Ref:
        name, instrs = frame.code.co_name, frame.program.instrs
        if frame.program.has_handlers:
            raise Unsupported(f"the generator `{name}` has a handler")
        for instr in instrs:
            if instr.op == "yield" and instrs[instr.index + 1].op != "pop":
                if instrs[instr.index - 1].op != "send":
                    raise Unsupported(f"the generator `{name}` is a coroutine")
        if not frame.is_definition and any(each.code is frame.code for each in self.state.frames):
            self.session.dirty = True
            raise Unsupported(f"the generator `{name}` is recursive")
        self.make_cells(frame)
        ref = Ref(frame.path)
        if any(each.generator is not None for each in self.state.frames):
            self.renewed.add(ref.site)
        self.state.heap[ref] = self._suspend(frame, 0)
        return ref

    def box(self, value: Abstract) -> Value:
        parts = self.parts(value, GENERATOR) if isinstance(value, Ref) else None
        if parts is not None and parts.static[0].value in snapshots.STANDS_FOR:
            assert isinstance(value, Ref)
            itertools_module.needs_the_original(self, value)
        return super().box(value)

    def _suspend(self, frame: Frame, index: int) -> Parts:
        """Move on to the next real work, so that all passes of a loop start from the same state."""
        instrs, stack = frame.program.instrs, list(frame.stack)
        while True:
            instr = instrs[index]
            if instr.op == "jump":
                index = instr.arg - 1
            elif instr.op == "pop":
                stack.pop()
            elif instr.op == "load_local" and instr.arg == ".0":
                stack.append(frame.variables[".0"])
            elif not (instr.op == "get_iter" and instrs[index - 1].arg == ".0"):
                return snapshots.suspended(frame, index, stack)
            index += 1

    def advance_generator(self, generator: Ref, stop: Callable[[], None]) -> Abstract:
        parts = self.parts(generator)
        assert parts is not None
        code, scope, index, names = parts.static
        if index is None:
            self.returned = NONE
            stop()
            raise DeadEnd
        if any(each.generator is generator for each in self.state.frames):
            raise Unsupported("a generator is advanced while it runs")
        original = snapshots.STANDS_FOR.get(code.value)
        if original in itertools_module.SURVIVORS and self._may_outlive_an_error(generator):
            itertools_module.needs_the_original(self, generator)
        caller, program = self.frame, decode(code.value)
        variables = dict(zip(names, parts.items, strict=False))
        frame = Frame(
            code.value, scope.value, program, generator.site, caller.place, self.delivery, variables
        )
        frame.stack, frame.index = list(parts.items[len(names) :]), index
        frame.generator, frame.is_definition = generator, functions.is_definition(scope.value)
        may_fork = self.delivery is PUSH and caller.program.instrs[caller.index].op in ADVANCES
        # While it runs, only its frame holds its variables.
        self.state.heap[generator] = snapshots.suspended(frame, None, [])
        yields, returns = self.open(), self.open()
        self.enter_frame(frame, returns, yields)
        self.returned = self.close(returns)
        if self.alive:
            with contextlib.suppress(DeadEnd):
                stop()
        if may_fork:
            self._fork(generator, yields)
        for edge in self.edges:
            if edge.label is yields:
                edge.value = edge.value.items[0]  # type: ignore[union-attr]
        item: Abstract = self.gather(yields)
        return item

    def _may_outlive_an_error(self, generator: Ref) -> bool:
        """An exception finishes a generator, but not the iterator that it stands for."""
        frames = self.state.frames
        if (depth := snapshots.innermost_catcher(frames)) is None:
            return False
        held = (value for frame in frames[: depth + 1] for value in frame.variables.values())
        return generator in self.state.reachable_from(held)

    def _fork(self, generator: Ref, yields: object) -> None:
        """Paths that end in another phase than the first start their instruction again, with
        the generator put back to just before its `yield`."""
        edges = [edge for edge in self.edges if edge.label is yields]
        phases = [phase_of(edge.state, [generator]) for edge in edges]
        if not 1 < len(set(phases)) <= MAX_FORKS or not self.may_copy():
            return
        walk, (first, *others) = self.walk, dict.fromkeys(phases)
        # At the header of a loop, each can wait for the other paths that reach the same `yield`.
        header = walk.headers.get(walk.block)
        pairs = [pair for other in others for pair in ((first, other), (other, first))]
        if not any(has_left(*pair, self.renewed) for pair in pairs):
            header = None
        for edge, phase in zip(edges, phases, strict=True):
            if header is not None or phase != first:
                edge.state.heap[generator] = edge.value.items[1]  # type: ignore[union-attr]
                edge.label, edge.value = header or walk.again[walk.block], NONE

    def _yield(self, _: None) -> None:
        frame = self.frame
        if self.walk.yields is None or frame.generator is None:
            raise Unsupported("it is a generator function")
        before = snapshots.suspended(frame, frame.index, frame.stack)
        item, frame.stack[-1] = frame.stack[-1], NONE
        self.state.heap[frame.generator] = self._suspend(frame, frame.index + 1)
        self.leave_frame()
        self.arrive(self.walk.yields, Parts(None, None, (item, before)))

    def _send(self, target: int) -> None:
        def stop() -> None:
            iterator = self.state.resolve(self.frame.stack[-2])
            is_used = self.frame.program.instrs[target].op != "pop"
            if is_used and isinstance(iterator, Value):
                raise Unsupported("it needs the result of `yield from` on a Python object")
            self.frame.stack[-2:] = [self.returned if self.parts(iterator, GENERATOR) else NONE]
            self.go_to(self.walk.flow.blocks[target])

        item = self.advance_slot(-2, stop)
        self.frame.stack[-1] = item

    def private_generator(self, generator: Ref) -> Ref:
        """A generator that only a loop inside another generator holds, under the name that all
        those of this loop share. Two passes of the outer one are then in the same phase."""
        if self.frame.generator is None:
            return generator
        shared = self._names.setdefault((self.frame.generator, self.frame.index), generator)
        self.state.heap[shared] = self.state.heap.pop(generator)
        return shared

    @functools.cached_property
    def _names(self) -> dict[Hashable, Ref]:
        return {}
