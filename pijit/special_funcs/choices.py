"""A call whose callee is one of a few known functions becomes a branch for each.

layer.activation(x)   ->   if it is relu: relu(x), else check that it is tanh: tanh(x)
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pijit.abstract.builder import Builder, is_definition
from pijit.abstract.values import Abstract
from pijit.ir.types import BOOL, Object
from pijit.ir.values import Constant, Value
from pijit.ops import objects

MAX_CHOICES = 6
_KNOWN = "one of the known functions"


def expected(b: Builder, callee: Abstract) -> list[Any]:
    """The functions that it may be, if they are several."""
    if not isinstance(callee, Value) or type(callee.type) is not Object or callee.hint is None:
        return []
    found = {id(each): each for each in callee.hint.examples}.values()
    options = [each for each in found if callee.type.cls in (None, type(each))]
    if isinstance(callee, Constant) or len(found) < 2 or not 0 < len(options) <= MAX_CHOICES:
        return []
    if b.state.checkpoint is None or b.failed(_KNOWN):
        return []
    return options if all(is_definition(each, is_argument=True) for each in options) else []


def call(
    b: Builder, callee: Any, options: list[Any], args: Sequence[Any], kwargs: dict[str, Abstract]
) -> Any:
    def is_it(option: Any) -> Value:
        return b.emit(objects.IS, [callee, b.box(Constant(option))], BOOL)

    with b.joining() as label:

        def take(position: int) -> None:
            with b.detailed(position):
                b.arrive(label, b.tail_call(options[position], *args, **kwargs))

        for position, option in enumerate(options[:-1]):
            b.leave_if(is_it(option), functools.partial(take, position))
        b.check(is_it(options[-1]), _KNOWN)
        take(len(options) - 1)
    return b.gather(label)
