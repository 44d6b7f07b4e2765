"""Python objects: crossing the boundary, reading and writing them in place, and PyExecute."""

from __future__ import annotations

from pijit.ir.graph import CELLS, DEFINITIONS, ERRSTATE, EVERYTHING, ITEMS, Op

BOX = Op("box")  # a value as a Python object; attrs: reason, if types did not join
UNBOX = Op("unbox", reads=DEFINITIONS, exits=True, kept=True, repeatable=True)
ASSUME = Op("assume")  # `UNBOX` of an object whose type is certain
IS = Op("is", repeatable=True)
# Exits unless the object's class and its bases are unchanged. attrs: cls. Result: the object.
SAME_CLASS = Op("same_class", DEFINITIONS, exits=True, kept=True, repeatable=True, borrows=True)

# Reads exit if there is nothing to read, so that CPython raises its own error.
GET_GLOBAL = Op("get_global", exits=True, kept=True, repeatable=True)  # globals, builtins, name
GET_ATTR = Op("get_attr", exits=True, kept=True, repeatable=True)  # an instance's own attribute
GET_FIELD = Op("get_field", exits=True, kept=True, repeatable=True)  # attrs: field of a C struct
HAS_ATTR = Op("has_attr", repeatable=True)
SET_ATTR = Op("set_attr", exits=True, kept=True)
SET_CELL = Op("set_cell", writes=CELLS, kept=True)

MAKE = Op("make")  # a list, tuple, dict, set, slice or cell of its inputs; attrs: cls
LENGTH = Op("length", reads=ITEMS, repeatable=True)
SEQUENCE_GET = Op("sequence_get", reads=ITEMS, exits=True, kept=True, repeatable=True)
LIST_SET = Op("list_set", writes=ITEMS, exits=True, kept=True)
LIST_SWAP = Op("list_swap", writes=ITEMS, exits=True, kept=True)
LIST_APPEND = Op("list_append", writes=ITEMS, kept=True)
# Keys are numbers, strings or tuples of them, so hashing runs no Python code.
DICT_FIND = Op("dict_find", reads=ITEMS, repeatable=True)  # the value, or `UNBOUND`'s object
DICT_NEXT = Op("dict_next", reads=ITEMS)  # results: next position or -1, key, value
# A function of the C API that runs no Python code. attrs: function.
C_CALL = Op("c_call", reads=ITEMS)
C_UPDATE = Op("c_update", writes=ITEMS, kept=True)
METHOD_UPDATE = Op("method_update", writes=ITEMS, kept=True)  # the same for attrs: method
THROW = Op("throw", kept=True, terminates=True)  # inputs: an exception's class and its message

# attrs: template, a line of Python over a0, a1, ...; level and reason, for a refusal.
# Its snapshot is where an exception is thrown.
PY_EXECUTE = Op("py_execute", reads=EVERYTHING, writes=EVERYTHING, kept=True)
# The same for code that changes nothing: if it raises, CPython runs it again from the snapshot.
PURE_CALL = Op("pure_call", reads=EVERYTHING, exits=True, kept=True)
REBUILD = Op("rebuild")  # a virtual value as a Python object; attrs: recipe, level, reason
NOTE_EXTENT = Op("note_extent", kept=True)  # records an int that was counted; attrs: site, most
OBSERVE = Op("observe", kept=True)  # records what kind of object arrives; attrs: site
IS_CURRENT = Op("is_current", reads=EVERYTHING)  # no observation has outdated this code yet
HEADERS_KEPT = Op("headers_kept", reads=EVERYTHING)  # no PyExecute has reshaped an array in use
HAS_STACK = Op("has_stack")  # there is room for another native call
QUIET = Op("quiet", reads=ERRSTATE, repeatable=True)  # floating-point trouble cannot raise
INIT_ATTR = Op("init_attr", kept=True)  # `SET_ATTR` on an object that nothing else has seen yet
DICT_SET = Op("dict_set", writes=ITEMS, kept=True)
NOT_SHADOWED = Op("not_shadowed", exits=True, kept=True, repeatable=True)  # no such own attribute
