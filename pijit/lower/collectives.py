"""Adapters for communication. Each node calls one step, which hands its buffers to mpi4py."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from pijit.cpython import layouts
from pijit.ge.llvm import Reg
from pijit.ir.graph import Node
from pijit.lower import boxing
from pijit.lower.objects import call_python
from pijit.lower.writer import Writer, adapter
from pijit.ops import collectives as ops
from pijit.runtime import objects


@adapter(ops.PLACE)
def place(w: Writer, node: Node) -> Any:
    """It is read from memory, so that all ranks share their machine code."""
    from pijit.mpi.world import world  # Few programs need that package.

    count, step = node.attrs["line"]
    cell = ctypes.c_int64(world().rank // step % count)
    return w.code.load(
        "i64", Reg(w.code, "ptr", w.unit.module.symbol(ctypes.addressof(cell), cell))
    )


@adapter(*ops.COLLECTIVES)
def collective(w: Writer, node: Node) -> None:
    from pijit.mpi import collectives, steps

    function = getattr(collectives, node.op.name)
    if "combine" in node.attrs:
        function = functools.partial(function, node.attrs["combine"])
    node.attrs["step"] = steps.Collective(node.op.name.replace("_", "-"), function)
    communicate(w, node)


@adapter(ops.COMMUNICATE)
def communicate(w: Writer, node: Node) -> None:
    """With `unpacks`, the step returns a tuple of the results."""
    code = w.code
    boxed = [boxing.box(w, value.type, w.parts(value)) for value in node.inputs]
    returned = call_python(w, node.attrs["step"], boxed)
    for reference in boxed:
        objects.decref(code, reference)
    if node.snapshot is None:
        w.or_fail(returned)
    else:
        w.check_call(code.compare("ne", returned, 0), node)
    for position, result in enumerate(node.results):
        item = returned
        if node.attrs.get("unpacks"):
            item = code.load("ptr", returned, layouts.TUPLE_ITEMS + 8 * position)
        w.define(result, boxing.assume(w, result.type, item))
    objects.decref(code, returned)
