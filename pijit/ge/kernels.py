"""What the engine compiles: statements over an index space, grouped into loop nests and kernels.

The statements of a nest share all loops. The nests of a kernel share the first one, and run one
after another on each tile of it, so that a row stays in cache from one nest to the next.

    kernel over i0 < rows:
      nest over i1 < n:   peak[i0] = maximum of x[i0, i1]
      nest over i1 < n:   e[i0, i1] = exp(x[i0, i1] - peak[i0]);  total[i0] = add of e[i0, i1]
      nest over i1 < n:   out[i0, i1] = e[i0, i1] / total[i0]
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pijit.ir.arrays import ArrayValue, Shape
from pijit.ir.graph import Node
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.types import INT, Scalar
from pijit.ir.values import Value, range_of
from pijit.ops import arrays as ops
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Dtype, Rule


def _position() -> Value:
    value = Value(INT)
    value.limits = 0, 2**48
    return value


# The loop counters, outermost first. All statements share them, so that indices compare equal.
COUNTERS = [_position() for _ in range(32)]
TILE = _position()  # how many passes of the first loop make a tile
_AXES = {counter: axis for axis, counter in enumerate(COUNTERS)}


def slope(offset: Sym, axis: int) -> Sym:
    """How far an offset moves in one step of a loop, apart from its `bends`."""
    parts = offset.split(COUNTERS[axis])
    assert parts is not None
    return parts[0]


def loops_of(value: Value) -> set[int]:
    """The loops that a polynomial depends on."""
    return {_AXES[part] for part in value.placed() if part in _AXES}


def bends(offset: Sym, axis: int) -> list[Derived]:
    """The minima and maxima that make an offset linear along a loop only piece by piece."""
    return [a for a in offset.atoms() if isinstance(a, Derived) and axis in loops_of(a)]


def is_bent(offset: Sym) -> bool:
    return any(isinstance(atom, Derived) and loops_of(atom) for atom in offset.atoms())


def identity(rule: Rule, dtype: Dtype) -> Any:
    """What a reduction starts from."""
    if rule not in (rules.maximum, rules.minimum):
        every_bit = rule is rules.bitwise_and
        return ~dtype.type(0) if every_bit else dtype.type(rule is rules.multiply)
    if dtype.kind == "b":
        return dtype.type(rule is rules.minimum)
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else range_of(Scalar(dtype))
    return dtype.type(low if rule is rules.maximum else high)


@dataclass(frozen=True)
class Access:
    """Elements of `root`, or of a cell for a scalar result, at `offset` in units of `dtype`."""

    root: Value
    dtype: Dtype
    offset: Sym
    # The position along each axis of the root, where that is known.
    index: tuple[Sym | None, ...] = field(compare=False)
    # Loaded indices, each times one of these, are added to the offset.
    strides: tuple[Sym, ...] = ()


@dataclass(frozen=True, eq=False)
class Expr:
    """`what` is an `Access` (whose indices are `args`), a `Rule`, a scalar `Value`, or a `Sym` over
    the counters. Equal expressions are one object."""

    what: Any
    dtype: Dtype
    args: tuple[Expr, ...] = ()


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every expression once, operands first."""
    found: dict[Expr, None] = {}
    pending = [(expr, False) for expr in reversed(list(roots))]
    while pending:
        expr, expanded = pending.pop()
        if expanded:
            found[expr] = None
        elif expr not in found:
            pending += [(expr, True), *((arg, False) for arg in reversed(expr.args))]
    return list(found)


def reads_of(roots: Iterable[Expr]) -> list[Access]:
    return [expr.what for expr in walk(roots) if isinstance(expr.what, Access)]


@dataclass(eq=False)
class Statement:
    """`target = value`, or with a `rule`, `target = rule(so far, value)`.

    What it has so far is the reduction over the loops in `reduced`, or the previous element along
    the loop `scanned`, or else the old element of a target that has `indices`.
    """

    domain: Shape
    target: Access
    value: Expr
    sources: list[Node]  # the graph nodes that it computes
    rule: Rule | None = None
    reduced: tuple[int, ...] = ()
    scanned: int | None = None
    indices: tuple[Expr, ...] = ()
    mask: Expr | None = None  # where it stores
    shifts: bool = False  # whether it reads elements of its target that it will write later
    defines: bool = True  # whether the target is new
    reads: list[Access] = field(init=False)

    def __post_init__(self) -> None:
        self.reads = reads_of(self.operands)

    @property
    def operands(self) -> list[Expr]:
        return [self.value, *self.indices, *([self.mask] if self.mask else [])]

    @property
    def accesses(self) -> list[Access]:
        return [*self.reads, self.target]

    @property
    def in_order(self) -> bool:
        """Whether its terms have to be combined one by one. In another order, a product of floats
        might overflow where NumPy's does not."""
        is_product = self.rule is rules.multiply and self.target.dtype.kind in "fc"
        return is_product or self.scanned is not None or bool(self.indices) or self.shifts

    @property
    def is_serial(self) -> bool:
        """Whether the passes of its first loop depend on one another."""
        is_along_first = self.in_order and (0 in self.reduced or self.scanned == 0)
        return is_along_first or bool(self.indices) or self.shifts


