"""`shard`: runs a function on the ranks of an MPI job, each on its own part of the arrays.

The call is compiled like any other, and `pijit.sharding` then splits the graph. A check that fails
before anything has happened gives `AGAIN`, and the call is made again with new code. Where no code
can run, the ranks gather the arguments and all run the plain function.

    total = shard(lambda x, w: (x @ w).sum(), in_strategy=((2, 1), None))(x, w)
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.dispatch import Dispatcher
from pijit.distributed import Block, checked_strategy
from pijit.ir.graph import Graph
from pijit.ir.levels import Level
from pijit.mpi.world import Intent, world
from pijit.special_funcs import sharding
from pijit.special_funcs.table import entry
from pijit.transformed import AGAIN, MAX_ATTEMPTS, _identity, note_home
from pijit.variants import Exit, Variant

Function = Callable[..., Any]


@dataclass(frozen=True)
class Slices:
    """The strategy of one array, or of each array in a container."""

    counts: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    """A strategy is None, `Slices`, or a tuple of keys with a strategy for each."""

    inputs: Any
    outputs: Any

    def each(self, strategy: Any, value: Any, what: str, visit: Any, items_of: Any) -> Any:
        """A value in which `visit(leaf, counts, what)` stands for each leaf that has a strategy.

        `items_of` gives a container's items by key, and a function that builds its like; or None.
        """
        if strategy is None:
            return value
        if (found := items_of(value)) is None:
            if isinstance(strategy, Slices):
                return visit(value, strategy.counts, what)
            if strategy is self.outputs and len(strategy) == 1:
                return self.each(strategy[0][1], value, what, visit, items_of)
            raise ValueError(f"the strategy of {what} has {len(strategy)} parts, but it has none")
        items, build = found
        own = dict.fromkeys(items, strategy) if isinstance(strategy, Slices) else dict(strategy)
        if own.keys() != items.keys():
            parts = "positional arguments" if what == ARGUMENTS else "items"
            listed = len(items) if [*items] == [*range(len(items))] else [*items]
            raise ValueError(f"the strategy of {what} has {len(own)} entries, for {listed} {parts}")
        made = [
            self.each(own[key], item, _name(what, key), visit, items_of)
            for key, item in items.items()
        ]
        is_same = all(new is old for new, old in zip(made, items.values(), strict=True))
        return value if is_same else build(made)

    def arguments(self, args: Any, visit: Any, items_of: Any) -> Any:
        return self.each(self.inputs, args, ARGUMENTS, visit, items_of)

    def results(self, result: Any, visit: Any, items_of: Any) -> Any:
        return self.each(self.outputs, result, "the result", visit, items_of)


ARGUMENTS = "the call"


def _name(what: str, key: Any) -> str:
    return f"argument {key}" if what == ARGUMENTS else f"{what}[{key!r}]"


def _parsed(strategy: Any, what: str, is_list: bool = False) -> Any:
    if strategy is None:
        return None
    if isinstance(strategy, dict):
        return tuple((key, _parsed(each, _name(what, key))) for key, each in strategy.items())
    if not isinstance(strategy, tuple | list):
        advice = "; give one tuple for each argument, as in ((2, 1), None)" * ("argument" in what)
        raise TypeError(f"the strategy of {what} is a tuple or None, not {strategy!r}{advice}")
    if is_list or any(each is None or isinstance(each, tuple | list | dict) for each in strategy):
        return tuple((key, _parsed(each, _name(what, key))) for key, each in enumerate(strategy))
    return Slices(checked_strategy(strategy, None, what))


_shared = functools.cache(lambda plan: plan)  # Capture knows a plan by its identity.


def make_plan(in_strategy: Any, out_strategy: Any) -> Plan:
    if not isinstance(in_strategy, tuple | list):
        raise TypeError(f"in_strategy has to be a tuple of strategies, not {in_strategy!r}")
    inputs = _parsed(in_strategy, ARGUMENTS, is_list=True)
    return _shared(Plan(inputs, _parsed(out_strategy, "the result")))


def _items_of(value: Any) -> Any:
    if type(value) is dict:
        return value, lambda items: dict(zip(value, items, strict=True))
    if type(value) is list:
        return dict(enumerate(value)), list
    if isinstance(value, tuple):
        return dict(enumerate(value)), functools.partial(tuple.__new__, type(value))
    return None


def check_leaf(is_array: bool, shape: Sequence[Any], counts: tuple[int, ...], what: str) -> None:
    if counts and not is_array:
        raise ValueError(f"{what} has the strategy {counts}, but is no array; use None for it")
    checked_strategy(counts, shape, what)


def _block_of(whole: Any, counts: tuple[int, ...]) -> Block:
    """A copy of this rank's part, for which the ranks need not meet."""
    block = Block.__new__(Block)
    block.array = np.array(whole[Block.index(whole.shape, counts)], order="C")
    block.shape, block.strategy = whole.shape, counts
    return block


