"""Chooses how the loops of a nest are arranged: which are unrolled, and which one has the vectors.

The vectors run along the innermost long loop, since that is the densest in memory. Short loops
inside it are unrolled; those that would make too much code go outside it, within a tile.

    (n, 3)  ->  vectors along n, three copies of the body
    (9, n)  ->  for each tile of n: for each of the 9: vectors along the tile
"""

from __future__ import annotations

import math

from pijit.ge import toolchain
from pijit.ge.bends import Bends
from pijit.ge.kernels import Access, Expr, Nest, Statement, loops_of, slope, walk
from pijit.ge.statements import is_short
from pijit.ge.vectors import is_shuffled
from pijit.ir.arrays import BRIEF_EXTENT
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import elementwise as rules
from pijit.ops.elementwise import Rule

MAX_UNROLLED = 9
UNROLL_SIZE = 160  # expressions that unrolling more than four times may produce
LONG_BODY = 24  # expressions, which take longer than the latency of a running sum
HEAVY = 20  # the cost from which a rule has a long latency
Loop = tuple[Sym, int]


def counted(statement: Statement) -> Expr | None:
    """The mask whose true elements a statement counts, if that is what it does."""
    value = statement.value
    is_sum = statement.rule is rules.add and statement.reduced and value.dtype.kind in "iu"
    is_count = is_sum and value.what is rules.cast and value.args[0].dtype.kind == "b"
    return value.args[0] if is_count else None


def _is_brief(extent: Sym) -> bool:
    return extent.bounds[1] <= BRIEF_EXTENT if extent.number is None else is_short(extent)


