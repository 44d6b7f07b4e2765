"""Runs one program decorated and undecorated, and raises at the first difference."""

import collections
import contextlib
import functools
import gc
import random
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import pijit
from fuzz import conditions as forcing
from fuzz import observation
from fuzz.conditions import Conditions
from fuzz.families import FAMILIES
from fuzz.observation import FILE, Difference
from pijit import compiler
from pijit.dispatch import Dispatcher
from pijit.fallback import levels
from pijit.guards.feedback import Site
from pijit.lower import postponing
from pijit.ops import arrays, control, loops, objects, tiny, variants
from pijit.runtime import checking

_PRELUDE = compile(Path(__file__).with_name("prelude.py").read_text(), FILE, "exec")
_TRIES = 4  # to write a program whose first call does not raise
_REPEATS = 6  # calls that must each change a count, for it to be a leak
_FILLING = 520  # calls after which every free list is full
_clear_type_cache = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache
_FEATURES = {
    arrays.KERNEL: "kernels",
    loops.VECTOR_PASSES: "loops in vectors",
    loops.PARALLEL_PASSES: "loops for threads",
    tiny.STACK: "arrays on the stack",
    control.CALL: "native calls",
    objects.PY_EXECUTE: "PyExecute",
}


class Program:
    def __init__(self, source):
        self.scope = {"__name__": "fuzzed"}
        exec(_PRELUDE, self.scope)
        exec(compile(source, FILE, "exec"), self.scope)
        self.run = self.scope["run"]
        self.calls = [make for name, make in self.scope.items() if name[:-1] == "call"]

    def arguments(self, make):
        self.scope["reset"]()
        with np.errstate(all="ignore"):
            return make()

    def observe(self, function, make, around=contextlib.nullcontext):
        with around():
            args = self.arguments(make)
            seen = observation.attempt(function, args)
        return observation.describe(self.scope, args, *seen)


def generate(seed, family=None):
    """The family, the source and the conditions of a seed."""
    rng = random.Random(seed)
    family = family or list(FAMILIES)[seed % len(FAMILIES)]
    conditions = Conditions.draw(rng)
    for _ in range(1 if rng.random() < 0.15 else _TRIES):
        source = FAMILIES[family](rng)
        program = Program(source)
        result, _ = observation.attempt(program.run, program.arguments(program.calls[0]))
        if not isinstance(result, Exception):
            break
    return family, source, conditions


def _may_repeat_warnings(graph):
    """The cases that docs/differences.md lists: an operation that is computed twice, one kernel on
    both sides of a snapshot, and a call of NumPy that an exit may follow."""
    computed = []
    for node in graph.walk():
        sources = node.attrs["kernel"].sources if node.op is arrays.KERNEL else []
        warning = [each for each in dict.fromkeys(sources) if "warns" in each.attrs]
        if node.op is objects.PURE_CALL or len(set(map(postponing.repeated_from, warning))) > 1:
            return True
        computed += [each.attrs.get("replaces", each) for each in warning]
    return len(set(computed)) < len(computed)


