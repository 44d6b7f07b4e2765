"""Times a function in CPython and compiled, and checks that both do the same.

The two take turns in short rounds, so that a busy machine slows both alike, and the speed-up is
the median of the rounds' ratios. No call sees arguments that an earlier one has changed.

    print(pijit.bench(softmax, x))
    pijit.bench(softmax, inputs=lambda n: (np.ones(n),), sizes=[10, 1000]).plot("softmax.svg")
"""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import math
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from pijit import config
from pijit.dispatch import Dispatcher
from pijit.fallback.levels import CompileError
from pijit.insight import extras, plots
from pijit.insight.calls import Call, isolated, outcome_of
from pijit.insight.compare import difference, outcomes_differ
from pijit.insight.ranks import Lockstep
from pijit.insight.render import duration
from pijit.ir.levels import Level
from pijit.runtime.entry import eagerly

ROUNDS, FEWEST_ROUNDS = 15, 3
MAX_WARM_UPS = 30
MAX_COPIES = 200  # sets of arguments that exist at once
_COLUMNS = ("eager", "jit", "speed-up", "compile", "break-even", "peak memory", "results")


@dataclass
class Measurement:
    """Times are in seconds. If the level refuses the function, only `refusal` is set."""

    size: Any
    level: Level
    eager: float = math.nan
    compiled: float = math.nan
    speedup: float = math.nan
    spread: tuple[float, float] = (math.nan, math.nan)  # the quartiles of the speed-up
    compile_seconds: float = math.nan
    eager_bytes: int = 0  # the peak of what one call allocates
    compiled_bytes: int = 0
    difference: str | None = None
    refusal: str | None = None

    @property
    def break_even(self) -> int | None:
        """After how many calls the compile has paid for itself, if it ever does."""
        gain = self.eager - self.compiled
        return max(math.ceil(self.compile_seconds / gain), 1) if gain > 0 else None

    def cells(self) -> list[str]:
        if self.refusal is not None:
            return ["-"] * (len(_COLUMNS) - 1) + ["refused"]
        low, high = map(_ratio, self.spread)
        calls = self.break_even
        return [
            duration(self.eager),
            duration(self.compiled),
            f"{_ratio(self.speedup)}x ({low} to {high})",
            duration(self.compile_seconds),
            "never" if calls is None else f"{calls:,} call{'s' * (calls > 1)}",
            f"{_bytes(self.eager_bytes)} -> {_bytes(self.compiled_bytes)}",
            "same" if self.difference is None else "DIFFERENT",
        ]


def _ratio(number: float) -> str:
    return f"{number:.0f}" if number >= 10 else f"{number:.2f}" if number < 2 else f"{number:.1f}"


def _bytes(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.3g} {unit}"
    return f"{count} B"


