"""Settings for the process and for a block, and the environment variables behind them."""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from pijit.ir.levels import Level

OPTIONS = ("jit_syntax_level",)
_FALSE, _TRUE = ("", "0", "false", "no", "off"), ("1", "true", "yes", "on")


class RecompileWarning(RuntimeWarning):
    """A function keeps being compiled again. It is given once for each such function."""


def parse_level(value: Any, source: str = "jit_syntax_level") -> Level:
    """A level from its name, its number or itself."""
    for level in Level:
        if isinstance(value, str) and value.strip().upper() in (level.name, str(level.value)):
            return level
        if isinstance(value, int) and not isinstance(value, bool) and value == level:
            return level
    listed = ", ".join(f"{level.name} ({level.value})" for level in Level)
    raise ValueError(f"{source} must be one of {listed}, not {value!r}")


def level_option(caller: str, options: dict[str, Any]) -> Level | None:
    if unknown := [name for name in options if name not in OPTIONS]:
        raise TypeError(
            f"{caller}() has no option {unknown[0]!r}; the valid options are: {', '.join(OPTIONS)}"
        )
    given = options.get("jit_syntax_level")
    return None if given is None else parse_level(given)


def switch(name: str) -> bool:
    """An environment variable that is on or off."""
    text = os.environ.get(name, "").strip().lower()
    if text not in _FALSE + _TRUE:
        raise ValueError(
            f"{name} must be one of {', '.join(_TRUE + _FALSE[1:])}, not {os.environ[name]!r}"
        )
    return text in _TRUE


_process = parse_level(
    os.environ.get("PIJIT_SYNTAX_LEVEL", "").strip() or Level.LAX, "PIJIT_SYNTAX_LEVEL"
)
_block: contextvars.ContextVar[_Block | None] = contextvars.ContextVar("pijit level", default=None)
_open_blocks: list[Level] = []
_lock = threading.RLock()
# No thread is at a lower level than this, so compiled code that needs no more need not ask.
lowest = ctypes.c_int64(_process)
listeners: list[Callable[[], None]] = []


class _Block:
    """A block is open for as long as a context holds it: a task may outlive the `with`."""

    def __init__(self, level: Level) -> None:
        self.level = level
        with _lock:
            _open_blocks.append(level)
            _changed()
        weakref.finalize(self, _close, level).atexit = False


def _close(level: Level) -> None:
    with _lock:
        _open_blocks.remove(level)
        _changed()


def current_level() -> Level:
    block = _block.get()
    return _process if block is None else block.level


def _changed() -> None:
    lowest.value = min(_process, *_open_blocks, Level.LAX)
    for listener in listeners:
        listener()


def set_context(**options: Any) -> None:
    """Set options for the whole process: `set_context(jit_syntax_level="STRICT")`."""
    global _process
    if (level := level_option("set_context", options)) is not None:
        with _lock:
            _process = level
            _changed()


def get_context(name: str = "jit_syntax_level") -> Level:
    """The value that an option has here and now."""
    level_option("get_context", {name: None})
    return current_level()


def context(**options: Any) -> contextlib._GeneratorContextManager[None]:
    """Set options for a block, in this thread or task: `with context(jit_syntax_level=...)`."""
    return _block_at(level_option("context", options))


@contextlib.contextmanager
def _block_at(level: Level | None) -> Iterator[None]:
    token = _block.set(_Block(current_level() if level is None else level))
    try:
        yield
    finally:
        _block.reset(token)