def finish(plan: Plan, blocks: Sequence[tuple[Block, Any]], result: Any) -> Any:
    """The end of a call that has run on whole arrays."""
    for block, whole in blocks:
        if block.array.flags.writeable:
            block.array[...] = whole[block.slices]

    def split(whole: Any, counts: tuple[int, ...], what: str) -> Any:
        is_array = isinstance(whole, np.ndarray)
        check_leaf(is_array, whole.shape if is_array else (), counts, what)
        return _block_of(whole, counts) if counts else whole

    return plan.results(result, split, _items_of)


class _Files:
    """The memory-mapped arguments. Ranks may share a file, so each writes only its part."""

    def __init__(self) -> None:
        self.found: dict[int, tuple[Any, Any]] = {}

    def opened(self, value: Any, counts: tuple[int, ...], what: str) -> Any:
        if not isinstance(value, np.memmap):
            return value
        if id(value) not in self.found:
            array = np.asarray(value)
            given: Any = array
            if array.flags.writeable and value.mode in ("r+", "w+") and world().size > 1:
                given = _block_of(array, checked_strategy(counts, array.shape, what))
            self.found[id(value)] = array, given
        return self.found[id(value)][1]

    def write_back(self) -> None:
        for array, block in self.found.values():
            if block is not array and block.array.tobytes() != array[block.slices].tobytes():
                array[block.slices] = block.array


