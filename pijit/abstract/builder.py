"""What an entry of the infer table may ask of capture.

@entry(len)
def length(b: Builder, value: Abstract) -> Abstract:
    return b.emit(objects.LENGTH, [value], INT)
"""

from __future__ import annotations

import enum
import math
from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import Any

from pijit.abstract import values as kinds
from pijit.abstract.joins import Joiner, negated
from pijit.abstract.state import Delivery
from pijit.abstract.values import Abstract, Decline, Parts, lift
from pijit.guards.feedback import Site
from pijit.guards.hints import DEFINITIONS, MAX_TUPLE, MISSING, Hint
from pijit.ir import arrays, graph, types
from pijit.ir.symbolic import Index, Sym
from pijit.ir.types import BOOL, INT, Object, Scalar
from pijit.ir.values import Constant, Value
from pijit.ops import control, elementwise, objects
from pijit.ops.elementwise import Rule

SMALL = (-(2**31), 2**31 - 1)  # integers from outside are assumed to be this small, at first
MAX_VALUES = 3  # variants that may differ in one constant


class Builder(Joiner):
    # How the result of the operation in hand would reach its instruction, if CPython finished it.
    delivery: Delivery = None
    unsettled = False  # whether the stack may hold a result that waits for its type
    headers_in_doubt = False  # whether Python code has just had the chance to reshape an array

    def dispatch(
        self, callee: Abstract, args: Sequence[Abstract], kwargs: dict[str, Abstract]
    ) -> Any:
        """A call whose result is the result of the operation in hand."""
        raise NotImplementedError

    def advance_generator(self, generator: Any, stop: Any) -> Abstract:
        raise NotImplementedError

    def call(self, callee: Any, *args: Any, **kwargs: Any) -> Any:
        """Capture a call as one step of the operation in hand. Plain objects become constants."""
        return self.call_delivering(None, callee, *args, **kwargs)

    def tail_call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = {name: abstract(value) for name, value in kwargs.items()}
        return self.dispatch(abstract(callee), list(map(abstract, args)), given)

    def call_delivering(self, delivery: Delivery, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer, self.delivery = self.delivery, delivery
        try:
            return self.tail_call(callee, *args, **kwargs)
        finally:
            self.delivery = outer

    # Numbers

    def scalar(self, rule: Rule, result: Scalar, *operands: Value) -> Value:
        return self.emit(elementwise.SCALAR, operands, result, rule=rule)

    def negate(self, condition: Value) -> Value:
        if isinstance(condition, Constant):
            return Constant(not condition.value)
        return negated(condition) or self.scalar(elementwise.invert, BOOL, condition)

    def both(self, left: Value, right: Value) -> Value:
        for first, second in (left, right), (right, left):
            if isinstance(first, Constant):
                return second if first.value else first
        return self.scalar(elementwise.bitwise_and, BOOL, left, right)

    def at_least(self, left: Index, right: Index) -> Value:
        first, second = self.state.equal.canonical(left), self.state.equal.canonical(right)
        if first.at_least(second) or second.at_least(first + 1):
            return Constant(first.at_least(second))
        return self.scalar(
            elementwise.greater_equal, BOOL, Sym.of(left).plain(), Sym.of(right).plain()
        )

    def counter(self, value: Index, low: Index, high: Index) -> Value:
        """`value`, which is known to lie between two limits."""
        if (number := Sym.of(value).number) is not None:
            return Constant(number)
        result = self.emit(control.COUNTER, [value, low, high], INT)
        result.span = Sym.of(low), Sym.of(high)
        result.limits = (
            result.span[0].bounds[0],
            max(result.span[0].bounds[0], result.span[1].bounds[1]),
        )
        return result

    # Objects from outside

    def refine(self, value: Value, hint: Hint | None, detail: Hashable = None) -> Abstract:
        """An object that was just read, unboxed behind a check to the type that is expected."""
        return self.refine_at(self.site("type", detail), value, hint)

    def refine_at(self, site: Site, value: Value, hint: Hint | None) -> Abstract:
        if ("refined", value) in self.state.reads:
            return self.state.reads["refined", value][0]
        expected = Hint()
        if hint is not None:
            hint.consult()
            expected.merge(hint)
        if site.failures or expected.type in (None, types.OBJECT):
            expected = Hint() if expected.type == types.OBJECT else expected
            expected.merge(site.seen)
        elif hint is not None:
            expected = hint
        if expected.type is None:
            self.node(objects.OBSERVE, [value], site=site)
            return value
        result = self._unbox(site, value, expected)
        self.state.reads["refined", value] = result, graph.DEFINITIONS
        return result

    def _unbox(self, site: Site, value: Value, hint: Hint) -> Abstract:
        example, settled = hint.example, not site.failures and site.misses < MAX_VALUES
        guard = example is not MISSING and not site.failures
        if settled and is_definition(example, is_argument=value.node is None):
            self.guard_identity(value, example, site)
            return Constant(example)
        if settled and value.node and value.node.op is objects.GET_GLOBAL and _are_names(example):
            self.guard_identity(value, example, site)
            return lift(example)
        assert hint.type is not None
        kind = site.broaden(hint.type) if guard else hint.type
        if site.failures > 2 * types.MAX_UNION:
            return value
        if isinstance(kind, Object) and (kind == value.type or kind.cls is None):
            if not isinstance(value, Constant):
                value.hint = hint
            return value
        result = arrays.fresh(kind, least=2 if guard else 0)
        if kind == INT and guard and SMALL[0] <= example <= SMALL[1]:
            result.limits = SMALL
        result = self.emit(
            objects.UNBOX, [value], result, site=site, guard=guard, limits=result.limits
        )
        result.hint = hint
        if isinstance(kind, Scalar):
            self.state.known["box", result] = value
        return self.pin_definitions(self.unpack(result, value), site)

    def pin_definitions(self, value: Abstract, site: Site) -> Abstract:
        """Make constants of the functions and classes inside a tuple."""
        if isinstance(value, Parts):
            items = tuple(self.pin_definitions(item, site) for item in value.items)
            return Parts(value.kind, value.static, items, value.origin)
        if isinstance(value, Value) and value.node and value.node.op is control.ITEM and value.hint:
            if (
                not site.failures
                and site.misses < MAX_VALUES
                and is_definition(value.hint.example, True)
            ):
                self.guard_identity(value, value.hint.example, site)
                return Constant(value.hint.example)
        return value

    def guard_identity(self, value: Value, example: Any, site: Site) -> None:
        if value != (wanted := self.box(Constant(example))):
            condition = self.emit(objects.IS, [value, wanted], BOOL)
            self.emit(control.CHECK, [condition], site=site, guard=not site.failures)

    def constant(self, value: Abstract, what: str = "a value") -> Any:
        """The Python object that `value` is, guarded if it came from outside."""
        if isinstance(value, Constant):
            return value.value
        if (parts := self.parts(value)) is not None:
            if parts.kind in (kinds.TUPLE, kinds.SLICE, kinds.LIST):
                items = [self.constant(item, what) for item in parts.items]
                return items if parts.kind is kinds.LIST else parts.kind.build(parts.static, *items)
        elif isinstance(value, Value) and value.hint and value.hint.example is not MISSING:
            example, site = value.hint.example, self.site("value", what)
            if not site.failures and site.misses < 2 * MAX_VALUES:
                if (
                    isinstance(value.type, Scalar)
                    and value.type.kind in "biuf"
                    and example == example
                ):
                    equal = self._is_exactly(value, example)
                elif value.type == Object(str):
                    wanted = [value, Constant(example)]
                    equal = self.emit(objects.C_CALL, wanted, BOOL, function="str_equal")
                else:
                    raise Decline(f"{what} is not a constant")
                self.emit(control.CHECK, [equal], site=site, guard=True)
                return example
        raise Decline(f"{what} is not a constant")

    def _is_exactly(self, value: Value, number: Any) -> Value:
        """Unlike `==`, it tells the two zeros of a float apart."""
        equal = self.scalar(elementwise.equal, BOOL, value, Constant(number))
        if number != 0 or not isinstance(value.type, Scalar) or value.type.kind != "f":
            return equal
        is_negative = self.scalar(elementwise.RULES["signbit"], BOOL, value)
        has_sign = is_negative if math.copysign(1, number) < 0 else self.negate(is_negative)
        return self.both(equal, has_sign)

    def settle(self, value: Abstract) -> Abstract:
        """Refine the results of Python code, now that there is a checkpoint after it."""
        if isinstance(value, Value) and value.unrefined and self.state.checkpoint:
            site, value.unrefined = value.unrefined, None
            return self.refine_at(site, value, value.hint)
        if isinstance(value, Parts) and value.kind is kinds.TUPLE and value.origin is None:
            items = [self.settle(item) for item in value.items]
            if any(new is not old for new, old in zip(items, value.items, strict=True)):
                return value.holding(items)
        return value

    def defer(self, value: Value, hint: Hint | None, detail: Hashable = None) -> Value:
        """Like `refine`, for an object that came from an effect."""
        value.unrefined, value.hint = self.site("type", detail), hint
        self.unsettled = True
        return value


def abstract(value: Any) -> Abstract:
    if isinstance(value, Sym):
        return value.plain()
    return value if isinstance(value, Abstract) else lift(value)


class _Jitted(type):
    def __instancecheck__(cls, value: object) -> bool:
        return type(value).__name__ == "Entry" and type(value).__module__.startswith("pijit")


class JITTED(metaclass=_Jitted):
    """What `jit` returns. Its type is made by the runtime, which capture does not import."""


def _are_names(example: Any) -> bool:
    is_short = type(example) is tuple and 0 < len(example) <= MAX_TUPLE
    return is_short and all(type(item) is str for item in example)


def is_definition(example: Any, is_argument: bool) -> bool:
    if isinstance(example, FunctionType):
        # A function that is passed in is often made anew for each call; its code is guarded.
        return not (is_argument and "<locals>" in example.__qualname__)
    return example is NotImplemented or isinstance(example, (*DEFINITIONS, enum.Enum, JITTED))
