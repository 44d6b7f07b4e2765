"""Text that is built only to be the key of a dict is part of using that dict, so STRICT takes it.

table[f"{layer}.{name}"] += 1
"""

from __future__ import annotations

from collections import defaultdict

from pijit.ir.graph import Graph, Node
from pijit.ir.levels import Level
from pijit.ir.values import Value
from pijit.ops import control, natives, objects

_KEYED = (natives.FIND, natives.INSERT, objects.DICT_FIND, objects.DICT_SET)  # inputs: dict, key


def admit_keys(graph: Graph) -> None:
    users: dict[Value, list[Node]] = defaultdict(list)
    nodes = [node for node in graph.walk() if node.op is not control.KEEP]
    for node in nodes:
        for value in node.inputs:
            users[value].append(node)
    makes_key: set[Node] = set()

    def is_key(value: Value, user: Node) -> bool:
        return user in makes_key or (user.op in _KEYED and value not in user.inputs[2:])

    for node in reversed(nodes):
        builds = node.op is objects.PURE_CALL and node.attrs.get("reason") == "it builds a string"
        if (builds or node.op is objects.ASSUME) and users[node.result]:
            if all(is_key(node.result, user) for user in users[node.result]):
                makes_key.add(node)
                if builds:
                    node.attrs["level"] = Level.STRICT
