"""How an axis is cut among the ranks, and which elements of its root a view shows.

Both are linear, so comparing two cuts is arithmetic on polynomials. If they differ by a few
elements, a halo covers the difference.

    x is cut at (2 ranks, n);   x[2:] is cut there with offset 2;   x[::2] with pitch 2
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from pijit.ir.arrays import ArrayValue
from pijit.ir.symbolic import Equalities, Sym
from pijit.mpi.exchanges import Halo
from pijit.mpi.grid import Line, lines_of
from pijit.ops import arrays as ops

MAX_HALO = 64  # elements on each side
ZERO, ONE = Sym.of(0), Sym.of(1)
_FAR = 2**52  # beyond the end of any axis


@dataclass(frozen=True)
class Cut:
    """The polynomials of a `pijit.mpi.grid.Cut`."""

    line: Line
    frame: Sym
    scale: Sym = ONE
    offset: Sym = ZERO
    pitch: int = 1

    @property
    def numbers(self) -> tuple[Sym, Sym, Sym]:
        return self.frame, self.scale, self.offset

    def canonical(self, equal: Equalities) -> Cut:
        frame, scale, offset = map(equal.canonical, self.numbers)
        return Cut(self.line, frame, scale, offset, self.pitch)

    def spare(self, extent: Sym) -> int | None:
        """By how much the frame is longer than an axis, if that is a small constant."""
        spare = (self.frame * self.scale - extent * self.pitch).number
        return spare if spare is not None and abs(spare) <= 2 * MAX_HALO else None

    def bounds(self, place: Sym, extent: Sym) -> tuple[Sym, Sym]:
        """The first index of the rank at a place, and how many it has."""
        count, size = self.line[0], self.frame // self.line[0]
        start, stop = (
            self.scale * (at * size + at.minimum(self.frame - size * count)) - self.offset
            for at in (place, place + 1)
        )
        if self.offset != 0 or self.spare(extent) != 0 or self.pitch != 1:
            # The first and last ranks also have whatever lies beyond the frame.
            if not self.offset.at_least(0):
                start -= (1 - place.minimum(1)) * _FAR
            if not (self.frame * self.scale - self.offset).at_least(extent * self.pitch):
                stop += (place + 1) // count * _FAR
            start, stop = (
                ((end + (self.pitch - 1)) // self.pitch).maximum(0).minimum(extent)
                for end in (start, stop)
            )
        return start, (stop - start).maximum(0)


Layout = dict[int, Cut]  # by axis of an array, or by loop of an operation


def even_layout(shape: Sequence[Sym], strategy: Sequence[int]) -> Layout:
    lines = enumerate(lines_of(strategy))
    return {axis: Cut(line, shape[axis]) for axis, line in lines if line[0] > 1}


def are_independent(line: Line, others: Iterable[Cut]) -> bool:
    """Whether a rank's place along a line says nothing of its places along the others."""
    count, step = line
    return all(
        other.line[1] % (count * step) == 0 or step % (other.line[0] * other.line[1]) == 0
        for other in others
    )


@dataclass(frozen=True)
class Axis:
    """It moves by `step` along an axis of the root, as the `loop` of an operation goes on."""

    extent: Sym
    along: int | None = None
    step: Sym = ONE
    loop: int | None = None
    margin: int = 0  # further elements that are needed after those of the loop
    wraps: bool = False  # whether it goes on at the other end of the root


