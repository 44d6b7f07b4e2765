"""What one statement has to wait for in earlier ones, and how far apart the two accesses are.

t[i, j] = ...;  ... = t[i, j]       in one element
t[i, j] = ...;  ... = t[i, j - 1]   in one row
t[i, j] = ...;  ... = t[i + 1, j]   at a distance of one row
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pijit.ge.aliases import Aliases
from pijit.ge.kernels import Access, Statement, is_bent, loops_of, slope
from pijit.ge.statements import are_apart
from pijit.ir.values import Value


class Dependence(NamedTuple):
    """Two accesses, of which at least one writes, to memory that may be the same."""

    earlier: Statement
    old: Access
    later: Statement
    new: Access

    def in_element(self) -> bool:
        if self.old != self.new or self.old.strides:
            return False
        if self.old is self.earlier.target and self.new not in self.later.reads:
            # LLVM would drop a value that is overwritten at once, and its warnings with it.
            if any("warns" in node.attrs for node in self.earlier.sources):
                return False
        if self.old is not self.earlier.target or self.earlier.rule is None:
            return True
        # A scan goes on reading what it has written.
        return self.earlier.scanned is not None and self.new is not self.later.target

    def distance(self, loop: int = 0) -> int | None:
        """By how many passes of a loop the earlier statement has to be ahead, if that is fixed."""
        if self.old.root is not self.new.root:
            return None
        for old, new in zip(self.old.index, self.new.index, strict=True):
            if old is None or new is None or (new - old).number is None:
                continue
            if loops_of(old) == {loop} and slope(old, loop) == 1 and not is_bent(old):
                return (new - old).number
        return None

    def in_row(self, loop: int = 0) -> bool:
        return self.distance(loop) == 0


def dependences(
    aliases: Aliases, earlier: Iterable[Statement], later: Statement
) -> Iterator[Dependence]:
    for statement in earlier:
        pairs = [(statement.target, access) for access in later.accesses]
        pairs += [(access, later.target) for access in statement.reads]
        for old, new in pairs:
            if old.root is new.root and are_apart(old, new):
                continue
            if aliases.may_alias(old.root, new.root):
                yield Dependence(statement, old, later, new)


def hazards(aliases: Aliases, statements: Iterable[Statement]) -> list[tuple[Statement, Value]]:
    """The stores, each with the other arrays that it reads and may turn out to overlap."""
    return [
        (store, root)
        for store in statements
        if not store.defines
        for root in dict.fromkeys(read.root for read in store.reads)
        if root is not store.target.root and aliases.may_alias(root, store.target.root)
    ]
