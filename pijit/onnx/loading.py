"""`pijit.load`: an ONNX model as a compiled function."""

from __future__ import annotations

import itertools
import linecache
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pijit.api import jit
from pijit.onnx.errors import LoadError
from pijit.onnx.operators import OPERATORS

if TYPE_CHECKING:
    import onnx

OPSETS = range(1, 30)
_serials = itertools.count(1)


def load(path: str | os.PathLike[str] | onnx.ModelProto) -> Any:
    """The model in a file, as a `jit` function of its inputs that gives its output or a tuple.

    It inlines into other `jit` functions, and `grad` and `vmap` follow it. A file that is damaged,
    or that needs something which pijit lacks, raises `LoadError`.
    """
    import onnx

    is_model = isinstance(path, onnx.ModelProto)
    label = "the model" if isinstance(path, onnx.ModelProto) else os.fspath(path)
    try:
        return jit(_function(path if is_model else _read(label)))  # type: ignore[arg-type]
    except LoadError as error:
        raise LoadError(f"cannot load {label}: {error}") from None


def _read(path: str) -> onnx.ModelProto:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load(path, format="protobuf")
    except (DecodeError, UnicodeDecodeError) as error:
        raise LoadError(f"it is not an ONNX file, or it is cut short ({error})") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise LoadError(f"its external data cannot be read ({error})") from None


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _function(model: onnx.ModelProto) -> Any:
    import onnx
    import onnx.inliner

    from pijit.onnx.source import CONTROL, Source

    opset = next((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), None)
    if not model.graph.output or not model.opset_import:
        raise LoadError("it has no outputs or no opset, so it is empty or cut short")
    if opset is not None and opset not in OPSETS:
        raise LoadError(f"its opset is {opset}, and pijit reads {OPSETS[0]} to {OPSETS[-1]}")
    own = {(each.domain, each.name) for each in model.functions}
    known = own | {(domain, kind) for domain in ("", "ai.onnx") for kind in (*OPERATORS, *CONTROL)}
    bodies = [model.graph, *(onnx.GraphProto(node=each.node) for each in model.functions)]
    unknown = {(x.domain, x.op_type): x for body in bodies for x in _nodes(body)}
    if missing := [node for key, node in unknown.items() if key not in known]:
        names = (f"{f'{x.domain}.{x.op_type}'.lstrip('.')!r} (node {x.name!r})" for x in missing)
        raise LoadError(f"these operators are not supported: {', '.join(names)}")
    try:
        onnx.checker.check_model(model)
        source = Source(onnx.inliner.inline_local_functions(model) if own else model, opset or 0)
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
