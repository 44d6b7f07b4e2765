"""Adapters for direct calls of builtins, fields of C structs, and text."""

from __future__ import annotations

import itertools
import random
from typing import Any

from pijit.cpython import layouts
from pijit.ge.llvm import Reg
from pijit.ir.graph import Node
from pijit.lower import layout
from pijit.lower.objects import call_python
from pijit.lower.writer import Writer, adapter
from pijit.ops import c_api, control
from pijit.runtime import objects

_LATIN_1 = tuple(map(chr, range(256)))  # CPython has one object for each


@adapter(c_api.DIRECT_CALL)
def direct_call(w: Writer, node: Node) -> Any:
    result = call_python(w, node.attrs["function"], w.operands(node))
    succeeded = w.code.compare("ne", result, 0)
    with w.code.when(~succeeded, likely=False):
        w.code.call("PyErr_Clear", "void")
    w.check(succeeded, node)
    return result


@adapter(c_api.C_PURE)
def c_pure(w: Writer, node: Node) -> Any:
    (kind,) = layout.registers(node.result.type)
    return w.code.call(node.attrs["function"], kind, *w.operands(node))


@adapter(c_api.LOAD_FIELD)
def load_field(w: Writer, node: Node) -> Any:
    return w.new_reference(w.code.load("ptr", w.one(node.inputs[0]), node.attrs["offset"]))


def _class_of(w: Writer, node: Node) -> Reg:
    return w.code.load("ptr", w.one(node.inputs[0]), layouts.OB_TYPE)


@adapter(c_api.TYPE_FLAGS)
def type_flags(w: Writer, node: Node) -> Any:
    return w.code.load("i64", _class_of(w, node), layouts.TYPE_FLAGS)


@adapter(c_api.HAS_CLASS)
def has_class(w: Writer, node: Node) -> Any:
    return w.code.compare("eq", _class_of(w, node), w.code.object(node.attrs["cls"]))


@adapter(c_api.IS_INSTANCE)
def is_instance(w: Writer, node: Node) -> Any:
    code, cls, wanted = w.code, _class_of(w, node), w.code.object(node.attrs["cls"])
    found = code.variable(code.compare("eq", cls, wanted))
    with code.when(~found.get()):
        found.set(code.compare("ne", code.call("PyType_IsSubtype", "i32", cls, wanted), 0))
        with code.when(~found.get()):
            # `isinstance` goes on to ask the object for its `__class__`.
            descriptor = code.call("_PyType_Lookup", "ptr", cls, code.object("__class__"))
            w.check(code.compare("eq", descriptor, code.object(vars(object)["__class__"])), node)
            lookup = code.load("ptr", cls, layouts.TYPE_GETATTRO)
            plain = [
                code.load("ptr", code.object(c), layouts.TYPE_GETATTRO) for c in (object, type)
            ]
            w.check(
                code.compare("eq", lookup, plain[0]) | code.compare("eq", lookup, plain[1]), node
            )
    return found.get()


# Text


def _character(w: Writer, text: Reg, index: Reg) -> Reg:
    code = w.code
    state = code.load("i8", text, layouts.STR_STATE) & layouts.STR_IS_ASCII
    is_ascii = code.compare("eq", state, layouts.STR_IS_ASCII)
    result = code.variable(code.const("i64", 0))
    with code.when(is_ascii, likely=True):
        result.set(code.word(code.load("i8", text, index + layouts.STR_ASCII_DATA)))
    with code.when(~is_ascii, likely=False):
        result.set(code.word(code.call("PyUnicode_ReadChar", "i32", text, index)))
    return result.get()


adapter(c_api.CHARACTER)(lambda w, node: _character(w, *w.operands(node)))


@adapter(c_api.CHR)
def make_character(w: Writer, node: Node) -> Any:
    code, point = w.code, w.one(node.inputs[0])
    table = code.offset(code.object(_LATIN_1), layouts.TUPLE_ITEMS)
    result, is_shared = code.variable(code.const("ptr", 0)), code.compare("ult", point, 256)
    with code.when(is_shared, likely=True):
        result.set(w.new_reference(code.load("ptr", table, point * 8))[0])
    with code.when(~is_shared, likely=False):
        result.set(w.or_fail(code.call("PyUnicode_FromOrdinal", "ptr", code.resize(point, "i32"))))
    return result.get()


@adapter(c_api.TEXT_EQUAL)
def text_equal(w: Writer, node: Node) -> Any:
    code = w.code
    left, right = w.operands(node)
    equal = code.variable(code.compare("eq", left, right))
    lengths = [code.load("i64", text, layouts.OB_SIZE) for text in (left, right)]
    with code.when(~equal.get() & code.compare("eq", *lengths)):
        equal.set(code.compare("eq", code.call("PyUnicode_Compare", "i32", left, right), 0))
    return equal.get()


