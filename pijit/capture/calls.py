"""Calls: through the infer table, inlined, as a function of the graph, or left to Python."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from types import CodeType
from typing import Any

from pijit.abstract import snapshots
from pijit.abstract import values as kinds
from pijit.abstract.state import PUSH, Frame, State
from pijit.abstract.values import Abstract, DeadEnd, Decline, Parts, Ref, Unsupported, make_tuple
from pijit.capture.structure import Walker
from pijit.cpython import Program, Undecodable, decode
from pijit.guards.hints import Hint
from pijit.ir import arrays, types
from pijit.ir.graph import Function
from pijit.ir.values import NONE, UNBOUND, Constant, Value
from pijit.ops import control, objects
from pijit.special_funcs import functions, python, table, unions
from pijit.special_funcs.functions import Callee

MAX_DEPTH = 24  # of inlined calls
MAX_SIGNATURES = 6  # for one recursive function
MAX_SPLITS = 3  # union arguments of one call that are told apart
# Code that names one of these may read its own frame, so it has to run in a real one.
_INSPECTING = frozenset(
    "_getframe currentframe f_locals set_trace extract_stack print_stack format_stack "
    "query eval evaluate bmat".split()
)


def program_of(code: CodeType) -> Program:
    if found := _INSPECTING.intersection(code.co_names):
        raise Unsupported(f"`{min(found)}` may inspect the frame of `{code.co_name}`")
    try:
        return decode(code)
    except Undecodable as error:
        raise Unsupported(str(error)) from None


class Caller(Walker):
    functions: dict[Hashable, Function]  # of this round, by code and signature
    active: tuple[CodeType, ...] = ()  # those being captured, around the present function
    splits = 0

    def dispatch(
        self, callee: Abstract, args: Sequence[Abstract], kwargs: dict[str, Abstract]
    ) -> Any:
        callee, *args = map(self.state.resolve, (callee, *args))
        kwargs = {name: self.state.resolve(value) for name, value in kwargs.items()}
        if isinstance(callee, Parts) and callee.kind is kinds.METHOD:
            return self.dispatch(callee.items[0], [callee.items[1], *args], kwargs)
        handlers, args = table.lookup(callee), unions.unify(self, callee, args)
        operands = [callee, *args] if handlers and not table.takes_unions(callee) else [callee]
        for position, operand in enumerate(operands):
            if isinstance(operand, Value) and isinstance(operand.type, types.Union):
                if self.splits < MAX_SPLITS or self.frame.is_definition:
                    return self._split([callee, *args], position, kwargs)
        reason = None
        try:
            with self.attempt():
                result = table.apply(self, handlers, args, kwargs)
                if result is NotImplemented:
                    result = self._call_object(callee, args, kwargs)
                if result is not NotImplemented:
                    return result
        except (Decline, Unsupported) as error:
            reason = str(error)
        return python.call(self, callee, args, kwargs, reason)

    def _split(self, operands: list[Abstract], position: int, kwargs: dict[str, Abstract]) -> Any:
        def then(member: Abstract) -> Abstract:
            callee, *args = (member if each is operands[position] else each for each in operands)
            return self.dispatch(callee, args, kwargs)

        self.splits += 1
        try:
            return self.each_member(operands[position], then)
        finally:
            self.splits -= 1

    def _call_object(
        self, callee: Abstract, args: list[Abstract], kwargs: dict[str, Abstract]
    ) -> Any:
        target = functions.python_function(self, callee)
        if target is None:
            return functions.call_other(self, callee, args, kwargs)
        refusal = ("refused", id(target.code))
        if refusal in self.session.memory:
            raise Decline(self.session.memory[refusal])
        try:
            frame = self._new_frame(target, self._bind(target, args, kwargs))
            if frame.program.is_generator:
                return self._start_generator(frame)
            stack = [*self.active, *(each.code for each in self.state.frames)]
            if any(code is target.code for code in stack) and not frame.is_definition:
                return self._call_function(frame)
            return self._inline(frame)
        except Unsupported as error:
            if not target.is_definition:
                self.session.memory[refusal] = str(error)
            raise

    def _bind(
        self, callee: Callee, args: list[Abstract], kwargs: dict[str, Abstract]
    ) -> dict[str, Abstract]:
        code = callee.code
        count, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        names = code.co_varnames
        bound = dict(zip(names[:count], args, strict=False))
        rest = iter(names[named:])
        fits = True
        if code.co_flags & inspect.CO_VARARGS:
            bound[next(rest)] = make_tuple(args[count:])
        else:
            fits = len(args) <= count
        extra = {}
        for name, value in kwargs.items():
            if name in names[code.co_posonlyargcount : named]:
                fits &= name not in bound
                bound[name] = value
            else:
                extra[Constant(name)] = value
        if code.co_flags & inspect.CO_VARKEYWORDS:
            bound[next(rest)] = self.new(kinds.DICT, tuple(extra), extra.values())
        elif extra:
            fits = False
        for position, name in enumerate(names[:named]):
            if name not in bound:
                default = callee.default(position - count if position < count else name)
                fits &= default is not None
                bound[name] = default or NONE
        if not fits:
            raise Decline("the arguments do not fit the signature")
        return bound

    def _new_frame(self, callee: Callee, variables: dict[str, Abstract]) -> Frame:
        caller, program = self.frame, program_of(callee.code)
        variables |= dict(zip(program.freevars, callee.cells(), strict=True))
        path = (caller.path, caller.index, id(callee.code))
        frame = Frame(
            callee.code, callee.globals, program, path, caller.place, self.delivery, variables
        )
        frame.is_definition = callee.is_definition
        return frame

    def make_cells(self, frame: Frame) -> None:
        for name in sorted(frame.program.cells.difference(frame.program.freevars)):
            ref = Ref((frame.path, name))
            self.state.heap[ref] = Parts(kinds.CELL, None, (frame.variables.get(name, UNBOUND),))
            frame.variables[name] = ref

    def _inline(self, frame: Frame) -> Abstract:
        self.make_cells(frame)
        returns = self.open()
        self._enter(frame, returns)
        return self.gather(returns)

    def _enter(self, frame: Frame, returns: Any, yields: Any = None) -> None:
        if len(self.state.frames) > MAX_DEPTH:
            raise Unsupported(f"calls are nested more than {MAX_DEPTH} deep")
        self.state.frames.append(frame)
        splits, self.splits = self.splits, 0
        try:
            self.run_frame(returns, yields)
        finally:
            self.splits = splits

    def leave_frame(self) -> None:
        frames = self.state.frames
        if len(frames) > 1:
            frames[-2:] = [frames[-2].copy()]
        else:
            frames[0].variables, frames[0].stack = {}, []

    # Generators

    def _start_generator(self, frame: Frame) -> Ref:
        instrs = frame.program.instrs
        for instr in instrs:
            receives = instr.op == "yield" and instrs[instr.index + 1].op != "pop"
            if instr.handled or receives:
                raise Unsupported(
                    f"the generator `{frame.code.co_name}` is a coroutine or has a handler"
                )
        self.make_cells(frame)
        ref = Ref(frame.path)
        self.state.heap[ref] = self._suspend(frame, 0)
        return ref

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
            stop()
            raise DeadEnd
        caller = self.frame
        variables = dict(zip(names, parts.items, strict=False))
        frame = Frame(
            code.value,
            scope.value,
            decode(code.value),
            generator.site,
            caller.place,
            self.delivery,
            variables,
        )
        frame.stack, frame.index, frame.generator = (
            list(parts.items[len(names) :]),
            index,
            generator,
        )
        frame.is_definition = functions.is_definition(scope.value)
        if any(each.generator is generator for each in self.state.frames):
            raise Unsupported("a generator is advanced while it runs")
        yields, returns = self.open(), self.open()
        self._enter(frame, returns, yields)
        self.close(returns)
        if self.alive:
            stop()
        return self.gather(yields)

    def suspend(self, finished: bool) -> None:
        frame = self.frame
        assert frame.generator is not None
        if finished:
            self.state.heap[frame.generator] = snapshots.suspended(frame, None, [])
        else:
            frame.stack.append(NONE)
            self.state.heap[frame.generator] = self._suspend(frame, frame.index + 1)

    # Functions of the graph

    def _call_function(self, frame: Frame) -> Abstract:
        if self.delivery is None or any(each.delivery is None for each in self.state.frames):
            raise Decline("a recursive call cannot be resumed here")
        fixed = {
            n: v
            for n, v in frame.variables.items()
            if isinstance(v, Constant) and not isinstance(v.type, types.Scalar)
        }
        given = {n: self.pack(v) for n, v in frame.variables.items() if n not in fixed}
        identity = (id(frame.code), id(frame.globals), *fixed.items(), *given)
        signatures = self.session.memory.setdefault(identity, [])
        wanted = [_without_extents(value.type) for value in given.values()]
        signature = next((s for s in signatures if all(map(types.fits, wanted, s))), None)
        if signature is None:
            if len(signatures) == MAX_SIGNATURES:
                raise Unsupported(f"`{frame.code.co_name}` calls itself with too many types")
            signatures.append(signature := tuple(wanted))
        key = (identity, signature)
        hints = [self.session.hints.setdefault((key, name), Hint()) for name in (*given, None)]
        for hint, value in zip(hints, given.values(), strict=False):
            self.session.dirty |= hint.merge(self.hint_of(value))
        if key not in self.functions:
            self._capture_function(
                key, frame, fixed, dict(zip(given, signature, strict=True)), hints
            )
        if (returned := self.session.memory.get((key, "returns"))) is None:
            self.exit("recursion ends")
        if self.state.checkpoint is not None:
            self.node(control.ANCHOR, []).snapshot = self.snapshot()
        node = self.node(control.CALL, list(given.values()), returned, function=self.functions[key])
        node.snapshot = snapshots.take(self.state.frames, self.state.heap, wait=self.delivery)
        self.wrote(node)
        node.result.hint = hints[-1]
        return self.unpack(node.result)

    def _capture_function(
        self,
        key: Hashable,
        called: Frame,
        fixed: dict[str, Any],
        signature: dict[str, types.Type],
        hints: list[Hint],
    ) -> None:
        function = self.functions[key] = Function(called.code.co_name)
        frame = Frame(
            called.code,
            called.globals,
            called.program,
            (id(called.code), *map(str, signature.values())),
            None,
            PUSH,
            dict(fixed),
        )
        inner = type(self)(self.session, function.body, State([frame]))
        inner.functions, inner.active = (
            self.functions,
            (*self.active, *(f.code for f in self.state.frames)),
        )
        for (name, kind), hint in zip(signature.items(), hints, strict=False):
            function.body.params.append(param := arrays.fresh(kind))
            param.hint = None if isinstance(kind, types.Scalar) else hint
            frame.variables[name] = inner.unpack(param)
        inner.make_cells(frame)
        try:
            returns = inner.open()
            inner.state.take_checkpoint()
            inner.node(control.ANCHOR, []).snapshot = inner.snapshot()
            inner.require(inner.emit(objects.HAS_STACK, [], types.BOOL), "stack has room")
            inner.run_frame(returns)
        except (Decline, Unsupported):
            del self.functions[key]
            self.session.dirty = True
            raise
        value = inner.close(returns)
        old = function.result = self.session.memory.get((key, "returns"))
        if inner.alive:
            kind = _without_extents(inner.type_of(value))
            function.result = self.session.memory[key, "returns"] = (
                kind if old is None else types.join(old, kind)
            )
            inner.node(control.RETURN, [inner.carry(value, function.result)])
            self.session.dirty |= hints[-1].merge(inner.hint_of(value)) or function.result != old


def _without_extents(kind: types.Type) -> types.Type:
    """Recursion usually changes the length of a vector, so that is not part of a signature."""
    if isinstance(kind, types.Array) and len(kind.shape) == 1 and kind.shape[0] not in (0, 1):
        return types.Array(kind.dtype, (None,), kind.order, kind.steps, kind.writeable)
    return kind
