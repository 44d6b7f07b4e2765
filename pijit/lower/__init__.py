"""Lowers a graph to LLVM. One adapter for each op says what code it becomes."""

from pijit.lower.variants import Lowered, lower

__all__ = ["Lowered", "lower"]
