"""Writes an ONNX graph as the source of a Python function that calls the operators.

No name from the file reaches the source. Values are numbered, operators come from our own table, a
text is written by `repr`, and the name of a parameter is cut down to an identifier.

Extents stay Python ints for as long as they can, so that capture knows the shapes that they make:

    Reshape(x, Concat(Slice(Shape(x), 0, 1), [-1]))    ->    _Reshape(x, x.shape[0:1] + (-1,))
"""

from __future__ import annotations

import collections
import contextlib
import inspect
import itertools
import keyword
import math
import operator
import re
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pijit.onnx.errors import LoadError
from pijit.onnx.operators import OPERATORS, Operator, boundary
from pijit.onnx.operators.indexing import FAR
from pijit.onnx.operators.table import form_of, in_form

CONTROL = ("Constant", "If", "Loop")
MAX_GROWTH = 4096  # elements of a constant that is computed from smaller ones
_ARITHMETIC = {"Add": "_operator.add", "Sub": "_operator.sub", "Mul": "_operator.mul"}
_ARITHMETIC["Div"] = "_boundary.quotient"
# The operators whose result is sure to be a new array.
_FRESH = frozenset(
    "Add Sub Mul Div MatMul Gemm Conv Relu Sigmoid Tanh Softmax LogSoftmax Concat".split()
)


@dataclass(frozen=True, eq=False)
class Term:
    """`form` is "Tensor", or "Int" or "Ints" for int64 held as Python ints."""

    text: str = ""
    form: str = "Tensor"
    value: Any = None  # of a constant
    is_fresh: bool = False


Names = MutableMapping[str, Term]


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({''.join(f'{literal(item)}, ' for item in value)})"
    if isinstance(value, np.dtype):
        return f"_np.{value.type.__name__}"
    if isinstance(value, float) and not math.isfinite(value):
        return "_np.nan" if value != value else "1e999" if value > 0 else "-1e999"
    if not isinstance(value, int | float | str | None):
        raise LoadError(f"an attribute holds a {type(value).__name__}")
    return repr(value)


def dtype_of(code: int) -> np.dtype[Any]:
    name = (
        onnx.TensorProto.DataType.Name(code) if code in onnx.TensorProto.DataType.values() else code
    )
    if not re.fullmatch("BOOL|FLOAT|DOUBLE|FLOAT16|U?INT(8|16|32|64)", str(name)):
        raise LoadError(f"the data type {name} is not supported")
    return helper.tensor_dtype_to_np_dtype(code)


def _array(tensor: onnx.TensorProto) -> Any:
    dtype_of(tensor.data_type)
    try:
        return numpy_helper.to_array(tensor)
    except ValueError as error:
        raise LoadError(f"the tensor {tensor.name!r} is damaged: {error}") from None


def _declared(value: onnx.ValueInfoProto) -> tuple[Any, Any]:
    kind = value.type.tensor_type
    extents = (
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else None
        for n in kind.shape.dim
    )
    return dtype_of(kind.elem_type), tuple(extents) if kind.HasField("shape") else None


def _attribute(attribute: onnx.AttributeProto) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, onnx.TensorProto):
            return _array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return plain(helper.get_attribute_value(attribute))


