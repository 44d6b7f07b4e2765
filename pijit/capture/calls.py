"""Calls: through the infer table, inlined, as a function of the graph, or left to Python."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Sequence
from types import CodeType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.state import Frame
from pijit.abstract.values import Abstract, Decline, Parts, Unsupported, make_tuple
from pijit.capture.outlining import Outliner
from pijit.cpython import Program, Undecodable, decode
from pijit.ir import types
from pijit.ir.values import NONE, Constant, Value
from pijit.special_funcs import (
    callables,
    choices,
    exceptions,
    functions,
    python,
    table,
    unions,
    wide,
)
from pijit.special_funcs.functions import Callee
from pijit.special_funcs.numpy import members

MAX_SPLITS = 3  # union arguments of one call that are told apart
# Code that names one of these may read its own frame, so it has to run in a real one.
_INSPECTING = frozenset(
    "_getframe currentframe f_locals set_trace extract_stack print_stack format_stack bmat".split()
)
# In pandas and numexpr these read the caller's variables. They are common names elsewhere, so they
# count only when a function of that name has to be called as Python, on what may be source code.
_EVALUATING = frozenset({"query", "eval", "evaluate"})
_SOURCE = (str, bytes, bytearray, CodeType)


def program_of(code: CodeType) -> Program:
    if found := _INSPECTING.intersection(code.co_names):
        raise Unsupported(f"`{min(found)}` may inspect the frame of `{code.co_name}`")
    try:
        return decode(code)
    except Undecodable as error:
        raise Unsupported(str(error)) from None


class Caller(Outliner):
    def dispatch(
        self, callee: Abstract, args: Sequence[Abstract], kwargs: dict[str, Abstract]
    ) -> Any:
        callee, *args = map(self.state.resolve, (callee, *args))
        kwargs = {name: self.state.resolve(value) for name, value in kwargs.items()}
        if isinstance(callee, Parts) and callee.kind is kinds.METHOD:
            return self.dispatch(callee.items[0], [callee.items[1], *args], kwargs)
        args = members.as_numbers(self, callee, args) or args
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
        if found := self._may_evaluate(callee, [*args, *kwargs.values()]):
            raise Unsupported(
                f"`{min(found)}` may inspect the frame of `{self.frame.code.co_name}`"
            )
        return python.call(self, callee, args, kwargs, reason)

    def _may_evaluate(self, callee: Abstract, given: Sequence[Abstract]) -> frozenset[str]:
        names = _EVALUATING.intersection(self.frame.code.co_names)
        options = (member for each in given for member in types.members(self.type_of(each)))
        if not names or not any(issubclass(member.cls or str, _SOURCE) for member in options):
            return frozenset()
        if isinstance(callee, Constant):
            return names & {str(getattr(callee.value, "__name__", ""))}
        origin = callee.node if isinstance(callee, Value) else None
        read = origin and re.fullmatch(r"return a0\.(\w+)", origin.attrs.get("template", ""))
        return names & {read[1]} if read else names

    def _call_natively(
        self,
        callee: Abstract,
        handlers: list[table.Handler],
        args: list[Abstract],
        kwargs: dict[str, Abstract],
    ) -> Any:
        """A kind of virtual value may define `call`, for calls to its values, and `intercept`,
        which comes before the table for calls that have one as their first argument."""
        if options := choices.expected(self, callee):
            return choices.call(self, callee, options, args, kwargs)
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
            return self.call_frame(frame)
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
