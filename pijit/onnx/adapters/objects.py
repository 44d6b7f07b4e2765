"""Python objects, which export reads at once, and the inputs, tuples and unions.

An array from outside becomes an initialiser. If the function writes it, or rebinds the attribute or
item that holds it, it is a *variable*: an input with that initialiser as its default.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit.guards.hints import type_of
from pijit.ir import types
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.values import UNBOUND
from pijit.onnx import freezing, shaping, values, views
from pijit.onnx.evaluation import Again, Evaluation, Fails, adapter
from pijit.onnx.tensors import Tensor, shape_of
from pijit.onnx.values import Boxed, Holder, Known, Tagged
from pijit.onnx.views import Cell, IsLost, Lost, View
from pijit.ops import c_api, control, objects, random

ABSENT = Known(UNBOUND.value)
_MISMATCH = object()


@adapter(freezing.INPUT)
def read_input(e: Evaluation, node: Node) -> Any:
    return e.inputs[node.attrs["name"]]


@adapter(objects.PY_EXECUTE, objects.PURE_CALL)
def python(e: Evaluation, node: Node, callee: Any = None, *args: Any) -> Any:
    """`np.errstate` decides nothing in a model, unless it is there to raise."""
    if callee == Known(np.errstate) and Known("raise") not in args:
        return Known(np.errstate())
    if callee in (Known(np.errstate.__enter__), Known(np.errstate.__exit__)):
        return Known(None)
    e.m.refuse(f"this has to run as Python, because {node.attrs.get('reason') or 'of a call'}")


@adapter(random.DRAW, random.FILL, c_api.RANDOM_WORD)
def draw(e: Evaluation, node: Node, *_: Any) -> None:
    e.m.refuse("a model cannot draw NumPy's random numbers; pass the draws as an argument")


# Tuples and unions

adapter(control.TUPLE)(lambda e, node, *items: items)
adapter(control.ITEM)(lambda e, node, items: items[node.attrs["position"]])


@adapter(control.WIDEN)
def widen(e: Evaluation, node: Node, value: Any) -> Any:
    return values.convert(e.m, value, node.inputs[0].type, node.result.type)


@adapter(control.HAS_TAG)
def has_tag(e: Evaluation, node: Node, union: Tagged) -> Tensor:
    position = node.inputs[0].type.members.index(node.attrs["member"])
    possible = [n for n, option in enumerate(union.options) if option is not None]
    if position not in possible or len(possible) == 1:
        return e.m.constant(position in possible)
    return union.tag.equals(position)


@adapter(control.NARROW)
def narrow(e: Evaluation, node: Node, union: Tagged) -> Any:
    kind = node.result.type
    found = values.convert(e.m, union, node.inputs[0].type, kind)
    if found is None and not isinstance(kind, types.Scalar):
        raise Fails
    return e.m.constant(0, kind.dtype) if found is None else found  # It is read, and not chosen.


# Boxes


def as_initialiser(e: Evaluation, known: Known, is_variable: bool) -> Tensor:
    m, array = e.m, np.asarray(known.value)
    if array.dtype.kind == "c":
        m.refuse("onnxruntime has no complex numbers")
    name = e.request.names.get(id(known.value), known.name) or "constant"
    if is_variable:
        name = next(x for x in (name + "_" * n for n in itertools.count()) if x not in e.names)
        e.names.add(name)
        with m.inside(m.main):
            tensor = m.parameter(array.dtype, shape_of(*array.shape), name)
        tensor.default = array
        return tensor
    shape = shape_of(*array.shape)
    return Tensor(m, array.dtype, shape, m.main, value=array, name=name, is_weight=True)


def outside_array(e: Evaluation, known: Known) -> View:
    if (key := id(known.value)) not in e.outside:
        array = e.outside[key] = views.new_array(
            as_initialiser(e, known, key in e.lessons.variables)
        )
        array.buffer.outside, array.buffer.identity = known, array.buffer.serial
        array.buffer.serial = -1  # It is older than any branch or loop.
    return e.outside[key]


def _fits(found: types.Type, shape: Any, wanted: types.Type) -> bool:
    if not (isinstance(found, types.Array) and isinstance(wanted, types.Array)):
        return types.fits(found, wanted)
    if (found.dtype, len(found.shape)) != (wanted.dtype, len(wanted.shape)):
        return False
    pairs = zip(shape, wanted.shape, strict=True)
    is_alike = all(mine != 1 if its is None else mine == its for mine, its in pairs)
    return is_alike and (not wanted.is_dense or found.is_dense and found.moving == wanted.moving)


def unboxed(e: Evaluation, thing: Any, kind: types.Type) -> Any:
    """An object as a value of a type, or `_MISMATCH`."""
    if isinstance(kind, types.Union):
        for member in kind.members:
            if (found := unboxed(e, thing, member)) is not _MISMATCH:
                return values.convert(e.m, found, member, kind)
        return _MISMATCH
    if isinstance(kind, types.Object):
        return thing if kind.exact in (None, class_of(e, thing)) else _MISMATCH
    if isinstance(thing, Boxed) and not isinstance(kind, types.Tuple):
        if isinstance(thing.kind, types.Union):
            if types.fits(thing.kind, kind):
                return values.convert(e.m, thing.value, thing.kind, kind)
            e.known(thing.value.tag)
        return (
            thing.value if _fits(thing.kind, getattr(thing.value, "shape", ()), kind) else _MISMATCH
        )
    if isinstance(kind, types.Tuple):
        items = items_of(e, thing) if class_of(e, thing) is kind.exact else None
        if items is None or len(items) != len(kind.items):
            return _MISMATCH
        found = tuple(unboxed(e, *pair) for pair in zip(items, kind.items, strict=True))
        return _MISMATCH if any(each is _MISMATCH for each in found) else found
    if not isinstance(thing, Known):
        return _MISMATCH
    if not _fits(type_of(thing.value), getattr(thing.value, "shape", ()), kind):
        return _MISMATCH
    if isinstance(kind, types.Array):
        return outside_array(e, thing)
    if isinstance(kind, types.Wide):
        e.m.refuse("it needs integers of more than 64 bits")
    return e.m.constant(thing.value, kind.dtype) if isinstance(kind, types.Scalar) else thing


def class_of(e: Evaluation, thing: Any) -> type | None:
    if isinstance(thing, Boxed):
        return thing.kind.cls
    return thing.cls if isinstance(thing, Holder) else type(e.known(thing))


def items_of(e: Evaluation, thing: Any) -> tuple[Any, ...]:
    """The objects in a tuple or a list."""
    if isinstance(thing, Boxed) and isinstance(thing.kind, types.Tuple):
        return tuple(map(boxed, thing.value, thing.kind.items))
    if isinstance(thing, Holder):
        return known_items(e, thing)
    return tuple(read_slot(e, thing, n, item) for n, item in enumerate(e.known(thing)))


def known_items(e: Evaluation, holder: Holder) -> tuple[Any, ...]:
    if isinstance(items := e.memory.read(holder), values.Stack):
        reason = "the length of a container depends on the inputs"
        raise IsLost(Lost(reason, e.m.place, e.loop_behind(items.count)))
    return items  # type: ignore[no-any-return]


def boxed(value: Any, kind: types.Type) -> Any:
    if isinstance(value, Tagged) and value.tag.value is not None:
        position = int(value.tag.value)
        return boxed(value.options[position], types.members(kind)[position])
    return value if isinstance(kind, types.Object | types.Unit) else Boxed(value, kind)


adapter(objects.BOX)(lambda e, node, value: boxed(value, node.inputs[0].type))


def _stand_in(e: Evaluation, thing: Any) -> Any:
    """An object of the same type, from which capture learns what to expect."""
    if isinstance(thing, Known):
        return thing.value
    if isinstance(thing, Boxed) and isinstance(thing.kind, types.Array):
        shape = [
            10 if extent.number is None else min(extent.number, 10) for extent in thing.value.shape
        ]
        order = thing.kind.order
        return np.zeros([shape[axis] for axis in order], thing.kind.dtype).transpose(
            np.argsort(order)
        )
    if class_of(e, thing) in (tuple, list):
        return class_of(e, thing)(_stand_in(e, item) for item in items_of(e, thing))  # type: ignore[misc]
    if class_of(e, thing) not in (*types.SCALARS, dict):
        e.m.refuse("an object has a type that export cannot follow")
    return class_of(e, thing)()  # type: ignore[misc]


@adapter(objects.UNBOX, objects.ASSUME)
def unbox(e: Evaluation, node: Node, thing: Any) -> Any:
    if isinstance(node.inputs[0].type, types.Scalar):
        thing = Boxed(thing, node.inputs[0].type)
    if (found := unboxed(e, thing, node.result.type)) is _MISMATCH:
        if "site" not in node.attrs:
            raise Fails
        node.attrs["site"].observe(_stand_in(e, thing))
        e.fail(node.attrs["site"])
    return found


@adapter(objects.OBSERVE)
def observe(e: Evaluation, node: Node, thing: Any) -> None:
    if node.attrs["site"].observe(_stand_in(e, thing)):
        e.fail(node.attrs["site"])


def _are_one(e: Evaluation, first: View, second: View) -> bool:
    """Two views of the same elements may still be two objects."""
    is_in_loop = any(scope.loop is not None for scope in e.m.scope.chain())
    if first is second and not is_in_loop:
        return True
    if first == second or second.buffer in first.buffer.aliases:
        loop = first.buffer.loop or second.buffer.loop
        raise IsLost(Lost("it asks whether two arrays are one object", e.m.place, loop))
    return False


@adapter(objects.IS)
def is_same(e: Evaluation, node: Node, first: Any, second: Any) -> Tensor:
    first, second = (
        boxed(x, its.type) for x, its in zip((first, second), node.inputs, strict=True)
    )
    for mine, its in (first, second), (second, first):
        if isinstance(mine, Boxed) and isinstance(mine.value, Tagged):
            e.known(mine.value.tag)
        if isinstance(mine, Boxed) and isinstance(mine.value, View):
            other = (
                e.outside.get(id(its.value))
                if isinstance(its, Known)
                else getattr(its, "value", None)
            )
            return e.m.constant(isinstance(other, View) and _are_one(e, mine.value, other))
        if isinstance(mine, Boxed) and mine.kind == types.BOOL and class_of(e, its) is bool:
            return mine.value.equals(unboxed(e, its, types.BOOL))  # type: ignore[no-any-return]
    return e.m.constant(first == second)


# Attributes and items


def read_slot(e: Evaluation, owner: Known, key: Any, now: Any) -> Any:
    """What an object holds under a key, which is `now` unless the function has rebound it."""
    e.containers_read.add(id(now))
    if (cell := e.slots.get((id(owner.value), key))) is not None:
        return e.memory.read(cell)
    return Known(now, owner.name if key == "__self__" else f"{owner.name}.{key}".lstrip("."))


def write_slot(e: Evaluation, owner: Known, key: Any, now: Any, value: Any) -> None:
    if (cell := e.slots.get(slot := (id(owner.value), key))) is None:
        e.lessons.rebound[slot] = owner.value, read_slot(e, owner, key, now)
        if type(owner.value) in (list, dict) and id(owner.value) not in e.request.changed:
            e.request.changed.add(id(owner.value))  # A loop over a copy would miss the change.
            e.lessons.is_graph_stale = True
        raise Again
    e.memory[cell] = value


def _arrays_in(known: Known) -> Iterator[Known]:
    if isinstance(type_of(known.value), types.Array):
        yield known
    for key, item in (freezing.children(known.value) or {}).items():
        yield from _arrays_in(Known(item, f"{known.name}.{key}"))


def open_slots(e: Evaluation) -> None:
    """Make variables of what earlier attempts have seen to change."""
    for slot, (_, known) in e.lessons.rebound.items():
        kind, held = type_of(known.value), known
        for array in _arrays_in(known):
            e.lessons.variables.setdefault(id(array.value), array)
        if isinstance(kind, types.Array):
            held = Boxed(outside_array(e, known), kind)  # type: ignore[assignment]
        elif isinstance(kind, types.Scalar):
            held = Boxed(as_initialiser(e, known, True), kind)  # type: ignore[assignment]
        e.slots[slot] = Cell(held)
    for known in e.lessons.variables.values():
        outside_array(e, known)


def _present(e: Evaluation, node: Node, found: Any) -> Any:
    return e.fail(node.attrs["site"]) if found == ABSENT else found


@adapter(objects.GET_GLOBAL)
def get_global(e: Evaluation, node: Node, name: Known, *scopes: Known) -> Any:
    found = (read_slot(e, x, name.value, x.value.get(name.value, ABSENT.value)) for x in scopes)
    return _present(e, node, next((each for each in found if each != ABSENT), ABSENT))


def _attribute(e: Evaluation, owner: Any, name: str) -> Any:
    if isinstance(owner, Holder):
        return (e.memory.read(owner.part(("attr", name))) or [ABSENT])[0]
    return read_slot(e, owner, name, _own(e.known(owner), name))


def _own(instance: Any, name: str) -> Any:
    try:
        return object.__getattribute__(instance, name)
    except (AttributeError, ValueError):
        return ABSENT.value


adapter(objects.GET_ATTR)(lambda e, node, x, name: _present(e, node, _attribute(e, x, name.value)))
adapter(objects.GET_FIELD)(lambda e, n, x: _present(e, n, _attribute(e, x, n.attrs["field"])))
adapter(objects.HAS_ATTR)(
    lambda e, n, x, name: e.m.constant(_attribute(e, x, name.value) != ABSENT)
)
adapter(objects.SAME_CLASS)(lambda e, node, instance=None: instance)


@adapter(objects.NOT_SHADOWED)
def not_shadowed(e: Evaluation, node: Node, owner: Any, name: Known, _: Known) -> None:
    if isinstance(owner, Known) and name.value in getattr(owner.value, "__dict__", ()):
        e.fail(node.attrs["site"])


@adapter(objects.SET_ATTR, objects.INIT_ATTR, objects.SET_CELL)
def set_attribute(e: Evaluation, node: Node, owner: Any, *given: Any) -> None:
    name = given[0].value if len(given) == 2 else "cell_contents"
    value = boxed(given[-1], node.inputs[-1].type)
    if isinstance(owner, Holder):
        e.memory[owner.part(("attr", name))] = (value,)
    else:
        write_slot(e, owner, name, _own(e.known(owner), name), value)


@adapter(c_api.LOAD_FIELD)
def load_field(e: Evaluation, node: Node, owner: Known) -> Known:
    held = ctypes.py_object.from_address(id(e.known(owner)) + node.attrs["offset"])
    return Known(held.value, owner.name)


@adapter(c_api.IS_INSTANCE, c_api.HAS_CLASS)
def is_instance(e: Evaluation, node: Node, thing: Any) -> Tensor:
    cls, wanted = class_of(e, thing), node.attrs["cls"]
    if cls is None:
        e.m.refuse("it asks for a type that depends on the inputs")
    return e.m.constant(issubclass(cls, wanted) if node.op is c_api.IS_INSTANCE else cls is wanted)


adapter(c_api.TEXT_EQUAL)(lambda e, node, x, y: e.m.constant(e.known(x) == e.known(y)))
adapter(c_api.JOIN_TWO)(lambda e, node, x, y: Known(e.known(x) + e.known(y)))


def array_at(e: Evaluation, items: Any, index: Tensor) -> Any:
    """An item of a list of arrays from outside that are all alike, or None."""
    arrays = [item.value if isinstance(item, Known) else None for item in items]
    kinds = {(type_of(array), getattr(array, "shape", None)) for array in arrays}
    if len(kinds) != 1 or not isinstance(kind := kinds.pop()[0], types.Array):
        return None
    sources = [outside_array(e, item) for item in items]
    rows = [shaping.reshape(e.read_full(each), [1, *each.shape]) for each in sources]
    picked = views.new_array(shaping.take(shaping.concatenate(rows, 0), 0, index))
    picked.buffer.identity = shaping.take(
        e.m.constant([x.buffer.identity for x in sources]), 0, index
    )
    for source in sources:
        picked.buffer.may_be(source.buffer)
    return Boxed(picked, kind)


def number_at(e: Evaluation, items: Any, index: Tensor) -> Any:
    """An item of a list of numbers of one type, or None if it is not such a list."""
    kinds = {x.kind if isinstance(x, Boxed) else type_of(getattr(x, "value", None)) for x in items}
    if len(kinds) != 1 or not isinstance(kind := kinds.pop(), types.Scalar):
        return None
    if all(isinstance(item, Known) for item in items):
        table = e.m.constant([item.value for item in items], kind.dtype)
    else:
        pieces = [shaping.reshape(unboxed(e, item, kind), [Sym.of(1)]) for item in items]
        table = shaping.concatenate(pieces, 0)
    return Boxed(shaping.take(table, 0, index), kind)