@dataclass(frozen=True)
class Window:
    root: ArrayValue
    starts: tuple[Sym, ...]  # one for each axis of the root
    axes: tuple[Axis, ...]

    def on(self, loops: Iterable[int | None]) -> Window:
        axes = (replace(axis, loop=loop) for axis, loop in zip(self.axes, loops, strict=True))
        return replace(self, axes=tuple(axes))

    def movers(self, along: int) -> list[Axis]:
        return [axis for axis in self.axes if axis.along == along]

    def differs(self, space: Layout) -> bool:
        """Whether the ranks read different elements of the root."""
        return any(axis.loop in space and axis.along is not None for axis in self.axes)

    def shifted(self, position: int, by: Sym, **changes: object) -> Window:
        """One axis starts elsewhere, and changes in other ways."""
        axis, starts, axes = self.axes[position], list(self.starts), list(self.axes)
        if axis.along is not None:
            starts[axis.along] += by * axis.step
        axes[position] = replace(axis, **changes)  # type: ignore[arg-type]
        return Window(self.root, tuple(starts), tuple(axes))

    def seen(self, layout: Layout) -> Layout:
        """The cuts of the loops under which each rank reads about what it has of the root."""
        found: Layout = {}
        for along, cut in layout.items():
            movers = [a for a in self.movers(along) if a.loop is not None and a.loop not in found]
            axis = max(movers, key=lambda each: each.extent.bounds[1], default=None)
            if axis is not None and axis.loop is not None and (axis.step.number or 0) > 0:
                start = ZERO if axis.wraps else self.starts[along]
                offset, pitch = cut.offset + start * cut.pitch, cut.pitch * (axis.step.number or 0)
                found[axis.loop] = replace(cut, offset=offset, pitch=pitch)
        return found

    def wanted(self, space: Layout) -> Layout:
        """The layout of the root under which each rank has about what it reads."""
        found: Layout = {}
        for axis in self.axes:
            cut, step = space.get(axis.loop), axis.step.number or 0  # type: ignore[arg-type]
            if cut and axis.along is not None and step > 0 and cut.pitch % step == 0:
                start, pitch = ZERO if axis.wraps else self.starts[axis.along], cut.pitch // step
                found[axis.along] = replace(cut, offset=cut.offset - start * pitch, pitch=pitch)
        return found

    def halos(self, layout: Layout, space: Layout, equal: Equalities) -> dict[int, Halo] | None:
        """The halos with which a rank has all that it reads, unless no halos are enough."""
        found = {}
        for along, cut in layout.items():
            cutters = [axis for axis in self.movers(along) if axis.loop in space]
            if len(cutters) != 1 or any(axis.step.number is None for axis in self.movers(along)):
                return None
            (main,), cut = cutters, cut.canonical(equal)
            loop = space[main.loop].canonical(equal)  # type: ignore[index]
            if replace(cut, offset=loop.offset, pitch=cut.pitch * (main.step.number or 0)) != loop:
                return None
            if main.wraps and loop.offset != cut.offset:
                return None
            low = high = cut.offset + equal.canonical(self.starts[along]) * cut.pitch - loop.offset
            high += main.step * (main.margin * cut.pitch)
            for other in (axis for axis in self.movers(along) if axis is not main):
                reach = (equal.canonical(other.extent) - 1) * other.step * cut.pitch
                low, high = (low, high + reach) if other.step.at_least(0) else (low + reach, high)
            before, after = (-(-max(n, 0) // cut.pitch) for n in (-low.bounds[0], high.bounds[1]))
            if max(before, after) > MAX_HALO:
                return None
            found[along] = Halo(before, after, main.wraps)
        return found


def is_plain_view(array: ArrayValue) -> bool:
    """Whether it is a view that a `Window` can describe."""
    node = array.node
    return (
        node is not None
        and node.op is ops.VIEW
        and max(map(len, node.attrs["axes"]), default=0) < 2
    )


def window_of(array: ArrayValue, is_inside: Callable[[ArrayValue], bool]) -> Window:
    """Axis k follows loop k. A view from outside the section counts as a root."""
    starts = [ZERO] * array.ndim
    axes = [Axis(n, None if n == 1 else k, ONE, k) for k, n in enumerate(array.shape)]
    while is_inside(array) and is_plain_view(array) and (node := array.node) is not None:
        array, *numbers = node.inputs
        steps, inner = numbers[array.ndim :], [Sym.of(start) for start in numbers[: array.ndim]]
        moves = [along[0] if along else None for along in node.attrs["axes"]]
        for start, along, step in zip(starts, moves, steps, strict=True):
            if along is not None:
                inner[along] += start * step
        starts = inner
        for position, axis in enumerate(axes):
            if axis.along is not None:
                step = axis.step * steps[axis.along]
                axes[position] = replace(axis, along=moves[axis.along], step=step)
    return Window(array, tuple(starts), tuple(axes))
