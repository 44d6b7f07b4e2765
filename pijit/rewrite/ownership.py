"""Decides which values own their references, and releases those right after their last use.

A borrower holds no reference of its own, so using it is a use of its owners. Some ops always borrow.
What is read from a container or an attribute is borrowed too, unless something could replace it
there while it is still needed; the search finds those values, and is then done again.

A terminator lists in `releases` what to drop once the values that it carries have been taken.
This runs last, when no node will move any more.
"""

from __future__ import annotations

from collections.abc import Iterable

from pijit.ir import families
from pijit.ir.graph import MEMORY, Graph, Node, Region
from pijit.ir.types import Array, Tuple, Type, Union, holds_references
from pijit.ir.values import Value
from pijit.ops import control, natives, objects

Live = dict[Value, None]  # a set that keeps its order, so that the code is the same every time

_NATIVE_READS = {natives.LOAD, natives.FETCH, natives.GET}
_PYTHON_READS = {
    objects.GET_GLOBAL,
    objects.GET_FIELD,
    objects.GET_ATTR,
    objects.SEQUENCE_GET,
    objects.DICT_FIND,
    objects.DICT_NEXT,
}
# These may write, but they drop no reference and run no Python code.
_KEEPERS = {
    *(natives.APPEND, natives.PREPEND, natives.EXTEND, natives.INSERT, natives.SWAP, natives.MOVE),
    *(natives.NEW, natives.NEXT, natives.LOAD, objects.LIST_APPEND, objects.LIST_SWAP),
    *(control.BLOCK, control.LOOP, control.IF, control.JUMP, control.RETURN, control.EXIT),
    *(control.KEEP, control.COUNTER, objects.DICT_NEXT, objects.ASSUME, objects.BOX),
}


def insert_releases(graph: Graph) -> None:
    for function in graph.functions:
        for node in function.body.walk():
            is_read = node.op in _NATIVE_READS or node.op in _PYTHON_READS
            is_cast = node.op in (objects.UNBOX, objects.ASSUME) and not _has_array(
                node.result.type
            )
            if is_read or is_cast:
                node.attrs["borrowed"] = True
        while (search := _Liveness(function.body)).endangered:
            for value in search.endangered:
                assert value.node is not None
                value.node.attrs["borrowed"] = False
        for region, nodes in search.rewritten.items():
            region.nodes = nodes


def _has_array(kind: Type) -> bool:
    """An array has to be in a slot, where a change of its header is noticed."""
    if isinstance(kind, Tuple | Union):
        return any(map(_has_array, kind.items if isinstance(kind, Tuple) else kind.members))
    return isinstance(kind, Array)


def _borrows(node: Node) -> bool:
    return node.op.borrows or bool(node.attrs.get("borrowed"))


def owns(value: Value) -> bool:
    return holds_references(value.type) and not (value.node is not None and _borrows(value.node))


def _may_run_python(node: Node) -> bool:
    """By a call, by a finaliser, or by letting another thread run."""
    if node.op in _KEEPERS or node.op.repeatable or node.op.borrows:
        return False
    if node.inputs and families.families(node.inputs[0].type) and node.op is not control.CALL:
        return node.op is not natives.STORE or _frees_objects(node)
    touches_elements = node.op.name in ("load", "store") and (node.reads | node.writes) <= MEMORY
    return not touches_elements


def _frees_objects(store: Node) -> bool:
    field = store.inputs[0].type.family.fields[store.attrs["field"]]
    return not store.attrs.get("is_first") and families.is_opaque(field)


class _Liveness:
    def __init__(self, body: Region) -> None:
        self.owners: dict[Value, Live] = {param: {} for param in body.params}
        self.at: dict[Node, Live] = {}
        self.used: dict[Node, Live] = {}
        self.fragile: set[Value] = set()  # They count as their own owners, so as to show in `Live`.
        self.endangered: Live = {}
        self.rewritten: dict[Region, list[Node]] = {}
        for node in body.walk():
            lenders = self.owners_of(node.inputs) if _borrows(node) else {}
            for value in node.defined():
                if owns(value):
                    self.owners[value] = {value: None}
                elif not holds_references(value.type):
                    self.owners[value] = {}
                elif node.op in _NATIVE_READS or node.op in _PYTHON_READS:
                    self.fragile.add(value)
                    self.owners[value] = {value: None} | lenders
                else:
                    self.owners[value] = lenders
            exported = node.snapshot.values if node.snapshot else ()
            self.used[node] = self.owners_of([*node.inputs, *exported])
        self.region(body)

    def owners_of(self, values: Iterable[Value]) -> Live:
        return {owner: None for value in values for owner in self.owners.get(value, ())}

    def endanger(self, live: Live, node: Node | None) -> None:
        """`node` runs while these are needed; with None, some finaliser does."""
        if fragile := self.fragile.intersection(live):
            runs_python = node is None or _may_run_python(node)
            drops = node is not None and node.op not in _KEEPERS and not node.attrs.get("is_first")
            for value in fragile:
                assert value.node is not None
                if value.node.op in _PYTHON_READS:
                    is_lost = runs_python
                else:
                    is_lost = node is not None and drops and bool(node.writes & value.node.reads)
                if is_lost:
                    self.endangered[value] = None

    def release(self, values: Iterable[Value], live: Live) -> list[Node]:
        dead = [value for value in values if value not in live and value not in self.fragile]
        if self.fragile and any(families.is_opaque(value.type) for value in dead):
            self.endanger(live, None)
        return [Node(control.RELEASE, dead)] if dead else []

    def region(self, region: Region) -> Live:
        """What is live on entry."""
        live: Live = {}
        nodes: list[Node] = []
        for node in reversed(region.nodes):
            used = self.used[node]
            if node.op.terminates:
                live = self.terminator(node)
                dropped = self.release(used, live)
                node.attrs["releases"] = dropped[0].inputs if dropped else []
                live = live | used
            elif node.op is control.IF:
                inner = self.region(node.body)
                self.rewritten[node.body][:0] = self.release(live, inner)
                nodes += self.release(inner, live)
                live = live | inner
            else:
                results = [value for value in node.results if owns(value)]
                nodes += self.release((*used, *results), live)
                live = {value: None for value in live if value not in node.results}
                # A store takes its new reference before it drops the old one.
                self.endanger(live if node.op is natives.STORE else live | used, node)
                live |= used
                if node.op is control.BLOCK:
                    self.at[node] = live
                    live = self.region(node.body)
            nodes.append(node)
        self.rewritten[region] = nodes[::-1]
        return live

    def terminator(self, node: Node) -> Live:
        if node.op is control.JUMP:
            return self.at[node.attrs["target"]]
        if node.op is not control.LOOP:
            return {}
        inside = list(node.body.walk())
        local = {value for each in (node, *inside) for value in each.defined()}
        needed: Live = {}
        for each in inside:
            needed |= self.used[each]
            if each.op is control.JUMP:
                needed |= self.at.get(each.attrs["target"], {})
        self.at[node] = {value: None for value in needed if value not in local}
        inner = self.region(node.body)
        self.rewritten[node.body][:0] = self.release(filter(owns, node.body.params), inner)
        return self.at[node]