class Source:
    def __init__(self, model: onnx.ModelProto, opset: int) -> None:
        self.opset, self.lines, self.depth = opset, list[str](), 1
        self.scope: dict[str, Any] = {"_np": np, "_boundary": boundary, "_operator": operator}
        self.serials, self.arrays = itertools.count(), dict[Term, str]()
        graph, names = model.graph, dict[str, Term]()
        self.read = {name for node in nodes_of(graph) for name in node.input if name}
        bodies = (each.g for node in nodes_of(graph) for each in node.attribute)
        self.read |= {each.name for body in (graph, *bodies) for each in body.output}
        self._initialisers(graph, names)
        # Old files had to list every initialiser as an input.
        inputs = [x for x in graph.input if model.ir_version > 3 or x.name not in names]
        parameters: dict[str, str] = {}
        for each in sorted(inputs, key=lambda given: given.name in names):
            name = self._identifier(each.name, parameters)
            parameters[name] = f"={self.tensor(names[each.name])}" if each.name in names else ""
            names[each.name] = self._input(each, name)
        results = [self._output(term) for term in self._graph(graph, names)]
        self.line(f"return {', '.join(results)}")
        signature = ", ".join(name + default for name, default in parameters.items())
        self.lines.insert(0, f"def _model({signature}):")

    def _identifier(self, given: str, taken: dict[str, str]) -> str:
        name = re.sub("[^0-9A-Za-z]+", "_", given).strip("_")
        name = name if name[:1].isalpha() else f"input{name}"
        while name in taken or keyword.iskeyword(name) or name in ("range", "int", "bool"):
            name += "_"
        return name

    def _input(self, value: onnx.ValueInfoProto, name: str) -> Term:
        if value.type.HasField("sequence_type"):
            return Term(name)
        if not value.type.HasField("tensor_type"):
            raise LoadError(f"the input {value.name!r} is neither a tensor nor a sequence")
        dtype, shape = map(literal, _declared(value))
        return self.assign(f"_boundary.checked({literal(name)}, {name}, {dtype}, {shape})")

    def _output(self, term: Term) -> str:
        return self.tensor(term) if term.is_fresh else f"_boundary.detached({self.tensor(term)})"

    # Terms

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header)
        self.depth += 1
        yield
        self.depth -= 1

    def variable(self) -> str:
        return f"_v{next(self.serials)}"

    def assign(self, text: str, form: str = "Tensor", is_fresh: bool = False) -> Term:
        term = Term(self.variable(), form, is_fresh=is_fresh)
        self.line(f"{term.text} = {text}")
        return term

    def tensor(self, term: Term) -> str:
        if term.value is None:
            forms = {"Int": "_np.int64({})", "Ints": "_np.array({}, _np.int64)", "Tensor": "{}"}
            return forms[term.form].format(term.text)
        if term.value.ndim == 0:
            return f"{literal(term.value.dtype)}({literal(term.value.item())})"
        if term not in self.arrays:
            name = self.arrays[term] = f"_w{len(self.arrays)}"
            self.scope[name] = np.array(term.value, order="C")
        return self.arrays[term]

    def in_form(self, form: str, term: Term) -> str:
        if form not in ("Int", "Float", "Ints", "Floats"):
            return self.tensor(term)
        if term.value is not None:
            return literal(in_form(form, term.value))
        if term.form == "Tensor":
            return f"_boundary.{'as_numbers' if form.endswith('s') else 'as_number'}({term.text})"
        if (term.form == "Ints") == form.endswith("s"):
            return term.text
        return f"{term.text}[0]" if term.form == "Ints" else f"({term.text},)"

    # Graphs

    def _initialisers(self, graph: onnx.GraphProto, names: Names) -> None:
        if graph.sparse_initializer:
            raise LoadError("sparse initialisers are not supported")
        names.update((each.name, Term(value=_array(each))) for each in graph.initializer)

    def _graph(self, graph: onnx.GraphProto, names: Names) -> list[Term]:
        for node in graph.node:
            try:
                results = self._node(node, [names[x] if x else None for x in node.input], names)
                if self.read.intersection(node.output[len(results) :]):
                    raise LoadError(f"its output number {len(results) + 1} is not supported")
            except LoadError as error:
                raise LoadError(f"{node.op_type} (node {node.name!r}): {error}") from None
            names.update(zip(node.output, results, strict=False))
        return [names[each.name] for each in graph.output]

    def _subgraph(self, graph: onnx.GraphProto, outer: Names, given: Sequence[str]) -> list[str]:
        names: Names = collections.ChainMap({}, outer)
        self._initialisers(graph, names)
        if len(graph.input) != len(given):
            raise LoadError(f"its graph has {len(graph.input)} inputs, not {len(given)}")
        names.update((each.name, Term(text)) for each, text in zip(graph.input, given, strict=True))
        return [self.tensor(term) for term in self._graph(graph, names)]

    def _set(self, targets: Sequence[str], texts: Sequence[str]) -> None:
        if len(targets) != len(texts):
            raise LoadError(f"its graph has {len(texts)} outputs, not {len(targets)}")
        # All are read before any is set.
        held = [self.assign(text).text for text in texts]
        for target, text in zip(targets, held, strict=True):
            self.line(f"{target} = {text}")

    def _node(self, node: onnx.NodeProto, inputs: list[Any], names: Names) -> list[Term]:
        attributes = {each.name: _attribute(each) for each in node.attribute}
        if node.op_type == "Constant":
            return [_constant(attributes)]
        if node.op_type == "Identity":
            return inputs
        if node.op_type == "If":
            results = [self.variable() for _ in node.output]
            headers = f"if {self.in_form('Int', inputs[0])}:", "else:"
            for header, key in zip(headers, ("then_branch", "else_branch"), strict=True):
                with self.block(header):
                    self._set(results, self._subgraph(attributes[key], names, ()))
            return [Term(text) for text in results]
        if node.op_type == "Loop":
            return self._loop(attributes["body"], names, *inputs)
        if (found := self._on_extents(node.op_type, inputs, attributes)) is not None:
            return [found]
        return self._call(node, OPERATORS[node.op_type], inputs, attributes)

    def _loop(
        self, body: onnx.GraphProto, names: Names, limit: Any = None, test: Any = None, *first: Term
    ) -> list[Term]:
        goes_on = self.assign("_np.True_" if test is None else self.tensor(test)).text
        state = [self.assign(self.tensor(term)).text for term in first]
        scanned = body.output[1 + len(state) :]
        lists, count = [self.assign("[]").text for _ in scanned], self.variable()
        passes = 2**62 if limit is None else self.in_form("Int", limit)
        with self.block(f"for {count} in range({passes}):"):
            if test is not None:
                self.line(f"if not {goes_on}: break")
            counter = self.assign(f"_np.int64({count})").text
            results = self._subgraph(body, names, [counter, goes_on, *state])
            for items, text in zip(lists, results[1 + len(state) :], strict=True):
                self.line(f"{items}.append({text})")
            self._set([goes_on, *state], results[: 1 + len(state)])
        terms = [Term(text) for text in state]
        for items, value in zip(lists, scanned, strict=True):
            dtype, shape = _declared(value) if value.type.tensor_type.elem_type else (None, None)
            empty = f"{literal(dtype)}, {literal(tuple(n or 0 for n in shape or ()))}"
            terms.append(self.assign(f"_boundary.stacked({items}, {empty})"))
        return terms

    def _on_extents(self, kind: str, inputs: list[Any], attributes: dict[str, Any]) -> Term | None:
        """An operator on Python ints, if that is what its operands are."""
        if kind == "Shape" and inputs[0].value is None:
            limits = (literal(attributes.get(key)) for key in ("start", "end"))
            return self.assign(f"{self.tensor(inputs[0])}.shape[{':'.join(limits)}]", "Ints")
        if None in inputs or all(term.form == "Tensor" for term in inputs):
            return None
        forms, first = [_extent_form(term) for term in inputs], inputs[0]
        known = [term.value.tolist() for term in inputs[1:] if term.value is not None]
        known += [list(attributes[key]) for key in ("starts", "ends", "axes") if key in attributes]
        if None in forms:
            return None
        if kind == "Concat":
            return self.assign(" + ".join(self.in_form("Ints", term) for term in inputs), "Ints")
        if kind in _ARITHMETIC:
            form = "Ints" if "Ints" in forms else "Int"
            operands = ", ".join(self.in_form(form, term) for term in inputs)
            call = (
                f"_boundary.each({_ARITHMETIC[kind]}, "
                if form == "Ints"
                else f"{_ARITHMETIC[kind]}("
            )
            return self.assign(f"{call}{operands})", form)
        if any(term.value is None for term in inputs[1:]):
            return None
        match kind, first.form, known:
            case "Cast", _, _ if attributes["to"] == onnx.TensorProto.INT64:
                return first  # type: ignore[no-any-return]
            case "Gather", "Ints", [int(position)]:
                return self.assign(f"{first.text}[{position}]", "Int")
            case "Gather", "Ints", [list(positions)]:
                return self.assign(
                    f"({''.join(f'{first.text}[{n}], ' for n in positions)})", "Ints"
                )
            case "Slice", "Ints", [[int(start)], [int(end)]] | [[int(start)], [int(end)], [0]] | [
                [int(start)],
                [int(end)],
                [0],
                [1],
            ]:
                low, high = (min(max(bound, -FAR), FAR) for bound in (start, end))
                return self.assign(f"{first.text}[{low}:{high}]", "Ints")
            case ("Unsqueeze", "Int", [[0 | -1]]) | ("Reshape", _, [[1 | -1]]):
                return self.assign(self.in_form("Ints", first), "Ints")
            case ("Squeeze", "Ints", [[0 | -1]]) | ("Reshape", _, [[]]):
                return self.assign(self.in_form("Int", first), "Int")
        return None

    def _call(
        self, node: onnx.NodeProto, found: Operator, inputs: list[Any], attributes: dict[str, Any]
    ) -> list[Term]:
        while inputs and inputs[-1] is None:
            inputs.pop()
        takes_any = any(each.kind == each.VAR_POSITIONAL for each in found.inputs)
        if len(inputs) > len(found.inputs) and not takes_any:
            raise LoadError(f"its input number {len(found.inputs) + 1} is not supported")
        options = self._options(found, attributes, len(node.output))
        forms = [form_of(found.parameter(position)) for position in range(len(inputs))]
        for position, term in enumerate(inputs):
            name = found.parameter(position).name
            if term is not None and name in found.choices:
                if term.value is None or term.value.tolist() not in found.choices[name]:
                    raise LoadError(f"the input `{name}` is not supported")
        if inputs and all(term is None or term.value is not None for term in inputs):
            given = [x and in_form(form, x.value) for form, x in zip(forms, inputs, strict=True)]
            if (folded := _folded(found, given, options)) is not None:
                return folded
        texts = [
            self.in_form(form, x) if x else "None" for form, x in zip(forms, inputs, strict=True)
        ]
        for key, value in options.items():
            if isinstance(value, np.ndarray):
                texts.append(f"{key}={self.tensor(Term(value=value.reshape(())))}")
            else:
                texts.append(f"{key}={literal(value)}")
        self.scope[f"_{node.op_type}"] = found.function
        result = self.assign(
            f"_{node.op_type}({', '.join(texts)})", is_fresh=node.op_type in _FRESH
        )
        if not found.gives_tuple:
            return [result]
        return [self.assign(f"{result.text}[{position}]") for position in range(len(node.output))]

    def _options(self, found: Operator, attributes: dict[str, Any], outputs: int) -> dict[str, Any]:
        options = {}
        implied = {"opset": self.opset, "outputs": outputs}
        for key, value in [*attributes.items(), *implied.items()]:
            parameter: inspect.Parameter | None = found.parameters.get(key)
            if parameter is None and key in attributes:
                raise LoadError(f"the attribute {key!r} is not supported")
            if key in found.choices and value not in found.choices[key]:
                raise LoadError(f"{key} = {value!r} is not supported")
            if parameter is not None:
                is_dtype = form_of(parameter) == "Dtype"
                options[parameter.name] = (
                    (dtype_of(value) if value else None) if is_dtype else value
                )
        return options