class Nesting:
    def __init__(self, nest: Nest, in_registers: set[Value]) -> None:
        self.nest, self.statements = nest, nest.statements
        self.expressions = nest.expressions()
        self.offsets = nest.offsets()
        accesses = dict.fromkeys(a for s in self.statements for a in s.accesses)
        self.accesses = [access for access in accesses if access.root not in in_registers]
        self.outer, self.unrolled = list(nest.loops), list[Loop]()
        while len(self.outer) > 1 and self._may_unroll(*self.outer[-1]):
            self.unrolled.insert(0, self.outer.pop())
        self.inner = self.outer.pop(self._vector_loop())
        self.axis = self.inner[1]
        self.bends = Bends(self.offsets, self.axis)
        self.varying = self._varying()
        self.is_heavy = any(isinstance(e.what, Rule) and e.what.cost > HEAVY for e in self.varying)
        self.lanes = self._choose_lanes()
        # A maths function costs as much for one element as for a vector.
        # And a choice between single floats is a branch, which short rows would often mispredict.
        is_costly = self.is_heavy or bool(self.outer) and self._chooses_floats()
        self.pads_remainder = is_costly and not any(s.in_order for s in self.statements)

    def step(self, access: Access, axis: int | None = None) -> int | None:
        """How many elements an access moves in one step of a loop, if that is constant."""
        if axis is None:
            return slope(self.bends.straightened(access.offset), self.axis).number
        return slope(Bends([access.offset], axis).straightened(access.offset), axis).number

    def _varying(self) -> set[Expr]:
        """The expressions that change along the vector loop."""
        written, varying = {statement.target.root for statement in self.statements}, set[Expr]()
        for expr in self.expressions:
            what = expr.what
            if isinstance(what, Access):
                moves = what.root in written or self.step(what) != 0
            else:
                moves = (
                    isinstance(what, Sym) and slope(self.bends.straightened(what), self.axis) != 0
                )
            if moves or not varying.isdisjoint(expr.args):
                varying.add(expr)
        return varying

    def _chooses_floats(self) -> bool:
        moving = [access for access in self.accesses if self.step(access) != 0]
        if self.bends or any(a.strides or not is_shuffled(a.dtype, self.step(a)) for a in moving):
            return False
        return any(expr.what is rules.where and expr.dtype.kind == "f" for expr in self.varying)

    def _may_unroll(self, extent: Sym, axis: int) -> bool:
        copies = math.prod(count.number or 0 for count, _ in (*self.unrolled, (extent, axis)))
        if not 0 < copies <= MAX_UNROLLED:
            return False
        fills_vectors = copies == 8 and all(self.step(a, axis) in (0, 1) for a in self.accesses)
        # Rolled up, the loop would gather its vectors again for each row.
        size = UNROLL_SIZE * (2 if self._scattering(axis) > 1 else 1)
        if copies > 4 and (fills_vectors or copies * len(self.expressions) > size):
            return False
        # The copies of the body take turns for whole vectors, which changes the order of terms.
        for statement in (each for each in self.statements if each.in_order):
            is_indexed = statement.indices and slope(statement.target.offset, axis) == 0
            if axis in statement.reduced or is_indexed or statement.shifts:
                return False
        atoms = (atom for offset in self.offsets for atom in offset.atoms())
        return not any(isinstance(a, Derived) and loops_of(a) > {axis} for a in atoms)

    def _scattering(self, axis: int) -> int:
        return sum(self.step(access, axis) not in (-1, 0, 1) for access in self.accesses)

    def _is_of_short_axes(self, extent: Sym, axis: int) -> bool:
        """Whether a loop joins several short axes that were moved behind the long ones."""
        is_joined = extent.number is not None and is_short(self.nest.domain[axis])
        return is_joined and self._scattering(axis) > 0

    def _vector_loop(self) -> int:
        last = len(self.outer) - 1
        if not last or any(s.in_order and s.scanned is None for s in self.statements):
            return last
        extent, axis = self.outer[last]
        shorts = [_is_brief(e) or self._is_of_short_axes(e, at) for e, at in self.outer]
        if shorts[last]:
            long = max((n for n, short in enumerate(shorts) if not short), default=last)
            is_better = self._scattering(self.outer[long][1]) <= self._scattering(axis)
            return long if is_better else last
        # Across overlapping windows, each lane has its own sum, and none has to be folded.
        previous = self.outer[last - 1][1]
        slides = any(self.step(a, axis) == self.step(a, previous) == 1 for a in self.accesses)
        reduces = all(axis in s.reduced and previous not in s.reduced for s in self.statements)
        return last - 1 if slides and reduces and not self._scattering(previous) else last

    def _choose_lanes(self) -> int:
        casts = {s.value for s in self.statements if counted(s) and self.axis in s.reduced}
        dtypes = [expr.dtype for expr in self.expressions if expr not in casts]
        self.widest = max(dtype.itemsize // (1 + (dtype.kind == "c")) for dtype in dtypes)
        scattered = any(a.strides or self.step(a) not in (0, 1) for a in self.accesses)
        # A second register hides latency, unless the body is long enough to do that itself.
        has_chain = any(self.axis in s.reduced and not s.in_order for s in self.statements)
        has_chain &= len(self.varying) < LONG_BODY
        is_light = len(self.expressions) < 8 and not scattered and not self.unrolled
        is_light &= not any(s.rule in (rules.maximum, rules.minimum) for s in self.statements)
        count = 2 if self.is_heavy or has_chain or is_light else 1
        one_by_one = any(
            s.indices or s.in_order and self.axis in (*s.reduced, s.scanned)
            for s in self.statements
        )
        most = 8 if one_by_one else 16 if scattered and self.widest > 1 else 32
        lanes = min(count * toolchain.vector_bytes() // self.widest, most)
        if any(getattr(expr.what, "ufunc", None) for expr in self.expressions):
            lanes = most  # Each vector costs a call to NumPy's loop.
        while lanes > 2 and lanes > (self.inner[0].number or lanes):
            lanes //= 2
        return lanes

    def sparing_mask(self, statement: Statement) -> Expr | None:
        """The mask of a costly statement, all of whose work is switched off outside it."""
        mask = statement.mask
        if self.axis in statement.reduced and statement.value.what is rules.where_fenced:
            mask = statement.value.args[2]
        if mask is None:
            return None
        rest = set(walk([statement.value])) - set(walk([mask]))
        # An operation on the whole array still has to give its warnings.
        warning = (node for node in statement.sources if "warns" in node.attrs)
        if any(node.op is ops.MAP and not node.attrs.get("masked") for node in warning):
            return None
        return mask if sum(getattr(expr.what, "cost", 1) for expr in rest) > HEAVY else None

    @property
    def is_transposed(self) -> bool:
        """Whether some access is dense along the loop around the vectors, and far apart in them."""
        if not self.outer or any(s.rule or s.in_order for s in self.statements) or self.bends:
            return False
        extent, axis = self.outer[-1]
        if is_short(extent) or is_short(self.inner[0]):
            return False
        return any(self.step(a, axis) == 1 and self.step(a) is None for a in self.accesses)
