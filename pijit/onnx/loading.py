"""`pijit.load`: an ONNX model as a compiled function."""

from __future__ import annotations

import contextlib
import copy
import io
import itertools
import linecache
import os
from typing import IO, TYPE_CHECKING, Any

from pijit.api import jit
from pijit.onnx.errors import LoadError
from pijit.onnx.operators import OPERATORS

if TYPE_CHECKING:
    import onnx

OPSETS = range(1, 30)
_serials = itertools.count(1)


def load(path: str | os.PathLike[str] | bytes | IO[bytes] | onnx.ModelProto) -> Any:
    """The model in a file, as a `jit` function of its inputs that gives its output or a tuple.

    It inlines into other `jit` functions, and `grad` and `vmap` follow it. A file that is damaged,
    or that needs something which pijit lacks, raises `LoadError`.
    """
    import onnx

    given: Any = io.BytesIO(path) if isinstance(path, bytes) else path
    if not isinstance(given, str | os.PathLike | onnx.ModelProto) and not hasattr(given, "read"):
        raise TypeError(
            f"load() takes a path, a file, bytes or a model, not a {type(path).__name__}"
        )
    label = os.fspath(path) if isinstance(path, str | os.PathLike) else "the model"
    try:
        return jit(_function(given if isinstance(given, onnx.ModelProto) else _read(given)))
    except LoadError as error:
        raise LoadError(f"cannot load {label}: {error}") from None


def _read(path: Any) -> onnx.ModelProto:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load(path, format="protobuf")
    except (DecodeError, UnicodeDecodeError) as error:
        raise LoadError(f"it is not an ONNX file, or it is cut short ({error})") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise LoadError(f"its external data cannot be read ({error})") from None


def _unknown(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """One node of each operator that is neither pijit's nor a function of the model."""
    import onnx

    from pijit.onnx.source import CONTROL, nodes_of

    known = {(domain, kind) for domain in ("", "ai.onnx") for kind in (*OPERATORS, *CONTROL)}
    known |= {(each.domain, each.name) for each in model.functions}
    bodies = [model.graph, *(onnx.GraphProto(node=each.node) for each in model.functions)]
    used = {(x.domain, x.op_type): x for body in bodies for x in nodes_of(body)}
    return [node for key, node in used.items() if key not in known]


def _check(model: onnx.ModelProto) -> None:
    """Unlike runtimes, the checker wants a shape for each input and output. It gets any."""
    import onnx

    def shapeless(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
        return [
            each
            for each in (*graph.input, *graph.output)
            if each.type.WhichOneof("value") in (None, "tensor_type")
            and not each.type.tensor_type.HasField("shape")
        ]

    if shapeless(model.graph):
        model = copy.deepcopy(model)
        for each in shapeless(model.graph):
            each.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    onnx.checker.check_model(model)


def _in_known_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    """The standard defines some operators, such as `Attention`, by others. Those are inlined."""
    import onnx
    import onnx.inliner

    if not (missing := _unknown(model)):
        _check(model)
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    schemas: Any = onnx.defs.get_all_schemas()
    defined = [
        (each.domain, each.name)
        for each in schemas
        if (each.has_function or each.has_context_dependent_function) and each.name not in OPERATORS
    ]
    if not (undefined := [x for x in missing if (x.domain, x.op_type) not in defined]):
        _check(model)
        # A definition may need types that cannot be inferred, and an old onnx has no such option.
        with contextlib.suppress(RuntimeError, TypeError, onnx.shape_inference.InferenceError):
            typed = onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(model))
            typed.graph.value_info.extend(
                onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims)
                for each in typed.graph.initializer
            )
            inlined = onnx.inliner.inline_selected_functions(
                typed, defined, inline_schema_functions=True
            )
            if not _unknown(inlined):
                return inlined
    names = (
        f"{f'{x.domain}.{x.op_type}'.lstrip('.')!r} (node {x.name!r})" for x in undefined or missing
    )
    raise LoadError(f"these operators are not supported: {', '.join(names)}")


def _function(model: onnx.ModelProto) -> Any:
    import onnx

    from pijit.onnx.source import Source

    opset = next((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), None)
    if not model.graph.output or not model.opset_import:
        raise LoadError("it has no outputs or no opset, so it is empty or cut short")
    if opset is not None and opset not in OPSETS:
        raise LoadError(f"its opset is {opset}, and pijit reads {OPSETS[0]} to {OPSETS[-1]}")
    try:
        source = Source(_in_known_operators(model), opset or 0)
        name, text = f"<onnx model {next(_serials)}>", "\n".join(source.lines) + "\n"
        code = compile(text, name, "exec")
    except LoadError:
        raise
    except (onnx.checker.ValidationError, KeyError, ValueError, TypeError) as error:
        raise LoadError(f"it is not a valid model: {error}") from None
    except SyntaxError:
        raise LoadError("its graphs are nested too deeply") from None
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    scope: dict[str, Any] = source.scope | {"__name__": "onnx_model"}
    exec(code, scope)
    function = scope.pop("_model")
    function.__name__ = function.__qualname__ = "model"
    return function
