"""What a branch tells about a value of several types.

A test on a union remembers which members can make it true, and which false. On each side of a
branch on that test, the value is then read as only those:

    node = table.get(key)       # None | object<Node>
    if node is not None:
        node.weight             # object<Node>, with no path for None
"""

from __future__ import annotations

from collections.abc import Sequence

from pijit.abstract.builder import Builder
from pijit.abstract.values import Abstract
from pijit.ir import types
from pijit.ir.values import Constant, Value
from pijit.ops import control, elementwise

# A union, its members if the test is false, and those if it is true.
Meaning = tuple[Value, Sequence[types.Type], Sequence[types.Type]]


class Narrower(Builder):
    def negate(self, condition: Value) -> Value:
        return _negated(condition) or super().negate(condition)

    def decided(self, condition: Value) -> bool | None:
        known = super().decided(condition)
        if known is None and (opposite := _negated(condition)) is not None:
            known = super().decided(opposite)
            return None if known is None else not known
        return known

    def narrowed(self, value: Abstract) -> Abstract:
        while isinstance(value, Value) and isinstance(value.type, types.Union):
            if (narrower := self.state.known.get(("narrowed", value))) is None:
                break
            value = narrower
        return value

    def note_test(self, test: Abstract, union: Value, results: dict[types.Type, Abstract]) -> None:
        """`test` has joined the `results` of one call for each member of a union."""
        if isinstance(test, Value) and test.type == types.BOOL and not isinstance(test, Constant):
            sides = [
                [member for member, result in results.items() if result != Constant(not truth)]
                for truth in (False, True)
            ]
            self.state.known["means", test] = union, *sides

    def assume(self, condition: Value, truth: bool) -> None:
        """Go on knowing how a test came out."""
        if (opposite := _negated(condition)) is not None:
            condition, truth = opposite, not truth
        self.state.known["truth", condition] = truth
        if (meaning := self._meaning(condition)) is not None:
            union, *sides = meaning
            if 0 < len(members := sides[truth]) < len(types.members(union.type)):
                self.state.known["narrowed", union] = self.narrow(union, types.union([*members]))

    def _meaning(self, condition: Value) -> Meaning | None:
        node = condition.node
        if node is None or node.op is not control.HAS_TAG:
            meaning: Meaning | None = self.state.known.get(("means", condition))
            return meaning
        union, member = node.inputs[0], node.attrs["member"]
        return union, [each for each in union.type.members if each != member], [member]


def _negated(condition: Value) -> Value | None:
    node = condition.node
    if node is None or condition.type != types.BOOL:
        return None
    return node.inputs[0] if node.attrs.get("rule") is elementwise.invert else None
