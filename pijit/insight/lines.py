"""Reads off a graph what became of each of the user's lines.

e = np.exp(x - x.max())      fused
log.info("%s", e)            Python: `logging.Logger.info` is library code
"""

from __future__ import annotations

import linecache
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from pijit.fallback import levels
from pijit.fallback.stubs import user_places
from pijit.ir.graph import Graph, Node, Place, is_ours
from pijit.ir.levels import Level
from pijit.ops import arrays, collectives, linalg, objects, random, rows

INLINED, NATIVE, FUSED = "inlined", "native", "fused"
NATIVE_CALL, THREADED, PYTHON = "native call", "threaded", "Python"
# A line that is several of these is called by the last.
KINDS = ("", INLINED, NATIVE, FUSED, NATIVE_CALL, THREADED, PYTHON)

# These hand whole arrays to NumPy, BLAS, LAPACK or a routine of pijit's.
_CALLS = (
    *(objects.PY_EXECUTE, objects.PURE_CALL, arrays.NONZERO, random.FILL),
    *(linalg.MATMUL, linalg.LINALG, rows.SORT, rows.SELECT, rows.TRANSFORM),
    *(rows.SEARCH_EACH, rows.CORRELATE, rows.SPARSE_PRODUCT),
    *collectives.COLLECTIVES,
)
_NO_SOURCE = "(no source)"

Key = tuple[str, int]  # a file and a line in it


@dataclass
class Line:
    file: str
    number: int
    text: str = ""
    kind: str = ""  # one of KINDS; empty if the line became no code
    share: float = 0.0  # of the time, from 0 to 1
    reasons: list[str] = field(default_factory=list)  # why it runs as Python

    @property
    def edit(self) -> str | None:
        """What would make it native."""
        return levels.edit_for(self.reasons[0]) if self.reasons else None

    def mark(self, kind: str, reason: str | None = None) -> None:
        self.kind = max(self.kind, kind, key=KINDS.index)
        if reason and reason not in self.reasons:
            self.reasons.append(reason)


@dataclass
class Listing:
    """The source of one function."""

    name: str
    file: str
    lines: list[Line]


class Notes:
    """What is known of each line. A later graph replaces what an earlier one said of its lines."""

    def __init__(self) -> None:
        self.lines: dict[Key, Line] = {}
        self.codes: dict[int, tuple[CodeType, dict[str, Any]]] = {}

    def add_code(self, code: CodeType, scope: dict[str, Any]) -> None:
        self.codes.setdefault(id(code), (code, scope))

    def line(self, key: Key) -> Line:
        return self.lines.setdefault(key, Line(*key))

    def read(self, graph: Graph) -> None:
        earlier, self.lines = self.lines, {}
        for place in (place for node in graph.walk() for place in sources_of(node)):
            for each in user_places(place):
                self.add_code(each.code, each.globals)  # in the order of the program
        # The reason that matters most comes first.
        for node in sorted(graph.walk(), key=levels.level_of, reverse=True):
            for source in sources_of(node):
                *callers, place = user_places(source)
                for caller in callers:
                    self._at(caller).mark(INLINED)
                if not node.attrs.get("guard"):
                    is_python = levels.level_of(node) > Level.STRICT
                    self._at(place).mark(kind_of(node), is_python and node.attrs["reason"] or None)
        self.lines = earlier | self.lines

    def _at(self, place: Place) -> Line:
        return self.line((place.code.co_filename, place.line))

    def listings(self) -> list[Listing]:
        """Each function once. One that is written inside another is shown as part of that."""
        codes = [(code, scope, _span(code)) for code, scope in self.codes.values()]
        codes = [each for each in codes if not is_ours(each[1])] or codes
        found: dict[tuple[str, range], Listing] = {}
        for code, scope, span in codes:
            file = code.co_filename
            around = (other for each, _, other in codes if each.co_filename == file)
            if any(other != span and span[0] in other and span[-1] in other for other in around):
                continue
            name = code.co_qualname.rpartition("<locals>.")[2]
            quoted = list(self._quote(code, scope))
            if not found or any(line.text != _NO_SOURCE or line.share > 0.05 for line in quoted):
                found.setdefault((file, span), Listing(name, file, quoted))
        return list(found.values())

    def _quote(self, code: CodeType, scope: dict[str, Any]) -> Iterator[Line]:
        file, executed, indent = code.co_filename, _executed(code), None
        for number in _span(code):
            text = linecache.getline(file, number, scope).rstrip().expandtabs()
            is_header = indent is None and text.lstrip().startswith(("def ", "async def "))
            is_decorator = indent is None and text.lstrip().startswith("@")
            line = self.lines.get((file, number)) or Line(file, number)
            if is_decorator or not (is_header or number in executed or line.kind):
                continue
            if indent is None:
                indent = text[: len(text) - len(text.lstrip())]
            line.text = text.removeprefix(indent) or _NO_SOURCE
            if text or line.kind:
                yield line


def _executed(code: CodeType) -> set[int]:
    """The lines that have instructions, those of nested code included."""
    found = {line for _, _, line in code.co_lines() if line}
    nested = (const for const in code.co_consts if isinstance(const, CodeType))
    return found.union(*map(_executed, nested))


def _span(code: CodeType) -> range:
    return range(code.co_firstlineno, max(_executed(code), default=code.co_firstlineno) + 1)


def key_of(place: Place) -> Key:
    place = user_places(place)[-1]
    return place.code.co_filename, place.line


def sources_of(node: Node) -> list[Place]:
    """Where the work of a node comes from. A kernel's may come from several lines."""
    nodes = node.attrs["kernel"].sources if "kernel" in node.attrs else [node]
    return [each.place for each in nodes if each.place is not None]


def kind_of(node: Node) -> str:
    if levels.level_of(node) > Level.STRICT:
        return PYTHON
    if "kernel" in node.attrs or node.op.is_array:
        return FUSED
    return NATIVE_CALL if node.op in _CALLS else NATIVE
