"""The optional libraries: each is imported when it is needed, or its absence is explained.

figures = require("matplotlib.figure", "a plot")
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any


def require(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"{purpose} needs {package}: install the extra `pijit[tools]`") from error


def optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def show(thing: Any) -> None:
    """Print, in colour if this is a terminal and rich is there."""
    console = optional("rich.console") if sys.stdout.isatty() else None
    if console is None or not hasattr(thing, "__rich__"):
        print(thing)
    else:
        console.Console(soft_wrap=True).print(thing)


@contextlib.contextmanager
def progress(title: str, steps: int, wanted: bool | None) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each step. Unless asked, only a terminal shows anything.

    It is drawn between steps and by no thread, so that it disturbs no measurement.
    """
    stream = sys.stderr
    if not (stream.isatty() if wanted is None else wanted):
        yield lambda: None
    elif stream.isatty() and (bars := optional("rich.progress")) is not None:
        console = require("rich.console", "progress").Console(file=stream)
        quiet = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
        with bars.Progress(console=console, transient=True, **quiet) as bar:
            task = bar.add_task(require("rich.markup", "progress").escape(title), total=steps)
            yield lambda: bar.update(task, advance=1, refresh=True)
    else:
        done = iter(range(1, steps + 1))
        yield lambda: print(f"\r{title}: {next(done, steps)}/{steps}", end="", file=stream)
        print(file=stream)
