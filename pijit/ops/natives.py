"""Native containers and records. The first input is the object, and its family gives the layout.

An entry of a table is named by its position, which holds until a key is added. Positions are never
checked, except by `FETCH`. Capture sets the effects of each node, to fields of one family.
"""

from __future__ import annotations

from pijit.ir.graph import Op

NEW = Op("native_new")  # empty, or with null fields; attrs: room, the items to expect
COUNT = Op("native_count", repeatable=True)
LOAD = Op("native_load")  # inputs: container, position; attrs: field
FETCH = Op("native_fetch", exits=True, kept=True, repeatable=True)  # a `LOAD` that may be hoisted
GET = Op("native_get", repeatable=True)  # a field of a record; attrs: field
STORE = Op("native_store", kept=True)  # inputs: object, value, and position; attrs: field, is_first

APPEND = Op("native_append", kept=True)
PREPEND = Op("native_prepend", kept=True)
EXTEND = Op("native_extend", kept=True)  # inputs: target, source, start, count, step
REPEAT = Op("native_repeat", kept=True)  # `items *= times`
POP = Op("native_pop", kept=True)  # removes the item at one end; attrs: end, 0 or -1
CUT = Op("native_cut", kept=True)  # `del items[start:stop]`
MOVE = Op("native_move", kept=True)  # `items.insert(to, items.pop(at))`; inputs: items, at, to
SWAP = Op("native_swap", kept=True)
# Sorts a list, native or real, by a native list of as many keys. It exits if a key holds a NaN.
ARRANGE = Op("native_arrange", exits=True, kept=True)  # inputs: items, keys, reverse
STAMP = Op("native_stamp", repeatable=True)  # changes whenever a deque grows or shrinks

FIND = Op("native_find", repeatable=True)  # the position of a key, or -1
INSERT = Op("native_insert", kept=True)  # inputs: table, then the fields in attrs: stored
REMOVE = Op("native_remove", kept=True)  # inputs: table, position; attrs: trims
CLEAR = Op("native_clear", kept=True)  # of a table
NEXT = Op("native_next")  # the first entry in use from a position on, or -1; attrs: step

COPY_OUT = Op("native_copy_out")  # a Python list with the items, which must hold no native object
