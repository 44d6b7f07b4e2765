"""The conditions under which one program runs. They follow from its seed.

Programs are small, so that they are quick. To reach the code that large ones get, the thresholds
for threads, tiles, outlining and re-entry are lowered instead.
"""

import contextlib
import ctypes
import functools
from dataclasses import dataclass
from unittest import mock

import numpy as np

from pijit import dispatch, reentry
from pijit.capture import outlining
from pijit.fallback import profit
from pijit.ge import launch, threads, toolchain
from pijit.ge.llvm import Reg
from pijit.ge.passes import costs, parallel
from pijit.ge.systems import WORD, call, load, routine, static, store
from pijit.lower import chunks, parallel_passes
from pijit.lower.writer import Writer
from pijit.ops.c_api import DIRECT_CALL
from pijit.runtime import checking

_SHARED_JOBS = static(WORD)
shared_jobs = ctypes.c_int64.from_address(_SHARED_JOBS)  # those that had several chunks
countdown = ctypes.c_int64(0)  # The check at which this reaches zero fails.
_pool = threads.parallel


@routine
def _on_the_pool(function: int, context: int, count: int) -> int:
    store(_SHARED_JOBS, load(_SHARED_JOBS) + (count > 1))
    return _pool(function, context, count)


@routine
def _out_of_order(function: int, context: int, count: int) -> int:
    """The odd chunks backwards, then the even ones: what the pool would do only by bad luck."""
    store(_SHARED_JOBS, load(_SHARED_JOBS) + (count > 1))
    flags = 0
    for step in range(count):
        chunk = count - 1 - count % 2 - 2 * step if step < count // 2 else 2 * (step - count // 2)
        flags |= call(function, context, chunk, step % min(threads.workers(), count))
    return flags


@dataclass(frozen=True)
class Conditions:
    level: str = "LAX"
    threads: int = 1
    compiles: int = 3  # after which CPython runs the calls that no variant takes
    optimised: bool = False  # compiled by LLVM as for users, and with no checks of memory
    small_chunks: bool = False
    out_of_order: bool = False
    eager_reentry: bool = False  # A loop that CPython has taken over is compiled at once.
    outlined: bool = False  # A helper that is called twice becomes a function of the graph.
    errors_raise: bool = False
    forced_exits: int = 0  # how many checks are made to fail, one at a time

    @staticmethod
    def draw(random):
        def chance(share):
            return random.random() < share

        return Conditions(
            level=random.choice(["LAX", "LAX", "COMPATIBLE", "STRICT"]),
            threads=random.choice([1, 2, 2, 3, 4]),
            compiles=random.choice([2, 2, 3, 3, 6]),
            optimised=chance(0.2),
            small_chunks=chance(0.8),
            out_of_order=chance(0.6),
            eager_reentry=chance(0.1),
            outlined=chance(0.2),
            errors_raise=chance(0.1),
            forced_exits=8 * chance(0.2),
        )

    def patches(self):
        yield threads, "parallel", _out_of_order if self.out_of_order else _on_the_pool
        yield dispatch, "MAX_COMPILES", self.compiles
        if not self.optimised:
            yield toolchain, "link", functools.partial(_link_quickly, toolchain.link)
            yield profit, "is_worthwhile", lambda graph: True
        if self.small_chunks:
            yield from [(launch, "GRAIN", 1 << 8), (launch, "TILE_BYTES", 1 << 9)]
            yield from [(chunks, "GRAIN", 50), (parallel, "SHORTEST", 2), (costs, "MARGIN", 100)]
            yield from [
                (parallel_passes, name, 0) for name in ("LEAST_WORK", "WORK_PER_SAVED_BYTE")
            ]
        if self.eager_reentry:
            yield reentry, "FIRST_BUDGET", 1
        if self.outlined:
            yield from [(outlining, "LARGE", 0), (outlining, "MAX_COPIED", 0)]
        if self.forced_exits:
            yield Writer, "check", functools.partialmethod(_forced_check, Writer.check)

    @contextlib.contextmanager
    def applied(self):
        with contextlib.ExitStack() as stack:
            for owner, name, value in self.patches():
                stack.enter_context(mock.patch.object(owner, name, value))
            stack.enter_context(np.errstate(all="raise" if self.errors_raise else None))
            threads.set_count(self.threads)
            countdown.value = 0
            yield


def _link_quickly(link, module, exports, level=None):
    """LLVM takes a fraction of the time when it does not optimise."""
    checking.instrument(module)
    for code in module.functions.values():
        if "optnone" not in code.head[0] and "alwaysinline" not in code.head[0]:
            code.skip_optimising()
    return link(module, exports, 0)


def _forced_check(writer, check, condition, node, *rest):
    code = writer.code
    is_miss = node.snapshot.is_entry and node.attrs.get("guard")
    # A direct call that has succeeded holds a result, which no real exit would have to release.
    if not is_miss and not node.writes and node.op is not DIRECT_CALL:
        cell = Reg(code, "ptr", code.module.symbol(ctypes.addressof(countdown), countdown))
        left = code.load("i64", cell) - 1
        code.store(left, cell)
        condition &= code.compare("ne", left, 0)
    check(writer, condition, node, *rest)