@dataclass(eq=False)
class Nest:
    statements: list[Statement]
    # The extent of each loop, and the counter that it drives. Loops that were collapsed into
    # one drive the innermost of their counters, and the others stay at zero.
    loops: list[tuple[Sym, int]] = field(default_factory=list)
    # In a sweep: how many rows it stays behind the first nest, how many it has to leave out at the
    # start of a chunk, and how many passes of its first loop make a row.
    lag: int = 0
    margin: int = 0
    passes: Sym = Sym.of(1)

    @property
    def domain(self) -> Shape:
        return self.statements[0].domain

    def expressions(self) -> list[Expr]:
        return walk(expr for each in self.statements for expr in each.operands)

    def offsets(self) -> list[Sym]:
        """Every polynomial over the counters."""
        found = [
            e.what.offset if isinstance(e.what, Access) else e.what for e in self.expressions()
        ]
        targets = [statement.target.offset for statement in self.statements]
        return list(dict.fromkeys(each for each in found + targets if isinstance(each, Sym)))


@dataclass(frozen=True)
class Tiling:
    """How an array lies in scratch memory: in `planes`, each of which has a `row` of elements for
    every pass of the tile."""

    row: Sym
    planes: Sym
    slow_axes: tuple[tuple[int, Sym], ...]  # those that choose a plane, and their steps in planes


@dataclass(eq=False)
class Kernel:
    nests: list[Nest]
    forwarded: set[Value] = field(default_factory=set)  # arrays that live in registers
    tiled: dict[Value, Tiling] = field(default_factory=dict)  # ... or in scratch
    # Arrays that are read while another is written, and may turn out to overlap it.
    hazards: list[tuple[Statement, Value]] = field(default_factory=list)
    is_sweep: bool = False  # see `sweeps`

    @property
    def rows(self) -> Sym:
        """The extent of the loop that is cut into chunks and tiles."""
        if not self.is_sweep:
            return self.nests[0].loops[0][0]
        return functools.reduce(Sym.maximum, (nest.domain[0] + nest.lag for nest in self.nests))

    @property
    def seam(self) -> int:
        """How many rows around the start of a chunk are left for a second run."""
        return max(nest.lag for nest in self.nests) + max(nest.margin for nest in self.nests)

    @property
    def statements(self) -> Iterator[Statement]:
        return (statement for nest in self.nests for statement in nest.statements)

    @property
    def sources(self) -> list[Node]:
        return list(dict.fromkeys(node for each in self.statements for node in each.sources))

    @property
    def name(self) -> str:
        """Its operations, with `;` between nests, or `>` in a sweep."""
        nests = (
            dict.fromkeys(n for s in nest.statements for n in s.sources) for nest in self.nests
        )
        return (" > " if self.is_sweep else "; ").join(
            " ".join(map(_name, nodes)) for nodes in nests
        )

    def arrays(self) -> list[ArrayValue]:
        """Those that exist in memory outside the kernel."""
        roots = (access.root for s in self.statements for access in s.accesses)
        inside = self.forwarded | self.tiled.keys()
        return [r for r in dict.fromkeys(roots) if isinstance(r, ArrayValue) and r not in inside]

    def scalars(self) -> list[Value]:
        """The numbers that it needs from outside, extents and strides included."""
        used: list[Value] = [size for t in self.tiled.values() for size in (t.row, t.planes)]
        for nest in self.nests:
            used += [*nest.domain, *nest.offsets()]
            used += [expr.what for expr in nest.expressions() if isinstance(expr.what, Value)]
            used += [n for s in nest.statements for access in s.accesses for n in access.strides]
        found: dict[Value, None] = {}
        while used:
            value = used.pop()
            if isinstance(value, Sym):
                used += value.atoms()
            elif isinstance(value, Derived):
                used += value.operands
            elif value.placed() and value not in _AXES and value is not TILE:
                found[value] = None
        return list(found)


def _name(node: Node) -> str:
    if (rule := node.attrs.get("rule")) is None:
        return node.op.name
    return rule.name if node.op is ops.MAP else f"{node.op.name}_{rule.name}"
