"""Adapters for the attributes of Python objects, whose exact class has been checked.

The usual instance is read and written inline. Any other goes through a routine, and at last through
CPython's own functions.
"""

from __future__ import annotations

from types import MemberDescriptorType
from typing import Any

from pijit.cpython import instances
from pijit.ge.llvm import Reg
from pijit.ir.graph import Node
from pijit.ir.types import Scalar
from pijit.lower.boxing import box, replace_reference
from pijit.lower.writer import Writer, adapter
from pijit.ops import objects as ops
from pijit.runtime import calls, objects


class _Attribute:
    """One attribute of one instance: the first two inputs of a node."""

    def __init__(self, w: Writer, node: Node) -> None:
        self.w, self.code = w, w.code
        self.owner, self.name = w.one(node.inputs[0]), w.one(node.inputs[1])
        self.cls, name = node.inputs[0].type.cls, node.inputs[1].value
        found = next((vars(base)[name] for base in self.cls.__mro__ if name in vars(base)), None)
        self.offset = instances.slot_offset(found) if type(found) is MemberDescriptorType else None
        self.keys = instances.shared_keys(self.cls)
        self.index = self.keys.names.index(name) if self.keys and name in self.keys.names else -1

    def shared_keys(self) -> Reg:
        if self.keys is None:
            return self.code.const("ptr", 0)
        return Reg(self.code, "ptr", self.w.unit.module.symbol(self.keys.address, self.cls))

    def values(self) -> tuple[Reg, Reg]:
        """The instance's own array of values, and whether it is in use."""
        code, owner = self.code, self.owner
        if instances.VALUES_ARE_INLINE:
            values = code.offset(owner, self.cls.__basicsize__)
            return values, code.compare("ne", code.load("i8", values, instances.VALUES_VALID), 0)
        if instances.VALUES_ARE_TAGGED:
            tagged = code.load("ptr", owner, instances.MANAGED_DICT)
            return code.offset(tagged, 1), code.resize(code.word(tagged), "i1")
        values = code.load("ptr", owner, instances.VALUES_POINTER)
        return values, code.compare("ne", values, 0)

    def slot(self, in_dict: bool = True) -> Reg:
        """The address of the attribute's value, or else of a null. `in_dict`: even in a dict."""
        code = self.code
        if self.offset is not None:
            return code.offset(self.owner, self.offset)
        nowhere = code.from_word(calls.NOWHERE.emit(code), "ptr")
        if self.keys is None or self.index < 0:
            return nowhere
        values, in_use = self.values()
        if instances.VALUES_ARE_INLINE and not in_dict:
            in_use &= code.compare("eq", code.load("ptr", self.owner, instances.MANAGED_DICT), 0)
        slot = code.variable(code.offset(values, instances.VALUES_ITEMS + 8 * self.index))
        with code.when(~in_use, likely=False):
            given = self.owner, self.name, self.shared_keys(), self.index
            slot.set(code.routine(calls.slot_in_dict, *given, result="ptr") if in_dict else nowhere)
        return slot.get()


def _look_up(w: Writer, node: Node) -> Reg:
    """A borrowed reference, or null."""
    code, attribute = w.code, _Attribute(w, node)
    found = code.variable(code.load("ptr", attribute.slot()))
    if attribute.offset is None:
        with code.when(code.compare("eq", found.get(), 0), likely=False):
            found.set(
                code.routine(calls.own_attribute, attribute.owner, attribute.name, result="ptr")
            )
    return found.get()


adapter(ops.HAS_ATTR)(lambda w, node: w.code.compare("ne", _look_up(w, node), 0))


@adapter(ops.GET_ATTR)
def get_attribute(w: Writer, node: Node) -> Any:
    found = _look_up(w, node)
    w.check(w.code.compare("ne", found, 0), node)
    return w.take(node, [found])


@adapter(ops.NOT_SHADOWED)
def not_shadowed(w: Writer, node: Node) -> None:
    code, attribute = w.code, _Attribute(w, node)
    is_sure = code.const("i1", False)
    if attribute.keys is not None and attribute.index < 0:
        count = code.load("i64", attribute.shared_keys(), instances.KEYS_COUNT)
        is_sure = attribute.values()[1] & code.compare("eq", count, len(attribute.keys.names))
    with code.when(~is_sure, likely=False):
        given = [*map(w.one, node.inputs), code.word(attribute.keys is not None)]
        w.check(code.routine(calls.is_not_shadowed, *given, result="i1"), node)


def _set_generically(w: Writer, node: Node) -> None:
    owner, name, value = node.inputs
    boxed = box(w, value.type, w.parts(value))
    status = w.code.call("PyObject_GenericSetAttr", "i32", w.one(owner), w.one(name), boxed)
    objects.decref(w.code, boxed)
    w.or_fail(status)


adapter(ops.INIT_ATTR)(_set_generically)


@adapter(ops.SET_ATTR)
def set_attribute(w: Writer, node: Node) -> None:
    code, value = w.code, node.inputs[2]
    # A dict that holds only numbers and text is hidden from the collector until it gets more.
    is_atom = isinstance(value.type, Scalar) or value.type.cls in (int, float, str, bool)
    slot = _Attribute(w, node).slot(in_dict=is_atom)
    is_set = code.compare("ne", code.load("ptr", slot), 0)
    with code.when(is_set, likely=True):
        replace_reference(w, slot, value)
    with code.when(~is_set, likely=False):
        _set_generically(w, node)