class Sharded:
    """A function whose arrays are split over the ranks."""

    plan: Plan
    function: Function

    def __init__(self, plan: Plan, function: Function) -> None:
        if not callable(function):
            raise TypeError(f"shard() takes a function, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self.plan, self.function = _shared(plan), function

    @functools.cached_property
    def _runner(self) -> Runner:
        return _runner(self.plan, _identity(self.function))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        runner, call = self._runner, (self.function, tuple(kwargs), (*args, *kwargs.values()))
        if not world().has_differed:  # Otherwise a compiled caller has just made this attempt.
            if (result := runner.attempt(call)) is not AGAIN:
                return result
        files, opened = _Files(), args
        with contextlib.suppress(ValueError):  # `recover` raises it on every rank.
            opened = self.plan.arguments(args, files.opened, _items_of)
        if opened is args:
            return runner.recover(call, args, kwargs)
        try:
            result = self(*opened, **kwargs)
        finally:
            files.write_back()
        world().agree("has written its part of a file")
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Sharded, (self.plan, self.function)

    def __repr__(self) -> str:
        return f"<shard of {self.function!r}>"


def shard(fn: Function, in_strategy: Any, out_strategy: Any = None) -> Sharded:
    """`fn`, with its arrays and its work split over the ranks of an MPI job.

    A strategy gives the number of slices of each axis, or is None for a value that is not split.
    `in_strategy` has one for each positional argument, as in `((2, 1), None)`. An argument is the
    whole array, or this rank's `pijit.distributed.Block` of it. Results are whole on every rank,
    except that those to which `out_strategy` gives a strategy are blocks.
    """
    return Sharded(make_plan(in_strategy, out_strategy), fn)


def _apply(plan: Plan, function: Any, names: tuple[str, ...], args: tuple[Any, ...]) -> Any:
    """`args` ends with the values of the keywords in `names`. Only compiled code can do this."""
    return AGAIN


def sharded(plan: Plan, function: Any, names: tuple[str, ...], args: tuple[Any, ...]) -> Any:
    return _apply(plan, function, names, args)


@entry(_apply)
def _capture(b: Builder, plan: Abstract, function: Abstract, names: Abstract, args: Any) -> Any:
    note_home(b, function)
    return sharding.apply_packed(b, plan, function, names, args)


@functools.lru_cache(maxsize=512)
def _runner(plan: Plan, identity: tuple[Any, ...]) -> Runner:
    """Functions with the same code share their variants."""
    name = getattr(identity[0], "co_qualname", None) or identity[0].__name__
    return Runner(plan, f"shard({name})")


class Runner(Dispatcher):
    is_required = True

    def __init__(self, plan: Plan, name: str) -> None:
        self.plan, self.name = plan, name
        self.has_learnt = False  # whether the last failure has led to new code
        self.obstacle = ""  # why the last attempt has failed
        self.may_converge = True  # whether ranks whose code differs should compile afresh
        code = sharded.__code__.replace(co_name=name, co_qualname=name)
        super().__init__(FunctionType(code, globals()), Level.LAX, None)

    def is_worthwhile(self, graph: Graph) -> bool:
        return True

    def calls_to_wait(self, variant: Variant) -> int:
        return 0

    def blame(self, variant: Variant, taken: Exit, raised: bool) -> None:
        self.obstacle = getattr(taken.site, "reason", "")
        variant.exit_count = 0  # CPython is never the faster way.
        super().blame(variant, taken, raised)

    def drop(self, variant: Variant) -> None:
        self.has_learnt = True
        super().drop(variant)

    def attempt(self, call: tuple[Any, ...]) -> Any:
        for _ in range(MAX_ATTEMPTS):
            self.has_learnt = False
            result = self.entry(self.plan, *call)
            if result is not AGAIN or not self.has_learnt or world().has_differed:
                break
        return result

    def recover(self, call: tuple[Any, ...], args: tuple[Any, ...], kwargs: Any) -> Any:
        has_differed = self._compare(args)
        if has_differed and self.may_converge:
            self.reset()  # Ranks that have made other calls before may have learnt other things.
            if (result := self.attempt(call)) is not AGAIN:
                return result
            self.obstacle = ""
        self.may_converge = not (has_differed := self._compare(args))
        result = self._run_whole(call[0], args, kwargs)
        if world().size > 1:
            reason = self.unsupported or self.obstacle or "only CPython can run it"
            if has_differed:
                reason = "the ranks differ in values that decide what it communicates"
            message = f"{self.name} ran whole on every rank, because {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return result

    def _compare(self, args: tuple[Any, ...]) -> bool:
        """Raise on all ranks if the arguments are wrong on any. Returns whether plans differed."""
        job, seen, problem = world(), [], None

        def check(value: Any, counts: tuple[int, ...], what: str) -> Any:
            if isinstance(value, Block):
                if value.strategy != counts:
                    raise ValueError(f"{what} has the strategy {counts}, but is {value!r}")
                if (error := value.problem()) is not None:
                    raise error
                seen.append(repr(value))
            elif counts or isinstance(value, np.ndarray):
                check_leaf(isinstance(value, np.ndarray), np.shape(value), counts, what)
                seen.append(f"{value.dtype}{list(value.shape)}")
            return value

        try:
            self.plan.arguments(args, check, _items_of)
        except ValueError as error:
            problem = error
        if not job.has_differed:  # The other ranks may be starting their compiled code.
            job.meet(Intent("whole", problem, is_plan=True))
        has_differed = job.has_differed
        job.agree(f"calls {self.name} with {', '.join(seen)}", problem)
        return has_differed

    def _run_whole(self, function: Function, args: tuple[Any, ...], kwargs: Any) -> Any:
        blocks: dict[int, tuple[Block, Any]] = {}

        def whole(value: Any, counts: tuple[int, ...], what: str) -> Any:
            if not isinstance(value, Block):
                return value
            if id(value) not in blocks:
                blocks[id(value)] = value, value.gather()
                blocks[id(value)][1].flags.writeable = value.array.flags.writeable
            return blocks[id(value)][1]

        given = self.plan.arguments(args, whole, _items_of)
        try:
            result = function(*given, **kwargs)
        except BaseException:
            finish(Plan(None, None), list(blocks.values()), None)
            raise
        return finish(self.plan, list(blocks.values()), result)
