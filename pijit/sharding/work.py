"""Each array operation as loops over an index space, with a window on each of its arrays.

Any of the loops may be cut among the ranks. One that the result lacks is a reduction, so cutting it
leaves partial results to combine.

    c = a @ b   ->   loops m, n, k:   a on (m, k),  b on (k, n),  c on (m, n)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Op
from pijit.ir.symbolic import Derived, Sym
from pijit.mpi.collectives import COMBINING
from pijit.ops import arrays as ops
from pijit.ops import formulas, linalg
from pijit.sharding.sections import Section
from pijit.sharding.windows import MAX_HALO, ONE, ZERO, Axis, Window, window_of
from pijit.transforms.rules import Rules


@dataclass(frozen=True)
class Index:
    """An index array that keeps near `start + step * i`, where i is the position in one loop."""

    position: int  # among the inputs
    loop: int
    start: Sym
    step: Sym = ONE
    margin: int = 0
    wraps: bool = False


@dataclass(eq=False)
class Work:
    node: Node
    extents: list[Sym]  # of the loops
    windows: dict[int, Window]  # by position among the inputs; that of a target is first
    result: tuple[int | None, ...] = ()  # the loop of each axis of the result
    combine: Any = None  # the ufunc for partial results, if they can be combined
    indices: dict[int, Index] = field(default_factory=dict)  # by axis of the first window

    @property
    def writes(self) -> bool:
        return bool(self.node.writes)

    def following(self, axes: Sequence[int]) -> dict[int, Window]:
        """The windows, if the first follows the loops along these indexed axes."""
        windows = dict(self.windows)
        for position in axes:
            index, axis = self.indices[position], windows[0].axes[position]
            windows[0] = windows[0].shifted(
                position,
                index.start,
                extent=self.extents[index.loop],
                step=axis.step * index.step,
                loop=index.loop,
                margin=index.margin,
                wraps=index.wraps,
            )
        return windows

    def with_fixed_axis(self, along: int, source_along: int | None) -> Work:
        """A loop of one pass along an axis of the target's root, so that only its owner writes."""
        loop, windows = len(self.extents), {}
        for position, window in self.windows.items():
            axis = Axis(ONE, {0: along, 1: source_along}.get(position), ONE, loop)
            windows[position] = replace(window, axes=(axis, *window.axes))
        return replace(self, extents=[*self.extents, ONE], windows=windows)


Rule = Callable[[Section, Node], Work | None]
RULES: Rules[Op, Rule] = Rules()
rule = RULES.add


def work_of(section: Section, node: Node) -> Work | None:
    """One that may exit has none, since it would do so on some ranks only."""
    return RULES[node.op](section, node) if node.op in RULES and node.snapshot is None else None


def _windows(section: Section, node: Node) -> dict[int, Window]:
    return {
        position: window_of(value, section.has)
        for position, value in enumerate(node.inputs)
        if isinstance(value, ArrayValue)
    }


def _combining(node: Node) -> Any:
    return COMBINING.get(getattr(node.attrs.get("rule"), "name", ""))


@rule(ops.MAP, ops.IOTA)
def _elementwise(section: Section, node: Node) -> Work:
    shape = node.result.shape
    return Work(node, [*shape], _windows(section, node), tuple(range(len(shape))))


@rule(ops.ASSIGN)
def _assign(section: Section, node: Node) -> Work:
    return Work(node, [*node.inputs[0].shape], _windows(section, node))


@rule(ops.LOAD, ops.STORE)
def _element(section: Section, node: Node) -> Work:
    window = window_of(array := node.inputs[0], section.has)
    for position, index in enumerate(node.inputs[len(node.inputs) - array.ndim :]):
        window = window.shifted(position, Sym.of(index))
    return Work(node, [], {0: replace(window, axes=())})


