"""The Consts and Variables of a call: the state that its graph only reads, and what it updates.

The search gives the names, and the graph says which are used and how.

    state = state_of(step, x, y)
    list(state.variables)    # ['model.w', 'optimiser.t', 'rng']
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.state import places
from pijit.state.places import Place
from pijit.state.search import Search, search

if TYPE_CHECKING:
    from pijit.state.flow import Flow


class State:
    """It holds names and not values, so it stays true while the function runs on."""

    def __init__(self, target: Any, constants: Collection[str], variables: Collection[str]) -> None:
        self._target = target
        self._constants, self._variables = frozenset(constants), frozenset(variables)

    @property
    def constants(self) -> dict[str, Any]:
        """The arrays that the call reads from outside and never changes."""
        return self._values(self._constants)

    @property
    def variables(self) -> dict[str, Any]:
        """The arrays, numbers and generators that it changes in place or rebinds."""
        return self._values(self._variables)

    def without_constants(self) -> State:
        """The same with only the Variables, as for a checkpoint that leaves out the data set."""
        return State(self._target, (), self._variables)

    def _values(self, names: frozenset[str]) -> dict[str, Any]:
        found = search(self._target).places
        return {place.name: place.value for place in found if _is_among(place, names)}

    def __repr__(self) -> str:
        rows = [("Const", *row) for row in self.constants.items()]
        rows += [("Variable", *row) for row in self.variables.items()]
        lines = (f"{role:8} {name}: {describe(value)}" for role, name, value in rows)
        return "\n".join(lines) or "<no state>"


def describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return "None" if value is None else type(value).__name__


def _is_among(place: Place | None, names: frozenset[str]) -> bool:
    """What is put in a place that was listed, such as an empty dict, is listed with it."""
    while place is not None and place.name not in names:
        place = place.parent
    return place is not None


def find(target: Any) -> Search:
    """The places of a `State`, or all that can be reached from anything else."""
    if not isinstance(target, State):
        return search(target)
    found, names = search(target._target), target._constants | target._variables
    found.places = [place for place in found.places if _is_among(place, names)]
    found.listed = []
    return found


def state_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> State:
    """The Consts and Variables of a call like this one. The function is not run."""
    flow, found = _flow(function, args, kwargs), search(function)
    listed = [*found.places, *found.blanks]
    if flow is None or flow.is_partial:
        return State(function, (), [place.name for place in listed])
    from pijit.state.flow import ANY

    escaped = search(flow.reachable(flow.escaped))
    changed = {(id(place.holder), place.key) for place in escaped.places + escaped.blanks}
    changed = (changed | flow.rebound) - {(id(None), None)}
    written = [*flow.written.values(), *(place.value for place in escaped.places)]
    arrays = [value for value in written if isinstance(value, np.ndarray)]
    owners = {id(_owner(array)) for array in arrays}
    identities = {id(value) for value in written if _is_mutable(value)}

    def is_variable(place: Place) -> bool:
        value, above = place.value, place
        if id(value) in identities or (_is_mutable(value) and id(value) in flow.changed):
            return True
        if isinstance(value, np.ndarray) and id(_owner(value)) in owners:
            if any(np.may_share_memory(value, array) for array in arrays):
                return True
        while above.parent is not None:
            if {(id(above.holder), above.key), (id(above.holder), ANY)} & changed:
                return True
            above = above.parent
        return False

    variables = {place.name for place in listed if is_variable(place)}
    constants = [
        place.name
        for place in found.places
        if isinstance(place.value, np.ndarray)
        and id(place.value) in flow.used
        and place.name not in variables
    ]
    return State(function, constants, variables)


def _is_mutable(value: Any) -> bool:
    return isinstance(value, np.ndarray | list | dict) or places.is_generator(value)


def _owner(array: Any) -> Any:
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def _flow(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Flow | None:
    """None if only CPython can run the function."""
    from pijit.abstract.values import Unsupported
    from pijit.capture import capture
    from pijit.dispatch import Dispatcher
    from pijit.guards.feedback import Feedback
    from pijit.insight.calls import Call
    from pijit.ir.levels import Level
    from pijit.rewrite.dead_code import remove_dead_code
    from pijit.state.flow import Flow

    call = Call.of(function, args, kwargs)
    given = list(call.bound(call.args, call.kwargs).values())
    try:
        graph = capture(Dispatcher(call.function, Level.LAX, None).start(), given, Feedback())
    except Unsupported:
        return None
    remove_dead_code(graph)
    return Flow(graph, given)
