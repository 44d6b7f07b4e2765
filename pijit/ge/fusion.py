"""Replaces the array operations of a graph by allocations and kernels.

Statements wait in pending kernels until some other node needs their results or their effects. A
new statement joins a pending kernel if every dependence between them stays inside one element,
for a shared nest, or inside one row, for a shared outer loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from pijit.ge.kernels import COUNTERS, Access, Kernel, Nest, Statement, slope
from pijit.ge.statements import Planner, may_alias
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY, Graph, Node, Region, conflict
from pijit.ir.symbolic import Equalities, Sym
from pijit.ir.values import Value
from pijit.ops import arrays as ops
from pijit.ops import control

MAX_STATEMENTS = 48  # in one kernel
MAX_PENDING = 8
Dependence = tuple[Statement, Access, Access]  # an earlier statement, its access, and ours


def fuse(graph: Graph) -> None:
    for function in graph.functions:
        regions = [function.body, *(node.region for node in function.body.walk() if node.region)]
        home = {
            value: region for region in regions for node in region.nodes for value in node.results
        }
        pinned: set[Value] = set()
        for region in regions:
            for node in (node for node in region.nodes if not node.op.is_view):
                given = [value.root for value in node.inputs if isinstance(value, ArrayValue)]
                pinned.update(
                    root for root in given if not node.op.is_array or home.get(root) is not region
                )
                held = node.snapshot.values if node.snapshot else ()
                pinned.update(value.root for value in held if isinstance(value, ArrayValue))
        _Scheduler(function.body, pinned, Equalities()).run()


def _dependences(earlier: Iterable[Statement], later: Statement) -> Iterator[Dependence]:
    for statement in earlier:
        pairs = [(statement.target, access) for access in (*later.reads, later.target)]
        pairs += [(access, later.target) for access in statement.reads]
        yield from ((statement, old, new) for old, new in pairs if may_alias(old.root, new.root))


def _in_element(dependence: Dependence) -> bool:
    statement, old, new = dependence
    return (
        old == new and not old.indirect and (statement.rule is None or old is not statement.target)
    )


def _in_row(dependence: Dependence, loop: int = 0) -> bool:
    _, old, new = dependence
    if old.root is not new.root:
        return False
    others = set(COUNTERS) - {COUNTERS[loop]}
    return any(
        mine is not None
        and mine == its
        and slope(mine, loop) == 1
        and others.isdisjoint(mine.atoms())
        for mine, its in zip(old.index, new.index, strict=True)
    )


def _is_careful(statement: Statement) -> bool:
    return any(node.snapshot is not None for node in statement.sources)


def _join(kernel: Kernel, statement: Statement) -> bool:
    """Add a statement to a kernel, if that is safe."""
    members = list(kernel.statements)
    if len(members) >= MAX_STATEMENTS or members[0].domain[0] != statement.domain[0]:
        return False
    if _is_careful(statement) or _is_careful(members[0]):
        return False
    for position in reversed(range(len(kernel.nests))):
        nest = kernel.nests[position]
        found = list(_dependences(nest.statements, statement))
        reduces_alike = all(
            s.rule is None or statement.rule is None or s.reduced == statement.reduced
            for s in nest.statements
        )
        if nest.domain == statement.domain and reduces_alike and all(map(_in_element, found)):
            before = (s for earlier in kernel.nests[:position] for s in earlier.statements)
            if all(map(_in_row, _dependences(before, statement))):
                nest.statements.append(statement)
                return True
        if found:
            break
    found = list(_dependences(members, statement))
    if found and all(map(_in_row, found)):
        kernel.nests.append(Nest([statement]))
    return statement in kernel.nests[-1].statements


class _Scheduler:
    def __init__(self, region: Region, pinned: set[Value], equal: Equalities) -> None:
        self.region, self.pinned = region, pinned
        self.planner = Planner(region, pinned)
        self.planner.equal = equal
        self.done: list[Node | Kernel] = []
        self.pending: list[Kernel] = []
        self.waiting: list[Node] = []  # views of arrays that are not allocated yet
        self.unborn: set[Value] = set()
        self.overwrites = False  # whether a pending statement writes memory that already exists

    def run(self) -> None:
        planner = self.planner
        for node in self.region.nodes:
            if node.op.is_array or node.op.is_view:
                if any(
                    value in self.unborn and not isinstance(value, ArrayValue)
                    for value in node.operands()
                ):
                    self.flush()
                if node.results and getattr(node.result, "root", None) in planner.lazy:
                    continue
            if node.op.is_array:
                for statement in planner.statements(node):
                    self.schedule(statement)
            elif node.op.is_view and node.inputs[0] in self.unborn:
                self.waiting.append(node)
                self.unborn.add(node.result)
            else:
                self.pass_on(node)
        readers = Counter(
            root for each in self.done if isinstance(each, Kernel)
            for root in {access.root for s in each.statements for access in (*s.reads, s.target)}
        )  # fmt: skip
        local = {root for root, count in readers.items() if count == 1} - self.pinned
        self.region.nodes = [
            n
            for each in self.done
            for n in ([each] if isinstance(each, Node) else _finish(each, local))
        ]

    def pass_on(self, node: Node) -> None:
        sees_memory = node.snapshot is not None or conflict(MEMORY, node.reads)
        barrier = (
            node.writes or node.region is not None or node.op.terminates or node.op is control.KEEP
        )
        if barrier or (self.overwrites and sees_memory) or not self.unborn.isdisjoint(node.uses()):
            self.flush()
        if node.op is control.SAME_EXTENT:
            self.planner.equal = self.planner.equal.assume(*node.inputs)
        if node.region is not None:
            _Scheduler(node.region, self.pinned, self.planner.equal).run()
        self.done.append(node)

    def schedule(self, statement: Statement) -> None:
        if _is_careful(statement):
            self.flush()
        for kernel in reversed(self.pending):
            if _join(kernel, statement):
                break
            if any(_dependences(kernel.statements, statement)):
                self.pending.append(Kernel([Nest([statement])]))
                break
        else:
            self.pending.append(Kernel([Nest([statement])]))
        if statement.defines:
            self.unborn.add(statement.target.root)
        self.overwrites |= statement.target.root not in self.unborn
        if _is_careful(statement) or len(self.pending) > MAX_PENDING:
            self.flush()

    def flush(self) -> None:
        self.done += [*self.pending, *self.waiting]
        self.pending, self.waiting, self.unborn, self.overwrites = [], [], set(), False


def _finish(kernel: Kernel, local: set[Value]) -> list[Node]:
    """The nodes for a kernel. `local`: the arrays that no more than one kernel touches."""
    shared = _collapse(kernel)
    statements = list(kernel.statements)
    new = [s.target.root for s in statements if s.defines]
    for array in (root for root in new if isinstance(root, ArrayValue) and root in local):
        touching = [
            (nest, s, a)
            for nest in kernel.nests
            for s in nest.statements
            for a in (*s.reads, s.target)
            if a.root is array
        ]
        first_nest, first, target = touching[0]
        if len(touching) == 1:
            continue  # It is computed only for its warnings.
        if first.rule is None and all(
            nest is first_nest and access == target for nest, _, access in touching
        ):
            kernel.forwarded.add(array)
        elif 0 not in first.reduced and _has_rows(
            array, [access for _, _, access in touching], shared
        ):
            kernel.tiled[array] = slope(target.offset, shared - 1)
    for statement in (s for s in statements if not s.defines):
        target = statement.target.root
        roots = dict.fromkeys(read.root for read in statement.reads)
        kernel.hazards += [
            (statement, root) for root in roots if root is not target and may_alias(root, target)
        ]  # type: ignore[misc]
    in_memory = kernel.arrays()
    sources = kernel.sources
    place = sources[-1].place
    nodes = [Node(ops.ALLOCATE, [], [array], place) for array in new if array in in_memory]
    results = [value for value in new if not isinstance(value, ArrayValue)]
    launch = Node(ops.KERNEL, [*in_memory, *kernel.scalars()], results, place, kernel=kernel)
    for node in (node for node in sources if node.snapshot is not None):
        launch.snapshot, launch.attrs["site"] = node.snapshot, node.attrs["site"]
    return [*nodes, launch]


def _has_rows(array: ArrayValue, accesses: list[Access], shared: int) -> bool:
    """Whether the outer loop walks the array's slowest axes, so that a tile is one stretch of it."""
    axes = [axis for axis in array.type.order if array.shape[axis] != 1][:shared]
    counters = [Sym.of(counter) for counter in COUNTERS[:shared]]
    return all(
        a.dtype == array.dtype and [a.index[axis] for axis in axes] == counters for a in accesses
    )