@rule(ops.REDUCE)
def _reduce(section: Section, node: Node) -> Work | None:
    shape, axes = node.inputs[0].shape, node.attrs["axes"]
    result = [None if axis in axes else axis for axis in range(len(shape))]
    if getattr(node.result, "ndim", 0) != len(shape):
        result = [axis for axis in result if axis is not None]
    return Work(node, [*shape], _windows(section, node), tuple(result), _combining(node))


@rule(ops.SCAN)
def _scan(section: Section, node: Node) -> Work:
    shape = node.result.shape
    loops = tuple(None if axis == node.attrs["axis"] else axis for axis in range(len(shape)))
    return Work(node, [*shape], {0: _windows(section, node)[0].on(loops)}, loops)


@rule(linalg.MATMUL)
def _matmul(section: Section, node: Node) -> Work:
    *batch, rows, columns, inner = range(node.result.ndim + 1)
    left, right = _windows(section, node).values()
    windows = {0: left.on([*batch, rows, inner]), 1: right.on([*batch, inner, columns])}
    extents = [*node.result.shape, node.inputs[0].shape[-1]]
    return Work(node, extents, windows, (*batch, rows, columns), COMBINING["add"])


@rule(ops.GATHER, ops.SCATTER)
def _indexed(section: Section, node: Node) -> Work:
    windows, axes, is_read = _windows(section, node), node.attrs["axes"], node.op is ops.GATHER
    model = node.result if is_read else node.inputs[next(n for n in windows if n)]
    windows[0] = windows[0].on(axes)
    work = Work(node, [*model.shape], windows, tuple(range(model.ndim)) * is_read)
    work.combine = None if is_read else _combining(node)
    for position, index in indices_of(section, node).items():
        if is_read or not (index.margin or index.wraps):  # A rank writes only what it owns.
            work.indices[position] = index
    return work


def indices_of(section: Section, node: Node) -> dict[int, Index]:
    """Those of a gather or scatter that follow a loop, by the axis that they index."""
    indexed = [position for position, axis in enumerate(node.attrs["axes"]) if axis is None]
    window, first = window_of(node.inputs[0], section.has), len(node.inputs) - len(indexed)
    found = {at: _index(section, node, first + n, window, at) for n, at in enumerate(indexed)}
    return {position: index for position, index in found.items() if index is not None}


def _index(section: Section, node: Node, given: int, window: Window, position: int) -> Index | None:
    array, equal, axis = node.inputs[given], section.survey.equal[node], window.axes[position]
    if not isinstance(array, ArrayValue) or axis.along is None:
        return None
    counters = formulas.any_position(array)
    value = formulas.formula(array, counters)
    if value is None or any(
        not section.has(root) or section.survey.is_written(root) for root in formulas.sources(array)
    ):
        return None
    loops = [n for n, counter in enumerate(counters) if counter.plain() in value.placed()]
    if len(loops) != 1:
        return None
    counter, length = counters[loops[0]].plain(), equal.canonical(axis.extent)
    value = equal.canonical(value)
    bent = [a for a in value.atoms() if isinstance(a, Derived) and counter in a.placed()]
    if not bent:
        step, start = value.split(counter) or (ZERO, ZERO)
        return Index(given, loops[0], start, step) if (step.number or 0) > 0 else None
    turns, rest = value.split(bent[0]) or (ZERO, value)
    start = rest - counter
    if turns == length and counter not in start.placed():
        # An index is in range, so one that equals i + start modulo the length is a rotation.
        is_whole = axis.step == 1 and len(window.movers(axis.along)) == 1
        if is_whole and equal.canonical(window.root.shape[axis.along]) == length:
            start = min(
                start, start + length, start - length, key=lambda n: max(map(abs, n.bounds))
            )
            return Index(given, loops[0], start, wraps=True)
        return None
    low, high = (value - counter).bounds
    is_near = -MAX_HALO <= low <= high <= MAX_HALO
    return Index(given, loops[0], Sym.of(low), margin=high - low or 1) if is_near else None
