"""`@pijit.jit` runs unchanged Python and NumPy as fused, vectorised, threaded machine code."""

import importlib
from typing import TYPE_CHECKING, Any

from pijit.api import enable, jit
from pijit.config import RecompileWarning, context, get_context, set_context
from pijit.fallback.levels import CompileError
from pijit.functional import (
    TransformError,
    custom_vjp,
    derivative,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jet,
    jvp,
    mixed_precision,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)
from pijit.ir.levels import Level

if TYPE_CHECKING:
    from pijit import distributed as distributed
    from pijit import nn as nn
    from pijit.insight.bench import bench as bench
    from pijit.insight.explain import explain as explain
    from pijit.insight.graphs import graphs as graphs
    from pijit.insight.verify import verify as verify
    from pijit.onnx.errors import ExportError as ExportError
    from pijit.onnx.errors import LoadError as LoadError
    from pijit.onnx.exporting import export as export
    from pijit.onnx.loading import load as load
    from pijit.registry import ArrayType as ArrayType
    from pijit.registry import constexpr as constexpr
    from pijit.registry import forbidden as forbidden
    from pijit.registry import inline_modules as inline_modules
    from pijit.registry import register as register
    from pijit.registry import unregister as unregister
    from pijit.sharded import shard as shard
    from pijit.state.assignment import initialize as initialize
    from pijit.state.checkpoint import CheckpointError as CheckpointError
    from pijit.state.checkpoint import load_checkpoint as load_checkpoint
    from pijit.state.checkpoint import save_checkpoint as save_checkpoint
    from pijit.state.listing import State as State
    from pijit.state.listing import state_of as state_of
    from pijit.state.sink import DataSink as DataSink
    from pijit.state.sink import data_sink as data_sink

STRICT, COMPATIBLE, LAX = Level.STRICT, Level.COMPATIBLE, Level.LAX

# These need the compiler, so their modules are imported when they are first asked for.
_LAZY = {
    "pijit.insight.bench": "bench",
    "pijit.insight.explain": "explain",
    "pijit.insight.graphs": "graphs",
    "pijit.insight.verify": "verify",
    "pijit.onnx.errors": "ExportError LoadError",
    "pijit.onnx.exporting": "export",
    "pijit.onnx.loading": "load",
    "pijit.sharded": "shard",
    "pijit.state.assignment": "initialize",
    "pijit.state.checkpoint": "CheckpointError load_checkpoint save_checkpoint",
    "pijit.state.listing": "State state_of",
    "pijit.state.sink": "DataSink data_sink",
    "pijit.registry": "ArrayType constexpr forbidden inline_modules register unregister",
}
_PACKAGES = ("distributed", "nn")
_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}

__all__ = [
    "COMPATIBLE",
    "LAX",
    "STRICT",
    "CompileError",
    "Level",
    "RecompileWarning",
    "TransformError",
    "context",
    "custom_vjp",
    "derivative",
    "enable",
    "get_context",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jet",
    "jit",
    "jvp",
    "mixed_precision",
    "set_context",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]
__all__ += _HOMES


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_PACKAGES})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("pijit")
        if name in _PACKAGES:
            return importlib.import_module(f"pijit.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'pijit' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return value
