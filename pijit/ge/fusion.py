"""Replaces the array operations of a graph by allocations and kernels.

Statements wait in pending kernels until some other node needs their results or their effects. A
new statement joins a pending kernel if every dependence between them stays inside one element,
for a shared nest, or inside one row, for a shared first loop.

    e = exp(x - x.max(1)[:, None]); e / e.sum(1)[:, None]   ->   one kernel of three nests
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from pijit.ge.aliases import Aliases, roots_of
from pijit.ge.dependences import Dependence, dependences, hazards
from pijit.ge.kernels import COUNTERS, Kernel, Nest, Statement, Tiling, bends, slope
from pijit.ge.laziness import Laziness
from pijit.ge.products.planning import plan_products
from pijit.ge.statements import Planner, batch_extents
from pijit.ge.sweeps import join_sweeps
from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import MEMORY, Graph, Node, Region, Snapshot, conflict
from pijit.ir.symbolic import Equalities, Sym, product
from pijit.ir.values import Constant, Value
from pijit.ops import arrays as ops
from pijit.ops import control, elementwise

MAX_STATEMENTS = 48  # in one kernel
MAX_PENDING = 8
MANY_UPDATES = 3  # arrays, beyond which a kernel takes no work that is foreign to it


def fuse(graph: Graph) -> None:
    for function in graph.functions:
        plan_products(function.body)
        if not any(node.op.is_array for node in function.body.walk()):
            continue
        regions = function.body.regions()
        for region in regions:
            _compute_zeros(region)
        aliases = Aliases(function.body)
        _Scheduler(function.body, _pinned(regions), aliases, Equalities()).run()
        aliases.add_guards(regions)


def _compute_zeros(region: Region) -> None:
    """Zeros that are next used whole, as in `total += x`, become an expression that can fuse."""
    unused: dict[Value, Node] = {}
    for node in region.nodes:
        if node.op is ops.ALLOCATE and node.attrs.get("zeroed"):
            unused[node.result] = node
        elif node.region is not None:
            unused.clear()
        elif not node.op.is_view:
            for root in roots_of(node.inputs):
                zeros = unused.pop(root, None)
                if zeros is not None and node.op in (ops.MAP, ops.ASSIGN) and root in node.inputs:
                    zeros.op, zeros.reads = ops.MAP, ops.MAP.reads
                    zeros.inputs = [Constant(root.dtype.type(0))]
                    zeros.attrs = {"rule": elementwise.positive}


def _pinned(regions: list[Region]) -> set[Value]:
    """The roots that something other than an array operation of their own region needs."""
    home = {value: region for region in regions for node in region.nodes for value in node.results}
    pinned: set[Value] = set()
    for region in regions:
        for node in (node for node in region.nodes if not node.op.is_view):
            for root in roots_of(node.inputs):
                if not node.op.is_array or home.get(root) is not region:
                    pinned.add(root)
            pinned.update(roots_of(node.snapshot.values) if node.snapshot else ())
    return pinned


class _Scheduler:
    def __init__(
        self, region: Region, pinned: set[Value], aliases: Aliases, equal: Equalities
    ) -> None:
        self.region, self.pinned, self.aliases = region, pinned, aliases
        laziness = Laziness(region.nodes, pinned, aliases)
        self.planner = Planner(laziness, equal, batch_extents(region.nodes))
        self.order = {node: position for position, node in enumerate(region.nodes)}
        self.done: list[Node | Kernel] = []
        self.pending: list[Kernel] = []
        self.waiting: list[Node] = []  # views and numbers that come from pending results
        self.unborn: set[Value] = set()
        self.overwritten: set[Value] = set()  # existing arrays that pending statements write
        self.exit: Snapshot | None = None  # where pending work may leave to

    def run(self) -> None:
        for node in self.region.nodes:
            if node.op.is_array or node.op.is_view:
                if not self.unborn.isdisjoint(v for v in node.operands() if not roots_of([v])):
                    self.flush()
                if any(root in self.planner.lazy for root in roots_of(node.results)):
                    continue
            if node.op.is_array:
                for statement in self.planner.statements(node):
                    self.schedule(statement)
            elif self.may_wait(node):
                self.waiting.append(node)
                self.unborn.update(node.results)
                self.exit = node.snapshot or self.exit
            else:
                self.pass_on(node)
        kernels = [each for each in self.done if isinstance(each, Kernel)]
        touched = ({a.root for s in kernel.statements for a in s.accesses} for kernel in kernels)
        counts = Counter(root for roots in touched for root in roots)
        local = {root for root, count in counts.items() if count == 1} - self.pinned
        self.region.nodes = []
        for each in self.done:
            self.region.nodes += [each] if isinstance(each, Node) else self.finish(each, local)

    def may_wait(self, node: Node) -> bool:
        """Whether a node needs a pending result, and later statements may overtake it.

        A check may say what it `protects`: only gathers, or only the warnings of the whole call.
        """
        if node.op.is_view:
            return node.inputs[0] in self.unborn
        if node.op is control.FINITE or node.attrs.get("protects"):
            if self.overwritten or self.exit not in (None, node.snapshot):
                return False
        elif node.op is not elementwise.SCALAR:
            return False
        return not self.unborn.isdisjoint(node.operands())

    def pass_on(self, node: Node) -> None:
        if self.pending and self.must_follow(node):
            self.flush()
        if node.op is control.SAME_EXTENT:
            self.planner.equal = self.planner.equal.assume(*node.inputs)
        if node.region is not None:
            _Scheduler(node.region, self.pinned, self.aliases, self.planner.equal).run()
        self.done.append(node)

    def must_follow(self, node: Node) -> bool:
        """Whether a node has to come after the pending kernels."""
        if node.writes or node.region is not None or node.op.terminates or node.op is control.KEEP:
            return True
        used = node.uses()
        if not self.unborn.isdisjoint(used):
            return True
        if node.snapshot is None and not conflict(MEMORY, node.reads):
            return False
        if node.snapshot is not None and self.exit not in (None, node.snapshot):
            return True
        if conflict(MEMORY, node.reads) and self.has_unchecked_indices():
            return True
        seen = roots_of(used)
        return any(root in seen or not self.aliases.is_private(root) for root in self.overwritten)

    def has_unchecked_indices(self) -> bool:
        return any(node.attrs.get("protects") == "gathers" for node in self.waiting)

    def first_exit(self, sources: Iterable[Node]) -> Node | None:
        """The earliest operation that leaves its floating-point errors to NumPy."""
        careful = (node for node in sources if node.snapshot is not None)
        return min(careful, key=self.order.__getitem__, default=None)

    def schedule(self, statement: Statement) -> None:
        root = statement.target.root
        # Indices that are a formula need no loading, but still need their check.
        if self.has_unchecked_indices() and any(n.op is ops.GATHER for n in statement.sources):
            self.flush()
        if (careful := self.first_exit(statement.sources)) is not None:
            if self.pending and (self.overwritten or self.blocks_exit(careful)):
                self.flush()
            self.exit = careful.snapshot
        elif self.exit is not None and not statement.defines:
            self.flush()
        # Each question about an array from outside costs a guard, so none is asked in vain.
        suited = (n for n, kernel in enumerate(self.pending) if _suits(kernel, statement))
        for kernel in reversed(self.pending[next(suited, len(self.pending)) :]):
            if _suits(kernel, statement) and self.join(kernel, statement):
                break
            if any(self.dependences(kernel.statements, statement)):
                self.pending.append(Kernel([Nest([statement])]))
                break
        else:
            self.pending.append(Kernel([Nest([statement])]))
        if statement.defines:
            self.unborn.add(root)
        elif root not in self.unborn:
            self.overwritten.add(root)
        if len(self.pending) > MAX_PENDING:
            self.flush()

    def blocks_exit(self, node: Node) -> bool:
        assert node.snapshot is not None
        needed = (part for value in node.snapshot.values for part in value.placed())
        return self.exit not in (None, node.snapshot) or not self.unborn.isdisjoint(needed)

    def flush(self) -> None:
        self.done += [*join_sweeps(self.aliases, self.pending), *self.waiting]
        self.pending, self.waiting, self.unborn, self.overwritten = [], [], set(), set()
        self.exit = None

    # Joining

    def dependences(self, earlier: Iterable[Statement], later: Statement) -> Iterator[Dependence]:
        return dependences(self.aliases, earlier, later)

    def join(self, kernel: Kernel, statement: Statement) -> bool:
        """Add a statement to a kernel, if that is safe."""
        members = list(kernel.statements)
        for position in reversed(range(len(kernel.nests))):
            nest = kernel.nests[position]
            found = list(self.dependences(nest.statements, statement))
            if _fits(nest, statement) and all(each.in_element() for each in found):
                before = (s for earlier in kernel.nests[:position] for s in earlier.statements)
                if all(each.in_row() for each in self.dependences(before, statement)):
                    nest.statements.append(statement)
                    return True
            if found:
                break
        found = list(self.dependences(members, statement))
        if not found or not all(each.in_row() for each in found):
            return False
        kernel.nests.append(Nest([statement]))
        return True

    # Finishing

    def finish(self, kernel: Kernel, local: set[Value]) -> list[Node]:
        """The nodes for a kernel. `local`: the arrays that no more than one kernel touches."""
        shared = self.collapse(kernel)
        new = [s.target.root for s in kernel.statements if s.defines]
        for array in dict.fromkeys(roots_of(s.target.root for s in kernel.statements)):
            if array in local and (array in new or _is_blank(array)):
                _keep_inside(kernel, array, shared)
        kernel.hazards = hazards(self.aliases, kernel.statements)
        in_memory, place = kernel.arrays(), kernel.sources[-1].place
        nodes = [Node(ops.ALLOCATE, [], [array], place) for array in new if array in in_memory]
        results = [value for value in new if not isinstance(value, ArrayValue)]
        launch = Node(ops.KERNEL, [*in_memory, *kernel.scalars()], results, place, kernel=kernel)
        if (careful := self.first_exit(kernel.sources)) is not None:
            launch.snapshot, launch.attrs["site"] = careful.snapshot, careful.attrs["site"]
        return [*nodes, launch]

    def collapse(self, kernel: Kernel) -> int:
        """Give each nest its loops. Returns how many axes make up the loop that they share."""
        nests, shared = kernel.nests, 1
        crossing: list[Dependence] = []
        for position, nest in enumerate(nests):
            before = [s for earlier in nests[:position] for s in earlier.statements]
            crossing += [each for s in nest.statements for each in self.dependences(before, s)]
        while (
            not kernel.is_sweep
            and all(_merges(nest, shared - 1) for nest in nests)
            and len({nest.domain[shared] for nest in nests}) == 1
            and all(each.in_row(shared) for each in crossing)
        ):
            shared += 1
        for nest in nests:
            for axis, extent in enumerate(nest.domain):
                is_free = axis > shared or (axis and kernel.is_sweep)
                if 0 < axis < shared or (is_free and _merges(nest, axis - 1)):
                    if kernel.is_sweep and len(nest.loops) == 1:
                        nest.passes *= extent
                    extent = nest.loops.pop()[0] * extent
                nest.loops.append((extent, axis))
        return shared


def _suits(kernel: Kernel, statement: Statement) -> bool:
    """Whether a statement could join a kernel, and would gain by it.

    The updates of an optimiser's parameters stay apart, and so share one piece of machine code.
    """
    members = list(kernel.statements)
    if len(members) >= MAX_STATEMENTS or members[0].domain[0] != statement.domain[0]:
        return False
    if statement.is_serial or members[0].is_serial:
        return False
    if len({each.target.root for each in members if not each.defines}) < MANY_UPDATES:
        return True
    touched = {access.root for each in members for access in each.accesses}
    return any(access.root in touched for access in statement.accesses)


def _is_blank(root: Value) -> bool:
    node = root.node
    return node is not None and node.op is ops.ALLOCATE and not node.attrs.get("zeroed")


def _fits(nest: Nest, statement: Statement) -> bool:
    """Whether a statement can run in the loops of a nest."""
    reductions = {each.reduced for each in (*nest.statements, statement) if each.reduced}
    return nest.domain == statement.domain and len(reductions) <= 1


def _merges(nest: Nest, outer: int) -> bool:
    """Whether a loop and the next one can be walked as one."""
    inner = outer + 1
    if len(nest.domain) <= inner:
        return False
    for statement in nest.statements:
        if (outer in statement.reduced) != (inner in statement.reduced):
            return False
        if statement.scanned in (outer, inner):
            return False
    return all(
        slope(offset, outer) == slope(offset, inner) * nest.domain[inner]
        and not (bends(offset, outer) or bends(offset, inner))
        for offset in nest.offsets()
    )


def _keep_inside(kernel: Kernel, array: ArrayValue, shared: int) -> None:
    """Put an array that only this kernel touches into registers or scratch, if it can go there."""
    touching = [
        (nest, statement, access)
        for nest in kernel.nests
        for statement in nest.statements
        for access in statement.accesses
        if access.root is array
    ]
    home, first, target = touching[0]
    if all(access is statement.target for _, statement, access in touching):
        return  # It is computed only for its warnings.
    if target is not first.target or first.mask or first.indices:
        return
    if first.rule is None and all(nest is home and a == target for nest, _, a in touching):
        kernel.forwarded.add(array)
        return
    if 0 in first.reduced or kernel.is_sweep:
        return
    # A tile has to be one stretch of each plane, and every access has to stay inside it.
    axes = [axis for axis in array.type.order if array.shape[axis] != 1]
    counters = [Sym.of(counter) for counter in COUNTERS[:shared]]
    start = next((n for n, axis in enumerate(axes) if target.index[axis] == counters[0]), None)
    if start is None:
        return
    slow, walked = axes[:start], axes[start : start + shared]
    for _, _, access in touching:
        if access.dtype != array.dtype or [access.index[axis] for axis in walked] != counters:
            return
        if any(access.index[axis] is None for axis in slow):
            return
    planes = [product(array.shape[axis] for axis in slow[n:]) for n in range(len(slow) + 1)]
    steps = tuple(zip(slow, planes[1:], strict=True))
    kernel.tiled[array] = Tiling(slope(target.offset, shared - 1), planes[0], steps)
