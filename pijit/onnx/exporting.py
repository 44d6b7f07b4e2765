"""`pijit.export`: a function and example arguments, as an ONNX file."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.abstract.values import Unsupported
from pijit.files import replacing
from pijit.guards.hints import type_of
from pijit.ir import types
from pijit.ir.graph import Graph, Place
from pijit.ir.symbolic import Sym
from pijit.onnx import adapters, ascend, freezing, outputs, views
from pijit.onnx.errors import export_error
from pijit.onnx.evaluation import Again, Lessons
from pijit.onnx.flow import Flow
from pijit.onnx.freezing import Input, Request
from pijit.onnx.tensors import Builder, Tensor
from pijit.onnx.views import IsLost
from pijit.state.listing import find
from pijit.transformed import _innermost

if TYPE_CHECKING:
    import onnx

OLDEST_OPSET = 11
MAX_ATTEMPTS = 2000
Axes = Mapping[str, Sequence[int] | Mapping[int, str]]


def export(
    fn: Any,
    /,
    *args: Any,
    path: str | os.PathLike[str] | None = None,
    dynamic_axes: Axes | None = None,
    opset: int = 17,
    target: str = "onnx",
    soc_version: str = "Ascend910B1",
) -> onnx.ModelProto:
    """The ONNX model of `fn(*args)`, which is also written to `path` if that is given.

    The numbers and arrays among `args` become inputs with the parameters' names. `dynamic_axes`
    lists, for some inputs, the axes whose extents may vary. With `target="ge"` the model has only
    what ATC documents, and the `atc` command for `soc_version` is printed. `fn` is never run.
    """
    import onnx

    from pijit.onnx import writing

    if target not in ("onnx", "ge"):
        raise ValueError(f"target must be 'onnx' or 'ge', not {target!r}")
    newest = ascend.OPSETS[-1] if target == "ge" else onnx.defs.onnx_opset_version()
    if type(opset) is not int or not OLDEST_OPSET <= opset <= newest:
        raise ValueError(f"opset must be from {OLDEST_OPSET} to {newest}, not {opset!r}")
    if target == "ge" and path is None:
        raise TypeError("target='ge' needs a path, for the atc command")
    if not isinstance(path, str | os.PathLike | None):
        raise TypeError(f"path is the name of a file, not a {type(path).__name__}")
    arguments = _named(fn, args)
    places = [each for each in find(fn).places if isinstance(each.value, np.ndarray)]
    names = {id(each.value): each.name for each in reversed(places)}
    request = Request(fn, arguments, _inputs(arguments, dynamic_axes or {}), names)
    m, results, axes = _evaluated(request, opset, target == "ge")
    model = writing.model(m, getattr(_innermost(fn), "__name__", "model"), results, axes)
    if path is not None:
        with replacing(path) as partial, open(partial, "wb") as file:
            file.write(model.SerializeToString())
        if target == "ge":
            inputs = [tensor for tensor in m.main.inputs if tensor.default is None]
            print(ascend.command(os.fspath(path), inputs, soc_version))
    return model


def _named(function: Any, args: Sequence[Any]) -> dict[str, Any]:
    if not callable(function):
        raise TypeError(f"export needs a function, not a {type(function).__name__}")
    try:
        signature = inspect.signature(function)
    except ValueError:
        return {f"input{position}": arg for position, arg in enumerate(args)}
    try:
        bound = signature.bind(*args)
    except TypeError as error:
        raise TypeError(
            f"the example arguments do not fit the parameters {signature}: {error}. They follow "
            f"the function one by one, and a file is given as `path=`"
        ) from None
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        is_many = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        named |= {f"{name}.{n}": each for n, each in enumerate(value)} if is_many else {name: value}
    return named


def _leaves(name: str, value: Any) -> Iterator[Input]:
    if (parts := freezing.children(value)) is not None:
        for key, item in parts.items():
            yield from _leaves(f"{name}.{key}", item)
    elif isinstance(value, np.ndarray | np.generic | int | float | complex):
        kind = type_of(value)
        if isinstance(kind, types.Scalar | types.Array) and kind.dtype.kind != "c":
            yield Input(name, value)
        elif type(value).__module__ in ("numpy", "builtins") or isinstance(value, np.ndarray):
            what = f"{type(value).__name__} of dtype {np.asarray(value).dtype}"
            raise TypeError(f"the input `{name}` ({what}) cannot be exported")


def _inputs(arguments: dict[str, Any], dynamic_axes: Axes) -> dict[str, Input]:
    inputs: dict[str, Input] = {}
    for each in (each for pair in arguments.items() for each in _leaves(*pair)):
        if inputs.setdefault(each.name, each) is not each:
            raise export_error(f"two inputs would both be called `{each.name}`", None)
    if not isinstance(dynamic_axes, Mapping) or any(
        isinstance(axes, str) or not isinstance(axes, int | Iterable)
        for axes in dynamic_axes.values()
    ):
        raise TypeError(f"dynamic_axes is like {{'x': [0]}}, not {dynamic_axes!r}")
    extents: dict[str, int] = {}
    for name, axes in dynamic_axes.items():
        if name not in inputs:
            raise ValueError(f"dynamic_axes names {name!r}, but the inputs are {list(inputs)}")
        shape = np.shape(inputs[name].example)
        for axis in [axes] if isinstance(axes, int) else axes:
            if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
                raise ValueError(f"dynamic_axes: `{name}` of shape {shape} has no axis {axis!r}")
            label = str(axes[axis]) if isinstance(axes, Mapping) else f"{name}_{axis % len(shape)}"
            if extents.setdefault(label, shape[axis]) != shape[axis]:
                raise ValueError(f"dynamic_axes: the axes called {label!r} differ in length")
            inputs[name].dynamic[axis % len(shape)] = label
    return inputs


def _definition(function: Any) -> Place | None:
    function = _innermost(function)
    if (code := getattr(function, "__code__", None)) is None:
        return None
    return Place(code, function.__globals__, 0, code.co_firstlineno)


def _evaluated(request: Request, opset: int, is_for_ge: bool) -> Any:
    """Evaluate the graph until nothing new is learnt."""
    lessons, start = Lessons(is_graph_stale=True), _definition(request.function)
    for _ in range(MAX_ATTEMPTS):
        if lessons.is_graph_stale:
            try:
                graph = freezing.captured(request)
            except Unsupported as error:
                raise export_error(str(error), start) from None
            lessons.is_graph_stale, lessons.unrolled = False, set()
        e = Flow(Builder(opset, is_for_ge), request, lessons)
        try:
            axes = _declare_inputs(e)
            results = _run(e, graph, start)
        except Again:
            continue
        except IsLost as error:
            lost = error.lost
            if not lessons.is_graph_stale:
                if lost.loop not in e.finite_loops or lost.loop in lessons.unrolled:
                    raise export_error(lost.reason, e.m.place or lost.place) from None
                lessons.unrolled.add(lost.loop)
            continue
        if not lessons.is_graph_stale:
            return e.m, results, axes
    raise export_error("what it assumes does not settle", start)


def _declare_inputs(e: Flow) -> dict[Sym, str]:
    extents: dict[str, Sym] = {}
    for name, given in e.request.inputs.items():
        example = np.asarray(given.example)
        shape = [
            extents.get(given.dynamic[axis]) if axis in given.dynamic else Sym.of(extent)
            for axis, extent in enumerate(example.shape)
        ]
        tensor = e.m.parameter(np.dtype(example.dtype.type), shape, name)
        for axis, label in given.dynamic.items():
            extents.setdefault(label, tensor.shape[axis])
        e.inputs[name] = (
            views.new_array(tensor) if isinstance(given.example, np.ndarray) else tensor
        )
    adapters.objects.open_slots(e)
    return {extent: label for label, extent in extents.items()}


def _run(e: Flow, graph: Graph, start: Place | None) -> dict[str, Tensor]:
    outcome = e.start(graph.functions[0])
    if not outcome.paths:
        if e.lessons.is_graph_stale:
            raise Again
        reason = "it raises an exception for arguments of these types and shapes"
        raise export_error(reason, outcome.failure.place or start)
    ((node, path),) = outcome.paths.items()
    e.memory, e.m.place = path.memory, start
    return outputs.collect(e, node, path.values)
