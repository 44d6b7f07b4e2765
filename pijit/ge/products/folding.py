"""Turns the layouts of a product's operands into three indices each: batch, lines and terms.

A batch axis that one of the three lacks becomes part of the matrices, so that one large product
replaces many small ones.

    x[s, m, k] @ w[k, n]   ->   x[(s, m), k] @ w[k, n]
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from pijit.ge.products.regrouping import Index, Irregular, Layout, Regrouper, repeated
from pijit.ir.symbolic import product


class Matrices(NamedTuple):
    """An operand of a product. The `lines` and `terms` of a result are its rows and columns."""

    batch: Index
    lines: Index
    terms: Index


def fold(regrouper: Regrouper, left: Layout, right: Layout, result: Layout) -> list[Matrices]:
    """Where the result overlaps itself, threads can only share a batch, so one is kept or made."""
    a, b, c = (Matrices([], [], []) for _ in range(3))
    overlaps = any(axis.overlaps for index in result for axis in index)
    for mine, its, made in zip(left[:-2], right[:-2], result[:-2], strict=True):
        if _is_repeated(made):
            a.terms.extend(mine)
            b.terms.extend(its)
        elif _is_repeated(its) and not overlaps:
            a.lines.extend(mine)
            c.lines.extend(made)
        elif _is_repeated(mine) and not overlaps:
            b.lines.extend(its)
            c.terms.extend(made)
        else:
            for operand, index in (a, mine), (b, its), (c, made):
                operand.batch.extend(index)
    for operand, (lines, terms) in (a, left[-2:]), (b, right[-2:][::-1]), (c, result[-2:]):
        operand.lines.extend(lines)
        operand.terms.extend(terms)
    for own, other, lines in ((a, b, c.lines), (b, a, c.terms)) if overlaps else ():
        with contextlib.suppress(Irregular):
            # The overlapping axes of a window are known to be short. Those of the images are not.
            if all(axis.extent.number for axis in lines if axis.overlaps):
                _part_overlaps(regrouper, own.lines, lines)
            elif not c.batch and not lines[0].overlaps:
                rest = product(axis.extent for axis in lines[1:])
                outer, own.lines[:] = regrouper.regrouped([own.lines], [lines[0].extent, rest])
                own.batch.extend(outer)
                other.batch.extend(repeated(lines[0].extent))
                c.batch.append(lines.pop(0))
    return [a, b, c]


def _part_overlaps(regrouper: Regrouper, own: Index, lines: Index) -> None:
    """Walk a window's own axes outermost, since a load from what was just stored would stall."""
    parts = regrouper.regrouped([own], [axis.extent for axis in lines])
    order = sorted(range(len(lines)), key=lambda position: not lines[position].overlaps)
    own[:], lines[:] = [axis for n in order for axis in parts[n]], [lines[n] for n in order]


def _is_repeated(index: Index) -> bool:
    return bool(index) and all(axis.stride == 0 for axis in index)
