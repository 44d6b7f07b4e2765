"""The adjoints at one point of the reverse sweep, and how a contribution reaches them.

The adjoint of a number is a value. That of an array belongs to its root, and is a value too for as
long as it only gets whole contributions, so that it fuses like the user's own expressions. A
contribution to a part, or from inside a loop, goes to a *buffer* instead.
"""

from __future__ import annotations

from typing import Any

from pijit.ir import arrays
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node
from pijit.ir.symbolic import Equalities, Sym
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops.windows import overlapping_axes
from pijit.transforms.pen import Pen, constant, stretched_axes
from pijit.transforms.residuals import Residuals
from pijit.transforms.shadows import Shadows, adjoint_dtype


class Adjoints:
    def __init__(self, pen: Pen, shadows: Shadows, residuals: Residuals) -> None:
        self.pen, self.shadows, self.recall = pen, shadows, residuals.recall
        self.active, self.survey = shadows.active, shadows.survey
        self.equal = Equalities()  # what is known at the node in hand
        self.numbers: dict[Value, Value] = {}
        self.terms: dict[Value, Value] = {}  # not yet added to the root's buffer, if it has one
        self.buffers: dict[Value, ArrayValue] = {}

    def save(self) -> Any:
        return dict(self.numbers), dict(self.terms), dict(self.buffers)

    def restore(self, saved: Any) -> None:
        self.numbers, self.terms, self.buffers = map(dict, saved)

    def shape(self, array: ArrayValue) -> list[Any]:
        return [self.recall(self.equal.canonical(extent)) for extent in array.shape]

    def take(self, value: Any) -> Any:
        """The complete adjoint of a number or a root, where it is defined. None stands for zero."""
        if value not in self.active:
            return None
        if not isinstance(value, ArrayValue):
            return self.numbers.pop(value, None)
        if value in self.shadows.twins:
            return self.recall(self.shadows.twins[value])
        term, buffer = self.terms.pop(value, None), self.buffers.pop(value, None)
        if term is None or buffer is None:
            return buffer if term is None else term
        return self.pen.apply("add", buffer, term)

    def add(self, value: Any, adjoint: Any) -> None:
        if adjoint is None or value not in self.active:
            return
        adjoint = self.pen.cast(adjoint, adjoint_dtype(value))
        if not isinstance(value, ArrayValue):
            self._sum(self.numbers, value, adjoint)
        elif value in self.shadows.twins or not self._is_whole(value):
            self.accumulate(self.window(value), adjoint)
        else:
            root = self.survey.root(value)
            while value is not root and value.node is not None:
                adjoint, value = self._to_base(value.node, adjoint), value.node.inputs[0]
            self._sum(self.terms, root, adjoint)
            if root in self.buffers:
                self.buffer(root)  # At once, so that it joins the kernel that computes the term.

    def _sum(self, sums: dict[Value, Value], key: Value, term: Value) -> None:
        sums[key] = self.pen.apply("add", sums[key], term) if key in sums else term

    # Whole contributions

    def _is_whole(self, array: Any) -> bool:
        """Whether a view shows each element of its root, and at most repeats them."""
        root = self.survey.root(array)
        while array is not root:
            node, base = array.node, array.node.inputs[0]
            if node.op is ops.RESHAPE:
                is_whole = base.type.is_contiguous and array.type.is_contiguous
            else:
                is_whole = node.op is ops.VIEW and (_is_split(node) or self._covers(node))
            if not is_whole:
                return False
            array = base
        return True

    def _are_equal(self, first: Any, second: Any) -> bool:
        return self.equal.canonical(first) == self.equal.canonical(second)

    def _covers(self, view: Node) -> bool:
        base, result = view.inputs[0], view.result
        starts, steps = view.inputs[1 : 1 + base.ndim], view.inputs[1 + base.ndim :]
        moves = zip(view.attrs["axes"], result.shape, steps, strict=True)
        covered = []
        for along, extent, step in (move for move in moves if move[0] and move[1] != 1):
            if (
                len(along) > 1
                or Sym.of(step) != 1
                or not self._are_equal(extent, base.shape[along[0]])
            ):
                return False
            covered.append(along[0])
        wanted = [axis for axis, extent in enumerate(base.shape) if extent != 1]
        return sorted(covered) == wanted and all(Sym.of(start) == 0 for start in starts)

    def _to_base(self, view: Node, adjoint: Any) -> Any:
        pen, base, result = self.pen, view.inputs[0], view.result
        if view.op is ops.RESHAPE or not self._covers(view):
            if not isinstance(adjoint, ArrayValue):
                return adjoint
            if not adjoint.type.is_contiguous:
                adjoint = pen.copy(adjoint, adjoint.shape)
            return pen.emit(ops.RESHAPE, [adjoint], arrays.dense(base.dtype, self.shape(base)))
        axes = view.attrs["axes"]
        if repeated := [n for n, along in enumerate(axes) if not along and result.shape[n] != 1]:
            adjoint = pen.reduce(pen.full(adjoint, self.shape(result)), repeated)
        if not isinstance(adjoint, ArrayValue):
            return adjoint
        moved = {along[0]: (n,) for n, along in enumerate(axes) if along and result.shape[n] != 1}
        return pen.view(adjoint, [moved.get(n, ()) for n in range(base.ndim)], self.shape(base))

    # Buffers

    def buffer(self, root: ArrayValue) -> ArrayValue:
        """Memory that holds all of the root's adjoint so far."""
        if root in self.shadows.twins:
            return self.recall(self.shadows.twins[root])
        term = self.terms.pop(root, None)
        if root not in self.buffers:
            first = constant(0, root.dtype) if term is None else term
            self.buffers[root] = self.pen.copy(first, self.shape(root), root.type.order)
        elif term is not None:
            self.accumulate(self.buffers[root], term)
        return self.buffers[root]

    def window(self, array: Any) -> ArrayValue:
        """The part of a buffer that corresponds to a view."""
        if array is self.survey.root(array):
            return self.buffer(array)
        return self.pen.view_like(array.node, self.window(array.node.inputs[0]), self.recall)

    def accumulate(self, window: ArrayValue, adjoint: Any) -> None:
        pen = self.pen
        if repeated := stretched_axes(window):
            adjoint = pen.reduce(pen.full(adjoint, window.shape), repeated)
            window = pen.first(window, repeated)
        if not (overlapping := overlapping_axes(window)):
            return pen.assign(window, pen.apply("add", window, adjoint))
        # The axis of a window is short, and most often known to be.
        axis = min(reversed(overlapping), key=lambda n: window.shape[n].number is None)

        def add_slice(index: Sym, _: Any) -> list[Value]:
            self.accumulate(_slice(pen, window, axis, index), _slice(pen, adjoint, axis, index))
            return []

        pen.counted(window.shape[axis], [], add_slice)
        pen.nodes[-1].attrs["adds_slices"] = True  # for the engine, whose products can do it all
        return None


def _is_split(view: Node) -> bool:
    """Whether it is a reshape that only divides axes."""
    return bool(view.attrs.get("whole"))


def _slice(pen: Pen, array: Any, axis: int, index: Sym) -> Any:
    if not isinstance(array, ArrayValue):
        return array
    kept = [n for n in range(array.ndim) if n != axis]
    starts = [index if n == axis else 0 for n in range(array.ndim)]
    return pen.view(array, [(n,) for n in kept], [array.shape[n] for n in kept], starts)
