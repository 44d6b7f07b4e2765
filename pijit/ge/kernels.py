"""What the engine compiles: statements over an index space, grouped into loop nests and kernels.

The statements of a nest share all loops. The nests of a kernel share the outermost one, and run
one after another on each tile of it, so that a row stays in cache from one nest to the next.

    kernel over i0 < rows:
      nest over i1 < n:   peak[i0] = maximum of x[i0, i1]
      nest over i1 < n:   e[i0, i1] = exp(x[i0, i1] - peak[i0]);  total[i0] = add of e[i0, i1]
      nest over i1 < n:   out[i0, i1] = e[i0, i1] / total[i0]
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pijit.ir.arrays import ArrayValue, Shape
from pijit.ir.graph import Node
from pijit.ir.symbolic import Sym
from pijit.ir.types import INT
from pijit.ir.values import Value
from pijit.ops.elementwise import Dtype, Rule

# The loop counters, outermost first. All statements share them, so that indices compare equal.
COUNTERS = [Value(INT) for _ in range(32)]
for _counter in COUNTERS:
    _counter.limits = 0, 2**48


def slope(offset: Sym, axis: int) -> Sym:
    """How far an offset moves in one step of a loop."""
    return offset.split(COUNTERS[axis])[0]  # type: ignore[index]


@dataclass(frozen=True)
class Access:
    """Elements of `root`, or of a cell for a scalar result, at `offset` in units of `dtype`."""

    root: Value
    dtype: Dtype
    offset: Sym
    # The position along each axis of the root, where that is known.
    index: tuple[Sym | None, ...] = field(compare=False)
    indirect: bool = False  # whether loaded indices are added to the offset


@dataclass(frozen=True, eq=False)
class Expr:
    """`what` is an `Access` (with `strides` for its `args`), a `Rule`, a scalar `Value`, or a
    `Sym` over the counters. Equal expressions are one object."""

    what: Any
    dtype: Dtype
    args: tuple[Expr, ...] = ()
    strides: tuple[Sym, ...] = ()


def walk(roots: Iterable[Expr | None]) -> list[Expr]:
    """Every expression once, operands first."""
    found: dict[Expr, None] = {}
    pending = [(expr, False) for expr in reversed(list(roots)) if expr is not None]
    while pending:
        expr, expanded = pending.pop()
        if expanded:
            found[expr] = None
        elif expr not in found:
            pending += [(expr, True), *((arg, False) for arg in reversed(expr.args))]
    return list(found)


@dataclass(eq=False)
class Statement:
    """`target = value`; or with `rule`, a reduction over the loops that the target ignores."""

    domain: Shape
    target: Access
    value: Expr
    sources: list[Node]  # the graph nodes that it computes
    rule: Rule | None = None
    reduced: tuple[int, ...] = ()
    mask: Expr | None = None  # where it stores
    defines: bool = True  # whether the target is new
    reads: list[Access] = field(init=False)

    def __post_init__(self) -> None:
        self.reads = [e.what for e in walk([self.value, self.mask]) if isinstance(e.what, Access)]


@dataclass(eq=False)
class Nest:
    statements: list[Statement]
    # The extent of each loop, and the counter that it drives. Loops that were collapsed into
    # one drive the innermost of their counters, and the others stay at zero.
    loops: list[tuple[Sym, int]] = field(default_factory=list)

    @property
    def domain(self) -> Shape:
        return self.statements[0].domain

    def expressions(self) -> list[Expr]:
        return walk(expr for each in self.statements for expr in (each.value, each.mask))

    def offsets(self) -> list[Sym]:
        found = [
            e.what.offset if isinstance(e.what, Access) else e.what for e in self.expressions()
        ]
        return [
            *(each for each in found if isinstance(each, Sym)),
            *(s.target.offset for s in self.statements),
        ]


@dataclass(eq=False)
class Kernel:
    nests: list[Nest]
    forwarded: set[Value] = field(default_factory=set)  # arrays that live in registers
    tiled: dict[ArrayValue, Sym] = field(default_factory=dict)  # ... or in scratch: elements a row
    # Arrays that are read while another is written, and may turn out to overlap it.
    hazards: list[tuple[Statement, ArrayValue]] = field(default_factory=list)

    @property
    def statements(self) -> Iterator[Statement]:
        return (statement for nest in self.nests for statement in nest.statements)

    @property
    def sources(self) -> list[Node]:
        return list(
            dict.fromkeys(node for statement in self.statements for node in statement.sources)
        )

    @property
    def name(self) -> str:
        """Its operations, with `;` between nests."""
        nests = (
            dict.fromkeys(n for s in nest.statements for n in s.sources) for nest in self.nests
        )
        return "; ".join(" ".join(map(_name, nodes)) for nodes in nests)

    def arrays(self) -> list[ArrayValue]:
        """Those that exist in memory outside the kernel."""
        roots = (access.root for s in self.statements for access in (*s.reads, s.target))
        inside = self.forwarded | self.tiled.keys()
        return [r for r in dict.fromkeys(roots) if isinstance(r, ArrayValue) and r not in inside]

    def scalars(self) -> list[Value]:
        """The numbers that it needs from outside, extents and strides included."""
        used: list[Value] = [*self.tiled.values()]
        for nest in self.nests:
            used += [*nest.domain, *nest.offsets()]
            for expr in nest.expressions():
                used += [*expr.strides, *[expr.what] * isinstance(expr.what, Value)]
        found: dict[Value, None] = {}
        while used:
            value = used.pop()
            if isinstance(value, Sym) or hasattr(value, "operands"):
                used += value.atoms() if isinstance(value, Sym) else value.operands  # type: ignore[attr-defined]
            elif value.placed() and value not in COUNTERS:
                found[value] = None
        return list(found)


def _name(node: Node) -> str:
    rule = node.attrs.get("rule")
    return (
        node.op.name
        if rule is None
        else rule.name
        if node.op.name == "map"
        else f"reduce_{rule.name}"
    )
