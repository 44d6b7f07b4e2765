"""One call to look into: a plain Python function, and arguments that are only ever copied.

Copies keep strides, overlap and identity among the arguments, since those decide what is compiled.

    call = Call.of(model.step, (x,), {})     # function: Model.step, args: (model, x)
    args, kwargs = call.copies()
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import io
import random
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pijit import api, hot  # noqa: F401  (`hot` gives the frame hook its policy)
from pijit.config import RecompileWarning
from pijit.cpython.extraction import SUSPENDS
from pijit.dispatch import Dispatcher
from pijit.fallback.levels import CompileError
from pijit.guards.hints import type_of
from pijit.history import spell
from pijit.ir.graph import Graph, is_ours
from pijit.ir.levels import Level
from pijit.runtime.entry import Entry

_SEARCH_DEPTH, _SEARCH_ITEMS = 4, 1000  # how far into the arguments views are looked for


@dataclass
class Call:
    function: FunctionType
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    entry: Any = None  # what `jit` made of the function, if that is what was given

    @staticmethod
    def of(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        if isinstance(target, Entry):
            return Call(target.__wrapped__, args, kwargs, target)
        if isinstance(target, FunctionType):
            return Call(target, args, kwargs)
        if isinstance(target, MethodType):
            return Call.of(target.__func__, (target.__self__, *args), kwargs)
        if isinstance(target, api.CallableObject):
            call = Call.of(target.__wrapped__, args, kwargs)
            if api.entry_of(target).__wrapped__ is call.function:
                call.entry = api.entry_of(target)
            return call
        if type(target) is functools.partial:
            return Call.of(target.func, (*target.args, *args), target.keywords | kwargs)
        if isinstance(target, type) or not callable(target):
            raise TypeError(f"expected a function and then its arguments, not {target!r}")
        method = inspect.getattr_static(type(target), "__call__")
        if isinstance(method, FunctionType | Entry) and not is_ours(method.__globals__):
            return Call.of(method, (target, *args), kwargs)
        return Call(api.forwarder(target), (None, *args), kwargs)

    def __post_init__(self) -> None:
        if self.function.__code__.co_flags & SUSPENDS:
            raise TypeError(
                f"calling `{self.name}` runs none of its code, as it is a generator or coroutine "
                f"function; pass a function that consumes it, as `list` does"
            )
        try:
            self.bound(self.args, self.kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None

    @property
    def name(self) -> str:
        return self.function.__code__.co_qualname.rpartition("<locals>.")[2]

    @property
    def dispatcher(self) -> Dispatcher | None:
        return None if self.entry is None else self.entry._on_miss.__self__

    def bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The value of each parameter, in the order of the frame."""
        given = inspect.signature(self.function, follow_wrapped=False).bind(*args, **kwargs)
        given.apply_defaults()
        names = self.function.__code__.co_varnames
        return {name: given.arguments[name] for name in names if name in given.arguments}

    def signature(self) -> str:
        bound = self.bound(self.args, self.kwargs)
        if is_ours(self.function.__globals__):  # It only forwards the call.
            return f"{self.name}({', '.join(map(_describe, self.args[1:]))})"
        return f"{self.name}({', '.join(f'{k}: {_describe(v)}' for k, v in bound.items())})"

    def copies(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        memo: dict[int, Any] = {}
        _copy_views([self.args, self.kwargs], memo, _SEARCH_DEPTH + 2)
        try:
            return copy.deepcopy((self.args, self.kwargs), memo)
        except (TypeError, copy.Error) as error:
            raise TypeError(
                f"the arguments of `{self.name}` must be left alone, and cannot be copied "
                f"({error}); make that argument inside a small wrapper function"
            ) from None


def _describe(value: Any) -> str:
    if type(value) is not np.ndarray:
        return spell(type_of(value))
    layout = "" if value.flags.c_contiguous else f" with strides {value.strides}"
    return f"{value.dtype}{list(value.shape)}{layout}"


def _copy_views(value: Any, memo: dict[int, Any], depth: int) -> None:
    """Put into `memo` what `deepcopy` would get wrong: views, read-only arrays and modules."""
    if isinstance(value, ModuleType | io.IOBase) and not isinstance(
        value, io.StringIO | io.BytesIO
    ):
        memo[id(value)] = value
    elif type(value) is np.ndarray:
        if id(value) not in memo and not value.dtype.hasobject:
            memo[id(value)] = _copy_array(value, memo)
    elif depth and not isinstance(value, type | FunctionType):
        held = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
        items = list(held.values()) if isinstance(held, dict) else held
        for item in items[:_SEARCH_ITEMS] if isinstance(items, list | tuple) else ():
            _copy_views(item, memo, depth - 1)


def _copy_array(array: Any, memo: dict[int, Any]) -> Any:
    root = array.base
    if type(root) is np.ndarray and root.flags.forc and array.size and not root.dtype.hasobject:
        _copy_views(root, memo, 0)
        offset = array.ctypes.data - root.ctypes.data
        memory = memo[id(root)].ravel("K")
        made: Any = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    else:
        made = array.copy("K")
    if not array.flags.writeable:
        made.flags.writeable = False
    return made


@dataclass
class Outcome:
    """All that a call shows."""

    result: Any
    error: Exception | None
    arguments: dict[str, Any]
    output: str
    warnings: list[str]


def outcome_of(call: Call, function: Callable[..., Any]) -> Outcome:
    args, kwargs = call.copies()
    result = error = None
    with isolated() as (output, caught):
        try:
            result = function(*args, **kwargs)
        except CompileError:
            raise
        except Exception as raised:
            error = raised
    # The warnings of one kernel may merge, and name another of its operations.
    texts = {
        f"{each.category.__name__}: {str(each.message).partition(' encountered')[0]}"
        for each in caught
        if not issubclass(each.category, RecompileWarning)
    }
    return Outcome(result, error, call.bound(args, kwargs), output.getvalue(), sorted(texts))


@contextlib.contextmanager
def isolated(action: Any = "always") -> Iterator[tuple[io.StringIO, list[Any]]]:
    """Keep what is printed and warned, and put the global random generators back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with (
            contextlib.redirect_stdout(io.StringIO()) as output,
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter(action)
            yield output, caught
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class Thorough(Dispatcher):
    """Compiles whatever it can, at once, even where CPython would be faster."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function, Level.LAX, None)
        self.history.may_warn = False

    def admit(self, graph: Graph, start: Any, args: Any) -> Level:
        return Level.LAX

    def is_worthwhile(self, graph: Graph) -> bool:
        return True

    def calls_to_wait(self, variant: Any) -> int:
        return 0
