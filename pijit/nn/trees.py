"""Walks the structures that hold parameters: arrays in tuples, lists and dicts, nested in any way.

Capture inlines the recursion, so a compiled step has one statement for each array.

    matched("sgd", {"w": g}, ({"w": w},))    # [(g, w)]
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.nn.arguments import Array, check_shape

Tree = Any


def zeros_like(params: Tree) -> Tree:
    """The state with which an optimiser starts: zeros, in the structure of `params`."""
    if isinstance(params, dict):
        return {key: zeros_like(item) for key, item in params.items()}
    if isinstance(params, list):
        return [zeros_like(item) for item in params]
    if isinstance(params, tuple):
        return tuple([zeros_like(item) for item in params])
    return np.zeros_like(params)


def matched(op: str, grads: Tree, written: tuple[Tree, ...]) -> list[tuple[Array, ...]]:
    """A row `(gradient, parameter, *state)` for each array whose gradient is not None."""
    if grads is None:
        return []
    if not isinstance(grads, (dict, tuple, list)):
        for array in written:
            if not isinstance(array, np.ndarray) or array.dtype.kind in "biu":
                raise TypeError(f"{op}: parameters and their state must be arrays of floats")
            check_shape(op, "a parameter or its state, like its gradient,", array, np.shape(grads))
        return [(grads,) + written]
    is_dict = isinstance(grads, dict)
    for tree in written:
        if not isinstance(tree, dict if is_dict else (tuple, list)) or len(tree) != len(grads):
            raise ValueError(f"{op}: parameters, gradients and state must have the same structure")
    rows: list[tuple[Array, ...]] = []
    for key in grads if is_dict else range(len(grads)):
        rows += matched(op, grads[key], tuple([tree[key] for tree in written]))
    return rows
