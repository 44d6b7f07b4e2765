"""Adapters for the questions about error states and dtypes, and for the fields of records."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.cpython import layouts
from pijit.ge.llvm import Reg
from pijit.ir.graph import ERRSTATE, Node, conflict
from pijit.ir.values import Constant
from pijit.lower.boxing import is_writeable
from pijit.lower.layout import UNNUMBERED
from pijit.lower.writer import Writer, adapter
from pijit.ops import control, numerics
from pijit.runtime import arrays, fpstate, objects

_DESCR_FLAGS, _DESCR_FIELDS = 32, 96
_RECORD_TYPE = np.dtype(np.void).num
_RECORD_DESCR = 32  # in a `np.void`
_HOLDS_REFERENCES = 0x01


@adapter(numerics.IGNORES)
def ignores(w: Writer, node: Node) -> Any:
    return w.code.compare("eq", w.code.routine(fpstate.reports, node.attrs["flags"]), fpstate.NEVER)


def _may_remember(w: Writer, node: Node) -> bool:
    """Whether each run of the node in one call meets the same error under the same settings."""
    if not isinstance(node.inputs[1], Constant):
        return False
    if "settings may change" not in w.shared:
        changing: set[Node] = set()
        for loop in (each for each in w.function.body.walk() if each.op is control.LOOP):
            inside = list(loop.body.walk())
            if any(conflict(each.writes, ERRSTATE) for each in inside):
                changing.update(inside)
        w.shared["settings may change"] = changing
    return node not in w.shared["settings may change"]


@adapter(numerics.MUTED)
def muted(w: Writer, node: Node) -> Any:
    """A hash that wraps on every other pass must not branch on that, so the answer is kept."""
    code = w.code
    fine, flags = map(w.one, node.inputs)
    has_warned, is_muted = code.alloca("i1"), code.alloca("i1")
    code.head += [f"store i1 false, {has_warned}", f"store i1 false, {is_muted}"]
    result = code.variable(fine | code.load("i1", is_muted))
    with code.when(~result.get(), likely=False):
        reports = code.routine(fpstate.reports, flags)
        result.set(code.compare("eq", reports, fpstate.NEVER))
        if _may_remember(w, node):
            is_repeat = code.compare("eq", reports, fpstate.ONCE) & code.load("i1", has_warned)
            result.set(result.get() | is_repeat)
            code.store(result.get(), is_muted)
            code.store(code.const("i1", True), has_warned)
    return result.get()


@adapter(numerics.ASK)
def ask(w: Writer, node: Node) -> Any:
    code = w.code
    answer: Reg = code.call("PyObject_CallNoArgs", "ptr", code.object(node.attrs["question"]))
    objects.decref(code, w.or_fail(answer))
    return code.compare("eq", answer, code.object(True))


@adapter(numerics.HOLDS_NO_OBJECTS)
def holds_no_objects(w: Writer, node: Node) -> Any:
    (holder,) = node.inputs
    field = arrays.ARRAY_DESCR if holder.type.cls is np.ndarray else _RECORD_DESCR
    descr = w.code.load("ptr", w.one(holder), field)
    return w.code.compare("eq", w.code.load("i64", descr, _DESCR_FLAGS) & _HOLDS_REFERENCES, 0)


@adapter(numerics.FIELD)
def field(w: Writer, node: Node) -> Any:
    code, (records, name), array = w.code, map(w.one, node.inputs), node.result

    def require(condition: Reg) -> None:
        w.check(condition, node)

    descr = code.load("ptr", records, arrays.ARRAY_DESCR)
    require(code.compare("eq", code.load("i32", descr, arrays.DESCR_TYPE_NUMBER), _RECORD_TYPE))
    require(code.compare("ne", code.load("ptr", descr, arrays.DESCR_NAMES), 0))
    require(code.compare("eq", code.load("i32", records, arrays.ARRAY_NDIM), 1))
    found = code.call("PyDict_GetItem", "ptr", code.load("ptr", descr, _DESCR_FIELDS), name)
    require(code.compare("ne", found, 0))
    dtype, offset = (code.load("ptr", found, layouts.TUPLE_ITEMS + at) for at in (0, 8))
    data = code.offset(
        code.load("ptr", records, arrays.ARRAY_DATA), objects.unbox_int(code, offset)[0]
    )
    extent, stride = (
        code.load("i64", code.load("ptr", records, table))
        for table in (arrays.ARRAY_SHAPE, arrays.ARRAY_STRIDES)
    )
    size, flags = array.dtype.itemsize, code.load("i32", records, arrays.ARRAY_FLAGS)
    require(code.compare("eq", dtype, code.object(np.dtype(array.dtype.type))))
    require(code.compare("eq", (code.word(data) | stride) & size - 1, 0) & is_writeable(flags))
    require(code.compare("sge", extent, 2) & code.compare("ne", stride, 0))
    parts = [records, data, code.word(UNNUMBERED), extent, stride >> size.bit_length() - 1]
    return w.hold(array.type, parts)
