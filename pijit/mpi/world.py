"""The processes of an MPI job, and the meetings that keep them from waiting for ever.

Before ranks exchange data they *meet*: each says what it is about to do, and all learn whether the
others said the same. A mistake on one rank is thus an error on all, and a rank that ends says so
too. An exception that nothing catches aborts the job.

    world().agree("all_reduce of float64[3]")   # raises everywhere if one rank has float64[4]
"""

from __future__ import annotations

import atexit
import collections
import functools
import math
import os
import sys
import time
import zlib
from typing import Any, NamedTuple

import numpy as np

from pijit.mpi import grid

# How long a rank that has left a sharded call early waits to learn that the others have too.
PATIENCE_SECONDS = 30.0
_FORWARDING_SECONDS = 1.0  # At an abort, a launcher drops the output that it has not yet read.
ENDED = "has ended"
# Launchers set one of these. Without them MPI is not started, which takes long and hinders `fork`.
_LAUNCHED = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID")


class Intent(NamedTuple):
    """What a rank brings to a meeting."""

    text: str
    error: Exception | None = None  # why it cannot
    is_plan: bool = False  # the text names compiled code, so a difference is no mistake yet


class World:
    """A process by itself has no `comm`."""

    def __init__(self, mpi: Any = None) -> None:
        self.mpi = mpi
        self.rank: int = mpi.COMM_WORLD.rank if mpi else 0
        self.size: int = mpi.COMM_WORLD.size if mpi else 1
        self.inside: str | None = None  # the sharded call that is under way, or was left early
        self.has_differed = False  # whether the last meeting found different plans
        self.meetings = 0
        self._groups: dict[Any, Any] = {}
        self._tokens = np.zeros(2, np.int64)
        if self.size > 1:
            # Neither can be confused with the other, or with the user's own messages.
            self.comm, self._meetings = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
            self._share_cores()
            sys.excepthook = functools.partial(self._on_exception, sys.excepthook)
            atexit.register(self._on_exit, os.getpid())

    def meet(self, intent: Intent) -> bool:
        """False if the ranks have different plans. Raises for any other difference."""
        inside, self.inside, self.meetings = self.inside, None, self.meetings + 1
        intents = self._compare(intent, inside) if self.size > 1 else [intent]
        for rank, each in enumerate(intents):
            if each.error is not None:
                if intent.error is None:
                    each.error.add_note(f"This is the error of rank {rank}.")
                raise intent.error or each.error
        self.has_differed = len(intents) > 1 and all(each.is_plan for each in intents)
        if len(intents) > 1 and not self.has_differed:
            raise RuntimeError(f"the ranks do different things: {_listed(intents)}")
        return not self.has_differed

    def agree(self, text: str, error: Exception | None = None) -> None:
        self.meet(Intent(text, error))

    def _compare(self, intent: Intent, inside: str | None) -> list[Intent]:
        """Each rank's intent; or only this one, if all are the same and none is an error."""
        token, tokens = zlib.crc32(intent.text.encode()), self._tokens
        tokens[0], tokens[1] = token if intent.error is None else 2**32, -token
        request = self._meetings.Iallreduce(self.mpi.IN_PLACE, tokens, self.mpi.MAX)
        if inside is not None:
            # The others may still be in the call that this rank has left, waiting for its data.
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not request.Test():
                if time.monotonic() > deadline:
                    self._abort(f"pijit: rank {self.rank} alone has left {inside} early\n")
                time.sleep(0.001)
        request.Wait()
        return [intent] if tokens[0] == -tokens[1] else self._meetings.allgather(intent)

    def group(self, lines: tuple[tuple[int, int], ...]) -> Any:
        """The ranks that differ from this one only along some lines of the grid, in order."""
        if math.prod(count for count, _ in lines) == self.size:
            return self.comm
        if lines not in self._groups:
            first = grid.members(lines, self.rank)[0]
            self._groups[lines] = self.comm.Split(first, self.rank)
        return self._groups[lines]

    def _share_cores(self) -> None:
        """A core that several ranks may use counts as a fraction for each."""
        import threadpoolctl

        from pijit.ge import threads

        neighbours = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        mine = set(getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))(0))
        users = collections.Counter(core for cores in neighbours.allgather(mine) for core in cores)
        neighbours.Free()
        fraction = sum(1 / users[core] for core in mine) / len(mine)
        if not os.environ.get("PIJIT_NUM_THREADS", "").strip():
            threads.set_count(max(1, int(threads.count() * fraction + 1e-9)))
        for library in threadpoolctl.ThreadpoolController().lib_controllers:
            library.set_num_threads(min(library.num_threads, threads.count()))

    def _on_exception(self, previous: Any, *exception: Any) -> None:
        try:
            previous(*exception)
        finally:
            self._abort(f"pijit: rank {self.rank} ends the job with this exception\n")

    def _abort(self, message: str) -> None:
        try:
            sys.stdout.flush()
            sys.stderr.write(message)
            sys.stderr.flush()
            time.sleep(_FORWARDING_SECONDS)
        finally:
            self.mpi.COMM_WORLD.Abort(1)

    def _on_exit(self, process: int) -> None:
        """Keep meeting until all have ended, so that whoever needs this rank gets an error."""
        while os.getpid() == process and not self.mpi.Is_finalized():
            try:
                return self.agree(ENDED)
            except self.mpi.Exception:
                raise
            except Exception:  # It is raised on the ranks that go on, too.
                continue


def _listed(intents: list[Intent]) -> str:
    ranks = collections.defaultdict(list)
    for rank, intent in enumerate(intents):
        ranks["calls a sharded function" if intent.is_plan else intent.text].append(rank)
    return "; ".join(
        f"rank {found[0]}{f' (and {len(found) - 1} more)' * (len(found) > 1)} {text}"
        for text, found in ranks.items()
    )


@functools.cache
def world() -> World:
    if "mpi4py.MPI" not in sys.modules and not any(name in os.environ for name in _LAUNCHED):
        return World()
    try:
        from mpi4py import MPI
    except ImportError as error:
        message = "this process is a rank of an MPI job: install the extra `pijit[mpi]`"
        raise ImportError(message) from error
    return World(MPI)
