"""Keeps a transformed function from changing any array that existed before it.

CPython cannot finish half a gradient, so a failed check has to make the whole call again. That is
right only if nothing has changed. Each array from outside that may be written is copied first.
"""

from __future__ import annotations

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.transforms.pen import Pen, blank
from pijit.transforms.section import Section, replace_uses
from pijit.transforms.survey import Survey

_SHARED = "it writes to an array from outside that cannot be copied first; pass it as an argument"


def isolate(section: Section) -> None:
    """Define the results of `BEGIN`, and redirect writes to foreign arrays."""
    survey, pen, begin = section.survey(), section.before, section.begin
    for given, private in zip(begin.inputs, begin.results, strict=False):
        is_laid_out = getattr(given, "strides", None) == getattr(private, "strides", ())
        if is_laid_out and not survey.is_written(private):
            axes = tuple((axis,) for axis in range(given.ndim))
            pen.node(ops.VIEW, [given, *[0] * given.ndim, *[1] * given.ndim], private, axes=axes)
        else:
            pen.fill(private, given)
    foreign = [v for node in survey.nodes for v in node.inputs if isinstance(v, ArrayValue)]
    foreign = [v for v in dict.fromkeys(map(survey.root, foreign)) if survey.is_foreign(v)]
    foreign = [array for array in foreign if array not in begin.results]
    for array in foreign:
        if writes := survey.group(array).writes:
            if _is_known_once(survey, array, foreign):
                _copy(section, survey, array)
            else:
                _refuse(section, survey, writes[0])


def _is_known_once(survey: Survey, array: ArrayValue, foreign: list[ArrayValue]) -> bool:
    """Whether no other value of the region is likely to be the same array."""
    if survey.opaque or any(other is not array and other.root is array.root for other in foreign):
        return False
    found_late = (other for other in foreign if other in survey.definer)
    return all(
        survey.home[survey.definer[other]] is survey.body  # type: ignore[index]
        for other in found_late
        if other.dtype == array.dtype
    )


def _copy(section: Section, survey: Survey, array: ArrayValue) -> None:
    definer, pen = survey.definer.get(array), Pen([], section.begin.place)
    copy: Value = pen.fill(blank(array), array)
    replace_uses(section.body, {array: copy}, definer)
    at = 0 if definer is None else section.body.nodes.index(definer) + 1
    section.body.nodes[at:at] = pen.nodes


def _refuse(section: Section, survey: Survey, write: Node) -> None:
    pen, nodes = Pen([], write.place), survey.home[write].nodes
    section.refuse(pen, _SHARED, survey.owner[write] is not None)
    at = nodes.index(write)
    nodes[at:at] = pen.nodes
