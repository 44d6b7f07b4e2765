"""Adapters for operations on tiny arrays: straight code that reads all operands, then writes."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from pijit.ge import scalars, tiles, vectors
from pijit.ge.kernels import identity
from pijit.ge.llvm import Reg
from pijit.ge.scalars import Number
from pijit.ge.tiles import Run, Tile
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Node, Op
from pijit.ir.values import Value
from pijit.lower.writer import Writer, adapter
from pijit.ops import arrays as ops
from pijit.ops import elementwise, tiny
from pijit.ops.elementwise import Dtype, Rule

Reader = Callable[[Run], Number]


def tile_of(w: Writer, array: ArrayValue) -> Tile:
    """An extent that is not a constant counts as 0; such a tile only serves for addresses."""
    shape = tuple(extent.number or 0 for extent in array.shape)
    strides = tuple(w.one(s) if s.number is None else s.number for s in array.strides)
    return Tile(w.code, array.dtype, w.data(array), shape, strides)


def _reader(w: Writer, value: Value) -> Reader:
    if isinstance(value, ArrayValue):
        return tile_of(w, value).load
    number = w.number(value)
    return functools.cache(lambda run: vectors.splat(w.code, number, run.width))


def _fill(target: Tile, element: Reader, runs: Sequence[Run] | None = None) -> None:
    computed = [(element(run), run) for run in runs or target.runs()]
    for number, run in computed:
        target.store(number, run)


def _singles(shape: Sequence[int]) -> list[Run]:
    return [Run(position) for position in tiles.positions(shape)]


def _combine(w: Writer, rule: Rule, dtype: Dtype, left: Number, right: Number) -> Number:
    return w.emitter.apply(rule, dtype, dtype, [left, right])


def _choose(w: Writer, dtype: Dtype, mask: Reg, then: Number, otherwise: Number) -> Number:
    return w.emitter.apply(elementwise.where, dtype, dtype, [then, otherwise, mask])


def _map(w: Writer, node: Node, inputs: list[Any], result: ArrayValue) -> None:
    readers = [_reader(w, value) for value in inputs[: -1 if node.attrs.get("masked") else None]]
    rule, source = node.attrs["rule"], inputs[0].type.dtype

    def element(run: Run) -> Number:
        return w.emitter.apply(rule, source, result.dtype, [read(run) for read in readers])

    _fill(tile_of(w, result), element)


def _iota(w: Writer, node: Node, inputs: list[Any], result: ArrayValue) -> None:
    start, step = map(w.one, inputs)
    target = tile_of(w, result)
    _fill(target, lambda run: start + step * run.position[0], _singles(target.shape))


def _reduce(w: Writer, node: Node, inputs: list[Any], result: Any) -> Number:
    source, rule, axes = tile_of(w, inputs[0]), node.attrs["rule"], node.attrs["axes"]
    dtype, ndim = source.dtype, len(source.shape)
    mask = _reader(w, inputs[1]) if node.attrs.get("masked") else None
    keeps_axes = getattr(result, "ndim", 0) == ndim
    kept = [axis for axis in range(ndim) if keeps_axes or axis not in axes]

    def total(run: Run) -> Number:
        choices: list[Sequence[int]] = [range(extent) for extent in source.shape]
        for axis, index in zip(kept, run.position, strict=True):
            if axis not in axes:
                choices[axis] = [index]
        along = kept[run.axis] if run.width > 1 else -1
        nothing = scalars.constant(w.code, dtype, identity(rule, dtype), run.width)
        terms = [nothing] if rule is elementwise.add else []
        for position in itertools.product(*choices):
            term = source.load(at := Run(position, along, run.width))
            terms.append(term if mask is None else _choose(w, dtype, mask(at), term, nothing))
        return functools.reduce(functools.partial(_combine, w, rule, dtype), terms)

    if not isinstance(result, ArrayValue):
        return total(Run(()))
    target, runs = tile_of(w, result), None
    if kept and source.strides[kept[-1]] == 1:
        runs = tiles.runs(target.shape, len(kept) - 1, math.prod(source.shape) > tiles.SCALAR_SIZE)
    return _fill(target, total, runs)


def _scan(w: Writer, node: Node, inputs: list[Any], result: ArrayValue) -> None:
    source, rule, axis = tile_of(w, inputs[0]), node.attrs["rule"], node.attrs["axis"]
    running: dict[tuple[int, ...], Number] = {}

    def element(run: Run) -> Number:
        line, term = run.position[:axis] + run.position[axis + 1 :], source.load(run)
        if line in running:
            term = _combine(w, rule, source.dtype, running[line], term)
        running[line] = term
        return term

    _fill(tile_of(w, result), element, _singles(source.shape))


def _locator(w: Writer, node: Node, array: ArrayValue, indices: list[Any]) -> Callable[[Run], Reg]:
    """Finds the element of `array` that a gather or scatter pairs with a position."""
    indexed, readers = tile_of(w, array), [_reader(w, value) for value in indices]

    def address(run: Run) -> Reg:
        given = (read(run) for read in readers)
        axes = node.attrs["axes"]
        return indexed.address([next(given) if a is None else run.position[a] for a in axes])

    return address


def _gather(w: Writer, node: Node, inputs: list[Any], result: ArrayValue) -> None:
    address, target = _locator(w, node, inputs[0], inputs[1:]), tile_of(w, result)
    _fill(
        target, lambda run: scalars.load(w.code, result.dtype, address(run)), _singles(target.shape)
    )


def _scatter(w: Writer, node: Node) -> None:
    array, source, *indices = node.inputs
    address, read = _locator(w, node, array, indices), _reader(w, source)
    shape = next(tile_of(w, v).shape for v in node.inputs[1:] if isinstance(v, ArrayValue))
    updates = [(address(run), read(run)) for run in _singles(shape)]
    for place, number in updates:
        if (rule := node.attrs.get("rule")) is not None:
            old = scalars.load(w.code, array.dtype, place)
            number = _combine(w, rule, array.dtype, old, number)
        scalars.store(w.code, array.dtype, number, place)


def _assign(w: Writer, node: Node) -> None:
    target, read = tile_of(w, node.inputs[0]), _reader(w, node.inputs[1])
    if not node.attrs.get("masked"):
        _fill(target, read)
        return
    # Elements outside the mask are not even written back: another thread may own them.
    mask = _reader(w, node.inputs[2])
    for run, chosen, number in [(run, mask(run), read(run)) for run in _singles(target.shape)]:
        with w.code.when(chosen):
            target.store(number, run)


_PURE: dict[Op, Callable[..., Any]] = {
    ops.MAP: _map,
    ops.IOTA: _iota,
    ops.REDUCE: _reduce,
    ops.SCAN: _scan,
    ops.GATHER: _gather,
}


def operands_of(node: Node) -> list[Any]:
    """The inputs of a node whose arrays are allocated beforehand, without those arrays."""
    made = sum(isinstance(value, ArrayValue) for value in node.attrs["outputs"])
    return node.inputs[: len(node.inputs) - made]


@adapter(tiny.UNROLLED)
def unrolled(w: Writer, node: Node) -> Any:
    return _PURE[node.attrs["op"]](w, node, operands_of(node), *node.attrs["outputs"])


@adapter(tiny.UNROLLED_UPDATE)
def update(w: Writer, node: Node) -> None:
    (_assign if node.attrs["op"] is ops.ASSIGN else _scatter)(w, node)


def _is_explained(w: Writer, dtype: Dtype, result: Reg, operands: list[Reg]) -> Reg:
    def test(rule: Rule, numbers: list[Reg]) -> Reg:
        found: list[Reg] = [rule.scalar(w.emitter, dtype, number) for number in numbers]
        return functools.reduce(operator.or_, found)

    stays_infinite = test(elementwise.isinf, [result]) & test(elementwise.isinf, operands)
    return test(elementwise.isfinite, [result]) | test(elementwise.isnan, operands) | stays_infinite


@adapter(tiny.ALL_FINITE)
def all_finite(w: Writer, node: Node) -> None:
    tile, readers = tile_of(w, node.inputs[0]), [_reader(w, value) for value in node.inputs[1:]]
    if not readers:
        w.check(tiles.all_finite(w.code, [tile.load(run) for run in tile.runs()]), node)
        return
    warns = w.code.const("i1", False)
    for run in tile.runs():
        fine = _is_explained(w, tile.dtype, tile.load(run), [read(run) for read in readers])
        warns |= w.code.any(~fine)
    w.check(~warns, node)
