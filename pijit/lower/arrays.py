"""Adapters for arrays: views, elements, allocation, and launching kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit.ge import launch, scalars
from pijit.ge.llvm import Reg
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.types import DENSE, Array
from pijit.ir.values import Value
from pijit.lower import boxing, layout
from pijit.lower.layout import OWNER
from pijit.lower.objects import call_python
from pijit.lower.writer import Parts, Writer, adapter
from pijit.ops import arrays as ops
from pijit.runtime import arrays, objects, views

STACK_SCRATCH = 4096
_BYTES = Array(np.dtype(np.uint8), (None,), (0,), (DENSE,))


def _address(w: Writer, array: ArrayValue, index: list[Value]) -> Reg:
    address = w.data(array)
    # One step for each axis, so that LLVM can hoist the part that a loop does not change.
    for axis in array.type.order:
        offset = w.one(array.strides[axis] * Sym.of(index[axis]))
        address = w.code.offset(address, offset, f"[{array.dtype.itemsize} x i8]")
    return address


def _view(w: Writer, node: Node, data: Reg) -> Parts:
    number = _next_number(w) if node.attrs.get("numbered") else w.code.word(layout.UNNUMBERED)
    return [w.env[node.inputs[0]][OWNER], data, number]


def _next_number(w: Writer) -> Reg:
    """A call takes numbers from the process a block at a time, so none is ever given twice."""
    code = w.code
    if "view number" not in w.shared:
        lines, code.lines = code.lines, code.head
        w.shared["view number"] = code.variable(code.word(-1))
        code.lines = lines
    number = w.shared["view number"]
    number.set(number.get() + 1)
    with code.when(code.compare("eq", number.get() & views.BLOCK - 1, 0), likely=False):
        shared = code.from_word(views.NEXT_BLOCK.emit(code), "ptr")
        first = code.emit("i64", f"atomicrmw add {shared}, i64 {views.BLOCK} monotonic")
        number.set(first + (layout.WHOLE + 1))
    return number.get()


adapter(ops.VIEW)(lambda w, node: _view(w, node, _address(w, node.inputs[0], node.inputs[1:])))
adapter(ops.RESHAPE)(lambda w, node: _view(w, node, w.data(node.inputs[0])))
adapter(ops.PART)(
    lambda w, node: _view(
        w,
        node,
        w.code.offset(w.data(node.inputs[0]), node.attrs["imaginary"] * node.result.dtype.itemsize),
    )
)
adapter(ops.LOAD)(
    lambda w, node: scalars.load(
        w.code, node.inputs[0].dtype, _address(w, node.inputs[0], node.inputs[1:])
    )
)


@adapter(ops.STORE)
def store(w: Writer, node: Node) -> None:
    array, value, *index = node.inputs
    scalars.store(w.code, array.dtype, w.number(value), _address(w, array, index))


def _new(w: Writer, kind: Array, sizes: Parts, zeroed: bool = False) -> Reg:
    code, described = w.code, boxing.describe(w, kind, sizes)
    if not w.loop_depth or zeroed:
        return w.or_fail(code.routine(arrays.allocate, *described, zeroed, result="ptr"))
    w.shared["caches"] = True
    cache = code.offset(w.slots, 8 * w.new_slots(2))
    return w.or_fail(code.routine(arrays.allocate_cached, cache, *described, result="ptr"))


@adapter(ops.ALLOCATE)
def allocate(w: Writer, node: Node) -> Any:
    array = node.result
    made = _new(
        w,
        array.type,
        [w.one(size) for size in array.shape + array.strides],
        node.attrs.get("zeroed", False),
    )
    return [made, w.code.load("ptr", made, arrays.ARRAY_DATA), w.code.word(layout.WHOLE)]


@adapter(ops.NONZERO)
def nonzero(w: Writer, node: Node) -> Any:
    if node.inputs[0].type.steps == (DENSE,):
        code, (vector,) = w.code, node.inputs
        found = code.routine(arrays.nonzero, w.data(vector), w.one(vector.size), result="ptr")
        parts = boxing.assume(w, node.result.type.items[0], w.or_fail(found))
        objects.decref(code, found)
        return parts
    mask = boxing.box(w, node.inputs[0].type, w.parts(node.inputs[0]))
    found = call_python(w, np.ndarray.nonzero, [mask])
    objects.decref(w.code, mask)
    parts = boxing.assume(w, node.result.type, w.or_fail(found))
    objects.decref(w.code, found)
    return parts


@adapter(ops.APART)
def apart(w: Writer, node: Node) -> None:
    spans = []
    for array in node.inputs:
        ends = launch.reach(Sym.of(0), zip(array.strides, array.shape, strict=True))
        spans.append([w.code.word(w.data(array)) + w.one(n * array.dtype.itemsize) for n in ends])
    (low, high), (first, last) = spans
    w.check(w.code.compare("sle", high, first) | w.code.compare("sle", last, low), node)


class _Host:
    def __init__(self, writer: Writer) -> None:
        self.w, self.code, self.in_loop = writer, writer.code, bool(writer.loop_depth)

    def number(self, value: Value) -> scalars.Number:
        return self.w.number(value)

    def data(self, array: ArrayValue) -> Reg:
        return self.w.data(array)

    @contextlib.contextmanager
    def _temporary(self, size: Reg, needed: Reg, otherwise: Reg) -> Iterator[Reg]:
        w, code = self.w, self.code
        slot, data = code.offset(w.slots, 8 * w.new_slots(1)), code.variable(otherwise)
        with code.when(needed):
            made = w.or_fail(
                code.routine(
                    arrays.allocate,
                    *boxing.describe(w, _BYTES, [size, code.word(1)]),
                    0,
                    result="ptr",
                )
            )
            code.store(made, slot)
            data.set(code.load("ptr", made, arrays.ARRAY_DATA))
        yield data.get()
        with code.when(needed):
            code.routine(objects.release, slot, 1)

    def scratch(self, size: Reg) -> contextlib.AbstractContextManager[Reg]:
        if "scratch" not in self.w.shared:
            self.w.shared["scratch"] = self.code.alloca("i8", STACK_SCRATCH)
        return self._temporary(
            size, self.code.compare("ugt", size, STACK_SCRATCH), self.w.shared["scratch"]
        )

    @contextlib.contextmanager
    def detached(self, low: Reg, high: Reg, needed: Reg) -> Iterator[Reg]:
        code = self.code
        original = code.from_word(low, "ptr")
        with self._temporary(high - low, needed, original) as copy:
            with code.when(needed, likely=False):
                code.call("memcpy", "ptr", copy, original, high - low)
            yield code.word(copy) - low

    @contextlib.contextmanager
    def without_gil(self) -> Iterator[None]:
        thread = self.code.call("PyEval_SaveThread", "ptr")
        yield
        self.code.call("PyEval_RestoreThread", "void", thread)


@adapter(ops.KERNEL)
def kernel(w: Writer, node: Node) -> None:
    code, fused = w.code, node.attrs["kernel"]
    results, flags = launch.launch(_Host(w), fused)
    for value in node.results:
        w.define(value, scalars.registers(results[value]))
    if node.snapshot is not None:
        w.check(code.compare("eq", flags, 0), node)
    elif launch.watched_flags(fused):
        w.warnings.warn(node, flags)
