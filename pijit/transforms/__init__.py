"""`grad`, `jvp` and the isolation that `vmap` needs, as passes over the graph.

Capture leaves the function between a `BEGIN` and an `END`. Each such section is replaced by
ordinary nodes, innermost first, so the output of one transform is a valid input to the next.
"""

from __future__ import annotations

import itertools

from pijit.ir.arrays import ArrayValue
from pijit.ir.graph import Function, Graph, Node, Region
from pijit.ir.symbolic import Equalities
from pijit.ir.types import INT
from pijit.ir.values import Value
from pijit.ops import control, transforms
from pijit.transforms import custom, factorisations, whole_rows
from pijit.transforms.batching import batched
from pijit.transforms.cloning import privatise_callees
from pijit.transforms.dead_writes import remove_dead_writes
from pijit.transforms.forward import forward
from pijit.transforms.isolation import isolate
from pijit.transforms.pen import Pen
from pijit.transforms.reverse import reverse
from pijit.transforms.section import Section
from pijit.transforms.sharing import share
from pijit.transforms.survey import callees
from pijit.transforms.weights import redirect_weights

__all__ = ["factorisations", "transform"]


def transform(graph: Graph) -> None:
    # Callees come first, since a section copies the functions that it calls.
    for function in reversed(graph.functions):
        _transform_region(function.body, Equalities())
    main = graph.functions[0]
    graph.functions[1:] = [function for function in callees(main.body) if function is not main]
    for function in graph.functions:
        custom.set_aside(function.body)
        custom.put_back(function.body, is_final=True)
        whole_rows.restore(function.body)
        remove_dead_writes(function.body)
        _renumber(function)


def _transform_region(region: Region, equal: Equalities) -> None:
    done: list[Node] = []
    open_sections: list[tuple[int, Equalities]] = []
    for node in region.nodes:
        if node.region is not None:
            _transform_region(node.region, equal)
        if node.op is control.BLOCK and (whole := batched(node)) is not None:
            done += whole
            continue
        if node.op is control.SAME_EXTENT:
            equal = equal.assume(*node.inputs)
        elif node.op is transforms.BEGIN:
            open_sections.append((len(done), equal))
        done.append(node)
        if node.op is transforms.END:
            start, known = open_sections.pop()
            done[start:] = _transformed(done[start], done[start + 1 :], known)
    for start, known in reversed(open_sections):  # The function never returns.
        done[start:] = _transformed(done[start], done[start + 1 :], known)
    region.nodes = done


def _transformed(begin: Node, nodes: list[Node], equal: Equalities) -> list[Node]:
    section = Section(begin, Region(nodes=nodes), equal, Pen([], begin.place))
    mode = section.end.attrs["mode"] if section.end.op is transforms.END else None
    if mode in (None, transforms.ISOLATE):
        isolate(section)
        return section.before.nodes + section.body.nodes[: -1 if mode else None]
    bodies = [section.body, *(function.body for function in privatise_callees(section.body))]
    for body in bodies:
        whole_rows.make_pure(body)
    redirect_weights(section)
    isolate(section)
    for body in bodies:
        custom.set_aside(body)
    if mode == transforms.FORWARD:
        forward(section)
    else:
        reverse(section)
    for body in bodies:
        custom.put_back(body)
    section.body.nodes[:0] = section.before.nodes
    share(section.survey())
    return section.body.nodes


def _renumber(function: Function) -> None:
    """The engine takes an array's serial for its age, so those must follow program order again."""
    defined = (value for node in function.body.walk() for value in node.defined())
    for value in itertools.chain(function.body.params, defined):
        if isinstance(value, ArrayValue):
            value.serial = Value(INT).serial
    for node in function.body.walk():
        # An array from the tape is as old as when it was pushed.
        for position, pushed in node.attrs.pop("origins", {}).items():
            if position < len(node.results):
                node.results[position].serial = pushed.serial
