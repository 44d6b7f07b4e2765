"""The stable instruction set: a stack machine that is the same on every version of CPython.

One real instruction becomes zero or more of these, and only the first is `resumable`. Before a
resumable instruction the stack equals CPython's slot for slot, NULL slots included, which is what
lets CPython take over there. Whatever can raise or run user code is resumable. For example,
`return a.f(1)` is, on 3.13:

    load_local a; load_attr f; push_null; load_const 1; call (1, ()); return

Variables
    load_const(value), load_local(name), store_local(name), delete_local(name): on a variable that
    holds a cell these move the cell itself, and storing NULL unbinds.
    take_local(name) pushes the value or NULL and unbinds. make_cell(name) wraps it in a new cell.
    load_cell, store_cell, delete_cell, load_global, store_global, delete_global (name).
Stack
    push_null, pop, copy(n), swap(n).
Attributes
    load_attr, store_attr, delete_attr (name). load_special(name) looks on the type and binds.
    load_super_attr((name, two_args)) pops self, the class and the global `super`.
    before_with pops a manager, and pushes its bound `__exit__` and the result of `__enter__`.
Operators
    unary(name) and binary(name), named as in `operator`, plus `not`, `in` and `not_in`.
    compare(name) is `bool` of the comparison. to_bool, getitem, setitem, delitem, getslice,
    setslice.
Containers
    build_tuple, build_list, build_set, build_dict, build_const_dict, build_slice, build_string (n).
    list_append, list_extend, set_add, set_update, dict_set, dict_update, dict_merge (depth): the
    container is `stack[-depth]` once the operands are popped. list_to_tuple, unpack(n),
    unpack_star((before, after)), format((conversion, has_spec)), convert(conversion).
Calls
    call((count, keywords)): `keywords` is None if the names are on top of the stack. Below the
    arguments lie two slots. If one is NULL the other is the callee; otherwise they are the callee
    and its first argument. call_star(has_kwargs_slot) has the same two, and its last may be NULL.
    make_function(names of the attributes below the code), set_function_attribute(name).
Control
    jump(target), branch((truth, target)), branch_none((is_none, target)), and
    branch_keep((truth, target)), which pops only if it does not jump. get_iter; for_iter(target)
    pushes the next item, or pops the iterator and jumps. send(target) is the step of `yield from`:
    it replaces the top by the next item, or the top two by the result and jumps. return, yield.
Exceptions
    raise(count), reraise. enter_handler puts what was being handled below the exception, and
    leave_handler pops that. match_exception replaces a class by whether the exception below it is
    one. exit_with(depth) calls the `__exit__` that lies that deep, and pushes its result.
The rest
    import_name(name), import_from(name), get_len, match_sequence, match_mapping, match_keys,
    match_class(n). unsupported(opname) ends a path: only CPython can go on from there.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

BRANCHES = frozenset({"branch", "branch_none", "branch_keep"})
# After these, normal flow never reaches the next instruction.
STOPS = frozenset({"jump", "return", "yield", "raise", "reraise", "unsupported"})
ADVANCES = frozenset({"for_iter", "send"})


class Undecodable(Exception):
    """The code cannot be expressed in the stable instruction set. The message says why."""


class Catcher(NamedTuple):
    """A handler with code of the user's: its index, and the stack that it starts with.

    That is `depth` slots of the old stack, a position if `takes_position`, and the exception.
    """

    start: int
    depth: int
    takes_position: bool


@dataclass(slots=True, eq=False)
class Instr:
    op: str
    arg: Any
    line: int
    index: int
    resumable: bool
    # An exception raised here meets a `try` or `with` of the user's in this code object.
    handled: bool
    # The position of the real instruction that this one came from.
    origin: int
    # Where an exception goes, past the handlers that only restore what was being handled.
    catcher: Catcher | None = None

    @property
    def target(self) -> int | None:
        """The index that this instruction may jump to."""
        if self.op in BRANCHES:
            return self.arg[1]
        return self.arg if self.op == "jump" or self.op in ADVANCES else None

    @property
    def successors(self) -> list[int]:
        """Where normal flow goes next: the fall-through first, then the jump target."""
        following = [] if self.op in STOPS else [self.index + 1]
        target = self.target
        return following if target is None else [*following, target]
