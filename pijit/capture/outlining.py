"""Callees that become functions of the graph, once for each signature, instead of being inlined.

A recursive callee has to be one. So does a large one that is called from many places, because
copies of copies would make the graph grow exponentially with the depth of the calls.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from pijit.abstract import snapshots
from pijit.abstract.state import PUSH, Frame, State
from pijit.abstract.values import Abstract, Decline, Unsupported
from pijit.capture.generators import Generating
from pijit.guards.hints import Hint
from pijit.ir import arrays, types
from pijit.ir.graph import Function, Region
from pijit.ir.values import Constant
from pijit.ops import control, objects

MAX_SIGNATURES = 6  # for one function
LARGE = 150  # nodes; a call costs little beside this much work
MAX_COPIED = 1500  # nodes that the copies of one callee may add


@dataclass
class Callees:
    """What one round knows of the functions that it has called."""

    functions: dict[Hashable, Function] = field(default_factory=dict)  # by code and signature
    copies: dict[int, dict[Hashable, int]] = field(default_factory=dict)  # nodes, by code and path


class Outliner(Generating):
    callees: Callees
    active: tuple[CodeType, ...] = ()  # those being captured, around the present function

    def call_frame(self, frame: Frame) -> Abstract:
        """Capture a call whose arguments have been bound."""
        if frame.is_definition:
            return self._inline(frame)
        memory, code = self.session.memory, frame.code
        if any(each is code for each in (*self.active, *(f.code for f in self.state.frames))):
            memory["is outlined", id(code)] = True
            return self._call_function(frame)
        copies = self.callees.copies.setdefault(id(code), {})
        others = [size for path, size in copies.items() if path != frame.path and size > LARGE]
        if len(others) > 1 and sum(others) > MAX_COPIED:
            self.session.dirty |= ("is outlined", id(code)) not in memory
            memory.setdefault(("is outlined", id(code)), True)
        is_shared = memory.get(("is outlined", id(code))) and not memory.get("lower precision")
        if is_shared and self._is_resumable():
            try:
                with self.attempt():
                    return self._call_function(frame)
            except (Decline, Unsupported):
                memory["is outlined", id(code)] = False
        region, start = self.region, len(self.region.nodes)
        result = self._inline(frame)
        copies[frame.path] = sum(1 for _ in Region(nodes=region.nodes[start:]).walk())
        return result

    def _inline(self, frame: Frame) -> Abstract:
        self.make_cells(frame)
        returns = self.open()
        self.enter_frame(frame, returns)
        result: Abstract = self.gather(returns)
        return result

    def _is_resumable(self) -> bool:
        return None not in (self.delivery, *(each.delivery for each in self.state.frames))

    def _call_function(self, frame: Frame) -> Abstract:
        if not self._is_resumable():
            raise Decline("a recursive call cannot be resumed here")
        fixed = {name: value for name, value in frame.variables.items() if _decides_code(value)}
        given = {n: self.pack(v) for n, v in frame.variables.items() if n not in fixed}
        identity = (id(frame.code), id(frame.globals), *fixed.items(), *given)
        precision = getattr(self.session.memory.get("lower precision"), "format", None)
        identity += (self.is_in_handler(), precision)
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
        if key not in self.callees.functions:
            self._capture_function(
                key, frame, fixed, dict(zip(given, signature, strict=True)), hints
            )
        if (returned := self.session.memory.get((key, "returns"))) is None:
            self.exit("recursion ends")
        if self.state.checkpoint is not None:
            self.node(control.ANCHOR, []).snapshot = self.snapshot()
        node = self.node(
            control.CALL, list(given.values()), returned, function=self.callees.functions[key]
        )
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
        function = self.callees.functions[key] = Function(called.code.co_name)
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
        inner.callees = self.callees
        inner.active = (*self.active, *(each.code for each in self.state.frames))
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
            has_stack = inner.emit(objects.HAS_STACK, [], types.BOOL)
            # CPython recurses without the C stack, except through the decorated function.
            if frame.code is self.state.frames[0].code:
                inner.check(has_stack, "raise")
            else:
                inner.require(has_stack, "stack has room")
            inner.run_frame(returns)
        except (Decline, Unsupported):
            del self.callees.functions[key]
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


def _decides_code(value: Abstract) -> bool:
    """Whether an argument gets a function of its own. Numbers and text are only data."""
    if not isinstance(value, Constant) or isinstance(value.type, types.Scalar):
        return False
    return type(value.value) not in (str, bytes, int)


def _without_extents(kind: types.Type) -> types.Type:
    """Recursion usually changes the length of a vector, so that is not part of a signature."""
    if isinstance(kind, types.Array) and len(kind.shape) == 1 and kind.shape[0] not in (0, 1):
        return types.Array(kind.dtype, (None,), kind.order, kind.steps, kind.writeable)
    return kind
