"""The few functions that capture does not inline: `special_funcs/nn.py` has an entry for each."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

Array = Any


def erf(x: Array) -> Array:
    """NumPy has no error function. This is the engine's formula, `-expm1(-a - a P(a))`."""
    from pijit.ge.maths.coefficients import COEFFICIENTS  # Its package loads LLVM.

    is_double = x.dtype.itemsize >= 8
    a = np.minimum(np.abs(x), 6.0 if is_double else 4.0, dtype=float if is_double else np.float32)
    polynomial = np.zeros_like(a)
    for coefficient in reversed(COEFFICIENTS["double" if is_double else "float"]["erf"]):
        polynomial *= a
        polynomial += coefficient
    return np.copysign(np.expm1(-a - a * polynomial).astype(x.dtype, copy=False), x)


def is_writeable(x: Array) -> bool:
    return bool(x.flags.writeable)


def update_state(target: Array, value: Array) -> None:
    """A write that takes effect even under `grad`, where all others go to copies."""
    target[...] = value


def unpacked(tree: Any) -> Any:
    """The same arrays in new tuples, lists and dicts, with a dict for each dataclass.

    Capture knows the structure of the result, and the type of each leaf.
    """
    if isinstance(tree, np.ndarray):
        return tree
    if dataclasses.is_dataclass(tree):
        tree = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    if isinstance(tree, dict):
        return {key: unpacked(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [unpacked(item) for item in tree]
    return tuple(unpacked(item) for item in tree) if isinstance(tree, tuple) else tree


def settled(option: Any, name: str, position: int) -> Any:
    """A number that seldom changes, such as an axis. Capture makes it a guarded constant."""
    return option
