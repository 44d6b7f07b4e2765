"""Runs a call in CPython and compiled, and reports where they part.

checked = pijit.verify(step, state)
if not checked:
    checked.save("ticket.md")
"""

from __future__ import annotations

import inspect
import linecache
import os
import pathlib
import re
import reprlib
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pijit.dispatch import Dispatcher
from pijit.insight import probes, system
from pijit.insight.calls import Call, outcome_of
from pijit.insight.compare import outcomes_differ
from pijit.runtime.entry import eagerly

RUNS = 3  # A function may be compiled again once it has run.


@dataclass(repr=False)
class Verification:
    """True if both ways gave the same results, mutations, exceptions, warnings and output."""

    signature: str
    difference: str | None = None
    filename: str | None = None  # with `lineno`, the first line that diverges, if it was found
    lineno: int | None = None
    detail: str = ""  # what differs at that line, or why no line is named
    report: str = ""  # Markdown, for a bug ticket

    @property
    def same(self) -> bool:
        return self.difference is None

    def __bool__(self) -> bool:
        return self.same

    def save(self, path: str | os.PathLike[str]) -> None:
        pathlib.Path(path).write_text(self.report, encoding="utf-8")

    def __repr__(self) -> str:
        if self.same:
            return f"{self.signature}: compiled and eager agree"
        lines = [f"{self.signature}: compiled and eager differ", f"  {self.difference}"]
        if self.filename is not None and self.lineno is not None:
            lines.append(f'First at File "{self.filename}", line {self.lineno}')
            lines.append(f"    {linecache.getline(self.filename, self.lineno).strip()}")
        return "\n".join([*lines, f"  {self.detail}"])


def verify(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Verification:
    """Compare a call both ways, on copies of the arguments. The function need not be decorated."""
    call = Call.of(function, args, kwargs)
    dispatcher = call.dispatcher or Dispatcher(call.function, None, None)
    found = Verification(call.signature())
    with eagerly():
        want = outcome_of(call, call.function)
    differences = (outcomes_differ(outcome_of(call, dispatcher.entry), want) for _ in range(RUNS))
    found.difference = next(filter(None, differences), None)
    if found.difference is not None:
        with eagerly():
            is_repeatable = outcomes_differ(outcome_of(call, call.function), want) is None
        if not is_repeatable:
            found.detail = (
                "Two eager runs differ too, so it depends on something besides its arguments: "
                "a global that it changes, a clock or an unseeded generator."
            )
        elif (divergence := probes.first_divergence(call)) is None:
            found.detail = (
                "No line is named: either there is no source, or the difference goes away when "
                "the statements are compiled one by one."
            )
        else:
            found.filename, found.lineno = divergence.file, divergence.line
            visit = f", on run {divergence.visit} of this line" * (divergence.visit > 1)
            found.detail = divergence.difference + visit
    found.report = _report(call, found, dispatcher)
    return found


def _fenced(text: str, language: str = "text") -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _report(call: Call, found: Verification, dispatcher: Dispatcher) -> str:
    try:
        source = textwrap.dedent(inspect.getsource(call.function))
    except OSError:
        source = "# no source"
    shown = reprlib.Repr()
    shown.maxother = shown.maxstring = 400
    bound = call.bound(call.args, call.kwargs)
    compiles = (f"{each.signature}: {each.reason}" for each in dispatcher.history.compiles)
    machine = system.describe() | {"jit_syntax_level": dispatcher.level.name}
    sections = {
        "What happens": _fenced(repr(found)),
        "Function": _fenced(source, "python"),
        "Arguments": _fenced("\n".join(f"{k} = {shown.repr(v)}" for k, v in bound.items())),
        "Compiles": _fenced("\n".join(compiles) or "none"),
        "Machine": _fenced(system.aligned(machine)),
    }
    parts = (f"## {title}\n\n{body}\n" for title, body in sections.items())
    return "\n".join(["# Report from pijit.verify\n", *parts])
