"""Decides, for one decorated function, when to compile, what to drop and when to give up."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from pijit import compiler, config
from pijit.abstract.values import Unsupported
from pijit.capture import Start
from pijit.cpython import frames
from pijit.fallback import levels, profit
from pijit.fallback.levels import CompileError
from pijit.guards.feedback import Feedback
from pijit.history import History
from pijit.ir.graph import Graph, Place
from pijit.ir.levels import Level
from pijit.lower.variants import Gate
from pijit.ops import control, objects
from pijit.reentry import Driver
from pijit.runtime.entry import Entry, make_entry, plain_variant, set_eager, set_variants
from pijit.variants import Exit, Variant

MAX_VARIANTS = 16
MAX_COMPILES = 48
MAX_LOOPS = 500  # With a few thousand in one function, LLVM overflows the C stack.
# Checks that are about the data, not about an assumption that capture could do without.
_INHERENT = ("raise", "unsupported", "arrays keep their shape", "types are known")
# A short function that exits in more than one call out of so many is faster in CPython.
EXIT_SHARE, ENOUGH_EXITS = 8, 200
# Learning types may cost this many recompiles, or graph nodes, in a row. Then calls get a turn.
EAGER_RECOMPILES, EAGER_NODES, PAUSE = 3, 1500, 8

log = logging.getLogger("pijit.dispatch")
_lock = threading.RLock()
_eager: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


def _reconsider() -> None:
    for dispatcher in list(_eager):
        dispatcher.publish()


os.register_at_fork(after_in_child=_renew_lock)
config.listeners.append(_reconsider)


class Dispatcher:
    is_required = False  # whether the function means nothing unless it is compiled

    def __init__(self, function: FunctionType, level: Level | None, reduce: Any) -> None:
        self.function, self.fixed_level = function, level
        self.entry: Entry = make_entry(function, self.on_miss, reduce, self.is_required)
        self.history = History(self)
        self.reset()

    def reset(self) -> None:
        self.feedback = Feedback()
        self.variants: list[Variant] = []
        self.loops: dict[Any, list[Variant]] = {}
        self.compiles = 0
        self.unsupported: str | None = None  # why only CPython can run it
        self.is_slower = False
        self.is_full = False  # whether a call that misses every variant goes straight to CPython
        self.has_news = True  # whether a type has been seen since the last trial
        self.relearned: list[int] = []  # the sizes of the variants that newer types replaced
        self.publish()

    @property
    def level(self) -> Level:
        return config.current_level() if self.fixed_level is None else self.fixed_level

    @property
    def is_exhausted(self) -> bool:
        return self.compiles >= MAX_COMPILES

    def driver(self) -> Driver:
        return Driver(self)

    def publish(self) -> None:
        lowest = config.lowest.value if self.fixed_level is None else self.fixed_level
        gave_up = (
            self.unsupported is not None
            or self.is_slower
            or (self.is_exhausted and not self.variants)
        )
        if gave_up or self.is_full:
            _eager.add(self)
        variants: list[tuple[int, object]] = [(each.address, each) for each in self.variants]
        if self.is_full and (lowest == Level.LAX or len(variants) < MAX_VARIANTS):
            variants.append((plain_variant.address, None))
        set_variants(self.entry, variants)
        set_eager(self.entry, gave_up and lowest == Level.LAX)

    def set_full(self, is_full: bool) -> None:
        if is_full != self.is_full:
            self.is_full = is_full
            self.publish()

    def start(self) -> Start:
        function, code = self.function, self.function.__code__
        names, cells = frames.parameters(code), function.__closure__ or ()
        return Start(code, function.__globals__, names, cells, path=(id(code),))

    def on_miss(self, args: tuple[Any, ...] | None) -> bool:
        if args is None:
            self.history.note("the function was given other code")
            self.reset()
            return True
        try:
            return self.extend(self.variants, self.start(), args)
        except CompileError as error:
            raise error.with_traceback(None) from None  # pijit's own frames tell the user nothing.

    def extend(self, variants: list[Variant], start: Start, args: Sequence[Any]) -> bool:
        """Compile for a call that all of `variants` have missed. False: CPython is to run it."""
        before = list(variants)
        with _lock:
            if variants != before or (before and before[-1].is_untried()):
                return True  # Another thread has just done it.
            self.history.missed([each.missed() for each in before if not each.is_spent])
            for variant in before:
                if variant.is_spent:
                    variants.remove(variant)
                elif (missed := variant.missed()) is not None and missed.site is not None:
                    if variant.missed_at_birth(args):
                        self.blame(variant, missed, False)
                    elif variant is before[-1]:
                        missed.site.misses += 1
            if self.is_exhausted or len(variants) >= MAX_VARIANTS:
                if start.is_call and len(variants) >= MAX_VARIANTS:
                    self.refuse(start, f"it needs more than {MAX_VARIANTS} variants")
                if start.is_call:  # A variant that is still learning needs a miss to be replaced.
                    self.set_full(not any(each.progress.calls for each in variants))
                return False
            try:
                variants.append(self.compile(start, args))
            except Unsupported as error:
                return self.give_up(start, str(error))
            except RecursionError:
                if _stack_depth() < sys.getrecursionlimit() // 2:
                    return self.give_up(start, "its branches and loops are nested too deeply")
                # The caller may just be deep in its own stack, so there are a few more tries.
                self.compiles += MAX_COMPILES // 4
                self.publish()
                return False
            except CompileError:
                raise
            except Exception as error:
                if compiler.is_debugging():
                    raise
                self.report_fault(start, error)
                return False
            self.publish()
            return True

    def compile(self, start: Start, args: Sequence[Any]) -> Variant:
        if start.is_call and self.unsupported is not None:
            raise Unsupported(self.unsupported)
        began = time.perf_counter()
        graph = compiler.build_graph(start, args, self.feedback)
        if sum(node.op is control.LOOP for node in graph.walk()) > MAX_LOOPS:
            raise Unsupported(f"it has more than {MAX_LOOPS} loops")
        needs = self.admit(graph, start, args) if start.is_call else Level.STRICT
        is_poor = not self.is_worthwhile(graph)
        # The types that a run shows may make it worthwhile, so it gets a short trial.
        on_trial = is_poor and self.has_news and self.may_improve(graph)
        if is_poor and not on_trial:
            if not start.is_call:
                raise Unsupported("its loop is mostly Python")
            profit.leave_to_python(graph)
        self.prepare(graph, start)
        gated = needs > Level.STRICT and self.fixed_level is None
        gate = Gate(needs, config.lowest, _allows) if gated else None
        self.compiles += 1
        variant = Variant(self, graph, gate, args, not start.is_call)
        if on_trial:
            self.has_news = False
            variant.outdate(PAUSE)
        seconds = time.perf_counter() - began
        self.history.compiled(start, args, seconds)
        reason = self.history.compiles[-1].reason
        log.info("compiled %s in %.0f ms: %s", start.code.co_qualname, 1e3 * seconds, reason)
        return variant

    def is_worthwhile(self, graph: Graph) -> bool:
        """Only compiled code installs the frame hook for a library that may call back."""
        calls_back = any(node.attrs.get("calls_back") for node in graph.walk())
        return calls_back or profit.is_worthwhile(graph)

    def may_improve(self, graph: Graph) -> bool:
        return any(node.op is objects.OBSERVE for node in graph.walk())

    def on_leave(self) -> None:
        """Called when compiled code exits, before CPython carries on."""

    def prepare(self, graph: Graph, start: Start) -> None:
        """A subclass may add to the graph that is about to be lowered, or raise `Unsupported`."""

    def admit(self, graph: Graph, start: Start, args: Sequence[Any]) -> Level:
        """The level that the function needs. Raises if that is more than it may have."""
        needs, level = levels.needed_level(graph), self.level
        if needs > level and any(
            site.failures or site.misses for site in self.feedback.sites.values()
        ):
            # What earlier calls have taught must not turn an accepted function into a refused one.
            graph = compiler.build_graph(start, args, Feedback())
            needs = levels.needed_level(graph)
        if needs > level:
            raise levels.refusal(graph, level)
        return needs

    def give_up(self, start: Start, reason: str) -> bool:
        if start.is_call:
            log.info("%s runs as Python: %s", start.code.co_qualname, reason)
            self.unsupported = reason
            self.publish()
            self.refuse(start, reason)
        return False

    def refuse(self, start: Start, reason: str) -> None:
        """Only `LAX` lets CPython run a whole call."""
        if self.level < Level.LAX:
            place = Place(start.code, start.globals, 0, start.code.co_firstlineno)
            raise CompileError([place], reason, self.level, Level.LAX) from None

    def report_fault(self, start: Start, error: Exception) -> None:
        reason = f"pijit has an internal error ({type(error).__name__}: {error})"
        self.compiles = MAX_COMPILES
        self.give_up(start, reason)
        code = start.code
        message = f"`{code.co_qualname}` runs as Python, because {reason}"
        warnings.warn_explicit(message, RuntimeWarning, code.co_filename, code.co_firstlineno)

    def drop(self, variant: Variant) -> None:
        for variants in self.variants, *self.loops.values():
            if variant in variants:
                variants.remove(variant)
        self.is_full = False
        self.publish()

    def blame(self, variant: Variant, taken: Exit, raised: bool) -> None:
        """Learn from a check that failed. If CPython then raised, the check was right to."""
        site = taken.site
        self.history.exited(taken, raised)
        if site is not None and not raised and (taken.moved or site.name not in _INHERENT):
            log.info("%s exits: its check `%s` failed", self.function.__qualname__, site.name)
            site.pinned |= taken.moved and (
                site.name in _INHERENT or site.failures > 0 or not taken.unboxes
            )
            site.failures += site.name not in _INHERENT
            self.drop(variant)
        elif variant.is_light and not variant.reenters:
            variant.exit_count += 1
            if variant.exit_count >= max(ENOUGH_EXITS, variant.progress.runs // EXIT_SHARE):
                self.is_slower = True
                self.publish()

    def calls_to_wait(self, variant: Variant) -> int:
        """How often a variant that has seen a new type still runs before it is replaced."""
        if variant.reenters:
            return 0
        self.relearned.append(variant.size)
        is_cheap = len(self.relearned) <= EAGER_RECOMPILES and sum(self.relearned[1:]) < EAGER_NODES
        return 0 if is_cheap else PAUSE


def _stack_depth() -> int:
    return sum(1 for _ in traceback.walk_stack(None))


def _allows(needs: int) -> bool:
    return config.current_level() >= needs
