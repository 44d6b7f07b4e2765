"""Adapters that turn typed values into Python objects, and back behind a check."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.cpython import layouts
from pijit.ge import scalars
from pijit.ge.llvm import Reg
from pijit.ir import types
from pijit.ir.arrays import MAX_STRIDE, ArrayValue
from pijit.ir.graph import Node
from pijit.ir.types import ANY, DENSE, Array, Native, Scalar, Tuple, Type, Union, Unit
from pijit.ir.values import UNBOUND, Value
from pijit.lower import layout
from pijit.lower.layout import DATA, EXTENTS, NUMBER, OWNER, WHOLE
from pijit.lower.packing import plans_of
from pijit.lower.writer import Parts, Writer, adapter
from pijit.ops import objects as ops
from pijit.runtime import arrays, exports, objects, views

Require = Callable[[Reg], None]
_WARNS_ON_WRITE = 0x80000000


def box(w: Writer, kind: Type, parts: Parts) -> Reg:
    """A new reference."""
    code = w.code
    if isinstance(kind, Scalar):
        return _box_scalar(w, kind, parts)
    if isinstance(kind, Unit):
        return w.new_reference(code.object(None if kind == types.NONE else UNBOUND.value))[0]
    if kind == types.WIDE:
        return _box_wide(w, *parts)
    if isinstance(kind, Native):
        given = parts[0], w.plan(plans_of(kind.family)), code.object(UNBOUND.value)
        return w.or_fail(code.routine(exports.export, *given, result="ptr"))
    if isinstance(kind, Tuple):
        made = w.or_fail(
            code.call(
                "PyType_GenericAlloc", "ptr", code.object(kind.exact), code.word(len(kind.items))
            )
            if kind.exact is not tuple
            else code.call("PyTuple_New", "ptr", code.word(len(kind.items)))
        )
        for position, (item, held) in enumerate(
            zip(kind.items, layout.split(kind.items, parts), strict=True)
        ):
            code.store(box(w, item, held), made, layouts.TUPLE_ITEMS + 8 * position)
        if kind.exact is not tuple and layouts.TUPLE_ITEMS > 24:
            code.store(code.const("i64", -1), made, 24)  # its hash is not known yet
        return made
    if not isinstance(kind, Union | Array) or (
        isinstance(kind, Array) and parts[NUMBER].text == str(WHOLE)
    ):
        return w.new_reference(parts[0])[0]
    result = code.variable(code.const("ptr", 0))
    if isinstance(kind, Union):
        for tag, member in enumerate(kind.members):
            with code.when(code.compare("eq", parts[0], tag)):
                result.set(
                    box(w, member, [parts[position] for position in layout.positions(kind, member)])
                )
        return result.get()
    is_whole = code.compare("eq", parts[NUMBER], WHOLE)
    with code.when(is_whole):
        result.set(w.new_reference(parts[OWNER])[0])
    with code.when(~is_whole):
        view = parts[OWNER], parts[DATA], *describe(w, kind, parts[EXTENTS:]), kind.writeable
        result.set(w.or_fail(code.routine(views.numbered, parts[NUMBER], *view, result="ptr")))
    return result.get()


def replace_reference(w: Writer, slot: Reg, value: Value) -> None:
    """Put a value where an object is. A number that nothing else refers to is overwritten."""
    code, done = w.code, object()
    old = code.load("ptr", slot)
    if value.type in (types.FLOAT, types.INT):
        number = w.one(value)
        is_alone = code.compare("eq", objects.load_from(code, "count", "i32", old), 1)
        is_alike = code.compare(
            "eq", code.load("ptr", old, layouts.OB_TYPE), code.object(value.type.cls)
        )
        is_reusable = is_alone & is_alike
        if value.type == types.INT:
            is_reusable &= objects.has_one_digit(code, number)
        with code.when(is_reusable):
            if value.type == types.INT:
                objects.overwrite_int(code, old, number)
            else:
                objects.store_in(code, "float", number, old, layouts.FLOAT_VALUE)
            code.jump(w.arrive(done, []))
            code.label(code.fresh())
    code.store(box(w, value.type, w.parts(value)), slot)
    objects.decref(code, old)
    code.jump(w.arrive(done, []))
    w.meet(done)


def describe(w: Writer, kind: Array, sizes: Parts) -> list[Any]:
    """The dtype, rank, extents and strides, as the runtime takes them."""
    ndim = len(kind.shape)
    words = w.spread([*sizes[:ndim], *(stride * kind.dtype.itemsize for stride in sizes[ndim:])])
    return [w.code.object(np.dtype(kind.dtype.type)), ndim, words, w.code.offset(words, 8 * ndim)]


def _box_wide(w: Writer, bits: Reg, is_negative: Reg) -> Reg:
    made = w.code.variable(w.code.const("ptr", 0))
    for chosen, name in (is_negative, "LongLong"), (~is_negative, "UnsignedLongLong"):
        with w.code.when(chosen):
            made.set(w.code.call(f"PyLong_From{name}", "ptr", bits))
    return w.or_fail(made.get())


def _unbox_wide(w: Writer, obj: Reg, require: Require) -> Parts:
    code = w.code
    number, fits = objects.unbox_int(code, obj)
    bits = code.variable(number)
    with code.when(~fits):
        bits.set(code.call("PyLong_AsUnsignedLongLongMask", "i64", obj))
        is_short = code.compare("eq", code.call("_PyLong_NumBits", "i64", obj), 64)
        require(is_short & code.compare("sgt", code.call("_PyLong_Sign", "i32", obj), 0))
    return [bits.get(), fits & code.compare("slt", number, 0)]


def _box_scalar(w: Writer, kind: Scalar, parts: Parts) -> Reg:
    code = w.code
    if kind.kind == "b":
        return w.new_reference(
            code.select(parts[0], code.object(kind.cls(1)), code.object(kind.cls(0)))
        )[0]
    if kind.python:
        name = {"i": "PyLong_FromLongLong", "f": "PyFloat_FromDouble", "c": "PyComplex_FromDoubles"}
        return w.or_fail(code.call(name[kind.kind], "ptr", *parts))
    low, high = code.word(parts[0]), code.word(parts[-1])
    if kind.dtype == np.complex64:
        low |= high << 32
    return w.or_fail(
        code.routine(arrays.box_scalar, code.object(kind.cls), low, high, result="ptr")
    )


def unbox(w: Writer, kind: Type, obj: Reg, require: Require, value: Value | None = None) -> Parts:
    """Borrowed parts. `value` is the result, if it makes further demands."""
    code = w.code
    if isinstance(kind, Union):
        return _unbox_union(w, kind, obj, require)
    if isinstance(kind, Unit):
        require(code.compare("eq", obj, code.object(None if kind == types.NONE else UNBOUND.value)))
        return []
    if kind.cls is not None:
        require(code.compare("eq", code.load("ptr", obj, layouts.OB_TYPE), code.object(kind.cls)))
    if isinstance(kind, Array):
        return _unbox_array(w, kind, obj, require, value)
    if isinstance(kind, Tuple):
        require(code.compare("eq", code.load("i64", obj, layouts.OB_SIZE), len(kind.items)))
        items = [code.load("ptr", obj, layouts.TUPLE_ITEMS + 8 * n) for n in range(len(kind.items))]
        return [
            part
            for item, held in zip(kind.items, items, strict=True)
            for part in unbox(w, item, held, require)
        ]
    if kind == types.WIDE:
        return _unbox_wide(w, obj, require)
    if not isinstance(kind, Scalar):
        return [obj]
    if kind.kind == "b":
        return [code.compare("eq", obj, code.object(kind.cls(1)))]
    if kind != types.INT:
        return scalars.registers(
            scalars.load(code, kind.dtype, code.offset(obj, arrays.SCALAR_VALUE))
        )
    number, fits = objects.unbox_int(code, obj)
    if value is not None and value.limits is not None:
        fits &= code.compare("ule", number - value.limits[0], value.limits[1] - value.limits[0])
    require(fits)
    return [number]


def _unbox_union(w: Writer, kind: Union, obj: Reg, require: Require) -> Parts:
    done = object()
    # The members that need no object of their own come first, so that they are preferred.
    *first, last = sorted(kind.members, key=lambda member: isinstance(member, types.Object))
    for member in first:
        other = object()
        parts = unbox(w, member, obj, lambda holds, other=other: w.unless(holds, other, [], None))  # type: ignore[misc]
        w.code.jump(w.arrive(done, w.convert(parts, member, kind)))
        w.meet(other)
    w.code.jump(w.arrive(done, w.convert(unbox(w, last, obj, require), last, kind)))
    return w.meet(done)  # type: ignore[return-value]


def is_writeable(flags: Reg) -> Reg:
    """Whether NumPy would store to an array with these flags, and without a warning."""
    return flags.code.compare("eq", flags & (arrays.WRITEABLE | _WARNS_ON_WRITE), arrays.WRITEABLE)


def _unbox_array(w: Writer, kind: Array, obj: Reg, require: Require, value: Value | None) -> Parts:
    code, ndim, size = w.code, len(kind.shape), kind.dtype.itemsize
    descr, wanted = (
        code.load("ptr", obj, arrays.ARRAY_DESCR),
        code.object(np.dtype(kind.dtype.type)),
    )
    with code.when(code.compare("ne", descr, wanted), likely=False):
        require(code.compare("ne", code.routine(arrays.same_dtype, descr, wanted), 0))
    flags = code.load("i32", obj, arrays.ARRAY_FLAGS)
    fine = code.compare("ne", flags & arrays.ALIGNED, 0)
    fine &= code.compare("eq", is_writeable(flags), kind.writeable)
    require(fine & code.compare("eq", code.load("i32", obj, arrays.ARRAY_NDIM), ndim))
    tables = [code.load("ptr", obj, field) for field in (arrays.ARRAY_SHAPE, arrays.ARRAY_STRIDES)]
    extents, strides = (
        [code.load("i64", table, 8 * axis) for axis in range(ndim)] for table in tables
    )
    fine, laid_out, empty = (code.const("i1", start) for start in (True, True, False))
    for axis, extent in enumerate(extents):
        low, high = value.shape[axis].bounds if isinstance(value, ArrayValue) else (0, MAX_STRIDE)
        if kind.shape[axis] is not None:
            low = high = kind.shape[axis]  # type: ignore[assignment]
        fine &= code.compare("ule", extent - low, high - low)
        empty |= code.compare("eq", extent, 0) if not low else False
    expected, faster = code.const("i64", size), None
    for axis in reversed(kind.order):
        stride, step = strides[axis], kind.steps[axis]
        if step == DENSE:
            matches, strides[axis] = code.compare("eq", stride, expected), expected
        elif step == ANY:
            length = code.intrinsic("abs", stride, code.const("i1", False))
            matches = code.compare("eq", stride & (size - 1), 0) & code.compare(
                "ult", length - 1, MAX_STRIDE
            )
            if faster is not None:
                predicate = "sge" if axis < faster else "sgt"
                matches &= code.compare(
                    predicate,
                    length,
                    code.intrinsic("abs", strides[faster], code.const("i1", False)),
                )
        else:
            matches, strides[axis] = (
                code.compare("eq", stride, 0),
                expected if kind.shape[axis] == 1 else stride,
            )
        # An axis of one element has no meaningful stride.
        laid_out &= matches | code.compare("eq", extents[axis], 1)
        if step != types.ZERO:
            expected, faster = strides[axis] * extents[axis], axis
    require(fine & (laid_out | empty))
    shift = size.bit_length() - 1
    return [
        obj,
        code.load("ptr", obj, arrays.ARRAY_DATA),
        code.word(WHOLE),
        *extents,
        *(stride >> shift for stride in strides),
    ]


adapter(ops.BOX)(lambda w, node: box(w, node.inputs[0].type, w.parts(node.inputs[0])))


@adapter(ops.UNBOX)
def unbox_checked(w: Writer, node: Node) -> Any:
    obj, kind = w.one(node.inputs[0]), node.result.type
    return w.take(node, unbox(w, kind, obj, lambda holds: w.check(holds, node, obj), node.result))


def assume(w: Writer, kind: Type, obj: Reg) -> Parts:
    return w.hold(kind, unbox(w, kind, obj, lambda holds: None))


@adapter(ops.ASSUME)
def unbox_unchecked(w: Writer, node: Node) -> Any:
    return w.take(node, unbox(w, node.result.type, w.one(node.inputs[0]), lambda holds: None))
