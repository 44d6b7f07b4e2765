"""ONNX's operators as plain NumPy, which capture inlines. Export folds constants with them too."""

from pijit.onnx.operators import elementwise, indexing, reductions, shapes
from pijit.onnx.operators.table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator", "elementwise", "indexing", "reductions", "shapes"]