def _merges(nest: Nest, outer: int) -> bool:
    """Whether a loop and the next one can be walked as one."""
    if len(nest.domain) <= outer + 1 or any(
        (outer in s.reduced) != (outer + 1 in s.reduced) for s in nest.statements
    ):
        return False
    extent = nest.domain[outer + 1]
    return all(
        slope(offset, outer) == slope(offset, outer + 1) * extent for offset in nest.offsets()
    )


def _collapse(kernel: Kernel) -> int:
    """Give each nest its loops. Returns how many axes make up the loop that they share."""
    nests, shared = kernel.nests, 1
    crossing = [
        dependence
        for position, nest in enumerate(nests) for statement in nest.statements
        for dependence in _dependences((s for earlier in nests[:position] for s in earlier.statements), statement)
    ]  # fmt: skip
    while all(
        _merges(nest, shared - 1) and nest.domain[shared] == nests[0].domain[shared]
        for nest in nests
    ):
        if not all(_in_row(dependence, shared) for dependence in crossing):
            break
        shared += 1
    for nest in nests:
        for axis, extent in enumerate(nest.domain):
            if 0 < axis < shared or (axis > shared and _merges(nest, axis - 1)):
                extent = nest.loops.pop()[0] * extent
            nest.loops.append((extent, axis))
    return shared
