"""Moves values between their forms: virtual, typed, and Python object."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.emitter import Emitter
from pijit.abstract.values import Abstract, Decline, Parts, Ref, make_tuple
from pijit.guards.hints import ITEM, KEY, MAX_TUPLE, Hint
from pijit.ir import types
from pijit.ir.graph import NOTHING
from pijit.ir.types import Object, Tuple, Type, Unit
from pijit.ir.values import NONE, UNBOUND, Constant, Value
from pijit.ops import control, objects


class Converter(Emitter):
    # Virtual objects

    def new(self, kind: Any, static: Any, items: Any = ()) -> Ref:
        ref = Ref((self.frame.path, self.frame.index, kind))
        self.state.heap[ref] = Parts(kind, static, tuple(items))
        return ref

    def parts(self, value: Abstract, kind: Any = None) -> Parts | None:
        """What a virtual value consists of, if it is virtual (and of that kind)."""
        if isinstance(value, Ref):
            if value not in self.state.heap:
                raise Decline("an object changed in different ways on two paths")
            value = self.state.heap[value]
        return value if isinstance(value, Parts) and kind in (None, value.kind) else None

    def type_of(self, value: Abstract) -> Type:
        """The type that `pack` would give."""
        value = self.state.resolve(value)
        if isinstance(value, Value):
            return value.type
        parts = self.parts(value)
        assert parts is not None
        if parts.kind is kinds.TUPLE and len(parts.items) <= MAX_TUPLE:
            return Tuple(tuple(map(self.type_of, parts.items)), parts.static)
        return Object(parts.kind.cls(parts.static))

    def class_of(self, value: Abstract) -> type | None:
        return self.type_of(value).cls

    def hint_of(self, value: Abstract) -> Hint:
        """What a later reader should expect. Call it after `box` or `pack`."""
        value = self.state.resolve(value)
        if isinstance(value, Constant) and isinstance(value.type, Object):
            return self.session.hint_for(value.value)
        if isinstance(value, Value) and value.hint is not None:
            return value.hint
        hint = Hint(self.type_of(value))
        if (parts := self.parts(value, kinds.TUPLE)) is not None:
            for position, item in enumerate(parts.items):
                self.expect(hint, item, ITEM, ("at", position))
        return hint

    def expect(self, holder: Hint | None, stored: Abstract, *keys: Hashable) -> None:
        """Note that `stored` has been put into the object that `holder` describes."""
        if holder is not None:
            hint = self.hint_of(stored)
            for key in keys:
                self.session.dirty |= holder.store(key, hint)

    def made_here(self, site: Hashable, cls: type | None) -> Hint:
        """The hint for all objects that one instruction makes."""
        return self.session.hints.setdefault((site, cls), Hint(Object(cls)))

    # To Python objects

    def box(self, value: Abstract) -> Value:
        value = self.state.resolve(value)
        if isinstance(value, Value) and isinstance(value.type, Object):
            return value
        if isinstance(value, Constant):
            return Constant(value.value, Object(type(value.value)))
        if isinstance(value, Parts) and value.origin is not None:
            return value.origin
        if isinstance(value, Ref):
            return self._escape(value)
        # One object for each value, so that identity survives.
        if ("box", value) not in self.state.known:
            if isinstance(value, Parts):
                boxed = self._make(value, [self.box(item) for item in value.items])
            else:
                boxed = self.emit(objects.BOX, [value], Object(value.type.cls))
            boxed.hint = self.hint_of(value)
            self.state.known["box", value] = boxed
        return self.state.known["box", value]

    def export(self, value: Abstract) -> Value:
        """`box`, for the result of the whole call: no compiled code sees it afterwards."""
        return self.box(value)

    def identity(self, value: Abstract) -> Value:
        """An operand for `IS`."""
        return self.box(value)

    def _make(self, parts: Parts, items: list[Value]) -> Value:
        kind, cls = parts.kind, parts.kind.cls(parts.static)
        if kind is kinds.DICT:
            items = [
                x for pair in zip(map(self.box, parts.static), items, strict=True) for x in pair
            ]
        if kind in (kinds.LIST, kinds.DICT, kinds.SLICE, kinds.CELL) or cls is tuple:
            return self.emit(objects.MAKE, items, Object(cls), cls=cls)
        recipe = functools.partial(_rebuild if kind.fill else type(kind).build, kind, parts.static)
        name = cls.__name__ if cls else "method"
        reason = f"a `{name}` object is needed as a Python object"
        return self.emit(
            objects.REBUILD, items, Object(cls), recipe=recipe, level=kind.level, reason=reason
        )

    def _escape(self, ref: Ref) -> Value:
        parts = self.parts(ref)
        assert parts is not None
        hint = self.made_here(ref.site, parts.kind.cls(parts.static))
        if (late := self._linker(parts)) is not None:
            # It may be part of a cycle, so it has to exist before its items do.
            empty = (parts.static[0], ()) if parts.kind is kinds.INSTANCE else None
            made = self.state.heap[ref] = self._make(Parts(parts.kind, empty, ()), [])
            made.hint = hint
            late(made)
        else:
            items = [self.box(item) for item in parts.items]
            if isinstance(done := self.state.heap[ref], Value):
                return done
            made = self.state.heap[ref] = self._make(parts, items)
            made.hint = hint
        for position, item in enumerate(parts.items):
            if parts.kind is kinds.DICT:
                self.expect(hint, parts.static[position], KEY)
                self.expect(hint, item, ITEM, ("at", parts.static[position].value))
            elif parts.kind is kinds.INSTANCE:
                self.expect(hint, item, ("attr", parts.static[1][position]))
            elif item is not UNBOUND:
                self.expect(
                    hint, item, ("attr", "cell_contents") if parts.kind is kinds.CELL else ITEM
                )
        return made

    def _linker(self, parts: Parts) -> Callable[[Value], None] | None:
        def link(made: Value) -> None:
            for position, item in enumerate(map(self.box, parts.items)):
                if parts.kind is kinds.CELL:
                    self.node(objects.SET_CELL, [made, item]).writes = NOTHING
                else:
                    name = self.box(Constant(parts.static[1][position]))
                    self.node(objects.INIT_ATTR, [made, name, item])

        refers = any(isinstance(self.state.resolve(item), Ref) for item in parts.items)
        direct = parts.kind is kinds.CELL and not refers
        return link if parts.kind in (kinds.CELL, kinds.INSTANCE) and not direct else None

    # To and from single graph values

    def pack(self, value: Abstract) -> Value:
        value = self.state.resolve(value)
        if isinstance(value, Value):
            return value
        if not isinstance(kind := self.type_of(value), Tuple):
            return self.box(value)
        assert isinstance(value, Parts)
        return self.emit(control.TUPLE, [self.pack(item) for item in value.items], kind)

    def unpack(self, value: Value, origin: Value | None = None) -> Abstract:
        if isinstance(value.type, Unit):
            return NONE if value.type == types.NONE else UNBOUND
        if not isinstance(value.type, Tuple):
            return value
        items = []
        for position, kind in enumerate(value.type.items):
            item = self.emit(control.ITEM, [value], kind, position=position)
            item.hint = value.hint and value.hint.part(("at", position))
            items.append(self.unpack(item))
        return Parts(kinds.TUPLE, value.type.exact, tuple(items), origin)

    def coerce(self, value: Abstract, target: Type) -> Value:
        """`value` as something that fits `target`, which is a join of its type."""
        kind = self.type_of(value)
        if types.fits(kind, target):
            return self.pack(value)
        if isinstance(kind, types.Union):
            if target == types.OBJECT:
                return self.box(value)
            return self.each_member(value, lambda member: self.coerce(member, target), target)
        if isinstance(kind, Tuple):
            for option in types.members(target):
                if isinstance(option, Tuple) and types.join(option, kind) == option:
                    parts = self.unpack(value) if isinstance(value, Value) else value
                    assert isinstance(parts, Parts)
                    items = map(self.coerce, parts.items, option.items)
                    return self.pack(make_tuple(list(items), kind.exact))
        return self.box(value)

    def each_member(self, value: Any, then: Callable[[Any], Abstract], result: Type | None) -> Any:
        raise NotImplementedError


def _rebuild(kind: Any, static: Any, *items: Any) -> Any:
    made = kind.build(static)
    kind.fill(static, made, *items)
    return made
