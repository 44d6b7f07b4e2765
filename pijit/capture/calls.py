"""Calls: through the infer table, inlined, as a function of the graph, or left to Python."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Hashable, Sequence
from types import CodeType
from typing import Any

from pijit.abstract import snapshots
from pijit.abstract import values as kinds
from pijit.abstract.state import PUSH, Frame, State
from pijit.abstract.values import Abstract, Decline, Parts, Unsupported, make_tuple
from pijit.capture.generators import Generating
from pijit.cpython import Program, Undecodable, decode
from pijit.guards.hints import Hint
from pijit.ir import arrays, types
from pijit.ir.graph import Function
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import control, objects
from pijit.special_funcs import callables, exceptions, functions, python, table, unions, wide
from pijit.special_funcs.functions import Callee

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


class Caller(Generating):
    functions: dict[Hashable, Function]  # of this round, by code and signature
    active: tuple[CodeType, ...] = ()  # those being captured, around the present function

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
        self.nesting += 1
        try:
            with self.attempt():
                result = self._call_natively(callee, handlers, args, kwargs)
                if result is not NotImplemented:
                    return result
        except (Decline, Unsupported) as error:
            reason = str(error)
        finally:
            self.nesting -= 1
        if handlers and any(map(wide.is_wide, args)):
            with contextlib.suppress(Decline, Unsupported), self.attempt():
                narrow = wide.narrowed(self, args)
                if (result := table.apply(self, handlers, narrow, kwargs)) is not NotImplemented:
                    return result
                raise Decline("it has no native form for plain ints either")
        if self.state.checkpoint is not None and exceptions.misuses_none(self, callee, args):
            self.exit()
        return python.call(self, callee, args, kwargs, reason)

    def _call_natively(
        self,
        callee: Abstract,
        handlers: list[table.Handler],
        args: list[Abstract],
        kwargs: dict[str, Abstract],
    ) -> Any:
        """A kind of virtual value may define `call`, for calls to its values, and `intercept`,
        which comes before the table for calls that have one as their first argument."""
        parts = self.parts(callee) or callables.see_through(self, callee)
        if parts is not None and hasattr(parts.kind, "call"):
            return parts.kind.call(self, parts, args, kwargs)
        if isinstance(callee, Constant) and args and not kwargs:
            if self.nesting == 1 and not self.frame.is_definition:
                exceptions.foresee(self, callee.value, args)
                args = [self.state.resolve(arg) for arg in args]
            if (parts := self.parts(args[0])) is not None and hasattr(parts.kind, "intercept"):
                if (result := parts.kind.intercept(self, callee.value, args)) is not NotImplemented:
                    return result
        result = table.apply(self, handlers, args, kwargs)
        return self._call_object(callee, args, kwargs) if result is NotImplemented else result

    def _split(self, operands: list[Abstract], position: int, kwargs: dict[str, Abstract]) -> Any:
        def then(member: Abstract) -> Abstract:
            callee, *args = (member if each is operands[position] else each for each in operands)
            result: Abstract = self.dispatch(callee, args, kwargs)
            return result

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
                return self.start_generator(frame)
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

    def _inline(self, frame: Frame) -> Abstract:
        self.make_cells(frame)
        returns = self.open()
        self.enter_frame(frame, returns)
        return self.gather(returns)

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
        identity += (self.is_in_handler(),)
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
        inner.called_by_handler = self.is_in_handler()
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
