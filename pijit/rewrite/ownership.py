"""Decides which values own their references, and releases those right after their last use.

A borrower holds no reference of its own, so using it is a use of its owners. Some ops always
borrow. What is read from a container or an attribute is borrowed too, and so is a phi of such
values, unless something could replace it there while it is needed. The search finds those, and is
then done again.

A terminator lists in `releases` what to drop once the values that it carries have been taken.
This runs last, when no node will move any more.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pijit.ir import families
from pijit.ir.graph import MEMORY, NOTHING, Graph, Node, Region
from pijit.ir.types import Array, Tuple, Type, Union, holds_references
from pijit.ir.values import Constant, Value
from pijit.ops import control, natives, objects
from pijit.rewrite.identity import number_views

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
    number_views(graph)  # It changes what exits hold.
    for function in graph.functions:
        for node in function.body.walk():
            for value in node.defined():
                value.is_borrowed = _may_borrow(node, value)
        while (search := _Liveness(function.body)).endangered:
            for value in search.endangered:
                value.is_borrowed = False
        for region, nodes in search.rewritten.items():
            region.nodes = nodes


def _may_borrow(node: Node, value: Value) -> bool:
    if node.op in (control.BLOCK, control.LOOP, objects.UNBOX, objects.ASSUME):
        return not _has_array(value.type)
    return node.op in _NATIVE_READS or node.op in _PYTHON_READS


def _has_array(kind: Type) -> bool:
    """An array has to be in a slot, where a change of its header is noticed."""
    if isinstance(kind, Tuple | Union):
        return any(map(_has_array, kind.items if isinstance(kind, Tuple) else kind.members))
    return isinstance(kind, Array)


def owns(value: Value) -> bool:
    borrows = value.is_borrowed or (value.node is not None and value.node.op.borrows)
    return not borrows and holds_references(value.type)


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
        # Each with the reads that it may come from. It is among its own owners, to show in `Live`.
        self.fragile: dict[Value, list[Node]] = {}
        self.endangered: Live = {}
        self.rewritten: dict[Region, list[Node]] = {}
        self.sources: dict[Value, list[Value]] = defaultdict(list)
        for node in body.walk():
            if node.op in (control.JUMP, control.LOOP):
                for phi, value in zip(
                    node.attrs.get("target", node).defined(), node.inputs, strict=True
                ):
                    self.sources[phi].append(value)
        for node in body.walk():
            self.owners |= {value: self.lenders(node, value) for value in node.defined()}
            exported = node.snapshot.values if node.snapshot else ()
            self.used[node] = self.owners_of([*node.inputs, *exported])
        self.endanger_survivors(body)
        if not self.endangered:
            self.region(body)

    def endanger_survivors(self, body: Region) -> None:
        """A borrower must not put off a death that could be noticed until after an effect."""
        effects, last = 0, dict[Value, int]()
        for node in body.walk():
            for value in (*node.inputs, *(node.snapshot.values if node.snapshot else ())):
                owners = self.owners.get(value, {})
                last |= dict.fromkeys(self.fragile.keys() & owners.keys() or owners, effects)
            effects += bool(node.writes) or node.op is control.LOOP
        for value in self.fragile:
            lenders = (each for each in self.owners[value] if each not in self.fragile)
            ended = (each for each in lenders if last.get(each, 0) < last.get(value, 0))
            if any(families.is_opaque(each.type) for each in ended):
                self.endangered[value] = None

    def lenders(self, node: Node, value: Value) -> Live:
        if owns(value):
            return {value: None}
        if not holds_references(value.type):
            return {}
        if value in self.sources:
            return self.trace(value)
        if node.op in _NATIVE_READS or node.op in _PYTHON_READS:
            self.fragile[value] = [node]
            return {value: None} | self.owners_of(node.inputs)
        return self.owners_of(node.inputs)

    def trace(self, phi: Value) -> Live:
        """A phi can borrow if all that it may be is reached from what exists before its region."""
        owners: Live = {phi: None}
        reads = self.fragile[phi] = []
        found = [phi]
        for value in found:
            if not holds_references(value.type) or isinstance(value, Constant):
                continue
            if value in self.owners:
                owners |= self.owners[value]
            elif owns(value):
                self.endangered[phi] = None
                break
            else:
                node = value.node
                if node is not None and (node.op in _NATIVE_READS or node.op in _PYTHON_READS):
                    reads.append(node)
                given = (
                    self.sources[value] if value in self.sources else node.inputs if node else ()
                )
                found += [each for each in given if each not in found]
        return owners

    def owners_of(self, values: Iterable[Value]) -> Live:
        return {owner: None for value in values for owner in self.owners.get(value, ())}

    def endanger(self, live: Live, node: Node | None) -> None:
        """`node` runs while these are needed; with None, some finaliser does."""
        if fragile := self.fragile.keys() & live.keys():
            runs_python = node is None or _may_run_python(node)
            drops = node is not None and node.op not in _KEEPERS and not node.attrs.get("is_first")
            written = node.writes if node is not None and drops else NOTHING
            for value in fragile:
                for read in self.fragile[value]:
                    if runs_python if read.op in _PYTHON_READS else written & read.reads:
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
                if dropped and any(families.is_opaque(v.type) for v in dropped[0].inputs):
                    self.endanger(used, None)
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
