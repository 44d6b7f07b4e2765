"""Python's own C functions and structs, used without a frame of Python in between."""

from __future__ import annotations

from pijit.ir.graph import DEFINITIONS, ITEMS, MEMORY, Op

# attrs: function, a builtin that changes nothing and runs no Python code on these operands. If it
# raises, CPython calls it again from the snapshot.
DIRECT_CALL = Op("direct_call", exits=True, kept=True)
# attrs: function, of the C library or the C API, whose result depends on its operands alone.
C_PURE = Op("c_pure", repeatable=True)
LOAD_FIELD = Op("load_field", reads=DEFINITIONS, repeatable=True)  # attrs: offset; never null
TYPE_FLAGS = Op("type_flags", reads=DEFINITIONS, repeatable=True)  # of an object's class
# attrs: cls, whose metaclass is `type`. Exits unless the object's real class alone decides.
IS_INSTANCE = Op("is_instance", reads=DEFINITIONS, exits=True, kept=True, repeatable=True)
HAS_CLASS = Op("has_class", reads=DEFINITIONS, repeatable=True)  # attrs: cls, exactly

# Text. An index has been checked before, so these must stay where they are.
CHARACTER = Op("character")  # inputs: a str and an index. Result: the code point
CHR = Op("chr")  # the str of one code point
TEXT_EQUAL = Op("text_equal", repeatable=True)  # of two exact strs
SUBSTRING = Op("substring")  # inputs: a str, and limits within it
JOIN_TWO = Op("join_two")  # `+` on strs, in place if the first is not used again
PARSE = Op("parse", repeatable=True)  # attrs: cls, int or float. Result: None if the str is no such
BYTE = Op("byte")  # inputs: bytes and an index
BYTES_CHANGE = ITEMS | MEMORY  # An array may show the memory of a bytearray.
# These exit if the index is not in the bytearray.
GET_BYTE = Op("get_byte", reads=BYTES_CHANGE, exits=True, kept=True, repeatable=True)
SET_BYTE = Op("set_byte", writes=BYTES_CHANGE, exits=True, kept=True)
BYTE_COUNT = Op("byte_count", reads=ITEMS, repeatable=True)

# The next 32 bits of a `random.Random`.
RANDOM_WORD = Op("random_word", writes=frozenset({"random state"}), kept=True)
# inputs: an instance and a name. Exits if its `__dict__` has that name.
LACKS_ATTRIBUTE = Op("lacks_attribute", exits=True, kept=True, repeatable=True)
