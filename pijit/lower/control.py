"""Adapters for regions, calls, checks, numbers, tuples and unions."""

from __future__ import annotations

from typing import Any

from pijit.ge.llvm import Code, Reg, struct_of
from pijit.ir.graph import Node
from pijit.ir.types import INT, Type
from pijit.ir.values import Value
from pijit.lower import layout
from pijit.lower.writer import Parts, Writer, adapter
from pijit.ops import control, elementwise
from pijit.ops import objects as object_ops
from pijit.rewrite.ownership import owns
from pijit.runtime import objects

POLL_BUDGET = 1 << 15


def _taken(w: Writer, node: Node, receivers: list[Value]) -> Parts:
    """The values that a terminator carries, with a reference for each receiver that owns one."""
    carried = []
    for value, phi in zip(node.inputs, receivers, strict=True):
        parts = w.convert(w.parts(value), value.type, phi.type)
        carried.append(w.hold(phi.type, parts) if owns(phi) else parts)
    for value in node.attrs["releases"]:
        w.release(value)
    return [part for parts in carried for part in parts]


def _receive(w: Writer, node: Node, parts: Parts) -> None:
    phis = node.defined()
    for phi, held in zip(phis, layout.split([phi.type for phi in phis], parts), strict=True):
        w.define(phi, held)


@adapter(control.BLOCK)
def block(w: Writer, node: Node) -> None:
    w.region(node.body)
    _receive(w, node, w.meet(node))  # type: ignore[arg-type]


@adapter(control.LOOP)
def loop(w: Writer, node: Node) -> None:
    code = w.code
    first = _taken(w, node, node.body.params)
    header = w.arrive(node, first)
    code.jump(header)
    code.label(header)
    # The back edges are not known yet, so the phis are written last.
    position, names = (
        len(code.lines),
        [Reg(code, part.type, "%" + code.fresh("c")) for part in first],
    )
    code.lines += [""] * len(names)
    _receive(w, node, names)
    w.loop_depth += 1
    w.region(node.body)
    w.loop_depth -= 1
    _, incoming = w.arrivals.pop(node)
    for column, name in enumerate(names):
        edges = ", ".join(f"[{parts[column].text}, %{source}]" for parts, source in incoming)
        code.lines[position + column] = f"{name.text} = phi {name.type} {edges}"


@adapter(control.JUMP)
def jump(w: Writer, node: Node) -> None:
    target = node.attrs["target"]
    parts = _taken(w, node, target.defined())
    # What a vector form leaves to its loop is too little to be worth unrolling.
    (w.code.repeat if target.attrs.get("is_spare") else w.code.jump)(w.arrive(target, parts))


@adapter(control.IF)
def conditional(w: Writer, node: Node) -> None:
    then, after = w.code.fresh(), w.code.fresh()
    w.code.branch(w.one(node.inputs[0]), then, after)
    w.code.label(then)
    w.region(node.body)
    w.code.label(after)


@adapter(control.RETURN)
def give_back(w: Writer, node: Node) -> None:
    assert w.function.result is not None
    parts = _taken(w, node, [Value(w.function.result)])
    w.code.jump(w.arrive("return", parts))


def result_struct(kind: Type | None) -> list[str]:
    """A called function returns what it left if it exits, or else null, and then its result."""
    return ["ptr", *([] if kind is None else layout.registers(kind))]


@adapter(control.CALL)
def call(w: Writer, node: Node) -> Any:
    code, function = w.code, node.attrs["function"]
    args = [
        part
        for v, p in zip(node.inputs, function.body.params, strict=True)
        for part in w.convert(w.parts(v), v.type, p.type)
    ]
    kinds = result_struct(function.result)
    depth = len(node.snapshot.frames)  # type: ignore[union-attr]
    returned = code.call(
        w.unit.names[function],
        struct_of(kinds),
        w.shared["room"] - depth,
        w.shared["limit"],
        *args,
    )
    left, *parts = code.fields(returned, kinds)
    w.unless(code.compare("eq", left, 0), *w.exit_of(node, pending=left))
    return parts


@adapter(object_ops.HAS_STACK)
def has_stack(w: Writer, node: Node) -> Any:
    return w.code.compare("ugt", w.code.word(w.slots), w.shared["limit"])