def _extent_form(term: Term) -> str | None:
    if term.value is None:
        return None if term.form == "Tensor" else term.form
    is_small = term.value.dtype == np.int64 and term.value.ndim <= 1 and term.value.size <= 16
    return ("Int", "Ints")[term.value.ndim] if is_small else None


def _constant(attributes: dict[str, Any]) -> Term:
    dtypes = {"value": None, "value_int": np.int64, "value_float": np.float32}
    for key, value in attributes.items():
        if key.removesuffix("s") in dtypes:
            return Term(value=np.asarray(value, dtypes[key.removesuffix("s")]))
    raise LoadError(f"the attribute {next(iter(attributes), 'value')!r} is not supported")


def _folded(found: Operator, given: list[Any], options: dict[str, Any]) -> list[Term] | None:
    """The results of a node on constants, unless they are better made when they are needed."""
    if "list[" in str(found.function.__annotations__["return"]):
        return None
    try:
        with np.errstate(all="ignore"):
            results = found.function(*given, **options)
    except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError):
        return None  # It may lie in a branch that is never taken.
    arrays = [np.asarray(each) for each in (results if found.gives_tuple else [results])]
    if arrays[0].size > max(MAX_GROWTH, sum(map(np.size, given))):
        return None
    return [Term(value=array) for array in arrays]
