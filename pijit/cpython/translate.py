"""What each opcode of each version means in the stable instruction set.

Translation is local: it sees one real instruction, and jump targets stay real positions until
the decoder renumbers them. Whatever can raise comes first in its expansion, because only the
first is resumable. So on 3.11, where the NULL lies below the callee:

    LOAD_METHOD f  ->  load_attr f; push_null; swap 2
"""

import dis
import opcode
from collections.abc import Sequence
from types import CodeType
from typing import Any

from pijit.cpython.concrete import Real
from pijit.cpython.version import VERSION

Step = tuple[str, Any]

_NULL: Step = ("push_null", None)
_POP: Step = ("pop", None)
_NULL_BESIDE_CALLEE: list[Step] = [_NULL] if VERSION >= (3, 13) else [_NULL, ("swap", 2)]

# These do nothing of their own, but the call that follows them cannot be entered without them.
CALL_PREFIXES = frozenset({"KW_NAMES", "PRECALL"})

# Two instructions in one, each with four bits of the argument.
PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST_BORROW", "LOAD_FAST_BORROW"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}

ON_VARIABLE = {
    "LOAD_FAST": "load_local",
    "LOAD_FAST_CHECK": "load_local",
    "LOAD_FAST_BORROW": "load_local",
    "LOAD_CLOSURE": "load_local",
    "STORE_FAST": "store_local",
    "DELETE_FAST": "delete_local",
    "LOAD_FAST_AND_CLEAR": "take_local",
    "MAKE_CELL": "make_cell",
    "LOAD_DEREF": "load_cell",
    "STORE_DEREF": "store_cell",
    "DELETE_DEREF": "delete_cell",
}

_ON_NAME = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"}
_ON_NAME |= {"IMPORT_NAME", "IMPORT_FROM"}

_ON_NUMBER = {
    "COPY": "copy",
    "SWAP": "swap",
    "BUILD_TUPLE": "build_tuple",
    "BUILD_LIST": "build_list",
    "BUILD_SET": "build_set",
    "BUILD_MAP": "build_dict",
    "BUILD_CONST_KEY_MAP": "build_const_dict",
    "BUILD_SLICE": "build_slice",
    "BUILD_STRING": "build_string",
    "LIST_APPEND": "list_append",
    "LIST_EXTEND": "list_extend",
    "SET_ADD": "set_add",
    "SET_UPDATE": "set_update",
    "MAP_ADD": "dict_set",
    "DICT_UPDATE": "dict_update",
    "DICT_MERGE": "dict_merge",
    "UNPACK_SEQUENCE": "unpack",
    "MATCH_CLASS": "match_class",
    "RAISE_VARARGS": "raise",
    "LOAD_SMALL_INT": "load_const",
}

_FIXED: dict[str, list[Step]] = {
    "NOP": [],
    "RESUME": [],
    "NOT_TAKEN": [],
    "KW_NAMES": [],
    "PRECALL": [],
    "PUSH_NULL": [_NULL],
    "POP_TOP": [_POP],
    "POP_ITER": [_POP],
    "END_FOR": [_POP, _POP] if VERSION == (3, 12) else [_POP],
    "LOAD_ASSERTION_ERROR": [("load_const", AssertionError)],
    "UNARY_NEGATIVE": [("unary", "neg")],
    "UNARY_POSITIVE": [("unary", "pos")],
    "UNARY_INVERT": [("unary", "invert")],
    "UNARY_NOT": [("unary", "not")],
    "TO_BOOL": [("to_bool", None)],
    "BINARY_SUBSCR": [("getitem", None)],
    "STORE_SUBSCR": [("setitem", None)],
    "DELETE_SUBSCR": [("delitem", None)],
    "BINARY_SLICE": [("getslice", None)],
    "STORE_SLICE": [("setslice", None)],
    "FORMAT_SIMPLE": [("format", (None, False))],
    "FORMAT_WITH_SPEC": [("format", (None, True))],
    "LIST_TO_TUPLE": [("list_to_tuple", None)],
    "BEFORE_WITH": [("before_with", None)],
    "GET_ITER": [("get_iter", None)],
    "GET_LEN": [("get_len", None)],
    "MATCH_SEQUENCE": [("match_sequence", None)],
    "MATCH_MAPPING": [("match_mapping", None)],
    "MATCH_KEYS": [("match_keys", None)],
    "RETURN_VALUE": [("return", None)],
    "YIELD_VALUE": [("yield", None)],
    "GET_YIELD_FROM_ITER": [("get_iter", None)],
    "RERAISE": [("reraise", None)],
    "PUSH_EXC_INFO": [("enter_handler", None)],
    "POP_EXCEPT": [("leave_handler", None)],
    "CHECK_EXC_MATCH": [("match_exception", None)],
    "WITH_EXCEPT_START": [("exit_with", 5 if VERSION >= (3, 14) else 4)],
}

_BRANCHES = {
    "JUMP_IF_TRUE_OR_POP": ("branch_keep", True),
    "JUMP_IF_FALSE_OR_POP": ("branch_keep", False),
} | {
    f"POP_JUMP_{direction}IF_{condition}": meaning
    for direction in ("", "FORWARD_", "BACKWARD_")
    for condition, meaning in {
        "TRUE": ("branch", True),
        "FALSE": ("branch", False),
        "NONE": ("branch_none", True),
        "NOT_NONE": ("branch_none", False),
    }.items()
}

