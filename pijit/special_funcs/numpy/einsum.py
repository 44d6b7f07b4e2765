"""`np.einsum`, as a chain of contractions of two operands at a time.

The pair with the smallest result goes first. It becomes a matrix product if both of its operands
have axes of their own, and otherwise a sum of products, which fuses with what is around it.

    "ni,ij,nj->n"    ->    "ni,ij->nj" by `matmul`, then "nj,nj->n" by `reduce`
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract, Decline
from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Sym, product
from pijit.ir.values import FALSE, TRUE, Constant
from pijit.ops import arrays as ops
from pijit.ops import elementwise, tiny
from pijit.special_funcs.numpy import operands, products, views
from pijit.special_funcs.table import entry
from pijit.special_funcs.transforms.seal import is_sealed

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_BROADCAST = "01234567"  # the labels of the axes that an ellipsis stands for, from the right
_PATHS = (TRUE, Constant("greedy"), Constant("optimal"))
_LONG = 1000  # what an extent that is not known counts for


class Term(NamedTuple):
    """An array, or a number, with one label for each axis. No label is repeated."""

    value: Any
    labels: str


def _spelled(text: str, ndim: int | None, widest: int = 0) -> str:
    """The labels of an operand with `ndim` axes, or else of the result."""
    if (found := _TERM.fullmatch(text)) is None:
        raise Decline("the subscripts are not valid")
    before, ellipsis, after = found.groups()
    spare = widest if ndim is None else ndim - len(before + after)
    if not 0 <= spare <= len(_BROADCAST) or (spare and not ellipsis):
        raise Decline("the subscripts do not fit the operands")
    return before + _BROADCAST[:spare][::-1] + after


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    left, arrow, right = subscripts.partition("->")
    texts = [re.sub(r"(?<!\.) | (?!\.)", "", text) for text in (*left.split(","), right)]
    if len(texts) != len(ranks) + 1:
        raise Decline("the subscripts do not fit the operands")
    inputs = list(map(_spelled, texts, ranks))
    every = "".join(inputs)
    if not arrow:
        single = sorted(label for label in every if label.isalpha() and every.count(label) == 1)
        texts[-1] = "..." + "".join(single)
    output = _spelled(texts[-1], None, len(set(every) & set(_BROADCAST)))
    if len(set(output)) < len(output) or not set(output) <= set(every):
        raise Decline("the subscripts of the result are not valid")
    return inputs, output


class _Contraction:
    def __init__(self, b: Builder, given: Sequence[ArrayValue], inputs: Sequence[str]) -> None:
        self.b = b
        self.extents: dict[str, Sym] = {}
        for array, labels in zip(given, inputs, strict=True):
            for label, extent in zip(labels, array.shape, strict=True):
                b.same_extent(array.shape[labels.index(label)], extent, "raise")
                known = self.extents.setdefault(label, extent)
                if known != 1 and extent != 1:
                    b.same_extent(known, extent)
                if known == 1 or (known.number is None and extent != 1):
                    self.extents[label] = extent
        self.terms = []
        for array, labels in zip(given, inputs, strict=True):
            # An axis that is stretched is as good as absent.
            pairs = zip(labels, array.shape, strict=True)
            own = "".join({label: None for label, n in pairs if n != 1 or self.extents[label] == 1})
            self.terms.append(Term(self.spread(Term(array, labels), own), own))

    def shape(self, labels: str) -> list[Sym]:
        return [self.extents[label] for label in labels]

    def size(self, labels: str) -> int:
        return math.prod(extent.number or _LONG for extent in self.shape(labels))

    def spread(self, term: Term, labels: str) -> Any:
        """A view of a term whose axes have these labels."""
        if not isinstance(term.value, ArrayValue):
            return term.value
        axes = [tuple(n for n, own in enumerate(term.labels) if own == label) for label in labels]
        return operands.view(self.b, term.value, axes, self.shape(labels))

    def result_order(self, output: str) -> list[int]:
        space = output + "".join(sorted(self.extents.keys() - set(output)))
        spread = [self.spread(term, space) for term in self.terms]
        return [n for n in operands.result_order(spread, len(space)) if n < len(output)]

    def fused(self, terms: Sequence[Term], kept: str, order: Sequence[int] | None = None) -> Term:
        summed = [label for label in _labels(terms) if label not in kept]
        space = kept + "".join(summed)
        factors = [self.spread(term, space) for term in terms]
        factors.sort(key=lambda factor: not isinstance(factor, ArrayValue))
        loops = operands.result_order(factors, len(space))
        if order is None:
            order = [axis for axis in loops if axis < len(kept)]
        axes = tuple(range(len(kept), len(space)))
        value: Any
        if not space:
            value = self.b.scalar(elementwise.multiply, factors[0].type, *factors)
        else:
            walk = loops if axes else order
            value = products.sum_of_products(self.b, factors, axes, None, walk, order)
        if not axes and value.type.dtype.kind in "fc":
            # NumPy adds even a single product to zero, which makes -0.0 positive.
            value = self.plus_zero(value)
        return Term(value, kept)

    def plus_zero(self, value: Any) -> Any:
        kind = value.type
        inputs = [value, Constant(kind.dtype.type(0))]
        if not isinstance(value, ArrayValue):
            return self.b.scalar(elementwise.add, kind, *inputs)
        return operands.new_array(
            self.b, ops.MAP, inputs, kind.dtype, value.shape, kind.order, rule=elementwise.add
        )

    def pair(self, x: Term, y: Term, needed: str) -> Term | None:
        """The contraction of two terms as a matrix product, if it suits one."""
        shared = [label for label in x.labels if label in y.labels]
        batch = "".join(label for label in shared if label in needed)
        inner = "".join(label for label in shared if label not in needed)
        rows, columns = ("".join(c for c in term.labels if c not in shared) for term in (x, y))
        are_tiny = max(self.size(rows + inner), self.size(inner + columns)) <= tiny.MAX_ELEMENTS
        if not inner or not (rows and columns or (rows or columns) and batch and are_tiny):
            return None

        def matrices(term: Term, first: str, second: str) -> ArrayValue:
            shape = [*self.shape(batch), product(self.shape(first)), product(self.shape(second))]
            return products.reshape(self.b, self.spread(term, batch + first + second), shape)

        result = products.matrix_product(
            self.b, matrices(x, rows, inner), matrices(y, inner, columns), None
        )
        labels = batch + rows + columns
        if len(rows) != 1 or len(columns) != 1:
            result = products.reshape(self.b, result, self.shape(labels))
        return Term(result, labels)

    def others(self, chosen: Sequence[Term]) -> list[Term]:
        return [term for term in self.terms if all(term is not each for each in chosen)]

    def kept(self, chosen: Sequence[Term], output: str) -> str:
        """The labels of some terms that outlive their contraction."""
        needed = output + _labels(self.others(chosen))
        return "".join(label for label in _labels(chosen) if label in needed)

    def run(self, output: str) -> Any:
        order = self.result_order(output)
        if self.size("".join(self.extents)) <= tiny.MAX_ELEMENTS or len(self.terms) == 1:
            return self.fused(self.terms, output, order).value
        for position, term in enumerate(self.terms):
            if (kept := self.kept([term], output)) != term.labels:
                self.terms[position] = self.fused([term], kept)
        while len(self.terms) > 1:
            pairs = itertools.combinations(self.terms, 2)
            chosen = min(pairs, key=lambda pair: self.size(self.kept(pair, output)))
            kept, rest = self.kept(chosen, output), self.others(chosen)
            if (made := self.pair(*chosen, kept)) is None:
                if not rest:
                    return self.fused(chosen, output, order).value
                made = self.fused(chosen, kept)
            self.terms = [*rest, made]
        (last,) = self.terms
        is_ready = last.labels == output and list(last.value.type.order) == order
        if is_ready and last.value.root is last.value:
            return last.value
        return views.in_order(self.b, self.spread(last, output), order)


def _labels(terms: Sequence[Term]) -> str:
    return "".join(dict.fromkeys(label for term in terms for label in term.labels))


@entry(np.einsum)
def einsum(
    b: Builder, subscripts: Abstract, /, *given: Abstract, optimize: Abstract = FALSE
) -> Any:
    if b.type_of(subscripts).cls is not str or not given:
        return NotImplemented
    # With a path, NumPy's layout and warnings depend on it. Neither shows under a transform.
    if optimize != FALSE and not (optimize in _PATHS and is_sealed(b)):
        return NotImplemented
    factors = products.common(b, *given)
    inputs, output = _parse(b.constant(subscripts, "the subscripts"), [x.ndim for x in factors])
    contraction = _Contraction(b, factors, inputs)
    if not all(term.labels for term in contraction.terms):
        raise Decline("an operand is stretched along all of its axes")
    if len(factors) == 1 and len(output) == len(contraction.extents):
        return contraction.spread(contraction.terms[0], output)
    return contraction.run(output)
