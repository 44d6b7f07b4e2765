"""Proves that no pass of a loop touches an element that another pass writes.

Two uses of an array are kept apart by some axis, or by their flat order: either each pass has its
own positions along it, or the two never meet on it.

    a[i, j] = a[i, j - 1]   (for i)      a[i, j] -= a[k, j]   (for i in range(k + 1, n))
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pijit.ge.kernels import COUNTERS, Kernel
from pijit.ge.passes.counted import Counted, offset_of
from pijit.ir import types
from pijit.ir.arrays import ArrayValue, position_in_base
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.values import Value
from pijit.ops import arrays

Positions = tuple[Sym | None, ...]  # along each axis of the root, and then in flat order


def index_of(node: Node) -> list[Value]:
    return node.inputs[1 + (node.op is arrays.STORE) :]


class Use(NamedTuple):
    root: ArrayValue
    positions: Positions
    stores: bool


def element_use(node: Node) -> Use:
    return Use(node.inputs[0].root, _positions(node), node.op is arrays.STORE)


def kernel_uses(loop: Counted, kernel: Kernel) -> Iterator[Use]:
    """Each of its loops counts as one inside the user's."""
    in_memory = kernel.arrays()
    for statement in kernel.statements:
        own = {}
        for shared, extent in zip(COUNTERS, statement.domain, strict=False):
            counter = own[shared] = Value(types.INT)
            counter.span, counter.limits = (Sym.of(0), extent - 1), (0, max(extent.bounds[1], 0))
        loop.local.update(own.values())
        updates = [statement.target] if statement.rule or statement.mask else []
        for number, access in enumerate([statement.target, *statement.reads, *updates]):
            if isinstance(root := access.root, ArrayValue) and root in in_memory:
                is_flat = access.dtype == root.dtype and not access.strides
                positions = (
                    at and at.substitute(lambda atom, own=own: own.get(atom, atom))  # type: ignore[misc]
                    for at in (*access.index, access.offset if is_flat else None)
                )
                yield Use(root, tuple(positions), number == 0)


def independence(loop: Counted, uses: Sequence[Use]) -> list[Sym] | None:
    """For the uses of one root: the numbers that must turn out not to be zero for the passes to be
    independent, or None if they may not be."""
    sizes = zip(uses[0].root.type.steps, uses[0].root.type.shape, strict=True)
    if any(step == types.ZERO and extent != 1 for step, extent in sizes):
        return None
    used = dict.fromkeys(use.positions for use in uses)
    written = dict.fromkeys(use.positions for use in uses if use.stores)
    gaps = []
    for first, second in ((first, second) for first in written for second in used):
        pairs = [(a, b) for a, b in zip(first, second, strict=True) if a and b]
        if any(_separates(loop, *pair) or _never_meet(loop, *pair) for pair in pairs):
            continue
        fixed = (a - b for a, b in pairs if a != b and all(map(loop.is_invariant, (a, b))))
        if (gap := next(fixed, None)) is None:
            return None
        gaps.append(gap)
    return list(dict.fromkeys(gaps))


def _positions(node: Node) -> Positions:
    array: ArrayValue = node.inputs[0]
    root, index = array.root, [Sym.of(each) for each in index_of(node)]
    flat = offset_of(array, index_of(node)) if array.dtype == root.dtype else None
    while (view := array.node) is not None and view.op.is_view:
        if view.op is arrays.RESHAPE:
            return *[None] * root.ndim, flat
        if view.op is arrays.VIEW:
            index = position_in_base(view, index)
        array = view.inputs[0]
    return *index, flat


def _separates(loop: Counted, first: Sym, second: Sym) -> bool:
    """Whether each pass has its own positions."""
    for counter in loop.counters():
        mine, its = first.split(counter), second.split(counter)
        if mine is None or its is None or mine[0] != its[0]:
            continue
        slope, rests = mine[0], (mine[1], its[1])
        if slope == 0 or not loop.is_invariant(slope):
            continue
        if slope.number is not None and all(map(loop.is_invariant, rests)):
            stride = slope.number * loop.steps[counter.node.inputs[0]]
            if (gap := (rests[0] - rests[1]).number) is not None and (not gap or gap % stride):
                return True
        if all(rest.at_least(0) and slope.at_least(rest + 1) for rest in rests):
            return True
    return False


def _never_meet(loop: Counted, first: Sym, second: Sym) -> bool:
    if not (loop.is_invariant(first) or loop.is_invariant(second)):
        return False
    return first.at_least(second + 1) or second.at_least(first + 1)
