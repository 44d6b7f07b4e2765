"""A decoded function, and the questions that can be asked of it.

Each analysis runs on first use and is kept. A program never refers to its own code object, so
that it can be cached weakly. Liveness follows every edge that CPython can take, into handlers and
past `yield` and `unsupported`, because CPython may be the one to carry on:

    def f(a, b):
        try:
            return 1 / a    # live here: a and b; live in the handler: b
        except ZeroDivisionError:
            return b
"""

from dataclasses import dataclass, field
from functools import cached_property

from pijit.cpython.concrete import Handler, Real, stack_depths
from pijit.cpython.flow import Flow, structure
from pijit.cpython.instructions import Instr
from pijit.cpython.translate import CALL_PREFIXES, ON_VARIABLE

# Storing to or deleting from a cell needs the cell, and deleting a local needs it bound.
_READS = frozenset(ON_VARIABLE.values()) - {"store_local"}


@dataclass(eq=False, repr=False)
class Program:
    instrs: list[Instr]
    # Every slot of the frame, in order: locals, then cells, then free variables.
    variables: tuple[str, ...]
    # The variables that hold a cell at instruction 0.
    cells: frozenset[str]
    freevars: tuple[str, ...]
    is_generator: bool
    # What `super()`, `locals()` and their kind may read straight from the frame.
    always_live: tuple[str, ...]
    # CPython's instructions, where the prologue ends in them, and the stable index of each.
    reals: list[Real]
    body: int
    indices: list[int]
    _flows: dict[tuple[int, bool], Flow] = field(default_factory=dict)
    _name_sets: dict[int, frozenset[str]] = field(default_factory=dict)

    def flow(self, entry: int = 0, catching: bool = False) -> Flow:
        """The control flow that can be reached from `entry`. Only `catching` includes handlers."""
        if (entry, catching) not in self._flows:
            self._flows[entry, catching] = structure(self.instrs, entry, catching)
        return self._flows[entry, catching]

    @cached_property
    def has_handlers(self) -> bool:
        return any(instr.handled for instr in self.instrs)

    def live(self, index: int) -> frozenset[str]:
        """The variables that may be read, deleted or cleared at or after an instruction."""
        return self._names(self._live_bits[index])

    def handler_live(self, index: int) -> frozenset[str]:
        """The variables that are live in the handler of an instruction."""
        handler = self._handler(index)
        return self.live(self.indices[handler.target]) if handler else frozenset()

    def handler_depth(self, index: int) -> int:
        """How many stack slots the handler of an instruction keeps."""
        handler = self._handler(index)
        return handler.depth if handler else 0

    def depth(self, index: int) -> int:
        """The number of stack slots before a resumable instruction."""
        return self._depths[self.resume_point(index)]

    def real_depth(self, position: int) -> int:
        """The same, before one of CPython's own instructions."""
        return self._depths[position]

    @cached_property
    def comprehension_variables(self) -> frozenset[str]:
        """Those of the comprehensions that CPython has inlined."""
        return frozenset(instr.arg for instr in self.instrs if instr.op == "take_local")

    def resume_point(self, index: int) -> int:
        """The position in `reals` at which CPython starts to execute an instruction."""
        position = self.instrs[index].origin
        while self.reals[position - 1].name in CALL_PREFIXES:
            position -= 1
        return position

    def _handler(self, index: int) -> Handler | None:
        instr = self.instrs[index]
        return self.reals[instr.origin].handler if instr.handled else None

    def _names(self, bits: int) -> frozenset[str]:
        if bits not in self._name_sets:
            names = (name for slot, name in enumerate(self.variables) if bits >> slot & 1)
            self._name_sets[bits] = frozenset(names)
        return self._name_sets[bits]

    @cached_property
    def _depths(self) -> dict[int, int]:
        return stack_depths(self.reals, self.body)

    @cached_property
    def _live_bits(self) -> list[int]:
        bit = {name: 1 << slot for slot, name in enumerate(self.variables)}
        always = sum(bit[name] for name in self.always_live)
        rules = []
        for instr in reversed(self.instrs):
            reads = bit[instr.arg] if instr.op in _READS else 0
            writes = bit[instr.arg] if instr.op == "store_local" else 0
            handler = self._handler(instr.index)
            catcher = self.indices[handler.target] if handler else -1
            rules.append((instr.index, self._continuations(instr), catcher, reads | always, writes))

        live = [0] * (len(self.instrs) + 1)  # The last entry stands for "no handler".
        changed = True
        while changed:
            changed = False
            for index, continuations, catcher, reads, writes in rules:
                after = 0
                for following in continuations:
                    after |= live[following]
                before = after & ~writes | reads | live[catcher]
                if before != live[index]:
                    live[index], changed = before, True
        return live

    def _continuations(self, instr: Instr) -> list[int]:
        if instr.op not in ("yield", "unsupported"):
            return instr.successors
        target = self.reals[instr.origin].target
        return [instr.index + 1] if target is None else [instr.index + 1, self.indices[target]]