@dataclass(repr=False)
class Benchmark:
    """One row for each size and level. With a single row, its attributes can be read here."""

    title: str
    rows: list[Measurement]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "rows" or not hasattr(self.rows[0], name):
            raise AttributeError(f"a Benchmark has no attribute {name!r}")
        if len(self.rows) > 1:
            raise AttributeError(f"{name!r} differs among the sizes and levels: look in `rows`")
        return getattr(self.rows[0], name)

    @property
    def same(self) -> bool:
        return all(row.difference is None for row in self.rows)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure, which is also saved if there is a path."""
        return plots.save(plots.benchmark(self), path)

    def as_dict(self) -> dict[str, Any]:
        """Plain data, for JSON."""
        rows = [
            {"size": row.size, "level": row.level.name, "refusal": row.refusal}
            if row.refusal is not None
            else dataclasses.asdict(row) | {"level": row.level.name, "break_even": row.break_even}
            for row in self.rows
        ]
        return {"title": self.title, "rows": rows}

    def _table(self) -> list[list[str]]:
        table = [["size", "level", *_COLUMNS]]
        table += [[str(row.size), row.level.name, *row.cells()] for row in self.rows]
        hidden = [self.rows[0].size is None, len({row.level for row in self.rows}) == 1]
        hidden += [False] * len(_COLUMNS)
        return [[c for c, hide in zip(cells, hidden, strict=True) if not hide] for cells in table]

    def _remarks(self) -> list[str]:
        found = [f"{row.level.name} refuses it: {row.refusal}" for row in self.rows if row.refusal]
        found += [f"Different: {row.difference}" for row in self.rows if row.difference]
        return list(dict.fromkeys(found))

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = ("  ".join(map(str.rjust, cells, widths)) for cells in table)
        return "\n".join([self.title, *rows, *self._remarks()])

    def _repr_html_(self) -> str:
        heading, *rows = self._table()
        body = "<tr>" + "".join(f"<th>{cell}</th>" for cell in heading) + "</tr>"
        for cells in rows:
            body += "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in cells) + "</tr>"
        remarks = "".join(f"<div>{escape(remark)}</div>" for remark in self._remarks())
        return f"<div><code>{escape(self.title)}</code><table>{body}</table>{remarks}</div>"


def bench(
    function: Callable[..., Any],
    /,
    *args: Any,
    inputs: Callable[[Any], Any] | None = None,
    sizes: Sequence[Any] | None = None,
    levels: Sequence[Level | str | int] | None = None,
    seconds: float = 0.6,
    progress: bool | None = None,
    **kwargs: Any,
) -> Benchmark:
    """Compare eager with compiled. The function need not be decorated.

    With `sizes`, `inputs(size)` makes the arguments: a tuple, or the only one. `seconds` is about
    how long each row is timed. A terminal shows progress, unless `progress` says otherwise. Other
    keywords go to the function.
    """
    if (inputs is None) != (sizes is None) or (inputs is not None and args):
        raise TypeError("bench() takes either the arguments, or both inputs= and sizes=")
    if not seconds > 0:
        raise ValueError(f"seconds must be positive, not {seconds!r}")
    chosen = [None] if levels is None else [config.parse_level(each, "levels") for each in levels]
    steps = [None] if sizes is None else list(sizes)
    if not steps or not chosen:
        raise ValueError("sizes= and levels= must not be empty")
    rows, title = [], ""
    with extras.progress("bench", len(steps) * len(chosen) * ROUNDS, progress) as advance:
        for size in steps:
            given = args if inputs is None else inputs(size)
            call = Call.of(function, given if isinstance(given, tuple) else (given,), kwargs)
            title = call.signature() if inputs is None else call.name
            own = config.current_level() if call.dispatcher is None else call.dispatcher.level
            for level in chosen:
                rows.append(Measurement(size, own if level is None else level))
                _measure(call, rows[-1], seconds, advance)
    return Benchmark(title, rows)


def _measure(call: Call, row: Measurement, seconds: float, advance: Callable[[], None]) -> None:
    dispatcher, ranks = Dispatcher(call.function, row.level, None), Lockstep()
    with eagerly():
        want = outcome_of(call, call.function)
    if want.error is not None:
        raise want.error
    try:
        row.difference = _warm_up(call, dispatcher, want, seconds, ranks)
    except CompileError as error:
        row.refusal = error.reason
        return
    changes = bool(difference(want.arguments, call.bound(call.args, call.kwargs), "", exact=True))
    sides = _Side(call, call.function, changes), _Side(call, dispatcher.entry, changes)
    with isolated("ignore"):
        pairs = _take_turns(*sides, seconds, advance, ranks)
        row.eager_bytes, row.compiled_bytes = (side.peak_bytes() for side in sides)
    row.eager, row.compiled = map(statistics.median, zip(*pairs, strict=True))
    ratios = [eager / compiled for eager, compiled in pairs]
    low, row.speedup, high = statistics.quantiles(ratios, method="inclusive")
    row.spread = low, high
    row.compile_seconds = sum(each.seconds for each in dispatcher.history.compiles)


def _warm_up(
    call: Call, dispatcher: Dispatcher, want: Any, seconds: float, ranks: Lockstep
) -> str | None:
    """Call until nothing is left to compile. Returns the first difference from `want`."""
    found, began = None, time.perf_counter()
    for _ in range(MAX_WARM_UPS):
        before = dispatcher.compiles
        found = found or outcomes_differ(outcome_of(call, dispatcher.entry), want)
        is_learning = any(variant.progress.calls for variant in dispatcher.variants)
        is_settled = dispatcher.compiles == before and not is_learning
        is_late = time.perf_counter() - began > 10 * seconds and dispatcher.variants
        if not ranks.anywhere(not (is_settled or is_late)):
            break
    return found


def _take_turns(
    eager: _Side, compiled: _Side, seconds: float, advance: Callable[[], None], ranks: Lockstep
) -> list[tuple[float, float]]:
    for side in eager, compiled:
        side.calibrate(seconds / ROUNDS / 2, ranks)
    pairs, deadline = [], time.perf_counter() + 2 * seconds
    for number in range(ROUNDS):
        if number < FEWEST_ROUNDS or ranks.anywhere(time.perf_counter() < deadline):
            order = (eager, compiled) if number % 2 else (compiled, eager)
            times = {side: side.time() for side in order}
            pairs.append((times[eager], times[compiled]))
        advance()
    return pairs


class _Side:
    def __init__(self, call: Call, function: Callable[..., Any], changes_arguments: bool) -> None:
        self.call, self.function, self.changes_arguments = call, function, changes_arguments
        self.count = 1

    @contextlib.contextmanager
    def mode(self) -> Iterator[None]:
        """On the eager side, helpers that have a decorator of their own are eager too."""
        collects = gc.isenabled()
        gc.disable()
        try:
            with eagerly() if self.function is self.call.function else contextlib.nullcontext():
                yield
        finally:
            if collects:
                gc.enable()

    def calibrate(self, seconds: float, ranks: Lockstep) -> None:
        began = time.perf_counter()
        once = ranks.most(self.time())
        if self.changes_arguments:  # Copying takes its time too, and memory.
            spent = ranks.most(time.perf_counter() - began)
            self.count = min(int(seconds / spent), MAX_COPIES) or 1
        elif once < seconds:
            self.count = int(seconds / once / 8) + 1
            self.count = int(seconds / ranks.most(self.time())) + 1

    def time(self) -> float:
        """The seconds of one call."""
        function, copies = self.function, self.call.copies
        if self.changes_arguments:
            batch = [copies() for _ in range(self.count)]
        else:
            batch = [copies()] * self.count
        with self.mode():
            began = time.perf_counter()
            if self.call.kwargs:
                for args, kwargs in batch:
                    function(*args, **kwargs)
            else:
                for args, _ in batch:
                    function(*args)
            return (time.perf_counter() - began) / self.count

    def peak_bytes(self) -> int:
        args, kwargs = self.call.copies()
        was_tracing = tracemalloc.is_tracing()
        tracemalloc.start()
        try:
            with self.mode():
                tracemalloc.reset_peak()
                before = tracemalloc.get_traced_memory()[0]
                self.function(*args, **kwargs)
                return max(tracemalloc.get_traced_memory()[1] - before, 0)
        finally:
            if not was_tracing:
                tracemalloc.stop()
