"""Turns a builder's graph into a `ModelProto`: drops what no output needs, and names the rest."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pijit.onnx import ascend
from pijit.onnx.errors import export_error
from pijit.onnx.tensors import Builder, Operation, Scope, Tensor

MAX_BYTES = 2**31 - 2**24
MAX_NESTING = 30  # of subgraphs. Readers of protocol buffers give up at 100 levels of messages.


def _scopes(node: Operation) -> list[Scope]:
    return [each for each in node.attributes.values() if isinstance(each, Scope)]


def _needed(outputs: Sequence[Tensor]) -> set[Tensor]:
    """`If` and `Loop` keep only the results that are used."""
    needed, pending = set[Tensor](), list[Any](outputs)
    results: dict[Tensor, Tensor] = {}  # of a loop, by the parameter that each goes with
    while pending:
        if (tensor := pending.pop()) is None or tensor in needed:
            continue
        needed.add(tensor)
        if (node := tensor.node) is None:
            pending.append(results.get(tensor))
        elif node.kind == "If":
            position = node.outputs.index(tensor)
            pending += [*node.inputs, *(scope.outputs[position] for scope in _scopes(node))]
        elif node.kind == "Loop":
            position, body = node.outputs.index(tensor), node.attributes["body"]
            results.update(zip(body.inputs[2:], node.outputs, strict=True))
            pending += [*node.inputs[:2], node.inputs[2 + position]]
            pending += [body.outputs[0], body.outputs[1 + position]]
        else:
            pending += node.inputs
    return needed


class _Writer:
    def __init__(self, m: Builder, needed: set[Tensor], axes: dict[Any, str]) -> None:
        self.m, self.needed, self.axes = m, needed, axes
        self.names: dict[Tensor, str] = {}
        self.size = 0
        self.taken: set[str] = set()
        self.counts: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))
        self.initialisers: list[onnx.TensorProto] = []

    def unique(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            name = f"{stem}_{next(self.counts[stem])}"
        self.taken.add(name)
        return name

    def name(self, tensor: Tensor | None) -> str:
        if tensor is None:
            return ""
        if (node := tensor.made_by("Identity")) is not None and tensor not in self.names:
            return self.name(node.inputs[0])
        if tensor not in self.names:
            is_constant = tensor.node is None and tensor.value is not None
            stem = (
                tensor.node.kind.lower() if tensor.node else "constant" if is_constant else "state"
            )
            self.names[tensor] = self.unique(tensor.name or stem)
            if is_constant or tensor.default is not None:
                array = tensor.value if is_constant else tensor.default
                self.size += array.nbytes
                if self.size > MAX_BYTES:
                    raise export_error("its weights exceed the 2 GB of an ONNX file", None)
                self.initialisers.append(numpy_helper.from_array(array, self.names[tensor]))
        return self.names[tensor]

    def described(self, tensor: Tensor, name: str) -> onnx.ValueInfoProto:
        dtype = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        shape = [self.axes.get(n) if n.number is None else n.number for n in tensor.shape]
        if tensor.is_sequence:
            return helper.make_tensor_sequence_value_info(name, dtype, shape)
        return helper.make_tensor_value_info(name, dtype, shape)

    def graph(
        self, scope: Scope, inputs: Sequence[Tensor], outputs: Sequence[tuple[str, Tensor]]
    ) -> onnx.GraphProto:
        """Each output needs a node of this graph to itself."""
        given = [self.described(tensor, self.name(tensor)) for tensor in inputs]
        copies = []
        for name, tensor in outputs:
            is_own = tensor.scope is scope and tensor.node and not tensor.made_by("Identity")
            if is_own and tensor not in self.names:
                self.names[tensor] = name
            else:
                copies.append((name, tensor))
        nodes = [
            self.node(node)
            for node in scope.nodes
            if node.kind != "Identity" and not self.needed.isdisjoint(node.outputs)
        ]
        nodes += [helper.make_node("Identity", [self.name(x)], [name]) for name, x in copies]
        results = [self.described(tensor, name) for name, tensor in outputs]
        return helper.make_graph(nodes, self.unique("graph"), given, results)

    def node(self, node: Operation) -> onnx.NodeProto:
        m, inputs, outputs = self.m, list(node.inputs), node.outputs
        if m.is_for_ge and node.kind not in ascend.OPERATORS:
            raise export_error(f"it needs `{node.kind}`, which ATC does not document", node.place)
        if m.is_for_ge and "reduction" in node.attributes:
            raise export_error("ATC documents no scatter that combines its updates", node.place)
        attributes = dict(node.attributes)
        if _scopes(node):
            kept = [position for position, each in enumerate(outputs) if each in self.needed]
            outputs = [outputs[position] for position in kept]
            inputs[2:] = [inputs[2 + position] for position in kept if node.kind == "Loop"]
            attributes = {
                key: self.subgraph(node, scope, kept) for key, scope in attributes.items()
            }
        elif "axes" in onnx.defs.get_schema(node.kind, m.opset).attributes and len(inputs) == 2:
            attributes["axes"] = inputs.pop().value.tolist()  # Later opsets made it an input.
        for key, value in attributes.items():
            if isinstance(value, np.dtype):
                attributes[key] = helper.np_dtype_to_tensor_dtype(value)
        given, made = ([self.name(tensor) for tensor in group] for group in (inputs, outputs))
        return helper.make_node(
            node.kind, given, made, self.unique(node.name or node.kind), **attributes
        )

    def subgraph(self, node: Operation, scope: Scope, kept: list[int]) -> onnx.GraphProto:
        if len(list(scope.chain())) > MAX_NESTING:
            raise export_error("its branches and loops are nested too deeply", node.place)
        inputs, outputs = [], [scope.outputs[position] for position in kept]
        if node.kind == "Loop":
            inputs = [*scope.inputs[:2], *(scope.inputs[2 + position] for position in kept)]
            outputs = [scope.outputs[0], *(scope.outputs[1 + position] for position in kept)]
        if self.m.opset < 16 and any(tensor.is_sequence for tensor in outputs):
            raise export_error("a list or a tape of unknown length needs opset 16", node.place)
        return self.graph(scope, inputs, [(self.unique("result"), each) for each in outputs])


def model(
    m: Builder, name: str, outputs: dict[str, Tensor], axes: dict[Any, str]
) -> onnx.ModelProto:
    """`axes` names the extents that vary."""
    writer = _Writer(m, _needed(list(outputs.values())), axes)
    inputs = [x for x in m.main.inputs if x.default is None or x in writer.needed]
    for tensor in inputs:
        writer.name(tensor)
    graph = writer.graph(m.main, inputs, [(writer.unique(key), x) for key, x in outputs.items()])
    graph.name = name
    graph.initializer.extend(writer.initialisers)
    opsets = [helper.make_opsetid("", m.opset)]
    version = helper.find_min_ir_version_for(opsets)
    return helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name="pijit")
