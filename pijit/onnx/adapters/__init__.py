"""One adapter for each op of a captured graph that a model can hold, or that export can decide."""

from pijit.onnx.adapters import arrays, checks, containers, layers, linalg, objects, rows

__all__ = ["arrays", "checks", "containers", "layers", "linalg", "objects", "rows"]
