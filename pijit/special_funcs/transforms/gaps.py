"""Under a derivative, the reshapes that give a view with gaps, which `jit` leaves to NumPy.

A view cannot merge axes, so the result is a view of all the root's memory, as one line.

    x[:, ::2].reshape(-1)   ->   x.reshape(-1)[::2]
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym, product
from pijit.special_funcs.numpy import operands, views
from pijit.special_funcs.table import entry
from pijit.special_funcs.transforms.seal import is_differentiating


@entry(np.ndarray.reshape, first=True)
def reshape(b: Builder, array: Abstract, first: Abstract, /, *rest: Abstract) -> Any:
    if not is_differentiating(b) or not isinstance(array, ArrayValue) or array.type.is_contiguous:
        return NotImplemented
    try:
        with b.attempt():
            return views.reshape(b, array, first, *rest)
    except Decline:
        root = array.root
        if not root.type.is_dense or root.dtype != array.dtype:
            raise
    shape = views.reshape(b, views.in_order(b, array), first, *rest).shape
    steps = _strides(b, array, shape)
    line = views.reshaped(b, operands.permute(b, root, root.type.order), [root.size])
    axes = [() if step == 0 else (0,) for step in steps]
    return operands.view(b, line, axes, shape, [array.offset], steps, array.type.writeable)


entry(np.reshape, first=True)(lambda b, array, shape, /: reshape(b, array, shape))


def _strides(b: Builder, array: ArrayValue, shape: tuple[Sym, ...]) -> list[Sym]:
    """The old axes that share new ones have to follow each other in memory."""
    old = [axis for axis in range(array.ndim) if array.shape[axis] != 1]
    new = [axis for axis, extent in enumerate(shape) if extent != 1]
    steps, canonical = [Sym.of(0)] * len(shape), b.state.equal.canonical
    while old and new:
        counts = itertools.product(range(1, len(old) + 1), range(1, len(new) + 1))
        merged, made = next(
            (
                (old[:m], new[:n])
                for m, n in counts
                if canonical(product(array.shape[axis] for axis in old[:m]))
                == canonical(product(shape[axis] for axis in new[:n]))
            ),
            (old, new),
        )
        for slow, fast in itertools.pairwise(merged):
            with b.detailed(slow):
                reach = array.strides[fast] * array.shape[fast]
                b.same_extent(array.strides[slow], reach, "reshaping gives a view")
        step = array.strides[merged[-1]]
        for axis in reversed(made):
            steps[axis], step = step, step * shape[axis]
        old, new = old[len(merged) :], new[len(made) :]
    return steps