# In the order of BINARY_OP's argument. The in-place forms follow, and 3.14 ends with `a[b]`.
_ARITHMETIC = "add and_ floordiv lshift matmul mul mod or_ pow rshift sub truediv xor".split()
_BINARY: list[Step] = [
    *(("binary", name) for name in _ARITHMETIC),
    *(("binary", "i" + name.rstrip("_")) for name in _ARITHMETIC),
    ("getitem", None),
]
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_COMPARISON_SHIFT = {(3, 11): 0, (3, 12): 4}.get(VERSION, 5)
_CONVERSIONS = (None, "s", "r", "a")
_FUNCTION_ATTRIBUTES = ("defaults", "kwdefaults", "annotations", "closure", "annotate")
_INTRINSICS: dict[str, Step] = {
    "INTRINSIC_UNARY_POSITIVE": ("unary", "pos"),
    "INTRINSIC_LIST_TO_TUPLE": ("list_to_tuple", None),
}


def translate(
    code: CodeType, variables: Sequence[str], reals: Sequence[Real], position: int
) -> list[Step]:
    real = reals[position]
    name, arg = real.name, real.arg
    if name in ON_VARIABLE:
        return [(ON_VARIABLE[name], variables[arg])]
    if name in _FIXED:
        return _FIXED[name]
    if name in _ON_NUMBER:
        return [(_ON_NUMBER[name], arg)]
    if name in _ON_NAME:
        return [(name.lower(), code.co_names[arg])]
    if name in PAIRS:
        first, second = (ON_VARIABLE[part] for part in PAIRS[name])
        return [(first, variables[arg >> 4]), (second, variables[arg & 15])]
    if name in _BRANCHES:
        op, sense = _BRANCHES[name]
        return [(op, (sense, real.target))]

    match name:
        case "LOAD_CONST":
            return [("load_const", code.co_consts[arg])]
        case "BINARY_OP":
            return [_BINARY[arg]]
        case "LOAD_GLOBAL":
            return _load("load_global", code.co_names[arg >> 1], callee=arg & 1)
        case "LOAD_ATTR" if VERSION >= (3, 12):
            return _load("load_attr", code.co_names[arg >> 1], callee=arg & 1)
        case "LOAD_ATTR" | "LOAD_METHOD":
            return _load("load_attr", code.co_names[arg], callee=name == "LOAD_METHOD")
        case "CALL":
            before = reals[position - (2 if VERSION == (3, 11) else 1)]
            keywords = code.co_consts[before.arg] if before.name == "KW_NAMES" else ()
            return [("call", (arg, keywords))]
        case "CALL_KW":
            return [("call", (arg, None))]
        case "CALL_FUNCTION_EX":
            return [("call_star", VERSION >= (3, 14) or bool(arg & 1))]
        case "COMPARE_OP":
            op = "compare" if VERSION >= (3, 13) and arg & 16 else "binary"
            return [(op, _COMPARISONS[arg >> _COMPARISON_SHIFT])]
        case "IS_OP":
            return [("binary", "is_not" if arg else "is_")]
        case "CONTAINS_OP":
            return [("binary", "not_in" if arg else "in")]
        case "JUMP_FORWARD" | "JUMP_BACKWARD" | "JUMP_BACKWARD_NO_INTERRUPT":
            return [("jump", real.target)]
        case "FOR_ITER":
            # The target is END_FOR from 3.12, and from 3.13 one more instruction pops the iterator.
            assert real.target is not None
            return [("for_iter", real.target + (VERSION >= (3, 12)) + (VERSION >= (3, 13)))]
        case "SEND":
            # From 3.12 the target is END_SEND, which pops the iterator.
            assert real.target is not None
            return [("send", real.target + (VERSION >= (3, 12)))]
        case "RETURN_CONST":
            return [("load_const", code.co_consts[arg]), ("return", None)]
        case "LOAD_COMMON_CONSTANT":
            return [("load_const", vars(opcode)["_common_constants"][arg])]
        case "LOAD_SUPER_ATTR":
            operand = code.co_names[arg >> 2], bool(arg & 2)
            return _load("load_super_attr", operand, callee=arg & 1)
        case "LOAD_SPECIAL":
            return _load("load_special", vars(opcode)["_special_method_names"][arg], callee=True)
        case "UNPACK_EX":
            return [("unpack_star", (arg & 255, arg >> 8))]
        case "FORMAT_VALUE":
            return [("format", (_CONVERSIONS[arg & 3], bool(arg & 4)))]
        case "CONVERT_VALUE":
            return [("convert", _CONVERSIONS[arg])]
        case "MAKE_FUNCTION":
            flags = 0 if VERSION >= (3, 13) else arg
            below = (each for bit, each in enumerate(_FUNCTION_ATTRIBUTES) if flags >> bit & 1)
            return [("make_function", tuple(below))]
        case "SET_FUNCTION_ATTRIBUTE":
            return [("set_function_attribute", _FUNCTION_ATTRIBUTES[arg.bit_length() - 1])]
        case "CALL_INTRINSIC_1":
            intrinsic = vars(dis)["_intrinsic_1_descs"][arg]
            return [_INTRINSICS.get(intrinsic, ("unsupported", intrinsic))]
    return [("unsupported", name)]


def _load(op: str, arg: Any, callee: int) -> list[Step]:
    return [(op, arg), *_NULL_BESIDE_CALLEE] if callee else [(op, arg)]
