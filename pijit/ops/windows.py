"""Which axes of a view show the same elements as others, as those of a sliding window do.

Axes that move along one axis of the root are apart if each step clears all that the finer ones
cover. So the windows of a pool, whose stride is their size, do not overlap.

    x[i + k] for k < 3      overlaps;      x[3 * i + k] for k < 3      does not
"""

from __future__ import annotations

import itertools

from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym
from pijit.ops import arrays as ops

_MAX_SHARING = 4  # axes along one of the root, whose orders are all tried
Moves = dict[int, Sym]  # for each axis of a view, its step along one axis of the root


def overlapping_axes(window: ArrayValue) -> list[int]:
    """Without these axes, no two positions are one element, unless an axis is only repeated."""
    shape = window.shape
    moves: list[Moves] = [{n: Sym.of(1)} if shape[n] != 1 else {} for n in range(window.ndim)]
    while (node := window.node) is not None and node.op is ops.VIEW:
        window = node.inputs[0]
        inner: list[Moves] = [{} for _ in window.shape]
        steps = node.inputs[1 + window.ndim :]
        for along, step, found in zip(node.attrs["axes"], steps, moves, strict=True):
            for axis, (own, distance) in itertools.product(along, found.items()):
                inner[axis][own] = inner[axis].get(own, Sym.of(0)) + distance * step
        moves = inner
    return sorted({axis for each in moves if not _are_apart(each, shape) for axis in each})


def _are_apart(moves: Moves, shape: tuple[Sym, ...]) -> bool:
    if not 1 < len(moves) <= _MAX_SHARING:
        return len(moves) <= 1
    sizes = {axis: -step if (step.number or 0) < 0 else step for axis, step in moves.items()}
    return all(size.at_least(0) for size in sizes.values()) and any(
        all(sizes[b].at_least(sizes[a] * shape[a]) for a, b in itertools.pairwise(order))
        for order in itertools.permutations(moves)
    )
