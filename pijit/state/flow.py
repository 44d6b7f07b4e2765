"""Which objects from outside a graph reads, and which it changes.

Each value gets the set of real objects that it may be, by following the graph's reads from the
example's arguments and globals. The order of nodes is ignored, and an index that is not a constant
means every item, so the sets may be too large but never too small.

    %1 = get_global 'model';  %2 = get_attr %1, 'w';  assign %2, ...   ->   model.w is written
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from pijit.ir import types
from pijit.ir.graph import Graph, Node
from pijit.ir.values import Constant, Value
from pijit.ops import c_api, control, natives, objects, random, rows, transforms
from pijit.state import places
from pijit.state.search import own_attributes

ANY = object()  # the key of a read or write that may reach every part
Objects = dict[int, Any]  # by id


def parts_of(owner: Any) -> dict[Any, Any]:
    if isinstance(owner, dict):
        return owner
    if isinstance(owner, places.SEQUENCES):
        return dict(enumerate(owner))
    if isinstance(owner, functools.partial):
        return {"func": owner.func, "args": owner.args, "keywords": owner.keywords}
    return {} if isinstance(owner, np.ndarray) else own_attributes(owner)


class Flow:
    def __init__(self, graph: Graph, args: Sequence[Any]) -> None:
        self.graph = graph
        self.may_be: dict[Value, Objects] = collections.defaultdict(dict)
        # What the graph puts in an object. One that it makes is stood for by its node or family.
        self.stored: dict[int, dict[Hashable, Objects]] = collections.defaultdict(dict)
        self.rebound: set[tuple[int, Hashable]] = set()  # the id of a holder, and a key
        self.used: Objects = {}
        self.written: Objects = {}  # arrays, generators and containers
        self.escaped: Objects = {}  # what Python code gets, and may change
        self.is_partial = False  # whether CPython runs a part of the call that capture did not see
        self._has_grown = True
        for param, given in zip(graph.functions[0].body.params, args, strict=True):
            self.may_be[param] = {id(given): given}
        while self._has_grown:
            self._has_grown = False
            for node in graph.walk():
                self._step(node)

    @functools.cached_property
    def changed(self) -> set[int]:
        """The ids of the objects in which something is rebound."""
        return {holder for holder, _ in self.rebound}

    def objects(self, *values: Value) -> Objects:
        found: Objects = {}
        for value in values:
            if isinstance(value, Constant):
                found[id(value.value)] = value.value
            elif isinstance(value.type, types.Native):
                found[id(value.type.family)] = value.type.family
            else:
                found |= self.may_be.get(value, {})
        return found

    def _grow(self, into: Objects, more: Objects) -> None:
        if not more.keys() <= into.keys():
            into |= more
            self._has_grown = True

    def _give(self, values: Iterable[Value], found: Objects) -> None:
        for value in values:
            if types.holds_references(value.type):
                self._grow(self.may_be[value], found)

    def _pass(self, sources: Iterable[Value], targets: Iterable[Value]) -> None:
        for source, target in zip(sources, targets, strict=False):
            self._give([target], self.objects(source))

    def _parts(self, owners: Objects, key: Hashable) -> Objects:
        found: Objects = {}
        for owner in owners.values():
            for where, held in self.stored[id(owner)].items():
                if key is ANY or where is ANY or where == key:
                    found |= held
            if type(owner).__module__.startswith("pijit.ir."):
                continue
            at = key
            if isinstance(owner, places.SEQUENCES) and isinstance(key, int) and key < 0:
                at = key + len(owner)
            parts = parts_of(owner)
            chosen = parts.values() if at is ANY else [parts[at]] if at in parts else []
            found |= {id(part): part for part in chosen}
        return found

    def _store(self, owners: Objects, key: Hashable, values: Sequence[Value]) -> None:
        if isinstance(key, int) and key < 0:
            key = ANY
        for owner in owners.values():
            self.rebound.add((id(owner), key))
            self._grow(self.stored[id(owner)].setdefault(key, {}), self.objects(*values))

    def _make(self, node: Node, keyed: Iterable[tuple[Hashable, Value]]) -> None:
        self._give(node.results, {id(node): node})
        for key, value in keyed:
            self._store({id(node): node}, key, [value])

    def _step(self, node: Node) -> None:
        op, inputs = node.op, node.inputs
        first = self.objects(*inputs[:1])
        self.used |= self.objects(*inputs)
        if op is control.JUMP:
            target = node.attrs["target"]
            self._pass(inputs, target.body.params if target.op is control.LOOP else target.results)
        elif op is control.LOOP:
            self._pass(inputs, node.body.params)
        elif op is control.CALL:
            body = node.attrs["function"].body
            self._pass(inputs, body.params)
            for inner in body.walk():
                if inner.op is control.RETURN:
                    self._pass(inner.inputs, node.results)
        elif op is control.EXIT:
            self.is_partial |= node.attrs["site"].name not in ("raise", "nothing is caught")
        elif op is objects.GET_GLOBAL:
            self._give(node.results, self._parts(self.objects(*inputs[1:]), inputs[0].value))
        elif op in (objects.GET_ATTR, objects.SEQUENCE_GET, objects.DICT_FIND):
            self._give(node.results, self._parts(first, _key(inputs[1])))
        elif op is control.ITEM:
            self._give(node.results, self._parts(first, node.attrs["position"]))
        elif op is objects.GET_FIELD:
            self._field(node, first)
        elif op in (objects.SET_ATTR, objects.INIT_ATTR, objects.DICT_SET, objects.LIST_SET):
            self._store(first, _key(inputs[1]), inputs[2:])
        elif op is objects.SET_CELL:
            self._store(first, places.CONTENTS, inputs[1:])
        elif op is control.TUPLE:
            self._make(node, enumerate(inputs))
        elif op in (objects.MAKE, objects.REBUILD):
            self._make(node, ((ANY, value) for value in inputs))
        elif op is objects.PY_EXECUTE:
            self._grow(self.escaped, self.objects(*inputs))
            self._give(node.results, self.objects(*inputs))
        elif op is transforms.BEGIN:
            self._pass(inputs, node.results)
        elif op.is_view or op.borrows or op in (objects.BOX, objects.UNBOX, objects.ASSUME):
            self._give(node.results, first)
        elif op is natives.EXTEND:
            self._grow_items(first, self._parts(self.objects(inputs[1]), ANY))
        elif node.writes and op is not transforms.END:
            self._write(node, first)
        elif not op.is_array and op is not objects.LENGTH:
            self._derive(node)

    def _field(self, node: Node, owners: Objects) -> None:
        name = node.attrs["field"]
        found = self._parts(owners, name)
        for owner in owners.values():
            try:
                part = getattr(owner, name)
            except (AttributeError, ValueError):  # It is made by the graph, or is an empty cell.
                continue
            found[id(part)] = part
        self._give(node.results, found)

    def _grow_items(self, owners: Objects, items: Objects) -> None:
        for owner in owners.values():
            self._grow(self.stored[id(owner)].setdefault(ANY, {}), items)

    def _write(self, node: Node, first: Objects) -> None:
        """Any other effect is on its first operand, but for those that fill a second one."""
        fills = node.op in (random.FILL, rows.TRANSFORM)
        self.written |= first if node.op is not rows.TRANSFORM else {}
        self.written |= self.objects(node.inputs[1]) if fills else {}
        containers = {
            key: owner
            for key, owner in first.items()
            if not isinstance(owner, np.ndarray) and not places.is_generator(owner)
        }
        if containers:
            self._store(containers, ANY, node.inputs[1:])
            if node.op in (objects.C_UPDATE, objects.METHOD_UPDATE):  # It may be `extend`.
                self._grow_items(containers, self._parts(self.objects(*node.inputs[1:]), ANY))
            self._give(node.results, self._parts(containers, ANY))

    def _derive(self, node: Node) -> None:
        """The result may be a part of an operand, a view of one, or a new container of parts."""
        results = [value for value in node.results if types.holds_references(value.type)]
        if not results:
            return
        operands = self.objects(*node.inputs)
        found = self._parts(operands, ANY)
        if node.op in (objects.PURE_CALL, objects.C_CALL, c_api.DIRECT_CALL, natives.COPY_OUT):
            found |= {k: v for k, v in operands.items() if isinstance(v, np.ndarray)}
            self._grow_items({id(node): node}, found)
            found[id(node)] = node
        self._give(results, found)

    def reachable(self, start: Objects) -> list[Any]:
        """`start`, and what the graph has put into those objects."""
        found, pending = dict(start), list(start)
        while pending:
            for held in self.stored[pending.pop()].values():
                pending += held.keys() - found.keys()
                found |= held
        return [item for item in found.values() if not type(item).__module__.startswith("pijit.ir")]


def _key(value: Value) -> Hashable:
    is_known = isinstance(value, Constant) and type(value.value) in (str, int)
    return value.value if is_known else ANY  # type: ignore[attr-defined]
