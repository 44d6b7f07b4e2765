"""Arrays without mutation: a buffer's tensor is replaced at each store, and a view is a recipe.

    y = x[1:].T;  y[0] = 0    ->    x = Concat(x[:1], Concat(zeros, x[1:, 1:], axis=1))

Where paths join, an array may be one of several buffers. It gets a new buffer that lists those as
`aliases`, and an `identity` that says which it is. A store to one then updates the others on that
condition. If only parts may be shared, it makes them `Lost`, so no stale value is ever exported.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pijit.ir.arrays import dense_strides
from pijit.ir.graph import Node, Place
from pijit.ir.symbolic import Sym, product
from pijit.onnx import extents, shaping
from pijit.onnx.tensors import INT64, ONE, Builder, Dtype, Shape, Tensor

_ZERO = Sym.of(0)
serials = itertools.count()


@dataclass(frozen=True)
class Lost:
    """A value that a model cannot hold. Unrolling `loop`, if there is one, might help."""

    reason: str
    place: Place | None = field(default=None, compare=False)
    loop: Node | None = field(default=None, compare=False)


class IsLost(Exception):
    def __init__(self, lost: Lost) -> None:
        self.lost = lost


class Cell:
    """Something that can change. It holds `initial` unless the memory says otherwise."""

    def __init__(self, initial: Any) -> None:
        self.initial, self.serial = initial, next(serials)
        self.aliases: set[Cell] = set()
        self.loop: Node | None = None  # the loop because of which it has aliases

    def may_be(self, other: Cell) -> None:
        self.aliases.add(other)
        other.aliases.add(self)


class Buffer(Cell):
    def __init__(self, initial: Tensor, shape: Shape) -> None:
        super().__init__(initial)
        self.dtype, self.shape = initial.dtype, shape
        m = initial.builder
        # In the body of a `Loop`, one buffer stands for the arrays of all passes.
        is_one = all(scope.loop is None for scope in m.scope.chain())
        # A serial, or -1 for any of those. None if it may be only a part of another.
        self.identity: Tensor | int | None = self.serial if is_one else -1
        self.outside: Any = None  # the user's array, if it existed before the call
        # Conditions without which NumPy would have made a view of it, or it as a view.
        self.apart_if: list[Tensor] = []


class Memory(dict[Cell, Any]):
    def __missing__(self, cell: Cell) -> Any:
        return cell.initial

    def read(self, cell: Cell) -> Any:
        if isinstance(held := self[cell], Lost):
            raise IsLost(held)
        return held


@dataclass(frozen=True)
class Reshaped:
    source: View
    shape: Shape


@dataclass(frozen=True)
class View:
    """Position `i` of it is `starts + sum(i[n] * moves[n])` of its base."""

    base: Buffer | Reshaped
    shape: Shape
    starts: Shape
    moves: tuple[Shape, ...]

    @property
    def buffer(self) -> Buffer:
        return self.base if isinstance(self.base, Buffer) else self.base.source.buffer

    @property
    def dtype(self) -> Dtype:
        return self.buffer.dtype

    def polynomials(self) -> list[Sym]:
        inner = self.base.source.polynomials() if isinstance(self.base, Reshaped) else []
        return [*self.shape, *self.starts, *itertools.chain(*self.moves), *self.base.shape, *inner]

    def select(self, starts: Sequence[Sym], moves: Sequence[Shape], shape: Sequence[Sym]) -> View:
        """A view of this one."""

        def mapped(vector: Sequence[Sym], origin: Shape) -> Shape:
            for amount, move in zip(vector, self.moves, strict=True):
                if amount != 0:
                    origin = tuple(at + amount * by for at, by in zip(origin, move, strict=True))
            return origin

        still = (_ZERO,) * len(self.starts)
        steps = tuple(mapped(move, still) for move in moves)
        return View(self.base, tuple(shape), mapped(starts, self.starts), steps)

    def permuted(self, order: Sequence[int]) -> View:
        shape, moves = (tuple(each[axis] for axis in order) for each in (self.shape, self.moves))
        return View(self.base, shape, self.starts, moves)  # type: ignore[arg-type]

    def users(self, axis: int) -> list[int]:
        """Its own axes that move along an axis of the base."""
        return [n for n, move in enumerate(self.moves) if move[axis] != 0 and self.shape[n] != 1]

    def run(self, axis: int) -> tuple[list[int], Sym, Sym] | None:
        """If the positions along an axis of the base are evenly spaced: the axes that count them,
        slowest first, their number, and the step."""
        users = self.users(axis)
        for order in itertools.permutations(users):
            pairs = itertools.pairwise(order)
            if all(self.moves[a][axis] == self.moves[b][axis] * self.shape[b] for a, b in pairs):
                step = self.moves[order[-1]][axis] if order else ONE
                return list(order), product(self.shape[n] for n in order), step
        return None


def whole(base: Buffer | Reshaped) -> View:
    axes = range(len(base.shape))
    moves = tuple(tuple(ONE if n == axis else _ZERO for n in axes) for axis in axes)
    return View(base, base.shape, (_ZERO,) * len(axes), moves)


def new_array(content: Tensor, shape: Sequence[Sym] | None = None) -> View:
    return whole(Buffer(content, content.shape if shape is None else tuple(shape)))


def read(memory: Memory, view: View) -> Tensor:
    """The elements as a compact tensor, which may lack leading axes if it has only one."""
    return _selected(_content(memory, view.base), view)


def read_full(memory: Memory, view: View) -> Tensor:
    return shaping.expand(read(memory, view), view.shape)


def _content(memory: Memory, base: Buffer | Reshaped) -> Tensor:
    if isinstance(base, Buffer):
        return memory.read(base)  # type: ignore[no-any-return]
    if shaping.is_uniform(source := read(memory, base.source)):
        return shaping.reshape(source, ())
    return shaping.reshape(shaping.expand(source, base.source.shape), base.shape)


def _selected(x: Tensor, view: View) -> Tensor:
    if shaping.is_uniform(x):
        return shaping.reshape(x, ())
    if view == whole(view.base):
        return shaping.with_rank(x, len(view.shape))
    m, x = x.builder, shaping.with_rank(x, len(view.starts))
    labels: list[Any] = []
    for axis, start in enumerate(view.starts):
        at, users = len(labels), view.users(axis)
        if x.shape[at] == 1:
            labels.append(None)
        elif not users and start.number is None:
            x = shaping.take(x, at, extents.scalar(m, start))
        elif (run := view.run(axis)) is not None:
            order, length, step = run
            x = shaping.cut(x, at, start, length, step)
            if len(order) > 1:
                parts = [view.shape[n] for n in order]
                x = shaping.reshape(x, [*x.shape[:at], *parts, *x.shape[at + 1 :]])
            labels += order or [None]
        else:
            x = shaping.take(x, at, _positions(m, view, users, start, [*zip(*view.moves)][axis]))  # noqa: B905
            labels += users
    return shaping.arrange(x, labels, range(len(view.shape)))


def _positions(
    m: Builder, view: View, axes: Sequence[int], start: Sym, steps: Sequence[Sym]
) -> Tensor:
    """`start + sum(i[n] * steps[n])` for all positions along some axes of a view."""
    total = extents.scalar(m, start)
    for at, axis in enumerate(axes):
        counted = extents.arange(m, view.shape[axis], 0, steps[axis])
        total += shaping.along(counted, at, len(axes))
    return total


def write(memory: Memory, view: View, value: Tensor) -> None:
    base = view.base
    updated = _updated(memory, view, value)
    if isinstance(base, Reshaped):
        if shaping.is_uniform(updated):
            return write(memory, base.source, shaping.reshape(updated, ()))
        full = shaping.expand(updated, base.shape)
        return write(memory, base.source, shaping.reshape(full, base.source.shape))
    memory[base] = updated
    for alias in base.aliases:
        memory[alias] = _after_store(memory, base, alias)
    return None


def identity_of(m: Builder, buffer: Buffer) -> Tensor:
    found = -1 if buffer.identity is None else buffer.identity
    return found if isinstance(found, Tensor) else m.constant(found, INT64)


def _after_store(memory: Memory, stored: Buffer, alias: Cell) -> Any:
    m, old = stored.initial.builder, memory[alias]
    if (
        isinstance(alias, Buffer)
        and isinstance(old, Tensor)
        and len(alias.shape) == len(stored.shape)
    ):
        pair = stored.identity, alias.identity
        are_known = None not in pair and any(type(each) is int and each >= 0 for each in pair)
        if are_known and all(map(m.sees, (old, identity_of(m, alias), *alias.shape))):
            is_same = identity_of(m, stored).equals(identity_of(m, alias))
            new = shaping.expand(memory[stored], stored.shape)
            return m.choose(is_same, new, shaping.expand(old, alias.shape))
    reason = "an array is used after a store to another, with which it shares memory on some paths"
    return Lost(reason, m.place, stored.loop or alias.loop)


def _updated(memory: Memory, view: View, value: Tensor) -> Tensor:
    """The base of a view, with `value` where the view is."""
    m, shape = value.builder, view.base.shape
    runs = [run for axis in range(len(shape)) if (run := view.run(axis)) is not None]
    order = [axis for run in runs for axis in run[0]]
    moving = [axis for axis, extent in enumerate(view.shape) if extent != 1]
    if len(runs) < len(shape) or sorted(order) != moving:
        old = shaping.flatten(shaping.expand(_content(memory, view.base), shape))
        strides = dense_strides(shape, range(len(shape)))
        start, *steps = (
            sum(map(Sym.__mul__, v, strides), _ZERO) for v in (view.starts, *view.moves)
        )
        index = shaping.flatten(_positions(m, view, range(len(steps)), start, steps))
        inputs = [old, index, shaping.flatten(shaping.expand(value, view.shape))]
        return shaping.reshape(m.emit("ScatterElements", inputs, old.dtype, old.shape), shape)
    lengths = [run[1] for run in runs]
    if not shaping.is_uniform(value):
        value = shaping.with_rank(value, len(view.shape))
        if any(len(run[0]) > 1 for run in runs):
            value = shaping.expand(value, view.shape)
        value = shaping.arrange(value, range(value.ndim), order)
        sizes = iter(value.shape)
        value = shaping.reshape(value, [product([next(sizes) for _ in run[0]]) for run in runs])
    else:
        value = shaping.reshape(value, ())
    spans = [(axis, view.starts[axis], length, step) for axis, (_, length, step) in enumerate(runs)]
    partial = [span for span in spans if span[1:] != (0, shape[span[0]], 1)]
    if not partial:
        return value
    old = shaping.expand(_content(memory, view.base), shape)
    value, count = shaping.expand(value, lengths), len(partial)
    is_row = all(axis < count and length == 1 for axis, _, length, _ in partial)
    if is_row and (count > 1 or partial[0][1].number is None):
        index = shaping.reshape(extents.vector(m, view.starts[:count]), [1, count])
        row = shaping.reshape(value, [1, *lengths[count:]])
        return m.emit("ScatterND", [old, index, row], old.dtype, old.shape)
    return _spliced(old, partial, value)


def _spliced(old: Tensor, spans: list[tuple[int, Sym, Sym, Sym]], value: Tensor) -> Tensor:
    if not spans:
        return value
    m, (axis, start, length, step) = old.builder, spans[0]
    if len(spans) > 1:
        value = _spliced(shaping.cut(old, axis, start, length, step), spans[1:], value)
    if step != 1:
        index = shaping.along(extents.arange(m, length, start, step), axis, old.ndim)
        inputs = [old, shaping.expand(index, value.shape), value]
        return m.emit("ScatterElements", inputs, old.dtype, old.shape, axis=axis)
    end, rest = start + length, old.shape[axis] - start - length
    pieces = [shaping.cut(old, axis, 0, start), value, shaping.cut(old, axis, end, rest)]
    return shaping.concatenate(pieces, axis)
