"""Faults that are put into pijit's passes on purpose, to see that the fuzzer finds each.

A fault replaces one function of a pass, in the child process alone. It counts as found when a
program differs with it and agrees without it.
"""

from typing import Any, NamedTuple

from fuzz import judge, processes
from pijit.abstract import state
from pijit.ge import bodies, dependences, laziness, sweeps, vectors
from pijit.ge.passes import parallel, recurrences
from pijit.ir.graph import ITEMS
from pijit.lower import lane_memory
from pijit.rewrite import dead_code, finite, hoisting, ownership, stack

MOST_PROGRAMS = 1500


class Fault(NamedTuple):
    owner: Any
    name: str
    replacement: Any  # It gets the true function, then that function's arguments.
    family: str
    text: str

    def plant(self):
        true = getattr(self.owner, self.name)
        if not hasattr(true, "is_planted"):

            def planted(*args):
                return self.replacement(true, *args)

            planted.is_planted = True
            setattr(self.owner, self.name, planted)


def _keeps_no_warning(mark, function):
    warning = {
        node: node.attrs.pop("warns") for node in function.body.walk() if "warns" in node.attrs
    }
    marked = mark(function)
    for node, warns in warning.items():
        node.attrs["warns"] = warns
    return marked


def _overlooks_items(last_write, self, reads):
    return last_write(self, reads - ITEMS)


def _overlooks_stores(may_be_lazy, self, *args):
    self._stores = []
    return may_be_lazy(self, *args)


def _leaves_no_seam(extend, aliases, sweep, kernel):
    joined = extend(aliases, sweep, kernel)
    sweep.nests[-1].margin = 0
    return joined


def _reads_whole_vectors(initialise, self, *args):
    initialise(self, *args)
    self.counting = vectors.counting(self.code, self.lanes)


def _sees_no_aliases(initialise, self, *args):
    initialise(self, *args)
    self.needed_twice.clear()


def _leaks_tuples(release, self, values, live):
    return release(self, [value for value in values if value.type.cls is not tuple], live)


FAULTS = [
    Fault(state.State, "forget", lambda *_: None, "containers", "capture trusts what it has read"),
    Fault(dead_code, "_mark", _keeps_no_warning, "arrays", "pruning drops work that warns"),
    Fault(
        finite._Stretch,
        "implied",
        lambda _, self: list(self.checks),
        "numbers",
        "merging drops checks of finite results",
    ),
    Fault(
        hoisting._Hoister, "last_write", _overlooks_items, "containers", "hoisting passes writes"
    ),
    Fault(
        laziness.Laziness,
        "_may_be_lazy",
        _overlooks_stores,
        "stencils",
        "laziness outlasts a store",
    ),
    Fault(
        dependences.Dependence,
        "in_element",
        lambda *_: True,
        "stencils",
        "fusion joins shifted reads",
    ),
    Fault(sweeps, "_extend", _leaves_no_seam, "stencils", "a sweep has no seams between chunks"),
    Fault(
        bodies.Body,
        "__init__",
        _reads_whole_vectors,
        "arrays",
        "a kernel reads past the end of a row",
    ),
    Fault(
        stack._Aliases, "__init__", _sees_no_aliases, "tiny", "an array in use moves on the stack"
    ),
    Fault(
        lane_memory.LaneMemory,
        "require_safe",
        lambda *_: None,
        "loops",
        "vectors ignore dependences",
    ),
    Fault(parallel, "independence", lambda *_: [], "loops", "threads ignore dependences"),
    Fault(
        recurrences, "may_alias", lambda _, a, b: a is b, "loops", "a carried store ignores aliases"
    ),
    Fault(ownership._Liveness, "release", _leaks_tuples, "mixed", "tuples are not released"),
]


def search(fault, jobs=1):
    """The verdict on the first program that finds a fault, or None."""

    def sound(seed):
        return judge.generate(seed, fault.family)[1:]

    def faulty(seed):
        fault.plant()
        return sound(seed)

    for verdict in processes.verdicts(range(MOST_PROGRAMS), faulty, jobs):
        if verdict.fault and not next(processes.verdicts([verdict.label], sound)).fault:
            return verdict
    return None


def search_all(jobs):
    found = 0
    for fault in FAULTS:
        verdict = search(fault, jobs)
        found += verdict is not None
        how = f"`{fault.family}` seed {verdict.label}: {verdict.kind}" if verdict else "NOT FOUND"
        print(f"{fault.text:55} {how}", flush=True)
    print(f"{found} of {len(FAULTS)} planted faults were found")
    return found == len(FAULTS)
