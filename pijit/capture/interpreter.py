"""What each instruction does to the abstract state.

Nearly every operation becomes a call, such as `operator.add(a, b)` or `getattr(a, "x")`, so that
the infer table alone decides what is native.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.snapshots import GENERATOR, suspended
from pijit.abstract.state import DROP, PUSH, lingers
from pijit.abstract.values import (
    Abstract,
    DeadEnd,
    Decline,
    Parts,
    Ref,
    Unsupported,
    lift,
    make_tuple,
)
from pijit.capture.calls import Caller
from pijit.cpython import Instr
from pijit.ir import types
from pijit.ir.arrays import ArrayValue
from pijit.ir.values import NONE, UNBOUND, Constant, Value
from pijit.ops import control, objects
from pijit.special_funcs import (
    attributes,
    callables,
    containers,
    iterators,
    itertools_module,
    patterns,
    python,
    rosters,
    scopes,
    syntax,
    wide,
)

_UNARY = {"neg": operator.neg, "pos": operator.pos, "invert": operator.invert}


class Interpreter(Caller):
    def step(self, instr: Instr) -> Value | None:
        if self.unsettled and instr.resumable:
            self.settle_stack(instr)
        handler: Callable[[Any], Value | None] | None = getattr(self, f"_{instr.op}", None)
        if handler is None:
            name = instr.arg if instr.op == "unsupported" else instr.op
            self.hand_over(f"the instruction `{name}` is not compiled")
        self.delivery = None
        point = "is left to Python", self.frame.path, instr.index
        if len(self.walks) == 1 and point in self.session.memory:
            self.hand_over(self.session.memory[point])
        try:
            return handler(instr.arg)
        except Decline as error:
            if not self.frame.is_definition and self.state.checkpoint is not None:
                self.hand_over(str(error))
            if len(self.walks) > 1 or not instr.resumable:
                raise
            # Half of the instruction is done, so only another round can leave before it.
            self.session.memory[point], self.session.dirty = str(error), True
            self.alive = False
            raise DeadEnd from None

    def type_of(self, value: Abstract) -> types.Type:
        return types.WIDE if wide.is_unsigned_constant(value) else super().type_of(value)

    def pack(self, value: Abstract) -> Value:
        return wide.packed(self, value) if wide.is_unsigned_constant(value) else super().pack(value)

    def settle_stack(self, instr: Instr) -> None:
        self.unsettled = False
        leaves = instr.op == "return" and len(self.state.frames) == 1 and not self.active
        if self.headers_in_doubt and self.state.checkpoint is not None:
            self.headers_in_doubt = False
            if not leaves:
                self.check(
                    self.emit(objects.HEADERS_KEPT, [], types.BOOL), "arrays keep their shape"
                )
        if instr.op != "pop" and not leaves:
            settled = [self.settle(value) for value in self.frame.stack]
            self.frame.stack = settled

    # Variables

    def _load_const(self, value: Any) -> None:
        self.push(lift(value))

    def _load_local(self, name: str) -> None:
        value = self.frame.variables.get(name, UNBOUND)
        self.frame.variables[name] = value = scopes.bound(self, value)
        self.push(self.narrowed(value))

    def _store_local(self, name: str) -> None:
        self.let_go(self.frame.variables.get(name, UNBOUND))
        self.frame.variables[name] = self.noted(self.frame.stack.pop())

    def noted(self, value: Abstract) -> Abstract:
        """Remember where a value was assigned or returned, for the text of a failed join."""
        self.session.memory["assigned", id(value)] = value, self.frame.place
        return value

    def _delete_local(self, name: str) -> None:
        self.let_go(scopes.bound(self, self.frame.variables.pop(name, UNBOUND)))

    def let_go(self, value: Abstract) -> None:
        """The value has had to live until now."""
        if isinstance(value, Ref) and value.lingers and value is self.state.resolve(value):
            for held in self.state.contents(value):
                self.let_go(held)
        elif isinstance(value, Parts):
            for item in value.items:
                self.let_go(item)
        elif lingers(value := self.state.resolve(value)) and isinstance(value, Value):
            self.node(control.KEEP, [value])

    def _take_local(self, name: str) -> None:
        self.push(self.frame.variables.pop(name, UNBOUND))

    def _make_cell(self, name: str) -> None:
        self.frame.variables[name] = self.new(
            kinds.CELL, None, [self.frame.variables.get(name, UNBOUND)]
        )

    def _load_cell(self, name: str) -> None:
        self.push(scopes.read_cell(self, self.frame.variables[name]))

    def _store_cell(self, name: str) -> None:
        scopes.write_cell(self, self.frame.variables[name], self.pop_one())

    def _load_global(self, name: str) -> None:
        self.push(scopes.read_global(self, self.frame.globals, name))

    def _store_global(self, name: str) -> None:
        scopes.write_global(self, self.frame.globals, name, self.pop_one())

    # The stack

    def _push_null(self, _: None) -> None:
        self.push(UNBOUND)

    def _pop(self, _: None) -> None:
        self.let_go(self.frame.stack.pop())

    def _copy(self, depth: int) -> None:
        self.push(self.frame.stack[-depth])

    def _swap(self, depth: int) -> None:
        stack = self.frame.stack
        stack[-1], stack[-depth] = stack[-depth], stack[-1]

    # Attributes

    def _load_attr(self, name: str) -> None:
        self.apply(getattr, self.pop_one(), name)

    def _store_attr(self, name: str) -> None:
        value, owner = self.pop(2)
        self.apply(setattr, owner, name, value, delivery=DROP)

    def _delete_attr(self, name: str) -> None:
        self.apply(delattr, self.pop_one(), name, delivery=DROP)

    def _load_super_attr(self, arg: tuple[str, bool]) -> None:
        function, cls, owner = self.pop(3)
        is_builtin = function == Constant(super)
        self.apply(
            getattr, self.call(function, *([cls, owner] if arg[1] or is_builtin else [])), arg[0]
        )

    def _load_special(self, name: str) -> None:
        self.push(attributes.special_method(self, self.pop_one(), name))

    def _before_with(self, _: None) -> None:
        manager = self.pop_one()
        enter = attributes.special_method(self, manager, "__enter__")
        self.push(attributes.special_method(self, manager, "__exit__"))
        self.apply(enter)

    # Operators

    def truth(self, value: Abstract) -> Value:
        if isinstance(value, Value) and value.type == types.BOOL:
            return value
        return self.call(operator.truth, value)

    def _unary(self, name: str) -> None:
        if name == "not":
            self.push(self.negate(self.truth(self.pop_one())))
        else:
            self.apply(_UNARY[name], self.pop_one())

    def _to_bool(self, _: None) -> None:
        self.push(self.truth(self.pop_one()))

    def _binary(self, name: str) -> None:
        left, right = self.pop(2)
        if name in ("in", "not_in", "is_", "is_not"):
            found = (
                self.call(operator.is_, left, right)
                if name[:2] == "is"
                else self.call(operator.contains, right, left)
            )
            self.push(self.negate(found) if "not" in name else found)
        else:
            self.apply(getattr(operator, name), left, right)

    def _compare(self, name: str) -> None:
        self.push(self.truth(self.call(getattr(operator, name), *self.pop(2))))

    def _getitem(self, _: None) -> None:
        owner, key = self.pop(2)
        key = rosters.key_into(self, owner, key)
        if (choice := callables.choose(self, owner, key)) is not None:
            self.push(choice)
            return
        self.apply(operator.getitem, owner, key)
        frame = self.frame
        before = [instr.op for instr in frame.program.instrs[frame.index - 2 : frame.index]]
        if before == ["copy", "copy"] and isinstance(item := frame.stack[-1], ArrayValue):
            item.temporary = (
                item.root is item
                and item.node is not None
                and item.node.place == frame.place
                and item.epoch is not None
            )

    def _setitem(self, _: None) -> None:
        value, target, index = self.pop(3)
        self.apply(operator.setitem, target, index, value, delivery=DROP)

    def _delitem(self, _: None) -> None:
        self.apply(operator.delitem, *self.pop(2), delivery=DROP)

    def _getslice(self, _: None) -> None:
        self._build_slice(2)
        self._getitem(None)

    def _setslice(self, _: None) -> None:
        self._build_slice(2)
        self._setitem(None)

    # Containers

    def _build_tuple(self, count: int) -> None:
        self.push(make_tuple(self.pop(count)))

    def _build_list(self, count: int) -> None:
        self.push(self.new(kinds.LIST, None, self.pop(count)))

    def _build_set(self, count: int) -> None:
        self.push(self.call(set, make_tuple(self.pop(count))))

    def _build_dict(self, count: int) -> None:
        items = self.pop(2 * count)
        self.push(containers.make_dict(self, items[::2], items[1::2]))

    def _build_const_dict(self, count: int) -> None:
        *values, keys = self.pop(count + 1)
        self.push(containers.make_dict(self, list(map(lift, self.constant(keys))), values))

    def _build_slice(self, count: int) -> None:
        self.push(Parts(kinds.SLICE, None, (*self.pop(count), NONE)[:3]))

    def _build_string(self, count: int) -> None:
        self.apply(syntax.concatenate, *self.pop(count))

    def _format(self, arg: tuple[str | None, bool]) -> None:
        value, *spec = self.pop(1 + arg[1])
        self.apply(syntax.FORMATTERS[arg[0]], value, *spec)

    def _convert(self, conversion: str) -> None:
        self.apply({"s": str, "r": repr, "a": ascii}[conversion], self.pop_one())

    def add_to(self, method: Any, count: int, depth: int) -> None:
        operands = self.pop(count)
        self.apply(method, self.frame.stack[-depth], *operands, delivery=DROP)

    def _list_append(self, depth: int) -> None:
        self.add_to(list.append, 1, depth)

    def _list_extend(self, depth: int) -> None:
        syntax.require_iterable(self, self.frame.stack[-1])
        self.add_to(list.extend, 1, depth)

    def _set_add(self, depth: int) -> None:
        self.add_to(set.add, 1, depth)

    def _set_update(self, depth: int) -> None:
        self.add_to(set.update, 1, depth)

    def _dict_set(self, depth: int) -> None:
        self.add_to(operator.setitem, 2, depth)

    def _dict_update(self, depth: int) -> None:
        syntax.merge_dict(self, self.frame.stack[-depth - 1], self.pop_one(), unique=False)

    def _dict_merge(self, depth: int) -> None:
        syntax.merge_dict(self, self.frame.stack[-depth - 1], self.pop_one(), unique=True)

    def _list_to_tuple(self, _: None) -> None:
        self.apply(tuple, self.pop_one())

    def _unpack(self, count: int) -> None:
        items = syntax.unpack(self, self.pop_one(), count, is_instruction=True)
        self.unsettled |= any(isinstance(item, Value) and item.unrefined for item in items)
        self.push(*reversed(items))

    def _unpack_star(self, arg: tuple[int, int]) -> None:
        self.push(*reversed(syntax.unpack_star(self, self.pop_one(), *arg)))

    def _get_len(self, _: None) -> None:
        self.apply(len, self.narrowed(self.frame.stack[-1]))

    # Patterns

    def _match_sequence(self, _: None) -> None:
        self.push(patterns.has_flag(self, self.narrowed(self.frame.stack[-1]), patterns.SEQUENCE))

    def _match_mapping(self, _: None) -> None:
        self.push(patterns.has_flag(self, self.narrowed(self.frame.stack[-1]), patterns.MAPPING))

    def _match_keys(self, _: None) -> None:
        subject, keys = map(self.narrowed, self.frame.stack[-2:])
        self.push(patterns.values_at(self, subject, keys))

    def _match_class(self, count: int) -> None:
        subject, cls, keywords = self.pop(3)
        self.push(patterns.attributes(self, subject, cls, count, self.constant(keywords)))

    # Calls

    def callee(self) -> tuple[Abstract, list[Abstract]]:
        first, second = self.pop(2)
        if first == UNBOUND or second == UNBOUND:
            return second if first == UNBOUND else first, []
        return first, [second]

    def _call(self, arg: tuple[int, tuple[str, ...] | None]) -> None:
        count, names = arg
        names = self.constant(self.pop_one()) if names is None else names
        args = self.pop(count)
        callee, first = self.callee()
        kwargs = dict(zip(names, args[count - len(names) :], strict=True))
        self.invoke(callee, first + args[: count - len(names)], kwargs)

    def invoke(self, callee: Abstract, args: list[Abstract], kwargs: dict[str, Abstract]) -> None:
        if isinstance(callee, Constant) and syntax.reads_frame(callee.value, len(args)):
            self.hand_over(f"`{callee.value.__name__}` reads the variables of the frame")
        self.delivery = PUSH
        self.push(self.dispatch(callee, args, kwargs))

    def _call_star(self, has_kwargs: bool) -> None:
        args, *keywords = self.pop(1 + has_kwargs)
        keywords = [each for each in keywords if each != UNBOUND]
        callee, first = self.callee()
        if (spread := syntax.spread(self, args)) is not None:
            args = make_tuple(spread)
        named = containers.static_items(self, keywords[0]) if keywords else {}
        if spread is not None and named is not None and all(type(k.value) is str for k in named):
            self.invoke(callee, first + spread, {key.value: item for key, item in named.items()})
        elif callee == Constant(zip) and not keywords and (made := self.zipped(args)) is not None:
            self.push(made)
        else:
            template = "return a0(*a1, **a2)" if keywords else "return a0(*a1)"
            reason = "the number of arguments is not known"
            self.push(python.execute(self, template, [callee, args, *keywords], reason))

    def zipped(self, rows: Abstract) -> Abstract | None:
        """`zip(*rows)`, which transposes."""
        with contextlib.suppress(Decline, Unsupported), self.attempt():
            if iterators.is_native_iterable(self, rows := self.state.resolve(rows)):
                made: Abstract = self.call_delivering(PUSH, itertools_module.zip_star, rows)
                return made
        return None

    def _make_function(self, names: tuple[str, ...]) -> None:
        *items, code = self.pop(len(names) + 1)
        self.push(self.new(kinds.FUNCTION, (code, Constant(self.frame.globals), names), items))

    def _set_function_attribute(self, name: str) -> None:
        value, function = self.pop(2)
        parts = self.parts(function)
        assert parts is not None and isinstance(function, Ref)
        code, scope, names = parts.static
        self.state.heap[function] = Parts(
            parts.kind, (code, scope, (*names, name)), (*parts.items, value)
        )
        self.push(function)

    def _import_name(self, name: str) -> None:
        level, names = self.pop(2)
        self.push(syntax.import_name(self, name, names, level))

    def _import_from(self, name: str) -> None:
        self.push(syntax.import_from(self, self.frame.stack[-1], name))

    # Control

    def _jump(self, _: int) -> None:
        pass

    def _branch(self, arg: tuple[bool, int]) -> Value:
        truth = self.truth(self.pop_one())
        return truth if arg[0] else self.negate(truth)

    def _branch_keep(self, arg: tuple[bool, int]) -> Value:
        self._copy(1)
        return self._branch(arg)

    def _branch_none(self, arg: tuple[bool, int]) -> Value:
        is_none = self.call(operator.is_, self.pop_one(), NONE)
        return is_none if arg[0] else self.negate(is_none)

    def _get_iter(self, _: None) -> None:
        iterable = self.pop_one()
        frame = self.frame
        following = [instr.op for instr in frame.program.instrs[frame.index + 1 : frame.index + 3]]
        if following[0] != "for_iter" and following != ["load_const", "send"]:
            return self.apply(iter, iterable)
        made_last = getattr(iterable, "site", ())[:2] == (frame.path, frame.index - 1)
        if made_last and isinstance(iterable, Ref) and self.parts(iterable, GENERATOR):
            return self.push(self.private_generator(iterable))
        return self.push(iterators.private(self, iterable, made_last))

    def _for_iter(self, target: int) -> None:
        def stop() -> None:
            self.let_go(self.frame.stack.pop())
            self.go_to(self.walk.flow.blocks[target])

        self.push(self.advance_slot(-1, stop))

    def _return(self, _: None) -> None:
        value = self.noted(self.pop_one())
        frame = self.frame
        for held in frame.variables.values():
            self.let_go(held)
        if frame.generator is not None:
            self.state.heap[frame.generator] = suspended(frame, None, [])
        self.leave_frame()
        self.arrive(self.walk.returns, value)