@adapter(c_api.SUBSTRING)
def substring(w: Writer, node: Node) -> Any:
    return w.or_fail(w.code.call("PyUnicode_Substring", "ptr", *w.operands(node)))


@adapter(c_api.JOIN_TWO)
def join_two(w: Writer, node: Node) -> Any:
    """As in CPython, `text += piece` grows a string that nothing else refers to."""
    code, first = w.code, node.inputs[0]
    left, right = w.operands(node)
    after = _successors(w).get(node)
    if after is None or after.op is not control.RELEASE or first not in after.inputs:
        return w.or_fail(code.call("PyUnicode_Concat", "ptr", left, right))
    if first is node.inputs[1] or any(v.node and v.node.op.borrows for v in node.inputs):
        return w.or_fail(code.call("PyUnicode_Concat", "ptr", left, right))
    holder = w.spread(w.new_reference(left))
    w.release(first)
    after.inputs.remove(first)
    code.call("PyUnicode_Append", "void", holder, right)
    return w.or_fail(code.load("ptr", holder))


def _successors(w: Writer) -> dict[Node, Node]:
    if "successors" not in w.shared:
        w.shared["successors"] = dict(itertools.pairwise(w.function.body.walk()))
    found: dict[Node, Node] = w.shared["successors"]
    return found


@adapter(c_api.PARSE)
def parse(w: Writer, node: Node) -> Any:
    code, text = w.code, w.one(node.inputs[0])
    if node.attrs["cls"] is int:
        number = code.call("PyLong_FromUnicodeObject", "ptr", text, code.const("i32", 10))
    else:
        number = code.call("PyFloat_FromString", "ptr", text)
    result = code.variable(number)
    with code.when(code.compare("eq", number, 0)):
        is_wrong = code.call("PyErr_ExceptionMatches", "i32", code.object(ValueError))
        w.or_fail(is_wrong - 1)
        code.call("PyErr_Clear", "void")
        result.set(w.new_reference(code.object(None))[0])
    return result.get()


@adapter(c_api.BYTE)
def byte(w: Writer, node: Node) -> Any:
    data, index = w.operands(node)
    return w.code.word(w.code.load("i8", data, index + layouts.BYTES_DATA))


def _byte_address(w: Writer, node: Node) -> Reg:
    code = w.code
    array, index = w.operands(node)[:2]
    w.check(code.compare("ult", index, code.load("i64", array, layouts.OB_SIZE)), node)
    return code.offset(code.load("ptr", array, layouts.BYTEARRAY_START), index)


adapter(c_api.GET_BYTE)(lambda w, node: w.code.word(w.code.load("i8", _byte_address(w, node))))
adapter(c_api.BYTE_COUNT)(
    lambda w, node: w.code.load("i64", w.one(node.inputs[0]), layouts.OB_SIZE)
)


@adapter(c_api.SET_BYTE)
def set_byte(w: Writer, node: Node) -> None:
    w.code.store(w.code.resize(w.one(node.inputs[2]), "i8"), _byte_address(w, node))


# Random numbers


@adapter(c_api.LACKS_ATTRIBUTE)
def lacks_attribute(w: Writer, node: Node) -> None:
    code, (instance, name) = w.code, w.operands(node)
    table = w.or_fail(code.call("PyObject_GenericGetDict", "ptr", instance, code.const("ptr", 0)))
    found = code.call("PyDict_Contains", "i32", table, name)
    objects.decref(code, table)
    w.check(code.compare("eq", found, 0), node)


@adapter(c_api.RANDOM_WORD)
def random_word(w: Writer, node: Node) -> Any:
    """The Mersenne Twister's tempering. CPython itself refills the state when it is used up."""
    code, generator = w.code, w.one(node.inputs[0])
    index = code.load("i32", generator, layouts.RANDOM_INDEX)
    with code.when(code.compare("uge", index, layouts.RANDOM_WORDS), likely=False):
        drawn = call_python(w, random.Random.getrandbits, [generator, code.object(1)])
        objects.decref(code, w.or_fail(drawn))
        code.store(code.const("i32", 0), generator, layouts.RANDOM_INDEX)
    index = code.load("i32", generator, layouts.RANDOM_INDEX)
    code.store(index + 1, generator, layouts.RANDOM_INDEX)
    word = code.load("i32", generator, code.word(index) * 4 + layouts.RANDOM_STATE)
    word ^= code.binary("lshr", word, 11)
    word ^= word << 7 & 0x9D2C5680
    word ^= word << 15 & 0xEFC60000
    return code.word(word ^ code.binary("lshr", word, 18))
