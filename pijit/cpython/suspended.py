"""The state of a frame between two instructions, as ordinary objects.

CPython's stack has empty slots, and `NULL` stands for them. A variable that is unbound is simply
absent. A resumed frame hands its state back in the same form in which it received it:

    state = resume(code, globals, 0, {"n": 100}, [], budget=10)
    resume(code, globals, state.index, state.variables, state.stack)
"""

import enum
from dataclasses import dataclass
from types import CellType
from typing import Any, Final


class _Null(enum.Enum):
    NULL = enum.auto()

    def __repr__(self) -> str:
        return "NULL"


NULL: Final = _Null.NULL


@dataclass(slots=True, eq=False)
class Suspended:
    """What a resumed function returns when its budget runs out at the loop header `index`."""

    index: int
    variables: dict[str, Any]
    stack: list[Any]


def suspend(index: int, names: tuple[str, ...], slots: list[CellType]) -> Suspended:
    """Unpack a frame that was saved one slot to a cell: its stack top first, then `names`."""
    values = [_contents(cell) for cell in slots]
    depth = len(values) - len(names)
    pairs = zip(names, values[depth:], strict=True)
    bound = {name: value for name, value in pairs if value is not NULL}
    return Suspended(index, bound, values[:depth][::-1])


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return NULL
