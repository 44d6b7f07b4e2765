"""The ops that move values about without computing: tuples, unions, boxes and containers.

They need no derivative rules. Doing the same to a second set of values keeps each derivative
in the place that corresponds to its value:

    append rows, x    ->    append rows, x;  append d_rows, d_x
"""

from __future__ import annotations

from pijit.ir.families import KEY
from pijit.ir.graph import Node, Op
from pijit.ops import control, natives, objects

_ALL, _FIRST, _FIRST_TWO, _ENDS = slice(None), slice(1), slice(2), slice(0, 3, 2)

# The inputs that hold data. The others are positions and keys.
_BUILDS: dict[Op, slice] = dict.fromkeys(
    (control.TUPLE, control.WIDEN, objects.BOX, objects.MAKE, natives.NEW, natives.COPY_OUT), _ALL
)
_READS: dict[Op, slice] = {
    **dict.fromkeys((control.ITEM, control.NARROW, objects.UNBOX, objects.ASSUME), _FIRST),
    **dict.fromkeys((objects.SAME_CLASS, objects.SEQUENCE_GET, objects.DICT_FIND), _FIRST),
    **dict.fromkeys((natives.LOAD, natives.FETCH, natives.GET), _FIRST),
}
_UPDATES: dict[Op, slice] = {
    **dict.fromkeys((objects.LIST_APPEND, natives.APPEND, natives.PREPEND), _FIRST_TWO),
    **dict.fromkeys((natives.STORE, natives.EXTEND), _FIRST_TWO),
    **dict.fromkeys((objects.LIST_SET, objects.DICT_SET, natives.INSERT), _ENDS),
    **dict.fromkeys((objects.LIST_SWAP, natives.SWAP, natives.MOVE, natives.ARRANGE), _FIRST),
    **dict.fromkeys((natives.REPEAT, natives.POP, natives.CUT), _FIRST),
    **dict.fromkeys((natives.REMOVE, natives.CLEAR), _FIRST),
}
_CARRIERS = _BUILDS | _READS | _UPDATES
# The C functions that make a list or tuple of the items of others, as `tuple(rows)` and slices do.
_DERIVES: dict[str, slice] = {
    **dict.fromkeys(("PyList_AsTuple", "PySequence_List", "PySequence_Concat"), _ALL),
    **dict.fromkeys(("PyObject_GetItem", "PySequence_Repeat"), _FIRST),
}


def carries(node: Node) -> bool:
    if node.op is objects.C_CALL:
        return node.attrs["function"] in _DERIVES and node.result.type.cls in (list, tuple)
    return node.op in _CARRIERS and bool(node.inputs or node.results)


def reads(node: Node) -> bool:
    """Whether its result is a part, or another form, of its first input."""
    return node.op in _READS


def updates(node: Node) -> bool:
    """Whether it changes its first input, a container."""
    return node.op in _UPDATES


def data_positions(node: Node) -> range:
    positions = range(len(node.inputs))
    if node.op is objects.MAKE and node.attrs["cls"] is dict:
        return positions[1::2]
    if node.attrs.get("field") == KEY:
        return positions[:0]
    if node.op is objects.C_CALL:
        return positions[_DERIVES[node.attrs["function"]]]
    return positions[_CARRIERS[node.op]]


def keeps_keys(node: Node) -> bool:
    """Whether its other inputs are stored too, where no derivative could follow them."""
    return node.op in (objects.MAKE, objects.DICT_SET, natives.INSERT)
