"""ONNX's operators as plain NumPy, which capture inlines. Export folds constants with them too."""

from pijit.onnx.operators import (
    elementwise,
    images,
    indexing,
    layers,
    recurrent,
    reductions,
    sequences,
    shapes,
)
from pijit.onnx.operators.table import OPERATORS, Operator

__all__ = ["OPERATORS", "Operator", "elementwise", "images", "indexing", "layers", "recurrent"]
__all__ += ["reductions", "sequences", "shapes"]
