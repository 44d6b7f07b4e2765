"""What a branch tells about a value of several types.

A test on a union remembers which members can make it true, and which false. On each side of a
branch on that test, the value is then read as only those:

    node = table.get(key)       # None | object<Node>
    if node is not None:
        node.weight             # object<Node>, with no path for None
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pijit.abstract.builder import Builder
from pijit.abstract.joins import negated
from pijit.abstract.values import Abstract
from pijit.ir import types
from pijit.ir.values import NONE, Constant, Value
from pijit.ops import control, objects

# A union, its members if the test is false, and those if it is true.
Meaning = tuple[Value, Sequence[types.Type], Sequence[types.Type]]


class Narrower(Builder):
    def narrowed(self, value: Abstract) -> Abstract:
        while isinstance(value, Value) and isinstance(value.type, types.Union):
            if (narrower := self.state.known.get(("narrowed", value))) is None:
                break
            value = narrower
        return value

    def each_member(
        self, value: Any, then: Callable[[Any], Abstract], result: types.Type | None = None
    ) -> Any:
        """The result counts as a test, where true also stands for `is None`."""
        outcomes: dict[types.Type, set[bool]] = {}
        results: dict[types.Type, Abstract] = {}

        def noting(member: Abstract) -> Abstract:
            kind, made = self.type_of(member), then(member)
            results[kind] = made
            if isinstance(made, Constant) and made.type == types.BOOL:
                outcomes[kind] = {made.value}
            elif isinstance(made, Value) and not isinstance(made, Constant):
                outcomes[kind] = {False, True}
            else:
                outcomes[kind] = {made == NONE}
            return made

        joined = super().each_member(value, noting, result)
        if type(joined) is Value and outcomes.keys() <= set(value.type.members):
            members = types.members(joined.type)
            if all(isinstance(made, Constant) for made in results.values()):
                self.state.known["cases", joined] = value, results
            if joined.type == types.BOOL or types.BOOL not in members:
                sides = ([k for k in outcomes if truth in outcomes[k]] for truth in (False, True))
                self.state.known["means", joined] = value, *sides
        return joined

    def assume(self, condition: Value, truth: bool) -> None:
        """Go on knowing how a test came out."""
        if (opposite := negated(condition)) is not None:
            condition, truth = opposite, not truth
        self.state.known["truth", condition] = truth
        node = condition.node
        if node is not None and node.op is objects.IS:
            return self._apply(self._case(*node.inputs), truth)
        if node is None or node.op is not control.HAS_TAG:
            return self._apply(self.state.known.get(("means", condition)), truth)
        union, member = node.inputs[0], node.attrs["member"]
        self._apply((union, [m for m in union.type.members if m != member], [member]), truth)
        if member == types.NONE:
            self._apply(self.state.known.get(("means", union)), truth)
        return None

    def _case(self, value: Value, wanted: Value) -> Meaning | None:
        """For `type(union) is cls`."""
        if ("cases", value) not in self.state.known or not isinstance(wanted, Constant):
            return None
        union, results = self.state.known["cases", value]
        if not isinstance(wanted.value, type):
            return None
        alike = [kind for kind, made in results.items() if made.value is wanted.value]
        return union, [kind for kind in results if kind not in alike], alike

    def _apply(self, meaning: Meaning | None, truth: bool) -> None:
        if meaning is not None:
            union, *sides = meaning
            if 0 < len(members := sides[truth]) < len(types.members(union.type)):
                self.state.known["narrowed", union] = self.narrow(union, types.union([*members]))
