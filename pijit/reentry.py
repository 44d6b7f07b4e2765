"""Takes a frame that CPython has run for a while back into compiled code, at a loop's header."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from pijit.capture import Start
from pijit.cpython import NULL, Suspended, decode, unwrap_iterator
from pijit.fallback.exits import Unwind
from pijit.ir.recipes import FrameRecipe
from pijit.runtime.entry import MISS, Later, run_variant

if TYPE_CHECKING:
    from pijit.dispatch import Dispatcher

FIRST_BUDGET = 200  # passes before a loop that has no compiled code is worth compiling
MAX_BUDGET = 1 << 12


class Driver:
    """Finishes one call. It waits longer after each exit, in case they keep coming."""

    def __init__(self, owner: Dispatcher) -> None:
        self.owner = owner
        self.passes = FIRST_BUDGET
        self.gave_up: set[int] = set()

    def budget(self, frame: FrameRecipe) -> int | None:
        code = frame.place.code
        program = decode(code)
        # The counter would show among the variables of a frame that reads them.
        if (
            self.owner.is_exhausted
            or id(code) in self.gave_up
            or set(program.always_live) >= set(program.variables)
        ):
            return None
        return self.passes

    def settle(self, unwind: Unwind, raised: bool) -> None:
        if unwind.cause is not None:
            variant, taken = unwind.cause
            self.owner.blame(variant, taken, raised)

    def reenter(self, frame: FrameRecipe, state: Suspended) -> Any:
        place = frame.place
        names = tuple(state.variables)
        args = list(state.variables.values())
        stack = tuple(
            None if state.stack[n] is NULL else _take_apart(state.stack, n, args)
            for n in range(len(state.stack))
        )
        start = Start(
            place.code, place.globals, names, (), state.index, stack, frame.path, is_call=False
        )
        key = (id(place.code), id(place.globals), state.index, names, stack, frame.path)
        variants, given = self.owner.loops.setdefault(key, []), tuple(args)
        while True:
            for variant in list(variants):
                result = run_variant(variant.address, self.owner.function, given)
                if result is not MISS:
                    self.passes = min(max(2 * self.passes, FIRST_BUDGET), MAX_BUDGET)
                    state.variables.clear()
                    state.stack.clear()
                    return result.callable() if isinstance(result, Later) else result
            if not self.owner.extend(variants, start, given):
                self.gave_up.add(id(place.code))
                return state


def _take_apart(holder: Any, position: int, args: list[Any], holders: int = 1) -> Any:
    """Describe `holder[position]` for `iterators.adopt`, and add its pieces to `args`.

    An iterator is taken apart only if no more than `holders` refer to it, since the real object
    is left behind.
    """
    is_private = sys.getrefcount(holder[position]) <= holders + 1
    value = holder[position]
    if is_private and type(value) in (enumerate, zip):
        _, inner, *strict = value.__reduce__()
        if type(value) is zip:
            return (
                "zip",
                bool(strict),
                *(_take_apart(inner, n, args, 1) for n in range(len(inner))),
            )
        form = _take_apart(inner, 0, args, 2)
        args.append(inner[1])
        return "enumerate", form
    found = unwrap_iterator(value) if is_private else None
    if (
        is_private
        and type(value).__name__ == "iterator"
        and len(reduced := value.__reduce__()) == 3
    ):
        found = (reduced[1][0], reduced[2]) if type(reduced[1][0]).__name__ == "ndarray" else None
    if found is None:
        args.append(value)
        return "value"
    if type(found[0]) is not range:
        args += found
        return ("sequence",)
    rest = found[0][found[1] :]
    args += [rest.start, rest.stop, *[rest.step] * (abs(rest.step) != 1)]
    return "range", max(-2, min(rest.step, 2))
