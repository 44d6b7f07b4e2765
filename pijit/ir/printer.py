"""A graph as text, one node to a line, with values numbered in order of appearance."""

from __future__ import annotations

import linecache
import reprlib
from collections.abc import Iterator
from typing import Any

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Function, Graph, Node, Place, Region
from pijit.ir.levels import Level
from pijit.ir.symbolic import Derived, Sym
from pijit.ir.types import UNBOUND
from pijit.ir.values import Constant, Value


def show(graph: Graph, sources: bool = False) -> str:
    """With `sources`, the user's lines are quoted above the nodes that they became."""
    functions = (Printer(sources).function(function) for function in graph.functions)
    return "\n".join(line for lines in functions for line in lines)


class Printer:
    def __init__(self, sources: bool = False) -> None:
        self.sources = sources
        self.quoted: tuple[str, int] | None = None
        self.names: dict[object, str] = {}

    def name(self, thing: object, stem: str) -> str:
        return self.names.setdefault(thing, f"{stem}{len(self.names)}")

    def value(self, value: Value) -> str:
        if isinstance(value, Constant):
            if value.type == UNBOUND:
                return "unbound"
            named = getattr(value.value, "__name__", None) if callable(value.value) else None
            return named or ("{...}" if type(value.value) is dict else reprlib.repr(value.value))
        if isinstance(value, Derived):
            return f"{value.kind}({', '.join(map(self.value, value.operands))})"
        if isinstance(value, Sym):
            terms = [
                "*".join([str(factor)] * (factor != 1 or not atoms) + [*map(self.value, atoms)])
                for atoms, factor in sorted(value.terms.items(), key=lambda term: not term[0])
            ]
            return "+".join(terms).replace("+-", "-") or "0"
        return self.name(value, "n" if value.parent else "%")

    def typed(self, value: Value) -> str:
        name, kind = self.value(value), str(value.type)
        if isinstance(value, ArrayValue):
            extents = ", ".join(map(self.value, value.shape))
            kind = f"{kind.partition('[')[0]}[{extents}]{kind.partition(']')[2]}"
        return f"{name}: {kind}"

    def attribute(self, attribute: Any) -> str | None:
        if isinstance(attribute, Node):
            return self.name(attribute, attribute.op.name)
        if isinstance(attribute, Level):
            return attribute.name
        if isinstance(attribute, str | int | tuple):
            return str(attribute)
        return getattr(attribute, "name", None)

    def function(self, function: Function) -> Iterator[str]:
        yield f"{function.name}({', '.join(map(self.typed, function.body.params))}):"
        yield from self.region(function.body, "  ")

    def region(self, region: Region, indent: str) -> Iterator[str]:
        for node in region.nodes:
            if self.sources and node.place is not None:
                yield from self.source(node.place, indent)
            yield indent + self.line(node) + (":" if node.region else "")
            if node.region:
                yield from self.region(node.region, indent + "  ")

    def source(self, place: Place, indent: str) -> Iterator[str]:
        """The user's line as a comment, unless the node before came from it too."""
        place = (place.users_chain() or [place])[-1]
        if self.quoted != (key := (place.code.co_filename, place.line)):
            self.quoted = key
            yield f"{indent}# {place.line}| {linecache.getline(*key).strip()}"

    def line(self, node: Node) -> str:
        is_target = node.op.name in ("block", "loop")
        words = [self.name(node, node.op.name) if is_target else node.op.name]
        shown = {key: self.attribute(item) for key, item in node.attrs.items() if item}
        if details := [key if text == "True" else text for key, text in shown.items() if text]:
            words.append(f"<{', '.join(details)}>")
        if node.region and node.region.params:
            words.append(f"({', '.join(map(self.typed, node.region.params))}) =")
        line = f"{''.join(words)} {', '.join(map(self.value, node.inputs))}".rstrip()
        return f"{', '.join(map(self.typed, node.results))} = {line}" if node.results else line
