"""Adapters for Python objects: their fields, containers, and calls into Python."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from pijit.cpython import containers as collections_layout
from pijit.cpython import layouts
from pijit.fallback import stubs
from pijit.ge.llvm import Reg
from pijit.ir import types
from pijit.ir.graph import EVERYTHING, Node
from pijit.ir.values import UNBOUND, Value
from pijit.lower import layout
from pijit.lower.boxing import replace_reference
from pijit.lower.writer import Writer, adapter
from pijit.ops import objects as ops
from pijit.runtime import arrays, calls, fpstate, hook, objects

_FIELDS = {
    "cell_contents": layouts.CELL_CONTENTS,
    "__code__": layouts.FUNCTION_CODE,
    "__globals__": layouts.FUNCTION_GLOBALS,
    "__defaults__": layouts.FUNCTION_DEFAULTS,
    "__kwdefaults__": layouts.FUNCTION_KWDEFAULTS,
    "__closure__": layouts.FUNCTION_CLOSURE,
    "__func__": layouts.METHOD_FUNCTION,
    "__self__": layouts.METHOD_SELF,
    "default_factory": dict.__basicsize__,
}


def _found(w: Writer, node: Node, borrowed: Reg) -> Any:
    w.check(w.code.compare("ne", borrowed, 0), node)
    return w.take(node, [borrowed])


def _address(w: Writer, value: Value) -> Reg:
    """Of an object, or of a union of objects and `None`."""
    code, kind, parts = w.code, value.type, w.parts(value)
    if not isinstance(kind, types.Union):
        return parts[0]
    is_null = code.compare("eq", parts[1], 0)
    return code.select(is_null, code.object(None), parts[1])


adapter(ops.IS)(lambda w, node: w.code.compare("eq", *(_address(w, v) for v in node.inputs)))
adapter(ops.QUIET)(lambda w, node: w.code.routine(fpstate.quiet, result="i1"))


@adapter(ops.SAME_CLASS)
def same_class(w: Writer, node: Node) -> Any:
    code, cls = w.code, node.attrs["cls"]
    # The tag differs from run to run, so it is data, and the code can be cached.
    version = ctypes.c_uint32(objects.type_version(cls) or 0xFFFFFFFF)
    symbol = w.shared.setdefault(
        f"version {id(cls)}", w.unit.module.symbol(ctypes.addressof(version), version)
    )
    same = code.compare(
        "eq",
        code.load("i32", code.object(cls), layouts.TYPE_VERSION_TAG),
        code.load("i32", Reg(code, "ptr", symbol)),
    )
    for instance in w.operands(node):
        same &= code.compare("eq", code.load("ptr", instance, layouts.OB_TYPE), code.object(cls))
    w.check(same, node)
    return w.operands(node) or None


@adapter(ops.GET_GLOBAL)
def get_global(w: Writer, node: Node) -> Any:
    code = w.code
    name, scope, *fallback = w.operands(node)
    found = code.routine(calls.global_value, name, scope, *fallback or [code.word(0)], result="ptr")
    return _found(w, node, found)


adapter(ops.GET_FIELD)(
    lambda w, node: _found(
        w, node, w.code.load("ptr", w.one(node.inputs[0]), _FIELDS[node.attrs["field"]])
    )
)


@adapter(ops.SET_CELL)
def set_cell(w: Writer, node: Node) -> None:
    code, cell = w.code, w.one(node.inputs[0])
    value = node.inputs[1]
    if isinstance(value.type, types.Scalar):
        slot = code.offset(cell, layouts.CELL_CONTENTS)
        with code.when(code.compare("eq", code.load("ptr", slot), 0), likely=False):
            code.call("PyCell_Set", "i32", cell, code.object(None))
        replace_reference(w, slot, value)
    else:
        code.call("PyCell_Set", "i32", cell, w.one(value))


# Containers


@adapter(ops.MAKE)
def make(w: Writer, node: Node) -> Any:
    code, cls, items = w.code, node.attrs["cls"], w.operands(node)
    null = code.const("ptr", 0)
    if cls is dict:
        return w.or_fail(code.routine(calls.make_dict, w.spread(items), len(items), result="ptr"))
    if cls is set:
        return w.or_fail(code.call("PySet_New", "ptr", null))
    if cls is slice:
        return w.or_fail(code.call("PySlice_New", "ptr", *items))
    if cls not in (list, tuple):
        held = (
            code.select(code.compare("eq", items[0], code.object(UNBOUND.value)), null, items[0])
            if items
            else null
        )
        return w.or_fail(code.call("PyCell_New", "ptr", held))
    made = w.or_fail(
        code.call("PyList_New" if cls is list else "PyTuple_New", "ptr", code.word(len(items)))
    )
    for position, item in enumerate(items):
        code.store(w.new_reference(item)[0], _items(w, cls, made), 8 * position)
    return made


def _items(w: Writer, cls: type, sequence: Reg) -> Reg:
    return (
        w.code.load("ptr", sequence, layouts.LIST_ITEMS)
        if cls is list
        else w.code.offset(sequence, layouts.TUPLE_ITEMS)
    )


@adapter(ops.LENGTH)
def length(w: Writer, node: Node) -> Any:
    # Text, dicts and sequences all keep their length in the same word.
    return w.code.load(
        "i64",
        w.one(node.inputs[0]),
        collections_layout.SET_USED if node.attrs["cls"] in (set, frozenset) else layouts.OB_SIZE,
    )


def _slot(w: Writer, node: Node, cls: type, operand: int = 1) -> Reg:
    """Where an item is. A finaliser or another thread may have shortened the list meanwhile."""
    sequence, index = w.one(node.inputs[0]), w.one(node.inputs[operand])
    w.check(w.code.compare("ult", index, w.code.load("i64", sequence, layouts.OB_SIZE)), node)
    return w.code.offset(_items(w, cls, sequence), index, "ptr")


adapter(ops.SEQUENCE_GET)(
    lambda w, node: w.take(node, [w.code.load("ptr", _slot(w, node, node.attrs["cls"]))])
)


@adapter(ops.LIST_SET)
def list_set(w: Writer, node: Node) -> None:
    replace_reference(w, _slot(w, node, list), node.inputs[2])


@adapter(ops.LIST_SWAP)
def list_swap(w: Writer, node: Node) -> None:
    first, second = _slot(w, node, list), _slot(w, node, list, 2)
    left, right = w.code.load("ptr", first), w.code.load("ptr", second)
    w.code.store(right, first)
    w.code.store(left, second)


@adapter(ops.LIST_APPEND)
def list_append(w: Writer, node: Node) -> None:
    code, (items, item) = w.code, w.operands(node)
    count = code.load("i64", items, layouts.OB_SIZE)
    has_room = code.compare("slt", count, code.load("i64", items, layouts.LIST_ALLOCATED))
    with code.when(has_room, likely=True):
        code.store(w.new_reference(item)[0], code.offset(_items(w, list, items), count, "ptr"))
        code.store(count + 1, items, layouts.OB_SIZE)
    with code.when(~has_room, likely=False):
        w.or_fail(code.call("PyList_Append", "i32", items, item))


@adapter(ops.DICT_SET)
def dict_set(w: Writer, node: Node) -> None:
    w.or_fail(w.code.call("PyDict_SetItem", "i32", *w.operands(node)))


@adapter(ops.DICT_FIND)
def dict_find(w: Writer, node: Node) -> Any:
    code = w.code
    table, key = w.operands(node)
    look_up = calls.named_value if node.inputs[1].type.cls is str else calls.dict_value
    found = code.routine(look_up, table, key, result="ptr")
    return w.take(
        node, [code.select(code.compare("ne", found, 0), found, code.object(UNBOUND.value))]
    )


@adapter(ops.DICT_NEXT)
def dict_next(w: Writer, node: Node) -> None:
    code = w.code
    table, cursor = w.operands(node)
    words = w.spread([cursor, code.object(None), code.object(None)])
    more = code.call(
        "PyDict_Next", "i32", table, words, code.offset(words, 8), code.offset(words, 16)
    )
    w.define(
        node.results[0], [code.select(code.compare("ne", more, 0), code.load("i64", words), -1)]
    )
    for position in (1, 2):
        result = node.results[position]
        w.define(result, w.take(node, [code.load("ptr", words, 8 * position)], result))


@adapter(ops.C_CALL, ops.C_UPDATE)
def c_call(w: Writer, node: Node) -> Any:
    code, name, operands = w.code, node.attrs["function"], w.operands(node)
    if name[:2] != "Py":
        kind = layout.registers(node.result.type)[0] if node.results else "i64"
        result = code.routine(getattr(calls, name), *operands, result=kind)
        if kind == "ptr" or not node.results:
            w.or_fail(result)
        return result if node.results else None
    if node.results and node.result.type != types.BOOL:
        return w.or_fail(code.call(name, "ptr", *operands))
    status = w.or_fail(code.call(name, "i32", *operands))
    return code.compare("ne", status, 0) if node.results else None


@adapter(ops.METHOD_UPDATE)
def method_update(w: Writer, node: Node) -> Any:
    result = w.or_fail(call_python(w, node.attrs["method"], w.operands(node)))
    return result if node.results else objects.decref(w.code, result)


@adapter(ops.THROW)
def throw(w: Writer, node: Node) -> None:
    w.code.call("PyErr_SetObject", "void", *w.operands(node))
    w.check_call(w.code.const("i1", False), node)
    w.code.emit("void", "unreachable")


# Python


def call_python(w: Writer, function: Any, operands: list[Reg]) -> Reg:
    code = w.code
    return code.call(
        "PyObject_Vectorcall",
        "ptr",
        code.object(function),
        w.spread(operands),
        code.word(len(operands)),
        code.const("ptr", 0),
    )


@adapter(ops.PY_EXECUTE, ops.PURE_CALL)
def py_execute(w: Writer, node: Node) -> Any:
    code, template = w.code, node.attrs["template"]
    assert node.place is not None
    opaque = node.writes == EVERYTHING
    stub = stubs.callable_for(template, len(node.inputs), node.place, opaque and "a0(" in template)
    before = opaque and code.routine(arrays.fingerprint, w.slots, w.slot_count)
    if node.attrs.get("calls_back"):
        code.routine(hook.enter)
    result = call_python(w, stub, w.operands(node))
    if node.attrs.get("calls_back"):
        code.routine(hook.leave)
    w.check_call(code.compare("ne", result, 0), node)
    if before:
        kept = w.shared["headers"]
        kept.set(
            kept.get()
            & code.compare("eq", before, code.routine(arrays.fingerprint, w.slots, w.slot_count))
        )
    return result


adapter(ops.HEADERS_KEPT)(lambda w, node: w.shared["headers"].get())
adapter(ops.REBUILD)(
    lambda w, node: w.or_fail(call_python(w, node.attrs["recipe"], w.operands(node)))
)


@adapter(ops.OBSERVE)
def observe(w: Writer, node: Node) -> None:
    code, left = w.code, ctypes.c_int64(4)  # a few objects are enough
    counter = Reg(code, "ptr", w.unit.module.symbol(ctypes.addressof(left), left))
    with code.when(code.compare("sgt", code.load("i64", counter), 0), likely=False):
        code.store(code.load("i64", counter) - 1, counter)
        objects.decref(
            code,
            w.or_fail(
                call_python(
                    w, functools.partial(w.unit.observer, node.attrs["site"]), w.operands(node)
                )
            ),
        )
