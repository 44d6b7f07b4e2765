"""Adapters for the questions about error states and dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.ge.llvm import Reg
from pijit.ir.graph import ERRSTATE, Node, conflict
from pijit.ir.values import Constant
from pijit.lower.writer import Writer, adapter
from pijit.ops import control, numerics
from pijit.runtime import arrays, fpstate, objects

_DESCR_FLAGS = 32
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
