"""Explains every function that the frame hook compiles while a block runs, for `run --explain`.

with explaining() as found:
    main()
print(found[0])
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import CodeType
from typing import Any

from pijit import hot
from pijit.capture import Start
from pijit.insight.explain import Explanation, Findings
from pijit.insight.profile import Profile
from pijit.ir.graph import Graph


@contextlib.contextmanager
def explaining() -> Iterator[list[Explanation]]:
    """The list is filled when the block ends, busiest first. Shares are of all compiled time."""
    profile = Profile()
    watched: list[Watched] = []

    class Watched(hot.HotDispatcher):
        def __init__(self, code: CodeType, scope: dict[str, Any]) -> None:
            super().__init__(code, scope)
            self.findings = Findings(self.function, profile)
            watched.append(self)

        def compile(self, start: Start, args: Any) -> Any:
            profile.move_to(None)
            self.beginning = start
            return super().compile(start, args)

        def is_worthwhile(self, graph: Graph) -> bool:
            is_worthwhile = super().is_worthwhile(graph)
            self.findings.read(graph, self.beginning, is_worthwhile)
            return is_worthwhile

        def prepare(self, graph: Graph, start: Start) -> None:
            super().prepare(graph, start)
            profile.instrument(graph)

        def on_leave(self) -> None:
            profile.move_to(None)

    found: list[Explanation] = []
    usual, hot.dispatcher_class = hot.dispatcher_class, Watched
    try:
        with profile.sampling():
            yield found
    finally:
        hot.dispatcher_class = usual
        for dispatcher in watched:
            found.append(_explain(dispatcher, dispatcher.findings))
        found.sort(key=lambda each: -sum(line.share for line in each.lines))
        # A helper that was compiled alone at first is already shown where it was inlined.
        inlined = {(f.file, f.lines[0].number) for e in found for f in e.functions[1:] if f.lines}
        found[:] = [e for e in found if not e.lines or _first(e) not in inlined] or found


def _first(explanation: Explanation) -> tuple[str, int]:
    return explanation.lines[0].file, explanation.lines[0].number


def _explain(dispatcher: hot.HotDispatcher, findings: Findings) -> Explanation:
    code = dispatcher.function.__code__
    name = (
        f"the loop at line {code.co_firstlineno}"
        if code.co_name == "<module>"
        else code.co_qualname
    )
    found = findings.explanation(name, dispatcher)
    if dispatcher.unsupported is not None:
        found.remarks.append(f"It was left to CPython: {dispatcher.unsupported}.")
    elif not findings.is_worthwhile:
        found.remarks.append("It was left to CPython: it is mostly Python, or too small to gain.")
    return found
