"""Communication between the ranks of an MPI job, and the markers that `pijit.sharding` looks for.

Every rank has to communicate in the same order, so all of these write one resource, and none is
moved or dropped. One that has a snapshot throws its exception there.

    enter;  keep<split> x;  y = reduce x;  leave
        ->  communicate<meeting>;  p = reduce (own rows of x);  y = communicate<all-reduce> p
"""

from __future__ import annotations

from pijit.ir.graph import MEMORY, Effects, Op

RANKS: Effects = frozenset({"ranks"})

# The first input is a number or an array, and the result is new. attrs: combine, such as "sum".
ALL_REDUCE = Op("all_reduce", reads=MEMORY, writes=RANKS, kept=True)
ALL_GATHER = Op("all_gather", reads=MEMORY, writes=RANKS, kept=True)
# A second input is the number of rows that this rank gets.
REDUCE_SCATTER = Op("reduce_scatter", reads=MEMORY, writes=RANKS, kept=True)
BROADCAST = Op("broadcast", reads=MEMORY, writes=RANKS, kept=True)  # the second input is the root
COLLECTIVES = (ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST)

# attrs: line, a count and a step. Result: this rank's place along that line of the grid.
PLACE = Op("place", repeatable=True)
# attrs: step, a `pijit.mpi.steps.Step` that is called with the inputs, and gives any results.
COMMUNICATE = Op("communicate", reads=MEMORY, writes=MEMORY | RANKS, kept=True)

# The rest exist only between capture and `pijit.sharding`. A `KEEP` that has a `strategy` says how
# to split its array; every other pass already knows that it does nothing.
# attrs: title; site, for its checks. Its snapshot is where the whole call can be made again.
ENTER = Op("enter", kept=True)
LEAVE = Op("leave", writes=MEMORY | RANKS, kept=True)
# These have a `strategy`, and relate a whole array to the block of it that this rank has.
# inputs: block. Result: a new whole array. With `writes_back`, its changes reach the block.
ASSEMBLE = Op("assemble", reads=MEMORY)
TAKE_BLOCK = Op("take_block", reads=MEMORY)  # inputs: whole array. Result: a new block
