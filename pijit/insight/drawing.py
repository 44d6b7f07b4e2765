"""A graph in Graphviz's language.

Solid edges carry data. Dashed ones are control edges: the order of effects, and jumps. Loops and
branches are boxes around their nodes, and each node shows the line that it came from.
"""

from __future__ import annotations

import linecache
import shutil
import subprocess
import textwrap

from pijit.insight import extras, lines
from pijit.ir.graph import Function, Graph, Node, Region
from pijit.ir.printer import Printer
from pijit.ir.values import Value
from pijit.ops import control, objects

WIDTH = 64  # characters
_FILLS = {lines.PYTHON: "#fad4d1", lines.NATIVE_CALL: "#fbeec4", lines.FUSED: "#d3f0de"}
_PLAIN, _GREY = "#eef2f7", "#7a7f88"
_BOOKKEEPING = (control.ANCHOR, control.POLL, control.KEEP, control.RELEASE, objects.OBSERVE)


def quote(*rows: str) -> str:
    """A label of left-aligned rows, in which Graphviz finds no escape or entity of its own."""
    wrapped = [part for row in rows for part in textwrap.wrap(row, WIDTH, max_lines=3)]
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}
    printable = ("".join(c if c.isprintable() else "?" for c in row) for row in wrapped)
    return '"' + "".join(row.translate(escapes) + "\\l" for row in printable) + '"'


def dot(graph: Graph, title: str, guards: bool = False) -> str:
    out = [
        "digraph pijit {",
        f'graph [label={quote(title)}, labelloc=t, labeljust=l, fontname="monospace", fontsize=12,'
        " ranksep=0.3, nodesep=0.25];",
        f'node [shape=box, style="filled,rounded", color="{_GREY}", fontname="monospace",'
        ' fontsize=10, margin="0.15,0.05"];',
        "edge [arrowsize=0.7];",
    ]
    names: dict[object, str] = {}
    for function in graph.functions:
        out += _Drawing(function, guards, names).run()
    return "\n".join([*out, "}"])


class _Drawing:
    def __init__(self, function: Function, guards: bool, names: dict[object, str]) -> None:
        self.function, self.names = function, names
        self.shown = set(function.body.walk()) if guards else _essential(function)
        self.printer = Printer()
        self.makers: dict[Value, str] = {}
        self.quoted: list[str] = []  # the source lines of the last node that showed any
        self.nodes: list[str] = []
        self.edges: dict[str, None] = {}

    def name(self, thing: object) -> str:
        return self.names.setdefault(thing, f"n{len(self.names)}")

    def run(self) -> list[str]:
        function, name = self.function, self.name(self.function)
        params = ", ".join(map(self.printer.typed, function.body.params))
        self.nodes.append(f"{name} [label={quote(f'{function.name}({params})')}, fillcolor=white];")
        self.makers |= dict.fromkeys(function.body.params, name)
        self.region(function.body, None)
        return [*self.nodes, *self.edges]

    def control(self, source: str, target: str, ranks: bool = True) -> None:
        style = f'style=dashed, color="{_GREY}", constraint={str(ranks).lower()}'
        self.edges[f"{source} -> {target} [{style}];"] = None

    def region(self, region: Region, previous: str | None) -> None:
        for node in (node for node in region.nodes if node in self.shown):
            name = self.name(node)
            if node.region is None:
                self.box(node, name, self.printer.line(node))
            else:
                self.nodes.append(
                    f'subgraph cluster_{name} {{ label=""; style=rounded; color="{_GREY}";'
                )
                self.box(node, name, self.printer.line(node))
                self.makers |= dict.fromkeys(node.region.params, name)
                self.region(node.region, name)
                self.nodes.append("}")
            if _has_effect(node) or (node.op.kept and node.op is not objects.UNBOX):
                if previous is not None:
                    self.control(previous, name)
                previous = name
            if node.op is control.BLOCK:  # Its jumps arrive after it.
                previous = self.name((node, "end"))
                label = quote(f"end of {self.printer.name(node, 'block')}")
                self.nodes.append(f"{previous} [label={label}, fillcolor=white];")
            self.makers |= dict.fromkeys(node.results, previous or name if node.region else name)
            if node.op is control.JUMP:
                target = node.attrs["target"]
                is_forward = target.op is control.BLOCK
                self.control(name, self.name((target, "end") if is_forward else target), is_forward)
            elif node.op is control.CALL:
                self.control(name, self.name(node.attrs["function"]), ranks=False)

    def box(self, node: Node, name: str, text: str) -> None:
        keys = dict.fromkeys(map(lines.key_of, lines.sources_of(node)))
        is_trivial = node.op.borrows or node.op in (control.JUMP, control.BLOCK, objects.UNBOX)
        sources = [f"{line}| {linecache.getline(file, line).strip()}" for file, line in keys]
        kind = lines.kind_of(node)
        heading = ["PyExecute"] if node.op is objects.PY_EXECUTE else []
        if is_trivial or (kind == lines.NATIVE and sources == self.quoted):
            sources = []
        self.quoted = sources or self.quoted
        label = quote(*heading, text, *sources)
        self.nodes.append(f'{name} [label={label}, fillcolor="{_FILLS.get(kind, _PLAIN)}"];')
        for value in node.operands():
            if value in self.makers:
                self.edges[f"{self.makers[value]} -> {name};"] = None


def _has_effect(node: Node) -> bool:
    if node.writes or node.region or node.op.terminates:
        return True
    return not node.op.exits and (node.op.kept or not node.results)


def _essential(function: Function) -> set[Node]:
    """The nodes that compute the result or have an effect, and all that those use."""
    nodes = list(function.body.walk())
    pending = [node for node in nodes if node.op not in _BOOKKEEPING and _has_effect(node)]
    makers = {value: node for node in nodes for value in node.defined()}
    found = set(pending)
    while pending:
        used = {makers[value] for value in pending.pop().operands() if value in makers} - found
        found |= used
        pending += used
    return found


def svg(text: str) -> str:
    """Laid out by Graphviz: its `dot` program if there is one, or else the copy in pygraphviz."""
    if (program := shutil.which("dot")) is not None:
        done = subprocess.run(
            [program, "-Tsvg"], input=text.encode(), capture_output=True, check=True
        )
        return done.stdout.decode()
    pygraphviz = extras.require("pygraphviz", "an SVG drawing")
    return pygraphviz.AGraph(string=text).draw(format="svg", prog="dot").decode()
