"""Joins stencils that depend on neighbouring rows into one sweep over memory.

Each nest runs a fixed number of rows behind those that it depends on, so a row is used by all of
them while it is in cache. A chunk leaves out the rows at its ends that need another chunk's
results. These *seams* are filled in by a second run, after all chunks have finished.

    t[i] = u[i + 1] - u[i];  u[i + 1] += t[i + 1] - t[i]      the second lags by one row
"""

from __future__ import annotations

from pijit.ge.aliases import Aliases
from pijit.ge.dependences import dependences, hazards
from pijit.ge.kernels import Kernel

MAX_NESTS = 4  # All their results are allocated at once.
MAX_SEAM = 12


def join_sweeps(aliases: Aliases, kernels: list[Kernel]) -> list[Kernel]:
    joined = kernels[:1]
    for kernel in kernels[1:]:
        if not _extend(aliases, joined[-1], kernel):
            joined.append(kernel)
    return joined


def _extend(aliases: Aliases, sweep: Kernel, kernel: Kernel) -> bool:
    """Add the nest of a kernel to the one before it, if that is safe and they share an array."""
    # A kernel of several nests keeps rows in scratch memory, which is worth more.
    if len(kernel.nests) > 1 or len(sweep.nests) >= (MAX_NESTS if sweep.is_sweep else 2):
        return False
    (nest,), statements = kernel.nests, [*sweep.statements, *kernel.statements]
    if (nest.domain[0] - sweep.nests[0].domain[0]).number is None or nest.domain[0].number:
        return False
    roots = {access.root for each in sweep.statements for access in each.accesses}
    if roots.isdisjoint(access.root for each in nest.statements for access in each.accesses):
        return False
    if any(each.is_serial for each in statements) or hazards(aliases, statements):
        return False
    lag = margin = 0
    for earlier in sweep.nests:
        for statement in nest.statements:
            for dependence in dependences(aliases, earlier.statements, statement):
                if (distance := dependence.distance()) is None:
                    return False
                lag, margin = (
                    max(lag, earlier.lag + distance),
                    max(margin, earlier.margin - distance),
                )
    if lag + margin > MAX_SEAM:
        return False
    nest.lag, nest.margin, sweep.is_sweep = lag, margin, True
    sweep.nests.append(nest)
    return True
