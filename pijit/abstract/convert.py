"""Moves values between their forms: virtual, typed, and Python object."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pijit.abstract import natives
from pijit.abstract import values as kinds
from pijit.abstract.emitter import Emitter
from pijit.abstract.values import Abstract, Decline, Parts, Ref, make_tuple
from pijit.guards.hints import ITEM, KEY, MAX_TUPLE, Hint
from pijit.ir import families, types
from pijit.ir.graph import NOTHING, Node, Op
from pijit.ir.symbolic import Index
from pijit.ir.types import Native, Object, Tuple, Type, Unit
from pijit.ir.values import NONE, UNBOUND, Constant, Value
from pijit.ops import control, objects
from pijit.ops import natives as native_ops

# The ops that may be given a native object. Any other would take it for a Python object.
_TAKE_NATIVES = {op for ops in (control, native_ops) for op in vars(ops).values() if type(op) is Op}
_TAKE_NATIVES |= {objects.BOX, objects.IS}


class Converter(Emitter):
    exporting = False  # whether what is boxed is the result of the whole call

    def node(self, op: Op, inputs: Sequence[Index], *results: Type | Value, **attrs: Any) -> Node:
        if op not in _TAKE_NATIVES:
            for value in inputs:
                if isinstance(value, Value) and isinstance(value.type, Native):
                    value.type.family.escape()
        return super().node(op, inputs, *results, **attrs)

    # Virtual objects

    def new(self, kind: Any, static: Any, items: Any = ()) -> Ref:
        ref = Ref((self.frame.path, self.frame.index, kind))
        parts = self.state.heap[ref] = Parts(kind, static, tuple(items))
        if kind in (kinds.LIST, kinds.DICT):
            self.state.update(ref, parts)
        return ref

    def parts(self, value: Abstract, kind: Any = None) -> Parts | None:
        """What a virtual value consists of, if it is virtual (and of that kind)."""
        if isinstance(value, Ref):
            if value not in self.state.heap:
                raise Decline("an object changed in different ways on two paths")
            value = self.state.heap[value]
        if kind is kinds.FUNCTION and isinstance(value, Value):
            if isinstance(value.type, Native) and value.type.cls is kind.python_class:
                return natives.closure_parts(self, value)  # type: ignore[arg-type]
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
        if isinstance(value, Ref) and (family := natives.family_for(self, value, parts)):
            return Native(family)
        return Object(parts.kind.cls(parts.static))

    def class_of(self, value: Abstract) -> type | None:
        value = self.state.resolve(value)
        if isinstance(value, Value):
            return value.type.cls
        parts = self.parts(value)
        assert parts is not None
        return parts.kind.cls(parts.static)

    def hint_of(self, value: Abstract) -> Hint:
        """What a later reader should expect. Call it after `box` or `pack`."""
        value = self.state.resolve(value)
        if isinstance(value, Constant) and isinstance(value.type, Object):
            return self.session.hint_for(value.value)
        if (family := natives.family_of(value)) is not None:
            return family.hint
        if isinstance(value, Value) and value.hint is not None:
            return value.hint
        hint = Hint(types.erased(self.type_of(value)))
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
        if isinstance(value, Value) and type(value.type) is Object:
            return value
        if isinstance(value, Constant):
            return Constant(value.value, Object(type(value.value)))
        if isinstance(value, Parts) and value.origin is not None:
            return self._retyped(value.origin, self.class_of(value))
        if isinstance(value, Ref):
            return self._escape(value)
        # One object for each value, so that identity survives.
        if ("box", value) not in self.state.known:
            if isinstance(value, Parts):
                boxed = self._make(value, [self.box(item) for item in value.items])
            else:
                self._let_out(value.type)
                boxed = self.emit(objects.BOX, [value], Object(value.type.cls))
            boxed.hint = self.hint_of(value)
            self.state.known["box", value] = boxed
        return self._retyped(self.state.known["box", value], self.class_of(value))

    def _retyped(self, source: Value, cls: type | None) -> Value:
        """The object that a value was unboxed from, whose class has been checked since."""
        if source.type.cls is not None or cls is None:
            return source
        if (key := ("retyped", source)) not in self.state.known:
            self.state.known[key] = self.emit(objects.ASSUME, [source], Object(cls))
            self.state.known[key].hint = source.hint
        return self.state.known[key]

    def box_late(self, value: Abstract) -> Value:
        """`box`, for an op that can write a new number into the object that it replaces."""
        value = self.state.resolve(value)
        if isinstance(value, Value) and value.type in (types.INT, types.FLOAT):
            if not isinstance(value, Constant) and ("box", value) not in self.state.known:
                return value
        return self.box(value)

    def export(self, value: Abstract) -> Value:
        """`box`, for the result of the whole call: no compiled code sees it afterwards."""
        self.exporting = True
        try:
            return self.box(value)
        finally:
            self.exporting = False

    def _let_out(self, kind: Type) -> None:
        """Native objects are copied out at the end. Any sooner, and they must never be native."""
        for family in families.families(kind):
            for held in family.reachable():
                # The order of a set depends on what was removed from it, which a copy forgets.
                is_exact = natives.UNORDERED not in held.marks
                is_idle = natives.IMPORTED in held.marks and ITEM not in held.consulted
                if not self.exporting or not is_exact or is_idle:
                    held.escape()

    def identity(self, value: Abstract) -> Value:
        """An operand for `IS`."""
        value = self.state.resolve(value)
        if isinstance(value, Value) and families.families(value.type):
            if all(isinstance(kind, Object | Unit) for kind in types.members(value.type)):
                return value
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
        if parts.kind in (kinds.LIST, kinds.DICT, kinds.INSTANCE):
            ref.real = Object(parts.kind.cls(parts.static))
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
            made.hint, made.epoch = hint, self.state.checkpoint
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
        if isinstance(value, Ref) and (parts := self.parts(value)) is not None:
            if (family := natives.family_for(self, value, parts, commit=True)) is not None:
                return natives.realise(self, value, parts, family)  # type: ignore[arg-type]
        if not isinstance(kind := self.type_of(value), Tuple):
            return self.box(value)
        assert isinstance(value, Parts)
        items = [self.pack(item) for item in value.items]
        return self.emit(control.TUPLE, items, Tuple(tuple(v.type for v in items), kind.exact))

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