class _Trial:
    def __init__(self, source, conditions):
        self.program, self.conditions = Program(source), conditions
        self.compiled = pijit.jit(self.program.run)
        self.dispatcher = self.compiled._on_miss.__self__
        self.around = functools.partial(checking.checked, not conditions.optimised)
        self.facts, self.features = collections.Counter(), set()
        self.variants, self.exits, self.may_repeat = [], 0, False

    @contextlib.contextmanager
    def watching(self):
        """Note what is compiled. Compiling itself is not checked, which would only slow it."""
        compile_variant, build_module = Dispatcher.compile, compiler.build_module

        def compile_unchecked(*args):
            self.is_plain = False
            with checking.checked(False):
                variant = compile_variant(*args)
            self.facts["compiles"] += 1
            self.variants += [variant] * (not self.is_plain)
            return variant

        def note(graph, hooks):
            self.may_repeat |= _may_repeat_warnings(graph)
            for node in graph.walk():
                self.is_plain |= node.op is variants.RUN_PLAIN
                self.features.add(_FEATURES.get(node.op))
                if node.op is arrays.KERNEL and node.attrs["kernel"].is_sweep:
                    self.features.add("sweeps")
                if levels.level_of(node) > pijit.STRICT:
                    self.features.add("more than STRICT")
            return build_module(graph, hooks)

        def count_exit(_):
            self.exits += 1

        with (
            mock.patch.object(Dispatcher, "compile", compile_unchecked),
            mock.patch.object(compiler, "build_module", note),
            mock.patch.object(Dispatcher, "on_leave", count_exit),
        ):
            yield

    def runs(self):
        return sum(variant.progress.runs for variant in self.variants)

    def compare(self, make, wanted):
        got = self.program.observe(self.compiled, make, self.around)
        observation.require_same(got, wanted, self.may_repeat)

    def is_refused(self, level, make, wanted):
        try:
            with pijit.context(jit_syntax_level=level):
                self.compare(make, wanted)
        except pijit.CompileError:
            if level == "LAX":
                raise
            if self.program.scope["LOG"]:
                raise Difference("a refusal after an effect") from None
            return True
        return False

    def first_calls(self, pairs):
        level = self.conditions.level
        # Other types come early, and then a call meets what the others have taught.
        for make, wanted in [pairs[0], *pairs[::-1]]:
            runs, exits = self.runs(), self.exits
            if self.is_refused(level, make, wanted):
                level = "LAX"
                self.features.add("refusals")
                self.compare(make, wanted)
            has_run, has_left = self.runs() > runs, self.exits > exits
            how = "with an exit" if has_left else "in machine code" if has_run else "in CPython"
            self.facts[f"calls {how}"] += 1

    def forced_exits(self, make, wanted):
        """The first few checks that a call makes, then ones further and further apart."""
        for turn in range(self.conditions.forced_exits):
            forcing.countdown.value = position = 1 + turn + turn**3 // 16
            self.compare(make, wanted)
            if forcing.countdown.value > 0:
                break
            self.facts["forced exits"] += 1
            self.balance(make, position)
        forcing.countdown.value = 0

    def counts(self, function, make, position=0):
        """After a call whose results are gone: references to its arguments, then what is left."""
        with self.around():
            args = self.program.arguments(make)
            forcing.countdown.value = position
            observation.attempt(function, args)
        self.program.scope["reset"]()
        gc.collect()
        held = [sys.getrefcount(each) for each in args if type(each).__hash__ is None]
        del args
        _clear_type_cache()  # It keeps the names of the last few thousand lookups.
        gc.collect()
        blocks = checking.live_blocks() + sys.getallocatedblocks()
        return held, np.array([blocks, *map(sys.getrefcount, self.shared)])

    def drift(self, function, make, position):
        """Which counts rise with every call, or fall."""
        before = self.counts(function, make, position)[1]
        rises = falls = True
        for _ in range(_REPEATS):
            held, after = self.counts(function, make, position)
            rises, falls, before = rises & (after > before), falls & (after < before), after
            if not (rises | falls).any():
                break
        return held, rises | falls

    def balance(self, make, position=0):
        held, drifts = self.drift(self.compiled, make, position)
        if drifts.any():
            drifts &= ~self.drift(self.program.run, make, 0)[1]  # NumPy has leaks of its own.
        if drifts.any():
            for _ in range(_FILLING):
                self.counts(self.compiled, make, position)
            drifts &= self.drift(self.compiled, make, position)[1]
        if changing := [["memory", *self.shared][n] for n in np.flatnonzero(drifts)]:
            raise Difference(f"references do not balance\neach call changes {changing!r:.500}")
        if not position and held != (wanted := self.counts(self.program.run, make)[0]):
            raise Difference(f"references to arguments\n{held} instead of {wanted}")

    def run(self):
        program, jobs = self.program, forcing.shared_jobs.value
        pairs = [(make, program.observe(program.run, make)) for make in program.calls]
        self.first_calls(pairs)
        self.shared = [each for variant in self.variants for each in variant.library.owners]
        # From here on the same code has to stay in use, and collections have to be quick.
        with (
            mock.patch.multiple(Dispatcher, blame=_stay, extend=_stay),
            mock.patch.object(Site, "observe", _stay),
        ):
            gc.collect()
            gc.freeze()
            for make, _ in pairs:
                self.balance(make)
            self.forced_exits(*pairs[0])
        if forcing.shared_jobs.value > jobs:
            self.features.add("work in chunks")
        is_mixed = "more than STRICT" in self.features
        how = "in CPython" if not self.runs() else "with Python parts" if is_mixed else "natively"
        self.facts[f"programs {how}"] += 1
        self.facts.update(
            f"programs that have {each}" for each in self.features - {None, "more than STRICT"}
        )


def _stay(*_):
    return False


def judge(source, conditions):
    """Raises if the program differs from eager. Returns counts of how it ran."""
    trial = _Trial(source, conditions)
    with conditions.applied(), trial.watching():
        trial.run()
    return trial.facts
