"""Finds the `weights` of `grad` among the arrays that a function reads from outside.

An array is a weight if it is the very same object. Where capture has seen only one object, a guard
checks that nothing has changed. Elsewhere, as in a loop over layers, each read is compared.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.ir import arrays, types
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Region
from pijit.ir.types import BOOL, Object
from pijit.ir.values import Value
from pijit.ops import control, objects
from pijit.transforms.pen import Pen
from pijit.transforms.section import Section, replace_uses


def redirect_weights(section: Section) -> None:
    begin, survey = section.begin, section.survey()
    if not (count := begin.attrs.get("weights")):
        return
    watched, site = begin.attrs["watched"], begin.attrs["site"]
    weights = list(zip(begin.inputs[:watched], section.watched, strict=True))[-count:]
    read = [v for node in survey.nodes for v in node.inputs if isinstance(v, ArrayValue)]
    for array in dict.fromkeys(map(survey.root, read)):
        if array in begin.results or not survey.is_foreign(array):
            continue
        alike = [n for n, (given, _) in enumerate(weights) if _may_be(array, given)]
        if not alike:
            continue
        definer, pen = survey.definer.get(array), Pen([], begin.place)
        if definer is not None and survey.owner[definer] is not None:
            section.refuse(pen, "a recursive function reads arrays that may be weights", True)
            found = array
        elif array not in begin.attrs["expected"] or site.misses > 1 or site.failures:
            found = _chosen(section, pen, array, [weights[n] for n in alike])
        else:
            found = _guarded(section, pen, array, weights, alike)
        replace_uses(section.body, {array: found}, definer)
        nodes = section.body.nodes if definer is None else survey.home[definer].nodes
        at = 0 if definer is None else nodes.index(definer) + 1
        nodes[at:at] = pen.nodes


def _may_be(array: ArrayValue, weight: ArrayValue) -> bool:
    if (array.dtype, array.ndim) != (weight.dtype, weight.ndim):
        return False
    pairs = zip(array.type.shape, weight.type.shape, strict=True)
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _is_same(pen: Pen, first: Value, second: Value) -> Value:
    boxes = [pen.emit(objects.BOX, [each], Value(Object(np.ndarray))) for each in (first, second)]
    return pen.emit(objects.IS, boxes, Value(BOOL))


def _guarded(section: Section, pen: Pen, array: Any, weights: Any, alike: list[int]) -> Value:
    found, begin = array, section.begin
    for n in reversed(alike):
        given, private = weights[n]
        holds = _is_same(pen, array, given)
        if n in begin.attrs["expected"][array]:
            found = _reshaped(pen, private, array)
        else:
            holds = pen.apply("invert", holds)
        pen.node(
            control.CHECK, [holds], site=begin.attrs["site"], guard=True
        ).snapshot = begin.snapshot
    return found


def _reshaped(pen: Pen, weight: ArrayValue, array: ArrayValue) -> ArrayValue:
    """The weight under the extents by which the code knows it."""
    return pen.view(weight, [(axis,) for axis in range(array.ndim)], array.shape)


def _chosen(section: Section, pen: Pen, array: ArrayValue, weights: Any) -> Value:
    block = Node(control.BLOCK, [], [arrays.fresh(array.type, array.shape)], pen.place)
    block.region = Region()
    with pen.inside(block.body.nodes):
        for given, private in weights:
            with pen.inside(pen.when(_is_same(pen, array, given))):
                found = _reshaped(pen, private, array)
                if not types.fits(found.type, array.type):
                    section.refuse(pen, "a weight has to be contiguous", False)
                    found = array
                pen.node(control.JUMP, [found], target=block)
        pen.node(control.JUMP, [array], target=block)
    pen.nodes.append(block)
    return block.result
