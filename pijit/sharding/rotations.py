"""Turns the derivative of `np.roll` into a roll the other way.

Reverse mode adds through the roll's indices, which would make each rank write to its neighbours.
Reading from them instead only needs a halo.

    scatter<add> target, g, (i - 1) % n   ->   target += gather g, (i + 1) % n
"""

from __future__ import annotations

from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT
from pijit.ops import arrays as ops
from pijit.ops.elementwise import RULES
from pijit.sharding.sections import Section
from pijit.sharding.work import indices_of
from pijit.transforms.pen import Pen, blank


def invert_rotations(section: Section) -> None:
    found = {node: _inverted(section, node) for node in section.nodes if node.op is ops.SCATTER}
    if any(found.values()):
        for region in section.body.regions():
            region.nodes = [each for node in region.nodes for each in found.get(node) or [node]]
        section.look_again()


def _inverted(section: Section, node: Node) -> list[Node] | None:
    (target, source, *_), axes = node.inputs, node.attrs["axes"]
    indices, canonical = indices_of(section, node), section.survey.equal[node].canonical
    is_sum = node.attrs["rule"] is RULES["add"] and "warns" not in node.attrs
    if not is_sum or not isinstance(source, ArrayValue) or node.snapshot is not None:
        return None
    if [*map(canonical, source.shape)] != [*map(canonical, target.shape)]:
        return None
    pen, inverses = Pen([], node.place), []
    for position, loop in enumerate(axes):
        if loop == position:
            continue
        index, length = indices.get(position), canonical(target.shape[position])
        if index is None or not index.wraps or index.loop != position:
            return None
        back = index.start if index.start.at_least(0) else index.start + length
        if not (back.at_least(0) and length.at_least(back)):
            return None
        along = [(0,) if axis == position else () for axis in range(target.ndim)]
        inverses.append(pen.view(_rotation(pen, back, length), along, target.shape))
    rolled = pen.emit(ops.GATHER, [source, *inverses], blank(source), axes=axes, whole=True)
    pen.assign(target, pen.apply("add", target, rolled))
    return pen.nodes


def _rotation(pen: Pen, back: Sym, length: Sym) -> ArrayValue:
    """`(i - back) % length` as a formula, for `0 <= back <= length`."""
    shifted = pen.emit(ops.IOTA, [-back, 1], arrays.dense(INT.dtype, [length]))
    is_negative = pen.apply("minimum", pen.apply("maximum", pen.apply("negative", shifted), 0), 1)
    turn = pen.map(RULES["multiply"], INT.dtype, is_negative, length.plain())
    return pen.apply("add", shifted, turn)
