"""Walks the structures that hold parameters: nested tuples, lists, dicts and dataclasses.

Capture inlines the recursion, so a compiled step has one statement for each array.

    matched("sgd", {"w": g}, ({"w": w},))    # [(g, w)]
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.nn.arguments import Array, check_updatable, floats
from pijit.nn.special import unpacked

Tree = Any


def zeros_like(params: Tree) -> Tree:
    """The state with which an optimiser starts: zeros, in the structure of `params`."""
    return _zeros_like(unpacked(params))


def _zeros_like(params: Tree) -> Tree:
    if isinstance(params, dict):
        return {key: _zeros_like(item) for key, item in params.items()}
    if isinstance(params, list):
        return [_zeros_like(item) for item in params]
    if isinstance(params, tuple):
        return tuple([_zeros_like(item) for item in params])
    return None if params is None else np.zeros_like(params)


def matched(op: str, grads: Tree, written: tuple[Tree, ...]) -> list[tuple[Array, ...]]:
    """A row `(gradient, parameter, *state)` for each array whose gradient is not None."""
    return _matched(op, unpacked(grads), unpacked(written))


def _matched(op: str, grads: Tree, written: tuple[Tree, ...]) -> list[tuple[Array, ...]]:
    if grads is None:
        return []
    if not isinstance(grads, (dict, tuple, list)):
        grads = floats(op, grads)
        for array in written:
            check_updatable(op, "a parameter or its state", array, grads.shape)
        return [(grads,) + written]
    is_dict = isinstance(grads, dict)
    for tree in written:
        if not isinstance(tree, dict if is_dict else (tuple, list)) or len(tree) != len(grads):
            raise ValueError(f"{op}: parameters, gradients and state must have the same structure")
    rows: list[tuple[Array, ...]] = []
    for key in grads if is_dict else range(len(grads)):
        for tree in written:
            if is_dict and key not in tree:
                raise ValueError(
                    f"{op}: there is a gradient for {key!r}, but no parameter or state"
                )
        rows += _matched(op, grads[key], tuple([tree[key] for tree in written]))
    return rows
