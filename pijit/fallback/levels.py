"""Which syntax level a graph needs, and the error for one that needs too much."""

from __future__ import annotations

import linecache

from pijit.fallback.stubs import user_places
from pijit.ir.graph import Graph, Node, Place
from pijit.ir.levels import Level


class CompileError(Exception):
    """The function needs more Python than its `jit_syntax_level` allows. Nothing has run."""

    def __init__(self, places: list[Place], reason: str, level: Level, needed: Level) -> None:
        super().__init__(places, reason, level, needed)
        self.reason, self.level, self.needed = reason, level, needed
        self.chain = [
            (place.code.co_filename, place.line, place.code.co_qualname) for place in places
        ]
        self.filename, self.lineno, _ = self.chain[-1]
        lines = [f"cannot compile under jit_syntax_level={level.name}: {reason}"]
        for place in places:
            file = place.code.co_filename
            lines.append(f'  File "{file}", line {place.line}, in {place.code.co_qualname}')
            if text := linecache.getline(file, place.line, place.globals).strip():
                lines.append(f"    {text}")
        lines.append(f'With jit_syntax_level="{needed.name}" this runs as Python.')
        self.args = ("\n".join(lines),)

    def __reduce__(self) -> tuple[object, ...]:
        return Exception.__new__, (type(self), *self.args), vars(self)


def level_of(node: Node) -> Level:
    return node.attrs.get("level", Level.STRICT)


def needed_level(graph: Graph) -> Level:
    return max(map(level_of, graph.walk()), default=Level.STRICT)


def refusal(graph: Graph, level: Level) -> CompileError:
    """The error for the first node that `level` does not allow."""
    node = next(node for node in graph.walk() if level_of(node) > level)
    assert node.place is not None
    return CompileError(user_places(node.place), node.attrs["reason"], level, needed_level(graph))