@adapter(control.POLL)
def poll(w: Writer, node: Node) -> None:
    code, budget = w.code, w.shared["budget"]
    left = budget.get() - node.attrs["weight"]
    budget.set(left)
    with code.when(code.compare("slt", left, 0), likely=False):
        budget.set(POLL_BUDGET)
        w.check_call(code.compare("eq", code.routine(objects.poll), 0), node)


@adapter(control.RELEASE)
def release(w: Writer, node: Node) -> None:
    for value in node.inputs:
        w.release(value)


adapter(control.KEEP)(lambda w, node: None)

# Checks


@adapter(control.EXIT)
def leave(w: Writer, node: Node) -> None:
    w.code.jump(w.arrive(*w.exit_of(node)))


adapter(control.CHECK)(lambda w, node: w.check(w.one(node.inputs[0]), node))
adapter(control.SAME_EXTENT)(
    lambda w, node: w.check(w.code.compare("eq", *map(w.one, node.inputs)), node)
)


@adapter(control.IN_RANGE)
def in_range(w: Writer, node: Node) -> None:
    index, length = map(w.one, node.inputs)
    if node.attrs.get("is_below"):
        return w.check(w.code.compare("sge", index, 0), node)
    if node.inputs[1].bounds[0] < 0:
        length = w.code.intrinsic("smax", length, 0)
    return w.check(w.code.compare("ult", index, length), node)


@adapter(control.SPAN_IN_RANGE)
def span_in_range(w: Writer, node: Node) -> None:
    code = w.code
    low, high, length, *ranges = map(w.one, node.inputs)
    fine = code.compare("sge", low, 0) & code.compare("slt", high, length)
    for first, last in zip(ranges[::2], ranges[1::2], strict=True):
        fine |= code.compare("sgt", first, last)
    w.check(fine, node)


@adapter(control.FINITE)
def finite(w: Writer, node: Node) -> None:
    for part in w.parts(node.inputs[0]):
        w.check(is_finite(w.code, part), node)


def is_finite(code: Code, value: Reg) -> Reg:
    """`x - x` is NaN unless `x` is finite. This form stays in the floating-point unit."""
    zero = code.intrinsic("arithmetic.fence", value - value)
    return code.compare("ord", zero, zero)


# Values


@adapter(elementwise.SCALAR)
def scalar(w: Writer, node: Node) -> Any:
    code, rule, dtype = w.code, node.attrs["rule"], node.inputs[0].type.dtype
    operands = [w.number(value) for value in node.inputs]
    if not (node.attrs.get("varies") and dtype == INT.dtype and node.inputs[1].placed()):
        return w.emitter.apply(rule, dtype, node.result.type.dtype, operands)
    # An index that wraps round, or a sum of residues, is at most one period out.
    dividend, period = operands
    near = code.select(code.compare("sge", dividend, period), dividend - period, dividend)
    if rule is elementwise.remainder:
        near += dividend >> 63 & period
    result = code.variable(near)
    with code.when(code.compare("uge", near, code.intrinsic("smax", period, 0))):
        result.set(w.emitter.apply(rule, dtype, dtype, operands))
    return result.get()


adapter(control.COUNTER)(lambda w, node: w.parts(node.inputs[0]))


@adapter(control.TUPLE)
def pack(w: Writer, node: Node) -> Any:
    pairs = zip(node.inputs, node.result.type.items, strict=True)
    return [part for value, kind in pairs for part in w.convert(w.parts(value), value.type, kind)]


@adapter(control.ITEM)
def item(w: Writer, node: Node) -> Any:
    return layout.split(node.inputs[0].type.items, w.parts(node.inputs[0]))[node.attrs["position"]]


@adapter(control.HAS_TAG)
def has_tag(w: Writer, node: Node) -> Any:
    return w.code.compare(
        "eq", w.one(node.inputs[0]), node.inputs[0].type.members.index(node.attrs["member"])
    )


@adapter(control.NARROW, control.WIDEN)
def retag(w: Writer, node: Node) -> Any:
    return w.convert(w.parts(node.inputs[0]), node.inputs[0].type, node.result.type)
