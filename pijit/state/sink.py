"""Sink mode: the loop over batches is compiled, with the step inlined in it.

Batches are taken one at a time, just before their step, so a sink does exactly what a `for` loop
would. A list of batches is read without any Python; any other source is asked through PyExecute.

    sink = data_sink(step, batches, sink_size=100)
    loss = sink()    # 100 steps
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from pijit import api
from pijit.ir.levels import Level

_END = object()


def _listed_steps(function: Any, sink: DataSink, batches: Any, count: int) -> Any:
    result = None
    for _ in range(count):
        batch = batches[sink.steps % len(batches)]
        sink.steps += 1
        result = function(*batch) if type(batch) is tuple else function(batch)
    return result


def _pulled_steps(function: Any, sink: DataSink, feed: _Feed, count: int) -> Any:
    while True:
        sink.steps += 1
        result = function(*feed.batch)
        count -= 1
        if count == 0:
            return result
        _pull(feed)
        if feed.has_ended:
            return result


def _pull(feed: _Feed) -> None:
    feed.advance()


class _Feed:
    """Its results are attributes, so that capture sees their types before the first step."""

    def __init__(self, dataset: Iterable[Any]) -> None:
        self.dataset, self.has_ended = dataset, False
        self.is_indexed = type(dataset) in (list, tuple, np.ndarray)
        self.batch: tuple[Any, ...] = ()
        self.batches: Iterator[Any] = iter(())

    def seek(self, steps: int) -> None:
        """A checkpoint may have changed the position since the last call."""
        held: Any = self.dataset
        if self.is_indexed and len(held):
            self.batches = map(held.__getitem__, range(steps % len(held), len(held)))

    def advance(self) -> None:
        batch: Any = next(self.batches, _END)
        if type(batch) is not tuple:
            if batch is _END:
                self.batches = iter(self.dataset)
                batch = next(self.batches, _END)
            batch = tuple(batch) if isinstance(batch, (tuple, list)) else (batch,)
        self.has_ended = len(batch) == 1 and batch[0] is _END
        self.batch = batch


@functools.lru_cache(maxsize=32)
def _compiled(loop: Any, step: Any, module: str, level: Level | None) -> Any:
    """Each `step` has its own copy of the loop. That is put in the step's module, whose package
    is thereby the user's even if it is installed."""
    name = f"data_sink({getattr(step, 'co_qualname', None) or step.__name__})"
    code = loop.__code__.replace(co_name=name, co_qualname=name)
    scope: dict[str, Any] = {"__name__": module}
    # Asking for a batch is allowed at every level.
    scope["_pull"] = api.jit(FunctionType(_pull.__code__, scope), jit_syntax_level=Level.LAX)
    return api.jit(FunctionType(code, scope), jit_syntax_level=level)


class DataSink:
    """Each call runs `sink_size` steps, and returns the result of the last."""

    def __init__(self, function: Callable[..., Any], dataset: Iterable[Any], size: int) -> None:
        self.function, self.sink_size = function, size
        self.steps = 0  # the batches taken so far, which is also the position in a list
        self._dataset, self._feed = dataset, _Feed(dataset)
        is_jitted = api.entry_of(function) is not None
        level = api.level_of(function) if is_jitted else None
        if is_jitted and isinstance(function, MethodType):
            function = MethodType(function.__func__.__wrapped__, function.__self__)  # type: ignore[attr-defined]
        elif is_jitted:
            function = function.__wrapped__  # type: ignore[attr-defined]
        self._plain = function
        while isinstance(function, functools.partial):
            function = function.func
        key: Any = getattr(function, "__code__", type(function))
        self._is_listed = is_listed = type(dataset) in (list, tuple) and all(
            type(batch) is tuple or not isinstance(batch, tuple | list) for batch in dataset
        )
        loop = _listed_steps if is_listed else _pulled_steps
        self._loop = _compiled(loop, key, str(getattr(function, "__module__", "")), level)

    def __call__(self) -> Any:
        if self._is_listed and self._dataset:
            return self._loop(self._plain, self, self._dataset, self.sink_size)
        self._feed.seek(self.steps)
        self._feed.advance()
        if self._feed.has_ended:
            raise StopIteration(f"the data set has no more batches, after {self.steps} steps")
        return self._loop(self._plain, self, self._feed, self.sink_size)

    def __repr__(self) -> str:
        return f"<data_sink of {self.function!r}, {self.sink_size} steps a call>"


def data_sink(fn: Callable[..., Any], dataset: Iterable[Any], sink_size: int = 1) -> DataSink:
    """A function that runs `fn` on the next `sink_size` batches, in one compiled loop.

    A batch that is a tuple or a list gives the arguments; any other is the one argument. A data
    set that ends starts again. An iterator cannot, so its last call may run fewer steps.
    """
    if isinstance(fn, type) or not callable(fn):
        raise TypeError(f"data_sink() takes a function and then a data set, not {fn!r}")
    if not isinstance(dataset, Iterable) and not hasattr(dataset, "__getitem__"):
        raise TypeError(f"the data set, of type {type(dataset).__name__}, is not iterable")
    if isinstance(sink_size, bool) or not hasattr(sink_size, "__index__"):
        raise TypeError(f"sink_size is a number of steps, not {sink_size!r}")
    if sink_size < 1:
        raise ValueError(f"sink_size must be at least 1, not {sink_size}")
    return DataSink(fn, dataset, operator.index(sink_size))
