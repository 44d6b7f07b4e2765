"""The outputs of a model: the function's results, then whatever else the call has changed.

def step(x):  x += 1;  return {"total": x.sum()}      ->      total, x.after
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit.guards.hints import type_of
from pijit.ir import types
from pijit.ir.graph import Node
from pijit.onnx import extents, freezing, shaping
from pijit.onnx.adapters import objects
from pijit.onnx.evaluation import Evaluation
from pijit.onnx.tensors import Tensor
from pijit.onnx.values import Boxed, Holder, Known, Tagged
from pijit.onnx.views import IsLost, Lost, View

AFTER = ".after"


def _tensors(e: Evaluation, name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Lost):
        raise IsLost(value)
    if isinstance(value, Tensor | View):
        yield name, e.read_full(value)
    elif isinstance(value, Tagged):
        yield from _of_union(e, name, value)
    elif isinstance(value, Boxed):
        yield from _tensors(e, name, value.value)
    elif isinstance(value, Known) and isinstance(type_of(value.value), types.Scalar | types.Array):
        yield from _tensors(e, name, objects.unboxed(e, value, type_of(value.value)))
    elif value != Known(None):
        for key, item in _parts(e, name, value):
            yield from _tensors(e, f"{name}.{key}", item)


def _parts(e: Evaluation, name: str, value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, tuple):
        return list(enumerate(value))
    if isinstance(value, Holder):
        items = objects.known_items(e, value)
        if value.cls is dict:
            return [(e.known(key), item) for key, item in items]
        fields = [(key[1], e.memory.read(part)) for key, part in value.parts.items()]
        return [*enumerate(items), *((key, held[0]) for key, held in fields if held)]
    if (children := freezing.children(value.value)) is None:
        what = f"its item `{name.lstrip('.')}`" if name else "its result"
        e.m.refuse(f"{what} is a `{type(value.value).__name__}`, and a model has only arrays")
    return [(key, objects.read_slot(e, value, key, item)) for key, item in children.items()]


def _of_union(e: Evaluation, name: str, union: Tagged) -> Iterator[tuple[str, Tensor]]:
    """An output has one dtype and rank. Numbers of several types take their common one."""
    m = e.m
    possible = {n: x for n, x in enumerate(union.options) if x is not None and x != objects.ABSENT}
    if union.tag.value is not None:
        possible = {0: union.options[int(union.tag.value)]}
    if len(possible) == 1:
        yield from _tensors(e, name, *possible.values())
        return
    arrays = {n: x for n, x in possible.items() if isinstance(x, View)}
    if not all(isinstance(each, Tensor | View) for each in possible.values()):
        m.refuse("the structure of a result depends on the inputs")
    if len({(each.dtype, len(each.shape)) for each in arrays.values()}) > 1:
        m.refuse("the dtype or the rank of a result depends on the inputs")
    for position in possible.keys() - arrays if arrays else ():  # as after a sum of no rows
        e.insist(~union.tag.equals(position), "result is an array", m.place)
    dtype = np.result_type(*(each.dtype for each in (arrays or possible).values()))
    (_, result), *others = (
        (n, m.cast(e.read_full(x), dtype)) for n, x in (arrays or possible).items()
    )
    for position, other in others:
        result = m.choose(union.tag.equals(position), other, result)
    yield name, result


def _refuse_overlap(e: Evaluation, changed: dict[str, Any]) -> None:
    """A model's inputs and initialisers never share memory."""
    arrays = [(name, each.example) for name, each in e.request.inputs.items()]
    arrays += [(x.buffer.initial.name, x.buffer.outside.value) for x in e.outside.values()]
    for (name, array), (other, its) in itertools.product(changed.items(), arrays):
        if other != name and isinstance(its, np.ndarray) and np.shares_memory(array, its):
            e.m.refuse(f"it writes `{name}`, which shares memory with `{other}`")


def collect(e: Evaluation, node: Node, values: tuple[Any, ...]) -> dict[str, Tensor]:
    named, count = list(zip(node.attrs["names"], values, strict=True)), node.attrs["results"]
    results = [
        (name[1:] if name[1:2].isalpha() and name[1:] not in e.inputs else f"output{name}", tensor)
        for pair in named[:count]
        for name, tensor in _tensors(e, *pair)
    ]
    outputs: dict[str, Tensor] = {}
    for name, tensor in *results, *_changes(e, named[count:]).items():
        if name in outputs:
            e.m.refuse(f"two outputs would both be called `{name}`")
        outputs[name] = tensor
    if not outputs:
        e.m.refuse("it returns no number or array, and changes none")
    return _checked(e, outputs)


def _changes(e: Evaluation, arguments: list[tuple[str, Any]]) -> dict[str, Tensor]:
    """The outputs for what the call has changed, in its arguments and outside."""
    outputs, after = dict[str, Tensor](), dict[str, Tensor]()
    for name, value in arguments:
        if name in e.inputs or not isinstance(value, Known):
            after.update(_tensors(e, name, value))
    if missing := [name for name in e.inputs if name not in after]:
        e.m.refuse(f"it removes `{missing[0]}` from an argument, which a model cannot do")
    for name, tensor in after.items():
        if tensor is not _initial(e.inputs.get(name)):
            outputs[name + AFTER] = tensor
    changed = {n: e.request.inputs[n].example for n, x in e.inputs.items() if _is_written(e, x)}
    for array in list(e.outside.values()):
        if _is_written(e, array):
            name = array.buffer.initial.name
            changed[name], outputs[name + AFTER] = array.buffer.outside.value, e.read_full(array)
    _refuse_overlap(e, changed)
    for key, aliases in e.request.containers.items():
        is_shared = len(aliases) > 1 or key in e.containers_read
        is_changed = any(
            x.startswith(f"{n}.") and x.endswith(AFTER) for x in outputs for n in aliases
        )
        if is_shared and (is_changed or any(slot[0] == key for slot in e.slots)):
            e.m.refuse(f"it changes `{min(aliases)}`, which it also reaches in another way")
    for slot, cell in e.slots.items():
        if (held := e.memory.read(cell)) != cell.initial:
            name = e.lessons.rebound[slot][1].name
            if isinstance(cell.initial, Boxed):
                name = _initial(cell.initial.value).name
            outputs |= {key + AFTER: tensor for key, tensor in _tensors(e, name, held)}
    return outputs


def _initial(value: Any) -> Any:
    return value.buffer.initial if isinstance(value, View) else value


def _is_written(e: Evaluation, value: Any) -> bool:
    return isinstance(value, View) and e.memory[value.buffer] is not value.buffer.initial


def _checked(e: Evaluation, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """The outputs by way of the checks, which a runtime could otherwise drop as unused."""
    m, zero = e.m, e.memory[e.checks]
    if zero.value is not None:
        return outputs

    def tied(x: Tensor) -> Tensor:
        if x.ndim == 0:
            return shaping.take(shaping.reshape(x, [1]), 0, zero)
        literal = {"allowzero": 1} if m.opset >= 14 else {}
        return m.emit(
            "Reshape", [x, extents.vector(m, x.shape) + zero], x.dtype, x.shape, **literal
        )

    return {name: tied(tensor) for name, tensor in outputs.items()}
